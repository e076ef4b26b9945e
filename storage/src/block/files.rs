//! The files that hold segments.
//!
//! Making a file costs more than compressing a block does, and its name takes a sync of its own. So a few segments of one relation
//! lie end to end in a file, which is named for the first.
//!
//! ```text
//! file 0x10   [ block 0x10 ][  a hole  ][ block 0x15 ]   ◄─ the next is appended here
//! ```
//!
//! 1. **A segment is synced as it is written**, and is never changed. Only the file's name may be owed a sync.
//! 2. **A file whose write has failed is never appended to again**, nor is one of an earlier run.
//! 3. **A segment's space is given back when its [`Room`] is dropped**, and the file goes with the last. Recovery gives back
//!    whatever a crash has left between the segments that are named.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Weak};

use arrow::buffer::Buffer;
use freshet_types::{Error, Oid, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::block::direct;
use crate::directory::{entries, remove_drafts, remove_file, sync_directory, write_again};

/// More would save little, and a file system without holes keeps a whole file for one segment.
const MOST_SEGMENTS: usize = 8;

/// How many files are remembered as having room.
const MOST_OPEN: usize = 64;

/// Where a segment starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub file: u64,
    pub start: u64,
}

/// By the ids of their blocks. One that is not listed is [first](Place::first) in its file.
pub(crate) type Places = BTreeMap<u64, Place>;

impl Place {
    pub fn first(block: u64) -> Self {
        Self { file: block, start: 0 }
    }

    pub fn path(self, directory: &Path) -> PathBuf {
        directory.join(format!("{:016x}", self.file))
    }
}

/// Segments share a file only if they are of one relation, and so tend to go together, and are written in one way.
#[derive(Clone, Copy, PartialEq)]
struct Kind {
    relation: Oid,
    is_direct: bool,
}

/// A file with room for more, which nobody is writing.
struct Open {
    kind: Kind,
    file: Weak<SegmentFile>,
    end: u64,
    segments: usize,
}

/// The directory of segments.
pub(crate) struct Files {
    pub directory: PathBuf,
    /// Oldest first.
    open: Mutex<VecDeque<Open>>,
    /// Held while the directory is synced, so that a sync which succeeds knows of every failure before it.
    syncing: Mutex<()>,
    failed_syncs: AtomicU64,
    /// Off while the server recovers and once it stops, when a dropped block may still be named by a checkpoint.
    deletes: AtomicBool,
    /// Those that recovery has found named, so that each has one owner.
    reopened: Mutex<HashMap<u64, Reopened>>,
}

struct Reopened {
    file: Arc<SegmentFile>,
    named: Vec<Range<u64>>,
}

struct SegmentFile {
    files: Arc<Files>,
    number: u64,
    /// Held while it is written. Until its name is synced, how many syncs of the directory had failed before.
    unsynced_name: Mutex<Option<u64>>,
}

/// One segment's part of a file.
pub(crate) struct Room {
    file: Arc<SegmentFile>,
    start: u64,
    pub bytes: u64,
}

fn write_synced(path: &Path, start: u64, pieces: &[Buffer], is_direct: bool) -> std::io::Result<()> {
    let mut options = File::options();
    options.write(true).create(start == 0).truncate(start == 0);
    if is_direct {
        match direct::write_synced(options.clone(), path, start, pieces) {
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => {}
            outcome => return outcome,
        }
    }
    let mut file = BufWriter::with_capacity(64 << 10, options.open(path)?);
    file.seek(SeekFrom::Start(start))?;
    pieces.iter().try_for_each(|piece| file.write_all(piece))?;
    file.flush()?;
    file.get_ref().sync_data()
}

impl Files {
    pub fn open(directory: PathBuf) -> Result<Arc<Self>> {
        remove_drafts(&directory)?;
        let (open, syncing, failed_syncs, deletes, reopened) = Default::default();
        Ok(Arc::new(Self { directory, open, syncing, failed_syncs, deletes, reopened }))
    }

    pub fn numbers(&self) -> Result<Vec<u64>> {
        Ok(entries(&self.directory)?.iter().filter_map(|name| u64::from_str_radix(name, 16).ok()).collect())
    }

    fn file(self: &Arc<Self>, number: u64, unsynced_name: Option<u64>) -> Arc<SegmentFile> {
        Arc::new(SegmentFile { files: self.clone(), number, unsynced_name: Mutex::new(unsynced_name) })
    }

