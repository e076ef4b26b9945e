//! How a scan has been told to read.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use freshet_plan::IndexRange;
use freshet_types::Value;

#[derive(Clone)]
pub(crate) enum Way {
    Plain,
    /// Only these pieces.
    Pieces(Range<usize>),
    /// Only the partners of some rows.
    Probe(IndexRange<Value>),
    Walk(Arc<Page>),
}

/// What an `ORDER BY ... LIMIT` and the scan that walks an index for it tell each other.
pub(crate) struct Page {
    pub wanted: usize,
    /// How many rows have reached the sort.
    pub passed: AtomicUsize,
    pub gave_up: Arc<AtomicBool>,
}
