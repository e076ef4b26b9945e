//! The stream that flows between operators, and the transformations that see one batch at a time.

use std::future::ready;
use std::sync::Arc;
use std::task::Poll;

use arrow::array::{ArrayRef, RecordBatch};
use freshet_types::{BATCH_ROWS, Error, Interrupt, Result, Type, batch_of, key};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};

use crate::port::Input;
use freshet_plan::Column;

/// After this many batches an operator lets the connection's timers and socket have a turn.
const BATCHES_PER_TURN: u32 = 32;

pub(crate) type BatchStream = BoxStream<'static, Result<RecordBatch>>;

/// Batches, none of them empty, and which column is at each position. That need not be the order of `Rel::columns`.
pub(crate) struct Rows {
    pub columns: Vec<Column>,
    pub batches: BatchStream,
    /// The plans that `batches` reads from, which must be started before it is polled.
    pub inputs: Vec<Input>,
}

impl Rows {
    pub fn new(columns: Vec<Column>, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Self {
        Self { columns, batches: batches.try_filter(|batch| ready(batch.num_rows() > 0)).boxed(), inputs: Vec::new() }
    }

    /// Other rows, made from these.
    pub fn pipe<S>(self, columns: Vec<Column>, change: impl FnOnce(BatchStream) -> S) -> Self
    where
        S: Stream<Item = Result<RecordBatch>> + Send + 'static,
    {
        Self { inputs: self.inputs, ..Self::new(columns, change(self.batches)) }
    }

    pub fn position(&self, column: Column) -> Result<usize> {
        let position = self.columns.iter().position(|known| known.id == column.id);
        position.ok_or_else(|| Error::internal(format_args!("column {} is not in its node's input", column.id.0)))
    }

    pub fn pick(&self, columns: impl IntoIterator<Item = Column>) -> Result<Picked> {
        let mut picked = Picked::default();
        for column in columns {
            picked.positions.push(self.position(column)?);
            picked.types.push(column.ty);
        }
        Ok(picked)
    }

    pub fn map(
        self,
        columns: Vec<Column>,
        mut change: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Self {
        self.pipe(columns, |batches| batches.map(move |batch| change(batch?)))
    }

    /// Just these columns, in this order.
    pub fn select(self, columns: &[Column]) -> Result<Self> {
        if self.columns == columns {
            return Ok(self);
        }
        let picked = self.pick(columns.iter().copied())?;
        Ok(self.map(columns.to_vec(), move |batch| batch_of(picked.arrays(&batch), batch.num_rows())))
    }

    /// Skips `offset` rows and gives `limit`. It asks for no batch that it does not need.
    pub fn limit(self, offset: usize, limit: usize) -> Self {
        let batches = stream::try_unfold((self.batches, offset, limit), |(mut input, offset, limit)| async move {
            let Some(batch) = (if limit == 0 { None } else { input.try_next().await? }) else { return Ok(None) };
            let skipped = offset.min(batch.num_rows());
            let taken = limit.min(batch.num_rows() - skipped);
            Ok(Some((batch.slice(skipped, taken), (input, offset - skipped, limit - taken))))
        });
        Self { inputs: self.inputs, ..Self::new(self.columns, batches) }
    }

    /// Fails once the statement is interrupted.
    pub fn interruptible(self, interrupt: &Arc<Interrupt>) -> Self {
        let (interrupt, mut input, mut given) = (Arc::clone(interrupt), self.batches, 0u32);
        let batches = stream::poll_fn(move |task| {
            interrupt.check()?;
            if given == BATCHES_PER_TURN {
                given = 0;
                task.waker().wake_by_ref();
                return Poll::Pending;
            }
            // Only batches count. If polls did, each level of a deep plan would yield for the yields of those below.
            let next = std::task::ready!(input.poll_next_unpin(task));
            given += 1;
            Poll::Ready(next)
        });
        Self { columns: self.columns, batches: batches.boxed(), inputs: self.inputs }
    }
}

/// Some columns of a stream's batches.
#[derive(Clone, Debug, Default)]
pub(crate) struct Picked {
    pub positions: Vec<usize>,
    pub types: Vec<Type>,
}

impl Picked {
    pub fn arrays(&self, batch: &RecordBatch) -> Vec<ArrayRef> {
        self.positions.iter().map(|&position| batch.column(position).clone()).collect()
    }

    /// Bytes that are equal where SQL does not tell rows apart.
    pub fn keys(&self, batch: &RecordBatch) -> Result<key::Packed> {
        key::encode(&self.types, &self.arrays(batch), None, batch.num_rows())
    }
}

pub(crate) fn appended(batch: &RecordBatch, added: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
    batch_of(batch.columns().iter().cloned().chain(added).collect(), batch.num_rows())
}

/// Cuts a batch to the usual size.
pub(crate) fn pieces(batch: RecordBatch) -> impl Stream<Item = Result<RecordBatch>> {
    let rows = batch.num_rows();
    stream::iter((0..rows).step_by(BATCH_ROWS).map(move |start| Ok(batch.slice(start, BATCH_ROWS.min(rows - start)))))
}
