//! Files on their way from one server to another: those that a record of the log names, or a whole checkpoint.
//!
//! A file travels under its path in the sender's directory. A record's segments travel as files of their own, and get new ids
//! where they land, since each server numbers its own. A checkpoint lands as a data directory inside the receiver's, and [`adopt_copy`] moves that up.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use freshet_types::{Epoch, Error, Result, bail};

use crate::Storage;
use crate::block::files::Place;
use crate::block::segment::{self, Depth};
use crate::checkpoint::{self, STATE};
use crate::directory::{self, INCOMING, create_directory, entries, remove_directory, remove_file, sync_directory};
use crate::log::Log;
use crate::manifest::{self, MANIFEST};
use crate::record::Record;
use crate::state::copies;
use crate::stored::{Named, Pin, Renamed};

/// Some bytes of a file.
pub struct Item {
    pub path: PathBuf,
    pub bytes: Range<u64>,
    /// The name under which they travel, and where they start in that file.
    pub name: PathBuf,
    pub start: u64,
}

impl Item {
    fn whole(path: PathBuf, name: PathBuf) -> Result<Self> {
        let size = path.metadata().map_err(|cause| Error::io("read file", &path, &cause))?.len();
        Ok(Self { path, bytes: 0..size, name, start: 0 })
    }
}

/// Files to send.
#[derive(Default)]
pub struct Cargo {
    /// Those of one name are together.
    pub items: Vec<Item>,
    /// Of a checkpoint.
    pub epoch: Epoch,
    aside: Option<PathBuf>,
    _kept: Vec<Pin>,
}

impl Drop for Cargo {
    fn drop(&mut self) {
        // The next start empties the directory that it is in.
        self.aside.as_deref().map(remove_directory);
    }
}

/// Whether a directory has a database, changing nothing. Fails if it is in use, or is not ours.
pub fn holds_data(root: &Path) -> Result<bool> {
    directory::lock_if_used(root)?;
    Ok(directory::format_of(root)?.is_some())
}

/// Has a whole copy that has landed in a directory replace its database. If it is cut short, the next call finishes it.
pub fn adopt_copy(root: &Path) -> Result<()> {
    let (incoming, _lock) = (root.join(INCOMING), directory::lock_if_used(root)?);
    if incoming.join("FORMAT").exists() {
        for name in directory::DIRECTORIES.into_iter().chain(["FORMAT"]).filter(|name| incoming.join(name).exists()) {
            let place = root.join(name);
            if name == "FORMAT" { remove_file(&place) } else { remove_directory(&place) }?;
            std::fs::rename(incoming.join(name), &place).map_err(|cause| Error::io("create", &place, &cause))?;
            sync_directory(&incoming).and(sync_directory(root))?;
        }
    }
    remove_directory(&incoming)
}

/// Where files are received. What has not been taken from it goes when it is dropped.
pub struct Landing {
    root: PathBuf,
    last: Option<(PathBuf, File)>,
    is_kept: bool,
}

impl Landing {
    fn at(root: PathBuf) -> Result<Self> {
        remove_directory(&root).map(|()| Self { root, last: None, is_kept: false })
    }

    /// For a checkpoint that will replace the database in `root`.
    pub fn for_copy(root: &Path) -> Result<Self> {
        Self::at(root.join(INCOMING))
    }

    /// One file's pieces must come together.
    pub fn write(&mut self, name: &Path, start: u64, piece: &[u8]) -> Result<()> {
        if !name.components().all(|part| matches!(part, Component::Normal(_))) {
            bail!(PROTOCOL_VIOLATION, "a peer has sent a file that does not belong in a data directory");
        }
        let path = self.root.join(name);
        let failed = |cause| Error::io("write file", &path, &cause);
        let file = match self.last.take().filter(|last| last.0 == path) {
            Some((_, file)) => file,
            None => create_directory(path.parent().unwrap_or(&self.root))
                .and_then(|()| File::create_new(&path).map_err(failed))?,
        };
        file.write_all_at(piece, start).map_err(failed)?;
        self.last = Some((path, file));
        Ok(())
    }

    /// Verifies a checkpoint that has landed, and makes it durable. [`adopt_copy`] will then take it.
    pub fn finish_copy(mut self, epoch: Epoch) -> Result<()> {
        directory::DIRECTORIES.iter().try_for_each(|name| create_directory(&self.root.join(name)))?;
        Log::create(&self.root.join("log"), epoch)?;
        sync_all(&self.root)?;
        let checkpoint = checkpoint::path(&self.root, 1);
        let named = manifest::read(&checkpoint)?.named();
        for (block, place) in named.segments() {
            segment::verify(&self.root.join("segments"), place, block, Depth::Everything)?;
        }
        named.copies.iter().try_for_each(|copy| copies::verify(&copy.path(&self.root), &copy.files))?;
        crate::survey::verify_shared_state(&checkpoint, &manifest::read(&checkpoint)?)?;
        directory::write_format(&self.root)?;
        self.is_kept = true;
        Ok(())
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        // The next start removes whatever this leaves behind.
        if !self.is_kept && remove_file(&self.root.join("FORMAT")).is_ok() {
            remove_directory(&self.root).ok();
        }
    }
}

