//! A connection to another Freshet.

use std::time::Duration;

use freshet_types::{Error, Result, SqlState, error};
use futures::FutureExt;
use tokio_postgres::Client;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Link {
    pub client: Client,
    driver: tokio::task::JoinHandle<()>,
}

impl Link {
    pub async fn open(connection: &str) -> Result<Self> {
        let mut config: tokio_postgres::Config =
            connection.parse().map_err(|_| error!(SYNTAX_ERROR, "invalid connection string"))?;
        let connected = config.application_name("freshet subscription").connect(super::tls::connector()?);
        let (client, driver) =
            tokio::time::timeout(CONNECT_TIMEOUT, connected).await.map_err(timed_out)?.map_err(remote_error)?;
        Ok(Self { client, driver: tokio::spawn(driver.map(drop)) })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// The publisher's own error, or else why it could not be reached. Neither holds the connection string.
pub(super) fn remote_error(cause: tokio_postgres::Error) -> Error {
    match cause.as_db_error() {
        Some(reported) => {
            let state = SqlState::parse(reported.code().code()).unwrap_or(SqlState::CONNECTION_FAILURE);
            Error::new(state, format!("the publisher reports: {}", reported.message()))
        }
        None => {
            let reason = std::error::Error::source(&cause).map_or(cause.to_string(), ToString::to_string);
            error!(CONNECTION_FAILURE, "could not reach the publisher: {reason}")
        }
    }
}

pub(super) fn timed_out(_: tokio::time::error::Elapsed) -> Error {
    error!(CONNECTION_FAILURE, "the publisher does not answer")
}
