//! Copies of a RocksDB, which never change. Whatever names one lists the size and checksum of each of its files.
//!
//! The shared store's copy is part of a checkpoint. A derived stream's is a directory of its own, `states/N`, which is
//! removed with the last reference to it, as a block's file is.

use std::collections::{BTreeMap, HashMap};
use std::io::BufRead;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use freshet_types::{Error, Result, bail, error};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Rocks;
use crate::directory::{self, DRAFT_EXTENSION, create_directory, entries, remove_directory, sync_directory};

/// What a file must be like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub bytes: u64,
    pub checksum: u32,
}

/// By name.
pub(crate) type Files = BTreeMap<String, Fingerprint>;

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

/// Lists the files in `new`. A table file that it shares with `old`, whose list is `known`, is not read again.
pub(crate) fn list(new: &Path, old: &Path, known: &Files) -> Result<Files> {
    let inode = |path: &Path| path.metadata().map(|found| found.ino()).ok();
    let mut files = Files::new();
    for name in entries(new)? {
        let found = match known.get(&name) {
            Some(known) if inode(&new.join(&name)) == inode(&old.join(&name)) => *known,
            _ => fingerprint(&new.join(&name))?,
        };
        files.insert(name, found);
    }
    Ok(files)
}

pub(crate) fn verify(directory: &Path, files: &Files) -> Result<()> {
    for (name, expected) in files {
        let path = directory.join(name);
        if !path.exists() {
            bail!(DATA_CORRUPTED, "file \"{}\" is missing", path.display());
        }
        if fingerprint(&path)? != *expected {
            return Err(error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()).with_hint("Restore a backup."));
        }
    }
    Ok(())
}

/// Only table files never change once a RocksDB is open, and so may be shared with it.
pub(crate) fn duplicate(from: &Path, to: &Path, may_link: bool) -> Result<()> {
    create_directory(to)?;
    for name in entries(from)? {
        let transfer = if may_link && name.ends_with(".sst") { directory::link_or_copy } else { directory::copy };
        transfer(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// What a checkpoint or the log keeps of a derived stream's copy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CopyInfo {
    pub number: u64,
    pub files: Files,
}

impl CopyInfo {
    pub fn path(&self, root: &Path) -> PathBuf {
        root.join("states").join(self.number.to_string())
    }
}

pub(crate) struct StateCopy {
    pub info: CopyInfo,
    copies: Arc<Copies>,
}

impl StateCopy {
    pub fn path(&self) -> PathBuf {
        self.info.path(&self.copies.root)
    }
}

impl Drop for StateCopy {
    fn drop(&mut self) {
        // Start-up removes whatever this leaves behind.
        if self.copies.deletes_files.load(Relaxed)
            && let Err(error) = directory::remove_gradually(&self.path())
        {
            tracing::warn!("{error}");
        }
    }
}

/// The directory of derived streams' copies.
pub(crate) struct Copies {
    root: PathBuf,
    /// The names that were there before this run.
    found: Vec<String>,
    next: AtomicU64,
    /// Off once the server stops, when a dropped copy may still be named by a checkpoint.
    deletes_files: AtomicBool,
    /// Those that recovery has found named, so that each has one owner.
    opened: Mutex<HashMap<u64, Arc<StateCopy>>>,
    /// Held from making a name until it is synced, so that no other's failed sync can have lost it.
    naming: Mutex<()>,
}

impl Copies {
    pub fn open(root: &Path) -> Result<Arc<Self>> {
        let found = entries(&root.join("states"))?;
        let numbers = found.iter().filter_map(|name| name.split('.').next()?.parse::<u64>().ok());
        let first_new = numbers.max().map_or(1, |last| last + 1);
        Ok(Arc::new(Self {
            root: root.to_owned(),
            found,
            next: first_new.into(),
            deletes_files: true.into(),
            opened: Mutex::default(),
            naming: Mutex::default(),
        }))
    }

    /// Makes a durable copy of `rocks` as it is now.
    pub fn make(self: &Arc<Self>, rocks: &Rocks, last: Option<&StateCopy>) -> Result<Arc<StateCopy>> {
        let info = CopyInfo { number: self.next.fetch_add(1, Relaxed), files: Files::new() };
        let mut copy = StateCopy { info, copies: self.clone() };
        let draft = copy.path().with_extension(DRAFT_EXTENSION);
        let listed = rocks.checkpoint(&draft).and_then(|()| match last {
            Some(last) => list(&draft, &last.path(), &last.info.files),
            None => list(&draft, &draft, &Files::new()),
        });
        copy.info.files = listed.inspect_err(|_| _ = remove_directory(&draft))?;
        let _naming = self.naming.lock();
        std::fs::rename(draft, copy.path()).map_err(|cause| Error::io("create directory", &copy.path(), &cause))?;
        sync_directory(&self.root.join("states"))?;
        Ok(Arc::new(copy))
    }

    /// Moves another server's copy in, once it is synced, and gives it a number. It lasts while it is [reopened](Self::reopen).
    pub fn adopt(self: &Arc<Self>, from: &Path, files: &Files) -> Result<u64> {
        let copy = self.reopen(&CopyInfo { number: self.next.fetch_add(1, Relaxed), files: files.clone() });
        let _naming = self.naming.lock();
        std::fs::rename(from, copy.path()).map_err(|cause| Error::io("create directory", &copy.path(), &cause))?;
        sync_directory(&self.root.join("states")).map(|()| copy.info.number)
    }

    /// Leaves the copies that have been reopened since recovery to whoever holds them.
    pub fn release_reopened(&self) {
        let released = std::mem::take(&mut *self.opened.lock());
        drop(released);
    }

    /// The copy that a checkpoint or the log names.
    pub fn reopen(self: &Arc<Self>, info: &CopyInfo) -> Arc<StateCopy> {
        let make = || Arc::new(StateCopy { info: info.clone(), copies: self.clone() });
        self.opened.lock().entry(info.number).or_insert_with(make).clone()
    }

    /// Ends recovery, and gives the copies that were named. With `may_remove`, the others go.
    pub fn recovered(&self, may_remove: bool) -> Result<Vec<Arc<StateCopy>>> {
        let opened = std::mem::take(&mut *self.opened.lock());
        for name in &self.found {
            if may_remove && !name.parse().is_ok_and(|number| opened.contains_key(&number)) {
                remove_directory(&self.root.join("states").join(name))?;
            }
        }
        Ok(opened.into_values().collect())
    }

    pub fn close(&self) {
        self.deletes_files.store(false, Relaxed);
        self.opened.lock().clear();
    }
}
