//! An operator in its place in the tree, with what is done around any operator: cancelling, forgetting and EXPLAIN.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_plan::{JoinKind, Rel};
use freshet_state::{Direction, Space};
use freshet_types::{Micros, Oid, Result};

use crate::cancel::Canceller;
use crate::lifetime::Lifetime;
use crate::operator::{Closer, Operator, Ports, Sink, Sources, Step};
use crate::relay::relay;

/// EXPLAIN holds up the dataflow while it measures stored state, so it stops at this many keys of an operator.
const MOST_MEASURED_KEYS: usize = 200_000;

/// An operator's inputs. Their rows pass its lifetime on the way.
struct Below<'a> {
    nodes: &'a mut [Node],
    lifetime: Option<&'a mut Lifetime>,
    sources: &'a [Sources],
    are_relayed: bool,
}

impl Ports for Below<'_> {
    fn run(&mut self, port: usize, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let run = if self.are_relayed { Node::run_aside } else { Node::run };
        run(&mut self.nodes[port], step, &mut |step, mut delta| {
            if let Some(lifetime) = &mut self.lifetime {
                delta = lifetime.admit(step, port, delta)?;
            }
            let outer = std::mem::replace(&mut step.sources, self.sources[port].clone());
            let outcome = if delta.is_empty() { Ok(()) } else { out(step, delta) };
            step.sources = outer;
            outcome
        })
    }
}

/// The relations of which every row of `rel` holds a part.
fn sources_of(rel: &Rel) -> Vec<Oid> {
    match rel {
        Rel::Scan(scan) => vec![scan.relation],
        Rel::Join(join) => match join.kind {
            JoinKind::Inner => [sources_of(&join.left), sources_of(&join.right)].concat(),
            JoinKind::Right => sources_of(&join.right),
            JoinKind::Full => Vec::new(),
            _ => sources_of(&join.left),
        },
        Rel::AsOf(join) => sources_of(&join.left),
        Rel::Union { .. } | Rel::Aggregate(_) => Vec::new(),
        _ => rel.inputs().into_iter().flat_map(sources_of).collect(),
    }
}

pub struct Node {
    operator: Box<dyn Operator>,
    inputs: Vec<Node>,
    canceller: Option<Canceller>,
    /// Then it has work enough to overlap with that of its inputs.
    keeps_state: bool,
    lifetime: Option<Lifetime>,
    /// One for each input.
    sources: Vec<Sources>,
    /// For EXPLAIN, as is `space`.
    detail: String,
    space: Space,
    changes: u64,
    /// With its inputs' time. Only EXPLAIN reads it.
    busy: Duration,
    /// The part of `busy` in which its parent was at work too.
    overlap: Duration,
}

impl Node {
    /// Each input comes with the part of the plan that it runs.
    pub fn new(
        operator: Box<dyn Operator>,
        inputs: Vec<(Node, &Rel)>,
        detail: String,
        space: Space,
        cancels: bool,
    ) -> Self {
        let (inputs, rows): (_, Vec<_>) = inputs.into_iter().map(|(node, rel)| (node, sources_of(rel))).unzip();
        let pair: Arc<[Oid]> = rows.concat().into();
        Self {
            operator,
            sources: rows.into_iter().map(|row| Sources { row: row.into(), pair: pair.clone() }).collect(),
            inputs,
            canceller: cancels.then(Canceller::default),
            lifetime: None,
            detail,
            space,
            changes: 0,
            busy: Duration::ZERO,
            overlap: Duration::ZERO,
            keeps_state: false,
        }
    }

    pub fn keeping_state(self, lifetime: Option<Lifetime>) -> Self {
        Self { keeps_state: true, lifetime, ..self }
    }

    /// If its rows cancel, so do those that it adds and then takes back, as an outer join does.
    pub fn cancel_eagerly(&mut self) {
        self.canceller = self.canceller.take().map(|_| Canceller::eager());
    }

    /// Never hands on an empty chunk.
    pub fn run(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut since = Instant::now();
        if let Some(lifetime) = &mut self.lifetime {
            lifetime.forget_idle(step, self.operator.as_mut())?;
        }
        let mut below = Below {
            nodes: &mut self.inputs,
            lifetime: self.lifetime.as_mut(),
            sources: &self.sources,
            are_relayed: self.keeps_state,
        };
        self.operator.step(&mut below, step, &mut |step, delta| {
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
        if let Some(lifetime) = &mut self.lifetime {
            lifetime.forget_freed(step, self.operator.as_mut())?;
        }
        self.busy += since.elapsed();
        if let Some(canceller) = &mut self.canceller {
            canceller.drain(|delta| out(step, delta))?;
        }
        // Its parent may go on for long, and cannot reach these caches.
        if step.input.must_evict() { self.operator.evict() } else { Ok(()) }
    }

    /// As [`run`](Self::run), but in a large step on [another thread](relay) than `out`.
    pub fn run_aside(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let before = self.busy;
        let Some(waited) = relay(|step, out| self.run(step, out), step, out)? else { return self.run(step, out) };
        self.overlap += (self.busy - before).saturating_sub(waited);
        Ok(())
    }

    /// The lowest of this tree's watermarks.
    pub fn watermark(&self) -> Option<Micros> {
        self.inputs.iter().filter_map(Self::watermark).chain(self.operator.watermark()).min()
    }

    pub fn deadline(&self) -> Option<Micros> {
        let own = self.operator.deadline().into_iter().chain(self.lifetime.as_ref().and_then(Lifetime::deadline));
        self.inputs.iter().filter_map(Self::deadline).chain(own).min()
    }

    /// The first of the closers that have no other above them.
    pub fn closer(&mut self) -> Option<&mut dyn Closer> {
        let Self { operator, inputs, .. } = self;
        operator.as_closer().or_else(|| inputs.iter_mut().find_map(Self::closer))
    }

    /// How many changes it has given, and how long this tree has worked.
    pub fn effort(&self) -> (u64, Duration) {
        (self.changes, self.busy)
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
        if let Some(lifetime) = &self.lifetime
            && let Some(start) = line.strip_suffix("unbounded]")
        {
            line = format!("{start}{}]", lifetime.bound());
        }
        if analyze {
            let own = self.busy.saturating_sub(self.inputs.iter().map(|input| input.busy - input.overlap).sum());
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

crate::state::caches!(Node: operator, lifetime, inputs);
