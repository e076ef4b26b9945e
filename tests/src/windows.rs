//! What closes a window, what corrects it, and what is late. tests/sql/windows.slt has their shapes.

use crate::harness::{Client, Push, Server, eventually};

const TENS: &str = "TUMBLE(at, INTERVAL '10 seconds')";
const DAY: &str = "timestamptz '2022-02-02Z'";

/// A stream of calls, whose times the tests give as seconds into one day.
struct Calls {
    server: Server,
    db: Client,
}

impl Calls {
    fn start() -> Self {
        let server = Server::start();
        let mut db = server.connect();
        db.run("CREATE STREAM calls (second int, at timestamptz DEFAULT now())");
        Self { server, db }
    }

    /// Each row is `begin|end|count`.
    fn query(clause: &str) -> String {
        let second = |bound| format!("extract(epoch FROM window_{bound}(*) - {DAY})::int AS window_{bound}");
        format!("{}, {}, count(*) FROM calls {clause}", second("begin"), second("end"))
    }

    fn follow(&self, clause: &str) -> Push {
        self.server.push(&format!("SELECT pg_state(xmax), {} EMIT CHANGES", Self::query(clause)))
    }

    fn derive(&mut self, clause: &str) {
        self.db.run(&format!("CREATE STREAM counted AS SELECT {}", Self::query(clause)));
    }

    fn add(&mut self, seconds: &[i32]) {
        let rows: Vec<_> = seconds.iter().map(|n| format!("({n}, {DAY} + {n} * INTERVAL '1 second')")).collect();
        self.db.run(&format!("INSERT INTO calls VALUES {}", rows.join(", ")));
    }

    fn remove(&mut self, second: i32) {
        self.db.run(&format!("DELETE FROM calls WHERE second = {second}"));
    }

    #[track_caller]
    fn expect(&mut self, windows: &[&str], late: i64) {
        self.db.expect("SELECT * FROM counted ORDER BY 1", windows);
        assert_eq!(self.db.number("SELECT late_rows FROM freshet.streams WHERE name = 'counted'"), late);
    }

    fn crash(&mut self) {
        self.server.crash_and_restart();
        self.db = self.server.connect();
    }
}

#[test]
fn a_window_is_sent_once_when_the_watermark_reaches_its_end() {
    for keyword in ["WATERMARK", "DELAY"] {
        let mut calls = Calls::start();
        let mut push = calls.follow(&format!("{TENS} {keyword} INTERVAL '3s'"));
        for second in [1, 12, 9] {
            calls.add(&[second]);
        }
        push.expect_silence();
        calls.add(&[13]);
        push.expect(&["+|0|10|2"]);
        // Empty windows are passed over, however many.
        calls.add(&[100_000_000]);
        push.expect(&["+|10|20|2"]);
    }
}

#[test]
fn an_open_window_takes_updates_and_deletes() {
    let mut calls = Calls::start();
    calls.derive(&format!("{TENS} WATERMARK INTERVAL '30s'"));
    calls.add(&[1, 2, 3, 25]);
    calls.remove(25);
    calls.db.run("UPDATE calls SET at = at + INTERVAL '10s' WHERE second = 3");
    calls.add(&[60]);
    calls.expect(&["0|10|2", "10|20|1"], 0);
}

#[test]
fn the_watermark_moves_with_rows_that_where_drops_and_never_goes_back() {
    let mut calls = Calls::start();
    calls.derive(&format!("WHERE second < 10 {TENS}"));
    calls.add(&[1, 10]);
    calls.expect(&["0|10|1"], 0);
    calls.remove(10);
    calls.add(&[2]);
    calls.expect(&["0|10|1"], 1);
}

