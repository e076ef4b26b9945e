//! GROUP BY and DISTINCT, which spill, and aggregates over all rows, which have nothing to spill.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{self, AggregateUDF, LogicalPlan};
use freshet_functions::aggregate;
use freshet_types::{Result, batch_of};
use futures::{TryStreamExt, stream};

use crate::accumulate::{Call, weights_of};
use crate::bridge::Feed;
use crate::lower::Run;
use crate::rows::{BatchStream, Rows, appended};
use crate::stage::rows_of;
use freshet_plan::eval::from_datafusion;
use freshet_plan::{Aggregate, AggregateCall, Column};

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
    fn total(&self, input: Rows, calls: &[(Column, AggregateCall)]) -> Result<Rows> {
        let mut states = Vec::new();
        for (_, call) in calls {
            let call = Call::new(call, &self.context);
            let mut accumulator = call.accumulator();
            accumulator.resize(1);
            let filter = call.filter().map(|filter| input.position(filter)).transpose()?;
            states.push((accumulator, input.pick(call.inputs())?, filter));
        }
        let mut memory = self.memory();
        let row = |mut batches: BatchStream| async move {
            let mut groups = Vec::new();
            while let Some(batch) = batches.try_next().await? {
                groups.resize(batch.num_rows(), 0);
                for (accumulator, inputs, filter) in &mut states {
                    let weights = filter.and_then(|filter| batch.column(filter).as_boolean_opt()).map(weights_of);
                    accumulator.update(&groups, &inputs.arrays(&batch), weights.as_deref())?;
                }
                memory.set(states.iter().map(|(accumulator, ..)| accumulator.bytes()).sum())?;
            }
            batch_of(states.iter().map(|(accumulator, ..)| accumulator.evaluate(&[0])).collect::<Result<_>>()?, 1)
        };
        Ok(input.pipe(calls.iter().map(|&(column, _)| column).collect(), |batches| stream::once(row(batches))))
    }

    fn group(&self, input: Rows, groups: &[Column], calls: &[(Column, AggregateCall)]) -> Result<Rows> {
        let (mut feed, mut calls) = (Feed::new(input), calls.to_vec());
        let (mut keys, mut columns, mut positions) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &column) in groups.iter().enumerate() {
            keys.push(feed.comparable(column)?.alias(format!("key{position}")));
            if column.ty.compares_natively() {
                columns.push(column);
                positions.push(position);
            } else {
                // Such a key cannot be decoded, so the group shows the value of its first row.
                let (function, _) = aggregate::resolve("any_value", &[column.ty])?;
                calls.push((column, AggregateCall::plain(function, vec![column])));
            }
        }
        columns.extend(calls.iter().map(|&(column, _)| column));
        positions.extend((groups.len()..).take(calls.len()));

        let mut functions = Vec::new();
        for (index, (_, call)) in calls.iter().enumerate() {
            let call = Call::new(call, &self.context);
            let filter = call.filter().map(|filter| feed.column(filter)).transpose()?.map(Box::new);
            let mut args = call.inputs().map(|input| feed.column(input)).collect::<Result<Vec<_>>>()?;
            if args.is_empty() {
                // DataFusion wants an argument even for `count(*)`. The call ignores those beyond its own.
                args.push(feed.column_at(0));
            }
            let function = Arc::new(AggregateUDF::new_from_impl(call));
            let function = AggregateFunction::new_udf(function, args, false, filter, Vec::new(), None);
            functions.push(logical_expr::Expr::AggregateFunction(function).alias(format!("call{index}")));
        }
        let plan = logical_expr::Aggregate::try_new(feed.into_plan()?, keys, functions);
        Ok(rows_of(LogicalPlan::Aggregate(plan.map_err(from_datafusion)?), columns, positions))
    }
}
