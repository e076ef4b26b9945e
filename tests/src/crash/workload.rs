//! What runs while the server crashes, and what must be true afterwards.
//!
//! Each writer has rows of its own and a model of them. Every transaction stores its number in `progress`, which after
//! a crash tells which model is the true one: that of the last transaction acknowledged, or of a later one that got no
//! answer or an error. Derived streams are compared with their queries, and followers remember every change by offset.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Report, Server};

pub const WRITERS: u32 = 3;

const TABLES: &str = "
    CREATE TABLE progress (writer int PRIMARY KEY, done int);
    INSERT INTO progress SELECT generate_series(0, 2), 0;
    CREATE STREAM accounts (id int PRIMARY KEY, branch int, balance int);
    CREATE STREAM parcels (batch int, n int, label text, PRIMARY KEY (batch, n));
    CREATE STREAM visits (account int, at timestamp) APPEND ONLY;
    CREATE STREAM recent (id serial PRIMARY KEY, label text) WITH (retention_rows = 20);
    CREATE STREAM hasty (n int) WITH (durability = 'async');
    CREATE STREAM fleeting (n int) WITH (durability = 'memory');
    CREATE TABLE mirror (id int, branch int, balance int);
    CREATE TABLE branch_mirror (branch int, accounts bigint, total bigint, most int);
    CREATE TABLE consumed (position bigint PRIMARY KEY)";

/// Derived streams that always equal their queries.
const DERIVED: [(&str, &str); 6] = [
    ("branches", "SELECT branch, count(*), sum(balance) AS total, max(balance) FROM accounts GROUP BY branch"),
    ("shares", "SELECT id, balance, total FROM accounts JOIN branches USING (branch)"),
    ("richest", "SELECT id, balance FROM accounts ORDER BY balance DESC, id LIMIT 5"),
    ("callers", "SELECT at, account, branch FROM visits LEFT JOIN accounts ON id = account"),
    ("batches", "SELECT batch, count(*), min(label), count(DISTINCT n % 50) AS kinds FROM parcels GROUP BY batch"),
    ("fleeting_total", "SELECT count(*) FROM fleeting"),
];

/// Derived streams that hold the windows of their queries that have closed.
const WINDOWS: [(&str, &str); 3] = [
    ("minutes", "TUMBLE(at, INTERVAL '1 minute')"),
    ("hops", "HOP(at, INTERVAL '3 minutes', INTERVAL '1 minute')"),
    ("stays", "SESSION(at, INTERVAL '45 seconds')"),
];

const OTHERS: &str = "
    CREATE STREAM recent_total AS SELECT count(*) FROM recent;
    CREATE STREAM pulse AS SELECT count(*), window_end(*) FROM visits TUMBLE(ingest_time(), INTERVAL '0.1 seconds');
    CREATE SUBSCRIPTION mirroring INTO mirror AS TABLE accounts EMIT CHANGES;
    CREATE SUBSCRIPTION branch_mirroring INTO branch_mirror AS TABLE branches EMIT CHANGES;
    CREATE SUBSCRIPTION consuming AS TABLE accounts EMIT CHANGES";

pub const FOLLOWED: [&str; 9] =
    ["accounts", "branches", "shares", "richest", "callers", "batches", "hops", "stays", "pulse"];

/// What an operator may do meanwhile. None of it changes a result.
const OPERATIONS: [&str; 10] = [
    "ALTER STREAM branches PAUSE",
    "ALTER STREAM richest PAUSE",
    "ALTER STREAM stays PAUSE",
    RESUME,
    RESUME,
    "ALTER STREAM branches REBUILD",
    "ALTER STREAM minutes REBUILD",
    "ALTER STREAM hops REBUILD WITH (keep_history = true)",
    "CREATE OR REPLACE STREAM richest AS SELECT id, balance FROM accounts WHERE id >= 0 ORDER BY 2 DESC, 1 LIMIT 5",
    "BEGIN; CREATE OR REPLACE STREAM callers AS SELECT at, account, 0 AS branch FROM visits; ROLLBACK",
];

const RESUME: &str = "ALTER STREAM branches RESUME; ALTER STREAM richest RESUME; ALTER STREAM stays RESUME";

fn window_query(clause: &str) -> String {
    format!("SELECT account % 3 AS kind, count(*), window_end(*) FROM visits GROUP BY account % 3 {clause}")
}

