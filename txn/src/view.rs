//! A relation as one statement sees it: a committed version, less the rows that its transaction has deleted, plus those
//! that it has added. Later writes of the transaction do not change a view.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use freshet_storage::{Direction, Entry, Index, Layout, Part, RowId, Scan, Span, Version, as_ids};
use freshet_types::{BATCH_ROWS, Error, Interrupt, Oid, Result, batch_of};

use crate::row_set::RowSet;

/// A transaction's own rows have ids from here on, until it commits.
pub(crate) const FIRST_OWN_ROW: RowId = 1 << 62;

#[derive(Clone)]
pub struct View {
    pub(crate) committed: Arc<Version>,
    pub(crate) own: Option<Arc<Version>>,
    pub(crate) deleted: RowSet,
}

/// Batches of a view's rows.
pub type RowScan = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

fn key_of(entry: &[u8]) -> &[u8] {
    &entry[..entry.len().saturating_sub(size_of::<RowId>())]
}

fn id_of(entry: &[u8]) -> Option<RowId> {
    entry.last_chunk().copied().map(RowId::from_be_bytes)
}

impl View {
    pub fn of(committed: Arc<Version>) -> Self {
        Self { committed, own: None, deleted: RowSet::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.committed.layout
    }

    pub fn is_own(id: RowId) -> bool {
        id >= FIRST_OWN_ROW
    }

    pub fn scan(&self, parts: Vec<Part>) -> RowScan {
        self.scan_pieces(parts, 0..usize::MAX, &[])
    }

    /// How many pieces its rows are in. The last has the transaction's own.
    pub fn pieces(&self) -> usize {
        self.committed.pieces() + 1
    }

    /// About how many rows it has.
    pub fn rows(&self) -> u64 {
        self.committed.extent().rows + self.own.as_ref().map_or(0, |own| own.extent().rows)
    }

    /// At least the rows of `pieces` that are within `bounds`.
    pub fn scan_pieces(
        &self,
        parts: Vec<Part>,
        pieces: Range<usize>,
        bounds: &[(Part, RangeInclusive<i64>)],
    ) -> RowScan {
        let own = self.own.as_ref().filter(|_| pieces.contains(&self.committed.pieces()));
        let own = own.map(|own| own.scan(parts.clone())).into_iter().flatten();
        let committed = |parts| self.committed.scan_pieces(parts, pieces.clone()).within(bounds);
        if self.deleted.is_empty() {
            return Box::new(committed(parts).chain(own));
        }
        Box::new(without(committed([parts, vec![Part::Offset]].concat()), self.deleted.clone()).chain(own))
    }

    /// The ids in the first `limit` entries of `span`, in order, which is then cut to the rest. The view may lack some
    /// of those rows. `None` if only a scan can tell.
    pub fn walk(&self, index: Oid, span: &mut Span, limit: usize) -> Result<Option<Vec<RowId>>> {
        Ok(self.entries(index, span, limit)?.map(|entries| entries.iter().filter_map(|entry| id_of(entry)).collect()))
    }

    /// Shows `visit`, a batch at a time, at least one row for each key that several have in `index`.
    pub fn visit_repeats(
        &self,
        index: &Index,
        interrupt: &Interrupt,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let (mut span, mut last) = (Span::between(Vec::new(), &[]), None::<Entry>);
        let mut visit_all = |mut rows: RowScan| rows.try_for_each(|rows| visit(interrupt.check().and(rows)?));
        while let Some(entries) = self.entries(index.id(), &mut span, BATCH_ROWS)? {
            if entries.is_empty() {
                return Ok(());
            }
            let mut ids = Vec::new();
            for entry in entries {
                if last.as_ref().is_some_and(|last| key_of(last) == key_of(&entry)) {
                    ids.extend(id_of(&entry));
                }
                last = Some(entry);
            }
            ids.sort_unstable();
            interrupt.check().and_then(|()| visit_all(self.fetch_all(ids, index.parts())))?;
        }
        visit_all(self.scan(index.parts()))
    }

    fn entries(&self, index: Oid, span: &mut Span, limit: usize) -> Result<Option<Vec<Entry>>> {
        let mut entries = Vec::new();
        for version in std::iter::once(&self.committed).chain(&self.own) {
            let Some(index) = version.layout.index(index) else { return Ok(None) };
            if !version.entries(index, span, limit, &mut entries)? {
                return Ok(None);
            }
        }
        let is_forward = span.direction == Direction::Forward;
        entries.sort_by(|a, b| if is_forward { a.cmp(b) } else { b.cmp(a) });
        entries.dedup();
        entries.truncate(limit);
        match entries.last() {
            Some(last) if is_forward => span.from = [last, &[0][..]].concat(),
            Some(last) => span.to = Some(last.to_vec()),
            None => {}
        }
        Ok(Some(entries))
    }

    /// At least the rows that have an entry in one of `spans`, in stored order. `None` if that is more than `most`.
    pub fn lookup_spans(
        &self,
        index: Oid,
        spans: impl Iterator<Item = Span>,
        most: usize,
        parts: Vec<Part>,
    ) -> Result<Option<RowScan>> {
        let mut ids = Vec::new();
        for mut span in spans {
            let Some(found) = self.walk(index, &mut span, (most - ids.len()).saturating_add(1))? else {
                return Ok(None);
            };
            ids.extend(found);
            if ids.len() > most {
                return Ok(None);
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(Some(self.fetch_all(ids, parts)))
    }

    /// Whether a row has `key` in an index. `None` if the view is too old to tell.
    pub fn has_key(&self, index: Oid, key: &[u8]) -> Result<Option<bool>> {
        let mut ids = Vec::new();
        for version in std::iter::once(&self.committed).chain(&self.own) {
            let index = version.layout.index(index).ok_or_else(|| Error::internal("a relation lacks an index"))?;
            if !version.lookup(index, key, &mut ids)? {
                return Ok(None);
            }
        }
        ids.into_iter().try_fold(false, |found, id| Ok(found || self.contains(id)?)).map(Some)
    }

    /// Makes it quicker to look up a batch of keys.
    pub fn prefetch<'a>(&self, index: Oid, keys: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        self.committed.layout.index(index).map_or(Ok(()), |index| index.prefetch(keys))
    }

    /// At least the rows that have one of `keys` in `index`, in stored order.
    pub fn lookup<'a>(&self, index: Oid, keys: impl Iterator<Item = &'a [u8]>, parts: Vec<Part>) -> Result<RowScan> {
        let (mut keys, mut ids) = (keys.collect::<Vec<_>>(), Vec::new());
        keys.sort_unstable();
        keys.dedup();
        for (at, key) in keys.iter().enumerate() {
            if at.is_multiple_of(BATCH_ROWS) && keys.len() > 1 {
                self.prefetch(index, keys[at..].iter().copied().take(BATCH_ROWS))?;
            }
            for version in std::iter::once(&self.committed).chain(&self.own) {
                // A derived stream gets a new index a little after the catalog does.
                let Some(index) = version.layout.index(index) else { return Ok(self.scan(parts)) };
                if !version.lookup(index, key, &mut ids)? {
                    return Ok(self.scan(parts));
                }
            }
        }
        ids.sort_unstable();
        ids.dedup();
        Ok(self.fetch_all(ids, parts))
    }

    /// Those of the rows with these ids that it has, in the order given.
    pub fn fetch_all(&self, mut ids: Vec<RowId>, parts: Vec<Part>) -> RowScan {
        ids.retain(|&id| !self.deleted.contains(id));
        let (view, mut next) = (self.clone(), 0);
        Box::new(std::iter::from_fn(move || {
            let rest = &ids[next..];
            let version = view.version_of(*rest.first()?);
            let len = rest[..version.batch_len(rest)]
                .iter()
                .take_while(|&&id| Self::is_own(id) == Self::is_own(rest[0]))
                .count();
            next += len;
            Some(version.fetch(&rest[..len], &parts))
        }))
    }

    fn version_of(&self, id: RowId) -> &Version {
        self.own.as_ref().filter(|_| Self::is_own(id)).unwrap_or(&self.committed)
    }

    /// Whether the transaction has deleted a row.
    pub fn has_deleted(&self, id: RowId) -> Result<bool> {
        Ok(if Self::is_own(id) { !self.contains(id)? } else { self.deleted.contains(id) })
    }

    /// The ids of its committed rows are below this.
    pub fn next_id(&self) -> RowId {
        self.committed.next_offset()
    }

    /// The id that the transaction's next row will get.
    pub fn next_own_id(&self) -> RowId {
        self.own.as_ref().map_or(FIRST_OWN_ROW, |own| own.next_offset())
    }

    pub fn contains(&self, id: RowId) -> Result<bool> {
        Ok(!self.deleted.contains(id) && self.version_of(id).contains(id)?)
    }

    /// Every slot of a row, or no row if the view lacks it.
    pub fn fetch(&self, id: RowId) -> Result<RecordBatch> {
        self.version_of(id).fetch(&[id], &self.layout().all_slots())
    }

    /// The rows that have `key` in an index now, which may be newer than the view. The caller holds the key's lock.
    pub fn holders(&self, index: Oid, key: &[u8], ids: &mut Vec<RowId>) -> Result<()> {
        ids.clear();
        for version in std::iter::once(&self.committed).chain(&self.own) {
            version
                .layout
                .index(index)
                .map(|index| index.current(key, Direction::Forward, usize::MAX, ids))
                .transpose()?;
        }
        ids.retain(|&id| id >= self.committed.extent().floor && !self.deleted.contains(id));
        Ok(())
    }
}

/// Leaves out the rows whose ids, in the last column, are in `deleted`, and then that column.
fn without(scan: Scan, deleted: RowSet) -> impl Iterator<Item = Result<RecordBatch>> {
    scan.map(move |batch| {
        let batch = batch?;
        let (columns, ids) = batch.columns().split_at(batch.num_columns() - 1);
        let keep: BooleanArray =
            as_ids(&ids[0]).values().iter().map(|&id| Some(!deleted.contains(id as RowId))).collect();
        Ok(filter_record_batch(&batch_of(columns.to_vec(), batch.num_rows())?, &keep)?)
    })
}
