//! Aggregate functions: the one implementation that pull queries, OVER and continuous queries share.
//!
//! An invertible aggregate is exact: its result depends only on the multiset of rows that remain, not on their order
//! nor on what was added and retracted before. That is what makes a continuous query agree with a pull query.

mod big;
mod bits;
mod collect;
mod exact;
mod extreme;
mod fold;
mod saved;
mod signatures;
mod slide;
mod statistics;
mod sum;
#[cfg(test)]
mod tests;

use arrow::array::ArrayRef;
use arrow::datatypes::{Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type};
use arrow::datatypes::{Time64MicrosecondType, TimestampMicrosecondType};
use freshet_types::{Context, Result, Type};
use serde::{Deserialize, Serialize};

use bits::{BitCounts, Bits};
use collect::{Collect, Concatenate, Pick};
use extreme::{Best, BestInteger};
use fold::{Framed, Integers, Numerics, boxed};
pub(crate) use signatures::{Overload, choose_overload};
pub use signatures::{is_aggregate, is_ordered_set, resolve};
pub(crate) use slide::FrameRows;
use statistics::{DecimalVariance, FloatVariance, Regression};
use sum::{Booleans, Count, FloatSum, IntegerSum, IntervalSum, NumericSum};

/// The states of many groups, which are numbered from 0.
pub trait Accumulator: Send + Sync {
    /// New groups have no rows.
    fn resize(&mut self, groups: usize);

    fn reset(&mut self, group: u32);

    /// Adds each row to its group, in the order given. It never fails on data. Weights may be negative only if the
    /// aggregate is invertible.
    fn update(&mut self, groups: &[u32], args: &[ArrayRef], weights: Option<&[i64]>) -> Result<()>;

    /// Overflow and the like surface here.
    fn evaluate(&self, groups: &[u32]) -> Result<ArrayRef>;

    /// Appends the state of a group, in a stored format.
    fn save(&self, group: u32, out: &mut Vec<u8>);

    /// Adds the rows behind a saved state, as if they came after those that the group has.
    fn merge(&mut self, group: u32, saved: &[u8]) -> Result<()>;

    /// About how much memory it holds. Takes constant time.
    fn bytes(&self) -> usize;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    Min,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Kind {
    Count,
    Sum,
    Avg,
    Min,
    Max,
    BoolAnd,
    BoolOr,
    BitAnd,
    BitOr,
    BitXor,
    Spread(Spread),
    Pair(Pair),
    StringAgg,
    ArrayAgg,
    ArrayOfRows,
    JsonAgg,
    /// `json_agg` of rows, which starts a line for each.
    JsonAggOfRows,
    JsonObjectAgg,
    PercentileCont,
    PercentileDisc,
    Mode,
    First,
    Last,
    AnyValue,
    SingleValue,
}

/// A variance or a standard deviation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Spread {
    is_sample: bool,
    is_root: bool,
}

/// A statistic of `(y, x)` pairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Pair {
    Count,
    AvgX,
    AvgY,
    Sxx,
    Syy,
    Sxy,
    CovarPop,
    CovarSamp,
    Corr,
    Slope,
    Intercept,
    R2,
}

/// An aggregate, resolved for its argument types.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateFunction {
    kind: Kind,
    args: Vec<Type>,
    result: Type,
}

impl AggregateFunction {
    pub fn result(&self) -> Type {
        self.result
    }

    pub fn args(&self) -> &[Type] {
        &self.args
    }

