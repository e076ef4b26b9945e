//! Equal `-` and `+` rows cancel.
//!
//! An UPDATE of a column that a query does not read reaches its operators as such a pair. Left alone, the pair would
//! take back and make again every row that it joins with. Rows keep their order and their chunks, so that two changes
//! which nearly cancel stay side by side.

use freshet_types::{Delta, Result};

use crate::rows::width;
use crate::rows::{encode, has_retractions, pick};
use crate::state::KeyIndex;

/// How many changes, and about how many bytes of them, wait for their opposites. It is fixed, so that replay agrees.
const HELD_ROWS: usize = if cfg!(test) { 8 } else { 1 << 18 };
const HELD_BYTES: usize = 8 << 20;

/// The weights of `chunks` once equal rows have cancelled. What is left of a row's retractions is in the first of them.
pub fn net_weights(chunks: &[Delta]) -> Vec<Vec<i64>> {
    let rows: Vec<_> = chunks.iter().map(encode).collect();
    let weights_of = |delta: &Delta| (0..delta.len()).map(|row| delta.weight(row)).collect::<Vec<_>>();
    let mut weights: Vec<_> = chunks.iter().map(weights_of).collect();
    let (mut index, mut firsts) = (KeyIndex::default(), Vec::new());
    for sign in [-1, 1] {
        for (chunk, row) in
            rows.iter().enumerate().flat_map(|(chunk, rows)| (0..rows.len()).map(move |row| (chunk, row)))
        {
            let weight = weights[chunk][row];
            let found = match weight.signum() {
                own if own != sign => None,
                -1 => match index.intern(rows[chunk].get(row)) {
                    (number, false) => Some(number),
                    _ => {
                        firsts.push((chunk, row));
                        None
                    }
                },
                _ => index.find(rows[chunk].get(row)),
            };
            if let Some((first_chunk, first_row)) = found.map(|number| firsts[number as usize]) {
                let moved = weight.min(-weights[first_chunk][first_row]);
                weights[first_chunk][first_row] += moved;
                weights[chunk][row] -= moved;
            }
        }
    }
    weights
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
}

impl Canceller {
    pub fn push(&mut self, delta: Delta, mut out: impl FnMut(Delta) -> Result<()>) -> Result<()> {
        if self.held.is_empty() && !has_retractions(&delta) {
            return out(delta);
        }
        self.rows += delta.len();
        self.bytes += width(&delta, delta.len()) + 8 * delta.len() * delta.batch.num_columns();
        self.held.push(delta);
        if self.rows > HELD_ROWS || self.bytes > HELD_BYTES { self.drain(out) } else { Ok(()) }
    }

    pub fn drain(&mut self, mut out: impl FnMut(Delta) -> Result<()>) -> Result<()> {
        let Self { held, .. } = std::mem::take(self);
        for (delta, weights) in held.iter().zip(net_weights(&held)) {
            reweighted(delta, &weights, |weight| weight != 0)?.map_or(Ok(()), &mut out)?;
        }
        Ok(())
    }
}
