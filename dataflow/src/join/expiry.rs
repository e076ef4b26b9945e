//! Says when to free the rows of an interval or ASOF join that no row still to come can match.
//!
//! The join's watermark is the lower of its sides'. A row from before it might have matched rows that are gone, so it
//! is late: it is reported, and not joined.

use arrow::array::{Array, BooleanArray};
use freshet_state::Space;
use freshet_types::key::Packed;
use freshet_types::{Delta, Micros, Result, Type};

use crate::operator::{Closer, Step};
use crate::progress::{FREEING_PATIENCE, Progress};
use crate::rows::{Clusters, integers};
use crate::state::{Agenda, caches};

pub struct Expiry {
    /// How far after a row of each side its last partner may be. Without a bound its rows are kept.
    reach: [Option<Micros>; 2],
    /// Whether a row's results wait until it is freed.
    pub is_final: bool,
    /// Whether rows further apart than `reach` can bear on each other, as in an ASOF join.
    has_long_memory: bool,
    progress: [Progress; 2],
    /// For each side, keys by the time of a row that they hold.
    agendas: [Agenda; 2],
}

caches!(Expiry: progress, agendas);

/// Some keys of one side, whose rows from one time until another are to be freed.
pub struct Due {
    pub keys: Packed,
    pub from: Micros,
    pub until: Micros,
}

impl Expiry {
    /// `reach` is `None` for an ASOF join.
    pub fn open(
        reach: Option<[Option<Micros>; 2]>,
        is_final: bool,
        progress: [Progress; 2],
        space: &Space,
    ) -> Result<Self> {
        let agendas = [Agenda::open(space.child(0))?, Agenda::open(space.child(1))?];
        Ok(Self { reach: reach.unwrap_or([Some(0); 2]), is_final, has_long_memory: reach.is_none(), progress, agendas })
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

    /// Each of `rows` is a time and a key.
    pub fn schedule<'a>(&mut self, side: usize, rows: impl Iterator<Item = (Micros, &'a [u8])>) {
        if self.reach[side].is_some() {
            self.agendas[side].add_all(rows);
        }
    }

    /// Ends the step. Both inputs must have run.
    pub fn advance(&mut self, step: &Step<'_>) {
        for progress in &mut self.progress {
            progress.advance(step);
        }
    }

    /// A chunk of what the watermark has passed.
    pub fn take_due(&mut self, side: usize) -> Result<Option<Due>> {
        let watermark = self.watermark();
        let Some(reach) = self.reach[side].filter(|_| watermark != Micros::MIN) else { return Ok(None) };
        let (kept_from, agenda) = (watermark.saturating_sub(reach), &mut self.agendas[side]);
        let (Some(from), Some(keys)) = (agenda.earliest(), agenda.take_due(kept_from.saturating_sub(1))?) else {
            return Ok(None);
        };
        // Rows after this chunk's are left to later chunks, so that each scan starts past the deleted keys.
        let until = agenda.earliest().map_or(kept_from, |next| kept_from.min(next.saturating_add(1)));
        Ok(Some(Due { keys: keys.pick(&Clusters::of(&keys).firsts), from, until }))
    }

    pub fn deadline(&self) -> Option<Micros> {
        let due = self
            .agendas
            .iter()
            .zip(self.reach)
            .filter_map(|(agenda, reach)| Some(agenda.earliest()?.saturating_add(reach?)));
        let target = due.min()?.saturating_add(if self.is_final { 1 } else { FREEING_PATIENCE });
        let mut behind = self.progress.iter().filter(|progress| progress.frontier().closed < target);
        behind.try_fold(None, |latest, progress| Some(latest.max(Some(progress.deadline(Some(target), None)?))))?
    }
}

impl Closer for Expiry {
    fn closed_until(&self) -> Micros {
        self.watermark()
    }

    fn pin(&mut self, at: Option<Micros>) {
        self.progress.iter_mut().for_each(|progress| progress.pin = at);
    }

    fn open_from(&mut self) -> Result<Micros> {
        Ok(match self.reach {
            [Some(left), Some(right)] if !self.has_long_memory => {
                self.watermark().saturating_sub(left.saturating_abs()).saturating_sub(right.saturating_abs())
            }
            _ => Micros::MIN,
        })
    }
}
