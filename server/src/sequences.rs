//! Sequences, and the allocation of object ids. A rollback gives back no value that has been taken.
//!
//! The log holds a value some way ahead of the last one given out, so few calls write to it and a crash skips a few
//! values. That write is not synced: any commit that uses a value comes later in the log, and its sync covers both.

use std::collections::HashMap;
use std::sync::Arc;

use freshet_storage::{Durability, Op};
use freshet_txn::{Sequencer, Transaction};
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
    /// The increment that led to `next`, if the value before it counts as given out.
    step: Option<i64>,
}

impl State {
    fn at(next: i128) -> Self {
        Self { next, logged: next, step: None }
    }

    /// `value` is the next value, or with a `step` the last.
    fn after(value: i64, step: Option<i64>) -> Self {
        Self { step, ..Self::at(i128::from(value) + i128::from(step.unwrap_or(0))) }
    }

    /// Gives the next `count` values.
    fn advance(&mut self, name: &str, sequence: &Sequence, count: usize) -> Result<Vec<i64>> {
        let (step, mut values) = (i128::from(sequence.increment), Vec::with_capacity(count));
        if let Some(old) = self.step.filter(|old| *old != sequence.increment) {
            *self = Self::at(self.next - i128::from(old) + step);
        }
        for _ in 0..count {
            if !(sequence.min.into()..=sequence.max.into()).contains(&self.next) {
                let (end, limit, restart) = if step > 0 {
                    ("maximum", sequence.max, sequence.min)
                } else {
                    ("minimum", sequence.min, sequence.max)
                };
                if !sequence.cycles {
                    bail!(SEQUENCE_LIMIT_EXCEEDED, "nextval: reached {end} value of sequence \"{name}\" ({limit})");
                }
                *self = Self::at(restart.into());
            }
            values.push(self.next as i64);
            (self.next, self.step) = (self.next + step, Some(sequence.increment));
        }
        Ok(values)
    }
}

#[derive(Clone, Copy)]
pub struct Restart {
    state: State,
    /// The next value that others had then.
    shared_next: Option<i128>,
}

/// The sequences that a session's open transaction has made or restarted. Until it commits, the others go on where they were.
#[derive(Default)]
pub struct Restarts(Mutex<HashMap<Oid, Restart>>);

