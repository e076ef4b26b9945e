//! Writes the messages that the server sends, straight into the buffer that goes to the socket.
//!
//! A message is never sent half-built: one that an error or a panic left open is discarded by the next.

use freshet_types::{Error, Field, Notices, Result, Severity, Type, bail};

use crate::frontend::Formats;
use crate::session::TransactionStatus;

/// Rows are sent once this much waits: few system calls, and little memory for a slow reader.
const FLUSH_BYTES: usize = 64 << 10;

/// Clients refuse longer messages.
const MAX_ROW_BYTES: usize = 1 << 30;

#[derive(Default)]
pub(crate) struct Output {
    bytes: Vec<u8>,
    /// `bytes[..sent]` are with the socket.
    sent: usize,
    /// `bytes[..whole]` are whole messages.
    whole: usize,
}

impl Output {
    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..self.whole]
    }

    pub fn advance(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.whole {
            self.bytes.clear();
            self.bytes.shrink_to(4 * FLUSH_BYTES);
            (self.sent, self.whole) = (0, 0);
        }
    }

    pub fn is_full(&self) -> bool {
        self.whole >= FLUSH_BYTES
    }

    /// The one-byte answer to a request for encryption.
    pub fn answer(&mut self, byte: u8) {
        self.bytes.push(byte);
        self.whole = self.bytes.len();
    }

    fn open(&mut self, tag: u8) {
        self.bytes.truncate(self.whole);
        self.bytes.extend_from_slice(&[tag, 0, 0, 0, 0]);
    }

    fn close(&mut self) {
        let length = (self.bytes.len() - self.whole - 1) as u32;
        self.bytes[self.whole + 1..self.whole + 5].copy_from_slice(&length.to_be_bytes());
        self.whole = self.bytes.len();
    }

    fn message(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
        self.open(tag);
        body(&mut self.bytes);
        self.close();
    }

    fn row(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.open(tag);
        body(&mut self.bytes)?;
        if self.bytes.len() - self.whole > MAX_ROW_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a row of the result is larger than 1 GB");
        }
        self.close();
        Ok(())
    }

    /// Calls `write` for up to `count` rows, until the output is full, and says for how many.
    pub fn rows(&mut self, count: usize, mut write: impl FnMut(usize, &mut Self) -> Result<()>) -> Result<usize> {
        for row in 0..count {
            write(row, self)?;
            if self.is_full() {
                return Ok(row + 1);
            }
        }
        Ok(count)
    }

    pub fn data_row(&mut self, body: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.row(b'D', |out| {
            body(out);
            Ok(())
        })
    }

    pub fn copy_data(&mut self, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.row(b'd', body)
    }

    pub fn signal(&mut self, signal: Signal) {
        self.message(signal as u8, |_| {});
    }

    pub fn authentication(&mut self, step: Authentication, data: &[u8]) {
        self.message(b'R', |out| {
            out.extend((step as i32).to_be_bytes());
            out.extend(data);
        });
    }

    pub fn negotiate_version(&mut self, version: i32, unknown_options: &[&str]) {
        self.message(b'v', |out| {
            out.extend(version.to_be_bytes());
            out.extend((unknown_options.len() as i32).to_be_bytes());
            unknown_options.iter().for_each(|name| string(out, name));
        });
    }

    pub fn backend_key(&mut self, (pid, secret): (i32, i32)) {
        self.message(b'K', |out| out.extend([pid, secret].into_iter().flat_map(i32::to_be_bytes)));
    }

    pub fn parameter_status(&mut self, name: &str, value: &str) {
        self.message(b'S', |out| {
            string(out, name);
            string(out, value);
        });
    }

    pub fn ready(&mut self, status: TransactionStatus) {
        let status = match status {
            TransactionStatus::Idle => b'I',
            TransactionStatus::InTransaction => b'T',
            TransactionStatus::Failed => b'E',
        };
        self.message(b'Z', |out| out.push(status));
    }

    pub fn command_complete(&mut self, tag: &str) {
        self.message(b'C', |out| string(out, tag));
    }

    pub fn parameter_description(&mut self, types: &[Type]) {
        self.message(b't', |out| {
            out.extend((types.len() as u16).to_be_bytes());
            out.extend(types.iter().flat_map(|ty| ty.oid().to_be_bytes()));
        });
    }

    /// RowDescription, or NoData.
    pub fn describe(&mut self, fields: Option<&[Field]>, formats: &Formats) {
        let Some(fields) = fields else { return self.signal(Signal::NoData) };
        self.message(b'T', |out| {
            out.extend((fields.len() as u16).to_be_bytes());
            for (position, field) in fields.iter().enumerate() {
                let (relation, number) = field.origin.map_or((0, 0), |(relation, number)| (relation.0, number));
                string(out, &field.name);
                out.extend(relation.to_be_bytes());
                out.extend(number.to_be_bytes());
                out.extend(field.ty.ty.oid().to_be_bytes());
                out.extend(field.ty.ty.length().to_be_bytes());
                out.extend(field.ty.modifier.to_be_bytes());
                out.extend([0, u8::from(formats.is_binary(position))]);
            }
        });
    }

    pub fn copy_in_response(&mut self, columns: usize, is_binary: bool) {
        self.copy_response(b'G', columns, is_binary);
    }

    pub fn copy_out_response(&mut self, columns: usize, is_binary: bool) {
        self.copy_response(b'H', columns, is_binary);
    }

    fn copy_response(&mut self, tag: u8, columns: usize, is_binary: bool) {
        self.message(tag, |out| {
            out.push(u8::from(is_binary));
            out.extend((columns as u16).to_be_bytes());
            out.extend((0..columns).flat_map(|_| [0, u8::from(is_binary)]));
        });
    }

    pub fn error(&mut self, error: &Error) {
        self.report(b'E', "ERROR", error);
    }

    pub fn fatal(&mut self, error: &Error) {
        self.report(b'E', "FATAL", error);
    }

    pub fn notices(&mut self, notices: &Notices) {
        for notice in notices.take() {
            let severity = match notice.severity {
                Severity::Notice => "NOTICE",
                Severity::Warning => "WARNING",
            };
            self.report(b'N', severity, &notice.report);
        }
    }

    fn report(&mut self, tag: u8, severity: &str, report: &Error) {
        let position = report.position.map(|position| position.to_string());
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(report.state.as_str())),
            (b'M', Some(report.message.as_str())),
            (b'D', report.detail.as_deref()),
            (b'H', report.hint.as_deref()),
            (b'P', position.as_deref()),
            (b'W', report.context.as_deref()),
            (b't', report.table.as_deref()),
            (b'c', report.column.as_deref()),
            (b'n', report.constraint.as_deref()),
        ];
        self.message(tag, |out| {
            for (code, text) in fields {
                if let Some(text) = text {
                    out.push(code);
                    string(out, text);
                }
            }
            out.push(0);
        });
    }
}

/// The messages that have no body.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Signal {
    ParseComplete = b'1',
    BindComplete = b'2',
    CloseComplete = b'3',
    NoData = b'n',
    EmptyQuery = b'I',
    PortalSuspended = b's',
    CopyDone = b'c',
}

#[derive(Clone, Copy)]
pub(crate) enum Authentication {
    Ok = 0,
    Sasl = 10,
    SaslContinue = 11,
    SaslFinal = 12,
}

/// A NUL inside `text` would end it early and shift the fields after it, so it is left out.
fn string(out: &mut Vec<u8>, text: &str) {
    text.split('\0').for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    out.push(0);
}
