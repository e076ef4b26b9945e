//! `FOR SYSTEM_TIME AS OF proc_time()`: a left row sees the right side as of its own step, and later changes to the
//! right side emit nothing. A left row that may be retracted remembers the right rows that it saw.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};

use super::fetch::{Fetched, Wanted};
use super::pairs::{Keyed, LEFT, Pairs, Partners, RIGHT, Shape};
use crate::exchange::Exchange;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{Clusters, encode, pick};
use crate::state::{Counter, Cursor, Fields, Filing, NUMBER, Then, caches, join, sortable};

pub struct LookupJoin {
    shape: Shape,
    remembers: bool,
    lanes: Exchange<Lane>,
}

caches!(LookupJoin: lanes);

struct Lane {
    table: Table,
    /// By left row. The number of each of its lookups has its count of copies, and is followed by what it found.
    seen: Table,
    lookups: Counter,
}

caches!(Lane: table, seen => Filing::ByRow, lookups);

/// A left row with one lookup. A retraction that undoes several lookups has one of these for each.
struct Lookup {
    row: u32,
    weight: i64,
    number: [u8; NUMBER],
    /// Whether it has no copies left. It keeps what it found until the chunk has been joined.
    is_spent: bool,
}

impl Lane {
    /// Records the lookups of those `rows` that are new, and finds those of the retracted ones.
    fn remember(&mut self, left: &Keyed, encoded: &Packed, rows: Vec<usize>) -> Result<Vec<Lookup>> {
        let (Self { table, seen, lookups }, mut all, mut buffer) = (self, Vec::new(), Vec::new());
        for row in rows {
            let (bytes, mut remaining) = (encoded.get(row), left.delta.weight(row));
            while remaining != 0 {
                let mut lookup = None;
                if remaining > 0 {
                    let number = sortable(lookups.next());
                    seen.put(bytes, &number, &remaining.to_le_bytes());
                    if left.can_match(row) {
                        table.scan(left.keys.get(row), Bound::Unbounded, Direction::Forward, |right, count| {
                            seen.put(bytes, join(&mut buffer, &[&number, &[0], right]), count);
                            Ok(true)
                        })?;
                    }
                    lookup = Some((number, remaining));
                } else {
                    seen.scan(bytes, Bound::Unbounded, Direction::Forward, |key, value| {
                        if key.len() == NUMBER {
                            lookup = Some((sortable(Fields(key).number()?), remaining.max(-Table::counted(value)?.0)));
                        }
                        Ok(lookup.is_none())
                    })?;
                }
                let Some((number, weight)) = lookup else { break };
                let is_spent = weight < 0 && seen.add(bytes, &number, weight, &[])? == 0;
                all.push(Lookup { row: row as u32, weight, number, is_spent });
                remaining -= weight;
            }
        }
        Ok(all)
    }
}

/// The pairs of one chunk of left rows.
struct Joining<'a> {
    shape: &'a Shape,
    left: &'a Delta,
    pairs: Pairs,
    is_matched: Vec<bool>,
}

impl<'a> Joining<'a> {
    fn new(shape: &'a Shape, left: &'a Delta) -> Self {
        Self { shape, left, pairs: Pairs::new(&shape.types[RIGHT], left), is_matched: vec![false; left.len()] }
    }

    fn push(&mut self, row: usize, right: &[u8], counted: &[u8]) -> Result<Then> {
        self.pairs.push(row, right, Table::counted(counted)?.0, &mut Partners::default())?;
        Ok(Then::pause_if(self.pairs.is_full()))
    }

    fn emit(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let tested = self.shape.test(step, LEFT, self.left, &mut self.pairs)?;
        tested.rows().for_each(|(row, _)| self.is_matched[row] = true);
        out(step, tested.joined()?)?;
        step.input.check()
    }

    fn finish(mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        if !self.pairs.is_empty() {
            self.emit(step, out)?;
        }
        if !self.shape.tracks(LEFT) {
            return Ok(());
        }
        let unmatched: Vec<_> = (0..self.left.len() as u32).filter(|&row| !self.is_matched[row as usize]).collect();
        out(step, self.shape.alone(LEFT, pick(self.left, &unmatched)?, Vec::new())?)
    }
}

