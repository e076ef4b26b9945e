//! The comparisons for which Arrow has no kernel.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_comparator};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::SortOptions;
use freshet_types::{Error, Numeric, Result, Type, key};

use super::node::Operand;
use crate::tree::Comparison;

/// Whether `op` holds between two values that are not NULL.
#[inline]
fn holds(op: Comparison, ordering: Ordering) -> bool {
    match op {
        Comparison::Eq | Comparison::IsNotDistinct => ordering.is_eq(),
        Comparison::NotEq | Comparison::IsDistinct => ordering.is_ne(),
        Comparison::Lt => ordering.is_lt(),
        Comparison::LtEq => ordering.is_le(),
        Comparison::Gt => ordering.is_gt(),
        Comparison::GtEq => ordering.is_ge(),
    }
}

fn nulls(operand: &Operand, rows: usize) -> Option<NullBuffer> {
    if operand.is_constant {
        operand.array.is_null(0).then(|| NullBuffer::new_null(rows))
    } else {
        operand.array.nulls().cloned()
    }
}

/// A strict comparison of numerics, which is much cheaper than making their keys.
pub(super) fn numerics(op: Comparison, left: &Operand, right: &Operand, rows: usize) -> Result<ArrayRef> {
    let (Some(lefts), Some(rights)) = (left.array.as_fixed_size_binary_opt(), right.array.as_fixed_size_binary_opt())
    else {
        return Err(Error::internal("an operand is not numeric"));
    };
    let nulls = NullBuffer::union(nulls(left, rows).as_ref(), nulls(right, rows).as_ref());
    let values = BooleanBuffer::collect_bool(rows, |row| {
        nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) && {
            let first = Numeric::from_bytes(lefts.value(left.index(row)));
            holds(op, first.cmp(&Numeric::from_bytes(rights.value(right.index(row)))))
        }
    });
    Ok(Arc::new(BooleanArray::new(values, nulls)))
}

/// `left op ANY (array)`, or `ALL`.
pub(super) fn with_array(
    op: Comparison,
    is_all: bool,
    element: Type,
    left: &Operand,
    array: &Operand,
    rows: usize,
) -> Result<ArrayRef> {
    let lists = array.array.as_list_opt::<i32>().ok_or_else(|| Error::internal("an operand is not an array"))?;
    let (lefts, elements) = (key::to_array(element, &left.array)?, key::to_array(element, lists.values())?);
    let compare = make_comparator(&lefts, &elements, SortOptions::default())?;
    let (offsets, left_nulls, nulls) = (lists.value_offsets(), lefts.nulls(), elements.nulls());
    let is_null = |nulls: Option<&NullBuffer>, at: usize| nulls.is_some_and(|nulls| nulls.is_null(at));
    let answer = |row| {
        let (at, list) = (left.index(row), array.index(row));
        if lists.is_null(list) {
            return None;
        }
        let mut undecided = Some(is_all);
        for item in offsets[list] as usize..offsets[list + 1] as usize {
            if is_null(left_nulls, at) || is_null(nulls, item) {
                undecided = None;
            } else if holds(op, compare(at, item)) != is_all {
                return Some(!is_all);
            }
        }
        undecided
    };
    Ok(Arc::new((0..rows).map(answer).collect::<BooleanArray>()))
}
