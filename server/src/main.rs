//! The `freshet` command. Whatever stops it is told in one line.

use std::io::Write;
use std::process::ExitCode;

use freshet::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let Err(error) = Config::load().and_then(freshet::run) else { return ExitCode::SUCCESS };
    let mut line = error.message.clone();
    if let Some(context) = &error.context {
        line = format!("{context}: {line}");
    }
    let more: Vec<_> = [&error.detail, &error.hint].into_iter().flatten().map(String::as_str).collect();
    if !more.is_empty() {
        line = format!("{}. {}", line.trim_end_matches('.'), more.join(" "));
    }
    // With standard error closed, the exit status is all that can be said.
    let _ = writeln!(std::io::stderr(), "freshet: {}", line.replace('\n', " "));
    ExitCode::FAILURE
}
