//! What shards are told of a step besides its rows, and what they tell of it. Briefings and gists are stored.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use freshet_plan::ColumnId;
use freshet_types::{Error, Micros, Offset, Oid, Result};
use freshet_window::Observation;
use serde::{Deserialize, Serialize};

use super::parcel::{Address, BRIEFING, Parcel};
use crate::input::{SourceClock, StepReport};
use crate::operator::Step;

pub type Observations = Vec<(ColumnId, Observation)>;

#[derive(Serialize, Deserialize)]
pub struct Briefing {
    pub time: Micros,
    pub downtime: Micros,
    pub is_first: bool,
    pub started_at: Micros,
    pub inputs: Vec<(Oid, Range<Offset>, SourceClock)>,
    /// Of the leaves and the gauges.
    pub observations: Observations,
    /// The stages to which the server's leaves have dealt rows.
    pub fed: Vec<u16>,
    /// The leaves that the server has not run, each with the offset of its first change. Whoever has a leaf's changes runs it, from a
    /// carbon or from the journal.
    pub lent: BTreeMap<u16, Offset>,
    /// How many rows were failing before the step.
    pub failing: u64,
    /// As in [`Closer::pin`](crate::Closer::pin).
    pub pin: Option<Micros>,
}

impl Briefing {
    pub fn of(step: &Step<'_>, scanned: &[Oid], failing: u64, pin: Option<Micros>) -> Self {
        Self {
            time: step.tick.now,
            downtime: step.tick.downtime,
            is_first: step.tick.is_first,
            started_at: step.started_at,
            inputs: scanned.iter().map(|&id| (id, step.input.kept(id), step.input.clock(id))).collect(),
            observations: step.observations.clone(),
            fed: Vec::new(),
            lent: BTreeMap::new(),
            failing,
            pin,
        }
    }

    pub fn parcel(&self) -> Result<Parcel> {
        let body = serde_json::to_vec(self).map_err(Error::internal)?;
        Ok(Parcel::new(Address { stage: BRIEFING, ..Address::default() }, Oid(0), &body))
    }
}

/// What the shards of one stage have done since they were opened.
#[derive(Default, Serialize, Deserialize)]
pub struct Effort {
    pub shards: u16,
    pub rows: u64,
    pub busy: Duration,
    pub bytes: usize,
}

/// What is asked of a dataflow between its steps.
#[derive(Default, Serialize, Deserialize)]
pub struct Gist {
    pub deadline: Option<Micros>,
    pub watermark: Option<Micros>,
    pub closed_until: Option<Micros>,
    /// Only after the first step.
    pub open_from: Option<Micros>,
    pub efforts: BTreeMap<u16, Effort>,
}

/// Of some shards, after a step.
#[derive(Default, Serialize, Deserialize)]
pub struct Standing {
    pub(super) report: StepReport,
    pub(super) observations: Observations,
    pub(super) gist: Gist,
    /// Pairs of a shard, and the bytes that one of its stages has received.
    pub loads: Vec<(u16, u64)>,
}

pub fn lower(least: &mut Option<Micros>, other: Option<Micros>) {
    *least = least.iter().copied().chain(other).min();
}

/// A window's bound has come as far as it has in the slowest shard.
pub fn meet(all: &mut Observations, more: impl IntoIterator<Item = (ColumnId, Observation)>) {
    for (column, seen) in more {
        match all.iter_mut().find(|known| known.0 == column) {
            Some((_, known)) => {
                known.has_rows |= seen.has_rows;
                known.frontier = known.frontier.zip(seen.frontier).map(|(one, other)| one.meet(other));
            }
            None => all.push((column, seen)),
        }
    }
}

impl Standing {
    /// Adds that of other shards.
    pub fn absorb(&mut self, other: Self) {
        self.report.merge(other.report);
        self.loads.extend(other.loads);
        meet(&mut self.observations, other.observations);
        let (gist, Gist { deadline, watermark, closed_until, open_from, efforts }) = (&mut self.gist, other.gist);
        lower(&mut gist.deadline, deadline);
        lower(&mut gist.watermark, watermark);
        lower(&mut gist.closed_until, closed_until);
        lower(&mut gist.open_from, open_from);
        for (stage, effort) in efforts {
            gist.add(stage, &effort);
        }
    }
}

impl Gist {
    pub fn add(&mut self, stage: u16, more: &Effort) {
        let all = self.efforts.entry(stage).or_default();
        (all.shards, all.rows) = (all.shards + more.shards, all.rows + more.rows);
        (all.busy, all.bytes) = (all.busy + more.busy, all.bytes + more.bytes);
    }
}
