//! What every derived stream has yet to do. One lock guards it all, and nothing slow is done under that lock.
//!
//! `deliver` turns each epoch into turns, which wait in each stream's `mailbox`. Workers ask for a stream's next
//! [`Task`] and bring back what came of it. A stream has at most one worker, which it keeps until it has no task.
//!
//! Inputs are read from the [`Trail`] of each: its latest version, with the changes that it has since given up. So a
//! waiting turn holds no world and no rows in memory.

mod deliver;
mod image;
mod mailbox;
mod pause;
mod timeline;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use freshet_storage::{Bookmark, Retained, Save, Version};
use freshet_types::{BATCH_ROWS, Epoch, Error, Interrupt, Micros, Offset, Oid, Result, time};
use parking_lot::Mutex;

use self::mailbox::Mailbox;
pub(crate) use self::mailbox::ReadyTurn;
use crate::gate::Gate;
use crate::stream::Stream;
use crate::turn::{Arrival, News, Report, Turn, TurnKind};

/// What a worker uses of a stream with the board unlocked.
#[derive(Default)]
pub(crate) struct Desk {
    /// `None` until it has been opened from its save.
    pub stream: Mutex<Option<Stream>>,
    /// Raised by DROP, and when the server stops.
    pub interrupt: Arc<Interrupt>,
    pub gate: Gate,
    pub cpu_nanos: AtomicU64,
}

struct Input {
    id: Oid,
    /// The input, and all that it derives from.
    lineage: Vec<Oid>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Saving {
    No,
    /// A checkpoint has asked, and the stream's caches are being made clean.
    Wanted,
    /// It has been captured, and its files are being copied.
    Copying,
}

struct Slot {
    inputs: Vec<Input>,
    /// The streams that read this one.
    readers: BTreeSet<Oid>,
    mailbox: Mailbox,
    desk: Arc<Desk>,
    /// Whether its version has been shown since the server started.
    is_open: bool,
    has_worker: bool,
    /// When its worker began the step that it is in.
    stepping_since: Option<Instant>,
    saving: Saving,
    /// Whether its last task was part of a save, so that a turn comes next.
    has_just_cleaned: bool,
    /// Whether a restart would compute it otherwise, so that it must not be saved.
    is_provisional: bool,
    /// Whether it is paused, or derives from a stream that is.
    is_held: bool,
    /// How much of its backlog is from such a time.
    excused: u64,
    /// The epoch of its last turn that fills it afresh.
    starts_over_at: Option<Epoch>,
    /// The epoch that last replaced it.
    replaced_at: Epoch,
    /// When the clock alone would make it do something.
    deadline: Option<Micros>,
    /// The time of its last turn, and of its last that brought changes or found it idle.
    given_at: Micros,
    written_at: Micros,
    /// How far it has read each input.
    cursors: Vec<Offset>,
    cached_bytes: u64,
    plan: Option<Arc<[String]>>,
}

/// A relation that derived streams read, or that is one.
struct Trail {
    latest: Arc<Version>,
    retained: Retained,
}

pub(crate) enum Task {
    Open(Arc<Save>),
    /// With a version of each input that has the turn's changes.
    Turn(ReadyTurn, Vec<Option<Arc<Version>>>),
    /// `at_once` if so many changes are waiting that a pause matters less than the work.
    Save {
        at_once: bool,
    },
    /// Its turns cannot be read.
    GiveUp(Error),
}

/// A stream as a task has left it.
pub(crate) struct Standing {
    pub version: Arc<Version>,
    pub deadline: Option<Micros>,
    pub cursors: Vec<Offset>,
    pub cached_bytes: u64,
    pub plan: Option<Arc<[String]>>,
    pub is_provisional: bool,
    /// The fault of the disk that has stopped it, if one has.
    pub fault: Option<Error>,
}

/// How a derived stream is keeping up.
#[derive(Clone, Default)]
pub struct StreamLoad {
    /// How far it has read each input.
    pub cursors: Vec<(Oid, Offset)>,
    pub cached_bytes: u64,
    /// The time of the oldest commit that it has yet to take.
    pub due_since: Option<Micros>,
    pub cpu: Duration,
    /// A line for each operator, unless it has stopped.
    pub plan: Option<Arc<[String]>>,
}

#[derive(Default)]
pub(crate) struct Board {
    slots: HashMap<Oid, Slot>,
    trails: HashMap<Oid, Trail>,
    /// Dropped, but still read by the old dataflow of a stream that has been replaced.
    lingering: Vec<Oid>,
    /// The streams that have such an old dataflow.
    changing: BTreeSet<Oid>,
    /// Backfilled, and waiting for the epoch that attaches them.
    pub arriving: HashMap<Oid, Stream>,
    /// The streams that have been given a worker, which whoever holds the lock must start.
    pub started: Vec<Oid>,
    /// Dropped streams, to be freed with no lock held.
    pub dropped: Vec<Box<dyn Send>>,
    /// A stream with this many changes waiting is among those `behind`.
    pub most_backlog: u64,
    pub behind: BTreeSet<Oid>,
    /// Those of the streams that have no turns.
    pub deadlines: BTreeSet<(Micros, Oid)>,
    /// Whether any stream is paused or on a cluster. Otherwise the clock sleeps until a deadline.
    pub may_stall: bool,
    /// The streams that a fault of the disk has stopped until a restart.
    pub faults: Vec<(Oid, Error)>,
    /// The streams that are waiting for a worker.
    stranded: Vec<Oid>,
    /// Why a save has failed, since a checkpoint last asked.
    pub save_failure: Option<Error>,
    /// Totals since the server started.
    pub turns_given: u64,
    pub saves_made: u64,
    pub stepping: Duration,
    /// Until the log has been replayed it is not known where a stream was paused, so none has a worker.
    pub is_replaying: bool,
    pub is_stopping: bool,
    pub is_stopped: bool,
}

impl Board {
    pub fn latest(&self, id: Oid) -> Option<Arc<Version>> {
        self.trails.get(&id).map(|trail| trail.latest.clone())
    }