#[test]
fn allowed_lateness_corrects_a_window_until_it_is_freed() {
    let mut calls = Calls::start();
    let mut push = calls.follow(&format!("{TENS} ALLOWED LATENESS INTERVAL '5s'"));
    calls.add(&[1, 14]);
    push.expect(&["+|0|10|1"]);
    calls.add(&[2]);
    push.expect(&["-|0|10|1", "+|0|10|2"]);
    calls.remove(1);
    push.expect(&["-|0|10|2", "+|0|10|1"]);
    assert!(push.client.notices.is_empty());
    for second in [15, 3, 20] {
        calls.add(&[second]);
    }
    push.expect(&["+|10|20|2"]);
    push.cancel().notices.first().expect("a notice").mentions("late");
}

#[test]
fn one_commit_needs_no_order_and_existing_rows_are_never_late() {
    let mut calls = Calls::start();
    calls.add(&[21]);
    calls.add(&[1]);
    calls.derive(TENS);
    calls.add(&[55, 22, 41]);
    calls.expect(&["0|10|1", "20|30|2", "40|50|1"], 0);
}

#[test]
fn late_deletes_and_null_times_are_reported() {
    let mut calls = Calls::start();
    calls.derive(TENS);
    calls.add(&[7, 10]);
    calls.remove(7);
    calls.db.run("INSERT INTO calls VALUES (99, NULL)");
    calls.expect(&["0|10|1"], 2);
    let listed = calls.db.sorted("SELECT event_time, watermark FROM freshet.late_rows");
    assert_eq!(listed, ["2022-02-02 00:00:07+00|2022-02-02 00:00:10+00", "NULL|2022-02-02 00:00:10+00"]);
}

#[test]
fn a_row_in_a_gap_between_hops_is_not_late() {
    let mut calls = Calls::start();
    calls.derive("HOP(at, INTERVAL '4s', INTERVAL '10s')");
    calls.add(&[1, 30]);
    calls.add(&[5]);
    calls.expect(&["0|4|1"], 0);
}

#[test]
fn a_row_counts_in_those_of_its_hops_that_are_open() {
    let mut calls = Calls::start();
    calls.derive("HOP(at, INTERVAL '20s', INTERVAL '10s')");
    for second in [11, 20, 12, 30] {
        calls.add(&[second]);
    }
    calls.db.expect("SELECT * FROM counted ORDER BY 1", &["0|20|1", "10|30|3"]);
}

#[test]
fn a_row_merges_two_sessions_and_its_delete_splits_them() {
    let mut calls = Calls::start();
    let mut push = calls.follow("SESSION(at, INTERVAL '10s') ALLOWED LATENESS INTERVAL '1 hour'");
    calls.add(&[0, 15, 100]);
    push.expect_unordered(&["+|0|10|1", "+|15|25|1"]);
    calls.add(&[8]);
    push.expect_unordered(&["-|0|10|1", "-|15|25|1"]);
    push.expect(&["+|0|25|3"]);
    calls.remove(8);
    push.expect(&["-|0|25|3"]);
    push.expect_unordered(&["+|0|10|1", "+|15|25|1"]);
}

#[test]
fn early_results_show_open_windows() {
    let mut calls = Calls::start();
    let query = format!("SELECT count(*), window_closed(*) FROM calls {TENS}");
    calls.db.run(&format!("CREATE STREAM before WITH (early_results = true) AS {query}"));
    calls.db.run(&format!("CREATE STREAM after AS {query} EMIT CHANGES WITH (early_results = true)"));
    let mut push = calls.server.push("SELECT pg_state(xmax), * FROM after EMIT CHANGES");
    calls.add(&[1]);
    push.expect(&["+|1|f"]);
    calls.add(&[2]);
    push.expect(&["-|1|f", "+|2|f"]);
    calls.add(&[10]);
    push.expect(&["-|2|f"]);
    push.expect_unordered(&["+|2|t", "+|1|f"]);
    assert_eq!(calls.db.sorted("TABLE before"), ["1|f", "2|t"]);
}

