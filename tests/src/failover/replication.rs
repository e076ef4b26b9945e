//! What goes on, on another server.

use std::process::Command;

use super::{Group, NAMES, history};
use crate::clients::{java, program};
use crate::harness::{Login, Port, Server, Workers, eventually, succeed};

#[test]
fn everything_goes_on_with_the_same_offsets() {
    let mut group = Group::start();
    let (first, mut db) = group.whole();
    db.run(
        "CREATE STREAM s (id serial PRIMARY KEY, k int, pad text); CREATE TYPE mood AS ENUM ('calm'); CREATE USER ann;
         CREATE STREAM quick (n int) WITH (durability = 'async'); CREATE STREAM light (n int) WITH (durability = 'memory');
         CREATE TABLE copy (id int); CREATE SUBSCRIPTION copier INTO copy AS SELECT id FROM s WHERE k = 1 EMIT CHANGES;
         CREATE SUBSCRIPTION reader AS TABLE s EMIT CHANGES; CREATE TEMP TABLE scratch (n int)",
    );
    db.copy_in("COPY s (k) FROM STDIN", "1\n2\n".repeat(10_000)).unwrap();
    db.run(
        "INSERT INTO quick VALUES (1); INSERT INTO light SELECT generate_series(1, 5000); ACK SUBSCRIPTION reader 6",
    );
    // The state of `wide` is too large for the log, and travels as a RocksDB's files.
    db.run("CREATE STREAM counts AS SELECT k, count(*) FROM s GROUP BY k; CREATE STREAM wide AS SELECT id, md5(id::text), count(*) FROM s GROUP BY 1, 2");
    db.run(
        "CREATE OR REPLACE STREAM counts AS SELECT k, count(*) FROM s WHERE id > 2 GROUP BY k; CREATE INDEX ON s (k)",
    );
    db.run("CREATE STREAM ticks AS SELECT count(*) FROM quick TUMBLE(ingest_time(), INTERVAL '1 s')");
    let before = db.rows(&history("counts"));
    group.nodes[first].kill();

    let (_, mut db) = group.primary_with(2);
    assert_eq!(db.rows(&history("counts")), before);
    db.run("INSERT INTO s (k) VALUES (1); DELETE FROM s WHERE id = 4; INSERT INTO quick VALUES (2)");
    db.expect("SELECT count(*), (SELECT count(*) FROM light), (SELECT next_offset FROM freshet.streams WHERE name = 'quick') FROM wide", &["20000|5000|2"]);
    db.expect("SELECT acked_offset FROM freshet.subscriptions WHERE name = 'reader'", &["6"]);
    db.expect("SELECT count(*) FROM pg_class WHERE relname = 'scratch'", &["0"]);
    db.wait_for("SELECT count(*), (SELECT sum(count) FROM ticks) FROM copy", &["10001|2"]);
    group.nodes[first].spawn();
    for query in [
        &history("counts"),
        &history("ticks"),
        "SELECT max(id), 'calm'::mood FROM s WHERE k = 1",
        "SELECT count(*) FROM wide",
    ] {
        group.agree(query);
    }
    assert!(!group.nodes.iter().any(|node| node.log().contains("differ") || node.log().contains("starting again")));
}

#[test]
fn a_standby_serves_reads_and_refuses_writes() {
    let group = Group::start();
    let (at, mut db) = group.whole();
    db.run("CREATE STREAM s (id serial, at timestamptz DEFAULT now())");
    group.agree("TABLE s");
    let (other, standby) = ((at + 1) % 3, &group.nodes[(at + 1) % 3]);
    let mut windows = standby.push("SELECT count(*) FROM s TUMBLE(at, INTERVAL '100 ms') EMIT CHANGES");
    // The standby's clock must wait for the primary's open writer.
    db.run("BEGIN; INSERT INTO s DEFAULT VALUES; SELECT pg_sleep(0.5); COMMIT");
    windows.expect(&["1"]);
    let mut reader = standby.connect();
    reader.expect(
        "SELECT pg_is_in_recovery(), current_setting('in_hot_standby'), current_setting('transaction_read_only')",
        &["t|on|on"],
    );
    for write in [
        "INSERT INTO s DEFAULT VALUES",
        "CREATE TEMP TABLE t (n int)",
        "SELECT nextval('s_id_seq')",
        "NOTIFY c",
        "SELECT pg_notify('c', '')",
        "ALTER SYSTEM DROP NODE a",
        "ALTER STREAM s ADVANCE TO now()",
    ] {
        reader.fails(write, "25006");
    }
    assert_eq!(
        [group.get(at, "/health/primary"), group.get(other, "/health")],
        ["ok\nprimary\n200", "ok\nstandby\n200"]
    );
    assert!(
        group.get(other, "/health/primary").ends_with("503")
            && group.get(at, "/metrics").contains("\nfreshet_primary 1")
    );
}

