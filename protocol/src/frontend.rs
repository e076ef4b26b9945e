//! Decodes the messages that a client sends, with pgwire.
//!
//! Its decoders trust their input: they panic on a short message, replace invalid UTF-8, and pass over a missing NUL
//! or bytes left at the end. So a body reaches one only after it is checked against the layout of its message.

use bytes::BytesMut;
use freshet_types::{Result, bail, error};
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::copy::{CopyData, CopyFail};
use pgwire::messages::extendedquery::{self, Bind, Close, Describe, Execute, Flush, Parse};
use pgwire::messages::simplequery::Query;
use pgwire::messages::startup::{SASLInitialResponse, SASLResponse, Startup};
use pgwire::messages::{DecodeContext, Message, ProtocolVersion};

/// One whole message, not yet decoded.
pub(crate) struct Frame {
    pub tag: u8,
    pub body: BytesMut,
}

pub(crate) enum Part {
    Fixed(usize),
    /// UTF-8 that ends with NUL.
    Text,
    /// Bytes that follow their length, where -1 is NULL.
    Value,
    /// Items that follow their count.
    List(&'static Part),
    /// Names and values, up to an empty name.
    Pairs,
    Rest,
}

/// A message that clients send.
pub(crate) trait Request: Message {
    const LAYOUT: &'static [Part];
}

macro_rules! layouts {
    ($($message:ty: $layout:expr;)*) => {
        $(impl Request for $message {
            const LAYOUT: &'static [Part] = &$layout;
        })*
    };
}

use Part::{Fixed, List, Pairs, Rest, Text, Value};
pub(crate) use freshet_formats::utf8;

layouts! {
    Startup: [Fixed(4), Pairs];
    CancelRequest: [Fixed(12), Rest];
    SASLInitialResponse: [Text, Value];
    SASLResponse: [Rest];
    Query: [Text];
    Parse: [Text, Text, List(&Fixed(4))];
    Bind: [Text, Text, List(&Fixed(2)), List(&Value), List(&Fixed(2))];
    Describe: [Fixed(1), Text];
    Execute: [Text, Fixed(4)];
    Close: [Fixed(1), Text];
    Flush: [];
    extendedquery::Sync: [];
    CopyData: [Rest];
    CopyFail: [Text];
}

impl Part {
    /// Gives what follows this part.
    fn skip<'a>(&self, mut bytes: &'a [u8]) -> Result<&'a [u8]> {
        let too_short = || error!(PROTOCOL_VIOLATION, "insufficient data left in message");
        match self {
            Fixed(length) => bytes.get(*length..).ok_or_else(too_short),
            Text => {
                let Some(end) = memchr::memchr(0, bytes) else {
                    bail!(PROTOCOL_VIOLATION, "invalid string in message")
                };
                utf8(&bytes[..end])?;
                Ok(&bytes[end + 1..])
            }
            Value => {
                let (length, rest) = bytes.split_first_chunk().ok_or_else(too_short)?;
                match i32::from_be_bytes(*length) {
                    -1 => Ok(rest),
                    length => Fixed(usize::try_from(length).map_err(|_| too_short())?).skip(rest),
                }
            }
            List(item) => {
                let (count, rest) = bytes.split_first_chunk().ok_or_else(too_short)?;
                (0..u16::from_be_bytes(*count)).try_fold(rest, |rest, _| item.skip(rest))
            }
            Pairs => {
                while bytes.first() != Some(&0) {
                    bytes = Text.skip(Text.skip(bytes)?)?;
                }
                Text.skip(bytes)
            }
            Rest => Ok(&[]),
        }
    }
}

/// `body` is what follows the message's length. Parameters and COPY data are not copied out of it.
pub(crate) fn decode<M: Request>(mut body: BytesMut) -> Result<M> {
    let invalid = || error!(PROTOCOL_VIOLATION, "invalid message format");
    if !M::LAYOUT.iter().try_fold(&body[..], |rest, part| part.skip(rest))?.is_empty() {
        return Err(invalid());
    }
    let length = body.len() + 4;
    M::decode_body(&mut body, length, &DecodeContext::new(ProtocolVersion::PROTOCOL3_0)).map_err(|_| invalid())
}

/// Which parameters, or columns, travel in binary.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Formats {
    All { is_binary: bool },
    Each(Vec<bool>),
}

impl Formats {
    pub const TEXT: Self = Self::All { is_binary: false };

    pub fn from_codes(codes: &[i16]) -> Result<Self> {
        let is_binary = |code: &i16| match code {
            0 => Ok(false),
            1 => Ok(true),
            _ => bail!(INVALID_PARAMETER_VALUE, "unsupported format code: {code}"),
        };
        Ok(match codes {
            [] => Self::TEXT,
            [code] => Self::All { is_binary: is_binary(code)? },
            _ => Self::Each(codes.iter().map(is_binary).collect::<Result<_>>()?),
        })
    }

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

#[cfg(test)]
mod tests {
    use freshet_types::SqlState;

    use super::*;

    /// A damaged message is refused, or else decoded without loss.
    fn damage<M: Request>(valid: &[u8]) {
        let is_decoded = |body: &[u8]| match decode::<M>(body.into()) {
            Ok(message) => {
                let mut again = BytesMut::new();
                message.encode_body(&mut again).unwrap();
                assert_eq!(&again[..], body);
                true
            }
            Err(error) => {
                assert!([SqlState::PROTOCOL_VIOLATION, SqlState::CHARACTER_NOT_IN_REPERTOIRE].contains(&error.state));
                false
            }
        };
        assert!(is_decoded(valid));
        assert!(!is_decoded(&[valid, b"x"].concat()));
        for at in 0..valid.len() {
            assert!(!is_decoded(&valid[..at]));
            for byte in [0, 1, 0x7f, 0x80, 0xfe, 0xff] {
                let mut body = valid.to_vec();
                body[at] = byte;
                is_decoded(&body);
            }
        }
    }

    #[test]
    fn malformed_messages_never_reach_a_decoder() {
        damage::<Startup>(b"\0\x03\0\0user\0me\0\0");
        damage::<SASLInitialResponse>(b"SCRAM\0\0\0\0\x02n,");
        damage::<Query>(b"select 1\0");
        damage::<Parse>(b"s\0select $1\0\0\x01\0\0\0\x17");
        damage::<Bind>(b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x01x\xff\xff\xff\xff\0\x01\0\0");
        damage::<Describe>(b"Ss\0");
        damage::<Execute>(b"p\0\0\0\0\x02");
        damage::<Close>(b"Pp\0");
        damage::<Flush>(b"");
        damage::<CopyFail>(b"no\0");
        assert!((0..12).all(|length| decode::<CancelRequest>(BytesMut::zeroed(length)).is_err()));
    }
}
