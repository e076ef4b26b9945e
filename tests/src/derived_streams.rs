//! Derived streams: equal to their query, current when a commit returns, and the same after a restart.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Oracle, Server};

const SCHEMA: &str = "
    CREATE TABLE farms (id int PRIMARY KEY, county text);
    CREATE TABLE harvests (id int PRIMARY KEY, farm int, crop text, tonnes int)";

/// One for each kind of operator. A `*` is where a push query has `pg_state`.
const QUERIES: &[&str] = &[
    "SELECT * id, upper(crop) FROM harvests WHERE tonnes > 3",
    "SELECT * crop, count(tonnes), sum(tonnes), min(tonnes), avg(tonnes) FROM harvests GROUP BY crop",
    "SELECT * count(DISTINCT crop), max(tonnes) FILTER (WHERE farm > 1) FROM harvests",
    "SELECT * farm, string_agg(crop, ',' ORDER BY id) FROM harvests GROUP BY farm HAVING sum(tonnes) > 8",
    "SELECT * farm, crop, sum(tonnes) FROM harvests GROUP BY ROLLUP (farm, crop)",
    "SELECT * crop, percentile_disc(0.5) WITHIN GROUP (ORDER BY tonnes) FROM harvests GROUP BY crop",
    "SELECT * county, crop FROM farms FULL JOIN harvests ON farm = farms.id",
    "SELECT * a.id, b.crop FROM harvests a JOIN harvests b ON a.tonnes > b.tonnes + 6",
    "SELECT * id FROM farms WHERE id NOT IN (SELECT farm FROM harvests WHERE tonnes > 7)",
    "SELECT * id, (SELECT max(tonnes) FROM harvests WHERE farm = farms.id) FROM farms",
    "SELECT * farm FROM (SELECT farm FROM harvests EXCEPT ALL SELECT id FROM farms) AS surplus",
    "SELECT * crop, id FROM (SELECT DISTINCT ON (crop) crop, id FROM harvests ORDER BY crop, tonnes, id) AS least",
    "SELECT * id FROM harvests ORDER BY tonnes DESC, id LIMIT 3",
    "SELECT * id, lag(tonnes) OVER w, sum(tonnes) OVER w FROM harvests WINDOW w AS (PARTITION BY crop ORDER BY id)",
    "SELECT * id, part FROM harvests, unnest(ARRAY[farm, tonnes]) AS part",
];

fn random_write(random: &mut StdRng) -> String {
    let (id, farm) = (random.random_range(0..25), random.random_range(0..5));
    let crop = ["'oats'", "'rye'", "'beet'", "NULL"][random.random_range(0..4)];
    let tonnes = format!("nullif({}, 0)", random.random_range(0..10));
    match random.random_range(0..9) {
        0 => format!("DELETE FROM harvests WHERE id % 9 = {id} % 9"),
        1 => format!("UPDATE harvests SET tonnes = {tonnes} WHERE farm = {farm}"),
        2 => format!("DELETE FROM farms WHERE id = {farm}"),
        3 | 4 => format!("INSERT INTO farms VALUES ({farm}, 'c{id}') ON CONFLICT (id) DO UPDATE SET county = 'Kent'"),
        _ => format!("INSERT INTO harvests VALUES ({id}, nullif({farm}, 0), {crop}, {tonnes}) ON CONFLICT DO NOTHING"),
    }
}

#[test]
fn derived_push_and_pull_all_equal_postgres_across_restarts() {
    let (mut server, oracle, mut random) = (Server::start(), Oracle::start(), StdRng::seed_from_u64(11));
    let (mut db, mut postgres) = (server.connect(), oracle.connect());
    let mut write = |db: &mut Client, postgres: &mut Client| {
        let sql: Vec<_> = (0..6).map(|_| random_write(&mut random)).collect();
        assert_eq!(db.run(&sql.join(";")).tag, postgres.run(&sql.join(";")).tag);
    };
    db.run(SCHEMA);
    postgres.run(SCHEMA);
    write(&mut db, &mut postgres);
    let pulls: Vec<_> = QUERIES.iter().map(|query| query.replace("* ", "")).collect();
    for (n, pull) in pulls.iter().enumerate() {
        db.run(&format!("CREATE STREAM derived_{n} AS {pull}"));
    }
    for restart in [Server::crash_and_restart, Server::restart, Server::kill] {
        let follow = |query: &&str| server.push(&format!("{} EMIT CHANGES", query.replace("* ", "pg_state(xmax), ")));
        let (mut db, mut pushes) = (server.connect(), QUERIES.iter().map(follow).collect::<Vec<_>>());
        for _ in 0..6 {
            write(&mut db, &mut postgres);
            for (n, pull) in pulls.iter().enumerate() {
                let expected = postgres.sorted(pull);
                assert_eq!(db.sorted(&format!("TABLE derived_{n}")), expected, "derived: {pull}");
                assert_eq!(db.sorted(pull), expected, "{pull}");
                pushes[n].add_up_to(&expected);
            }
        }
        restart(&mut server);
    }
}

