//! A continuous query: its operators, stepped one epoch at a time.

use freshet_plan::Scan;
use freshet_state::Space;
use freshet_types::{Context, Delta, Error, Micros, Oid, Result};
use freshet_window::{Frontier, Tick};
use serde::{Deserialize, Serialize};

use crate::build::Builder;
use crate::failures::Failures;
use crate::input::{Input, LATE_SAMPLE, LateRow, StepReport};
use crate::mapping::Mapper;
use crate::net::Net;
use crate::node::Node;
use crate::operator::{Closer, Sink, Sources, Step};
use crate::physical::{Form, PhysicalNode, PhysicalPlan};
use crate::progress::{GaugeReader, Newest, Origin};
use crate::rows::{Selection, has_retractions};
use crate::spread::{Crew, Spread};
use crate::state::{Cache, Stored};

/// What readers of the result ask about, as of the last step.
#[derive(Default, Serialize, Deserialize)]
struct Summary {
    late_count: u64,
    late_rows: Vec<LateRow>,
    frontiers: Vec<(usize, Frontier)>,
    stamped: Vec<(usize, Micros)>,
    #[serde(default)]
    started_at: Micros,
    /// One for each gauge.
    #[serde(default)]
    newest: Vec<Newest>,
}

enum Body {
    Whole(Box<Node>),
    Spread(Box<Spread>),
}

/// Does the same with either kind of body.
macro_rules! either {
    ($body:expr, $own:ident => $action:expr) => {
        match $body {
            Body::Whole($own) => $action,
            Body::Spread($own) => $action,
        }
    };
}

/// After a step has failed its state is neither before nor after the step, and it must be dropped.
pub struct Dataflow {
    root: Body,
    output: Selection,
    scanned: Vec<Oid>,
    gauges: Vec<GaugeReader>,
    mappers: Vec<Mapper>,
    /// The relations that only gauges read.
    gauged: Vec<Oid>,
    /// The output's columns whose progress it passes on, by position.
    times: Vec<(usize, Vec<Origin>)>,
    is_append_only: bool,
    /// If no operator keeps state, the scans through which alone a retraction can come.
    stateless_scans: Option<Vec<Scan>>,
    uses_clock: bool,
    /// Whether it forgets keys whose rows may yet be retracted.
    has_ttl: bool,
    has_idle_timeout: bool,
    context: Context,
    failures: Failures,
    summary: Stored<Summary>,
    net_space: Space,
    is_transient: bool,
}

impl Dataflow {
    /// It goes on from whatever the same plan left in `space`.
    pub fn open(plan: &PhysicalPlan, context: &Context, space: Space) -> Result<Self> {
        let uses_clock = |node: &PhysicalNode| {
            matches!(node.form, Form::SlidingFilter) || !node.paces().is_empty() || node.has_ttl()
        };
        let open_gauge = |(id, gauge): &(_, _)| GaugeReader::open(*id, gauge, context);
        let retracting_scans = || plan.rel.scans().into_iter().filter(|scan| !scan.append_only).cloned().collect();
        Ok(Self {
            root: if plan.is_divided {
                Body::Spread(Box::new(Spread::open(plan, context, &space)?))
            } else {
                Body::Whole(Box::new(Builder::new(plan, context, &space).build_whole()?))
            },
            output: Selection::new(&plan.rel.columns(), &plan.columns)?,
            scanned: plan.rel.scans().iter().map(|scan| scan.relation).collect(),
            gauges: plan.gauges.iter().map(open_gauge).collect::<Result<_>>()?,
            mappers: plan.mappings.iter().map(|(id, map)| Mapper::open(*id, map, context)).collect::<Result<_>>()?,
            gauged: plan.gauged_relations(),
            times: plan.times.clone(),
            is_append_only: plan.is_append_only,
            stateless_scans: plan.is_stateless.then(retracting_scans),
            uses_clock: plan.root.any(&uses_clock),
            has_ttl: plan.root.any(&PhysicalNode::has_ttl),
            has_idle_timeout: plan.has_idle_timeout(),
            context: context.clone(),
            failures: Failures::new(&space.child(1))?,
            summary: Stored::open(space.child(2))?,
            net_space: space.child(3),
            is_transient: false,
        })
    }

