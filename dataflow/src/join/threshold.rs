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
use crate::cancel::reweighted;
use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, cluster, encode};
use crate::sift::survivors;
use crate::state::{Cursor, Fields, Then, add_held, caches, damaged, join, sortable};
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
    lanes: Exchange<Lane>,
}

caches!(ThresholdJoin: lanes);

struct Lane {
    /// Keyed by operand and row. The payload is the length of the operand.
    rows: Table,
    /// Keyed by the least key in `rows` that passes.
    thresholds: Table,
}

caches!(Lane: rows, thresholds);

/// Stored rows that all pass so many more thresholds than they did.
struct Stretch {
    cursor: Cursor,
    until: Option<Vec<u8>>,
    change: i64,
}

/// The thresholds of one key that a chunk changes.
struct Changed<'a> {
    key: &'a [u8],
    /// Each one's least passing key, and its weight.
    thresholds: Vec<(Vec<u8>, i64)>,
    /// Once those have been stored, the last first.
    stretches: Vec<Stretch>,
}

impl Lane {
    /// Stores a row, and gives its weight in the result.
    fn take_row(&mut self, key: &[u8], entry: &[u8], operand_bytes: usize, weight: i64) -> Result<i64> {
        let (weight, _) = add_held(&mut self.rows, key, entry, weight, &sortable(operand_bytes as i64))?;
        let mut passed = 0i64;
        self.thresholds.scan(key, Bound::Unbounded, Direction::Forward, |least, value| {
            passed += if least <= entry { Table::counted(value)?.0 } else { 0 };
            Ok(least <= entry)
        })?;
        Ok(weight.saturating_mul(passed))
    }

    fn store_thresholds(&mut self, changed: &mut Changed<'_>) -> Result<()> {
        let mut thresholds = std::mem::take(&mut changed.thresholds);
        for (least, weight) in &mut thresholds {
            *weight = add_held(&mut self.thresholds, changed.key, least, *weight, &[])?.0;
        }
        thresholds.sort_unstable();
        let (mut change, mut until) = (thresholds.iter().map(|(_, weight)| weight).sum(), None);
        for (least, weight) in thresholds.into_iter().rev() {
            let cursor = Cursor::at(&least);
            let until = until.replace(least);
            changed.stretches.extend((change != 0).then_some(Stretch { cursor, until, change }));
            change -= weight;
        }
        Ok(())
    }

    /// Works on the first of `keys`.
    fn take_thresholds(&mut self, keys: &mut Queue<Changed<'_>>, emitted: &mut Emitted) -> Result<()> {
        let Some((ordinal, changed)) = keys.front_mut() else { return Ok(()) };
        emitted.ordinal = *ordinal;
        self.store_thresholds(changed)?;
        let Some(Stretch { cursor, until, change }) = changed.stretches.last_mut() else {
            keys.pop_front();
            return Ok(());
        };
        let has_more = cursor.scan(&mut self.rows, changed.key, |entry, value| {
            if until.as_deref().is_some_and(|until| entry >= until) {
                return Ok(Then::Stop);
            }
            let (count, length) = Table::counted(value)?;
            let row = entry.get(Fields(length).number()? as usize..).ok_or_else(damaged)?;
            emitted.push(count.saturating_mul(*change), |out| out.extend_from_slice(row));
            Ok(Then::pause_if(emitted.is_full()))
        })?;
        if !has_more {
            changed.stretches.pop();
        }
        Ok(())
    }
}

/// A join's one inequality, as `operands[LEFT] op operands[RIGHT]`, and the side whose columns are not used.
#[derive(Clone, Serialize, Deserialize)]
pub struct Comparand {
    operands: [Expr; 2],
    op: Comparison,
    pub hidden: usize,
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
            lanes: Exchange::new(|| Lane { rows: Table::new(space.child(0)), thresholds: Table::new(space.child(1)) }),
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
        let (encoded, mut weights) = (encode(&chunk.delta), vec![0; chunk.delta.len()]);
        let rows = chunk.keys.iter().zip(weights.iter_mut().enumerate()).filter(|(_, (row, _))| chunk.can_match(*row));
        self.lanes.fork(rows, chunk.delta.len(), |lane, rows| {
            let mut buffer = Vec::new();
            for (row, shown) in rows {
                let entry = join(&mut buffer, &[operands.get(row), encoded.get(row)]);
                *shown = lane.take_row(chunk.keys.get(row), entry, operands.get(row).len(), chunk.delta.weight(row))?;
            }
            Ok(())
        })?;
        let Some(passing) = reweighted(&chunk.delta, &weights, |weight| weight != 0)? else { return Ok(()) };
        out(step, self.shape.alone(self.shown, passing, Vec::new())?)
    }

    fn take_thresholds(
        &mut self,
        step: &mut Step<'_>,
        chunk: &Keyed,
        operands: &Packed,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let ((order, ranges), mut output) = (cluster(&chunk.keys), RowBuffer::new(&self.shape.types[self.shown]));
        let threshold = |row: usize| {
            let least = if self.is_strict { prefix_end(operands.get(row)) } else { operands.get(row).to_vec() };
            (least, chunk.delta.weight(row))
        };
        let queues = self.lanes.queues(ranges.into_iter().map(|range| {
            let key = chunk.keys.get(order[range.start] as usize);
            let rows = order[range].iter().map(|&row| row as usize).filter(|&row| chunk.can_match(row));
            (key, Changed { key, thresholds: rows.map(threshold).collect(), stretches: Vec::new() })
        }));
        self.lanes.merge(step, queues, chunk.delta.len(), Lane::take_thresholds, |step, row, weight| {
            output.push(row, weight)?;
            if output.is_full() {
                out(step, self.shape.alone(self.shown, output.finish()?, Vec::new())?)
            } else {
                Ok(())
            }
        })?;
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
        keys.iter().try_for_each(|key| {
            let Lane { rows, thresholds } = self.lanes.of(key);
            [rows, thresholds].into_iter().try_for_each(|table| table.remove_partition(key))
        })
    }

    fn describe(&self, detail: &str) -> String {
        format!("Threshold Join{detail}  [state: one side's rows and the other's values, unbounded]")
    }
}
