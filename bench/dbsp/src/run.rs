//! Feeds a circuit, one transaction for each of Freshet's commits, and reports what that took.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Instant;

use dbsp::typed_batch::IndexedZSetReader;
use dbsp::utils::Tup2;
use dbsp::{DBData, OrdIndexedZSet, RootCircuit, Runtime, Stream};

use crate::input::{self, Row};

const WORKERS: usize = 2;
const MODULUS: i64 = 1_000_003;

static ROWS: AtomicI64 = AtomicI64::new(0);
static CHECKSUM: AtomicI64 = AtomicI64::new(0);

type Keyed<K, V> = Stream<RootCircuit, OrdIndexedZSet<K, V>>;
/// A table's name, and how to make a key and a value of its row.
type Table<K, V> = (&'static str, fn(&Row) -> (K, V));

/// Folds the result's changes into a count of rows and a checksum of those columns.
pub fn sink<K: DBData, V: DBData, const N: usize>(result: Keyed<K, V>, columns: fn(&K, &V) -> [i64; N]) {
    result.inspect(move |batch| {
        let (mut rows, mut checksum) = (0, 0);
        for (key, value, weight) in batch.iter() {
            let hash = columns(&key, &value).iter().zip(1..).map(|(c, n)| c * (2 * n + 1)).sum::<i64>() % MODULUS;
            rows += weight;
            checksum += weight * (hash * hash % MODULUS);
        }
        ROWS.fetch_add(rows, Relaxed);
        CHECKSUM.fetch_add(checksum, Relaxed);
    });
}

/// Not getrusage's figure, which starts from the parent's.
fn peak_mb() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap() / 1024
}

/// Runs a query over `left` and, unless its name is empty, `right`. Then ends the process.
pub fn run<K: DBData, L: DBData, R: DBData>(
    left: Table<K, L>,
    right: Table<K, R>,
    query: fn(Keyed<K, L>, Keyed<K, R>),
) {
    let directory = &std::env::args().nth(1).expect("a directory");
    let (mut circuit, (to_left, to_right)) = Runtime::init_circuit(WORKERS, move |circuit| {
        let ((l, to_left), (r, to_right)) = (circuit.add_input_indexed_zset(), circuit.add_input_indexed_zset());
        query(l, r);
        Ok((to_left, to_right))
    })
    .unwrap();
    let commits = &input::commits(directory, &[left.0, right.0]);
    let parse = |commit: &Vec<input::Piece>| {
        fn one<K, V>((key, value): (K, V)) -> Tup2<K, Tup2<V, i64>> {
            Tup2(key, Tup2(value, 1))
        }
        let l = input::parse(directory, commit, left.0, |row| one(left.1(row)));
        (l, if right.0.is_empty() { vec![] } else { input::parse(directory, commit, right.0, |row| one(right.1(row))) })
    };
    let started = Instant::now();
    std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::sync_channel(4);
        scope.spawn(move || commits.iter().for_each(|commit| sender.send(parse(commit)).ok().unwrap()));
        for (mut l, mut r) in receiver {
            to_left.append(&mut l);
            to_right.append(&mut r);
            circuit.transaction().unwrap();
        }
    });
    let (seconds, peak_mb) = (started.elapsed().as_secs_f64(), peak_mb());
    let (rows, checksum) = (ROWS.load(Relaxed), CHECKSUM.load(Relaxed));
    println!(r#"{{"seconds": {seconds}, "peak_mb": {peak_mb}, "rows": {rows}, "checksum": {checksum}}}"#);
    std::process::exit(0);
}

pub fn run_on_bids<K: DBData, L: DBData>(bid: fn(&Row) -> (K, L), query: fn(Keyed<K, L>, Keyed<K, L>)) {
    run(("bid", bid), ("", bid), query)
}
