//! Indexes from a key to the ids of the live rows that have it.
//!
//! All versions of a relation share one index, which follows the newest. An older version gets its own answer by
//! adding the entries removed since, and leaving out the rows that it cannot see. Adding and removing an entry are
//! idempotent, so an index may be ahead of the checkpoint that holds it.

mod locating;

use std::collections::VecDeque;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, BooleanArray};
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, ColumnId, Expr, Formula};
use freshet_state::{AHEAD, Direction, Space, Table, prefix_end};
use freshet_types::key::{self, Packed};
use freshet_types::{Context, Offset, Oid, Result, Type, batch_of, row};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::locating::Locating;
use crate::column::damaged;
use crate::part::{Part, RowId};

/// How many removed entries are remembered. A version that is further behind scans instead.
const REMEMBERED: usize = 4096;

/// Commits wait while this many keys are read from the store.
const PREFETCHED: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexSpec {
    pub id: Oid,
    pub slots: Vec<usize>,
    /// Keys are 128-bit hashes of the exact values. A derived stream with no key finds its rows by such an index.
    pub is_hashed: bool,
    /// How keys are made of the slots, if they are not just those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub formula: Option<Arc<Formula>>,
}

impl IndexSpec {
    pub fn plain(id: Oid, slots: Vec<usize>) -> Self {
        Self { id, slots, is_hashed: false, formula: None }
    }
}

/// A [`Formula`], ready to be evaluated over the slots of its index.
struct Compiled {
    keys: Vec<Evaluator>,
    predicate: Option<Evaluator>,
}

/// A key, and then the id of a row that has it.
pub type Entry = SmallVec<[u8; 32]>;

/// The entries from `from` up to `to`, or with none up to the last.
#[derive(Clone)]
pub struct Span {
    pub from: Vec<u8>,
    pub to: Option<Vec<u8>>,
    pub direction: Direction,
}

impl Span {
    /// From the keys that start with `least` to those that start with `greatest`.
    pub fn between(least: Vec<u8>, greatest: &[u8]) -> Self {
        Self {
            from: least,
            to: Some(prefix_end(greatest)).filter(|end| !end.is_empty()),
            direction: Direction::Forward,
        }
    }
}

/// One key for each row of a batch.
pub enum Keys {
    Plain(Packed),
    /// With the rows that the index holds.
    Partial(Packed, BooleanArray),
    Hashed(Vec<[u8; 16]>),
}

impl Keys {
    pub fn get(&self, row: usize) -> &[u8] {
        match self {
            Self::Plain(keys) | Self::Partial(keys, _) => keys.get(row),
            Self::Hashed(keys) => &keys[row],
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Plain(keys) | Self::Partial(keys, _) => keys.len(),
            Self::Hashed(keys) => keys.len(),
        }
    }

    fn iter_from(&self, first: usize) -> impl Iterator<Item = &[u8]> {
        (first..self.len()).map(|row| self.get(row))
    }

    /// To be called for each row in turn.
    #[inline]
    fn look_ahead(&self, row: usize, table: &Table) {
        if row.is_multiple_of(AHEAD) && row + 1 < self.len() {
            table.look_ahead(self.iter_from(row));
        }
    }

    pub(crate) fn is_held(&self, row: usize) -> bool {
        !matches!(self, Self::Partial(_, is_held) if is_held.is_null(row) || !is_held.value(row))
    }
}

pub struct Index {
    pub spec: IndexSpec,
    /// Of its keys.
    types: Vec<Type>,
    formula: Option<Compiled>,
    space: Space,
    inner: Mutex<Inner>,
    /// Whether the entries go when the index does.
    is_discarded: AtomicBool,
}

struct Inner {
    table: Table,
    /// The offset of each recent retraction, the row's id and its key.
    removed: VecDeque<(Offset, RowId, SmallVec<[u8; 16]>)>,
    /// `removed` has every retraction from this offset on.
    remembers_from: Offset,
    locating: Locating,
}

impl Inner {
    fn find(&mut self, key: &[u8], direction: Direction, limit: usize, ids: &mut Vec<RowId>) -> Result<()> {
        if self.table.must_evict() && !self.table.is_cached(key) {
            self.relieve();
        }
        let enough = ids.len().saturating_add(limit);
        self.table.scan(key, Bound::Unbounded, direction, |id, _| {
            ids.push(RowId::from_be_bytes(id.try_into().map_err(|_| damaged())?));
            Ok(ids.len() < enough)
        })
    }

    fn has_no_retraction_from(&self, offset: Offset) -> bool {
        self.remembers_from <= offset && self.removed.back().is_none_or(|last| last.0 < offset)
    }

