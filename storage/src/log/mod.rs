//! The log: one record for each epoch since the last checkpoint.
//!
//! Records are framed and appended to files ([`file`]). These rules make it safe:
//!
//! 1. **A later file takes over from its first epoch on.** Whatever an earlier file holds from that epoch on is void.
//! 2. **A file gets its name only once all before its first epoch is on disk**, as is all that it starts with.
//! 3. **A file that has failed is never written again**, nor is one of an earlier run. A failed sync may have dropped
//!    any page that was waiting, so the records that are not known to be on disk are kept in memory, and written again
//!    at the start of the next file. By rule 1 that also takes back a record whose commit was reported as failed.
//! 4. **Each frame names the last epoch then known to be on disk**, as does the [`note`]. A bad record at or before
//!    such an epoch is damage. One after them all is an end that a power cut tore, and was never promised to anybody.
//!
//! For example, with epochs 7 and 8 asynchronous, and the sync of 9 failing:
//!
//! ```text
//! file 1, first 5    5 6 7 8 9      only 5 and 6 count
//! file 2, first 7        7 8 9      this 9 is the next commit's
//! ```

mod file;
pub(crate) mod note;
mod read;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use freshet_types::{Epoch, Error, Result};
use serde::{Deserialize, Serialize};

use self::file::{Frame, Name};
use self::note::Note;
pub(crate) use self::read::{Ending, read};
use crate::directory::{DRAFT_EXTENSION, copy, link_or_copy, remove_file, sync_directory};

/// A file ends at about this size, and is read whole at start.
const FILE_BYTES: u64 = 16 << 20;

/// Syncing a file that is being overwritten need not update its size, which halves the time of a small commit. So
/// before such a commit, the file is filled with this many zeros ahead.
const FILL_BYTES: usize = 1 << 20;

/// For a larger record, writing the zeros would cost more than they save.
const SMALL_BYTES: usize = 16 << 10;

/// A checkpoint ends a file that has more than this, so that it can be removed.
const WORTH_ENDING_BYTES: u64 = 256 << 10;

/// How much of a commit the log keeps, and how soon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Durability {
    /// Only the number of changes is logged.
    Memory,
    /// Logged, and synced with whatever is synced next.
    Async,
    Sync,
}

impl Durability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sync => "sync",
            Self::Async => "async",
            Self::Memory => "memory",
        }
    }
}

pub struct Log {
    directory: PathBuf,
    /// Oldest first, with those that are void and not yet removed.
    names: Vec<Name>,
    /// `None` at first and after a failure.
    open: Option<OpenFile>,
    /// The epoch of the last checkpoint.
    floor: Epoch,
    synced: Epoch,
    /// The records after `synced`.
    unsynced: Vec<Vec<u8>>,
    note: Note,
    buffer: Vec<u8>,
}

struct OpenFile {
    file: File,
    path: PathBuf,
    salt: u64,
    /// Where the next frame goes, and how far the zeros reach.
    end: u64,
    filled: u64,
}

impl OpenFile {
    fn append(&mut self, frames: &[u8], must_sync: bool) -> Result<()> {
        let end = self.end + frames.len() as u64;
        if must_sync && end > self.filled && frames.len() < SMALL_BYTES {
            // It only saves time, so a disk that is nearly full must not fail the commit.
            self.file.write_all_at(&vec![0; FILL_BYTES], end).ok();
            self.filled = end + FILL_BYTES as u64;
        }
        self.file.write_all_at(frames, self.end).map_err(|cause| Error::io("write file", &self.path, &cause))?;
        self.end = end;
        if must_sync { self.sync() } else { Ok(()) }
    }

    fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(|cause| Error::io("sync file", &self.path, &cause))
    }
}

impl Log {
    /// Goes on from a log that has been [read](read()) from the checkpoint at `floor`.
    pub(crate) fn open(directory: &Path, floor: Epoch, ending: Ending) -> Result<Self> {
        Ok(Self {
            directory: directory.to_owned(),
            names: read::names(directory)?,
            open: None,
            floor,
            synced: ending.synced,
            unsynced: ending.unsynced,
            note: Note::open(directory, ending.synced)?,
            buffer: Vec::new(),
        })
    }

    /// Starts a log whose first record will follow `after`. It takes over from whatever the directory holds.
    pub(crate) fn create(directory: &Path, after: Epoch) -> Result<Self> {
        let mut log = Self::open(directory, after, Ending { synced: after, unsynced: Vec::new() })?;
        log.settle()?;
        Ok(log)
    }

    /// Gives `directory` the files that hold all records so far. The last of them may go on growing.
    pub fn link_into(&mut self, directory: &Path) -> Result<()> {
        self.settle().and_then(|()| self.sync())?;
        let mut names = read::needed(&self.names, self.floor).into_iter().map(|name| name.to_string());
        names.try_for_each(|name| link_or_copy(&self.directory.join(&name), &directory.join(&name)))
    }

