//! The `freshet` command. Whatever stops it is told in one line.

use std::io::Write;

use freshet::{Config, Task};
use freshet_types::Result;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the crate does not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Memory that is freed stays resident for a while, since it is soon used again. Under a small limit, what a load frees
/// in even a few milliseconds would outweigh all that is in use.
fn fit_allocator(config: &Config) {
    let milliseconds = if config.memory_limit < 512 << 20 { 0 } else { (config.memory_limit >> 21).min(1000) };
    // SAFETY: options may be set while no other thread is running.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, milliseconds as _);
        // RocksDB uses the C library's heap. With an arena for each thread, every one would grow to the size of its cache.
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

fn run(config: Config) -> Result<()> {
    match &config.task {
        None => freshet::run(config),
        Some(Task::Worker { listen }) => freshet::run_worker(&config, listen),
        Some(Task::Check { directory }) => check(directory),
    }
}

fn check(directory: &std::path::Path) -> Result<()> {
    let found = freshet_storage::check(directory)?;
    let (segments, state, records) = (found.segments, found.state_files, found.records);
    // The exit status says it too.
    let _ = writeln!(
        std::io::stdout(),
        "{} is sound: {segments} segments, {state} files of state, {records} records in the log",
        directory.display()
    );
    Ok(())
}

/// Runs no destructor of a library's, since an abandoned step may still be using RocksDB.
fn exit(status: libc::c_int) -> ! {
    // SAFETY: the process ends here, and all that must last has been synced.
    unsafe { libc::_exit(status) }
}

fn main() {
    let Err(error) = Config::load().inspect(fit_allocator).and_then(run) else { exit(0) };
    let mut line = error.message.clone();
    if let Some(context) = &error.context {
        line = format!("{context}: {line}");
    }
    let more: Vec<_> = [&error.detail, &error.hint].into_iter().flatten().map(String::as_str).collect();
    if !more.is_empty() {
        line = format!("{}. {}", line.trim_end_matches('.'), more.join(" "));
    }
    // With standard error closed, the exit status is all that can be said.
    let _ = writeln!(std::io::stderr(), "freshet: {}", line.replace(char::is_control, " "));
    exit(1)
}
