//! Things to do when time reaches them.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Micros, Result};

use super::{Fields, caches, join, sortable};

/// A set of byte strings, each due at some time.
pub struct Agenda {
    items: Table,
    /// Nothing is due before it. Scans start here, and so never wade through deleted keys.
    earliest: Option<Micros>,
    buffer: Vec<u8>,
}

caches!(Agenda: items);

impl Agenda {
    pub fn open(space: Space) -> Result<Self> {
        let mut agenda = Self { items: Table::new(space), earliest: None, buffer: Vec::new() };
        agenda.earliest = agenda.first_from(Micros::MIN)?;
        Ok(agenda)
    }

    /// It may be too early if items were removed.
    pub fn earliest(&self) -> Option<Micros> {
        self.earliest
    }

    /// When the first item that is not due before `time` is.
    pub fn first_from(&mut self, time: Micros) -> Result<Option<Micros>> {
        let mut first = None;
        self.items.scan(&[], Bound::Included(&sortable(time)), Direction::Forward, |key, _| {
            first = Some(Fields(key).number()?);
            Ok(false)
        })?;
        Ok(first)
    }

    /// Shows `visit` every item.
    pub fn visit(&mut self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.items.scan(&[], Bound::Unbounded, Direction::Forward, |key, _| visit(&key[8..]).map(|()| true))
    }

    pub fn add(&mut self, due: Micros, item: &[u8]) {
        self.earliest = Some(self.earliest.map_or(due, |earliest| earliest.min(due)));
        self.items.put(&[], join(&mut self.buffer, &[&sortable(due), item]), &[]);
    }

    pub fn remove(&mut self, due: Micros, item: &[u8]) {
        self.items.remove(&[], join(&mut self.buffer, &[&sortable(due), item]));
    }

    /// Takes out a chunk of the items due at or before `time`, earliest first. `None` if there are none.
    pub fn take_due(&mut self, time: Micros) -> Result<Option<Packed>> {
        let Some(earliest) = self.earliest.filter(|&earliest| earliest <= time) else { return Ok(None) };
        let (mut keys, mut next) = (Packed::default(), None);
        self.items.scan(&[], Bound::Included(&sortable(earliest)), Direction::Forward, |key, _| {
            let due = Fields(key).number()?;
            if due > time || keys.len() == BATCH_ROWS {
                next = Some(due);
            } else {
                keys.push(key);
            }
            Ok(next.is_none())
        })?;
        self.earliest = next;
        let mut items = Packed::default();
        for key in keys.iter() {
            self.items.remove(&[], key);
            items.push(&key[8..]);
        }
        Ok((!items.is_empty()).then_some(items))
    }
}
