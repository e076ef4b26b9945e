//! Moves predicates towards the scans, and makes outer joins inner where a predicate drops their padded rows.
//!
//! A predicate that arrives at a filter goes after that filter's own, so what guarded it against errors still does.

use super::simplify::{is_risky, often_fails, reads_clock, rejects_nulls};
use super::{implied, ranking, reads_any, reads_only, subquery, substitute};
use freshet_plan::estimate;
use freshet_plan::{Column, Expr, Join, JoinKind, Rel};

/// `rel`, filtered by `predicates`, none of which is volatile.
pub(super) fn push(mut rel: Rel, mut predicates: Vec<Expr>) -> Rel {
    let mut push_into = |input: &mut Rel, may_pass: &dyn Fn(&Expr) -> bool| {
        *input = push(input.take(), predicates.extract_if(.., |predicate| may_pass(predicate)).collect());
    };
    match &mut rel {
        Rel::Filter { input, predicate } => {
            let mut own = predicate.take().into_conjuncts();
            let is_fenced = own.extract_if(.., |term| term.is_fence()).count() > 0;
            let (mut above, mut below): (Vec<_>, Vec<_>) = own.into_iter().partition(Expr::is_volatile);
            let is_closed = !above.is_empty() || (is_fenced && input.is_volatile());
            below.extend(predicates.extract_if(.., |term| !(is_closed || (is_fenced && is_risky(term)))));
            above.append(&mut predicates);
            return push(input.take(), below).filter(Expr::and(above));
        }
        Rel::Project { input, columns } => {
            let moving = take_through(&mut predicates, columns, input);
            **input = push(input.take(), moving);
        }
        Rel::Join(join) => {
            // Below the join, a subquery's rows would be counted for outer values that no row has.
            let (staying, moving): (Vec<_>, Vec<_>) = predicates.into_iter().partition(subquery::checks_row_count);
            return push_into_join(join, moving).filter(Expr::and(staying));
        }
        Rel::AsOf(join) => {
            // An inner one drops rows that a failing predicate should not meet.
            let (left, is_outer) = (join.left.columns(), join.is_outer);
            push_into(&mut join.left, &|predicate| {
                reads_only(predicate, &left) && !reads_clock(predicate) && (is_outer || !often_fails(predicate))
            });
            push_into(&mut join.right, &|_| false);
        }
        Rel::Aggregate(aggregate) => {
            // A window would take the rows that a sliding filter retracts for late ones.
            let (groups, is_windowed) = (&aggregate.groups, aggregate.window.is_some());
            push_into(&mut aggregate.input, &|predicate| {
                !groups.is_empty() && reads_only(predicate, groups) && !(is_windowed && reads_clock(predicate))
            });
        }
        Rel::Over(over) => {
            push_into(&mut over.input, &|predicate| reads_only(predicate, &over.partition));
            rel = ranking::limit_partitions(rel, &mut predicates);
        }
        Rel::TopN(top) => {
            let keeps_all = top.limit.is_none() && top.offset.is_none();
            push_into(&mut top.input, &|predicate| keeps_all || reads_only(predicate, &top.partition));
        }
        Rel::Union { columns, inputs } => {
            for (input, sources) in inputs {
                *input = push(input.take(), renamed(&predicates, columns, sources));
            }
            predicates.clear();
        }
        Rel::Expand { input, .. } => {
            let available = input.columns();
            push_into(input, &|predicate| reads_only(predicate, &available));
        }
        _ => rel.inputs_mut().into_iter().for_each(|input| push_into(input, &|_| false)),
    }
    rel.filter(Expr::and(distinct(predicates)))
}

/// Takes out the predicates that can go below a projection of `input`, and gives them as they are there.
pub(super) fn take_through(predicates: &mut Vec<Expr>, projection: &[(Column, Expr)], input: &Rel) -> Vec<Expr> {
    // Below a join, what may fail would meet rows that the join drops. A subquery will be a join.
    let is_join =
        |node: &Rel| matches!(node, Rel::Join(_) | Rel::AsOf(_)) || node.exprs().into_iter().any(Expr::has_subquery);
    let is_over_join = || input.any(is_join);
    let stays = |expr: &Expr| expr.is_volatile() || expr.has_subquery() || (often_fails(expr) && is_over_join());
    let staying: Vec<_> = projection.iter().filter(|(_, expr)| stays(expr)).map(|(column, _)| *column).collect();
    let moving =
        predicates.extract_if(.., |predicate| !reads_any(predicate, &staying) && stays_small(predicate, projection));
    let rewritten = moving.flat_map(|mut predicate| {
        substitute(&mut predicate, projection);
        predicate.into_conjuncts()
    });
    rewritten.collect()
}

/// The predicates on a union's `columns`, for the input that gives them as `sources`.
pub(super) fn renamed(predicates: &[Expr], columns: &[Column], sources: &[Column]) -> Vec<Expr> {
    let (renaming, mut own) = (columns.iter().copied().zip(sources.iter().copied()).collect(), predicates.to_vec());
    own.iter_mut().for_each(|predicate| predicate.rename(&renaming));
    own
}

