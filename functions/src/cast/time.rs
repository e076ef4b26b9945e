//! Casts among dates, times, timestamps and intervals. Infinities stay infinite, or become NULL as a time of day.

use arrow::array::ArrayRef;
use freshet_types::time::{DAY, date_to_timestamp, is_finite, timestamp_to_date};
use freshet_types::{Interval, Micros, Result, Type};

use super::cannot_cast;
use crate::Call;
use crate::kernel::strict1;

pub(super) fn convert(call: &Call, from: Type, to: Type) -> Result<ArrayRef> {
    let zone = &call.context.zone;
    let local = |at: Micros| if from == Type::TIMESTAMPTZ { zone.to_local(at) } else { at };
    match (from, to) {
        (Type::DATE, Type::TIMESTAMP) => strict1(call, date_to_timestamp),
        (Type::DATE, Type::TIMESTAMPTZ) => strict1(call, |days: i32| Ok(zone.to_utc(date_to_timestamp(days)?))),
        (Type::TIMESTAMP, Type::TIMESTAMPTZ) => strict1(call, |at: Micros| Ok(zone.to_utc(at))),
        (Type::TIMESTAMPTZ, Type::TIMESTAMP) => strict1(call, |at: Micros| Ok(local(at))),
        (Type::TIME, _) => strict1(call, |micros: Micros| Ok(Interval { months: 0, days: 0, micros })),
        (Type::INTERVAL, _) => strict1(call, |interval: Interval| Ok(interval.micros.rem_euclid(DAY))),
        (_, Type::TIME) => strict1(call, |at: Micros| Ok(is_finite(at).then(|| local(at).rem_euclid(DAY)))),
        (_, Type::DATE) => strict1(call, |at: Micros| Ok(timestamp_to_date(local(at)))),
        _ => Err(cannot_cast(from, to)),
    }
}
