//! Subscriptions: named, durable positions in a stream.
//!
//! A position is the offset of the first change not yet acknowledged. It is a counter that commits with other writes,
//! which is all that exactly-once takes. Clients move it with ACK (`client`); workers move it as they apply changes
//! from this server (`local`) or from another (`remote`).

mod anchor;
mod apply;
mod client;
pub mod ends;
mod local;
mod remote;
pub mod topics;
mod worker;

use std::sync::Arc;

use freshet_planner::bound::Start;
use freshet_storage::Op;
use freshet_txn::World;
use freshet_types::{Error, Offset, Oid, Result, error};

pub use self::client::{Fetch, acknowledge, fetch, readable, start};
use crate::consumers::position;
pub use crate::consumers::registers;
use crate::database::Database;
use crate::push::subscription_fields;
use crate::transaction::SessionTransaction;
use freshet_catalog::{Catalog, Envelope, Object, Publisher, Subscription, TopicStart};
use freshet_engine::start_offset;

/// The position of a subscription that has yet to copy the current rows.
pub const AT_SNAPSHOT: i64 = -1;

/// The position of one that starts at the end of a stream on a server that it has yet to reach.
const AT_NOW: i64 = -2;

fn definition(object: &Object) -> Result<&Subscription> {
    object.subscription().ok_or_else(|| Error::internal("a subscription is not one"))
}

/// Checks that `role` may read, through a local subscription, the changes from `offset` on.
fn check_past(world: &World, catalog: &Catalog, role: Oid, object: &Object, offset: Offset) -> Result<()> {
    let Publisher::Local { stream, .. } = definition(object)?.source else { return Ok(()) };
    let Some(version) = world.version(stream) else { return Ok(()) };
    let named = object.dependencies.iter().map(|dependency| dependency.object);
    catalog.check_past(role, named, version, offset, &world.registers)
}

/// A second copy of the current rows must not be added to the first. Which of the target's rows came from that, and which
/// from elsewhere, is not known.
fn check_target_is_empty(work: &SessionTransaction, catalog: &Catalog, subscription: &Subscription) -> Result<()> {
    let Some(target) = &subscription.target else { return Ok(()) };
    for rows in work.latest(target.relation)?.scan(Vec::new()) {
        if rows?.num_rows() > 0 {
            let name = catalog.name_of(target.relation);
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot restart from a snapshot while \"{name}\" has rows"
            )
            .with_hint("TRUNCATE it first, in the same transaction. To add to its rows, make a new subscription."));
        }
    }
    Ok(())
}

/// Sets the position of a subscription that is being made or restarted.
pub async fn set_start(work: &mut SessionTransaction, catalog: &Catalog, object: &Object, start: Start) -> Result<()> {
    let subscription = definition(object)?;
    let mut values = [None; 3];
    match (&subscription.source, start) {
        // It keeps the identity of its upstream only until it is told to start again.
        (Publisher::Postgres(_), _) => values[0] = Some(AT_SNAPSHOT),
        (Publisher::Kafka(topic), _) => {
            if start == Start::Snapshot && topic.envelope == Envelope::Append {
                check_target_is_empty(work, catalog, subscription)?;
            }
            let start = match start {
                Start::Snapshot => TopicStart::Earliest,
                Start::Now => TopicStart::Latest,
                Start::Offset(_) => topic.start,
            };
            return topics::move_to(work, object, start, false).await;
        }
        (_, Start::Snapshot) if subscription.target.is_none() && subscription.sink.is_none() => {
            return Err(Error::unsupported("FROM SNAPSHOT in a subscription without INTO")
                .with_hint("Use FROM OFFSET 0, or a push query."));
        }
        (_, Start::Snapshot) => {
            let position = work.transaction.register(object.id);
            if position.is_some_and(|position| position != AT_SNAPSHOT) {
                check_target_is_empty(work, catalog, subscription)?;
            }
            values[0] = Some(AT_SNAPSHOT);
            // A sink sends the rows of this moment, and not those of whenever its thread first runs.
            if let (Publisher::Local { stream, .. }, Some(_)) = (&subscription.source, &subscription.sink) {
                values[1] = work.database.sequencer.world().version(*stream).map(|own| own.next_offset() as i64);
            }
        }
        (Publisher::Remote { .. }, Start::Offset(offset @ 0..)) => values[0] = Some(offset),
        (Publisher::Remote { .. }, _) => values[0] = Some(AT_NOW),
        (Publisher::Local { stream, .. }, _) => {
            let world = work.database.sequencer.world();
            work.backend.catch_up(&work.database.engine, &world, &[*stream]).await?;
            let (version, offset) = (
                world.version(*stream).map(|version| &**version),
                if let Start::Offset(offset) = start { offset } else { -1 },
            );
            let first = start_offset(version, catalog.name_of(*stream), offset, &work.backend.notices)?;
            check_past(&world, catalog, object.owner, object, first)?;
            values[0] = Some(first as i64);
        }
    }
    if let (Publisher::Remote { .. }, Some(position @ (AT_NOW | 0..))) = (&subscription.source, values[0]) {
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

/// Starts the threads that run subscriptions.
pub fn start_workers(database: Arc<Database>) -> Result<()> {
    freshet_engine::threads::spawn("subscriptions", move || worker::manage(database))
}
