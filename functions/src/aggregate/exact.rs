//! Sums that lose nothing, so that they depend neither on order nor on what was added and taken away again.

use freshet_types::{Numeric, Result, bail};

use super::big::Big;
use super::saved::{Saved, corrupt, saved_fields};

/// Beyond the exponent of any digit of a sum of products of two floats.
const MAX_EXPONENT: i32 = 4096;

/// A sum of terms `integer * 2^exponent`. Terms of like size stay in `small`, and the rest overflow into `wide`.
#[derive(Clone, Debug, Default)]
pub(super) struct Exact {
    small: i128,
    exponent: i32,
    wide: Option<Box<Wide>>,
}

/// Digits in base 2^64 from position `low`. Each has room for 2^63 additions, so carries are never passed on.
#[derive(Clone, Debug)]
struct Wide {
    low: i32,
    digits: Vec<i128>,
}

/// `value << bits`, if nothing is lost.
#[inline]
fn shifted(value: i128, bits: i32) -> Option<i128> {
    let result = value.checked_shl(bits as u32)?;
    (result >> bits == value).then_some(result)
}

impl Exact {
    #[inline]
    pub fn add(&mut self, term: i128, exponent: i32) {
        match shifted(term, exponent - self.exponent).and_then(|term| term.checked_add(self.small)) {
            Some(sum) => self.small = sum,
            None => self.realign(term, exponent),
        }
    }

    #[inline(never)]
    fn realign(&mut self, term: i128, exponent: i32) {
        if term == 0 {
            return;
        }
        let lowered = if self.small == 0 { Some(0) } else { shifted(self.small, self.exponent - exponent) };
        let sum = lowered.and_then(|small| small.checked_add(term)).unwrap_or_else(|| {
            self.overflow();
            term
        });
        (self.small, self.exponent) = (sum, exponent);
    }

    /// Adds `small` to `wide`.
    fn overflow(&mut self) {
        let (position, bits) = (self.exponent.div_euclid(64), self.exponent.rem_euclid(64));
        let wide = self.wide.get_or_insert_with(|| Box::new(Wide { low: position, digits: Vec::new() }));
        if position < wide.low {
            wide.digits.splice(..0, std::iter::repeat_n(0, (wide.low - position) as usize));
            wide.low = position;
        }
        let at = (position - wide.low) as usize;
        if wide.digits.len() < at + 3 {
            wide.digits.resize(at + 3, 0);
        }
        let (low, high) = (i128::from(self.small as u64) << bits, (self.small >> 64) << bits);
        wide.digits[at] += i128::from(low as u64);
        wide.digits[at + 1] += (low >> 64) + i128::from(high as u64);
        wide.digits[at + 2] += high >> 64;
    }

    #[inline]
    pub fn add_times(&mut self, term: i128, exponent: i32, weight: i64) {
        if weight == 1 {
            self.add(term, exponent);
        } else if let Some(product) = term.checked_mul(weight.into()) {
            self.add(product, exponent);
        } else {
            self.add(i128::from(term as u64) * i128::from(weight), exponent);
            self.add((term >> 64) * i128::from(weight), exponent + 64);
        }
    }

    pub fn add_square(&mut self, value: i128, weight: i64) {
        if let Some(square) = value.checked_mul(value) {
            return self.add_times(square, 0, weight);
        }
        // A numeric's mantissa is below 2^127, so no product of these halves overflows.
        let (high, low) = (value >> 64, i128::from(value as u64));
        self.add_times(high * high, 128, weight);
        self.add_times(high * low, 65, weight);
        self.add_times(low * (low >> 1), 1, weight);
        self.add_times(low * (low & 1), 0, weight);
    }

    fn terms(&self) -> impl Iterator<Item = (i128, i32)> {
        let digits = self.wide.iter().flat_map(|wide| wide.digits.iter().copied().zip((wide.low * 64..).step_by(64)));
        digits.chain([(self.small, self.exponent)]).filter(|&(term, _)| term != 0)
    }

    pub fn combine(&mut self, other: &Self) {
        other.terms().for_each(|(term, exponent)| self.add(term, exponent));
    }

    /// The sum, as `integer * 2^exponent`.
    pub fn total(&self) -> (Big, i32) {
        let low = self.terms().map(|(_, exponent)| exponent).min().unwrap_or(0);
        let terms = self.terms().map(|(term, exponent)| Big::from(term).shifted_left((exponent - low) as u32));
        (terms.reduce(|sum, term| sum.plus(&term)).unwrap_or_default(), low)
    }

    /// The sum over `divisor`, which may be in range even if the sum is not.
    pub fn quotient(&self, divisor: f64) -> Result<f64> {
        if self.wide.is_none() {
            return scale_float(self.small as f64 / divisor, self.exponent);
        }
        let (total, exponent) = self.total();
        let (float, shift) = total.to_float();
        scale_float(float / divisor, exponent + shift)
    }
}

impl Saved for Exact {
    fn save(&self, out: &mut Vec<u8>) {
        self.terms().for_each(|term| term.save(out));
        0i128.save(out);
    }

    fn load(input: &mut &[u8]) -> Result<Self> {
        let mut sum = Self::default();
        loop {
            match i128::load(input)? {
                0 => return Ok(sum),
                term => {
                    let exponent =
                        Some(i32::load(input)?).filter(|exponent| (-MAX_EXPONENT..MAX_EXPONENT).contains(exponent));
                    sum.add(term, exponent.ok_or_else(corrupt)?);
                }
            }
        }
    }
}

