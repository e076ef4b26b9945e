//! Operators and functions of `numeric`.

use freshet_types::{Numeric, Result, Type, bail};

use super::float::check_buckets;
use super::transcendental::{exp, ln, log, power, sqrt};
use super::{numeric_overflow, out_of_range};
use crate::Function;
use crate::kernel::{strict_rows, strict1, strict2};
use crate::params::*;

macro_rules! unary {
    ($name:literal, $f:expr) => {
        Function::new($name, &[NUMERIC], NUMERIC, |c| strict1::<Numeric, Numeric>(c, $f))
    };
}

macro_rules! binary {
    ($name:literal, $f:expr) => {
        Function::new($name, &[NUMERIC, NUMERIC], NUMERIC, |c| strict2::<Numeric, Numeric, Numeric>(c, $f))
    };
}

pub(super) static FUNCTIONS: &[Function] = &[
    binary!("+", Numeric::checked_add),
    binary!("-", Numeric::checked_sub),
    binary!("*", Numeric::checked_mul),
    binary!("/", Numeric::checked_div),
    binary!("%", Numeric::checked_rem),
    binary!("mod", Numeric::checked_rem),
    binary!("div", quotient),
    binary!("gcd", gcd),
    binary!("lcm", lcm),
    binary!("^", power),
    binary!("pow", power),
    binary!("power", power),
    binary!("log", log),
    unary!("+", Ok),
    unary!("-", |x| Ok(-x)),
    unary!("@", |x| Ok(x.abs())),
    unary!("abs", |x| Ok(x.abs())),
    unary!("ceil", ceiling),
    unary!("ceiling", ceiling),
    unary!("floor", |x| Ok(-ceiling(-x)?)),
    unary!("round", |x| x.round(0)),
    unary!("trunc", |x| x.trunc(0)),
    unary!("sign", |x| Ok(if x == Numeric::NAN { x } else { Numeric::from(x.cmp(&Numeric::ZERO) as i64) })),
    unary!("sqrt", sqrt),
    unary!("exp", exp),
    unary!("ln", ln),
    unary!("log", |x| log(Numeric::from(10_i64), x)),
    unary!("log10", |x| log(Numeric::from(10_i64), x)),
    unary!("trim_scale", |x| Ok(x.trim_scale())),
    Function::new("round", &[NUMERIC, INT4], NUMERIC, |c| strict2(c, |x: Numeric, digits: i32| x.round(digits))),
    Function::new("trunc", &[NUMERIC, INT4], NUMERIC, |c| strict2(c, |x: Numeric, digits: i32| x.trunc(digits))),
    Function::new("scale", &[NUMERIC], INT4, |c| strict1(c, |x: Numeric| Ok(scale(x)))),
    Function::new("min_scale", &[NUMERIC], INT4, |c| strict1(c, |x: Numeric| Ok(scale(x.trim_scale())))),
    Function::new("factorial", &[INT8], NUMERIC, |c| strict1(c, factorial)),
    Function::new("width_bucket", &[NUMERIC, NUMERIC, NUMERIC, INT4], INT4, |c| {
        let (x, low, high, count) = (c.reader(0)?, c.reader(1)?, c.reader(2)?, c.reader(3)?);
        strict_rows(c, |row| width_bucket(x.get(row), low.get(row), high.get(row), count.get(row)))
    }),
];

pub(super) fn scale(x: Numeric) -> Option<i32> {
    x.parts().map(|(_, scale)| i32::from(scale))
}

fn ceiling(x: Numeric) -> Result<Numeric> {
    let whole = x.trunc(0)?;
    if whole < x { whole.checked_add(Numeric::ONE) } else { Ok(whole) }
}

/// Truncated. The remainder is taken off first, since division rounds.
fn quotient(a: Numeric, b: Numeric) -> Result<Numeric> {
    let multiple = if a.parts().is_some() { a.checked_sub(a.checked_rem(b)?)? } else { a };
    multiple.checked_div(b)?.round(0)
}

fn gcd(a: Numeric, b: Numeric) -> Result<Numeric> {
    let (Some(left), Some(right)) = (scale(a), scale(b)) else { return Ok(Numeric::NAN) };
    let (mut a, mut b) = (a, b);
    while b != Numeric::ZERO {
        (a, b) = (b, a.checked_rem(b)?);
    }
    a.abs().round(left.max(right))
}

fn lcm(a: Numeric, b: Numeric) -> Result<Numeric> {
    let divisor = gcd(a, b)?;
    match scale(divisor) {
        Some(scale) if divisor != Numeric::ZERO => quotient(a, divisor)?.checked_mul(b)?.abs().round(scale),
        _ => Ok(divisor),
    }
}

fn factorial(n: i64) -> Result<Numeric> {
    if n < 0 {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "factorial of a negative number is undefined");
    }
    (1..=n).try_fold(Numeric::ONE, |product, n| product.checked_mul(n.into()).map_err(|_| numeric_overflow()))
}

fn width_bucket(x: Numeric, low: Numeric, high: Numeric, count: i32) -> Result<i32> {
    check_buckets(x.to_f64(), low.to_f64(), high.to_f64(), count)?;
    let (x, low, high) = if low < high { (x, low, high) } else { (-x, -low, -high) };
    let bucket = if x < low {
        0
    } else if x >= high {
        i64::from(count) + 1
    } else {
        quotient(x.checked_sub(low)?.checked_mul(i64::from(count).into())?, high.checked_sub(low)?)?.to_i64()? + 1
    };
    i32::try_from(bucket).map_err(|_| out_of_range(Type::INT4))
}
