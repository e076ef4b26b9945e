//! `to_char` of timestamps and intervals.

use arrow::array::ArrayRef;
use freshet_types::time::{self, Clock, Date, FIRST_DAY, MONTH_NAMES, SECOND, WEEKDAY_NAMES, Zone};
use freshet_types::{Interval, Micros, Result, error};

use super::picture::{self, Case, Code, Part, Pattern, ROMAN_MONTHS};
use super::{Parsed, zone_of};
use crate::kernel::{strict_rows, write_rows};
use crate::params::{INTERVAL, TEXT, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_char", &[TIMESTAMP, TEXT], TEXT, timestamps),
    Function::new("to_char", &[TIMESTAMPTZ, TEXT], TEXT, timestamps).stable(),
    Function::new("to_char", &[INTERVAL, TEXT], TEXT, intervals),
];

fn timestamps(call: &Call) -> Result<ArrayRef> {
    let (times, zone) = (call.reader::<Micros>(0)?, zone_of(call, 0));
    let local = |row| {
        Some(times.get(row)).filter(|&at| time::is_finite(at)).map(|at| zone.map_or(at, |zone| zone.to_local(at)))
    };
    let grain = call.constant::<&str>(1).filter(|_| call.rows > 1).and_then(grain);
    let mut span = 0..0;
    let is_as_before = |row| {
        let (Some(grain), Some(local)) = (grain, local(row)) else { return false };
        span.contains(&local) || {
            let start = local - local.rem_euclid(grain);
            span = start..start.saturating_add(grain);
            false
        }
    };
    format(call, is_as_before, |row| {
        let (days, time) = time::split(local(row)?);
        Some(Moment {
            date: Date::from_days(days),
            days: Some(days),
            time,
            zone: zone.map(|zone| (zone, times.get(row))),
        })
    })
}

/// For how long a template gives the same text, unless it shows fractions or the zone.
fn grain(template: &str) -> Option<Micros> {
    let grain = |part: &Part| match part {
        Part::Pattern(pattern) => match pattern.code {
            Code::Fraction(_) | Code::ZoneName | Code::Offset | Code::OffsetHour | Code::OffsetMinute => None,
            Code::Second | Code::SecondOfDay => Some(SECOND),
            Code::Minute => Some(time::MINUTE),
            Code::Hour24 | Code::Hour12 | Code::Meridiem { .. } => Some(time::HOUR),
            _ => Some(time::DAY),
        },
        Part::Literal(_) => Some(time::DAY),
    };
    picture::parse(template).iter().map(grain).min().flatten()
}

fn intervals(call: &Call) -> Result<ArrayRef> {
    let spans = call.reader::<Interval>(0)?;
    format(
        call,
        |_| false,
        |row| {
            let Interval { months, days, micros } = spans.get(row);
            let date = Date { year: (months / 12).into(), month: (months % 12).into(), day: days.into() };
            Some(Moment { date, days: None, time: micros, zone: None })
        },
    )
}

