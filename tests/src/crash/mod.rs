//! Nothing acknowledged is lost, nothing is counted twice and no offset changes, however the server goes down.
//!
//! `FRESHET_TEST_CRASHES` sets how often it does, and `FRESHET_TEST_SEED` the first seed. A seed fixes the transactions
//! and the faults, but not how threads interleave.

mod connectors;
mod damage;
mod disk;
mod disk_faults;
mod fixture;
mod workload;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::disk::{ANYTHING, Disk, GROWTH, Paths};
use self::workload::{FOLLOWED, Follower, WRITERS, Writer};
use crate::harness::{SECRET, Server, Workers, setting, with_own_network};

/// A name, what happens, and the kinds, the paths and the most that are passed over of the changes at which it does.
type Point = (&'static str, &'static str, &'static str, &'static str, u32);

const POINTS: [Point; 18] = [
    ("commit: writing the log", "kill", "write", "log/*.log", 60),
    ("commit: syncing the log", "kill", "sync", "log/*.log", 60),
    ("seal or compaction: writing a segment", "kill", "create,write,sync", "segments/*", 20),
    ("commit or checkpoint: syncing the names of segments", "kill", "sync", "segments", 3),
    ("checkpoint: flushing state", "kill", ANYTHING, "work/state/*", 12),
    ("save: flushing a stream's state", "kill", ANYTHING, "work/stream-*", 30),
    ("save: copying a stream's state", "kill", ANYTHING, "states*", 30),
    ("save: removing the last copy", "kill", "remove", "states/*", 8),
    ("checkpoint: the draft", "kill", ANYTHING, "checkpoints/draft*", 30),
    ("checkpoint: the rename", "kill", "rename", "checkpoints/[0-9]*", 2),
    ("checkpoint: syncing its name", "kill", "sync", "checkpoints", 2),
    ("checkpoint: removing the last", "kill", "remove", "checkpoints/[0-9]*", 8),
    ("retention or compaction: removing a segment", "kill", "remove", "segments/*", 8),
    ("any change", "kill", ANYTHING, "*", 300),
    ("a random moment", "kill", "nothing", "*", 1),
    ("a full disk", "full", GROWTH, "*", 200),
    ("failing syncs", "broken", "sync", "*", 80),
    ("a failing disk", "broken", ANYTHING, "*", 200),
];

/// How long the workload runs if nothing kills the server first.
const LONGEST_ROUND: Duration = Duration::from_secs(2);

struct Trial {
    server: Server,
    workers: Option<Workers>,
    disk: Disk,
    rng: StdRng,
    writers: Vec<Writer>,
    followers: Vec<Follower>,
    /// How many crashes there were of each kind.
    tally: BTreeMap<&'static str, u64>,
}

impl Trial {
    fn start(seed: u64) -> Self {
        // Under the lower limit, state is evicted all the time.
        let mut server = Server::prepare(&["--memory-limit", ["16MB", "1GB"][seed as usize % 2]], &[SECRET]);
        let disk = Disk::under(&mut server);
        server.launch();
        let workers = Workers::for_seed(seed).inspect(|workers| workers.form(&mut server.connect()));
        workload::create(&mut server.connect(), workers.is_some());
        let writers = (0..WRITERS).map(|number| Writer::new(number, seed)).collect();
        let (rng, followers) = (StdRng::seed_from_u64(seed), FOLLOWED.map(Follower::new).into());
        Self { server, workers, disk, rng, writers, followers, tally: BTreeMap::new() }
    }

