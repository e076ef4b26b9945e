//! The log: one record for each epoch since the last checkpoint, in a RocksDB whose write-ahead log makes it durable.
//!
//! RocksDB stops at the first bad record of that log, and cannot tell damage from a write that a power cut tore. So the
//! last epoch synced is also noted in a file of its own, and a log that ends before that epoch is damaged. The note is
//! never synced, which would double the cost of a commit: after a power cut it may be behind, but it is never ahead.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use freshet_types::{Epoch, Error, Result, error};
use rocksdb::{DB, DBCompressionType, DBRecoveryMode, Direction, IteratorMode, Options, WriteBatch, WriteOptions};
use serde::{Deserialize, Serialize};

use crate::directory::{entries, remove_file, sync_directory, write_again, write_atomically};
use crate::state::{base_options, rocks_error};

const NOTE: &str = "SYNCED";

/// Of RocksDB's write buffer, and so about the size of a file of its write-ahead log.
const FILE_BYTES: usize = 1 << 20;

/// How many of those files take turns.
const FILES: usize = 2;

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
    path: PathBuf,
    /// `None` after a failure, which leaves RocksDB read-only until it is opened again.
    db: Option<DB>,
    /// An epoch whose write was reported as failed. If it reached the disk all the same, it must be taken out.
    doubtful: Option<Epoch>,
    /// The last epoch that this run has appended, until a checkpoint covers it.
    last: Option<Epoch>,
    is_synced: bool,
    note: File,
}

fn options(is_new: bool) -> Options {
    let mut options = base_options();
    options.create_if_missing(is_new);
    options.set_write_buffer_size(FILE_BYTES);
    options.set_max_write_buffer_number(4);
    options.set_compression_type(DBCompressionType::None);
    // Syncing a file that is being overwritten need not update its size, which makes a commit quicker.
    options.set_recycle_log_file_num(FILES);
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_track_and_verify_wals_in_manifest(true);
    options
}

fn open_db(path: &Path, is_new: bool) -> Result<DB> {
    settle_manifest(path, is_new)?;
    DB::open(&options(is_new), path).map_err(rocks_error)
}

/// RocksDB points `CURRENT` at a new manifest before it syncs that file's name, so a power cut can keep the pointer and
/// lose the manifest. The one before is then still whole, and this goes back to it. Otherwise it removes the manifests
/// that earlier crashes left, so that there is never a choice.
fn settle_manifest(path: &Path, is_new: bool) -> Result<()> {
    let number = |name: &str| name.strip_prefix("MANIFEST-")?.parse::<u64>().ok();
    // RocksDB reports a pointer that is missing or damaged.
    let pointer = std::fs::read_to_string(path.join("CURRENT")).unwrap_or_default();
    let Some(current) = pointer.strip_suffix('\n').filter(|name| number(name).is_some()) else { return Ok(()) };
    let (named, others): (Vec<_>, Vec<_>) =
        entries(path)?.into_iter().filter(|name| number(name).is_some()).partition(|name| name == current);
    match (&named[..], &others[..]) {
        ([], []) if is_new => remove_file(&path.join("CURRENT")),
        ([], [before]) if number(before) < number(current) => {
            write_atomically(path, "CURRENT", format!("{before}\n").as_bytes())
        }
        ([], _) => Ok(()),
        (_, []) => sync_directory(path),
        _ => {
            // The last server may have died before it synced these names, or failed to sync them.
            write_again(&path.join(current))?;
            sync_directory(path)?;
            write_again(&path.join("CURRENT"))?;
            sync_directory(path)?;
            others.iter().try_for_each(|name| remove_file(&path.join(name)))?;
            sync_directory(path)
        }
    }
}

impl Log {
    pub(crate) fn open(path: &Path, is_new: bool) -> Result<Self> {
        let db = open_db(path, is_new)?;
        let note = File::options().read(true).write(true).create(true).truncate(false).open(path.join(NOTE));
        let note = note.map_err(|cause| Error::io("open file", &path.join(NOTE), &cause))?;
        Ok(Self { path: path.to_owned(), db: Some(db), doubtful: None, last: None, is_synced: true, note })
    }

