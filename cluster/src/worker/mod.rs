//! `freshet worker`: takes connections, and gives each stream a [`session`] on a thread of its own.

mod courier;
mod mesh;
mod pipe;
mod session;
mod shelf;
mod tracked;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use freshet_engine::threads::spawn_blocking;
use freshet_peer::{Connection, Credentials, lost};
use freshet_storage::Scratch;
use freshet_types::{Interrupt, Result, SqlState};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use self::courier::Line;
use self::shelf::Shelf;
use crate::messages::{BEAT, Opening, Order, Purpose, Reply, SILENCE, Vitals};

/// How many messages wait between a session and its connection, each way.
const QUEUED: usize = 8;

pub struct WorkerOptions {
    pub credentials: Credentials,
    pub scratch: Scratch,
    pub cpu_time: fn() -> Duration,
}

/// What the rest of the worker knows of a session.
#[derive(Default)]
struct Tenancy {
    identity: i64,
    cluster: Mutex<String>,
    state_bytes: AtomicU64,
}

pub struct Worker {
    options: WorkerOptions,
    run: u64,
    runtime: Handle,
    tenancies: Mutex<Vec<Weak<Tenancy>>>,
    /// Connections from other workers that no session has claimed yet, by their team and number.
    callers: Mutex<HashMap<(u64, usize), (Connection, Instant)>>,
    shelf: Shelf,
}

impl Worker {
    /// Its connections are served by the caller's runtime.
    pub fn new(options: WorkerOptions) -> Arc<Self> {
        let (tenancies, callers, shelf) = Default::default();
        let worker =
            Arc::new(Self { options, run: rand::random(), runtime: Handle::current(), tenancies, callers, shelf });
        tokio::spawn(Self::keep_tidy(Arc::downgrade(&worker)));
        worker
    }

    async fn keep_tidy(worker: Weak<Self>) {
        while let Some(worker) = tokio::time::sleep(BEAT).map(|()| worker.upgrade()).await {
            worker.callers.lock().retain(|_, (_, since)| since.elapsed() < 2 * SILENCE);
            worker.shelf.tidy();
        }
    }

    /// For each stream that has shards here: its cluster, and the size of their state.
    pub fn streams(&self) -> Vec<(String, u64)> {
        let figures = |own: Arc<Tenancy>| (own.cluster.lock().clone(), own.state_bytes.load(Relaxed));
        self.tenancies.lock().iter().filter_map(Weak::upgrade).map(figures).collect()
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let peer = socket.peer_addr().ok().map(|peer| peer.to_string());
        match self.answer(socket).await {
            Err(error) if error.state != SqlState::CONNECTION_FAILURE => {
                tracing::warn!(peer, "refused a connection: {error}")
            }
            _ => {}
        }
    }

    async fn answer(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        let mut connection = self.options.credentials.admit(socket).await?;
        // The server may still be calling the other workers.
        let first = tokio::time::timeout(20 * SILENCE, connection.receiver.receive());
        match first.await.map_err(lost)?? {
            (Purpose::Watch, _) => loop {
                let mut state_bytes = BTreeMap::new();
                for (cluster, bytes) in self.streams() {
                    *state_bytes.entry(cluster).or_default() += bytes;
                }
                let cpu_seconds = (self.options.cpu_time)().as_secs_f64();
                connection.sender.send(&Vitals { run: self.run, cpu_seconds, state_bytes }).await?;
                tokio::time::sleep(BEAT).await;
            },
            (Purpose::Mesh { team, from }, _) => {
                self.callers.lock().insert((team, from), (connection, Instant::now()));
                Ok(())
            }
            (Purpose::Session(opening), plan) => self.host(connection, opening, plan).await,
        }
    }

    /// The labels of enums are the process's, so it serves one database at a time.
    fn admit(&self, identity: i64) -> Result<Arc<Tenancy>> {
        let mut tenancies = self.tenancies.lock();
        tenancies.retain(|own| own.strong_count() > 0);
        if tenancies.iter().filter_map(Weak::upgrade).any(|other| other.identity != identity) {
            return Err(lost("it works for another server"));
        }
        if tenancies.is_empty() {
            freshet_types::enums::withdraw_all();
        }
        let tenancy = Arc::new(Tenancy { identity, ..Tenancy::default() });
        tenancies.push(Arc::downgrade(&tenancy));
        Ok(tenancy)
    }

    /// Carries a session's messages, and ends it when the connection ends.
    async fn host(self: Arc<Self>, connection: Connection, opening: Opening, plan: Vec<u8>) -> Result<()> {
        let (Connection { mut receiver, mut sender }, interrupt) = (connection, Arc::<Interrupt>::default());
        let ((orders, own_orders), (own_replies, mut replies)) = (mpsc::channel(QUEUED), mpsc::channel(QUEUED));
        let heard_at = Arc::new(Mutex::new(Instant::now()));
        let line =
            Line { heard_at: heard_at.clone(), orders: own_orders, replies: own_replies, interrupt: interrupt.clone() };
        spawn_blocking("shards", move || session::run(&self, &opening, &plan, line))?;
        let listening = async {
            loop {
                let (order, body) = receiver.receive().await?;
                if !matches!(order, Order::Beat) {
                    orders.send((order, body)).await.map_err(lost)?;
                }
                *heard_at.lock() = Instant::now();
            }
        };
        let beating = async {
            loop {
                tokio::time::sleep(BEAT).await;
                orders.try_send((Order::Tidy, Vec::new())).ok();
            }
        };
        let speaking = async {
            loop {
                let next = tokio::time::timeout(BEAT, replies.recv()).await.unwrap_or(Some((Reply::Beat, Vec::new())));
                let (reply, body) = next.ok_or_else(|| lost("the session has ended"))?;
                sender.put(&reply, &body).await?;
                if replies.is_empty() {
                    sender.flush().await?;
                }
            }
        };
        let outcome: Result<()> =
            tokio::select! { own = listening => own, own = beating => own, own = speaking => own };
        interrupt.terminate(lost("the server has gone"));
        outcome
    }
}
