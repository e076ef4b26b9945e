//! Turns a step's changes into their net effect: all retractions, then all additions in the order given.
//!
//! Only retractions are indexed. Additions wait in line, and each is cancelled by what is left of its row's retraction.
//! Past a fixed size both move to the store; the size is fixed so that replay gives the same order. Where there is no
//! replay, they also move as soon as memory is short.

use freshet_state::memory::Reservation;
use freshet_state::{Space, Table};
use freshet_types::{Delta, Result, Type};

use crate::rows::{RowBuffer, encode, has_retractions, pick};
use crate::state::{Cache, Cursor, Fields, KeyIndex, Then, add_held, damaged, sortable, write_field};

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

/// The rows of `delta` that have weights of the given sign in `weights`.
fn signed(delta: &Delta, weights: &[i64], sign: i64) -> Result<Option<Delta>> {
    let rows: Vec<_> = (0..weights.len() as u32).filter(|&row| weights[row as usize].signum() == sign).collect();
    if rows.is_empty() {
        return Ok(None);
    }
    Ok(Some(Delta::weighted(pick(delta, &rows)?.batch, rows.iter().map(|&row| weights[row as usize]).collect())))
}

impl<'a> Net<'a> {
    pub fn new(types: &'a [Type], space: &'a Space, is_replayed: bool) -> Self {
        Self { types, space, held: Vec::new(), rows: 0, bytes: 0, reserved: (!is_replayed).then(Vec::new), spill: None }
    }

    pub fn push(&mut self, delta: Delta) -> Result<()> {
        self.rows += delta.len();
        let bytes = crate::source::width(&delta, delta.len()) + 8 * delta.len() * self.types.len();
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
        let rows: Vec<_> = self.held.iter().map(encode).collect();
        let weights_of = |delta: &Delta| (0..delta.len()).map(|row| delta.weight(row)).collect::<Vec<_>>();
        let mut weights: Vec<_> = self.held.iter().map(weights_of).collect();
        // Each row's retractions are gathered in the first of them.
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
        for sign in [-1, 1] {
            for (delta, weights) in self.held.iter().zip(&weights) {
                signed(delta, weights, sign)?.map_or(Ok(()), &mut *out)?;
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
                    let left = weight + add_held(&mut self.retractions, &[], row, -weight, &[])?.0;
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
