//! An ordered multimap behind a write-back cache.
//!
//! Entries are grouped into partitions (a join key, a group) and sorted by key within each. While nothing has been
//! evicted the cache is the whole truth and the store is never read. After that, a small partition is loaded whole
//! when it is first scanned, and a large one is read by merging the store with its cached changes, so that one
//! operation never costs in proportion to the size of its partition.

mod partition;
mod stored;

use std::hash::BuildHasher;
use std::ops::Bound;

use foldhash::fast::RandomState;
use smallvec::SmallVec;

use self::partition::{Coverage, Name, Partition};
use crate::entries::Position;
use crate::entry::Entry;
use crate::memory::Meter;
use crate::{AHEAD, Direction, Evicted, Numbers, Space, same};
use freshet_types::key::Packed;
use freshet_types::{Result, error};

/// Keys that must be read from the store to be removed are read this many at a time.
const REMOVED_AT_ONCE: usize = if cfg!(test) { 5 } else { 8192 };

/// A partition's share of memory, with the slack of the list and the hash table that hold it.
const PARTITION_BYTES: usize = size_of::<Partition>() * 3 / 2;

/// About what a partition's gaps cost.
const GAPS_BYTES: usize = 256;

/// Maps `(partition, key)` to a value. No partition's name may be a prefix of another's.
pub struct Table {
    space: Space,
    hasher: RandomState,
    /// The slot of each cached partition.
    index: Numbers,
    slots: Vec<Partition>,
    free: Vec<u32>,
    dirty: Vec<u32>,
    /// The partitions that the store may hold though the cache does not.
    evicted: Evicted,
    has_written: bool,
    /// Whether its owner reads the store for itself.
    is_bypassed: bool,
    /// Whether a partition has no key but the empty one.
    is_by_name: bool,
    /// How many partitions to read ahead, going by the size of the last.
    read_together: usize,
    bytes: usize,
    meter: Meter,
}

impl Table {
    pub fn new(space: Space) -> Self {
        Self {
            hasher: RandomState::default(),
            index: Numbers::default(),
            slots: Vec::new(),
            free: Vec::new(),
            dirty: Vec::new(),
            evicted: Evicted::new(space.is_fresh()),
            has_written: !space.is_fresh(),
            is_bypassed: false,
            is_by_name: false,
            read_together: 0,
            bytes: 0,
            meter: space.meter(),
            space,
        }
    }

    /// One in which a partition has no key but the empty one. Nothing is then scanned, so its store may keep a
    /// [depot](crate::Store::keep_depot).
    pub fn by_name(space: Space) -> Self {
        Self { is_by_name: true, ..Self::new(space) }
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    pub fn cached_bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the store may hold any of its entries.
    pub fn has_written(&self) -> bool {
        self.has_written
    }

    pub fn must_evict(&self) -> bool {
        self.space.must_evict()
    }

    fn resize(&mut self, added: usize, freed: usize) {
        self.bytes = (self.bytes + added).saturating_sub(freed);
        self.meter.set(self.bytes);
    }

    #[inline]
    fn find(&self, name: &[u8]) -> Result<usize, u32> {
        let hash = self.hasher.hash_one(name) as u32;
        let found = self.index.find(hash, |slot| same(&self.slots[slot as usize].name, name));
        found.map(|slot| slot as usize).ok_or(hash)
    }

    /// Brings the first [`AHEAD`] of these partitions into the processor's cache, side by side and so much sooner.
    pub fn look_ahead<'a>(&self, names: impl Iterator<Item = &'a [u8]>) {
        if self.index.is_large() {
            let hashes: SmallVec<[_; AHEAD]> =
                names.take(AHEAD).map(|name| self.hasher.hash_one(name) as u32).collect();
            self.index.look_ahead(&hashes, |slot| {
                let Partition { name, entries, coverage, .. } = &self.slots[slot as usize];
                name.len() + usize::from(entries.last().is_some_and(|last| last.is_dirty)) + *coverage as usize
            });
        }
    }

    /// The slot of a partition, unless it is known to be empty.
    #[inline]
    fn existing(&mut self, name: &[u8]) -> Option<usize> {
        self.find(name).ok().or_else(|| self.evicted.may_have(name).then(|| self.slot(name)))
    }