#[test]
fn a_frozen_primary_commits_nothing_of_its_own() {
    let group = Group::start();
    let (old, mut stale) = group.whole();
    stale.run("CREATE TABLE t (id int PRIMARY KEY, writer text)");
    stale.run("BEGIN; INSERT INTO t VALUES (1, 'old')");
    group.nodes[old].signal(libc::SIGSTOP);
    eventually("it is frozen", || group.nodes[old].is_frozen());
    group.primary_with(2).1.run("INSERT INTO t VALUES (1, 'new')");
    stale.send("COMMIT");
    group.nodes[old].signal(libc::SIGCONT);
    assert!(stale.finish().is_err());
    assert_eq!(group.agree("TABLE t"), ["1|new"]);
}

#[test]
fn with_no_majority_writes_fail_and_what_was_in_doubt_is_settled() {
    let mut group = Group::start();
    let (at, mut db) = group.whole();
    db.run("CREATE TABLE t (n int)");
    [1, 2].into_iter().for_each(|step| group.nodes[(at + step) % 3].kill());
    let error = db.try_run("INSERT INTO t VALUES (1)").err().unwrap();
    assert!(["08007", "57P01", "25006"].contains(&error.code.as_str()), "{error:?}");
    eventually("it is a standby", || group.get(at, "/health/standby").contains("hears no primary"));
    group.nodes[at].kill();
    group.nodes[at].launch();
    group.nodes[at].connect().expect("TABLE t", &[]);
    group.nodes[at].kill();
    [1, 2].into_iter().for_each(|step| group.nodes[(at + step) % 3].spawn());
    group.primary_with(2).1.run("INSERT INTO t VALUES (2)");
    group.nodes[at].spawn();
    assert_eq!(group.agree("TABLE t"), ["2"]);
    group.nodes[at].crash_and_restart();
    assert_eq!(group.agree("TABLE t"), ["2"]);
}

#[test]
fn a_standby_that_differs_says_so_and_copies_again() {
    let mut group = Group::prepare(3);
    group.nodes.iter_mut().for_each(Server::spawn);
    let (at, mut db) = group.whole();
    db.run("CREATE STREAM s (word text); CREATE STREAM last AS SELECT max(word) FROM s");
    db.run("INSERT INTO s VALUES ('pomegranate')");
    group.agree("TABLE last");
    let standby = &mut group.nodes[(at + 1) % 3];
    standby.kill();
    // Its log is given another row, with a checksum to match.
    let logs = standby
        .files()
        .into_iter()
        .filter(|path| path.extension().is_some_and(|end| end == "log") && path.parent().unwrap().ends_with("log"));
    for path in logs.map(|path| standby.data_dir().join(path)) {
        let (mut bytes, mut start) = (std::fs::read(&path).unwrap(), 0);
        while let Some(length) = bytes
            .get(start + 12..start + 16)
            .map(|length| u32::from_le_bytes(length.try_into().unwrap()) as usize)
            .filter(|length| *length > 0)
        {
            let frame = &mut bytes[start..start + 40 + length];
            if let Some(found) = frame.windows(11).position(|word| word == b"pomegranate") {
                frame[found] = b'q';
                let checksum = crc32fast::hash(&frame[12..]);
                frame[8..12].copy_from_slice(&checksum.to_le_bytes());
            }
            start += 40 + length;
        }
        std::fs::write(path, bytes).unwrap();
    }
    standby.spawn();
    eventually("it notices", || {
        db.run("INSERT INTO s VALUES ('apple')");
        standby.log().contains("results differ from the primary's")
    });
    assert_eq!(group.agree("TABLE last"), ["pomegranate"]);
}

