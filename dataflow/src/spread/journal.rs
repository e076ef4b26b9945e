//! The parcels that the server has sent since it last had the shards' state. Each step's end with its briefing.
//!
//! Only a fault has them read again, and most are cleared before any save needs them. So they stay in memory while there is some
//! to spare, and otherwise are [stashed](freshet_state::Store::can_stash).
//!
//! Changes that the workers had from a [carbon](super::carbon) are only *noted*, in the columns that their stream has them in. They
//! are made into parcels when the journal is saved or taken again, which often it never is.

use std::borrow::Cow;
use std::collections::BTreeMap;

use freshet_state::memory::{Meter, Reservation};
use freshet_state::{Gathered, Space};
use freshet_types::{BATCH_BYTES, Delta, Oid, Result, strip};
use serde::{Deserialize, Serialize};

use super::packing::Pile;
use super::parcel::{Address, Parcel};
use crate::rows::footprint;
use crate::state::{Cache, Filing, Stored, damaged};

/// Past either of these, taking it all again would keep a cluster from its work for more than a few seconds.
const MOST_BYTES: u64 = 128 << 20;
const MOST_STEPS: u32 = 4096;

/// However short memory is, this many bytes of parcels stay in it during a step, and between steps.
const HELD_BYTES: usize = 1 << 20;
const LEAST_SHED_BYTES: usize = 128 << 10;

/// Writing this much of them takes about as long as writing one change to other state does.
const CHANGE_BYTES: usize = 1 << 10;

/// What a parcel takes besides its bytes.
const ENTRY_BYTES: usize = 64;

/// Fewer changes than this cost little to encode, and may be a slice that would keep much more in memory.
const LEAST_NOTED_ROWS: usize = 256;

#[derive(Default, Serialize, Deserialize)]
struct Extent {
    parcels: u32,
    steps: u32,
    bytes: u64,
}

/// Each parcel is in one of `stored`, `held` and `noted`, by its number.
pub struct Journal {
    stored: Space,
    held: BTreeMap<u32, Parcel>,
    held_bytes: usize,
    meter: Meter,
    noted: BTreeMap<u32, (Address, Delta, Reservation)>,
    extent: Stored<Extent>,
}

fn parcel_of(address: Address, changes: &Delta) -> Result<Parcel> {
    let mut pile = Pile::default();
    pile.push(&strip::Writer::new(changes), &Vec::from_iter(0..changes.len() as u32));
    pile.pack(address, Oid(0))
}

impl Cache for Journal {
    fn flush(&mut self) -> Result<()> {
        self.evict().and_then(|()| self.extent.flush())
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        let before = self.held_bytes;
        self.write_out(true, allowance.saturating_mul(CHANGE_BYTES))?;
        *allowance = allowance.saturating_sub((before - self.held_bytes) / CHANGE_BYTES);
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        while let Some((at, (address, changes, _))) = self.noted.pop_first() {
            self.hold(at, parcel_of(address, &changes)?);
            if self.held_bytes >= HELD_BYTES {
                self.write_out(true, usize::MAX)?;
            }
        }
        self.write_out(true, usize::MAX)
    }

    fn cached_bytes(&self) -> usize {
        self.held_bytes
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        spaces.push((self.stored.clone(), given));
        self.extent.survey(given, spaces);
    }
}

