//! Following a PostgreSQL, and sinks.

mod following;
mod refusals;
mod to_http;
mod to_postgres;
mod unreported;

use crate::harness::{Client, Oracle, Server, eventually};

/// A PostgreSQL, and a server that follows its publication `everything` as `shop`.
pub struct Pair {
    pub db: Client,
    pub up: Client,
    pub server: Server,
    pub postgres: Oracle,
}

impl Pair {
    /// `setup` runs upstream. Unless it makes the publication, that is of all tables.
    pub fn follow(setup: &str) -> Self {
        Self::prepare(Oracle::publisher(), setup).subscribe("")
    }

    pub fn prepare(postgres: Oracle, setup: &str) -> Self {
        let (server, mut up) = (Server::start(), postgres.connect());
        up.run(setup);
        if !setup.contains("PUBLICATION") {
            up.run("CREATE PUBLICATION everything FOR ALL TABLES");
        }
        Self { db: server.connect(), up, server, postgres }
    }

    pub fn statement(&self, options: &str) -> String {
        format!("CREATE SUBSCRIPTION shop CONNECTION '{}' PUBLICATION everything {options}", self.postgres.conninfo())
    }

    pub fn subscribe(mut self, options: &str) -> Self {
        self.db.run(&self.statement(options));
        status(&mut self.db, "shop", "active");
        self
    }

    /// Makes a change upstream, and waits until the query gives the same rows on both sides.
    #[track_caller]
    pub fn agree(&mut self, change: &str, query: &str) {
        self.up.run(change);
        same(&mut self.db, &mut self.up, query);
    }

    /// Runs statements upstream while the subscription is not looking.
    pub fn unseen(&mut self, statements: &[&str]) {
        self.db.run("ALTER SUBSCRIPTION shop DISABLE");
        self.up.wait_for("SELECT count(*) FROM pg_replication_slots WHERE active", &["0"]);
        statements.iter().for_each(|sql| drop(self.up.run(sql)));
        self.db.run("ALTER SUBSCRIPTION shop ENABLE");
    }
}

/// Waits until `follower` gives what `leader` does.
#[track_caller]
pub fn same(follower: &mut Client, leader: &mut Client, query: &str) {
    let expected = leader.sorted(query);
    let mut last = None;
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually(query, || {
            last = follower.try_run(query).ok().map(|answer| answer.rows());
            last.iter_mut().for_each(|rows| rows.sort());
            last.as_ref() == Some(&expected)
        });
    }));
    assert!(outcome.is_ok(), "{query} gives {last:?}, not {expected:?}");
}

/// Waits until a subscription's status has `part` in it, and gives the whole.
#[track_caller]
pub fn status(db: &mut Client, name: &str, part: &str) -> String {
    let mut last = String::new();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        eventually(part, || {
            last = db.value(&format!("SELECT status FROM freshet.subscriptions WHERE name = '{name}'"));
            last.contains(part)
        });
    }));
    assert!(outcome.is_ok(), "the status is {last:?}");
    last
}
