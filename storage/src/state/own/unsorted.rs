//! The changes that a store keeps unsorted, in [stashes](crate::state::stash) and [depots](crate::state::depot).
//!
//! A space has at most one of the two. Whoever uses either shares the lock on the depots, so that neither becomes the other meanwhile.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use freshet_state::{Direction, Fill, Gathered, Store, prefix_end};
use freshet_types::Result;
use parking_lot::{Mutex, MutexGuard, RwLockReadGuard};

use super::{OwnStore, SMALL_BYTES};
use crate::state::depot::{Below, Depot};
use crate::state::stash::{self, Stashes};

/// Fewer changes than fill this start no stash.
const LEAST_STASHED_BYTES: usize = SMALL_BYTES / 8;

/// Fewer changes than this start no depot.
const LEAST_DEPOT_CHANGES: usize = if cfg!(test) { 20 } else { 2048 };

/// By the prefixes of their spaces.
pub(super) type Depots = BTreeMap<Vec<u8>, Mutex<Depot>>;

/// Shows `take` the changes that `fill` gives, a full piece at a time and without `prefix`. Gives the rest.
pub(super) fn gather(
    prefix: &[u8],
    fill: &mut Fill<'_>,
    mut take: impl FnMut(Gathered) -> Result<()>,
) -> Result<Gathered> {
    let mut changes = Gathered::default();
    fill(&mut |key, value| {
        changes.push_within(stash::PIECE_BYTES, &key[prefix.len()..], value).map_or(Ok(()), &mut take)
    })?;
    Ok(changes)
}

impl OwnStore {
    pub(super) fn change_stashes(&self, stashes: &mut Stashes, change: impl FnOnce(&mut Stashes)) {
        change(stashes);
        self.stashed_bytes.store(stashes.bytes(), Relaxed);
    }

    pub(super) fn has_stash(&self, is_wanted: impl Fn(&[u8]) -> bool) -> bool {
        self.stashed_bytes.load(Relaxed) > 0 && self.stashes.lock().prefixes().any(|prefix| is_wanted(prefix))
    }

    /// Locks the stashes at a moment when no save is merging them.
    pub(super) fn stashes_at_rest(&self) -> MutexGuard<'_, Stashes> {
        loop {
            self.wait_for_thaw(&mut self.front.lock());
            let stashes = self.stashes.lock();
            if !self.front.lock().is_frozen {
                return stashes;
            }
        }
    }

    /// Merges the stashes of the spaces whose prefixes are wanted.
    pub(super) fn merge_stashes(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        if self.has_stash(&is_wanted) {
            let mut stashes = self.stashes_at_rest();
            let pieces = stashes.pieces(true, is_wanted);
            stash::merge(&pieces, self.stores.sorted_bytes, |fill| self.write(fill))?;
            self.change_stashes(&mut stashes, |stashes| stashes.remove(&pieces));
        }
        Ok(())
    }

    pub(super) fn unstash_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        let overlaps = |prefix: &[u8]| prefix < to && *from < *prefix_end(prefix);
        let _depots = self.depots_without(overlaps);
        self.merge_stashes(overlaps)
    }

    pub(super) fn stash(&self, prefix: &[u8], fill: &mut Fill<'_>) -> Result<()> {
        let append = |changes: Gathered| {
            self.change_stashes(&mut self.stashes.lock(), |stashes| stashes.append(prefix, changes));
            Ok(())
        };
        let changes = gather(prefix, fill, append)?;
        if changes.bytes.len() < LEAST_STASHED_BYTES && !self.has_stash(|own| own == prefix) {
            return self.write(fill);
        }
        append(changes)
    }

    /// Merges its stashes if a save would, for a store that is never saved.
    pub fn tend_stashes(&self, cached_bytes: usize) -> Result<()> {
        let must_merge = self.stashes.lock().have_outgrown(cached_bytes);
        self.merge_stashes(|_| must_merge)
    }

    /// Turns the depots whose prefixes are wanted back into stashes, and holds the others.
    pub(super) fn depots_without(&self, is_wanted: impl Fn(&[u8]) -> bool) -> RwLockReadGuard<'_, Depots> {
        loop {
            let depots = self.depots.read_recursive();
            if !depots.keys().any(|prefix| is_wanted(prefix)) {
                return depots;
            }
            drop(depots);
            for (_, depot) in self.depots.write().extract_if(.., |prefix, _| is_wanted(prefix)) {
                let mut depot = depot.into_inner();
                self.depot_bytes.fetch_sub(depot.bytes(), Relaxed);
                self.change_stashes(&mut self.stashes.lock(), |stashes| stashes.extend(&depot.pieces()));
            }
        }
    }

    pub(super) fn use_depot<T>(&self, depot: &Mutex<Depot>, work: impl FnOnce(&mut Depot, Below<'_>) -> T) -> T {
        let mut depot = depot.lock();
        let before = depot.bytes();
        let outcome = work(&mut depot, &|fill| self.write(fill));
        depot.relieve();
        self.depot_bytes.fetch_add(depot.bytes().wrapping_sub(before), Relaxed);
        outcome
    }

    /// Makes a depot of a stash, or for many `coming` changes. Gives whether the space has one.
    pub(super) fn start_depot(&self, prefix: &[u8], coming: usize) -> Result<bool> {
        let depots = self.depots.read_recursive();
        if depots.contains_key(prefix) || (coming < LEAST_DEPOT_CHANGES && !self.has_stash(|own| own == prefix)) {
            return Ok(depots.contains_key(prefix));
        }
        drop(depots);
        let mut depots = self.depots.write();
        if !depots.contains_key(prefix) {
            let mut stashes = self.stashes_at_rest();
            let mut is_alone = true;
            self.scan_sorted(prefix, &prefix_end(prefix), Direction::Forward, &mut |_, _| {
                is_alone = false;
                Ok(false)
            })?;
            let pieces = stashes.pieces(true, |own| own == prefix);
            let parcels = pieces.iter().map(|(_, parcel)| parcel.clone()).collect();
            let depot = Depot::new(prefix, parcels, is_alone, &self.stores.blocks, &self.stores.budget)?;
            self.change_stashes(&mut stashes, |stashes| stashes.remove(&pieces));
            self.depot_bytes.fetch_add(depot.bytes(), Relaxed);
            depots.insert(prefix.to_vec(), Mutex::new(depot));
        }
        Ok(true)
    }
}
