//! An aggregate's [`Groups`] behind an [`Exchange`]. What goes in and comes out is as if there were one lane.
//!
//! A key is dealt by its group's part alone, so a group's windows are all in one lane.

use std::ops::Range;
use std::sync::Arc;

use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Delta, Result};
use freshet_window::End;

use super::groups::{Change, Groups, Role};
use super::layout::Layout;
use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::Step;
use crate::parallel::fork;
use crate::rows::pick;
use crate::state::{Fields, NUMBER, caches, sortable, write_field};

/// A group as it is emitted or retracted.
#[derive(Clone, Copy)]
pub struct Shown<'a> {
    /// Of its window, if it has one.
    pub end: End,
    pub values: &'a [u8],
    pub outcome: &'a [u8],
}

impl<'a> Shown<'a> {
    #[inline]
    fn of(groups: &'a Groups, slot: u32, outcome: &'a [u8]) -> Self {
        Self { end: groups.slots().end(slot), values: groups.values(slot), outcome }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.extend(sortable(self.end));
        write_field(out, |out| out.extend_from_slice(self.values));
        out.extend_from_slice(self.outcome);
    }

    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut bytes = Fields(bytes);
        Ok(Self { end: bytes.number()?, values: bytes.field()?, outcome: bytes.0 })
    }
}

struct Lane {
    groups: Groups,
    /// For each touched group, how many keys had been given to any lane before it was. A sole lane keeps none.
    ordinals: Vec<u64>,
}

caches!(Lane: groups);

impl Lane {
    /// The queue has one item: the place of the first touched group that has yet to be settled.
    fn settle(&mut self, queue: &mut Queue<usize>, emitted: &mut Emitted) -> Result<()> {
        let Some((_, first)) = queue.pop_front() else { return Ok(()) };
        let next = self.groups.settle_some(first, |groups, Change { place, slot, outcome, weight }| {
            emitted.ordinal = self.ordinals[place];
            emitted.push(weight, |out| Shown::of(groups, slot, outcome).write(out));
            Ok(())
        })?;
        match next {
            Some(next) => queue.push_back((self.ordinals[next], next)),
            None => self.ordinals = Vec::new(),
        }
        Ok(())
    }
}

pub struct GroupLanes {
    lanes: Exchange<Lane>,
    /// How many bytes of a key come before its group's.
    lead: usize,
    /// How many keys it has been given since it was opened.
    passed: u64,
}

/// Adds each row of `delta` to the group in `keys`, and gives their slots.
fn update(groups: &mut Groups, keys: &Packed, delta: &Delta, is_shown: &impl Fn(&[u8]) -> bool) -> Result<Vec<u32>> {
    let slots = groups.resolve(keys, Some(delta))?;
    groups.touch(slots.iter().zip(keys.iter()).filter(|(_, key)| is_shown(key)).map(|(&slot, _)| slot))?;
    groups.update(&slots, delta).map(|()| slots)
}

impl GroupLanes {
    /// `is_busy` if a row brings more work than updating one group's accumulators, which costs less than dealing it.
    pub fn open(layout: &Arc<Layout>, role: Role, is_busy: bool, space: &Space) -> Result<Self> {
        let lane = || Ok(Lane { groups: Groups::open(layout, role, space)?, ordinals: Vec::new() });
        let lanes = Exchange::open_if(is_busy && !layout.keys.is_empty(), lane)?;
        let lanes = lanes.linked(|lane, first| lane.groups.link(&first.groups));
        let lead = match role {
            Role::Windowed => NUMBER,
            Role::Partial => 2 * NUMBER,
            Role::Global | Role::Scratch | Role::Running => 0,
        };
        Ok(Self { lanes, lead, passed: 0 })
    }

    fn groups(&self) -> impl Iterator<Item = &Groups> {
        self.lanes.all().iter().map(|lane| &lane.groups)
    }

