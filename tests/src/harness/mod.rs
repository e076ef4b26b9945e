//! What every test is made of: a real server, a client, a reader of push queries, and PostgreSQL to compare with.
//!
//! The harness panics on anything unexpected, so that a test reads as a list of steps. A row is written as its values
//! joined by `|`, with `NULL` for a null. Each server belongs to one test, listens on loopback or in a namespace of its own,
//! and ends with it.

mod client;
mod network;
mod oracle;
mod port;
mod push;
mod server;
mod tools;
mod wire;
mod workers;

use std::time::{Duration, Instant};

pub use client::{Answer, Client, Login};
pub use network::{unshare, with_own_network};
pub use oracle::Oracle;
pub use port::Port;
pub use push::Push;
pub use server::{Server, freshet};
pub use tools::{cache_dir, output_of, repository, succeed};
pub use wire::Report;
pub use workers::{SECRET, Workers};

/// How long to wait for something that must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long to watch for something that must not happen. A slow machine can only make such a check pass.
pub const MOMENT: Duration = Duration::from_millis(200);

/// A seed, or a number of cases, that the environment may give.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Waits until `is_done`.
#[track_caller]
pub fn eventually(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
