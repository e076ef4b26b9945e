//! A connection from this server to another, as a `CONNECTION` string describes it.
//!
//! The socket and the request for TLS are made here, so that the login can be watched ([`guard`]). The rest is
//! tokio-postgres's.

mod address;
mod guard;
mod tls;

use std::time::Duration;

use freshet_types::{Error, Result, SqlState, bail, error};
use futures::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::{Client, NoTls};

pub use self::address::Address;
use self::address::Endpoint;
use self::guard::Guarded;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Link {
    pub client: Client,
    driver: tokio::task::JoinHandle<()>,
}

impl Link {
    /// Tries each of the string's hosts in turn.
    pub async fn open(connection: &str) -> Result<Self> {
        let (address, mut failure) = (Address::parse(connection)?, None);
        for endpoint in address.endpoints() {
            match tokio::time::timeout(CONNECT_TIMEOUT, Self::open_at(&address, &endpoint)).await.map_err(timed_out) {
                Ok(Ok(link)) => return Ok(link),
                Ok(Err(error)) | Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| unreachable_for("the connection string names no host")))
    }

    async fn open_at(address: &Address, endpoint: &Endpoint) -> Result<Self> {
        let mut config = address.config.clone();
        config.application_name("freshet subscription");
        let mut socket = TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await.map_err(unreachable_for)?;
        socket.set_nodelay(true).map_err(unreachable_for)?;
        if config.get_ssl_mode() != SslMode::Disable && accepts_tls(&mut socket).await.map_err(unreachable_for)? {
            config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
            let tls = tls::Connector::new(&address.trust, &endpoint.name)?;
            let (client, driver) = config.connect_raw(socket, tls).await.map_err(remote_error)?;
            return Ok(Self { client, driver: tokio::spawn(driver.map(drop)) });
        }
        if config.get_ssl_mode() == SslMode::Require {
            bail!(CONNECTION_FAILURE, "the publisher does not take TLS, which sslmode demands");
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
    error!(CONNECTION_FAILURE, "could not reach the publisher: {reason}")
}

/// The publisher's own error, or else why it could not be reached. Neither holds the connection string.
pub fn remote_error(cause: tokio_postgres::Error) -> Error {
    match cause.as_db_error() {
        Some(reported) => {
            let state = SqlState::parse(reported.code().code()).unwrap_or(SqlState::CONNECTION_FAILURE);
            Error::new(state, format!("the publisher reports: {}", reported.message()))
        }
        None => unreachable_for(std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string)),
    }
}

pub fn timed_out(_: tokio::time::error::Elapsed) -> Error {
    error!(CONNECTION_FAILURE, "the publisher does not answer")
}
