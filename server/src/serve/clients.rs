//! A thread for each SQL client. `--max-connections` bounds the threads that have a session; this file bounds the rest.

use std::sync::Arc;

use freshet_protocol::{Credential, Startup, Tls};
use freshet_types::{Result, error};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use super::listener::Listener;
use crate::database::Database;
use crate::session::Connector;
use crate::threads;

/// Clients that have yet to log in. Each has a minute to do so.
const MOST_STRANGERS: usize = 1024;

pub(super) async fn serve(listener: Listener, database: &Arc<Database>, tls: Option<Tls>) {
    let admit = |socket, permit| {
        let door = Door { connector: Connector(database.clone()), permit: Mutex::new(Some(permit)) };
        if let Err(error) = start_thread(socket, door, tls.clone()) {
            tracing::warn!(%error, "dropped a connection");
        }
    };
    listener.accept(MOST_STRANGERS, admit).await;
}

fn start_thread(socket: TcpStream, door: Door, tls: Option<Tls>) -> Result<()> {
    // A socket wakes the runtime that it was made in, so it crosses to its own thread as a plain one.
    let socket = socket.into_std().map_err(|cause| error!(IO_ERROR, "could not hand over a socket: {cause}"))?;
    threads::spawn("connection", move || async move {
        match TcpStream::from_std(socket) {
            Ok(socket) => {
                let span = tracing::debug_span!("connection", peer = socket.peer_addr().ok().map(display));
                freshet_protocol::serve(socket, Arc::new(door), tls).instrument(span).await;
            }
            Err(error) => tracing::warn!(%error, "dropped a connection"),
        }
    })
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
