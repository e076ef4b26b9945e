//! The note of the last epoch that was synced. It is what tells a damaged last record from a torn one.
//!
//! It is never synced itself, which would double the cost of a commit. After a power cut it may be behind, but it is
//! never ahead.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use freshet_types::{Epoch, Error, Result};

use crate::directory::write_atomically;

pub(crate) const NOTE: &str = "SYNCED";

fn bytes_of(Epoch(epoch): Epoch) -> [[u8; 8]; 2] {
    [epoch.to_le_bytes(), (!epoch).to_le_bytes()]
}

/// `None` if the note is missing or damaged.
pub(crate) fn read(directory: &Path) -> Option<Epoch> {
    let bytes = std::fs::read(directory.join(NOTE)).ok()?;
    let epoch = Epoch(u64::from_le_bytes(*bytes.first_chunk()?));
    (bytes == bytes_of(epoch).as_flattened()).then_some(epoch)
}

pub(super) struct Note(File);

impl Note {
    /// Makes a note of `synced`, unless there is a sound one.
    pub fn open(directory: &Path, synced: Epoch) -> Result<Self> {
        if read(directory).is_none() {
            write_atomically(directory, NOTE, bytes_of(synced).as_flattened())?;
        }
        let path = directory.join(NOTE);
        File::options().write(true).open(&path).map(Self).map_err(|cause| Error::io("open file", &path, &cause))
    }

    /// It must never be ahead, so this is durable when it returns.
    pub fn lower(&self, directory: &Path, synced: Epoch) -> Result<()> {
        let written = self.0.write_all_at(bytes_of(synced).as_flattened(), 0).and_then(|()| self.0.sync_data());
        written.map_err(|cause| Error::io("write file", &directory.join(NOTE), &cause))
    }

    pub fn write(&self, synced: Epoch) {
        // A note that is behind is no reason to fail a commit that is durable.
        self.0.write_all_at(bytes_of(synced).as_flattened(), 0).ok();
    }
}
