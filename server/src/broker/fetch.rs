//! A stream's changes as records.
//!
//! Below the first change that the reader may have, the topic looks compacted: it has the rows that still exist, each at
//! the offset at which it was added.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use freshet_catalog::Object;
use freshet_engine::{check_health, resume_offset};
use freshet_kafka::records::{BatchWriter, Record};
use freshet_kafka::request::Wanted;
use freshet_kafka::response::{Fetched, Located};
use freshet_kafka::{ByTopic, Code};
use freshet_storage::{Part, Version, as_ids};
use freshet_txn::Interest;
use freshet_types::{BATCH_ROWS, Context, Error, Micros, Offset, Oid, Result, error};

use super::client::{Client, code_of};
use super::history::{Bounds, bounds};
use super::topic::find;
use crate::caller::Caller;
use crate::record_shape::Shape;

/// An answer takes no more records once it is this long.
const MOST_BYTES: usize = 4 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// How long a fetch waits for a derived stream to catch up, before it has the client try again.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

/// A stream as one reader may see it now.
struct Log {
    caller: Arc<Caller>,
    stream: Arc<Object>,
    version: Arc<Version>,
    /// The first change that it can be given.
    history_from: Offset,
    barrier: Offset,
}

/// A reader retries whatever keeps a stream from being read, but for a missing privilege.
fn read_code(error: &Error) -> Code {
    match code_of(error) {
        code @ (Code::TOPIC_AUTHORIZATION_FAILED | Code::UNKNOWN_TOPIC_OR_PARTITION | Code::INVALID_TOPIC) => code,
        _ => Code::LEADER_NOT_AVAILABLE,
    }
}

/// Writes rows, which have their offsets after the shape's parts, until `out` has `most` bytes. `change` says whether a row is added
/// and when, unless it is left out.
fn write(
    (shape, context): (&Shape, &Context),
    rows: &RecordBatch,
    mut change: impl FnMut(usize) -> Result<Option<(bool, Micros)>>,
    (out, most): (&mut BatchWriter, usize),
) -> Result<()> {
    let ([keys, values], mut key, mut value) = (shape.halves(rows, context)?, Vec::new(), Vec::new());
    for (row, offset) in as_ids(rows.column(shape.parts.len())).values().iter().enumerate() {
        let Some((is_added, time)) = change(row)? else { continue };
        let value = if is_added { values.print(row, &mut value) } else { None };
        out.push(*offset, time.div_euclid(1000), Record { key: keys.print(row, &mut key), value });
        if out.bytes() >= most {
            break;
        }
    }
    Ok(())
}

impl Log {
    async fn open(client: &mut Client, topic: &str, partition: i32) -> Result<Self> {
        let (session, stream) = find(client, topic, partition)?;
        let caller = session.caller()?;
        let Caller { catalog, world, database, scope, backend, .. } = &*caller;
        catalog.check_readable(scope.role, stream.id)?;
        let caught_up = tokio::time::timeout(
            CATCH_UP_TIMEOUT,
            backend.catch_up(&database.engine, world, std::slice::from_ref(&stream.id)),
        )
        .await;
        caught_up.map_err(|_| error!(QUERY_CANCELED, "the stream is behind"))??;
        check_health(world, catalog, stream.id, scope.role)?;
        let version = world.version(stream.id).cloned().ok_or_else(|| Error::internal("a stream has no version"))?;
        let Bounds { history_from, barrier } = bounds(world, catalog, scope.role, stream.id, &version)?;
        Ok(Self { caller, stream, version, history_from, barrier })
    }

    /// The first row below the history that was added at `since` or later, with that time.
    fn first_row(&self, since: Micros) -> Result<Option<(Offset, Micros)>> {
        for rows in self.version.scan(vec![Part::Offset, Part::IngestTime]).take_while(|_| self.history_from > 0) {
            let rows = rows?;
            let (ids, times) =
                (as_ids(rows.column(0)).values(), rows.column(1).as_primitive::<TimestampMicrosecondType>().values());
            if let Some((id, time)) =
                ids.iter().zip(times).find(|(id, time)| **id as Offset >= self.history_from || **time >= since)
            {
                return Ok(Some((*id as Offset, *time)).filter(|(id, _)| *id < self.history_from));
            }
        }
        Ok(None)
    }

    fn locate(&self, time_ms: i64) -> Result<Located> {
        let since = if time_ms == EARLIEST { Micros::MIN } else { time_ms.saturating_mul(1000) };
        let found = |offset: Offset, time: Micros| Located {
            offset: offset as i64,
            time_ms: if time_ms < 0 { -1 } else { time.div_euclid(1000) },
        };
        if time_ms == LATEST {
            return Ok(found(self.version.next_offset(), 0));
        }
        if let Some((id, time)) = self.first_row(since)? {
            return Ok(found(id, time));
        }
        let offset = self.version.time_end(since.saturating_sub(1))?.max(self.history_from);
        Ok(match self.version.stamp(offset)? {
            _ if time_ms == EARLIEST => found(self.history_from, 0),
            Some(stamp) => found(offset, stamp.time),
            None => Located { offset: -1, time_ms: -1 },
        })
    }

