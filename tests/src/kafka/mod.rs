//! `--kafka-port`, with real clients. Their programs, in tests/clients, assert what they expect.
//! Sources and sinks are tested against a `cluster`.

mod cluster;
mod sink;
mod source;
mod wire;

use std::process::Command;

use crate::access::give_certificate;
use crate::clients::{program, psql, python};
use crate::harness::{Port, Server, cache_dir, output_of, repository, succeed};

struct Broker {
    server: Server,
    port: Port,
}

impl Broker {
    /// With the stream `e (n int)`.
    fn of(mut server: Server) -> Self {
        let port = Port::reserve();
        server.flags.extend(["--kafka-port".to_owned(), port.number.to_string()]);
        server.launch();
        server.connect().run("CREATE STREAM e (n int)");
        Self { server, port }
    }

    fn open() -> Self {
        Self::of(Server::prepare(&[], &[]))
    }

    fn locked() -> Self {
        Self::of(Server::prepare(&[], &[("FRESHET_PASSWORD", "damson")]))
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port.number)
    }

    fn kcat(&self, arguments: &str) -> Command {
        let mut command = Command::new("kcat");
        command.args(["-q", "-b", &self.address()]).args(arguments.split(' '));
        command
    }
}

fn run_python(case: &str) {
    let broker = Broker::locked();
    succeed(
        python(&broker.server)
            .env("PGPASSWORD", "damson")
            .arg(program("with_kafka.py"))
            .args([&broker.address(), case]),
    );
}

#[test]
fn librdkafka_produces_with_every_codec() {
    run_python("producing");
}

#[test]
fn records_have_keys_and_tombstones() {
    run_python("keys");
}

#[test]
fn grants_hold_for_topics_their_past_and_groups() {
    run_python("grants_and_the_past");
}

#[test]
fn members_of_a_group_join_leave_and_die() {
    run_python("groups");
}

#[test]
fn kafka_python() {
    run_python("kafka_python");
}

#[test]
fn java() {
    let broker = Broker::locked();
    let mut java = Command::new("java");
    java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(cache_dir().join("test-java/*"));
    succeed(java.arg(program("WithKafka.java")).arg(broker.address()));
}

#[test]
fn kafkajs() {
    let (broker, modules) = (Broker::locked(), cache_dir().join("test-node/node_modules"));
    succeed(Command::new("node").env("NODE_PATH", modules).arg(program("with_kafkajs.js")).arg(broker.address()));
}

#[test]
fn kcat_logs_in_over_tls() {
    let mut server = Server::prepare(&[], &[("FRESHET_PASSWORD", "damson")]);
    give_certificate(&mut server);
    let broker = Broker::of(server);
    let list = |password: &str| {
        let tls =
            format!("-X security.protocol=SASL_SSL -X ssl.ca.location={}", broker.server.path("cert.pem").display());
        let login = format!("-X sasl.mechanism=SCRAM-SHA-256 -X sasl.username=postgres -X sasl.password={password}");
        output_of(&mut broker.kcat(&format!("-L -m 3 {tls} -X ssl.endpoint.identification.algorithm=none {login}"))).1
    };
    assert!(list("damson").contains("topic \"e\" with 1 partitions"));
    assert!(!list("plum").contains("topic \"e\""));
    assert!(!output_of(&mut broker.kcat("-L -m 1")).0.success());
}

#[test]
fn below_its_history_a_topic_has_the_rows_that_exist_unless_a_group_holds_it() {
    let mut broker = Broker::open();
    let mut db = broker.server.connect();
    db.run("CREATE STREAM f (n int); INSERT INTO e SELECT generate_series(0, 19999); INSERT INTO f TABLE e");
    succeed(&mut broker.kcat("-G slow -X auto.offset.reset=earliest -c 1 f"));
    for stream in ["e", "f"] {
        db.run(&format!("DELETE FROM {stream} WHERE n % 5000 > 0; ALTER STREAM {stream} SET (history = '0 s')"));
        db.run(&format!("INSERT INTO {stream} SELECT generate_series(1, 9000)"));
    }
    db.wait_for("SELECT first_offset > 20000 FROM freshet.streams WHERE name = 'e'", &["t"]);
    assert_eq!(succeed(&mut broker.kcat("-C -t e -o beginning -c 5 -f %o,")), "0,5000,10000,15000,39996,");
    broker.server.crash_and_restart();
    assert_eq!(succeed(&mut broker.kcat("-G slow -c 2 -f %o, f")), "1,2,");
}

