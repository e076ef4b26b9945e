//! Reads dates, times and timestamps. ISO 8601 has a path of its own that allocates nothing; every other spelling is
//! cut into fields, and each field is told by its shape and by what came before it.

use crate::time::abbreviated_offset;
use crate::time::{
    DAY, Date, FIRST_DAY, HOUR, MINUTE, MONTH_NAMES, SECOND, WEEKDAY_NAMES, Zone, checked_date, checked_timestamp,
    join, split,
};
use crate::{Context, DateOrder, Error, Micros, Result, error};

pub(super) enum Fault {
    Syntax,
    Field,
    /// A month or day that is out of range, perhaps because the two are swapped.
    Order,
    Offset,
    Zone(Error),
}

pub(super) type Parsed<T> = Result<T, Fault>;

impl Fault {
    pub(super) fn into_error(self, ty: &str, text: &str) -> Error {
        match self {
            Self::Syntax => error!(INVALID_DATETIME_FORMAT, "invalid input syntax for type {ty}: \"{text}\""),
            Self::Field => error!(DATETIME_FIELD_OVERFLOW, "date/time field value out of range: \"{text}\""),
            Self::Order => {
                Self::Field.into_error(ty, text).with_hint("Perhaps you need a different \"datestyle\" setting.")
            }
            Self::Offset => error!(INVALID_TIME_ZONE_DISPLACEMENT, "time zone displacement out of range: \"{text}\""),
            Self::Zone(error) => error,
        }
    }
}

pub fn parse_date(text: &str, context: &Context) -> Result<i32> {
    let days = match iso_date(text.as_bytes()) {
        Some((days, [])) => days,
        _ => match read(text, "date", context)? {
            Moment::Infinite(end) => return Ok(crate::time::timestamp_to_date(end)),
            Moment::Finite { days, .. } => days,
        },
    };
    checked_date(days).map_err(|_| error!(DATETIME_FIELD_OVERFLOW, "date out of range: \"{text}\""))
}

pub fn parse_time(text: &str, context: &Context) -> Result<Micros> {
    if let Some((time, [])) = iso_time(text.as_bytes()) {
        return Ok(time);
    }
    let fields = Fields::read(text, true, context);
    fields.and_then(|fields| fields.time_of_day()?.ok_or(Fault::Syntax)).map_err(|fault| fault.into_error("time", text))
}

#[inline]
pub fn parse_timestamp(text: &str, context: &Context) -> Result<Micros> {
    iso_timestamp(text.as_bytes()).map_or_else(|| any_timestamp(text, false, context), |(local, _)| Ok(local))
}

#[inline]
pub fn parse_timestamptz(text: &str, context: &Context) -> Result<Micros> {
    match iso_timestamp(text.as_bytes()) {
        Some((local, Some(offset))) => Ok(local - offset * SECOND),
        Some((local, None)) => Ok(context.zone.to_utc(local)),
        None => any_timestamp(text, true, context),
    }
}

fn any_timestamp(text: &str, is_zoned: bool, context: &Context) -> Result<Micros> {
    let timestamp = match read(text, if is_zoned { "timestamp with time zone" } else { "timestamp" }, context)? {
        Moment::Infinite(end) => Ok(end),
        Moment::Finite { days, time, offset: Some(offset), .. } if is_zoned => join(days, time - offset * SECOND),
        Moment::Finite { days, time, zone, .. } if is_zoned => join(days, time)
            .and_then(|local| checked_timestamp(zone.as_ref().unwrap_or(&context.zone).to_utc(local).into())),
        Moment::Finite { days, time, .. } => join(days, time),
    };
    timestamp.map_err(|_| error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range: \"{text}\""))
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<i64> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| i64::from((tens - b'0') * 10 + (ones - b'0')))
}

#[inline]
fn iso_date(text: &[u8]) -> Option<(i64, &[u8])> {
    let (&[c1, c2, y1, y2, b'-', m1, m2, b'-', d1, d2], rest) = text.split_first_chunk()? else { return None };
    let date = Date { year: pair(c1, c2)? * 100 + pair(y1, y2)?, month: pair(m1, m2)?, day: pair(d1, d2)? };
    (date.year > 0 && date.is_valid()).then(|| (date.days(), rest))
}

