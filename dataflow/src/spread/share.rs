//! The shards that one process runs. Every process takes the same [waves](Cut::waves), and waits for the others after each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_plan::Rel;
use freshet_state::Space;
use freshet_types::{Context, Oid, Result};
use freshet_window::Tick;
use parking_lot::Mutex;

use super::briefed::{Briefed, Post, route};
use super::briefing::{Briefing, Effort, Gist, Observations, Standing, lower, meet};
use super::cut::{Cut, home};
use super::deal::{Dealer, Received};
use super::parcel::{Address, FAILURES, Parcel, Parcels};
use crate::build::Builder;
use crate::failures::Failures;
use crate::input::{Input, StepReport};
use crate::mapping::Mapper;
use crate::node::Node;
use crate::operator::{Handover, Operator, Sources, Step};
use crate::physical::PhysicalPlan;
use crate::state::{Cache, Filing, caches, damaged};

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
        let mut seen = Vec::new();
        for (number, wave) in (0..).zip(self.cut.waves(&briefing)) {
            if number > 0 {
                known.extend(input.exchange(number, &seen)?);
                standing.observations.append(&mut seen);
            }
            for at in wave {
                for shard in self.cut.stages[at].shards.clone().filter(|shard| input.held >> shard & 1 == 1) {
                    meet(&mut seen, self.run(at, shard, &input, &mut known, &mut standing.report)?);
                }
            }
        }
        standing.observations.append(&mut seen);
        standing.gist = self.gist(briefing.is_first)?;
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
        report: &mut StepReport,
    ) -> Result<Observations> {
        // An operator can empty only its own caches.
        if input.must_evict() {
            self.evict()?;
        }
        let (briefing, stage, dealer) = (input.briefing, &self.cut.stages[at], &mut self.dealers[at]);
        let has_parcels = self.inbox.lock().first([stage.id, shard].map(u16::to_be_bytes).as_flattened()).is_some();
        if !has_parcels && !stage.is_clocked && !briefing.is_first {
            return Ok(Vec::new());
        }
        let node = self.instances.0.get_mut(&(at, shard)).ok_or_else(damaged)?;
        if self.cut.closer == Some(stage.id)
            && let Some(closer) = node.closer()
        {
            closer.pin(briefing.pin);
        }
        self.failures.forward_from(briefing.failing);
        // What the clock alone brings about is put down to the first input.
        if let Some((first, kept, _)) = briefing.inputs.first() {
            self.failures.blame(*first, kept.end);
        }
        let (before, mut send) = (known.len(), |parcel| input.send(parcel));
        dealer.address.from_shard = shard;
        let told = RefCell::new((report, Address { stage: FAILURES, shard: 0, port: 0, ..dealer.address }));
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
        Ok(known.split_off(before))
    }

    fn gist(&mut self, is_first: bool) -> Result<Gist> {
        let mut gist = Gist::default();
        for (&(at, _), node) in &mut self.instances.0 {
            let (stage, (rows, busy)) = (&self.cut.stages[at], node.effort());
            gist.add(stage.id, &Effort { shards: 1, rows, busy, bytes: node.cached_bytes() });
            if stage.is_clocked {
                lower(&mut gist.deadline, node.deadline());
                lower(&mut gist.watermark, node.watermark());
            }
            if self.cut.closer == Some(stage.id)
                && let Some(closer) = node.closer()
            {
                lower(&mut gist.closed_until, Some(closer.closed_until()));
                lower(&mut gist.open_from, is_first.then(|| closer.open_from()).transpose()?);
            }
        }
        Ok(gist)
    }
}
