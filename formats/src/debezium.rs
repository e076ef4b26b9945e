//! Debezium's change events, in JSON with or without Kafka Connect's schema.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_types::json::write_string;
use freshet_types::{Error, Result, bail, error};
use serde_json::Value as Json;

use crate::connect::{
    DECIMAL, JSON, VARIABLE_DECIMAL, unit_of, write_bytes, write_decimal, write_embedded, write_list,
};
use crate::object::{member, members};

/// What Debezium sends for a large value that an UPDATE has left alone: as text, in base64 and in hex.
const UNAVAILABLE: [&str; 3] = [
    "__debezium_unavailable_value",
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
];

/// Rows are JSON objects.
#[derive(Debug, PartialEq)]
pub enum Event {
    Put {
        before: Option<String>,
        after: String,
    },
    Delete {
        before: Option<String>,
    },
    Truncate,
    /// It changes no row.
    Other,
}

fn not_an_event() -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "the record is not a change event of Debezium's, with \"op\" and \"after\"")
}

pub fn event(value: &str) -> Result<Event> {
    let payload = payload(value)?;
    if payload == "null" {
        return Ok(Event::Other);
    }
    let parts = members(&payload)?;
    let [before, after] = ["before", "after"].map(|name| member(&parts, name).map(str::to_owned));
    Ok(match (member(&parts, "op").ok_or_else(not_an_event)?.trim_matches('"'), after) {
        ("c" | "r" | "u", Some(after)) if UNAVAILABLE.iter().any(|form| after.contains(form)) => {
            return Err(error!(DATA_EXCEPTION, "Debezium has left out a value that did not change")
                .with_hint("Give the table REPLICA IDENTITY FULL where it comes from."));
        }
        ("c" | "r" | "u", Some(after)) => Event::Put { before, after },
        ("d", _) => Event::Delete { before },
        ("t", _) => Event::Truncate,
        ("m", _) => Event::Other,
        _ => return Err(not_an_event()),
    })
}

/// What `{"schema": ..., "payload": ...}` holds, with its logical types written as text. Anything else is its own payload.
pub fn payload(json: &str) -> Result<Cow<'_, str>> {
    let parts = members(json).unwrap_or_default();
    let named = |name: &str| parts.iter().find(|part| part.0 == name).map(|part| part.1);
    let (Some(schema), Some(payload), 2) = (named("schema"), named("payload"), parts.len()) else {
        return Ok(json.into());
    };
    let (schema, mut out) = (serde_json::from_str(schema).map_err(|_| not_an_event())?, String::new());
    write(payload, &schema, &mut out).map(|()| out.into())
}

fn bytes(json: &str) -> Result<Vec<u8>> {
    let text = serde_json::from_str::<String>(json).ok();
    text.and_then(|text| STANDARD.decode(text).ok())
        .ok_or_else(|| error!(INVALID_TEXT_REPRESENTATION, "invalid base64"))
}

fn write(json: &str, schema: &Json, out: &mut String) -> Result<()> {
    let (name, is_string) = (schema["name"].as_str().unwrap_or_default(), json.starts_with('"'));
    if let (Some(unit), Ok(count)) = (unit_of(name), json.parse()) {
        return unit.write(count, out);
    }
    match schema["type"].as_str().unwrap_or_default() {
        _ if json == "null" => out.push_str(json),
        "string" if name == JSON => write_embedded(&serde_json::from_str::<String>(json).unwrap_or_default(), out)?,
        "bytes" if is_string && name == DECIMAL => {
            let Some(Ok(scale)) = schema["parameters"]["scale"].as_str().map(str::parse) else {
                bail!(INVALID_TEXT_REPRESENTATION, "a decimal's schema has no scale");
            };
            write_decimal(&bytes(json)?, scale, out)?;
        }
        "bytes" if is_string => write_bytes(&bytes(json)?, out),
        "struct" if name == VARIABLE_DECIMAL => {
            let parts = members(json)?;
            let scale = member(&parts, "scale").and_then(|scale| scale.parse().ok()).unwrap_or(i64::MAX);
            write_decimal(&bytes(member(&parts, "value").unwrap_or_default())?, scale, out)?;
        }
        "struct" => write_list(['{', '}'], members(json)?, out, |(name, value), out| {
            let mut fields = schema["fields"].as_array().into_iter().flatten();
            write_string(&name, out);
            out.push(':');
            write(value, fields.find(|field| field["field"] == name).unwrap_or(&Json::Null), out)
        })?,
        "array" => {
            let items: Vec<&serde_json::value::RawValue> = serde_json::from_str(json).map_err(|_| not_an_event())?;
            write_list(['[', ']'], items, out, |item, out| write(item.get(), &schema["items"], out))?;
        }
        _ => out.push_str(json),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logical_types_are_read_by_the_schema() {
        let json = r#"{"schema": {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": [
            {"field": "day", "type": "int32", "name": "io.debezium.time.Date"},
            {"field": "at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
            {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}},
            {"field": "any", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal"},
            {"field": "doc", "type": "string", "name": "io.debezium.data.Json"},
            {"field": "blobs", "type": "array", "items": {"type": "bytes"}}]}]},
            "payload": {"op": "c", "after": {"day": 19000, "at": 1500000, "price": "/zg=", "any": {"scale": 1, "value": "AQA="},
                "doc": "{\"a\": 1}", "blobs": ["AP8=", null]}}}"#;
        let after = r#"{"day":"2022-01-08","at":"1970-01-01 00:00:01.5","price":-2.00,"any":25.6,"doc":{"a": 1},"blobs":["\\x00ff",null]}"#;
        assert_eq!(event(json), Ok(Event::Put { before: None, after: after.to_owned() }));
    }

    #[test]
    fn a_placeholder_is_never_taken_for_a_value() {
        assert!(event(r#"{"op": "u", "after": {"id": 1, "body": "__debezium_unavailable_value"}}"#).is_err());
        assert!(event(r#"{"id": 1}"#).is_err());
    }
}
