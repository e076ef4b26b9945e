//! Passwords, TLS and privileges, on every path by which data can be read or written.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::harness::{Client, Login, Server, output_of, succeed};

const ANN: Login = Login { user: "ann", password: "quince", database: "postgres", application: "tests" };

/// The server, its superuser, and a user who has been granted nothing.
fn start() -> (Server, Client, Client) {
    let mut server = Server::prepare(&["--log-level", "debug"], &[("FRESHET_PASSWORD", "damson")]);
    server.launch();
    let mut admin = server.connect();
    admin.run("CREATE STREAM wages (pounds int, at timestamp); INSERT INTO wages VALUES (0, '2020-01-05')");
    admin.run("CREATE USER ann PASSWORD 'quince'");
    let ann = server.login(ANN).unwrap();
    (server, admin, ann)
}

/// Makes a self-signed certificate, `cert.pem`, that the server will use.
pub fn give_certificate(server: &mut Server) {
    let (cert, key) = (server.path("cert.pem").display().to_string(), server.path("key.pem").display().to_string());
    let request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1";
    succeed(Command::new("openssl").args(request.split(' ')).args(["-out", &cert, "-keyout", &key]));
    server.flags.extend(["--tls-cert".to_owned(), cert, "--tls-key".to_owned(), key]);
}

#[test]
fn with_no_password_any_user_is_a_superuser() {
    let server = Server::start();
    let mut db = server.login(ANN).unwrap();
    db.expect("SELECT current_user, current_setting('is_superuser')", &["ann|on"]);
    db.run("CREATE DATABASE another");
}

