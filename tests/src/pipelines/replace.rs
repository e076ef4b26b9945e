//! CREATE OR REPLACE STREAM and REBUILD.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::start;
use crate::harness::Server;

#[test]
fn a_backfill_that_keeps_coming_back_to_its_groups_takes_their_rows_in_order() {
    let query = "SELECT n % 70000 AS k, count(*), max(n), string_agg(pad, '') AS all FROM s GROUP BY 1";
    let (_server, mut db) = start(
        "CREATE STREAM s (n int, pad text) APPEND ONLY;
         INSERT INTO s SELECT n, repeat((n / 70000)::text, 60) FROM generate_series(0, 279999) n",
    );
    db.run(&format!("CREATE STREAM d AS {query}"));
    db.run("INSERT INTO s VALUES (280000, '')");
    let expected = "SELECT string_agg(repeat(n::text, 60), '' ORDER BY n) FROM generate_series(0, 3) n";
    db.expect(
        &format!("SELECT count(*), sum(count), min(max) FROM d WHERE d.all = ({expected})"),
        &["70000|280001|210001"],
    );
    db.expect("SELECT next_offset FROM freshet.streams WHERE name = 'd'", &["70002"]);
}

#[test]
fn readers_get_the_difference_as_one_commit_that_outlasts_a_crash() {
    let (mut server, mut db) = start(
        "CREATE STREAM a (k int, v int); CREATE STREAM b (k int, v int);
         INSERT INTO a VALUES (1, 10), (2, 20); INSERT INTO b VALUES (2, 20), (3, 30);
         CREATE STREAM via AS TABLE a; CREATE STREAM d AS SELECT k, max(v) AS v FROM via GROUP BY k; CREATE INDEX ON d (v);
         CREATE STREAM total AS SELECT sum(v) FROM d",
    );
    db.run("CREATE SUBSCRIPTION s AS SELECT k, v FROM d EMIT CHANGES");
    let mut push = server.push("SELECT pg_state(xmax), k FROM d EMIT CHANGES FROM NOW");
    db.run("CREATE OR REPLACE STREAM d AS SELECT k, v FROM b; DROP STREAM a CASCADE");
    push.expect(&["-|1", "+|3"]);
    db.run("INSERT INTO b VALUES (3, 30)");
    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut server);
        db = server.connect();
        db.expect("FETCH 9 FROM SUBSCRIPTION s", &["2|-|1|10", "3|+|3|30", "4|+|3|30"]);
        db.expect("SELECT k, (TABLE total) FROM d WHERE v = 20", &["2|80"]);
    }
    db.run("DELETE FROM b WHERE k = 3");
    db.expect("SELECT * FROM d, total", &["2|20|20"]);
}

#[test]
fn of_a_large_result_with_equal_rows_only_the_difference_is_sent() {
    let (_server, mut db) = start(
        "CREATE STREAM a (n int) APPEND ONLY; INSERT INTO a SELECT generate_series(1, 150000);
         CREATE STREAM d AS SELECT n % 50000 AS m FROM a WHERE n > 70",
    );
    let offset = "SELECT next_offset FROM freshet.streams WHERE name = 'd'";
    let (before, query) = (db.number(offset), "SELECT n % 50000 AS m FROM a WHERE n NOT BETWEEN 51 AND 150");
    db.run(&format!("CREATE OR REPLACE STREAM d AS {query}"));
    db.expect(&format!("(TABLE d EXCEPT ALL {query}) UNION ALL ({query} EXCEPT ALL TABLE d)"), &[]);
    assert_eq!(db.number(offset) - before, 50 + 80);
}

