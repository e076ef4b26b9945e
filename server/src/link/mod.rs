//! Connections from this server to others.
//!
//! A [`Link`] is a SQL session, as a `CONNECTION` string describes it. The socket and the request for TLS are made here,
//! so that the login can be watched ([`guard`]), and the rest is tokio-postgres's. That cannot speak the replication
//! protocol, so `publication` and `slot` use a `conversation` over the same kind of socket. `table` and `webhook` are
//! the far ends of sinks, and `kafka` is that of sources too.

mod address;
mod conversation;
mod guard;
pub mod kafka;
pub mod publication;
pub mod slot;
mod statements;
pub mod table;
pub mod tls;
pub mod webhook;

use std::time::Duration;

use freshet_types::{Error, Result, SqlState, bail, error};
use futures::FutureExt;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::{Client, NoTls};

pub use self::address::Address;
use self::address::Endpoint;
use self::guard::Guarded;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A machine that has gone is noticed after four of these.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

/// With or without TLS.
trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

async fn connect(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(PROBE_INTERVAL).with_interval(PROBE_INTERVAL).with_retries(3);
    SockRef::from(&socket).set_tcp_keepalive(&probes).map(|()| socket)
}

/// Tries each of the string's hosts in turn. `log_in` is given a connector if the server has agreed to TLS.
async fn open_any<T>(
    connection: &str,
    log_in: impl AsyncFn(&Address, TcpStream, Option<tls::Connector>) -> Result<T>,
) -> Result<T> {
    let (address, mut failure) = (Address::parse(connection)?, None);
    let open = async |endpoint: &Endpoint| {
        let mut socket = connect(&endpoint.host, endpoint.port).await.map_err(unreachable_for)?;
        let mode = address.config.get_ssl_mode();
        let has_tls = mode != SslMode::Disable && accepts_tls(&mut socket).await.map_err(unreachable_for)?;
        if mode == SslMode::Require && !has_tls {
            bail!(CONNECTION_FAILURE, "the remote server does not take TLS, which sslmode demands");
        }
        let tls = has_tls.then(|| tls::Connector::new(&address.trust, &endpoint.name)).transpose()?;
        log_in(&address, socket, tls).await
    };
    for endpoint in address.endpoints() {
        match tokio::time::timeout(CONNECT_TIMEOUT, open(&endpoint)).await.map_err(timed_out) {
            Ok(Ok(opened)) => return Ok(opened),
            Ok(Err(error)) | Err(error) => failure = Some(error),
        }
    }
    Err(failure.unwrap_or_else(|| unreachable_for("the connection string names no host")))
}

pub struct Link {
    pub client: Client,
    driver: tokio::task::JoinHandle<()>,
}

impl Link {
    pub async fn open(connection: &str) -> Result<Self> {
        open_any(connection, async |address, socket, tls| {
            let link = Self::log_in(address, socket, tls).await?;
            let ask = async |query: &str| link.client.query_one(query, &[]).await?.try_get(0);
            address.check_kind(async |query| ask(query).await.map_err(remote_error)).await.map(|()| link)
        })
        .await
    }

    async fn log_in(address: &Address, socket: TcpStream, tls: Option<tls::Connector>) -> Result<Self> {
        let mut config = address.config.clone();
        config.application_name("freshet subscription");
        if let Some(tls) = tls {
            config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
            let (client, driver) = config.connect_raw(socket, tls).await.map_err(remote_error)?;
            return Ok(Self { client, driver: tokio::spawn(driver.map(drop)) });
        }
        config.ssl_mode(SslMode::Disable);
        let (client, driver) = config.connect_raw(Guarded::new(socket, None), NoTls).await.map_err(remote_error)?;
        Ok(Self { client, driver: tokio::spawn(driver.map(drop)) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

async fn accepts_tls(socket: &mut TcpStream) -> std::io::Result<bool> {
    let mut request = bytes::BytesMut::new();
    postgres_protocol::message::frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    Ok(socket.read_u8().await? == b'S')
}

fn unreachable_for(reason: impl std::fmt::Display) -> Error {
    error!(CONNECTION_FAILURE, "could not reach the remote server: {reason}")
}

fn reported(code: &str, message: &str) -> Error {
    let state = SqlState::parse(code).unwrap_or(SqlState::CONNECTION_FAILURE);
    Error::new(state, format!("the remote server reports: {message}"))
}

/// The other server's own error, or else why it could not be reached. Neither holds the connection string.
pub fn remote_error(cause: tokio_postgres::Error) -> Error {
    match cause.as_db_error() {
        Some(theirs) => reported(theirs.code().code(), theirs.message()),
        None => unreachable_for(std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string)),
    }
}

pub fn timed_out(_: tokio::time::error::Elapsed) -> Error {
    error!(CONNECTION_FAILURE, "the remote server does not answer")
}
