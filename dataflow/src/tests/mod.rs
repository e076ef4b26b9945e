//! Under random changes, what a dataflow emits adds up to what the pull engine computes from scratch; and it emits the
//! very same when it is evicted, restarted and fed in other chunks.

mod time;
mod world;

use std::ops::Range;

use freshet_plan::ContinuousOptions;
use freshet_pull::Executor;
use freshet_types::{Micros, Value};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use world::{Epoch, Running, SECOND, Stored, plan};

const STEPS: i64 = 30;

/// Changes are to rows whose times are in the six seconds from `step` on, unless `changes_any` row.
fn random_epoch(rng: &mut StdRng, stored: &mut Stored, step: i64, append_only: bool, changes_any: bool) -> Epoch {
    let mut epoch = Epoch { time: 1000 * SECOND, is_first: step == 0, ..Epoch::default() };
    for (rows, changes) in stored.0.iter_mut().zip(&mut epoch.changes) {
        let odds = if append_only { 0.0 } else { [0.0, 0.1, 0.3, 0.9][rng.random_range(0..4)] };
        let doomed = |row: &mut world::Row| {
            (changes_any || row[4].as_int() >= Some((step - 10) * SECOND)) && rng.random_bool(odds)
        };
        changes.extend(rows.extract_if(.., doomed).map(|row| (row, -1)));
        for number in 0..[0, 1, 1, 2, if append_only { 3 } else { 9 }][rng.random_range(0..5)] {
            let [k, g, v, f] = [4, 3, 8, 8].map(|below| rng.random_bool(0.85).then(|| rng.random_range(0..below)));
            let (g, f) =
                (g.map(|g: i64| ["x", "y", "zz"][g as usize]), f.map_or(Value::Null, |f| Value::Float(f as f64 / 4.0)));
            let time: Micros = (step - 10 + rng.random_range(0..6)) * SECOND;
            rows.push([k.into(), g.into(), v.into(), f, time.into(), (step * 100 + number).into()]);
            changes.extend(rows.last().map(|row| (row.clone(), 1)));
        }
    }
    epoch
}

async fn check(engine: &Executor, text: &str, append_only: bool, options: ContinuousOptions, seed: u64) {
    let (mut rng, mut stored) = (StdRng::seed_from_u64(seed), Stored::default());
    let [pulled, pushed] = [false, true].map(|is_continuous| plan(text, append_only, is_continuous).unwrap());
    let [mut calm, mut harassed, mut moved] = [(); 3].map(|()| Running::new(pushed.clone(), options));
    let [mut divided, mut divided_again] = [(); 2].map(|()| Running::divided(pushed.clone(), options));
    let is_windowed = ["TUMBLE(", "HOP(", "SESSION("].iter().any(|clause| text.contains(clause));
    for step in 0..=STEPS {
        let mut epoch = random_epoch(&mut rng, &mut stored, step, append_only, !is_windowed);
        epoch.clock.advanced_to = (step == STEPS).then_some(900 * SECOND);
        epoch.clock.advanced_at = i64::MAX;
        let changes = calm.step(&mut epoch);
        let in_shards = divided.step(&mut epoch);
        let told = |own: &Running| (own.dataflow.error_count(), own.dataflow.watermark(), own.dataflow.frontiers());
        assert_eq!((&divided.result, told(&divided)), (&calm.result, told(&calm)), "step {step}, divided");
        if step == 1 + seed as i64 % (STEPS - 1) {
            moved.divide();
        }
        moved.step(&mut epoch);
        assert_eq!((&moved.result, told(&moved)), (&calm.result, told(&calm)), "step {step}, moved");
        epoch.is_harsh = rng.random_bool(0.4);
        let same = harassed.step(&mut epoch);
        assert_eq!(changes, same, "step {step}");
        assert_eq!(in_shards, divided_again.step(&mut epoch), "step {step}, divided");
        match rng.random_range(0..6) {
            0 => harassed.restart(),
            1 => harassed.dataflow.flush().unwrap(),
            2 if step % 4 == 0 => divided_again.restart(),
            _ => {}
        }
        if step == STEPS || (step % 2 == 0 && (options.early_results || !is_windowed)) {
            let failing = harassed.dataflow.error_count();
            match stored.pull(engine, &pulled).await {
                Ok(expected) => assert_eq!((&calm.result, failing), (&expected, 0), "step {step}"),
                Err(error) => assert!(failing > 0, "step {step}: {error}"),
            }
        }
    }
    assert_eq!(calm.dataflow.late_count(), 0);
    if is_windowed {
        let entries = harassed.stored_keys();
        assert!(
            entries < 10 * (1 + text.matches("JOIN").count()),
            "{entries} entries are left after every window is freed"
        );
    }
}