#[test]
fn the_old_query_serves_until_the_commit() {
    let (server, mut db) = start(
        "CREATE STREAM s (v int); INSERT INTO s VALUES (1); CREATE STREAM d AS SELECT v FROM s;
         CREATE VIEW shown AS SELECT * FROM d",
    );
    let (mut other, mut old) = (server.connect(), server.connect());
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    for end in ["ROLLBACK", "COMMIT"] {
        db.run("BEGIN; CREATE OR REPLACE STREAM d AS SELECT v, -v AS minus FROM s");
        db.run("SAVEPOINT p");
        db.fails("TABLE d", "0A000");
        other.run("INSERT INTO s VALUES (1)");
        other.expect("SELECT DISTINCT * FROM d", &["1"]);
        db.run(&format!("ROLLBACK TO p; {end}"));
    }
    other.expect("SELECT *, (SELECT count(*) FROM shown) FROM d", &["1|-1|3"; 3]);
    old.fails("TABLE d", "40001");
}

#[test]
fn what_cannot_take_the_difference_is_rebuilt_with_it() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (v int, t timestamptz) APPEND ONLY;
         CREATE STREAM minutes AS SELECT window_begin(*), sum(v) FROM e TUMBLE(t, INTERVAL '1 minute');
         CREATE STREAM hours AS SELECT sum(sum) FROM minutes TUMBLE(window_begin, INTERVAL '1 hour');
         CREATE STREAM least AS SELECT min(sum) FROM hours",
    );
    for (value, second) in [(1, 0), (2, 4000), (10, 5)] {
        db.run(&format!("INSERT INTO e VALUES ({value}, to_timestamp({second}))"));
    }
    let mut rows = server.push("SELECT pg_state(xmax), sum FROM minutes EMIT CHANGES");
    let mut least = server.push("SELECT pg_state(xmax), min(sum) FROM minutes EMIT CHANGES");
    least.expect(&["+|1"]);
    db.run("ALTER STREAM minutes REBUILD");
    rows.expect(&["+|1", "-|1", "+|11"]);
    least.expect(&["-|1", "+|11"]);
    db.expect("SELECT *, (SELECT sum(late_rows) FROM freshet.streams) FROM hours, least", &["11|11|0"]);
    db.run("ALTER STREAM minutes SET (early_results = true)");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("INSERT INTO e VALUES (3, to_timestamp(4001)); INSERT INTO e VALUES (7, to_timestamp(9000))");
    db.expect("SELECT *, (SELECT sum(sum) FROM minutes) FROM least", &["5|23"]);
}

#[test]
fn history_is_not_lost_unasked_and_a_bad_replacement_changes_nothing() {
    let (_server, mut db) = start(
        "CREATE STREAM e (k int) APPEND ONLY; CREATE TABLE rates AS SELECT 1 AS k, 5 AS rate; INSERT INTO e VALUES (1);
         CREATE STREAM d AS SELECT k FROM e; CREATE STREAM total AS SELECT count(*) FROM e;
         CREATE STREAM priced AS SELECT rate FROM d JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (k)",
    );
    db.run("UPDATE rates SET rate = 6");
    db.run("TRUNCATE e");
    for (statement, code) in [
        ("ALTER STREAM total REBUILD", "55000"),
        ("ALTER STREAM priced REBUILD", "55000"),
        ("ALTER STREAM e REBUILD", "42809"),
        ("ALTER STREAM total REBUILD WITH (keep_history = true)", "55000"),
        ("ALTER STREAM total REBUILD WITH (keep = 1)", "22023"),
        ("CREATE OR REPLACE STREAM rates AS SELECT 1", "42809"),
        ("CREATE OR REPLACE STREAM d AS SELECT k::bigint FROM e", "42P16"),
        ("CREATE OR REPLACE STREAM d AS SELECT rate AS k FROM priced", "42P17"),
    ] {
        db.fails(statement, code);
    }
    db.expect("SELECT * FROM total, priced", &["1|5"]);
    db.run("ALTER STREAM total REBUILD WITH (keep_history = false); ALTER STREAM priced REBUILD WITH (keep_history = false)");
    db.expect("SELECT * FROM total, priced", &["0|6"]);
}

