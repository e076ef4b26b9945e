//! The vocabulary that every other crate shares: errors, SQL types and their text and binary forms, deltas, and the
//! key, row and strip codecs.

pub mod binary;
mod context;
pub mod copy;
mod delta;
pub mod enums;
mod error;
mod ids;
pub mod inet;
mod interrupt;
pub mod json;
pub mod jsonpath;
pub mod key;
mod key_length;
mod key_string;
mod numeric;
mod quote;
pub mod row;
mod sql_type;
pub mod strip;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
mod value;
mod widths;

pub use context::{Context, Host};
pub use delta::{BATCH_BYTES, BATCH_ROWS, Delta, batch_of, schema_of};
pub use error::{Error, Notice, Notices, Result, Severity, SqlState};
pub use ids::{Epoch, Micros, Offset, Oid};
pub use interrupt::Interrupt;
pub use key_length::leading_key;
pub use numeric::Numeric;
pub use sql_type::{ARRAY_OID_OFFSET, Base, ColumnType, Field, Type};
pub use time::{DateOrder, DateOutput, DateStyle, Interval};
pub use value::Value;
pub use value::builder::ColumnBuilder;
pub use widths::Widths;