/// Nested projections that each use a column twice would double a predicate at every level.
fn stays_small(predicate: &Expr, projection: &[(Column, Expr)]) -> bool {
    const MOST_ADDED_PARTS: usize = 200;
    let mut added = 0;
    predicate.visit(&mut |part| {
        if let Some((_, source)) = projection.iter().find(|(column, _)| part.as_column() == Some(*column)) {
            source.for_each_operand(|operand| operand.visit(&mut |_| added += 1));
        }
    });
    added <= MOST_ADDED_PARTS
}

fn distinct(predicates: Vec<Expr>) -> Vec<Expr> {
    let mut kept = Vec::with_capacity(predicates.len());
    for predicate in predicates {
        if !kept.contains(&predicate) {
            kept.push(predicate);
        }
    }
    kept
}

fn strengthened(kind: JoinKind, predicates: &[Expr], left: &[Column], right: &[Column]) -> JoinKind {
    let needs = |side| predicates.iter().any(|predicate| rejects_nulls(predicate, side));
    match kind {
        JoinKind::Left if needs(right) => JoinKind::Inner,
        JoinKind::Right if needs(left) => JoinKind::Inner,
        JoinKind::Full if needs(left) => strengthened(JoinKind::Left, predicates, left, right),
        JoinKind::Full if needs(right) => JoinKind::Right,
        other => other,
    }
}

fn push_into_join(join: &mut Join, mut above: Vec<Expr>) -> Rel {
    let (left_columns, right_columns) = (join.left.columns(), join.right.columns());
    let (mut left, mut right, is_lookup) = (join.left.take(), join.right.take(), join.is_lookup);
    let mut terms = join.take_conjuncts();
    let kind = if is_lookup { join.kind } else { strengthened(join.kind, &above, &left_columns, &right_columns) };
    if kind == JoinKind::Inner && !is_lookup {
        terms.append(&mut above);
    }
    // The condition may thin out a side whose unmatched rows are dropped, and WHERE a side that is never padded.
    let thins_left = !is_lookup && matches!(kind, JoinKind::Inner | JoinKind::Right | JoinKind::Semi);
    let thins_right = !is_lookup && !matches!(kind, JoinKind::Right | JoinKind::Full);
    let pads_left = matches!(kind, JoinKind::Right | JoinKind::Full);
    let share = |terms: &mut Vec<Expr>, side: &[Column], is_allowed: bool| -> Vec<Expr> {
        if !is_allowed {
            return Vec::new();
        }
        let mut own: Vec<_> = terms.extract_if(.., |term| reads_only(term, side) && !term.is_volatile()).collect();
        own.extend(terms.iter().filter_map(|term| implied::part_of_disjunction(term, side)));
        own
    };
    let mut for_left = share(&mut terms, &left_columns, thins_left);
    let mut for_right = share(&mut terms, &right_columns, thins_right);
    // A row is looked up when it commits, and not when the clock lets it in.
    let timed: Vec<_> = above.extract_if(.., |term| is_lookup && reads_clock(term)).collect();
    for_left.extend(share(&mut above, &left_columns, !pads_left));
    above.extend(timed);
    for_right.extend(share(&mut above, &right_columns, kind == JoinKind::Right));

    if thins_left {
        let derived = implied::across_equalities(&terms, &right, &for_right, &left_columns);
        for_left.extend(derived);
    }
    left = push(left, for_left);
    if thins_right {
        for_right.extend(implied::across_equalities(&terms, &left, &[], &right_columns));
    }
    right = push(right, for_right);

    let mut join = Join { kind, left, right, keys: Vec::new(), condition: None, is_lookup };
    join.set_condition(terms);
    sink_semi_join(join).filter(Expr::and(above))
}

/// A semi or anti join is a filter too: it moves onto the input of an inner join that it reads, if that is no larger.
fn sink_semi_join(mut join: Join) -> Rel {
    let is_filter = matches!(join.kind, JoinKind::Semi | JoinKind::Anti);
    let Some(condition) = join.condition.as_ref().filter(|condition| is_filter && !condition.is_volatile()) else {
        return Rel::Join(Box::new(join));
    };
    let rows = estimate::rows(&join.left);
    let is_target = |side: &Rel, other: &Rel| !reads_any(condition, &other.columns()) && estimate::rows(side) <= rows;
    match join.left.take() {
        Rel::Join(mut below) if below.kind == JoinKind::Inner && !below.is_lookup => {
            let side = if is_target(&below.left, &below.right) {
                &mut below.left
            } else if is_target(&below.right, &below.left) {
                &mut below.right
            } else {
                return Rel::Join(Box::new(Join { left: Rel::Join(below), ..join }));
            };
            *side = sink_semi_join(Join { left: side.take(), ..join });
            Rel::Join(below)
        }
        left => Rel::Join(Box::new(Join { left, ..join })),
    }
}
