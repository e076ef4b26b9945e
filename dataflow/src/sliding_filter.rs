//! `WHERE time <op> f(now())`: rows enter and leave the result as the clock moves the bound, which never goes back.
//!
//! Only rows that have yet to enter or leave are kept, in the order of their times.

use std::ops::Bound;

use arrow::array::Array;
use freshet_plan::eval::Evaluator;
use freshet_plan::{self as plan, Comparison};
use freshet_state::{Direction, Space, Table};
use freshet_types::{Context, Delta, Micros, Result, batch_of};

use crate::operator::{Node, Operator, Sink, Step};
use crate::rows::{RowBuffer, encode, integers, pick, position, timestamps, types_of};
use crate::state::{Cursor, Fields, Stored, Then, add_held, caches, join, remove_while, sortable};

/// How many clock times are tried at once in looking for a deadline.
const PROBES: i64 = 32;

pub struct SlidingFilter {
    time: usize,
    op: Comparison,
    bound: Evaluator,
    rows: Table,
    /// `None` while the bound is NULL.
    reached: Stored<Option<i64>>,
    /// The bound at which a row next enters or leaves, and the clock at which it gets there.
    next: Option<(i64, Option<Micros>)>,
    is_next_known: bool,
    output: RowBuffer,
}

caches!(SlidingFilter: rows, reached);

impl SlidingFilter {
    pub fn open(plan: &plan::SlidingFilter, context: &Context, space: &Space) -> Result<Self> {
        let input = plan.input.columns();
        Ok(Self {
            time: position(&input, plan.time)?,
            op: plan.op,
            bound: Evaluator::new(&plan.bound, &[plan.clock], &[], context)?,
            rows: Table::new(space.child(0)),
            reached: Stored::open(space.child(1))?,
            next: None,
            is_next_known: false,
            output: RowBuffer::new(&types_of(&input)),
        })
    }

    fn bounds_at(&self, clocks: Vec<Micros>) -> Result<Vec<Option<i64>>> {
        let count = clocks.len();
        let bounds = self.bound.evaluate(&batch_of(vec![timestamps(clocks)], count)?)?;
        Ok(integers(&bounds)?.iter().enumerate().map(|(at, &bound)| bounds.is_valid(at).then_some(bound)).collect())
    }

    /// The first bound after `bound` at which a row with this time enters or leaves.
    fn next_change(&self, time: i64, bound: i64) -> Option<i64> {
        let candidates = match self.op {
            Comparison::Gt | Comparison::LtEq => [Some(time), None],
            Comparison::Eq => [Some(time), time.checked_add(1)],
            _ => [time.checked_add(1), None],
        };
        candidates.into_iter().flatten().find(|&candidate| candidate > bound)
    }

    fn slide(&mut self, step: &mut Step<'_>, old: i64, new: i64, out: &mut Sink<'_>) -> Result<()> {
        let (mut cursor, mut has_more, op) = (Cursor::at(&sortable(old)), true, self.op);
        while has_more {
            has_more = cursor.scan(&mut self.rows, &[], |key, value| {
                let mut key = Fields(key);
                let time = key.number()?;
                match i64::from(passes(op, time, new)) - i64::from(passes(op, time, old)) {
                    _ if time > new => return Ok(Then::Stop),
                    0 => {}
                    sign => self.output.push(key.0, sign * Table::counted(value)?.0)?,
                }
                Ok(Then::pause_if(self.output.is_full()))
            })?;
            self.output.drain(|delta| out(step, delta))?;
            step.pause(self)?;
        }
        let kept_from = sortable(if self.next_change(new, new).is_some() { new } else { new.saturating_add(1) });
        remove_while(&mut self.rows, &[], &sortable(old), |key| *key < kept_from[..])
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (array, Some(bound)) = (delta.batch.column(self.time), *self.reached) else { return Ok(()) };
        let (bytes, mut buffer, mut rows, mut weights) = (encode(delta), Vec::new(), Vec::new(), Vec::new());
        for (row, &time) in integers(array)?.iter().enumerate().filter(|&(row, _)| array.is_valid(row)) {
            let mut weight = delta.weight(row);
            if let Some(change) = self.next_change(time, bound) {
                weight =
                    add_held(&mut self.rows, &[], join(&mut buffer, &[&sortable(time), bytes.get(row)]), weight, &[])?
                        .0;
                self.is_next_known &= self.next.is_some_and(|(next, _)| next <= change);
            }
            if weight != 0 && passes(self.op, time, bound) {
                rows.push(row as u32);
                weights.push(weight);
            }
        }
        out(step, Delta::weighted(pick(delta, &rows)?.batch, weights))?;
        step.pause(self)
    }

    fn find_next(&mut self, now: Micros) -> Result<()> {
        let (Some(bound), mut first) = (*self.reached, None) else { return Ok(()) };
        self.rows.scan(&[], Bound::Included(&sortable(bound)), Direction::Forward, |key, _| {
            first = Some(Fields(key).number()?);
            Ok(false)
        })?;
        let target = first.and_then(|time| self.next_change(time, bound));
        self.next = target.map(|target| self.clock_at(now, target).map(|clock| (target, clock))).transpose()?;
        self.is_next_known = true;
        Ok(())
    }

    /// The first clock after `now` at which the bound reaches `target`, to a millisecond. `None` if not within seventy years.
    fn clock_at(&self, now: Micros, target: i64) -> Result<Option<Micros>> {
        let mut clocks: Vec<_> = (10..52).map(|power| now.saturating_add(1 << power)).collect();
        let mut before = now;
        loop {
            let bounds = match self.bounds_at(clocks.clone()) {
                Err(error) if error.state.is_caused_by_data() => return Ok(None),
                bounds => bounds?,
            };
            let Some(at) = bounds.iter().position(|&bound| bound >= Some(target)) else { return Ok(None) };
            let after = clocks[at];
            before = at.checked_sub(1).map_or(before, |at| clocks[at]);
            if after - before <= 1 << 10 {
                return Ok(Some(after));
            }
            clocks = (0..PROBES).rev().map(|back| after - (after - before) / PROBES * back).collect();
        }
    }
}

fn passes(op: Comparison, time: i64, bound: i64) -> bool {
    match op {
        Comparison::Gt => time > bound,
        Comparison::GtEq => time >= bound,
        Comparison::Lt => time < bound,
        Comparison::LtEq => time <= bound,
        _ => time == bound,
    }
}

impl Operator for SlidingFilter {
    fn step(&mut self, inputs: &mut [Node], step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let old = *self.reached;
        *self.reached = old.max(self.bounds_at(vec![step.tick.now])?.pop().flatten());
        let is_due = !self.is_next_known || self.next.is_some_and(|(next, _)| Some(next) <= *self.reached);
        if let (Some(old), Some(new), true) = (old, *self.reached, is_due) {
            self.slide(step, old, new, out)?;
        }
        self.is_next_known = !is_due;
        inputs[0].run(step, &mut |step, delta| self.take(step, &delta, out))?;
        let is_overdue = self.deadline().is_some_and(|deadline| deadline <= step.tick.now);
        if self.is_next_known && !is_overdue { Ok(()) } else { self.find_next(step.tick.now) }
    }

    fn describe(&self, detail: &str) -> String {
        format!("Sliding Filter{detail}  [state: the rows that have yet to enter or leave, bounded by the clock]")
    }

    fn deadline(&self) -> Option<Micros> {
        match self.next {
            // After a restart, only a step can tell.
            None if !self.is_next_known && self.reached.is_some() => Some(0),
            next => next?.1,
        }
    }
}
