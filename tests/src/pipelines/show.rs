//! What the server tells of a pipeline: SHOW, a backfill's progress, and hints.

use super::start;

#[test]
fn show_create_keeps_the_date_style() {
    let (_server, mut db) = start(
        "CREATE TABLE t (d text); INSERT INTO t VALUES ('01/02/2024');
         SET DateStyle = 'ISO, DMY'; CREATE STREAM days AS SELECT d::date FROM t; RESET DateStyle",
    );
    let text = db.value("SHOW CREATE STREAM days");
    db.run("DROP STREAM days");
    db.run(&text);
    db.expect("SELECT d, '01/02/2024'::date FROM days", &["2024-02-01|2024-01-02"]);
}

#[test]
fn a_stream_that_nobody_can_read_is_not_shown_as_running() {
    let (_server, mut db) = start(
        "CREATE TABLE t (n int); CREATE USER bob; GRANT SELECT ON t TO bob;
         CREATE STREAM own AS SELECT n FROM t; ALTER STREAM own OWNER TO bob",
    );
    for (change, status) in [("REVOKE SELECT ON t FROM bob", "failing"), ("GRANT SELECT ON t TO bob", "running")] {
        db.run(change);
        db.expect("SELECT status FROM freshet.streams WHERE name = 'own'", &[status]);
    }
}

#[test]
fn show_create_makes_each_kind_of_object_again() {
    let objects =
        ["TABLE \"odd;name\"", "STREAM e", "VIEW v", "STREAM shop.d", "MATERIALIZED VIEW m", "SUBSCRIPTION s"];
    let (_server, mut db) = start(
        r#"CREATE SCHEMA shop;
           CREATE TABLE "odd;name" (id serial PRIMARY KEY, n bigint GENERATED ALWAYS AS IDENTITY (START WITH 5),
               "a b" varchar(3) UNIQUE CHECK ("a b" <> 'it''s'), xs numeric(4, 1)[] DEFAULT '{1}');
           CREATE INDEX ON "odd;name" (n DESC); COMMENT ON COLUMN "odd;name".n IS 'it''s; here';
           CREATE STREAM e (v int NOT NULL, t timestamptz DEFAULT now()) APPEND ONLY WITH (retention = '1 day');
           CREATE VIEW v (w, t) AS SELECT v, t FROM e -- all of it
           ;
           SET TimeZone = 'Asia/Tokyo';
           CREATE STREAM shop.d WITH (compression = zstd) AS SELECT sum(w) FROM v TUMBLE(t, INTERVAL '1 day')
               EMIT CHANGES WITH (early_results = false);
           RESET TimeZone;
           CREATE MATERIALIZED VIEW m (one) WITH (state_ttl = '90 minutes') AS SELECT DISTINCT v FROM e;
           CREATE SUBSCRIPTION s AS SELECT v FROM e EMIT CHANGES FROM OFFSET 0 WITH (batch_size = 5)"#,
    );
    db.run("ALTER STREAM shop.d SET (early_results = true); ALTER SUBSCRIPTION s SET (throttle = '1.5s')");
    db.run("ALTER SUBSCRIPTION s DISABLE; ALTER STREAM e RENAME v TO value");
    let texts = objects.map(|object| db.value(&format!("SHOW CREATE {object}")));
    assert_eq!(
        texts[3],
        "SET TimeZone = 'Asia/Tokyo';\nCREATE STREAM shop.d WITH (early_results = 'true', compression = 'zstd') AS \
         SELECT sum(w) FROM v TUMBLE(t, INTERVAL '1 day');\nSET TimeZone = 'UTC'"
    );
    assert!(texts[5].contains("FROM OFFSET 0 WITH (batch_size = '5', throttle = '1500 milliseconds')"), "{}", texts[5]);
    db.run("DROP TABLE \"odd;name\"; DROP STREAM e CASCADE");
    texts.iter().for_each(|text| _ = db.run(text));
    assert_eq!(objects.map(|object| db.value(&format!("SHOW CREATE {object}"))), texts);
    db.expect("INSERT INTO \"odd;name\" DEFAULT VALUES RETURNING *", &["1|5|NULL|{1.0}"]);
    db.expect("SHOW STREAMS", &["e|public|stream|running|0", "m|public|derived|running|0", "d|shop|derived|running|0"]);
    for (object, code) in
        [("VIEW e", "42809"), ("STREAM nothing", "42P01"), ("SINK s", "42809"), ("ROLE postgres", "0A000")]
    {
        db.fails(&format!("SHOW CREATE {object}"), code);
    }
}

