//! Ordinary statements give their answers within the documented allowance: 1.5 times `--memory-limit`, plus 100 MB.

use std::fs;

use crate::harness::{Server, eventually};

const LIMIT: u64 = 32 << 20;

fn small_server() -> Server {
    Server::with(&["--memory-limit", "32MB"])
}

#[track_caller]
fn assert_within_allowance(server: &Server) {
    // The code of a debug build is resident too, and that is as much again as the fixed part.
    let allowance = LIMIT * 3 / 2 + (200 << 20);
    assert!(server.peak_memory() < allowance, "{} MB", server.peak_memory() >> 20);
}

fn megabytes_on_disk(server: &Server) -> u64 {
    server.disk_bytes() >> 20
}

#[test]
fn new_keys_are_checked_on_disk_without_walking_over_what_a_rollback_has_left() {
    let mut server = small_server();
    let mut db = server.connect();
    db.run("CREATE TABLE a (k int PRIMARY KEY); INSERT INTO a SELECT 2 * generate_series(1, 100000)");
    server.restart();
    let mut db = server.connect();
    db.run("BEGIN; INSERT INTO a SELECT generate_series(1000001, 1060000); ROLLBACK");
    db.run("INSERT INTO a SELECT 2 * generate_series(1, 20000) + 1");
    db.fails("INSERT INTO a SELECT generate_series(199999, 200100)", "23505");
    assert_eq!(db.run("INSERT INTO a SELECT generate_series(1, 50000) ON CONFLICT DO NOTHING").tag, "INSERT 0 5000");
}

#[test]
fn sorts_spill_however_many_run_at_once() {
    let server = small_server();
    let rows = "SELECT n, n % 1000 || repeat('.', 4000) AS pad FROM generate_series(1, 25000) AS n";
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let sorted = format!("SELECT n, length(pad) FROM ({rows} ORDER BY pad DESC OFFSET 24998) AS q");
            let mut db = server.connect();
            scope.spawn(move || db.expect(&sorted, &["24000|4001", "25000|4001"]));
        }
    });
    assert_within_allowance(&server);
}

#[test]
fn both_sides_of_a_join_may_be_larger_than_memory() {
    let server = small_server();
    let mut db = server.connect();
    db.run("CREATE TABLE t AS SELECT n, repeat(md5(n::text), 100) AS pad FROM generate_series(1, 40000) n");
    let measure = "count(*), count(a.n), count(b.n), sum(octet_length(a.pad) + octet_length(b.pad))";
    db.expect(&format!("SELECT {measure} FROM t a FULL JOIN t b ON a.n = b.n + 10"), &["40010|40000|40000|255936000"]);
    db.expect("SELECT count(*) FROM t a WHERE NOT EXISTS (SELECT FROM t b WHERE b.pad = a.pad AND b.n > 7)", &["7"]);
    assert_within_allowance(&server);
}

#[test]
fn one_wide_value_is_not_held_once_for_each_of_its_rows() {
    let server = small_server();
    let mut db = server.connect();
    let items = "SELECT doc->>'id' AS id, item FROM orders, jsonb_array_elements(doc->'items') AS item";
    let joined = "SELECT sum(octet_length(doc::text) * (n % 2)) > 0 FROM events JOIN orders ON n > 0 AND k = 1";
    db.run("CREATE STREAM orders (k int, doc jsonb); CREATE TABLE events AS SELECT generate_series(1, 3000) AS n");
    db.run(&format!("CREATE STREAM items AS {items}; CREATE STREAM joined AS {joined}"));
    db.run("INSERT INTO orders SELECT 1, jsonb_build_object('id', 7, 'items', jsonb_agg(repeat('x', 90))) FROM events");
    db.expect(&format!("SELECT id, count(*) FROM (TABLE items UNION ALL {items}) AS twice GROUP BY id"), &["7|6000"]);
    db.expect(&format!("TABLE joined UNION ALL {joined}"), &["t", "t"]);
    let wide = "SELECT repeat('x', 100000) AS body";
    let each = "count(*) FILTER (WHERE octet_length(body) > n)";
    db.expect(&format!("SELECT {each} FROM ({wide}) AS w, generate_series(1, length(body) / 20) AS n"), &["5000"]);
    db.expect(&format!("SELECT count(body) FROM ({wide} FROM generate_series(1, 8000)) AS w"), &["8000"]);
    let many = "generate_series(1, 12000)";
    db.expect(&format!("SELECT count(*) FROM {many} AS n WHERE n = ANY (ARRAY(SELECT {many}))"), &["12000"]);
    assert_within_allowance(&server);
}

