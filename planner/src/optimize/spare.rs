//! Spares a correlated subquery the rows that WHERE drops, and spares the query a subquery whose result nothing reads.
//!
//! Both must be done before subqueries become joins. From then on, one reads its own copy of the outer rows, which no
//! filter reaches, and it could fail on any of them.

use std::collections::BTreeSet;

use super::simplify::is_risky;
use super::{pushdown, reads_any, reads_only};
use freshet_plan::{Column, Expr, JoinKind, Rel, conjuncts};

/// `result` has the columns of `rel` that are read.
pub(super) fn spare_subqueries(rel: &mut Rel, result: &[Column]) {
    if is_correlated_within(rel) {
        drop_unread(rel, &mut result.iter().copied().collect());
        *rel = sink(rel.take(), Vec::new());
        rel.transform_exprs(&mut |expr| {
            if let Expr::Subquery(subquery) = expr {
                *subquery.rel_mut() = sink(subquery.rel_mut().take(), Vec::new());
            }
        });
    }
}

fn is_correlated_within(rel: &Rel) -> bool {
    let is_correlated = |part: &Expr| matches!(part, Expr::Subquery(own) if !own.outer_columns().is_empty());
    rel.any(|node| {
        matches!(node, Rel::Join(join) if join.right.outer_columns().iter().any(|own| join.left.columns().contains(own)))
            || node.exprs().into_iter().any(|expr| expr.any(is_correlated))
    })
}

fn drop_unread(rel: &mut Rel, read: &mut BTreeSet<Column>) {
    if let Rel::Project { columns, .. } = rel {
        for (column, expr) in columns {
            if read.contains(column) || expr.is_volatile() || expr.has_volatile_subquery() {
                read.extend(expr.columns());
            } else if expr.has_subquery() {
                *expr = Expr::null(column.ty);
            }
        }
    } else {
        read.extend(rel.read_columns());
    }
    // The right side of a join may read the left.
    rel.inputs_mut().into_iter().rev().for_each(|input| drop_unread(input, read));
}

/// Takes out the terms that can be tested on these columns alone. One that may fail stays behind any that stays.
fn take_for(terms: &mut Vec<Expr>, columns: &[Column]) -> Vec<Expr> {
    let mut is_guarded = false;
    let moves = |term: &mut Expr| {
        let moves = reads_only(term, columns) && !term.has_subquery() && !term.is_volatile() && !term.is_fence();
        let moves = moves && !(is_guarded && is_risky(term));
        is_guarded |= !moves && !term.has_subquery() && reads_any(term, columns);
        moves
    };
    terms.extract_if(.., moves).collect()
}

/// `rel`, filtered by `terms`.
fn sink(mut rel: Rel, mut terms: Vec<Expr>) -> Rel {
    let sink_into = |input: &mut Rel, terms: Vec<Expr>| *input = sink(input.take(), terms);
    if !is_correlated_within(&rel) {
        return rel.filter(Expr::and(terms));
    }
    match &mut rel {
        Rel::Filter { input, predicate } => {
            let lets_by = !predicate.is_volatile() && !conjuncts(predicate).iter().any(Expr::is_fence);
            let (has_subquery, mut own) = (predicate.has_subquery(), predicate.take().into_conjuncts());
            own.extend(terms.extract_if(.., |term| lets_by && !(has_subquery && is_risky(term))));
            let moving = take_for(&mut own, &input.columns());
            rel = sink(input.take(), moving).filter(Expr::and(own));
        }
        Rel::Project { input, columns } => {
            let moving = pushdown::take_through(&mut terms, columns, input);
            sink_into(input, moving);
        }
        Rel::Join(join) if !join.is_lookup && !matches!(join.kind, JoinKind::Right | JoinKind::Full) => {
            let (is_inner, mut own) = (join.kind == JoinKind::Inner, join.take_conjuncts());
            own.extend(terms.extract_if(.., |_| is_inner));
            let for_left = take_for(if is_inner { &mut own } else { &mut terms }, &join.left.columns());
            sink_into(&mut join.left, for_left);
            let is_wanted = is_correlated_within(&join.right);
            let for_right = if is_wanted { take_for(&mut own, &join.right.columns()) } else { Vec::new() };
            sink_into(&mut join.right, for_right);
            join.set_condition(own);
        }
        Rel::Expand { input, .. } => {
            let moving = take_for(&mut terms, &input.columns());
            sink_into(input, moving);
        }
        Rel::TopN(top) if top.limit.is_none() && top.offset.is_none() => {
            sink_into(&mut top.input, std::mem::take(&mut terms))
        }
        Rel::Aggregate(aggregate) if !aggregate.groups.is_empty() && aggregate.window.is_none() => {
            sink_into(&mut aggregate.input, take_for(&mut terms, &aggregate.groups));
        }
        Rel::Union { columns, inputs } => {
            for (input, sources) in inputs {
                sink_into(input, pushdown::renamed(&terms, columns, sources));
            }
            terms.clear();
        }
        _ => rel.inputs_mut().into_iter().for_each(|input| sink_into(input, Vec::new())),
    }
    rel.filter(Expr::and(terms))
}
