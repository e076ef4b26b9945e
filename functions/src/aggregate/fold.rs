//! An aggregate is written once, as a [`Fold`] over one state. Grouping and sliding frames are built on that.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Int16Type, Int32Type, Int64Type};
use freshet_types::{ColumnBuilder, Context, Error, Numeric, Result, Type, Value};

use super::saved::Saved;
use super::{Accumulator, FrameRows, slide};

/// How a frame lets go of its first rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Removal {
    /// It adds them with a weight of -1.
    Invert,
    /// It keeps the state of each suffix, which is small.
    Combine,
    /// It starts again. The result is as large as the frame, so nothing would be quicker.
    Replay,
}

pub(super) trait Fold: Send + Sync + 'static {
    type State: Clone + Default + Saved + Send + Sync;

    fn removal(&self) -> Removal {
        Removal::Invert
    }

    /// The rows that count. By default, those in which no argument is NULL.
    fn counted(&self, args: &[ArrayRef]) -> Option<NullBuffer> {
        args.iter().fold(None, |all, arg| NullBuffer::union(all.as_ref(), arg.nulls()))
    }

    /// Prepares a function that adds a row of `args`, with a weight, to a state.
    fn adder(&self, args: &[ArrayRef]) -> Result<impl Fn(&mut Self::State, usize, i64)>;

    /// Adds the rows of `later`.
    fn combine(&self, state: &mut Self::State, later: &Self::State);

    fn finish(&self, state: &Self::State) -> Result<Value>;

    /// The memory that a state holds beyond its own size, in constant time.
    fn heap(_state: &Self::State) -> usize {
        0
    }
}

/// An accumulator that can also evaluate the frames of an OVER clause.
pub(crate) trait Framed: Accumulator {
    fn over(
        &self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
        frames: &mut dyn Iterator<Item = FrameRows>,
        context: &Context,
    ) -> Result<ArrayRef>;
}

pub(super) fn boxed<F: Fold>(fold: F, result: Type) -> Box<dyn Framed> {
    Box::new(Grouped { fold, result, states: Vec::new(), heap: 0 })
}

struct Grouped<F: Fold> {
    fold: F,
    result: Type,
    states: Vec<F::State>,
    heap: usize,
}

impl<F: Fold> Accumulator for Grouped<F> {
    fn resize(&mut self, groups: usize) {
        self.heap -= self.states.iter().skip(groups).map(F::heap).sum::<usize>();
        self.states.resize_with(groups, F::State::default);
    }

    fn reset(&mut self, group: u32) {
        self.heap -= F::heap(&std::mem::take(&mut self.states[group as usize]));
    }

    fn update(&mut self, groups: &[u32], args: &[ArrayRef], weights: Option<&[i64]>) -> Result<()> {
        let add = self.fold.adder(args)?;
        let (states, mut heap) = (self.states.as_mut_slice(), self.heap);
        macro_rules! add_rows {
            ($rows:expr, $weight:expr) => {
                for row in $rows {
                    let state = &mut states[groups[row] as usize];
                    heap -= F::heap(state);
                    add(state, row, $weight(row));
                    heap += F::heap(state);
                }
            };
        }
        let weight = |row: usize| weights.map_or(1, |weights| weights[row]);
        match self.fold.counted(args).filter(|counted| counted.null_count() > 0) {
            None if weights.is_none() => add_rows!(0..groups.len(), |_| 1),
            None => add_rows!((0..groups.len()).filter(|&row| weight(row) != 0), weight),
            Some(counted) => add_rows!(counted.valid_indices().filter(|&row| weight(row) != 0), weight),
        }
        self.heap = heap;
        Ok(())
    }

    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef> {
        let mut out = ColumnBuilder::new(self.result, groups.len());
        for &group in groups {
            out.push(&self.fold.finish(&self.states[group as usize])?)?;
        }
        Ok(out.finish())
    }

    fn save(&self, group: u32, out: &mut Vec<u8>) {
        self.states[group as usize].save(out);
    }

    fn merge(&mut self, group: u32, mut saved: &[u8]) -> Result<()> {
        let later = F::State::load(&mut saved)?;
        let state = &mut self.states[group as usize];
        self.heap -= F::heap(state);
        self.fold.combine(state, &later);
        self.heap += F::heap(state);
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.states.capacity() * size_of::<F::State>() + self.heap
    }
}

impl<F: Fold> Framed for Grouped<F> {
    fn over(
        &self,
        args: &[ArrayRef],
        filter: Option<&BooleanArray>,
        frames: &mut dyn Iterator<Item = FrameRows>,
        context: &Context,
    ) -> Result<ArrayRef> {
        let mut counted = self.fold.counted(args);
        if let Some(filter) = filter {
            let passed = NullBuffer::union(Some(&NullBuffer::new(filter.values().clone())), filter.nulls());
            counted = NullBuffer::union(counted.as_ref(), passed.as_ref());
        }
        let add = self.fold.adder(args)?;
        let add = |state: &mut F::State, row: usize, weight: i64| {
            if counted.as_ref().is_none_or(|counted| counted.is_valid(row)) {
                add(state, row, weight);
            }
        };
        slide::evaluate(&self.fold, add, frames, self.result, context)
    }
}

pub(super) fn mistyped() -> Error {
    Error::internal("an aggregate was given an argument of the wrong type")
}

pub(super) fn argument(args: &[ArrayRef], index: usize) -> Result<&ArrayRef> {
    args.get(index).ok_or_else(mistyped)
}

pub(super) fn primitives<T: ArrowPrimitiveType>(args: &[ArrayRef], index: usize) -> Result<&[T::Native]> {
    Ok(argument(args, index)?.as_primitive_opt::<T>().ok_or_else(mistyped)?.values())
}

/// The first argument, whichever integer type it has.
pub(super) fn integers(args: &[ArrayRef]) -> Result<ScalarBuffer<i64>> {
    let array = argument(args, 0)?;
    Ok(match array.data_type() {
        DataType::Int16 => primitives::<Int16Type>(args, 0)?.iter().map(|&value| i64::from(value)).collect(),
        DataType::Int32 => primitives::<Int32Type>(args, 0)?.iter().map(|&value| i64::from(value)).collect(),
        _ => array.as_primitive_opt::<Int64Type>().ok_or_else(mistyped)?.values().clone(),
    })
}

/// Reads the first argument as numerics.
pub(super) trait Decimals: Send + Sync + 'static {
    fn reader(&self, args: &[ArrayRef]) -> Result<impl Fn(usize) -> Numeric>;
}

pub(super) struct Integers;

impl Decimals for Integers {
    fn reader(&self, args: &[ArrayRef]) -> Result<impl Fn(usize) -> Numeric> {
        let values = integers(args)?;
        Ok(move |row: usize| Numeric::from(values[row]))
    }
}

pub(super) struct Numerics;

impl Decimals for Numerics {
    fn reader(&self, args: &[ArrayRef]) -> Result<impl Fn(usize) -> Numeric> {
        let values = argument(args, 0)?.as_fixed_size_binary_opt().ok_or_else(mistyped)?;
        Ok(move |row: usize| Numeric::from_bytes(values.value(row)))
    }
}
