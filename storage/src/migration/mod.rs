//! Brings a data directory of format 1 to the present format, at start, once all of it has been verified.
//!
//! What is new is written beside what is old, under names that format 1 passes over. Then `FORMAT` is replaced, in one
//! step. A crash before that leaves a whole directory of format 1, and one after it leaves only files to remove.

pub(crate) mod log;
pub(crate) mod state;

use std::path::Path;

use freshet_types::{Epoch, Error, Result, bail};
use rocksdb::DB;

use crate::directory::{entries, remove_file};
use crate::log::Log;
use crate::state::{base_options, rocks_error};

/// Copies the records after the checkpoint at `after` into files of the present format.
pub(crate) fn rewrite_log(directory: &Path, after: Epoch) -> Result<()> {
    let (mut log, mut epoch) = (Log::create(directory, after)?, after);
    log::read(directory, after, &mut |record| {
        epoch = epoch.next();
        log.append(epoch, record, false)
    })?;
    log.sync()
}

/// Removes the RocksDB that held the log.
pub(crate) fn remove_old_log(directory: &Path) -> Result<()> {
    for name in entries(directory)?.iter().filter(|name| log::is_of_rocksdb(name)) {
        remove_file(&directory.join(name))?;
    }
    Ok(())
}

/// A checkpoint of format 1 has no list of its files. But it holds just the table files that its state needs, so its
/// RocksDB manifest is whole if it names them all.
pub(crate) fn verify_state(state: &Path) -> Result<()> {
    let in_state = |cause| rocks_error(cause).with_context(state.display().to_string());
    if !state.join("CURRENT").exists() {
        bail!(DATA_CORRUPTED, "file \"{}\" is missing", state.join("CURRENT").display());
    }
    let db = DB::open_for_read_only(&base_options(), state, false).map_err(in_state)?;
    let tables = entries(state)?.iter().filter(|name| name.ends_with(".sst")).count();
    if db.live_files().map_err(in_state)?.len() != tables {
        let pointer =
            std::fs::read_to_string(state.join("CURRENT")).map_err(|cause| Error::io("read", state, &cause))?;
        bail!(DATA_CORRUPTED, "file \"{}\" is damaged", state.join(pointer.trim()).display());
    }
    let mut cursor = db.raw_iterator();
    cursor.seek_to_first();
    while cursor.valid() {
        cursor.next();
    }
    cursor.status().map_err(in_state)
}
