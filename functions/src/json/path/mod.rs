//! The functions and operators that follow a `jsonpath`.

mod items;
mod predicate;

use arrow::array::ArrayRef;
use freshet_types::json::Json;
use freshet_types::jsonpath::Path;
use freshet_types::{Context, Result, Value, bail};

use self::items::{Walk, is_suppressible};
use crate::params::*;
use crate::{Call, Function, map_values};

/// Each takes the document and the path, then perhaps the variables and `silent`.
macro_rules! overloads {
    ($($name:literal -> $result:ident, $kernel:expr;)+) => {
        &[$(
            Function::new($name, &[JSONB, JSONPATH], $result, $kernel),
            Function::new($name, &[JSONB, JSONPATH, JSONB], $result, $kernel),
            Function::new($name, &[JSONB, JSONPATH, JSONB, BOOL], $result, $kernel),
        )+]
    };
}

pub(super) static FUNCTIONS: &[Function] = overloads! {
    "jsonb_path_exists" -> BOOL, |c| each(c, false, exists);
    "jsonb_path_match" -> BOOL, |c| each(c, false, matches);
    "jsonb_path_query_array" -> JSONB, |c| each(c, false, |found| Ok(Json::Array(found.items).text().into()));
    "jsonb_path_query_first" -> JSONB, |c| each(c, false, |found| Ok(found.items.first().map(Json::text).into()));
};

pub(super) static OPERATORS: &[Function] = &[
    Function::new("@?", &[JSONB, JSONPATH], BOOL, |c| each(c, true, exists)),
    Function::new("@@", &[JSONB, JSONPATH], BOOL, |c| each(c, true, matches)),
];

pub(crate) struct Found {
    /// Up to an error that was suppressed.
    pub items: Vec<Json>,
    is_silent: bool,
    is_unknown: bool,
}

/// `args` are those of any of the functions.
pub(crate) fn follow(path: &Path, args: &[Value], is_silent: bool, context: &Context) -> Result<Found> {
    let read = |at: usize| Json::parse(args.get(at).and_then(Value::as_str).unwrap_or("{}"));
    let (root, is_silent) = (read(0)?, is_silent || args.get(3) == Some(&Value::Bool(true)));
    let Json::Object(variables) = read(2)? else {
        bail!(INVALID_PARAMETER_VALUE, "\"vars\" argument is not an object")
    };
    let (walk, mut items) = (Walk::new(path, &root, &variables, context), Vec::new());
    match walk.collect(&path.node, &mut items) {
        Err(error) if !is_silent || !is_suppressible(&error) => Err(error),
        outcome => Ok(Found { is_unknown: outcome.is_err() && (path.is_strict || items.is_empty()), items, is_silent }),
    }
}

fn each(call: &Call, is_silent: bool, answer: fn(Found) -> Result<Value>) -> Result<ArrayRef> {
    let constant = call.constant::<&str>(1).map(Path::parse).transpose()?;
    map_values(call, true, |args| match &constant {
        Some(path) => answer(follow(path, args, is_silent, call.context)?),
        None => answer(follow(&Path::parse(args[1].as_str().unwrap_or_default())?, args, is_silent, call.context)?),
    })
}

fn exists(found: Found) -> Result<Value> {
    Ok((!found.is_unknown).then_some(!found.items.is_empty()).into())
}

fn matches(found: Found) -> Result<Value> {
    match found.items[..] {
        [Json::Bool(holds)] => Ok(holds.into()),
        [Json::Null] => Ok(Value::Null),
        _ if found.is_silent => Ok(Value::Null),
        _ => bail!(SINGLETON_SQL_JSON_ITEM_REQUIRED, "single boolean result is expected"),
    }
}
