use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rdkafka::producer::{BaseProducer, Producer};

use super::Broker;
use super::cluster::{Cluster, TIMEOUT};
use crate::access::give_certificate;
use crate::clients::{program, python};
use crate::connectors::status;
use crate::harness::{Client, Server, succeed};

fn numbers(range: impl IntoIterator<Item = i64>) -> impl Iterator<Item = String> {
    range.into_iter().map(|n| format!("{{\"n\": {n}}}"))
}

fn start(kafka: &Cluster, target: &str, options: &str) -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM e {target}; CREATE SOURCE src INTO e FROM {}", kafka.clause(options)));
    (server, db)
}

#[test]
fn each_record_is_stored_once_across_crashes() {
    let (kafka, mut random) = (Cluster::start(), StdRng::seed_from_u64(19));
    let (mut server, _) =
        start(&kafka, "(n int, kafka_partition int, kafka_offset bigint, kafka_timestamp timestamptz)", "");
    let crashes = std::env::var("FRESHET_TEST_CRASHES").map_or(8, |count| count.parse().unwrap());
    for turn in 0..crashes {
        (0..3).for_each(|at| kafka.produce(at, numbers((0..300).map(|n| turn * 900 + n * 3 + i64::from(at)))));
        std::thread::sleep(Duration::from_millis(random.random_range(0..60)));
        server.crash_and_restart();
    }
    let right = "n = kafka_offset * 3 + kafka_partition AND kafka_timestamp > now() - INTERVAL '1 day'";
    let query = format!("SELECT count(*), count(DISTINCT n) FILTER (WHERE {right}) FROM e");
    server.connect().wait_for(&query, &[&format!("{0}|{0}", crashes * 900)]);
}

#[test]
fn a_backlog_makes_no_row_late_whatever_the_time_is_computed_from() {
    let kafka = Cluster::start();
    let (mut server, mut db) =
        start(&kafka, "(n bigint, at timestamptz GENERATED ALWAYS AS (to_timestamp(n)) STORED) APPEND ONLY", "");
    db.run(
        "CREATE STREAM kept AS SELECT * FROM e WHERE n >= 0;
         CREATE STREAM plain AS SELECT count(*) FROM kept TUMBLE(at, INTERVAL '1000 s') IDLE TIMEOUT INTERVAL '1 hour';
         CREATE STREAM copy (n bigint) APPEND ONLY; CREATE SUBSCRIPTION onward INTO copy AS SELECT n FROM e EMIT CHANGES;
         CREATE STREAM copied AS SELECT count(*) FROM copy TUMBLE(to_timestamp(n), INTERVAL '1000 s');
         CREATE STREAM computed AS SELECT count(*) FROM e TUMBLE(to_timestamp(n), INTERVAL '1000 s')",
    );
    // One partition is far ahead of the next, and the third is idle.
    db.run("ALTER SOURCE src DISABLE");
    kafka.produce(0, numbers(40_000..80_000));
    kafka.produce(1, numbers(0..40_000));
    let mut push = server.push("SELECT count(*) FROM e TUMBLE(at, INTERVAL '40000 s') EMIT CHANGES");
    db.run("ALTER SOURCE src ENABLE");
    assert!(push.take(1)[0].contains("40000"));
    server.kill();
    drop(push);
    server.launch();
    for stream in ["plain", "computed", "copied"] {
        server.connect().wait_for(&format!("SELECT count(*), min(count), max(count) FROM {stream}"), &["79|1000|1000"]);
    }
    server.connect().expect("SELECT sum(late_rows) FROM freshet.streams", &["0"]);
}

#[test]
fn a_source_that_is_away_holds_time_until_it_is_back_or_dropped() {
    let kafka = Cluster::stand_in();
    let (_server, mut db) = start(&kafka, "(n int)", "");
    db.run("CREATE STREAM w AS SELECT count(*) FROM e TUMBLE(to_timestamp(n), INTERVAL '10 s')");
    status(&mut db, "src", "active");
    kafka.produce(0, numbers([1]));
    db.wait_for("TABLE e", &["1"]);
    db.run("ALTER SOURCE src DISABLE");
    kafka.produce(1, numbers([2]));
    db.run("INSERT INTO e VALUES (15)");
    db.expect("TABLE w", &[]);
    db.run("ALTER SOURCE src ENABLE");
    db.wait_for("TABLE w", &["2"]);
    kafka.set_reachable(false);
    status(&mut db, "src", "error: Kafka");
    db.run("INSERT INTO e VALUES (25)");
    db.expect("TABLE w", &["2"]);
    kafka.set_reachable(true);
    db.wait_for("SELECT count(*) FROM w", &["2"]);
    db.run("ALTER SOURCE src DISABLE");
    db.run("INSERT INTO e VALUES (35)");
    db.run("DROP SOURCE src");
    db.expect("SELECT count(*) FROM w", &["3"]);
}

