//! Moves rows from a cursor to the client: the one loop behind queries, portals, FETCH and COPY TO.
//!
//! The next batch is asked for only when the socket has taken the last, and a row that is not delivered stays in the
//! cursor, so a limit or a timeout loses nothing.

use std::collections::VecDeque;
use std::time::Duration;

use arrow::array::RecordBatch;
use freshet_types::{Context, Field, Result, error};
use futures::FutureExt;
use pgwire::messages::copy::CopyDone;
use tokio::time::{Instant, sleep_until};

use crate::backend::Output;
use crate::connection::Connection;
use crate::copy::CopyWriter;
use crate::frontend::Formats;
use crate::portal::Cursor;
use crate::row::RowWriter;
use crate::session::{Flow, Session};

/// Rows that need no waiting are still delivered this long after a deadline, so that a timeout of zero gives them.
const OVERTIME: Duration = Duration::from_millis(100);

const MAX_KEPT_BYTES: usize = 256 << 20;

/// When to stop, short of the end of the rows.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    pub limit: Option<u64>,
    pub deadline: Option<Instant>,
    /// Wait for the first row only.
    pub takes_what_is_ready: bool,
}

/// Where rows go.
pub(crate) enum Sink<'a> {
    DataRows(&'a Formats),
    Copy(&'a mut CopyWriter),
    Keep { batches: &'a mut VecDeque<RecordBatch>, bytes: usize },
    Discard,
}

impl Sink<'_> {
    /// Takes rows until the output is full, at least one, and says how many.
    fn take(&mut self, fields: &[Field], batch: &RecordBatch, context: &Context, out: &mut Output) -> Result<usize> {
        match self {
            Self::DataRows(formats) => {
                let writer = RowWriter::new(fields, batch, formats, context)?;
                return out.rows(batch.num_rows(), |row, out| out.data_row(|out| writer.write(row, out)));
            }
            Self::Copy(writer) => return writer.write(batch, context, out),
            Self::Keep { batches, bytes } => {
                *bytes += batch.get_array_memory_size();
                if *bytes > MAX_KEPT_BYTES && !batches.is_empty() {
                    let error = error!(PROGRAM_LIMIT_EXCEEDED, "the rows of this FETCH exceed 256 MB");
                    return Err(error.with_hint("Fetch fewer rows at a time, or set no row limit in the driver."));
                }
                batches.push_back(batch.clone());
            }
            Self::Discard => {}
        }
        Ok(batch.num_rows())
    }
}

impl<S: Session> Connection<S> {
    /// Gives the number of rows delivered.
    pub async fn deliver(&mut self, cursor: &mut Cursor, demand: Demand, mut sink: Sink<'_>) -> Result<u64> {
        let context = self.session.context();
        let mut count = 0;
        while demand.limit != Some(count) {
            let batch = match cursor.rest.take() {
                Some(batch) => batch,
                None => match self.next_batch(cursor, demand, count).await? {
                    Some(batch) => batch,
                    None => break,
                },
            };
            self.wire.interrupt.check()?;
            self.wire.out.notices(&self.notices);
            let rows = batch.num_rows();
            if rows == 0 {
                continue;
            }
            let taken = match demand.limit.map(|limit| limit - count) {
                Some(wanted) if wanted < rows as u64 => {
                    sink.take(&cursor.fields, &batch.slice(0, wanted as usize), &context, &mut self.wire.out)?
                }
                _ => sink.take(&cursor.fields, &batch, &context, &mut self.wire.out)?,
            };
            cursor.rest = (taken < rows).then(|| batch.slice(taken, rows - taken));
            cursor.has_moved = true;
            count += taken as u64;
            if self.wire.out.is_full() {
                self.wire.flush().await?;
            }
        }
        Ok(count)
    }

    /// `None` at the end of the rows, or when `demand` allows no more waiting.
    async fn next_batch(&mut self, cursor: &mut Cursor, demand: Demand, count: u64) -> Result<Option<RecordBatch>> {
        let Some(source) = &mut cursor.source else { return Ok(None) };
        if count > 0 && demand.deadline.is_some_and(|deadline| deadline.elapsed() > OVERTIME) {
            return Ok(None);
        }
        let outcome = if count > 0 && demand.takes_what_is_ready {
            source.next().now_or_never()
        } else {
            if cursor.flow != Flow::Pull {
                self.wire.out.notices(&self.notices);
                self.wire.flush().await?;
            }
            let interrupt = self.wire.interrupt.clone();
            let next = async {
                tokio::select! {
                    biased;
                    batch = source.next() => Some(batch),
                    reason = interrupt.raised() => Some(Err(reason)),
                    () = expiry(demand.deadline) => None,
                }
            };
            self.wire.attend(next).await
        };
        if matches!(outcome, Some(Ok(None))) {
            cursor.source = None;
        }
        outcome.unwrap_or(Ok(None))
    }

    /// Sends all the rows as one COPY, and gives the command tag.
    pub async fn copy_out(&mut self, cursor: &mut Cursor, mut writer: CopyWriter) -> Result<String> {
        writer.begin(&mut self.wire.out)?;
        let count = self.deliver(cursor, Demand::default(), Sink::Copy(&mut writer)).await?;
        writer.end(&mut self.wire.out)?;
        self.wire.out.send(CopyDone::new());
        Ok(format!("COPY {count}"))
    }
}

async fn expiry(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