impl Journal {
    pub(super) fn open(space: &Space) -> Result<Self> {
        let (held, held_bytes, noted) = Default::default();
        let extent = Stored::open(space.child(1))?;
        Ok(Self { stored: space.child(0), held, held_bytes, meter: space.meter(), noted, extent })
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

    /// Of what is not [cached](Cache::cached_bytes).
    pub(super) fn other_bytes(&self) -> usize {
        self.extent.bytes as usize - self.held_bytes.min(self.extent.bytes as usize)
    }

    fn hold(&mut self, at: u32, parcel: Parcel) {
        self.held_bytes += ENTRY_BYTES + parcel.bytes().len();
        self.meter.set(self.held_bytes);
        self.held.insert(at, parcel);
    }

    /// The oldest that are held, until they have come to `most_bytes`.
    fn oldest(&self, most_bytes: usize) -> impl Iterator<Item = ([u8; 4], &[u8])> {
        self.held.iter().scan(0, move |bytes, (at, parcel)| {
            let before = std::mem::replace(bytes, *bytes + ENTRY_BYTES + parcel.bytes().len());
            (before < most_bytes).then(|| (at.to_be_bytes(), parcel.bytes()))
        })
    }

    fn release_oldest(&mut self, most_bytes: usize) {
        let left = self.held_bytes.saturating_sub(most_bytes);
        while self.held_bytes > left
            && let Some((_, parcel)) = self.held.pop_first()
        {
            self.held_bytes -= ENTRY_BYTES + parcel.bytes().len();
        }
        self.meter.set(self.held_bytes);
    }

    fn write_out(&mut self, may_stash: bool, most_bytes: usize) -> Result<()> {
        if self.oldest(most_bytes).next().is_some() {
            self.stored.write_or_stash(may_stash, |write| {
                self.oldest(most_bytes).try_for_each(|(key, parcel)| write(&key, Some(parcel)))
            })?;
            self.release_oldest(most_bytes);
        }
        Ok(())
    }

    /// Once all of it has been sent. It goes straight to the disk, since a buffer for each of many streams would outweigh them all.
    pub(super) fn shed(&mut self) -> Result<()> {
        while self.held_bytes >= LEAST_SHED_BYTES && self.stored.reserve_spare(self.held_bytes).is_none() {
            let mut piece = Gathered::default();
            piece.bytes.reserve(self.oldest(BATCH_BYTES).map(|(key, parcel)| Gathered::size(&key, Some(parcel))).sum());
            self.oldest(BATCH_BYTES).for_each(|(key, parcel)| piece.push(&key, Some(parcel)));
            // If the disk has no room for it, the store finds some.
            let Ok(apply) = self.stored.set_aside(piece) else { return self.write_out(true, usize::MAX) };
            apply()?;
            self.release_oldest(BATCH_BYTES);
        }
        Ok(())
    }

    pub(super) fn push(&mut self, parcel: Parcel) -> Result<()> {
        self.extent.steps += u32::from(parcel.is_briefing());
        self.extent.bytes += (ENTRY_BYTES + parcel.bytes().len()) as u64;
        self.hold(self.extent.parcels, parcel);
        self.extent.parcels += 1;
        // These have yet to be sent, and so will be read.
        if self.held_bytes >= HELD_BYTES && self.stored.must_evict() {
            self.write_out(false, usize::MAX)
        } else {
            Ok(())
        }
    }

    pub(super) fn note(&mut self, address: Address, changes: Delta) -> Result<()> {
        let bytes = footprint(&changes);
        let room = (changes.len() >= LEAST_NOTED_ROWS).then(|| self.stored.reserve_spare(bytes));
        let Some(room) = room.flatten() else { return self.push(parcel_of(address, &changes)?) };
        self.noted.insert(self.extent.parcels, (address, changes, room));
        self.extent.parcels += 1;
        self.extent.bytes += bytes as u64;
        Ok(())
    }

    pub fn get(&self, at: u32) -> Result<Cow<'_, Parcel>> {
        match (self.held.get(&at), self.noted.get(&at)) {
            (Some(parcel), _) => Ok(Cow::Borrowed(parcel)),
            (_, Some((address, changes, _))) => parcel_of(*address, changes).map(Cow::Owned),
            _ => Parcel::from_bytes(self.stored.get(&at.to_be_bytes())?.ok_or_else(damaged)?).map(Cow::Owned),
        }
    }

    /// Once the state that it leads to has been stored.
    pub fn clear(&mut self) -> Result<()> {
        if self.held.len() + self.noted.len() < self.len() as usize {
            self.stored.clear()?;
        }
        *self.extent = Extent::default();
        (self.held, self.held_bytes, self.noted) = Default::default();
        self.meter.set(0);
        Ok(())
    }
}
