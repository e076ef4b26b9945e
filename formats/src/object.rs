//! JSON objects as lists of members, and the keys of records as such objects.

use std::borrow::Cow;
use std::fmt;

use freshet_types::json::write_string;
use freshet_types::{Field, Result, bail, error};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::hints::is_name;

/// Each name, and its value as it is written.
pub(crate) type Members<'a> = Vec<(String, &'a str)>;

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((name, value.get()));
        }
        Ok(members)
    }
}

pub(crate) fn members(json: &str) -> Result<Members<'_>> {
    let mut parser = serde_json::Deserializer::from_str(json.trim_start_matches('\u{feff}'));
    let members = parser.deserialize_map(InOrder).and_then(|members| parser.end().map(|()| members));
    members.map_err(|_| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for a JSON object"))
}

/// A member that is not null.
pub(crate) fn member<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.iter().rfind(|member| member.0 == name).map(|member| member.1).filter(|value| *value != "null")
}

fn column<'a>(members: &Members<'a>, field: &Field) -> Option<&'a str> {
    member(members, &field.name)
        .or_else(|| members.iter().find(|member| is_name(&member.0, field)).map(|member| member.1))
        .filter(|value| *value != "null")
}

fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut out = String::from("{");
    for (at, (name, value)) in members.enumerate() {
        out.extend((at > 0).then_some(','));
        write_string(name, &mut out);
        out.extend([":", value]);
    }
    out + "}"
}

/// A record's key as an object of these columns. For one column, the key may be its bare value.
pub fn key_object(key: &str, columns: &[Field]) -> Result<String> {
    let (given, mut quoted) = (members(key).unwrap_or_default(), String::new());
    let values: Option<Vec<_>> = columns.iter().map(|field| column(&given, field)).collect();
    let values = match (values, columns) {
        (Some(values), _) => values,
        (None, [only]) if !given.is_empty() => {
            bail!(NOT_NULL_VIOLATION, "the record's key has no \"{}\"", only.name)
        }
        (None, [_]) if key.starts_with('"') && serde_json::from_str::<String>(key).is_ok() => vec![key],
        (None, [_]) => {
            write_string(key, &mut quoted);
            vec![quoted.as_str()]
        }
        (None, _) => {
            bail!(NOT_NULL_VIOLATION, "the record's key must be an object with each column of the primary key")
        }
    };
    Ok(object(columns.iter().map(|field| field.name.as_str()).zip(values)))
}

/// The object `row`, with those of the key's `columns` that it lacks taken from the record's key. One that has members but fills
/// none of `all` is left to be refused.
pub fn complete_key<'a>(
    row: Cow<'a, str>,
    [columns, all]: [&[Field]; 2],
    key: impl FnOnce() -> Result<Option<String>>,
) -> Result<Cow<'a, str>> {
    let given = members(&row)?;
    let names = |(name, _): &(String, &str)| all.iter().any(|field| is_name(name, field));
    if !given.is_empty() && all.len() > columns.len() && !given.iter().any(names) {
        return Ok(row);
    }
    let lacking: Vec<_> = columns.iter().filter(|field| column(&given, field).is_none()).cloned().collect();
    let Some(key) = (if lacking.is_empty() { None } else { key()? }) else { return Ok(row) };
    let key = key_object(&key, &lacking)?;
    let added = members(&key)?;
    Ok(object(given.iter().chain(&added).map(|(name, value)| (name.as_str(), *value))).into())
}
