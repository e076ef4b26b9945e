//! The shards that one process runs. Every process takes the same [waves](Cut::waves), and waits for the others after each.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use freshet_plan::Rel;
use freshet_state::Space;
use freshet_types::{Context, Oid, Result};
use parking_lot::Mutex;

use super::briefed::{Briefed, Lent, Post, route};
use super::briefing::{Briefing, Effort, Gist, Observations, Standing, lower, meet};
use super::carbon::Carbon;
use super::cut::{Cut, home};
use super::deal::{Dealer, Received};
use super::parcel::{Parcel, Parcels};
use super::runner::Runner;
use crate::build::Builder;
use crate::input::{Input, StepReport};
use crate::node::Node;
use crate::operator::Operator;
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
    cut: Cut,
    instances: Instances,
    /// One for each stage.
    dealers: Vec<Dealer>,
    /// The leaves that have been lent to it at some time, by their ids.
    leaves: BTreeMap<u16, (Node, Dealer)>,
    /// The coming step's changes to some relations.
    claimed: BTreeMap<Oid, Arc<Carbon>>,
    /// A bit for each shard that it has.
    held: u32,
    inbox: Arc<Mutex<Parcels>>,
    runner: Runner,
}

caches!(Share: instances);

impl Share {
    /// It has no shard yet.
    pub fn new(plan: PhysicalPlan, context: Context, scratch: Space) -> Result<Self> {
        let cut = Cut::of(&plan);
        let (instances, leaves, claimed) = Default::default();
        Ok(Self {
            dealers: cut.stages.iter().map(|stage| Dealer::new(stage, &context)).collect::<Result<_>>()?,
            held: 0,
            inbox: Arc::new(Mutex::new(Parcels::new(scratch.clone()))),
            runner: Runner::new(&plan, context, scratch)?,
            instances,
            leaves,
            claimed,
            plan,
            cut,
        })
    }

    pub fn plan(&self) -> &PhysicalPlan {
        &self.plan
    }

    pub fn cut(&self) -> &Cut {
        &self.cut
    }

    pub fn holds(&self, shard: u16) -> bool {
        self.held >> shard & 1 == 1
    }

    /// Opens a shard, whose state is under its [homes](Cut::homes) in `state`.
    pub fn hold(&mut self, shard: u16, state: &Space) -> Result<()> {
        let Self { plan, runner, cut, inbox, .. } = self;
        let builder = Builder::new(plan, &runner.context, &home(state, shard));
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
        if self.runner.scratch.must_evict() {
            self.evict()?;
        }
        Ok(self.cached_bytes())
    }

    /// Has the coming step's changes to a relation from `carbon`, if that has what its leaves read.
    pub fn claim(&mut self, relation: Oid, carbon: Arc<Carbon>) -> bool {
        let is_fit = self.cut.readers(relation).all(|(_, scan)| carbon.slots_for(scan).is_some());
        self.claimed.extend(is_fit.then_some((relation, carbon)));
        is_fit
    }

    /// Takes the next parcel from the server. If that is a briefing, takes the step.
    pub fn take(&mut self, parcel: Parcel, post: &mut dyn Post) -> Result<Option<Standing>> {
        if !parcel.is_briefing() {
            return route(parcel, self.held, &self.inbox, post).map(|()| None);
        }
        let briefing: Briefing = serde_json::from_slice(parcel.body()).map_err(|_| damaged())?;
        let waves = self.cut.waves(&briefing);
        if waves.len() > 1 {
            post.open()?;
        }
        let input = Briefed {
            briefing: &briefing,
            post: RefCell::new(post),
            inbox: self.inbox.clone(),
            held: self.held,
            space: self.runner.scratch.clone(),
            lent: RefCell::default(),
        };
        self.runner.known.clone_from(&briefing.observations);
        let (mut observations, mut loads, mut seen) = (Vec::new(), Vec::new(), self.run_leaves(&input)?);
        for (number, wave) in (0..).zip(waves) {
            if number > 0 {
                self.runner.known.extend(input.exchange(number, &seen)?);
                observations.append(&mut seen);
            }
            for at in wave {
                for shard in self.cut.stages[at].shards.clone().filter(|shard| input.held >> shard & 1 == 1) {
                    meet(&mut seen, self.run(at, shard, &input)?);
                    let bytes = std::mem::take(&mut self.inbox.lock().taken_bytes);
                    loads.extend((bytes > 0).then_some((shard, bytes)));
                }
            }
        }
        observations.append(&mut seen);
        self.inbox.lock().clear()?;
        let has_unmatched = self.runner.scratch.take_unmatched();
        let report = StepReport { has_unmatched, ..std::mem::take(&mut self.runner.report) };
        Ok(Some(Standing { report, observations, gist: self.gist(briefing.is_first)?, loads }))
    }

    /// Runs the lent leaves whose changes are here, and gives what they have observed.
    fn run_leaves(&mut self, input: &Briefed<'_>) -> Result<Observations> {
        let (claimed, mut seen) = (std::mem::take(&mut self.claimed), Vec::new());
        for leaf in &self.cut.leaves {
            let Some(&start) = input.briefing.lent.get(&leaf.id) else { continue };
            let scan = leaf.scan.as_ref().ok_or_else(damaged)?;
            let copied = claimed.get(&scan.relation).map_or(Ok(Vec::new()), |carbon| carbon.read(scan))?;
            if copied.is_empty() && !self.inbox.lock().has(&[leaf.id]) {
                continue;
            }
            let (node, dealer) = match self.leaves.entry(leaf.id) {
                Entry::Occupied(own) => own.into_mut(),
                Entry::Vacant(place) => {
                    let Runner { context, scratch, .. } = &self.runner;
                    place.insert((
                        leaf.build_leaf(&Builder::new(&self.plan, context, scratch))?,
                        Dealer::new(leaf, context)?,
                    ))
                }
            };
            input.lent.replace(Lent { start, copied, address: leaf.own_address() });
            seen.extend(self.runner.run(node, dealer, input)?);
            input.lent.take();
        }
        Ok(seen)
    }

    /// Steps one shard of one stage, and gives what that has observed.
    fn run(&mut self, at: usize, shard: u16, input: &Briefed<'_>) -> Result<Observations> {
        // An operator can empty only its own caches.
        if input.must_evict() {
            self.evict()?;
        }
        let (briefing, stage, dealer) = (input.briefing, &self.cut.stages[at], &mut self.dealers[at]);
        let has_parcels = self.inbox.lock().has(&[stage.id, shard]);
        if !has_parcels && !stage.is_clocked && !briefing.is_first {
            return Ok(Vec::new());
        }
        let node = self.instances.0.get_mut(&(at, shard)).ok_or_else(damaged)?;
        if self.cut.closer == Some(stage.id)
            && let Some(closer) = node.closer()
        {
            closer.pin(briefing.pin);
        }
        dealer.address.from_shard = shard;
        self.runner.run(node, dealer, input)
    }

    fn gist(&mut self, is_first: bool) -> Result<Gist> {
        let mut gist = Gist::default();
        for (&id, (node, _)) in &self.leaves {
            let (rows, busy) = node.effort();
            gist.add(id, &Effort { shards: 1, rows, busy, bytes: 0 });
        }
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
