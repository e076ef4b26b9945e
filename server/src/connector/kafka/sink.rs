//! A sink to Kafka: exactly once for a reader of committed records.
//!
//! The place that counts is the one that commits there, in each transaction. Ours keeps the stream's history, and stands in
//! when Kafka has none. A place says when its last change was committed, and when the last backup was taken, by which a
//! server that was restored from a backup can tell that it is not its own.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use freshet_catalog::Topic;
use freshet_types::{BATCH_ROWS, Error, Micros, Offset, Result, error};
use serde::{Deserialize, Serialize};

use super::writer::Writer;
use crate::connector::outflow::Outflow;
use crate::connector::run::Run;
use crate::cursor::Place;
use crate::database::LAST_BACKUP;
use crate::link::kafka::{Cluster, Producer};

/// While it is behind, a transaction takes whole commits up to about this many changes.
const DEFAULT_BATCH: u64 = 65_536;

/// A transaction that has run for this long is ended, in the middle of a commit if need be. Kafka allows it a minute.
const LONGEST_TRANSACTION: Duration = Duration::from_secs(20);

/// An idle sink stores its place again this often, since Kafka forgets a group's offsets after a week.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);

/// How often an idle sink makes sure of its brokers.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct Note {
    generation: u64,
    base: Offset,
    next: Offset,
    time: Option<Micros>,
    backup: Option<Micros>,
}

fn last_backup(run: &Run) -> Option<Micros> {
    run.database.sequencer.world().registers.get(&LAST_BACKUP).copied()
}

fn generation(run: &Run) -> u64 {
    run.object.subscription().map_or(0, |own| own.generation)
}

/// Where Kafka says that the sink has got to, unless that was before its last RESTART.
async fn place_there(run: &Run, cluster: &Cluster, outflow: &mut Outflow<'_>) -> Result<Option<Place>> {
    let note = cluster.note().await?.and_then(|note| serde_json::from_str::<Note>(&note).ok());
    let Some(note) = note.filter(|note| note.generation >= generation(run)) else { return Ok(None) };
    let place = Place { base: note.base, next: note.next };
    outflow.refresh().await?;
    let is_other = note.generation > generation(run)
        || note.backup > last_backup(run)
        || place.change() > outflow.version.next_offset()
        || outflow.time_before(place.change())?.zip(note.time).is_some_and(|(ours, theirs)| ours != theirs);
    if is_other {
        return Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "the topic has been written by this sink of a server that is ahead of this one, as after restoring a backup"
        )
        .with_hint("To take the topic over, run ALTER SINK ... RESTART FROM SNAPSHOT."));
    }
    Ok(Some(place))
}

/// Older changes may share a key, and then the tombstone of one would remove the other.
fn check_keyed(run: &Run, outflow: &Outflow<'_>) -> Result<()> {
    let (place, keyed_after) = (outflow.cursor.place(), run.database.now()?.1.keyed_after(&outflow.version));
    if outflow.version.stamp(place.change())?.is_some_and(|next| Some(next.epoch) <= keyed_after) {
        return Err(error!(INVALID_PARAMETER_VALUE, "offset {} is from before the stream had its key", place.change())
            .with_hint("Run ALTER SINK ... RESTART FROM SNAPSHOT."));
    }
    Ok(())
}

pub async fn send(run: &Run, topic: &Topic) -> Result<Infallible> {
    let (cluster, mut outflow) = (Cluster::of_sink(topic, &run.name)?, Outflow::open(run, None).await?);
    // Opening a producer fences any other, which a server that is out of step must not do.
    place_there(run, &cluster, &mut outflow).await?;
    let producer = Producer::open(topic, &run.name).await?;
    if let Some(place) = place_there(run, &cluster, &mut outflow).await? {
        outflow.cursor.move_to(place);
        outflow.store(place, None)?;
    }
    check_keyed(run, &outflow)?;
    let (mut writer, mut checked_at, mut stored_at) = (None::<Writer>, Instant::now(), None::<Instant>);
    let mut noted_backup = None;
    loop {
        let (has_more, backup) = (outflow.refresh().await?, last_backup(run));
        if !has_more && backup == noted_backup && stored_at.is_some_and(|at| at.elapsed() < RENEWAL_INTERVAL) {
            if checked_at.elapsed() >= CHECK_INTERVAL {
                checked_at = cluster.partitions().await.map(|_| Instant::now())?;
            }
            outflow.idle().await;
            continue;
        }
        let shape = outflow.sent.shape.as_ref().ok_or_else(|| Error::internal("a sink has no shape"))?;
        let writer = match writer.take().filter(|writer| writer.shape == *shape) {
            Some(same) => writer.insert(same),
            None => writer.insert(Writer::new(run, &producer, topic, shape).await?),
        };
        let (start, version, began) = (outflow.cursor.place(), outflow.version.clone(), Instant::now());
        let most =
            if start.next < run.careful_until.get() { 1 } else { run.options.batch_size.unwrap_or(DEFAULT_BATCH) };
        let end = match has_more {
            false => start.next,
            true if start.is_in_rows() => start.base,
            true => version.commit_end(version.next_offset().min(start.next + most) - 1)?,
        };
        run.database.sequencer.sync()?;
        producer.begin()?;
        let (mut changes, mut stamp) = (0, (0, None));
        while began.elapsed() < LONGEST_TRANSACTION {
            let Some(chunk) = outflow.read(BATCH_ROWS, end)? else { break };
            changes += chunk.offsets.len() as u64;
            let time_of = |offset: Offset| {
                if !start.is_in_rows() && offset >= stamp.0 {
                    stamp = (version.commit_end(offset)?, version.stamp(offset)?.map(|stamp| stamp.time));
                }
                Ok(stamp.1)
            };
            if let Err(error) = writer.write(&chunk, start.is_in_rows(), time_of).await {
                run.careful_until.set(end);
                producer.abort().await;
                return Err(error);
            }
        }
        writer.send_waiting().await?;
        let place = outflow.cursor.place();
        let time = outflow.time_before(place.change())?;
        let note = Note { generation: generation(run), base: place.base, next: place.next, time, backup };
        producer.commit(&cluster, place.next as i64, serde_json::to_string(&note).map_err(Error::internal)?).await?;
        outflow.store(place, None)?;
        (stored_at, noted_backup) = (Some(Instant::now()), backup);
        run.succeed(changes, time);
    }
}
