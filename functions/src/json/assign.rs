//! `SET a[i] = value`, for an array and for `jsonb`.

use freshet_types::json::Json;
use freshet_types::{Error, Result, Value, bail, error};

use super::normalise;
use crate::params::*;
use crate::{Function, map_values};

/// How far past its end an assignment may stretch an array.
const MOST_PADDING: usize = 1 << 20;

/// As deep as a value may be.
const MOST_STEPS: usize = 500;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("array_assign", &[ARRAY, INT4, ELEMENT], ARRAY, |c| map_values(c, false, in_array)),
    // The subscripts come last, each an integer or a text.
    Function::new("jsonb_assign", &[JSONB, JSONB, ANY], JSONB, |c| map_values(c, false, in_jsonb)).variadic(),
];

fn null_subscript() -> Error {
    error!(NULL_VALUE_NOT_ALLOWED, "subscript in assignment must not be null")
}

fn stretched<T: Clone>(items: &mut Vec<T>, at: usize, padding: T) -> Result<&mut T> {
    if at > items.len() + MOST_PADDING {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a subscript may be at most {MOST_PADDING} past the end of its array");
    }
    items.resize(items.len().max(at + 1), padding);
    Ok(&mut items[at])
}

fn in_array(args: &[Value]) -> Result<Value> {
    let (mut items, index) =
        (args[0].as_array().unwrap_or_default().to_vec(), args[1].as_int().ok_or_else(null_subscript)?);
    if index < 1 || (items.is_empty() && index > 1) {
        return Err(Error::unsupported("an array whose first subscript is not 1"));
    }
    *stretched(&mut items, index as usize - 1, Value::Null)? = args[2].clone();
    Ok(Value::Array(items))
}

fn in_jsonb(args: &[Value]) -> Result<Value> {
    let (path, read) = (&args[2..], |value: &Value| value.as_str().map(Json::parse).transpose());
    if path.len() > MOST_STEPS {
        bail!(STATEMENT_TOO_COMPLEX, "too many subscripts");
    }
    let container = |step: Option<&Value>| match step {
        Some(Value::Int(_)) => Json::Array(Vec::new()),
        _ => Json::Object(Vec::new()),
    };
    let mut whole = read(&args[0])?.unwrap_or_else(|| container(path.first()));
    let mut place = &mut whole;
    for (level, step) in path.iter().enumerate() {
        let key = step
            .as_int()
            .map(|index| index.to_string())
            .or(step.as_str().map(str::to_owned))
            .ok_or_else(null_subscript)?;
        let fresh = container(path.get(level + 1));
        place = match place {
            Json::Object(members) => {
                let at = members.iter().position(|member| member.0 == key).unwrap_or(members.len());
                &mut stretched(members, at, (key, fresh))?.1
            }
            Json::Array(items) => {
                let Ok(index) = key.parse::<isize>() else {
                    bail!(
                        INVALID_TEXT_REPRESENTATION,
                        "path element at position {} is not an integer: \"{key}\"",
                        level + 1
                    );
                };
                let (len, at) = (items.len(), usize::try_from(index).ok().or(items.len().checked_add_signed(index)));
                let Some(at) = at else {
                    bail!(INVALID_PARAMETER_VALUE, "path element at position {} is out of range: {index}", level + 1);
                };
                let item = stretched(items, at, Json::Null)?;
                if at >= len {
                    *item = fresh;
                }
                item
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "cannot replace existing key"),
        };
    }
    *place = read(&args[1])?.unwrap_or(Json::Null);
    normalise(&whole.text()).map(Value::Text)
}
