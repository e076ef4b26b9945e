//! Copies the latest checkpoint out as a data directory. Every file is verified, and a failure leaves nothing behind.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use freshet_types::{Error, Result, bail};

use crate::Storage;
use crate::block::Block;
use crate::block::segment;
use crate::block::segment::Depth;
use crate::checkpoint::{self, STATE, copy_state};
use crate::directory::{self, create_directory, remove_directory, remove_file, sync_directory};
use crate::log::Log;
use crate::manifest::{self, MANIFEST};
use crate::survey::survey;

/// Where a backup goes, with no link or `..` left in it.
struct Destination {
    path: PathBuf,
    /// The directories on the way that do not exist yet, innermost first.
    missing: Vec<PathBuf>,
}

impl Destination {
    fn of(target: &Path) -> Result<Self> {
        let unusable = |cause| Error::io("open directory", target, &cause);
        let whole = std::path::absolute(target).map_err(unusable)?;
        let existing = whole.ancestors().find(|path| path.exists()).unwrap_or(&whole);
        let (mut path, mut missing) = (existing.canonicalize().map_err(unusable)?, Vec::new());
        for part in whole.components().skip(existing.components().count()) {
            let Component::Normal(name) = part else {
                bail!(INVALID_PARAMETER_VALUE, "\"{}\" leaves a directory that does not exist", target.display());
            };
            path.push(name);
            missing.insert(0, path.clone());
        }
        Ok(Self { path, missing })
    }

    fn clear(&self) -> Result<()> {
        remove_file(&self.path.join("FORMAT"))?;
        ["log", "segments", "checkpoints"].iter().try_for_each(|name| remove_directory(&self.path.join(name)))?;
        ["FORMAT.new", "LOCK"].iter().try_for_each(|name| remove_file(&self.path.join(name)))?;
        for path in &self.missing {
            std::fs::remove_dir(path).map_err(|cause| Error::io("remove directory", path, &cause))?;
        }
        Ok(())
    }
}

impl Storage {
    /// `target` must be new or empty. `check` is asked between files whether to go on.
    pub fn backup(&self, target: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let destination = Destination::of(target)?;
        if destination.path.starts_with(Destination::of(&self.root)?.path) {
            bail!(INVALID_PARAMETER_VALUE, "directory \"{}\" is inside the data directory", target.display());
        }
        create_directory(&destination.path)?;
        let _lock = directory::claim_empty(&destination.path)?;
        // The checkpoint is linked aside first, so that the next one need not wait for the copy.
        let aside = self.work_directory().join(format!("backup-{}", self.next_temporary()));
        let copied = self.link_latest(&aside).and_then(|_kept| self.copy_out(&aside, &destination.path, check));
        if copied.is_err()
            && let Err(error) = destination.clear()
        {
            tracing::warn!("could not remove a backup that failed: {error}");
        }
        copied.and(remove_directory(&aside))
    }

    /// Gives the blocks whose files the checkpoint needs, which keeps those from being removed.
    fn link_latest(&self, aside: &Path) -> Result<Vec<Arc<Block>>> {
        let latest = self.latest.lock();
        let source = checkpoint::path(&self.root, latest.number);
        manifest::read(&source)?;
        copy_state(&source.join(STATE), &aside.join(STATE), true)?;
        directory::link_or_copy(&source.join(MANIFEST), &aside.join(MANIFEST))?;
        Ok(latest.blocks.clone())
    }

    fn copy_out(&self, aside: &Path, target: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let manifest = manifest::read(aside)?;
        checkpoint::verify_state(aside, &manifest)?;
        let (checkpoint, segments, log) = (checkpoint::path(target, 1), target.join("segments"), target.join("log"));
        copy_state(&aside.join(STATE), &checkpoint.join(STATE), false)?;
        directory::copy(&aside.join(MANIFEST), &checkpoint.join(MANIFEST))?;
        create_directory(&segments)?;
        for block in manifest.blocks() {
            check()?;
            let (source, copy) = (self.blocks.path(block.id), segment::path(&segments, block.id));
            segment::verify(&source, &block, Depth::Headers)?;
            directory::copy(&source, &copy)?;
            if let Err(error) = segment::verify(&copy, &block, Depth::Everything) {
                // The fault is nearly always the original's, and then that is the file to name.
                return segment::verify(&source, &block, Depth::Everything).and(Err(error));
            }
        }
        create_directory(&log)?;
        Log::create(&log, manifest.image.epoch)?;
        for directory in [&checkpoint.join(STATE), &checkpoint, &target.join("checkpoints"), &segments, target] {
            sync_directory(directory)?;
        }
        directory::write_format(target)?;
        survey(target, Depth::Headers).map(drop)
    }
}
