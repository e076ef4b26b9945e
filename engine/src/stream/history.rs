//! `keep_history = true`: a successor that leaves the stream's rows alone, and emits only what comes after them.
//!
//! It is filled as any successor is, for the sake of its state, but *muted*. If the query holds rows back, as a window
//! does, its watermark is also *pinned* to its predecessor's. So it closes, unheard, just the windows that the
//! predecessor has emitted, and at the swap has open just those that are still to come.

use std::sync::Arc;

use freshet_dataflow::Influence;
use freshet_plan::ScanColumn;
use freshet_storage::Storage;
use freshet_types::{Error, Micros, Result, error};

use super::Stream;
use super::succession::Predecessor;
use crate::feed::{Progress, Upstream};
use crate::moment::Moment;

/// The refusal of `keep_history = true`.
pub fn cannot_keep(detail: impl Into<String>) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the stream's history cannot be kept")
        .with_detail(detail)
        .with_hint("To compute it from what is left, give WITH (keep_history = false).")
}

/// Fails unless all the rows that an input has forgotten bear only on results before `open_from`.
fn check_remembered(influence: &Influence, open_from: Micros, upstream: &dyn Upstream) -> Result<()> {
    let Some(version) = upstream.version(influence.relation) else { return Ok(()) };
    let reach = match influence.time {
        Some((ScanColumn::ProcTime, _)) => return Err(cannot_keep("Its proc_time() would be now.")),
        _ if version.extent().floor == 0 => return Ok(()),
        Some((ScanColumn::Slot(slot), lead)) => version.forgotten_until(Some(slot)).saturating_add(lead),
        Some((ScanColumn::IngestTime, lead)) => version.forgotten_until(None).saturating_add(lead),
        _ => Micros::MAX,
    };
    if reach >= open_from {
        let name = upstream.name(influence.relation);
        return Err(cannot_keep(format!("\"{name}\" has forgotten rows that may belong to an open window.")));
    }
    Ok(())
}

impl Stream {
    /// As [`backfill`](Self::backfill). `closed_until` is the predecessor's, from before `moment`, if it holds rows back.
    pub fn backfill_after(
        &mut self,
        closed_until: Option<Micros>,
        storage: &Storage,
        moment: &Moment,
        progress: &Arc<Progress>,
    ) -> Result<()> {
        let definition = self.definition()?;
        let context = definition.derived.plan.context()?;
        let influences = definition.physical_plan(&context)?.influences(&context)?;
        self.start_afresh(storage, moment)?;
        self.set_guest(true);
        self.is_muted = true;
        self.pin(closed_until);
        self.report_to(progress, moment)?;
        let keeps_state = self.dataflow().is_some_and(|dataflow| dataflow.keeps_state());
        self.take_rows(moment, if keeps_state { 0..usize::MAX } else { 0..0 })?;
        self.note_position(moment);
        let Some(closer) = self.dataflow().and_then(|dataflow| dataflow.closer()) else { return Ok(()) };
        let open_from = closer.open_from()?;
        influences.iter().try_for_each(|influence| check_remembered(influence, open_from, moment))
    }

    /// In the turn of the swap: catches up with the predecessor, and takes on its rows. The turn's own changes are left.
    pub(super) fn carry_on_from(
        &mut self,
        storage: &Storage,
        predecessor: Predecessor,
        upstream: &dyn Upstream,
    ) -> Result<()> {
        if predecessor.version.status.failure.is_some() || predecessor.version.status.error_rows > 0 {
            return Err(cannot_keep("The old query stopped, or met a failing row, just as it was being replaced."));
        }
        self.is_muted = true;
        let own = self.closed_until();
        self.pin(own);
        self.take_missed(upstream, upstream.commit().0)?;
        if own.is_some() {
            self.pin(own.max(predecessor.closed_until));
            self.run(upstream, |feed, out| feed.idle(upstream, out).map(Some))?;
            self.pin(None);
        }
        self.is_muted = false;
        // A row that leaves nothing in state has no bearing on what is to come.
        self.dataflow()
            .filter(|dataflow| !dataflow.keeps_state())
            .map_or(Ok(()), |dataflow| dataflow.forget_failures())?;
        self.inherit(storage, predecessor, upstream)
    }

    pub(super) fn closed_until(&mut self) -> Option<Micros> {
        Some(self.dataflow()?.closer()?.closed_until())
    }

    fn pin(&mut self, at: Option<Micros>) {
        self.dataflow().and_then(|dataflow| dataflow.closer()).into_iter().for_each(|closer| closer.pin(at));
    }
}
