//! What one server's threads share, and what its sequencer calls.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use freshet_engine::Engine;
use freshet_storage::Record;
use freshet_txn::{Replicas, Sequencer, Term, World};
use freshet_types::{Epoch, Error, Micros, Result, SqlState, error, time};
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::{mpsc, watch};

use crate::charter::{Charter, NodeId};
use crate::home::Home;
use crate::member::Member;
use crate::messages::{Digest, KafkaPort, Status};
use crate::tail::Tail;
use freshet_peer::Credentials;

/// How often peers are pinged, and decisions are made.
pub const TICK: Duration = Duration::from_millis(100);

/// How long a standby takes no link after a fault of its own.
const REST: Duration = Duration::from_secs(3);

/// The first epoch of each such stretch of time is audited.
const AUDIT_INTERVAL: Micros = 1_000_000;

pub struct Options {
    pub name: String,
    /// Each one's name and address, with this server's. They come before those in the charter.
    pub peers: BTreeMap<String, String>,
    pub is_witness: bool,
    pub data_dir: PathBuf,
    pub credentials: Credentials,
    pub kafka: Option<KafkaPort>,
    /// The most that is kept for a standby that is catching up.
    pub most_backlog: u64,
}

/// What the rest of the server does for the group.
pub trait Host: Send + Sync {
    /// It is the primary, and may submit. Transactions may write once this has returned.
    fn promote(&self) -> Result<()>;

    /// They may now.
    fn serve(&self);

    /// It has ceased to be the primary.
    fn demote(&self);

    fn free_disk_bytes(&self) -> u64;
}

/// What the server's main thread must do.
pub enum Event {
    /// The directory has a database, or is to get the first. It must be opened and [attached](crate::Group::attach).
    Open,
    /// A copy has landed beside the database that is open. Only a new start can put it in its place.
    Restart,
    Stop(Error),
}

pub struct Attached {
    pub sequencer: Arc<Sequencer>,
    pub engine: Arc<Engine>,
    pub host: Box<dyn Host>,
}

pub struct State {
    pub member: Member,
    pub tail: Tail,
    /// The last answer of each peer, by name, and when it came.
    pub statuses: BTreeMap<String, (Status, Duration)>,
    /// On a primary: each standby needs the records after this one, and when the first of those was made.
    pub needs: BTreeMap<NodeId, (Epoch, Micros)>,
    /// No standby needs the records up to here.
    pub floor: Epoch,
    pub has_data: bool,
    pub activity: Option<String>,
    /// The number of the latest link from a primary. Earlier ones may change nothing.
    pub link: u64,
    pub rests_until: Duration,
    /// Worlds that wait to be audited, this server's latest digests, and the primary's.
    pub unaudited: VecDeque<(Arc<World>, Instant)>,
    pub digests: VecDeque<Digest>,
    pub primary_digests: VecDeque<Digest>,
}

pub struct Node {
    pub options: Options,
    pub id: NodeId,
    pub home: Arc<Home>,
    pub events: mpsc::UnboundedSender<Event>,
    pub attached: OnceLock<Attached>,
    /// Held to change the log as a standby, and to begin a term. It comes before the sequencer's lock, and that before `state`.
    pub turn: Mutex<()>,
    pub state: Mutex<State>,
    /// Told when a commit may have been decided.
    pub changed: Condvar,
    /// Told when there may be something to ship.
    pub news: watch::Sender<()>,
    pub started: Instant,
}

impl Node {
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Changes the state, and wakes whoever waits for it to change.
    pub fn update<T>(&self, change: impl FnOnce(&mut State, Duration) -> T) -> T {
        let outcome = change(&mut self.state.lock(), self.now());
        self.changed.notify_all();
        outcome
    }

    pub fn charter(&self) -> Option<Charter> {
        self.state.lock().member.charter().cloned()
    }

    /// Takes a charter that has been agreed. One in which this server has never had a seat is not its own.
    pub fn observe(&self, charter: &Charter) {
        if self.home.read(|papers| papers.group).map_or(charter.name_of(self.id).is_some(), |own| own == charter.group)
        {
            self.update(|state, now| state.member.observe(charter, now));
        }
    }

    /// Every other node that it knows of, with its address.
    pub fn peers(&self) -> BTreeMap<String, String> {
        let mut peers = match self.charter() {
            Some(charter) => charter.seats.into_iter().map(|(name, seat)| (name, seat.address)).collect(),
            None => self.options.peers.clone(),
        };
        peers.remove(&self.options.name);
        peers.iter_mut().for_each(|(name, address)| *address = self.address_of(name, address));
        peers
    }

