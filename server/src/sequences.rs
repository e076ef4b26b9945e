//! Sequences, and the allocation of object ids. Neither is undone by a rollback.
//!
//! The log holds a value some way ahead of the last one given out, so few calls write to it and a crash skips a few
//! values. That write is not synced: any commit that uses a value comes later in the log, and its sync covers both.

use std::collections::HashMap;
use std::sync::Arc;

use freshet_storage::{Durability, Op};
use freshet_txn::Sequencer;
use freshet_types::{Oid, Result, Type, bail};
use parking_lot::Mutex;

use freshet_catalog::{FIRST_USER_OID, Sequence};

/// How many values beyond those asked for each write to the log covers.
const LOGGED_AHEAD: i128 = 32;

/// The counter of object ids.
const OBJECT_IDS: Oid = Oid(1);

/// Object ids stay below this, which leaves the bits above to name an object's further counters.
pub const OBJECT_ID_LIMIT: u32 = 1 << 30;

pub struct Sequences {
    sequencer: Arc<Sequencer>,
    states: Mutex<HashMap<Oid, State>>,
}

#[derive(Clone, Copy)]
struct State {
    next: i128,
    /// Where a crash would leave `next`, which must not pass it without a write to the log.
    logged: i128,
    /// Whether the value before `next` counts as given out. It is not logged: a restart takes it to be so, unless `next`
    /// is the sequence's start.
    is_called: bool,
}

impl State {
    fn at(next: i128) -> Self {
        Self { next, logged: next, is_called: false }
    }
}

fn register(id: Oid, next: i128) -> (Oid, Op) {
    (id, Op::Register(Some(next.clamp(i64::MIN.into(), i64::MAX.into()) as i64)))
}

impl Sequences {
    pub fn new(sequencer: Arc<Sequencer>) -> Self {
        Self { sequencer, states: Mutex::default() }
    }

    fn stored(&self, id: Oid, sequence: &Sequence) -> State {
        let next = self.sequencer.world().registers.get(&id).copied().unwrap_or(sequence.start);
        State { is_called: next != sequence.start, ..State::at(next.into()) }
    }

    /// The next `count` values.
    pub fn take(&self, id: Oid, name: &str, sequence: &Sequence, count: usize) -> Result<Vec<i64>> {
        let mut states = self.states.lock();
        let mut state = states.get(&id).copied().unwrap_or_else(|| self.stored(id, sequence));
        let (step, mut values) = (i128::from(sequence.increment), Vec::with_capacity(count));
        for _ in 0..count {
            if !(sequence.min.into()..=sequence.max.into()).contains(&state.next) {
                let (end, limit, restart) = if step > 0 {
                    ("maximum", sequence.max, sequence.min)
                } else {
                    ("minimum", sequence.min, sequence.max)
                };
                if !sequence.cycles {
                    bail!(SEQUENCE_LIMIT_EXCEEDED, "nextval: reached {end} value of sequence \"{name}\" ({limit})");
                }
                state = State::at(restart.into());
            }
            values.push(state.next as i64);
            (state.next, state.is_called) = (state.next + step, true);
        }
        if (state.next - state.logged).signum() == step.signum() {
            state.logged = state.next + step * LOGGED_AHEAD;
            self.sequencer.submit(vec![register(id, state.logged)], Durability::Async)?;
        }
        states.insert(id, state);
        Ok(values)
    }

    /// Makes `next` the next value, and gives the one that it replaces, if the sequence had one.
    pub fn set(&self, id: Oid, next: i128) -> Result<Option<i128>> {
        let mut states = self.states.lock();
        let stored = self.sequencer.world().registers.get(&id).map(|next| i128::from(*next));
        self.sequencer.submit(vec![register(id, next)], Durability::Sync)?;
        Ok(states.insert(id, State::at(next)).map(|state| state.next).or(stored))
    }

    /// Another primary may have given out values since this one last did.
    pub fn forget_all(&self) {
        self.states.lock().clear();
    }

    pub fn forget(&self, id: Oid) {
        self.states.lock().remove(&id);
    }

    pub fn note_called(&self, id: Oid) {
        self.states.lock().entry(id).and_modify(|state| state.is_called = true);
    }

    /// `last_value` and `is_called`, as a SELECT from the sequence shows them.
    pub fn position(&self, id: Oid, sequence: &Sequence) -> (i64, bool) {
        let State { next, is_called, .. } =
            self.states.lock().get(&id).copied().unwrap_or_else(|| self.stored(id, sequence));
        let last = next - if is_called { sequence.increment.into() } else { 0 };
        (last.clamp(sequence.min.into(), sequence.max.into()) as i64, is_called)
    }

    pub fn last_value(&self, id: Oid, sequence: &Sequence) -> Option<i64> {
        let (last, is_called) = self.position(id, sequence);
        is_called.then_some(last)
    }

    pub fn new_object_id(&self) -> Result<Oid> {
        let (min, max) = (FIRST_USER_OID.0.into(), i64::from(OBJECT_ID_LIMIT) - 1);
        let ids =
            Sequence { ty: Type::OID, start: min, increment: 1, min, max, cache: 1, cycles: false, owned_by: None };
        Ok(Oid(self.take(OBJECT_IDS, "object ids", &ids, 1)?[0] as u32))
    }

    /// Logs where each sequence really is, so that a clean stop skips no values.
    pub fn settle(&self) -> Result<()> {
        let mut states = self.states.lock();
        let world = self.sequencer.world();
        let ops = states
            .drain()
            .filter(|(id, _)| world.registers.contains_key(id))
            .map(|(id, state)| register(id, state.next));
        self.sequencer.submit(ops.collect(), Durability::Sync)
    }
}
