//! Lets a change mend a group whose row fails, although its window has been freed.
//!
//! Such a group has emitted nothing but an error. So it is left in place when the rest of its window is freed, and is
//! listed here. It takes late changes until it no longer fails, is emitted, and then goes too.

use std::collections::BTreeSet;
use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::Result;
use freshet_types::key::Packed;
use freshet_window::End;

use crate::state::{Fields, Filing, NUMBER, caches, sortable};

pub struct FailedGroups {
    /// The key of each: its window's end, and its group's.
    keys: Table,
    count: u64,
    /// Those that the step has changed.
    changed: BTreeSet<Vec<u8>>,
}

caches!(FailedGroups: keys => Filing::After(NUMBER));

impl FailedGroups {
    pub fn open(space: &Space) -> Result<Self> {
        let (mut keys, mut count) = (Table::new(space.child(0)), 0);
        keys.scan(&[], Bound::Unbounded, Direction::Forward, |_, _| {
            count += 1;
            Ok(true)
        })?;
        Ok(Self { keys, count, changed: BTreeSet::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn add(&mut self, key: &[u8]) {
        self.keys.put(&[], key, &[]);
        self.count += 1;
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.keys.remove(&[], key);
        self.count -= 1;
    }

    pub fn clear(&mut self) -> Result<()> {
        self.count = 0;
        self.keys.remove_partition(&[])
    }

    /// Whether this group is one of them. It is then taken to have changed.
    pub fn offer(&mut self, key: Vec<u8>) -> Result<bool> {
        let is_kept = self.keys.get(&[], &key)?.is_some();
        self.changed.extend(is_kept.then_some(key));
        Ok(is_kept)
    }

    pub fn take_changed(&mut self) -> Packed {
        let mut keys = Packed::default();
        std::mem::take(&mut self.changed).iter().for_each(|key| keys.push(key));
        keys
    }

    /// The first window from `from` on that has one.
    pub fn next_end(&mut self, from: End) -> Result<Option<End>> {
        let mut end = None;
        if !self.is_empty() {
            self.keys.scan(&[], Bound::Included(&sortable(from)), Direction::Forward, |key, _| {
                end = Some(Fields(key).number()?);
                Ok(false)
            })?;
        }
        Ok(end)
    }
}
