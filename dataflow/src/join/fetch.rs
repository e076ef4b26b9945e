//! Has the lanes find the stored partners of a chunk's rows side by side, before the rows are paired in their order.
//!
//! It is only a copy of what the tables would give, so pairs and chunks are the same with it and without.

use std::ops::{Bound, Range};

use freshet_state::{AHEAD, Direction, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, Result};

use crate::exchange::Exchange;
use crate::parallel::is_forked;
use crate::state::{Cache, Cursor, Then};

/// About how much is copied for a chunk. A key that has more than its share is read from its table when its turn comes.
const FETCHED_BYTES: usize = if cfg!(test) { 200 } else { 2 * BATCH_BYTES };

/// Tables below this size are in the processor's cache, and are read in less time than they are copied.
const NEAR_BYTES: usize = if cfg!(test) { 500 } else { 16 << 20 };

/// Looking for a key in the store takes as long as this many do in memory.
const STORED_KEY_ROWS: usize = 16;

/// The entries of one key, or those whose times are from one to another.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub key: &'a [u8],
    pub times: [Option<[u8; 8]>; 2],
}

impl Wanted<'_> {
    fn from(&self) -> &[u8] {
        self.times[0].as_ref().map_or(&[], |from| from)
    }

    #[inline]
    fn is_passed_by(&self, entry: &[u8]) -> bool {
        self.times[1].is_some_and(|to| entry.first_chunk().is_some_and(|time: &[u8; 8]| *time > to))
    }
}

/// What one lane has copied: each entry's key and then its value, and for each thing that was wanted, its number and its entries.
type Copied = (Packed, Vec<(usize, Range<usize>)>);

fn copy(table: &mut Table, mut wanted: Vec<(usize, Wanted<'_>)>, most_bytes: usize) -> Result<Copied> {
    if !table.is_whole() {
        // Neighbours in the store are read together.
        wanted.sort_unstable_by_key(|(_, own)| own.key);
    }
    let (mut entries, mut places) = Copied::default();
    for (chunk, some) in wanted.chunks(AHEAD).enumerate() {
        table.read_ahead(wanted[chunk * AHEAD..].iter().map(|(_, own)| own.key))?;
        for (number, own) in some {
            let (first, limit, mut is_whole) = (entries.len(), entries.bytes() + most_bytes, true);
            table.scan(own.key, Bound::Included(own.from()), Direction::Forward, |entry, value| {
                if own.is_passed_by(entry) {
                    return Ok(false);
                }
                is_whole = entries.bytes() + entry.len() + value.len() <= limit;
                if is_whole {
                    [entry, value].into_iter().for_each(|part| entries.push(part));
                }
                Ok(is_whole)
            })?;
            places.extend(is_whole.then_some((*number, first..entries.len())));
        }
    }
    Ok((entries, places))
}

#[derive(Default)]
pub struct Fetched {
    parts: Vec<Packed>,
    /// By number: the part that has its entries, and where.
    places: Vec<Option<(usize, Range<usize>)>>,
}

impl Fetched {
    /// `wanted` are numbered below `count`. Nothing is fetched unless that would be quicker than to read each in its turn.
    pub fn of<'a, T: Cache + Send>(
        lanes: &mut Exchange<T>,
        table: fn(&mut T) -> &mut Table,
        count: usize,
        wanted: impl Iterator<Item = (usize, Wanted<'a>)>,
    ) -> Result<Self> {
        let is_whole = lanes.lanes().all(|lane| table(lane).is_whole());
        let rows = if is_whole { count } else { count * STORED_KEY_ROWS };
        let is_near = is_whole && lanes.lanes().map(|lane| table(lane).cached_bytes()).sum::<usize>() < NEAR_BYTES;
        if is_near || !(is_forked(rows) || (!is_whole && count >= AHEAD)) {
            return Ok(Self::default());
        }
        let wanted = wanted.map(|(number, own)| (own.key, (number, own)));
        let mut fetched = Self { parts: Vec::new(), places: vec![None; count] };
        for (entries, places) in lanes.fork(wanted, rows, |lane, own| copy(table(lane), own, FETCHED_BYTES / count))? {
            places.into_iter().for_each(|(number, own)| fetched.places[number] = Some((fetched.parts.len(), own)));
            fetched.parts.push(entries);
        }
        Ok(fetched)
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// `wanted` is what was given with that number, if anything was.
    #[inline]
    pub fn read<'a>(&'a self, number: usize, wanted: Wanted<'a>) -> Reading<'a> {
        match self.places.get(number) {
            Some(Some((part, entries))) => Reading::Copy(&self.parts[*part], entries.clone()),
            _ => Reading::Table(Cursor::at(wanted.from()), wanted),
        }
    }
}

/// The entries that have yet to be visited.
pub enum Reading<'a> {
    Copy(&'a Packed, Range<usize>),
    Table(Cursor, Wanted<'a>),
}

impl Reading<'_> {
    /// As [`Cursor::scan`]. `table` is called if there is no copy.
    #[inline]
    pub fn scan<'t>(
        &mut self,
        table: impl FnOnce() -> &'t mut Table,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<Then>,
    ) -> Result<bool> {
        match self {
            Self::Table(cursor, wanted) => cursor.scan(table(), wanted.key, |entry, value| {
                if wanted.is_passed_by(entry) { Ok(Then::Stop) } else { visit(entry, value) }
            }),
            Self::Copy(entries, left) => {
                while let Some((key, value)) = left.next().zip(left.next()) {
                    match visit(entries.get(key), entries.get(value))? {
                        Then::Next => {}
                        then => return Ok(then == Then::Pause),
                    }
                }
                Ok(false)
            }
        }
    }
}
