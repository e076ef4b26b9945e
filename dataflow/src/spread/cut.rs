//! Cuts a plan into stages, and tells what each one feeds.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use freshet_plan::{Column, Expr, Rel, Scan};
use freshet_state::Space;
use freshet_types::{Error, Oid, Result};

use super::DIVIDED;
use super::briefing::Briefing;
use super::carbon::slots;
use super::parcel::{Address, RESULT};
use crate::build::{Builder, NODE_STATE};
use crate::node::Node;
use crate::physical::{Form, PhysicalNode, PhysicalPlan, dividing_keys, inputs_of, is_clocked};
use crate::shards::SHARDS;

/// One input of a stage, or the result.
#[derive(Clone)]
pub struct Inlet {
    pub stage: u16,
    pub port: u16,
    pub shards: Range<u16>,
    pub columns: Vec<Column>,
    pub key: Vec<Expr>,
}

pub struct Stage {
    /// Of its lowest node.
    pub id: u16,
    /// The ids of the other nodes that keep state.
    fused: Vec<u16>,
    /// The ports that lead from the plan's root to that node. The first `depth` are passed in the stages above.
    pub path: Vec<usize>,
    pub depth: usize,
    pub shards: Range<u16>,
    pub is_clocked: bool,
    /// Of a leaf that can read a [carbon](super::carbon).
    pub scan: Option<Scan>,
    pub feeds: Inlet,
}

pub struct Cut {
    pub(super) leaves: Vec<Stage>,
    /// Each comes after those that feed it.
    pub(super) stages: Vec<Stage>,
    /// The stage with the plan's [`Closer`](crate::Closer).
    pub(super) closer: Option<u16>,
}

/// The part of a dataflow's space that is laid out as a whole tree's, for this shard.
pub(super) fn home(space: &Space, shard: u16) -> Space {
    space.child(DIVIDED).child(shard)
}

pub(super) fn no_input() -> Error {
    Error::internal("a leaf has no input")
}

impl Stage {
    pub(super) fn build_leaf(&self, builder: &Builder<'_>) -> Result<Node> {
        builder.build_stage(&self.path, self.depth, &|_, _| Err(no_input()))
    }

    /// Of the parcels in which the journal has the changes that a leaf read from a carbon.
    pub(super) fn own_address(&self) -> Address {
        Address { stage: self.id, shard: self.shards.start, ..Address::default() }
    }
}

fn closes(form: &Form) -> bool {
    match form {
        Form::Join { freeing, .. } | Form::AsOf { freeing, .. } => freeing.as_ref().is_some_and(|own| own.is_final),
        _ => matches!(form, Form::Hop { .. } | Form::Session { .. }),
    }
}

/// What is known of a stage from its top down to the node at hand. The fields are as in [`Stage`].
#[derive(Clone)]
struct Top {
    depth: usize,
    feeds: Inlet,
    fused: Vec<u16>,
}

impl Cut {
    pub fn of(plan: &PhysicalPlan) -> Self {
        let mut cut = Self { leaves: Vec::new(), stages: Vec::new(), closer: None };
        // Retractions go to the first and additions to the second, so that netting seldom has to copy either.
        let result = Inlet { stage: RESULT, port: 0, shards: 0..2, columns: plan.rel.columns(), key: Vec::new() };
        cut.visit(&plan.rel, &plan.root, &mut Vec::new(), Top { depth: 0, feeds: result, fused: Vec::new() });
        cut
    }

    fn visit(&mut self, rel: &Rel, node: &PhysicalNode, path: &mut Vec<usize>, mut top: Top) {
        let is_lowest = node.form.keeps_state() && !node.is_fused;
        top.fused.extend(node.is_fused.then_some(node.id));
        let keys = dividing_keys(rel, node);
        let shards = if keys.is_some() { 0..SHARDS } else { node.id % SHARDS..node.id % SHARDS + 1 };
        self.closer = self.closer.or(closes(&node.form).then_some(node.id));
        for (port, (input, below)) in inputs_of(rel, &node.form).into_iter().zip(&node.inputs).enumerate() {
            path.push(port);
            if is_lowest {
                let (key, columns) = (keys.as_ref().map_or(Vec::new(), |keys| keys[port].clone()), input.columns());
                let feeds = Inlet { stage: node.id, port: port as u16, shards: shards.clone(), columns, key };
                self.visit(input, below, path, Top { depth: path.len(), feeds, fused: Vec::new() });
            } else {
                self.visit(input, below, path, top.clone());
            }
            path.pop();
        }
        let Top { depth, feeds, fused } = top;
        let scan = if let Rel::Scan(scan) = rel { slots(scan).map(|_| Scan::clone(scan)) } else { None };
        let stage =
            Stage { id: node.id, fused, path: path.clone(), depth, shards, is_clocked: is_clocked(node), scan, feeds };
        if node.inputs.is_empty() {
            self.leaves.push(stage);
        } else if is_lowest {
            self.stages.push(stage);
        }
    }

    /// The places of the stages that may have work in a step. None feeds another of its own wave or of an earlier one.
    /// Leaves that shards run belong to the first.
    pub(super) fn waves(&self, briefing: &Briefing) -> Vec<Vec<usize>> {
        let (mut waves, mut earliest) = (vec![Vec::new()], BTreeMap::from_iter(briefing.fed.iter().map(|&id| (id, 0))));
        let lent = self.leaves.iter().filter(|leaf| briefing.lent.contains_key(&leaf.id));
        earliest.extend(lent.map(|leaf| (leaf.feeds.stage, 1)));
        for (at, stage) in self.stages.iter().enumerate() {
            let unfed = (briefing.is_first || stage.is_clocked).then_some(0);
            let Some(wave) = earliest.get(&stage.id).copied().or(unfed) else { continue };
            waves.resize_with(waves.len().max(wave + 1), Vec::new);
            waves[wave].push(at);
            let next = earliest.entry(stage.feeds.stage).or_default();
            *next = (wave + 1).max(*next);
        }
        waves
    }

    /// The first input of a stage that is no leaf.
    pub(super) fn first_inlet(&self, stage: &Stage) -> Option<&Inlet> {
        let mut inlets = self.leaves.iter().chain(&self.stages).map(|own| &own.feeds);
        inlets.find(|inlet| (inlet.stage, inlet.port) == (stage.id, 0))
    }

    /// The relations of which it can read a carbon.
    pub fn sources(&self) -> BTreeSet<Oid> {
        self.leaves.iter().filter_map(|leaf| Some(leaf.scan.as_ref()?.relation)).collect()
    }

    /// The leaves that can read a carbon of it.
    pub(super) fn readers(&self, relation: Oid) -> impl Iterator<Item = (&Stage, &Scan)> {
        let scans = self.leaves.iter().filter_map(|leaf| Some((leaf, leaf.scan.as_ref()?)));
        scans.filter(move |(_, scan)| scan.relation == relation)
    }

    /// Whether shards send each other rows.
    pub fn has_exchange(&self) -> bool {
        self.stages.len() > 1
    }

    /// The prefixes of the keys of a shard's state, in the dataflow's space.
    pub fn homes(&self, shard: u16) -> Vec<Vec<u8>> {
        let own = self.stages.iter().filter(|stage| stage.shards.contains(&shard));
        let nodes = own.flat_map(|stage| stage.fused.iter().chain([&stage.id]));
        let children = nodes.flat_map(|&id| NODE_STATE.map(|kind| [DIVIDED, shard, kind, id]));
        children.map(|numbers| numbers.into_iter().flat_map(u16::to_be_bytes).collect()).collect()
    }
}
