//! A session with PostgreSQL in its simple protocol, which is all that a replication connection understands.

use bytes::{Buf, Bytes, BytesMut};
use freshet_types::{Error, Result, bail, error};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_postgres::config::ChannelBinding as BindingMode;
use tokio_postgres::tls::TlsConnect;

use super::guard::Guarded;
use super::{Address, Socket, open_any, reported, unreachable_for};

/// Values come as text, which these keep in the forms that we read. They win over the role's and the database's settings.
const SETTINGS: &[(&str, &str)] = &[
    ("application_name", "freshet subscription"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("search_path", "pg_catalog"),
    ("jit", "off"),
    // A policy would hide rows from a copy. This makes that an error.
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

const READ_BYTES: usize = 256 << 10;

/// PostgreSQL sends no longer message.
const MOST_MESSAGE_BYTES: usize = 1 << 30;

/// Its values as text. A NULL is empty.
pub type Row = Vec<String>;

pub struct Conversation {
    socket: Box<dyn Socket>,
    input: BytesMut,
}

pub(super) fn malformed() -> Error {
    error!(PROTOCOL_VIOLATION, "the remote server does not answer as PostgreSQL does")
}

impl Conversation {
    pub async fn open(connection: &str, is_replication: bool) -> Result<Self> {
        open_any(connection, async |address, socket, tls| {
            let (socket, binding): (Box<dyn Socket>, _) = match tls {
                Some(tls) => {
                    let socket = tls.connect(socket).await.map_err(unreachable_for)?;
                    let binding = socket.binding();
                    (Box::new(socket), binding)
                }
                None => (Box::new(Guarded::new(socket, None)), None),
            };
            let mut conversation = Self { socket, input: BytesMut::new() };
            conversation.log_in(address, binding, is_replication).await?;
            let ask = async |query| conversation.query_row(query).await?.map(|[value]| value).ok_or_else(malformed);
            address.check_kind(ask).await.map(|()| conversation)
        })
        .await
    }

    async fn log_in(&mut self, address: &Address, binding: Option<Vec<u8>>, is_replication: bool) -> Result<()> {
        let config = &address.config;
        let user = config.get_user().ok_or_else(|| unreachable_for("the connection string names no user"))?;
        let mut parameters = vec![("user", user), ("database", config.get_dbname().unwrap_or(user))];
        parameters.extend(config.get_options().map(|options| ("options", options)));
        parameters.extend(is_replication.then_some(("replication", "database")));
        parameters.extend(SETTINGS);
        self.send(|out| frontend::startup_message(parameters, out)).await?;

        let offer = self.authentication().await?;
        let binding = binding.filter(|_| config.get_channel_binding() != BindingMode::Disable);
        let is_offered = offer
            .iter()
            .flat_map(|offer| offer.split(|byte| *byte == 0))
            .any(|name| name == SCRAM_SHA_256_PLUS.as_bytes());
        let (mechanism, binding) = match binding {
            Some(data) if is_offered => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(data)),
            _ if config.get_channel_binding() == BindingMode::Require => {
                return Err(unreachable_for("it does not bind the channel, which channel_binding demands"));
            }
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        if offer.is_some() {
            let password = config
                .get_password()
                .ok_or_else(|| error!(INVALID_PASSWORD, "the remote server asks for a password"))?;
            let mut scram = ScramSha256::new(password, binding);
            self.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
            scram.update(&self.authentication().await?.ok_or_else(malformed)?).map_err(unreachable_for)?;
            self.send(|out| frontend::sasl_response(scram.message(), out)).await?;
            scram.finish(&self.authentication().await?.ok_or_else(malformed)?).map_err(unreachable_for)?;
        }
        self.rows().await.map(drop)
    }

    /// The data of the next step of SASL, or `None` if the login has succeeded.
    async fn authentication(&mut self) -> Result<Option<Bytes>> {
        let (b'R', mut body) = self.message().await? else { return Err(malformed()) };
        match body.try_get_i32() {
            Ok(0) => Ok(None),
            Ok(10..=12) => Ok(Some(body)),
            _ => Err(unreachable_for("it asks for a way of logging in other than SCRAM")),
        }
    }

    async fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) -> Result<()> {
        let mut out = BytesMut::new();
        write(&mut out).map_err(unreachable_for)?;
        self.socket.write_all(&out).await.and(self.socket.flush().await).map_err(unreachable_for)
    }

    /// The tag and body of a message that has already come. An error message is an error.
    #[inline]
    fn buffered(&mut self) -> Result<Option<(u8, Bytes)>> {
        let Some(&[tag, a, b, c, d]) = self.input.first_chunk() else { return Ok(None) };
        let length = u32::from_be_bytes([a, b, c, d]) as usize;
        if !(4..=MOST_MESSAGE_BYTES).contains(&length) {
            return Err(malformed());
        }
        if self.input.len() <= length {
            return Ok(None);
        }
        self.input.advance(5);
        let body = self.input.split_to(length - 4).freeze();
        if tag != b'E' {
            return Ok(Some((tag, body)));
        }
        let text = String::from_utf8_lossy(&body);
        let field = |code: char| text.split('\0').find_map(|field| field.strip_prefix(code));
        let mut error = reported(field('C').unwrap_or_default(), field('M').unwrap_or_default());
        (error.detail, error.hint) = (field('D').map(str::to_owned), field('H').map(str::to_owned));
        Err(error)
    }

    /// Waits for more bytes. Dropping the future loses none.
    pub async fn receive(&mut self) -> Result<()> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
            self.input.reserve(READ_BYTES);
        }
        if self.socket.read_buf(&mut self.input).await.map_err(unreachable_for)? == 0 {
            bail!(CONNECTION_FAILURE, "the remote server has closed the connection");
        }
        Ok(())
    }

    async fn message(&mut self) -> Result<(u8, Bytes)> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => self.receive().await?,
            }
        }
    }

    /// After an error the conversation is of no more use.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.send(|out| frontend::query(sql, out)).await?;
        self.rows().await
    }

    /// The first row of a query, which has at least `N` columns.
    pub async fn query_row<const N: usize>(&mut self, sql: &str) -> Result<Option<[String; N]>> {
        let row = self.query(sql).await?.into_iter().next();
        row.map(|row| row.first_chunk().cloned().ok_or_else(malformed)).transpose()
    }

    /// Reads until the server is ready for the next query.
    pub async fn rows(&mut self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        loop {
            match self.message().await? {
                (b'Z', _) => return Ok(rows),
                (b'D', body) => rows.push(data_row(&body).ok_or_else(malformed)?),
                _ => {}
            }
        }
    }

    /// Sends a statement that is answered with a stream of data.
    pub async fn start_copy(&mut self, sql: &str) -> Result<()> {
        self.send(|out| frontend::query(sql, out)).await?;
        loop {
            match self.message().await?.0 {
                b'H' | b'W' => return Ok(()),
                b'Z' => return Err(malformed()),
                _ => {}
            }
        }
    }

    /// The next piece of that stream, of those that have come.
    #[inline]
    pub fn copied(&mut self) -> Result<Copied> {
        loop {
            match self.buffered()? {
                Some((b'd', data)) => return Ok(Copied::Data(data)),
                Some((b'c' | b'C', _)) => return Ok(Copied::Done),
                Some(_) => {}
                None => return Ok(Copied::NothingYet),
            }
        }
    }

    pub async fn send_data(&mut self, data: &[u8]) -> Result<()> {
        self.send(|out| frontend::CopyData::new(data).map(|message| message.write(out))).await
    }
}

pub enum Copied {
    Data(Bytes),
    NothingYet,
    Done,
}

fn data_row(mut body: &[u8]) -> Option<Row> {
    let columns = body.try_get_u16().ok()?;
    let value = |_| {
        let length = body.try_get_i32().ok()?.max(0) as usize;
        String::from_utf8(body.split_off(..length)?.to_vec()).ok()
    };
    (0..columns).map(value).collect()
}
