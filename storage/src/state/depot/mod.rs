//! A [stash](super::stash) that is read by key, and so need never be sorted.
//!
//! Groups that have left their cache are asked for one by one and at random. RocksDB would sort each when it is written, again at
//! each compaction, and search several files for it. A depot only appends, and a [`Locator`] says where each key's last change is.
//!
//! ```text
//!            oldest                                   newest
//! pieces     [ a=1  b=1  c=1 ] [ b=2  d=1 ] [ a=2 ...        ◄─ changes are appended
//! locator                c ┘     b ┘  d ┘     a ┘
//! ```
//!
//! 1. **The locator has one entry for each key** of the pieces that have been read: the position of its last change.
//! 2. **It is newer than the rest of the store**, which lies *below* it.
//! 3. **Pieces leave oldest first.** When much is dead, the live changes of the oldest are appended again. When there is no
//!    more room they are sent below. But if state is hardly read back, new keys go there instead, and are written only once.
//!
//! A save keeps only the pieces, as it does a stash's. The locator is filled again when it is first needed: from their notes, or
//! by reading those that come from a stash.

mod change;
mod find;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use foldhash::HashMap;
use freshet_state::memory::{Account, Budget, Meter};
use freshet_state::{Evicted, Fill, Gathered, LEAST_SET_ASIDE_BYTES, Locator};
use freshet_types::Result;
use freshet_types::key::Packed;

use self::change::{Change, Note, Position, Size};
use super::stash::{LEAST_PIECE_BYTES, PIECE_BYTES, Pieces, write_in_order};
use crate::block::cache::Blocks;
use crate::block::parcel::Parcel;
use crate::block::probed::Probed;

/// Positions have 32 bits.
const MOST_BYTES: usize = 3 << 30;

/// Nor is it more than this many times the memory for caches, of which its checksums then take a twentieth.
const BYTES_PER_CACHED_BYTE: usize = 12;

/// For each byte that is appended, at most this many are looked through for the dead, so that no write takes long.
const SWEPT_PER_BYTE: usize = 4;

/// A full depot takes in this many new keys for each that has been read back.
const ADMITTED_PER_READ: usize = 8;

/// On a full disk, as much waits in memory as the caches hold, and this many pieces more.
const UNWRITTEN_PIECES: usize = 32;

/// No piece has more changes.
const PIECE_CHANGES: usize = PIECE_BYTES / Gathered::LENGTHS_BYTES;

