//! A produced batch is one transaction, stored by a COPY.
//!
//! An idempotent producer's batch commits with a receipt under the sequence number that follows it. So the receipt under
//! its own first number is its predecessor's, and a batch is a repeat if its own receipt is there and is the later of the two.
//! That holds when the numbers wrap around, too.

use std::time::Duration;

use freshet_catalog::Object;
use freshet_formats::CopyReader;
use freshet_kafka::records::{Batch, Record, Sequence};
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
            let outcome = match (refusal, find(client, topic, *partition)) {
                (Some((code, message)), _) => Err(Refused { code, message: message.to_owned(), record: None }),
                (None, Err(error)) => Err(refused(error)),
                (None, Ok((session, stream))) => {
                    session.set_busy(true);
                    let outcome = store_batch(session, &stream, bytes).await;
                    session.roll_back();
                    session.set_busy(false);
                    session.notices().take();
                    outcome
                }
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

async fn store_batch(session: &mut Session, stream: &Object, bytes: &[u8]) -> Result<i64, Refused> {
    let (batch, caller) = (Batch::parse(bytes).map_err(coded)?, session.caller().map_err(refused)?);
    caller
        .catalog
        .check_privilege(caller.scope.role, stream.id, freshet_catalog::Privilege::Insert)
        .map_err(refused)?;
    if let Some(Sequence { producer, epoch, first }) = batch.sequence {
        let key = |number: i32| {
            ReceiptKey::new("kafka", caller.scope.role, stream.id, format!("{producer} {epoch} {number}").as_bytes())
        };
        // Under -1 is the receipt that says that the producer has begun.
        let (own, begun) = (key(first.wrapping_add(batch.count) & i32::MAX), key(-1));
        let before = key(first).claim(session.work()).await.map_err(refused)?;
        let repeated = own.claim(session.work()).await.map_err(refused)?;
        if let Some(receipt) = repeated.filter(|receipt| {
            receipt.rows == batch.count as u64 && before.as_ref().is_none_or(|before| before.id < receipt.id)
        }) {
            return first_offset(session, stream, &receipt).map_err(refused);
        }
        match before {
            Some(_) => {}
            None if first == 0 => begun.store(session.work(), Value::Null, 0).map_err(refused)?,
            None if begun.claim(session.work()).await.map_err(refused)?.is_some() => {
                return Err(coded(Code::OUT_OF_ORDER_SEQUENCE_NUMBER));
            }
            None => return Err(coded(Code::UNKNOWN_PRODUCER_ID)),
        }
        own.store(session.work(), Value::Null, batch.count as u64).map_err(refused)?;
    }
    let mut held = Held::default();
    if batch.plain().is_none() {
        batch
            .decompress(MOST_BATCH_BYTES, |piece| {
                held.push(&caller.database, piece).map_err(|_| Code::KAFKA_STORAGE_ERROR)
            })
            .map_err(coded)?;
    }
    let bytes = Some(batch.plain().unwrap_or(held.as_ref()))
        .filter(|bytes| bytes.len() <= MOST_BATCH_BYTES)
        .ok_or_else(|| coded(Code::MESSAGE_TOO_LARGE))?;
    let records =
        batch.records(bytes).map(|record| record.map_err(|_| error!(DATA_EXCEPTION, "the batch is malformed")));
    let stored = async {
        copy(session, stream, batch.count as usize, records).await?;
        session.copy_done().await?;
        let first = session.work().transaction.first_offset(stream.id);
        session.finish().await.map(|()| first.get().map_or(-1, |offset| *offset as i64))
    };
    stored.await.map_err(refused)
}

/// Where the commit of a receipt starts in the stream, or -1 if that can no longer be told.
fn first_offset(session: &Session, stream: &Object, receipt: &Receipt) -> Result<i64> {
    let world = session.caller()?.world.clone();
    let (Some(epoch), Some(version)) = (receipt.epoch(&world)?, world.version(stream.id)) else { return Ok(-1) };
    let (mut next, end, mut alike) =
        (version.epoch_end(Epoch(epoch.0.saturating_sub(1)))?, version.epoch_end(epoch)?, Vec::new());
    while next < end {
        let start = next;
        next = version.commit_end(start)?.max(start + 1);
        alike.extend((next - start == receipt.rows).then_some(start as i64));
    }
    Ok(if let [only] = alike[..] { only } else { -1 })
}

async fn copy(
    session: &mut Session,
    stream: &Object,
    count: usize,
    records: impl Iterator<Item = Result<Record<'_>>>,
) -> Result<()> {
    let raw = stream.relation().filter(|relation| relation.options.is_raw_topic).map(raw_columns).unwrap_or_default();
    let (fields, options) = session.start_copy(stream, &raw, "FORMAT jsonl").await?;
    let mut reader = CopyReader::new(stream.name.clone(), fields, options, session.context(), session.notices())?;
    reader.expect(count);
    for (number, record) in (1..).zip(records.map(Some).chain([None])) {
        match record.transpose()? {
            Some(Record { key, value }) if !raw.is_empty() => {
                reader.push_raw(&[key, value][2 - raw.len()..], number)?
            }
            Some(Record { value: Some(value), .. }) => reader.push_object(value, number)?,
            Some(_) => {
                let error =
                    error!(NULL_VALUE_NOT_ALLOWED, "a record's value must be a JSON object, not null (line {number})");
                return Err(error.with_context(format!("COPY {}, line {number}", stream.name)));
            }
            None => reader.flush()?,
        }
        while let Some(rows) = reader.next_batch() {
            session.copy_rows(rows).await?;
        }
    }
    Ok(())
}
