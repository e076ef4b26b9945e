//! `FOR SYSTEM_TIME AS OF proc_time()`: a left row sees the right side as of its own step, and later changes to the
//! right side emit nothing. A left row that may be retracted remembers the right rows that it saw.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::{Delta, Result};

use super::pairs::{Keyed, LEFT, Pairs, Partners, RIGHT, Shape};
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{encode, pick};
use crate::state::{Cursor, Fields, Filing, Stored, Then, caches, join, sortable};

pub struct LookupJoin {
    shape: Shape,
    table: Table,
    /// By left row. The number of each of its lookups has its count of copies, and is followed by what it found.
    seen: Option<Table>,
    lookups: Stored<i64>,
}

caches!(LookupJoin: table, seen => Filing::ByRow, lookups);

/// Left rows, each with one lookup. A retraction that undoes several lookups is here once for each.
struct Lookups {
    rows: Vec<u32>,
    weights: Vec<i64>,
    numbers: Vec<[u8; 8]>,
    /// Lookups that have no copies left, by position.
    spent: Vec<usize>,
}

impl LookupJoin {
    pub fn open(shape: Shape, remembers: bool, space: &Space) -> Result<Self> {
        let (table, seen) = (Table::new(space.child(0)), remembers.then(|| Table::new(space.child(1))));
        Ok(Self { shape, table, seen, lookups: Stored::open(space.child(2))? })
    }

    /// Records the new rows' lookups and finds those of the retracted ones.
    fn remember(&mut self, left: &Keyed) -> Result<Lookups> {
        let mut all = Lookups { rows: Vec::new(), weights: Vec::new(), numbers: Vec::new(), spent: Vec::new() };
        let Some(seen) = &mut self.seen else {
            let rows = 0..left.delta.len();
            return Ok(Lookups {
                weights: rows.clone().map(|row| left.delta.weight(row)).collect(),
                rows: rows.map(|row| row as u32).collect(),
                ..all
            });
        };
        let mut buffer = Vec::new();
        for (row, bytes) in encode(&left.delta).iter().enumerate() {
            let mut remaining = left.delta.weight(row);
            while remaining != 0 {
                let mut lookup = None;
                if remaining > 0 {
                    *self.lookups += 1;
                    let number = sortable(*self.lookups);
                    seen.put(bytes, &number, &remaining.to_le_bytes());
                    if left.can_match(row) {
                        self.table.scan(left.keys.get(row), Bound::Unbounded, Direction::Forward, |right, count| {
                            seen.put(bytes, join(&mut buffer, &[&number, &[0], right]), count);
                            Ok(true)
                        })?;
                    }
                    lookup = Some((number, remaining));
                } else {
                    // A spent lookup keeps what it found until the chunk has been joined.
                    seen.scan(bytes, Bound::Unbounded, Direction::Forward, |key, value| {
                        if key.len() == 8 {
                            lookup = Some((sortable(Fields(key).number()?), remaining.max(-Table::counted(value)?.0)));
                        }
                        Ok(lookup.is_none())
                    })?;
                }
                let Some((number, weight)) = lookup else { break };
                if weight < 0 && seen.add(bytes, &number, weight, &[])? == 0 {
                    all.spent.push(all.rows.len());
                }
                all.rows.push(row as u32);
                all.weights.push(weight);
                all.numbers.push(number);
                remaining -= weight;
            }
        }
        Ok(all)
    }

    fn look_up(&mut self, step: &mut Step<'_>, left: &Keyed, out: &mut Sink<'_>) -> Result<()> {
        let Lookups { rows, weights, numbers, spent } = self.remember(left)?;
        let delta = Delta::weighted(pick(&left.delta, &rows)?.batch, weights);
        let names = if self.seen.is_some() { encode(&delta) } else { Default::default() };
        let (mut pairs, mut is_matched) = (Pairs::new(&self.shape.types[RIGHT], &delta), vec![false; delta.len()]);
        let mut emit = |step: &mut Step<'_>, pairs: &mut Pairs| {
            let tested = self.shape.test(step, LEFT, &delta, pairs)?;
            tested.rows().for_each(|(row, _)| is_matched[row] = true);
            out(step, tested.joined()?)?;
            step.input.check()
        };
        for (at, &row) in rows.iter().enumerate().filter(|&(_, &row)| left.can_match(row as usize)) {
            let (table, partition, prefix) = match &mut self.seen {
                Some(seen) => (seen, names.get(at), [&numbers[at][..], &[0]].concat()),
                None => (&mut self.table, left.keys.get(row as usize), Vec::new()),
            };
            let mut cursor = Cursor::at(&prefix);
            while cursor.scan(table, partition, |key, value| {
                let Some(right) = key.strip_prefix(&prefix[..]) else { return Ok(Then::Stop) };
                pairs.push(at, right, Table::counted(value)?.0, &mut Partners::default())?;
                Ok(Then::pause_if(pairs.is_full()))
            })? {
                emit(step, &mut pairs)?;
            }
        }
        if !pairs.is_empty() {
            emit(step, &mut pairs)?;
        }
        if let Some(seen) = &mut self.seen {
            for at in spent {
                seen.remove_while(names.get(at), &numbers[at], |key| key.starts_with(&numbers[at]))?;
            }
        }
        if self.shape.tracks(LEFT) {
            let unmatched: Vec<_> = (0..delta.len() as u32).filter(|&at| !is_matched[at as usize]).collect();
            out(step, self.shape.alone(LEFT, pick(&delta, &unmatched)?, Vec::new())?)?;
        }
        Ok(())
    }
}

impl Operator for LookupJoin {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(RIGHT, step, &mut |step, delta| {
            let Some(right) = self.shape.keyed(step, RIGHT, delta)? else { return Ok(()) };
            for (row, bytes) in encode(&right.delta).iter().enumerate().filter(|&(row, _)| right.can_match(row)) {
                self.table.add(right.keys.get(row), bytes, right.delta.weight(row), &[])?;
            }
            step.pause(self)
        })?;
        inputs.run(LEFT, step, &mut |step, delta| {
            if let Some(left) = self.shape.keyed(step, LEFT, delta)? {
                self.look_up(step, &left, out)?;
            }
            step.pause(self)
        })
    }

    fn describe(&self, detail: &str) -> String {
        let state = if self.seen.is_some() {
            "the table and what each row found, unbounded"
        } else {
            "a copy of the table, bounded by its size"
        };
        format!("Lookup Join{detail}  [state: {state}]")
    }
}
