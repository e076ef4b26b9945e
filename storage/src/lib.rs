//! Durable bytes and snapshots.
//!
//! A relation is a list of changes, read through an immutable [`Version`]. Changes are held in [`Block`]s, which move
//! between memory and segment files. The [`Log`] makes each epoch durable. A checkpoint writes an [`Image`] of every
//! version, with each derived stream's last [`Save`], after which the log before it can go.

mod backup;
mod block;
mod checkpoint;
pub mod column;
mod directory;
mod finder;
mod forgotten;
mod index;
mod intake;
mod layout;
mod load;
mod log;
mod manifest;
mod migration;
mod part;
mod read;
mod record;
mod retained;
mod rewrite;
mod run;
mod save;
mod scratch;
mod shipping;
mod state;
mod stored;
mod survey;
#[cfg(test)]
mod tests;
mod version;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use backup::LogEnd;
pub use block::Block;
pub use block::cache::{Blocks, QUEUED_BLOCKS};
pub use block::parcel::Parcel;
pub use block::segment;
pub use directory::{FORMAT_VERSION, GROUP_FILE, write_atomically};
pub use finder::Located;
pub use freshet_state::Direction;
use freshet_state::memory::{Budget, Reservation};
use freshet_state::{Space, Store};
use freshet_types::{Epoch, Error, Micros, Offset, Oid, Result};
pub use index::{Entry, Index, IndexSpec, Keys, Span};
pub use intake::{Intake, PartitionPlace};
pub use layout::{Layout, Slot};
pub use log::{Durability, Log};
pub use manifest::{Chunk, Documents, Image, Registers, StreamImage};
use parking_lot::Mutex;
pub use part::{Part, RowId, as_ids};
pub use read::{Changes, Scan};
pub use record::{Change, Derivation, Guard, Op, Pause, Record};
pub use retained::Retained;
pub use run::Stamp;
pub use save::{Bookmark, Capture, LoggedSave, Position, Save};
pub use scratch::{Scratch, ScratchStore};
pub use segment::Compression;
pub use shipping::{Cargo, Landing, adopt_copy, holds_data};
use state::Owner;
pub use stored::Pin;
pub use survey::{Findings, check};
pub use version::{Extent, NewestTime, Status, Version};

/// How far a stream's offsets jump when a restart may have lost some: past any that a crash can have taken from the log.
const GAP: u64 = 1 << 32;

pub struct Options {
    pub block_cache_bytes: usize,
    /// For the caches in front of the state store.
    pub state_cache_bytes: usize,
    /// For the state store's own buffers and cache.
    pub state_store_bytes: usize,
    pub persist_workers: usize,
}

pub struct Storage {
    root: PathBuf,
    blocks: Arc<Blocks>,
    /// For all state but that of derived streams, which have `stores` of their own.
    state: Arc<state::Rocks>,
    stores: Arc<state::Stores>,
    budget: Arc<Budget>,
    latest: Mutex<checkpoint::Latest>,
    /// Files with lower ids were there before this run.
    first_new_block: u64,
    temporaries: AtomicU64,
    _lock: File,
}

impl Storage {
    /// Opens or makes a data directory, and gives its last checkpoint. Its log must be [replayed](Self::replay) next.
    pub fn open(root: &Path, options: &Options) -> Result<(Self, Image)> {
        directory::create_directory(root)?;
        let early_lock = directory::lock_if_used(root)?;
        if directory::format_of(root)? == Some(1) {
            migration::log::settle_manifest(&root.join("log"))?;
        }
        let survey = survey::survey(root, segment::Depth::Headers)?;

        // The directory is sound. Nothing was written before this.
        let lock = early_lock.map_or_else(|| directory::lock(root), Ok)?;
        directory::close_to_others(root)?;
        directory::remove_directory(&root.join("work"))?;
        for name in directory::DIRECTORIES {
            directory::create_directory(&root.join(name))?;
        }
        match &survey {
            None => Log::create(&root.join("log"), Epoch::default()).map(drop)?,
            Some(old) if old.format == 1 => migration::rewrite_log(&root.join("log"), old.manifest.epoch)?,
            Some(_) => {}
        }
        // The last server may have died between writing the format and syncing its name.
        directory::sync_directory(root)?;
        if survey.as_ref().is_none_or(|survey| survey.format != directory::FORMAT_VERSION) {
            directory::write_format(root)?;
        }
        migration::remove_old_log(&root.join("log"))?;
        let last_named = survey.as_ref().map_or(0, |survey| survey.findings.last_block);
        let (number, mut manifest) = survey.map(|survey| (survey.checkpoint, survey.manifest)).unwrap_or_default();
        let number = checkpoint::restore_state(root, number, &root.join("work/state"))?;
        let (is_of_format_1, files) = (manifest.files.is_none(), manifest.files.clone().unwrap_or_default());
        let blocks =
            Blocks::open(root.join("segments"), last_named, options.block_cache_bytes, options.persist_workers)?;
        let (tuning, copies) = (state::Tuning::new(options.state_store_bytes), state::copies::Copies::open(root)?);
        let state = Arc::new(state::Rocks::open(&root.join("work/state"), &tuning)?);
        let budget = Budget::new(options.state_cache_bytes);
        let storage = Self {
            root: root.to_owned(),
            first_new_block: blocks.next_id(),
            stores: state::Stores::new(
                tuning,
                copies,
                blocks.clone(),
                root.join("work"),
                budget.clone(),
                options.state_cache_bytes,
            ),
            blocks,
            state,
            budget,
            latest: Mutex::new(checkpoint::Latest { number, pins: Vec::new(), files }),
            temporaries: 0.into(),
            _lock: lock,
        };
        let definitions = std::mem::take(&mut manifest.dataflows);
        let mut image = manifest.restore(&storage)?;
        if is_of_format_1 {
            migration::state::separate(&storage, &mut image, definitions)?;
        }
        let indexes = image.relations.iter().flat_map(|(_, version)| &version.layout.indexes);
        state::keep_only(&*storage.state, &indexes.map(|index| Owner::Index(index.id())).collect::<Vec<_>>())?;
        Ok((storage, image))
    }

