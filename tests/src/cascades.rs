//! Subscriptions to a stream on another server.

use crate::harness::{Client, Server};

const SCHEMA: &str = "CREATE STREAM news (id int, headline text)";
const IDS: &str = "SELECT id FROM news ORDER BY id";

fn publisher() -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(SCHEMA);
    (server, db)
}

fn subscriber(conninfo: &str, rest: &str) -> (Server, Client) {
    let (server, mut db) = publisher();
    db.run(&format!("CREATE SUBSCRIPTION wire CONNECTION '{conninfo}' INTO news AS SELECT * FROM news {rest}"));
    (server, db)
}

#[test]
fn from_now_is_refused_unless_the_publisher_can_say_when_that_is() {
    let ((origin, mut db), (_server, mut copy)) = (publisher(), publisher());
    db.run("CREATE USER follower NOLOGIN");
    let connection = format!("{} user=follower", origin.conninfo());
    copy.fails(
        &format!("CREATE SUBSCRIPTION s CONNECTION '{connection}' INTO news AS TABLE news EMIT CHANGES"),
        "28000",
    );
}

#[test]
fn the_query_has_its_creators_settings_and_rows_of_any_size() {
    let ((origin, mut db), (_server, mut copy)) = (publisher(), publisher());
    db.run("CREATE STREAM s (at timestamptz, body text); INSERT INTO s VALUES ('2024-01-01 20:00Z', repeat('x', 70000000))");
    copy.run("CREATE TABLE t (shown text, day date, body text); SET TimeZone = 'Asia/Tokyo'; SET DateStyle = German");
    let query = "SELECT at::date::text, at, body FROM s EMIT CHANGES FROM OFFSET 0";
    copy.run(&format!("CREATE SUBSCRIPTION s CONNECTION '{}' INTO t AS {query}", origin.conninfo()));
    copy.wait_for("SELECT shown, day, octet_length(body) FROM t", &["02.01.2024|02.01.2024|70000000"]);
}

#[test]
fn a_snapshot_is_followed_by_the_changes_that_pass_the_filter() {
    let (origin, mut db) = publisher();
    db.run("INSERT INTO news VALUES (1, 'rain'), (2, NULL), (30, 'hidden')");
    let (_server, mut copy) = subscriber(&origin.conninfo(), "WHERE id < 10 EMIT CHANGES FROM SNAPSHOT");
    copy.wait_for(IDS, &["1", "2"]);
    db.run("UPDATE news SET id = id + 2");
    copy.wait_for("SELECT * FROM news ORDER BY id", &["3|rain", "4|NULL"]);
    copy.wait_for(
        "SELECT subscription, connected, cum_msg_count >= 4, last_msg_latency_ms >= 0, last_update <= now()
         FROM freshet.sub_conns",
        &["wire|t|t|t|t"],
    );
    db.wait_for("SELECT streams::text LIKE '%news%' FROM freshet.pub_conns", &["t"]);
}

#[test]
fn from_now_means_when_it_was_created() {
    let (origin, mut db) = publisher();
    db.run("INSERT INTO news VALUES (1)");
    let (_server, mut copy) = subscriber(&origin.conninfo(), "EMIT CHANGES");
    db.run("INSERT INTO news VALUES (2)");
    copy.wait_for(IDS, &["2"]);
}

#[test]
fn three_servers_pass_each_change_on_once_whichever_crashes() {
    let (first, _) = publisher();
    let (second, _) = subscriber(&first.conninfo(), "EMIT CHANGES FROM OFFSET 0");
    let (third, _) = subscriber(&second.conninfo(), "EMIT CHANGES FROM OFFSET 0");
    let mut servers = [first, second, third];
    for (round, victim) in [2, 0, 1, 1, 0].into_iter().enumerate() {
        let mut db = servers[0].connect();
        for first in (round * 100..).step_by(10).take(10) {
            db.run(&format!("INSERT INTO news SELECT {first} + generate_series(0, 9)"));
            db.run(&format!("DELETE FROM news WHERE id = {first}"));
        }
        servers[victim].crash_and_restart();
    }
    servers[0].connect().run("INSERT INTO news VALUES (-1)");
    let mut last = servers[2].connect();
    last.wait_for("SELECT min(id) FROM news", &["-1"]);
    assert_eq!(last.rows(IDS), servers[0].connect().rows(IDS));
}

