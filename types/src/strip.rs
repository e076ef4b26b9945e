//! Some rows of a chunk as bytes, a column at a time, for rows that only pass from one process to another. This is a stored format.
//!
//! That takes a fraction of the time of [encoding each row](crate::row), but only whole *strips* can be read.
//!
//! ```text
//! strip     the number of rows, then a section of sections: the weights, and each column
//! section   a length, and that many bytes. Numbers are little-endian, and counts and lengths have four bytes
//! weights   nothing if all are 1
//! column    PLAIN and the values; or PLAIN, the strings' lengths and their bytes; or MIXED and the values as rows have them
//! ```
//!
//! Its length depends only on the values, and not on how their arrays are laid out.

use crate::row::{RowReader, damaged, write_value};
use crate::value::builder::Store;
use crate::value::view::{Cells, View};
use crate::{ColumnBuilder, Delta, Result, Type, Widths, batch_of};

const PLAIN: u8 = 0;
/// For a column with NULLs, and for the rarer types.
const MIXED: u8 = 1;

/// What a section takes besides its values, at most.
const SECTION_BYTES: usize = 5;

pub struct Writer<'a> {
    views: Vec<View<'a>>,
    weights: Option<&'a [i64]>,
    /// Of an average row.
    row_bytes: usize,
}

fn section(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len() + 4;
    out.resize(start, 0);
    fill(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_le_bytes());
}

fn gather<const N: usize>(rows: &[u32], out: &mut Vec<u8>, value: impl Fn(usize) -> [u8; N]) {
    out.push(PLAIN);
    out.extend(rows.iter().flat_map(|&row| value(row as usize)));
}

fn write_column(view: &View<'_>, rows: &[u32], out: &mut Vec<u8>) {
    match Some(&view.cells).filter(|_| !view.has_nulls()) {
        Some(Cells::I32(values)) => gather(rows, out, |row| values[row].to_le_bytes()),
        Some(Cells::I64(values)) => gather(rows, out, |row| values[row].to_le_bytes()),
        Some(Cells::F64(values)) => gather(rows, out, |row| values[row].to_le_bytes()),
        Some(Cells::Text(values)) => {
            gather(rows, out, |row| (values.get(row).len() as u32).to_le_bytes());
            rows.iter().for_each(|&row| out.extend_from_slice(values.get(row as usize)));
        }
        _ => {
            out.push(MIXED);
            rows.iter().for_each(|&row| write_value(view, row as usize, out));
        }
    }
}

impl<'a> Writer<'a> {
    pub fn new(delta: &'a Delta) -> Self {
        let views: Vec<_> = delta.batch.columns().iter().map(|column| View::new(column.as_ref())).collect();
        let values = Widths::of(delta.batch.columns()).sum(0..delta.len()) / delta.len().max(1);
        let strings = views.iter().filter(|view| matches!(view.cells, Cells::Text(_))).count();
        let weights = delta.weights.as_deref();
        Self { row_bytes: values + values / 16 + 4 * strings + weights.map_or(0, |_| 8), views, weights }
    }

    /// About how many bytes a strip of so many rows takes.
    pub fn size(&self, rows: usize) -> usize {
        rows * self.row_bytes + (self.views.len() + 3) * SECTION_BYTES
    }

    /// Appends a strip of these rows.
    pub fn write(&self, rows: &[u32], out: &mut Vec<u8>) {
        out.reserve(self.size(rows.len()));
        out.extend((rows.len() as u32).to_le_bytes());
        section(out, |out| {
            let weights = self.weights.filter(|all| rows.iter().any(|&row| all[row as usize] != 1));
            section(out, |out| {
                if let Some(all) = weights {
                    out.extend(rows.iter().flat_map(|&row| all[row as usize].to_le_bytes()));
                }
            });
            self.views.iter().for_each(|view| section(out, |out| write_column(view, rows, out)));
        });
    }
}

fn take_count(bytes: &mut &[u8]) -> Result<usize> {
    let (count, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    *bytes = rest;
    Ok(u32::from_le_bytes(*count) as usize)
}

fn take_section<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_count(bytes)?;
    bytes.split_off(..length).ok_or_else(damaged)
}

