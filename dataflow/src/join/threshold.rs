//! An inner join on one inequality, of which only one side's columns are used: `WHERE v > (SELECT avg(v) ...)`.
//!
//! The other side is then a set of thresholds, and a row is in the result once for each that it passes. Rows are kept
//! in order, so when a threshold moves only the rows between its old place and its new one are read.

use std::ops::Bound;

use arrow::array::Array;
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Comparison, Expr, Join, JoinKind};
use freshet_state::{Direction, Space, Table, prefix_end};
use freshet_types::key::{self, Order, Packed};
use freshet_types::{Context, Delta, Result, Type};

use super::pairs::{Keyed, LEFT, RIGHT, Shape};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, cluster, encode, pick};
use crate::sift::survivors;
use crate::state::{Cursor, Fields, Then, add_held, caches, damaged, join, remove_partitions, sortable};
use serde::{Deserialize, Serialize};

pub struct ThresholdJoin {
    shape: Shape,
    /// The side whose columns are used. The other's come out as NULL.
    shown: usize,
    operands: [Evaluator; 2],
    ty: Type,
    /// The order in which the rows that pass a threshold come after it.
    order: Order,
    is_strict: bool,
    /// Keyed by operand and row. The payload is the length of the operand.
    rows: Table,
    /// Keyed by the least key in `rows` that passes.
    thresholds: Table,
}

caches!(ThresholdJoin: rows, thresholds);

/// A join's one inequality, as `operands[LEFT] op operands[RIGHT]`, and the side whose columns are not used.
#[derive(Clone, Serialize, Deserialize)]
pub struct Comparand {
    operands: [Expr; 2],
    op: Comparison,
    hidden: usize,
}

impl Comparand {
    /// `None` if the join is of another form. `used` holds the columns that anything above it reads.
    pub fn of(plan: &Join, used: &[Column]) -> Option<Self> {
        use Comparison::{Gt, GtEq, Lt, LtEq};
        let (JoinKind::Inner, Some(Expr::Compare { op: op @ (Gt | GtEq | Lt | LtEq), left, right })) =
            (plan.kind, &plan.condition)
        else {
            return None;
        };
        let columns = [plan.left.columns(), plan.right.columns()];
        let is_from = |expr: &Expr, side: usize| expr.columns().iter().all(|column| columns[side].contains(column));
        let hidden =
            [RIGHT, LEFT].into_iter().find(|&side| !columns[side].iter().any(|column| used.contains(column)))?;
        let (exprs, op) =
            match (is_from(left, LEFT) && is_from(right, RIGHT), is_from(left, RIGHT) && is_from(right, LEFT)) {
                (true, _) => ([left, right], *op),
                (_, true) => ([right, left], op.flipped()),
                _ => return None,
            };
        Some(Self { operands: exprs.map(|expr| Expr::clone(expr)), op, hidden })
    }
}

impl ThresholdJoin {
    pub fn new(plan: &Join, shape: Shape, comparand: &Comparand, context: &Context, space: &Space) -> Result<Self> {
        let (Comparand { operands, op, hidden }, sides) = (comparand, [&plan.left, &plan.right]);
        let operand = |side: usize| Evaluator::new(&operands[side], &sides[side].columns(), &[], context);
        Ok(Self {
            shape,
            shown: 1 - hidden,
            operands: [operand(LEFT)?, operand(RIGHT)?],
            ty: operands[LEFT].ty(),
            order: Order {
                descending: matches!(op, Comparison::Lt | Comparison::LtEq) == (*hidden == RIGHT),
                nulls_first: false,
            },
            is_strict: matches!(op, Comparison::Gt | Comparison::Lt),
            rows: Table::new(space.child(0)),
            thresholds: Table::new(space.child(1)),
        })
    }

