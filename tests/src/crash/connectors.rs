//! A chain from one PostgreSQL through Freshet to another, in which any link may be killed or cut at any moment.
//!
//! Each upstream transaction keeps two tables' sum at zero. `FRESHET_TEST_CRASHES` is how many faults there are.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::connectors::{Pair, same};
use crate::harness::{Client, Login, Oracle};

const SCHEMA: &str = "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint); CREATE TABLE ledger (amount bigint)";

/// Runs what `next` gives until told to stop, and connects again after any failure.
fn keep_running(port: u16, is_over: &AtomicBool, mut next: impl FnMut(&mut Client) -> bool) {
    while !is_over.load(Relaxed) {
        let mut client = Client::open(port, Login::default());
        while !is_over.load(Relaxed) && client.as_mut().is_ok_and(&mut next) {
            std::thread::sleep(Duration::from_millis(3));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn copies_and_sinks_stay_exact() {
    let faults = std::env::var("FRESHET_TEST_CRASHES").map_or(15, |count| count.parse().unwrap());
    let mut pair = Pair::follow(&format!(
        "{SCHEMA}; ALTER TABLE ledger REPLICA IDENTITY FULL; INSERT INTO accounts SELECT generate_series(1, 100), 0"
    ));
    let mut target = Oracle::start();
    target.connect().run(SCHEMA);
    for table in ["accounts", "ledger"] {
        pair.db.run(&format!(
            "CREATE SINK {table} FROM {table} INTO POSTGRES (connection = '{}', table = '{table}')",
            target.conninfo()
        ));
    }
    // The subscription keeps every wrong sum that there has ever been.
    pair.db.run(
        "CREATE STREAM total AS SELECT (SELECT coalesce(sum(balance), 0) FROM accounts) + (SELECT coalesce(sum(amount), 0) FROM ledger) AS sum;
         CREATE SUBSCRIPTION watch AS SELECT * FROM total WHERE sum <> 0 EMIT CHANGES",
    );
    let (is_over, ports) = (AtomicBool::new(false), (pair.postgres.port(), target.port()));
    std::thread::scope(|scope| {
        let _over = Over(&is_over);
        for seed in 0..2 {
            let (mut random, is_over) = (StdRng::seed_from_u64(seed), &is_over);
            scope.spawn(move || {
                keep_running(ports.0, is_over, |up| {
                    let (id, amount) = (random.random_range(1..100), random.random_range(1..4));
                    let change = match random.random_range(0..4) {
                        0 => format!("WITH gone AS (DELETE FROM ledger WHERE amount = -{amount} RETURNING *)
                                      UPDATE accounts SET balance = balance + (SELECT coalesce(sum(amount), 0) FROM gone) WHERE id = {id}"),
                        _ => format!("UPDATE accounts SET balance = balance + {amount} WHERE id IN ({id}, {id} + 1);
                                      INSERT INTO ledger VALUES (-{amount}), (-{amount})"),
                    };
                    up.try_run(&change).is_ok()
                })
            });
        }
        // The ledger's rows come in pairs.
        scope.spawn(|| {
            keep_running(ports.1, &is_over, |down| {
                down.try_run("SELECT count(*) % 2 FROM ledger")
                    .inspect(|answer| assert_eq!(answer.rows(), ["0"]))
                    .is_ok()
            })
        });
        let mut random = StdRng::seed_from_u64(7);
        let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'freshet%'";
        for _ in 0..faults {
            std::thread::sleep(Duration::from_millis(random.random_range(50..1200)));
            match random.random_range(0..8) {
                0 => pair.postgres.crash_and_restart(),
                1 => target.crash_and_restart(),
                2 => drop(pair.postgres.connect().run(cut)),
                3 => drop(target.connect().run(cut)),
                4 => drop(pair.postgres.connect().run("VACUUM FULL ledger")),
                _ => pair.server.crash_and_restart(),
            }
        }
    });
    let (mut up, mut db, mut down) = (pair.postgres.connect(), pair.server.connect(), target.connect());
    for query in ["TABLE accounts", "TABLE ledger"] {
        same(&mut db, &mut up, query);
        same(&mut down, &mut up, query);
    }
    assert!(up.number("SELECT sum(abs(balance)) FROM accounts") > 0);
    db.expect("FETCH 10 FROM SUBSCRIPTION watch", &[]);
    assert!(!pair.server.log().contains("does not fit"), "{}", pair.server.log());
    up.wait_for("SELECT count(*) FROM pg_replication_slots", &["1"]);
}
