//! A slow derived stream delays only what reads it or feeds it, and one that is far behind loses nothing.

use crate::harness::{Client, Login, Server, eventually};

/// With [`FLOOD`] in `a`, this has ninety billion pairs to test.
const RUNAWAY: &str = "SELECT count(*) FROM a l JOIN a r ON l.k = r.k AND l.v * 2::bigint * r.v = 7";
const FLOOD: &str = "INSERT INTO a SELECT 1, generate_series(1, 300000)";

fn with_runaways(flags: &[&str], count: usize) -> (Server, Client) {
    let server = Server::with(flags);
    let mut db = server.connect();
    db.run("CREATE STREAM a (k int, v int); CREATE STREAM b (x int); CREATE STREAM cheap AS SELECT count(*) FROM b");
    (0..count).for_each(|n| _ = db.run(&format!("CREATE STREAM bad{n} AS {RUNAWAY}")));
    db.run("CREATE STREAM above AS SELECT * FROM bad0; CREATE STREAM beside AS SELECT max(v) FROM a");
    db.run(FLOOD);
    (server, db)
}

#[test]
fn everything_else_goes_on_beside_more_runaways_than_cores() {
    let (mut server, mut db) = with_runaways(&[], std::thread::available_parallelism().unwrap().get() + 1);
    db.run("INSERT INTO b VALUES (1)");
    db.run("CREATE STREAM later AS SELECT min(v) FROM a");
    db.expect("SELECT * FROM cheap, beside, later", &["1|300000|1"]);
    db.run("CHECKPOINT");
    db.run(&format!("BACKUP TO '{}'", server.path("copy").display()));
    assert!(db.rows("EXPLAIN STREAM bad0").concat().contains("Join"));
    db.expect("SELECT count(*) FROM freshet.errors, freshet.late_rows", &["0"]);
    let figures =
        "SELECT name, lag_seconds > 0, cpu_seconds > 0.05 FROM freshet.streams WHERE name IN ('a', 'bad0', 'cheap')";
    db.wait_for(&format!("{figures} ORDER BY 1"), &["a|NULL|NULL", "bad0|t|t", "cheap|f|f"]);
    eventually("the log names the stream", || server.log().contains("falling behind stream=\"bad0\""));
    db.run("INSERT INTO b VALUES (2)");
    server.crash_and_restart();
    server.connect().expect("SELECT * FROM cheap, beside, later", &["2|300000|1"]);
    assert!(server.stop(libc::SIGTERM).success());
}

#[test]
fn drop_stops_a_runaway_frees_its_readers_and_writers_and_outlasts_a_crash() {
    let (mut server, mut db) = with_runaways(&["--max-queue-depth", "200000"], 1);
    let (mut reader, mut writer) = (server.connect(), server.connect());
    reader.blocks("TABLE above");
    writer.blocks("INSERT INTO a VALUES (2, 0)");
    db.run("INSERT INTO b VALUES (1)");
    db.run("DROP STREAM bad0 CASCADE");
    reader.ends_with("42P01");
    writer.succeeds();
    server.crash_and_restart();
    server.connect().expect("FLUSH; TABLE cheap", &["1"]);
}

#[test]
fn a_pause_stops_every_thread_of_a_large_step() {
    let (server, mut db) = with_runaways(&[], 1);
    let mut is_busy = |statement: &str| {
        let before = server.cpu_ticks();
        db.run(&format!("{statement}; SELECT pg_sleep(0.5)"));
        server.cpu_ticks() - before > 5
    };
    eventually("it stands still", || !is_busy("ALTER STREAM bad0 PAUSE"));
    eventually("it goes on", || is_busy("ALTER STREAM bad0 RESUME"));
}

#[test]
fn rows_that_fail_on_another_thread_of_a_large_step_are_counted_and_mended() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM a (n int, v int)");
    db.run("CREATE STREAM shares AS WITH s AS (SELECT DISTINCT n, 10 / v AS q FROM a) SELECT count(*) FROM s JOIN s t USING (n, q)");
    db.run("INSERT INTO a SELECT n, n % 100 FROM generate_series(1, 140000) n");
    db.fails("TABLE shares", "22012");
    db.expect("SELECT error_rows FROM freshet.streams WHERE name = 'shares'", &["2800"]);
    db.run("DELETE FROM a WHERE v = 0");
    db.expect("TABLE shares", &["138600"]);
}

