//! Feeds a dataflow from its inputs: first their rows at one epoch, then their changes, with no gap and no repeat.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::BooleanArray;
use freshet_dataflow::{Dataflow, Frontier, Input, SourceClock, StepReport};
use freshet_plan::Scan;
use freshet_state::Space;
use freshet_storage::{Part, Version, as_ids};
use freshet_txn::YOUTH;
use freshet_types::{BATCH_ROWS, Delta, Epoch, Micros, Offset, Oid, Result, bail};

use crate::columns::parts;
use crate::offsets::resume_offset;

/// A step of fewer changes is over too soon for more threads to pay: at 50,000, beside a COPY on two cores, they cost up to a tenth.
const LARGE_STEP: u64 = 16 * BATCH_ROWS as u64;

/// A query's inputs at one epoch, with what a step may know of the clock.
pub trait Upstream: Sync {
    /// The epoch, and when it was committed.
    fn commit(&self) -> (Epoch, Micros);

    fn time(&self) -> Micros;

    /// How long the server was down before the epoch.
    fn downtime(&self) -> Micros;

    /// A version that has the changes up to [`end`](Self::end), and perhaps later ones. `None` for a relation whose
    /// transaction has yet to commit, which is empty.
    fn version(&self, input: Oid) -> Option<&Arc<Version>>;

    fn end(&self, input: Oid) -> Offset;

    /// Retention has forgotten the input's rows before this.
    fn floor(&self, input: Oid) -> Offset;

    fn clock(&self, input: Oid) -> SourceClock;

    fn name(&self, input: Oid) -> &str;

    /// Fails if the step should be abandoned.
    fn check(&self) -> Result<()>;
}

pub type Sink<'a> = dyn FnMut(Delta) -> Result<()> + 'a;

/// How far a feed has got with the rows that exist. Any thread may look.
#[derive(Default)]
pub struct Progress {
    pub read: AtomicU64,
    pub total: AtomicU64,
}

pub struct Feed {
    pub dataflow: Dataflow,
    pub progress: Arc<Progress>,
    /// The inputs that had forgotten rows when it took those that exist. It cannot tell which forgotten ones it has had.
    pub joined_late: Vec<Oid>,
    space: Space,
    /// Each input, and the offset of its first change that the dataflow has not had.
    cursors: Vec<(Oid, Offset)>,
    time: Micros,
    has_started: bool,
}

/// What one step reads.
enum Portion<'a> {
    /// These pieces of the rows that exist.
    Rows(Range<usize>),
    /// Each input's changes up to these offsets.
    Changes(&'a [Offset]),
}

impl Feed {
    /// A feed whose dataflow has had each input up to its offset, or is about to through [`rows`](Self::rows).
    pub fn at(dataflow: Dataflow, space: Space, cursors: Vec<(Oid, Offset)>, time: Micros) -> Self {
        Self {
            dataflow,
            progress: Arc::default(),
            joined_late: Vec::new(),
            has_started: !space.is_fresh(),
            space,
            cursors,
            time,
        }
    }

    /// Of its last step.
    pub fn time(&self) -> Micros {
        self.time
    }

