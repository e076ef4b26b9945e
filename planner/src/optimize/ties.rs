//! Ties in an ordering go by arrival, alike in pull and continuous queries.

use freshet_plan::arrival::{self, Groups};
use freshet_plan::{Aggregate, Column, ColumnIds, JoinKind, Rel, ScanColumn, SortKey, WindowShape, properties};

/// Joins and groupings give their rows in an order that depends on how they are run. So where ties above one decide
/// which rows there are, or their values, they are settled by more sort keys.
pub(super) fn settle(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| settle(input, ids));
    let (input, partition, order) = match rel {
        Rel::TopN(top) if !top.with_ties && (top.limit.is_some() || top.offset.is_some()) => {
            (&mut top.input, &top.partition, &mut top.order)
        }
        Rel::Over(over) if properties::ignores_peers(over) => (&mut over.input, &over.partition, &mut over.order),
        Rel::Over(over) if properties::sees_order_of_peers(over) && is_shuffled(&over.input) => {
            return over.ties = arrival::ties(&mut over.input, &over.partition, &over.order, ids);
        }
        Rel::Aggregate(aggregate) if arrival::is_mixed(&aggregate.input) || is_grouped(&aggregate.input) => {
            return settle_calls(aggregate, ids);
        }
        _ => return,
    };
    // With no keys at all, a pull query need not read its whole input.
    if !(partition.is_empty() && order.is_empty()) && is_shuffled(input) {
        arrival::settle_ties(input, partition, order, Groups::ByKey, ids);
    }
}

/// For the calls that put their values in an order: that of their ORDER BY, or of a time.
fn settle_calls(aggregate: &mut Aggregate, ids: &mut ColumnIds) {
    for (_, call) in &mut aggregate.calls {
        let time = call.args.last().copied().filter(|_| call.is_first_or_last()).map(SortKey::ascending);
        let known = Vec::from_iter(time.into_iter().chain(call.order.clone()));
        if call.is_first_or_last() || (call.collects() && !call.is_distinct && !known.is_empty()) {
            call.order.extend(arrival::ties(&mut aggregate.input, &aggregate.groups, &known, ids));
        }
    }
}

/// Rows are sorted by time to find their sessions or their ASOF partners, so an aggregate that sees their order must be told
/// the one they came in.
pub(super) fn settle_after_time_sorts(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| settle_after_time_sorts(input, ids));
    let Rel::Aggregate(aggregate) = rel else { return };
    let session = aggregate.window.as_ref().filter(|own| matches!(own.shape, WindowShape::Session { .. }));
    let is_above_asof = aggregate.input.any(|below| matches!(below, Rel::AsOf(_)));
    for (_, call) in &mut aggregate.calls {
        // A session's sort leaves rows of one time in their order.
        let goes_by = |time| call.is_first_or_last() && call.args.last() == Some(time);
        let is_mixed = is_above_asof || session.is_some_and(|window| !goes_by(&window.time));
        if is_mixed && call.function.is_order_sensitive() && !call.is_distinct {
            let mut keys = arrival::order(&mut aggregate.input, Groups::Unordered, ids);
            keys.retain(|key| call.order.iter().all(|own| own.column != key.column));
            call.order.extend(keys);
        }
    }
}

fn is_grouped(rel: &Rel) -> bool {
    rel.any(|below| matches!(below, Rel::Aggregate(_)))
}

fn is_shuffled(rel: &Rel) -> bool {
    match rel {
        Rel::Join(_) | Rel::AsOf(_) | Rel::Aggregate(_) => true,
        // A continuous query drops the sorts of a union's inputs, unless their keys are asked for.
        Rel::Union { .. } if rel.any(|below| matches!(below, Rel::TopN(_))) => true,
        // One kind of query may drop it as unread while the other needs it, and with it would go its order.
        Rel::Over(_) => true,
        Rel::Recursive(_) => false,
        _ => rel.inputs().into_iter().any(is_shuffled),
    }
}

/// Finds the limits that keep the first rows to arrive: `DISTINCT ON (id)`, with no order or with that of arrival.
pub(super) fn mark_keep_first(rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(mark_keep_first);
    if let Rel::TopN(top) = rel {
        let agrees = |key: &SortKey| {
            top.partition.contains(&key.column) || (!key.descending && rises_with_arrival(&top.input, key.column))
        };
        let is_plain = top.limit.is_some() && top.offset.is_none() && !top.with_ties;
        top.keeps_first = is_plain && in_order(&top.input) && top.order.iter().all(agrees);
    }
}

/// The input whose rows `rel` gives in the order in which they come, if it does that.
fn passed_on(rel: &Rel) -> Option<&Rel> {
    match rel {
        Rel::Filter { input, .. } | Rel::Project { input, .. } | Rel::Expand { input, .. } => Some(input),
        Rel::Join(join) if join.is_lookup && join.kind == JoinKind::Inner && properties::has_one_partner(join) => {
            Some(&join.left)
        }
        _ => None,
    }
}

fn in_order(rel: &Rel) -> bool {
    matches!(rel, Rel::Scan(_)) || passed_on(rel).is_some_and(in_order)
}

fn rises_with_arrival(rel: &Rel, column: Column) -> bool {
    match rel {
        Rel::Scan(scan) => {
            scan.columns.iter().any(|(own, source)| *own == column && !matches!(source, ScanColumn::Slot(_)))
        }
        Rel::Project { input, columns } => {
            let source = columns.iter().find(|(own, _)| *own == column).and_then(|(_, expr)| expr.as_column());
            source.is_some_and(|source| rises_with_arrival(input, source))
        }
        _ => passed_on(rel).is_some_and(|input| rises_with_arrival(input, column)),
    }
}
