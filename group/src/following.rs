//! A standby's end of one link: which of its records are known to be the primary's, and so may be acknowledged and shown.

use freshet_txn::{LogEnd, Term};
use freshet_types::Epoch;

pub struct Following {
    /// Its log is the primary's up to here.
    verified: Epoch,
    /// The most that the primary has said to be committed.
    committed: Epoch,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The log has that very record. Replacing it would leave a moment in which a crash lost it.
    Had,
    /// It must be staged.
    New,
    /// It does not follow the log.
    Stray,
}

impl Following {
    /// A member of the set has all that is committed, so its staged record is the primary's if that is among those.
    pub fn new(end: LogEnd, committed: Epoch, is_in_sync: bool) -> Self {
        let verified = if is_in_sync { end.last().min(committed).max(end.applied) } else { end.applied };
        Self { verified, committed }
    }

    pub fn verified(&self) -> Epoch {
        self.verified
    }

    pub fn note_committed(&mut self, committed: Epoch) {
        self.committed = self.committed.max(committed);
    }

    /// Whether the staged record may be published.
    pub fn may_confirm(&self, end: LogEnd) -> bool {
        end.staged.is_some() && end.last() <= self.verified.min(self.committed)
    }

    /// For the primary's record of this epoch, made in `term`. Unless it is a stray, it counts as verified from now on.
    pub fn take(&mut self, end: LogEnd, epoch: Epoch, term: Term) -> Arrival {
        if epoch > end.applied.next() {
            return Arrival::Stray;
        }
        self.verified = self.verified.max(epoch);
        if epoch <= end.applied || end.staged == Some(term) { Arrival::Had } else { Arrival::New }
    }
}
