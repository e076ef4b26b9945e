//! Where only the extreme of some rows matters, an aggregate or a limit stands in for them. Most changes leave an
//! extreme as it is, so they cost a look-up rather than a pass over all those rows.

use freshet_functions::over::{Exclude, Frame, FrameBound, OverFunction, Units};

use super::ranking::upper_bound;
use super::simplify::{can_fail, conjuncts};
use super::{Target, aggregate_call, reads_any, reads_only};
use freshet_plan::{
    AggregateCall, Column, ColumnIds, Comparison, Expr, Join, JoinKey, JoinKind, Over, OverCall, Rel, SortKey, TopN,
};

/// An input is copied only if it has at most this many scans, since nested copies multiply.
const MOST_COPIED_SCANS: usize = 8;

/// Joins must have their keys.
pub(super) fn summarise(rel: &mut Rel, target: Target, ids: &mut ColumnIds) {
    // A new extreme retracts and adds again the rows that it is compared with, which a window would take for late ones.
    if matches!(rel, Rel::Aggregate(aggregate) if aggregate.window.is_some()) {
        return;
    }
    for input in rel.inputs_mut() {
        summarise(input, target, ids);
    }
    match rel {
        Rel::Join(join) => compare_with_extreme(join, ids),
        Rel::Over(over) if target == Target::Continuous => {
            if let Some(joined) = join_with_extremes(over, ids) {
                *rel = joined;
            }
        }
        Rel::Filter { input, predicate } if target == Target::Continuous => {
            if let Rel::Over(over) = &mut **input {
                keep_top_values(over, predicate, ids);
            }
        }
        _ => {}
    }
}

/// Some right row is above `x` exactly if the greatest is.
fn compare_with_extreme(join: &mut Join, ids: &mut ColumnIds) {
    let (JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), Some(Expr::Compare { op, left, right })) =
        (join.kind, &mut join.condition)
    else {
        return;
    };
    let inner = join.right.columns();
    let (own, op, other) = if reads_any(left, &inner) { (left, *op, right) } else { (right, op.flipped(), left) };
    let name = match op {
        Comparison::Gt | Comparison::GtEq => "max",
        Comparison::Lt | Comparison::LtEq => "min",
        _ => return,
    };
    // Between two streams, a bound on time is an interval join.
    let is_timed = own.ty().is_timestamp() && join.right.scans().iter().all(|scan| scan.append_only);
    if !reads_only(own, &inner)
        || reads_any(other, &inner)
        || can_fail(own)
        || own.is_volatile()
        || other.is_volatile()
        || is_timed
    {
        return;
    }
    let operand = ids.column(own.ty());
    let found = aggregate_call(name, vec![operand], ids).ok();
    let Some(call) = found.filter(|(result, call)| result.ty == operand.ty && call.function.args() == [operand.ty])
    else {
        return;
    };
    let groups: Vec<_> = join.keys.iter().map(|key| ids.column(key.right.ty())).collect();
    let sources = join.keys.iter_mut().map(|key| &mut key.right).chain([&mut **own]);
    let replaced = sources.zip(groups.iter().chain([&call.0])).map(|(expr, &new)| std::mem::replace(expr, new.into()));
    let projection = groups.iter().copied().chain([operand]).zip(replaced).collect();
    join.right = join.right.take().project(projection).aggregate(groups, vec![call]);
}

/// `left` and `right`, on each pair of columns being equal or both NULL.
fn join_on(left: Rel, kind: JoinKind, right: Rel, pairs: impl Iterator<Item = (Column, Column)>) -> Rel {
    let keys =
        pairs.map(|(left, right)| JoinKey { left: left.into(), right: right.into(), nulls_equal: true }).collect();
    Rel::Join(Box::new(Join { kind, left, right, keys, condition: None, is_lookup: false }))
}

fn distinct(columns: impl Iterator<Item = Column>) -> Vec<Column> {
    let mut columns: Vec<_> = columns.collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}

fn spans_partition(frame: &Frame, over: &Over) -> bool {
    let ends_last = frame.end == FrameBound::UnboundedFollowing
        || (frame.end == FrameBound::CurrentRow && frame.units != Units::Rows && over.order.is_empty());
    frame.start == FrameBound::UnboundedPreceding && ends_last && frame.exclude == Exclude::NoOthers
}

/// `max(v) OVER (PARTITION BY k)` is a join with `max(v) ... GROUP BY k`.
fn join_with_extremes(over: &mut Over, ids: &mut ColumnIds) -> Option<Rel> {
    let as_aggregate = |(column, call): &(Column, OverCall)| match &call.function {
        OverFunction::Aggregate(function) if function.extreme().is_some() && spans_partition(&call.frame, over) => {
            let (function, args) = (function.clone(), call.args.clone());
            Some((*column, AggregateCall { filter: call.filter, ..AggregateCall::plain(function, args) }))
        }
        _ => None,
    };
    let mut calls = over.calls.iter().map(as_aggregate).collect::<Option<Vec<_>>>()?;
    let mut copy = (over.input.scans().len() <= MOST_COPIED_SCANS).then(|| over.input.clone())?;
    let (renaming, partition) = (copy.renumber(ids), distinct(over.partition.iter().copied()));
    let arguments = calls.iter_mut().flat_map(|(_, call)| call.args.iter_mut().chain(&mut call.filter));
    arguments.for_each(|column| *column = renaming.get(*column));
    let groups: Vec<_> = partition.iter().map(|&column| renaming.get(column)).collect();
    let extremes = copy.aggregate(groups.clone(), calls);
    Some(join_on(over.input.take(), JoinKind::Inner, extremes, partition.into_iter().zip(groups)))
}

/// For `dense_rank() <= n`, only the rows that have one of the first n distinct sort keys need be ranked.
fn keep_top_values(over: &mut Over, predicate: &Expr, ids: &mut ColumnIds) {
    let is_rank = |column| over.calls.iter().any(|(own, _)| *own == column);
    let limit = conjuncts(predicate).iter().filter_map(upper_bound).find(|bound| is_rank(bound.0));
    let Some((_, limit, _)) = limit else { return };
    let are_dense = over.calls.iter().all(|(_, call)| call.function == OverFunction::DenseRank);
    if !are_dense || over.order.is_empty() || over.input.scans().len() > MOST_COPIED_SCANS {
        return;
    }
    let mut copy = over.input.clone();
    let renaming = copy.renumber(ids);
    let keys = distinct(over.partition.iter().copied().chain(over.order.iter().map(|key| key.column)));
    let top = TopN {
        input: copy.aggregate(keys.iter().map(|&key| renaming.get(key)).collect(), Vec::new()),
        partition: over.partition.iter().map(|&column| renaming.get(column)).collect(),
        order: over.order.iter().map(|key| SortKey { column: renaming.get(key.column), ..*key }).collect(),
        limit: Some(Expr::bigint(limit)),
        offset: None,
        with_ties: false,
        keeps_first: false,
    };
    let pairs = keys.into_iter().map(|key| (key, renaming.get(key)));
    over.input = join_on(over.input.take(), JoinKind::Semi, Rel::TopN(Box::new(top)), pairs);
}
