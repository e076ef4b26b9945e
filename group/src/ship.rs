//! The primary's end of the link to one standby.

use std::convert::Infallible;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use freshet_storage::Cargo;
use freshet_txn::Term;
use freshet_types::{Epoch, Error, Result, SqlState, bail, time};

use crate::charter::NodeId;
use crate::messages::{Beat, Greeting, Report, Request, Shipment};
use crate::node::{Attached, Node, TICK};
use freshet_peer::{Connection, Receiver, Sender, lost};

const PIECE_BYTES: u64 = 1 << 20;

/// How long a link waits after a failure that trying again at once would not mend, such as a full disk.
const REST: Duration = Duration::from_secs(2);

struct Link<'a> {
    node: &'a Node,
    attached: &'a Attached,
    term: Term,
    id: NodeId,
}

/// Ships the log to a standby, until the term ends or it has no seat.
pub async fn run(node: &Node, attached: &Attached, term: Term, id: NodeId) {
    let (link, mut last_error) = (Link { node, attached, term, id }, None);
    let is_wanted = || link.progress().is_ok() && link.name().is_some();
    while is_wanted() {
        // A peer that has vanished closes no connection.
        let vanished = async {
            while is_wanted() && node.state.lock().member.hears(id, node.now()) {
                tokio::time::sleep(TICK).await;
            }
        };
        let outcome = tokio::select! { biased; () = vanished => Ok(()), outcome = link.work() => outcome };
        node.update(|state, now| state.member.note_link(term, id, None, now));
        let error = outcome.err().filter(|error| error.state != SqlState::CONNECTION_FAILURE);
        if let Some(error) = error.as_ref().filter(|error| last_error.as_ref() != Some(*error)) {
            tracing::warn!(node = link.name(), %error, "could not ship the log");
        }
        tokio::time::sleep(if error.is_some() { REST } else { TICK / 2 }).await;
        last_error = error;
    }
}

