//! End-to-end tests. They know the server only as its users do: as a binary that listens on a port.
//!
//! There is a module for each topic, all in one test binary. `tests/setup.sh` installs the clients that they run, and
//! `make test ARGS=windows` runs one topic.
#![cfg(test)]

pub mod harness;

mod access;
mod applications;
mod cascades;
mod clients;
mod clusters;
mod combined;
mod connectors;
mod copy;
mod crash;
mod dashboard;
mod derived_streams;
mod examples;
mod failover;
mod isolation;
mod kafka;
mod known_faults;
mod limits;
mod maintained;
mod manual;
mod memory;
mod monitoring;
mod operations;
mod pipelines;
mod privileges;
mod push_queries;
mod semantics;
mod sql_files;
mod storage_options;
mod structure;
mod subscriptions;
mod tls;
mod transactions;
mod web;
mod windows;
