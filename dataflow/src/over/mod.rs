//! Window functions (OVER).
//!
//! Each row is stored in order with the results that were emitted for it. Changes are only marked as they come. Then
//! the stretch of rows that each can affect is loaded and computed again, and the rows whose results differ are
//! emitted. Ranks and running aggregates are carried from row to row, so a row added at the end costs only itself.

mod calls;
mod entry;
mod horizon;
mod ranks;

use std::ops::Bound;

use arrow::array::Array;
pub use calls::OverForm;
use calls::{Calls, Loaded, Reach, Stretch};
use entry::Entry;
use freshet_plan as plan;
use freshet_state::{Direction, Space, Table, prefix_end};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Context, Delta, Micros, Result, Type, batch_of, error, row};
pub use horizon::Horizon;
pub use ranks::Ranks;

use crate::operator::{Inputs, Operator, Sink, Step};
use crate::outcome::{Outcome, Outcomes};
use crate::rows::{Selection, encode, integers, types_of};
use crate::state::{KeyIndex, Stored, caches, damaged, join, remove_partitions, sortable};

/// Marks are worked off once there are this many, so that a step's memory is bounded.
const MOST_MARKS: usize = if cfg!(test) { 6 } else { 16 * BATCH_ROWS };

/// Every copy of a row is stored, since each has results of its own.
const MOST_COPIES: i64 = 1 << 24;

/// Stretches of stored entries, gathered to be computed together.
#[derive(Default)]
struct Stretches {
    keys: Packed,
    values: Packed,
    stretches: Vec<Stretch>,
    /// The number of each stretch's partition.
    partitions: Vec<u32>,
}

pub struct Over {
    input: Vec<Type>,
    partition: Selection,
    order: Selection,
    ties: Selection,
    calls: Calls,
    is_append_only: bool,
    rows: Table,
    added: Stored<i64>,
    /// The partitions in which a stretch has failed. The row to blame is not known, so a change redoes all of one.
    failed: Table,
    changed: KeyIndex,
    /// For each of `changed`, the keys at which it did. Only the first is kept if a change reaches all later rows.
    marks: Vec<Vec<Vec<u8>>>,
    mark_count: usize,
    horizon: Option<Horizon>,
    output: Outcomes,
}

caches!(Over: rows, added, failed, horizon);

impl Over {
    pub fn open(
        plan: &plan::Over,
        form: &OverForm,
        horizon: Option<Horizon>,
        context: &Context,
        space: &Space,
    ) -> Result<Self> {
        let input = plan.input.columns();
        Ok(Self {
            partition: Selection::new(&input, &plan.partition)?,
            order: Selection::sorted(&input, &plan.order)?,
            ties: Selection::sorted(&input, &form.ties)?,
            calls: Calls::new(plan, form, context)?,
            is_append_only: form.is_append_only,
            rows: Table::new(space.child(0)),
            added: Stored::open(space.child(1))?,
            failed: Table::new(space.child(2)),
            changed: KeyIndex::default(),
            marks: Vec::new(),
            mark_count: 0,
            horizon,
            output: Outcomes::new(&types_of(&input), plan.calls.iter().map(|(column, _)| column.ty)),
            input: types_of(&input),
        })
    }

    fn places(&self, delta: &Delta) -> Result<Vec<i64>> {
        let arrays = self.order.arrays(&delta.batch);
        let (Some(_), [array], [order]) = (self.calls.reach.distance, &arrays[..], &self.order.orders[..]) else {
            return Ok(vec![0; delta.len()]);
        };
        let place = |(row, &value): (usize, &i64)| match array.is_valid(row) {
            true => {
                if order.descending {
                    !value
                } else {
                    value
                }
            }
            false => {
                if order.nulls_first {
                    i64::MIN
                } else {
                    i64::MAX
                }
            }
        };
        Ok(integers(array)?.iter().enumerate().map(place).collect())
    }

    fn mark(&mut self, partition: &[u8], key: &[u8], sort_key: &[u8]) {
        let Reach { has_peers, has_suffix, is_whole, .. } = self.calls.reach;
        let mark = if is_whole {
            &[]
        } else if has_peers {
            sort_key
        } else {
            key
        };
        let number = self.changed.intern(partition).0 as usize;
        self.marks.resize_with(self.changed.capacity(), Vec::new);
        match &mut self.marks[number][..] {
            [first] if has_suffix && *mark < first[..] => mark.clone_into(first),
            [_] if has_suffix => {}
            _ => {
                self.marks[number].push(mark.to_vec());
                self.mark_count += 1;
            }
        }
    }

