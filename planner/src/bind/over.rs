//! Window functions: `OVER`, named windows and frames.

use freshet_functions::over::{self, Exclude, Frame, FrameBound, OverFunction, Units};
use freshet_types::{Interval, Numeric, Result, Type, Value, bail, error};
use sqlparser::ast::{self, NamedWindowExpr, WindowFrameBound, WindowFrameUnits};

use super::Binder;
use super::call::Call;
use super::coerce::{require_operator, types_of};
use super::order::Sort;
use super::scope::Clause;
use crate::sql;
use freshet_plan::{Column, Expr, Over, OverCall, Rel};

/// An [`OverCall`] and its window, while they still hold expressions.
#[derive(PartialEq)]
pub(super) struct PendingOver {
    function: OverFunction,
    args: Vec<Expr>,
    filter: Option<Expr>,
    partition: Vec<Expr>,
    order: Vec<Sort>,
    frame: Frame,
}

impl PendingOver {
    /// Its window does not count, since calls that have the same one share it.
    pub(super) fn is_volatile(&self) -> bool {
        self.args.iter().chain(&self.filter).any(Expr::is_volatile)
    }

    pub(super) fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let order = self.order.iter_mut().map(|key| &mut key.expr);
        self.args.iter_mut().chain(&mut self.filter).chain(&mut self.partition).chain(order)
    }
}

/// A window's clauses, with those that it takes from a named one.
#[derive(Clone, Copy, Default)]
struct Definition<'a> {
    partition: &'a [ast::Expr],
    order: &'a [ast::OrderByExpr],
    frame: Option<&'a ast::WindowFrame>,
    exclude: Exclude,
}

fn is_negative(offset: &Value) -> bool {
    match offset {
        Value::Int(offset) => *offset < 0,
        Value::Float(offset) => *offset < 0.0 || offset.is_nan(),
        Value::Numeric(offset) => *offset < Numeric::ZERO || *offset == Numeric::NAN,
        Value::Interval(offset) => Interval::span(*offset) < 0,
        _ => false,
    }
}

impl<'a> Binder<'a> {
    pub(super) fn over_call(&mut self, call: &Call<'a>) -> Result<Expr> {
        let name = call.name;
        let Some(window) = call.over else {
            bail!(WRONG_OBJECT_TYPE, "window function {name} requires an OVER clause");
        };
        match self.level.clause {
            Clause::Select => {}
            Clause::AggregateArgument => {
                bail!(GROUPING_ERROR, "aggregate function calls cannot contain window function calls")
            }
            Clause::OverArgument => bail!(WINDOWING_ERROR, "window function calls cannot be nested"),
            other => bail!(WINDOWING_ERROR, "window functions are not allowed in {}", other.name()),
        }
        if call.is_distinct || !call.order.is_empty() {
            let clause = if call.is_distinct { "DISTINCT" } else { "aggregate ORDER BY" };
            bail!(FEATURE_NOT_SUPPORTED, "{clause} is not implemented for window functions");
        } else if !call.within_group.is_empty() || freshet_functions::aggregate::is_ordered_set(name) {
            bail!(FEATURE_NOT_SUPPORTED, "OVER is not supported for ordered-set aggregate {name}");
        } else if call.filter.is_some() && over::is_over_function(name) {
            bail!(FEATURE_NOT_SUPPORTED, "FILTER is not implemented for non-aggregate window functions");
        }
        let definition = match window {
            ast::WindowType::NamedWindow(name) => self.named_window(&name.value, self.level.named_windows)?,
            ast::WindowType::WindowSpec(spec) => self.definition(spec, self.level.named_windows)?,
        };
        let (pending, result) = self.in_clause(Clause::OverArgument, |this| this.pending_over(call, definition))?;
        if let Some((known, _)) = self.level.overs.iter().find(|(_, known)| *known == pending && !known.is_volatile()) {
            return Ok(Expr::Column(*known));
        }
        if self.level.overs.len() >= super::select::MAX_COLUMNS {
            return Err(super::select::too_many_columns());
        }
        let column = self.ids.column(result);
        self.level.overs.push((column, pending));
        Ok(column.into())
    }

