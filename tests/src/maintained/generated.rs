//! Random queries under random transactions, replacements, pauses, checkpoints and crashes.
//!
//! A history is one seed: a server, a set of queries, each of them a case, and the transactions that they all see.
//! `MAINTAINED_CASES` is how many cases to run, and `MAINTAINED_SEED` the first history's seed. Every third
//! history is on a cluster, whose workers are killed and changed. There each stream has a local twin, and must have its offsets.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::bag::Bag;
use super::history::{self, RELATIONS};
use super::query::{Generator, Query};
use crate::harness::{Client, Oracle, Push, SECRET, Server, Workers, setting, with_own_network};

const FIRST_USER_OID: u32 = 16384;

const CASES_IN_A_HISTORY: u64 = 50;
const TRANSACTIONS: usize = 10;
/// One stream in this many is made locally, and moved to the cluster between two transactions.
const MOVED: u64 = 3;
/// Histories that run at once. Each spends much of its time waiting for the disk.
const WORKERS: usize = 3;

struct Case {
    name: String,
    sql: String,
    emit: &'static str,
    push: Option<(Push, Bag)>,
    twin: Option<String>,
}

impl Case {
    /// Two statements, with a transaction between them, after which the stream must be as if neither had run.
    fn detour(&self, rng: &mut StdRng) -> [String; 2] {
        let Self { sql, emit, .. } = self;
        let for_each = |statement: &dyn Fn(&String) -> String| {
            Vec::from_iter(std::iter::once(&self.name).chain(&self.twin).map(statement)).join("; ")
        };
        let replace = |sql: &str| for_each(&|name| format!("CREATE OR REPLACE STREAM {name} AS {sql} {emit}"));
        let [pause, resume, rebuild] =
            ["PAUSE", "RESUME", "REBUILD"].map(|verb| for_each(&|name| format!("ALTER STREAM {name} {verb}")));
        match rng.random_range(0..4) {
            0 => [pause, resume],
            1 => [pause, rebuild],
            2 => [rebuild.clone(), rebuild],
            _ => [replace(&format!("SELECT * FROM ({sql}) q WHERE c0 IS NULL")), replace(sql)],
        }
    }

    fn check(&mut self, server: &Server, db: &mut Client, postgres: &mut Client, with_pull: bool) {
        let (name, sql) = (&self.name, &self.sql);
        let answer = postgres.run(&format!("EXECUTE {name}"));
        let (expected, derived) = (Bag::of(&answer), db.run(&format!("SELECT * FROM {name}")));
        if with_pull {
            Bag::of(&db.run(sql)).must_equal(&expected, "the pull query");
        }
        // An enum has another oid in each server.
        let shape = |columns: &[(String, u32)]| {
            Vec::from_iter(columns.iter().map(|(name, ty)| (name.clone(), FIRST_USER_OID.min(*ty))))
        };
        assert_eq!(shape(&derived.columns), shape(&answer.columns), "the columns differ");
        Bag::of(&derived).must_equal(&expected, "the derived stream");
        if let Some(twin) = &self.twin {
            Bag::of(&db.run(&format!("TABLE {twin}"))).must_equal(&expected, "the local twin");
            let offset = |name| format!("SELECT next_offset FROM freshet.streams WHERE name = '{name}'");
            assert_eq!(db.number(&offset(name)), db.number(&offset(twin)), "the local twin is at another offset");
        }
        let start = || (server.push(&format!("SELECT pg_state(xmax), * FROM ({sql}) q {}", self.emit)), Bag::default());
        let (push, total) = self.push.get_or_insert_with(start);
        total.catch_up(push, &expected);
    }
}

/// Whether `work` passes. A failure is printed and the history goes on, so that one run shows every fault.
fn passes(seed: u64, case: &mut Case, work: impl FnOnce(&mut Case)) -> bool {
    let outcome = catch_unwind(AssertUnwindSafe(|| work(case)));
    outcome.inspect_err(|_| eprintln!("MAINTAINED_SEED={seed}, {}: {}\n", case.name, case.sql)).is_ok()
}

/// A query that PostgreSQL accepts, made into a view there. It refuses a few, such as some FULL JOINs.
fn next_query(generator: &mut Generator, postgres: &mut Client, name: &str) -> Query {
    loop {
        let query = generator.next_query();
        let sql = query.text(true);
        match postgres.try_run(&format!("CREATE VIEW {name} AS {sql}; SELECT * FROM {name}")) {
            Ok(_) => {
                postgres.run(&format!("PREPARE {name} AS SELECT * FROM {name}"));
                return query;
            }
            Err(error) => eprintln!("PostgreSQL refuses a generated query: {error}"),
        }
    }
}

