//! Keeps a password from a server that asks for it in clear, or as an MD5 hash.
//!
//! tokio-postgres answers whatever request comes. So the server's messages are watched until it says that the login is
//! over, and such a request becomes an error before the client sees it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsStream};

/// A message's tag and length, and in a request for authentication, its kind.
const HEAD_BYTES: usize = 9;

pub(super) struct Guarded<S> {
    inner: S,
    /// What has come of the current message, up to [`HEAD_BYTES`]. `None` once the login is over.
    head: Option<Vec<u8>>,
    seen: usize,
    /// Of the TLS connection, if this is one.
    binding: Option<Vec<u8>>,
}

impl<S> Guarded<S> {
    pub fn binding(&self) -> Option<Vec<u8>> {
        self.binding.clone()
    }

    pub fn new(inner: S, binding: Option<Vec<u8>>) -> Self {
        Self { inner, binding, head: Some(Vec::new()), seen: 0 }
    }

    fn watch(&mut self, bytes: &[u8]) -> io::Result<()> {
        for &byte in bytes {
            let Some(head) = &mut self.head else { break };
            self.seen += 1;
            if head.len() < HEAD_BYTES {
                head.push(byte);
            }
            match head[..] {
                [b'R', _, _, _, _, 0, 0, 0, 0] => self.head = None,
                [b'R', _, _, _, _, 0, 0, 0, 3 | 5] => {
                    return Err(io::Error::other(
                        "it asks for the password in clear or as MD5, and only SCRAM is safe",
                    ));
                }
                [_, a, b, c, d, ..] if self.seen > u32::from_be_bytes([a, b, c, d]) as usize => {
                    head.clear();
                    self.seen = 0;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Guarded<S> {
    fn poll_read(mut self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.inner).poll_read(task, buffer))?;
        let verdict = self.watch(&buffer.filled()[before..]);
        Poll::Ready(verdict.inspect_err(|_| buffer.set_filled(before)))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Guarded<S> {
    fn poll_write(mut self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.inner).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.inner).poll_shutdown(task)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> TlsStream for Guarded<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.binding.clone().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}
