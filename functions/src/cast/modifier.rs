//! Fits values to a type's declared length or precision.

use arrow::array::ArrayRef;
use freshet_types::time::{round_micros, round_timestamp};
use freshet_types::{ColumnType, Interval, Micros, Numeric, Result, Type, bail};

use crate::Call;
use crate::kernel::{strict1, write_rows};

pub(super) fn apply(call: &Call, to: ColumnType, is_explicit: bool) -> Result<ArrayRef> {
    if let Some(length) = to.length() {
        return fit_strings(call, to, length, is_explicit);
    }
    if let Some((precision, scale)) = to.precision_and_scale() {
        return strict1(call, |value: Numeric| value.fit(precision, scale));
    }
    let Some(digits) = to.fraction_digits() else { return Ok(call.args[0].array.clone()) };
    match to.ty {
        Type::INTERVAL => strict1(call, |interval: Interval| {
            Ok(Interval { micros: round_micros(interval.micros, digits), ..interval })
        }),
        Type::TIME => strict1(call, |time: Micros| Ok(round_micros(time, digits))),
        _ => strict1(call, |at: Micros| Ok(round_timestamp(at, digits))),
    }
}

fn fit_strings(call: &Call, to: ColumnType, length: usize, is_explicit: bool) -> Result<ArrayRef> {
    let texts = call.reader::<&str>(0)?;
    let is_padded = to.ty == Type::BPCHAR;
    if !is_padded && (0..call.rows).all(|row| texts.get(row).len() <= length) {
        return Ok(call.args[0].array.clone());
    }
    write_rows(call, true, |row, out| {
        let text = texts.get(row);
        let (kept, excess) = text.split_at(crate::characters::char_offset(text, length));
        if !is_explicit && excess.bytes().any(|byte| byte != b' ') {
            bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {to}");
        }
        out.extend_from_slice(kept.as_bytes());
        if is_padded {
            out.resize(out.len() + length - kept.chars().count(), b' ');
        }
        Ok(())
    })
}
