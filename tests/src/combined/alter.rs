//! What an ALTER means to the views, derived streams and readers of a relation.

use super::start;
use crate::harness::Client;

/// Makes `v0` and `d0` of the first query, `v1` and `d1` of the second, and so on.
fn create_views_and_streams(db: &mut Client, queries: &[&str]) {
    for (at, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE VIEW v{at} AS {query}; CREATE STREAM d{at} AS {query}"));
    }
}

fn view_text(db: &mut Client, at: usize) -> String {
    db.value(&format!("SELECT rtrim(pg_get_viewdef('v{at}'), ';')"))
}

#[test]
fn a_rewrite_is_no_change_to_those_who_read_other_columns() {
    let (mut server, mut db) = start(
        "CREATE STREAM sales (id int PRIMARY KEY, k int, note int UNIQUE); CREATE TABLE rates AS SELECT 1 AS k, 10 AS rate;
         CREATE STREAM priced AS SELECT id, rate FROM sales JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (k);
         CREATE STREAM total AS SELECT count(*), sum(rate) FROM priced;
         CREATE SUBSCRIPTION ids AS SELECT id FROM sales EMIT CHANGES",
    );
    db.run("INSERT INTO sales SELECT n, 1, n FROM generate_series(1, 20000) n");
    db.run("DELETE FROM sales WHERE id % 2 = 0");
    db.run("UPDATE rates SET rate = 20; ACK SUBSCRIPTION ids 29999");
    let ingested = db.value("SELECT max(ingest_time()) FROM sales");
    db.run("ALTER TABLE sales ALTER note TYPE text USING 'n' || note");
    db.run("ALTER TABLE sales ADD COLUMN lot serial");
    for restart in [super::Server::crash_and_restart, super::Server::restart] {
        db.expect("TABLE total", &["10000|100000"]);
        db.expect("SELECT max(ingest_time()) FROM sales", &[&ingested]);
        db.expect("SELECT id, lot FROM sales WHERE note = 'n19999'", &["19999|10000"]);
        db.fails("INSERT INTO sales VALUES (2, 1, 'n7')", "23505");
        restart(&mut server);
        db = server.connect();
    }
    db.run("DELETE FROM sales WHERE id = 7");
    db.expect("TABLE total", &["9999|99990"]);
    db.expect("FETCH 5 FROM SUBSCRIPTION ids", &["70000|-|7"]);
}

#[test]
fn a_transaction_that_rewrites_and_writes_changes_only_the_rows_that_it_writes() {
    let (mut server, mut db) = start(
        "CREATE STREAM s (id int PRIMARY KEY, note int); INSERT INTO s SELECT n, n FROM generate_series(1, 20000) n;
         CREATE STREAM total AS SELECT sum(id) FROM s",
    );
    db.run("CREATE SUBSCRIPTION ids AS SELECT id FROM s EMIT CHANGES");
    db.run(
        "BEGIN; DELETE FROM s WHERE id = 1; INSERT INTO s VALUES (-1, 1), (-2, 2);
         ALTER TABLE s ALTER note TYPE text USING 'n' || note; UPDATE s SET id = -3 WHERE id = 9000; DELETE FROM s WHERE id = -1;
         SAVEPOINT p; ALTER TABLE s ALTER note TYPE text USING ''; ROLLBACK TO p;
         ALTER TABLE s ADD COLUMN lot serial; DELETE FROM s WHERE id = 20000; INSERT INTO s VALUES (-4); COMMIT",
    );
    for _ in 0..2 {
        let changes = db.rows("FETCH 9 FROM SUBSCRIPTION ids");
        let changes: Vec<_> = changes.iter().map(|change| change.split_once('|').unwrap().1).collect();
        assert_eq!(changes, ["-|1", "-|9000", "-|20000", "+|-2", "+|-3", "+|-4"]);
        db.expect("SELECT note FROM s WHERE id IN (-3, 9001, 19999) ORDER BY id", &["n9000", "n9001", "n19999"]);
        db.expect("SELECT count(*), sum(id) = (TABLE total) FROM s", &["20000|t"]);
        server.crash_and_restart();
        db = server.connect();
    }
}

#[test]
fn a_reader_of_the_rewritten_column_gets_its_new_values() {
    let (server, mut db) = start("CREATE TABLE t (v int); INSERT INTO t VALUES (1), (2)");
    let mut top = server.push("SELECT pg_state(xmax), v FROM t ORDER BY v LIMIT 1 EMIT CHANGES");
    let mut offsets = server.push("SELECT stream_offset(), pg_state(xmax), v FROM t EMIT CHANGES FROM NOW");
    let mut old = server.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("ALTER TABLE t ALTER v TYPE int USING -v");
    db.run("DELETE FROM t WHERE v = -2");
    top.add_up_to(&["-1"]);
    offsets.expect(&["2|-|1", "3|-|2", "4|+|-1", "5|+|-2", "6|-|-2"]);
    old.fails("UPDATE t SET v = v + 1", "40001");
}

