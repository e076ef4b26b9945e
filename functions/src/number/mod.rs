//! Arithmetic and mathematics. A result that does not fit its type is an error, never a wrapped or infinite value.

mod float;
mod integer;
mod numeric;
mod picture;
mod transcendental;
mod wide;

use freshet_types::{Error, Type, error};

use crate::Function;

pub(crate) static TABLES: &[&[Function]] = &[
    integer::SMALLINT,
    integer::INTEGER,
    integer::BIGINT,
    integer::FUNCTIONS,
    float::REAL,
    float::REAL_WITH_DOUBLE,
    float::DOUBLE_WITH_REAL,
    float::DOUBLE,
    float::FUNCTIONS,
    numeric::FUNCTIONS,
    picture::FUNCTIONS,
];

#[cold]
pub(crate) fn out_of_range(ty: Type) -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "{ty} out of range")
}

#[cold]
pub(crate) fn overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow")
}

#[cold]
pub(crate) fn underflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: underflow")
}

#[cold]
fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

#[cold]
fn numeric_overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
}
