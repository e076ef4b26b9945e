//! Window functions (OVER).
//!
//! Each row is stored in order with the results that were emitted for it. Changes are only marked as they come. Then
//! the stretch of rows that each can affect is loaded and computed again, and the rows whose results differ are
//! emitted. Ranks and running aggregates are carried from row to row, so a row added at the end costs only itself.

mod calls;
mod entry;
mod horizon;
mod lane;
mod ranks;

use arrow::array::Array;
pub use calls::OverForm;
use calls::{Calls, Reach};
use freshet_plan as plan;
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{BATCH_ROWS, Context, Delta, Micros, Result, Type, error};
pub use horizon::Horizon;
use lane::{Chunk, Lane};
pub use ranks::Ranks;

use crate::exchange::Exchange;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::outcome::Outcomes;
use crate::rows::{Selection, encode, integers, types_of};
use crate::state::{Stored, caches};

/// Marks are worked off once there are this many, so that a step's memory is bounded.
const MOST_MARKS: usize = if cfg!(test) { 6 } else { 16 * BATCH_ROWS };

/// Every copy of a row is stored, since each has results of its own.
const MOST_COPIES: i64 = 1 << 24;

pub struct Over {
    input: Vec<Type>,
    partition: Selection,
    order: Selection,
    ties: Selection,
    calls: Calls,
    is_append_only: bool,
    lanes: Exchange<Lane>,
    /// How many copies of rows it has ever stored.
    added: Stored<i64>,
    /// How many rows it has taken since it was opened.
    passed: u64,
    horizon: Option<Horizon>,
    output: Outcomes,
}

caches!(Over: lanes, added, horizon);

/// Takes what a lane has emitted.
fn emit(output: &mut Outcomes, step: &mut Step<'_>, emitted: &[u8], weight: i64, out: &mut Sink<'_>) -> Result<()> {
    output.take(step, emitted, weight)?;
    if output.rows.is_full() { out(step, output.rows.finish()?) } else { Ok(()) }
}

impl Over {
    pub fn open(
        plan: &plan::Over,
        form: &OverForm,
        horizon: Option<Horizon>,
        context: &Context,
        space: &Space,
    ) -> Result<Self> {
        let input = plan.input.columns();
        Ok(Self {
            partition: Selection::new(&input, &plan.partition)?,
            order: Selection::sorted(&input, &plan.order)?,
            ties: Selection::sorted(&input, &form.ties)?,
            calls: Calls::new(plan, form, context)?,
            is_append_only: form.is_append_only,
            lanes: Exchange::new(|| Lane::new(space)),
            added: Stored::open(space.child(1))?,
            passed: 0,
            horizon,
            output: Outcomes::new(&types_of(&input), plan.calls.iter().map(|(column, _)| column.ty)),
            input: types_of(&input),
        })
    }

    fn places(&self, delta: &Delta) -> Result<Vec<i64>> {
        let arrays = self.order.arrays(&delta.batch);
        let (Some(_), [array], [order]) = (self.calls.reach.distance, &arrays[..], &self.order.orders[..]) else {
            return Ok(vec![0; delta.len()]);
        };
        let place = |(row, &value): (usize, &i64)| match array.is_valid(row) {
            true => {
                if order.descending {
                    !value
                } else {
                    value
                }
            }
            false => {
                if order.nulls_first {
                    i64::MIN
                } else {
                    i64::MAX
                }
            }
        };
        Ok(integers(array)?.iter().enumerate().map(place).collect())
    }

    fn numbers(&mut self, delta: &Delta) -> Result<Vec<i64>> {
        let number = |row| match delta.weight(row).max(0) {
            copies @ ..=MOST_COPIES => {
                *self.added += copies;
                Ok(*self.added - copies)
            }
            copies => Err(error!(PROGRAM_LIMIT_EXCEEDED, "a window function cannot keep {copies} copies of one row")),
        };
        (0..delta.len()).map(number).collect()
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (partitions, reach) = (self.partition.keys(&delta.batch)?, self.calls.reach);
        if let Some(horizon) = &mut self.horizon {
            horizon.schedule(delta, &partitions, reach)?;
        }
        let chunk = Chunk {
            partitions: &partitions,
            sort_keys: self.order.keys(&delta.batch)?,
            ties: self.ties.keys(&delta.batch)?,
            rows: encode(delta),
            places: self.places(delta)?,
            numbers: self.numbers(delta)?,
            passed: self.passed,
            is_append_only: self.is_append_only,
        };
        self.passed += delta.len() as u64;
        let queues = self.lanes.queues(partitions.iter().zip((0..delta.len()).map(|row| delta.weight(row))));
        self.lanes.merge(
            step,
            queues,
            delta.len(),
            |lane, queue, emitted| lane.take(&chunk, reach, queue, emitted),
            |step, emitted, weight| emit(&mut self.output, step, emitted, weight, out),
        )?;
        if self.mark_count() >= MOST_MARKS {
            self.settle(step, out)?;
        }
        step.pause(self)
    }

    fn mark_count(&mut self) -> usize {
        self.lanes.lanes().map(|lane| lane.mark_count).sum()
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let marks @ 1.. = self.mark_count() else { return Ok(()) };
        let first_open = self.horizon.as_ref().map_or(Ok(Vec::new()), Horizon::first_open_key)?;
        let queues = self.lanes.lanes().map(Lane::take_changed).collect();
        self.lanes.merge(
            step,
            queues,
            marks,
            |lane, queue, emitted| lane.settle(&self.calls, &self.input, &first_open, queue, emitted),
            |step, emitted, weight| emit(&mut self.output, step, emitted, weight, out),
        )?;
        self.output.rows.drain(|delta| out(step, delta))
    }
}

impl Operator for Over {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, mut delta| {
            if let Some(horizon) = &mut self.horizon {
                delta = horizon.admit(step, &self.input, delta)?;
            }
            self.take(step, &delta, out)
        })?;
        self.settle(step, out)?;
        self.horizon.as_mut().map_or(Ok(()), |horizon| horizon.advance(step, &mut self.lanes, self.calls.reach))
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter().try_for_each(|key| self.lanes.of(key).forget(key))
    }

    fn deadline(&self) -> Option<Micros> {
        self.horizon.as_ref()?.deadline()
    }

    fn watermark(&self) -> Option<Micros> {
        self.horizon.as_ref()?.watermark()
    }

    fn describe(&self, detail: &str) -> String {
        let redone = match self.calls.reach {
            Reach { is_whole: true, .. } => "its partition",
            Reach { has_suffix: true, .. } => "the rows after it",
            _ => "its neighbours",
        };
        let Reach { behind, ahead, has_first, .. } = self.calls.reach;
        let state = match self.horizon {
            None => "every input row, unbounded",
            Some(_) if self.partition.is_empty() || (behind + ahead == 0 && !has_first) => {
                "recent rows, bounded by the watermark"
            }
            Some(_) => "recent rows by the watermark, and the last few of each partition, unbounded",
        };
        format!("Over{detail}; a change recomputes {redone}  [state: {state}]")
    }
}
