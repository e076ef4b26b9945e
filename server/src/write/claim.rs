//! The locks by which a statement makes a target's rows and keys its own.

use arrow::array::RecordBatch;
use freshet_storage::RowId;
use freshet_txn::{Key, Mode, View};
use freshet_types::Result;

use super::keys::Keys;
use super::target::{Target, concurrent_update};
use crate::transaction::SessionTransaction;

impl Target {
    /// Appends the locks of a row's keys, or of its id if it is stored and has no key.
    pub(super) fn locks(&self, keys: &[Keys], row: usize, id: Option<RowId>, locks: &mut Vec<Key>) {
        let before = locks.len();
        locks.extend(keys.iter().filter_map(|keys| Some(Key::value(keys.index, keys.get(row)?))));
        locks.extend(id.filter(|id| locks.len() == before && !View::is_own(*id)).map(|id| Key::row(self.id, id)));
    }

    /// Locks rows: stored ones with these ids, or without ids the keys of new ones.
    pub(super) async fn lock(
        &self,
        work: &mut SessionTransaction,
        keys: &[Keys],
        rows: usize,
        ids: Option<&[RowId]>,
    ) -> Result<()> {
        if (keys.is_empty() && ids.is_none()) || (rows > 1 && work.transaction.is_alone_in(self.id)) {
            return Ok(());
        }
        let mut locks = Vec::with_capacity(rows);
        (0..rows).for_each(|row| self.locks(keys, row, ids.map(|ids| ids[row]), &mut locks));
        work.lock(&locks, Mode::Exclusive, "tuple").await?;
        work.transaction.escalate(self.id);
        Ok(())
    }

    /// As [`claim`](Self::claim), of rows that will be deleted. It waits for those who refer to one before it keeps them from it.
    pub async fn claim_to_remove(
        &self,
        work: &mut SessionTransaction,
        ids: &[RowId],
        rows: &RecordBatch,
    ) -> Result<bool> {
        let mut referable = Vec::new();
        for link in &self.children {
            link.enter(work).await?;
            if !work.transaction.is_alone_in(link.key.index) {
                referable.push((link, link.parent_keys(rows)?));
            }
        }
        if !referable.is_empty() && !work.transaction.is_alone_in(self.id) {
            let keys = self.keys(rows)?;
            for (row, &id) in ids.iter().enumerate() {
                let mut locks = Vec::from_iter(
                    referable.iter().filter_map(|(link, keys)| Some(link.reference_lock(keys.get(row)?))),
                );
                self.locks(&keys, row, Some(id), &mut locks);
                work.lock_together(&[(&locks, Mode::Exclusive)]).await?;
            }
        }
        self.claim(work, ids, rows).await
    }

    /// Locks stored rows, and gives whether they are all still the latest versions.
    pub async fn claim(&self, work: &mut SessionTransaction, ids: &[RowId], rows: &RecordBatch) -> Result<bool> {
        self.lock(work, &self.keys(rows)?, ids.len(), Some(ids)).await?;
        let view = work.latest(self.id)?;
        for &id in ids {
            if !view.contains(id)? {
                return if work.snapshot.is_some() { Err(concurrent_update()) } else { Ok(false) };
            }
        }
        Ok(true)
    }
}
