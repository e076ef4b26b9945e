//! The server's own chores: syncing asynchronous commits, retention and history, and watching streams that lag.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_engine::pause_over;
use freshet_storage::{Durability, Op, Version};
use freshet_txn::{Key, Mode, Transaction, World};
use freshet_types::{Micros, Offset, Oid, Result, error, time};

use crate::consumers::position;
use crate::database::Database;
use freshet_catalog::{Catalog, Object, Publisher, Relation, RelationKind, StreamOptions};

/// Half of the 200 ms that a stream with `durability = 'async'` may lose.
const SYNC_INTERVAL: Duration = Duration::from_millis(100);

const TRIM_INTERVAL: Duration = Duration::from_millis(250);

/// Unless a table's `history` is set, it keeps about this much of its old rows, or as much as its current rows take.
const TABLE_HISTORY_BYTES: usize = 32 << 20;

/// Changes are kept this long whatever their size, which gives their readers time to wake.
const LEAST_HISTORY: Micros = 2_000_000;

const CARE_INTERVAL: Duration = Duration::from_secs(1);

/// The log warns of a derived stream that is this far behind, and again at this interval while it is.
const WARNED_LAG: Micros = 5_000_000;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Retention waits for a derived stream that is further behind than this. It would ask for the same again and again.
const TRIMMED_LAG: Micros = 1_000_000;

pub fn start(database: Arc<Database>) -> Result<()> {
    let sequencer = database.sequencer.clone();
    freshet_engine::threads::spawn_blocking("sync", move || {
        loop {
            std::thread::sleep(SYNC_INTERVAL);
            sequencer.sync().unwrap_or_else(|error| tracing::error!("could not sync the log: {error}"));
        }
    })?;
    let cared_for = database.clone();
    freshet_engine::threads::spawn_blocking("disk", move || {
        while !cared_for.is_stopping() {
            std::thread::sleep(CARE_INTERVAL);
            care_for_disk(&cared_for).unwrap_or_else(|error| tracing::debug!("the disk refuses a write: {error}"));
        }
    })?;
    freshet_engine::threads::spawn_blocking("housekeeping", move || {
        let (mut warned, mut last_catalog) = (HashMap::new(), Arc::default());
        while !database.is_stopping() {
            std::thread::sleep(TRIM_INTERVAL);
            trim(&database).unwrap_or_else(|error| tracing::warn!("could not apply retention: {error}"));
            if database.is_primary() {
                limit_backlogs(&database).unwrap_or_else(|error| tracing::warn!("could not free a backlog: {error}"));
            }
            database
                .clusters
                .tend(&database.engine)
                .unwrap_or_else(|error| tracing::warn!("could not move a stream: {error}"));
            warn_of_lag(&database, &mut warned);
            end_abandoned_sessions(&database);
            end_readers_of_dropped(&database, &mut last_catalog);
            if let Err(reason) = database.check_not_diverged() {
                database.backends.all().iter().for_each(|backend| backend.interrupt.terminate(reason.clone()));
            }
        }
    })
}

/// Frees the space of dropped state, and after a failed commit finds out whether the disk takes commits again. Nobody
/// else may, since a load balancer keeps writers from a server that is not healthy.
fn care_for_disk(database: &Database) -> Result<()> {
    let mut has_reclaimed = database.sequencer.storage.reclaim();
    for &stream in database.sequencer.world().derivations.keys() {
        has_reclaimed |= database.engine.latest(stream).is_some_and(|version| version.layout.reclaim_state());
    }
    if database.is_primary() && (has_reclaimed || database.sequencer.health().is_err()) {
        database.sequencer.submit(Vec::new(), Durability::Sync)?;
    }
    if has_reclaimed {
        // It is taken whether or not anybody waits for it.
        drop(database.engine.ask_for_checkpoint());
    }
    Ok(())
}

/// The time up to which a relation's old rows may be forgotten.
fn history_end(database: &Database, relation: &Relation, version: &Version, now: Micros) -> Micros {
    let by_age = now.saturating_sub(relation.options.history);
    if relation.kind != RelationKind::Table || relation.options.written.iter().any(|(name, _)| name == "history") {
        return by_age;
    }
    let is_being_read = || database.backends.all().iter().any(|backend| backend.is_reading(version.layout.relation));
    let by_size = version.excess_history_time(TABLE_HISTORY_BYTES).filter(|_| !is_being_read());
    by_size.map_or(by_age, |time| by_age.max(time.min(now - LEAST_HISTORY)))
}

fn limit_backlogs(database: &Database) -> Result<()> {
    let (world, catalog) = database.now()?;
    let is_over = |id: &Oid| {
        database.engine.backlog_bytes(*id) > database.config.max_backlog as u64
            || database.engine.has_put_off_too_much(*id)
    };
    // One that waits for a worker is given up in the same way.
    database.clusters.waits().into_keys().filter(is_over).try_for_each(|id| database.engine.set_paused(id, true))?;
    for id in world.paused().filter(is_over) {
        database.sequencer.submit(vec![(id, Op::Abandon)], Durability::Sync)?;
        tracing::error!(
            stream = catalog.name_of(id),
            "a stream that is paused, or waits for its cluster, has passed --max-backlog or put checkpoints off for too long, and needs a REBUILD"
        );
    }
    Ok(())
}

