//! The views of the schema `freshet`, `pg_stat_activity`, and the HTTP port.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use crate::harness::{Port, Server};

pub fn http_get(port: &Port, path: &str) -> String {
    let (mut socket, mut response) = (TcpStream::connect((Ipv4Addr::LOCALHOST, port.number)).unwrap(), String::new());
    write!(socket, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_views_have_their_documented_columns() {
    let server = Server::start();
    let mut db = server.connect();
    for query in [
        "name, kind, status, rows, first_offset, next_offset, watermark, late_rows, error_rows FROM freshet.streams",
        "queue_depth, state_bytes, disk_bytes, durability, definition FROM freshet.streams",
        "name, topic, stream, target, acked_offset, lag, status FROM freshet.subscriptions",
        "pid, client, streams, queue_depth, queue_depth_limit FROM freshet.pub_conns",
        "subscription, publisher, connected, cum_msg_count, cum_msg_latency_ms FROM freshet.sub_conns",
        "last_msg_latency_ms, last_update FROM freshet.sub_conns",
        "worker_id, queue_depth, queue_depth_limit, processed_msg_count, failed_msg_count FROM freshet.sub_workers",
        "last_err_msg, topics FROM freshet.sub_workers",
        "worker_id, queue_depth, queue_depth_limit, streams FROM freshet.persist_workers",
        "stream, event_time, watermark, data FROM freshet.late_rows",
        "stream, sqlstate, message, data FROM freshet.errors",
    ] {
        db.run(&format!("SELECT {query}"));
    }
}

#[test]
fn streams_and_subscriptions_show_measured_values() {
    let server = Server::with(&["--node-name", "pier"]);
    let mut db = server.connect();
    db.run("CREATE STREAM boats (n int); CREATE STREAM odd AS SELECT DISTINCT n FROM boats WHERE n % 2 = 1");
    db.run("CREATE SUBSCRIPTION lookout AS SELECT n FROM boats EMIT CHANGES");
    db.run("INSERT INTO boats SELECT generate_series(1, 5)");
    db.run("DELETE FROM boats WHERE n = 1; ACK SUBSCRIPTION lookout 1");
    db.expect(
        "SELECT name, rows, next_offset, durability, coalesce(definition, '') LIKE '%DISTINCT%', queue_depth
         FROM freshet.streams ORDER BY name",
        &["boats|4|6|sync|f|0", "odd|2|4|sync|t|0"],
    );
    db.expect("SELECT count(DISTINCT kind) FROM freshet.streams", &["2"]);
    db.expect("SELECT topic, target, acked_offset, lag FROM freshet.subscriptions", &["pier/boats/lookout|NULL|1|4"]);
}

#[test]
fn there_is_a_row_for_each_worker() {
    let server = Server::with(&["--persist-workers", "3", "--subscription-workers", "4", "--max-queue-depth", "5000"]);
    let mut db = server.connect();
    db.run("CREATE STREAM boats (n int) WITH (durability = 'async'); INSERT INTO boats VALUES (1)");
    db.expect("SELECT count(DISTINCT worker_id), min(queue_depth_limit) FROM freshet.sub_workers", &["4|5000"]);
    db.wait_for(
        "SELECT count(*), sum(queue_depth), bool_or(streams::text LIKE '%boats%') FROM freshet.persist_workers",
        &["3|0|t"],
    );
}

#[test]
fn a_reader_shows_how_far_behind_it_is() {
    let server = Server::start();
    let (mut db, mut reader) = (server.connect(), server.connect());
    db.run("CREATE STREAM boats (n int)");
    reader.run("BEGIN; DECLARE feed CURSOR FOR SELECT n FROM boats EMIT CHANGES");
    reader.run("FETCH 1 FROM feed WITH (timeout = '10ms')");
    db.run("INSERT INTO boats SELECT generate_series(1, 9)");
    let figures =
        "SELECT pid, client LIKE '127.0.0.1%', streams::text LIKE '%boats%', queue_depth FROM freshet.pub_conns";
    db.wait_for(figures, &[&format!("{}|t|t|9", reader.pid())]);
    reader.run("FETCH 9 FROM feed");
    db.wait_for(figures, &[&format!("{}|t|t|0", reader.pid())]);
}

#[test]
fn a_session_can_be_seen_cancelled_and_terminated() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM boats (n int)");
    let mut other = server.push("TABLE boats EMIT CHANGES").client;
    let on_other = |what: &str| format!("SELECT {what} FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
    db.expect(&on_other("pid, state, query"), &[&format!("{}|active|TABLE boats EMIT CHANGES", other.pid())]);
    db.expect(&on_other("pg_cancel_backend(pid)"), &["t"]);
    other.ends_with("57014");
    other.run("BEGIN; INSERT INTO boats VALUES (1)");
    db.wait_for(&on_other("state"), &["idle in transaction"]);
    db.expect(&on_other("pg_terminate_backend(pid)"), &["t"]);
    other.ends_with("57P01");
    db.wait_for(&on_other("pid"), &[]);
    db.expect("TABLE boats", &[]);
}

#[test]
fn http_serves_health_and_the_same_figures() {
    let port = Port::reserve();
    let server = Server::with(&["--http-port", &port.number.to_string()]);
    server.connect().run("CREATE STREAM boats (n int); INSERT INTO boats SELECT generate_series(1, 37)");
    assert!(http_get(&port, "/health").starts_with("HTTP/1.1 200"));
    assert!(http_get(&port, "/elsewhere").starts_with("HTTP/1.1 404"));
    let page = http_get(&port, "/metrics");
    let is_the_count = |line: &str| line.contains("\"boats\"") && line.trim_end_matches(".0").ends_with(" 37");
    assert!(page.lines().any(is_the_count), "{page}");
}

#[test]
fn a_reader_is_not_behind_on_changes_that_it_will_never_get() {
    let server = Server::start();
    let (mut db, mut reader) = (server.connect(), server.connect());
    db.run("CREATE STREAM boats (n int)");
    let _push = server.push("SELECT n FROM boats WHERE n = 9 EMIT CHANGES");
    db.run("INSERT INTO boats VALUES (1), (2)");
    reader.run("BEGIN; DECLARE feed CURSOR FOR SELECT n FROM boats EMIT CHANGES FROM NOW");
    db.wait_for("SELECT queue_depth FROM freshet.pub_conns", &["0", "0"]);
}

#[test]
fn the_server_and_its_flows_are_shown_as_far_as_a_user_may_read() {
    let server = Server::with(&["--node-name", "pier", "--memory-limit", "64MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM s (k int); CREATE STREAM c AS SELECT count(*) FROM s; CREATE SUBSCRIPTION reader AS TABLE c EMIT CHANGES");
    db.expect(
        "SELECT name, health, memory_limit >> 20, connections, disk_free <= disk_size FROM freshet.server",
        &["pier|ok|64|1|t"],
    );
    db.expect(
        "SELECT from_name, to_kind, to_name FROM freshet.flows ORDER BY 1",
        &["c|subscription|reader", "s|stream|c"],
    );
    db.run("CREATE USER ann; GRANT SELECT ON c TO ann; SET ROLE ann");
    db.expect("TABLE freshet.flows", &[]);
}
