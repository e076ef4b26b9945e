//! One pass of the streamed side over a table. Pairs are tested and given in pieces that are bounded in bytes, so that
//! one wide row with many partners is never copied more than a few times at once.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Result, Widths, batch_of};
use futures::{StreamExt, TryStreamExt};

use super::shape::{Picks, Shape};
use super::table::{END, Table, tag};
use crate::rows::BatchStream;

/// A streamed batch on its way through the table.
struct Probe {
    batch: RecordBatch,
    widths: Widths,
    hashes: Vec<u64>,
    /// For each row, the next held row to try.
    next: Vec<u32>,
    /// For each row, the held row at which it stops. Empty if all go to the end of their chains.
    stops: Vec<u32>,
    is_matched: Vec<bool>,
    /// The rows before this one have tried all.
    row: usize,
    /// Where one match is enough, how many held rows each row tries in a piece. It doubles with each round.
    tries: usize,
}

pub(crate) struct Pass {
    shape: Arc<Shape>,
    table: Table,
    streamed: BatchStream,
    probe: Option<Probe>,
    /// Whether the table holds the last of the held side, so that a streamed row with no match will have none.
    is_last: bool,
    /// A bit for each streamed row that has matched, if there is more than one pass, and how many have gone by.
    matched: Vec<u64>,
    seen: usize,
    held_matched: Vec<bool>,
    /// How many held rows have been looked at after the streamed side ended.
    held_given: usize,
}

impl Pass {
    pub fn new(shape: &Arc<Shape>, table: Table, streamed: BatchStream, matched: Vec<u64>, is_last: bool) -> Self {
        let rows = table.rows.num_rows();
        let is_needed = rows > 0 || shape.shows(shape.held.other(), false) || !matched.is_empty();
        Self {
            streamed: if is_needed { streamed.fuse().boxed() } else { futures::stream::empty().boxed() },
            held_matched: vec![false; if shape.tracks(shape.held) { rows } else { 0 }],
            shape: shape.clone(),
            table,
            probe: None,
            is_last,
            matched,
            seen: 0,
            held_given: 0,
        }
    }

    pub fn into_matched(self) -> Vec<u64> {
        self.matched
    }

