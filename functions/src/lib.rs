//! PostgreSQL's functions, operators and casts over Arrow arrays, and the rules that pick among their overloads.

pub mod aggregate;
mod array;
mod cast;
mod characters;
mod coercion;
mod datetime;
mod extension;
mod function;
mod generic;
mod inet;
mod json;
mod kernel;
mod missing;
mod number;
pub mod over;
mod overload;
pub mod params;
mod pattern;
mod registry;
mod set;
mod string;
#[cfg(test)]
mod tests;
mod user_types;

pub use cast::cast;
pub use coercion::{Coercion, coercion, common_type};
pub use extension::{EXTENSIONS, extension_of};
pub use function::{Arg, Call, Function, Kernel, Param, Volatility};
pub use json::write_value as write_json;
pub use kernel::map_values;
pub use overload::{Chosen, Signature, choose};
pub use registry::{FunctionRef, Resolved, all_functions, candidates, register, resolve};
pub use set::{ResolvedSet, SetFunction, SetFunctionRef, SetRows, is_set_function, resolve_set};
pub use user_types::ids_at;

/// Raise it when a function comes to give another result for the same arguments. A derived stream made under another
/// version may hold rows that it would now compute differently, and so could not retract.
pub const RESULTS_VERSION: u32 = 1;

/// The built-in scalar functions.
static TABLES: &[&[&[Function]]] = &[
    number::TABLES,
    string::TABLES,
    json::TABLES,
    datetime::TABLES,
    &[
        array::FUNCTIONS,
        generic::FUNCTIONS,
        inet::FUNCTIONS,
        user_types::FUNCTIONS,
        extension::PGCRYPTO,
        extension::UUID_OSSP,
    ],
];
