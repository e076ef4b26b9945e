//! Server-sent events.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::{Answer, Web};

fn changes(web: &Web, after: &str) -> Answer {
    web.request("GET /v1/streams/e/changes", &[&format!("Last-Event-ID: {after}")], "")
}

#[test]
fn a_reader_that_keeps_leaving_gets_each_row_and_change_once() {
    let web = Web::start();
    let (mut db, mut random) = (web.server.connect(), StdRng::seed_from_u64(1));
    for _ in 0..4 {
        db.run("INSERT INTO e SELECT generate_series(1, 100)");
    }
    let (mut last, mut held) = (String::new(), BTreeMap::<String, i64>::new());
    let mut take = |feed: &mut Answer, last: &mut String| {
        let data;
        (*last, data) = feed.event();
        let copies = held.entry(format!("{}|{}", data["row"]["n"], data["row"]["note"].as_str().unwrap())).or_default();
        *copies += if data["state"] == "+" { 1 } else { -1 };
        assert!(*copies >= 0, "{data} at {last}");
        data["row"]["n"] == 0
    };
    for turn in 0..30 {
        let mut feed = changes(&web, &last);
        for _ in 0..random.random_range(1..25) {
            take(&mut feed, &mut last);
        }
        let rest = random.random_range(0..20);
        db.run(&match turn {
            5 => "ALTER STREAM e ALTER note TYPE text USING note || '!'".to_owned(),
            _ => format!("UPDATE e SET note = 't{turn}' WHERE n % 20 = {rest}; DELETE FROM e WHERE n = {turn} * 3"),
        });
    }
    db.run("INSERT INTO e VALUES (0)");
    let mut feed = changes(&web, &last);
    while !take(&mut feed, &mut last) {}
    let rows: Vec<_> = held.into_iter().flat_map(|(row, copies)| std::iter::repeat_n(row, copies as usize)).collect();
    assert_eq!(rows, db.sorted("TABLE e"));
}

#[test]
fn rows_that_have_all_gone_since_still_come_before_their_retractions() {
    let web = Web::start();
    web.server.connect().run("INSERT INTO e SELECT generate_series(0, 69999)");
    let first = changes(&web, "").event().0;
    web.server.connect().run("TRUNCATE e");
    let mut feed = changes(&web, &first);
    for n in 1..70_000 {
        assert_eq!(feed.event().1["row"]["n"], n);
    }
    assert_eq!(feed.event(), ("70000".to_owned(), json!({"state": "-", "row": {"n": 0, "note": "none"}})));
}

#[test]
fn many_readers_get_the_same_events_and_text_stays_inside_them() {
    let web = Web::start();
    let mut db = web.server.connect();
    db.run("ALTER STREAM e ADD doc json");
    let mut feeds: Vec<_> = (0..30).map(|_| changes(&web, "")).collect();
    for n in 0..20 {
        db.run(&format!("INSERT INTO e VALUES ({n}, E'\\n\\nevent: end', E'[1,\\r\\n\\n2]')"));
    }
    for feed in &mut feeds {
        for n in 0..20 {
            assert_eq!(
                feed.event(),
                (n.to_string(), json!({"state": "+", "row": {"n": n, "note": "\n\nevent: end", "doc": [1, 2]}}))
            );
        }
    }
    db.run("DROP STREAM e");
    assert_eq!(feeds[0].event().1["error"]["code"], "42P01");
    drop(feeds);
    db.wait_for("SELECT count(*) FROM pg_stat_activity", &["1"]);
}

#[test]
fn an_id_that_cannot_be_resumed_from_gets_410() {
    let web = Web::start();
    let mut db = web.server.connect();
    db.run("INSERT INTO e SELECT generate_series(1, 10)");
    let row = changes(&web, "").event().0;
    db.run("INSERT INTO e SELECT generate_series(1, 10); ALTER STREAM e SET (retention_rows = 2)");
    db.wait_for("SELECT count(*) FROM e", &["2"]);
    for id in [&row, "3", "20", "9223372036854775807", "r1.0.0", "nonsense"] {
        changes(&web, id).fails(410, "22023");
    }
    assert_eq!(changes(&web, "18").event().0, "19");
}

#[test]
fn a_push_query_gives_events_with_its_retractions() {
    let web = Web::start();
    let mut feed = web.sql(json!({"query": "SELECT count(*) FROM e WHERE n > $1 EMIT CHANGES LIMIT 3", "params": [0]}));
    assert_eq!(feed.event().1, json!({"state": "+", "row": {"count": 0}}));
    web.server.connect().run("INSERT INTO e VALUES (1)");
    assert_eq!(feed.event().1, json!({"state": "-", "row": {"count": 0}}));
    assert_eq!(feed.event().1, json!({"state": "+", "row": {"count": 1}}));
    assert_eq!(feed.event().0, "end");
}

#[test]
fn values_from_before_a_column_had_its_type_are_never_made_up() {
    let web = Web::start();
    let mut db = web.server.connect();
    db.run("INSERT INTO e VALUES (1), (2)");
    let mut feed = changes(&web, "");
    let (first, _second) = (feed.event().0, feed.event());
    db.run("ALTER STREAM e ALTER n TYPE bigint");
    assert_eq!(feed.event().1["error"]["code"], "22023");
    for id in [&first, "0", "1"] {
        changes(&web, id).fails(410, "22023");
    }
    db.fails("SELECT n FROM e EMIT CHANGES FROM OFFSET 0 LIMIT 1", "22023");
    db.expect("SELECT note FROM e EMIT CHANGES FROM OFFSET 0 LIMIT 1", &["none"]);
    db.run("DELETE FROM e");
    assert_eq!(changes(&web, "5").event().1, json!({"state": "-", "row": {"n": 1, "note": "none"}}));
}
