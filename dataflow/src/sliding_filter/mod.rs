//! `WHERE time <op> f(now())`: rows enter and leave the result as the clock moves the bound.
//!
//! Only rows that have yet to enter or leave are kept, in the order of their times. A bound such as a month ago steps
//! back now and then, so the rows that it has passed are kept while such a step is in sight.

mod bound;

use std::ops::Bound;

use arrow::array::Array;
use freshet_plan::eval::Evaluator;
use freshet_plan::{self as plan, Comparison};
use freshet_state::{Direction, Space, Table};
use freshet_types::{Context, Delta, Micros, Result};

use self::bound::{MovingBound, Outlook};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, encode, integers, pick, position, types_of};
use crate::state::{Cursor, Fields, Stored, Then, add_held, caches, join, sortable};

pub struct SlidingFilter {
    time: usize,
    op: Comparison,
    bound: MovingBound,
    may_fall: bool,
    outlook: Option<Outlook>,
    rows: Table,
    /// `None` while the bound is NULL.
    reached: Stored<Option<i64>>,
    /// If the bound may fall, the least that it will ever be again.
    floor: Stored<Option<i64>>,
    /// The bound at which a row next enters or leaves, and the clock at which it gets there.
    next: Option<(i64, Option<Micros>)>,
    is_next_known: bool,
    output: RowBuffer,
}

caches!(SlidingFilter: rows, reached, floor);

impl SlidingFilter {
    pub fn open(plan: &plan::SlidingFilter, context: &Context, space: &Space) -> Result<Self> {
        let input = plan.input.columns();
        Ok(Self {
            time: position(&input, plan.time)?,
            op: plan.op,
            bound: MovingBound(Evaluator::new(&plan.bound, &[plan.clock], &[], context)?),
            may_fall: plan.may_fall,
            outlook: None,
            floor: Stored::open(space.child(2))?,
            rows: Table::new(space.child(0)),
            reached: Stored::open(space.child(1))?,
            next: None,
            is_next_known: false,
            output: RowBuffer::new(&types_of(&input)),
        })
    }

    /// Rows are kept if they enter or leave after this.
    fn floor(&self) -> Option<i64> {
        if self.may_fall { *self.floor } else { *self.reached }
    }

    fn move_bound(&mut self, now: Micros) -> Result<()> {
        let bound = self.bound.at(now)?;
        if self.may_fall {
            if self.outlook.is_none_or(|outlook| outlook.until <= now) {
                (self.outlook, self.is_next_known) = (Some(self.bound.outlook(now)?), false);
            }
            let lowest = self.outlook.and_then(|outlook| outlook.lowest);
            *self.floor = (*self.floor).max(bound.map(|bound| bound.min(lowest.unwrap_or(bound))));
        }
        *self.reached = self.floor().max(bound);
        Ok(())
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
        let (mut cursor, mut has_more, op) = (Cursor::at(&sortable(old.min(new))), true, self.op);
        while has_more {
            has_more = cursor.scan(&mut self.rows, &[], |key, value| {
                let mut key = Fields(key);
                let time = key.number()?;
                match i64::from(passes(op, time, new)) - i64::from(passes(op, time, old)) {
                    _ if time > old.max(new) => return Ok(Then::Stop),
                    0 => {}
                    sign => self.output.push(key.0, sign * Table::counted(value)?.0)?,
                }
                Ok(Then::pause_if(self.output.is_full()))
            })?;
            self.output.drain(|delta| out(step, delta))?;
            step.pause(self)?;
        }
        Ok(())
    }

    fn forget(&mut self, old_floor: i64, floor: i64) -> Result<()> {
        let kept_from =
            sortable(if self.next_change(floor, floor).is_some() { floor } else { floor.saturating_add(1) });
        self.rows.remove_while(&[], &sortable(old_floor), |key| *key < kept_from[..])
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (Some(bound), Some(floor)) = (*self.reached, self.floor()) else { return Ok(()) };
        let array = delta.batch.column(self.time);
        let (bytes, mut buffer, mut rows, mut weights) = (encode(delta), Vec::new(), Vec::new(), Vec::new());
        for (row, &time) in integers(array)?.iter().enumerate().filter(|&(row, _)| array.is_valid(row)) {
            let mut weight = delta.weight(row);
            if self.next_change(time, floor).is_some() {
                let key = join(&mut buffer, &[&sortable(time), bytes.get(row)]);
                weight = add_held(&mut self.rows, &[], key, weight, &[])?.0;
            }
            if let Some(change) = self.next_change(time, bound) {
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
        let from = sortable(if self.next_change(bound, bound).is_some() { bound } else { bound.saturating_add(1) });
        self.rows.scan(&[], Bound::Included(&from), Direction::Forward, |key, _| {
            first = Some(Fields(key).number()?);
            Ok(false)
        })?;
        let until = self.outlook.map_or(Micros::MAX, |outlook| outlook.just_before().max(now));
        let target = first.and_then(|time| self.next_change(time, bound));
        self.next =
            target.map(|target| self.bound.reaches(now, until, target).map(|clock| (target, clock))).transpose()?;
        self.is_next_known = true;
        Ok(())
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
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let (old, old_floor) = (*self.reached, self.floor());
        self.move_bound(step.tick.now)?;
        let is_reached = self.next.is_some_and(|(next, _)| Some(next) <= *self.reached);
        let is_due = !self.is_next_known || is_reached || *self.reached < old;
        if let (Some(old), Some(new), true) = (old, *self.reached, is_due) {
            self.slide(step, old, new, out)?;
        }
        if let (Some(old), Some(new), true) = (old_floor, self.floor(), is_due || self.may_fall) {
            self.forget(old, new)?;
        }
        self.is_next_known = !is_due;
        inputs.run(0, step, &mut |step, delta| self.take(step, &delta, out))?;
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
            next => next.and_then(|next| next.1).into_iter().chain(self.outlook.map(|outlook| outlook.until)).min(),
        }
    }
}
