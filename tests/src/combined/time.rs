//! How time's progress gets to a window, and what is late.

use super::{add, start};
use crate::harness::Client;

const COUNTS: &str = "SELECT extract(epoch FROM window_begin(*))::int AS begin, count(*)";

#[track_caller]
fn expect_windows(db: &mut Client, rows: &[&str], late: &str) {
    db.expect("SELECT * FROM w ORDER BY 1", rows);
    db.expect("SELECT late_rows FROM freshet.streams WHERE name = 'w'", &[late]);
}

#[test]
fn a_push_query_over_a_derived_union_waits_for_the_slower_input() {
    let (mut server, mut db) = start(
        "CREATE STREAM a (k int, ms bigint); CREATE STREAM b (k int, ms bigint);
         CREATE STREAM u AS SELECT ms FROM a WHERE k = 1 UNION ALL SELECT ms FROM b WHERE k = 1",
    );
    let query = format!("{COUNTS} FROM u TUMBLE(to_timestamp(ms / 1000.0), INTERVAL '10 seconds')");
    db.run(&format!("CREATE STREAM w AS {query}"));
    add(&mut db, "a", &["1, 2000", "0, 31000"]);
    server.crash_and_restart();
    let (mut db, mut push) = (server.connect(), server.push(&format!("{query} EMIT CHANGES")));
    add(&mut db, "b", &["1, 4000", "0, 12000"]);
    push.expect(&["0|2"]);
    expect_windows(&mut db, &["0|2"], "0");
}

#[test]
fn a_derived_stream_computes_its_time_in_its_own_zone() {
    let (_server, mut db) = start(
        "CREATE STREAM e (local timestamp); SET TimeZone = 'Asia/Tokyo';
         CREATE STREAM zoned AS SELECT local::timestamptz AS t FROM e; SET TimeZone = 'UTC'",
    );
    db.run(&format!("CREATE STREAM w AS {COUNTS} FROM zoned TUMBLE(t, INTERVAL '10 seconds')"));
    add(&mut db, "e", &["'1970-01-01 09:00:01'", "'1970-01-01 09:00:02'", "'1970-01-01 09:00:10'"]);
    expect_windows(&mut db, &["0|2"], "0");
}

#[test]
fn a_watermark_computes_nothing_from_rows_that_its_owner_may_not_read() {
    let (_server, mut db) = start(
        "CREATE STREAM pay (is_public bool, amount int); INSERT INTO pay VALUES (true, 5), (false, 777);
         CREATE STREAM derived AS SELECT amount FROM pay WHERE is_public; CREATE VIEW viewed AS TABLE derived;
         CREATE VIEW direct AS SELECT amount FROM pay WHERE is_public;
         CREATE USER clerk; GRANT SELECT ON derived, viewed, direct TO clerk; GRANT CREATE ON SCHEMA public TO clerk",
    );
    db.run("SET ROLE clerk");
    for input in ["derived", "viewed", "direct"] {
        db.run(&format!("CREATE STREAM {input}_t AS SELECT to_timestamp(amount) AS t FROM {input}"));
        db.run(&format!("CREATE STREAM w AS {COUNTS} FROM {input} TUMBLE(to_timestamp(amount), INTERVAL '1 second')"));
        db.run(&format!("CREATE STREAM w2 AS {COUNTS} FROM {input}_t TUMBLE(t, INTERVAL '1 second')"));
        db.expect("SELECT extract(epoch FROM watermark)::int FROM freshet.streams WHERE name LIKE 'w%'", &["5", "5"]);
        db.run("DROP STREAM w, w2");
    }
}

#[test]
fn a_table_of_periods_does_not_hold_a_window_back() {
    let (_server, mut db) = start("CREATE STREAM e (t timestamptz); CREATE TABLE periods (since timestamptz)");
    db.run(&format!("CREATE STREAM w AS {COUNTS} FROM e JOIN periods ON t >= since TUMBLE(t, INTERVAL '10 seconds')"));
    add(&mut db, "periods", &["@0"]);
    add(&mut db, "e", &["@4", "@11"]);
    expect_windows(&mut db, &["0|1"], "0");
}

