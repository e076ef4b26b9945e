//! The rows of some keys of an ASOF join, and how a change to them changes the result.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table, prefix_end};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, Delta, Result};

use crate::exchange::{Emitted, Queue};
use crate::join::pairs::{LEFT, RIGHT};
use crate::state::{Cursor, Fields, Then, add_held, caches, damaged, join, sortable};

/// How many left rows of one key are read at a time to be shown.
const SHOWN_ROWS: usize = if cfg!(test) { 2 } else { 64 };

#[derive(Clone)]
pub struct Rules {
    pub allows_equal_times: bool,
    pub looks_back: bool,
    /// Whether a left row is shown only when it is freed.
    pub is_final: bool,
    /// A right row of NULLs, if left rows that have no partner are shown.
    pub padding: Option<Vec<u8>>,
}

/// A chunk of one side, encoded.
pub struct Chunk {
    pub delta: Delta,
    pub keys: Packed,
    pub times: Packed,
    pub rows: Packed,
    pub can_match: Vec<bool>,
}

/// The parts of a stored entry.
struct Entry<'a> {
    time: &'a [u8],
    row: &'a [u8],
    count: i64,
}

impl<'a> Entry<'a> {
    fn read(key: &'a [u8], value: &[u8]) -> Result<Self> {
        let (count, payload) = Table::counted(value)?;
        let mut payload = Fields(payload);
        let (time, row) = (key.get(..payload.number()? as usize), key.get(payload.number()? as usize..));
        time.zip(row).map(|(time, row)| Self { time, row, count }).ok_or_else(damaged)
    }

    fn payload(time: usize, row_start: usize) -> [[u8; 8]; 2] {
        [time, row_start].map(|place| sortable(place as i64))
    }
}

/// The time and the row of a right entry.
struct Neighbour {
    time: Vec<u8>,
    row: Vec<u8>,
}

/// Left rows that are being moved from one partner to another.
pub struct Moving {
    cursor: Cursor,
    until: Option<Vec<u8>>,
    /// The old and the new.
    partners: [Option<Vec<u8>>; 2],
}

/// The net change to one right row of a chunk.
pub struct RightChange<'a> {
    pub row: usize,
    pub entry: &'a [u8],
    pub weight: i64,
    pub moving: Option<Moving>,
}

pub struct Lane {
    rules: Rules,
    pub rows: [Table; 2],
    buffer: Vec<u8>,
}

caches!(Lane: rows);

fn emit(emitted: &mut Emitted, left: &[u8], right: Option<&Vec<u8>>, weight: i64) {
    if let Some(right) = right {
        emitted.push(weight, |out| [left, right].into_iter().for_each(|part| out.extend_from_slice(part)));
    }
}

impl Lane {
    pub fn new(rules: Rules, space: &Space) -> Self {
        Self { rules, rows: [0, 1].map(|side| Table::new(space.child(side))), buffer: Vec::new() }
    }

    /// The left entries that a right row of this time can serve have keys that are at least this.
    fn first_served(&self, time: &[u8]) -> Vec<u8> {
        if self.rules.allows_equal_times { time.to_vec() } else { prefix_end(time) }
    }

    /// The first right row from `from` on.
    fn neighbour(&mut self, key: &[u8], from: Bound<&[u8]>, direction: Direction) -> Result<Option<Neighbour>> {
        let mut found = None;
        self.rows[RIGHT].scan(key, from, direction, |entry, value| {
            let Entry { time, row, .. } = Entry::read(entry, value)?;
            found = Some(Neighbour { time: time.to_vec(), row: row.to_vec() });
            Ok(false)
        })?;
        Ok(found)
    }

    /// Emits a left row beside the partner that it has now.
    fn show(&mut self, key: &[u8], Entry { time, row, count }: Entry<'_>, emitted: &mut Emitted) -> Result<()> {
        let before = if self.rules.allows_equal_times { prefix_end(time) } else { time.to_vec() };
        let partner = self.neighbour(key, Bound::Excluded(&before), Direction::Backward)?.map(|found| found.row);
        emit(emitted, row, partner.as_ref().or(self.rules.padding.as_ref()), count);
        Ok(())
    }

    /// Takes the first of `rows`, whose ordinals are their places in the chunk.
    pub fn take_left(&mut self, chunk: &Chunk, rows: &mut Queue<()>, emitted: &mut Emitted) -> Result<()> {
        let Some((ordinal, ())) = rows.pop_front() else { return Ok(()) };
        emitted.ordinal = ordinal;
        let at = ordinal as usize;
        let (key, time, row, weight) =
            (chunk.keys.get(at), chunk.times.get(at), chunk.rows.get(at), chunk.delta.weight(at));
        if !chunk.can_match[at] {
            emit(emitted, row, self.rules.padding.as_ref(), weight);
            return Ok(());
        }
        let (entry, payload) = (join(&mut self.buffer, &[time, row]), Entry::payload(time.len(), time.len()));
        let (count, _) = add_held(&mut self.rows[LEFT], key, entry, weight, payload.as_flattened())?;
        if count == 0 || self.rules.is_final { Ok(()) } else { self.show(key, Entry { time, row, count }, emitted) }
    }

