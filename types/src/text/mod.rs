//! The text form of every type, as PostgreSQL reads and prints it.

mod array;
mod column;
mod datetime;
mod input;
mod interval;
mod output;

pub use crate::quote::{COLUMN_NAME_WORDS, FUNCTION_NAME_WORDS, RESERVED_WORDS, quote_ident, quote_literal};
pub use column::parse_all_into;
pub use datetime::parse_timestamptz;
pub use input::{NAME_BYTES, char_byte, char_text, parse, parse_bool, parse_into, unescape_bytea};
pub use interval::parse_interval;
pub use output::{Printer, describe_row, format};
