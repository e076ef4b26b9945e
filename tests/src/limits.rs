//! Past a limit there is a clear refusal, and the server stays up.

use crate::harness::{Login, Server, eventually};

#[test]
fn absurd_statements_are_refused_and_merely_large_ones_are_not() {
    let server = Server::start();
    let mut db = server.connect();
    let nested = |open: &str, depth: usize| format!("SELECT {}1{}", open.repeat(depth), ")".repeat(depth));
    let chained = |link: &str, length: usize| format!("SELECT 1{}", link.repeat(length));
    let columns: Vec<_> = (0..5000).map(|n| format!("c{n} int")).collect();
    for sql in [
        nested("(", 50_000),
        nested("abs(", 50_000),
        nested("(SELECT ", 20_000),
        chained(" * 1", 100_000),
        chained("::int", 100_000),
        chained(", 1", 50_000),
        format!("CREATE TABLE wide ({})", columns.join(", ")),
        "SELECT repeat('xx', 2000000000)".to_owned(),
        "SELECT lpad('', 2000000000)".to_owned(),
    ] {
        let error = db.try_run(&sql).err().unwrap_or_else(|| panic!("{} was accepted", &sql[..25]));
        assert!(error.code.starts_with("54"), "{}: {error}", &sql[..25]);
    }
    db.expect(&nested("abs(", 100), &["1"]);
    db.expect(&chained(" + 1", 500), &["501"]);
    db.expect(&chained(" UNION SELECT 1", 200), &["1"]);
    db.expect(&format!("SELECT 7 IN ({}7)", "0, ".repeat(20_000)), &["t"]);
    db.run(&format!("CREATE TABLE wide ({}); INSERT INTO wide DEFAULT VALUES", columns[..1600].join(", ")));
}

#[test]
fn a_syntax_error_gives_its_position_in_characters() {
    let server = Server::start();
    assert_eq!(server.connect().fails("SELECT 'é';\nSELECT 1 FROM ) x", "42601").position, Some(27));
}

#[test]
fn a_malformed_message_ends_at_most_its_own_connection() {
    let server = Server::start();
    let mut bystander = server.connect();
    for bytes in [b"Q\x7f\xff\xff\xff".as_slice(), b"Q\0\0\0\x01", b"?\0\0\0\x04", b"P\0\0\0\x07\0\0\xffS\0\0\0\x04"] {
        let mut db = server.connect();
        db.send_bytes(bytes);
        let error = db.finish().unwrap_err();
        assert!(matches!(error.code.as_str(), "08P01" | "54000"), "{bytes:?}: {error}");
    }
    bystander.send_message(b'Q', b"SELECT '\xff'\0");
    bystander.ends_with("22021");
    bystander.expect("SELECT 1", &["1"]);
}

#[test]
fn max_connections_refuses_the_next_one_but_not_a_cancel() {
    let server = Server::with(&["--max-connections", "3"]);
    let mut clients = Vec::new();
    eventually("three are connected", || {
        clients.extend(server.try_connect());
        clients.len() == 3
    });
    assert_eq!(server.try_connect().err().expect("a refusal").code, "53300");
    clients[0].blocks("SELECT pg_sleep(600)");
    clients[0].cancel();
    clients[0].ends_with("57014");
    clients.pop();
    eventually("there is room", || server.try_connect().is_ok());
}

#[test]
fn a_window_partition_that_does_not_fit_in_memory_fails_alone() {
    let server = Server::with(&["--memory-limit", "32MB"]);
    let rows = "SELECT n || repeat('.', 4000) AS pad FROM generate_series(1, 100000) AS n";
    server
        .connect()
        .fails(&format!("SELECT count(pad) FROM (SELECT max(pad) OVER () AS pad FROM ({rows}) AS r) AS q"), "53200");
    assert!(server.peak_memory() < 300 << 20, "{} MB", server.peak_memory() >> 20);
}

#[test]
fn connections_are_kept_for_superusers() {
    let server = Server::with(&["--max-connections", "8"]);
    let mut admin = server.connect();
    admin.run("CREATE USER app");
    admin.wait_for("SELECT count(*) FROM pg_stat_activity", &["1"]);
    let pool: Vec<_> = std::iter::from_fn(|| server.login(Login { user: "app", ..Login::default() }).ok()).collect();
    assert_eq!(pool.len(), 4);
    server.connect().expect("SELECT count(*) FROM pg_stat_activity", &["6"]);
}
