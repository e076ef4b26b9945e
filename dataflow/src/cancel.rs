//! Equal `-` and `+` rows cancel.
//!
//! An UPDATE of a column that a query does not read reaches its operators as such a pair. Left alone, the pair would
//! take back and make again every row that it joins with. Rows keep their order and their chunks, so that two changes
//! which nearly cancel stay side by side.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use freshet_state::{Numbers, same};
use freshet_types::{Delta, Result, row};

use crate::parallel::fork;
use crate::rows::{footprint, has_retractions, pick};

/// How many changes, and about how many bytes of them, wait for their opposites. It is fixed, so that replay agrees.
const HELD_ROWS: usize = if cfg!(test) { 8 } else { 1 << 18 };
const HELD_BYTES: usize = 8 << 20;

/// This many take as long as an operator does for one row.
const SKETCHES_FOR_A_ROW: usize = if cfg!(test) { 1 } else { 8 };

/// The weights of `chunks` once equal rows have cancelled. What is left of a row's retractions is in the first of them.
pub fn net_weights(chunks: &[Delta]) -> Vec<Vec<i64>> {
    let weights_of = |delta: &Delta| (0..delta.len()).map(|row| delta.weight(row)).collect::<Vec<_>>();
    let mut weights: Vec<_> = chunks.iter().map(weights_of).collect();
    let suspects = suspects(chunks);
    let encode = |(delta, rows): (&Delta, &Vec<u32>)| row::encode_some(delta.batch.columns(), rows);
    let encoded: Vec<_> = fork(chunks.iter().zip(&suspects), suspects.iter().map(Vec::len).sum(), encode);
    let (hasher, mut table, mut firsts) =
        (RandomState::default(), Numbers::default(), Vec::<(usize, usize, &[u8])>::new());
    for sign in [-1, 1] {
        for (chunk, (rows, encoded)) in suspects.iter().zip(&encoded).enumerate() {
            for (row, bytes) in rows.iter().map(|&row| row as usize).zip(encoded.iter()) {
                let weight = weights[chunk][row];
                if weight.signum() != sign {
                    continue;
                }
                let hash = hasher.hash_one(bytes) as u32;
                match table.find(hash, |number| same(firsts[number as usize].2, bytes)) {
                    Some(number) => {
                        let (first_chunk, first_row, _) = firsts[number as usize];
                        let moved = weight.min(-weights[first_chunk][first_row]);
                        weights[first_chunk][first_row] += moved;
                        weights[chunk][row] -= moved;
                    }
                    None if sign < 0 => {
                        table.insert(hash, firsts.len() as u32);
                        firsts.push((chunk, row, bytes));
                    }
                    None => {}
                }
            }
        }
    }
    weights
}

/// For each chunk, its rows that may be equal to a retraction other than themselves. Most are not, and need no encoding.
fn suspects(chunks: &[Delta]) -> Vec<Vec<u32>> {
    let count = chunks.iter().map(Delta::len).sum::<usize>();
    let sketches: Vec<_> =
        fork(chunks, count / SKETCHES_FOR_A_ROW, |delta| row::sketch(delta.batch.columns(), delta.len()));
    // Sets of sketches, with a bit for each. At 32 bits to a row, few sketches share theirs.
    let words = count.div_ceil(2);
    let (mut retracted, mut shared) = (vec![0u64; words], vec![0u64; words]);
    let place = |sketch: u32| (((u64::from(sketch) * words as u64) >> 32) as usize, 1u64 << (sketch % 64));
    for is_first_pass in [true, false] {
        for (delta, sketches) in chunks.iter().zip(&sketches) {
            for (row, (word, bit)) in sketches.iter().copied().map(place).enumerate() {
                let bit = if (delta.weight(row) < 0) == is_first_pass { bit } else { 0 };
                shared[word] |= retracted[word] & bit;
                retracted[word] |= if is_first_pass { bit } else { 0 };
            }
        }
    }
    let rows = |sketches: &Vec<u32>| {
        let places = (0..).zip(sketches.iter().copied().map(place));
        places.filter(|(_, (word, bit))| shared[*word] & bit != 0).map(|(row, _)| row).collect()
    };
    sketches.iter().map(rows).collect()
}

/// The rows of `delta` whose entries in `weights` pass `is_kept`, with those weights.
pub fn reweighted(delta: &Delta, weights: &[i64], is_kept: impl Fn(i64) -> bool) -> Result<Option<Delta>> {
    let rows: Vec<_> = (0..weights.len() as u32).filter(|&row| is_kept(weights[row as usize])).collect();
    if rows.is_empty() {
        return Ok(None);
    }
    Ok(Some(Delta::weighted(pick(delta, &rows)?.batch, rows.iter().map(|&row| weights[row as usize]).collect())))
}

/// Holds an operator's chunks from its first retraction on.
#[derive(Default)]
pub struct Canceller {
    held: Vec<Delta>,
    rows: usize,
    bytes: usize,
    /// Whether it holds them from the first on, so that an addition cancels with a later retraction too.
    is_eager: bool,
}

impl Canceller {
    pub fn eager() -> Self {
        Self { is_eager: true, ..Self::default() }
    }

    pub fn push(&mut self, delta: Delta, mut out: impl FnMut(Delta) -> Result<()>) -> Result<()> {
        if self.held.is_empty() && !self.is_eager && !has_retractions(&delta) {
            return out(delta);
        }
        self.rows += delta.len();
        self.bytes += footprint(&delta);
        self.held.push(delta);
        if self.rows > HELD_ROWS || self.bytes > HELD_BYTES { self.drain(out) } else { Ok(()) }
    }

    pub fn drain(&mut self, mut out: impl FnMut(Delta) -> Result<()>) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        (self.rows, self.bytes) = (0, 0);
        if !held.iter().any(has_retractions) {
            return held.into_iter().try_for_each(out);
        }
        for (delta, weights) in held.iter().zip(net_weights(&held)) {
            reweighted(delta, &weights, |weight| weight != 0)?.map_or(Ok(()), &mut out)?;
        }
        Ok(())
    }
}
