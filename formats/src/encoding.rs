//! The encodings that a COPY file may have, by PostgreSQL's names. Nothing is ever replaced: what cannot be converted
//! is an error.

use encoding_rs::{DecoderResult, EncoderResult};
use freshet_types::{Error, Result, bail, error};

use crate::utf8::invalid_bytes;

/// PostgreSQL's names, where the WHATWG's labels are missing or mean something else.
const LABELS: &[(&str, &str)] = &[
    ("UNICODE", "utf-8"),
    ("SQLASCII", "utf-8"),
    ("LATIN7", "iso-8859-13"),
    ("LATIN8", "iso-8859-14"),
    ("LATIN9", "iso-8859-15"),
    ("LATIN10", "iso-8859-16"),
    ("ISO885916", "iso-8859-16"),
    ("WIN", "windows-1251"),
    ("WIN866", "ibm866"),
    ("ALT", "ibm866"),
    ("WIN932", "shift_jis"),
    ("SHIFTJIS", "shift_jis"),
    ("WIN936", "gbk"),
    ("EUCCN", "gbk"),
    ("WIN949", "euc-kr"),
    ("UHC", "euc-kr"),
    ("EUCKR", "euc-kr"),
    ("WIN950", "big5"),
    ("EUCJP", "euc-jp"),
    ("KOI8R", "koi8-r"),
    ("KOI8U", "koi8-u"),
    ("UTF16", "utf-16le"),
    ("UTF16LE", "utf-16le"),
    ("UTF16BE", "utf-16be"),
];

#[derive(Clone)]
pub struct Encoding {
    name: String,
    /// `None` is ISO 8859-1, which encoding_rs takes for Windows-1252.
    codec: Option<&'static encoding_rs::Encoding>,
}

impl Encoding {
    pub fn named(name: Option<&str>) -> Result<Self> {
        let spelled = name.unwrap_or("UTF8");
        let name: String = spelled.chars().filter(char::is_ascii_alphanumeric).collect();
        let name = name.to_ascii_uppercase().replace("WINDOWS", "WIN");
        if matches!(&*name, "LATIN1" | "ISO88591") {
            return Ok(Self { name, codec: None });
        }
        let label = match LABELS.iter().find(|(known, _)| *known == name) {
            Some((_, label)) => (*label).to_owned(),
            None => name.replace("WIN", "windows-"),
        };
        let Some(codec) = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()) else {
            bail!(INVALID_PARAMETER_VALUE, "argument to option \"encoding\" must be a valid encoding name");
        };
        Ok(Self { name, codec: Some(codec) })
    }

    pub fn is_utf8(&self) -> bool {
        self.codec == Some(encoding_rs::UTF_8)
    }

    pub fn is_utf16(&self) -> bool {
        self.codec == Some(encoding_rs::UTF_16LE) || self.codec == Some(encoding_rs::UTF_16BE)
    }

    /// Converts `out[start..]` from UTF-8.
    pub fn encode(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        if self.is_utf8() || out[start..].is_ascii() {
            return Ok(());
        }
        let text = String::from_utf8(out.split_off(start)).map_err(Error::internal)?;
        let Some(codec) = self.codec else {
            for character in text.chars() {
                out.push(u8::try_from(character).map_err(|_| self.untranslatable(character))?);
            }
            return Ok(());
        };
        let mut encoder = codec.new_encoder();
        let end = out.len();
        out.resize(end + encoder.max_buffer_length_from_utf8_without_replacement(text.len()).unwrap_or(0), 0);
        let (outcome, _, written) = encoder.encode_from_utf8_without_replacement(&text, &mut out[end..], true);
        out.truncate(end + written);
        match outcome {
            EncoderResult::InputEmpty => Ok(()),
            EncoderResult::Unmappable(character) => Err(self.untranslatable(character)),
            EncoderResult::OutputFull => Err(Error::internal("an encoder ran out of room")),
        }
    }

    fn untranslatable(&self, character: char) -> Error {
        let bytes: Vec<_> = character.to_string().bytes().map(|byte| format!("0x{byte:02x}")).collect();
        error!(
            UNTRANSLATABLE_CHARACTER,
            "character with byte sequence {} in encoding \"UTF8\" has no equivalent in encoding \"{}\"",
            bytes.join(" "),
            self.name
        )
    }
}