#[test]
fn a_stream_that_has_forgotten_rows_keeps_its_newest() {
    let (_server, mut db) = start("CREATE STREAM e (k int); CREATE STREAM d WITH (retention_rows = 2) AS TABLE e");
    db.run("INSERT INTO e VALUES (1), (2), (3), (4)");
    db.wait_for("TABLE d", &["3", "4"]);
    db.fails("ALTER STREAM d REBUILD", "55000");
    db.run("ALTER STREAM d REBUILD WITH (keep_history = false)");
    db.wait_for("TABLE d", &["3", "4"]);
}

#[test]
fn a_new_column_does_not_stamp_or_price_old_rows_again_unasked() {
    for user in
        ["SELECT max(ingest_time()) FROM d", "SELECT r.k FROM d JOIN e FOR SYSTEM_TIME AS OF proc_time() r ON true"]
    {
        let (_server, mut db) =
            start(&format!("CREATE STREAM e (k int); CREATE STREAM d AS TABLE e; CREATE STREAM u AS {user}"));
        db.fails("CREATE OR REPLACE STREAM d AS SELECT k, 0 AS z FROM e", "55000");
        db.run("CREATE OR REPLACE STREAM d AS SELECT k FROM e WHERE k > 0");
    }
}

#[test]
fn a_replacement_does_not_open_changes_that_a_revoke_has_closed() {
    let (_server, mut db) = start(
        "CREATE USER clerk; GRANT CREATE ON SCHEMA public TO clerk; CREATE TABLE pay (v int); GRANT SELECT ON pay TO clerk",
    );
    db.run("SET ROLE clerk; CREATE STREAM d AS TABLE pay; RESET ROLE");
    db.run("REVOKE SELECT ON pay FROM clerk; INSERT INTO pay VALUES (7); SET ROLE clerk");
    db.fails("CREATE OR REPLACE STREAM d AS SELECT 1 AS v", "42501");
}

/// A subscription's target, which only ever gets differences, must end up equal to the stream.
#[test]
fn random_replacements_under_writes_checkpoints_and_crashes() {
    const QUERIES: [&str; 5] = [
        "SELECT k, v FROM a",
        "SELECT k, v FROM b WHERE v > 2",
        "SELECT k, max(v) AS v FROM a GROUP BY k",
        "SELECT a.k, b.v FROM a JOIN (SELECT DISTINCT k, v FROM b) b USING (k) WHERE a.v = 1",
        "SELECT k, v FROM side",
    ];
    let (mut server, mut db) = start(
        "CREATE STREAM a (k int, v int); CREATE STREAM b (k int, v int) APPEND ONLY; CREATE TABLE mirror (k int, v int);
         CREATE STREAM side AS SELECT k, min(v) AS v FROM b GROUP BY k; CREATE STREAM d AS SELECT k, v FROM b;
         CREATE STREAM tops AS SELECT k, max(v) FROM d GROUP BY k;
         CREATE SUBSCRIPTION copy INTO mirror AS SELECT k, v FROM d EMIT CHANGES",
    );
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..15 {
        let (mut writer, is_done, mut query) = (server.connect(), AtomicBool::new(false), "");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for n in (0..40).take_while(|_| !is_done.load(Relaxed)) {
                    let (k, v) = (n % 5, n % 7);
                    writer.run(&format!("INSERT INTO a VALUES ({k}, {v}); INSERT INTO b VALUES ({v}, {k})"));
                    writer.run(&format!("DELETE FROM a WHERE k = {v} AND v = {k}"));
                }
            });
            for _ in 0..rng.random_range(1..4) {
                query = QUERIES.choose(&mut rng).unwrap();
                let before = ["", "ALTER STREAM side REBUILD;", "ALTER STREAM d REBUILD;"].choose(&mut rng).unwrap();
                db.run(&format!("{before} CREATE OR REPLACE STREAM d AS {query}"));
                if rng.random_bool(0.3) {
                    db.run("CHECKPOINT");
                }
            }
            is_done.store(true, Relaxed);
        });
        if rng.random_bool(0.5) {
            server.crash_and_restart();
            db = server.connect();
        }
        let rows = db.rows(&format!("{query} ORDER BY 1, 2"));
        let rows: Vec<_> = rows.iter().map(String::as_str).collect();
        db.expect("TABLE d ORDER BY 1, 2", &rows);
        db.wait_for("TABLE mirror ORDER BY 1, 2", &rows);
        assert_eq!(db.sorted("TABLE tops"), db.sorted("SELECT k, max(v) FROM d GROUP BY k"), "{query}");
    }
}

