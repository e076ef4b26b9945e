//! PAUSE and RESUME.

use std::time::Duration;

use super::start;
use crate::harness::Server;

const RUNAWAY: &str = "SELECT count(*) FROM s l JOIN s r ON l.k = r.k AND l.v + r.v = 7";

#[test]
fn a_paused_stream_catches_up_with_the_changes_and_offsets_it_would_have_had() {
    let minutes = "SELECT sum(v) FROM e TUMBLE(t, INTERVAL '1 minute') ALLOWED LATENESS INTERVAL '10s'";
    let (mut server, mut db) = start(&format!(
        "CREATE STREAM e (v int, t timestamptz) APPEND ONLY WITH (retention_rows = 1); CREATE TABLE mirror (v bigint);
         CREATE STREAM d AS {minutes}; CREATE STREAM twin AS {minutes}; CREATE STREAM total AS SELECT sum(sum) FROM d;
         CREATE SUBSCRIPTION copy INTO mirror AS TABLE d EMIT CHANGES"
    ));
    let push = server.push("TABLE d EMIT CHANGES");
    db.run("ALTER STREAM d PAUSE");
    push.ends_with("55000");
    for (step, (value, second)) in
        [(1, 0), (2, 60), (10, 5), (3, 120), (100, 61), (4, 300), (1000, 0)].into_iter().enumerate()
    {
        db.run(&format!("INSERT INTO e VALUES ({value}, to_timestamp({second})); FLUSH"));
        db.wait_for("SELECT count(*) FROM e", &["1"]);
        [Server::restart, Server::crash_and_restart][step % 2](&mut server);
        db = server.connect();
    }
    db.expect("SELECT status FROM freshet.streams WHERE name IN ('d', 'total') ORDER BY name", &["paused", "waiting"]);
    for read in
        ["TABLE d", "TABLE total", "TABLE d EMIT CHANGES", "CREATE STREAM x AS TABLE d", "ALTER STREAM total REBUILD"]
    {
        db.fails(read, "55000");
    }
    db.expect("ALTER STREAM d RESUME; TABLE total", &["116"]);
    let changes =
        |name| format!("SELECT stream_offset(), pg_state(xmax), * FROM {name} EMIT CHANGES FROM OFFSET 0 LIMIT 7");
    assert_eq!(db.rows(&changes("d")), db.rows(&changes("twin")));
    db.wait_for("SELECT sum(v) FROM mirror", &["116"]);
}

#[test]
fn a_paused_stream_and_its_dependants_make_up_what_the_clock_would_have_changed() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (t timestamptz) APPEND ONLY;
         CREATE STREAM d AS SELECT t FROM e WHERE t <= now() AND t > now() - INTERVAL '3s';
         CREATE STREAM total AS SELECT count(*) FROM d",
    );
    db.run("ALTER STREAM d PAUSE");
    // The row enters and leaves with no commit in between.
    db.run("INSERT INTO e VALUES (now() + INTERVAL '1s')");
    db.wait_for("SELECT clock_timestamp() > t + INTERVAL '3s' FROM e", &["t"]);
    server.crash_and_restart();
    db = server.connect();
    db.expect("ALTER STREAM d RESUME; TABLE total", &["0"]);
    db.expect("SELECT next_offset FROM freshet.streams WHERE name IN ('d', 'total') ORDER BY name", &["2", "5"]);
}

#[test]
fn the_clock_goes_on_for_the_windows_that_a_paused_one_reads() {
    let (_server, mut db) = start(
        "CREATE STREAM e (t timestamptz);
         CREATE STREAM up AS SELECT window_begin(*) b FROM e TUMBLE(t, INTERVAL '0.2s') IDLE TIMEOUT INTERVAL '0.3s';
         CREATE STREAM down AS SELECT count(*) FROM up TUMBLE(b, INTERVAL '2s')",
    );
    db.run("ALTER STREAM down PAUSE");
    db.run("INSERT INTO e VALUES (to_timestamp(0))");
    db.wait_for("SELECT watermark >= to_timestamp(2) FROM freshet.streams WHERE name = 'up'", &["t"]);
    db.run("INSERT INTO e VALUES (to_timestamp(1))");
    db.expect("ALTER STREAM down RESUME; TABLE down", &["1"]);
}