/// Validates or converts a file piece by piece; a character may span pieces.
pub(crate) struct Decoder {
    encoding: Encoding,
    state: Option<encoding_rs::Decoder>,
    /// The first bytes of the file, which often tell what it really is.
    head: Vec<u8>,
}

impl Decoder {
    const HEAD_BYTES: usize = 4;

    pub fn new(encoding: Encoding) -> Self {
        let state = encoding.codec.map(|codec| {
            // In UTF-16 the byte-order mark decides the byte order.
            if encoding.is_utf16() { codec.new_decoder() } else { codec.new_decoder_without_bom_handling() }
        });
        Self { encoding, state, head: Vec::new() }
    }

    /// Appends to `text` all that comes before the first fault.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool, text: &mut String) -> Result<()> {
        self.head.extend(bytes.iter().take(Self::HEAD_BYTES - self.head.len()));
        if self.head.starts_with("\u{feff}".as_bytes()) && !self.encoding.is_utf8() {
            let error = error!(CHARACTER_NOT_IN_REPERTOIRE, "the data starts with the byte-order mark of UTF-8");
            return Err(error.with_hint(format!("It is not in {}: leave out the ENCODING option.", self.encoding.name)));
        }
        let start = text.len();
        let mut fault = match &mut self.state {
            None => {
                text.push_str(&encoding_rs::mem::decode_latin1(bytes));
                None
            }
            Some(state) => convert(state, bytes, is_last, text),
        };
        if let Some(at) = memchr::memchr(0, &text.as_bytes()[start..]) {
            text.truncate(start + at);
            fault = Some(&[0]);
        }
        fault.map_or(Ok(()), |fault| Err(invalid_bytes(&self.encoding.name, fault).with_hint(self.hint(fault))))
    }

    fn hint(&self, fault: &[u8]) -> &'static str {
        match self.head[..] {
            [b'P', b'G', b'C', b'O'] => "The data looks like COPY's binary format: add FORMAT binary.",
            [b'P', b'K', 3, 4] | [0x1f, 0x8b, ..] | [0xd0, 0xcf, 0x11, 0xe0] => {
                "The data looks like a compressed file or a spreadsheet. Unpack it, or save it as CSV."
            }
            _ if self.encoding.is_utf16() => "Check that the file is whole, and that ENCODING names its encoding.",
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0] => {
                "The data looks like UTF-16: add ENCODING 'UTF16', or save the file as UTF-8."
            }
            [0, _, 0, _] => "The data looks like UTF-16: add ENCODING 'UTF16BE', or save the file as UTF-8.",
            _ if fault == [0] => "Text cannot hold a zero byte. If the file is in UTF-16, add ENCODING 'UTF16'.",
            _ => "Name the file's encoding, as in ENCODING 'WIN1252' or ENCODING 'GBK', or save the file as UTF-8.",
        }
    }
}

/// Gives the malformed bytes, as far as they are in this piece.
fn convert<'a>(
    state: &mut encoding_rs::Decoder,
    bytes: &'a [u8],
    is_last: bool,
    text: &mut String,
) -> Option<&'a [u8]> {
    let mut done = 0;
    loop {
        // Enough for UTF-8 in one pass. Encodings that grow go round again.
        text.reserve(bytes.len() - done + 16);
        let (outcome, read) = state.decode_to_string_without_replacement(&bytes[done..], text, is_last);
        done += read;
        match outcome {
            DecoderResult::InputEmpty => return None,
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(length, after) => {
                let end = done.saturating_sub(after.into());
                return Some(&bytes[end.saturating_sub(length.into())..end]);
            }
        }
    }
}
