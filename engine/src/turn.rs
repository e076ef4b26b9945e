//! What one epoch means to one derived stream. Checkpoints keep turns, so these types are part of the storage format.

use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_dataflow::SourceClock;
use freshet_storage::{Bookmark, Op, Save};
use freshet_txn::{EVERY_RELATION, World};
use freshet_types::{Epoch, Micros, Offset, Oid};
use serde::{Deserialize, Serialize};

/// All that a step may know, but for the changes themselves and what derived inputs have yet to [`Report`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Turn {
    pub epoch: Epoch,
    pub time: Micros,
    pub downtime: Micros,
    pub kind: TurnKind,
    /// What the epoch does to the stream itself, such as retention or a new index.
    pub ops: Vec<Op>,
    /// One for each input.
    pub arrivals: Vec<Arrival>,
    /// Whether the stream's readers must look even if it has no changes for them, because time may have moved.
    pub is_news: bool,
    /// Whether a pause may have kept the clock from giving the stream a turn before this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
    /// Whether the catalog gives the stream a cluster. Its state is divided at the first such turn.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_cluster: bool,
    /// How many changes this turn stands for, and how many it and all the stream's earlier turns do.
    pub changes: u64,
    pub changes_so_far: u64,
    /// The rows to start over from. A restart loses them, and asks for another start.
    #[serde(skip)]
    pub world: Option<Arc<World>>,
    /// Of a `Replace`. No checkpoint is taken while there is such a turn, so the log always has it.
    #[serde(skip)]
    pub successor: Option<Arc<Save>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum TurnKind {
    Step,
    /// The stream's first, in which it also takes the epochs since its backfill.
    Attach,
    /// A restart has emptied something that it derives from, so it is filled afresh.
    StartOver,
    /// A new dataflow takes over, with inputs of its own. If the turn has a world, it is filled from that.
    Replace,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Arrival {
    pub news: News,
    pub pacing: Pacing,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum News {
    /// A table or base stream. Any changes before `start` that the stream has not had were ones that it cannot match.
    Written { start: Offset, bookmark: Bookmark },
    /// A derived stream, as its report of this epoch will say.
    Awaited(Epoch),
    /// A derived stream that the epoch left alone.
    Unchanged,
}

/// What a derived stream tells those that read it, after each of its turns.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub epoch: Epoch,
    pub bookmark: Bookmark,
    /// Whether a restart would take the turn again with another result, so that nothing computed from it may be saved.
    #[serde(skip)]
    pub is_provisional: bool,
}

/// What holds an input's time back or moves it on, from all that the input derives from.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pacing {
    hold: Option<Micros>,
    /// When the last ADVANCE TO was committed, and its time.
    advance: Option<(Micros, Micros)>,
    max_future: Micros,
    #[serde(default)]
    held_until: Micros,
}

impl Pacing {
    pub fn of(world: &World, catalog: &Catalog, holds: &[(Oid, Micros)], lineage: &[Oid]) -> Self {
        let bases = || lineage.iter().filter(|id| !world.derivations.contains_key(*id));
        let max_future = bases().filter_map(|id| catalog.relation(*id).ok()).map(|base| base.options.max_future).max();
        let versions = || bases().filter_map(|id| world.version(*id));
        let concerns = |relation: Oid| relation == EVERY_RELATION || lineage.contains(&relation);
        Self {
            hold: holds.iter().filter(|hold| concerns(hold.0)).map(|hold| hold.1).min(),
            held_until: versions().map(|base| base.status.intakes.held_until()).max().unwrap_or(0),
            advance: versions().filter_map(|base| Some((base.status.advanced_at, base.status.advanced_to?))).max(),
            max_future: max_future.unwrap_or(SourceClock::default().max_future),
        }
    }

    pub fn clock(&self, bookmark: &Bookmark) -> SourceClock {
        let Self { hold, advance, max_future, held_until } = *self;
        SourceClock {
            stamped: bookmark.stamped.clone(),
            frontiers: bookmark.frontiers.clone(),
            hold,
            held_until,
            advanced_to: advance.map(|advance| advance.1),
            advanced_at: advance.map_or(0, |advance| advance.0),
            max_future,
        }
    }
}
