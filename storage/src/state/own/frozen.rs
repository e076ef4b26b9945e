//! A store while it is saved.

use std::sync::Arc;

use freshet_state::Store;
use freshet_types::Result;

use super::held::Changes;
use super::{OwnStore, SMALL_BYTES};
use crate::state::copies::StateCopy;
use crate::state::stash::{self, Pieces};

impl OwnStore {
    /// Fixes the present contents, to be saved. No write may be under way. Its caches hold `cached_bytes`.
    pub fn freeze(self: &Arc<Self>, cached_bytes: usize) -> Result<Frozen> {
        let depots = self.depots.read_recursive();
        let mut kept = Vec::from_iter(depots.values().flat_map(|depot| depot.lock().pieces()));
        let mut stashes = self.stashes_at_rest();
        let must_merge = stashes.have_outgrown(cached_bytes);
        let (mut to_merge, mut front) = (stashes.pieces(must_merge, |_| true), self.front.lock());
        if !must_merge {
            kept.append(&mut to_merge);
        }
        if must_merge || front.held.bytes > SMALL_BYTES || (front.held.bytes > 0 && self.rocks.get().is_some()) {
            self.drain(&mut front)?;
        }
        front.is_frozen = self.rocks.get().is_some() && std::mem::take(&mut front.is_changed);
        let (held, copy) = (front.held.changes.clone(), front.copy.clone());
        Ok(Frozen { held, copy, stashed: kept, to_merge, to_copy: front.is_frozen.then(|| self.clone()) })
    }
}

/// A store's contents at one moment. Dropping it thaws the store.
pub(crate) struct Frozen {
    held: Changes,
    copy: Option<Arc<StateCopy>>,
    stashed: Pieces,
    to_merge: Pieces,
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
            if !self.to_merge.is_empty() {
                let (rocks, merged) = (store.open_rocks()?, std::mem::take(&mut self.to_merge));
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
