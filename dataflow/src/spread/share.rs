//! The shards that one process runs. Every process takes the same stages in the same order, and waits for the others after each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use freshet_plan::{Rel, Scan};
use freshet_state::Space;
use freshet_types::{Context, Delta, Error, Micros, Offset, Oid, Result};
use freshet_window::Tick;
use parking_lot::Mutex;

use super::briefing::{Briefing, Effort, Observations, Standing, lower, meet};
use super::cut::{Cut, home};
use super::deal::{Dealer, Received};
use super::parcel::{Address, Destination, FAILURES, OBSERVATIONS, Parcel, Parcels};
use crate::build::Builder;
use crate::failures::Failures;
use crate::input::{Input, SourceClock, StepReport};
use crate::mapping::Mapper;
use crate::node::Node;
use crate::operator::{Handover, Operator, Sources, Step};
use crate::physical::PhysicalPlan;
use crate::state::{Cache, Filing, caches, damaged};

/// Carries parcels to the server, and between processes.
pub trait Post {
    fn send(&mut self, parcel: Parcel) -> Result<()>;

    /// What has come from other processes. Fails if the step should be abandoned.
    fn collect(&mut self) -> Result<Vec<Parcel>>;

    /// This process has sent all that it will in this stage.
    fn end_stage(&mut self);

    /// Waits a little, and gives whether all that the others send in that stage can be collected.
    fn await_others(&mut self) -> bool;
}

/// Each stage's shards, by the stage's place in the cut and then by number.
#[derive(Default)]
struct Instances(BTreeMap<(usize, u16), Node>);

impl Cache for Instances {
    fn flush(&mut self) -> Result<()> {
        self.0.values_mut().try_for_each(Node::flush)
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.0.values_mut().try_for_each(|node| node.flush_some(allowance))
    }

    fn evict(&mut self) -> Result<()> {
        self.0.values_mut().try_for_each(Node::evict)
    }

    fn cached_bytes(&self) -> usize {
        self.0.values().map(Node::cached_bytes).sum()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        self.0.values().for_each(|node| node.survey(given, spaces));
    }
}

pub struct Share {
    plan: PhysicalPlan,
    context: Context,
    cut: Cut,
    instances: Instances,
    /// One for each stage.
    dealers: Vec<Dealer>,
    mappers: Vec<Mapper>,
    /// A bit for each shard that it has.
    held: u32,
    inbox: Arc<Mutex<Parcels>>,
    failures: Failures,
    /// Where its parcels spill. It shares its account, and its note of unmatched rows, with the shards' spaces.
    scratch: Space,
}

caches!(Share: instances);

/// A step, as a shard sees it.
struct Briefed<'a> {
    briefing: &'a Briefing,
    post: RefCell<&'a mut dyn Post>,
    inbox: Arc<Mutex<Parcels>>,
    held: u32,
    space: Space,
}

fn route(parcel: Parcel, held: u32, inbox: &Mutex<Parcels>, post: &mut dyn Post) -> Result<()> {
    match parcel.destination() {
        Destination::Shard(shard) if held >> shard & 1 == 1 => inbox.lock().put(parcel),
        Destination::Everybody => post.send(parcel.clone()).and_then(|()| inbox.lock().put(parcel)),
        _ => post.send(parcel),
    }
}

impl Briefed<'_> {
    fn send(&self, parcel: Parcel) -> Result<()> {
        route(parcel, self.held, &self.inbox, *self.post.borrow_mut())
    }

    fn input(&self, relation: Oid) -> Option<&(Oid, Range<Offset>, SourceClock)> {
        self.briefing.inputs.iter().find(|input| input.0 == relation)
    }

    /// Ends a stage everywhere. `seen` is what the shards here have observed, and it gives what all have.
    fn exchange(&self, address: Address, seen: &Observations) -> Result<Observations> {
        if !seen.is_empty() {
            self.send(Parcel::new(address, Oid(0), &serde_json::to_vec(seen).map_err(Error::internal)?))?;
        }
        self.post.borrow_mut().end_stage();
        let mut is_over = false;
        while !is_over {
            is_over = self.post.borrow_mut().await_others();
            self.check()?;
        }
        // A quicker process may have sent those of the next stage.
        let (prefix, mut all) = ([OBSERVATIONS, 0, 0, address.from_stage].map(u16::to_be_bytes), Vec::new());
        while let Some(parcel) = self.inbox.lock().take(prefix.as_flattened())? {
            meet(&mut all, serde_json::from_slice::<Observations>(parcel.body()).map_err(|_| damaged())?);
        }
        Ok(all)
    }
}

