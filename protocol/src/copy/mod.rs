//! COPY's file formats, in both directions.
//!
//! On the way in, `receive` takes CopyData from the socket and gives it to a [`CopyReader`], which does no I/O.
//! `lines` decodes text and cuts it into records for `delimited` (text and CSV) or `json`; `binary` needs neither step.
//! All three parse values straight into the columns of a `loader`. On the way out, `writer` does everything.

mod binary;
mod delimited;
mod encoding;
mod header;
mod hints;
mod json;
mod lines;
mod loader;
mod reader;
mod receive;
mod split;
#[cfg(test)]
mod tests;
mod writer;

pub use loader::CopiedRows;
pub use reader::CopyReader;
pub(crate) use writer::CopyWriter;

/// A row must be whole in memory before it can be parsed, so its size is bounded.
const MAX_ROW_BYTES: usize = 64 << 20;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
