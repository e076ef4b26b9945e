//! Replacing a stream beside what loses rows: retention, TRUNCATE and `durability = 'memory'`.

use super::start;

#[test]
fn a_stream_that_has_left_a_memory_stream_survives_a_crash() {
    for change in ["CREATE OR REPLACE STREAM d AS TABLE a", "CREATE OR REPLACE VIEW v AS TABLE a"] {
        let (mut server, mut db) = start(
            "CREATE STREAM m (k int) WITH (durability = 'memory'); CREATE STREAM a (k int);
             CREATE VIEW v AS TABLE m; CREATE STREAM d AS TABLE v",
        );
        db.run("INSERT INTO m VALUES (1), (2), (3)");
        db.run("CREATE STREAM e AS SELECT k, count(*) FROM d GROUP BY k");
        db.run(change);
        db.run("INSERT INTO a VALUES (7), (8)");
        let offsets = db.sorted("SELECT stream_offset(), k FROM d");
        server.crash_and_restart();
        let mut db = server.connect();
        assert_eq!(db.sorted("SELECT stream_offset(), k FROM d"), offsets);
        db.run("DELETE FROM a WHERE k = 7");
        db.expect("TABLE e", &["8|1"]);
    }
}

#[test]
fn a_paused_stream_that_a_crash_has_emptied_uses_no_offset_twice() {
    let (mut server, mut db) =
        start("CREATE STREAM m (k int) WITH (durability = 'memory'); CREATE STREAM d AS TABLE m");
    db.run("INSERT INTO m VALUES (1), (2)");
    db.expect("SELECT count(*) FROM d", &["2"]);
    db.run("ALTER STREAM d PAUSE");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("INSERT INTO m VALUES (5)");
    db.run("ALTER STREAM d REBUILD");
    db.expect("SELECT stream_offset() > 1, k FROM d", &["t|5"]);
}

#[test]
fn retention_waits_for_a_replacement_to_commit() {
    let (server, mut db) = start(
        "CREATE TABLE a AS SELECT generate_series(1, 3) AS k; CREATE STREAM d WITH (retention_rows = 3) AS TABLE a;
         CREATE STREAM total AS SELECT count(*) FROM d; CREATE STREAM witness (k int) APPEND ONLY WITH (retention_rows = 1)",
    );
    db.run("BEGIN; ALTER STREAM d REBUILD");
    let mut other = server.connect();
    other.run("INSERT INTO a VALUES (4); INSERT INTO witness VALUES (1), (2)");
    other.wait_for("SELECT count(*) FROM witness", &["1"]);
    other.expect("SELECT count(*) FROM d", &["4"]);
    db.run("COMMIT");
    db.wait_for("SELECT count(*) FROM d", &["3"]);
    db.expect("TABLE total", &["4"]);
}

#[test]
fn a_dependant_is_not_rebuilt_from_an_input_that_is_truncated_meanwhile() {
    let (server, mut db) = start(
        "CREATE STREAM a (k int) APPEND ONLY; CREATE STREAM b (k int) APPEND ONLY; CREATE STREAM d AS TABLE a;
         CREATE STREAM total AS SELECT count(*) FROM (TABLE d UNION ALL TABLE b) AS both_of_them",
    );
    db.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2), (3)");
    db.fails("TRUNCATE b; ALTER STREAM d REBUILD", "55000");
    db.run("BEGIN; ALTER STREAM d REBUILD; TRUNCATE b");
    db.fails("COMMIT", "55000");
    db.run("BEGIN; ALTER STREAM d REBUILD");
    let mut other = server.connect();
    other.blocks("TRUNCATE b");
    db.run("COMMIT");
    other.succeeds();
    db.expect("TABLE total", &["3"]);
}

#[test]
fn a_new_input_must_not_have_forgotten_rows_either() {
    let (_server, mut db) = start(
        "CREATE STREAM a (k int) APPEND ONLY; CREATE STREAM c AS TABLE a; CREATE STREAM d AS SELECT count(*) FROM c",
    );
    db.run("INSERT INTO a VALUES (1), (2)");
    db.run("TRUNCATE a");
    db.fails("CREATE OR REPLACE STREAM d AS SELECT count(*) FROM a", "55000");
    db.expect("TABLE d", &["2"]);
}

#[test]
fn a_reader_is_not_sent_the_retraction_of_a_row_that_was_forgotten_before_it_began() {
    let (mut server, mut db) = start(
        "CREATE TABLE m (k int, v int); CREATE STREAM sums AS SELECT k, sum(v) AS s FROM m GROUP BY k;
         CREATE STREAM early AS SELECT count(*), sum(s) FROM sums",
    );
    (1..=3).for_each(|k| _ = db.run(&format!("INSERT INTO m VALUES ({k}, {k}0); FLUSH")));
    db.run("ALTER STREAM sums SET (retention_rows = 1)");
    db.wait_for("TABLE sums", &["3|30"]);
    db.run("ALTER STREAM sums RESET (retention_rows)");
    db.run("CREATE STREAM late AS SELECT count(*), sum(s) FROM sums");
    let mut push = server.push("SELECT pg_state(xmax), * FROM sums EMIT CHANGES");
    push.expect(&["+|3|30"]);
    db.run("INSERT INTO m VALUES (1, 1)");
    push.expect(&["+|1|11"]);
    db.expect("TABLE late", &["2|41"]);
    db.run("CHECKPOINT");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("DELETE FROM m WHERE k > 1");
    db.expect("TABLE late", &["1|11"]);
    db.expect("TABLE early", &["1|11"]);
}
