//! JSON with the semantics of `jsonb`: exact numbers, and objects whose keys are unique and in a fixed order.

use std::cmp::Ordering;
use std::fmt::{self, Write};

use crate::{Error, Result, bail, error, key_string};

/// Parsing, printing and dropping all recurse.
const MAX_DEPTH: usize = 500;
/// Bounds how far an exponent can inflate a number, which is kept written out.
const MAX_EXPONENT: i64 = 1000;

#[derive(Clone, Debug)]
pub enum Json {
    Null,
    Bool(bool),
    /// As `numeric` prints, without an exponent. It is text because it may have more digits than a `Numeric`.
    Number(String),
    String(String),
    Array(Vec<Json>),
    /// Shorter keys first, then by their bytes, and without repeats.
    Object(Vec<(String, Json)>),
}

/// The order of an object's keys: shorter ones first.
fn compare_keys(a: &str, b: &str) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

impl Json {
    pub fn parse(text: &str) -> Result<Self> {
        Parser { text, at: 0, builds: true }.document()
    }

    /// An object of members in any order. Of those with the same key, the last stays.
    pub fn object(mut members: Vec<(String, Self)>) -> Self {
        members.reverse();
        members.sort_by(|a, b| compare_keys(&a.0, &b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        Self::Object(members)
    }

    pub fn text(&self) -> String {
        let mut out = String::new();
        self.write(&mut out);
        out
    }

    /// Appends the text that `jsonb` prints.
    pub fn write(&self, out: &mut String) {
        match self {
            Self::Null => out.push_str("null"),
            Self::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Self::Number(text) => out.push_str(text),
            Self::String(text) => write_string(text, out),
            Self::Array(elements) => {
                out.push('[');
                for (n, element) in elements.iter().enumerate() {
                    out.push_str(if n > 0 { ", " } else { "" });
                    element.write(out);
                }
                out.push(']');
            }
            Self::Object(members) => {
                out.push('{');
                for (n, (key, value)) in members.iter().enumerate() {
                    out.push_str(if n > 0 { ", " } else { "" });
                    write_string(key, out);
                    out.push_str(": ");
                    value.write(out);
                }
                out.push('}');
            }
        }
    }

    /// Appends bytes that sort as `jsonb` does, where an empty array at the top comes before all else.
    pub(crate) fn write_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Array(elements) if elements.is_empty() => out.push(0),
            _ => self.write_nested_key(out),
        }
    }

    fn write_nested_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.push(1),
            Self::String(text) => {
                out.push(2);
                key_string::write_string(text.as_bytes(), out);
            }
            Self::Number(text) => {
                out.push(3);
                write_number_key(text, out);
            }
            Self::Bool(value) => out.push(4 + u8::from(*value)),
            Self::Array(elements) => {
                out.push(6);
                out.extend_from_slice(&(elements.len() as u32).to_be_bytes());
                elements.iter().for_each(|element| element.write_nested_key(out));
            }
            Self::Object(members) => {
                out.push(7);
                out.extend_from_slice(&(members.len() as u32).to_be_bytes());
                for (key, value) in members {
                    key_string::write_string(key.as_bytes(), out);
                    value.write_nested_key(out);
                }
            }
        }
    }
}

/// What follows the key of a value at the start of `bytes`.
pub(crate) fn after_key(bytes: &[u8]) -> Option<&[u8]> {
    let (&kind, rest) = bytes.split_first()?;
    match kind {
        2 => key_string::after_string(rest, 0),
        // The digits have no end mark among them, but their count may.
        3 => key_string::after_string(rest.get(5..)?, if rest[0] == 0 { u8::MAX } else { 0 }),
        6 | 7 => {
            let (count, members) = rest.split_first_chunk()?;
            (0..u32::from_be_bytes(*count)).try_fold(members, |rest, _| {
                after_key(if kind == 7 { key_string::after_string(rest, 0)? } else { rest })
            })
        }
        _ => Some(rest),
    }
}

