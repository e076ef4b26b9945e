//! `date_trunc` and `date_bin`: the start of the period that a time falls in.

use arrow::array::ArrayRef;
use freshet_types::time::{self, Date, Unit, Zone};
use freshet_types::{Interval, Micros, Result, Type, bail};

use super::{Parsed, unknown_unit, unsupported_unit, zone_of};
use crate::kernel::{strict_rows, strict3};
use crate::params::{INTERVAL, TEXT, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("date_trunc", &[TEXT, TIMESTAMP], TIMESTAMP, timestamps),
    Function::new("date_trunc", &[TEXT, TIMESTAMPTZ], TIMESTAMPTZ, timestamps).stable(),
    Function::new("date_trunc", &[TEXT, TIMESTAMPTZ, TEXT], TIMESTAMPTZ, timestamps_in_zone),
    Function::new("date_trunc", &[TEXT, INTERVAL], INTERVAL, intervals),
    Function::new("date_bin", &[INTERVAL, TIMESTAMP, TIMESTAMP], TIMESTAMP, |c| strict3(c, bin)),
    Function::new("date_bin", &[INTERVAL, TIMESTAMPTZ, TIMESTAMPTZ], TIMESTAMPTZ, |c| strict3(c, bin)),
];

fn parse_unit(name: &str, ty: Type) -> Result<Unit> {
    let lower = name.to_ascii_lowercase();
    match Unit::parse(&lower) {
        Some(Unit::Week) if ty == Type::INTERVAL => Err(unsupported_unit(name, ty)),
        Some(unit) => Ok(unit),
        None if lower.starts_with("timezone") => Err(unsupported_unit(name, ty)),
        None => Err(unknown_unit(name, ty)),
    }
}

#[inline]
fn truncate(at: Micros, unit: Unit, zone: Option<&Zone>) -> Result<Micros> {
    if !time::is_finite(at) {
        return Ok(at);
    }
    let (days, time) = time::split(zone.map_or(at, |zone| zone.to_local(at)));
    let start = match (unit, unit.micros(), unit.months()) {
        (Unit::Day, ..) => days,
        (Unit::Week, ..) => days - time::weekday(days - 1),
        // The offset stays, so that the two runs of a repeated hour remain apart.
        (_, Some(size), _) => return Ok(at - time % size),
        (.., months) => {
            let date = Date::from_days(days);
            let month = date.year * 12 + date.month - 1;
            let origin = if unit >= Unit::Century { 12 } else { 0 };
            let month = month - (month - origin).rem_euclid(months.unwrap_or(1));
            Date { year: month.div_euclid(12), month: month.rem_euclid(12) + 1, day: 1 }.days()
        }
    };
    time::join(start, 0).map(|local| zone.map_or(local, |zone| zone.to_utc(local)))
}

fn timestamps(call: &Call) -> Result<ArrayRef> {
    let (units, times) = (Parsed::new(call, 0, |name| parse_unit(name, call.result))?, call.reader(1)?);
    let zone = zone_of(call, 1);
    strict_rows(call, |row| truncate(times.get(row), *units.get(row)?, zone))
}

fn timestamps_in_zone(call: &Call) -> Result<ArrayRef> {
    let (units, times) = (Parsed::new(call, 0, |name| parse_unit(name, call.result))?, call.reader(1)?);
    let zones = Parsed::new(call, 2, Zone::parse_in_expression)?;
    strict_rows(call, |row| truncate(times.get(row), *units.get(row)?, Some(zones.get(row)?.as_ref())))
}

fn intervals(call: &Call) -> Result<ArrayRef> {
    let (units, spans) = (Parsed::new(call, 0, |name| parse_unit(name, call.result))?, call.reader::<Interval>(1)?);
    strict_rows(call, |row| {
        let (unit, span) = (*units.get(row)?, spans.get(row));
        Ok(match (unit.months(), unit.micros().filter(|_| unit < Unit::Day)) {
            (Some(size), _) => Interval { months: span.months - span.months % size as i32, ..Interval::ZERO },
            (_, size) => Interval { micros: size.map_or(0, |size| span.micros - span.micros % size), ..span },
        })
    })
}

#[inline]
fn bin(stride: Interval, at: Micros, origin: Micros) -> Result<Micros> {
    if !time::is_finite(at) {
        return Ok(at);
    }
    if !time::is_finite(origin) {
        return Err(time::out_of_range("origin"));
    }
    if stride.months != 0 {
        bail!(FEATURE_NOT_SUPPORTED, "timestamps cannot be binned into intervals containing months or years");
    }
    let (Ok(stride), Some(elapsed)) = (i64::try_from(stride.span()), at.checked_sub(origin)) else {
        return Err(time::out_of_range("interval"));
    };
    if stride <= 0 {
        bail!(DATETIME_FIELD_OVERFLOW, "stride must be greater than zero");
    }
    time::checked_timestamp(i128::from(at) - i128::from(elapsed.rem_euclid(stride)))
}
