//! Exact decimals with a display scale per value, as PostgreSQL's `numeric`, but of at most 38 significant digits.
//!
//! A result that needs more loses fraction digits, rounded half away from zero; one whose whole part does not fit is
//! an error.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use arrow::datatypes::i256;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Error, Result, bail, error};

const MAX_DIGITS: i32 = 38;
const MAX_SCALE: i32 = 250;
const LIMIT: u128 = 10u128.pow(MAX_DIGITS as u32);

const POWERS: [i128; 39] = {
    let mut powers = [1; 39];
    let mut n = 1;
    while n < powers.len() {
        powers[n] = powers[n - 1] * 10;
        n += 1;
    }
    powers
};

#[derive(Clone, Copy, Default)]
pub struct Numeric {
    mantissa: i128,
    /// Above `MAX_SCALE`, it marks a value that is not finite.
    scale: u8,
}

fn overflow() -> Error {
    error!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format")
        .with_detail("A numeric value has at most 38 digits before the decimal point.")
}

fn division_by_zero() -> Error {
    error!(DIVISION_BY_ZERO, "division by zero")
}

fn digits(mantissa: i128) -> i32 {
    let magnitude = mantissa.unsigned_abs();
    u64::try_from(magnitude)
        .map_or_else(|_| magnitude.checked_ilog10(), u64::checked_ilog10)
        .map_or(0, |n| n as i32 + 1)
}

/// Ten to a power from 0 to 76.
fn wide_power(n: i32) -> i256 {
    let low = n.min(MAX_DIGITS);
    i256::from_i128(POWERS[low as usize]).wrapping_mul(i256::from_i128(POWERS[(n - low) as usize]))
}

fn divide_rounding(dividend: i256, divisor: i256) -> i256 {
    let quotient = dividend.wrapping_div(divisor);
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    if rest < divisor.wrapping_abs().wrapping_sub(rest) {
        quotient
    } else if dividend.is_negative() == divisor.is_negative() {
        quotient.wrapping_add(i256::ONE)
    } else {
        quotient.wrapping_sub(i256::ONE)
    }
}

fn drop_digits(mantissa: i128, count: i32, rounds: bool) -> i128 {
    let Some(&unit) = POWERS.get(count as usize) else { return 0 };
    let kept = mantissa / unit;
    let rest = (mantissa - kept * unit).abs();
    if rounds && rest >= unit - rest { kept + mantissa.signum() } else { kept }
}

impl Numeric {
    pub const BYTES: usize = 17;
    pub const ZERO: Self = Self { mantissa: 0, scale: 0 };
    pub const ONE: Self = Self { mantissa: 1, scale: 0 };
    pub const NAN: Self = Self { mantissa: 0, scale: 255 };
    pub const INFINITY: Self = Self { mantissa: 0, scale: 254 };
    pub const NEG_INFINITY: Self = Self { mantissa: 0, scale: 253 };

    /// `mantissa / 10^scale`, for a mantissa of at most 38 digits. [`Self::from_wide`] takes any other.
    #[inline]
    pub fn new(mantissa: i128, scale: u8) -> Self {
        if mantissa.unsigned_abs() < LIMIT && i32::from(scale) <= MAX_SCALE {
            return Self { mantissa, scale };
        }
        Self::from_wide(i256::from_i128(mantissa), scale.into()).unwrap_or(Self::infinity(mantissa < 0))
    }