#[test]
fn a_runaway_of_a_role_that_may_only_read_holds_no_writer() {
    let server = Server::with(&["--max-queue-depth", "1000"]);
    let mut db = server.connect();
    db.run("CREATE STREAM a (k int, v int); CREATE USER guest; GRANT SELECT ON a TO guest");
    db.run("GRANT CREATE ON SCHEMA public TO guest");
    server.login(Login { user: "guest", ..Login::default() }).unwrap().run(&format!("CREATE STREAM bad AS {RUNAWAY}"));
    db.run(FLOOD);
    db.expect("INSERT INTO a VALUES (2, 0) RETURNING k", &["2"]);
}

/// `slow` takes a few seconds over its first commit. Meanwhile many more come, and all their changes are forgotten.
#[test]
fn a_stream_that_is_behind_keeps_its_turns_and_their_changes_through_checkpoints_and_a_backup() {
    let mut server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM a (k int, v int) APPEND ONLY; CREATE STREAM positive AS SELECT * FROM a WHERE v > 0");
    db.run(
        "CREATE STREAM slow AS SELECT count(*), max(l.v) FROM positive l JOIN a r ON l.k = r.k AND l.v + r.v = 2 * l.v;
         CREATE STREAM doubled AS SELECT 2 * count AS twice FROM slow",
    );
    db.run("INSERT INTO a SELECT 0, generate_series(1, 3000)");
    db.run("CHECKPOINT");
    db.expect("SELECT lag_seconds > 0 FROM freshet.streams WHERE name = 'slow'", &["t"]);
    for k in 1..=1200 {
        db.run(&format!("INSERT INTO a VALUES ({k}, {k})"));
        if k % 600 == 0 {
            db.run("TRUNCATE a; ALTER STREAM positive SET (retention_rows = 1)");
            db.run("CHECKPOINT");
        }
    }
    let mut copy = Server::prepare(&[], &[]);
    db.run(&format!("BACKUP TO '{}'", copy.data_dir().display()));
    server.crash_and_restart();
    copy.launch();
    for server in [server, copy] {
        let mut db = server.connect();
        db.expect("SELECT * FROM slow, doubled", &["4200|3000|8400"]);
        db.expect("SELECT next_offset FROM freshet.streams WHERE name = 'doubled'", &["2403"]);
    }
}

#[test]
fn a_new_stream_needs_no_checkpoint_however_large_its_state() {
    let mut server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE t AS SELECT n, md5(n::text) AS h FROM generate_series(1, 20000) n");
    db.run("CREATE STREAM tops AS SELECT h, max(n) FROM t GROUP BY h; CREATE STREAM one AS SELECT count(*) FROM tops");
    db.run("DELETE FROM t WHERE n > 100");
    assert_eq!(server.data_dir().join("checkpoints").read_dir().unwrap().count(), 0);
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("DELETE FROM t WHERE n > 10");
    db.expect("SELECT max(max), (TABLE one) FROM tops", &["10|10"]);
}

