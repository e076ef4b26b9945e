//! The vocabulary that every other crate shares: errors, SQL types and their text and binary forms, deltas, the key
//! and row codecs, and operator state.

pub mod binary;
mod builder;
mod context;
pub mod copy;
mod delta;
mod error;
mod ids;
mod interrupt;
pub mod json;
pub mod key;
pub mod memory;
mod numeric;
pub mod row;
mod sql_type;
pub mod state;
#[cfg(test)]
mod tests;
pub mod text;
pub mod time;
mod value;
mod view;
mod widths;

pub use builder::ColumnBuilder;
pub use context::{Context, DateOrder, DateOutput, DateStyle, Host};
pub use delta::{BATCH_BYTES, BATCH_ROWS, Delta, batch_of, schema_of};
pub use error::{Error, Notice, Notices, Result, Severity, SqlState};
pub use ids::{Epoch, Micros, Offset, Oid};
pub use interrupt::Interrupt;
pub use numeric::Numeric;
pub use sql_type::{Base, ColumnType, Field, Type};
pub use time::Interval;
pub use value::Value;
pub use widths::Widths;
