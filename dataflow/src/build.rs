//! From a physical plan to a tree of operators, one for each node. It follows the plan, and decides nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_plan::eval::{Evaluator, Expander};
use freshet_plan::explain::Names;
use freshet_plan::{self as plan, Rel, WindowShape};
use freshet_state::Space;
use freshet_types::{Context, Error, Micros, Result};
use parking_lot::Mutex;

use crate::aggregate::{Aggregate, Grouping, Layout};
use crate::join::{AsOfJoin, Expiry, Join, LookupJoin, Shape, ThresholdJoin};
use crate::lifetime::Lifetime;
use crate::node::Node;
use crate::operator::Operator;
use crate::over::{Horizon, Over, Ranks};
use crate::parallel::Slicer;
use crate::physical::{Form, Freeing, Pace, PhysicalNode, PhysicalPlan, inputs_of};
use crate::progress::Progress;
use crate::reuse::{Player, Recorder, Tape};
use crate::rows::{Selection, types_of};
use crate::sequel::Sequel;
use crate::sliding_filter::SlidingFilter;
use crate::source::ScanOperator;
use crate::stateless::{Expand, Filter, Project, Repeat, Union, Values};
use crate::top_n::{self, FirstRows};
use crate::window::{HopAggregate, SessionAggregate, Windowing};

pub struct Builder<'a> {
    plan: &'a PhysicalPlan,
    context: &'a Context,
    names: Names,
    space: Space,
    lifetimes: Space,
    /// By the ids of the originals.
    tapes: BTreeMap<u16, Arc<Mutex<Tape>>>,
}

/// The children of a tree's space that have its operators' state and their lifetimes', each by the ids of the nodes.
pub const NODE_STATE: [u16; 2] = [0, 4];
const TAPES: u16 = 10;

/// Makes the operator that stands for an input, given its port.
type Receive<'a> = dyn Fn(usize, &Rel) -> Result<Box<dyn Operator>> + 'a;

fn misfit() -> Error {
    Error::internal("a physical plan does not fit its query")
}

impl<'a> Builder<'a> {
    pub fn new(plan: &'a PhysicalPlan, context: &'a Context, space: &Space) -> Self {
        let originals = plan.copies.iter().filter(|_| !plan.is_divided).map(|copy| copy.nodes[0].1);
        let tapes = originals.map(|id| (id, Tape::new(space.child(TAPES).child(id)))).collect();
        let [space, lifetimes] = NODE_STATE.map(|number| space.child(number));
        Self { plan, context, names: Names::of(&plan.rel), space, lifetimes, tapes }
    }

    pub fn build_whole(&self) -> Result<Node> {
        self.build(&self.plan.rel, &self.plan.root, &mut Vec::new())
    }

