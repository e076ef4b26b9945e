//! The port at which peers connect. Each connection has a thread.

use std::sync::Arc;
use std::time::Duration;

use freshet_engine::threads::spawn;
use freshet_types::{Error, Result, SqlState};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::consensus::Consensus;
use crate::intake;
use crate::messages::Request;
use crate::node::{Node, TICK};
use freshet_peer::lost;

/// Connections that have yet to prove the secret.
const MOST_STRANGERS: usize = 64;

/// A peer that has asked nothing for this long connects again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn accept(listener: std::net::TcpListener, node: &Arc<Node>, consensus: &Consensus) -> Error {
    let listener = match listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) {
        Ok(listener) => listener,
        Err(cause) => return lost(cause),
    };
    let strangers = Arc::new(Semaphore::new(MOST_STRANGERS));
    while let Ok(permit) = strangers.clone().acquire_owned().await {
        let (node, consensus) = (node.clone(), consensus.clone());
        let started =
            listener.accept().await.and_then(|(socket, _)| socket.into_std()).map_err(lost).and_then(|socket| {
                spawn("peer", move || async move {
                    match serve(socket, &node, &consensus, permit).await {
                        // Whoever dials logs a refusal, and would have it repeated here at every try.
                        Err(error)
                            if error.state.as_str().starts_with("08")
                                || error.state == SqlState::INVALID_AUTHORIZATION =>
                        {
                            tracing::debug!(%error, "a peer's connection has ended");
                        }
                        Err(error) => tracing::error!(%error, "could not answer a peer"),
                        Ok(()) => {}
                    }
                })
            });
        if started.is_err() {
            tokio::time::sleep(TICK).await;
        }
    }
    Error::internal("a semaphore has been closed")
}

async fn serve(
    socket: std::net::TcpStream,
    node: &Node,
    consensus: &Consensus,
    permit: OwnedSemaphorePermit,
) -> Result<()> {
    let mut connection = node.options.credentials.admit(TcpStream::from_std(socket).map_err(lost)?).await?;
    drop(permit);
    loop {
        match tokio::time::timeout(IDLE_TIMEOUT, connection.receiver.receive()).await.map_err(lost)??.0 {
            Request::Ping => connection.sender.send(&node.status()).await?,
            Request::Raft(to, request) if to == node.id => consensus.answer(*request, &mut connection.sender).await?,
            Request::Follow(to, greeting) if to == node.id && node.may_follow() => {
                node.note_trouble(intake::run(node, connection, greeting).await);
                return Ok(());
            }
            _ => return Err(lost("the request is for another directory")),
        }
    }
}
