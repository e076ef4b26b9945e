//! The life of a connection: its loop over messages, and what follows an error.
//!
//! Each Query and each Sync is answered by exactly one ReadyForQuery, whatever fails or panics on the way.

use std::any::Any;
use std::os::fd::AsFd;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use freshet_types::{Error, Notices, Result, SqlState, error};
use futures::FutureExt;
use pgwire::messages::extendedquery;
use tokio::net::{TcpSocket, TcpStream};

use crate::driver::Driver;
use crate::frontend::{Frame, decode};
use crate::portal::Portals;
use crate::session::{Database, Session, TransactionStatus};
use crate::vigil::Vigil;
use crate::wire::{Wire, invalid_tag};
use crate::{Tls, startup};

const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(60);

/// Serves one client until it leaves or its session is terminated. It expects a thread to itself.
pub async fn serve<D: Database>(socket: TcpStream, database: Arc<D>, tls: Option<Tls>) {
    let Ok(address) = tune(&socket).and_then(|()| socket.peer_addr()) else { return };
    let peer = crate::Peer { address, socket: std::os::fd::AsRawFd::as_raw_fd(&socket) };
    let mut wire = Wire::new(socket);
    let admit = async {
        let greeting = startup::greet(&mut wire, &*database, tls.as_ref(), peer);
        let too_slow = |_| error!(QUERY_CANCELED, "canceling authentication due to timeout");
        let startup = tokio::time::timeout(AUTHENTICATION_TIMEOUT, greeting).await.map_err(too_slow)??;
        startup.map(|startup| Ok((Driver::of(&startup), database.connect(startup)?))).transpose()
    };
    match without_panic(admit).await {
        Ok(Some((driver, session))) => Connection::new(wire, session, driver).run().await,
        Ok(None) => wire.close(None).await,
        Err(error) => {
            if error.state == SqlState::CONNECTION_FAILURE {
                return;
            }
            tracing::info!(peer = %address, %error, "refused a connection");
            wire.close(Some(&error)).await;
        }
    }
}

fn tune(socket: &TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    // Without keepalives, a quiet push query would never learn that its client's machine has gone.
    TcpSocket::from_std_stream(socket.as_fd().try_clone_to_owned()?.into()).set_keepalive(true)
}

pub(crate) struct Connection<S: Session> {
    pub wire: Wire,
    pub portals: Portals<S::Prepared>,
    pub session: S,
    pub notices: Notices,
    pub driver: Driver,
    vigil: Vigil,
    is_busy: bool,
    /// An extended-query message failed, so all up to the next Sync are passed over.
    is_skipping: bool,
}

impl<S: Session> Connection<S> {
    pub fn new(mut wire: Wire, session: S, driver: Driver) -> Self {
        wire.admit(session.interrupt(), session.notices());
        Self {
            wire,
            portals: Portals::new(),
            notices: session.notices(),
            session,
            driver,
            vigil: Vigil::default(),
            is_busy: false,
            is_skipping: false,
        }
    }

    pub async fn run(mut self) {
        let reason = without_panic(self.converse()).await.err();
        // The session goes first: its locks must not wait for a client that does not read.
        let Self { wire, portals, session, .. } = self;
        drop((portals, session));
        wire.close(reason.as_ref()).await;
    }

    /// Returns when the client says goodbye, or with the fatal error.
    async fn converse(&mut self) -> Result<()> {
        self.report_parameters();
        self.wire.out.backend_key(self.session.key());
        self.ready();
        loop {
            let message = self.next_message().await?;
            match message.tag {
                b'X' => return Ok(()),
                b'S' => self.is_skipping = false,
                // The rest of a COPY that has failed.
                b'd' | b'c' | b'f' => continue,
                _ if self.is_skipping => continue,
                _ => {}
            }
            let (ends_exchange, is_flush) = (matches!(message.tag, b'Q' | b'S' | b'F'), message.tag == b'H');
            let outcome = without_panic(self.dispatch(message)).await;
            self.set_busy(false);
            if let Err(error) = outcome {
                if self.wire.interrupt.is_fatal() {
                    return self.wire.interrupt.check();
                }
                self.fail(&error);
                self.is_skipping = !ends_exchange;
            }
            if ends_exchange {
                self.ready();
            }
            if ends_exchange || self.is_skipping || is_flush || self.wire.out.is_full() {
                self.wire.flush_idle().await?;
            }
        }
    }

    /// Meanwhile it passes notifications on, unless a transaction block is open.
    async fn next_message(&mut self) -> Result<Frame> {
        let Some(mailbox) = self.session.mailbox().filter(|_| self.session.status() == TransactionStatus::Idle) else {
            return match self.wire.has_input() {
                true => self.wire.receive_idle().await,
                false => self.vigil.wait_for(self.wire.receive_idle()).await,
            };
        };
        loop {
            tokio::select! {
                biased;
                message = self.wire.receive_idle() => return message,
                () = mailbox.arrival() => {}
            }
            self.wire.out.notifications(&mailbox);
            self.wire.flush_idle().await?;
        }
    }

    async fn dispatch(&mut self, Frame { tag, body }: Frame) -> Result<()> {
        match tag {
            b'Q' => self.query(decode(body)?).await,
            b'P' => self.parse(decode(body)?),
            b'B' => self.bind(decode(body)?),
            b'D' => self.describe(decode(body)?),
            b'E' => self.execute(decode(body)?).await,
            b'C' => self.close(decode(body)?),
            b'H' => decode::<extendedquery::Flush>(body).map(|_| ()),
            b'S' => {
                decode::<extendedquery::Sync>(body)?;
                self.finish().await
            }
            b'F' => Err(Error::unsupported("the fast-path function call")),
            tag => Err(self.wire.terminate(invalid_tag(tag))),
        }
    }

    pub fn set_busy(&mut self, is_busy: bool) {
        if self.is_busy != is_busy {
            self.is_busy = is_busy;
            self.wire.interrupt.clear();
            self.session.set_busy(is_busy);
        }
    }

    /// Commits the implicit transaction, if there is one.
    pub async fn finish(&mut self) -> Result<()> {
        self.wire.attend(self.session.finish()).await?;
        self.sweep_after_exchange(true);
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        if error.state == SqlState::INTERNAL_ERROR {
            tracing::error!(%error, "a statement failed");
        }
        self.session.fail(error);
        self.sweep_after_exchange(false);
        self.wire.out.notices(&self.notices);
        self.wire.out.error(error);
    }

    /// A portal that was bound but never run started no transaction in the session, yet it too ends here.
    fn sweep_after_exchange(&mut self, has_committed: bool) {
        let is_in_block = self.session.status() != TransactionStatus::Idle;
        self.portals.sweep(is_in_block.then(|| self.session.transaction_number()), has_committed);
    }

    pub fn complete(&mut self, tag: &str) {
        self.wire.out.notices(&self.notices);
        self.wire.out.command_complete(tag);
    }

    fn report_parameters(&mut self) {
        for (name, value) in self.session.changed_parameters() {
            self.wire.out.parameter_status(&name, &value);
        }
    }

    fn ready(&mut self) {
        self.wire.out.notices(&self.notices);
        self.report_parameters();
        if let Some(mailbox) = self.session.mailbox().filter(|_| self.session.status() == TransactionStatus::Idle) {
            self.wire.out.notifications(&mailbox);
        }
        self.wire.out.ready(self.session.status());
    }
}

/// Turns a panic into XX000, so that a bug fails one statement and the client hears of it.
async fn without_panic<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let explain = |panic: Box<dyn Any + Send>| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::internal(text.unwrap_or("a panic")))
    };
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(explain)
}
