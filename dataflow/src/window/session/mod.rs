//! SESSION windows. A group's sessions never overlap, and are kept in the order of their beginnings.
//!
//! On append-only input with aggregates that merge, a session holds its accumulators. Otherwise the rows are kept, so
//! that a session can split, and its results are computed from them when it is emitted. A session that changes is taken
//! out, retracting whatever was emitted for it, and what replaces it waits to be emitted.

use std::ops::Bound;

use arrow::array::Array;
use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Micros, Result};
use freshet_window::{Frontier, Span, is_finite, sessions};
use hashbrown::HashMap;

use super::Windowing;
use super::ended::Ended;
use super::running::{LEAST_ROWS, RunningSessions};
use crate::aggregate::{Groups, Role};
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, cluster, encode, integers, pick};
use crate::state::{
    Agenda, Arrivals, Cache, Fields, Filing, NUMBER, Stored, caches, damaged, join, sortable, write_field,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Unsent,
    /// Emitted while still open.
    Early,
    Closed,
    /// Only its span is left, so that rows that belong to it are known to be late. It stays for one more gap, and then
    /// for as long as the group's next session takes changes.
    Freed,
}

const STAGES: [Stage; 4] = [Stage::Unsent, Stage::Early, Stage::Closed, Stage::Freed];

#[derive(Clone, Copy)]
struct Session<'a> {
    span: Span,
    stage: Stage,
    /// The group's columns.
    values: &'a [u8],
    /// Its accumulators, if rows are not kept. Of a freed one that stays for the next, when that was to end.
    saved: &'a [u8],
    /// What was emitted.
    outcome: &'a [u8],
}

impl<'a> Session<'a> {
    fn read(bytes: &'a [u8]) -> Result<Self> {
        let (&stage, rest) = bytes.split_first().ok_or_else(damaged)?;
        let (stage, mut rest) = (*STAGES.get(usize::from(stage)).ok_or_else(damaged)?, Fields(rest));
        let span = Span { begin: rest.number()?, end: rest.number()? };
        Ok(Self { span, stage, values: rest.field()?, saved: rest.field()?, outcome: rest.0 })
    }

    fn write(self, out: &mut Vec<u8>) {
        join(out, &[&[self.stage as u8], &sortable(self.span.begin), &sortable(self.span.end)]);
        [self.values, self.saved].into_iter().for_each(|field| write_field(out, |out| out.extend_from_slice(field)));
        out.extend_from_slice(self.outcome);
    }

    fn unsent(span: Span, values: &'a [u8], saved: &'a [u8]) -> Self {
        Self { span, stage: Stage::Unsent, values, saved, outcome: &[] }
    }
}

pub struct SessionAggregate {
    windowing: Windowing,
    gap: Micros,
    sessions: Table,
    /// By group and time.
    rows: Option<Arrivals>,
    running: Option<RunningSessions>,
    /// For each stage, the sessions in it (as a beginning and a group) by when they leave it.
    agendas: Vec<Agenda>,
    /// The open and the closed sessions by their beginnings, if the progress of `window_begin` is needed.
    beginnings: Vec<Agenda>,
    begin_frontier: Stored<Frontier>,
    /// Of the freed sessions whose spans are no longer kept.
    forgotten: Stored<Ended>,
    /// By group, the earliest of the old rows that this step has retracted. An UPDATE may yet put another in its place.
    vacated: HashMap<Box<[u8]>, Micros>,
    buffer: Vec<u8>,
}

caches!(SessionAggregate: windowing, sessions, rows, running, agendas => Filing::After(NUMBER), beginnings,
    begin_frontier, forgotten);

impl SessionAggregate {
    pub fn open(windowing: Windowing, gap: Micros, keeps_rows: bool, space: &Space) -> Result<Self> {
        let agendas =
            |numbers: std::ops::Range<u16>| numbers.map(|n| Agenda::open(space.child(n))).collect::<Result<_>>();
        let is_append_only = windowing.layout.is_append_only;
        Ok(Self {
            gap,
            sessions: Table::new(space.child(0)),
            rows: keeps_rows.then(|| Arrivals::open(&space.child(1), is_append_only)).transpose()?,
            running: RunningSessions::new(&windowing.layout, space).filter(|_| keeps_rows),
            begin_frontier: Stored::open(space.child(2))?,
            agendas: agendas(3..7)?,
            beginnings: agendas(7..if windowing.watched[0].is_some() { 9 } else { 7 })?,
            forgotten: Stored::open(space.child(11))?,
            vacated: HashMap::new(),
            buffer: Vec::new(),
            windowing,
        })
    }

