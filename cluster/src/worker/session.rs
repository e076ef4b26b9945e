//! One stream's shards on one worker: carries out the server's orders.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use freshet_catalog::documents;
use freshet_dataflow::spread::{Destination, Parcel, Post, SHARDS, Share};
use freshet_peer::lost;
use freshet_state::{Space, prefix_end};
use freshet_storage::ScratchStore;
use freshet_types::enums::{EnumId, Labels};
use freshet_types::time::Zone;
use freshet_types::{Context, Error, Interrupt, Result};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::mesh::Mesh;
use super::tracked::{STATE, Tracked};
use super::{Tenancy, Worker};
use crate::changes;
use crate::messages::{BEAT, Opening, Order, Reply};

/// To the server, by way of the task that has the connection.
pub struct Line {
    pub orders: mpsc::Receiver<(Order, Vec<u8>)>,
    pub replies: mpsc::Sender<(Reply, Vec<u8>)>,
    pub interrupt: Arc<Interrupt>,
    pub heard_at: Arc<Mutex<Instant>>,
}

struct Courier {
    line: Line,
    /// `None` if no shard sends another anything.
    mesh: Option<Mesh>,
    own: usize,
    owners: Vec<usize>,
}

impl Courier {
    fn reply(&self, reply: Reply, body: Vec<u8>) -> Result<()> {
        self.line.replies.blocking_send((reply, body)).map_err(lost)
    }
}

impl Post for Courier {
    fn send(&mut self, parcel: Parcel) -> Result<()> {
        match (parcel.destination(), &mut self.mesh) {
            (Destination::Server, _) => self.reply(Reply::Part, parcel.into_bytes()),
            (Destination::Shard(shard), Some(mesh)) => mesh.send(self.owners[usize::from(shard)], parcel),
            (Destination::Everybody, Some(mesh)) => (0..mesh.size())
                .filter(|other| *other != self.own)
                .try_for_each(|other| mesh.send(other, parcel.clone())),
            (Destination::Everybody, None) => Ok(()),
            (Destination::Shard(_), None) => Err(Error::internal("a parcel has come to the wrong worker")),
        }
    }

    fn collect(&mut self) -> Result<Vec<Parcel>> {
        while self.line.interrupt.check().map(|()| self.line.heard_at.lock().elapsed() > 2 * BEAT)? {
            std::thread::sleep(BEAT / 20);
        }
        self.mesh.as_mut().map_or(Ok(Vec::new()), Mesh::collect)
    }

    fn end_wave(&mut self) {
        if let Some(mesh) = &mut self.mesh {
            mesh.end_wave();
        }
    }

    fn await_others(&mut self) -> bool {
        self.mesh.as_mut().is_none_or(Mesh::await_others)
    }
}

struct Session<'a> {
    worker: &'a Worker,
    tenancy: Arc<Tenancy>,
    store: ScratchStore,
    tracked: Arc<Tracked>,
    /// The shards' state. What is written here is not sent back.
    untracked: Space,
    share: Share,
    /// The shards that have had state here, so that their caches must ask the store.
    is_used: [bool; SHARDS as usize],
}

impl<'a> Session<'a> {
    fn open(worker: &'a Worker, opening: &Opening, plan: &[u8], interrupt: Arc<Interrupt>) -> Result<Self> {
        let (tenancy, scratch) = (worker.admit(opening.identity)?, &worker.options.scratch);
        let (store, plan) = (scratch.store(), documents::parse(str::from_utf8(plan).map_err(Error::internal)?)?);
        let context = Context {
            zone: Zone::parse(&opening.zone)?,
            date_style: opening.date_style,
            interrupt,
            ..Context::default()
        };
        Ok(Self {
            share: Share::new(plan, context, store.space.child(STATE + 1))?,
            tracked: Arc::new(Tracked::new(store.store(), scratch.directory())),
            untracked: store.space.child(STATE),
            is_used: [false; SHARDS as usize],
            worker,
            tenancy,
            store,
        })
    }

    fn carry_out(&mut self, order: Order, body: Vec<u8>, courier: &mut Courier) -> Result<()> {
        match order {
            Order::Assign { team, placement, own, owners } => {
                for shard in (0..SHARDS).filter(|shard| owners.get(usize::from(*shard)) != Some(&own)) {
                    if self.share.holds(shard) {
                        self.share.release(shard);
                        let homes = self.share.cut().homes(shard);
                        homes.iter().try_for_each(|home| self.untracked.delete_range(home, &prefix_end(home)))?;
                    }
                }
                (courier.mesh, courier.own, courier.owners) = (None, own, owners);
                if self.share.cut().has_exchange() && placement.workers.len() > 1 {
                    courier.mesh = Some(Mesh::form(self.worker, team, &placement.workers, own)?);
                }
                *self.tenancy.cluster.lock() = placement.cluster;
            }
            Order::Load(shard) => {
                self.is_used[usize::from(shard)] = true;
                changes::apply(&body, &self.untracked)?;
            }
            Order::Begin => {
                let state = self.untracked.over(self.tracked.clone());
                for shard in (0..SHARDS).filter(|shard| courier.owners[usize::from(*shard)] == courier.own) {
                    if !self.share.holds(shard) {
                        let is_used = std::mem::replace(&mut self.is_used[usize::from(shard)], true);
                        self.share.hold(shard, &if is_used { state.reopened() } else { state.clone() })?;
                    }
                }
                courier.reply(Reply::Done, Vec::new())?;
            }
            Order::Beat => {}
            Order::Labels => {
                let all: Vec<(EnumId, Labels)> = serde_json::from_slice(&body).map_err(Error::internal)?;
                for (id, labels) in all {
                    id.publish(labels, true);
                }
            }
            Order::Parcel => {
                if let Some(standing) = self.share.take(Parcel::from_bytes(body)?, courier)? {
                    courier.reply(Reply::Done, serde_json::to_vec(&standing).map_err(Error::internal)?)?;
                }
            }
            Order::Settle => {
                self.share.write_state()?;
                self.tracked.drain(|piece| courier.reply(Reply::Part, piece))?;
                courier.reply(Reply::Done, Vec::new())?;
            }
            // State that is both cached and stored is counted once.
            Order::Tidy => self.tenancy.state_bytes.store(self.store.tidy().max(self.share.relieve()? as u64), Relaxed),
        }
        Ok(())
    }
}

/// Returns when the connection has ended.
pub fn run(worker: &Worker, opening: &Opening, plan: &[u8], line: Line) {
    let mut courier = Courier { line, mesh: None, own: 0, owners: Vec::new() };
    let serve = || {
        let mut session = Session::open(worker, opening, plan, courier.line.interrupt.clone())?;
        while let Some((order, body)) = courier.line.orders.blocking_recv() {
            session.carry_out(order, body, &mut courier)?;
        }
        Ok(())
    };
    let panicked = |_| Err(Error::internal("a panic, which the worker's log describes"));
    if let Err(error) = catch_unwind(AssertUnwindSafe(serve)).unwrap_or_else(panicked) {
        courier.reply(Reply::Failed(error), Vec::new()).ok();
        // If its mesh went first, the server might hear the others miss it, and never the cause.
        while courier.line.orders.blocking_recv().is_some() {}
    }
}
