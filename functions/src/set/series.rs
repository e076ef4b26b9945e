//! `generate_series`.

use std::cmp::Ordering;
use std::iter::successors;

use freshet_types::{Context, Interval, Numeric, Result, Type, Value, bail};

use super::{SetFunction, SetRows, column, mistyped};
use crate::params::*;
use crate::{Arg, Call, resolve};

pub(super) static FUNCTIONS: &[SetFunction] = &[
    SetFunction::new("generate_series", &[INT4, INT4], &[("", INT4)], integers),
    SetFunction::new("generate_series", &[INT4, INT4, INT4], &[("", INT4)], integers),
    SetFunction::new("generate_series", &[INT8, INT8], &[("", INT8)], integers),
    SetFunction::new("generate_series", &[INT8, INT8, INT8], &[("", INT8)], integers),
    SetFunction::new("generate_series", &[NUMERIC, NUMERIC], &[("", NUMERIC)], numerics),
    SetFunction::new("generate_series", &[NUMERIC, NUMERIC, NUMERIC], &[("", NUMERIC)], numerics),
    SetFunction::new("generate_series", &[TIMESTAMP, TIMESTAMP, INTERVAL], &[("", TIMESTAMP)], timestamps),
    SetFunction::new("generate_series", &[TIMESTAMPTZ, TIMESTAMPTZ, INTERVAL], &[("", TIMESTAMPTZ)], timestamps),
];

/// How a value that has gone too far compares with the end.
fn beyond<T: Ord>(step: T, zero: T) -> Result<Ordering> {
    if step == zero {
        bail!(INVALID_PARAMETER_VALUE, "step size cannot equal zero");
    }
    Ok(step.cmp(&zero))
}

fn integers(args: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    let [Value::Int(start), Value::Int(stop), ..] = *args else { return Err(mistyped()) };
    let step = args.get(2).and_then(Value::as_int).unwrap_or(1);
    let beyond = beyond(step, 0)?;
    let values = successors(Some(start), move |at| at.checked_add(step));
    Ok(column(values.take_while(move |at| at.cmp(&stop) != beyond).map(Value::Int)))
}

fn numerics(args: &[Value], _: &[Type], _: &Context) -> Result<SetRows> {
    let [Value::Numeric(start), Value::Numeric(stop), ..] = *args else { return Err(mistyped()) };
    let step = args.get(2).and_then(Value::as_numeric).unwrap_or(Numeric::ONE);
    for (value, noun) in [(start, "start value"), (stop, "stop value"), (step, "step size")] {
        if !value.is_finite() {
            bail!(INVALID_PARAMETER_VALUE, "{noun} cannot be {}", if value.is_nan() { "NaN" } else { "infinity" });
        }
    }
    let beyond = beyond(step, Numeric::ZERO)?;
    let values = successors(Some(start), move |at| at.checked_add(step).ok());
    Ok(column(values.take_while(move |at| at.cmp(&stop) != beyond).map(Value::Numeric)))
}

fn timestamps(args: &[Value], types: &[Type], context: &Context) -> Result<SetRows> {
    let [Value::Int(start), Value::Int(stop), Value::Interval(step)] = *args else { return Err(mistyped()) };
    let beyond = beyond(step.span(), 0)?;
    let add = adder(types[0], step, context.clone())?;
    let values = successors(Some(Ok(start)), move |at: &Result<i64>| at.as_ref().ok().map(|&at| add(at)));
    let values = values.take_while(move |at| !at.as_ref().is_ok_and(|at| at.cmp(&stop) == beyond));
    Ok(Box::new(values.map(|at| Ok(vec![Value::Int(at?)]))))
}

/// Steps exactly as the `+` operator does.
fn adder(ty: Type, step: Interval, context: Context) -> Result<impl Fn(i64) -> Result<i64>> {
    let plus = resolve("+", &[ty, Type::INTERVAL])?.function;
    let constant = |value: Value, ty| value.to_array(ty, 1).map(|array| Arg { array, ty, is_constant: true });
    let step = constant(Value::Interval(step), Type::INTERVAL)?;
    Ok(move |at| {
        let args = [constant(Value::Int(at), ty)?, step.clone()];
        let sum = (plus.kernel)(&Call { args: &args, rows: 1, result: ty, context: &context })?;
        Value::at(sum.as_ref(), 0).as_int().ok_or_else(mistyped)
    })
}