/// The queries that run both on the cluster and locally, each with a name. No operator touches those streams.
fn twins() -> impl Iterator<Item = (&'static str, String)> {
    let derived = DERIVED.into_iter().take(4).map(|(name, query)| (name, query.to_owned()));
    derived.chain(WINDOWS.into_iter().skip(1).map(|(name, clause)| (name, window_query(clause))))
}

pub fn create(db: &mut Client, has_cluster: bool) {
    let with = if has_cluster { "WITH (cluster = 'big')" } else { "" };
    let derived = DERIVED.map(|(name, query)| format!("CREATE STREAM {name} {with} AS {query};")).concat();
    let windows =
        WINDOWS.map(|(name, clause)| format!("CREATE STREAM {name} {with} AS {};", window_query(clause))).concat();
    db.run(TABLES);
    db.run(&format!("{derived} {windows} {OTHERS}"));
    for (name, query) in twins().filter(|_| has_cluster) {
        db.run(&format!("CREATE STREAM far_{name} {with} AS {query}; CREATE STREAM near_{name} AS {query}"));
    }
}

/// What one writer has stored.
#[derive(Clone, Default)]
struct Model {
    done: u32,
    accounts: BTreeMap<u32, u32>,
    /// For each batch of parcels, how many are left: those with the lowest numbers.
    parcels: BTreeMap<u32, u32>,
    visits: u32,
    recent: u32,
    consumed: u32,
    /// Whether it has a table of its own, with an index and a derived stream.
    has_annex: bool,
}

pub struct Writer {
    number: u32,
    rng: StdRng,
    attempts: u32,
    model: Model,
    /// What the transactions since the last acknowledged one would have made of the model.
    doubtful: Vec<Model>,
    pub acknowledged: u64,
}

impl Writer {
    pub fn new(number: u32, seed: u64) -> Self {
        let rng = StdRng::seed_from_u64(seed * u64::from(WRITERS) + u64::from(number));
        Self { number, rng, attempts: 0, model: Model::default(), doubtful: Vec::new(), acknowledged: 0 }
    }

    /// Writes until the server is gone. Only a disk that has been told to fail excuses an error.
    pub fn run(&mut self, db: &mut Client, is_disk_failing: bool) {
        loop {
            match self.transact(db) {
                Ok(()) => {}
                Err(error) if error.code == "08006" => return,
                Err(error) if is_disk_failing && ["53100", "55000", "58030"].contains(&error.code.as_str()) => {
                    db.try_run("ROLLBACK").ok();
                }
                Err(error) => panic!("writer {}: {error}", self.number),
            }
        }
    }

    fn transact(&mut self, db: &mut Client) -> Result<(), Report> {
        self.attempts += 1;
        let (mut model, number) = (Model { done: self.attempts, ..self.model.clone() }, self.number);
        match self.rng.random_range(0..40) {
            0 => return db.try_run("CHECKPOINT").map(drop),
            1..4 => return db.try_run("INSERT INTO fleeting VALUES (1)").map(drop),
            4..12 if number == 0 => {
                return db
                    .try_run("INSERT INTO hasty SELECT (SELECT count(*) FROM hasty) + generate_series(1, 2)")
                    .map(drop);
            }
            4..9 if number == 2 => return db.try_run(OPERATIONS[self.rng.random_range(0..OPERATIONS.len())]).map(drop),
            _ => {}
        }
        db.try_run(&format!("BEGIN; UPDATE progress SET done = {} WHERE writer = {number}", model.done))?;
        match (self.rng.random_range(0..24), number) {
            (0, _) => self.change_annex(db, &mut model)?,
            (1, _) => self.change_parcels(db, &mut model)?,
            (2..12, 1) => self.visit(db, &mut model)?,
            (2..8, 2) => consume(db, &mut model)?,
            (12..15, _) => {
                db.try_run("INSERT INTO recent (label) SELECT repeat(n::text, 9000) FROM generate_series(1, 9) AS n")?;
                model.recent += 9;
            }
            _ => (0..3).try_for_each(|_| self.change_account(db, &mut model))?,
        }
        if self.rng.random_ratio(1, 12) {
            return db.try_run("ROLLBACK").map(drop);
        }
        self.doubtful.push(model.clone());
        db.try_run("COMMIT")?;
        (self.model, self.doubtful, self.acknowledged) = (model, Vec::new(), self.acknowledged + 1);
        Ok(())
    }