impl LookupJoin {
    pub fn open(shape: Shape, remembers: bool, space: &Space) -> Result<Self> {
        let lane = || {
            let [table, seen] = [0, 1].map(|number| Table::new(space.child(number)));
            Ok(Lane { table, seen, lookups: Counter::open(space.child(2))? })
        };
        Ok(Self {
            shape,
            remembers,
            lanes: Exchange::open(lane)?.linked(|lane, first| lane.lookups.link(&first.lookups)),
        })
    }

    fn store(&mut self, right: &Keyed) -> Result<()> {
        let (encoded, rows) =
            (encode(&right.delta), right.keys.iter().zip(0..).filter(|(_, row)| right.can_match(*row)));
        let stored = self.lanes.fork(rows, encoded.len(), |Lane { table, .. }, rows| {
            let add = |row| table.add(right.keys.get(row), encoded.get(row), right.delta.weight(row), &[]).map(drop);
            rows.into_iter().try_for_each(add)
        });
        stored.map(drop)
    }

    /// For rows that are never retracted.
    fn look_up(&mut self, step: &mut Step<'_>, left: &Keyed, out: &mut Sink<'_>) -> Result<()> {
        let (clusters, wanted) = (Clusters::of(&left.keys), |row| Wanted { key: left.keys.get(row), times: [None; 2] });
        let firsts = clusters.firsts.iter().map(|&row| wanted(row as usize)).enumerate();
        let fetched = Fetched::of(&mut self.lanes, |lane| &mut lane.table, clusters.firsts.len(), firsts)?;
        let mut joining = Joining::new(&self.shape, &left.delta);
        for row in (0..left.delta.len()).filter(|&row| left.can_match(row)) {
            let (key, mut reading) = (left.keys.get(row), fetched.read(clusters.number(row), wanted(row)));
            while reading.scan(|| &mut self.lanes.of(key).table, |right, value| joining.push(row, right, value))? {
                joining.emit(step, out)?;
            }
        }
        joining.finish(step, out)
    }

    fn look_up_and_remember(&mut self, step: &mut Step<'_>, left: &Keyed, out: &mut Sink<'_>) -> Result<()> {
        let (encoded, rows) = (encode(&left.delta), left.keys.iter().zip(0..));
        let remembered = self.lanes.fork(rows, encoded.len(), |lane, rows| lane.remember(left, &encoded, rows))?;
        let mut lookups: Vec<_> = remembered.into_iter().flatten().collect();
        lookups.sort_by_key(|lookup| lookup.row);
        let (rows, weights): (Vec<_>, _) = lookups.iter().map(|lookup| (lookup.row, lookup.weight)).unzip();
        let delta = Delta::weighted(pick(&left.delta, &rows)?.batch, weights);
        let mut joining = Joining::new(&self.shape, &delta);
        for (at, lookup) in lookups.iter().enumerate().filter(|(_, lookup)| left.can_match(lookup.row as usize)) {
            let (row, prefix) = (lookup.row as usize, [&lookup.number[..], &[0]].concat());
            let mut cursor = Cursor::at(&prefix);
            while cursor.scan(&mut self.lanes.of(left.keys.get(row)).seen, encoded.get(row), |key, value| {
                key.strip_prefix(&prefix[..]).map_or(Ok(Then::Stop), |right| joining.push(at, right, value))
            })? {
                joining.emit(step, out)?;
            }
        }
        for Lookup { row, number, .. } in lookups.iter().filter(|lookup| lookup.is_spent) {
            let seen = &mut self.lanes.of(left.keys.get(*row as usize)).seen;
            seen.remove_while(encoded.get(*row as usize), number, |key| key.starts_with(number))?;
        }
        joining.finish(step, out)
    }
}

impl Operator for LookupJoin {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for side in [RIGHT, LEFT] {
            inputs.run(side, step, &mut |step, delta| {
                match self.shape.keyed(step, side, delta)? {
                    None => {}
                    Some(right) if side == RIGHT => self.store(&right)?,
                    Some(left) if self.remembers => self.look_up_and_remember(step, &left, out)?,
                    Some(left) => self.look_up(step, &left, out)?,
                }
                step.pause(self)
            })?;
        }
        Ok(())
    }

    fn describe(&self, detail: &str) -> String {
        let state = if self.remembers {
            "the table and what each row found, unbounded"
        } else {
            "a copy of the table, bounded by its size"
        };
        format!("Lookup Join{detail}  [state: {state}]")
    }
}
