//! Joins whose sides are both live.
//!
//! Each side keeps its rows under their keys. A step takes the right side's changes
//! against the left's old rows, then the left's against the right's new ones, which together is the join's change.
//!
//! Outer, semi, anti and mark joins must also know which rows have a match. With only equalities that is a fact about
//! the key, so the other side keeps a total for each key and no rows are read until it passes through zero. With any
//! other condition each entry counts its own matches. Under `final_only` such a row is emitted only when it is freed.

mod asof;
mod expiry;
mod fetch;
mod form;
mod lookup;
mod pairs;
mod side;
mod threshold;

use arrow::array::Array;
use arrow::buffer::NullBuffer;
pub use asof::AsOfJoin;
pub use expiry::Expiry;
use fetch::{Fetched, Wanted};
pub use form::JoinForm;
use freshet_state::{AHEAD, Space, Table, compare};
use freshet_types::key::Packed;
use freshet_types::{Delta, Micros, Result};
pub use lookup::LookupJoin;
pub use pairs::Shape;
pub use pairs::tracks;
pub use pairs::{LEFT, RIGHT};
use pairs::{Pairs, Partners};
use side::{Chunk, Side};
pub use threshold::{Comparand, ThresholdJoin};

use crate::band::Band;
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::parallel::alongside;
use crate::rows::{Clusters, RowBuffer, integers, pick};
use crate::state::{Cursor, Fields, Then, add_held, caches, sortable};

pub struct Join {
    shape: Shape,
    sides: [Side; 2],
    /// With the position of its column in each side.
    band: Option<(Band, [usize; 2])>,
    expiry: Option<Expiry>,
    buffer: Vec<u8>,
}

caches!(Join: sides, expiry);

/// Stored rows whose having a match has changed.
struct Flips {
    side: usize,
    rows: RowBuffer,
    are_matched: Vec<bool>,
}

impl Flips {
    fn push(&mut self, shape: &Shape, row: &[u8], count: i64, is_matched: bool) -> Result<()> {
        self.push_one(shape, row, -count, !is_matched)?;
        self.push_one(shape, row, count, is_matched)
    }

    fn push_one(&mut self, shape: &Shape, row: &[u8], weight: i64, is_matched: bool) -> Result<()> {
        if shape.shows(self.side, is_matched) {
            self.rows.push(row, weight)?;
            self.are_matched.push(is_matched);
        }
        Ok(())
    }

    fn drain(&mut self, shape: &Shape, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        self.rows.drain(|rows| out(step, shape.alone(self.side, rows, std::mem::take(&mut self.are_matched))?))
    }
}

impl Join {
    pub fn open(shape: Shape, form: &JoinForm, expiry: Option<Expiry>, space: &Space) -> Result<Self> {
        let side = |side: usize| Side::open(form.sides[side], form.has_totals[side], &space.child(side as u16));
        Ok(Self { sides: [side(LEFT)?, side(RIGHT)?], shape, band: form.band, expiry, buffer: Vec::new() })
    }

    fn counts_matches(&self, side: usize) -> bool {
        self.shape.tracks(side) && self.sides[1 - side].totals.is_none()
    }

    /// Whether the rows of `side` are shown on their own only once they can get no more matches.
    fn waits(&self, side: usize) -> bool {
        self.shape.shows(side, false) && self.expiry.as_ref().is_some_and(|expiry| expiry.is_final)
    }

    /// Whether the other side ever reads the rows of `side`.
    fn is_probed(&self, side: usize) -> bool {
        self.shape.shows_pairs() || self.counts_matches(LEFT) || self.counts_matches(RIGHT) || self.shape.tracks(side)
    }

    fn flips(&self, side: usize) -> Flips {
        Flips { side, rows: RowBuffer::new(&self.shape.types[side]), are_matched: Vec::new() }
    }