    /// Each entry is a key and then an id.
    fn put_all(&mut self, entries: &Packed) {
        // The entries go to the cache if this fails, and the next checkpoint reports why.
        if self.table.put_all(entries).is_err() {
            for entry in entries.iter() {
                let (key, id) = entry.split_at(entry.len() - size_of::<RowId>());
                self.table.put(key, id, &[]);
            }
        }
    }

    fn relieve(&mut self) {
        // The entries stay cached if this fails, and the next checkpoint reports why.
        if self.table.must_evict() {
            self.locating.has_evicted = true;
            self.table.evict().unwrap_or_else(|_| tracing::debug!("could not evict an index"));
        }
    }
}

impl Index {
    /// `types` are those of its slots.
    pub(crate) fn new(spec: IndexSpec, mut types: Vec<Type>, space: Space) -> Result<Arc<Self>> {
        let input: Vec<_> =
            spec.slots.iter().zip(&types).map(|(&slot, &ty)| Column { id: ColumnId(slot as u32), ty }).collect();
        let (mut formula, compile) = (None, |expr: &Expr| Evaluator::new(expr, &input, &[], &Context::default()));
        if let Some(given) = &spec.formula {
            let keys = given.guarded_keys().map(|key| compile(&key)).collect::<Result<_>>()?;
            formula = Some(Compiled { keys, predicate: given.predicate.as_ref().map(compile).transpose()? });
            types = given.keys.iter().map(Expr::ty).collect();
        }
        let (removed, remembers_from, locating) = Default::default();
        let inner = Mutex::new(Inner { table: Table::new(space.clone()), removed, remembers_from, locating });
        Ok(Arc::new(Self { spec, types, formula, space, inner, is_discarded: false.into() }))
    }

    pub fn id(&self) -> Oid {
        self.spec.id
    }

    pub fn types(&self) -> &[Type] {
        &self.types
    }

    pub fn parts(&self) -> Vec<Part> {
        self.spec.slots.iter().copied().map(Part::Slot).collect()
    }

    /// The values of the keys of `rows` rows, given its slots. They are NULL in a row that it leaves out.
    pub fn values(&self, slots: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let Some(formula) = &self.formula else { return Ok(slots.to_vec()) };
        let batch = batch_of(slots.to_vec(), rows)?;
        formula.keys.iter().map(|key| key.evaluate(&batch)).collect()
    }

    /// The keys of `rows` rows, given its slots.
    pub fn keys(&self, columns: &[ArrayRef], rows: usize) -> Result<Keys> {
        if let Some(formula) = &self.formula {
            let keys = key::encode(&self.types, &self.values(columns, rows)?, None, rows)?;
            let Some(predicate) = &formula.predicate else { return Ok(Keys::Plain(keys)) };
            return Ok(Keys::Partial(keys, predicate.test(&batch_of(columns.to_vec(), rows)?)?));
        }
        if !self.spec.is_hashed {
            return Ok(Keys::Plain(key::encode(&self.types, columns, None, rows)?));
        }
        let hash = |row: &[u8]| xxhash_rust::xxh3::xxh3_128(row).to_be_bytes();
        Ok(Keys::Hashed(row::encode(columns, rows).iter().map(hash).collect()))
    }

    /// Appends to `ids` at most `limit` of the filed rows that have `key` now. Forward, they start with the oldest.
    pub fn current(&self, key: &[u8], direction: Direction, limit: usize, ids: &mut Vec<RowId>) -> Result<()> {
        self.inner.lock().find(key, direction, limit, ids)
    }

    /// As [`Table::look_ahead`], for the keys of these rows.
    pub fn look_ahead(&self, keys: &Keys, rows: Range<usize>) {
        self.inner.lock().table.look_ahead(rows.map(|row| keys.get(row)));
    }

