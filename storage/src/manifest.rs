//! A checkpoint's manifest: every relation's runs, the catalog and the counters at one epoch, as checksummed JSON.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use freshet_types::{Epoch, Error, Micros, Offset, Oid, Result, error};
use serde::{Deserialize, Serialize};

use crate::Storage;
use crate::block::BlockInfo;
use crate::block::segment::Compression;
use crate::directory::write_atomically;
use crate::index::IndexSpec;
use crate::layout::Slot;
use crate::record::Derivation;
use crate::run::{Run, Stamp};
use crate::state::Owner;
use crate::version::{Extent, Runs, Status, Version};

/// The whole database at one epoch, but for the state store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Image<V = Version> {
    pub epoch: Epoch,
    pub time: Micros,
    pub relations: Vec<(Oid, V)>,
    pub followers: BTreeMap<Oid, Derivation>,
    /// For each derived stream, what the server needs to set its dataflow going again.
    pub dataflows: BTreeMap<Oid, Arc<str>>,
    pub documents: BTreeMap<Oid, Arc<str>>,
    pub registers: BTreeMap<Oid, i64>,
}

impl<V> Default for Image<V> {
    fn default() -> Self {
        Self {
            epoch: Epoch::default(),
            time: 0,
            relations: Vec::new(),
            followers: BTreeMap::new(),
            dataflows: BTreeMap::new(),
            documents: BTreeMap::new(),
            registers: BTreeMap::new(),
        }
    }
}

/// What a file must be like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    pub bytes: u64,
    pub checksum: u32,
}

#[derive(Default)]
pub(crate) struct Manifest {
    pub image: Image<StoredVersion>,
    /// The files of the state store, by name. Format 1 did not list them.
    pub files: Option<Files>,
}

/// The list of files, which is on the line after the image.
pub(crate) type Files = BTreeMap<String, Fingerprint>;

impl Manifest {
    /// The segments that it names, each once.
    pub fn blocks(&self) -> Vec<BlockInfo> {
        let runs = self.image.relations.iter().flat_map(|(_, version)| version.runs.iter().flatten());
        runs.map(|run| (run.block.id, run.block)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn restore(mut self, storage: &Storage) -> Result<Image> {
        let stored = std::mem::take(&mut self.image.relations);
        let relations = stored.into_iter().map(|(id, stored)| Ok((id, restore(storage, id, stored)?)));
        Ok(self.image.with(relations.collect::<Result<_>>()?))
    }
}

impl<V> Image<V> {
    fn with<W>(self, relations: Vec<(Oid, W)>) -> Image<W> {
        let Self { epoch, time, relations: _, followers, dataflows, documents, registers } = self;
        Image { epoch, time, relations, followers, dataflows, documents, registers }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredVersion {
    slots: Vec<Slot>,
    indexes: Vec<IndexSpec>,
    compression: Compression,
    status: Status,
    extent: Extent,
    /// The history, the rows and the tail.
    runs: [Vec<StoredRun>; 3],
}

#[derive(Serialize, Deserialize)]
struct StoredRun {
    block: BlockInfo,
    start: Offset,
    end: Offset,
    stamp: Stamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead: Option<Arc<Vec<u64>>>,
    live: usize,
}

fn store(version: &Version) -> StoredVersion {
    let runs = |runs: &Runs, tracks_rows: bool| {
        let store = |run: &Arc<Run>| {
            let Run { start, end, stamp, live, .. } = **run;
            StoredRun { block: run.block.info, start, end, stamp, dead: run.dead.clone().filter(|_| tracks_rows), live }
        };
        runs.iter().map(store).collect()
    };
    StoredVersion {
        slots: version.layout.slots.clone(),
        indexes: version.layout.indexes.iter().map(|index| index.spec.clone()).collect(),
        compression: version.layout.compression,
        status: Status::clone(&version.status),
        extent: version.extent,
        runs: [runs(&version.history, false), runs(&version.rows, true), runs(&version.tail, true)],
    }
}

fn restore(storage: &Storage, relation: Oid, stored: StoredVersion) -> Result<Version> {
    let mut version = storage.relation(relation, stored.slots);
    for spec in stored.indexes {
        let space = storage.space(Owner::Index(spec.id)).reopened();
        let index = Storage::index_in(&version.layout, spec, space)?;
        version.layout_mut().indexes.push(index);
    }
    version.layout_mut().compression = stored.compression;
    let restore = |StoredRun { block, start, end, stamp, dead, live }| {
        Ok(Arc::new(Run { block: storage.blocks().reopen(block)?, start, end, stamp, dead, live }))
    };
    let [history, rows, tail] = stored.runs.map(|runs| runs.into_iter().map(restore).collect::<Result<Runs>>());
    let (history, rows, status) = (Arc::new(history?), Arc::new(rows?), Arc::new(stored.status));
    Ok(Version { status, extent: stored.extent, history, rows, tail: tail?, ..version })
}

pub(crate) const MANIFEST: &str = "manifest";

pub(crate) fn write(directory: &Path, image: Image, files: &Files) -> Result<()> {
    let relations = image.relations.iter().map(|(id, version)| (*id, store(version))).collect();
    let mut json = serde_json::to_vec(&image.with(relations)).map_err(Error::internal)?;
    json.push(b'\n');
    serde_json::to_writer(&mut json, files).map_err(Error::internal)?;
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
    let mut lines = json.split(|byte| *byte == b'\n');
    let image = serde_json::from_slice(lines.next().unwrap_or_default()).map_err(|_| damaged())?;
    Ok(Manifest { image, files: lines.next().map(serde_json::from_slice).transpose().map_err(|_| damaged())? })
}
