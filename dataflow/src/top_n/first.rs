//! Keep-first deduplication: the first few rows of each partition to arrive, from an input that never retracts.
//!
//! No row ever takes the place of another, so all that is kept is how many each partition has had.

use freshet_plan::TopN;
use freshet_state::{AHEAD, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{Delta, Result};

use crate::cancel::reweighted;
use crate::exchange::Exchange;
use crate::operator::{Inputs, Operator, Sink, Step};
use crate::rows::Selection;
use crate::state::caches;

pub struct FirstRows {
    partition: Selection,
    limit: i64,
    counts: Exchange<Table>,
}

caches!(FirstRows: counts);

impl FirstRows {
    pub fn new(plan: &TopN, limit: i64, space: &Space) -> Result<Self> {
        let partition = Selection::new(&plan.input.columns(), &plan.partition)?;
        Ok(Self { partition, limit, counts: Exchange::new(|| Table::by_name(space.clone())) })
    }

    fn take(&mut self, delta: &Delta) -> Result<Option<Delta>> {
        let (keys, mut weights) = (self.partition.keys(&delta.batch)?, vec![0; delta.len()]);
        let rows = keys.iter().zip(weights.iter_mut().enumerate());
        self.counts.fork(rows, delta.len(), |counts, mut rows| {
            for at in 0..rows.len() {
                if at.is_multiple_of(AHEAD) {
                    counts.read_ahead(rows[at..].iter().map(|(row, _)| keys.get(*row)))?;
                }
                let (row, passed) = &mut rows[at];
                let key = keys.get(*row);
                let count = counts.get(key, &[])?.map(Table::counted).transpose()?.map_or(0, |(count, _)| count);
                **passed = delta.weight(*row).min(self.limit - count);
                if **passed > 0 {
                    counts.put(key, &[], &(count + **passed).to_le_bytes());
                }
            }
            Ok(())
        })?;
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
        keys.iter().for_each(|key| self.counts.of(key).remove(key, &[]));
        Ok(())
    }

    fn describe(&self, detail: &str) -> String {
        let state = if self.partition.is_empty() { "a count, bounded" } else { "each key, unbounded" };
        format!("Keep First{detail}  [state: {state}]")
    }
}
