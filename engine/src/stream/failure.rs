//! A step that fails leaves the dataflow neither before nor after it, so the stream stops, with its rows as they were.
//!
//! If the fault is the query's, that is for good. If it is the disk's, or the server is stopping, the stream is only
//! *provisional* from then on: it is never saved again, and a restart takes its turns from its last save.

use std::sync::Arc;

use freshet_storage::{IndexSpec, Op, Storage, Version};
use freshet_types::{Error, Result, SqlState};

use super::Stream;
use crate::turn::{Turn, TurnKind};

/// Whether the fault is the disk's and not the stream's, so that replay could get past it once the disk is mended.
fn is_disk_fault(error: &Error) -> bool {
    [SqlState::DISK_FULL, SqlState::IO_ERROR, SqlState::DATA_CORRUPTED].contains(&error.state)
}

impl Stream {
    /// Stops the stream, with its rows as they were in `before`. `may_pass` if a restart should try again.
    pub(super) fn fail_at(&mut self, before: Version, error: Error, may_pass: bool) {
        // Whoever gives up the backlog of a paused stream logs that.
        if !self.interrupt.is_fatal() && error.state != SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE {
            tracing::error!(stream = self.id().0, "a derived stream has stopped: {error}");
        }
        self.is_provisional |= may_pass || is_disk_fault(&error);
        (self.version, self.feed) = (before, None);
        self.version.status_mut().failure = Some(error);
    }

    /// Stops the stream in a turn. If that has a successor, `indexes` are those that users had made on the stream.
    pub(crate) fn fail_in(
        &mut self,
        storage: &Storage,
        turn: &Turn,
        mut kept: Version,
        indexes: Option<Vec<IndexSpec>>,
        error: Error,
    ) {
        if indexes.is_some() {
            // Should it start over, that will be with the new query.
            kept.layout = Arc::clone(&self.version.layout);
            kept.layout_mut().indexes.retain(|index| index.id() == self.finder());
        }
        let may_pass = self.interrupt.is_fatal()
            || is_disk_fault(&error)
            || salvage(storage, turn, &mut kept, indexes.unwrap_or_default()).is_err();
        self.fail_at(kept, error, may_pass);
    }

    /// The fault of the disk that has stopped it, if one has.
    pub(crate) fn fault(&self) -> Option<Error> {
        self.version.status.failure.clone().filter(|error| self.is_provisional && is_disk_fault(error))
    }
}

/// Does what a turn does to a stream apart from its query. A REBUILD goes on from there, with those offsets and indexes.
fn salvage(storage: &Storage, turn: &Turn, version: &mut Version, indexes: Vec<IndexSpec>) -> Result<()> {
    for spec in indexes {
        // Nobody reads a stream that has stopped, so it stays empty.
        let index = storage.index(&version.layout, spec)?;
        version.layout_mut().indexes.push(index);
    }
    version.layout.keep_indexes();
    let emptying = [Op::Reset, Op::StrandReaders];
    let mut ops = turn.ops.iter().chain(emptying.iter().filter(|_| turn.kind == TurnKind::StartOver));
    ops.try_for_each(|op| storage.apply(version, op, turn.epoch, turn.time))
}
