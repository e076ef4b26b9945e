//! The leaves of a dataflow: they read a relation's changes, stamp `proc_time()`, and watch time columns.

use std::ops::Bound;

use arrow::array::Array;
use arrow::buffer::ScalarBuffer;
use arrow::compute::concat_batches;
use freshet_plan::{Column, ColumnId, Scan, ScanColumn};
use freshet_state::{Direction, Space, Table};
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Delta, Error, Micros, Result, Type, batch_of};
use freshet_window::{Observation, is_finite};

use crate::band::HOUR;
use crate::input::Input;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::{encode, integers, pick, timestamps, width};
use crate::sequel::Sequel;
use crate::state::{Fields, caches, sortable};

/// How far ahead of UTC a `timestamp`, whose zone is unknown, may honestly be.
const FURTHEST_ZONE: Micros = 14 * HOUR;

/// Notes a chunk's new rows. Times after `limit` do not count.
pub fn observe(seen: &mut Observation, delta: &Delta, column: usize, ty: Type, limit: Micros) -> Result<()> {
    let limit = if ty == Type::TIMESTAMP { limit.saturating_add(FURTHEST_ZONE) } else { limit };
    let array = delta.batch.column(column);
    let (times, nulls) = (integers(array)?, array.nulls());
    let mut newest = Micros::MIN;
    for (row, &time) in times.iter().enumerate().filter(|&(row, _)| delta.weight(row) > 0) {
        seen.has_rows = true;
        if time <= limit && is_finite(time) && nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            newest = newest.max(time);
        }
    }
    seen.newest = seen.newest.max(is_finite(newest).then_some(newest));
    Ok(())
}

pub struct ScanOperator {
    scan: Scan,
    /// The positions of the columns whose progress some operator needs.
    watched: Vec<usize>,
    has_proc_time: bool,
    /// For each row, how many copies were taken in at each time, so that a retraction gets the time that its row got.
    proc_times: Option<Table>,
    /// Whether what operators above emit depends on where chunks end.
    must_recut: bool,
    sequel: Sequel,
}

caches!(ScanOperator: proc_times);

impl ScanOperator {
    pub fn new(scan: &Scan, watched: &[ColumnId], must_recut: bool, sequel: Sequel, proc_times: Option<Space>) -> Self {
        let has_proc_time = scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime);
        Self {
            watched: (0..scan.columns.len()).filter(|&at| watched.contains(&scan.columns[at].0.id)).collect(),
            proc_times: proc_times.map(Table::new),
            scan: scan.clone(),
            has_proc_time,
            must_recut,
            sequel,
        }
    }

    /// Puts each failure of a chunk down to its very row, and not to its whole commit. Such a row gives nothing but its
    /// failure, so it can be taken back and sent again. `first` changes of the step came before the chunk.
    fn blame_rows(
        &self,
        step: &mut Step<'_>,
        delta: &Delta,
        first: usize,
        ids: &mut RowIds<'_>,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let relation = self.scan.relation;
        for row in self.sequel.failing(&delta.batch)?.into_iter().filter(|&row| delta.weight(row) > 0) {
            for (sign, end) in [(-1, step.input.kept(relation).end), (1, ids.at(first + row)? + 1)] {
                step.failures.blame(relation, end);
                out(step, Delta::weighted(delta.batch.slice(row, 1), vec![sign * delta.weight(row)]))?;
            }
        }
        Ok(())
    }

    fn stamp(&mut self, delta: Delta, now: Micros) -> Result<Delta> {
        let (delta, times) = match &mut self.proc_times {
            Some(table) => remember(table, &delta, now)?,
            None => (delta.clone(), vec![now; delta.len()]),
        };
        let (times, mut columns) = (timestamps(times), delta.batch.columns().to_vec());
        for (at, _) in self.scan.columns.iter().enumerate().filter(|(_, (_, source))| *source == ScanColumn::ProcTime) {
            columns.insert(at, times.clone());
        }
        Ok(Delta { batch: batch_of(columns, delta.len())?, weights: delta.weights })
    }
}

fn remember(table: &mut Table, delta: &Delta, now: Micros) -> Result<(Delta, Vec<Micros>)> {
    let (mut rows, mut weights, mut times) = (Vec::new(), Vec::new(), Vec::new());
    for (row, bytes) in encode(delta).iter().enumerate() {
        let mut left = delta.weight(row);
        while left != 0 {
            let mut taken = (left > 0).then_some((now, left));
            if left < 0 {
                table.scan(bytes, Bound::Unbounded, Direction::Forward, |key, value| {
                    taken = Some((Fields(key).number()?, left.max(-Table::counted(value)?.0)));
                    Ok(false)
                })?;
            }
            let Some((time, weight)) = taken else { break };
            table.add(bytes, &sortable(time), weight, &[])?;
            rows.push(row as u32);
            weights.push(weight);
            times.push(time);
            left -= weight;
        }
    }
    Ok((Delta::weighted(pick(delta, &rows)?.batch, weights), times))
}