#[test]
fn the_example_counts_clicks() {
    let broker = Broker::open();
    succeed(psql(&broker.server).arg("-f").arg(repository().join("examples/kafka/windows.sql")));
    std::fs::write(broker.server.path("clicks"), "{\"page\": \"/home\"}\n").unwrap();
    succeed(broker.kcat("-P -t clicks -l").arg(broker.server.path("clicks")));
    assert!(
        succeed(&mut broker.kcat("-C -t clicks_by_page -c 1"))
            .starts_with(r#"{"page":"/home","clicks":1,"window_end":"#)
    );
}

#[test]
fn a_consumer_that_would_miss_tombstones_is_told() {
    run_python("barriers");
}

#[test]
fn consumers_reach_the_end_past_offsets_that_have_no_record() {
    run_python("empty_offsets");
}

#[test]
fn a_group_is_told_when_a_restart_has_taken_its_rows() {
    let mut broker = Broker::open();
    broker.server.connect().run("CREATE STREAM m (n int) WITH (durability = 'memory'); INSERT INTO m VALUES (1)");
    succeed(&mut broker.kcat("-G g -X auto.offset.reset=earliest -c 1 m"));
    broker.server.crash_and_restart();
    broker.server.connect().run("INSERT INTO m VALUES (2)");
    let (status, output) = output_of(&mut broker.kcat("-C -t m -o 1 -X auto.offset.reset=error -e"));
    assert!(!status.success() && !output.contains("\"n\""), "{output}");
    assert_eq!(succeed(&mut broker.kcat("-C -t m -o 0 -e")), "{\"n\":2}\n");
}

#[test]
fn keys_cannot_change_under_a_group() {
    let broker = Broker::open();
    let mut db = broker.server.connect();
    db.run("INSERT INTO e VALUES (1); CREATE STREAM c AS SELECT n, count(*) FROM e GROUP BY n");
    succeed(&mut broker.kcat("-G rows -X auto.offset.reset=earliest -c 1 e"));
    succeed(&mut broker.kcat("-G counts -X auto.offset.reset=earliest -c 1 c"));
    db.fails("ALTER STREAM e ADD PRIMARY KEY (n)", "2BP01").mentions("\"rows\"");
    db.fails("CREATE OR REPLACE STREAM c AS SELECT n, 1::bigint AS count FROM e", "2BP01");
    db.run("CREATE OR REPLACE STREAM c AS SELECT n, count(*), min(n) FROM e GROUP BY n");
    db.run("DROP SUBSCRIPTION rows; ALTER STREAM e ADD PRIMARY KEY (n)");
}

#[test]
fn no_key_is_given_to_changes_that_it_does_not_tell_apart() {
    let broker = Broker::open();
    let mut db = broker.server.connect();
    let records = |topic: &str| succeed(&mut broker.kcat(&format!("-C -t {topic} -o beginning -e -f %k=%s;")));
    db.run("CREATE STREAM t (id int, g int NOT NULL); INSERT INTO t VALUES (1, 7), (2, 7)");
    db.run("CREATE STREAM d AS SELECT g FROM t");
    db.run("CREATE OR REPLACE STREAM d AS SELECT g FROM t GROUP BY g");
    assert_eq!(records("d"), r#"{"g":7}={"g":7};"#);
    db.run("DELETE FROM t WHERE id = 2; ALTER STREAM t ADD UNIQUE (g)");
    db.run("INSERT INTO t VALUES (3, 8); CREATE INDEX ON t (id)");
    db.run("DELETE FROM t WHERE id = 3");
    assert_eq!(records("t"), r#"{"g":7}={"id":1,"g":7};{"g":8}={"id":3,"g":8};{"g":8}=;"#);

    db.run("CREATE STREAM log (k int) APPEND ONLY; INSERT INTO log VALUES (5)");
    db.run("CREATE STREAM brief WITH (state_ttl = '1 hour') AS SELECT k, count(*) FROM log GROUP BY k");
    assert_eq!(records("brief"), r#"{"row_id":0}={"k":5,"count":1};"#);
}