#[inline]
fn iso_time(text: &[u8]) -> Option<(Micros, &[u8])> {
    let (&[h1, h2, b':', m1, m2, b':', s1, s2], mut rest) = text.split_first_chunk()? else { return None };
    let (hour @ ..24, minute @ ..60, second @ ..60) = (pair(h1, h2)?, pair(m1, m2)?, pair(s1, s2)?) else {
        return None;
    };
    let mut time = hour * HOUR + minute * MINUTE + second * SECOND;
    if let [b'.', fraction @ ..] = rest {
        rest = fraction;
        for place in [100_000, 10_000, 1000, 100, 10, 1] {
            let [digit @ b'0'..=b'9', after @ ..] = rest else { break };
            time += i64::from(digit - b'0') * place;
            rest = after;
        }
    }
    Some((time, rest))
}

/// The local time, and the offset in seconds if one is given.
#[inline]
fn iso_timestamp(text: &[u8]) -> Option<(Micros, Option<i64>)> {
    iso_date(text).and_then(|(days, rest)| iso_time_on(days, rest))
}

/// Reads as [`iso_timestamp`] does, but works out a date only when it differs from the last.
#[derive(Default)]
pub(super) struct IsoTimestamps(Option<([u8; 10], i64)>);

impl IsoTimestamps {
    #[inline]
    pub fn read(&mut self, text: &[u8]) -> Option<(Micros, Option<i64>)> {
        let (date, rest) = text.split_first_chunk()?;
        let days = match &self.0 {
            Some((last, days)) if last == date => *days,
            _ => self.0.insert((*date, iso_date(text)?.0)).1,
        };
        iso_time_on(days, rest)
    }
}

/// `text` is what follows the date.
#[inline]
fn iso_time_on(days: i64, text: &[u8]) -> Option<(Micros, Option<i64>)> {
    let [b' ' | b'T', rest @ ..] = text else { return None };
    let (time, rest) = iso_time(rest)?;
    let (sign, hours @ ..16, minutes @ ..60) = (match *rest {
        [] => return Some((days * DAY + time, None)),
        [b'Z'] => (b'+', 0, 0),
        [sign @ (b'+' | b'-'), h1, h2] => (sign, pair(h1, h2)?, 0),
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] => (sign, pair(h1, h2)?, pair(m1, m2)?),
        _ => return None,
    }) else {
        return None;
    };
    Some((days * DAY + time, Some((hours * 60 + minutes) * if sign == b'-' { -60 } else { 60 })))
}

enum Moment {
    Infinite(Micros),
    Finite { days: i64, time: Micros, offset: Option<i64>, zone: Option<Zone> },
}

fn read(text: &str, ty: &str, context: &Context) -> Result<Moment> {
    let is = |word: &str| text.trim_ascii().eq_ignore_ascii_case(word);
    if is("infinity") || is("-infinity") {
        return Ok(Moment::Infinite(if is("infinity") { Micros::MAX } else { Micros::MIN }));
    }
    if is("epoch") {
        return Ok(Moment::Finite { days: 0, time: 0, offset: Some(0), zone: None });
    }
    let moment = Fields::read(text, false, context).and_then(|fields| {
        let time = fields.time_of_day()?.unwrap_or(0);
        Ok(Moment::Finite { days: fields.days()?, time, offset: fields.offset, zone: fields.zone })
    });
    moment.map_err(|fault| fault.into_error(ty, text))
}

fn integer(text: &str) -> Parsed<i64> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Fault::Syntax);
    }
    text.parse::<u32>().map(i64::from).map_err(|_| Fault::Field)
}

/// `ss` or `ss.fff`, in microseconds.
fn seconds(text: &str) -> Parsed<Micros> {
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let fraction: f64 = if fraction.len() <= 1 { 0.0 } else { fraction.parse().map_err(|_| Fault::Syntax)? };
    Ok(integer(whole)? * SECOND + (fraction * 1e6).round_ties_even() as i64)
}

