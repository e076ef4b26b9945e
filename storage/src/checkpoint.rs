//! Checkpoints: taking one, finding the latest, and copying it out as a backup.
//!
//! A checkpoint is built under a draft name and exists from the moment that it is renamed to its number.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, bail};

use crate::Storage;
use crate::block::Block;
use crate::directory::{self, create_directory, entries, remove_directory, sync_directory};
use crate::log::Log;
use crate::manifest::{self, Image, MANIFEST};

const DRAFT: &str = "draft";
const STATE: &str = "state";

/// The latest checkpoint, with the blocks whose files it needs.
#[derive(Default)]
pub(crate) struct Latest {
    pub number: u64,
    pub blocks: Vec<Arc<Block>>,
}

pub(crate) fn path(root: &Path, number: u64) -> PathBuf {
    root.join("checkpoints").join(number.to_string())
}

/// Copies a checkpoint's state store. Only its table files never change, and so may be shared.
fn copy_state(from: &Path, to: &Path, may_link: bool) -> Result<()> {
    create_directory(to)?;
    for name in entries(from)? {
        let transfer = if may_link && name.ends_with(".sst") { directory::link_or_copy } else { directory::copy };
        transfer(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Keeps only the latest checkpoint, copies its state to `state`, and gives its new number, or 0 if there is none.
pub(crate) fn restore_state(root: &Path, state: &Path) -> Result<u64> {
    let names = entries(&root.join("checkpoints"))?;
    let mut number = names.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0);
    if number > 0 {
        let current = path(root, number).join(STATE).join("CURRENT");
        if !current.exists() {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", current.display());
        }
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
        manifest::write(&checkpoints.join(DRAFT), image)?;
        let previous = latest.number;
        rename(&checkpoints.join(DRAFT), &path(&self.root, previous + 1))?;
        // Until the new name is durable, either checkpoint may be the one that a restart finds.
        latest.number += 1;
        latest.blocks.extend(blocks.iter().cloned());
        sync_directory(&checkpoints)?;
        latest.blocks = blocks;
        remove_directory(&path(&self.root, previous))
    }

    /// Copies the latest checkpoint to `target`, which must be new or empty, as a data directory.
    pub fn backup(&self, target: &Path) -> Result<()> {
        create_directory(target)?;
        let resolve = |path: &Path| path.canonicalize().map_err(|cause| Error::io("open directory", path, &cause));
        if resolve(target)?.starts_with(resolve(&self.root)?) {
            bail!(INVALID_PARAMETER_VALUE, "directory \"{}\" is inside the data directory", target.display());
        }
        if !entries(target)?.is_empty() {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "directory \"{}\" is not empty", target.display());
        }
        // The checkpoint is linked aside first, so that the next one need not wait for the copy.
        let aside = self.work_directory().join(format!("backup-{}", self.next_temporary()));
        let copied = self.link_latest(&aside).and_then(|blocks| self.copy_out(&aside, &blocks, target));
        remove_directory(&aside).and(copied)
    }

    fn link_latest(&self, aside: &Path) -> Result<Vec<Arc<Block>>> {
        let latest = self.latest.lock();
        let source = path(&self.root, latest.number);
        copy_state(&source.join(STATE), &aside.join(STATE), true)?;
        directory::link_or_copy(&source.join(MANIFEST), &aside.join(MANIFEST))?;
        Ok(latest.blocks.clone())
    }

    fn copy_out(&self, aside: &Path, blocks: &[Arc<Block>], target: &Path) -> Result<()> {
        let (checkpoint, segments) = (path(target, 1), target.join("segments"));
        copy_state(&aside.join(STATE), &checkpoint.join(STATE), false)?;
        directory::copy(&aside.join(MANIFEST), &checkpoint.join(MANIFEST))?;
        create_directory(&segments)?;
        for file in blocks.iter().map(|block| self.blocks.path(block.info.id)) {
            let copy = segments.join(file.file_name().unwrap_or_default());
            if !copy.exists() {
                directory::copy(&file, &copy)?;
            }
        }
        drop(Log::open(&target.join("log"), true)?);
        let made = [checkpoint.join(STATE), checkpoint, target.join("checkpoints"), segments, target.to_owned()];
        made.iter().try_for_each(|directory| sync_directory(directory))?;
        directory::write_format(target)
    }
}
