//! Rows as compact byte strings that decode exactly. This is a stored format.
//!
//! Two rows have equal bytes if and only if they are identical, so 2.5 and 2.50 differ. A row is its values end to
//! end; each starts with a 0 if it is NULL, and otherwise:
//!
//! - an integer, date or time is 1 + its length, then its zigzag form, little-endian, without high zeros;
//! - a string or array is 1 + its length as a base-128 varint, then its bytes or elements;
//! - a boolean is 1 or 2; a numeric is its scale and the two halves of its mantissa, as integers;
//! - an interval is three integers; a float or uuid is a 1 and its bytes.

use arrow::array::ArrayRef;

use crate::key::Packed;
use crate::value::builder::Store;
use crate::value::view::{Cells, View, span};
use crate::{ColumnBuilder, Error, Interval, Numeric, Result, Type, error};

pub fn encode(columns: &[ArrayRef], rows: usize) -> Packed {
    let views: Vec<_> = columns.iter().map(|column| View::new(column.as_ref())).collect();
    let mut packed = Packed::for_views(&views, rows, rows);
    for row in 0..rows {
        packed.push_with(|out| views.iter().for_each(|view| write_value(view, row, out)));
    }
    packed
}

/// As [`encode`], for some rows, in the order given.
pub fn encode_some(columns: &[ArrayRef], rows: &[u32]) -> Packed {
    let views: Vec<_> = columns.iter().map(|column| View::new(column.as_ref())).collect();
    let mut packed = Packed::for_views(&views, rows.len(), columns.first().map_or(0, |column| column.len()));
    for &row in rows {
        packed.push_with(|out| views.iter().for_each(|view| write_value(view, row as usize, out)));
    }
    packed
}

/// A number for each row, which is the same for identical rows and seldom for others. It reads only the ends of strings.
pub fn sketch(columns: &[ArrayRef], rows: usize) -> Vec<u32> {
    #[inline(always)]
    fn mix(sums: &mut [u64], view: &View, word: impl Fn(usize) -> u64) {
        for (row, sum) in sums.iter_mut().enumerate() {
            let word = if view.is_null(row) { 0 } else { word(row) };
            *sum = (sum.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
    let ends = |bytes: &[u8]| match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(first), Some(last)) => {
            u64::from_le_bytes(*first).rotate_left(29) ^ u64::from_le_bytes(*last) ^ bytes.len() as u64
        }
        _ => bytes.iter().fold(1, |word, &byte| word << 8 | u64::from(byte)),
    };
    let mut sums = vec![0; rows];
    for view in columns.iter().map(|column| View::new(column.as_ref())) {
        match &view.cells {
            Cells::I16(values) => mix(&mut sums, &view, |row| values[row] as u64),
            Cells::I32(values) => mix(&mut sums, &view, |row| values[row] as u64),
            Cells::I64(values) => mix(&mut sums, &view, |row| values[row] as u64),
            Cells::F32(values) => mix(&mut sums, &view, |row| values[row].to_bits().into()),
            Cells::F64(values) => mix(&mut sums, &view, |row| values[row].to_bits()),
            Cells::Uuid(values) => mix(&mut sums, &view, |row| ends(&values[row])),
            Cells::Numeric(values) => mix(&mut sums, &view, |row| ends(&values[row])),
            Cells::Text(values) | Cells::Bytes(values) => mix(&mut sums, &view, |row| ends(values.get(row))),
            Cells::Null | Cells::Bool(_) | Cells::Interval(_) | Cells::List(..) => {}
        }
    }
    sums.into_iter().map(|sum| (sum >> 32) as u32).collect()
}

#[inline]
fn write_int(value: i64, out: &mut Vec<u8>) {
    let zigzag = ((value << 1) ^ (value >> 63)) as u64;
    let unused = zigzag.leading_zeros() as usize / 8;
    // A copy of fixed length is a pair of stores, where one of varying length is a call.
    let mut bytes = [9 - unused as u8; 9];
    bytes[1..].copy_from_slice(&zigzag.to_le_bytes());
    out.extend_from_slice(&bytes);
    out.truncate(out.len() - unused);
}

#[inline]
fn write_length(length: usize, out: &mut Vec<u8>) {
    let mut rest = length + 1;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
fn write_fixed<const N: usize>(bytes: [u8; N], out: &mut Vec<u8>) {
    out.push(1);
    out.extend_from_slice(&bytes);
}

#[inline(always)]
pub(crate) fn write_value(view: &View, row: usize, out: &mut Vec<u8>) {
    match &view.cells {
        _ if view.is_null(row) => out.push(0),
        Cells::Null => out.push(0),
        Cells::Bool(values) => out.push(1 + u8::from(values.value(row))),
        Cells::I16(values) => write_int(values[row].into(), out),
        Cells::I32(values) => write_int(values[row].into(), out),
        Cells::I64(values) => write_int(values[row], out),
        Cells::F32(values) => write_fixed(values[row].to_le_bytes(), out),
        Cells::F64(values) => write_fixed(values[row].to_le_bytes(), out),
        Cells::Uuid(values) => write_fixed(values[row], out),
        Cells::Numeric(values) => {
            let [mantissa @ .., scale] = values[row];
            let mantissa = i128::from_le_bytes(mantissa);
            let low = mantissa as i64;
            write_int(scale.into(), out);
            write_int(low, out);
            write_int((mantissa.wrapping_sub(low.into()) >> 64) as i64, out);
        }
        Cells::Interval(values) => {
            let Interval { months, days, micros } = values[row].into();
            for part in [months.into(), days.into(), micros] {
                write_int(part, out);
            }
        }
        Cells::Text(values) | Cells::Bytes(values) => {
            let bytes = values.get(row);
            write_length(bytes.len(), out);
            out.extend_from_slice(bytes);
        }
        Cells::List(offsets, elements) => write_list(elements, span(offsets, row), out),
    }
}

#[inline(never)]
fn write_list(elements: &View, rows: std::ops::Range<usize>, out: &mut Vec<u8>) {
    write_length(rows.len(), out);
    rows.for_each(|row| write_value(elements, row, out));
}

pub fn decode<'a>(types: &[Type], rows: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
    let mut decoder = Decoder::with_capacity(types, rows.len());
    for row in rows {
        decoder.push(row)?;
    }
    Ok(decoder.finish())
}

/// Turns encoded rows back into columns.
pub struct Decoder {
    columns: Vec<ColumnBuilder>,
    rows: usize,
}

impl Decoder {
    pub fn new(types: &[Type]) -> Self {
        Self::with_capacity(types, 0)
    }

    pub fn with_capacity(types: &[Type], rows: usize) -> Self {
        Self { columns: types.iter().map(|&ty| ColumnBuilder::new(ty, rows)).collect(), rows: 0 }
    }

    /// Adds the row at the start of `row`, or nothing if it is damaged.
    pub fn push(&mut self, row: &[u8]) -> Result<()> {
        self.push_prefix(row).map(|_| ())
    }

    /// As [`Self::push`], and returns the bytes that follow the row.
    pub fn push_prefix<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let mut reader = RowReader(bytes);
        if let Err(error) = self.columns.iter_mut().try_for_each(|column| reader.value(column)) {
            self.columns.iter_mut().for_each(|column| column.truncate(self.rows));
            return Err(error);
        }
        self.rows += 1;
        Ok(reader.0)
    }

    /// Adds a row of NULLs.
    pub fn push_nulls(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuilder::push_null);
        self.rows += 1;
    }

    pub fn len(&self) -> usize {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Takes the rows pushed so far, and leaves the decoder empty.
    pub fn finish(&mut self) -> Vec<ArrayRef> {
        self.rows = 0;
        self.columns.iter_mut().map(ColumnBuilder::finish).collect()
    }

    /// As [`finish`](Self::finish), when about as many rows will follow.
    pub fn finish_and_reserve(&mut self) -> Vec<ArrayRef> {
        self.rows = 0;
        self.columns.iter_mut().map(ColumnBuilder::finish_and_reserve).collect()
    }
}