/// Writes to the rest of the store.
pub(super) type Below<'a> = &'a dyn Fn(&mut Fill<'_>) -> Result<()>;

/// A value for each key, and the places of the keys that must still be looked for below.
type Found = (Vec<Option<Vec<u8>>>, Vec<usize>);

pub(super) struct Depot {
    prefix: Vec<u8>,
    blocks: Arc<Blocks>,
    account: Arc<Account>,
    /// For `open` and `fetched`.
    meter: Meter,
    most_bytes: usize,
    /// Its pieces are these three, in this order. `open` is empty while any is `unread`.
    sealed: VecDeque<Probed>,
    unread: VecDeque<Parcel>,
    open: Gathered,
    open_notes: Vec<Note>,
    /// Where the sealed pieces start and end.
    start: Position,
    end: Position,
    locator: Locator,
    /// Of the keys' hashes. It is secret, so that nobody can choose keys that collide.
    seed: u64,
    /// The rest of the hash, and the size, of changes that have been fetched. Most are replaced soon, and need not be read again for that.
    fetched: HashMap<Position, (u64, Size)>,
    live_bytes: usize,
    /// How many bytes may be looked through for the dead.
    credit: usize,
    /// How many new keys it takes in while it is full.
    admissible: usize,
    /// The keys that may be below.
    evicted: Evicted,
}

impl Depot {
    /// With `is_alone`, nothing of its space is below.
    pub fn new(
        prefix: &[u8],
        unread: VecDeque<Parcel>,
        is_alone: bool,
        blocks: &Arc<Blocks>,
        budget: &Arc<Budget>,
    ) -> Result<Self> {
        let noted = unread.iter().find_map(|parcel| Probed::reopen(parcel).transpose()).transpose()?;
        let seed = noted
            .map_or(Ok(RandomState::new().hash_one(prefix)), |(_, notes)| Note::decode(&notes).map(|own| own.0))?;
        let account = budget.account();
        Ok(Self {
            prefix: prefix.to_vec(),
            blocks: blocks.clone(),
            meter: account.meter(),
            account,
            most_bytes: budget.limit().saturating_mul(BYTES_PER_CACHED_BYTE).min(MOST_BYTES),
            sealed: VecDeque::new(),
            unread,
            open: Gathered::default(),
            open_notes: Vec::new(),
            start: 0,
            end: 0,
            locator: Locator::default(),
            seed,
            fetched: HashMap::default(),
            live_bytes: 0,
            credit: 0,
            admissible: 0,
            evicted: Evicted::new(is_alone),
        })
    }

    fn located_bytes(&self) -> usize {
        self.end.wrapping_sub(self.start) as usize + self.open.bytes.len()
    }

    pub fn bytes(&self) -> u64 {
        self.located_bytes() as u64 + self.unread.iter().map(Parcel::bytes).sum::<u64>()
    }

    /// To be called after each use. It gives memory back as a cache does.
    pub fn relieve(&mut self) {
        if self.fetched.len() < self.fetched.capacity() / 4 {
            self.fetched.shrink_to_fit();
        }
        self.report_size();
        if self.account.must_evict() {
            self.fetched = HashMap::default();
            if self.open.bytes.len() >= LEAST_SET_ASIDE_BYTES {
                self.seal();
            }
            self.report_size();
        }
    }

    fn report_size(&mut self) {
        let fetched = self.fetched.capacity() * size_of::<(Position, (u64, Size))>();
        self.meter.set(fetched + self.open.bytes.len() + self.open_notes.capacity() * size_of::<Note>());
    }

    /// All that it has, as a stash would give it.
    pub fn pieces(&mut self) -> Pieces {
        if self.open.bytes.len() >= LEAST_PIECE_BYTES {
            self.seal();
            self.report_size();
        }
        let open = (self.open.count > 0).then(|| {
            Probed::new(&self.blocks, self.open.bytes.clone(), Note::encode(self.seed, &self.open_notes)).parcel
        });
        let parcels = self.sealed.iter().map(|piece| &piece.parcel).chain(&self.unread).cloned().chain(open);
        parcels.map(|parcel| (self.prefix.clone(), parcel)).collect()
    }

    /// The keys start with its prefix.
    pub fn get_many(&mut self, keys: &[Vec<u8>], below: Below<'_>) -> Result<Found> {
        self.catch_up(below)?;
        let keys = Vec::from_iter(keys.iter().map(|key| &key[self.prefix.len()..]));
        let (mut values, mut is_known) = (vec![None; keys.len()], vec![false; keys.len()]);
        let hashed = self.hash(keys.iter().copied());
        self.fetch(&hashed, |at, value| (values[at], is_known[at]) = (value.map(<[u8]>::to_vec), true))?;
        Ok((values, (0..keys.len()).filter(|&at| !is_known[at] && self.evicted.may_have(keys[at])).collect()))
    }

    /// Says that `count` keys have been found, in it or below.
    pub fn note_read(&mut self, count: usize) {
        self.admissible = (self.admissible + ADMITTED_PER_READ * count).min(self.locator.count());
    }

    /// Whether `count` changes should be [appended](Self::append), and not [written past it](Self::write_past).
    pub fn admits(&mut self, count: usize) -> bool {
        let has_slots = self.locator.room() >= count || self.locator.can_grow(&self.account);
        let has_room = !self.unread.is_empty() || (has_slots && self.has_room(0, 2 * PIECE_BYTES));
        has_room || self.admissible.checked_sub(count).map(|left| self.admissible = left).is_some()
    }

    /// The keys are without its prefix.
    pub fn append(&mut self, changes: Gathered, below: Below<'_>) -> Result<()> {
        self.catch_up(below)?;
        while self.locator.room() < changes.count && self.locator.can_grow(&self.account) {
            self.start_over(changes.count);
            self.catch_up(below)?;
        }
        if !self.make_room(changes.count, changes.bytes.len(), below)? {
            return self.send_below(&changes.bytes, below);
        }
        self.credit += SWEPT_PER_BYTE * changes.bytes.len();
        let start = self.next_position(changes.bytes.len());
        let notes = self.locate(&Change::all(start, &changes.bytes)?, &changes.bytes)?;
        self.push(changes, notes);
        self.sweep(below)?;
        let unwritten = UNWRITTEN_PIECES + self.most_bytes / BYTES_PER_CACHED_BYTE / PIECE_BYTES;
        self.sealed.iter().nth_back(unwritten).map_or(Ok(()), |overdue| overdue.parcel.0.write())
    }

    /// Sends below, in the order given, the changes to keys that it surely lacks. It takes the others. The keys start with its prefix.
    pub fn write_past(&mut self, fill: &mut Fill<'_>, below: Below<'_>) -> Result<()> {
        self.catch_up(below)?;
        let (mut full, mut known) = (Vec::new(), Gathered::default());
        below(&mut |write| {
            (full, known) = Default::default();
            let mut new = Packed::default();
            fill(&mut |whole, value| {
                let key = &whole[self.prefix.len()..];
                if self.may_have(key) {
                    full.extend(known.push_within(PIECE_BYTES, key, value));
                    return Ok(());
                }
                if new.bytes() >= PIECE_BYTES {
                    self.evicted.add(std::mem::take(&mut new).iter(), &self.account);
                }
                value.into_iter().for_each(|_| new.push(key));
                write(whole, value)
            })?;
            self.evicted.add(new.iter(), &self.account);
            Ok(())
        })?;
        full.into_iter().chain([known]).try_for_each(|changes| self.append(changes, below))
    }

    /// Where `len` bytes will start if they are [pushed](Self::push) next.
    fn next_position(&mut self, len: usize) -> Position {
        if self.open.bytes.len() + len > PIECE_BYTES {
            self.seal();
        }
        self.end.wrapping_add(self.open.bytes.len() as u32)
    }

    fn push(&mut self, changes: Gathered, notes: Vec<Note>) {
        self.open.append(changes);
        self.open_notes.extend(notes);
        if self.open.bytes.len() >= PIECE_BYTES / 2 {
            self.seal();
        }
    }

    fn seal(&mut self) {
        let open = std::mem::take(&mut self.open);
        if open.count > 0 {
            let notes = Note::encode(self.seed, &std::mem::take(&mut self.open_notes));
            let piece = Probed::new(&self.blocks, open.bytes, notes);
            // A block that could not be written stays in memory, and the checkpoint that needs it reports why.
            let block = &piece.parcel.0;
            if self.blocks.is_crowded() { block.write() } else { self.blocks.persist(block) }.ok();
            self.add_piece(piece);
        }
    }

    fn add_piece(&mut self, piece: Probed) {
        self.end = self.end.wrapping_add(piece.len as u32);
        self.sealed.push_back(piece);
    }

    /// Makes all pieces unread, and a locator for its keys and `more`.
    fn start_over(&mut self, more: usize) {
        self.seal();
        self.sealed.drain(..).rev().for_each(|piece| self.unread.push_front(piece.parcel));
        (self.start, self.live_bytes, self.fetched) = (self.end, 0, HashMap::default());
        let count = std::mem::take(&mut self.locator).count();
        self.locator = Locator::for_keys(count + more, &self.account);
    }

    /// Has the locator know the pieces that are unread.
    fn catch_up(&mut self, below: Below<'_>) -> Result<()> {
        while let Some(parcel) = self.unread.front().cloned() {
            match Probed::reopen(&parcel)? {
                Some((piece, notes)) => {
                    let (_, notes) = Note::decode(&notes)?;
                    self.take_unread(&parcel, notes.len(), below, |this| this.follow_all(&notes).map(|()| piece))
                }
                None => parcel.read(|bytes| {
                    let changes = Change::all(self.end, bytes)?;
                    let locate =
                        |this: &mut Self| this.locate(&changes, bytes).map(|_| Probed::of(parcel.clone(), bytes));
                    self.take_unread(&parcel, changes.len(), below, locate)
                }),
            }?;
            parcel.0.evict();
        }
        Ok(())
    }

    /// Seals the first unread piece, which has `count` changes, if there is room for it. It may start over instead.
    fn take_unread(
        &mut self,
        parcel: &Parcel,
        count: usize,
        below: Below<'_>,
        locate: impl FnOnce(&mut Self) -> Result<Probed>,
    ) -> Result<()> {
        if self.locator.room() < count && self.locator.can_grow(&self.account) {
            let unread = self.bytes() - self.located_bytes() as u64;
            self.start_over(count * unread.div_ceil(parcel.bytes().max(1)) as usize);
            return Ok(());
        }
        if self.make_room(count, parcel.bytes() as usize, below)? {
            locate(self).map(|piece| self.add_piece(piece))?;
        } else {
            parcel.read(|bytes| self.send_below(bytes, below))?;
        }
        self.unread.pop_front();
        Ok(())
    }

    fn has_room(&self, count: usize, len: usize) -> bool {
        self.locator.room() >= count && self.located_bytes() + len <= self.most_bytes
    }

    /// Sends pieces below until it can take `count` changes of `len` bytes. Gives false if it is empty and still cannot.
    fn make_room(&mut self, count: usize, len: usize, below: Below<'_>) -> Result<bool> {
        while !self.has_room(count, len) {
            if self.located_bytes() == 0 {
                return Ok(false);
            }
            if self.sealed.is_empty() {
                self.seal();
            }
            self.drop_oldest(false, below)?;
        }
        Ok(true)
    }

    /// Goes towards having no more dead bytes than half of the live, and no more of a locator than it needs.
    fn sweep(&mut self, below: Below<'_>) -> Result<()> {
        while self.located_bytes() > self.live_bytes + self.live_bytes / 2 + 2 * PIECE_BYTES {
            let Some(left) = self.sealed.front().and_then(|oldest| self.credit.checked_sub(oldest.len)) else {
                return Ok(());
            };
            self.credit = left;
            self.drop_oldest(true, below)?;
        }
        self.credit = 0;
        if self.locator.room() > 8 * (self.locator.count() + PIECE_CHANGES) {
            self.start_over(PIECE_CHANGES);
        }
        Ok(())
    }

    /// Sends its live changes below, or with `keeps_values` only those that delete something there.
    fn drop_oldest(&mut self, keeps_values: bool, below: Below<'_>) -> Result<()> {
        let Some(oldest) = self.sealed.front().map(|oldest| oldest.parcel.clone()) else { return Ok(()) };
        oldest.read(|bytes| {
            let changes = Change::all(self.start, bytes)?;
            let keys = self.hash(changes.iter().map(|change| change.key));
            let (mut kept, mut sent, mut live) = (Gathered::default(), Gathered::default(), Vec::new());
            for (at, (change, key)) in changes.iter().zip(&keys).enumerate() {
                self.look_ahead(&keys, at, |key| key.spot);
                if self.locator.has(key.spot, change.position) {
                    let is_kept = keeps_values && change.value.is_some();
                    live.push((change, key.spot, is_kept.then_some(kept.bytes.len() as u32)));
                    if is_kept {
                        kept.push(change.key, change.value);
                    } else if change.value.is_some() || self.evicted.may_have(change.key) {
                        sent.push(change.key, change.value);
                    }
                }
            }
            self.send_below(&sent.bytes, below)?;
            let (start, mut notes) = (self.next_position(kept.bytes.len()), Vec::with_capacity(kept.count));
            for (change, spot, offset) in live {
                if let Some(offset) = offset {
                    self.locator.replace(spot, change.position, start.wrapping_add(offset));
                    notes.push(Note { spot, size: change.size(), distance: 0, older: Size::default() });
                } else {
                    self.locator.remove(spot, change.position);
                    self.live_bytes -= change.size().live_bytes();
                }
            }
            self.push(kept, notes);
            self.sealed.pop_front();
            self.start = self.start.wrapping_add(bytes.len() as u32);
            Ok(())
        })?;
        oldest.0.evict();
        Ok(())
    }

    fn send_below(&mut self, bytes: &[u8], below: Below<'_>) -> Result<()> {
        let changes = Change::all(0, bytes)?;
        self.evicted.add(changes.iter().filter_map(|change| change.value.and(Some(change.key))), &self.account);
        if changes.is_empty() { Ok(()) } else { write_in_order(&self.prefix, bytes, below) }
    }
}
