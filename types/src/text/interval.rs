//! Reads intervals: PostgreSQL's words (`1 day 2h ago`), SQL's fields (`1-2 3 04:05:06`) and ISO 8601 (`P1DT2H`).

use super::datetime::{Fault, Parsed, clock_fields};
use crate::time::{DAY, HOUR, Interval, MINUTE, Unit};
use crate::{Result, error};

pub fn parse_interval(text: &str) -> Result<Interval> {
    let mut sum = Sum::default();
    let read = match text.strip_prefix('P') {
        Some(iso) => sum.read_iso(iso),
        None => sum.read_words(&text.to_ascii_lowercase()),
    };
    let interval = read.and_then(|()| Interval::checked(sum.months, sum.days, sum.micros).map_err(|_| Fault::Field));
    interval.map_err(|fault| match fault {
        Fault::Field => error!(INTERVAL_FIELD_OVERFLOW, "interval field value out of range: \"{text}\""),
        other => other.into_error("interval", text),
    })
}

#[derive(Default)]
struct Sum {
    months: i128,
    days: i128,
    micros: i128,
    /// A bit for each unit that has been given.
    seen: u16,
}

fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}

fn split_sign(text: &str) -> (i128, &str) {
    (if text.starts_with('-') { -1 } else { 1 }, text.strip_prefix(['+', '-']).unwrap_or(text))
}

/// The whole part and the fraction of an unsigned decimal.
fn decimal(text: &str) -> Parsed<(i128, f64)> {
    let (whole, fraction) = split_while(text, |c| c.is_ascii_digit());
    let fraction = match fraction.strip_prefix('.') {
        None if fraction.is_empty() && !whole.is_empty() => 0.0,
        Some("") => 0.0,
        Some(_) => fraction.parse().map_err(|_| Fault::Syntax)?,
        None => return Err(Fault::Syntax),
    };
    Ok((if whole.is_empty() { 0 } else { whole.parse::<i64>().map_err(|_| Fault::Field)?.into() }, fraction))
}

impl Sum {
    fn claim(&mut self, unit: Unit) -> Parsed<()> {
        let bit = 1 << unit as u16;
        let is_new = self.seen & bit == 0 && unit != Unit::Quarter;
        self.seen |= bit;
        if is_new { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn add(&mut self, sign: i128, number: &str, unit: Unit) -> Parsed<()> {
        self.claim(unit)?;
        let (whole, fraction) = decimal(number)?;
        let (whole, fraction) = (whole * sign, fraction * sign as f64);
        let mut spill = |days: f64| {
            self.days += days as i128;
            self.micros += (days.fract() * DAY as f64).round_ties_even() as i128;
        };
        match unit {
            Unit::Day | Unit::Week => {
                let days = if unit == Unit::Week { 7 } else { 1 };
                spill(fraction * days as f64);
                self.days += whole * days;
            }
            Unit::Month => {
                spill(fraction * 30.0);
                self.months += whole;
            }
            _ => {
                let scaled = |size: i64| whole * i128::from(size) + (fraction * size as f64).round_ties_even() as i128;
                self.months += unit.months().map_or(0, scaled);
                self.micros += unit.micros().map_or(0, scaled);
            }
        }
        Ok(())
    }

    fn add_clock(&mut self, sign: i128, text: &str) -> Parsed<()> {
        [Unit::Hour, Unit::Minute, Unit::Second].into_iter().try_for_each(|unit| self.claim(unit))?;
        let (hours, minutes, micros) = clock_fields(text)?;
        self.micros += sign * (i128::from(hours) * i128::from(HOUR) + i128::from(minutes * MINUTE + micros));
        Ok(())
    }

    fn read_words(&mut self, text: &str) -> Parsed<()> {
        let is_filler = |c: char| c.is_ascii_whitespace() || matches!(c, '@' | ',');
        let is_numeric = |c: char| c.is_ascii_digit() || matches!(c, '.' | ':');
        let text = text.trim_matches(is_filler);
        let (mut rest, is_ago) = text.strip_suffix(" ago").map_or((text, false), |rest| (rest.trim_end(), true));
        while !rest.is_empty() {
            let (sign, unsigned) = split_sign(rest);
            let (number, after) = split_while(unsigned.trim_start(), is_numeric);
            let (word, after_word) = split_while(after.trim_start(), |c| c.is_ascii_alphabetic());
            rest = after_word;
            if number.contains(':') {
                self.add_clock(sign, number)?;
                if !word.is_empty() && Unit::parse(word).is_none() {
                    return Err(Fault::Syntax);
                }
            } else if !word.is_empty() {
                self.add(sign, number, Unit::parse(word).ok_or(Fault::Syntax)?)?;
            } else if let Some(months) = after.strip_prefix('-') {
                let (months, after) = split_while(months, |c| c.is_ascii_digit());
                if decimal(months)?.0 > 11 {
                    return Err(Fault::Field);
                }
                self.add(sign, number, Unit::Year)?;
                self.add(sign, months, Unit::Month)?;
                rest = after;
            } else {
                // A bare number is seconds at the end, and days before a time or a count of hours.
                let (next, after) = split_while(split_sign(rest).1, is_numeric);
                let next_unit = Unit::parse(split_while(after.trim_start(), |c| c.is_ascii_alphabetic()).0);
                match rest {
                    "" => self.add(sign, number, Unit::Second)?,
                    _ if next.contains(':') || next_unit == Some(Unit::Hour) => self.add(sign, number, Unit::Day)?,
                    _ => return Err(Fault::Syntax),
                }
            }
            rest = rest.trim_start_matches(is_filler);
        }
        if is_ago {
            (self.months, self.days, self.micros) = (-self.months, -self.days, -self.micros);
        }
        if self.seen == 0 { Err(Fault::Syntax) } else { Ok(()) }
    }

    fn read_iso(&mut self, text: &str) -> Parsed<()> {
        if text.is_empty() {
            return Err(Fault::Syntax);
        }
        let (date, time) = text.split_once('T').unwrap_or((text, ""));
        self.read_iso_part(date, '-', &[('Y', Unit::Year), ('M', Unit::Month), ('D', Unit::Day), ('W', Unit::Week)])?;
        self.read_iso_part(time, ':', &[('H', Unit::Hour), ('M', Unit::Minute), ('S', Unit::Second)])
    }

    fn read_iso_part(&mut self, mut text: &str, separator: char, units: &[(char, Unit)]) -> Parsed<()> {
        if text.ends_with(|c: char| c.is_ascii_digit()) {
            let is_packed =
                text.len() == if separator == '-' { 8 } else { 6 } && text.bytes().all(|b| b.is_ascii_digit());
            let fields: Vec<_> = match text.len() {
                end if is_packed => vec![&text[..end - 4], &text[end - 4..end - 2], &text[end - 2..]],
                _ => text.splitn(3, separator).collect(),
            };
            return fields.iter().zip(units).try_for_each(|(field, (_, unit))| self.add(1, field, *unit));
        }
        while !text.is_empty() {
            let (sign, unsigned) = split_sign(text);
            let (number, rest) = split_while(unsigned, |c| c.is_ascii_digit() || c == '.');
            let found = units.iter().find_map(|(letter, unit)| Some((rest.strip_prefix(*letter)?, *unit)));
            let (rest, unit) = found.ok_or(Fault::Syntax)?;
            self.add(sign, number, unit)?;
            text = rest;
        }
        Ok(())
    }
}
