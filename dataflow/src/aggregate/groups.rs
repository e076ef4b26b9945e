//! The groups of an aggregate, decoded into columns: a write-back cache with a slot for each.
//!
//! A group that may have been emitted is *touched* before it changes, which notes its outcome. Comparing that with the
//! outcome later gives the change to emit, however many chunks and evictions came between.

use std::ops::Range;
use std::sync::Arc;

use freshet_state::Space;
use freshet_state::memory::Meter;
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Delta, Result, row};
use freshet_window::End;
use smallvec::SmallVec;

use super::calls::{Call, Method};
use super::distinct::Distinct;
use super::layout::Layout;
use crate::failures::Failures;
use crate::outcome::Outcome;
use crate::parallel::{for_all, fork};
use crate::rows::{has_retractions, pick};
use crate::sift::bisect;
use crate::state::{Cache, Fields, Filing, Slots, sortable, write_field};

/// Changes are emitted once this many groups have been touched, so that a step's memory is bounded.
const MOST_TOUCHED: usize = if cfg!(test) { 4 } else { 8 * BATCH_ROWS };

/// Or once their keys and outcomes are this large. It is fixed, so that replay emits at the same points.
const MOST_TOUCHED_BYTES: usize = 8 << 20;

/// A tally is far larger than its outcome: it has a count for each bit.
const MOST_TALLY_BYTES: usize = 64 * size_of::<i64>();

/// Changes are emitted for this many groups at a time, whose results are computed in parts of this many.
const SETTLED_GROUPS: usize = if cfg!(test) { 3 } else { BATCH_ROWS / 2 };
const EVALUATED_GROUPS: usize = if cfg!(test) { 2 } else { 1024 };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Global,
    /// Keys start with a window's end, and groups stay until their window is freed.
    Windowed,
    /// The same, but they are changes to be merged into other groups, and may be negative.
    Partial,
    /// Whole groups made from their rows, to be evaluated once. Never stored.
    Scratch,
    /// The same, but they go on taking changes.
    Running,
}

/// A row that a touched group retracts or adds.
pub struct Change<'a> {
    /// Among those touched.
    pub place: usize,
    pub slot: u32,
    pub outcome: &'a [u8],
    pub weight: i64,
}

#[derive(Default)]
struct Group {
    rows: i64,
    /// Its columns, from the first row that it got.
    values: SmallVec<[u8; 24]>,
}

pub struct Groups {
    layout: Arc<Layout>,
    role: Role,
    /// Not if a group is only ever fetched for a row, which has the very same columns.
    stores_values: bool,
    slots: Slots,
    groups: Vec<Group>,
    spilled_bytes: usize,
    calls: Vec<Call>,
    distincts: Vec<Distinct>,
    is_touched: Vec<bool>,
    touched: Vec<u32>,
    touched_key_bytes: usize,
    /// The outcome of each of `touched` when it was.
    before: Packed,
    meter: Meter,
}

impl Groups {
    pub fn open(layout: &Arc<Layout>, role: Role, space: &Space) -> Result<Self> {
        let is_windowed = matches!(role, Role::Windowed | Role::Partial);
        let is_append_only = layout.is_append_only || role == Role::Scratch;
        let method =
            |at: usize| if role == Role::Scratch { Method::of(&layout.calls[at], true) } else { layout.methods[at] };
        let (numbers, space_of) = (0..layout.calls.len(), |call: usize| space.child(1 + call as u16));
        let open = |at| {
            Call::open((&layout.calls[at], method(at)), &layout.input, is_append_only, &layout.context, space_of(at))
        };
        let open_distinct = |first: usize| {
            let calls =
                numbers.clone().filter(|&at| at == first || method(at) == Method::DistinctWith(first)).collect();
            Distinct::open(layout, calls, space_of(first), is_windowed, is_append_only)
        };
        let firsts = numbers.clone().filter(|&at| method(at) == Method::Distinct);
        Ok(Self {
            layout: layout.clone(),
            role,
            stores_values: role != Role::Global || !layout.keys.types.iter().all(|ty| ty.compares_natively()),
            slots: Slots::open(space.child(0), is_windowed)?,
            groups: Vec::new(),
            spilled_bytes: 0,
            calls: numbers.clone().map(open).collect::<Result<_>>()?,
            distincts: firsts.map(open_distinct).collect::<Result<_>>()?,
            is_touched: Vec::new(),
            touched: Vec::new(),
            touched_key_bytes: 0,
            before: Packed::default(),
            meter: space.meter(),
        })
    }

