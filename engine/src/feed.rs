//! Feeds a dataflow from its inputs: first their rows at one epoch, then their changes, with no gap and no repeat.

use std::ops::Range;
use std::sync::Arc;

use freshet_dataflow::{Dataflow, Frontier, Input, SourceClock, StepReport};
use freshet_plan::Scan;
use freshet_state::Space;
use freshet_storage::Version;
use freshet_txn::World;
use freshet_types::{Delta, Interrupt, Micros, Offset, Oid, Result, bail};

use crate::offsets::resume_offset;
use crate::{lineage, parts};
use freshet_catalog::Catalog;

/// A world whose relevant derived streams have caught up, with what a step may know of the clock.
pub struct Moment<'a> {
    pub world: &'a World,
    pub catalog: &'a Catalog,
    pub time: Micros,
    pub holds: &'a [(Oid, Micros)],
    pub downtime: Micros,
    pub interrupt: &'a Interrupt,
}

pub type Sink<'a> = dyn FnMut(Delta) -> Result<()> + 'a;

pub struct Feed {
    pub dataflow: Dataflow,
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

fn end_of(world: &World, relation: Oid) -> Offset {
    world.version(relation).map_or(0, |version| version.next_offset())
}

impl Feed {
    /// A feed whose dataflow has had the inputs as they are in `world`, or is about to through [`rows`](Self::rows).
    pub fn new(dataflow: Dataflow, space: Space, inputs: &[Oid], world: &World) -> Self {
        let cursors = inputs.iter().map(|&input| (input, end_of(world, input))).collect();
        Self { dataflow, has_started: !space.is_fresh(), space, cursors, time: world.time }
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
    pub fn rows(&mut self, moment: &Moment, pieces: Range<usize>, out: &mut Sink) -> Result<StepReport> {
        self.step(moment, Portion::Rows(pieces), moment.time, true, out)
    }

    /// Takes all that is new in the moment's world as one step.
    pub fn advance(&mut self, moment: &Moment, out: &mut Sink) -> Result<StepReport> {
        let ends: Vec<_> = self.cursors.iter().map(|cursor| end_of(moment.world, cursor.0)).collect();
        self.step(moment, Portion::Changes(&ends), moment.time, true, out)
    }

    /// For a dataflow that keeps no state and has one input: takes these changes, whether or not it has had them.
    pub fn between(&mut self, moment: &Moment, offsets: Range<Offset>, out: &mut Sink) -> Result<StepReport> {
        self.cursors.iter_mut().for_each(|cursor| cursor.1 = offsets.start);
        self.step(moment, Portion::Changes(&[offsets.end]), moment.time, false, out)
    }

    /// Takes the earliest epoch that the dataflow has not had, if there is one.
    pub fn next_epoch(&mut self, moment: &Moment, out: &mut Sink) -> Result<Option<StepReport>> {
        let versions = self.resume(moment)?;
        let stamps =
            versions.iter().zip(&self.cursors).filter_map(|(version, cursor)| (*version)?.stamp(cursor.1).transpose());
        let Some(stamp) = stamps.collect::<Result<Vec<_>>>()?.into_iter().min_by_key(|stamp| stamp.epoch) else {
            return Ok(None);
        };
        let end = |(version, cursor): (&Option<&Arc<Version>>, &(Oid, Offset))| {
            version.map_or(Ok(cursor.1), |version| Ok(version.epoch_end(stamp.epoch)?.max(cursor.1)))
        };
        let ends = versions.iter().zip(&self.cursors).map(end).collect::<Result<Vec<_>>>()?;
        self.step(moment, Portion::Changes(&ends), stamp.time, false, out).map(Some)
    }

    /// For a dataflow that only filters and projects one stream: takes its next commit, or as many commits of
    /// insertions as share a block, since those need no netting.
    pub fn next_commits(&mut self, moment: &Moment, out: &mut Sink) -> Result<Option<StepReport>> {
        let (Some(&Some(version)), Some(&(_, start))) = (self.resume(moment)?.first(), self.cursors.first()) else {
            return Ok(None);
        };
        let Some(changes) = version.changes(start..Offset::MAX, &[])? else { return Ok(None) };
        let insertions = (0..changes.delta.len()).take_while(|&row| changes.delta.weight(row) > 0).count() as u64;
        let first = changes.offsets.start;
        let end = if insertions > 0 { first + insertions } else { version.commit_end(first)? };
        self.step(moment, Portion::Changes(&[end]), moment.time, false, out).map(Some)
    }

    /// Each input's version, having checked that it still has the changes that come next.
    fn resume<'a>(&mut self, moment: &Moment<'a>) -> Result<Vec<Option<&'a Arc<Version>>>> {
        let resume = |(relation, offset): &mut (Oid, Offset)| {
            let version = moment.world.version(*relation);
            if let Some(version) = version {
                *offset = resume_offset(version, moment.catalog.name_of(*relation), *offset)?;
            }
            Ok(version)
        };
        self.cursors.iter_mut().map(resume).collect()
    }

