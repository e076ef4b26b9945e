//! Freshet, a streaming SQL database that speaks the PostgreSQL protocol.
//!
//! Imports go one way, and an INSERT goes the same way:
//!
//! 1. `serve` builds the database and accepts connections.
//! 2. `session` plans each statement, and runs it in a transaction. `web`, `broker` and `connector` use sessions as clients do.
//! 3. `push`, `subscription` and `system` serve the statements that read changes or the server's own views.
//! 4. `write` admits a writer, and checks and stores its rows.
//! 5. `database` holds the parts below: the sequencer that commits the rows, and the engine that derives from them.

mod advisory;
mod alarms;
mod backend;
mod backfills;
mod broker;
mod by_index;
mod caller;
mod channels;
mod config;
mod connector;
mod consumers;
mod container;
mod cursor;
mod database;
mod duties;
mod held;
mod link;
mod password;
mod push;
mod receipts;
mod record_shape;
mod row_json;
mod sequences;
mod serve;
mod session;
mod settings;
mod skipped;
mod snapshot;
mod spool;
mod subscription;
mod system;
mod transaction;
mod usage;
mod web;
mod write;

pub use config::{Config, Task};
pub use serve::run;
pub use serve::worker::run as run_worker;