#[test]
fn a_step_that_exceeds_memory_stops_its_stream_alone_and_for_good() {
    let mut server = Server::with(&["--memory-limit", "32MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int, pad text); CREATE STREAM total AS SELECT count(*) FROM t");
    db.run("CREATE STREAM whole AS SELECT pad, ntile(4) OVER (ORDER BY n) FROM t");
    db.run("CREATE STREAM joined AS SELECT length(string_agg(pad, '')) FROM t");
    db.run("INSERT INTO t SELECT n, repeat(md5(n::text), 100) FROM generate_series(1, 20000) n");
    for _ in 0..2 {
        let mut db = server.connect();
        db.fails("TABLE whole", "53200");
        db.fails("TABLE joined", "53200");
        db.expect("TABLE total", &["20000"]);
        assert!(server.peak_memory() < 300 << 20, "{}", server.peak_memory());
        server.crash_and_restart();
    }
}

#[test]
fn a_commit_reaches_just_the_filters_that_it_can_match() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM s (k int, name varchar(9), v int)");
    let filters = [
        "k = 1",
        "k IN (2, 3::bigint)",
        "k > 2 AND k <= 5",
        "name = 'x' OR name = 'y'",
        "k = 4 AND v > 0",
        "k IS NULL",
        "k < 3000000000",
    ];
    for (n, filter) in filters.iter().enumerate() {
        db.run(&format!("CREATE STREAM d{n} AS SELECT count(*), sum(v) FROM s WHERE {filter}"));
    }
    db.run("CREATE STREAM fragile AS SELECT * FROM s WHERE 1 / v > 0 AND k = 99");
    for change in [
        "INSERT INTO s VALUES (1, 'x', 1)",
        "INSERT INTO s VALUES (NULL, NULL, 2), (4, 'z', 3)",
        "INSERT INTO s VALUES (5, 'y', 4)",
        "UPDATE s SET k = k + 1",
        "INSERT INTO s SELECT n % 7, 'x', n FROM generate_series(1, 3000) n",
        "DELETE FROM s WHERE k = 3 AND v < 100",
    ] {
        db.run(change);
        for (n, filter) in filters.iter().enumerate() {
            assert_eq!(
                db.rows(&format!("TABLE d{n}")),
                db.rows(&format!("SELECT count(*), sum(v) FROM s WHERE {filter}")),
                "{filter}"
            );
        }
    }
    db.run("INSERT INTO s VALUES (8, '', 0)");
    db.fails("TABLE fragile", "22012");
    let cpu = "SELECT cpu_seconds FROM freshet.streams WHERE name = 'd0'";
    let before = db.value(cpu);
    db.run("INSERT INTO s VALUES (2, 'x', 1)");
    db.expect(cpu, &[&before]);
}

#[test]
fn an_update_of_a_column_that_is_not_read_goes_no_further_than_its_scan() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE shop (id int, name text, phone text); INSERT INTO shop VALUES (1, 'north', '1')");
    db.run("CREATE STREAM sale AS SELECT 1 AS shop, n FROM generate_series(1, 500) n");
    db.run("CREATE STREAM named AS SELECT name, n FROM sale JOIN shop ON shop.id = sale.shop");
    db.run("UPDATE shop SET phone = '2'");
    let plan = db.rows("EXPLAIN ANALYZE STREAM named");
    assert!(plan.iter().any(|line| line.contains("Join") && line.contains("(rows=500 ")), "{plan:#?}");
}

#[test]
fn drop_and_pause_do_not_wait_behind_ddl_that_waits_for_a_runaway() {
    let waiting = ["CREATE OR REPLACE STREAM bad0 AS SELECT count(*) FROM a", "CREATE STREAM more AS TABLE above"];
    for (waiting, stopping) in waiting.into_iter().zip(["ALTER STREAM bad0 PAUSE", "DROP STREAM bad0 CASCADE"]) {
        let (server, mut db) = with_runaways(&[], 1);
        let mut other = server.connect();
        other.blocks(waiting);
        db.run(stopping);
        other.ends_with("55006");
    }
}

#[test]
fn a_replacement_that_waits_for_a_runaway_says_how_to_get_past_it() {
    let (_server, mut db) = with_runaways(&[], 1);
    let replace = "CREATE OR REPLACE STREAM bad0 AS SELECT count(*) FROM a";
    db.send(replace);
    while !db.next_notice().message.contains("PAUSE it") {}
    db.cancel();
    db.ends_with("57014");
    db.run("ALTER STREAM bad0 PAUSE");
    db.run(replace);
    db.expect("TABLE above", &["300000"]);
}

