//! What depends on when a change comes, and so has no counterpart in a pull query.

use std::collections::BTreeMap;

use freshet_plan::ContinuousOptions;
use freshet_types::{Micros, Value};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::world::{Epoch, Row, Running, SECOND, plan};

fn row(id: i64, k: i64, v: i64, second: Option<i64>) -> Row {
    [k.into(), Value::Null, v.into(), Value::Null, second.map(|second| second * SECOND).into(), id.into()]
}

fn start(text: &str) -> Running {
    let mut running = Running::new(plan(text, false, true).unwrap(), ContinuousOptions::default());
    running.step(&mut Epoch { is_first: true, ..Epoch::default() });
    running
}

/// One step at the clock `time`, after a restart, and from the third on in shards. Gives its changes as text.
fn step(running: &mut Running, time: Micros, a: &[(Row, i64)], b: &[(Row, i64)]) -> String {
    running.restart();
    if running.steps > 2 {
        running.divide();
    }
    let changes = running.step(&mut Epoch { changes: [a.to_vec(), b.to_vec(), Vec::new()], time, ..Epoch::default() });
    changes.iter().map(|(row, weight)| format!("{weight:+}{row}")).collect()
}

fn add(running: &mut Running, second: i64) -> String {
    step(running, 0, &[(row(second, 0, 0, Some(second)), 1)], &[])
}

#[test]
fn a_window_is_corrected_until_it_is_freed_and_then_rows_are_late() {
    let mut running = start("SELECT count(*) FROM a TUMBLE(t, INTERVAL '10s') ALLOWED LATENESS INTERVAL '5s'");
    assert_eq!(
        [1, 14, 2, 9_000_000_000, 15, 3].map(|second| add(&mut running, second)),
        ["", "+1(1)", "-1(1)+1(2)", "", "", ""]
    );
    step(&mut running, 0, &[(row(0, 0, 0, None), 1)], &[]);
    let late: Vec<_> = running.dataflow.late_rows().iter().map(|late| late.event_time).collect();
    assert_eq!((late, running.dataflow.watermark()), (vec![Some(3 * SECOND), None], Some(15 * SECOND)));
}

#[test]
fn a_row_that_belongs_to_a_freed_session_is_late() {
    let mut running = start("SELECT count(*) FROM a SESSION(t, INTERVAL '10s')");
    assert_eq!([0, 12, 5, 11, 99].map(|second| add(&mut running, second)), ["", "+1(1)", "", "", "+1(2)"]);
    assert_eq!(running.dataflow.late_count(), 1);
}

#[test]
fn a_row_cannot_join_an_open_session_to_one_that_was_freed_long_ago() {
    let query = "SELECT count(*) FROM a SESSION(t, INTERVAL '10s')";
    let mut running = start(query);
    assert_eq!([0, 12, 20, 5, 10, 13, 99].map(|second| add(&mut running, second)).concat(), "+1(1)+1(4)");
    assert_eq!(running.dataflow.late_count(), 1);

    let mut running = start(query);
    assert_eq!([12, 20, 5, 99].map(|second| add(&mut running, second)).concat(), "+1(3)");
    assert_eq!(running.dataflow.late_count(), 0);
}

#[test]
fn the_oldest_rows_of_a_long_session_can_be_updated() {
    let mut running = start("SELECT k, sum(v) FROM a GROUP BY k SESSION(t, INTERVAL '10s')");
    let rows = |ids: std::ops::Range<i64>, v, weight| ids.map(move |id| (row(id, 0, v, Some(id)), weight));
    let other = (row(-1, 1, 7, Some(250)), 1);
    step(&mut running, 0, &rows(0..300, 1, 1).chain([other]).collect::<Vec<_>>(), &[]);
    step(&mut running, 0, &rows(0..200, 1, -1).chain(rows(0..200, 2, 1)).collect::<Vec<_>>(), &[]);
    assert_eq!((add(&mut running, 590), running.dataflow.late_count()), ("+1(0, 500)".to_owned(), 0));
}

#[test]
fn an_update_can_move_all_of_a_long_session_back() {
    let mut running = start("SELECT count(*) FROM a SESSION(t, INTERVAL '10s')");
    let rows = |back: i64, weight| (0..300).map(move |id| (row(id, 0, 0, Some(id - back)), weight));
    step(&mut running, 0, &rows(0, 1).collect::<Vec<_>>(), &[]);
    step(&mut running, 0, &rows(0, -1).chain(rows(1, 1)).collect::<Vec<_>>(), &[]);
    assert_eq!((add(&mut running, 590), running.dataflow.late_count()), ("+1(300)".to_owned(), 0));
}