    fn take(&mut self, step: &mut Step<'_>, side: usize, mut delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            delta = expiry.admit(step, side, &self.shape.types[side], delta)?;
        }
        let Some(mut keyed) = self.shape.keyed(step, side, delta)? else { return Ok(()) };
        let time = self.band.map(|(_, positions)| keyed.delta.batch.column(positions[side]).clone());
        keyed.matchable = NullBuffer::union(keyed.matchable.as_ref(), time.as_ref().and_then(|time| time.nulls()));
        let (times, rows) = (time.as_ref().map(integers).transpose()?, Packed::default());
        let mut chunk = Chunk { side, clusters: Clusters::of(&keyed.keys), keyed, rows, times };
        if !self.is_probed(side) {
            self.meet(step, &chunk, out)?;
        } else if self.sides[side].form.is_logged {
            self.schedule(&chunk);
            self.log_and_meet(step, &chunk, out)?;
        } else {
            let counts_matches = self.counts_matches(side);
            self.sides[side].count(&mut chunk, counts_matches)?;
            self.schedule(&chunk);
            self.meet(step, &chunk, out)?;
        }
        step.pause(self)
    }

    fn schedule(&mut self, chunk: &Chunk) {
        if let (Some(expiry), Some(times)) = (&mut self.expiry, &chunk.times) {
            let rows = (0..times.len()).filter(|&row| chunk.keyed.can_match(row));
            expiry.schedule(chunk.side, rows.map(|row| (times[row], chunk.keyed.keys.get(row))));
        }
    }

    /// A chunk never reads its own side's log, so that is written while this join and the operators above work.
    fn log_and_meet(&mut self, step: &mut Step<'_>, chunk: &Chunk, out: &mut Sink<'_>) -> Result<()> {
        let (mut log, mut logged) = (self.sides[chunk.side].lend_log(chunk), Ok(()));
        let met = alongside(chunk.keyed.delta.len(), || logged = log.append(chunk), || self.meet(step, chunk, out));
        self.sides[chunk.side].rows = log.rows;
        logged.and(met)
    }

    /// Emits what a chunk does to the result.
    fn meet(&mut self, step: &mut Step<'_>, chunk: &Chunk, out: &mut Sink<'_>) -> Result<()> {
        // How many rows of the other side each row matches. Where only that there are some matters, it may be short.
        let mut matches = vec![0; chunk.keyed.delta.len()];
        if self.sides.iter().any(|side| side.totals.is_some()) {
            self.total(step, chunk, &mut matches, out)?;
        }
        if self.shape.shows_pairs() || self.counts_matches(LEFT) {
            self.probe(step, chunk, &mut matches, out)?;
        }
        if self.shape.tracks(chunk.side) { self.show_alone(step, chunk, &matches, out) } else { Ok(()) }
    }

    /// Keeps and reads the totals of the chunk's keys.
    fn total(&mut self, step: &mut Step<'_>, chunk: &Chunk, matches: &mut [i64], out: &mut Sink<'_>) -> Result<()> {
        let (side, form, mut flips) = (chunk.side, self.sides[1 - chunk.side].form, self.flips(1 - chunk.side));
        let (order, ranges) = chunk.clusters.gather();
        for range in ranges {
            let rows = order[range].iter().map(|&row| row as usize).filter(|&row| chunk.keyed.can_match(row));
            let Some(key) = rows.clone().next().map(|row| chunk.keyed.keys.get(row)) else { continue };
            if let Some(totals) = &mut self.sides[1 - side].totals
                && totals.get(key, &[])?.is_some()
            {
                rows.clone().for_each(|row| matches[row] = 1);
            }
            let Some(totals) = &mut self.sides[side].totals else { continue };
            let (applied, total) =
                add_held(totals, key, &[], rows.map(|row| chunk.keyed.delta.weight(row)).sum(), &[])?;
            if (total == 0) == (total == applied) {
                continue;
            }
            let mut cursor = Cursor::at(&[]);
            while cursor.scan(self.sides[1 - side].rows.of(key), key, |entry, value| {
                form.rows(entry, value, |row, count| flips.push(&self.shape, row, count, total > 0))?;
                Ok(Then::pause_if(flips.rows.is_full()))
            })? {
                flips.drain(&self.shape, step, out)?;
                step.pause(self)?;
            }
        }
        flips.drain(&self.shape, step, out)
    }

    /// Pairs each row with the other side's rows that have its key and are in its band.
    fn probe(&mut self, step: &mut Step<'_>, chunk: &Chunk, matches: &mut [i64], out: &mut Sink<'_>) -> Result<()> {
        let (other, form) = (1 - chunk.side, self.sides[1 - chunk.side].form);
        let (mut pairs, mut entries) = (Pairs::new(&self.shape.types[other], &chunk.keyed.delta), Packed::default());
        let is_counted = self.counts_matches(other);
        // Without a band, a key's partners are read once for all its rows in `pairs`. Each is kept with the number of those.
        let (mut known, mut emitted) = (vec![None; chunk.clusters.firsts.len()], 0u32);
        let band = self.band.map(|(band, _)| band).zip(chunk.times.as_ref());
        let wanted = |row: usize| {
            let range = band.map_or(Some([None; 2]), |(band, times)| band.range(chunk.side, times[row]))?;
            Some(Wanted { key: chunk.keyed.keys.get(row), times: range.map(|time| time.map(sortable)) })
        };
        let firsts = &chunk.clusters.firsts;
        let reads = if band.is_some() { matches.len() } else { firsts.len() };
        let all = (0..reads).map(|read| (read, if band.is_some() { read } else { firsts[read] as usize }));
        let all = all.filter(|&(_, row)| chunk.is_live(row)).filter_map(|(read, row)| Some((read, wanted(row)?)));
        let fetched = Fetched::of(&mut self.sides[other].rows, |table| table, reads, all)?;
        for row in 0..matches.len() {
            if row.is_multiple_of(AHEAD) && fetched.is_empty() {
                let ahead = (row..matches.len()).take(AHEAD).filter(|&row| known[chunk.clusters.number(row)].is_none());
                self.sides[other].rows.look_ahead(ahead.map(|row| chunk.keyed.keys.get(row)));
            }
            if !chunk.is_live(row) {
                continue;
            }
            if pairs.is_full() {
                self.match_pairs(step, chunk, matches, &mut pairs, &std::mem::take(&mut entries), out)?;
                step.pause(self)?;
                emitted += 1;
            }
            let (number, started, mut partners) = (chunk.clusters.number(row), emitted, Partners::default());
            if known[number].is_some_and(|(of, partners)| of == emitted && pairs.push_again(row, partners)) {
                continue;
            }
            let Some(wanted) = wanted(row) else { continue };
            let mut reading = fetched.read(if band.is_some() { row } else { number }, wanted);
            while reading.scan(
                || self.sides[other].rows.of(wanted.key),
                |entry, value| {
                    if is_counted {
                        entries.push(entry);
                    }
                    form.rows(entry, value, |other, count| pairs.push(row, other, count, &mut partners))?;
                    Ok(Then::pause_if(pairs.is_full()))
                },
            )? {
                self.match_pairs(step, chunk, matches, &mut pairs, &std::mem::take(&mut entries), out)?;
                step.pause(self)?;
                (emitted, partners) = (emitted + 1, Partners::default());
            }
            known[number] = (self.band.is_none() && started == emitted).then_some((emitted, partners));
        }
        if pairs.is_empty() { Ok(()) } else { self.match_pairs(step, chunk, matches, &mut pairs, &entries, out) }
    }

    /// Emits the pairs that match, and counts them. `entries` are the other side's, if those count their matches.
    fn match_pairs(
        &mut self,
        step: &mut Step<'_>,
        chunk: &Chunk,
        matches: &mut [i64],
        pairs: &mut Pairs,
        entries: &Packed,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let (other, tested) = (1 - chunk.side, self.shape.test(step, chunk.side, &chunk.keyed.delta, pairs)?);
        if self.counts_matches(chunk.side) {
            tested.rows().for_each(|(row, partner)| matches[row] += tested.others.weight(partner));
        }
        if self.counts_matches(other) {
            let (mut flips, skipped, waits) = (self.flips(other), self.sides[other].form.time_bytes, self.waits(other));
            for (row, partner) in tested.rows() {
                let (entry, weight) = (entries.get(partner), chunk.keyed.delta.weight(row));
                let before = set_matches(&mut self.sides[other], chunk.keyed.keys.get(row), entry, |old| old + weight)?;
                if let Some(before) = before.filter(|before| !waits && (*before > 0) != (before + weight > 0)) {
                    flips.push(&self.shape, &entry[skipped..], tested.others.weight(partner), before <= 0)?;
                }
            }
            flips.drain(&self.shape, step, out)?;
        }
        if self.shape.shows_pairs() { out(step, tested.joined()?) } else { Ok(()) }
    }

    /// Emits the chunk's rows that are in the result on their own.
    fn show_alone(&mut self, step: &mut Step<'_>, chunk: &Chunk, matches: &[i64], out: &mut Sink<'_>) -> Result<()> {
        let (side, delta) = (chunk.side, &chunk.keyed.delta);
        if self.counts_matches(side) {
            for (row, &matches) in matches.iter().enumerate() {
                if matches > 0 && delta.weight(row) > 0 {
                    let entry = chunk.entry(row, &mut self.buffer);
                    set_matches(&mut self.sides[side], chunk.keyed.keys.get(row), entry, |_| matches)?;
                }
            }
        }
        let waits = self.waits(side);
        let is_shown = |row: usize| {
            let is_held = waits && chunk.keyed.can_match(row);
            delta.weight(row) != 0 && !is_held && self.shape.shows(side, matches[row] > 0)
        };
        let rows: Vec<_> = (0..delta.len() as u32).filter(|&row| is_shown(row as usize)).collect();
        if rows.is_empty() {
            return Ok(());
        }
        let are_matched = rows.iter().map(|&row| matches[row as usize] > 0).collect();
        out(step, self.shape.alone(side, pick(delta, &rows)?, are_matched)?)
    }

    /// Frees the rows of `side` that the watermark has passed, and emits those that have waited for that.
    fn expire(&mut self, step: &mut Step<'_>, side: usize, out: &mut Sink<'_>) -> Result<()> {
        let (mut settled, waits) = (self.flips(side), self.waits(side));
        while let Some(due) = self.expiry.as_mut().map_or(Ok(None), |expiry| expiry.take_due(side))? {
            let (from, until) = (sortable(due.from), sortable(due.until));
            for key in due.keys.iter().filter(|_| waits) {
                let (rows, mut cursor) = (self.sides[side].rows.of(key), Cursor::at(&from));
                while cursor.scan(rows, key, |entry, value| {
                    if *entry >= until[..] {
                        return Ok(Then::Stop);
                    }
                    let (count, matches) = Table::counted(value)?;
                    let is_matched = Fields(matches).number()? > 0;
                    settled.push_one(&self.shape, &entry[until.len()..], count, is_matched)?;
                    Ok(Then::pause_if(settled.rows.is_full()))
                })? {
                    settled.drain(&self.shape, step, out)?;
                }
            }
            self.sides[side].rows.fork(due.keys.iter().map(|key| (key, key)), due.keys.len(), |rows, keys| {
                keys.chunks(AHEAD).enumerate().try_for_each(|(chunk, some)| {
                    rows.read_ahead(keys[chunk * AHEAD..].iter().copied())?;
                    some.iter()
                        .try_for_each(|key| rows.remove_while(key, &from, |entry| compare(entry, &until).is_lt()))
                })
            })?;
            step.pause(self)?;
        }
        settled.drain(&self.shape, step, out)
    }
}

