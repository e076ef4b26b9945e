//! What the line-based formats share: decoding, the byte-order mark, line numbers, and the record that a piece of
//! input leaves unfinished. A line ends with LF, CRLF or CR, in any mix.

use freshet_types::{Result, error};

use crate::MAX_ROW_BYTES;
use crate::encoding::{Decoder, Encoding};
use crate::loader::Loader;

/// Where a record ends.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    /// Without its line ending.
    pub length: usize,
    /// Where the next starts.
    pub next: usize,
    /// The line endings inside it.
    pub inner_lines: u64,
}

impl Extent {
    /// Of a record whose line ending, or the end of the input, is at `length`. `None` if more input could change that.
    #[inline]
    pub fn ending_at(bytes: &[u8], length: usize, is_last: bool) -> Option<Self> {
        let ending = match &bytes[length..] {
            [] | [b'\r'] if !is_last => return None,
            [] => 0,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        Some(Self { length, next: length + ending, inner_lines: 0 })
    }
}

pub(crate) fn count_line_endings(bytes: &[u8]) -> u64 {
    let is_half = |at: usize| bytes[at..].starts_with(b"\r\n");
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !is_half(at)).count() as u64
}

pub(crate) trait Records {
    /// Loads the record that `text` starts with, on `line`, or gives `None` if it is not all there.
    fn read(&mut self, text: &str, is_last: bool, line: u64, loader: &mut Loader) -> Result<Option<Extent>>;

    fn finish(&mut self, loader: &Loader);
}

pub(crate) struct Lines<R> {
    pub records: R,
    decoder: Decoder,
    /// Decoded and not yet loaded. It starts at the start of a record.
    text: String,
    /// The number of its first line.
    line: u64,
    /// A long record is scanned again only when it has doubled, which keeps the work linear.
    rescan_at: usize,
}

impl<R: Records> Lines<R> {
    const LONG_RECORD_BYTES: usize = 64 << 10;

    pub fn new(records: R, encoding: Option<&str>) -> Result<Self> {
        let decoder = Decoder::new(Encoding::named(encoding)?);
        Ok(Self { records, decoder, text: String::new(), line: 1, rescan_at: 0 })
    }

    pub fn read(&mut self, bytes: &[u8], is_last: bool, loader: &mut Loader) -> Result<()> {
        if let Err(error) = self.decoder.decode(bytes, is_last, &mut self.text) {
            // An earlier line's error comes first.
            self.load(false, loader)?;
            return Err(loader.locate(error, self.line + count_line_endings(self.text.as_bytes()), None, None));
        }
        if is_last || self.text.len() >= self.rescan_at {
            self.load(is_last, loader)?;
        }
        if is_last {
            self.records.finish(loader);
        }
        Ok(())
    }

    fn load(&mut self, is_last: bool, loader: &mut Loader) -> Result<()> {
        let mut rest = self.text.as_str();
        if self.line == 1 {
            rest = rest.trim_start_matches('\u{feff}');
        }
        while !rest.is_empty()
            && let Some(extent) = self.records.read(rest, is_last, self.line, loader)?
        {
            rest = &rest[extent.next..];
            self.line += 1 + extent.inner_lines;
        }
        let left = rest.len();
        if left > MAX_ROW_BYTES {
            let error = error!(PROGRAM_LIMIT_EXCEEDED, "a line of COPY data is longer than 64 MB")
                .with_hint("Look for a quote that is never closed, and check the FORMAT and QUOTE options.");
            return Err(loader.locate(error, self.line, None, Some(rest)));
        }
        self.text.drain(..self.text.len() - left);
        self.rescan_at = if left < Self::LONG_RECORD_BYTES { 0 } else { (2 * left).min(MAX_ROW_BYTES + 1) };
        Ok(())
    }
}
