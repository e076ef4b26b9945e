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
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_io().enable_time().max_io_events_per_tick(16).build();
    let runtime = runtime.map_err(|cause| error!(TOO_MANY_CONNECTIONS, "could not start a thread: {cause}"))?;
    // A runtime must not be dropped by the async code that called us, as it would be if the thread failed to start.
    let runtime = Background(Some(runtime));
    spawn_blocking(name, move || {
        if let Some(runtime) = &runtime.get() {
            tokio::task::LocalSet::new().block_on(runtime, async { make_future().await });
        }
    })
}

struct Background(Option<tokio::runtime::Runtime>);

impl Background {
    fn get(&self) -> Option<&tokio::runtime::Runtime> {
        self.0.as_ref()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
