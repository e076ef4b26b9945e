//! Keeps derived streams current, and reads streams as they change.

mod columns;
mod copies;
mod derived;
mod feed;
mod lineage;
mod offsets;
mod replay;
mod threads;

pub use columns::{parts, with_proc_time};
pub use copies::for_each_copy;
pub use derived::{Definition, Engine, Stream};
pub use feed::{Feed, Moment};
pub use lineage::{check_health, lineage};
pub use offsets::{resume_offset, start_offset};
pub use replay::{Piece, Replay, states};
pub use threads::spawn_blocking;
