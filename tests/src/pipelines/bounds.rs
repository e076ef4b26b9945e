//! What bounds state: `state_ttl`, the bounds of windows, and `watermark`; and joins that wait with `final_only`.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::start;
use crate::harness::{Client, Server};

fn plan(db: &mut Client, stream: &str) -> String {
    db.rows(&format!("EXPLAIN STREAM {stream}")).join("\n")
}

/// After a checkpoint, `state_bytes` would count the index of the result's rows too.
fn operator_bytes(db: &mut Client, stream: &str) -> u64 {
    let bytes = |line: &String| line.split_once(" state=")?.1.split(' ').next()?.parse::<u64>().ok();
    db.rows(&format!("EXPLAIN ANALYZE STREAM {stream}")).iter().filter_map(bytes).sum()
}

#[test]
fn an_idle_key_is_forgotten_and_starts_afresh_beside_its_rows() {
    let (mut server, mut db) =
        start("CREATE STREAM e (id int, v int) APPEND ONLY; CREATE STREAM f (LIKE e) APPEND ONLY");
    let cases: [(&str, &[&str]); 6] = [
        ("SELECT DISTINCT ON (id) v FROM e", &["7", "9"]),
        ("SELECT DISTINCT id FROM e", &["1", "1"]),
        ("SELECT id, sum(v) FROM e GROUP BY id", &["1|10", "1|11"]),
        ("SELECT DISTINCT ON (id) v FROM e ORDER BY id, v", &["2", "3"]),
        ("SELECT v, lag(v) OVER (PARTITION BY id ORDER BY v) FROM e", &["2|NULL", "3|NULL", "7|3", "9|2"]),
        ("SELECT e.v, f.v AS w FROM e LEFT JOIN f USING (id)", &["2|NULL", "3|0", "7|0", "9|NULL"]),
    ];
    for (at, (query, _)) in cases.iter().enumerate() {
        db.run(&format!("CREATE STREAM d{at} WITH (state_ttl = '1 second') AS {query}"));
        assert!(plan(&mut db, &format!("d{at}")).contains("bounded by state_ttl"), "{query}");
    }
    db.run("INSERT INTO e VALUES (1, 7), (1, 3); INSERT INTO f VALUES (1, 0)");
    server.crash_and_restart();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let mut db = server.connect();
    db.run("INSERT INTO e VALUES (1, 9), (1, 2)");
    for (at, (query, rows)) in cases.iter().enumerate() {
        assert_eq!(db.sorted(&format!("TABLE d{at}")), *rows, "{query}");
    }
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let (_server, mut db) = start("CREATE STREAM e (id int, t timestamptz) APPEND ONLY; CREATE STREAM s (LIKE e)");
    let join = "SELECT a.id FROM e a LEFT JOIN e b ON a.id = b.id";
    for (options, query, code) in [
        ("state_ttl = '1 hour'", "SELECT DISTINCT id FROM s", "0A000"),
        ("state_ttl = '0s'", "SELECT DISTINCT id FROM e", "22023"),
        ("final_only = true", &format!("{join} AND b.t BETWEEN a.t AND a.t + INTERVAL '1s'"), "0A000"),
        ("final_only = true, watermark = '1s'", join, "0A000"),
        ("final_only = true, watermark = '1s'", "SELECT count(*) FROM e", "0A000"),
    ] {
        db.fails(&format!("CREATE STREAM d WITH ({options}) AS {query}"), code);
        db.fails(&format!("{query} EMIT CHANGES WITH ({options})"), code);
    }
}