    fn change_account(&mut self, db: &mut Client, model: &mut Model) -> Result<(), Report> {
        let (id, balance) = (self.rng.random_range(0..12_u32) * WRITERS + self.number, self.rng.random_range(0..1000));
        let sql = match model.accounts.insert(id, balance) {
            None => format!("INSERT INTO accounts VALUES ({id}, {}, {balance})", id % 7),
            Some(_) if balance % 4 > 0 => format!("UPDATE accounts SET balance = {balance} WHERE id = {id}"),
            Some(_) => {
                model.accounts.remove(&id);
                format!("DELETE FROM accounts WHERE id = {id}")
            }
        };
        let tag = db.try_run(&sql)?.tag;
        assert!(tag.ends_with(" 1"), "{sql}: {tag}");
        Ok(())
    }

    /// A COPY that gets a segment of its own, or a DELETE that leaves one sparse enough to be compacted.
    fn change_parcels(&mut self, db: &mut Client, model: &mut Model) -> Result<(), Report> {
        if let Some((batch, left)) = model.parcels.iter_mut().find(|(_, left)| **left > 500) {
            *left = self.rng.random_range(1..100);
            return db.try_run(&format!("DELETE FROM parcels WHERE batch = {batch} AND n >= {left}")).map(drop);
        }
        let (batch, rows) = (model.done * WRITERS + self.number, self.rng.random_range(1500..3500));
        model.parcels.insert(batch, rows);
        let data: String = (0..rows).map(|n| format!("{batch}\t{n}\tparcel {}\n", n * 7919 % 1009)).collect();
        db.copy_in("COPY parcels FROM STDIN", data).map(drop)
    }

    /// Only one writer visits, in order of time, so that no visit is late.
    fn visit(&mut self, db: &mut Client, model: &mut Model) -> Result<(), Report> {
        for _ in 0..3 {
            let (account, seconds) = (self.rng.random_range(0..36), model.visits * 14);
            db.try_run(&format!(
                "INSERT INTO visits VALUES ({account}, timestamp '2024-01-01' + INTERVAL '{seconds}s')"
            ))?;
            model.visits += 1;
        }
        Ok(())
    }

    fn change_annex(&self, db: &mut Client, model: &mut Model) -> Result<(), Report> {
        let name = format!("annex{}", self.number);
        model.has_annex = !model.has_annex;
        let create = format!(
            "CREATE TABLE {name} (n int); INSERT INTO {name} VALUES (1), (2); CREATE INDEX ON {name} (n);
             ALTER TABLE {name} ADD COLUMN m int DEFAULT 5;
             CREATE STREAM {name}_total AS SELECT sum(balance) FROM accounts, {name} WHERE m = n + 4"
        );
        db.try_run(&if model.has_annex { create } else { format!("DROP TABLE {name} CASCADE") }).map(drop)
    }

    /// Learns which of its transactions was the last to commit, and compares its rows with the model.
    fn check(&mut self, db: &mut Client) {
        let number = self.number;
        let done = db.number(&format!("SELECT done FROM progress WHERE writer = {number}")) as u32;
        if let Some(model) = self.doubtful.drain(..).find(|model| model.done == done) {
            self.model = model;
        }
        assert_eq!(done, self.model.done, "writer {number} lost an acknowledged commit");
        let lines = |rows: &BTreeMap<u32, u32>| rows.iter().map(|(k, v)| format!("{k}|{v}")).collect::<Vec<_>>();
        let (accounts, own) = (lines(&self.model.accounts), format!("% {WRITERS} = {number}"));
        assert_eq!(db.rows(&format!("SELECT id, balance FROM accounts WHERE id {own} ORDER BY 1")), accounts);
        let ids: Vec<_> = (0..12).map(|n| (n * WRITERS + number).to_string()).collect();
        let by_index = format!("SELECT id, balance FROM accounts WHERE id IN ({}) ORDER BY 1", ids.join(", "));
        assert_eq!(db.rows(&by_index), accounts);
        let parcels = db.rows(&format!("SELECT batch, count(*) FROM parcels WHERE batch {own} GROUP BY 1 ORDER BY 1"));
        assert_eq!(parcels, lines(&self.model.parcels));
        if self.model.has_annex {
            db.expect(&format!("SELECT m FROM annex{number} WHERE n = 2"), &["5"]);
            assert_eq!(db.rows(&format!("TABLE annex{number}_total")), db.rows("SELECT sum(balance) FROM accounts"));
        } else {
            db.fails(&format!("TABLE annex{number}"), "42P01");
            db.fails(&format!("TABLE annex{number}_total"), "42P01");
        }
    }
}

