//! Makes JSON from SQL values. `json` keeps its text, so each builder spaces it exactly as PostgreSQL's does.

use arrow::array::ArrayRef;
use freshet_types::json::write_string;
use freshet_types::{Context, DateStyle, Error, Result, Type, Value, bail, text};

use super::normalise;
use crate::kernel::check_length;
use crate::params::*;
use crate::{Call, Function, map_values};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("to_json", &[ANY], JSON, to_json).stable(),
    Function::new("to_jsonb", &[ANY], JSONB, to_json).stable(),
    Function::new("array_to_json", &[ARRAY], JSON, to_json).stable(),
    Function::new("array_to_json", &[ARRAY, BOOL], JSON, to_json).stable(),
    Function::new("json_build_array", &[], JSON, array),
    Function::new("json_build_array", &[ANY], JSON, array).variadic().stable(),
    Function::new("jsonb_build_array", &[], JSONB, array),
    Function::new("jsonb_build_array", &[ANY], JSONB, array).variadic().stable(),
    Function::new("json_build_object", &[], JSON, |c| object(c, " : ", ", ")),
    Function::new("json_build_object", &[ANY], JSON, |c| object(c, " : ", ", ")).variadic().stable(),
    Function::new("jsonb_build_object", &[], JSONB, |c| object(c, ":", ",")),
    Function::new("jsonb_build_object", &[ANY], JSONB, |c| object(c, ":", ",")).variadic().stable(),
    Function::new("row_json", &[], JSON, |c| object(c, ":", ",")),
    Function::new("row_json", &[ANY], JSON, |c| object(c, ":", ",")).variadic().stable(),
    Function::new("json_object", &[TEXT_ARRAY], JSON, object_of_texts),
    Function::new("json_object", &[TEXT_ARRAY, TEXT_ARRAY], JSON, object_of_texts),
    Function::new("jsonb_object", &[TEXT_ARRAY], JSONB, object_of_texts),
    Function::new("jsonb_object", &[TEXT_ARRAY, TEXT_ARRAY], JSONB, object_of_texts),
];

/// Appends a value as `to_json` gives it.
pub fn write_value(ty: Type, value: &Value, context: &Context, out: &mut String) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
        Value::Array(elements) => write_array(ty, elements, ",", context, out),
        Value::Text(json) if matches!(ty, Type::JSON | Type::JSONB) => out.push_str(json),
        Value::Text(text) => write_string(text, out),
        _ => {
            let printed = print(ty, value, context);
            let is_number =
                matches!(ty, Type::INT2 | Type::INT4 | Type::INT8 | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC);
            if is_number && printed.ends_with(|last: char| last.is_ascii_digit()) {
                out.push_str(&printed);
            } else {
                write_string(&printed, out);
            }
        }
    }
}

/// Appends a value as the key of an object.
pub fn write_key(ty: Type, key: &Value, context: &Context, out: &mut String) -> Result<()> {
    match key {
        Value::Null => bail!(NULL_VALUE_NOT_ALLOWED, "field name must not be null"),
        _ if ty.element().is_some() || matches!(ty, Type::JSON | Type::JSONB) => {
            bail!(INVALID_PARAMETER_VALUE, "key value must be scalar, not array, composite, or json")
        }
        Value::Bool(key) => write_string(&key.to_string(), out),
        Value::Text(key) => write_string(key, out),
        _ => write_string(&print(ty, key, context), out),
    }
    Ok(())
}

fn write_array(ty: Type, elements: &[Value], separator: &str, context: &Context, out: &mut String) {
    out.push('[');
    for (position, element) in elements.iter().enumerate() {
        out.push_str(if position > 0 { separator } else { "" });
        write_value(ty.element().unwrap_or(ty), element, context, out);
    }
    out.push(']');
}

/// Dates and timestamps are in ISO 8601, whatever `DateStyle` says.
fn print(ty: Type, value: &Value, context: &Context) -> String {
    if ty != Type::DATE && !ty.is_timestamp() {
        return text::format(ty, value, context);
    }
    let mut printed = text::format(ty, value, &Context { date_style: DateStyle::default(), ..context.clone() });
    if ty.is_timestamp() {
        printed = printed.replacen(' ', "T", 1);
        let end = printed.find(' ').unwrap_or(printed.len());
        if ty == Type::TIMESTAMPTZ && matches!(printed.as_bytes()[..end], [.., b'+' | b'-', _, _]) {
            printed.insert_str(end, ":00");
        }
    }
    printed
}

fn build(call: &Call, is_strict: bool, write: impl Fn(&[Value], &mut String) -> Result<()>) -> Result<ArrayRef> {
    map_values(call, is_strict, |values| {
        let mut out = String::new();
        write(values, &mut out)?;
        check_length(out.len())?;
        Ok(Value::Text(if call.result == Type::JSONB { normalise(&out)? } else { out }))
    })
}

fn to_json(call: &Call) -> Result<ArrayRef> {
    build(call, true, |values, out| {
        match values {
            [Value::Array(all), Value::Bool(true)] => write_array(call.args[0].ty, all, ",\n ", call.context, out),
            _ => write_value(call.args[0].ty, &values[0], call.context, out),
        }
        Ok(())
    })
}

fn array(call: &Call) -> Result<ArrayRef> {
    build(call, false, |values, out| {
        out.push('[');
        for (position, (arg, value)) in call.args.iter().zip(values).enumerate() {
            out.push_str(if position > 0 { ", " } else { "" });
            write_value(arg.ty, value, call.context, out);
        }
        out.push(']');
        Ok(())
    })
}

fn object(call: &Call, colon: &str, comma: &str) -> Result<ArrayRef> {
    build(call, false, |values, out| {
        if values.len() % 2 == 1 {
            bail!(INVALID_PARAMETER_VALUE, "argument list must have even number of elements");
        }
        out.push('{');
        for at in (0..values.len()).step_by(2) {
            if values[at].is_null() {
                bail!(INVALID_PARAMETER_VALUE, "argument {}: key must not be null", at + 1);
            }
            out.push_str(if at > 0 { comma } else { "" });
            write_key(call.args[at].ty, &values[at], call.context, out)?;
            out.push_str(colon);
            write_value(call.args[at + 1].ty, &values[at + 1], call.context, out);
        }
        out.push('}');
        Ok(())
    })
}

fn object_of_texts(call: &Call) -> Result<ArrayRef> {
    build(call, true, |values, out| {
        let pairs: Vec<_> = match values {
            [Value::Array(all)] if all.len() % 2 == 0 => {
                all.iter().step_by(2).zip(all.iter().skip(1).step_by(2)).collect()
            }
            [Value::Array(keys), Value::Array(values)] if keys.len() == values.len() => {
                keys.iter().zip(values).collect()
            }
            [_] => bail!(ARRAY_SUBSCRIPT_ERROR, "array must have even number of elements"),
            [_, _] => bail!(ARRAY_SUBSCRIPT_ERROR, "mismatched array dimensions"),
            _ => return Err(Error::internal("json_object takes one array or two")),
        };
        out.push('{');
        for (position, (key, value)) in pairs.into_iter().enumerate() {
            out.push_str(if position > 0 { ", " } else { "" });
            write_key(Type::TEXT, key, call.context, out)?;
            out.push_str(" : ");
            write_value(Type::TEXT, value, call.context, out);
        }
        out.push('}');
        Ok(())
    })
}
