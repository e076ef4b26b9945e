//! Which operators need to tell a row from an equal one.

use freshet_plan::{
    AggregateCall, Column, ColumnIds, ContinuousOptions, Expr, JoinKind, Over, Rel, Scan, ScanColumn, SortKey,
    properties,
};
use freshet_types::Type;

use crate::aggregate::is_first_or_last;

/// Adds row ids where an operator must give a retraction what it gave that very row, and not an equal one.
pub(super) fn identify_rows(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| identify_rows(input, ids));
    match rel {
        Rel::Scan(scan) if scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime) => row_id(rel, ids),
        Rel::Join(join) if join.is_lookup => row_id(&mut join.left, ids),
        Rel::Aggregate(aggregate) => {
            // The id joins the order of `first` and `last`, which break ties by it.
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| is_first_or_last(call)) {
                call.order.extend(row_id(&mut aggregate.input, ids).map(ascending));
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
        _ => None,
    }
}

/// Settles ties as a pull query does: by the order in which the rows came.
pub(super) fn break_ties(rel: &mut Rel, options: ContinuousOptions, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| break_ties(input, options, ids));
    let (input, partition, order) = match rel {
        Rel::TopN(top) if !top.with_ties => (&mut top.input, &top.partition, &mut top.order),
        Rel::Over(over) if properties::ignores_peers(over) => (&mut over.input, &over.partition, &mut over.order),
        Rel::Over(over) if properties::sees_order_of_peers(over) => return drop(arrival(&mut over.input, ids)),
        // It keeps values in the order of their coming, but cannot tell which of two equal ones has gone.
        Rel::Aggregate(aggregate) if !properties::append_only(&aggregate.input, options) => {
            let collects = |call: &AggregateCall| call.function.name().ends_with("_agg") && !call.is_distinct;
            for (_, call) in aggregate.calls.iter_mut().filter(|(_, call)| collects(call)) {
                call.order.extend(arrival(&mut aggregate.input, ids));
            }
            return;
        }
        _ => return,
    };
    let sorted: Vec<_> = partition.iter().chain(order.iter().map(|key| &key.column)).map(|column| column.id).collect();
    if !properties::keys(input).iter().any(|key| key.iter().all(|id| sorted.contains(id))) {
        order.extend(arrival(input, ids).into_iter().filter(|key| !sorted.contains(&key.column.id)));
    }
}

/// The order among peers, for one that [`break_ties`] has been through but could not give more sort keys.
pub(super) fn ties_of(over: &Over, ids: &ColumnIds) -> Vec<SortKey> {
    let needs_ties = !properties::ignores_peers(over) && properties::sees_order_of_peers(over);
    if needs_ties { arrival(&mut over.input.clone(), &mut ids.clone()) } else { Vec::new() }
}

/// Makes `rel` give the columns that say in which order its rows come, as far as that is fixed.
fn arrival(rel: &mut Rel, ids: &mut ColumnIds) -> Vec<SortKey> {
    match rel {
        Rel::Scan(scan) => vec![ascending(scanned_id(scan, ids))],
        Rel::Project { input, columns } => {
            let order = arrival(input, ids);
            order.iter().for_each(|key| pass_on(columns, key.column));
            order
        }
        Rel::Filter { input, .. } => arrival(input, ids),
        Rel::SlidingFilter(filter) => arrival(&mut filter.input, ids),
        Rel::Expand { input, ordinality, .. } => {
            let place = *ordinality.get_or_insert_with(|| ids.column(Type::INT8));
            [arrival(input, ids), vec![ascending(place)]].concat()
        }
        Rel::Join(join) if join.is_lookup || matches!(join.kind, JoinKind::Semi | JoinKind::Anti) => {
            arrival(&mut join.left, ids)
        }
        Rel::TopN(top) => top.order.clone(),
        Rel::Over(over) => {
            let partition = over.partition.iter().copied().map(ascending);
            partition.chain(over.order.clone()).chain(arrival(&mut over.input, ids)).collect()
        }
        Rel::Values { columns, rows } if rows.len() > 1 => {
            let numbers: Vec<_> = (0..rows.len() as i64).map(Expr::bigint).collect();
            if !rows.iter().map(|row| row.last()).eq(numbers.iter().map(Some)) {
                columns.push(ids.column(Type::INT8));
                rows.iter_mut().zip(numbers).for_each(|(row, number)| row.push(number));
            }
            columns.last().copied().map(ascending).into_iter().collect()
        }
        Rel::Union { columns, inputs } => union_arrival(columns, inputs, ids),
        _ => Vec::new(),
    }
}

/// A union gives its inputs one after another. Its rows get the number of theirs, and the id that they have there.
fn union_arrival(columns: &mut Vec<Column>, inputs: &mut [(Rel, Vec<Column>)], ids: &mut ColumnIds) -> Vec<SortKey> {
    let is_numbered = |(number, (input, sources)): (i64, &(Rel, Vec<Column>))| match (input, &sources[..]) {
        (Rel::Project { columns, .. }, [.., branch, id]) => {
            matches!(&columns[..], [.., a, b] if *a == (*branch, Expr::bigint(number)) && b.0 == *id)
        }
        _ => false,
    };
    if !(0..).zip(inputs.iter()).all(is_numbered) {
        for (number, (input, sources)) in (0..).zip(inputs) {
            let id = match &arrival(input, ids)[..] {
                [key] if key.column.ty == Type::INT8 && !key.descending => key.column.into(),
                _ => Expr::bigint(0),
            };
            let added = [Expr::bigint(number), id].map(|value| (ids.column(Type::INT8), value));
            sources.extend(added.iter().map(|(column, _)| *column));
            *input = input.take().extend(added.into());
        }
        columns.extend([(); 2].map(|()| ids.column(Type::INT8)));
    }
    columns[columns.len() - 2..].iter().copied().map(ascending).collect()
}

fn scanned_id(scan: &mut Scan, ids: &mut ColumnIds) -> Column {
    scan.columns.iter().find(|(_, source)| *source == ScanColumn::RowId).map(|(id, _)| *id).unwrap_or_else(|| {
        let id = ids.column(Type::INT8);
        scan.columns.push((id, ScanColumn::RowId));
        id
    })
}

fn pass_on(projection: &mut Vec<(Column, Expr)>, wanted: Column) {
    if projection.iter().all(|(column, _)| *column != wanted) {
        projection.push((wanted, Expr::Column(wanted)));
    }
}

fn ascending(column: Column) -> SortKey {
    SortKey { column, descending: false, nulls_first: false }
}
