//! Decimal floating point of 38 digits, in which roots, logarithms and powers of `numeric` are worked out.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::sync::LazyLock;

use arrow::datatypes::i256;
use freshet_types::{Numeric, Result};

use super::numeric_overflow;

const DIGITS: i64 = 38;

/// `mantissa * 10^exponent`, where the mantissa is zero or has exactly [`DIGITS`] digits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Wide {
    mantissa: i128,
    exponent: i64,
}

/// Up to twice [`DIGITS`].
fn ten_to(power: i64) -> i256 {
    static POWERS: LazyLock<[i256; 2 * DIGITS as usize + 1]> =
        LazyLock::new(|| std::array::from_fn(|power| i256::from_i128(10).wrapping_pow(power as u32)));
    POWERS[power as usize]
}

/// Drops decimal digits, rounding half away from zero.
fn shorten(value: i256, digits: i64) -> i256 {
    if digits > 2 * DIGITS {
        return i256::ZERO;
    }
    let unit = ten_to(digits);
    (value + (unit >> 1_u8) * value.signum()) / unit
}

impl Wide {
    const ZERO: Self = Self { mantissa: 0, exponent: 0 };

    pub(super) fn new(mantissa: i128, exponent: i64) -> Self {
        let Some(magnitude) = mantissa.unsigned_abs().checked_ilog10() else { return Self::ZERO };
        match DIGITS - 1 - i64::from(magnitude) {
            shift @ 0.. => Self { mantissa: mantissa * 10_i128.pow(shift as u32), exponent: exponent - shift },
            _ => Self::new(mantissa / 10 + mantissa % 10 / 5, exponent + 1),
        }
    }

    fn reduce(mantissa: i256, exponent: i64) -> Self {
        let size = mantissa.wrapping_abs();
        let excess = (0..DIGITS).rev().find(|digits| size >= ten_to(DIGITS + digits)).map_or(0, |digits| digits + 1);
        Self::new(shorten(mantissa, excess).as_i128(), exponent + excess)
    }

    pub(super) fn whole(value: i64) -> Self {
        Self::new(value.into(), 0)
    }

    /// `None` for NaN and the infinities.
    pub(super) fn of(value: Numeric) -> Option<Self> {
        value.parts().map(|(mantissa, scale)| Self::new(mantissa, -i64::from(scale)))
    }

    /// Good to about 15 digits, as a first guess.
    fn near(value: f64) -> Self {
        let exponent = if value == 0.0 { 0 } else { value.abs().log10() as i32 - 17 };
        Self::new((value / 10_f64.powi(exponent)) as i128, exponent.into())
    }

    pub(super) fn to_f64(self) -> f64 {
        self.mantissa as f64 / 1e37 * 10_f64.powf(self.magnitude() as f64)
    }

    /// Rounds to `scale` fraction digits, or to as many as fit.
    pub(super) fn to_numeric(self, scale: i64) -> Result<Numeric> {
        let most = if self.is_zero() { DIGITS } else { -self.exponent };
        if most < 0 {
            return Err(numeric_overflow());
        }
        let scale = scale.clamp(0, most.min(DIGITS));
        Ok(Numeric::new(shorten(i256::from_i128(self.mantissa), most - scale).as_i128(), scale as u8))
    }

    pub(super) fn is_zero(self) -> bool {
        self.mantissa == 0
    }

    /// The power of ten of the first digit, or 0 for zero.
    pub(super) fn magnitude(self) -> i64 {
        if self.is_zero() { 0 } else { self.exponent + DIGITS - 1 }
    }

    pub(super) fn abs(self) -> Self {
        Self { mantissa: self.mantissa.abs(), ..self }
    }

    /// Of a value that is not negative.
    pub(super) fn sqrt(self) -> Self {
        (0..3).fold(Self::near(self.to_f64().sqrt()), |root, _| (root + self / root) / Self::whole(2))
    }

    pub(super) fn powi(self, exponent: i32) -> Self {
        let (mut result, mut square, mut rest) = (Self::whole(1), self, exponent.unsigned_abs());
        while rest > 0 {
            if rest & 1 == 1 {
                result = result * square;
            }
            rest >>= 1;
            if rest > 0 {
                square = square * square;
            }
        }
        if exponent < 0 { Self::whole(1) / result } else { result }
    }

    fn ln_10() -> Self {
        Self::new(23_025_850_929_940_456_840_179_914_546_843_642_076, -37)
    }

    /// Of a value of at most a few thousand.
    pub(super) fn exp(self) -> Self {
        let tens = (self.to_f64() / std::f64::consts::LN_10).round() as i64;
        let rest = self - Self::whole(tens) * Self::ln_10();
        let sum = (1..40).rev().fold(Self::whole(1), |sum, n| Self::whole(1) + sum * rest / Self::whole(n));
        Self { exponent: sum.exponent + tens, ..sum }
    }

    /// Of a positive value, as 2 artanh((x - 1) / (x + 1)) of its leading digits.
    pub(super) fn ln(self) -> Self {
        let tens = self.to_f64().log10().round() as i64;
        let leading = Self { exponent: self.exponent - tens, ..self };
        let ratio = (leading - Self::whole(1)) / (leading + Self::whole(1));
        let (square, mut power, mut sum) = (ratio * ratio, ratio, ratio);
        for n in (3..160).step_by(2) {
            power = power * square;
            let next = sum + power / Self::whole(n);
            if next == sum {
                break;
            }
            sum = next;
        }
        sum + sum + Self::whole(tens) * Self::ln_10()
    }
}

impl Neg for Wide {
    type Output = Self;

    fn neg(self) -> Self {
        Self { mantissa: -self.mantissa, ..self }
    }
}

impl Add for Wide {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self };
        }
        let (large, small) = if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        match large.exponent - small.exponent {
            gap @ ..=DIGITS => {
                let sum = i256::from_i128(large.mantissa) * ten_to(gap) + i256::from_i128(small.mantissa);
                Self::reduce(sum, small.exponent)
            }
            _ => large,
        }
    }
}

impl Sub for Wide {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(-other)
    }
}

impl Mul for Wide {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::reduce(i256::from_i128(self.mantissa) * i256::from_i128(other.mantissa), self.exponent + other.exponent)
    }
}

/// Division by zero gives zero; callers rule it out where it matters.
impl Div for Wide {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        let quotient = (i256::from_i128(self.mantissa) * ten_to(DIGITS)).checked_div(i256::from_i128(other.mantissa));
        Self::reduce(quotient.unwrap_or(i256::ZERO), self.exponent - other.exponent - DIGITS)
    }
}
