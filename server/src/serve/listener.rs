//! A listening port that hands out a bounded number of sockets at a time. The rest wait in the kernel's queue, where
//! they cost the server nothing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Result, error};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Room for a fleet of connection pools that all come back after a restart.
const BACKLOG: u32 = 4096;
/// A failure to accept means that descriptors or memory have run out, which trying again at once would not mend.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

pub(super) struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Listener {
    /// `flag` is the one that chose the port.
    pub fn bind(host: IpAddr, port: u16, flag: &str) -> Result<Self> {
        let address = SocketAddr::new(host, port);
        Self::listen(address).map_err(|cause| {
            let error = error!(IO_ERROR, "could not listen on {address}: {cause}");
            match cause.kind() {
                io::ErrorKind::AddrInUse => error.with_hint(format!("Stop what uses that port, or change {flag}.")),
                _ => error,
            }
        })
    }

    fn listen(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self { address: socket.local_addr()?, socket: socket.listen(BACKLOG)? })
    }

    /// Calls `admit` for each client, for ever, while fewer than `most` of the permits are held.
    pub async fn accept(&self, most: usize, mut admit: impl FnMut(TcpStream, OwnedSemaphorePermit)) {
        let permits = Arc::new(Semaphore::new(most));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match self.socket.accept().await {
                Ok((socket, _)) => admit(socket, permit),
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(cause) => {
                    tracing::warn!(address = %self.address, %cause, "could not accept a connection");
                    tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                }
            }
        }
    }
}
