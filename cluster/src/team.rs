//! The server's connections to the workers of one stream. After any error a team is of no more use.

use std::cell::RefCell;
use std::ops::RangeBounds;
use std::path::Path;

use freshet_catalog::documents;
use freshet_dataflow::spread::{Books, Destination, Parcel, SHARDS, Standing};
use freshet_peer::{Connection, Credentials, Receiver, Sender, lost};
use freshet_state::prefix_end;
use freshet_types::{Error, Oid, Result, SqlState, enums};
use futures::future::try_join_all;

use crate::changes::{self, Pieces};
use crate::messages::{Assignment, BEAT, Opening, Order, Placement, Purpose, Reply, Ticket, hear};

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

/// Shares the shards evenly among `count` workers, and moves as few as it can. `kept` has each one's worker, if that stays.
fn share_out(mut kept: Vec<Option<usize>>, count: usize) -> Vec<usize> {
    let mut by_load: Vec<_> = (0..count).collect();
    by_load.sort_by_key(|&worker| std::cmp::Reverse(kept.iter().filter(|owner| **owner == Some(worker)).count()));
    let mut room = vec![kept.len() / count; count];
    for &worker in &by_load[..kept.len() % count] {
        room[worker] += 1;
    }
    for owner in &mut kept {
        match *owner {
            Some(worker) if room[worker] > 0 => room[worker] -= 1,
            _ => *owner = None,
        }
    }
    let mut take_room = || {
        let worker = (0..count).rev().max_by_key(|&worker| room[worker]).unwrap_or(0);
        room[worker] -= 1;
        worker
    };
    kept.into_iter().map(|owner| owner.unwrap_or_else(&mut take_room)).collect()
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
        take_part: impl FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        let (addresses, take_part) = (&self.placement.workers, RefCell::new(take_part));
        let listen = async |(receiver, address): (&mut Receiver, &String)| loop {
            match hear(receiver).await.map_err(|cause| away(address, &cause))? {
                (Reply::Beat, _) => {}
                (Reply::Part, body) => take_part.borrow_mut()(body)?,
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

    /// Takes on other workers, and loads them with the shards that they gain. It must be new, or have just settled.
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
        let (team, owners) = (rand::random(), share_out(kept.clone(), placement.workers.len()));
        (self.placement, self.owners) = (placement.clone(), owners.clone());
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
                for mut from in books.cut.homes(shard) {
                    let to = prefix_end(&from);
                    while let piece = changes::read_stored(&books.state, &mut from, &to)?
                        && !piece.is_empty()
                    {
                        mouth.tell(owner, &Order::Load(shard), &piece).await?;
                    }
                }
            }
            mouth.tell_all(&Order::Begin, &[]).await
        };
        self.round(.., speak, |_| Ok(())).await.map(drop)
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
                        Destination::Server => 0,
                    };
                    mouth.tell(worker, &Order::Parcel, parcel.bytes()).await?;
                }
            };
            standings = self.round(.., speak, |parcel| results.put(Parcel::from_bytes(parcel)?)).await?;
        }
        self.sent = sent;
        standings.iter().try_fold(Standing::default(), |mut all, own| {
            all.absorb(serde_json::from_slice(own).map_err(Error::internal)?);
            Ok(all)
        })
    }

    /// Stores the shards' state in place of the journal. Nothing is changed until every worker has sent all of its own.
    pub async fn settle(&mut self, books: &mut Books, directory: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut pieces = Pieces::new(directory);
        self.round(.., async |mouth| mouth.tell_all(&Order::Settle, &[]).await, |piece| pieces.push(&piece)).await?;
        pieces.drain(|piece| check().and_then(|()| changes::apply(&piece, &books.state)))?;
        self.sent = 0;
        books.journal.clear()
    }
}

#[test]
fn only_the_shards_that_must_change_owner_do() {
    for (before, after) in (1..=24).flat_map(|before| (1..=24).map(move |after| (before, after))) {
        let old = share_out(vec![None; 24], before);
        let new = share_out(old.iter().map(|&owner| (owner < after).then_some(owner)).collect(), after);
        let load = |owners: &[usize], worker| owners.iter().filter(|owner| **owner == worker).count();
        assert!((0..after).all(|worker| [24 / after, 24usize.div_ceil(after)].contains(&load(&new, worker))));
        let gained: usize = (0..after).map(|worker| load(&new, worker).saturating_sub(load(&old, worker))).sum();
        assert_eq!(old.iter().zip(&new).filter(|(old, new)| old != new).count(), gained);
    }
}
