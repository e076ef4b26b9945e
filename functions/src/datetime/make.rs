//! Builds dates, times and intervals from numbers.

use arrow::array::ArrayRef;
use freshet_types::time::{self, DAY, Date, HOUR, MINUTE, SECOND, Zone};
use freshet_types::{Context, Interval, Micros, Result, bail, error};

use crate::kernel::{strict_rows, strict1, strict3};
use crate::params::{DATE, FLOAT8, INT4, INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("make_date", &[INT4, INT4, INT4], DATE, |c| strict3(c, |y, m, d| time::checked_date(days(y, m, d)?))),
    Function::new("make_time", &[INT4, INT4, FLOAT8], TIME, |c| strict3(c, time_of_day)),
    Function::new("make_timestamp", &[INT4, INT4, INT4, INT4, INT4, FLOAT8], TIMESTAMP, |c| {
        timestamps(c, |_, at| Ok(at))
    }),
    Function::new("make_timestamptz", &[INT4, INT4, INT4, INT4, INT4, FLOAT8], TIMESTAMPTZ, in_session_zone).stable(),
    Function::new("make_timestamptz", &[INT4, INT4, INT4, INT4, INT4, FLOAT8, TEXT], TIMESTAMPTZ, in_given_zone),
    Function::new("make_interval", &[], INTERVAL, intervals),
    Function::new("make_interval", &[INT4], INTERVAL, intervals),
    Function::new("make_interval", &[INT4; 2], INTERVAL, intervals),
    Function::new("make_interval", &[INT4; 3], INTERVAL, intervals),
    Function::new("make_interval", &[INT4; 4], INTERVAL, intervals),
    Function::new("make_interval", &[INT4; 5], INTERVAL, intervals),
    Function::new("make_interval", &[INT4; 6], INTERVAL, intervals),
    Function::new("make_interval", &[INT4, INT4, INT4, INT4, INT4, INT4, FLOAT8], INTERVAL, intervals),
    Function::new("to_timestamp", &[FLOAT8], TIMESTAMPTZ, |c| strict1(c, from_epoch)),
];

/// A negative year is BC.
fn days(year: i32, month: i32, day: i32) -> Result<i64> {
    let date = Date { year: i64::from(year) + i64::from(year < 0), month: month.into(), day: day.into() };
    if year == 0 || !date.is_valid() {
        bail!(DATETIME_FIELD_OVERFLOW, "date field value out of range: {year}-{month:02}-{day:02}");
    }
    Ok(date.days())
}

fn time_of_day(hour: i32, minute: i32, second: f64) -> Result<Micros> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    let time = || i64::from(hour) * HOUR + i64::from(minute) * MINUTE + (second * 1e6).round_ties_even() as Micros;
    (is_valid.then(time).filter(|&time| time <= DAY))
        .ok_or_else(|| error!(DATETIME_FIELD_OVERFLOW, "time field value out of range: {hour}:{minute:02}:{second:02}"))
}

fn timestamps(call: &Call, place: impl Fn(usize, Micros) -> Result<Micros>) -> Result<ArrayRef> {
    let field = |position| call.reader::<i32>(position);
    let (year, month, day, hour, minute, second) =
        (field(0)?, field(1)?, field(2)?, field(3)?, field(4)?, call.reader(5)?);
    strict_rows(call, |row| {
        let days = days(year.get(row), month.get(row), day.get(row))?;
        place(row, time::join(days, time_of_day(hour.get(row), minute.get(row), second.get(row))?)?)
    })
}

fn in_session_zone(call: &Call) -> Result<ArrayRef> {
    timestamps(call, |_, local| Ok(call.context.zone.to_utc(local)))
}

fn in_given_zone(call: &Call) -> Result<ArrayRef> {
    let zones = super::Parsed::new(call, 6, |name| parse_zone(name, call.context))?;
    timestamps(call, |row, local| Ok(zones.get(row)?.to_utc(local)))
}

/// Here a signed offset is east of Greenwich, as it is in a literal.
fn parse_zone(name: &str, context: &Context) -> Result<Zone> {
    match name.bytes().next() {
        Some(b'+' | b'-') => Zone::fixed(
            (-freshet_types::text::parse_timestamptz(&format!("1970-01-01 00:00 {name}"), context)? / SECOND) as i32,
        ),
        Some(b'0'..=b'9') => bail!(INVALID_PARAMETER_VALUE, "invalid input syntax for numeric time zone: \"{name}\""),
        _ => Zone::parse_in_expression(name),
    }
}

/// The arguments are years, months, weeks, days, hours, minutes and seconds; those left off are 0.
fn intervals(call: &Call) -> Result<ArrayRef> {
    let (fields, seconds) =
        ([0, 1, 2, 3, 4, 5].map(|position| call.reader::<i32>(position).ok()), call.reader::<f64>(6).ok());
    strict_rows(call, |row| {
        let [years, months, weeks, days, hours, minutes] =
            fields.each_ref().map(|field| field.as_ref().map_or(0, |field| i128::from(field.get(row))));
        let micros = seconds.as_ref().map_or(0.0, |seconds| seconds.get(row) * 1e6).round_ties_even();
        if !micros.is_finite() {
            return Err(time::out_of_range("interval"));
        }
        let micros = ((hours * 60 + minutes) * i128::from(MINUTE)).saturating_add(micros as i128);
        Interval::checked(years * 12 + months, weeks * 7 + days, micros)
    })
}

fn from_epoch(seconds: f64) -> Result<Micros> {
    if seconds.is_nan() {
        bail!(DATETIME_FIELD_OVERFLOW, "timestamp cannot be NaN");
    }
    if seconds.is_infinite() {
        return Ok(if seconds < 0.0 { Micros::MIN } else { Micros::MAX });
    }
    // PostgreSQL rounds after moving the origin to 2000, which decides the last digit.
    let origin = i64::from(time::POSTGRES_EPOCH_DAYS) * DAY;
    let micros = ((seconds - (origin / SECOND) as f64) * 1e6).round_ties_even() as i64;
    time::checked_timestamp(i128::from(micros) + i128::from(origin))
        .map_err(|_| error!(DATETIME_FIELD_OVERFLOW, "timestamp out of range: \"{seconds:e}\""))
}