#[test]
fn it_stops_a_runaway_at_once_and_a_replace_mends_it() {
    let (mut server, mut db) =
        start(&format!("CREATE STREAM s (k int, v int); CREATE STREAM d AS {RUNAWAY}; CREATE STREAM above AS TABLE d"));
    db.run("INSERT INTO s SELECT 1, generate_series(1, 100000)");
    let mut reader = server.connect();
    reader.blocks("TABLE above");
    db.run("ALTER STREAM d PAUSE");
    reader.ends_with("55000");
    let cpu = "SELECT cpu_seconds FROM freshet.streams WHERE name = 'd'";
    crate::harness::eventually("its work has stopped", || {
        let before = db.value(cpu);
        std::thread::sleep(Duration::from_millis(200));
        db.value(cpu) == before
    });
    db.run("INSERT INTO s VALUES (2, 2); CHECKPOINT");
    db.run("CREATE OR REPLACE STREAM d AS SELECT count(*) FROM s");
    for _ in 0..2 {
        db.expect(
            "SELECT pg_state(xmax), * FROM above EMIT CHANGES FROM OFFSET 0 LIMIT 3",
            &["+|0", "-|0", "+|100001"],
        );
        server.crash_and_restart();
        db = server.connect();
    }
}

#[test]
fn a_step_goes_on_where_it_was_paused() {
    let (_server, mut db) = start(&format!("CREATE STREAM s (k int, v int); CREATE STREAM d AS {RUNAWAY}"));
    db.run("INSERT INTO s SELECT 1, generate_series(1, 1500)");
    for _ in 0..5 {
        db.run("ALTER STREAM d PAUSE");
        db.run("ALTER STREAM d RESUME");
    }
    db.expect("TABLE d", &["6"]);
}

#[test]
fn it_holds_up_no_writer_and_fails_alone_past_the_limit() {
    let mut server = Server::with(&["--max-queue-depth", "100", "--max-backlog", "2MB"]);
    let mut db = server.connect();
    db.run(
        "CREATE STREAM s (pad text); CREATE STREAM d AS SELECT count(*) FROM s; CREATE STREAM other AS SELECT count(*) FROM s;
         CREATE SUBSCRIPTION slow AS TABLE d EMIT CHANGES WITH (max_lag = 1); INSERT INTO s VALUES ('')",
    );
    db.run("ALTER STREAM d PAUSE");
    let write = "INSERT INTO s SELECT repeat(md5(n::text), 10) FROM generate_series(1, 1000) n";
    (0..3).for_each(|_| _ = db.run(write));
    db.expect("SELECT status, disk_bytes > 900000 FROM freshet.streams WHERE name = 'd'", &["paused|t"]);
    db.run("DROP SUBSCRIPTION slow");
    (0..5).for_each(|_| _ = db.run(write));
    db.wait_for("SELECT status FROM freshet.streams WHERE name = 'd'", &["stopped"]);
    server.crash_and_restart();
    let mut db = server.connect();
    db.fails("ALTER STREAM d RESUME", "55000");
    assert!(db.fails("TABLE d", "55000").hint.contains("REBUILD"));
    db.expect("TABLE other", &["8001"]);
    db.run("ALTER STREAM d REBUILD");
    db.expect("TABLE d", &["8001"]);
}

#[test]
fn a_rollback_takes_it_back_and_only_the_owner_may() {
    let (_server, mut db) = start("CREATE USER clerk; CREATE STREAM s (v int); CREATE STREAM d AS TABLE s");
    db.run("BEGIN; ALTER STREAM d PAUSE; ALTER STREAM d PAUSE; ROLLBACK");
    db.expect("TABLE d", &[]);
    db.run("ALTER STREAM d PAUSE");
    db.run("BEGIN; ALTER STREAM d RESUME; ROLLBACK");
    db.fails("TABLE d", "55000");
    db.fails("ALTER STREAM s PAUSE", "42809");
    db.fails("SET ROLE clerk; ALTER STREAM d RESUME", "42501");
    db.run("DROP STREAM d; CHECKPOINT");
}

#[test]
fn a_window_that_would_have_timed_out_has() {
    let (_server, mut db) = start(
        "CREATE STREAM e (v int, t timestamptz);
         CREATE STREAM d AS SELECT sum(v) FROM e TUMBLE(t, INTERVAL '0.1s') IDLE TIMEOUT INTERVAL '0.2s'",
    );
    db.run("ALTER STREAM d PAUSE");
    db.run("INSERT INTO e VALUES (1, to_timestamp(0))");
    std::thread::sleep(Duration::from_secs(1));
    db.run("INSERT INTO e VALUES (2, to_timestamp(0))");
    db.expect("ALTER STREAM d RESUME; TABLE d", &["1"]);
}
