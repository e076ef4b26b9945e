//! Loads PostgreSQL's binary COPY format. Rows are numbered as lines are.

use freshet_types::{ColumnBuilder, Context, Error, Field, Result, bail, binary, error};

use crate::loader::Loader;
use crate::{BINARY_SIGNATURE, MAX_ROW_BYTES};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Header,
    Rows,
    Ended,
}

#[derive(Default)]
pub(crate) struct Binary {
    stage: Stage,
    /// The start of a row whose end has not come.
    pending: Vec<u8>,
    /// Where in its row each value is; `None` is NULL.
    values: Vec<Option<(usize, usize)>>,
    rows: u64,
    max_row_bytes: usize,
}

impl Binary {
    pub fn new(max_row_bytes: usize) -> Self {
        Self { max_row_bytes, ..Self::default() }
    }
    pub fn read(&mut self, bytes: &[u8], is_last: bool, loader: &mut Loader) -> Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        if pending.is_empty() {
            pending.extend_from_slice(&bytes[self.load(bytes, loader)?..]);
        } else {
            pending.extend_from_slice(bytes);
            let used = self.load(&pending, loader)?;
            pending.drain(..used);
        }
        self.pending = pending;
        match self.stage {
            Stage::Header if is_last => Err(bad_signature()),
            Stage::Rows if is_last && !self.pending.is_empty() => Err(loader.locate(
                error!(BAD_COPY_FILE_FORMAT, "unexpected EOF in COPY data"),
                self.rows + 1,
                None,
                None,
            )),
            _ => Ok(()),
        }
    }

    /// Gives the number of bytes used.
    fn load(&mut self, bytes: &[u8], loader: &mut Loader) -> Result<usize> {
        let mut used = 0;
        if self.stage == Stage::Header {
            let Some(length) = header_length(bytes)? else { return Ok(0) };
            (used, self.stage) = (length, Stage::Rows);
        }
        while used < bytes.len() {
            let (row, line) = (&bytes[used..], self.rows + 1);
            let measured = self.measure(row, loader.fields.len());
            let Some(length) = measured.map_err(|error| loader.locate(error, line, None, None))? else { break };
            used += length;
            if self.stage == Stage::Rows {
                let push = |column: usize, field: &Field, builder: &mut ColumnBuilder, _: &Context| {
                    match self.values[column] {
                        Some((start, end)) => binary::parse_into(builder, field.ty, &row[start..end])?,
                        None => builder.push_null(),
                    }
                    Ok(())
                };
                loader
                    .row(line, length, push, |loader, column, error| loader.locate(error, line, Some(column), None))?;
                self.rows = line;
            }
        }
        Ok(used)
    }

    /// Finds the values of the row that `bytes` start with, and gives its length if it is all there.
    fn measure(&mut self, bytes: &[u8], columns: usize) -> Result<Option<usize>> {
        if self.stage == Stage::Ended {
            bail!(BAD_COPY_FILE_FORMAT, "received copy data after EOF marker");
        }
        let Some(count) = bytes.first_chunk().copied().map(i16::from_be_bytes) else { return Ok(None) };
        if count == -1 {
            self.stage = Stage::Ended;
            return Ok(Some(2));
        }
        if usize::try_from(count) != Ok(columns) {
            bail!(BAD_COPY_FILE_FORMAT, "row field count is {count}, expected {columns}");
        }
        self.values.clear();
        let mut at = 2;
        for _ in 0..columns {
            let Some(length) = integer(bytes, at) else { return Ok(None) };
            at += 4;
            if length == -1 {
                self.values.push(None);
                continue;
            }
            let Ok(length) = usize::try_from(length) else { bail!(BAD_COPY_FILE_FORMAT, "invalid field size") };
            self.values.push(Some((at, at + length)));
            at += length;
            if at > self.max_row_bytes {
                bail!(PROGRAM_LIMIT_EXCEEDED, "a row of COPY data is longer than {} MB", self.max_row_bytes >> 20);
            }
        }
        Ok((at <= bytes.len()).then_some(at))
    }
}

fn integer(bytes: &[u8], at: usize) -> Option<i32> {
    bytes.get(at..)?.first_chunk().copied().map(i32::from_be_bytes)
}

/// The signature, flags, and an extension that is passed over. `None` if they are not all there.
fn header_length(bytes: &[u8]) -> Result<Option<usize>> {
    if bytes.iter().zip(BINARY_SIGNATURE).any(|(got, expected)| got != expected) {
        return Err(bad_signature());
    }
    let at = BINARY_SIGNATURE.len();
    let (Some(flags), Some(extension)) = (integer(bytes, at), integer(bytes, at + 4)) else { return Ok(None) };
    if flags >> 16 != 0 {
        bail!(BAD_COPY_FILE_FORMAT, "unrecognized critical flags in COPY file header");
    }
    let Ok(extension @ ..=MAX_ROW_BYTES) = usize::try_from(extension) else {
        bail!(BAD_COPY_FILE_FORMAT, "invalid COPY file header (wrong length)");
    };
    Ok(Some(at + 8 + extension).filter(|&length| length <= bytes.len()))
}

fn bad_signature() -> Error {
    error!(BAD_COPY_FILE_FORMAT, "COPY file signature not recognized")
        .with_hint("FORMAT binary reads only what COPY TO wrote in that format.")
}
