//! The rows of one side of a join, under their keys, and within a key by the band's time if there is one.
//!
//! As a rule each distinct row is a counted entry, whose payload is its number of matches if those are counted. A side
//! that only grows may *log* its rows instead. An entry is then keyed by the number of its first row, and holds that
//! and the rows that came with it. Logging never reads the store, and makes far fewer entries.

use arrow::buffer::ScalarBuffer;
use freshet_state::{AHEAD, Space, Table};
use freshet_types::Result;
use freshet_types::key::Packed;

use super::pairs::Keyed;
use crate::exchange::Exchange;
use crate::rows::{Clusters, encode};
use crate::state::{Fields, Stored, add_held, caches, damaged, join, sortable, write_field};
use serde::{Deserialize, Serialize};

/// A scan pauses only between entries, so a logged one ends at this many rows or bytes.
const ENTRY_ROWS: usize = if cfg!(test) { 2 } else { 32 };
const ENTRY_BYTES: usize = 4 << 10;

/// A chunk that is being joined.
pub struct Chunk {
    pub side: usize,
    pub keyed: Keyed,
    /// Of its keys.
    pub clusters: Clusters,
    /// Encoded, if they are stored as counted entries.
    pub rows: Packed,
    pub times: Option<ScalarBuffer<i64>>,
}

impl Chunk {
    /// The key of a row's counted entry.
    #[inline]
    pub fn entry<'a>(&'a self, row: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        self.after_time(row, self.rows.get(row), buffer)
    }

    #[inline]
    fn after_time<'a>(&self, row: usize, rest: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
        match &self.times {
            Some(times) => join(buffer, &[&sortable(times[row]), rest]),
            None => rest,
        }
    }

    /// Whether the row is neither without effect nor unable to match.
    #[inline]
    pub fn is_live(&self, row: usize) -> bool {
        self.keyed.can_match(row) && self.keyed.delta.weight(row) != 0
    }
}

/// How to read a side's entries.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SideForm {
    pub time_bytes: usize,
    pub is_logged: bool,
}

impl SideForm {
    /// Shows `visit` each row of an entry, with its count.
    #[inline]
    pub fn rows(self, key: &[u8], value: &[u8], mut visit: impl FnMut(&[u8], i64) -> Result<()>) -> Result<()> {
        if !self.is_logged {
            return visit(key.get(self.time_bytes..).ok_or_else(damaged)?, Table::counted(value)?.0);
        }
        let mut value = Fields(value);
        while !value.0.is_empty() {
            let count = value.number()?;
            visit(value.field()?, count)?;
        }
        Ok(())
    }
}

pub struct Side {
    pub form: SideForm,
    pub rows: Exchange<Table>,
    pub totals: Option<Table>,
    logged: Stored<i64>,
}

caches!(Side: rows, totals, logged);

impl Side {
    pub fn open(form: SideForm, has_totals: bool, space: &Space) -> Result<Self> {
        let (rows, totals) =
            (Exchange::new(|| Table::new(space.child(0))), has_totals.then(|| Table::new(space.child(1))));
        Ok(Self { form, rows, totals, logged: Stored::open(space.child(2))? })
    }

    /// Adds a chunk as counted entries. A retraction of more than is there is cut down to that.
    pub fn count(&mut self, chunk: &mut Chunk, counts_matches: bool) -> Result<()> {
        chunk.rows = encode(&chunk.keyed.delta);
        let (Keyed { delta, keys, .. }, no_matches) = (&chunk.keyed, sortable(0));
        let payload = if counts_matches { &no_matches[..] } else { &[] };
        let rows = (0..delta.len()).filter(|&row| chunk.keyed.can_match(row)).map(|row| (keys.get(row), row));
        let cuts = self.rows.fork(rows, delta.len(), |table, rows| {
            let (mut cuts, mut buffer) = (Vec::new(), Vec::new());
            for (at, &row) in rows.iter().enumerate() {
                if at.is_multiple_of(AHEAD) {
                    table.look_ahead(rows[at..].iter().map(|&row| keys.get(row)));
                }
                let (entry, weight) = (chunk.entry(row, &mut buffer), delta.weight(row));
                let (applied, _) = add_held(table, keys.get(row), entry, weight, payload)?;
                cuts.extend((applied != weight).then_some((row, applied)));
            }
            Ok(cuts)
        })?;
        if cuts.iter().any(|cuts| !cuts.is_empty()) {
            let mut weights: Vec<_> = (0..delta.len()).map(|row| delta.weight(row)).collect();
            cuts.into_iter().flatten().for_each(|(row, applied)| weights[row] = applied);
            chunk.keyed.delta.weights = Some(weights.into());
        }
        Ok(())
    }

    /// Takes out what logs a chunk, so that it can do so while the chunk is joined. Its `rows` must be put back.
    pub fn lend_log(&mut self, chunk: &Chunk) -> Log {
        let first_number = *self.logged;
        *self.logged += chunk.keyed.delta.len() as i64;
        Log { rows: self.rows.lend(), first_number }
    }
}

pub struct Log {
    pub rows: Exchange<Table>,
    first_number: i64,
}

impl Log {
    pub fn append(&mut self, chunk: &Chunk) -> Result<()> {
        let (Keyed { delta, keys, .. }, first_number) = (&chunk.keyed, self.first_number);
        let encoded = encode(delta);
        let ((order, ranges), time) =
            (chunk.clusters.gather(), |row: usize| chunk.times.as_ref().map(|times| times[row]));
        let groups = ranges.into_iter().map(|range| (keys.get(order[range.start] as usize), &order[range]));
        let logged = self.rows.fork(groups, delta.len(), |table, groups| {
            let (mut buffer, mut value) = (Vec::new(), Vec::new());
            for (at, rows) in groups.iter().enumerate() {
                if at.is_multiple_of(AHEAD) {
                    table.look_ahead(groups[at..].iter().map(|rows| keys.get(rows[0] as usize)));
                }
                let mut rows = rows.iter().map(|&row| row as usize).filter(|&row| chunk.is_live(row)).peekable();
                while let Some(&first) = rows.peek() {
                    value.clear();
                    for _ in 0..ENTRY_ROWS {
                        let fits = |&row: &usize| value.len() < ENTRY_BYTES && time(row) == time(first);
                        let Some(row) = rows.next_if(fits) else { break };
                        value.extend(sortable(delta.weight(row)));
                        write_field(&mut value, |out| out.extend_from_slice(encoded.get(row)));
                    }
                    let number = sortable(first_number + first as i64);
                    table.put(keys.get(first), chunk.after_time(first, &number, &mut buffer), &value);
                }
            }
            Ok(())
        });
        logged.map(drop)
    }
}
