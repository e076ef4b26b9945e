//! The thread behind the [`Engine`](super::Engine).

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use freshet_dataflow::step_together;
use freshet_storage::{Op, Version};
use freshet_txn::{Sequencer, Step, World};
use freshet_types::{Epoch, Error, Interrupt, Micros, Oid, Result, time};
use parking_lot::Mutex;

use super::stream::is_disk_fault;
use super::{Job, Shared, Stream, changes_in};
use crate::Moment;
use freshet_catalog::documents::CatalogCache;

/// The least time between two ticks, each of which costs a sync.
const TICK_INTERVAL: Micros = 10_000;

pub(super) struct Runner {
    sequencer: Arc<Sequencer>,
    shared: Arc<Shared>,
    /// Its own, because its worlds lag behind those of sessions.
    catalogs: CatalogCache,
    interrupt: Interrupt,
    is_live: bool,
    /// When each stream that waits for the clock is next due.
    deadlines: BTreeMap<Oid, Micros>,
    last_tick: Tick,
    /// The epoch of the last checkpoint that this run took.
    checkpointed: Option<Epoch>,
    /// The streams that a fault of the disk has stopped. Replay would mend them, so no checkpoint may be taken.
    faulted: BTreeMap<Oid, Error>,
}

/// What the runner must remember of one stream's step.
#[derive(Default)]
struct Outcome {
    deadline: Option<Micros>,
    fault: Option<Error>,
}

#[derive(Default)]
struct Tick {
    not_before: Micros,
    is_queued: bool,
    /// The time of the last one, the deadline that it was for, and the holds then.
    cause: (Micros, Micros, Vec<(Oid, Micros)>),
}

impl Runner {
    pub fn restore(sequencer: Arc<Sequencer>, shared: Arc<Shared>, documents: BTreeMap<Oid, Arc<str>>) -> Result<Self> {
        let (world, mut deadlines) = (sequencer.world(), BTreeMap::new());
        for (id, document) in documents {
            let mut stream = Stream::restore(&sequencer.storage, id, document, &world)?;
            deadlines.extend(stream.dataflow().and_then(|dataflow| dataflow.next_deadline()).map(|due| (id, due)));
            shared.latest.lock().insert(id, Arc::new(stream.version().clone()));
            shared.loads.lock().insert(id, stream.load());
            shared.streams.lock().insert(id, Arc::new(Mutex::new(stream)));
        }
        Ok(Self {
            sequencer,
            shared,
            catalogs: CatalogCache::default(),
            interrupt: Interrupt::default(),
            is_live: false,
            deadlines,
            last_tick: Tick::default(),
            checkpointed: None,
            faulted: BTreeMap::new(),
        })
    }

    pub fn run(mut self, queue: &Receiver<Job>) {
        // Without this thread, every reader of a derived stream would wait for ever.
        if catch_unwind(AssertUnwindSafe(|| self.take_jobs(queue))).is_err() {
            tracing::error!("stopping, because derived streams can no longer be kept current");
            std::process::abort();
        }
    }

