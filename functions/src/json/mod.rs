//! Functions and operators of `json` and `jsonb`.
//!
//! Both types are held as valid text, and any value inside normalised `jsonb` text is itself normalised. So reading
//! needs no tree and is shared by the two; whatever makes a new `jsonb` normalises it last.

mod assign;
mod build;
mod edit;
mod outline;
pub(crate) mod path;
mod read;
mod record;
pub(crate) mod scan;

pub(crate) use build::write_key;
pub use build::write_value;
use freshet_types::Result;
use freshet_types::json::Json;
pub(crate) use scan::type_name;

use crate::Function;

pub(crate) static TABLES: &[&[Function]] = &[
    read::OF_JSON,
    read::OF_JSONB,
    read::FUNCTIONS,
    record::FUNCTIONS,
    build::FUNCTIONS,
    edit::FUNCTIONS,
    assign::FUNCTIONS,
    path::FUNCTIONS,
    path::OPERATORS,
];

fn normalise(text: &str) -> Result<String> {
    let mut out = String::with_capacity(text.len());
    Json::parse(text)?.write(&mut out);
    Ok(out)
}
