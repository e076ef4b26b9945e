//! Turns a step's changes into their net effect: all retractions, then all additions, each in the order given.
//!
//! What is left of a row's retractions is in the first of them, and its earliest additions are the ones that cancel.
//! Past a fixed size the changes [move to the store](spill); the size is fixed so that replay gives the same chunks.
//! Where there is no replay, they also move as soon as memory is short.

mod spill;

use freshet_state::Space;
use freshet_state::memory::Reservation;
use freshet_types::{Delta, Result, Type};

use self::spill::Spill;
use crate::cancel::{net_weights, reweighted};
use crate::parallel::{ROW_BYTES, fork};
use crate::rows::has_retractions;

/// How many changes, and about how many bytes of them, are netted in memory.
const HELD_ROWS: usize = if cfg!(test) { 24 } else { 1 << 19 };
const HELD_BYTES: usize = 48 << 20;

/// This much is held without asking.
const FREE_BYTES: usize = 256 << 10;

/// This many chunks have their net rows picked out at once.
const COPIED_CHUNKS: usize = 8;

pub type Output<'a> = dyn FnMut(Delta) -> Result<()> + 'a;

pub struct Net<'a> {
    types: &'a [Type],
    space: &'a Space,
    held: Vec<Delta>,
    rows: usize,
    bytes: usize,
    /// `None` if the size is fixed.
    reserved: Option<Vec<Reservation>>,
    spill: Option<Spill>,
}

impl<'a> Net<'a> {
    pub fn new(types: &'a [Type], space: &'a Space, is_replayed: bool) -> Self {
        Self { types, space, held: Vec::new(), rows: 0, bytes: 0, reserved: (!is_replayed).then(Vec::new), spill: None }
    }

    pub fn push(&mut self, delta: Delta) -> Result<()> {
        self.rows += delta.len();
        let bytes = crate::rows::width(&delta, delta.len()) + 8 * delta.len() * self.types.len();
        self.bytes += bytes;
        self.held.push(delta);
        let mut has_room = self.spill.is_none() && self.rows <= HELD_ROWS && self.bytes <= HELD_BYTES;
        if let Some(reserved) = self.reserved.as_mut().filter(|_| has_room && self.bytes > FREE_BYTES) {
            // The changes, their encoding, and the index of them.
            let reservation = self.space.reserve(3 * bytes);
            has_room = reservation.is_some();
            reserved.extend(reservation);
        }
        if has_room {
            return Ok(());
        }
        self.reserved = None;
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
        let weights = net_weights(&self.held);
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
    let mut net = Net::new(types, space, true);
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
