//! What the server asks of the engine. Nothing here waits for a derived stream, unless it says for how long.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use freshet_catalog::documents::{self, CatalogCache};
use freshet_dataflow::Dataflow;
use freshet_storage::{Durability, Op, Options, Storage, Version};
use freshet_txn::{Published, Replicas, Sequencer, World};
use freshet_types::{Epoch, Error, Micros, Oid, Result, error};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::board::StreamLoad;
use crate::checkpoints::{Checkpoints, Request};
use crate::crews::Crews;
use crate::lineage::{lineage, pause_over, paused_error};
use crate::stream::{Definition, Stream};
use crate::threads::spawn_blocking;
use crate::ticks;
use crate::worker::Workers;

/// How long a server that is stopping gives its streams to finish their turns.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// How long a PAUSE, a CHECKPOINT or a BACKUP waits for a replacement that has been committed.
const REPLACEMENT_PATIENCE: Duration = Duration::from_millis(500);

/// How long a PAUSE in a group waits for its stream to catch up, first beside commits and then holding them up.
const PAUSE_PATIENCE: Duration = Duration::from_millis(150);

/// The turns of this many epochs may pile up in memory while a paused replacement puts checkpoints off.
const MOST_PUT_OFF_EPOCHS: u64 = 500_000;

/// Commits that follow each other within this time, and have no more than this many changes, come in a rush.
const RUSH_GAP: Micros = 2000;
const RUSH_CHANGES: u64 = 256;

/// Whether an epoch's steps can be put off for a few milliseconds. Waking a thread for each commit of a rush would cost
/// the writers more than the steps do.
fn may_wait(epoch: &Published<'_>) -> bool {
    let Published { before, record, is_watched, .. } = epoch;
    let changes = record.ops.iter().map(|(_, op)| if let Op::Change(change) = op { Some(change.rows()) } else { None });
    !is_watched
        && record.time - before.time < RUSH_GAP
        && changes.sum::<Option<u64>>().is_some_and(|sum| sum <= RUSH_CHANGES)
}

pub struct Engine {
    sequencer: Arc<Sequencer>,
    workers: Arc<Workers>,
    catalogs: CatalogCache,
    /// The epoch of the checkpoint that the server started from.
    restored: Epoch,
    checkpoints: mpsc::Sender<Request>,
    /// Why the last checkpoint failed.
    trouble: Arc<Mutex<Option<Error>>>,
}