/// `DATAFLOW_ROUNDS=2..40` tries other seeds, and more.
fn rounds() -> Range<u64> {
    let Ok(given) = std::env::var("DATAFLOW_ROUNDS") else { return 0..2 };
    let (first, end) = given.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

/// Tries every query, so that one failure does not hide the others.
fn check_all(queries: &str, variants: &[ContinuousOptions]) {
    let directory = tempfile::tempdir().unwrap();
    let engine = Executor::new(1 << 28, directory.path()).unwrap();
    let mut failed = Vec::new();
    for (seed, text) in (0..).zip(queries.lines().filter(|line| !line.starts_with("--"))) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let run = || {
            for (&options, append_only) in variants.iter().flat_map(|options| [(options, false), (options, true)]) {
                for round in rounds() {
                    runtime.block_on(check(&engine, text, append_only, options, seed + 1000 * round));
                }
            }
        };
        if std::panic::catch_unwind(std::panic::AssertUnwindSafe(run)).is_err() {
            eprintln!("in: {text}");
            failed.push(text);
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn changes_add_up_to_the_result() {
    check_all(include_str!("queries.sql"), &[ContinuousOptions { watermark: Some(6 * SECOND), ..Default::default() }]);
}

/// One operator computes them all, over the rows that any of them reaches.
#[test]
fn window_functions_may_share_an_order() {
    let by_rows = [
        "lag(f) OVER w",
        "lag(f, 3) OVER w, lead(g) OVER w",
        "sum(f) OVER (w ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING)",
        "row_number() OVER w, first_value(f) OVER w",
    ];
    let by_values = [
        "count(*) OVER (w RANGE 0 PRECEDING)",
        "sum(f) OVER (w RANGE BETWEEN 2 PRECEDING AND 1 PRECEDING)",
        "last_value(f) OVER w",
    ];
    let query = |(one, other)| format!("SELECT v, {one}, {other} FROM a WINDOW w AS (ORDER BY v)\n");
    let pairs = by_rows.into_iter().flat_map(|one| by_values.map(|other| (one, other)));
    check_all(&pairs.map(query).collect::<String>(), &[ContinuousOptions::default()]);
}

#[test]
fn append_only_operators_emit_what_the_general_ones_do() {
    let options = ContinuousOptions::default();
    for (seed, text) in (0..).zip(include_str!("queries.sql").lines().filter(|line| !line.starts_with("--"))) {
        let (mut rng, mut stored) = (StdRng::seed_from_u64(seed), Stored::default());
        let [mut fast, mut general] = [true, false].map(|flag| Running::new(plan(text, flag, true).unwrap(), options));
        for step in 0..STEPS {
            let mut epoch = random_epoch(&mut rng, &mut stored, step, true, true);
            fast.step(&mut epoch);
            general.step(&mut epoch);
            assert_eq!(fast.result, general.result, "step {step} of {text}");
        }
    }
}

#[test]
fn a_part_that_is_there_twice_runs_once() {
    let cte = "WITH n AS (SELECT k, count(*) c FROM a GROUP BY k TUMBLE(t, INTERVAL '1s'))";
    for (query, aggregates) in [
        ("SELECT k, x.c + y.c FROM n x JOIN n y USING (k) UNION ALL TABLE n", 1),
        ("SELECT c FROM n UNION ALL SELECT c FROM n WHERE k = 1", 2),
        ("SELECT c FROM n UNION ALL SELECT 1 / c FROM n", 2),
    ] {
        let running = Running::new(plan(&format!("{cte} {query}"), true, true).unwrap(), ContinuousOptions::default());
        let lines = running.dataflow.explain(false);
        assert_eq!(lines.iter().filter(|line| line.contains("Aggregate")).count(), aggregates, "{lines:#?}");
    }
}

#[test]
fn operators_with_one_key_need_no_exchange() {
    for (join, groups, has_exchange) in
        [("", "b.k, a.g", false), ("LEFT", "a.k", false), ("LEFT", "b.k", true), ("", "a.g, a.k", true)]
    {
        let query = plan(
            &format!("SELECT {groups}, count(*) FROM a {join} JOIN b ON a.k = b.k GROUP BY {groups}"),
            false,
            true,
        );
        let divided = Running::divided(query.unwrap(), ContinuousOptions::default());
        assert_eq!(crate::spread::Cut::of(&divided.plan()).has_exchange(), has_exchange, "{join} JOIN by {groups}");
    }
}

#[test]
fn windows_add_up_to_the_result() {
    let variants = [false, true].map(|early_results| ContinuousOptions { early_results, ..Default::default() });
    check_all(include_str!("windows.sql"), &variants);
}
