//! Derived streams on workers. `maintained` and `crash` run on clusters too.

use std::process::Command;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::access::give_certificate;
use crate::harness::{Client, Login, Port, SECRET, Server, Workers, eventually, succeed};

const TABLES: &str = "CREATE TYPE mood AS ENUM ('calm', 'wild');
    CREATE STREAM s (k int, v int, m mood, t timestamptz) APPEND ONLY;
    CREATE TABLE d AS SELECT k, k % 7 AS g FROM generate_series(0, 59) k";

/// Each with its options.
const QUERIES: [(&str, &str); 13] = [
    ("", "SELECT g, m::text, count(*), max(v), count(DISTINCT v) AS kinds FROM s JOIN d USING (k) GROUP BY 1, 2"),
    ("", "SELECT count(*) FROM (SELECT g FROM d GROUP BY g HAVING count(*) > 8) x"),
    ("", "SELECT k, v FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v DESC) n FROM s) x WHERE n <= 2"),
    ("", "SELECT k, sum(k) OVER (PARTITION BY g ORDER BY k) FROM d UNION ALL SELECT k, v FROM s"),
    (
        "",
        "SELECT k, count(*), window_end(*) FROM s GROUP BY k HOP(t, INTERVAL '4 s', INTERVAL '2 s') WATERMARK INTERVAL '1 s'",
    ),
    (
        "",
        "SELECT max(n), window_end(*) FROM (SELECT count(*) n, window_begin(*) b FROM s GROUP BY k SESSION(t, INTERVAL '2 s')) x TUMBLE(b, INTERVAL '5 s')",
    ),
    (
        "watermark = '2 s', final_only = true,",
        "SELECT a.v, b.v AS w FROM s a LEFT JOIN s b ON a.k = b.v AND b.t BETWEEN a.t AND a.t + INTERVAL '1 s'",
    ),
    ("", "SELECT v, g FROM s JOIN d FOR SYSTEM_TIME AS OF proc_time() USING (k)"),
    ("", "SELECT a.k, b.g FROM d a JOIN d FOR SYSTEM_TIME AS OF proc_time() b ON b.k = a.g * 7 + a.k % 5"),
    ("", "SELECT k, g, count(DISTINCT v) FROM s JOIN d USING (k) GROUP BY k, g"),
    ("state_ttl = '1 hour',", "SELECT k, sum(v) FROM s GROUP BY k"),
    ("on_error = 'skip',", "SELECT g, 100 / (count(*) % 3) AS share FROM d GROUP BY g"),
    ("", "SELECT k FROM d WHERE k NOT IN (SELECT v FROM s WHERE v % 5 = 0) AND g > (SELECT avg(g) FROM d)"),
];

fn start(flags: &[&str], workers: &Workers) -> (Server, Client) {
    let mut server = Server::prepare(flags, &[SECRET]);
    server.launch();
    let mut db = server.connect();
    workers.form(&mut db);
    (server, db)
}

/// What a reader of offsets can tell of a stream, but for the order within one commit.
fn told(db: &mut Client, name: &str) -> Vec<String> {
    let rows = db.sorted(&format!("TABLE {name}"));
    let figures =
        format!("SELECT next_offset, watermark, late_rows, error_rows FROM freshet.streams WHERE name = '{name}'");
    [rows, db.rows(&figures)].concat()
}

fn history(db: &mut Client, name: &str) -> Vec<String> {
    let count = db.number(&format!("SELECT next_offset FROM freshet.streams WHERE name = '{name}'"));
    db.rows(&format!("SELECT stream_offset(), pg_state(xmax), * FROM {name} EMIT CHANGES FROM OFFSET 0 LIMIT {count}"))
}

