use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::cluster::Cluster;
use crate::connectors::status;
use crate::harness::{Client, Server};

fn settle(db: &mut Client) {
    db.wait_for("SELECT lag, status FROM freshet.subscriptions WHERE name = 'snk'", &["0|active"]);
}

#[test]
fn each_change_is_sent_once_while_the_server_is_killed() {
    let (kafka, mut server, mut random) = (Cluster::start(), Server::start(), StdRng::seed_from_u64(19));
    server.connect().run("CREATE STREAM s (k int PRIMARY KEY, v int); INSERT INTO s SELECT generate_series(1, 500), 0");
    server.connect().run(&format!("CREATE SINK snk FROM s INTO {} WITH (batch_size = 100)", kafka.clause("")));
    let mut versions = 0;
    for _ in 0..std::env::var("FRESHET_TEST_CRASHES").map_or(12, |count| count.parse().unwrap()) {
        let mut db = server.connect();
        if random.random_bool(0.8) {
            status(&mut db, "snk", "active");
        }
        for _ in 0..3 {
            db.run("UPDATE s SET v = v + 1 WHERE k <= 100");
            versions += 1;
        }
        std::thread::sleep(Duration::from_millis(random.random_range(0..25)));
        server.crash_and_restart();
    }
    settle(&mut server.connect());
    let mut by_key = BTreeMap::<String, Vec<String>>::new();
    for record in kafka.records() {
        let (key, value) = record.split_once('\t').unwrap();
        by_key.entry(key.to_owned()).or_default().push(value.to_owned());
    }
    assert_eq!(by_key.len(), 500);
    for k in 1..=500 {
        let values = &by_key[&format!("{{\"k\":{k}}}")];
        // The first rows are those of whenever it first got through.
        let (last, count) = (if k <= 100 { versions } else { 0 }, values.len() as i32 / 2);
        let expected = (last - count..=last).flat_map(|v| [String::new(), format!("{{\"k\":{k},\"v\":{v}}}")]);
        assert_eq!(*values, expected.skip(1).collect::<Vec<_>>());
    }
}

#[test]
fn debezium_events_pair_updates_and_make_a_copy() {
    let (kafka, server) = (Cluster::start(), Server::start());
    let (mut db, clause) = (server.connect(), kafka.clause(", envelope = 'debezium'"));
    db.run("CREATE STREAM s (k int PRIMARY KEY, v int); CREATE STREAM copy (k int PRIMARY KEY, v int); INSERT INTO s VALUES (1, 0), (2, 0)");
    db.run(&format!("CREATE SINK snk FROM s INTO {clause}; CREATE SOURCE src INTO copy FROM {clause}"));
    for change in ["", "UPDATE s SET v = 5", "DELETE FROM s WHERE k = 1", "INSERT INTO s VALUES (1, 7)"] {
        db.run(change);
        settle(&mut db);
    }
    let events = kafka
        .records()
        .into_iter()
        .filter_map(|record| Some(record.strip_prefix("{\"k\":1}\t")?.split(",\"ts_ms\"").next()?.replace('"', "")));
    assert_eq!(
        events.collect::<Vec<_>>(),
        [
            "{before:null,after:{k:1,v:0},op:r",
            "{before:{k:1,v:0},after:{k:1,v:5},op:u",
            "{before:{k:1,v:5},after:null,op:d",
            "{before:null,after:{k:1,v:7},op:c"
        ]
    );
    db.wait_for("SELECT * FROM copy ORDER BY k", &["1|7", "2|5"]);
}

