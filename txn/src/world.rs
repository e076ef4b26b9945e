//! The database at one epoch.
//!
//! A world never changes, but for its empty cells being filled. The next one shares all that its epoch left alone, so
//! making it costs in proportion to the epoch, and not to the database.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use freshet_storage::{Derivation, Documents, Image, Op, Pause, Record, Registers, Storage, Version};
use freshet_types::{Epoch, Micros, Oid, Result};
use imbl::OrdMap;
use tokio::sync::Notify;

use crate::graph::Graph;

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

const FORMER_DOCUMENTS: usize = 64;

#[derive(Clone)]
pub struct World {
    pub epoch: Epoch,
    pub time: Micros,
    relations: OrdMap<Oid, Arc<Cell>>,
    /// The derived streams.
    pub derivations: OrdMap<Oid, Derivation>,
    graph: Graph,
    pub documents: Documents,
    /// The last few that have been superseded, oldest first, each with the time of that. They are not stored.
    former_documents: Arc<[(Micros, Documents)]>,
    pub registers: Registers,
}

impl World {
    /// The cells of derived streams are left empty.
    pub(crate) fn restore(image: &Image) -> Self {
        let mut relations: OrdMap<_, _> =
            image.relations.iter().map(|(id, version)| (*id, Cell::of(version.clone()))).collect();
        let mut graph = Graph::default();
        for (&id, derivation) in &image.derivations {
            relations.insert(id, Arc::default());
            graph.set(id, derivation, true);
        }
        let (derivations, documents) = (image.derivations.clone(), image.documents.clone());
        Self {
            epoch: image.epoch,
            time: image.time,
            relations,
            derivations,
            graph,
            documents,
            former_documents: Arc::default(),
            registers: image.registers.clone(),
        }
    }

    /// What a checkpoint keeps, but for the derived streams' saves.
    pub fn image(&self) -> Image {
        let bases = self.relations.iter().filter(|(id, _)| !self.derivations.contains_key(*id));
        Image {
            epoch: self.epoch,
            time: self.time,
            relations: bases.filter_map(|(id, cell)| Some((*id, Version::clone(cell.get()?)))).collect(),
            derivations: self.derivations.clone(),
            documents: self.documents.clone(),
            registers: self.registers.clone(),
            ..Image::default()
        }
    }

    pub fn relations(&self) -> impl Iterator<Item = Oid> {
        self.relations.keys().copied()
    }

    pub fn cell(&self, relation: Oid) -> Option<&Arc<Cell>> {
        self.relations.get(&relation)
    }

    /// `None` if the relation does not exist, or is a derived stream that has not reached this epoch.
    pub fn version(&self, relation: Oid) -> Option<&Arc<Version>> {
        self.cell(relation)?.get()
    }

    /// The derived streams that have `relation` as an input.
    pub fn readers(&self, relation: Oid) -> impl Iterator<Item = Oid> {
        self.graph.readers(relation)
    }

    /// The derived streams that use the clock.
    pub fn clocked(&self) -> impl Iterator<Item = Oid> {
        self.graph.clocked.iter().copied()
    }

    /// The derived streams that wait for a RESUME.
    pub fn paused(&self) -> impl Iterator<Item = Oid> {
        self.graph.paused.iter().copied()
    }

    pub fn pause_of(&self, stream: Oid) -> Option<Pause> {
        self.derivations.get(&stream)?.pause
    }

    fn change_pause(&mut self, stream: Oid, op: &Op) {
        let Some(derivation) = self.derivations.get_mut(&stream) else { return };
        derivation.pause = match (op, derivation.pause) {
            (Op::Pause(after), None) => Some(Pause { after: *after, is_abandoned: false }),
            (Op::Resume, Some(pause)) if !pause.is_abandoned => None,
            (Op::Abandon, Some(pause)) => Some(Pause { is_abandoned: true, ..pause }),
            (_, pause) => pause,
        };
        self.graph.set(stream, derivation, true);
    }