    pub fn address_of(&self, name: &str, agreed: &str) -> String {
        self.options.peers.get(name).map_or(agreed, String::as_str).to_owned()
    }

    /// Makes durable what the member has promised.
    pub fn keep_promise(&self, term: Term) -> Result<()> {
        if self.home.read(|papers| papers.promised) >= term {
            return Ok(());
        }
        self.home.update(|papers| papers.promised = papers.promised.max(term))
    }

    /// Whether it knows its group, and has rested since its disk last failed it.
    pub fn may_follow(&self) -> bool {
        self.home.read(|papers| papers.group.is_some()) && self.now() >= self.state.lock().rests_until
    }

    /// After a link from the primary has ended. A standby that tried again at once would keep rejoining the set, and holding up commits.
    pub fn note_trouble(&self, outcome: Result<()>) {
        if let Some(error) = outcome.err().filter(|error| error.state != SqlState::CONNECTION_FAILURE) {
            tracing::error!(%error, "could not take what the primary has sent");
            self.state.lock().rests_until = self.now() + REST;
        }
    }

    pub fn takes_writes(&self) -> bool {
        self.attached.get().is_some_and(|own| own.sequencer.takes_writes())
            && self.state.lock().member.reigning().is_some()
    }

    pub fn status(&self) -> Status {
        let (group, is_committed) =
            self.home.read(|own| (own.group, own.group.is_some() || own.vote.is_some() || !own.entries.is_empty()));
        let (takes_writes, state) = (self.takes_writes(), self.state.lock());
        Status {
            name: self.options.name.clone(),
            id: self.id,
            group,
            is_witness: self.options.is_witness,
            has_data: state.has_data,
            is_committed,
            term: state.member.reigning().or(state.member.appointed()),
            takes_writes,
            charter: state.member.charter().cloned(),
            kafka: self.options.kafka.clone(),
            activity: state.activity.clone(),
            lags: state.lags(),
        }
    }

    /// Waits until the last epoch of a term is committed, and gives false if the term ends first.
    pub fn await_last(&self, mut state: MutexGuard<'_, State>, term: Term) -> bool {
        loop {
            match state.member.commit(term) {
                Some(false) => self.changed.wait(&mut state),
                outcome => {
                    drop(state);
                    self.news.send_replace(());
                    return outcome.is_some();
                }
            }
        }
    }
}

impl State {
    fn lags(&self) -> BTreeMap<String, f64> {
        let progress = self.member.reigning().and_then(|term| self.member.progress(term));
        let (Some((committed, _)), Some(charter)) = (progress, self.member.charter()) else { return BTreeMap::new() };
        let lag = |(id, (has, since)): (&NodeId, &(Epoch, Micros))| {
            let since = self.tail.get(has.next()).map_or(*since, |lacked| lacked.time);
            let behind = if *has >= committed { 0 } else { (time::now() - since).max(0) };
            Some((charter.name_of(*id)?.to_owned(), behind as f64 / 1e6))
        };
        self.needs.iter().filter_map(lag).collect()
    }
}

impl Replicas for Node {
    fn remember(&self, record: &Record, bytes: &[u8]) {
        self.state.lock().tail.push(record, bytes);
    }

    fn offer(&self, record: &Record, bytes: &[u8]) -> Result<()> {
        let mut state = self.state.lock();
        if !state.member.offer(record.term, record.epoch, self.now()) {
            return Err(Error::internal("the term has ended"));
        }
        state.tail.push(record, bytes);
        drop(state);
        self.news.send_replace(());
        Ok(())
    }

    fn await_commit(&self, record: &Record, logged: Result<()>) -> Result<()> {
        let cause = match logged {
            Ok(()) if self.await_last(self.state.lock(), record.term) => return Ok(()),
            Ok(()) => "This server has ceased to be the primary.".to_owned(),
            Err(error) => {
                tracing::error!(%error, "leaving the primary's work to another, because the log cannot be written");
                self.update(|state, now| state.member.resign(now));
                format!("The standbys may have it, but this server {error}.")
            }
        };
        Err(error!(TRANSACTION_RESOLUTION_UNKNOWN, "it is not known whether the transaction has committed")
            .with_detail(cause)
            .with_hint("Connect to the primary, and look."))
    }

    fn published(&self, before: &World, world: &Arc<World>) {
        if before.time / AUDIT_INTERVAL != world.time / AUDIT_INTERVAL && self.attached.get().is_some() {
            let mut state = self.state.lock();
            // Each keeps files from being deleted, and a standby that catches up goes through many.
            if state.unaudited.len() < 4 {
                state.unaudited.push_back((world.clone(), Instant::now()));
            }
        }
    }
}
