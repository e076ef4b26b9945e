//! Pull equals PostgreSQL: the same values, types, column names and SQLSTATEs, or a refusal with 0A000.
//!
//! Statements come from the `.sql` files here, one to a line, and from seeded generators. `FRESHET_CASES=20000` makes
//! the generators try more, and `FRESHET_SEED=7` starts them elsewhere.

mod expressions;
mod queries;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::harness::{Client, Oracle, Server, setting};

const NOT_SUPPORTED: &str = "0A000";
/// `real`, `double precision` and `numeric`.
const INEXACT_TYPES: [u32; 3] = [700, 701, 1700];

#[derive(Debug, PartialEq)]
enum Outcome {
    Rows { columns: Vec<(String, u32)>, rows: Vec<Vec<Option<String>>>, tag: String },
    Error(String),
}

impl Outcome {
    /// Runs the statements of `probe`, which ` ;; ` separates, and undoes them.
    fn of(client: &mut Client, probe: &str, is_ordered: bool) -> Self {
        client.run("BEGIN");
        let last = probe.split(" ;; ").try_fold(Default::default(), |_, sql| client.try_run(sql));
        client.run("ROLLBACK");
        match last {
            Ok(mut answer) => {
                if !is_ordered {
                    answer.cells.sort();
                }
                Self::Rows { columns: answer.columns, rows: answer.cells, tag: answer.tag }
            }
            Err(error) => Self::Error(error.code),
        }
    }

    fn is_error(&self, prefix: &str) -> bool {
        matches!(self, Self::Error(code) if code.starts_with(prefix))
    }

    /// Cuts numbers to the digits that do not depend on the order of a sum, or on the precision of `numeric`.
    fn rounded(mut self) -> Self {
        if let Self::Rows { columns, rows, .. } = &mut self {
            for (cell, (_, ty)) in rows.iter_mut().flat_map(|row| row.iter_mut().zip(&*columns)) {
                if let Some(text) = cell.as_mut().filter(|_| INEXACT_TYPES.contains(ty)) {
                    *text = format!("{:.11e}", text.parse::<f64>().unwrap() + 0.0);
                }
            }
            rows.sort();
        }
        self
    }
}

/// The two servers, each with the tables of `tables.sql`.
struct Pair {
    ours: Client,
    theirs: Client,
    _servers: (Server, Oracle),
}

impl Pair {
    fn start() -> Self {
        let (server, oracle) = (Server::start(), Oracle::start());
        let (mut ours, mut theirs) = (server.connect(), oracle.connect());
        for sql in lines(include_str!("tables.sql")) {
            ours.run(sql);
            theirs.run(sql);
        }
        Self { ours, theirs, _servers: (server, oracle) }
    }

    fn outcomes(&mut self, probe: &str, is_ordered: bool) -> (Outcome, Outcome) {
        (Outcome::of(&mut self.ours, probe, is_ordered), Outcome::of(&mut self.theirs, probe, is_ordered))
    }
}

fn lines(file: &str) -> impl Iterator<Item = &str> {
    file.lines().filter(|line| !line.is_empty() && !line.starts_with("--"))
}

fn difference(probe: &str, ours: &Outcome, theirs: &Outcome) -> String {
    format!("{probe}\n    freshet:  {ours:?}\n    postgres: {theirs:?}\n")
}

fn assert_none(differences: &[String]) {
    assert!(differences.is_empty(), "{} differences:\n{}", differences.len(), differences.concat());
}

#[test]
fn probes_give_the_answers_of_postgresql() {
    let files = [
        include_str!("values.sql"),
        include_str!("time.sql"),
        include_str!("queries.sql"),
        include_str!("writes.sql"),
        include_str!("edges.sql"),
        include_str!("applications.sql"),
    ];
    let (mut pair, mut differences) = (Pair::start(), Vec::new());
    for probe in files.into_iter().flat_map(lines) {
        let (ours, theirs) = pair.outcomes(probe, probe.contains("order by") && !probe.contains(" over "));
        if ours != theirs {
            differences.push(difference(probe, &ours, &theirs));
        }
    }
    assert_none(&differences);
}

#[test]
fn what_is_left_out_is_refused() {
    let mut pair = Pair::start();
    let wrong = lines(include_str!("refused.sql")).filter_map(|probe| {
        let (ours, theirs) = pair.outcomes(probe, false);
        (!ours.is_error(NOT_SUPPORTED)).then(|| difference(probe, &ours, &theirs))
    });
    assert_none(&wrong.collect::<Vec<_>>());
}

/// Compares generated statements. Few may be refused, and most must give rows, or the test would prove little.
fn compare_generated(default_cases: u64, generate: fn(&mut StdRng) -> String) {
    let (first, cases) = (setting("FRESHET_SEED", 0) << 32, setting("FRESHET_CASES", default_cases));
    let (mut pair, mut differences, mut refused, mut answered) = (Pair::start(), Vec::new(), 0, 0);
    for seed in first..first + cases {
        let sql = generate(&mut StdRng::seed_from_u64(seed));
        let (ours, theirs) = pair.outcomes(&sql, false);
        let (ours, theirs) = (ours.rounded(), theirs.rounded());
        // SQL does not say which of two bad values is met first, or whether one is met that the result does not need.
        let is_lazy = expressions::may_skip_operands(&sql);
        let is_open = (ours.is_error("22") && (theirs.is_error("22") || is_lazy)) || (theirs.is_error("22") && is_lazy);
        answered += u64::from(ours == theirs && !ours.is_error(""));
        if ours.is_error(NOT_SUPPORTED) && !theirs.is_error(NOT_SUPPORTED) {
            refused += 1;
        } else if ours != theirs && !is_open && !theirs.is_error(NOT_SUPPORTED) {
            differences.push(difference(&sql, &ours, &theirs));
        }
    }
    assert_none(&differences);
    assert!(refused * 50 <= cases && answered * 4 >= cases * 3, "of {cases}: {refused} refused, {answered} answered");
}

#[test]
fn generated_expressions_give_the_answers_of_postgresql() {
    compare_generated(400, expressions::statement);
}

#[test]
fn generated_queries_give_the_answers_of_postgresql() {
    compare_generated(150, queries::statement);
}
