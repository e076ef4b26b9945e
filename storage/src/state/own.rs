//! One derived stream's state: a map in memory, over a RocksDB that exists only once the map has outgrown its place.
//!
//! The map, `held`, has what the RocksDB lacks. That one layer does three jobs:
//!
//! - **Small state** lives there for good, so a thousand small streams cost no thousand RocksDBs.
//! - **While the RocksDB is copied** it is [`Frozen`], and writes wait in the map, so the stream goes on meanwhile.
//! - **On a disk that is full**, or fails for a while, writes wait there too. A step cannot be taken back, so a write
//!   that failed would stop its stream. Once much is held in this way, writers of rows are refused.
//!
//! A read takes its picture of the map before it looks in the RocksDB, because another thread may drain in between.
//!
//! Above both lie the [stashes](super::stash). A read merges those that it may concern first. Their lock is taken before the map's.

use std::ops::Bound;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use freshet_state::{
    Direction, Fill, Gathered, LEAST_SET_ASIDE_BYTES, Pending, PrefixVisitor, Store, Visitor, hold_back, prefix_end,
    scan_one_by_one,
};
use freshet_types::key::Packed;
use freshet_types::{Error, Result, SqlState};
use imbl::OrdMap;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::copies::{self, Copies, StateCopy};
use super::stash::{self, Pieces, Stashes};
use super::{Rocks, Tuning};
use crate::block::cache::Blocks;
use crate::block::parcel::Parcel;
use crate::column::Bytes;
use crate::directory::{create_directory, remove_directory, remove_gradually};

/// What a held change costs besides its bytes.
const CHANGE_BYTES: usize = 96;

/// State of up to this size needs no RocksDB.
const SMALL_BYTES: usize = if cfg!(test) { 2 << 10 } else { 256 << 10 };

/// A write that would hold more than this while the RocksDB is frozen waits for the thaw.
const FROZEN_BYTES: usize = 4 << 20;

/// A range with more stored keys than this cannot be deleted without room.
const MOST_DELETED_KEYS: usize = 100_000;

/// Fewer changes than fill this start no stash.
const LEAST_STASHED_BYTES: usize = SMALL_BYTES / 8;

/// On a full disk, memory holds all the state that was cached, and this much more for the commits under way.
const OVERFLOW_BYTES: usize = 64 << 20;

/// Each key's value, or `None` if it is to be deleted from the RocksDB.
type Changes = OrdMap<Arc<[u8]>, Option<Arc<[u8]>>>;

#[derive(Clone, Default)]
struct Held {
    changes: Changes,
    bytes: usize,
}

fn size(key: &[u8], value: Option<&[u8]>) -> usize {
    CHANGE_BYTES + key.len() + value.map_or(0, <[u8]>::len)
}

impl Held {
    fn remove(&mut self, key: &[u8]) {
        self.bytes -= self.changes.remove(key).map_or(0, |old| size(key, old.as_deref()));
    }

    /// The same after a write, unless that would be more than `most` bytes.
    fn with(&self, fill: &mut Fill<'_>, most: usize, keeps_deletions: bool) -> Option<Self> {
        let mut held = self.clone();
        let filled = fill(&mut |key, value| {
            held.remove(key);
            if value.is_some() || keeps_deletions {
                held.bytes += size(key, value);
                if held.bytes > most {
                    return Err(Error::internal("too much to hold"));
                }
                held.changes.insert(key.into(), value.map(Arc::from));
            }
            Ok(())
        });
        filled.is_ok().then_some(held)
    }
}

#[derive(Default)]
struct Front {
    held: Held,
    is_frozen: bool,
    /// The latest copy of the RocksDB, and whether it has been written since.
    copy: Option<Arc<StateCopy>>,
    is_changed: bool,
}

/// What the stores of all derived streams share.
pub(crate) struct Stores {
    tuning: Arc<Tuning>,
    pub copies: Arc<Copies>,
    blocks: Arc<Blocks>,
    work: PathBuf,
    numbers: AtomicU64,
    /// How much of a stash is sorted at a time.
    sorted_bytes: usize,
    /// Beyond this, a write that the disk refuses fails after all.
    most_bytes: usize,
    /// Those that hold what the disk has refused.
    stuck: Mutex<Vec<Weak<OwnStore>>>,
    is_any_stuck: AtomicBool,
}