#[test]
fn clients_find_the_primary_from_a_list_of_hosts() {
    let (mut group, kafka) = (Group::prepare(3), [(); 3].map(|()| Port::reserve()));
    for (node, port) in group.nodes.iter_mut().zip(&kafka) {
        node.flags.extend(["--kafka-port".to_owned(), port.number.to_string()]);
        node.spawn();
    }
    group.whole().1.run("CREATE STREAM e (n int)");
    let hosts: Vec<_> = group.nodes.iter().map(|node| format!("127.0.0.1:{}", node.port())).collect();
    let (hosts, record) = (hosts.join(","), group.nodes[0].path("record"));
    std::fs::write(&record, "{\"n\": 3}\n").unwrap();
    for (turn, name) in NAMES[..3].iter().enumerate().rev() {
        group.whole().1.run(&format!("ALTER SYSTEM SWITCH TO {name}"));
        let url = format!("postgresql://postgres@{hosts}/postgres?target_session_attrs=read-write");
        succeed(Command::new("psql").args(["-X", &url, "-c", "INSERT INTO e VALUES (1)"]));
        succeed(
            java(&group.nodes[0])
                .arg(program("FindPrimary.java"))
                .arg(format!("jdbc:postgresql://{hosts}/postgres?user=postgres")),
        );
        let standby = format!("127.0.0.1:{}", kafka[(turn + 1) % 3].number);
        succeed(Command::new("kcat").args(["-b", &standby, "-P", "-t", "e", "-l"]).arg(&record));
        let read = succeed(Command::new("kcat").args([
            "-qb",
            &standby,
            "-G",
            "g",
            "-X",
            "auto.offset.reset=earliest",
            "-c",
            "3",
            "-f",
            "%o,",
            "e",
        ]));
        let first = (2 - turn) * 3;
        assert_eq!(read, format!("{first},{},{},", first + 1, first + 2));
    }
    assert_eq!(group.agree("SELECT sum(n) FROM e"), ["18"]);
}

#[test]
fn a_stream_on_a_cluster_goes_on_with_the_same_offsets() {
    let (mut group, workers) = (Group::start(), Workers::start(2));
    let (first, mut db) = group.whole();
    workers.form(&mut db);
    db.run("CREATE STREAM s (k int); CREATE STREAM c WITH (cluster = 'big') AS SELECT n % 5 AS r, count(*) FROM (SELECT count(*) n FROM s GROUP BY k) x GROUP BY 1");
    let insert = "INSERT INTO s SELECT n * n % 101 FROM generate_series(1, 300) n";
    db.run(insert);
    let before = group.agree(&history("c"));
    group.nodes[first].kill();
    let mut db = group.primary_with(2).1;
    db.run(insert);
    db.wait_for("SELECT bool_and(state_bytes > 0) FROM freshet.workers", &["t"]);
    group.nodes[first].spawn();
    let after = group.agree(&history("c"));
    assert!(after.starts_with(&before) && after.len() > before.len());
}

