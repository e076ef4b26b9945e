//! Checkpoints: taking one, and finding the latest.
//!
//! A checkpoint is built under a draft name and exists from the moment that it is renamed to its number. Its manifest
//! has the size and checksum of each of its other files.

use std::path::{Path, PathBuf};

use freshet_types::{Error, Result};

use crate::Storage;
use crate::block::places_of;
use crate::directory::{create_directory, entries, remove_directory, sync_directory};
use crate::manifest::{self, Image, Manifest};
use crate::state::copies::{self, Files};
use crate::stored::Pin;

const DRAFT: &str = "draft";
pub(crate) const STATE: &str = "state";

/// The latest checkpoint.
#[derive(Default)]
pub(crate) struct Latest {
    pub number: u64,
    /// Keeps the files that it names.
    pub pins: Vec<Pin>,
    pub files: Files,
}

pub(crate) fn path(root: &Path, number: u64) -> PathBuf {
    root.join("checkpoints").join(number.to_string())
}

/// The number of the latest checkpoint, or 0 if there is none.
pub(crate) fn latest_number(root: &Path) -> Result<u64> {
    Ok(entries(&root.join("checkpoints"))?.iter().filter_map(|name| name.parse().ok()).max().unwrap_or(0))
}

/// Keeps only the checkpoint with this number, copies its state to `state`, and gives its new number.
pub(crate) fn restore_state(root: &Path, mut number: u64, state: &Path) -> Result<u64> {
    let names = entries(&root.join("checkpoints"))?;
    if number > 0 {
        // The last server may have died before it synced the checkpoint's name, or failed to sync it.
        rename(&path(root, number), &path(root, number + 1))?;
        number += 1;
        sync_directory(&root.join("checkpoints"))?;
        copies::duplicate(&path(root, number).join(STATE), state, true)?;
    }
    names.iter().try_for_each(|name| remove_directory(&root.join("checkpoints").join(name)))?;
    Ok(number)
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    std::fs::rename(from, to).map_err(|cause| Error::io("create directory", to, &cause))
}

impl Storage {
    /// The first half of a checkpoint: copies the shared state store.
    pub fn begin_checkpoint(&self, image: &Image) -> Result<()> {
        let mut indexes = image.relations.iter().flat_map(|(_, version)| &version.layout.indexes);
        indexes.try_for_each(|index| index.flush())?;
        let draft = self.root.join("checkpoints").join(DRAFT);
        remove_directory(&draft)?;
        create_directory(&draft)?;
        self.state.checkpoint(&draft.join(STATE))
    }

    /// The second half. The log must have been synced since the first, because indexes may be ahead of the image.
    pub fn finish_checkpoint(&self, image: &Image) -> Result<()> {
        let (mut manifest, blocks) = Manifest::of(image)?;
        self.blocks.make_durable(blocks.iter())?;
        manifest.places = places_of(&blocks)?;
        let mut pins: Vec<_> = blocks.into_iter().map(|block| block as Pin).collect();
        pins.extend(image.streams.values().flat_map(|stream| stream.save.pins()));
        let (checkpoints, mut latest) = (self.root.join("checkpoints"), self.latest.lock());
        let (draft, previous) = (checkpoints.join(DRAFT), path(&self.root, latest.number));
        let files = copies::list(&draft.join(STATE), &previous.join(STATE), &latest.files)?;
        manifest.files = Some(files.clone());
        manifest::write(&draft, &manifest)?;
        rename(&draft, &path(&self.root, latest.number + 1))?;
        // Until the new name is durable, either checkpoint may be the one that a restart finds.
        (latest.number, latest.files) = (latest.number + 1, files);
        latest.pins.extend(pins.iter().cloned());
        sync_directory(&checkpoints)?;
        latest.pins = pins;
        remove_directory(&previous)
    }
}