    /// The same, with its entries cached unless they are too many.
    #[inline]
    fn loaded(&mut self, name: &[u8]) -> Result<Option<usize>> {
        let slot = self.existing(name);
        if let Some(slot) = slot.filter(|&slot| self.slots[slot].coverage == Coverage::Unknown) {
            self.load(&[slot])?;
        }
        Ok(slot)
    }

    #[inline]
    fn slot(&mut self, name: &[u8]) -> usize {
        self.find(name).unwrap_or_else(|hash| {
            let slot = self.free.pop().map_or(self.slots.len(), |slot| slot as usize);
            if slot == self.slots.len() {
                self.slots.push(Partition::default());
            }
            self.slots[slot].name = Name::new(name);
            self.slots[slot].coverage =
                if self.evicted.may_have(name) { Coverage::Unknown } else { Coverage::Complete };
            self.index.insert(hash, slot as u32);
            self.resize(PARTITION_BYTES + name.len(), 0);
            slot
        })
    }

    /// Frees the slot of a partition that has nothing to remember.
    fn release_if_empty(&mut self, slot: usize) {
        let partition = &mut self.slots[slot];
        if !partition.is_empty() {
            return;
        }
        let hash = self.hasher.hash_one(&*partition.name) as u32;
        if self.index.remove(hash, slot as u32) {
            let gaps = partition.absences.take().and_then(|own| own.gaps).map_or(0, |_| GAPS_BYTES);
            let freed = PARTITION_BYTES + gaps + std::mem::take(&mut partition.name).len();
            self.free.push(slot as u32);
            self.resize(0, freed);
        }
    }

    fn touch(&mut self, slot: usize) -> &mut Partition {
        if !std::mem::replace(&mut self.slots[slot].is_dirty, true) {
            self.dirty.push(slot as u32);
        }
        &mut self.slots[slot]
    }

    /// Where `key` is or belongs, having fetched it if the store may hold it.
    fn locate(&mut self, slot: usize, key: &[u8]) -> Result<Result<Position, Position>> {
        let partition = &mut self.slots[slot];
        let found = partition.entries.find(key);
        if let Err(position) = found
            && partition.coverage != Coverage::Complete
            && !partition.is_removed(key)
            && let Some(value) = self.space.get(&[&*partition.name, key].concat())?
        {
            let entry = Entry::clean(key, &value);
            let added = entry.footprint();
            partition.entries.insert(position, entry);
            self.resize(added, 0);
            return Ok(self.slots[slot].entries.find(key));
        }
        Ok(found)
    }

    fn insert_at(&mut self, slot: usize, position: Position, key: &[u8], value: [&[u8]; 2], may_be_stored: bool) {
        let partition = self.touch(slot);
        let freed = partition.restore(key);
        let entry = Entry::new(key, value, may_be_stored || freed.is_some());
        let added = entry.footprint();
        partition.entries.insert(position, entry);
        self.resize(added, freed.unwrap_or(0));
    }

    fn remove_at(&mut self, slot: usize, found: Result<Position, Position>, key: &[u8]) {
        let partition = self.touch(slot);
        let (mut is_stored, mut freed) = (partition.coverage != Coverage::Complete, 0);
        if let Ok(position) = found {
            partition.entries.remove(position, |entry| (is_stored, freed) = (entry.is_stored, entry.footprint()));
        }
        let added = if is_stored { partition.absences.get_or_insert_default().note_removed(key) } else { 0 };
        self.resize(added, freed);
        self.release_if_empty(slot);
    }

    pub fn get(&mut self, partition: &[u8], key: &[u8]) -> Result<Option<&[u8]>> {
        let slot = if self.is_by_name { self.loaded(partition)? } else { self.existing(partition) };
        let Some(slot) = slot else { return Ok(None) };
        Ok(self.locate(slot, key)?.ok().map(|position| self.slots[slot].entries.at(position).value()))
    }

    /// Never reads the store.
    pub fn put(&mut self, partition: &[u8], key: &[u8], value: &[u8]) {
        let slot = self.slot(partition);
        match self.slots[slot].entries.find(key) {
            Ok(position) => {
                let entry = self.touch(slot).entries.at(position);
                if entry.value().len() == value.len() {
                    return entry.value_mut().copy_from_slice(value);
                }
                let old = std::mem::replace(entry, Entry::new(key, [value, &[]], entry.is_stored));
                let added = entry.footprint();
                self.resize(added, old.footprint());
            }
            Err(position) => {
                let may_be_stored = self.slots[slot].coverage != Coverage::Complete;
                self.insert_at(slot, position, key, [value, &[]], may_be_stored);
            }
        }
    }