/// Changes the number of matches of an entry, if there is one, and gives the old number.
fn set_matches(side: &mut Side, key: &[u8], entry: &[u8], change: impl Fn(i64) -> i64) -> Result<Option<i64>> {
    let rows = side.rows.of(key);
    let Some(value) = rows.get(key, entry)? else { return Ok(None) };
    let (count, payload) = Table::counted(value)?;
    let before = Fields(payload).number()?;
    rows.put(key, entry, [count.to_le_bytes(), sortable(change(before))].as_flattened());
    Ok(Some(before))
}

impl Operator for Join {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for side in [RIGHT, LEFT] {
            inputs.run(side, step, &mut |step, delta| self.take(step, side, delta, out))?;
        }
        let Some(expiry) = &mut self.expiry else { return Ok(()) };
        expiry.advance(step);
        [LEFT, RIGHT].into_iter().try_for_each(|side| self.expire(step, side, out))
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        for (side, key) in (0..2).flat_map(|side| keys.iter().map(move |key| (side, key))) {
            let Side { rows, totals, .. } = &mut self.sides[side];
            totals.iter_mut().for_each(|totals| totals.remove(key, &[]));
            rows.of(key).remove_partition(key)?;
        }
        Ok(())
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        Some(self.expiry.as_mut().filter(|expiry| expiry.is_final)?)
    }

    fn describe(&self, detail: &str) -> String {
        let (name, state) = match (&self.expiry, self.band) {
            (Some(_), Some((band, _))) if band.is_closed() => {
                ("Interval Join", "recent rows, bounded by the watermark")
            }
            (Some(_), _) => ("Interval Join", "recent rows of one side and all of the other, unbounded"),
            (None, Some((band, _))) if band.is_of_time() => ("Interval Join", "the rows of both sides, unbounded"),
            (None, Some(_)) => ("Range Join", "the rows of both sides, unbounded"),
            (None, None) => ("Join", "the rows of both sides, unbounded"),
        };
        format!("{name}{detail}  [state: {state}]")
    }

    fn deadline(&self) -> Option<Micros> {
        self.expiry.as_ref()?.deadline()
    }

    fn watermark(&self) -> Option<Micros> {
        Some(self.expiry.as_ref()?.watermark()).filter(|&watermark| watermark != Micros::MIN)
    }
}