    /// Copies from such a directory a log that has the records after the checkpoint at `floor`, up to `last`.
    pub(crate) fn copy_out(from: &Path, to: &Path, floor: Epoch, last: Epoch) -> Result<()> {
        for name in read::needed(&read::names(from)?, floor).iter().filter(|name| floor < last && name.first <= last) {
            copy(&from.join(name.to_string()), &to.join(name.to_string()))?;
        }
        // By rule 1, its new file voids whatever has been added to them since.
        Self::open(to, floor, Ending { synced: last.max(floor), unsynced: Vec::new() })?.settle()
    }

    fn last(&self) -> Epoch {
        Epoch(self.synced.0 + self.unsynced.len() as u64)
    }

    fn note_synced(&mut self) {
        self.synced = self.last();
        self.unsynced.clear();
        self.note.write(self.synced);
    }

    /// Makes sure that every record so far is one that a restart finds, and that none whose append failed is.
    pub fn settle(&mut self) -> Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        let number = self.names.last().map_or(1, |last| last.number + 1);
        let name = Name { number, first: self.synced.next(), salt: rand::random::<u64>() | 1 };
        let (path, mut frames) = (self.directory.join(name.to_string()), Vec::new());
        for (record, epoch) in self.unsynced.iter().zip(name.first.0..) {
            Frame { epoch: Epoch(epoch), synced: self.synced, term: 0, record }.write(name.salt, &mut frames)?;
        }
        let draft = self.directory.join("next").with_extension(DRAFT_EXTENSION);
        remove_file(&draft)?;
        let file = File::create_new(&draft).map_err(|cause| Error::io("create file", &draft, &cause))?;
        let mut open = OpenFile { file, path: draft, salt: name.salt, end: 0, filled: 0 };
        open.append(&frames, false)?;
        open.sync()?;
        std::fs::rename(&open.path, &path).map_err(|cause| Error::io("create file", &path, &cause))?;
        self.names.push(name);
        sync_directory(&self.directory)?;
        self.open = Some(OpenFile { path, ..open });
        self.note_synced();
        self.remove_void_files();
        Ok(())
    }

    /// The newest file's name must be on disk.
    fn remove_void_files(&mut self) {
        let needed = read::needed(&self.names, self.floor);
        // One that cannot be removed is tried again with the next.
        self.names.retain(|name| needed.contains(name) || remove_file(&self.directory.join(name.to_string())).is_err());
    }

    /// Runs `action` on the open file, which is given up if it fails.
    fn with_file(&mut self, action: impl FnOnce(&mut OpenFile, &mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.settle()?;
        let mut open = self.open.take().ok_or_else(|| Error::internal("the log has no open file"))?;
        action(&mut open, &mut self.buffer)?;
        self.open = Some(open);
        Ok(())
    }

    fn end_file_above(&mut self, bytes: u64) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.end > bytes) {
            self.sync()?;
            self.open = None;
        }
        self.settle()
    }

    /// With `must_sync`, this record and all before it are durable on return. After an error a crash may still bring
    /// the record back, until [`settle`](Self::settle) has succeeded.
    pub fn append(&mut self, epoch: Epoch, record: &[u8], must_sync: bool) -> Result<()> {
        assert_eq!(epoch, self.last().next(), "the log's epochs are consecutive");
        self.end_file_above(FILE_BYTES)?;
        let frame = Frame { epoch, synced: self.synced, term: 0, record };
        self.with_file(|open, buffer| {
            buffer.clear();
            buffer.shrink_to(FILL_BYTES);
            frame.write(open.salt, buffer)?;
            open.append(buffer, must_sync)
        })?;
        self.unsynced.push(if must_sync { Vec::new() } else { record.to_vec() });
        if must_sync {
            self.note_synced();
        }
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.unsynced.is_empty() {
            self.with_file(|open, _| open.sync())?;
            self.note_synced();
        }
        Ok(())
    }

    /// Makes way for another record in place of the last. Until [`settle`](Self::settle), a crash may bring that back.
    pub fn take_back(&mut self) -> Result<()> {
        self.sync()?;
        let before = Epoch(self.synced.0 - 1);
        assert!(before >= self.floor, "a record that a checkpoint covers is for good");
        self.note.lower(&self.directory, before)?;
        (self.synced, self.open) = (before, None);
        Ok(())
    }

    /// Gives up the records up to and including `epoch`, which a durable checkpoint covers.
    pub fn truncate(&mut self, epoch: Epoch) -> Result<()> {
        self.floor = epoch;
        self.end_file_above(WORTH_ENDING_BYTES)?;
        self.remove_void_files();
        Ok(())
    }
}
