//! One connection, to Freshet or to PostgreSQL. Dropping it closes the socket without a word, as a crashed client would.

use std::time::{Duration, Instant};

use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use super::wire::{self, Report, Wire};
use super::{MOMENT, PATIENCE, Push};

const PROTOCOL_VERSION: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;

#[derive(Clone, Copy)]
pub struct Login<'a> {
    pub user: &'a str,
    pub password: &'a str,
    pub database: &'a str,
    pub application: &'a str,
}

impl Default for Login<'_> {
    fn default() -> Self {
        Self { user: "postgres", password: "", database: "postgres", application: "tests" }
    }
}

/// What the last statement of a query gave.
#[derive(Debug, Default)]
pub struct Answer {
    /// Names and type OIDs.
    pub columns: Vec<(String, u32)>,
    pub cells: Vec<Vec<Option<String>>>,
    pub tag: String,
    /// The data of a `COPY TO STDOUT`.
    pub copied: Vec<u8>,
}

impl Answer {
    pub fn rows(&self) -> Vec<String> {
        self.cells.iter().map(|cells| wire::line(cells)).collect()
    }
}

pub struct Client {
    wire: Wire,
    port: u16,
    /// The process id and secret that a cancel request quotes.
    key: Vec<u8>,
    /// A message that was read to see whether there is one.
    peeked: Option<(u8, Vec<u8>)>,
    /// The last query, for the messages of failing tests.
    pub(super) sql: String,
    pub notices: Vec<Report>,
    /// `I` when idle, `T` in a transaction, `E` in a failed one.
    pub status: char,
}

