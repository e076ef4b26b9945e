//! Walks JSON text that is known to be valid, giving slices of it.

use std::borrow::Cow;

use freshet_types::json::Json;
use freshet_types::{Error, Result};

/// As `json_typeof` names it.
pub(crate) fn type_name(json: &str) -> &'static str {
    match json.trim_ascii_start().bytes().next() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        Some(b'n') => "null",
        _ => "number",
    }
}

pub(crate) fn is_scalar(json: &str) -> bool {
    !json.trim_ascii_start().starts_with(['{', '['])
}

/// Where the string that opens at `start` ends.
pub(super) fn string_end(bytes: &[u8], start: usize) -> usize {
    // Most strings end within a word or two, sooner than a vectorised search has started.
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\');
    let mut at = start + 1 + bytes[start + 1..].iter().take(16).take_while(is_plain).count();
    if bytes.get(at) == Some(&b'"') {
        return at + 1;
    }
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if bytes[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    bytes.len()
}

/// The values in an array, or the keys and values of an object in turn.
#[derive(Clone)]
pub(crate) struct Items<'a>(&'a str);

impl<'a> Iterator for Items<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let bytes = self.0.as_bytes();
        let (mut at, mut depth) = (0, 0_usize);
        loop {
            match *bytes.get(at)? {
                b'"' => at = string_end(bytes, at) - 1,
                b'{' | b'[' => depth += 1,
                b'}' | b']' | b',' | b':' if depth == 0 => break,
                b'}' | b']' => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        let item = self.0[..at].trim_ascii();
        self.0 = &self.0[at + 1..];
        (!item.is_empty()).then_some(item)
    }
}

/// `None` if it is not an array.
pub(crate) fn elements(json: &str) -> Option<Items<'_>> {
    json.trim_ascii_start().strip_prefix('[').map(Items)
}

/// The keys, still quoted, with their values. `None` if it is not an object.
pub(crate) fn members(json: &str) -> Option<impl Iterator<Item = (&str, &str)> + Clone> {
    let mut items = Items(json.trim_ascii_start().strip_prefix('{')?);
    Some(std::iter::from_fn(move || Some((items.next()?, items.next()?))))
}

/// What `->>` gives: a string without its quotes and escapes, NULL for null, and anything else as it is.
pub(crate) fn as_text(json: &str) -> Result<Option<Cow<'_, str>>> {
    let Some(inner) = json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else {
        return Ok((json != "null").then_some(json.into()));
    };
    if !inner.bytes().fold(false, |has_escape, byte| has_escape | (byte == b'\\')) {
        return Ok(Some(inner.into()));
    }
    match &mut Json::parse(json)? {
        Json::String(text) => Ok(Some(std::mem::take(text).into())),
        _ => Err(Error::internal("a quoted JSON value is not a string")),
    }
}

pub(super) fn is_string(json: &str, text: &str) -> bool {
    json.starts_with('"') && as_text(json).is_ok_and(|unquoted| unquoted.as_deref() == Some(text))
}

/// Of repeated keys, the last counts.
pub(super) fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    members(json)?.filter(|(key, _)| is_string(key, name)).last().map(|(_, value)| value)
}

/// As [`field`], where no key is repeated.
pub(super) fn only_field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    members(json)?.find(|(key, _)| is_string(key, name)).map(|(_, value)| value)
}

/// A negative index counts from the end.
pub(super) fn element(json: &str, index: i32) -> Option<&str> {
    let mut items = elements(json)?;
    let distance = index.unsigned_abs() as usize;
    items.nth(if index < 0 { items.clone().count().checked_sub(distance)? } else { distance })
}

pub(super) fn follow<'a, 'p>(json: &'a str, mut path: impl Iterator<Item = Option<&'p str>>) -> Option<&'a str> {
    path.try_fold(json.trim_ascii(), |json, step| {
        if json.starts_with('[') { element(json, step?.trim_ascii_start().parse().ok()?) } else { field(json, step?) }
    })
}
