//! What all joins do alike: find a row's key, test pairs of rows, and show a row on its own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Expr, Join, JoinKind};
use freshet_types::key::{self, Packed};
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Context, Delta, Result, Type, Widths, batch_of};

use crate::operator::Step;
use crate::rows::{RowBuffer, position, types_of};
use crate::sift::{self, evaluate_all, survivors};

/// Sides are numbered, so that one piece of code serves both.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// A row of more than this is counted at its own size.
const WIDE_BYTES: usize = 1 << 10;

/// The parts of a join that never change.
pub struct Shape {
    pub kind: JoinKind,
    pub types: [Vec<Type>; 2],
    pair_types: Vec<Type>,
    keys: [Vec<Evaluator>; 2],
    key_types: Vec<Type>,
    nulls_equal: Vec<bool>,
    condition: Option<Condition>,
}

struct Condition {
    /// Over whole pairs.
    whole: Evaluator,
    /// Over just the columns that it reads, which are at `positions` in a pair.
    narrow: Evaluator,
    positions: Vec<usize>,
}

/// A chunk of one side.
pub struct Keyed {
    pub delta: Delta,
    pub keys: Packed,
    /// The rows that are not valid here can match nothing.
    pub matchable: Option<NullBuffer>,
}

impl Keyed {
    #[inline]
    pub fn can_match(&self, row: usize) -> bool {
        self.matchable.as_ref().is_none_or(|matchable| matchable.is_valid(row))
    }
}

/// Rows of a chunk, each beside a stored row of the other side. Only those that match are put together.
pub struct Pairs {
    own: Vec<u32>,
    /// For each pair, its place in `others`.
    other: Vec<u32>,
    others: RowBuffer,
    /// What they will take once put together.
    bytes: usize,
    /// The mean size of the chunk's rows, each of which is copied for every pair.
    own_width: usize,
    /// For those that are far wider than the mean.
    widths: Widths,
}

/// Stored rows that have been pushed one after another.
#[derive(Clone, Copy, Default)]
pub struct Partners {
    first: u32,
    count: u32,
    bytes: usize,
}

impl Pairs {
    pub fn new(other: &[Type], chunk: &Delta) -> Self {
        let (own_width, widths) =
            (crate::rows::width(chunk, chunk.len()) / chunk.len().max(1), Widths::of(chunk.batch.columns()));
        Self { own: Vec::new(), other: Vec::new(), others: RowBuffer::new(other), bytes: 0, own_width, widths }
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.own.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    #[inline]
    fn width(&self, own: usize) -> usize {
        let width = if self.own_width > 0 { self.widths.get(own) } else { 0 };
        if width > WIDE_BYTES { width } else { self.own_width }
    }

    /// `partners` are those of `own` so far.
    #[inline]
    pub fn push(&mut self, own: usize, other: &[u8], weight: i64, partners: &mut Partners) -> Result<()> {
        let place = self.others.len() as u32;
        *partners =
            Partners { first: place - partners.count, count: partners.count + 1, bytes: partners.bytes + other.len() };
        self.own.push(own as u32);
        self.other.push(place);
        self.bytes += self.width(own) + other.len();
        self.others.push(other, weight)
    }

    /// Pairs one more row with those of an earlier one, unless that would be too large. Gives whether it did.
    #[inline]
    pub fn push_again(&mut self, own: usize, partners: Partners) -> bool {
        let bytes = partners.bytes + partners.count as usize * self.width(own);
        if bytes <= BATCH_BYTES {
            self.own.extend(std::iter::repeat_n(own as u32, partners.count as usize));
            self.other.extend(partners.first..partners.first + partners.count);
            self.bytes += bytes;
        }
        bytes <= BATCH_BYTES
    }
}

/// The pairs that match.
pub struct Matches<'a> {
    side: usize,
    chunk: &'a Delta,
    pub others: Delta,
    /// For each, its row of the chunk and of `others`.
    own: Vec<u32>,
    other: Vec<u32>,
}

impl Matches<'_> {
    /// Each one's row of the chunk and of `others`.
    pub fn rows(&self) -> impl Iterator<Item = (usize, usize)> {
        self.own.iter().zip(&self.other).map(|(&own, &other)| (own as usize, other as usize))
    }

    /// The columns at these positions of the joined rows.
    fn columns(&self, positions: impl Iterator<Item = usize>) -> Result<RecordBatch> {
        let picks = |delta: &Delta, rows: &[u32]| {
            (!rows.iter().copied().eq(0..delta.len() as u32)).then(|| UInt32Array::from(rows.to_vec()))
        };
        let mut sides = [(self.chunk, picks(self.chunk, &self.own)), (&self.others, picks(&self.others, &self.other))];
        sides.swap(0, self.side);
        let left_columns = sides[LEFT].0.batch.num_columns();
        let column = |position: usize| {
            let (side, position) = position.checked_sub(left_columns).map_or((LEFT, position), |rest| (RIGHT, rest));
            let array = sides[side].0.batch.column(position);
            sides[side].1.as_ref().map_or_else(|| Ok(array.clone()), |rows| take(array, rows, None))
        };
        batch_of(positions.map(column).collect::<Result<_, _>>()?, self.own.len())
    }

    pub fn joined(&self) -> Result<Delta> {
        let batch = self.columns(0..self.chunk.batch.num_columns() + self.others.batch.num_columns())?;
        let product = |(own, other)| self.chunk.weight(own).saturating_mul(self.others.weight(other));
        let is_weighted = self.chunk.weights.is_some() || self.others.weights.is_some();
        Ok(Delta { batch, weights: is_weighted.then(|| self.rows().map(product).collect()) })
    }

    fn keep(&mut self, passes: &BooleanArray) {
        if passes.true_count() < passes.len() {
            for rows in [&mut self.own, &mut self.other] {
                *rows = passes.values().set_indices().map(|pair| rows[pair]).collect();
            }
        }
    }
}

