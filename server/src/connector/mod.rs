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
    database.now()?.1.subscriptions().try_for_each(|object| kafka::hold_target(&database, object))?;
    crate::threads::spawn("connectors", move || manage(database))
}

async fn manage(database: Arc<Database>) {
    let (watch, mut running) = (database.sequencer.watch(vec![Interest::Documents]), HashMap::<Oid, Running>::new());
    loop {
        if let Ok((_, catalog)) = database.now() {
            running.retain(|id, own| {
                catalog.get(*id).is_some_and(|now| Arc::ptr_eq(now, &own.object) || terms(now) == terms(&own.object))
            });
            for object in catalog.subscriptions() {
                let outcome = match terms(object) {
                    None => kafka::hold_target(&database, object),
                    Some(_) if running.contains_key(&object.id) => Ok(()),
                    Some(_) => launch(&database, object).map(|own| _ = running.insert(object.id, own)),
                };
                if let Err(error) = outcome {
                    database.consumers.update(object.id, |state| state.fail(&object.name, error));
                }
            }
        }
        watch.changed().await;
    }
}

fn launch(database: &Arc<Database>, object: &Arc<Object>) -> Result<Running> {
    let backend = database.backends.make(object.parent, object.owner, None, Settings::default());
    let running = Running { object: object.clone(), backend: backend.clone() };
    let (database, object) = (database.clone(), object.clone());
    crate::threads::spawn("connector", move || async move { Run::new(database, backend, object).repeat(work).await })?;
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
