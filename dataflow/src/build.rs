//! From a physical plan to a tree of operators, one for each node. It follows the plan, and decides nothing.

use freshet_plan::eval::{Evaluator, Expander};
use freshet_plan::explain::Names;
use freshet_plan::{self as plan, Rel, WindowShape};
use freshet_state::Space;
use freshet_types::{Context, Error, Result};

use crate::aggregate::{Aggregate, Grouping, Layout};
use crate::join::{Expiry, Join, LookupJoin, Shape, ThresholdJoin};
use crate::operator::{Node, Operator};
use crate::over::{Over, Ranks};
use crate::physical::{Form, Pace, PhysicalNode, PhysicalPlan, inputs_of};
use crate::progress::Progress;
use crate::rows::{Selection, types_of};
use crate::sequel::Sequel;
use crate::sliding_filter::SlidingFilter;
use crate::source::ScanOperator;
use crate::stateless::{Expand, Filter, Project, Repeat, Union, Values};
use crate::top_n;
use crate::window::{HopAggregate, SessionAggregate, Windowing};

pub struct Builder<'a> {
    pub plan: &'a PhysicalPlan,
    pub context: &'a Context,
    pub names: Names,
    pub space: Space,
}

fn misfit() -> Error {
    Error::internal("a physical plan does not fit its query")
}

impl Builder<'_> {
    /// `above` has the nodes from the root to its parent.
    pub fn build<'r>(&self, rel: &'r Rel, node: &PhysicalNode, above: &mut Vec<&'r Rel>) -> Result<Node> {
        above.push(rel);
        let inputs = inputs_of(rel, &node.form).into_iter().zip(&node.inputs);
        let mut inputs = inputs.map(|(rel, node)| self.build(rel, node, above)).collect::<Result<Vec<_>>>()?;
        above.pop();
        let detail = match (rel, &node.form) {
            (_, Form::Passed) => return inputs.pop().ok_or_else(misfit),
            (Rel::Over(over), Form::Leaders { .. }) => self.names.detail(&over.input) + ", numbered",
            _ => self.names.detail(rel),
        };
        let space = self.space.child(node.id);
        Ok(Node::new(self.operator(rel, &node.form, above, &space)?, inputs, detail, space, node.cancels))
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
            (Rel::Over(over), Form::Over(form)) => Box::new(Over::open(over, form, context, space)?),
            (Rel::Over(over), Form::Ranks) => Box::new(Ranks::new(over, space)?),
            (Rel::Over(_), Form::Leaders { limits, .. }) => {
                top_n::leaders(top_n::numbered_by(rel).ok_or_else(misfit)?, *limits, &rel.columns(), space)?
            }
            (Rel::TopN(top), Form::Leaders { limits, .. }) => top_n::leaders(top, *limits, &rel.columns(), space)?,
            (Rel::TopN(top), Form::Ordered(limits)) => top_n::ordered(top, *limits, &rel.columns(), space)?,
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
                })
            }
            Rel::Project { input, columns } => {
                let input = input.columns();
                let columns = columns.iter().map(|(_, expr)| Evaluator::new(expr, &input, &[], self.context));
                Box::new(Project { columns: columns.collect::<Result<_>>()?, input: types_of(&input) })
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

    fn join(&self, plan: &plan::Join, form: &Form, space: &Space) -> Result<Box<dyn Operator>> {
        let shape = Shape::new(plan, self.context)?;
        Ok(match form {
            Form::LookupJoin { remembers } => Box::new(LookupJoin::open(shape, *remembers, space)?),
            Form::ThresholdJoin(comparand) => {
                Box::new(ThresholdJoin::new(plan, shape, comparand, self.context, space)?)
            }
            Form::Join { form, paces } => {
                let mut expiry = None;
                if let (Some((band, _)), Some(paces)) = (form.band, paces) {
                    let left = self.progress(&plan.left, &paces[0], space.child(1))?;
                    let right = self.progress(&plan.right, &paces[1], space.child(2))?;
                    expiry = Some(Expiry::open(band, [left, right], &space.child(3))?);
                }
                Box::new(Join::open(shape, form, expiry, &space.child(0))?)
            }
            _ => return Err(misfit()),
        })
    }
}
