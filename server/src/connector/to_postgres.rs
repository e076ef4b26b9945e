//! A sink to PostgreSQL: exactly once, in whole commits.
//!
//! The position that counts is the one that commits there, with the rows. Ours only keeps the stream's history. The
//! sink's note has the flags below.

use std::cell::Cell;
use std::collections::HashMap;
use std::convert::Infallible;

use arrow::array::BooleanBufferBuilder;
use arrow::compute::concat_batches;
use freshet_catalog::Secret;
use freshet_storage::Part;
use freshet_types::text::describe_row;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Context, Delta, Error, Offset, Result, bail, error, key};
use xxhash_rust::xxh3::xxh3_128;

use super::outflow::Outflow;
use super::run::{Run, is_data_error};
use crate::cursor::{Chunk, Place};
use crate::link::table::{Begun, Position, RemoteTable};

/// While it is behind, a transaction takes whole commits up to about this many changes.
const DEFAULT_BATCH: u64 = 65_536;

/// The other side has had a position.
const HAS_POSITION: i64 = 1;
/// It has been sent every row, so a row that it lacks is a fault.
const IS_WHOLE: i64 = 2;
/// A row has been skipped, so a retraction's key may be that of another.
const HAS_SKIPPED: i64 = 4;

/// How many changes are looked through at a time for the halves of updates.
const PAIRED_AT_ONCE: u64 = 1 << 19;

fn out_of_step(cause: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the sink cannot go on where it was: {cause}")
        .with_hint("Empty the remote table, and run ALTER SINK ... RESTART FROM SNAPSHOT.")
}

pub(super) async fn send(run: &Run, connection: &Secret, name: &str) -> Result<Infallible> {
    loop {
        send_until_altered(run, connection, name).await?;
    }
}

/// Returns when the columns or keys of the stream or the table have changed.
async fn send_until_altered(run: &Run, connection: &Secret, name: &str) -> Result<()> {
    let mut outflow = Outflow::open(run, Some(IS_WHOLE)).await?;
    let (fields, flags) = (outflow.sent.fields.clone(), outflow.note.unwrap_or(0));
    let note = Cell::new(HAS_POSITION | if run.skips() { flags & HAS_SKIPPED } else { flags });
    let keys = outflow.sent.keys.clone();
    let table = RemoteTable::open(&connection.0, name, &fields, outflow.sent.required, &keys).await?;
    if run.database.group.is_some() {
        table.oust_others(&run.name).await?;
    }
    let generation = run.object.subscription().map_or(0, |own| own.generation);
    let sink = format!("{}_{generation}", run.name);
    let Begun::At(mut position) = table.begin(&sink).await? else { return Ok(()) };
    table.run("ROLLBACK").await?;
    outflow.refresh().await?;
    match position {
        Some(Position { next, time }) => {
            let is_other = outflow.time_before(next)?.zip(time).is_some_and(|(ours, theirs)| ours != theirs);
            if next > outflow.version.next_offset() || is_other {
                return Err(out_of_step(
                    "the remote table has changes that this server lacks, as after restoring a backup",
                ));
            }
            outflow.cursor.move_to(Place::at_change(next));
            outflow.store(Place::at_change(next), Some(note.get()))?;
        }
        None if flags & HAS_POSITION != 0 => return Err(out_of_step("its row in freshet_sinks is gone")),
        None if generation > 0 && outflow.cursor.place().is_in_rows() && !table.is_empty().await? => {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot restart from a snapshot until the remote table \"{name}\" is emptied"
            );
        }
        None => {}
    }
    loop {
        if table.is_closed() {
            bail!(CONNECTION_FAILURE, "the remote server has closed the connection");
        }
        if !outflow.refresh().await? {
            outflow.idle().await;
            continue;
        }
        let (start, version) = (outflow.cursor.place(), &outflow.version);
        let most =
            if start.next < run.careful_until.get() { 1 } else { run.options.batch_size.unwrap_or(DEFAULT_BATCH) };
        let end = if start.is_in_rows() {
            start.base
        } else {
            version.commit_end(version.next_offset().min(start.next + most) - 1)?
        };
        run.database.sequencer.sync()?;
        match table.begin(&sink).await? {
            Begun::At(found) if found != position => {
                return Err(out_of_step("another server has written as this sink"));
            }
            Begun::At(_) if outflow.sent.fields == fields && outflow.sent.keys == keys => {}
            _ => return Ok(()),
        }
        let next = Position { next: end, time: outflow.time_before(end)? };
        let sent = async {
            let changes = apply_until(run, &table, &mut outflow, &note, end).await?;
            table.commit(&sink, next).await.map(|()| changes)
        };
        let changes =
            sent.await.inspect_err(|error| run.careful_until.set(if is_data_error(error) { end } else { 0 }))?;
        position = Some(next);
        outflow.cursor.move_to(Place::at_change(end));
        outflow.store(Place::at_change(end), Some(note.get()))?;
        run.succeed(changes, next.time);
    }
}