#[test]
fn a_subscriber_and_an_idempotent_producer_follow_the_primary() {
    let (mut group, kafka) = (Group::prepare(3), [(); 3].map(|()| Port::reserve()));
    for (node, port) in group.nodes.iter_mut().zip(&kafka) {
        node.flags.extend(["--kafka-port".to_owned(), port.number.to_string()]);
        node.spawn();
    }
    group.whole().1.run("CREATE STREAM e (n int)");
    let ports: Vec<_> = group.nodes.iter().rev().map(|node| node.port().to_string()).collect();
    let follower = Server::start();
    follower.connect().run(&format!(
        "CREATE TABLE copy (n int); CREATE SUBSCRIPTION s
         CONNECTION 'host=127.0.0.1,127.0.0.1,127.0.0.1 port={} user=postgres target_session_attrs=primary' INTO copy AS TABLE e EMIT CHANGES WITH (max_lag = 1000)",
        ports.join(",")
    ));
    let brokers = kafka.iter().map(|port| format!("127.0.0.1:{}", port.number)).collect::<Vec<_>>().join(",");
    let records = "for n in $(seq 300); do printf '{\"n\": %d}%4000s\\n' $n; sleep 0.01; done";
    let mut producer = Command::new("bash");
    producer.args(["-c", &format!("{records} | kcat -E -P -b {brokers} -t e -X enable.idempotence=true")]);
    std::thread::scope(|scope| {
        scope.spawn(|| succeed(&mut producer));
        for name in ["b", "a"] {
            group.whole().1.run("SELECT pg_sleep(0.8)");
            group.whole().1.run(&format!("ALTER SYSTEM SWITCH TO {name}"));
        }
    });
    follower.connect().wait_for("SELECT count(*), count(DISTINCT n) FROM copy", &["300|300"]);
}

#[test]
fn connectors_go_on_although_a_frozen_primary_holds_their_slot_and_their_locks() {
    let (group, postgres) = (Group::start(), crate::harness::Oracle::publisher());
    let ((first, mut db), mut up, conninfo) = (group.whole(), postgres.connect(), postgres.conninfo());
    up.run("CREATE TABLE source (id int PRIMARY KEY); CREATE PUBLICATION p FOR TABLE source; CREATE TABLE sunk (id int UNIQUE)");
    db.run(&format!("CREATE SUBSCRIPTION s CONNECTION '{conninfo}' PUBLICATION p"));
    db.run(&format!("CREATE STREAM t (id int) APPEND ONLY; CREATE SINK k FROM t INTO POSTGRES (connection = '{conninfo}', table = 'sunk')"));
    db.wait_for("SELECT DISTINCT status FROM freshet.subscriptions", &["active"]);
    // The sink waits for this row, and so is in its transaction when its server freezes.
    up.run("BEGIN; INSERT INTO sunk VALUES (1)");
    db.run("INSERT INTO t VALUES (1)");
    postgres.connect().wait_for("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'", &["1"]);
    group.nodes[first].signal(libc::SIGSTOP);
    eventually("it is frozen", || group.nodes[first].is_frozen());
    up.run("ROLLBACK; INSERT INTO source VALUES (7)");
    group.primary_with(2).1.wait_for("TABLE source", &["7"]);
    up.wait_for("TABLE sunk", &["1"]);
}

#[test]
fn a_stream_that_is_paused_under_writes_and_rebuilt_has_the_same_offsets_everywhere() {
    let group = Group::start();
    let (primary, mut db) = group.whole();
    db.run("CREATE TABLE t (n int); CREATE STREAM total AS SELECT count(*) FROM t");
    for _ in 0..6 {
        let writers = [(); 2].map(|()| group.nodes[primary].connect());
        std::thread::scope(|scope| {
            for mut writer in writers {
                scope.spawn(move || (0..15).for_each(|_| _ = writer.run("INSERT INTO t VALUES (1)")));
            }
            db.run("INSERT INTO t VALUES (1)");
            db.run("ALTER STREAM total PAUSE");
        });
        db.run("ALTER STREAM total REBUILD");
    }
    group.agree(&history("total"));
    assert!(!group.nodes.iter().any(|node| node.log().contains("differ")));
}

#[test]
fn dropping_a_database_ends_its_sessions_on_a_standby() {
    let group = Group::start();
    let (at, mut db) = group.whole();
    db.run("CREATE DATABASE other");
    group.agree("SELECT datname FROM pg_database ORDER BY 1");
    let standby = &group.nodes[(at + 1) % 3];
    let mut reader = standby.login(Login { database: "other", ..Login::default() }).unwrap();
    reader.blocks("SELECT pg_sleep(60)");
    db.run("DROP DATABASE other");
    reader.ends_with("57P04");
}
