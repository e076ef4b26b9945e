//! A string inside a key, which sorts before any longer one that starts with it.

/// Appends a string and its end mark. The bytes 0 and 1 become pairs that start with 1.
pub(crate) fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    for &byte in bytes {
        if byte <= 1 { out.extend_from_slice(&[1, byte + 1]) } else { out.push(byte) }
    }
    out.push(0);
}
