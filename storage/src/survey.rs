//! Verifies a data directory or a backup, and changes nothing in it.
//!
//! Every start surveys its directory before it writes anything, so a start that is refused leaves all as it was.

use std::path::Path;

use freshet_types::{Epoch, Result, bail};

use crate::block::segment;
use crate::block::segment::Depth;
use crate::directory::{self, FORMAT_VERSION, entries};
use crate::manifest::{self, Manifest};
use crate::record::Record;
use crate::state::copies;
use crate::stored::Named;
use crate::{checkpoint, log, migration};

pub(crate) struct Survey {
    pub format: u32,
    /// The latest checkpoint's number, or 0 if there is none yet.
    pub checkpoint: u64,
    pub manifest: Manifest,
    pub findings: Findings,
}

/// What a sound directory holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Findings {
    pub segments: usize,
    pub state_files: usize,
    /// The log's records after the checkpoint.
    pub records: u64,
    /// The highest id of a block that is named.
    pub(crate) last_block: u64,
}

impl Findings {
    fn verify(&mut self, root: &Path, named: &Named, depth: Depth) -> Result<()> {
        for (block, place) in named.segments() {
            segment::verify(&root.join("segments"), place, block, depth)?;
            self.last_block = self.last_block.max(block.id);
            self.segments += 1;
        }
        for copy in &named.copies {
            copies::verify(&copy.path(root), &copy.files)?;
            self.state_files += copy.files.len();
        }
        Ok(())
    }
}

pub(crate) fn verify_shared_state(checkpoint: &Path, manifest: &Manifest) -> Result<()> {
    match &manifest.files {
        Some(files) => copies::verify(&checkpoint.join(checkpoint::STATE), files),
        None => migration::verify_state(&checkpoint.join(checkpoint::STATE)),
    }
}

/// Reads and verifies every byte of a backup, or of a data directory whose server has stopped.
pub fn check(root: &Path) -> Result<Findings> {
    let _lock = directory::lock_if_used(root)?;
    match survey(root, Depth::Everything)? {
        Some(survey) => Ok(survey.findings),
        None => bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "\"{}\" holds no database", root.display()),
    }
}

/// `None` if the directory is new.
pub(crate) fn survey(root: &Path, depth: Depth) -> Result<Option<Survey>> {
    let Some(format) = directory::format_of(root)? else {
        if log::note::read(&root.join("log")).is_some_and(|synced| synced.0 > 0) {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", root.join("FORMAT").display());
        }
        return Ok(None);
    };
    for name in ["log", "checkpoints", "segments"] {
        if !root.join(name).is_dir() {
            bail!(DATA_CORRUPTED, "directory \"{}\" is missing", root.join(name).display());
        }
    }
    let number = checkpoint::latest_number(root)?;
    let mut manifest = Manifest::default();
    if number > 0 {
        manifest = manifest::read(&checkpoint::path(root, number))?;
        verify_shared_state(&checkpoint::path(root, number), &manifest)?;
    }
    let mut findings = Findings { state_files: manifest.files.iter().flatten().count(), ..Findings::default() };
    findings.verify(root, &manifest.named(), depth)?;
    read_log(root, format, manifest.epoch, &mut |record| {
        findings.records += 1;
        // Replay reads these, and must not meet damage once it has begun to write.
        findings.verify(root, &Record::files_named(record)?, Depth::Everything)
    })?;
    if number == 0 && findings.records == 0 && !entries(&root.join("segments"))?.is_empty() {
        bail!(DATA_CORRUPTED, "directory \"{}\" lacks the latest checkpoint", root.join("checkpoints").display());
    }
    Ok(Some(Survey { format, checkpoint: number, manifest, findings }))
}

fn read_log(root: &Path, format: u32, after: Epoch, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
    match format {
        FORMAT_VERSION => log::read(&root.join("log"), after, visit).map(drop),
        _ => migration::log::read(&root.join("log"), after, visit),
    }
}