    /// `mantissa / 10^scale`, with as many fraction digits as fit.
    pub fn from_wide(mantissa: i256, scale: i32) -> Result<Self> {
        if scale < 0 {
            let small =
                mantissa.to_i128().filter(|&m| m == 0 || digits(m) <= MAX_DIGITS + scale).ok_or_else(overflow)?;
            return Ok(Self { mantissa: small * POWERS.get(scale.unsigned_abs() as usize).unwrap_or(&0), scale: 0 });
        }
        let magnitude = mantissa.checked_abs().ok_or_else(overflow)?;
        let excess = (0..=MAX_DIGITS).find(|n| magnitude < wide_power(MAX_DIGITS + n)).unwrap_or(MAX_DIGITS + 1);
        let least = excess.max(scale - MAX_SCALE);
        // Rounding up can add a digit, which takes one more try.
        for dropped in least..=scale {
            let kept = match dropped {
                0 => mantissa,
                1..=76 => divide_rounding(mantissa, wide_power(dropped)),
                _ => i256::ZERO,
            };
            if let Some(mantissa) = kept.to_i128().filter(|m| m.unsigned_abs() < LIMIT) {
                return Ok(Self { mantissa, scale: (scale - dropped) as u8 });
            }
        }
        Err(overflow())
    }

    fn infinity(is_negative: bool) -> Self {
        if is_negative { Self::NEG_INFINITY } else { Self::INFINITY }
    }

