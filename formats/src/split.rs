//! Cuts one record of text or CSV into cells.
//!
//! Most records have no quote or backslash: one vectorised pass finds their delimiters and their end.
//! A cell is copied only if it has escapes to undo. Every cut is at an ASCII byte, and so at a
//! character boundary.

use freshet_types::copy::{CopyFormat, CopyOptions};
use freshet_types::{Error, Result, bail, error};
use memchr::{memchr, memchr2};
use wide::u8x64;

use crate::lines::{Extent, count_line_endings};
use crate::utf8::utf8;

pub(crate) const BACKSLASH: &str =
    "In FORMAT text a backslash starts an escape. Write it twice, or use FORMAT csv, in which it is not special.";

pub const END_MARKER: &str = "\\.";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bare,
    Quoted,
    /// In `Splitter::rewritten`.
    Rewritten,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    end: usize,
    kind: Kind,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    pub text: &'a str,
    /// It had no quotes or escapes, so it may stand for NULL.
    pub is_bare: bool,
}

/// The record that was last split.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// As it was written.
    pub raw: &'a str,
    spans: &'a [Span],
    rewritten: &'a str,
}

impl<'a> Record<'a> {
    pub fn len(self) -> usize {
        self.spans.len()
    }

    #[inline]
    pub fn cell(self, position: usize) -> Option<Cell<'a>> {
        let span = self.spans.get(position)?;
        let source = if span.kind == Kind::Rewritten { self.rewritten } else { self.raw };
        Some(Cell { text: &source[span.start..span.end], is_bare: span.kind == Kind::Bare })
    }

    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        (0..self.len()).filter_map(move |position| self.cell(position)).map(|cell| cell.text)
    }
}

pub(crate) struct Splitter {
    is_csv: bool,
    delimiter: u8,
    /// In the text format, the backslash.
    quote: u8,
    escape: u8,
    null: String,
    spans: Vec<Span>,
    /// Cells past this many are not kept: the record is wrong anyway, and could hold millions.
    max_cells: usize,
    rewritten: String,
    unescaped: Vec<u8>,
    has_dropped_a_backslash: bool,
}

impl Splitter {
    pub fn new(options: &CopyOptions, columns: usize) -> Result<Self> {
        if ![options.delimiter, options.quote, options.escape].is_ascii() {
            bail!(FEATURE_NOT_SUPPORTED, "COPY delimiter, quote and escape must be single one-byte characters");
        }
        let is_csv = options.format == CopyFormat::Csv;
        Ok(Self {
            is_csv,
            delimiter: options.delimiter,
            quote: if is_csv { options.quote } else { b'\\' },
            escape: options.escape,
            null: options.null.clone(),
            spans: Vec::new(),
            max_cells: columns + 1000,
            rewritten: String::new(),
            unescaped: Vec::new(),
            has_dropped_a_backslash: false,
        })
    }

    pub fn record<'a>(&'a self, raw: &'a str) -> Record<'a> {
        Record { raw, spans: &self.spans, rewritten: &self.rewritten }
    }

    /// Whether the text format has dropped a backslash that stood before a character which needs none.
    pub fn has_dropped_a_backslash(&self) -> bool {
        self.has_dropped_a_backslash
    }

    /// The column in which the last split failed.
    pub fn failed_column(&self) -> usize {
        self.spans.len()
    }

    /// Splits the record that `text` starts with, or gives `None` if it is not all there.
    #[inline]
    pub fn split(&mut self, text: &str, is_last: bool) -> Result<Option<Extent>> {
        self.spans.clear();
        let bytes = text.as_bytes();
        let stop = self.split_plain(bytes);
        if bytes.get(stop) != Some(&self.quote) {
            return Ok(Extent::ending_at(bytes, stop, is_last));
        }
        self.spans.clear();
        self.rewritten.clear();
        let length = if self.is_csv { self.split_quoted(text, is_last)? } else { self.split_escaped(text, is_last)? };
        let extent = length.and_then(|length| Extent::ending_at(bytes, length, is_last));
        Ok(extent.map(|extent| Extent { inner_lines: count_line_endings(&bytes[..extent.length]), ..extent }))
    }

