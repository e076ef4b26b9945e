//! Where a plan is cut into stages, and by which key each is divided. Stored state depends on these rules.

use std::ops::Range;

use freshet_plan::{Column, Expr, Rel};
use freshet_state::Space;
use freshet_types::Error;

use super::DIVIDED;
use super::parcel::RESULT;
use crate::build::NODE_STATE;
use crate::lifetime::keys_of;
use crate::physical::{Form, PhysicalNode, PhysicalPlan, inputs_of};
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
    /// The ports that lead from the plan's root to that node. The first `depth` are passed in the stages above.
    pub path: Vec<usize>,
    pub depth: usize,
    pub shards: Range<u16>,
    /// Whether it may have something to do in a step that brings it no row.
    pub is_clocked: bool,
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

/// For each input, a key whose rows bear on no other key's.
fn dividing_keys(rel: &Rel, node: &PhysicalNode) -> Option<Vec<Vec<Expr>>> {
    // Such a watermark goes by the rows that reach the operator, and so must see them all.
    if node.paces().iter().any(|pace| pace.origins.is_empty()) {
        return None;
    }
    let keys: Vec<Vec<Expr>> = match rel {
        Rel::Aggregate(aggregate) => vec![aggregate.groups.iter().copied().map(Expr::from).collect()],
        Rel::Join(join) => {
            let (left, right) = join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
            vec![left, right]
        }
        _ => keys_of(rel)?,
    };
    (!keys[0].is_empty()).then_some(keys)
}

fn closes(form: &Form) -> bool {
    match form {
        Form::Join { freeing, .. } | Form::AsOf { freeing, .. } => freeing.as_ref().is_some_and(|own| own.is_final),
        _ => matches!(form, Form::Hop { .. } | Form::Session { .. }),
    }
}

impl Cut {
    pub fn of(plan: &PhysicalPlan) -> Self {
        let mut cut = Self { leaves: Vec::new(), stages: Vec::new(), closer: None };
        let result = Inlet { stage: RESULT, port: 0, shards: 0..1, columns: plan.rel.columns(), key: Vec::new() };
        cut.visit(&plan.rel, &plan.root, &mut Vec::new(), 0, &result);
        cut
    }

    fn visit(&mut self, rel: &Rel, node: &PhysicalNode, path: &mut Vec<usize>, depth: usize, feeds: &Inlet) {
        let is_stateless = !node.form.keeps_state();
        let keys = dividing_keys(rel, node);
        let shards = if keys.is_some() { 0..SHARDS } else { node.id % SHARDS..node.id % SHARDS + 1 };
        self.closer = self.closer.or(closes(&node.form).then_some(node.id));
        for (port, (input, below)) in inputs_of(rel, &node.form).into_iter().zip(&node.inputs).enumerate() {
            path.push(port);
            if is_stateless {
                self.visit(input, below, path, depth, feeds);
            } else {
                let (key, columns) = (keys.as_ref().map_or(Vec::new(), |keys| keys[port].clone()), input.columns());
                let inlet = Inlet { stage: node.id, port: port as u16, shards: shards.clone(), columns, key };
                self.visit(input, below, path, path.len(), &inlet);
            }
            path.pop();
        }
        let is_clocked =
            matches!(node.form, Form::SlidingFilter) || !node.paces().is_empty() || node.lifespan.is_some();
        let stage = || Stage { id: node.id, path: path.clone(), depth, shards, is_clocked, feeds: feeds.clone() };
        if node.inputs.is_empty() {
            self.leaves.push(stage());
        } else if !is_stateless {
            self.stages.push(stage());
        }
    }

    /// The first input of a stage that is no leaf.
    pub(super) fn first_inlet(&self, stage: &Stage) -> Option<&Inlet> {
        let mut inlets = self.leaves.iter().chain(&self.stages).map(|own| &own.feeds);
        inlets.find(|inlet| (inlet.stage, inlet.port) == (stage.id, 0))
    }

    /// Whether shards send each other rows.
    pub fn has_exchange(&self) -> bool {
        self.stages.len() > 1
    }

    /// The prefixes of the keys of a shard's state, in the dataflow's space.
    pub fn homes(&self, shard: u16) -> Vec<Vec<u8>> {
        let own = self.stages.iter().filter(|stage| stage.shards.contains(&shard));
        let children = own.flat_map(|stage| NODE_STATE.map(|kind| [DIVIDED, shard, kind, stage.id]));
        children.map(|numbers| numbers.into_iter().flat_map(u16::to_be_bytes).collect()).collect()
    }
}
