//! The text form of every type, as PostgreSQL reads and prints it.

mod array;
mod input;
mod output;
mod quote;

pub use input::{fit_string, parse, parse_bool, parse_into};
pub use output::{Printer, describe_row, format, write_float4, write_float8};
pub use quote::{quote_ident, quote_literal};
