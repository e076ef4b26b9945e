//! A depot's changes, and the notes from which its locator is filled without reading them. The notes are a stored format.
//!
//! Those of a piece are the seed of the keys' hashes, and then for each change the fields of a [`Note`], all little-endian.

use freshet_state::{Gathered, Spot};
use freshet_types::Result;

use crate::column::Bytes;

/// Where a change starts, in bytes from the first that there ever was. It wraps around.
pub(super) type Position = u32;

#[derive(Clone, Copy)]
pub(super) struct Change<'a> {
    pub position: Position,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

impl<'a> Change<'a> {
    /// The first of `bytes`.
    pub fn at(position: Position, mut bytes: &'a [u8]) -> Result<Self> {
        Gathered::take(&mut bytes).map(|(key, value)| Self { position, key, value })
    }

    /// Those of a piece that has the position `start`.
    pub fn all(start: Position, bytes: &'a [u8]) -> Result<Vec<Self>> {
        let (mut all, mut at) = (Vec::new(), 0);
        while at < bytes.len() {
            let change = Self::at(start.wrapping_add(at as u32), &bytes[at..])?;
            at += Gathered::size(change.key, change.value);
            all.push(change);
        }
        Ok(all)
    }

    pub fn size(&self) -> Size {
        Size(Gathered::size(self.key, self.value) as u32 | if self.value.is_some() { 0 } else { DELETION })
    }
}

const DELETION: u32 = 1 << 31;

/// The bytes of a change, with the top bit set for a deletion.
#[derive(Clone, Copy, Default)]
pub(super) struct Size(u32);

impl Size {
    pub fn bytes(self) -> u32 {
        self.0 & !DELETION
    }

    /// A deletion is dead from the start.
    pub fn live_bytes(self) -> usize {
        if self.0 & DELETION == 0 { self.0 as usize } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Note {
    pub spot: Spot,
    pub size: Size,
    /// How many bytes earlier its key's last change was, or 0 if the depot had none; and the size of that.
    pub distance: u32,
    pub older: Size,
}

impl Note {
    pub fn encode(seed: u64, notes: &[Self]) -> Vec<u8> {
        let mut bytes = seed.to_le_bytes().to_vec();
        for Self { spot, size, distance, older } in notes {
            bytes.extend(spot.0.to_le_bytes());
            bytes.extend([size.0, *distance, older.0].map(u32::to_le_bytes).as_flattened());
        }
        bytes
    }

    /// The seed, and the notes.
    pub fn decode(bytes: &[u8]) -> Result<(u64, Vec<Self>)> {
        let mut bytes = Bytes(bytes);
        let (seed, mut notes) = (bytes.u64()?, Vec::new());
        while !bytes.0.is_empty() {
            let (spot, size) = (Spot(bytes.u64()?), Size(bytes.u32()?));
            notes.push(Self { spot, size, distance: bytes.u32()?, older: Size(bytes.u32()?) });
        }
        Ok((seed, notes))
    }
}
