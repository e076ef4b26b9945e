//! An index changes how rows are found, and never which.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::start;
use crate::harness::Client;

const FILTERS: [&str; 16] = [
    "true",
    "id > #",
    "id BETWEEN # AND # + 40",
    "id < #::bigint * 1000000",
    "id >= #.5",
    "k = # % 50",
    "k IN (# % 50, 3) AND id < #",
    "k = # % 50 AND n > #",
    "k IS NULL",
    "n <= # AND id % 7 = 0",
    "name LIKE '#%'",
    "name > '#' AND name < '9'",
    "name LIKE '1_2%'",
    "at > to_timestamp(#) AND k < 5",
    "at < NULL",
    "lower(name) = '#'",
];
const ORDERS: [&str; 9] = [
    "id",
    "id DESC",
    "k, id",
    "k DESC, n DESC, id",
    "k NULLS FIRST, id",
    "name, id",
    "n DESC, id DESC",
    "k",
    "at DESC",
];

fn compare(db: &mut Client, rng: &mut StdRng) {
    for _ in 0..60 {
        let filter = FILTERS.choose(rng).unwrap().replace('#', &rng.random_range(0..4000).to_string());
        let (order, limit) = (ORDERS.choose(rng).unwrap(), [1, 20, 700].choose(rng).unwrap());
        let query = match rng.random_range(0..6) {
            0 => format!("SELECT count(*), sum(id) FROM @ WHERE {filter}"),
            1 => format!("SELECT max(k) FROM @ WHERE {filter}"),
            2 => format!("SELECT x, id FROM small LEFT JOIN @ ON k = x AND {filter} ORDER BY 1, 2"),
            3 => format!("SELECT id, x FROM small JOIN @ ON k = x WHERE {filter} ORDER BY id DESC, x LIMIT {limit}"),
            _ => format!("SELECT * FROM @ WHERE {filter} ORDER BY {order} LIMIT {limit} OFFSET 2"),
        };
        assert_eq!(db.rows(&query.replace('@', "indexed")), db.rows(&query.replace('@', "plain")), "{query}");
    }
}

fn both(db: &mut Client, sql: &str) {
    db.run(&format!("{}; {}", sql.replace('@', "indexed"), sql.replace('@', "plain")));
}

#[test]
fn an_indexed_table_answers_as_its_twin_does() {
    let (server, mut db) = start("CREATE TABLE small AS SELECT x FROM (VALUES (1), (7), (7), (NULL), (99)) v (x)");
    let fill = |from: u32, to: u32| {
        format!(
            "INSERT INTO @ SELECT i, nullif(i * 7 % 51, 50), i * 131 % 4001, (i * 17 % 3000)::text, to_timestamp(i / 2)
             FROM generate_series({from}, {to}) i"
        )
    };
    both(&mut db, "CREATE TABLE @ (id int, k smallint, n bigint, name varchar(9), at timestamptz)");
    db.run("ALTER TABLE indexed ADD PRIMARY KEY (id)");
    for keys in ["(k, n)", "(n DESC)", "(name)", "(at)"] {
        db.run(&format!("CREATE INDEX ON indexed {keys}"));
    }
    both(&mut db, &fill(1, 3000));
    db.run("CHECKPOINT");
    both(&mut db, &fill(3001, 4000));
    let rng = &mut StdRng::seed_from_u64(1);
    compare(&mut db, rng);
    let mut earlier = server.connect();
    earlier.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM small");
    db.run("BEGIN");
    both(&mut db, "DELETE FROM @ WHERE id % 5 = 0 OR id > 3950; UPDATE @ SET k = 7, n = -n WHERE id % 9 = 0");
    both(&mut db, &fill(5000, 5100));
    compare(&mut db, rng);
    db.run("COMMIT");
    compare(&mut db, rng);
    compare(&mut earlier, rng);
}

