//! Between numbering rows and limiting them. A limit is far cheaper, but only a number can be compared with a column.

use freshet_functions::over::{Frame, OverFunction};
use freshet_types::{Result, Type};

use super::ordering;
use freshet_plan::properties::integer;
use freshet_plan::{Column, ColumnIds, Comparison, Expr, Over, OverCall, Rel, TopN};

/// Turns one of `predicates` that bounds a row number or a rank of the [`Over`] `rel` into a limit below it.
pub(super) fn limit_partitions(rel: Rel, predicates: &mut Vec<Expr>) -> Rel {
    let Rel::Over(mut over) = rel else { return rel };
    // These do not look at the rows after their own, so those rows can go first.
    let looks_back =
        |function: &_| matches!(function, OverFunction::RowNumber | OverFunction::Rank | OverFunction::DenseRank);
    let found = predicates.iter().enumerate().find_map(|(at, predicate)| {
        let (number, limit, is_exact) = upper_bound(predicate)?;
        match over.calls.iter().find(|(column, _)| *column == number)?.1.function {
            OverFunction::RowNumber => Some((at, limit, is_exact, false)),
            OverFunction::Rank if !over.order.is_empty() => Some((at, limit, is_exact, true)),
            _ => None,
        }
    });
    let found = found.filter(|_| over.calls.iter().all(|(_, call)| looks_back(&call.function)));
    let Some((at, limit, is_exact, with_ties)) = found else { return Rel::Over(over) };
    if is_exact {
        predicates.remove(at);
    }
    let (partition, order) = (over.partition.clone(), if with_ties { over.order.clone() } else { over.sort_keys() });
    let top = TopN { with_ties, ..TopN::new(over.input.take(), partition, order, Some(Expr::bigint(limit))) };
    over.input = Rel::TopN(Box::new(top));
    if limit == 1 && !with_ties {
        return over.input.extend(over.calls.into_iter().map(|(column, _)| (column, Expr::bigint(1))).collect());
    }
    Rel::Over(over)
}

/// The column and the most that `predicate` lets it be, and whether every number from 1 to that passes.
pub(super) fn upper_bound(predicate: &Expr) -> Option<(Column, i64, bool)> {
    let Expr::Compare { op, left, right } = predicate else { return None };
    let (column, op, bound) = match left.as_column() {
        Some(column) => (column, *op, integer(right)?),
        None => (right.as_column()?, op.flipped(), integer(left)?),
    };
    match op {
        Comparison::LtEq => Some((column, bound.max(0), true)),
        Comparison::Lt => Some((column, bound.max(1) - 1, true)),
        Comparison::Eq => Some((column, bound.max(0), bound <= 1)),
        _ => None,
    }
}

pub(super) fn plain_call(function: OverFunction) -> OverCall {
    OverCall { function, args: Vec::new(), filter: None, frame: Frame::default() }
}

/// A LIMIT and OFFSET that hold subqueries or read an outer row, as a filter on row numbers.
pub(super) fn limit_by_numbering(top: &mut TopN, ids: &mut ColumnIds) -> Result<Rel> {
    let (number, rank) = (ids.column(Type::INT8), ids.column(Type::INT8));
    let calls = vec![(number, plain_call(OverFunction::RowNumber)), (rank, plain_call(OverFunction::Rank))];
    let (partition, order) = (top.partition.clone(), top.order.clone());
    let over = Over { input: top.input.take(), partition, order, ties: Vec::new(), calls };
    let count = |given: Option<Expr>, absent| Expr::Coalesce(given.into_iter().chain([Expr::bigint(absent)]).collect());
    let (limit, offset) = (ids.column(Type::INT8), ids.column(Type::INT8));
    let counts = vec![
        (limit, Expr::call("limit_rows", vec![count(top.limit.take(), i64::MAX)])?),
        (offset, Expr::call("offset_rows", vec![count(top.offset.take(), 0)])?),
    ];
    let place = Expr::call("-", vec![if top.with_ties { rank } else { number }.into(), offset.into()])?;
    let is_kept = Expr::and([
        Expr::compare(Comparison::Gt, number.into(), offset.into()),
        Expr::compare(Comparison::LtEq, place, limit.into()),
    ]);
    Ok(ordering::sort(Rel::Over(Box::new(over)).extend(counts).filter(is_kept), top.order.clone()))
}