/// For each change from the cursor up to `end`, whether it is half of an update: a retraction, or the next row that has
/// the same `key`. The two may be far apart, since a commit has all its retractions first.
fn updates(outflow: &Outflow, key: &[usize], end: Offset) -> Result<BooleanBufferBuilder> {
    let (start, sent) = (outflow.cursor.place().change(), &outflow.sent);
    let mut is_update = BooleanBufferBuilder::new(0);
    is_update.append_n((end - start) as usize, false);
    let (parts, types): (Vec<_>, Vec<_>) =
        key.iter().map(|at| (Part::Slot(sent.slots[*at]), sent.fields[*at].ty.ty)).unzip();
    let passes = if key.is_empty() { 0 } else { (end - start).div_ceil(PAIRED_AT_ONCE) };
    for pass in 0..passes {
        let (mut retracted, mut next) = (HashMap::new(), start);
        while let Some(changes) = outflow.version.changes(next..end, &parts)? {
            let (keys, first) = (
                key::encode(&types, changes.delta.batch.columns(), None, changes.delta.len())?,
                (changes.offsets.start - start) as usize,
            );
            for (row, hash) in keys.iter().map(xxh3_128).enumerate().filter(|(_, hash)| *hash as u64 % passes == pass) {
                if changes.delta.weight(row) < 0 {
                    retracted.insert(hash, first + row);
                } else if let Some(retraction) = retracted.remove(&hash) {
                    is_update.set_bit(retraction, true);
                    is_update.set_bit(first + row, true);
                }
            }
            next = changes.offsets.end;
        }
    }
    Ok(is_update)
}

/// The next changes before `end`. Small commits go together, since each call costs a round trip.
fn gather(outflow: &mut Outflow, end: Offset) -> Result<Option<(Delta, Vec<i64>)>> {
    let (mut batches, mut weights, mut offsets, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
    while offsets.len() < BATCH_ROWS && bytes < BATCH_BYTES {
        let Some(Chunk { delta, offsets: own }) = outflow.read(BATCH_ROWS, end)? else { break };
        weights.extend((0..delta.len()).map(|row| delta.weight(row)));
        offsets.extend(own.values());
        bytes += delta.batch.get_array_memory_size();
        batches.push(delta.batch);
    }
    let Some(first) = batches.first() else { return Ok(None) };
    Ok(Some((Delta::weighted(concat_batches(&first.schema(), &batches)?, weights), offsets)))
}

async fn apply_until(
    run: &Run,
    table: &RemoteTable,
    outflow: &mut Outflow<'_>,
    note: &Cell<i64>,
    end: Offset,
) -> Result<u64> {
    let (mut changes, is_in_rows) = (0, outflow.cursor.place().is_in_rows());
    let (start, is_update) = (outflow.cursor.place().change() as i64, updates(outflow, &table.update_key(), end)?);
    let is_whole = !run.skips() && outflow.note.is_some_and(|flags| flags & IS_WHOLE != 0);
    while let Some((delta, offsets)) = gather(outflow, end)? {
        let apply = async |first: usize, len: usize| {
            let is_update = |row: usize| !is_in_rows && is_update.get_bit((offsets[first + row] - start) as usize);
            match table.apply(&delta.slice(first, len), is_update, note.get() & HAS_SKIPPED != 0).await? {
                false if is_whole => Err(out_of_step("the remote table lacks a row that it was sent")),
                _ => Ok(()),
            }
        };
        changes += delta.len() as u64;
        if is_in_rows {
            run.show(format!("copying: {changes} of about {} rows", outflow.version.extent().rows));
        }
        if !run.skips() && run.careful_until.get() < end {
            apply(0, delta.len()).await?;
            continue;
        }
        // A failing range is halved until the culprit stands alone.
        let mut ranges = vec![(0, delta.len())];
        while let Some((first, len)) = ranges.pop() {
            table.run("SAVEPOINT part").await?;
            match apply(first, len).await {
                Err(error) if is_data_error(&error) => {
                    table.run("ROLLBACK TO part").await?;
                    if len > 1 {
                        ranges.extend([(first + len / 2, len - len / 2), (first, len / 2)]);
                    } else {
                        let types: Vec<_> = outflow.sent.fields.iter().map(|field| field.ty.ty).collect();
                        let row = describe_row(&types, delta.batch.columns(), first, &Context::default());
                        run.skip(error, &format!("row {row} at offset {}", offsets[first]))?;
                        note.set(note.get() | HAS_SKIPPED);
                    }
                }
                outcome => outcome?,
            }
            table.run("RELEASE part").await?;
        }
    }
    Ok(changes)
}
