//! Backpressure: a transaction waits, before its first write to a stream, while that stream's consumers are too far
//! behind. It waits holding nothing of the stream's. Those who move subscriptions on wait too, so that the pressure
//! travels up a pipeline, but never for a subscription that may in turn be waiting for them.

use std::sync::Arc;
use std::time::Duration;

use freshet_engine::pause_over;
use freshet_txn::{Interest, Key, Mode, World};
use freshet_types::{Oid, Result};

use crate::consumers::position;
use crate::database::Database;
use crate::transaction::SessionTransaction;
use freshet_catalog::{Catalog, Object, Publisher};

/// How often a writer looks at the queue of derived streams, which shrinks with no commit to announce it.
const QUEUE_POLL: Duration = Duration::from_millis(2);

/// How often it looks at a subscription that has not moved, but may have failed and so stopped holding it.
const SUBSCRIPTION_POLL: Duration = Duration::from_millis(100);

fn is_too_far_behind(database: &Database, world: &World, object: &Object) -> bool {
    let Some(subscription) = object.subscription() else { return false };
    let Publisher::Local { stream, .. } = subscription.source else { return false };
    let (Some(version), Some(position)) = (database.recent_version(world, stream), position(world, object.id)) else {
        return false;
    };
    let limit = subscription.options.max_lag.unwrap_or(database.config.max_queue_depth);
    let is_over = |position| version.changes_from(position) >= limit;
    // One that has stopped holds writers only if it asked to, and one that retention has overtaken never can catch up.
    is_over(position)
        && pause_over(world, stream).is_none()
        && (subscription.options.max_lag.is_some() || database.consumers.state(object.id).error.is_none())
        && database.consumers.first_pending(object, &version, position).is_ok_and(is_over)
}

/// A stream holds the writers of what it derives from only if its owner could have written there too.
fn is_held_by_derived_streams(database: &Database, relation: Oid) -> Result<bool> {
    let behind = database.engine.behind_on(relation);
    if behind.is_empty() {
        return Ok(false);
    }
    let catalog = database.now()?.1;
    let may_hold =
        |stream: &Oid| catalog.get(*stream).is_some_and(|found| catalog.check_may_hold(found.owner, relation).is_ok());
    Ok(behind.iter().any(may_hold))
}

/// `is_pinned` says that the writer is a subscription on a pinned worker, where others may be queued behind it.
pub async fn wait_for_room(work: &SessionTransaction, relation: Oid, is_pinned: bool) -> Result<()> {
    let database = &work.database;
    while is_held_by_derived_streams(database, relation)? {
        work.backend.wait(("Backpressure", "DerivedStreams"), tokio::time::sleep(QUEUE_POLL)).await?;
    }
    database.sequencer.storage.check_room()?;
    let mut watching = None;
    // A client that has fetched may be the very one that a server's subscription is waiting for.
    let waits_for_workers = !is_pinned && !work.is_consumer;
    let can_hold = |object: &&Arc<Object>| {
        waits_for_workers || object.subscription().is_some_and(|subscription| subscription.target.is_none())
    };
    loop {
        let (world, catalog) = database.now()?;
        let gates = database.consumers.gates.of(&world, &catalog, relation).unwrap_or_default();
        if work.is_consumer && gates.iter().any(|object| work.transaction.is_alone_in(object.id)) {
            return Ok(());
        }
        let Some(slow) = gates.iter().filter(can_hold).find(|object| is_too_far_behind(database, &world, object))
        else {
            return Ok(());
        };
        match &watching {
            Some((id, watch)) if *id == slow.id => {
                let _edge = match work.transaction.depend_on(Key::object(slow.id)) {
                    // Of two consumers that feed each other, one has to go first.
                    Err(_) if work.is_consumer => return Ok(()),
                    edge => edge?,
                };
                let moved = freshet_txn::Watch::changed(watch);
                work.backend
                    .wait(("Backpressure", "SubscriptionLag"), tokio::time::timeout(SUBSCRIPTION_POLL, moved))
                    .await?
                    .ok();
            }
            _ => {
                watching =
                    Some((slow.id, database.sequencer.watch(vec![Interest::Object(slow.id), Interest::Documents])))
            }
        }
    }
}

/// Gets a subscription ready to change a relation's rows, and gives a catalog that cannot change for it any more.
pub async fn enter_as_worker(work: &mut SessionTransaction, relation: Oid, is_pinned: bool) -> Result<Arc<Catalog>> {
    let database = work.database.clone();
    wait_for_room(work, relation, is_pinned).await?;
    work.lock(&[Key::object(relation)], Mode::Shared, "relation").await?;
    work.transaction.hold(relation);
    let mut catalog = database.now()?.1;
    loop {
        let referrers: Vec<_> = catalog.referrers(relation).into_iter().map(Key::object).collect();
        work.lock(&referrers, Mode::Shared, "relation").await?;
        let locked_under = std::mem::replace(&mut catalog, database.now()?.1);
        if referrers.is_empty() || Arc::ptr_eq(&locked_under, &catalog) {
            return Ok(catalog);
        }
    }
}
