//! Group commit.
//!
//! The sequencer has no thread. A committer that finds no leader becomes one: it takes everything queued as the next
//! epoch, logs and syncs it, publishes the new world, and hands over to the first of those that queued meanwhile. A lone
//! commit thus costs no switch of threads, and under load one sync serves many.
//!
//! In a group, an epoch is published only once the [`Replicas`] have it too. `standby` has what a server does with the
//! epochs of another.

mod standby;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed},
};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use freshet_storage::{Durability, Image, Log, LogEnd, Op, Pin, Record, Storage, Version};
use freshet_types::{Epoch, Error, Micros, Offset, Oid, Result};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::holds::Holds;
use crate::locks::Locks;
use crate::replicas::{Replicas, Term};
use crate::signals::{Interest, Signals, Watch};
use crate::world::World;

/// About what a lock costs, in the table of locks and in its transaction.
const LOCK_BYTES: usize = 120;

/// With no more locks than this, a transaction never keeps others from rows that it has not touched.
const ORDINARY_LOCKS: usize = 100_000;

/// In place of a term: the server takes commits by itself, or it takes none.
const ALONE: Term = Term::MAX;
const NO_TERM: Term = 0;

/// An epoch that readers can see.
pub struct Published<'a> {
    pub before: &'a World,
    pub world: &'a Arc<World>,
    pub record: &'a Record,
    /// The derived streams whose cells in `world` must be filled.
    pub due: BTreeSet<Oid>,
    /// Whether anybody has a [`Watch`] on any relation.
    pub is_watched: bool,
}

/// Totals since the server started, counting the log that it replayed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub epochs: u64,
    pub commits: u64,
    pub changes: u64,
    /// Changes times the indexes that they went into.
    pub index_changes: u64,
    pub log_bytes: u64,
    /// The ops that gave up rows, changes or state, whose space a checkpoint frees.
    pub discards: u64,
}

#[derive(Default)]
pub(crate) struct Commit {
    pub ops: Vec<(Oid, Op)>,
    /// The relations whose changes are kept in memory only.
    pub unlogged: Vec<Oid>,
    pub must_sync: bool,
    /// In which its transaction began. In a later term, its locks and its checks mean nothing.
    pub term: Option<Term>,
    /// A relation, and where to put the offset at which this commit's changes to it start.
    pub locate: Option<(Oid, Arc<OnceLock<Offset>>)>,
}

struct Ticket {
    thread: Thread,
    /// `None` tells the thread that it is the next leader.
    outcome: OnceLock<Option<Result<()>>>,
}

#[derive(Default)]
struct Queue {
    commits: Vec<(Commit, Arc<Ticket>)>,
    has_leader: bool,
}

/// What only the leader touches.
struct Head {
    /// `None` until it has been replayed.
    log: Option<Log>,
    buffer: Vec<u8>,
    /// Keeps the files that the log names.
    files: Vec<(Epoch, Pin)>,
    /// Those of a record that failed, for as long as a crash could bring it back.
    doubtful_files: Vec<Pin>,
    /// How long the server was down, until an epoch has recorded it.
    downtime: Micros,
    /// In which it makes epochs.
    term: Term,
    /// The log's last record and its size, while that is not known to be committed.
    staged: Option<(Record, usize)>,
}

impl Head {
    fn log(&mut self) -> Result<&mut Log> {
        self.log.as_mut().ok_or_else(|| Error::internal("the log has not been replayed"))
    }

    fn append(&mut self, record: &Record, bytes: &[u8], must_sync: bool) -> Result<()> {
        self.log()?.settle()?;
        let appended = self.log()?.append(record.epoch, bytes, must_sync);
        self.doubtful_files.clear();
        if appended.is_err() && self.log()?.settle().is_err() {
            self.doubtful_files.extend(record.pins());
        }
        appended
    }

    fn keep_files(&mut self, record: &Record) {
        self.files.extend(record.pins().into_iter().map(|pin| (record.epoch, pin)));
    }
}

