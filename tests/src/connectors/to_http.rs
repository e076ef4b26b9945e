//! Sinks to HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use serde_json::{Value, json};

use super::status;
use crate::harness::{PATIENCE, Port, Server, eventually, succeed};

struct Endpoint {
    listener: TcpListener,
    port: Port,
}

/// A request that has yet to be answered.
struct Call {
    socket: TcpStream,
    head: String,
    body: String,
}

impl Endpoint {
    fn new() -> Self {
        let port = Port::reserve();
        let listener = TcpListener::bind(("127.0.0.1", port.number)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self { listener, port }
    }

    fn create(&self, rest: &str) -> String {
        format!(
            "CREATE SINK hook FROM s INTO HTTP (url = 'http://ann:p%40ss@127.0.0.1:{}/in?token=quince', secret = 'damson') {rest}",
            self.port.number
        )
    }

    fn next(&self) -> Call {
        let mut call = None;
        eventually("a request comes", || {
            let Ok((socket, _)) = self.listener.accept() else { return false };
            socket.set_read_timeout(Some(PATIENCE)).unwrap();
            let (mut reader, mut head) = (BufReader::new(&socket), String::new());
            while reader.read_line(&mut head).is_ok_and(|length| length > 2) {}
            let Some(length) = header(&head, "content-length") else { return false };
            let mut body = vec![0; length.parse().unwrap()];
            reader.read_exact(&mut body).unwrap();
            call = Some(Call { socket, head, body: String::from_utf8(body).unwrap() });
            true
        });
        call.unwrap()
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

impl Call {
    /// Gives each change as its offset, its state and its row's `n`.
    fn answer(mut self, status: &str) -> Vec<String> {
        write!(self.socket, "HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
        let changes: Vec<Value> = serde_json::from_str(&self.body).unwrap();
        changes
            .iter()
            .map(|change| format!("{}{}{}", change["offset"], change["state"].as_str().unwrap(), change["row"]["n"]))
            .collect()
    }
}

#[test]
fn a_batch_is_signed_and_sent_unchanged_until_it_is_taken() {
    let (mut server, endpoint) = (Server::start(), Endpoint::new());
    let mut db = server.connect();
    db.run(&format!(
        "CREATE STREAM s (n int, \"a\"\"b\" text); INSERT INTO s VALUES (1, E'x\\r\\ny'); {}",
        endpoint.create("")
    ));
    let first = endpoint.next();
    assert_eq!(
        serde_json::from_str::<Value>(&first.body).unwrap(),
        json!([{"offset": 0, "state": "+", "row": {"n": 1, "a\"b": "x\r\ny"}}])
    );
    assert!(
        first.head.starts_with("POST /in?token=quince ")
            && header(&first.head, "authorization") == Some("Basic YW5uOnBAc3M=")
    );
    std::fs::write(server.path("body"), &first.body).unwrap();
    let digest =
        succeed(Command::new("openssl").args(["dgst", "-sha256", "-r", "-hmac", "damson"]).arg(server.path("body")));
    assert_eq!(header(&first.head, "freshet-signature"), Some(&*format!("sha256={}", &digest[..64])));

    let (key, mut call) = (header(&first.head, "idempotency-key").unwrap().to_owned(), first);
    db.run("DELETE FROM s");
    for refusal in ["429 Slow Down\r\nretry-after: 1", "302 Found\r\nlocation: /elsewhere", "500 Oops"] {
        assert_eq!(call.answer(refusal), ["0+1"]);
        status(&mut db, "hook", &refusal[..3]);
        call = endpoint.next();
        assert!(call.head.starts_with("POST /in") && header(&call.head, "idempotency-key") == Some(&key));
    }
    let shown = [db.rows("SHOW CREATE SINK hook"), db.rows("TABLE freshet.subscriptions"), vec![server.log()]]
        .concat()
        .concat();
    assert!(!["damson", "quince", "p%40ss"].iter().any(|secret| shown.contains(secret)), "{shown}");
    server.crash_and_restart();
    let again = endpoint.next();
    assert_eq!(header(&again.head, "idempotency-key"), Some(&*key));
    assert_eq!(again.answer("204 No Content"), ["0+1"]);
    assert_eq!(endpoint.next().answer("200 OK"), ["1-1"]);
    server.connect().wait_for("SELECT status, lag, acked_offset FROM freshet.subscriptions", &["active|0|1"]);
}

#[test]
fn a_crash_in_the_middle_of_the_rows_leaves_no_gap() {
    let (mut server, endpoint) = (Server::start(), Endpoint::new());
    server.connect().run(&format!(
        "CREATE STREAM s (n int); INSERT INTO s SELECT generate_series(0, 4); {}",
        endpoint.create("WITH (batch_size = 2)")
    ));
    assert_eq!(endpoint.next().answer("200 OK"), ["0+0", "1+1"]);
    let _unanswered = endpoint.next();
    server.connect().run("DELETE FROM s WHERE n IN (0, 3)");
    server.crash_and_restart();
    let rest: Vec<_> = (0..3).flat_map(|_| endpoint.next().answer("200 OK")).collect();
    assert_eq!(rest, ["2+2", "3+3", "4+4", "5-0", "6-3"]);
}

#[test]
fn a_refused_batch_is_halved_and_a_stalled_endpoint_holds_up_nobody() {
    let (server, endpoint) = (Server::with(&["--max-queue-depth", "10"]), Endpoint::new());
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM s (n int); {}", endpoint.create("FROM NOW WITH (on_error = 'skip')")));
    db.run("INSERT INTO s VALUES (1), (2)");
    assert_eq!(endpoint.next().answer("413 Too Large"), ["0+1", "1+2"]);
    assert_eq!(endpoint.next().answer("422 No"), ["0+1"]);
    assert_eq!(endpoint.next().answer("200 OK"), ["1+2"]);
    db.wait_for("SELECT data FROM freshet.errors", &[r#"{"offset":0,"state":"+","row":{"n":1}}"#]);
    for _ in 0..3 {
        db.run("INSERT INTO s SELECT generate_series(1, 100)");
    }
    let _stalled = endpoint.next();
    db.expect("SELECT lag FROM freshet.subscriptions", &["300"]);
    db.run("DROP SINK hook");

    let create = endpoint.create("");
    drop(endpoint.listener);
    db.fails(&create, "08006");
    db.fails("CREATE SINK hook FROM s INTO HTTP (url = 'file:///etc/hostname')", "22023");
}

#[test]
fn a_sink_starts_from_the_rows_that_there_were_when_it_was_made() {
    let (server, endpoint) = (Server::start(), Endpoint::new());
    let mut db = server.connect();
    db.run("CREATE STREAM s (n int); INSERT INTO s VALUES (7)");
    db.run(&format!("{}; ALTER SINK hook DISABLE", endpoint.create("")));
    db.run("DELETE FROM s");
    db.run("ALTER SINK hook ENABLE");
    assert_eq!(endpoint.next().answer("200 OK"), ["0+7", "1-7"]);
}
