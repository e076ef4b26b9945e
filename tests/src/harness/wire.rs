//! The framing of PostgreSQL's protocol. Drivers hide what these tests look at: when a row arrives, what a reader that
//! stalls or vanishes does to the server, and what follows a malformed message.

use std::fmt;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

/// An error or a notice. A connection that is lost without one is reported as 08006.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub severity: Box<str>,
    pub code: String,
    pub message: String,
    pub detail: Box<str>,
    pub hint: Box<str>,
    pub context: Box<str>,
    pub position: Option<u32>,
}

impl Report {
    pub(super) fn parse(body: &[u8]) -> Self {
        let mut report = Self::default();
        for (tag, text) in body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
            let text = String::from_utf8_lossy(text).into_owned();
            match tag {
                b'S' => report.severity = text.into(),
                b'C' => report.code = text,
                b'M' => report.message = text,
                b'D' => report.detail = text.into(),
                b'H' => report.hint = text.into(),
                b'W' => report.context = text.into(),
                b'P' => report.position = text.parse().ok(),
                _ => {}
            }
        }
        report
    }

    /// Asserts that some part of the report holds `text`.
    #[track_caller]
    pub fn mentions(&self, text: &str) -> &Self {
        assert!(self.to_string().contains(text), "expected {text:?} in: {self}");
        self
    }
}

impl From<io::Error> for Report {
    fn from(cause: io::Error) -> Self {
        Self { code: "08006".to_owned(), message: format!("connection lost: {cause}"), ..Self::default() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        let parts = [("DETAIL", &self.detail), ("HINT", &self.hint), ("CONTEXT", &self.context)];
        parts.iter().filter(|(_, text)| !text.is_empty()).try_for_each(|(name, text)| write!(f, " {name}: {text}"))
    }
}

impl std::error::Error for Report {}

pub(super) struct Wire {
    socket: TcpStream,
    received: Vec<u8>,
    /// How much of `received` has been handed out.
    consumed: usize,
}

impl Wire {
    pub fn open(port: u16) -> io::Result<Self> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(super::PATIENCE))?;
        Ok(Self { socket, received: Vec::new(), consumed: 0 })
    }

    /// The first message of a connection has no tag.
    pub fn send(&mut self, tag: Option<u8>, body: &[u8]) -> io::Result<()> {
        self.send_bytes(&[tag.as_slice(), &(body.len() as u32 + 4).to_be_bytes(), body].concat())
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.write_all(bytes)
    }

    /// The next message's tag and body, or `None` if `wait` passes first.
    pub fn receive(&mut self, wait: Duration) -> io::Result<Option<(u8, Vec<u8>)>> {
        let deadline = Instant::now() + wait;
        loop {
            if let [tag, a, b, c, d, rest @ ..] = &self.received[self.consumed..]
                && let Some(body) = rest.get(..u32::from_be_bytes([*a, *b, *c, *d]) as usize - 4)
            {
                self.consumed += 5 + body.len();
                return Ok(Some((*tag, body.to_vec())));
            }
            self.received.drain(..std::mem::take(&mut self.consumed));
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_millis(1))))?;
            let mut chunk = [0; 16 << 10];
            match self.socket.read(&mut chunk) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.received.extend(&chunk[..length]),
                Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => return Ok(None),
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                Err(cause) => return Err(cause),
            }
        }
    }
}

/// The names and type OIDs in a RowDescription.
pub(super) fn columns(body: &[u8]) -> Vec<(String, u32)> {
    let (mut columns, mut rest) = (Vec::new(), &body[2..]);
    while let Some(end) = rest.iter().position(|byte| *byte == 0) {
        let oid = u32::from_be_bytes(rest[end + 7..end + 11].try_into().unwrap());
        columns.push((String::from_utf8_lossy(&rest[..end]).into_owned(), oid));
        rest = &rest[end + 19..];
    }
    columns
}

/// The values in a DataRow.
pub(super) fn cells(body: &[u8]) -> Vec<Option<String>> {
    let (mut cells, mut rest) = (Vec::new(), &body[2..]);
    while let Some((length, tail)) = rest.split_first_chunk() {
        let length = usize::try_from(i32::from_be_bytes(*length)).ok();
        cells.push(length.map(|length| String::from_utf8_lossy(&tail[..length]).into_owned()));
        rest = &tail[length.unwrap_or(0)..];
    }
    cells
}

pub(super) fn line(cells: &[Option<String>]) -> String {
    cells.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
}
