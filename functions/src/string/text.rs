//! Measures, searches, cuts and changes text.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::array::ArrayRef;
use freshet_types::{Result, bail};

use super::{char_offset, char_position, lower, overlay_bounds, push_char, push_lower, selection, upper};
use crate::kernel::{check_length, strict_rows, strict1, strict2, strict3, write_rows};
use crate::params::*;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("length", &[TEXT], INT4, |c| strict1(c, length)),
    Function::new("char_length", &[TEXT], INT4, |c| strict1(c, length)),
    Function::new("character_length", &[TEXT], INT4, |c| strict1(c, length)),
    Function::new("octet_length", &[TEXT], INT4, |c| strict1(c, |s: &str| Ok(s.len() as i32))),
    Function::new("octet_length", &[BPCHAR], INT4, |c| strict1(c, |s: &str| Ok(s.len() as i32))),
    Function::new("bit_length", &[TEXT], INT4, |c| strict1(c, |s: &str| super::bytes::bit_length(s.as_bytes()))),
    Function::new("ascii", &[TEXT], INT4, |c| strict1(c, |s: &str| Ok(s.chars().next().map_or(0, |c| c as i32)))),
    Function::new("lower", &[TEXT], TEXT, |c| rewrite(c, push_lower)),
    Function::new("upper", &[TEXT], TEXT, |c| rewrite(c, push_upper)),
    Function::new("initcap", &[TEXT], TEXT, |c| rewrite(c, push_capitalised)),
    Function::new("reverse", &[TEXT], TEXT, |c| rewrite(c, |out, s| s.chars().rev().for_each(|c| push_char(out, c)))),
    Function::new("position", &[TEXT, TEXT], INT4, |c| strict2(c, position)),
    Function::new("strpos", &[TEXT, TEXT], INT4, |c| strict2(c, position)),
    Function::new("starts_with", &[TEXT, TEXT], BOOL, |c| strict2(c, |s: &str, start: &str| Ok(s.starts_with(start)))),
    Function::new("^@", &[TEXT, TEXT], BOOL, |c| strict2(c, |s: &str, start: &str| Ok(s.starts_with(start)))),
    Function::new("substring", &[TEXT, INT4], TEXT, substring),
    Function::new("substring", &[TEXT, INT4, INT4], TEXT, substring),
    Function::new("substr", &[TEXT, INT4], TEXT, substring),
    Function::new("substr", &[TEXT, INT4, INT4], TEXT, substring),
    Function::new("left", &[TEXT, INT4], TEXT, |c| strict2(c, |s: &str, n: i32| Ok(split(s, n.into(), n < 0).0))),
    Function::new("right", &[TEXT, INT4], TEXT, |c| strict2(c, |s: &str, n: i32| Ok(split(s, n.into(), n >= 0).1))),
    Function::new("overlay", &[TEXT, TEXT, INT4], TEXT, overlay),
    Function::new("overlay", &[TEXT, TEXT, INT4, INT4], TEXT, overlay),
    Function::new("btrim", &[TEXT], TEXT, |c| trim(c, true, true)),
    Function::new("btrim", &[TEXT, TEXT], TEXT, |c| trim(c, true, true)),
    Function::new("ltrim", &[TEXT], TEXT, |c| trim(c, true, false)),
    Function::new("ltrim", &[TEXT, TEXT], TEXT, |c| trim(c, true, false)),
    Function::new("rtrim", &[TEXT], TEXT, |c| trim(c, false, true)),
    Function::new("rtrim", &[TEXT, TEXT], TEXT, |c| trim(c, false, true)),
    Function::new("lpad", &[TEXT, INT4], TEXT, |c| pad(c, true)),
    Function::new("lpad", &[TEXT, INT4, TEXT], TEXT, |c| pad(c, true)),
    Function::new("rpad", &[TEXT, INT4], TEXT, |c| pad(c, false)),
    Function::new("rpad", &[TEXT, INT4, TEXT], TEXT, |c| pad(c, false)),
    Function::new("repeat", &[TEXT, INT4], TEXT, |c| strict2(c, repeat)),
    Function::new("replace", &[TEXT, TEXT, TEXT], TEXT, |c| strict3(c, replace)),
    Function::new("translate", &[TEXT, TEXT, TEXT], TEXT, |c| strict3(c, translate)),
    Function::new("split_part", &[TEXT, TEXT, INT4], TEXT, |c| strict3(c, split_part)),
];

fn length(text: &str) -> Result<i32> {
    Ok(text.chars().count() as i32)
}

fn rewrite(call: &Call, write: impl Fn(&mut Vec<u8>, &str)) -> Result<ArrayRef> {
    let texts = call.reader(0)?;
    write_rows(call, true, |row, out| {
        write(out, texts.get(row));
        Ok(())
    })
}

fn push_upper(out: &mut Vec<u8>, text: &str) {
    if text.is_ascii() {
        out.extend(text.bytes().map(|byte| byte.to_ascii_uppercase()));
    } else {
        text.chars().for_each(|character| push_char(out, upper(character)));
    }
}

fn push_capitalised(out: &mut Vec<u8>, text: &str) {
    let mut is_in_word = false;
    for character in text.chars() {
        push_char(out, if is_in_word { lower(character) } else { upper(character) });
        is_in_word = character.is_alphanumeric();
    }
}

fn position(text: &str, part: &str) -> Result<i32> {
    Ok(text.find(part).map_or(0, |offset| char_position(text, offset)))
}