    /// For groups over one space.
    pub(super) fn link(&mut self, other: &Self) {
        self.calls.iter_mut().zip(&other.calls).for_each(|(own, other)| own.link(other));
    }

    /// `count` empty groups in the first slots, that live in memory only.
    pub fn scratch(layout: &Arc<Layout>, role: Role, count: usize) -> Result<Self> {
        let (mut groups, mut keys) = (Self::open(layout, role, &Space::in_memory())?, Packed::default());
        (0..count as u32).for_each(|slot| keys.push(&slot.to_be_bytes()));
        groups.resolve(&keys, None)?;
        Ok(groups)
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    pub fn values(&self, slot: u32) -> &[u8] {
        &self.groups[slot as usize].values
    }

    fn set_values(&mut self, slot: u32, values: &[u8]) {
        let (new, group) = (SmallVec::from_slice(values), &mut self.groups[slot as usize]);
        self.spilled_bytes += if new.spilled() { new.len() } else { 0 };
        self.spilled_bytes -= if group.values.spilled() { group.values.len() } else { 0 };
        group.values = new;
    }

    /// The slot of each key. Groups that lack their columns take them from the same row of `source`, or else from a merge.
    pub fn resolve(&mut self, keys: &Packed, source: Option<&Delta>) -> Result<Vec<u32>> {
        let (slots, misses) = self.slots.resolve(keys)?;
        if misses.is_empty() {
            return Ok(slots);
        }
        let capacity = self.slots.capacity();
        self.groups.resize_with(capacity, Group::default);
        self.is_touched.resize(capacity, false);
        self.calls.iter_mut().filter_map(Call::state_mut).for_each(|state| state.resize(capacity));
        let mut new = Vec::new();
        for miss in misses {
            miss.stored.as_ref().map_or(Ok(()), |stored| self.absorb(miss.slot, stored))?;
            new.extend(self.values(miss.slot).is_empty().then_some((miss.position as u32, miss.slot)));
        }
        if let Some(source) = source.filter(|_| !new.is_empty()) {
            let values = self.layout.keys.values(&source.batch, new.iter().map(|&(row, _)| row).collect())?;
            new.iter().zip(values.iter()).for_each(|(&(_, slot), values)| self.set_values(slot, values));
        }
        self.report_size();
        Ok(slots)
    }

    fn own_bytes(&self) -> usize {
        let states: usize = self.calls.iter().filter_map(Call::state).map(|state| state.bytes()).sum();
        self.slots.bytes() + self.groups.capacity() * size_of::<Group>() + self.spilled_bytes + states
    }

    fn report_size(&mut self) {
        self.meter.set(self.own_bytes());
    }

    pub fn save(&self, slot: u32, out: &mut Vec<u8>) {
        save(&self.groups, &self.calls, true, slot, out);
    }

    fn absorb(&mut self, slot: u32, saved: &[u8]) -> Result<()> {
        let mut saved = Fields(saved);
        self.groups[slot as usize].rows += saved.number()?;
        let values = saved.field()?;
        if self.values(slot).is_empty() {
            self.set_values(slot, values);
        }
        self.calls.iter_mut().filter_map(Call::state_mut).try_for_each(|state| state.merge(slot, saved.field()?))
    }

    /// Adds the rows behind what [`save`](Self::save) wrote.
    pub fn merge(&mut self, slot: u32, saved: &[u8]) -> Result<()> {
        self.slots.mark_dirty(slot);
        self.absorb(slot, saved)
    }

    /// Adds each row of `delta` to the group in `slots`.
    pub fn update(&mut self, slots: &[u32], delta: &Delta) -> Result<()> {
        // A group cannot lose rows that it never had.
        let (is_guarded, mut refused) = (self.role != Role::Partial && has_retractions(delta), Vec::new());
        for (row, &slot) in slots.iter().enumerate() {
            let (rows, weight) = (&mut self.groups[slot as usize].rows, delta.weight(row));
            if is_guarded && *rows + weight < 0 {
                refused.push(row as u32);
            } else {
                *rows = rows.saturating_add(weight);
                self.slots.mark_dirty(slot);
            }
        }
        if refused.is_empty() {
            self.update_calls(slots, delta)?;
        } else {
            self.slots.space().note_unmatched();
            let rows: Vec<_> = (0..slots.len() as u32).filter(|row| refused.binary_search(row).is_err()).collect();
            let (slots, delta): (Vec<_>, _) =
                (rows.iter().map(|&row| slots[row as usize]).collect(), pick(delta, &rows)?);
            self.update_calls(&slots, &delta)?;
        }
        self.report_size();
        Ok(())
    }

    fn update_calls(&mut self, slots: &[u32], delta: &Delta) -> Result<()> {
        let count = |distinct: &mut Distinct| distinct.count(&self.slots, slots, delta);
        let turnovers: Vec<_> = fork::<_, _, Result<_>>(&mut self.distincts, delta.len(), count)?;
        for (distinct, turnovers) in self.distincts.iter().zip(turnovers) {
            for (&call, turnover) in distinct.calls.iter().zip(turnovers) {
                self.calls[call].turn_over(&turnover, slots, delta)?;
            }
        }
        // An accumulator alone takes a row in a few nanoseconds.
        let rows = if self.keeps_rows() { delta.len() } else { 0 };
        let update =
            |call: &mut Call| if call.takes_rows() { call.update(&self.slots, slots, delta) } else { Ok(None) };
        let told: Vec<_> = fork::<_, _, Result<_>>(&mut self.calls, rows, update)?;
        (1..self.calls.len()).try_for_each(|at| {
            let (earlier, rest) = self.calls.split_at_mut(at);
            rest[0].follow(&self.slots, earlier, &told)
        })
    }

    /// Whether it is the one group of an aggregate with no GROUP BY, which has a result even when it has no rows.
    fn is_total(&self) -> bool {
        self.role == Role::Global && self.layout.keys.is_empty()
    }

    /// The [`Outcome`] of each group.
    pub fn outcomes(&mut self, slots: &[u32]) -> Result<Packed> {
        let is_present = |slot: u32| self.groups[slot as usize].rows > 0 || self.is_total();
        let flags: Vec<_> = slots.iter().map(|&slot| is_present(slot)).collect();
        let present: Vec<_> = slots.iter().zip(&flags).filter_map(|(&slot, &is)| is.then_some(slot)).collect();
        let (mut outcomes, mut parts) = (Packed::default(), Vec::new());
        if !present.is_empty() {
            self.calls.iter_mut().try_for_each(|call| call.prepare(&self.slots, &present))?;
            let evaluate = |part: Range<usize>| {
                let results = self.calls.iter().map(|call| call.evaluate(part.start, &present[part.clone()]));
                Ok(row::encode(&results.collect::<Result<Vec<_>>>()?, part.len()))
            };
            let slices = (0..present.len()).step_by(EVALUATED_GROUPS);
            parts = fork::<_, _, Result<_>>(slices, present.len() * self.calls.len() / 8, |start| {
                bisect(start..present.len().min(start + EVALUATED_GROUPS), evaluate)
            })?;
            self.calls.iter_mut().for_each(|call| call.unprepare(&self.layout.context));
        }
        let mut push = |outcome: Outcome<'_>| {
            while flags.get(outcomes.len()) == Some(&false) {
                outcomes.push(&[]);
            }
            outcomes.push_with(|out| outcome.write(out));
        };
        for (_, part) in parts.into_iter().flatten() {
            match part {
                Ok(results) => results.iter().for_each(|results| push(Outcome::Values(results))),
                Err(error) => push(Outcome::Failed(&Failures::encode(&error)?)),
            }
        }
        (outcomes.len()..slots.len()).for_each(|_| outcomes.push(&[]));
        Ok(outcomes)
    }