impl Stores {
    /// The caches take `cache_bytes`. On a full disk, `rescued_bytes` of what they write is held in memory.
    pub fn new(
        tuning: Arc<Tuning>,
        copies: Arc<Copies>,
        blocks: Arc<Blocks>,
        work: PathBuf,
        cache_bytes: usize,
        rescued_bytes: usize,
    ) -> Arc<Self> {
        let (numbers, stuck, is_any_stuck) = Default::default();
        let (sorted_bytes, most_bytes) = ((cache_bytes / 16).min(128 << 20), rescued_bytes + OVERFLOW_BYTES);
        Arc::new(Self { tuning, copies, blocks, work, numbers, sorted_bytes, most_bytes, stuck, is_any_stuck })
    }

    pub fn empty(self: &Arc<Self>) -> Arc<OwnStore> {
        let directory = self.work.join(format!("stream-{}", self.numbers.fetch_add(1, Relaxed)));
        let (front, thawed, rocks, stashed_bytes) = Default::default();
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
        })
    }

    /// A store with what [`Frozen::finish`] gave.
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

    fn set_stuck(&self, store: &Weak<OwnStore>, is_stuck: bool) {
        if is_stuck || self.is_any_stuck.load(Relaxed) {
            let mut stuck = self.stuck.lock();
            stuck.retain(|other| !other.ptr_eq(store));
            stuck.extend(is_stuck.then(|| store.clone()));
            self.is_any_stuck.store(!stuck.is_empty(), Relaxed);
        }
    }
}

pub(crate) struct OwnStore {
    this: Weak<Self>,
    stores: Arc<Stores>,
    directory: PathBuf,
    front: Mutex<Front>,
    thawed: Condvar,
    /// Set only with `front` locked, or before the store is shared.
    rocks: OnceLock<Rocks>,
    stashes: Mutex<Stashes>,
    /// Their size, for those who must not wait for a merge.
    stashed_bytes: AtomicU64,
}

fn may_pass(error: &Error) -> bool {
    [SqlState::DISK_FULL, SqlState::IO_ERROR].contains(&error.state)
}

impl OwnStore {
    fn open_rocks(&self) -> Result<&Rocks> {
        if let Some(rocks) = self.rocks.get() {
            return Ok(rocks);
        }
        create_directory(&self.directory)?;
        let opened = Rocks::open(&self.directory.join("state"), &self.stores.tuning);
        let opened = opened.inspect_err(|_| _ = remove_directory(&self.directory))?;
        Ok(self.rocks.get_or_init(|| opened))
    }

    fn wait_for_thaw(&self, front: &mut MutexGuard<'_, Front>) {
        self.thawed.wait_while(front, |front| front.is_frozen);
    }

    /// Moves what is held to the RocksDB, and gives that to be written to.
    fn drain(&self, front: &mut MutexGuard<'_, Front>) -> Result<&Rocks> {
        self.wait_for_thaw(front);
        let rocks = self.open_rocks()?;
        front.is_changed = true;
        if front.held.bytes > 0 {
            let changes = &front.held.changes;
            rocks.write(&mut |write| changes.iter().try_for_each(|(key, value)| write(key, value.as_deref())))?;
            front.held = Held::default();
            self.stores.set_stuck(&self.this, false);
        }
        Ok(rocks)
    }

    fn held(&self) -> Changes {
        self.front.lock().held.changes.clone()
    }

    /// About how large the state is.
    pub fn bytes(&self) -> u64 {
        self.front.lock().held.bytes as u64
            + self.rocks.get().map_or(0, Rocks::bytes)
            + self.stashed_bytes.load(Relaxed)
    }

    fn change_stashes(&self, stashes: &mut Stashes, change: impl FnOnce(&mut Stashes)) {
        change(stashes);
        self.stashed_bytes.store(stashes.bytes(), Relaxed);
    }

    fn has_stash(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        self.stashed_bytes.load(Relaxed) > 0 && self.stashes.lock().prefixes().any(|prefix| is_wanted(prefix))
    }

