//! Turns one relation's rows into another's, by one commit that has only their difference.
//!
//! Rows are compared by hashes of all their values, as the old ones need not be unique on any key. The hashes are dealt
//! into parts, of which one at a time is in memory. That leaves a bit for each row, so the commit is in the rows' own order.

use std::collections::HashMap;

use arrow::array::{BooleanArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use freshet_state::Space;
use freshet_storage::{Index, Part, Stamp, Version, as_ids};
use freshet_types::{Error, Result};

use crate::feed::Upstream;

const PART_ROWS: u64 = 1 << 16;

/// With this many rows in hand, all the parts are written out.
const HELD_ROWS: usize = 1 << 18;

/// A row's hash, and its number among the old rows followed by the new.
const ENTRY_BYTES: usize = 16 + 8;

/// Makes the rows of `version`, which has no index, those of `new`. `hasher` is a hashed index on all their slots.
pub(super) fn append_difference(
    version: &mut Version,
    new: &Version,
    hasher: &Index,
    space: Space,
    upstream: &dyn Upstream,
) -> Result<()> {
    let (old, (epoch, time)) = (version.clone(), upstream.commit());
    let (slots, stamp) = (old.layout.all_slots(), Stamp { commit: old.next_offset(), epoch, time });
    let differs = if old.extent().floor > 0 {
        // Forgotten rows would come back as the newest, and retention would take the others in their place.
        BooleanBuffer::new_set((old.extent().rows + new.extent().rows) as usize)
    } else {
        let differs = compare([&old, new], hasher, &space, upstream);
        space.clear().and(differs)?
    };
    let mut passed = 0;
    let mut differing = |rows: Result<RecordBatch>| {
        let rows = upstream.check().and(rows)?;
        let wanted = BooleanArray::from(differs.slice(passed, rows.num_rows()));
        passed += rows.num_rows();
        filter_record_batch(&rows, &wanted).map_err(Error::from)
    };
    for rows in old.scan([slots.clone(), vec![Part::Offset]].concat()) {
        let rows = differing(rows)?;
        let (columns, ids) = rows.columns().split_at(slots.len());
        version.append(old.retraction_of(as_ids(&ids[0]).values().to_vec(), columns.to_vec())?, stamp)?;
    }
    for rows in new.scan(slots) {
        let rows = differing(rows)?;
        version.append(version.layout.insertions(rows.columns().to_vec(), rows.num_rows())?, stamp)?;
    }
    Ok(())
}

/// Which of the old rows go, followed by which of the new ones come. Of equal rows, those are the first.
fn compare(sides: [&Version; 2], hasher: &Index, space: &Space, upstream: &dyn Upstream) -> Result<BooleanBuffer> {
    let [old_rows, new_rows] = sides.map(|side| side.extent().rows);
    let mut parts = Parts::new(space, old_rows + new_rows);
    for rows in sides.into_iter().flat_map(|side| side.scan(side.layout.all_slots())) {
        let rows = upstream.check().and(rows)?;
        let hashes = hasher.keys(rows.columns(), rows.num_rows())?;
        (0..rows.num_rows()).try_for_each(|row| parts.add(hashes.get(row)))?;
    }
    let mut differs = BooleanBufferBuilder::new(parts.rows as usize);
    differs.append_n(parts.rows as usize, false);
    let sign = |number: u64| if number < old_rows { -1 } else { 1 };
    let mut surplus = HashMap::<u128, i64>::new();
    for part in 0..parts.held.len() {
        upstream.check()?;
        surplus.clear();
        parts.visit(part, |hash, number| *surplus.entry(hash).or_default() += sign(number))?;
        parts.visit(part, |hash, number| {
            if let Some(left) = surplus.get_mut(&hash).filter(|left| left.signum() == sign(number)) {
                *left -= sign(number);
                differs.set_bit(number as usize, true);
            }
        })?;
    }
    Ok(differs.finish())
}

struct Parts<'a> {
    /// By round and part: the entries that were written out.
    space: &'a Space,
    rounds: usize,
    held: Vec<Vec<u8>>,
    rows: u64,
}

fn key(round: usize, part: usize) -> [u8; 16] {
    ((round as u128) << 64 | part as u128).to_be_bytes()
}

fn read_entry(entry: &[u8]) -> Option<(u128, u64)> {
    Some((u128::from_le_bytes(*entry.first_chunk()?), u64::from_le_bytes(*entry.last_chunk()?)))
}

impl<'a> Parts<'a> {
    fn new(space: &'a Space, rows: u64) -> Self {
        Self { space, rounds: 0, held: vec![Vec::new(); (rows / PART_ROWS) as usize + 1], rows: 0 }
    }

    fn add(&mut self, hash: &[u8]) -> Result<()> {
        let part = hash.first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes)) as usize % self.held.len();
        self.held[part].extend_from_slice(hash);
        self.held[part].extend_from_slice(&self.rows.to_le_bytes());
        self.rows += 1;
        if self.rows.is_multiple_of(HELD_ROWS as u64) {
            self.space.write(self.held.iter().enumerate().map(|(part, held)| (key(self.rounds, part), Some(held))))?;
            self.held.iter_mut().for_each(Vec::clear);
            self.rounds += 1;
        }
        Ok(())
    }

    /// Gives the hashes and numbers of a part's rows, in their order.
    fn visit(&self, part: usize, mut visit: impl FnMut(u128, u64)) -> Result<()> {
        let mut read = |entries: &[u8]| {
            entries.chunks_exact(ENTRY_BYTES).filter_map(read_entry).for_each(|(hash, number)| visit(hash, number));
        };
        for round in 0..self.rounds {
            read(&self.space.get(&key(round, part))?.ok_or_else(|| Error::internal("a part of a comparison is gone"))?);
        }
        read(&self.held[part]);
        Ok(())
    }
}