/// Stores the offsets that it acknowledges, in the same transaction.
fn consume(db: &mut Client, model: &mut Model) -> Result<(), Report> {
    let changes = db.try_run("FETCH 40 FROM SUBSCRIPTION consuming")?.cells;
    let Some(first) = changes.first() else { return Ok(()) };
    assert_eq!(first[0], Some(model.consumed.to_string()), "the subscription lost its place");
    let (first, last) = (model.consumed, model.consumed + changes.len() as u32 - 1);
    model.consumed = last + 1;
    let sql =
        format!("INSERT INTO consumed SELECT generate_series({first}, {last}); ACK SUBSCRIPTION consuming {last}");
    db.try_run(&sql).map(drop)
}

/// Remembers every change of a stream that it has been sent.
pub struct Follower {
    stream: &'static str,
    changes: Vec<String>,
}

impl Follower {
    pub fn new(stream: &'static str) -> Self {
        Self { stream, changes: Vec::new() }
    }

    fn query(&self, from: usize, rest: &str) -> String {
        let columns = "stream_offset(), pg_state(xmax), *";
        format!("COPY (SELECT {columns} FROM {} EMIT CHANGES FROM OFFSET {from} {rest}) TO STDOUT", self.stream)
    }

    /// Reads until the server is gone, or the stream stops.
    pub fn run(&mut self, db: &mut Client) {
        db.send(&self.query(self.changes.len(), ""));
        while let Ok((tag @ (b'H' | b'd'), line)) = db.message() {
            self.changes.extend((tag == b'd').then(|| String::from_utf8_lossy(&line).trim_end().to_owned()));
        }
    }

    fn check(&self, db: &mut Client) {
        let (stream, count) = (self.stream, self.changes.len());
        if count > 0 {
            let copied = db.run(&self.query(0, &format!("WITH (timeout = '20s') LIMIT {count}"))).copied;
            let mut lines = str::from_utf8(&copied).unwrap().lines();
            for change in &self.changes {
                assert_eq!(lines.next(), Some(change.as_str()), "an offset of {stream} has changed");
            }
        }
    }
}

/// Checks a server that has just started.
pub fn check(server: &Server, writers: &mut [Writer], followers: &[Follower]) {
    let db = &mut server.connect();
    db.run(RESUME);
    writers.iter_mut().for_each(|writer| writer.check(db));
    let total = |of: fn(&Model) -> u32| writers.iter().map(|writer| i64::from(of(&writer.model))).sum::<i64>();
    assert_eq!(db.number("SELECT count(*) FROM visits"), total(|model| model.visits));
    assert_eq!(db.number("SELECT count(*) FROM consumed"), total(|model| model.consumed));
    assert_eq!(db.number("TABLE recent_total"), total(|model| model.recent));
    assert!(db.number("SELECT count(*) FROM recent") >= total(|model| model.recent).min(20));
    db.expect("SELECT count(*) = coalesce(max(n), 0), count(*) % 2 FROM hasty", &["t|0"]);
    db.expect("TABLE fleeting", &[]);
    for (name, query) in DERIVED {
        assert_eq!(db.sorted(&format!("TABLE {name}")), db.sorted(query), "{name}");
    }
    for (name, clause) in WINDOWS {
        let query = window_query(clause);
        let closed = format!("SELECT * FROM ({query}) AS w WHERE window_end <= (SELECT max(at) FROM visits)");
        assert_eq!(db.sorted(&format!("TABLE {name}")), db.sorted(&closed), "{name}");
    }
    db.wait_for("SELECT coalesce(sum(count), 0) FROM pulse", &[&total(|model| model.visits).to_string()]);
    followers.iter().for_each(|follower| follower.check(db));
    db.wait_for("SELECT sum(lag) FROM freshet.subscriptions WHERE target IS NOT NULL", &["0"]);
    assert_eq!(db.sorted("TABLE mirror"), db.sorted("TABLE accounts"));
    assert_eq!(db.sorted("TABLE branch_mirror"), db.sorted("TABLE branches"));
}

/// A stream on the cluster must have had the same changes as its local twin, and so be at the same offset.
pub fn check_twins(db: &mut Client) {
    for (name, _) in twins() {
        let [far, near] = ["far", "near"].map(|place| {
            let rows = db.sorted(&format!("TABLE {place}_{name}"));
            let count = db.number(&format!("SELECT next_offset FROM freshet.streams WHERE name = '{place}_{name}'"));
            let all = format!("SELECT pg_state(xmax), * FROM {place}_{name} EMIT CHANGES FROM OFFSET 0 LIMIT {count}");
            (count, rows, db.sorted(&all))
        });
        assert!(far == near, "{name} is at offset {} on the cluster, and at {} locally", far.0, near.0);
    }
}
