//! An ordered map of bytes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, PoisonError};

use freshet_types::Result;
use serde::{Deserialize, Serialize};

use crate::Gathered;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// The same for a key of one of several prefixes, whose place among them comes first.
pub type PrefixVisitor<'a> = dyn FnMut(usize, &[u8], &[u8]) -> Result<bool> + 'a;

/// Takes a key and its new value, or `None` to delete it.
pub type Writer<'a> = dyn FnMut(&[u8], Option<&[u8]>) -> Result<()> + 'a;

/// Gives changes to a writer.
pub type Fill<'a> = dyn FnMut(&mut Writer<'_>) -> Result<()> + 'a;

/// Makes changes that have been [set aside](Store::set_aside).
pub type Pending = Box<dyn FnOnce() -> Result<()> + Send>;

/// Less than this is not worth a file of its own.
pub const LEAST_SET_ASIDE_BYTES: usize = 32 << 10;

/// As [`Store::set_aside`], in memory.
pub fn hold_back(store: Arc<impl Store + ?Sized>, prefix: Vec<u8>, changes: Gathered) -> Pending {
    Box::new(move || {
        store.write_under(&prefix, true, &mut |write| {
            changes.write_to(|key, value| write(&[&prefix, key].concat(), value))
        })
    })
}

/// Writes are visible at once, and durable only through a checkpoint.
pub trait Store: Send + Sync + 'static {
    fn get_many(&self, keys: &[Vec<u8>]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Visits the keys in `from..to`.
    fn scan(&self, from: &[u8], to: &[u8], direction: Direction, visit: &mut Visitor<'_>) -> Result<()>;

    /// Visits the keys of each of some partitions of a [`Table`](crate::Table), given in ascending order.
    fn scan_each(&self, prefixes: &[Vec<u8>], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        scan_one_by_one(self, prefixes, visit)
    }

    /// Applies all that `fill` gives to its writer. After a failure any part of it may have been applied. `fill` may be
    /// run again, and must give the same.
    fn write(&self, fill: &mut Fill<'_>) -> Result<()>;

    fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()>;

    /// As [`write`](Self::write), of keys that start with `prefix`. With `may_stash` they are in no order, and will
    /// not be asked for soon.
    fn write_under(&self, _prefix: &[u8], _may_stash: bool, fill: &mut Fill<'_>) -> Result<()> {
        self.write(fill)
    }

    /// Whether it can *stash* changes: keep them as they come, and sort them only if one of them is asked for.
    fn can_stash(&self) -> bool {
        false
    }

    /// Says that the keys which start with `prefix` will only be asked for one by one, and that `coming` changes to them are about
    /// to be written. Gives whether it has a *depot* for them: a stash that it reads by key, and so need never sort.
    /// It gives false if that is too full for those changes, which should then be written in order.
    fn keep_depot(&self, _prefix: &[u8], _coming: usize) -> Result<bool> {
        Ok(false)
    }

    /// Takes changes to the keys after `prefix`, to be made later or never. One that can stash has them on its disk meanwhile,
    /// if they are [`LEAST_SET_ASIDE_BYTES`].
    fn set_aside(self: Arc<Self>, prefix: Vec<u8>, changes: Gathered) -> Result<Pending> {
        Ok(hold_back(self, prefix, changes))
    }

    /// Says that all keys that start with `prefix` are about to be deleted.
    fn drop_stashes(&self, _prefix: &[u8]) {}
}

pub fn scan_one_by_one(
    store: &(impl Store + ?Sized),
    prefixes: &[Vec<u8>],
    visit: &mut PrefixVisitor<'_>,
) -> Result<()> {
    prefixes.iter().enumerate().try_for_each(|(at, prefix)| {
        store.scan(prefix, &prefix_end(prefix), Direction::Forward, &mut |key, value| visit(at, key, value))
    })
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

#[derive(Default)]
pub(crate) struct MemoryStore(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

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

    fn write(&self, fill: &mut Fill<'_>) -> Result<()> {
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
