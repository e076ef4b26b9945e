//! DDL that waits for a derived stream to catch up holds its locks meanwhile. If that stream is a runaway, the DROP or PAUSE
//! that would stop it needs those locks, so the one that waits gives way.

use std::pin::pin;
use std::time::{Duration, Instant};

use freshet_catalog::Catalog;
use freshet_catalog::ddl::{Effect, Plan};
use freshet_engine::lineage;
use freshet_txn::World;
use freshet_types::{Oid, Result, error};

use crate::caller::Caller;

/// A stream that catches up within this time is waited for in any case.
const PATIENCE: Duration = Duration::from_millis(250);

/// The client is told what it waits for after this long.
const NOTICE_DELAY: Duration = Duration::from_secs(3);

/// The derived streams that a statement drops or pauses.
pub(super) fn stopped_by(plan: &Plan, catalog: &Catalog) -> Vec<Oid> {
    let stopped = plan.effects.iter().filter_map(|effect| match effect {
        Effect::DropRelation(stream) | Effect::SetPaused { stream, is_paused: true } => Some(*stream),
        _ => None,
    });
    stopped.filter(|id| catalog.get(*id).is_some_and(|object| object.derived().is_some())).collect()
}

/// As [`Backend::catch_up`](crate::backend::Backend::catch_up), but fails if another session is to stop what it waits for.
pub(super) async fn catch_up(caller: &Caller, world: &World, relations: &[Oid]) -> Result<()> {
    let Caller { database, backend, catalog, .. } = caller;
    let mut caught_up = pin!(backend.catch_up(&database.engine, world, relations));
    let mut notice_at = Some(Instant::now() + NOTICE_DELAY);
    loop {
        if let Ok(outcome) = tokio::time::timeout(PATIENCE, &mut caught_up).await {
            return outcome;
        }
        let awaited: Vec<_> = relations.iter().flat_map(|&relation| lineage(world, relation)).collect();
        let mut stopping = database.backends.all().into_iter().flat_map(|other| other.stopping.lock().clone());
        if let Some(stream) = stopping.find(|stream| awaited.contains(stream)) {
            let name = catalog.name_of(stream);
            return Err(error!(OBJECT_IN_USE, "another session is dropping or pausing stream \"{name}\"").with_detail(
                "This statement was waiting for a stream to catch up, and would have kept that session waiting.",
            ));
        }
        let is_behind = |id: &&Oid| database.engine.load(**id).is_some_and(|load| load.due_since.is_some());
        if notice_at.take_if(|at| *at <= Instant::now()).is_some()
            && let Some(&stream) = awaited.iter().rfind(is_behind)
        {
            let name = catalog.name_of(stream);
            backend.tell_now(format!(
                "waiting for stream \"{name}\" to catch up; if it never will, PAUSE it and then replace it"
            ));
        }
    }
}