#[test]
fn a_publisher_that_is_down_shows_and_is_found_again() {
    let (mut origin, _) = publisher();
    let (_server, mut copy) = subscriber(&origin.conninfo(), "EMIT CHANGES FROM OFFSET 0");
    copy.wait_for("SELECT connected FROM freshet.sub_conns", &["t"]);
    origin.kill();
    copy.wait_for("SELECT connected FROM freshet.sub_conns", &["f"]);
    origin.launch();
    origin.connect().run("INSERT INTO news VALUES (1)");
    copy.wait_for(IDS, &["1"]);
}

#[test]
fn max_lag_reaches_the_publishers_writers() {
    let (origin, mut db) = publisher();
    let (_server, mut copy) = subscriber(&origin.conninfo(), "EMIT CHANGES FROM OFFSET 0 WITH (max_lag = 2)");
    copy.run("ALTER TABLE news ADD PRIMARY KEY (id)");
    copy.wait_for("SELECT connected FROM freshet.sub_conns", &["t"]);
    copy.run("BEGIN; INSERT INTO news VALUES (1)");
    db.run("INSERT INTO news VALUES (1), (2)");
    db.blocks("INSERT INTO news VALUES (3)");
    copy.run("ROLLBACK");
    db.succeeds();
    copy.wait_for(IDS, &["1", "2", "3"]);
}

/// After `replace`, the publisher's offset 2 is no longer the one that the subscriber is waiting for.
fn notices_a_different_history(replace: impl FnOnce(&mut Server)) {
    let (mut origin, mut db) = publisher();
    db.run(&format!("BACKUP TO '{}'", origin.path("backup").display()));
    db.run("INSERT INTO news VALUES (1), (2)");
    let (mut server, mut copy) = subscriber(&origin.conninfo(), "EMIT CHANGES FROM OFFSET 0");
    copy.wait_for(IDS, &["1", "2"]);
    let healthy = copy.value("SELECT status FROM freshet.subscriptions");
    server.kill();
    replace(&mut origin);
    origin.connect().run("INSERT INTO news VALUES (7), (8), (9)");
    server.launch();
    let mut copy = server.connect();
    copy.wait_for(&format!("SELECT status <> '{healthy}' AND status LIKE '%news%' FROM freshet.subscriptions"), &["t"]);
    copy.expect(IDS, &["1", "2"]);
    copy.run("ALTER SUBSCRIPTION wire RESTART FROM OFFSET 0");
    copy.wait_for(IDS, &["1", "2", "7", "8", "9"]);
}

#[test]
fn a_stream_that_was_made_again_is_not_followed() {
    notices_a_different_history(|origin| _ = origin.connect().run(&format!("DROP STREAM news CASCADE; {SCHEMA}")));
}

#[test]
fn a_publisher_restored_from_an_older_backup_is_not_followed() {
    notices_a_different_history(|origin| {
        origin.kill();
        std::fs::remove_dir_all(origin.data_dir()).unwrap();
        std::fs::rename(origin.path("backup"), origin.data_dir()).unwrap();
        origin.launch();
    });
}

#[test]
fn it_logs_in_over_tls_and_its_password_is_never_shown() {
    let mut origin = Server::prepare(&[], &[("FRESHET_PASSWORD", "marmalade")]);
    crate::access::give_certificate(&mut origin);
    origin.launch();
    origin.connect().run(&format!("{SCHEMA}; INSERT INTO news VALUES (1)"));
    let conninfo = format!("{} password=marmalade sslmode=require", origin.conninfo());
    let (server, mut copy) = subscriber(&conninfo, "EMIT CHANGES FROM OFFSET 0");
    let mut shown = server.connect().rows("TABLE pg_stat_activity");
    copy.wait_for(IDS, &["1"]);
    shown.extend(
        ["subscriptions", "sub_conns", "sub_workers"].map(|view| copy.rows(&format!("TABLE freshet.{view}"))).concat(),
    );
    shown.extend([server.log(), origin.log()]);
    assert!(!shown.concat().contains("marmalade"), "{shown:?}");
}

#[test]
fn the_view_names_the_stream_whatever_else_follows_a_from() {
    let (origin, _db) = publisher();
    let (_server, mut copy) = subscriber(&origin.conninfo(), "WHERE id IS DISTINCT FROM 3 EMIT CHANGES");
    copy.expect("SELECT stream FROM freshet.subscriptions", &["news"]);
}
