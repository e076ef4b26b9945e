//! A produced batch is stored whole or not at all, by a COPY. Those that a client has pipelined share a commit if all of
//! them are good and new. Otherwise each is taken again by itself, and gets the answer that it would have got alone.
//!
//! An idempotent producer's batch commits with a receipt under the sequence number that follows it. So the receipt under
//! its own first number is its predecessor's, and a batch is a repeat if its own receipt is there and is the later of the two.
//! That holds when the numbers wrap around, too.

use std::time::Duration;

use freshet_catalog::Object;
use freshet_formats::{CopiedRows, CopyReader};
use freshet_kafka::records::{Batch, Record, Sequence};
use freshet_kafka::request::{self, Request};
use freshet_kafka::response::Refused;
use freshet_kafka::{ByTopic, Code};
use freshet_protocol::Session as _;
use freshet_types::{Epoch, Error, Result, Value, error};

use super::client::{Client, code_of};
use super::topic::find;
use crate::database::Database;
use crate::held::Held;
use crate::receipts::{Receipt, ReceiptKey};
use crate::record_shape::raw_columns;
use crate::session::Session;

/// Of a batch's records, once they are decompressed.
const MOST_BATCH_BYTES: usize = 16 << 20;

/// For this long after a failover, a producer's batches may come out of order.
const REORDERING: Duration = Duration::from_secs(10);

/// A gap in its sequence can be fatal to a producer. Where a failover may have made it, the producer is told to try again.
fn excused(refusal: Refused, database: &Database) -> Refused {
    let is_gap = [Code::OUT_OF_ORDER_SEQUENCE_NUMBER, Code::UNKNOWN_PRODUCER_ID].contains(&refusal.code);
    let is_new = || database.group.as_ref().is_some_and(|group| group.tenure() < REORDERING);
    if !database.is_primary() || (is_gap && is_new()) { coded(Code::NOT_LEADER_OR_FOLLOWER) } else { refusal }
}

fn refused(error: Error) -> Refused {
    // COPY calls the nth record line n.
    let number = error
        .context
        .as_deref()
        .and_then(|context| context.split(", line ").nth(1)?.split([',', ':']).next()?.parse::<i32>().ok());
    Refused {
        code: code_of(&error),
        message: error.message.replace("(line ", "(record "),
        record: number.map(|number| number - 1),
    }
}

fn coded(code: Code) -> Refused {
    let message = match code {
        Code::MESSAGE_TOO_LARGE => "the batch's records take more than 16 MB",
        Code::UNSUPPORTED_FOR_MESSAGE_FORMAT => "the batch has a format from before Kafka 0.11",
        Code::TRANSACTIONAL_ID_AUTHORIZATION_FAILED => super::NO_TRANSACTIONS.1,
        Code::OUT_OF_ORDER_SEQUENCE_NUMBER | Code::UNKNOWN_PRODUCER_ID => {
            "the batch before this one has not been stored"
        }
        Code::NOT_LEADER_OR_FOLLOWER => "this server is not the primary",
        Code::KAFKA_STORAGE_ERROR => "out of memory",
        _ => "the batch is malformed",
    };
    Refused { code, message: message.to_owned(), record: None }
}

/// The topic and the batch of a request that produces just one, in a way that is allowed.
pub(super) fn lone_batch<'a>(request: &Request<'a>) -> Option<(&'a str, &'a [u8])> {
    let Request::Produce { is_transactional: false, acks: -1..=1, batches } = request else { return None };
    let [(topic, partitions)] = &batches[..] else { return None };
    if let [(0, bytes)] = partitions[..] { Some((topic, bytes)) } else { None }
}

/// Stores a batch with those for its topic that follow it in `frames`, and leaves what came of each for [`store`].
pub(super) async fn store_together<'a>(
    client: &mut Client,
    (topic, first): (&str, &'a [u8]),
    frames: impl Iterator<Item = &'a [u8]>,
) {
    let more = frames.map_while(|frame| lone_batch(&request::decode(frame)?.1).filter(|own| own.0 == topic));
    let batches = Vec::from_iter([first].into_iter().chain(more.map(|own| own.1)));
    if batches.len() == 1 {
        return;
    }
    client.stored = match commit(client, topic, 0, &batches).await {
        Ok(offsets) => offsets.into_iter().map(|offset| Some(Ok(offset))).collect(),
        Err(Failure::InDoubt(refusal)) => batches.iter().map(|_| Some(Err(refusal.clone()))).collect(),
        Err(_) => batches.iter().map(|_| None).collect(),
    };
}

