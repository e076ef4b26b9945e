//! What all joins do alike: find a row's key, test pairs of rows, and show a row on its own.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Join, JoinKind};
use freshet_types::key::{self, Packed};
use freshet_types::{Context, Delta, Result, Type, Widths, batch_of};

use crate::operator::Step;
use crate::rows::{RowBuffer, types_of};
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
    pub condition: Option<Evaluator>,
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

/// Rows of a chunk, each beside a stored row of the other side.
pub struct Pairs {
    pub own: Vec<u32>,
    pub others: RowBuffer,
    /// The mean size of the chunk's rows, each of which is copied for every pair.
    own_width: usize,
    /// For those that are far wider than the mean.
    widths: Widths,
}

impl Pairs {
    pub fn new(other: &[Type], chunk: &Delta) -> Self {
        let own_width = crate::rows::width(chunk, chunk.len()) / chunk.len().max(1);
        Self { own: Vec::new(), others: RowBuffer::new(other), own_width, widths: Widths::of(chunk.batch.columns()) }
    }

    #[inline]
    pub fn push(&mut self, own: usize, other: &[u8], weight: i64) -> Result<()> {
        self.own.push(own as u32);
        let width = if self.own_width > 0 { self.widths.get(own) } else { 0 };
        self.others.widen(if width > WIDE_BYTES { width } else { self.own_width });
        self.others.push(other, weight)
    }
}

/// Pairs that have been tested.
pub struct Tested {
    pub own: UInt32Array,
    pub others: Delta,
    joined: Delta,
    passes: Option<BooleanArray>,
}

impl Tested {
    /// The positions of the pairs that match.
    pub fn matches(&self) -> impl Iterator<Item = usize> {
        let passes = |&pair: &usize| self.passes.as_ref().is_none_or(|all| all.is_valid(pair) && all.value(pair));
        (0..self.own.len()).filter(passes)
    }

    pub fn into_matches(self) -> Result<Delta> {
        match &self.passes {
            Some(passes) if passes.true_count() < passes.len() => self.joined.filter(passes),
            _ => Ok(self.joined),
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
        Ok(Self {
            kind: join.kind,
            types: [types_of(&columns[LEFT]), types_of(&columns[RIGHT])],
            pair_types: types_of(&both),
            keys: [keys(LEFT)?, keys(RIGHT)?],
            key_types: join.keys.iter().map(|key| key.left.ty()).collect(),
            nulls_equal: join.keys.iter().map(|key| key.nulls_equal).collect(),
            condition: join.condition.as_ref().map(|test| Evaluator::new(test, &both, &[], context)).transpose()?,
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
    pub fn test(&self, step: &mut Step<'_>, side: usize, chunk: &Delta, pairs: &mut Pairs) -> Result<Tested> {
        let (own, others) = (UInt32Array::from(std::mem::take(&mut pairs.own)), pairs.others.finish()?);
        let mut columns = [others.batch.columns().to_vec(), others.batch.columns().to_vec()];
        columns[side] = match own.values().iter().copied().eq(0..chunk.len() as u32) {
            true => chunk.batch.columns().to_vec(),
            false => take_arrays(chunk.batch.columns(), &own, None)?,
        };
        let product = |(pair, &row): (usize, &u32)| chunk.weight(row as usize).saturating_mul(others.weight(pair));
        let weights = match chunk.weights {
            Some(_) => Some(own.values().iter().enumerate().map(product).collect()),
            None => others.weights.clone(),
        };
        let joined = Delta { batch: batch_of(columns.concat(), own.len())?, weights };
        let passes = self
            .condition
            .as_ref()
            .map(|condition| step.on_pairs(|step| sift::test(step, &self.pair_types, &joined, condition)));
        Ok(Tested { own, others, passes: passes.transpose()?, joined })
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
