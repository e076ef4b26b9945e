//! What a sequencer in a group asks of the servers that it ships its log to.

use std::sync::Arc;

use freshet_storage::Record;
use freshet_types::{Epoch, Result};

use crate::world::World;

/// One primary's time in office. Each has a higher number than the last.
pub type Term = u64;

/// Where a server's log ends. All of it is known to be committed, but for perhaps one *staged* record after `applied`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LogEnd {
    pub applied: Epoch,
    /// The term in which that was made.
    pub staged: Option<Term>,
}

impl LogEnd {
    pub fn last(self) -> Epoch {
        Epoch(self.applied.0 + u64::from(self.staged.is_some()))
    }
}

/// Each of these is called between epochs, and so by one thread at a time.
pub trait Replicas: Send + Sync {
    /// The log has a record that this server is not shipping now, in place of any that it had for that epoch.
    fn remember(&self, record: &Record, bytes: &[u8]);

    /// Starts shipping a new record. If this fails, nobody has it.
    fn offer(&self, record: &Record, bytes: &[u8]) -> Result<()>;

    /// Waits until the offered record is committed, given whether our own log has it. After a failure, it may be or not.
    fn await_commit(&self, record: &Record, logged: Result<()>) -> Result<()>;

    fn published(&self, before: &World, world: &Arc<World>);
}
