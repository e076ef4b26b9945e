//! ORDER BY, LIMIT and their forms by partition. Sorts are stable: rows that tie stay in the order of their input.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use freshet_types::{Error, Result, SqlState, key};
use futures::{TryFutureExt, TryStreamExt, stream};

use crate::lower::Run;
use crate::rows::{BatchStream, Rows};
use crate::sorter::{Held, Ordering, Sorter};
use freshet_plan::{Column, Expr, SortKey, TopN};

pub(crate) fn order_of(key: &SortKey) -> key::Order {
    key::Order { descending: key.descending, nulls_first: key.nulls_first }
}

impl Run {
    /// Sorts by `partition`, then by `order`. Rows after the first `needed` may be left out.
    pub fn sort(&self, input: Rows, partition: &[Column], order: &[SortKey], needed: usize) -> Result<Rows> {
        if partition.is_empty() && order.is_empty() {
            return Ok(input);
        }
        let keys: Vec<_> = partition.iter().copied().map(SortKey::ascending).chain(order.iter().cloned()).collect();
        let ordering = Ordering {
            columns: input.pick(keys.iter().map(|key| key.column))?,
            orders: keys.iter().map(order_of).collect(),
        };
        let mut sorter = Sorter {
            ordering: Arc::new(ordering),
            needed,
            memory: self.spillable_memory(),
            directory: self.planner.spill_dir().to_owned(),
            interrupt: self.context.interrupt.clone(),
            held: Held::default(),
        };
        let sort = |mut batches: BatchStream| async move {
            while let Some(batch) = batches.try_next().await? {
                sorter.push(&batch)?;
            }
            sorter.finish().map(stream::iter)
        };
        let columns = input.columns.clone();
        Ok(input.pipe(columns, |batches| sort(batches).try_flatten_stream()).interruptible(&self.context.interrupt))
    }

    pub fn top(&self, top: &TopN) -> Result<Rows> {
        let offset = self.count(top.offset.as_ref(), "OFFSET", SqlState::INVALID_ROW_COUNT_IN_OFFSET)?.unwrap_or(0);
        let limit =
            self.count(top.limit.as_ref(), "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT)?.unwrap_or(usize::MAX);
        let end = offset.saturating_add(limit);
        if !top.partition.is_empty() || top.with_ties {
            let sorted = self.sort(self.lower(&top.input)?, &top.partition, &top.order, usize::MAX)?;
            return ranked(sorted, top, offset, end);
        }
        let sorted = match top.order.as_slice() {
            [] => self.head(&top.input, end)?,
            _ => self.first_sorted(top, end)?,
        };
        Ok(sorted.limit(offset, limit))
    }

    fn count(&self, expr: Option<&Expr>, clause: &str, state: SqlState) -> Result<Option<usize>> {
        let count = expr.map(|expr| self.constant(expr)).transpose()?.and_then(|value| value.as_int());
        let negative = |_| Error::new(state, format!("{clause} must not be negative"));
        count.map(|count| usize::try_from(count).map_err(negative)).transpose()
    }
}

/// Of each partition of sorted rows, keeps those from `offset` up to `end`, and perhaps the peers of the last.
fn ranked(sorted: Rows, top: &TopN, offset: usize, end: usize) -> Result<Rows> {
    let partition = sorted.pick(top.partition.iter().copied())?;
    let order = top.with_ties.then(|| sorted.pick(top.order.iter().map(|key| key.column))).transpose()?;
    let (mut current, mut rank, mut last_kept) = (Vec::new(), 0, None::<Vec<u8>>);
    let is_whole = top.partition.is_empty();
    let Rows { columns, mut batches, inputs } = sorted;
    let mut is_done = false;
    let kept = stream::poll_fn(move |task| {
        let next = if is_done { None } else { std::task::ready!(batches.try_poll_next_unpin(task)) };
        std::task::Poll::Ready(next.map(|batch| {
            let batch = batch?;
            let (partitions, peers) =
                (partition.keys(&batch)?, order.as_ref().map(|order| order.keys(&batch)).transpose()?);
            let keep = (0..batch.num_rows()).map(|row| {
                if partitions.get(row) != current {
                    partitions.get(row).clone_into(&mut current);
                    (rank, last_kept) = (0, None);
                }
                rank += 1;
                let key = peers.as_ref().map(|peers| peers.get(row));
                if rank == end && rank > offset {
                    last_kept = key.map(<[u8]>::to_vec);
                }
                let is_reached = rank <= end || (key.is_some() && key == last_kept.as_deref());
                is_done = is_whole && !is_reached;
                is_reached && rank > offset
            });
            Ok(filter_record_batch(&batch, &BooleanArray::new(keep.collect(), None))?)
        }))
    });
    Ok(Rows { inputs, ..Rows::new(columns, kept) })
}