impl Input for Briefed<'_> {
    fn time(&self) -> Micros {
        self.briefing.time
    }

    fn is_first(&self) -> bool {
        self.briefing.is_first
    }

    fn downtime(&self) -> Micros {
        self.briefing.downtime
    }

    fn changes(&self, _: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        Err(Error::internal("only a leaf reads a relation"))
    }

    fn clock(&self, relation: Oid) -> SourceClock {
        self.input(relation).map(|input| input.2.clone()).unwrap_or_default()
    }

    fn kept(&self, relation: Oid) -> Range<Offset> {
        self.input(relation).map_or(0..0, |input| input.1.clone())
    }

    fn check(&self) -> Result<()> {
        self.post.borrow_mut().collect()?.into_iter().try_for_each(|parcel| self.inbox.lock().put(parcel))
    }

    fn must_evict(&self) -> bool {
        self.space.must_evict()
    }
}

impl Share {
    /// It has no shard yet.
    pub fn new(plan: PhysicalPlan, context: Context, scratch: Space) -> Result<Self> {
        let cut = Cut::of(&plan);
        Ok(Self {
            dealers: cut.stages.iter().map(|stage| Dealer::new(stage, &context)).collect::<Result<_>>()?,
            mappers: plan.mappings.iter().map(|(id, map)| Mapper::open(*id, map, &context)).collect::<Result<_>>()?,
            instances: Instances::default(),
            held: 0,
            inbox: Arc::new(Mutex::new(Parcels::new(scratch.clone()))),
            failures: Failures::new(&Space::in_memory())?,
            plan,
            context,
            cut,
            scratch,
        })
    }

    pub fn cut(&self) -> &Cut {
        &self.cut
    }

    pub fn holds(&self, shard: u16) -> bool {
        self.held >> shard & 1 == 1
    }

    /// Opens a shard, whose state is under its [homes](Cut::homes) in `state`.
    pub fn hold(&mut self, shard: u16, state: &Space) -> Result<()> {
        let Self { plan, context, cut, inbox, .. } = self;
        let builder = Builder::new(plan, context, &home(state, shard));
        for (at, stage) in cut.stages.iter().enumerate().filter(|(_, stage)| stage.shards.contains(&shard)) {
            let received = |port: usize, input: &Rel| -> Result<Box<dyn Operator>> {
                Ok(Box::new(Received::new(inbox.clone(), [stage.id, shard, port as u16], &input.columns())))
            };
            self.instances.0.insert((at, shard), builder.build_stage(&stage.path, stage.depth, &received)?);
        }
        self.held |= 1 << shard;
        Ok(())
    }

    /// Forgets a shard, and what it had cached.
    pub fn release(&mut self, shard: u16) {
        self.instances.0.retain(|place, _| place.1 != shard);
        self.held &= !(1 << shard);
    }

    /// Writes every shard's state to its space.
    pub fn write_state(&mut self) -> Result<()> {
        self.flush()
    }

    /// Gives memory back if it is short, and tells how much it still has.
    pub fn relieve(&mut self) -> Result<usize> {
        if self.scratch.must_evict() {
            self.evict()?;
        }
        Ok(self.cached_bytes())
    }

