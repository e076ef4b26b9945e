//! Joins, in whatever memory they are allowed.
//!
//! One side is *held* in a [`table`], and the other *streams* past it ([`probe`]). The held side is the one that is
//! estimated to be smaller. If it does not fit:
//!
//! - with keys, both sides are split by the hash of the key into files, and each pair of files is joined alone;
//! - with no keys, or with one key that is too common to split, it is held a part at a time, and the other side is read
//!   from a file once for each part.
//!
//! With no keys, inequalities narrow the rows that are tried ([`sweep`]).
//!
//! While the held side fits, rows come in the order of the streamed side.

mod probe;
mod shape;
mod sweep;
mod table;

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshet_types::{Result, key};
use futures::{StreamExt, TryStreamExt, stream};

use self::probe::Pass;
use self::shape::{Shape, Side};
use self::sweep::Bounds;
use self::table::Table;
use super::bridge::{Memory, compacted_batch};
use super::lower::Run;
use super::rows::{BatchStream, Rows, appended};
use super::spill::{Spill, Spilled};
use freshet_plan::estimate::rows as estimated_rows;
use freshet_plan::{Expr, Join, JoinKind};

/// No left side is said to be smaller. So a right side this small is held, which keeps the rows in the left's order.
const FEW_ROWS: f64 = 1000.0;

/// A split makes two to the power of this many parts, by the next bits from the top of the hash.
const SPLIT_BITS: u32 = 5;
const MOST_SPLITS: u32 = 5;

impl Run {
    pub fn join(&self, join: &Join) -> Result<Rows> {
        self.probing(join, self.lower(&join.left)?)
    }

    /// Unless it `may_hold_left`, it holds the right side.
    pub fn hash_join(&self, join: &Join, left: Rows, right: Rows, may_hold_left: bool) -> Result<Rows> {
        let both = [&left.columns[..], &right.columns].concat();
        let columns = match join.kind {
            JoinKind::Semi | JoinKind::Anti => left.columns.clone(),
            JoinKind::Mark(mark) => [&left.columns[..], &[mark]].concat(),
            JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full => both.clone(),
        };
        let holds_left = may_hold_left && estimated_rows(&join.left).max(FEW_ROWS) < estimated_rows(&join.right);
        let condition = |condition: &Expr| {
            let read = condition.columns();
            let places = read.iter().filter_map(|column| both.iter().position(|known| known.id == column.id));
            self.evaluator(condition, &read).map(|test| (test, places.collect()))
        };
        let mut shape = Shape {
            kind: join.kind,
            held: if holds_left { Side::Left } else { Side::Right },
            types: [&left, &right].map(|side| side.columns.iter().map(|column| column.ty).collect()),
            nulls_equal: join.keys.iter().map(|key| key.nulls_equal).collect(),
            condition: join.condition.as_ref().map(condition).transpose()?,
            bounds: None,
        };
        // A chain whose rows are taken out as they match cannot be searched.
        if let Some(condition) = join.condition.as_ref().filter(|_| !shape.has_keys() && !shape.asks_of_held()) {
            let [held, streamed] = if holds_left { [&left, &right] } else { [&right, &left] };
            shape.bounds = Bounds::of(self, condition, &held.columns, &streamed.columns)?;
        }
        let mut left = self.with_keys(left, join.keys.iter().map(|key| &key.left))?;
        let mut right = self.with_keys(right, join.keys.iter().map(|key| &key.right))?;
        let inputs = left.inputs.drain(..).chain(right.inputs.drain(..)).collect();
        let (held, streamed) = if holds_left { (left.batches, right.batches) } else { (right.batches, left.batches) };
        let joiner = Joiner {
            run: self.clone(),
            shape: Arc::new(shape),
            memory: self.spillable_memory(),
            tasks: vec![Task { held, streamed: Streamed::Once(streamed), splits: 0, matched: Vec::new() }],
            pass: None,
        };
        let batches =
            stream::try_unfold(
                joiner,
                |mut joiner| async move { Ok(joiner.next().await?.map(|batch| (batch, joiner))) },
            );
        // Empty batches count as work here, so that a long search for pairs yields and can be interrupted.
        let busy = Rows { columns: columns.clone(), batches: batches.boxed(), inputs };
        Ok(busy.interruptible(&self.context.interrupt).pipe(columns, |batches| batches))
    }

    /// The rows, followed by their keys as arrays that Arrow equates as SQL does.
    fn with_keys<'a>(&self, rows: Rows, keys: impl Iterator<Item = &'a Expr>) -> Result<Rows> {
        let keys = keys.map(|key| self.evaluator(key, &rows.columns)).collect::<Result<Vec<_>>>()?;
        let columns = rows.columns.clone();
        Ok(rows.map(columns, move |batch| {
            let keys = keys.iter().map(|key| key::to_array(key.ty(), &key.evaluate(&batch)?));
            appended(&batch, keys.collect::<Result<Vec<_>>>()?)
        }))
    }
}

