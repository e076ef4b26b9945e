//! Reads the log of format 1: a RocksDB with a key for each epoch, made durable by RocksDB's write-ahead log.
//!
//! RocksDB stops at the first bad record of that log and says nothing. So its files are searched here for a whole
//! record after the last that it took, which means damage, as does a note of a later epoch.

use std::path::Path;

use freshet_types::{Epoch, Error, Result, error};
use rocksdb::{DB, DBRecoveryMode, Direction, IteratorMode};

use crate::directory::{entries, write_atomically};
use crate::log::note;
use crate::state::{base_options, rocks_error};

/// RocksDB cuts a record into fragments, none of which crosses a block of this size.
const BLOCK_BYTES: usize = 32 << 10;

/// A fragment's checksum (4 bytes), length (2), kind (1), and the number of its file (4).
const HEADER_BYTES: usize = 11;

/// The kinds of fragment in a log whose files are used again.
const WHOLE: u8 = 5;
const FIRST: u8 = 6;
const MIDDLE: u8 = 7;
const LAST: u8 = 8;

fn wal_number(name: &str) -> Option<u64> {
    name.strip_suffix(".log")?.parse().ok()
}

pub(super) fn is_of_rocksdb(name: &str) -> bool {
    let starts = ["CURRENT", "IDENTITY", "LOCK", "LOG", "MANIFEST-", "OPTIONS-"];
    let ends = [".sst", ".dbtmp"];
    wal_number(name).is_some() || starts.iter().any(|s| name.starts_with(s)) || ends.iter().any(|e| name.ends_with(e))
}

/// RocksDB points `CURRENT` at a new manifest before it syncs that file's name, so a power cut can keep the pointer and
/// lose the manifest. The one before is then still whole, and this goes back to it.
pub(crate) fn settle_manifest(directory: &Path) -> Result<()> {
    let number = |name: &str| name.strip_prefix("MANIFEST-")?.parse::<u64>().ok();
    // RocksDB reports a pointer that is missing or damaged.
    let Ok(pointer) = std::fs::read_to_string(directory.join("CURRENT")) else { return Ok(()) };
    let manifests: Vec<_> = entries(directory)?.into_iter().filter(|name| number(name).is_some()).collect();
    match &manifests[..] {
        [only] if number(only) < number(pointer.trim()) => {
            write_atomically(directory, "CURRENT", format!("{only}\n").as_bytes())
        }
        _ => Ok(()),
    }
}

/// The kind and the data of the fragment at `at`, if it is whole and of this file's present use.
fn fragment(bytes: &[u8], at: usize, number: u64) -> Option<(u8, &[u8])> {
    let header: &[u8; HEADER_BYTES] = bytes.get(at..)?.first_chunk()?;
    if !(WHOLE..=LAST).contains(&header[6]) || header[7..] != (number as u32).to_le_bytes() {
        return None;
    }
    let covered = bytes.get(at + 6..at + HEADER_BYTES + usize::from(u16::from_le_bytes([header[4], header[5]])))?;
    let masked = crc_fast::crc32_iscsi(covered).rotate_right(15).wrapping_add(0xa282_ead8);
    (header[..4] == masked.to_le_bytes()).then_some((header[6], &covered[HEADER_BYTES - 6..]))
}

/// The sequence number of the write at `at`, if all its fragments are whole and it changes a key.
fn whole_write(bytes: &[u8], mut at: usize, number: u64) -> Option<u64> {
    let (mut kind, mut data) = fragment(bytes, at, number).filter(|(kind, _)| matches!(*kind, WHOLE | FIRST))?;
    let mut start: Vec<u8> = data.iter().copied().take(12).collect();
    while !matches!(kind, WHOLE | LAST) {
        at = (at / BLOCK_BYTES + 1) * BLOCK_BYTES;
        (kind, data) = fragment(bytes, at, number).filter(|(kind, _)| matches!(*kind, MIDDLE | LAST))?;
        start.extend(data.iter().take(12));
    }
    let (sequence, count) = start.split_first_chunk()?;
    (count.get(..4)? != [0; 4]).then(|| u64::from_le_bytes(*sequence))
}

/// Visits the records after `after`, in order, and changes nothing.
pub(crate) fn read(directory: &Path, after: Epoch, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let in_log = |cause| rocks_error(cause).with_context(directory.display().to_string());
    let mut options = base_options();
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_track_and_verify_wals_in_manifest(true);
    let db = DB::open_for_read_only(&options, directory, false).map_err(in_log)?;
    for name in entries(directory)? {
        let (Some(number), path) = (wal_number(&name), directory.join(name)) else { continue };
        let bytes = std::fs::read(&path).map_err(|cause| Error::io("read file", &path, &cause))?;
        let taken = db.latest_sequence_number();
        if (0..bytes.len()).any(|at| whole_write(&bytes, at, number).is_some_and(|sequence| sequence > taken)) {
            return Err(error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display())
                .with_detail("It has a whole record after one that cannot be read.")
                .with_hint(
                    "Restore a backup. If a power cut tore the commits of an async stream, start the release that \
                     wrote them once more, and stop it cleanly.",
                ));
        }
    }
    let lacks = |epoch: Epoch| {
        error!(DATA_CORRUPTED, "the log in \"{}\" lacks epoch {}", directory.display(), epoch.0)
            .with_detail("The log is damaged, or the latest checkpoint is missing.")
            .with_hint("Restore a backup.")
    };
    let mut next = after.next();
    for record in db.iterator(IteratorMode::From(&next.0.to_be_bytes(), Direction::Forward)) {
        let (key, value) = record.map_err(in_log)?;
        if *key != next.0.to_be_bytes() {
            return Err(lacks(next));
        }
        visit(&value)?;
        next = next.next();
    }
    if note::read(directory).is_some_and(|noted| noted >= next) { Err(lacks(next)) } else { Ok(()) }
}
