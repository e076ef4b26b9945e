//! What a transaction has yet to do for its foreign keys.

use std::collections::VecDeque;

use arrow::array::ArrayRef;
use freshet_catalog::Timing;
use freshet_types::Oid;

#[derive(Clone)]
pub struct Duty {
    pub foreign_key: Oid,
    /// The columns of some keys, as the parent's index has them. Each key is there once, and has no NULL.
    pub keys: Vec<ArrayRef>,
    pub cause: Cause,
}

#[derive(Clone)]
pub enum Cause {
    /// Rows have come to refer to the keys, which the parent lacked.
    Added,
    Deleted,
    /// With what each key has become.
    Changed(Vec<ArrayRef>),
    /// They are gone from the parent, and the action has been taken.
    Gone,
}

#[derive(Default)]
pub struct Duties {
    /// For the end of the statement.
    pub due: VecDeque<Duty>,
    /// For the commit. Each only looks at the rows as they are then, so one that a rollback has made idle does no harm.
    pub deferred: Vec<Duty>,
    /// Each SET CONSTRAINTS so far: a foreign key or all, and whether it is deferred.
    pub timings: Vec<(Option<Oid>, bool)>,
}

impl Duties {
    pub fn is_deferred(&self, foreign_key: Oid, timing: Timing) -> bool {
        let set = self.timings.iter().rfind(|(named, _)| named.is_none_or(|named| named == foreign_key));
        timing != Timing::NotDeferrable && set.map_or(timing == Timing::InitiallyDeferred, |set| set.1)
    }
}
