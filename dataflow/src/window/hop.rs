//! TUMBLE and HOP. State is a group for each window and key, ordered by the window's end.
//!
//! Overlapping windows would make each row update many groups. Where the aggregates allow it, a row is instead summed
//! once, for the whole range of open windows that hold it. Just before the first window of a range closes, the range is
//! [split](Hop::split), and its sums are merged into the parts.

use std::ops::Range;

use arrow::array::Array;
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Delta, Micros, Result};
use freshet_window::{End, Frontier, Hop, Pane};

use super::Windowing;
use super::mending::FailedGroups;
use crate::aggregate::{GroupLanes, Role, Shown};
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::rows::{integers, pick};
use crate::state::{Fields, Filing, NUMBER, caches, sortable};

pub struct HopAggregate {
    windowing: Windowing,
    hop: Hop,
    size: Micros,
    slide: Micros,
    groups: GroupLanes,
    /// Keyed by the range's first window, which is open, its number of windows, and the group.
    ranges: Option<GroupLanes>,
    failed: FailedGroups,
    /// Windows before it are closed.
    open: End,
    /// Windows before it are freed.
    live: End,
    /// The first open window that has a group.
    next_open: Option<End>,
    /// The first live one.
    next_live: Option<End>,
}

caches!(HopAggregate: windowing, groups => Filing::After(NUMBER), ranges => Filing::After(2 * NUMBER), failed);

/// Rows of a chunk, each with the key of a group that it goes to.
#[derive(Default)]
struct Routed {
    rows: Vec<u32>,
    keys: Packed,
}

impl Routed {
    #[inline]
    fn push(&mut self, row: usize, prefix: &[u8], group: &[u8]) {
        self.rows.push(row as u32);
        self.keys.push_with(|key| {
            key.extend_from_slice(prefix);
            key.extend_from_slice(group);
        });
    }

    #[inline]
    fn push_range(&mut self, row: usize, (first, windows): (End, i64), group: &[u8]) {
        self.push(row, [sortable(first), sortable(windows)].as_flattened(), group);
    }

    /// Here the rows are those of `saved`.
    fn merge_into(&self, groups: &mut GroupLanes, saved: &Packed) -> Result<()> {
        groups.merge(&self.keys, |at| saved.get(self.rows[at] as usize))
    }
}

fn lower(least: &mut Option<End>, end: End) {
    *least = Some(least.map_or(end, |least| least.min(end)));
}

/// Parts the keys of closed groups into those whose rows can be computed, and those whose rows fail.
fn by_health(groups: &mut GroupLanes, windowing: &Windowing, hop: &Hop, keys: &Packed) -> Result<[Packed; 2]> {
    let shown = groups.show(keys)?;
    let rows = shown.iter().map(|group| Shown::read(group).map(|own| (hop.span(own.end), own.values, own.outcome)));
    let (mut parts, mut fails) = (<[Packed; 2]>::default(), vec![false; keys.len()]);
    for at in windowing.trial.failing(&rows.collect::<Result<Vec<_>>>()?)? {
        fails[at] = true;
    }
    keys.iter().zip(fails).for_each(|(key, fails)| parts[usize::from(fails)].push(key));
    Ok(parts)
}

impl HopAggregate {
    pub fn open(
        windowing: Windowing,
        [size, slide]: [Micros; 2],
        zone: Option<&str>,
        uses_ranges: bool,
        space: &Space,
    ) -> Result<Self> {
        let (hop, frontier) = (Hop::new(size, slide, zone)?, windowing.progress.frontier());
        let layout = &windowing.layout;
        let open =
            |role, child| GroupLanes::open(layout, role, layout.keeps_values || hop.overlaps(), &space.child(child));
        let (groups, ranges) = (open(Role::Windowed, 0)?, uses_ranges.then(|| open(Role::Partial, 1)).transpose()?);
        let (open, live) = (hop.first_end_after(frontier.closed), hop.first_end_after(frontier.freed));
        let failed = FailedGroups::open(&space.child(2))?;
        let mut new =
            Self { windowing, hop, size, slide, groups, ranges, failed, open, live, next_open: None, next_live: None };
        (new.next_open, new.next_live) = (new.next_end(open)?, new.next_end(live)?);
        Ok(new)
    }