/// Gives whether it came to hold in time.
fn wait_until(patience: Duration, holds: impl Fn() -> bool) -> bool {
    let deadline = Instant::now() + patience;
    while !holds() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

impl Engine {
    /// Opens a data directory and replays its log. Derived streams may still be catching up when it returns. One with
    /// `most_backlog` changes waiting counts as [behind](Self::behind_on).
    pub fn open(
        directory: &Path,
        options: &Options,
        most_backlog: u64,
        replicas: Option<Arc<dyn Replicas>>,
        crews: Arc<dyn Crews>,
    ) -> Result<(Arc<Sequencer>, Arc<Self>)> {
        let (storage, image) = Storage::open(directory, options)?;
        let workers = Workers::new(Arc::new(storage), most_backlog, crews)?;
        let (receivers, catalogs) = (workers.clone(), CatalogCache::default());
        let deliver = move |epoch: Published<'_>| {
            let catalog = if epoch.due.is_empty() { Arc::default() } else { catalogs.at(&epoch.world.documents)? };
            let mut board = receivers.board();
            board.deliver(&epoch, &catalog)?;
            board.start_workers(may_wait(&epoch));
            Ok(())
        };
        let sequencer =
            Sequencer::new(workers.storage.clone(), &image, options.state_cache_bytes / 3, Box::new(deliver));
        workers.sequencer.get_or_init(|| sequencer.clone());
        // That publishes the labels of enums, which a stream's first step may need.
        CatalogCache::default().at(&sequencer.world().documents)?;
        let restored = image.epoch;
        workers.board().restore(&sequencer.world(), image)?;
        sequencer.recover(replicas)?;
        workers.board().is_replaying = false;

        let ((checkpoints, requests), trouble) = (mpsc::channel(), Arc::<Mutex<_>>::default());
        let taker = Checkpoints::new(workers.clone(), sequencer.clone(), trouble.clone());
        spawn_blocking("checkpoints", move || taker.run(&requests))?;
        let catalogs = CatalogCache::default();
        Ok((sequencer.clone(), Arc::new(Self { sequencer, workers, catalogs, restored, checkpoints, trouble })))
    }

    /// The streams that the last run had yet to fill afresh. Each needs an `Op::Reset`.
    pub fn unfilled(&self) -> Vec<Oid> {
        self.workers.board().unfilled(self.restored)
    }

    /// Lets the clock tick, once start-up has logged all that it must.
    pub fn go_live(&self) -> Result<()> {
        let (workers, sequencer) = (self.workers.clone(), self.sequencer.clone());
        spawn_blocking("ticks", move || ticks::run(&workers, &sequencer))
    }

    /// Starts keeping a backfilled stream current. The log has all of it, as durably as whatever is synced next.
    pub fn attach(&self, mut stream: Stream) -> Result<()> {
        let (id, derivation, save) = (stream.id(), stream.derivation(), stream.capture()?.finish()?);
        let logged = self.workers.storage.make_durable(save)?;
        self.workers.board().arriving.insert(id, stream);
        let ops = vec![(id, Op::Backfilled(logged)), (id, Op::Follow(derivation))];
        let attached = self.sequencer.submit(ops, Durability::Async);
        let left = self.workers.board().arriving.remove(&id);
        drop(left);
        attached
    }

    /// The ops by which a commit has `successor` take over the stream of its id.
    pub fn replacement(&self, mut successor: Stream) -> Result<Vec<Op>> {
        let is_filled = successor.dataflow().is_some();
        let (derivation, save) = (successor.derivation(), successor.capture()?.finish()?);
        let logged = self.workers.storage.make_durable(save.clone())?;
        // A cluster's workers have the old query until the swap, and open the new one from the save.
        if successor.dataflow().is_some_and(|dataflow| !dataflow.is_spread()) {
            *save.original.lock() = Some(Box::new(successor));
        }
        let ops = [Op::Backfilled(logged), Op::Follow(derivation)];
        Ok(ops.into_iter().chain((!is_filled).then_some(Op::Refill)).collect())
    }

    /// Stops a stream's work at once, or lets it go on. The caller keeps others from replacing it, or what derives from it.
    pub fn set_paused(&self, stream: Oid, is_paused: bool) -> Result<()> {
        if !is_paused {
            return self.sequencer.submit(vec![(stream, Op::Resume)], Durability::Sync);
        }
        // No checkpoint is taken while a replacement is stopped halfway, so a quick one may finish first.
        wait_until(REPLACEMENT_PATIENCE, || self.workers.board().unreached_replacement(Some(stream)).is_none());
        // A standby may take every turn before the pause, and a replacement skips those that this server has not. So a stream
        // that keeps up takes them all here too.
        let has_reached = |epoch: Epoch| self.workers.board().has_reached(stream, epoch);
        let asked_at = self.sequencer.world().epoch;
        let keeps_up = self.sequencer.is_replicated() && wait_until(PAUSE_PATIENCE, || has_reached(asked_at));
        let paused = self.sequencer.submit_next(|| {
            _ = keeps_up && wait_until(PAUSE_PATIENCE, || has_reached(self.sequencer.world().epoch));
            Vec::from_iter(self.workers.board().shut(stream).map(|after| (stream, Op::Pause(after))))
        });
        paused.inspect_err(|_| self.sequencer.between_epochs(|world| self.workers.board().follow_pause(&world, stream)))
    }

    /// Says which streams are waiting for a worker. Like paused ones, they make no writer wait.
    pub fn set_stranded(&self, streams: Vec<Oid>) {
        self.workers.board().strand(streams);
    }

    /// Has the clock look out for streams that have stalled, if any is paused or `is_any_on_cluster`.
    pub fn mind_stalls(&self, is_any_on_cluster: bool) {
        let may_stall = is_any_on_cluster || self.sequencer.world().paused().next().is_some();
        if std::mem::replace(&mut self.workers.board().may_stall, may_stall) != may_stall {
            self.workers.deadlines_changed.notify_one();
        }
    }

    /// The streams that are being replaced, and all that they derive from.
    pub fn awaited_by_checkpoints(&self) -> BTreeSet<Oid> {
        self.workers.board().awaited_by_checkpoints()
    }

    /// The size, before compression, of what is kept for a paused stream.
    pub fn backlog_bytes(&self, stream: Oid) -> u64 {
        self.workers.board().backlog_bytes(stream)
    }

    /// Whether a replacement has waited for the stream for so long that checkpoints can be put off no more.
    pub fn has_put_off_too_much(&self, stream: Oid) -> bool {
        let since = self.workers.board().unreached_replacement(Some(stream));
        since.is_some_and(|since| self.sequencer.world().epoch.0 > since.0 + MOST_PUT_OFF_EPOCHS)
    }

    /// Waits until `relations`, and all that they derive from, have reached `world`. Fails if one is paused.
    pub async fn catch_up(&self, world: &World, relations: &[Oid]) -> Result<()> {
        if !relations.iter().any(|relation| world.derivations.contains_key(relation)) {
            return Ok(());
        }
        self.workers.pool.hurry();
        loop {
            let (paused, latest) = (self.sequencer.next_pause(), self.sequencer.world());
            if let Some(stream) = relations.iter().find_map(|&relation| pause_over(&latest, relation)) {
                return Err(paused_error(&*self.catalogs.at(&latest.documents)?, stream));
            }
            tokio::select! {
                biased;
                () = world.catch_up(relations.iter().flat_map(|&relation| lineage(world, relation))) => return Ok(()),
                () = paused => {}
            }
        }
    }

    /// What a stream was last saved with.
    pub fn definition(&self, stream: Oid) -> Result<Option<Definition>> {
        let document = self.workers.board().definition(stream);
        document.map(|document| documents::parse(&document)).transpose()
    }

    /// Asks for a checkpoint that covers every commit so far.
    pub fn ask_for_checkpoint(&self) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        let asked = self.checkpoints.send(Some(done));
        async {
            asked.map_err(Error::internal)?;
            outcome.await.map_err(Error::internal)?
        }
    }

    /// Takes one, or gives up with what `obstacle` finds while it is put off.
    async fn checkpoint_unless<T>(&self, obstacle: impl Fn() -> Option<T>) -> Result<Option<T>> {
        let mut taken = std::pin::pin!(self.ask_for_checkpoint());
        loop {
            if let Ok(outcome) = tokio::time::timeout(REPLACEMENT_PATIENCE, &mut taken).await {
                return outcome.map(|()| None);
            }
            if let Some(found) = obstacle() {
                return Ok(Some(found));
            }
        }
    }

    /// Takes one. Fails if it waits for a stream that is paused.
    pub async fn checkpoint(&self) -> Result<()> {
        let is_awaited = |id: &Oid| self.workers.board().unreached_replacement(Some(*id)).is_some();
        let paused = self.checkpoint_unless(|| self.sequencer.world().paused().find(is_awaited)).await?;
        let Some(stream) = paused else { return Ok(()) };
        let mut error = paused_error(&*self.catalogs.at(&self.sequencer.world().documents)?, stream);
        error.message += ", and no checkpoint can be taken until it has got past a replacement";
        Err(error)
    }

    /// Takes one, unless a slow replacement puts it off. Then it syncs the log instead, and gives false.
    pub async fn checkpoint_or_sync(&self) -> Result<bool> {
        match self.checkpoint_unless(|| self.workers.board().unreached_replacement(None)).await? {
            Some(_) => self.sequencer.sync().map(|()| false),
            None => Ok(true),
        }
    }

    /// Has one taken at once if it is due, as it may be after retention has let go of much.
    pub fn consider_checkpoint(&self) {
        self.checkpoints.send(None).ok();
    }

    /// Takes a last checkpoint. A step that is still running then is abandoned, and taken again at the next start.
    pub fn stop(&self) -> Result<()> {
        wait_until(DRAIN_TIMEOUT, || self.workers.board().lagging().next().is_none());
        self.workers.board().is_stopping = true;
        let outcome = futures::executor::block_on(self.ask_for_checkpoint());
        self.workers.board().stop(&error!(ADMIN_SHUTDOWN, "the server is stopping"));
        outcome
    }

    /// The streams that derive from `relation` and are too far behind for more to be written to it.
    pub fn behind_on(&self, relation: Oid) -> Vec<Oid> {
        if self.workers.is_any_behind.load(Relaxed) { self.workers.board().behind_on(relation) } else { Vec::new() }
    }

    /// Each stream that has commits to take, with the time of the oldest.
    pub fn lagging(&self) -> Vec<(Oid, Micros)> {
        self.workers.board().lagging().collect()
    }

    pub fn health(&self) -> Result<()> {
        if let Some((_, fault)) = self.workers.board().faults.first() {
            return Err(fault
                .clone()
                .with_hint("A derived stream has stopped. Mend the cause, and restart the server."));
        }
        self.trouble.lock().clone().map_or(Ok(()), Err)
    }

    /// The last version that a derived stream has reached.
    pub fn latest(&self, stream: Oid) -> Option<Arc<Version>> {
        self.workers.board().latest(stream)
    }

    pub fn load(&self, stream: Oid) -> Option<StreamLoad> {
        self.workers.board().load(stream)
    }

    /// Looks at a stream's dataflow between two of its steps. Gives `None` if it has stopped, and fails with 55006 if
    /// its step has not ended by `deadline`.
    pub fn inspect<T>(
        &self,
        stream: Oid,
        deadline: Instant,
        look: impl FnOnce(&mut Dataflow) -> T,
    ) -> Result<Option<T>> {
        let Some(desk) = self.workers.board().desk(stream) else { return Ok(None) };
        let mut stream = desk
            .stream
            .try_lock_until(deadline)
            .ok_or_else(|| error!(OBJECT_IN_USE, "the stream is in a long step"))?;
        Ok(stream.as_mut().and_then(Stream::dataflow).map(look))
    }
}
