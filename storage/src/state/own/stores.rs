//! What the stores of all derived streams share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use freshet_state::memory::Budget;
use freshet_types::Result;
use parking_lot::Mutex;

use super::OwnStore;
use super::held::size;
use crate::block::cache::Blocks;
use crate::block::probed::Probed;
use crate::column::Bytes;
use crate::state::Tuning;
use crate::state::copies::{self, Copies, StateCopy};
use crate::state::stash::{Pieces, Stashes};

/// On a full disk, memory holds all the state that was cached, and this much more for the commits under way.
const OVERFLOW_BYTES: usize = 64 << 20;

pub(crate) struct Stores {
    pub(super) tuning: Arc<Tuning>,
    pub copies: Arc<Copies>,
    pub(super) blocks: Arc<Blocks>,
    pub(super) budget: Arc<Budget>,
    work: PathBuf,
    numbers: AtomicU64,
    /// How much of a stash is sorted at a time.
    pub(super) sorted_bytes: usize,
    /// Beyond this, a write that the disk refuses fails after all.
    pub(super) most_bytes: usize,
    /// Those that hold what the disk has refused.
    stuck: Mutex<Vec<Weak<OwnStore>>>,
    is_any_stuck: AtomicBool,
}

impl Stores {
    /// The caches have `budget`. On a full disk, `rescued_bytes` of what they write is held in memory.
    pub fn new(
        tuning: Arc<Tuning>,
        copies: Arc<Copies>,
        blocks: Arc<Blocks>,
        work: PathBuf,
        budget: Arc<Budget>,
        rescued_bytes: usize,
    ) -> Arc<Self> {
        let (numbers, stuck, is_any_stuck) = Default::default();
        let (sorted_bytes, most_bytes) = ((budget.limit() / 16).min(128 << 20), rescued_bytes + OVERFLOW_BYTES);
        Arc::new(Self { tuning, copies, blocks, budget, work, numbers, sorted_bytes, most_bytes, stuck, is_any_stuck })
    }

    pub fn empty(self: &Arc<Self>) -> Arc<OwnStore> {
        let directory = self.work.join(format!("stream-{}", self.numbers.fetch_add(1, Relaxed)));
        let (front, thawed, rocks, stashed_bytes, depots, depot_bytes) = Default::default();
        let (stores, stashes) = (self.clone(), Mutex::new(Stashes::new(self.blocks.clone(), &Pieces::new())));
        Arc::new_cyclic(|this| OwnStore {
            this: this.clone(),
            stores,
            directory,
            front,
            thawed,
            rocks,
            stashes,
            stashed_bytes,
            depots,
            depot_bytes,
        })
    }

    /// A store with what [`Frozen::finish`](super::Frozen::finish) gave.
    pub fn reopen(
        self: &Arc<Self>,
        mut held: Bytes<'_>,
        copy: Option<&Arc<StateCopy>>,
        stashed: &Pieces,
    ) -> Result<Arc<OwnStore>> {
        let store = self.empty();
        store
            .change_stashes(&mut store.stashes.lock(), |stashes| *stashes = Stashes::new(self.blocks.clone(), stashed));
        if let Some(copy) = copy {
            copies::duplicate(&copy.path(), &store.directory.join("state"), true)?;
            store.open_rocks()?;
            store.front.lock().copy = Some(copy.clone());
        }
        let mut front = store.front.lock();
        while !held.0.is_empty() {
            let (key_len, value_len) = (held.u32()? as usize, held.u32()? as usize);
            let (key, value) = (held.take(key_len)?, held.take(value_len)?);
            front.held.bytes += size(key, Some(value));
            front.held.changes.insert(key.into(), Some(value.into()));
        }
        drop(front);
        // A save would merge a stash that is as large as a depot may be.
        for (prefix, _) in stashed.iter().filter(|(_, parcel)| Probed::has_notes(parcel)) {
            store.start_depot(prefix, 0)?;
        }
        Ok(store)
    }

    /// Fails while so much is held for want of room that the rest must be left for the commits already in the log.
    pub fn check_room(&self) -> Result<()> {
        if !self.is_any_stuck.load(Relaxed) {
            return Ok(());
        }
        let stuck: Vec<_> = self.stuck.lock().iter().filter_map(Weak::upgrade).collect();
        if stuck.iter().map(|store| store.front.lock().held.bytes).sum::<usize>() > self.most_bytes / 8 {
            stuck.iter().try_for_each(|store| store.drain(&mut store.front.lock()).map(drop))?;
        }
        Ok(())
    }

    pub(super) fn set_stuck(&self, store: &Weak<OwnStore>, is_stuck: bool) {
        if is_stuck || self.is_any_stuck.load(Relaxed) {
            let mut stuck = self.stuck.lock();
            stuck.retain(|other| !other.ptr_eq(store));
            stuck.extend(is_stuck.then(|| store.clone()));
            self.is_any_stuck.store(!stuck.is_empty(), Relaxed);
        }
    }
}
