//! Builds the running database from a data directory, and takes it down again.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use freshet_catalog::documents::{self, CatalogCache};
use freshet_catalog::{self as catalog, Catalog, POSTGRES_ROLE};
use freshet_cluster::Clusters;
use freshet_engine::{Engine, lineage};
use freshet_group::Group;
use freshet_state::memory::Budget;
use freshet_storage::{Durability, Op, Options};
use freshet_types::{Oid, Result, time};

use super::housekeeping;
use crate::advisory::AdvisoryLocks;
use crate::alarms::Alarms;
use crate::backend::Backends;
use crate::backfills::Backfills;
use crate::config::Config;
use crate::consumers::Consumers;
use crate::database::{Database, IDENTITY};
use crate::sequences::Sequences;
use crate::{connector, password, session, subscription, system};

/// Set once the start-up scripts have run.
const INITIALISED: Oid = Oid(3);

/// The epoch at which the server last stopped cleanly.
const STOPPED_AT: Oid = Oid(4);

pub fn open(config: Config, group: Option<Arc<Group>>, clusters: Arc<Clusters>) -> Result<Arc<Database>> {
    system::register_functions();
    // The shares leave a tenth of the limit for batches in flight.
    let share = |percent: usize| config.memory_limit / 100 * percent;
    let options = Options {
        block_cache_bytes: share(20),
        state_cache_bytes: share(35),
        state_store_bytes: share(15),
        persist_workers: config.persist_workers,
    };
    let (sequencer, engine) = Engine::open(
        &config.data_dir,
        &options,
        config.max_queue_depth,
        group.as_ref().map(|group| group.replicas()),
        clusters.clone(),
    )?;
    let is_alone = group.as_ref().is_none_or(|group| group.is_unsettled());
    if !is_alone {
        sequencer.stand_by();
    }
    let database = Arc::new(Database {
        started: time::now(),
        consumers: Consumers::default(),
        sequences: Sequences::new(sequencer.clone()),
        pull: freshet_pull::Executor::new(share(20), &sequencer.storage.work_directory())?,
        backends: if group.is_some() { Backends::of_group() } else { Backends::default() },
        group,
        clusters,
        backfills: Backfills::default(),
        alarms: Alarms::start()?,
        advisory_locks: AdvisoryLocks::default(),
        // Half of a budget can be reserved.
        statement_memory: Budget::new(config.memory_limit + (128 << 20)),
        large_commits: tokio::sync::Semaphore::new(1),
        catalogs: CatalogCache::default(),
        is_stopping: false.into(),
        config,
        sequencer,
        engine,
    });
    if is_alone {
        settle_after_start(&database)?;
    }
    let identity = database.sequencer.world().registers.get(&IDENTITY).copied();
    database.clusters.attach(database.sequencer.clone(), identity.unwrap_or_default());
    database.engine.go_live()?;
    housekeeping::start(database.clone())?;
    subscription::start_workers(database.clone())?;
    connector::start(database.clone())?;
    Ok(database)
}

/// For a server that starts, or becomes the primary: drops temporary objects. Gives the ops that drop what uncommitted DDL
/// has left, and set the password. Servers of a group may have been given different ones, so only one that `is_alone` changes it.
pub fn take_over(database: &Database, is_alone: bool) -> Result<Vec<(Oid, Op)>> {
    let catalog = database.now()?.1;
    let temporary =
        catalog.objects().filter(|object| object.kind == catalog::Kind::Schema && catalog.is_temporary(object.id));
    for schema in temporary {
        database.sequencer.submit(session::discarding(&catalog, schema), Durability::Async)?;
    }
    let (world, catalog) = database.now()?;
    password::check(&database.config, password::is_stored(&catalog))?;
    let orphans = world.derivations.keys().rev().filter(|id| catalog.get(**id).is_none());
    let mut ops: Vec<_> = orphans.map(|id| (*id, Op::Drop)).collect();
    let given = database.config.password.as_ref().filter(|_| is_alone || !password::is_stored(&catalog));
    if let Some(role) = given.and_then(|given| password::apply(&catalog, given)) {
        ops.push(documents::op(&(POSTGRES_ROLE, Some(role)))?);
    }
    Ok(ops)
}

/// Fills a new directory, empties what was kept in memory, and passes over the offsets that a crash may have lost.
fn settle_after_start(database: &Database) -> Result<()> {
    if database.sequencer.world().documents.is_empty() {
        let mut ops = Catalog::bootstrap().iter().map(documents::op).collect::<Result<Vec<_>>>()?;
        ops.push((IDENTITY, Op::Register(Some(rand::random()))));
        database.sequencer.submit(ops, Durability::Sync)?;
    }
    let mut ops = take_over(database, true)?;
    let (world, catalog) = database.now()?;
    let is_in_memory =
        |relation: &catalog::Relation| relation.is_base() && relation.options.durability == Durability::Memory;
    for (id, relation) in catalog.objects().filter_map(|object| Some((object.id, object.relation()?))) {
        if is_in_memory(relation) {
            // An APPEND ONLY stream is a list of events. To lose those that have been read is only to forget them early.
            let had_rows = world.version(id).is_some_and(|version| version.next_offset() > version.extent().resumed_at);
            ops.push((id, Op::Reset));
            ops.extend((had_rows && !relation.append_only).then_some((id, Op::StrandReaders)));
        }
    }
    ops.extend(database.engine.unfilled().into_iter().map(|id| (id, Op::Reset)));
    let is_async = |id: &Oid| {
        catalog.relation(*id).is_ok_and(|found| found.is_base() && found.options.durability == Durability::Async)
    };
    let mut exposed = catalog.objects().map(|object| object.id).filter(|id| lineage(&world, *id).iter().any(is_async));
    if world.registers.get(&STOPPED_AT) != Some(&(world.epoch.0 as i64)) {
        ops.extend(exposed.map(|id| (id, Op::Gap)));
    } else if exposed.next().is_some() {
        ops.push((STOPPED_AT, Op::Register(None)));
    }
    // Even with nothing to do, this epoch tells windows how long the server was down. On a full disk it can wait.
    let is_needed = !ops.is_empty();
    database.sequencer.submit(ops, Durability::Sync).or_else(|error| if is_needed { Err(error) } else { Ok(()) })
}

pub fn needs_init(database: &Database) -> bool {
    !database.sequencer.world().registers.contains_key(&INITIALISED)
}

pub fn mark_initialised(database: &Database) -> Result<()> {
    database.sequencer.submit(vec![(INITIALISED, Op::Register(Some(1)))], Durability::Sync)
}

/// Ends every session and takes a checkpoint.
pub fn shut_down(database: &Database) -> Result<()> {
    database.is_stopping.store(true, Relaxed);
    database.backends.all().iter().for_each(|backend| backend.terminate());
    let deadline = Instant::now() + Duration::from_secs(5);
    while !database.backends.all().is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(5));
    }
    if database.group.is_none() {
        database.sequences.settle()?;
        let next = database.sequencer.world().epoch.next();
        database.sequencer.submit(vec![(STOPPED_AT, Op::Register(Some(next.0 as i64)))], Durability::Sync)?;
    }
    database.engine.stop()
}
