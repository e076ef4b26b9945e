//! A relation as one statement sees it: a committed version, less the rows that its transaction has deleted, plus those
//! that it has added. Later writes of the transaction do not change a view.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use freshet_storage::{Layout, Part, RowId, Scan, Version, as_ids};
use freshet_types::{Oid, Result, batch_of};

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
        let own = self.own.as_ref().map(|own| own.scan(parts.clone())).into_iter().flatten();
        if self.deleted.is_empty() {
            return Box::new(self.committed.scan(parts).chain(own));
        }
        Box::new(without(self.committed.scan([parts, vec![Part::Offset]].concat()), self.deleted.clone()).chain(own))
    }

    /// At least the rows that have one of `keys` in `index`, in stored order.
    pub fn lookup<'a>(&self, index: Oid, keys: impl Iterator<Item = &'a [u8]>, parts: Vec<Part>) -> Result<RowScan> {
        let (mut keys, mut ids) = (keys.collect::<Vec<_>>(), Vec::new());
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            for version in std::iter::once(&self.committed).chain(&self.own) {
                // A derived stream gets a new index a little after the catalog does.
                let Some(index) = version.layout.index(index) else { return Ok(self.scan(parts)) };
                if !version.lookup(index, key, &mut ids)? {
                    return Ok(self.scan(parts));
                }
            }
        }
        ids.retain(|&id| !self.deleted.contains(id));
        ids.sort_unstable();
        ids.dedup();
        let (view, mut next) = (self.clone(), 0);
        Ok(Box::new(std::iter::from_fn(move || {
            let rest = &ids[next..];
            let version = view.version_of(*rest.first()?);
            let rest = &rest[..rest.partition_point(|&id| Self::is_own(id) == Self::is_own(rest[0]))];
            let len = version.batch_len(rest);
            next += len;
            Some(version.fetch(&rest[..len], &parts))
        })))
    }

    fn version_of(&self, id: RowId) -> &Version {
        self.own.as_ref().filter(|_| Self::is_own(id)).unwrap_or(&self.committed)
    }

    /// Whether the transaction has deleted a row.
    pub fn has_deleted(&self, id: RowId) -> Result<bool> {
        Ok(if Self::is_own(id) { !self.contains(id)? } else { self.deleted.contains(id) })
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
            version.layout.index(index).map(|index| index.newest(key, usize::MAX, ids)).transpose()?;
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
