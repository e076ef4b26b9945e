//! Turns a step's changes into their net effect: all retractions, then all additions, each in the order given.
//!
//! What is left of a row's retractions is in the first of them, and its earliest additions are the ones that cancel.
//! When memory is short the changes [move to the store](spill). That gives the same changes in the same order, in other chunks.

mod spill;

use freshet_state::Space;
use freshet_state::memory::Reservation;
use freshet_types::{Delta, Result, Type};

use self::spill::Spill;
use crate::cancel::{net_weights, reweighted};
use crate::parallel::{ROW_BYTES, fork};
use crate::rows::{footprint, has_retractions};

/// More changes than this could not be netted in memory without a long wait between two checks for cancellation.
const HELD_ROWS: usize = if cfg!(test) { 24 } else { 1 << 21 };

/// How many bytes of changes, as [`Net::push`] counts them, are held without asking. There may be many transient dataflows at work.
const FREE_BYTES: usize = 48 << 20;
const TRANSIENT_FREE_BYTES: usize = 256 << 10;

/// What netting a change takes besides its values.
const CHANGE_BYTES: usize = 32;

/// This many chunks have their net rows picked out at once.
const COPIED_CHUNKS: usize = 8;

pub type Output<'a> = dyn FnMut(Delta) -> Result<()> + 'a;

pub struct Net<'a> {
    types: &'a [Type],
    space: &'a Space,
    held: Vec<Delta>,
    rows: usize,
    bytes: usize,
    is_transient: bool,
    reserved: Vec<Reservation>,
    spill: Option<Spill>,
}

impl<'a> Net<'a> {
    pub fn new(types: &'a [Type], space: &'a Space, is_transient: bool) -> Self {
        Self { types, space, held: Vec::new(), rows: 0, bytes: 0, is_transient, reserved: Vec::new(), spill: None }
    }

    /// For the last `bytes` of the changes.
    fn finds_room(&mut self, bytes: usize) -> bool {
        if self.bytes <= if self.is_transient { TRANSIENT_FREE_BYTES } else { FREE_BYTES } {
            return true;
        }
        let reserve = if self.bytes <= FREE_BYTES { Space::reserve } else { Space::reserve_spare };
        // The changes, their encoding, and the index of them.
        let reservation = reserve(self.space, 3 * bytes);
        reservation.map(|reservation| self.reserved.push(reservation)).is_some()
    }

    pub fn push(&mut self, delta: Delta) -> Result<()> {
        self.rows += delta.len();
        let bytes = footprint(&delta) + CHANGE_BYTES * delta.len();
        self.bytes += bytes;
        self.held.push(delta);
        if self.spill.is_none() && self.rows <= HELD_ROWS && self.finds_room(bytes) {
            return Ok(());
        }
        self.reserved.clear();
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Spill::new(self.space)?),
        };
        self.held.drain(..).try_for_each(|delta| spill.push(&delta))
    }

    pub fn finish(self, check: &dyn Fn() -> Result<()>, out: &mut Output<'_>) -> Result<()> {
        if let Some(spill) = self.spill {
            spill.finish(self.types, check, out)?;
            return self.space.clear();
        }
        if !self.held.iter().any(has_retractions) {
            return self.held.into_iter().try_for_each(out);
        }
        let weights = check().map(|()| net_weights(&self.held))?;
        for sign in [-1, 1] {
            for (held, weights) in self.held.chunks(COPIED_CHUNKS).zip(weights.chunks(COPIED_CHUNKS)) {
                let parts: Vec<_> = fork(held.iter().zip(weights), self.bytes / ROW_BYTES, |(delta, weights)| {
                    reweighted(delta, weights, |weight| weight.signum() == sign)
                });
                parts.into_iter().try_for_each(|part| part?.map_or(Ok(()), &mut *out))?;
            }
        }
        Ok(())
    }
}

/// The changes that turn the `old` rows into the `new` ones. `space` is empty before and after.
pub fn difference(
    types: &[Type],
    space: &Space,
    [old, new]: [&mut dyn Iterator<Item = Result<Delta>>; 2],
    check: &dyn Fn() -> Result<()>,
    out: &mut Output<'_>,
) -> Result<()> {
    let mut net = Net::new(types, space, false);
    for rows in old {
        let rows = check().and(rows)?;
        let weights: Vec<_> = (0..rows.len()).map(|row| -rows.weight(row)).collect();
        net.push(Delta::weighted(rows.batch, weights))?;
    }
    for rows in new {
        net.push(check().and(rows)?)?;
    }
    net.finish(check, out)
}
