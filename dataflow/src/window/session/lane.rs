//! The sessions and rows of some groups. What concerns all groups, such as the agendas, is only noted here, for the operator to do.

use std::ops::{Bound, Range};
use std::sync::Arc;

use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Micros, Result, row};
use freshet_window::{Frontier, Span, sessions};
use hashbrown::HashMap;

use super::ended::Ended;
use super::record::{Session, Stage};
use super::running::RunningSessions;
use crate::aggregate::{Groups, Role};
use crate::exchange::{Emitted, Queue};
use crate::rows::pick;
use crate::state::{Arrivals, Fields, NUMBER, caches, damaged, sortable};
use crate::window::trial::Trial;

/// A chunk that is being taken.
pub struct Chunk<'a> {
    pub delta: &'a Delta,
    pub keys: &'a Packed,
    pub times: &'a [Micros],
    /// As the last step left it.
    pub frontier: Frontier,
}

/// A session that is to enter the agendas, or to leave them.
pub struct Listing {
    pub stage: Stage,
    pub begin: Micros,
    pub due: Micros,
    pub enters: bool,
}

/// What a lane has left for the operator.
#[derive(Default)]
pub struct Notes {
    pub listings: Vec<Listing>,
    /// The group of each.
    pub groups: Packed,
    /// The rows of the chunk that retract what is not here.
    pub missed: Vec<usize>,
    /// The sessions of which nothing is left: the place of each among those that were due, and its end.
    pub forgotten: Vec<(u64, Micros)>,
}

/// A session that a chunk has made.
struct Made {
    /// One of its rows.
    row: u32,
    span: Span,
    /// The places of the old sessions that it is made of.
    parts: Range<usize>,
}

pub struct Lane {
    pub(super) trial: Arc<Trial>,
    gap: Micros,
    pub(super) sessions: Table,
    /// By group and time.
    pub(super) rows: Option<Arrivals>,
    pub(super) running: Option<RunningSessions>,
    /// By group, the earliest time before the watermark that counts as in a session for the rest of the step: that of a row which is
    /// about to be added, or which has been retracted. An UPDATE may yet put another in its place.
    pub anchors: HashMap<Box<[u8]>, Micros>,
    pub notes: Notes,
    buffer: Vec<u8>,
}

caches!(Lane: sessions, rows, running);

fn emit(emitted: &mut Emitted, session: Session<'_>, weight: i64) {
    if !session.outcome.is_empty() {
        emitted.push(weight, |out| Session { saved: &[], ..session }.write(out));
    }
}

impl Lane {
    pub fn open(trial: &Arc<Trial>, gap: Micros, keeps_rows: bool, space: &Space) -> Result<Self> {
        Ok(Self {
            trial: trial.clone(),
            gap,
            sessions: Table::new(space.child(0)),
            rows: keeps_rows.then(|| Arrivals::open(&space.child(1), trial.layout.is_append_only)).transpose()?,
            running: RunningSessions::new(&trial.layout, space).filter(|_| keeps_rows),
            anchors: HashMap::new(),
            notes: Notes::default(),
            buffer: Vec::new(),
        })
    }

    /// As [`Arrivals::link`].
    pub fn link(&mut self, other: &Self) {
        if let (Some(own), Some(other)) = (&mut self.rows, &other.rows) {
            own.link(other);
        }
    }

    fn list(&mut self, group: &[u8], session: Session<'_>, enters: bool) {
        let (stage, begin, due) = (session.stage, session.span.begin, session.due(self.gap));
        self.notes.listings.push(Listing { stage, begin, due, enters });
        self.notes.groups.push(group);
    }

    fn store(&mut self, group: &[u8], session: Session<'_>) {
        self.buffer.clear();
        session.write(&mut self.buffer);
        self.sessions.put(group, &sortable(session.span.begin), &self.buffer);
    }

    fn put(&mut self, group: &[u8], session: Session<'_>) {
        self.list(group, session, true);
        self.store(group, session);
    }

