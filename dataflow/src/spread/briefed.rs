//! A step as shards see it: they know only the server's briefing, and the parcels that come by post.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use freshet_plan::{Scan, ScanColumn};
use freshet_state::Space;
use freshet_types::{Delta, Error, Micros, Offset, Oid, Result, batch_of, strip};
use parking_lot::Mutex;

use super::briefing::{Briefing, Observations, meet};
use super::parcel::{Address, Destination, OBSERVATIONS, Parcel, Parcels};
use crate::input::{Input, SourceClock};
use crate::state::damaged;

/// Carries parcels to the server, and between processes.
pub trait Post {
    /// The coming step has several waves.
    fn open(&mut self) -> Result<()>;

    fn send(&mut self, parcel: Parcel) -> Result<()>;

    /// Gives whether more may be sent. If not, it has waited a little.
    fn await_room(&mut self) -> bool;

    /// What has come from other processes. Fails if the step should be abandoned.
    fn collect(&mut self) -> Result<Vec<Parcel>>;

    /// This process has sent all that it will in this wave.
    fn end_wave(&mut self);

    /// Waits a little, and gives whether all that the others send in that wave can be collected.
    fn await_others(&mut self) -> bool;
}

pub struct Briefed<'a> {
    pub briefing: &'a Briefing,
    pub post: RefCell<&'a mut dyn Post>,
    pub inbox: Arc<Mutex<Parcels>>,
    /// A bit for each shard that is in this process.
    pub held: u32,
    pub space: Space,
    pub lent: RefCell<Lent>,
}

/// What the leaf that is running here reads.
#[derive(Clone, Default)]
pub struct Lent {
    /// The offset of the first change.
    pub start: Offset,
    /// The changes, if they are from a carbon.
    pub copied: Vec<Delta>,
    /// Or else they are in the inbox, numbered from here.
    pub address: Address,
}

pub fn route(parcel: Parcel, held: u32, inbox: &Mutex<Parcels>, post: &mut dyn Post) -> Result<()> {
    match parcel.destination() {
        Destination::Shard(shard) if held >> shard & 1 == 1 => inbox.lock().put(parcel),
        Destination::Everybody => post.send(parcel.clone()).and_then(|()| inbox.lock().put(parcel)),
        _ => post.send(parcel),
    }
}

impl Briefed<'_> {
    pub fn send(&self, parcel: Parcel) -> Result<()> {
        route(parcel, self.held, &self.inbox, *self.post.borrow_mut())?;
        while !self.post.borrow_mut().await_room() {
            self.check()?;
        }
        Ok(())
    }

    fn input(&self, relation: Oid) -> Option<&(Oid, Range<Offset>, SourceClock)> {
        self.briefing.inputs.iter().find(|input| input.0 == relation)
    }

    /// Ends a wave everywhere. `seen` is what the shards here have observed, and it gives what all have.
    pub fn exchange(&self, wave: u16, seen: &Observations) -> Result<Observations> {
        let from_shard = self.held.trailing_zeros() as u16;
        let address = Address { stage: OBSERVATIONS, from_stage: wave, from_shard, ..Address::default() };
        if !seen.is_empty() {
            self.send(Parcel::new(address, Oid(0), &serde_json::to_vec(seen).map_err(Error::internal)?))?;
        }
        self.post.borrow_mut().end_wave();
        let mut is_over = false;
        while !is_over {
            is_over = self.post.borrow_mut().await_others();
            self.check()?;
        }
        // A quicker process may have sent those of the next wave.
        let mut all = Vec::new();
        while let Some(parcel) = self.inbox.lock().take(&[OBSERVATIONS, 0, 0, wave])? {
            meet(&mut all, serde_json::from_slice::<Observations>(parcel.body()).map_err(|_| damaged())?);
        }
        Ok(all)
    }
}

impl Input for Briefed<'_> {
    fn time(&self) -> Micros {
        self.briefing.time
    }

    fn is_first(&self) -> bool {
        self.briefing.is_first
    }

    fn downtime(&self) -> Micros {
        self.briefing.downtime
    }

    fn changes(&self, scan: &Scan) -> Result<Box<dyn Iterator<Item = Result<Delta>> + '_>> {
        let Lent { start, copied, address } = self.lent.borrow().clone();
        let has_ids = matches!(scan.columns.first(), Some((_, ScanColumn::RowId)));
        let types = Vec::from_iter(scan.columns.iter().skip(has_ids.into()).map(|(column, _)| column.ty));
        let parcels = (0..).map_while(move |number| self.inbox.lock().get(Address { number, ..address }).transpose());
        let changes =
            copied.into_iter().map(Ok).chain(parcels.map(move |parcel| strip::read(&types, [parcel?.body()])));
        if !has_ids {
            return Ok(Box::new(changes));
        }
        // The ids are asked for to blame rows that were added, and those have their offsets for ids.
        let mut next = start as i64;
        Ok(Box::new(changes.map(move |delta| {
            let delta = delta?;
            let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(next..next + delta.len() as i64));
            next += delta.len() as i64;
            Ok(Delta { batch: batch_of([&[ids], delta.batch.columns()].concat(), delta.len())?, ..delta })
        })))
    }

    fn clock(&self, relation: Oid) -> SourceClock {
        self.input(relation).map(|input| input.2.clone()).unwrap_or_default()
    }

    fn kept(&self, relation: Oid) -> Range<Offset> {
        self.input(relation).map_or(0..0, |input| input.1.clone())
    }

    fn check(&self) -> Result<()> {
        self.post.borrow_mut().collect()?.into_iter().try_for_each(|parcel| self.inbox.lock().put(parcel))
    }

    fn must_evict(&self) -> bool {
        self.space.must_evict()
    }
}
