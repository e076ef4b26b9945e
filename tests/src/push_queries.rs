//! `SELECT ... EMIT CHANGES`: what is sent, from where, when, and how it ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::harness::{Client, Login, Server};

const CHANGES: &str = "SELECT pg_state(xmax), id, lane FROM cars EMIT CHANGES";

fn start() -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM cars (id int, lane text)");
    (server, db)
}

#[test]
fn sends_the_current_result_and_then_each_change() {
    let (server, mut db) = start();
    db.run("INSERT INTO cars VALUES (1, 'slow')");
    let mut push = server.push(CHANGES);
    push.expect(&["+|1|slow"]);
    db.run("INSERT INTO cars VALUES (3, 'fast'), (2, NULL)");
    push.expect(&["+|3|fast", "+|2|NULL"]);
    db.run("UPDATE cars SET lane = 'fast' WHERE id = 1");
    push.expect(&["-|1|slow", "+|1|fast"]);
    db.run("DELETE FROM cars WHERE id = 2");
    push.expect(&["-|2|NULL"]);
    db.run("TRUNCATE cars");
    push.expect_unordered(&["-|1|fast", "-|3|fast"]);
    push.cancel().expect("SELECT count(*) FROM cars", &["0"]);
}

#[test]
fn readers_of_the_same_changes_each_get_them_in_their_own_form() {
    let (server, mut db) = start();
    let query = "SELECT id, repeat(lane, 50) AS lanes, TIMESTAMPTZ '2020-01-01 00:00Z' AS at FROM cars EMIT CHANGES";
    let (copy, lanes) = (format!("COPY ({query}) TO STDOUT (FORMAT csv)"), "ab".repeat(50));
    let forms = [
        ("UTC", query, "|", "00:00:00+00"),
        ("Asia/Tokyo", query, "|", "09:00:00+09"),
        ("UTC", &copy, ",", "00:00:00+00"),
    ];
    let start = |&(zone, sql, ..): &(&str, &str, _, _)| {
        let mut reader = server.connect();
        reader.run(&format!("SET TIME ZONE '{zone}'"));
        reader.push(sql)
    };
    let pushes: Vec<_> = forms.iter().chain(&forms).map(start).collect();
    db.run("INSERT INTO cars SELECT generate_series(1, 3000), 'ab'");
    for (mut push, (.., by, time)) in pushes.into_iter().zip(forms.iter().cycle()) {
        let expected: Vec<_> = (1..=3000).map(|id| format!("{id}{by}{lanes}{by}2020-01-01 {time}")).collect();
        assert!(push.take(3000) == expected, "with {by} at {time}");
    }
}

#[test]
fn a_table_feeds_one_too() {
    let (server, mut db) = start();
    db.run("CREATE TABLE tolls (pence int); INSERT INTO tolls VALUES (150)");
    let mut push = server.push("SELECT pg_state(xmax), pence FROM tolls EMIT CHANGES");
    db.run("UPDATE tolls SET pence = 180");
    push.expect(&["+|150", "-|150", "+|180"]);
}

#[test]
fn there_is_no_gap_or_repeat_between_the_result_and_the_changes() {
    let (server, mut db) = start();
    let is_done = AtomicBool::new(false);
    let (written, pushes) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let ids = (0..2000).take_while(|_| !is_done.load(Ordering::Relaxed));
            ids.map(|id| db.run(&format!("INSERT INTO cars VALUES ({id})"))).count()
        });
        let pushes: Vec<_> = (0..12).map(|_| server.push("SELECT id FROM cars EMIT CHANGES")).collect();
        is_done.store(true, Ordering::Relaxed);
        (writer.join().unwrap(), pushes)
    });
    db.run("INSERT INTO cars VALUES (-1)");
    for mut push in pushes {
        let mut ids: Vec<usize> = push.take(written).iter().map(|id| id.parse().unwrap()).collect();
        ids.sort();
        assert_eq!(ids, (0..written).collect::<Vec<_>>());
        push.expect(&["-1"]);
    }
}

#[test]
fn a_commit_arrives_whole_and_net_with_retractions_first() {
    let (server, mut db) = start();
    db.run("INSERT INTO cars VALUES (1, 'slow')");
    let mut push = server.push(&format!("{CHANGES} FROM NOW"));
    db.run("BEGIN; INSERT INTO cars VALUES (9, 'lost'); ROLLBACK");
    db.run("BEGIN; INSERT INTO cars VALUES (2, 'a'), (3, 'a'); DELETE FROM cars WHERE id IN (1, 3)");
    db.run("UPDATE cars SET lane = 'b'");
    push.expect_silence();
    db.run("COMMIT; INSERT INTO cars VALUES (4, 'next')");
    push.expect(&["-|1|slow", "+|2|b", "+|4|next"]);
}