#[test]
fn sessions_are_those_of_the_changes_that_were_not_reported_late() {
    for seed in 0..40 {
        let (mut rng, lateness) = (StdRng::seed_from_u64(seed), seed % 3 * 3);
        let mut running = start(&format!(
            "SELECT k, min(v), count(*) FROM a GROUP BY k SESSION(t, INTERVAL '4s') \
             ALLOWED LATENESS INTERVAL '{lateness}s'"
        ));
        let (mut taken, mut result) = (Vec::<(i64, i64, i64)>::new(), BTreeMap::new());
        let mut is_taken = |change| {
            let late = running.dataflow.late_count();
            let mut epoch = Epoch { changes: [vec![change], Vec::new(), Vec::new()], ..Epoch::default() };
            running.restart();
            if running.steps > 2 * seed as usize {
                running.divide();
            }
            for (row, weight) in running.step(&mut epoch).iter() {
                *result.entry(row.to_string()).or_insert(0) += weight;
            }
            running.dataflow.late_count() == late
        };
        let change = |(k, second, id), weight| (row(id, k, second, Some(second)), weight);
        for id in 0..60 {
            if !taken.is_empty() && rng.random_bool(0.2) {
                let at = taken.len() - 1 - rng.random_range(0..taken.len().min(8));
                if is_taken(change(taken[at], -1)) {
                    taken.remove(at);
                }
            } else {
                let back = if rng.random_bool(0.3) { rng.random_range(0..20) } else { 0 };
                let new = (rng.random_range(0..2), id - back, id);
                taken.extend(is_taken(change(new, 1)).then_some(new));
            }
        }
        assert!(is_taken(change((0, 500, 500), 1)));
        taken.sort();
        let sessions = taken.chunk_by(|a, b| a.0 == b.0 && b.1 < a.1 + 4);
        let expected = sessions.map(|rows| (format!("({}, {}, {})", rows[0].0, rows[0].1, rows.len()), 1));
        result.retain(|_, weight| *weight != 0);
        assert_eq!(result, expected.collect(), "seed {seed}");
    }
}

#[test]
fn an_idle_stream_closes_a_rollup_of_windows_that_are_long_gone() {
    let mut running = start(
        "SELECT sum(n) FROM (SELECT count(*) AS n, window_begin(*) AS b FROM a TUMBLE(t, INTERVAL '1s') \
         IDLE TIMEOUT INTERVAL '2s') w TUMBLE(b, INTERVAL '10s')",
    );
    add(&mut running, 0);
    for (deadline, changes) in [(2 * SECOND, ""), (10 * SECOND, "+1(1)")] {
        assert_eq!(running.dataflow.next_deadline(), Some(deadline));
        assert_eq!(step(&mut running, deadline, &[], &[]), changes);
    }
    assert_eq!(running.dataflow.next_deadline(), None);
}

#[test]
fn a_retraction_gets_the_processing_time_of_its_own_row() {
    let mut running =
        start("SELECT count(*) FROM a TUMBLE(proc_time(), INTERVAL '10s') ALLOWED LATENESS INTERVAL '1 hour'");
    step(&mut running, SECOND, &[(row(1, 0, 0, None), 1), (row(2, 0, 0, None), 1)], &[]);
    assert_eq!(step(&mut running, 11 * SECOND, &[(row(3, 0, 0, None), 1)], &[]), "+1(2)");
    assert_eq!(step(&mut running, 21 * SECOND, &[(row(3, 0, 0, None), -1)], &[]), "");
}

#[test]
fn a_lookup_retracts_what_it_produced() {
    let mut running = start("SELECT b.v FROM a LEFT JOIN b FOR SYSTEM_TIME AS OF proc_time() ON a.k = b.k");
    let (left, right) = (|id, weight| [(row(id, 1, 0, None), weight)], |v, weight| (row(v, 1, v, None), weight));
    assert_eq!(step(&mut running, 0, &left(1, 1), &[]), "+1(null)");
    assert_eq!(step(&mut running, 0, &left(2, 1), &[right(10, 1)]), "+1(10)");
    assert_eq!(step(&mut running, 0, &left(3, 1), &[right(10, -1), right(20, 1)]), "+1(20)");
    assert_eq!([2, 9, 1].map(|id| step(&mut running, 0, &left(id, -1), &[])), ["-1(10)", "", "-1(null)"]);
}