    fn due(&self, session: Session<'_>) -> Micros {
        match session.stage {
            Stage::Freed if session.saved.is_empty() => session.span.end.saturating_add(self.gap),
            Stage::Freed => Fields(session.saved).number().unwrap_or(session.span.end),
            _ => session.span.end,
        }
    }

    /// Enters a session in the agendas, or takes it out.
    fn list(&mut self, group: &[u8], session: Session<'_>, change: fn(&mut Agenda, Micros, &[u8])) {
        let due = self.due(session);
        change(
            &mut self.agendas[session.stage as usize],
            due,
            join(&mut self.buffer, &[&sortable(session.span.begin), group]),
        );
        if let Some(beginnings) = self.beginnings.get_mut((session.stage as usize).saturating_sub(1)) {
            change(beginnings, session.span.begin, group);
        }
    }

    fn put(&mut self, group: &[u8], session: Session<'_>) {
        self.list(group, session, Agenda::add);
        session.write(&mut self.buffer);
        self.sessions.put(group, &sortable(session.span.begin), &self.buffer);
    }

    fn remove(&mut self, group: &[u8], session: Session<'_>) {
        self.list(group, session, Agenda::remove);
        self.sessions.remove(group, &sortable(session.span.begin));
    }

    fn emit(&mut self, step: &mut Step<'_>, session: Session<'_>, weight: i64, out: &mut Sink<'_>) -> Result<()> {
        let window = (session.span, session.stage != Stage::Early);
        self.windowing.push(step, window, session.values, session.outcome, weight)?;
        self.windowing.drain_if_full(step, out)
    }

    /// Appends to `found` the sessions that overlap `span`, latest first.
    fn overlapping(&mut self, group: &[u8], span: Span, found: &mut Packed) -> Result<()> {
        self.sessions.scan(group, Bound::Excluded(&sortable(span.end)), Direction::Backward, |_, value| {
            let overlaps = Session::read(value)?.span.overlaps(span);
            if overlaps {
                found.push(value);
            }
            Ok(overlaps)
        })
    }

    fn is_late(&mut self, group: &[u8], time: Micros) -> Result<bool> {
        let (own, freed) = (Span::session(time, self.gap), self.windowing.progress.frontier().freed);
        if time >= freed {
            return Ok(false);
        }
        let mut found = Packed::default();
        self.overlapping(group, own, &mut found)?;
        let earliest = found.iter().next_back().map(Session::read).transpose()?;
        if found.iter().any(|session| Session::read(session).is_ok_and(|session| session.stage == Stage::Freed)) {
            return Ok(true);
        }
        let vacated = self.vacated.get(group).copied().filter(|&vacated| vacated < own.end);
        Ok(match earliest.map(|session| session.span.begin).into_iter().chain(vacated).min() {
            // A row that moves a session's beginning back might join it to one that has been forgotten.
            Some(begin) if time < begin => self.forgotten.end_of(group).is_some_and(|end| time < end),
            Some(_) => false,
            None => own.end <= freed,
        })
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        self.windowing.progress.see(step, delta)?;
        let array = delta.batch.column(self.windowing.progress.position());
        let (times, keys) = (integers(array)?, self.windowing.layout.keys.keys(&delta.batch)?);
        let (mut added, mut retracted, mut late) = (Vec::new(), Vec::new(), Vec::new());
        for (row, &time) in times.iter().enumerate() {
            if array.is_null(row) || !is_finite(time) || self.is_late(keys.get(row), time)? {
                late.push((row, array.is_valid(row).then_some(time)));
            } else if delta.weight(row) > 0 {
                added.push(row as u32);
            } else {
                retracted.push(row as u32);
            }
        }
        if !added.is_empty() {
            let keys = (added.len() == delta.len()).then_some(&keys);
            self.add(step, &pick(delta, &added)?, keys, out)?;
        }
        if !retracted.is_empty() {
            for (&row, bytes) in retracted.iter().zip(encode(&pick(delta, &retracted)?).iter()) {
                let (row, Some(rows)) = (row as usize, &mut self.rows) else { break };
                match rows.add(keys.get(row), &sortable(times[row]), bytes, delta.weight(row))? {
                    0 => late.push((row, Some(times[row]))),
                    weight => {
                        let retraction = Delta::weighted(delta.batch.slice(row, 1), vec![weight]);
                        self.split(step, keys.get(row), times[row], &retraction, out)?;
                    }
                }
            }
        }
        self.windowing.late(step, delta, &late)?;
        step.pause(self)
    }

