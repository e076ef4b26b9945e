//! Kinds of fault that users of other streaming databases have reported, each as a small input with its right result.

use crate::harness::{Client, Server, eventually};

/// Runs each write in turn, and checks `query` as a pull query, a derived stream and a push query.
#[track_caller]
fn follows(schema: &str, query: &str, steps: &[(&str, &[&str])]) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(schema);
    db.run(&format!("CREATE STREAM result AS {query}"));
    let mut push = server.push(&format!("SELECT pg_state(xmax), * FROM ({query}) AS q EMIT CHANGES"));
    for (write, rows) in steps {
        db.run(write);
        assert_eq!(db.sorted(query), *rows, "pulled after {write}");
        assert_eq!(db.sorted("TABLE result"), *rows, "derived after {write}");
        push.add_up_to(rows);
    }
}

fn start(schema: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(schema);
    (server, db)
}

const INTEGERS: &str = "CREATE STREAM s (x int); CREATE STREAM t (x int)";
const FLOATS: &str = "CREATE STREAM s (x float8)";

#[test]
fn a_group_left_with_only_null_has_null_aggregates() {
    let query = "SELECT count(*), sum(x), bool_and(x > 0) FROM s GROUP BY x IS DISTINCT FROM 0";
    let (insert, delete) = ("INSERT INTO s VALUES (6), (NULL)", "DELETE FROM s WHERE x = 6");
    follows(INTEGERS, query, &[(insert, &["2|6|t"]), (delete, &["1|NULL|NULL"])]);
}

#[test]
fn max_outlives_one_of_two_equal_rows() {
    follows(
        "CREATE STREAM s (id int, x int)",
        "SELECT max(x) FROM s",
        &[
            ("INSERT INTO s VALUES (1, 50), (2, 50), (3, 20)", &["50"]),
            ("DELETE FROM s WHERE id = 1", &["50"]),
            ("DELETE FROM s WHERE id = 2", &["20"]),
            ("DELETE FROM s WHERE id = 3", &["NULL"]),
        ],
    );
}

#[test]
fn truncate_empties_groups_and_keeps_the_ungrouped_row() {
    let (insert, truncate) = ("INSERT INTO s VALUES (2)", "TRUNCATE s");
    follows(INTEGERS, "SELECT count(*), sum(x) FROM s", &[(insert, &["1|2"]), (truncate, &["0|NULL"])]);
    follows(INTEGERS, "SELECT x, count(*) FROM s GROUP BY x", &[(insert, &["2|1"]), (truncate, &[])]);
}

#[test]
fn a_sum_of_bigints_may_exceed_a_bigint() {
    let insert = "INSERT INTO s VALUES (8e18), (7e18)";
    follows("CREATE STREAM s (x bigint)", "SELECT sum(x) FROM s", &[(insert, &["15000000000000000000"])]);
}

#[test]
fn a_float_sum_keeps_tiny_and_huge_values() {
    let (tiny, huge) = ("INSERT INTO s VALUES (3e-14)", "UPDATE s SET x = 7e+36");
    follows(FLOATS, "SELECT sum(x) FROM s", &[(tiny, &["3e-14"]), (huge, &["7e+36"])]);
}

#[test]
fn variance_survives_a_large_mean() {
    let insert = "INSERT INTO s SELECT 4e9 + generate_series(1, 3)";
    follows(FLOATS, "SELECT var_pop(x) FROM s", &[(insert, &["0.6666666666666666"])]);
}

#[test]
fn equal_values_are_one_key_however_they_are_spelled() {
    let query = "SELECT count(DISTINCT x) FROM s";
    follows(FLOATS, query, &[("INSERT INTO s VALUES ('-0'), (0), ('NaN'), (-'NaN'::float8)", &["2"])]);
    follows("CREATE STREAM s (x interval)", query, &[("INSERT INTO s VALUES ('72 hours'), ('3 days')", &["1"])]);
}

#[test]
fn an_update_cannot_merge_two_keys() {
    let (_server, mut db) = start("CREATE STREAM s (x int PRIMARY KEY); INSERT INTO s VALUES (4), (5)");
    db.fails("UPDATE s SET x = 6", "23505");
    assert_eq!(db.sorted("TABLE s"), ["4", "5"]);
    db.expect("SELECT next_offset FROM freshet.streams", &["2"]);
}

#[test]
fn a_full_join_forgets_a_deleted_partner() {
    follows(
        INTEGERS,
        "SELECT s.x AS l, t.x AS r FROM s FULL JOIN t ON s.x = t.x",
        &[("INSERT INTO t VALUES (3)", &["NULL|3"]), ("DELETE FROM t", &[]), ("INSERT INTO s VALUES (3)", &["3|NULL"])],
    );
}