    /// `above` has the nodes from the root to its parent.
    fn build<'r>(&self, rel: &'r Rel, node: &PhysicalNode, above: &mut Vec<&'r Rel>) -> Result<Node> {
        let wrap = |operator, inputs| Node::new(operator, inputs, String::new(), self.space.child(0), node.cancels);
        if let Some(player) = self.player(rel, node) {
            return Ok(wrap(Box::new(player), Vec::new()));
        }
        above.push(rel);
        let inputs = inputs_of(rel, &node.form).into_iter().zip(&node.inputs);
        let inputs = inputs.map(|(rel, node)| self.build(rel, node, above)).collect::<Result<Vec<_>>>()?;
        above.pop();
        let Some(recorder) = self.recorder(node) else { return self.assemble(rel, node, above, inputs, node.cancels) };
        Ok(wrap(Box::new(recorder), vec![(self.assemble(rel, node, above, inputs, false)?, rel)]))
    }

    fn player(&self, rel: &Rel, node: &PhysicalNode) -> Option<Player> {
        let copy = self.plan.copies.iter().find(|copy| copy.nodes[0].0 == node.id && node.form.keeps_state())?;
        let (id, watched) = (copy.nodes[0].1, copy.columns.iter().filter(|(own, _)| self.plan.watched.contains(own)));
        Some(Player {
            id,
            tape: self.tapes.get(&id)?.clone(),
            types: types_of(&rel.columns()),
            watched: watched.copied().collect(),
        })
    }

    fn recorder(&self, node: &PhysicalNode) -> Option<Recorder> {
        let tape = self.tapes.get(&node.id).filter(|_| node.form.keeps_state())?.clone();
        Some(Recorder {
            id: node.id,
            tape,
            copies: self.plan.copies.iter().filter(|copy| copy.nodes[0].1 == node.id).count(),
        })
    }

    /// Builds the node that the ports in `path` lead to, and those above it from `depth` on. Their other inputs give nothing,
    /// and its own are what `received` makes.
    pub fn build_stage(&self, path: &[usize], depth: usize, received: &Receive<'_>) -> Result<Node> {
        let (mut above, mut nodes, mut rel) = (Vec::new(), vec![&self.plan.root], &self.plan.rel);
        for (at, &port) in path.iter().enumerate() {
            above.push(rel);
            rel = inputs_of(rel, &nodes[at].form)[port];
            nodes.push(&nodes[at].inputs[port]);
        }
        let (leaf, lowest) = (
            |operator, cancels| Node::new(operator, Vec::new(), String::new(), self.space.clone(), cancels),
            nodes[path.len()],
        );
        // Rows cancel where they meet, which is after the exchange.
        let inputs =
            inputs_of(rel, &lowest.form).into_iter().zip(&lowest.inputs).enumerate().map(|(port, (input, own))| {
                Ok(leaf(received(port, input)?, own.cancels && !matches!(own.form, Form::Passed)))
            });
        let cancels = |at: usize| at > depth && nodes[at].cancels;
        let mut built = self.assemble(rel, lowest, &above, inputs.collect::<Result<_>>()?, cancels(path.len()))?;
        for at in (depth..path.len()).rev() {
            let nothing = |_| leaf(Box::new(Union { inputs: Vec::new() }), false);
            let mut inputs: Vec<_> = (1..nodes[at].inputs.len()).map(nothing).collect();
            inputs.insert(path[at], built);
            built = self.assemble(above[at], nodes[at], &above[..at], inputs, cancels(at))?;
        }
        Ok(built)
    }

    fn assemble(
        &self,
        rel: &Rel,
        node: &PhysicalNode,
        above: &[&Rel],
        mut inputs: Vec<Node>,
        cancels: bool,
    ) -> Result<Node> {
        let detail = match (rel, &node.form) {
            (_, Form::Passed) => return inputs.pop().ok_or_else(misfit),
            (Rel::Over(over), Form::Leaders { .. }) => self.names.detail(&over.input) + ", numbered",
            _ => self.names.detail(rel),
        };
        let space = self.space.child(node.id);
        let lifetime = node.lifespan.as_ref().map(|span| {
            Lifetime::open(span, rel, &inputs_of(rel, &node.form), self.context, &self.lifetimes.child(node.id))
        });
        let operator = self.operator(rel, &node.form, above, &space)?;
        // A window would report both changes as late.
        if matches!(node.form, Form::Hop { .. } | Form::Session { .. })
            && rel.any(|below| matches!(below, Rel::Join(_) | Rel::AsOf(_)))
        {
            inputs.iter_mut().for_each(Node::cancel_eagerly);
        }
        let inputs = inputs.into_iter().zip(inputs_of(rel, &node.form)).collect();
        let built = Node::new(operator, inputs, detail, space, cancels);
        Ok(if node.form.keeps_state() { built.keeping_state(lifetime.transpose()?) } else { built })
    }

    fn operator(&self, rel: &Rel, form: &Form, above: &[&Rel], space: &Space) -> Result<Box<dyn Operator>> {
        let context = self.context;
        Ok(match (rel, form) {
            (Rel::Scan(scan), Form::Scan { remembers_proc_times }) => {
                let proc_times = remembers_proc_times.then(|| space.clone());
                Box::new(ScanOperator::new(
                    scan,
                    &self.plan.watched,
                    !self.plan.is_stateless,
                    Sequel::new(above, context)?,
                    proc_times,
                ))
            }
            (_, Form::Stateless) => self.stateless(rel)?,
            (Rel::Expand { input, calls, ordinality }, Form::Expand { carried }) => {
                let input = input.columns();
                let expander =
                    Expander::new(calls, ordinality.is_some(), &input, &[], context)?.carrying(carried.clone());
                Box::new(Expand { expander, input: types_of(&input) })
            }
            (Rel::Expand { input, calls, .. }, Form::Repeat) => {
                let (input, copies) =
                    (input.columns(), calls.first().and_then(|call| call.args.last()).ok_or_else(misfit)?);
                Box::new(Repeat { copies: Evaluator::new(copies, &input, &[], context)?, input: types_of(&input) })
            }
            (Rel::SlidingFilter(filter), Form::SlidingFilter) => Box::new(SlidingFilter::open(filter, context, space)?),
            (Rel::Join(join), _) => self.join(join, form, space)?,
            (Rel::Aggregate(aggregate), _) => self.aggregate(aggregate, form, above, space)?,
            (Rel::AsOf(join), Form::AsOf { ties, freeing }) => {
                let expiry = self.expiry([&join.left, &join.right], None, freeing.as_deref(), space)?;
                Box::new(AsOfJoin::open(join, ties, expiry, &space.child(0))?)
            }
            (Rel::Over(over), Form::Over { form, pace }) => {
                let mut horizon = None;
                if let (Some(pace), Some(time)) = (pace, over.order.first().cloned()) {
                    horizon =
                        Some(Horizon::open(self.progress(&over.input, pace, space.child(3))?, time, space.child(4))?);
                }
                Box::new(Over::open(over, form, horizon, context, space)?)
            }
            (Rel::TopN(top), Form::FirstRows(limit)) => Box::new(FirstRows::new(top, *limit, space)?),
            (Rel::Over(over), Form::Ranks) => Box::new(Ranks::new(over, space)?),
            (Rel::Over(_), Form::Leaders { limits, .. }) => {
                top_n::leaders(top_n::numbered_by(rel).ok_or_else(misfit)?, *limits, &rel.columns(), space)?
            }
            (Rel::TopN(top), Form::Leaders { limits, .. }) => top_n::leaders(top, *limits, &rel.columns(), space)?,
            (Rel::TopN(top), Form::Ordered { limits, shared }) => top_n::ordered(top, *limits, shared, space)?,
            _ => return Err(misfit()),
        })
    }

    fn stateless(&self, rel: &Rel) -> Result<Box<dyn Operator>> {
        Ok(match rel {
            Rel::Values { columns, rows } => Box::new(Values { columns: columns.clone(), rows: rows.clone() }),
            Rel::Filter { input, predicate } => {
                let input = input.columns();
                Box::new(Filter {
                    predicate: Evaluator::new(predicate, &input, &[], self.context)?,
                    input: types_of(&input),
                    slicer: Slicer::default(),
                })
            }
            Rel::Project { input, columns } => {
                let input = input.columns();
                let columns = columns.iter().map(|(_, expr)| Evaluator::new(expr, &input, &[], self.context));
                Box::new(Project {
                    columns: columns.collect::<Result<_>>()?,
                    input: types_of(&input),
                    slicer: Slicer::default(),
                })
            }
            Rel::Union { inputs, .. } => {
                let inputs = inputs.iter().map(|(input, columns)| Selection::new(&input.columns(), columns));
                Box::new(Union { inputs: inputs.collect::<Result<_>>()? })
            }
            _ => return Err(misfit()),
        })
    }

    fn progress(&self, input: &Rel, pace: &Pace, space: Space) -> Result<Progress> {
        Progress::open(input, pace.time, pace.rules, pace.origins.clone(), space)
    }

    fn windowing(
        &self,
        plan: &plan::Aggregate,
        grouping: &Grouping,
        pace: &Pace,
        above: &[&Rel],
        space: &Space,
    ) -> Result<Windowing> {
        let (layout, window) = (Layout::new(plan, grouping, self.context)?, plan.window.as_ref().ok_or_else(misfit)?);
        let progress = self.progress(&plan.input, pace, space.child(0))?;
        let sequel = Sequel::new(above, self.context)?;
        Windowing::new(layout, window, progress, sequel, pace.slides, self.plan.early_results, &self.plan.watched)
    }

    fn aggregate(
        &self,
        plan: &plan::Aggregate,
        form: &Form,
        above: &[&Rel],
        space: &Space,
    ) -> Result<Box<dyn Operator>> {
        Ok(match (form, plan.window.as_ref().map(|window| (window.shape, window.zone.as_deref()))) {
            (Form::Aggregate(grouping), None) => {
                Box::new(Aggregate::open(Layout::new(plan, grouping, self.context)?, space)?)
            }
            (Form::Hop { grouping, pace, uses_ranges }, Some((WindowShape::Hop { size, slide }, zone))) => {
                let windowing = self.windowing(plan, grouping, pace, above, space)?;
                Box::new(HopAggregate::open(windowing, [size, slide], zone, *uses_ranges, &space.child(1))?)
            }
            (Form::Session { grouping, pace, keeps_rows }, Some((WindowShape::Session { gap }, _))) => {
                let windowing = self.windowing(plan, grouping, pace, above, space)?;
                Box::new(SessionAggregate::open(windowing, gap, *keeps_rows, &space.child(1))?)
            }
            _ => return Err(misfit()),
        })
    }

    fn expiry(
        &self,
        sides: [&Rel; 2],
        reach: Option<[Option<Micros>; 2]>,
        freeing: Option<&Freeing>,
        space: &Space,
    ) -> Result<Option<Expiry>> {
        let Some(Freeing { paces, is_final }) = freeing else { return Ok(None) };
        let progress = |side: usize| self.progress(sides[side], &paces[side], space.child(1 + side as u16));
        Expiry::open(reach, *is_final, [progress(0)?, progress(1)?], &space.child(3)).map(Some)
    }

    fn join(&self, plan: &plan::Join, form: &Form, space: &Space) -> Result<Box<dyn Operator>> {
        let shape = Shape::new(plan, self.context)?;
        Ok(match form {
            Form::LookupJoin { remembers } => Box::new(LookupJoin::open(shape, *remembers, space)?),
            Form::ThresholdJoin(comparand) => {
                Box::new(ThresholdJoin::new(plan, shape, comparand, self.context, space)?)
            }
            Form::Join { form, freeing } => {
                let reach = form.band.map(|(band, _)| [0, 1].map(|side| band.partners(side).1));
                let expiry = self.expiry([&plan.left, &plan.right], reach, freeing.as_deref(), space)?;
                Box::new(Join::open(shape, form, expiry, &space.child(0))?)
            }
            _ => return Err(misfit()),
        })
    }
}
