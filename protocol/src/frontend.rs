//! Reads the messages that a client sends. Every read is checked, so a malformed message is an error and never a panic.

use bytes::BytesMut;
use freshet_types::{Error, Result, bail, error};

/// One whole message.
pub(crate) struct Message {
    pub tag: u8,
    pub body: BytesMut,
}

impl Message {
    pub fn reader(&self) -> Reader<'_> {
        Reader(&self.body)
    }
}

/// The part of a message that has not been read.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        let (head, rest) = self.0.split_at_checked(count).ok_or_else(too_short)?;
        self.0 = rest;
        Ok(head)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (head, rest) = self.0.split_first_chunk().ok_or_else(too_short)?;
        self.0 = rest;
        Ok(*head)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    /// A string that ends with NUL.
    pub fn string(&mut self) -> Result<&'a str> {
        let Some(length) = memchr::memchr(0, self.0) else { bail!(PROTOCOL_VIOLATION, "invalid string in message") };
        let bytes = self.bytes(length)?;
        self.byte()?;
        utf8(bytes)
    }

    /// Bytes that follow their length, where -1 is NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.i32()? {
            -1 => Ok(None),
            length => self.bytes(usize::try_from(length).map_err(|_| too_short())?).map(Some),
        }
    }

    /// Items that follow their count.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.u16()?).map(|_| item(self)).collect()
    }

    pub fn formats(&mut self) -> Result<Formats> {
        let is_binary = |reader: &mut Self| match reader.u16()? {
            0 => Ok(false),
            1 => Ok(true),
            code => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
        };
        Ok(match self.u16()? {
            0 => Formats::All { is_binary: false },
            1 => Formats::All { is_binary: is_binary(self)? },
            count => Formats::Each((0..count).map(|_| is_binary(self)).collect::<Result<_>>()?),
        })
    }

    pub fn end(&self) -> Result<()> {
        if !self.0.is_empty() {
            bail!(PROTOCOL_VIOLATION, "invalid message format");
        }
        Ok(())
    }
}

fn too_short() -> Error {
    error!(PROTOCOL_VIOLATION, "insufficient data left in message")
}

/// Which parameters, or columns, travel in binary.
#[derive(Clone, Debug)]
pub(crate) enum Formats {
    All { is_binary: bool },
    Each(Vec<bool>),
}

impl Formats {
    pub const TEXT: Self = Self::All { is_binary: false };

    pub fn is_binary(&self, position: usize) -> bool {
        match self {
            Self::All { is_binary } => *is_binary,
            Self::Each(each) => each.get(position) == Some(&true),
        }
    }

    /// The number of formats, if they do not suit `count` values.
    pub fn mismatch(&self, count: usize) -> Option<usize> {
        match self {
            Self::Each(each) if each.len() != count => Some(each.len()),
            _ => None,
        }
    }
}

/// Checks that `bytes` are text as SQL knows it: UTF-8 without NUL.
pub(crate) fn utf8(bytes: &[u8]) -> Result<&str> {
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
