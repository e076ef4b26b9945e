//! Verifies a data directory or a backup, and changes nothing in it.
//!
//! Every start surveys its directory before it writes anything, so a start that is refused leaves all as it was.

use std::path::Path;

use freshet_types::{Epoch, Result, bail};

use crate::block::BlockInfo;
use crate::block::segment;
use crate::block::segment::Depth;
use crate::directory::{self, FORMAT_VERSION, entries};
use crate::manifest::{self, Manifest};
use crate::record::Record;
use crate::{checkpoint, log, migration};

pub(crate) struct Survey {
    pub format: u32,
    /// The latest checkpoint's number, or 0 if there is none yet.
    pub checkpoint: u64,
    pub manifest: Manifest,
    pub findings: Findings,
}

/// What a sound directory holds.
#[derive(Clone, Copy, Debug)]
pub struct Findings {
    pub segments: usize,
    pub state_files: usize,
    /// The log's records after the checkpoint.
    pub records: u64,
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
        checkpoint::verify_state(&checkpoint::path(root, number), &manifest)?;
    }
    let verify =
        |block: &BlockInfo, depth| segment::verify(&segment::path(&root.join("segments"), block.id), block, depth);
    let blocks = manifest.blocks();
    blocks.iter().try_for_each(|block| verify(block, depth))?;
    let state_files = manifest.files.iter().flatten().count();
    let mut findings = Findings { segments: blocks.len(), state_files, records: 0 };
    read_log(root, format, manifest.image.epoch, &mut |record| {
        findings.records += 1;
        // Replay reads these, and must not meet damage once it has begun to write.
        for block in Record::files_named(record)? {
            verify(&block, Depth::Everything)?;
            findings.segments += 1;
        }
        Ok(())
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
