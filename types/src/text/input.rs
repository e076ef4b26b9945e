//! Each type's input function. A type's modifier is applied as an assignment applies it.

use std::borrow::Cow;

use super::array;
use super::datetime;
use crate::inet::Network;
use crate::json::{self, Json};
use crate::jsonpath::Path;
use crate::time::{self, Interval};
use crate::{Base, ColumnBuilder, ColumnType, Context, Error, Numeric, Result, Type, Value, bail, error};

/// The most bytes in a `name`.
pub const NAME_BYTES: usize = 63;

pub fn parse(ty: ColumnType, text: &str, context: &Context) -> Result<Value> {
    if let Some(value) = plain_integer(ty.ty, text) {
        return Ok(Value::Int(value));
    }
    let mut builder = ColumnBuilder::new(ty.ty, 1);
    parse_into(&mut builder, ty, text, context)?;
    Ok(Value::at(builder.finish().as_ref(), 0))
}

/// Pushes the value that `text` spells, or nothing if it spells none.
#[inline(always)]
pub fn parse_into(builder: &mut ColumnBuilder, ty: ColumnType, text: &str, context: &Context) -> Result<()> {
    if ty.ty == Type::TEXT {
        return builder.push_str(text);
    }
    match plain_integer(ty.ty, text) {
        Some(value) => builder.push_int(value),
        None => parse_any(builder, ty, text, context),
    }
}

/// Of a type of integers, if `text` is only digits and too short to overflow.
#[inline(always)]
fn plain_integer(ty: Type, text: &str) -> Option<i64> {
    let most_digits = match ty {
        Type::INT8 => 18,
        Type::INT4 => 9,
        _ => 0,
    };
    (1..=most_digits).contains(&text.len()).then(|| digits(text)).flatten()
}

/// Of a text that is too short to overflow.
#[inline]
fn digits(text: &str) -> Option<i64> {
    text.bytes().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + i64::from(byte - b'0')))
}

fn parse_any(builder: &mut ColumnBuilder, ty: ColumnType, text: &str, context: &Context) -> Result<()> {
    if ty.ty.is_array {
        let element = ColumnType { ty: Type::of(ty.ty.base), ..ty };
        return builder.push_array(|elements| {
            array::split(text, |item| match item {
                Some(item) => parse_into(elements, element, item, context),
                None => elements.push(&Value::Null),
            })
        });
    }
    let round = |micros| ty.fraction_digits().map_or(micros, |digits| time::round_micros(micros, digits));
    let round_timestamp = |micros| ty.fraction_digits().map_or(micros, |digits| time::round_timestamp(micros, digits));
    match ty.ty.base {
        Base::Int8 => builder.push_int(integer(text, Type::INT8, i64::MIN, i64::MAX)?),
        Base::Int4 => builder.push_int(integer(text, Type::INT4, i32::MIN.into(), i32::MAX.into())?),
        Base::Int2 => builder.push_int(integer(text, Type::INT2, i16::MIN.into(), i16::MAX.into())?),
        Base::Text | Base::Unknown => builder.push_str(text),
        Base::Varchar | Base::Bpchar | Base::Name => builder.push_str(&fit_string(text, ty)?),
        Base::Char => builder.push_str(&char_text(char_byte(text))),
        Base::Void => builder.push_str(""),
        Base::Bool => builder.push_bool(parse_bool(text).ok_or_else(|| invalid(Type::BOOL, text))?),
        Base::Float4 | Base::Float8 => builder.push_float(float(text, ty.ty)?),
        Base::Numeric => {
            let value = Numeric::parse(text)?;
            builder
                .push_numeric(ty.precision_and_scale().map_or(Ok(value), |(digits, scale)| value.fit(digits, scale))?)
        }
        Base::Date => builder.push_int(datetime::parse_date(text, context)?.into()),
        Base::Time => builder.push_int(round(datetime::parse_time(text, context)?)),
        Base::Timestamp => builder.push_int(round_timestamp(datetime::parse_timestamp(text, context)?)),
        Base::TimestampTz => builder.push_int(round_timestamp(datetime::parse_timestamptz(text, context)?)),
        Base::Interval => {
            let value = super::parse_interval(text)?;
            builder.push_interval(Interval { micros: round(value.micros), ..value })
        }
        Base::Bytea => builder.push_bytes(&bytea(text)?),
        Base::Uuid => builder.push_bytes(&uuid(text).ok_or_else(|| invalid(Type::UUID, text))?),
        Base::Json => json::validate(text).and_then(|()| builder.push_str(text)),
        Base::Jsonb => {
            let mut normal = String::with_capacity(text.len() + text.len() / 4);
            Json::parse(text)?.write(&mut normal);
            builder.push_str(&normal)
        }
        Base::Inet | Base::Cidr => builder.push_str(&Network::parse(text, ty.ty)?.text(ty.ty)),
        Base::JsonPath => builder.push_str(&Path::normal_form(text)?),
        Base::Record => Err(Error::unsupported("input of anonymous composite types")),
        Base::Tid => builder.push_int(tid(text).ok_or_else(|| invalid(Type::TID, text))?),
        Base::Enum(id) => builder.push_int(id.labels().code(text)?),
        Base::Oid => builder.push_int(oid(text)?.into()),
        Base::RegClass | Base::RegType | Base::RegProc | Base::RegNamespace | Base::RegRole => {
            builder.push_int(object(text, ty.ty, context)?.into())
        }
        Base::Int2Vector | Base::OidVector => builder.push_array(|elements| {
            let element = elements.ty().into();
            text.split_ascii_whitespace().try_for_each(|item| parse_into(elements, element, item, context))
        }),
    }
}

