//! Plans: trees of relational operators and typed expressions, which pull and continuous queries share.
//!
//! `eval` runs expressions, and `explain` prints a plan. The other modules tell what is known of a plan's rows.
//! Nothing here knows SQL's syntax.

pub mod arrival;
pub mod estimate;
pub mod eval;
pub mod explain;
pub mod properties;
pub mod sealed;
mod tree;

pub use properties::ContinuousOptions;
pub use tree::*;

/// The stack of a thread that walks plans or expressions, up to the depth that the parser allows. Untouched pages cost
/// nothing.
pub const STACK_BYTES: usize = 64 << 20;