    pub fn desk(&self, id: Oid) -> Option<Arc<Desk>> {
        self.slots.get(&id).map(|slot| slot.desk.clone())
    }

    /// The definition of a stream as of its last save.
    pub fn definition(&self, id: Oid) -> Option<Arc<str>> {
        self.slots.get(&id).map(|slot| slot.mailbox.save.definition().clone())
    }

    pub fn load(&self, id: Oid) -> Option<StreamLoad> {
        let Slot { inputs, cursors, cached_bytes, mailbox, desk, plan, .. } = self.slots.get(&id)?;
        Some(StreamLoad {
            cursors: inputs.iter().map(|input| input.id).zip(cursors.iter().copied()).collect(),
            cached_bytes: *cached_bytes,
            due_since: mailbox.due_since,
            cpu: Duration::from_nanos(desk.cpu_nanos.load(Relaxed)),
            plan: plan.clone(),
        })
    }

    /// Each stream that has turns, with the time of its oldest, and each that has yet to be opened.
    pub fn lagging(&self) -> impl Iterator<Item = (Oid, Micros)> {
        self.slots
            .iter()
            .filter_map(|(id, slot)| Some((*id, slot.mailbox.due_since.or_else(|| (!slot.is_open).then(time::now))?)))
    }

    /// Those of the streams that are `behind` which derive from `relation`.
    pub fn behind_on(&self, relation: Oid) -> Vec<Oid> {
        let reads = |slot: &Slot| slot.inputs.iter().any(|input| input.lineage.contains(&relation));
        self.behind.iter().copied().filter(|id| self.slots.get(id).is_some_and(reads)).collect()
    }

    /// Ends every step, and lets no other begin.
    pub fn stop(&mut self, reason: &Error) {
        self.is_stopped = true;
        self.slots.values().for_each(|slot| slot.desk.interrupt.terminate(reason.clone()));
    }

    /// Gives a stream a worker if it has none. The worker finds out whether there is anything to do.
    fn wake(&mut self, id: Oid) {
        if let Some(slot) = self.slots.get_mut(&id)
            && !std::mem::replace(&mut slot.has_worker, true)
        {
            self.started.push(id);
        }
    }

    /// For a stream's worker. With `None` the worker is free, and the stream has none.
    pub fn next_task(&mut self, id: Oid) -> Option<(Task, Arc<Desk>)> {
        let slot = self.slots.get_mut(&id).filter(|_| !self.is_stopped)?;
        if slot.is_provisional || slot.mailbox.is_saved() {
            slot.saving = if slot.saving == Saving::Wanted { Saving::No } else { slot.saving };
        }
        let at_once = slot.mailbox.backlog() >= BATCH_ROWS as u64;
        let task = match slot
            .mailbox
            .next_turn()
            .map(|next| next.filter(|next| !slot.desk.gate.is_shut_to(next.turn.epoch)))
        {
            _ if !slot.is_open => Task::Open(slot.mailbox.save.clone()),
            Err(error) => Task::GiveUp(error),
            Ok(Some(ready)) if slot.saving != Saving::Wanted || slot.has_just_cleaned => {
                let version = |(at, arrival): (usize, &Arrival)| {
                    let former = slot.mailbox.former_inputs(ready.turn.epoch);
                    let trail = self.trails.get(&former.map_or_else(|| slot.inputs[at].id, |former| former[at]))?;
                    let from = match arrival.news {
                        News::Written { start, .. } if ready.turn.kind == TurnKind::Step => start,
                        _ if ready.turn.kind == TurnKind::Replace => 0,
                        _ => slot.cursors[at],
                    };
                    Some(trail.retained.complete(&trail.latest, from))
                };
                let versions = ready.turn.arrivals.iter().enumerate().map(version).collect();
                Task::Turn(ready, versions)
            }
            Ok(_) if slot.saving == Saving::Wanted => Task::Save { at_once },
            Ok(_) => {
                slot.has_worker = false;
                return None;
            }
        };
        slot.has_just_cleaned = matches!(task, Task::Save { .. });
        slot.stepping_since = matches!(task, Task::Turn(..)).then(Instant::now);
        Some((task, slot.desk.clone()))
    }

