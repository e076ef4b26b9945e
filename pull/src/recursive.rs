//! WITH RECURSIVE. Rounds run only as their rows are asked for, so a LIMIT above ends a recursion that has no end.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use foldhash::HashSet;
use freshet_types::{Error, Result};
use futures::{TryStreamExt, stream};

use crate::bridge::Memory;
use crate::lower::Run;
use crate::rows::{BatchStream, Picked, Rows};
use freshet_plan::{Column, Recursive, Rel};

/// The rows that a UNION has given so far.
struct Seen {
    columns: Picked,
    keys: HashSet<Box<[u8]>>,
    memory: Memory,
}

impl Seen {
    /// About what the set and the allocator add to each key.
    const ENTRY_BYTES: usize = 48;

    fn new_rows(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (keys, mut bytes) = (self.columns.keys(batch)?, 0);
        let is_new = keys.iter().map(|key| {
            let is_new = !self.keys.contains(key) && self.keys.insert(key.into());
            bytes += if is_new { key.len() + Self::ENTRY_BYTES } else { 0 };
            is_new
        });
        let is_new = BooleanArray::new(is_new.collect(), None);
        self.memory.add(bytes)?;
        Ok(filter_record_batch(batch, &is_new)?)
    }
}

struct Recursion {
    run: Run,
    id: u32,
    step: (Rel, Vec<Column>),
    seen: Option<Seen>,
    round: BatchStream,
    /// What this round has given, for the next to read.
    given: Vec<RecordBatch>,
    given_memory: Memory,
    read_memory: Memory,
}

impl Recursion {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(mut batch) = self.round.try_next().await? {
                if let Some(seen) = &mut self.seen {
                    batch = seen.new_rows(&batch)?;
                }
                if batch.num_rows() > 0 {
                    self.given.push(self.given_memory.keep(&batch)?);
                    return Ok(Some(batch));
                }
            } else if self.given.is_empty() {
                return Ok(None);
            } else {
                std::mem::swap(&mut self.given_memory, &mut self.read_memory);
                self.given_memory.set(0)?;
                self.run.work_tables.retain(|(id, _)| *id != self.id);
                self.run.work_tables.push((self.id, std::mem::take(&mut self.given)));
                let step = self.run.lower(&self.step.0)?.select(&self.step.1)?;
                self.round = self.run.planner.start(step).await?;
            }
        }
    }
}

impl Run {
    pub fn recursive(&self, node: &Recursive) -> Result<Rows> {
        let seed = self.lower(&node.seed.0)?.select(&node.seed.1)?;
        let types = node.columns.iter().map(|column| column.ty).collect();
        let columns = Picked { positions: (0..node.columns.len()).collect(), types };
        let recursion = Recursion {
            run: self.clone(),
            id: node.id,
            step: node.step.clone(),
            seen: node.is_distinct.then(|| Seen { columns, keys: HashSet::default(), memory: self.memory() }),
            round: seed.batches,
            given: Vec::new(),
            given_memory: self.memory(),
            read_memory: self.memory(),
        };
        let batches = stream::try_unfold(recursion, |mut recursion| async move {
            Ok(recursion.next().await?.map(|batch| (batch, recursion)))
        });
        Ok(Rows { inputs: seed.inputs, ..Rows::new(node.columns.clone(), batches) })
    }

    pub fn work_table(&self, id: u32, columns: &[Column]) -> Result<Rows> {
        let table = self.work_tables.iter().find(|(known, _)| *known == id);
        let (_, batches) = table.ok_or_else(|| Error::internal("a recursive reference is outside its query"))?;
        Ok(Rows::new(columns.to_vec(), stream::iter(batches.clone().into_iter().map(Ok))))
    }
}