/// Gives the number of cases that failed.
fn run_history(seed: u64, oracle: &Oracle) -> u64 {
    let (mut rng, mut generator) = (StdRng::seed_from_u64(seed), Generator::new(StdRng::seed_from_u64(!seed)));
    let mut server = Server::prepare(&[], &[SECRET]);
    server.launch();
    let (mut db, mut postgres) = (server.connect(), oracle.connect());
    let mut workers = Workers::for_seed(seed).inspect(|workers| workers.form(&mut db));
    db.run(&history::schema(false));
    postgres.run(&format!("CREATE SCHEMA h{seed}; SET search_path = h{seed}; {}", history::schema(true)));
    for relation in RELATIONS {
        let rows = rng.random_range(1..7);
        let sql = history::insert(&mut rng, relation, rows);
        _ = [&mut db, &mut postgres].map(|client| client.run(&sql));
    }
    let mut cases = Vec::new();
    for number in 0..CASES_IN_A_HISTORY {
        let name = format!("q{number}");
        let query = next_query(&mut generator, &mut postgres, &name);
        let emit = if query.has_window() { "EMIT CHANGES WITH (early_results = true)" } else { "EMIT CHANGES" };
        let twin = workers.as_ref().map(|_| format!("near{number}"));
        let mut case = Case { name, sql: query.text(false), emit, push: None, twin };
        let (name, sql) = (&case.name, &case.sql);
        let create = |name: &str, options| format!("CREATE STREAM {name} {options} AS {sql} {emit};");
        let create = match &case.twin {
            None => create(name, ""),
            Some(twin) if number % MOVED > 0 => create(name, "WITH (cluster = 'big')") + &create(twin, ""),
            Some(twin) => create(name, "") + &create(twin, ""),
        };
        if passes(seed, &mut case, |_| _ = db.run(&create)) {
            generator.offer(&case.name, &query);
            cases.push(case);
        }
    }
    let crash_at = rng.random_range(2..TRANSACTIONS - 2);
    for step in 0..TRANSACTIONS {
        if rng.random_bool(0.25) {
            db.run("CHECKPOINT");
        }
        for case in
            cases.iter().step_by(MOVED as usize).skip(step).step_by(TRANSACTIONS).filter(|case| case.twin.is_some())
        {
            db.run(&format!("ALTER STREAM {} SET (cluster = 'big')", case.name));
        }
        // The earlier streams are the ones that others read.
        let chosen = cases.get(rng.random_range(0..CASES_IN_A_HISTORY as usize).pow(2) / CASES_IN_A_HISTORY as usize);
        let [leave, come_back] = chosen.map(|case| case.detour(&mut rng)).unwrap_or_default();
        db.run(&leave);
        let sql = history::transaction(&mut rng);
        _ = [&mut db, &mut postgres].map(|client| client.run(&sql));
        if let Some(workers) = workers.as_mut().filter(|_| rng.random_bool(0.4)) {
            if rng.random_ratio(2, 3) {
                workers.strike(&mut rng);
            } else {
                db.run(&format!("ALTER CLUSTER big SET {}", workers.listed(rng.random_range(0..workers.all.len())..)));
            }
        }
        if step == crash_at || rng.random_bool(0.03) {
            server.crash_and_restart();
            db = server.connect();
            cases.iter_mut().for_each(|case| case.push = None);
        }
        db.run(&come_back);
        if leave.ends_with("PAUSE") {
            let reads_stream = |case: &&mut Case| case.sql.contains("FROM q") || case.sql.contains("JOIN q");
            cases.iter_mut().filter(reads_stream).for_each(|case| case.push = None);
        }
        let with_pull = step % 3 == 0;
        cases.retain_mut(|case| passes(seed, case, |case| case.check(&server, &mut db, &mut postgres, with_pull)));
    }
    CASES_IN_A_HISTORY - cases.len() as u64
}

fn run_histories(cases: u64) {
    let (first, histories) =
        (setting("MAINTAINED_SEED", 0), setting("MAINTAINED_CASES", cases).div_ceil(CASES_IN_A_HISTORY));
    let oracle = Oracle::start();
    let failed = AtomicU64::new(0);
    std::thread::scope(|scope| {
        for worker in 0..WORKERS {
            let (seeds, oracle, failed) = ((first..first + histories).skip(worker).step_by(WORKERS), &oracle, &failed);
            scope.spawn(move || failed.fetch_add(seeds.map(|seed| run_history(seed, oracle)).sum(), Relaxed));
        }
    });
    assert_eq!(failed.into_inner(), 0, "cases failed, of {}", histories * CASES_IN_A_HISTORY);
}

#[test]
fn push_and_derived_and_pull_equal_postgres() {
    run_histories(300);
}

/// Every history is on a cluster, of one, two and three workers in turn.
#[test]
fn so_they_do_on_workers_in_network_namespaces_that_are_cut_off() {
    with_own_network(|| run_histories(3 * CASES_IN_A_HISTORY));
}
