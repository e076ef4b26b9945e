//! In PostgreSQL a VOLATILE function sees what the statement that calls it has written so far. Here its body is a part of that
//! statement, and reads the same snapshot. The two agree only if nothing has been written by the time of the call.

use freshet_plan::{Query, Scan};
use freshet_types::{Error, Oid, Result};

use super::Binder;
use crate::bound::{Access, Action};

/// A relation that a VOLATILE function reads.
pub(super) struct VolatileRead {
    relation: Oid,
    relation_name: String,
    function: String,
    /// Whether the call is in RETURNING.
    pub follows_write: bool,
}

impl VolatileRead {
    pub fn all_in(function: &str, body: &Query) -> Vec<Self> {
        let read = |scan: &Scan| Self {
            relation: scan.relation,
            relation_name: scan.name.clone(),
            function: function.to_owned(),
            follows_write: false,
        };
        body.rel.scans().into_iter().map(read).collect()
    }

    fn refusal(&self) -> Error {
        let Self { function, relation_name, .. } = self;
        Error::unsupported(format_args!("calling {function}() after the statement has written to \"{relation_name}\""))
            .with_detail("The function is VOLATILE and reads that relation, but would not see those rows.")
            .with_hint("Declare it STABLE if it need not see them, or write one row in each statement.")
    }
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
        let mut reads = self.volatile_reads.iter().filter(is_written);
        match reads.clone().find(|read| read.follows_write || has_earlier_write) {
            Some(read) => Err(read.refusal()),
            None => Ok(reads.next().map(VolatileRead::refusal)),
        }
    }
}
