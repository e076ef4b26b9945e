//! TUMBLE and HOP. State is a group for each window and key, ordered by the window's end.
//!
//! Overlapping windows would make each row update many groups. Where the aggregates allow it, rows that nobody can see
//! yet are instead summed once, by pane, and the panes are merged into their windows just before one of those closes.

use arrow::array::Array;
use freshet_types::key::Packed;
use freshet_types::state::Space;
use freshet_types::{BATCH_ROWS, Delta, Micros, Result};
use freshet_window::{End, Frontier, Hop, Pane};

use super::Windowing;
use crate::aggregate::{Groups, Role};
use crate::operator::{Node, Operator, Sink, Step};
use crate::rows::{integers, pick};
use crate::state::{Cache, Reader, sortable};

/// Panes are merged early rather than grow past this many groups.
const MOST_PANE_GROUPS: usize = 16 * BATCH_ROWS;

pub struct HopAggregate {
    windowing: Windowing,
    hop: Hop,
    size: Micros,
    slide: Micros,
    groups: Groups,
    uses_panes: bool,
    /// Keyed by the pane's first window, its number of windows, and the group.
    panes: Option<Groups>,
    /// Windows before it are closed.
    open: End,
    /// Windows before it are freed.
    live: End,
    /// The first open window that has a group.
    next_open: Option<End>,
    /// The first live one.
    next_live: Option<End>,
}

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
}

fn lower(least: &mut Option<End>, end: End) {
    *least = Some(least.map_or(end, |least| least.min(end)));
}

