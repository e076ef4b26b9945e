//! Reads the log, changing nothing, and tells damage from an end that a power cut tore.

use std::path::{Path, PathBuf};

use freshet_types::{Epoch, Error, Result, error};

use super::file::{Frame, Name};
use super::note;
use crate::directory::entries;

/// What a reading found besides the records.
pub(crate) struct Ending {
    /// Every record up to this one is known to be on disk.
    pub synced: Epoch,
    /// The records after it.
    pub unsynced: Vec<Vec<u8>>,
}

/// Oldest first.
pub(super) fn names(directory: &Path) -> Result<Vec<Name>> {
    let mut names: Vec<_> = entries(directory)?.iter().filter_map(|name| Name::parse(name)).collect();
    names.sort_unstable();
    Ok(names)
}

/// Of `names`, the files that hold the epochs after `after`. A later file takes over from its first epoch on.
pub(super) fn needed(names: &[Name], after: Epoch) -> Vec<Name> {
    let mut needed: Vec<Name> = Vec::new();
    for name in names.iter().rev() {
        match needed.last() {
            Some(later) if later.first <= after.next() => break,
            Some(later) if later.first <= name.first => {}
            _ => needed.push(*name),
        }
    }
    needed.reverse();
    needed
}

fn lacks(directory: &Path, epoch: Epoch) -> Error {
    error!(DATA_CORRUPTED, "the log in \"{}\" lacks epoch {}", directory.display(), epoch.0)
        .with_detail("A file of the log is missing, or the latest checkpoint is.")
        .with_hint("Restore a backup.")
}

fn damaged(path: PathBuf, epoch: Epoch) -> Error {
    error!(DATA_CORRUPTED, "file \"{}\" is damaged at epoch {}", path.display(), epoch.0)
        .with_detail("Commits that were acknowledged cannot be read from it, or from a file that should follow it.")
        .with_hint("Restore a backup.")
}

/// Visits the records after `after`, which is the checkpoint's epoch, in order.
pub(crate) fn read(directory: &Path, after: Epoch, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<Ending> {
    let (files, noted) = (needed(&names(directory)?, after), note::read(directory));
    if files.first().is_none_or(|oldest| oldest.first > after.next()) {
        return Err(lacks(directory, after.next()));
    }
    let mut ending = Ending { synced: after, unsynced: Vec::new() };
    for (at, name) in files.iter().enumerate() {
        let path = directory.join(name.to_string());
        let bytes = std::fs::read(&path).map_err(|cause| Error::io("read file", &path, &cause))?;
        let end = files.get(at + 1).map(|later| later.first);
        let (mut frames, mut rest, mut next) = (Vec::new(), &bytes[..], name.first);
        while let Some(frame) = Frame::read(name.salt, rest).filter(|frame| frame.epoch == next && Some(next) != end) {
            (rest, next) = (&rest[frame.len()..], next.next());
            frames.push(frame);
        }
        let is_whole = match end {
            Some(end) => next == end,
            None => {
                // Only records that were never synced can be torn, and a power cut may keep any of those.
                let later = Frame::search(name.salt, rest);
                let was_synced = later.iter().map(|frame| frame.synced).chain(noted).any(|synced| synced >= next);
                next > after && !was_synced && (later.is_empty() || noted.is_some())
            }
        };
        if !is_whole {
            return Err(damaged(path, next));
        }
        if end.is_none() {
            let known = frames.last().map(|frame| frame.synced).into_iter().chain(noted);
            ending.synced = known.fold(after.max(Epoch(name.first.0 - 1)), Epoch::max);
            let unsynced = frames.iter().filter(|frame| frame.epoch > ending.synced);
            ending.unsynced = unsynced.map(|frame| frame.record.to_vec()).collect();
        }
        for frame in frames.iter().filter(|frame| frame.epoch > after) {
            visit(frame.record)?;
        }
    }
    Ok(ending)
}
