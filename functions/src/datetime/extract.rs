//! `extract` and `date_part`: one field of a time, as an exact number or as a float.

use arrow::array::ArrayRef;
use freshet_types::time::{self, Clock, DAY, Date, FIRST_DAY, MINUTE, SECOND, Unit, Zone};
use freshet_types::{Interval, Micros, Numeric, Result, Type};

use super::{Parsed, type_of, unknown_unit, unsupported_unit, zone_of};
use crate::kernel::{Input, strict_rows};
use crate::params::{DATE, FLOAT8, INTERVAL, NUMERIC, TEXT, TIME, TIMESTAMP, TIMESTAMPTZ};
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("extract", &[TEXT, DATE], NUMERIC, from_date),
    Function::new("extract", &[TEXT, TIME], NUMERIC, from_time),
    Function::new("extract", &[TEXT, TIMESTAMP], NUMERIC, from_timestamp),
    Function::new("extract", &[TEXT, TIMESTAMPTZ], NUMERIC, from_timestamp).stable(),
    Function::new("extract", &[TEXT, INTERVAL], NUMERIC, from_interval),
    Function::new("date_part", &[TEXT, DATE], FLOAT8, from_midnight),
    Function::new("date_part", &[TEXT, TIME], FLOAT8, from_time),
    Function::new("date_part", &[TEXT, TIMESTAMP], FLOAT8, from_timestamp),
    Function::new("date_part", &[TEXT, TIMESTAMPTZ], FLOAT8, from_timestamp).stable(),
    Function::new("date_part", &[TEXT, INTERVAL], FLOAT8, from_interval),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Field {
    Unit(Unit),
    Epoch,
    Julian,
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    IsoYear,
    Offset,
    OffsetHour,
    OffsetMinute,
}

impl Field {
    fn parse(name: &str, ty: Type) -> Result<Self> {
        let field = match name.to_ascii_lowercase().as_str() {
            "epoch" => Self::Epoch,
            "julian" | "j" | "jd" => Self::Julian,
            "dow" => Self::DayOfWeek,
            "isodow" => Self::IsoDayOfWeek,
            "doy" => Self::DayOfYear,
            "isoyear" => Self::IsoYear,
            "timezone" => Self::Offset,
            "timezone_h" | "timezone_hour" => Self::OffsetHour,
            "timezone_m" | "timezone_minute" => Self::OffsetMinute,
            other => Self::Unit(Unit::parse(other).ok_or_else(|| unknown_unit(name, ty))?),
        };
        let is_supported = match (field, ty) {
            (Self::Epoch, _) => true,
            (Self::Offset | Self::OffsetHour | Self::OffsetMinute, _) => ty == Type::TIMESTAMPTZ,
            (Self::Unit(unit), Type::DATE) => unit >= Unit::Day,
            (Self::Unit(unit), Type::TIME) => unit < Unit::Day,
            (Self::Unit(unit), Type::INTERVAL) => unit != Unit::Week,
            _ => ty != Type::TIME && ty != Type::INTERVAL,
        };
        if is_supported { Ok(field) } else { Err(unsupported_unit(name, ty)) }
    }

    /// Fields that only grow are infinite at infinity; those that cycle are unknown.
    fn at_infinity(self, is_negative: bool) -> Option<Numeric> {
        let grows = matches!(self, Self::Epoch | Self::Julian | Self::IsoYear)
            || matches!(self, Self::Unit(unit) if unit >= Unit::Year);
        grows.then_some(if is_negative { Numeric::NEG_INFINITY } else { Numeric::INFINITY })
    }

    #[inline]
    fn of_day(self, days: i64) -> i64 {
        let date = || Date::from_days(days);
        // There is no year, century or millennium 0.
        let ordinal = |year: i64, size: i64| if year > 0 { (year + size - 1) / size } else { year / size - 1 };
        match self {
            Self::Unit(Unit::Week) => time::iso_week(days).1,
            Self::Unit(Unit::Month) => date().month,
            Self::Unit(Unit::Quarter) => (date().month + 2) / 3,
            Self::Unit(Unit::Year) => ordinal(date().year, 1),
            Self::Unit(Unit::Decade) => date().year.div_euclid(10),
            Self::Unit(Unit::Century) => ordinal(date().year, 100),
            Self::Unit(Unit::Millennium) => ordinal(date().year, 1000),
            Self::IsoYear => ordinal(time::iso_week(days).0, 1),
            Self::Epoch => days * 86_400,
            Self::Julian => days - FIRST_DAY,
            Self::DayOfWeek => time::weekday(days),
            Self::IsoDayOfWeek => time::weekday(days - 1) + 1,
            Self::DayOfYear => date().day_of_year(),
            _ => date().day,
        }
    }

