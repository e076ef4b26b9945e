//! Threads with the stack that walking a plan takes.

use freshet_plan::STACK_BYTES;
use freshet_types::{Result, error};

/// Runs `work` on a new thread.
pub fn spawn_blocking(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work);
    spawned.map(drop).map_err(|cause| error!(TOO_MANY_CONNECTIONS, "could not start a thread: {cause}"))
}
