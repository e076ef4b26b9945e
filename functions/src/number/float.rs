//! Floating-point operators and functions. Infinity and zero may come from an argument, but not from lack of range.

use std::f64::consts::PI;

use freshet_types::{Error, Result, Type, bail, error};

use super::{division_by_zero, out_of_range, overflow, underflow};
use crate::kernel::{all_rows, strict_rows, strict1, strict2};
use crate::params::*;
use crate::{Function, Volatility};

macro_rules! float_operators {
    ($table:ident, $a:ty: $left:ident, $b:ty: $right:ident => $float:ty: $result:ident) => {
        pub(super) static $table: &[Function] = &[
            Function::new("+", &[$left, $right], $result, |c| {
                strict2(c, |a: $a, b: $b| {
                    in_range(<$float>::from(a) + <$float>::from(b), a.is_infinite() || b.is_infinite(), true)
                })
            }),
            Function::new("-", &[$left, $right], $result, |c| {
                strict2(c, |a: $a, b: $b| {
                    in_range(<$float>::from(a) - <$float>::from(b), a.is_infinite() || b.is_infinite(), true)
                })
            }),
            Function::new("*", &[$left, $right], $result, |c| {
                strict2(c, |a: $a, b: $b| {
                    let product = <$float>::from(a) * <$float>::from(b);
                    in_range(product, a.is_infinite() || b.is_infinite(), a == 0.0 || b == 0.0)
                })
            }),
            Function::new("/", &[$left, $right], $result, |c| {
                strict2(c, |a: $a, b: $b| {
                    if b == 0.0 && !a.is_nan() {
                        return Err(division_by_zero());
                    }
                    in_range(<$float>::from(a) / <$float>::from(b), a.is_infinite(), a == 0.0 || b.is_infinite())
                })
            }),
        ];
    };
}

// The mixed forms are why `real + integer` is computed in double precision.
float_operators!(REAL, f32: FLOAT4, f32: FLOAT4 => f32: FLOAT4);
float_operators!(REAL_WITH_DOUBLE, f32: FLOAT4, f64: FLOAT8 => f64: FLOAT8);
float_operators!(DOUBLE_WITH_REAL, f64: FLOAT8, f32: FLOAT4 => f64: FLOAT8);
float_operators!(DOUBLE, f64: FLOAT8, f64: FLOAT8 => f64: FLOAT8);