#[test]
fn a_bound_on_computed_times_holds_a_window_back() {
    let bounds = [
        "to_timestamp(b.s) BETWEEN to_timestamp(a.s) AND to_timestamp(a.s) + INTERVAL '20 seconds'",
        "date_trunc('minute', b.t) = date_trunc('minute', a.t)",
    ];
    for (bound, time) in bounds.into_iter().zip(["to_timestamp(a.s)", "a.t"]) {
        let (_server, mut db) = start("CREATE STREAM a (k int, s int, t timestamptz); CREATE STREAM b (LIKE a)");
        let joined = format!("a JOIN b ON a.k = b.k AND {bound}");
        db.run(&format!("CREATE STREAM w AS {COUNTS} FROM {joined} TUMBLE({time}, INTERVAL '10 seconds')"));
        add(&mut db, "a", &["1, 1, @1", "2, 99, @99"]);
        add(&mut db, "b", &["3, 15, @15", "1, 18, @18", "3, 99, @99"]);
        expect_windows(&mut db, &["0|1"], "0");
    }
}

#[test]
fn a_time_computed_from_a_windows_bound_inherits_its_progress() {
    let (_server, mut db) = start(
        "CREATE STREAM e (k int, t timestamptz);
         CREATE STREAM visits AS SELECT date_trunc('second', min(t)) AS t FROM e GROUP BY k SESSION(t, INTERVAL '9 seconds')",
    );
    db.run(&format!("CREATE STREAM w AS {COUNTS} FROM visits TUMBLE(t AT TIME ZONE 'UTC', INTERVAL '10 seconds')"));
    add(&mut db, "e", &["1, @1", "1, @9", "2, @12", "1, @17", "1, @25", "3, @85"]);
    expect_windows(&mut db, &["0|1", "10|1"], "0");
}

#[test]
fn a_time_computed_from_a_stamp_follows_the_clock() {
    let (_server, mut db) = start("CREATE STREAM e (measured timestamptz, t timestamptz DEFAULT now())");
    for (name, time) in [("zoned", "t AT TIME ZONE 'America/Lima'"), ("either", "coalesce(measured, t)")] {
        db.run(&format!("CREATE STREAM {name} AS SELECT count(*) FROM e TUMBLE({time}, INTERVAL '50 milliseconds')"));
    }
    db.run("INSERT INTO e DEFAULT VALUES");
    db.wait_for("SELECT * FROM zoned, either", &["1|1"]);
}

#[test]
fn a_rollup_waits_for_the_sessions_that_could_yet_give_it_a_time() {
    for (time, rows) in [("min(t)", ["0|1", "10|2"]), ("max(t)", ["0|1", "10|2"]), ("window_end(*)", ["0|1", "20|2"])] {
        let (_server, mut db) = start("CREATE STREAM e (k int, t timestamptz)");
        db.run(&format!(
            "CREATE STREAM visits AS SELECT {time} AS t FROM e GROUP BY k SESSION(t, INTERVAL '8 seconds')"
        ));
        db.run(&format!("CREATE STREAM w AS {COUNTS} FROM visits TUMBLE(t, INTERVAL '10 seconds')"));
        add(&mut db, "e", &["1, @1", "1, @7", "2, @12", "1, @13", "1, @19", "3, @22"]);
        db.run("DELETE FROM e WHERE t = to_timestamp(7)");
        add(&mut db, "e", &["4, @100"]);
        db.expect("SELECT * FROM w ORDER BY 1 LIMIT 2", &rows);
        db.expect("SELECT sum(count), sum(late_rows) FROM w, freshet.streams WHERE name = 'w'", &["4|0"]);
    }
}

#[test]
fn only_a_groups_own_freed_session_makes_its_row_late() {
    for (first, counts, late) in [("1, @5", ["5|1", "12|4"], "0"), ("2, @5", ["5|1", "16|3"], "1")] {
        let (_server, mut db) = start("CREATE STREAM e (k int, t timestamptz)");
        db.run(&format!("CREATE STREAM w AS {COUNTS} FROM e GROUP BY k SESSION(t, INTERVAL '10 seconds')"));
        add(&mut db, "e", &[first, "2, @16", "2, @24", "2, @31", "2, @12", "3, @90"]);
        expect_windows(&mut db, &counts, late);
    }
}

#[test]
fn advance_is_for_the_windows_that_are_running() {
    let (_server, mut db) = start("CREATE STREAM e (t timestamptz); ALTER STREAM e ADVANCE TO '2999-01-01'");
    db.run(&format!("CREATE STREAM w AS {COUNTS} FROM e TUMBLE(t, INTERVAL '10 seconds')"));
    add(&mut db, "e", &["@3"]);
    expect_windows(&mut db, &[], "0");
    db.run("ALTER STREAM e ADVANCE TO '1970-01-01 00:00:10Z'");
    expect_windows(&mut db, &["0|1"], "0");
}

