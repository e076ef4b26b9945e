//! The two ends of an exchange: rows are dealt into parcels by their key, and a shard's parcels are made into chunks again.

use std::ops::Range;
use std::sync::Arc;

use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, Expr};
use freshet_types::{BATCH_ROWS, Context, Delta, Oid, Result, Type, key, leading_key, strip};
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::cut::{Inlet, Stage};
use super::packing::{Bundle, Pile};
use super::parcel::{Address, Parcel, Parcels, RESULT};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{gather, types_of};
use crate::shards;
use crate::sift::{bisect, evaluate_all};
use crate::state::{damaged, stateless};

/// A shard's pile is sent when it is this large, or would fill a chunk.
const PILE_BYTES: usize = if cfg!(test) { 100 } else { 64 << 10 };

type Send<'a> = dyn FnMut(Parcel) -> Result<()> + 'a;

/// Tells which of an inlet's shards a row or a key is for, by its place among them.
pub struct Router {
    key: Vec<Evaluator>,
    key_types: Vec<Type>,
    shards: Range<u16>,
    /// The result's rows go by their sign.
    is_result: bool,
}

impl Router {
    pub fn new(inlet: &Inlet, context: &Context) -> Result<Self> {
        let key = inlet.key.iter().map(|part| Evaluator::new(part, &inlet.columns, &[], context));
        Ok(Self {
            key: key.collect::<Result<_>>()?,
            key_types: inlet.key.iter().map(Expr::ty).collect(),
            shards: inlet.shards.clone(),
            is_result: inlet.stage == RESULT,
        })
    }

    /// Of the key at the start of `bytes`.
    pub fn place(&self, bytes: &[u8]) -> Result<usize> {
        let key = leading_key(&self.key_types, bytes).ok_or_else(damaged)?;
        Ok(shards::place(xxh3_64(key), self.shards.len()))
    }

    /// A row whose key fails goes to the first, for its operator to report.
    pub fn places(&self, delta: &Delta) -> Result<Vec<usize>> {
        if self.is_result {
            return Ok((0..delta.len()).map(|row| usize::from(delta.weight(row) > 0)).collect());
        }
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
    piles: Vec<Pile>,
    blamed: Oid,
}

impl Dealer {
    pub fn new(stage: &Stage, context: &Context) -> Result<Self> {
        let inlet = &stage.feeds;
        Ok(Self {
            address: Address { stage: inlet.stage, port: inlet.port, from_stage: stage.id, ..Address::default() },
            router: Router::new(inlet, context)?,
            piles: vec![Pile::default(); inlet.shards.len()],
            blamed: Oid(0),
        })
    }

    pub fn push(&mut self, delta: &Delta, blamed: Oid, send: &mut Send<'_>) -> Result<()> {
        if blamed != self.blamed {
            self.send_piles(1, send)?;
            self.blamed = blamed;
        }
        let places = self.router.places(delta)?;
        let (writer, (rows, ranges)) = (strip::Writer::new(delta), gather(places.iter().copied(), self.piles.len()));
        for (pile, range) in self.piles.iter_mut().zip(ranges).filter(|(_, range)| !range.is_empty()) {
            pile.make_room(writer.size(range.len()), PILE_BYTES);
            pile.push(&writer, &rows[range]);
        }
        self.send_piles(PILE_BYTES, send)
    }

    fn send_piles(&mut self, least_bytes: usize, send: &mut Send<'_>) -> Result<()> {
        let piles = self.router.shards.clone().zip(&mut self.piles);
        for (shard, pile) in piles.filter(|(_, pile)| pile.bytes() >= least_bytes || pile.rows >= BATCH_ROWS) {
            send(pile.pack(Address { shard, ..self.address }, self.blamed)?)?;
            self.address.number += 1;
        }
        Ok(())
    }

    /// Gives whether it has sent anything since it last finished.
    pub fn finish(&mut self, send: &mut Send<'_>) -> Result<bool> {
        self.send_piles(1, send)?;
        Ok(std::mem::take(&mut self.address.number) > 0)
    }
}

/// Stands for the stages that feed one port of one shard.
pub struct Received {
    inbox: Arc<Mutex<Parcels>>,
    /// The stage, the shard and the port.
    place: [u16; 3],
    types: Vec<Type>,
}

stateless!(Received);

impl Received {
    pub fn new(inbox: Arc<Mutex<Parcels>>, place: [u16; 3], columns: &[Column]) -> Self {
        Self { inbox, place, types: types_of(columns) }
    }

    fn next(&self) -> Result<Option<Parcel>> {
        self.inbox.lock().take(&self.place)
    }
}

impl Operator for Received {
    fn step(&mut self, _: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let mut bundle = Bundle::default();
        let mut drain = |bundle: &mut Bundle, step: &mut Step<'_>| {
            bundle.unpack(&self.types)?.map_or(Ok(()), |delta| out(step, delta))
        };
        while let Some(parcel) = self.next()? {
            if parcel.blamed() != step.failures.blamed() {
                drain(&mut bundle, step)?;
            }
            step.failures.blame(parcel.blamed(), step.input.kept(parcel.blamed()).end);
            bundle.push(parcel)?;
            if bundle.is_full() {
                drain(&mut bundle, step)?;
                step.input.check()?;
            }
        }
        drain(&mut bundle, step)
    }

    fn describe(&self, _: &str) -> String {
        "Exchange".to_owned()
    }
}