impl Client {
    pub fn open(port: u16, login: Login) -> Result<Self, Report> {
        let (wire, sql) = (Wire::open(port)?, "(start-up)".to_owned());
        let mut client = Self { wire, port, key: Vec::new(), peeked: None, sql, notices: Vec::new(), status: 'I' };
        let Login { user, password, database, application } = login;
        let parameters = format!("user\0{user}\0database\0{database}\0application_name\0{application}\0\0");
        client.wire.send(None, &[&PROTOCOL_VERSION.to_be_bytes(), parameters.as_bytes()].concat())?;
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            let (tag, body) = client.message()?;
            match (tag, body.as_slice()) {
                (b'R', [0, 0, 0, 10, ..]) => {
                    let length = (scram.message().len() as u32).to_be_bytes();
                    client.send_message(b'p', &[SCRAM_SHA_256.as_bytes(), &[0], &length, scram.message()].concat());
                }
                (b'R', [0, 0, 0, 11, challenge @ ..]) => {
                    scram.update(challenge)?;
                    client.send_message(b'p', scram.message());
                }
                (b'R', [0, 0, 0, 12, proof @ ..]) => scram.finish(proof)?,
                (b'K', _) => client.key = body,
                (b'E', _) => return Err(Report::parse(&body)),
                (b'Z', _) => return Ok(client),
                _ => {}
            }
        }
    }

    pub fn pid(&self) -> i32 {
        i32::from_be_bytes(self.key[..4].try_into().unwrap())
    }

    pub fn try_run(&mut self, sql: &str) -> Result<Answer, Report> {
        self.send(sql);
        self.finish()
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Answer {
        self.send(sql);
        self.succeeds()
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        self.run(sql).rows()
    }

    #[track_caller]
    pub fn sorted(&mut self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    /// The only row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql}: {rows:?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        let value = self.value(sql);
        assert!(value.parse::<i64>().is_ok(), "{sql}: {value} is not an integer");
        value.parse().unwrap()
    }

    /// Asserts the rows, in order.
    #[track_caller]
    pub fn expect(&mut self, sql: &str, rows: &[&str]) {
        assert_eq!(self.rows(sql), rows, "{sql}");
    }

    /// Asks until these are the rows: for what the server does in the background.
    #[track_caller]
    pub fn wait_for(&mut self, sql: &str, rows: &[&str]) {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if self.rows(sql) == rows {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        self.expect(sql, rows);
    }

    #[track_caller]
    pub fn fails(&mut self, sql: &str, code: &str) -> Report {
        self.send(sql);
        self.ends_with(code)
    }

    /// Sends the data whether or not the server asks for it.
    pub fn copy_in(&mut self, sql: &str, data: impl AsRef<[u8]>) -> Result<Answer, Report> {
        self.send(sql);
        data.as_ref().chunks(60_000).for_each(|chunk| self.send_message(b'd', chunk));
        self.send_message(b'c', &[]);
        self.finish()
    }

    /// Starts a push query, and returns once it has described its rows: from then on it misses no commit.
    #[track_caller]
    pub fn push(self, sql: &str) -> Push {
        Push::start(self, sql)
    }

    /// Starts a query without waiting for its answer.
    pub fn send(&mut self, sql: &str) {
        self.sql = sql.chars().take(2000).collect();
        self.send_message(b'Q', &[sql.as_bytes(), &[0]].concat());
    }

    /// Starts a query, and asserts that it has to wait.
    #[track_caller]
    pub fn blocks(&mut self, sql: &str) {
        self.send(sql);
        // A query may describe its rows before it waits.
        while let Some(message) = self.message_within(MOMENT).unwrap() {
            if message.0 != b'T' {
                self.put_back(message);
                panic!("{sql}: did not wait, and gave {:?}", self.finish());
            }
        }
    }

    /// The answer to what was sent.
    pub fn finish(&mut self) -> Result<Answer, Report> {
        let (mut last, mut current, mut error) = (Answer::default(), Answer::default(), None);
        loop {
            let (tag, body) = match self.message() {
                Ok(message) => message,
                Err(lost) => return Err(error.unwrap_or(lost)),
            };
            match tag {
                b'T' => current.columns = wire::columns(&body),
                b'D' => current.cells.push(wire::cells(&body)),
                b'd' => current.copied.extend(body),
                b'C' => {
                    current.tag = String::from_utf8_lossy(&body).trim_end_matches('\0').to_owned();
                    last = std::mem::take(&mut current);
                }
                b'E' => error = error.or(Some(Report::parse(&body))),
                b'Z' => return error.map_or(Ok(last), Err),
                _ => {}
            }
        }
    }

    /// Asserts that what was sent succeeds.
    #[track_caller]
    pub fn succeeds(&mut self) -> Answer {
        match self.finish() {
            Ok(answer) => answer,
            Err(error) => panic!("{}\n{error}", self.sql),
        }
    }

    /// Asserts that what was sent fails with this SQLSTATE.
    #[track_caller]
    pub fn ends_with(&mut self, code: &str) -> Report {
        match self.finish() {
            Err(error) if error.code == code => error,
            Err(error) => panic!("{}\nexpected {code}, got {error}", self.sql),
            Ok(answer) => panic!("{}\nexpected {code}, got {} {:?}", self.sql, answer.tag, answer.rows()),
        }
    }

    /// Asks, on a connection of its own, that the running query be cancelled.
    pub fn cancel(&self) {
        let mut wire = Wire::open(self.port).unwrap();
        wire.send(None, &[&CANCEL_REQUEST.to_be_bytes(), self.key.as_slice()].concat()).unwrap();
        // The server closes that connection when it has acted.
        let _ = wire.receive(PATIENCE);
    }

    /// A failure to write is left for the next read to report, since the server may have said why it hung up.
    pub fn send_message(&mut self, tag: u8, body: &[u8]) {
        let _ = self.wire.send(Some(tag), body);
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.wire.send_bytes(bytes);
    }

    /// The tag and body of the next message that is not a notice.
    pub fn message(&mut self) -> Result<(u8, Vec<u8>), Report> {
        Ok(self.message_within(PATIENCE)?.unwrap_or_else(|| panic!("{}\nthe server does not answer", self.sql)))
    }

    /// The next message, which must be a notice.
    pub fn next_notice(&mut self) -> Report {
        let (tag, body) = self.wire.receive(PATIENCE).unwrap().unwrap();
        assert_eq!(tag, b'N', "{}", self.sql);
        Report::parse(&body)
    }

    pub(super) fn message_within(&mut self, wait: Duration) -> Result<Option<(u8, Vec<u8>)>, Report> {
        if self.peeked.is_some() {
            return Ok(self.peeked.take());
        }
        loop {
            let message = self.wire.receive(wait)?;
            match &message {
                Some((b'N', body)) => {
                    self.notices.push(Report::parse(body));
                    continue;
                }
                Some((b'Z', body)) => self.status = body[0].into(),
                _ => {}
            }
            return Ok(message);
        }
    }

    pub(super) fn put_back(&mut self, message: (u8, Vec<u8>)) {
        self.peeked = Some(message);
    }
}