/// A push query that is waiting sees a DROP for itself. One in the middle of a long step does not.
fn end_readers_of_dropped(database: &Database, last: &mut Arc<Catalog>) {
    let Ok((_, catalog)) = database.now() else { return };
    if !Arc::ptr_eq(&std::mem::replace(last, catalog), last) {
        // Each is looked up afresh, since its own transaction may have committed it just now.
        let is_known =
            |id| last.get(id).is_some() || database.now().map_or(true, |(_, latest)| latest.get(id).is_some());
        for backend in database.backends.all() {
            backend.end_readers_of_dropped(is_known);
            // The primary could not wait for a standby's sessions to leave.
            if backend.peer.is_some() && !is_known(backend.database) {
                backend.interrupt.terminate(error!(
                    DATABASE_DROPPED,
                    "terminating connection because its database has been dropped"
                ));
            }
        }
    }
}

/// `warned` has when each stream was last warned of.
fn warn_of_lag(database: &Database, warned: &mut HashMap<Oid, Instant>) {
    warned.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
    let world = database.sequencer.world();
    for (id, since) in database.engine.lagging().into_iter().filter(|(id, _)| pause_over(&world, *id).is_none()) {
        let lag = time::now() - since.max(database.started);
        if lag >= WARNED_LAG
            && !warned.contains_key(&id)
            && let (Ok((_, catalog)), Some(load)) = (database.now(), database.engine.load(id))
        {
            let (stream, lag_seconds, cpu_seconds) = (catalog.name_of(id), lag / 1_000_000, load.cpu.as_secs());
            tracing::warn!(stream, lag_seconds, cpu_seconds, "a derived stream is falling behind");
            warned.insert(id, Instant::now());
        }
    }
}

fn end_abandoned_sessions(database: &Database) {
    let since = time::now() - TRIM_INTERVAL.as_micros() as Micros;
    for backend in database.backends.all() {
        let activity = backend.activity.lock();
        if activity.state == "active" && activity.state_change < since {
            backend.end_if_abandoned();
        }
    }
}

/// Applies every relation's `retention`, `retention_rows`, `history` and `cache_rows`.
fn trim(database: &Database) -> Result<()> {
    let ((world, catalog), now, mut ops) = (database.now()?, time::now(), Vec::new());
    let lagging: HashMap<_, _> = database.engine.lagging().into_iter().collect();
    let mut locks = Transaction::begin(&database.sequencer);
    for (object, relation) in catalog.objects().filter_map(|object| Some((object, object.relation()?))) {
        let is_behind = lagging.get(&object.id).is_some_and(|since| now - since > TRIMMED_LAG);
        let Some(version) = database.recent_version(&world, object.id).filter(|_| !is_behind) else { continue };
        relation.options.cache_rows.into_iter().for_each(|rows| version.evict_all_but(rows));
        if !database.is_primary() {
            continue;
        }
        let (floor, dead_history) = (
            retention_floor(&version, &relation.options, now)?,
            version.dead_history_end(history_end(database, relation, &version, now))?,
        );
        let is_forgetting =
            floor > version.extent().floor && locks.try_lock(&[Key::retention(object.id)], Mode::Exclusive) == 1;
        let needed_from = if is_forgetting || dead_history.is_some() {
            settle_subscriptions(database, &world, &catalog, object.id, &version)?
        } else {
            Offset::MAX
        };
        let trimmed = dead_history.map_or(0, |end| end.min(needed_from));
        ops.extend(is_forgetting.then_some((object.id, Op::Forget(floor))));
        ops.extend(
            (trimmed > version.extent().first_offset || version.has_garbage())
                .then_some((object.id, Op::Trim(trimmed))),
        );
    }
    ops.extend(crate::receipts::expire(&world, now)?);
    ops.extend(crate::skipped::expire(&world, &catalog)?);
    // Synced, because derived streams act on them at once.
    if !ops.is_empty() && database.is_primary() {
        database.sequencer.submit(ops, Durability::Sync)?;
        database.engine.consider_checkpoint();
    }
    Ok(())
}

fn retention_floor(version: &Version, options: &StreamOptions, now: Micros) -> Result<Offset> {
    let by_age = options.retention.map_or(Ok(0), |age| version.time_end(now.saturating_sub(age)))?;
    Ok(by_age.max(options.retention_rows.map_or(Ok(0), |rows| version.floor_keeping(rows))?))
}

/// The earliest change of a stream that a subscription has yet to acknowledge. Positions are first moved past the
/// changes that their filters drop, so that losing those harms nobody.
fn settle_subscriptions(
    database: &Database,
    world: &World,
    catalog: &Catalog,
    stream: Oid,
    version: &Version,
) -> Result<Offset> {
    let follows = |object: &&Arc<Object>| matches!(object.subscription().map(|found| &found.source), Some(Publisher::Local { stream: followed, .. }) if *followed == stream);
    let mut earliest = Offset::MAX;
    for object in catalog.subscriptions().filter(follows) {
        let Some(mut stored) = position(world, object.id) else { continue };
        // One that retention has already overtaken needs nothing more.
        let Ok(pending) = database.consumers.first_pending(object, version, stored) else { continue };
        let mut transaction = Transaction::begin(&database.sequencer);
        if pending > stored
            && object
                .subscription()
                .is_some_and(|subscription| subscription.target.is_none() && subscription.sink.is_none())
            && transaction.try_lock(&[Key::object(object.id)], Mode::Exclusive) == 1
            && transaction.register(object.id) == Some(stored as i64)
        {
            transaction.push(object.id, Op::Register(Some(pending as i64)));
            transaction.commit()?;
            stored = pending;
        }
        earliest = earliest.min(stored);
    }
    Ok(earliest)
}
