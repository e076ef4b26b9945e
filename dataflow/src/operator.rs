//! The tree of operators, and what they share during a step.
//!
//! An operator runs its inputs, which hand it their changes a chunk at a time, and hands its own to its parent in the
//! same way. What it hands on need not be net, but it never retracts a row before adding it, and neither the rows nor
//! their order may depend on what happens to be cached.

use std::time::{Duration, Instant};

use freshet_plan::ColumnId;
use freshet_state::{Direction, Space};
use freshet_types::{Context, Delta, Error, Micros, Oid, Result, Type, text};
use freshet_window::{Observation, Tick};

use crate::cancel::Canceller;
use crate::failures::Failures;
use crate::input::{Input, LateRow, SourceClock, StepReport};
use crate::mapping::Mapper;
use crate::state::Cache;

/// How many late rows are kept for people to look at.
pub const LATE_SAMPLE: usize = 100;

/// EXPLAIN holds up the dataflow while it measures stored state, so it stops at this many keys of an operator.
const MOST_MEASURED_KEYS: usize = 200_000;

pub struct Step<'a> {
    pub input: &'a dyn Input,
    pub tick: Tick,
    /// The time of the dataflow's first step.
    pub started_at: Micros,
    pub context: &'a Context,
    pub failures: &'a mut Failures,
    /// Any part of the dataflow's space, for its account.
    pub space: &'a Space,
    pub report: StepReport,
    /// What the watched time columns did, from the operators that have finished.
    pub observations: Vec<(ColumnId, Observation)>,
    pub mappers: &'a [Mapper],
}

impl Step<'_> {
    /// Where a long step can be cancelled, and gives memory back.
    pub fn pause(&mut self, cache: &mut dyn Cache) -> Result<()> {
        self.input.check()?;
        if self.input.must_evict() {
            self.failures.evict()?;
            cache.evict()?;
            self.space.check_fits(cache.cached_bytes())?;
        }
        Ok(())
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
        self.failures.add(&Failures::encode(error)?, &data, delta.weight(row))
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

pub trait Operator: Cache + Send {
    /// Runs each of `inputs` once.
    fn step(&mut self, inputs: &mut [Node], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()>;

    /// Its line in EXPLAIN: its name, the `detail` of its node in the plan, and the state that it keeps.
    fn describe(&self, detail: &str) -> String;

    /// When the clock alone would make it emit or free something.
    fn deadline(&self) -> Option<Micros> {
        None
    }

    fn watermark(&self) -> Option<Micros> {
        None
    }
}

pub struct Node {
    operator: Box<dyn Operator>,
    inputs: Vec<Node>,
    canceller: Option<Canceller>,
    /// For EXPLAIN, as is `space`.
    detail: String,
    space: Space,
    changes: u64,
    /// With its inputs' time. Only EXPLAIN reads it.
    busy: Duration,
}

impl Node {
    pub fn new(operator: Box<dyn Operator>, inputs: Vec<Node>, detail: String, space: Space, cancels: bool) -> Self {
        Self {
            operator,
            inputs,
            canceller: cancels.then(Canceller::default),
            detail,
            space,
            changes: 0,
            busy: Duration::ZERO,
        }
    }

    /// Never hands on an empty chunk.
    pub fn run(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut since = Instant::now();
        self.operator.step(&mut self.inputs, step, &mut |step, delta| {
            if delta.is_empty() {
                return Ok(());
            }
            self.changes += delta.len() as u64;
            self.busy += since.elapsed();
            match &mut self.canceller {
                Some(canceller) => canceller.push(delta, |delta| out(step, delta))?,
                None => out(step, delta)?,
            }
            since = Instant::now();
            Ok(())
        })?;
        self.busy += since.elapsed();
        if let Some(canceller) = &mut self.canceller {
            canceller.drain(|delta| out(step, delta))?;
        }
        // Its parent may go on for long, and cannot reach these caches.
        if step.input.must_evict() { self.operator.evict() } else { Ok(()) }
    }

    /// The least of what `ask` gives for the operators of this tree.
    pub fn least(&self, ask: fn(&dyn Operator) -> Option<Micros>) -> Option<Micros> {
        self.inputs.iter().filter_map(|input| input.least(ask)).chain(ask(self.operator.as_ref())).min()
    }

    fn stored_bytes(&self) -> String {
        let (mut keys, mut bytes) = (0, 0);
        let scanned = self.space.scan(&[], None, Direction::Forward, |key, value| {
            (keys, bytes) = (keys + 1, bytes + key.len() + value.len());
            Ok(keys < MOST_MEASURED_KEYS)
        });
        if scanned.is_ok() && keys < MOST_MEASURED_KEYS { bytes.to_string() } else { format!("at least {bytes}") }
    }

    pub fn explain(&self, depth: usize, analyze: bool, lines: &mut Vec<String>) {
        let arrow = if depth == 0 { String::new() } else { format!("{}->  ", " ".repeat(depth * 6 - 4)) };
        let mut line = format!("{arrow}{}", self.operator.describe(&self.detail));
        if analyze {
            let own = self.busy.saturating_sub(self.inputs.iter().map(|input| input.busy).sum());
            let (rows, time, bytes) = (self.changes, own.as_secs_f64() * 1000.0, self.operator.cached_bytes());
            line += &format!(
                " (rows={rows} time={time:.3} ms state={bytes} bytes in memory, {} on disk)",
                self.stored_bytes()
            );
        }
        lines.push(line);
        self.inputs.iter().for_each(|input| input.explain(depth + 1, analyze, lines));
    }
}

crate::state::caches!(Node: operator, inputs);