    /// Notes the outcomes of groups that are about to change.
    pub fn touch(&mut self, slots: impl Iterator<Item = u32>) -> Result<()> {
        let new: Vec<_> = slots.filter(|&slot| !std::mem::replace(&mut self.is_touched[slot as usize], true)).collect();
        if !new.is_empty() {
            self.outcomes(&new)?.iter().for_each(|outcome| self.before.push(outcome));
            self.touched_key_bytes += new.iter().map(|&slot| self.slots.key(slot).len()).sum::<usize>();
            self.touched.extend(new);
        }
        Ok(())
    }

    /// Notes that a group has never been emitted.
    pub fn touch_unsent(&mut self, slot: u32) {
        self.is_touched[slot as usize] = true;
        self.touched.push(slot);
        self.touched_key_bytes += self.slots.key(slot).len();
        self.before.push(&[]);
    }

    /// In the order in which they were.
    pub fn touched(&self) -> &[u32] {
        &self.touched
    }

    /// How many of the touched groups had a result before.
    pub fn revisited(&self) -> usize {
        self.before.iter().filter(|outcome| !outcome.is_empty()).count()
    }

    /// Whether the groups that have been touched in all of these are as many as a step should hold.
    pub fn must_settle<'a>(all: impl IntoIterator<Item = &'a Self>) -> bool {
        let (count, bytes) = all.into_iter().fold((0, 0), |(count, bytes), own| {
            let tallies = own.layout.methods.iter().filter(|method| **method == Method::Tallied).count();
            let tally_bytes = own.touched.len() * tallies * MOST_TALLY_BYTES;
            (count + own.touched.len(), bytes + own.touched_key_bytes + own.before.bytes() + tally_bytes)
        });
        count >= MOST_TOUCHED || bytes >= MOST_TOUCHED_BYTES
    }

    /// Shows `emit` the changes to some touched groups, from the `first` on: each old outcome with -1, and then the new with +1.
    /// Gives the next that is left. After the last, none is touched any more.
    pub fn settle_some(
        &mut self,
        first: usize,
        mut emit: impl FnMut(&Self, Change<'_>) -> Result<()>,
    ) -> Result<Option<usize>> {
        let end = self.touched.len().min(first + SETTLED_GROUPS);
        let slots = self.touched[first..end].to_vec();
        for ((place, &slot), new) in (first..).zip(&slots).zip(self.outcomes(&slots)?.iter()) {
            let old = self.before.get(place);
            if old != new {
                for (outcome, weight) in [(old, -1), (new, 1)].into_iter().filter(|change| !change.0.is_empty()) {
                    emit(self, Change { place, slot, outcome, weight })?;
                }
            }
        }
        if end < self.touched.len() {
            return Ok(Some(end));
        }
        let touched = std::mem::take(&mut self.touched);
        (self.before, self.touched_key_bytes) = Default::default();
        touched.iter().for_each(|&slot| self.is_touched[slot as usize] = false);
        if self.role == Role::Global {
            let emptied: Vec<_> = touched.into_iter().filter(|&slot| self.groups[slot as usize].rows <= 0).collect();
            self.slots.release(&emptied)?;
            self.reset(&emptied);
        }
        Ok(None)
    }

    /// Drops some groups, none of which is touched. No key is given twice.
    pub fn forget(&mut self, keys: &Packed) -> Result<()> {
        self.free_rows(keys)?;
        let slots = self.resolve(keys, None)?;
        self.slots.release(&slots)?;
        self.reset(&slots);
        Ok(())
    }

    fn reset(&mut self, slots: &[u32]) {
        if self.slots.len() == 0 && self.slots.capacity() > BATCH_ROWS {
            return self.forget_all();
        }
        for &slot in slots {
            self.set_values(slot, &[]);
            self.groups[slot as usize].rows = 0;
            self.calls.iter_mut().filter_map(Call::state_mut).for_each(|state| state.reset(slot));
        }
    }

    fn forget_all(&mut self) {
        self.slots.clear();
        (self.groups, self.is_touched, self.spilled_bytes) = Default::default();
        self.calls.iter_mut().for_each(|call| call.forget_state(&self.layout.context));
        self.report_size();
    }

    /// Whether its calls keep rows under each group's key, which [`free_rows`](Self::free_rows) must remove.
    pub(super) fn keeps_rows(&self) -> bool {
        self.calls.iter().any(Call::keeps_rows)
    }

    pub(super) fn free_rows(&mut self, keys: &Packed) -> Result<()> {
        let mut calls = self.calls.iter_mut().filter(|call| call.keeps_rows());
        calls.try_for_each(|call| keys.iter().try_for_each(|key| call.free_group(key)))
    }

    /// Their rows must have been freed.
    pub(super) fn free_windows(&mut self, ends: Range<End>) -> Result<()> {
        self.distincts.iter_mut().try_for_each(|distinct| distinct.free_windows(ends.clone()))?;
        let freed = self.slots.release_windows(ends)?;
        self.reset(&freed);
        Ok(())
    }

    pub(super) fn flush_groups(&mut self) -> Result<()> {
        self.slots.flush(|slot, out| save(&self.groups, &self.calls, self.stores_values, slot, out))
    }
}

