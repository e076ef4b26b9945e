//! `GET /v1/streams/NAME/changes`: the current rows and then each change, as server-sent events.
//!
//! An event's id is all that resuming takes. A change's is its offset, and a row's spells the cursor's place after it.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_catalog::Catalog;
use freshet_engine::{check_health, resume_offset};
use freshet_protocol::Session as _;
use freshet_storage::{Part, Version};
use freshet_txn::Interest;
use freshet_types::{Error, Field, Offset, Oid, Result, SqlState, bail, error};
use hyper::StatusCode;
use hyper::http::request::Parts;

use super::client::Client;
use super::reply::{HEARTBEAT, Refusal, Reply, write_data};
use super::request::find_stream;
use super::shared_events::{Audience, Look, Printed, SharedEvents};
use crate::caller::Caller;
use crate::cursor::{Cursor, Place};
use crate::row_json::RowJson;

/// About this much is printed before it is sent.
const PIECE_BYTES: usize = 64 << 10;
const PIECE_ROWS: usize = 512;

fn gone(error: Error) -> Refusal {
    Refusal::with(StatusCode::GONE, error.with_hint("Connect without Last-Event-ID, to get the current rows again."))
}

fn parse_id(id: &str, stream: Oid) -> Result<Place, Refusal> {
    let numbers = id
        .trim_start_matches('r')
        .split('.')
        .map(|part| part.parse::<i64>().ok().and_then(|number| u64::try_from(number).ok()));
    match numbers.collect::<Option<Vec<_>>>().as_deref() {
        Some(&[offset]) if !id.starts_with('r') => Ok(Place::at_change(offset + 1)),
        Some(&[of, base, next]) if of == u64::from(stream.0) && next <= base => Ok(Place { base, next }),
        _ => Err(gone(error!(INVALID_PARAMETER_VALUE, "Last-Event-ID is not the id of one of this stream's events"))),
    }
}

struct Reader {
    stream: Oid,
    cursor: Cursor,
    /// The catalog that last let it read, and those who print the stream as that describes it.
    catalog: Arc<Catalog>,
    audience: Arc<Audience>,
}

impl Reader {
    fn new(caller: &Caller, events: &SharedEvents, stream: Oid, place: Place) -> Result<Self> {
        let catalog = caller.catalog.clone();
        let columns = &catalog.relation(stream)?.columns;
        let fields = columns.iter().map(|column| Field::new(&column.name, column.ty)).collect();
        let slots = columns.iter().map(|column| column.slot).collect();
        let audience =
            events.audience(Look { stream, slots, fields, zone: caller.settings().zone().name().to_owned() });
        let cursor = Cursor::new(place, columns.iter().map(|column| Part::Slot(column.slot)));
        Ok(Self { stream, cursor, catalog, audience })
    }

    /// Prints what follows the cursor.
    fn print(&mut self, caller: &Arc<Caller>, version: &Arc<Version>, into: &mut Printed) -> Result<()> {
        let (context, full) = (caller.context(None), into.text.len() + PIECE_BYTES);
        let json = RowJson::new(&self.audience.look.fields, &context);
        while into.text.len() < full {
            let base = self.cursor.place().base;
            let Some(chunk) = self.cursor.read(version, self.catalog.name_of(self.stream), PIECE_ROWS, Offset::MAX)?
            else {
                break;
            };
            for (row, offset) in chunk.offsets.values().iter().map(|offset| *offset as Offset).enumerate() {
                into.starts.push((offset, into.text.len()));
                let id = match offset < base {
                    true => writeln!(into.text, "id: r{}.{base}.{}", self.stream, offset + 1),
                    false => writeln!(into.text, "id: {offset}"),
                };
                id.map_err(Error::internal)?;
                write_data(&mut into.text, |out| json.change(chunk.delta.weight(row), &chunk.delta.batch, row, out));
            }
            into.end = self.cursor.place().next;
        }
        Ok(())
    }

    /// The next events, which are none if it has caught up.
    fn read(&mut self, caller: &Arc<Caller>, version: &Arc<Version>) -> Result<String> {
        let (place, audience) = (self.cursor.place(), self.audience.clone());
        if !place.is_in_rows() && audience.readers() > 2 {
            let next = resume_offset(version, self.catalog.name_of(self.stream), place.next)?;
            let mut shared = audience.printed.lock();
            if next > shared.end {
                *shared = Printed { first: next, end: next, ..Printed::default() };
            }
            if next >= shared.first {
                if shared.end < version.next_offset() && shared.between(next, shared.end).len() < 4 * PIECE_BYTES {
                    self.cursor.move_to(Place::at_change(shared.end));
                    self.print(caller, version, &mut shared)?;
                }
                // What is later than its version, it may have lost the right to read.
                let end = shared.end.min(version.next_offset()).max(next);
                let text = shared.between(next, end).to_owned();
                self.cursor.move_to(Place::at_change(end));
                shared.trim();
                return Ok(text);
            }
        }
        let mut own = Printed::default();
        self.print(caller, version, &mut own).map(|()| own.text)
    }
}