#[cold]
pub(crate) fn damaged() -> Error {
    error!(DATA_CORRUPTED, "a stored row is damaged")
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).map_err(|_| damaged())
}

pub(crate) struct RowReader<'a>(pub &'a [u8]);

impl<'a> RowReader<'a> {
    #[inline]
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(damaged)
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(damaged)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N + 1)?.last_chunk().copied().ok_or_else(damaged)
    }

    #[inline]
    fn int(&mut self) -> Result<i64> {
        let length = usize::from(self.byte()?.wrapping_sub(1));
        let word = self.0.first_chunk().map(|word| u64::from_le_bytes(*word));
        let bytes = self.bytes(length)?;
        let zigzag = match word {
            Some(word) if length < 8 => word & ((1 << (length * 8)) - 1),
            Some(word) => word,
            None => bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    #[inline]
    fn length(&mut self) -> Result<usize> {
        let mut sum = 0;
        for shift in [0, 7, 14, 21, 28] {
            let byte = self.byte()?;
            sum |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return sum.checked_sub(1).ok_or_else(damaged);
            }
        }
        Err(damaged())
    }

    #[inline]
    fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.bytes(length)
    }

    #[inline(always)]
    pub fn value(&mut self, column: &mut ColumnBuilder) -> Result<()> {
        if let [0, rest @ ..] = self.0 {
            self.0 = rest;
            column.push_null();
            return Ok(());
        }
        match column.store {
            Store::I16(_) | Store::I32(_) | Store::I64(_) => column.push_int(self.int()?),
            Store::Text(..) => column.push_str(text(self.string()?)?),
            Store::Bytes(..) => column.push_bytes(self.string()?),
            Store::Bool(_) => column.push_bool(self.byte()? == 2),
            Store::F32(_) => column.push_float(f32::from_le_bytes(self.fixed()?).into()),
            Store::F64(_) => column.push_float(f64::from_le_bytes(self.fixed()?)),
            Store::Uuid(_) => column.push_bytes(&self.fixed::<16>()?),
            Store::Numeric(_) => {
                let mut bytes = [self.int()? as u8; Numeric::BYTES];
                let mantissa = i128::from(self.int()?).wrapping_add(i128::from(self.int()?) << 64);
                bytes[..16].copy_from_slice(&mantissa.to_le_bytes());
                column.push_numeric(Numeric::from_bytes(&bytes))
            }
            Store::Interval(_) => column.push_interval(Interval {
                months: self.int()? as i32,
                days: self.int()? as i32,
                micros: self.int()?,
            }),
            Store::List(..) => self.list(column),
        }
    }

    #[inline(never)]
    fn list(&mut self, column: &mut ColumnBuilder) -> Result<()> {
        let length = self.length()?;
        column.push_array(|elements| (0..length).try_for_each(|_| self.value(elements)))
    }
}
