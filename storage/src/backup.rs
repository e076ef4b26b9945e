//! Copies the latest checkpoint and the log since out as a data directory. Every file is verified, and a failure leaves nothing behind.

use std::path::{Component, Path, PathBuf};

use freshet_types::{Epoch, Error, Result, bail};

use crate::Storage;
use crate::block::segment;
use crate::block::segment::Depth;
use crate::checkpoint::{self, STATE};
use crate::directory::{self, create_directory, remove_directory, remove_file, sync_directory};
use crate::log::{self, Log};
use crate::manifest::{self, MANIFEST, Manifest};
use crate::record::Record;
use crate::state::copies;
use crate::stored::Pin;
use crate::survey::{survey, verify_shared_state};

/// How far a backup's log reaches, and what keeps the files that it names.
pub struct LogEnd {
    pub epoch: Epoch,
    pub pins: Vec<Pin>,
}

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
        directory::DIRECTORIES.iter().try_for_each(|name| remove_directory(&self.path.join(name)))?;
        ["FORMAT.new", "LOCK"].iter().try_for_each(|name| remove_file(&self.path.join(name)))?;
        for path in &self.missing {
            std::fs::remove_dir(path).map_err(|cause| Error::io("remove directory", path, &cause))?;
        }
        Ok(())
    }
}

/// Copies the one that has been linked to `aside`, if one has.
fn copy_checkpoint(aside: &Path, target: &Path) -> Result<Option<Manifest>> {
    if !aside.join(MANIFEST).exists() {
        return Ok(None);
    }
    let manifest = manifest::read(aside)?;
    verify_shared_state(aside, &manifest)?;
    copies::duplicate(&aside.join(STATE), &target.join(STATE), false)?;
    directory::copy(&aside.join(MANIFEST), &target.join(MANIFEST))?;
    sync_directory(&target.join(STATE))?;
    sync_directory(target).map(|()| Some(manifest))
}

impl Storage {
    /// `target` must be new or empty. `link_log` calls [`Log::link_into`]. `check` is asked between files whether to go on.
    pub fn backup(
        &self,
        target: &Path,
        link_log: &dyn Fn(&Path) -> Result<LogEnd>,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let destination = Destination::of(target)?;
        if destination.path.starts_with(Destination::of(&self.root)?.path) {
            bail!(INVALID_PARAMETER_VALUE, "directory \"{}\" is inside the data directory", target.display());
        }
        create_directory(&destination.path)?;
        let _lock = directory::claim_empty(&destination.path)?;
        // The checkpoint is linked aside first, so that the next one need not wait for the copy.
        let aside = self.work_directory().join(format!("backup-{}", self.next_temporary()));
        let copy = || {
            create_directory(&aside.join("log"))?;
            // The log comes first, since it has all that follows any later checkpoint too.
            let (end, _kept) = (link_log(&aside.join("log"))?, self.link_latest(&aside)?);
            self.copy_out(&aside, end.epoch, &destination.path, check)
        };
        let copied = copy();
        if copied.is_err()
            && let Err(error) = destination.clear()
        {
            tracing::warn!("could not remove a backup that failed: {error}");
        }
        copied.and(remove_directory(&aside))
    }

    /// Gives what keeps the files that the checkpoint names from being removed. Before the first, it links nothing.
    pub(crate) fn link_latest(&self, aside: &Path) -> Result<Vec<Pin>> {
        let latest = self.latest.lock();
        if latest.number == 0 {
            return Ok(Vec::new());
        }
        let source = checkpoint::path(&self.root, latest.number);
        manifest::read(&source)?;
        copies::duplicate(&source.join(STATE), &aside.join(STATE), true)?;
        directory::link_or_copy(&source.join(MANIFEST), &aside.join(MANIFEST))?;
        Ok(latest.pins.clone())
    }

    fn copy_out(&self, aside: &Path, last: Epoch, target: &Path, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let (checkpoints, segments, log) = (target.join("checkpoints"), target.join("segments"), target.join("log"));
        create_directory(&checkpoints)?;
        let manifest = copy_checkpoint(aside, &checkpoint::path(target, 1))?.unwrap_or_default();
        create_directory(&segments)?;
        let (mut named, states) = (manifest.named(), target.join("states"));
        create_directory(&log)?;
        Log::copy_out(&aside.join("log"), &log, manifest.epoch, last)?;
        log::read(&log, manifest.epoch, &mut |record| Record::files_named(record).map(|more| named.extend(more)))?;
        named.dedup();
        create_directory(&states)?;
        for copy in &named.copies {
            check()?;
            copies::verify(&copy.path(&self.root), &copy.files)?;
            copies::duplicate(&copy.path(&self.root), &copy.path(target), false)?;
            sync_directory(&copy.path(target))?;
        }
        let source = &self.blocks.files.directory;
        for (block, place) in named.segments() {
            check()?;
            let bytes = segment::verify(source, place, block, Depth::Headers)?;
            directory::copy_part(&place.path(source), &place.path(&segments), place.start, bytes)?;
            if let Err(error) = segment::verify(&segments, place, block, Depth::Everything) {
                // The fault is nearly always the original's, and then that is the file to name.
                return segment::verify(source, place, block, Depth::Everything).and(Err(error));
            }
        }
        for directory in [&checkpoints, &segments, &states, target] {
            sync_directory(directory)?;
        }
        directory::write_format(target)?;
        survey(target, Depth::Headers).map(drop)
    }
}