/// Why batches were not stored.
enum Failure {
    Refused(Refused),
    /// One has been stored before, from this offset.
    Repeated(i64),
    /// Their commit has failed, but may yet count.
    InDoubt(Refused),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(refused(error))
    }
}

impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self::Refused(coded(code))
    }
}

/// Gives each batch's first offset.
pub(super) async fn store<'a>(
    client: &mut Client,
    batches: &ByTopic<'a, &[u8]>,
    refusal: Option<(Code, &str)>,
) -> ByTopic<'a, Result<i64, Refused>> {
    let mut outcomes = Vec::new();
    for (topic, partitions) in batches {
        let mut own = Vec::new();
        for (partition, bytes) in partitions {
            let outcome = match (refusal, client.stored.pop_front().flatten()) {
                (Some((code, message)), _) => Err(Refused { code, message: message.to_owned(), record: None }),
                (None, Some(outcome)) => outcome,
                (None, None) => match commit(client, topic, *partition, &[bytes]).await {
                    Ok(offsets) => Ok(offsets[0]),
                    Err(Failure::Repeated(offset)) => Ok(offset),
                    Err(Failure::Refused(refusal) | Failure::InDoubt(refusal)) => Err(refusal),
                },
            };
            let outcome = outcome.map_err(|own| excused(own, &client.database));
            if let Err(refused) = &outcome {
                tracing::debug!(topic, reason = ?refused.message, "refused a batch");
            }
            own.push((*partition, outcome));
        }
        outcomes.push((*topic, own));
    }
    outcomes
}

/// Stores `batches` in one transaction, and gives the first offset of each.
async fn commit(client: &mut Client, topic: &str, partition: i32, batches: &[&[u8]]) -> Result<Vec<i64>, Failure> {
    let (session, stream) = find(client, topic, partition)?;
    session.set_busy(true);
    let outcome = async {
        let batches = batches.iter().map(|bytes| Batch::parse(bytes)).collect::<Result<Vec<_>, _>>()?;
        let caller = session.caller()?;
        caller.catalog.check_privilege(caller.scope.role, stream.id, freshet_catalog::Privilege::Insert)?;
        // Otherwise the producer would look for a leader until it timed out.
        if caller.backend.variables.lock().current.settings.is_on("default_transaction_read_only") {
            return Err(error!(INSUFFICIENT_PRIVILEGE, "the user's transactions are read-only").into());
        }
        let (mut share, mut places) =
            (Share { before: 0, all: batches.iter().map(|own| own.count as u64).sum() }, Vec::new());
        for batch in &batches {
            note_sequence(session, &stream, batch, share).await?;
            write(session, &stream, batch).await?;
            places.push(share.before);
            share.before += batch.count as u64;
        }
        let first = session.work().transaction.first_offset(stream.id);
        session.finish().await.map_err(|error| Failure::InDoubt(refused(error)))?;
        Ok(places.into_iter().map(|place| first.get().map_or(-1, |offset| (offset + place) as i64)).collect())
    };
    let outcome = outcome.await;
    session.roll_back();
    session.set_busy(false);
    session.notices().take();
    outcome
}

/// How many rows of its commit come before a batch, and how many that has. Its receipt keeps these as its digest.
#[derive(Clone, Copy)]
struct Share {
    before: u64,
    all: u64,
}

impl Share {
    fn digest(self) -> Value {
        Value::Bytes([self.before, self.all].map(u64::to_be_bytes).concat())
    }

    fn of(receipt: &Receipt) -> Option<Self> {
        let Value::Bytes(bytes) = &receipt.digest else { return None };
        let ([before, all], []) = bytes.as_chunks() else { return None };
        Some(Self { before: u64::from_be_bytes(*before), all: u64::from_be_bytes(*all) })
    }
}