    /// Locks the stashes at a moment when no save is merging them.
    fn stashes_at_rest(&self) -> MutexGuard<'_, Stashes> {
        loop {
            self.wait_for_thaw(&mut self.front.lock());
            let stashes = self.stashes.lock();
            if !self.front.lock().is_frozen {
                return stashes;
            }
        }
    }

    /// Merges the stashes of the spaces whose prefixes are wanted.
    fn unstash(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        if self.has_stash(&is_wanted) {
            let mut stashes = self.stashes_at_rest();
            let pieces = stashes.pieces(true, is_wanted);
            stash::merge(&pieces, self.stores.sorted_bytes, |fill| self.write(fill))?;
            self.change_stashes(&mut stashes, |stashes| stashes.remove(&pieces));
        }
        Ok(())
    }

    fn unstash_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.unstash(|prefix| prefix < to && *from < *prefix_end(prefix))
    }

    fn stash(&self, prefix: &[u8], fill: &mut Fill<'_>) -> Result<()> {
        let append = |changes: Gathered| {
            self.change_stashes(&mut self.stashes.lock(), |stashes| stashes.append(prefix, changes));
        };
        let mut changes = Gathered::default();
        fill(&mut |key, value| {
            changes.push_within(stash::PIECE_BYTES, &key[prefix.len()..], value).into_iter().for_each(append);
            Ok(())
        })?;
        if changes.bytes.len() < LEAST_STASHED_BYTES && !self.has_stash(|own| own == prefix) {
            return self.write(fill);
        }
        append(changes);
        Ok(())
    }

    /// Gives back the space of what has been deleted, if that is much, and says whether it did.
    pub fn reclaim(&self) -> bool {
        let has_reclaimed = self.rocks.get().is_some_and(Rocks::reclaim);
        self.front.lock().is_changed |= has_reclaimed;
        has_reclaimed
    }

    /// Merges its stashes if a save would, for a store that is never saved.
    pub fn tend_stashes(&self, cached_bytes: usize) -> Result<()> {
        let must_merge = self.stashes.lock().have_outgrown(cached_bytes);
        self.unstash(|_| must_merge)
    }

    /// Fixes the present contents, to be saved. No write may be under way. Its caches hold `cached_bytes`.
    pub fn freeze(self: &Arc<Self>, cached_bytes: usize) -> Result<Frozen> {
        let mut stashes = self.stashes_at_rest();
        let must_merge = stashes.have_outgrown(cached_bytes);
        let (stashed, mut front) = (stashes.pieces(must_merge, |_| true), self.front.lock());
        if must_merge || front.held.bytes > SMALL_BYTES || (front.held.bytes > 0 && self.rocks.get().is_some()) {
            self.drain(&mut front)?;
        }
        front.is_frozen = self.rocks.get().is_some() && std::mem::take(&mut front.is_changed);
        let (held, copy) = (front.held.changes.clone(), front.copy.clone());
        Ok(Frozen { held, copy, stashed, must_merge, to_copy: front.is_frozen.then(|| self.clone()) })
    }
}

impl Drop for OwnStore {
    fn drop(&mut self) {
        self.stores.set_stuck(&self.this, false);
        // Start-up removes whatever this leaves behind.
        if let Some(rocks) = self.rocks.take() {
            drop(rocks);
            let removed =
                remove_gradually(&self.directory.join("state")).and_then(|()| remove_directory(&self.directory));
            removed.unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }
}

/// A store's contents at one moment. Dropping it thaws the store.
pub(crate) struct Frozen {
    held: Changes,
    copy: Option<Arc<StateCopy>>,
    stashed: Pieces,
    must_merge: bool,
    /// The store, if its RocksDB has changed since `copy`.
    to_copy: Option<Arc<OwnStore>>,
}

/// What a save keeps of a store.
#[derive(Default)]
pub(crate) struct Contents {
    /// The keys and values of small state, each pair after their lengths.
    pub small: Vec<u8>,
    /// Or else a copy of the RocksDB.
    pub copy: Option<Arc<StateCopy>>,
    pub stashed: Pieces,
}

impl Frozen {
    pub fn must_copy(&self) -> bool {
        self.to_copy.is_some()
    }

    pub fn finish(mut self) -> Result<Contents> {
        if let Some(store) = &self.to_copy {
            if self.must_merge {
                let (rocks, merged) = (store.open_rocks()?, std::mem::take(&mut self.stashed));
                stash::merge(&merged, store.stores.sorted_bytes, |fill| rocks.write(fill))?;
                store.change_stashes(&mut store.stashes.lock(), |stashes| stashes.remove(&merged));
            }
            self.copy = Some(store.stores.copies.make(store.open_rocks()?, self.copy.as_deref())?);
        }
        let mut bytes = Vec::new();
        for (key, value) in self.held.iter().filter_map(|(key, value)| Some((key, value.as_ref()?))) {
            bytes.extend([key.len() as u32, value.len() as u32].into_iter().flat_map(u32::to_le_bytes));
            bytes.extend_from_slice(key);
            bytes.extend_from_slice(value);
        }
        Ok(Contents { small: bytes, copy: self.copy.clone(), stashed: std::mem::take(&mut self.stashed) })
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        let Some(store) = &self.to_copy else { return };
        let mut front = store.front.lock();
        let number = |copy: &Option<Arc<StateCopy>>| copy.as_ref().map(|copy| copy.info.number);
        front.is_changed |= number(&front.copy) == number(&self.copy);
        front.is_frozen = false;
        // The old copy's files are removed once the lock is free.
        std::mem::swap(&mut front.copy, &mut self.copy);
        store.thawed.notify_all();
    }
}

impl Store for OwnStore {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.unstash(|prefix| keys.iter().any(|key| key.starts_with(prefix)))?;
        let held = self.held();
        let mut values = self.rocks.get().map_or_else(|| Ok(vec![None; keys.len()]), |rocks| rocks.get_many(keys))?;
        if !held.is_empty() {
            for (key, value) in keys.iter().zip(&mut values) {
                if let Some(newer) = held.get(&key[..]) {
                    *value = newer.as_deref().map(<[u8]>::to_vec);
                }
            }
        }
        Ok(values)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        self.unstash_range(from, to)?;
        let held = self.held();
        let stored =
            |visit: &mut Visitor<'_>| self.rocks.get().map_or(Ok(()), |db| db.scan(from, to, direction, visit));
        if held.is_empty() {
            return stored(visit);
        }
        let range = held.range::<_, [u8]>((Bound::Included(from), Bound::Excluded(to)));
        let newer = range.map(|(key, value)| (&key[..], value.as_deref()));
        match direction {
            Direction::Forward => direction.overlay(newer, stored, visit),
            Direction::Backward => direction.overlay(newer.rev(), stored, visit),
        }
    }

