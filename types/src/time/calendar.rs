//! The proleptic Gregorian calendar, in which year 0 is 1 BC, and the fields of a clock.

use super::{HOUR, MINUTE, SECOND};
use crate::Micros;

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub const WEEKDAY_NAMES: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The calendar repeats every 400 years.
pub(super) const CYCLE_DAYS: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Years that start in March have their leap day last.
const MARCH_EPOCH: i64 = 719_468;

/// A year's magnitude stays below 2^40, so that no arithmetic here overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Date {
    #[inline]
    pub fn from_days(days: i64) -> Self {
        let (cycle, day) = ((days + MARCH_EPOCH).div_euclid(CYCLE_DAYS), (days + MARCH_EPOCH).rem_euclid(CYCLE_DAYS));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        Self {
            year: cycle * 400 + year + month / 10,
            month: (month + 2) % 12 + 1,
            day: day - (153 * month + 2) / 5 + 1,
        }
    }

    /// Days since 1970.
    #[inline]
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (cycle, year) = (year.div_euclid(400), year.rem_euclid(400));
        let day = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        cycle * CYCLE_DAYS + year * 365 + year / 4 - year / 100 + day - MARCH_EPOCH
    }

    pub fn new_year(year: i64) -> Self {
        Self { year, month: 1, day: 1 }
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month) && (1..=days_in_month(self.year, self.month)).contains(&self.day)
    }

    /// From 1.
    pub fn day_of_year(self) -> i64 {
        self.days() - Self::new_year(self.year).days() + 1
    }

    /// The year as it is written, counted back from 1 BC if it is before 1.
    pub fn era_year(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }

    /// A day that the new month lacks becomes its last.
    pub fn add_months(self, months: i32) -> Self {
        let months = self.year * 12 + self.month - 1 + i64::from(months);
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        Self { year, month, day: self.day.min(days_in_month(year, month)) }
    }
}

#[inline]
pub fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// 0 is Sunday.
pub fn weekday(days: i64) -> i64 {
    (days + 4).rem_euclid(7)
}

/// The ISO 8601 year and week of a day: those of its week's Thursday.
pub fn iso_week(days: i64) -> (i64, i64) {
    let thursday = Date::from_days(days - weekday(days - 1) + 3);
    (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
}

/// The Monday of an ISO 8601 week.
pub fn iso_week_start(year: i64, week: i64) -> i64 {
    let fourth = Date { year, month: 1, day: 4 }.days();
    fourth - weekday(fourth - 1) + (week - 1) * 7
}

/// A time of day, or a duration, whose fields all have its sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub micro: i64,
}

impl Clock {
    #[inline]
    pub fn of(time: Micros) -> Self {
        Self { hour: time / HOUR, minute: time / MINUTE % 60, second: time / SECOND % 60, micro: time % SECOND }
    }
}
