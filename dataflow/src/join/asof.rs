//! `ASOF JOIN`, with both sides live.
//!
//! Under each key, both sides' rows are in the order of their times, turned so that a left row's partner is the last
//! right row before it. A right row thus *serves* the left rows from its time up to the next right row's:
//!
//! ```text
//! right        a         b              c
//! left     1      2   3      4    5         6       1 has no partner; a serves 2 and 3; b serves 4 and 5
//! ```
//!
//! When `b` comes or goes, only 4 and 5 are read. A left entry's key is its time and its row. A right entry's has what
//! settles ties between the two. The payload of each says where its time ends and its row starts.

use std::ops::Bound;

use arrow::array::{Array, new_null_array};
use freshet_plan::{AsOf, SortKey};
use freshet_state::{Direction, Space, Table, prefix_end};
use freshet_types::key::{self, Packed};
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Delta, Micros, Result, Type, row};

use super::expiry::Expiry;
use super::pairs::{LEFT, RIGHT};
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, Selection, encode, integers, timestamps, types_of};
use crate::state::{Cursor, Fields, Then, add_held, caches, damaged, join, remove_partitions, sortable};

struct Side {
    types: Vec<Type>,
    keys: Selection,
    time: Selection,
    rows: Table,
}

caches!(Side: rows);

pub struct AsOfJoin {
    sides: [Side; 2],
    ties: Selection,
    allows_equal_times: bool,
    looks_back: bool,
    /// A right row of NULLs, if left rows that have no partner are shown.
    padding: Option<Vec<u8>>,
    expiry: Option<Expiry>,
    output: RowBuffer,
    buffer: Vec<u8>,
}

caches!(AsOfJoin: sides, expiry);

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

impl AsOfJoin {
    pub fn open(plan: &AsOf, ties: &[SortKey], expiry: Option<Expiry>, space: &Space) -> Result<Self> {
        let columns = [plan.left.columns(), plan.right.columns()];
        let side = |side: usize| -> Result<Side> {
            let time = SortKey { descending: !plan.looks_back(), ..SortKey::ascending(plan.times[side]) };
            Ok(Side {
                types: types_of(&columns[side]),
                keys: Selection::new(&columns[side], &plan.keys_of(side))?,
                time: Selection::sorted(&columns[side], &[time])?,
                rows: Table::new(space.child(side as u16)),
            })
        };
        let nulls: Vec<_> = columns[RIGHT].iter().map(|column| new_null_array(&column.ty.arrow(), 1)).collect();
        Ok(Self {
            sides: [side(LEFT)?, side(RIGHT)?],
            ties: Selection::sorted(&columns[RIGHT], ties)?,
            allows_equal_times: plan.allows_equal_times(),
            looks_back: plan.looks_back(),
            padding: plan.is_outer.then(|| row::encode(&nulls, 1).get(0).to_vec()),
            expiry,
            output: RowBuffer::new(&types_of(&columns.concat())),
            buffer: Vec::new(),
        })
    }

    fn is_final(&self) -> bool {
        self.expiry.as_ref().is_some_and(|expiry| expiry.is_final)
    }

    /// The left entries that a right row of this time can serve have keys that are at least this.
    fn first_served(&self, time: &[u8]) -> Vec<u8> {
        if self.allows_equal_times { time.to_vec() } else { prefix_end(time) }
    }

    /// The first right row from `from` on.
    fn neighbour(&mut self, key: &[u8], from: Bound<&[u8]>, direction: Direction) -> Result<Option<Neighbour>> {
        let mut found = None;
        self.sides[RIGHT].rows.scan(key, from, direction, |entry, value| {
            let Entry { time, row, .. } = Entry::read(entry, value)?;
            found = Some(Neighbour { time: time.to_vec(), row: row.to_vec() });
            Ok(false)
        })?;
        Ok(found)
    }

    /// Emits a left row beside the partner that it has now.
    fn show(&mut self, key: &[u8], Entry { time, row, count }: Entry<'_>) -> Result<()> {
        let before = if self.allows_equal_times { prefix_end(time) } else { time.to_vec() };
        let partner = self.neighbour(key, Bound::Excluded(&before), Direction::Backward)?.map(|found| found.row);
        match partner.as_ref().or(self.padding.as_ref()) {
            Some(partner) => self.output.push(join(&mut self.buffer, &[row, partner]), count),
            None => Ok(()),
        }
    }

    fn drain_if_full(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if self.output.is_full() { out(step, self.output.finish()?).and_then(|()| step.pause(self)) } else { Ok(()) }
    }