    /// Bytes that [`Self::to_bytes`] cannot have made read as NaN.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let Some((mantissa, &[scale])) = bytes.split_first_chunk() else { return Self::NAN };
        let mantissa = i128::from_le_bytes(*mantissa);
        if mantissa.unsigned_abs() < LIMIT { Self { mantissa, scale } } else { Self::NAN }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [self.scale; Self::BYTES];
        bytes[..16].copy_from_slice(&self.mantissa.to_le_bytes());
        bytes
    }

    /// The mantissa and scale of a finite value.
    #[inline]
    pub fn parts(self) -> Option<(i128, u8)> {
        self.is_finite().then_some((self.mantissa, self.scale))
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        i32::from(self.scale) <= MAX_SCALE
    }

    pub fn is_infinite(self) -> bool {
        self.scale == Self::INFINITY.scale || self.scale == Self::NEG_INFINITY.scale
    }

    pub fn is_nan(self) -> bool {
        !self.is_finite() && !self.is_infinite()
    }

    pub fn is_zero(self) -> bool {
        self.is_finite() && self.mantissa == 0
    }

    pub fn is_negative(self) -> bool {
        self.mantissa < 0 || self.scale == Self::NEG_INFINITY.scale
    }

    pub fn abs(self) -> Self {
        if self.is_negative() { -self } else { self }
    }

    /// Keeps 15 significant digits, as PostgreSQL's cast does.
    pub fn from_f64(value: f64) -> Result<Self> {
        Self::parse(&format!("{value:.14e}")).map(Self::trim_scale)
    }

    /// Keeps 6 significant digits, as PostgreSQL's cast does.
    pub fn from_f32(value: f32) -> Result<Self> {
        Self::parse(&format!("{value:.5e}")).map(Self::trim_scale)
    }

    pub fn to_f64(self) -> f64 {
        // Both operands are exact, so the quotient is correctly rounded.
        if self.scale <= 18 && self.mantissa.unsigned_abs() < 1 << 53 {
            return self.mantissa as i64 as f64 / POWERS[usize::from(self.scale)] as i64 as f64;
        }
        self.to_string().parse().unwrap_or(f64::NAN)
    }

    pub fn to_i64(self) -> Result<i64> {
        if !self.is_finite() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot convert {} to bigint", if self.is_nan() { "NaN" } else { "infinity" });
        }
        i64::try_from(drop_digits(self.mantissa, self.scale.into(), true))
            .map_err(|_| error!(NUMERIC_VALUE_OUT_OF_RANGE, "bigint out of range"))
    }

    /// Without trailing zeros in the fraction.
    pub fn trim_scale(mut self) -> Self {
        while self.is_finite() && self.scale > 0 && self.mantissa % 10 == 0 {
            self = Self { mantissa: self.mantissa / 10, scale: self.scale - 1 };
        }
        self
    }

    #[inline]
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_short(text.as_bytes()).map_or_else(|| Self::parse_any(text), Ok)
    }

    /// Plain decimals that fit a machine word.
    #[inline]
    fn parse_short(text: &[u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        if unsigned.len() > 18 || !unsigned.first()?.is_ascii_digit() {
            return None;
        }
        let (mut mantissa, mut scale) = (0i64, None);
        for (at, &byte) in unsigned.iter().enumerate() {
            match byte {
                b'0'..=b'9' => mantissa = mantissa * 10 + i64::from(byte - b'0'),
                b'.' if scale.is_none() => scale = Some((unsigned.len() - at - 1) as u8),
                _ => return None,
            }
        }
        let mantissa = if unsigned.len() < text.len() { -mantissa } else { mantissa };
        Some(Self { mantissa: mantissa.into(), scale: scale.unwrap_or(0) })
    }

    fn parse_any(text: &str) -> Result<Self> {
        let invalid = || error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type numeric: \"{text}\"");
        let trimmed = text.trim_ascii();
        let is_negative = trimmed.starts_with('-');
        let unsigned = trimmed.strip_prefix(['-', '+']).unwrap_or(trimmed);
        if trimmed.eq_ignore_ascii_case("nan") {
            return Ok(Self::NAN);
        }
        if unsigned.eq_ignore_ascii_case("inf") || unsigned.eq_ignore_ascii_case("infinity") {
            return Ok(Self::infinity(is_negative));
        }
        let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent: i64 = exponent.parse().map_err(|_| invalid())?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let all = || whole.bytes().chain(fraction.bytes());
        if all().next().is_none() || !all().all(|byte| byte.is_ascii_digit()) {
            return Err(invalid());
        }
        let mut significant = all().skip_while(|&byte| byte == b'0');
        let mantissa = significant.by_ref().take(70).fold(i256::ZERO, |sum, byte| {
            sum.wrapping_mul(i256::from_i128(10)).wrapping_add(i256::from_i128((byte - b'0').into()))
        });
        let scale = (fraction.len() as i64 - significant.count() as i64).saturating_sub(exponent).clamp(-1000, 1000);
        Self::from_wide(if is_negative { mantissa.wrapping_neg() } else { mantissa }, scale as i32)
    }

    /// Appends the text form.
    pub fn write(self, out: &mut Vec<u8>) {
        if self.is_negative() {
            out.push(b'-');
        }
        if !self.is_finite() {
            return out.extend_from_slice(if self.is_nan() { b"NaN" } else { b"Infinity" });
        }
        let mut buffer = itoa::Buffer::new();
        let magnitude = self.mantissa.unsigned_abs();
        let text = match u64::try_from(magnitude) {
            Ok(small) => buffer.format(small),
            Err(_) => buffer.format(magnitude),
        };
        let scale = usize::from(self.scale);
        let (whole, fraction) = text.as_bytes().split_at(text.len().saturating_sub(scale));
        out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
        if scale > 0 {
            out.push(b'.');
            out.resize(out.len() + scale - fraction.len(), b'0');
            out.extend_from_slice(fraction);
        }
    }

    #[inline]
    pub fn checked_add(self, other: Self) -> Result<Self> {
        if self.scale == other.scale
            && self.is_finite()
            && let Some(mantissa) = self.mantissa.checked_add(other.mantissa).filter(|m| m.unsigned_abs() < LIMIT)
        {
            return Ok(Self { mantissa, scale: self.scale });
        }
        self.add_rescaling(other)
    }

    fn add_rescaling(self, other: Self) -> Result<Self> {
        if !self.is_finite() || !other.is_finite() {
            return Self::from_f64(self.to_f64() + other.to_f64());
        }
        let (coarse, fine) = if self.scale <= other.scale { (self, other) } else { (other, self) };
        let gap = i32::from(fine.scale - coarse.scale);
        if coarse.mantissa == 0 {
            return Ok(fine);
        }
        if digits(coarse.mantissa) + gap < MAX_DIGITS && fine.mantissa.unsigned_abs() < LIMIT / 10 {
            return Ok(Self { mantissa: coarse.mantissa * POWERS[gap as usize] + fine.mantissa, scale: fine.scale });
        }
        let shift = gap.min(2 * MAX_DIGITS - digits(coarse.mantissa));
        let addend = i256::from_i128(drop_digits(fine.mantissa, gap - shift, true));
        let sum = i256::from_i128(coarse.mantissa).wrapping_mul(wide_power(shift)).wrapping_add(addend);
        Self::from_wide(sum, i32::from(coarse.scale) + shift)
    }

    #[inline]
    pub fn checked_sub(self, other: Self) -> Result<Self> {
        self.checked_add(-other)
    }

    #[inline]
    pub fn checked_mul(self, other: Self) -> Result<Self> {
        let scale = i32::from(self.scale) + i32::from(other.scale);
        // The product of two machine words is below 10^38.
        if let (Ok(a), Ok(b), ..=MAX_SCALE) = (i64::try_from(self.mantissa), i64::try_from(other.mantissa), scale) {
            return Ok(Self { mantissa: i128::from(a) * i128::from(b), scale: scale as u8 });
        }
        if !self.is_finite() || !other.is_finite() {
            return Self::from_f64(self.to_f64() * other.to_f64());
        }
        Self::from_wide(i256::from_i128(self.mantissa).wrapping_mul(i256::from_i128(other.mantissa)), scale)
    }

    /// The position and value of the first digit in base 10000, from which PostgreSQL picks a quotient's scale.
    fn leading_group(self) -> (i32, i128) {
        if self.mantissa == 0 {
            return (0, 0);
        }
        let weight = (digits(self.mantissa) - i32::from(self.scale) - 1).div_euclid(4);
        let below = weight * 4 + i32::from(self.scale);
        let (magnitude, unit) = (self.mantissa.abs(), POWERS[below.unsigned_abs() as usize]);
        (weight, if below < 0 { magnitude * unit } else { magnitude / unit })
    }

    pub fn checked_div(self, other: Self) -> Result<Self> {
        if other.is_zero() && !self.is_nan() {
            return Err(division_by_zero());
        }
        if !self.is_finite() || !other.is_finite() {
            return Self::from_f64(self.to_f64() / other.to_f64());
        }
        let ((weight, first), (other_weight, other_first)) = (self.leading_group(), other.leading_group());
        let weight = weight - other_weight - i32::from(first <= other_first);
        let wanted = (16 - weight * 4).max(self.scale.max(other.scale).into()).min(MAX_SCALE);
        if self.mantissa == 0 {
            return Ok(Self { mantissa: 0, scale: wanted as u8 });
        }
        let unshifted = i32::from(self.scale) - i32::from(other.scale);
        let room = MAX_DIGITS - digits(self.mantissa) + digits(other.mantissa);
        for shift in (0..=(wanted - unshifted).min(room)).rev() {
            let dividend = i256::from_i128(self.mantissa).wrapping_mul(wide_power(shift));
            let quotient = divide_rounding(dividend, i256::from_i128(other.mantissa)).to_i128();
            let scale = u8::try_from(unshifted + shift).map_err(|_| overflow())?;
            if let Some(mantissa) = quotient.filter(|m| m.unsigned_abs() < LIMIT) {
                return Ok(Self { mantissa, scale });
            }
        }
        Err(overflow())
    }

    pub fn checked_rem(self, other: Self) -> Result<Self> {
        if other.is_zero() && !self.is_nan() {
            return Err(division_by_zero());
        }
        if !self.is_finite() || other.is_nan() {
            return Ok(Self::NAN);
        }
        if other.is_infinite() {
            return Ok(self);
        }
        let gap = i32::from(self.scale) - i32::from(other.scale);
        let divisor = i256::from_i128(other.mantissa).wrapping_mul(wide_power(gap.clamp(0, MAX_DIGITS)));
        let mut rest = i256::from_i128(self.mantissa).wrapping_rem(divisor);
        for _ in gap..0 {
            rest = rest.wrapping_mul(i256::from_i128(10)).wrapping_rem(divisor);
        }
        Self::from_wide(rest, self.scale.max(other.scale).into())
    }

    /// To `scale` fraction digits, which may be negative; halves go away from zero.
    pub fn round(self, scale: i32) -> Result<Self> {
        self.rescale(scale, true)
    }

    pub fn trunc(self, scale: i32) -> Result<Self> {
        self.rescale(scale, false)
    }

    fn rescale(self, scale: i32, rounds: bool) -> Result<Self> {
        let scale = scale.clamp(-1000, MAX_SCALE);
        let added = scale - i32::from(self.scale);
        if !self.is_finite() || added == 0 {
            Ok(self)
        } else if self.mantissa == 0 {
            Ok(Self { mantissa: 0, scale: scale.max(0) as u8 })
        } else if added > 0 {
            let added = added.min(MAX_DIGITS - digits(self.mantissa));
            Ok(Self { mantissa: self.mantissa * POWERS[added as usize], scale: self.scale + added as u8 })
        } else if scale >= 0 {
            Ok(Self { mantissa: drop_digits(self.mantissa, -added, rounds), scale: scale as u8 })
        } else {
            Self::from_wide(i256::from_i128(drop_digits(self.mantissa, -added, rounds)), scale)
        }
    }

    /// As a value of `numeric(precision, scale)`.
    #[inline]
    pub fn fit(self, precision: u16, scale: i16) -> Result<Self> {
        let rounded = if i16::from(self.scale) == scale { self } else { self.round(scale.into())? };
        let whole = i32::from(precision) - i32::from(scale);
        let limit = POWERS.get((whole + i32::from(rounded.scale)).max(0) as usize);
        if !self.is_infinite() && limit.is_none_or(|&limit| rounded.mantissa.abs() < limit) {
            return Ok(rounded);
        }
        let rule = match whole {
            _ if self.is_infinite() => "cannot hold an infinite value".to_owned(),
            0 => "must round to an absolute value less than 1".to_owned(),
            _ => format!("must round to an absolute value less than 10^{whole}"),
        };
        Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "numeric field overflow")
            .with_detail(format!("A field with precision {precision}, scale {scale} {rule}.")))
    }

    /// Sign and exponent, then all 38 digits: pairs sort as their values do, and equal values have equal pairs.
    #[inline]
    pub(crate) fn sort_key(self) -> (u16, u128) {
        const ZERO: i32 = 0x8000;
        if !self.is_finite() {
            return (if self.is_negative() { 0 } else { u16::MAX - u16::from(self.is_infinite()) }, 0);
        }
        let count = digits(self.mantissa);
        let exponent = 0x1000 + count - i32::from(self.scale);
        let aligned = self.mantissa.unsigned_abs() * POWERS[(MAX_DIGITS - count) as usize] as u128;
        match self.mantissa.cmp(&0) {
            Ordering::Less => ((ZERO - exponent) as u16, !aligned),
            Ordering::Equal => (ZERO as u16, 0),
            Ordering::Greater => ((ZERO + exponent) as u16, aligned),
        }
    }
}

impl std::ops::Neg for Numeric {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        if self.is_infinite() { Self::infinity(!self.is_negative()) } else { Self { mantissa: -self.mantissa, ..self } }
    }
}

impl From<i64> for Numeric {
    #[inline]
    fn from(value: i64) -> Self {
        Self { mantissa: value.into(), scale: 0 }
    }
}

impl Ord for Numeric {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if self.scale == other.scale {
            self.mantissa.cmp(&other.mantissa)
        } else {
            self.sort_key().cmp(&other.sort_key())
        }
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}

impl Hash for Numeric {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sort_key().hash(state);
    }
}

impl fmt::Display for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Numeric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Numeric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Numeric {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