/// The stream's latest version, if the caller may read it and it is sound.
async fn latest(caller: &Caller, stream: Oid) -> Result<Arc<Version>> {
    let object = caller.catalog.get(stream).ok_or_else(|| error!(UNDEFINED_TABLE, "the stream has been dropped"))?;
    caller.catalog.check_readable(caller.scope.role, stream)?;
    if !object.relation().is_some_and(|relation| relation.is_stored()) {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a stream or a table", object.name);
    }
    caller.backend.catch_up(&caller.database.engine, &caller.world, &[stream]).await?;
    check_health(&caller.world, &caller.catalog, stream, caller.scope.role)?;
    caller.world.version(stream).cloned().ok_or_else(|| Error::internal("a stream has no version"))
}

fn start(caller: &Caller, version: &Version, stream: Oid, head: &Parts) -> Result<Place, Refusal> {
    let Some(id) = head.headers.get("last-event-id").filter(|id| !id.is_empty()) else {
        return Ok(Place::before_rows(version));
    };
    let (place, name) = (parse_id(id.to_str().unwrap_or_default(), stream)?, caller.catalog.name_of(stream));
    if place.change() > version.next_offset() {
        return Err(gone(error!(INVALID_PARAMETER_VALUE, "Last-Event-ID is past the end of stream \"{name}\"")));
    }
    let next = resume_offset(version, name, place.change()).map_err(gone)?;
    if next < version.extent().first_offset || (place.is_in_rows() && place.next < version.extent().floor) {
        return Err(gone(error!(
            INVALID_PARAMETER_VALUE,
            "stream \"{name}\" has forgotten what follows Last-Event-ID"
        )));
    }
    check_past(caller, version, stream, next)?;
    Ok(place)
}

fn check_past(caller: &Caller, version: &Version, stream: Oid, from: Offset) -> Result<()> {
    caller.catalog.check_past(caller.scope.role, [stream].into_iter(), version, from, &caller.world.registers)
}

pub(super) async fn send(
    client: &Client,
    events: &SharedEvents,
    name: &str,
    head: &Parts,
    reply: &mut Reply,
) -> Result<(), Refusal> {
    let (session, stream) =
        find_stream(client, client.log_in(&head.headers)?, name).map(|(session, found)| (session, found.id))?;
    let (interrupt, sequencer, mut caller) = (session.interrupt(), &client.database.sequencer, session.caller()?);
    let (backend, mut version) = (caller.backend.clone(), latest(&caller, stream).await?);
    let mut reader = Reader::new(&caller, events, stream, start(&caller, &version, stream, head)?)?;
    let listed = backend.add_reader(vec![stream], None);
    backend.activity.lock().query = Some(format!("GET /v1/streams/{}/changes", caller.catalog.name_of(stream)).into());
    let mut is_due = true;
    loop {
        let text = reader.read(&caller, &version).map_err(|error| {
            if error.state == SqlState::INVALID_PARAMETER_VALUE { gone(error) } else { error.into() }
        })?;
        let (next, end, is_idle) = (reader.cursor.place().next, version.next_offset(), text.is_empty());
        // Waiting must not keep an old world alive.
        drop((caller, version));
        listed.position.store(if is_idle { u64::MAX } else { next }, Relaxed);
        if std::mem::take(&mut is_due) || !is_idle {
            reply.events(text, &interrupt).await?;
        }
        if is_idle {
            let watch = sequencer.watch(vec![Interest::Object(stream), Interest::Documents]);
            let (world, catalog) = client.database.now()?;
            let is_current = world.version(stream).is_some_and(|now| now.next_offset() == end)
                && Arc::ptr_eq(&catalog, &reader.catalog);
            drop(world);
            if is_current {
                is_due = backend
                    .wait(("Activity", "StreamChanges"), tokio::time::timeout(HEARTBEAT, watch.changed()))
                    .await?
                    .is_err();
            }
        } else if next >= end && !reader.audience.pause().is_zero() {
            tokio::time::sleep(reader.audience.pause()).await;
        }
        caller = session.caller()?;
        version = latest(&caller, stream).await?;
        if !Arc::ptr_eq(&caller.catalog, &reader.catalog) {
            check_past(&caller, &version, stream, reader.cursor.place().change())?;
            let columns = |catalog: &Catalog| catalog.relation(stream).map(|relation| relation.columns.clone()).ok();
            if columns(&caller.catalog) != columns(&reader.catalog) {
                reader = Reader::new(&caller, events, stream, reader.cursor.place())?;
            }
            reader.catalog = caller.catalog.clone();
        }
    }
}