#[test]
fn rows_enter_and_leave_a_sliding_filter_on_time() {
    let mut running = start("SELECT v FROM a WHERE t > now() - INTERVAL '5s' AND t <= now()");
    assert_eq!(step(&mut running, SECOND, &[(row(1, 0, 1, Some(0)), 1), (row(2, 0, 2, Some(3)), 1)], &[]), "+1(1)");
    for (due, changes) in [(3, "+1(2)"), (5, "-1(1)"), (8, "-1(2)")] {
        let deadline = running.dataflow.next_deadline().unwrap();
        assert!((0..2000).contains(&(deadline - due * SECOND)), "{deadline}");
        assert_eq!(step(&mut running, deadline, &[], &[]), changes);
    }
    assert_eq!(running.dataflow.next_deadline(), None);
}

#[test]
fn a_moving_threshold_reads_only_the_rows_that_it_passes() {
    let mut running = start("SELECT v FROM a WHERE v > (SELECT avg(v) FROM b)");
    step(&mut running, 0, &(0..100).map(|v| (row(v, 0, v, None), 1)).collect::<Vec<_>>(), &[(row(0, 0, 10, None), 1)]);
    assert_eq!(step(&mut running, 0, &[], &[(row(1, 0, 12, None), 1)]), "-1(11)");
    let plan = running.dataflow.explain(true);
    assert!(plan.iter().any(|line| line.contains("Join") && line.contains("(rows=1 ")), "{plan:#?}");
}

#[test]
fn retracting_a_row_that_was_never_seen_is_reported_and_changes_nothing() {
    for text in [
        "SELECT k, count(DISTINCT v), max(v), array_agg(v) FROM a GROUP BY k",
        "SELECT x.v FROM a x FULL JOIN a y ON x.k = y.k",
        "SELECT v, lag(v) OVER (ORDER BY v) FROM a ORDER BY v LIMIT 2",
    ] {
        let mut running = start(text);
        let mut epoch = Epoch { changes: [vec![(row(1, 1, 1, None), -1)], Vec::new(), Vec::new()], ..Epoch::default() };
        let stepped = running.dataflow.step(&mut epoch, &mut |_| panic!("{text} emitted a change")).unwrap();
        assert!(stepped.has_unmatched, "{text}");
        assert_ne!(step(&mut running, 0, &[(row(1, 1, 1, None), 1)], &[]), "");
    }
}

#[test]
fn a_sliding_filter_follows_its_bound_back_and_forth_over_a_months_end() {
    const HOUR: i64 = 3600;
    // Noon on each day from 26 February 1970 to 2 March, and the clock from 26 March on.
    let (times, first) = ((56..61).map(|day| (24 * day + 12) * HOUR), 84 * 24 * HOUR);
    let rows: Vec<_> = times.clone().map(|time| (row(time, 0, 0, Some(time)), 1)).collect();
    for op in [">", "<=", ">=", "<"] {
        let mut running = start(&format!("SELECT count(*) FROM a WHERE t {op} now() - INTERVAL '1 month'"));
        step(&mut running, first * SECOND, &rows, &[]);
        let mut deadline = running.dataflow.next_deadline();
        for now in (0..8 * 24).map(|hours| first + hours * HOUR + 60) {
            if deadline.is_some_and(|deadline| deadline <= now * SECOND) {
                step(&mut running, now * SECOND, &[], &[]);
                deadline = running.dataflow.next_deadline();
            }
            let day = now / (24 * HOUR);
            let bound = if day < 90 { (day - 28).min(58) } else { day - 31 } * 24 * HOUR + now % (24 * HOUR);
            let count = times.clone().filter(|&time| (time > bound) == op.starts_with('>')).count();
            assert_eq!(running.result.keys().collect::<Vec<_>>(), [&format!("({count})")], "{op} at {now}");
        }
    }
}

#[test]
fn a_sliding_filter_on_local_time_follows_the_clocks_back() {
    // London's clocks went back an hour at 02:00 UTC on 29 October 1972.
    let change = (1032 * 24 + 2) * 3600;
    let mut running = start("SELECT count(*) FROM a WHERE t AT TIME ZONE 'UTC' > now() AT TIME ZONE 'Europe/London'");
    step(&mut running, (change - 7200) * SECOND, &[(row(1, 0, 0, Some(change + 1800)), 1)], &[]);
    for (second, count) in [(change - 1800, 0), (change, 1), (change + 1800, 0)] {
        let deadline = running.dataflow.next_deadline().unwrap();
        assert_eq!(deadline / SECOND, second);
        assert!(step(&mut running, deadline, &[], &[]).ends_with(&format!("+1({count})")));
    }
}
