//! `keep_history = true`.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::start;

const MINUTES: &str = "SELECT window_begin(*), sum(v) FROM e TUMBLE(t, INTERVAL '1 minute')";

#[test]
fn emitted_rows_stay_and_the_new_query_does_the_rest() {
    let (mut server, mut db) = start(&format!(
        "CREATE STREAM e (v int, t timestamptz) APPEND ONLY WITH (retention_rows = 2); CREATE STREAM minutes AS {MINUTES};
         CREATE STREAM hours AS SELECT sum(sum) FROM minutes TUMBLE(window_begin, INTERVAL '1 hour');
         CREATE SUBSCRIPTION s AS SELECT sum FROM minutes EMIT CHANGES"
    ));
    db.run("INSERT INTO e VALUES (1, to_timestamp(0)), (2, to_timestamp(60)), (3, to_timestamp(61))");
    db.wait_for("SELECT count(*) FROM e", &["2"]);
    let wider = MINUTES.replace("sum(v)", "sum(10 * v), count(*)");
    db.run(&format!("CREATE OR REPLACE STREAM minutes WITH (keep_history = true) AS {wider}"));
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("INSERT INTO e VALUES (9, to_timestamp(3)), (4, to_timestamp(3700))");
    db.expect("SELECT sum, count FROM minutes ORDER BY window_begin", &["1|NULL", "50|2"]);
    db.expect("FETCH 9 FROM SUBSCRIPTION s", &["0|+|1", "1|+|50"]);
    db.expect("TABLE hours", &["51"]);
}

#[test]
fn it_is_refused_where_results_would_be_wrong() {
    let (_server, mut db) = start(&format!(
        "CREATE STREAM e (v int, t timestamptz) APPEND ONLY WITH (retention_rows = 1); CREATE STREAM minutes AS {MINUTES};
         CREATE STREAM total AS SELECT sum(v) FROM e"
    ));
    db.run("INSERT INTO e VALUES (1, to_timestamp(70)), (2, to_timestamp(0)), (3, to_timestamp(71))");
    db.wait_for("SELECT count(*) FROM e", &["1"]);
    let replace = |query: &str| format!("CREATE OR REPLACE STREAM minutes WITH (keep_history = true) AS {query}");
    db.fails(&replace(MINUTES), "55000");
    db.fails("ALTER STREAM total REBUILD WITH (keep_history = true)", "55000");
    db.run("INSERT INTO e VALUES (4, to_timestamp(120))");
    db.fails(&replace("SELECT t AS window_begin, v::bigint AS sum FROM e"), "55000");
    db.fails(&replace(&format!("{MINUTES} EMIT CHANGES WITH (early_results = true)")), "55000");
    db.run(&replace(MINUTES));
    db.expect("SELECT sum FROM minutes ORDER BY window_begin", &["2", "4"]);
}

#[test]
fn a_lookup_keeps_its_old_prices() {
    let (_server, mut db) = start(
        "CREATE STREAM e (k int) APPEND ONLY; CREATE TABLE rates AS SELECT 1 AS k, 5 AS rate; INSERT INTO e VALUES (1);
         CREATE STREAM priced AS SELECT rate FROM e JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (k)",
    );
    db.run("UPDATE rates SET rate = 6");
    db.run(
        "CREATE OR REPLACE STREAM priced WITH (keep_history = true) AS
         SELECT rate, k FROM e JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (k)",
    );
    db.run("INSERT INTO e VALUES (1)");
    db.expect("TABLE priced ORDER BY 1", &["5|NULL", "6|1"]);
}

/// With the same query it changes nothing, wherever the swap falls among the writes.
#[test]
fn a_stream_that_keeps_its_history_equals_one_that_is_left_alone() {
    const QUERIES: [&str; 7] = [
        "SELECT k, n FROM e WHERE k > 0",
        "SELECT DISTINCT ON (n / 3) n FROM e",
        "SELECT k, count(*), window_end(*) FROM e GROUP BY k TUMBLE(t, INTERVAL '5s') WATERMARK INTERVAL '1s'",
        "SELECT max(n), sum(n), window_end(*) FROM e HOP(t, INTERVAL '9s', INTERVAL '3s')",
        "SELECT k, count(*), window_begin(*) FROM e GROUP BY k SESSION(t, INTERVAL '4s') WATERMARK INTERVAL '3s'",
        "SELECT e.n, p.n AS m FROM e LEFT JOIN p ON e.k = p.k AND p.t BETWEEN e.t AND e.t + INTERVAL '2s'
         EMIT CHANGES WITH (watermark = '3s', final_only = true)",
        "SELECT e.n, p.n AS m FROM e ASOF LEFT JOIN p ON e.k = p.k AND e.t >= p.t
         EMIT CHANGES WITH (watermark = '3s', final_only = true)",
    ];
    let (mut server, mut db) =
        start("CREATE STREAM e (k int, n int, t timestamptz) APPEND ONLY; CREATE STREAM p (LIKE e) APPEND ONLY");
    for (at, query) in QUERIES.iter().enumerate() {
        db.run(&format!("CREATE STREAM changed{at} AS {query}; CREATE STREAM twin{at} AS {query}"));
    }
    let (mut rng, mut n) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..12 {
        let mut write = || {
            n += 1;
            let mut row = || format!("({}, {n}, to_timestamp({}))", rng.random_range(0..3), n - rng.random_range(0..4));
            format!("INSERT INTO e VALUES {}; INSERT INTO p VALUES {}", row(), row())
        };
        let (writes, mut writer): (Vec<_>, _) = ((0..25).map(|_| write()).collect(), server.connect());
        std::thread::scope(|scope| {
            scope.spawn(|| writes.iter().for_each(|sql| _ = writer.run(sql)));
            (0..QUERIES.len())
                .for_each(|at| _ = db.run(&format!("ALTER STREAM changed{at} REBUILD WITH (keep_history = true)")));
        });
        if rng.random_bool(0.3) {
            server.crash_and_restart();
            db = server.connect();
        }
        for (at, query) in QUERIES.iter().enumerate() {
            assert_eq!(db.sorted(&format!("TABLE changed{at}")), db.sorted(&format!("TABLE twin{at}")), "{query}");
        }
    }
}

