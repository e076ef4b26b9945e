//! The log: one record for each epoch since the last checkpoint, in a RocksDB whose write-ahead log makes it durable.

use std::path::{Path, PathBuf};

use freshet_types::{Epoch, Error, Result, error};
use rocksdb::{DB, DBCompressionType, DBRecoveryMode, Direction, IteratorMode, Options, WriteBatch, WriteOptions};

use crate::state::{base_options, rocks_error};

pub struct Log {
    path: PathBuf,
    /// `None` after a failure, which leaves RocksDB read-only until it is opened again.
    db: Option<DB>,
    /// An epoch whose write was reported as failed. If it reached the disk all the same, it must be taken out.
    doubtful: Option<Epoch>,
    is_synced: bool,
}

fn options(is_new: bool) -> Options {
    let mut options = base_options();
    options.create_if_missing(is_new);
    options.set_write_buffer_size(8 << 20);
    options.set_compression_type(DBCompressionType::None);
    // Syncing a file that is being overwritten need not update its size, which halves the cost of a commit.
    options.set_recycle_log_file_num(2);
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_track_and_verify_wals_in_manifest(true);
    options
}

impl Log {
    pub(crate) fn open(path: &Path, is_new: bool) -> Result<Self> {
        let db = DB::open(&options(is_new), path).map_err(rocks_error)?;
        Ok(Self { path: path.to_owned(), db: Some(db), doubtful: None, is_synced: true })
    }

    /// Runs `action`, opening the database first if the last one failed.
    fn with_db<T>(&mut self, action: impl FnOnce(&DB) -> Result<T, rocksdb::Error>) -> Result<T> {
        let db = match self.db.take() {
            Some(db) => db,
            None => DB::open(&options(false), &self.path).map_err(rocks_error)?,
        };
        if let Some(epoch) = self.doubtful {
            db.delete(epoch.0.to_be_bytes()).and_then(|()| db.flush_wal(true)).map_err(rocks_error)?;
            self.doubtful = None;
        }
        let result = action(&db).map_err(rocks_error)?;
        self.db = Some(db);
        Ok(result)
    }

    /// With `must_sync`, this record and all before it are durable on return.
    pub fn append(&mut self, epoch: Epoch, record: &[u8], must_sync: bool) -> Result<()> {
        let mut options = WriteOptions::new();
        options.set_sync(must_sync);
        let written = self.with_db(|db| db.put_opt(epoch.0.to_be_bytes(), record, &options));
        match written {
            Ok(()) => self.is_synced = must_sync,
            Err(_) => {
                self.doubtful = Some(epoch);
                // If this fails too, it is tried again before anything else is written.
                self.with_db(|_| Ok(())).ok();
            }
        }
        written
    }

    pub fn is_synced(&self) -> bool {
        self.is_synced
    }

    pub fn sync(&mut self) -> Result<()> {
        if !self.is_synced {
            self.with_db(|db| db.flush_wal(true))?;
            self.is_synced = true;
        }
        Ok(())
    }

    /// Gives up the records up to and including `epoch`.
    pub fn truncate(&mut self, epoch: Epoch) -> Result<()> {
        let (start, end) = (0u64.to_be_bytes(), epoch.next().0.to_be_bytes());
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
                return Err(error!(DATA_CORRUPTED, "the log in \"{}\" lacks epoch {}", self.path.display(), epoch.0));
            }
            visit(&value)?;
        }
        Ok(())
    }
}