#[test]
fn time_stands_still_from_the_very_commit_that_disables_a_source() {
    let kafka = Cluster::stand_in();
    let (_server, mut db) = start(&kafka, "(n int)", "");
    db.run("CREATE STREAM w AS SELECT count(*) FROM e TUMBLE(to_timestamp(n), INTERVAL '10 s')");
    kafka.produce(0, numbers([1, 11]));
    db.wait_for("TABLE w", &["1"]);
    db.run("BEGIN; ALTER SOURCE src DISABLE; INSERT INTO e VALUES (25); COMMIT");
    db.expect("TABLE w", &["1"]);
    kafka.produce(0, numbers([12]));
    db.run("ALTER SOURCE src ENABLE");
    db.wait_for("SELECT count FROM w ORDER BY 1", &["1", "2"]);
    db.expect("SELECT count(*) FROM e", &["4"]);
}

#[test]
fn two_sources_of_one_stream_wait_for_each_other() {
    let (first, second) = (Cluster::stand_in(), Cluster::stand_in());
    let (_server, mut db) = start(&first, "(n int)", "");
    db.run(&format!("CREATE SOURCE other INTO e FROM {}", second.clause("")));
    db.run("CREATE STREAM w AS SELECT count(*) FROM e TUMBLE(to_timestamp(n), INTERVAL '10 s')");
    db.wait_for("SELECT status FROM freshet.subscriptions", &["active", "active"]);
    first.set_reachable(false);
    std::thread::sleep(Duration::from_millis(200));
    second.produce(0, numbers(0..25));
    db.wait_for("SELECT count(*) FROM e", &["25"]);
    db.expect("TABLE w", &[]);
    db.run("ALTER SOURCE src DISABLE");
    first.set_reachable(true);
    first.produce(0, numbers(0..25));
    db.run("ALTER SOURCE src ENABLE");
    db.wait_for("TABLE w", &["20", "20"]);
}

#[test]
fn only_committed_records_are_read() {
    let kafka = Cluster::start();
    let (_server, mut db) = start(&kafka, "(n int)", "");
    let producer: BaseProducer = kafka.config().set("transactional.id", &kafka.topic).create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    for n in 0..4 {
        producer.begin_transaction().unwrap();
        (0..2).for_each(|at| kafka.produce_by(&producer, at, numbers([n])));
        if n % 2 == 0 { producer.commit_transaction(TIMEOUT) } else { producer.abort_transaction(TIMEOUT) }.unwrap();
    }
    producer.begin_transaction().unwrap();
    kafka.produce_by(&producer, 0, numbers([4]));
    kafka.produce(2, numbers([5]));
    db.wait_for("SELECT n FROM e ORDER BY n", &["0", "0", "2", "2", "5"]);
    db.wait_for("SELECT lag, status FROM freshet.subscriptions", &["0|active"]);
}

