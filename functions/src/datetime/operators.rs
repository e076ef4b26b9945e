//! Arithmetic on dates, times and intervals, and the functions that compare or rearrange them.

use arrow::array::ArrayRef;
use freshet_types::time::{self, DAY, Date, Zone, add_interval, date_to_timestamp};
use freshet_types::{Interval, Micros, Result, Type, bail};

use super::{type_of, zone_of};
use crate::kernel::{all_rows, strict1, strict2};
use crate::params::{BOOL, DATE, FLOAT8, INT4, INTERVAL, TIME, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("+", &[DATE, INT4], DATE, |c| strict2(c, |date, days: i32| add_days(date, days.into()))),
    Function::new("+", &[INT4, DATE], DATE, |c| strict2(c, |days: i32, date| add_days(date, days.into()))),
    Function::new("-", &[DATE, INT4], DATE, |c| strict2(c, |date, days: i32| add_days(date, -i64::from(days)))),
    Function::new("-", &[DATE, DATE], INT4, |c| strict2(c, days_between)),
    Function::new("+", &[DATE, INTERVAL], TIMESTAMP, |c| strict2(c, add_to_date)),
    Function::new("+", &[INTERVAL, DATE], TIMESTAMP, |c| strict2(c, |span, date| add_to_date(date, span))),
    Function::new("-", &[DATE, INTERVAL], TIMESTAMP, |c| {
        strict2(c, |date, span: Interval| add_to_date(date, span.checked_neg()?))
    }),
    Function::new("+", &[DATE, TIME], TIMESTAMP, |c| {
        strict2(c, |date, at| add_to_date(date, Interval::from_micros(at)))
    }),
    Function::new("+", &[TIME, DATE], TIMESTAMP, |c| {
        strict2(c, |at, date| add_to_date(date, Interval::from_micros(at)))
    }),
    Function::new("+", &[TIME, INTERVAL], TIME, |c| strict2(c, |at, span| Ok(add_to_time(at, span, 1)))),
    Function::new("+", &[INTERVAL, TIME], TIME, |c| strict2(c, |span, at| Ok(add_to_time(at, span, 1)))),
    Function::new("-", &[TIME, INTERVAL], TIME, |c| strict2(c, |at, span| Ok(add_to_time(at, span, -1)))),
    Function::new("-", &[TIME, TIME], INTERVAL, |c| {
        strict2(c, |a: Micros, b: Micros| Ok(Interval::from_micros(a - b)))
    }),
    Function::new("+", &[TIMESTAMP, INTERVAL], TIMESTAMP, plus),
    Function::new("+", &[INTERVAL, TIMESTAMP], TIMESTAMP, plus_reversed),
    Function::new("-", &[TIMESTAMP, INTERVAL], TIMESTAMP, minus),
    Function::new("+", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, plus).stable(),
    Function::new("+", &[INTERVAL, TIMESTAMPTZ], TIMESTAMPTZ, plus_reversed).stable(),
    Function::new("-", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, minus).stable(),
    Function::new("-", &[TIMESTAMP, TIMESTAMP], INTERVAL, |c| strict2(c, time::difference)),
    Function::new("-", &[TIMESTAMPTZ, TIMESTAMPTZ], INTERVAL, |c| strict2(c, time::difference)),
    Function::new("+", &[INTERVAL, INTERVAL], INTERVAL, |c| strict2(c, Interval::checked_add)),
    Function::new("-", &[INTERVAL, INTERVAL], INTERVAL, |c| strict2(c, Interval::checked_sub)),
    Function::new("-", &[INTERVAL], INTERVAL, |c| strict1(c, Interval::checked_neg)),
    Function::new("*", &[INTERVAL, FLOAT8], INTERVAL, |c| strict2(c, Interval::mul_f64)),
    Function::new("*", &[FLOAT8, INTERVAL], INTERVAL, |c| strict2(c, |factor, span: Interval| span.mul_f64(factor))),
    Function::new("/", &[INTERVAL, FLOAT8], INTERVAL, |c| strict2(c, Interval::div_f64)),
    Function::new("age", &[TIMESTAMP, TIMESTAMP], INTERVAL, |c| strict2(c, |a, b| age(a, b, None))),
    Function::new("age", &[TIMESTAMPTZ, TIMESTAMPTZ], INTERVAL, |c| strict2(c, |a, b| age(a, b, zone_of(c, 0))))
        .stable(),
    Function::new("justify_days", &[INTERVAL], INTERVAL, |c| strict1(c, justify_days)),
    Function::new("justify_hours", &[INTERVAL], INTERVAL, |c| strict1(c, justify_hours)),
    Function::new("justify_interval", &[INTERVAL], INTERVAL, |c| strict1(c, justify_interval)),
    Function::new("isfinite", &[DATE], BOOL, |c| strict1(c, |date| Ok(time::is_finite_date(date)))),
    Function::new("isfinite", &[TIMESTAMP], BOOL, |c| strict1(c, |at| Ok(time::is_finite(at)))),
    Function::new("isfinite", &[TIMESTAMPTZ], BOOL, |c| strict1(c, |at| Ok(time::is_finite(at)))),
    Function::new("isfinite", &[INTERVAL], BOOL, |c| strict1(c, |_: Interval| Ok(true))),
    Function::new("overlaps", &[TIME, TIME, TIME, TIME], BOOL, overlaps),
    Function::new("overlaps", &[TIME, INTERVAL, TIME, TIME], BOOL, overlaps),
    Function::new("overlaps", &[TIME, TIME, TIME, INTERVAL], BOOL, overlaps),
    Function::new("overlaps", &[TIME, INTERVAL, TIME, INTERVAL], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMP, TIMESTAMP, TIMESTAMP, TIMESTAMP], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMP, INTERVAL, TIMESTAMP, TIMESTAMP], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMP, TIMESTAMP, TIMESTAMP, INTERVAL], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMP, INTERVAL, TIMESTAMP, INTERVAL], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMPTZ, TIMESTAMPTZ, TIMESTAMPTZ, TIMESTAMPTZ], BOOL, overlaps),
    Function::new("overlaps", &[TIMESTAMPTZ, INTERVAL, TIMESTAMPTZ, TIMESTAMPTZ], BOOL, overlaps).stable(),
    Function::new("overlaps", &[TIMESTAMPTZ, TIMESTAMPTZ, TIMESTAMPTZ, INTERVAL], BOOL, overlaps).stable(),
    Function::new("overlaps", &[TIMESTAMPTZ, INTERVAL, TIMESTAMPTZ, INTERVAL], BOOL, overlaps).stable(),
];

