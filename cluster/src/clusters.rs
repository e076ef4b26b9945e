//! What a server knows of its clusters: where each stream should run, which workers answer, and who waits for one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use freshet_catalog::documents::CatalogCache;
use freshet_catalog::{Catalog, Namespace};
use freshet_engine::{Client, Engine, threads};
use freshet_peer::{Credentials, lost};
use freshet_storage::{Durability, Op};
use freshet_txn::Sequencer;
use freshet_types::{Error, Oid, Result};
use parking_lot::Mutex;

use crate::chains::Chains;
use crate::messages::{BEAT, Placement, Purpose, Vitals, hear};

pub struct WorkerFigures {
    pub cluster: String,
    pub address: String,
    pub state_bytes: Option<u64>,
    pub cpu_seconds: Option<f64>,
    /// Why it is not connected.
    pub trouble: Option<String>,
}

/// The last that a worker has said. Its thread ends when that is the only one to have this.
type Watch = Arc<Mutex<Result<Vitals>>>;

/// A placement, and the run of each of its workers.
type Posting = (Placement, Vec<u64>);

pub struct Clusters {
    /// `None` without a secret.
    credentials: Option<Arc<Credentials>>,
    /// Streams wait for it, with the database's identity.
    server: OnceLock<(Arc<Sequencer>, i64)>,
    catalogs: CatalogCache,
    pub(crate) chains: Chains,
    watches: Mutex<BTreeMap<String, Watch>>,
    /// The streams that should run on workers, each with where it was last sent: nowhere, until all its workers have answered.
    placed: Mutex<BTreeMap<Oid, Posting>>,
    is_any_placed: AtomicBool,
    waits: Mutex<BTreeMap<Oid, Error>>,
    /// The streams that every checkpoint waits for. They run in the server rather than wait for a worker.
    urgent: Mutex<BTreeSet<Oid>>,
    /// So do those that a replacement waits for.
    urged: Mutex<Vec<Weak<[Oid]>>>,
}

fn cluster_of(catalog: &Catalog, stream: Oid) -> Option<&String> {
    catalog.get(stream)?.relation()?.options.cluster.as_ref()
}

fn placement_on(catalog: &Catalog, cluster: &str) -> Option<Placement> {
    Some(Placement {
        cluster: cluster.to_owned(),
        workers: catalog.find(Namespace::Clusters, cluster)?.workers()?.to_vec(),
    })
}

async fn watch(credentials: &Credentials, address: &str, watch: &Watch) -> Result<()> {
    let mut connection = credentials.dial(address).await?;
    connection.sender.send(&Purpose::Watch).await?;
    while Arc::strong_count(watch) > 1 {
        let vitals = hear(&mut connection.receiver).await?.0;
        if std::mem::replace(&mut *watch.lock(), Ok(vitals)).is_err() {
            tracing::info!(address, "a worker answers");
        }
    }
    Ok(())
}

async fn keep_watching(credentials: Arc<Credentials>, address: String, own: Watch) {
    while Arc::strong_count(&own) > 1 {
        if let Err(error) = watch(&credentials, &address, &own).await {
            if std::mem::replace(&mut *own.lock(), Err(error.clone())).err().as_ref() != Some(&error) {
                tracing::warn!(address, "a worker is not connected: {error}");
            }
            tokio::time::sleep(BEAT).await;
        }
    }
}

impl Clusters {
    pub fn new(credentials: Option<Credentials>) -> Arc<Self> {
        let (server, catalogs, watches, placed, is_any_placed, waits, urgent, urged) = Default::default();
        Arc::new(Self {
            credentials: credentials.map(Arc::new),
            server,
            catalogs,
            chains: Chains::default(),
            watches,
            placed,
            is_any_placed,
            waits,
            urgent,
            urged,
        })
    }

    /// Once it is known whether the server takes writes.
    pub fn attach(&self, sequencer: Arc<Sequencer>, identity: i64) {
        self.server.get_or_init(|| (sequencer, identity));
    }

    pub(crate) fn credentials(&self) -> Result<&Arc<Credentials>> {
        self.credentials.as_ref().ok_or_else(|| lost("the server was started without FRESHET_PEER_SECRET"))
    }

    pub(crate) fn identity(&self) -> i64 {
        self.server.wait().1
    }

    pub(crate) fn has_placed(&self, stream: Oid) -> bool {
        self.is_any_placed.load(Relaxed) && self.placed.lock().get(&stream).is_some_and(|own| !own.0.workers.is_empty())
    }

    pub(crate) fn has_assigned(&self, stream: Oid) -> bool {
        self.placed.lock().contains_key(&stream)
    }

    pub(crate) fn work_directory(&self) -> PathBuf {
        self.server.wait().0.storage.work_directory()
    }

    /// Workers are the primary's: a standby runs every shard itself.
    pub(crate) fn placement(&self, client: &Client) -> Option<Placement> {
        let sequencer = Some(&self.server.wait().0).filter(|sequencer| sequencer.takes_writes())?;
        let (catalog, stream) = (self.catalogs.at(&sequencer.world().documents).ok()?, client.stream);
        let is_listed = client.has_turns.load(Relaxed) && catalog.get(stream).is_some();
        let placement =
            placement_on(&catalog, if is_listed { cluster_of(&catalog, stream) } else { client.made_on.as_ref() }?)?;
        let would_wait =
            || self.waits.lock().contains_key(&stream) || placement.workers.iter().any(|own| self.vitals(own).is_err());
        let is_urged = || self.urged.lock().iter().filter_map(Weak::upgrade).any(|urged| urged.contains(&stream));
        (!((self.urgent.lock().contains(&stream) || is_urged()) && would_wait())).then_some(placement)
    }