#[test]
fn streams_equal_their_local_twins_through_faults_and_moves() {
    let (mut rng, mut workers) = (StdRng::seed_from_u64(22), Workers::start(3));
    let (mut server, mut db) = start(&[], &workers);
    db.run(TABLES);
    for (at, (options, query)) in QUERIES.iter().enumerate() {
        for (name, cluster) in [("near", ""), ("whole", ""), ("far", "cluster = 'big',")] {
            db.run(&format!("CREATE STREAM {name}{at} WITH ({options} {cluster} compression = 'lz4') AS {query}"));
        }
    }
    let alter_all = |db: &mut Client, name: &str, action: &str| {
        (0..QUERIES.len()).for_each(|at| _ = db.run(&format!("ALTER STREAM {name}{at} {action}")));
    };
    for round in 0..14 {
        let before = ["far0", "whole0"].map(|name| (name, history(&mut db, name)));
        if round == 4 {
            alter_all(&mut db, "whole", "SET (cluster = 'big')");
        }
        match round {
            2 | 8 => workers.crash(round % 3),
            3 | 5 | 11 => {
                _ = db.run(&format!("ALTER CLUSTER big SET {}", workers.listed([0..1, 0..3, 1..3][round / 5].clone())))
            }
            4 | 12 => {
                db.run(if round == 4 { "CHECKPOINT; UPDATE d SET g = 0 WHERE k = 1" } else { "SELECT" });
                server.crash_and_restart();
                db = server.connect();
            }
            6 => _ = db.run("ALTER TYPE mood ADD VALUE 'sly'"),
            7 => ["far", "whole"].into_iter().for_each(|name| alter_all(&mut db, name, "RESET (cluster)")),
            9 => alter_all(&mut db, "far", "SET (cluster = 'big')"),
            10 => ["near", "whole", "far"]
                .iter()
                .for_each(|own| _ = db.run(&format!("ALTER STREAM {own}4 REBUILD WITH (keep_history = true)"))),
            _ => {}
        }
        for _ in 0..3 {
            let [key, salt] = [(); 2].map(|()| rng.random_range(1..60));
            db.run(&format!(
                "INSERT INTO s SELECT n * {salt} % 60, (n * {key} + {round}) % 97, '{}', to_timestamp({round} * 3 + n % 6)
                 FROM generate_series(1, 20) n; UPDATE d SET g = (g + {salt}) % 7 WHERE k % 9 = {key} % 9; SELECT pg_sleep(0.1)",
                if round > 6 { "sly" } else { "wild" }
            ));
        }
        for (at, (_, query)) in QUERIES.iter().enumerate() {
            let [near, whole, far] = ["near", "whole", "far"].map(|name| told(&mut db, &format!("{name}{at}")));
            assert_eq!((&whole, &far), (&near, &near), "round {round}: {query}");
        }
        for (name, before) in before {
            assert!(history(&mut db, name).starts_with(&before), "round {round}: {name}");
        }
    }
    assert!(history(&mut db, "far4").iter().map(|change| change.rsplit('|').next()).is_sorted());
    db.expect("SELECT late_rows > 0 FROM freshet.streams WHERE name = 'far4'", &["t"]);
    db.wait_for("SELECT bool_and(state_bytes > 0) FROM freshet.workers", &["t"]);
}

/// A query, and one that reads its stream as `{}`.
const CHAINS: [(&str, &str); 6] = [
    ("SELECT k, count(*) AS n, max(v) AS top FROM s GROUP BY k", "SELECT n, sum(top) FROM {} WHERE k <> 3 GROUP BY n"),
    ("SELECT g, v % 3 AS r FROM s JOIN d USING (k)", "SELECT r, k FROM {} JOIN d USING (g) WHERE k < 9"),
    (
        "SELECT g, k FROM d UNION ALL SELECT max(v), k FROM s GROUP BY k",
        "SELECT a.g, b.k FROM {} a JOIN {} b ON a.k = b.g",
    ),
    ("SELECT k, sum(v) AS total FROM s GROUP BY k", "SELECT count(100 / (total % 5)), max(k) FROM {}"),
    (
        "SELECT k, count(*) AS n, window_begin(*) AS b FROM s GROUP BY k TUMBLE(t, INTERVAL '1 s') WATERMARK INTERVAL '9 s'",
        "SELECT k % 2 AS odd, sum(n), window_end(*) FROM {} GROUP BY 1 TUMBLE(b, INTERVAL '4 s')",
    ),
    ("SELECT DISTINCT v FROM s", "SELECT v FROM {} UNION ALL SELECT count(*) FROM d"),
];