#[test]
fn an_aggregate_retracts_its_old_row_and_is_silent_when_nothing_changes() {
    let (server, mut db) = start();
    let mut push = server.push("SELECT pg_state(xmax), max(id) FROM cars EMIT CHANGES");
    push.expect(&["+|NULL"]);
    db.run("INSERT INTO cars VALUES (5)");
    push.expect(&["-|NULL", "+|5"]);
    db.run("INSERT INTO cars VALUES (4)");
    db.run("INSERT INTO cars VALUES (6)");
    push.expect(&["-|5", "+|6"]);
}

#[test]
fn withheld_retractions_are_announced_once() {
    let (server, mut db) = start();
    let mut push = server.push("SELECT lane FROM cars EMIT CHANGES");
    db.run("INSERT INTO cars VALUES (1, 'a')");
    push.expect(&["a"]);
    assert!(push.client.notices.is_empty());
    for lane in ["b", "c"] {
        db.run(&format!("UPDATE cars SET lane = '{lane}'"));
        push.expect(&[lane]);
    }
    let notices = push.cancel().notices;
    assert_eq!(notices.len(), 1);
    notices[0].mentions("pg_state");
}

#[test]
fn a_limit_after_emit_ends_the_query_and_one_before_it_is_a_top_n() {
    let (server, mut db) = start();
    db.run("INSERT INTO cars VALUES (1), (2)");
    let mut top = server.push("SELECT pg_state(xmax), id FROM cars ORDER BY id DESC LIMIT 1 EMIT CHANGES");
    let mut three = server.push("SELECT id FROM cars EMIT CHANGES LIMIT 3");
    db.run("INSERT INTO cars VALUES (3), (4)");
    top.expect(&["+|2", "-|2", "+|4"]);
    let answer = three.client.succeeds();
    assert_eq!((answer.rows().join(" "), answer.tag.as_str()), ("1 2 3".to_owned(), "SELECT 3"));
    db.expect("SELECT id FROM cars EMIT CHANGES LIMIT 0", &[]);
}

#[test]
fn an_offset_replays_and_then_follows() {
    let (server, mut db) = start();
    db.run("INSERT INTO cars SELECT generate_series(10, 15)");
    db.run("DELETE FROM cars WHERE id = 12");
    let from = |offset: i32| {
        server.push(&format!(
            "SELECT stream_offset(), pg_state(xmax), id FROM cars WHERE id % 2 = 0 EMIT CHANGES FROM OFFSET {offset}"
        ))
    };
    let (mut inside, mut negative, mut at_end, mut beyond) = (from(3), from(-4), from(7), from(8));
    db.run("INSERT INTO cars VALUES (16)");
    inside.expect(&["4|+|14", "6|-|12", "7|+|16"]);
    for (push, notices) in [(&mut negative, 0), (&mut at_end, 0), (&mut beyond, 1)] {
        push.expect(&["7|+|16"]);
        assert_eq!(push.client.notices.len(), notices);
    }
    let refusal = db.fails("SELECT DISTINCT lane FROM cars EMIT CHANGES FROM OFFSET 0", "0A000");
    assert!(refusal.hint.to_lowercase().contains("stream"), "{refusal}");
}

#[test]
fn from_now_changes_an_aggregate_that_includes_the_old_rows() {
    let (server, mut db) = start();
    db.run("INSERT INTO cars VALUES (1), (2)");
    let mut push = server.push("SELECT pg_state(xmax), sum(id) FROM cars EMIT CHANGES FROM NOW");
    db.run("INSERT INTO cars VALUES (4)");
    push.expect(&["-|3", "+|7"]);
}

#[test]
fn batch_size_holds_rows_back_until_it_is_reached_or_the_throttle_passes() {
    let (server, mut db) = start();
    let mut patient = server.push("SELECT id FROM cars EMIT CHANGES WITH (batch_size = 3, throttle = '1 hour')");
    let mut hasty = server.push("SELECT id FROM cars EMIT CHANGES WITH (batch_size = 1000, throttle = '50ms')");
    db.run("INSERT INTO cars VALUES (1), (2)");
    hasty.expect(&["1", "2"]);
    patient.expect_silence();
    db.run("INSERT INTO cars VALUES (3)");
    patient.expect(&["1", "2", "3"]);
}