    fn take(&mut self, step: &mut Step<'_>, side: usize, mut delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            delta = expiry.admit(step, side, &self.sides[side].types, delta)?;
        }
        let Side { keys, time, .. } = &self.sides[side];
        let compared = [time.arrays(&delta.batch), keys.arrays(&delta.batch)].concat();
        let can_match: Vec<_> = (0..delta.len()).map(|row| compared.iter().all(|array| array.is_valid(row))).collect();
        let (keys, times) = (keys.keys(&delta.batch)?, time.keys(&delta.batch)?);
        if let Some(expiry) = &mut self.expiry {
            let rows = integers(&compared[0])?;
            let rows = rows.iter().enumerate().filter(|(row, _)| can_match[*row]);
            expiry.schedule(side, rows.map(|(row, &time)| (time, keys.get(row))));
        }
        let chunk = Chunk { rows: encode(&delta), delta, keys, times, can_match };
        if side == LEFT {
            self.take_left(step, &chunk, out)?
        } else {
            self.take_right(step, &chunk, out)?
        }
        step.pause(self)
    }

    fn take_left(&mut self, step: &mut Step<'_>, chunk: &Chunk, out: &mut Sink<'_>) -> Result<()> {
        for (at, row) in chunk.rows.iter().enumerate() {
            let (key, time, weight) = (chunk.keys.get(at), chunk.times.get(at), chunk.delta.weight(at));
            if chunk.can_match[at] {
                let (entry, payload) = (join(&mut self.buffer, &[time, row]), Entry::payload(time.len(), time.len()));
                let (count, _) = add_held(&mut self.sides[LEFT].rows, key, entry, weight, payload.as_flattened())?;
                if count != 0 && !self.is_final() {
                    self.show(key, Entry { time, row, count })?;
                }
            } else if let Some(padding) = &self.padding {
                self.output.push(join(&mut self.buffer, &[row, padding]), weight)?;
            }
            self.drain_if_full(step, out)?;
        }
        Ok(())
    }

    /// Rows go from the first to the last, and then come from the last to the first. So however many of a key's right
    /// rows change, each left row is read about twice.
    fn take_right(&mut self, step: &mut Step<'_>, chunk: &Chunk, out: &mut Sink<'_>) -> Result<()> {
        let (ties, mut entries) = (self.ties.keys(&chunk.delta.batch)?, Packed::default());
        for (at, row) in chunk.rows.iter().enumerate() {
            entries.push(join(&mut self.buffer, &[chunk.times.get(at), ties.get(at), row]));
        }
        let place = |&at: &usize| (chunk.keys.get(at), entries.get(at));
        let mut rows: Vec<_> = (0..entries.len()).filter(|&at| chunk.can_match[at]).collect();
        rows.sort_unstable_by_key(place);
        let net = |same: &[usize]| (same[0], same.iter().map(|&at| chunk.delta.weight(at)).sum::<i64>());
        let changes: Vec<_> = rows.chunk_by(|a, b| place(a) == place(b)).map(net).collect();
        let (going, coming) =
            (changes.iter().filter(|change| change.1 < 0), changes.iter().filter(|change| change.1 > 0));
        for &(at, weight) in going.chain(coming.rev()) {
            let ((key, entry), time, row) = (place(&at), chunk.times.get(at), chunk.rows.get(at));
            let payload = Entry::payload(time.len(), entry.len() - row.len());
            let (applied, count) = add_held(&mut self.sides[RIGHT].rows, key, entry, weight, payload.as_flattened())?;
            let before = count - applied;
            if (before == 0) != (count == 0) && !self.is_final() {
                self.serve(step, key, entry, Entry { time, row, count: applied.signum() }, out)?;
            }
        }
        Ok(())
    }

    /// Moves left rows to a right row that has come, whose count is given as 1, or from one that has gone.
    fn serve(
        &mut self,
        step: &mut Step<'_>,
        key: &[u8],
        entry: &[u8],
        right: Entry<'_>,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let next = self.neighbour(key, Bound::Excluded(entry), Direction::Forward)?;
        let until = next.map(|next| self.first_served(&next.time));
        let previous = self.neighbour(key, Bound::Excluded(entry), Direction::Backward)?;
        let other = previous.map(|previous| previous.row).or_else(|| self.padding.clone());
        let [old, new] =
            if right.count > 0 { [other.as_deref(), Some(right.row)] } else { [Some(right.row), other.as_deref()] };
        let mut cursor = Cursor::at(&self.first_served(right.time));
        while cursor.scan(&mut self.sides[LEFT].rows, key, |entry, value| {
            if until.as_deref().is_some_and(|until| entry >= until) {
                return Ok(Then::Stop);
            }
            let left = Entry::read(entry, value)?;
            for (partner, weight) in [(old, -left.count), (new, left.count)] {
                if let Some(partner) = partner {
                    self.output.push(join(&mut self.buffer, &[left.row, partner]), weight)?;
                }
            }
            Ok(Then::pause_if(self.output.is_full()))
        })? {
            self.drain_if_full(step, out)?;
        }
        Ok(())
    }

    /// Frees a key's left rows whose partners are certain, and the right rows that can serve no others. `watermark` is
    /// encoded as a time.
    fn settle(&mut self, step: &mut Step<'_>, key: &[u8], watermark: &[u8], out: &mut Sink<'_>) -> Result<()> {
        if self.looks_back {
            self.free_left(step, key, &[], Some(watermark), out)?;
            let mut last = Vec::new();
            self.sides[RIGHT].rows.scan(key, Bound::Excluded(watermark), Direction::Backward, |entry, _| {
                last = entry.to_vec();
                Ok(false)
            })?;
            return self.sides[RIGHT].rows.remove_while(key, &[], |entry| *entry < last[..]);
        }
        let passed = prefix_end(watermark);
        if let Some(newest) = self.neighbour(key, Bound::Included(&passed), Direction::Forward)? {
            self.free_left(step, key, &self.first_served(&newest.time), None, out)?;
        }
        self.sides[RIGHT].rows.remove_while(key, &passed, |_| true)
    }

    fn free_left(
        &mut self,
        step: &mut Step<'_>,
        key: &[u8],
        from: &[u8],
        until: Option<&[u8]>,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let (mut cursor, mut has_more) = (Cursor::at(from), true);
        while has_more {
            let (mut entries, mut values) = (Packed::default(), Packed::default());
            has_more = cursor.scan(&mut self.sides[LEFT].rows, key, |entry, value| {
                if until.is_some_and(|until| entry >= until) {
                    return Ok(Then::Stop);
                }
                entries.push(entry);
                values.push(value);
                Ok(Then::pause_if(entries.len() >= BATCH_ROWS || entries.bytes() >= BATCH_BYTES))
            })?;
            for (entry, value) in entries.iter().zip(values.iter()) {
                self.sides[LEFT].rows.remove(key, entry);
                if self.is_final() {
                    self.show(key, Entry::read(entry, value)?)?;
                    self.drain_if_full(step, out)?;
                }
            }
        }
        Ok(())
    }

    fn expire(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let Some(expiry) = &mut self.expiry else { return Ok(()) };
        expiry.advance(step);
        let Selection { types, orders, .. } = &self.sides[LEFT].time;
        let watermark = key::encode(types, &[timestamps(vec![expiry.watermark()])], Some(orders), 1)?;
        for side in [LEFT, RIGHT] {
            while let Some(due) = self.expiry.as_mut().map_or(Ok(None), |expiry| expiry.take_due(side))? {
                due.keys.iter().try_for_each(|key| self.settle(step, key, watermark.get(0), out))?;
                step.pause(self)?;
            }
        }
        Ok(())
    }
}

