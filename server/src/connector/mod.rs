//! Connectors: the subscriptions that move rows to or from another kind of system.
//!
//! Each has a thread, so a slow or absent other side holds up nobody. A kind of connector is one function that works
//! until it fails, and that a [`Run`] calls again. A source commits its position with its rows. A sink reads from an
//! `outflow`, and acknowledges after the other side has.

mod kafka;
mod outflow;
mod postgres;
mod run;
mod to_http;
mod to_postgres;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use freshet_catalog::{Object, Publisher, Sink, Subscription};
use freshet_txn::Interest;
use freshet_types::{Error, Oid, Result};

use self::run::{Run, terms};
use crate::backend::Backend;
use crate::database::Database;
use crate::settings::Settings;

/// Dropping it stops the connector.
struct Running {
    object: Arc<Object>,
    backend: Arc<Backend>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.backend.terminate();
    }
}

pub fn start(database: Arc<Database>) -> Result<()> {
    database.now()?.1.subscriptions().for_each(|object| hold_target(&database, object));
    freshet_engine::threads::spawn("connectors", move || manage(database))
}

async fn manage(database: Arc<Database>) {
    let (watch, mut running) = (database.sequencer.watch(vec![Interest::Documents]), HashMap::<Oid, Running>::new());
    loop {
        if !database.is_primary() {
            running.clear();
        } else if let Ok((_, catalog)) = database.now() {
            running.retain(|id, own| {
                catalog.get(*id).is_some_and(|now| Arc::ptr_eq(now, &own.object) || terms(now) == terms(&own.object))
            });
            let stopped: Vec<_> = catalog.subscriptions().filter(|object| !running.contains_key(&object.id)).collect();
            // All are held before any starts, since two may have one target.
            stopped.iter().for_each(|object| hold_target(&database, object));
            for object in stopped.into_iter().filter(|object| terms(object).is_some()) {
                match launch(&database, object) {
                    Ok(own) => _ = running.insert(object.id, own),
                    Err(error) => database.consumers.update(object.id, |state| state.fail(&object.name, error)),
                }
            }
        }
        watch.changed().await;
    }
}

fn hold_target(database: &Database, object: &Object) {
    if database.is_primary()
        && let Err(error) = kafka::hold_target(database, object)
    {
        database.consumers.update(object.id, |state| state.fail(&object.name, error));
    }
}

fn launch(database: &Arc<Database>, object: &Arc<Object>) -> Result<Running> {
    let backend = database.backends.make(object.parent, object.owner, None, Settings::default());
    let running = Running { object: object.clone(), backend: backend.clone() };
    let (database, object) = (database.clone(), object.clone());
    freshet_engine::threads::spawn("connector", move || async move {
        Run::new(database, backend, object).repeat(work).await
    })?;
    Ok(running)
}

async fn work(run: &Run) -> Result<Infallible> {
    match run.object.subscription() {
        Some(Subscription { sink: Some(Sink::Http { url, secret }), .. }) => {
            to_http::send(run, url, secret.as_ref()).await
        }
        Some(Subscription { sink: Some(Sink::Postgres { connection, table }), .. }) => {
            to_postgres::send(run, connection, table).await
        }
        Some(Subscription { source: Publisher::Postgres(_), .. }) => postgres::follow(run).await,
        Some(Subscription { sink: Some(Sink::Kafka(topic)), .. }) => kafka::send(run, topic).await,
        Some(source) if let Some((topic, target)) = source.intake() => kafka::follow(run, topic, target).await,
        _ => Err(Error::internal("a connector is not one")),
    }
}
