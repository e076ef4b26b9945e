//! The board as a checkpoint keeps it, and the way back.
//!
//! A stream may have been saved further on than one that it reads. So a report is kept only if its maker has been
//! saved past it. The maker takes its later turns again after a restart, and reports them again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_storage::{Image, Retained, Save, Storage, StreamImage};
use freshet_txn::World;
use freshet_types::{Epoch, Offset, Oid, Result, error};

use super::mailbox::Mailbox;
use super::timeline::{Sealed, Timeline};
use super::{Board, Saving, Slot, Trail};
use crate::lineage::lineage;
use crate::turn::{Report, Turn};

/// Quick to take. The slow part, [`seal`](Self::seal), needs no lock.
pub(crate) struct Snapshot {
    streams: Vec<StreamSnapshot>,
    retained: BTreeMap<Oid, Retained>,
}

struct StreamSnapshot {
    id: Oid,
    save: Arc<Save>,
    /// `None` if it has had no turn since the save.
    timelines: Option<(Timeline<Turn>, Vec<Timeline<Report>>)>,
    is_starting_over: bool,
}

/// For each stream that has turns, its timelines in the order of its journal.
pub(crate) struct SealedTimelines(Vec<(Oid, Vec<Sealed>)>);

impl Snapshot {
    /// Completes `image`.
    pub fn seal(self, storage: &Storage, image: &mut Image) -> Result<SealedTimelines> {
        image.retained = self.retained;
        let mut all = Vec::new();
        for StreamSnapshot { id, save, timelines, is_starting_over } in self.streams {
            let mut sealed = Vec::new();
            if let Some((turns, reports)) = timelines {
                sealed.push(turns.seal(storage)?);
                for timeline in reports {
                    sealed.push(timeline.seal(storage)?);
                }
            }
            let journal = sealed.iter().map(|timeline| timeline.chunks.clone()).collect();
            image.streams.insert(id, StreamImage { save, journal, is_starting_over });
            all.extend((!sealed.is_empty()).then_some((id, sealed)));
        }
        Ok(SealedTimelines(all))
    }
}

impl Board {
    /// Takes up the streams of the checkpoint that `world` was made from.
    pub fn restore(&mut self, world: &World, mut image: Image) -> Result<()> {
        let mut streams = Vec::from_iter(image.streams);
        // A stream derives from more than any of its inputs does.
        streams.sort_by_cached_key(|(id, _)| lineage(world, *id).len());
        for (id, StreamImage { save, journal, is_starting_over }) in streams {
            let mut mailbox = Mailbox::new(save, journal)?;
            world.cell(id).into_iter().for_each(|cell| mailbox.await_cell(cell));
            self.add(world, id, mailbox);
            self.slots.entry(id).and_modify(|slot| slot.starts_over_at = is_starting_over.then_some(world.epoch));
            self.wake(id);
        }
        for (id, version) in image.relations.into_iter().filter(|(id, _)| world.readers(*id).next().is_some()) {
            self.trails.insert(id, Trail { latest: Arc::new(version), retained: Retained::default() });
        }
        for (id, trail) in &mut self.trails {
            trail.retained = image.retained.remove(id).unwrap_or_default();
        }
        Ok(())
    }

    /// The streams that were being filled afresh at the checkpoint of `epoch`, and have not been asked to again.
    pub fn unfilled(&self, epoch: Epoch) -> Vec<Oid> {
        self.slots.iter().filter(|(_, slot)| slot.starts_over_at == Some(epoch)).map(|(id, _)| *id).collect()
    }

    /// Asks every stream that has taken a step since its last save to save itself.
    pub fn ask_for_saves(&mut self) -> Vec<Oid> {
        let mut asked = Vec::new();
        for (id, slot) in &mut self.slots {
            if !slot.is_provisional && (!slot.mailbox.is_saved() || slot.stepping_since.is_some()) {
                slot.saving = if slot.saving == Saving::No { Saving::Wanted } else { slot.saving };
                asked.push(*id);
            }
        }
        asked.iter().for_each(|id| self.wake(*id));
        asked
    }

