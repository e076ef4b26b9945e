//! A source: exactly once, since its place in each partition commits with its rows.
//!
//! Each commit also says whether the source is behind, which holds its target's watermarks. It is, except at the end of a
//! round (see [`Partitions`]) and while it waits for the next. One that is not running is behind too, and so is
//! one whose rows are newer than the last round of another source with the same target.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use freshet_catalog::{Object, Topic};
use freshet_storage::{Intake, Op, PartitionPlace};
use freshet_txn::{Key, Mode, Transaction};
use freshet_types::{Error, Oid, Result};

use super::target::Filling;
use crate::connector::run::{Run, clipped, is_data_error};
use crate::consumers::intake;
use crate::database::Database;
use crate::link::kafka::{Partitions, Record, Records, Schemas, mark_refused};
use crate::subscription::topics::{hold, siblings};
use crate::transaction::SessionTransaction;

/// Of one commit.
const MOST_RECORDS: usize = 32_768;
const MOST_BYTES: usize = 8 << 20;

/// One that keeps updates whole may have up to this part of the memory limit.
const HELD_SHARE: usize = 32;

/// How often an idle source begins a round: by itself, and when others wait for it.
const PACE: Duration = Duration::from_secs(1);
const SHARED_PACE: Duration = Duration::from_millis(50);

/// Two busy sources never begin their rounds at the very same time.
const TOLERANCE: Duration = Duration::from_millis(100);

/// Says that a source is behind, unless a statement is changing it. Nothing else may be running it.
pub fn hold_target(database: &Database, source: &Object) -> Result<()> {
    if source.subscription().and_then(|own| own.intake()).is_none() {
        return Ok(());
    }
    let mut transaction = Transaction::begin(&database.sequencer);
    if transaction.try_lock(&[Key::object(source.id)], Mode::Shared) == 1
        && let (world, catalog) = database.now()?
        && catalog.get(source.id).is_some_and(|now| now.subscription() == source.subscription())
    {
        hold(&mut transaction, &world, source);
    }
    transaction.commit()
}

pub async fn follow(run: &Run, topic: &Topic, target: Oid) -> Result<Infallible> {
    let mut schemas = Schemas::new(topic)?;
    loop {
        let outcome = follow_partitions(run, topic, target, &mut schemas).await;
        if let Err(error) = &outcome
            && let Some(mut stored) = intake(&run.database.sequencer.world(), &run.object).cloned()
            && mark_refused(&mut stored.partitions, error)
        {
            let mut work = SessionTransaction::begin(&run.database, &run.backend);
            run.record(&mut work, [None; 3])?;
            work.transaction.push(target, Op::Intake(run.object.id, Some(stored)));
            work.transaction.commit()?;
        }
        outcome.and(hold_target(&run.database, &run.object))?;
    }
}