#[test]
fn state_does_not_grow_with_the_events() {
    let (_server, mut db) = start(
        "CREATE STREAM e (k int, v int, t timestamptz) APPEND ONLY;
         CREATE STREAM counts AS SELECT k, count(*), window_end(*) FROM e GROUP BY k TUMBLE(t, INTERVAL '10s')",
    );
    let queries = [
        "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY window_end ORDER BY count DESC) r FROM counts) q WHERE r <= 9",
        "SELECT window_end, a.k, b.count FROM counts a JOIN counts b USING (k, window_end)",
        "SELECT v, lag(v) OVER (PARTITION BY k % 2 ORDER BY t) FROM e EMIT CHANGES WITH (watermark = '5s')",
        "SELECT sum(v) OVER (ORDER BY t RANGE INTERVAL '3s' PRECEDING) FROM e EMIT CHANGES WITH (watermark = '5s')",
        "SELECT a.v FROM e a ASOF JOIN e b ON a.t > b.t EMIT CHANGES WITH (watermark = '5s')",
    ];
    for (at, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE STREAM d{at} AS {query}"));
        assert!(!plan(&mut db, &format!("d{at}")).contains("unbounded") || query.contains("lag"), "{query}");
    }
    let mut sizes = Vec::new();
    for round in 0..12 {
        let (from, to) = (round * 500, round * 500 + 499);
        db.run(&format!("INSERT INTO e SELECT n % 10, n, to_timestamp(n) FROM generate_series({from}, {to}) n; FLUSH"));
        let state = |at| operator_bytes(&mut db, &format!("d{at}"));
        sizes.push((0..queries.len()).map(state).collect::<Vec<_>>());
    }
    for (at, query) in queries.iter().enumerate() {
        let pulled = query.split(" EMIT").next().unwrap();
        assert_eq!(db.sorted(&format!("TABLE d{at}")), db.sorted(pulled), "{query}");
        assert!(sizes[11][4] > 0 && sizes[11][at] <= 2 * sizes[2][at], "{query}: {sizes:?}");
    }
}

#[test]
fn what_rows_repeat_is_kept_once() {
    let (mut server, mut db) = start(
        "CREATE STREAM lot (id int, about text); CREATE STREAM bid (lot int, price int);
         CREATE STREAM best AS SELECT DISTINCT ON (id) id, about, price FROM lot JOIN bid ON lot = id ORDER BY id, price DESC;
         CREATE STREAM top AS SELECT lot, max(price) FROM bid GROUP BY lot;
         CREATE STREAM span AS SELECT lot, max(price), min(price) FROM bid GROUP BY lot",
    );
    db.run("INSERT INTO lot SELECT n, repeat(md5(n::text), 100) FROM generate_series(0, 1) n");
    db.run("INSERT INTO bid SELECT n % 2, n FROM generate_series(1, 4000) n; FLUSH");
    let [best, top, span] = ["best", "top", "span"].map(|name| operator_bytes(&mut db, name));
    assert!((1..4000 * 500).contains(&best) && (top..top * 5 / 4).contains(&span), "{best}, {top}, {span}");
    db.run("CHECKPOINT");
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("UPDATE lot SET about = repeat('ab', 50) WHERE id = 0; DELETE FROM bid WHERE price NOT BETWEEN 11 AND 3000");
    db.expect("SELECT id, length(about), price FROM best ORDER BY id", &["0|100|3000", "1|3200|2999"]);
    db.expect("TABLE span ORDER BY lot", &["0|3000|12", "1|2999|11"]);
}

#[test]
fn final_only_sends_each_row_once_and_ends_as_the_plain_query_does() {
    let bound = "o.k = p.k AND p.t BETWEEN o.t - INTERVAL '1s' AND o.t + INTERVAL '3s'";
    let queries = [
        format!("SELECT o.n, p.n AS m FROM o LEFT JOIN p ON {bound}"),
        format!("SELECT o.n, p.n AS m FROM o FULL JOIN p ON {bound}"),
        format!("SELECT o.n, p.n AS m FROM p RIGHT JOIN o ON {bound} AND p.n % 2 = 0"),
        format!("SELECT o.n FROM o WHERE NOT EXISTS (SELECT FROM p WHERE {bound})"),
        format!("SELECT o.n, EXISTS (SELECT FROM p WHERE {bound}) FROM o"),
        "SELECT o.n, p.n AS m FROM o ASOF LEFT JOIN p ON o.k = p.k AND o.t >= p.t".to_owned(),
        "SELECT o.n, p.n AS m FROM o ASOF JOIN p ON o.t < p.t".to_owned(),
    ];
    let (mut server, mut db) =
        start("CREATE STREAM o (k int, n int, t timestamptz) APPEND ONLY; CREATE STREAM p (LIKE o) APPEND ONLY");
    for (at, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE STREAM d{at} WITH (watermark = '4s', final_only = true) AS {query}"));
    }
    let mut rng = StdRng::seed_from_u64(2);
    for n in 0..150 {
        let (side, key) =
            (["o", "p"][rng.random_range(0..2_usize)], ["1", "2", "3", "NULL"][rng.random_range(0..4_usize)]);
        db.run(&format!("INSERT INTO {side} VALUES ({key}, {n}, to_timestamp({}))", n / 2 - rng.random_range(0..4)));
        if n % 60 == 59 {
            server.crash_and_restart();
            db = server.connect();
        }
    }
    db.run("ALTER STREAM o ADVANCE TO to_timestamp(999); ALTER STREAM p ADVANCE TO to_timestamp(999)");
    for (at, query) in queries.iter().enumerate() {
        assert_eq!(db.sorted(&format!("TABLE d{at}")), db.sorted(query), "{query}");
        db.expect(&format!("SELECT next_offset = rows, late_rows FROM freshet.streams WHERE name = 'd{at}'"), &["t|0"]);
    }
}