    /// The next rows, which may be none.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let mut probe = match self.probe.take() {
            Some(probe) => probe,
            None => match self.streamed.try_next().await? {
                Some(batch) => self.begin(batch)?,
                None => return self.held_alone(),
            },
        };
        let first = probe.row;
        let candidates = self.candidates(&mut probe);
        let [held, streamed] = match candidates[0].is_empty() {
            true => candidates,
            false => self.shape.test(&self.table.rows, &probe.batch, candidates)?,
        };
        streamed.values().iter().for_each(|&row| probe.is_matched[row as usize] = true);
        if !self.held_matched.is_empty() {
            held.values().iter().for_each(|&row| self.held_matched[row as usize] = true);
        }
        let is_done = probe.row == probe.hashes.len();
        let rows = match self.shape.shows_pairs() {
            true => self.pairs(&probe, first, held, streamed)?,
            false
                if is_done
                    && self.is_last
                    && self.held_matched.is_empty()
                    && self.shape.tracks(self.shape.held.other()) =>
            {
                self.shape.alone(self.shape.held.other(), &probe.batch, BooleanBuffer::from(&probe.is_matched[..]))?
            }
            false => batch_of(Vec::new(), 0)?,
        };
        if is_done {
            self.end(&probe)
        } else {
            self.probe = Some(probe)
        }
        Ok(Some(rows))
    }

    fn begin(&mut self, batch: RecordBatch) -> Result<Probe> {
        let side = self.shape.held.other();
        let hashes = self.shape.hashes(side, &batch)?;
        let swept = self.table.sweep.as_ref().zip(self.shape.bounds.as_ref());
        let (mut next, stops) = swept
            .and_then(|(sweep, bounds)| sweep.candidates(bounds, &batch))
            .unwrap_or_else(|| (hashes.iter().map(|&hash| self.table.head(hash)).collect(), Vec::new()));
        if let Some(matchable) = self.shape.matchable(side, &batch) {
            (!matchable.inner()).set_indices().for_each(|row| next[row] = END);
        }
        let has_matched = |row: usize| self.matched.get(row / 64).is_some_and(|bits| bits >> (row % 64) & 1 == 1);
        let is_matched = (self.seen..self.seen + hashes.len()).map(has_matched).collect();
        Ok(Probe { widths: Widths::of(batch.columns()), batch, hashes, next, stops, is_matched, row: 0, tries: 1 })
    }

    fn end(&mut self, probe: &Probe) {
        if !self.is_last {
            self.matched.resize(self.matched.len().max((self.seen + probe.hashes.len()).div_ceil(64)), 0);
            for (row, is_matched) in (self.seen..).zip(&probe.is_matched) {
                self.matched[row / 64] |= u64::from(*is_matched) << (row % 64);
            }
        }
        self.seen += probe.hashes.len();
    }

    /// The next pairs whose keys may be equal, as their held and their streamed rows.
    fn candidates(&mut self, probe: &mut Probe) -> [UInt32Array; 2] {
        // A join that shows no pairs asks only whether a left row has a match, and needs no second.
        let asks_of_held = self.shape.asks_of_held();
        let asks_of_streamed = !self.shape.shows_pairs() && !asks_of_held;
        let (mut held, mut streamed, mut bytes) = (Vec::new(), Vec::new(), 0);
        let (mut row, mut first_unfinished) = (probe.row, None);
        while row < probe.hashes.len() && held.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let (hash, mut tries) = (probe.hashes[row], if asks_of_streamed { probe.tries } else { usize::MAX });
            let mut at = if asks_of_streamed && probe.is_matched[row] { END } else { probe.next[row] };
            if asks_of_held && at != END && self.held_matched[at as usize] {
                self.table.shorten(hash, |row| self.held_matched[row as usize]);
                at = self.table.head(hash);
            }
            let stop = probe.stops.get(row).copied().unwrap_or(END);
            while at != END && tries > 0 && held.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                let link = self.table.links[at as usize];
                if link.tag == tag(hash) && !(asks_of_held && self.held_matched[at as usize]) {
                    held.push(at);
                    streamed.push(row as u32);
                    bytes += self.table.widths.get(at as usize) + probe.widths.get(row);
                    tries -= 1;
                }
                at = if link.next == stop { END } else { link.next };
            }
            probe.next[row] = at;
            if at != END {
                first_unfinished.get_or_insert(row);
            }
            row += 1;
        }
        probe.row = first_unfinished.unwrap_or(row);
        probe.tries = probe.tries.saturating_mul(2);
        [held.into(), streamed.into()]
    }

    /// The pairs that matched, and among them the streamed rows from `first` on that are now known to have no match.
    fn pairs(
        &self,
        probe: &Probe,
        first: usize,
        mut held: UInt32Array,
        mut streamed: UInt32Array,
    ) -> Result<RecordBatch> {
        let mut alone = (first..probe.row).filter(|&row| !probe.is_matched[row]).map(|row| row as u32).peekable();
        if self.is_last && self.shape.shows(self.shape.held.other(), false) && alone.peek().is_some() {
            let mut pairs = Vec::with_capacity(held.len() + probe.row - first);
            for (&partner, &row) in held.values().iter().zip(streamed.values()) {
                pairs.extend(std::iter::from_fn(|| alone.next_if(|other| *other < row)).map(|other| (None, other)));
                pairs.push((Some(partner), row));
            }
            pairs.extend(alone.map(|row| (None, row)));
            held = pairs.iter().map(|pair| pair.0).collect();
            streamed = UInt32Array::from_iter_values(pairs.iter().map(|pair| pair.1));
        }
        self.shape.pairs(Picks { batch: &self.table.rows, rows: &held }, Picks { batch: &probe.batch, rows: &streamed })
    }

    fn held_alone(&mut self) -> Result<Option<RecordBatch>> {
        let first = self.held_given;
        self.held_given = self.table.widths.piece_end(first..self.held_matched.len());
        let matched = &self.held_matched[first..self.held_given];
        if matched.is_empty() {
            return Ok(None);
        }
        self.shape.alone(self.shape.held, &self.table.rows.slice(first, matched.len()), matched.into()).map(Some)
    }
}
