//! For a join with no keys whose condition bounds one side by the other, finds the few held rows that a streamed row can match.
//!
//! The held rows are sorted by their *start*, which must be at most some value of the streamed row. Their *end* must be at least
//! some value, and each place knows the furthest end up to there. Both orders can be searched:
//!
//! ```text
//! start ≤ 25 ≤ end     [0, 9]  [10, 30]  [12, 14]  [20, 29]  [30, 39]
//! furthest end            9       30        30        30        39
//!                              └────────── candidates ─────┘
//! ```
//!
//! Candidates are still tested. Where a bound cannot be computed, all rows are candidates, and the test fails only if it comes to that.

use arrow::array::{Array, RecordBatch};
use arrow::buffer::NullBuffer;
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Comparison, Expr, conjuncts};
use freshet_types::Result;
use freshet_types::key::{self, Packed};

use super::table::END;
use crate::lower::Run;

/// With fewer held rows, testing them all is as quick.
const LEAST_ROWS: usize = 16;

/// The two operands of an inequality.
struct Bound {
    held: Evaluator,
    streamed: Evaluator,
}

pub(crate) struct Bounds {
    start: Option<Bound>,
    end: Option<Bound>,
}

impl Bounds {
    /// `None` if the condition has none.
    pub fn of(run: &Run, condition: &Expr, held: &[Column], streamed: &[Column]) -> Result<Option<Self>> {
        let is_of = |expr: &Expr, side: &[Column]| {
            !expr.is_constant() && !expr.is_volatile() && expr.columns().iter().all(|column| side.contains(column))
        };
        let (mut start, mut end) = (None, None);
        for term in conjuncts(condition) {
            let Expr::Compare { op, left, right } = term else { continue };
            let mut ways = [(*op, left, right), (op.flipped(), right, left)].into_iter();
            let Some((op, own, other)) = ways.find(|way| is_of(way.1, held) && is_of(way.2, streamed)) else {
                continue;
            };
            let place = match op {
                Comparison::Lt | Comparison::LtEq => &mut start,
                Comparison::Gt | Comparison::GtEq => &mut end,
                _ => continue,
            };
            if place.is_none() && own.ty() == other.ty() {
                *place = Some(Bound { held: run.evaluator(own, held)?, streamed: run.evaluator(other, streamed)? });
            }
        }
        Ok((start.is_some() || end.is_some()).then_some(Self { start, end }))
    }

    fn keys(&self, batch: &RecordBatch, operand: fn(&Bound) -> &Evaluator) -> Result<Keys> {
        let mut present = None;
        let mut encode = |bound: &Bound| {
            let values = operand(bound).evaluate(batch)?;
            present = NullBuffer::union(present.as_ref(), values.logical_nulls().as_ref());
            key::encode(&[operand(bound).ty()], &[values], None, batch.num_rows())
        };
        let starts = self.start.as_ref().map(&mut encode).transpose()?;
        let ends = self.end.as_ref().map(&mut encode).transpose()?;
        Ok(Keys { starts, ends, present })
    }
}

/// Of the rows of a batch. One with a NULL matches nothing.
struct Keys {
    starts: Option<Packed>,
    ends: Option<Packed>,
    present: Option<NullBuffer>,
}

impl Keys {
    fn is_present(&self, row: usize) -> bool {
        self.present.as_ref().is_none_or(|present| present.is_valid(row))
    }
}

pub(crate) struct Sweep {
    keys: Keys,
    /// The held rows that can match, in order.
    pub order: Vec<u32>,
    /// For each place in `order`, the row with the furthest end up to there.
    furthest: Vec<u32>,
}

impl Sweep {
    pub fn new(bounds: &Bounds, held: &RecordBatch) -> Option<Self> {
        let keys = (held.num_rows() >= LEAST_ROWS).then(|| bounds.keys(held, |bound| &bound.held))?.ok()?;
        let sorted = keys.starts.as_ref().or(keys.ends.as_ref())?;
        let mut order = Vec::from_iter((0..held.num_rows() as u32).filter(|&row| keys.is_present(row as usize)));
        order.sort_by_key(|&row| sorted.get(row as usize));
        let mut furthest = order.clone();
        if let Some(ends) = &keys.ends {
            for at in 1..furthest.len() {
                furthest[at] = std::cmp::max_by_key(furthest[at - 1], order[at], |&row| ends.get(row as usize));
            }
        }
        Some(Self { keys, order, furthest })
    }

    /// For each streamed row, its first candidate and the row after its last.
    pub fn candidates(&self, bounds: &Bounds, streamed: &RecordBatch) -> Option<(Vec<u32>, Vec<u32>)> {
        let theirs = bounds.keys(streamed, |bound| &bound.streamed).ok()?;
        let row_at = |at: usize| self.order.get(at).copied().unwrap_or(END);
        let range = |row: usize| {
            let first = self.keys.ends.as_ref().zip(theirs.ends.as_ref()).map_or(0, |(ends, least)| {
                self.furthest.partition_point(|&held| ends.get(held as usize) < least.get(row))
            });
            let after =
                self.keys.starts.as_ref().zip(theirs.starts.as_ref()).map_or(self.order.len(), |(starts, most)| {
                    self.order.partition_point(|&held| starts.get(held as usize) <= most.get(row))
                });
            if first < after && theirs.is_present(row) { (row_at(first), row_at(after)) } else { (END, END) }
        };
        Some((0..streamed.num_rows()).map(range).unzip())
    }
}