#[test]
fn a_young_transaction_is_not_late_although_it_has_yet_to_write() {
    let (server, mut db) = start("CREATE STREAM e (t timestamptz DEFAULT now())");
    let query = "SELECT count(*) FROM e TUMBLE(t, INTERVAL '10 milliseconds')";
    db.run(&format!("CREATE STREAM w AS {query}"));
    let (mut writer, mut push) = (server.connect(), server.push(&format!("{query} EMIT CHANGES")));
    writer.run("BEGIN");
    db.run("SELECT pg_sleep(0.05)");
    db.run("INSERT INTO e DEFAULT VALUES");
    db.run("SELECT pg_sleep(0.05)");
    writer.run("INSERT INTO e DEFAULT VALUES; COMMIT");
    db.wait_for("SELECT sum(count) FROM w", &["2"]);
    push.expect(&["1", "1"]);
}

#[test]
fn a_change_that_would_alter_nothing_is_not_late() {
    let (_server, mut db) = start("CREATE STREAM e (note int, t timestamptz)");
    db.run(&format!("CREATE STREAM w AS {COUNTS} FROM e TUMBLE(t, INTERVAL '10 seconds')"));
    add(&mut db, "e", &["0, @1", "0, @20"]);
    db.run("UPDATE e SET note = 1");
    expect_windows(&mut db, &["0|1"], "0");
}

#[test]
fn a_row_that_slides_out_of_a_derived_stream_is_not_late() {
    let (_server, mut db) = start(
        "CREATE STREAM e (t timestamptz DEFAULT now());
         CREATE STREAM recent AS SELECT t FROM e WHERE t > now() - INTERVAL '2 seconds';
         CREATE STREAM w AS SELECT count(*) FROM recent TUMBLE(t, INTERVAL '10 milliseconds')",
    );
    db.run("INSERT INTO e DEFAULT VALUES");
    db.wait_for("SELECT count(*) FROM recent", &["0"]);
    expect_windows(&mut db, &["1"], "0");
}

#[test]
fn a_row_is_looked_up_when_it_commits_and_not_when_it_falls_due() {
    let (_server, mut db) = start(
        "CREATE STREAM sales (k int, due timestamptz); CREATE TABLE rates AS SELECT 1 AS k, 10 AS rate;
         CREATE STREAM priced AS SELECT rate FROM sales JOIN rates FOR SYSTEM_TIME AS OF proc_time() r USING (k)
         WHERE due < now()",
    );
    db.run("INSERT INTO sales VALUES (1, now() + INTERVAL '1 second')");
    db.run("UPDATE rates SET rate = 20");
    db.wait_for("TABLE priced", &["10"]);
}

#[test]
fn a_reader_that_held_rows_of_a_memory_stream_is_told_of_their_loss() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (v int) WITH (durability = 'memory'); CREATE STREAM total AS SELECT count(*) FROM e;
         CREATE STREAM events (v int) APPEND ONLY WITH (durability = 'memory'); CREATE TABLE mirror (n bigint);
         CREATE SUBSCRIPTION copy INTO mirror AS SELECT * FROM total EMIT CHANGES FROM SNAPSHOT;
         CREATE SUBSCRIPTION rows AS SELECT * FROM e EMIT CHANGES; CREATE SUBSCRIPTION log AS TABLE events EMIT CHANGES",
    );
    db.run("INSERT INTO e VALUES (1), (2); INSERT INTO events VALUES (1)");
    db.run("ACK SUBSCRIPTION rows 1; ACK SUBSCRIPTION log 0");
    db.wait_for("TABLE mirror", &["2"]);
    server.crash_and_restart();
    let mut db = server.connect();
    db.fails("FETCH 1 FROM SUBSCRIPTION rows", "22023");
    db.expect("FETCH 1 FROM SUBSCRIPTION log", &[]);
    db.wait_for("SELECT status <> 'active' FROM freshet.subscriptions WHERE name = 'copy'", &["t"]);
    db.fails("ALTER SUBSCRIPTION copy RESTART FROM SNAPSHOT", "55000");
    db.run("TRUNCATE mirror; ALTER SUBSCRIPTION copy RESTART FROM SNAPSHOT");
    db.wait_for("TABLE mirror", &["0"]);
}