    fn take_open(&self, kind: Kind) -> Option<Open> {
        let mut open = self.open.lock();
        open.retain(|own| own.file.strong_count() > 0);
        let at = open.iter().rposition(|own| own.kind == kind)?;
        open.remove(at)
    }

    /// Writes and syncs the segment of the block `id`, but not the directory. With `is_probed`, it stays in the kernel's cache.
    pub fn write(self: &Arc<Self>, id: u64, relation: Oid, pieces: &[Buffer], is_probed: bool) -> Result<Room> {
        let bytes: usize = pieces.iter().map(Buffer::len).sum();
        let kind = Kind { relation, is_direct: !is_probed && direct::suits(bytes) };
        let begun = self.take_open(kind).and_then(|open| Some((open.file.upgrade()?, open.end, open.segments)));
        let (file, start, segments) =
            begun.unwrap_or_else(|| (self.file(id, Some(self.failed_syncs.load(SeqCst))), 0, 0));
        let (path, writing) = (file.path(), file.unsynced_name.lock());
        if let Err(cause) = write_synced(&path, start, pieces, kind.is_direct) {
            // A part of a segment would only hold space that a full disk needs. It goes with the file if this fails too.
            File::options().write(true).open(&path).and_then(|file| file.set_len(start)).ok();
            return Err(Error::io("write file", &path, &cause));
        }
        drop(writing);
        if segments + 1 < MOST_SEGMENTS {
            let mut open = self.open.lock();
            open.push_back(Open {
                kind,
                file: Arc::downgrade(&file),
                end: start + bytes as u64,
                segments: segments + 1,
            });
            if open.len() > MOST_OPEN {
                open.pop_front();
            }
        }
        Ok(Room { file, start, bytes: bytes as u64 })
    }

    /// Makes sure that the names of these rooms' files outlast a power cut.
    pub fn sync_names<'a>(&self, rooms: impl Iterator<Item = &'a Room>) -> Result<()> {
        let mut owed: Vec<_> = rooms.map(|room| &room.file).collect();
        owed.dedup_by_key(|file| file.number);
        owed.retain(|file| file.unsynced_name.lock().is_some());
        if owed.is_empty() { Ok(()) } else { self.sync_with(&owed) }
    }

    /// Syncs the directory.
    pub fn sync(&self) -> Result<()> {
        self.sync_with(&[])
    }

    fn sync_with(&self, owed: &[&Arc<SegmentFile>]) -> Result<()> {
        let _syncing = self.syncing.lock();
        owed.iter().try_for_each(|file| file.renew_doubtful_name())?;
        sync_directory(&self.directory).inspect_err(|_| _ = self.failed_syncs.fetch_add(1, SeqCst))?;
        for file in owed {
            *file.unsynced_name.lock() = None;
        }
        Ok(())
    }

    /// The room of a segment that a checkpoint or the log names.
    pub fn reopen(self: &Arc<Self>, place: Place, bytes: u64) -> Room {
        let (mut reopened, new) =
            (self.reopened.lock(), || Reopened { file: self.file(place.file, None), named: Vec::new() });
        let Reopened { file, named } = reopened.entry(place.file).or_insert_with(new);
        named.push(place.start..place.start + bytes);
        Room { file: file.clone(), start: place.start, bytes }
    }

    /// Ends recovery: deletes what nothing named, in the files below `first_new`.
    pub fn recovered(self: &Arc<Self>, first_new: u64) -> Result<()> {
        let mut reopened = std::mem::take(&mut *self.reopened.lock());
        self.deletes.store(true, Relaxed);
        for number in self.numbers()?.into_iter().filter(|number| *number < first_new) {
            let Some(Reopened { file, mut named }) = reopened.remove(&number) else {
                drop(self.file(number, None));
                continue;
            };
            named.sort_unstable_by_key(|range| range.start);
            let ends = std::iter::once(0).chain(named.iter().map(|range| range.end));
            let starts = named.iter().map(|range| range.start).chain([u64::MAX]);
            file.make_holes(ends.zip(starts).map(|(end, start)| end..start));
        }
        Ok(())
    }

    /// Leaves the files that have been reopened since recovery to their rooms.
    pub fn release_reopened(&self) {
        let released = std::mem::take(&mut *self.reopened.lock());
        drop(released);
    }

    pub fn close(&self) {
        self.deletes.store(false, Relaxed);
        self.release_reopened();
    }
}

impl SegmentFile {
    fn path(&self) -> PathBuf {
        Place::first(self.number).path(&self.files.directory)
    }