    #[inline]
    fn push(&mut self, start: usize, end: usize, kind: Kind) {
        if self.spans.len() < self.max_cells {
            self.spans.push(Span { start, end, kind });
        }
    }

    /// Cuts at the delimiters before the first quote or line ending, and gives the position of that.
    #[inline(never)]
    fn split_plain(&mut self, bytes: &[u8]) -> usize {
        let [delimiter, quote, feed, carriage] = [self.delimiter, self.quote, b'\n', b'\r'].map(u8x64::splat);
        let (mut start, mut base) = (0, 0);
        loop {
            let block = u8x64::from_array(bytes[base..].first_chunk().copied().unwrap_or_else(|| {
                let mut padded = [b'\n'; 64];
                padded[..bytes.len() - base].copy_from_slice(&bytes[base..]);
                padded
            }));
            let stops = (block.simd_eq(quote) | block.simd_eq(feed) | block.simd_eq(carriage)).to_bitmask();
            let mut cuts = block.simd_eq(delimiter).to_bitmask() & stops.wrapping_sub(1) & !stops;
            while cuts != 0 {
                let at = base + cuts.trailing_zeros() as usize;
                self.push(start, at, Kind::Bare);
                start = at + 1;
                cuts &= cuts - 1;
            }
            base += stops.trailing_zeros() as usize;
            if stops != 0 {
                self.push(start, base, Kind::Bare);
                return base;
            }
        }
    }

    /// The next delimiter, quote or line ending.
    fn next_stop(&self, bytes: &[u8], from: usize) -> usize {
        let is_stop = |&byte: &u8| byte == self.delimiter || byte == self.quote || byte == b'\n' || byte == b'\r';
        bytes[from..].iter().position(is_stop).map_or(bytes.len(), |offset| from + offset)
    }

    /// CSV with quotes. Gives the record's length.
    fn split_quoted(&mut self, text: &str, is_last: bool) -> Result<Option<usize>> {
        let bytes = text.as_bytes();
        let mut start = 0;
        loop {
            let mut end = self.next_stop(bytes, start);
            if bytes.get(end) != Some(&self.quote) {
                self.push(start, end, Kind::Bare);
            } else if let Some(close) = self.simply_quoted(bytes, start) {
                self.push(start + 1, close, Kind::Quoted);
                end = close + 1;
            } else if let Some(after) = self.unquote(text, start)? {
                end = after;
            } else if is_last {
                let error = error!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field");
                return Err(error.with_hint("A quote is never closed. Check the QUOTE and ESCAPE options."));
            } else {
                return Ok(None);
            }
            if bytes.get(end) != Some(&self.delimiter) {
                return Ok(Some(end));
            }
            start = end + 1;
        }
    }

    /// The closing quote of a cell that is quoted from end to end and has no escapes.
    fn simply_quoted(&self, bytes: &[u8], start: usize) -> Option<usize> {
        let inside = bytes[start..].strip_prefix(&[self.quote])?;
        let length = memchr2(self.quote, self.escape, inside)?;
        let after = *inside.get(length + 1)?;
        let is_closed = inside[length] == self.quote && (after == self.delimiter || after == b'\n' || after == b'\r');
        is_closed.then_some(start + 1 + length)
    }

    /// Any other cell with quotes, which may open and close anywhere in it. Gives its end, or `None` if a quote is open.
    fn unquote(&mut self, text: &str, start: usize) -> Result<Option<usize>> {
        let bytes = text.as_bytes();
        let mark = self.rewritten.len();
        let mut at = start;
        loop {
            let open = self.next_stop(bytes, at);
            self.rewritten.push_str(&text[at..open]);
            if bytes.get(open) != Some(&self.quote) {
                self.push(mark, self.rewritten.len(), Kind::Rewritten);
                return Ok(Some(open));
            }
            let close = self.copy_quoted(text, open + 1);
            // An inch mark, taken for a quote, would swallow the rows up to the next one.
            let is_inside_value = !text[start..open].trim_ascii_end().is_empty();
            if is_inside_value && memchr2(b'\n', b'\r', &bytes[open..close.unwrap_or(bytes.len())]).is_some() {
                return Err(stray_quote());
            }
            let Some(close) = close else { return Ok(None) };
            at = close + 1;
        }
    }

