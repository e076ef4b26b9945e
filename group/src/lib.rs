//! Standbys and automatic failover.
//!
//! One server, the *primary*, makes epochs and ships its log. A standby replays that log, as recovery does, so it has the
//! same derived streams at the same offsets. Raft holds only a small [`Charter`](charter::Charter): the term, the primary and
//! the *in-sync set*. It is changed by compare-and-set.
//!
//! # Why no commit is lost
//!
//! 1. An epoch is committed when **every** member of the set has it on disk. Until then no server shows it.
//! 2. A primary waits for a server from before it proposes to add it, when that has all that is committed, until after it
//!    has learnt that it is out. So every member of the set has every committed epoch.
//! 3. Only a member can become the primary, and it then takes nothing more from an earlier term. The old primary needs that
//!    member's word for each commit, and cannot remove it, since the charter has changed. So it commits nothing that its
//!    successor lacks.
//! 4. A primary makes an epoch only when the one before is committed. So at most a log's last record is in doubt. A new
//!    primary settles that first: its own stands, and replaces any other.
//!
//! Clocks only decide when to propose a change. A wrong one costs time, and never a commit.
//!
//! ```text
//! term 1   a: 7 8 [9]   b: 7 8 [9]   c: 7 8        a is lost, with 9 in doubt: its client gets no answer
//! term 2   set {b, c}   b: 7 8  9    c: 7 8  9     had c been chosen, another 9 would have replaced b's
//! ```
//!
//! # The parts
//!
//! `member` and `following` are those rules, with no I/O, and `simulation` tests them. `node` is what one server's threads
//! share. `ship` and `intake` are the two ends of the log's way, `watch` pings the peers and proposes, `office` makes the server
//! a primary and unmakes it, and `audit` compares results. `consensus` and `raft_store` drive openraft.

mod audit;
mod charter;
mod consensus;
mod door;
mod following;
mod forming;
mod group;
mod home;
mod intake;
mod member;
mod messages;
mod node;
mod office;
mod raft_store;
mod ship;
#[cfg(test)]
mod simulation;
mod tail;
mod watch;

pub use self::group::{Group, NodeFigures};
pub use self::messages::KafkaPort;
pub use self::node::{Event, Host, Options};