/// The hours, minutes and microseconds of `h:m`, `h:m:s` or `m:s.f`.
pub(super) fn clock_fields(text: &str) -> Parsed<(i64, i64, Micros)> {
    let (first, rest) = text.split_once(':').ok_or(Fault::Syntax)?;
    let (hours, minutes, micros) = match rest.split_once(':') {
        Some((minutes, rest)) => (integer(first)?, integer(minutes)?, seconds(rest)?),
        None if rest.contains('.') => (0, integer(first)?, seconds(rest)?),
        None => (integer(first)?, integer(rest)?, 0),
    };
    if minutes > 59 || micros >= 61 * SECOND { Err(Fault::Field) } else { Ok((hours, minutes, micros)) }
}

fn month_named(word: &str) -> Option<i64> {
    let found =
        MONTH_NAMES.iter().position(|name| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]));
    found.map(|index| index as i64 + 1).or((word == "sept").then_some(9))
}

fn is_weekday(word: &str) -> bool {
    WEEKDAY_NAMES.iter().any(|name| word.eq_ignore_ascii_case(name) || word.eq_ignore_ascii_case(&name[..3]))
        || matches!(word, "tues" | "weds" | "thur" | "thurs")
}

/// The length of the field that `text` starts with.
fn field_length(text: &[u8]) -> usize {
    let run =
        |from: usize, test: &dyn Fn(u8) -> bool| from + text[from..].iter().take_while(|&&byte| test(byte)).count();
    let is_clock = |byte: u8| byte.is_ascii_digit() || matches!(byte, b':' | b'.');
    let digits = run(0, &|byte| byte.is_ascii_digit());
    let letters = run(0, &|byte| byte.is_ascii_alphabetic());
    match (text.first(), text.get(digits.max(letters))) {
        (Some(b'+' | b'-'), _) => run(1, &is_clock),
        (_, Some(b':')) if digits > 0 => run(digits, &is_clock),
        (_, Some(&mark @ (b'-' | b'/' | b'.'))) if digits > 0 => {
            let second = run(digits + 1, &|byte| byte.is_ascii_digit());
            let second = if second > digits + 1 { second } else { run(second, &|byte| byte.is_ascii_alphabetic()) };
            if text.get(second) == Some(&mark) {
                run(second, &|byte| byte.is_ascii_digit() || byte == mark)
            } else {
                second
            }
        }
        _ if digits > 0 => digits,
        (_, Some(b'-' | b'/' | b'+' | b'_')) if letters > 0 => {
            run(letters, &|byte| byte.is_ascii_alphanumeric() || b"+-/_:".contains(&byte))
        }
        _ => letters,
    }
}

fn set<T>(field: &mut Option<T>, value: T) -> Parsed<()> {
    field.replace(value).map_or(Ok(()), |_| Err(Fault::Syntax))
}

#[derive(Default)]
struct Fields {
    order: DateOrder,
    /// Whether a bare number can only be a time.
    wants_time: bool,
    year: Option<i64>,
    month: Option<i64>,
    day: Option<i64>,
    has_short_year: bool,
    has_month_name: bool,
    is_bc: Option<bool>,
    time: Option<Micros>,
    is_pm: Option<bool>,
    offset: Option<i64>,
    zone: Option<Zone>,
}

impl Fields {
    fn read(text: &str, wants_time: bool, context: &Context) -> Parsed<Self> {
        let mut fields = Self { order: context.date_style.order, wants_time, ..Self::default() };
        let lower = text.to_ascii_lowercase();
        let mut rest = lower.as_str();
        loop {
            rest = rest.trim_start_matches(|c: char| {
                c.is_ascii_whitespace() || (c.is_ascii_punctuation() && !"+-".contains(c))
            });
            let (field, after) = rest.split_at(field_length(rest.as_bytes()));
            rest = after;
            match field.bytes().next() {
                None if rest.is_empty() => return Ok(fields),
                None => return Err(Fault::Syntax),
                Some(b'+' | b'-') => fields.signed_offset(field)?,
                Some(b'0'..=b'9') => fields.digits(field)?,
                Some(_) if field == "j" => {
                    let (day, after) = rest.split_at(field_length(rest.as_bytes()));
                    fields.set_days(integer(day)? + FIRST_DAY)?;
                    rest = after;
                }
                Some(_) => fields.word(field, context)?,
            }
        }
    }

