//! The window functions that number a row, or fetch the value of another.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int32Array, Int32Builder, Int64Array, UInt64Array};
use arrow::compute::{interleave, take};
use freshet_types::{Error, Result, bail};

use super::OverFunction;
use super::frame::Layout;
use crate::aggregate::FrameRows;

fn missing_argument() -> Error {
    Error::internal("a window function lacks an argument")
}

fn integers(args: &[ArrayRef], index: usize) -> Option<&Int32Array> {
    args.get(index)?.as_primitive_opt()
}

fn integer_at(array: &Int32Array, row: usize) -> Option<i32> {
    array.is_valid(row).then(|| array.value(row))
}

pub(super) fn row_number(partitions: &[Range<usize>]) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(partitions.iter().flat_map(|rows| 1..=rows.len() as i64)))
}

pub(super) fn rank(function: &OverFunction, layout: &Layout) -> ArrayRef {
    let places = layout.places();
    match function {
        OverFunction::Rank => {
            Arc::new(Int64Array::from_iter_values(places.map(|at| (at.peers.start - at.partition.start + 1) as i64)))
        }
        OverFunction::DenseRank => {
            Arc::new(Int64Array::from_iter_values(places.map(|at| (at.group - at.groups.start + 1) as i64)))
        }
        OverFunction::PercentRank => Arc::new(Float64Array::from_iter_values(
            places.map(|at| (at.peers.start - at.partition.start) as f64 / (at.partition.len() - 1).max(1) as f64),
        )),
        _ => Arc::new(Float64Array::from_iter_values(
            places.map(|at| (at.peers.end - at.partition.start) as f64 / at.partition.len() as f64),
        )),
    }
}

/// The first row of a partition says how many buckets there are. The first buckets take the rows left over.
pub(super) fn ntile(args: &[ArrayRef], partitions: &[Range<usize>]) -> Result<ArrayRef> {
    let counts = integers(args, 0).ok_or_else(missing_argument)?;
    let mut out = Int32Builder::with_capacity(counts.len());
    for rows in partitions.iter().filter(|rows| !rows.is_empty()) {
        match integer_at(counts, rows.start) {
            None => out.append_nulls(rows.len()),
            Some(..=0) => bail!(INVALID_ARGUMENT_FOR_NTILE, "argument of ntile must be greater than zero"),
            Some(count) => {
                let count = rows.len().min(count as usize);
                for bucket in 0..count {
                    out.append_value_n(
                        bucket as i32 + 1,
                        rows.len() / count + usize::from(bucket < rows.len() % count),
                    );
                }
            }
        }
    }
    Ok(Arc::new(out.finish()))
}

/// `lag` and `lead`.
pub(super) fn shift(args: &[ArrayRef], partitions: &[Range<usize>], is_forward: bool) -> Result<ArrayRef> {
    let (values, offsets) = (args.first().ok_or_else(missing_argument)?, integers(args, 1));
    let null = arrow::array::new_null_array(values.data_type(), 1);
    let default = args.get(2);
    let source = |rows: &Range<usize>, row: usize| {
        let Some(offset) = offsets.map_or(Some(1), |offsets| integer_at(offsets, row)) else { return (0, 0) };
        match row.checked_add_signed(if is_forward { offset as isize } else { -(offset as isize) }) {
            Some(other) if rows.contains(&other) => (1, other),
            _ if default.is_some() => (2, row),
            _ => (0, 0),
        }
    };
    let sources: Vec<_> = partitions.iter().flat_map(|rows| rows.clone().map(move |row| source(rows, row))).collect();
    Ok(interleave(&[null.as_ref(), values.as_ref(), default.unwrap_or(&null).as_ref()], &sources)?)
}

/// `first_value`, `last_value` and `nth_value`.
pub(super) fn pick(
    function: &OverFunction,
    args: &[ArrayRef],
    frames: impl Iterator<Item = FrameRows>,
) -> Result<ArrayRef> {
    let (values, positions) = (args.first().ok_or_else(missing_argument)?, integers(args, 1));
    let picked = frames.enumerate().map(|(row, [first, second, third])| {
        let mut rows = first.chain(second).chain(third);
        let picked = match positions.map_or(Some(1), |positions| integer_at(positions, row)) {
            None => None,
            Some(..=0) => bail!(INVALID_ARGUMENT_FOR_NTH_VALUE, "argument of nth_value must be greater than zero"),
            Some(_) if *function == OverFunction::LastValue => rows.next_back(),
            Some(position) => rows.nth(position as usize - 1),
        };
        Ok(picked.map(|row| row as u64))
    });
    Ok(take(values, &picked.collect::<Result<UInt64Array>>()?, None)?)
}
