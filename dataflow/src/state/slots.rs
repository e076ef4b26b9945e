//! The bookkeeping of a decoded write-back cache: which slot of its owner's columns each key has, and what the store
//! knows of it. Misses are fetched a chunk at a time.
//!
//! In a windowed cache every key starts with its window's end, so a range of windows is a range of keys.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use freshet_state::{Direction, Evicted, Space, sort_by_bytes};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Result};
use freshet_window::End;

use super::{Fields, KeyIndex, sortable};

#[derive(Clone, Copy, Default)]
struct Status {
    is_dirty: bool,
    is_stored: bool,
    /// Whether it is in `Slots::changed`.
    is_listed: bool,
}

/// A key that was not cached.
pub struct Miss {
    /// Where it first is among the keys asked for.
    pub position: usize,
    pub slot: u32,
    pub stored: Option<Vec<u8>>,
}

pub struct Slots {
    space: Space,
    index: KeyIndex,
    status: Vec<Status>,
    is_windowed: bool,
    by_end: BTreeMap<End, Vec<u32>>,
    /// The last window of which the store may hold keys that the cache does not. Without windows, all keys have one.
    cold_until: Option<End>,
    /// The last window of which the store may hold any.
    stored_until: Option<End>,
    /// Not kept of windows, whose keys would fill it long after they had gone, nor of a depot, which knows its own.
    evicted: Evicted,
    /// Every dirty slot, and some that have been freed since they were.
    changed: Vec<u32>,
}

impl Slots {
    pub fn open(space: Space, is_windowed: bool) -> Result<Self> {
        let mut last = None;
        if !space.is_fresh() && !is_windowed && space.keep_depot(0)? {
            last = Some(0);
        } else if !space.is_fresh() {
            space.scan(&[], None, Direction::Backward, |key, _| {
                last = Some(if is_windowed { Fields(key).number()? } else { 0 });
                Ok(false)
            })?;
        }
        let (index, status, by_end, changed) = Default::default();
        let evicted = Evicted::new(last.is_none() && !is_windowed);
        Ok(Self { space, index, status, is_windowed, by_end, cold_until: last, stored_until: last, evicted, changed })
    }

    pub fn space(&self) -> &Space {
        &self.space
    }

    /// How long the owner's columns must be.
    pub fn capacity(&self) -> usize {
        self.index.capacity()
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.status.len() * 12 + self.by_end.len() * 64
    }

    #[inline]
    pub fn key(&self, slot: u32) -> &[u8] {
        self.index.key(slot)
    }

    #[inline]
    pub fn end(&self, slot: u32) -> End {
        if self.is_windowed { Fields(self.key(slot)).number().unwrap_or(0) } else { 0 }
    }

    /// The slot of each key, and the slots that the owner must fill.
    pub fn resolve(&mut self, keys: &Packed) -> Result<(Vec<u32>, Vec<Miss>)> {
        let mut misses = Vec::new();
        let slots = self.index.intern_all(keys, |position, slot| misses.push(Miss { position, slot, stored: None }));
        self.status.resize(self.index.capacity(), Status::default());
        if self.is_windowed {
            for miss in &misses {
                self.by_end.entry(self.end(miss.slot)).or_default().push(miss.slot);
            }
        }
        if self.cold_until.is_some() && !misses.is_empty() {
            let is_cold = |slot| self.is_cold(self.end(slot)) && self.evicted.may_have(self.key(slot));
            let cold: Vec<_> = misses.iter_mut().filter(|miss| is_cold(miss.slot)).collect();
            let found = self.space.get_many(&cold.iter().map(|miss| keys.get(miss.position)).collect::<Vec<_>>())?;
            for (miss, stored) in cold.into_iter().zip(found) {
                self.status[miss.slot as usize].is_stored = stored.is_some();
                miss.stored = stored;
            }
        }
        Ok((slots, misses))
    }

    #[inline]
    pub fn mark_dirty(&mut self, slot: u32) {
        let status = &mut self.status[slot as usize];
        status.is_dirty = true;
        if !std::mem::replace(&mut status.is_listed, true) {
            self.changed.push(slot);
        }
    }

    /// Deletes single keys.
    pub fn release(&mut self, slots: &[u32]) -> Result<()> {
        let stored = || slots.iter().filter(|&&slot| self.status[slot as usize].is_stored);
        if stored().next().is_some() {
            self.space.write_or_stash(self.may_stash(0)?, |write| {
                stored().try_for_each(|&slot| write(self.key(slot), None))
            })?;
        }
        if self.is_windowed {
            let (ends, gone): (BTreeSet<_>, BTreeSet<_>) = slots.iter().map(|&slot| (self.end(slot), slot)).unzip();
            for end in ends {
                self.by_end.entry(end).or_default().retain(|slot| !gone.contains(slot));
            }
        }
        slots.iter().for_each(|&slot| self.forget(slot));
        Ok(())
    }