    fn pending_over(&mut self, call: &Call<'a>, definition: Definition<'a>) -> Result<(PendingOver, Type)> {
        let args = self.aggregate_arguments(call)?;
        let (function, types, result) = over::resolve(call.name, &types_of(&args))?;
        let (args, filter) = (self.coerce_each(args, &types)?, self.filter(call)?);
        let mut partition = Vec::new();
        for written in definition.partition {
            for key in self.operands(written)? {
                require_operator(key.ty(), "equality")?;
                partition.push(self.known(key)?);
            }
        }
        let order = self.sorts(definition.order)?;
        let frame =
            definition.frame.map_or(Ok(Frame::default()), |frame| self.frame(frame, definition.exclude, &order))?;
        Ok((PendingOver { function, args, filter, partition, order, frame }, result))
    }

    /// Checks a WINDOW clause, and makes its names known.
    pub(super) fn define_windows(&mut self, windows: &'a [ast::NamedWindowDefinition]) -> Result<()> {
        if windows.len() > super::select::MAX_COLUMNS {
            return Err(sql::too_complex());
        }
        for (index, ast::NamedWindowDefinition(name, _)) in windows.iter().enumerate() {
            if windows[..index].iter().any(|earlier| earlier.0.value == name.value) {
                bail!(WINDOWING_ERROR, "window \"{}\" is already defined", name.value);
            }
        }
        self.level.named_windows = windows;
        Ok(())
    }

    fn named_window(&self, name: &str, known: &'a [ast::NamedWindowDefinition]) -> Result<Definition<'a>> {
        let Some(index) = known.iter().position(|window| window.0.value == name) else {
            bail!(UNDEFINED_OBJECT, "window \"{name}\" does not exist");
        };
        match &known[index].1 {
            NamedWindowExpr::WindowSpec(spec) => self.definition(spec, &known[..index]),
            NamedWindowExpr::NamedWindow(other) => bail!(SYNTAX_ERROR, "syntax error at or near \"{other}\""),
        }
    }

    fn definition(&self, spec: &'a ast::WindowSpec, known: &'a [ast::NamedWindowDefinition]) -> Result<Definition<'a>> {
        let ast::WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
        let position = window_name.as_ref().map(|name| sql::position(name.span));
        let exclude = self.clauses.exclusions.iter().find(|found| Some(found.0) == position).map(|found| found.1);
        super::refuse_syntax(exclude.is_some() && window_frame.is_none(), "EXCLUDE")?;
        let (frame, exclude) = (window_frame.as_ref(), exclude.unwrap_or_default());
        let own = Definition { partition: partition_by, order: order_by, frame, exclude };
        let Some(name) = window_name.as_ref().map(|name| &name.value).filter(|name| !name.is_empty()) else {
            return Ok(own);
        };
        let base = self.named_window(name, known)?;
        if !own.partition.is_empty() {
            bail!(WINDOWING_ERROR, "cannot override PARTITION BY clause of window \"{name}\"");
        } else if !own.order.is_empty() && !base.order.is_empty() {
            bail!(WINDOWING_ERROR, "cannot override ORDER BY clause of window \"{name}\"");
        } else if base.frame.is_some() {
            bail!(WINDOWING_ERROR, "cannot copy window \"{name}\" because it has a frame clause");
        }
        Ok(Definition {
            partition: base.partition,
            order: if own.order.is_empty() { base.order } else { own.order },
            ..own
        })
    }