#[test]
fn a_timeout_ends_the_query_normally_with_what_was_held_back() {
    let (_server, mut db) = start();
    db.run("INSERT INTO cars VALUES (1)");
    let began = Instant::now();
    db.expect("SELECT id FROM cars EMIT CHANGES WITH (timeout = '1s', batch_size = 9, throttle = '1 hour')", &["1"]);
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[test]
fn it_ends_with_an_error_when_its_stream_is_dropped() {
    let (server, mut db) = start();
    let (plain, grouped) = (server.push(CHANGES), server.push("SELECT count(*) FROM cars EMIT CHANGES"));
    db.run("DROP STREAM cars");
    plain.ends_with("42P01").mentions("cars");
    grouped.ends_with("42P01").mentions("cars");
}

#[test]
fn it_outlives_changes_to_its_streams_definition() {
    let (server, mut db) = start();
    let mut push = server.push("SELECT * FROM cars EMIT CHANGES");
    db.run("ALTER STREAM cars ADD COLUMN axles int; ALTER STREAM cars RENAME TO vehicles");
    db.run("INSERT INTO vehicles VALUES (1, 'slow', 3)");
    push.expect(&["1|slow"]);
}

#[test]
fn a_failing_row_ends_only_the_query_that_it_fails_in() {
    let (server, mut db) = start();
    let (failing, mut other) = (server.push("SELECT 6 / id FROM cars EMIT CHANGES"), server.push(CHANGES));
    db.run("INSERT INTO cars VALUES (0, 'slow')");
    failing.ends_with("22012");
    other.expect(&["+|0|slow"]);
}

#[test]
fn inside_a_transaction_it_holds_no_snapshot() {
    let (server, mut db) = start();
    let mut reader = server.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT * FROM cars");
    let mut push = reader.push(CHANGES);
    db.run("INSERT INTO cars VALUES (1, 'slow')");
    push.expect(&["+|1|slow"]);
}

#[test]
fn a_prepared_statement_carries_it() {
    let (server, mut db) = start();
    let mut reader = server.connect();
    reader.run("PREPARE in_lane(text) AS SELECT id FROM cars WHERE lane = $1 EMIT CHANGES");
    let mut push = reader.push("EXECUTE in_lane('fast')");
    db.run("INSERT INTO cars VALUES (1, 'slow'), (2, 'fast')");
    push.expect(&["2"]);
    push.cancel().push("EXECUTE in_lane('slow')").expect(&["1"]);
}

#[test]
fn a_cursor_fills_each_fetch_unless_it_has_a_timeout() {
    let (server, mut db) = start();
    let mut reader = server.connect();
    reader.run("BEGIN; DECLARE feed CURSOR FOR SELECT id FROM cars EMIT CHANGES");
    reader.expect("FETCH 5 FROM feed WITH (timeout = '20ms')", &[]);
    db.run("INSERT INTO cars VALUES (1), (2), (3)");
    reader.expect("FETCH 2 FROM feed", &["1", "2"]);
    reader.send("FETCH 2 FROM feed");
    db.run("INSERT INTO cars VALUES (4), (5)");
    assert_eq!(reader.succeeds().rows(), ["3", "4"]);
    reader.expect("FETCH 5 FROM feed WITH (timeout = '1s')", &["5"]);
    reader.run("COMMIT");
    reader.fails("FETCH 1 FROM feed", "34000");
}

#[test]
fn copy_to_stdout_carries_it() {
    let (server, mut db) = start();
    let mut push = server.push(&format!("COPY ({CHANGES}) TO STDOUT (FORMAT csv, HEADER)"));
    db.run("INSERT INTO cars VALUES (1, 'left, then right')");
    push.expect(&["pg_state,id,lane", "+,1,\"left, then right\""]);
    push.cancel().expect("SELECT 1", &["1"]);
}

#[test]
fn only_psql_gets_copy_data_unless_push_format_says_otherwise() {
    let (server, _db) = start();
    let first_message = |application, format: &str, sql: &str| {
        let mut client = server.login(Login { application, ..Login::default() }).unwrap();
        client.run(&format!("SET freshet.push_format = '{format}'"));
        client.send(sql);
        char::from(client.message().unwrap().0)
    };
    assert_eq!(first_message("psql", "auto", CHANGES), 'H');
    assert_eq!(first_message("psql", "auto", &format!("{CHANGES} LIMIT 5")), 'T');
    assert_eq!(first_message("psql", "rows", CHANGES), 'T');
    assert_eq!(first_message("other", "auto", CHANGES), 'T');
    assert_eq!(first_message("other", "copy", CHANGES), 'H');
}

#[test]
fn explain_shows_the_state_that_is_kept() {
    let (_server, mut db) = start();
    let plan = db.rows("EXPLAIN SELECT lane, count(*) FROM cars GROUP BY lane EMIT CHANGES").join("\n").to_lowercase();
    assert!(plan.contains("aggregate") && plan.contains("cars") && plan.contains("bound"), "{plan}");
}

#[test]
fn a_large_commit_arrives_net_with_its_retractions_first() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int, unread int); INSERT INTO t SELECT n % 9000 FROM generate_series(1, 18000) n");
    let mut push = server.push("SELECT pg_state(xmax), n FROM t EMIT CHANGES FROM NOW");
    db.run("UPDATE t SET unread = 1, n = CASE n WHEN 7 THEN 8 WHEN 8 THEN -1 ELSE n END");
    db.run("INSERT INTO t VALUES (-2)");
    push.expect(&["-|7", "-|7", "+|-1", "+|-1", "+|-2"]);
}
