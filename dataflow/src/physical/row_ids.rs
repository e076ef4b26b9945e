//! Which operators need to tell a row from an equal one.

use freshet_plan::arrival::{self, Groups, is_mixed, pass_on, scanned_id};
use freshet_plan::{AsOf, Column, ColumnIds, ContinuousOptions, Over, Rel, ScanColumn, SortKey, properties};

/// Adds row ids where an operator must give a retraction what it gave that very row, and not an equal one.
pub(super) fn identify_rows(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| identify_rows(input, ids));
    match rel {
        Rel::Scan(scan) if scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime) => row_id(rel, ids),
        Rel::Join(join) if join.is_lookup => row_id(&mut join.left, ids),
        Rel::Aggregate(aggregate) => {
            // The id joins the order of `first` and `last`, which break ties by it.
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| call.is_first_or_last()) {
                call.order.extend(row_id(&mut aggregate.input, ids).map(SortKey::ascending));
            }
            None
        }
        _ => None,
    };
}

/// Makes `rel` give the id of the stored row that each of its rows comes from, if there is one that can be retracted.
fn row_id(rel: &mut Rel, ids: &mut ColumnIds) -> Option<Column> {
    match rel {
        Rel::Scan(scan) if !scan.append_only => Some(scanned_id(scan, ids)),
        Rel::Project { input, columns } => {
            let id = row_id(input, ids)?;
            pass_on(columns, id);
            Some(id)
        }
        Rel::Filter { input, .. } | Rel::Expand { input, .. } => row_id(input, ids),
        Rel::SlidingFilter(filter) => row_id(&mut filter.input, ids),
        Rel::Join(join) => row_id(&mut join.left, ids),
        Rel::AsOf(join) => row_id(&mut join.left, ids),
        _ => None,
    }
}

/// Settles ties as a pull query does: by the order in which the rows came.
pub(super) fn break_ties(rel: &mut Rel, options: ContinuousOptions, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| break_ties(input, options, ids));
    let (input, partition, order) = match rel {
        Rel::TopN(top) if !top.with_ties => (&mut top.input, &top.partition, &mut top.order),
        Rel::Over(over) if properties::ignores_peers(over) => {
            over.order.append(&mut over.ties);
            (&mut over.input, &over.partition, &mut over.order)
        }
        Rel::Over(over) if over.ties.is_empty() && properties::sees_order_of_peers(over) => {
            return drop(arrival(&mut over.input, ids));
        }
        Rel::AsOf(join) => return drop(arrival(&mut join.right, ids)),
        // It keeps values in the order of their coming, but cannot tell which of two equal ones has gone.
        Rel::Aggregate(aggregate)
            if !properties::append_only(&aggregate.input, options) || is_mixed(&aggregate.input) =>
        {
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| call.collects() && !call.is_distinct) {
                let mut keys = arrival(&mut aggregate.input, ids);
                keys.retain(|key| !call.order.contains(key));
                call.order.extend(keys);
            }
            return;
        }
        _ => return,
    };
    arrival::settle_ties(input, partition, order, Groups::Unordered, ids);
}

/// The order among peers, for one that [`break_ties`] has been through but could not give more sort keys.
pub(super) fn ties_of(over: &Over, ids: &ColumnIds) -> Vec<SortKey> {
    let needs_ties = !properties::ignores_peers(over) && properties::sees_order_of_peers(over);
    if needs_ties && over.ties.is_empty() {
        arrival(&mut over.input.clone(), &mut ids.clone())
    } else {
        over.ties.clone()
    }
}

/// The same for equally near rows.
pub(super) fn ties_of_right(join: &AsOf, ids: &ColumnIds) -> Vec<SortKey> {
    arrival(&mut join.right.clone(), &mut ids.clone())
}

fn arrival(rel: &mut Rel, ids: &mut ColumnIds) -> Vec<SortKey> {
    arrival::order(rel, Groups::Unordered, ids)
}
