//! A derived stream's inputs as one of its turns has them.

use std::sync::Arc;

use freshet_dataflow::SourceClock;
use freshet_storage::{Bookmark, Version};
use freshet_types::{Epoch, Micros, Offset, Oid, Result};

use crate::feed::Upstream;
use crate::turn::Turn;

/// The lists have an entry for each input.
pub(super) struct TurnInputs<'a> {
    pub turn: &'a Turn,
    pub ids: &'a [Oid],
    /// They may have gone further than the turn.
    pub versions: Vec<Option<Arc<Version>>>,
    pub bookmarks: &'a [Bookmark],
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
}

impl TurnInputs<'_> {
    fn place(&self, input: Oid) -> Option<usize> {
        self.ids.iter().position(|id| *id == input)
    }
}

impl Upstream for TurnInputs<'_> {
    fn commit(&self) -> (Epoch, Micros) {
        (self.turn.epoch, self.turn.time)
    }

    fn time(&self) -> Micros {
        self.turn.time
    }

    fn downtime(&self) -> Micros {
        self.turn.downtime
    }

    fn version(&self, input: Oid) -> Option<&Arc<Version>> {
        self.versions[self.place(input)?].as_ref()
    }

    fn end(&self, input: Oid) -> Offset {
        self.place(input).map_or(0, |at| self.bookmarks[at].end)
    }

    fn floor(&self, input: Oid) -> Offset {
        self.place(input).map_or(0, |at| self.bookmarks[at].floor)
    }

    fn clock(&self, input: Oid) -> SourceClock {
        self.place(input).map(|at| self.turn.arrivals[at].pacing.clock(&self.bookmarks[at])).unwrap_or_default()
    }

    fn name(&self, _: Oid) -> &str {
        "its input"
    }

    fn check(&self) -> Result<()> {
        (self.check)()
    }
}
