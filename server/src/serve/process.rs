//! What the server asks of the operating system for its own process, and where its log goes.

use std::ffi::CString;
use std::fmt;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use freshet_types::{Error, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::prelude::*;

use crate::config::{Config, LogFormat};

pub(super) fn prepare() {
    let mut files = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the only pointers are to a local that outlives the calls, and no handler is installed.
    unsafe {
        // The data includes password verifiers, and the passwords of publishers.
        libc::umask(0o077);
        // A write past the file size limit then fails as any write may, instead of killing the server.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        // Each connection's thread touches a little of its stack and heap, which huge pages would round up to 5 MB.
        libc::prctl(libc::PR_SET_THP_DISABLE, 1usize, 0usize, 0usize, 0usize);
        // A connection takes several descriptors, so the usual 1024 would run out long before --max-connections.
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut files) == 0 {
            files.rlim_cur = files.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &files);
        }
    }
}

pub(super) fn make_data_dir(path: &Path) -> Result<()> {
    std::fs::create_dir_all(path).map_err(|cause| Error::io("create data directory", path, &cause))?;
    check_writable(path).map_err(|cause| Error::io("write to data directory", path, &cause))
}

fn check_writable(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the string ends in a zero byte and outlives the call.
    match unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK | libc::X_OK) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Names, values and errors hold users' text, which must neither start a line nor command a terminal.
fn write_field(out: &mut Writer<'_>, field: &tracing::field::Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    for character in format!("{value:?}").chars() {
        match character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            true => write!(out, "{}", character.escape_default())?,
            false => out.write_char(character)?,
        }
    }
    Ok(())
}

pub(super) fn start_logging(config: &Config) {
    // Libraries are heard only when they warn: their debug lines quote statements, which may hold passwords.
    let filter = Targets::new()
        .with_default(config.log_level.min(LevelFilter::WARN))
        .with_target("freshet", config.log_level)
        .with_target("openraft", LevelFilter::OFF);
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match config.log_format {
        LogFormat::Text => lines
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .with_target(false)
            .with_ansi(io::stderr().is_terminal())
            .boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // A program that embeds the server keeps its own log.
    let is_ours = tracing_subscriber::registry().with(lines).with(filter).try_init().is_ok();
    if is_ours && config.log_format == LogFormat::Json {
        std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    }
}
