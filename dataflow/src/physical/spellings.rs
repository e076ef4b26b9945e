//! Equal values may be written differently: `1.0` and `1.00`, or `'1 month'` and `'30 days'`. A group keeps the spelling
//! of its first row, which is wrong once that row has gone. Where that can happen, an aggregate call gives the column.

use freshet_functions::aggregate;
use freshet_plan::{AggregateCall, Column, ColumnIds, ContinuousOptions, Expr, Rel, properties};
use freshet_types::{Result, Type};

pub(super) fn follow_spellings(rel: &mut Rel, options: ContinuousOptions, ids: &mut ColumnIds) -> Result<()> {
    rel.inputs_mut().into_iter().try_for_each(|input| follow_spellings(input, options, ids))?;
    let Rel::Aggregate(plan) = rel else { return Ok(()) };
    // `char(n)` is padded to one spelling.
    let varies = |column: &Column| !column.ty.compares_natively() && column.ty != Type::BPCHAR;
    if !plan.groups.iter().any(varies) || properties::append_only(&plan.input, options) {
        return Ok(());
    }
    let mut columns: Vec<_> = rel.columns().into_iter().map(|column| (column, Expr::from(column))).collect();
    let Rel::Aggregate(plan) = rel else { return Ok(()) };
    for (column, source) in columns.iter_mut().take(plan.groups.len()).filter(|(column, _)| varies(column)) {
        let (spelled, (function, _)) = (ids.column(column.ty), aggregate::resolve("any_value", &[column.ty])?);
        plan.calls.push((spelled, AggregateCall::plain(function, vec![*column])));
        *source = spelled.into();
    }
    *rel = rel.take().project(columns);
    Ok(())
}