    /// Copies from `at` to the closing quote, and gives its position.
    fn copy_quoted(&mut self, text: &str, mut at: usize) -> Option<usize> {
        let bytes = text.as_bytes();
        loop {
            let stop = at + memchr2(self.quote, self.escape, &bytes[at..])?;
            self.rewritten.push_str(&text[at..stop]);
            let escaped = bytes.get(stop + 1).filter(|&&next| next == self.quote || next == self.escape);
            let (byte, length) = match escaped {
                Some(&escaped) if bytes[stop] == self.escape => (escaped, 2),
                _ if bytes[stop] == self.quote => return Some(stop),
                _ => (self.escape, 1),
            };
            self.rewritten.push(char::from(byte));
            at = stop + length;
        }
    }

    /// Text with backslashes. Gives the record's length.
    fn split_escaped(&mut self, text: &str, is_last: bool) -> Result<Option<usize>> {
        let bytes = text.as_bytes();
        let mut start = 0;
        loop {
            let mut end = self.next_stop(bytes, start);
            let mut has_escapes = false;
            while bytes.get(end) == Some(&b'\\') {
                has_escapes = true;
                end = self.next_stop(bytes, (end + 2).min(bytes.len()));
            }
            if end == bytes.len() && !is_last {
                return Ok(None);
            }
            let is_final = bytes.get(end) != Some(&self.delimiter);
            let raw = &text[start..end];
            if !has_escapes || raw == self.null || (is_final && &text[..end] == END_MARKER) {
                self.push(start, end, Kind::Bare);
            } else {
                self.has_dropped_a_backslash |= unescape(raw.as_bytes(), &mut self.unescaped)?;
                let mark = self.rewritten.len();
                self.rewritten.push_str(utf8(&self.unescaped).map_err(|error| error.with_hint(BACKSLASH))?);
                self.push(mark, self.rewritten.len(), Kind::Rewritten);
            }
            if is_final {
                return Ok(Some(end));
            }
            start = end + 1;
        }
    }
}

/// Gives whether a backslash stood before a letter that means nothing after one, as in `C:\Users`.
fn unescape(mut raw: &[u8], out: &mut Vec<u8>) -> Result<bool> {
    let mut is_doubtful = false;
    out.clear();
    while let Some(at) = memchr(b'\\', raw) {
        out.extend_from_slice(&raw[..at]);
        raw = &raw[at + 1..];
        let (byte, length) = match *raw {
            [] => return Ok(true),
            [b'0'..=b'7', ..] => number(raw, 8, 3),
            [b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, digits) = number(&raw[1..], 16, 2);
                (byte, digits + 1)
            }
            [b'.', ..] => {
                let error = error!(BAD_COPY_FILE_FORMAT, "end-of-copy marker corrupt");
                return Err(error.with_hint(BACKSLASH));
            }
            [b'b', ..] => (8, 1),
            [b'f', ..] => (12, 1),
            [b'n', ..] => (b'\n', 1),
            [b'r', ..] => (b'\r', 1),
            [b't', ..] => (b'\t', 1),
            [b'v', ..] => (11, 1),
            [other, ..] => {
                is_doubtful |= other.is_ascii_alphanumeric() && other != b'N';
                (other, 1)
            }
        };
        out.push(byte);
        raw = &raw[length..];
    }
    out.extend_from_slice(raw);
    Ok(is_doubtful)
}

/// The low byte of the number that `bytes` start with, and how many digits it has.
fn number(bytes: &[u8], radix: u32, max_digits: usize) -> (u8, usize) {
    let digits = bytes.iter().take(max_digits).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, count), digit| (value * radix + digit, count + 1));
    (value as u8, count)
}

fn stray_quote() -> Error {
    error!(BAD_COPY_FILE_FORMAT, "unterminated CSV quoted field").with_hint(
        "A quote opens in the middle of a value and is not closed on that line. Put the value in quotes and double \
         the quotes inside it, or set QUOTE or ESCAPE to what the file uses.",
    )
}