    /// `None` if the reader cannot go on from `offset`.
    fn read(&self, offset: i64, most: usize) -> Result<Option<Fetched>> {
        let (version, mut out) = (&self.version, BatchWriter::default());
        let (extent, end) = (version.extent(), version.next_offset());
        let start = extent.floor.max(extent.resumed_at).min(self.history_from);
        // One who has read nothing holds no row that a restart has taken away.
        let offset = if offset == 0 && extent.resumed_at >= extent.floor { start as i64 } else { offset };
        let resumed = Offset::try_from(offset).ok().filter(|offset| *offset <= end).and_then(|offset| {
            match resume_offset(version, "", offset) {
                Ok(resumed) => Some(resumed),
                Err(_) => (start..self.history_from).contains(&offset).then_some(offset),
            }
        });
        let Some(mut next) = resumed.filter(|next| *next >= start) else { return Ok(None) };
        // A reader that is far behind will fill its answer, and growing that would copy it.
        out.reserve(if end.saturating_sub(next) > BATCH_ROWS as Offset { most + most / 16 } else { 0 });
        let (catalog, context, first) = (&self.caller.catalog, self.caller.context(None), offset as Offset);
        let shape = Shape::of(catalog, self.stream.id, catalog.relation(self.stream.id)?.options.is_raw_topic)?;
        let parts = [&shape.parts[..], &[Part::Offset]].concat();
        let mut rows = version.scan_from(next, [&parts[..], &[Part::IngestTime]].concat());
        while next < self.history_from && out.bytes() < most {
            let Some(rows) = rows.next().transpose()? else { break };
            let ids = as_ids(rows.column(parts.len() - 1)).values();
            let times = rows.column(parts.len()).as_primitive::<TimestampMicrosecondType>();
            let change = |row: usize| {
                Ok((next..self.history_from).contains(&(ids[row] as Offset)).then(|| (true, times.value(row))))
            };
            write((&shape, &context), &rows, change, (&mut out, most))?;
            next = next.max(ids.last().map_or(next, |last| *last as Offset + 1).min(self.history_from));
        }
        next = next.max(self.history_from);
        while out.bytes() < most {
            let Some(changes) = version.changes_to(next..end, &parts)? else { break };
            let (mut time, mut commit_end) = (0, 0);
            let change = |row: usize| {
                let offset = changes.offsets.start + row as u64;
                if offset >= commit_end {
                    (time, commit_end) =
                        (version.stamp(offset)?.map_or(0, |stamp| stamp.time), version.commit_end(offset)?);
                }
                Ok(Some((changes.delta.weight(row) > 0, time)))
            };
            write((&shape, &context), &changes.delta.batch, change, (&mut out, most))?;
            next = changes.offsets.end;
        }
        if out.bytes() == 0 && first < end {
            out.pass_to(end as i64);
        }
        Ok(Some(Fetched { start: start as i64, end: end as i64, batches: out.finish() }))
    }
}

/// Waits until some topic has records or an error, or the time is up.
pub(super) async fn records<'a>(
    client: &mut Client,
    wanted: &ByTopic<'a, Wanted>,
    wait_ms: i32,
    most_bytes: i32,
) -> Result<ByTopic<'a, Result<Fetched, Code>>> {
    let deadline = tokio::time::Instant::now() + Duration::from_millis(wait_ms.max(0) as u64).min(LONGEST_WAIT);
    let streams: Vec<Oid> = wanted.iter().filter_map(|(topic, _)| Some(find(client, topic, 0).ok()?.1.id)).collect();
    let watch = client
        .database
        .sequencer
        .watch(streams.into_iter().map(Interest::Object).chain([Interest::Documents]).collect());
    loop {
        let (mut outcomes, mut room, mut is_ready) = (Vec::new(), (most_bytes.max(1) as usize).min(MOST_BYTES), false);
        for (topic, partitions) in wanted {
            let mut own = Vec::new();
            for (partition, wanted) in partitions {
                let read = Log::open(client, topic, *partition).await.and_then(|log| {
                    match client.readings.may_go_on(
                        &log.caller.catalog,
                        topic,
                        log.stream.id,
                        log.barrier,
                        wanted.offset,
                    ) {
                        true => log.read(wanted.offset, room.min(wanted.most_bytes.max(1) as usize)),
                        false => Ok(None),
                    }
                });
                let outcome = read
                    .map_err(|error| read_code(&error))
                    .and_then(|fetched| fetched.ok_or(Code::OFFSET_OUT_OF_RANGE));
                room = room.saturating_sub(outcome.as_ref().map_or(0, |fetched| fetched.batches.len()));
                is_ready |= outcome
                    .as_ref()
                    .map_or_else(|code| *code != Code::LEADER_NOT_AVAILABLE, |fetched| !fetched.batches.is_empty());
                own.push((*partition, outcome));
            }
            outcomes.push((*topic, own));
        }
        if is_ready {
            return Ok(outcomes);
        }
        tokio::select! {
            reason = Client::ended(Some(client)) => return Err(reason),
            changed = tokio::time::timeout_at(deadline, watch.changed()) => if changed.is_err() {
                return Ok(outcomes);
            },
        }
    }
}

pub(super) async fn offsets<'a>(client: &mut Client, times: &ByTopic<'a, i64>) -> ByTopic<'a, Result<Located, Code>> {
    let mut outcomes = Vec::new();
    for (topic, partitions) in times {
        let mut own = Vec::new();
        for (partition, time_ms) in partitions {
            let located = Log::open(client, topic, *partition).await.and_then(|log| log.locate(*time_ms));
            own.push((*partition, located.map_err(|error| read_code(&error))));
        }
        outcomes.push((*topic, own));
    }
    outcomes
}
