//! Subscriptions: named, durable positions in a stream.
//!
//! A position is the offset of the first change not yet acknowledged. It is a counter that commits with other writes,
//! which is all that exactly-once takes. Clients move it with ACK (`client`); workers move it as they apply changes
//! from this server (`local`) or from another (`remote`).

mod anchor;
mod apply;
mod client;
mod local;
mod pressure;
mod remote;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;

use freshet_planner::bound::Start;
use freshet_storage::{Op, Version};
use freshet_txn::World;
use freshet_types::{Error, Field, Micros, Offset, Oid, Result, Type};
use parking_lot::Mutex;

pub use self::client::{Fetch, acknowledge, fetch, readable, start};
pub use self::pressure::wait_for_room;
pub use self::worker::worker_of;
use crate::catalog::{Catalog, ContinuousQuery, Object, Source, Subscription};
use crate::continuous::{Replay, resume_offset, start_offset};
use crate::database::Database;
use crate::sequences::OBJECT_ID_LIMIT;
use crate::work::Work;

/// The position of a subscription that has yet to copy the current rows.
const AT_SNAPSHOT: i64 = -1;

/// The position of one that starts at the end of a stream on a server that it has yet to reach.
const AT_NOW: i64 = -2;

/// A subscription's counters: its position, and for a remote one the identity and the time of its last marker.
pub fn registers(id: Oid) -> [Oid; 3] {
    [0, 1, 2].map(|number| Oid(id.0 + number * OBJECT_ID_LIMIT))
}

/// What is known of a subscription while the server runs.
#[derive(Clone, Default)]
pub struct State {
    pub error: Option<Error>,
    pub is_connected: bool,
    pub processed: u64,
    pub failed: u64,
    /// The last error, even if it has been overcome or skipped since.
    pub last_error: Option<String>,
    /// From commit to apply, summed over the changes, and of the last one.
    pub total_latency: Micros,
    pub last_latency: Micros,
    pub last_update: Option<Micros>,
    /// How far a remote publisher is known to have got.
    pub publisher_offset: Option<Offset>,
    /// The filter drops every change in this range.
    filtered: std::ops::Range<Offset>,
}

#[derive(Default)]
pub struct Subscriptions {
    states: Mutex<HashMap<Oid, State>>,
    gates: pressure::Gates,
}

impl Subscriptions {
    pub fn start(database: Arc<Database>) -> Result<()> {
        crate::threads::spawn("subscriptions", move || worker::manage(database))
    }

    pub fn state(&self, id: Oid) -> State {
        self.states.lock().get(&id).cloned().unwrap_or_default()
    }

    fn update(&self, id: Oid, change: impl FnOnce(&mut State)) {
        change(self.states.lock().entry(id).or_default());
    }

    /// The first change from `position` on that a local subscription's filter lets through, or the stream's end.
    /// Those before it need no acknowledgement.
    pub fn first_pending(&self, object: &Object, version: &Version, position: Offset) -> Result<Offset> {
        let Some(Source::Local { plan, .. }) = object.subscription().map(|subscription| &subscription.source) else {
            return Ok(position);
        };
        let known = self.states.lock().get(&object.id).map(|state| state.filtered.clone());
        let mut next = known.filter(|known| known.contains(&position)).map_or(position, |known| known.end);
        next = resume_offset(
            version,
            &plan.query.rel.scans().first().map_or(String::new(), |scan| scan.name.clone()),
            next,
        )?;
        if next < version.next_offset()
            && plan.query.rel.any(|rel| matches!(rel, freshet_planner::plan::Rel::Filter { .. }))
        {
            let replay = Replay::new(&plan.query, &plan.context()?)?;
            // A change that fails is pending, and whoever reads it is told why.
            while let Ok(Some(piece)) = replay.read(version, next..Offset::MAX) {
                next = piece.first(0).end;
                if !piece.delta.is_empty() {
                    break;
                }
            }
            self.update(object.id, |state| state.filtered = position..next);
        }
        Ok(next)
    }
}

/// The committed position, unless the subscription has yet to find its start.
pub fn position(world: &World, id: Oid) -> Option<Offset> {
    world.registers.get(&id).and_then(|&position| position.try_into().ok())
}

/// The columns that a client gets.
pub fn fields(plan: &ContinuousQuery) -> Arc<[Field]> {
    [Field::new("stream_offset", Type::INT8), Field::new("pg_state", Type::TEXT)]
        .into_iter()
        .chain(plan.query.fields.iter().cloned())
        .collect()
}

fn definition(object: &Object) -> Result<&Subscription> {
    object.subscription().ok_or_else(|| Error::internal("a subscription is not one"))
}

/// Checks that `role` may read, through a local subscription, the changes from `offset` on.
fn check_past(world: &World, catalog: &Catalog, role: Oid, object: &Object, offset: Offset) -> Result<()> {
    let Source::Local { stream, .. } = definition(object)?.source else { return Ok(()) };
    let Some(version) = world.version(stream) else { return Ok(()) };
    let named = object.dependencies.iter().map(|dependency| dependency.object);
    catalog.check_past(role, named, version, offset, &|mark| world.registers.get(&mark).copied())
}

/// Sets the position of a subscription that is being made or restarted.
pub async fn set_start(work: &mut Work, catalog: &Catalog, object: &Object, start: Start) -> Result<()> {
    let subscription = definition(object)?;
    let mut values = [None; 3];
    match (&subscription.source, start) {
        (_, Start::Snapshot) if subscription.target.is_none() => {
            return Err(Error::unsupported("FROM SNAPSHOT in a subscription without INTO")
                .with_hint("Use FROM OFFSET 0, or a push query."));
        }
        (_, Start::Snapshot) => values[0] = Some(AT_SNAPSHOT),
        (Source::Remote { .. }, Start::Offset(offset @ 0..)) => values[0] = Some(offset),
        (Source::Remote { .. }, _) => values[0] = Some(AT_NOW),
        (Source::Local { stream, .. }, _) => {
            let world = work.database.sequencer.world();
            work.backend.catch_up(&world, [*stream]).await?;
            let (version, offset) = (
                world.version(*stream).map(|version| &**version),
                if let Start::Offset(offset) = start { offset } else { -1 },
            );
            let first = start_offset(version, catalog.name_of(*stream), offset, &work.backend.notices)?;
            check_past(&world, catalog, object.owner, object, first)?;
            values[0] = Some(first as i64);
        }
    }
    if let (Source::Remote { .. }, Some(position @ (AT_NOW | 0..))) = (&subscription.source, values[0]) {
        // NOW should mean this moment, and not whenever a worker first gets through.
        match work.backend.wait(("Client", "Publisher"), remote::first_marker(subscription, position)).await? {
            Ok(marker) => values = marker,
            Err(error) if position == AT_NOW => {
                let hint = "FROM NOW needs the publisher at once. FROM SNAPSHOT and FROM OFFSET keep trying.";
                return Err(error.with_hint(hint));
            }
            Err(error) => work
                .backend
                .notices
                .push(freshet_types::Severity::Warning, error.with_hint("The subscription keeps trying.")),
        }
    }
    registers(object.id).into_iter().zip(values).for_each(|(id, value)| work.transaction.push(id, Op::Register(value)));
    Ok(())
}
