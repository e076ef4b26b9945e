//! Cuts many plain records of text or CSV at once, so that their values can be read a column at a time.
//!
//! A record is plain if it has a cell for each column, and no quote or escape. One vectorised pass notes every delimiter and line
//! ending, with no branch that depends on the lengths of the cells.

use std::ops::Range;

use freshet_types::copy::{CopyFormat, CopyOptions};
use wide::u8x64;

/// No more than this is cut at a time, so that it stays in the processor's cache.
const MOST_BYTES: usize = 64 << 10;

pub(crate) struct Grid {
    delimiter: u8,
    /// In the text format, the backslash.
    quote: u8,
    /// The text for NULL, if it starts with a backslash that is no escape there.
    escaped_null: Option<String>,
    columns: usize,
    /// How many marks a record has. CRLF is two.
    stride: usize,
    /// 0, and then the position after each delimiter and each byte of a line ending.
    starts: Vec<u32>,
}

impl Grid {
    pub fn new(options: &CopyOptions, columns: usize) -> Self {
        let is_csv = options.format == CopyFormat::Csv;
        Self {
            delimiter: options.delimiter,
            quote: if is_csv { options.quote } else { b'\\' },
            escaped_null: (!is_csv && options.null.starts_with('\\')).then(|| options.null.clone()),
            columns,
            stride: columns,
            starts: Vec::new(),
        }
    }

    /// Cuts the plain records that `text` starts with, and counts them. A record of only delimiters is not plain.
    pub fn cut(&mut self, text: &str, most_records: usize) -> usize {
        let bytes = &text.as_bytes()[..text.len().min(MOST_BYTES)];
        let bytes = &bytes[..self.first_quote(bytes)];
        let marks = self.mark(bytes);
        let byte_at = |start: &u32| bytes[*start as usize - 1];
        let is_crlf = self.starts[..=marks].get(self.columns).is_some_and(|end| byte_at(end) == b'\r');
        self.stride = self.columns + usize::from(is_crlf);
        let is_plain = |record: &usize| {
            let starts = &self.starts[record * self.stride..][..=self.stride];
            let (cuts, ending) = starts[1..].split_at(self.columns - 1);
            let ends_well = match ending {
                [feed] => byte_at(feed) == b'\n',
                [carriage, feed] => byte_at(carriage) == b'\r' && byte_at(feed) == b'\n' && carriage + 1 == *feed,
                _ => false,
            };
            let has_values = (ending[0] - starts[0]) as usize > self.columns;
            ends_well && has_values && cuts.iter().fold(true, |all, cut| all & (byte_at(cut) == self.delimiter))
        };
        (0..most_records.min(marks / self.stride)).take_while(is_plain).count()
    }

    /// Where a record starts.
    pub fn start(&self, record: usize) -> usize {
        self.starts[record * self.stride] as usize
    }

    #[inline]
    pub fn cell(&self, record: usize, position: usize) -> Range<usize> {
        let at = record * self.stride + position;
        self.starts[at] as usize..self.starts[at + 1] as usize - 1
    }

    fn first_quote(&self, bytes: &[u8]) -> usize {
        let is_mark = |byte: &u8| [self.delimiter, b'\n', b'\r'].contains(byte);
        let is_null = |at: usize, null: &String| {
            let after = bytes[at..].strip_prefix(null.as_bytes());
            bytes[..at].last().is_none_or(is_mark) && after.and_then(<[u8]>::first).is_some_and(is_mark)
        };
        let mut quotes = memchr::memchr_iter(self.quote, bytes);
        quotes.find(|&at| !self.escaped_null.as_ref().is_some_and(|null| is_null(at, null))).unwrap_or(bytes.len())
    }

    /// Fills `starts`, and counts the marks.
    fn mark(&mut self, bytes: &[u8]) -> usize {
        let [delimiter, feed, carriage] = [self.delimiter, b'\n', b'\r'].map(u8x64::splat);
        let (blocks, rest) = bytes.as_chunks::<64>();
        let mut last = [0; 64];
        last[..rest.len()].copy_from_slice(rest);
        let mut count = 0;
        for (base, block) in (1u32..).step_by(64).zip(blocks.iter().chain([&last])) {
            let block = u8x64::from_array(*block);
            let mut marks = (block.simd_eq(delimiter) | block.simd_eq(feed) | block.simd_eq(carriage)).to_bitmask();
            if self.starts.len() <= count + 64 {
                self.starts.resize(2 * count + 128, 0);
            }
            // Four are written whether they are there or not, and the next block writes over those that are not.
            for four in self.starts[count + 1..][..64].as_chunks_mut::<4>().0 {
                for start in four {
                    *start = base + marks.trailing_zeros();
                    count += usize::from(marks != 0);
                    marks &= marks.wrapping_sub(1);
                }
                if marks == 0 {
                    break;
                }
            }
        }
        // The padding is a mark only if the delimiter is a zero byte.
        self.starts[..=count].partition_point(|&start| start as usize <= bytes.len()) - 1
    }
}