    /// Brings a batch of keys that are about to be looked up into memory together.
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        let mut inner = self.inner.lock();
        inner.relieve();
        if inner.table.is_whole() || inner.locating.unfiled_from.is_some() {
            return Ok(());
        }
        drop(inner);
        let mut keys: Vec<_> = keys.collect();
        keys.sort_unstable();
        keys.chunks(PREFETCHED).try_for_each(|keys| self.inner.lock().table.prefetch(keys))
    }

    /// Appends at least the rows that had `key` before `offset`, or gives false if that is too long ago.
    pub(crate) fn as_of(&self, key: &[u8], offset: Offset, ids: &mut Vec<RowId>) -> Result<bool> {
        let mut inner = self.inner.lock();
        if offset < inner.remembers_from {
            return Ok(false);
        }
        if inner.locating.unfiled_from.is_none() {
            inner.find(key, Direction::Forward, usize::MAX, ids)?;
        } else if !inner.locating.candidates(key, offset, ids) {
            return Ok(false);
        }
        let since = inner.removed.iter().rev().take_while(|removed| removed.0 >= offset);
        ids.extend(since.filter(|removed| *removed.2 == *key).map(|removed| removed.1));
        Ok(true)
    }

    /// As [`as_of`](Self::as_of), for the entries in `span`, each a key and then an id: at least the first `limit`, in no order.
    pub(crate) fn entries(&self, span: &Span, limit: usize, offset: Offset, found: &mut Vec<Entry>) -> Result<bool> {
        let mut inner = self.inner.lock();
        // Only the store has all keys in order.
        if offset < inner.remembers_from || inner.table.flush_to_read().is_err() {
            return Ok(false);
        }
        let enough = found.len().saturating_add(limit);
        self.space.scan(&span.from, span.to.as_deref(), span.direction, |entry, _| {
            found.push(Entry::from_slice(entry));
            Ok(found.len() < enough)
        })?;
        let since = inner.removed.iter().rev().take_while(|removed| removed.0 >= offset);
        let since = since.map(|(_, id, key)| key.iter().copied().chain(id.to_be_bytes()).collect::<Entry>());
        found.extend(since.filter(|entry| **entry >= *span.from && span.to.as_deref().is_none_or(|to| **entry < *to)));
        Ok(true)
    }

    pub(crate) fn insert(&self, keys: &Keys, ids: impl Iterator<Item = RowId> + Clone) {
        let mut inner = self.inner.lock();
        inner.locating.insert(keys, ids.clone());
        if inner.locating.unfiled_from.is_some() {
            return;
        }
        for (row, id) in ids.enumerate() {
            keys.look_ahead(row, &inner.table);
            if keys.is_held(row) {
                inner.table.put(keys.get(row), &id.to_be_bytes(), &[]);
            }
        }
        inner.relieve();
    }

    /// As [`insert`](Self::insert), for many rows at once. Each entry is a key and then an id.
    pub(crate) fn load(&self, entries: &Packed) {
        let mut inner = self.inner.lock();
        inner.locating = Locating::default();
        inner.put_all(entries);
    }

    /// Removes rows for the versions whose next offset is above `offset`.
    pub(crate) fn remove(&self, keys: &Keys, ids: &[i64], offset: Offset) {
        let mut inner = self.inner.lock();
        let is_remembered = ids.len() < REMEMBERED / 4 && !self.spec.is_hashed;
        inner.locating.remove(keys, ids);
        for (row, &id) in ids.iter().enumerate() {
            if inner.locating.unfiled_from.is_none() {
                keys.look_ahead(row, &inner.table);
            }
            if id < 0 || !keys.is_held(row) {
                continue;
            }
            if inner.locating.is_filed(id as RowId) {
                inner.table.remove(keys.get(row), &id.to_be_bytes());
            }
            if is_remembered {
                inner.removed.push_back((offset, id as RowId, SmallVec::from_slice(keys.get(row))));
            }
        }
        if !is_remembered {
            inner.removed.clear();
            inner.remembers_from = offset + 1;
        }
        while inner.removed.len() > REMEMBERED
            && let Some((offset, ..)) = inner.removed.pop_front()
        {
            inner.remembers_from = offset + 1;
        }
        inner.relieve();
    }

    /// Removes every entry, for the versions whose next offset is `offset` or above.
    pub(crate) fn clear(&self, offset: Offset) -> Result<()> {
        let mut inner = self.inner.lock();
        inner.removed.clear();
        (inner.remembers_from, inner.locating) = (offset, Locating::default());
        inner.table.clear()
    }

    /// Says that it knows nothing of the versions before `offset`.
    pub(crate) fn start_at(&self, offset: Offset) {
        self.inner.lock().remembers_from = offset;
    }

    /// Writes some of its changes, as [`Table::flush_some`] does.
    pub fn flush_some(&self, allowance: &mut usize) -> Result<()> {
        self.inner.lock().table.flush_some(allowance)
    }

    /// As [`Space::set_guest`].
    pub fn set_guest(&self, is_guest: bool) {
        self.space.set_guest(is_guest);
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.inner.lock().table.cached_bytes()
    }

    pub(crate) fn flush(&self) -> Result<()> {
        self.inner.lock().table.flush()
    }

    /// Says whether the stored entries are deleted once no version uses the index.
    pub(crate) fn set_discarded(&self, is_discarded: bool) {
        self.is_discarded.store(is_discarded, Relaxed);
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        // Start-up deletes whatever this leaves behind.
        if *self.is_discarded.get_mut()
            && self.inner.get_mut().table.has_written()
            && let Err(error) = self.space.clear()
        {
            tracing::warn!("could not delete an index: {error}");
        }
    }
}
