//! What others may see of a session, and do to it: the rows of `pg_stat_activity`, cancellation, its variables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, Ordering::Relaxed};

use freshet_engine::Engine;
use freshet_protocol::Peer;
use freshet_txn::World;
use freshet_types::{Interrupt, Micros, Notices, Oid, Result, bail, error, time};
use parking_lot::Mutex;

use crate::channels::Channels;
use crate::sequences::Restarts;
use crate::settings::Settings;

/// Each keeps the rows of its time.
const MOST_EXPORTED: usize = 64;

/// What SET changes, and ROLLBACK puts back.
#[derive(Clone)]
pub struct Profile {
    pub settings: Settings,
    pub session_role: Oid,
    pub role: Oid,
}

#[derive(Clone)]
pub struct Variables {
    pub current: Profile,
    /// As they will be once the transaction commits: without SET LOCAL.
    pub lasting: Profile,
}

impl Variables {
    pub fn change(&mut self, is_local: bool, change: impl Fn(&mut Profile) -> Result<()>) -> Result<()> {
        change(&mut self.current)?;
        if is_local { Ok(()) } else { change(&mut self.lasting) }
    }
}

/// Why a session is not running, as `pg_stat_activity` shows it: the type of the wait, and its name.
pub type WaitEvent = (&'static str, &'static str);

#[derive(Clone, Default)]
pub struct Activity {
    pub state: &'static str,
    pub query: Option<Arc<str>>,
    pub transaction_start: Option<Micros>,
    pub query_start: Option<Micros>,
    pub state_change: Micros,
    pub wait: Option<WaitEvent>,
}

/// A running push query or SUBSCRIBE.
pub struct ChangeReader {
    pub streams: Vec<Oid>,
    /// The sum of its offsets in them, or the highest number while it has had all their changes and waits for more.
    pub position: AtomicU64,
    /// Ends a step that would not look at the catalog again for long.
    pub interrupt: Option<Arc<Interrupt>>,
}

/// A cursor that DECLARE has opened.
pub struct Declared {
    pub with_hold: bool,
    /// How many savepoints its session had made by then. `None` once it has outlived its transaction.
    pub savepoints: Option<u64>,
}

/// The worlds of a session's open transaction that other sessions may be given.
#[derive(Default)]
pub struct Snapshots {
    /// What it reads under REPEATABLE READ.
    pub own: Option<Arc<World>>,
    /// By the names that `pg_export_snapshot` gave them.
    pub exported: BTreeMap<String, Arc<World>>,
}

pub struct Backend {
    pub pid: i32,
    pub secret: i32,
    pub database: Oid,
    /// The role that logged in.
    pub user: Oid,
    /// `None` for the server's own work.
    pub peer: Option<Peer>,
    pub started: Micros,
    pub interrupt: Arc<Interrupt>,
    pub notices: Notices,
    pub variables: Mutex<Variables>,
    pub activity: Mutex<Activity>,
    pub readers: Mutex<Vec<std::sync::Weak<ChangeReader>>>,
    /// What its open transaction has made, which a push query may read although it is not committed.
    pub uncommitted: Mutex<Vec<Oid>>,
    /// The derived streams that it will drop or pause, once it has their locks.
    pub stopping: Mutex<Vec<Oid>>,
    pub snapshots: Mutex<Snapshots>,
    pub cursors: Mutex<BTreeMap<String, Declared>>,
    /// `currval` of each sequence, and under the id 0 the id of the one that `nextval` last took from.
    pub sequence_values: Mutex<HashMap<Oid, i64>>,
    pub restarts: Restarts,
    pub channels: Channels,
    /// Whether each push query gets `pg_state` as its first column, asked for or not.
    pub always_shows_state: AtomicBool,
    /// Whether it has asked for another server to be the primary, and so outlasts that.
    pub is_switching: AtomicBool,
    /// The id of its latest transaction.
    pub transaction: AtomicU64,
}

impl Backend {
    /// Waits for `future` unless the statement is cancelled first, and shows why meanwhile.
    pub async fn wait<T>(&self, event: WaitEvent, future: impl Future<Output = T>) -> Result<T> {
        let waiting = async {
            let _shown = self.show_wait(event);
            self.interrupt.raised().await
        };
        tokio::select! {
            biased;
            value = future => Ok(value),
            reason = waiting => Err(reason),
        }
    }

    /// Waits until `relations`, and all that they derive from, have reached `world`.
    pub async fn catch_up(&self, engine: &Engine, world: &World, relations: &[Oid]) -> Result<()> {
        self.wait(("IPC", "DerivedStream"), engine.catch_up(world, relations)).await?
    }

    /// `latest` is what the statement reads under READ COMMITTED.
    pub fn export_snapshot(&self, latest: &Arc<World>) -> Result<String> {
        let mut snapshots = self.snapshots.lock();
        if snapshots.exported.len() >= MOST_EXPORTED {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a transaction can export at most {MOST_EXPORTED} snapshots");
        }
        let world = snapshots.own.clone().unwrap_or_else(|| latest.clone());
        let name = format!("{:08X}-{:08X}-{}", self.pid, self.transaction.load(Relaxed), world.epoch.0);
        snapshots.exported.insert(name.clone(), world);
        Ok(name)
    }