/// How many changes the scans of a stream have given on workers.
fn scanned_on_workers(db: &mut Client, name: &str) -> u64 {
    let lines = db.rows(&format!("EXPLAIN ANALYZE {name}"));
    let scans = lines.iter().filter(|line| line.contains("Scan on"));
    scans.filter_map(|line| line.split_once("(rows=")?.1.split(' ').next()?.parse::<u64>().ok()).sum()
}

#[test]
fn a_chain_passes_its_changes_on_the_workers_and_gives_what_the_server_would() {
    let mut workers = Workers::start(3);
    let (mut server, mut db) = start(&[], &workers);
    db.run(&format!("{TABLES}; CREATE CLUSTER other WITH {}", workers.listed(..2)));
    for (at, (first, second)) in CHAINS.iter().enumerate() {
        db.run(&format!("CREATE STREAM first{at} WITH (cluster = 'big') AS {first}"));
        let second = second.replace("{}", &format!("first{at}"));
        for (name, cluster) in [("beside", "big"), ("apart", "other")] {
            db.run(&format!("CREATE STREAM {name}{at} WITH (cluster = '{cluster}', on_error = 'skip') AS {second}"));
        }
    }
    let all = |name: &'static str| (0..CHAINS.len()).map(move |at| format!("{name}{at}"));
    for round in 0..9 {
        match round {
            3 => workers.crash(2),
            4 => all("beside").for_each(|name| _ = db.run(&format!("ALTER STREAM {name} PAUSE"))),
            5 => _ = db.run("CHECKPOINT"),
            6 => {
                server.crash_and_restart();
                db = server.connect();
            }
            7 => _ = db.run(&format!("ALTER CLUSTER big SET {}", workers.listed(1..))),
            _ => {}
        }
        for rows in [900, 3] {
            db.run(&format!(
                "INSERT INTO s SELECT n * 7 % 600, n * {rows} % 997 + {round}, 'calm', to_timestamp({round} * 8 + n % 8)
                 FROM generate_series(1, {rows}) n; UPDATE d SET g = (g + k) % 7 WHERE k % 4 = {round} % 4"
            ));
        }
        if round == 4 {
            all("beside").for_each(|name| _ = db.run(&format!("ALTER STREAM {name} RESUME")));
        }
        for (beside, apart) in all("beside").zip(all("apart")) {
            assert_eq!(told(&mut db, &beside), told(&mut db, &apart), "round {round}: {beside}");
            assert!(history(&mut db, &beside) == history(&mut db, &apart), "round {round}: {beside}");
            if round == 2 {
                let [beside_rows, apart_rows] = [&beside, &apart].map(|name| scanned_on_workers(&mut db, name));
                assert!(beside_rows > 0 && apart_rows == 0, "{beside}: {beside_rows}, {apart_rows}");
            }
        }
    }
    db.expect("SELECT error_rows > 0 FROM freshet.streams WHERE name = 'beside3'", &["t"]);
}

#[test]
fn busy_shards_move_apart_and_the_server_keeps_their_state() {
    let mut workers = Workers::start(2);
    let (mut server, mut db) = start(&[], &workers);
    let query = "SELECT k, count(DISTINCT pad) AS kinds, count(*) FROM s GROUP BY k";
    db.run("CREATE STREAM s (k int, pad text) APPEND ONLY");
    // One worker has two of any three keys. Each stream is busy with a pair of them.
    for at in 0..3 {
        let query = query.replace("GROUP", &format!("WHERE k <> {at} GROUP"));
        db.run(&format!("CREATE STREAM near{at} AS {query}; CREATE STREAM far{at} WITH (cluster = 'big') AS {query}"));
    }
    let write = |db: &mut Client, round: u32| {
        db.run(&format!(
            "INSERT INTO s SELECT n % 3, repeat(md5(n::text), 60) FROM generate_series({round} * 1500, {round} * 1500 + 1999) n"
        ));
        (0..3).for_each(|at| assert_eq!(told(db, &format!("far{at}")), told(db, &format!("near{at}")), "{round}"));
    };
    (0..4).for_each(|round| write(&mut db, round));
    assert!(server.log().contains("shards move away from a busy worker"));
    db.wait_for("SELECT max(state_bytes) < 1.2 * min(state_bytes) FROM freshet.workers", &["t"]);
    workers.crash(0);
    write(&mut db, 0);
    db.run("CHECKPOINT");
    (4..7).for_each(|round| write(&mut db, round));
    server.crash_and_restart();
    let mut db = server.connect();
    [2, 5].into_iter().for_each(|round| write(&mut db, round));
}

