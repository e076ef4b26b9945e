//! The formats that rows come in: text, CSV, JSON lines and PostgreSQL's binary.
//!
//! A [`CopyReader`] is given bytes, and does no I/O. `lines` decodes text and cuts it into records for `delimited` (text
//! and CSV) or `json`; `binary` needs neither step. All three parse values straight into the columns of a `loader`.
//! Stretches of plain text and CSV are cut by `grid`, and parsed a column at a time.
//! Records in `avro`, or in a `debezium` envelope, are first turned into JSON objects.

pub mod avro;
mod binary;
mod connect;
pub mod debezium;
mod delimited;
mod encoding;
mod grid;
mod header;
mod hints;
mod json;
mod json_document;
mod lines;
mod loader;
mod object;
mod proposal;
mod reader;
mod split;
#[cfg(test)]
mod tests;
mod utf8;

pub use encoding::Encoding;
pub use header::named_columns;
pub use json::from_json;
pub use loader::CopiedRows;
pub use object::{complete_key, key_object};
pub use proposal::Proposal;
pub use reader::CopyReader;
pub use split::END_MARKER;
pub use utf8::utf8;

/// A row must be whole in memory before it can be parsed, so its size is bounded.
const MAX_ROW_BYTES: usize = 64 << 20;

/// No row that a server sends is larger.
pub const MAX_SENT_ROW_BYTES: usize = 1 << 30;

pub const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
