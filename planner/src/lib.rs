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

/// The stack of a thread that walks plans or expressions, up to the depth that the parser allows. Untouched pages cost
/// nothing.
pub const STACK_BYTES: usize = 64 << 20;
