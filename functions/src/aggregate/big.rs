//! Integers of any size, with just the arithmetic that turns exact sums into results.

use std::cmp::Ordering;

use freshet_types::{Numeric, Result, bail};

/// A sign and a magnitude in base 2^64, lowest digit first, with no leading zero.
#[derive(Clone, Debug, Default)]
pub(super) struct Big {
    is_negative: bool,
    digits: Vec<u64>,
}

impl From<i128> for Big {
    fn from(value: i128) -> Self {
        let magnitude = value.unsigned_abs();
        Self::new(value < 0, vec![magnitude as u64, (magnitude >> 64) as u64])
    }
}

impl Big {
    fn new(is_negative: bool, mut digits: Vec<u64>) -> Self {
        while digits.last() == Some(&0) {
            digits.pop();
        }
        Self { is_negative: is_negative && !digits.is_empty(), digits }
    }

    pub fn is_positive(&self) -> bool {
        !self.is_negative && !self.digits.is_empty()
    }

    fn digit(&self, index: usize) -> u64 {
        self.digits.get(index).copied().unwrap_or(0)
    }

    fn compare_magnitude(&self, other: &Self) -> Ordering {
        self.digits.len().cmp(&other.digits.len()).then_with(|| self.digits.iter().rev().cmp(other.digits.iter().rev()))
    }

    pub fn plus(&self, other: &Self) -> Self {
        let (large, small) = if self.compare_magnitude(other).is_ge() { (self, other) } else { (other, self) };
        let sign = if large.is_negative == small.is_negative { 1 } else { -1 };
        let mut carry = 0i128;
        let digits = (0..=large.digits.len()).map(|index| {
            let sum = carry + i128::from(large.digit(index)) + sign * i128::from(small.digit(index));
            carry = sum >> 64;
            sum as u64
        });
        Self::new(large.is_negative, digits.collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        self.plus(&Self::new(!other.is_negative, other.digits.clone()))
    }

    pub fn times(&self, other: &Self) -> Self {
        let mut digits = vec![0u64; self.digits.len() + other.digits.len()];
        for (i, &left) in self.digits.iter().enumerate() {
            let mut carry = 0u128;
            for (j, &right) in other.digits.iter().enumerate() {
                carry += u128::from(left) * u128::from(right) + u128::from(digits[i + j]);
                digits[i + j] = carry as u64;
                carry >>= 64;
            }
            digits[i + other.digits.len()] = carry as u64;
        }
        Self::new(self.is_negative != other.is_negative, digits)
    }

    pub fn shifted_left(&self, bits: u32) -> Self {
        let mut factor = vec![0; bits as usize / 64];
        factor.push(1 << (bits % 64));
        self.times(&Self::new(false, factor))
    }

    pub fn times_power_of_ten(mut self, mut power: u32) -> Self {
        while power > 0 {
            self = self.times(&Self::from(10i128.pow(power.min(38))));
            power -= power.min(38);
        }
        self
    }

    /// Divides in place, toward zero, and gives the remainder of the magnitude.
    pub fn divide(&mut self, divisor: u64) -> u64 {
        let mut remainder = 0u128;
        for digit in self.digits.iter_mut().rev() {
            let dividend = remainder << 64 | u128::from(*digit);
            (*digit, remainder) = ((dividend / u128::from(divisor)) as u64, dividend % u128::from(divisor));
        }
        *self = Self::new(self.is_negative, std::mem::take(&mut self.digits));
        remainder as u64
    }

    /// The nearest `float * 2^exponent`.
    pub fn to_float(&self) -> (f64, i32) {
        let low = self.digits.len().saturating_sub(2);
        let is_inexact = self.digits[..low].iter().any(|&digit| digit != 0);
        // The top two digits hold at least 65 bits, so their last is far enough down to only break a tie.
        let top = u128::from(self.digit(low + 1)) << 64 | u128::from(self.digit(low)) | u128::from(is_inexact);
        (if self.is_negative { -(top as f64) } else { top as f64 }, low as i32 * 64)
    }

    /// The position and the value of the first digit of `self / 10^scale` in base 10,000.
    pub fn leading_digit(&self, scale: u32) -> (i32, u64) {
        let padded = scale.next_multiple_of(4);
        let mut rest = self.clone().times_power_of_ten(padded - scale);
        let (mut position, mut digit) = (-1 - padded as i32 / 4, 0);
        while !rest.digits.is_empty() {
            (position, digit) = (position + 1, rest.divide(10_000));
        }
        (position, digit)
    }

    /// `self / 10^scale`, rounded to `shown` fraction digits, or to fewer if they do not fit.
    pub fn into_numeric(mut self, mut scale: u32, shown: u32) -> Result<Numeric> {
        let mut dropped = 0;
        loop {
            let magnitude = u128::from(self.digit(1)) << 64 | u128::from(self.digit(0));
            let rounded = magnitude.saturating_add(u128::from(dropped >= 5));
            if self.digits.len() <= 2 && rounded < 10u128.pow(38) && scale <= shown.min(u8::MAX.into()) {
                return Ok(Numeric::new(
                    if self.is_negative { -(rounded as i128) } else { rounded as i128 },
                    scale as u8,
                ));
            }
            if scale == 0 {
                bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
            }
            (dropped, scale) = (self.divide(10), scale - 1);
        }
    }
}