    /// Whether a stream will be saved without first finishing a step that has lasted longer than `patience`.
    pub fn is_saving_soon(&self, id: Oid, patience: Duration) -> bool {
        self.slots.get(&id).is_some_and(|slot| match slot.saving {
            Saving::No => false,
            Saving::Wanted => slot.stepping_since.is_none_or(|since| Instant::now() < since + patience),
            Saving::Copying => true,
        })
    }

    fn replaced(&self) -> impl Iterator<Item = (&Oid, &Slot)> {
        self.slots.iter().filter(|(_, slot)| slot.replaced_at > slot.mailbox.save.position().epoch)
    }

    /// The epoch of the oldest replacement that has yet to take over, of all or of those that `needs` a stream's turns.
    pub fn unreached_replacement(&self, needs: Option<Oid>) -> Option<Epoch> {
        let is_meant = |own: Oid, slot: &Slot| needs.is_none_or(|id| own == id || slot.derives_from(id));
        let slots =
            self.replaced().filter(|(own, slot)| slot.replaced_at > slot.mailbox.reached && is_meant(**own, slot));
        slots.map(|(_, slot)| slot.replaced_at).min()
    }

    pub fn awaited_by_checkpoints(&self) -> BTreeSet<Oid> {
        let is_awaited = |id: &Oid| self.replaced().any(|(own, slot)| own == id || slot.derives_from(*id));
        self.replaced().take(1).flat_map(|_| self.slots.keys().copied().filter(is_awaited)).collect()
    }

    /// Also forgets the changes that no stream needs any longer. `None` until each replaced stream has been saved since.
    pub fn snapshot(&mut self) -> Result<Option<Snapshot>> {
        let mut replaced = self.replaced().map(|(_, slot)| slot).peekable();
        if replaced.peek().is_some() {
            let stopped = error!(IO_ERROR, "a derived stream that was being replaced has stopped until a restart");
            return if replaced.any(|slot| slot.is_provisional) { Err(stopped) } else { Ok(None) };
        }
        drop(replaced);
        let (mut streams, mut needed) = (Vec::new(), HashMap::<Oid, Offset>::new());
        let saved_at = |id: Oid| self.slots.get(&id).map_or(Epoch(0), |slot| slot.mailbox.save.position().epoch);
        for (&id, slot) in &self.slots {
            let Mailbox { save, turns, reports, last_due, .. } = &slot.mailbox;
            let mut timelines = None;
            if *last_due > saved_at(id) {
                for (input, bookmark) in slot.inputs.iter().zip(&save.position().inputs) {
                    needed.entry(input.id).and_modify(|end| *end = bookmark.end.min(*end)).or_insert(bookmark.end);
                }
                let reports =
                    reports.iter().zip(&slot.inputs).map(|(timeline, input)| timeline.through(saved_at(input.id)));
                timelines = Some((turns.through(*last_due), reports.collect()));
            }
            let is_starting_over = slot.starts_over_at > Some(saved_at(id));
            streams.push(StreamSnapshot { id, save: save.clone(), timelines, is_starting_over });
        }
        let mut retained = BTreeMap::new();
        self.trails.retain(|id, _| needed.contains_key(id) || self.slots.contains_key(id));
        for (id, trail) in self.trails.iter_mut().filter(|(_, trail)| !trail.retained.is_empty()) {
            self.dropped.push(Box::new(trail.retained.clone()));
            trail.retained.forget_before(needed.get(id).copied().unwrap_or(Offset::MAX));
            let kept = self.slots.get(id).map_or(&trail.latest, |slot| &slot.mailbox.save.version);
            retained.insert(*id, trail.retained.missing_from(kept));
        }
        Ok(Some(Snapshot { streams, retained }))
    }

    /// Lets the entries that a checkpoint has written leave memory.
    pub fn adopt(&mut self, sealed: &SealedTimelines) {
        for (id, timelines) in &sealed.0 {
            let (Some(slot), Some((turns, reports))) = (self.slots.get_mut(id), timelines.split_first()) else {
                continue;
            };
            slot.mailbox.turns.adopt(turns);
            slot.mailbox.reports.iter_mut().zip(reports).for_each(|(timeline, sealed)| timeline.adopt(sealed));
        }
    }
}

impl SealedTimelines {
    /// Whether every stream was saved at its last turn.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
