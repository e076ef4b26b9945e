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
use crate::copy_out::CopyWriter;
use crate::frontend::Formats;
use crate::portal::Cursor;
use crate::row::RowWriter;
use crate::session::{Flow, Session};
use crate::shared_rows::{Form, Sharer};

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
    fn form(&self) -> Option<Form> {
        match self {
            Self::DataRows(formats) => Some(Form::DataRows(Formats::clone(formats))),
            Self::Copy(writer) => writer.form(),
            Self::Keep { .. } | Self::Discard => None,
        }
    }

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
        let (context, reader) = (self.session.context(), (cursor.flow != Flow::Pull).then(Sharer::join));
        let mut count = 0;
        while demand.limit != Some(count) {
            let is_whole = cursor.rest.is_none();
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
            let wanted = demand.limit.map_or(rows, |limit| (limit - count).min(rows as u64) as usize);
            let take = |sink: &mut Sink<'_>, rows: &_, out: &mut _| sink.take(&cursor.fields, rows, &context, out);
            if let Some(reader) = &reader
                && is_whole
                && wanted == rows
                && reader.would_share(&cursor.fields, &batch)
                && let Some(form) = sink.form()
                && let Some(pieces) =
                    reader.pieces(form, &cursor.fields, &context, &batch, |rows, out| take(&mut sink, rows, out))
            {
                let mut done = 0;
                for (messages, taken) in pieces.iter() {
                    self.wire.out.append(messages);
                    done += taken;
                    self.delivered(cursor, &batch, done).await?;
                }
                count += rows as u64;
                continue;
            }
            let taken = match wanted < rows {
                true => take(&mut sink, &batch.slice(0, wanted), &mut self.wire.out)?,
                false => take(&mut sink, &batch, &mut self.wire.out)?,
            };
            count += taken as u64;
            self.delivered(cursor, &batch, taken).await?;
        }
        Ok(count)
    }

    /// Notes that the output has the first `rows` of `batch`, and sends it if it is full.
    async fn delivered(&mut self, cursor: &mut Cursor, batch: &RecordBatch, rows: usize) -> Result<()> {
        cursor.rest = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        cursor.has_moved = true;
        if self.wire.out.is_full() { self.wire.flush().await } else { Ok(()) }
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