    fn take(&mut self, step: &mut Step<'_>, delta: &Delta, out: &mut Sink<'_>) -> Result<()> {
        let (partitions, sort_keys) = (self.partition.keys(&delta.batch)?, self.order.keys(&delta.batch)?);
        let (places, mut key, mut value) = (self.places(delta)?, Vec::new(), Vec::new());
        let ties = self.ties.keys(&delta.batch)?;
        if let Some(horizon) = &mut self.horizon {
            horizon.schedule(delta, &partitions, self.calls.reach)?;
        }
        for (at, row) in encode(delta).iter().enumerate() {
            let (partition, sort_key, weight) = (partitions.get(at), sort_keys.get(at), delta.weight(at));
            if weight > MOST_COPIES {
                return Err(error!(PROGRAM_LIMIT_EXCEEDED, "a window function cannot keep {weight} copies of one row"));
            }
            let prefix = join(&mut key, &[sort_key, ties.get(at), if self.is_append_only { &[] } else { row }]).len();
            for _ in 0..weight {
                *self.added += 1;
                key.truncate(prefix);
                key.extend(sortable(*self.added));
                let entry =
                    Entry { sort_key_bytes: sort_key.len(), place: places[at], row, carried: &[], outcome: &[] };
                self.rows.put(partition, &key, entry.write(&mut value));
                self.mark(partition, &key, sort_key);
            }
            for _ in weight..0 {
                // The last copy goes, which leaves the others' results as they are.
                let (mut found, end) = (None, prefix_end(&key[..prefix]));
                let from = if end.is_empty() { Bound::Unbounded } else { Bound::Excluded(&end[..]) };
                self.rows.scan(partition, from, Direction::Backward, |other, value| {
                    found = other.starts_with(&key[..prefix]).then(|| (other.to_vec(), value.to_vec()));
                    Ok(false)
                })?;
                let Some((key, value)) = found else {
                    step.space.note_unmatched();
                    break;
                };
                self.rows.remove(partition, &key);
                self.mark(partition, &key, sort_key);
                self.emit(step, Entry::read(&value)?, -1, out)?;
            }
        }
        if self.mark_count >= MOST_MARKS {
            self.settle(step, out)?;
        }
        step.pause(self)
    }

    fn emit(&mut self, step: &mut Step<'_>, entry: Entry<'_>, weight: i64, out: &mut Sink<'_>) -> Result<()> {
        self.output.push(step, entry.row, entry.outcome, weight)?;
        if self.output.rows.is_full() { out(step, self.output.rows.finish()?) } else { Ok(()) }
    }

    fn settle(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if self.mark_count == 0 {
            return Ok(());
        }
        self.mark_count = 0;
        let (changed, mut work) = (std::mem::take(&mut self.changed), Stretches::default());
        for (number, mut marks) in (0..).zip(std::mem::take(&mut self.marks)) {
            let (partition, mut reach) = (changed.key(number), self.calls.reach);
            if self.failed.get(&[], partition)?.is_some() {
                self.failed.remove(&[], partition);
                let first = self.horizon.as_ref().map_or(Ok(Vec::new()), Horizon::first_open_key)?;
                (marks, reach.has_suffix) = (vec![first], true);
            }
            marks.sort_unstable();
            let mut marks = &marks[..];
            while !marks.is_empty() {
                self.load(step, partition, reach, &mut marks, &mut work)?;
                work.partitions.resize(work.stretches.len(), number);
                if work.keys.len() >= BATCH_ROWS || work.values.bytes() >= BATCH_BYTES {
                    self.recompute(step, &changed, &std::mem::take(&mut work), out)?;
                }
            }
        }
        self.recompute(step, &changed, &work, out)?;
        self.output.rows.drain(|delta| out(step, delta))
    }

