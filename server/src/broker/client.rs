//! A connection that has logged in: its sessions, one for each database whose topics it uses.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use freshet_kafka::Code;
use freshet_kafka::response::Refused;
use freshet_protocol::{Database as _, Peer, Session as _, Startup};
use freshet_types::{Error, Interrupt, Oid, Result, SqlState};

use super::history::Readings;
use crate::database::Database;
use crate::session::{Connector, Session};

pub(super) const DEFAULT_DATABASE: &str = "postgres";

pub(super) struct Client {
    pub database: Arc<Database>,
    pub peer: Peer,
    pub readings: Readings,
    /// For the batches that come next: what came of storing them together, or `None` for one to be stored alone.
    pub stored: VecDeque<Option<Result<i64, Refused>>>,
    user: String,
    sessions: HashMap<String, Session>,
}

/// The nearest of Kafka's errors. Clients retry a storage error, and a missing topic or leader.
pub(super) fn code_of(error: &Error) -> Code {
    match (error.state, &error.state.as_str()[..2]) {
        (SqlState::INSUFFICIENT_PRIVILEGE, _) | (_, "28") => Code::TOPIC_AUTHORIZATION_FAILED,
        (SqlState::UNDEFINED_TABLE, _) | (_, "3D" | "3F") => Code::UNKNOWN_TOPIC_OR_PARTITION,
        (SqlState::WRONG_OBJECT_TYPE | SqlState::UNDEFINED_COLUMN, _) => Code::INVALID_TOPIC,
        (SqlState::READ_ONLY_SQL_TRANSACTION, _) => Code::NOT_LEADER_OR_FOLLOWER,
        (_, "22" | "23" | "54" | "0A") => Code::INVALID_RECORD,
        (_, "08" | "40" | "53" | "55" | "57" | "58") => Code::KAFKA_STORAGE_ERROR,
        _ => Code::UNKNOWN_SERVER_ERROR,
    }
}

impl Client {
    pub fn new(database: Arc<Database>, user: String, peer: Peer) -> Result<Self> {
        let (readings, stored, sessions) = Default::default();
        let mut client = Self { database, peer, readings, stored, user, sessions };
        match client.session(DEFAULT_DATABASE).map(drop) {
            // It may have topics in another database.
            Err(error) if !matches!(error.state, SqlState::INSUFFICIENT_PRIVILEGE | SqlState::INVALID_CATALOG_NAME) => {
                Err(error)
            }
            _ => Ok(client),
        }
    }

    pub fn session(&mut self, database: &str) -> Result<&mut Session> {
        if !self.sessions.contains_key(database) {
            let parameters = vec![("application_name".to_owned(), "kafka".to_owned())];
            let startup =
                Startup { user: self.user.clone(), database: database.to_owned(), parameters, peer: self.peer };
            self.sessions.insert(database.to_owned(), Connector(self.database.clone()).connect(startup)?);
        }
        self.sessions.get_mut(database).ok_or_else(|| Error::internal("a session is missing"))
    }

    pub fn role(&self) -> Result<Oid> {
        Ok(self.database.now()?.1.role(&self.user)?.id)
    }

    /// Waits until one of its sessions is terminated.
    pub async fn ended(client: Option<&Self>) -> Error {
        let terminated = async |interrupt: Arc<Interrupt>| loop {
            let reason = interrupt.raised().await;
            if interrupt.is_fatal() {
                return reason;
            }
            interrupt.clear();
        };
        let all: Vec<_> = client
            .iter()
            .flat_map(|client| client.sessions.values())
            .map(|session| Box::pin(terminated(session.interrupt())))
            .collect();
        if all.is_empty() { std::future::pending().await } else { futures::future::select_all(all).await.0 }
    }
}
