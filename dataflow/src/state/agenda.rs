//! Things to do when time reaches them.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table, compare};
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Micros, Result};

use super::{Fields, Filing, NUMBER, caches, join, sortable};

/// A set of byte strings, each due at some time.
pub struct Agenda {
    items: Table,
    /// Nothing is due before it. Scans start here, and so never wade through deleted keys.
    earliest: Option<Micros>,
    buffer: Vec<u8>,
}

caches!(Agenda: items => Filing::After(NUMBER));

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
        self.items.scan(&[], Bound::Unbounded, Direction::Forward, |key, _| visit(&key[NUMBER..]).map(|()| true))
    }

    pub fn add(&mut self, due: Micros, item: &[u8]) {
        self.earliest = Some(self.earliest.map_or(due, |earliest| earliest.min(due)));
        self.items.put(&[], join(&mut self.buffer, &[&sortable(due), item]), &[]);
    }

    /// As [`add`](Self::add) for each. They are sorted first, so that most of them go at the end.
    pub fn add_all<'a>(&mut self, items: impl Iterator<Item = (Micros, &'a [u8])>) {
        let mut items: Vec<_> = items.collect();
        items.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| compare(a.1, b.1)));
        items.into_iter().for_each(|(due, item)| self.add(due, item));
    }

    pub fn remove(&mut self, due: Micros, item: &[u8]) {
        self.items.remove(&[], join(&mut self.buffer, &[&sortable(due), item]));
    }

    /// Takes out a chunk of the items due at or before `time`, earliest first. `None` if there are none.
    pub fn take_due(&mut self, time: Micros) -> Result<Option<Packed>> {
        let Some(earliest) = self.earliest.filter(|&earliest| earliest <= time) else { return Ok(None) };
        let (mut items, mut next) = (Packed::default(), Ok(None));
        self.items.remove_while(&[], &sortable(earliest), |key| {
            let mut key = Fields(key);
            next = key.number().map(|due| (due > time || items.len() == BATCH_ROWS).then_some(due));
            let is_taken = matches!(next, Ok(None));
            if is_taken {
                items.push(key.0);
            }
            is_taken
        })?;
        self.earliest = next?;
        Ok((!items.is_empty()).then_some(items))
    }
}