impl Restarts {
    /// Undoes a [restart](Sequences::restart).
    pub fn restore(&self, id: Oid, before: Option<Restart>) {
        let mut own = self.0.lock();
        own.remove(&id);
        own.extend(before.map(|restart| (id, restart)));
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// A sequence's counters: its last value and the step to the next, or its next value and 0. Format 1 has only the next value.
pub fn registers(id: Oid) -> [Oid; 2] {
    [id, Oid(id.0 + OBJECT_ID_LIMIT)]
}

fn record(id: Oid, next: i128, step: Option<i64>) -> impl Iterator<Item = (Oid, Op)> {
    let step = step.unwrap_or(0);
    let values = [(next - i128::from(step)).clamp(i64::MIN.into(), i64::MAX.into()) as i64, step];
    registers(id).into_iter().zip(values.map(|value| Op::Register(Some(value))))
}

impl Sequences {
    pub fn new(sequencer: Arc<Sequencer>) -> Self {
        Self { sequencer, states: Mutex::default() }
    }

    /// `increment` stands for a step that was not logged.
    fn logged(&self, id: Oid, increment: Option<i64>) -> Option<State> {
        let world = self.sequencer.world();
        let [value, step] = registers(id).map(|id| world.registers.get(&id).copied());
        Some(State { step: step.or(increment).filter(|step| *step != 0), ..State::after(value?, step) })
    }

    fn stored(&self, id: Oid, sequence: &Sequence) -> State {
        let has_started = self.sequencer.world().registers.get(&id) != Some(&sequence.start);
        self.logged(id, has_started.then_some(sequence.increment)).unwrap_or(State::at(sequence.start.into()))
    }

    /// Makes `next` the next value for one transaction, and gives what undoes that.
    pub fn restart(&self, own: &Restarts, id: Oid, next: i64) -> Option<Restart> {
        let shared_next =
            self.states.lock().get(&id).copied().or_else(|| self.logged(id, None)).map(|state| state.next);
        let mut own = own.0.lock();
        let shared_next = own.get(&id).map_or(shared_next, |earlier| earlier.shared_next);
        own.insert(id, Restart { state: State::at(next.into()), shared_next })
    }

    /// The next `count` values.
    pub fn take(&self, own: &Restarts, id: Oid, name: &str, sequence: &Sequence, count: usize) -> Result<Vec<i64>> {
        if let Some(Restart { state, .. }) = own.0.lock().get_mut(&id) {
            return state.advance(name, sequence, count);
        }
        let mut states = self.states.lock();
        let mut state = states.get(&id).copied().unwrap_or_else(|| self.stored(id, sequence));
        let (values, step) = (state.advance(name, sequence, count)?, i128::from(sequence.increment));
        if (state.next - state.logged).signum() == step.signum() {
            state.logged = state.next + step * LOGGED_AHEAD;
            self.sequencer.submit(record(id, state.logged, state.step).collect(), Durability::Async)?;
        }
        states.insert(id, state);
        Ok(values)
    }

    /// Makes `value` the next value, or with a `step` the last.
    pub fn set(&self, own: &Restarts, id: Oid, value: i64, step: Option<i64>) -> Result<()> {
        let state = State::after(value, step);
        if let Some(restarted) = own.0.lock().get_mut(&id) {
            restarted.state = state;
            return Ok(());
        }
        let mut states = self.states.lock();
        self.sequencer.submit(record(id, state.next, step).collect(), Durability::Sync)?;
        states.insert(id, state);
        Ok(())
    }

    /// Commits a transaction, and with it the restarts of the sequences that it has not dropped again.
    pub fn commit(&self, own: &Restarts, transaction: &mut Transaction) -> Result<()> {
        let mut restarted = std::mem::take(&mut *own.0.lock());
        restarted.retain(|id, _| !transaction.drops_register(*id));
        if restarted.is_empty() {
            return transaction.commit();
        }
        let mut states = self.states.lock();
        for (id, Restart { state, shared_next }) in &mut restarted {
            // It does not go back over values that others have taken meanwhile.
            if let (Some(then), Some(now)) = (*shared_next, states.get(id))
                && (if now.step > Some(0) { then..now.next } else { now.next + 1..then + 1 }).contains(&state.next)
            {
                *state = *now;
            }
            state.logged = state.next;
            record(*id, state.next, state.step).for_each(|(id, op)| transaction.push(id, op));
        }
        transaction.commit()?;
        states.extend(restarted.into_iter().map(|(id, restart)| (id, restart.state)));
        Ok(())
    }

    /// Another primary may have given out values since this one last did.
    pub fn forget_all(&self) {
        self.states.lock().clear();
    }

    /// `last_value` and `is_called`, as a SELECT from the sequence shows them.
    pub fn position(&self, own: &Restarts, id: Oid, sequence: &Sequence) -> (i64, bool) {
        let restarted = own.0.lock().get(&id).map(|restart| restart.state);
        let State { next, step, .. } = restarted
            .unwrap_or_else(|| self.states.lock().get(&id).copied().unwrap_or_else(|| self.stored(id, sequence)));
        let last = next - i128::from(step.unwrap_or(0));
        (last.clamp(sequence.min.into(), sequence.max.into()) as i64, step.is_some())
    }

    /// Logs the step of a sequence that has only format 1's counter, before its increment is changed.
    pub fn log_step(&self, id: Oid, sequence: &Sequence) -> Result<()> {
        let (_states, world) = (self.states.lock(), self.sequencer.world());
        if registers(id).map(|id| world.registers.contains_key(&id)) != [true, false] {
            return Ok(());
        }
        let State { next, step, .. } = self.stored(id, sequence);
        self.sequencer.submit(record(id, next, step).collect(), Durability::Async)
    }

    pub fn new_object_id(&self) -> Result<Oid> {
        let (min, max) = (FIRST_USER_OID.0.into(), i64::from(OBJECT_ID_LIMIT) - 1);
        let ids =
            Sequence { ty: Type::OID, start: min, increment: 1, min, max, cache: 1, cycles: false, owned_by: None };
        Ok(Oid(self.take(&Restarts::default(), OBJECT_IDS, "object ids", &ids, 1)?[0] as u32))
    }

    /// Logs where each sequence really is, so that a clean stop skips no values.
    pub fn settle(&self) -> Result<()> {
        let mut states = self.states.lock();
        let world = self.sequencer.world();
        let ops = states
            .drain()
            .filter(|(id, _)| world.registers.contains_key(id))
            .flat_map(|(id, state)| record(id, state.next, state.step));
        self.sequencer.submit(ops.collect(), Durability::Sync)
    }
}