    /// Runs the workload until the server dies at `point`, or for a while, and then ends it for certain.
    fn work_until(&mut self, (_, action, kinds, pattern, most): Point) {
        let Self { server, workers, disk, rng, writers, followers, .. } = self;
        let mut clients: Vec<_> = (0..writers.len() + followers.len()).map(|_| server.connect()).collect();
        let (writing, following) = clients.split_at_mut(writers.len());
        let (first, is_failing) = (rng.random_range(1..=most), action != "kill");
        disk.strike(action, kinds, pattern, first..=first + [0, 3, 30, 100_000][rng.random_range(0..4_usize)]);
        let share = if is_failing || kinds == "nothing" { rng.random_range(0.1..0.5) } else { 1.0 };
        let deadline = Instant::now() + LONGEST_ROUND.mul_f64(share);
        std::thread::scope(|scope| {
            followers.iter_mut().zip(following).for_each(|(follower, db)| _ = scope.spawn(move || follower.run(db)));
            let writers = writers.iter_mut().zip(writing);
            let threads: Vec<_> = writers.map(|(writer, db)| scope.spawn(move || writer.run(db, is_failing))).collect();
            while Instant::now() < deadline && !threads.iter().any(|thread| thread.is_finished()) {
                std::thread::sleep(Duration::from_millis(2));
                if let Some(workers) = workers.as_mut().filter(|_| rng.random_ratio(1, 300)) {
                    workers.strike(rng);
                }
            }
            server.kill();
        });
    }

    fn crash(&mut self, point: &'static str, cuts_power: bool) {
        let has_struck = self.disk.crash(&mut self.server, cuts_power.then_some(&mut self.rng));
        *self.tally.entry(if has_struck { point } else { "a random moment" }).or_default() += 1;
        *self.tally.entry("(with a power cut)").or_default() += u64::from(cuts_power);
        *self.tally.entry("(all)").or_default() += 1;
    }

    fn restart_and_check(&mut self) {
        self.server.launch();
        workload::check(&self.server, &mut self.writers, &self.followers);
        if self.workers.is_some() {
            workload::check_twins(&mut self.server.connect());
        }
    }

    fn round(&mut self, point: Point) {
        self.work_until(point);
        let cuts_power = self.rng.random_ratio(2, 3);
        self.crash(point.0, cuts_power);
        while self.rng.random_ratio(1, 3) {
            let (first, cuts_power) = (self.rng.random_range(1..120), self.rng.random());
            self.disk.strike("kill", ANYTHING, "*", first..=first);
            self.server.try_launch().ok();
            self.crash("recovery", cuts_power);
        }
        self.restart_and_check();
    }
}

/// `each` is how many a directory has. A new one now and then keeps the checks quick.
fn run_trials(crashes: u64, each: u64) {
    let (wanted, mut seed) = (setting("FRESHET_TEST_CRASHES", crashes), setting("FRESHET_TEST_SEED", 0));
    let mut tally = BTreeMap::from([("(all)", 0)]);
    let mut points = POINTS.iter().cycle().skip(seed as usize % POINTS.len());
    while tally["(all)"] < wanted {
        let mut trial = Trial::start(seed);
        while trial.tally.get("(all)").is_none_or(|crashes| *crashes < each.min(wanted - tally["(all)"])) {
            let point = *points.next().unwrap();
            let outcome = catch_unwind(AssertUnwindSafe(|| trial.round(point)));
            assert!(outcome.is_ok(), "seed {seed}, at {}, after {tally:?} and {:?}", point.0, trial.tally);
        }
        trial.tally.insert("(commits)", trial.writers.iter().map(|writer| writer.acknowledged).sum());
        trial.tally.iter().for_each(|(point, crashes)| *tally.entry(point).or_default() += crashes);
        seed += 1;
    }
    println!("{tally:#?}");
}

#[test]
fn crashes_and_power_cuts_lose_nothing_repeat_nothing_and_move_no_offset() {
    run_trials(20, 12);
}

/// Every directory has a cluster, of one, two and three workers in turn.
#[test]
fn nor_do_they_with_workers_in_network_namespaces_that_are_cut_off() {
    with_own_network(|| run_trials(15, 5));
}

