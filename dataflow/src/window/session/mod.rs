//! SESSION windows. A group's sessions never overlap, and are kept in the order of their beginnings.
//!
//! On append-only input with aggregates that merge, a session holds its accumulators. Otherwise the rows are kept, so
//! that a session can split, and its results are computed from them when it is emitted. A session that changes is taken
//! out, retracting whatever was emitted for it, and what replaces it waits to be emitted.

mod ended;
mod lane;
mod record;
mod results;
mod running;

use std::cmp::Reverse;

use arrow::array::Array;
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Delta, Micros, Result};
use freshet_window::{Frontier, is_finite};
use hashbrown::HashMap;

use self::ended::Ended;
use self::lane::{Chunk, Lane, Listing, Notes};
use self::record::{STAGES, Session, Stage};
use super::Windowing;
use crate::cancel::Canceller;
use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::rows::{cluster, integers, pick};
use crate::state::{Agenda, Fields, Filing, NUMBER, Stored, caches, join, sortable};

pub struct SessionAggregate {
    windowing: Windowing,
    gap: Micros,
    lanes: Exchange<Lane>,
    /// For each stage, the sessions in it (as a beginning and a group) by when they leave it.
    agendas: Vec<Agenda>,
    /// The open and the closed sessions by their beginnings, if the progress of `window_begin` is needed.
    beginnings: Vec<Agenda>,
    begin_frontier: Stored<Frontier>,
    /// Of the freed sessions whose spans are no longer kept.
    forgotten: Stored<Ended>,
}

caches!(SessionAggregate: windowing, lanes, agendas => Filing::After(NUMBER), beginnings, begin_frontier, forgotten);

impl SessionAggregate {
    pub fn open(windowing: Windowing, gap: Micros, keeps_rows: bool, space: &Space) -> Result<Self> {
        let agendas =
            |numbers: std::ops::Range<u16>| numbers.map(|n| Agenda::open(space.child(n))).collect::<Result<_>>();
        Ok(Self {
            gap,
            lanes: Exchange::open_if(!windowing.layout.keys.is_empty(), || {
                Lane::open(&windowing.trial, gap, keeps_rows, space)
            })?
            .linked(Lane::link),
            begin_frontier: Stored::open(space.child(2))?,
            agendas: agendas(3..7)?,
            beginnings: agendas(7..if windowing.watched[0].is_some() { 9 } else { 7 })?,
            forgotten: Stored::open(space.child(11))?,
            windowing,
        })
    }

    /// Has the lanes work off `queues`, emits what they give, and keeps the agendas. Gives the rest of their notes, in order.
    fn run<I: Send>(
        &mut self,
        step: &mut Step<'_>,
        (queues, rows): (Vec<Queue<I>>, usize),
        work: impl Fn(&mut Lane, &mut Queue<I>, &mut Emitted) -> Result<()> + Sync,
        out: &mut Sink<'_>,
    ) -> Result<Notes> {
        self.lanes.merge(step, queues, rows, work, |step, session, weight| {
            let Session { span, stage, values, outcome, .. } = Session::read(session)?;
            self.windowing.push(step, (span, stage != Stage::Early), values, outcome, weight)?;
            self.windowing.drain_if_full(step, out)
        })?;
        let (mut rest, mut item) = (Notes::default(), Vec::new());
        for notes in self.lanes.lanes().map(|lane| std::mem::take(&mut lane.notes)) {
            for (Listing { stage, begin, due, enters }, group) in notes.listings.into_iter().zip(notes.groups.iter()) {
                let change = if enters { Agenda::add } else { Agenda::remove };
                change(&mut self.agendas[stage as usize], due, join(&mut item, &[&sortable(begin), group]));
                if let Some(beginnings) = self.beginnings.get_mut((stage as usize).saturating_sub(1)) {
                    change(beginnings, begin, group);
                }
            }
            rest.missed.extend(notes.missed);
            rest.forgotten.extend(notes.forgotten);
        }
        rest.missed.sort_unstable();
        rest.forgotten.sort_unstable();
        Ok(rest)
    }

