//! The server's connections to the workers of one stream. After any error a team is of no more use.

use std::cell::RefCell;
use std::ops::RangeBounds;
use std::path::Path;

use freshet_catalog::documents;
use freshet_dataflow::spread::{Books, Destination, Parcel, SHARDS, Standing};
use freshet_peer::{Connection, Credentials, Receiver, Sender, lost};
use freshet_types::{Error, Oid, Result, SqlState, enums};
use futures::future::try_join_all;

use crate::changes::{self, Piece, Pieces};
use crate::messages::{Assignment, BEAT, Opening, Order, Placement, Purpose, Reply, Ticket, hear};
use crate::sharing::{Scales, share_out};

/// What every session of a stream is opened with.
pub struct Job {
    pub opening: Opening,
    pub plan: std::sync::Arc<str>,
}

/// Each list has an entry for each worker.
#[derive(Default)]
pub struct Team {
    pub placement: Placement,
    senders: Vec<Sender>,
    receivers: Vec<Receiver>,
    /// Each shard's worker.
    owners: Vec<usize>,
    scales: Scales,
    /// Other owners, who would share the load much more evenly.
    pub better_owners: Option<Vec<usize>>,
    /// How much of the journal the workers have had.
    sent: u32,
    /// Whether they have claimed the changes that the coming step has noted in the journal.
    has_claimed: bool,
    /// The edition of the enums' labels that they have.
    labels: u64,
}

/// Whatever the cause, the work can be tried again.
fn away(address: &str, cause: &Error) -> Error {
    lost(format_args!("worker {address}: {cause}"))
}

/// What a worker may send before it is done.
enum Part {
    Parcel(Parcel),
    Piece(Piece),
}

fn out_of_turn() -> Error {
    Error::internal("a worker's reply is out of turn")
}

struct Mouth<'a> {
    senders: &'a mut [Sender],
    addresses: &'a [String],
}

impl Mouth<'_> {
    async fn tell(&mut self, worker: usize, order: &Order, body: &[u8]) -> Result<()> {
        self.senders[worker].put(order, body).await.map_err(|cause| away(&self.addresses[worker], &cause))
    }

    async fn flush(&mut self) -> Result<()> {
        for (sender, address) in self.senders.iter_mut().zip(self.addresses) {
            sender.flush().await.map_err(|cause| away(address, &cause))?;
        }
        Ok(())
    }

    async fn tell_all(&mut self, order: &Order, body: &[u8]) -> Result<()> {
        for worker in 0..self.senders.len() {
            self.tell(worker, order, body).await?;
        }
        self.flush().await
    }
}

impl Team {
    /// Gives orders while it listens to `workers`, until each is done. Gives what came with that.
    async fn round(
        &mut self,
        workers: impl RangeBounds<usize>,
        speak: impl AsyncFnOnce(&mut Mouth<'_>) -> Result<()>,
        take_part: impl FnMut(Part) -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        let (addresses, take_part) = (&self.placement.workers, RefCell::new(take_part));
        let listen = async |(receiver, address): (&mut Receiver, &String)| loop {
            match hear(receiver).await.map_err(|cause| away(address, &cause))? {
                (Reply::Beat, _) => {}
                (Reply::Parcel, body) => take_part.borrow_mut()(Part::Parcel(Parcel::from_bytes(body)?))?,
                (Reply::Piece(label), bytes) => take_part.borrow_mut()(Part::Piece(Piece { label, bytes }))?,
                (Reply::Done, body) => return Ok(body),
                (Reply::Failed(error), _) => {
                    let passing = [SqlState::DISK_FULL, SqlState::IO_ERROR, SqlState::DATA_CORRUPTED];
                    let is_its_own = passing.contains(&error.state) || error.state == SqlState::CONNECTION_FAILURE;
                    return Err(if is_its_own { away(address, &error) } else { error });
                }
            }
        };
        let (mut mouth, all_done) = (Mouth { senders: &mut self.senders, addresses }, tokio::sync::Notify::new());
        let speaking = async {
            speak(&mut mouth).await?;
            while tokio::time::timeout(BEAT, all_done.notified()).await.is_err() {
                mouth.tell_all(&Order::Beat, &[]).await?;
            }
            Ok(())
        };
        let listening = async {
            let links = self.receivers.iter_mut().zip(addresses).enumerate();
            let bodies = try_join_all(links.filter(|(at, _)| workers.contains(at)).map(|(_, link)| listen(link))).await;
            bodies.inspect(|_| all_done.notify_one())
        };
        Ok(futures::try_join!(speaking, listening)?.1)
    }

    /// Takes on other workers or its better owners, and loads them with the shards that they gain. It must be new, or have just settled.
    pub async fn place(
        &mut self,
        placement: Placement,
        credentials: &Credentials,
        job: &Job,
        books: &Books,
    ) -> Result<()> {
        let was = std::mem::take(self);
        let stays = |owner: &usize| placement.workers.iter().position(|own| *own == was.placement.workers[*owner]);
        let kept: Vec<_> = (0..usize::from(SHARDS)).map(|shard| was.owners.get(shard).and_then(stays)).collect();
        let mut links: Vec<_> = was.placement.workers.iter().zip(was.senders.into_iter().zip(was.receivers)).collect();
        for address in &placement.workers {
            let open = async {
                let Connection { mut sender, receiver } = credentials.dial(address).await?;
                sender
                    .put(&Purpose::Session(job.opening.clone()), job.plan.as_bytes())
                    .await
                    .map(|()| (sender, receiver))
            };
            let (sender, receiver) = match links.iter().position(|link| link.0 == address) {
                Some(at) => links.swap_remove(at).1,
                None => open.await.map_err(|cause| away(address, &cause))?,
            };
            self.senders.push(sender);
            self.receivers.push(receiver);
        }
        let better_owners = was.better_owners.filter(|_| was.placement == placement);
        let owners = better_owners.unwrap_or_else(|| share_out(kept.clone(), placement.workers.len()));
        (self.placement, self.owners, self.scales) = (placement.clone(), owners.clone(), was.scales);
        let (team, mut loaded_bytes) = (rand::random(), 0);
        self.send_labels().await?;
        let speak = async |mouth: &mut Mouth<'_>| {
            for own in 0..placement.workers.len() {
                let assignment = Assignment { team, placement: placement.clone(), own, owners: owners.clone() };
                mouth.tell(own, &Order::Assign(assignment), &[]).await?;
            }
            mouth.flush().await?;
            for (shard, &owner) in
                (0..).zip(&owners).filter(|(shard, owner)| kept[usize::from(*shard)] != Some(**owner))
            {
                for piece in
                    books.cut.homes(shard).into_iter().flat_map(|home| changes::read_stored(&books.state, home))
                {
                    let Piece { label, bytes } = piece?;
                    loaded_bytes += bytes.len() as u64;
                    mouth.tell(owner, &Order::Load(shard, label), &bytes).await?;
                }
            }
            mouth.tell_all(&Order::Begin, &[]).await
        };
        self.round(.., speak, |_| Ok(())).await?;
        self.scales.earlier_bytes += loaded_bytes;
        Ok(())
    }

