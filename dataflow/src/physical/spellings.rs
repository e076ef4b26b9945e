//! Equal values may be written differently: `1.0` and `1.00`, or `'1 month'` and `'30 days'`. A group keeps the spelling
//! of its first row, which is wrong once that row has gone. Where that can happen, an aggregate call gives the column.

use freshet_functions::aggregate;
use freshet_plan::{AggregateCall, ColumnIds, ContinuousOptions, Expr, Rel, properties};
use freshet_types::Result;

use crate::aggregate::has_spellings;

pub(super) fn follow_spellings(rel: &mut Rel, options: ContinuousOptions, ids: &mut ColumnIds) -> Result<()> {
    rel.inputs_mut().into_iter().try_for_each(|input| follow_spellings(input, options, ids))?;
    let Rel::Aggregate(plan) = rel else { return Ok(()) };
    if !plan.groups.iter().any(has_spellings) || properties::append_only(&plan.input, options) {
        return Ok(());
    }
    let mut columns: Vec<_> = rel.columns().into_iter().map(|column| (column, Expr::from(column))).collect();
    let Rel::Aggregate(plan) = rel else { return Ok(()) };
    for (column, source) in columns.iter_mut().take(plan.groups.len()).filter(|(column, _)| has_spellings(column)) {
        let (spelled, (function, _)) = (ids.column(column.ty), aggregate::resolve("any_value", &[column.ty])?);
        plan.calls.push((spelled, AggregateCall::plain(function, vec![*column])));
        *source = spelled.into();
    }
    *rel = rel.take().project(columns);
    Ok(())
}