    /// Adds rows that are not late. `keys` are those of their groups, if they are at hand.
    fn add(&mut self, step: &mut Step<'_>, delta: &Delta, keys: Option<&Packed>, out: &mut Sink<'_>) -> Result<()> {
        let layout = self.windowing.layout.clone();
        let computed = if keys.is_none() { layout.keys.keys(&delta.batch)? } else { Packed::default() };
        let (keys, times) =
            (keys.unwrap_or(&computed), integers(delta.batch.column(self.windowing.progress.position()))?);
        let (mut order, groups) = cluster(keys);
        // Each new session has one of its rows, and the range of `replaced` that it is made of.
        let (mut made, mut replaced) = (Vec::<(u32, Span, std::ops::Range<usize>)>::new(), Packed::default());
        let (mut session_of, mut sorted) = (vec![0; delta.len()], Vec::new());
        for range in groups {
            let (rows, first) = (&mut order[range], made.len());
            rows.sort_unstable_by_key(|&row| times[row as usize]);
            sorted.clear();
            sorted.extend(rows.iter().map(|&row| times[row as usize]));
            let group = keys.get(rows[0] as usize);
            for (mut span, run) in sessions(&sorted, self.gap) {
                let start = replaced.len();
                self.overlapping(group, span, &mut replaced)?;
                for at in start..replaced.len() {
                    let old = Session::read(replaced.get(at))?;
                    span = span.merge(old.span);
                    self.remove(group, old);
                    self.emit(step, old, -1, out)?;
                }
                match made[first..].last_mut().filter(|(_, last, _)| last.overlaps(span)) {
                    Some((_, last, parts)) => (*last, parts.end) = (last.merge(span), replaced.len()),
                    None => made.push((rows[run.start], span, start..replaced.len())),
                }
                rows[run].iter().for_each(|&row| session_of[row as usize] = made.len() as u32 - 1);
            }
        }
        for (slot, (row, span, parts)) in (0..).zip(&made) {
            let (Some(running), group) = (&mut self.running, keys.get(*row as usize)) else { break };
            for at in parts.clone() {
                let old = Session::read(replaced.get(at))?.span;
                if parts.len() == 1 && running.has(group, old) {
                    let rows: Vec<_> =
                        (0..delta.len() as u32).filter(|&row| session_of[row as usize] == slot).collect();
                    running.change(group, [old, *span], &pick(delta, &rows)?)?;
                } else {
                    running.take(group, old);
                }
            }
        }
        let mut states = None;
        if let Some(stored) = &mut self.rows {
            for (row, bytes) in encode(delta).iter().enumerate() {
                stored.add(keys.get(row), &sortable(times[row]), bytes, delta.weight(row))?;
            }
        } else {
            let states = states.insert(Groups::scratch(&layout, Role::Scratch, made.len())?);
            for (slot, (_, _, parts)) in made.iter().enumerate() {
                parts.clone().try_for_each(|at| states.merge(slot as u32, Session::read(replaced.get(at))?.saved))?;
            }
            states.update(&session_of, delta)?;
        }
        let (values, mut saved) =
            (layout.keys.values(&delta.batch, made.iter().map(|made| made.0).collect())?, Vec::new());
        for (slot, &(row, span, _)) in made.iter().enumerate() {
            saved.clear();
            states.iter().for_each(|states| states.save(slot as u32, &mut saved));
            self.put(keys.get(row as usize), Session::unsent(span, values.get(slot), &saved));
        }
        Ok(())
    }