#[test]
fn a_move_divides_the_state_of_rows_that_are_gone() {
    let workers = Workers::start(3);
    let (mut server, mut db) = start(&[], &workers);
    let fill = "INSERT INTO s SELECT md5(n::text), jsonb_build_array(-n, 'x'), n % 3, '10.0.0.1' FROM generate_series(1, 20000) n";
    db.run("CREATE STREAM s (name text, tag jsonb, v int, ip inet) APPEND ONLY WITH (retention_rows = 1)");
    db.run(
        "CREATE STREAM totals AS SELECT ip, name, tag, count(*), count(DISTINCT v) AS kinds FROM s GROUP BY 1, 2, 3",
    );
    db.run(fill);
    db.run("CHECKPOINT");
    db.run("ALTER STREAM totals SET (cluster = 'big')");
    let is_even = "SELECT min(state_bytes) > 100000 AND min(state_bytes) * 4 > sum(state_bytes) FROM freshet.workers";
    for count in 2..5 {
        db.run(fill);
        db.expect(
            "SELECT count(*), min(count), max(count), max(kinds) FROM totals",
            &[&format!("20000|{count}|{count}|1")],
        );
        db.wait_for(is_even, &["t"]);
        let before = history(&mut db, "totals");
        if count == 3 {
            db.run("CHECKPOINT");
        }
        server.crash_and_restart();
        db = server.connect();
        db.run("FLUSH");
        assert!(history(&mut db, "totals") == before);
    }
}

#[test]
fn a_worker_that_is_away_delays_only_its_streams() {
    let mut workers = Workers::start(2);
    let (mut server, mut db) = start(&["--max-queue-depth", "100"], &workers);
    db.run("CREATE STREAM s (k int); CREATE STREAM near AS SELECT count(*) FROM s");
    for name in ["far", "moved", "dropped"] {
        db.run(&format!(
            "CREATE STREAM {name} WITH (cluster = 'big') AS SELECT count(*) FROM (SELECT DISTINCT k FROM s) x"
        ));
    }
    db.run("CREATE STREAM above AS SELECT count + 1 AS more FROM far");
    workers.all[1].signal(libc::SIGSTOP);
    db.run("INSERT INTO s VALUES (0)");
    let reason = format!("waiting: worker {}: it does not answer", workers.address(1));
    eventually("it says why", || {
        db.value("SELECT status FROM freshet.streams WHERE name = 'far'").starts_with("waiting: worker")
    });
    db.wait_for(
        "SELECT 'waiting: worker ' || address || ': ' || status FROM freshet.workers WHERE NOT connected",
        &[&reason],
    );
    db.expect("SELECT status FROM freshet.streams WHERE name = 'above'", &["waiting"]);
    (0..5).for_each(|_| _ = db.run("INSERT INTO s SELECT generate_series(1, 200)"));
    db.run("FLUSH");
    db.run("ALTER STREAM dropped REBUILD; CREATE STREAM other AS SELECT count(*) FROM s");
    db.run("CREATE OR REPLACE STREAM other AS SELECT count(*) FROM moved; DROP STREAM other");
    db.run("CHECKPOINT; BEGIN; DROP STREAM dropped; ALTER STREAM moved RESET (cluster); COMMIT");
    db.expect("SELECT * FROM near, moved", &["1001|201"]);
    workers.all[1].kill();
    server.restart();
    let mut reader = server.connect();
    reader.expect("TABLE near", &["1001"]);
    reader.send("TABLE above");
    workers.all[1].spawn();
    assert_eq!(reader.succeeds().rows(), ["202"]);

    workers.all[0].kill();
    reader.run(&format!("INSERT INTO s VALUES (-1); ALTER CLUSTER big SET {}", workers.listed(1..)));
    reader.expect("TABLE far", &["202"]);
    reader.run("DROP STREAM far CASCADE");
    let threads = || std::fs::read_dir(format!("/proc/{}/task", workers.all[1].pid())).unwrap().flatten();
    let name = |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("comm")).unwrap_or_default();
    eventually("no thread is left", || {
        !threads().map(name).any(|name| name.starts_with("timely") || name.starts_with("shards"))
    });
}

