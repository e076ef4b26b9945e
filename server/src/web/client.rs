//! One connection's logins and sessions.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_protocol::{Credential, Database as _, Peer, Session as _, Startup, is_password};
use freshet_types::text::NAME_BYTES;
use freshet_types::{Interrupt, Result, bail, error};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use tokio::task::JoinHandle;

use crate::database::Database;
use crate::session::{Connector, Session};

pub(super) const DEFAULT_DATABASE: &str = "postgres";

pub(super) struct Client {
    pub database: Arc<Database>,
    peer: Peer,
    /// The last header that matched a verifier, and that verifier. Checking one takes milliseconds.
    proven: RefCell<Option<(HeaderValue, Option<String>)>>,
    /// Of the latest request.
    interrupt: RefCell<Option<Arc<Interrupt>>>,
    task: Cell<Option<JoinHandle<()>>>,
}

/// A user who has proved who they are, or need not.
pub(super) struct User(String);

fn basic(header: &HeaderValue) -> Option<(String, String)> {
    let (scheme, encoded) = header.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?)
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let (user, password) = decoded.split_once(':')?;
    let is_name = (1..=NAME_BYTES).contains(&user.len()) && !user.contains(char::is_control);
    is_name.then(|| (user.to_owned(), password.to_owned()))
}

impl Client {
    pub fn new(database: Arc<Database>, peer: Peer) -> Self {
        Self { database, peer, proven: RefCell::default(), interrupt: RefCell::default(), task: Cell::default() }
    }

    /// Runs a request's work, once the last one's has ended.
    pub async fn start(&self, work: impl Future<Output = ()> + 'static) {
        self.leave().await;
        self.task.set(Some(tokio::task::spawn_local(work)));
    }

    /// Ends the latest request, if it is still running.
    pub async fn leave(&self) {
        if let Some(interrupt) = self.interrupt.take() {
            interrupt.terminate(error!(CONNECTION_FAILURE, "connection to client lost"));
        }
        if let Some(task) = self.task.take() {
            task.await.ok();
        }
    }

    pub fn log_in(&self, headers: &HeaderMap) -> Result<User> {
        let Some(header) = headers.get(AUTHORIZATION) else {
            if self.database.requires_password() {
                bail!(INVALID_AUTHORIZATION, "this server needs a user name and password, by HTTP Basic");
            }
            return Ok(User("postgres".to_owned()));
        };
        let (user, password) = basic(header)
            .ok_or_else(|| error!(INVALID_AUTHORIZATION, "the Authorization header is not a login by HTTP Basic"))?;
        if let Credential::Scram(verifier) = Connector(self.database.clone()).credential(&user) {
            let attempt = Some((header.clone(), verifier.clone()));
            if *self.proven.borrow() != attempt && !is_password(&user, verifier.as_deref(), &password) {
                let error = error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"");
                tracing::info!(peer = %self.peer.address, %error, "refused a request");
                return Err(error);
            }
            self.proven.replace(attempt);
        }
        Ok(User(user))
    }

    pub fn session(&self, User(user): User, database: &str) -> Result<Session> {
        let parameters = vec![("application_name".to_owned(), "http".to_owned())];
        let session = Connector(self.database.clone()).connect(Startup {
            user,
            database: database.to_owned(),
            parameters,
            peer: self.peer,
        })?;
        self.interrupt.replace(Some(session.interrupt()));
        Ok(session)
    }
}
