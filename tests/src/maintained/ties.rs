//! Ties go by arrival, in a derived stream as in its query. PostgreSQL leaves them open, so here the pull query is the judge.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::history::one_of;
use crate::harness::{Client, Server, setting};

/// Each gives `id`, `k`, `v` and `t`. `{}` stands for another of them.
const SOURCES: [&str; 13] = [
    "TABLE a",
    "TABLE b",
    "SELECT a.id * 1000 + b.id AS id, b.k, a.v, b.t FROM a JOIN b ON a.v = b.v",
    "SELECT a.id * 1000 + coalesce(b.id, 0) AS id, a.k, b.v, a.t FROM b RIGHT JOIN a ON a.k = b.k AND a.v = b.v",
    "SELECT a.id * 1000 + c.id AS id, b.k, c.v, a.t FROM a, b, a c WHERE (a.k, a.v) = (b.v, b.k) AND c.t = a.t",
    "SELECT a.id, a.k, b.v, a.t FROM a ASOF JOIN b ON a.k = b.k AND a.t >= b.t",
    "SELECT a.id, a.k, x.v, x.t FROM a, LATERAL (SELECT * FROM b WHERE b.k = a.k ORDER BY b.v LIMIT 2) x",
    "SELECT min(id) AS id, k, count(*)::int AS v, t FROM a GROUP BY k, t",
    "SELECT * FROM {} UNION ALL SELECT * FROM {}",
    "SELECT * FROM {} ORDER BY t DESC OFFSET 1",
    "SELECT DISTINCT ON (v, t) * FROM {}",
    "SELECT id, k, lag(v) OVER (PARTITION BY k ORDER BY t DESC) AS v, t FROM {}",
    "SELECT id, k, n AS v, t FROM {}, generate_series(1, v % 3) n",
];

const QUERIES: [&str; 8] = [
    "SELECT * FROM {} ORDER BY v LIMIT 3",
    "SELECT * FROM {} ORDER BY v DESC OFFSET 2 FETCH FIRST 3 ROWS WITH TIES",
    "SELECT DISTINCT ON (k) * FROM {} ORDER BY k, v",
    "SELECT * FROM (SELECT id, rank() OVER w, row_number() OVER w AS n FROM {} WINDOW w AS (ORDER BY v)) q WHERE n <= 4",
    "SELECT id, lag(id) OVER w, count(*) OVER (w RANGE 1 PRECEDING) FROM {} WINDOW w AS (PARTITION BY k ORDER BY v)",
    "SELECT id, dense_rank() OVER w, array_agg(id) OVER (w ROWS 1 PRECEDING) FROM {} WINDOW w AS (ORDER BY t)",
    "SELECT k, first(id, t), last(id, t) FROM {} GROUP BY k",
    "SELECT k, array_agg(id ORDER BY v) FROM {} GROUP BY k",
];

fn fill_in(rng: &mut StdRng, text: &str, depth: u32) -> String {
    let mut parts = text.split("{}");
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |so_far, rest| {
        let source = one_of(rng, &SOURCES[..if depth == 0 { 8 } else { SOURCES.len() }]);
        format!("{so_far}({}) s{rest}", fill_in(rng, source, depth.saturating_sub(1)))
    })
}

fn write(rng: &mut StdRng, step: u32, is_append_only: bool) -> String {
    let (stream, some) = (one_of(rng, &["a", "b"]), format!("id % 5 = {}", rng.random_range(0..5)));
    match if is_append_only { 2 } else { rng.random_range(0..6) } {
        0 => format!("DELETE FROM {stream} WHERE {some}"),
        1 => format!("UPDATE {stream} SET v = (v + 1) % 5 WHERE {some}"),
        _ => {
            let row = |at| {
                let [k, v, second] = [3, 5, 3 + step / 3].map(|below| rng.random_range(0..below));
                format!("({}, {k}, {v}, to_timestamp({second}))", 4 * step + at)
            };
            format!("INSERT INTO {stream} VALUES {}", Vec::from_iter((0..4).map(row)).join(", "))
        }
    }
}

fn run_case(db: &mut Client, seed: u64) {
    let (mut rng, is_append_only) = (StdRng::seed_from_u64(seed), seed % 2 == 1);
    let kind = if is_append_only { "APPEND ONLY" } else { "" };
    db.run(&format!("CREATE STREAM a (id int, k int, v int, t timestamptz) {kind}; CREATE STREAM b (LIKE a) {kind}"));
    let queries = QUERIES.map(|query| fill_in(&mut rng, query, 2));
    queries.iter().enumerate().for_each(|(at, query)| _ = db.run(&format!("CREATE STREAM d{at} AS {query}")));
    for step in 0..15 {
        db.run(&write(&mut rng, step, is_append_only));
        for (at, query) in queries.iter().enumerate().filter(|_| step % 5 == 4) {
            assert_eq!(db.sorted(&format!("TABLE d{at}")), db.sorted(query), "seed {seed}, step {step}: {query}");
        }
    }
    db.run("DROP STREAM a, b CASCADE");
}

#[test]
fn derived_streams_settle_ties_as_their_queries_do() {
    let server = Server::start();
    let mut db = server.connect();
    (0..setting("MAINTAINED_CASES", 12)).for_each(|seed| run_case(&mut db, seed));
}