#[test]
fn the_same_rows_are_late_for_sessions_however_many_groups_there_are() {
    let workers = Workers::start(2);
    let (_server, mut db) = start(&[], &workers);
    db.run("CREATE STREAM s (k int, name text, t timestamptz) APPEND ONLY");
    let query = "SELECT k, count(*), window_begin(*) FROM s GROUP BY k, name SESSION(t, INTERVAL '10s')";
    db.run(&format!("CREATE STREAM near AS {query}; CREATE STREAM far WITH (cluster = 'big') AS {query}"));
    let mut write = |groups: u32, second: u32| {
        db.run(&format!(
            "INSERT INTO s SELECT k, 'n' || k, to_timestamp({second}) FROM generate_series(1, {groups}) k"
        ));
        let [near, far] = ["near", "far"].map(|name| told(&mut db, name));
        assert_eq!(near, far, "at {second}");
        db.number("SELECT late_rows FROM freshet.streams WHERE name = 'far'")
    };
    // The last row would join each group's open session to its freed one.
    assert_eq!([0, 15, 22, 30, 8].map(|second| write(1000, second)), [0, 0, 0, 0, 1000]);
    // So it would here, but that session began when its group had none, and only some are remembered.
    let late =
        [(1000, 100), (1, 121), (1000, 112), (1000, 105), (1, 200)].map(|(groups, second)| write(groups, second));
    assert!((1600..2000).contains(&late[4]), "{late:?}");
}

#[test]
fn the_late_rows_that_are_listed_do_not_depend_on_the_workers() {
    let workers = Workers::start(3);
    let (_server, mut db) = start(&[], &workers);
    db.run(&format!("{TABLES}; CREATE CLUSTER small WITH {}", workers.listed(..1)));
    for name in ["big", "small"] {
        db.run(&format!(
            "CREATE STREAM {name} WITH (cluster = '{name}') AS SELECT k, count(*) FROM s GROUP BY k TUMBLE(t, INTERVAL '1 s')"
        ));
    }
    db.run("INSERT INTO s VALUES (0, 0, 'calm', to_timestamp(9000))");
    db.run("INSERT INTO s SELECT n, n, 'calm', to_timestamp(n) FROM generate_series(1, 500) n");
    db.run("FLUSH");
    let [big, small] = ["big", "small"].map(|name| {
        db.rows(&format!(
            "SELECT extract(epoch FROM event_time)::int FROM freshet.late_rows WHERE stream = '{name}' ORDER BY 1"
        ))
    });
    assert_eq!(big, Vec::from_iter((401..=500).map(|second| second.to_string())));
    assert_eq!(big, small);
}