    pub fn name(&self) -> &'static str {
        signatures::name_of(self.kind, self.result)
    }

    /// Whether its accumulator takes negative weights.
    pub fn is_invertible(&self) -> bool {
        use Kind::{Avg, BitXor, BoolAnd, BoolOr, Count, Pair, Spread, Sum};
        matches!(self.kind, Count | Sum | Avg | BoolAnd | BoolOr | BitXor | Spread(_) | Pair(_))
    }

    pub fn extreme(&self) -> Option<Extreme> {
        match self.kind {
            Kind::Min => Some(Extreme::Min),
            Kind::Max => Some(Extreme::Max),
            _ => None,
        }
    }

    /// Whether the same rows in another order may give another result.
    pub fn is_order_sensitive(&self) -> bool {
        !self.is_invertible()
            && !matches!(self.kind, Kind::Min | Kind::Max | Kind::BitAnd | Kind::BitOr | Kind::SingleValue)
    }

    pub fn accumulator(&self, context: &Context) -> Box<dyn Accumulator> {
        self.framed(context)
    }

    /// One that takes negative weights though the usual one does not, at the cost of more state.
    pub fn tally(&self) -> Option<Box<dyn Accumulator>> {
        let is_tallied = matches!(self.kind, Kind::BitAnd | Kind::BitOr);
        is_tallied.then(|| boxed(BitCounts { is_and: self.kind == Kind::BitAnd }, self.result) as _)
    }

    pub(crate) fn framed(&self, context: &Context) -> Box<dyn Framed> {
        let (kind, result) = (self.kind, self.result);
        let ty = self.args.first().copied().unwrap_or(Type::VOID);
        let is_average = kind == Kind::Avg;
        match (kind, ty) {
            (Kind::Count, _) => boxed(Count, result),
            (Kind::Sum | Kind::Avg, Type::INT2) => boxed(IntegerSum::<Int16Type>::new(is_average, result), result),
            (Kind::Sum | Kind::Avg, Type::INT4) => boxed(IntegerSum::<Int32Type>::new(is_average, result), result),
            (Kind::Sum | Kind::Avg, Type::INT8) => boxed(IntegerSum::<Int64Type>::new(is_average, result), result),
            (Kind::Sum | Kind::Avg, Type::FLOAT4) => boxed(FloatSum::<Float32Type>::new(is_average, result), result),
            (Kind::Sum | Kind::Avg, Type::FLOAT8) => boxed(FloatSum::<Float64Type>::new(is_average, result), result),
            (Kind::Sum | Kind::Avg, Type::INTERVAL) => boxed(IntervalSum { is_average }, result),
            (Kind::Sum | Kind::Avg, _) => boxed(NumericSum { is_average }, result),
            (Kind::Min | Kind::Max, Type::INT2) => boxed(BestInteger::<Int16Type>::new(kind), result),
            (Kind::Min | Kind::Max, Type::INT4) => boxed(BestInteger::<Int32Type>::new(kind), result),
            (Kind::Min | Kind::Max, Type::INT8) => boxed(BestInteger::<Int64Type>::new(kind), result),
            (Kind::Min | Kind::Max, Type::DATE) => boxed(BestInteger::<Date32Type>::new(kind), result),
            (Kind::Min | Kind::Max, Type::TIME) => boxed(BestInteger::<Time64MicrosecondType>::new(kind), result),
            (Kind::Min | Kind::Max, Type::TIMESTAMP | Type::TIMESTAMPTZ) => {
                boxed(BestInteger::<TimestampMicrosecondType>::new(kind), result)
            }
            (Kind::Min | Kind::Max, Type::FLOAT8) => boxed(extreme::BestFloat { is_max: kind == Kind::Max }, result),
            (Kind::Min | Kind::Max, Type::TEXT) => boxed(extreme::BestText { is_max: kind == Kind::Max }, result),
            (Kind::Min | Kind::Max | Kind::First | Kind::Last, _) => {
                boxed(Best { kind, by: self.args.last().copied().unwrap_or(ty) }, result)
            }
            (Kind::BoolAnd | Kind::BoolOr, _) => boxed(Booleans { is_and: kind == Kind::BoolAnd }, result),
            (Kind::BitAnd | Kind::BitOr | Kind::BitXor, _) => boxed(Bits { kind }, result),
            (Kind::Spread(spread), Type::FLOAT8) => boxed(FloatVariance(spread), result),
            (Kind::Spread(spread), Type::NUMERIC) => boxed(DecimalVariance(spread, Numerics), result),
            (Kind::Spread(spread), _) => boxed(DecimalVariance(spread, Integers), result),
            (Kind::Pair(pair), _) => boxed(Regression(pair), result),
            (Kind::StringAgg, _) => boxed(Concatenate { is_text: result == Type::TEXT }, result),
            (Kind::AnyValue | Kind::SingleValue, _) => boxed(Pick { is_single: kind == Kind::SingleValue }, result),
            (Kind::ArrayAgg | Kind::ArrayOfRows | Kind::JsonAgg | Kind::JsonAggOfRows | Kind::JsonObjectAgg, _)
            | (Kind::PercentileCont | Kind::PercentileDisc | Kind::Mode, _) => {
                boxed(Collect { function: self.clone(), context: context.clone() }, result)
            }
        }
    }
}