/// The result is NULL for an infinite time and for an empty template. `is_as_before` may say that a row has the text of the last
/// that had one.
fn format<'a>(
    call: &Call,
    mut is_as_before: impl FnMut(usize) -> bool,
    moment: impl Fn(usize) -> Option<Moment<'a>>,
) -> Result<ArrayRef> {
    let pictures = Parsed::new(call, 1, |text| Ok(picture::parse(text)))?;
    let mut has_nulls = false;
    let write = |row, out: &mut Vec<u8>| -> Result<bool> {
        let Some(moment) = moment(row).filter(|_| !pictures.texts.get(row).is_empty()) else { return Ok(false) };
        for part in pictures.get(row)?.iter() {
            match part {
                Part::Pattern(pattern) => moment.write(pattern, out)?,
                Part::Literal(c) if c.is_ascii() => out.push(*c as u8),
                Part::Literal(c) => out.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        Ok(true)
    };
    let mut last = 0..0;
    let texts = write_rows(call, true, |row, out| {
        let start = out.len();
        if is_as_before(row) {
            out.extend_from_within(last.clone());
        } else {
            has_nulls |= !write(row, out)?;
            last = start..out.len();
        }
        Ok(())
    })?;
    if !has_nulls {
        return Ok(texts);
    }
    strict_rows(call, |row| {
        let mut text = Vec::new();
        Ok(write(row, &mut text)?.then_some(text))
    })
}

struct Moment<'a> {
    date: Date,
    /// `None` for an interval, which has no place in the calendar.
    days: Option<i64>,
    time: Micros,
    zone: Option<(&'a Zone, Micros)>,
}

fn write_word(word: &str, case: Case, width: usize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(word.as_bytes());
    match case {
        Case::Upper => out[start..].make_ascii_uppercase(),
        Case::Lower => out[start..].make_ascii_lowercase(),
        Case::Capitalised => {}
    }
    out.resize(out.len().max(start + width), b' ');
}

#[inline]
fn write_number(value: i64, width: usize, out: &mut Vec<u8>) {
    out.extend((value < 0).then_some(b'-'));
    let mut digits = [b'0'; 20];
    let (mut rest, mut start) = (value.unsigned_abs(), digits.len());
    while rest > 0 {
        start -= 1;
        digits[start] += (rest % 10) as u8;
        rest /= 10;
    }
    out.extend_from_slice(&digits[start.min(digits.len() - width.max(1))..]);
}

fn ordinal_suffix(value: i64) -> &'static str {
    match (value.abs() / 10 % 10, value.abs() % 10) {
        (1, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

impl Moment<'_> {
    fn days(&self) -> Result<i64> {
        self.days.ok_or_else(|| {
            error!(INVALID_DATETIME_FORMAT, "invalid format specification for an interval value")
                .with_hint("Intervals are not tied to specific calendar dates.")
        })
    }

    fn offset(&self) -> Result<i32> {
        self.days().map(|_| self.zone.map_or(0, |(zone, at)| zone.offset_at(at)))
    }

    fn write(&self, pattern: &Pattern, out: &mut Vec<u8>) -> Result<()> {
        let padded = |width: usize| if pattern.is_padded { width } else { 0 };
        let mut word = |word: &str, width| {
            write_word(word, pattern.case, padded(width), out);
            Ok(())
        };
        let name = |name: &'static str, is_short| if is_short { (&name[..3], 0) } else { (name, 9) };
        let Moment { date, time, .. } = *self;
        let clock = Clock::of(time);
        let written = |year| if self.days.is_some() { Date::new_year(year).era_year() } else { year };
        let last_digits = |year, digits: u8| match digits {
            4 => (written(year), padded(4)),
            _ => (written(year) % 10i64.pow(digits.into()), padded(digits.into())),
        };
        let day_of_year =
            || if self.days.is_some() { date.day_of_year() } else { (date.year * 12 + date.month) * 30 + date.day };
        let (value, width) = match pattern.code {
            Code::Exact => return Ok(()),
            Code::Meridiem { has_dots } => {
                return word(
                    [["AM", "PM"], ["A.M.", "P.M."]][usize::from(has_dots)][usize::from(clock.hour % 24 >= 12)],
                    0,
                );
            }
            Code::Era { has_dots } => {
                self.days()?;
                return word([["AD", "BC"], ["A.D.", "B.C."]][usize::from(has_dots)][usize::from(date.year <= 0)], 0);
            }
            Code::MonthName { is_short } => {
                let (name, width) = self.days().map(|_| name(MONTH_NAMES[date.month as usize - 1], is_short))?;
                return word(name, width);
            }
            Code::DayName { is_short } => {
                let (name, width) = name(WEEKDAY_NAMES[time::weekday(self.days()?) as usize], is_short);
                return word(name, width);
            }
            Code::RomanMonth | Code::Quarter if date.month == 0 => return Ok(()),
            Code::RomanMonth => {
                return word(ROMAN_MONTHS[(date.month - i64::from(date.month > 0)).rem_euclid(12) as usize], 4);
            }
            Code::ZoneName => {
                self.days()?;
                return word(&self.zone.map(|(zone, at)| zone.abbreviation_at(at)).unwrap_or_default(), 0);
            }
            Code::Offset | Code::OffsetHour => {
                let (is_west, minutes) = (self.offset()? < 0, i64::from(self.offset()?).abs() / 60);
                out.push(if is_west { b'-' } else { b'+' });
                if pattern.code == Code::OffsetHour || minutes % 60 == 0 {
                    (minutes / 60, if pattern.code == Code::Offset { padded(2) } else { 2 })
                } else {
                    write_number(minutes / 60, padded(2), out);
                    out.push(b':');
                    (minutes % 60, 2)
                }
            }
            Code::OffsetMinute => (i64::from(self.offset()?).abs() / 60 % 60, 2),
            Code::Hour24 => (clock.hour, padded(2)),
            Code::Hour12 => (if clock.hour % 12 == 0 { 12 } else { clock.hour % 12 }, padded(2)),
            Code::Minute => (clock.minute, padded(2)),
            Code::Second => (clock.second, padded(2)),
            Code::Fraction(digits) => (clock.micro / 10i64.pow(6 - u32::from(digits)), digits.into()),
            Code::SecondOfDay => (time / SECOND, 0),
            Code::Year(digits) => last_digits(date.year, digits),
            Code::IsoYear(digits) => last_digits(time::iso_week(self.days()?).0, digits),
            Code::YearWithComma => {
                write_number(written(date.year) / 1000, 0, out);
                out.push(b',');
                (written(date.year) % 1000, 3)
            }
            Code::Century if self.days.is_none() => (date.year / 100, padded(2)),
            Code::Century => (if date.year > 0 { (date.year + 99) / 100 } else { date.year / 100 - 1 }, padded(2)),
            Code::Quarter => ((date.month - 1) / 3 + 1, 0),
            Code::Month => (date.month, padded(2)),
            Code::DayOfYear => (day_of_year(), padded(3)),
            Code::IsoDayOfYear => {
                (self.days()? - time::iso_week_start(time::iso_week(self.days()?).0, 1) + 1, padded(3))
            }
            Code::DayOfMonth => (date.day, padded(if date.day < 0 { 1 } else { 2 })),
            Code::DayOfWeek => (time::weekday(self.days()?) + 1, 0),
            Code::IsoDayOfWeek => (time::weekday(self.days()? - 1) + 1, 0),
            Code::WeekOfMonth => ((date.day - 1) / 7 + 1, 0),
            Code::WeekOfYear => ((day_of_year() - 1) / 7 + 1, padded(2)),
            Code::IsoWeek => (time::iso_week(self.days()?).1, padded(2)),
            Code::Julian => (self.days()? - FIRST_DAY, 0),
        };
        write_number(value, width, out);
        if let Some(case) = pattern.ordinal {
            write_word(ordinal_suffix(value), case, 0, out);
        }
        Ok(())
    }
}
