//! Gets the state store going again after a write has failed.
//!
//! RocksDB recovers by itself from a full disk. After any other failure it takes no more writes, and opening it again
//! would lose its memory table, which has no write-ahead log. But it can still be read, so it is copied to a new one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_types::{Error, Result};
use rocksdb::{DB, WriteBatch};

use super::writing::Writing;
use super::{Rocks, apply, in_total_order, rocks_error};
use crate::directory::remove_directory;

impl Rocks {
    /// Runs something that writes.
    pub(super) fn change(&self, action: impl FnOnce(&DB) -> Result<()>) -> Result<()> {
        if self.has_failed.load(Relaxed)
            && let Some(_alone) = self.writers.try_write()
        {
            self.renew()?;
            self.has_failed.store(false, Relaxed);
        }
        let _writing = self.writers.read_recursive();
        action(&self.db()).inspect_err(|_| self.has_failed.store(true, Relaxed))
    }

    fn renew(&self) -> Result<()> {
        let (old, mut probe) = (self.db(), WriteBatch::default());
        probe.delete([]);
        match apply(&old, probe) {
            Ok(()) => return Ok(()),
            Err(error) if error.message.contains("No space left") => return Err(error),
            Err(_) => {}
        }
        let path = old.path().with_file_name(format!("state-{}", self.files.fetch_add(1, Relaxed)));
        let copied = self.tuning.open(&path).and_then(|new| {
            let (mut cursor, mut writing) = (old.raw_iterator_opt(in_total_order()), Writing::new(self, &new));
            cursor.seek_to_first();
            while let Some((key, value)) = cursor.item() {
                writing.push(key, Some(value))?;
                cursor.next();
            }
            cursor.status().map_err(rocks_error)?;
            writing.finish()?;
            Ok(new)
        });
        *self.db.write() = Arc::new(copied.inspect_err(|_| _ = remove_directory(&path))?);
        // A reader may still be scanning the old one, and opens its files as it goes.
        let retire = move || {
            let path = old.path().to_owned();
            while Arc::strong_count(&old) > 1 {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            drop(old);
            remove_directory(&path)
        };
        std::thread::Builder::new().name("retire".to_owned()).spawn(retire).map(drop).map_err(Error::internal)
    }
}
