//! What a dataflow is given in a step, and what it reports. It knows nothing else of the world.

use std::ops::Range;

use freshet_plan::{Scan, ScanColumn};
use freshet_types::{Delta, Micros, Offset, Oid, Result};
use freshet_window::Frontier;
use serde::{Deserialize, Serialize};

/// How many late rows are kept for people to look at.
pub const LATE_SAMPLE: usize = 100;

/// One epoch, as a dataflow sees it. Replay must give the same answers, except from the last three.
pub trait Input {
    /// The epoch's clock. It never goes back.
    fn time(&self) -> Micros;

    /// Whether the changes are the rows that already exist, which are never late. True for exactly one step.
    fn is_first(&self) -> bool;

    /// Not zero in the first step after a restart. It does not count as idle time.
    fn downtime(&self) -> Micros;

    /// The changes to `scan.columns`, leaving out `ProcTime`, which the dataflow fills. It may be asked twice, and may
    /// be cut into chunks anywhere. No row is retracted before it was added.
    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>>;

    /// Of the step's changes to a relation, if it has any, is given all of them, and they are not the rows that exist.
    fn offsets(&self, _relation: Oid) -> Option<Range<Offset>> {
        None
    }

    fn clock(&self, relation: Oid) -> SourceClock;

    /// From the first row that retention has left, to the end of the step's changes.
    fn kept(&self, relation: Oid) -> Range<Offset>;

    /// Fails if the step should be abandoned.
    fn check(&self) -> Result<()>;

    /// Whether caches are over budget. Asked between chunks.
    fn must_evict(&self) -> bool;

    /// Itself, if the step has enough changes to be worth more threads. Those call all but `check`.
    fn if_large(&self) -> Option<&(dyn Input + Sync)> {
        None
    }
}

/// What moves a stream's time, other than its rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SourceClock {
    /// The slots whose newest time, as of this step, the server stamped, each with how far its stamps are ahead of UTC.
    pub stamped: Vec<(usize, Micros)>,
    /// The earliest `now()` of a transaction that has written to it, or may yet.
    pub hold: Option<Micros>,
    /// In steps before this time a source has a backlog, and rows move no watermark.
    pub held_until: Micros,
    /// The last ADVANCE TO, and when it was committed.
    pub advanced_to: Option<Micros>,
    pub advanced_at: Micros,
    pub max_future: Micros,
    /// For a derived stream, by slot: what [`Dataflow::frontiers`](crate::Dataflow::frontiers) gave.
    pub frontiers: Vec<(usize, Frontier)>,
}

impl Default for SourceClock {
    fn default() -> Self {
        let (stamped, frontiers) = Default::default();
        Self {
            stamped,
            hold: None,
            held_until: 0,
            advanced_to: None,
            advanced_at: 0,
            max_future: 600_000_000,
            frontiers,
        }
    }
}

impl SourceClock {
    pub(crate) fn stamp_offset(&self, column: ScanColumn) -> Option<Micros> {
        let ScanColumn::Slot(slot) = column else { return Some(0) };
        self.stamped.iter().find(|(other, _)| *other == slot).map(|(_, offset)| *offset)
    }
}

/// A change that came for a freed window, or that has no finite time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LateRow {
    pub event_time: Option<Micros>,
    pub watermark: Option<Micros>,
    /// The columns that the window reads.
    pub data: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepReport {
    /// A sample.
    pub late: Vec<LateRow>,
    pub late_count: u64,
    /// Whether a row was retracted that the dataflow never had. Such a retraction is passed over.
    pub has_unmatched: bool,
}

impl StepReport {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.late.extend(other.late);
        self.late.drain(..self.late.len().saturating_sub(LATE_SAMPLE));
        self.late_count += other.late_count;
        self.has_unmatched |= other.has_unmatched;
    }

    /// As [`absorb`](Self::absorb), of a report that came neither before nor after. Which late rows are kept does not depend on the order.
    pub(crate) fn merge(&mut self, mut other: Self) {
        if !other.late.is_empty() {
            other.late.append(&mut self.late);
            other.late.sort_unstable();
        }
        self.absorb(other);
    }
}
