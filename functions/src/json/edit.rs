//! Makes changed copies of JSON values, by joining slices of the old text.

use std::borrow::Cow;

use arrow::array::ArrayRef;
use freshet_types::json::write_string;
use freshet_types::{Result, bail};

use super::normalise;
use super::scan::{as_text, elements, is_scalar, is_string, members, string_end};
use crate::kernel::{List, all_rows, strict_rows, strict1, strict2};
use crate::params::*;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("||", &[JSONB, JSONB], JSONB, |c| strict2(c, concatenate)),
    Function::new("jsonb_concat", &[JSONB, JSONB], JSONB, |c| strict2(c, concatenate)),
    Function::new("-", &[JSONB, TEXT], JSONB, |c| strict2(c, |json: &str, key: &str| without(json, vec![key]))),
    Function::new("-", &[JSONB, TEXT_ARRAY], JSONB, |c| {
        strict2(c, |json: &str, keys: List| without(json, keys.strings().flatten().collect()))
    }),
    Function::new("-", &[JSONB, INT4], JSONB, |c| strict2(c, without_index)),
    Function::new("#-", &[JSONB, TEXT_ARRAY], JSONB, |c| {
        strict2(c, |json: &str, path: List| edit(json, path, Edit::Delete))
    }),
    Function::new("jsonb_set", &[JSONB, TEXT_ARRAY, JSONB], JSONB, |c| put(c, false)),
    Function::new("jsonb_set", &[JSONB, TEXT_ARRAY, JSONB, BOOL], JSONB, |c| put(c, false)),
    Function::new("jsonb_insert", &[JSONB, TEXT_ARRAY, JSONB], JSONB, |c| put(c, true)),
    Function::new("jsonb_insert", &[JSONB, TEXT_ARRAY, JSONB, BOOL], JSONB, |c| put(c, true)),
    Function::new("jsonb_set_lax", &[JSONB, TEXT_ARRAY, JSONB], JSONB, set_lax),
    Function::new("jsonb_set_lax", &[JSONB, TEXT_ARRAY, JSONB, BOOL], JSONB, set_lax),
    Function::new("jsonb_set_lax", &[JSONB, TEXT_ARRAY, JSONB, BOOL, TEXT], JSONB, set_lax),
    Function::new("json_strip_nulls", &[JSON], JSON, |c| strict1(c, |json: &str| Ok(strip_nulls(json)))),
    Function::new("jsonb_strip_nulls", &[JSONB], JSONB, |c| strict1(c, |json: &str| normalise(&strip_nulls(json)))),
];

fn array_text<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}

fn object_text<'a>(members: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{{{}}}", members.into_iter().map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", "))
}

fn concatenate<'a>(left: &'a str, right: &'a str) -> Result<String> {
    if let (Some(left), Some(right)) = (members(left), members(right)) {
        return normalise(&object_text(left.chain(right)));
    }
    let items = |json| elements(json).map_or_else(|| vec![json], Iterator::collect);
    normalise(&array_text([items(left), items(right)].concat()))
}

fn without(json: &str, mut keys: Vec<&str>) -> Result<String> {
    keys.sort_unstable();
    let is_kept = |item: &str| {
        let text = item.starts_with('"').then(|| as_text(item).ok().flatten()).flatten();
        text.is_none_or(|text| keys.binary_search(&&*text).is_err())
    };
    match (members(json), elements(json)) {
        (Some(members), _) => Ok(object_text(members.filter(|(key, _)| is_kept(key)))),
        (_, Some(items)) => Ok(array_text(items.filter(|item| is_kept(item)))),
        _ => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
    }
}

