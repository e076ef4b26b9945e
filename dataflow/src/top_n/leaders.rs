//! The first few rows of each partition of an input that never retracts.
//!
//! A partition is one entry: a sort key and a row for each leader, in order. A row that falls behind can never come
//! back, and is forgotten. Since a leader's place in the entry is its `row_number()`, that costs nothing to add.

use std::sync::Arc;

use arrow::array::Int64Array;
use freshet_state::{Space, Table, compare};
use freshet_types::key::Packed;
use freshet_types::{Result, row};
use smallvec::SmallVec;

use super::{Ranking, Row};
use crate::exchange::Emitted;
use crate::state::{Fields, caches, write_field};

/// Every change to a partition rewrites its entry, so this bounds what one costs.
pub const MOST_LEADERS: i64 = 32;

/// A sort key and a row.
type Leader<'a> = (&'a [u8], &'a [u8]);

pub struct Leaders {
    limit: usize,
    /// Each place from the first, encoded, if rows are emitted with theirs.
    places: Option<Packed>,
    partitions: Table,
    buffer: Vec<u8>,
}

caches!(Leaders: partitions);

fn read(entry: Option<&[u8]>) -> Result<SmallVec<[Leader<'_>; 16]>> {
    let (mut entry, mut leaders) = (Fields(entry.unwrap_or_default()), SmallVec::new());
    while !entry.0.is_empty() {
        leaders.push((entry.field()?, entry.field()?));
    }
    Ok(leaders)
}

impl Leaders {
    pub fn new(limit: usize, is_numbered: bool, space: &Space) -> Self {
        let places = || row::encode(&[Arc::new(Int64Array::from_iter_values(1..=limit as i64))], limit);
        Self { limit, places: is_numbered.then(places), partitions: Table::by_name(space.clone()), buffer: Vec::new() }
    }
}

impl Ranking for Leaders {
    fn worst(&mut self, partition: &[u8]) -> Result<Option<&[u8]>> {
        Ok(read(self.partitions.get(partition, &[])?)?.get(self.limit - 1).map(|leader| leader.0))
    }

    fn read_ahead<'a>(&mut self, partitions: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()> {
        self.partitions.read_ahead(partitions)
    }

    fn forget(&mut self, partition: &[u8]) -> Result<()> {
        self.partitions.remove(partition, &[]);
        Ok(())
    }

    fn update<'a>(
        &mut self,
        partition: &[u8],
        rows: impl Iterator<Item = Row<'a>>,
        changes: &mut Emitted,
    ) -> Result<()> {
        let old = read(self.partitions.get(partition, &[])?)?;
        // Each with whether it is new, so that a leader keeps its place against a copy of itself.
        let mut all: SmallVec<[_; 16]> = old.iter().map(|&leader| (leader, false)).collect();
        for Row { sort_key, own, weight, .. } in rows {
            all.extend((0..weight).take(self.limit).map(|_| ((sort_key, own), true)));
        }
        all.sort_unstable_by(|a, b| compare(a.0.0, b.0.0).then_with(|| (a.0.1, a.1).cmp(&(b.0.1, b.1))));
        let (kept, dropped) = all.split_at(all.len().min(self.limit));
        if !kept.iter().any(|&(_, is_new)| is_new) {
            return Ok(());
        }
        let mut emit = |parts: [&[u8]; 2], weight| {
            changes.push(weight, |out| parts.iter().for_each(|part| out.extend_from_slice(part)));
        };
        if let Some(places) = &self.places {
            for (at, &((_, row), _)) in kept.iter().enumerate() {
                let before = old.get(at).map(|leader| leader.1);
                if before != Some(row) {
                    before.into_iter().for_each(|before| emit([before, places.get(at)], -1));
                    emit([row, places.get(at)], 1);
                }
            }
        } else {
            dropped.iter().filter(|(_, is_new)| !is_new).for_each(|((_, row), _)| emit([row, &[]], -1));
            kept.iter().filter(|(_, is_new)| *is_new).for_each(|((_, row), _)| emit([row, &[]], 1));
        }
        self.buffer.clear();
        for field in kept.iter().flat_map(|&((sort_key, row), _)| [sort_key, row]) {
            write_field(&mut self.buffer, |out| out.extend_from_slice(field));
        }
        drop((all, old));
        self.partitions.put(partition, &[], &self.buffer);
        Ok(())
    }
}