#[test]
fn a_self_join_pairs_the_rows_of_one_statement() {
    let (two, third) = ("INSERT INTO s VALUES (7), (7)", "INSERT INTO s VALUES (7)");
    follows(INTEGERS, "SELECT x FROM s JOIN s AS other USING (x)", &[(two, &["7"; 4]), (third, &["7"; 9])]);
}

#[test]
fn half_a_transfer_is_never_sent() {
    let (server, mut db) =
        start("CREATE STREAM purses (id int, coins int); INSERT INTO purses VALUES (1, 70), (2, 30)");
    let mut push = server.push("SELECT sum(coins) FROM purses EMIT CHANGES");
    for _ in 0..20 {
        db.run("BEGIN; UPDATE purses SET coins = coins - 3 WHERE id = 1");
        db.run("UPDATE purses SET coins = coins + 3 WHERE id = 2; COMMIT");
    }
    db.run("INSERT INTO purses VALUES (3, 900)");
    push.expect(&["100", "1000"]);
}

#[test]
fn a_new_derived_stream_gets_the_rows_of_a_transaction_that_was_open() {
    let (server, mut db) = start(INTEGERS);
    db.run("BEGIN; INSERT INTO s VALUES (11)");
    server.connect().run("CREATE STREAM copy AS SELECT x FROM s");
    db.run("COMMIT");
    db.expect("TABLE copy", &["11"]);
}

#[test]
fn case_guards_a_division() {
    let query = "SELECT CASE WHEN x <> 0 THEN 60 / x END FROM s";
    follows(INTEGERS, query, &[("INSERT INTO s VALUES (5), (0)", &["12", "NULL"])]);
}

#[test]
fn a_bad_row_fails_only_its_own_writer() {
    let (server, mut db) = start("CREATE STREAM s (x int PRIMARY KEY CHECK (x >= 0)); INSERT INTO s VALUES (0)");
    std::thread::scope(|scope| {
        for writer in 1..=4 {
            let mut db = server.connect();
            scope.spawn(move || (0..40).for_each(|n| _ = db.run(&format!("INSERT INTO s VALUES ({writer}00 + {n})"))));
        }
        for _ in 0..40 {
            db.fails("INSERT INTO s VALUES (1), (0)", "23505");
            db.fails("INSERT INTO s VALUES (2), (-1)", "23514");
        }
    });
    db.expect("SELECT count(*) FROM s", &["161"]);
}

const TIMES: &str = "CREATE STREAM busy (at timestamp); CREATE STREAM silent (at timestamp)";

#[test]
fn an_idle_input_does_not_hold_back_a_union() {
    let (server, mut db) = start(TIMES);
    let query = "SELECT count(*) FROM (SELECT at FROM busy UNION ALL SELECT at FROM silent) AS both_inputs
                 TUMBLE(at, INTERVAL '1 hour')";
    let mut waiting = server.push(&format!("{query} EMIT CHANGES"));
    let mut idling = server.push(&format!("{query} IDLE TIMEOUT INTERVAL '300ms' EMIT CHANGES"));
    db.run("INSERT INTO busy VALUES ('2019-05-05 01:10'), ('2019-05-05 01:20'), ('2019-05-05 02:00')");
    idling.expect(&["2"]);
    waiting.expect_silence();
}

#[test]
fn day_long_hops_and_gaps_are_not_taken_for_zero() {
    let (_server, mut db) = start(TIMES);
    db.run("CREATE STREAM hops AS SELECT count(*) FROM busy HOP(at, INTERVAL '1 day', INTERVAL '6 hours')");
    db.run("CREATE STREAM visits AS SELECT count(*) FROM busy SESSION(at, INTERVAL '24 hours')");
    db.run("INSERT INTO busy VALUES ('2019-05-05 01:00'), ('2019-05-05 02:00')");
    db.run("ALTER STREAM busy ADVANCE TO '2019-06-01'");
    db.expect("TABLE hops", &["2"; 4]);
    db.expect("TABLE visits", &["2"]);
}

#[test]
fn a_reader_that_vanishes_is_noticed_without_a_write() {
    let (server, mut db) = start(INTEGERS);
    let push = server.push("SELECT x, count(*) FROM s GROUP BY x EMIT CHANGES");
    let figures = "SELECT (SELECT count(*) FROM freshet.pub_conns), count(*) FROM pg_stat_activity";
    db.wait_for(figures, &["1|2"]);
    drop(push);
    db.wait_for(figures, &["0|1"]);
}

