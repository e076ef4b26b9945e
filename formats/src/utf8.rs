//! Text as SQL knows it.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};
use freshet_types::{Error, Result, error};

/// Checks that `bytes` are text as SQL knows it: UTF-8 without NUL.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    match UTF_8.decode_without_bom_handling_and_without_replacement(bytes) {
        Some(_) if memchr::memchr(0, bytes).is_some() => Err(invalid_bytes("UTF8", &[0])),
        Some(Cow::Borrowed(text)) => Ok(text),
        _ => {
            let rest = &bytes[Encoding::utf8_valid_up_to(bytes)..];
            let claimed = match rest.first().map_or(0, |lead| lead.leading_ones()) {
                length @ 2..=4 => length as usize,
                _ => 1,
            };
            Err(invalid_bytes("UTF8", &rest[..claimed.min(rest.len())]))
        }
    }
}

pub(crate) fn invalid_bytes(encoding: &str, bytes: &[u8]) -> Error {
    let shown: Vec<_> = bytes.iter().map(|byte| format!("0x{byte:02x}")).collect();
    error!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"{encoding}\": {}", shown.join(" "))
}
