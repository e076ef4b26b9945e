//! A derived stream at the end of one of its steps: its rows, its state, and how far it had read its inputs.
//!
//! Each stream is saved by itself, at whatever epoch it has reached. A save is made in memory, and becomes durable when
//! a checkpoint names it, or the record of the log that attaches its stream.

use std::any::Any;
use std::sync::Arc;

use freshet_types::{Epoch, Micros, Offset, Oid, Result};
use freshet_window::Frontier;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::block::cache::Blocks;
use crate::block::files::Places;
use crate::block::parcel::Parcel;
use crate::block::{Block, places_of};
use crate::column::Bytes;
use crate::part::RowId;
use crate::state::copies::{CopyInfo, StateCopy};
use crate::state::{Contents, Frozen, OwnStore, Pieces, Stores};
use crate::stored::{Describer, Named, Pin, Renamed, StoredBlock, StoredVersion};
use crate::version::Version;

/// How far a relation had got at some epoch, in its changes and in time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Bookmark {
    pub end: Offset,
    /// Retention has forgotten the rows before this.
    #[serde(default)]
    pub floor: Offset,
    /// The slots whose newest time the server stamped, each with how far its stamps are ahead of UTC.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stamped: Vec<(usize, Micros)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub frontiers: Vec<(usize, Frontier)>,
}

impl Bookmark {
    pub fn of(version: &Version) -> Self {
        let stamped = version.status.newest.iter().filter_map(|newest| Some((newest.slot, newest.stamp_offset?)));
        let floor = version.extent().floor;
        Self {
            end: version.next_offset(),
            floor,
            stamped: stamped.collect(),
            frontiers: version.status.frontiers.clone(),
        }
    }
}

/// Where a derived stream stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// It has taken every epoch up to this one.
    pub epoch: Epoch,
    /// The time of its last step.
    pub time: Micros,
    /// One for each of its inputs.
    pub inputs: Vec<Bookmark>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSave {
    position: Position,
    definition: Arc<str>,
    pub version: StoredVersion,
    small_state: StoredBlock,
    copy: Option<CopyInfo>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    stashed: Vec<(Vec<u8>, StoredBlock)>,
    /// Each index that lacks the entries of the rows from an id on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfiled: Vec<(Oid, RowId)>,
}

impl StoredSave {
    pub fn rename(&mut self, renamed: &Renamed) {
        self.version.rename(renamed);
        self.small_state.rename(renamed);
        self.stashed.iter_mut().for_each(|(_, block)| block.rename(renamed));
        if let Some(copy) = &mut self.copy {
            copy.number = renamed.copies.get(&copy.number).copied().unwrap_or(copy.number);
        }
    }

    pub fn name(&self, named: &mut Named) {
        self.version.name(named);
        self.small_state.name(named);
        self.stashed.iter().for_each(|(_, block)| block.name(named));
        named.copies.extend(self.copy.clone());
    }
}

