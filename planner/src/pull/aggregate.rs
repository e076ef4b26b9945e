//! GROUP BY and DISTINCT, which spill, and aggregates over all rows, which have nothing to spill.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use freshet_functions::aggregate;
use freshet_types::{Result, batch_of};
use futures::{TryStreamExt, stream};

use super::accumulate::{Call, weights_of};
use super::bridge::{Feed, column_at};
use super::lower::Run;
use super::rows::{Rows, appended};
use crate::eval::from_datafusion;
use crate::plan::{Aggregate, AggregateCall, Column};

impl Run {
    pub fn aggregate(&self, aggregate: &Aggregate) -> Result<Rows> {
        let Aggregate { input, groups, calls, window } = aggregate;
        let input = self.lower(input)?;
        let Some(window) = window else {
            return if groups.is_empty() { self.total(input, calls) } else { self.group(input, groups, calls) };
        };
        let input = self.assign_windows(input, groups, window)?.interruptible(&self.context.interrupt);
        let grouped = self.group(input, &[groups.as_slice(), &[window.begin, window.end]].concat(), calls)?;
        let columns = [grouped.columns.as_slice(), &[window.closed]].concat();
        Ok(grouped.map(columns, |batch| {
            appended(&batch, [Arc::new(BooleanArray::from(vec![true; batch.num_rows()])) as ArrayRef])
        }))
    }

    /// Gives exactly one row.
    fn total(&self, mut input: Rows, calls: &[(Column, AggregateCall)]) -> Result<Rows> {
        let mut states = Vec::new();
        for (_, call) in calls {
            let call = Call::new(call, &self.context);
            let mut accumulator = call.accumulator();
            accumulator.resize(1);
            let filter = call.filter().map(|filter| input.position(filter)).transpose()?;
            states.push((accumulator, input.pick(call.inputs())?, filter));
        }
        let mut memory = self.memory();
        let row = async move {
            let mut groups = Vec::new();
            while let Some(batch) = input.batches.try_next().await? {
                groups.resize(batch.num_rows(), 0);
                for (accumulator, inputs, filter) in &mut states {
                    let weights = filter.and_then(|filter| batch.column(filter).as_boolean_opt()).map(weights_of);
                    accumulator.update(&groups, &inputs.arrays(&batch), weights.as_deref())?;
                }
                memory.set(states.iter().map(|(accumulator, ..)| accumulator.bytes()).sum())?;
            }
            batch_of(states.iter().map(|(accumulator, ..)| accumulator.evaluate(&[0])).collect::<Result<_>>()?, 1)
        };
        Ok(Rows::new(calls.iter().map(|&(column, _)| column).collect(), stream::once(row)))
    }

    fn group(&self, input: Rows, groups: &[Column], calls: &[(Column, AggregateCall)]) -> Result<Rows> {
        let (mut feed, mut calls) = (Feed::new(input), calls.to_vec());
        let (mut keys, mut columns, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &column) in groups.iter().enumerate() {
            keys.push((feed.comparable(column)?, format!("key{position}")));
            if column.ty.compares_natively() {
                columns.push(column);
                positions.push(position);
            } else {
                // Such a key cannot be decoded, so the group shows the value of its first row.
                let (function, _) = aggregate::resolve("any_value", &[column.ty])?;
                let first =
                    AggregateCall { function, args: vec![column], is_distinct: false, filter: None, order: vec![] };
                calls.push((column, first));
            }
        }
        columns.extend(calls.iter().map(|&(column, _)| column));
        positions.extend((groups.len()..).take(calls.len()));

        let (mut functions, mut filters) = (Vec::new(), Vec::new());
        for (_, call) in &calls {
            let call = Call::new(call, &self.context);
            filters.push(call.filter().map(|filter| feed.rows.position(filter)).transpose()?.map(column_at));
            let mut inputs = feed.rows.pick(call.inputs())?.positions;
            // DataFusion wants an argument even for `count(*)`. The call ignores those beyond its own.
            inputs.resize(inputs.len().max(1), 0);
            let inputs = inputs.into_iter().map(column_at).collect();
            functions.push(AggregateExprBuilder::new(Arc::new(AggregateUDF::new_from_impl(call)), inputs));
        }
        let input = feed.into_plan(false)?;
        let schema = input.schema();
        let functions = functions.into_iter().enumerate().map(|(index, function)| {
            function.schema(Arc::clone(&schema)).alias(format!("call{index}")).build().map(Arc::new)
        });
        let functions = functions.collect::<Result<_, _>>().map_err(from_datafusion)?;
        let keys = PhysicalGroupBy::new_single(keys);
        let plan = AggregateExec::try_new(AggregateMode::Single, keys, functions, filters, input, schema);
        self.execute(&plan.map_err(from_datafusion)?, columns, positions)
    }
}
