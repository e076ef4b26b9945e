//! Set-returning functions that take a JSON array or object apart.

use freshet_types::jsonpath::Path;
use freshet_types::{Context, Error, Result, Type, Value, error};

use super::{SetFunction, SetRows, column, mistyped};
use crate::json::path::follow;
use crate::json::scan::{as_text, elements, is_scalar, members};
use crate::params::*;

#[rustfmt::skip]
pub(super) static FUNCTIONS: &[SetFunction] = &[
    SetFunction::new("json_array_elements", &[JSON], &[("value", JSON)], |args, _, _| items(args, json)),
    SetFunction::new("jsonb_array_elements", &[JSONB], &[("value", JSONB)], |args, _, _| items(args, json)),
    SetFunction::new("json_array_elements_text", &[JSON], &[("value", TEXT)], |args, _, _| items(args, text)),
    SetFunction::new("jsonb_array_elements_text", &[JSONB], &[("value", TEXT)], |args, _, _| items(args, text)),
    SetFunction::new("json_each", &[JSON], &[("key", TEXT), ("value", JSON)], |args, _, _| each(args, json)),
    SetFunction::new("jsonb_each", &[JSONB], &[("key", TEXT), ("value", JSONB)], |args, _, _| each(args, json)),
    SetFunction::new("json_each_text", &[JSON], &[("key", TEXT), ("value", TEXT)], |args, _, _| each(args, text)),
    SetFunction::new("jsonb_each_text", &[JSONB], &[("key", TEXT), ("value", TEXT)], |args, _, _| each(args, text)),
    SetFunction::new("json_object_keys", &[JSON], &[("", TEXT)], |args, _, _| keys(args, "json_object_keys")),
    SetFunction::new("jsonb_object_keys", &[JSONB], &[("", TEXT)], |args, _, _| keys(args, "jsonb_object_keys")),
    SetFunction::new("jsonb_path_query", &[JSONB, JSONPATH], &[("", JSONB)], by_path),
    SetFunction::new("jsonb_path_query", &[JSONB, JSONPATH, JSONB], &[("", JSONB)], by_path),
    SetFunction::new("jsonb_path_query", &[JSONB, JSONPATH, JSONB, BOOL], &[("", JSONB)], by_path),
];

fn by_path(args: &[Value], _: &[Type], context: &Context) -> Result<SetRows> {
    let path = Path::parse(args[1].as_str().ok_or_else(mistyped)?)?;
    Ok(column(follow(&path, args, false, context)?.items.into_iter().map(|item| item.text().into())))
}

fn json(item: &str) -> Result<Value> {
    Ok(item.into())
}

fn text(item: &str) -> Result<Value> {
    Ok(as_text(item)?.map_or(Value::Null, |text| Value::Text(text.into_owned())))
}

fn wrong_kind(action: &str, json: &str) -> Error {
    let kind = if json.trim_ascii_start().starts_with('[') { "an array" } else { "an object" };
    error!(INVALID_PARAMETER_VALUE, "cannot {action} {}", if is_scalar(json) { "a scalar" } else { kind })
}

fn items(args: &[Value], convert: fn(&str) -> Result<Value>) -> Result<SetRows> {
    let json = args[0].as_str().ok_or_else(mistyped)?;
    let items = elements(json).ok_or_else(|| wrong_kind("extract elements from", json))?;
    Ok(column(items.map(convert).collect::<Result<Vec<_>>>()?))
}

fn each(args: &[Value], convert: fn(&str) -> Result<Value>) -> Result<SetRows> {
    let json = args[0].as_str().ok_or_else(mistyped)?;
    let members = members(json).ok_or_else(|| wrong_kind("deconstruct", json))?;
    let rows: Vec<_> = members.map(|(key, value)| Ok(vec![text(key)?, convert(value)?])).collect();
    Ok(Box::new(rows.into_iter()))
}

fn keys(args: &[Value], name: &str) -> Result<SetRows> {
    let json = args[0].as_str().ok_or_else(mistyped)?;
    let members = members(json).ok_or_else(|| wrong_kind(&format!("call {name} on"), json))?;
    Ok(column(members.map(|(key, _)| text(key)).collect::<Result<Vec<_>>>()?))
}
