//! A checkpoint's manifest: every relation's runs, the catalog and the counters at one epoch, as checksummed JSON.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use freshet_types::{Epoch, Error, Micros, Offset, Oid, Result, error};
use serde::{Deserialize, Serialize};

use crate::Storage;
use crate::block::BlockInfo;
use crate::directory::write_atomically;
use crate::index::IndexSpec;
use crate::layout::Slot;
use crate::record::Follower;
use crate::run::{Run, Stamp};
use crate::segment::Compression;
use crate::state::Owner;
use crate::version::{Extent, Runs, Status, Version};

/// The whole database at one epoch, but for the state store.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Image<V = Version> {
    pub epoch: Epoch,
    pub time: Micros,
    pub relations: Vec<(Oid, V)>,
    pub followers: BTreeMap<Oid, Follower>,
    /// For each derived stream, what the server needs to set its dataflow going again.
    pub dataflows: BTreeMap<Oid, Arc<str>>,
    pub documents: BTreeMap<Oid, Arc<str>>,
    pub registers: BTreeMap<Oid, i64>,
}

impl<V> Image<V> {
    pub(crate) fn empty() -> Self {
        Image::<()>::default().with(Vec::new())
    }

    fn with<W>(self, relations: Vec<(Oid, W)>) -> Image<W> {
        let Self { epoch, time, relations: _, followers, dataflows, documents, registers } = self;
        Image { epoch, time, relations, followers, dataflows, documents, registers }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredVersion {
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

pub(crate) fn write(directory: &Path, image: Image) -> Result<()> {
    let relations = image.relations.iter().map(|(id, version)| (*id, store(version))).collect();
    let json = serde_json::to_vec(&image.with(relations)).map_err(Error::internal)?;
    write_atomically(directory, MANIFEST, &[format!("{:08x}\n", crc32fast::hash(&json)).as_bytes(), &json].concat())
}

pub(crate) fn read(storage: &Storage, directory: &Path) -> Result<Image> {
    let path = directory.join(MANIFEST);
    let bytes = std::fs::read(&path).map_err(|cause| Error::io("read file", &path, &cause))?;
    let is_intact =
        |(checksum, json): &(&[u8], &[u8])| *checksum == format!("{:08x}\n", crc32fast::hash(json)).as_bytes();
    let json = bytes.split_at_checked(9).filter(is_intact).and_then(|(_, json)| serde_json::from_slice(json).ok());
    let mut image: Image<StoredVersion> =
        json.ok_or_else(|| error!(DATA_CORRUPTED, "file \"{}\" is damaged", path.display()))?;
    let relations =
        std::mem::take(&mut image.relations).into_iter().map(|(id, stored)| Ok((id, restore(storage, id, stored)?)));
    Ok(image.with(relations.collect::<Result<_>>()?))
}