    /// The documents that have come and gone since `time`, if all of them are still known.
    pub fn documents_since(&self, time: Micros) -> Option<impl Iterator<Item = &Documents>> {
        let first = self.former_documents.partition_point(|(superseded, _)| *superseded <= time);
        let is_whole = first > 0 || self.former_documents.len() < FORMER_DOCUMENTS;
        is_whole.then(|| self.former_documents[first..].iter().skip(1).map(|(_, documents)| documents))
    }

    /// Waits until these relations have reached this epoch.
    pub async fn catch_up(&self, relations: impl IntoIterator<Item = Oid>) {
        for cell in relations.into_iter().filter_map(|relation| self.cell(relation)) {
            cell.wait().await;
        }
    }

    /// The next world, and the derived streams that must take a step to fill their cells in it.
    pub(crate) fn after(&self, record: &Record, storage: &Storage) -> Result<(Self, BTreeSet<Oid>)> {
        let mut next = Self { epoch: record.epoch, time: record.time, ..self.clone() };
        let (mut changed, mut concerned) = (BTreeMap::<Oid, Version>::new(), Vec::new());
        for (id, op) in &record.ops {
            match op {
                Op::Document(document) => set_or_remove(&mut next.documents, *id, document.clone()),
                Op::Register(value) => set_or_remove(&mut next.registers, *id, *value),
                Op::Mark => set_or_remove(&mut next.registers, *id, Some(record.time)),
                Op::Create(slots) => _ = changed.insert(*id, storage.relation(*id, slots.clone())),
                Op::Follow(derivation) => {
                    if let Some(replaced) = next.derivations.insert(*id, derivation.clone()) {
                        next.graph.set(*id, &replaced, false);
                    }
                    next.graph.set(*id, derivation, true);
                    concerned.push(*id);
                }
                Op::Pause(_) | Op::Resume | Op::Abandon => {
                    next.change_pause(*id, op);
                    concerned.push(*id);
                }
                _ if next.derivations.contains_key(id) => concerned.push(*id),
                _ => {
                    if let (false, Some(version)) = (changed.contains_key(id), next.version(*id)) {
                        changed.insert(*id, Version::clone(version));
                    }
                    // Housekeeping takes no locks, and so may name a relation that has just been dropped.
                    if let Some(version) = changed.get_mut(id) {
                        storage.apply(version, op, record.epoch, record.time)?;
                    }
                }
            }
            if matches!(op, Op::Drop) {
                changed.remove(id);
                next.relations.remove(id);
                if let Some(derivation) = next.derivations.remove(id) {
                    next.graph.set(*id, &derivation, false);
                }
            }
        }
        for (id, version) in changed {
            let start = self.version(id).map_or(0, |before| before.next_offset());
            next.graph.add_concerned(&version, start..version.next_offset(), &mut concerned);
            // Their failing rows may have gone.
            if self.version(id).is_some_and(|before| before.extent().floor < version.extent().floor) {
                concerned.extend(next.readers(id));
            }
            next.relations.insert(id, Cell::of(version));
        }
        if !next.documents.ptr_eq(&self.documents) {
            let kept = &self.former_documents[usize::from(self.former_documents.len() == FORMER_DOCUMENTS)..];
            next.former_documents = kept.iter().cloned().chain([(record.time, self.documents.clone())]).collect();
        }
        if record.is_tick {
            concerned.extend(next.clocked());
        }
        let mut due = BTreeSet::new();
        while let Some(id) = concerned.pop() {
            if next.derivations.contains_key(&id) && due.insert(id) {
                next.relations.insert(id, Arc::default());
                concerned.extend(next.readers(id));
            }
        }
        Ok((next, due))
    }
}

fn set_or_remove<V: Clone>(map: &mut OrdMap<Oid, V>, id: Oid, value: Option<V>) {
    match value {
        Some(value) => _ = map.insert(id, value),
        None if map.contains_key(&id) => _ = map.remove(&id),
        None => {}
    }
}
