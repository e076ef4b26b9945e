//! Functions of enums and domains, and the address of a row.

use std::ops::RangeInclusive;

use arrow::array::ArrayRef;
use freshet_types::{Error, Result, SqlState, Value, bail, error};

use crate::kernel::{all_rows, strict1};
use crate::params::*;
use crate::{Call, Function, Param, Volatility, map_values};

/// A row's address has this many rows to a block.
const BLOCK_ROWS: i64 = 256;

pub(crate) static FUNCTIONS: &[Function] = &[
    // Their results change when a label is added.
    Function::new("enum_first", &[NON_ARRAY], NON_ARRAY, |c| end(c, codes(c)?.first()))
        .with_volatility(Volatility::Session),
    Function::new("enum_last", &[NON_ARRAY], NON_ARRAY, |c| end(c, codes(c)?.last()))
        .with_volatility(Volatility::Session),
    Function::new("enum_range", &[NON_ARRAY], ARRAY, |c| range(c, false)).with_volatility(Volatility::Session),
    Function::new("enum_range", &[NON_ARRAY, NON_ARRAY], ARRAY, |c| range(c, true))
        .with_volatility(Volatility::Session),
    Function::new("domain_check", &[ELEMENT, BOOL, TEXT, TEXT], ELEMENT, domain_check),
    Function::new("row_address", &[INT8], Param::Exact(freshet_types::Type::TID), |c| {
        // A transaction's own rows have ids near the top, and get the upper half of the blocks.
        strict1(c, |id: i64| Ok(((id / BLOCK_ROWS) & 0x7fff_ffff | (id >> 62) << 31) << 16 | (id % BLOCK_ROWS + 1)))
    }),
];

/// The ids of the committed rows that may have these addresses, in a relation whose ids are below `next_id`.
pub fn ids_at(addresses: &RangeInclusive<i64>, next_id: u64) -> RangeInclusive<i64> {
    if next_id > (BLOCK_ROWS as u64) << 31 {
        // Its addresses have wrapped around.
        return i64::MIN..=i64::MAX;
    }
    (addresses.start() >> 16) * BLOCK_ROWS..=((addresses.end() >> 16) + 1) * BLOCK_ROWS - 1
}

fn codes(call: &Call) -> Result<Vec<i64>> {
    let ty = call.args[0].ty;
    let Some(id) = ty.enum_id() else { bail!(UNDEFINED_FUNCTION, "type {ty} is not an enum") };
    Ok(id.labels().members.iter().map(|member| member.0).collect())
}

fn end(call: &Call, code: Option<&i64>) -> Result<ArrayRef> {
    let empty = || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "enum {} contains no values", call.result);
    all_rows(call, |_| code.copied().map(Value::Int).ok_or_else(empty))
}

fn range(call: &Call, is_bounded: bool) -> Result<ArrayRef> {
    let codes = codes(call)?;
    map_values(call, false, |args| {
        let bound = |at: usize| args.get(at).filter(|_| is_bounded).and_then(Value::as_int);
        let within = bound(0).unwrap_or(i64::MIN)..=bound(1).unwrap_or(i64::MAX);
        Ok(Value::Array(codes.iter().copied().filter(|code| within.contains(code)).map(Value::Int).collect()))
    })
}

/// The arguments are the value, whether it passes, the domain's name, and the constraint's: empty for NOT NULL.
fn domain_check(call: &Call) -> Result<ArrayRef> {
    map_values(call, false, |args| match (&args[1], args[2].as_str(), args[3].as_str()) {
        (Value::Bool(false), Some(domain), Some(constraint)) => Err(domain_violation(domain, constraint)),
        _ => Ok(args[0].clone()),
    })
}

fn domain_violation(domain: &str, constraint: &str) -> Error {
    if constraint.is_empty() {
        return Error::new(SqlState::NOT_NULL_VIOLATION, format!("domain {domain} does not allow null values"));
    }
    let mut error = error!(CHECK_VIOLATION, "value for domain {domain} violates check constraint \"{constraint}\"");
    error.constraint = Some(constraint.to_owned());
    error
}