    fn reopen(&self) -> Result<DB> {
        let db = open_db(&self.path, false)?;
        // A failed sync may have dropped asynchronous commits, and a record after that gap could never be replayed.
        match self.last {
            Some(last) if db.get_pinned(last.0.to_be_bytes()).map_err(rocks_error)?.is_none() => {
                let error = error!(IO_ERROR, "the log in \"{}\" has lost epoch {}", self.path.display(), last.0);
                Err(error.with_hint("Mend the disk, and restart the server."))
            }
            _ => Ok(db),
        }
    }

    fn note_synced(&mut self) {
        self.is_synced = true;
        if let Some(Epoch(last)) = self.last {
            // A note that is behind or torn only leaves damage unnoticed, which is no reason to fail a durable commit.
            self.note.write_all_at([last.to_le_bytes(), (!last).to_le_bytes()].as_flattened(), 0).ok();
        }
    }

    fn noted(&self) -> Option<Epoch> {
        let mut bytes = [[0; 8]; 2];
        self.note.read_exact_at(bytes.as_flattened_mut(), 0).ok()?;
        let [epoch, complement] = bytes.map(u64::from_le_bytes);
        (epoch == !complement).then_some(Epoch(epoch))
    }

    /// Runs `action`, opening the database first if the last one failed.
    fn with_db<T>(&mut self, action: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> Result<T> {
        let db = match self.db.take() {
            Some(db) => db,
            None => self.reopen()?,
        };
        if let Some(epoch) = self.doubtful {
            db.delete(epoch.0.to_be_bytes()).and_then(|()| db.flush_wal(true)).map_err(rocks_error)?;
            self.doubtful = None;
        }
        let result = action(&db).map_err(rocks_error)?;
        self.db = Some(db);
        Ok(result)
    }

    /// Fills RocksDB's files once, so that even the first commits overwrite them.
    pub fn prepare(&mut self) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(true);
        (0..FILES).try_for_each(|_| {
            let mut batch = WriteBatch::default();
            batch.put_log_data(vec![0xff; FILE_BYTES]);
            // A flush moves on to the next file only if it has a key to write. No epoch has this one.
            batch.delete(0u64.to_be_bytes());
            self.with_db(|db| db.write_opt(batch, &options).and_then(|()| db.flush()))
        })
    }

    /// With `must_sync`, this record and all before it are durable on return.
    pub fn append(&mut self, epoch: Epoch, record: &[u8], must_sync: bool) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(must_sync);
        let written = self.with_db(|db| db.put_opt(epoch.0.to_be_bytes(), record, &options));
        match written {
            Ok(()) => {
                (self.last, self.is_synced) = (Some(epoch), false);
                if must_sync {
                    self.note_synced();
                }
            }
            Err(_) => self.doubtful = Some(epoch),
        }
        written
    }

    /// Makes sure that no record whose append failed can be replayed after a crash.
    pub fn settle(&mut self) -> Result<()> {
        if self.doubtful.is_some() { self.with_db(|_| Ok(())) } else { Ok(()) }
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.with_db(|db| db.flush_wal(true))?;
            self.note_synced();
        }
        Ok(())
    }

    /// Gives up the records up to and including `epoch`.
    pub fn truncate(&mut self, epoch: Epoch) -> Result<()> {
        let (start, end) = (0u64.to_be_bytes(), epoch.next().0.to_be_bytes());
        self.last = self.last.filter(|last| *last > epoch);
        let mut batch = WriteBatch::default();
        batch.delete_range(start, end);
        self.with_db(|db| {
            db.write(batch)?;
            db.delete_file_in_range(start, epoch.0.to_be_bytes())
        })
    }

    /// Visits the records after `epoch`, in order.
    pub fn replay(&self, mut epoch: Epoch, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let db = self.db.as_ref().ok_or_else(|| Error::internal("the log is closed"))?;
        for record in db.iterator(IteratorMode::From(&epoch.next().0.to_be_bytes(), Direction::Forward)) {
            let (key, value) = record.map_err(rocks_error)?;
            epoch = epoch.next();
            if *key != epoch.0.to_be_bytes() {
                return Err(self.lacks(epoch));
            }
            visit(&value)?;
        }
        if self.noted().is_some_and(|noted| noted > epoch) { Err(self.lacks(epoch.next())) } else { Ok(()) }
    }

    fn lacks(&self, epoch: Epoch) -> Error {
        error!(DATA_CORRUPTED, "the log in \"{}\" lacks epoch {}", self.path.display(), epoch.0)
            .with_detail("The log is damaged, or the latest checkpoint is missing.")
            .with_hint("Restore a backup.")
    }
}
