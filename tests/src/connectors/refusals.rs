//! What CREATE SUBSCRIPTION ... PUBLICATION refuses or warns of, and what its tables refuse.

use super::{Pair, status};
use crate::harness::{Login, Oracle};

#[test]
fn each_refusal_gives_the_statement_that_mends_it() {
    let mut pair = Pair::prepare(
        Oracle::start(),
        "CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); CREATE USER reader; -- PUBLICATION",
    );
    pair.up.run("INSERT INTO s.t VALUES (1); ALTER TABLE s.t ENABLE ROW LEVEL SECURITY");
    let create = pair.statement("").replace("user=postgres", "user=reader");
    let mut mended = Vec::new();
    while let Err(refusal) = pair.db.try_run(&create) {
        let statement = refusal.hint.split_once(": ").unwrap().1.split(';').next().unwrap().to_owned();
        assert!(!mended.contains(&statement), "{refusal:?}");
        pair.up.run(&statement);
        if statement.starts_with("ALTER SYSTEM") {
            pair.postgres.crash_and_restart();
            pair.up = pair.postgres.connect();
        } else if statement.starts_with("CREATE") {
            pair.up.run("ALTER PUBLICATION everything SET (publish = 'insert')");
        }
        mended.push(statement);
    }
    assert_eq!(mended.len(), 7, "{mended:?}");
    pair.db.wait_for("TABLE s.t", &["1"]);
}

#[test]
fn a_table_with_no_identity_gets_a_warning_and_a_rollback_leaves_nothing() {
    let mut pair = Pair::prepare(Oracle::publisher(), "CREATE TABLE t (n int)");
    pair.db.run(&format!("BEGIN; {}", pair.statement("")));
    assert!(pair.db.notices.iter().any(|notice| notice.hint.contains("ALTER TABLE public.t REPLICA IDENTITY FULL")));
    pair.db.run("ROLLBACK");
    pair.db.fails("TABLE t", "42P01");
    pair.up.expect("SELECT count(*) FROM pg_replication_slots", &["0"]);
    pair.db.run("CREATE USER ann");
    pair.server.login(Login { user: "ann", ..Login::default() }).unwrap().fails(&pair.statement(""), "42501");
}

#[test]
fn copies_refuse_changes_until_the_subscription_is_dropped() {
    let mut pair = Pair::follow("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    pair.db.run("CREATE STREAM s (id int); CREATE INDEX ON t (v)");
    for sql in [
        "INSERT INTO t VALUES (2)",
        "UPDATE t SET v = 2",
        "WITH gone AS (DELETE FROM t RETURNING *) TABLE gone",
        "MERGE INTO t USING s ON true WHEN MATCHED THEN DELETE",
        "COPY t FROM STDIN",
        "TRUNCATE t",
        "ALTER TABLE t DROP v",
        "ALTER TABLE t SET (durability = 'memory')",
        "CREATE SUBSCRIPTION other INTO t AS SELECT id FROM s EMIT CHANGES",
    ] {
        pair.db.fails(sql, "42809");
    }
    pair.db.fails("DROP TABLE t", "2BP01");
    pair.db.run("BEGIN; DROP SUBSCRIPTION shop; ROLLBACK");
    pair.agree("INSERT INTO t VALUES (2, 2)", "TABLE t");

    // A copy that nobody has touched can be taken over again, but rows of its own would be lost.
    pair.db.run("DROP SUBSCRIPTION shop");
    pair.up.expect("SELECT count(*) FROM pg_replication_slots", &["0"]);
    pair.db.run(&pair.statement(""));
    pair.agree("DELETE FROM t WHERE id = 1", "TABLE t");
    pair.db.run("DROP SUBSCRIPTION shop; INSERT INTO t VALUES (3, 3)");
    assert!(pair.db.fails(&pair.statement(""), "55000").message.contains("it has rows"));
}

#[test]
fn with_the_upstream_away_the_status_says_so_and_drop_names_the_slot() {
    let mut pair = Pair::follow("CREATE TABLE t (id int PRIMARY KEY)");
    let slot = pair.up.value("SELECT slot_name FROM pg_replication_slots");
    pair.postgres.kill();
    status(&mut pair.db, "shop", "error: ");
    pair.db.run("DROP SUBSCRIPTION shop");
    assert!(pair.db.notices.iter().any(|notice| notice.message.contains(&slot)));
    pair.db.fails(&pair.statement(""), "08006");
}