    /// Never reads the store.
    pub fn remove(&mut self, partition: &[u8], key: &[u8]) {
        if let Some(slot) = self.existing(partition) {
            self.remove_at(slot, self.slots[slot].entries.find(key), key);
        }
    }

    /// Removes a partition's entries from the key `from` on, for as long as `is_doomed` holds. It is asked once for each, in order.
    pub fn remove_while(&mut self, name: &[u8], from: &[u8], mut is_doomed: impl FnMut(&[u8]) -> bool) -> Result<()> {
        let Some(slot) = self.loaded(name)? else { return Ok(()) };
        if self.slots[slot].coverage == Coverage::Partial {
            return self.remove_stored_while(name, from, &mut is_doomed);
        }
        let (Partition { entries, absences, .. }, mut added, mut freed) = (&mut self.slots[slot], 0, 0);
        entries.drain_while(from, is_doomed, |entry| {
            freed += entry.footprint();
            if entry.is_stored {
                added += absences.get_or_insert_default().note_removed(entry.key());
            }
        });
        if added > 0 {
            self.touch(slot);
        }
        self.resize(added, freed);
        self.release_if_empty(slot);
        Ok(())
    }

    pub fn remove_partition(&mut self, name: &[u8]) -> Result<()> {
        self.remove_while(name, &[], |_| true)
    }

    fn remove_stored_while(
        &mut self,
        name: &[u8],
        from: &[u8],
        is_doomed: &mut dyn FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        let mut from = Bound::Included(from.to_vec());
        loop {
            let mut keys = Packed::default();
            self.scan(name, from.as_ref().map(Vec::as_slice), Direction::Forward, |key, _| {
                if !is_doomed(key) {
                    return Ok(false);
                }
                keys.push(key);
                Ok(keys.len() < REMOVED_AT_ONCE)
            })?;
            keys.iter().for_each(|key| self.remove(name, key));
            if keys.len() < REMOVED_AT_ONCE {
                return Ok(());
            }
            from = Bound::Excluded(keys.get(keys.len() - 1).to_vec());
        }
    }

    /// Adds `weight` to a counted entry and gives the new count. The entry is made with `payload` and removed when its
    /// count falls to zero or below. Its value is read by [`counted`](Self::counted).
    pub fn add(&mut self, partition: &[u8], key: &[u8], weight: i64, payload: &[u8]) -> Result<i64> {
        let slot = self.slot(partition);
        let found = self.locate(slot, key)?;
        let before = found.map_or(Ok(0), |at| Self::counted(self.slots[slot].entries.at(at).value()).map(|v| v.0))?;
        let count = before.saturating_add(weight);
        match found {
            _ if count <= 0 => self.remove_at(slot, found, key),
            Ok(at) => self.touch(slot).entries.at(at).value_mut()[..8].copy_from_slice(&count.to_le_bytes()),
            Err(at) => self.insert_at(slot, at, key, [&count.to_le_bytes(), payload], false),
        }
        Ok(count)
    }

    /// The count and the payload of an entry that [`add`](Self::add) made.
    #[inline]
    pub fn counted(value: &[u8]) -> Result<(i64, &[u8])> {
        let (count, payload) = value.split_first_chunk().ok_or_else(|| error!(DATA_CORRUPTED, "state is damaged"))?;
        Ok((i64::from_le_bytes(*count), payload))
    }

    /// Visits a partition's keys and values, from `from` onwards in `direction`, while `visit` gives true.
    pub fn scan(
        &mut self,
        partition: &[u8],
        from: Bound<&[u8]>,
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let Some(slot) = self.loaded(partition)? else { return Ok(()) };
        let partition = &self.slots[slot];
        if partition.coverage == Coverage::Partial {
            return self.scan_merged(slot, from, direction, &mut visit);
        }
        for entry in partition.entries.walk(from, direction) {
            if !visit(entry.key(), entry.value())? {
                break;
            }
        }
        Ok(())
    }

    /// Whether it has every entry in its cache.
    pub fn is_whole(&self) -> bool {
        self.evicted.is_empty()
    }

    pub fn is_cached(&self, partition: &[u8]) -> bool {
        self.find(partition).is_ok()
    }
}

#[cfg(test)]
mod tests;
