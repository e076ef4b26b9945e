//! A checkpoint's manifest: every relation's runs, the catalog and the counters at one epoch, as checksummed JSON.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use freshet_types::{Epoch, Error, Micros, Oid, Result, error};
use imbl::OrdMap;
use serde::{Deserialize, Serialize};

use crate::Storage;
use crate::block::Block;
use crate::block::files::Places;
use crate::block::parcel::Parcel;
use crate::directory::write_atomically;
use crate::record::Derivation;
use crate::retained::Retained;
use crate::save::{Save, StoredSave};
use crate::state::copies::Files;
use crate::stored::{Describer, Named, StoredBlock, StoredRun, StoredVersion};
use crate::version::Version;

/// The catalog's objects, which storage treats as text.
pub type Documents = OrdMap<Oid, Arc<str>>;

/// Counters that commit with other writes.
pub type Registers = OrdMap<Oid, i64>;

/// The whole database at one epoch, but for the indexes of tables and base streams.
#[derive(Default)]
pub struct Image {
    pub epoch: Epoch,
    pub time: Micros,
    /// The tables and base streams.
    pub relations: Vec<(Oid, Version)>,
    pub derivations: OrdMap<Oid, Derivation>,
    pub streams: BTreeMap<Oid, StreamImage>,
    pub retained: BTreeMap<Oid, Retained>,
    pub documents: Documents,
    pub registers: Registers,
}

/// A derived stream's last save, and what leads from there to the image's epoch.
pub struct StreamImage {
    pub save: Arc<Save>,
    /// Lists of the engine's own entries, in chunks.
    pub journal: Vec<Vec<Chunk>>,
    /// Whether it has yet to be filled afresh, from versions of its inputs that are not kept.
    pub is_starting_over: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chunk<P = Parcel> {
    /// That of its last entry.
    pub epoch: Epoch,
    pub entries: P,
}

#[derive(Serialize, Deserialize)]
struct StoredStream {
    save: Arc<StoredSave>,
    journal: Vec<Vec<Chunk<StoredBlock>>>,
    is_starting_over: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub epoch: Epoch,
    time: Micros,
    relations: Vec<(Oid, StoredVersion)>,
    #[serde(rename = "followers")]
    derivations: OrdMap<Oid, Derivation>,
    #[serde(default)]
    streams: BTreeMap<Oid, StoredStream>,
    #[serde(default)]
    retained: BTreeMap<Oid, Vec<StoredRun>>,
    documents: Documents,
    registers: Registers,
    /// Of the blocks that it names, once they have been written.
    #[serde(default)]
    pub places: Places,
    /// Those of the shared state store. Format 1 did not list them.
    #[serde(default)]
    pub files: Option<Files>,
    /// Format 1 has each derived stream's definition here, its version in `relations`, and its state in the shared store.
    #[serde(default, skip_serializing)]
    pub dataflows: BTreeMap<Oid, Arc<str>>,
}

impl Manifest {
    /// Also gives the blocks that it names.
    pub fn of(image: &Image) -> Result<(Self, Vec<Arc<Block>>)> {
        let Image { epoch, time, .. } = *image;
        let (derivations, documents) = (image.derivations.clone(), image.documents.clone());
        let mut manifest =
            Self { epoch, time, derivations, documents, registers: image.registers.clone(), ..Self::default() };
        let mut describer = Describer::new(false);
        for (id, version) in &image.relations {
            manifest.relations.push((*id, describer.version(&version.with_merged_tail())?));
        }
        describer.may_inline = true;
        for (id, retained) in &image.retained {
            manifest.retained.insert(*id, describer.runs(&retained.0, false)?);
        }
        for (id, StreamImage { save, journal, is_starting_over }) in &image.streams {
            describer.filed.extend(save.filed.iter().cloned());
            let journal = map_chunks(journal, |parcel| describer.block(&parcel.0))?;
            let stream = StoredStream { save: save.stored.clone(), journal, is_starting_over: *is_starting_over };
            manifest.streams.insert(*id, stream);
        }
        Ok((manifest, describer.filed))
    }

    /// The files that it names, each once.
    pub fn named(&self) -> Named {
        let mut named = Named { places: self.places.clone(), ..Named::default() };
        self.relations.iter().for_each(|(_, version)| version.name(&mut named));
        self.retained.values().flatten().for_each(|run| run.name(&mut named));
        for stream in self.streams.values() {
            stream.save.name(&mut named);
            stream.journal.iter().flatten().for_each(|chunk| chunk.entries.name(&mut named));
        }
        named.blocks.sort_unstable_by_key(|block| block.id);
        named.blocks.dedup_by_key(|block| block.id);
        named
    }

    pub fn restore(self, storage: &Storage) -> Result<Image> {
        self.named().reopen_blocks(storage.blocks())?;
        let Self { epoch, time, derivations, documents, registers, .. } = self;
        let (mut image, blocks) =
            (Image { epoch, time, derivations, documents, registers, ..Image::default() }, storage.blocks());
        for (id, stored) in self.relations {
            let mut version = stored.restore(id, blocks)?;
            storage.reopen_indexes(&mut version, &stored.indexes)?;
            image.relations.push((id, version));
        }
        for (id, runs) in self.retained {
            image.retained.insert(id, Retained(runs.iter().map(|run| run.restore(blocks)).collect::<Result<_>>()?));
        }
        for (id, StoredStream { save, journal, is_starting_over }) in self.streams {
            let save = Save::restore(id, save, blocks, &storage.stores)?;
            let journal = map_chunks(&journal, |stored| stored.restore(blocks).map(Parcel))?;
            image.streams.insert(id, StreamImage { save, journal, is_starting_over });
        }
        Ok(image)
    }
}

fn map_chunks<P, Q>(journal: &[Vec<Chunk<P>>], mut map: impl FnMut(&P) -> Result<Q>) -> Result<Vec<Vec<Chunk<Q>>>> {
    let mut map = |chunk: &Chunk<P>| Ok(Chunk { epoch: chunk.epoch, entries: map(&chunk.entries)? });
    journal.iter().map(|chunks| chunks.iter().map(&mut map).collect()).collect()
}

pub(crate) const MANIFEST: &str = "manifest";

pub(crate) fn write(directory: &Path, manifest: &Manifest) -> Result<()> {
    let json = serde_json::to_vec(manifest).map_err(Error::internal)?;
    write_atomically(directory, MANIFEST, &[format!("{:08x}\n", crc32fast::hash(&json)).as_bytes(), &json].concat())
}

pub(crate) fn read(directory: &Path) -> Result<Manifest> {
    let path = directory.join(MANIFEST);
    let bytes = std::fs::read(&path).map_err(|cause| Error::io("read file", &path, &cause))?;
    let damaged = || error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()).with_hint("Restore a backup.");
    let (checksum, json) = bytes.split_at_checked(9).ok_or_else(damaged)?;
    if checksum != format!("{:08x}\n", crc32fast::hash(json)).as_bytes() {
        return Err(damaged());
    }
    serde_json::from_slice(json).map_err(|_| damaged())
}