/// Checks that an idempotent producer's batch is its next, and writes the receipt.
async fn note_sequence(session: &mut Session, stream: &Object, batch: &Batch<'_>, share: Share) -> Result<(), Failure> {
    let Some(Sequence { producer, epoch, first }) = batch.sequence else { return Ok(()) };
    let role = session.caller()?.scope.role;
    let key =
        |number: i32| ReceiptKey::new("kafka", role, stream.id, format!("{producer} {epoch} {number}").as_bytes());
    // Under -1 is the receipt that says that the producer has begun.
    let (own, begun) = (key(first.wrapping_add(batch.count) & i32::MAX), key(-1));
    let before = key(first).claim(session.work()).await?;
    let repeated = own.claim(session.work()).await?;
    if let Some(receipt) = repeated.filter(|receipt| {
        receipt.rows == batch.count as u64 && before.as_ref().is_none_or(|before| before.id < receipt.id)
    }) {
        return Err(Failure::Repeated(first_offset(session, stream, &receipt)?));
    }
    match before {
        Some(_) => {}
        None if first == 0 => begun.store(session.work(), Value::Null, 0)?,
        None if begun.claim(session.work()).await?.is_some() => return Err(Code::OUT_OF_ORDER_SEQUENCE_NUMBER.into()),
        None => return Err(Code::UNKNOWN_PRODUCER_ID.into()),
    }
    Ok(own.store(session.work(), share.digest(), batch.count as u64)?)
}

async fn write(session: &mut Session, stream: &Object, batch: &Batch<'_>) -> Result<(), Failure> {
    let (mut held, database) = (Held::default(), session.caller()?.database.clone());
    if batch.plain().is_none() {
        batch
            .decompress(MOST_BATCH_BYTES, |piece| held.push(&database, piece).map_err(|_| Code::KAFKA_STORAGE_ERROR))?;
    }
    let bytes = Some(batch.plain().unwrap_or(held.as_ref())).filter(|bytes| bytes.len() <= MOST_BATCH_BYTES);
    let records = batch.records(bytes.ok_or(Code::MESSAGE_TOO_LARGE)?);
    copy(session, stream, batch.count as usize, records).await?;
    session.copy_done().await?;
    // It must stand by itself, whatever shares its commit.
    Ok(session.check_deferred(|_| true).await?)
}

/// Where the batch of a receipt starts in the stream, or -1 if that can no longer be told.
fn first_offset(session: &Session, stream: &Object, receipt: &Receipt) -> Result<i64> {
    let world = session.caller()?.world.clone();
    let (Some(epoch), Some(version), Some(share)) =
        (receipt.epoch(&world)?, world.version(stream.id), Share::of(receipt))
    else {
        return Ok(-1);
    };
    let (mut next, end, mut alike) =
        (version.epoch_end(Epoch(epoch.0.saturating_sub(1)))?, version.epoch_end(epoch)?, Vec::new());
    while next < end {
        let start = next;
        next = version.commit_end(start)?.max(start + 1);
        alike.extend((next - start == share.all).then_some((start + share.before) as i64));
    }
    Ok(if let [only] = alike[..] { only } else { -1 })
}

async fn copy(
    session: &mut Session,
    stream: &Object,
    count: usize,
    records: impl Iterator<Item = Result<Record<'_>, Code>>,
) -> Result<()> {
    let raw = stream.relation().filter(|relation| relation.options.is_raw_topic).map(raw_columns).unwrap_or_default();
    let (fields, options) = session.start_copy(stream, &raw, "FORMAT jsonl").await?;
    let mut reader = CopyReader::new(stream.name.clone(), fields, options, session.context(), session.notices())?;
    reader.expect(count);
    let mut records = (1..).zip(records);
    while let Some(rows) = read_some(&mut reader, &mut records, raw.len(), &stream.name)? {
        session.copy_rows(rows).await?;
    }
    Ok(())
}

/// Reads numbered records until they make a batch of rows. Gives `None` after the last.
fn read_some<'a>(
    reader: &mut CopyReader,
    records: impl Iterator<Item = (u64, Result<Record<'a>, Code>)>,
    raw_columns: usize,
    stream: &str,
) -> Result<Option<CopiedRows>> {
    for (number, record) in records {
        match record.map_err(|_| error!(DATA_EXCEPTION, "the batch is malformed"))? {
            Record { key, value } if raw_columns > 0 => reader.push_raw(&[key, value][2 - raw_columns..], number)?,
            Record { value: Some(value), .. } => reader.push_object(value, number)?,
            _ => {
                let error =
                    error!(NULL_VALUE_NOT_ALLOWED, "a record's value must be a JSON object, not null (line {number})");
                return Err(error.with_context(format!("COPY {stream}, line {number}")));
            }
        }
        if let Some(rows) = reader.next_batch() {
            return Ok(Some(rows));
        }
    }
    reader.flush().map(|()| reader.next_batch())
}