macro_rules! unary {
    ($name:literal, $f:expr) => {
        Function::new($name, &[FLOAT8], FLOAT8, |c| strict1::<f64, f64>(c, $f))
    };
}

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("+", &[FLOAT4], FLOAT4, |c| strict1(c, |x: f32| Ok(x))),
    Function::new("-", &[FLOAT4], FLOAT4, |c| strict1(c, |x: f32| Ok(-x))),
    Function::new("@", &[FLOAT4], FLOAT4, |c| strict1(c, |x: f32| Ok(x.abs()))),
    Function::new("abs", &[FLOAT4], FLOAT4, |c| strict1(c, |x: f32| Ok(x.abs()))),
    unary!("+", Ok),
    unary!("-", |x| Ok(-x)),
    unary!("@", |x| Ok(x.abs())),
    unary!("abs", |x| Ok(x.abs())),
    unary!("ceil", |x| Ok(x.ceil())),
    unary!("ceiling", |x| Ok(x.ceil())),
    unary!("floor", |x| Ok(x.floor())),
    unary!("round", |x| Ok(x.round_ties_even())),
    unary!("trunc", |x| Ok(x.trunc())),
    unary!("sign", |x| Ok(f64::from(i8::from(x > 0.0) - i8::from(x < 0.0)))),
    unary!("sqrt", square_root),
    unary!("|/", square_root),
    unary!("cbrt", |x| Ok(x.cbrt())),
    unary!("||/", |x| Ok(x.cbrt())),
    unary!("exp", |x| in_range(x.exp(), x.is_infinite(), x.is_infinite())),
    unary!("ln", |x| Ok(check_logarithm(x)?.ln())),
    unary!("log", |x| Ok(check_logarithm(x)?.log10())),
    unary!("log10", |x| Ok(check_logarithm(x)?.log10())),
    unary!("degrees", |x| in_range(x / (PI / 180.0), x.is_infinite(), true)),
    unary!("radians", |x| in_range(x * (PI / 180.0), true, x == 0.0)),
    unary!("sin", |x| Ok(finite(x)?.sin())),
    unary!("cos", |x| Ok(finite(x)?.cos())),
    unary!("tan", |x| Ok(finite(x)?.tan())),
    unary!("cot", |x| Ok(1.0 / finite(x)?.tan())),
    unary!("asin", |x| Ok(within_one(x)?.asin())),
    unary!("acos", |x| Ok(within_one(x)?.acos())),
    unary!("atan", |x| Ok(x.atan())),
    unary!("sind", |x| Ok(sine_and_cosine(finite(x)?).0)),
    unary!("cosd", |x| Ok(sine_and_cosine(finite(x)?).1)),
    unary!("tand", |x| Ok(tangent(finite(x)?, false))),
    unary!("cotd", |x| Ok(tangent(finite(x)?, true))),
    unary!("asind", |x| Ok(arc_sine(within_one(x)?))),
    unary!("acosd", |x| Ok(if within_one(x)? > 0.5 { x.acos() / 0.5_f64.acos() * 60.0 } else { 90.0 - arc_sine(x) })),
    unary!("atand", |x| Ok(x.atan() / 1_f64.atan() * 45.0)),
    unary!("sinh", |x| Ok(x.sinh())),
    unary!("cosh", |x| Ok(x.cosh())),
    unary!("tanh", |x| Ok(x.tanh())),
    unary!("asinh", |x| Ok(x.asinh())),
    unary!("acosh", |x| if x < 1.0 { Err(outside_domain()) } else { Ok(x.acosh()) }),
    unary!("atanh", |x| Ok(within_one(x)?.atanh())),
    Function::new("atan2", &[FLOAT8, FLOAT8], FLOAT8, |c| strict2(c, |y: f64, x: f64| Ok(y.atan2(x)))),
    Function::new("atan2d", &[FLOAT8, FLOAT8], FLOAT8, |c| {
        strict2(c, |y: f64, x: f64| Ok(y.atan2(x) / 1_f64.atan() * 45.0))
    }),
    Function::new("^", &[FLOAT8, FLOAT8], FLOAT8, |c| strict2(c, power)),
    Function::new("pow", &[FLOAT8, FLOAT8], FLOAT8, |c| strict2(c, power)),
    Function::new("power", &[FLOAT8, FLOAT8], FLOAT8, |c| strict2(c, power)),
    Function::new("pi", &[], FLOAT8, |c| all_rows(c, |_| Ok(PI))),
    Function::new("random", &[], FLOAT8, |c| all_rows(c, |_| Ok(rand::random::<f64>())))
        .with_volatility(Volatility::Volatile),
    Function::new("width_bucket", &[FLOAT8, FLOAT8, FLOAT8, INT4], INT4, |c| {
        let (x, low, high, count) = (c.reader(0)?, c.reader(1)?, c.reader(2)?, c.reader(3)?);
        strict_rows(c, |row| width_bucket(x.get(row), low.get(row), high.get(row), count.get(row)))
    }),
];

#[inline]
fn in_range<T: Into<f64> + Copy>(result: T, may_be_infinite: bool, may_be_zero: bool) -> Result<T> {
    match result.into() {
        wide if wide.is_infinite() && !may_be_infinite => Err(overflow()),
        0.0 if !may_be_zero => Err(underflow()),
        _ => Ok(result),
    }
}

fn outside_domain() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "input is out of range")
}

fn finite(x: f64) -> Result<f64> {
    if x.is_infinite() { Err(outside_domain()) } else { Ok(x) }
}

fn within_one(x: f64) -> Result<f64> {
    if x.abs() > 1.0 { Err(outside_domain()) } else { Ok(x) }
}