#[test]
fn a_definition_keeps_its_meaning_through_renames() {
    let (_server, mut db) = start(
        "CREATE SCHEMA other; CREATE TABLE t (a int, b int); CREATE TABLE u (a int, c int);
         INSERT INTO t VALUES (1, 2); INSERT INTO u VALUES (1, 3)",
    );
    let queries = [
        "SELECT a, t.b + 1 AS next FROM t WHERE a > 0 ORDER BY a",
        "SELECT * FROM t JOIN u USING (a)",
        "TABLE t",
        "WITH old AS (SELECT 5 AS z) SELECT z, b FROM t, old",
        "SELECT x.*, c FROM public.t AS x, u WHERE x.a = u.a",
        "SELECT b::text, (SELECT max(a) FROM t) FROM (SELECT b FROM t) s",
    ];
    create_views_and_streams(&mut db, &queries);
    db.run("ALTER TABLE t RENAME a TO \"É\"; ALTER TABLE t RENAME TO old; ALTER TABLE old ADD COLUMN c int");
    db.run("ALTER TABLE old RENAME b TO a; ALTER TABLE u SET SCHEMA other; ALTER SCHEMA other RENAME TO moved");
    db.run("CREATE TABLE t (a int, b int); CREATE TABLE u (a int, c int)");
    for at in 0..queries.len() {
        let text = view_text(&mut db, at);
        let as_json = |query: &str| format!("SELECT to_json(q) FROM ({query}) q");
        assert_eq!(db.rows(&as_json(&text)), db.rows(&as_json(&format!("TABLE v{at}"))), "{text}");
        db.expect(&format!("SELECT definition FROM freshet.streams WHERE name = 'd{at}'"), &[text.trim()]);
    }
}

#[test]
fn a_definition_keeps_its_meaning_when_columns_come_and_go() {
    let (_server, mut db) = start(
        "CREATE TABLE t (spare int, a int, b int); CREATE TABLE u (a int, c int);
         INSERT INTO t VALUES (0, 1, 2); INSERT INTO u VALUES (1, 3)",
    );
    let queries = [
        "SELECT b, c FROM t NATURAL JOIN u",
        "SELECT * FROM u NATURAL JOIN u other",
        "SELECT a, \"B\", c FROM t x(s, a, \"B\") NATURAL LEFT JOIN u",
        "SELECT q, b FROM t x(p, q)",
        "SELECT a FROM t x(p)",
        "SELECT d FROM t x(p, d)",
        "SELECT b FROM t JOIN u ON t.a = u.a",
        "SELECT ROW(u.*)::text FROM u",
    ];
    create_views_and_streams(&mut db, &queries);
    let before: Vec<_> = queries.iter().map(|query| db.rows(query)).collect();
    db.run("ALTER TABLE t ADD COLUMN c int DEFAULT 9; ALTER TABLE u ADD COLUMN b int, ADD COLUMN d int");
    db.run("ALTER TABLE t DROP COLUMN spare; ALTER TABLE t ADD COLUMN d int DEFAULT 5");
    db.run("ALTER TABLE u ADD COLUMN e int; ALTER TABLE t RENAME b TO e");
    for (at, rows) in before.iter().enumerate() {
        let text = view_text(&mut db, at);
        db.run(&format!("ALTER STREAM d{at} REBUILD"));
        for query in [text, format!("TABLE v{at}"), format!("TABLE d{at}")] {
            assert_eq!(&db.rows(&query), rows, "{query}");
        }
    }
}

#[test]
fn a_whole_row_gains_a_column_in_a_view_at_once_and_in_a_derived_stream_by_rebuild() {
    let (_server, mut db) = start(
        "CREATE TABLE t (a int); INSERT INTO t VALUES (1); CREATE VIEW v AS SELECT to_json(t)::text AS j FROM t;
         CREATE VIEW above AS TABLE v; CREATE STREAM d AS SELECT to_json(t)::text AS j FROM t;
         CREATE STREAM through AS TABLE above",
    );
    db.run("ALTER TABLE t ADD COLUMN b int DEFAULT 2");
    assert!(db.notices.iter().any(|notice| notice.message.contains("\"through\" takes rows of \"t\" whole")));
    db.expect("TABLE above", &[r#"{"a":1,"b":2}"#]);
    db.run("ALTER TABLE t ADD COLUMN c int DEFAULT 3; ALTER TABLE t ALTER c TYPE text");
    db.expect("TABLE above", &[r#"{"a":1,"b":2,"c":"3"}"#]);
    db.run("ALTER TABLE t DROP COLUMN c");
    db.expect("TABLE above", &[r#"{"a":1,"b":2}"#]);
    for stream in ["d", "through"] {
        db.expect(&format!("TABLE {stream}"), &[r#"{"a":1}"#]);
        db.run(&format!("ALTER STREAM {stream} REBUILD"));
        db.expect(&format!("TABLE {stream}"), &[r#"{"a":1,"b":2}"#]);
    }
}

#[test]
fn a_rebuild_reads_the_columns_that_the_stream_was_made_with() {
    let (_server, mut db) = start(
        "CREATE TABLE t (a int, b int); CREATE TABLE u (a int, y int); INSERT INTO t VALUES (1, 2);
         INSERT INTO u VALUES (1, 9); CREATE STREAM d AS SELECT m FROM (t JOIN u USING (a)) j(p, q, m)",
    );
    db.run("ALTER TABLE t ADD COLUMN c int DEFAULT 7");
    db.run("ALTER STREAM d REBUILD");
    db.expect("TABLE d", &["9"]);
}