    /// Moves its state into shards, so that a [crew](Self::employ) can run it. `plan` is its own, since [divided](PhysicalPlan::divide).
    /// If this fails, the dataflow must be dropped.
    pub fn divide(&mut self, plan: &PhysicalPlan, space: &Space, check: &dyn Fn() -> Result<()>) -> Result<()> {
        assert!(plan.is_divided && !self.is_spread());
        self.flush()?;
        self.root = Body::Spread(Box::new(Spread::from_whole(plan, &self.context, &space.reopened(), check)?));
        Ok(())
    }

    pub fn is_spread(&self) -> bool {
        matches!(self.root, Body::Spread(_))
    }

    /// Gives one that is spread a way to run its shards elsewhere.
    pub fn employ(&mut self, crew: Box<dyn Crew>) {
        if let Body::Spread(spread) = &mut self.root {
            spread.crew = Some(crew);
        }
    }

    /// The way that it has been given.
    pub fn crew(&mut self) -> Option<&mut Box<dyn Crew>> {
        if let Body::Spread(spread) = &mut self.root { spread.crew.as_mut() } else { None }
    }

    /// Has it hold little of a step in memory without asking, since many push queries may take a large one at once.
    pub fn transient(self) -> Self {
        Self { is_transient: true, ..self }
    }