    fn scan_each(&self, prefixes: &[Vec<u8>], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        let Some((first, last)) = prefixes.first().zip(prefixes.last()) else { return Ok(()) };
        self.unstash_range(first, &prefix_end(last))?;
        match self.held().is_empty().then(|| self.rocks.get()).flatten() {
            Some(rocks) => rocks.scan_each(prefixes, visit),
            None => scan_one_by_one(self, prefixes, visit),
        }
    }

    fn write(&self, fill: &mut Fill<'_>) -> Result<()> {
        let mut front = self.front.lock();
        let has_rocks = self.rocks.get().is_some();
        if front.is_frozen || !has_rocks {
            let most = if has_rocks { FROZEN_BYTES } else { SMALL_BYTES };
            if let Some(held) = front.held.with(fill, most, has_rocks) {
                front.held = held;
                return Ok(());
            }
        }
        let drained = self.drain(&mut front);
        drop(front);
        match drained.and_then(|rocks| rocks.write(fill)) {
            Err(error) if may_pass(&error) => {
                let mut front = self.front.lock();
                let most = if front.held.bytes < self.stores.most_bytes { usize::MAX } else { 0 };
                front.held = front.held.with(fill, most, true).ok_or(error)?;
                self.stores.set_stuck(&self.this, true);
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn write_under(&self, prefix: &[u8], may_stash: bool, fill: &mut Fill<'_>) -> Result<()> {
        if may_stash {
            return self.stash(prefix, fill);
        }
        self.unstash(|own| own.starts_with(prefix) || prefix.starts_with(own))?;
        self.write(fill)
    }

    fn can_stash(&self) -> bool {
        true
    }

    fn set_aside(self: Arc<Self>, prefix: Vec<u8>, changes: Gathered) -> Result<Pending> {
        if changes.bytes.len() < LEAST_SET_ASIDE_BYTES {
            return Ok(hold_back(self, prefix, changes));
        }
        let (weight, parcel) = (stash::weight_of(&changes), Parcel::on_disk(&self.stores.blocks, changes.bytes)?);
        Ok(Box::new(move || {
            self.change_stashes(&mut self.stashes.lock(), |stashes| stashes.append_sealed(prefix, parcel, weight));
            Ok(())
        }))
    }

    fn drop_stashes(&self, prefix: &[u8]) {
        if self.has_stash(|own| own.starts_with(prefix)) {
            self.change_stashes(&mut self.stashes_at_rest(), |stashes| stashes.drop_under(prefix));
        }
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.unstash_range(from, to)?;
        let mut front = self.front.lock();
        self.wait_for_thaw(&mut front);
        let held = front.held.changes.clone();
        for (key, _) in held.range::<_, [u8]>((Bound::Included(from), Bound::Excluded(to))) {
            front.held.remove(key);
        }
        let Some(rocks) = self.rocks.get() else { return Ok(()) };
        front.is_changed = true;
        let deleted = rocks.delete_range(from, to);
        drop(front);
        match deleted {
            Err(error) if may_pass(&error) => {
                let mut keys = Packed::default();
                rocks.scan(from, to, Direction::Forward, &mut |key, _| {
                    keys.push(key);
                    if keys.len() > MOST_DELETED_KEYS { Err(error.clone()) } else { Ok(true) }
                })?;
                self.write(&mut |write| keys.iter().try_for_each(|key| write(key, None)))
            }
            outcome => outcome,
        }
    }
}
