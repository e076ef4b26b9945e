//! What servers and workers say to each other.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_peer::{Receiver, lost};
use freshet_types::{DateStyle, Error, Oid, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::changes::Label;

/// A worker says something this often, whatever it is doing, and is taken to be gone after this much silence.
pub const BEAT: Duration = Duration::from_millis(500);
pub const SILENCE: Duration = Duration::from_secs(3);

/// Silence is counted in beats, so that a long wait of the listener's own, as for its disk, is only one.
pub async fn hear<T: DeserializeOwned>(receiver: &mut Receiver) -> Result<(T, Vec<u8>)> {
    let mut receiving = std::pin::pin!(receiver.receive());
    for _ in 0..SILENCE.as_millis() / BEAT.as_millis() {
        if let Ok(frame) = tokio::time::timeout(BEAT, &mut receiving).await {
            return frame;
        }
    }
    Err(lost("it does not answer"))
}

/// The first message of a connection to a worker.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// It is sent a [`Vitals`] at each beat.
    Watch,
    /// With the plan.
    Session(Opening),
    /// From the worker of this number, in a team.
    Mesh { team: u64, from: usize },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Opening {
    /// The same on all the servers of a group.
    pub identity: i64,
    pub zone: String,
    pub date_style: DateStyle,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// Of this run of the worker.
    pub run: u64,
    pub cpu_seconds: f64,
    /// By cluster.
    pub state_bytes: BTreeMap<String, u64>,
}

/// Where a stream's shards are to run. With no workers, that is in the server.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub cluster: String,
    pub workers: Vec<String>,
}

/// A worker's place in a team.
#[derive(Default, Serialize, Deserialize)]
pub struct Assignment {
    pub team: u64,
    pub placement: Placement,
    /// Its number in the placement.
    pub own: usize,
    /// That of each shard's worker.
    pub owners: Vec<usize>,
}

/// Where a carbon is to be had.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ticket {
    pub carbon: u64,
    /// The worker's number in the placement.
    pub keeper: usize,
    /// It is given up after this many claims.
    pub readers: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// It gives up the shards that are no longer its own.
    Assign(Assignment),
    /// With a piece of a new shard's state.
    Load(u16, Label),
    /// It opens its new shards, and is then done.
    Begin,
    /// With those of every enum.
    Labels,
    /// The coming step's results go to that worker too, which makes a carbon of them.
    Copy(Ticket),
    /// It holds that carbon for the coming step if it has it, with that many changes. It is then done, with whether it does.
    Claim { carbon: u64, relation: Oid, changes: u64 },
    /// With the parcel. After a briefing it takes the step, and is then done.
    Parcel,
    /// It sends all changes to its state since it was last asked, and is then done.
    Settle,
    /// The server is still waiting. Without these, as when the stream is paused, a step stands still.
    Beat,
    /// From the worker itself, now and then.
    Tidy,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Beat,
    /// With the parcel.
    Parcel,
    /// With a piece of changes to its state.
    Piece(Label),
    /// After a step, with its standing.
    Done,
    Failed(Error),
}
