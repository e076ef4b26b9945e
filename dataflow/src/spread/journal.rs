//! The parcels that the server has sent since it last had the shards' state. Each step's end with its briefing.

use freshet_state::{Space, Table};
use freshet_types::Result;
use serde::{Deserialize, Serialize};

use super::parcel::Parcel;
use crate::state::{Stored, caches, damaged};

/// Past either of these, taking it all again would keep a cluster from its work for more than a few seconds.
const MOST_BYTES: u64 = 128 << 20;
const MOST_STEPS: u32 = 4096;

#[derive(Default, Serialize, Deserialize)]
struct Extent {
    parcels: u32,
    steps: u32,
    bytes: u64,
}

pub struct Journal {
    /// Each is a partition, by its number, so that reading one loads no other.
    parcels: Table,
    extent: Stored<Extent>,
}

caches!(Journal: parcels, extent);

impl Journal {
    pub(super) fn open(space: &Space) -> Result<Self> {
        Ok(Self { parcels: Table::new(space.child(0)), extent: Stored::open(space.child(1))? })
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

    pub fn get(&mut self, at: u32) -> Result<Parcel> {
        self.relieve()?;
        Parcel::from_bytes(self.parcels.get(&at.to_be_bytes(), &[])?.ok_or_else(damaged)?.to_vec())
    }

    /// Once the state that it leads to has been stored.
    pub fn clear(&mut self) -> Result<()> {
        *self.extent = Extent::default();
        self.parcels.clear()
    }
}
