//! Lets a change mend a group whose row fails, although its window has been freed.
//!
//! Such a group has emitted nothing but an error, so it is kept aside when its window is freed, and takes late changes
//! until it no longer fails. If its calls need more than their accumulators, those are not kept: the first retraction
//! then withdraws the error, and the group gives no row.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_state::{Space, Table};
use freshet_types::{Delta, Result};

use crate::aggregate::{Groups, Layout, Role};
use crate::state::{Fields, Stored, caches, write_field};

/// A kept group that the step has changed.
pub struct Mended {
    pub values: Vec<u8>,
    pub old_outcome: Vec<u8>,
    /// In its slot 0. `None` if it was not kept.
    pub state: Option<Groups>,
}

pub struct FailedGroups {
    layout: Arc<Layout>,
    /// By a window's end and a group: its columns, its outcome and its accumulators.
    kept: Table,
    count: Stored<u64>,
    changed: BTreeMap<Vec<u8>, Mended>,
}

caches!(FailedGroups: kept, count);

impl FailedGroups {
    pub fn open(layout: &Arc<Layout>, space: &Space) -> Result<Self> {
        let (kept, count) = (Table::new(space.child(0)), Stored::open(space.child(1))?);
        Ok(Self { layout: layout.clone(), kept, count, changed: BTreeMap::new() })
    }

    pub fn is_empty(&self) -> bool {
        *self.count == 0 && self.changed.is_empty()
    }

    pub fn keep(&mut self, key: &[u8], values: &[u8], outcome: &[u8], (groups, slot): (&Groups, u32)) {
        let mut entry = Vec::new();
        [values, outcome].into_iter().for_each(|field| write_field(&mut entry, |out| out.extend_from_slice(field)));
        groups.save(slot, &mut entry);
        self.kept.put(&[], key, &entry);
        *self.count += 1;
    }

    /// Gives whether a kept group has taken the one change of `row`.
    pub fn take(&mut self, key: &[u8], row: &Delta) -> Result<bool> {
        let is_whole = self.layout.has_only_accumulators();
        if let Some(entry) = self.kept.get(&[], key)?.filter(|_| is_whole || row.weight(0) < 0) {
            let mut entry = Fields(entry);
            let (values, old_outcome) = (entry.field()?.to_vec(), entry.field()?.to_vec());
            let mut state = is_whole.then(|| Groups::scratch(&self.layout, Role::Running, 1)).transpose()?;
            state.iter_mut().try_for_each(|state| state.merge(0, entry.0))?;
            self.changed.insert(key.to_vec(), Mended { values, old_outcome, state });
            self.kept.remove(&[], key);
            *self.count -= 1;
        }
        let Some(state) = self.changed.get_mut(key).and_then(|group| group.state.as_mut()) else { return Ok(false) };
        state.update(&[0], row).map(|()| true)
    }

    /// They are kept no longer.
    pub fn take_changed(&mut self) -> BTreeMap<Vec<u8>, Mended> {
        std::mem::take(&mut self.changed)
    }
}