    /// Takes the next parcel from the server. If that is a briefing, takes the step.
    pub fn take(&mut self, parcel: Parcel, post: &mut dyn Post) -> Result<Option<Standing>> {
        if !parcel.is_briefing() {
            return route(parcel, self.held, &self.inbox, post).map(|()| None);
        }
        let briefing: Briefing = serde_json::from_slice(parcel.body()).map_err(|_| damaged())?;
        let (inbox, space) = (self.inbox.clone(), self.scratch.clone());
        let input = Briefed { briefing: &briefing, post: RefCell::new(post), inbox, held: self.held, space };
        let (mut standing, mut known) = (Standing::default(), briefing.observations.clone());
        for at in 0..self.cut.stages.len() {
            let (stage, mut seen) = (&self.cut.stages[at], Vec::new());
            let (from_stage, from_shard) = (stage.id, self.held.trailing_zeros() as u16);
            for shard in stage.shards.clone().filter(|shard| input.held >> shard & 1 == 1) {
                meet(&mut seen, self.run(at, shard, &input, &mut known, &mut standing)?);
            }
            if at + 1 < self.cut.stages.len() {
                let address = Address { stage: OBSERVATIONS, from_stage, from_shard, ..Address::default() };
                known.extend(input.exchange(address, &seen)?);
            }
            standing.observations.extend(seen);
        }
        standing.report.has_unmatched = self.scratch.take_unmatched();
        self.inbox.lock().clear().map(|()| Some(standing))
    }

    /// Steps one shard of one stage, and gives what that has observed.
    fn run(
        &mut self,
        at: usize,
        shard: u16,
        input: &Briefed<'_>,
        known: &mut Observations,
        standing: &mut Standing,
    ) -> Result<Observations> {
        // An operator can empty only its own caches.
        if input.must_evict() {
            self.evict()?;
        }
        let (briefing, stage, dealer) = (input.briefing, &self.cut.stages[at], &mut self.dealers[at]);
        let node = self.instances.0.get_mut(&(at, shard)).ok_or_else(damaged)?;
        let is_closer = self.cut.closer == Some(stage.id);
        if let Some(closer) = node.closer().filter(|_| is_closer) {
            closer.pin(briefing.pin);
        }
        let has_parcels = self.inbox.lock().first([stage.id, shard].map(u16::to_be_bytes).as_flattened()).is_some();
        let mut seen = Vec::new();
        if has_parcels || stage.is_clocked || briefing.is_first {
            self.failures.forward_from(briefing.failing);
            // What the clock alone brings about is put down to the first input.
            if let Some((first, kept, _)) = briefing.inputs.first() {
                self.failures.blame(*first, kept.end);
            }
            let (before, mut send) = (known.len(), |parcel| input.send(parcel));
            dealer.address.from_shard = shard;
            let told =
                RefCell::new((&mut standing.report, Address { stage: FAILURES, shard: 0, port: 0, ..dealer.address }));
            let outlet = |handover: Handover| {
                let (report, address) = &mut *told.borrow_mut();
                report.absorb(handover.report);
                handover.failures.iter().try_for_each(|body| {
                    address.number += 1;
                    input.send(Parcel::new(*address, Oid(0), body))
                })
            };
            let mut step = Step {
                input,
                tick: Tick { now: briefing.time, downtime: briefing.downtime, is_first: briefing.is_first },
                started_at: briefing.started_at,
                had_failures: briefing.failing > 0,
                context: &self.context,
                failures: &mut self.failures,
                outlet: Some(&outlet),
                space: &self.scratch,
                report: StepReport::default(),
                observations: std::mem::take(known),
                mappers: &self.mappers,
                sources: Sources::default(),
            };
            node.run(&mut step, &mut |step, delta| dealer.push(&delta, step.failures.blamed(), &mut send))?;
            dealer.finish(&mut send)?;
            outlet(Handover::of(&mut step, None))?;
            *known = step.observations;
            seen = known.split_off(before);
        }
        let (gist, (rows, busy)) = (&mut standing.gist, node.effort());
        lower(&mut gist.deadline, node.deadline());
        lower(&mut gist.watermark, node.watermark());
        gist.add(stage.id, &Effort { shards: 1, rows, busy, bytes: node.cached_bytes() });
        if let Some(closer) = node.closer().filter(|_| is_closer) {
            lower(&mut gist.closed_until, Some(closer.closed_until()));
            lower(&mut gist.open_from, briefing.is_first.then(|| closer.open_from()).transpose()?);
        }
        Ok(seen)
    }
}
