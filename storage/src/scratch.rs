//! A worker's directory. It holds state that outgrows memory, and nothing that must last: each start empties it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_state::memory::Budget;
use freshet_state::{Space, Store};
use freshet_types::{Result, bail};

use crate::block::cache::Blocks;
use crate::directory;
use crate::state::copies::Copies;
use crate::state::{OwnStore, Stores, Tuning};

pub struct Scratch {
    directory: PathBuf,
    stores: Arc<Stores>,
    budget: Arc<Budget>,
    _lock: File,
}

/// It is removed when the last of its spaces is dropped.
pub struct ScratchStore {
    store: Arc<OwnStore>,
    /// Of the whole store. Only its children may be used.
    pub space: Space,
}

impl Scratch {
    /// The sizes are as in [`Options`](crate::Options).
    pub fn open(root: &Path, state_cache_bytes: usize, state_store_bytes: usize) -> Result<Self> {
        let is_foreign = |name: &String| !["LOCK", "shards", "lost+found"].contains(&name.as_str());
        if let Some(name) = directory::entries(root)?.into_iter().find(is_foreign) {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "\"{}\" holds \"{name}\" and is not a worker's directory",
                root.display()
            );
        }
        let (lock, own) = (directory::lock(root)?, root.join("shards"));
        directory::remove_directory(&own)?;
        [&own, &own.join("states"), &own.join("segments")]
            .into_iter()
            .try_for_each(|path| directory::create_directory(path))?;
        let blocks = Blocks::open(own.join("segments"), 0, 0, 1)?;
        blocks.recovered(0)?;
        let budget = Budget::new(state_cache_bytes);
        let stores =
            Stores::new(Tuning::new(state_store_bytes), Copies::open(&own)?, blocks, own.clone(), budget.clone(), 0);
        Ok(Self { directory: own, stores, budget, _lock: lock })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn store(&self) -> ScratchStore {
        let store = self.stores.empty();
        ScratchStore { space: Space::new(store.clone(), Vec::new(), true, self.budget.account()), store }
    }
}

impl ScratchStore {
    pub fn store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// After its caches, which hold `cached_bytes`, have flushed.
    pub fn tend_stashes(&self, cached_bytes: usize) -> Result<()> {
        self.store.tend_stashes(cached_bytes)
    }

    /// Gives back the room of what has been deleted, and tells about how large it is.
    pub fn tidy(&self) -> u64 {
        self.store.reclaim();
        self.store.bytes()
    }
}
