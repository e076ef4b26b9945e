//! Reads and prints the values of parameters. `None` means that the text is not such a value.

use std::time::Duration;

use freshet_planner::command::Isolation;
use freshet_types::DateStyle;
use freshet_types::text::parse_interval;
use freshet_types::time::Zone;

/// Largest first, each with its size in the parameter's own unit.
pub type Units = &'static [(&'static str, f64)];

pub const TIME_UNITS: Units = &[("d", 864e5), ("h", 36e5), ("min", 6e4), ("s", 1e3), ("ms", 1.0), ("us", 1e-3)];
pub const MEMORY_UNITS: Units =
    &[("TB", 1_073_741_824.0), ("GB", 1_048_576.0), ("MB", 1024.0), ("kB", 1.0), ("B", 1.0 / 1024.0)];

pub fn on_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

pub fn isolation(text: &str) -> Isolation {
    if text == Isolation::RepeatableRead.name() { Isolation::RepeatableRead } else { Isolation::ReadCommitted }
}

pub fn quantity(text: &str, units: Units) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let size = match &text[number.len()..] {
        "" => 1.0,
        name => units.iter().find(|unit| unit.0 == name)?.1,
    };
    let value = (number.trim_end().parse::<f64>().ok()? * size).round();
    (0.0..=f64::from(i32::MAX)).contains(&value).then_some(value as u64)
}

/// In the largest unit that divides it.
pub fn with_unit(value: u64, units: Units) -> String {
    let whole = units.iter().map(|(name, size)| (name, *size as u64)).filter(|(_, size)| *size > 0 && value > 0);
    let mut fitting = whole.filter(|(_, size)| value.is_multiple_of(*size));
    fitting.next().map_or_else(|| value.to_string(), |(name, size)| format!("{}{name}", value / size))
}

/// Zero turns a timeout off.
pub fn timeout(text: &str) -> Option<Duration> {
    quantity(text, TIME_UNITS).filter(|millis| *millis > 0).map(Duration::from_millis)
}

pub fn encoding_name(text: &str) -> String {
    let name: String = text.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_uppercase()).collect();
    match name.as_str() {
        "UNICODE" => "UTF8".to_owned(),
        "SQLASCII" => "SQL_ASCII".to_owned(),
        _ => name,
    }
}

/// An `INTERVAL '...'` counts east of Greenwich, as a number of hours does.
pub fn zone_name(text: &str) -> Option<String> {
    let zone = match text.to_ascii_lowercase().strip_prefix("interval") {
        Some(offset) => {
            let offset = parse_interval(offset.trim().trim_matches('\'')).ok()?;
            let seconds = (offset.months == 0 && offset.days == 0).then_some(offset.micros / 1_000_000)?;
            Zone::fixed(seconds.try_into().ok()?)
        }
        None => Zone::parse(text),
    };
    Some(zone.ok()?.name().to_owned())
}

pub fn date_style(text: &str, current: DateStyle) -> Option<DateStyle> {
    current.with_words(identifiers(text)?)
}

/// A list of names with commas between them. Those not in double quotes are folded to lower case.
pub fn identifiers(text: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let (part, after) = quoted.split_once('"')?;
                name.push_str(part);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == ',' || c.is_whitespace()).unwrap_or(rest.len());
            name = Some(rest[..end].to_ascii_lowercase()).filter(|name| !name.is_empty())?;
            rest = &rest[end..];
        }
        names.push(name);
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(names)
}
