//! Sources from Kafka, and sinks to it.

mod sink;
mod source;
mod target;
mod writer;

pub(super) use self::sink::send;
pub(super) use self::source::{follow, hold_target};
