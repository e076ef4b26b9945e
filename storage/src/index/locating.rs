//! Finds the rows of a derived stream without the store, once their index has outgrown its cache.
//!
//! A [`Locator`] has the low half of every row's id, and is kept in memory only. It is filled by a scan of the rows once using the
//! store has cost about as much as that. When it is full it is dropped, and a larger one is made if there is memory for it.
//!
//! Where keys are unique, the locator also answers readers, so new rows need no entries at all. They are left *unfiled*:
//!
//! ```text
//! row ids   0 ─────────── unfiled_from ─────────── next offset
//!           in the store        │ only in the locator
//! ```
//!
//! 1. **Every row below `unfiled_from` has its entry.** One from there on may have one that is never removed, since a reader may file
//!    rows while a save is made. Those who look rows up check them anyway.
//! 2. **Rows are filed, oldest first, if the order of keys is needed or the locator is nearly full.** That goes a slice at a time.
//! 3. **While rows are unfiled and there is no locator, readers scan.** That lasts only until the writer has made one, or filed them.

use arrow::array::RecordBatch;
use freshet_state::{AHEAD, Locator};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Offset, Result};

use super::{Index, Inner, Keys};
use crate::part::{Part, RowId, as_ids};

/// About how many rows are scanned in the time that it takes to find a key in a large index that is not in memory.
const SCANNED_PER_LOOKUP: u64 = 24;

/// Filing starts when the locator has room for less than an eighth more. At this many rows for each change, it ends before that is gone.
const FILED_PER_CHANGE: usize = 12;

#[derive(Default)]
pub(super) struct Locating {
    locator: Option<Locator>,
    pub unfiled_from: Option<RowId>,
    /// Whether the cache has ever been emptied for want of memory.
    pub has_evicted: bool,
    /// Whether anyone has needed the order of its keys.
    is_walked: bool,
    /// The changes that the store has been left with, since a locator was last made.
    changes: u64,
    /// How many scans in a row have given no locator.
    failures: u32,
    /// How many rows the writer should have filed by now.
    owed: usize,
}

/// Adds these rows of `keys`, each with its id. Gives false if there is no room.
fn insert_all(locator: &mut Locator, keys: &Keys, mut ids: impl Iterator<Item = RowId>) -> bool {
    (0..keys.len()).step_by(AHEAD).all(|first| {
        let spots = locator.next_spots(keys.iter_from(first));
        spots.into_iter().zip(&mut ids).all(|(spot, id)| locator.insert(spot, id as u32))
    })
}

impl Locating {
    pub fn is_filed(&self, id: RowId) -> bool {
        self.unfiled_from.is_none_or(|from| id < from)
    }

    pub fn insert(&mut self, keys: &Keys, ids: impl Iterator<Item = RowId>) {
        self.locator.take_if(|locator| !insert_all(locator, keys, ids));
    }

    pub fn remove(&mut self, keys: &Keys, ids: &[i64]) {
        let Some(locator) = &mut self.locator else { return };
        for (chunk, ids) in ids.chunks(AHEAD).enumerate() {
            let spots = locator.next_spots(keys.iter_from(chunk * AHEAD));
            spots
                .into_iter()
                .zip(ids)
                .filter(|(_, id)| **id >= 0)
                .for_each(|(spot, &id)| locator.remove(spot, id as u32));
        }
    }

    /// Appends the ids below `end` that could be of the row that has `key`. Gives false if it cannot tell.
    pub fn candidates(&self, key: &[u8], end: Offset, ids: &mut Vec<RowId>) -> bool {
        let Some(locator) = &self.locator else { return false };
        ids.extend(locator.candidates(locator.spot(key)).flat_map(|half| (half.into()..end).step_by(1 << u32::BITS)));
        true
    }
}

impl Index {
    pub(crate) fn unfiled_from(&self) -> Option<RowId> {
        self.inner.lock().locating.unfiled_from
    }

    /// For an index that is opened from a save. It must then be [tended](crate::Version::tend).
    pub(crate) fn reopen_unfiled(&self, from: RowId) {
        self.inner.lock().locating.unfiled_from = Some(from);
    }

    /// The parts that [`keys_and_ids`](Self::keys_and_ids) needs.
    pub(crate) fn parts_and_id(&self) -> Vec<Part> {
        [self.parts(), vec![Part::Offset]].concat()
    }

