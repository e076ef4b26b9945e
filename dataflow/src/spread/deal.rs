//! The two ends of an exchange: rows are dealt into parcels by their key, and a shard's parcels are made into chunks again.

use std::ops::Range;
use std::sync::Arc;

use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Expr};
use freshet_types::{Context, Delta, Oid, Result, Type, key, leading_key};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::cut::{Inlet, Stage};
use super::parcel::{Address, Parcel, Parcels};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, encode, types_of, write_weighted};
use crate::shards;
use crate::sift::{bisect, evaluate_all};
use crate::state::{damaged, stateless};

/// A shard's pile is sent when it is this large.
const PILE_BYTES: usize = if cfg!(test) { 64 } else { 64 << 10 };

type Send<'a> = dyn FnMut(Parcel) -> Result<()> + 'a;

/// Tells which of an inlet's shards a row or a key is for, by its place among them.
pub struct Router {
    key: Vec<Evaluator>,
    key_types: Vec<Type>,
    shards: Range<u16>,
}

impl Router {
    pub fn new(inlet: &Inlet, context: &Context) -> Result<Self> {
        let key = inlet.key.iter().map(|part| Evaluator::new(part, &inlet.columns, &[], context));
        Ok(Self {
            key: key.collect::<Result<_>>()?,
            key_types: inlet.key.iter().map(Expr::ty).collect(),
            shards: inlet.shards.clone(),
        })
    }

    /// Of the key at the start of `bytes`.
    pub fn place(&self, bytes: &[u8]) -> Result<usize> {
        let key = leading_key(&self.key_types, bytes).ok_or_else(damaged)?;
        Ok(shards::place(xxh3_64(key), self.shards.len()))
    }

    /// A row whose key fails goes to the first, for its operator to report.
    pub fn places(&self, delta: &Delta) -> Result<Vec<usize>> {
        let mut places = vec![0; delta.len()];
        if self.key.is_empty() {
            return Ok(places);
        }
        let evaluate = |rows: Range<usize>| evaluate_all(&self.key, &delta.batch.slice(rows.start, rows.len()));
        for (rows, key) in bisect(0..delta.len(), evaluate)? {
            let Ok(key) = key else { continue };
            let keys = key::encode(&self.key_types, &key, None, rows.len())?;
            for (place, key) in places[rows].iter_mut().zip(keys.iter()) {
                *place = shards::place(xxh3_64(key), self.shards.len());
            }
        }
        Ok(places)
    }
}

pub struct Dealer {
    /// Of the next parcel, but for its shard.
    pub address: Address,
    router: Router,
    piles: Vec<Vec<u8>>,
    blamed: Oid,
}

impl Dealer {
    pub fn new(stage: &Stage, context: &Context) -> Result<Self> {
        let inlet = &stage.feeds;
        Ok(Self {
            address: Address { stage: inlet.stage, port: inlet.port, from_stage: stage.id, ..Address::default() },
            router: Router::new(inlet, context)?,
            piles: vec![Vec::new(); inlet.shards.len()],
            blamed: Oid(0),
        })
    }

    pub fn push(&mut self, delta: &Delta, blamed: Oid, send: &mut Send<'_>) -> Result<()> {
        if blamed != self.blamed {
            self.send_piles(1, send)?;
            self.blamed = blamed;
        }
        let rows = encode(delta);
        for (row, place) in self.router.places(delta)?.into_iter().enumerate() {
            write_weighted(&mut self.piles[place], rows.get(row), delta.weight(row));
        }
        self.send_piles(PILE_BYTES, send)
    }

    fn send_piles(&mut self, least_bytes: usize, send: &mut Send<'_>) -> Result<()> {
        for (shard, pile) in
            self.router.shards.clone().zip(&mut self.piles).filter(|(_, pile)| pile.len() >= least_bytes)
        {
            send(Parcel::new(Address { shard, ..self.address }, self.blamed, pile))?;
            pile.clear();
            self.address.number += 1;
        }
        Ok(())
    }

    /// Gives whether it has sent anything since it last finished.
    pub fn finish(&mut self, send: &mut Send<'_>) -> Result<bool> {
        self.send_piles(1, send)?;
        self.piles.fill(Vec::new());
        Ok(std::mem::take(&mut self.address.number) > 0)
    }
}

/// Stands for the stages that feed one port of one shard.
pub struct Received {
    inbox: Arc<Mutex<Parcels>>,
    prefix: Vec<u8>,
    types: Vec<Type>,
}

stateless!(Received);

impl Received {
    /// `place` has the stage, the shard and the port.
    pub fn new(inbox: Arc<Mutex<Parcels>>, place: [u16; 3], columns: &[Column]) -> Self {
        Self { inbox, prefix: place.map(u16::to_be_bytes).concat(), types: types_of(columns) }
    }

    fn next(&self) -> Result<Option<Parcel>> {
        self.inbox.lock().take(&self.prefix)
    }
}

impl Operator for Received {
    fn step(&mut self, _: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut buffer = None;
        while let Some(parcel) = self.next()? {
            let rows = buffer.get_or_insert_with(|| RowBuffer::new(&self.types));
            if parcel.blamed() != step.failures.blamed() {
                rows.drain(|delta| out(step, delta))?;
            }
            step.failures.blame(parcel.blamed(), step.input.kept(parcel.blamed()).end);
            parcel.unpack(rows)?;
            if rows.is_full() {
                rows.drain(|delta| out(step, delta))?;
                step.input.check()?;
            }
        }
        buffer.map_or(Ok(()), |mut rows| rows.drain(|delta| out(step, delta)))
    }

    fn describe(&self, _: &str) -> String {
        "Exchange".to_owned()
    }
}
