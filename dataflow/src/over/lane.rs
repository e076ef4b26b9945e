//! Some of a window function's partitions: their rows, and where they have changed.

use std::ops::Bound;

use freshet_state::{AHEAD, Direction, Space, Table, compare, prefix_end};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Result, Type, batch_of, row};

use super::calls::{Calls, Loaded, Reach, Stretch};
use super::entry::Entry;
use crate::exchange::{Emitted, Queue};
use crate::outcome::{self, Outcome};
use crate::state::{KeyIndex, caches, damaged, join, sortable};

/// Stretches are gathered until they have this many rows, which then stay in the processor's cache.
const COMPUTED_ROWS: usize = if cfg!(test) { 4 } else { BATCH_ROWS / 4 };

/// A stretch may be as large as memory allows, so one that has more than this is computed by one lane at a time.
const SHARED_BYTES: usize = if cfg!(test) { 300 } else { 2 * BATCH_BYTES };

/// A chunk that is being taken.
pub struct Chunk<'a> {
    pub partitions: &'a Packed,
    pub sort_keys: Packed,
    pub ties: Packed,
    pub rows: Packed,
    pub places: Vec<i64>,
    /// The number of the last copy of any row before it.
    pub numbers: Vec<i64>,
    /// How many rows came before the chunk.
    pub passed: u64,
    pub is_append_only: bool,
}

/// A partition, with the keys at which it has changed. Only the first is kept if a change reaches all later rows.
pub struct Changed {
    partition: Vec<u8>,
    marks: Vec<Vec<u8>>,
    /// Once it is being settled, with how many marks have been worked off.
    reached: Option<(Reach, usize)>,
    /// Whether a stretch has turned out to have more than [`SHARED_BYTES`].
    is_large: bool,
}

/// Stretches of stored entries, gathered to be computed together.
#[derive(Default)]
struct Stretches {
    keys: Packed,
    values: Packed,
    stretches: Vec<Stretch>,
    /// Each stretch's partition, and its ordinal.
    partitions: Packed,
    ordinals: Vec<u64>,
}

pub struct Lane {
    space: Space,
    pub rows: Table,
    /// The partitions in which a stretch has failed. The row to blame is not known, so a change redoes all of one.
    failed: Table,
    changed: Queue<Changed>,
    /// Each partition's place in `changed`.
    places: KeyIndex,
    pub mark_count: usize,
}

caches!(Lane: rows, failed);

fn emit(emitted: &mut Emitted, entry: Entry<'_>, weight: i64) {
    outcome::emit(emitted, entry.row, entry.outcome, weight);
}

impl Lane {
    pub fn new(space: &Space) -> Self {
        let (rows, failed) = (Table::new(space.child(0)), Table::new(space.child(2)));
        Self { space: space.clone(), rows, failed, changed: Queue::new(), places: KeyIndex::default(), mark_count: 0 }
    }

    pub fn forget(&mut self, partition: &[u8]) -> Result<()> {
        self.failed.remove(&[], partition);
        self.rows.remove_partition(partition)
    }

    fn mark(&mut self, chunk: &Chunk<'_>, at: usize, key: &[u8], reach: Reach) {
        let mark = match reach {
            Reach { is_whole: true, .. } => &[],
            Reach { has_peers: true, .. } => chunk.sort_keys.get(at),
            _ => key,
        };
        let (place, is_new) = self.places.intern(chunk.partitions.get(at));
        if is_new {
            let changed = Changed {
                partition: chunk.partitions.get(at).to_vec(),
                marks: Vec::new(),
                reached: None,
                is_large: false,
            };
            self.changed.push_back((chunk.passed + at as u64, changed));
        }
        let marks = &mut self.changed[place as usize].1.marks;
        match &mut marks[..] {
            [first] if reach.has_suffix && *mark < first[..] => mark.clone_into(first),
            [_] if reach.has_suffix => {}
            _ => {
                marks.push(mark.to_vec());
                self.mark_count += 1;
            }
        }
    }

