//! Finds the rows that a derived stream retracts without asking the store, once their index has outgrown its cache.
//!
//! A [`Locator`] has the low half of the id of every entry, and is kept in memory only. It is filled by a scan of the index once
//! lookups have cost about as much as that. When it is full it is dropped, and the count starts again.

use std::time::Duration;

use freshet_state::{Direction, Locator};
use freshet_types::{BATCH_ROWS, Result};

use super::{Index, Keys};
use crate::column::damaged;
use crate::part::RowId;

/// About how long it takes to find a key in a large index that is not in memory, and how many entries are scanned in that time.
const LOOKUP: Duration = Duration::from_micros(20);
const SCANNED_PER_LOOKUP: u64 = 24;

#[derive(Default)]
pub(super) struct Locating {
    locator: Option<Locator>,
    /// Whether the cache has ever been emptied for want of memory.
    pub has_evicted: bool,
    /// Those that the store has been left with, since a locator was last made.
    lookups: u64,
    /// How many scans in a row have given no locator.
    failures: u32,
}

#[derive(Default)]
pub struct Located {
    /// For each key, or for none: the low half of its row's id, if that is sure to be its only row.
    pub halves: Vec<Option<u32>>,
    /// About how long the store would have taken.
    pub spared: Duration,
}

impl Locating {
    pub fn insert(&mut self, key: &[u8], id: RowId) {
        self.locator.take_if(|locator| !locator.insert(key, id as u32));
    }

    pub fn remove(&mut self, key: &[u8], id: RowId) {
        self.locator.iter_mut().for_each(|locator| locator.remove(key, id as u32));
    }
}

impl Index {
    /// Each of the `count` keys must have an entry, of which there are `rows`. The caller is the index's only writer.
    pub fn locate(&self, keys: &Keys, count: usize, rows: u64, check: &dyn Fn() -> Result<()>) -> Result<Located> {
        let mut inner = self.inner.lock();
        if inner.locating.locator.is_none() {
            inner.locating.lookups += if inner.locating.has_evicted { count as u64 } else { 0 };
            if (inner.locating.lookups * SCANNED_PER_LOOKUP) >> inner.locating.failures <= rows {
                return Ok(Located::default());
            }
            inner.locating.lookups = 0;
            let Some(empty) = Locator::for_keys(rows as usize, &self.space) else { return Ok(Located::default()) };
            inner.table.flush_to_read()?;
            drop(inner);
            let locator = self.fill(empty, check)?;
            inner = self.inner.lock();
            let failures = if locator.is_some() { 0 } else { (inner.locating.failures + 2).min(u64::BITS - 1) };
            inner.locating = Locating { locator, failures, ..inner.locating };
        }
        let Some(locator) = &inner.locating.locator else { return Ok(Located::default()) };
        // A key that keeps changing is better loaded, since its entries can then cancel in the cache.
        let cold = (0..count).map(|row| Some(keys.get(row)).filter(|key| !inner.table.is_cached(key)));
        let halves: Vec<_> = cold.map(|key| locator.find(key?)).collect();
        Ok(Located { spared: LOOKUP * halves.iter().flatten().count() as u32, halves })
    }

    fn fill(&self, mut locator: Locator, check: &dyn Fn() -> Result<()>) -> Result<Option<Locator>> {
        let (mut has_room, mut count) = (true, 0usize);
        self.space.scan(&[], None, Direction::Forward, |entry, _| {
            let (key, id) = entry.split_last_chunk().ok_or_else(damaged)?;
            (has_room, count) = (locator.insert(key, RowId::from_be_bytes(*id) as u32), count + 1);
            if count.is_multiple_of(BATCH_ROWS) { check().map(|()| has_room) } else { Ok(has_room) }
        })?;
        Ok(has_room.then_some(locator))
    }
}
