//! One owner's part of a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use freshet_types::Result;

use crate::Gathered;
use crate::memory::{Account, Budget, Meter, Reservation};
use crate::store::{Direction, MemoryStore, Pending, PrefixVisitor, Store, Writer, prefix_end};

/// The keys of a store that start with one prefix. Its methods take and give keys without it.
#[derive(Clone)]
pub struct Space {
    store: Arc<dyn Store>,
    prefix: Vec<u8>,
    is_fresh: bool,
    /// Shared with its parent and its children.
    has_unmatched: Arc<AtomicBool>,
    account: Arc<Account>,
}

impl Space {
    pub fn new(store: Arc<dyn Store>, prefix: Vec<u8>, is_fresh: bool, account: Arc<Account>) -> Self {
        Self { store, prefix, is_fresh, has_unmatched: Arc::default(), account }
    }

    pub fn in_memory() -> Self {
        Self::in_memory_within(usize::MAX)
    }

    /// Its caches have a budget of `limit` bytes.
    pub fn in_memory_within(limit: usize) -> Self {
        Self::new(Arc::new(MemoryStore::default()), vec![0], true, Budget::new(limit).account())
    }

    /// The same keys, as the next run of the server would find them.
    pub fn reopened(&self) -> Self {
        Self { is_fresh: false, ..self.clone() }
    }

    /// The same keys of another store, with the same account.
    pub fn over(&self, store: Arc<dyn Store>) -> Self {
        Self { store, ..self.clone() }
    }

    /// A part of this space. A space that has children holds no keys of its own.
    pub fn child(&self, number: u16) -> Self {
        self.descendant(&number.to_be_bytes())
    }

    /// The part whose keys start with `path`, as a child's or a grandchild's do.
    pub fn descendant(&self, path: &[u8]) -> Self {
        Self { prefix: self.key(path), ..self.clone() }
    }

    /// Whether it was empty when it was handed out, so that a cache that has never evicted need not ask it.
    pub fn is_fresh(&self) -> bool {
        self.is_fresh
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// Fails with 53200 if this much cannot be in memory at once.
    pub fn check_fits(&self, bytes: usize) -> Result<()> {
        self.account.check_fits(bytes)
    }

    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.account.reserve(bytes)
    }

    pub fn reserve_spare(&self, bytes: usize) -> Option<Reservation> {
        self.account.reserve_spare(bytes)
    }

    /// Where a cache in front of this space reports its size.
    pub fn meter(&self) -> Meter {
        self.account.meter()
    }

    /// Whether the caches in front of this space, its parent and its children should be emptied.
    pub fn must_evict(&self) -> bool {
        self.account.must_evict()
    }

    /// As [`Account::set_guest`].
    pub fn set_guest(&self, is_guest: bool) {
        self.account.set_guest(is_guest);
    }

    /// Notes that something was to be taken out that was not there. Only the space's owner knows whether that is a fault.
    pub fn note_unmatched(&self) {
        self.has_unmatched.store(true, Relaxed);
    }

    /// Whether that has happened since this was last asked.
    pub fn take_unmatched(&self) -> bool {
        self.has_unmatched.swap(false, Relaxed)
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

    /// As [`Store::scan_each`]. The keys are given without their partition's name.
    pub(crate) fn scan_each(&self, names: &[&[u8]], visit: &mut PrefixVisitor<'_>) -> Result<()> {
        let prefixes: Vec<_> = names.iter().map(|name| self.key(name)).collect();
        self.store.scan_each(&prefixes, &mut |at, key, value| visit(at, &key[prefixes[at].len()..], value))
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
    pub fn write_with(&self, fill: impl FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        self.write_or_stash(false, fill)
    }

    /// Whether the store can [stash](Store::can_stash) the changes of a cache that has all of the space's keys.
    pub fn can_stash(&self) -> bool {
        self.store.can_stash()
    }

    /// As [`Store::keep_depot`].
    pub fn keep_depot(&self, coming: usize) -> Result<bool> {
        self.store.keep_depot(&self.prefix, coming)
    }

    /// As [`write_with`](Self::write_with). With `may_stash` the order of the keys does not matter.
    pub fn write_or_stash(&self, may_stash: bool, mut fill: impl FnMut(&mut Writer<'_>) -> Result<()>) -> Result<()> {
        let mut whole = self.prefix.clone();
        self.store.write_under(&self.prefix, may_stash, &mut |write| {
            fill(&mut |key, value| {
                whole.truncate(self.prefix.len());
                whole.extend_from_slice(key);
                write(&whole, value)
            })
        })
    }

    /// As [`Store::set_aside`].
    pub fn set_aside(&self, changes: Gathered) -> Result<Pending> {
        self.store.clone().set_aside(self.prefix.clone(), changes)
    }

    /// Deletes the keys in `from..to`.
    pub fn delete_range(&self, from: &[u8], to: &[u8]) -> Result<()> {
        self.store.delete_range(&self.key(from), &self.key(to))
    }

    pub fn clear(&self) -> Result<()> {
        self.store.drop_stashes(&self.prefix);
        let mut is_empty = true;
        self.scan(&[], None, Direction::Forward, |_, _| {
            is_empty = false;
            Ok(false)
        })?;
        // Range deletions slow every later read, so none is spent on an empty range.
        if is_empty { Ok(()) } else { self.store.delete_range(&self.prefix, &prefix_end(&self.prefix)) }
    }
}
