//! State that may outgrow memory: operators' groups and rows, and key indexes.
//!
//! A [`Store`] is an ordered map of bytes, RocksDB in the server. Each owner has a [`Space`], a range of its keys, and
//! works on it through a write-back cache, usually a [`Table`]. The store is consistent only after every owner has
//! flushed, which is when a checkpoint copies it.

mod entries;
mod evicted;
mod gap;
mod table;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, PoisonError};

pub use evicted::Evicted;
pub use table::Table;

use crate::Result;
use crate::memory::{Account, Budget, Meter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl Direction {
    /// Shows `visit` the entries that `scan` gives, as changed by `newer`. Both run in this direction. A newer key with
    /// no value is deleted.
    pub fn overlay<'a>(
        self,
        newer: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        scan: impl FnOnce(&mut Visitor<'_>) -> Result<()>,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let (mut newer, mut goes_on) = (newer.peekable(), true);
        scan(&mut |key, value| {
            let is_due = |(other, _): &(&[u8], _)| if self == Self::Forward { *other <= key } else { *other >= key };
            let mut is_replaced = false;
            while goes_on && let Some((other, value)) = newer.next_if(is_due) {
                is_replaced = other == key;
                goes_on = value.map_or(Ok(true), |value| visit(other, value))?;
            }
            if goes_on && !is_replaced {
                goes_on = visit(key, value)?;
            }
            Ok(goes_on)
        })?;
        while goes_on && let Some((key, value)) = newer.next() {
            goes_on = value.map_or(Ok(true), |value| visit(key, value))?;
        }
        Ok(())
    }
}

/// Sees a key and its value, and says whether to go on.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> Result<bool> + 'a;

/// Takes a key and its new value, or `None` to delete it.
pub type Writer<'a> = dyn FnMut(&[u8], Option<&[u8]>) -> Result<()> + 'a;

/// Writes are visible at once, and durable only through a checkpoint.
pub trait Store: Send + Sync {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Visits the keys in `from..to`.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()>;

    /// Applies all that `fill` gives to its writer. After a failure any part of it may have been applied. `fill` may be
    /// run again, and must give the same.
    fn write(&self, fill: &mut dyn FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()>;

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()>;
}

/// The least byte string above all that start with `prefix`, which must not be all 0xff.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while let Some(last) = end.pop() {
        if last < u8::MAX {
            end.push(last + 1);
            break;
        }
    }
    end
}

/// Sorts numbers by their keys, which are scattered in memory: by their first 16 bytes, then the ties by the next.
pub fn sort_by_bytes<'a>(numbers: &mut [u32], key: impl Fn(u32) -> &'a [u8]) {
    const FEW: usize = 8;
    let mut unsorted = vec![(0..numbers.len(), 0)];
    let mut heads = Vec::new();
    while let Some((range, depth)) = unsorted.pop() {
        let (mut start, numbers, mut is_any_longer) = (range.start, &mut numbers[range], false);
        heads.clear();
        heads.extend(numbers.iter().map(|&number| {
            let (mut head, rest) = ([0; 16], key(number).get(depth..).unwrap_or_default());
            head[..rest.len().min(16)].copy_from_slice(&rest[..rest.len().min(16)]);
            is_any_longer |= rest.len() > 16;
            let head = u128::from_be_bytes(head);
            ([(head >> 64) as u64, head as u64], number)
        }));
        heads.sort_unstable_by_key(|head| head.0);
        for ties in heads.chunk_by_mut(|a, b| a.0 == b.0) {
            if ties.len() > FEW && is_any_longer {
                unsorted.push((start..start + ties.len(), depth + 16));
            } else {
                ties.sort_unstable_by_key(|tie| key(tie.1));
            }
            start += ties.len();
        }
        numbers.iter_mut().zip(&heads).for_each(|(number, head)| *number = head.1);
    }
}

/// The keys of a store that start with one prefix. Its methods take and give keys without it.
#[derive(Clone)]
pub struct Space {
    store: Arc<dyn Store>,
    prefix: Vec<u8>,
    is_fresh: bool,
    account: Arc<Account>,
}

