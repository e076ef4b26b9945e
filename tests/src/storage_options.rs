//! What a stream's options change about how its rows are kept.

use crate::harness::{Client, Server, eventually};

const FIGURES: &str = "SELECT first_offset, next_offset FROM freshet.streams WHERE name = 'logs'";

fn start(options: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM logs (n int PRIMARY KEY, line text) WITH ({options})"));
    db.run("CREATE STREAM total AS SELECT count(*) FROM logs");
    (server, db)
}

fn write(db: &mut Client, first: u32, last: u32) {
    db.run(&format!("INSERT INTO logs SELECT n, repeat('ab', 100) FROM generate_series({first}, {last}) AS n"));
}

#[test]
fn a_memory_stream_restarts_empty_with_higher_offsets() {
    for restart in [Server::crash_and_restart, Server::restart] {
        let (mut server, mut db) = start("durability = 'memory'");
        write(&mut db, 1, 30);
        restart(&mut server);
        let mut db = server.connect();
        db.expect("SELECT count, (SELECT count(*) FROM logs) FROM total", &["0|0"]);
        let mut push = server.push("SELECT stream_offset() >= 30 FROM logs EMIT CHANGES FROM NOW");
        write(&mut db, 1, 1);
        push.expect(&["t"]);
        db.expect("TABLE total", &["1"]);
    }
}

#[test]
fn an_async_stream_loses_only_whole_recent_transactions() {
    let (mut server, mut db) = start("durability = 'async'");
    (0..40).for_each(|n| write(&mut db, n * 5 + 1, n * 5 + 5));
    server.crash_and_restart();
    let mut db = server.connect();
    db.expect("SELECT count(*) % 5, count(*) - coalesce(max(n), 0), count(*) - (TABLE total) FROM logs", &["0|0|0"]);
    write(&mut db, 1001, 1005);
    server.restart();
    server.connect().expect("SELECT count(*) FROM logs WHERE n > 1000", &["5"]);
}

#[test]
fn durability_can_be_changed() {
    let (mut server, mut db) = start("durability = 'memory'");
    write(&mut db, 1, 3);
    db.run("ALTER STREAM logs SET (durability = 'sync')");
    write(&mut db, 4, 5);
    server.crash_and_restart();
    let mut db = server.connect();
    db.expect("SELECT durability, rows, (TABLE total) FROM freshet.streams WHERE name = 'logs'", &["sync|5|5"]);
    db.run("ALTER STREAM logs SET (durability = 'memory')");
    server.crash_and_restart();
    server.connect().expect("SELECT count, (SELECT count(*) FROM logs) FROM total", &["0|0"]);
}

#[test]
fn compression_shrinks_what_is_stored_and_may_change_at_any_time() {
    let sizes = ["none", "lz4", "zstd"].map(|codec| {
        let (mut server, mut db) = start(&format!("compression = '{codec}'"));
        write(&mut db, 1, 5000);
        server.restart();
        let mut db = server.connect();
        let size = db.number("SELECT disk_bytes FROM freshet.streams WHERE name = 'logs'");
        db.run("ALTER STREAM logs SET (compression = 'zstd')");
        write(&mut db, 5001, 6000);
        server.restart();
        server.connect().expect("SELECT count(*), min(length(line)) FROM logs", &["6000|200"]);
        size
    });
    assert!(sizes[1] < sizes[0] / 2 && sizes[2] < sizes[0] / 2, "{sizes:?}");
}

#[test]
fn rows_beyond_the_cache_are_read_by_queries_keys_and_offsets_alike() {
    let (_server, mut db) = start("cache_rows = 100");
    (0..10).for_each(|n| write(&mut db, n * 1000, n * 1000 + 999));
    db.expect("SELECT count(*), sum(n) FROM logs", &["10000|49995000"]);
    db.expect("SELECT stream_offset(), n FROM logs EMIT CHANGES FROM OFFSET 999 LIMIT 2", &["999|999", "1000|1000"]);
    db.fails("INSERT INTO logs VALUES (5)", "23505");
    db.expect("UPDATE logs SET line = 'old' WHERE n = 5 RETURNING *", &["5|old"]);
}

#[test]
fn retention_forgets_rows_and_keys_but_not_what_was_derived() {
    for options in ["retention_rows = 10", "retention = '1 second'"] {
        let (mut server, mut db) = start(options);
        let mut next = 0;
        eventually("the first row is forgotten", || {
            write(&mut db, next, next + 499);
            next += 500;
            db.rows("SELECT n FROM logs WHERE n = 0").is_empty()
        });
        write(&mut db, 0, 0);
        db.fails("SELECT n FROM logs EMIT CHANGES FROM OFFSET 0", "22023").mentions("earliest");
        server.crash_and_restart();
        let mut db = server.connect();
        assert_eq!(db.number("TABLE total"), i64::from(next) + 1);
        assert!(db.value(FIGURES).ends_with(&format!("|{}", next + 1)));
    }
}

#[test]
fn history_forgets_old_changes_but_no_live_row_and_nothing_unacknowledged() {
    let (server, mut db) = start("history = '1 second'");
    db.run("CREATE SUBSCRIPTION audit AS SELECT n FROM logs EMIT CHANGES");
    write(&mut db, 1, 2);
    db.run("DELETE FROM logs WHERE n = 2");
    std::thread::sleep(std::time::Duration::from_secs(3));
    db.expect("FETCH 9 FROM SUBSCRIPTION audit", &["0|+|1", "1|+|2", "2|-|2"]);
    db.run("ACK SUBSCRIPTION audit 2");
    db.wait_for(FIGURES, &["3|3"]);
    db.fails("SELECT n FROM logs EMIT CHANGES FROM OFFSET 1", "22023").mentions("3");
    server.push("SELECT n FROM logs EMIT CHANGES").expect(&["1"]);
}

#[test]
fn a_stalled_reader_slows_no_writer_and_misses_nothing() {
    let (server, mut db) = start("cache_rows = 1000");
    let mut push = server.push("SELECT n, repeat(line, 10) FROM logs EMIT CHANGES");
    (0..20).for_each(|n| write(&mut db, n * 1000, n * 1000 + 999));
    for n in 0..20_000 {
        assert!(push.take(1)[0].starts_with(&format!("{n}|")));
    }
}

#[test]
fn a_reader_overtaken_by_retention_is_told() {
    let (server, mut db) = start("retention_rows = 100");
    let push = server.push("SELECT repeat(line, 100) FROM logs EMIT CHANGES");
    let mut next = 0;
    eventually("the reader is overtaken", || {
        write(&mut db, next, next + 999);
        next += 1000;
        db.number("SELECT first_offset FROM freshet.streams WHERE name = 'logs'") > 20_000
    });
    push.ends_with("22023");
}
