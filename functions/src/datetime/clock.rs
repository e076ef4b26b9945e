//! The present time, and moving times between zones.

use arrow::array::ArrayRef;
use freshet_types::time::{self, Clock, DAY, Date, MONTH_NAMES, SECOND, WEEKDAY_NAMES, Zone};
use freshet_types::{Interval, Micros, Result, Type, bail};

use super::operators::age;
use super::{Parsed, zone_of};
use crate::kernel::{all_rows, strict_rows, strict1, strict2};
use crate::params::{DATE, INTERVAL, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function, Kernel, Param, Volatility};

const fn clock(name: &'static str, params: &'static [Param], result: Param, kernel: Kernel) -> Function {
    Function::new(name, params, result, kernel).with_volatility(Volatility::Clock)
}

pub(super) static FUNCTIONS: &[Function] = &[
    clock("now", &[], TIMESTAMPTZ, |c| all_rows(c, |_| Ok(c.context.now))),
    clock("transaction_timestamp", &[], TIMESTAMPTZ, |c| all_rows(c, |_| Ok(c.context.now))),
    clock("statement_timestamp", &[], TIMESTAMPTZ, |c| all_rows(c, |_| Ok(c.context.statement_start))),
    clock("localtimestamp", &[], TIMESTAMP, |c| all_rows(c, |_| Ok(local_now(c)))),
    clock("localtime", &[], TIME, |c| all_rows(c, |_| Ok(time::split(local_now(c)).1))),
    clock("current_date", &[], DATE, |c| all_rows(c, |_| Ok(time::timestamp_to_date(local_now(c))))),
    clock("age", &[TIMESTAMP], INTERVAL, age_today),
    clock("age", &[TIMESTAMPTZ], INTERVAL, age_today),
    Function::new("clock_timestamp", &[], TIMESTAMPTZ, |c| all_rows(c, |_| Ok(time::now())))
        .with_volatility(Volatility::Volatile),
    Function::new("timeofday", &[], TEXT, |c| all_rows(c, |_| Ok(time_of_day(&c.context.zone))))
        .with_volatility(Volatility::Volatile),
    Function::new("timezone", &[TEXT, TIMESTAMPTZ], TIMESTAMP, at_named_zone),
    Function::new("timezone", &[TEXT, TIMESTAMP], TIMESTAMPTZ, at_named_zone),
    Function::new("timezone", &[INTERVAL, TIMESTAMPTZ], TIMESTAMP, |c| strict2(c, |offset, at| shift(at, offset, 1))),
    Function::new("timezone", &[INTERVAL, TIMESTAMP], TIMESTAMPTZ, |c| strict2(c, |offset, at| shift(at, offset, -1))),
];

fn local_now(call: &Call) -> Micros {
    call.context.zone.to_local(call.context.now)
}

fn age_today(call: &Call) -> Result<ArrayRef> {
    let (midnight, zone) = (time::split(local_now(call)).0 * DAY, zone_of(call, 0));
    let midnight = zone.map_or(midnight, |zone| zone.to_utc(midnight));
    strict1(call, |at| age(midnight, at, zone))
}

fn time_of_day(zone: &Zone) -> String {
    let now = time::now();
    let (days, time) = time::split(zone.to_local(now));
    let (Date { year, month, day }, Clock { hour, minute, second, micro }) = (Date::from_days(days), Clock::of(time));
    let (weekday, month) = (WEEKDAY_NAMES[time::weekday(days) as usize], MONTH_NAMES[month as usize - 1]);
    let zone = zone.abbreviation_at(now);
    format!("{weekday:.3} {month:.3} {day:02} {hour:02}:{minute:02}:{second:02}.{micro:06} {year} {zone}")
}

fn at_named_zone(call: &Call) -> Result<ArrayRef> {
    let (zones, times) = (Parsed::new(call, 0, Zone::parse_in_expression)?, call.reader::<Micros>(1)?);
    let is_to_local = call.result == Type::TIMESTAMP;
    strict_rows(call, |row| {
        let (zone, at) = (zones.get(row)?, times.get(row));
        let moved = if is_to_local { zone.to_local(at) } else { zone.to_utc(at) };
        if time::is_finite(at) { time::checked_timestamp(moved.into()) } else { Ok(at) }
    })
}

fn shift(at: Micros, offset: Interval, sign: i64) -> Result<Micros> {
    if offset.months != 0 || offset.days != 0 {
        bail!(INVALID_PARAMETER_VALUE, "interval time zone \"{offset}\" must not include months or days");
    }
    time::add_interval(at, Interval::from_micros(offset.micros / SECOND * SECOND * sign), None)
}