#[test]
fn a_read_on_any_connection_sees_every_commit_that_has_returned() {
    let server = Server::start();
    let (mut writer, mut reader) = (server.connect(), server.connect());
    writer.run("CREATE STREAM level_0 (n int)");
    for level in 1..=4 {
        writer.run(&format!("CREATE STREAM level_{level} AS SELECT sum(n)::int AS n FROM level_{}", level - 1));
    }
    for count in 1..=50 {
        writer.run("INSERT INTO level_0 VALUES (1)");
        assert_eq!(reader.number("SELECT n FROM level_4"), count);
    }
}

#[test]
fn one_statement_sees_all_streams_at_one_commit() {
    let server = Server::start();
    let (mut writer, mut reader) = (server.connect(), server.connect());
    writer.run("CREATE STREAM drops (n int); CREATE STREAM counted AS SELECT count(*) FROM drops");
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| (0..200).for_each(|_| _ = writer.run("INSERT INTO drops VALUES (1), (2)")));
        while !writing.is_finished() {
            reader.expect("SELECT count - (SELECT count(*) FROM drops), count % 2 FROM counted", &["0|0"]);
        }
    });
}

#[test]
fn one_created_while_writes_go_on_counts_each_row_once() {
    let server = Server::start();
    let (mut writer, mut db) = (server.connect(), server.connect());
    db.run("CREATE STREAM drops (n int); INSERT INTO drops SELECT 1 FROM generate_series(1, 20000)");
    std::thread::scope(|scope| {
        scope.spawn(|| (0..150).for_each(|_| _ = writer.run("INSERT INTO drops VALUES (1)")));
        (0..5).for_each(|n| _ = db.run(&format!("CREATE STREAM total_{n} AS SELECT sum(n) FROM drops")));
    });
    (0..5).for_each(|n| db.expect(&format!("TABLE total_{n}"), &["20150"]));
}

#[test]
fn one_created_in_a_transaction_includes_that_transactions_writes() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("BEGIN; CREATE STREAM drops (n int); INSERT INTO drops VALUES (1)");
    db.run("CREATE STREAM total AS SELECT sum(n) FROM drops; CREATE STREAM twice AS SELECT 2 * sum FROM total");
    db.run("INSERT INTO drops VALUES (2); COMMIT");
    db.expect("TABLE twice", &["6"]);
}

#[test]
fn its_offsets_are_the_same_after_a_crash() {
    let mut server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM drops (n int); CREATE STREAM sizes AS SELECT n % 7 AS size, count(*) FROM drops GROUP BY 1");
    for last in 1..=12 {
        db.run(&format!("INSERT INTO drops SELECT generate_series(1, {last})"));
    }
    let end = db.number("SELECT next_offset FROM freshet.streams WHERE name = 'sizes'");
    let log = format!("SELECT stream_offset(), pg_state(xmax), * FROM sizes EMIT CHANGES FROM OFFSET 0 LIMIT {end}");
    let before = db.rows(&log);
    server.crash_and_restart();
    assert_eq!(server.connect().rows(&log), before);
}

#[test]
fn a_sliding_filter_retracts_rows_as_the_clock_passes_them() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM pings (host text, at timestamptz)");
    db.run("CREATE STREAM recent AS SELECT host FROM pings WHERE at > now() - INTERVAL '1 hour'");
    db.run("INSERT INTO pings VALUES ('old', now() - INTERVAL '2 hours'), ('new', now())");
    db.run("INSERT INTO pings VALUES ('fading', now() - INTERVAL '59:58' MINUTE TO SECOND)");
    let mut push = server.push("SELECT pg_state(xmax), host FROM recent EMIT CHANGES FROM OFFSET 0");
    push.expect(&["+|new", "+|fading", "-|fading"]);
    assert!(!db.fails("SELECT now(), host FROM pings EMIT CHANGES", "0A000").hint.is_empty());
}

#[test]
fn an_interval_join_pairs_rows_that_are_close_in_time() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM asks (id int, at timestamp) APPEND ONLY");
    db.run("CREATE STREAM bids (id int, at timestamp) APPEND ONLY");
    let mut push = server.push(
        "SELECT id, b.at - a.at FROM asks a JOIN bids b USING (id) WHERE b.at BETWEEN a.at AND a.at + INTERVAL '1 min'
         EMIT CHANGES WITH (watermark = '10 minutes')",
    );
    db.run("INSERT INTO bids VALUES (1, '2020-01-01 10:00:30'), (1, '2020-01-01 10:02')");
    db.run("INSERT INTO asks VALUES (1, '2020-01-01 10:00'), (2, '2020-01-01 10:03')");
    db.run("INSERT INTO bids VALUES (2, '2020-01-01 10:04')");
    push.expect_unordered(&["1|00:00:30", "2|00:01:00"]);
}

#[test]
fn a_float_sum_does_not_drift_and_recovers_from_nan() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM masses (grams float8); CREATE STREAM total AS SELECT sum(grams) FROM masses");
    for grams in ["0.1", "1e20", "NaN", "Infinity"] {
        db.run(&format!("INSERT INTO masses VALUES ('{grams}')"));
    }
    for (grams, left) in [("NaN", "Infinity"), ("Infinity", "1e+20"), ("1e20", "0.1")] {
        db.run(&format!("DELETE FROM masses WHERE grams = '{grams}'"));
        db.expect("TABLE total", &[left]);
    }
}