pub(super) fn square_root(x: f64) -> Result<f64> {
    if x < 0.0 {
        bail!(INVALID_ARGUMENT_FOR_POWER, "cannot take square root of a negative number");
    }
    Ok(x.sqrt())
}

pub(super) fn check_logarithm(x: f64) -> Result<f64> {
    match x {
        0.0 => bail!(INVALID_ARGUMENT_FOR_LOG, "cannot take logarithm of zero"),
        ..0.0 => bail!(INVALID_ARGUMENT_FOR_LOG, "cannot take logarithm of a negative number"),
        _ => Ok(x),
    }
}

pub(super) fn check_power(base: f64, exponent: f64, is_whole: bool) -> Result<()> {
    if base == 0.0 && exponent < 0.0 {
        bail!(INVALID_ARGUMENT_FOR_POWER, "zero raised to a negative power is undefined");
    }
    if base < 0.0 && exponent.is_finite() && !is_whole {
        bail!(INVALID_ARGUMENT_FOR_POWER, "a negative number raised to a non-integer power yields a complex result");
    }
    Ok(())
}

fn power(base: f64, exponent: f64) -> Result<f64> {
    check_power(base, exponent, exponent.floor() == exponent)?;
    let has_infinity = base.is_infinite() || exponent.is_infinite();
    in_range(base.powf(exponent), has_infinity, has_infinity || base == 0.0)
}

/// Of an angle in degrees; exact wherever the result is 0, 0.5 or 1.
fn sine_and_cosine(degrees: f64) -> (f64, f64) {
    let sine = |x: f64| x.to_radians().sin() / 30_f64.to_radians().sin() / 2.0;
    let cosine = |x: f64| 1.0 - (1.0 - x.to_radians().cos()) / (1.0 - 60_f64.to_radians().cos()) / 2.0;
    let (mut x, mut sine_sign, mut cosine_sign) = (degrees.abs() % 360.0, degrees.signum(), 1.0);
    if x > 180.0 {
        (x, sine_sign) = (360.0 - x, -sine_sign);
    }
    if x > 90.0 {
        (x, cosine_sign) = (180.0 - x, -1.0);
    }
    let first = if x <= 30.0 { sine(x) } else { cosine(90.0 - x) };
    let second = if x <= 60.0 { cosine(x) } else { sine(90.0 - x) };
    (sine_sign * first, cosine_sign * second)
}

fn tangent(degrees: f64, is_inverted: bool) -> f64 {
    let ratio = |(sine, cosine): (f64, f64)| if is_inverted { cosine / sine } else { sine / cosine };
    // Adding zero turns -0 into 0.
    ratio(sine_and_cosine(degrees)) / ratio(sine_and_cosine(45.0)) + 0.0
}

/// In degrees; exact at 0, 0.5 and 1.
fn arc_sine(x: f64) -> f64 {
    let size = x.abs();
    let degrees =
        if size <= 0.5 { size.asin() / 0.5_f64.asin() * 30.0 } else { 90.0 - size.acos() / 0.5_f64.acos() * 60.0 };
    degrees.copysign(x)
}

pub(super) fn check_buckets(x: f64, low: f64, high: f64, count: i32) -> Result<()> {
    let fault = match () {
        () if count <= 0 => "count must be greater than zero",
        () if x.is_nan() || low.is_nan() || high.is_nan() => "operand, lower bound, and upper bound cannot be NaN",
        () if low.is_infinite() || high.is_infinite() => "lower and upper bounds must be finite",
        () if low == high => "lower bound cannot equal upper bound",
        () => return Ok(()),
    };
    bail!(INVALID_ARGUMENT_FOR_WIDTH_BUCKET, "{fault}")
}

fn width_bucket(x: f64, low: f64, high: f64, count: i32) -> Result<i32> {
    check_buckets(x, low, high, count)?;
    let (x, low, high) = if low < high { (x, low, high) } else { (-x, -low, -high) };
    if x < low {
        Ok(0)
    } else if x >= high {
        count.checked_add(1).ok_or_else(|| out_of_range(Type::INT4))
    } else {
        Ok(((f64::from(count) * (x - low) / (high - low)) as i32).min(count - 1) + 1)
    }
}