#[test]
fn small_fetches_deliver_each_change_once() {
    let (_server, mut db) = start(INTEGERS);
    db.run("INSERT INTO s SELECT generate_series(0, 999)");
    db.run("BEGIN; DECLARE feed CURSOR FOR SELECT x FROM s EMIT CHANGES FROM OFFSET 0 LIMIT 1000");
    let fetched: Vec<_> = (0..143).flat_map(|_| db.rows("FETCH 7 FROM feed")).collect();
    assert_eq!(fetched, (0..1000).map(|x| x.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_first_result_larger_than_memory_is_streamed() {
    let server = Server::with(&["--memory-limit", "32MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM s (x int); INSERT INTO s SELECT generate_series(1, 500)");
    let mut push = server.push("SELECT repeat('r', 2000 + (a.x + b.x) % 2) FROM s a, s b EMIT CHANGES");
    (0..250).for_each(|_| _ = push.take(1000));
    assert!(server.peak_memory() < 300 << 20, "{} MB for a result of 500", server.peak_memory() >> 20);
}

#[test]
fn data_after_a_refused_copy_is_discarded() {
    let (_server, mut db) = start(INTEGERS);
    let data = "1\n".repeat(200_000);
    assert_eq!(db.copy_in("COPY missing FROM STDIN", &data).unwrap_err().code, "42P01");
    assert_eq!(db.copy_in("COPY s FROM STDIN", format!("one\n{data}")).unwrap_err().code, "22P02");
    db.expect("SELECT count(*) FROM s", &["0"]);
    // One long message is read in parts, and what is left of it is discarded as well.
    for (first, outcome) in [("one", Err("22P02".to_owned())), ("2", Ok(()))] {
        db.send("COPY s FROM STDIN");
        db.send_message(b'd', format!("{first}\n{}", data.repeat(5)).as_bytes());
        db.send_message(b'c', &[]);
        assert_eq!(db.finish().map(drop).map_err(|error| error.code), outcome);
    }
    db.expect("SELECT count(*) FROM s", &["1000001"]);
}

#[test]
fn each_parameter_has_its_own_type_and_format() {
    let (_server, mut db) = start("CREATE STREAM s (n bigint, flag boolean, at timestamp)");
    let types = [23u32, 0, 0].map(u32::to_be_bytes).concat();
    db.send_message(b'P', &[b"\0INSERT INTO s VALUES ($1, $2, $3)\0\0\x03", types.as_slice()].concat());
    let (formats, values) = (b"\0\x03\0\x01\0\0\0\0", b"\0\x03\0\0\0\x04\0\0\0\x09\0\0\0\x04TRUE\xff\xff\xff\xff");
    db.send_message(b'B', &[b"\0\0".as_slice(), formats, values, b"\0\0"].concat());
    db.send_message(b'E', &[0; 5]);
    db.send_message(b'S', &[]);
    db.succeeds();
    db.expect("TABLE s", &["9|t|NULL"]);
}

#[test]
fn a_deleted_row_stays_deleted_through_two_restarts() {
    let (mut server, mut db) = start(INTEGERS);
    db.run("CREATE STREAM copy AS SELECT DISTINCT x FROM s");
    db.run("INSERT INTO s VALUES (1), (2)");
    db.run("DELETE FROM s WHERE x = 1");
    for restart in [Server::crash_and_restart, Server::restart, Server::crash_and_restart] {
        restart(&mut server);
        server.connect().expect("SELECT x FROM s UNION ALL SELECT x FROM copy", &["2", "2"]);
    }
}

#[test]
fn closing_every_window_frees_its_state() {
    let (_server, mut db) = start("CREATE STREAM s (x int, at timestamp) APPEND ONLY");
    db.run("CREATE STREAM daily AS SELECT x, count(*) FROM s GROUP BY x TUMBLE(at, INTERVAL '1 day')");
    db.run("INSERT INTO s SELECT generate_series(1, 30000), '2019-05-05'");
    let mut state = || db.number("SELECT state_bytes FROM freshet.streams WHERE name = 'daily'");
    eventually("the state is counted", || state() > 200_000);
    let open = state();
    db.run("ALTER STREAM s ADVANCE TO '2019-06-01'");
    db.wait_for(&format!("SELECT state_bytes < {open} / 4 FROM freshet.streams WHERE name = 'daily'"), &["t"]);
}

#[test]
fn retention_and_drop_give_disk_space_back() {
    for forget in ["ALTER STREAM s SET (retention = '1 second')", "DROP STREAM s"] {
        let (mut server, mut db) = start("CREATE STREAM s (pad text) APPEND ONLY WITH (compression = 'none')");
        db.run("INSERT INTO s SELECT repeat(md5(n::text), 30) FROM generate_series(1, 20000) AS n");
        server.restart();
        let full = server.disk_bytes();
        server.connect().run(forget);
        eventually(&format!("{forget} frees space"), || server.disk_bytes() < full / 3);
    }
}