#[test]
fn state_may_outgrow_the_workers_memory_and_is_in_a_backup() {
    let (metrics, mut workers) = (Port::reserve(), Workers::prepare(3, &["--memory-limit", "16MB"]));
    workers.all[0].flags.extend(["--http-port".to_owned(), metrics.number.to_string()]);
    let mut server = Server::prepare(&["--memory-limit", "32MB"], &[SECRET]);
    workers.all.iter_mut().chain([&mut server]).for_each(give_certificate);
    workers.all.iter_mut().for_each(Server::spawn);
    server.launch();
    let mut db = server.connect();
    db.run(&format!("CREATE CLUSTER big WITH {}", workers.listed(..2)));
    db.run(
        "CREATE STREAM s (k int, pad text) APPEND ONLY WITH (retention_rows = 1);
         CREATE STREAM far WITH (cluster = 'big') AS SELECT count(*), sum(n) FROM (SELECT k, pad, count(*) n FROM s GROUP BY 1, 2) x",
    );
    let fill = "INSERT INTO s SELECT n, repeat(md5(n::text), 40) FROM generate_series(1, 30000) n";
    db.run(fill);
    db.run(&format!("ALTER CLUSTER big SET {}", workers.listed(..)));
    db.wait_for("SELECT count(*) FROM freshet.workers WHERE state_bytes > 0", &["3"]);
    db.run(fill);
    db.expect("TABLE far", &["30000|60000"]);
    let page = succeed(Command::new("curl").args(["-s", &format!("http://127.0.0.1:{}/metrics", metrics.number)]));
    assert!(page.contains("\nfreshet_worker_streams 1"), "{page}");

    let mut restored = Server::prepare(&[], &[]);
    db.run(&format!("BACKUP TO '{}'", restored.data_dir().display()));
    restored.launch();
    let mut db = restored.connect();
    db.wait_for("SELECT DISTINCT status FROM freshet.workers", &["the server was started without FRESHET_PEER_SECRET"]);
    db.run("ALTER STREAM far RESET (cluster); DROP CLUSTER big");
    db.run("INSERT INTO s SELECT n, repeat(md5(n::text), 40) FROM generate_series(29991, 30010) n");
    db.expect("TABLE far", &["30010|60020"]);
}

#[test]
fn a_worker_is_for_one_server_that_knows_the_secret() {
    let (workers, query) = (
        Workers::start(1),
        "CREATE STREAM s (k int); CREATE STREAM c WITH (cluster = 'big') AS SELECT count(*) FROM s",
    );
    let (_server, mut db) = start(&[], &workers);
    db.run(query);
    let (other, mut second) = start(&[], &workers);
    let error = second.fails(&format!("SET statement_timeout = '1 s'; {query}"), "57014");
    assert!(other.log().contains("it works for another server"), "{error}");

    let mut stranger = Server::prepare(&[], &[(SECRET.0, "medlar")]);
    stranger.launch();
    let mut db = stranger.connect();
    db.run(&format!("CREATE CLUSTER big WITH {}", workers.listed(..)));
    db.wait_for(
        "SELECT connected, status LIKE '%different values of FRESHET_PEER_SECRET' FROM freshet.workers",
        &["f|t"],
    );

    stranger.kill();
    stranger.flags = workers.all[0].flags[..1].iter().cloned().chain(["--listen=127.0.0.1:0".to_owned()]).collect();
    for reason in ["is not a worker's directory", "needs a secret"] {
        let output = stranger.command().output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
        stranger.env.clear();
    }
}

#[test]
fn mistakes_are_named() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE CLUSTER big WITH (workers = ' 127.0.0.1:1, 127.0.0.1:2 '); CREATE CLUSTER IF NOT EXISTS big WITH (workers = 'h:1')");
    db.run("CREATE STREAM s (k int); CREATE STREAM plain WITH (cluster = 'big') AS TABLE s; CREATE USER ann; GRANT ALL ON s TO ann");
    db.run("GRANT ALL ON SCHEMA public TO ann; CREATE OR REPLACE STREAM plain AS SELECT k FROM s WHERE k > 0");
    assert!(db.value("SHOW CREATE STREAM plain").contains("cluster = 'big'"));
    let many: Vec<_> = (1..=25).map(|port| format!("h:{port}")).collect();
    for (statement, code) in [
        ("CREATE CLUSTER big WITH (workers = 'h:1')", "42710"),
        ("CREATE CLUSTER other", "22023"),
        ("CREATE CLUSTER other WITH (workers = 'h')", "22023"),
        ("CREATE CLUSTER other WITH (workers = 'h:1,h:1')", "22023"),
        ("CREATE CLUSTER other WITH (worker = 'h:1')", "22023"),
        (&format!("ALTER CLUSTER big SET (workers = '{}')", many.join(",")), "54000"),
        ("ALTER CLUSTER big RENAME TO small", "0A000"),
        ("ALTER CLUSTER other SET (workers = 'h:1')", "42704"),
        ("DROP CLUSTER big", "2BP01"),
        ("CREATE STREAM c WITH (cluster = 'other') AS TABLE s", "42704"),
        ("ALTER STREAM plain SET (cluster = 'other')", "42704"),
        ("ALTER STREAM s SET (cluster = 'big')", "22023"),
    ] {
        db.fails(statement, code);
    }
    let mut ann = server.login(Login { user: "ann", ..Login::default() }).unwrap();
    for statement in [
        "CREATE CLUSTER c WITH (workers = 'h:1')",
        "DROP CLUSTER big",
        "CREATE STREAM c WITH (cluster = 'big') AS TABLE s",
    ] {
        ann.fails(statement, "42501");
    }
    db.run("DROP STREAM plain; DROP CLUSTER big; DROP CLUSTER IF EXISTS big");
    db.expect("TABLE freshet.workers", &[]);
}

