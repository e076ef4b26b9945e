//! Functions of bytea, its encodings as text, and digests.

use arrow::array::ArrayRef;
use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD, STANDARD};
use freshet_types::text::unescape_bytea;
use freshet_types::{Error, Result, Type, bail, error};
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::{overlay_bounds, selection};
use crate::kernel::{check_length, strict_rows, strict1, strict2, strict3};
use crate::number::out_of_range;
use crate::params::*;
use crate::{Call, Function};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("||", &[BYTEA, BYTEA], BYTEA, |c| strict2(c, |a: &[u8], b: &[u8]| Ok([a, b].concat()))),
    Function::new("length", &[BYTEA], INT4, |c| strict1(c, |bytes: &[u8]| Ok(bytes.len() as i32))),
    Function::new("octet_length", &[BYTEA], INT4, |c| strict1(c, |bytes: &[u8]| Ok(bytes.len() as i32))),
    Function::new("bit_length", &[BYTEA], INT4, |c| strict1(c, bit_length)),
    Function::new("bit_count", &[BYTEA], INT8, |c| {
        strict1(c, |bytes: &[u8]| Ok(bytes.iter().map(|byte| i64::from(byte.count_ones())).sum::<i64>()))
    }),
    Function::new("position", &[BYTEA, BYTEA], INT4, |c| {
        strict2(c, |bytes: &[u8], part: &[u8]| Ok(memchr::memmem::find(bytes, part).map_or(0, |at| at as i32 + 1)))
    }),
    Function::new("substring", &[BYTEA, INT4], BYTEA, substring),
    Function::new("substring", &[BYTEA, INT4, INT4], BYTEA, substring),
    Function::new("substr", &[BYTEA, INT4], BYTEA, substring),
    Function::new("substr", &[BYTEA, INT4, INT4], BYTEA, substring),
    Function::new("overlay", &[BYTEA, BYTEA, INT4], BYTEA, overlay),
    Function::new("overlay", &[BYTEA, BYTEA, INT4, INT4], BYTEA, overlay),
    Function::new("ltrim", &[BYTEA, BYTEA], BYTEA, |c| strict2(c, trim_start)),
    Function::new("rtrim", &[BYTEA, BYTEA], BYTEA, |c| strict2(c, trim_end)),
    Function::new("btrim", &[BYTEA, BYTEA], BYTEA, |c| {
        strict2(c, |b: &[u8], set: &[u8]| trim_end(trim_start(b, set)?, set))
    }),
    Function::new("get_byte", &[BYTEA, INT4], INT4, |c| {
        strict2(c, |bytes: &[u8], at: i32| Ok(i32::from(bytes[index(at.into(), bytes.len())?])))
    }),
    Function::new("get_bit", &[BYTEA, INT8], INT4, |c| {
        strict2(c, |bytes: &[u8], at: i64| Ok(i32::from((bytes[index(at, bytes.len() * 8)? / 8] >> (at % 8)) & 1)))
    }),
    Function::new("set_byte", &[BYTEA, INT4, INT4], BYTEA, |c| strict3(c, set_byte)),
    Function::new("set_bit", &[BYTEA, INT8, INT4], BYTEA, |c| strict3(c, set_bit)),
    Function::new("encode", &[BYTEA, TEXT], TEXT, |c| strict2(c, encode)),
    Function::new("decode", &[TEXT, TEXT], BYTEA, |c| strict2(c, decode)),
    Function::new("convert_to", &[TEXT, NAME], BYTEA, |c| strict2(c, convert_to)),
    Function::new("convert_from", &[BYTEA, NAME], TEXT, |c| strict2(c, convert_from)),
    Function::new("convert", &[BYTEA, NAME, NAME], BYTEA, |c| {
        strict3(c, |bytes: &[u8], from: &str, to: &str| convert_to(&convert_from(bytes, from)?, to))
    }),
    Function::new("length", &[BYTEA, NAME], INT4, |c| {
        strict2(c, |bytes: &[u8], encoding: &str| Ok(convert_from(bytes, encoding)?.chars().count() as i32))
    }),
    Function::new("md5", &[TEXT], TEXT, |c| strict1(c, |text: &str| Ok(hex::encode(Md5::digest(text))))),
    Function::new("md5", &[BYTEA], TEXT, |c| strict1(c, |bytes: &[u8]| Ok(hex::encode(Md5::digest(bytes))))),
    Function::new("sha224", &[BYTEA], BYTEA, digest::<Sha224>),
    Function::new("sha256", &[BYTEA], BYTEA, digest::<Sha256>),
    Function::new("sha384", &[BYTEA], BYTEA, digest::<Sha384>),
    Function::new("sha512", &[BYTEA], BYTEA, digest::<Sha512>),
];

fn digest<D: Digest>(call: &Call) -> Result<ArrayRef> {
    strict1(call, |bytes: &[u8]| Ok(D::digest(bytes).to_vec()))
}

pub(super) fn bit_length(bytes: &[u8]) -> Result<i32> {
    i32::try_from(bytes.len() * 8).map_err(|_| out_of_range(Type::INT4))
}

fn substring(call: &Call) -> Result<ArrayRef> {
    let (bytes, start, count) = (call.reader::<&[u8]>(0)?, call.reader(1)?, call.optional(2)?);
    strict_rows(call, |row| {
        let (bytes, range) = (bytes.get(row), selection(start.get(row), count.as_ref().map(|count| count.get(row)))?);
        Ok(bytes.get(range.start..range.end.min(bytes.len())).unwrap_or_default())
    })
}

