//! Rows that are put aside, and come back with those of one group near one another and in their order.

use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Delta, Result, Type};
use xxhash_rust::xxh3::xxh3_64;

use crate::rows::{RowBuffer, encode, write_weighted};
use crate::state::{Fields, damaged};

const PILES: usize = if cfg!(test) { 3 } else { 256 };

/// With this much in hand, all the piles are written out.
const HELD_BYTES: usize = if cfg!(test) { 200 } else { 8 << 20 };

pub(super) struct Piles {
    /// By round and pile: the rows that were written out, each after its weight.
    space: Space,
    rounds: usize,
    held: Vec<Vec<u8>>,
}

fn key(round: usize, pile: usize) -> [u8; 8] {
    ((round * PILES + pile) as u64).to_be_bytes()
}

impl Piles {
    /// `space` is empty, and is so again after [`drain`](Self::drain).
    pub fn new(space: Space) -> Self {
        Self { space, rounds: 0, held: vec![Vec::new(); PILES] }
    }

    pub fn push(&mut self, groups: &Packed, delta: &Delta) -> Result<()> {
        for (row, (group, bytes)) in groups.iter().zip(encode(delta).iter()).enumerate() {
            // The high bits choose a cluster's shard.
            let pile = &mut self.held[xxh3_64(group) as u32 as usize % PILES];
            write_weighted(pile, bytes, delta.weight(row));
        }
        if self.held.iter().map(Vec::len).sum::<usize>() >= HELD_BYTES {
            self.space.write(self.held.iter().enumerate().map(|(pile, held)| (key(self.rounds, pile), Some(held))))?;
            self.held.iter_mut().for_each(|held| *held = Vec::new());
            self.rounds += 1;
        }
        Ok(())
    }

    /// Gives `take` the rows, with whether they end a pile, and so are the last of their groups.
    pub fn drain(self, types: &[Type], mut take: impl FnMut(Delta, bool) -> Result<()>) -> Result<()> {
        let mut rows = RowBuffer::new(types);
        for (pile, held) in self.held.into_iter().enumerate() {
            let written = (0..self.rounds).map(|round| self.space.get(&key(round, pile))?.ok_or_else(damaged));
            for bytes in written.chain([Ok(held)]) {
                let bytes = bytes?;
                let mut fields = Fields(&bytes);
                while !fields.0.is_empty() {
                    if rows.is_full() {
                        take(rows.finish()?, false)?;
                    }
                    rows.push_weighted(&mut fields)?;
                }
            }
            rows.drain(|delta| take(delta, true))?;
        }
        self.space.clear()
    }
}