/// A `"char"` is held as it prints: empty for zero, and in octal beyond ASCII.
pub fn char_text(byte: u8) -> String {
    match byte {
        0 => String::new(),
        1..0x80 => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    }
}

pub fn char_byte(text: &str) -> u8 {
    match *text.as_bytes() {
        [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7'] => {
            (high - b'0') << 6 | (middle - b'0') << 3 | (low - b'0')
        }
        _ => text.bytes().next().unwrap_or(0),
    }
}

#[cold]
fn invalid(ty: Type, text: &str) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type {ty}: \"{text}\"")
}

fn trim(text: &str) -> &str {
    text.trim_matches([' ', '\t', '\n', '\r', '\x0b', '\x0c'])
}

#[inline]
fn integer(text: &str, ty: Type, least: i64, greatest: i64) -> Result<i64> {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    match text.parse::<i64>().or_else(|_| trim(text).parse()) {
        Ok(value) if (least..=greatest).contains(&value) => Ok(value),
        Err(fault) if !matches!(fault.kind(), PosOverflow | NegOverflow) => Err(invalid(ty, text)),
        _ => Err(error!(NUMERIC_VALUE_OUT_OF_RANGE, "value \"{text}\" is out of range for type {ty}")),
    }
}

/// Negative numbers wrap around, as they do in PostgreSQL.
fn oid(text: &str) -> Result<u32> {
    integer(text, Type::OID, i32::MIN.into(), u32::MAX.into()).map(|value| value as u32)
}

/// It is held as the block, and then 16 bits for the place in that. As in PostgreSQL, what is around the parentheses
/// is passed over: DuckDB sends quotes there.
fn tid(text: &str) -> Option<i64> {
    let (block, place) = text.split_once('(')?.1.split_once(')')?.0.split_once(',')?;
    Some(i64::from(oid(block).ok()?) << 16 | i64::from(trim(place).parse::<u16>().ok()?))
}

fn object(text: &str, ty: Type, context: &Context) -> Result<u32> {
    match &context.host {
        _ if text == "-" => Ok(0),
        _ if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) => oid(text),
        Some(host) => host.object_oid(ty, text),
        None => Err(Error::unsupported(format_args!("looking up a {ty} by name outside a session"))),
    }
}

fn float(text: &str, ty: Type) -> Result<f64> {
    let number = trim(text);
    let value = if ty == Type::FLOAT4 { number.parse::<f32>().map(f64::from) } else { number.parse() };
    let value = value.map_err(|_| invalid(ty, text))?;
    let is_nonzero =
        || number.bytes().take_while(|byte| !matches!(byte, b'e' | b'E')).any(|byte| matches!(byte, b'1'..=b'9'));
    if (value == 0.0 || value.is_infinite()) && is_nonzero() {
        bail!(NUMERIC_VALUE_OUT_OF_RANGE, "\"{text}\" is out of range for type {ty}");
    }
    Ok(if value.is_nan() { f64::NAN } else { value })
}

/// Any unambiguous prefix of `true`, `false`, `yes`, `no`, `on` or `off`, or a 1 or 0.
pub fn parse_bool(text: &str) -> Option<bool> {
    let text = trim(text);
    let starts = |word: &&str| word.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text));
    let is_true = ["true", "yes", "on", "1"].iter().any(starts);
    (is_true != ["false", "no", "off", "0"].iter().any(starts)).then_some(is_true)
}

/// `text` as a column of a string type stores it. Only spaces are cut from one that is too long; a `name` is cut anyway.
fn fit_string(text: &str, ty: ColumnType) -> Result<Cow<'_, str>> {
    let length = match (ty.ty.base, ty.length()) {
        (Base::Name, _) => return Ok(text[..text.floor_char_boundary(NAME_BYTES)].into()),
        (Base::Varchar, Some(length)) if text.len() > length => length,
        (Base::Bpchar, Some(length)) => length,
        _ => return Ok(text.into()),
    };
    match text.char_indices().nth(length) {
        Some((end, _)) if text[end..].bytes().all(|byte| byte == b' ') => Ok(text[..end].into()),
        Some(_) => bail!(STRING_DATA_RIGHT_TRUNCATION, "value too long for type {ty}"),
        None => match length - text.chars().count() {
            missing @ 1.. if ty.ty.base == Base::Bpchar => Ok((text.to_owned() + &" ".repeat(missing)).into()),
            _ => Ok(text.into()),
        },
    }
}

fn bytea(text: &str) -> Result<Vec<u8>> {
    let Some(hex) = text.strip_prefix("\\x") else { return unescape_bytea(text) };
    let mut bytes = Vec::with_capacity(text.len());
    let digit =
        |c: char| c.to_digit(16).ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{c}\""));
    let mut digits = hex.chars();
    while let Some(high) = digits.find(|c| !c.is_ascii_whitespace()) {
        let high = digit(high)?;
        let Some(low) = digits.next() else {
            bail!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits");
        };
        bytes.push((high << 4 | digit(low)?) as u8);
    }
    Ok(bytes)
}

/// Reads the escape format of `bytea`, in which a backslash comes before another or before three octal digits.
pub fn unescape_bytea(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let byte;
        (byte, rest) = match rest {
            [] => return Ok(bytes),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [b'\\', ..] => bail!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type bytea"),
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
    }
}

/// Braces may enclose it, and a hyphen may follow any group of four digits but the last.
fn uuid(text: &str) -> Option<[u8; 16]> {
    let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).as_bytes();
    let mut bytes = [0; 16];
    for (n, group) in bytes.chunks_mut(2).enumerate() {
        if n > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        hex::decode_to_slice(rest.split_off(..4)?, group).ok()?;
    }
    rest.is_empty().then_some(bytes)
}
