//! Calls of aggregates. Each is gathered in the level whose rows it reads, and stands in expressions as a column.

use freshet_functions::aggregate::{self, AggregateFunction, is_ordered_set};
use freshet_types::{Result, Type, bail};
use sqlparser::ast;

use super::Binder;
use super::call::Call;
use super::coerce::{require_operator, types_of};
use super::order::Sort;
use super::scope::{Clause, Level};
use freshet_plan::{AggregateCall, Column, Expr, Rel};

/// An [`AggregateCall`] whose arguments are still expressions.
#[derive(PartialEq)]
pub(super) struct PendingAggregate {
    function: AggregateFunction,
    args: Vec<Expr>,
    is_distinct: bool,
    filter: Option<Expr>,
    order: Vec<Sort>,
}

impl PendingAggregate {
    pub(super) fn is_volatile(&self) -> bool {
        self.exprs().any(Expr::is_volatile)
    }

    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter).chain(self.order.iter().map(|key| &key.expr))
    }
}

/// Whether the one argument was written as a row, and has been made JSON only for this call.
fn is_of_rows(call: &Call, args: &[Expr]) -> bool {
    let is_converted = |mut arg: &Expr| {
        if let Expr::Case { otherwise, .. } = arg {
            arg = otherwise;
        }
        matches!(arg, Expr::Call { function, .. } if function.name == "row_json")
    };
    let is_row = match call.exprs().as_deref() {
        Ok([ast::Expr::Function(function)]) => Call::new(function).is_ok_and(|inner| inner.name == "row"),
        Ok([ast::Expr::Case { .. }]) => false,
        _ => true,
    };
    is_row && args.iter().all(is_converted)
}

/// `rel` with what calls read. An argument may read the column of a FILTER that cannot be evaluated twice, and so comes after it.
pub(super) fn with_arguments(rel: Rel, computed: Vec<(Column, Expr)>) -> Rel {
    let own: Vec<_> = computed.iter().map(|(column, _)| *column).collect();
    let (guarded, rest) =
        computed.into_iter().partition(|(_, expr)| expr.columns().iter().any(|read| own.contains(read)));
    rel.extend(rest).extend(guarded)
}

/// The result of `GROUPING` has one bit for each argument.
const MAX_GROUPING_ARGUMENTS: usize = 31;

impl<'a> Binder<'a> {
    pub(super) fn aggregate_call(&mut self, call: &Call<'a>) -> Result<Expr> {
        let pending = self.in_clause(Clause::AggregateArgument, |this| this.pending_aggregate(call))?;
        let read: Vec<_> = pending.exprs().flat_map(Expr::columns).collect();
        let column = self.ids.column(pending.function.result());
        let level = self.level_reading(&read);
        match level.clause {
            _ if level.aggregates.iter().any(|(inner, _)| read.contains(inner)) => {
                bail!(GROUPING_ERROR, "aggregate function calls cannot be nested")
            }
            Clause::AggregateArgument => bail!(GROUPING_ERROR, "aggregate function calls cannot be nested"),
            clause if !clause.sees_groups() => {
                bail!(GROUPING_ERROR, "aggregate functions are not allowed in {}", clause.name())
            }
            _ => {}
        }
        if let Some((known, _)) = level.aggregates.iter().find(|(_, known)| *known == pending && !known.is_volatile()) {
            return Ok(Expr::Column(*known));
        }
        level.aggregates.push((column, pending));
        Ok(column.into())
    }

