//! Versions and blocks as checkpoints and the log describe them, in JSON.
//!
//! A block is named, and has a segment. Where there may be thousands of small ones, as with derived streams, each is
//! written into the description instead.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use freshet_types::{Offset, Oid, Result};
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::extents::Extents;
use crate::block::files::{Place, Places};
use crate::block::segment::Compression;
use crate::block::{Block, BlockInfo, SYSTEM_COLUMNS};
use crate::column::{self, Bytes, damaged};
use crate::index::IndexSpec;
use crate::layout::{Layout, Slot};
use crate::run::{Run, Stamp};
use crate::state::copies::CopyInfo;
use crate::version::{Extent, Runs, Status, Version};

/// A block of up to this size may be written into a description.
const INLINE_BYTES: usize = 8 << 10;

/// Keeps a file or a directory from being removed.
pub type Pin = Arc<dyn Any + Send + Sync>;

/// The files that a description names.
#[derive(Default)]
pub(crate) struct Named {
    pub blocks: Vec<BlockInfo>,
    pub places: Places,
    pub copies: Vec<CopyInfo>,
}

impl Named {
    pub fn segments(&self) -> impl Iterator<Item = (&BlockInfo, Place)> {
        self.blocks.iter().map(|block| (block, self.places.get(&block.id).copied().unwrap_or(Place::first(block.id))))
    }

    /// After this, the descriptions that name them can be restored.
    pub fn reopen_blocks(&self, blocks: &Arc<Blocks>) -> Result<()> {
        self.segments().try_for_each(|(info, place)| blocks.reopen(*info, place).map(drop))
    }

    pub fn extend(&mut self, more: Self) {
        self.blocks.extend(more.blocks);
        self.places.extend(more.places);
        self.copies.extend(more.copies);
    }

    pub fn dedup(&mut self) {
        self.blocks.sort_unstable_by_key(|block| block.id);
        self.blocks.dedup_by_key(|block| block.id);
        self.copies.sort_unstable_by_key(|copy| copy.number);
        self.copies.dedup_by_key(|copy| copy.number);
    }
}

/// The names that another server's files have been given here, where each segment is first in its file.
#[derive(Default)]
pub(crate) struct Renamed {
    pub blocks: HashMap<u64, u64>,
    pub copies: HashMap<u64, u64>,
}

impl Renamed {
    pub fn block(&self, info: BlockInfo) -> BlockInfo {
        BlockInfo { id: self.blocks.get(&info.id).copied().unwrap_or(info.id), ..info }
    }
}