type Consumer = Box<dyn Fn(Published<'_>) -> Result<()> + Send + Sync>;

pub struct Sequencer {
    pub storage: Arc<Storage>,
    pub(crate) locks: Arc<Locks>,
    /// How many locks a transaction takes before it prefers whole relations to their rows.
    pub(crate) most_locks: usize,
    pub(crate) holds: Holds,
    pub(crate) transactions: AtomicU64,
    signals: Arc<Signals>,
    pauses: Notify,
    world: RwLock<Arc<World>>,
    queue: Mutex<Queue>,
    head: Mutex<Head>,
    progress: Mutex<Progress>,
    /// Why the last commit failed, if it did.
    trouble: Mutex<Option<Error>>,
    consumer: Consumer,
    replicas: OnceLock<Arc<dyn Replicas>>,
    /// The term, once transactions may write in it.
    open_term: AtomicU64,
}

impl Sequencer {
    /// Starts from a directory's last checkpoint. [`recover`](Self::recover) must come next. `consumer` is given every
    /// epoch, in order, and must not wait.
    pub fn new(storage: Arc<Storage>, image: &Image, lock_bytes: usize, consumer: Consumer) -> Arc<Self> {
        Arc::new(Self {
            storage,
            locks: Arc::default(),
            most_locks: (lock_bytes / LOCK_BYTES).max(ORDINARY_LOCKS),
            holds: Holds::default(),
            transactions: 0.into(),
            signals: Arc::default(),
            pauses: Notify::new(),
            world: RwLock::new(Arc::new(World::restore(image))),
            queue: Mutex::default(),
            head: Mutex::new(Head {
                log: None,
                buffer: Vec::new(),
                files: Vec::new(),
                doubtful_files: Vec::new(),
                downtime: 0,
                term: ALONE,
                staged: None,
            }),
            progress: Mutex::default(),
            trouble: Mutex::default(),
            consumer,
            replicas: OnceLock::new(),
            open_term: ALONE.into(),
        })
    }

    /// Replays the log. It then takes commits by itself, until it is told to [`stand_by`](Self::stand_by).
    pub fn recover(&self, replicas: Option<Arc<dyn Replicas>>) -> Result<()> {
        let mut head = self.head.lock();
        let replicas = replicas.map(|replicas| self.replicas.get_or_init(|| replicas));
        let log = self.storage.replay(self.world().epoch, |record, bytes| {
            // A record is followed by another only once it has been committed.
            self.publish_staged(&mut head)?;
            let Some(replicas) = replicas.filter(|_| record.term != NO_TERM) else {
                return self.publish(record, bytes.len(), 0);
            };
            replicas.remember(&record, bytes);
            head.staged = Some((record, bytes.len()));
            Ok(())
        })?;
        head.log = Some(log);
        self.note_downtime(&mut head);
        Ok(())
    }

    fn note_downtime(&self, head: &mut Head) {
        let last = self.world().time;
        self.holds.start_at(last);
        head.downtime = if last == 0 { 0 } else { (self.holds.now() - last).max(1) };
    }

    fn publish_staged(&self, head: &mut Head) -> Result<()> {
        let Some((record, bytes)) = head.staged.take() else { return Ok(()) };
        head.keep_files(&record);
        self.publish(record, bytes, 0)
    }

    /// Whether transactions that begin now may write.
    pub fn takes_writes(&self) -> bool {
        self.open_term() != NO_TERM
    }

    pub(crate) fn open_term(&self) -> Term {
        self.open_term.load(Acquire)
    }

    /// Whether every commit is logged in full and synced, whatever it asks for, because standbys must have it.
    pub fn is_replicated(&self) -> bool {
        self.open_term() != ALONE
    }

    /// The latest epoch. It includes every commit that has returned.
    pub fn world(&self) -> Arc<World> {
        self.world.read().clone()
    }

    pub fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    /// The time, and the holds on relations then. A world taken afterwards has the rows of every earlier hold.
    pub fn clock(&self) -> (Micros, Vec<(Oid, Micros)>) {
        self.holds.read()
    }

    pub fn watch(&self, interests: Vec<Interest>) -> Watch {
        Watch::new(self.signals.clone(), interests)
    }

    pub fn listed_locks(&self) -> Vec<crate::locks::ListedLock> {
        self.locks.list()
    }

    /// Completes when a stream is next paused or resumed, counting from this call.
    pub fn next_pause(&self) -> impl Future<Output = ()> {
        self.pauses.notified()
    }

    /// Wakes the readers of a derived stream, which has gained the changes at `offsets` if that is all that happened.
    pub fn announce(&self, relation: Oid, changes: Option<(&Version, Range<Offset>)>) {
        self.signals.changed(relation, changes);
    }

    /// Runs `action` between two epochs, when the consumer has had all up to that world and no more.
    pub fn between_epochs<T>(&self, action: impl FnOnce(Arc<World>) -> T) -> T {
        let _head = self.head.lock();
        action(self.world())
    }

    /// Makes every epoch so far durable.
    pub fn sync(&self) -> Result<()> {
        self.head.lock().log()?.sync().inspect_err(|error| self.report(error))
    }

    /// Notes that a commit has failed for want of a disk that takes it.
    pub(crate) fn report(&self, error: &Error) {
        *self.trouble.lock() = Some(error.clone());
    }

    /// Fails from a commit that the disk refused until one that it takes.
    pub fn health(&self) -> Result<()> {
        self.trouble.lock().clone().map_or(Ok(()), Err)
    }

    /// Copies out the latest checkpoint, and the epochs since.
    pub fn backup(&self, target: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let link_log = |aside: &Path| {
            let mut head = self.head.lock();
            head.log()?.link_into(aside)?;
            Ok(LogEnd { epoch: self.world().epoch, pins: head.files.iter().map(|(_, pin)| pin.clone()).collect() })
        };
        self.storage.backup(target, &link_log, check)
    }

    /// Frees the log up to a checkpoint's epoch.
    pub fn checkpointed(&self, epoch: Epoch) -> Result<()> {
        let mut head = self.head.lock();
        let freed: Vec<_> = head.files.extract_if(.., |(named_in, _)| *named_in <= epoch).collect();
        let truncated = head.log()?.truncate(epoch);
        // Deleting their files need not hold up commits.
        drop((head, freed));
        truncated
    }

    /// Commits ops that need no locks.
    pub fn submit(&self, ops: Vec<(Oid, Op)>, durability: Durability) -> Result<()> {
        self.commit(Commit { ops, must_sync: durability == Durability::Sync, ..Commit::default() })
    }

    /// Durably commits the ops that `decide` gives, with no other commit between the two.
    pub fn submit_next(&self, decide: impl FnOnce() -> Vec<(Oid, Op)>) -> Result<()> {
        let mut head = self.head.lock();
        self.write(&mut head, vec![Commit { ops: decide(), must_sync: true, ..Commit::default() }])
    }

    pub(crate) fn commit(&self, commit: Commit) -> Result<()> {
        if commit.term.is_some_and(|term| term == NO_TERM || term != self.open_term()) {
            return Err(not_primary());
        }
        let ticket = Arc::new(Ticket { thread: std::thread::current(), outcome: OnceLock::new() });
        let mut queue = self.queue.lock();
        queue.commits.push((commit, ticket.clone()));
        let has_leader = std::mem::replace(&mut queue.has_leader, true);
        drop(queue);
        if has_leader {
            loop {
                match ticket.outcome.get() {
                    Some(Some(outcome)) => return outcome.clone(),
                    Some(None) => break,
                    None => std::thread::park(),
                }
            }
        }
        self.lead()
    }

    fn lead(&self) -> Result<()> {
        let mut head = self.head.lock();
        let (commits, tickets): (Vec<_>, Vec<_>) = std::mem::take(&mut self.queue.lock().commits).into_iter().unzip();
        let written = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.write(&mut head, commits)));
        let outcome = written.unwrap_or_else(|_| stop("a commit panicked"));
        *self.trouble.lock() = outcome.clone().err().filter(|_| head.term != NO_TERM);
        drop(head);
        let mut queue = self.queue.lock();
        let next = queue.commits.first().map(|(_, ticket)| ticket.clone());
        queue.has_leader = next.is_some();
        drop(queue);
        let followers = tickets.iter().skip(1).map(|ticket| (ticket, Some(outcome.clone())));
        for (ticket, outcome) in next.iter().map(|ticket| (ticket, None)).chain(followers) {
            ticket.outcome.get_or_init(|| outcome);
            ticket.thread.unpark();
        }
        outcome
    }

    fn write(&self, head: &mut Head, commits: Vec<Commit>) -> Result<()> {
        if head.term == NO_TERM || commits.iter().any(|commit| commit.term.is_some_and(|term| term != head.term)) {
            return Err(not_primary());
        }
        let (world, count) = (self.world(), commits.len() as u64);
        let replicas = self.replicas.get().filter(|_| head.term != ALONE);
        let (time, mut holds) = self.holds.read();
        holds.retain(|_| world.clocked().next().is_some());
        let (epoch, downtime) = (world.epoch.next(), head.downtime);
        let _span = tracing::debug_span!("epoch", number = epoch.0, commits = count).entered();
        let term = if replicas.is_some() { head.term } else { NO_TERM };
        let mut record = Record { epoch, time, term, downtime, is_tick: downtime > 0, holds, ops: Vec::new() };
        let (mut must_sync, mut unlogged) = (false, Vec::new());
        for commit in commits {
            if let Some((relation, start)) = &commit.locate {
                let rows = |(id, op): &(Oid, Op)| {
                    if let (Op::Change(change), true) = (op, id == relation) { change.rows() } else { 0 }
                };
                let before = world.version(*relation).map_or(0, |version| version.next_offset());
                start.get_or_init(|| before + record.ops.iter().map(rows).sum::<u64>());
            }
            must_sync |= commit.must_sync;
            record.ops.extend(commit.ops);
            unlogged.extend(commit.unlogged);
        }
        let logged = (!unlogged.is_empty()).then(|| without_changes(&record, &unlogged));
        let logged = logged.as_ref().unwrap_or(&record);
        let mut buffer = std::mem::take(&mut head.buffer);
        logged.encode(&mut buffer)?;
        match replicas {
            None => head.append(logged, &buffer, must_sync)?,
            Some(replicas) => self.replicate(head, &**replicas, &record, &buffer)?,
        }
        head.keep_files(logged);
        head.downtime = 0;
        let bytes = buffer.len();
        buffer.clear();
        buffer.shrink_to(1 << 20);
        head.buffer = buffer;
        self.publish(record, bytes, count).or_else(|error| stop(&error.message))
    }

    fn publish(&self, record: Record, bytes: usize, commits: u64) -> Result<()> {
        let before = self.world();
        let (world, due) = before.after(&record, &self.storage)?;
        let world = Arc::new(world);
        *self.world.write() = world.clone();
        let mut progress = self.progress.lock();
        progress.epochs += 1;
        progress.commits += commits;
        progress.log_bytes += bytes as u64;
        for (id, op) in &record.ops {
            let version = world.version(*id);
            match (op, version) {
                (Op::Change(change), Some(version)) => {
                    progress.changes += change.rows();
                    progress.index_changes += change.rows() * version.layout.indexes.len() as u64;
                    let start = before.version(*id).map_or(0, |before| before.next_offset());
                    self.signals.changed(*id, Some((version, start..version.next_offset())));
                }
                (Op::AddIndex { .. }, Some(version)) => progress.index_changes += version.extent().rows,
                (Op::Document(_) | Op::Tick, _) => {}
                _ => self.signals.changed(*id, None),
            }
            progress.discards +=
                u64::from(matches!(op, Op::Drop | Op::DropIndex(_) | Op::Forget(_) | Op::Trim(_) | Op::Reset));
        }
        drop(progress);
        if !before.paused().eq(world.paused()) {
            due.iter().for_each(|id| self.signals.changed(*id, None));
            self.pauses.notify_waiters();
        }
        if !before.documents.ptr_eq(&world.documents) {
            self.signals.documents_changed();
        }
        if let Some(replicas) = self.replicas.get() {
            replicas.published(&before, &world);
        }
        (self.consumer)(Published {
            before: &before,
            world: &world,
            record: &record,
            due,
            is_watched: self.signals.is_any_watched(),
        })
    }

    pub(crate) fn next_transaction(&self) -> u64 {
        self.transactions.fetch_add(1, Relaxed) + 1
    }
}

fn not_primary() -> Error {
    freshet_types::error!(READ_ONLY_SQL_TRANSACTION, "cannot commit, because this server is not the primary")
        .with_hint("Connect with a list of hosts and target_session_attrs=read-write, and try again.")
}

fn without_changes(record: &Record, relations: &[Oid]) -> Record {
    let mut logged = record.clone();
    for (id, op) in &mut logged.ops {
        if let (Op::Change(change), true) = (&*op, relations.contains(id)) {
            *op = Op::Skip(change.rows());
        }
    }
    logged
}

/// An epoch is in the log but not in memory. Only recovery can make the two agree again.
fn stop(reason: &str) -> ! {
    tracing::error!("stopping, because a durable commit could not be applied: {reason}");
    std::process::abort()
}
