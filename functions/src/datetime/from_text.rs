//! `to_timestamp` and `to_date`: reads a time by a template, as leniently about spaces and separators as PostgreSQL.

use arrow::array::ArrayRef;
use freshet_types::time::{self, Date, FIRST_DAY, HOUR, MINUTE, MONTH_NAMES, SECOND, WEEKDAY_NAMES};
use freshet_types::{Error, Micros, Result, bail, error};

use super::Parsed;
use super::picture::{self, Code, Part, Pattern, ROMAN_MONTHS};
use crate::kernel::{Output, strict_rows};
use crate::params::{DATE, TEXT, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_timestamp", &[TEXT, TEXT], TIMESTAMPTZ, to_timestamp).stable(),
    Function::new("to_date", &[TEXT, TEXT], DATE, |c| read_rows(c, |days, _, _| time::checked_date(days))),
];

fn to_timestamp(call: &Call) -> Result<ArrayRef> {
    read_rows(call, |days, time, offset| match offset {
        Some(offset) => time::join(days, time - offset),
        None => time::join(days, time).map(|local| call.context.zone.to_utc(local)),
    })
}

fn read_rows<R: Output>(call: &Call, build: impl Fn(i64, Micros, Option<Micros>) -> Result<R>) -> Result<ArrayRef> {
    let (texts, pictures) = (call.reader::<&str>(0)?, Parsed::new(call, 1, |text| Ok(picture::parse(text)))?);
    strict_rows(call, |row| {
        let text = texts.get(row);
        let mut scan = Scan { rest: text, ..Scan::default() };
        scan.read(&pictures.get(row)?)?;
        let out_of_range = || error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\"");
        let (hours, minutes) = (scan.get(Slot::OffsetHour), scan.get(Slot::OffsetMinute));
        if hours.is_some_and(|hours| !(0..16).contains(&hours))
            || minutes.is_some_and(|minutes| !(0..60).contains(&minutes))
        {
            bail!(INVALID_TIME_ZONE_DISPLACEMENT, "time zone displacement out of range: \"{text}\"");
        }
        let offset = hours.or(minutes).map(|_| hours.unwrap_or(0) * HOUR + minutes.unwrap_or(0) * MINUTE);
        let offset = offset.map(|offset| if scan.is_west { -offset } else { offset });
        build(scan.days()?.ok_or_else(out_of_range)?, scan.time()?.ok_or_else(out_of_range)?, offset)
    })
}

#[derive(Clone, Copy)]
enum Slot {
    Hour,
    Minute,
    Second,
    Micro,
    SecondOfDay,
    IsPm,
    IsBc,
    Year,
    Century,
    Month,
    Day,
    DayOfYear,
    /// 1 is Monday.
    Weekday,
    WeekOfMonth,
    Week,
    Julian,
    OffsetHour,
    OffsetMinute,
}

#[derive(Default)]
struct Scan<'a> {
    rest: &'a str,
    slots: [Option<i64>; Slot::OffsetMinute as usize + 1],
    is_exact: bool,
    is_12_hour: bool,
    is_iso: bool,
    is_gregorian: bool,
    has_short_year: bool,
    is_west: bool,
}

fn is_separator(c: char) -> bool {
    c == ' ' || c.is_ascii_punctuation()
}

fn invalid(value: &str, pattern: &Pattern, detail: &str) -> Error {
    error!(INVALID_DATETIME_FORMAT, "invalid value \"{value}\" for \"{}\"", pattern.name).with_detail(detail)
}

/// Whether a number may be followed at once by other digits, so that only its width can end it.
fn starts_with_digit(part: &Part) -> bool {
    use Code::{DayName, Era, Exact, Meridiem, MonthName, Offset, OffsetHour, RomanMonth, ZoneName};
    match part {
        Part::Literal(c) => c.is_ascii_digit(),
        Part::Pattern(pattern) => !matches!(
            pattern.code,
            DayName { .. }
                | Era { .. }
                | Exact
                | Meridiem { .. }
                | MonthName { .. }
                | Offset
                | OffsetHour
                | RomanMonth
                | ZoneName
        ),
    }
}

