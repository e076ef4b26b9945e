//! Reads many values of one column. The usual spellings of the commonest types have loops of their own.

use std::ops::Range;

use super::datetime::IsoTimestamps;
use super::parse_into;
use crate::time::SECOND;
use crate::{ColumnBuilder, ColumnType, Context, Result, Type};

/// Pushes the value that each of the `cells` of `text` spells. After a failure, some have been pushed.
#[inline]
pub fn parse_all_into(
    builder: &mut ColumnBuilder,
    ty: ColumnType,
    text: &str,
    cells: impl ExactSizeIterator<Item = Range<usize>> + Clone,
    null: Option<&str>,
    context: &Context,
) -> Result<()> {
    let column = Column { ty, text, null, context };
    let mut timestamps = IsoTimestamps::default();
    match ty.ty {
        Type::TEXT => {
            builder.reserve(cells.len(), cells.clone().map(|cell| cell.len()).sum());
            column.push_each(builder, cells, |builder, cell| builder.push_str(&text[cell]).map(|()| true))
        }
        Type::INT2 | Type::INT4 | Type::INT8 => column.push_ints(builder, cells, |cell| integer(text.as_bytes(), cell)),
        Type::TIMESTAMP | Type::TIMESTAMPTZ if ty.fraction_digits().is_none() => {
            column.push_ints(builder, cells, |cell| match timestamps.read(&text.as_bytes()[cell])? {
                (local, _) if ty.ty == Type::TIMESTAMP => Some(local),
                (local, Some(offset)) => Some(local - offset * SECOND),
                (local, None) => Some(context.zone.to_utc(local)),
            })
        }
        _ => column.push_each(builder, cells, |_, _| Ok(false)),
    }
}

struct Column<'a> {
    ty: ColumnType,
    text: &'a str,
    null: Option<&'a str>,
    context: &'a Context,
}

impl Column<'_> {
    /// `push_usual` gives whether it has pushed the cell's value.
    #[inline(never)]
    fn push_each(
        &self,
        builder: &mut ColumnBuilder,
        cells: impl Iterator<Item = Range<usize>>,
        mut push_usual: impl FnMut(&mut ColumnBuilder, Range<usize>) -> Result<bool>,
    ) -> Result<()> {
        let null_len = self.null.map_or(usize::MAX, str::len);
        for cell in cells {
            if cell.len() == null_len && self.null == Some(&self.text[cell.clone()]) {
                builder.push_null();
            } else if !push_usual(builder, cell.clone())? {
                parse_into(builder, self.ty, &self.text[cell], self.context)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn push_ints(
        &self,
        builder: &mut ColumnBuilder,
        cells: impl ExactSizeIterator<Item = Range<usize>>,
        mut usual: impl FnMut(Range<usize>) -> Option<i64>,
    ) -> Result<()> {
        builder.reserve(cells.len(), 0);
        self.push_each(builder, cells, |builder, cell| match usual(cell) {
            Some(value) => builder.push_int(value).map(|()| true),
            None => Ok(false),
        })
    }
}

/// Up to 16 digits, perhaps after a minus sign, unless they are at the very start of `bytes`.
#[inline(always)]
fn integer(bytes: &[u8], cell: Range<usize>) -> Option<i64> {
    let is_negative = *bytes.get(cell.start)? == b'-';
    let size = match cell.len().checked_sub(is_negative.into())? {
        count @ 1..=8 => digits_before(bytes, cell.end, count)?,
        count @ 9..=16 => {
            digits_before(bytes, cell.end - 8, count - 8)? * 100_000_000 + digits_before(bytes, cell.end, 8)?
        }
        _ => return None,
    };
    Some(if is_negative { -size } else { size })
}

/// The number in the last `count` bytes before `end`, which are from one to eight. It reads them as one word.
#[inline(always)]
fn digits_before(bytes: &[u8], end: usize, count: usize) -> Option<i64> {
    const EACH: u64 = u64::MAX / 0xff;
    let word = u64::from_le_bytes(*bytes.get(..end)?.last_chunk()?);
    let digits = (word ^ (EACH * 0x30)) & (u64::MAX << (8 * (8 - count)));
    if (digits | digits.wrapping_add(EACH * 6)) & (EACH * 0xf0) != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some(((fours & 0xffff) * 10_000 + (fours >> 32)) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn a_column_reads_as_its_values_do_one_by_one() {
        let numbers = "0|7|-7|-|+5| 5|5 |5:|5/|é|32768|-32768|99999999|100000000|-2147483649|9999999999999999|12345678901234567|00000000000000001|";
        let times = "2024-02-29 23:59:59|2024-02-29 23:59:60|2024-02-29T23:59:07.25+05:30|2024-02-29 23:59|2023-02-29 23:59:01|2024-02-29 23:59:01.1234567|2024-02-29 23:59:01Z|infinity";
        let context = Context::default();
        for ty in [Type::INT2, Type::INT4, Type::INT8, Type::TIMESTAMP, Type::TIMESTAMPTZ, Type::TEXT] {
            let usual = if ty.is_timestamp() { "2024-02-29 23:59:00" } else { "1234" };
            for spelling in numbers.split('|').chain(times.split('|')) {
                let (text, mut builder) = (format!("{usual},98765432,{spelling}"), ColumnBuilder::new(ty, 0));
                let cells = [0..usual.len(), text.len() - spelling.len()..text.len()].into_iter();
                let read = parse_all_into(&mut builder, ty.into(), &text, cells, None, &context).ok();
                let alone = super::super::parse(ty.into(), spelling, &context).ok();
                assert_eq!(read.map(|()| Value::at(&builder.finish(), 1)), alone, "{spelling} as {ty}");
            }
        }
    }
}