    fn remove(&mut self, group: &[u8], session: Session<'_>) {
        self.list(group, session, false);
        self.sessions.remove(group, &sortable(session.span.begin));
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

    pub fn anchor(&mut self, group: &[u8], time: Micros) {
        let earliest = self.anchors.entry(group.into()).or_insert(time);
        *earliest = time.min(*earliest);
    }

    /// `time` is before `freed`.
    pub fn is_late(&mut self, group: &[u8], time: Micros, freed: Micros, forgotten: &Ended) -> Result<bool> {
        let (own, mut found) = (Span::session(time, self.gap), Packed::default());
        self.overlapping(group, own, &mut found)?;
        let earliest = found.iter().next_back().map(Session::read).transpose()?;
        if found.iter().any(|session| Session::read(session).is_ok_and(|session| session.stage == Stage::Freed)) {
            return Ok(true);
        }
        let anchor = self.anchors.get(group).copied().filter(|&anchor| anchor < own.end);
        Ok(match earliest.map(|session| session.span.begin).into_iter().chain(anchor).min() {
            // A row that moves a session's beginning back might join it to one that has been forgotten.
            Some(begin) if time < begin => forgotten.end_of(group).is_some_and(|end| time < end),
            Some(_) => false,
            None => own.end <= freed,
        })
    }

    /// Adds rows that are not late. Each item has those of one group, in their order.
    pub fn add(&mut self, chunk: &Chunk<'_>, groups: &mut Queue<&[u32]>, emitted: &mut Emitted) -> Result<()> {
        let Chunk { delta, keys, times, .. } = *chunk;
        let (mut made, mut replaced) = (Vec::<Made>::new(), Packed::default());
        let (mut session_of, mut rows, mut sorted) = (vec![None; delta.len()], Vec::new(), Vec::new());
        for (ordinal, own) in groups.drain(..) {
            emitted.ordinal = ordinal;
            own.clone_into(&mut rows);
            rows.sort_unstable_by_key(|&row| times[row as usize]);
            sorted.clear();
            sorted.extend(rows.iter().map(|&row| times[row as usize]));
            let (group, first) = (keys.get(rows[0] as usize), made.len());
            for (mut span, run) in sessions(&sorted, self.gap) {
                let start = replaced.len();
                self.overlapping(group, span, &mut replaced)?;
                for at in start..replaced.len() {
                    let old = Session::read(replaced.get(at))?;
                    span = span.merge(old.span);
                    self.remove(group, old);
                    emit(emitted, old, -1);
                }
                match made[first..].last_mut().filter(|last| last.span.overlaps(span)) {
                    Some(last) => (last.span, last.parts.end) = (last.span.merge(span), replaced.len()),
                    None => made.push(Made { row: rows[run.start], span, parts: start..replaced.len() }),
                }
                rows[run].iter().for_each(|&row| session_of[row as usize] = Some(made.len() as u32 - 1));
            }
        }
        let (rows, slots): (Vec<u32>, Vec<_>) =
            (0..).zip(session_of).filter_map(|(row, slot)| Some((row, slot?))).unzip();
        self.keep_running(chunk, &made, &replaced, [&rows, &slots])?;
        let (layout, mut states) = (self.trial.layout.clone(), None);
        if let Some(stored) = &mut self.rows {
            for (&row, bytes) in rows.iter().zip(row::encode_some(delta.batch.columns(), &rows).iter()) {
                let row = row as usize;
                stored.add(keys.get(row), &sortable(times[row]), bytes, delta.weight(row))?;
            }
        } else {
            let states = states.insert(Groups::scratch(&layout, Role::Scratch, made.len())?);
            for (slot, Made { parts, .. }) in (0..).zip(&made) {
                parts.clone().try_for_each(|at| states.merge(slot, Session::read(replaced.get(at))?.saved))?;
            }
            states.update(&slots, &pick(delta, &rows)?)?;
        }
        let (values, mut saved) =
            (layout.keys.values(&delta.batch, made.iter().map(|own| own.row).collect())?, Vec::new());
        for (slot, &Made { row, span, .. }) in made.iter().enumerate() {
            saved.clear();
            states.iter().for_each(|states| states.save(slot as u32, &mut saved));
            self.put(keys.get(row as usize), Session::unsent(span, values.get(slot), &saved));
        }
        Ok(())
    }

    /// Brings the running aggregates of sessions that have only grown up to date. `slots` has the session of each of `rows`.
    fn keep_running(
        &mut self,
        chunk: &Chunk<'_>,
        made: &[Made],
        replaced: &Packed,
        [rows, slots]: [&[u32]; 2],
    ) -> Result<()> {
        let Some(running) = &mut self.running else { return Ok(()) };
        for (slot, Made { row, span, parts }) in (0..).zip(made) {
            let group = chunk.keys.get(*row as usize);
            for at in parts.clone() {
                let old = Session::read(replaced.get(at))?.span;
                if parts.len() == 1 && running.has(group, old) {
                    let own: Vec<_> =
                        rows.iter().zip(slots).filter(|(_, own)| **own == slot).map(|(&row, _)| row).collect();
                    running.change(group, [old, *span], &pick(chunk.delta, &own)?)?;
                } else {
                    running.take(group, old);
                }
            }
        }
        Ok(())
    }

    /// Takes the retractions in `rows`, which are not late by their time.
    pub fn retract(&mut self, chunk: &Chunk<'_>, rows: &mut Queue<u32>, emitted: &mut Emitted) -> Result<()> {
        let encoded = row::encode_some(chunk.delta.batch.columns(), &Vec::from_iter(rows.iter().map(|(_, row)| *row)));
        for ((ordinal, row), bytes) in rows.drain(..).zip(encoded.iter()) {
            let (row, Some(stored)) = (row as usize, &mut self.rows) else { break };
            emitted.ordinal = ordinal;
            match stored.add(chunk.keys.get(row), &sortable(chunk.times[row]), bytes, chunk.delta.weight(row))? {
                0 => self.notes.missed.push(row),
                weight => self.split(chunk, row, weight, emitted)?,
            }
        }
        Ok(())
    }

    /// Replaces the session that has lost a row by what is left of it.
    fn split(&mut self, chunk: &Chunk<'_>, row: usize, weight: i64, emitted: &mut Emitted) -> Result<()> {
        let (group, time) = (chunk.keys.get(row), chunk.times[row]);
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
        if time < chunk.frontier.freed {
            self.anchor(group, time);
        }
        match (&mut self.running, parts) {
            (Some(running), [Some(left), None] | [None, Some(left)]) => running.change(
                group,
                [old.span, left],
                &Delta::weighted(chunk.delta.batch.slice(row, 1), vec![weight]),
            )?,
            (Some(running), _) => _ = running.take(group, old.span),
            (None, _) => {}
        }
        self.remove(group, old);
        parts.into_iter().flatten().for_each(|span| self.put(group, Session::unsent(span, old.values, &[])));
        emit(emitted, old, -1);
        Ok(())
    }

    /// Moves the sessions in `items`, which are due to leave `stage`, to the stage that `frontier` puts them in.
    pub fn move_on(
        &mut self,
        stage: Stage,
        frontier: Frontier,
        items: &mut Queue<&[u8]>,
        emitted: &mut Emitted,
    ) -> Result<()> {
        let (items, mut stored) = (std::mem::take(items), Packed::default());
        for (_, item) in &items {
            let (begin, group) = item.split_at_checked(NUMBER).ok_or_else(damaged)?;
            stored.push(self.sessions.get(group, begin)?.ok_or_else(damaged)?);
        }
        let sessions =
            items.iter().zip(stored.iter()).map(|((_, item), bytes)| Ok((&item[NUMBER..], Session::read(bytes)?)));
        let sessions = sessions.collect::<Result<Vec<_>>>()?;
        let outcomes = (stage == Stage::Unsent).then(|| self.evaluate(frontier, &sessions)).transpose()?;
        let outcome_of = |at: usize| outcomes.as_ref().map_or(sessions[at].1.outcome, |outcomes| outcomes.get(at));
        let mut failing = Vec::new();
        if stage != Stage::Freed && self.trial.may_fail() {
            let rows = sessions.iter().enumerate().map(|(at, (_, old))| (old.span, old.values, outcome_of(at)));
            failing = self.trial.failing(&rows.collect::<Vec<_>>())?;
            failing.sort_unstable();
        }
        for (at, &(group, old)) in sessions.iter().enumerate() {
            let outcome = outcome_of(at);
            emitted.ordinal = items[at].0;
            let new = Session {
                outcome,
                stage: if old.span.end > frontier.closed { Stage::Early } else { Stage::Closed },
                ..old
            };
            self.remove(group, old);
            if stage < Stage::Closed {
                emit(emitted, old, -1);
                emit(emitted, new, 1);
            }
            if old.span.end > frontier.freed {
                self.put(group, new);
                continue;
            }
            self.running.as_mut().and_then(|running| running.take(group, old.span));
            // It has emitted nothing but an error. It is on no agenda, and takes changes until it is mended.
            if failing.binary_search(&at).is_ok() {
                self.store(group, new);
                continue;
            }
            if let Some(rows) = self.rows.as_mut().filter(|_| stage != Stage::Freed) {
                rows.remove_while(group, &sortable(old.span.begin), |key| *key < sortable(old.span.end)[..])?;
            }
            let freed = Session { stage: Stage::Freed, ..Session::unsent(old.span, &[], &[]) };
            if freed.due(self.gap) > frontier.freed {
                self.put(group, freed);
            } else if let Some(end) = self.next_end(group, old.span)?.filter(|&end| end > frontier.freed) {
                self.put(group, Session { saved: &sortable(end), ..freed });
            } else {
                self.notes.forgotten.push((emitted.ordinal, old.span.end));
            }
        }
        Ok(())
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
}