    /// Takes one epoch. `out` gets its net effect on the result, in bounded chunks, all retractions first.
    pub fn step(&mut self, input: &mut dyn Input, out: &mut dyn FnMut(Delta) -> Result<()>) -> Result<StepReport> {
        let input = &*input;
        let mut net =
            self.may_retract(input)?.then(|| Net::new(&self.output.types, &self.net_space, self.is_transient));
        if input.is_first() {
            self.summary.started_at = input.time();
        }
        // What the clock alone brings about is put down to the first input.
        self.scanned.iter().take(1).for_each(|&first| self.failures.blame(first, input.kept(first).end));
        let mut step = Step {
            input,
            started_at: self.summary.started_at,
            tick: Tick { now: input.time(), downtime: input.downtime(), is_first: input.is_first() },
            had_failures: self.failures.count() > 0,
            context: &self.context,
            failures: &mut self.failures,
            outlet: None,
            report: StepReport::default(),
            observations: Vec::new(),
            mappers: &self.mappers,
            sources: Sources::default(),
            space: &self.net_space,
        };
        self.summary.newest.resize_with(self.gauges.len(), Newest::default);
        for (gauge, newest) in self.gauges.iter().zip(&mut self.summary.newest) {
            let seen = gauge.read(&step, newest)?;
            step.observations.push((gauge.id, seen));
        }
        // Netting has next to nothing to do until the step ends.
        let is_netted = net.is_some();
        let emit: &mut Sink<'_> = &mut |_, delta| match (self.output.project(delta)?, &mut net) {
            (delta, Some(net)) => net.push(delta),
            (delta, None) => out(delta),
        };
        match &mut self.root {
            Body::Whole(root) if is_netted => root.run(&mut step, emit)?,
            Body::Whole(root) => root.run_aside(&mut step, emit)?,
            Body::Spread(spread) => spread.run(&mut step, &self.scanned, emit)?,
        }
        net.map_or(Ok(()), |net| net.finish(&|| input.check(), out))?;
        self.summary.note(&step, &self.times);
        let has_unmatched = (self.net_space.take_unmatched() || step.report.has_unmatched) && !self.has_ttl;
        let report = StepReport { has_unmatched, ..step.report };
        if self.failures.count() > 0 {
            self.scanned.iter().try_for_each(|&scanned| self.failures.forget(scanned, input.kept(scanned).start))?;
        }
        Ok(report)
    }

    fn may_retract(&self, input: &dyn Input) -> Result<bool> {
        let Some(scans) = &self.stateless_scans else { return Ok(!self.is_append_only) };
        for scan in scans.iter().filter(|_| !input.is_first()) {
            for delta in input.changes(scan)? {
                if has_retractions(&delta?) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether it reads the relation only for its time, so that it can do without changes that are gone.
    pub fn only_gauges(&self, relation: Oid) -> bool {
        self.gauged.contains(&relation)
    }

    pub fn keeps_state(&self) -> bool {
        self.stateless_scans.is_none()
    }

    /// Whether it never retracts a row.
    pub fn is_append_only(&self) -> bool {
        self.is_append_only
    }

    /// The progress of the result's columns that are bounds of windows, by position.
    pub fn frontiers(&self) -> Vec<(usize, Frontier)> {
        self.summary.frontiers.clone()
    }

    /// The positions of the result's columns whose newest time the server stamped, as in [`crate::SourceClock`].
    pub fn stamped_columns(&self) -> Vec<(usize, Micros)> {
        self.summary.stamped.clone()
    }

    /// The lowest of its operators' watermarks.
    pub fn watermark(&self) -> Option<Micros> {
        either!(&self.root, own => own.watermark())
    }

    /// The operator nearest the result that holds rows back until its watermark has passed them.
    pub fn closer(&mut self) -> Option<&mut dyn Closer> {
        either!(&mut self.root, own => own.closer())
    }

    /// Forgets the rows that have failed so far.
    pub fn forget_failures(&mut self) -> Result<()> {
        self.scanned.iter().try_for_each(|&scanned| self.failures.forget(scanned, u64::MAX))
    }

    /// The clock time at which a step with no changes may emit or free something.
    pub fn next_deadline(&self) -> Option<Micros> {
        either!(&self.root, own => own.deadline())
    }

    /// Whether a step with no changes can do anything: move a watermark or a sliding filter, or pass a frontier on.
    pub fn uses_clock(&self) -> bool {
        self.uses_clock || !self.summary.frontiers.is_empty()
    }

    pub fn has_idle_timeout(&self) -> bool {
        self.has_idle_timeout
    }

    pub fn late_count(&self) -> u64 {
        self.summary.late_count
    }

    /// The latest few.
    pub fn late_rows(&self) -> Vec<LateRow> {
        self.summary.late_rows.clone()
    }

    /// How many rows are failing now.
    pub fn error_count(&self) -> u64 {
        self.failures.count()
    }

    /// Failing rows, each with its error and its number of copies.
    pub fn errors(&mut self, limit: usize) -> Result<Vec<(Error, String, i64)>> {
        self.failures.list(limit)
    }

    /// Writes all state to its space.
    pub fn flush(&mut self) -> Result<()> {
        either!(&mut self.root, own => own.flush())?;
        self.failures.flush()?;
        self.summary.flush()
    }

    /// Writes about as many changes as `allowance` says, and takes them off it. If any is left, little is left to flush.
    pub fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        either!(&mut self.root, own => own.flush_some(allowance))?;
        self.failures.flush_some(allowance)
    }

    /// Empties its caches into its space. Only [`flush`](Self::flush) leaves the space whole.
    pub fn evict(&mut self) -> Result<()> {
        either!(&mut self.root, own => own.evict())?;
        self.failures.evict()
    }

    /// With what workers hold for it, and the journal that would bring that back.
    pub fn cached_bytes(&self) -> usize {
        let elsewhere = if let Body::Spread(spread) = &self.root { spread.bytes_elsewhere() } else { 0 };
        either!(&self.root, own => own.cached_bytes()) + elsewhere + self.failures.cached_bytes()
    }

    /// A line for each operator. With `analyze`, what each has done since the dataflow was opened.
    pub fn explain(&self, analyze: bool) -> Vec<String> {
        let mut lines = Vec::new();
        match &self.root {
            Body::Whole(root) => root.explain(0, analyze, &mut lines),
            Body::Spread(spread) => lines = spread.explain(analyze),
        }
        lines
    }
}

impl Summary {
    fn note(&mut self, step: &Step<'_>, times: &[(usize, Vec<Origin>)]) {
        self.late_count += step.report.late_count;
        self.late_rows.extend_from_slice(&step.report.late);
        self.late_rows.drain(..self.late_rows.len().saturating_sub(LATE_SAMPLE));
        self.frontiers.clear();
        self.stamped.clear();
        for (at, origins) in times {
            let frontiers = origins.iter().map(|&(column, by)| Some(step.observation(column).frontier?.shifted(by)));
            let met = frontiers.reduce(|a, b| Some(a?.meet(b?))).flatten();
            self.frontiers.extend(met.map(|frontier| (*at, frontier)));
            let offsets = origins.iter().map(|&(column, by)| step.observation(column).stamp_offset.filter(|_| by == 0));
            self.stamped.extend(offsets.min().flatten().map(|offset| (*at, offset)));
        }
    }
}
