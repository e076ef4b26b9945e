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

use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use freshet_state::{AHEAD, Locator};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Offset, Result};

use super::{Index, Inner, Keys};
use crate::part::{Part, RowId, as_ids};
use crate::version::Version;

/// About how long it takes to find a key in a large index that is not in memory, and how many rows are scanned in that time.
const LOOKUP: Duration = Duration::from_micros(20);
const SCANNED_PER_LOOKUP: u64 = 24;

/// Filing starts when the locator has room for less than an eighth more. At this many rows for each change, it ends before that is gone.
const FILED_PER_CHANGE: usize = 12;

/// The entries of about this many bytes are sorted and written together.
const FILED_BYTES: usize = if cfg!(test) { 1 << 10 } else { 4 << 20 };

/// A reader that needs the order of keys files rows for this long, and scans if that was not enough.
const READER_PATIENCE: Duration = Duration::from_millis(400);

type Check<'a> = &'a dyn Fn() -> Result<()>;

#[derive(Default)]
pub(super) struct Locating {
    locator: Option<Locator>,
    pub unfiled_from: Option<RowId>,
    /// Whether the cache has ever been emptied for want of memory.
    pub has_evicted: bool,
    /// Whether anyone has needed the order of its keys.
    pub is_walked: bool,
    /// The changes that the store has been left with, since a locator was last made.
    changes: u64,
    /// How many scans in a row have given no locator.
    failures: u32,
    /// How many rows the writer should have filed by now.
    owed: usize,
}

#[derive(Default)]
pub struct Located {
    /// For each key, or for none: its row, if that is sure to be its only one.
    pub ids: Vec<Option<RowId>>,
    /// About how much longer a restart would take, which has no locator.
    pub spared: Duration,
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

    /// For an index that is opened from a save. It must then be [tended](Version::tend).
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
}

impl Version {
    /// Gives the index by which a stream finds its rows a locator, or files its rows, as `changes` more call for. Its only writer
    /// calls this before it looks for rows and after it has added some. With `is_exact` no key that is looked for is missing, and
    /// unless they are hashed, none is repeated.
    pub fn tend(&self, index: &Index, changes: usize, is_exact: bool, check: Check<'_>) -> Result<()> {
        let mut inner = index.inner.lock();
        let own = &mut inner.locating;
        if !is_exact {
            own.locator = None;
        } else if own.locator.is_none() {
            own.changes += if own.has_evicted { changes as u64 } else { 0 };
            if own.unfiled_from.is_some() || (own.changes * SCANNED_PER_LOOKUP) >> own.failures > self.extent.rows {
                let locator = parking_lot::MutexGuard::unlocked(&mut inner, || self.locator(index, check))?;
                let own = &mut inner.locating;
                own.failures = if locator.is_some() { 0 } else { (own.failures + 2).min(u64::BITS - 1) };
                (own.locator, own.changes) = (locator, 0);
            }
        }
        let own = &mut inner.locating;
        let is_cramped =
            |locator: &Locator| locator.room() < locator.count() / 8 && !locator.can_grow(index.space.account());
        let owed = match &own.locator {
            Some(locator) if !(own.is_walked || index.spec.is_hashed || is_cramped(locator)) => {
                own.unfiled_from.get_or_insert(self.next_offset());
                return Ok(());
            }
            Some(_) => own.owed + FILED_PER_CHANGE * changes,
            None => usize::MAX,
        };
        let Some(from) = own.unfiled_from else { return Ok(()) };
        // A block is read whole, however few of its rows are filed.
        let is_due = owed as u64 >= (self.next_offset() - from).min(BATCH_ROWS as u64);
        own.owed = if is_due { 0 } else { owed };
        drop(inner);
        if is_due && self.file(index, |filed| check().map(|()| filed < owed))? {
            index.inner.lock().locating.unfiled_from = None;
        }
        Ok(())
    }

    /// One with all its rows, if there is memory for that.
    fn locator(&self, index: &Index, check: Check<'_>) -> Result<Option<Locator>> {
        let rows = self.extent.rows as usize;
        let mut locator = Locator::for_keys(rows, index.space.account());
        if locator.room() <= rows + rows / 16 {
            return Ok(None);
        }
        for rows in self.scan(index.parts_and_id()) {
            let rows = check().and(rows)?;
            let (keys, ids) = index.keys_and_ids(&rows)?;
            if !insert_all(&mut locator, &keys, ids) {
                return Ok(None);
            }
        }
        Ok(Some(locator))
    }

