//! A derived stream fails only while its plain query would.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{add, start};

/// `$1` is an expression of `k` and `v` that fails on some rows.
const SHAPES: [&str; 9] = [
    "SELECT $1 FROM a",
    "SELECT k FROM a WHERE k > 0 AND $1 > 1",
    "SELECT k, sum($1) FROM a GROUP BY k",
    "SELECT $1 FROM (SELECT k, sum(v) AS v FROM a GROUP BY k) s",
    "SELECT $1 FROM a JOIN (SELECT k FROM b) b USING (k)",
    "SELECT (SELECT max($1) FROM a WHERE a.k = b.k) FROM b",
    "SELECT k FROM b WHERE k = 1 AND v < (SELECT sum($1) FROM a)",
    "SELECT k FROM b WHERE v IN (SELECT $1 FROM a WHERE a.k = b.k)",
    "SELECT (SELECT $1 FROM a WHERE a.k = b.k) FROM b",
];
const RISKS: [&str; 4] =
    ["6 / v", "v * 1500000000 - v * 1499999999", "(k + 1) % (v - 1)", "(CASE v WHEN 2 THEN 'two' ELSE '2' END)::int"];

#[test]
fn a_derived_stream_fails_exactly_while_its_plain_query_does() {
    let (_server, mut db) = start("SELECT 1");
    for seed in
        0..std::env::var("MAINTAINED_CASES").map_or(5, |cases| cases.parse::<u64>().unwrap() / SHAPES.len() as u64)
    {
        let mut rng = StdRng::seed_from_u64(seed);
        db.run("CREATE STREAM a (k int, v int) WITH (durability = 'async'); CREATE STREAM b (LIKE a)");
        let queries = SHAPES.map(|shape| shape.replace("$1", RISKS.choose(&mut rng).unwrap()));
        queries.iter().enumerate().for_each(|(at, query)| _ = db.run(&format!("CREATE STREAM q{at} AS {query}")));
        for _ in 0..15 {
            let (name, k, v) = (["a", "b"].choose(&mut rng).unwrap(), rng.random_range(0..3), rng.random_range(0..5));
            let write = match rng.random_range(0..4) {
                0 => format!("DELETE FROM {name} WHERE k = {k}"),
                1 => format!("UPDATE {name} SET v = {v} WHERE k = {k}"),
                _ => format!("INSERT INTO {name} VALUES ({k}, {v})"),
            };
            db.run(&write);
            for (at, query) in queries.iter().enumerate() {
                let [derived, plain] =
                    [&format!("TABLE q{at}"), query].map(|sql| db.try_run(sql).ok().map(|_| db.sorted(sql)));
                assert_eq!(derived, plain, "seed {seed}: {query} after {write}");
            }
        }
        db.run("DROP STREAM a, b CASCADE");
    }
}

#[test]
fn a_row_that_no_outer_row_reaches_raises_no_error() {
    let (_server, mut db) =
        start("CREATE TABLE wanted (k int); CREATE STREAM e (k int, v text); CREATE TABLE none (k int)");
    let queries = [
        ("SELECT (SELECT max(v::int) FROM e WHERE e.k = wanted.k) FROM wanted", "7"),
        ("SELECT (SELECT count(*) FROM e WHERE v::int > 0 AND e.k = wanted.k) FROM wanted", "1"),
        ("SELECT count(*) FROM wanted WHERE k > 5 AND k > (SELECT 10 / count(*) FROM none)", "0"),
        ("SELECT count(*) FROM wanted WHERE k > 5 AND k = (SELECT 10 / count(*) FROM none)", "0"),
        ("SELECT count(*) FROM wanted WHERE k > 5 AND k > (SELECT sum(v::int) FROM e)", "0"),
        ("SELECT CASE WHEN k > 5 THEN (SELECT count(*) FROM e WHERE v::int > 0) ELSE 3 END FROM wanted", "3"),
        ("SELECT count(*) FROM wanted WHERE 7 IN (SELECT v::int FROM e WHERE e.k = wanted.k)", "1"),
        ("SELECT count(*) FROM wanted WHERE k > 5 AND k NOT IN (SELECT v::int FROM e)", "0"),
    ];
    db.run("INSERT INTO wanted VALUES (1); INSERT INTO e VALUES (1, '7'), (2, 'on')");
    for (at, (query, answer)) in queries.into_iter().enumerate() {
        db.run(&format!("CREATE STREAM q{at} AS {query}"));
        db.expect(query, &[answer]);
        db.expect(&format!("TABLE q{at}"), &[answer]);
    }
    db.run("INSERT INTO wanted VALUES (2), (6)");
    for (at, code) in ["22P02", "22P02", "22012", "22012", "22P02", "22P02", "22P02", "22P02"].into_iter().enumerate() {
        db.fails(&format!("TABLE q{at}"), code);
    }
}

