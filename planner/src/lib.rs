//! From SQL text to plans, with PostgreSQL's semantics.
//!
//! A statement passes through `sql` (syntax), then `command` or `bind` (names and types), then `optimize`. `pull` runs
//! the plan of a one-off query; `eval` runs expressions, for pull and continuous queries alike.

pub mod bind;
pub mod bound;
pub mod catalog;
pub mod command;
pub mod eval;
pub mod explain;
pub mod optimize;
pub mod plan;
pub mod properties;
pub mod pull;
pub mod sql;