impl Space {
    pub fn new(store: Arc<dyn Store>, prefix: Vec<u8>, is_fresh: bool, account: Arc<Account>) -> Self {
        Self { store, prefix, is_fresh, account }
    }

    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryStore::default()), vec![0], true, Budget::new(usize::MAX).account())
    }

    /// The same keys, as the next run of the server would find them.
    pub fn reopened(&self) -> Self {
        Self { is_fresh: false, ..self.clone() }
    }

    /// A part of this space. A space that has children holds no keys of its own.
    pub fn child(&self, number: u16) -> Self {
        Self { prefix: self.key(&number.to_be_bytes()), ..self.clone() }
    }

    /// Whether it was empty when it was handed out, so that a cache that has never evicted need not ask it.
    pub fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    /// Where a cache in front of this space reports its size.
    pub fn reserve(&self, bytes: usize) -> Option<crate::memory::Reservation> {
        self.account.reserve(bytes)
    }

    pub fn meter(&self) -> Meter {
        self.account.meter()
    }

    /// Whether the caches in front of this space, its parent and its children should be emptied.
    pub fn must_evict(&self) -> bool {
        self.account.must_evict()
    }

    fn key(&self, key: &[u8]) -> Vec<u8> {
        [&self.prefix, key].concat()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.get_many(&[key])?.pop().flatten())
    }

    pub fn get_many(&self, keys: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        self.store.get_many(&keys.iter().map(|key| self.key(key)).collect::<Vec<_>>())
    }

    /// Visits the keys in `from..to`; with no `to`, up to the last.
    pub fn scan(
        &self,
        from: &[u8],
        to: Option<&[u8]>,
        direction: Direction,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let (from, to) = (self.key(from), to.map_or_else(|| prefix_end(&self.prefix), |to| self.key(to)));
        if from >= to {
            return Ok(());
        }
        self.store.scan(&from, &to, direction, &mut |key, value| visit(&key[self.prefix.len()..], value))
    }

    /// Stores each value under its key, or deletes the key if there is none. Ascending keys are the quickest.
    pub fn write<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        changes: impl IntoIterator<Item = (K, Option<V>), IntoIter: Clone>,
    ) -> Result<()> {
        let changes = changes.into_iter();
        self.write_with(|write| {
            changes.clone().try_for_each(|(key, value)| write(key.as_ref(), value.as_ref().map(V::as_ref)))
        })
    }

    /// As [`write`](Self::write), for a caller that encodes into a buffer of its own. `fill` may be run twice.
    pub fn write_with(&self, mut fill: impl FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        let mut whole = self.prefix.clone();
        self.store.write(&mut |write| {
            fill(&mut |key, value| {
                whole.truncate(self.prefix.len());
                whole.extend_from_slice(key);
                write(&whole, value)
            })
        })
    }

    pub fn clear(&self) -> Result<()> {
        let mut is_empty = true;
        self.scan(&[], None, Direction::Forward, |_, _| {
            is_empty = false;
            Ok(false)
        })?;
        // Range deletions slow every later read, so none is spent on an empty range.
        if is_empty { Ok(()) } else { self.store.delete_range(&self.prefix, &prefix_end(&self.prefix)) }
    }
}

#[derive(Default)]
struct MemoryStore(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

impl MemoryStore {
    fn map(&self) -> std::sync::MutexGuard<'_, BTreeMap<Vec<u8>, Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for MemoryStore {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>> {
        Ok(keys.iter().map(|key| self.map().get(key).cloned()).collect())
    }

    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()> {
        let mut range = (Bound::Included(from.to_vec()), Bound::Excluded(to.to_vec()));
        loop {
            // The lock is not held during a visit, which may use the store too.
            let next = {
                let map = self.map();
                let mut rest = map.range(range.clone());
                let next = if direction == Direction::Forward { rest.next() } else { rest.next_back() };
                next.map(|(key, value)| (key.clone(), value.clone()))
            };
            let Some((key, value)) = next else { return Ok(()) };
            if !visit(&key, &value)? {
                return Ok(());
            }
            *(if direction == Direction::Forward { &mut range.0 } else { &mut range.1 }) = Bound::Excluded(key);
        }
    }

    fn write(&self, fill: &mut dyn FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        fill(&mut |key, value| {
            match value {
                Some(value) => self.map().insert(key.to_vec(), value.to_vec()),
                None => self.map().remove(key),
            };
            Ok(())
        })
    }

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.map().retain(|key, _| !(from..to).contains(&key.as_slice()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_keys_that_share_long_prefixes_or_differ_only_in_length() {
        let key = |n: u32| [vec![0; (n * 7 % 50) as usize], vec![(n * 31 % 3) as u8; (n % 4) as usize]].concat();
        let (keys, mut numbers) = (Vec::from_iter((0..500).map(key)), Vec::from_iter(0..500));
        sort_by_bytes(&mut numbers, |number| &keys[number as usize]);
        assert!(numbers.is_sorted_by_key(|&number| &keys[number as usize]));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..500));
    }
}