#[test]
fn replacing_a_stream_makes_no_checkpoint_wait_for_a_worker() {
    let mut workers = Workers::start(1);
    let (mut server, mut db) = start(&["--max-backlog", "100kB"], &workers);
    db.run("CREATE STREAM e (k int) APPEND ONLY; CREATE STREAM f AS TABLE e; CREATE STREAM m (k int) WITH (durability = 'memory'); CREATE STREAM w (k text)");
    for (name, input) in [("rebuilt", "e"), ("above", "f"), ("left_it", "m"), ("flooded", "w")] {
        db.run(&format!("CREATE STREAM {name} WITH (cluster = 'big') AS SELECT k, count(*) FROM {input} GROUP BY k"));
    }
    db.run("ALTER STREAM rebuilt REBUILD; ALTER STREAM left_it RESET (cluster)");
    db.expect("TABLE rebuilt", &[]);
    workers.all[0].kill();
    db.run("ALTER STREAM f REBUILD");
    db.run("INSERT INTO e VALUES (1)");
    db.run("CHECKPOINT");
    db.run("INSERT INTO w SELECT md5(n::text) FROM generate_series(1, 20000) n");
    db.wait_for("SELECT status FROM freshet.streams WHERE name = 'flooded'", &["stopped"]);
    server.crash_and_restart();
    let mut db = server.connect();
    db.expect("TABLE left_it", &[]);
    workers.all[0].spawn();
    db.expect("TABLE rebuilt UNION ALL TABLE above", &["1|1", "1|1"]);
}

#[test]
fn a_pause_stops_the_workers_too() {
    let workers = Workers::start(2);
    let (_server, mut db) = start(&[], &workers);
    db.run(
        "CREATE TABLE z (k int); CREATE STREAM run WITH (cluster = 'big') AS SELECT k, count(*)
         FROM (SELECT k, max(k) m FROM z GROUP BY k) a, generate_series(1, m) g WHERE md5(g::text) = 'x' GROUP BY k",
    );
    db.run("INSERT INTO z VALUES (2000000000)");
    let mut is_busy = |pause: &str| {
        let used = "SELECT sum(cpu_seconds) * 100 FROM freshet.workers";
        let before: f64 = db.value(used).parse().unwrap();
        db.run(&format!("{pause}; SELECT pg_sleep(1.2)"));
        db.value(used).parse::<f64>().unwrap() - before > 10.0
    };
    eventually("they work", || is_busy(""));
    eventually("they stand still", || !is_busy("ALTER STREAM run PAUSE"));
    eventually("they go on", || is_busy("ALTER STREAM run RESUME"));
}

#[test]
fn no_label_is_added_under_a_stream_that_reads_labels() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TYPE mood AS ENUM ('a'); CREATE TABLE t (x text, m mood); CREATE STREAM shown AS SELECT m::text FROM t WHERE m = 'a'");
    db.run("ALTER TYPE mood ADD VALUE 'b'");
    for cast in ["x::mood", "try_cast(x AS mood)", "x::mood[]"] {
        db.run(&format!("CREATE STREAM parsed AS SELECT {cast} AS y FROM t"));
        db.fails("ALTER TYPE mood ADD VALUE 'c'", "0A000");
        db.run("DROP STREAM parsed");
    }
}

