//! From SQL text to plans, with PostgreSQL's semantics.
//!
//! `statement` cuts a text into statements, which `sql` and `command` read. A query or a write then passes through
//! `bind` (names and types) and `optimize`.

pub mod bind;
pub mod bound;
pub mod catalog;
pub mod command;
pub mod optimize;
pub mod sql;
pub mod statement;