    /// Files rows for as long as `goes_on` says, given how many it has. Gives whether it has filed all of its own.
    fn file(&self, index: &Index, goes_on: impl Fn(usize) -> Result<bool>) -> Result<bool> {
        let Some(from) = index.unfiled_from().filter(|&from| from < self.next_offset()) else { return Ok(true) };
        let put = |entries: &Packed, until: RowId| {
            let mut inner = index.inner.lock();
            // A row that has gone since would keep its entry for ever.
            let is_current = inner.has_no_retraction_from(self.next_offset());
            if is_current && !inner.locating.is_filed(until - 1) {
                inner.put_all(entries);
                inner.locating.unfiled_from = Some(until);
            }
            is_current
        };
        let (mut entries, mut filed) = (Packed::default(), 0);
        for rows in self.scan_from(from, index.parts_and_id()) {
            let rows = rows?;
            let ((keys, ids), mut until) = (index.keys_and_ids(&rows)?, from);
            for (row, id) in ids.enumerate().filter(|&(_, id)| id >= from) {
                entries.push_with(|out| {
                    [keys.get(row), &id.to_be_bytes()].iter().for_each(|part| out.extend_from_slice(part))
                });
                (until, filed) = (id + 1, filed + 1);
            }
            let is_last = until > from && !goes_on(filed)?;
            if is_last || entries.bytes() >= FILED_BYTES {
                let is_current = put(&std::mem::take(&mut entries), until);
                if is_last || !is_current {
                    return Ok(false);
                }
            }
        }
        Ok(put(&entries, self.next_offset()))
    }

    /// Gives whether all its rows have entries, after a while of seeing to that.
    pub(crate) fn file_to_walk(&self, index: &Index) -> Result<bool> {
        let mut inner = index.inner.lock();
        inner.locating.is_walked = true;
        match inner.locating.unfiled_from.filter(|&from| from < self.next_offset()) {
            None => Ok(true),
            Some(_) if !inner.has_no_retraction_from(self.next_offset()) => Ok(false),
            Some(_) => {
                drop(inner);
                let deadline = Instant::now() + READER_PATIENCE;
                self.file(index, |_| Ok(Instant::now() < deadline))
            }
        }
    }

    /// What the locator knows of `keys`, each of which has a row. The index must just have been [tended](Self::tend).
    pub fn locate(&self, index: &Index, keys: &Keys) -> Result<Located> {
        let inner = index.inner.lock();
        let Inner { table, locating: Locating { locator: Some(locator), unfiled_from, .. }, .. } = &*inner else {
            return Ok(Located::default());
        };
        let (mut halves, has_unfiled) = (Vec::with_capacity(keys.len()), unfiled_from.is_some());
        while halves.len() < keys.len() {
            for spot in locator.next_spots(keys.iter_from(halves.len())) {
                // A key that keeps changing is better loaded, since its entries can then cancel in the cache.
                let is_cached = !has_unfiled && table.is_cached(keys.get(halves.len()));
                halves.push(locator.find(spot).filter(|_| !is_cached));
            }
        }
        drop(inner);
        let mut ids = Vec::with_capacity(keys.len());
        for (row, half) in halves.into_iter().enumerate() {
            let id = half.map_or(Ok(None), |half| self.whole_id(half))?;
            ids.push(if id.is_none() && has_unfiled { self.tell_apart(index, keys.get(row))? } else { id });
        }
        Ok(Located { spared: LOOKUP * ids.iter().flatten().count() as u32, ids })
    }

    /// The row that has `key`, of the few that the locator cannot tell apart.
    fn tell_apart(&self, index: &Index, key: &[u8]) -> Result<Option<RowId>> {
        let mut ids = Vec::new();
        self.lookup(index, key, &mut ids)?;
        let rows = self.fetch(&ids, &index.parts_and_id())?;
        let (keys, ids) = index.keys_and_ids(&rows)?;
        Ok(ids.enumerate().find(|&(row, _)| keys.get(row) == key).map(|(_, id)| id))
    }
}
