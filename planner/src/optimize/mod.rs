//! Rewrites a bound plan into one that an engine can run, and run well.
//!
//! Each pass runs once, in the order of [`run`]. No pass removes a scan from a FROM clause, because a window's watermark
//! comes from its scans whatever becomes of their rows, and none changes how often a volatile function is called for a row.

mod access;
mod clock;
mod domain;
pub(crate) mod entail;
mod extremes;
mod implied;
mod index;
mod join_order;
mod lateral;
mod narrow;
mod ordering;
mod prune;
mod pushdown;
mod ranking;
mod simplify;
mod spare;
mod subquery;
#[cfg(test)]
mod tests;
mod ties;

use freshet_functions::aggregate;
use freshet_types::{Context, Result};

use freshet_plan::{AggregateCall, Column, ColumnIds, Expr, Query};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Target {
    Pull,
    Continuous,
}

/// Leaves no subquery and no lateral reference.
pub fn pull(query: Query) -> Result<Query> {
    run(query, None)
}

/// As [`pull`], and refuses with 0A000 what cannot be kept current.
pub fn continuous(query: Query, context: &Context) -> Result<Query> {
    run(query, Some(context))
}

/// `continuous` is what a continuous query will be evaluated in.
fn run(query: Query, continuous: Option<&Context>) -> Result<Query> {
    let target = if continuous.is_some() { Target::Continuous } else { Target::Pull };
    let Query { mut rel, columns, fields, mut ids, .. } = query;
    rel.transform_exprs(&mut simplify::step);
    spare::spare_subqueries(&mut rel, &columns);
    let looks_up_values = subquery::looks_up_values(&rel);
    subquery::remove(&mut rel, &mut ids)?;
    if target == Target::Continuous {
        ordering::inherit_orders(&mut rel);
    }
    ties::settle(&mut rel, &mut ids);
    ties::settle_after_time_sorts(&mut rel, &mut ids);
    ordering::drop_unseen_sorts(&mut rel, target);
    rel = pushdown::push(rel, Vec::new());
    if let Some(context) = continuous {
        clock::make_sliding_filters(&mut rel, context, &mut ids);
    }
    join_order::plan_joins(&mut rel);
    extremes::summarise(&mut rel, target, &mut ids);
    narrow::narrow_before_expanding(&mut rel, &mut ids);
    prune::prune(&mut rel, columns.iter().copied().collect(), &mut ids)?;
    match target {
        Target::Pull => access::choose(&mut rel, &mut ids),
        Target::Continuous => {
            clock::refuse_unmaintainable(&rel)?;
            ties::mark_keep_first(&mut rel);
        }
    }
    Ok(Query { looks_up_values, ..Query::new(rel, columns, fields, ids) })
}

/// Whether `expr` reads only these columns.
fn reads_only(expr: &Expr, columns: &[Column]) -> bool {
    expr.columns().iter().all(|column| columns.contains(column))
}

/// Whether `expr` reads any of these columns.
fn reads_any(expr: &Expr, columns: &[Column]) -> bool {
    expr.columns().iter().any(|column| columns.contains(column))
}

/// Replaces the columns that a projection gives by their expressions.
fn substitute(expr: &mut Expr, projection: &[(Column, Expr)]) {
    expr.transform(&mut |part| {
        if let Some((_, source)) =
            part.as_column().and_then(|read| projection.iter().find(|(column, _)| *column == read))
        {
            *part = source.clone();
        }
    });
}

/// Has a projection pass on `wanted` as well.
fn pass_on(projection: &mut Vec<(Column, Expr)>, wanted: impl IntoIterator<Item = Column>) {
    wanted.into_iter().for_each(|column| freshet_plan::arrival::pass_on(projection, column));
}

/// A plain call of an aggregate on columns of the very types that it takes, and a new column for its result.
fn aggregate_call(name: &str, args: Vec<Column>, ids: &mut ColumnIds) -> Result<(Column, AggregateCall)> {
    let (function, _) = aggregate::resolve(name, &args.iter().map(|arg| arg.ty).collect::<Vec<_>>())?;
    Ok((ids.column(function.result()), AggregateCall::plain(function, args)))
}
