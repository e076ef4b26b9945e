//! What a table has cached of one partition. There may be millions, so what few of them need is kept apart.

use std::hint::black_box;
use std::ops::Deref;

use crate::entries::Entries;
use crate::entry::Entry;
use crate::gap::Gap;

/// Enough for two integers, or for one and a date as text.
const INLINE_BYTES: usize = 22;

/// What a removed key costs besides its bytes.
const REMOVED_BYTES: usize = size_of::<Entry>() * 3 / 2;

pub(super) enum Name {
    Inline { len: u8, all: [u8; INLINE_BYTES] },
    Spilled(Box<[u8]>),
}

impl Name {
    #[inline]
    pub fn new(name: &[u8]) -> Self {
        let mut all = [0; INLINE_BYTES];
        let Some(own) = all.get_mut(..name.len()) else { return Self::Spilled(name.into()) };
        own.copy_from_slice(name);
        Self::Inline { len: name.len() as u8, all }
    }
}

impl Default for Name {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline { len, all } => &all[..usize::from(*len)],
            Self::Spilled(all) => all,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Coverage {
    /// The store has no entry that the cache does not know of.
    #[default]
    Complete,
    /// The store has not been asked.
    Unknown,
    /// The store has too many to load.
    Partial,
}

/// What is known to be absent.
#[derive(Default)]
pub(super) struct Absences {
    /// Keys that the store may still hold, with no values. None of them is among the partition's entries.
    pub removed: Entries,
    /// One for each direction, once it has been scanned in the store.
    pub gaps: Option<Box<[Gap; 2]>>,
}

#[derive(Default)]
pub(super) struct Partition {
    pub name: Name,
    pub entries: Entries,
    pub absences: Option<Box<Absences>>,
    pub coverage: Coverage,
    /// Whether its table lists it as having changes.
    pub is_dirty: bool,
}

const _: () = assert!(size_of::<Partition>() <= 88);

impl Absences {
    /// Gives the memory that this takes.
    pub fn note_removed(&mut self, key: &[u8]) -> usize {
        let Err(position) = self.removed.find(key) else { return 0 };
        self.removed.insert(position, Entry::clean(key, &[]));
        REMOVED_BYTES + key.len()
    }
}

impl Partition {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.absences.as_ref().is_none_or(|own| own.removed.is_empty())
    }

    pub fn is_removed(&self, key: &[u8]) -> bool {
        self.absences.as_ref().is_some_and(|own| own.removed.has(key))
    }

    /// Gives the memory that this frees, if the key had been removed.
    #[inline]
    pub fn restore(&mut self, key: &[u8]) -> Option<usize> {
        let removed = &mut self.absences.as_mut()?.removed;
        removed.remove(removed.find(key).ok()?, drop);
        Some(REMOVED_BYTES + key.len())
    }

    /// How many changes the store lacks.
    pub fn count_changes(&self) -> usize {
        let removed = self.absences.as_ref().map_or(0, |own| own.removed.iter().count());
        removed + self.entries.iter().filter(|entry| entry.is_dirty).count()
    }

    /// Brings them into the processor's cache, and gives about how many they are. These reads do not wait for one another.
    pub fn look_at_changes(&self) -> usize {
        let dirty = self.entries.iter().filter(|entry| entry.is_dirty);
        let (count, read) = dirty.fold((1, 0), |(count, read), entry| (count + 1, read ^ entry.touch()));
        black_box(read);
        count
    }

    /// Gives `write` those changes, in the order of their keys.
    pub fn write_changes<E>(
        &mut self,
        mut write: impl FnMut([&[u8]; 2], Option<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut removed = self.absences.iter().flat_map(|own| own.removed.iter()).map(Entry::key).peekable();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_dirty) {
            entry.is_stored = true;
            while let Some(key) = removed.next_if(|key| *key < entry.key()) {
                write([&self.name, key], None)?;
            }
            write([&self.name, entry.key()], Some(entry.value()))?;
        }
        removed.try_for_each(|key| write([&self.name, key], None))
    }

    /// Once the store has them. Gives the memory that this frees.
    pub fn mark_clean(&mut self) -> usize {
        self.is_dirty = false;
        self.entries.iter_mut().for_each(|entry| entry.is_dirty = false);
        let Some(own) = &mut self.absences else { return 0 };
        let freed = std::mem::take(&mut own.removed).iter().map(|entry| REMOVED_BYTES + entry.key().len()).sum();
        self.absences.take_if(|own| own.gaps.is_none());
        freed
    }
}
