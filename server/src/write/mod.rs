//! Writing rows: constraints, key and row locks, and the statements that use them.
//!
//! A row is locked by its unique keys, which outlast its versions, or by its id if it has none. Whoever adds or deletes
//! a key holds its lock until the commit is visible, so with the lock in hand the index tells the truth about the key.

mod admission;
mod conflict;
mod copy;
mod defaults;
mod insert;
mod modify;
mod select_for_update;
mod target;

use arrow::array::RecordBatch;
use freshet_plan::eval::Evaluator;
use freshet_planner::bound::Returning;
use freshet_protocol::{Flow, Response, Rows};
use freshet_types::{Context, Result, Value, batch_of};

pub use self::admission::wait_for_room;
pub use self::copy::Copy;
pub use self::defaults::Defaults;
pub use self::insert::insert;
pub use self::modify::{Modification, modify};
pub use self::select_for_update::select_for_update;
pub use self::target::{Target, duplicate_key};
use crate::spool::Spool;
use crate::transaction::SessionTransaction;

/// What a statement's expressions are evaluated in.
#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub parameters: &'a [Value],
    pub context: &'a Context,
}

/// Counts the rows that a statement writes, and keeps what it returns of them.
pub struct Outcome {
    count: u64,
    returning: Option<(Vec<Evaluator>, Spool, Returning)>,
}

impl Outcome {
    fn new(work: &SessionTransaction, returning: Option<&Returning>, inputs: Inputs) -> Result<Self> {
        let compile = |returning: &Returning| {
            let exprs = returning
                .exprs
                .iter()
                .map(|expr| Evaluator::new(expr, &returning.row, inputs.parameters, inputs.context));
            let spool =
                Spool::new(&work.database.sequencer.storage, returning.exprs.iter().map(|expr| expr.ty()).collect());
            exprs.collect::<Result<_>>().map(|exprs| (exprs, spool, returning.clone()))
        };
        Ok(Self { count: 0, returning: returning.map(compile).transpose()? })
    }

    /// `rows` has the target's columns, then any others that RETURNING reads.
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        self.count += rows.num_rows() as u64;
        let Some((exprs, spool, _)) = &mut self.returning else { return Ok(()) };
        spool.push(batch_of(exprs.iter().map(|expr| expr.evaluate(rows)).collect::<Result<_>>()?, rows.num_rows())?)
    }

    pub fn respond(self, tag: &'static str) -> Response {
        match self.returning {
            Some((_, spool, returning)) => {
                Response::Rows(Rows { fields: returning.fields.into(), source: Box::new(spool), flow: Flow::Pull, tag })
            }
            None => Response::Done(format!("{tag} {}", self.count)),
        }
    }
}
