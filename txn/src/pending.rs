//! A transaction's writes to one relation, and how those since a savepoint are undone.

use std::sync::Arc;

use freshet_storage::{Durability, Layout, RowId, Stamp, Status, Storage, Version};
use freshet_types::{Epoch, Result};

use crate::rewrite::Rewrite;
use crate::row_set::RowSet;

#[derive(Clone)]
pub(crate) struct Pending {
    pub layout: Arc<Layout>,
    pub own: Arc<Version>,
    pub deleted: RowSet,
    /// Whether every committed row is to be forgotten.
    pub is_emptied: bool,
    /// The epoch as of which it has deleted every row, while it held the relation alone.
    pub cleared_at: Option<Epoch>,
    /// `None` unless an ALTER has given every row new values.
    pub rewrite: Option<Rewrite>,
    pub times: Status,
    pub durability: Durability,
}

impl Pending {
    pub fn delete_own(&mut self, ids: &[RowId]) -> Result<()> {
        for block in self.own.retractions(ids).collect::<Result<Vec<_>>>()? {
            Arc::make_mut(&mut self.own).append(block, Stamp::default())?;
        }
        Ok(())
    }

    /// Brings its private indexes back from where `later` has left them, since those are changed in place.
    pub fn take_back(&mut self, later: Option<Self>, storage: &Storage) -> Result<()> {
        if let Some(later) = later {
            if Arc::ptr_eq(&later.own, &self.own) {
                return Ok(());
            }
            if let Some(added) = later.few_added_since(self)? {
                self.own = later.own;
                return self.delete_own(&added);
            }
        }
        let own = Arc::make_mut(&mut self.own);
        for index in std::mem::take(&mut own.layout_mut().indexes) {
            own.add_index(storage.private_index(&own.layout, index.spec.clone())?, || Ok(()))?;
        }
        Ok(())
    }

    /// The own rows that it has gained, if nothing else has happened to those and deleting them is less work than indexing the rest.
    fn few_added_since(&self, earlier: &Self) -> Result<Option<Vec<RowId>>> {
        let (now, then) = (self.own.extent(), earlier.own.extent());
        let is_alike = Arc::ptr_eq(&self.own.layout, &earlier.own.layout) && self.rewrite.is_none();
        if !is_alike || self.own.layout.indexes.is_empty() || now.next_offset.abs_diff(then.next_offset) > then.rows {
            return Ok(None);
        }
        let mut added = Vec::new();
        for id in then.next_offset..now.next_offset {
            added.extend(self.own.contains(id)?.then_some(id));
        }
        Ok((now.rows == then.rows + added.len() as u64).then_some(added))
    }
}