#[test]
fn a_power_cut_shows_when_a_sync_is_missing() {
    let syncs: [(&str, Paths); 5] = [
        ("nothing", |_| false),
        ("the log", |path| path.ends_with(".log")),
        ("segments", |path| path.starts_with("segments/")),
        ("the names of segments", |path| path == "segments"),
        ("a manifest", |path| path.ends_with("manifest.new")),
    ];
    for (what, ignores_sync) in syncs {
        let mut server = Server::prepare(&[], &[]);
        let mut disk = Disk::under(&mut server);
        disk.ignores_sync = ignores_sync;
        server.launch();
        let mut db = server.connect();
        db.run("CREATE TABLE t (n int)");
        db.run("CHECKPOINT");
        db.run("INSERT INTO t SELECT generate_series(1, 5000)");
        disk.lose_all_unsynced(&mut server);
        let is_whole = |answer: crate::harness::Answer| answer.rows() == ["12502500"];
        let survived =
            server.try_launch().is_ok() && server.connect().try_run("SELECT sum(n) FROM t").is_ok_and(is_whole);
        assert_eq!(survived, what == "nothing", "without the sync of {what}");
    }
}

/// The log starts a new file every 16 MB. The workload writes too little for that.
#[test]
fn a_power_cut_loses_nothing_while_the_log_changes_files() {
    let mut server = Server::prepare(&[], &[]);
    let mut disk = Disk::under(&mut server);
    let (mut rng, mut acknowledged) = (StdRng::seed_from_u64(setting("FRESHET_TEST_SEED", 0)), 0);
    server.launch();
    server.connect().run("CREATE TABLE notes (body text)");
    for (kinds, pattern, numbers) in [
        ("create,sync", "log/next.new", 1..3),
        ("rename", "log/*.log", 1..2),
        ("sync", "log", 1..2),
        ("write,sync", "log/*.log", 330..350),
    ] {
        let (mut db, first) = (server.connect(), rng.random_range(numbers));
        disk.strike("kill", kinds, pattern, first..=first);
        let inserts = (0..1000).take_while(|_| db.try_run("INSERT INTO notes VALUES (repeat('x', 100000))").is_ok());
        acknowledged += inserts.count() as i64;
        assert!(disk.crash(&mut server, Some(&mut rng)), "no {kinds} of {pattern}");
        server.launch();
        let stored = server.connect().number("SELECT count(*) FROM notes");
        assert!((acknowledged..=acknowledged + 1).contains(&stored), "{stored} of {acknowledged}: {kinds} {pattern}");
        acknowledged = stored;
    }
}

#[test]
fn a_power_cut_at_any_point_of_the_first_start_leaves_a_directory_that_starts() {
    for number in (1..).step_by(3) {
        let mut server = Server::prepare(&[], &[]);
        let mut disk = Disk::under(&mut server);
        disk.strike("kill", ANYTHING, "*", number..=number);
        let has_started = server.try_launch().is_ok();
        disk.crash(&mut server, Some(&mut StdRng::seed_from_u64(number.into())));
        server.launch();
        server.connect().expect("CREATE TABLE t AS SELECT 7; TABLE t", &["7"]);
        if has_started {
            return;
        }
    }
}

#[test]
fn no_offset_of_an_async_stream_is_used_twice() {
    let mut server = Server::prepare(&[], &[]);
    let mut disk = Disk::under(&mut server);
    server.launch();
    let mut db = server.connect();
    db.run("CREATE STREAM s (n int) WITH (durability = 'async'); CREATE STREAM twice AS SELECT 2 * n AS n FROM s");
    db.run("CREATE SUBSCRIPTION slow AS TABLE s EMIT CHANGES WITH (max_lag = 9); INSERT INTO s VALUES (1)");
    server.restart();
    let (mut db, from) = (server.connect(), |name, offset| {
        format!("SELECT stream_offset(), n FROM {name} EMIT CHANGES FROM OFFSET {offset} LIMIT 1")
    });
    disk.strike("broken", "sync", "log*", 1..=u32::MAX);
    db.run("INSERT INTO s VALUES (2)");
    db.expect(&from("s", 1), &["1|2"]);
    disk.lose_all_unsynced(&mut server);
    server.launch();
    let mut db = server.connect();
    db.run("INSERT INTO s VALUES (3)");
    for (name, value) in [("s", 3), ("twice", 6)] {
        db.fails(&from(name, 2), "22023");
        db.expect(&from(name, 1), &[&format!("4294967297|{value}")]);
    }
    db.expect("SELECT lag FROM freshet.subscriptions", &["2"]);
}
