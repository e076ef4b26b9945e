//! One write to the state store.
//!
//! A small write goes to RocksDB's memory table. A large one whose keys ascend, as a cache's do, is made into a table
//! file and handed over whole, which spares every key its place in that skip list and a second pass to write it out.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;

use freshet_types::Result;
use freshet_types::key::Packed;
use rocksdb::properties::{ACTUAL_DELAYED_WRITE_RATE, IS_WRITE_STOPPED};
use rocksdb::{DB, IngestExternalFileOptions, SstFileWriter, WriteBatch};

use super::{Rocks, rocks_error};

/// This much is gathered before the way is chosen.
const GATHERED_BYTES: usize = 1 << 20;

/// Fewer keys than this cost the memory table little, however large their values.
const FILE_KEYS: usize = 64;

/// A table file's index and filter are in memory until it ends.
const FILE_BYTES: usize = 256 << 20;

pub(super) struct Writing<'a> {
    store: &'a Rocks,
    db: &'a DB,
    keys: Packed,
    values: Packed,
    are_deleted: Vec<bool>,
    file: Option<File<'a>>,
}

struct File<'a> {
    writer: SstFileWriter<'a>,
    path: PathBuf,
    last_key: Vec<u8>,
    bytes: usize,
}

impl File<'_> {
    fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        key.clone_into(&mut self.last_key);
        self.bytes += key.len() + value.map_or(0, <[u8]>::len);
        match value {
            Some(value) => self.writer.put(key, value),
            None => self.writer.delete(key),
        }
        .map_err(rocks_error)
    }
}

impl Drop for File<'_> {
    fn drop(&mut self) {
        // It is gone if the store took it. Start-up removes it if this fails.
        std::fs::remove_file(&self.path).ok();
    }
}

impl<'a> Writing<'a> {
    pub fn new(store: &'a Rocks, db: &'a DB) -> Self {
        Self { store, db, keys: Packed::default(), values: Packed::default(), are_deleted: Vec::new(), file: None }
    }

    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match &mut self.file {
            Some(file) if *key > *file.last_key && file.bytes < FILE_BYTES => return file.push(key, value),
            _ => self.hand_over()?,
        }
        self.keys.push(key);
        self.values.push(value.unwrap_or_default());
        self.are_deleted.push(value.is_none());
        if self.keys.bytes() + self.values.bytes() < GATHERED_BYTES {
            return Ok(());
        }
        if self.keys.len() >= FILE_KEYS && self.keys.iter().is_sorted_by(|a, b| a < b) && !self.is_compaction_behind() {
            let path = self.db.path().join(format!("incoming-{}", self.store.files.fetch_add(1, Relaxed)));
            let writer = SstFileWriter::create(&self.store.tuning.file_options);
            let mut file = File { writer, path, last_key: Vec::new(), bytes: 0 };
            file.writer.open(&file.path).map_err(rocks_error)?;
            self.drain(|key, value| file.push(key, value))?;
            self.file = Some(file);
            return Ok(());
        }
        self.apply()
    }

    pub fn finish(mut self) -> Result<()> {
        self.hand_over()?;
        if self.keys.is_empty() { Ok(()) } else { self.apply() }
    }

    /// RocksDB then holds back writes to its memory table, but would go on taking files.
    fn is_compaction_behind(&self) -> bool {
        let is_set = |property| self.db.property_int_value(property).is_ok_and(|value| value > Some(0));
        is_set(IS_WRITE_STOPPED) || is_set(ACTUAL_DELAYED_WRITE_RATE)
    }

    fn drain(&mut self, mut take: impl FnMut(&[u8], Option<&[u8]>) -> Result<()>) -> Result<()> {
        let (keys, values) = (std::mem::take(&mut self.keys), std::mem::take(&mut self.values));
        let values = values.iter().zip(self.are_deleted.drain(..));
        keys.iter().zip(values).try_for_each(|(key, (value, is_deleted))| take(key, (!is_deleted).then_some(value)))
    }

    fn apply(&mut self) -> Result<()> {
        let mut batch = WriteBatch::default();
        self.drain(|key, value| {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
            Ok(())
        })?;
        super::apply(self.db, batch)
    }

    fn hand_over(&mut self) -> Result<()> {
        let Some(mut file) = self.file.take() else { return Ok(()) };
        file.writer.finish().map_err(rocks_error)?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.db.ingest_external_file_opts(&options, vec![&file.path]).map_err(rocks_error)
    }
}
