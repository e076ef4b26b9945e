//! Foreign keys between sessions, under derived streams and across a crash.

use std::thread;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::start;

const FAMILY: &str = "
    CREATE TABLE parents (id int PRIMARY KEY, name text);
    CREATE STREAM children (parent int REFERENCES parents ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE pets (parent int REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
    CREATE TABLE hats (parent int REFERENCES parents ON DELETE SET NULL);
    INSERT INTO parents VALUES (1), (2)";

#[test]
fn only_a_change_of_the_key_waits_for_a_new_child() {
    let (server, mut db) = start(FAMILY);
    let mut other = server.connect();
    other.run("BEGIN; INSERT INTO children VALUES (1)");
    db.run("UPDATE parents SET name = 'renamed'; INSERT INTO children VALUES (1)");
    db.blocks("DELETE FROM parents WHERE id = 1");
    other.run("COMMIT");
    db.succeeds();
    db.expect("TABLE children", &[]);
}

#[test]
fn for_update_of_a_parent_and_a_new_child_wait_for_each_other() {
    let (server, mut db) = start(FAMILY);
    let (mut other, mut third) = (server.connect(), server.connect());
    other.run("BEGIN; INSERT INTO children VALUES (1)");
    db.expect("SELECT id FROM parents ORDER BY 1 FOR NO KEY UPDATE NOWAIT", &["1", "2"]);
    db.fails("SELECT id FROM parents FOR UPDATE NOWAIT", "55P03");
    db.expect("BEGIN; SELECT id FROM parents FOR UPDATE SKIP LOCKED", &["2"]);
    third.run("UPDATE parents SET name = 'not locked' WHERE id = 1");
    third.blocks("INSERT INTO pets VALUES (2)");
    db.run("COMMIT");
    third.succeeds();
    db.blocks("SELECT id FROM parents WHERE id = 1 FOR UPDATE");
    other.run("COMMIT");
    db.succeeds();
}

#[test]
fn each_table_of_a_select_is_locked_as_strongly_as_its_clauses_ask() {
    let (server, mut db) = start(FAMILY);
    let mut other = server.connect();
    db.run("INSERT INTO parents VALUES (3)");
    let three = "SELECT 1 FROM parents a, parents b, parents c WHERE (a.id, b.id, c.id) = (1, 2, 3)";
    db.expect(&format!("BEGIN; {three} FOR SHARE FOR UPDATE OF a FOR NO KEY UPDATE OF b"), &["1"]);
    other.expect("SELECT id FROM parents FOR SHARE SKIP LOCKED", &["3"]);
    other.fails("SELECT id FROM parents WHERE id = 3 FOR UPDATE NOWAIT", "55P03");
    other.run("INSERT INTO hats VALUES (2), (3)");
    other.blocks("INSERT INTO hats VALUES (1)");
    db.run("COMMIT");
    other.succeeds();
}

#[test]
fn a_new_child_waits_for_a_parent_that_is_going() {
    let (server, mut db) = start(FAMILY);
    let mut other = server.connect();
    for (end, is_gone) in [("ROLLBACK", false), ("COMMIT", true)] {
        other.run("BEGIN; DELETE FROM parents WHERE id = 1");
        db.blocks("INSERT INTO hats VALUES (1)");
        other.run(end);
        if is_gone {
            db.ends_with("23503");
        } else {
            db.succeeds();
        }
    }
}

#[test]
fn an_old_snapshot_cannot_remove_the_parent_of_a_child_it_does_not_see() {
    let (server, mut db) = start(FAMILY);
    for child in ["children", "pets", "hats"] {
        db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE parents");
        server.connect().run(&format!("INSERT INTO {child} VALUES (1)"));
        let error = db.try_run("DELETE FROM parents WHERE id = 1; COMMIT").map(|_| ()).unwrap_err();
        assert!(["40001", "23503"].contains(&error.code.as_str()), "{child}: {}", error.code);
        db.run(&format!("ROLLBACK; DELETE FROM {child}"));
    }
}

#[test]
fn an_old_snapshot_is_told_to_retry_if_a_parent_that_it_sees_has_gone() {
    let (server, mut db) = start(FAMILY);
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE parents");
    server.connect().run("DELETE FROM parents WHERE id = 1");
    db.run("SAVEPOINT s");
    db.fails("INSERT INTO children VALUES (77)", "23503");
    db.fails("ROLLBACK TO s; INSERT INTO children VALUES (1)", "40001");
}

#[test]
fn emptying_a_temporary_parent_spares_a_child_that_keeps_its_rows() {
    let (_server, mut db) = start(FAMILY);
    db.run("CREATE TEMP TABLE p (id int PRIMARY KEY) ON COMMIT DELETE ROWS");
    db.run("CREATE TEMP TABLE brief (id int REFERENCES p) ON COMMIT DELETE ROWS; INSERT INTO p VALUES (1)");
    db.expect("SELECT count(*) FROM p", &["0"]);
    db.run("CREATE TEMP TABLE kept (id int REFERENCES p); INSERT INTO kept VALUES (NULL)");
    db.fails("INSERT INTO p VALUES (1)", "0A000");
    db.expect("SELECT count(*) FROM kept", &["1"]);
}

#[test]
fn a_cascade_is_a_change_like_any_other_and_outlasts_a_crash() {
    let (mut server, mut db) = start(FAMILY);
    db.run("CREATE STREAM sizes AS SELECT parent, count(*) FROM children GROUP BY parent");
    db.run("INSERT INTO children VALUES (1), (1), (2); UPDATE parents SET id = 3 WHERE id = 1");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("DELETE FROM parents WHERE id = 2");
    db.expect("TABLE sizes", &["3|2"]);
    db.fails("INSERT INTO children VALUES (2)", "23503");
}

#[test]
fn a_stream_that_forgets_cannot_be_referred_to() {
    let (_server, mut db) = start("CREATE STREAM brief (id int PRIMARY KEY) WITH (retention = '1 day')");
    assert!(db.try_run("CREATE TABLE child (id int REFERENCES brief)").is_err());
    db.run("ALTER STREAM brief RESET (retention); CREATE TABLE child (id int REFERENCES brief)");
    assert!(db.try_run("ALTER STREAM brief SET (retention = '1 day')").is_err());
}

#[test]
fn no_orphan_is_ever_visible() {
    const ORPHANS: &str = "SELECT count(*) FROM (TABLE children UNION ALL TABLE pets UNION ALL TABLE hats) AS c
        WHERE parent IS NOT NULL AND NOT EXISTS (SELECT FROM parents WHERE id = parent)";
    let (server, mut db) = start(FAMILY);
    db.run(&format!("CREATE STREAM orphans AS {ORPHANS}"));
    let write = |seed, mut db: crate::harness::Client| {
        let (mut random, mut commits) = (StdRng::seed_from_u64(seed), 0);
        db.run("SET lock_timeout = '50ms'");
        for _ in 0..120 {
            let level = ["READ COMMITTED", "REPEATABLE READ"][random.random_range(0..2)];
            db.run(&format!("BEGIN ISOLATION LEVEL {level}"));
            let outcome = (0..random.random_range(1..4)).try_for_each(|_| {
                let (a, b) = (random.random_range(1..6), random.random_range(1..6));
                let child = ["children", "pets", "hats"][random.random_range(0..3)];
                let sql = match random.random_range(0..9) {
                    0..3 => format!("INSERT INTO parents VALUES ({a}) ON CONFLICT DO NOTHING"),
                    3 => format!("DELETE FROM parents WHERE id = {a}"),
                    4 => format!("UPDATE parents SET id = {b} WHERE id = {a}"),
                    5 => format!("UPDATE {child} SET parent = {b} WHERE parent = {a}"),
                    6 => format!("DELETE FROM {child} WHERE parent <= {a}"),
                    _ => format!("INSERT INTO {child} VALUES ({a})"),
                };
                db.try_run(&sql).map(drop)
            });
            match outcome.and_then(|()| db.try_run("COMMIT")) {
                Ok(_) => commits += 1,
                Err(error) => {
                    assert!(["23503", "23505", "40001", "40P01", "55P03"].contains(&error.code.as_str()), "{error:?}");
                    db.run("ROLLBACK");
                }
            }
            db.expect(ORPHANS, &["0"]);
        }
        assert!(commits > 20, "{commits} commits");
    };
    thread::scope(|scope| {
        for seed in 0..4 {
            let db = server.connect();
            scope.spawn(move || write(seed, db));
        }
    });
    db.expect("TABLE orphans", &["0"]);
}
