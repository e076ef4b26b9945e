//! PAUSE and RESUME. A paused stream is one that is behind on purpose: its turns pile up as any slow stream's do.
//!
//! Those that derive from it wait for its reports, so they are *held* too. No held stream makes a writer wait.

use std::collections::HashMap;

use freshet_txn::World;
use freshet_types::{Epoch, Micros, Offset, Oid};

use super::{Board, Slot};

impl Slot {
    pub(super) fn derives_from(&self, relation: Oid) -> bool {
        let former = self.mailbox.former.iter().map(|former| &former.lineage);
        self.inputs.iter().map(|input| &input.lineage).chain(former).any(|lineage| lineage.contains(&relation))
    }
}

impl Board {
    /// Stops a stream's work, and gives the epoch for its `Op::Pause`.
    pub fn shut(&mut self, id: Oid) -> Option<Epoch> {
        self.slots.get(&id).map(|slot| slot.desk.gate.shut(slot.mailbox.reached))
    }

    /// Whether a stream has taken all its turns up to `epoch`.
    pub fn has_reached(&self, id: Oid, epoch: Epoch) -> bool {
        self.slots.get(&id).is_none_or(|slot| slot.mailbox.is_idle() || slot.mailbox.reached >= epoch)
    }

    /// Has a stream wait, or not, as `world` says.
    pub fn follow_pause(&mut self, world: &World, id: Oid) {
        self.slots.get(&id).into_iter().for_each(|slot| slot.desk.gate.set(world.pause_of(id)));
        self.wake(id);
    }

    pub(super) fn note_held(&mut self, world: &World) {
        for id in Vec::from_iter(self.slots.keys().copied()) {
            self.note_if_held(world, id);
        }
    }

    pub(super) fn note_if_held(&mut self, world: &World, id: Oid) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.is_held = world.paused().any(|paused| paused == id || slot.derives_from(paused));
        self.weigh(id);
    }

    pub fn strand(&mut self, streams: Vec<Oid>) {
        if self.stranded != streams {
            self.stranded = streams;
            for id in Vec::from_iter(self.slots.keys().copied()) {
                self.weigh(id);
            }
        }
    }

    /// The streams that have turns, and have been given none for `interval`. Once their inputs have been quiet for a
    /// hundred times that, it is a hundredth of that time, so that a long wait does not pile up ticks.
    pub fn stalled(&self, now: Micros, interval: Micros) -> Vec<Oid> {
        let is_due = |slot: &Slot| now - slot.given_at >= interval.max((now - slot.written_at) / 100);
        self.slots.iter().filter(|(_, slot)| !slot.mailbox.is_idle() && is_due(slot)).map(|(id, _)| *id).collect()
    }

    /// Notes whether a stream is so far behind that writers should wait. What piled up while it was held does not count.
    pub(super) fn weigh(&mut self, id: Oid) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let backlog = slot.mailbox.backlog();
        let is_stranded = self.stranded.iter().any(|&other| other == id || slot.derives_from(other));
        slot.excused = if slot.is_held || is_stranded { backlog } else { slot.excused.min(backlog) };
        if backlog - slot.excused >= self.most_backlog {
            self.behind.insert(id);
        } else {
            self.behind.remove(&id);
        }
    }

    /// The size of what is kept for a paused stream, and for those that wait for it.
    pub fn backlog_bytes(&self, id: Oid) -> u64 {
        let (mut needed, mut bytes) = (HashMap::<Oid, Offset>::new(), 0);
        for (other, slot) in &self.slots {
            if !slot.mailbox.is_idle() && (*other == id || slot.derives_from(id)) {
                bytes += slot.mailbox.turns.stored_bytes();
                for (input, &cursor) in slot.inputs.iter().zip(&slot.cursors) {
                    needed.entry(input.id).and_modify(|from| *from = cursor.min(*from)).or_insert(cursor);
                }
            }
        }
        let kept = |(input, from)| self.trails.get(&input).map(|trail| trail.retained.bytes_from(&trail.latest, from));
        bytes + needed.into_iter().filter_map(kept).sum::<u64>()
    }
}