#[test]
fn a_row_that_no_outer_row_reaches_does_not_overflow() {
    let (_server, mut db) = start("CREATE TABLE wanted (k int); CREATE STREAM e (k int, v int)");
    db.run("INSERT INTO wanted VALUES (1); INSERT INTO e VALUES (1, 7), (2, 2000000000)");
    let queries = [
        ("SELECT (SELECT max(v * 2) FROM e WHERE e.k = wanted.k) FROM wanted", "14"),
        ("SELECT (SELECT max(v::smallint) FROM e WHERE e.k = wanted.k) FROM wanted", "7"),
        ("SELECT count(*) FROM wanted WHERE EXISTS (SELECT FROM e WHERE v + v > 0 AND e.k = wanted.k)", "1"),
        ("SELECT count(*) FROM wanted WHERE k > 5 AND k > (SELECT sum(v * v) FROM e)", "0"),
    ];
    for (at, (query, answer)) in queries.into_iter().enumerate() {
        db.run(&format!("CREATE STREAM q{at} AS {query}"));
        db.expect(query, &[answer]);
        db.expect(&format!("TABLE q{at}"), &[answer]);
    }
}

#[test]
fn a_failing_row_goes_with_retention_and_truncate() {
    let (mut server, mut db) =
        start("CREATE STREAM e (k int, v int) APPEND ONLY; CREATE STREAM q AS SELECT 6 / v FROM e WHERE k = 1");
    add(&mut db, "e", &["1, 0", "1, 2", "1, 0", "1, 3"]);
    db.run("ALTER STREAM e SET (retention_rows = 2)");
    db.wait_for("SELECT error_rows FROM freshet.streams WHERE name = 'q'", &["1"]);
    server.crash_and_restart();
    let mut db = server.connect();
    db.fails("TABLE q", "22012");
    db.run("TRUNCATE e");
    db.expect("SELECT * FROM q ORDER BY 1", &["2", "3"]);
}

#[test]
fn retention_heals_a_row_although_the_rest_of_its_commit_stays() {
    let (_server, mut db) = start("CREATE STREAM e (v int); CREATE STREAM q AS SELECT sum(6 / v) FROM e");
    db.run("INSERT INTO e SELECT (n <> 9000 AND n <> 9002)::int FROM generate_series(1, 9003) n");
    db.run("ALTER STREAM e SET (retention_rows = 2)");
    db.wait_for("SELECT error_rows FROM freshet.streams WHERE name = 'q'", &["1"]);
    db.run("DELETE FROM e WHERE v = 0");
    db.expect("TABLE q", &["54006"]);
}

#[test]
fn mending_a_row_heals_its_freed_window() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (k int, v int, t timestamptz);
         CREATE STREAM shares AS SELECT k, 60 / sum(v) FROM e GROUP BY k TUMBLE(t, INTERVAL '10 seconds');
         CREATE STREAM visits AS SELECT k, 60 / max(v) FROM e GROUP BY k SESSION(t, INTERVAL '10 seconds');
         CREATE STREAM peaks AS SELECT k, 60 / max(v) FROM e GROUP BY k TUMBLE(t, INTERVAL '10 seconds')",
    );
    add(&mut db, "e", &["1, 0, @1", "2, 0, @2", "3, 3, @3", "4, 1, @50"]);
    server.restart();
    let mut db = server.connect();
    db.run("UPDATE e SET v = 2 WHERE k = 1");
    db.run("INSERT INTO e VALUES (2, 0, to_timestamp(4))");
    db.fails("TABLE shares", "22012");
    db.run("DELETE FROM e WHERE k = 2");
    db.run("UPDATE e SET v = 0 WHERE k < 4");
    db.expect("SELECT * FROM shares ORDER BY 1", &["1|30", "3|20"]);
    db.expect("SELECT * FROM visits ORDER BY 1", &["1|30", "3|20"]);
    db.expect("SELECT * FROM peaks ORDER BY 1", &["1|30", "3|20"]);
}

#[test]
fn a_failing_pair_goes_with_its_older_row_too() {
    let (_server, mut db) = start(
        "CREATE STREAM e (k int, v int) APPEND ONLY; CREATE TABLE rates (k int, rate int); INSERT INTO e VALUES (1, 5);
         CREATE STREAM tested AS SELECT e.k FROM e JOIN rates r ON e.k = r.k AND 1 / (v - rate) > 0;
         CREATE STREAM shown AS SELECT 1 / (v - rate) FROM e JOIN rates USING (k);
         CREATE STREAM own AS SELECT * FROM e JOIN (SELECT k, max(1 / (rate - 5)) FROM rates GROUP BY k) r USING (k)",
    );
    db.run("INSERT INTO rates VALUES (1, 5)");
    let failing = "SELECT name FROM freshet.streams WHERE error_rows > 0 ORDER BY 1";
    db.wait_for(failing, &["own", "shown", "tested"]);
    db.run("TRUNCATE e");
    db.wait_for(failing, &["own"]);
    db.run("DELETE FROM rates");
    db.expect("SELECT * FROM tested, shown, own", &[]);
}

#[test]
fn an_uncorrelated_exists_that_no_row_reaches_does_not_fail() {
    let query = "SELECT k FROM a WHERE k > 1 AND EXISTS (SELECT FROM b WHERE 1 / v > 0)";
    let (_server, mut db) =
        start(&format!("CREATE TABLE a (k int); CREATE TABLE b (v int); CREATE STREAM d AS {query}"));
    db.run("INSERT INTO a VALUES (1); INSERT INTO b VALUES (0)");
    [query, "TABLE d"].into_iter().for_each(|read| db.expect(read, &[]));
    db.run("INSERT INTO a VALUES (2)");
    [query, "TABLE d"].into_iter().for_each(|read| _ = db.fails(read, "22012"));
}
