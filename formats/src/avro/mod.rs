//! Avro records in Confluent's framing: a zero, the id of the schema in a registry, and the record.

mod read;
mod write;

use freshet_types::{Error, Result, error};

pub use self::read::{Decoder, WriterSchema};
pub use self::write::{Encoder, RowSchema};

fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "invalid Avro: {}", crate::loader::clip(&cause.to_string(), 200))
}

/// The id of a record's schema, and its body.
pub fn unframe(bytes: &[u8]) -> Result<(u32, &[u8])> {
    match bytes.split_first_chunk() {
        Some((&[0, a, b, c, d], body)) => Ok((u32::from_be_bytes([a, b, c, d]), body)),
        _ => Err(invalid("it does not start with a zero and a schema's id")),
    }
}