    /// Works on the first of `changes`.
    pub fn take_right(
        &mut self,
        chunk: &Chunk,
        changes: &mut Queue<RightChange<'_>>,
        emitted: &mut Emitted,
    ) -> Result<()> {
        let Some((ordinal, change)) = changes.front_mut() else { return Ok(()) };
        emitted.ordinal = *ordinal;
        let key = chunk.keys.get(change.row);
        if change.moving.is_none() {
            change.moving = self.store_right(chunk, change)?;
        }
        let has_more = change.moving.as_mut().map_or(Ok(false), |moving| self.move_left(key, moving, emitted))?;
        if !has_more {
            changes.pop_front();
        }
        Ok(())
    }

    /// Gives the left rows that it serves, if it has come or gone.
    fn store_right(&mut self, chunk: &Chunk, change: &RightChange<'_>) -> Result<Option<Moving>> {
        let RightChange { row: at, entry, weight, .. } = *change;
        let (key, time, row) = (chunk.keys.get(at), chunk.times.get(at), chunk.rows.get(at));
        let payload = Entry::payload(time.len(), entry.len() - row.len());
        let (applied, count) = add_held(&mut self.rows[RIGHT], key, entry, weight, payload.as_flattened())?;
        let before = count - applied;
        if (before == 0) == (count == 0) || self.rules.is_final {
            return Ok(None);
        }
        let next = self.neighbour(key, Bound::Excluded(entry), Direction::Forward)?;
        let previous = self.neighbour(key, Bound::Excluded(entry), Direction::Backward)?;
        let (own, other) = (Some(row.to_vec()), previous.map(|found| found.row).or_else(|| self.rules.padding.clone()));
        Ok(Some(Moving {
            cursor: Cursor::at(&self.first_served(time)),
            until: next.map(|next| self.first_served(&next.time)),
            partners: if count > 0 { [other, own] } else { [own, other] },
        }))
    }

    /// Gives whether any rows may be left.
    fn move_left(&mut self, key: &[u8], moving: &mut Moving, emitted: &mut Emitted) -> Result<bool> {
        let Moving { cursor, until, partners: [old, new] } = moving;
        cursor.scan(&mut self.rows[LEFT], key, |entry, value| {
            if until.as_deref().is_some_and(|until| entry >= until) {
                return Ok(Then::Stop);
            }
            let left = Entry::read(entry, value)?;
            emit(emitted, left.row, old.as_ref(), -left.count);
            emit(emitted, left.row, new.as_ref(), left.count);
            Ok(Then::pause_if(emitted.is_full()))
        })
    }

    /// Works on the first of `keys`: frees its left rows whose partners are certain, and the right rows that can serve no others.
    /// `watermark` is encoded as a time. Each key comes with how far its left rows have been shown.
    pub fn settle(
        &mut self,
        watermark: &[u8],
        keys: &mut Queue<(&[u8], Option<Cursor>)>,
        emitted: &mut Emitted,
    ) -> Result<()> {
        let Some((ordinal, (key, cursor))) = keys.front_mut() else { return Ok(()) };
        emitted.ordinal = *ordinal;
        let (passed, looks_back) = (prefix_end(watermark), self.rules.looks_back);
        let from = if looks_back {
            Some(Vec::new())
        } else {
            self.neighbour(key, Bound::Included(&passed), Direction::Forward)?
                .map(|newest| self.first_served(&newest.time))
        };
        if let Some(from) = from {
            let is_certain = |entry: &[u8]| !looks_back || entry < watermark;
            if self.rules.is_final
                && self.show_some(key, cursor.get_or_insert_with(|| Cursor::at(&from)), is_certain, emitted)?
            {
                return Ok(());
            }
            self.rows[LEFT].remove_while(key, &from, is_certain)?;
        }
        if looks_back {
            let mut last = Vec::new();
            self.rows[RIGHT].scan(key, Bound::Excluded(watermark), Direction::Backward, |entry, _| {
                last = entry.to_vec();
                Ok(false)
            })?;
            self.rows[RIGHT].remove_while(key, &[], |entry| *entry < last[..])?;
        } else {
            self.rows[RIGHT].remove_while(key, &passed, |_| true)?;
        }
        keys.pop_front();
        Ok(())
    }

    /// Shows the next few left rows that are certain, and gives whether any may be left.
    fn show_some(
        &mut self,
        key: &[u8],
        cursor: &mut Cursor,
        is_certain: impl Fn(&[u8]) -> bool,
        emitted: &mut Emitted,
    ) -> Result<bool> {
        let (mut entries, mut values) = (Packed::default(), Packed::default());
        let has_more = cursor.scan(&mut self.rows[LEFT], key, |entry, value| {
            if !is_certain(entry) {
                return Ok(Then::Stop);
            }
            entries.push(entry);
            values.push(value);
            Ok(Then::pause_if(entries.len() >= SHOWN_ROWS || entries.bytes() >= BATCH_BYTES))
        })?;
        emitted.spend(entries.len());
        for (entry, value) in entries.iter().zip(values.iter()) {
            self.show(key, Entry::read(entry, value)?, emitted)?;
        }
        Ok(has_more)
    }
}