fn write_number_key(text: &str, out: &mut Vec<u8>) {
    let unsigned = text.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_negative = unsigned.len() < text.len();
    out.push((!is_negative).into());
    let start = out.len();
    out.extend_from_slice(&(whole.len() as u32).to_be_bytes());
    out.extend_from_slice(whole.as_bytes());
    key_string::write_string(fraction.trim_end_matches('0').as_bytes(), out);
    if is_negative {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write(&mut text);
        f.write_str(&text)
    }
}

impl Ord for Json {
    fn cmp(&self, other: &Self) -> Ordering {
        if let (Self::String(a), Self::String(b)) = (self, other) {
            return a.cmp(b);
        }
        let (mut a, mut b) = (Vec::new(), Vec::new());
        self.write_key(&mut a);
        other.write_key(&mut b);
        a.cmp(&b)
    }
}

impl PartialOrd for Json {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Json {}

/// Checks the syntax alone, as the `json` type does.
pub fn validate(text: &str) -> Result<()> {
    Parser { text, at: 0, builds: false }.document().map(|_| ())
}

/// Appends `text` in quotes, escaped.
pub fn write_string(text: &str, out: &mut String) {
    out.push('"');
    let mut rest = text;
    // A loop that never stops early takes many bytes at a time.
    let has_special = text.bytes().fold(false, |found, byte| found | is_special(byte));
    while has_special && let Some(at) = rest.bytes().position(is_special) {
        out.push_str(&rest[..at]);
        match rest.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            8 => out.push_str("\\b"),
            12 => out.push_str("\\f"),
            control => _ = write!(out, "\\u{control:04x}"),
        }
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

fn is_special(byte: u8) -> bool {
    matches!(byte, b'"' | b'\\' | ..0x20)
}

fn invalid(detail: impl Into<String>) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").with_detail(detail)
}

struct Parser<'a> {
    text: &'a str,
    /// Always at the start of a character.
    at: usize,
    /// If not, values come back empty and nothing is allocated.
    builds: bool,
}

