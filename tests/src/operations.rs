//! Starting, stopping and backing up a server.

use std::fs;

use crate::harness::{Login, Port, Server, output_of};

#[test]
fn a_signal_stops_it_cleanly_whatever_its_clients_are_doing() {
    let mut server = Server::start();
    server.connect().run("CREATE STREAM bells (n int); CREATE STREAM rung AS SELECT count(*) FROM bells");
    for (count, signal) in [(1, libc::SIGTERM), (2, libc::SIGINT)] {
        let (mut writer, mut sleeper) = (server.connect(), server.connect());
        writer.run("INSERT INTO bells VALUES (1)");
        writer.run("BEGIN; INSERT INTO bells VALUES (2)");
        sleeper.blocks("SELECT pg_sleep(600)");
        let push = server.push("TABLE rung EMIT CHANGES");
        let _stalled = server.push("SELECT repeat('x', 9999) FROM generate_series(1, 99999)");
        assert_eq!(server.stop(signal).code(), Some(0));
        push.ends_with("57P01");
        sleeper.ends_with("57P01");
        server.launch();
        assert_eq!(server.connect().number("TABLE rung"), count);
    }
}

#[test]
fn a_directory_has_one_server() {
    let (server, port) = (Server::start(), Port::reserve());
    let (status, output) = output_of(server.command().args(["--port", &port.number.to_string()]));
    assert!(!status.success() && output.contains(server.data_dir().to_str().unwrap()), "{output}");
    server.connect().run("CREATE TABLE unharmed (n int)");
}

#[test]
fn a_setting_comes_from_a_flag_a_variable_or_a_file_in_that_order() {
    let mut server = Server::prepare(&["--max-connections", "11"], &[("FRESHET_MAX_CONNECTIONS", "12")]);
    fs::write(server.path("freshet.toml"), "max_connections = 13").unwrap();
    server.flags.push(format!("--config={}", server.path("freshet.toml").display()));
    let check = |server: &mut Server, expected| {
        server.crash_and_restart();
        server.connect().expect("SHOW max_connections", &[expected]);
    };
    check(&mut server, "11");
    server.flags.drain(..2);
    check(&mut server, "12");
    server.env.clear();
    check(&mut server, "13");
}

#[test]
fn an_init_script_runs_once_and_a_failing_one_stops_the_start() {
    let mut server = Server::prepare(&[], &[]);
    let script = server.path("init.sql");
    server.flags.push(format!("--init={}", script.display()));
    fs::write(&script, "SELECT * FROM nowhere;").unwrap();
    assert!(!server.try_launch().unwrap_err().success() && server.log().contains("nowhere"));
    fs::write(&script, "CREATE TABLE IF NOT EXISTS starts (n int);\nINSERT INTO starts VALUES (1);\n").unwrap();
    server.launch();
    server.crash_and_restart();
    server.connect().expect("TABLE starts", &["1"]);
}

#[test]
fn init_names_the_line_at_fault_and_the_files_that_it_passes_over_but_no_password() {
    let faults = [
        ("INSERT INTO t VALUES (1 / 0);", "line 3, column 1"),
        ("CREATE USER app PASSWORD 'hunter2;", "line 3, column 26"),
    ];
    for (statement, place) in faults {
        let mut server = Server::prepare(&[], &[("FRESHET_PORT", "tcp://10.0.0.7:5477")]);
        fs::create_dir(server.path("init")).unwrap();
        fs::write(
            server.path("init/SCHEMA.SQL"),
            format!("\u{feff}CREATE TABLE t (n int);\r\n-- a remark\r\n{statement}"),
        )
        .unwrap();
        fs::write(server.path("init/users.sh"), "").unwrap();
        server.flags.push(format!("--init={}", server.path("init").display()));
        assert!(server.try_launch().is_err());
        let log = server.log();
        assert!(
            log.contains(&format!("SCHEMA.SQL, {place}")) && log.contains("users.sh") && !log.contains("hunter2"),
            "{log}"
        );
    }
}

#[test]
fn a_variable_that_kubernetes_sets_for_a_service_is_passed_over() {
    let mut server = Server::prepare(&[], &[("FRESHET_HTTP_PORT", "tcp://10.0.0.7:9477")]);
    server.launch();
    server.connect().expect("SELECT 1", &["1"]);
}

#[test]
fn an_init_script_that_did_not_finish_is_not_run_over_its_own_work() {
    let mut server = Server::prepare(&[], &[]);
    let script = server.path("init.sql");
    server.flags.push(format!("--init={}", script.display()));
    fs::write(&script, "CREATE TABLE IF NOT EXISTS t (n int); INSERT INTO t VALUES (1); BEGIN; DELETE FROM t").unwrap();
    assert!(server.try_launch().is_err() && server.log().contains("ends inside a transaction"), "{}", server.log());
    assert!(server.try_launch().is_err() && server.log().contains("did not finish"), "{}", server.log());
    server.flags.pop();
    server.launch();
    server.connect().expect("TABLE t", &["1"]);
}

#[test]
fn databases_are_separate_and_survive_a_crash() {
    let mut server = Server::start();
    let annex = Login { database: "annex", ..Login::default() };
    server.connect().run("CREATE DATABASE annex");
    server.connect().run("CREATE TABLE rooms (name text)");
    server.login(annex).unwrap().run("CREATE TABLE rooms (n serial); INSERT INTO rooms DEFAULT VALUES");
    server.crash_and_restart();
    let (mut db, mut inside) = (server.connect(), server.login(annex).unwrap());
    inside.expect("INSERT INTO rooms DEFAULT VALUES RETURNING n > 1, current_database()", &["t|annex"]);
    db.expect("TABLE rooms", &[]);
    inside.fails("DROP DATABASE annex", "55006");
    drop(inside);
    db.run("DROP DATABASE annex");
    assert_eq!(server.login(annex).err().expect("a refusal").code, "3D000");
}

#[test]
fn a_backup_taken_under_load_is_consistent_and_starts_as_a_server() {
    let (server, mut restored) = (Server::start(), Server::prepare(&[], &[]));
    let (mut db, mut writer) = (server.connect(), server.connect());
    db.run(
        "CREATE STREAM debits (n int PRIMARY KEY); CREATE TABLE credits (n int); CREATE TABLE mirror (n int);
         CREATE STREAM matched AS SELECT count(*) FROM debits JOIN credits USING (n);
         CREATE SUBSCRIPTION mirroring INTO mirror AS TABLE debits EMIT CHANGES",
    );
    let pair = |n: i32| format!("INSERT INTO debits VALUES ({n}); INSERT INTO credits VALUES ({n})");
    let backup = format!("BACKUP TO '{}'", restored.data_dir().display());
    std::thread::scope(|scope| {
        scope.spawn(|| (1..300).for_each(|n| _ = writer.run(&pair(n))));
        db.wait_for("SELECT count > 20 FROM matched", &["t"]);
        db.run(&backup);
    });
    assert!(db.try_run(&backup).is_err(), "a backup is never written over");
    for inside in ["work/copy", "segments/../work/copy"] {
        db.fails(&format!("BACKUP TO '{}'", server.data_dir().join(inside).display()), "22023");
    }
    drop(server);
    restored.launch();
    let mut db = restored.connect();
    db.fails(&pair(20), "23505");
    db.run(&pair(0));
    let count = db.value("SELECT max(n) + 1 FROM debits");
    db.expect("SELECT count(*) FROM credits UNION SELECT count(*) FROM debits UNION TABLE matched", &[&count]);
    db.wait_for("SELECT count(*) FROM mirror", &[&count]);
}
