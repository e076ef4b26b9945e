//! The buffer that goes to the socket. pgwire encodes each message, except that rows are written straight into it.
//!
//! A message is never sent half-built: one that an error or a panic left open is discarded by the next.

use bytes::BytesMut;
use freshet_types::{Error, Field, Notices, Result, Severity, Type, bail};
use pgwire::messages::Message;
use pgwire::messages::copy::{CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};
use pgwire::messages::data::{
    FieldDescription, MESSAGE_TYPE_BYTE_DATA_ROW, NoData, ParameterDescription, RowDescription,
};
use pgwire::messages::response::{self, CommandComplete, ErrorResponse, NoticeResponse, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};

use crate::frontend::Formats;
use crate::session::TransactionStatus;

/// Rows are sent once this much waits: few system calls, and little memory for a slow reader.
const FLUSH_BYTES: usize = 64 << 10;

/// Clients refuse longer messages.
pub(crate) const MAX_ROW_BYTES: usize = freshet_formats::MAX_SENT_ROW_BYTES;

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

    /// pgwire's own framing is not used, since it refuses some messages that clients accept, such as a long setting.
    pub fn send<M: Message>(&mut self, message: M) {
        let mut body = BytesMut::with_capacity(message.message_length());
        if let Err(error) = message.encode_body(&mut body) {
            tracing::error!(%error, "could not encode a message");
        } else if let Some(tag) = M::message_type() {
            self.open(tag);
            self.bytes.extend_from_slice(&body);
            self.close();
        } else {
            // The answer to a request for encryption is a bare byte.
            self.bytes.extend_from_slice(&body);
            self.whole = self.bytes.len();
        }
    }

    /// Adds the messages of another output.
    pub fn append(&mut self, other: &Self) {
        self.bytes.truncate(self.whole);
        self.bytes.extend_from_slice(other.unsent());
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
        self.row(MESSAGE_TYPE_BYTE_DATA_ROW, |out| {
            body(out);
            Ok(())
        })
    }

    pub fn copy_data(&mut self, body: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.row(MESSAGE_TYPE_BYTE_COPY_DATA, body)
    }

    pub fn backend_key(&mut self, (pid, secret): (i32, i32)) {
        self.send(BackendKeyData::new(pid, SecretKey::I32(secret)));
    }

    pub fn parameter_status(&mut self, name: &str, value: &str) {
        self.send(ParameterStatus::new(string(name), string(value)));
    }

    pub fn ready(&mut self, status: TransactionStatus) {
        self.send(ReadyForQuery::new(match status {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::InTransaction => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }));
    }

    pub fn command_complete(&mut self, tag: &str) {
        self.send(CommandComplete::new(string(tag)));
    }

    pub fn parameter_description(&mut self, types: &[Type]) {
        self.send(ParameterDescription::new(types.iter().map(|ty| ty.oid()).collect()));
    }

    /// RowDescription, or NoData.
    pub fn describe(&mut self, fields: Option<&[Field]>, formats: &Formats) {
        let Some(fields) = fields else { return self.send(NoData::new()) };
        let describe = |(position, field): (usize, &Field)| {
            let (relation, number) = field.origin.map_or((0, 0), |(relation, number)| (relation.0, number));
            let (name, ty, format) = (string(&field.name), field.ty.ty, i16::from(formats.is_binary(position)));
            FieldDescription::new(name, relation as i32, number, ty.oid(), ty.length(), field.ty.modifier, format)
        };
        self.send(RowDescription::new(fields.iter().enumerate().map(describe).collect()));
    }

    pub fn copy_in_response(&mut self, columns: usize, is_binary: bool) {
        self.send(CopyInResponse::new(is_binary.into(), columns as i16, vec![is_binary.into(); columns]));
    }

    pub fn copy_out_response(&mut self, columns: usize, is_binary: bool) {
        self.send(CopyOutResponse::new(is_binary.into(), columns as i16, vec![is_binary.into(); columns]));
    }

    pub fn error(&mut self, error: &Error) {
        self.send(ErrorResponse::new(report_fields("ERROR", error)));
    }

    pub fn fatal(&mut self, error: &Error) {
        self.send(ErrorResponse::new(report_fields("FATAL", error)));
    }

    pub fn notifications(&mut self, mailbox: &crate::mailbox::Mailbox) {
        for own in mailbox.take() {
            self.send(response::NotificationResponse::new(own.pid, string(&own.channel), string(&own.payload)));
        }
    }

    pub fn notices(&mut self, notices: &Notices) {
        for notice in notices.take() {
            let severity = match notice.severity {
                Severity::Notice => "NOTICE",
                Severity::Warning => "WARNING",
            };
            self.send(NoticeResponse::new(report_fields(severity, &notice.report)));
        }
    }
}

fn report_fields(severity: &str, report: &Error) -> Vec<(u8, String)> {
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
        (b'R', report.routine.as_deref()),
    ];
    fields.into_iter().filter_map(|(code, text)| Some((code, string(text?)))).collect()
}

/// A NUL inside `text` would end it early and shift the fields after it, so it is left out.
fn string(text: &str) -> String {
    text.replace('\0', "")
}
