//! Writing rows: constraints, key and row locks, and the statements that use them.
//!
//! A row is locked by its unique keys, which outlast its versions, or by its id if it has none. Whoever adds or deletes
//! a key holds its lock until the commit is visible, so with the lock in hand the index tells the truth about the key.

mod admission;
mod claim;
mod computed;
mod conflict;
mod copy;
mod defaults;
mod insert;
mod integrity;
mod keys;
mod link;
mod merge;
mod modify;
mod select_for_update;
mod target;

use std::sync::Arc;

use arrow::array::RecordBatch;
use freshet_planner::bound::Returning;
use freshet_types::{Context, Result, Value};

pub use self::admission::{enter_as_worker, wait_for_room};
use self::computed::Computed;
pub use self::copy::Copy;
pub use self::defaults::Defaults;
pub use self::insert::insert;
pub use self::integrity::Integrity;
pub use self::keys::duplicate_key;
pub use self::merge::merge;
pub use self::modify::{Modification, modify};
pub use self::select_for_update::select_for_update;
pub use self::target::Target;
use crate::snapshot::Snapshot;
use crate::spool::Spool;
use crate::transaction::SessionTransaction;

/// What a statement's expressions are evaluated in.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub parameters: &'a [Value],
    pub context: &'a Context,
    pub snapshot: &'a Arc<Snapshot>,
}

pub struct Outcome {
    /// The rows that were written.
    pub count: u64,
    pub returning: Option<Spool>,
}

/// Counts the rows that a statement writes, and keeps what it returns of them.
struct Tally<'a> {
    outcome: Outcome,
    values: Option<Computed<'a>>,
}

impl<'a> Tally<'a> {
    fn new(work: &SessionTransaction, returning: Option<&'a Returning>, inputs: Inputs<'a>) -> Result<Self> {
        let spool = |own: &Returning| {
            Spool::new(&work.database.sequencer.storage, own.values.exprs.iter().map(|expr| expr.ty()).collect())
        };
        let values = returning.map(|own| Computed::new(&own.values, inputs)).transpose()?;
        Ok(Self { outcome: Outcome { count: 0, returning: returning.map(spool) }, values })
    }

    /// `rows` has the target's columns, then any others that RETURNING reads.
    async fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        self.outcome.count += rows.num_rows() as u64;
        match (&self.values, &mut self.outcome.returning) {
            (Some(values), Some(spool)) if rows.num_rows() > 0 => spool.push(values.evaluate(rows).await?),
            _ => Ok(()),
        }
    }
}