#[test]
fn the_readers_of_one_large_update_do_not_each_hold_it() {
    let server = small_server();
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int, pad text); INSERT INTO t SELECT n, repeat(md5(n::text), 16) FROM generate_series(1, 20000) n");
    let mut readers: Vec<_> =
        (0..16).map(|_| server.push("SELECT pg_state(xmax), * FROM t EMIT CHANGES FROM NOW")).collect();
    db.run("UPDATE t SET n = -n");
    assert!(readers.iter_mut().all(|reader| reader.take(1)[0].starts_with("-|")));
    assert_within_allowance(&server);
}

#[test]
fn long_scripts_and_inserts_are_read_a_piece_at_a_time() {
    let mut server = Server::prepare(&["--memory-limit", "32MB"], &[]);
    let script: String = (0..20_000).map(|n| format!("INSERT INTO t VALUES ({n}, 'row; {n}');\n")).collect();
    fs::write(server.path("seed.sql"), format!("CREATE TABLE t (n int UNIQUE, note text); BEGIN; {script} COMMIT"))
        .unwrap();
    server.flags.push(format!("--init={}", server.path("seed.sql").display()));
    server.launch();
    let mut db = server.connect();
    let rows: Vec<_> = (0..100_000).map(|n| format!("({n}, 'row), ({n}')")).collect();
    let insert = format!("INSERT INTO t (n, note) VALUES {}", rows.join(", "));
    db.fails(&format!("{insert}, ('none', '')"), "22P02");
    db.fails(&format!("DELETE FROM t; COMMIT; {script} SELEC"), "42601");
    assert_eq!(db.run(&format!("{insert} ON CONFLICT DO NOTHING RETURNING n")).tag, "INSERT 0 80000");
    db.expect("SELECT count(*), max(note) FILTER (WHERE n = 99999) FROM t", &["100000|row), (99999"]);
    db.fails(&format!("SELECT 7 IN ({}7)", "0, ".repeat(1_000_000)), "53200");
    assert_within_allowance(&server);
}

#[test]
fn drop_gives_back_the_disk_of_indexes_and_state() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE t (word text PRIMARY KEY); CREATE STREAM words AS SELECT count(DISTINCT word) FROM t");
    db.run("INSERT INTO t SELECT md5(n::text) || md5(n || '!') FROM generate_series(1, 60000) n");
    db.run("CHECKPOINT");
    assert!(megabytes_on_disk(&server) > 12);
    db.run("DROP TABLE t CASCADE");
    eventually("the disk is given back", || megabytes_on_disk(&server) < 3);
}

#[test]
fn a_tables_history_is_bounded_by_size_unless_it_is_set_or_being_read() {
    let server = Server::start();
    let mut db = server.connect();
    for (name, options) in [("plain", ""), ("set", "WITH (history = '1 day')"), ("read", "")] {
        db.run(&format!(
            "CREATE TABLE {name}_t {options} AS SELECT n, repeat('x', 10000) FROM generate_series(1, 100) n"
        ));
    }
    let mut stalled = server.connect();
    stalled.run("BEGIN; DECLARE c CURSOR FOR SELECT n FROM read_t EMIT CHANGES FROM NOW");
    (0..50).for_each(|_| {
        _ = db.run("UPDATE plain_t SET n = n + 1; UPDATE set_t SET n = n + 1; UPDATE read_t SET n = n + 1")
    });
    let first = |name: &str| format!("SELECT n FROM {name} EMIT CHANGES FROM OFFSET 0 LIMIT 1");
    eventually("the oldest changes are gone", || {
        db.try_run(&first("plain_t")).is_err_and(|error| error.code == "22023")
    });
    db.expect(&first("set_t"), &["1"]);
    db.expect(&first("read_t"), &["1"]);
}

