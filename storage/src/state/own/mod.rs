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
//! Above both lie the [`unsorted`] changes. A read merges the stashes that it may concern first. The locks are taken in
//! this order: all depots, one depot, the stashes, the map.

mod frozen;
mod held;
mod stores;
mod unsorted;

use std::ops::Bound;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use freshet_state::{
    Direction, Fill, Gathered, LEAST_SET_ASIDE_BYTES, Pending, PrefixVisitor, Store, Visitor, hold_back, prefix_end,
    scan_one_by_one,
};
use freshet_types::key::Packed;
use freshet_types::{Error, Result, SqlState};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};

pub(crate) use self::frozen::{Contents, Frozen};
use self::held::{Changes, Held};
pub(crate) use self::stores::Stores;
use self::unsorted::{Depots, gather};
use super::Rocks;
use super::copies::StateCopy;
use super::stash::{self, Stashes};
use crate::block::parcel::Parcel;
use crate::directory::{create_directory, remove_directory, remove_gradually};

/// State of up to this size needs no RocksDB.
const SMALL_BYTES: usize = if cfg!(test) { 2 << 10 } else { 256 << 10 };

/// A write that would hold more than this while the RocksDB is frozen waits for the thaw.
const FROZEN_BYTES: usize = 4 << 20;

/// A range with more stored keys than this cannot be deleted without room.
const MOST_DELETED_KEYS: usize = 100_000;

#[derive(Default)]
struct Front {
    held: Held,
    is_frozen: bool,
    /// The latest copy of the RocksDB, and whether it has been written since.
    copy: Option<Arc<StateCopy>>,
    is_changed: bool,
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
    depots: RwLock<Depots>,
    /// The sizes of the two, for those who must not wait.
    stashed_bytes: AtomicU64,
    depot_bytes: AtomicU64,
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

    /// As [`Store::get_many`], of the map and the RocksDB alone.
    fn get_sorted(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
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

    /// The same for [`Store::scan`].
    fn scan_sorted(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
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

    /// About how large the state is.
    pub fn bytes(&self) -> u64 {
        self.front.lock().held.bytes as u64
            + self.rocks.get().map_or(0, Rocks::bytes)
            + self.stashed_bytes.load(Relaxed)
            + self.depot_bytes.load(Relaxed)
    }

    /// Gives back the space of what has been deleted, if that is much, and says whether it did.
    pub fn reclaim(&self) -> bool {
        let has_reclaimed = self.rocks.get().is_some_and(Rocks::reclaim);
        self.front.lock().is_changed |= has_reclaimed;
        has_reclaimed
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

impl Store for OwnStore {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        let has_any = |prefix: &[u8]| keys.iter().any(|key| key.starts_with(prefix));
        let depots = self.depots_without(|prefix| has_any(prefix) && !keys.iter().all(|key| key.starts_with(prefix)));
        let Some((_, depot)) = depots.iter().find(|(prefix, _)| has_any(prefix)) else {
            return self.merge_stashes(has_any).and_then(|()| self.get_sorted(keys));
        };
        let (mut values, unknown) = self.use_depot(depot, |depot, below| depot.get_many(keys, below))?;
        let rest = Vec::from_iter(unknown.iter().map(|&at| keys[at].clone()));
        unknown.into_iter().zip(self.get_sorted(&rest)?).for_each(|(at, value)| values[at] = value);
        depot.lock().note_read(values.iter().flatten().count());
        Ok(values)
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        self.unstash_range(from, to)?;
        self.scan_sorted(from, to, direction, visit)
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
        let overlaps = |own: &[u8]| own.starts_with(prefix) || prefix.starts_with(own);
        let depots = self.depots_without(|own| own != prefix && overlaps(own));
        if let Some(depot) = depots.get(prefix) {
            if !may_stash {
                return self.use_depot(depot, |depot, below| depot.write_past(fill, below));
            }
            let append = |changes: Gathered| self.use_depot(depot, |depot, below| depot.append(changes, below));
            return gather(prefix, fill, append).and_then(append);
        }
        if may_stash {
            return self.stash(prefix, fill);
        }
        self.merge_stashes(overlaps)?;
        self.write(fill)
    }

    fn can_stash(&self) -> bool {
        true
    }

    fn keep_depot(&self, prefix: &[u8], coming: usize) -> Result<bool> {
        let admits = || self.depots.read_recursive().get(prefix).is_some_and(|depot| depot.lock().admits(coming));
        Ok(self.start_depot(prefix, coming)? && (coming == 0 || admits()))
    }

    fn set_aside(self: Arc<Self>, prefix: Vec<u8>, changes: Gathered) -> Result<Pending> {
        if changes.bytes.len() < LEAST_SET_ASIDE_BYTES {
            return Ok(hold_back(self, prefix, changes));
        }
        let (weight, parcel) = (stash::weight_of(&changes), Parcel::on_disk(&self.stores.blocks, changes.bytes)?);
        Ok(Box::new(move || {
            let _depots = self.depots_without(|own| own.starts_with(&prefix) || prefix.starts_with(own));
            self.change_stashes(&mut self.stashes.lock(), |stashes| stashes.append_sealed(prefix, parcel, weight));
            Ok(())
        }))
    }

    fn drop_stashes(&self, prefix: &[u8]) {
        let _depots = self.depots_without(|own| own.starts_with(prefix));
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