    /// Stores or removes the first few rows in `queue`. Each has its place in the chunk as its ordinal, and its weight.
    pub fn take(
        &mut self,
        chunk: &Chunk<'_>,
        reach: Reach,
        queue: &mut Queue<i64>,
        emitted: &mut Emitted,
    ) -> Result<()> {
        self.rows.look_ahead(queue.iter().map(|(ordinal, _)| chunk.partitions.get(*ordinal as usize)));
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for _ in 0..AHEAD {
            let Some((ordinal, weight)) = queue.pop_front() else { break };
            let at = ordinal as usize;
            let (partition, sort_key, row) = (chunk.partitions.get(at), chunk.sort_keys.get(at), chunk.rows.get(at));
            let prefix =
                join(&mut key, &[sort_key, chunk.ties.get(at), if chunk.is_append_only { &[] } else { row }]).len();
            let entry =
                Entry { sort_key_bytes: sort_key.len(), place: chunk.places[at], row, carried: &[], outcome: &[] };
            for copy in 1..=weight {
                key.truncate(prefix);
                key.extend(sortable(chunk.numbers[at] + copy));
                self.rows.put(partition, &key, entry.write(&mut value));
                self.mark(chunk, at, &key, reach);
            }
            if weight < 0
                && let Some((key, value)) = self.remove_last(partition, &key)?
            {
                self.mark(chunk, at, &key, reach);
                emitted.ordinal = ordinal;
                emit(emitted, Entry::read(&value)?, -1);
                if weight < -1 {
                    queue.push_front((ordinal, weight + 1));
                }
            }
        }
        Ok(())
    }

    /// Gives the key and the value of the last copy of a row, whose going leaves the others' results as they are.
    fn remove_last(&mut self, partition: &[u8], prefix: &[u8]) -> Result<Option<(Vec<u8>, Vec<u8>)>> {
        let (mut found, end) = (None, prefix_end(prefix));
        let from = if end.is_empty() { Bound::Unbounded } else { Bound::Excluded(&end[..]) };
        self.rows.scan(partition, from, Direction::Backward, |key, value| {
            found = key.starts_with(prefix).then(|| (key.to_vec(), value.to_vec()));
            Ok(false)
        })?;
        match &found {
            Some((key, _)) => self.rows.remove(partition, key),
            None => self.space.note_unmatched(),
        }
        Ok(found)
    }

    /// The partitions that are to be [settled](Self::settle), in the order in which they first changed.
    pub fn take_changed(&mut self) -> Queue<Changed> {
        (self.places, self.mark_count) = Default::default();
        std::mem::take(&mut self.changed)
    }

    /// Computes the first few stretches of `queue` again. No row before the key `first_open` can change.
    pub fn settle(
        &mut self,
        calls: &Calls,
        input: &[Type],
        first_open: &[u8],
        queue: &mut Queue<Changed>,
        emitted: &mut Emitted,
    ) -> Result<()> {
        let mut work = Stretches::default();
        while work.keys.len() < COMPUTED_ROWS && work.values.bytes() < BATCH_BYTES {
            if work.ordinals.len().is_multiple_of(AHEAD) {
                self.rows.read_ahead(queue.iter().map(|(_, changed)| &changed.partition[..]))?;
            }
            let Some((ordinal, Changed { partition, marks, reached, is_large })) = queue.front_mut() else { break };
            let (reach, done) = match reached {
                Some(reached) => reached,
                None if self.failed.get(&[], partition)?.is_some() => {
                    self.failed.remove(&[], partition);
                    *marks = vec![first_open.to_vec()];
                    reached.insert((Reach { has_suffix: true, ..calls.reach }, 0))
                }
                None => {
                    marks.sort_unstable_by(|a, b| compare(a, b));
                    reached.insert((calls.reach, 0))
                }
            };
            let (mut left, most_bytes) =
                (&marks[*done..], if *ordinal == emitted.due { usize::MAX } else { SHARED_BYTES });
            if (*is_large && *ordinal != emitted.due)
                || !self.load(partition, *reach, &mut left, most_bytes, &mut work)?
            {
                *is_large = true;
                emitted.give_way();
                break;
            }
            if work.ordinals.len() < work.stretches.len() {
                work.partitions.push(partition);
                work.ordinals.push(*ordinal);
            }
            *done = marks.len() - left.len();
            if left.is_empty() {
                queue.pop_front();
            }
        }
        emitted.spend(work.keys.len());
        if work.stretches.is_empty() { Ok(()) } else { self.recompute(calls, input, &work, emitted) }
    }

