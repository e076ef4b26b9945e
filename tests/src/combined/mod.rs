//! Right answers where two features meet. Times are seconds since 1970.

mod alter;
mod errors;
mod order;
mod time;

use crate::harness::{Client, Server};

fn start(schema: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(schema);
    (server, db)
}

/// Commits each row by itself. `@5` stands for the fifth second.
fn add(db: &mut Client, stream: &str, rows: &[&str]) {
    for row in rows {
        let value = |value: &str| value.strip_prefix('@').map_or(value.to_owned(), |at| format!("to_timestamp({at})"));
        let values: Vec<_> = row.split(", ").map(value).collect();
        db.run(&format!("INSERT INTO {stream} VALUES ({})", values.join(", ")));
    }
}