    pub fn show_wait(&self, event: WaitEvent) -> ShownWait<'_> {
        self.activity.lock().wait = Some(event);
        ShownWait(self)
    }

    /// Sends a notice without waiting for the statement to end.
    pub fn tell_now(&self, notice: String) {
        self.notices.notice(notice);
        let settings = self.variables.lock().current.settings.clone();
        self.notices.retain(|severity| settings.wants(severity));
        self.notices.hurry();
    }

    pub fn cancel(&self) {
        self.interrupt.cancel(error!(QUERY_CANCELED, "canceling statement due to user request"));
    }

    pub fn terminate(&self) {
        self.interrupt.terminate(error!(ADMIN_SHUTDOWN, "terminating connection due to administrator command"));
    }

    /// Ends a session whose client has hung up. Its own thread notices too, but only when it waits.
    pub fn end_if_abandoned(&self) {
        let Some(peer) = self.peer else { return };
        let mut watched = libc::pollfd { fd: peer.socket, events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: `watched` is one valid entry, and polling a descriptor changes nothing about it.
        if unsafe { libc::poll(&mut watched, 1, 0) } > 0 {
            self.interrupt.terminate(error!(CONNECTION_FAILURE, "connection to client lost"));
        }
    }

    /// Whether one of its readers has yet to take some of the changes to a relation.
    pub fn is_reading(&self, relation: Oid) -> bool {
        let is_behind =
            |reader: Arc<ChangeReader>| reader.streams.contains(&relation) && reader.position.load(Relaxed) != u64::MAX;
        self.readers.lock().iter().filter_map(std::sync::Weak::upgrade).any(is_behind)
    }

    /// Interrupts those of its readers that read a relation which is not `known`, nor of its own transaction's making.
    pub fn end_readers_of_dropped(&self, is_known: impl Fn(Oid) -> bool) {
        let readers: Vec<_> = self.readers.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        let is_gone = |id: &Oid| !self.uncommitted.lock().contains(id) && !is_known(*id);
        for interrupt in
            readers.iter().filter(|own| own.streams.iter().any(is_gone)).filter_map(|own| own.interrupt.as_ref())
        {
            interrupt.cancel(error!(UNDEFINED_TABLE, "a relation that the query reads has been dropped"));
        }
    }

    /// Lists a reader for as long as it lives.
    pub fn add_reader(&self, streams: Vec<Oid>, interrupt: Option<Arc<Interrupt>>) -> Arc<ChangeReader> {
        let reader = Arc::new(ChangeReader { streams, position: 0.into(), interrupt });
        let mut readers = self.readers.lock();
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&reader));
        reader
    }
}

pub struct ShownWait<'a>(&'a Backend);

impl Drop for ShownWait<'_> {
    fn drop(&mut self) {
        self.0.activity.lock().wait = None;
    }
}

/// The connected sessions.
#[derive(Default)]
pub struct Backends {
    listed: Mutex<BTreeMap<i32, Arc<Backend>>>,
    last_pid: AtomicI32,
}

impl Backends {
    /// A temporary schema is named for its session, and a standby has the primary's. So their pids must differ.
    pub fn of_group() -> Self {
        Self { last_pid: rand::random_range(0..1 << 30).into(), ..Self::default() }
    }

    /// A backend that is not listed yet.
    pub fn make(&self, database: Oid, user: Oid, peer: Option<Peer>, settings: Settings) -> Arc<Backend> {
        let (profile, started) = (Profile { settings, session_role: user, role: user }, time::now());
        Arc::new(Backend {
            pid: self.last_pid.fetch_add(1, Relaxed).wrapping_add(1) & i32::MAX,
            secret: rand::random(),
            database,
            user,
            peer,
            started,
            interrupt: Arc::default(),
            notices: Notices::default(),
            variables: Mutex::new(Variables { current: profile.clone(), lasting: profile }),
            activity: Mutex::new(Activity { state: "idle", state_change: started, ..Activity::default() }),
            readers: Mutex::default(),
            uncommitted: Mutex::default(),
            stopping: Mutex::default(),
            snapshots: Mutex::default(),
            cursors: Mutex::default(),
            sequence_values: Mutex::default(),
            restarts: Restarts::default(),
            channels: Channels::default(),
            always_shows_state: false.into(),
            is_switching: false.into(),
            transaction: 0.into(),
        })
    }

    pub fn list(&self, backend: &Arc<Backend>, limit: usize) -> Result<()> {
        let mut listed = self.listed.lock();
        if listed.len() >= limit {
            bail!(TOO_MANY_CONNECTIONS, "sorry, too many clients already");
        }
        listed.insert(backend.pid, backend.clone());
        Ok(())
    }

    /// Passes on the notifications of a transaction that has committed. Every listener gets them in the same order.
    pub fn signal(&self, sender: &Backend) {
        let notifications = sender.channels.commit(sender.pid);
        if notifications.is_empty() {
            return;
        }
        for listener in self.listed.lock().values().filter(|listener| listener.database == sender.database) {
            listener.channels.hear(&notifications).unwrap_or_else(|error| listener.interrupt.terminate(error));
        }
    }

    pub fn remove(&self, pid: i32) {
        self.listed.lock().remove(&pid);
    }

    pub fn get(&self, pid: i32) -> Option<Arc<Backend>> {
        self.listed.lock().get(&pid).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Backend>> {
        self.listed.lock().values().cloned().collect()
    }
}