    fn take(&mut self, step: &mut Step<'_>, side: usize, delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        let evaluated = survivors(step, &self.shape.types[side], delta, |batch| self.operands[side].evaluate(batch))?;
        let Some((delta, mut operands)) = evaluated else { return Ok(()) };
        let Some(mut chunk) = self.shape.keyed(step, side, delta)? else { return Ok(()) };
        if chunk.delta.len() < operands.len() {
            operands = self.operands[side].evaluate(&chunk.delta.batch)?;
        }
        chunk.matchable = arrow::buffer::NullBuffer::union(chunk.matchable.as_ref(), operands.nulls());
        let operands = key::encode(&[self.ty], &[operands], Some(&[self.order]), chunk.delta.len())?;
        if side == self.shown {
            self.take_rows(step, &chunk, &operands, out)?;
        } else {
            self.take_thresholds(step, &chunk, &operands, out)?;
        }
        step.pause(self)
    }

    fn take_rows(&mut self, step: &mut Step<'_>, chunk: &Keyed, operands: &Packed, out: &mut Sink<'_>) -> Result<()> {
        let (mut rows, mut weights, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        for (row, bytes) in encode(&chunk.delta).iter().enumerate().filter(|&(row, _)| chunk.can_match(row)) {
            let (key, operand) = (chunk.keys.get(row), operands.get(row));
            let (entry, length) = (join(&mut buffer, &[operand, bytes]), sortable(operand.len() as i64));
            let (weight, mut passed) =
                (add_held(&mut self.rows, key, entry, chunk.delta.weight(row), &length)?.0, 0i64);
            self.thresholds.scan(key, Bound::Unbounded, Direction::Forward, |least, value| {
                passed += if least <= entry { Table::counted(value)?.0 } else { 0 };
                Ok(least <= entry)
            })?;
            if weight != 0 && passed != 0 {
                rows.push(row as u32);
                weights.push(weight.saturating_mul(passed));
            }
        }
        out(step, self.shape.alone(self.shown, Delta::weighted(pick(&chunk.delta, &rows)?.batch, weights), Vec::new())?)
    }

    fn take_thresholds(
        &mut self,
        step: &mut Step<'_>,
        chunk: &Keyed,
        operands: &Packed,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let ((order, ranges), mut output) = (cluster(&chunk.keys), RowBuffer::new(&self.shape.types[self.shown]));
        for range in ranges {
            let (key, mut changes) = (chunk.keys.get(order[range.start] as usize), Vec::new());
            for row in order[range].iter().map(|&row| row as usize).filter(|&row| chunk.can_match(row)) {
                let least = if self.is_strict { prefix_end(operands.get(row)) } else { operands.get(row).to_vec() };
                let (weight, _) = add_held(&mut self.thresholds, key, &least, chunk.delta.weight(row), &[])?;
                changes.push((least, weight));
            }
            changes.sort_unstable();
            let mut change = 0;
            for (at, (least, weight)) in changes.iter().enumerate() {
                change += weight;
                let (mut cursor, until) = (Cursor::at(least), changes.get(at + 1).map(|(next, _)| &next[..]));
                while change != 0
                    && cursor.scan(&mut self.rows, key, |entry, value| {
                        if until.is_some_and(|until| entry >= until) {
                            return Ok(Then::Stop);
                        }
                        let (count, length) = Table::counted(value)?;
                        let row = entry.get(Fields(length).number()? as usize..).ok_or_else(damaged)?;
                        output.push(row, count.saturating_mul(change)).map(|()| Then::pause_if(output.is_full()))
                    })?
                {
                    out(step, self.shape.alone(self.shown, output.finish()?, Vec::new())?)?;
                    step.pause(self)?;
                }
            }
        }
        output.drain(|rows| out(step, self.shape.alone(self.shown, rows, Vec::new())?))
    }
}

impl Operator for ThresholdJoin {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for side in [1 - self.shown, self.shown] {
            inputs.run(side, step, &mut |step, delta| self.take(step, side, delta, out))?;
        }
        Ok(())
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        remove_partitions(&mut self.rows, keys)?;
        remove_partitions(&mut self.thresholds, keys)
    }

    fn describe(&self, detail: &str) -> String {
        format!("Threshold Join{detail}  [state: one side's rows and the other's values, unbounded]")
    }
}
