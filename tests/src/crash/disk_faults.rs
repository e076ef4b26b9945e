//! A disk that is full, fails, or gives back something other than what was written.

use std::fs;

use super::disk::{Disk, GROWTH};
use crate::harness::{Port, SECRET, Server, Workers, eventually};
use crate::monitoring::http_get;

const LARGE_INSERT: &str = "INSERT INTO t SELECT generate_series(1, 5000)";

fn on_a_faulty_disk() -> (Server, Disk) {
    let mut server = Server::prepare(&[], &[]);
    let disk = Disk::under(&mut server);
    server.launch();
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int); CREATE INDEX ON t (n); CREATE STREAM total AS SELECT count(*) FROM t");
    db.run("INSERT INTO t VALUES (0)");
    (server, disk)
}

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers_when_there_is_room() {
    let (mut server, mut disk) = on_a_faulty_disk();
    let (mut db, mut push) = (server.connect(), server.push("TABLE total EMIT CHANGES"));
    push.expect(&["1"]);
    disk.strike("full", GROWTH, "*", 1..=u32::MAX);
    for sql in
        ["CHECKPOINT", "INSERT INTO t VALUES (1)", LARGE_INSERT, "DELETE FROM t", "CREATE TABLE u ()", "CHECKPOINT"]
    {
        db.fails(sql, "53100");
        server.connect().expect("SELECT * FROM t, total WHERE n = 0", &["0|1"]);
    }
    disk.mend();
    db.run(LARGE_INSERT);
    push.expect(&["5001"]);
    eventually("a checkpoint succeeds", || db.try_run("CHECKPOINT").is_ok());
    disk.lose_all_unsynced(&mut server);
    server.launch();
    server.connect().expect("INSERT INTO t VALUES (-1); SELECT * FROM t, total WHERE n = 0", &["0|5001"]);
}

#[test]
fn a_derived_stream_goes_on_while_its_state_has_no_room() {
    let mut server = Server::prepare(&["--memory-limit", "16MB"], &[]);
    let mut disk = Disk::under(&mut server);
    server.launch();
    let mut db = server.connect();
    db.run("CREATE STREAM t (n int, pad text)");
    db.run("CREATE STREAM twins AS SELECT x.n, x.pad < y.pad AS rises FROM t x JOIN t y ON x.n = y.n + 5000");
    let insert = |round: i64| {
        format!("INSERT INTO t SELECT n + {round} * 5000, repeat(md5(n::text), 10) FROM generate_series(1, 5000) n")
    };
    disk.strike("full", GROWTH, "work/stream-*", 1..=u32::MAX);
    let mut rounds = 0;
    while db.try_run(&insert(rounds)).inspect_err(|error| assert_eq!(error.code, "53100")).is_ok() {
        assert_eq!(db.number("SELECT count(*) FROM twins"), rounds * 5000);
        rounds += 1;
        assert!(rounds < 40, "writers are never refused");
    }
    disk.mend();
    eventually("writing resumes", || db.try_run(&insert(rounds)).is_ok());
    db.run("CHECKPOINT");
    disk.lose_all_unsynced(&mut server);
    server.launch();
    let mut db = server.connect();
    db.run("DELETE FROM t WHERE n % 2 = 0");
    assert_eq!(db.number("SELECT count(*) FROM twins"), rounds * 2500);
}

#[test]
fn so_does_one_whose_workers_would_settle() {
    let (workers, mut server) = (Workers::start(2), Server::prepare(&[], &[SECRET]));
    let disk = Disk::under(&mut server);
    server.launch();
    let mut db = server.connect();
    workers.form(&mut db);
    db.run("CREATE STREAM t (n int, pad text)");
    db.run("CREATE STREAM kinds WITH (cluster = 'big') AS SELECT count(*) FROM (SELECT DISTINCT n, pad FROM t) x");
    db.run("INSERT INTO t SELECT n, repeat(md5(n::text), 10) FROM generate_series(1, 5000) n");
    db.expect("TABLE kinds", &["5000"]);
    disk.strike("full", GROWTH, "segments/*", 1..=u32::MAX);
    db.run(&format!("ALTER CLUSTER big SET {}", workers.listed(..1)));
    for n in 1..6 {
        if n == 4 {
            disk.mend();
        }
        db.run(&format!("DELETE FROM t WHERE n = {n}"));
        assert_eq!(db.number("TABLE kinds"), 5000 - n);
    }
}

#[test]
fn a_failed_sync_is_never_acknowledged_and_its_commit_never_comes_back() {
    let (mut server, mut disk) = on_a_faulty_disk();
    let mut db = server.connect();
    for pattern in ["log/*.log", "segments/*", "segments"] {
        disk.strike("broken", "sync", pattern, 1..=u32::MAX);
        db.fails(LARGE_INSERT, "58030");
        disk.mend();
        db.run("INSERT INTO t VALUES (0)");
    }
    disk.lose_nothing(&mut server);
    server.launch();
    server.connect().expect("SELECT count(*) FROM t UNION TABLE total", &["4"]);
}

