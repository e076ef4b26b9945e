//! Data stored by any release opens in this one, and its windows, joins and subscriptions go on where they were.

use std::process::Command;

use crate::harness::{Client, Server, repository, succeed};

#[test]
fn every_stored_format_opens_and_continues() {
    let files = std::fs::read_dir(repository().join("tests/fixtures")).unwrap().map(|entry| entry.unwrap().path());
    let archives: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "gz")).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let mut server = Server::prepare(&[], &[]);
        succeed(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(server.path("")));
        server.launch();
        go_on(&mut server.connect());
    }
}

/// From where `tests/fixtures/before.sql` ends.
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