#[test]
fn a_rollup_closes_with_the_windows_under_it() {
    let mut calls = Calls::start();
    calls.db.run(&format!(
        "CREATE STREAM tens AS SELECT window_begin(*), count(*) FROM calls {TENS} ALLOWED LATENESS INTERVAL '30s';
         CREATE STREAM minutes AS SELECT sum(count) FROM tens TUMBLE(window_begin, INTERVAL '1 minute')"
    ));
    calls.add(&[1, 2, 35, 59]);
    calls.db.expect("TABLE minutes", &[]);
    calls.add(&[60]);
    calls.db.expect("TABLE minutes", &["4"]);
    calls.add(&[41]);
    calls.db.expect("TABLE minutes", &["5"]);
}

#[test]
fn a_window_over_a_join_follows_the_time_of_its_stream() {
    let mut calls = Calls::start();
    calls.db.run("CREATE TABLE wanted (second int); INSERT INTO wanted VALUES (1), (1), (3)");
    calls.derive(&format!("JOIN wanted USING (second) {TENS}"));
    calls.add(&[1, 2, 3]);
    calls.add(&[10]);
    calls.expect(&["0|10|3"], 0);
}

#[test]
fn a_union_is_as_far_as_its_slowest_input() {
    let mut calls = Calls::start();
    calls.db.run(&format!(
        "CREATE STREAM texts (at timestamptz);
         CREATE STREAM all_kinds AS SELECT count(*) FROM (SELECT at FROM calls UNION ALL TABLE texts) AS u {TENS}"
    ));
    calls.add(&[1, 50]);
    calls.db.run(&format!("INSERT INTO texts VALUES ({DAY})"));
    calls.db.expect("TABLE all_kinds", &[]);
    calls.db.run(&format!("INSERT INTO texts VALUES ({DAY} + INTERVAL '10s')"));
    calls.db.expect("TABLE all_kinds", &["2"]);
}

#[test]
fn the_clock_closes_windows_over_times_that_the_server_stamped() {
    let mut calls = Calls::start();
    let follow = |time| format!("SELECT count(*) FROM calls TUMBLE({time}, INTERVAL '200ms') EMIT CHANGES");
    let mut pushes = ["at", "ingest_time()", "proc_time()"].map(|time| calls.server.push(&follow(time)));
    for insert in ["INSERT INTO calls (second) VALUES (1), (2)", "INSERT INTO calls VALUES (3, now()), (4, now())"] {
        calls.db.run(insert);
        pushes.iter_mut().for_each(|push| push.expect(&["2"]));
    }
}

#[test]
fn a_timestamp_follows_the_clock_in_its_writers_zone() {
    let server = Server::start();
    for (number, zone) in ["America/New_York", "UTC", "Asia/Kathmandu"].into_iter().enumerate() {
        let (mut db, mut writer) = (server.connect(), server.connect());
        db.run(&format!("CREATE STREAM s{number} (at timestamp DEFAULT now())"));
        db.run(&format!("CREATE STREAM copy{number} AS TABLE s{number}"));
        writer.run(&format!("SET TIME ZONE '{zone}'"));
        let insert = format!("INSERT INTO s{number} DEFAULT VALUES");
        writer.run(&insert);
        // These start in another zone, after the first stamp.
        let follow = |name| format!("SELECT count(*) FROM {name}{number} TUMBLE(at, INTERVAL '100ms') EMIT CHANGES");
        let mut pushes = ["s", "copy"].map(|name| server.push(&follow(name)));
        for _ in 0..2 {
            pushes.iter_mut().for_each(|push| push.expect(&["1"]));
            writer.run(&insert);
        }
    }
}

#[test]
fn an_open_transaction_holds_the_clock_back() {
    let mut calls = Calls::start();
    let mut push = calls.server.push("SELECT sum(second) FROM calls TUMBLE(at, INTERVAL '50ms') EMIT CHANGES");
    calls.db.run("INSERT INTO calls VALUES (1)");
    push.expect(&["1"]);
    calls.db.run("BEGIN; INSERT INTO calls VALUES (2)");
    push.expect_silence();
    calls.db.run("COMMIT");
    push.expect(&["2"]);
}

