//! The socket and its two buffers.
//!
//! Every wait here races the session's interrupt, and may be dropped without losing a byte. Whatever breaks the
//! connection raises the interrupt as fatal, so that the layers above have one way to learn that they must stop.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use freshet_types::{Error, Interrupt, Notices, Result, bail, error};
use pgwire::messages::response::SslResponse;
use pgwire::tokio::TlsAcceptor;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use crate::backend::Output;
use crate::frontend::Frame;

/// The longest message before the client is authenticated, and after.
const MAX_STARTUP_BYTES: usize = 10_000;
const MAX_MESSAGE_BYTES: usize = 256 << 20;

const READ_BYTES: usize = 128 << 10;

/// How far the socket is read ahead, while a statement runs, in order to see its end.
const READ_AHEAD_BYTES: usize = 1 << 20;

/// A client may send its last statements and close its side at once. They get this long to finish.
const CLOSE_GRACE: Duration = Duration::from_millis(100);

/// How long a last message may take to leave.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub(crate) struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    pub out: Output,
    pub interrupt: Arc<Interrupt>,
    notices: Notices,
    max_message_bytes: usize,
    /// When the client's side was found closed.
    closed_at: Option<Instant>,
}

impl Wire {
    pub fn new(socket: impl Socket + 'static) -> Self {
        Self {
            socket: Box::new(socket),
            input: BytesMut::new(),
            out: Output::default(),
            interrupt: Arc::default(),
            notices: Notices::default(),
            max_message_bytes: MAX_STARTUP_BYTES,
            closed_at: None,
        }
    }

    /// The client is authenticated, and has a session with these.
    pub fn admit(&mut self, interrupt: Arc<Interrupt>, notices: Notices) {
        (self.interrupt, self.notices) = (interrupt, notices);
        self.max_message_bytes = MAX_MESSAGE_BYTES;
    }

    pub async fn start_tls(&mut self, acceptor: &TlsAcceptor) -> Result<()> {
        // Bytes that came before the handshake could be anyone's, and must not pass for encrypted ones.
        if !self.input.is_empty() {
            bail!(PROTOCOL_VIOLATION, "received unencrypted data after SSL request");
        }
        self.out.send(SslResponse::Accept);
        self.flush().await?;
        let plain = std::mem::replace(&mut self.socket, Box::new(tokio::io::empty()));
        let accepted = acceptor.accept(plain).await;
        let refused = |cause| error!(PROTOCOL_VIOLATION, "could not accept SSL connection: {cause}");
        self.socket = Box::new(accepted.map_err(refused)?);
        Ok(())
    }

    /// Makes `error` the end of the connection.
    pub fn terminate(&self, error: Error) -> Error {
        self.interrupt.terminate(error.clone());
        error
    }

    /// Reads more. The buffer grows with the bytes that arrive, never with the length that a message claims.
    async fn fill(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        tokio::select! {
            biased;
            read = self.socket.read_buf(&mut self.input) => match read {
                Ok(1..) => Ok(()),
                _ => Err(self.terminate(connection_lost())),
            },
            reason = self.interrupt.raised() => Err(reason),
        }
    }

    /// A packet of the start-up phase, which has no tag. It starts with its length, and has at least 8 bytes.
    pub async fn receive_packet(&mut self) -> Result<BytesMut> {
        loop {
            if let Some(length) = self.input.first_chunk().map(|bytes| u32::from_be_bytes(*bytes) as usize) {
                if !(8..=MAX_STARTUP_BYTES).contains(&length) {
                    bail!(PROTOCOL_VIOLATION, "invalid length of startup packet");
                }
                if self.input.len() >= length {
                    return Ok(self.input.split_to(length));
                }
            }
            self.fill().await?;
        }
    }

    /// Takes what has come of a COPY message, and leaves the rest as another. Where those are cut means nothing.
    fn start_of_copy_data(&mut self, length: usize) -> Frame {
        self.input.advance(5);
        let body = self.input.split();
        self.input.put_u8(b'd');
        self.input.put_u32((length - body.len()) as u32);
        Frame { tag: b'd', body }
    }

    pub fn has_input(&self) -> bool {
        !self.input.is_empty()
    }

