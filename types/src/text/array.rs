//! The syntax of array literals, such as `{1,NULL,"a b"}`, apart from that of their elements.

use crate::{Error, Result, error};

fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}

/// Calls `visit` with each element of a literal, unquoted, or with `None` for a NULL.
pub(super) fn split(text: &str, mut visit: impl FnMut(Option<&str>) -> Result<()>) -> Result<()> {
    let malformed =
        |detail: &str| error!(INVALID_TEXT_REPRESENTATION, "malformed array literal: \"{text}\"").with_detail(detail);
    let ended = || malformed("Unexpected end of input.");
    let mut body = text.trim_matches(is_space);
    let mut declared = None;
    if let Some((bounds, rest)) = body.strip_prefix('[').and_then(|rest| rest.split_once("]=")) {
        let upper = bounds.strip_prefix("1:").unwrap_or(bounds).parse::<usize>();
        declared = Some(upper.map_err(|_| Error::unsupported("an array with bounds other than [1:n]"))?);
        body = rest;
    }
    let body = body
        .strip_prefix('{')
        .ok_or_else(|| malformed("Array value must start with \"{\" or dimension information."))?;
    let mut chars = body.chars();
    let (mut item, mut count) = (String::new(), 0);
    loop {
        item.clear();
        let mut c = chars.find(|&c| !is_space(c)).ok_or_else(ended)?;
        let mut is_literal = c == '"';
        match c {
            '}' if count == 0 => break,
            '{' if count == 0 => return Err(Error::unsupported("a multidimensional array")),
            ',' | '}' => return Err(malformed(&format!("Unexpected \"{c}\" character."))),
            '"' => {
                loop {
                    match chars.next().ok_or_else(ended)? {
                        '"' => break,
                        '\\' => item.push(chars.next().ok_or_else(ended)?),
                        other => item.push(other),
                    }
                }
                c = chars.find(|&c| !is_space(c)).ok_or_else(ended)?;
            }
            _ => {
                let mut significant = 0;
                while !matches!(c, ',' | '}' | '{' | '"') {
                    is_literal |= c == '\\';
                    item.push(if c == '\\' { chars.next().ok_or_else(ended)? } else { c });
                    if !is_space(c) {
                        significant = item.len();
                    }
                    c = chars.next().ok_or_else(ended)?;
                }
                item.truncate(significant);
            }
        }
        if c != ',' && c != '}' {
            return Err(malformed("Unexpected array element."));
        }
        visit((is_literal || !item.eq_ignore_ascii_case("null")).then_some(&item))?;
        count += 1;
        if c == '}' {
            break;
        }
    }
    match chars.next() {
        Some(_) => Err(malformed("Junk after closing right brace.")),
        None if declared.is_some_and(|n| n != count) => {
            Err(malformed("Specified array dimensions do not match array contents."))
        }
        None => Ok(()),
    }
}

/// Quotes the element that `out` holds from `start` on, if it would otherwise be misread.
pub(super) fn quote_element(start: usize, out: &mut Vec<u8>) {
    let text = &out[start..];
    let is_special = |&byte: &u8| b"{},\"\\".contains(&byte) || is_space(byte.into());
    if text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(is_special) {
        let text = out.split_off(start);
        out.push(b'"');
        for byte in text {
            out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            out.push(byte);
        }
        out.push(b'"');
    }
}