pub struct Save {
    pub(crate) stored: Arc<StoredSave>,
    /// Without indexes.
    pub version: Arc<Version>,
    small_state: Parcel,
    copy: Option<Arc<StateCopy>>,
    stashed: Pieces,
    /// The blocks that `stored` names.
    pub(crate) filed: Vec<Arc<Block>>,
    /// What it was taken of, if that has not changed since. Taking that is quicker than opening the save.
    pub original: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Save {
    pub fn position(&self) -> &Position {
        &self.stored.position
    }

    /// What the engine needs to set the dataflow going again. Storage treats it as text.
    pub fn definition(&self) -> &Arc<str> {
        &self.stored.definition
    }

    pub(crate) fn pins(&self) -> impl Iterator<Item = Pin> {
        self.filed.iter().map(|block| block.clone() as Pin).chain(self.copy.clone().map(|copy| copy as Pin))
    }

    pub(crate) fn open_state(&self, stores: &Arc<Stores>) -> Result<Arc<OwnStore>> {
        self.small_state.read(|bytes| stores.reopen(Bytes(bytes), self.copy.as_ref(), &self.stashed))
    }

    pub(crate) fn restore(
        id: Oid,
        stored: Arc<StoredSave>,
        blocks: &Arc<Blocks>,
        stores: &Stores,
    ) -> Result<Arc<Self>> {
        let mut named = Named::default();
        stored.name(&mut named);
        let stashed = stored.stashed.iter().map(|(prefix, block)| Ok((prefix.clone(), Parcel(block.restore(blocks)?))));
        Ok(Arc::new(Self {
            stashed: stashed.collect::<Result<_>>()?,
            version: Arc::new(stored.version.restore(id, blocks)?),
            small_state: Parcel(stored.small_state.restore(blocks)?),
            copy: stored.copy.as_ref().map(|info| stores.copies.reopen(info)),
            filed: named.blocks.into_iter().map(|info| blocks.reopened(info.id)).collect::<Result<_>>()?,
            original: Mutex::default(),
            stored,
        }))
    }
}

/// The first half of a save, which is quick. The stream may take its next step as soon as it has been made.
pub struct Capture {
    version: Version,
    definition: Arc<str>,
    position: Position,
    /// `None` for a stream that has stopped for good, and needs no state.
    state: Option<Frozen>,
    unfiled: Vec<(Oid, RowId)>,
}

impl Capture {
    /// The stream's dataflow must have flushed. Its caches hold `cached_bytes`.
    pub fn new(version: &Version, definition: Arc<str>, position: Position, cached_bytes: usize) -> Result<Self> {
        // Before the flush, since a reader may file more rows at any time.
        let unfiled =
            version.layout.indexes.iter().filter_map(|index| Some((index.id(), index.unfiled_from()?))).collect();
        let mut state = None;
        if let Some(store) = version.layout.store.as_ref().filter(|_| version.status.failure.is_none()) {
            version.layout.indexes.iter().try_for_each(|index| index.flush())?;
            state = Some(store.freeze(
                cached_bytes + version.layout.indexes.iter().map(|index| index.cached_bytes()).sum::<usize>(),
            )?);
        }
        Ok(Self { version: version.clone(), definition, position, state, unfiled })
    }

    /// Whether [`finish`](Self::finish) waits for the disk.
    pub fn is_large(&self) -> bool {
        self.state.as_ref().is_some_and(Frozen::must_copy)
    }

    pub fn finish(self) -> Result<Arc<Save>> {
        let Self { version, definition, position, state, unfiled } = self;
        let Contents { small, copy, stashed } = state.map(Frozen::finish).transpose()?.unwrap_or_default();
        let small_state = Parcel::new(&version.layout.blocks, &small);
        let (mut version, mut describer) = (version.with_merged_tail(), Describer::new(true));
        let stored = Arc::new(StoredSave {
            position,
            definition,
            unfiled,
            version: describer.version(&version)?,
            small_state: describer.block(&small_state.0)?,
            copy: copy.as_ref().map(|copy| copy.info.clone()),
            stashed: stashed
                .iter()
                .map(|(prefix, parcel)| Ok((prefix.clone(), describer.block(&parcel.0)?)))
                .collect::<Result<_>>()?,
        });
        let layout = version.layout_mut();
        (layout.indexes, layout.store) = (Vec::new(), None);
        Ok(Arc::new(Save {
            stored,
            version: Arc::new(version),
            small_state,
            copy,
            stashed,
            filed: describer.filed,
            original: Mutex::default(),
        }))
    }
}

/// A save as an op of the log carries it.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoggedSave {
    pub(crate) stored: Arc<StoredSave>,
    #[serde(default, skip_serializing_if = "Places::is_empty")]
    pub(crate) places: Places,
    /// `None` only while a record is decoded.
    #[serde(skip)]
    pub save: Option<Arc<Save>>,
}

impl LoggedSave {
    /// Writes the files that it names.
    pub(crate) fn durable(save: Arc<Save>, blocks: &Blocks) -> Result<Self> {
        blocks.make_durable(save.filed.iter())?;
        Ok(Self { stored: save.stored.clone(), places: places_of(&save.filed)?, save: Some(save) })
    }

    pub(crate) fn named(&self) -> Named {
        let mut named = Named { places: self.places.clone(), ..Named::default() };
        self.stored.name(&mut named);
        named
    }
}
