//! Dates, times, intervals and time zones: their arithmetic, and how they are written.
//!
//! A date counts days, and a timestamp microseconds, from 1970 in the proleptic Gregorian calendar. The least and
//! greatest integers are the infinities, which arithmetic leaves as they are.

mod abbreviations;
mod calendar;
mod interval;
mod output;
mod style;
mod unit;
mod zone;

use std::time::{SystemTime, UNIX_EPOCH};

pub(crate) use abbreviations::abbreviated_offset;
pub use calendar::{Clock, Date, MONTH_NAMES, WEEKDAY_NAMES, days_in_month, iso_week, iso_week_start, weekday};
pub use interval::Interval;
pub(crate) use output::{write_date, write_interval, write_offset, write_time, write_timestamp};
pub use style::{DateOrder, DateOutput, DateStyle};
pub use unit::Unit;
pub use zone::{Zone, zone_data_version};

use crate::{Error, Micros, Result, error};

pub const SECOND: Micros = 1_000_000;
pub const MINUTE: Micros = 60 * SECOND;
pub const HOUR: Micros = 60 * MINUTE;
pub const DAY: Micros = 24 * HOUR;

/// 2000-01-01, from which PostgreSQL's binary forms count.
pub const POSTGRES_EPOCH_DAYS: i32 = 10_957;
/// 4714-11-24 BC, day 0 of the Julian period and the first date there is.
pub const FIRST_DAY: i64 = -2_440_588;
/// 5874897-12-31.
const LAST_DAY: i64 = 2_145_042_905;
/// A few days short of the integer's end, so that moving to a zone or to the start of a day cannot overflow.
const LAST_TIMESTAMP: Micros = Micros::MAX - 10 * DAY;

/// The system clock.
pub fn now() -> Micros {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_micros() as Micros)
}

#[inline]
pub fn is_finite(timestamp: Micros) -> bool {
    timestamp != Micros::MIN && timestamp != Micros::MAX
}

#[inline]
pub fn is_finite_date(days: i32) -> bool {
    days != i32::MIN && days != i32::MAX
}

#[cold]
pub fn out_of_range(what: &str) -> Error {
    error!(DATETIME_FIELD_OVERFLOW, "{what} out of range")
}

/// `micros`, if it is a finite timestamp.
#[inline]
pub fn checked_timestamp(micros: i128) -> Result<Micros> {
    let is_valid = (i128::from(FIRST_DAY * DAY)..=i128::from(LAST_TIMESTAMP)).contains(&micros);
    if is_valid { Ok(micros as Micros) } else { Err(out_of_range("timestamp")) }
}

/// `days`, if it is a finite date.
#[inline]
pub fn checked_date(days: i64) -> Result<i32> {
    if (FIRST_DAY..=LAST_DAY).contains(&days) { Ok(days as i32) } else { Err(out_of_range("date")) }
}

/// The timestamp that is `time` after the start of a day.
#[inline]
pub fn join(days: i64, time: Micros) -> Result<Micros> {
    checked_timestamp(i128::from(days) * i128::from(DAY) + i128::from(time))
}

/// A finite timestamp's day and time of day.
#[inline]
pub fn split(timestamp: Micros) -> (i64, Micros) {
    (timestamp.div_euclid(DAY), timestamp.rem_euclid(DAY))
}

#[inline]
pub fn date_to_timestamp(days: i32) -> Result<Micros> {
    match days {
        i32::MIN => Ok(Micros::MIN),
        i32::MAX => Ok(Micros::MAX),
        _ => join(days.into(), 0).map_err(|_| error!(DATETIME_FIELD_OVERFLOW, "date out of range for timestamp")),
    }
}

#[inline]
pub fn timestamp_to_date(timestamp: Micros) -> i32 {
    match timestamp {
        Micros::MIN => i32::MIN,
        Micros::MAX => i32::MAX,
        _ => split(timestamp).0 as i32,
    }
}

/// Rounds a time or a duration to `digits` of a second, halves away from zero.
pub fn round_micros(micros: Micros, digits: u8) -> Micros {
    let unit = 10i64.pow(6u32.saturating_sub(digits.into()));
    micros.saturating_add(unit / 2 * micros.signum()) / unit * unit
}

/// Rounds a timestamp to `digits` of a second. As in PostgreSQL, halves go away from the year 2000.
pub fn round_timestamp(timestamp: Micros, digits: u8) -> Micros {
    let origin = i64::from(POSTGRES_EPOCH_DAYS) * DAY;
    if is_finite(timestamp) {
        round_micros(timestamp.saturating_sub(origin), digits).saturating_add(origin)
    } else {
        timestamp
    }
}

/// Adds months, then days, then the rest. With a zone, months and days move along that zone's calendar.
#[inline]
pub fn add_interval(mut timestamp: Micros, interval: Interval, zone: Option<&Zone>) -> Result<Micros> {
    if !is_finite(timestamp) {
        return Ok(timestamp);
    }
    let local = |timestamp| split(zone.map_or(timestamp, |zone| zone.to_local(timestamp)));
    let absolute = |days, time| join(days, time).map(|local| zone.map_or(local, |zone| zone.to_utc(local)));
    if interval.months != 0 {
        let (days, time) = local(timestamp);
        timestamp = absolute(Date::from_days(days).add_months(interval.months).days(), time)?;
    }
    if interval.days != 0 {
        let (days, time) = local(timestamp);
        timestamp = absolute(days + i64::from(interval.days), time)?;
    }
    checked_timestamp(i128::from(timestamp) + i128::from(interval.micros))
}

/// `later - earlier`, in days of 24 hours and less than a day more.
#[inline]
pub fn difference(later: Micros, earlier: Micros) -> Result<Interval> {
    if !is_finite(later) || !is_finite(earlier) {
        return Err(error!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite timestamps"));
    }
    let micros = later.checked_sub(earlier).ok_or_else(|| out_of_range("interval"))?;
    Ok(Interval { months: 0, days: (micros / DAY) as i32, micros: micros % DAY })
}
