//! The values of each group, for a call whose accumulator holds just one of them. They have the next when that one goes.
//!
//! ```text
//! for                 an entry's key                   its payload
//! max of integers     the sort key                     the value
//! max of numerics     the sort key, then the value     the value
//! a group's column    the value
//! ```

use std::ops::Bound;

use arrow::array::{Array, ArrayRef};
use freshet_functions::aggregate::Accumulator;
use freshet_state::{Direction, Table, prefix_end};
use freshet_types::key::{self, Packed};
use freshet_types::{Delta, Result, Type, row};

use crate::rows::{RowBuffer, encode, pick};
use crate::state::{Slots, join};

pub struct Holdings<'a> {
    /// Its partitions are the groups.
    pub table: &'a mut Table,
    pub accumulator: &'a mut dyn Accumulator,
    pub types: &'a [Type],
    /// The end of their order from which the value is taken. `None` if they are all equal.
    pub end: Option<Direction>,
    /// Whether equal values that are written differently are counted apart.
    pub is_spelled: bool,
}

/// What a chunk has done to the values.
pub struct Turnabout {
    /// The values that have been added, and their groups.
    added: Delta,
    grown: Vec<u32>,
    /// The groups that have lost one.
    stale: Vec<u32>,
}

impl Holdings<'_> {
    fn sort_keys(&self, values: &[ArrayRef], rows: usize) -> Result<Packed> {
        if self.end.is_some() { key::encode(self.types, values, None, rows) } else { key::encode(&[], &[], None, rows) }
    }

    /// Adds each row of `args` to the group in `groups`.
    pub fn update(&mut self, slots: &Slots, groups: &[u32], args: &Delta) -> Result<Turnabout> {
        self.prefetch(slots, groups)?;
        let (keys, values) = (self.sort_keys(args.batch.columns(), args.len())?, encode(args));
        let (mut added, mut stale, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &group) in groups.iter().enumerate().filter(|&(row, _)| args.batch.column(0).is_valid(row)) {
            let key =
                if self.is_spelled { join(&mut buffer, &[keys.get(row), values.get(row)]) } else { keys.get(row) };
            let payload = if self.end.is_some() { values.get(row) } else { &[] };
            if self.table.add(slots.key(group), key, args.weight(row), payload)? <= 0 {
                stale.push(group);
            } else if args.weight(row) > 0 {
                added.push(row as u32);
            }
        }
        stale.sort_unstable();
        stale.dedup();
        let grown = added.iter().map(|&row| groups[row as usize]).collect();
        let turnabout = Turnabout { added: pick(args, &added)?, grown, stale };
        self.follow(slots, &turnabout).map(|()| turnabout)
    }

    /// Brings the accumulator up to date with the table.
    pub fn follow(&mut self, slots: &Slots, Turnabout { added, grown, stale }: &Turnabout) -> Result<()> {
        self.accumulator.update(grown, added.batch.columns(), None)?;
        if stale.is_empty() { Ok(()) } else { self.refill(slots, stale) }
    }

    fn prefetch(&mut self, slots: &Slots, groups: &[u32]) -> Result<()> {
        if self.table.is_whole() {
            return Ok(());
        }
        // To read a group's values together costs about as much as to look up two.
        let mut sorted = groups.to_vec();
        sorted.sort_unstable();
        let repeated = sorted.chunk_by(|a, b| a == b).filter(|rows| rows.len() > 1);
        let mut keys = Vec::from_iter(repeated.map(|rows| slots.key(rows[0])));
        keys.sort_unstable();
        self.table.prefetch(&keys)
    }

    /// For groups that have lost a value, which may be the one that is held.
    fn refill(&mut self, slots: &Slots, stale: &[u32]) -> Result<()> {
        let old = [self.accumulator.evaluate(stale)?];
        let keys = self.sort_keys(&old, stale.len())?;
        let held = self.is_spelled.then(|| row::encode(&old, stale.len()));
        let (mut next, mut refilled, mut buffer) = (RowBuffer::new(self.types), Vec::new(), Vec::new());
        let direction = self.end.unwrap_or(Direction::Forward);
        for (at, &group) in stale.iter().enumerate().filter(|&(at, _)| old[0].is_valid(at)) {
            let (partition, key) = (slots.key(group), keys.get(at));
            if let Some(held) = &held
                && self.table.get(partition, join(&mut buffer, &[key, held.get(at)]))?.is_some()
            {
                continue;
            }
            // Nothing is beyond the old extreme but deleted keys, which a seek from the end would have to pass.
            let after = (self.is_spelled && direction == Direction::Backward).then(|| prefix_end(key));
            self.accumulator.reset(group);
            self.table.scan(
                partition,
                after.as_deref().map_or(Bound::Included(key), Bound::Excluded),
                direction,
                |key, value| {
                    refilled.push(group);
                    next.push(if self.end.is_some() { Table::counted(value)?.1 } else { key }, 1).map(|()| false)
                },
            )?;
        }
        self.accumulator.update(&refilled, next.finish()?.batch.columns(), None)
    }
}