#[test]
fn a_stored_password_holds_until_the_variable_changes() {
    let (mut server, mut admin, _) = start();
    admin.run("ALTER USER postgres PASSWORD 'fresh'");
    let mut passwords_after_start = |variable: Option<&str>, flags: &[&str]| {
        server.env = variable.iter().map(|value| ("FRESHET_PASSWORD".to_owned(), value.to_string())).collect();
        server.flags = flags.iter().map(|flag| flag.to_string()).collect();
        server.kill();
        server.try_launch().ok()?;
        let is_right = |password: &&str| server.login(Login { password, ..Login::default() }).is_ok();
        Some(["damson", "fresh", "other"].into_iter().filter(is_right).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(passwords_after_start(Some("damson"), &[]).unwrap(), "fresh");
    assert_eq!(passwords_after_start(None, &[]).unwrap(), "fresh");
    assert_eq!(passwords_after_start(Some(""), &[]), None);
    assert_eq!(passwords_after_start(Some("other"), &[]).unwrap(), "other");
    assert_eq!(passwords_after_start(None, &["--auth", "trust"]).unwrap(), "damson fresh other");
}

#[test]
fn a_users_text_stays_on_its_line_of_the_log() {
    let (server, ..) = start();
    assert!(server.login(Login { user: "x\nFORGED\u{1b}[2J", ..ANN }).is_err());
    crate::harness::eventually("the refusal is logged", || server.log().contains("FORGED"));
    assert!(!server.log().contains("\nFORGED") && !server.log().contains('\u{1b}'));
}

#[test]
fn a_data_directory_that_is_open_to_all_is_closed() {
    let mut server = Server::start();
    server.kill();
    succeed(Command::new("chmod").args(["-R", "a+rwX"]).arg(server.data_dir()));
    server.launch();
    assert_eq!(server.data_dir().metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn a_wrong_password_and_an_unknown_user_look_alike() {
    let (mut server, mut admin, _) = start();
    admin.run("CREATE ROLE staff PASSWORD 'quince'; ALTER USER ann PASSWORD 'medlar'");
    server.crash_and_restart();
    let refusal = |login| server.login(login).err().expect("a refusal").code;
    assert_eq!(refusal(ANN), "28P01");
    assert_eq!(refusal(Login { user: "nobody", ..ANN }), "28P01");
    assert_eq!(refusal(Login::default()), "28P01");
    assert_eq!(refusal(Login { user: "staff", ..ANN }), "28000");
    server.login(Login { password: "medlar", ..ANN }).unwrap();
}

#[test]
fn no_view_log_line_or_error_shows_a_password() {
    let (server, mut admin, _) = start();
    let mut shown = server.connect().rows("TABLE pg_stat_activity");
    shown.push(admin.try_run("ALTER USER nobody PASSWORD 'quince'").unwrap_err().to_string());
    shown.push(admin.try_run("ALTER USER ann PASWORD 'quince'").unwrap_err().to_string());
    for view in ["pg_stat_activity", "pg_roles", "pg_user", "pg_settings"] {
        shown.extend(server.connect().rows(&format!("TABLE {view}")));
    }
    shown.push(server.log());
    assert!(!shown.iter().any(|text| text.contains("quince") || text.contains("damson")), "{shown:?}");
}

#[test]
fn every_path_to_a_stream_needs_a_privilege() {
    let (server, mut admin, mut ann) = start();
    admin.run("GRANT CREATE ON SCHEMA public TO ann; CREATE SUBSCRIPTION payroll AS TABLE wages EMIT CHANGES");
    ann.run("CREATE TABLE mine (pounds int)");
    for sql in [
        "SELECT count(*) FROM wages",
        "SELECT 1 WHERE EXISTS (TABLE wages)",
        "TABLE wages EMIT CHANGES",
        "EXPLAIN TABLE wages",
        "COPY wages TO STDOUT",
        "COPY wages FROM STDIN",
        "INSERT INTO wages VALUES (1)",
        "INSERT INTO mine SELECT pounds FROM wages",
        "UPDATE wages SET pounds = 1",
        "DELETE FROM wages",
        "TRUNCATE wages",
        "CREATE STREAM leak AS TABLE wages",
        "CREATE VIEW leak AS TABLE wages; TABLE leak",
        "CREATE SUBSCRIPTION leak AS TABLE wages EMIT CHANGES",
        "CREATE SUBSCRIPTION leak INTO wages AS TABLE mine EMIT CHANGES",
        "FETCH 1 FROM SUBSCRIPTION payroll",
        "SUBSCRIBE payroll",
        "ACK SUBSCRIPTION payroll 0",
        "DROP SUBSCRIPTION payroll",
        "ALTER STREAM wages ADVANCE TO '2021-01-01'",
        "ALTER STREAM wages SET (retention_rows = 1)",
        "DROP STREAM wages",
        "ALTER USER ann SUPERUSER",
        "CREATE USER friend",
        "CREATE DATABASE hers",
        "SET ROLE postgres",
        &format!("SELECT pg_terminate_backend({})", admin.pid()),
        &format!("BACKUP TO '{}'", server.path("backup").display()),
        &format!("CREATE SUBSCRIPTION far CONNECTION '{}' INTO mine AS TABLE mine EMIT CHANGES", server.conninfo()),
    ] {
        ann.fails(sql, "42501");
    }
}

#[test]
fn a_privilege_comes_by_grant_membership_view_or_ownership() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE VIEW headcount AS SELECT count(*) FROM wages; GRANT SELECT ON headcount TO ann");
    ann.expect("TABLE headcount", &["1"]);
    admin.run("CREATE ROLE clerks; GRANT INSERT, UPDATE ON wages TO clerks; GRANT clerks TO ann");
    ann.run("INSERT INTO wages VALUES (1); UPDATE wages SET pounds = 2");
    ann.fails("UPDATE wages SET pounds = 3 WHERE pounds = 2", "42501");
    ann.fails("INSERT INTO wages VALUES (1) RETURNING pounds", "42501");
    admin.fails("DROP ROLE clerks", "2BP01");
    admin.run("REVOKE clerks FROM ann");
    ann.fails("INSERT INTO wages VALUES (1)", "42501");
    admin.run("ALTER TABLE wages OWNER TO ann");
    ann.expect("SELECT sum(pounds) FROM wages", &["4"]);
}

#[test]
fn a_revoke_ends_a_push_query_and_a_prepared_statement() {
    let (server, mut admin, mut ann) = start();
    admin.run("GRANT SELECT ON wages TO ann");
    ann.run("PREPARE peek AS TABLE wages; EXECUTE peek");
    let pushes = ["TABLE wages", "SELECT count(*) FROM wages"]
        .map(|query| server.login(ANN).unwrap().push(&format!("{query} EMIT CHANGES")));
    admin.run("REVOKE SELECT ON wages FROM ann");
    pushes.into_iter().for_each(|push| _ = push.ends_with("42501"));
    ann.fails("EXECUTE peek", "42501");
}

#[test]
fn system_views_show_only_rows_that_the_user_may_read() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE STREAM ratio AS SELECT 1 / pounds FROM wages");
    admin.run("CREATE STREAM daily AS SELECT count(*) FROM wages TUMBLE(at, INTERVAL '1 day')");
    admin.run("INSERT INTO wages VALUES (7, '2020-01-01')");
    let counts = "SELECT (SELECT count(*) FROM freshet.errors), count(*) FROM freshet.late_rows";
    ann.expect(counts, &["0|0"]);
    ann.expect("SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'INSERT%'", &["0"]);
    admin.run("GRANT SELECT ON wages, ratio, daily TO ann");
    ann.expect(counts, &["1|1"]);
}

#[test]
fn a_broken_constraint_quotes_a_row_only_to_those_who_may_read_it() {
    let (_server, mut admin, mut ann) = start();
    admin.run(
        "CREATE TABLE pins (pin int, n int NOT NULL, UNIQUE (pin, n)); INSERT INTO pins VALUES (4711, 1), (4711, 2)",
    );
    admin.run("GRANT UPDATE ON pins TO ann");
    for (sql, code) in [("UPDATE pins SET n = NULL", "23502"), ("UPDATE pins SET n = 3", "23505")] {
        admin.fails(sql, code).mentions("4711");
        assert!(ann.fails(sql, code).detail.is_empty(), "{sql}");
    }
}

#[test]
fn a_forced_drop_ends_only_sessions_that_the_user_may_signal() {
    let (server, mut admin, mut ann) = start();
    admin.run("CREATE DATABASE hers OWNER ann");
    let mut guest = server.login(Login { password: "damson", database: "hers", ..Login::default() }).unwrap();
    ann.fails("DROP DATABASE hers WITH (FORCE)", "42501");
    guest.expect("SELECT 1", &["1"]);
}

#[test]
fn a_subscription_needs_the_use_of_its_streams_schema() {
    let (_server, mut admin, mut ann) = start();
    admin.run("GRANT SELECT ON wages TO ann");
    ann.run("CREATE SUBSCRIPTION payroll AS TABLE wages EMIT CHANGES");
    ann.run("FETCH 1 FROM SUBSCRIPTION payroll");
    admin.run("REVOKE USAGE ON SCHEMA public FROM PUBLIC");
    ann.fails("FETCH 1 FROM SUBSCRIPTION payroll", "42501");
}

#[test]
fn sql_reaches_no_file_and_data_files_are_private() {
    let (mut server, mut admin, _) = start();
    let (present, absent) = (server.path("present.csv"), server.path("absent.csv"));
    std::fs::write(&present, "1,\n").unwrap();
    for sql in [
        format!("COPY wages FROM '{}' CSV", present.display()),
        format!("SELECT pg_read_file('{}')", present.display()),
        format!("COPY wages TO '{}'", absent.display()),
    ] {
        assert!(admin.try_run(&sql).is_err(), "{sql}");
    }
    assert!(!absent.exists());
    server.stop(libc::SIGTERM);
    for path in server.files().into_iter().chain([server.data_dir()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn tls_is_offered_only_with_a_certificate() {
    let mut server = Server::prepare(&[], &[("FRESHET_PASSWORD", "damson")]);
    let connects = |server: &Server| {
        let mut psql = server.client("psql");
        psql.envs([("PGPASSWORD", "damson"), ("PGSSLMODE", "verify-full")])
            .env("PGSSLROOTCERT", server.path("cert.pem"));
        output_of(psql.args(["-X", "-c", "SELECT 1"]))
    };
    server.launch();
    give_certificate(&mut server);
    assert!(!connects(&server).0.success());
    server.restart();
    let (status, output) = connects(&server);
    assert!(status.success(), "{output}");
}