#[inline]
fn shows(kind: JoinKind, side: usize, is_matched: bool) -> bool {
    match kind {
        JoinKind::Inner => false,
        JoinKind::Left | JoinKind::Anti => side == LEFT && !is_matched,
        JoinKind::Right => side == RIGHT && !is_matched,
        JoinKind::Full => !is_matched,
        JoinKind::Semi => side == LEFT && is_matched,
        JoinKind::Mark(_) => side == LEFT,
    }
}

/// Whether it matters if a row of `side` has a match.
pub fn tracks(kind: JoinKind, side: usize) -> bool {
    shows(kind, side, false) || shows(kind, side, true)
}

impl Shape {
    pub fn new(join: &Join, context: &Context) -> Result<Self> {
        let columns = [join.left.columns(), join.right.columns()];
        let both: Vec<Column> = columns.concat();
        let keys = |side: usize| {
            let exprs = join.keys.iter().map(|key| if side == LEFT { &key.left } else { &key.right });
            exprs.map(|expr| Evaluator::new(expr, &columns[side], &[], context)).collect::<Result<Vec<_>>>()
        };
        let condition = |test: &Expr| -> Result<_> {
            let read = test.columns();
            Ok(Condition {
                whole: Evaluator::new(test, &both, &[], context)?,
                narrow: Evaluator::new(test, &read, &[], context)?,
                positions: read.iter().map(|&column| position(&both, column)).collect::<Result<_>>()?,
            })
        };
        Ok(Self {
            kind: join.kind,
            types: [types_of(&columns[LEFT]), types_of(&columns[RIGHT])],
            pair_types: types_of(&both),
            keys: [keys(LEFT)?, keys(RIGHT)?],
            key_types: join.keys.iter().map(|key| key.left.ty()).collect(),
            nulls_equal: join.keys.iter().map(|key| key.nulls_equal).collect(),
            condition: join.condition.as_ref().map(condition).transpose()?,
        })
    }

    pub fn shows_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full)
    }

    /// Whether a row of `side` is in the result on its own.
    #[inline]
    pub fn shows(&self, side: usize, is_matched: bool) -> bool {
        shows(self.kind, side, is_matched)
    }

    pub fn tracks(&self, side: usize) -> bool {
        tracks(self.kind, side)
    }

    /// Leaves out the rows whose keys fail.
    pub fn keyed(&self, step: &mut Step<'_>, side: usize, delta: Delta) -> Result<Option<Keyed>> {
        let evaluated = survivors(step, &self.types[side], delta, |batch| evaluate_all(&self.keys[side], batch))?;
        let Some((delta, columns)) = evaluated else { return Ok(None) };
        let strict = columns.iter().zip(&self.nulls_equal).filter(|(_, nulls_equal)| !**nulls_equal);
        let matchable = strict.fold(None, |all, (column, _)| NullBuffer::union(all.as_ref(), column.nulls()));
        Ok(Some(Keyed { keys: key::encode(&self.key_types, &columns, None, delta.len())?, delta, matchable }))
    }

    /// Empties `pairs`, whose own rows are those of `chunk`, from `side`.
    pub fn test<'a>(
        &self,
        step: &mut Step<'_>,
        side: usize,
        chunk: &'a Delta,
        pairs: &mut Pairs,
    ) -> Result<Matches<'a>> {
        let (own, other, others) =
            (std::mem::take(&mut pairs.own), std::mem::take(&mut pairs.other), pairs.others.finish()?);
        pairs.bytes = 0;
        let mut matches = Matches { side, chunk, others, own, other };
        if let Some(Condition { whole, narrow, positions }) = &self.condition {
            let passes = match narrow.test(&matches.columns(positions.iter().copied())?) {
                // A pair that fails is listed with all its columns.
                Err(error) if error.state.is_caused_by_data() => {
                    step.on_pairs(|step| sift::test(step, &self.pair_types, &matches.joined()?, whole))?
                }
                passes => passes?,
            };
            matches.keep(&passes);
        }
        Ok(matches)
    }

    /// Rows of `side` as the result shows them on their own.
    pub fn alone(&self, side: usize, rows: Delta, are_matched: Vec<bool>) -> Result<Delta> {
        let mut columns = rows.batch.columns().to_vec();
        if let JoinKind::Mark(_) = self.kind {
            columns.push(Arc::new(BooleanArray::from(are_matched)));
        } else if self.shows_pairs() {
            let nulls = self.types[1 - side].iter().map(|ty| -> ArrayRef { new_null_array(&ty.arrow(), rows.len()) });
            let at = if side == LEFT { columns.len() } else { 0 };
            columns.splice(at..at, nulls);
        }
        Ok(Delta { batch: batch_of(columns, rows.len())?, weights: rows.weights })
    }
}
