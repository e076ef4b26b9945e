//! Data stored by any release opens in this one, and its windows, joins and subscriptions go on where they were.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::disk::{ANYTHING, Disk};
use crate::harness::{Client, Server, repository, setting, succeed};

fn archives(name: &str) -> Vec<PathBuf> {
    let files =
        fs::read_dir(repository().join("tests/fixtures").join(name)).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "gz")).collect();
    assert!(!archives.is_empty());
    archives
}

fn unpacked(archive: &Path, flags: &[&str]) -> Server {
    let server = Server::prepare(flags, &[]);
    succeed(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(server.path("")));
    server
}

#[test]
fn every_stored_format_opens_and_continues() {
    for archive in archives("basic") {
        let mut server = unpacked(&archive, &[]);
        server.launch();
        go_on(&mut server.connect());
    }
}

/// Checks the server against what the release that made the archive answered.
fn compare_operators(server: &Server) {
    let run = |script: &str| {
        let script = repository().join("tests/fixtures/operators").join(script);
        succeed(server.client("psql").args(["-X", "-q", "-At", "-v", "ON_ERROR_STOP=1", "-f"]).arg(script))
    };
    let compare = |name: &str, got: String, must_sort: bool| {
        let expected = fs::read_to_string(server.path(name)).unwrap();
        let [mut got, mut expected] = [&got, &expected].map(|text| text.lines().collect::<Vec<_>>());
        if must_sort {
            got.sort_unstable();
            expected.sort_unstable();
        }
        assert_eq!(got.iter().zip(&expected).find(|(got, expected)| got != expected), None, "{name}");
        assert_eq!(got.len(), expected.len(), "{name}");
    };
    server.connect().run("FLUSH");
    compare("changes.out", run("changes.sql"), false);
    run("after.sql");
    compare("rows.out", run("rows.sql"), true);
}

#[test]
fn every_operator_keeps_its_offsets_and_goes_on_from_its_stored_state() {
    for archive in archives("operators") {
        for flags in [&["--skip-corrections"][..], &[]] {
            let mut server = unpacked(&archive, flags);
            server.launch();
            server.restart();
            compare_operators(&server);
        }
    }
}

#[test]
fn a_stream_with_a_wrong_result_is_corrected_unless_that_would_lose_history() {
    let mut server = unpacked(&repository().join("tests/fixtures/wrong/format-1.tar.gz"), &[]);
    server.launch();
    let mut db = server.connect();
    db.expect("TABLE newest_two ORDER BY 1", &["3", "4"]);
    db.expect("SELECT count, (SELECT sum(late_rows) FROM freshet.streams) FROM minutes", &["2|0"]);
    db.expect("FETCH 9 FROM SUBSCRIPTION counted", &["0|+|1", "1|-|1", "2|+|2"]);
    db.expect("TABLE first_brief", &["1"]);
    assert!(server.log().lines().any(|line| line.contains("WARN") && line.contains("first_brief")), "{}", server.log());
    server.restart();
    assert_eq!(server.log().matches("rebuilt a derived stream").count(), 2, "{}", server.log());
}

#[test]
fn a_power_cut_at_any_point_of_a_migration_loses_nothing() {
    let archive = repository().join("tests/fixtures/basic/format-1.tar.gz");
    let stride = setting("FRESHET_TEST_MIGRATION_STRIDE", 7) as usize;
    for number in (1..).step_by(stride) {
        let mut server = unpacked(&archive, &[]);
        let mut disk = Disk::under(&mut server);
        disk.strike("kill", ANYTHING, "*", number..=number);
        let has_started = server.try_launch().is_ok();
        disk.crash(&mut server, Some(&mut rand::SeedableRng::seed_from_u64(number.into())));
        server.launch();
        go_on(&mut server.connect());
        if has_started {
            return;
        }
    }
}

/// From where `tests/fixtures/basic/before.sql` ends.
fn go_on(db: &mut Client) {
    let kinds = r#"t|-2|0.5|ab |\x00ff|2024-02-29|12:30:00|1 mon 2 days|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|{"k": [1]}|{1,NULL}"#;
    db.expect("TABLE kinds", &[kinds, kinds]);
    db.expect("SELECT count(*), max(note), min(unit) FROM readings", &["5000|reading 9|kg"]);
    db.fails("INSERT INTO readings VALUES (7)", "23505");
    db.fails("INSERT INTO shops (name) VALUES ('east')", "23505");
    db.fails("INSERT INTO sales VALUES (1, 0)", "23514");
    db.expect("INSERT INTO shops (name) VALUES ('west') RETURNING id > 2", &["t"]);
    db.expect("SELECT has_table_privilege('auditor', 'sales', 'SELECT')", &["t"]);
    db.expect("TABLE hours", &["1.00|2024-01-01 10:00:00+00"]);

    db.run("INSERT INTO sales VALUES (1, 16, '2024-01-01 10:30Z'); DELETE FROM sales WHERE amount = 8");
    db.run("INSERT INTO sales VALUES (2, 3, '2024-01-01 12:00Z')");
    let totals = "SELECT name, count, sum, round(avg, 1), max, prices FROM totals ORDER BY 1";
    db.expect(totals, &["east|2|5.00|2.5|3.00|2", "north|3|21.00|7.0|16.00|3", "west|1|NULL|NULL|NULL|0"]);
    db.expect("SELECT * FROM best ORDER BY 2", &["1|4.00", "1|16.00"]);
    db.expect("SELECT sum FROM running ORDER BY at", &["1.00", "2.00", "5.00", "21.00", "5.00"]);
    db.expect("SELECT sum FROM hours ORDER BY window_end", &["1.00", "22.00"]);
    db.expect("SELECT sum FROM hops ORDER BY window_end", &["1.00", "23.00", "22.00"]);
    db.expect("SELECT shop, count FROM rushes ORDER BY window_end", &["1|1", "2|1", "1|2"]);
    db.expect("SELECT amount FROM dear", &["16.00"]);
    db.expect("FETCH 9 FROM SUBSCRIPTION polled", &["2|+|4.00", "3|+|8.00", "4|-|8.00", "5|+|16.00", "6|+|3.00"]);
    db.wait_for("SELECT count(*), sum(amount) FROM copied", &["5|26.00"]);
}
