//! AND, OR and COALESCE, which evaluate an operand only for the rows that the earlier ones left undecided.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, NullArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{FilterBuilder, and_kleene, or_kleene};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::utils::scatter;
use freshet_types::{Result, batch_of};

use super::node::{Physical, evaluate_all};
use super::{booleans, from_datafusion};

/// One value for each row, which means nothing unless the row is `wanted`. `None` if no row is.
fn evaluate_where(
    expr: &Physical,
    is_cheap: bool,
    wanted: BooleanBuffer,
    batch: &RecordBatch,
) -> Result<Option<ArrayRef>> {
    let count = wanted.count_set_bits();
    if count == 0 {
        return Ok(None);
    }
    if is_cheap || count == batch.num_rows() {
        return evaluate_all(expr, batch).map(Some);
    }
    let wanted = BooleanArray::new(wanted, None);
    let filter = FilterBuilder::new(&wanted).build();
    // Only the columns that the operand reads are worth copying.
    let mut columns = vec![Arc::new(NullArray::new(count)) as ArrayRef; batch.num_columns()];
    for column in collect_columns(expr) {
        columns[column.index()] = filter.filter(batch.column(column.index()))?;
    }
    let values = evaluate_all(expr, &batch_of(columns, count)?)?;
    scatter(&wanted, &values).map(Some).map_err(from_datafusion)
}

/// AND if it is `decided_by` false, else OR. Each of `rest` comes with whether it is cheap.
pub(super) fn connective<'a>(
    decided_by: bool,
    first: &Physical,
    rest: impl Iterator<Item = (&'a Physical, &'a bool)>,
    batch: &RecordBatch,
) -> Result<ArrayRef> {
    let mut result = booleans(&evaluate_all(first, batch)?)?.clone();
    for (term, &is_cheap) in rest {
        let mut undecided = if decided_by { !result.values() } else { result.values().clone() };
        if let Some(nulls) = result.nulls() {
            undecided = &undecided | &!nulls.inner();
        }
        let Some(values) = evaluate_where(term, is_cheap, undecided, batch)? else { break };
        let combine = if decided_by { or_kleene } else { and_kleene };
        result = combine(&result, booleans(&values)?)?;
    }
    Ok(Arc::new(result))
}

pub(super) fn coalesce<'a>(
    first: &Physical,
    rest: impl Iterator<Item = (&'a Physical, &'a bool)>,
    batch: &RecordBatch,
) -> Result<ArrayRef> {
    let mut result = evaluate_all(first, batch)?;
    for (arg, &is_cheap) in rest {
        let Some(present) = result.nulls().map(|nulls| nulls.inner().clone()) else { break };
        let Some(values) = evaluate_where(arg, is_cheap, !&present, batch)? else { break };
        result = zip(&BooleanArray::new(present, None), &result, &values)?;
    }
    Ok(result)
}
