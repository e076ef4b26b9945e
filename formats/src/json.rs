//! Loads one JSON object a line. Keys are matched to columns by name, and a column with no key takes its default.
//! A lone json or jsonb column takes the whole object, unless the object's only key is that column's name.
//!
//! Values stay as they were written until their column's type reads them, so no number passes through a float.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use freshet_types::{ColumnBuilder, ColumnType, Context, Error, Field, Result, Type, Value, error, text};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::hints;
use crate::lines::{Extent, Records};
use crate::loader::{Loader, clip};

/// How many of the keys that match no column are named in the notice.
const MAX_UNKNOWN_KEYS: usize = 1000;

pub(crate) struct JsonLines {
    columns: HashMap<String, usize>,
    /// Where in the line each column's value is.
    values: Vec<Option<(usize, usize)>>,
    unknown_keys: BTreeSet<String>,
    has_more_unknown_keys: bool,
    /// The keys that differ from a column's name only in case or in how words are joined, as `userId` does.
    other_spellings: HashMap<String, usize>,
    was_filled: Vec<bool>,
    takes_whole_objects: bool,
}

impl JsonLines {
    pub fn new(fields: &[Field]) -> Self {
        let columns = fields.iter().enumerate().map(|(column, field)| (field.name.clone(), column)).collect();
        Self {
            columns,
            values: vec![None; fields.len()],
            unknown_keys: BTreeSet::new(),
            has_more_unknown_keys: false,
            other_spellings: HashMap::new(),
            was_filled: vec![false; fields.len()],
            takes_whole_objects: matches!(fields, [only] if matches!(only.ty.ty, Type::JSON | Type::JSONB)),
        }
    }

    /// The column for a key that is not exactly the name of one.
    fn column_like(&mut self, key: &str, fields: &[Field]) -> Option<usize> {
        if self.takes_whole_objects || self.unknown_keys.contains(key) {
            return None;
        }
        if let Some(&column) = self.other_spellings.get(key) {
            return Some(column);
        }
        let column = fields.iter().position(|field| hints::is_name(key, field))?;
        if self.other_spellings.len() < MAX_UNKNOWN_KEYS {
            self.other_spellings.insert(key.to_owned(), column);
        }
        Some(column)
    }

    fn note_unknown(&mut self, key: &str) {
        if self.takes_whole_objects || self.unknown_keys.contains(key) {
            return;
        }
        self.has_more_unknown_keys |= self.unknown_keys.len() == MAX_UNKNOWN_KEYS;
        if !self.has_more_unknown_keys {
            self.unknown_keys.insert(clip(key, 63));
        }
    }

    pub fn load(&mut self, text: &str, line: u64, loader: &mut Loader) -> Result<()> {
        self.values.fill(None);
        let mut parser = serde_json::Deserializer::from_str(text);
        let members = Members { target: self, line: text, fields: &loader.fields };
        let refusal = match parser.deserialize_map(members).and_then(|keys| parser.end().map(|()| keys)) {
            Ok(keys) if self.takes_whole_objects => {
                self.values[0] = self.values[0].filter(|_| keys == 1).or(Some((0, text.len())));
                None
            }
            Ok(keys) if keys == 0 || self.values.iter().any(Option::is_some) => None,
            Ok(_) => Some(
                error!(BAD_COPY_FILE_FORMAT, "no key of the object is the name of a column")
                    .with_hint("FORMAT jsonl matches keys to columns by name."),
            ),
            Err(fault) => Some(
                error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for a JSON object")
                    .with_detail(format!("The fault is near byte {} of the line.", fault.column().max(1)))
                    .with_hint("FORMAT jsonl takes one whole object on each line, with no commas or brackets between."),
            ),
        };
        for (column, value) in self.values.iter().enumerate() {
            match value {
                Some(_) => self.was_filled[column] = true,
                None => loader.leave_out(column),
            }
        }
        let value = |column: usize| self.values[column].map(|(start, end)| &text[start..end]);
        let push = |column: usize, field: &Field, builder: &mut ColumnBuilder, context: &Context| match &refusal {
            Some(error) => Err(error.clone()),
            None => push_value(builder, field.ty, value(column).unwrap_or("null"), context),
        };
        let explain = |loader: &Loader, column: usize, mut error: Error| match refusal {
            Some(_) => loader.locate(error, line, None, Some(text)),
            None => {
                let hint = |text: Cow<str>| hints::spelling(&text, &loader.fields[column], loader.context());
                error.hint = value(column).and_then(|json| unquote(json).ok()).and_then(hint).or(error.hint.take());
                loader.locate(error, line, Some(column), value(column))
            }
        };
        loader.row(line, text.len(), push, explain)
    }
}

