//! Keeps derived streams current.
//!
//! One thread takes the sequencer's epochs in order, steps the streams that each one touches, and fills their cells, so
//! computing overlaps the next commit. In a large epoch, streams that do not read each other step side by side. The
//! thread also takes checkpoints, between two epochs, and ticks the clock when a window is due. Recovery is no special
//! case: the log's epochs arrive here just as they did the first time.

mod runner;
mod stream;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use freshet_dataflow::Dataflow;
use freshet_storage::{Derivation, Durability, Op, Options, Version};
use freshet_txn::{Sequencer, Step, World};
use freshet_types::{Error, Oid, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::runner::Runner;
pub use self::stream::{Definition, Stream};

enum Job {
    Step(Step),
    /// Of this world, which all earlier jobs lead up to.
    Checkpoint(Arc<World>, oneshot::Sender<Result<()>>),
    /// Recovery is over, and the clock may tick.
    GoLive,
}

pub struct Engine {
    sequencer: Arc<Sequencer>,
    jobs: mpsc::Sender<Job>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    streams: Mutex<BTreeMap<Oid, Arc<Mutex<Stream>>>>,
    /// Backfilled, and waiting for the epoch that attaches them.
    arriving: Mutex<HashMap<Oid, Stream>>,
    /// The last version that each stream has reached.
    latest: Mutex<HashMap<Oid, Arc<Version>>>,
    /// For each, the sum of its offsets in its inputs, and the bytes of state that it caches.
    loads: Mutex<HashMap<Oid, (u64, u64)>>,
    /// How many changes are in the steps that are queued.
    backlog: AtomicU64,
    /// The time spent on steps since the last checkpoint, which is about what replaying them would take.
    busy_micros: AtomicU64,
    is_checkpointing: AtomicBool,
    /// Why the last checkpoint failed.
    trouble: Mutex<Option<Error>>,
}

/// A step weighs at least this many changes: it keeps a world in memory, however few it has.
const LEAST_STEP_CHANGES: u64 = 32;

fn changes_in(step: &Step) -> u64 {
    let changes = step.record.ops.iter().map(|(_, op)| if let Op::Change(change) = op { change.rows() } else { 0 });
    changes.sum::<u64>().max(LEAST_STEP_CHANGES)
}

impl Engine {
    /// Opens a data directory and replays its log. Derived streams may still be catching up when it returns.
    pub fn open(directory: &Path, options: &Options) -> Result<(Arc<Sequencer>, Arc<Self>)> {
        let ((jobs, queue), shared) = (mpsc::channel(), Arc::new(Shared::default()));
        let (steps, counted) = (jobs.clone(), shared.clone());
        let consumer = move |step| {
            counted.backlog.fetch_add(changes_in(&step), Relaxed);
            // The runner outlives every sender.
            steps.send(Job::Step(step)).ok();
        };
        let (sequencer, image) = Sequencer::open(directory, options, Box::new(consumer))?;
        let runner = Runner::restore(sequencer.clone(), shared.clone(), image.dataflows)?;
        crate::threads::spawn_blocking("derived", move || runner.run(&queue))?;
        sequencer.recover()?;
        Ok((sequencer.clone(), Arc::new(Self { sequencer, jobs, shared })))
    }

    pub fn go_live(&self) {
        self.jobs.send(Job::GoLive).ok();
    }

    /// Starts keeping a backfilled stream current. It survives a restart only once a checkpoint has followed.
    pub fn attach(&self, mut stream: Stream) -> Result<()> {
        let (id, inputs) = (stream.id, stream.inputs().to_vec());
        let uses_clock = stream.dataflow().is_some_and(|dataflow| dataflow.uses_clock());
        self.shared.arriving.lock().insert(id, stream);
        let attached =
            self.sequencer.submit(vec![(id, Op::Follow(Derivation { inputs, uses_clock }))], Durability::Sync);
        attached.inspect_err(|_| {
            self.shared
                .arriving
                .lock()
                .remove(&id)
                .into_iter()
                .for_each(|mut left| left.discard(&self.sequencer.storage))
        })
    }

    /// Asks for a checkpoint that covers every commit so far.
    pub fn checkpoint(&self) -> impl Future<Output = Result<()>> + use<> {
        let outcome = self.request_checkpoint();
        async { outcome.await.map_err(Error::internal)? }
    }

    /// For callers that are not async.
    pub fn checkpoint_and_wait(&self) -> Result<()> {
        futures::executor::block_on(self.checkpoint())
    }

    fn request_checkpoint(&self) -> oneshot::Receiver<Result<()>> {
        let (done, outcome) = oneshot::channel();
        self.shared.is_checkpointing.store(true, Relaxed);
        self.sequencer.between_epochs(|world| self.jobs.send(Job::Checkpoint(world, done)).ok());
        outcome
    }

    /// Starts a checkpoint, unless one is under way.
    pub fn checkpoint_soon(&self) -> bool {
        let is_free = !self.shared.is_checkpointing.load(Relaxed);
        is_free.then(|| self.request_checkpoint()).is_some()
    }

    pub fn busy_since_checkpoint(&self) -> std::time::Duration {
        std::time::Duration::from_micros(self.shared.busy_micros.load(Relaxed))
    }

    pub fn backlog(&self) -> u64 {
        self.shared.backlog.load(Relaxed)
    }

    pub fn health(&self) -> Result<()> {
        self.shared.trouble.lock().clone().map_or(Ok(()), Err)
    }

    pub fn latest(&self, stream: Oid) -> Option<Arc<Version>> {
        self.shared.latest.lock().get(&stream).cloned()
    }

    /// The sum of a stream's offsets in its inputs, and the bytes of state that it caches.
    pub fn load(&self, stream: Oid) -> (u64, u64) {
        self.shared.loads.lock().get(&stream).copied().unwrap_or_default()
    }

    /// Looks at a stream's dataflow between two of its steps. `None` if it has stopped.
    pub fn inspect<T>(&self, stream: Oid, look: impl FnOnce(&mut Dataflow) -> T) -> Option<T> {
        let stream = self.shared.streams.lock().get(&stream).cloned()?;
        stream.lock().dataflow().map(look)
    }
}