#[test]
fn a_page_is_read_from_the_index() {
    let (_server, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t SELECT i, i - 1 FROM generate_series(1, 5000) i;
         CREATE STREAM d AS SELECT id, sum(v) AS v FROM t GROUP BY id",
    );
    // The first row fails in any query that looks at it.
    for relation in ["t", "d"] {
        db.expect(&format!("SELECT id FROM {relation} WHERE 9999 / v > 0 ORDER BY id DESC LIMIT 2"), &["5000", "4999"]);
        db.expect(&format!("SELECT id FROM {relation} WHERE 9999 / v > 0 AND id BETWEEN 8 AND 9"), &["8", "9"]);
    }
}

#[test]
fn a_new_unique_index_finds_a_repeat_among_stored_and_uncommitted_rows() {
    let (_server, mut db) = start("CREATE TABLE n AS SELECT generate_series(1, 20000) AS a");
    for repeated in [1, 8192, 8193, 20000] {
        db.run(&format!("BEGIN; INSERT INTO n VALUES ({repeated}), (NULL), (NULL)"));
        db.fails("CREATE UNIQUE INDEX ON n (a)", "23505");
        db.run("ROLLBACK");
    }
    db.run("INSERT INTO n VALUES (7)");
    db.fails("CREATE UNIQUE INDEX ON n (a)", "23505");
    db.run("BEGIN; DELETE FROM n WHERE a = 7; INSERT INTO n VALUES (7); CREATE UNIQUE INDEX ON n (a); COMMIT");
}

#[test]
fn a_partial_index_serves_the_conditions_that_imply_its_own() {
    let (_server, mut db) = start(
        "CREATE TABLE t AS SELECT n, nullif(n % 7, 6) AS k, n % 2 = 0 AS live, (n % 5)::varchar AS s
         FROM generate_series(1, 200) n; CREATE TABLE plain AS TABLE t",
    );
    let conditions = [
        "live",
        "live = true",
        "NOT live",
        "false = live",
        "k > 2",
        "k >= 2",
        "k = 2",
        "2 > k",
        "k <= 2",
        "k <> 2",
        "k IN (3, 4)",
        "k NOT IN (1, 2)",
        "k IS NOT NULL",
        "k IS NULL",
        "k IS DISTINCT FROM 2",
        "k > 4 OR live",
        "k > 3 AND live",
        "s = '1'",
        "s::text = ANY (ARRAY['1', '2']::varchar[]::text[])",
        "s <> '3'",
        "k IN (3, NULL)",
    ];
    let mut served = Vec::new();
    for held in conditions {
        db.run(&format!("CREATE INDEX partial ON t (n) WHERE {held}"));
        for asked in conditions {
            let query = |table: &str| format!("SELECT count(*), sum(n) FROM {table} WHERE {asked}");
            assert_eq!(db.rows(&query("t")), db.rows(&query("plain")), "{asked}, by an index where {held}");
            if db.rows(&format!("EXPLAIN {}", query("t"))).concat().contains("Index Scan") {
                served.push((asked, held));
            }
        }
        db.run("DROP INDEX partial");
    }
    for pair in
        [("live = true", "live"), ("k IN (3, 4)", "k > 2"), ("k = 2", "k IS NOT NULL"), ("s = '1'", conditions[18])]
    {
        assert!(served.contains(&pair), "{pair:?}");
    }
}

#[test]
fn a_queue_takes_its_next_job_by_indexes() {
    let (_server, mut db) =
        start("CREATE TABLE jobs (id int PRIMARY KEY, state text); CREATE INDEX ON jobs (state, id)");
    db.run("INSERT INTO jobs SELECT n, 'new' FROM generate_series(1, 9000) n");
    let next = "SELECT id FROM jobs WHERE state = 'new' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED";
    for statement in [next.to_owned(), format!("UPDATE jobs SET state = 'taken' WHERE id = ({next})")] {
        let plan = db.rows(&format!("EXPLAIN {statement}")).join("\n");
        assert!(plan.contains("Index Scan") && !plan.contains("Seq Scan on jobs"), "{plan}");
    }
}