    fn has_date(&self) -> bool {
        self.year.is_some() && self.month.is_some() && self.day.is_some()
    }

    fn set_days(&mut self, days: i64) -> Parsed<()> {
        let date = Date::from_days(days);
        if date.year <= 0 {
            set(&mut self.is_bc, true)?;
        }
        set(&mut self.year, date.era_year())?;
        set(&mut self.month, date.month)?;
        set(&mut self.day, date.day)
    }

    fn set_offset(&mut self, seconds: i64) -> Parsed<()> {
        if self.zone.is_some() { Err(Fault::Syntax) } else { set(&mut self.offset, seconds) }
    }

    fn signed_offset(&mut self, field: &str) -> Parsed<()> {
        let parts = field[1..].split(':').map(integer).collect::<Parsed<Vec<_>>>()?;
        let (hours, minutes, seconds) = match parts[..] {
            [packed] if field.len() > 3 => (packed / 100, packed % 100, 0),
            [hours] => (hours, 0, 0),
            [hours, minutes] => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return Err(Fault::Syntax),
        };
        if hours > 15 || minutes > 59 || seconds > 59 {
            return Err(Fault::Offset);
        }
        self.set_offset((hours * 3600 + minutes * 60 + seconds) * if field.starts_with('-') { -1 } else { 1 })
    }

    fn digits(&mut self, field: &str) -> Parsed<()> {
        if field.contains(':') {
            let (hours @ ..=24, minutes, micros) = clock_fields(field)? else { return Err(Fault::Field) };
            return set(&mut self.time, hours * HOUR + minutes * MINUTE + micros);
        }
        let (whole, rest) = field.split_at(field.find(|c: char| !c.is_ascii_digit()).unwrap_or(field.len()));
        let is_number =
            rest.is_empty() || (rest.starts_with('.') && rest[1..].bytes().all(|byte| byte.is_ascii_digit()));
        if self.has_date() || (self.wants_time && is_number) {
            let (clock, offset) = field.split_at(field.find('-').unwrap_or(field.len()));
            let micros = match whole.len() {
                4 if clock == whole => 0,
                6 => seconds(&clock[4..])?,
                _ => return Err(Fault::Syntax),
            };
            let (minutes @ ..60, true) = (integer(&whole[2..4])?, micros < 61 * SECOND) else {
                return Err(Fault::Field);
            };
            set(&mut self.time, integer(&whole[..2])? * HOUR + minutes * MINUTE + micros)?;
            return if offset.is_empty() { Ok(()) } else { self.signed_offset(offset) };
        }
        match (whole.len(), rest.len()) {
            (end @ 6.., 0) if self.year.is_none() && self.month.is_none() => {
                self.set_year(&whole[..end - 4])?;
                set(&mut self.month, integer(&whole[end - 4..end - 2])?)?;
                set(&mut self.day, integer(&whole[end - 2..])?)
            }
            (_, 0) => self.date_number(whole),
            (4, 4) if integer(&rest[1..]).is_ok_and(|day| (1..=366).contains(&day)) => {
                self.set_days(Date::new_year(integer(whole)?).days() + integer(&rest[1..])? - 1)
            }
            _ => self.joined_date(field),
        }
    }