    /// If that cannot be done, the space goes with the file. So it does if the file has another link, as in a snapshot.
    fn make_holes(&self, ranges: impl IntoIterator<Item = Range<u64>>) {
        let Ok(file) = File::options().write(true).open(self.path()) else { return };
        let Some(about) = file.metadata().ok().filter(|about| about.nlink() == 1) else { return };
        for hole in
            ranges.into_iter().map(|range| range.start..range.end.min(about.len())).filter(|hole| !hole.is_empty())
        {
            let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
            // SAFETY: the descriptor is open, and no pointer is passed.
            unsafe { libc::fallocate(file.as_raw_fd(), mode, hole.start as _, (hole.end - hole.start) as _) };
        }
    }

    /// Writes the file again if a sync that was to save its name has failed.
    fn renew_doubtful_name(&self) -> Result<()> {
        let (mut unsynced_name, failures) = (self.unsynced_name.lock(), self.files.failed_syncs.load(SeqCst));
        if unsynced_name.is_some_and(|before| before < failures) {
            write_again(&self.path())?;
            *unsynced_name = Some(failures);
        }
        Ok(())
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        if self.files.deletes.load(Relaxed)
            && let Err(error) = remove_file(&self.path())
        {
            tracing::warn!("{error}");
        }
    }
}

impl Room {
    pub fn place(&self) -> Place {
        Place { file: self.file.number, start: self.start }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.file.files.deletes.load(Relaxed) && Arc::strong_count(&self.file) > 1 {
            self.file.make_holes(std::iter::once(self.start..self.start + self.bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files_in(directory: &Path) -> Arc<Files> {
        let files = Files::open(directory.to_owned()).unwrap();
        files.recovered(0).unwrap();
        files
    }

    #[test]
    fn a_relations_segments_share_files_and_give_their_space_back_one_by_one() {
        for bytes in [50_001, 1 << 20] {
            let directory = tempfile::tempdir().unwrap();
            let files = files_in(directory.path());
            let write =
                |id: u8, relation| files.write(id.into(), Oid(relation), &[vec![id; bytes].into()], false).unwrap();
            let (mut rooms, _other) = (Vec::from_iter((1..=9).map(|id| write(id, 1))), write(10, 2));
            let expected = (0..8).map(|at| Place { file: 1, start: at * bytes as u64 }).chain([Place::first(9)]);
            assert!(rooms.iter().map(Room::place).eq(expected));
            assert_eq!(files.numbers().unwrap().len(), 3);

            let path = rooms[0].place().path(directory.path());
            let kept = rooms.remove(3);
            drop(rooms);
            assert!(path.metadata().unwrap().blocks() * 512 < 2 * bytes as u64);
            assert!(std::fs::read(&path).unwrap()[3 * bytes..4 * bytes].iter().all(|&byte| byte == 4));
            drop(kept);
            assert_eq!(files.numbers().unwrap(), [10]);
            assert_eq!(write(11, 1).place(), Place::first(11));
        }
    }

    #[test]
    fn recovery_gives_back_what_is_not_named_unless_the_file_has_another_link() {
        for (is_linked, left) in [(false, 2), (true, 6)] {
            let (directory, aside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let files = files_in(directory.path());
            let rooms = Vec::from_iter(
                (1..=6).map(|id| files.write(id, Oid(1), &[vec![9_u8; 1 << 20].into()], false).unwrap()),
            );
            let (places, path) = ([rooms[3].place(), rooms[1].place()], rooms[0].place().path(directory.path()));
            files.close();
            drop(rooms);
            if is_linked {
                std::fs::hard_link(&path, aside.path().join("link")).unwrap();
            }
            let files = Files::open(directory.path().to_owned()).unwrap();
            let _named = places.map(|place| files.reopen(place, 1 << 20));
            files.recovered(7).unwrap();
            assert_eq!(path.metadata().unwrap().blocks() / 2048, left);
            let bytes = std::fs::read(&path).unwrap();
            assert!(places.iter().all(|place| bytes[place.start as usize..][..1 << 20] == [9; 1 << 20]));
        }
    }

    #[test]
    fn a_file_that_has_failed_takes_no_more() {
        let directory = tempfile::tempdir().unwrap();
        let files = files_in(directory.path());
        let write = |id| files.write(id, Oid(1), &[vec![7_u8; 100].into()], false);
        let (first, aside) = (write(1).unwrap(), directory.path().join("aside"));
        let path = first.place().path(directory.path());
        std::fs::rename(&path, &aside).unwrap();
        assert!(write(2).is_err());
        std::fs::rename(&aside, &path).unwrap();
        assert_eq!(write(2).unwrap().place(), Place::first(2));
    }
}
