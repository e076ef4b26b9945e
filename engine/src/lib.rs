//! Keeps derived streams current, each at its own pace, and reads streams as they change.
//!
//! # How a commit reaches a derived stream
//!
//! The sequencer publishes an epoch with an empty cell for each stream that the epoch concerns. The `board` gives each
//! of those a *turn*, which holds all that the step may know: the time, and where its inputs' changes end. A worker of
//! the `pool` takes a stream's turns in order, steps its `stream`, and fills the cells. Readers wait only for the
//! cells of what they read. So a stream that is an hour behind has a long list of turns, and nothing else waits.
//!
//! # How one outlasts a crash
//!
//! A stream is *saved* between two of its steps, when a checkpoint asks. The checkpoint does not wait for a long step.
//! It takes each stream's last save, whatever its epoch, with the turns since then and the changes that they read:
//!
//! ```text
//! epoch        10   11   12   13   14        a checkpoint at 14 keeps
//! cheap         .    t    .    t    t save   the save
//! slow        save   t    t····                its save at 10, turns 11 to 14, and its input's changes since 10
//! ```
//!
//! After a restart `slow` takes turns 11 to 14 again, and then those that the log gives. Steps are deterministic, so
//! it makes the same changes at the same offsets. Recovery is no special case.
//!
//! # Reading
//!
//! A [`Feed`] gives a dataflow the rows that exist and then each epoch; push queries and derived streams both use it.
//! A [`Replay`] gives one stream's changes with their offsets, for `FROM OFFSET` and subscriptions.

mod board;
mod checkpoints;
mod columns;
mod crews;
mod engine;
mod feed;
mod gate;
mod lineage;
mod moment;
mod offsets;
mod pool;
mod replay;
mod stream;
pub mod threads;
mod ticks;
mod turn;
mod worker;

pub use board::StreamLoad;
pub use columns::{part, parts, with_proc_time};
pub use crews::{Client, Crews};
pub use engine::Engine;
pub use feed::{Feed, Progress, Upstream};
pub use lineage::{SeenBy, check_health, descendants, lineage, pause_over, paused_error};
pub use moment::Moment;
pub use offsets::{resume_offset, start_offset};
pub use pool::waiting;
pub use replay::{Piece, Replay, states};
pub use stream::{Definition, Doubt, Stream, cannot_keep};