    /// Visits the log's records after `epoch`, and then deletes the files that neither they nor the checkpoint name.
    /// Gives the log, to go on with.
    pub fn replay(&self, epoch: Epoch, mut visit: impl FnMut(Record, &[u8]) -> Result<()>) -> Result<Log> {
        let directory = self.root.join("log");
        let decode = |bytes: &[u8]| Record::decode(bytes, &self.blocks, &self.stores, &stored::Renamed::default());
        let ending = log::read(&directory, epoch, &mut |bytes| visit(decode(bytes)?, bytes))?;
        let mut log = Log::open(&directory, epoch, ending)?;
        // Until it is settled, a power cut could bring back a torn record, and that may name any of the files.
        let settled =
            log.settle().inspect_err(|error| tracing::warn!("could not start a new file of the log: {error}"));
        let blocks = self.blocks.recovered(if settled.is_ok() { self.first_new_block } else { 0 })?;
        let copies = self.stores.copies.recovered(settled.is_ok())?;
        let pins = blocks.into_iter().map(|block| block as Pin).chain(copies.into_iter().map(|copy| copy as Pin));
        self.latest.lock().pins = pins.collect();
        Ok(log)
    }

    /// Rewrites the shared state store if much of it belongs to what has been dropped, and says whether it did. The next
    /// checkpoint then frees the space.
    pub fn reclaim(&self) -> bool {
        self.state.reclaim()
    }

    pub fn blocks(&self) -> &Arc<Blocks> {
        &self.blocks
    }

    /// For files that need not outlive the server.
    pub fn work_directory(&self) -> PathBuf {
        self.root.join("work")
    }

    fn next_temporary(&self) -> u64 {
        self.temporaries.fetch_add(1, Relaxed)
    }

    /// An owner's part of the store that a relation's state is in, taken to be empty.
    fn space(&self, layout: &Layout, owner: Owner) -> Space {
        let store: Arc<dyn Store> = match &layout.store {
            Some(own) => own.clone(),
            None => self.state.clone(),
        };
        Space::new(store, owner.prefix(), true, self.budget.account())
    }

    /// Where a derived stream's dataflow keeps its state, taken to be empty.
    pub fn dataflow_space(&self, layout: &Layout) -> Space {
        assert!(layout.store.is_some(), "only a derived stream has a dataflow");
        self.space(layout, Owner::Dataflow(layout.relation))
    }

    /// Fails if derived streams have so much state waiting for room on the disk that no more should be written.
    pub fn check_room(&self) -> Result<()> {
        self.stores.check_room()
    }

