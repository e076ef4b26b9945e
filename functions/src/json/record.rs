//! Reads the members of an object for `json_to_record` and its kin, as text that the column's type then takes in.

use freshet_types::{Context, Result, Type, Value, bail, text};

use super::scan::{as_text, elements, field, members};
use crate::params::*;
use crate::{Call, Function, map_values};

/// The arguments are the object, the member's name, and whether the column holds JSON itself.
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("record_member", &[JSON, TEXT, BOOL], TEXT, |c| read(c, scalar)),
    Function::new("record_member_array", &[JSON, TEXT, BOOL], TEXT_ARRAY, |c| read(c, array)),
];

fn read(call: &Call, convert: fn(&str, bool) -> Result<Value>) -> Result<arrow::array::ArrayRef> {
    map_values(call, true, |args| {
        let (object, name) = (args[0].as_str().unwrap_or_default(), args[1].as_str().unwrap_or_default());
        if members(object).is_none() {
            bail!(INVALID_PARAMETER_VALUE, "a record can be made only of a JSON object");
        }
        let member = field(object, name).filter(|&member| member != "null");
        member.map_or(Ok(Value::Null), |member| convert(member, args[2] == Value::Bool(true)))
    })
}

fn scalar(json: &str, is_json: bool) -> Result<Value> {
    Ok(as_text(json)?
        .map_or(Value::Null, |text| Value::Text(if is_json { json.to_owned() } else { text.into_owned() })))
}

fn array(json: &str, is_json: bool) -> Result<Value> {
    if let Some(literal) = as_text(json)?.filter(|_| json.starts_with('"')) {
        return text::parse(Type::TEXT.array().into(), &literal, &Context::default());
    }
    let Some(items) = elements(json) else { bail!(INVALID_TEXT_REPRESENTATION, "expected JSON array") };
    items.map(|item| scalar(item, is_json)).collect::<Result<_>>().map(Value::Array)
}
