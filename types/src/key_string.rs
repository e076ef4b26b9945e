//! A string inside a key, which sorts before any longer one that starts with it.

/// Appends a string and its end mark. The bytes 0 and 1 become pairs that start with 1.
pub(crate) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        if byte <= 1 { out.extend_from_slice(&[1, byte + 1]) } else { out.push(byte) }
    }
    out.push(0);
}

/// What follows the string at the start of `bytes`. `end` is its mark: 0, or 255 if it has been inverted.
pub(crate) fn after_string(bytes: &[u8], end: u8) -> Option<&[u8]> {
    bytes.get(memchr::memchr(end, bytes)? + 1..)
}