    /// The innermost level that has one of `columns`.
    fn level_reading(&mut self, columns: &[Column]) -> &mut Level<'a> {
        let is_read = |level: &Level| {
            let mut made = level.stamps.iter().map(|stamp| stamp.0).chain(level.aggregates.iter().map(|call| call.0));
            made.any(|column| columns.contains(&column)) || columns.iter().any(|&column| level.owner(column).is_some())
        };
        match self.outer.iter_mut().rev().find(|level| is_read(level)) {
            Some(outer) if !is_read(&self.level) => outer,
            _ => &mut self.level,
        }
    }

    fn pending_aggregate(&mut self, call: &Call<'a>) -> Result<PendingAggregate> {
        let name = call.name;
        let mut args = self.aggregate_arguments(call)?;
        let mut order = self.sorts(if call.within_group.is_empty() { call.order } else { call.within_group })?;
        match (is_ordered_set(name), call.within_group.is_empty()) {
            (true, true) => bail!(WRONG_OBJECT_TYPE, "WITHIN GROUP is required for ordered-set aggregate {name}"),
            (false, false) => {
                bail!(WRONG_OBJECT_TYPE, "{name} is not an ordered-set aggregate, so it cannot have WITHIN GROUP")
            }
            (true, false) if call.is_distinct => bail!(SYNTAX_ERROR, "cannot use DISTINCT with WITHIN GROUP"),
            (true, false) if !call.order.is_empty() => {
                bail!(SYNTAX_ERROR, "cannot use multiple ORDER BY clauses with WITHIN GROUP")
            }
            (true, false) => {
                self.level.direct_arguments.extend_from_slice(&args);
                let sorted = order.iter().map(|key| self.copy_expr(&key.expr)).collect::<Result<Vec<_>>>()?;
                args = sorted.into_iter().chain(args).collect();
            }
            (false, true) => {}
        }
        let name = if name == "json_agg" && is_of_rows(call, &args) { "json_agg_of_rows" } else { name };
        let (function, types) = aggregate::resolve(name, &types_of(&args))?;
        let written = if call.is_distinct { args.clone() } else { Vec::new() };
        let args = self.coerce_each(args, &types)?;
        if call.is_distinct {
            types.iter().try_for_each(|&ty| require_operator(ty, "equality"))?;
            for key in &mut order {
                let Some(index) = written.iter().position(|arg| *arg == key.expr) else {
                    bail!(
                        INVALID_COLUMN_REFERENCE,
                        "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
                    );
                };
                key.expr = args[index].clone();
            }
        }
        Ok(PendingAggregate { function, args, is_distinct: call.is_distinct, filter: self.filter(call)?, order })
    }

    pub(super) fn aggregate_arguments(&mut self, call: &Call<'a>) -> Result<Vec<Expr>> {
        if call.name == "count" && call.args.is_empty() && !call.is_star {
            bail!(WRONG_OBJECT_TYPE, "count(*) must be used to call a parameterless aggregate function");
        }
        super::refuse_syntax(call.is_star && call.is_distinct, "*")?;
        self.arguments(call)
    }

    pub(super) fn filter(&mut self, call: &Call<'a>) -> Result<Option<Expr>> {
        call.filter.map(|filter| self.condition("FILTER", filter)).transpose()
    }

    pub(super) fn grouping_call(&mut self, call: &Call<'a>) -> Result<Expr> {
        let args = self.in_clause(Clause::AggregateArgument, |this| this.arguments(call))?;
        super::refuse_syntax(args.is_empty(), ")")?;
        if args.len() > MAX_GROUPING_ARGUMENTS {
            bail!(TOO_MANY_ARGUMENTS, "GROUPING must have fewer than {} arguments", MAX_GROUPING_ARGUMENTS + 1);
        }
        let column = self.ids.column(Type::INT4);
        let level = self.level_reading(&args.iter().flat_map(Expr::columns).collect::<Vec<_>>());
        if !level.clause.sees_groups() {
            bail!(GROUPING_ERROR, "grouping operations are not allowed in {}", level.clause.name());
        }
        if let Some((known, _)) = level.groupings.iter().find(|(_, known)| *known == args) {
            return Ok(Expr::Column(*known));
        }
        level.groupings.push((column, args));
        Ok(column.into())
    }

    /// Adds to `computed` what the call reads.
    pub(super) fn plan_aggregate(
        &mut self,
        pending: PendingAggregate,
        input: &[Column],
        computed: &mut Vec<(Column, Expr)>,
    ) -> AggregateCall {
        let PendingAggregate { function, args, is_distinct, filter, order } = pending;
        let filter = filter.map(|filter| self.column_for(filter, input, computed));
        let mut column = |expr| self.argument_column(expr, filter, input, computed);
        let args = args.into_iter().map(&mut column).collect();
        let order = order.into_iter().map(|key| key.planned(&mut column)).collect();
        AggregateCall { function, args, is_distinct, filter, order }
    }

    /// As [`column_for`](Self::column_for), for an argument, which must not fail for a row that `filter` leaves out.
    pub(super) fn argument_column(
        &mut self,
        mut expr: Expr,
        filter: Option<Column>,
        input: &[Column],
        computed: &mut Vec<(Column, Expr)>,
    ) -> Column {
        let condition = filter.map(|column| {
            let known = computed.iter().find(|known| known.0 == column).map(|known| &known.1);
            known.filter(|known| !known.has_subquery() && !known.is_volatile()).cloned().unwrap_or(column.into())
        });
        if let Some(condition) = condition
            && !matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Parameter(..))
        {
            let absent = Expr::null(expr.ty());
            expr = Expr::when(condition, expr, absent);
        }
        self.column_for(expr, input, computed)
    }
}
