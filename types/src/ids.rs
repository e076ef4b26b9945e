//! The numbers that name things and moments.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Microseconds: a duration, or a time counted from 1970-01-01 00:00. `MIN` and `MAX` are the two infinities.
pub type Micros = i64;

/// The position of a change in its stream: 0, 1, 2, ... in commit order.
pub type Offset = u64;

/// Names a catalog object for ever: ids are never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Oid(pub u32);

/// One group commit. Epochs are numbered in the order in which they became durable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl fmt::Display for Oid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
