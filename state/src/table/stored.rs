//! How a table reads from its store, and writes to it.

use std::ops::Bound;

use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Result};

use super::partition::{Absences, Coverage, Partition};
use super::{GAPS_BYTES, Table};
use crate::entry::Entry;
use crate::gap::Edge;
use crate::{AHEAD, Direction, Evicted, Visitor, prefix_end, sort_by_bytes};

/// A partition with more stored entries than this is not loaded whole.
const LOADED_ENTRIES: usize = 128;

/// About how much is read ahead at once.
const READ_TOGETHER_BYTES: usize = 4 << 20;

impl Table {
    /// Reads these partitions from the store in one pass, which is much quicker than one by one. They ascend.
    pub fn prefetch(&mut self, partitions: &[&[u8]]) -> Result<()> {
        let mut slots: Vec<_> = partitions.iter().filter_map(|name| self.existing(name)).collect();
        slots.retain(|&slot| self.slots[slot].coverage == Coverage::Unknown);
        slots.dedup();
        self.load(&slots)
    }

    /// Makes the first [`AHEAD`] of these partitions quick to read, as [`look_ahead`](Self::look_ahead) does. If any must come from the
    /// store, many more are read with it.
    pub fn read_ahead<'a>(&mut self, names: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()> {
        self.look_ahead(names.clone());
        let is_cold = |name: &[u8]| {
            self.find(name)
                .map_or_else(|_| self.evicted.may_have(name), |slot| self.slots[slot].coverage == Coverage::Unknown)
        };
        if self.is_whole() || !names.clone().take(AHEAD).any(is_cold) {
            return Ok(());
        }
        let (mut names, before) = (Vec::from_iter(names.take(self.read_together.max(AHEAD))), self.bytes);
        names.sort_unstable();
        self.prefetch(&names)?;
        let fitting = READ_TOGETHER_BYTES / ((self.bytes - before) / names.len()).max(1);
        self.read_together = fitting.min(4 * self.read_together.max(AHEAD)).min(BATCH_ROWS);
        Ok(())
    }

    /// To be called for each of `names` in turn.
    #[inline]
    pub fn read_ahead_of(&mut self, names: &Packed, at: usize) -> Result<()> {
        if at.is_multiple_of(AHEAD) { self.read_ahead((at..names.len()).map(|at| names.get(at))) } else { Ok(()) }
    }

    /// The entries of each partition, or more than are loaded.
    fn stored(&self, names: &[&[u8]]) -> Result<Vec<Vec<Entry>>> {
        if self.is_by_name {
            self.space.keep_depot(0)?;
            let entries = |value: Option<Vec<u8>>| Vec::from_iter(value.map(|value| Entry::clean(&[], &value)));
            return Ok(self.space.get_many(names)?.into_iter().map(entries).collect());
        }
        let mut stored: Vec<_> = names.iter().map(|_| Vec::new()).collect();
        self.space.scan_each(names, &mut |at, key, value| {
            stored[at].push(Entry::clean(key, value));
            Ok(stored[at].len() <= LOADED_ENTRIES)
        })?;
        Ok(stored)
    }

    pub(super) fn load(&mut self, slots: &[usize]) -> Result<()> {
        let names: Vec<_> = slots.iter().map(|&slot| &self.slots[slot].name[..]).collect();
        let (stored, mut added) = (self.stored(&names)?, 0);
        for (&slot, stored) in slots.iter().zip(stored) {
            let partition = &mut self.slots[slot];
            if stored.len() > LOADED_ENTRIES {
                partition.coverage = Coverage::Partial;
                continue;
            }
            partition.coverage = Coverage::Complete;
            for entry in stored {
                if let Err(position) = partition.entries.find(entry.key())
                    && !partition.is_removed(entry.key())
                {
                    added += entry.footprint();
                    partition.entries.insert(position, entry);
                }
            }
        }
        self.resize(added, 0);
        Ok(())
    }

    pub(super) fn scan_merged(
        &mut self,
        slot: usize,
        from: Bound<&[u8]>,
        direction: Direction,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        if self.slots[slot].absences.as_ref().is_none_or(|own| own.gaps.is_none()) {
            self.resize(GAPS_BYTES, 0);
        }
        let Partition { name, entries, absences, .. } = &mut self.slots[slot];
        let Absences { removed, gaps } = &mut **absences.get_or_insert_default();
        let (name, end, is_forward): (&[u8], _, _) = (name, prefix_end(name), direction == Direction::Forward);
        let mut range = Edge::Before(name.to_vec())..if end.is_empty() { Edge::End } else { Edge::Before(end) };
        if let Bound::Included(key) | Bound::Excluded(key) = from {
            let (key, is_after) = ([name, key].concat(), is_forward == matches!(from, Bound::Excluded(_)));
            let edge = if is_after { Edge::after(&key) } else { Edge::Before(key) };
            *(if is_forward { &mut range.start } else { &mut range.end }) = edge;
        }
        let cached = entries.walk(from, direction).map(|entry| (entry.key(), Some(entry.value())));
        let (gap, is_removed) = (&mut gaps.get_or_insert_default()[direction as usize], |key: &[u8]| removed.has(key));
        let stored = |visit: &mut Visitor<'_>| {
            let mut visit = |key: &[u8], value: &[u8]| visit(&key[name.len()..], value);
            gap.scan(&self.space, range, direction, |key| is_removed(&key[name.len()..]), &mut visit)
        };
        // Removed keys go through the overlay, so that a cached entry can end the scan before a long run of them.
        direction.overlay(cached, stored, &mut |key, value| Ok(is_removed(key) || visit(key, value)?))
    }

    /// Writes every change to the store. After a failure the changes are still held, and it can be tried again.
    pub fn flush(&mut self) -> Result<()> {
        self.flush_from(0, self.may_stash())
    }

    /// As [`flush`](Self::flush), for an owner that will then read the store.
    pub fn flush_to_read(&mut self) -> Result<()> {
        self.is_bypassed = true;
        self.flush()
    }

    fn may_stash(&self) -> bool {
        self.evicted.is_empty() && !self.is_bypassed && self.space.can_stash()
    }

    /// Writes the changes to some partitions, and takes their number of entries off `allowance`. It leaves none of the
    /// allowance unless it has written all.
    pub fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        let mut first = self.dirty.len();
        while first > 0 && *allowance > 0 {
            first -= 1;
            *allowance = allowance.saturating_sub(self.slots[self.dirty[first] as usize].count_changes());
        }
        self.flush_from(first, self.may_stash())
    }

    /// Writes the partitions in `dirty` from the `first` on.
    fn flush_from(&mut self, first: usize, may_stash: bool) -> Result<()> {
        if first == self.dirty.len() {
            return Ok(());
        }
        self.has_written = true;
        let may_stash = may_stash || (self.is_by_name && self.space.keep_depot(self.dirty.len())?);
        if !may_stash {
            sort_by_bytes(&mut self.dirty[first..], |slot| &self.slots[slot as usize].name);
        }
        let mut whole = Vec::new();
        self.space.write_or_stash(may_stash, |write| {
            let mut rest = &self.dirty[first..];
            while !rest.is_empty() {
                let mut changes = 0;
                let is_enough = |&slot: &u32| {
                    changes += self.slots[slot as usize].look_at_changes();
                    changes >= 4 * AHEAD
                };
                let count = rest.iter().position(is_enough).map_or(rest.len(), |last| last + 1);
                for &slot in rest.split_off(..count).unwrap_or_default() {
                    self.slots[slot as usize].write_changes(|key, value| {
                        whole.clear();
                        key.iter().for_each(|part| whole.extend_from_slice(part));
                        write(&whole, value)
                    })?;
                }
            }
            Ok(())
        })?;
        for slot in self.dirty.split_off(first) {
            let freed = self.slots[slot as usize].mark_clean();
            self.resize(0, freed);
            self.release_if_empty(slot as usize);
        }
        Ok(())
    }

    /// Flushes, and empties the cache.
    pub fn evict(&mut self) -> Result<()> {
        self.flush_from(0, false)?;
        if !self.slots.is_empty() {
            // A depot knows its own keys.
            if self.is_by_name && self.space.keep_depot(0)? {
                self.evicted = Evicted::new(false);
            }
            let held = self.slots.iter().filter(|partition| !partition.entries.is_empty());
            self.evicted.add(held.map(|partition| &partition.name[..]), self.space.account());
            (self.index, self.slots, self.free) = Default::default();
            self.resize(0, self.bytes);
        }
        Ok(())
    }

    /// Writes many keys with empty values straight to the store, which takes a fraction of the time and memory. Each is
    /// the name of a partition and then a key in it, and is not in the table yet.
    pub fn put_all(&mut self, keys: &Packed) -> Result<()> {
        self.evict()?;
        (self.has_written, self.evicted) = (true, Evicted::new(false));
        let mut order: Vec<_> = (0..keys.len() as u32).collect();
        sort_by_bytes(&mut order, |at| keys.get(at as usize));
        self.space.write_with(|write| order.iter().try_for_each(|at| write(keys.get(*at as usize), Some(&[]))))
    }

    /// Removes every entry.
    pub fn clear(&mut self) -> Result<()> {
        self.space.clear()?;
        *self = Self { evicted: Evicted::new(true), is_by_name: self.is_by_name, ..Self::new(self.space.clone()) };
        Ok(())
    }
}