/// Each strip's number of rows, and its sections.
fn split(mut strips: &[u8]) -> impl Iterator<Item = Result<(usize, &[u8])>> {
    std::iter::from_fn(move || {
        (!strips.is_empty()).then(|| take_count(&mut strips).and_then(|rows| Ok((rows, take_section(&mut strips)?))))
    })
}

/// How many rows some strips have.
pub fn count(strips: &[u8]) -> Result<usize> {
    split(strips).map(|strip| Ok(strip?.0)).sum()
}

fn plain<const N: usize>(bytes: &[u8], rows: usize) -> Result<impl Iterator<Item = [u8; N]>> {
    if bytes.len() == rows * N { Ok(bytes.as_chunks().0.iter().copied()) } else { Err(damaged()) }
}

fn read_strings(offsets: &mut Vec<i32>, data: &mut String, bytes: &[u8], rows: usize) -> Result<()> {
    let (lengths, text) = bytes.split_at_checked(4 * rows).ok_or_else(damaged)?;
    let (text, start) = (str::from_utf8(text).map_err(|_| damaged())?, data.len());
    i32::try_from(start + text.len()).map_err(|_| damaged())?;
    let mut end = 0;
    for length in plain(lengths, rows)? {
        end += u32::from_le_bytes(length) as usize;
        if !text.is_char_boundary(end) {
            return Err(damaged());
        }
        offsets.push((start + end) as i32);
    }
    data.push_str(&text[..end]);
    Ok(())
}

fn read_column(column: &mut ColumnBuilder, section: &[u8], rows: usize) -> Result<()> {
    match (section.split_first(), &mut column.store) {
        (Some((&MIXED, bytes)), _) => {
            let mut reader = RowReader(bytes);
            return (0..rows).try_for_each(|_| reader.value(column));
        }
        (Some((&PLAIN, bytes)), Store::I32(values)) => values.extend(plain(bytes, rows)?.map(i32::from_le_bytes)),
        (Some((&PLAIN, bytes)), Store::I64(values)) => values.extend(plain(bytes, rows)?.map(i64::from_le_bytes)),
        (Some((&PLAIN, bytes)), Store::F64(values)) => values.extend(plain(bytes, rows)?.map(f64::from_le_bytes)),
        (Some((&PLAIN, bytes)), Store::Text(offsets, data)) => read_strings(offsets, data, bytes, rows)?,
        _ => return Err(damaged()),
    }
    column.note_stored(rows);
    Ok(())
}

/// One chunk of all the rows, in their order. Each of `parts` is some strips.
pub fn read<'a>(types: &[Type], parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Delta> {
    let mut strips = parts.into_iter().flat_map(split).collect::<Result<Vec<_>>>()?;
    let rows = strips.iter().map(|strip| strip.0).sum();
    let mut next_sections =
        || -> Result<Vec<_>> { strips.iter_mut().map(|(rows, rest)| Ok((*rows, take_section(rest)?))).collect() };
    let (weight_sections, mut columns) = (next_sections()?, Vec::with_capacity(types.len()));
    for &ty in types {
        let sections = next_sections()?;
        let bytes: usize = sections.iter().map(|(_, section)| section.len()).sum();
        // Each value takes a byte at least, so a damaged count asks for no memory.
        let mut column = ColumnBuilder::new(ty, bytes.min(rows));
        column.reserve(0, bytes);
        sections.into_iter().try_for_each(|(rows, section)| read_column(&mut column, section, rows))?;
        columns.push(column.finish());
    }
    let mut weights = Vec::new();
    if weight_sections.iter().any(|(_, section)| !section.is_empty()) {
        for (rows, section) in weight_sections {
            match section {
                [] => weights.resize(weights.len() + rows, 1),
                _ => weights.extend(plain(section, rows)?.map(i64::from_le_bytes)),
            }
        }
    }
    Ok(Delta::weighted(batch_of(columns, rows)?, weights))
}