enum Streamed {
    Once(BatchStream),
    Stored(Spilled),
}

/// Rows of the two sides that have yet to be joined.
struct Task {
    held: BatchStream,
    streamed: Streamed,
    splits: u32,
    /// A bit for each streamed row that has matched an earlier part of the held side.
    matched: Vec<u64>,
}

struct Joiner {
    run: Run,
    shape: Arc<Shape>,
    memory: Memory,
    tasks: Vec<Task>,
    /// With the rest of its task, if its table is only a part of the held side.
    pass: Option<(Pass, Option<Task>)>,
}

impl Joiner {
    /// The next rows, which may be none.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some((pass, _)) = &mut self.pass
                && let Some(batch) = pass.next().await?
            {
                return Ok(Some(batch));
            }
            if let Some((pass, Some(rest))) = self.pass.take() {
                self.tasks.push(Task { matched: pass.into_matched(), ..rest });
            }
            self.memory.set(0)?;
            let Some(task) = self.tasks.pop() else { return Ok(None) };
            self.begin(task).await?;
        }
    }

    async fn begin(&mut self, task: Task) -> Result<()> {
        let Task { mut held, streamed, splits, matched } = task;
        let (mut batches, mut has_room) = (Vec::new(), true);
        while has_room && let Some(batch) = held.try_next().await? {
            let batch = compacted_batch(&batch)?;
            has_room = self.memory.take(Table::bytes_for(&batch));
            batches.push(batch);
        }
        // The last batch may have been all that was left.
        let next = if has_room { None } else { held.try_next().await? };
        let streamed = match (streamed, next.is_some()) {
            (Streamed::Stored(stored), _) if splits == MOST_SPLITS || next.is_none() => stored,
            (streamed, true) if splits < MOST_SPLITS && self.shape.has_keys() => {
                let first = stream::iter(batches.into_iter().chain(next).map(Ok));
                return self.split(first.chain(held).boxed(), streamed, splits).await;
            }
            (Streamed::Once(rows), true) => self.store(rows).await?,
            (Streamed::Stored(stored), _) => stored,
            (Streamed::Once(rows), false) => {
                self.pass =
                    Some((Pass::new(&self.shape, Table::new(&self.shape, batches)?, rows, matched, true), None));
                return Ok(());
            }
        };
        let table = Table::new(&self.shape, batches)?;
        let pass = Pass::new(&self.shape, table, streamed.stream()?, matched, next.is_none());
        let rest = next.map(|next| Task {
            held: stream::iter([Ok(next)]).chain(held).boxed(),
            streamed: Streamed::Stored(streamed),
            splits: MOST_SPLITS,
            matched: Vec::new(),
        });
        self.pass = Some((pass, rest));
        Ok(())
    }

    async fn store(&mut self, mut rows: BatchStream) -> Result<Spilled> {
        let mut spill = Spill::new(self.run.planner.spill_dir());
        while let Some(batch) = rows.try_next().await? {
            spill.push(&batch)?;
        }
        spill.finish()
    }

    async fn split(&mut self, held: BatchStream, streamed: Streamed, splits: u32) -> Result<()> {
        let streamed = match streamed {
            Streamed::Once(rows) => rows,
            Streamed::Stored(stored) => stored.stream()?,
        };
        let held = self.parts(held, self.shape.held, splits).await?;
        self.memory.set(0)?;
        let streamed = self.parts(streamed, self.shape.held.other(), splits).await?;
        let all: usize = held.iter().map(|part| part.rows).sum();
        for (held, streamed) in held.into_iter().zip(streamed) {
            // If nearly all the rows went to one part, they share a key, and splitting again would not help.
            let splits = if held.rows > all - all / 8 { MOST_SPLITS } else { splits + 1 };
            self.tasks.push(Task {
                held: held.stream()?,
                streamed: Streamed::Stored(streamed),
                splits,
                matched: Vec::new(),
            });
        }
        Ok(())
    }

    async fn parts(&mut self, mut rows: BatchStream, side: Side, splits: u32) -> Result<Vec<Spilled>> {
        let mut parts: Vec<_> = (0..1 << SPLIT_BITS).map(|_| Spill::new(self.run.planner.spill_dir())).collect();
        while let Some(batch) = rows.try_next().await? {
            self.run.context.interrupt.check()?;
            let mut members = vec![Vec::new(); parts.len()];
            for (hash, row) in self.shape.hashes(side, &batch)?.into_iter().zip(0u32..) {
                members[(hash << (splits * SPLIT_BITS) >> (64 - SPLIT_BITS)) as usize].push(row);
            }
            for (part, members) in parts.iter_mut().zip(members).filter(|(_, members)| !members.is_empty()) {
                part.push(&take_record_batch(&batch, &UInt32Array::from(members))?)?;
            }
        }
        parts.into_iter().map(Spill::finish).collect()
    }
}
