//! Keep-first deduplication: the first few rows of each partition to arrive, from an input that never retracts.
//!
//! No row ever takes the place of another, so all that is kept is how many each partition has had.

use freshet_plan::TopN;
use freshet_state::{Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};

use crate::cancel::reweighted;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::Selection;
use crate::state::caches;

pub struct FirstRows {
    partition: Selection,
    limit: i64,
    counts: Table,
}

caches!(FirstRows: counts);

impl FirstRows {
    pub fn new(plan: &TopN, limit: i64, space: &Space) -> Result<Self> {
        let partition = Selection::new(&plan.input.columns(), &plan.partition)?;
        Ok(Self { partition, limit, counts: Table::new(space.clone()) })
    }

    fn take(&mut self, delta: &Delta) -> Result<Option<Delta>> {
        let mut weights = Vec::with_capacity(delta.len());
        for (row, key) in self.partition.keys(&delta.batch)?.iter().enumerate() {
            let count = self.counts.get(key, &[])?.map(Table::counted).transpose()?.map_or(0, |(count, _)| count);
            let passed = delta.weight(row).min(self.limit - count);
            if passed > 0 {
                self.counts.put(key, &[], &(count + passed).to_le_bytes());
            }
            weights.push(passed);
        }
        reweighted(delta, &weights, |weight| weight > 0)
    }
}

impl Operator for FirstRows {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        inputs.run(0, step, &mut |step, delta| {
            self.take(&delta)?.map_or(Ok(()), |first| out(step, first))?;
            step.pause(self)
        })
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter().for_each(|key| self.counts.remove(key, &[]));
        Ok(())
    }

    fn describe(&self, detail: &str) -> String {
        let state = if self.partition.is_empty() { "a count, bounded" } else { "each key, unbounded" };
        format!("Keep First{detail}  [state: {state}]")
    }
}