    /// Adds to `work` the stretch around the first of `marks`, and takes off the marks that it covers. It ends only
    /// after more unchanged rows than a result can depend on, so no row is affected in two stretches.
    fn load(
        &mut self,
        step: &Step<'_>,
        partition: &[u8],
        reach: Reach,
        marks: &mut &[Vec<u8>],
        work: &mut Stretches,
    ) -> Result<()> {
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
        let (mut since_mark, mut quiet, mut reached, mut previous) = (0, 0, 0, 0);
        self.rows.scan(partition, Bound::Included(from), Direction::Forward, |key, value| {
            let place = Entry::read(value)?.place;
            while let Some((mark, rest)) = marks.split_first()
                && mark[..] <= *key
            {
                (*marks, since_mark, quiet, reached) = (rest, 0, 0, place.saturating_add(distance.unwrap_or(0)));
            }
            work.keys.push(key);
            work.values.push(value);
            // Computing them takes about as much again, twice over.
            step.space.check_fits(3 * (work.keys.bytes() + work.values.bytes()))?;
            let is_far = distance.is_none() || (place > reached && place != previous);
            quiet += usize::from(quiet > 0 || (!has_suffix && since_mark > behind && is_far));
            (since_mark, previous) = (since_mark + 1, place);
            Ok(quiet <= ahead)
        })?;
        let is_cut_short = quiet > ahead;
        if !is_cut_short {
            *marks = &[];
        }
        let (rows, context_after) = (start..work.keys.len(), if is_cut_short { quiet } else { 0 });
        if !rows.is_empty() {
            work.stretches
                .push(Stretch { affected: start + keys.len().saturating_sub(ahead)..rows.end - context_after, rows });
        }
        Ok(())
    }

    fn recompute(
        &mut self,
        step: &mut Step<'_>,
        changed: &KeyIndex,
        work: &Stretches,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        if work.stretches.is_empty() {
            return Ok(());
        }
        let entries = work.values.iter().map(Entry::read).collect::<Result<Vec<_>>>()?;
        let sort_keys =
            work.keys.iter().zip(&entries).map(|(key, entry)| key.get(..entry.sort_key_bytes).ok_or_else(damaged));
        let loaded = Loaded {
            batch: batch_of(row::decode(&self.input, entries.iter().map(|entry| entry.row))?, entries.len())?,
            sort_keys: sort_keys.collect::<Result<_>>()?,
            carried: entries.iter().map(|entry| entry.carried).collect(),
        };
        let ((carries, outcomes), mut value) = (self.calls.compute(&loaded, &work.stretches)?, Vec::new());
        let mut computed = carries.iter().zip(outcomes.iter());
        for (stretch, &partition) in work.stretches.iter().zip(&work.partitions) {
            for (at, (carried, outcome)) in stretch.affected.clone().zip(&mut computed) {
                let (old, new) = (entries[at], Entry { carried, outcome, ..entries[at] });
                if (old.carried, old.outcome) != (carried, outcome) {
                    self.rows.put(changed.key(partition), work.keys.get(at), new.write(&mut value));
                }
                if let Outcome::Failed(_) = Outcome::read(outcome) {
                    self.failed.put(&[], changed.key(partition), &[]);
                }
                if old.outcome != outcome {
                    self.emit(step, old, -1, out)?;
                    self.emit(step, new, 1, out)?;
                }
            }
        }
        step.pause(self)
    }
}

impl Operator for Over {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, mut delta| {
            if let Some(horizon) = &mut self.horizon {
                delta = horizon.admit(step, &self.input, delta)?;
            }
            self.take(step, &delta, out)
        })?;
        self.settle(step, out)?;
        self.horizon.as_mut().map_or(Ok(()), |horizon| horizon.advance(step, &mut self.rows, self.calls.reach))
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter().for_each(|key| self.failed.remove(&[], key));
        remove_partitions(&mut self.rows, keys)
    }

    fn deadline(&self) -> Option<Micros> {
        self.horizon.as_ref()?.deadline()
    }

    fn watermark(&self) -> Option<Micros> {
        self.horizon.as_ref()?.watermark()
    }

    fn describe(&self, detail: &str) -> String {
        let redone = match self.calls.reach {
            Reach { is_whole: true, .. } => "its partition",
            Reach { has_suffix: true, .. } => "the rows after it",
            _ => "its neighbours",
        };
        let Reach { behind, ahead, has_first, .. } = self.calls.reach;
        let state = match self.horizon {
            None => "every input row, unbounded",
            Some(_) if self.partition.is_empty() || (behind + ahead == 0 && !has_first) => {
                "recent rows, bounded by the watermark"
            }
            Some(_) => "recent rows by the watermark, and the last few of each partition, unbounded",
        };
        format!("Over{detail}; a change recomputes {redone}  [state: {state}]")
    }
}
