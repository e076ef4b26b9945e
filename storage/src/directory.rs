//! The data directory: its lock, its format version, and the file operations that must survive a power cut.
//!
//! ```text
//! FORMAT             the format version; its presence marks a complete directory
//! LOCK               locked while a server runs
//! log/               RocksDB: every epoch since the checkpoint
//! segments/          blocks of rows, one in each file
//! checkpoints/N/     `manifest` and a copy of the state store
//! work/              the live state store and spilled queries; emptied at start
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use freshet_types::{Error, Result, bail, error};

/// Raised whenever a directory written by this code could be misread by the code before it.
pub const FORMAT_VERSION: u32 = 1;

const DRAFT_EXTENSION: &str = "new";

const OURS: [&str; 6] = ["LOCK", "FORMAT.new", "log", "segments", "checkpoints", "work"];

pub(crate) fn create_directory(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .map_err(|cause| Error::io("create directory", path, &cause))
}

pub(crate) fn remove_directory(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::io("remove directory", path, &cause)),
        _ => Ok(()),
    }
}

pub(crate) fn remove_file(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(Error::io("remove file", path, &cause)),
        _ => Ok(()),
    }
}

/// If it fails, no later sync need save the names that this one was to. They must be written again.
pub(crate) fn sync_directory(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|directory| directory.sync_all())
        .map_err(|cause| Error::io("sync directory", path, &cause))
}

pub(crate) fn entries(path: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(path)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect());
    names.map_err(|cause| Error::io("read directory", path, &cause))
}

/// Writes a file so that after a crash it is either whole or absent.
pub(crate) fn write_atomically(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    replace(&directory.join(name), bytes)?;
    sync_directory(directory)
}

/// Replaces a file with a copy of itself, so that the next sync of its directory is sure to save its name.
pub(crate) fn write_again(path: &Path) -> Result<()> {
    replace(path, &fs::read(path).map_err(|cause| Error::io("read file", path, &cause))?)
}

fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension(DRAFT_EXTENSION);
    File::create(&draft)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .and_then(|()| fs::rename(&draft, path))
        .map_err(|cause| Error::io("write file", path, &cause))
}

/// Removes what a crash has left of files that were being replaced.
pub(crate) fn remove_drafts(directory: &Path) -> Result<()> {
    let paths = entries(directory)?.into_iter().map(|name| directory.join(name));
    paths
        .filter(|path| path.extension().is_some_and(|end| end == DRAFT_EXTENSION))
        .try_for_each(|path| remove_file(&path))
}

/// Gives a file that will never change a second name, or else copies it.
pub(crate) fn link_or_copy(from: &Path, to: &Path) -> Result<()> {
    fs::hard_link(from, to).or_else(|_| copy(from, to))
}

pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::copy(from, to).and_then(|_| File::open(to)?.sync_all()).map_err(|cause| Error::io("copy file", from, &cause))
}

/// Checks the format and takes the lock, which lasts as long as the file. Also gives whether the directory is new.
pub(crate) fn claim(root: &Path) -> Result<(File, bool)> {
    create_directory(root)?;
    let format = root.join("FORMAT");
    let is_new = !format.exists();
    if is_new {
        let names = entries(root)?;
        let is_foreign = |name: &&String| !OURS.contains(&name.as_str()) && name.as_str() != "lost+found";
        if let Some(name) = names.iter().find(is_foreign) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "\"{}\" holds \"{name}\" and is not a Freshet data directory",
                root.display()
            );
        }
        if entries(&root.join("checkpoints")).is_ok_and(|checkpoints| !checkpoints.is_empty()) {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", format.display());
        }
    } else {
        let text = fs::read_to_string(&format).map_err(|cause| Error::io("read file", &format, &cause))?;
        match text.trim().strip_prefix("freshet ").and_then(|version| version.parse::<u32>().ok()) {
            Some(FORMAT_VERSION) => {}
            Some(other) => bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "data directory \"{}\" has format version {other}, and this server reads version {FORMAT_VERSION}",
                root.display()
            ),
            None => bail!(DATA_CORRUPTED, "file \"{}\" is damaged", format.display()),
        }
    }
    let path = root.join("LOCK");
    let lock = File::create(&path).map_err(|cause| Error::io("create file", &path, &cause))?;
    lock.try_lock()
        .map_err(|_| error!(OBJECT_IN_USE, "data directory \"{}\" is in use by another server", root.display()))?;
    Ok((lock, is_new))
}

/// Marks a directory as complete.
pub(crate) fn write_format(root: &Path) -> Result<()> {
    write_atomically(root, "FORMAT", format!("freshet {FORMAT_VERSION}\n").as_bytes())?;
    let whole = root.canonicalize().map_err(|cause| Error::io("open directory", root, &cause))?;
    // The parent may be one that we can enter but not read.
    whole.parent().filter(|parent| File::open(parent).is_ok()).map_or(Ok(()), sync_directory)
}
