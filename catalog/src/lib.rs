//! What exists, who may do what to it, and how DDL changes it. It does no I/O.
//!
//! A [`Catalog`] is an immutable picture of every object. [`ddl`] turns a statement into edits to one, the locks that
//! they need, and their effects on data, which are for the server to carry out. `documents` is how objects are stored.

pub mod ddl;
pub mod documents;
mod model;

pub use model::*;
