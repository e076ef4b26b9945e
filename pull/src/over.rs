//! OVER, and the cutting of sorted rows into whole partitions. The sort may spill; one partition must fit in memory.

use std::ops::Range;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::concat_batches;
use freshet_functions::over;
use freshet_types::Result;
use futures::{StreamExt, TryStreamExt, stream};

use crate::bridge::Memory;
use crate::lower::Run;
use crate::rows::{BatchStream, Picked, Rows, appended, pieces};
use crate::sort::order_of;
use freshet_plan::{Column, Over};

/// A batch of whole partitions, and the rows of each.
pub(crate) type Partitions = (RecordBatch, Vec<Range<usize>>);

struct Partitioner {
    input: BatchStream,
    by: Picked,
    /// The rows so far of the partition that has not ended, and its key.
    open: Vec<RecordBatch>,
    key: Vec<u8>,
    memory: Memory,
}

impl Partitioner {
    async fn next(&mut self) -> Result<Option<Partitions>> {
        self.memory.set(self.open.iter().map(RecordBatch::get_array_memory_size).sum())?;
        while let Some(batch) = self.input.try_next().await? {
            let (keys, rows) = (self.by.keys(&batch)?, batch.num_rows());
            let continues = self.open.is_empty() || keys.get(0) == self.key;
            let is_start = |&row: &usize| if row == 0 { !continues } else { keys.get(row) != keys.get(row - 1) };
            let starts: Vec<_> = (0..rows).filter(is_start).collect();
            keys.get(rows - 1).clone_into(&mut self.key);
            let Some(&last) = starts.last() else {
                self.open.push(self.memory.keep(&batch)?);
                continue;
            };
            self.open.push(batch.slice(0, last));
            let whole = self.take_open()?;
            self.open.push(self.memory.keep(&batch.slice(last, rows - last))?);
            return Ok(whole.map(|whole| {
                let (earlier, mut start) = (whole.num_rows() - last, 0);
                let ends = starts.iter().map(|next| earlier + next);
                (whole, ends.map(|end| std::mem::replace(&mut start, end)..end).collect())
            }));
        }
        Ok(self.take_open()?.map(|whole| {
            let only = 0..whole.num_rows();
            (whole, vec![only])
        }))
    }

    fn take_open(&mut self) -> Result<Option<RecordBatch>> {
        let open = std::mem::take(&mut self.open);
        Ok(open.first().map(|first| concat_batches(first.schema_ref(), &open)).transpose()?)
    }
}

impl Run {
    /// Gives the `columns` that `change` makes of whole partitions.
    pub fn map_partitions(
        &self,
        sorted: Rows,
        by: &[Column],
        columns: Vec<Column>,
        change: impl Fn(Partitions) -> Result<RecordBatch> + Send + 'static,
    ) -> Result<Rows> {
        let (by, memory) = (sorted.pick(by.iter().copied())?, self.memory());
        Ok(sorted.pipe(columns, |input| {
            let partitioner =
                Partitioner { input: input.fuse().boxed(), by, open: Vec::new(), key: Vec::new(), memory };
            let partitions = stream::try_unfold(partitioner, |mut partitioner| async move {
                Ok(partitioner.next().await?.map(|partitions| (partitions, partitioner)))
            });
            partitions.map(move |partitions: Result<Partitions>| change(partitions?).map(pieces)).try_flatten()
        }))
    }

    pub fn over(&self, node: &Over) -> Result<Rows> {
        let sorted = self.sort(self.lower(&node.input)?, &node.partition, &node.sort_keys(), usize::MAX)?;
        let order = node.order.iter().map(|key| Ok((sorted.position(key.column)?, key.column.ty, order_of(key))));
        let order = order.collect::<Result<Vec<_>>>()?;
        let (mut columns, mut calls) = (sorted.columns.clone(), Vec::new());
        for (column, call) in &node.calls {
            let filter = call.filter.map(|filter| sorted.position(filter)).transpose()?;
            calls.push((call.clone(), sorted.pick(call.args.iter().copied())?, filter, column.ty));
            columns.push(*column);
        }
        let context = self.context.clone();
        let evaluate = move |(batch, partitions): Partitions| {
            let order: Vec<_> = order.iter().map(|&(at, ty, order)| (batch.column(at).clone(), ty, order)).collect();
            let results = calls.iter().map(|(call, args, filter, ty)| {
                let (args, filter) = (args.arrays(&batch), filter.and_then(|at| batch.column(at).as_boolean_opt()));
                over::evaluate(&call.function, &call.frame, &args, filter, &order, &partitions, *ty, &context)
            });
            appended(&batch, results.collect::<Result<Vec<_>>>()?)
        };
        self.map_partitions(sorted, &node.partition, columns, evaluate)
    }
}
