//! Frees the rows of a window function that no row still to come can reach.
//!
//! The input only grows, and its partitions are in the order of a time. A row from before the watermark is late: it is
//! reported, and gets no result. So every change is from the watermark on, and of the rows before that, only those are
//! kept that a stretch starting there would load.

use std::ops::Bound;

use arrow::array::{Array, BooleanArray};
use freshet_plan::SortKey;
use freshet_state::{Direction, Space, Table};
use freshet_types::key::{self, Order, Packed};
use freshet_types::{Delta, Micros, Result, Type};

use super::calls::Reach;
use super::entry::Entry;
use super::lane::Lane;
use crate::exchange::Exchange;
use crate::operator::Step;
use crate::progress::{FREEING_PATIENCE, Progress};
use crate::rows::{integers, timestamps};
use crate::state::{Agenda, caches};

pub struct Horizon {
    progress: Progress,
    time: SortKey,
    /// Partitions, by when one of their rows falls out of reach.
    agenda: Agenda,
}

caches!(Horizon: progress, agenda);

impl Horizon {
    /// `time` is the first sort key, and ascending.
    pub fn open(progress: Progress, time: SortKey, space: Space) -> Result<Self> {
        Ok(Self { progress, time, agenda: Agenda::open(space)? })
    }

    pub fn watermark(&self) -> Option<Micros> {
        self.progress.watermark()
    }

    pub fn deadline(&self) -> Option<Micros> {
        self.progress.deadline(Some(self.agenda.earliest()?.saturating_add(FREEING_PATIENCE)), None)
    }

    /// The entries from the watermark on have keys that are at least this.
    pub fn first_open_key(&self) -> Result<Vec<u8>> {
        let Some(watermark) = self.watermark() else { return Ok(Vec::new()) };
        let order = Order { descending: false, nulls_first: self.time.nulls_first };
        Ok(key::encode(&[self.time.column.ty], &[timestamps(vec![watermark])], Some(&[order]), 1)?.get(0).to_vec())
    }

    /// The rows of a chunk that are not late.
    pub fn admit(&mut self, step: &mut Step<'_>, types: &[Type], delta: Delta) -> Result<Delta> {
        self.progress.see(step, &delta)?;
        let Some(watermark) = self.watermark() else { return Ok(delta) };
        let (array, times) =
            (delta.batch.column(self.progress.position()), integers(delta.batch.column(self.progress.position()))?);
        let time = |row: usize| array.is_valid(row).then(|| times[row]);
        let is_late = |row: &usize| time(*row).map_or(self.time.nulls_first, |time| time < watermark);
        let late: Vec<_> = (0..delta.len()).filter(is_late).map(|row| (row, time(row))).collect();
        if late.is_empty() {
            return Ok(delta);
        }
        step.late(types, &delta, &late, watermark);
        delta.filter(&BooleanArray::from((0..delta.len()).map(|row| !is_late(&row)).collect::<Vec<_>>()))
    }

    pub fn schedule(&mut self, delta: &Delta, partitions: &Packed, reach: Reach) -> Result<()> {
        let array = delta.batch.column(self.progress.position());
        let (times, rows) = (integers(array)?, (0..delta.len()).filter(|&row| array.is_valid(row)));
        let distance = reach.distance.unwrap_or(0);
        self.agenda.add_all(rows.map(|row| (times[row].saturating_add(distance), partitions.get(row))));
        Ok(())
    }

    /// Ends the step. Every change must have been settled.
    pub(super) fn advance(&mut self, step: &mut Step<'_>, lanes: &mut Exchange<Lane>, reach: Reach) -> Result<()> {
        self.progress.advance(step);
        let Some(watermark) = self.watermark() else { return Ok(()) };
        while let Some(partitions) = self.agenda.take_due(watermark - 1)? {
            let (mut partitions, first_open) = (partitions.iter().collect::<Vec<_>>(), self.first_open_key()?);
            partitions.sort_unstable();
            partitions.dedup();
            let count = partitions.len();
            lanes.fork(partitions.into_iter().map(|name| (name, name)), count, |lane, partitions| {
                partitions.into_iter().try_for_each(|name| trim(&mut lane.rows, name, (watermark, &first_open), reach))
            })?;
            step.pause(lanes)?;
            step.pause(self)?;
        }
        Ok(())
    }
}

fn trim(rows: &mut Table, partition: &[u8], (watermark, first_open): (Micros, &[u8]), reach: Reach) -> Result<()> {
    // The earliest place whose row may yet get other results.
    let (mut changeable, mut passed, mut last_doomed) = (watermark, 0, None);
    rows.scan(partition, Bound::Excluded(first_open), Direction::Backward, |key, value| {
        let place = Entry::read(value)?.place;
        if passed < reach.ahead {
            changeable = place;
        }
        let is_near = reach.distance.is_some_and(|distance| place >= changeable.saturating_sub(distance));
        if passed >= reach.ahead + reach.behind && !is_near {
            last_doomed = Some(key.to_vec());
        }
        passed += 1;
        Ok(last_doomed.is_none())
    })?;
    let Some(last_doomed) = last_doomed else { return Ok(()) };
    let mut from = Vec::new();
    if reach.has_first {
        rows.scan(partition, Bound::Unbounded, Direction::Forward, |first, _| {
            from = [first, &[0]].concat();
            Ok(false)
        })?;
    }
    rows.remove_while(partition, &from, |key| *key <= last_doomed[..])
}
