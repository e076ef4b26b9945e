//! The time zones that have names.

use freshet_types::{Context, Error, Interval, Result, Type, Value};
use jiff::{Timestamp, tz};

use super::{SetFunction, SetRows};
use crate::params::*;

const COLUMNS: &[(&str, crate::Param)] =
    &[("name", TEXT), ("abbrev", TEXT), ("utc_offset", INTERVAL), ("is_dst", BOOL)];

pub(super) static FUNCTIONS: &[SetFunction] = &[SetFunction::new("pg_timezone_names", &[], COLUMNS, zones)];

/// Each as it is at the start of the transaction.
fn zones(_: &[Value], _: &[Type], context: &Context) -> Result<SetRows> {
    let now = Timestamp::from_microsecond(context.now).map_err(Error::internal)?;
    Ok(Box::new(tz::db().available().filter_map(move |name| {
        let zone = tz::db().get(name.as_str()).ok()?;
        let state = zone.to_offset_info(now);
        let offset = Interval { months: 0, days: 0, micros: i64::from(state.offset().seconds()) * 1_000_000 };
        Some(Ok(vec![name.as_str().into(), state.abbreviation().into(), offset.into(), state.dst().is_dst().into()]))
    })))
}
