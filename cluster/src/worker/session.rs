//! One stream's shards on one worker: carries out the server's orders.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_catalog::documents;
use freshet_dataflow::spread::{Parcel, Post, SHARDS, Share, Standing};
use freshet_peer::lost;
use freshet_state::Space;
use freshet_storage::ScratchStore;
use freshet_types::enums::{EnumId, Labels};
use freshet_types::time::Zone;
use freshet_types::{Context, Error, Interrupt, Result};

use super::courier::{Courier, Line};
use super::tracked::{STATE, Tracked};
use super::{Tenancy, Worker};
use crate::changes::Piece;
use crate::messages::{Assignment, Opening, Order, Reply};

/// The other children of a session's space.
const SCRATCH: u16 = STATE + 1;
const DRAFT: u16 = STATE + 2;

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
            share: Share::new(plan, context, store.space.child(SCRATCH))?,
            tracked: Arc::new(Tracked::new(store.store(), scratch.directory())),
            untracked: store.space.child(STATE),
            is_used: [false; SHARDS as usize],
            worker,
            tenancy,
            store,
        })
    }

    fn carry_out(&mut self, order: Order, body: Vec<u8>, courier: &mut Courier<'_>) -> Result<()> {
        match order {
            Order::Assign(assignment) => {
                let Assignment { placement, own, owners, .. } = &assignment;
                for shard in (0..SHARDS).filter(|shard| owners.get(usize::from(*shard)) != Some(own)) {
                    if self.share.holds(shard) {
                        self.share.release(shard);
                        let homes = self.share.cut().homes(shard);
                        homes.iter().try_for_each(|home| self.untracked.descendant(home).clear())?;
                    }
                }
                self.tenancy.cluster.lock().clone_from(&placement.cluster);
                courier.assign(assignment);
                if self.share.cut().has_exchange() {
                    courier.open()?;
                }
            }
            Order::Load(shard, label) => {
                self.is_used[usize::from(shard)] = true;
                Piece { label, bytes: body }.apply(&self.untracked)?;
            }
            Order::Begin => {
                let state = self.untracked.over(self.tracked.clone());
                let Assignment { own, owners, .. } = &courier.assignment;
                for shard in (0..SHARDS).filter(|shard| owners[usize::from(*shard)] == *own) {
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
            Order::Copy(ticket) => courier.start_copying(ticket, self.store.space.child(DRAFT))?,
            Order::Claim { carbon, relation, changes } => {
                let carbon = self.worker.shelf.claim(carbon).filter(|own| own.change_count() == changes);
                let is_held = carbon.is_some_and(|carbon| self.share.claim(relation, carbon));
                courier.reply(Reply::Done, vec![u8::from(is_held)])?;
            }
            Order::Parcel => {
                if let Some(standing) = self.share.take(Parcel::from_bytes(body)?, courier)? {
                    self.end_step(&standing, courier)?;
                }
            }
            Order::Settle => {
                let replies = courier.line.replies.clone();
                let outlet =
                    move |Piece { label, bytes }| replies.blocking_send((Reply::Piece(label), bytes)).map_err(lost);
                self.tracked.drain(Box::new(outlet), || self.share.write_state())?;
                // Other workers would not wait for this, if the next order were to meet them.
                self.store.tend_stashes(self.share.relieve()?)?;
                courier.reply(Reply::Done, Vec::new())?;
            }
            // State that is both cached and stored is counted once.
            Order::Tidy => self.tenancy.state_bytes.store(self.store.tidy().max(self.share.relieve()? as u64), Relaxed),
        }
        Ok(())
    }

    /// A carbon is made while the server stores the step.
    fn end_step(&self, standing: &Standing, courier: &mut Courier<'_>) -> Result<()> {
        let standing = serde_json::to_vec(standing).map_err(Error::internal)?;
        let Some((ticket, draft)) = courier.end_copying()? else { return courier.reply(Reply::Done, standing) };
        let slot = self.worker.shelf.reserve(ticket);
        let mut carbon = slot.lock();
        courier.reply(Reply::Done, standing)?;
        *carbon = draft.finish(self.share.plan(), &|| courier.line.interrupt.check())?.map(Arc::new);
        Ok(())
    }
}

/// Returns when the connection has ended.
pub fn run(worker: &Worker, opening: &Opening, plan: &[u8], line: Line) {
    let mut courier = Courier::new(worker, line);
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