fn add_days(date: i32, days: i64) -> Result<i32> {
    if time::is_finite_date(date) { time::checked_date(i64::from(date) + days) } else { Ok(date) }
}

fn days_between(later: i32, earlier: i32) -> Result<i32> {
    if !time::is_finite_date(later) || !time::is_finite_date(earlier) {
        bail!(DATETIME_FIELD_OVERFLOW, "cannot subtract infinite dates");
    }
    later.checked_sub(earlier).ok_or_else(|| time::out_of_range("date"))
}

fn add_to_date(date: i32, span: Interval) -> Result<Micros> {
    add_interval(date_to_timestamp(date)?, span, None)
}

fn add_to_time(at: Micros, span: Interval, sign: i64) -> Micros {
    (at + span.micros % DAY * sign).rem_euclid(DAY)
}

fn plus(call: &Call) -> Result<ArrayRef> {
    let zone = zone_of(call, 0);
    strict2(call, |at, span| add_interval(at, span, zone))
}

fn plus_reversed(call: &Call) -> Result<ArrayRef> {
    let zone = zone_of(call, 1);
    strict2(call, |span, at| add_interval(at, span, zone))
}

fn minus(call: &Call) -> Result<ArrayRef> {
    let zone = zone_of(call, 0);
    strict2(call, |at, span: Interval| add_interval(at, span.checked_neg()?, zone))
}

/// Subtracts field by field. Days are borrowed from the month of the earlier time.
pub(super) fn age(a: Micros, b: Micros, zone: Option<&Zone>) -> Result<Interval> {
    if !time::is_finite(a) || !time::is_finite(b) {
        return Err(time::out_of_range("timestamp"));
    }
    let fields = |at| {
        let (days, time) = time::split(zone.map_or(at, |zone| zone.to_local(at)));
        (Date::from_days(days), time)
    };
    let ((later, later_time), (earlier, earlier_time)) = (fields(a.max(b)), fields(a.min(b)));
    let (borrowed, micros) = time::split(later_time - earlier_time);
    let mut days = later.day - earlier.day + borrowed;
    let mut months = (later.year - earlier.year) * 12 + later.month - earlier.month;
    if days < 0 {
        days += time::days_in_month(earlier.year, earlier.month);
        months -= 1;
    }
    let age = Interval::checked(months.into(), days.into(), micros.into())?;
    if a < b { age.checked_neg() } else { Ok(age) }
}

fn justify_days(span: Interval) -> Result<Interval> {
    let days = i128::from(span.months) * 30 + i128::from(span.days);
    Interval::checked(days / 30, days % 30, span.micros.into())
}

fn justify_hours(span: Interval) -> Result<Interval> {
    let (micros, day) = (Interval { months: 0, ..span }.span(), i128::from(DAY));
    Interval::checked(span.months.into(), micros / day, micros % day)
}

fn justify_interval(span: Interval) -> Result<Interval> {
    let (micros, day) = (span.span(), i128::from(DAY));
    Interval::checked(micros / day / 30, micros / day % 30, micros % day)
}

/// A start, and an end that may be unknown; `None` if both are.
type Period = Option<(Micros, Option<Micros>)>;

/// Reads the two arguments from `position` on: two ends in either order, or a start and a length.
fn periods<'a>(call: &Call<'a>, position: usize) -> Result<impl Fn(usize) -> Result<Period> + use<'a>> {
    let starts = call.reader::<Micros>(position)?;
    let (ends, lengths) = (call.reader::<Micros>(position + 1).ok(), call.reader::<Interval>(position + 1).ok());
    let (is_time, zone) = (type_of(call, position) == Type::TIME, zone_of(call, position));
    Ok(move |row| {
        let start = starts.nullable(row);
        let end = match start.zip(lengths.as_ref().and_then(|lengths| lengths.nullable(row))) {
            Some((start, length)) if is_time => Some(add_to_time(start, length, 1)),
            Some((start, length)) => Some(add_interval(start, length, zone)?),
            None => ends.as_ref().and_then(|ends| ends.nullable(row)),
        };
        Ok(match (start, end) {
            (Some(start), Some(end)) => Some((start.min(end), Some(start.max(end)))),
            _ => start.or(end).map(|known| (known, None)),
        })
    })
}

fn overlaps(call: &Call) -> Result<ArrayRef> {
    let (first, second) = (periods(call, 0)?, periods(call, 2)?);
    all_rows(call, |row| {
        let (Some(a), Some(b)) = (first(row)?, second(row)?) else { return Ok(None) };
        let ((start, end), (later_start, later_end)) = if a.0 <= b.0 { (a, b) } else { (b, a) };
        Ok(match end {
            Some(end) if start < later_start && later_start < end => Some(true),
            _ => end.and(later_end).map(|_| start == later_start),
        })
    })
}
