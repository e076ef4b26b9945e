//! Logins, grants, origins and TLS.

use std::process::Command;

use serde_json::json;

use super::Web;
use crate::access::give_certificate;
use crate::harness::{Server, succeed};

/// `ann:p:w`.
const ANN: &str = "Authorization: Basic YW5uOnA6dw==";

#[test]
fn logins_and_grants_are_those_of_sql() {
    let web = Web::of(Server::prepare(&[], &[("FRESHET_PASSWORD", "damson")]));
    let mut db = web.server.connect();
    db.run("CREATE USER ann PASSWORD 'p:w'; CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)");
    db.run("DELETE FROM t");
    let post = |headers: &[&str]| web.request("POST /v1/streams/e", headers, r#"{"n": 1}"#);
    assert!(post(&[]).header("www-authenticate").is_some());
    post(&["Authorization: Basic YW5uOng="]).fails(401, "28P01");
    post(&["Authorization: Basic bm9ib2R5Ong="]).fails(401, "28P01");
    post(&["Authorization: Bearer x"]).fails(401, "28000");
    post(&[ANN]).fails(403, "42501");
    db.run("GRANT INSERT ON e TO ann");
    post(&[ANN]).json(200);
    web.request("GET /v1/streams/e/changes", &[ANN], "").fails(403, "42501");

    db.run("GRANT SELECT ON e, t TO ann");
    web.request("GET /v1/streams/t/changes", &[ANN, "Last-Event-ID: 0"], "").fails(403, "42501");
    let mut feed = web.request("GET /v1/streams/e/changes", &[ANN], "");
    assert_eq!(feed.event().1["row"]["n"], 1);
    db.run("REVOKE SELECT ON e FROM ann; INSERT INTO e VALUES (2)");
    assert_eq!(feed.event().1["error"]["code"], "42501");
}

#[test]
fn only_a_named_origin_may_read_or_write() {
    let web = Web::of(Server::prepare(&["--web-origins", "https://app.example,http://localhost:8000/"], &[]));
    for header in [
        "Origin: https://app.example.test",
        "Origin: null",
        "Origin: http://localhost:1",
        "Host: rebound.test",
        "Host: 127.0.0.1.test",
        "Sec-Fetch-Site: cross-site",
    ] {
        for line in ["POST /v1/streams/e", "GET /v1/streams/e/changes", "OPTIONS /v1/sql"] {
            let answer = web.request(line, &[header], r#"{"n": 1}"#);
            assert_eq!(answer.header("access-control-allow-origin"), None);
            answer.fails(403, "42501");
        }
    }
    web.server.connect().expect("TABLE e", &[]);
    web.request("POST /v1/streams/e", &["Host: [::1]:80", "Origin: http://[::1]:80"], r#"{"n": 1}"#).json(200);
    for (line, status) in [("OPTIONS /v1/sql", 204), ("GET /v1/streams/e/changes", 200), ("POST /v1/sql", 400)] {
        let answer = web.request(line, &["Origin: http://localhost:8000", "Sec-Fetch-Site: same-site"], "");
        assert_eq!(
            (answer.status, answer.header("access-control-allow-origin")),
            (status, Some("http://localhost:8000"))
        );
    }
}

#[test]
fn the_certificate_serves_https_and_a_sink_verifies_it() {
    let mut server = Server::prepare(&[], &[]);
    give_certificate(&mut server);
    let web = Web::of(server);
    let (certificate, url) =
        (web.server.path("cert.pem").display().to_string(), format!("https://127.0.0.1:{}/v1", web.port.number));
    let curl =
        ["-sS", "--noproxy", "*", "--cacert", &certificate, "-d", r#"{"query": "SELECT 1"}"#, &format!("{url}/sql")];
    assert_eq!(succeed(Command::new("curl").args(curl)).parse::<serde_json::Value>().unwrap()["rows"], json!([[1]]));

    web.server.connect().run("CREATE STREAM inbox (\"offset\" int, state text, row jsonb)");
    let create = format!(
        "CREATE STREAM s (n int); INSERT INTO s VALUES (7); CREATE SINK k FROM s INTO HTTP (url = '{url}/streams/inbox')"
    );
    Server::start().connect().fails(&create, "08006");
    let mut sender = Server::prepare(&[], &[("SSL_CERT_FILE", &certificate)]);
    sender.launch();
    sender.connect().run(&create);
    web.server.connect().wait_for("TABLE inbox", &[r#"0|+|{"n": 7}"#]);
}