    /// Gives each lane its own keys, and their places among all. A sole lane is given no places.
    fn fork<R: Send>(
        &mut self,
        keys: &Packed,
        work: impl Fn(&mut Lane, &Packed, Option<Vec<u32>>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        if let Some(lane) = self.lanes.sole() {
            return Ok(vec![work(lane, keys, None)?]);
        }
        let places = keys.iter().map(|key| &key[self.lead..]).zip(0..);
        self.lanes.fork(places, keys.len(), |lane, own| work(lane, &keys.pick(&own), Some(own)))
    }

    /// Makes the one group of an aggregate with no GROUP BY, to be emitted even if it gets no row.
    pub fn start_total(&mut self) -> Result<()> {
        let (groups, mut key) = (&mut self.lanes.of(&[]).groups, Packed::default());
        key.push(&[]);
        let slot = groups.resolve(&key, None)?[0];
        groups.touch_unsent(slot);
        Ok(())
    }

    /// Adds each row of `delta` to the group in `keys`. Those that may have been emitted, as `is_shown` tells, must then be settled.
    pub fn update(&mut self, keys: &Packed, delta: &Delta, is_shown: impl Fn(&[u8]) -> bool + Sync) -> Result<()> {
        let passed = self.passed;
        self.passed += keys.len() as u64;
        let updated = self.fork(keys, |Lane { groups, ordinals }, keys, rows| {
            let Some(rows) = rows else { return update(groups, keys, delta, &is_shown).map(drop) };
            for (slot, row) in update(groups, keys, &pick(delta, &rows)?, &is_shown)?.iter().zip(rows) {
                if groups.touched().get(ordinals.len()) == Some(slot) {
                    ordinals.push(passed + u64::from(row));
                }
            }
            Ok(())
        });
        updated.map(drop)
    }

    /// Adds to each group in `keys` the rows behind one of those that [`saved`](Self::saved) has given.
    pub fn merge<'a>(&mut self, keys: &Packed, saved: impl Fn(usize) -> &'a [u8] + Sync) -> Result<()> {
        let merged = self.fork(keys, |Lane { groups, .. }, keys, places| {
            let mut slots = groups.resolve(keys, None)?.into_iter().enumerate();
            slots.try_for_each(|(at, slot)| {
                groups.merge(slot, saved(places.as_ref().map_or(at, |all| all[at] as usize)))
            })
        });
        merged.map(drop)
    }

    /// What `tell` gives for each of these groups, in their order.
    fn gather(&mut self, keys: &Packed, tell: impl Fn(&mut Groups, &[u32]) -> Result<Packed> + Sync) -> Result<Packed> {
        let mut parts = self.fork(keys, |Lane { groups, .. }, keys, places| {
            let slots = groups.resolve(keys, None)?;
            Ok((tell(groups, &slots)?, places.unwrap_or_default()))
        })?;
        if parts.len() == 1 {
            return Ok(parts.remove(0).0);
        }
        let (mut ordered, mut all) = (vec![&[][..]; keys.len()], Packed::default());
        for (told, places) in &parts {
            told.iter().zip(places).for_each(|(bytes, &place)| ordered[place as usize] = bytes);
        }
        ordered.into_iter().for_each(|bytes| all.push(bytes));
        Ok(all)
    }

    pub fn saved(&mut self, keys: &Packed) -> Result<Packed> {
        self.gather(keys, |groups, slots| {
            let mut saved = Packed::default();
            slots.iter().for_each(|&slot| saved.push_with(|out| groups.save(slot, out)));
            Ok(saved)
        })
    }

    /// Each of these groups, for [`Shown::read`].
    pub fn show(&mut self, keys: &Packed) -> Result<Packed> {
        self.gather(keys, |groups, slots| {
            let mut shown = Packed::default();
            for (&slot, outcome) in slots.iter().zip(groups.outcomes(slots)?.iter()) {
                shown.push_with(|out| Shown::of(groups, slot, outcome).write(out));
            }
            Ok(shown)
        })
    }

    fn touched(&self) -> usize {
        self.groups().map(|groups| groups.touched().len()).sum()
    }

    /// Whether more than a quarter of the touched groups had a result before.
    pub fn are_many_revisited(&self) -> bool {
        4 * self.groups().map(Groups::revisited).sum::<usize>() > self.touched()
    }

