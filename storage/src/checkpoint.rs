//! Checkpoints: taking one, and finding and verifying the latest.
//!
//! A checkpoint is built under a draft name and exists from the moment that it is renamed to its number. Its manifest
//! has the size and checksum of each of its other files.

use std::io::BufRead;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, bail, error};

use crate::block::Block;
use crate::directory::{self, create_directory, entries, remove_directory, sync_directory};
use crate::manifest::{self, Files, Fingerprint, Image, Manifest};
use crate::{Storage, migration};

const DRAFT: &str = "draft";
pub(crate) const STATE: &str = "state";

/// The latest checkpoint, with the blocks whose files it needs.
#[derive(Default)]
pub(crate) struct Latest {
    pub number: u64,
    pub blocks: Vec<Arc<Block>>,
    pub files: Files,
}

pub(crate) fn path(root: &Path, number: u64) -> PathBuf {
    root.join("checkpoints").join(number.to_string())
}

/// Copies a checkpoint's state store. Only its table files never change, and so may be shared.
pub(crate) fn copy_state(from: &Path, to: &Path, may_link: bool) -> Result<()> {
    create_directory(to)?;
    for name in entries(from)? {
        let transfer = if may_link && name.ends_with(".sst") { directory::link_or_copy } else { directory::copy };
        transfer(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// The number of the latest checkpoint, or 0 if there is none.
pub(crate) fn latest_number(root: &Path) -> Result<u64> {
    Ok(entries(&root.join("checkpoints"))?.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
}

fn fingerprint(path: &Path) -> Result<Fingerprint> {
    let read = || {
        let mut file = std::io::BufReader::with_capacity(256 << 10, std::fs::File::open(path)?);
        let (mut bytes, mut checksum) = (0, crc32fast::Hasher::new());
        while let piece @ [_, ..] = file.fill_buf()? {
            checksum.update(piece);
            let len = piece.len();
            bytes += len as u64;
            file.consume(len);
        }
        Ok(Fingerprint { bytes, checksum: checksum.finalize() })
    };
    read().map_err(|cause| Error::io("read file", path, &cause))
}

pub(crate) fn verify_state(checkpoint: &Path, manifest: &Manifest) -> Result<()> {
    let Some(files) = &manifest.files else { return migration::verify_state(&checkpoint.join(STATE)) };
    for (name, expected) in files {
        let path = checkpoint.join(STATE).join(name);
        if !path.exists() {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", path.display());
        }
        if fingerprint(&path)? != *expected {
            return Err(error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()).with_hint("Restore a backup."));
        }
    }
    Ok(())
}

/// The fingerprints of a draft's state. A table file that the latest checkpoint shares is not read again.
fn fingerprints(root: &Path, draft: &Path, latest: &Latest) -> Result<Files> {
    let inode = |path: &Path| path.metadata().map(|found| found.ino()).ok();
    let mut files = Files::new();
    for name in entries(&draft.join(STATE))? {
        let (new, old) = (draft.join(STATE).join(&name), path(root, latest.number).join(STATE).join(&name));
        let known = latest.files.get(&name).filter(|_| inode(&new) == inode(&old));
        files.insert(name, known.map_or_else(|| fingerprint(&new), |known| Ok(*known))?);
    }
    Ok(files)
}

/// Keeps only the checkpoint with this number, copies its state to `state`, and gives its new number.
pub(crate) fn restore_state(root: &Path, mut number: u64, state: &Path) -> Result<u64> {
    let names = entries(&root.join("checkpoints"))?;
    if number > 0 {
        // The last server may have died before it synced the checkpoint's name, or failed to sync it.
        rename(&path(root, number), &path(root, number + 1))?;
        number += 1;
        sync_directory(&root.join("checkpoints"))?;
        copy_state(&path(root, number).join(STATE), state, true)?;
    }
    names.iter().try_for_each(|name| remove_directory(&root.join("checkpoints").join(name)))?;
    Ok(number)
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    std::fs::rename(from, to).map_err(|cause| Error::io("create directory", to, &cause))
}

impl Storage {
    /// The first half of a checkpoint: copies the state store. Every dataflow must have flushed at the image's epoch.
    pub fn begin_checkpoint(&self, image: &Image) -> Result<()> {
        let mut indexes = image.relations.iter().flat_map(|(_, version)| &version.layout.indexes);
        indexes.try_for_each(|index| index.flush())?;
        self.overflow.drain()?;
        let draft = self.root.join("checkpoints").join(DRAFT);
        remove_directory(&draft)?;
        create_directory(&draft)?;
        self.state.checkpoint(&draft.join(STATE))
    }

    /// The second half. The log must have been synced since the first, because indexes may be ahead of the image.
    pub fn finish_checkpoint(&self, mut image: Image) -> Result<()> {
        image.relations.iter_mut().for_each(|(_, version)| *version = version.with_merged_tail());
        let blocks: Vec<_> = image.relations.iter().flat_map(|(_, version)| version.blocks()).cloned().collect();
        self.blocks.make_durable(blocks.iter())?;
        let (checkpoints, mut latest) = (self.root.join("checkpoints"), self.latest.lock());
        let files = fingerprints(&self.root, &checkpoints.join(DRAFT), &latest)?;
        manifest::write(&checkpoints.join(DRAFT), image, &files)?;
        let previous = latest.number;
        rename(&checkpoints.join(DRAFT), &path(&self.root, previous + 1))?;
        // Until the new name is durable, either checkpoint may be the one that a restart finds.
        (latest.number, latest.files) = (previous + 1, files);
        latest.blocks.extend(blocks.iter().cloned());
        sync_directory(&checkpoints)?;
        latest.blocks = blocks;
        remove_directory(&path(&self.root, previous))
    }
}