impl Records for JsonLines {
    fn read(&mut self, text: &str, is_last: bool, line: u64, loader: &mut Loader) -> Result<Option<Extent>> {
        let length = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
        let extent = Extent::ending_at(text.as_bytes(), length, is_last);
        if extent.is_some() && !matches!(text[..length].trim_ascii(), "" | super::split::END_MARKER) {
            self.load(&text[..length], line, loader)?;
        }
        Ok(extent)
    }

    fn finish(&mut self, loader: &Loader) {
        if !self.unknown_keys.is_empty() {
            let keys: Vec<_> = self.unknown_keys.iter().map(|key| format!("\"{key}\"")).collect();
            let more = if self.has_more_unknown_keys { ", and others" } else { "" };
            let mut message = format!("keys that match no column were ignored: {}{more}", keys.join(", "));
            let unfilled = loader.fields.iter().zip(&self.was_filled).filter(|(_, was_filled)| !**was_filled);
            let unfilled: Vec<_> = unfilled.map(|(field, _)| format!("\"{}\"", field.name)).collect();
            if !unfilled.is_empty() {
                message += &format!("; no line had a key for {}", unfilled.join(", "));
            }
            loader.notices.notice(message);
        }
    }
}

/// Notes where an object's values are, and counts its keys.
struct Members<'a> {
    target: &'a mut JsonLines,
    line: &'a str,
    fields: &'a [Field],
}

impl<'de> Visitor<'de> for Members<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<usize, A::Error> {
        let mut keys = 0;
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = unquote(key.get()).map_err(serde::de::Error::custom)?;
            let start = value.get().as_ptr().addr() - self.line.as_ptr().addr();
            let span = (start, start + value.get().len());
            // Keys usually come in the order of the columns.
            let expected = self.fields.get(keys).filter(|field| field.name == key).map(|_| keys);
            keys += 1;
            if let Some(column) = expected.or_else(|| self.target.columns.get(&*key).copied()) {
                self.target.values[column] = Some(span);
            } else if let Some(column) = self.target.column_like(&key, self.fields)
                && self.target.values[column].is_none()
            {
                self.target.values[column] = Some(span);
            } else {
                self.target.note_unknown(&key);
            }
        }
        Ok(keys)
    }
}

/// The text of a JSON string; any other value as it is written.
fn unquote(json: &str) -> Result<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        None => Ok(Cow::Borrowed(json)),
        Some(plain) if !plain.contains('\\') => Ok(Cow::Borrowed(plain)),
        Some(_) => match serde_json::from_str::<String>(json) {
            Ok(text) if !text.contains('\0') => Ok(Cow::Owned(text)),
            _ => Err(error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")),
        },
    }
}

/// A value of this type, read from JSON as a row's would be.
pub fn from_json(ty: Type, json: &str, context: &Context) -> Result<Value> {
    let mut builder = ColumnBuilder::new(ty, 1);
    push_value(&mut builder, ty.into(), json, context).map(|()| Value::at(&builder.finish(), 0))
}

fn push_value(builder: &mut ColumnBuilder, ty: ColumnType, json: &str, context: &Context) -> Result<()> {
    if json == "null" {
        builder.push_null();
        Ok(())
    } else if matches!(ty.ty, Type::JSON | Type::JSONB) {
        text::parse_into(builder, ty, json, context)
    } else if let Some(element) = ty.ty.element()
        && json.starts_with('[')
    {
        let items: Vec<&RawValue> = serde_json::from_str(json)
            .map_err(|_| error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for a JSON array"))?;
        let element = ColumnType { ty: element, ..ty };
        builder
            .push_array(|builder| items.iter().try_for_each(|item| push_value(builder, element, item.get(), context)))
    } else {
        text::parse_into(builder, ty, &unquote(json)?, context)
    }
}