    /// Replaces the session that has lost a row at `time` by what is left of it.
    fn split(
        &mut self,
        step: &mut Step<'_>,
        group: &[u8],
        time: Micros,
        retraction: &Delta,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let mut found = Packed::default();
        self.overlapping(group, Span::session(time, 1), &mut found)?;
        let (Some(old), Some(rows)) = (found.iter().next(), &mut self.rows) else { return Err(damaged()) };
        let (old, mut neighbours) = (Session::read(old)?, [None; 2]);
        for (neighbour, direction) in neighbours.iter_mut().zip([Direction::Backward, Direction::Forward]) {
            rows.rows.scan(group, Bound::Excluded(&sortable(time)), direction, |key, _| {
                *neighbour = Some(Fields(key).number()?);
                Ok(false)
            })?;
        }
        let [previous, next] = neighbours;
        let parts =
            if next == Some(time) { [Some(old.span), None] } else { old.span.split(time, previous, next, self.gap) };
        if time < self.windowing.progress.frontier().freed {
            let earliest = self.vacated.entry(group.into()).or_insert(time);
            *earliest = time.min(*earliest);
        }
        match (&mut self.running, parts) {
            (Some(running), [Some(left), None] | [None, Some(left)]) => {
                running.change(group, [old.span, left], retraction)?
            }
            (Some(running), _) => _ = running.take(group, old.span),
            (None, _) => {}
        }
        self.remove(group, old);
        parts.into_iter().flatten().for_each(|span| self.put(group, Session::unsent(span, old.values, &[])));
        self.emit(step, old, -1, out)
    }

