//! From a plan to a tree of operators, as a rule one for each node.
//!
//! Nodes are numbered from the top down, and each keeps its state in the child space of that number, so the same plan
//! always finds its state again.

use freshet_plan::ContinuousOptions;
use freshet_plan::eval::{Evaluator, Expander};
use freshet_plan::explain::Names;
use freshet_plan::properties;
use freshet_plan::{self as plan, Column, ColumnId, ColumnIds, Expr, Rel, ScanColumn, SortKey, WindowShape};
use freshet_state::Space;
use freshet_types::{Context, Error, Result, Type, error};
use freshet_window::Rules;

use crate::aggregate::{Aggregate, Layout, is_first_or_last};
use crate::band::Band;
use crate::join::{Expiry, Join, LookupJoin, Shape, ThresholdJoin};
use crate::operator::{Node, Operator};
use crate::over::Over;
use crate::progress::Progress;
use crate::rows::{Selection, position, types_of};
use crate::sliding_filter::SlidingFilter;
use crate::source::ScanOperator;
use crate::stateless::{Expand, Filter, Project, Union, Values};
use crate::top_n::{self, Limits};
use crate::window::{HopAggregate, SessionAggregate, Windowing};

pub struct Builder<'a> {
    pub options: ContinuousOptions,
    pub context: &'a Context,
    pub names: Names,
    pub space: Space,
    /// The columns whose progress is needed. An operator adds to them before its inputs are built.
    pub watched: Vec<ColumnId>,
    /// The columns that the result, and the operators above the one being built, read.
    pub used: Vec<Column>,
    /// If the next node is an expansion, which columns of its input the node above selects.
    pub carried: Option<Vec<bool>>,
    pub is_stateless: bool,
    pub nodes: u16,
    pub uses_clock: bool,
}

