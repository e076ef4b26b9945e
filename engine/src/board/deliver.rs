//! Turns an epoch into turns. It runs while the next commit waits, and costs in proportion to the streams concerned.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_storage::{Bookmark, LoggedSave, Op, Record, Retained};
use freshet_txn::{Published, World};
use freshet_types::{Epoch, Oid, Result, error};

use super::mailbox::Mailbox;
use super::{Board, Desk, Input, Saving, Slot, Trail};
use crate::lineage::lineage;
use crate::turn::{Arrival, News, Pacing, Report, Turn, TurnKind};

/// A turn weighs at least this many changes, since it takes time and memory however few it has.
const LEAST_TURN_CHANGES: u64 = 32;

/// What an epoch does, by the object that it does it to.
struct Ops<'a>(Vec<(Oid, &'a Op)>);

impl<'a> Ops<'a> {
    fn of(record: &'a Record) -> Self {
        let mut ops: Vec<_> = record.ops.iter().map(|(id, op)| (*id, op)).collect();
        ops.sort_by_key(|(id, _)| *id);
        Self(ops)
    }

    fn on(&self, id: Oid) -> impl Iterator<Item = &'a Op> {
        let from = self.0.partition_point(|(other, _)| *other < id);
        self.0[from..].iter().take_while(move |(other, _)| *other == id).map(|(_, op)| *op)
    }
}

impl Board {
    pub fn deliver(&mut self, epoch: &Published<'_>, catalog: &Catalog) -> Result<()> {
        let Published { before, world, record, due, .. } = epoch;
        let mut has_replaced = false;
        for (id, op) in &record.ops {
            match op {
                Op::Backfilled(_) if let Some(slot) = self.slots.get(id) => {
                    if let Some(pause) = before.pause_of(*id) {
                        slot.desk.gate.void(pause.after.next()..record.epoch);
                        self.wake(*id);
                    }
                    has_replaced |= self.change_inputs(world, *id);
                }
                Op::Backfilled(LoggedSave { save: Some(save), .. }) if world.derivations.contains_key(id) => {
                    self.add(world, *id, Mailbox::new(save.clone(), Vec::new())?);
                }
                Op::Drop => {
                    self.lingering.push(*id);
                    self.remove_unread();
                }
                _ if world.derivations.contains_key(id) => {}
                _ => {
                    if let (Some(trail), Some(version)) = (self.trails.get_mut(id), world.version(*id)) {
                        trail.advance(version, true);
                    }
                }
            }
        }
        if has_replaced {
            let inputs = self.slots.values_mut().flat_map(|slot| &mut slot.inputs);
            inputs.filter(|input| due.contains(&input.id)).for_each(|input| input.lineage = lineage(world, input.id));
        }
        let mut has_paused = false;
        for &id in due.iter().filter(|id| before.pause_of(**id) != world.pause_of(**id)) {
            self.follow_pause(world, id);
            has_paused = true;
        }
        if has_paused || has_replaced {
            self.note_held(world);
        }
        if !due.is_empty() {
            let ops = Ops::of(record);
            due.iter().for_each(|&id| self.give_turn(id, epoch, &ops, catalog));
        }
        Ok(())
    }

    /// Has a stream's derived inputs, which must have been added, report to it.
    fn join_inputs(&mut self, world: &World, id: Oid) -> Vec<Input> {
        let inputs = world.derivations.get(&id).into_iter().flat_map(|derivation| &derivation.inputs);
        let inputs: Vec<_> = inputs.map(|&input| Input { id: input, lineage: lineage(world, input) }).collect();
        for input in &inputs {
            self.slots.entry(input.id).and_modify(|slot| _ = slot.readers.insert(id));
        }
        inputs
    }