#[test]
fn a_replaced_stream_over_one_in_memory_starts_over_after_a_crash() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (v int) WITH (durability = 'memory'); CREATE STREAM via AS TABLE e;
         CREATE STREAM d AS SELECT v FROM via",
    );
    db.run("INSERT INTO e VALUES (1), (2)");
    db.run("BEGIN; CREATE OR REPLACE STREAM d AS SELECT v, count(*) FROM via GROUP BY v");
    server.connect().run("DELETE FROM e WHERE v = 1");
    db.run("COMMIT");
    db.expect("TABLE d", &["2|1"]);
    for restart in [Server::crash_and_restart, Server::restart] {
        restart(&mut server);
        let mut db = server.connect();
        db.run("INSERT INTO e VALUES (3), (3), (4)");
        db.run("DELETE FROM e WHERE v = 4");
        db.expect("TABLE d", &["3|2"]);
    }
}

#[test]
fn a_stream_that_has_stopped_goes_on_with_a_query_that_fits() {
    let server = Server::with(&["--memory-limit", "32MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM t (pad text); CREATE STREAM d AS SELECT length(string_agg(pad, ''))::bigint AS n FROM t");
    db.run("INSERT INTO t SELECT repeat(md5(n::text), 100) FROM generate_series(1, 20000) n");
    db.fails("TABLE d", "53200");
    db.run("CREATE OR REPLACE STREAM d AS SELECT sum(length(pad)) AS n FROM t");
    db.expect("TABLE d", &["64000000"]);
}

#[test]
fn replacing_a_view_rebuilds_the_streams_over_it() {
    let (mut server, mut db) = start(
        "CREATE STREAM a (v int); CREATE STREAM b (v int) APPEND ONLY; INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (2), (4);
         CREATE VIEW source AS TABLE a; CREATE VIEW doubled AS SELECT 2 * v AS v FROM source;
         CREATE STREAM d AS TABLE doubled; CREATE STREAM total AS SELECT sum(v) FROM d",
    );
    let mut push = server.push("SELECT pg_state(xmax), v FROM d EMIT CHANGES FROM NOW");
    db.run("BEGIN; CREATE OR REPLACE VIEW source AS SELECT 0 AS v; ROLLBACK");
    let over_view = server.push("TABLE doubled EMIT CHANGES FROM NOW");
    db.run("CREATE OR REPLACE VIEW source AS TABLE b");
    over_view.ends_with("55000");
    push.expect(&["-|2", "+|8"]);
    db.run("DROP STREAM a");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("INSERT INTO b VALUES (5)");
    db.expect("TABLE total", &["22"]);
    db.run("TRUNCATE b");
    db.fails("CREATE OR REPLACE VIEW source AS SELECT -v AS v FROM b", "55000");
    db.run("CREATE OR REPLACE VIEW source WITH (keep_history = false) AS SELECT -v AS v FROM b");
    db.expect("TABLE d", &[]);
}

#[test]
fn a_rebuild_keeps_the_zone_and_the_search_path_of_the_creator() {
    let (server, _db) = start(
        "CREATE SCHEMA shop; CREATE STREAM e (t timestamptz); CREATE STREAM shop.e (t timestamptz);
         INSERT INTO shop.e VALUES ('2024-01-01 20:00Z'); SET search_path = shop; SET TimeZone = 'Asia/Tokyo';
         CREATE STREAM d AS SELECT t::date, t > '2024-01-02 00:00' AS is_after FROM e",
    );
    let mut db = server.connect();
    db.run("ALTER STREAM shop.d REBUILD");
    db.expect("TABLE shop.d", &["2024-01-02|t"]);
}

#[test]
fn a_push_query_with_windows_goes_on_unless_its_input_has_forgotten_rows() {
    let (server, mut db) = start(
        "CREATE STREAM e (v int, t timestamptz) APPEND ONLY; CREATE STREAM d AS SELECT v, t FROM e;
         INSERT INTO e VALUES (1, to_timestamp(0)), (2, to_timestamp(1)), (3, to_timestamp(60)), (4, to_timestamp(120))",
    );
    let mut push = server.push("SELECT pg_state(xmax), sum(v) FROM d TUMBLE(t, INTERVAL '1 minute') EMIT CHANGES");
    push.expect(&["+|3", "+|3"]);
    db.run("CREATE OR REPLACE STREAM d AS SELECT v, t FROM e WHERE v > 1");
    push.expect(&["-|3", "+|2"]);
    db.run("INSERT INTO e VALUES (5, to_timestamp(180))");
    push.expect(&["+|4"]);
    db.run("ALTER STREAM d SET (retention_rows = 1)");
    db.wait_for("SELECT count(*) FROM d", &["1"]);
    db.run("CREATE OR REPLACE STREAM d WITH (keep_history = true) AS SELECT 10 * v AS v, t FROM e");
    db.run("INSERT INTO e VALUES (6, to_timestamp(181)), (7, to_timestamp(240))");
    push.expect(&["+|65"]);
    db.run("ALTER STREAM d REBUILD WITH (keep_history = false)");
    push.ends_with("55000");
}

#[test]
fn a_replacement_that_fails_or_is_cut_short_leaves_the_old_query_and_no_files() {
    let (mut server, mut db) = start(
        "CREATE STREAM s (k int, v int); INSERT INTO s SELECT 1, generate_series(1, 30000);
         CREATE STREAM d AS SELECT count(*) FROM s",
    );
    let count_files = |server: &Server| {
        server.connect().run("CHECKPOINT");
        let is_kept = |path: &&std::path::PathBuf| !path.to_string_lossy().contains("/work/state/");
        server.files().iter().filter(is_kept).count()
    };
    let before = count_files(&server);
    let endless = "CREATE OR REPLACE STREAM d AS SELECT count(*) FROM s l JOIN s r ON l.k = r.k AND l.v + r.v = 7";
    for is_crash in [false, true] {
        db.send(endless);
        server.connect().wait_for("SELECT status, progress > 0 FROM freshet.streams WHERE name = 'd'", &["running|t"]);
        if is_crash {
            server.crash_and_restart();
            db = server.connect();
        } else {
            db.cancel();
            db.ends_with("57014");
        }
        db.run("BEGIN; CREATE OR REPLACE STREAM d AS SELECT count(DISTINCT v) FROM s; ROLLBACK");
        db.expect("TABLE d", &["30000"]);
        crate::harness::eventually("the files have gone", || count_files(&server) <= before);
    }
}

#[test]
fn a_replacement_cannot_close_a_cycle_of_subscriptions() {
    let (_server, mut db) = start(
        "CREATE TABLE first (x int); CREATE TABLE copy (x int); CREATE VIEW v AS TABLE first; CREATE STREAM d AS TABLE v;
         CREATE SUBSCRIPTION s INTO copy AS SELECT * FROM d EMIT CHANGES",
    );
    db.fails("CREATE OR REPLACE STREAM d AS TABLE copy", "42P17");
    db.fails("CREATE OR REPLACE VIEW v AS TABLE copy", "42P17");
}