    fn forget(&mut self, slot: u32) {
        let status = &mut self.status[slot as usize];
        (status.is_dirty, status.is_stored) = (false, false);
        self.index.remove(slot);
    }

    /// Whether the store may hold keys of windows from `end` on that the cache does not.
    pub fn is_cold(&self, end: End) -> bool {
        Some(end) <= self.cold_until
    }

    /// Whether the store may hold any keys of windows from `end` on.
    pub fn is_stored(&self, end: End) -> bool {
        Some(end) <= self.stored_until
    }

    /// The cached keys of some windows, in order.
    pub fn cached_keys(&self, ends: Range<End>) -> Packed {
        let mut keys = Packed::default();
        for slots in self.by_end.range(ends).map(|(_, slots)| slots) {
            let mut window = slots.clone();
            sort_by_bytes(&mut window, |slot| self.key(slot));
            window.into_iter().for_each(|slot| keys.push(self.key(slot)));
        }
        keys
    }

    /// A chunk of the stored keys from `from` on, of windows before `until`. Moves `from` past them.
    pub fn stored_keys(&self, from: &mut Vec<u8>, until: End) -> Result<Packed> {
        let mut keys = Packed::default();
        self.space.scan(from, Some(&sortable(until)), Direction::Forward, |key, _| {
            keys.push(key);
            Ok(keys.len() < BATCH_ROWS)
        })?;
        if let Some(last) = keys.iter().next_back() {
            *from = [last, &[0]].concat();
        }
        Ok(keys)
    }

    /// The first window from `from` on that has a key.
    pub fn next_end(&self, from: End) -> Result<Option<End>> {
        let mut stored = None;
        if self.is_cold(from) {
            self.space.scan(&sortable(from), None, Direction::Forward, |key, _| {
                stored = Some(Fields(key).number()?);
                Ok(false)
            })?;
        }
        Ok(self.by_end.range(from..).next().map(|(&end, _)| end).into_iter().chain(stored).min())
    }

    /// Deletes some windows, and gives the slots that they had.
    pub fn release_windows(&mut self, ends: Range<End>) -> Result<Vec<u32>> {
        let mut from = sortable(ends.start).to_vec();
        if self.is_stored(ends.start) {
            while let keys = self.stored_keys(&mut from, ends.end)?
                && !keys.is_empty()
            {
                self.space.write(keys.iter().map(|key| (key, None::<&[u8]>)))?;
            }
        }
        let slots: Vec<_> = self.by_end.extract_if(ends, |_, _| true).flat_map(|(_, slots)| slots).collect();
        slots.iter().for_each(|&slot| self.forget(slot));
        Ok(slots)
    }

    /// Stores what `save` appends for each changed slot.
    pub fn flush(&mut self, save: impl Fn(u32, &mut Vec<u8>)) -> Result<()> {
        self.flush_some(&mut { usize::MAX }, save)
    }

    /// The same for as many as `allowance` says, which are taken off it.
    pub fn flush_some(&mut self, allowance: &mut usize, save: impl Fn(u32, &mut Vec<u8>)) -> Result<()> {
        let first = self.changed.len().saturating_sub(*allowance);
        *allowance -= self.changed.len() - first;
        let may_stash = self.may_stash(self.changed.len())?;
        let mut dirty = self.changed[first..].to_vec();
        dirty.retain(|&slot| self.status[slot as usize].is_dirty);
        if !may_stash {
            sort_by_bytes(&mut dirty, |slot| self.key(slot));
        }
        if let Some(&last) = dirty.last() {
            self.stored_until = self.stored_until.max(Some(self.end(last)));
            let mut value = Vec::new();
            self.space.write_or_stash(may_stash, |write| {
                dirty.iter().try_for_each(|&slot| {
                    value.clear();
                    save(slot, &mut value);
                    write(self.key(slot), Some(&value))
                })
            })?;
        }
        for slot in self.changed.drain(first..) {
            let status = &mut self.status[slot as usize];
            *status = Status { is_stored: status.is_stored || status.is_dirty, ..Status::default() };
        }
        Ok(())
    }

    /// Whether `coming` changes may be written in any order. Never with windows, which are read by range.
    fn may_stash(&self, coming: usize) -> Result<bool> {
        let is_whole = self.evicted.is_empty() && !self.space.must_evict();
        Ok(!self.is_windowed && self.space.can_stash() && (is_whole || self.space.keep_depot(coming)?))
    }

    /// Forgets every slot. They must have been flushed.
    pub fn clear(&mut self) {
        let stored = (0..self.status.len()).filter(|&slot| self.status[slot].is_stored);
        // If no depot can be made, reads merge the stash, and report what is wrong.
        if self.len() > 0 && !self.is_windowed && self.space.keep_depot(0).unwrap_or(false) {
            self.evicted = Evicted::new(false);
        }
        self.evicted.add(stored.map(|slot| self.index.key(slot as u32)), self.space.account());
        (self.index, self.status, self.by_end, self.changed) = Default::default();
        self.cold_until = self.stored_until;
    }
}