impl HopAggregate {
    pub fn open(windowing: Windowing, size: Micros, slide: Micros, zone: Option<&str>, space: &Space) -> Result<Self> {
        let (hop, frontier) = (Hop::new(size, slide, zone)?, windowing.progress.frontier());
        let groups = Groups::open(&windowing.layout, Role::Windowed, space)?;
        let (open, live) = (hop.first_end_after(frontier.closed), hop.first_end_after(frontier.freed));
        let (next_open, next_live) = (groups.slots().next_end(open)?, groups.slots().next_end(live)?);
        let uses_panes = hop.overlaps() && windowing.layout.is_mergeable() && !windowing.early_results;
        Ok(Self { windowing, hop, size, slide, groups, uses_panes, panes: None, open, live, next_open, next_live })
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        self.windowing.progress.see(step, delta)?;
        let array = delta.batch.column(self.windowing.progress.position());
        let (times, nulls, keys) = (integers(array)?, array.nulls(), self.windowing.layout.keys.keys(&delta.batch)?);
        let (mut to_windows, mut to_panes, mut late) = (Routed::default(), Routed::default(), Vec::new());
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
            if pane.windows > 0 && pane.first < self.live {
                late.push((row, Some(time)));
            }
            if self.uses_panes && pane.first >= self.open {
                to_panes.push(row, [sortable(pane.first), sortable(pane.windows)].as_flattened(), keys.get(row));
                continue;
            }
            for end in self.hop.ends(pane.first, pane.windows) {
                if end >= self.live {
                    to_windows.push(row, &sortable(end), keys.get(row));
                }
                if to_windows.rows.len() == BATCH_ROWS {
                    self.update_windows(step, std::mem::take(&mut to_windows), delta, out)?;
                }
            }
        }
        self.windowing.late(step, delta, &late)?;
        self.update_panes(step, to_panes, delta)?;
        self.update_windows(step, to_windows, delta, out)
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
            let delta = pick(delta, &routed.rows)?;
            let slots = self.groups.resolve(&routed.keys, Some(&delta))?;
            let (open, is_early) = (sortable(self.open), self.windowing.early_results);
            if is_early || self.live < self.open {
                let keyed = slots.iter().zip(routed.keys.iter());
                self.groups.touch(keyed.filter(|(_, key)| is_early || **key < open[..]).map(|(&slot, _)| slot))?;
            }
            self.groups.update(&slots, &delta)?;
        }
        if self.groups.must_settle() {
            self.settle(step, out)?;
        }
        step.pause(self)
    }

    fn update_panes(&mut self, step: &mut Step<'_>, routed: Routed, delta: &Delta) -> Result<()> {
        if routed.rows.is_empty() {
            return Ok(());
        }
        let panes = match &mut self.panes {
            Some(panes) => panes,
            none => none.insert(Groups::transient(&self.windowing.layout, Role::Partial, 0)?),
        };
        let delta = pick(delta, &routed.rows)?;
        let slots = panes.resolve(&routed.keys, Some(&delta))?;
        panes.update(&slots, &delta)?;
        if panes.slots().len() >= MOST_PANE_GROUPS { self.merge_panes(|groups| step.pause(groups)) } else { Ok(()) }
    }

    fn merge_panes(&mut self, mut pause: impl FnMut(&mut Groups) -> Result<()>) -> Result<()> {
        let Some(panes) = self.panes.take() else { return Ok(()) };
        let (mut routed, mut saved) = (Routed::default(), Packed::default());
        let count = panes.slots().len() as u32;
        for pane in 0..count {
            let mut key = Reader(panes.slots().key(pane));
            for end in self.hop.ends(key.number()?, key.number()?) {
                routed.push(saved.len(), &sortable(end), key.0);
            }
            saved.push_with(|out| panes.save(pane, out));
            if routed.rows.len() >= BATCH_ROWS || pane + 1 == count {
                for (slot, &source) in self.groups.resolve(&routed.keys, None)?.into_iter().zip(&routed.rows) {
                    self.groups.merge(slot, saved.get(source as usize))?;
                }
                (routed, saved) = Default::default();
                pause(&mut self.groups)?;
            }
        }
        Ok(())
    }

    /// Emits the changes to windows that had been emitted, or that are emitted early.
    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.groups.settle(|groups, slot, outcome, weight| {
            let end = groups.slots().end(slot);
            self.windowing.push(step, (self.hop.span(end), end < self.open), groups.values(slot), outcome, weight)?;
            self.windowing.drain_if_full(step, out)
        })
    }

    fn advance(&mut self, step: &mut Step<'_>, frontier: Frontier, out: &mut Sink<'_>) -> Result<()> {
        (self.open, self.live) = (self.hop.first_end_after(frontier.closed), self.hop.first_end_after(frontier.freed));
        if let Some(first) = self.next_open.filter(|&first| first < self.open) {
            self.merge_panes(|groups| step.pause(groups))?;
            let (windowing, hop) = (&mut self.windowing, &self.hop);
            self.groups.visit_windows(step, first..self.open, |groups, step, keys| {
                let slots = groups.resolve(keys, None)?;
                for (&slot, outcome) in slots.iter().zip(groups.outcomes(&slots)?.iter()) {
                    let (span, values) = (hop.span(groups.slots().end(slot)), groups.values(slot));
                    if windowing.early_results {
                        windowing.push(step, (span, false), values, outcome, -1)?;
                    }
                    windowing.push(step, (span, true), values, outcome, 1)?;
                    windowing.drain_if_full(step, out)?;
                }
                Ok(())
            })?;
            self.next_open = self.groups.slots().next_end(self.open)?;
        }
        if let Some(first) = self.next_live.filter(|&first| first < self.live) {
            self.groups.free_windows(step, first..self.live)?;
            self.next_live = self.groups.slots().next_end(self.live)?.into_iter().chain(self.next_open).min();
        }
        Ok(())
    }
}

impl Operator for HopAggregate {
    fn step(&mut self, inputs: &mut [Node], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut has_rows = false;
        inputs[0].run(step, &mut |step, delta| {
            has_rows = true;
            self.take(step, &delta, out)
        })?;
        self.settle(step, out)?;
        let frontier = self.windowing.progress.advance(step);
        self.advance(step, frontier, out)?;
        let (closed, freed) = (self.hop.span(self.open).begin, self.hop.span(self.live).begin);
        self.windowing.publish(step, has_rows, Frontier { closed, freed, ..frontier.shifted(self.slide - self.size) });
        self.windowing.drain(step, out)
    }

    fn describe(&self, detail: &str) -> String {
        let values = if self.windowing.layout.keeps_values() { " and values" } else { "" };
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

impl Cache for HopAggregate {
    fn flush(&mut self) -> Result<()> {
        self.merge_panes(|_| Ok(()))?;
        self.windowing.flush()?;
        self.groups.flush()
    }

    /// Panes are bounded, and merging them would only make more to evict.
    fn evict(&mut self) -> Result<()> {
        self.groups.evict()
    }

    fn cached_bytes(&self) -> usize {
        self.groups.cached_bytes() + self.panes.cached_bytes()
    }
}