    /// Passes over changes to the input at this place that are known not to matter.
    pub fn skip_input_to(&mut self, at: usize, offset: Offset) {
        self.cursors[at].1 = self.cursors[at].1.max(offset);
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn cursors(&self) -> &[(Oid, Offset)] {
        &self.cursors
    }

    /// Passes over changes that are known not to matter.
    pub fn skip_to(&mut self, offset: Offset) {
        self.cursors.iter_mut().for_each(|cursor| cursor.1 = cursor.1.max(offset));
    }

    /// Gives the dataflow the rows that exist. Only one that keeps no state may take them in several calls.
    pub fn rows(&mut self, upstream: &dyn Upstream, pieces: Range<usize>, out: &mut Sink) -> Result<StepReport> {
        if !pieces.is_empty() {
            self.joined_late =
                self.cursors.iter().map(|cursor| cursor.0).filter(|&input| upstream.floor(input) > 0).collect();
        }
        self.step(upstream, Portion::Rows(pieces), upstream.time(), true, out)
    }

    /// Takes all that is new as one step.
    pub fn advance(&mut self, upstream: &dyn Upstream, out: &mut Sink) -> Result<StepReport> {
        let ends: Vec<_> = self.cursors.iter().map(|cursor| upstream.end(cursor.0).max(cursor.1)).collect();
        self.step(upstream, Portion::Changes(&ends), upstream.time(), true, out)
    }

    /// Takes a step in which only the clock moves, up to the upstream's time.
    pub fn idle(&mut self, upstream: &dyn Upstream, out: &mut Sink) -> Result<StepReport> {
        let ends: Vec<_> = self.cursors.iter().map(|cursor| cursor.1).collect();
        self.step(upstream, Portion::Changes(&ends), upstream.time(), false, out)
    }

    /// For a dataflow that keeps no state and has one input: takes these changes, whether or not it has had them.
    pub fn between(&mut self, upstream: &dyn Upstream, offsets: Range<Offset>, out: &mut Sink) -> Result<StepReport> {
        self.cursors.iter_mut().for_each(|cursor| cursor.1 = offsets.start);
        self.step(upstream, Portion::Changes(&[offsets.end]), upstream.time(), false, out)
    }

    /// Takes the earliest epoch that the dataflow has not had, if there is one.
    pub fn next_epoch(&mut self, upstream: &dyn Upstream, out: &mut Sink) -> Result<Option<StepReport>> {
        self.next_epoch_before(upstream.commit().0.next(), upstream, out)
    }

    pub(crate) fn next_epoch_before(
        &mut self,
        end: Epoch,
        upstream: &dyn Upstream,
        out: &mut Sink,
    ) -> Result<Option<StepReport>> {
        let versions = self.resume(upstream)?;
        let unread = versions.iter().zip(&self.cursors).filter(|(_, cursor)| cursor.1 < upstream.end(cursor.0));
        let stamps = unread.filter_map(|(version, cursor)| (*version)?.stamp(cursor.1).transpose());
        let Some(stamp) = stamps
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|stamp| stamp.epoch < end)
            .min_by_key(|stamp| stamp.epoch)
        else {
            return Ok(None);
        };
        let end = |(version, cursor): (&Option<&Arc<Version>>, &(Oid, Offset))| {
            version.map_or(Ok(cursor.1), |version| Ok(version.epoch_end(stamp.epoch)?.max(cursor.1)))
        };
        let ends = versions.iter().zip(&self.cursors).map(end).collect::<Result<Vec<_>>>()?;
        let is_last = self.cursors.iter().zip(&ends).all(|(cursor, &end)| end >= upstream.end(cursor.0));
        self.step(upstream, Portion::Changes(&ends), stamp.time, is_last, out).map(Some)
    }

    /// For a dataflow that only filters and projects one stream: takes its next commit, or as many commits of
    /// insertions as share a block, since those need no netting.
    pub fn next_commits(&mut self, upstream: &dyn Upstream, out: &mut Sink) -> Result<Option<StepReport>> {
        let (Some(&Some(version)), Some(&(_, start))) = (self.resume(upstream)?.first(), self.cursors.first()) else {
            return Ok(None);
        };
        let Some(changes) = version.changes(start..Offset::MAX, &[])? else { return Ok(None) };
        let insertions = (0..changes.delta.len()).take_while(|&row| changes.delta.weight(row) > 0).count() as u64;
        let first = changes.offsets.start;
        let end = if insertions > 0 { first + insertions } else { version.commit_end(first)? };
        self.step(upstream, Portion::Changes(&[end]), upstream.time(), false, out).map(Some)
    }

    /// Each input's version, having checked that it still has the changes that come next.
    fn resume<'a>(&mut self, upstream: &'a dyn Upstream) -> Result<Vec<Option<&'a Arc<Version>>>> {
        let resume = |(relation, offset): &mut (Oid, Offset)| {
            let version = upstream.version(*relation);
            if let Some(version) = version {
                let least = if self.dataflow.only_gauges(*relation) { version.kept_from() } else { 0 };
                *offset = resume_offset(version, upstream.name(*relation), least.max(*offset))?;
            }
            Ok(version)
        };
        self.cursors.iter_mut().map(resume).collect()
    }

    fn step(
        &mut self,
        upstream: &dyn Upstream,
        portion: Portion,
        time: Micros,
        is_current: bool,
        out: &mut Sink,
    ) -> Result<StepReport> {
        self.time = self.time.max(time);
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let (cursors, space, time) = (&self.cursors[..], &self.space, self.time);
        let (keeps_state, progress) = (self.dataflow.keeps_state(), &*self.progress);
        let mut input = FeedInput {
            upstream,
            cursors,
            joined_late: &self.joined_late,
            portion: &portion,
            space,
            time,
            is_first,
            is_current,
            keeps_state,
            progress,
        };
        let report = self.dataflow.step(&mut input, out)?;
        if let Portion::Changes(ends) = portion {
            self.cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.1 = *end);
        }
        Ok(report)
    }
}

