//! Runs a part that a plan has twice only once, as for a CTE that is named twice.
//!
//! The *original* is the one that runs first. All that it does to a step is put on a *tape*, which each *copy* plays. So rows, chunks,
//! failures and late rows are just what they would be if each copy had operators and state of its own.

use std::cell::RefCell;
use std::sync::Arc;

use freshet_plan::ColumnId;
use freshet_state::Space;
use freshet_state::memory::Reservation;
use freshet_types::{Delta, Error, Result, Type};
use parking_lot::Mutex;

use crate::apart::Apart;
use crate::operator::{Handover, Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, encode, footprint, write_weighted};
use crate::state::{Fields, damaged, sortable, stateless, write_field};

/// This much is held without asking.
const FREE_BYTES: usize = if cfg!(test) { 20 } else { 1 << 20 };

/// It is empty between steps.
pub struct Tape {
    /// By number, what came after `held`.
    space: Space,
    held: Vec<(Handover, Option<Reservation>)>,
    held_bytes: usize,
    stored: i64,
    /// How many copies have yet to play it.
    due: usize,
}

impl Tape {
    pub fn new(space: Space) -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { space, held: Vec::new(), held_bytes: 0, stored: 0, due: 0 }))
    }

    fn push(&mut self, handover: &Handover, is_short: bool) -> Result<()> {
        let bytes =
            handover.chunk.as_ref().map_or(0, footprint) + handover.failures.iter().map(Vec::len).sum::<usize>();
        self.held_bytes += bytes;
        let is_free = self.held_bytes <= FREE_BYTES;
        let reservation =
            (!is_free && !is_short && self.stored == 0).then(|| self.space.reserve_spare(bytes)).flatten();
        if is_free || reservation.is_some() {
            self.held.push((handover.clone(), reservation));
            return Ok(());
        }
        let Handover { failures, report, cause, chunk } = handover;
        let (head, mut value) = (serde_json::to_vec(&(report, cause)).map_err(Error::internal)?, Vec::new());
        value.extend(sortable(failures.len() as i64));
        failures.iter().chain([&head]).for_each(|field| write_field(&mut value, |out| out.extend_from_slice(field)));
        if let Some(chunk) = chunk {
            encode(chunk).iter().enumerate().for_each(|(at, row)| write_weighted(&mut value, row, chunk.weight(at)));
        }
        self.stored += 1;
        self.space.write([(sortable(self.stored), Some(value))])
    }

    fn load(&self, number: i64, types: &[Type]) -> Result<Handover> {
        let value = self.space.get(&sortable(number))?.ok_or_else(damaged)?;
        let (mut value, mut rows) = (Fields(&value), RowBuffer::new(types));
        let failures = (0..value.number()?).map(|_| value.field().map(<[u8]>::to_vec)).collect::<Result<_>>()?;
        let (report, cause) = serde_json::from_slice(value.field()?).map_err(|_| damaged())?;
        while !value.0.is_empty() {
            rows.push_weighted(&mut value)?;
        }
        let chunk: Option<Delta> = (!rows.is_empty()).then(|| rows.finish()).transpose()?;
        Ok(Handover { failures, report, cause, chunk })
    }

    fn play(&mut self, types: &[Type], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.due = self.due.checked_sub(1).ok_or_else(|| Error::internal("a copy has run before its original"))?;
        let held = self.held.iter().map(|(handover, _)| Ok(handover.clone()));
        for handover in held.chain((1..=self.stored).map(|number| self.load(number, types))) {
            step.input.check().and(handover)?.apply(step, out)?;
        }
        if self.due == 0 {
            (self.held, self.held_bytes) = Default::default();
            if std::mem::take(&mut self.stored) > 0 {
                self.space.clear()?;
            }
        }
        Ok(())
    }
}

/// Stands above an original.
pub struct Recorder {
    /// The original's id.
    pub id: u16,
    pub tape: Arc<Mutex<Tape>>,
    pub copies: usize,
}

/// Stands for a copy.
pub struct Player {
    /// The original's id.
    pub id: u16,
    pub tape: Arc<Mutex<Tape>>,
    pub types: Vec<Type>,
    /// The copy's watched columns, each with the original's.
    pub watched: Vec<(ColumnId, ColumnId)>,
}

stateless!(Recorder, Player);

impl Operator for Recorder {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let (apart, input, mut tape) = (Apart::of(step)?, step.input, self.tape.lock());
        tape.due = self.copies;
        let takers = RefCell::new((&mut *tape, &mut *step, out));
        let outlet = |handover: Handover| {
            let (tape, step, out) = &mut *takers.borrow_mut();
            tape.push(&handover, input.must_evict())?;
            handover.apply(step, out)
        };
        step.observations = apart.run(input, &outlet, |step, out| inputs.run(0, step, out))?;
        Ok(())
    }

    fn describe(&self, _: &str) -> String {
        format!("Shared Part {}  [no state]", self.id)
    }
}

impl Operator for Player {
    fn step(&mut self, _: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.tape.lock().play(&self.types, step, out)?;
        for &(own, original) in &self.watched {
            step.observations.push((own, step.observation(original)));
        }
        Ok(())
    }

    fn describe(&self, _: &str) -> String {
        format!("Reuse of Shared Part {}  [no state]", self.id)
    }
}