    pub fn must_settle(&self) -> bool {
        Groups::must_settle(self.groups())
    }

    /// Gives `take` the changes to the touched groups, in the order in which those were touched.
    pub fn settle(
        &mut self,
        step: &mut Step<'_>,
        mut take: impl FnMut(&mut Step<'_>, Shown<'_>, i64) -> Result<()>,
    ) -> Result<()> {
        let touched @ 1.. = self.touched() else { return Ok(()) };
        let mut next = Some(0);
        while let (Some(first), Some(Lane { groups, .. })) = (next, self.lanes.sole()) {
            next = groups.settle_some(first, |groups, Change { slot, outcome, weight, .. }| {
                take(step, Shown::of(groups, slot, outcome), weight)
            })?;
            step.pause(self)?;
        }
        let queue = |lane: &mut Lane| Queue::from_iter(lane.ordinals.first().map(|&ordinal| (ordinal, 0)));
        let queues = self.lanes.lanes().map(queue).collect();
        self.lanes
            .merge(step, queues, touched, Lane::settle, |step, shown, weight| take(step, Shown::read(shown)?, weight))
    }

    /// Drops some groups, none of which is touched. No key is given twice.
    pub fn forget(&mut self, keys: &Packed) -> Result<()> {
        self.fork(keys, |lane, keys, _| lane.groups.forget(keys)).map(drop)
    }

    /// The first window from `from` on that has a group.
    pub fn next_end(&self, from: End) -> Result<Option<End>> {
        self.groups().try_fold(None, |first, own| Ok(own.slots().next_end(from)?.into_iter().chain(first).min()))
    }

    fn cached_groups(&self) -> usize {
        self.groups().map(|groups| groups.slots().len()).sum()
    }

    /// Visits the groups of some windows in the order of their keys, a chunk of keys at a time.
    pub fn visit_windows(
        &mut self,
        step: &mut Step<'_>,
        ends: Range<End>,
        mut visit: impl FnMut(&mut Self, &mut Step<'_>, &Packed) -> Result<()>,
    ) -> Result<()> {
        if self.groups().any(|groups| groups.slots().is_cold(ends.start)) {
            self.lanes.lanes().try_for_each(|lane| lane.groups.flush_groups())?;
            let mut from = sortable(ends.start).to_vec();
            while let keys = self.lanes.all()[0].groups.slots().stored_keys(&mut from, ends.end)?
                && !keys.is_empty()
            {
                visit(self, step, &keys)?;
                step.pause(self)?;
            }
            return Ok(());
        }
        let cached = self.cached_groups();
        let runs: Vec<_> = fork(self.lanes.lanes(), cached, |lane| lane.groups.slots().cached_keys(ends.clone()));
        let mut all: Vec<_> = runs.iter().flat_map(Packed::iter).collect();
        if runs.len() > 1 {
            // The stable sort merges runs that are in order.
            all.sort_by(|a, b| freshet_state::compare(a, b));
        }
        for chunk in all.chunks(BATCH_ROWS) {
            let mut keys = Packed::default();
            chunk.iter().for_each(|key| keys.push(key));
            visit(self, step, &keys)?;
            step.input.check()?;
        }
        Ok(())
    }

    pub fn free_windows(&mut self, step: &mut Step<'_>, ends: Range<End>) -> Result<()> {
        if self.groups().any(Groups::keeps_rows) {
            self.visit_windows(step, ends.clone(), |own, _, keys| {
                own.fork(keys, |lane, keys, _| lane.groups.free_rows(keys)).map(drop)
            })?;
        }
        // A lane deletes the stored keys of all, so side by side each would do the others' work.
        let is_stored = self.groups().any(|groups| groups.slots().is_stored(ends.start));
        let cached = if is_stored { 0 } else { self.cached_groups() };
        fork(self.lanes.lanes(), cached, |lane| lane.groups.free_windows(ends.clone()))
    }
}

caches!(GroupLanes: lanes);
