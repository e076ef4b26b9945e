//! The order in which rows arrive, which settles ties.
//!
//! A pull query meets one stream's rows in that order anyway. A continuous query, and either kind above a join or a
//! grouping, has to sort by columns that tell it.

use freshet_types::{Type, Value};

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
            partition.chain(over.sort_keys()).chain(order(&mut over.input, groups, ids)).collect()
        }
        Rel::Values { columns, rows } if rows.len() > 1 => {
            let numbers: Vec<_> = (0..rows.len() as i64).map(Expr::bigint).collect();
            if !rows.iter().map(|row| row.last()).eq(numbers.iter().map(Some)) {
                columns.push(ids.column(Type::INT8));
                rows.iter_mut().zip(numbers).for_each(|(row, number)| row.push(number));
            }
            columns.last().copied().map(SortKey::ascending).into_iter().collect()
        }
        Rel::Union { columns, inputs } => of_union(columns, inputs, groups, ids),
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

/// The keys that [`settle_ties`] would add.
pub fn ties(input: &mut Rel, partition: &[Column], known: &[SortKey], ids: &mut ColumnIds) -> Vec<SortKey> {
    let mut all = known.to_vec();
    settle_ties(input, partition, &mut all, Groups::ByKey, ids);
    all.split_off(known.len())
}

/// Whether its rows may come to a continuous query in another order than a pull query meets them in.
pub fn is_mixed(rel: &Rel) -> bool {
    match rel {
        Rel::Join(join) if join.is_lookup => is_mixed(&join.left),
        Rel::Join(_) | Rel::AsOf(_) | Rel::Union { .. } | Rel::TopN(_) | Rel::Over(_) => true,
        _ => rel.inputs().into_iter().any(is_mixed),
    }
}

/// A union gives its inputs one after another. Its rows get the number of theirs, and the keys that they have there. The inputs'
/// keys share columns as far as their types and directions allow.
fn of_union(
    columns: &mut Vec<Column>,
    inputs: &mut [(Rel, Vec<Column>)],
    groups: Groups,
    ids: &mut ColumnIds,
) -> Vec<SortKey> {
    // Each is like its first key, and has a value for each input.
    let (mut shared, count) = (Vec::<(SortKey, Vec<Expr>)>::new(), inputs.len());
    let shape = |key: &SortKey| (key.column.ty, key.descending, key.nulls_first);
    for (number, (input, _)) in inputs.iter_mut().enumerate() {
        let mut at = 0;
        for key in order(input, groups, ids) {
            at += shared[at..].iter().take_while(|(other, _)| shape(other) != shape(&key)).count();
            if at == shared.len() {
                shared.push((key.clone(), vec![Expr::Literal(Value::Null, key.column.ty); count]));
            }
            shared[at].1[number] = key.column.into();
            at += 1;
        }
    }
    let numbers = (0..count as i64).map(Expr::bigint).collect();
    let first = SortKey::ascending(unite(columns, inputs, numbers, ids));
    let rest = shared.into_iter().map(|(key, values)| SortKey { column: unite(columns, inputs, values, ids), ..key });
    [first].into_iter().chain(rest).collect()
}

/// The column of a union that has these `values`, one for each input. It is added if there is none.
fn unite(
    columns: &mut Vec<Column>,
    inputs: &mut [(Rel, Vec<Column>)],
    values: Vec<Expr>,
    ids: &mut ColumnIds,
) -> Column {
    let has_them =
        |&at: &usize| inputs.iter().zip(&values).all(|((input, sources), value)| is(input, sources[at], value));
    if let Some(at) = (0..columns.len()).find(has_them) {
        return columns[at];
    }
    let united = ids.column(values[0].ty());
    for ((input, sources), value) in inputs.iter_mut().zip(values) {
        sources.push(value.as_column().unwrap_or_else(|| {
            let source = ids.column(united.ty);
            *input = input.take().extend(vec![(source, value)]);
            source
        }));
    }
    columns.push(united);
    united
}

/// Whether a column of `rel` is `value`, which is a column or a constant.
fn is(rel: &Rel, column: Column, value: &Expr) -> bool {
    let defined = || {
        let Rel::Project { input, columns } = rel else { return None };
        let (_, expr) = columns.iter().find(|(own, _)| *own == column)?;
        Some(expr.as_column().map_or(expr == value, |source| is(input, source, value)))
    };
    value.as_column() == Some(column) || defined() == Some(true)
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