#[test]
fn only_idle_timeout_lets_the_clock_move_a_time_that_the_client_gave() {
    let mut calls = Calls::start();
    let mut idling = calls.follow(&format!("{TENS} IDLE TIMEOUT INTERVAL '100ms'"));
    let mut waiting = calls.follow(TENS);
    calls.add(&[9]);
    idling.expect(&["+|0|10|1"]);
    waiting.expect_silence();
    calls.db.run("ALTER STREAM calls ADVANCE TO '2022-02-02 00:00:10Z'");
    waiting.expect(&["+|0|10|1"]);
}

#[test]
fn downtime_is_not_idle_time() {
    let mut calls = Calls::start();
    calls.derive(&format!("{TENS} IDLE TIMEOUT INTERVAL '5s'"));
    calls.add(&[9]);
    calls.server.kill();
    std::thread::sleep(std::time::Duration::from_secs(7));
    calls.crash();
    calls.add(&[8, 10]);
    calls.expect(&["0|10|2"], 0);
}

#[test]
fn a_stamped_window_that_came_due_while_the_server_was_down_closes_on_start() {
    let mut calls = Calls::start();
    calls.db.run("CREATE STREAM counted AS SELECT count(*) FROM calls TUMBLE(at, INTERVAL '1s') DELAY INTERVAL '1s'");
    calls.db.run("INSERT INTO calls VALUES (1)");
    calls.server.kill();
    std::thread::sleep(std::time::Duration::from_secs(2));
    calls.crash();
    calls.db.wait_for("TABLE counted", &["1"]);
}

#[test]
fn a_time_far_in_the_future_warns_and_makes_nothing_late() {
    let mut calls = Calls::start();
    calls.derive(TENS);
    for time in ["now() + INTERVAL '1 day'", "'infinity'"] {
        calls.db.run(&format!("INSERT INTO calls VALUES (0, {time})"));
        assert_eq!(&*calls.db.notices.pop().expect("a warning").severity, "WARNING");
    }
    calls.add(&[1, 10]);
    calls.db.expect("TABLE counted", &["0|10|1"]);
    calls.db.run("ALTER STREAM calls SET (max_future = '3 days')");
    calls.db.run("INSERT INTO calls VALUES (0, now() + INTERVAL '2 days')");
    assert!(calls.db.notices.is_empty());
    calls.db.expect("SELECT count(*) FROM counted", &["3"]);
}

#[test]
fn open_windows_and_the_watermark_survive_crashes() {
    for clause in [TENS, "HOP(at, INTERVAL '10s', INTERVAL '10s')"] {
        let mut calls = Calls::start();
        calls.derive(clause);
        calls.add(&[1, 11]);
        calls.crash();
        calls.add(&[2, 12]);
        calls.db.run("ALTER STREAM calls ADVANCE TO '2022-02-02 00:00:20Z'");
        calls.crash();
        calls.add(&[13]);
        calls.expect(&["0|10|1", "10|20|2"], 2);
        calls.db.expect("SELECT next_offset FROM freshet.streams WHERE name = 'counted'", &["2"]);
    }
}

#[test]
fn ingest_time_is_kept_with_each_row() {
    let mut calls = Calls::start();
    calls.add(&[1]);
    let before = calls.db.value("SELECT ingest_time() FROM calls");
    eventually("the clock moves", || calls.db.value(&format!("SELECT now() > '{before}'")) == "t");
    calls.crash();
    calls.db.expect("SELECT ingest_time() FROM calls", &[&before]);
}