#[test]
fn a_failed_commit_that_could_not_be_taken_out_of_the_log_is_whole_after_a_crash() {
    let (mut server, mut disk) = on_a_faulty_disk();
    disk.strike("broken", "sync", "log*", 1..=u32::MAX);
    server.connect().fails(LARGE_INSERT, "58030");
    disk.lose_nothing(&mut server);
    server.launch();
    let count = server.connect().number("SELECT count(n) FROM t UNION TABLE total");
    assert!(count == 1 || count == 5001, "{count}");
}

#[test]
fn a_checkpoint_whose_name_failed_to_sync_outlasts_a_restart_and_a_power_cut() {
    let (mut server, mut disk) = on_a_faulty_disk();
    let mut db = server.connect();
    db.run("CHECKPOINT");
    db.run("INSERT INTO t VALUES (0)");
    disk.strike("broken", "sync", "checkpoints", 1..=u32::MAX);
    db.fails("CHECKPOINT", "58030");
    disk.crash(&mut server, None);
    server.launch();
    server.connect().run(LARGE_INSERT);
    disk.lose_all_unsynced(&mut server);
    server.launch();
    server.connect().expect("SELECT count(n) FROM t UNION TABLE total", &["5002"]);
}

#[test]
fn a_segment_whose_name_another_commit_failed_to_sync_outlasts_a_power_cut() {
    let (mut server, mut disk) = on_a_faulty_disk();
    let mut db = server.connect();
    let segments = || fs::read_dir(server.data_dir().join("segments")).unwrap().count();
    let before = segments();
    db.run("BEGIN; INSERT INTO t SELECT generate_series(1, 100000)");
    eventually("the open transaction has a segment", || segments() > before);
    disk.strike("broken", "sync", "segments", 1..=u32::MAX);
    server.connect().fails(LARGE_INSERT, "58030");
    disk.mend();
    db.run("COMMIT");
    disk.lose_all_unsynced(&mut server);
    server.launch();
    server.connect().expect("SELECT count(n) FROM t UNION TABLE total", &["100001"]);
}

#[test]
fn a_log_file_whose_name_failed_to_sync_outlasts_a_restart_and_a_power_cut() {
    let (mut server, mut disk) = on_a_faulty_disk();
    disk.crash(&mut server, None);
    disk.strike("broken", "sync", "log", 1..=u32::MAX);
    server.try_launch().ok();
    assert!(disk.crash(&mut server, None));
    server.launch();
    server.connect().run("INSERT INTO t VALUES (1)");
    disk.lose_all_unsynced(&mut server);
    server.launch();
    server.connect().expect("SELECT count(n) FROM t UNION TABLE total", &["2"]);
}

#[test]
fn checkpoints_and_health_come_back_after_any_passing_failure() {
    let port = Port::reserve();
    let mut server = Server::prepare(&["--http-port", &port.number.to_string()], &[]);
    let mut disk = Disk::under(&mut server);
    server.launch();
    let (mut db, is_healthy) = (server.connect(), || http_get(&port, "/health").starts_with("HTTP/1.1 200"));
    db.run(&format!(
        "CREATE STREAM t (n int UNIQUE); CREATE STREAM kinds AS SELECT count(DISTINCT n) FROM t; {LARGE_INSERT}"
    ));
    for (pattern, sql) in [("work/*", "CHECKPOINT"), ("log/*", "INSERT INTO t VALUES (0)")] {
        disk.strike("broken", "write,sync", pattern, 1..=u32::MAX);
        db.fails(sql, "58030");
        assert!(!is_healthy());
        disk.mend();
        eventually("the server is healthy", is_healthy);
        db.run(sql);
    }
    disk.lose_all_unsynced(&mut server);
    server.launch();
    server.connect().fails("INSERT INTO t VALUES (77)", "23505");
    server.connect().expect("DELETE FROM t WHERE n < 10; COMMIT; TABLE kinds", &["4991"]);
}

#[test]
fn a_missing_checkpoint_is_not_taken_for_an_empty_database() {
    let mut server = Server::start();
    server.connect().run(&format!("CREATE TABLE t (n int); {LARGE_INSERT}"));
    server.stop(libc::SIGTERM);
    fs::rename(server.data_dir().join("checkpoints"), server.path("aside")).unwrap();
    assert!(server.try_launch().is_err() && server.log().contains("checkpoint"), "{}", server.log());
    fs::rename(server.path("aside"), server.data_dir().join("checkpoints")).unwrap();
    server.launch();
    server.connect().expect("SELECT sum(n) FROM t", &["12502500"]);
}

#[test]
fn a_directory_of_a_later_format_is_refused_untouched() {
    let mut server = Server::start();
    server.kill();
    fs::write(server.data_dir().join("FORMAT"), "freshet 9999\n").unwrap();
    let files = server.files();
    assert!(server.try_launch().is_err() && server.log().contains("format version 9999"));
    assert_eq!(server.files(), files);
}
