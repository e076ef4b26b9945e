//! Reads a connection's requests, each as its bytes.

use std::collections::VecDeque;
use std::time::Duration;

use freshet_types::{Result, bail};
use futures::FutureExt;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};

use super::{MOST_STRANGER_BYTES, PATIENCE, lost};
use crate::database::Database;
use crate::held::Held;

/// The most requests, and bytes of them, that one connection reads ahead.
const MOST_AHEAD: (usize, usize) = (64, 8 << 20);

/// How long a request waits for those that have begun to come after it.
const LONGEST_WAIT: Duration = Duration::from_millis(20);

pub(super) struct Frames<'a, S> {
    pub socket: BufReader<S>,
    database: &'a Database,
    /// The bytes that all connections together may read ahead.
    room: &'a Semaphore,
    /// A failure waits its turn, behind the requests that came whole.
    ahead: VecDeque<(Result<Held>, SemaphorePermit<'a>)>,
    /// The request after those, if part of it has been read, and its length.
    partial: Option<(Held, usize)>,
}

impl<'a, S: AsyncRead + Unpin> Frames<'a, S> {
    pub fn new(socket: S, database: &'a Database, room: &'a Semaphore) -> Self {
        Self {
            socket: BufReader::with_capacity(MOST_STRANGER_BYTES, socket),
            database,
            room,
            ahead: VecDeque::new(),
            partial: None,
        }
    }

    /// Waits until a request has begun to come. It may be cancelled.
    pub async fn begun(&mut self) -> Result<()> {
        if self.ahead.is_empty() && self.partial.is_none() {
            self.socket.fill_buf().await.map(drop).map_err(lost)
        } else {
            Ok(())
        }
    }

    pub async fn next(&mut self, most_bytes: usize) -> Result<Held> {
        match self.ahead.pop_front() {
            Some((frame, _)) => frame,
            None => timeout(PATIENCE, self.receive(most_bytes)).await.map_err(lost)?,
        }
    }

    /// The requests that the client has sent without waiting for the last answer. `next` gives them afterwards.
    pub async fn pipelined(&mut self) -> impl Iterator<Item = &[u8]> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while self.partial.is_none()
            && self.ahead.len() < MOST_AHEAD.0
            && self.ahead.back().is_none_or(|last| last.0.is_ok())
        {
            let Some(Ok(&[a, b, c, d, ..])) = self.socket.fill_buf().now_or_never() else { break };
            let (length, held) = (u32::from_be_bytes([a, b, c, d]), self.ahead.iter().map(|own| own.1.num_permits()));
            let fits = held.sum::<usize>() + length as usize <= MOST_AHEAD.1;
            let Some(Ok(permit)) = fits.then(|| self.room.try_acquire_many(length)) else { break };
            let Ok(frame) = timeout_at(deadline, self.receive(MOST_AHEAD.1)).await else { break };
            self.ahead.push_back((frame, permit));
        }
        self.ahead.iter().map_while(|own| Some(own.0.as_ref().ok()?.as_ref()))
    }

    /// Memory is taken as the bytes come, and not for the length that is claimed. Once that is read, it may be cancelled.
    async fn receive(&mut self, most_bytes: usize) -> Result<Held> {
        let (frame, length) = match &mut self.partial {
            Some(partial) => partial,
            none => {
                let length = self.socket.read_u32().await.map_err(lost)? as usize;
                if length > most_bytes {
                    bail!(PROGRAM_LIMIT_EXCEEDED, "a request of {length} bytes is too long, or is not Kafka's");
                }
                none.insert((Held::expecting(length), length))
            }
        };
        while frame.as_ref().len() < *length {
            let bytes = self.socket.fill_buf().await.map_err(lost)?;
            let taken = bytes.len().min(*length - frame.as_ref().len());
            if taken == 0 {
                return Err(lost("it left in the middle of a request"));
            }
            frame.push(self.database, &bytes[..taken])?;
            self.socket.consume(taken);
        }
        Ok(self.partial.take().map(|whole| whole.0).unwrap_or_default())
    }
}
