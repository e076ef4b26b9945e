//! Random pipelines of filters, unions, joins and time expressions under a window.
//!
//! Cutting one into a chain of derived streams changes neither its windows nor its late rows. And if each stream's rows
//! come in order, none is late, so that in the end it gives what the plain query does.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server, setting};

const STREAMS: [&str; 3] = ["a", "b", "c"];

const LEAF_TIMES: [&str; 4] = ["t", "t", "to_timestamp(ms / 1000.0)", "coalesce(measured, t)"];
const TIMES: [&str; 6] = [
    "t",
    "t",
    "t - INTERVAL '3 seconds'",
    "date_bin(INTERVAL '2 seconds', t, 'epoch')",
    "to_timestamp(extract(epoch FROM t) + 4)",
    "t AT TIME ZONE 'Asia/Tokyo' AT TIME ZONE 'Asia/Dhaka'",
];
const WINDOWS: [&str; 4] = [
    "TUMBLE(t, INTERVAL '5 seconds')",
    "HOP(t, INTERVAL '6 seconds', INTERVAL '4 seconds')",
    "TUMBLE(t, INTERVAL '3 seconds') WATERMARK INTERVAL '2 seconds'",
    "SESSION(t, INTERVAL '4 seconds')",
];

/// A query of the columns `k` and `t`, as one text and as one that reads derived streams.
struct Pipeline {
    whole: String,
    cut: String,
}

struct Maker<'a> {
    db: &'a mut Client,
    rng: &'a mut StdRng,
    streams: usize,
}

impl Maker<'_> {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(self.rng).unwrap()
    }

    fn pipeline(&mut self, depth: usize) -> Pipeline {
        let filter = self.pick(&["", "", " WHERE k <> 1", " WHERE k = 0"]);
        if depth == 0 {
            let whole = format!("SELECT k, {} AS t FROM {}{filter}", self.pick(&LEAF_TIMES), self.pick(&STREAMS));
            return Pipeline { cut: whole.clone(), whole };
        }
        let text = match self.rng.random_range(0..4) {
            3 => "SELECT x.k, x.t FROM $1 x JOIN $2 y ON x.k = y.k AND y.t BETWEEN x.t AND x.t + INTERVAL '5 seconds'
                  JOIN c ON c.k = x.k AND c.t BETWEEN y.t AND y.t + INTERVAL '5 seconds'"
                .to_owned(),
            0 => format!("SELECT k, {} AS t FROM $1 x{filter}", self.pick(&TIMES)),
            1 => "SELECT k, t FROM $1 x UNION ALL SELECT k, t FROM $2 y".to_owned(),
            _ => format!(
                "SELECT x.k, {}.t FROM $1 x JOIN $2 y ON x.k = y.k
                 AND y.t BETWEEN x.t - INTERVAL '{} seconds' AND x.t + INTERVAL '{} seconds'",
                self.pick(&["x", "y"]),
                self.rng.random_range(0..4),
                self.rng.random_range(0..9),
            ),
        };
        self.over_inputs(&text, depth)
    }

    /// Fills in `$1` and `$2`.
    fn over_inputs(&mut self, text: &str, depth: usize) -> Pipeline {
        let mut made = Pipeline { whole: text.to_owned(), cut: text.to_owned() };
        for place in ["$1", "$2"].into_iter().filter(|place| text.contains(place)) {
            let depth = self.rng.random_range(depth.saturating_sub(2)..depth);
            let Pipeline { whole, mut cut } = self.pipeline(depth);
            if self.rng.random_bool(0.6) {
                self.streams += 1;
                self.db.run(&format!("CREATE STREAM part{} AS {cut}", self.streams));
                cut = format!("TABLE part{}", self.streams);
            }
            made = Pipeline {
                whole: made.whole.replace(place, &format!("({whole})")),
                cut: made.cut.replace(place, &format!("({cut})")),
            };
        }
        made
    }
}

fn run_case(db: &mut Client, seed: u64) {
    let mut rng = StdRng::seed_from_u64(seed);
    for name in STREAMS {
        let kind = if rng.random_bool(0.5) { "APPEND ONLY" } else { "" };
        let columns = "(k int, t timestamptz, ms bigint, measured timestamptz)";
        db.run(&format!("CREATE STREAM {name} {columns} {kind} WITH (durability = 'async')"));
    }
    let mut maker = Maker { db, rng: &mut rng, streams: 0 };
    let text = format!("SELECT k, window_begin(*), count(*) FROM $1 x GROUP BY k {}", maker.pick(&WINDOWS));
    let Pipeline { whole, cut } = maker.over_inputs(&text, 3);
    db.run(&format!("CREATE STREAM whole AS {whole}; CREATE STREAM cut AS {cut}"));
    let insert = |stream: &str, k: i64, second: i64| {
        format!("INSERT INTO {stream} VALUES ({k}, to_timestamp({second}), {second} * 1000, NULL)")
    };
    let (is_in_order, mut clocks) = (seed.is_multiple_of(2), [0; STREAMS.len()]);
    for _ in 0..30 {
        let at = rng.random_range(0..STREAMS.len());
        clocks[at] += rng.random_range(0..7);
        let second = clocks[at] - if is_in_order { 0 } else { rng.random_range(0..10) };
        db.run(&insert(STREAMS[at], rng.random_range(0..3), second));
        let apart = "(TABLE whole EXCEPT ALL TABLE cut) UNION ALL (TABLE cut EXCEPT ALL TABLE whole)";
        assert_eq!(db.rows(apart), [""; 0], "seed {seed}: {whole}");
    }
    let late = db.rows("SELECT late_rows FROM freshet.streams WHERE name IN ('whole', 'cut')");
    assert!(late[0] == late[1] && (late[0] == "0" || !is_in_order), "seed {seed}: {late:?} are late in {whole}");
    if is_in_order {
        let expected = db.sorted(&whole);
        STREAMS.iter().for_each(|stream| _ = db.run(&insert(stream, 9, 1_000_000)));
        assert_eq!(db.sorted("SELECT * FROM cut WHERE k < 9"), expected, "seed {seed}: {whole}");
    }
    db.run("DROP STREAM a, b, c CASCADE");
}

#[test]
fn a_chain_of_streams_keeps_time_as_its_subqueries_do_and_rows_in_order_are_never_late() {
    let server = Server::start();
    let mut db = server.connect();
    (0..setting("MAINTAINED_CASES", 30)).for_each(|seed| run_case(&mut db, seed));
}
