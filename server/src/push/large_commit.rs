//! Passes on the net effect of a large commit, for a query that only filters and projects, without holding its rows.
//!
//! The commit is read twice. The first reading keeps a hash of each retracted row, and notes which rows of the output
//! cancel. The second gives the others, a block at a time and at the client's pace.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use freshet_txn::World;
use freshet_types::{Delta, Error, Offset, Result, row};
use hashbrown::HashMap;

use freshet_engine::{Feed, Moment};

/// About what the first reading takes for each change.
pub const BYTES_PER_CHANGE: usize = 32;

/// No earlier retraction of the same row.
const NONE: u32 = u32::MAX;

pub struct LargeCommit {
    /// It keeps the commit's blocks, whatever retention does meanwhile.
    world: Arc<World>,
    /// What the second reading has yet to read.
    offsets: Range<Offset>,
    /// A bit for each row of the output that is cancelled, and how many rows have gone by.
    cancelled: Vec<u64>,
    given: usize,
}

/// Steps through the first changes in `offsets` that share a block and a sign, and leaves the rest.
fn step(
    feed: &mut Feed,
    moment: &Moment,
    offsets: &mut Range<Offset>,
    mut out: impl FnMut(Delta) -> Result<()>,
) -> Result<()> {
    let version = feed.cursors().first().and_then(|cursor| moment.world.version(cursor.0));
    let changes = version.map(|version| version.changes(offsets.clone(), &[])).transpose()?.flatten();
    let delta = changes.map(|changes| changes.delta).ok_or_else(|| Error::internal("a commit lacks a change"))?;
    let end = offsets.start + (0..delta.len()).take_while(|&row| delta.weight(row) == delta.weight(0)).count() as u64;
    feed.between(moment, offsets.start..end, &mut |delta| delta.for_each_copy(&mut out))?;
    offsets.start = end;
    Ok(())
}

impl LargeCommit {
    /// Does the first reading of the commit at `offsets`, which has its retractions first.
    pub fn survey(feed: &mut Feed, moment: &Moment, world: Arc<World>, offsets: Range<Offset>) -> Result<Self> {
        // For each retracted row its latest retraction that still stands, and for each retraction the one before.
        let (mut latest, mut earlier) = (HashMap::<[u8; 16], u32>::new(), Vec::new());
        let (mut cancelled, mut count, mut rest) = (Vec::<u64>::new(), 0, offsets.clone());
        while !rest.is_empty() {
            step(feed, moment, &mut rest, |delta| {
                cancelled.resize((count + delta.len()).div_ceil(64), 0);
                for (at, bytes) in row::encode(delta.batch.columns(), delta.len()).iter().enumerate() {
                    let hash = xxhash_rust::xxh3::xxh3_128(bytes).to_le_bytes();
                    if delta.weight(at) < 0 {
                        earlier.push(latest.insert(hash, count as u32).unwrap_or(NONE));
                    } else if let Some(standing) = latest.get_mut(&hash).filter(|standing| **standing != NONE) {
                        let retraction = std::mem::replace(standing, earlier[*standing as usize]) as usize;
                        cancelled[retraction / 64] |= 1 << (retraction % 64);
                        cancelled[count / 64] |= 1 << (count % 64);
                    }
                    count += 1;
                }
                Ok(())
            })?;
        }
        Ok(Self { world, offsets, cancelled, given: 0 })
    }

    /// Gives the next rows, and says whether there are more.
    pub fn give(&mut self, feed: &mut Feed, moment: &Moment, out: &mut dyn FnMut(Delta) -> Result<()>) -> Result<bool> {
        step(feed, &Moment { world: &self.world, ..*moment }, &mut self.offsets, |delta| {
            let rows = self.given..self.given + delta.len();
            self.given = rows.end;
            let stands = rows.map(|row| self.cancelled[row / 64] >> (row % 64) & 1 == 0);
            out(delta.filter(&BooleanArray::new(stands.collect(), None))?)
        })?;
        Ok(!self.offsets.is_empty())
    }
}