    fn step(
        &mut self,
        moment: &Moment,
        portion: Portion,
        time: Micros,
        is_current: bool,
        out: &mut Sink,
    ) -> Result<StepReport> {
        self.time = self.time.max(time);
        let is_first = !std::mem::replace(&mut self.has_started, true);
        let (cursors, space, time) = (&self.cursors[..], &self.space, self.time);
        let report = self
            .dataflow
            .step(&mut FeedInput { moment, cursors, portion: &portion, space, time, is_first, is_current }, out)?;
        if let Portion::Changes(ends) = portion {
            self.cursors.iter_mut().zip(ends).for_each(|(cursor, end)| cursor.1 = *end);
        }
        Ok(report)
    }
}

struct FeedInput<'a> {
    moment: &'a Moment<'a>,
    cursors: &'a [(Oid, Offset)],
    portion: &'a Portion<'a>,
    space: &'a Space,
    time: Micros,
    is_first: bool,
    /// Whether the step ends at the moment's world. What that says of time does not hold for earlier epochs.
    is_current: bool,
}

impl Input for FeedInput<'_> {
    fn time(&self) -> Micros {
        self.time
    }

    fn is_first(&self) -> bool {
        self.is_first
    }

    fn downtime(&self) -> Micros {
        self.moment.downtime
    }

    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        let input = self.cursors.iter().position(|cursor| cursor.0 == scan.relation);
        // A relation whose transaction has yet to commit is empty.
        let (Some(input), Some(version)) = (input, self.moment.world.version(scan.relation)) else {
            return Ok(Box::new(std::iter::empty()));
        };
        let mut offsets = match self.portion {
            Portion::Rows(pieces) => {
                return Ok(Box::new(
                    version.scan_pieces(parts(scan), pieces.clone()).map(|batch| batch.map(Delta::inserts)),
                ));
            }
            Portion::Changes(ends) if self.cursors[input].1 >= ends[input] => return Ok(Box::new(std::iter::empty())),
            Portion::Changes(ends) => self.cursors[input].1..ends[input],
        };
        let (parts, is_append_only) = (parts(scan), scan.append_only);
        let mut next = move || {
            let Some(changes) = version.changes(offsets.clone(), &parts)? else { return Ok(None) };
            if is_append_only && changes.delta.weights.is_some() {
                bail!(INTERNAL_ERROR, "internal error: an append-only stream retracted a row");
            }
            offsets.start = changes.offsets.end;
            Ok(Some(changes.delta))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }

    fn clock(&self, relation: Oid) -> SourceClock {
        let Moment { world, catalog, holds, .. } = self.moment;
        let lineage = lineage(world, relation);
        let bases = lineage.iter().filter_map(|id| catalog.relation(*id).ok()).filter(|relation| relation.is_base());
        let mut clock = SourceClock::default();
        clock.max_future = bases.map(|relation| relation.options.max_future).max().unwrap_or(clock.max_future);
        if let Some(version) = world.version(relation).filter(|_| self.is_current) {
            let status = &version.status;
            clock.stamped =
                status.newest.iter().filter_map(|newest| Some((newest.slot, newest.stamp_offset?))).collect();
            clock.frontiers = status.frontiers.clone();
            clock.hold = holds.iter().filter(|hold| lineage.contains(&hold.0)).map(|hold| hold.1).min();
            clock.advanced_to = lineage.iter().filter_map(|id| world.version(*id)?.status.advanced_to).max();
        } else if let Some(version) = world.version(relation) {
            // The slots are still window bounds, but of how far they had got then, nothing is known.
            clock.frontiers = version.status.frontiers.iter().map(|&(slot, _)| (slot, Frontier::default())).collect();
        }
        clock
    }

    fn check(&self) -> Result<()> {
        self.moment.interrupt.check()
    }

    fn must_evict(&self) -> bool {
        self.space.must_evict()
    }
}