#[test]
fn show_create_gives_no_password() {
    let (_server, mut db) = start(
        "CREATE USER clerk; CREATE TABLE t (v int); CREATE SUBSCRIPTION s
         CONNECTION 'host=127.0.0.1 port=1 password=hunter2' INTO t AS SELECT v FROM far EMIT CHANGES FROM SNAPSHOT",
    );
    let text = "CREATE SUBSCRIPTION s CONNECTION 'host=127.0.0.1 port=1' INTO t AS SELECT v FROM far EMIT CHANGES FROM SNAPSHOT";
    db.expect("SHOW CREATE SUBSCRIPTION s", &[text]);
    db.fails("SET ROLE clerk; SHOW CREATE SUBSCRIPTION s", "42501");
}

#[test]
fn a_long_backfill_tells_its_progress_while_it_runs() {
    let (server, mut db) = start("CREATE STREAM s (v int); INSERT INTO s SELECT generate_series(1, 100000)");
    db.send("CREATE STREAM d AS SELECT count(*) FROM s l JOIN s r ON l.v + r.v = 7");
    assert!(db.next_notice().message.contains("of 200000 rows read"));
    let mut other = server.connect();
    other.expect("SELECT status, progress BETWEEN 0 AND 1 FROM freshet.streams WHERE name = 'd'", &["backfilling|t"]);
    db.cancel();
    db.ends_with("57014");
    other.expect("SELECT name FROM freshet.streams", &["s"]);
}

#[test]
fn another_system_s_syntax_gets_a_hint_that_shows_ours() {
    let (_server, mut db) = start("CREATE STREAM e (v int, t timestamptz) APPEND ONLY");
    for (sql, hint) in [
        ("SELECT count(*) FROM TUMBLE(e, t, INTERVAL '1 minute')", "GROUP BY k TUMBLE("),
        ("SELECT count(*) FROM TABLE(HOP(TABLE e, DESCRIPTOR(t), INTERVAL '1' MINUTE, INTERVAL '5' MINUTE))", "HOP("),
        ("SELECT count(*) FROM e GROUP BY TUMBLE(t, INTERVAL '1 minute')", "TUMBLE("),
        ("SELECT window_start, count(*) FROM e TUMBLE(t, INTERVAL '1 minute')", "window_begin(*)"),
        ("CREATE SOURCE f (t timestamptz, WATERMARK FOR t AS t)", "INTO s FROM KAFKA"),
        ("CREATE STREAM f (t timestamptz, WATERMARK FOR t AS t - INTERVAL '5' SECOND)", "WATERMARK INTERVAL"),
        ("SELECT * FROM e MATCH_RECOGNIZE (ORDER BY t PATTERN (a) DEFINE a AS v > 0)", "lag"),
        ("SELECT 1 FROM e LEFT ASOF JOIN e f ON e.t > f.t", "ASOF [LEFT] JOIN"),
        ("SELECT 1 FROM e ASOF JOIN e f MATCH_CONDITION (e.t > f.t)", "ASOF [LEFT] JOIN"),
        ("SELECT 1 FROM e JOIN e f WITHIN 1 HOUR ON e.v = f.v", "BETWEEN"),
        ("SELECT v FROM e QUALIFY row_number() OVER () = 1", "subquery"),
        ("CREATE STREAM d WITH (state_tll = '1 hour') AS TABLE e", "\"state_ttl\""),
        ("ALTER STREAM e SET (retension = '1 day')", "\"retention\""),
        ("TABLE e EMIT CHANGES WITH (timout = '1s')", "\"timeout\""),
        ("CREATE SUBSCRIPTION s AS TABLE e EMIT CHANGES WITH (maxlag = 1)", "\"max_lag\""),
    ] {
        let error = db.try_run(sql).err().unwrap_or_else(|| panic!("{sql} ran"));
        assert!(error.hint.contains(hint), "{sql}: {error}, hint {}", error.hint);
    }
}

#[test]
fn a_definition_means_the_same_under_any_search_path() {
    let (_server, mut db) = start("CREATE TABLE t (v int); CREATE SCHEMA o; CREATE TABLE o.t (v int)");
    db.run("SET search_path = o; CREATE STREAM public.d AS SELECT t.v FROM t; CREATE VIEW public.w AS TABLE t");
    db.run("RESET search_path");
    db.expect("SHOW CREATE STREAM d", &["CREATE STREAM d AS SELECT t.v FROM o.t"]);
    db.expect("SELECT pg_get_viewdef('w')", &[" TABLE o.t;"]);
}

#[test]
fn explain_of_a_stream_to_be_heeds_its_options() {
    let (_server, mut db) = start("CREATE STREAM e (k int) APPEND ONLY");
    let plan = db.sorted("EXPLAIN CREATE STREAM d WITH (state_ttl = '1s') AS SELECT k, count(*) FROM e GROUP BY k");
    assert!(plan.concat().contains("bounded by state_ttl"), "{plan:?}");
    db.fails("EXPLAIN CREATE STREAM d WITH (final_only = true) AS SELECT count(*) FROM e", "0A000");
}
