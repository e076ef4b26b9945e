//! Sizes in bytes, to and from units that people read.

use freshet_types::{Numeric, Result, Type, error};

use crate::Function;
use crate::kernel::strict1;
use crate::number::out_of_range;
use crate::params::*;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("pg_size_pretty", &[INT8], TEXT, |c| strict1(c, |bytes: i64| pretty(bytes.into()))),
    Function::new("pg_size_pretty", &[NUMERIC], TEXT, |c| strict1(c, pretty)),
    Function::new("pg_size_bytes", &[TEXT], INT8, |c| strict1(c, parse)),
];

const UNITS: [&str; 6] = ["bytes", "kB", "MB", "GB", "TB", "PB"];

fn pretty(size: Numeric) -> Result<String> {
    let bytes = match size.trunc(0)?.parts() {
        Some((bytes, _)) if bytes.abs() >= 10 * 1024 => bytes,
        Some(_) => return Ok(format!("{size} bytes")),
        None => return Ok(format!("{size} PB")),
    };
    // Counted in halves of a unit, so as to round.
    let (mut halves, mut unit) = (bytes / 512, 1);
    while halves.abs() >= 20 * 1024 - 1 && unit + 1 < UNITS.len() {
        (halves, unit) = (halves / 1024, unit + 1);
    }
    Ok(format!("{} {}", (halves + halves.signum()) / 2, UNITS[unit]))
}

fn parse(text: &str) -> Result<i64> {
    let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid size: \"{text}\"");
    let number = text.trim_ascii().trim_end_matches(char::is_alphabetic);
    let unit = &text.trim_ascii()[number.len()..];
    let number = Numeric::parse(number).map_err(|_| invalid())?;
    let Some(power) = UNITS.iter().position(|known| unit.is_empty() || known.eq_ignore_ascii_case(unit)) else {
        return Err(invalid());
    };
    number.checked_mul(Numeric::from(1_i64 << (10 * power)))?.to_i64().map_err(|_| out_of_range(Type::INT8))
}