#[test]
fn a_dependant_that_runs_away_as_it_is_rebuilt_holds_up_no_backup_and_can_be_paused_and_mended() {
    let mut server = Server::start();
    let mut db = server.connect();
    let window = "TUMBLE(to_timestamp(l.k), INTERVAL '1 min')";
    db.run(&format!(
        "CREATE STREAM wide (k int, v int) APPEND ONLY; INSERT INTO wide SELECT 1, generate_series(1, 300000);
         CREATE STREAM a AS SELECT * FROM wide WHERE v < 3; CREATE TABLE t (n int);
         CREATE STREAM bad AS {RUNAWAY} {window}; CREATE INDEX ON bad (count)"
    ));
    db.run("CREATE OR REPLACE STREAM a AS SELECT * FROM wide");
    db.run("INSERT INTO t SELECT generate_series(1, 20000); INSERT INTO t VALUES (0)");
    db.run("CHECKPOINT");
    let mut copy = Server::prepare(&[], &[]);
    db.run(&format!("BACKUP TO '{}'", copy.data_dir().display()));
    db.run("INSERT INTO t VALUES (0); ALTER STREAM bad PAUSE");
    let cpu = "SELECT cpu_seconds FROM freshet.streams WHERE name = 'bad'";
    eventually("it stands still", || db.value(cpu) == db.rows(&format!("SELECT pg_sleep(0.3); {cpu}")).concat());
    db.run("CREATE STREAM fleeting (n int) WITH (durability = 'memory')");
    db.fails("ALTER STREAM fleeting SET (durability = 'sync')", "55000");
    server.crash_and_restart();
    copy.launch();
    copy.connect().run("ALTER STREAM bad PAUSE");
    for (server, rows) in [(server, "20002"), (copy, "20001")] {
        let mut db = server.connect();
        db.run("CREATE OR REPLACE STREAM bad AS SELECT count(*) FROM a");
        db.expect("SELECT count(*) FROM t", &[rows]);
        db.expect("SELECT * FROM bad WHERE count = 300000", &["300000"]);
        db.run("CHECKPOINT");
        eventually("a checkpoint is taken", || server.data_dir().join("checkpoints").read_dir().unwrap().count() > 0);
    }
}

#[test]
fn drop_ends_a_push_query_in_the_middle_of_a_step() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM a (k int, v int)");
    db.run(FLOOD);
    let mut reader = server.connect();
    reader.blocks(&format!("{RUNAWAY} EMIT CHANGES"));
    db.run("DROP STREAM a");
    reader.ends_with("42P01");
}

#[test]
fn an_expression_over_long_values_is_quick_or_can_be_cancelled() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE t AS SELECT to_jsonb(array_agg('k' || n)) AS j, array_agg('x' || n) AS keys FROM generate_series(1, 60000) n");
    let (text, set) = ("repeat('é', 400000)", "repeat('ü', 200000)");
    let quick = format!(
        "SELECT length(translate({text}, {set}, 'x')), btrim({text}, {set} || 'é'), jsonb_array_length(j - (keys || 'k7'::text)) FROM t"
    );
    db.expect(&quick, &["400000||59999"]);
    db.run("SET statement_timeout = '300ms'");
    for slow in [
        "regexp_count(repeat('a', 400000), 'a*b|a')",
        "regexp_split_to_table(repeat('a', 400000), 'a*b|a')",
        "repeat('a', 600000) LIKE '%' || repeat('a_', 100000) || 'b%'",
        "j @> j",
        "j ?| keys",
    ] {
        db.fails(&format!("SELECT {slow} FROM t"), "57014");
    }
}

#[test]
fn wide_values_inside_an_expression_are_made_for_few_rows_at_a_time() {
    let server = Server::with(&["--memory-limit", "64MB"]);
    let mut db = server.connect();
    let before = server.peak_memory();
    db.expect(
        "SELECT count(*) FROM generate_series(1, 600) n WHERE octet_length(repeat('x', 1000000 + n)) % 2 = 0",
        &["300"],
    );
    db.expect("SELECT max(octet_length(repeat('x', 1000000) || n)) FROM generate_series(1, 600) n", &["1000003"]);
    for (guarded, sum) in [
        ("length(CASE WHEN n < 0 THEN lpad('x', n) ELSE 'big' END)", "60"),
        ("length(coalesce(n::text, lpad('x', n)))", "180"),
        ("(n < 0 AND lpad('x', n) = '' OR n > 0 OR lpad('x', n) = '')::int", "20"),
    ] {
        db.expect(&format!("SELECT sum({guarded}) FROM generate_series(250000001, 250000020) n"), &[sum]);
    }
    assert!(server.peak_memory() < before + (200 << 20));
}
