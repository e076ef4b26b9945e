//! The data directory: its lock, its format version, and the file operations that must survive a power cut.
//!
//! ```text
//! FORMAT             the format version; its presence marks a complete directory
//! LOCK               locked while a server runs
//! GROUP              for a member of a group: who it is, and what it has promised
//! incoming/          a copy of the primary's checkpoint, until it takes the place of all below
//! log/               every epoch since the checkpoint
//! segments/          blocks of rows, a few in each file
//! states/N/          a copy of one derived stream's state, if that is large
//! checkpoints/N/     `manifest`, and a copy of the indexes of tables and base streams
//! work/              the live state stores and spilled queries; emptied at start
//! ```

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::Path;

use freshet_types::{Error, Result, bail, error};

/// Raised whenever a directory written by this code could be misread by the code before it.
pub const FORMAT_VERSION: u32 = 2;

pub const GROUP_FILE: &str = "GROUP";
pub(crate) const INCOMING: &str = "incoming";

pub(crate) const DRAFT_EXTENSION: &str = "new";

pub(crate) const DIRECTORIES: [&str; 5] = ["log", "segments", "states", "checkpoints", "work"];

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

/// Removes a directory of files that nothing has open. A disk that is told of freed blocks holds up the log's syncs while it
/// takes them, so a large file with no other link is shortened a piece at a time.
pub(crate) fn remove_gradually(path: &Path) -> Result<()> {
    const PIECE_BYTES: u64 = 16 << 20;
    let shorten = |path: &Path| {
        let file = File::options().write(true).open(path)?;
        let about = file.metadata()?;
        let pieces = if about.nlink() == 1 { about.len() / PIECE_BYTES } else { 0 };
        (1..=pieces).rev().try_for_each(|left| file.set_len(left * PIECE_BYTES))
    };
    // Whatever cannot be shortened is removed whole.
    entries(path).into_iter().flatten().for_each(|name| _ = shorten(&path.join(name)));
    remove_directory(path)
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
pub fn write_atomically(directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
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

/// Copies some bytes of a file to the same place in another, and syncs that.
pub(crate) fn copy_part(from: &Path, to: &Path, start: u64, bytes: u64) -> Result<()> {
    let copy = || {
        let (mut source, mut target) =
            (File::open(from)?, File::options().write(true).create(true).truncate(false).open(to)?);
        source.seek(SeekFrom::Start(start))?;
        target.seek(SeekFrom::Start(start))?;
        std::io::copy(&mut source.take(bytes), &mut target)?;
        target.sync_all()
    };
    copy().map_err(|cause| Error::io("copy file", from, &cause))
}

/// The directory's format version, or `None` if it is new.
pub(crate) fn format_of(root: &Path) -> Result<Option<u32>> {
    let path = root.join("FORMAT");
    if !path.exists() {
        let is_foreign = |name: &String| {
            !DIRECTORIES
                .iter()
                .chain(&["LOCK", "FORMAT.new", GROUP_FILE, "GROUP.new", INCOMING, "lost+found"])
                .any(|ours| name == ours)
        };
        if let Some(name) = entries(root)?.into_iter().find(is_foreign) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "\"{}\" holds \"{name}\" and is not a Freshet data directory",
                root.display()
            );
        }
        let has_files = |name: &str| entries(&root.join(name)).is_ok_and(|files| !files.is_empty());
        if has_files("checkpoints") || has_files("segments") {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", path.display());
        }
        return Ok(None);
    }
    let bytes = fs::read(&path).map_err(|cause| Error::io("read file", &path, &cause))?;
    match String::from_utf8_lossy(&bytes).trim().strip_prefix("freshet ").and_then(|version| version.parse().ok()) {
        Some(version @ 1..=FORMAT_VERSION) => Ok(Some(version)),
        Some(other) => bail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "file \"{}\" says format version {other}, and this server reads up to version {FORMAT_VERSION}",
            path.display()
        ),
        None => bail!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()),
    }
}

fn lock_with(root: &Path, options: &fs::OpenOptions) -> Result<File> {
    let path = root.join("LOCK");
    let lock = options.open(&path).map_err(|cause| Error::io("open file", &path, &cause))?;
    lock.try_lock()
        .map_err(|_| error!(OBJECT_IN_USE, "data directory \"{}\" is in use by another server", root.display()))?;
    Ok(lock)
}

/// Takes the lock, which lasts as long as the file.
pub(crate) fn lock(root: &Path) -> Result<File> {
    lock_with(root, File::options().write(true).create(true).truncate(false))
}

/// Takes the lock without writing. A directory with no such file has no server.
pub(crate) fn lock_if_used(root: &Path) -> Result<Option<File>> {
    root.join("LOCK").exists().then(|| lock_with(root, File::options().read(true))).transpose()
}

/// Takes the lock of a directory that must be empty, and closes it to other users.
pub(crate) fn claim_empty(root: &Path) -> Result<File> {
    if entries(root)?.iter().any(|name| name != "lost+found") {
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "directory \"{}\" is not empty", root.display());
    }
    let lock = lock_with(root, File::options().write(true).create_new(true))?;
    close_to_others(root)?;
    Ok(lock)
}

/// The data includes password verifiers and the passwords of publishers. A mounted volume may belong to another user,
/// and then it is enough that the directories inside are closed.
pub(crate) fn close_to_others(root: &Path) -> Result<()> {
    let close = |path: &Path| match path.metadata() {
        Ok(found) if found.permissions().mode() & 0o077 != 0 => {
            fs::set_permissions(path, fs::Permissions::from_mode(0o700))
        }
        _ => Ok(()),
    };
    if let Err(cause) = close(root) {
        tracing::warn!("could not close \"{}\" to other users: {cause}", root.display());
    }
    for path in DIRECTORIES.map(|name| root.join(name)) {
        close(&path).map_err(|cause| Error::io("keep other users out of directory", &path, &cause))?;
    }
    Ok(())
}

/// Marks a directory as complete.
pub(crate) fn write_format(root: &Path) -> Result<()> {
    write_atomically(root, "FORMAT", format!("freshet {FORMAT_VERSION}\n").as_bytes())?;
    let whole = root.canonicalize().map_err(|cause| Error::io("open directory", root, &cause))?;
    // The parent may be one that we can enter but not read.
    whole.parent().filter(|parent| File::open(parent).is_ok()).map_or(Ok(()), sync_directory)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removing_a_large_file_leaves_its_other_link_whole() {
        let root = tempfile::tempdir().unwrap();
        let (gone, kept) = (root.path().join("gone"), root.path().join("kept"));
        create_directory(&gone).unwrap();
        for name in ["shared", "own"] {
            File::create(gone.join(name)).unwrap().set_len(50 << 20).unwrap();
        }
        fs::hard_link(gone.join("shared"), &kept).unwrap();
        remove_gradually(&gone).unwrap();
        assert_eq!((gone.exists(), kept.metadata().unwrap().len()), (false, 50 << 20));
    }
}
