//! Transactions, their locks, and the sequencer that orders their commits.
//!
//! Readers take a [`World`], an immutable picture of one epoch, and never wait for writers. A [`Transaction`] keeps its
//! writes to itself and locks what it changes. At commit the [`Sequencer`] groups it with others into an epoch, makes
//! that durable, and publishes the next world.

mod graph;
mod holds;
mod locks;
mod pending;
mod replicas;
mod rewrite;
mod row_set;
mod sequencer;
mod signals;
#[cfg(test)]
mod tests;
mod transaction;
mod view;
mod world;

pub use holds::{EVERY_RELATION, YOUTH};
pub use locks::{Key, ListedLock, Mode, Wait};
pub use replicas::{LogEnd, Replicas, Term};
pub use sequencer::{Progress, Published, Sequencer};
pub use signals::{Interest, Watch};
pub use transaction::{LockMark, Savepoint, Transaction};
pub use view::{RowScan, View};
pub use world::{Cell, World};