    /// Until the result is dropped, `streams` run in the server rather than wait for a worker.
    #[must_use]
    pub fn urge(&self, streams: Vec<Oid>) -> Arc<[Oid]> {
        let (streams, mut urged) = (Arc::from(streams), self.urged.lock());
        urged.retain(|others| others.strong_count() > 0);
        urged.push(Arc::downgrade(&streams));
        streams
    }

    pub(crate) fn note_wait(&self, stream: Oid, cause: Option<Error>) {
        let Some(cause) = cause else { return drop(self.waits.lock().remove(&stream)) };
        if self.waits.lock().insert(stream, cause.clone()).is_none() {
            tracing::warn!(stream = stream.0, "a derived stream waits for its cluster: {cause}");
        }
    }

    /// The streams that are waiting for a worker, each with the reason.
    pub fn waits(&self) -> BTreeMap<Oid, Error> {
        self.waits.lock().clone()
    }

    /// Ends once one of `streams` is waiting for a worker.
    pub async fn until_any_waits(&self, streams: &[Oid]) {
        while !streams.iter().any(|stream| self.waits.lock().contains_key(stream)) {
            tokio::time::sleep(BEAT).await;
        }
    }

    fn vitals(&self, address: &str) -> Result<Vitals> {
        self.credentials()?;
        self.watches.lock().get(address).map_or_else(|| Err(lost("connecting")), |watch| watch.lock().clone())
    }

    pub fn workers(&self, catalog: &Catalog) -> Vec<WorkerFigures> {
        let all = catalog
            .members(Namespace::Clusters)
            .flat_map(|own| own.workers().into_iter().flatten().map(move |at| (own, at)));
        let figures = all.map(|(cluster, address)| {
            let vitals = self.vitals(address);
            WorkerFigures {
                cluster: cluster.name.clone(),
                address: address.clone(),
                state_bytes: vitals.as_ref().ok().map(|own| own.state_bytes.get(&cluster.name).copied().unwrap_or(0)),
                cpu_seconds: vitals.as_ref().ok().map(|own| own.cpu_seconds),
                trouble: vitals.err().map(|error| error.message.clone()),
            }
        });
        figures.collect()
    }

    fn watch_all(&self, catalog: &Catalog) -> Result<()> {
        let Ok(credentials) = self.credentials() else { return Ok(()) };
        let wanted: BTreeSet<_> =
            catalog.members(Namespace::Clusters).filter_map(|own| own.workers()).flatten().collect();
        let mut watches = self.watches.lock();
        watches.retain(|address, _| wanted.contains(address));
        for address in wanted {
            if !watches.contains_key(address) {
                let watch: Watch = Arc::new(Mutex::new(Err(lost("connecting"))));
                let (credentials, own_address, own) = (credentials.clone(), address.clone(), watch.clone());
                threads::spawn("watch", move || keep_watching(credentials, own_address, own))?;
                watches.insert(address.clone(), watch);
            }
        }
        Ok(())
    }

    /// To be called a few times a second. Shards move in a step, so it gives one to each stream that is in the wrong place.
    pub fn tend(&self, engine: &Engine) -> Result<()> {
        let sequencer = &self.server.wait().0;
        let world = sequencer.world();
        let catalog = self.catalogs.at(&world.documents)?;
        self.watch_all(&catalog)?;
        engine.set_stranded(self.waits().into_keys().collect());
        engine.mind_stalls(self.is_any_placed.load(Relaxed));
        if catalog.members(Namespace::Clusters).next().is_none() && !self.is_any_placed.load(Relaxed) {
            return Ok(());
        }
        *self.urgent.lock() = engine.awaited_by_checkpoints();
        let (before, mut placed, mut ticks) = (self.placed.lock().clone(), BTreeMap::new(), Vec::new());
        for &stream in world.derivations.keys().filter(|_| sequencer.takes_writes()) {
            let (placement, last) = (
                cluster_of(&catalog, stream).and_then(|name| placement_on(&catalog, name)).unwrap_or_default(),
                before.get(&stream).cloned(),
            );
            let runs: Option<Vec<_>> = placement.workers.iter().map(|own| Some(self.vitals(own).ok()?.run)).collect();
            let is_assigned = !placement.workers.is_empty();
            // A step would wait for a worker that is away, and its readers with it.
            let posting = runs.map(|runs| (placement, runs)).or(last.clone()).unwrap_or_default();
            ticks.extend((posting != last.unwrap_or_default()).then_some((stream, Op::Tick)));
            placed.extend(is_assigned.then_some((stream, posting)));
        }
        self.is_any_placed.store(!placed.is_empty(), Relaxed);
        *self.placed.lock() = placed;
        if ticks.is_empty() { Ok(()) } else { sequencer.submit(ticks, Durability::Sync) }
    }
}