    /// The next message, if all of it has been read already.
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        let Some(&[tag, ref length @ ..]) = self.input.first_chunk::<5>() else { return Ok(None) };
        if !b"QPBDECHSXFdcfp".contains(&tag) {
            return Err(self.terminate(invalid_tag(tag)));
        }
        let Ok(length @ 4..) = usize::try_from(i32::from_be_bytes(*length)) else {
            return Err(self.terminate(error!(PROTOCOL_VIOLATION, "invalid message length")));
        };
        let limit = self.max_message_bytes;
        if length > limit {
            let error = error!(PROGRAM_LIMIT_EXCEEDED, "message of {length} bytes exceeds the limit of {limit} bytes");
            return Err(self.terminate(error));
        }
        if self.input.len() <= length {
            return Ok((tag == b'd' && self.input.len() >= READ_BYTES / 2).then(|| self.start_of_copy_data(length)));
        }
        self.input.advance(5);
        let body = self.input.split_to(length - 4);
        if length > READ_AHEAD_BYTES {
            // Lets the large allocation go with the message.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some(Frame { tag, body }))
    }

    /// The next message. Before it waits, it sends what the client may be waiting for.
    pub async fn receive(&mut self) -> Result<Frame> {
        loop {
            self.interrupt.check()?;
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            self.flush().await?;
            self.fill().await?;
        }
    }

    /// As [`receive`](Self::receive), between statements: a cancellation has nothing to cancel, and errors are fatal.
    pub async fn receive_idle(&mut self) -> Result<Frame> {
        loop {
            match self.receive().await {
                Err(_) if !self.interrupt.is_fatal() => self.interrupt.clear(),
                outcome => return outcome,
            }
        }
    }

    pub async fn flush(&mut self) -> Result<()> {
        tokio::select! {
            biased;
            written = write(&mut self.socket, &mut self.out) => written.map_err(|_| self.terminate(connection_lost())),
            reason = self.interrupt.raised() => Err(reason),
        }
    }

    /// As [`flush`](Self::flush), between statements.
    pub async fn flush_idle(&mut self) -> Result<()> {
        loop {
            match self.flush().await {
                Err(_) if !self.interrupt.is_fatal() => self.interrupt.clear(),
                outcome => return outcome,
            }
        }
    }

    /// Runs `work` to its end. Meanwhile it sends urgent notices, and raises the interrupt if the client leaves.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> T {
        let (mut work, notices) = (pin!(work), self.notices.clone());
        loop {
            let until_urgent = poll_fn(|context| match work.as_mut().poll(context) {
                Poll::Pending if notices.is_urgent() => Poll::Ready(None),
                poll => poll.map(Some),
            });
            tokio::select! {
                biased;
                outcome = until_urgent => if let Some(outcome) = outcome { return outcome },
                () = self.departure() => break,
            }
            self.out.notices(&notices);
            // Whatever ends this has raised the interrupt, which ends the work.
            self.flush().await.ok();
        }
        self.interrupt.terminate(connection_lost());
        work.await
    }

    async fn departure(&mut self) {
        loop {
            if let Some(closed_at) = self.closed_at {
                return sleep_until(closed_at + CLOSE_GRACE).await;
            }
            if self.input.len() >= READ_AHEAD_BYTES {
                return std::future::pending().await;
            }
            if !matches!(self.socket.read_buf(&mut self.input).await, Ok(1..)) {
                self.closed_at = Some(Instant::now());
            }
        }
    }

    /// Sends what is left, then `reason` as FATAL, if the client takes them soon.
    pub async fn close(mut self, reason: Option<&Error>) {
        if let Some(reason) = reason {
            self.out.fatal(reason);
        }
        let farewell = async {
            write(&mut self.socket, &mut self.out).await?;
            self.socket.shutdown().await?;
            // Closing over unread bytes resets the connection, which could destroy the error on its way.
            while reason.is_some() && timeout(CLOSE_GRACE, self.socket.read_buf(&mut self.input)).await?? > 0 {
                self.input.clear();
            }
            std::io::Result::Ok(())
        };
        if !matches!(timeout(LINGER, farewell).await, Ok(Ok(()))) {
            tracing::trace!("the client did not see the connection close");
        }
    }
}

async fn write(socket: &mut Box<dyn Socket>, out: &mut Output) -> std::io::Result<()> {
    while !out.unsent().is_empty() {
        match socket.write(out.unsent()).await? {
            0 => return Err(std::io::ErrorKind::WriteZero.into()),
            count => out.advance(count),
        }
    }
    socket.flush().await
}

fn connection_lost() -> Error {
    error!(CONNECTION_FAILURE, "connection to client lost")
}

pub(crate) fn invalid_tag(tag: u8) -> Error {
    error!(PROTOCOL_VIOLATION, "invalid frontend message type {tag}")
}
