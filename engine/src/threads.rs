//! Threads with the stack that walking a plan takes.
//!
//! Each connection and worker has a thread and a single-threaded runtime of its own. It may then compute, sync or read
//! the disk without yielding, and holds up nobody else.

use freshet_plan::STACK_BYTES;
use freshet_types::{Result, error};

/// Runs `work` on a new thread.
pub fn spawn_blocking(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work);
    spawned.map(drop).map_err(|cause| error!(TOO_MANY_CONNECTIONS, "could not start a thread: {cause}"))
}

/// Runs a future, which may spawn local tasks, on a new thread.
pub fn spawn<F: Future>(name: &str, make_future: impl FnOnce() -> F + Send + 'static) -> Result<()> {
    let runtime = Runtime::new()?;
    spawn_blocking(name, move || {
        runtime.block_on(tokio::task::LocalSet::new().run_until(async { make_future().await }));
    })
}

/// A single-threaded runtime that, unlike tokio's own, may be dropped by async code.
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn new() -> Result<Self> {
        let built =
            tokio::runtime::Builder::new_current_thread().enable_io().enable_time().max_io_events_per_tick(16).build();
        built
            .map(|own| Self(Some(own)))
            .map_err(|cause| error!(TOO_MANY_CONNECTIONS, "could not start a thread: {cause}"))
    }

    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.0.as_ref().expect("it is taken only when it is dropped").block_on(future)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
