//! Ties, inner orders and spellings: a derived stream gives the very rows that its plain query does.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{add, start};

const QUERIES: [&str; 17] = [
    "SELECT x FROM (VALUES (3), (1), (2)) g (x) LIMIT 2",
    "SELECT id, (SELECT x FROM (VALUES (v), (k)) g (x) LIMIT 1) FROM e",
    "SELECT id FROM e WHERE k = 1 UNION ALL SELECT -id FROM e LIMIT 4",
    "SELECT id, first_value(id) OVER (PARTITION BY k ORDER BY v), last_value(id) OVER (PARTITION BY k) FROM e",
    "SELECT id, rank() OVER (ORDER BY v), row_number() OVER (ORDER BY v) FROM e",
    "SELECT id, array_agg(id) OVER () FROM (SELECT * FROM e ORDER BY v DESC) s",
    "SELECT string_agg(v::text, ''), array_agg(v ORDER BY k) FROM e",
    "SELECT id FROM e LIMIT 3",
    "SELECT id FROM e ORDER BY k LIMIT 3 OFFSET 1",
    "SELECT DISTINCT ON (k) k, id FROM e ORDER BY k, v",
    "SELECT id FROM (SELECT * FROM e ORDER BY v DESC) s LIMIT 2",
    "SELECT DISTINCT ON (k) k, id FROM (SELECT * FROM e ORDER BY v DESC) s",
    "SELECT id, row_number() OVER () FROM (SELECT * FROM e ORDER BY v) s",
    "SELECT id, lag(id) OVER (PARTITION BY k ORDER BY v) FROM e",
    "SELECT id, sum(id) OVER (ORDER BY k ROWS 1 PRECEDING) FROM e",
    "SELECT * FROM (SELECT id, row_number() OVER (PARTITION BY k ORDER BY v) AS place FROM e) s WHERE place <= 2",
    "SELECT id, (SELECT x FROM unnest(ARRAY[9, v, k]) x OFFSET 1 LIMIT 1) FROM e",
];

#[test]
fn ties_go_by_arrival_through_updates_and_rewrites() {
    for kind in ["", "APPEND ONLY"] {
        let (_server, mut db) = start(&format!("CREATE STREAM e (id int, k int, v int, note int) {kind}"));
        QUERIES.iter().enumerate().for_each(|(at, query)| {
            db.run(&format!("CREATE STREAM q{at} AS {}", query.replace("SELECT * FROM e", "SELECT id, k, v FROM e")));
        });
        let mut rng = StdRng::seed_from_u64(2);
        for _ in 0..40 {
            let (id, k, v) = (rng.random_range(0..50), rng.random_range(0..3), rng.random_range(0..3));
            let write = match rng.random_range(0..8) {
                0 if kind.is_empty() => format!("DELETE FROM e WHERE k = {k} AND v = {v}"),
                1 if kind.is_empty() => format!("UPDATE e SET note = 1 WHERE v = {v}"),
                2 if kind.is_empty() => "ALTER TABLE e ALTER note TYPE bigint USING note + 1".to_owned(),
                _ => format!("INSERT INTO e VALUES ({id}, {k}, {v}, 0)"),
            };
            db.run(&write);
            for (at, query) in QUERIES.iter().enumerate() {
                assert_eq!(db.sorted(&format!("TABLE q{at}")), db.sorted(query), "{query} after {write}");
            }
        }
    }
}

#[test]
fn a_group_is_spelled_as_one_of_its_rows_is() {
    let (mut server, mut db) = start(
        "CREATE STREAM e (id int, n numeric, term interval);
         CREATE STREAM sizes AS SELECT n, count(*) FROM e GROUP BY n; CREATE STREAM terms AS SELECT DISTINCT term FROM e",
    );
    add(&mut db, "e", &["1, 2.0, '1 month'", "2, 2.000, '30 days'", "3, 2.0, '1 month'", "4, NULL, NULL"]);
    db.run("DELETE FROM e WHERE id = 1");
    let spellings = "SELECT * FROM sizes, terms WHERE n = 2 AND term IS NOT NULL";
    db.expect(spellings, &["2.0|2|1 mon"]);
    server.restart();
    let mut db = server.connect();
    db.run("DELETE FROM e WHERE id = 3");
    db.expect(spellings, &["2.000|1|30 days"]);
    db.run("DELETE FROM e WHERE id = 2");
    db.expect("SELECT * FROM sizes, terms", &["NULL|1|NULL"]);
}

#[test]
fn an_extreme_is_written_as_some_row_has_it() {
    const QUERY: &str = "SELECT min(n), max(n), min(term) AS least, max(term) AS most FROM e";
    for (gone, left) in [(1, "2.00|2.00|30 days|30 days"), (2, "2.0|2.0|1 mon|1 mon")] {
        let (mut server, mut db) = start("CREATE TABLE e (id int, n numeric, term interval)");
        db.run(&format!("CREATE STREAM ends AS {QUERY}"));
        add(&mut db, "e", &["1, 2.0, '1 month'", "2, 2.00, '30 days'", "3, 1, '1 day'", "4, 3, '1 year'"]);
        db.run("CHECKPOINT");
        server.restart();
        let mut db = server.connect();
        db.run("DELETE FROM e WHERE id > 2");
        db.run(&format!("DELETE FROM e WHERE id = {gone}"));
        db.expect(QUERY, &[left]);
        db.expect("TABLE ends", &[left]);
    }
}

#[test]
fn ties_are_left_out_of_a_frame_that_lacks_the_current_row() {
    const QUERY: &str =
        "SELECT a, first_value(a) OVER (ORDER BY a ROWS BETWEEN 1 FOLLOWING AND 2 FOLLOWING EXCLUDE TIES) FROM t";
    let (_server, mut db) = start("CREATE STREAM t (a int); INSERT INTO t VALUES (1), (1), (2)");
    db.run(&format!("CREATE STREAM next AS {QUERY}"));
    for query in [QUERY, "TABLE next"] {
        assert_eq!(db.sorted(query), ["1|2", "1|2", "2|NULL"]);
    }
}