#[test]
fn an_asof_join_equals_its_lateral_form() {
    let (_server, mut db) = start("CREATE STREAM l (k int, t int); CREATE STREAM r (k int, t int, PRIMARY KEY (k, t))");
    let (mut rng, mut cases) = (StdRng::seed_from_u64(4), Vec::new());
    for (operator, order) in [(">=", "DESC"), (">", "DESC"), ("<=", "ASC"), ("<", "ASC")] {
        for kind in ["", "LEFT"] {
            let asof =
                format!("SELECT l.*, r.t AS found FROM l ASOF {kind} JOIN r ON l.k = r.k AND l.t {operator} r.t");
            let nearest = format!("SELECT t FROM r WHERE l.k = r.k AND l.t {operator} r.t ORDER BY t {order} LIMIT 1");
            db.run(&format!("CREATE STREAM d{} AS {asof}", cases.len()));
            cases.push((asof, format!("SELECT l.*, r.t FROM l {kind} JOIN LATERAL ({nearest}) r ON true")));
        }
    }
    for _ in 0..25 {
        let [k, t, u, gone] = [3, 12, 12, 12].map(|below| rng.random_range(0..below));
        db.run(&format!(
            "INSERT INTO l VALUES (nullif({k}, 0), nullif({t}, 0)); INSERT INTO r VALUES ({k}, {u}) ON CONFLICT DO NOTHING;
             DELETE FROM r WHERE t = {gone}; DELETE FROM l WHERE t = {gone} AND k = {k}"
        ));
        for (at, (asof, lateral)) in cases.iter().enumerate() {
            let expected = db.sorted(lateral);
            assert_eq!([db.sorted(asof), db.sorted(&format!("TABLE d{at}"))], [expected.clone(), expected], "{asof}");
        }
    }
}

#[test]
fn advancing_one_side_of_a_final_join_makes_no_row_late_for_a_window_over_it() {
    let server = Server::start();
    let mut db = server.connect();
    let join =
        "SELECT a.t FROM a LEFT JOIN b ON a.k = b.k AND b.t BETWEEN a.t AND a.t + INTERVAL '1 min' WHERE b.k IS NULL";
    let options = "WITH (watermark = '0s', final_only = true)";
    db.run("CREATE STREAM a (k int, t timestamp) APPEND ONLY; CREATE STREAM b (LIKE a) APPEND ONLY");
    db.run(&format!("CREATE STREAM j {options} AS {join}"));
    db.run("CREATE STREAM w AS SELECT count(*) FROM j TUMBLE(t, INTERVAL '1 min')");
    db.run("INSERT INTO a VALUES (1, '2024-01-01 00:00:10')");
    db.run("ALTER STREAM b ADVANCE TO '2024-01-01 00:05'");
    db.run("INSERT INTO a VALUES (2, '2024-01-01 00:04:30'), (3, '2024-01-01 00:04:40')");
    db.expect("TABLE w", &["1"]);
    for (stream, to) in [("a", "00:05"), ("b", "00:06"), ("a", "00:06")] {
        db.run(&format!("ALTER STREAM {stream} ADVANCE TO '2024-01-01 {to}'"));
    }
    db.expect("TABLE w ORDER BY 1", &["1", "2"]);
}

