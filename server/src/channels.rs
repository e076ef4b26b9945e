//! LISTEN and NOTIFY. What a transaction asks for is kept until it commits.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use freshet_protocol::{Mailbox, Notification};
use freshet_types::text::NAME_BYTES;
use freshet_types::{Result, bail, error};
use parking_lot::Mutex;

const MAX_PAYLOAD_BYTES: usize = 7999;

/// Of what one transaction notifies, and of what waits for one listener.
const MOST_BYTES: usize = 64 << 20;

/// What a notification takes besides its texts, about.
const OVERHEAD_BYTES: usize = 100;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Signal {
    Listen(String),
    /// `None` is every channel.
    Unlisten(Option<String>),
    Notify {
        channel: String,
        payload: String,
    },
}

impl Signal {
    pub fn notify(channel: &str, payload: &str) -> Result<Self> {
        match (channel.len(), payload.len()) {
            (0, _) => bail!(INVALID_PARAMETER_VALUE, "channel name cannot be empty"),
            (length, _) if length > NAME_BYTES => bail!(INVALID_PARAMETER_VALUE, "channel name too long"),
            (_, length) if length > MAX_PAYLOAD_BYTES => bail!(INVALID_PARAMETER_VALUE, "payload string too long"),
            _ => Ok(Self::Notify { channel: channel.to_owned(), payload: payload.to_owned() }),
        }
    }

    fn bytes(&self) -> usize {
        OVERHEAD_BYTES + if let Self::Notify { payload, .. } = self { payload.len() } else { 0 }
    }
}

/// One session's.
#[derive(Default)]
pub struct Channels {
    /// Each with the size of all up to it.
    pending: Mutex<Vec<(Signal, usize)>>,
    heard: Mutex<BTreeSet<String>>,
    /// Made by the first LISTEN.
    mailbox: OnceLock<Arc<Mailbox>>,
}

impl Channels {
    pub fn add(&self, signal: Signal) -> Result<()> {
        let mut pending = self.pending.lock();
        let bytes = pending.last().map_or(0, |last| last.1) + signal.bytes();
        if bytes > MOST_BYTES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "too many notifications in one transaction");
        }
        pending.push((signal, bytes));
        Ok(())
    }

    pub fn pending(&self) -> usize {
        self.pending.lock().len()
    }

    pub fn keep_first(&self, count: usize) {
        self.pending.lock().truncate(count);
    }

    pub fn mailbox(&self) -> Option<Arc<Mailbox>> {
        self.mailbox.get().cloned()
    }

    /// Carries out the LISTENs and UNLISTENs, and gives what is to be sent, without repeats.
    pub fn commit(&self, pid: i32) -> Vec<Arc<Notification>> {
        let (mut sent, mut seen) = (Vec::new(), HashSet::new());
        for (signal, _) in std::mem::take(&mut *self.pending.lock()) {
            match signal {
                Signal::Listen(channel) => {
                    self.mailbox.get_or_init(Arc::default);
                    self.heard.lock().insert(channel);
                }
                Signal::Unlisten(channel) => {
                    self.heard.lock().retain(|own| channel.as_ref().is_some_and(|named| named != own))
                }
                Signal::Notify { .. } if !seen.insert(signal.clone()) => {}
                Signal::Notify { channel, payload } => sent.push(Arc::new(Notification { pid, channel, payload })),
            }
        }
        sent
    }

    /// Fails if its client has left too much unread.
    pub fn hear(&self, notifications: &[Arc<Notification>]) -> Result<()> {
        let (Some(mailbox), heard) = (self.mailbox.get(), self.heard.lock()) else { return Ok(()) };
        let wanted = notifications.iter().filter(|own| heard.contains(&own.channel));
        let sizes = wanted.map(|own| mailbox.post(own.clone(), OVERHEAD_BYTES + own.payload.len()));
        match sizes.max() {
            Some(bytes) if bytes > 2 * MOST_BYTES => {
                Err(error!(PROGRAM_LIMIT_EXCEEDED, "terminating connection because too many notifications wait for it"))
            }
            _ => Ok(()),
        }
    }
}