impl<'a> Parser<'a> {
    fn document(mut self) -> Result<Json> {
        let value = self.value(0)?;
        if self.peek().is_some() { Err(self.expected("end of input")) } else { Ok(value) }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&mut self) -> Option<u8> {
        self.at += self.rest().bytes().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r')).count();
        self.rest().bytes().next()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn word(&self) -> &'a str {
        let is_part = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'+' | b'-' | 0x80..);
        &self.rest()[..self.rest().bytes().take_while(is_part).count()]
    }

    fn expected(&self, what: &str) -> Error {
        match (self.rest().chars().next(), self.word()) {
            (None, _) => invalid("The input string ended unexpectedly."),
            (Some(found), "") => invalid(format!("Expected {what}, but found \"{found}\".")),
            (_, word) => invalid(format!("Token \"{word}\" is invalid.")),
        }
    }

    fn value(&mut self, depth: usize) -> Result<Json> {
        if depth > MAX_DEPTH {
            bail!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded");
        }
        match self.peek() {
            Some(b'"') => self.string().map(Json::String),
            Some(b'[') => self.sequence(b']', |parser| parser.value(depth + 1)).map(Json::Array),
            Some(b'{') => self.sequence(b'}', |parser| Ok((parser.key()?, parser.value(depth + 1)?))).map(Json::object),
            _ => self.literal(),
        }
    }

    fn sequence<T>(&mut self, close: u8, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.at += 1;
        let mut items = Vec::new();
        let mut is_first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut is_first) && !self.eat(b',') {
                return Err(self.expected(&format!("\",\" or \"{}\"", char::from(close))));
            }
            let item = item(self)?;
            items.extend(self.builds.then_some(item));
        }
        Ok(items)
    }

    fn key(&mut self) -> Result<String> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("string"));
        }
        let key = self.string()?;
        if self.eat(b':') { Ok(key) } else { Err(self.expected("\":\"")) }
    }

    fn literal(&mut self) -> Result<Json> {
        let word = self.word();
        let value = match word {
            "null" => Json::Null,
            "true" => Json::Bool(true),
            "false" => Json::Bool(false),
            _ => Json::Number(self.number(word)?),
        };
        self.at += word.len();
        Ok(value)
    }

    fn number(&self, word: &str) -> Result<String> {
        let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let unsigned = word.strip_prefix('-').unwrap_or(word);
        let (number, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let is_valid = is_digits(whole)
            && (whole == "0" || !whole.starts_with('0'))
            && (whole.len() == number.len() || is_digits(fraction))
            && is_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent));
        if !is_valid {
            return Err(self.expected("JSON value"));
        }
        if !self.builds {
            return Ok(String::new());
        }
        if exponent == "0" && whole != "0" && number.len() == unsigned.len() {
            return Ok(word.to_owned());
        }
        let Ok(exponent @ ..=MAX_EXPONENT) =
            exponent.parse().map(|n: i64| if n < -MAX_EXPONENT { i64::MAX } else { n })
        else {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "value overflows numeric format");
        };
        let scale = fraction.len() as i64 - exponent;
        let digits = format!("{whole}{fraction}{}", "0".repeat((-scale).max(0) as usize));
        let (digits, scale) = (digits.trim_start_matches('0'), scale.max(0) as usize);
        let sign = if unsigned.len() < word.len() && !digits.is_empty() { "-" } else { "" };
        let mut text = format!("{sign}{}{digits}", "0".repeat((scale + 1).saturating_sub(digits.len())));
        if scale > 0 {
            text.insert(text.len() - scale, '.');
        }
        Ok(text)
    }

    fn string(&mut self) -> Result<String> {
        let start = self.at;
        self.at += 1;
        let mut text = String::new();
        loop {
            let rest = self.rest();
            let Some(plain) = rest.bytes().position(is_special) else {
                return Err(invalid(format!("Token \"{}\" is invalid.", &self.text[start..])));
            };
            if self.builds {
                text.push_str(&rest[..plain]);
            }
            self.at += plain + 1;
            match rest.as_bytes()[plain] {
                b'"' => return Ok(text),
                b'\\' => {
                    let escaped = self.escape()?;
                    text.extend(self.builds.then_some(escaped));
                }
                control => return Err(invalid(format!("Character with value 0x{control:02x} must be escaped."))),
            }
        }
    }

    fn escape(&mut self) -> Result<char> {
        let letter = self.rest().chars().next().ok_or_else(|| self.expected("string"))?;
        self.at += letter.len_utf8();
        Ok(match letter {
            '"' | '\\' | '/' => letter,
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'u' => self.code_point()?,
            _ => return Err(invalid(format!("Escape sequence \"\\{letter}\" is invalid."))),
        })
    }

    fn code_unit(&mut self) -> Result<u16> {
        let mut unit = [0; 2];
        hex::decode_to_slice(self.rest().get(..4).unwrap_or(""), &mut unit)
            .map_err(|_| invalid("\"\\u\" must be followed by four hexadecimal digits."))?;
        self.at += 4;
        Ok(u16::from_be_bytes(unit))
    }

    fn code_point(&mut self) -> Result<char> {
        let mut units = [self.code_unit()?, 0];
        if !self.builds {
            return Ok(char::REPLACEMENT_CHARACTER);
        }
        if (0xd800..0xdc00).contains(&units[0]) && self.rest().starts_with("\\u") {
            self.at += 2;
            units[1] = self.code_unit()?;
        }
        match char::decode_utf16(units).next() {
            Some(Ok('\0')) => Err(error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
                .with_detail("\\u0000 cannot be converted to text.")),
            Some(Ok(decoded)) => Ok(decoded),
            _ => Err(invalid("Unicode low surrogate must follow a high surrogate.")),
        }
    }
}