#[test]
fn a_failing_row_is_named_survives_a_crash_and_pauses_subscriptions() {
    let mut server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM raw (body text); CREATE TABLE archive (n int)");
    db.run("CREATE STREAM parsed AS SELECT body::int AS n FROM raw");
    db.run("CREATE SUBSCRIPTION archiver INTO archive AS SELECT n FROM parsed EMIT CHANGES");
    db.run("INSERT INTO raw VALUES ('1'), ('two')");
    server.crash_and_restart();
    let mut db = server.connect();
    db.fails("TABLE parsed", "22P02").mentions("parsed").mentions("on_error");
    db.expect("SELECT stream, data LIKE '%two%' FROM freshet.errors", &["parsed|t"]);
    db.wait_for("SELECT status LIKE '%two%' FROM freshet.subscriptions", &["t"]);
    db.expect("TABLE archive", &[]);
    db.run("UPDATE raw SET body = '2' WHERE body = 'two'");
    db.wait_for("SELECT n FROM archive ORDER BY n", &["1", "2"]);
}

#[test]
fn explain_analyze_counts_the_rows_of_each_operator() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM drops (n int); CREATE STREAM sizes AS SELECT n % 2, count(*) FROM drops GROUP BY 1");
    db.run("INSERT INTO drops SELECT generate_series(1, 731)");
    let plan = db.rows("EXPLAIN ANALYZE STREAM sizes").join("\n");
    assert!(plan.contains("731"), "{plan}");
}

#[test]
fn offsets_can_be_derived_only_from_rows_that_are_never_retracted() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM changing (x int); CREATE STREAM log (x int) APPEND ONLY; INSERT INTO log VALUES (7), (8)");
    db.fails("CREATE STREAM d AS SELECT x, stream_offset() FROM changing", "0A000");
    db.run("CREATE STREAM plain AS TABLE log; CREATE STREAM d AS SELECT max(stream_offset()) FROM plain");
    db.fails("CREATE OR REPLACE STREAM plain AS TABLE changing", "0A000");
    db.expect("TABLE d", &["1"]);
}

#[test]
fn a_key_that_a_stream_does_not_read_can_be_dropped() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, v int); INSERT INTO t VALUES (1, 1, 5)");
    db.run("CREATE STREAM d AS SELECT code, v FROM t");
    db.fails("ALTER TABLE t DROP CONSTRAINT t_code_key", "2BP01");
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey; INSERT INTO t VALUES (1, 2, 6); ALTER TABLE t DROP id");
    db.expect("TABLE d ORDER BY 1", &["1|5", "2|6"]);
}

#[test]
fn collected_values_are_in_the_order_of_arrival_above_joins_unions_and_sessions() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM a (id int, t timestamp) APPEND ONLY; CREATE STREAM b (id int) APPEND ONLY");
    let cases = [
        ("SELECT array_agg(id) FROM a JOIN b USING (id)", "{1,2}"),
        ("SELECT array_agg(id) FROM (SELECT id FROM b UNION ALL SELECT id FROM a) x", "{2,1,1,2}"),
        ("SELECT array_agg(id), first(id, t::date::timestamp) FROM a SESSION(t, INTERVAL '4s')", "{1,2}|1"),
        ("SELECT array_agg(a.id) FROM a ASOF JOIN a c ON a.t >= c.t", "{1,2}"),
    ];
    cases.iter().enumerate().for_each(|(at, (query, _))| _ = db.run(&format!("CREATE STREAM d{at} AS {query}")));
    db.run("INSERT INTO a VALUES (1, '2020-01-01 00:00:07'), (2, '2020-01-01 00:00:06')");
    db.run("INSERT INTO b VALUES (2)");
    db.run("INSERT INTO b VALUES (1); ALTER STREAM a ADVANCE TO '2020-01-02'");
    for (at, (query, row)) in cases.into_iter().enumerate() {
        db.expect(&format!("TABLE d{at}"), &[row]);
        db.expect(query, &[row]);
    }
}

#[test]
fn arithmetic_in_a_subquery_still_makes_a_threshold_and_an_array_of_a_subquery_a_key() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM o (id int, amount numeric, at timestamptz)");
    for (test, join) in [
        ("at > (SELECT max(at) - INTERVAL '1 hour' FROM o)", "Threshold Join"),
        ("amount > (SELECT avg(amount) + 3 * stddev(amount) FROM o)", "Threshold Join"),
        ("id > (SELECT max(id) - 100 FROM o)", "Threshold Join"),
        ("id = ANY (ARRAY(SELECT id + 1 FROM o))", "(semi) on"),
    ] {
        let plan = db.rows(&format!("EXPLAIN SELECT id FROM o WHERE {test} EMIT CHANGES")).join("\n");
        assert!(plan.contains(join), "{plan}");
    }
}
