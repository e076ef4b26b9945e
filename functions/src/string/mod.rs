//! Functions and operators of text and bytea. Positions and lengths of text count characters, from 1.

mod bytes;
mod format;
mod like;
pub(crate) mod regexp;
mod size;
mod text;

use std::ops::Range;

use freshet_types::{Result, bail};

use crate::Function;
use crate::characters::char_offset;

pub(crate) static TABLES: &[&[Function]] =
    &[text::FUNCTIONS, bytes::FUNCTIONS, format::FUNCTIONS, like::FUNCTIONS, regexp::FUNCTIONS, size::FUNCTIONS];

/// The position of the character that starts at a byte offset.
fn char_position(text: &str, offset: usize) -> i32 {
    text[..offset].chars().count() as i32 + 1
}

/// What `substring(.. from start for count)` selects, from 0. Places before the first still use up the count.
fn selection(start: i32, count: Option<i32>) -> Result<Range<usize>> {
    let offset = |position: i64| usize::try_from(position - 1).unwrap_or(0);
    match count {
        Some(..0) => bail!(SUBSTRING_ERROR, "negative substring length not allowed"),
        Some(count) => Ok(offset(start.into())..offset(i64::from(start) + i64::from(count))),
        None => Ok(offset(start.into())..usize::MAX),
    }
}

/// What `overlay` keeps: all before the first offset, and all from the second.
fn overlay_bounds(start: i32, count: i32) -> Result<(usize, usize)> {
    if start <= 0 {
        bail!(SUBSTRING_ERROR, "negative substring length not allowed");
    }
    let Some(end) = start.checked_add(count) else { bail!(NUMERIC_VALUE_OUT_OF_RANGE, "integer out of range") };
    Ok((start as usize - 1, end.max(1) as usize - 1))
}

/// Case changes one character into one, so `ß` has no capital.
fn change_case<Changed: ExactSizeIterator<Item = char>>(character: char, change: fn(char) -> Changed) -> char {
    let mut changed = change(character);
    if changed.len() == 1 { changed.next().unwrap_or(character) } else { character }
}

fn lower(character: char) -> char {
    // Its full lower case is two characters, and its simple one is the first of them.
    if character == 'İ' { 'i' } else { change_case(character, char::to_lowercase) }
}

fn upper(character: char) -> char {
    change_case(character, char::to_uppercase)
}

fn push_char(out: &mut Vec<u8>, character: char) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

fn push_lower(out: &mut Vec<u8>, text: &str) {
    if text.is_ascii() {
        out.extend(text.bytes().map(|byte| byte.to_ascii_lowercase()));
    } else {
        text.chars().for_each(|character| push_char(out, lower(character)));
    }
}
