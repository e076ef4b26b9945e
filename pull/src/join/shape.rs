//! What a join does with rows, whichever of them are in memory. A side's batches have its columns, then its keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{filter, take};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use freshet_types::{Result, Type, batch_of};

use super::sweep::Bounds;
use freshet_plan::JoinKind;
use freshet_plan::eval::{Evaluator, from_datafusion};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Left,
    Right,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Left { Self::Right } else { Self::Left }
    }
}

pub(crate) struct Shape {
    pub kind: JoinKind,
    pub held: Side,
    pub types: [Vec<Type>; 2],
    /// For each key.
    pub nulls_equal: Vec<bool>,
    /// With the place of each column that it reads, among those of the left and then the right.
    pub condition: Option<(Evaluator, Vec<usize>)>,
    pub bounds: Option<Bounds>,
}

/// Rows of one side, by their places in a batch. A NULL place stands for no row.
#[derive(Clone, Copy)]
pub(crate) struct Picks<'a> {
    pub batch: &'a RecordBatch,
    pub rows: &'a UInt32Array,
}

impl Picks<'_> {
    fn column(self, at: usize) -> Result<ArrayRef> {
        let (array, rows) = (self.batch.column(at), self.rows);
        if array.is_empty() {
            return Ok(new_null_array(array.data_type(), rows.len()));
        }
        let is_all = rows.len() == array.len() && rows.null_count() == 0;
        if is_all && rows.values().iter().copied().eq(0..rows.len() as u32) {
            return Ok(array.clone());
        }
        Ok(take(array, rows, None)?)
    }
}

impl Shape {
    pub fn has_keys(&self) -> bool {
        !self.nulls_equal.is_empty()
    }

    pub fn width(&self, side: Side) -> usize {
        self.types[side as usize].len()
    }

    pub fn shows_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full)
    }

    /// Whether a row of `side` is in the result on its own.
    pub fn shows(&self, side: Side, is_matched: bool) -> bool {
        match self.kind {
            JoinKind::Inner => false,
            JoinKind::Left | JoinKind::Anti => side == Side::Left && !is_matched,
            JoinKind::Right => side == Side::Right && !is_matched,
            JoinKind::Full => !is_matched,
            JoinKind::Semi => side == Side::Left && is_matched,
            JoinKind::Mark(_) => side == Side::Left,
        }
    }

    /// Whether it matters if a row of `side` has a match.
    pub fn tracks(&self, side: Side) -> bool {
        self.shows(side, false) || self.shows(side, true)
    }

    /// Whether it asks only if each held row has a match.
    pub fn asks_of_held(&self) -> bool {
        !self.shows_pairs() && self.tracks(self.held)
    }

    pub fn hashes(&self, side: Side, batch: &RecordBatch) -> Result<Vec<u64>> {
        let mut hashes = vec![0; batch.num_rows()];
        let keys = &batch.columns()[self.width(side)..];
        create_hashes(keys, &RandomState::with_seed(0), &mut hashes).map_err(from_datafusion)?;
        Ok(hashes)
    }

    /// The rows that are not valid here can match nothing.
    pub fn matchable(&self, side: Side, batch: &RecordBatch) -> Option<NullBuffer> {
        let keys = batch.columns()[self.width(side)..].iter().zip(&self.nulls_equal);
        keys.filter(|(_, nulls_equal)| !**nulls_equal)
            .fold(None, |all, (key, _)| NullBuffer::union(all.as_ref(), key.nulls()))
    }

    fn by_side<T>(&self, held: T, streamed: T) -> [T; 2] {
        if self.held == Side::Left { [held, streamed] } else { [streamed, held] }
    }

    /// Of some pairs whose keys have equal hashes, those that match, as their held and their streamed rows.
    pub fn test(
        &self,
        held: &RecordBatch,
        streamed: &RecordBatch,
        mut pairs: [UInt32Array; 2],
    ) -> Result<[UInt32Array; 2]> {
        let keep = |pairs: [UInt32Array; 2], passes: &BooleanArray| -> Result<[UInt32Array; 2]> {
            if passes.true_count() == passes.len() {
                return Ok(pairs);
            }
            let [held, streamed] =
                pairs.map(|rows| filter(&rows, passes).map(|kept| UInt32Array::from(kept.to_data())));
            Ok([held?, streamed?])
        };
        for key in 0..self.nulls_equal.len() {
            let ours = Picks { batch: held, rows: &pairs[0] }.column(self.width(self.held) + key)?;
            let theirs = Picks { batch: streamed, rows: &pairs[1] }.column(self.width(self.held.other()) + key)?;
            pairs = keep(pairs, &not_distinct(&ours, &theirs)?)?;
        }
        let Some((condition, places)) = &self.condition else { return Ok(pairs) };
        let [left, right] =
            self.by_side(Picks { batch: held, rows: &pairs[0] }, Picks { batch: streamed, rows: &pairs[1] });
        let column =
            |&at: &usize| at.checked_sub(self.width(Side::Left)).map_or_else(|| left.column(at), |at| right.column(at));
        let passes = condition.test(&batch_of(places.iter().map(column).collect::<Result<_>>()?, pairs[0].len())?)?;
        keep(pairs, &passes)
    }

    pub fn pairs(&self, held: Picks<'_>, streamed: Picks<'_>) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for (picks, types) in self.by_side(held, streamed).into_iter().zip(&self.types) {
            for at in 0..types.len() {
                columns.push(picks.column(at)?);
            }
        }
        batch_of(columns, held.rows.len())
    }

    /// Those rows of `side` that the result shows on their own, given which have matched.
    pub fn alone(&self, side: Side, batch: &RecordBatch, matched: BooleanBuffer) -> Result<RecordBatch> {
        let mut columns = batch.columns()[..self.width(side)].to_vec();
        if let JoinKind::Mark(_) = self.kind {
            columns.push(Arc::new(BooleanArray::new(matched, None)));
            return batch_of(columns, batch.num_rows());
        }
        let is_shown = BooleanArray::new(if self.shows(side, true) { matched } else { !&matched }, None);
        let rows = is_shown.true_count();
        columns = columns.iter().map(|column| filter(column, &is_shown)).collect::<Result<_, _>>()?;
        if self.shows_pairs() {
            let nulls = self.types[side.other() as usize].iter().map(|ty| new_null_array(&ty.arrow(), rows));
            let at = if side == Side::Left { columns.len() } else { 0 };
            columns.splice(at..at, nulls);
        }
        batch_of(columns, rows)
    }
}
