//! Forming a group, changing it, and what is kept out of it.

use super::{Group, NAMES, history};
use crate::access::give_certificate;
use crate::harness::{Port, Server, eventually};

/// Starts a server that must exit, and gives its last words.
fn refused(server: &mut Server) -> String {
    server.spawn();
    eventually("it exits", || server.exit_status().inspect(|status| assert!(!status.success())).is_some());
    server.log().lines().last().unwrap().to_owned()
}

fn contents(server: &Server) -> Vec<Vec<u8>> {
    server.files().iter().map(|path| std::fs::read(server.data_dir().join(path)).unwrap()).collect()
}

/// Runs statements on a node as a lone server.
fn fill(node: &mut Server, sql: &str) {
    let flags = std::mem::take(&mut node.flags);
    node.launch();
    node.connect().run(sql);
    node.kill();
    node.flags = flags;
}

#[test]
fn a_group_forms_over_tls_around_the_server_that_has_data() {
    let mut group = Group::prepare(3);
    fill(&mut group.nodes[1], "CREATE STREAM s (k int); CREATE STREAM m (k int) WITH (durability = 'memory'); INSERT INTO m VALUES (1);
         INSERT INTO s SELECT generate_series(1, 30000); CREATE STREAM c AS SELECT k % 3 AS k, count(*) FROM (TABLE s UNION ALL TABLE m) u GROUP BY 1");
    group.nodes.iter_mut().for_each(give_certificate);
    group.nodes[..2].iter_mut().for_each(Server::spawn);
    eventually("it says why", || {
        group.nodes[1].try_connect().is_err_and(|error| error.message.contains("waiting for its group"))
    });
    group.nodes[2].spawn();
    group.whole().1.run("INSERT INTO s VALUES (0)");
    assert_eq!(group.agree("SELECT * FROM c ORDER BY k"), ["0|10001", "1|10000", "2|10000"]);
}

#[test]
fn a_replacement_that_is_paused_halfway_keeps_a_group_from_forming_and_says_so() {
    let mut group = Group::prepare(1);
    let node = &mut group.nodes[0];
    for sql in [
        "CREATE STREAM s (k int, v int) APPEND ONLY; CREATE STREAM a AS SELECT k, v FROM s;
         CREATE STREAM slow AS SELECT count(*) FROM a l JOIN a r ON l.k = r.k AND l.v + r.v = 7",
        "ALTER STREAM slow PAUSE",
        "INSERT INTO s SELECT 1, generate_series(1, 50000)",
        "CREATE OR REPLACE STREAM a AS SELECT max(k) AS k, v FROM s GROUP BY v",
        "ALTER STREAM slow PAUSE",
    ] {
        fill(node, sql);
    }
    let words = refused(node);
    assert!(words.contains("\"slow\"") && words.contains("without --peers"), "{words}");
}

#[test]
fn nodes_are_added_replaced_and_dropped() {
    let mut group = Group::prepare(1);
    group.nodes[0].spawn();
    let mut db = group.whole().1;
    db.run("CREATE STREAM s (k int); CREATE STREAM c AS SELECT count(*) FROM s; INSERT INTO s VALUES (1)");
    for (at, name) in NAMES.iter().enumerate().take(4).skip(1) {
        group.ports.push((Port::reserve(), Port::reserve()));
        group.nodes.push(group.node(at));
        group.nodes[at].spawn();
        db.run(&format!("ALTER SYSTEM ADD NODE {name} '{}'", group.address(at)));
        db.run("INSERT INTO s VALUES (1)");
        db = group.whole().1;
    }
    db.run("ALTER SYSTEM SWITCH TO d");
    db.fails("INSERT INTO s VALUES (1)", "25006");
    db = group.whole().1;
    for (change, code) in [
        ("DROP NODE d", "55006"),
        ("DROP NODE z", "42704"),
        ("ADD NODE b 'h:1'", "42710"),
        ("ADD NODE z 'h'", "22023"),
        ("SET a = 1", "0A000"),
    ] {
        db.fails(&format!("ALTER SYSTEM {change}"), code);
    }
    db.run("ALTER SYSTEM DROP NODE a");
    let mut dropped = group.nodes.remove(0);
    eventually("it exits", || dropped.exit_status().is_some());
    assert!(dropped.log().contains("has been dropped"));

    group.nodes[0].kill();
    group.nodes[0] = group.node(1);
    group.nodes[0].spawn();
    eventually("it has a copy", || group.nodes[0].try_connect().is_ok());
    group.whole();
    group.nodes[2].kill();
    group.primary_with(2).1.run("INSERT INTO s VALUES (1)");
    group.nodes[2].spawn();
    assert_eq!(group.agree(&history("c")).last().unwrap(), "10|+|5");
}

#[test]
fn a_standby_that_has_been_away_too_long_copies_while_writes_go_on() {
    let mut group = Group::prepare(3);
    for node in &mut group.nodes {
        node.flags.extend(["--max-backlog".to_owned(), "200kB".to_owned()]);
        node.spawn();
    }
    let (at, mut db) = group.whole();
    db.run("CREATE STREAM s (k text); CREATE STREAM c AS SELECT count(*) FROM s");
    let away = (at + 1) % 3;
    assert!(group.nodes[away].stop(libc::SIGTERM).success());
    db.run("INSERT INTO s SELECT md5(n::text) FROM generate_series(1, 50000) n");
    db.run("SELECT pg_sleep(0.3)");
    group.nodes[away].spawn();
    eventually("it is in sync", || {
        db.run("INSERT INTO s VALUES ('')");
        group.nodes[away].log().contains("starting again")
            && db.value("SELECT count(*) FROM freshet.nodes WHERE in_sync") == "3"
    });
    group.agree(&history("c"));
}

#[test]
fn with_a_witness_one_server_may_go_on_alone_and_is_then_waited_for() {
    let mut group = Group::prepare(3);
    group.nodes[2].flags.push("--witness".to_owned());
    group.nodes.iter_mut().for_each(Server::spawn);
    let (first, mut db) = group.primary_with(2);
    db.run("CREATE TABLE t (n int)");
    db.run("CREATE TABLE later (n int)");
    db.expect("SELECT role FROM freshet.nodes ORDER BY role", &["primary", "standby", "witness"]);
    assert_eq!(group.nodes[2].try_connect().err().unwrap().code, "57P03");
    group.nodes[first].kill();
    let (second, mut db) = group.primary_with(1);
    db.run("INSERT INTO t VALUES (1)");
    assert!(group.get(second, "/health").contains("alone") && group.get(2, "/health") == "ok\nwitness\n200");
    group.nodes[second].kill();
    group.nodes[first].launch();
    group.nodes[first].connect().run("SELECT pg_sleep(4)");
    group.nodes[first].connect().fails("INSERT INTO t VALUES (2)", "25006");
    group.nodes[second].spawn();
    group.primary_with(2).1.expect("TABLE t", &["1"]);
}

#[test]
fn a_primary_that_is_stopped_hands_over() {
    let mut group = Group::start();
    let (at, mut db) = group.whole();
    db.run("CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES");
    assert!(group.nodes[at].stop(libc::SIGTERM).success());
    group.primary_with(2).1.expect("INSERT INTO t DEFAULT VALUES RETURNING id", &["2"]);
    let flags = std::mem::take(&mut group.nodes[at].flags);
    assert!(refused(&mut group.nodes[at]).contains("belongs to a group"));
    group.nodes[at].flags = flags;
    group.nodes[at].spawn();
    group.agree("TABLE t");
}

#[test]
fn strangers_are_refused_and_left_alone() {
    let (mut group, mut other) = (Group::start(), Group::prepare(1));
    group.whole();
    group.nodes[2].kill();
    group.primary_with(2);

    let mut lone = group.node(2);
    fill(&mut lone, "CREATE TABLE mine (n int)");
    other.nodes[0].flags[1] = "c".to_owned();
    other.nodes[0].flags[3] = format!("c={}", other.address(0));
    other.nodes[0].spawn();
    other.whole();
    other.nodes[0].kill();
    other.nodes[0].flags.clone_from(&lone.flags);
    for stranger in [&mut lone, &mut other.nodes[0]] {
        let before = contents(stranger);
        assert!(refused(stranger).contains("does not belong to the group"));
        assert!(before == contents(stranger));
    }

    let (mut guessing, mut encrypted) = (group.node(2), group.node(2));
    guessing.env = vec![("FRESHET_PEER_SECRET".to_owned(), "medlar".to_owned())];
    give_certificate(&mut encrypted);
    for (stranger, reason) in
        [(&mut guessing, "different values of FRESHET_PEER_SECRET"), (&mut encrypted, "has a certificate")]
    {
        stranger.spawn();
        eventually(reason, || stranger.log().contains(reason) && group.nodes[0].log().contains(reason));
        assert!(!stranger.data_dir().join("FORMAT").exists() && !stranger.log().contains("medlar"));
        stranger.kill();
    }
    guessing.env.clear();
    assert!(refused(&mut guessing).contains("needs a secret"));
}
