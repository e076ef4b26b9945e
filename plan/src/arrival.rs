//! The order in which rows arrive, which settles ties.
//!
//! A pull query meets one stream's rows in that order anyway. A continuous query, and either kind above a join or a
//! grouping, has to sort by columns that tell it.

use freshet_types::Type;

use crate::properties;
use crate::tree::{Column, ColumnIds, Expr, JoinKind, Rel, Scan, ScanColumn, SortKey};

/// A group has no moment of arrival that it keeps while its rows come and go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Groups {
    Unordered,
    ByKey,
}

/// Makes `rel` give the columns that say in which order its rows come, as far as that is fixed. Asked again, it gives
/// the same ones.
pub fn order(rel: &mut Rel, groups: Groups, ids: &mut ColumnIds) -> Vec<SortKey> {
    match rel {
        Rel::Scan(scan) => vec![SortKey::ascending(scanned_id(scan, ids))],
        Rel::Project { input, columns } => {
            let order = order(input, groups, ids);
            order.iter().for_each(|key| pass_on(columns, key.column));
            order
        }
        Rel::Filter { input, .. } => order(input, groups, ids),
        Rel::SlidingFilter(filter) => order(&mut filter.input, groups, ids),
        Rel::Expand { input, ordinality, .. } => {
            let place = *ordinality.get_or_insert_with(|| ids.column(Type::INT8));
            [order(input, groups, ids), vec![SortKey::ascending(place)]].concat()
        }
        Rel::Join(join) => {
            let needs_right = match join.kind {
                JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => false,
                JoinKind::Inner | JoinKind::Left => !properties::has_one_partner(join),
                JoinKind::Right | JoinKind::Full => true,
            };
            let mut both = order(&mut join.left, groups, ids);
            if needs_right {
                both.extend(order(&mut join.right, groups, ids));
            }
            both
        }
        Rel::AsOf(join) => order(&mut join.left, groups, ids),
        Rel::Aggregate(aggregate) if groups == Groups::ByKey => {
            let begin = aggregate.window.iter().map(|window| window.begin);
            begin.chain(aggregate.groups.iter().copied()).map(SortKey::ascending).collect()
        }
        Rel::TopN(top) => {
            let partition = top.partition.iter().copied().map(SortKey::ascending);
            partition.chain(top.order.clone()).chain(order(&mut top.input, groups, ids)).collect()
        }
        Rel::Over(over) => {
            let partition = over.partition.iter().copied().map(SortKey::ascending);
            partition.chain(over.order.clone()).chain(order(&mut over.input, groups, ids)).collect()
        }
        Rel::Values { columns, rows } if rows.len() > 1 => {
            let numbers: Vec<_> = (0..rows.len() as i64).map(Expr::bigint).collect();
            if !rows.iter().map(|row| row.last()).eq(numbers.iter().map(Some)) {
                columns.push(ids.column(Type::INT8));
                rows.iter_mut().zip(numbers).for_each(|(row, number)| row.push(number));
            }
            columns.last().copied().map(SortKey::ascending).into_iter().collect()
        }
        Rel::Union { columns, inputs } => of_union(columns, inputs, ids),
        _ => Vec::new(),
    }
}

/// Adds to the sort keys `known` those that settle their ties among the rows of one `partition` of `input`.
pub fn settle_ties(
    input: &mut Rel,
    partition: &[Column],
    known: &mut Vec<SortKey>,
    groups: Groups,
    ids: &mut ColumnIds,
) {
    let mut sorted: Vec<_> =
        partition.iter().chain(known.iter().map(|key| &key.column)).map(|column| column.id).collect();
    if properties::keys(input).iter().any(|key| key.iter().all(|id| sorted.contains(id))) {
        return;
    }
    for key in order(input, groups, ids) {
        if !sorted.contains(&key.column.id) {
            sorted.push(key.column.id);
            known.push(key);
        }
    }
}

/// A union gives its inputs one after another. Its rows get the number of theirs, and the id that they have there.
fn of_union(columns: &mut Vec<Column>, inputs: &mut [(Rel, Vec<Column>)], ids: &mut ColumnIds) -> Vec<SortKey> {
    let is_numbered = |(number, (input, sources)): (i64, &(Rel, Vec<Column>))| match (input, &sources[..]) {
        (Rel::Project { columns, .. }, [.., branch, id]) => {
            matches!(&columns[..], [.., a, b] if *a == (*branch, Expr::bigint(number)) && b.0 == *id)
        }
        _ => false,
    };
    if !(0..).zip(inputs.iter()).all(is_numbered) {
        for (number, (input, sources)) in (0..).zip(inputs) {
            let id = match &order(input, Groups::Unordered, ids)[..] {
                [key] if key.column.ty == Type::INT8 && !key.descending => key.column.into(),
                _ => Expr::bigint(0),
            };
            let added = [Expr::bigint(number), id].map(|value| (ids.column(Type::INT8), value));
            sources.extend(added.iter().map(|(column, _)| *column));
            *input = input.take().extend(added.into());
        }
        columns.extend([(); 2].map(|()| ids.column(Type::INT8)));
    }
    columns[columns.len() - 2..].iter().copied().map(SortKey::ascending).collect()
}

/// Makes a scan give the id of each row.
pub fn scanned_id(scan: &mut Scan, ids: &mut ColumnIds) -> Column {
    scan.columns.iter().find(|(_, source)| *source == ScanColumn::RowId).map(|(id, _)| *id).unwrap_or_else(|| {
        let id = ids.column(Type::INT8);
        scan.columns.push((id, ScanColumn::RowId));
        id
    })
}

/// Has a projection pass on `wanted` as well.
pub fn pass_on(projection: &mut Vec<(Column, Expr)>, wanted: Column) {
    if projection.iter().all(|(column, _)| *column != wanted) {
        projection.push((wanted, Expr::Column(wanted)));
    }
}
