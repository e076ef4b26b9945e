//! Posting rows, and running SQL.

use std::process::Command;

use serde_json::json;

use super::Web;
use crate::harness::{cache_dir, succeed};

const POST: &str = "POST /v1/streams/e";
const CSV: &[&str] = &["Content-Type: text/csv"];
const LINES: &[&str] = &["Content-Type: application/x-ndjson"];

#[test]
fn every_form_of_a_body_gives_the_same_rows() {
    let web = Web::start();
    let mut db = web.server.connect();
    let forms: [(&str, &[&str], &[u8]); 8] = [
        ("", &[], b"[\n {\"n\": 1,\n  \"note\": \"caf\\u00e9\"},\r\n {\"note\": null, \"n\": \"2\"}\n]"),
        ("", &[], "\u{feff}{\"n\": 1, \"Note\": \"café\"} {\"n\": 2, \"note\": null}".as_bytes()),
        ("", LINES, "{\"n\": 1, \"note\": \"café\"}\r\n\r\n{\"n\": 2, \"note\": null}".as_bytes()),
        ("", CSV, "\u{feff}Note,N\r\ncafé,1\r\n,2\r\n".as_bytes()),
        ("", &["Content-Type: text/csv; charset=windows-1252; header=absent"], b"1,caf\xe9\n2,"),
        ("", &["Content-Type: text/tab-separated-values"], "n\tnote\n1\tcafé\n2\t\n".as_bytes()),
        ("?delimiter=%3B&null=NA", CSV, "sep=;\nn;note\n1;café\n2;NA\n".as_bytes()),
        ("?on_error=ignore", CSV, "n,note\n1,café\nx,y\n2,\n".as_bytes()),
    ];
    for (query, headers, body) in forms {
        assert_eq!(web.request(&format!("{POST}{query}"), headers, body).json(200), json!({"rows": 2}));
        db.expect("DELETE FROM e RETURNING *", &["1|café", "2|NULL"]);
    }
    web.request("POST /v1/streams/postgres.public.E", CSV, "n\n5\n").json(200);
    assert!(web.request(POST, &[], r#"{"n": 6, "colour": 1}"#).header("freshet-notice").unwrap().contains("colour"));
    for body in ["sep=,\r\nnote\r\nx\r\n", "\nnote\nx\n"] {
        web.request(POST, CSV, body).json(200);
        db.expect("DELETE FROM e WHERE n IS NULL RETURNING note", &["x"]);
    }
    db.expect("TABLE e", &["5|none", "6|none"]);
    db.run("CREATE STREAM days (at timestamptz)");
    web.request("POST /v1/streams/days?datestyle=DMY&timezone=Asia/Tokyo", CSV, "at\n01/02/2024 09:00").json(200);
    db.expect("TABLE days", &["2024-02-01 00:00:00+00"]);
    db.run("CREATE STREAM \"a.b\"\"; c\" (n int)");
    web.request("POST /v1/streams/%22a.b%22%22;%20c%22", &[], r#"{"n": 1}"#).json(200);
}

#[test]
fn a_body_that_fails_stores_nothing_and_names_its_line() {
    let web = Web::start();
    web.server.connect().run("ALTER STREAM e ADD PRIMARY KEY (n)");
    for (headers, body, status, code, part) in [
        (&[][..], "[{\"n\": 1},\n{\"n\": \"x\"}]", 400, "22P02", "line 2"),
        (&[], "[{\"n\": 1},\n\n{\"n\": }]", 400, "22P02", "line 3"),
        (&[], "[{\"n\": 1},\n2]", 400, "22P02", "line 2"),
        (LINES, "{\"n\": 1}\n{\"n\": 1}", 409, "23505", "line 2"),
        (CSV, "n\n1\nx", 400, "22P02", "line 3"),
        (CSV, "1,a\n2,b", 400, "22P04", "HEADER"),
        (CSV, "n,note\n1,a\n\\.\n2,b", 400, "22P02", "line 3"),
        (CSV, "n;note\n1;a", 400, "22P04", "DELIMITER ';'"),
        (&["Content-Type: text/plain"], "{\"n\": 1}", 415, "0A000", "Content-Type"),
        (&["Content-Length: 64000001"], "", 413, "54000", "64 MB"),
        (&["Content-Length: 100"], "{\"n\": 1}", 408, "57014", "slowly"),
    ] {
        let message = web.request(POST, headers, body).fails(status, code);
        assert!(message.contains(part), "{body}: {message}");
    }
    web.server.connect().expect("TABLE e", &[]);
    web.request("POST /v1/streams/missing", &[], "{}").fails(404, "42P01");
    web.request("GET /v1/sql", &[], "").fails(405, "0A000");
}

#[test]
fn an_idempotency_key_stores_once_for_each_user_and_stream() {
    let mut web = Web::start();
    web.server.connect().run("CREATE STREAM f (n int)");
    let (key, body) = ("Idempotency-Key: k", r#"{"n": 1}"#);
    web.request(POST, &[key], r#"{"n": "x"}"#).fails(400, "22P02");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(web.request(POST, &[key], body).json(200), json!({"rows": 1})));
        }
    });
    for restart in [crate::harness::Server::crash_and_restart, crate::harness::Server::restart] {
        restart(&mut web.server);
        assert_eq!(web.request(POST, &[key], body).header("idempotent-replayed"), Some("true"));
    }
    web.request(POST, &[key], r#"{"n": 2}"#).fails(422, "22023");
    web.request("POST /v1/streams/f", &[key], body).json(200);
    web.request(POST, &[key, "Authorization: Basic YW5uOg=="], body).json(200);
    web.server.connect().expect("SELECT (SELECT count(*) FROM e), (SELECT count(*) FROM f)", &["2|1"]);
}

#[test]
fn sql_takes_parameters_and_is_one_transaction() {
    let web = Web::start();
    let query = "SELECT $1::numeric AS a, $2::text[], $3::jsonb, $4::timestamptz, 'NaN'::float8";
    let request = format!(r#"{{"query": "{query}", "params": [1.10, ["x'", null], {{"k": 1}}, "2024-01-01"]}}"#);
    let answer = web.request("POST /v1/sql", &[], request).json(200);
    assert_eq!(answer["rows"].to_string(), r#"[[1.10,["x'",null],{"k":1},"2024-01-01T00:00:00+00:00","NaN"]]"#);
    assert_eq!(answer["columns"][0], json!({"name": "a", "type": "numeric"}));
    assert_eq!(
        web.sql(json!({"query": "INSERT INTO e VALUES ($1)", "params": [1]})).header("freshet-command"),
        Some("INSERT 0 1")
    );
    web.sql(json!({"query": "DELETE FROM e; SELECT 1 / 0"})).fails(400, "22012");
    web.sql(json!({"query": "BEGIN; DELETE FROM e"})).fails(400, "25001");
    web.sql(json!({"query": "SELECT $1::int"})).fails(400, "08P01");
    web.sql(json!({"query": "COPY e FROM STDIN"})).fails(400, "0A000");
    web.sql(json!({"query": "TABLE e", "database": "missing"})).fails(400, "3D000");
    web.sql(json!({"query": "SELECT repeat('x', 1000000) FROM generate_series(1, 65)"})).fails(400, "54000");
    assert_eq!(web.sql(json!({"query": "TABLE e"})).json(200)["rows"], json!([[1, "none"]]));
}

#[test]
fn the_server_does_what_its_description_says() {
    let web = Web::start();
    web.server.connect().run("CREATE STREAM events (n int)");
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,unsupported_method";
    let check = |selection: &str, operations: usize| {
        let mut schemathesis = Command::new(cache_dir().join("test-python/bin/schemathesis"));
        schemathesis.current_dir(web.server.path("")).env("NO_PROXY", "127.0.0.1");
        schemathesis.args([
            "run",
            &format!("http://127.0.0.1:{}/v1/openapi.json", web.port.number),
            "--checks",
            checks,
        ]);
        let report = succeed(schemathesis.args([
            selection,
            "followChanges",
            "--seed=1",
            "--max-examples=20",
            "--generation-database=none",
        ]));
        assert!(report.contains(&format!("Tested: {operations}")), "{report}");
    };
    check("--exclude-operation-id", 2);
    // The changes of a stream that exists never end.
    web.server.connect().run("DROP STREAM events");
    check("--include-operation-id", 1);
}