    /// Gives the rows that it could not take, with their times.
    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<Vec<(usize, Option<Micros>)>> {
        let (array, frontier) =
            (delta.batch.column(self.windowing.progress.position()), self.windowing.progress.frontier());
        let (times, keys) = (&integers(array)?, &self.windowing.layout.keys.keys(&delta.batch)?);
        self.lanes.read_ahead(keys, |lane| &mut lane.sessions)?;
        let (mut added, mut retracted, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (row, (&time, group)) in times.iter().zip(keys.iter()).enumerate() {
            if array.is_null(row)
                || !is_finite(time)
                || (time < frontier.freed
                    && self.lanes.of(group).is_late(group, time, frontier.freed, &self.forgotten)?)
            {
                late.push((row, array.is_valid(row).then_some(time)));
            } else if delta.weight(row) > 0 {
                added.push(row as u32);
            } else {
                retracted.push(row as u32);
            }
        }
        let chunk = &Chunk { delta, keys, times, frontier };
        let (mut order, groups) = if added.len() == delta.len() { cluster(keys) } else { cluster(&keys.pick(&added)) };
        order.iter_mut().for_each(|at| *at = added[*at as usize]);
        let groups = groups.into_iter().map(|range| (keys.get(order[range.start] as usize), &order[range]));
        let queues = (self.lanes.queues(groups), added.len());
        self.run(step, queues, |lane, groups, emitted| lane.add(chunk, groups, emitted), out)?;
        let queues = (self.lanes.queues(retracted.iter().map(|&row| (keys.get(row as usize), row))), retracted.len());
        let notes = self.run(step, queues, |lane, rows, emitted| lane.retract(chunk, rows, emitted), out)?;
        late.extend(notes.missed.into_iter().map(|row| (row, Some(times[row]))));
        step.pause(self).map(|()| late)
    }

    /// Takes the changes that seemed late, now that the rest of the step may have made sessions for them to join.
    fn take_stragglers(&mut self, step: &mut Step<'_>, chunks: &[Delta], out: &mut Sink<'_>) -> Result<()> {
        let (position, freed) = (self.windowing.progress.position(), self.windowing.progress.frontier().freed);
        let keys = chunks.iter().map(|delta| self.windowing.layout.keys.keys(&delta.batch));
        let (keys, mut added) = (keys.collect::<Result<Vec<_>>>()?, Vec::new());
        for (delta, keys) in chunks.iter().zip(&keys) {
            let (array, times) = (delta.batch.column(position), integers(delta.batch.column(position))?);
            let is_added = |&row: &usize| delta.weight(row) > 0 && array.is_valid(row) && is_finite(times[row]);
            added.extend((0..delta.len()).filter(is_added).map(|row| (times[row], keys.get(row))));
        }
        // Each that is taken may let an earlier one join.
        added.sort_unstable_by_key(|&(time, _)| Reverse(time));
        for (time, group) in added {
            let lane = self.lanes.of(group);
            if !lane.is_late(group, time, freed, &self.forgotten)? {
                lane.anchor(group, time);
            }
        }
        chunks.iter().try_for_each(|delta| {
            let late = self.take(step, delta, out)?;
            self.windowing.late(step, delta, &late)
        })
    }

    /// `items` are due to leave `stage`.
    fn move_on(&mut self, step: &mut Step<'_>, stage: Stage, items: &Packed, out: &mut Sink<'_>) -> Result<()> {
        let (frontier, group) =
            (self.windowing.progress.frontier(), |at: usize| items.get(at).get(NUMBER..).unwrap_or_default());
        let queues = (self.lanes.queues((0..items.len()).map(|at| (group(at), items.get(at)))), items.len());
        let notes =
            self.run(step, queues, |lane, items, emitted| lane.move_on(stage, frontier, items, emitted), out)?;
        for (at, end) in notes.forgotten {
            self.forgotten.note(group(at as usize), end);
        }
        step.pause(self)
    }

    /// A session that is still open, or can still change, holds back the progress of `window_begin`.
    fn advance_beginnings(&mut self, frontier: Frontier) -> Result<Frontier> {
        let [open, closed] = &mut self.beginnings[..] else { return Ok(frontier) };
        let before = *self.begin_frontier;
        let first_open = open.first_from(before.closed)?.filter(|&begin| begin < frontier.closed);
        let first_live = open.first_from(before.freed)?.into_iter().chain(closed.first_from(before.freed)?);
        *self.begin_frontier = Frontier {
            closed: first_open.unwrap_or(frontier.closed),
            freed: first_live.fold(frontier.freed, Micros::min),
            pace: frontier.pace.filter(|_| first_open.is_none()),
        };
        Ok(*self.begin_frontier)
    }
}

fn keep_in(chunks: &mut Vec<Delta>) -> impl FnMut(Delta) -> Result<()> {
    |delta| {
        chunks.push(delta);
        Ok(())
    }
}

impl Operator for SessionAggregate {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let (mut stragglers, mut released, mut sources) = (Canceller::eager(), Vec::new(), None);
        inputs.run(0, step, &mut |step, delta| {
            sources.get_or_insert_with(|| step.sources.clone());
            self.windowing.progress.see(step, &delta)?;
            let late = Vec::from_iter(self.take(step, &delta, out)?.into_iter().map(|(row, _)| row as u32));
            if !late.is_empty() {
                stragglers.push(pick(&delta, &late)?, keep_in(&mut released))?;
            }
            self.take_stragglers(step, &std::mem::take(&mut released), out)
        })?;
        stragglers.drain(keep_in(&mut released))?;
        let has_rows = sources.is_some();
        if let Some(sources) = sources {
            let outer = std::mem::replace(&mut step.sources, sources);
            self.take_stragglers(step, &released, out)?;
            step.sources = outer;
        }
        self.lanes.lanes().for_each(|lane| lane.anchors = HashMap::new());
        let frontier = self.windowing.progress.advance(step);
        let sent_until = if self.windowing.early_results { Micros::MAX } else { frontier.closed };
        for (stage, until) in STAGES.into_iter().zip([sent_until, frontier.closed, frontier.freed, frontier.freed]) {
            while let Some(items) = self.agendas[stage as usize].take_due(until)? {
                self.move_on(step, stage, &items, out)?;
            }
        }
        let beginnings = self.advance_beginnings(frontier)?;
        self.windowing.publish(step, has_rows, beginnings);
        self.windowing.drain(step, out)
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        Some(self)
    }

    fn describe(&self, detail: &str) -> String {
        let kept = if self.lanes.all()[0].rows.is_some() { "open sessions' rows" } else { "open sessions" };
        format!("Window Aggregate{detail}  [state: {kept}, bounded by the watermark]")
    }

    fn deadline(&self) -> Option<Micros> {
        let earliest = |agendas: &[Agenda]| agendas.iter().filter_map(Agenda::earliest).min();
        self.windowing.progress.deadline(earliest(&self.agendas[..2]), earliest(&self.agendas[2..]))
    }

    fn watermark(&self) -> Option<Micros> {
        self.windowing.progress.watermark()
    }
}

impl Closer for SessionAggregate {
    fn closed_until(&self) -> Micros {
        self.windowing.progress.frontier().closed
    }

    fn pin(&mut self, at: Option<Micros>) {
        self.windowing.progress.pin = at;
    }

    fn open_from(&mut self) -> Result<Micros> {
        let mut earliest = self.closed_until();
        self.agendas[Stage::Unsent as usize]
            .visit(|item| Fields(item).number().map(|begin| earliest = begin.min(earliest)))?;
        Ok(earliest.saturating_sub(self.gap - 1))
    }
}
