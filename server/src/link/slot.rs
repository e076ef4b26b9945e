//! A subscription's replication slot, which keeps the upstream's WAL from the position that we have acknowledged.

use std::fmt;
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use freshet_types::{Result, SqlState, bail, error, time};

use super::conversation::malformed;
pub use super::conversation::{Conversation, Copied};
use super::publication::quoted;

/// How long a sender whose client has gone may take to give its slot up.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A place in the upstream's WAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    fn parse(text: &str) -> Result<Self> {
        let half = |half| u64::from_str_radix(half, 16).map_err(|_| malformed());
        let (high, low) = text.split_once('/').ok_or_else(malformed)?;
        Ok(Self(half(high)? << 32 | half(low)?))
    }

    /// Every transaction that has committed on the server ends at or before this.
    pub async fn current(session: &mut Conversation) -> Result<Self> {
        let query =
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
        let [end] = session.query_row(query).await?.ok_or_else(malformed)?;
        Self::parse(&end)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

/// Its name is made of letters, digits and underscores.
pub struct Slot(pub String);

impl Slot {
    /// The position that it has been acknowledged to, once nobody uses it. `None` if it is missing or has lost its WAL.
    pub async fn confirmed(&self, session: &mut Conversation) -> Result<Option<Lsn>> {
        let query = format!(
            "SELECT active, confirmed_flush_lsn, wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL
             FROM pg_replication_slots s WHERE slot_name = '{}'",
            self.0
        );
        let deadline = Instant::now() + RELEASE_TIMEOUT;
        while let Some([is_active, confirmed, is_lost]) = session.query_row(&query).await? {
            if is_active != "t" {
                return Ok(Lsn::parse(&confirmed).ok().filter(|_| is_lost != "t"));
            }
            if Instant::now() > deadline {
                bail!(OBJECT_IN_USE, "replication slot \"{}\" is in use by another connection", self.0);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(None)
    }

    /// Ends the connection that is using it, if any.
    pub async fn vacate(&self, session: &mut Conversation) -> Result<()> {
        let rows = format!("FROM pg_replication_slots WHERE slot_name = '{}' AND active", self.0);
        session.query(&format!("SELECT pg_terminate_backend(active_pid) {rows}")).await.map(drop)
    }

    /// Drops it if it exists, and whoever is using it.
    pub async fn remove(&self, session: &mut Conversation) -> Result<()> {
        let rows = format!("FROM pg_replication_slots WHERE slot_name = '{}'", self.0);
        self.vacate(session).await?;
        self.confirmed(session).await?;
        session.query(&format!("SELECT pg_drop_replication_slot(slot_name) {rows}")).await.map(drop)
    }

    pub async fn check_room(session: &mut Conversation) -> Result<()> {
        let query =
            "SELECT count(*), count(*) >= current_setting('max_replication_slots')::int FROM pg_replication_slots";
        let [used, is_full] = session.query_row(query).await?.ok_or_else(malformed)?;
        if is_full == "t" {
            let more = used.parse::<u32>().unwrap_or(0) + 10;
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the publisher has no free replication slot")
                .with_hint(format!(
                    "Drop one, or run this there and restart it: ALTER SYSTEM SET max_replication_slots = {more};"
                )));
        }
        Ok(())
    }
}

/// A connection to one of the upstream's WAL senders.
pub struct Sender {
    pub session: Conversation,
    /// Made with the upstream's data directory, and shared with its standbys.
    pub system: i64,
    /// Changes when a standby is promoted.
    pub timeline: i64,
    pub end: Lsn,
}

pub enum Sent {
    /// A message of pgoutput.
    Change(Bytes),
    /// Every transaction that committed before `reached` has been sent.
    Keepalive { reached: Lsn, wants_reply: bool },
}

impl Sender {
    /// `ordinary` is a session of the same user.
    pub async fn open(connection: &str, ordinary: &mut Conversation) -> Result<Self> {
        let mut session = match Conversation::open(connection, true).await {
            Err(error) if error.state == SqlState::INSUFFICIENT_PRIVILEGE => {
                let [user] = ordinary.query_row("SELECT quote_ident(current_user)").await?.ok_or_else(malformed)?;
                return Err(error.with_hint(format!("Run this on the publisher: ALTER ROLE {user} REPLICATION;")));
            }
            opened => opened?,
        };
        let [system, timeline, end] = session.query_row("IDENTIFY_SYSTEM").await?.ok_or_else(malformed)?;
        let number = |text: &str| text.parse::<u64>().map(|number| number as i64).map_err(|_| malformed());
        Ok(Self { session, system: number(&system)?, timeline: number(&timeline)?, end: Lsn::parse(&end)? })
    }

    /// Makes a slot, and opens a transaction that sees exactly the commits before the slot's position, which it gives.
    /// This waits for the transactions that are writing on the upstream.
    pub async fn snapshot(&mut self, slot: &Slot, is_temporary: bool) -> Result<Lsn> {
        self.session.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        let kind = if is_temporary { "TEMPORARY LOGICAL" } else { "LOGICAL" };
        let create = format!("CREATE_REPLICATION_SLOT {} {kind} pgoutput USE_SNAPSHOT", slot.0);
        let [_, position] = self.session.query_row(&create).await?.ok_or_else(malformed)?;
        Lsn::parse(&position)
    }

    /// Asks for the transactions that commit at `from` or later.
    pub async fn start(&mut self, slot: &Slot, publications: &[String], from: Lsn) -> Result<()> {
        // Replication commands know no backslash escapes.
        let names = publications.iter().map(|name| quoted(name)).collect::<Vec<_>>().join(",").replace('\'', "''");
        let start = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{names}')",
            slot.0
        );
        self.session.start_copy(&start).await
    }

    /// The next message, of those that have come.
    pub fn sent(&mut self) -> Result<Option<Sent>> {
        let mut data = match self.session.copied()? {
            Copied::Data(data) => data,
            Copied::NothingYet => return Ok(None),
            Copied::Done => bail!(CONNECTION_FAILURE, "the publisher has ended the stream"),
        };
        match data.try_get_u8() {
            Ok(b'w') if data.len() > 24 => {
                data.advance(24);
                Ok(Some(Sent::Change(data)))
            }
            Ok(b'k') if data.len() >= 17 => {
                let wants_reply = data[16] != 0;
                Ok(Some(Sent::Keepalive { reached: Lsn(data.get_u64()), wants_reply }))
            }
            _ => Err(malformed()),
        }
    }

    /// Lets the upstream forget all before `durable`. If `wants_reply`, it answers with a keepalive.
    pub async fn acknowledge(&mut self, durable: Lsn, wants_reply: bool) -> Result<()> {
        let mut status = vec![b'r'];
        for _written_flushed_applied in 0..3 {
            status.put_u64(durable.0);
        }
        status.put_i64(time::now() - POSTGRES_EPOCH);
        status.put_u8(wants_reply.into());
        self.session.send_data(&status).await
    }
}

/// 2000-01-01, from which the replication protocol counts microseconds.
pub const POSTGRES_EPOCH: freshet_types::Micros = 946_684_800_000_000;