/// A chunk of one side, encoded.
struct Chunk {
    delta: Delta,
    keys: Packed,
    times: Packed,
    rows: Packed,
    can_match: Vec<bool>,
}

impl Operator for AsOfJoin {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for side in [RIGHT, LEFT] {
            inputs.run(side, step, &mut |step, delta| self.take(step, side, delta, out))?;
        }
        self.expire(step, out)?;
        self.output.drain(|delta| out(step, delta))
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        self.sides.iter_mut().try_for_each(|side| remove_partitions(&mut side.rows, keys))
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        Some(self.expiry.as_mut().filter(|expiry| expiry.is_final)?)
    }

    fn describe(&self, detail: &str) -> String {
        let state = match (&self.expiry, self.looks_back) {
            (None, _) => "the rows of both sides, unbounded",
            (Some(_), true) if self.sides[LEFT].keys.is_empty() => "recent rows, bounded by the watermark",
            (Some(_), true) => "recent rows by the watermark, and each key's last right row, unbounded",
            (Some(_), false) => "recent rows by the watermark, and left rows that have no partner yet, unbounded",
        };
        format!("AsOf Join{detail}  [state: {state}]")
    }

    fn deadline(&self) -> Option<Micros> {
        self.expiry.as_ref()?.deadline()
    }

    fn watermark(&self) -> Option<Micros> {
        Some(self.expiry.as_ref()?.watermark()).filter(|&watermark| watermark != Micros::MIN)
    }
}
