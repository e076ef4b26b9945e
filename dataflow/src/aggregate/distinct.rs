//! How often each group holds each value, for DISTINCT aggregates.
//!
//! Calls that differ only in their function or their FILTER share one table, whose entries have a count for each.

use std::ops::Range;

use arrow::buffer::BooleanBuffer;
use freshet_state::memory::Meter;
use freshet_state::{Space, Table};
use freshet_types::key::{self, Packed};
use freshet_types::{Delta, Result};
use freshet_window::End;

use super::layout::Layout;
use crate::rows::{Selection, passing, pick, position};
use crate::state::{Cache, Fields, Filing, Slots, add_held, sortable};

/// The rows of a chunk at which a value came to its group or left it, with +1 or -1 for each.
#[derive(Default)]
pub struct Turnover {
    pub rows: Vec<u32>,
    pub weights: Vec<i64>,
}

impl Turnover {
    #[inline]
    fn note(&mut self, row: u32, before: i64, after: i64) {
        if (before == 0) != (after == 0) {
            self.rows.push(row);
            self.weights.push(if after == 0 { -1 } else { 1 });
        }
    }
}

pub struct Distinct {
    /// The numbers of the calls that it counts for.
    pub calls: Vec<usize>,
    /// The position of each one's FILTER.
    filters: Vec<Option<usize>>,
    args: Selection,
    /// Keyed by the group's key and the value's.
    slots: Slots,
    /// For each slot, one for each call.
    counts: Vec<i64>,
    is_windowed: bool,
    is_append_only: bool,
    meter: Meter,
}

impl Distinct {
    /// `calls` have the same arguments.
    pub fn open(
        layout: &Layout,
        calls: Vec<usize>,
        space: Space,
        is_windowed: bool,
        is_append_only: bool,
    ) -> Result<Self> {
        let filter = |&call: &usize| layout.calls[call].filter.map(|own| position(&layout.input, own)).transpose();
        Ok(Self {
            filters: calls.iter().map(filter).collect::<Result<_>>()?,
            args: Selection::new(&layout.input, &layout.calls[calls[0]].args)?,
            calls,
            meter: space.meter(),
            slots: Slots::open(space, is_windowed)?,
            counts: Vec::new(),
            is_windowed,
            is_append_only,
        })
    }

    fn place(&self, slot: u32) -> Range<usize> {
        slot as usize * self.calls.len()..(slot as usize + 1) * self.calls.len()
    }

    /// The slot of the value in each of `rows`.
    fn resolve(&mut self, owners: &Slots, groups: &[u32], delta: &Delta, rows: &[u32]) -> Result<Vec<u32>> {
        let args = pick(&self.args.project(delta.clone())?, rows)?;
        let values = key::encode(&self.args.types, args.batch.columns(), None, args.len())?;
        let mut keys = Packed::default();
        for (&row, value) in rows.iter().zip(values.iter()) {
            keys.push_with(|key| {
                key.extend_from_slice(owners.key(groups[row as usize]));
                key.extend_from_slice(value);
            });
        }
        let (slots, misses) = self.slots.resolve(&keys)?;
        self.counts.resize(self.slots.capacity() * self.calls.len(), 0);
        for miss in misses {
            let (place, mut stored) = (self.place(miss.slot), miss.stored.as_deref().map(Fields));
            for count in &mut self.counts[place] {
                *count = stored.as_mut().map_or(Ok(0), Fields::number)?;
            }
        }
        Ok(slots)
    }

    /// Counts each row of `delta` in the group in `groups`. Gives a turnover for each call.
    pub fn count(&mut self, owners: &Slots, groups: &[u32], delta: &Delta) -> Result<Vec<Turnover>> {
        let passes = |filter: &Option<usize>| {
            filter.map_or_else(|| BooleanBuffer::new_set(delta.len()), |at| passing(delta, at))
        };
        let passes: Vec<_> = self.filters.iter().map(passes).collect();
        let rows = Vec::from_iter(passes[1..].iter().fold(passes[0].clone(), |any, own| &any | own).set_indices_u32());
        let slots = self.resolve(owners, groups, delta, &rows)?;
        let (mut turnovers, mut emptied) = (Vec::from_iter(passes.iter().map(|_| Turnover::default())), Vec::new());
        for (&row, &slot) in rows.iter().zip(&slots) {
            let place = self.place(slot);
            for ((count, passes), turnover) in self.counts[place].iter_mut().zip(&passes).zip(&mut turnovers) {
                let before = *count;
                if (before > 0 && self.is_append_only) || !passes.value(row as usize) {
                    continue;
                }
                *count = before.saturating_add(delta.weight(row as usize)).max(0);
                self.slots.mark_dirty(slot);
                turnover.note(row, before, *count);
                if *count == 0 && !self.is_windowed {
                    emptied.push(slot);
                }
            }
        }
        emptied.retain(|&slot| self.counts[self.place(slot)].iter().all(|&count| count == 0));
        emptied.sort_unstable();
        emptied.dedup();
        self.slots.release(&emptied)?;
        self.meter.set(self.cached_bytes());
        Ok(turnovers)
    }

    pub fn free_windows(&mut self, ends: Range<End>) -> Result<()> {
        self.slots.release_windows(ends)?;
        if self.slots.len() == 0 { self.evict() } else { Ok(()) }
    }
}

/// As [`Distinct::count`] for one call, in a table whose partitions are the groups.
pub fn count_by_group(
    table: &mut Table,
    owners: &Slots,
    groups: &[u32],
    values: &Packed,
    delta: &Delta,
) -> Result<Turnover> {
    let mut turnover = Turnover::default();
    for (row, (&group, value)) in groups.iter().zip(values.iter()).enumerate() {
        let (applied, count) = add_held(table, owners.key(group), value, delta.weight(row), &[])?;
        turnover.note(row as u32, count - applied, count);
    }
    Ok(turnover)
}

impl Cache for Distinct {
    fn flush(&mut self) -> Result<()> {
        self.flush_some(&mut { usize::MAX })
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        let (counts, width) = (&self.counts, self.calls.len());
        self.slots.flush_some(allowance, |slot, out| {
            counts[slot as usize * width..][..width].iter().for_each(|&count| out.extend(sortable(count)));
        })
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

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        spaces.push((self.slots.space().clone(), given));
    }
}
