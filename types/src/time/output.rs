//! Prints dates, times and timestamps in each `DateStyle`, and intervals in the `postgres` style.

use super::{
    Clock, Date, Interval, MONTH_NAMES, SECOND, WEEKDAY_NAMES, Zone, is_finite, is_finite_date, split, weekday,
};
use crate::{DateOrder, DateOutput, DateStyle, Micros};

/// The magnitude of `value`, in at least two digits.
#[inline]
fn two(value: i64, out: &mut Vec<u8>) {
    match value.unsigned_abs() {
        small @ ..100 => out.extend_from_slice(&[b'0' + small as u8 / 10, b'0' + small as u8 % 10]),
        large => out.extend_from_slice(itoa::Buffer::new().format(large).as_bytes()),
    }
}

fn year(date: Date, out: &mut Vec<u8>) {
    two(date.era_year() / 100, out);
    two(date.era_year() % 100, out);
}

fn era(date: Date, out: &mut Vec<u8>) {
    if date.year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

fn infinity(is_negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if is_negative { b"-infinity" } else { b"infinity" });
}

fn numeric_date(date: Date, style: DateStyle, out: &mut Vec<u8>) {
    let (mark, is_day_first) = match style.output {
        DateOutput::Iso => {
            year(date, out);
            for field in [date.month, date.day] {
                out.push(b'-');
                two(field, out);
            }
            return;
        }
        DateOutput::Sql => (b'/', style.order == DateOrder::Dmy),
        DateOutput::Postgres => (b'-', style.order == DateOrder::Dmy),
        DateOutput::German => (b'.', true),
    };
    for field in if is_day_first { [date.day, date.month] } else { [date.month, date.day] } {
        two(field, out);
        out.push(mark);
    }
    year(date, out);
}

pub fn write_date(days: i32, style: DateStyle, out: &mut Vec<u8>) {
    if !is_finite_date(days) {
        return infinity(days < 0, out);
    }
    let date = Date::from_days(days.into());
    numeric_date(date, style, out);
    era(date, out);
}

/// A time of day, or the magnitude of a duration.
pub fn write_time(time: Micros, out: &mut Vec<u8>) {
    let Clock { hour, minute, second, micro } = Clock::of(time);
    two(hour, out);
    out.push(b':');
    two(minute, out);
    out.push(b':');
    two(second, out);
    if micro != 0 {
        out.push(b'.');
        [micro / 10_000, micro / 100 % 100, micro % 100].into_iter().for_each(|pair| two(pair, out));
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Such as `+08` or `-03:30`.
pub fn write_offset(seconds: i32, out: &mut Vec<u8>) {
    out.push(if seconds < 0 { b'-' } else { b'+' });
    let seconds = i64::from(seconds);
    two(seconds / 3600, out);
    for (rest, field) in [(seconds % 3600, seconds / 60 % 60), (seconds % 60, seconds % 60)] {
        if rest != 0 {
            out.push(b':');
            two(field, out);
        }
    }
}

/// With a zone, the timestamp is an instant, shown as that zone's clocks show it.
pub fn write_timestamp(timestamp: Micros, zone: Option<&Zone>, style: DateStyle, out: &mut Vec<u8>) {
    if !is_finite(timestamp) {
        return infinity(timestamp < 0, out);
    }
    let offset = zone.map_or(0, |zone| zone.offset_at(timestamp));
    let (days, time) = split(timestamp.saturating_add(i64::from(offset) * SECOND));
    let date = Date::from_days(days);
    if style.output == DateOutput::Postgres {
        let (name, month) = (&WEEKDAY_NAMES[weekday(days) as usize][..3], &MONTH_NAMES[date.month as usize - 1][..3]);
        let text = match style.order {
            DateOrder::Dmy => format!("{name} {:02} {month} ", date.day),
            _ => format!("{name} {month} {:02} ", date.day),
        };
        out.extend_from_slice(text.as_bytes());
        write_time(time, out);
        out.push(b' ');
        year(date, out);
    } else {
        numeric_date(date, style, out);
        out.push(b' ');
        write_time(time, out);
    }
    match zone {
        Some(_) if style.output == DateOutput::Iso => write_offset(offset, out),
        Some(zone) => out.extend_from_slice(format!(" {}", zone.abbreviation_at(timestamp)).as_bytes()),
        None => {}
    }
    era(date, out);
}

pub fn write_interval(interval: Interval, out: &mut Vec<u8>) {
    // The last field printed. One that follows a negative field shows its plus sign.
    let mut previous = 0;
    let mut start_field = |value: i64, out: &mut Vec<u8>| {
        out.extend((previous != 0).then_some(b' '));
        out.extend(if value < 0 { Some(b'-') } else { (previous < 0).then_some(b'+') });
        previous = value;
    };
    for (value, unit) in [(interval.months / 12, " year"), (interval.months % 12, " mon"), (interval.days, " day")] {
        if value != 0 {
            start_field(value.into(), out);
            out.extend_from_slice(itoa::Buffer::new().format(value.unsigned_abs()).as_bytes());
            out.extend_from_slice(unit.as_bytes());
            out.extend((value != 1).then_some(b's'));
        }
    }
    if interval.micros != 0 || interval == Interval::ZERO {
        start_field(interval.micros, out);
        write_time(interval.micros, out);
    }
}