#[test]
fn a_bad_record_stops_it_or_is_skipped() {
    let kafka = Cluster::start();
    kafka.produce(1, [r#"{"n": 1}"#, r#"{"n": "many"}"#, r#"{"n": -1}"#, "k\t", "[", r#"{"n": 2}"#]);
    let (mut server, mut db) = start(&kafka, "(n int CHECK (n > 0))", "");
    assert!(status(&mut db, "src", "partition 1 at offset 1").contains("\"many\" (column n)"));
    db.expect("TABLE e", &["1"]);
    db.run("ALTER SOURCE src SET (on_error = 'skip')");
    db.wait_for("SELECT n FROM e ORDER BY n", &["1", "2"]);
    db.expect("SELECT sqlstate FROM freshet.errors", &["22P02", "23514", "22004", "22P02"]);
    server.crash_and_restart();
    kafka.produce(1, ["\0"]);
    db = server.connect();
    db.wait_for("SELECT count(*), count(*) FILTER (WHERE message LIKE '%many%') FROM freshet.errors", &["5|1"]);
    db.expect("DROP SOURCE src; TABLE freshet.errors", &[]);
}

#[test]
fn upserts_replace_and_delete_by_key() {
    let kafka = Cluster::start();
    let (_server, mut db) = start(&kafka, "(id int PRIMARY KEY, v text)", ", envelope = 'upsert', on_error = 'skip'");
    db.run("CREATE TABLE child (id int REFERENCES e ON DELETE CASCADE)");
    kafka.produce(0, ["1\t{\"v\": \"a\"}", "{\"id\": 2}\t{\"v\": \"b\"}", "other\t{\"id\": 3}", "4\t{}", "4\t", "5\t"]);
    db.wait_for("SELECT id, coalesce(v, '-') FROM e ORDER BY id", &["1|a", "2|b", "3|-"]);
    db.run("INSERT INTO child VALUES (1), (2)");
    kafka.produce(
        0,
        ["1\t", "1\t{\"v\": \"x\"}", "\"1\"\t{\"v\": \"y\"}", "one\t{\"v\": \"z\"}", "{\"ID\": 2}\t", "3\t"],
    );
    db.wait_for("TABLE e", &["1|y"]);
    assert!(!db.rows("TABLE child").contains(&"2".to_owned()));
    kafka.produce(0, ["1\t{\"other\": 1}", "{\"user\": 1}\t", "7\t{\"schema\":null,\"payload\":{\"v\":\"w\"}}"]);
    db.wait_for("SELECT * FROM e ORDER BY id", &["1|y", "7|w"]);
    db.wait_for("SELECT count(*) FROM freshet.errors", &["3"]);
}

#[test]
fn debezium_events_are_followed() {
    let kafka = Cluster::stand_in();
    kafka.broker().delete_topic(&kafka.topic);
    kafka.broker().create_topic(&kafka.topic, 1);
    let (_server, mut db) = start(&kafka, "(id int PRIMARY KEY, v text)", ", envelope = 'debezium'");
    let event =
        |op: &str, before: &str, after: &str| format!(r#"{{"before": {before}, "after": {after}, "op": "{op}"}}"#);
    let row = |id: i32, v: &str| format!(r#"{{"id": {id}, "v": "{v}"}}"#);
    kafka.produce(0, [event("r", "null", &row(9, "old")), event("r", "null", &row(1, "a"))]);
    db.wait_for("SELECT count(*) FROM e", &["2"]);
    let wrapped = format!(r#"{{"schema": {{"type": "struct"}}, "payload": {}}}"#, event("c", "null", &row(2, "b")));
    kafka.produce(0, [event("t", "null", "null"), event("c", "null", &row(1, "a")), wrapped]);
    kafka.produce(
        0,
        [event("u", &row(1, "a"), &row(3, "c")), event("d", r#"{"id": 2}"#, "null"), "{\"id\": 2}\t".to_owned()],
    );
    db.wait_for("TABLE e", &["3|c"]);
    db.run(
        "CREATE TABLE child (id int REFERENCES e ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO child VALUES (3)",
    );
    kafka.produce(0, [event("u", &row(3, "c"), &row(4, "c")), event("u", &row(4, "c"), &row(5, "d"))]);
    db.wait_for("SELECT * FROM child JOIN e USING (id)", &["5|d"]);
    kafka.broker().add_partitions(&kafka.topic, 2);
    kafka.produce_by(&kafka.config().create().unwrap(), 1, [event("t", "null", "null")]);
    status(&mut db, "src", "a truncation cannot be placed");
}

#[test]
fn avro_is_read_and_written_as_another_library_does() {
    let (kafka, server) = (Cluster::start(), Server::start());
    succeed(python(&server).arg(program("with_avro.py")).args([&kafka.brokers, &kafka.topic]));
}

#[test]
fn it_starts_where_it_is_told() {
    let kafka = Cluster::start();
    kafka.produce(0, ["k\tearly"]);
    let (_server, mut db) = start(&kafka, "(key text, value bytea)", ", format = 'raw', start = 'latest'");
    std::thread::sleep(Duration::from_millis(5));
    let between = db.value("SELECT now()");
    std::thread::sleep(Duration::from_millis(5));
    kafka.produce(0, ["k\tab"]);
    db.run(&format!(
        "CREATE STREAM f (value text); CREATE SOURCE timed INTO f FROM {}",
        kafka.clause(&format!(", format = 'raw', start = '{between}'"))
    ));
    db.wait_for("TABLE e", &["k|\\x6162"]);
    db.wait_for("TABLE f", &["ab"]);
    db.fails("ALTER SOURCE timed RESTART FROM SNAPSHOT", "55000");
    db.run("BEGIN; ALTER SOURCE timed DISABLE; TRUNCATE f; ALTER SOURCE timed RESTART FROM SNAPSHOT; ALTER SOURCE timed ENABLE; COMMIT");
    db.wait_for("TABLE f", &["early", "ab"]);
}

#[test]
fn partitions_may_be_added_but_no_record_may_be_lost() {
    let kafka = Cluster::stand_in();
    let (_server, mut db) = start(&kafka, "(n int)", ", start = 'latest'");
    kafka.broker().add_partitions(&kafka.topic, 4);
    kafka.produce_by(&kafka.config().create().unwrap(), 3, numbers([1]));
    db.wait_for("TABLE e", &["1"]);
    db.run("ALTER SOURCE src DISABLE");
    kafka.produce(0, numbers([2]));
    kafka.produce(0, numbers([3]));
    kafka.broker().with_state(|state| state.partition_mut(&kafka.topic, 0).unwrap().log_start_offset = 1);
    db.run("ALTER SOURCE src ENABLE");
    status(&mut db, "src", "deleted offsets 0 to 0 of partition 0");
    db.run("ALTER SOURCE src SET (start = 'earliest')");
    db.wait_for("TABLE e", &["1", "3"]);

    db.run("ALTER SOURCE src DISABLE");
    kafka.broker().delete_topic(&kafka.topic);
    kafka.broker().create_topic(&kafka.topic, 4);
    [0, 3].into_iter().for_each(|at| kafka.produce_by(&kafka.config().create().unwrap(), at, numbers(10..15)));
    db.run("ALTER SOURCE src ENABLE");
    status(&mut db, "src", "made again");
    db.expect("TABLE e", &["1", "3"]);
}

#[test]
fn a_missing_target_is_proposed() {
    let (kafka, server) = (Cluster::start(), Server::start());
    kafka.produce(
        0,
        [r#"{"id": 1, "at": "2026-01-02T03:04:05Z", "Price": 2, "tags": []}"#, r#"{"Price": 2.5, "a'b": "now"}"#],
    );
    let (mut db, create) = (server.connect(), format!("CREATE SOURCE src INTO e FROM {}", kafka.clause("")));
    let proposed = r#"CREATE STREAM e (id bigint, at timestamp with time zone, "Price" numeric, tags jsonb, "a'b" text) APPEND ONLY"#;
    db.fails(&create, "42P01").mentions(proposed);
    db.run(&format!("{proposed}; {create}"));
    db.wait_for("SELECT sum(\"Price\") FROM e", &["4.5"]);
}

#[test]
fn what_cannot_work_is_refused_at_create() {
    let (kafka, server) = (Cluster::stand_in(), Server::start());
    let mut db = server.connect();
    db.run("CREATE STREAM e (n int); CREATE STREAM d AS TABLE e; CREATE STREAM p (n int, kafka_offset text); CREATE USER ann");
    let create = |target: &str, more: &str| format!("CREATE SOURCE src INTO {target} FROM {}", kafka.clause(more));
    for (target, more, code) in [
        ("e", ", envelope = 'upsert'", "42P10"),
        ("e", ", format = 'raw'", "42703"),
        ("e", ", format = 'avro'", "42601"),
        ("e", ", format = 'xml'", "22023"),
        ("e", ", start = 'soon'", "22007"),
        ("e", ", topic = 'a b'", "22023"),
        ("e", ", \"no.such\" = 'x'", "22023"),
        ("e", ", \"isolation.level\" = 'read_uncommitted'", "22023"),
        ("e", ", \"plugin.library.paths\" = 'x'", "22023"),
        ("e", ", brokers = '127.0.0.1:1'", "08006"),
        ("p", "", "42804"),
        ("d", "", "42809"),
    ] {
        db.fails(&create(target, more), code);
    }
    db.fails(&create("e", ", fromat = 'json'"), "22023").mentions("format");
    db.fails("CREATE SOURCE src INTO e FROM PULSAR (topic = 't')", "0A000");
    db.run("SET ROLE ann");
    db.fails(&create("e", ""), "42501");
}

#[test]
fn it_logs_in_over_tls_and_shows_no_secret() {
    let mut origin = Server::prepare(&[], &[("FRESHET_PASSWORD", "damson")]);
    give_certificate(&mut origin);
    let (broker, server) = (Broker::of(origin), Server::start());
    broker.server.connect().run("INSERT INTO e VALUES (7)");
    let create = |topic: &str, password: &str| {
        format!(
            r#"CREATE SOURCE src INTO e FROM KAFKA (brokers = '{}', topic = '{topic}', "security.protocol" = 'sasl_ssl',
               "ssl.ca.location" = '{}', "ssl.endpoint.identification.algorithm" = 'none',
               "sasl.mechanism" = 'SCRAM-SHA-256', "sasl.username" = 'postgres', "sasl.password" = '{password}')"#,
            broker.address(),
            broker.server.path("cert.pem").display()
        )
    };
    let mut db = server.connect();
    db.run("CREATE STREAM e (n int)");
    db.fails(&create("e", "plum"), "08006").mentions("authentication");
    db.fails(&create("missing", "damson"), "42704");
    db.run(&create("e", "damson"));
    db.wait_for("TABLE e", &["7"]);
    let shown = db.value("SHOW CREATE SOURCE src") + &db.rows("TABLE freshet.subscriptions").concat();
    assert!(shown.contains("\"sasl.username\" = 'postgres'") && !(shown + &server.log()).contains("damson"));
}

#[test]
fn an_update_that_is_larger_than_a_batch_deletes_no_child() {
    let broker = Broker::open();
    let mut db = broker.server.connect();
    db.run("CREATE TABLE far (id int PRIMARY KEY, v int); INSERT INTO far SELECT generate_series(1, 20000), 0");
    db.run("CREATE TABLE near (id int PRIMARY KEY, v int, kafka_timestamp timestamptz(0))");
    db.run("CREATE TABLE child (id int PRIMARY KEY REFERENCES near ON DELETE CASCADE)");
    let address = broker.address();
    db.run(&format!(
        "CREATE SOURCE src INTO near FROM KAFKA (brokers = '{address}', topic = 'far', envelope = 'upsert')"
    ));
    db.wait_for("SELECT count(*) FROM near WHERE kafka_timestamp = date_trunc('second', kafka_timestamp)", &["20000"]);
    db.run("INSERT INTO child SELECT id FROM near");
    db.run("UPDATE far SET v = 1");
    db.wait_for("SELECT sum(v) FROM near", &["20000"]);
    db.expect("SELECT count(*) FROM child", &["20000"]);
}

#[test]
fn a_topic_whose_rows_are_rewritten_stops_it_until_it_is_restarted() {
    let broker = Broker::open();
    let mut db = broker.server.connect();
    db.run("CREATE TABLE far (id int PRIMARY KEY, v int); INSERT INTO far VALUES (1, 1); CREATE TABLE near (LIKE far INCLUDING ALL)");
    let address = broker.address();
    db.run(&format!(
        "CREATE SOURCE src INTO near FROM KAFKA (brokers = '{address}', topic = 'far', envelope = 'upsert')"
    ));
    db.wait_for("TABLE near", &["1|1"]);
    db.run("ALTER TABLE far ALTER v TYPE bigint USING 100 * v; INSERT INTO far VALUES (2, 2)");
    status(&mut db, "src", "out of range");
    db.run("ALTER SOURCE src DISABLE; ALTER SOURCE src ENABLE");
    status(&mut db, "src", "out of range");
    db.run("TRUNCATE near; ALTER SOURCE src RESTART FROM SNAPSHOT");
    db.wait_for("TABLE near ORDER BY 1", &["1|100", "2|2"]);
}