fn save(groups: &[Group], calls: &[Call], with_values: bool, slot: u32, out: &mut Vec<u8>) {
    let group = &groups[slot as usize];
    out.extend(sortable(group.rows));
    write_field(out, |out| out.extend_from_slice(if with_values { &group.values } else { &[] }));
    calls.iter().filter_map(Call::state).for_each(|state| write_field(out, |out| state.save(slot, out)));
}

impl Cache for Groups {
    fn flush(&mut self) -> Result<()> {
        for_all(&mut self.calls, Call::flush)?;
        for_all(&mut self.distincts, Distinct::flush)?;
        self.flush_groups()
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.calls.flush_some(allowance)?;
        self.distincts.flush_some(allowance)?;
        self.slots.flush_some(allowance, |slot, out| save(&self.groups, &self.calls, self.stores_values, slot, out))
    }

    fn evict(&mut self) -> Result<()> {
        for_all(&mut self.calls, Call::evict)?;
        for_all(&mut self.distincts, Distinct::evict)?;
        // Touched groups have to come straight back, which is worth it only if most are not.
        if self.slots.capacity() <= 2 * self.touched.len() {
            return Ok(());
        }
        let (mut keys, mut values) = (Packed::default(), Packed::default());
        for &slot in &self.touched {
            keys.push(self.slots.key(slot));
            values.push(&self.groups[slot as usize].values);
            self.slots.mark_dirty(slot);
        }
        self.flush_groups()?;
        self.forget_all();
        self.touched = self.resolve(&keys, None)?;
        values.iter().enumerate().for_each(|(at, values)| self.set_values(self.touched[at], values));
        self.is_touched.fill(true);
        Ok(())
    }

    fn cached_bytes(&self) -> usize {
        self.own_bytes() + self.calls.cached_bytes() + self.distincts.cached_bytes()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        spaces.push((self.slots.space().clone(), given));
        self.calls.survey(given, spaces);
        self.distincts.survey(given, spaces);
    }
}
