//! How often each group holds each value, for DISTINCT aggregates.

use std::ops::Range;

use freshet_state::memory::Meter;
use freshet_state::{Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};
use freshet_window::End;

use crate::state::{Cache, Fields, Slots, add_held, sortable};

pub struct Distinct {
    /// Keyed by the group's key and the value's.
    slots: Slots,
    counts: Vec<i64>,
    is_windowed: bool,
    is_append_only: bool,
    meter: Meter,
}

impl Distinct {
    pub fn open(space: Space, is_windowed: bool, is_append_only: bool) -> Result<Self> {
        let meter = space.meter();
        Ok(Self { slots: Slots::open(space, is_windowed)?, counts: Vec::new(), is_windowed, is_append_only, meter })
    }

    /// Gives the rows at which a value came to its group or left it, with +1 or -1 for each.
    pub fn count(
        &mut self,
        owners: &Slots,
        groups: &[u32],
        values: &Packed,
        delta: &Delta,
    ) -> Result<(Vec<u32>, Vec<i64>)> {
        let mut keys = Packed::default();
        for (&group, value) in groups.iter().zip(values.iter()) {
            keys.push_with(|key| {
                key.extend_from_slice(owners.key(group));
                key.extend_from_slice(value);
            });
        }
        let (slots, misses) = self.slots.resolve(&keys)?;
        self.counts.resize(self.slots.capacity(), 0);
        for miss in misses {
            self.counts[miss.slot as usize] = miss.stored.map_or(Ok(0), |stored| Fields(&stored).number())?;
        }
        let (mut rows, mut weights, mut emptied) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &slot) in slots.iter().enumerate() {
            let before = self.counts[slot as usize];
            if before > 0 && self.is_append_only {
                continue;
            }
            let count = before.saturating_add(delta.weight(row)).max(0);
            self.counts[slot as usize] = count;
            self.slots.mark_dirty(slot);
            if (before == 0) != (count == 0) {
                rows.push(row as u32);
                weights.push(if count == 0 { -1 } else { 1 });
            }
            if count == 0 && !self.is_windowed {
                emptied.push(slot);
            }
        }
        emptied.retain(|&slot| self.counts[slot as usize] == 0);
        emptied.sort_unstable();
        emptied.dedup();
        self.slots.release(&emptied)?;
        self.meter.set(self.cached_bytes());
        Ok((rows, weights))
    }

    pub fn free_windows(&mut self, ends: Range<End>) -> Result<()> {
        self.slots.release_windows(ends)?;
        if self.slots.len() == 0 { self.evict() } else { Ok(()) }
    }
}

/// As [`Distinct::count`], in a table whose partitions are the groups.
pub fn count_by_group(
    table: &mut Table,
    owners: &Slots,
    groups: &[u32],
    values: &Packed,
    delta: &Delta,
) -> Result<(Vec<u32>, Vec<i64>)> {
    let (mut rows, mut weights) = (Vec::new(), Vec::new());
    for (row, (&group, value)) in groups.iter().zip(values.iter()).enumerate() {
        let (applied, count) = add_held(table, owners.key(group), value, delta.weight(row), &[])?;
        let before = count - applied;
        if (before == 0) != (count == 0) {
            rows.push(row as u32);
            weights.push(applied.signum());
        }
    }
    Ok((rows, weights))
}

impl Cache for Distinct {
    fn flush(&mut self) -> Result<()> {
        self.flush_some(&mut { usize::MAX })
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.slots.flush_some(allowance, |slot, out| out.extend(sortable(self.counts[slot as usize])))
    }

    fn evict(&mut self) -> Result<()> {
        self.flush()?;
        self.slots.clear();
        self.counts = Vec::new();
        self.meter.set(0);
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.slots.bytes() + self.counts.capacity() * 8
    }
}
