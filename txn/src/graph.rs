//! Which derived streams read which relations, arranged so that an epoch finds the streams that it concerns without
//! looking at any other.
//!
//! A stream that reads a relation only through a filter such as `k = 7` or `v > 100` has a [`Guard`] on it. An epoch's
//! values in that slot are looked up among the guards, so a thousand such streams cost a commit about what one does.
//! Passing over an epoch is only a saving: a stream that is given one needlessly computes the same.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};

use arrow::array::Array;
use freshet_storage::{Derivation, Guard, Part, Version};
use freshet_types::{Offset, Oid, Result, key};
use imbl::{OrdMap, OrdSet};

/// With more changes than this, an epoch is given to every stream. Looking at them would hold up the next commit.
const MOST_ROUTED_CHANGES: u64 = 2048;

#[derive(Clone, Default)]
pub(crate) struct Graph {
    readers: OrdMap<Oid, Readers>,
    /// The streams that use the clock.
    pub clocked: OrdSet<Oid>,
    pub paused: OrdSet<Oid>,
}

/// The streams that read one relation.
#[derive(Clone, Default)]
struct Readers {
    unguarded: OrdSet<Oid>,
    /// By slot.
    guarded: OrdMap<usize, Guarded>,
}

#[derive(Clone, Default)]
struct Guarded {
    all: OrdSet<Oid>,
    by_key: OrdSet<(Vec<u8>, Oid)>,
    by_ranges: OrdMap<Oid, Vec<RangeInclusive<Vec<u8>>>>,
}

fn set<T: Ord + Clone>(members: &mut OrdSet<T>, member: T, is_in: bool) {
    if is_in {
        members.insert(member);
    } else {
        members.remove(&member);
    }
}

impl Guarded {
    fn set(&mut self, stream: Oid, guard: &Guard, is_in: bool) {
        set(&mut self.all, stream, is_in);
        if guard.ranges.iter().all(|range| range.start() == range.end()) {
            guard.ranges.iter().for_each(|range| set(&mut self.by_key, (range.start().clone(), stream), is_in));
        } else if is_in {
            self.by_ranges.insert(stream, guard.ranges.clone());
        } else {
            self.by_ranges.remove(&stream);
        }
    }

    fn add_matching(
        &self,
        slot: usize,
        version: &Version,
        mut offsets: Range<Offset>,
        due: &mut Vec<Oid>,
    ) -> Result<()> {
        let mut keys = BTreeSet::new();
        while let Some(changes) = version.changes(offsets.clone(), &[Part::Slot(slot)])? {
            let batch = &changes.delta.batch;
            if batch.column(0).null_count() > 0 {
                due.extend(&self.all);
                return Ok(());
            }
            let encoded = key::encode(&[version.layout.slots[slot].ty], batch.columns(), None, batch.num_rows())?;
            keys.extend(encoded.iter().map(<[u8]>::to_vec));
            offsets.start = changes.offsets.end;
        }
        for (stream, ranges) in &self.by_ranges {
            let is_hit = |range: &RangeInclusive<Vec<u8>>| {
                keys.range::<Vec<u8>, _>(range.start()..).next().is_some_and(|key| key <= range.end())
            };
            due.extend(ranges.iter().any(is_hit).then_some(stream));
        }
        for key in keys {
            due.extend(self.by_key.range((key.clone(), Oid(0))..=(key, Oid(u32::MAX))).map(|(_, stream)| stream));
        }
        Ok(())
    }
}

impl Graph {
    /// Adds a stream, or takes it out.
    pub fn set(&mut self, stream: Oid, derivation: &Derivation, is_in: bool) {
        set(&mut self.paused, stream, is_in && derivation.pause.is_some_and(|pause| !pause.is_abandoned));
        set(&mut self.clocked, stream, is_in && derivation.uses_clock);
        for &input in &derivation.inputs {
            let readers = self.readers.entry(input).or_default();
            match derivation.guards.iter().find(|guard| guard.input == input) {
                Some(guard) => {
                    let guarded = readers.guarded.entry(guard.slot).or_default();
                    guarded.set(stream, guard, is_in);
                    if guarded.all.is_empty() {
                        readers.guarded.remove(&guard.slot);
                    }
                }
                None => set(&mut readers.unguarded, stream, is_in),
            }
            if readers.unguarded.is_empty() && readers.guarded.is_empty() {
                self.readers.remove(&input);
            }
        }
    }

    pub fn readers(&self, relation: Oid) -> impl Iterator<Item = Oid> {
        let readers = self.readers.get(&relation).into_iter();
        let sets = readers
            .flat_map(|readers| readers.guarded.values().map(|guarded| &guarded.all).chain([&readers.unguarded]));
        sets.flatten().copied()
    }

    /// Appends the streams that the changes at `offsets` of a table or base stream may concern.
    pub fn add_concerned(&self, version: &Version, offsets: Range<Offset>, due: &mut Vec<Oid>) {
        let Some(readers) = self.readers.get(&version.layout.relation) else { return };
        due.extend(&readers.unguarded);
        for (&slot, guarded) in &readers.guarded {
            // A change that cannot be read is left for the streams to report.
            if offsets.end - offsets.start > MOST_ROUTED_CHANGES
                || guarded.add_matching(slot, version, offsets.clone(), due).is_err()
            {
                due.extend(&guarded.all);
            }
        }
    }
}