    fn frame(&mut self, frame: &'a ast::WindowFrame, exclude: Exclude, order: &[Sort]) -> Result<Frame> {
        use FrameBound::{CurrentRow, Following, Preceding, UnboundedFollowing, UnboundedPreceding};
        let ast::WindowFrame { units, start_bound, end_bound } = frame;
        let units = match units {
            WindowFrameUnits::Rows => Units::Rows,
            WindowFrameUnits::Range => Units::Range,
            WindowFrameUnits::Groups if order.is_empty() => {
                bail!(WINDOWING_ERROR, "GROUPS mode requires an ORDER BY clause")
            }
            WindowFrameUnits::Groups => Units::Groups,
        };
        let mut bound = |bound: &'a WindowFrameBound, side: &str| -> Result<FrameBound> {
            Ok(match bound {
                WindowFrameBound::CurrentRow => CurrentRow,
                WindowFrameBound::Preceding(None) => UnboundedPreceding,
                WindowFrameBound::Following(None) => UnboundedFollowing,
                WindowFrameBound::Preceding(Some(offset)) => Preceding(self.offset(offset, units, order, side)?),
                WindowFrameBound::Following(Some(offset)) => Following(self.offset(offset, units, order, side)?),
            })
        };
        let start = bound(start_bound, "starting")?;
        let end = end_bound.as_ref().map_or(Ok(CurrentRow), |end| bound(end, "ending"))?;
        let mistake = match (&start, &end) {
            (UnboundedFollowing, _) => "frame start cannot be UNBOUNDED FOLLOWING",
            (_, UnboundedPreceding) => "frame end cannot be UNBOUNDED PRECEDING",
            (CurrentRow, Preceding(_)) => "frame starting from current row cannot have preceding rows",
            (Following(_), Preceding(_) | CurrentRow) => "frame starting from following row cannot have preceding rows",
            _ => return Ok(Frame { units, start, end, exclude }),
        };
        bail!(WINDOWING_ERROR, "{mistake}")
    }

    fn offset(&mut self, offset: &'a ast::Expr, units: Units, order: &[Sort], side: &str) -> Result<Value> {
        let offset = self.in_clause(Clause::Plain("a window frame"), |this| this.expr(offset))?;
        let offset = match (units, order) {
            (Units::Range, [key]) => self.range_offset(offset, key.expr.ty())?,
            (Units::Range, _) => {
                bail!(WINDOWING_ERROR, "RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column")
            }
            _ => self.argument_of("ROWS", offset, Type::INT8)?,
        };
        match self.evaluate(&offset, "a frame offset")? {
            Value::Null => bail!(NULL_VALUE_NOT_ALLOWED, "frame {side} offset must not be null"),
            value if !is_negative(&value) => Ok(value),
            _ if units == Units::Range => {
                bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "invalid preceding or following size in window function")
            }
            _ => bail!(INVALID_PRECEDING_OR_FOLLOWING_SIZE, "frame {side} offset must not be negative"),
        }
    }

    fn range_offset(&mut self, offset: Expr, key: Type) -> Result<Expr> {
        let refuse = |more: &str| {
            error!(
                FEATURE_NOT_SUPPORTED,
                "RANGE with offset PRECEDING/FOLLOWING is not supported for column type {key}{more}"
            )
        };
        let ty = match key {
            Type::INT2 | Type::INT4 | Type::INT8 => Type::INT8,
            Type::FLOAT4 | Type::FLOAT8 => Type::FLOAT8,
            Type::NUMERIC => key,
            Type::DATE | Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::INTERVAL => Type::INTERVAL,
            _ => return Err(refuse("")),
        };
        if freshet_functions::coercion(offset.ty(), ty) != Some(freshet_functions::Coercion::Implicit) {
            return Err(refuse(&format!(" and offset type {}", offset.ty())));
        }
        self.coerce(offset, ty)
    }

    /// Puts the level's window functions over `rel`: one node for each partition and order.
    pub(super) fn plan_overs(&mut self, rel: Rel) -> Rel {
        if self.level.overs.is_empty() {
            return rel;
        }
        let (input, mut computed) = (rel.columns(), Vec::new());
        let mut nodes: Vec<Over> = Vec::new();
        for (result, PendingOver { function, args, filter, partition, order, frame }) in
            std::mem::take(&mut self.level.overs)
        {
            let mut column = |expr| self.column_for(expr, &input, &mut computed);
            let partition: Vec<Column> = partition.into_iter().map(&mut column).collect();
            let order: Vec<_> = order.into_iter().map(|key| key.planned(&mut column)).collect();
            let filter = filter.map(column);
            let args = args.into_iter().map(|arg| self.argument_column(arg, filter, &input, &mut computed)).collect();
            let call = (result, OverCall { function, args, filter, frame });
            match nodes.iter_mut().find(|node| node.partition == partition && node.order == order) {
                Some(node) => node.calls.push(call),
                None => nodes.push(Over { input: Rel::unit(), partition, order, ties: Vec::new(), calls: vec![call] }),
            }
        }
        nodes.into_iter().fold(super::aggregate::with_arguments(rel, computed), |input, node| {
            Rel::Over(Box::new(Over { input, ..node }))
        })
    }
}