    /// Shows a stream as it is after `turn`, or else as it has been opened or has given up.
    pub fn publish(&mut self, id: Oid, turn: Option<&Turn>, standing: Standing) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let Standing { version, deadline, is_provisional, fault, .. } = standing;
        (slot.cursors, slot.cached_bytes, slot.plan) = (standing.cursors, standing.cached_bytes, standing.plan);
        (slot.is_open, slot.is_provisional, slot.deadline) = (true, is_provisional, deadline);
        self.stepping += slot.stepping_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        if let Some(turn) = turn {
            slot.mailbox.finish(turn);
        }
        if let Some(fault) = fault.filter(|_| self.faults.iter().all(|(other, _)| *other != id)) {
            self.faults.push((id, fault));
        }
        self.deadlines.extend(deadline.filter(|_| slot.mailbox.is_idle()).map(|deadline| (deadline, id)));
        slot.mailbox.fill_cells(&version);
        let (readers, epoch) = (Vec::from_iter(slot.readers.iter().copied()), slot.mailbox.reached);
        self.weigh(id);
        if let Some(trail) = self.trails.get_mut(&id) {
            trail.advance(&version, !readers.is_empty());
        }
        if turn.is_some() && !readers.is_empty() {
            let report = Arc::new(Report { epoch, bookmark: Bookmark::of(&version), is_provisional });
            readers.into_iter().for_each(|reader| self.report(id, reader, report.clone()));
        }
        if !self.changing.is_empty() {
            self.remove_unread();
        }
    }

    fn report(&mut self, input: Oid, reader: Oid, report: Arc<Report>) {
        let Some(slot) = self.slots.get_mut(&reader) else { return };
        let Mailbox { reports, former, .. } = &mut slot.mailbox;
        let former = former.iter_mut().flat_map(|former| former.inputs.iter().copied().zip(&mut former.reports));
        let timelines = slot.inputs.iter().map(|other| other.id).zip(reports).chain(former);
        match timelines.filter(|(id, _)| *id == input).map(|(_, timeline)| timeline.push(report.clone())).count() {
            0 => _ = self.slots.entry(input).and_modify(|slot| _ = slot.readers.remove(&reader)),
            _ => self.wake(reader),
        }
    }

    /// Stops, until a restart, a stream whose turns cannot be read, and all that wait for its reports.
    pub fn give_up(&mut self, id: Oid, error: &Error) {
        let (Some(slot), Some(trail)) = (self.slots.get_mut(&id), self.trails.get_mut(&id)) else { return };
        Arc::make_mut(&mut trail.latest).status_mut().failure = Some(error.clone());
        slot.mailbox.abandon();
        slot.mailbox.fill_cells(&trail.latest);
        slot.is_provisional = true;
        slot.desk.interrupt.terminate(error.clone());
        self.behind.remove(&id);
        self.faults.push((id, error.clone()));
        slot.readers.clone().into_iter().for_each(|reader| self.give_up(reader, error));
    }

    /// Notes that a stream has been captured, and may go on.
    pub fn captured(&mut self, id: Oid) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.saving = Saving::Copying;
        }
    }

    /// Ends a save that a checkpoint asked for.
    pub fn saved(&mut self, id: Oid, save: Result<Arc<Save>>) {
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.saving = Saving::No;
        }
        match save {
            Ok(save) => self.keep_save(id, save),
            Err(error) => self.save_failure = Some(error),
        }
    }

    pub fn keep_save(&mut self, id: Oid, save: Arc<Save>) {
        self.saves_made += 1;
        let slot = self.slots.get_mut(&id).filter(|slot| slot.mailbox.save.position().epoch <= save.position().epoch);
        self.dropped.push(Box::new(slot.map_or(save.clone(), |slot| slot.mailbox.replace_save(save))));
    }
}

impl Trail {
    fn advance(&mut self, version: &Arc<Version>, is_read: bool) {
        if is_read {
            self.retained.absorb(&self.latest, version);
        }
        self.latest = version.clone();
    }
}
