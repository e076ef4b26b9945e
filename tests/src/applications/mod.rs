//! What applications and their tools need.

mod dumps;
mod foreign_keys;
mod indexes;
mod objects;
mod tools;

use crate::harness::{Client, Server};

fn start(schema: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(schema);
    (server, db)
}