fn without_index(json: &str, index: i32) -> Result<String> {
    match elements(json) {
        Some(_) => Ok(descend(json, &[Some(&index.to_string())], 0, Edit::Delete)?.into_owned()),
        None if is_scalar(json) => bail!(INVALID_PARAMETER_VALUE, "cannot delete from scalar"),
        None => bail!(INVALID_PARAMETER_VALUE, "cannot delete from object using integer index"),
    }
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { value: &'a str, may_create: bool },
    Insert { value: &'a str, is_after: bool },
}

fn put(call: &Call, is_insert: bool) -> Result<ArrayRef> {
    let (json, path, value, flag) = (call.reader(0)?, call.reader(1)?, call.reader(2)?, call.optional(3)?);
    strict_rows(call, |row| {
        let (value, flag) = (value.get(row), flag.as_ref().map_or(!is_insert, |flag| flag.get(row)));
        let change =
            if is_insert { Edit::Insert { value, is_after: flag } } else { Edit::Set { value, may_create: flag } };
        edit(json.get(row), path.get(row), change)
    })
}

fn set_lax(call: &Call) -> Result<ArrayRef> {
    let (json, path, value) = (call.reader::<&str>(0)?, call.reader(1)?, call.reader(2)?);
    let (flag, treatment) = (call.optional::<bool>(3)?, call.optional::<&str>(4)?);
    all_rows(call, |row| {
        let flag = flag.as_ref().map_or(Some(true), |flag| flag.nullable(row));
        let (Some(json), Some(path), Some(may_create)) = (json.nullable(row), path.nullable(row), flag) else {
            return Ok(None);
        };
        let change = match (value.nullable(row), treatment.as_ref().map_or(Some("use_json_null"), |t| t.nullable(row)))
        {
            (Some(value), Some(_)) => Edit::Set { value, may_create },
            (_, Some("use_json_null")) => Edit::Set { value: "null", may_create },
            (_, Some("delete_key")) => Edit::Delete,
            (_, Some("return_target")) => return Ok(Some(json.to_owned())),
            (_, Some("raise_exception")) => bail!(NULL_VALUE_NOT_ALLOWED, "JSON value must not be null"),
            _ => bail!(
                INVALID_PARAMETER_VALUE,
                r#"null_value_treatment must be "delete_key", "return_target", "use_json_null", or "raise_exception""#
            ),
        };
        edit(json, path, change).map(Some)
    })
}

fn edit(json: &str, path: List, change: Edit) -> Result<String> {
    if is_scalar(json) {
        let verb = if matches!(change, Edit::Delete) { "delete" } else { "set" };
        bail!(INVALID_PARAMETER_VALUE, "cannot {verb} path in scalar");
    }
    normalise(&descend(json, &path.strings().collect::<Vec<_>>(), 0, change)?)
}

/// A path that leads nowhere changes nothing. The recursion is no deeper than the value, which its parser bounded.
fn descend<'a>(json: &'a str, path: &[Option<&str>], level: usize, change: Edit) -> Result<Cow<'a, str>> {
    let Some(&step) = path.get(level) else { return Ok(json.into()) };
    let Some(step) = step else { bail!(NULL_VALUE_NOT_ALLOWED, "path element at position {} is null", level + 1) };
    let is_last = level + 1 == path.len();
    let created = match change {
        Edit::Set { value, may_create: true } | Edit::Insert { value, .. } if is_last => Some(value),
        _ => None,
    };
    let (inner, mut key);
    if let Some(members) = members(json) {
        let mut members: Vec<_> = members.collect();
        match (members.iter().position(|(key, _)| is_string(key, step)), change) {
            (None, _) => {
                key = String::new();
                write_string(step, &mut key);
                members.extend(created.map(|value| (key.as_str(), value)));
            }
            (Some(at), _) if !is_last => {
                inner = descend(members[at].1, path, level + 1, change)?;
                members[at].1 = &inner;
            }
            (Some(at), Edit::Delete) => drop(members.remove(at)),
            (Some(at), Edit::Set { value, .. }) => members[at].1 = value,
            (Some(_), Edit::Insert { .. }) => bail!(INVALID_PARAMETER_VALUE, "cannot replace existing key"),
        }
        return Ok(object_text(members).into());
    }
    let Some(items) = elements(json) else { return Ok(json.into()) };
    let mut items: Vec<_> = items.collect();
    let Ok(index) = step.trim_ascii_start().parse::<i32>() else {
        bail!(INVALID_TEXT_REPRESENTATION, "path element at position {} is not an integer: \"{step}\"", level + 1);
    };
    let distance = index.unsigned_abs() as usize;
    match (if index < 0 { items.len().checked_sub(distance) } else { Some(distance) }, change) {
        (None, _) => drop(items.splice(..0, created)),
        (Some(at), _) if at >= items.len() => items.extend(created),
        (Some(at), _) if !is_last => {
            inner = descend(items[at], path, level + 1, change)?;
            items[at] = &inner;
        }
        (Some(at), Edit::Delete) => drop(items.remove(at)),
        (Some(at), Edit::Set { value, .. }) => items[at] = value,
        (Some(at), Edit::Insert { value, is_after }) => items.insert(at + usize::from(is_after), value),
    }
    Ok(array_text(items).into())
}

/// Also drops the white space between tokens.
fn strip_nulls(json: &str) -> String {
    let bytes = json.as_bytes();
    let (mut out, mut at, mut last_string) = (String::new(), 0, 0);
    while let Some(&byte) = bytes.get(at) {
        let mut end = if byte == b'"' { string_end(bytes, at) } else { at + 1 };
        match byte {
            b'n' if out.ends_with(':') => {
                out.truncate(last_string);
                end = at + "null".len();
            }
            b',' if out.ends_with(['{', ',']) => {}
            b'}' if out.ends_with(',') => out.replace_range(out.len() - 1.., "}"),
            _ if byte.is_ascii_whitespace() => {}
            _ => {
                last_string = if byte == b'"' { out.len() } else { last_string };
                out += &json[at..end];
            }
        }
        at = end;
    }
    out
}