#[test]
fn a_window_that_makes_no_sense_is_refused_when_it_is_made() {
    let mut calls = Calls::start();
    for (query, word) in [
        ("SELECT count(*) FROM calls TUMBLE(second, INTERVAL '1s')", "timestamp"),
        ("SELECT window_begin(*) FROM calls", "window"),
        ("SELECT count(*) FROM calls HOP(at, INTERVAL '1000 days', INTERVAL '1ms')", "windows"),
    ] {
        calls.db.try_run(&format!("CREATE STREAM counted AS {query}")).unwrap_err().mentions(word);
    }
}

#[test]
fn a_session_takes_the_old_rows_that_others_of_their_commit_join_to_it_in_any_order() {
    for rows in [&[1, 5, 8][..], &[8, 5, 1], &[5, 8, 1]] {
        let mut calls = Calls::start();
        calls.derive("GROUP BY second = 12 SESSION(at, INTERVAL '5 seconds')");
        calls.add(&[12]);
        calls.add(&[&[-9], rows].concat());
        calls.add(&[99]);
        calls.db.expect("TABLE counted ORDER BY 1", &["1|13|3", "12|17|1"]);
        calls.db.expect("SELECT late_rows FROM freshet.streams WHERE name = 'counted'", &["1"]);
    }
}

#[test]
fn a_row_that_an_outer_join_adds_and_takes_back_in_one_commit_is_not_late() {
    let mut calls = Calls::start();
    calls.db.run("CREATE STREAM notes (second int, length int)");
    calls
        .db
        .run(&format!("CREATE STREAM noted AS SELECT sum(length) FROM calls LEFT JOIN notes USING (second) {TENS}"));
    calls.db.run("INSERT INTO notes VALUES (1, 7)");
    calls.add(&[1, 20]);
    calls.db.run("DELETE FROM calls WHERE second = 1; DELETE FROM notes");
    calls.db.expect("TABLE noted", &["7"]);
    calls.db.expect("SELECT late_rows FROM freshet.streams WHERE name = 'noted'", &["1"]);
}

#[test]
fn a_window_waits_for_both_sides_of_an_asof_join() {
    let Calls { server: _server, mut db } = Calls::start();
    db.run("CREATE STREAM l (ms bigint, t timestamptz) APPEND ONLY; CREATE STREAM r (ms bigint, t timestamptz) APPEND ONLY");
    let (is_final, computed) = ("WITH (watermark = '15s', final_only = true)", "to_timestamp(l.ms / 1000.0)");
    let cases = [
        (is_final, "l.t >= r.t", "date_trunc('second', l.t)"),
        (is_final, "l.t >= r.t", "l.t AT TIME ZONE 'UTC'"),
        (is_final, "l.t >= r.t", "r.t"),
        (is_final, "l.t <= r.t", "r.t"),
        (is_final, "l.t <= r.t", "l.t"),
        (is_final, "to_timestamp(l.ms / 1000.0) >= to_timestamp(r.ms / 1000.0)", computed),
        ("", "l.ms >= r.ms", computed),
        ("", "l.t >= r.t", "date_trunc('second', l.t)"),
    ];
    for (at, (options, on, time)) in cases.iter().enumerate() {
        db.run(&format!(
            "CREATE STREAM w{at} {options} AS SELECT sum(r.ms) FROM l ASOF JOIN r ON {on} TUMBLE({time}, INTERVAL '10s')"
        ));
    }
    for first in (0..36).step_by(3) {
        for side in ["l", "r"] {
            db.run(&format!(
                "INSERT INTO {side} SELECT 1000 * g, to_timestamp(g) FROM generate_series({first}, {first} + 2) g"
            ));
        }
    }
    for (at, case) in cases.iter().enumerate() {
        assert_eq!(db.rows(&format!("TABLE w{at} ORDER BY 1 LIMIT 2")), ["45000", "145000"], "{case:?}");
    }
    db.expect("SELECT sum(late_rows) FROM freshet.streams", &["0"]);
}