fn substring(call: &Call) -> Result<ArrayRef> {
    let (text, start, count) = (call.reader::<&str>(0)?, call.reader(1)?, call.optional(2)?);
    strict_rows(call, |row| {
        let (text, range) = (text.get(row), selection(start.get(row), count.as_ref().map(|count| count.get(row)))?);
        let rest = &text[char_offset(text, range.start)..];
        Ok(&rest[..char_offset(rest, range.len())])
    })
}

fn split(text: &str, distance: i64, is_from_end: bool) -> (&str, &str) {
    let distance = distance.unsigned_abs() as usize;
    text.split_at(char_offset(text, if is_from_end { text.chars().count().saturating_sub(distance) } else { distance }))
}

fn overlay(call: &Call) -> Result<ArrayRef> {
    let (text, part) = (call.reader::<&str>(0)?, call.reader::<&str>(1)?);
    let (start, count) = (call.reader(2)?, call.optional::<i32>(3)?);
    strict_rows(call, |row| {
        let (text, part) = (text.get(row), part.get(row));
        let count = count.as_ref().map_or_else(|| length(part), |count| Ok(count.get(row)))?;
        let (before, after) = overlay_bounds(start.get(row), count)?;
        Ok([&text[..char_offset(text, before)], part, &text[char_offset(text, after)..]].concat())
    })
}

/// Where each character first is in a string. A long one is not searched again for each.
enum Places<'a> {
    Few(&'a str),
    Many(HashMap<char, usize>),
}

impl<'a> Places<'a> {
    fn of(characters: &'a str) -> Self {
        if characters.len() <= 64 {
            return Self::Few(characters);
        }
        let mut places = HashMap::new();
        characters.chars().enumerate().for_each(|(at, character)| _ = places.entry(character).or_insert(at));
        Self::Many(places)
    }

    #[inline]
    fn find(&self, character: char) -> Option<usize> {
        match self {
            Self::Few(characters) => characters.chars().position(|other| other == character),
            Self::Many(places) => places.get(&character).copied(),
        }
    }
}

fn trim(call: &Call, at_start: bool, at_end: bool) -> Result<ArrayRef> {
    let (text, set) = (call.reader::<&str>(0)?, call.optional::<&str>(1)?);
    strict_rows(call, |row| {
        let set = Places::of(set.as_ref().map_or(" ", |set| set.get(row)));
        let is_trimmed = |character| set.find(character).is_some();
        let text = if at_start { text.get(row).trim_start_matches(is_trimmed) } else { text.get(row) };
        Ok(if at_end { text.trim_end_matches(is_trimmed) } else { text })
    })
}

fn pad(call: &Call, at_start: bool) -> Result<ArrayRef> {
    let (text, width, fill) = (call.reader::<&str>(0)?, call.reader::<i32>(1)?, call.optional::<&str>(2)?);
    write_rows(call, true, |row, out| {
        let (text, width) = (text.get(row), width.get(row).max(0) as usize);
        check_length(width)?;
        let text = &text[..char_offset(text, width)];
        let (before, after) = if at_start { ("", text) } else { (text, "") };
        out.extend_from_slice(before.as_bytes());
        let fill = fill.as_ref().map_or(" ", |fill| fill.get(row)).chars().cycle();
        fill.take(width - text.chars().count()).for_each(|character| push_char(out, character));
        out.extend_from_slice(after.as_bytes());
        Ok(())
    })
}

fn repeat(text: &str, times: i32) -> Result<String> {
    let times = times.max(0) as usize;
    check_length(text.len().saturating_mul(times))?;
    Ok(text.repeat(times))
}

fn replace<'a>(text: &'a str, old: &str, new: &str) -> Result<Cow<'a, str>> {
    if old.is_empty() || !text.contains(old) {
        return Ok(text.into());
    }
    if new.len() > old.len() {
        check_length(text.matches(old).count().saturating_mul(new.len()))?;
    }
    // A search for one character needs no setting up.
    Ok(old.parse::<char>().map_or_else(|_| text.replace(old, new), |old| text.replace(old, new)).into())
}

fn translate(text: &str, from: &str, to: &str) -> Result<String> {
    let (from, to) = (Places::of(from), Vec::from_iter(to.chars()));
    let map = |old| from.find(old).map_or(Some(old), |at| to.get(at).copied());
    Ok(text.chars().filter_map(map).collect())
}

fn split_part<'a>(text: &'a str, delimiter: &str, field: i32) -> Result<&'a str> {
    let Some(skipped) = (field.unsigned_abs() as usize).checked_sub(1) else {
        bail!(INVALID_PARAMETER_VALUE, "field position must not be zero");
    };
    let found = match *delimiter.as_bytes() {
        [] => (skipped == 0).then_some(text),
        [byte] if field > 0 => {
            let mut ends = memchr::memchr_iter(byte, text.as_bytes());
            let start = skipped.checked_sub(1).map_or(Some(0), |before| Some(ends.nth(before)? + 1));
            start.map(|start| &text[start..ends.next().unwrap_or(text.len())])
        }
        _ if field > 0 => text.split(delimiter).nth(skipped),
        // Delimiters are found from the start even so, which matters when they can overlap.
        _ => text.matches(delimiter).count().checked_sub(skipped).and_then(|at| text.split(delimiter).nth(at)),
    };
    Ok(found.unwrap_or_default())
}