    async fn send_labels(&mut self) -> Result<()> {
        let Some(labels) = enums::published_since(&mut self.labels) else { return Ok(()) };
        let mut mouth = Mouth { senders: &mut self.senders, addresses: &self.placement.workers };
        mouth.tell_all(&Order::Labels, documents::document(&labels)?.as_bytes()).await
    }

    /// Gives whether the ticket's worker holds its carbon for the coming step.
    pub async fn claim(&mut self, ticket: Ticket, relation: Oid, changes: u64) -> Result<bool> {
        let order = Order::Claim { carbon: ticket.carbon, relation, changes };
        let speak = async |mouth: &mut Mouth<'_>| {
            mouth.tell(ticket.keeper, &order, &[]).await?;
            mouth.flush().await
        };
        let is_held = self.round(ticket.keeper..=ticket.keeper, speak, |_| Ok(())).await? == [[1]];
        self.has_claimed |= is_held;
        Ok(is_held)
    }

    /// Takes the steps of the journal that it has not had. Only the last one's results are kept, and copied if it has a `ticket`.
    pub async fn catch_up(&mut self, books: &mut Books, ticket: Option<Ticket>) -> Result<Standing> {
        self.send_labels().await?;
        let (Books { journal, results, noted, .. }, owners) = (books, self.owners.clone());
        let (has_claimed, mut standings) = (std::mem::take(&mut self.has_claimed), Vec::new());
        let mut sent = self.sent;
        while sent < journal.len() {
            results.clear()?;
            let ticket = ticket.filter(|_| sent == noted.start);
            if has_claimed {
                sent = noted.end;
            }
            let speak = async |mouth: &mut Mouth<'_>| {
                if let Some(ticket) = ticket {
                    mouth.tell_all(&Order::Copy(ticket), &[]).await?;
                }
                loop {
                    let parcel = journal.get(sent)?;
                    sent += 1;
                    let worker = match parcel.destination() {
                        Destination::Everybody => return mouth.tell_all(&Order::Parcel, parcel.bytes()).await,
                        Destination::Shard(shard) => owners[usize::from(shard)],
                        // Only the keeper can take these before its briefing without sending them on.
                        Destination::Server => ticket.map_or(0, |ticket| ticket.keeper),
                    };
                    mouth.tell(worker, &Order::Parcel, parcel.bytes()).await?;
                }
            };
            let take = |part| if let Part::Parcel(parcel) = part { results.put(parcel) } else { Err(out_of_turn()) };
            standings = self.round(.., speak, take).await?;
        }
        self.sent = sent;
        let mut all = Standing::default();
        for own in standings {
            all.absorb(serde_json::from_slice(&own).map_err(Error::internal)?);
        }
        self.better_owners = self.scales.weigh(&all.loads, &self.owners, self.senders.len());
        Ok(all)
    }

    /// Stores the shards' state in place of the journal. Nothing is changed until every worker has sent all of its own.
    pub async fn settle(&mut self, books: &mut Books, directory: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut pieces = Pieces::new(directory);
        let take = |part| {
            let Part::Piece(piece) = part else { return Err(out_of_turn()) };
            // If the disk has no room for it, the journal will do until it has.
            pieces.push_for(piece, &books.state).map_err(lost)
        };
        self.round(.., async |mouth| mouth.tell_all(&Order::Settle, &[]).await, take).await?;
        pieces.drain(|piece| check().and_then(|()| piece.apply(&books.state)))?;
        self.sent = 0;
        books.journal.clear()
    }
}