#[test]
fn no_row_falls_between_the_two_queries() {
    let (_server, mut db) = start("CREATE STREAM e (k int, v int, t timestamptz, u timestamptz) APPEND ONLY");
    db.run("INSERT INTO e VALUES (1, 1, to_timestamp(21), now()), (1, 2, to_timestamp(25), now())");
    let session = "SELECT sum(v) FROM e WHERE v > 0 GROUP BY k SESSION(t, INTERVAL '9s')";
    let unpaid = "SELECT e.k FROM e LEFT JOIN e p ON p.k = e.v AND p.t BETWEEN e.t AND e.t + INTERVAL '9s'
                  EMIT CHANGES WITH (watermark = '0s', final_only = true)";
    let cases = [
        (MINUTES, ("1 minute", "1s"), ("sum(v)", "sum(v), count(*)")),
        (MINUTES, ("(t,", "(u,"), ("FROM e", "FROM e WHERE v > 1")),
        (session, ("v > 0", "v > 1"), ("sum(v)", "sum(v), max(u)")),
        (session, ("BY k", "BY v"), ("sum(v)", "sum(2 * v)")),
        (unpaid, ("9s", "1s"), ("e.k FROM", "e.k, p.v FROM")),
    ];
    for (query, refused, taken) in cases {
        db.run(&format!("DROP STREAM IF EXISTS d; CREATE STREAM d AS {query}"));
        let replace = |(old, new)| {
            format!("CREATE OR REPLACE STREAM d WITH (keep_history = true) AS {}", query.replace::<&str>(old, new))
        };
        db.fails(&replace(refused), "55000");
        db.run(&replace(taken));
    }
    db.run("CREATE STREAM failing AS SELECT 10 / (v - 1) FROM e");
    db.fails("ALTER STREAM failing REBUILD WITH (keep_history = true)", "55000");
}

#[test]
fn kept_rows_are_not_computed_again_unasked() {
    let (_server, mut db) = start(
        "CREATE STREAM e (n int) APPEND ONLY; INSERT INTO e VALUES (1); CREATE STREAM a AS TABLE e; CREATE STREAM b AS TABLE a",
    );
    db.run("CREATE OR REPLACE STREAM b WITH (keep_history = true) AS SELECT n * 100 AS n FROM a");
    db.fails("ALTER STREAM a REBUILD", "55000");
    db.fails("ALTER STREAM b REBUILD", "55000");
    db.expect("TABLE b", &["1"]);
    db.run("ALTER STREAM b REBUILD WITH (keep_history = false)");
    db.run("ALTER STREAM a REBUILD");
    db.expect("TABLE b", &["100"]);
}

#[test]
fn what_reads_a_stream_that_has_forgotten_rows_does_not_count_them_twice() {
    let (_server, mut db) = start(
        "CREATE TABLE t (n int); CREATE STREAM recent WITH (retention_rows = 2) AS TABLE t;
         CREATE STREAM total AS SELECT count(*) FROM recent",
    );
    db.run("INSERT INTO t SELECT generate_series(1, 10)");
    db.wait_for("SELECT count(*) FROM recent", &["2"]);
    db.run("ALTER STREAM recent REBUILD WITH (keep_history = false)");
    db.expect("TABLE total", &["10"]);
}

#[test]
fn a_row_that_fails_before_the_commit_refuses_it() {
    let (server, mut db) = start("CREATE STREAM e (v int) APPEND ONLY; CREATE STREAM d AS SELECT 10 / v AS v FROM e");
    db.run("BEGIN; CREATE OR REPLACE STREAM d WITH (keep_history = true) AS SELECT v FROM e");
    server.connect().run("INSERT INTO e VALUES (0)");
    db.fails("COMMIT", "55000");
    db.expect("SELECT error_rows FROM freshet.streams WHERE name = 'd'", &["1"]);
}