    /// The outcomes of sessions, each given with its group.
    fn evaluate(&mut self, step: &Step<'_>, sessions: &[(&[u8], Session<'_>)]) -> Result<Packed> {
        let layout = self.windowing.layout.clone();
        let mut groups = Groups::scratch(&layout, Role::Scratch, sessions.len())?;
        let (mut rows, mut slots, mut known) = (RowBuffer::new(&self.windowing.input), Vec::new(), HashMap::new());
        let frontier = self.windowing.progress.frontier();
        for (slot, &(group, session)) in (0..).zip(sessions) {
            if self.rows.is_none() {
                groups.merge(slot, session.saved)?;
                continue;
            }
            let may_change = session.span.end > frontier.freed;
            let mut running = self.running.as_mut().and_then(|running| running.take(group, session.span));
            if running.is_none() && may_change && self.running.is_some() && self.is_long(group, session.span)? {
                let (mut own, mut rows) =
                    (Groups::scratch(&layout, Role::Running, 1)?, RowBuffer::new(&self.windowing.input));
                let mut feed = |delta: Delta| {
                    own.update(&vec![0; delta.len()], &delta).and(step.space.check_fits(own.cached_bytes()))
                };
                self.read_rows(group, session.span, &mut rows, |rows| {
                    if rows.is_full() { rows.drain(&mut feed) } else { Ok(()) }
                })?;
                rows.drain(feed)?;
                running = Some(own);
            }
            if let (Some(mut own), Some(cache)) = (running, &mut self.running) {
                known.insert(slot as usize, own.outcomes(&[0])?);
                if may_change {
                    cache.put(group, session.span, own);
                }
                continue;
            }
            self.read_rows(group, session.span, &mut rows, |rows| {
                slots.push(slot);
                if rows.is_full() {
                    groups.update(&std::mem::take(&mut slots), &rows.finish()?)?;
                    step.space.check_fits(groups.cached_bytes()).and(step.input.check())?;
                }
                Ok(())
            })?;
        }
        rows.drain(|delta| groups.update(&slots, &delta))?;
        let (computed, mut outcomes) =
            (groups.outcomes(&(0..sessions.len() as u32).collect::<Vec<_>>())?, Packed::default());
        if known.is_empty() {
            return Ok(computed);
        }
        (0..sessions.len()).for_each(|at| outcomes.push(known.get(&at).map_or(computed.get(at), |own| own.get(0))));
        Ok(outcomes)
    }

    fn is_long(&mut self, group: &[u8], span: Span) -> Result<bool> {
        let (Some(stored), mut count) = (&mut self.rows, 0) else { return Ok(false) };
        stored.rows.scan(group, Bound::Included(&sortable(span.begin)), Direction::Forward, |key, _| {
            let is_inside = *key < sortable(span.end)[..];
            count += usize::from(is_inside);
            Ok(is_inside && count < LEAST_ROWS)
        })?;
        Ok(count == LEAST_ROWS)
    }

    /// Adds a session's rows to `rows`, and calls `added` after each.
    fn read_rows(
        &mut self,
        group: &[u8],
        span: Span,
        rows: &mut RowBuffer,
        mut added: impl FnMut(&mut RowBuffer) -> Result<()>,
    ) -> Result<()> {
        let Some(stored) = &mut self.rows else { return Ok(()) };
        stored.rows.scan(group, Bound::Included(&sortable(span.begin)), Direction::Forward, |key, value| {
            if *key >= sortable(span.end)[..] {
                return Ok(false);
            }
            let (weight, row) = Table::counted(value)?;
            rows.push(row, weight)?;
            added(rows).map(|()| true)
        })
    }

    /// Moves the sessions in `items`, which are due to leave `stage`, to the stage that `frontier` puts them in.
    fn move_on(&mut self, step: &mut Step<'_>, stage: Stage, items: &Packed, out: &mut Sink<'_>) -> Result<()> {
        let (frontier, mut stored) = (self.windowing.progress.frontier(), Packed::default());
        for item in items.iter() {
            let (begin, group) = item.split_at_checked(8).ok_or_else(damaged)?;
            stored.push(self.sessions.get(group, begin)?.ok_or_else(damaged)?);
        }
        let sessions = items.iter().zip(stored.iter()).map(|(item, bytes)| Ok((&item[8..], Session::read(bytes)?)));
        let sessions = sessions.collect::<Result<Vec<_>>>()?;
        let outcomes = (stage == Stage::Unsent).then(|| self.evaluate(step, &sessions)).transpose()?;
        let outcome_of = |at: usize| outcomes.as_ref().map_or(sessions[at].1.outcome, |outcomes| outcomes.get(at));
        let mut failing = Vec::new();
        if stage != Stage::Freed && self.windowing.may_fail() {
            let rows = sessions.iter().enumerate().map(|(at, (_, old))| (old.span, old.values, outcome_of(at)));
            failing = self.windowing.failing(&rows.collect::<Vec<_>>())?;
            failing.sort_unstable();
        }
        for (at, &(group, old)) in sessions.iter().enumerate() {
            let outcome = outcome_of(at);
            let new = Session {
                outcome,
                stage: if old.span.end > frontier.closed { Stage::Early } else { Stage::Closed },
                ..old
            };
            self.remove(group, old);
            if stage < Stage::Closed {
                self.emit(step, old, -1, out)?;
                self.emit(step, new, 1, out)?;
            }
            if old.span.end > frontier.freed {
                self.put(group, new);
                continue;
            }
            self.running.as_mut().and_then(|running| running.take(group, old.span));
            // It has emitted nothing but an error. It is on no agenda, and takes changes until it is mended.
            if failing.binary_search(&at).is_ok() {
                new.write(&mut self.buffer);
                self.sessions.put(group, &sortable(new.span.begin), &self.buffer);
                continue;
            }
            if let Some(rows) = self.rows.as_mut().filter(|_| stage != Stage::Freed) {
                rows.remove_while(group, &sortable(old.span.begin), |key| *key < sortable(old.span.end)[..])?;
            }
            let freed = Session { stage: Stage::Freed, ..Session::unsent(old.span, &[], &[]) };
            if self.due(freed) > frontier.freed {
                self.put(group, freed);
            } else if let Some(end) = self.next_end(group, old.span)?.filter(|&end| end > frontier.freed) {
                self.put(group, Session { saved: &sortable(end), ..freed });
            } else {
                self.forgotten.note(group, old.span.end);
            }
        }
        step.pause(self)
    }

    /// The end of the group's session that follows `span`.
    fn next_end(&mut self, group: &[u8], span: Span) -> Result<Option<Micros>> {
        let mut end = None;
        self.sessions.scan(group, Bound::Excluded(&sortable(span.begin)), Direction::Forward, |_, value| {
            end = Some(Session::read(value)?.span.end);
            Ok(false)
        })?;
        Ok(end)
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

impl Operator for SessionAggregate {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut has_rows = false;
        inputs.run(0, step, &mut |step, delta| {
            has_rows = true;
            self.take(step, &delta, out)
        })?;
        self.vacated = HashMap::new();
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
        let kept = if self.rows.is_some() { "open sessions' rows" } else { "open sessions" };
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
