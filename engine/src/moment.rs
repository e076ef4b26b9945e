//! The inputs of a push query or a backfill, as one world has them.

use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_dataflow::SourceClock;
use freshet_storage::{Bookmark, Version};
use freshet_txn::World;
use freshet_types::{Epoch, Interrupt, Micros, Offset, Oid, Result};

use crate::feed::Upstream;
use crate::lineage::lineage;
use crate::turn::Pacing;

/// A world whose relevant derived streams have caught up, with what a step may know of the clock.
pub struct Moment<'a> {
    pub world: &'a World,
    pub catalog: &'a Catalog,
    pub time: Micros,
    pub holds: &'a [(Oid, Micros)],
    pub interrupt: &'a Interrupt,
}

impl Upstream for Moment<'_> {
    fn commit(&self) -> (Epoch, Micros) {
        (self.world.epoch, self.world.time)
    }

    fn time(&self) -> Micros {
        self.time
    }

    fn downtime(&self) -> Micros {
        0
    }

    fn version(&self, input: Oid) -> Option<&Arc<Version>> {
        self.world.version(input)
    }

    fn end(&self, input: Oid) -> Offset {
        self.version(input).map_or(0, |version| version.next_offset())
    }

    fn floor(&self, input: Oid) -> Offset {
        self.version(input).map_or(0, |version| version.extent().floor)
    }

    fn clock(&self, input: Oid) -> SourceClock {
        let bookmark = self.version(input).map(|version| Bookmark::of(version)).unwrap_or_default();
        Pacing::of(self.world, self.catalog, self.holds, &lineage(self.world, input)).clock(&bookmark)
    }

    fn name(&self, input: Oid) -> &str {
        self.catalog.name_of(input)
    }

    fn check(&self) -> Result<()> {
        self.interrupt.check()
    }
}
