//! All that a group agrees on.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use freshet_txn::Term;
use freshet_types::{Result, bail, error};
use serde::{Deserialize, Serialize};

/// Of one data directory. A server that has lost its own comes back with another, and so with no old promises to break.
pub type NodeId = u64;

const MOST_SEATS: usize = 15;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    pub group: u64,
    /// A proposal is taken only if it has the next.
    pub version: u64,
    pub term: Term,
    pub primary: NodeId,
    pub in_sync: BTreeSet<NodeId>,
    /// By name.
    pub seats: BTreeMap<String, Seat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub address: String,
    /// `None` until it has first answered.
    pub id: Option<NodeId>,
    pub is_witness: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It counts for nothing until it has caught up.
    Added,
    /// It has lost its directory. A majority is still reckoned with it, but it has no vote until it has caught up.
    Replaced,
    Voter,
}

impl fmt::Display for Charter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {} of the charter", self.version)
    }
}

impl Charter {
    /// A proposal that changes nothing yet.
    pub fn next(&self) -> Self {
        Self { version: self.version + 1, ..self.clone() }
    }

    pub fn name_of(&self, id: NodeId) -> Option<&str> {
        self.seats.iter().find(|(_, seat)| seat.id == Some(id)).map(|(name, _)| name.as_str())
    }

    pub fn counted(&self) -> impl Iterator<Item = &Seat> {
        self.seats.values().filter(|seat| seat.standing != Standing::Added)
    }

    /// Those that store rows, and have answered.
    pub fn servers(&self) -> impl Iterator<Item = NodeId> {
        self.seats.values().filter(|seat| !seat.is_witness).filter_map(|seat| seat.id)
    }

    /// The least that the in-sync set must have for a commit.
    pub fn quorum(&self) -> usize {
        let witnesses = self.counted().filter(|seat| seat.is_witness).count();
        match self.counted().count() - witnesses {
            2 if witnesses > 0 => 1,
            servers => servers / 2 + 1,
        }
    }

    /// Makes a member of the set the primary of the next term.
    pub fn appointing(&self, id: NodeId) -> Option<Self> {
        // One that has lost its seat to another directory of its name could not give itself a new one.
        (self.in_sync.contains(&id) && self.name_of(id).is_some()).then(|| Self {
            term: self.term + 1,
            primary: id,
            ..self.next()
        })
    }

    pub fn seat(&self, name: &str) -> Result<&Seat> {
        self.seats.get(name).ok_or_else(|| error!(UNDEFINED_OBJECT, "node \"{name}\" does not exist"))
    }

    pub fn adding(&self, name: &str, address: &str) -> Result<Self> {
        if let Some((other, _)) = self.seats.iter().find(|(other, seat)| *other == name || seat.address == address) {
            bail!(DUPLICATE_OBJECT, "node \"{other}\" already has that name or address");
        }
        if self.seats.len() >= MOST_SEATS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a group can have at most {MOST_SEATS} nodes");
        }
        let mut next = self.next();
        let seat = Seat { address: address.to_owned(), id: None, is_witness: false, standing: Standing::Added };
        next.seats.insert(name.to_owned(), seat);
        Ok(next)
    }

    pub fn dropping(&self, name: &str) -> Result<Self> {
        let (id, mut next) = (self.seat(name)?.id, self.next());
        if id == Some(self.primary) {
            return Err(error!(OBJECT_IN_USE, "node \"{name}\" is the primary").with_hint("SWITCH TO another first."));
        }
        next.seats.remove(name);
        next.in_sync.retain(|member| Some(*member) != id);
        if next.in_sync.len() < next.quorum() {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "without node \"{name}\", too few servers would be in sync to commit"
            );
        }
        Ok(next)
    }
}
