//! What all blocks share: their directory, the cache that bounds their memory, and the threads that write them.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use freshet_types::{BATCH_BYTES, Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::block::files::{Files, Place};
use crate::block::segment::{self, Depth};
use crate::block::{Block, BlockInfo};

pub struct Blocks {
    pub(crate) files: Arc<Files>,
    next_id: AtomicU64,
    /// The blocks that recovery has found in files, so that a segment has one owner.
    opened: Mutex<HashMap<u64, Arc<Block>>>,
    cache_limit: i64,
    cached_bytes: AtomicI64,
    /// Of the blocks that are only in memory, which the cache cannot evict.
    pub(super) unwritten_bytes: AtomicUsize,
    /// Cached blocks, oldest first. One that has been read since its last turn gets another.
    clock: Mutex<VecDeque<Weak<Block>>>,
    passing: Mutex<Passing>,
    workers: Vec<Arc<Worker>>,
}

/// The latest blocks to have been [passed](Blocks::pass), oldest first, each with its size.
#[derive(Default)]
struct Passing {
    blocks: VecDeque<(Weak<Block>, usize)>,
    bytes: usize,
}

/// Enough for the readers that are a few large commits behind the first.
const PASSING_BYTES: usize = if cfg!(test) { 64 << 10 } else { 96 << 20 };

#[derive(Default)]
struct Worker {
    queue: Mutex<VecDeque<(Weak<Block>, BlockInfo)>>,
    wake: Condvar,
    is_stopped: AtomicBool,
}

/// With this many full blocks waiting for a worker, whoever makes another writes it. That bounds their memory.
pub const QUEUED_BLOCKS: usize = 8;

impl Blocks {
    /// No block that a checkpoint or the log names has an id above `last_named`.
    pub(crate) fn open(directory: PathBuf, last_named: u64, cache_limit: usize, workers: usize) -> Result<Arc<Self>> {
        let files = Files::open(directory)?;
        let last = files.numbers()?.into_iter().fold(last_named, u64::max);
        let workers: Vec<Arc<Worker>> = (0..workers.max(1)).map(|_| Arc::default()).collect();
        for worker in &workers {
            let (worker, thread) = (worker.clone(), std::thread::Builder::new().name("persist".to_owned()));
            thread.spawn(move || worker.run()).map_err(Error::internal)?;
        }
        Ok(Arc::new(Self {
            files,
            next_id: (last + 1).into(),
            opened: Mutex::default(),
            cache_limit: cache_limit.try_into().unwrap_or(i64::MAX),
            cached_bytes: 0.into(),
            unwritten_bytes: 0.into(),
            clock: Mutex::default(),
            passing: Mutex::default(),
            workers,
        }))
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// The block that a checkpoint or the log names.
    pub(crate) fn reopen(self: &Arc<Self>, info: BlockInfo, place: Place) -> Result<Arc<Block>> {
        let mut opened = self.opened.lock();
        if let Some(block) = opened.get(&info.id) {
            return Ok(block.clone());
        }
        let room = self.files.reopen(place, segment::verify(&self.files.directory, place, &info, Depth::Headers)?);
        Ok(opened.entry(info.id).or_insert(Block::in_file(self, info, room)).clone())
    }

    /// One that has been [reopened](Self::reopen).
    pub(crate) fn reopened(&self, id: u64) -> Result<Arc<Block>> {
        self.opened.lock().get(&id).cloned().ok_or_else(|| Error::internal("a block has not been reopened"))
    }

    /// Ends recovery: deletes the files below `first_new_id` that nothing named, and gives the blocks that were named.
    pub(crate) fn recovered(&self, first_new_id: u64) -> Result<Vec<Arc<Block>>> {
        self.files.recovered(first_new_id)?;
        Ok(std::mem::take(&mut *self.opened.lock()).into_values().collect())
    }

    /// Leaves the blocks that have been reopened since recovery to whoever holds them.
    pub(crate) fn release_reopened(&self) {
        let released = std::mem::take(&mut *self.opened.lock());
        drop(released);
        self.files.release_reopened();
    }

    pub(crate) fn close(&self) {
        self.files.close();
        self.opened.lock().clear();
        for worker in &self.workers {
            let _queue = worker.queue.lock();
            worker.is_stopped.store(true, Relaxed);
            worker.wake.notify_one();
        }
    }

    /// Makes sure that these blocks are in files that outlast a power cut, names included.
    pub fn make_durable<'a>(&self, blocks: impl Iterator<Item = &'a Arc<Block>> + Clone) -> Result<()> {
        blocks.clone().try_for_each(Block::write)?;
        self.files.sync_names(blocks.filter_map(|block| block.room.get()))
    }

