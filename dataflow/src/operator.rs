//! Operators, and what they share during a step.
//!
//! An operator runs its inputs, which hand it their changes a chunk at a time, and hands its own to its parent in the
//! same way. What it hands on need not be net, but it never retracts a row before adding it, and neither the rows nor
//! their order may depend on what happens to be cached.

use std::sync::Arc;

use freshet_plan::ColumnId;
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Context, Delta, Error, Micros, Oid, Result, Type, text};
use freshet_window::{Observation, Tick};

use crate::failures::{Cause, Failures};
use crate::input::{Input, LATE_SAMPLE, LateRow, SourceClock, StepReport};
use crate::mapping::Mapper;
use crate::state::Cache;

pub struct Step<'a> {
    pub input: &'a dyn Input,
    pub tick: Tick,
    /// The time of the dataflow's first step.
    pub started_at: Micros,
    /// Whether any row was failing when the step began.
    pub had_failures: bool,
    pub context: &'a Context,
    pub failures: &'a mut Failures,
    /// Where failures go, in a shard or a part that runs [apart](crate::apart).
    pub outlet: Option<&'a Outlet<'a>>,
    /// Any part of the dataflow's space, for its account.
    pub space: &'a Space,
    pub report: StepReport,
    /// What the watched time columns did, from the operators that have finished.
    pub observations: Vec<(ColumnId, Observation)>,
    pub mappers: &'a [Mapper],
    /// Of the rows at hand.
    pub sources: Sources,
}

/// The relations of which every row holds a part.
#[derive(Clone, Default)]
pub struct Sources {
    /// For the rows that one input gives an operator.
    pub row: Arc<[Oid]>,
    /// For pairs of rows from both.
    pub pair: Arc<[Oid]>,
}

impl Step<'_> {
    /// Where a long step can be cancelled, and gives memory back.
    pub fn pause(&mut self, cache: &mut dyn Cache) -> Result<()> {
        self.input.check()?;
        self.pass_on_failures()?;
        if self.input.must_evict() {
            self.failures.evict()?;
            cache.evict()?;
            self.space.check_fits(cache.cached_bytes())?;
        }
        Ok(())
    }

    /// So that they do not pile up in a part that has no chunk to hand on.
    pub fn pass_on_failures(&mut self) -> Result<()> {
        let Some(outlet) = self.outlet.filter(|_| self.failures.has_forwarded()) else { return Ok(()) };
        outlet(Handover::of(self, None))
    }

    /// ADVANCE TO is only for the windows that were running then.
    pub fn clock(&self, relation: Oid) -> SourceClock {
        let clock = self.input.clock(relation);
        SourceClock { advanced_to: clock.advanced_to.filter(|_| clock.advanced_at > self.started_at), ..clock }
    }

    pub fn observation(&self, column: ColumnId) -> Observation {
        if let Some(mapper) = self.mappers.iter().find(|mapper| mapper.id == column) {
            return mapper.map(self.observation(mapper.source));
        }
        self.observations.iter().find(|(id, _)| *id == column).map(|(_, seen)| *seen).unwrap_or_default()
    }

    pub fn describe(&self, types: &[Type], delta: &Delta, row: usize) -> String {
        text::describe_row(types, delta.batch.columns(), row, self.context)
    }

    pub fn fail(&mut self, error: &Error, types: &[Type], delta: &Delta, row: usize) -> Result<()> {
        let data = self.describe(types, delta, row);
        let others: Vec<_> = self.sources.row.iter().map(|&input| (input, self.input.kept(input).end)).collect();
        self.failures.add(&Failures::encode(error)?, &data, delta.weight(row), &others)
    }

    /// Runs `work`, whose rows are pairs from both of the operator's inputs.
    pub fn on_pairs<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.sources.row, &mut self.sources.pair);
        let outcome = work(self);
        std::mem::swap(&mut self.sources.row, &mut self.sources.pair);
        outcome
    }

    /// Reports `rows` of `delta`, each given with its time.
    pub fn late(&mut self, types: &[Type], delta: &Delta, rows: &[(usize, Option<Micros>)], watermark: Micros) {
        self.report.late_count += rows.iter().map(|&(row, _)| delta.weight(row).unsigned_abs()).sum::<u64>();
        for &(row, event_time) in &rows[rows.len().saturating_sub(LATE_SAMPLE)..] {
            let (watermark, data) = ((watermark != Micros::MIN).then_some(watermark), self.describe(types, delta, row));
            self.report.late.push(LateRow { event_time, watermark, data });
        }
        self.report.late.drain(..self.report.late.len().saturating_sub(LATE_SAMPLE));
    }
}

/// Takes an operator's changes.
pub type Sink<'a> = dyn FnMut(&mut Step<'_>, Delta) -> Result<()> + 'a;

/// What a part that runs [apart](crate::apart) has done since the last of these, in this order.
#[derive(Clone)]
pub struct Handover {
    pub failures: Vec<Vec<u8>>,
    pub report: StepReport,
    pub cause: Cause,
    pub chunk: Option<Delta>,
}

pub type Outlet<'a> = dyn Fn(Handover) -> Result<()> + 'a;

impl Handover {
    /// Takes it out of the part's own step.
    pub fn of(step: &mut Step<'_>, chunk: Option<Delta>) -> Self {
        let (failures, report) = (step.failures.take_forwarded(), std::mem::take(&mut step.report));
        Self { failures, report, cause: step.failures.cause, chunk }
    }

    /// Does the same to `step`.
    pub fn apply(self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.failures.iter().try_for_each(|piece| step.failures.absorb(piece))?;
        step.failures.cause = self.cause;
        step.report.absorb(self.report);
        step.pass_on_failures()?;
        self.chunk.map_or(Ok(()), |chunk| out(step, chunk))
    }
}

pub trait Operator: Cache + Send {
    /// Runs each of `inputs` once.
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()>;

    /// Its line in EXPLAIN: its name, the `detail` of its node in the plan, and the state that it keeps.
    fn describe(&self, detail: &str) -> String;

    /// When the clock alone would make it emit or free something.
    fn deadline(&self) -> Option<Micros> {
        None
    }

    fn watermark(&self) -> Option<Micros> {
        None
    }

    /// Drops all that it keeps under these keys, and retracts nothing. It is called between steps.
    fn forget(&mut self, _keys: &Packed) -> Result<()> {
        Err(Error::internal("an operator that has no keys was told to forget some"))
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        None
    }
}

/// An operator that holds rows back until its watermark has passed them: a window, or a join with `final_only`.
pub trait Closer {
    /// It has emitted all up to here.
    fn closed_until(&self) -> Micros;

    /// Has the steps from now on leave its watermark at this time, or with `None` move it as usual.
    fn pin(&mut self, at: Option<Micros>);

    /// Rows from before this time bear on nothing that it has yet to emit.
    fn open_from(&mut self) -> Result<Micros>;
}

/// What an operator reads: the nodes below it, by number.
pub trait Ports {
    fn run(&mut self, port: usize, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()>;
}

pub type Inputs<'a> = dyn Ports + 'a;