#[test]
fn the_clock_goes_on_for_a_stream_whose_worker_has_been_away_since_the_server_started() {
    let mut workers = Workers::start(1);
    let (mut server, mut db) = start(&[], &workers);
    let query = "SELECT k, count(*) FROM e GROUP BY k TUMBLE(t, INTERVAL '1s') IDLE TIMEOUT INTERVAL '500ms'";
    db.run("CREATE STREAM e (k int, t timestamp)");
    db.run(&format!("CREATE STREAM near AS {query}; CREATE STREAM far WITH (cluster = 'big') AS {query}"));
    workers.all[0].kill();
    server.crash_and_restart();
    let mut db = server.connect();
    db.run("INSERT INTO e VALUES (1, '2020-01-01')");
    db.wait_for("TABLE near", &["1|1"]);
    db.run("SELECT pg_sleep(1)");
    db.run("INSERT INTO e VALUES (2, '2020-01-01')");
    workers.all[0].spawn();
    db.expect("TABLE far", &["1|1"]);
}

/// `FRESHET_TEST_FAULTS` is how many there are.
#[test]
fn results_and_offsets_outlast_faults_in_network_namespaces() {
    crate::clients::in_namespaces("lost_workers.py", &[std::env::var("FRESHET_TEST_FAULTS").unwrap_or("5".to_owned())]);
}

#[test]
fn a_worker_sleeps_while_it_waits_for_another() {
    let workers = Workers::start(2);
    let (_server, mut db) = start(&[], &workers);
    db.run("CREATE STREAM s (k int)");
    db.run("CREATE STREAM far WITH (cluster = 'big') AS SELECT count(*) FROM (SELECT DISTINCT k FROM s) x");
    db.run("INSERT INTO s VALUES (1)");
    db.expect("TABLE far", &["1"]);
    workers.all[1].signal(libc::SIGSTOP);
    let before = workers.all[0].cpu_ticks();
    db.run("INSERT INTO s SELECT generate_series(1, 100)");
    eventually("the silence is noticed", || {
        db.value("SELECT status FROM freshet.streams WHERE name = 'far'") != "running"
    });
    // To spin until then would take 300 of them.
    assert!(workers.all[0].cpu_ticks() - before < 50);
}

#[test]
fn a_reader_on_its_inputs_cluster_is_not_sent_the_retraction_of_a_row_that_it_never_had() {
    let workers = Workers::start(1);
    let (_server, mut db) = start(&[], &workers);
    db.run("CREATE TABLE t (k int, v int)");
    db.run("CREATE STREAM sums WITH (cluster = 'big', retention_rows = 1) AS SELECT k, sum(v) FROM t GROUP BY k");
    (1..=2).for_each(|k| _ = db.run(&format!("INSERT INTO t VALUES ({k}, {k}); FLUSH")));
    db.wait_for("TABLE sums", &["2|2"]);
    db.run("CREATE STREAM late WITH (cluster = 'big') AS SELECT count(*), sum(sum) FROM sums");
    for write in ["UPDATE t SET v = 3 WHERE k = 2", "DELETE FROM t WHERE k = 1"] {
        db.run(write);
        db.expect("TABLE late", &["1|3"]);
    }
}

#[test]
fn a_journal_comes_back_whole_whether_memory_has_held_it_or_not() {
    for limit in ["16MB", "1GB"] {
        let mut workers = Workers::start(1);
        let (mut server, mut db) = start(&["--memory-limit", limit], &workers);
        db.run("CREATE STREAM t (n int, pad text) APPEND ONLY");
        db.run(
            "CREATE STREAM longest WITH (cluster = 'big') AS SELECT n % 3 AS k, count(*), max(pad) FROM t GROUP BY 1",
        );
        for round in 0..12 {
            db.run(&format!(
                "INSERT INTO t SELECT n, repeat(md5(n || '-{round}'), 30) FROM generate_series(1, 900) n; FLUSH"
            ));
            match round {
                5 => workers.crash(0),
                8 => _ = db.run("CHECKPOINT"),
                _ => {}
            }
        }
        server.crash_and_restart();
        let mut db = server.connect();
        assert_eq!(db.sorted("TABLE longest"), db.sorted("SELECT n % 3, count(*), max(pad) FROM t GROUP BY 1"));
    }
}
