//! The threads that run subscriptions. Each follows the catalog, and keeps a task going for each group of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use freshet_txn::Interest;
use freshet_types::{Error, Oid};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::anchor::{self, Anchor};
use super::{local, remote};
use crate::backend::Backend;
use crate::consumers::worker_of;
use crate::database::Database;
use crate::settings::Settings;
use freshet_catalog::{Catalog, Object, Publisher, Subscription};

const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// When to try a subscription again after it has failed.
#[derive(Default)]
pub(super) struct Retry(Option<(Instant, Duration)>);

impl Retry {
    pub fn at(&self) -> Option<Instant> {
        self.0.map(|retry| retry.0)
    }

    pub fn is_due(&self) -> bool {
        self.at().is_none_or(|at| at <= Instant::now())
    }

    pub fn failed(&mut self, database: &Database, object: &Object, error: Error) {
        let pause = self.0.map_or(FIRST_RETRY, |(_, last)| (last * 2).min(LONGEST_RETRY));
        self.0 = Some((Instant::now() + pause, pause));
        database.consumers.update(object.id, |state| state.fail(&object.name, error));
    }
}

/// A subscription writes as its owner.
pub(super) fn backend_for(database: &Database, object: &Object) -> Arc<Backend> {
    database.backends.make(object.parent, object.owner, None, Settings::default())
}

/// Those that this server runs, which a standby does none of.
fn enabled<'a>(database: &Database, catalog: &'a Catalog) -> impl Iterator<Item = &'a Arc<Object>> + use<'a> {
    let is_primary = database.is_primary();
    catalog.subscriptions().filter(move |object| is_primary && object.subscription().is_some_and(|own| own.is_enabled))
}

/// Starts the workers that have work, and stops those that have none left.
pub(super) async fn manage(database: Arc<Database>) {
    let (watch, mut running) = (database.sequencer.watch(vec![Interest::Documents]), HashMap::new());
    let mut before = Arc::<Catalog>::default();
    loop {
        if let Ok((_, catalog)) = database.now() {
            let place = |object: &Object| anchor::terms(object).map(|terms| terms.0.to_owned());
            for old in
                std::mem::replace(&mut before, catalog.clone()).subscriptions().filter(|old| place(old).is_some())
            {
                if database.is_primary() && catalog.get(old.id).and_then(|new| place(new)) != place(old) {
                    let (database, old) = (database.clone(), old.clone());
                    tokio::task::spawn_local(async move { Anchor::lift(&database, &old).await });
                }
            }
            database.consumers.retain(|id| catalog.get(id).is_some());
            let mut wanted: HashMap<_, _> = enabled(&database, &catalog)
                .filter_map(|object| worker_of(&database.config, object))
                .map(|id| (id, None))
                .collect();
            // A worker ends when its sender is dropped.
            for (&id, sender) in &mut wanted {
                *sender = running.remove(&id).flatten().or_else(|| {
                    let ((sender, stop), database) = (tokio::sync::oneshot::channel::<()>(), database.clone());
                    let started = freshet_engine::threads::spawn("subscriber", move || async move {
                        tokio::select! { _ = stop => {}, () = work(database, id) => {} }
                    });
                    started
                        .inspect_err(|error| tracing::error!("could not start a subscription worker: {error}"))
                        .ok()
                        .map(|()| sender)
                });
            }
            running = wanted;
        }
        watch.changed().await;
    }
}

async fn work(database: Arc<Database>, worker: u64) {
    let watch = database.sequencer.watch(vec![Interest::Documents]);
    let mut tasks = BTreeMap::<Oid, (Vec<Arc<Object>>, JoinHandle<()>)>::new();
    loop {
        let mut groups = BTreeMap::<Oid, Vec<Arc<Object>>>::new();
        let catalog = database.now().map(|now| now.1).unwrap_or_default();
        for object in enabled(&database, &catalog).filter(|object| worker_of(&database.config, object) == Some(worker))
        {
            let is_pinned = object.subscription().is_some_and(Subscription::is_pinned);
            groups.entry(if is_pinned { Oid(0) } else { object.id }).or_default().push(object.clone());
        }
        // A task is dropped only where it waits, and its transaction rolls back with it.
        tasks.extract_if(.., |id, (members, _)| groups.get(id) != Some(members)).for_each(|(_, (members, task))| {
            task.abort();
            members.iter().for_each(|member| {
                database.consumers.update(member.id, |state| (state.is_connected, state.error) = (false, None))
            });
        });
        for (id, members) in groups {
            tasks.entry(id).or_insert_with(|| {
                let task = match members[0].subscription().map(|subscription| &subscription.source) {
                    Some(Publisher::Remote { .. }) => {
                        tokio::task::spawn_local(remote::run(database.clone(), members[0].clone()))
                    }
                    _ => tokio::task::spawn_local(local::run(database.clone(), members.clone())),
                };
                (members, task)
            });
        }
        watch.changed().await;
    }
}