impl Scan<'_> {
    fn get(&self, slot: Slot) -> Option<i64> {
        self.slots[slot as usize]
    }

    fn skip_char(&mut self, test: impl Fn(char) -> bool) -> bool {
        self.rest.strip_prefix(test).map(|rest| self.rest = rest).is_some()
    }

    fn skip_spaces(&mut self) -> isize {
        let before = self.rest.len();
        if !self.is_exact {
            self.rest = self.rest.trim_ascii_start();
        }
        (before - self.rest.len()) as isize
    }

    fn read(&mut self, parts: &[Part]) -> Result<()> {
        // Characters skipped since the last field, less those that the template asked for.
        let mut surplus = 0;
        let whole = self.rest;
        for (n, part) in parts.iter().enumerate() {
            self.is_exact |= matches!(part, Part::Pattern(Pattern { code: Code::Exact, .. }));
            if n == 0 || matches!(part, Part::Pattern(_)) {
                surplus += self.skip_spaces();
            }
            match part {
                _ if self.rest.is_empty() => break,
                Part::Literal(c) if !self.is_exact && is_separator(*c) => {
                    surplus -= isize::from(!self.skip_char(is_separator))
                }
                Part::Literal(_) if !self.is_exact && surplus > 0 => surplus -= 1,
                Part::Literal(_) => _ = self.skip_char(|_| true),
                Part::Pattern(pattern) => {
                    if pattern.code == Code::OffsetHour {
                        // A minus sign may have been taken for a separator.
                        let was_minus = surplus > 0 && whole[..whole.len() - self.rest.len()].ends_with('-');
                        self.is_west = self.skip_char(|c| c == '-') || (!self.skip_char(|c| c == '+') && was_minus);
                    }
                    let is_tight = pattern.is_padded
                        && pattern.ordinal.is_none()
                        && parts.get(n + 1).is_some_and(starts_with_digit);
                    self.field(pattern, is_tight)?;
                    if pattern.ordinal.is_some() {
                        self.skip_char(|_| true);
                        self.skip_char(|_| true);
                    }
                    surplus = self.skip_spaces();
                }
            }
        }
        if self.is_iso && self.is_gregorian {
            return Err(error!(INVALID_DATETIME_FORMAT, "invalid combination of date conventions")
                .with_hint("Do not mix Gregorian and ISO week date conventions in a formatting template."));
        }
        Ok(())
    }

    /// The number, and how many characters it took.
    fn number(&mut self, pattern: &Pattern, width: usize, is_tight: bool) -> Result<(i64, usize)> {
        let text = self.rest.trim_ascii_start();
        let field = &text[..text.floor_char_boundary(width)];
        let sign = usize::from(text.starts_with(['+', '-']));
        let length = sign + text[sign..].bytes().take_while(u8::is_ascii_digit).count();
        if is_tight && text.len() < width {
            bail!(INVALID_DATETIME_FORMAT, "source string too short for \"{}\" formatting field", pattern.name);
        }
        if length == sign || (is_tight && length < width) {
            return Err(invalid(field, pattern, "Value must be an integer."));
        }
        let (digits, rest) = text.split_at(if is_tight { width } else { length });
        self.rest = rest;
        let Ok(value) = digits.parse::<i32>() else {
            bail!(DATETIME_FIELD_OVERFLOW, "value for \"{}\" in source string is out of range", pattern.name);
        };
        Ok((value.into(), digits.len()))
    }

    /// The position among `words` of the longest that comes next.
    fn word(&mut self, pattern: &Pattern, words: &[&str]) -> Result<i64> {
        let is_next = |word: &str| self.rest.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let Some((position, word)) =
            words.iter().enumerate().filter(|(_, word)| is_next(word)).max_by_key(|(_, word)| word.len())
        else {
            let found = self.rest.split_ascii_whitespace().next().unwrap_or("");
            return Err(invalid(
                found,
                pattern,
                "The given value did not match any of the allowed values for this field.",
            ));
        };
        self.rest = &self.rest[word.len()..];
        Ok(position as i64)
    }

    fn field(&mut self, pattern: &Pattern, is_tight: bool) -> Result<()> {
        use Code::{DayOfMonth, DayOfYear, IsoDayOfWeek, IsoDayOfYear, IsoWeek, IsoYear, Month, WeekOfYear, Year};
        self.is_iso |= matches!(pattern.code, IsoYear(_) | IsoWeek | IsoDayOfWeek | IsoDayOfYear);
        self.is_gregorian |=
            matches!(pattern.code, Year(_) | Month | Code::MonthName { .. } | DayOfMonth | DayOfYear | WeekOfYear);
        self.is_12_hour |= matches!(pattern.code, Code::Hour12 | Code::Meridiem { .. });
        let cut = |name: &'static str, is_short| if is_short { &name[..3] } else { name };
        let mut number = |width| self.number(pattern, width, is_tight).map(|(value, _)| value);
        let (slot, value) = match pattern.code {
            Code::Exact => return Ok(()),
            Code::Quarter => return number(1).map(|_| ()),
            Code::ZoneName | Code::Offset => {
                bail!(FEATURE_NOT_SUPPORTED, "formatting field \"{}\" is only supported in to_char", pattern.name);
            }
            Code::Hour24 | Code::Hour12 => (Slot::Hour, number(2)?),
            Code::Minute => (Slot::Minute, number(2)?),
            Code::Second => (Slot::Second, number(2)?),
            Code::SecondOfDay => (Slot::SecondOfDay, number(pattern.name.len())?),
            Code::Century => (Slot::Century, number(2)?),
            Month => (Slot::Month, number(2)?),
            DayOfMonth => (Slot::Day, number(2)?),
            DayOfYear | IsoDayOfYear => (Slot::DayOfYear, number(3)?),
            Code::DayOfWeek => (Slot::Weekday, (number(1)? + 5) % 7 + 1),
            IsoDayOfWeek => (Slot::Weekday, number(1)?),
            Code::WeekOfMonth => (Slot::WeekOfMonth, number(1)?),
            WeekOfYear | IsoWeek => (Slot::Week, number(2)?),
            Code::Julian => (Slot::Julian, number(1)?),
            Code::OffsetHour => (Slot::OffsetHour, number(2)?),
            Code::OffsetMinute => (Slot::OffsetMinute, number(2)?),
            Code::Fraction(digits) => {
                let is_free = pattern.name.starts_with('F');
                let (value, length) = self.number(pattern, digits.into(), is_tight)?;
                let places = length.min(if is_free { 6 } else { digits.into() });
                (Slot::Micro, time::round_micros(value * 10i64.pow(6 - places as u32), digits))
            }
            Year(digits) | IsoYear(digits) => {
                let (year, length) = self.number(pattern, digits.into(), is_tight)?;
                self.has_short_year = digits <= 2;
                (Slot::Year, if digits < 4 && length < 4 { near_2020(year) } else { year })
            }
            Code::YearWithComma => {
                let thousands = self.number(pattern, 1, false)?.0;
                self.skip_char(|c| c == ',');
                (Slot::Year, thousands * 1000 + self.number(pattern, 3, true)?.0)
            }
            Code::Meridiem { has_dots } => {
                (Slot::IsPm, self.word(pattern, if has_dots { &["a.m.", "p.m."] } else { &["am", "pm"] })?)
            }
            Code::Era { has_dots } => {
                (Slot::IsBc, self.word(pattern, if has_dots { &["a.d.", "b.c."] } else { &["ad", "bc"] })?)
            }
            Code::MonthName { is_short } => {
                (Slot::Month, self.word(pattern, &MONTH_NAMES.map(|name| cut(name, is_short)))? + 1)
            }
            Code::RomanMonth => (Slot::Month, self.word(pattern, &ROMAN_MONTHS)? + 1),
            Code::DayName { is_short } => {
                (Slot::Weekday, (self.word(pattern, &WEEKDAY_NAMES.map(|name| cut(name, is_short)))? + 6) % 7 + 1)
            }
        };
        if self.slots[slot as usize].replace(value).is_some_and(|earlier| earlier != value && earlier != 0) {
            bail!(INVALID_DATETIME_FORMAT, "conflicting values for \"{}\" field in formatting string", pattern.name);
        }
        Ok(())
    }

    /// `None` if a field is out of range. A field that reads 0 counts as absent.
    fn days(&self) -> Result<Option<i64>> {
        let given = |slot| self.get(slot).filter(|&value| value != 0);
        if let Some(julian) = given(Slot::Julian) {
            return Ok(Some(julian + FIRST_DAY));
        }
        let year = match (given(Slot::Year), given(Slot::Century)) {
            (Some(year), Some(century)) if self.has_short_year => (century - 1) * 100 + (year + 99) % 100 + 1,
            (None, Some(century)) => (century - 1) * 100 + 1,
            (year, _) => year.unwrap_or(0),
        };
        let year = if given(Slot::IsBc).is_some() { -year } else { year };
        let year = year + i64::from(year < 0);
        let week_start = |week: i64| (week - 1) * 7 + 1;
        let day = given(Slot::Day).or(given(Slot::WeekOfMonth).map(week_start));
        let day_of_year = given(Slot::DayOfYear).or(given(Slot::Week).map(week_start));
        Ok(match day_of_year.filter(|_| given(Slot::Month).is_none() || day.is_none()) {
            Some(_) if given(Slot::Year).is_none() && given(Slot::Century).is_none() => {
                bail!(INVALID_DATETIME_FORMAT, "cannot calculate day of year without year information");
            }
            Some(day) if self.is_iso => {
                let weekday = given(Slot::Weekday).filter(|_| given(Slot::DayOfYear).is_none()).unwrap_or(1);
                Some(time::iso_week_start(year, 1) + day - 1 + weekday - 1)
            }
            Some(day) => Some(Date::new_year(year).days() + day - 1).filter(|&days| Date::from_days(days).year == year),
            None => Some(Date { year, month: given(Slot::Month).unwrap_or(1), day: day.unwrap_or(1) })
                .filter(|date| date.is_valid())
                .map(Date::days),
        })
    }

    /// `None` if a field is out of range.
    fn time(&self) -> Result<Option<Micros>> {
        let seconds = self.get(Slot::SecondOfDay).unwrap_or(0);
        let mut hour = self.get(Slot::Hour).unwrap_or(seconds / 3600);
        if self.is_12_hour && (self.get(Slot::Hour).is_some() || self.get(Slot::IsPm).is_some()) {
            if !(1..=12).contains(&hour) {
                return Err(error!(INVALID_DATETIME_FORMAT, "hour \"{hour}\" is invalid for the 12-hour clock")
                    .with_hint("Use the 24-hour clock, or give an hour between 1 and 12."));
            }
            hour = hour % 12 + 12 * self.get(Slot::IsPm).unwrap_or(0);
        }
        let minute = self.get(Slot::Minute).unwrap_or(seconds / 60 % 60);
        Ok(match (hour, minute, self.get(Slot::Second).unwrap_or(seconds % 60), self.get(Slot::Micro).unwrap_or(0)) {
            (0..24, 0..60, second @ 0..60, micro @ 0..=SECOND) => {
                Some(hour * HOUR + minute * MINUTE + second * SECOND + micro)
            }
            _ => None,
        })
    }
}

/// The year that ends in these digits and is nearest to 2020.
fn near_2020(year: i64) -> i64 {
    match year {
        ..70 | 100..520 => year + 2000,
        70..100 => year + 1900,
        _ => year + 1000,
    }
}