    #[inline]
    fn of_time(self, time: Micros) -> Numeric {
        match self {
            Self::Unit(Unit::Hour) => Clock::of(time).hour.into(),
            Self::Unit(Unit::Minute) => Clock::of(time).minute.into(),
            Self::Unit(Unit::Second) => Numeric::new((time % MINUTE).into(), 6),
            Self::Unit(Unit::Millisecond) => Numeric::new((time % MINUTE).into(), 3),
            Self::Unit(Unit::Microsecond) => (time % MINUTE).into(),
            _ => Numeric::new(time.into(), 6),
        }
    }

    #[inline]
    fn of_timestamp(self, at: Micros, zone: Option<&Zone>) -> Result<Option<Numeric>> {
        if !time::is_finite(at) {
            return Ok(self.at_infinity(at < 0));
        }
        let offset = zone.map_or(0, |zone| i64::from(zone.offset_at(at)));
        let (days, time) = time::split(at.saturating_add(offset * SECOND));
        Ok(Some(match self {
            Self::Epoch => self.of_time(at),
            Self::Unit(unit) if unit < Unit::Day => self.of_time(time),
            Self::Offset => offset.into(),
            Self::OffsetHour => (offset / 3600).into(),
            Self::OffsetMinute => (offset / 60 % 60).into(),
            Self::Julian => Numeric::from(time).checked_div(DAY.into())?.checked_add(self.of_day(days).into())?,
            _ => self.of_day(days).into(),
        }))
    }

    fn of_interval(self, span: Interval) -> Numeric {
        let months = i64::from(span.months);
        match self {
            Self::Unit(Unit::Day) => i64::from(span.days).into(),
            Self::Unit(Unit::Month) => (months % 12).into(),
            Self::Unit(Unit::Quarter) => (months % 12 / 3 + 1).into(),
            Self::Unit(unit) => unit.months().map_or_else(|| self.of_time(span.micros), |size| (months / size).into()),
            // Whole years have 365.25 days here, not 360.
            _ => Numeric::new(span.span() + i128::from(months / 12) * i128::from(DAY * 21 / 4), 6),
        }
    }
}

#[inline]
fn extract<'a, T: Input<'a>>(
    call: &Call<'a>,
    ty: Type,
    read: impl Fn(Field, T) -> Result<Option<Numeric>>,
) -> Result<ArrayRef> {
    let (fields, values) = (Parsed::new(call, 0, |name| Field::parse(name, ty))?, call.reader::<T>(1)?);
    let read = |row| read(*fields.get(row)?, values.get(row));
    if call.result == Type::NUMERIC {
        strict_rows(call, read)
    } else {
        strict_rows(call, |row| Ok(read(row)?.map(Numeric::to_f64)))
    }
}

fn from_date(call: &Call) -> Result<ArrayRef> {
    extract(call, Type::DATE, |field, days: i32| {
        Ok(if time::is_finite_date(days) {
            Some(field.of_day(days.into()).into())
        } else {
            field.at_infinity(days < 0)
        })
    })
}

fn from_midnight(call: &Call) -> Result<ArrayRef> {
    extract(call, Type::TIMESTAMP, |field, days| field.of_timestamp(time::date_to_timestamp(days)?, None))
}

fn from_time(call: &Call) -> Result<ArrayRef> {
    extract(call, Type::TIME, |field, time| Ok(Some(field.of_time(time))))
}

fn from_timestamp(call: &Call) -> Result<ArrayRef> {
    let zone = zone_of(call, 1);
    extract(call, type_of(call, 1), |field, at| field.of_timestamp(at, zone))
}

fn from_interval(call: &Call) -> Result<ArrayRef> {
    extract(call, Type::INTERVAL, |field, span| Ok(Some(field.of_interval(span))))
}
