//! The database at one epoch.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use freshet_storage::{Derivation, Image, Op, Record, Storage, Version};
use freshet_types::{Epoch, Error, Micros, Oid, Result};
use tokio::sync::Notify;

/// A relation's version at one epoch. A derived stream's is filled in a little after the epoch is published.
#[derive(Default)]
pub struct Cell {
    version: OnceLock<Arc<Version>>,
    filled: Notify,
}

impl Cell {
    fn of(version: Version) -> Arc<Self> {
        Arc::new(Self { version: Arc::new(version).into(), filled: Notify::new() })
    }

    pub fn get(&self) -> Option<&Arc<Version>> {
        self.version.get()
    }

    pub fn fill(&self, version: Arc<Version>) {
        self.version.get_or_init(|| version);
        self.filled.notify_waiters();
    }

    async fn wait(&self) -> &Arc<Version> {
        loop {
            let filled = self.filled.notified();
            if let Some(version) = self.get() {
                return version;
            }
            filled.await;
        }
    }
}

#[derive(Clone)]
pub struct World {
    pub epoch: Epoch,
    pub time: Micros,
    /// Sorted by id. An epoch that leaves a relation alone shares its cell with the epoch before.
    relations: Vec<(Oid, Arc<Cell>)>,
    /// The derived streams. Each has a higher id than the derived streams among its inputs.
    pub derivations: Arc<BTreeMap<Oid, Derivation>>,
    pub documents: Arc<BTreeMap<Oid, Arc<str>>>,
    pub registers: Arc<BTreeMap<Oid, i64>>,
}

impl World {
    pub(crate) fn restore(image: Image) -> Self {
        Self {
            epoch: image.epoch,
            time: image.time,
            relations: image.relations.into_iter().map(|(id, version)| (id, Cell::of(version))).collect(),
            derivations: Arc::new(image.followers),
            documents: Arc::new(image.documents),
            registers: Arc::new(image.registers),
        }
    }

    /// What a checkpoint keeps. Every derived stream must have reached this epoch.
    pub fn image(&self, dataflows: BTreeMap<Oid, Arc<str>>) -> Result<Image> {
        let version = |(id, cell): &(Oid, Arc<Cell>)| cell.get().map(|version| (*id, Version::clone(version)));
        let relations = self.relations.iter().map(version).collect::<Option<_>>();
        Ok(Image {
            epoch: self.epoch,
            time: self.time,
            relations: relations.ok_or_else(|| Error::internal("a checkpoint overtook a derived stream"))?,
            followers: BTreeMap::clone(&self.derivations),
            dataflows,
            documents: BTreeMap::clone(&self.documents),
            registers: BTreeMap::clone(&self.registers),
        })
    }

    fn place(&self, relation: Oid) -> Result<usize, usize> {
        self.relations.binary_search_by_key(&relation, |(id, _)| *id)
    }

    pub fn cell(&self, relation: Oid) -> Option<&Arc<Cell>> {
        self.place(relation).ok().map(|at| &self.relations[at].1)
    }

    /// `None` if the relation does not exist, or is a derived stream that has not reached this epoch.
    pub fn version(&self, relation: Oid) -> Option<&Arc<Version>> {
        self.cell(relation)?.get()
    }

    /// Waits until these relations have reached this epoch.
    pub async fn catch_up(&self, relations: impl IntoIterator<Item = Oid>) {
        for cell in relations.into_iter().filter_map(|relation| self.cell(relation)) {
            cell.wait().await;
        }
    }

    fn set(&mut self, relation: Oid, cell: Arc<Cell>) {
        match self.place(relation) {
            Ok(at) => self.relations[at].1 = cell,
            Err(at) => self.relations.insert(at, (relation, cell)),
        }
    }

    /// The next world, and the derived streams whose cells in it are empty.
    pub(crate) fn after(&self, record: &Record, storage: &Storage) -> Result<(Self, Vec<Oid>)> {
        let mut next = Self { epoch: record.epoch, time: record.time, ..self.clone() };
        let mut changed = BTreeMap::<Oid, Version>::new();
        let mut touched = Vec::new();
        for (id, op) in &record.ops {
            match op {
                Op::Document(document) => set_or_remove(&mut next.documents, *id, document.clone()),
                Op::Register(value) => set_or_remove(&mut next.registers, *id, *value),
                Op::Mark => set_or_remove(&mut next.registers, *id, Some(record.time)),
                Op::Create(slots) => _ = changed.insert(*id, storage.relation(*id, slots.clone())),
                Op::Follow(follower) => {
                    set_or_remove(&mut next.derivations, *id, Some(follower.clone()));
                    touched.push(*id);
                }
                _ if next.derivations.contains_key(id) => touched.push(*id),
                _ => {
                    if let (false, Some(version)) = (changed.contains_key(id), next.version(*id)) {
                        changed.insert(*id, Version::clone(version));
                    }
                    // Housekeeping takes no locks, and so may name a relation that has just been dropped.
                    changed.get_mut(id).map(|version| storage.apply(version, op, record)).transpose()?;
                }
            }
            if matches!(op, Op::Drop) {
                changed.remove(id);
                set_or_remove(&mut next.derivations, *id, None);
                next.relations.retain(|(kept, _)| kept != id);
            }
        }
        for (id, version) in changed {
            next.set(id, Cell::of(version));
            touched.push(id);
        }
        let mut due = Vec::new();
        for (id, follower) in next.derivations.iter() {
            let has_news = touched.contains(id) || follower.inputs.iter().any(|input| touched.contains(input));
            if has_news || (record.is_tick && follower.uses_clock) {
                due.push(*id);
                touched.push(*id);
            }
        }
        due.iter().for_each(|id| next.set(*id, Arc::default()));
        Ok((next, due))
    }
}

fn set_or_remove<V: Clone>(map: &mut Arc<BTreeMap<Oid, V>>, id: Oid, value: Option<V>) {
    match value {
        Some(value) => _ = Arc::make_mut(map).insert(id, value),
        None if map.contains_key(&id) => _ = Arc::make_mut(map).remove(&id),
        None => {}
    }
}
