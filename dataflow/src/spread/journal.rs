//! The parcels that the server has sent since it last had the shards' state. Each step's end with its briefing.
//!
//! Changes that the workers had from a [carbon](super::carbon) are only *noted*, in the columns that their stream has them in. They
//! are made into parcels when the journal is saved or taken again, which often it never is.

use std::collections::BTreeMap;

use freshet_state::memory::Reservation;
use freshet_state::{Space, Table};
use freshet_types::{Delta, Oid, Result};
use serde::{Deserialize, Serialize};

use super::parcel::{Address, Parcel};
use crate::rows::{encode, footprint, write_weighted};
use crate::state::{Cache, Filing, Stored, damaged};

/// Past either of these, taking it all again would keep a cluster from its work for more than a few seconds.
const MOST_BYTES: u64 = 128 << 20;
const MOST_STEPS: u32 = 4096;

/// Fewer changes than this cost little to encode, and may be a slice that would keep much more in memory.
const LEAST_NOTED_ROWS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
struct Extent {
    parcels: u32,
    steps: u32,
    bytes: u64,
}

pub struct Journal {
    /// Each is a partition, by its number, so that reading one loads no other.
    parcels: Table,
    /// By the number that each will have in `parcels`.
    noted: BTreeMap<u32, (Address, Delta, Reservation)>,
    extent: Stored<Extent>,
    space: Space,
}

fn parcel_of(address: Address, changes: &Delta) -> Parcel {
    let mut body = Vec::new();
    encode(changes).iter().enumerate().for_each(|(at, row)| write_weighted(&mut body, row, changes.weight(at)));
    Parcel::new(address, Oid(0), &body)
}

impl Cache for Journal {
    fn flush(&mut self) -> Result<()> {
        self.write_out()?;
        self.parcels.flush().and_then(|()| self.extent.flush())
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        self.parcels.flush_some(allowance)
    }

    fn evict(&mut self) -> Result<()> {
        self.write_out().and_then(|()| self.parcels.evict())
    }

    fn cached_bytes(&self) -> usize {
        self.parcels.cached_bytes()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        self.parcels.survey(given, spaces);
        self.extent.survey(given, spaces);
    }
}

impl Journal {
    pub(super) fn open(space: &Space) -> Result<Self> {
        let (parcels, extent) = (Table::new(space.child(0)), Stored::open(space.child(1))?);
        Ok(Self { parcels, noted: BTreeMap::new(), extent, space: space.clone() })
    }

    pub fn len(&self) -> u32 {
        self.extent.parcels
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn is_long(&self) -> bool {
        self.extent.bytes > MOST_BYTES || self.extent.steps > MOST_STEPS
    }

    fn relieve(&mut self) -> Result<()> {
        if self.parcels.must_evict() { self.parcels.evict() } else { Ok(()) }
    }

    pub(super) fn push(&mut self, parcel: &Parcel) -> Result<()> {
        self.parcels.put(&self.extent.parcels.to_be_bytes(), &[], parcel.bytes());
        self.extent.parcels += 1;
        self.extent.steps += u32::from(parcel.is_briefing());
        self.extent.bytes += parcel.bytes().len() as u64;
        self.relieve()
    }

    pub(super) fn note(&mut self, address: Address, changes: Delta) -> Result<()> {
        let bytes = footprint(&changes);
        let room = (changes.len() >= LEAST_NOTED_ROWS).then(|| self.space.reserve_spare(bytes));
        let Some(room) = room.flatten() else { return self.push(&parcel_of(address, &changes)) };
        self.noted.insert(self.extent.parcels, (address, changes, room));
        self.extent.parcels += 1;
        self.extent.bytes += bytes as u64;
        Ok(())
    }

    fn write_out(&mut self) -> Result<()> {
        while let Some((at, (address, changes, _))) = self.noted.pop_first() {
            self.parcels.put(&at.to_be_bytes(), &[], parcel_of(address, &changes).bytes());
            self.relieve()?;
        }
        Ok(())
    }

    pub fn get(&mut self, at: u32) -> Result<Parcel> {
        if let Some((address, changes, _)) = self.noted.get(&at) {
            return Ok(parcel_of(*address, changes));
        }
        self.relieve()?;
        Parcel::from_bytes(self.parcels.get(&at.to_be_bytes(), &[])?.ok_or_else(damaged)?.to_vec())
    }

    /// Once the state that it leads to has been stored.
    pub fn clear(&mut self) -> Result<()> {
        *self.extent = Extent::default();
        self.noted.clear();
        self.parcels.clear()
    }
}
