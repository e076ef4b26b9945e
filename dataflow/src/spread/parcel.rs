//! What passes between stages. The journal stores parcels, so their layout is part of the storage format.

use std::collections::BTreeMap;

use freshet_state::Space;
use freshet_state::memory::Reservation;
use freshet_types::{Oid, Result};

use crate::state::damaged;

/// In place of a stage's id. No node has the first, and a plan that can be run has far fewer than the others.
pub const RESULT: u16 = 0;
pub const FAILURES: u16 = u16::MAX;
pub const OBSERVATIONS: u16 = u16::MAX - 1;
pub const BRIEFING: u16 = u16::MAX - 2;

const KEY_BYTES: usize = 14;
pub const HEAD_BYTES: usize = KEY_BYTES + 4;

type Key = [u8; KEY_BYTES];

/// Parcels past this many bytes wait in the store, unless there is memory to spare.
const HELD_BYTES: usize = if cfg!(test) { 256 } else { 4 << 20 };

/// Parcels sort by these fields, in this order.
#[derive(Clone, Copy, Default)]
pub struct Address {
    pub stage: u16,
    pub shard: u16,
    pub port: u16,
    pub from_stage: u16,
    pub from_shard: u16,
    pub number: u32,
}

impl Address {
    fn key(self) -> Key {
        let Self { stage, shard, port, from_stage, from_shard, number } = self;
        let [high, low] = [number >> 16, number].map(|half| half as u16);
        let numbers = [stage, shard, port, from_stage, from_shard, high, low].map(u16::to_be_bytes);
        std::array::from_fn(|at| numbers.as_flattened()[at])
    }

    /// Fills the first [`HEAD_BYTES`] of a parcel.
    pub(super) fn write_head(self, blamed: Oid, bytes: &mut [u8]) {
        bytes[..KEY_BYTES].copy_from_slice(&self.key());
        bytes[KEY_BYTES..HEAD_BYTES].copy_from_slice(&blamed.0.to_be_bytes());
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Server,
    Shard(u16),
    Everybody,
}

/// An address, the input that is to blame if its rows fail, and a body. That of rows is some [strips](freshet_types::strip).
#[derive(Clone)]
pub struct Parcel(Vec<u8>);

impl Parcel {
    pub(super) fn new(address: Address, blamed: Oid, body: &[u8]) -> Self {
        let mut bytes = [&[0; HEAD_BYTES], body].concat();
        address.write_head(blamed, &mut bytes);
        Self(bytes)
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        if bytes.len() < HEAD_BYTES { Err(damaged()) } else { Ok(Self(bytes)) }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    fn array<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|byte| self.0[at + byte])
    }

    pub fn destination(&self) -> Destination {
        match u16::from_be_bytes(self.array(0)) {
            RESULT | FAILURES => Destination::Server,
            OBSERVATIONS | BRIEFING => Destination::Everybody,
            _ => Destination::Shard(u16::from_be_bytes(self.array(2))),
        }
    }

    /// Whether it is the last that the server sends for a step, at which the shards run.
    pub fn is_briefing(&self) -> bool {
        self.array(0) == BRIEFING.to_be_bytes()
    }

    /// Whether it has rows of the stream's result.
    pub fn is_result(&self) -> bool {
        self.array(0) == RESULT.to_be_bytes()
    }

    pub(super) fn blamed(&self) -> Oid {
        Oid(u32::from_be_bytes(self.array(KEY_BYTES)))
    }

    pub(super) fn body(&self) -> &[u8] {
        &self.0[HEAD_BYTES..]
    }
}

/// The parcels of one step, in the order of their addresses.
pub struct Parcels {
    /// `None` for one that is in `space`.
    held: BTreeMap<Key, Option<(Parcel, Option<Reservation>)>>,
    bytes: usize,
    space: Space,
    pub(super) has_spilled: bool,
    /// Of all that have been taken.
    pub(super) taken_bytes: u64,
}

impl Parcels {
    pub(super) fn new(space: Space) -> Self {
        Self { held: BTreeMap::new(), bytes: 0, space, has_spilled: false, taken_bytes: 0 }
    }

    pub fn put(&mut self, parcel: Parcel) -> Result<()> {
        let size = parcel.0.len();
        let reservation = (self.bytes > HELD_BYTES).then(|| self.space.reserve_spare(size)).flatten();
        if self.bytes > HELD_BYTES && reservation.is_none() {
            self.has_spilled = true;
            self.held.insert(parcel.array(0), None);
            return self.space.write([(parcel.array::<KEY_BYTES>(0), Some(&parcel.0))]);
        }
        self.bytes += size;
        self.held.insert(parcel.array(0), Some((parcel, reservation)));
        Ok(())
    }

    /// The first key of an address that starts with these `fields`.
    fn first(&self, fields: &[u16]) -> Option<Key> {
        let least: Key = std::array::from_fn(|at| fields.get(at / 2).map_or(0, |field| field.to_be_bytes()[at % 2]));
        let (first, _) = self.held.range(least..).next()?;
        first.starts_with(&least[..size_of_val(fields)]).then_some(*first)
    }

    /// Whether any address starts with these `fields`.
    pub(super) fn has(&self, fields: &[u16]) -> bool {
        self.first(fields).is_some()
    }

    fn stored(&self, key: &[u8]) -> Result<Parcel> {
        Parcel::from_bytes(self.space.get(key)?.ok_or_else(damaged)?)
    }

    /// A copy of the one at `address`, if there is one.
    pub(super) fn get(&self, address: Address) -> Result<Option<Parcel>> {
        let key = address.key();
        let copy =
            |held: &Option<(Parcel, _)>| held.as_ref().map_or_else(|| self.stored(&key), |own| Ok(own.0.clone()));
        self.held.get(&key).map(copy).transpose()
    }

    /// The first whose address starts with these `fields`.
    pub(super) fn take(&mut self, fields: &[u16]) -> Result<Option<Parcel>> {
        let Some(key) = self.first(fields) else { return Ok(None) };
        let held = self.held.remove(&key).flatten().inspect(|(parcel, _)| self.bytes -= parcel.0.len());
        let parcel = held.map_or_else(|| self.stored(&key), |(parcel, _)| Ok(parcel))?;
        self.taken_bytes += parcel.0.len() as u64;
        Ok(Some(parcel))
    }

    pub fn clear(&mut self) -> Result<()> {
        (self.held, self.bytes) = Default::default();
        if std::mem::take(&mut self.has_spilled) { self.space.clear() } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parcels_come_back_by_address_however_little_memory_there_is() {
        for limit in [0, 2000, 1 << 20] {
            let mut parcels = Parcels::new(Space::in_memory_within(limit));
            for number in (0..30).map(|number| number * 7 % 30) {
                parcels
                    .put(Parcel::new(Address { number, ..Address::default() }, Oid(0), &[number as u8; 90]))
                    .unwrap();
            }
            assert_eq!(parcels.has_spilled, limit < 1 << 20);
            let bodies = std::iter::from_fn(|| parcels.take(&[]).unwrap()).map(|parcel| parcel.body().to_vec());
            assert!(bodies.eq((0..30).map(|number| vec![number; 90])));
        }
    }
}
