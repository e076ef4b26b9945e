//! REPLACE and REBUILD: a new dataflow takes over a stream's relation, in one turn.
//!
//! The successor comes as a save. It has rows and a store of its own, from a private backfill; or it has none, and is
//! filled in that turn. Once it has reached the turn's epoch, the difference between its rows and the stream's is
//! appended to the stream as one commit. From then on the stream has the successor's dataflow and store.

use std::sync::Arc;

use freshet_catalog::documents;
use freshet_storage::{Bookmark, IndexSpec, Layout, Position, Save, Status, Storage, Version};
use freshet_types::{Micros, Result};

use super::Stream;
use super::definition::Definition;
use super::difference::append_difference;
use crate::crews::Crews;
use crate::feed::Upstream;

/// A stream as its successor finds it.
pub(super) struct Predecessor {
    pub version: Version,
    /// How far it has emitted, if it holds rows back.
    pub closed_until: Option<Micros>,
    indexes: Vec<IndexSpec>,
    key: Option<Vec<usize>>,
}

impl Stream {
    /// A stream, or a successor, that has yet to be filled. `version` is empty.
    pub fn unfilled(
        version: Version,
        definition: Definition,
        key: Option<IndexSpec>,
        storage: &Storage,
        crews: Arc<dyn Crews>,
    ) -> Result<Self> {
        let position = Position { inputs: vec![Bookmark::default(); definition.inputs().len()], ..Position::default() };
        let mut stream = Self::new(documents::document(&definition)?, version, position, Arc::default(), crews);
        if let Some(spec) = key.or((!definition.append_only).then(|| by_hash(&stream.version))) {
            stream.version.add_index(storage.index(&stream.version.layout, spec)?, || Ok(()))?;
        }
        stream.version.layout.keep_indexes();
        stream.definition = Some(Arc::new(definition));
        Ok(stream)
    }

    /// The slots in which its rows differ, if its query makes sure of that.
    fn key(&self) -> Option<Vec<usize>> {
        let definition = self.definition.as_ref().filter(|own| own.derived.options.state_ttl.is_none())?;
        self.version.layout.index(definition.key_index?).map(|index| index.spec.slots.clone())
    }

    /// The indexes that users have made on it.
    pub(crate) fn user_indexes(&self) -> Vec<IndexSpec> {
        let indexes = self.version.layout.indexes.iter().filter(|index| index.id() != self.finder());
        indexes.map(|index| index.spec.clone()).collect()
    }

    /// Becomes the successor, with that one's own rows for now.
    pub(super) fn hand_over(&mut self, storage: &Storage, successor: &Save) -> Result<Predecessor> {
        let (indexes, version) = (self.user_indexes(), self.version.clone());
        let predecessor = Predecessor { indexes, version, key: self.key(), closed_until: self.closed_until() };
        let was_provisional = self.is_provisional;
        let original = successor.original.lock().take().and_then(|original| original.downcast::<Self>().ok());
        *self = match original {
            Some(original) => {
                original.interrupt.follow(self.interrupt.clone());
                Self { interrupt: self.interrupt.clone(), ..*original }
            }
            None => Self::open(storage, successor, &self.interrupt, &self.crews),
        };
        self.is_provisional |= was_provisional;
        self.version.status.failure.clone().map_or(Ok(predecessor), Err)
    }

    /// Takes on the predecessor's changes and offsets, followed by the difference between its rows and ours.
    pub(super) fn inherit(
        &mut self,
        storage: &Storage,
        predecessor: Predecessor,
        upstream: &dyn Upstream,
    ) -> Result<()> {
        let (Predecessor { mut version, indexes, key, .. }, own) = (predecessor, self.version.clone());
        let indexed =
            if key == self.key() { version.status.indexed.clone() } else { vec![(self.id(), upstream.commit().0)] };
        let finder = own.layout.indexes.first().map(|index| index.spec.clone());
        // Its indexes are about to be made again, over other row ids.
        self.version.reset(0)?;
        version.layout = Arc::new(Layout::clone(&own.layout));
        version.layout_mut().indexes.clear();
        let check = || upstream.check();
        let keeps_history = self.definition()?.keeps_history;
        if !keeps_history {
            let hasher = storage.private_index(&version.layout, by_hash(&version))?;
            append_difference(&mut version, &own, &hasher, storage.temporary_space(), upstream)?;
        }
        for spec in finder.into_iter().chain(indexes) {
            version.add_index(storage.index(&version.layout, spec)?, check)?;
        }
        version.layout.keep_indexes();
        let (gaps, forgotten) = (version.status.gaps.clone(), version.status.forgotten.clone());
        let is_partial = own.status.is_partial || version.extent().floor > 0;
        version.status = Arc::new(Status { gaps, forgotten, indexed, is_partial, ..Status::clone(&own.status) });
        self.version = version;
        Ok(())
    }
}

/// An index on all of a row's values.
fn by_hash(version: &Version) -> IndexSpec {
    IndexSpec {
        id: version.layout.relation,
        slots: (0..version.layout.slots.len()).collect(),
        is_hashed: true,
        formula: None,
    }
}