    /// A whole date in one field, such as `1/8/1999` or `08-jan-99`.
    fn joined_date(&mut self, field: &str) -> Parsed<()> {
        let parts = || field.split(['-', '/', '.']).filter(|part| !part.is_empty());
        parts().filter_map(month_named).try_for_each(|month| self.set_month_name(month))?;
        parts().filter(|part| month_named(part).is_none()).try_for_each(|part| self.date_number(part))?;
        if self.has_date() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn set_year(&mut self, digits: &str) -> Parsed<()> {
        self.has_short_year = digits.len() <= 2;
        set(&mut self.year, integer(digits)?)
    }

    fn set_month_name(&mut self, month: i64) -> Parsed<()> {
        // A number that was taken for the month turns out to be the day.
        if !std::mem::replace(&mut self.has_month_name, true) && self.day.is_none() {
            self.day = self.month.take();
        }
        set(&mut self.month, month)
    }

    fn date_number(&mut self, digits: &str) -> Parsed<()> {
        let value = integer(digits)?;
        let starts_with_year = digits.len() > 2 || self.order == DateOrder::Ymd;
        match (self.year, self.month, self.day) {
            (None, None, None) if starts_with_year => self.set_year(digits),
            (None, None, None) if self.order == DateOrder::Dmy => set(&mut self.day, value),
            (_, None, _) => set(&mut self.month, value),
            (None, _, None) if self.has_month_name && starts_with_year => self.set_year(digits),
            (Some(day), _, None) if self.has_month_name && self.has_short_year && digits.len() > 2 => {
                (self.day, self.year) = (Some(day), None);
                self.set_year(digits)
            }
            (_, _, None) => set(&mut self.day, value),
            _ => self.set_year(digits),
        }
    }

    fn word(&mut self, word: &str, context: &Context) -> Parsed<()> {
        let (today, time) = split(context.zone.to_local(context.now));
        match word {
            "t" | "at" | "on" => Ok(()),
            "am" | "pm" => set(&mut self.is_pm, word == "pm"),
            "ad" | "bc" => set(&mut self.is_bc, word == "bc"),
            "today" => self.set_days(today),
            "tomorrow" => self.set_days(today + 1),
            "yesterday" => self.set_days(today - 1),
            "allballs" => set(&mut self.time, 0).and(self.set_offset(0)),
            "now" => {
                self.set_days(today)?;
                set(&mut self.time, time)?;
                self.set_offset(context.zone.offset_at(context.now).into())
            }
            _ if is_weekday(word) => Ok(()),
            _ => match (month_named(word), abbreviated_offset(word)) {
                (Some(month), _) => self.set_month_name(month),
                (_, Some(offset)) => self.set_offset(offset.into()),
                _ if word.split(['-', '/']).next().and_then(month_named).is_some() => self.joined_date(word),
                _ if self.offset.is_some() => Err(Fault::Syntax),
                _ => {
                    let is_zone_name = self.day.is_some() && !word.bytes().all(|byte| byte.is_ascii_alphabetic());
                    let zone = Zone::parse_in_expression(word);
                    set(
                        &mut self.zone,
                        zone.map_err(|error| if is_zone_name { Fault::Zone(error) } else { Fault::Syntax })?,
                    )
                }
            },
        }
    }

    fn time_of_day(&self) -> Parsed<Option<Micros>> {
        match (self.time, self.is_pm) {
            (Some(time), Some(is_pm)) if time < 13 * HOUR => {
                Ok(Some(time % (12 * HOUR) + i64::from(is_pm) * 12 * HOUR))
            }
            (Some(..=DAY), None) | (None, _) => Ok(self.time),
            _ => Err(Fault::Field),
        }
    }

    fn days(&self) -> Parsed<i64> {
        if self.month.is_some_and(|month| !(1..=12).contains(&month))
            || self.day.is_some_and(|day| !(1..=31).contains(&day))
        {
            return Err(Fault::Order);
        }
        let (Some(year), Some(month), Some(day)) = (self.year, self.month, self.day) else { return Err(Fault::Syntax) };
        let year = match year {
            1.. if self.is_bc == Some(true) => 1 - year,
            _ if self.has_short_year && self.is_bc != Some(true) => year + if year < 70 { 2000 } else { 1900 },
            0 => return Err(Fault::Field),
            _ => year,
        };
        Some(Date { year, month, day }).filter(|date| date.is_valid()).map(Date::days).ok_or(Fault::Field)
    }
}