    /// The first window from `from` on that has a group, or starts a range that has one.
    fn next_end(&self, from: End) -> Result<Option<End>> {
        let in_range = self.ranges.as_ref().map_or(Ok(None), |ranges| ranges.next_end(from))?;
        Ok(self.groups.next_end(from)?.into_iter().chain(in_range).min())
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        self.windowing.progress.see(step, delta)?;
        let array = delta.batch.column(self.windowing.progress.position());
        let (times, nulls, keys) = (integers(array)?, array.nulls(), self.windowing.layout.keys.keys(&delta.batch)?);
        let (mut to_windows, mut to_ranges, mut late) = (Routed::default(), Routed::default(), Vec::new());
        let mut current = None::<Pane>;
        for (row, &time) in times.iter().enumerate() {
            let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
            if !is_null && !current.is_some_and(|pane| pane.span.contains(time)) {
                current = self.hop.pane(time);
                if let Some(pane) = current {
                    self.note(pane);
                }
            }
            let Some(pane) = current.filter(|_| !is_null) else {
                late.push((row, (!is_null).then_some(time)));
                continue;
            };
            if pane.windows > 0 && pane.first < self.live && !self.mends(pane, row, keys.get(row), &mut to_windows)? {
                late.push((row, Some(time)));
            }
            for (passed, end) in (0..).zip(self.hop.ends(pane.first, pane.windows)) {
                if self.ranges.is_some() && end >= self.open {
                    to_ranges.push_range(row, (end, pane.windows - passed), keys.get(row));
                    break;
                }
                if end >= self.live {
                    to_windows.push(row, &sortable(end), keys.get(row));
                }
                if to_windows.rows.len() >= BATCH_ROWS {
                    self.update_windows(step, std::mem::take(&mut to_windows), delta, out)?;
                }
            }
        }
        self.windowing.late(step, delta, &late)?;
        if let Some(ranges) = self.ranges.as_mut().filter(|_| !to_ranges.rows.is_empty()) {
            ranges.update(&to_ranges.keys, &pick(delta, &to_ranges.rows)?, |_| false)?;
        }
        self.update_windows(step, to_windows, delta, out)
    }

    /// Routes a row to the failed groups of its freed windows, and gives whether each of those windows had one.
    fn mends(&mut self, pane: Pane, row: usize, group: &[u8], routed: &mut Routed) -> Result<bool> {
        if self.failed.is_empty() {
            return Ok(false);
        }
        let mut is_taken = true;
        for end in self.hop.ends(pane.first, pane.windows).take_while(|&end| end < self.live).map(sortable) {
            if self.failed.offer([&end, group].concat())? {
                routed.push(row, &end, group);
            } else {
                is_taken = false;
            }
        }
        Ok(is_taken)
    }

    /// Frees the failed groups that the step has mended. They have been settled.
    fn free_mended(&mut self, step: &mut Step<'_>) -> Result<()> {
        let changed = self.failed.take_changed();
        if changed.is_empty() {
            return Ok(());
        }
        let [mended, _] = by_health(&mut self.groups, &self.windowing, &self.hop, &changed)?;
        mended.iter().for_each(|key| self.failed.remove(key));
        self.groups.forget(&mended)?;
        let (first, last) = (Fields(changed.get(0)).number()?, Fields(changed.get(changed.len() - 1)).number()?);
        self.free(step, first..last + 1)
    }

    /// Of these windows, lists the groups whose rows fail and drops the others.
    fn keep_failed(&mut self, step: &mut Step<'_>, ends: Range<End>) -> Result<()> {
        let Self { groups, failed, windowing, hop, .. } = self;
        groups.visit_windows(step, ends, |groups, _, keys| {
            let [healthy, failing] = by_health(groups, windowing, hop, keys)?;
            failing.iter().for_each(|key| failed.add(key));
            groups.forget(&healthy)
        })
    }

    /// Frees those of these windows that have no failed group.
    fn free(&mut self, step: &mut Step<'_>, mut ends: Range<End>) -> Result<()> {
        while !ends.is_empty() {
            let kept = self.failed.next_end(ends.start)?.map_or(ends.end, |kept| kept.min(ends.end));
            self.groups.free_windows(step, ends.start..kept)?;
            ends.start = kept.saturating_add(1);
        }
        Ok(())
    }

    /// Notes that the windows of `pane` are about to have groups.
    fn note(&mut self, pane: Pane) {
        for (from, next) in [(self.open, &mut self.next_open), (self.live, &mut self.next_live)] {
            if let Some(end) = self.hop.ends(pane.first, pane.windows).find(|&end| end >= from) {
                lower(next, end);
            }
        }
    }

