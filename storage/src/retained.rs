//! The changes that a relation has given up, and that a derived stream may yet need to read.
//!
//! Retention, `history` and TRUNCATE act at their epoch, whoever is behind. What they drop is kept here, where no
//! client can see it, until every stream that reads the relation has been saved past it.

use std::sync::Arc;

use freshet_types::Offset;

use crate::version::{Runs, Version};

/// Runs in the order of their offsets.
#[derive(Clone, Default)]
pub struct Retained(pub(crate) Runs);

/// Where the changes that a version holds begin.
fn first_held(version: &Version) -> Offset {
    version.history.first().or(version.tail.first()).map_or(version.next_offset(), |run| run.start)
}

impl Retained {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes what a relation has dropped between two of its versions.
    pub fn absorb(&mut self, before: &Version, after: &Version) {
        let (first, known) = (first_held(after), self.0.last().map_or(0, |run| run.end));
        let dropped = before.history.iter().chain(&before.tail).take_while(|run| run.start < first);
        self.0.extend(dropped.filter(|run| run.end > known).cloned());
    }

    pub fn forget_before(&mut self, offset: Offset) {
        self.0.drain(..self.0.partition_point(|run| run.end <= offset));
    }

    /// The part that `version` lacks.
    pub fn missing_from(&self, version: &Version) -> Self {
        let first = first_held(version);
        Self(self.0.iter().take_while(|run| run.start < first).cloned().collect())
    }

    /// The size, before compression, of the changes from `offset` on, here and in `version`.
    pub fn bytes_from(&self, version: &Version, offset: Offset) -> u64 {
        let first = first_held(version);
        let runs = self.0.iter().take_while(|run| run.start < first).chain(version.history.iter()).chain(&version.tail);
        runs.filter(|run| run.end > offset).map(|run| run.block.info.bytes as u64).sum()
    }

    /// `version`, with its changes from `offset` on.
    pub fn complete(&self, version: &Arc<Version>, offset: Offset) -> Arc<Version> {
        if offset >= first_held(version) || self.0.last().is_none_or(|last| last.end <= offset) {
            return version.clone();
        }
        let mut history = self.missing_from(version);
        history.forget_before(offset);
        history.0.extend(version.history.iter().cloned());
        Arc::new(Version { history: Arc::new(history.0), ..Version::clone(version) })
    }
}
