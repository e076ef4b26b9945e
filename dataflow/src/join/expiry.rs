//! Frees the rows of an interval join that no row still to come can match.
//!
//! The join's watermark is the lower of its sides'. A row from before it might have matched rows that are gone, so it
//! is late: it is reported, and not joined.

use arrow::array::{Array, BooleanArray};
use freshet_state::{Space, Table};
use freshet_types::{Delta, Micros, Result, Type};

use crate::band::Band;
use crate::operator::Step;
use crate::parallel::Shards;
use crate::progress::Progress;
use crate::rows::integers;
use crate::state::{Agenda, caches, remove_while, sortable};

/// Freeing emits nothing, so a step of its own is taken only for this much time's worth of rows.
const PATIENCE: Micros = 1_000_000;

pub struct Expiry {
    /// How far after a row of each side its last partner may be. Without a bound its rows are kept.
    reach: [Option<Micros>; 2],
    progress: [Progress; 2],
    /// For each side, keys by the time of a row that they hold.
    agendas: [Agenda; 2],
}

caches!(Expiry: progress, agendas);

impl Expiry {
    pub fn open(band: Band, progress: [Progress; 2], space: &Space) -> Result<Self> {
        let agendas = [Agenda::open(space.child(0))?, Agenda::open(space.child(1))?];
        Ok(Self { reach: [band.partners(0).1, band.partners(1).1], progress, agendas })
    }

    pub fn watermark(&self) -> Micros {
        self.progress[0].frontier().closed.min(self.progress[1].frontier().closed)
    }

    /// The rows of a chunk that are not late.
    pub fn admit(&mut self, step: &mut Step<'_>, side: usize, types: &[Type], delta: Delta) -> Result<Delta> {
        self.progress[side].see(step, &delta)?;
        let (array, watermark) = (delta.batch.column(self.progress[side].position()), self.watermark());
        let times = integers(array)?;
        let is_late = |row: usize| times[row] < watermark && array.is_valid(row) && self.reach[1 - side].is_some();
        let late: Vec<_> = (0..delta.len()).filter(|&row| is_late(row)).map(|row| (row, Some(times[row]))).collect();
        if late.is_empty() {
            return Ok(delta);
        }
        step.late(types, &delta, &late, watermark);
        delta.filter(&BooleanArray::from((0..delta.len()).map(|row| !is_late(row)).collect::<Vec<_>>()))
    }

    pub fn schedule(&mut self, side: usize, time: Micros, key: &[u8]) {
        if self.reach[side].is_some() {
            self.agendas[side].add(time, key);
        }
    }

    pub fn advance(&mut self, step: &mut Step<'_>, sides: [&mut Shards<Table>; 2]) -> Result<()> {
        for progress in &mut self.progress {
            progress.advance(step);
        }
        let watermark = self.watermark();
        for ((rows, agenda), reach) in sides.into_iter().zip(&mut self.agendas).zip(self.reach) {
            let Some(reach) = reach.filter(|_| watermark != Micros::MIN) else { continue };
            let kept_from = watermark.saturating_sub(reach);
            while let Some(from) = agenda.earliest()
                && let Some(keys) = agenda.take_due(kept_from.saturating_sub(1))?
            {
                // Rows after this chunk's are left to later chunks, so that each scan starts past the deleted keys.
                let until = sortable(agenda.earliest().map_or(kept_from, |next| kept_from.min(next.saturating_add(1))));
                let mut keys: Vec<_> = keys.iter().collect();
                keys.sort_unstable();
                keys.dedup();
                keys.into_iter()
                    .try_for_each(|key| remove_while(rows.of(key), key, &sortable(from), |entry| *entry < until[..]))?;
                step.pause(rows)?;
                step.pause(agenda)?;
            }
        }
        Ok(())
    }

    pub fn deadline(&self) -> Option<Micros> {
        let due = self
            .agendas
            .iter()
            .zip(self.reach)
            .filter_map(|(agenda, reach)| Some(agenda.earliest()?.saturating_add(reach?)));
        let target = due.min()?.saturating_add(PATIENCE);
        let mut behind = self.progress.iter().filter(|progress| progress.frontier().closed < target);
        behind.try_fold(None, |latest, progress| Some(latest.max(Some(progress.deadline(Some(target), None)?))))?
    }
}