#[test]
fn a_key_that_comes_again_after_it_was_forgotten_retracts_its_own_row() {
    let (_server, mut db) = start(
        "CREATE STREAM a (k int, v int) APPEND ONLY;
         CREATE STREAM sums WITH (state_ttl = '1s') AS SELECT k, sum(v) FROM a GROUP BY k;
         CREATE STREAM t (k int PRIMARY KEY, v int) APPEND ONLY; CREATE TABLE d (k int PRIMARY KEY, w int);
         CREATE STREAM joined AS SELECT t.k, v, w FROM t JOIN d ON v = d.k;
         CREATE STREAM recent WITH (retention_rows = 1) AS SELECT t.k, v, w FROM t JOIN d ON v = d.k;
         INSERT INTO d SELECT n, 10 * n FROM generate_series(1, 12) n",
    );
    db.run("INSERT INTO a VALUES (1, 1); FLUSH");
    db.run("SELECT pg_sleep(1.5)");
    db.run("INSERT INTO a VALUES (1, 10), (1, 100)");
    db.run("INSERT INTO a VALUES (1, 1000)");
    db.expect("SELECT sum FROM sums WHERE k = 1 AND sum < 10", &["1"]);
    db.expect("SELECT sum(sum) FROM sums", &["1111"]);

    for v in 1..=12 {
        db.run("TRUNCATE t");
        db.run(&format!("INSERT INTO t VALUES (1, {v})"));
    }
    db.wait_for("SELECT v FROM recent", &["12"]);
    db.run("DELETE FROM d WHERE k NOT IN (2, 7, 12)");
    db.expect("SELECT v FROM joined ORDER BY v", &["2", "7", "12"]);
    db.expect("SELECT v FROM recent", &["12"]);
}

#[test]
fn state_ttl_does_not_repeat_the_outer_rows_of_a_subquery() {
    let (_server, mut db) = start("CREATE STREAM a (id int, k int) APPEND ONLY; CREATE STREAM b (LIKE a) APPEND ONLY");
    let queries = [
        "SELECT id, (SELECT count(*) FROM b WHERE b.k = a.k) FROM a",
        "SELECT id, (SELECT count(*) FROM b WHERE b.k >= a.k) FROM a",
        "SELECT id, (SELECT id FROM b WHERE b.k = a.k ORDER BY id DESC LIMIT 1) AS last FROM a",
        "SELECT id, n FROM a, LATERAL (SELECT id AS n FROM b WHERE b.k >= a.k ORDER BY id LIMIT 2) AS firsts",
    ];
    for (n, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE STREAM s{n} WITH (state_ttl = '1s') AS {query}"));
    }
    db.run("INSERT INTO a VALUES (1, 1); INSERT INTO b VALUES (10, 1); FLUSH");
    db.run("SELECT pg_sleep(1.5)");
    db.run("INSERT INTO a VALUES (2, 1); INSERT INTO b VALUES (11, 1)");
    for (n, query) in queries[..3].iter().enumerate() {
        assert_eq!(db.sorted(&format!("TABLE s{n}")), db.sorted(query), "{query}");
    }
    db.expect("SELECT n, count(*) FROM s3 WHERE id = 2 GROUP BY n HAVING count(*) > 1", &[]);
}

#[test]
fn state_ttl_does_not_repeat_the_rows_for_which_an_inner_join_looks_a_value_up() {
    let (_server, mut db) = start("CREATE STREAM a (id int, k int) APPEND ONLY; CREATE STREAM b (LIKE a) APPEND ONLY");
    let queries = [
        "SELECT id FROM a WHERE id >= (SELECT max(id) FROM b WHERE b.k = a.k)",
        "SELECT id FROM a WHERE k = (SELECT max(id) FROM b WHERE b.k = a.k)",
        "SELECT id FROM a WHERE id >= (SELECT id FROM b WHERE b.k = a.k ORDER BY id DESC LIMIT 1)",
        "SELECT id FROM a LEFT JOIN (SELECT k, max(id) AS m FROM b GROUP BY k) l USING (k) WHERE m > 0",
        "SELECT id FROM (SELECT k, max(id) AS m FROM b GROUP BY k) l RIGHT JOIN a USING (k)",
        "SELECT id FROM a, LATERAL (SELECT id AS m FROM b WHERE b.k = a.k ORDER BY id DESC LIMIT 1) l",
        "SELECT id FROM a, LATERAL (SELECT max(id) AS m FROM b WHERE b.k = a.k) l WHERE m > 0",
    ];
    for (n, query) in queries.iter().enumerate() {
        db.run(&format!("CREATE STREAM s{n} WITH (state_ttl = '1s') AS {query}"));
    }
    db.run("INSERT INTO b VALUES (1, 1)");
    // The join's key stays busy, and the subquery's does not.
    for id in 1..=4 {
        db.run(&format!("INSERT INTO a VALUES ({id}, 1)"));
        db.run("SELECT pg_sleep(0.4)");
    }
    db.run("INSERT INTO b VALUES (1, 1)");
    for n in 0..queries.len() {
        db.expect(&format!("SELECT id FROM s{n} ORDER BY id"), &["1", "2", "3", "4"]);
    }
}
