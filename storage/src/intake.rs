//! What a relation knows of the sources that fill it from partitioned logs.
//!
//! Partitions are read at different speeds. So while a source has a backlog, the newest time among the relation's rows
//! says nothing of those to come, and moves no watermark.

use freshet_types::{Micros, Oid};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intake {
    pub partitions: Vec<PartitionPlace>,
    /// Whether records may be waiting that are older than some which it has stored.
    pub is_behind: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PartitionPlace {
    /// The first offset that it lacks.
    pub next: i64,
    /// The offset and timestamp of the last record read, by which a log that has been made again is noticed.
    pub last: Option<(i64, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Intakes {
    sources: Vec<(Oid, Intake)>,
    /// When a source last ceased to be behind.
    caught_up_at: Micros,
}

impl Intakes {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub fn of(&self, source: Oid) -> Option<&Intake> {
        self.sources.iter().find(|own| own.0 == source).map(|own| &own.1)
    }

    /// Commits before this time move no watermark.
    pub fn held_until(&self) -> Micros {
        if self.sources.iter().any(|own| own.1.is_behind) { Micros::MAX } else { self.caught_up_at }
    }

    pub(crate) fn set(&mut self, source: Oid, intake: Option<&Intake>, now: Micros) {
        if self.of(source).is_some_and(|before| before.is_behind) {
            self.caught_up_at = now;
        }
        self.sources.retain(|own| own.0 != source);
        self.sources.extend(intake.map(|intake| (source, intake.clone())));
    }
}