    /// Takes memory from the caches of state, unless much has been taken.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.budget.account().reserve(bytes)
    }

    pub fn temporary_space(&self) -> Space {
        Space::new(self.state.clone(), Owner::Temporary(self.next_temporary()).prefix(), true, self.budget.account())
    }

    /// An empty relation.
    pub fn relation(&self, relation: Oid, slots: Vec<Slot>) -> Version {
        Version::new(Layout::new(relation, slots, &self.blocks), 0)
    }

    /// An empty relation with a state store of its own.
    pub fn derived_relation(&self, relation: Oid, slots: Vec<Slot>) -> Version {
        Version::new(Layout { store: Some(self.stores.empty()), ..Layout::new(relation, slots, &self.blocks) }, 0)
    }

    /// A derived stream as it was saved, to go on from.
    pub fn open_save(&self, save: &Save) -> Result<Version> {
        let (mut version, store) = (Version::clone(&save.version), save.open_state(&self.stores)?);
        let specs = &save.stored.version.indexes;
        let owners = specs.iter().map(|spec| Owner::Index(spec.id)).chain([Owner::Dataflow(version.layout.relation)]);
        state::keep_only(&*store, &owners.collect::<Vec<_>>())?;
        version.layout_mut().store = Some(store);
        self.reopen_indexes(&mut version, specs)?;
        for &(index, from) in &save.stored.unfiled {
            version.layout.index(index).into_iter().for_each(|index| index.reopen_unfiled(from));
        }
        Ok(version)
    }

    /// Writes the files that a save names, so that the log may name it.
    pub fn make_durable(&self, save: Arc<Save>) -> Result<LoggedSave> {
        LoggedSave::durable(save, &self.blocks)
    }

    fn reopen_indexes(&self, version: &mut Version, specs: &[IndexSpec]) -> Result<()> {
        for spec in specs {
            let space = self.space(&version.layout, Owner::Index(spec.id)).reopened();
            let index = Self::index_in(&version.layout, spec.clone(), space)?;
            version.layout_mut().indexes.push(index);
        }
        Ok(())
    }

    /// An empty relation of the same shape, with indexes of its own, whose offsets start at `first_offset`.
    pub fn private_relation(&self, layout: &Layout, first_offset: Offset) -> Result<Version> {
        let indexes = layout.indexes.iter().map(|index| self.private_index(layout, index.spec.clone()));
        Ok(Version::new(Layout { indexes: indexes.collect::<Result<_>>()?, ..layout.clone() }, first_offset))
    }

    pub fn private_index(&self, layout: &Layout, spec: IndexSpec) -> Result<Arc<Index>> {
        Self::index_in(layout, spec, self.temporary_space()).inspect(|index| index.set_discarded(true))
    }

    /// An empty index, whose entries are deleted with it unless it is [applied](Self::apply) to a relation first.
    pub fn index(&self, layout: &Layout, spec: IndexSpec) -> Result<Arc<Index>> {
        let space = self.space(layout, Owner::Index(spec.id));
        Self::index_in(layout, spec, space).inspect(|index| index.set_discarded(true))
    }

    fn index_in(layout: &Layout, spec: IndexSpec, space: Space) -> Result<Arc<Index>> {
        let types = spec.slots.iter().map(|&slot| layout.slots.get(slot).map(|slot| slot.ty)).collect::<Option<_>>();
        Index::new(spec, types.ok_or_else(|| Error::internal("an index names a slot that does not exist"))?, space)
    }

    /// Does to a relation what a durable op says. After an error, the version must not be used.
    pub fn apply(&self, version: &mut Version, op: &Op, epoch: Epoch, time: Micros) -> Result<()> {
        match op {
            Op::Change(change) => {
                let stamp = Stamp { commit: version.next_offset(), epoch, time };
                if version.is_loaded_by(change) && change.rewritten.is_empty() {
                    version.load(change, stamp)?;
                } else if change.rewritten.is_empty() {
                    change.blocks.iter().try_for_each(|block| version.append(block.clone(), stamp))?;
                } else {
                    version.rewrite(change, stamp)?;
                }
                change.times.iter().for_each(|time| version.status_mut().see(*time));
            }
            Op::AddSlot(slot) => version.layout_mut().slots.push(slot.clone()),
            Op::Retype(slot, ty) => version.retype(*slot, *ty),
            Op::AddIndex { spec, built } => {
                match built {
                    Some(index) => version.layout_mut().indexes.push(index.clone()),
                    None => version.add_index(self.index(&version.layout, spec.clone())?, || Ok(()))?,
                }
                version.layout.keep_indexes();
                if version.next_offset() > 0 {
                    version.status_mut().indexed.push((spec.id, epoch));
                }
            }
            Op::DropIndex(id) => {
                version.status_mut().indexed.retain(|(index, _)| index != id);
                version
                    .layout_mut()
                    .indexes
                    .extract_if(.., |index| index.id() == *id)
                    .for_each(|i| i.set_discarded(true));
            }
            Op::Drop => version.layout.indexes.iter().for_each(|index| index.set_discarded(true)),
            Op::Compress(compression) => version.layout_mut().compression = *compression,
            Op::Skip(changes) => version.skip(*changes),
            Op::Reset => version.reset(GAP)?,
            Op::StrandReaders => version.extent.reset_at = version.extent.resumed_at,
            Op::Gap => version.leave_gap(GAP),
            Op::Forget(offset) => version.forget(*offset, epoch)?,
            Op::Trim(offset) => version.trim(*offset, epoch),
            Op::Advance(to) => {
                let status = version.status_mut();
                status.advanced_to = status.advanced_to.filter(|_| status.advanced_at == time).max(Some(*to));
                status.advanced_at = time;
            }
            Op::Intake(source, intake) => version.status_mut().intakes.set(*source, intake.as_ref(), time),
            Op::Create(_)
            | Op::Follow(_)
            | Op::Backfilled(_)
            | Op::Refill
            | Op::Tick
            | Op::Pause(_)
            | Op::Resume
            | Op::Abandon
            | Op::Document(_)
            | Op::Register(_)
            | Op::Mark => {}
        }
        Ok(())
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.blocks.close();
        self.stores.copies.close();
    }
}
