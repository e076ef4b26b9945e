//! A span of time in months, days and microseconds, which are kept apart because months and days vary in length.

use std::fmt;

use arrow::datatypes::IntervalMonthDayNano;
use serde::{Deserialize, Serialize};

use super::{DAY, SECOND, out_of_range, write_interval};
use crate::{Micros, Result, bail};

/// Equality is by representation. SQL compares [`Interval::span`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    pub const ZERO: Self = Self::from_micros(0);

    pub const fn from_micros(micros: Micros) -> Self {
        Self { months: 0, days: 0, micros }
    }

    /// The interval with these fields, if each fits.
    #[inline]
    pub fn checked(months: i128, days: i128, micros: i128) -> Result<Self> {
        match (months.try_into(), days.try_into(), micros.try_into()) {
            (Ok(months), Ok(days), Ok(micros)) => Ok(Self { months, days, micros }),
            _ => Err(out_of_range("interval")),
        }
    }

    #[inline]
    fn wide(self) -> [i128; 3] {
        [self.months.into(), self.days.into(), self.micros.into()]
    }

    /// In microseconds, with months of 30 days and days of 24 hours.
    #[inline]
    pub fn span(self) -> i128 {
        let [months, days, micros] = self.wide();
        (months * 30 + days) * i128::from(DAY) + micros
    }

    #[inline]
    pub fn checked_add(self, other: Self) -> Result<Self> {
        let (a, b) = (self.wide(), other.wide());
        Self::checked(a[0] + b[0], a[1] + b[1], a[2] + b[2])
    }

    #[inline]
    pub fn checked_sub(self, other: Self) -> Result<Self> {
        let (a, b) = (self.wide(), other.wide());
        Self::checked(a[0] - b[0], a[1] - b[1], a[2] - b[2])
    }

    #[inline]
    pub fn checked_neg(self) -> Result<Self> {
        Self::ZERO.checked_sub(self)
    }

    pub fn mul_f64(self, factor: f64) -> Result<Self> {
        self.scale(|field| field * factor)
    }

    pub fn div_f64(self, divisor: f64) -> Result<Self> {
        if divisor == 0.0 {
            bail!(DIVISION_BY_ZERO, "division by zero");
        }
        self.scale(|field| field / divisor)
    }

    /// Fractions spill down, from months to days to time, and nothing carries up.
    fn scale(self, apply: impl Fn(f64) -> f64) -> Result<Self> {
        let six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let (months, days) = (apply(self.months.into()), apply(self.days.into()));
        let spilled_days = six_places(months.fract() * 30.0);
        let seconds = six_places((days.fract() + spilled_days.fract()) * 86_400.0);
        let whole_days = (seconds / 86_400.0).trunc();
        let micros = apply(self.micros as f64) + (seconds - whole_days * 86_400.0) * SECOND as f64;
        if !micros.is_finite() {
            return Err(out_of_range("interval"));
        }
        let days = days.trunc() + spilled_days.trunc() + whole_days;
        Self::checked(months as i128, days as i128, micros.round_ties_even() as i128)
    }
}

impl From<IntervalMonthDayNano> for Interval {
    #[inline]
    fn from(value: IntervalMonthDayNano) -> Self {
        Self { months: value.months, days: value.days, micros: value.nanoseconds }
    }
}

impl From<Interval> for IntervalMonthDayNano {
    #[inline]
    fn from(value: Interval) -> Self {
        Self::new(value.months, value.days, value.micros)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        write_interval(*self, &mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}
