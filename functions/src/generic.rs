//! Functions that take values of any type, or none.

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::{SortOptions, interleave};
use freshet_types::{Error, Result, SqlState, Type, Value, bail, key};

use crate::kernel::{List, all_rows, strict_rows};
use crate::params::*;
use crate::{Arg, Call, Function, Volatility};

pub(crate) static FUNCTIONS: &[Function] = &[
    Function::new("greatest", &[ELEMENT], ELEMENT, |c| first_in_order(c, true)).variadic(),
    Function::new("least", &[ELEMENT], ELEMENT, |c| first_in_order(c, false)).variadic(),
    Function::new("num_nulls", &[ANY], INT4, |c| count(c, true)).variadic(),
    Function::new("num_nonnulls", &[ANY], INT4, |c| count(c, false)).variadic(),
    Function::new("width_bucket", &[ELEMENT, ARRAY], INT4, width_bucket),
    Function::new("scalar_subquery_rows", &[INT8], BOOL, has_one_row),
    Function::new("with_query_fence", &[], BOOL, |c| all_rows(c, |_| Ok(Value::Bool(true)))),
    Function::new("limit_rows", &[INT8], INT8, |c| row_count(c, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT)),
    Function::new("offset_rows", &[INT8], INT8, |c| row_count(c, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_OFFSET)),
    Function::new("gen_random_uuid", &[], UUID, |c| {
        all_rows(c, |_| Ok(Value::Bytes(uuid::Uuid::new_v4().as_bytes().to_vec())))
    })
    .with_volatility(Volatility::Volatile),
];

fn count(call: &Call, is_null: bool) -> Result<ArrayRef> {
    all_rows(call, |row| Ok(call.args.iter().filter(|arg| arg.is_null(row) == is_null).count() as i32))
}

/// How many of the sorted thresholds the value has reached.
fn width_bucket(call: &Call) -> Result<ArrayRef> {
    let Arg { array, ty, .. } = &call.args[0];
    let values = key::encode(&[*ty], std::slice::from_ref(array), None, array.len())?;
    let lists = call.reader::<List>(1)?;
    strict_rows(call, |row| {
        let List { elements, range } = lists.get(row);
        let thresholds = elements.slice(range.start, range.len());
        if thresholds.null_count() > 0 {
            bail!(NULL_VALUE_NOT_ALLOWED, "thresholds array must not contain NULLs");
        }
        let (thresholds, value) =
            (key::encode(&[*ty], &[thresholds], None, range.len())?, values.get(call.args[0].index(row)));
        Ok(thresholds.iter().take_while(|&threshold| threshold <= value).count() as i32)
    })
}

/// Checks the count of a scalar subquery's rows, where NULL stands for none.
fn has_one_row(call: &Call) -> Result<ArrayRef> {
    let counts = call.reader::<i64>(0)?;
    all_rows(call, |row| match counts.nullable(row) {
        Some(2..) => bail!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression"),
        count => Ok(count == Some(1)),
    })
}

/// Checks a LIMIT or an OFFSET that is known only as the query runs.
fn row_count(call: &Call, clause: &str, state: SqlState) -> Result<ArrayRef> {
    let counts = call.reader::<i64>(0)?;
    strict_rows(call, |row| match counts.get(row) {
        ..0 => Err(Error::new(state, format!("{clause} must not be negative"))),
        count => Ok(count),
    })
}

/// NULL sorts last, and so is the result only if nothing else is there.
fn first_in_order(call: &Call, descending: bool) -> Result<ArrayRef> {
    if call.result.base == Type::JSON.base {
        bail!(UNDEFINED_FUNCTION, "could not identify a comparison function for type {}", call.result);
    }
    let keys = call.args.iter().map(|arg| key::to_array(arg.ty, &arg.array)).collect::<Result<Vec<_>>>()?;
    let options = SortOptions { descending, nulls_first: false };
    let mut best: Vec<_> = (0..call.rows).map(|row| (0, call.args[0].index(row))).collect();
    for (position, arg) in call.args.iter().enumerate().skip(1) {
        let comparators = keys[..position].iter().map(|earlier| make_comparator(&keys[position], earlier, options));
        let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
        for (row, best) in best.iter_mut().enumerate() {
            if comparators[best.0](arg.index(row), best.1).is_lt() {
                *best = (position, arg.index(row));
            }
        }
    }
    let columns: Vec<&dyn Array> = call.args.iter().map(|arg| arg.array.as_ref()).collect();
    Ok(interleave(&columns, &best)?)
}
