//! The values that RETURNING and ON CONFLICT compute from each row.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use freshet_plan::eval::Evaluator;
use freshet_planner::bound::{GIVEN_ROWS, RowExprs};
use freshet_types::{Error, Result, batch_of};

use super::Inputs;

pub(super) struct Computed<'a> {
    definition: &'a RowExprs,
    /// Empty if the values come from a query.
    evaluators: Vec<Evaluator>,
    inputs: Inputs<'a>,
}

impl<'a> Computed<'a> {
    pub fn new(definition: &'a RowExprs, inputs: Inputs<'a>) -> Result<Self> {
        let exprs = definition.exprs.iter().filter(|_| definition.query.is_none());
        let evaluators = exprs.map(|expr| Evaluator::new(expr, &definition.row, inputs.parameters, inputs.context));
        Ok(Self { definition, evaluators: evaluators.collect::<Result<_>>()?, inputs })
    }

    /// `rows` is not empty.
    pub async fn evaluate(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let Some(query) = &self.definition.query else {
            return batch_of(
                self.evaluators.iter().map(|expr| expr.evaluate(rows)).collect::<Result<_>>()?,
                rows.num_rows(),
            );
        };
        let (Inputs { parameters, context, snapshot }, types) =
            (self.inputs, self.definition.row.iter().map(|column| column.ty));
        let given = snapshot.with(GIVEN_ROWS, &types.collect::<Vec<_>>(), std::iter::once(Ok(rows.clone())))?;
        let (mut output, mut batches) = (given.run(query, parameters, context).await?, Vec::new());
        while let Some(batch) = output.next().await? {
            batches.push(batch_of(batch.columns().to_vec(), batch.num_rows())?);
        }
        Ok(concat_batches(&batches.first().ok_or_else(|| Error::internal("rows have no values"))?.schema(), &batches)?)
    }
}