    /// Adds to `work` the stretch around the first of `marks`, and takes off the marks that it covers. It ends only
    /// after more unchanged rows than a result can depend on, so no row is affected in two stretches.
    ///
    /// Gives false if `work` would pass `most_bytes`. It then has rows that are in no stretch, and must get no more.
    fn load(
        &mut self,
        partition: &[u8],
        reach: Reach,
        marks: &mut &[Vec<u8>],
        most_bytes: usize,
        work: &mut Stretches,
    ) -> Result<bool> {
        let (Reach { behind, ahead, distance, has_suffix, .. }, from, start) = (reach, &marks[0][..], work.keys.len());
        let (mut keys, mut values, mut horizon) = (Packed::default(), Packed::default(), None);
        if !from.is_empty() {
            self.rows.scan(partition, Bound::Excluded(from), Direction::Backward, |key, value| {
                let place = Entry::read(value)?.place;
                if keys.len() == ahead {
                    horizon = distance.map(|distance| place.saturating_sub(distance));
                }
                let is_needed = keys.len() < ahead + behind || horizon.is_some_and(|horizon| place >= horizon);
                if is_needed {
                    keys.push(key);
                    values.push(value);
                }
                Ok(is_needed)
            })?;
        }
        let earliest = keys.iter().next_back().filter(|_| reach.has_first).map(<[u8]>::to_vec);
        if let Some(earliest) = earliest {
            self.rows.scan(partition, Bound::Unbounded, Direction::Forward, |key, value| {
                if key != earliest {
                    keys.push(key);
                    values.push(value);
                }
                Ok(false)
            })?;
        }
        keys.iter().rev().for_each(|key| work.keys.push(key));
        values.iter().rev().for_each(|value| work.values.push(value));
        // The rows that no mark reaches are quiet. Where frames go by distance, peers are quiet together.
        let (mut since_mark, mut quiet, mut reached, mut previous, mut last_mark) = (0, 0, 0, 0, from);
        self.rows.scan(partition, Bound::Included(from), Direction::Forward, |key, value| {
            let place = Entry::read(value)?.place;
            while let Some((mark, rest)) = marks.split_first()
                && compare(mark, key).is_le()
            {
                (*marks, since_mark, quiet, reached) = (rest, 0, 0, place.saturating_add(distance.unwrap_or(0)));
                last_mark = mark;
            }
            // A mark that is only a sort key stands for a change at any of those peers.
            if reach.has_peers && key.starts_with(last_mark) {
                since_mark = 0;
            }
            work.keys.push(key);
            work.values.push(value);
            // Computing them takes about as much again, twice over.
            self.space.check_fits(3 * (work.keys.bytes() + work.values.bytes()))?;
            let is_far = distance.is_none() || (place > reached && place != previous);
            quiet += usize::from(quiet > 0 || (!has_suffix && since_mark > behind && is_far));
            (since_mark, previous) = (since_mark + 1, place);
            Ok(quiet <= ahead && work.values.bytes() <= most_bytes)
        })?;
        if work.values.bytes() > most_bytes {
            return Ok(false);
        }
        let is_cut_short = quiet > ahead;
        if !is_cut_short {
            *marks = &[];
        }
        let (rows, context_after) = (start..work.keys.len(), if is_cut_short { quiet } else { 0 });
        if !rows.is_empty() {
            work.stretches
                .push(Stretch { affected: start + keys.len().saturating_sub(ahead)..rows.end - context_after, rows });
        }
        Ok(true)
    }

    fn recompute(&mut self, calls: &Calls, input: &[Type], work: &Stretches, emitted: &mut Emitted) -> Result<()> {
        let entries = work.values.iter().map(Entry::read).collect::<Result<Vec<_>>>()?;
        let sort_keys =
            work.keys.iter().zip(&entries).map(|(key, entry)| key.get(..entry.sort_key_bytes).ok_or_else(damaged));
        let loaded = Loaded {
            batch: batch_of(row::decode(input, entries.iter().map(|entry| entry.row))?, entries.len())?,
            sort_keys: sort_keys.collect::<Result<_>>()?,
            carried: entries.iter().map(|entry| entry.carried).collect(),
        };
        let ((carries, outcomes), mut value) = (calls.compute(&loaded, &work.stretches)?, Vec::new());
        let mut computed = carries.iter().zip(outcomes.iter());
        for ((stretch, partition), &ordinal) in work.stretches.iter().zip(work.partitions.iter()).zip(&work.ordinals) {
            emitted.ordinal = ordinal;
            for (at, (carried, outcome)) in stretch.affected.clone().zip(&mut computed) {
                let (old, new) = (entries[at], Entry { carried, outcome, ..entries[at] });
                if (old.carried, old.outcome) != (carried, outcome) {
                    self.rows.put(partition, work.keys.get(at), new.write(&mut value));
                }
                if let Outcome::Failed(_) = Outcome::read(outcome) {
                    self.failed.put(&[], partition, &[]);
                }
                if old.outcome != outcome {
                    emit(emitted, old, -1);
                    emit(emitted, new, 1);
                }
            }
        }
        Ok(())
    }
}
