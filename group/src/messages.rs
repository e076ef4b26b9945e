//! What peers say to each other.

use std::collections::BTreeMap;
use std::path::PathBuf;

use freshet_txn::Term;
use freshet_types::{Epoch, Micros, Offset, Oid};
use openraft::raft::{AppendEntriesRequest, VoteRequest};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};

use crate::charter::{Charter, NodeId};
use crate::home::Types;

/// Any but a ping is for one directory, and is refused by whoever has another.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by a [`Status`].
    Ping,
    Raft(NodeId, Box<RaftRequest>),
    /// The connection carries the log from here on. Answered by [`Report`]s.
    Follow(NodeId, Greeting),
}

#[derive(Serialize, Deserialize)]
pub enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Snapshot(VoteOf<Types>, SnapshotMetaOf<Types>, Option<Charter>),
    /// For Raft's leader. Answered by the charter as it then is.
    Propose(Charter),
}

#[derive(Serialize, Deserialize)]
pub enum Appended {
    Matching(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
}

/// Where a server is a Kafka broker.
#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaPort {
    /// `None` is the host that its peers know it by.
    pub host: Option<String>,
    pub port: u16,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub id: NodeId,
    pub group: Option<u64>,
    pub is_witness: bool,
    pub has_data: bool,
    /// Whether a group has been founded with it, though it may not know which.
    pub is_committed: bool,
    /// In which it is the primary, or is about to be.
    pub term: Option<Term>,
    pub takes_writes: bool,
    pub charter: Option<Charter>,
    pub kafka: Option<KafkaPort>,
    /// What keeps it from being a standby yet.
    pub activity: Option<String>,
    /// From a primary, by how many seconds each standby trails.
    pub lags: BTreeMap<String, f64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Greeting {
    pub term: Term,
    pub committed: Epoch,
    pub last: Epoch,
    pub is_in_sync: bool,
}

/// From a standby.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// It has the primary's log up to here on disk.
    Has(Epoch),
    NeedsCopy,
}

/// From a primary.
#[derive(Serialize, Deserialize)]
pub enum Shipment {
    /// The frame's bytes go at this place in this file, which the next record or the copy needs.
    Piece(PathBuf, u64),
    /// The frame's bytes are the record.
    Record {
        epoch: Epoch,
        term: Term,
        committed: Epoch,
    },
    Committed(Epoch),
    Beat(Beat),
    /// A checkpoint of so many bytes follows.
    CopyBegins(u64),
    CopyEnds(Epoch),
}

#[derive(Serialize, Deserialize)]
pub struct Beat {
    /// The primary's clock, as read before `committed` was.
    pub time: Micros,
    pub holds: Vec<(Oid, Micros)>,
    pub committed: Epoch,
    /// No standby needs the records up to here.
    pub floor: Epoch,
    pub digests: Vec<Digest>,
}

/// Of the relations that have changed lately, at one epoch.
#[derive(Clone, Serialize, Deserialize)]
pub struct Digest {
    pub epoch: Epoch,
    /// For each, its next offset and a checksum of its last changes.
    pub relations: BTreeMap<Oid, (Offset, u64)>,
}