    pub(crate) fn keys_and_ids<'a>(
        &self,
        rows: &'a RecordBatch,
    ) -> Result<(Keys, impl Iterator<Item = RowId> + Clone + use<'a>)> {
        let (slots, ids) = rows.columns().split_at(rows.num_columns() - 1);
        Ok((self.keys(slots, rows.num_rows())?, as_ids(&ids[0]).values().iter().map(|&id| id as RowId)))
    }

    /// Whether a locator should be [made](Self::make_locator), now that `changes` more have come to its `rows`.
    pub(crate) fn wants_locator(&self, changes: usize, rows: u64) -> bool {
        let own = &mut self.inner.lock().locating;
        if own.locator.is_some() {
            return false;
        }
        own.changes += if own.has_evicted { changes as u64 } else { 0 };
        own.unfiled_from.is_some() || (own.changes * SCANNED_PER_LOOKUP) >> own.failures > rows
    }

    /// Makes one of all `count` rows, if there is memory for that. They come as [`parts_and_id`](Self::parts_and_id).
    pub(crate) fn make_locator(&self, count: usize, mut rows: impl Iterator<Item = Result<RecordBatch>>) -> Result<()> {
        let mut locator = Locator::for_keys(count, self.space.account());
        let mut has_room = locator.room() > count + count / 16;
        while has_room && let Some(rows) = rows.next().transpose()? {
            let (keys, ids) = self.keys_and_ids(&rows)?;
            has_room = insert_all(&mut locator, &keys, ids);
        }
        let own = &mut self.inner.lock().locating;
        own.failures = if has_room { 0 } else { (own.failures + 2).min(u64::BITS - 1) };
        (own.locator, own.changes) = (has_room.then_some(locator), 0);
        Ok(())
    }

    pub(crate) fn drop_locator(&self) {
        self.inner.lock().locating.locator = None;
    }

    /// How many rows the writer must file after `changes` more, if any. If it can, it leaves those from `end` on unfiled.
    pub(crate) fn rows_to_file(&self, changes: usize, end: Offset) -> Option<usize> {
        let own = &mut self.inner.lock().locating;
        let is_cramped =
            |locator: &Locator| locator.room() < locator.count() / 8 && !locator.can_grow(self.space.account());
        let owed = match &own.locator {
            Some(locator) if !(own.is_walked || self.spec.is_hashed || is_cramped(locator)) => {
                own.unfiled_from.get_or_insert(end);
                return None;
            }
            Some(_) => own.owed + FILED_PER_CHANGE * changes,
            None => usize::MAX,
        };
        // A block is read whole, however few of its rows are filed.
        let is_due = owed as u64 >= (end - own.unfiled_from?).min(BATCH_ROWS as u64);
        own.owed = if is_due { 0 } else { owed };
        is_due.then_some(owed)
    }

    /// Files the `entries` of the rows before `until`, as the version that ends at `end` has them. Gives false if it is too old.
    pub(crate) fn file(&self, entries: &Packed, until: RowId, end: Offset) -> bool {
        let mut inner = self.inner.lock();
        // A row that has gone since would keep its entry for ever.
        let is_current = inner.has_no_retraction_from(end);
        if is_current && !inner.locating.is_filed(until - 1) {
            inner.put_all(entries);
            inner.locating.unfiled_from = Some(until);
        }
        is_current
    }

    /// For the writer, once it has filed every row.
    pub(crate) fn stop_leaving_unfiled(&self) {
        self.inner.lock().locating.unfiled_from = None;
    }

    /// Notes that the version which ends at `end` needs the order of its keys. Gives whether that has rows that are unfiled, and if so
    /// whether it may [file](Self::file) them.
    pub(crate) fn note_walk(&self, end: Offset) -> Option<bool> {
        let mut inner = self.inner.lock();
        inner.locating.is_walked = true;
        inner.locating.unfiled_from.filter(|&from| from < end).map(|_| inner.has_no_retraction_from(end))
    }

    /// For each of `keys`, or for none: the low half of its row's id, if the locator has just one.
    pub(crate) fn halves(&self, keys: &Keys) -> Vec<Option<u32>> {
        let Inner { table, locating: Locating { locator: Some(locator), unfiled_from, .. }, .. } = &*self.inner.lock()
        else {
            return Vec::new();
        };
        let mut halves = Vec::with_capacity(keys.len());
        while halves.len() < keys.len() {
            for spot in locator.next_spots(keys.iter_from(halves.len())) {
                // A key that keeps changing is better loaded, since its entries can then cancel in the cache.
                let is_cached = unfiled_from.is_none() && table.is_cached(keys.get(halves.len()));
                halves.push(locator.find(spot).filter(|_| !is_cached));
            }
        }
        halves
    }
}
