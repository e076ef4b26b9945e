//! Brings equal items together, when there may be more of them than fit in memory.
//!
//! Items are known by hashes of 128 bits, and numbered as they come. They are dealt into parts by their hashes, and one
//! part at a time is read back. The store sees only a few large values, so this costs a fraction of a sort.

use freshet_types::{Error, Result};

use crate::Space;

const PART_ITEMS: u64 = 1 << 16;

/// With this many items in hand, all the parts are written out.
const HELD_ITEMS: u64 = 1 << 18;

#[derive(Clone, Copy)]
pub struct Item {
    pub hash: u128,
    pub number: u64,
    pub weight: i64,
}

impl Item {
    const BYTES: usize = 32;

    fn read(bytes: &[u8]) -> Option<Self> {
        let (hash, rest) = bytes.split_first_chunk()?;
        let (number, weight) = (u64::from_le_bytes(*rest.first_chunk()?), i64::from_le_bytes(*rest.last_chunk()?));
        Some(Self { hash: u128::from_le_bytes(*hash), number, weight })
    }
}

/// Whoever gives it its space clears that afterwards.
pub struct Parts {
    /// By round and part: the items that were written out.
    space: Space,
    rounds: usize,
    held: Vec<Vec<u8>>,
    items: u64,
}

fn key(round: usize, part: usize) -> [u8; 16] {
    ((round as u128) << 64 | part as u128).to_be_bytes()
}

impl Parts {
    pub fn new(space: Space, expected_items: u64) -> Self {
        Self { space, rounds: 0, held: vec![Vec::new(); (expected_items / PART_ITEMS) as usize + 1], items: 0 }
    }

    pub fn add(&mut self, hash: u128, weight: i64) -> Result<()> {
        let part = hash as u32 as usize % self.held.len();
        let held = &mut self.held[part];
        held.extend_from_slice(&hash.to_le_bytes());
        held.extend_from_slice(&self.items.to_le_bytes());
        held.extend_from_slice(&weight.to_le_bytes());
        self.items += 1;
        if self.items.is_multiple_of(HELD_ITEMS) {
            self.space.write(self.held.iter().enumerate().map(|(part, held)| (key(self.rounds, part), Some(held))))?;
            self.held.iter_mut().for_each(Vec::clear);
            self.rounds += 1;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    /// Gives the items of a part in the order in which they came.
    pub fn visit(&self, part: usize, mut visit: impl FnMut(Item)) -> Result<()> {
        let mut read = |items: &[u8]| items.chunks_exact(Item::BYTES).filter_map(Item::read).for_each(&mut visit);
        for round in 0..self.rounds {
            read(&self.space.get(&key(round, part))?.ok_or_else(|| Error::internal("a part of a comparison is gone"))?);
        }
        read(&self.held[part]);
        Ok(())
    }
}
