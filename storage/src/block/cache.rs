//! What all blocks share: their directory, the cache that bounds their memory, and the threads that write them.

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{
    AtomicBool, AtomicI64, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Weak};

use freshet_types::{BATCH_BYTES, Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::block::{Block, BlockInfo};
use crate::directory::{entries, remove_drafts, remove_file, sync_directory};

pub struct Blocks {
    directory: PathBuf,
    next_id: AtomicU64,
    /// Held while the directory is synced, so that a sync which succeeds knows of every failure before it.
    syncing: Mutex<()>,
    failed_syncs: AtomicU64,
    /// Off while the server recovers and once it stops, when a dropped block may still be named by a checkpoint.
    deletes_files: AtomicBool,
    /// The blocks that recovery has found in files, so that a file has one owner.
    opened: Mutex<HashMap<u64, Arc<Block>>>,
    cache_limit: i64,
    cached_bytes: AtomicI64,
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
    pub(crate) fn open(directory: PathBuf, cache_limit: usize, workers: usize) -> Result<Arc<Self>> {
        remove_drafts(&directory)?;
        let last = entries(&directory)?.iter().filter_map(|name| u64::from_str_radix(name, 16).ok()).max();
        let workers: Vec<Arc<Worker>> = (0..workers.max(1)).map(|_| Arc::default()).collect();
        for worker in &workers {
            let (worker, thread) = (worker.clone(), std::thread::Builder::new().name("persist".to_owned()));
            thread.spawn(move || worker.run()).map_err(Error::internal)?;
        }
        Ok(Arc::new(Self {
            directory,
            next_id: last.map_or(1, |last| last + 1).into(),
            syncing: Mutex::default(),
            failed_syncs: 0.into(),
            deletes_files: false.into(),
            opened: Mutex::default(),
            cache_limit: cache_limit.try_into().unwrap_or(i64::MAX),
            cached_bytes: 0.into(),
            clock: Mutex::default(),
            passing: Mutex::default(),
            workers,
        }))
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub(crate) fn path(&self, id: u64) -> PathBuf {
        crate::block::segment::path(&self.directory, id)
    }

    /// The block that a checkpoint or the log names.
    pub(crate) fn reopen(self: &Arc<Self>, info: BlockInfo) -> Result<Arc<Block>> {
        let mut opened = self.opened.lock();
        if let Some(block) = opened.get(&info.id) {
            return Ok(block.clone());
        }
        let path = self.path(info.id);
        let size = path.metadata().map_err(|cause| Error::io("open file", &path, &cause))?.len();
        Ok(opened.entry(info.id).or_insert(Block::in_file(self, info, size)).clone())
    }

    /// Ends recovery: deletes the files below `first_new_id` that nothing named, and gives the blocks that were named.
    pub(crate) fn recovered(&self, first_new_id: u64) -> Result<Vec<Arc<Block>>> {
        let opened = std::mem::take(&mut *self.opened.lock());
        self.deletes_files.store(true, Relaxed);
        for id in entries(&self.directory)?.iter().filter_map(|name| u64::from_str_radix(name, 16).ok()) {
            if id < first_new_id && !opened.contains_key(&id) {
                self.dropped(id, 0, true);
            }
        }
        Ok(opened.into_values().collect())
    }

    /// Leaves the blocks that have been reopened since recovery to whoever holds them.
    pub(crate) fn release_reopened(&self) {
        let released = std::mem::take(&mut *self.opened.lock());
        drop(released);
    }

    pub(crate) fn close(&self) {
        self.deletes_files.store(false, Relaxed);
        self.opened.lock().clear();
        for worker in &self.workers {
            let _queue = worker.queue.lock();
            worker.is_stopped.store(true, Relaxed);
            worker.wake.notify_one();
        }
    }

    pub(crate) fn failed_syncs(&self) -> u64 {
        self.failed_syncs.load(SeqCst)
    }

    /// Makes sure that these blocks are in files that outlast a power cut, names included.
    pub fn make_durable<'a>(&self, blocks: impl Iterator<Item = &'a Arc<Block>> + Clone) -> Result<()> {
        blocks.clone().try_for_each(Block::write)?;
        let _syncing = self.syncing.lock();
        blocks.clone().try_for_each(|block| block.renew_doubtful_name())?;
        sync_directory(&self.directory).inspect_err(|_| _ = self.failed_syncs.fetch_add(1, SeqCst))?;
        blocks.for_each(|block| block.note_name_synced());
        Ok(())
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

    pub(crate) fn dropped(&self, id: u64, cached_bytes: u64, has_file: bool) {
        if cached_bytes > 0 {
            self.cached_bytes.fetch_sub(cached_bytes as i64, Relaxed);
        }
        if has_file
            && self.deletes_files.load(Relaxed)
            && let Err(error) = remove_file(&self.path(id))
        {
            tracing::warn!("{error}");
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