fn sync_all(path: &Path) -> Result<()> {
    if path.is_dir() {
        entries(path)?.iter().try_for_each(|name| sync_all(&path.join(name)))?;
    }
    File::open(path).and_then(|file| file.sync_all()).map_err(|cause| Error::io("sync", path, &cause))
}

impl Storage {
    /// `landing` gives where a segment goes, from its block's id and where it is.
    fn items_of(&self, mut named: Named, landing: fn(u64, Place) -> Place) -> Result<Vec<Item>> {
        named.dedup();
        let (directory, mut items) = (&self.blocks.files.directory, Vec::new());
        for (block, place) in named.segments() {
            let (size, to) = (segment::verify(directory, place, block, Depth::Headers)?, landing(block.id, place));
            let (path, name) = (place.path(directory), to.path(Path::new("segments")));
            items.push(Item { path, bytes: place.start..place.start + size, name, start: to.start });
        }
        items.sort_by(|a, b| (&a.name, a.start).cmp(&(&b.name, b.start)));
        for copy in &named.copies {
            for name in copy.files.keys().map(|name| copy.path(Path::new("")).join(name)) {
                items.push(Item::whole(self.root.join(&name), name)?);
            }
        }
        Ok(items)
    }

    /// The files that an encoded record names. The caller holds its pins.
    pub fn cargo_of(&self, record: &[u8]) -> Result<Cargo> {
        let mut cargo = Cargo::default();
        cargo.items = self.items_of(Record::files_named(record)?, |id, _| Place::first(id))?;
        Ok(cargo)
    }

    /// The latest checkpoint.
    pub fn checkpoint_cargo(&self) -> Result<Cargo> {
        let aside = self.work_directory().join(format!("cargo-{}", self.next_temporary()));
        let mut cargo =
            Cargo { items: Vec::new(), epoch: Epoch::default(), aside: Some(aside.clone()), _kept: Vec::new() };
        cargo._kept = self.link_latest(&aside)?;
        let manifest = manifest::read(&aside)?;
        (cargo.epoch, cargo.items) = (manifest.epoch, self.items_of(manifest.named(), |_, place| place)?);
        let shared = entries(&aside.join(STATE))?.into_iter().map(|name| Path::new(STATE).join(name));
        for name in shared.chain([MANIFEST.into()]) {
            cargo.items.push(Item::whole(aside.join(&name), checkpoint::path(Path::new(""), 1).join(name))?);
        }
        Ok(cargo)
    }

    /// For the files of a record.
    pub fn landing(&self) -> Result<Landing> {
        Landing::at(self.work_directory().join(format!("landing-{}", self.next_temporary())))
    }

    /// Decodes another server's record, whose files, if it names any, have landed. Those are durable when this returns, and
    /// `bytes` are the record as it names them now.
    pub fn receive(&self, bytes: &mut Vec<u8>, landing: Option<Landing>) -> Result<Record> {
        let Some(landing) = landing else {
            let named = Record::files_named(bytes)?;
            if !named.blocks.is_empty() || !named.copies.is_empty() {
                bail!(PROTOCOL_VIOLATION, "a peer has sent a record without its files");
            }
            return Record::decode(bytes, &self.blocks, &self.stores, &Renamed::default());
        };
        let record = self
            .adopt_files(&Record::files_named(bytes)?, &landing.root)
            .and_then(|renamed| Record::decode(bytes, &self.blocks, &self.stores, &renamed));
        self.blocks.release_reopened();
        self.stores.copies.release_reopened();
        record.and_then(|record| record.encode(bytes).map(|()| record))
    }

    fn adopt_files(&self, named: &Named, from: &Path) -> Result<Renamed> {
        let (mut renamed, segments) = (Renamed::default(), from.join("segments"));
        for block in &named.blocks {
            if renamed.blocks.contains_key(&block.id) {
                continue;
            }
            let (landed, id) = (Place::first(block.id), self.blocks.next_id());
            segment::verify(&segments, landed, block, Depth::Everything)?;
            segment::adopt(&landed.path(&segments), &Place::first(id).path(&self.blocks.files.directory), block, id)?;
            renamed.blocks.insert(block.id, id);
            // It now has an owner, with which it goes if the rest fails.
            self.blocks.reopen(renamed.block(*block), Place::first(id))?;
        }
        self.blocks.files.sync()?;
        for copy in &named.copies {
            copies::verify(&copy.path(from), &copy.files).and_then(|()| sync_all(&copy.path(from)))?;
            renamed.copies.insert(copy.number, self.stores.copies.adopt(&copy.path(from), &copy.files)?);
        }
        Ok(renamed)
    }
}