/// Describes blocks, and gathers those that must have files.
pub(crate) struct Describer {
    pub may_inline: bool,
    pub filed: Vec<Arc<Block>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredBlock {
    block: BlockInfo,
    /// Its columns, in base64.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inline: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRun {
    block: BlockInfo,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inline: Option<String>,
    start: Offset,
    end: Offset,
    stamp: Stamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dead: Option<Arc<Vec<u64>>>,
    live: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extents: Option<Extents>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredVersion {
    slots: Vec<Slot>,
    pub indexes: Vec<IndexSpec>,
    compression: Compression,
    status: Status,
    extent: Extent,
    /// The history, the rows and the tail.
    runs: [Vec<StoredRun>; 3],
}

impl Describer {
    pub fn new(may_inline: bool) -> Self {
        Self { may_inline, filed: Vec::new() }
    }

    pub fn block(&mut self, block: &Arc<Block>) -> Result<StoredBlock> {
        if !self.may_inline || block.info.bytes > INLINE_BYTES {
            self.filed.push(block.clone());
            return Ok(StoredBlock { block: block.info, inline: None });
        }
        let mut bytes = Vec::new();
        for array in block.read(&block.info.places().collect::<Vec<_>>())? {
            column::encode(&array, &mut bytes)?;
        }
        Ok(StoredBlock { block: block.info, inline: Some(BASE64_STANDARD.encode(bytes)) })
    }

    /// Which rows are dead matters only in the lists that scans follow, for which `tracks_rows` is set.
    pub fn runs(&mut self, runs: &Runs, tracks_rows: bool) -> Result<Vec<StoredRun>> {
        let describe = |run: &Arc<Run>| {
            let Run { start, end, stamp, live, .. } = **run;
            let StoredBlock { block, inline } = self.block(&run.block)?;
            let (dead, extents) = (run.dead.clone(), run.block.extents.get().filter(|_| tracks_rows).cloned());
            Ok(StoredRun { block, inline, start, end, stamp, dead: dead.filter(|_| tracks_rows), live, extents })
        };
        runs.iter().map(describe).collect()
    }

    pub fn version(&mut self, version: &Version) -> Result<StoredVersion> {
        Ok(StoredVersion {
            slots: version.layout.slots.clone(),
            indexes: version.layout.indexes.iter().map(|index| index.spec.clone()).collect(),
            compression: version.layout.compression,
            status: Status::clone(&version.status),
            extent: version.extent,
            runs: [
                self.runs(&version.history, false)?,
                self.runs(&version.rows, true)?,
                self.runs(&version.tail, true)?,
            ],
        })
    }
}

fn reopen(blocks: &Arc<Blocks>, info: BlockInfo, inline: Option<&String>) -> Result<Arc<Block>> {
    let Some(inline) = inline else { return blocks.reopened(info.id) };
    let bytes = BASE64_STANDARD.decode(inline).map_err(|_| damaged())?;
    let (mut bytes, mut columns) = (Bytes(&bytes), vec![None; SYSTEM_COLUMNS + info.slots]);
    for place in info.places() {
        columns[place] = Some(column::read(&mut bytes)?);
    }
    Ok(Block::new(blocks, Oid(0), columns, info.rows, Compression::default()))
}

impl StoredBlock {
    pub fn rename(&mut self, renamed: &Renamed) {
        self.block = renamed.block(self.block);
    }

    pub fn name(&self, named: &mut Named) {
        named.blocks.extend(self.inline.is_none().then_some(self.block));
    }

    pub fn restore(&self, blocks: &Arc<Blocks>) -> Result<Arc<Block>> {
        reopen(blocks, self.block, self.inline.as_ref())
    }
}

impl StoredRun {
    pub fn name(&self, named: &mut Named) {
        named.blocks.extend(self.inline.is_none().then_some(self.block));
    }

    pub fn restore(&self, blocks: &Arc<Blocks>) -> Result<Arc<Run>> {
        let Self { start, end, stamp, live, .. } = *self;
        let block = reopen(blocks, self.block, self.inline.as_ref())?;
        self.extents.iter().for_each(|extents| _ = block.extents.get_or_init(|| extents.clone()));
        Ok(Arc::new(Run { block, start, end, stamp, dead: self.dead.clone(), live }))
    }
}

impl StoredVersion {
    pub fn rename(&mut self, renamed: &Renamed) {
        for run in self.runs.iter_mut().flatten() {
            run.block = renamed.block(run.block);
        }
    }

    pub fn name(&self, named: &mut Named) {
        self.runs.iter().flatten().for_each(|run| run.name(named));
    }

    /// The version without its indexes.
    pub fn restore(&self, relation: Oid, blocks: &Arc<Blocks>) -> Result<Version> {
        let restore = |runs: &Vec<StoredRun>| runs.iter().map(|run| run.restore(blocks)).collect::<Result<Runs>>();
        let [history, rows, tail] = self.runs.each_ref().map(restore);
        let layout = Layout { compression: self.compression, ..Layout::new(relation, self.slots.clone(), blocks) };
        Ok(Version {
            layout: Arc::new(layout),
            status: Arc::new(self.status.clone()),
            extent: self.extent,
            history: Arc::new(history?),
            rows: Arc::new(rows?),
            tail: tail?,
        })
    }
}
