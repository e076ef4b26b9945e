//! How late in time the rows reach that a relation has forgotten. It tells whether an open window has lost any.

use std::ops::Range;

use arrow::array::AsArray;
use arrow::compute::max;
use arrow::datatypes::TimestampMicrosecondType;
use freshet_types::{Micros, Offset, Result};

use crate::part::Part;
use crate::run::Run;
use crate::version::Version;

/// The next commit waits while a base stream forgets. Of more runs than this, the newest time so far stands for theirs.
const MOST_READ_RUNS: usize = 256;

impl Version {
    /// No forgotten row had a later time in `slot`, or with `None` a later `ingest_time()`.
    pub fn forgotten_until(&self, slot: Option<usize>) -> Micros {
        match self.status.forgotten.iter().find(|(other, _)| *other == slot) {
            Some((_, time)) => *time,
            None if self.extent.floor == 0 => Micros::MIN,
            None => Micros::MAX,
        }
    }

    pub(crate) fn note_forgotten(&mut self, offsets: Range<Offset>) {
        let runs: Vec<_> = self.rows.iter().chain(&self.tail).take_while(|run| run.start < offsets.end).collect();
        let times = self.layout.slots.iter().enumerate().filter(|(_, slot)| slot.ty.is_timestamp());
        let latest = |slot: Option<usize>| {
            let newest = self.status.newest.iter().find(|newest| Some(newest.slot) == slot);
            let latest = match (slot, newest) {
                (None, _) => runs.last().map_or(Ok(Micros::MIN), |run| self.latest_in(run, Part::IngestTime, &offsets)),
                (_, Some(newest)) if runs.len() > MOST_READ_RUNS && !self.layout.has_state() => Ok(newest.time),
                (Some(slot), _) => runs.iter().try_fold(Micros::MIN, |latest, run| {
                    Ok(latest.max(self.latest_in(run, Part::Slot(slot), &offsets)?))
                }),
            };
            let before = self.status.forgotten.iter().filter(|(other, _)| *other == slot).map(|(_, time)| *time);
            (slot, before.fold(latest.unwrap_or(Micros::MAX), Micros::max))
        };
        let forgotten = times.map(|(slot, _)| Some(slot)).chain([None]).map(latest).collect();
        self.status_mut().forgotten = forgotten;
    }

    fn latest_in(&self, run: &Run, part: Part, offsets: &Range<Offset>) -> Result<Micros> {
        let (first, end) = (run.position(offsets.start)?, run.position(offsets.end)?);
        let times = run.read(&self.layout, &[part], first, end - first)?;
        Ok(times[0]
            .as_primitive_opt::<TimestampMicrosecondType>()
            .map_or(Some(Micros::MAX), max)
            .unwrap_or(Micros::MIN))
    }
}