    fn take_jobs(&mut self, queue: &Receiver<Job>) {
        loop {
            let job = match self.tick_if_due() {
                Some(wait) => queue.recv_timeout(wait),
                None => queue.recv().map_err(RecvTimeoutError::from),
            };
            match job {
                Ok(Job::Step(step)) => self.step(&step),
                Ok(Job::Checkpoint(world, done)) => {
                    let outcome =
                        catch_unwind(AssertUnwindSafe(|| self.checkpoint(&world))).unwrap_or_else(|_| Err(panicked()));
                    outcome.iter().for_each(|()| self.shared.busy_micros.store(0, Relaxed));
                    outcome
                        .as_ref()
                        .err()
                        .into_iter()
                        .for_each(|error| tracing::error!("could not take a checkpoint: {error}"));
                    *self.shared.trouble.lock() = outcome.clone().err();
                    self.shared.is_checkpointing.store(false, Relaxed);
                    done.send(outcome).ok();
                }
                Ok(Job::GoLive) => self.is_live = true,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Commits a tick if a stream is due, and gives how long to wait before asking again.
    fn tick_if_due(&mut self) -> Option<Duration> {
        let deadline = self.deadlines.values().copied().min().filter(|_| self.is_live && !self.last_tick.is_queued)?;
        let wait = deadline.max(self.last_tick.not_before).saturating_sub(time::now());
        if wait > 0 {
            return Some(Duration::from_micros(wait as u64).min(Duration::from_secs(60)));
        }
        let (now, holds) = self.sequencer.clock();
        self.last_tick.not_before = time::now() + TICK_INTERVAL;
        // A window that an open writer held back last time is held back still.
        let (time, last_deadline, last_holds) = &self.last_tick.cause;
        if holds.is_empty() || (deadline, &holds) != (*last_deadline, last_holds) || now - time > 100 * TICK_INTERVAL {
            match self.sequencer.tick() {
                Ok(()) => self.last_tick.is_queued = true,
                Err(error) => {
                    tracing::warn!("could not move the clock: {error}");
                    self.last_tick.not_before += 100 * TICK_INTERVAL;
                }
            }
            self.last_tick.cause = (now, deadline, holds);
        }
        Some(Duration::from_micros(TICK_INTERVAL as u64))
    }

    fn step(&mut self, step: &Step) {
        let started = Instant::now();
        self.last_tick.is_queued &= !step.record.is_tick;
        let mut due = &step.due[..];
        while !due.is_empty() {
            let inputs = |at: usize| step.world.derivations.get(&due[at]).into_iter().flat_map(|found| &found.inputs);
            let independent = (1..due.len()).find(|&at| inputs(at).any(|input| due[..at].contains(input)));
            let wave;
            (wave, due) = due.split_at(independent.unwrap_or(due.len()));
            let outcomes = step_together(wave, changes_in(step) as usize, |&id| self.step_and_publish(id, step));
            for (&id, Outcome { deadline, fault }) in wave.iter().zip(outcomes) {
                self.deadlines.remove(&id);
                self.deadlines.extend(deadline.map(|due| (id, due)));
                self.faulted.extend(fault.map(|error| (id, error)));
            }
        }
        for (id, op) in step.record.ops.iter().filter(|(_, op)| matches!(op, Op::Drop)) {
            let Some(stream) = self.shared.streams.lock().remove(id) else { continue };
            stream.lock().apply(&self.sequencer.storage, op, &step.record).ok();
            stream.lock().discard(&self.sequencer.storage);
            self.shared.latest.lock().remove(id);
            self.shared.loads.lock().remove(id);
            self.deadlines.remove(id);
            self.faulted.remove(id);
        }
        self.shared.backlog.fetch_sub(changes_in(step), Relaxed);
        self.shared.busy_micros.fetch_add(started.elapsed().as_micros() as u64, Relaxed);
    }

    fn step_and_publish(&self, id: Oid, step: &Step) -> Outcome {
        let before = self.shared.latest.lock().get(&id).cloned();
        let (version, outcome) = self.step_stream(id, step);
        let version = Arc::new(version);
        self.shared.latest.lock().insert(id, version.clone());
        step.world.cell(id).into_iter().for_each(|cell| cell.fill(version.clone()));
        let added = before.as_ref().map_or(0, |before| before.next_offset())..version.next_offset();
        if !added.is_empty() {
            self.sequencer.announce(id, Some((&version, added)));
        }
        if before.is_none_or(|before| self.has_news(&before, &version, step)) {
            self.sequencer.announce(id, None);
        }
        outcome
    }

    /// Whether readers must look although there are no changes for them: time has moved, or health has changed.
    fn has_news(&self, before: &Version, after: &Version, step: &Step) -> bool {
        let is_upstream_news = |(_, op): &(Oid, Op)| matches!(op, Op::Advance(_));
        let inputs =
            step.world.derivations.get(&after.layout.relation).into_iter().flat_map(|follower| &follower.inputs);
        before.status != after.status
            || step.record.ops.iter().any(is_upstream_news)
            || inputs.into_iter().any(|input| step.due.contains(input)) && before.next_offset() == after.next_offset()
    }

    /// The stream's version after the step. A stream that fails stops, and no other does.
    fn step_stream(&self, id: Oid, step: &Step) -> (Version, Outcome) {
        let (storage, Step { world, record, .. }) = (&self.sequencer.storage, step);
        let arrived = self.shared.arriving.lock().remove(&id).inspect(Stream::keep);
        let is_new = arrived.is_some();
        let mut streams = self.shared.streams.lock();
        streams.extend(arrived.map(|stream| (id, Arc::new(Mutex::new(stream)))));
        // The log may attach a stream that no checkpoint has. Its CREATE never committed, and start-up drops it.
        let Some(stream) = streams.get(&id).cloned() else {
            return (storage.relation(id, Vec::new()), Outcome::default());
        };
        drop(streams);
        let mut stream = stream.lock();
        let before = stream.version().clone();
        let stepped = catch_unwind(AssertUnwindSafe(|| {
            let catalog = &*self.catalogs.at(&world.documents)?;
            let (time, holds, downtime, interrupt) = (record.time, &record.holds[..], record.downtime, &self.interrupt);
            let moment = Moment { world, catalog, time, holds, downtime, interrupt };
            record.ops.iter().filter(|(of, _)| *of == id).try_for_each(|(_, op)| stream.apply(storage, op, record))?;
            if is_new {
                stream.catch_up(&moment)?;
            }
            stream.step(storage, &moment, record)
        }));
        let failure = stepped.unwrap_or_else(|_| Err(panicked())).err();
        let fault = failure.clone().filter(is_disk_fault);
        failure.into_iter().for_each(|error| stream.fail_at(before.clone(), error));
        let deadline = stream.dataflow().and_then(|dataflow| dataflow.next_deadline());
        self.shared.loads.lock().insert(id, stream.load());
        (stream.version().clone(), Outcome { deadline, fault })
    }

    fn checkpoint(&mut self, world: &World) -> Result<()> {
        if let Some(error) = self.faulted.values().next() {
            return Err(error
                .clone()
                .with_hint("A derived stream has stopped. Mend the cause, and restart the server."));
        }
        if self.checkpointed == Some(world.epoch) {
            return Ok(());
        }
        let (started, storage) = (Instant::now(), &self.sequencer.storage);
        let mut documents = BTreeMap::new();
        for (id, stream) in self.shared.streams.lock().clone() {
            let mut stream = stream.lock();
            stream.dataflow().map(|dataflow| dataflow.flush()).transpose()?;
            documents.insert(id, stream.document.clone());
        }
        let image = world.image(documents)?;
        storage.begin_checkpoint(&image)?;
        self.sequencer.sync()?;
        storage.finish_checkpoint(image)?;
        self.checkpointed = Some(world.epoch);
        tracing::debug!(epoch = world.epoch.0, elapsed = ?started.elapsed(), "took a checkpoint");
        self.sequencer.checkpointed(world.epoch)
    }
}

fn panicked() -> Error {
    Error::internal("a panic, which the server's log describes")
}
