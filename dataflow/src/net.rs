//! Turns a step's changes into their net effect: all retractions, then all additions in the order given.
//!
//! Only retractions are indexed. Additions wait in line, and each is cancelled by what is left of its row's retraction.
//! Past a fixed size both move to the store; the size is fixed so that replay gives the same order. Where there is no
//! replay, they also move as soon as memory is short.

use freshet_state::memory::Reservation;
use freshet_state::{Space, Table};
use freshet_types::{Delta, Result, Type};

use crate::cancel::{net_weights, reweighted};
use crate::rows::{RowBuffer, encode, has_retractions};
use crate::state::{Cache, Cursor, Fields, Then, damaged, sortable, write_field};

/// How many changes, and about how many bytes of them, are netted in memory.
const HELD_ROWS: usize = if cfg!(test) { 24 } else { 1 << 19 };
const HELD_BYTES: usize = 48 << 20;

/// This much is held without asking.
const FREE_BYTES: usize = 256 << 10;

pub type Output<'a> = dyn FnMut(Delta) -> Result<()> + 'a;

struct Spill {
    retractions: Table,
    has_retractions: bool,
    /// By number: a chunk of additions, each a weight and a row.
    additions: Space,
    chunks: i64,
}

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
            none => {
                // An abandoned step may have left its changes here.
                let mut retractions = Table::new(self.space.child(0));
                retractions.clear()?;
                none.insert(Spill { retractions, has_retractions: false, additions: self.space.child(1), chunks: 0 })
            }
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
            for (delta, weights) in self.held.iter().zip(&weights) {
                reweighted(delta, weights, |weight| weight.signum() == sign)?.map_or(Ok(()), &mut *out)?;
            }
        }
        Ok(())
    }
}

fn write_addition(chunk: &mut Vec<u8>, weight: i64, row: &[u8]) {
    chunk.extend(sortable(weight));
    write_field(chunk, |out| out.extend_from_slice(row));
}

impl Spill {
    fn relieve(&mut self) -> Result<()> {
        if self.retractions.must_evict() { Cache::evict(&mut self.retractions) } else { Ok(()) }
    }

    fn push(&mut self, delta: &Delta) -> Result<()> {
        let mut chunk = Vec::new();
        for (row, bytes) in encode(delta).iter().enumerate() {
            if delta.weight(row) < 0 {
                self.retractions.add(&[], bytes, -delta.weight(row), &[])?;
                self.has_retractions = true;
            } else {
                write_addition(&mut chunk, delta.weight(row), bytes);
            }
        }
        self.additions.write([(sortable(self.chunks), Some(chunk))])?;
        self.chunks += 1;
        self.relieve()
    }

    fn finish(mut self, types: &[Type], check: &dyn Fn() -> Result<()>, out: &mut Output<'_>) -> Result<()> {
        let mut buffer = RowBuffer::new(types);
        if self.has_retractions {
            for number in (0..self.chunks).map(sortable) {
                let (chunk, mut kept) = (self.additions.get(&number)?.ok_or_else(damaged)?, Vec::new());
                let mut chunk = Fields(&chunk);
                while !chunk.0.is_empty() {
                    let (weight, row) = (chunk.number()?, chunk.field()?);
                    let left = -self.retractions.add(&[], row, -weight, &[])?;
                    if left > 0 {
                        write_addition(&mut kept, left, row);
                    }
                }
                self.additions.write([(number, Some(kept))])?;
                self.relieve()?;
                check()?;
            }
            let (mut cursor, mut has_more) = (Cursor::at(&[]), true);
            while has_more {
                has_more = cursor.scan(&mut self.retractions, &[], |row, value| {
                    buffer.push(row, -Table::counted(value)?.0)?;
                    Ok(Then::pause_if(buffer.is_full()))
                })?;
                buffer.drain(&mut *out)?;
                check()?;
            }
        }
        for number in (0..self.chunks).map(sortable) {
            let chunk = self.additions.get(&number)?.ok_or_else(damaged)?;
            let mut chunk = Fields(&chunk);
            while !chunk.0.is_empty() {
                let weight = chunk.number()?;
                buffer.push(chunk.field()?, weight)?;
            }
            buffer.drain(&mut *out)?;
            check()?;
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
