//! A thread for each client. `--max-connections` bounds the threads that have a session; this file bounds the rest.

use std::sync::Arc;

use freshet_group::Group;
use freshet_protocol::{Credential, Startup, Tls};
use freshet_types::{Result, error};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::listener::Listener;
use crate::database::Database;
use crate::session::Connector;
use freshet_engine::threads;

/// Clients that have yet to log in. Each has a minute to do so.
const MOST_STRANGERS: usize = 1024;

pub(super) async fn serve(listener: Listener, database: &Arc<Database>, tls: Option<Tls>) {
    let admit = |socket, permit| {
        let door = Door { connector: Connector(database.clone()), permit: Mutex::new(Some(permit)) };
        let tls = tls.clone();
        start_thread(socket, move |socket| freshet_protocol::serve(socket, Arc::new(door), tls));
    };
    listener.accept(MOST_STRANGERS, admit).await;
}

/// Tells each client why there is no database here, so that one with a list of hosts goes on to the next at once.
pub(super) async fn refuse(listener: &Listener, group: &Arc<Group>, tls: Option<Tls>) {
    let admit = |socket, permit| {
        let (lobby, tls) = (Arc::new(Lobby(group.clone())), tls.clone());
        start_thread(socket, move |socket| freshet_protocol::serve(socket, lobby, tls).map(|_| drop(permit)));
    };
    listener.accept(MOST_STRANGERS, admit).await;
}

struct Lobby(Arc<Group>);

impl freshet_protocol::Database for Lobby {
    type Session = <Connector as freshet_protocol::Database>::Session;

    fn credential(&self, _: &str) -> Credential {
        Credential::Trust
    }

    fn connect(&self, _: Startup) -> Result<Self::Session> {
        Err(match self.0.activity() {
            Some(activity) => error!(CANNOT_CONNECT_NOW, "the database system is starting up: {activity}"),
            None => error!(CANNOT_CONNECT_NOW, "this server is a witness, and has no database"),
        })
    }

    fn cancel(&self, _: i32, _: i32) {}
}

/// A client of HTTP or Kafka does not always have a session, so its connection is counted for as long as it lasts.
pub(super) async fn serve_others<F: Future<Output = ()>>(
    listener: Listener,
    database: Arc<Database>,
    serve: impl Fn(TcpStream) -> F + Clone + Send + 'static,
) {
    let admit = move |socket, permit| {
        let serve = serve.clone();
        start_thread(socket, move |socket| serve(socket).map(|()| drop(permit)));
    };
    listener.accept(database.config.max_connections + MOST_STRANGERS, admit).await;
}

fn start_thread<F: Future<Output = ()>>(socket: TcpStream, serve: impl FnOnce(TcpStream) -> F + Send + 'static) {
    // A socket wakes the runtime that it was made in, so it crosses to its own thread as a plain one.
    let socket = socket.into_std().map_err(|cause| error!(IO_ERROR, "could not hand over a socket: {cause}"));
    let started = socket.and_then(|socket| {
        threads::spawn("connection", move || async move {
            match TcpStream::from_std(socket) {
                Ok(socket) => {
                    let span = tracing::debug_span!("connection", peer = socket.peer_addr().ok().map(display));
                    serve(socket).instrument(span).await;
                }
                Err(error) => tracing::warn!(%error, "dropped a connection"),
            }
        })
    });
    if let Err(error) = started {
        tracing::warn!(%error, "dropped a connection");
    }
}

/// One client's way in, which holds its place among the strangers until it has a session.
struct Door {
    connector: Connector,
    permit: Mutex<Option<OwnedSemaphorePermit>>,
}

impl freshet_protocol::Database for Door {
    type Session = <Connector as freshet_protocol::Database>::Session;

    fn credential(&self, user: &str) -> Credential {
        self.connector.credential(user)
    }

    fn connect(&self, startup: Startup) -> Result<Self::Session> {
        self.connector.connect(startup).inspect(|_| *self.permit.lock() = None)
    }

    fn cancel(&self, pid: i32, secret: i32) {
        self.connector.cancel(pid, secret);
    }
}