/// `value * 2^exponent`, or 22003.
pub(super) fn scale_float(mut value: f64, mut exponent: i32) -> Result<f64> {
    while exponent != 0 {
        let step = exponent.clamp(-1000, 1000);
        value *= f64::from_bits(((1023 + step) as u64) << 52);
        exponent -= step;
    }
    if value.is_infinite() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value out of range: overflow");
    }
    Ok(value)
}

/// A finite float as `integer * 2^exponent`.
#[inline]
pub(super) fn split_float(value: f64) -> (i128, i32) {
    let bits = value.to_bits();
    let (field, fraction) = ((bits >> 52) as i32 & 0x7ff, (bits & ((1 << 52) - 1)) as i64);
    let magnitude = if field == 0 { fraction } else { fraction | 1 << 52 };
    (i128::from(if value < 0.0 { -magnitude } else { magnitude }), field.max(1) - 1075)
}

/// How many of a sum's terms are not finite. A NaN counts as both infinities, which also add up to NaN.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct NonFinite {
    positive: i64,
    negative: i64,
}
saved_fields!(NonFinite { positive, negative });

impl NonFinite {
    #[cold]
    pub fn add(&mut self, value: f64, weight: i64) {
        self.positive += if value == f64::NEG_INFINITY { 0 } else { weight };
        self.negative += if value == f64::INFINITY { 0 } else { weight };
    }

    pub fn combine(&mut self, other: Self) {
        self.positive += other.positive;
        self.negative += other.negative;
    }

    /// Their sum, if there are any.
    pub fn sum(self) -> Option<f64> {
        match (self.positive != 0, self.negative != 0) {
            (true, true) => Some(f64::NAN),
            (true, false) => Some(f64::INFINITY),
            (false, true) => Some(f64::NEG_INFINITY),
            (false, false) => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct FloatTotal {
    pub finite: Exact,
    pub non_finite: NonFinite,
    pub count: i64,
}
saved_fields!(FloatTotal { finite, non_finite, count });

impl FloatTotal {
    #[inline]
    pub fn add(&mut self, value: f64, weight: i64) {
        self.count += weight;
        if !value.is_finite() {
            self.non_finite.add(value, weight);
        } else if value != 0.0 {
            let (term, exponent) = split_float(value);
            self.finite.add_times(term, exponent, weight);
        }
    }

    pub fn combine(&mut self, other: &Self) {
        self.finite.combine(&other.finite);
        self.non_finite.combine(other.non_finite);
        self.count += other.count;
    }

    pub fn quotient(&self, divisor: i64) -> Result<f64> {
        self.non_finite.sum().map_or_else(|| self.finite.quotient(divisor as f64), Ok)
    }
}

/// The sum of the mantissas of the numerics that have one scale.
#[derive(Clone, Debug, Default)]
pub(super) struct Part {
    pub sum: Exact,
    pub count: i64,
    scale: i32,
}
saved_fields!(Part { sum, count, scale });

/// A sum of finite numerics. Each scale is summed apart, so that the result has the scale of the rows that remain.
#[derive(Clone, Debug, Default)]
pub(super) struct DecimalTotal {
    first: Part,
    others: Vec<Part>,
}
saved_fields!(DecimalTotal { first, others });

impl DecimalTotal {
    #[inline]
    pub fn part(&mut self, scale: i32) -> &mut Part {
        if self.first.scale == scale { &mut self.first } else { self.other_part(scale) }
    }

    fn other_part(&mut self, scale: i32) -> &mut Part {
        if self.others.is_empty() && self.first.count == 0 && self.first.sum.terms().next().is_none() {
            self.first.scale = scale;
            return &mut self.first;
        }
        let index = self.others.iter().position(|part| part.scale == scale).unwrap_or_else(|| {
            self.others.push(Part { scale, ..Part::default() });
            self.others.len() - 1
        });
        &mut self.others[index]
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        std::iter::once(&self.first).chain(&self.others)
    }

    pub fn combine(&mut self, other: &Self) {
        for later in other.parts() {
            let part = self.part(later.scale);
            part.sum.combine(&later.sum);
            part.count += later.count;
        }
    }

    /// The sum, as `integer / 10^scale`.
    pub fn total(&self) -> (Big, u32) {
        let remaining = || self.parts().filter(|part| part.count != 0);
        let scale = remaining().map(|part| part.scale).max().unwrap_or(0);
        let aligned = remaining().map(|part| {
            let (sum, exponent) = part.sum.total();
            sum.shifted_left(exponent as u32).times_power_of_ten((scale - part.scale) as u32)
        });
        (aligned.reduce(|sum, part| sum.plus(&part)).unwrap_or_default(), scale as u32)
    }

    pub fn to_numeric(&self) -> Result<Numeric> {
        let Part { sum: Exact { small, exponent, wide }, scale, .. } = &self.first;
        if self.others.is_empty() && wide.is_none() && *exponent == 0 && small.unsigned_abs() < 10u128.pow(38) {
            return Ok(Numeric::new(*small, *scale as u8));
        }
        let (total, scale) = self.total();
        total.into_numeric(scale, scale)
    }
}
