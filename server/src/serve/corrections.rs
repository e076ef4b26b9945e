//! Corrects the derived streams that an earlier release may have computed wrongly, by a REBUILD at start.
//!
//! A stream keeps its rows, and the log says so, if that would lose history or change them for any other reason.

use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::{Catalog, Object};
use freshet_engine::{Doubt, SeenBy, descendants, lineage};
use freshet_txn::World;
use freshet_types::text::quote_ident;
use freshet_types::{Oid, Result, bail};
use tokio::sync::oneshot;

use crate::database::Database;
use crate::session::local_session;
use freshet_engine::threads;

/// Clients are let in after this long, and the rest is corrected while they work.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn start(database: &Arc<Database>) -> Result<()> {
    let ((done, finished), database) = (oneshot::channel::<()>(), database.clone());
    threads::spawn("corrections", move || async move {
        correct_all(&database)
            .await
            .unwrap_or_else(|error| tracing::warn!("could not check the derived streams: {error}"));
        drop(done);
    })?;
    tokio::time::timeout(PATIENCE, finished).await.ok();
    Ok(())
}

async fn correct_all(database: &Arc<Database>) -> Result<()> {
    let (world, catalog) = database.now()?;
    let mut streams: Vec<_> = world.derivations.keys().filter_map(|id| catalog.get(*id)).collect();
    streams.sort_by_cached_key(|object| lineage(&world, object.id).len());
    for object in streams {
        let stream = &object.name;
        match correct(database, &catalog, object).await {
            Ok(false) => {}
            Ok(true) => tracing::info!(stream, "rebuilt a derived stream that an earlier release had computed"),
            Err(error) => tracing::warn!(
                stream,
                "a derived stream keeps rows that an earlier release may have computed wrongly: {}. {} To compute them \
                 afresh, run ALTER STREAM ... REBUILD",
                error.message,
                error.detail.as_deref().unwrap_or_default()
            ),
        }
    }
    Ok(())
}

/// Gives whether the stream needed it.
async fn correct(database: &Arc<Database>, catalog: &Catalog, object: &Object) -> Result<bool> {
    let engine = &database.engine;
    let has_errors = engine.latest(object.id).is_some_and(|version| version.status.error_rows > 0);
    let doubt = engine.definition(object.id)?.map(|own| own.doubt(&SeenBy(catalog, object.owner), has_errors));
    let Some(doubt) = doubt.transpose()?.flatten() else { return Ok(false) };
    if database.config.skip_corrections {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "--skip-corrections is given");
    }
    let world = database.sequencer.world();
    let affected = descendants(&world, object.id);
    engine.catch_up(&world, &affected).await?;
    affected.into_iter().try_for_each(|id| check_repeatable(database, &world, id, doubt))?;
    let (schema, name) = (quote_ident(catalog.name_of(object.parent)), quote_ident(&object.name));
    let mut session = local_session(database, catalog.database_of(object).map_or("", |id| catalog.name_of(id)))?;
    session.run(&format!("ALTER STREAM {schema}.{name} REBUILD")).await.map(|()| true)
}

/// A REBUILD does these things to windows because its user asks for it, which here nobody has.
fn check_repeatable(database: &Database, world: &World, id: Oid, doubt: Doubt) -> Result<()> {
    let Some(status) = world.version(id).map(|version| &version.status).filter(|status| status.watermark.is_some())
    else {
        return Ok(());
    };
    let is_advanced = |id: &Oid| world.version(*id).is_some_and(|version| version.status.advanced_to.is_some());
    let has_idle_timeout = database.engine.definition(id)?.map(|own| own.has_idle_timeout()).transpose()?;
    if lineage(world, id).iter().any(is_advanced) || has_idle_timeout == Some(true) {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "windows that ADVANCE TO or IDLE TIMEOUT has closed would open again");
    }
    if status.late_rows > 0 && doubt != Doubt::Time {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "late rows would be taken in");
    }
    Ok(())
}