    /// Has a block written soon, so that it can leave memory.
    pub(crate) fn persist(&self, block: &Arc<Block>) -> Result<()> {
        if block.file_bytes() > 0 {
            return Ok(());
        }
        let worker = &self.workers[block.info.id as usize % self.workers.len()];
        let mut queue = worker.queue.lock();
        let bytes = queue.iter().map(|job| job.1.bytes).sum::<usize>() + block.info.bytes;
        if queue.len() >= QUEUED_BLOCKS || bytes > QUEUED_BLOCKS * BATCH_BYTES {
            drop(queue);
            return block.write();
        }
        queue.push_back((Arc::downgrade(block), block.info));
        worker.wake.notify_one();
        Ok(())
    }

    /// Whether so much is only in memory, as in the tails of many streams, that blocks should be written before they are full.
    pub(crate) fn is_crowded(&self) -> bool {
        self.unwritten_bytes.load(Relaxed) as i64 > self.cache_limit / 2
    }

    /// How many rows wait for each worker.
    pub fn queued_rows(&self) -> Vec<u64> {
        self.workers.iter().map(|worker| worker.queue.lock().iter().map(|job| job.1.rows as u64).sum()).collect()
    }

    /// Notes that a block's cached size changed, and evicts others if the cache is over its limit.
    pub(crate) fn cached(&self, block: &Arc<Block>, before: u64, after: u64) {
        self.cached_bytes.fetch_add(after as i64 - before as i64, Relaxed);
        if after <= before {
            return;
        }
        if before == 0 {
            let mut clock = self.clock.lock();
            if clock.len() == clock.capacity() {
                let mut seen = std::collections::HashSet::new();
                clock.retain(|block| block.strong_count() > 0 && seen.insert(block.as_ptr()));
                let room = clock.len();
                clock.reserve(room);
            }
            clock.push_back(Arc::downgrade(block));
        }
        while self.cached_bytes.load(Relaxed) > self.cache_limit {
            let Some(oldest) = self.clock.lock().pop_front() else { return };
            match oldest.upgrade() {
                Some(block) if block.was_read.swap(false, Relaxed) => self.clock.lock().push_back(oldest),
                Some(block) => block.evict(),
                None => {}
            }
        }
    }

    /// Says that a block has served its purpose, so that it leaves memory soon however much room there is. Using that memory
    /// again is far cheaper than having the kernel give more. If the block is read after that, it is cached like any other.
    pub(crate) fn pass(&self, block: &Arc<Block>) {
        if block.has_passed.swap(true, Relaxed) {
            return;
        }
        let (mut passing, mut due) = (self.passing.lock(), Vec::new());
        passing.blocks.push_back((Arc::downgrade(block), block.info.bytes));
        passing.bytes += block.info.bytes;
        while passing.bytes > PASSING_BYTES
            && let Some((oldest, bytes)) = passing.blocks.pop_front()
        {
            passing.bytes -= bytes;
            due.extend(oldest.upgrade());
        }
        drop(passing);
        due.iter().for_each(Block::evict);
    }

    pub(crate) fn dropped(&self, cached_bytes: u64) {
        if cached_bytes > 0 {
            self.cached_bytes.fetch_sub(cached_bytes as i64, Relaxed);
        }
    }
}

impl Worker {
    fn run(&self) {
        let mut queue = self.queue.lock();
        while !self.is_stopped.load(Relaxed) {
            let Some((block, _)) = queue.front().cloned() else {
                self.wake.wait(&mut queue);
                continue;
            };
            parking_lot::MutexGuard::unlocked(&mut queue, || {
                // The block stays in memory, and the commit or checkpoint that needs its file tries again.
                if let Some(Err(error)) = block.upgrade().map(|block| block.write()) {
                    tracing::warn!("{error}");
                }
            });
            queue.pop_front();
        }
    }
}