/// Returns when the topic has new partitions.
async fn follow_partitions(run: &Run, topic: &Topic, target: Oid, schemas: &mut Schemas) -> Result<()> {
    let stored = intake(&run.database.sequencer.world(), &run.object).cloned();
    let mut stored = stored.ok_or_else(|| Error::internal("a source has no place"))?;
    let mut partitions = Partitions::open(topic, &run.name, &stored.partitions).await?;
    stored.partitions.resize(partitions.places().len(), PartitionPlace::default());
    // After a bad record, it has not overcome that until it has got past.
    let mut is_proven = run.careful_until.get() == 0;
    let mut newest = None::<Instant>;
    let (mut records, mut following) = (Records::default(), Records::default());
    partitions.read(&mut records, MOST_RECORDS, MOST_BYTES)?;
    loop {
        // An update that was cut in two would be a deletion to the target's foreign keys.
        let most_bytes = MOST_BYTES.max(run.database.config.memory_limit / HELD_SHARE);
        while partitions.behind() > 0
            && records.may_end_within_update()
            && !records.reaches(most_bytes / size_of::<Record>(), most_bytes)
            && run.database.now()?.1.references_to(target).next().is_some()
        {
            if !partitions.wait(PACE).await? {
                return Ok(());
            }
            let most = records.list.len() + MOST_RECORDS;
            partitions.read_on(&mut records, most, most_bytes)?;
        }
        let (behind, round_began) = (partitions.behind(), partitions.round_began());
        newest = if records.list.is_empty() { newest } else { Some(round_began) };
        let others: Vec<_> = siblings(&run.database.now()?.1, &run.object)
            .map(|id| run.database.consumers.state(id).current_at)
            .collect();
        let is_ahead = others.iter().any(|current_at| newest > current_at.map(|at| at + TOLERANCE));
        let reached = Intake { partitions: partitions.places(), is_behind: behind > 0 || is_ahead };
        run.update(|state| state.behind = Some(behind + records.list.len() as u64));
        let has_news = reached.partitions != stored.partitions || (stored.is_behind && !reached.is_behind);
        // In a backlog, the next records are read while these are stored.
        let has_more = behind > 0 && records.reaches(MOST_RECORDS, MOST_BYTES);
        if has_more && !partitions.wait(Duration::ZERO).await? {
            return Ok(());
        }
        let reading = tokio::task::spawn_blocking(move || {
            let outcome = has_more.then(|| partitions.read(&mut following, MOST_RECORDS, MOST_BYTES));
            outcome.transpose().map(|read| (partitions, read.map(|()| following).unwrap_or_default()))
        });
        let mut taken = 0;
        if has_news {
            let mut work = SessionTransaction::begin(&run.database, &run.backend);
            let refusal;
            (taken, refusal) =
                store(run, &mut work, (topic, target, reached.partitions.len()), &records, schemas).await?;
            match refusal {
                None => stored = reached,
                Some(_) => advance(&mut stored, &records.list[..taken]),
            }
            run.record(&mut work, [None; 3])?;
            work.transaction.push(target, Op::Intake(run.object.id, Some(stored.clone())));
            work.transaction.commit()?;
            run.backend.notices.take();
            if let Some(refusal) = refusal {
                run.update(|state| state.processed += taken as u64);
                run.careful_until.set(1);
                return Err(refusal);
            }
        }
        is_proven |= behind == 0;
        if is_proven {
            run.careful_until.set(0);
            run.succeed(
                taken as u64,
                records.list.last().filter(|last| last.time_ms >= 0).map(|last| last.time_ms.saturating_mul(1000)),
            );
        } else {
            run.update(|state| state.processed += taken as u64);
        }
        run.update(|state| {
            state.behind = Some(behind);
            state.current_at = if behind == 0 { Some(round_began) } else { state.current_at };
        });
        (partitions, following) = reading.await.map_err(Error::internal)??;
        std::mem::swap(&mut records, &mut following);
        if records.list.is_empty() {
            if !partitions.wait(if others.is_empty() { PACE } else { SHARED_PACE }).await? {
                return Ok(());
            }
            partitions.read(&mut records, MOST_RECORDS, MOST_BYTES)?;
        }
    }
}

fn advance(intake: &mut Intake, records: &[Record]) {
    intake.is_behind = true;
    for record in records {
        intake.partitions[record.partition] =
            PartitionPlace { next: record.offset + 1, last: Some((record.offset, record.time_ms)) };
    }
}

/// Gives how many of the records it has stored or skipped, and the error of the next if that stops the source.
async fn store(
    run: &Run,
    work: &mut SessionTransaction,
    (topic, target, partitions): (&Topic, Oid, usize),
    records: &Records,
    schemas: &mut Schemas,
) -> Result<(usize, Option<Error>)> {
    if records.list.is_empty() {
        return Ok((0, None));
    }
    let decoders = schemas.decoders(records).await?;
    let mut filling = Filling::open(run, work, topic, target, partitions).await?;
    // A failing range is halved until the culprit stands alone.
    let mut ranges = vec![(0, records.list.len())];
    while let Some((first, len)) = ranges.pop() {
        run.backend.interrupt.check()?;
        let before = work.transaction.savepoint();
        let Err(mut error) = filling.apply(work, records, &records.list[first..first + len], &decoders).await else {
            continue;
        };
        if !is_data_error(&error) {
            return Err(error);
        }
        work.transaction.undo_to(&before)?;
        work.duties = Default::default();
        if len > 1 {
            ranges.extend([(first + len / 2, len - len / 2), (first, len / 2)]);
            continue;
        }
        error.message = error.message.replace(" (line 0)", "").replace("(line 0, ", "(");
        if let Err(refusal) = run.skip(error, &describe(records, &records.list[first])) {
            return Ok((first, Some(refusal)));
        }
    }
    Ok((records.list.len(), None))
}

fn describe(records: &Records, record: &Record) -> String {
    let shown = records.value(record).map(|value| String::from_utf8_lossy(&value[..value.len().min(1000)]));
    let shown = shown.map_or("null".to_owned(), |text| clipped(&text.replace(char::is_control, "\u{fffd}")));
    format!("partition {} at offset {}: {shown}", record.partition, record.offset)
}