impl Operator for ScanOperator {
    fn step(&mut self, _: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let clock = if self.watched.is_empty() { Default::default() } else { step.clock(self.scan.relation) };
        let start = |&at: &usize| {
            let (column, source): (Column, _) = self.scan.columns[at];
            let slot = if let ScanColumn::Slot(slot) = source { Some(slot) } else { None };
            let seen = Observation {
                stamp_offset: clock.stamp_offset(source),
                hold: clock.hold,
                has_backlog: step.tick.now < clock.held_until,
                advanced_to: clock.advanced_to,
                frontier: clock.frontiers.iter().find(|(other, _)| Some(*other) == slot).map(|(_, frontier)| *frontier),
                ..Observation::default()
            };
            (at, column, seen)
        };
        let mut watched: Vec<_> = self.watched.iter().map(start).collect();
        let input = step.input;
        let mut chunks = Chunks { changes: input.changes(&self.scan)?, rest: None, must_recut: self.must_recut };
        let (mut ids, mut taken) = (None, 0);
        while let Some(mut delta) = chunks.next()? {
            if self.has_proc_time {
                delta = self.stamp(delta, step.tick.now)?;
            }
            for (at, column, seen) in &mut watched {
                observe(seen, &delta, *at, column.ty, step.tick.now.saturating_add(clock.max_future))?;
            }
            step.failures.blame(self.scan.relation, input.kept(self.scan.relation).end);
            let incidents = step.failures.incidents;
            out(step, delta.clone())?;
            if step.failures.incidents > incidents && !self.has_proc_time {
                let ids = match &mut ids {
                    Some(ids) => ids,
                    none => none.insert(RowIds::of(input, &self.scan)?),
                };
                self.blame_rows(step, &delta, taken, ids, out)?;
            }
            taken += delta.len();
            step.pause(self)?;
        }
        step.observations.extend(watched.into_iter().map(|(_, column, seen)| (column.id, seen)));
        Ok(())
    }

    fn describe(&self, detail: &str) -> String {
        let kind = if self.scan.append_only { " (append only)" } else { "" };
        let state = if self.proc_times.is_some() { "state: each row's proc_time(), unbounded" } else { "no state" };
        format!("Scan on {}{kind}{detail}  [{state}]", self.scan.name)
    }
}

/// The ids of a step's changes, read only as far as they are asked for.
struct RowIds<'a> {
    changes: Box<dyn Iterator<Item = Result<Delta>> + 'a>,
    /// How many came before `ids`.
    passed: usize,
    ids: ScalarBuffer<i64>,
}

impl<'a> RowIds<'a> {
    fn of(input: &'a dyn Input, scan: &Scan) -> Result<Self> {
        let mut scan = scan.clone();
        scan.columns.insert(0, (Column { id: ColumnId(u32::MAX), ty: Type::INT8 }, ScanColumn::RowId));
        Ok(Self { changes: input.changes(&scan)?, passed: 0, ids: Vec::new().into() })
    }

    fn at(&mut self, change: usize) -> Result<u64> {
        while change >= self.passed + self.ids.len() {
            let delta =
                self.changes.next().ok_or_else(|| Error::internal("a step's changes differ when read again"))??;
            self.passed += std::mem::replace(&mut self.ids, integers(delta.batch.column(0))?).len();
        }
        Ok(self.ids[change - self.passed] as u64)
    }
}

/// Cuts changes at places that depend only on the rows, so that replay makes the same chunks from any layout.
struct Chunks<'a> {
    changes: Box<dyn Iterator<Item = Result<Delta>> + 'a>,
    rest: Option<Delta>,
    must_recut: bool,
}

impl Chunks<'_> {
    fn next(&mut self) -> Result<Option<Delta>> {
        if !self.must_recut {
            return self.changes.next().transpose();
        }
        let (mut parts, mut rows, mut bytes) = (Vec::<Delta>::new(), 0, 0);
        while rows < BATCH_ROWS && bytes < BATCH_BYTES {
            let Some(delta) = self.rest.take().map(Ok).or_else(|| self.changes.next()).transpose()? else {
                self.changes = Box::new(std::iter::empty());
                break;
            };
            let mut taken = delta.len().min(BATCH_ROWS - rows);
            if bytes + width(&delta, taken) >= BATCH_BYTES {
                taken = (1..taken).find(|&rows| bytes + width(&delta, rows) >= BATCH_BYTES).unwrap_or(taken);
            }
            (rows, bytes) = (rows + taken, bytes + width(&delta, taken));
            self.rest = (taken < delta.len()).then(|| delta.slice(taken, delta.len() - taken));
            parts.push(if taken < delta.len() { delta.slice(0, taken) } else { delta });
        }
        if parts.len() <= 1 {
            return Ok(parts.pop());
        }
        let batch = concat_batches(parts[0].batch.schema_ref(), parts.iter().map(|part| &part.batch))?;
        let weights = || parts.iter().flat_map(|part| (0..part.len()).map(|row| part.weight(row))).collect();
        Ok(Some(Delta { batch, weights: parts.iter().any(|part| part.weights.is_some()).then(weights) }))
    }
}
