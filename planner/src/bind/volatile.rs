//! In PostgreSQL a VOLATILE function sees what the statement that calls it has written so far. Here its body is a part of that
//! statement, and reads the same snapshot. The two agree only if nothing has been written by the time of the call.

use freshet_plan::{Query, Scan, VolatileRead};
use freshet_types::{Error, Result};

use super::Binder;
use crate::bound::{Access, Action};

pub(super) fn reads_in(function: &str, body: &Query) -> Vec<VolatileRead> {
    let read = |scan: &Scan| VolatileRead { function: function.to_owned(), relation: scan.relation };
    body.rel.scans().into_iter().map(read).collect()
}

fn refusal(read: &VolatileRead) -> Error {
    Error::unsupported(format_args!(
        "calling {}() after the statement has written to a table that it reads",
        read.function
    ))
    .with_detail("The function is VOLATILE, but would not see those rows.")
    .with_hint("Declare it STABLE if it need not see them, or write one row in each statement.")
}

fn is_write(action: &Action) -> bool {
    !matches!(action, Action::Pull(_) | Action::Push(_) | Action::Lock(_))
}

impl Binder<'_> {
    /// Fails if such a call is sure to follow a write. Gives the error for a second row, if one would then.
    pub(super) fn check_volatile_reads(&self, action: &Action) -> Result<Option<Error>> {
        let has_earlier_write = self.steps.iter().any(is_write);
        if !has_earlier_write && !is_write(action) {
            return Ok(None);
        }
        let is_written = |read: &&VolatileRead| {
            let mut uses = self.uses.iter().filter(|used| used.relation == read.relation);
            uses.any(|used| matches!(used.access, Access::Insert | Access::Update | Access::Delete))
        };
        let first = self.volatile_reads.iter().find(is_written);
        match self.returning_reads.iter().find(is_written).or(first.filter(|_| has_earlier_write)) {
            Some(read) => Err(refusal(read)),
            None => Ok(first.map(refusal)),
        }
    }
}