impl Builder<'_> {
    pub fn build(&mut self, rel: &Rel) -> Result<Node> {
        if let Rel::TopN(top) = rel
            && top_n::bounds(top, self.context)? == (0, None)
        {
            return self.build(&top.input);
        }
        let too_many = || error!(STATEMENT_TOO_COMPLEX, "a continuous query may have at most {} operators", u16::MAX);
        self.nodes = self.nodes.checked_add(1).ok_or_else(too_many)?;
        let space = self.space.child(self.nodes);
        let carried = std::mem::replace(&mut self.carried, rel.selected_from_expansion());
        let numbered = self.numbered_leaders(rel)?;
        let operator = match numbered {
            Some(top) => top_n::open(top, self.limits(top)?, &rel.columns(), &space)?,
            None => self.operator(rel, space.clone(), carried)?,
        };
        let (plan, detail) = match rel {
            Rel::Over(over) if numbered.is_some() => (&over.input, self.names.detail(&over.input) + ", numbered"),
            _ => (rel, self.names.detail(rel)),
        };
        let inputs = match plan {
            Rel::Join(join) => vec![&join.left, &join.right],
            _ => plan.inputs(),
        };
        let used_above = self.used.len();
        self.used.extend(rel.read_columns());
        let inputs = inputs.into_iter().map(|input| self.build(input)).collect::<Result<_>>()?;
        self.used.truncate(used_above);
        Ok(Node::new(operator, inputs, detail, space))
    }

    fn limits(&self, top: &plan::TopN) -> Result<Limits> {
        Limits::new(top, self.is_append_only(&top.input), self.context)
    }

    /// The limit below `rel`, if its operator can number its rows and so do the work of both.
    fn numbered_leaders<'r>(&self, rel: &'r Rel) -> Result<Option<&'r plan::TopN>> {
        let Some(top) = top_n::numbered_by(rel) else { return Ok(None) };
        Ok(self.limits(top)?.leaders().map(|_| top))
    }

    fn is_append_only(&self, rel: &Rel) -> bool {
        properties::append_only(rel, self.options)
    }

    fn operator(&mut self, rel: &Rel, space: Space, carried: Option<Vec<bool>>) -> Result<Box<dyn Operator>> {
        let context = self.context;
        Ok(match rel {
            Rel::Scan(scan) => Box::new(ScanOperator::new(scan, &self.watched, !self.is_stateless, space)),
            Rel::Values { columns, rows } => Box::new(Values { columns: columns.clone(), rows: rows.clone() }),
            Rel::Filter { input, predicate } => {
                let input = input.columns();
                Box::new(Filter {
                    predicate: Evaluator::new(predicate, &input, &[], context)?,
                    input: types_of(&input),
                })
            }
            Rel::Project { input, columns } => {
                let input = input.columns();
                let columns = columns.iter().map(|(_, expr)| Evaluator::new(expr, &input, &[], context));
                Box::new(Project { columns: columns.collect::<Result<_>>()?, input: types_of(&input) })
            }
            Rel::Union { inputs, .. } => {
                let inputs = inputs.iter().map(|(input, columns)| Selection::new(&input.columns(), columns));
                Box::new(Union { inputs: inputs.collect::<Result<_>>()? })
            }
            Rel::Expand { input, calls, ordinality } => {
                let input = input.columns();
                let expander = Expander::new(calls, ordinality.is_some(), &input, &[], context)?.carrying(carried);
                Box::new(Expand { expander, input: types_of(&input) })
            }
            Rel::Join(join) => self.join(join, &space)?,
            Rel::Aggregate(aggregate) => self.aggregate(aggregate, &space)?,
            Rel::Over(over) => Box::new(Over::open(over, self.is_append_only(&over.input), context, &space)?),
            Rel::TopN(top) => top_n::open(top, self.limits(top)?, &rel.columns(), &space)?,
            Rel::SlidingFilter(filter) => {
                self.uses_clock = true;
                Box::new(SlidingFilter::open(filter, context, &space)?)
            }
            Rel::Recursive(_) | Rel::WorkTable { .. } => {
                return Err(Error::unsupported("WITH RECURSIVE in a continuous query"));
            }
        })
    }

    fn progress(&mut self, input: &Rel, time: Column, rules: Rules, space: Space) -> Result<Progress> {
        let progress = Progress::open(input, time, rules, self.context, space)?;
        self.watched.extend(progress.watched());
        self.uses_clock = true;
        Ok(progress)
    }

    fn aggregate(&mut self, plan: &plan::Aggregate, space: &Space) -> Result<Box<dyn Operator>> {
        let layout = Layout::new(plan, self.is_append_only(&plan.input), self.context)?;
        let Some(window) = &plan.window else { return Ok(Box::new(Aggregate::open(layout, space)?)) };
        let rules =
            Rules { delay: window.delay, allowed_lateness: window.allowed_lateness, idle_timeout: window.idle_timeout };
        let (progress, space) = (self.progress(&plan.input, window.time, rules, space.child(0))?, space.child(1));
        let windowing = Windowing::new(layout, window, progress, self.options.early_results, &self.watched)?;
        Ok(match window.shape {
            WindowShape::Hop { size, slide } => {
                Box::new(HopAggregate::open(windowing, size, slide, window.zone.as_deref(), &space)?)
            }
            WindowShape::Session { gap } => Box::new(SessionAggregate::open(windowing, gap, &space)?),
        })
    }

    fn join(&mut self, plan: &plan::Join, space: &Space) -> Result<Box<dyn Operator>> {
        let shape = Shape::new(plan, self.context)?;
        if plan.is_lookup {
            return Ok(Box::new(LookupJoin::open(shape, self.is_append_only(&plan.left), space)?));
        }
        let mut bands = Band::all(plan, self.context);
        let append_only = [self.is_append_only(&plan.left), self.is_append_only(&plan.right)];
        let may_expire = append_only == [true; 2] && bands.iter().any(Band::is_of_time);
        let delay = self.options.join_watermark.filter(|_| may_expire);
        bands.retain(|band| delay.is_none() || band.is_of_time());
        if delay.is_none()
            && let Some(join) = ThresholdJoin::new(plan, &self.used, self.context, space)?
        {
            return Ok(Box::new(join));
        }
        // Ordering rows by time pays if it frees them, or narrows what a row must be tested against.
        let is_useful =
            |band: &Band| delay.is_some() || (plan.condition.is_some() && (band.is_closed() || plan.keys.is_empty()));
        let Some(band) = bands.into_iter().next().filter(is_useful) else {
            return Ok(Box::new(Join::open(shape, append_only, None, None, &space.child(0))?));
        };
        let ([left, right], mut expiry) = (band.columns, None);
        if let Some(delay) = delay {
            let rules = Rules { delay, ..Rules::default() };
            let progress = [
                self.progress(&plan.left, left, rules, space.child(1))?,
                self.progress(&plan.right, right, rules, space.child(2))?,
            ];
            expiry = Some(Expiry::open(band, progress, &space.child(3))?);
        }
        let positions = [position(&plan.left.columns(), left)?, position(&plan.right.columns(), right)?];
        Ok(Box::new(Join::open(shape, append_only, Some((band, positions)), expiry, &space.child(0))?))
    }
}

/// Adds row ids where an operator must give a retraction what it gave that very row, and not an equal one.
pub fn identify_rows(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| identify_rows(input, ids));
    match rel {
        Rel::Scan(scan) if scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime) => row_id(rel, ids),
        Rel::Join(join) if join.is_lookup => row_id(&mut join.left, ids),
        Rel::Aggregate(aggregate) => {
            // The id joins the order of `first` and `last`, which break ties by it.
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| is_first_or_last(call)) {
                call.order.extend(row_id(&mut aggregate.input, ids).map(|column| SortKey {
                    column,
                    descending: false,
                    nulls_first: false,
                }));
            }
            None
        }
        _ => None,
    };
}

/// Makes `rel` give the id of the stored row that each of its rows comes from, if there is one that can be retracted.
fn row_id(rel: &mut Rel, ids: &mut ColumnIds) -> Option<Column> {
    match rel {
        Rel::Scan(scan) if !scan.append_only => {
            if !scan.columns.iter().any(|(_, source)| *source == ScanColumn::RowId) {
                scan.columns.push((ids.column(Type::INT8), ScanColumn::RowId));
            }
            scan.columns.iter().find(|(_, source)| *source == ScanColumn::RowId).map(|(id, _)| *id)
        }
        Rel::Project { input, columns } => {
            let id = row_id(input, ids)?;
            if columns.iter().all(|(column, _)| *column != id) {
                columns.push((id, Expr::Column(id)));
            }
            Some(id)
        }
        Rel::Filter { input, .. } | Rel::Expand { input, .. } => row_id(input, ids),
        Rel::SlidingFilter(filter) => row_id(&mut filter.input, ids),
        Rel::Join(join) => row_id(&mut join.left, ids),
        _ => None,
    }
}
