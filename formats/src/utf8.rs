//! Text as SQL knows it.

use freshet_types::{Error, Result, error};

/// Checks that `bytes` are text as SQL knows it: UTF-8 without NUL.
pub fn utf8(bytes: &[u8]) -> Result<&str> {
    match std::str::from_utf8(bytes) {
        Ok(_) if memchr::memchr(0, bytes).is_some() => Err(invalid_bytes("UTF8", &[0])),
        Ok(text) => Ok(text),
        Err(fault) => {
            let rest = &bytes[fault.valid_up_to()..];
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