    fn update_windows(&mut self, step: &mut Step<'_>, routed: Routed, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        if !routed.rows.is_empty() {
            let (open, is_early) = (sortable(self.open), self.windowing.early_results);
            let may_be_closed = self.live < self.open || !self.failed.is_empty();
            let is_shown = |key: &[u8]| is_early || (may_be_closed && *key < open[..]);
            self.groups.update(&routed.keys, &pick(delta, &routed.rows)?, is_shown)?;
        }
        // A mended group is emitted once, in a result that may be append-only.
        if self.groups.must_settle() && (self.windowing.early_results || self.live < self.open) {
            self.settle(step, out)?;
        }
        step.pause(self)
    }

    /// Splits the ranges that start at closed windows, from `from` on, until none does.
    fn split_ranges(&mut self, step: &mut Step<'_>, mut from: End) -> Result<()> {
        let Self { ranges: Some(ranges), groups, hop, open, .. } = self else { return Ok(()) };
        while let Some(first) = ranges.next_end(from)?.filter(|first| first < open) {
            from = first + 1;
            ranges.visit_windows(step, first..from, |ranges, step, keys| {
                let (mut to_windows, mut to_ranges, saved) =
                    (Routed::default(), Routed::default(), ranges.saved(keys)?);
                for (row, key) in keys.iter().enumerate() {
                    let mut key = Fields(key);
                    for part in hop.split(key.number()?, key.number()?) {
                        match part {
                            (end, 1) => to_windows.push(row, &sortable(end), key.0),
                            _ => to_ranges.push_range(row, part, key.0),
                        }
                    }
                }
                to_ranges.merge_into(ranges, &saved)?;
                to_windows.merge_into(groups, &saved)?;
                step.pause(groups)?;
                step.pause(ranges)
            })?;
            ranges.free_windows(step, first..from)?;
            step.pause(ranges)?;
        }
        Ok(())
    }

    /// Emits the changes to windows that had been emitted, or that are emitted early.
    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.groups.settle(step, |step, Shown { end, values, outcome }, weight| {
            self.windowing.push(step, (self.hop.span(end), end < self.open), values, outcome, weight)?;
            self.windowing.drain_if_full(step, out)
        })
    }

    fn advance(&mut self, step: &mut Step<'_>, frontier: Frontier, out: &mut Sink<'_>) -> Result<()> {
        (self.open, self.live) = (self.hop.first_end_after(frontier.closed), self.hop.first_end_after(frontier.freed));
        if let Some(first) = self.next_open.filter(|&first| first < self.open) {
            self.split_ranges(step, first)?;
            let (windowing, hop) = (&mut self.windowing, &self.hop);
            self.groups.visit_windows(step, first..self.open, |groups, step, keys| {
                for group in groups.show(keys)?.iter() {
                    let Shown { end, values, outcome } = Shown::read(group)?;
                    let span = hop.span(end);
                    if windowing.early_results {
                        windowing.push(step, (span, false), values, outcome, -1)?;
                    }
                    windowing.push(step, (span, true), values, outcome, 1)?;
                    windowing.drain_if_full(step, out)?;
                }
                Ok(())
            })?;
            self.next_open = self.next_end(self.open)?;
        }
        if let Some(first) = self.next_live.filter(|&first| first < self.live) {
            self.windowing.drain(step, out)?;
            if step.failures.count() > 0 {
                self.keep_failed(step, first..self.live)?;
            }
            self.free(step, first..self.live)?;
            self.next_live = self.next_end(self.live)?;
        }
        Ok(())
    }
}

impl Operator for HopAggregate {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        // Retention has taken their errors away.
        if let Some(first) = self.failed.next_end(End::MIN)?.filter(|_| !step.had_failures) {
            self.failed.clear()?;
            self.free(step, first..self.live)?;
        }
        let mut has_rows = false;
        inputs.run(0, step, &mut |step, delta| {
            has_rows = true;
            self.take(step, &delta, out)
        })?;
        self.settle(step, out)?;
        self.free_mended(step)?;
        let frontier = self.windowing.progress.advance(step);
        self.advance(step, frontier, out)?;
        let (closed, freed) = (self.hop.span(self.open).begin, self.hop.span(self.live).begin);
        self.windowing.publish(step, has_rows, Frontier { closed, freed, ..frontier.shifted(self.slide - self.size) });
        self.windowing.drain(step, out)
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        Some(self)
    }

    fn describe(&self, detail: &str) -> String {
        let values = if self.windowing.layout.keeps_values { " and values" } else { "" };
        format!("Window Aggregate{detail}  [state: open windows' groups{values}, bounded by the watermark]")
    }

    fn deadline(&self) -> Option<Micros> {
        let end = |end: Option<End>| end.map(|end| self.hop.span(end).end);
        self.windowing.progress.deadline(end(self.next_open), end(self.next_live))
    }

    fn watermark(&self) -> Option<Micros> {
        self.windowing.progress.watermark()
    }
}

impl Closer for HopAggregate {
    fn closed_until(&self) -> Micros {
        self.windowing.progress.frontier().closed
    }

    fn pin(&mut self, at: Option<Micros>) {
        self.windowing.progress.pin = at;
    }

    fn open_from(&mut self) -> Result<Micros> {
        Ok(if self.closed_until() == Micros::MIN { Micros::MIN } else { self.hop.span(self.open).begin })
    }
}
