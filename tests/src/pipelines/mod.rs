//! Operating a pipeline: changing it while it runs, and keeping its state bounded.

mod bounds;
mod history;
mod losses;
mod pause;
mod replace;
mod show;

use crate::harness::{Client, Server};

fn start(schema: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(schema);
    (server, db)
}