    /// Gives a stream the inputs of its successor, unless the epoch has done so already.
    fn change_inputs(&mut self, world: &World, id: Oid) -> bool {
        let inputs = self.join_inputs(world, id);
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.replaced_at < world.epoch) else { return false };
        let lineage = slot.inputs.iter().flat_map(|input| &input.lineage).copied().collect();
        slot.mailbox.change_inputs(
            world.epoch,
            slot.inputs.iter().map(|input| input.id).collect(),
            lineage,
            inputs.len(),
        );
        self.changing.insert(id);
        (slot.inputs, slot.replaced_at) = (inputs, world.epoch);
        true
    }

    pub(super) fn add(&mut self, world: &World, id: Oid, mailbox: Mailbox) {
        let inputs = self.join_inputs(world, id);
        let stream = self.arriving.remove(&id);
        let latest = stream.as_ref().map_or(mailbox.save.version.clone(), |stream| Arc::new(stream.version().clone()));
        self.trails.insert(id, Trail { latest, retained: Retained::default() });
        let since = mailbox.due_since.unwrap_or_default();
        let slot = Slot {
            inputs,
            readers: BTreeSet::new(),
            cursors: mailbox.save.position().inputs.iter().map(|input| input.end).collect(),
            mailbox,
            is_open: stream.is_some(),
            desk: Arc::new(Desk {
                interrupt: stream.as_ref().map(|stream| stream.interrupt().clone()).unwrap_or_default(),
                stream: stream.into(),
                ..Desk::default()
            }),
            has_worker: false,
            stepping_since: None,
            saving: Saving::No,
            has_just_cleaned: false,
            is_provisional: false,
            is_held: false,
            excused: 0,
            starts_over_at: None,
            replaced_at: Epoch::default(),
            deadline: None,
            given_at: since,
            written_at: since,
            cached_bytes: 0,
            plan: None,
        };
        slot.desk.gate.set(world.pause_of(id));
        self.slots.insert(id, slot);
        self.note_if_held(world, id);
    }

    /// Removes what has been dropped, unless an old dataflow has yet to read it.
    pub(super) fn remove_unread(&mut self) {
        loop {
            self.changing.retain(|id| self.slots.get(id).is_some_and(|slot| !slot.mailbox.former.is_empty()));
            let former = || self.changing.iter().flat_map(|id| &self.slots[id].mailbox.former);
            let is_unread = |id: &Oid| former().all(|former| !former.lineage.contains(id));
            let Some(at) = self.lingering.iter().position(is_unread) else { return };
            let id = self.lingering.swap_remove(at);
            self.remove(id);
        }
    }

    fn remove(&mut self, id: Oid) {
        let trail = self.trails.remove(&id);
        let (Some(mut slot), Some(mut trail)) = (self.slots.remove(&id), trail) else { return };
        let dropped = error!(UNDEFINED_TABLE, "the stream has been dropped");
        slot.desk.interrupt.terminate(dropped.clone());
        Arc::make_mut(&mut trail.latest).status_mut().failure = Some(dropped);
        slot.mailbox.abandon();
        slot.mailbox.fill_cells(&trail.latest);
        for input in &slot.inputs {
            self.slots.entry(input.id).and_modify(|slot| _ = slot.readers.remove(&id));
        }
        self.behind.remove(&id);
        self.faults.retain(|(other, _)| *other != id);
        slot.deadline.into_iter().for_each(|deadline| _ = self.deadlines.remove(&(deadline, id)));
        self.dropped.push(Box::new((slot, trail)));
    }

    fn give_turn(&mut self, id: Oid, epoch: &Published<'_>, ops: &Ops<'_>, catalog: &Catalog) {
        let Published { before, world, record, due, .. } = epoch;
        // Format 1 logged no backfill. Such a stream's CREATE never committed, and start-up drops it.
        let (Some(slot), Some(cell)) = (self.slots.get(&id), world.cell(id)) else { return };
        let upstream = || slot.inputs.iter().flat_map(|input| &input.lineage).flat_map(|id| ops.on(*id));
        let (mut successor, mut is_refilled) = (None, false);
        for op in ops.on(id).filter(|_| slot.replaced_at == record.epoch) {
            match op {
                Op::Backfilled(logged) => (successor, is_refilled) = (logged.save.clone(), false),
                other => is_refilled |= matches!(other, Op::Refill),
            }
        }
        let kind = if successor.is_some() {
            TurnKind::Replace
        } else if upstream().chain(ops.on(id)).any(|op| matches!(op, Op::Reset)) {
            TurnKind::StartOver
        } else if before.derivations.contains_key(&id) {
            TurnKind::Step
        } else {
            TurnKind::Attach
        };
        let (mut arrivals, mut reports) = (Vec::with_capacity(slot.inputs.len()), Vec::new());
        for input in &slot.inputs {
            let news = match self.slots.get(&input.id) {
                Some(_) if due.contains(&input.id) => News::Awaited(record.epoch),
                // It has no report of this input yet, or needs the input's rows as of this epoch.
                Some(other) if kind != TurnKind::Step => {
                    if let (true, Some(trail)) = (other.mailbox.is_idle(), self.trails.get(&input.id)) {
                        let (bookmark, is_provisional) = (Bookmark::of(&trail.latest), other.is_provisional);
                        reports.push((input.id, Report { epoch: other.mailbox.last_due, bookmark, is_provisional }));
                    }
                    News::Awaited(other.mailbox.last_due)
                }
                Some(_) => News::Unchanged,
                None => {
                    // A relation whose transaction has yet to commit is empty.
                    let version = world.version(input.id);
                    if let Some(version) = version {
                        let start = || Trail { latest: version.clone(), retained: Retained::default() };
                        self.trails.entry(input.id).or_insert_with(start);
                    }
                    let start = before.version(input.id).map_or(0, |version| version.next_offset());
                    News::Written { start, bookmark: version.map(|version| Bookmark::of(version)).unwrap_or_default() }
                }
            };
            arrivals.push(Arrival { news, pacing: Pacing::of(world, catalog, &record.holds, &input.lineage) });
        }
        let written = upstream().map(|op| if let Op::Change(change) = op { change.rows() } else { 0 });
        let written: u64 = written.sum();
        let changes = written.max(LEAST_TURN_CHANGES);
        let is_own = |op: &&Op| {
            matches!(
                op,
                Op::AddIndex { .. } | Op::DropIndex(_) | Op::Compress(_) | Op::Gap | Op::Forget(_) | Op::Trim(_)
            )
        };
        let turn = Turn {
            epoch: record.epoch,
            time: record.time,
            downtime: record.downtime,
            kind,
            ops: ops.on(id).filter(is_own).cloned().collect(),
            is_news: upstream().any(|op| matches!(op, Op::Advance(_) | Op::Intake(..)))
                || slot.inputs.iter().any(|input| due.contains(&input.id)),
            was_held: slot.is_held || before.pause_of(id).is_some(),
            has_cluster: catalog.relation(id).is_ok_and(|own| own.options.cluster.is_some()),
            arrivals,
            changes,
            changes_so_far: slot.mailbox.changes_given + changes,
            world: (kind == TurnKind::StartOver || is_refilled).then(|| Arc::clone(world)),
            successor,
        };
        let Some(slot) = self.slots.get_mut(&id) else { return };
        if let Some(deadline) = slot.deadline.take() {
            self.deadlines.remove(&(deadline, id));
        }
        slot.starts_over_at = (kind == TurnKind::StartOver).then_some(world.epoch).or(slot.starts_over_at);
        slot.given_at = record.time;
        if written > 0 || slot.mailbox.is_idle() {
            slot.written_at = record.time;
        }
        slot.mailbox.push(turn);
        slot.mailbox.await_cell(cell);
        self.turns_given += 1;
        let waits_for_input = slot.is_open && slot.inputs.iter().any(|input| due.contains(&input.id));
        self.weigh(id);
        reports.into_iter().for_each(|(input, report)| self.report(input, id, Arc::new(report)));
        // An input's report will wake it.
        if !waits_for_input {
            self.wake(id);
        }
    }
}