impl Link<'_> {
    fn name(&self) -> Option<String> {
        self.node.state.lock().member.charter()?.name_of(self.id).map(str::to_owned)
    }

    /// The last epoch that is committed, and the last that there is.
    fn progress(&self) -> Result<(Epoch, Epoch)> {
        self.node.state.lock().member.progress(self.term).ok_or_else(|| lost("the term has ended"))
    }

    async fn work(&self) -> Result<()> {
        let address =
            self.name().and_then(|name| self.node.peers().remove(&name)).ok_or_else(|| lost("it has no seat"))?;
        let mut connection = self.node.options.credentials.dial(&address).await?;
        let greeting = {
            let (state, term) = (self.node.state.lock(), self.term);
            let (committed, last) = state.member.progress(term).ok_or_else(|| lost("the term has ended"))?;
            Greeting {
                term,
                committed,
                last,
                is_in_sync: state.member.charter().is_some_and(|own| own.in_sync.contains(&self.id)),
            }
        };
        let has = match connection.ask(&Request::Follow(self.id, greeting)).await? {
            Report::Has(has) if has > self.progress()?.1 => {
                bail!(
                    DATA_CORRUPTED,
                    "the standby has epochs that the primary lacks: is the primary's directory an old copy?"
                )
            }
            Report::Has(has) if has == self.progress()?.1 || self.node.state.lock().tail.get(has.next()).is_some() => {
                has
            }
            _ => return self.send_copy(connection).await,
        };
        self.note(has);
        let Connection { mut receiver, mut sender } = connection;
        tokio::try_join!(self.send_log(&mut sender, has), self.read_reports(&mut receiver)).map(drop)
    }

    fn note(&self, has: Epoch) {
        self.node.update(|state, now| {
            state.member.note_link(self.term, self.id, Some(has), now);
            state.needs.insert(self.id, (has, state.tail.get(has.next()).map_or_else(time::now, |lacked| lacked.time)));
        });
    }

    async fn read_reports(&self, receiver: &mut Receiver) -> Result<Infallible> {
        loop {
            match receiver.receive().await?.0 {
                Report::Has(has) => self.note(has),
                Report::NeedsCopy => return Err(lost("it needs a copy")),
            }
        }
    }

    async fn send_log(&self, sender: &mut Sender, mut sent: Epoch) -> Result<Infallible> {
        let (mut news, mut told, mut audited) = (self.node.news.subscribe(), None, Epoch::default());
        let mut next_beat = Instant::now();
        loop {
            news.mark_unchanged();
            let clock = (Instant::now() >= next_beat).then(|| self.attached.sequencer.clock());
            let (committed, last) = self.progress()?;
            if sent < last {
                let entry = self
                    .node
                    .state
                    .lock()
                    .tail
                    .get(sent.next())
                    .cloned()
                    .ok_or_else(|| lost("it is too far behind"))?;
                let bytes = entry.bytes()?;
                if !entry.pins.is_empty() {
                    self.send_files(sender, &self.attached.sequencer.storage.cargo_of(&bytes)?).await?;
                }
                sender.put(&Shipment::Record { epoch: entry.epoch, term: entry.term, committed }, &bytes).await?;
                (sent, told) = (entry.epoch, Some(committed));
            } else if told.replace(committed) != Some(committed) {
                sender.put(&Shipment::Committed(committed), &[]).await?;
            }
            if let Some((time, holds)) = clock {
                let (floor, digests) = {
                    let state = self.node.state.lock();
                    (state.floor, Vec::from_iter(state.digests.iter().filter(|own| own.epoch > audited).cloned()))
                };
                (audited, next_beat) = (digests.last().map_or(audited, |last| last.epoch), Instant::now() + TICK / 2);
                sender.put(&Shipment::Beat(Beat { time, holds, committed, floor, digests }), &[]).await?;
            }
            if sent == last {
                sender.flush().await?;
                tokio::time::timeout_at(next_beat.into(), news.changed()).await.ok();
            }
        }
    }

    async fn send_files(&self, sender: &mut Sender, cargo: &Cargo) -> Result<()> {
        let mut piece = Vec::new();
        for item in &cargo.items {
            let unreadable = |cause| Error::io("read file", &item.path, &cause);
            let (file, size) =
                (std::fs::File::open(&item.path).map_err(unreadable)?, item.bytes.end - item.bytes.start);
            // An empty file is one empty piece.
            for done in (0..size.max(1)).step_by(PIECE_BYTES as usize) {
                piece.resize(PIECE_BYTES.min(size - done) as usize, 0);
                file.read_exact_at(&mut piece, item.bytes.start + done).map_err(unreadable)?;
                sender.put(&Shipment::Piece(item.name.clone(), item.start + done), &piece).await?;
                self.node.state.lock().member.note_progress(self.term, self.id, self.node.now());
            }
        }
        Ok(())
    }

    /// The standby opens the copy, and then takes the records since on another link.
    async fn send_copy(&self, mut connection: Connection) -> Result<()> {
        let from = self.attached.sequencer.world().epoch;
        self.node.state.lock().needs.insert(self.id, (from, time::now()));
        self.attached.engine.checkpoint().await?;
        let cargo = self.attached.sequencer.storage.checkpoint_cargo()?;
        let bytes = cargo.items.iter().map(|item| item.bytes.end - item.bytes.start).sum();
        tracing::info!(node = self.name(), bytes, "sending a copy of the database");
        let sent = async {
            connection.sender.put(&Shipment::CopyBegins(bytes), &[]).await?;
            self.send_files(&mut connection.sender, &cargo).await?;
            connection.ask::<Report>(&Shipment::CopyEnds(cargo.epoch)).await
        };
        // Each try costs a checkpoint.
        sent.await.map(drop).map_err(|cause| Error::new(SqlState::IO_ERROR, format!("the copy was not taken: {cause}")))
    }
}
