//! Window functions, over rows that are already sorted by partition and then by the window's order.
//!
//! Frames only move forward within a partition, so every function takes time linear in its input and its output.

mod frame;
mod position;
#[cfg(test)]
mod tests;

use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray};
use freshet_types::{Context, Result, Type, Value, key};
use serde::{Deserialize, Serialize};

use crate::aggregate::{self, AggregateFunction};
use frame::Layout;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OverFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile,
    Lag,
    Lead,
    FirstValue,
    LastValue,
    NthValue,
    Aggregate(AggregateFunction),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Units {
    Rows,
    #[default]
    Range,
    Groups,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exclude {
    #[default]
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

/// An offset is an `Int` for ROWS and GROUPS. For RANGE it has the order column's type, or is an `Interval`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Value),
    CurrentRow,
    Following(Value),
    UnboundedFollowing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub units: Units,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclude: Exclude,
}

impl Default for Frame {
    fn default() -> Self {
        let (start, end) = (FrameBound::UnboundedPreceding, FrameBound::CurrentRow);
        Self { units: Units::Range, start, end, exclude: Exclude::NoOthers }
    }
}

static NAMED: [(&str, OverFunction); 11] = [
    ("row_number", OverFunction::RowNumber),
    ("rank", OverFunction::Rank),
    ("dense_rank", OverFunction::DenseRank),
    ("percent_rank", OverFunction::PercentRank),
    ("cume_dist", OverFunction::CumeDist),
    ("ntile", OverFunction::Ntile),
    ("lag", OverFunction::Lag),
    ("lead", OverFunction::Lead),
    ("first_value", OverFunction::FirstValue),
    ("last_value", OverFunction::LastValue),
    ("nth_value", OverFunction::NthValue),
];

impl OverFunction {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Aggregate(function) => function.name(),
            _ => NAMED.iter().find(|(_, function)| function == self).map_or("", |(name, _)| name),
        }
    }
}

/// Whether the function needs an OVER clause. Aggregates may have one, but are not counted.
pub fn is_over_function(name: &str) -> bool {
    NAMED.iter().any(|(known, _)| *known == name)
}

/// Finds a window function or an aggregate, the types to which its arguments must be cast, and its result's type.
pub fn resolve(name: &str, args: &[Type]) -> Result<(OverFunction, Vec<Type>, Type)> {
    use crate::Param::{AnyElement, Exact};
    use OverFunction::{CumeDist, FirstValue, Lag, LastValue, Lead, NthValue, Ntile, PercentRank};
    const INT4: crate::Param = Exact(Type::INT4);
    let Some((_, function)) = NAMED.iter().find(|(known, _)| *known == name) else {
        let (function, args) = aggregate::resolve(name, args)?;
        let result = function.result();
        return Ok((OverFunction::Aggregate(function), args, result));
    };
    let signatures: &[aggregate::Overload] = match function {
        PercentRank | CumeDist => &[(&[], Exact(Type::FLOAT8))],
        Ntile => &[(&[INT4], INT4)],
        Lag | Lead => &[
            (&[AnyElement], AnyElement),
            (&[AnyElement, INT4], AnyElement),
            (&[AnyElement, INT4, AnyElement], AnyElement),
        ],
        FirstValue | LastValue => &[(&[AnyElement], AnyElement)],
        NthValue => &[(&[AnyElement, INT4], AnyElement)],
        _ => &[(&[], Exact(Type::INT8))],
    };
    let (args, result) = aggregate::choose_overload(name, signatures, args)?;
    Ok((function.clone(), args, result))
}

/// Gives a value for each row of `partitions`, which must follow one another from row 0.
#[expect(clippy::too_many_arguments, reason = "one for each clause of a window function call")]
pub fn evaluate(
    function: &OverFunction,
    frame: &Frame,
    args: &[ArrayRef],
    filter: Option<&BooleanArray>,
    order: &[(ArrayRef, Type, key::Order)],
    partitions: &[Range<usize>],
    result: Type,
    context: &Context,
) -> Result<ArrayRef> {
    use OverFunction::{Aggregate, CumeDist, DenseRank, FirstValue, Lag, LastValue, Lead, NthValue, Ntile};
    use OverFunction::{PercentRank, Rank, RowNumber};
    let rows = partitions.last().map_or(0, |partition| partition.end);
    if rows == 0 {
        return Value::Null.to_array(result, 0);
    }
    let layout = || Layout::new(order, partitions);
    match function {
        RowNumber => Ok(position::row_number(partitions)),
        Rank | DenseRank | PercentRank | CumeDist => Ok(position::rank(function, &layout()?)),
        Ntile => position::ntile(args, partitions),
        Lag | Lead => position::shift(args, partitions, *function == Lead),
        FirstValue | LastValue | NthValue => position::pick(function, args, layout()?.frames(frame, context)?),
        Aggregate(function) => {
            let layout = layout()?;
            let mut frames = layout.frames(frame, context)?;
            function.framed(context).over(args, filter, &mut frames, context)
        }
    }
}