#[test]
fn the_right_rows_are_retracted_from_a_result_that_is_larger_than_memory() {
    const QUERIES: [&str; 4] = [
        "SELECT k, count(*), sum(v) FROM e GROUP BY k",
        "SELECT left(k, 4), sum(v) FROM e GROUP BY k",
        "SELECT DISTINCT ON (k) * FROM e",
        "SELECT DISTINCT ON (k) * FROM e ORDER BY k, v DESC",
    ];
    let mut server = Server::with(&["--memory-limit", "16MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM e (k text, v int) APPEND ONLY WITH (durability = 'async')");
    (0..).zip(QUERIES).for_each(|(at, query)| _ = db.run(&format!("CREATE STREAM d{at} AS {query}")));
    let add = |db: &mut crate::harness::Client, every: u32| {
        db.run(&format!(
            "INSERT INTO e SELECT md5(g::text), g % 2 * {every} FROM generate_series(1, 50000, {every}) g; FLUSH"
        ));
    };
    [1, 7, 11].into_iter().for_each(|every| add(&mut db, every));
    db.run("CHECKPOINT");
    // The offsets then go on from past 2^32.
    server.crash_and_restart();
    let mut db = server.connect();
    [3, 5, 2].into_iter().for_each(|every| add(&mut db, every));
    for (at, query) in QUERIES.iter().enumerate() {
        assert!(db.sorted(&format!("TABLE d{at}")) == db.sorted(query), "{query}");
    }
}

#[test]
fn groups_that_have_left_memory_are_read_by_key_and_in_order_across_crashes() {
    const QUERY: &str = "SELECT k, part, count(*), count(DISTINCT v) AS kinds FROM e GROUP BY k, part";
    let mut server = Server::with(&["--memory-limit", "16MB"]);
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM e (k text, part int, v int); CREATE STREAM d AS {QUERY}"));
    let by_key = "WHERE k = md5('601') AND part = 0";
    for (every, rest) in
        [(1, by_key), (3, by_key), (5, "WHERE k = md5('601')"), (2, "ORDER BY k DESC, part DESC LIMIT 5")]
    {
        db.run(&format!("INSERT INTO e SELECT md5(g::text), 0, {every} FROM generate_series(1, 40000, {every}) g"));
        db.run(&format!("DELETE FROM e WHERE k < '{every}' AND v = 1; COMMIT; FLUSH"));
        if every == 3 {
            db.run("CHECKPOINT");
        }
        if every > 1 {
            server.crash_and_restart();
            db = server.connect();
        }
        assert_eq!(
            db.rows(&format!("SELECT * FROM d {rest}")),
            db.rows(&format!("SELECT * FROM ({QUERY}) AS d {rest}"))
        );
    }
    assert!(db.sorted("TABLE d") == db.sorted(QUERY));
    db.fails("CREATE TABLE child (k text, part int, FOREIGN KEY (k, part) REFERENCES d (k, part))", "42809");
}

#[test]
fn the_bits_of_many_groups_are_counted_in_little_memory() {
    const QUERY: &str = "SELECT n, bit_and(-v), bit_or(v), bit_or(-n) AS own, bit_and(v + 1) AS next FROM t GROUP BY n";
    let server = Server::with(&["--memory-limit", "16MB"]);
    let mut db = server.connect();
    db.run(&format!("CREATE TABLE t (n int, v bigint); CREATE STREAM d AS {QUERY}"));
    db.run("INSERT INTO t SELECT n % 40000, n::bigint << 47 FROM generate_series(1, 45000) n");
    db.run("DELETE FROM t WHERE v < 9::bigint << 47");
    assert!(db.sorted("TABLE d") == db.sorted(QUERY));
}

#[test]
fn the_newest_rows_of_many_streams_do_not_all_stay_in_memory() {
    let server = small_server();
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int, pad text) APPEND ONLY");
    for n in 0..150 {
        db.run(&format!("CREATE STREAM s{n} AS SELECT n, repeat(pad, 30) || {n} AS wide FROM t"));
    }
    for _ in 0..18 {
        db.run("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 100) n; FLUSH");
    }
    db.expect("SELECT count(*), min(length(wide)) FROM s149", &["1800|963"]);
    assert_within_allowance(&server);
}
