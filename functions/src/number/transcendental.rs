//! Roots, logarithms and powers of `numeric`, to the scale that PostgreSQL picks: about 16 significant digits, and no
//! fewer fraction digits than an argument has. Floating point decides the domain errors, NaN and the infinities.

use std::f64::consts::LOG10_E;

use freshet_types::{Numeric, Result};

use super::float::{check_logarithm, check_power, square_root};
use super::numeric::scale;
use super::wide::Wide;
use super::{division_by_zero, numeric_overflow};

const SIGNIFICANT_DIGITS: i64 = 16;

/// `e` to this is beyond `numeric`, and its inverse rounds to zero.
const EXPONENT_LIMIT: f64 = 200.0;

fn finish(result: Wide, magnitude: i64, args: &[Numeric]) -> Result<Numeric> {
    let scales = args.iter().filter_map(|&arg| scale(arg)).map(i64::from);
    result.to_numeric(scales.fold(SIGNIFICANT_DIGITS - magnitude, i64::max))
}

pub(super) fn sqrt(x: Numeric) -> Result<Numeric> {
    square_root(x.to_f64())?;
    let Some(wide) = Wide::of(x) else { return Ok(x) };
    // PostgreSQL sizes the argument in groups of four digits.
    finish(wide.sqrt(), wide.magnitude().div_euclid(4) * 2 + 1, &[x])
}

pub(super) fn exp(x: Numeric) -> Result<Numeric> {
    match Wide::of(x) {
        Some(wide) => exponential(wide, &[x]),
        None => Numeric::from_f64(x.to_f64().exp()),
    }
}

fn exponential(power: Wide, args: &[Numeric]) -> Result<Numeric> {
    match power.to_f64() {
        EXPONENT_LIMIT.. => Err(numeric_overflow()),
        rough if rough < -EXPONENT_LIMIT => Wide::whole(0).to_numeric(i64::MAX),
        rough => finish(power.exp(), (rough * LOG10_E) as i64, args),
    }
}

/// About where the first digit of `ln(x)` is.
fn logarithm_magnitude(x: Wide) -> i64 {
    let rough = x.to_f64();
    if (0.9..=1.1).contains(&rough) { (x - Wide::whole(1)).magnitude() } else { rough.ln().abs().log10() as i64 }
}

pub(super) fn ln(x: Numeric) -> Result<Numeric> {
    check_logarithm(x.to_f64())?;
    let Some(wide) = Wide::of(x) else { return Ok(x) };
    finish(wide.ln(), logarithm_magnitude(wide), &[x])
}

pub(super) fn log(base: Numeric, x: Numeric) -> Result<Numeric> {
    let (rough_base, rough) = (check_logarithm(base.to_f64())?, check_logarithm(x.to_f64())?);
    let (Some(wide_base), Some(wide)) = (Wide::of(base), Wide::of(x)) else {
        return Numeric::from_f64(rough.log(rough_base));
    };
    let divisor = wide_base.ln();
    if divisor.is_zero() {
        return Err(division_by_zero());
    }
    finish(wide.ln() / divisor, logarithm_magnitude(wide) - logarithm_magnitude(wide_base), &[base, x])
}

pub(super) fn power(base: Numeric, exponent: Numeric) -> Result<Numeric> {
    let is_whole = exponent.trunc(0)? == exponent;
    check_power(base.to_f64(), exponent.to_f64(), is_whole)?;
    let (Some(wide_base), Some(wide_exponent)) = (Wide::of(base), Wide::of(exponent)) else {
        return Numeric::from_f64(base.to_f64().powf(exponent.to_f64()));
    };
    if let Some(small) = exponent.to_i64().ok().and_then(|whole| i32::try_from(whole).ok()).filter(|_| is_whole) {
        return finish(wide_base.powi(small), 0, &[base]);
    }
    if wide_base.is_zero() {
        return finish(wide_base, 0, &[]);
    }
    let size = exponential(wide_base.abs().ln() * wide_exponent, &[base, exponent])?;
    let is_negative = base < Numeric::ZERO && exponent.checked_rem(Numeric::from(2_i64))? != Numeric::ZERO;
    Ok(if is_negative { -size } else { size })
}
