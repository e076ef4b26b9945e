//! Freshet, a streaming SQL database that speaks the PostgreSQL protocol.
//!
//! To follow an INSERT: `serve` accepts the connection, `session` plans and runs the statement, `write` checks and
//! stores its rows, the sequencer commits them, `derived` keeps derived streams current, and `push` and `subscription`
//! hand the changes on.

mod alarms;
mod backend;
mod catalog;
mod catalogs;
mod config;
mod container;
mod continuous;
mod database;
mod ddl;
mod derived;
mod functions;
mod host;
mod housekeeping;
mod link;
mod monitor;
mod password;
mod push;
mod sequences;
mod serve;
mod session;
mod settings;
mod snapshot;
mod spool;
mod subscription;
mod system;
mod threads;
mod work;
mod write;

pub use config::{Config, Task};
pub use serve::run;
