//! Runs the [shards](freshet_dataflow::spread) of derived streams on worker processes.
//!
//! Each stream has a [`team`] of its own: a connection to every worker, where a session holds some of its shards. The server
//! sends a step's parcels and waits for the results, so to the engine this is only a step that may be long. The sessions pass
//! parcels to each other through timely dataflow, which also tells them when a wave of stages has ended.
//!
//! A stream that reads another on the same workers takes that one's changes there, from a carbon. [`chains`] knows where each is.
//!
//! Workers keep nothing that the server lacks. After any fault the whole team is dropped, and a new one is loaded with the
//! shards' state and takes the journal again. When the journal is long the team *settles*: it sends what has changed.

mod chains;
mod changes;
mod clusters;
mod crew;
mod messages;
mod sharing;
mod team;
mod worker;

pub use self::clusters::{Clusters, WorkerFigures};
pub use self::worker::{Worker, WorkerOptions};