fn overlay(call: &Call) -> Result<ArrayRef> {
    let (bytes, part) = (call.reader::<&[u8]>(0)?, call.reader::<&[u8]>(1)?);
    let (start, count) = (call.reader(2)?, call.optional::<i32>(3)?);
    strict_rows(call, |row| {
        let (bytes, part) = (bytes.get(row), part.get(row));
        let count = count.as_ref().map_or(part.len() as i32, |count| count.get(row));
        let (before, after) = overlay_bounds(start.get(row), count)?;
        Ok([bytes.get(..before).unwrap_or(bytes), part, bytes.get(after..).unwrap_or_default()].concat())
    })
}

fn members(set: &[u8]) -> impl Fn(&u8) -> bool {
    let mut flags = [false; 256];
    set.iter().for_each(|&byte| flags[usize::from(byte)] = true);
    move |&byte| flags[usize::from(byte)]
}

fn trim_start<'a>(bytes: &'a [u8], set: &[u8]) -> Result<&'a [u8]> {
    let is_member = members(set);
    Ok(&bytes[bytes.iter().take_while(|byte| is_member(byte)).count()..])
}

fn trim_end<'a>(bytes: &'a [u8], set: &[u8]) -> Result<&'a [u8]> {
    let is_member = members(set);
    Ok(&bytes[..bytes.iter().rposition(|byte| !is_member(byte)).map_or(0, |last| last + 1)])
}

fn index(at: i64, length: usize) -> Result<usize> {
    let index = usize::try_from(at).ok().filter(|&at| at < length);
    index.ok_or_else(|| error!(ARRAY_SUBSCRIPT_ERROR, "index {at} out of valid range, 0..{}", length as i64 - 1))
}

fn set_byte(bytes: &[u8], at: i32, value: i32) -> Result<Vec<u8>> {
    let mut changed = bytes.to_vec();
    changed[index(at.into(), bytes.len())?] = value as u8;
    Ok(changed)
}

fn set_bit(bytes: &[u8], at: i64, value: i32) -> Result<Vec<u8>> {
    let (at, mut changed) = (index(at, bytes.len() * 8)?, bytes.to_vec());
    match value {
        0 => changed[at / 8] &= !(1 << (at % 8)),
        1 => changed[at / 8] |= 1 << (at % 8),
        _ => bail!(INVALID_PARAMETER_VALUE, "new bit must be 0 or 1"),
    }
    Ok(changed)
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    /// A full line of base64 has 76 characters.
    const LINE_BYTES: usize = 57;
    check_length(bytes.len())?;
    let mut out = String::new();
    match format.to_ascii_lowercase().as_str() {
        "hex" => out = hex::encode(bytes),
        "base64" => {
            for line in bytes.chunks(LINE_BYTES) {
                STANDARD.encode_string(line, &mut out);
                out.extend((line.len() == LINE_BYTES).then_some('\n'));
            }
        }
        "escape" => bytes.iter().for_each(|&byte| match byte {
            b'\\' => out += r"\\",
            0 | 128.. => out += &format!("\\{byte:03o}"),
            _ => out.push(byte.into()),
        }),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    }
    Ok(out)
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let compact = || text.split_ascii_whitespace().collect::<String>();
    match format.to_ascii_lowercase().as_str() {
        "hex" => hex::decode(compact()).map_err(|_| match compact().chars().find(|c| !c.is_ascii_hexdigit()) {
            Some(digit) => error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal digit: \"{digit}\""),
            None => error!(INVALID_PARAMETER_VALUE, "invalid hexadecimal data: odd number of digits"),
        }),
        "base64" => GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true))
            .decode(compact())
            .map_err(|_| error!(INVALID_PARAMETER_VALUE, "invalid base64 sequence")),
        "escape" => unescape_bytea(text),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized encoding: \"{format}\""),
    }
}

/// The only other encoding is UTF-8.
fn is_latin1(encoding: &str) -> Result<bool> {
    match encoding.replace(['-', '_'], "").to_ascii_uppercase().as_str() {
        "UTF8" | "UNICODE" | "SQLASCII" => Ok(false),
        "LATIN1" | "ISO88591" => Ok(true),
        name if ["LATIN", "ISO", "WIN", "EUC", "KOI", "GB", "BIG5", "SJIS"]
            .iter()
            .any(|kind| name.starts_with(kind)) =>
        {
            Err(Error::unsupported(format_args!("conversion with the encoding \"{encoding}\"")))
        }
        _ => bail!(INVALID_PARAMETER_VALUE, "invalid encoding name \"{encoding}\""),
    }
}

fn convert_to(text: &str, encoding: &str) -> Result<Vec<u8>> {
    if !is_latin1(encoding)? {
        return Ok(text.into());
    }
    let missing = |c| error!(UNTRANSLATABLE_CHARACTER, "character \"{c}\" has no equivalent in encoding \"LATIN1\"");
    text.chars().map(|character| u8::try_from(character).map_err(|_| missing(character))).collect()
}

fn convert_from(bytes: &[u8], encoding: &str) -> Result<String> {
    let invalid =
        |byte: u8| error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"UTF8\": 0x{byte:02x}");
    match is_latin1(encoding)? {
        _ if bytes.contains(&0) => Err(invalid(0)),
        true => Ok(bytes.iter().copied().map(char::from).collect()),
        false => str::from_utf8(bytes).map(str::to_owned).map_err(|cause| invalid(bytes[cause.valid_up_to()])),
    }
}
