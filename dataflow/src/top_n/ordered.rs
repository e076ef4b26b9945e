//! Any limit and offset, over any input.
//!
//! A partition's rows are kept in order. A [`Cut`] marks the end of its first n, and the result is what lies before
//! the limit's cut less what lies before the offset's. A change only moves the cuts by its own size, so the rows in
//! between are never read.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table, prefix_end};
use freshet_types::Result;

use super::shared::{Shared, Token, Uses};
use super::{Limits, Ranking, Row};
use crate::exchange::Emitted;
use crate::state::{Cut, Fields, add_held, caches, damaged, join};

/// An entry's key is its sort key, its row, and the length of the sort key. Gives the first two.
fn split(key: &[u8]) -> Result<(&[u8], &[u8])> {
    let (both, length) = key.split_last_chunk().ok_or_else(damaged)?;
    both.split_at_checked(u32::from_be_bytes(*length) as usize).ok_or_else(damaged)
}

/// The sort key of the last row before `cut`.
fn edge_of(cut: &Cut) -> Result<Option<&[u8]>> {
    (cut.count > 0).then(|| split(&cut.key).map(|(sort_key, _)| sort_key)).transpose()
}

/// The changes to one partition's result, by entry.
#[derive(Default)]
struct Moves {
    keys: Vec<u8>,
    entries: Vec<(std::ops::Range<usize>, i64)>,
}

impl Moves {
    fn push(&mut self, key: &[u8], weight: i64) {
        if weight != 0 {
            self.entries.push((self.keys.len()..self.keys.len() + key.len(), weight));
            self.keys.extend_from_slice(key);
        }
    }

    /// Gives `emit` the net change to each row, in the rows' order.
    fn drain(&mut self, mut emit: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
        let key = |entry: &(std::ops::Range<usize>, i64)| &self.keys[entry.0.clone()];
        self.entries.sort_unstable_by(|a, b| key(a).cmp(key(b)));
        for same in self.entries.chunk_by(|a, b| key(a) == key(b)) {
            let (weight, (_, row)) = (same.iter().map(|(_, weight)| weight).sum(), split(key(&same[0]))?);
            if weight != 0 {
                emit(row, weight)?;
            }
        }
        self.keys.clear();
        self.entries.clear();
        Ok(())
    }
}

pub struct Ordered {
    limits: Limits,
    rows: Table,
    cuts: Table,
    /// If some columns are.
    shared: Option<Shared>,
    /// The offset's cut and the limit's, of the partition at hand.
    current: [Cut; 2],
    moves: Moves,
    buffer: Vec<u8>,
}

caches!(Ordered: rows, cuts, shared);

impl Ordered {
    pub fn new(limits: Limits, has_shared: bool, space: &Space) -> Self {
        let (rows, cuts) = (Table::new(space.child(0)), Table::by_name(space.child(1)));
        let shared = has_shared.then(|| Shared::new(space.child(2)));
        Self { limits, rows, cuts, shared, current: Default::default(), moves: Moves::default(), buffer: Vec::new() }
    }

    fn load_cuts(&mut self, partition: &[u8]) -> Result<()> {
        let mut saved = Fields(self.cuts.get(partition, &[])?.unwrap_or_default());
        self.current.iter_mut().try_for_each(|cut| cut.read(&mut saved))
    }
}

impl Ranking for Ordered {
    fn worst(&mut self, partition: &[u8]) -> Result<Option<&[u8]>> {
        self.load_cuts(partition)?;
        Ok(edge_of(&self.current[1])?.filter(|_| Some(self.current[1].count) >= self.limits.end))
    }

    fn read_ahead<'a>(&mut self, partitions: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()> {
        self.rows.read_ahead(partitions.clone())?;
        self.shared.iter_mut().try_for_each(|shared| shared.read_ahead(partitions.clone()))?;
        self.cuts.read_ahead(partitions)
    }

    fn forget(&mut self, partition: &[u8]) -> Result<()> {
        self.cuts.remove(partition, &[]);
        self.shared.iter_mut().try_for_each(|shared| shared.forget(partition))?;
        self.rows.remove_partition(partition)
    }

    fn update<'a>(
        &mut self,
        partition: &[u8],
        rows: impl Iterator<Item = Row<'a>>,
        changes: &mut Emitted,
    ) -> Result<()> {
        let Limits { offset, end, with_ties, is_append_only } = self.limits;
        self.load_cuts(partition)?;
        let [skipped, limited] = &mut self.current;
        let edge = if with_ties { edge_of(limited)?.map(<[u8]>::to_vec) } else { None };
        let mut uses = Uses::default();
        for Row { sort_key, own, shared, weight } in rows {
            let (token, length) = (shared.map(Token::of), (sort_key.len() as u32).to_be_bytes());
            let [stand_in, mark] = token.as_ref().map(Token::parts).unwrap_or_default();
            let key = join(&mut self.buffer, &[sort_key, own, stand_in, mark, &length]);
            let (weight, count) = add_held(&mut self.rows, partition, key, weight, &[])?;
            token.iter().for_each(|token| uses.add(token, weight));
            let mut shown = if end.is_some() { limited.apply(key, weight, count) } else { weight };
            if with_ties {
                shown = if Some(sort_key) <= edge.as_deref() { weight } else { 0 };
            }
            self.moves.push(key, shown - skipped.apply(key, weight, count));
        }
        skipped.settle(&mut self.rows, partition, offset, |key, weight| self.moves.push(key, -weight))?;
        if let Some(end) = end {
            let shown = i64::from(!with_ties);
            limited.settle(&mut self.rows, partition, end, |key, weight| self.moves.push(key, shown * weight))?;
        }
        if with_ties {
            let (old, new) = (edge.as_deref(), edge_of(limited)?);
            let (low, high, sign) = if old < new { (old, new, 1) } else { (new, old, -1) };
            let from = low.map(prefix_end).unwrap_or_default();
            self.rows.scan(partition, Bound::Included(&from), Direction::Forward, |key, value| {
                let is_between = Some(split(key)?.0) <= high;
                self.moves.push(key, if is_between { sign * Table::counted(value)?.0 } else { 0 });
                Ok(is_between)
            })?;
        }
        if is_append_only && Some(limited.count) == end {
            let past = if with_ties { edge_of(limited)?.map(prefix_end) } else { None };
            self.rows.remove_while(partition, &past.unwrap_or_else(|| [&limited.key[..], &[0]].concat()), |_| true)?;
        }
        if skipped.count == 0 && limited.count == 0 {
            self.cuts.remove(partition, &[]);
        } else {
            self.buffer.clear();
            self.current.iter().for_each(|cut| cut.write(&mut self.buffer));
            self.cuts.put(partition, &[], &self.buffer);
        }
        self.shared.iter_mut().try_for_each(|shared| shared.count(partition, &uses, 1))?;
        self.moves.drain(|row, weight| {
            let parts = self.shared.as_mut().map_or(Ok([row, &[]]), |shared| shared.whole(partition, row))?;
            changes.push(weight, |out| parts.iter().for_each(|part| out.extend_from_slice(part)));
            Ok(())
        })?;
        self.shared.iter_mut().try_for_each(|shared| shared.count(partition, &uses, -1))
    }
}