#[test]
fn a_restored_backup_neither_writes_nor_disturbs_its_original() {
    let (kafka, server, mut restored) = (Cluster::start(), Server::start(), Server::prepare(&[], &[]));
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM s (n int) APPEND ONLY; CREATE SINK snk FROM s INTO {}", kafka.clause("")));
    settle(&mut db);
    db.run(&format!("BACKUP TO '{}'", restored.data_dir().display()));
    db.run("INSERT INTO s VALUES (1)");
    settle(&mut db);
    restored.launch();
    restored.connect().run("INSERT INTO s VALUES (2), (3)");
    status(&mut restored.connect(), "snk", "restoring a backup");
    db.run("INSERT INTO s VALUES (4)");
    settle(&mut db);
    let mut records = kafka.records();
    records.sort();
    assert_eq!(records, ["{\"n\":1}", "{\"n\":4}"]);

    restored.connect().run("ALTER SINK snk RESTART FROM NOW");
    settle(&mut restored.connect());
    db.run("INSERT INTO s VALUES (5)");
    status(&mut db, "snk", "restoring a backup");
    assert_eq!(kafka.records().len(), 2);
}

#[test]
fn a_restored_backup_does_not_take_over_from_an_idle_original() {
    let (kafka, server, mut restored) = (Cluster::start(), Server::start(), Server::prepare(&[], &[]));
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM s (n int) APPEND ONLY; CREATE SINK snk FROM s INTO {}", kafka.clause("")));
    settle(&mut db);
    db.run(&format!("BACKUP TO '{}'", restored.data_dir().display()));
    // Nothing shows when the original has told Kafka of the backup.
    std::thread::sleep(std::time::Duration::from_secs(3));
    restored.launch();
    status(&mut restored.connect(), "snk", "restoring a backup");
    db.run("INSERT INTO s VALUES (1)");
    settle(&mut db);
    assert_eq!(kafka.records(), ["{\"n\":1}"]);
}

#[test]
fn it_refuses_changes_from_before_the_key() {
    let (kafka, server) = (Cluster::start(), Server::start());
    let mut db = server.connect();
    db.run("CREATE STREAM s (id int, g int); INSERT INTO s VALUES (1, 7), (2, 7)");
    db.run("DELETE FROM s WHERE id = 2; ALTER STREAM s ADD PRIMARY KEY (g)");
    db.run(&format!("CREATE SINK snk FROM s INTO {} FROM OFFSET 0", kafka.clause("")));
    status(&mut db, "snk", "before the stream had its key");
    db.run("ALTER SINK snk RESTART FROM SNAPSHOT");
    settle(&mut db);
    assert_eq!(kafka.records(), ["{\"g\":7}\t{\"id\":1,\"g\":7}"]);
}

#[test]
fn a_record_that_is_too_large_stops_it_or_is_skipped() {
    let (kafka, server) = (Cluster::start(), Server::start());
    let mut db = server.connect();
    db.run("CREATE STREAM s (key text, value text) APPEND ONLY WITH (kafka_format = 'raw')");
    db.run(&format!("CREATE SINK snk FROM s INTO {} FROM NOW", kafka.clause(", \"message.max.bytes\" = '2000'")));
    for value in ["'a'", "repeat('b', 5000)", "'c'"] {
        db.run(&format!("INSERT INTO s VALUES ('k', {value})"));
    }
    status(&mut db, "snk", "the change at offset 1");
    db.wait_for("SELECT lag FROM freshet.subscriptions", &["2"]);
    db.run("ALTER SINK snk SET (on_error = 'skip')");
    settle(&mut db);
    assert_eq!(kafka.records(), ["k\ta", "k\tc"]);
}

#[test]
fn it_waits_for_a_broker_that_is_away() {
    let (kafka, server) = (Cluster::stand_in(), Server::start());
    let mut db = server.connect();
    db.run(&format!("CREATE STREAM s (n int); CREATE SINK snk FROM s INTO {}", kafka.clause("")));
    settle(&mut db);
    kafka.set_reachable(false);
    status(&mut db, "snk", "error: Kafka");
    db.run("INSERT INTO s VALUES (1)");
    db.fails("ALTER STREAM s ADD PRIMARY KEY (n)", "2BP01");
    kafka.set_reachable(true);
    settle(&mut db);
    assert_eq!(kafka.records(), ["{\"row_id\":0}\t{\"n\":1}"]);
}
