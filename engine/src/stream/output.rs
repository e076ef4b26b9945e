//! Stores what a dataflow gives in its stream's relation.
//!
//! A retraction must find its row, there and in every operator. One that does not means a wrong result, and stops the
//! stream, unless rows are known to have been forgotten on the way.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use foldhash::HashMap;
use freshet_dataflow::StepReport;
use freshet_state::{AHEAD, Direction};
use freshet_storage::{Index, Located, NewestTime, Part, Stamp, Status, Version, as_ids};
use freshet_types::{Delta, Error, Result, row};

use crate::feed::{Feed, Upstream};

/// One step's commit to the relation.
pub(super) struct Output<'a> {
    pub version: &'a mut Version,
    /// The index by which retracted rows are found.
    pub finder: Option<&'a Index>,
    pub stamp: Stamp,
    pub upstream: &'a dyn Upstream,
    /// Whether the query may give a key again while an older row has it, as it does once it or an input has forgotten that.
    pub may_repeat_keys: bool,
    /// Whether it still has each row that can be retracted.
    pub has_every_row: bool,
    pub has_unmatched: bool,
    /// As [`Located::spared`].
    pub spared: Duration,
}

impl Output<'_> {
    /// `delta` has its retractions first.
    pub fn append(&mut self, delta: &Delta) -> Result<()> {
        let retractions = (0..delta.len()).take_while(|&row| delta.weight(row) < 0).count();
        if retractions > 0 {
            delta.slice(0, retractions).for_each_copy(|copies| self.retract(&copies.batch))?;
        }
        delta.slice(retractions, delta.len() - retractions).for_each_copy(|copies| {
            self.upstream.check()?;
            self.version
                .append(self.version.layout.insertions(copies.batch.columns().to_vec(), copies.len())?, self.stamp)?;
            // Hashed rows are always filed, so they gain from a locator only when they are retracted.
            self.finder.filter(|finder| !finder.spec.is_hashed).map_or(Ok(()), |finder| self.tend(finder, copies.len()))
        })
    }

    /// Retracts, for each of `rows`, a stored row that is equal to it. Equal rows are next to each other.
    fn retract(&mut self, rows: &RecordBatch) -> Result<()> {
        self.upstream.check()?;
        let finder = self.finder.ok_or_else(|| Error::internal("an append-only query retracted a row"))?;
        let columns: Vec<_> = finder.spec.slots.iter().map(|&slot| rows.column(slot).clone()).collect();
        let (keys, count) = (finder.keys(&columns, rows.num_rows())?, rows.num_rows());
        let (mut ids, mut found, mut seen) = (Vec::with_capacity(count), Vec::new(), 1);
        self.tend(finder, count)?;
        let Located { ids: located, spared } = self.version.locate(finder, &keys)?;
        self.spared += spared;
        let located = |row: usize| located.get(row).copied().flatten();
        finder.prefetch((0..count).filter(|&row| located(row).is_none()).map(|row| keys.get(row)))?;
        let (is_exact, may_have_lost_row) =
            (finder.spec.is_hashed, self.may_repeat_keys && self.version.extent().floor > 0);
        while ids.len() < count {
            let (first, key) = (ids.len(), keys.get(ids.len()));
            let copies = (first..count).take_while(|&row| keys.get(row) == key).count();
            if let Some(id) = located(first).filter(|_| copies == 1) {
                ids.push(id as i64);
                continue;
            }
            if first >= seen {
                seen = count.min(first + AHEAD);
                finder.look_ahead(&keys, first..seen);
            }
            found.clear();
            finder.current(key, Direction::Forward, if is_exact { copies } else { 2 }, &mut found)?;
            if is_exact || (found.len() < 2 && !may_have_lost_row) {
                ids.extend(found.iter().map(|&id| id as i64));
                ids.resize(first + copies, -1);
            } else {
                ids.extend(self.equals(finder, key, &rows.slice(first, copies))?);
            }
        }
        self.has_unmatched |= ids.contains(&-1);
        self.version.append(self.version.retraction_of(ids, rows.columns().to_vec())?, self.stamp)
    }

    fn tend(&self, finder: &Index, changes: usize) -> Result<()> {
        self.version.tend(finder, changes, self.has_every_row, &|| self.upstream.check())
    }

    /// For each of `rows`, which all have `key`, the id of the newest stored row with the same values, or -1.
    fn equals(&self, finder: &Index, key: &[u8], rows: &RecordBatch) -> Result<Vec<i64>> {
        let (encoded, mut wanted) = (row::encode(rows.columns(), rows.num_rows()), HashMap::<_, Vec<_>>::default());
        encoded.iter().enumerate().for_each(|(at, values)| wanted.entry(values).or_default().push(at));
        let parts = [vec![Part::Offset], self.version.layout.all_slots()].concat();
        let (mut ids, mut left) = (vec![-1; encoded.len()], encoded.len());
        let (mut seen, mut limit) = (0, left);
        while left > 0 && seen < limit {
            let mut found = Vec::new();
            finder.current(key, Direction::Backward, limit, &mut found)?;
            let mut rest = &found[seen..];
            while left > 0 && !rest.is_empty() {
                self.upstream.check()?;
                let batch = rest.split_off(..self.version.batch_len(rest)).unwrap_or_default();
                let stored = self.version.fetch(batch, &parts)?;
                let values = row::encode(&stored.columns()[1..], stored.num_rows());
                for (&id, values) in as_ids(stored.column(0)).values().iter().zip(values.iter()) {
                    if let Some(at) = wanted.get_mut(values).and_then(Vec::pop) {
                        (ids[at], left) = (id, left - 1);
                    }
                }
            }
            (seen, limit) = (limit, if found.len() < limit { 0 } else { 8 * limit });
        }
        Ok(ids)
    }

    /// Copies to the relation what its readers need to know of the dataflow.
    pub fn finish(self, feed: &mut Feed, report: Option<&StepReport>, has_partial_input: bool) -> Result<()> {
        let Feed { dataflow, joined_late, .. } = feed;
        let is_partial = has_partial_input || self.version.extent().floor > 0;
        if (self.has_unmatched && !is_partial)
            || (report.is_some_and(|report| report.has_unmatched) && !has_partial_input)
        {
            return Err(Error::internal("a row was retracted that had not been added"));
        }
        let stamped = |(slot, offset)| NewestTime { slot, time: 0, stamp_offset: Some(offset) };
        let error_rows = dataflow.error_count();
        let status = Status {
            newest: dataflow.stamped_columns().into_iter().map(stamped).collect(),
            frontiers: dataflow.frontiers(),
            watermark: dataflow.watermark(),
            late_rows: dataflow.late_count(),
            error_rows,
            row_error: if error_rows > 0 { dataflow.errors(1)?.pop().map(|found| found.0) } else { None },
            is_partial,
            joined_late: joined_late.clone(),
            ..Status::clone(&self.version.status)
        };
        if status != *self.version.status {
            self.version.status = Arc::new(status);
        }
        Ok(())
    }
}
