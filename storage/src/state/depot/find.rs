//! Finds the last changes of some keys, and has the locator point at new ones.

use freshet_state::{AHEAD, Gathered, Spot, same};
use freshet_types::{Error, Result};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::Depot;
use super::change::{Change, Note, Position, Size};
use crate::block::probed::Probe;
use crate::column::damaged;

/// A value of up to this size is read along with its key.
const LIKELY_VALUE_BYTES: usize = 64;

/// At most this many of the changes that have been fetched are remembered.
const MOST_FETCHED: usize = if cfg!(test) { 100 } else { 200_000 };

/// A key and its hash, of which the locator knows one half.
#[derive(Clone, Copy)]
pub(super) struct Hashed<'a> {
    key: &'a [u8],
    pub spot: Spot,
    other_half: u64,
}

/// A change that may be that of the key at this place, by its offset from the depot's start.
type Candidate = (u32, u32);

impl Depot {
    pub(super) fn hash<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Vec<Hashed<'a>> {
        let hashes = keys.map(|key| (key, xxh3_128_with_seed(key, self.seed)));
        hashes.map(|(key, hash)| Hashed { key, spot: Spot(hash as u64), other_half: (hash >> 64) as u64 }).collect()
    }

    pub(super) fn may_have(&self, key: &[u8]) -> bool {
        self.locator.candidates(Spot(xxh3_128_with_seed(key, self.seed) as u64)).next().is_some()
    }

    /// To be called for each place in turn.
    #[inline]
    pub(super) fn look_ahead<T>(&self, all: &[T], at: usize, spot: impl Fn(&T) -> Spot) {
        if at.is_multiple_of(AHEAD) {
            self.locator.look_ahead(all[at..].iter().map(spot));
        }
    }

    /// Leaves out those that `is_unknown` denies, given the key's place.
    fn candidates(&self, keys: &[Hashed<'_>], mut is_unknown: impl FnMut(usize, Position) -> bool) -> Vec<Candidate> {
        let mut all = Vec::new();
        for (at, key) in keys.iter().enumerate() {
            self.look_ahead(keys, at, |key| key.spot);
            let positions = self.locator.candidates(key.spot).filter(|&position| is_unknown(at, position));
            positions.for_each(|position| all.push((position.wrapping_sub(self.start), at as u32)));
        }
        all.sort_unstable_by_key(|&(offset, _)| offset);
        all
    }

    /// Shows `visit` those of the `candidates` that are their keys' changes, each with its key's place.
    fn read(
        &mut self,
        keys: &[Hashed<'_>],
        candidates: &[Candidate],
        mut visit: impl FnMut(usize, Change<'_>),
    ) -> Result<()> {
        let mut read = |probe: &mut Probe<'_>, first: usize, len: usize, candidates: &[Candidate]| {
            candidates.iter().try_for_each(|&(offset, place)| {
                let (at, key) = (offset as usize - first, keys[place as usize].key);
                let head = probe.get(at..len.min(at + Gathered::size(key, None) + LIKELY_VALUE_BYTES))?;
                let size = Gathered::size_of_first(*head.first_chunk().ok_or_else(damaged)?);
                let change = Change::at(self.start.wrapping_add(offset), probe.get(at..at + size)?)?;
                if same(change.key, key) {
                    visit(place as usize, change);
                }
                Ok(())
            })
        };
        let (mut rest, mut first) = (candidates, 0);
        for piece in &mut self.sealed {
            let len = piece.len;
            let (own, later) = rest.split_at(rest.iter().take_while(|next| (next.0 as usize) < first + len).count());
            if !own.is_empty() {
                piece.probe(|probe| read(probe, first, len, own))?;
            }
            (rest, first) = (later, first + len);
        }
        read(&mut Probe::Memory(&self.open.bytes), first, self.open.bytes.len(), rest)
    }

    /// Shows `visit` the last change of each key that has one, with the key's place.
    pub(super) fn fetch(&mut self, keys: &[Hashed<'_>], mut visit: impl FnMut(usize, Option<&[u8]>)) -> Result<()> {
        let mut fetched = std::mem::take(&mut self.fetched);
        if fetched.len() + keys.len() > MOST_FETCHED {
            fetched.clear();
        }
        self.read(keys, &self.candidates(keys, |_, _| true), |at, change| {
            fetched.insert(change.position, (keys[at].other_half, change.size()));
            visit(at, change.value);
        })?;
        self.fetched = fetched;
        Ok(())
    }

    /// Has the locator, which has room, point at the `changes` of `bytes`. They must then be added to the pieces.
    pub(super) fn locate(&mut self, changes: &[Change<'_>], bytes: &[u8]) -> Result<Vec<Note>> {
        let keys = self.hash(changes.iter().map(|change| change.key));
        let (mut older, mut fetched) = (vec![None::<(Position, Size)>; keys.len()], std::mem::take(&mut self.fetched));
        let unknown = self.candidates(&keys, |at, position| {
            let known = fetched.remove(&position).filter(|(other_half, _)| *other_half == keys[at].other_half);
            known.map(|(_, size)| older[at] = Some((position, size))).is_none()
        });
        self.fetched = fetched;
        self.read(&keys, &unknown, |at, old| older[at] = Some((old.position, old.size())))?;
        let mut notes = Vec::with_capacity(keys.len());
        for (at, (change, &Hashed { spot, .. })) in changes.iter().zip(&keys).enumerate() {
            self.look_ahead(&keys, at, |key| key.spot);
            let beside = |position: Position| {
                let old =
                    Change::at(position, bytes.get(position.wrapping_sub(changes[0].position) as usize..)?).ok()?;
                same(old.key, change.key).then(|| (position, old.size()))
            };
            let last = self.locator.candidates(spot).find_map(beside).or(older[at]);
            let (distance, older) =
                last.map(|(old, size)| (change.position.wrapping_sub(old), size)).unwrap_or_default();
            notes.push(Note { spot, size: change.size(), distance, older });
            self.follow(change.position, &notes[at])?;
        }
        Ok(notes)
    }

    /// The same for a piece that has notes, and is to be the next that is sealed.
    pub(super) fn follow_all(&mut self, notes: &[Note]) -> Result<()> {
        let mut position = self.end;
        for (at, note) in notes.iter().enumerate() {
            self.look_ahead(notes, at, |note| note.spot);
            self.follow(position, note)?;
            position = position.wrapping_add(note.size.bytes());
        }
        Ok(())
    }

    #[inline]
    fn follow(&mut self, position: Position, note: &Note) -> Result<()> {
        // The piece of its older change may have left since the note was made.
        if note.distance > 0 && self.locator.replace(note.spot, position.wrapping_sub(note.distance), position) {
            self.live_bytes -= note.older.live_bytes();
        } else if !self.locator.insert(note.spot, position) {
            return Err(Error::internal("a depot has no room for a key"));
        }
        self.live_bytes += note.size.live_bytes();
        Ok(())
    }
}