struct FeedInput<'a> {
    upstream: &'a dyn Upstream,
    cursors: &'a [(Oid, Offset)],
    joined_late: &'a [Oid],
    portion: &'a Portion<'a>,
    space: &'a Space,
    time: Micros,
    is_first: bool,
    /// Whether the step ends at the upstream's epoch. What that says of time does not hold for earlier epochs.
    is_current: bool,
    keeps_state: bool,
    progress: &'a Progress,
}

/// `delta`, which has the changes at `offsets`, less the retractions of rows that `version` had forgotten.
fn without_forgotten(version: &Version, offsets: Range<Offset>, delta: &Delta) -> Result<Delta> {
    let Some(rows) = version.changes(offsets, &[Part::RowId])? else { return Ok(delta.clone()) };
    delta.filter(&BooleanArray::from_unary(as_ids(rows.delta.batch.column(0)), |id| id >= 0))
}

impl Input for FeedInput<'_> {
    fn time(&self) -> Micros {
        self.time
    }

    fn is_first(&self) -> bool {
        self.is_first
    }

    fn downtime(&self) -> Micros {
        self.upstream.downtime()
    }

    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        let input = self.cursors.iter().position(|cursor| cursor.0 == scan.relation);
        // A relation whose transaction has yet to commit is empty.
        let (Some(input), Some(version)) = (input, self.upstream.version(scan.relation)) else {
            return Ok(Box::new(std::iter::empty()));
        };
        let mut offsets = match self.portion {
            Portion::Rows(pieces) => {
                let rows = version.scan_pieces(parts(scan), pieces.clone()).map(|batch| batch.map(Delta::inserts));
                let count = |rows: &Delta| _ = self.progress.read.fetch_add(rows.len() as u64, Relaxed);
                return Ok(Box::new(rows.map(move |rows| rows.inspect(count))));
            }
            Portion::Changes(ends) if self.cursors[input].1 >= ends[input] => return Ok(Box::new(std::iter::empty())),
            Portion::Changes(ends) => self.cursors[input].1..ends[input],
        };
        // A replaced stream may retract once, which matters only to a query that keeps state.
        let (parts, is_append_only) = (parts(scan), scan.append_only && self.keeps_state);
        let is_late = self.joined_late.contains(&scan.relation);
        let mut next = move || {
            let Some(changes) = version.changes_to(offsets.clone(), &parts)? else { return Ok(None) };
            if is_append_only && changes.delta.weights.is_some() {
                bail!(INTERNAL_ERROR, "internal error: an append-only stream retracted a row");
            }
            offsets.start = changes.offsets.end;
            if is_late && changes.delta.weights.is_some() && !changes.delta.is_empty() {
                return without_forgotten(version, changes.offsets, &changes.delta).map(Some);
            }
            Ok(Some(changes.delta))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn offsets(&self, relation: Oid) -> Option<Range<Offset>> {
        let Portion::Changes(ends) = self.portion else { return None };
        let (cursor, end) = self.cursors.iter().zip(*ends).find(|(cursor, _)| cursor.0 == relation)?;
        // It is not given all the changes of an input that it has joined late, so a copy of those would not do.
        Some(cursor.1..*end).filter(|offsets| !offsets.is_empty() && !self.joined_late.contains(&relation))
    }

    fn clock(&self, relation: Oid) -> SourceClock {
        let clock = self.upstream.clock(relation);
        if self.is_current {
            return clock;
        }
        // The slots are still window bounds, but of how far they had got then, nothing is known.
        let frontiers = clock.frontiers.iter().map(|&(slot, _)| (slot, Frontier::default())).collect();
        // Nor is it known which transactions were open, so every young one is taken to have been.
        let hold = Some(clock.hold.unwrap_or(Micros::MAX).min(self.time - YOUTH));
        SourceClock {
            frontiers,
            hold,
            advanced_to: clock.advanced_to.filter(|_| clock.advanced_at < self.time),
            ..clock
        }
    }

    fn kept(&self, relation: Oid) -> Range<Offset> {
        self.upstream.floor(relation)..self.upstream.end(relation)
    }

    fn check(&self) -> Result<()> {
        self.upstream.check()
    }

    fn must_evict(&self) -> bool {
        self.space.must_evict()
    }

    fn if_large(&self) -> Option<&(dyn Input + Sync)> {
        let changes = |(at, &(relation, start)): (usize, &(Oid, Offset))| match self.portion {
            Portion::Changes(ends) => ends[at].saturating_sub(start),
            Portion::Rows(pieces) if pieces.end < usize::MAX => 0,
            Portion::Rows(_) => self.upstream.version(relation).map_or(0, |version| version.extent().rows),
        };
        (self.cursors.iter().enumerate().map(changes).sum::<u64>() >= LARGE_STEP).then_some(self)
    }
}
