//! SELECT lets a role read what is there now and what comes after, and do nothing else.

use crate::harness::{Client, Login, Server};

/// The server, its superuser, and a user with a schema of her own.
fn start() -> (Server, Client, Client) {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run("CREATE USER ann; CREATE SCHEMA hers AUTHORIZATION ann");
    let ann = server.login(Login { user: "ann", ..Login::default() }).unwrap();
    (server, admin, ann)
}

#[test]
fn only_a_role_that_may_update_can_make_writers_wait() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE STREAM s (n int); GRANT SELECT ON s TO ann");
    ann.run("CREATE STREAM hers.copy AS TABLE s; CREATE SUBSCRIPTION plain AS TABLE s EMIT CHANGES");
    ann.fails("CREATE SUBSCRIPTION slow AS TABLE s EMIT CHANGES WITH (max_lag = 1)", "42501");
    ann.fails("CREATE SUBSCRIPTION slow AS TABLE hers.copy EMIT CHANGES WITH (max_lag = 1)", "42501");
    ann.fails("ALTER SUBSCRIPTION plain SET (max_lag = 1)", "42501");
    admin.run("GRANT UPDATE ON s TO ann");
    ann.run("ALTER SUBSCRIPTION plain SET (max_lag = 1)");
    admin.run("INSERT INTO s VALUES (1)");
    let mut writer = _server.connect();
    writer.blocks("INSERT INTO s VALUES (2)");
    admin.run("REVOKE UPDATE ON s FROM ann");
    writer.succeeds();
}

#[test]
fn acknowledging_needs_update_on_the_subscription() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE STREAM s (n int); CREATE SUBSCRIPTION billing AS TABLE s EMIT CHANGES");
    admin.run("INSERT INTO s VALUES (1); GRANT SELECT ON s TO ann; GRANT SELECT ON SUBSCRIPTION billing TO ann");
    ann.fails("ACK SUBSCRIPTION billing 0", "42501");
    ann.expect("BEGIN; FETCH 1 FROM SUBSCRIPTION billing", &["0|+|1"]);
    admin.expect("BEGIN; FETCH 1 FROM SUBSCRIPTION billing", &["0|+|1"]);
    admin.run("GRANT UPDATE ON SUBSCRIPTION billing TO ann; COMMIT");
    ann.run("ACK SUBSCRIPTION billing 0; COMMIT");
}

#[test]
fn a_table_shows_its_changes_only_from_when_the_reader_got_select() {
    for (setup, grant, name) in [
        ("", "GRANT SELECT ON people TO ann", "people"),
        ("", "GRANT SELECT ON people TO PUBLIC", "people"),
        ("CREATE ROLE staff; GRANT SELECT ON people TO staff", "GRANT staff TO ann", "people"),
        ("CREATE VIEW everyone AS TABLE people", "GRANT SELECT ON everyone TO ann", "everyone"),
    ] {
        let (mut server, mut admin, _) = start();
        admin.run(&format!("CREATE TABLE people (secret text); {setup}"));
        admin.run("INSERT INTO people VALUES ('erased')");
        admin.run(&format!("BEGIN; {grant}; UPDATE people SET secret = 'kept'; COMMIT"));
        admin.run("INSERT INTO people VALUES ('new')");
        server.crash_and_restart();
        let mut ann = server.login(Login { user: "ann", ..Login::default() }).unwrap();
        let from =
            |offset: u32| format!("SELECT pg_state(xmax), * FROM {name} EMIT CHANGES FROM OFFSET {offset} LIMIT 2");
        ann.fails(&from(0), "42501");
        ann.fails(&from(1), "42501");
        ann.fails(&format!("CREATE SUBSCRIPTION past AS TABLE {name} EMIT CHANGES FROM OFFSET 0"), "42501");
        ann.expect(&from(2), &["+|kept", "+|new"]);
        server.connect().expect(&from(0), &["+|erased", "-|erased"]);
    }
}

#[test]
fn revoke_ends_reading_by_every_way_round() {
    let (server, mut admin, mut ann) = start();
    admin.run("CREATE TABLE pay (note text); GRANT SELECT ON pay TO ann");
    ann.run("CREATE STREAM hers.copy AS TABLE pay; CREATE VIEW hers.shown AS TABLE hers.copy");
    let mut other = server.login(Login { user: "ann", ..Login::default() }).unwrap();
    other.run("BEGIN; CREATE TABLE hers.unborn (note text)");
    let push = other.push("TABLE pay UNION ALL TABLE hers.unborn EMIT CHANGES");
    admin.run("REVOKE SELECT ON pay FROM ann; INSERT INTO pay VALUES ('later')");
    push.ends_with("42501");
    for sql in ["TABLE hers.copy", "TABLE hers.shown", "TABLE hers.copy EMIT CHANGES"] {
        ann.fails(sql, "42501");
    }
    admin.run("GRANT SELECT ON pay TO ann");
    ann.expect("TABLE hers.shown", &["later"]);
}

#[test]
fn an_error_quotes_a_row_only_to_those_who_may_read_it() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE STREAM raw (v text); CREATE STREAM parsed AS SELECT v::int FROM raw; CREATE TABLE t (v int)");
    admin.run("CREATE SUBSCRIPTION s INTO t AS SELECT v::int FROM raw EMIT CHANGES");
    admin
        .run("GRANT SELECT ON parsed TO ann; GRANT SELECT ON SUBSCRIPTION s TO ann; INSERT INTO raw VALUES ('secret')");
    assert!(admin.fails("TABLE parsed", "22P02").message.contains("secret"));
    admin.wait_for("SELECT status LIKE '%secret%' FROM freshet.subscriptions", &["t"]);
    let mut shown = vec![format!("{:?}", ann.fails("TABLE parsed", "22P02"))];
    for view in ["subscriptions", "sub_workers", "errors"] {
        shown.extend(ann.rows(&format!("TABLE freshet.{view}")));
    }
    assert!(!shown.concat().contains("secret"), "{shown:?}");
}

#[test]
fn insert_alone_neither_probes_keys_nor_draws_from_a_sequence() {
    let (_server, mut admin, mut ann) = start();
    admin.run("CREATE TABLE t (a int PRIMARY KEY, b int GENERATED ALWAYS AS IDENTITY); GRANT INSERT ON t TO ann");
    admin.run("CREATE MATERIALIZED VIEW m AS SELECT a FROM t");
    ann.run("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING");
    ann.copy_in("COPY t (a) FROM STDIN", "2\n").unwrap();
    for sql in [
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO NOTHING",
        "SELECT nextval('t_b_seq')",
        "REFRESH MATERIALIZED VIEW m",
    ] {
        ann.fails(sql, "42501");
    }
}

#[test]
fn changes_of_access_wait_for_each_other_and_for_nobody_else() {
    let (server, mut admin, mut ann) = start();
    admin.run("CREATE TABLE t (n int); GRANT SELECT, INSERT ON t TO ann");
    ann.run("BEGIN; INSERT INTO t VALUES (1); CREATE TABLE hers.t ()");
    admin.run("BEGIN; REVOKE INSERT ON t FROM ann; ALTER USER ann NOLOGIN");
    let mut other = server.connect();
    other.blocks("GRANT DELETE ON t TO ann");
    admin.run("COMMIT");
    other.succeeds();
    ann.expect("SELECT has_table_privilege('t', 'INSERT'), has_table_privilege('t', 'DELETE')", &["f|t"]);
}

#[test]
fn neither_an_open_cursor_nor_a_widened_view_shows_what_a_role_could_not_read_then() {
    let server = Server::start();
    let mut owner = server.connect();
    owner.run(
        "CREATE USER guest; CREATE TABLE t (x text, k int); CREATE VIEW v AS SELECT x FROM t WHERE k = 1;
         GRANT SELECT ON t, v TO guest",
    );
    let mut guest = server.login(Login { user: "guest", ..Login::default() }).unwrap();
    guest.run("BEGIN; DECLARE c CURSOR FOR SELECT x FROM t EMIT CHANGES");
    let erase = ["INSERT INTO t VALUES ('erased', 2)", "DELETE FROM t"];
    for statement in ["REVOKE SELECT ON t FROM guest", erase[0], erase[1], "GRANT SELECT ON t TO guest"] {
        owner.run(statement);
    }
    guest.fails("FETCH 5 FROM c WITH (timeout = '300ms')", "42501");
    guest.run("ROLLBACK");

    let past = "SELECT x FROM v EMIT CHANGES FROM OFFSET 0 WITH (timeout = '100ms')";
    guest.expect(past, &[]);
    owner.run("CREATE OR REPLACE VIEW v AS SELECT x FROM t");
    guest.fails(past, "42501");
    owner.expect(past, &["erased"]);
}

#[test]
fn a_cursor_outlives_changes_of_access_that_leave_no_gap() {
    let server = Server::start();
    let mut owner = server.connect();
    owner.run("CREATE USER guest; CREATE TABLE t (x int); GRANT SELECT ON t TO guest");
    let mut guest = server.login(Login { user: "guest", ..Login::default() }).unwrap();
    guest.run("BEGIN; DECLARE c CURSOR FOR SELECT x FROM t EMIT CHANGES");
    for changes in [
        ["REVOKE ALL ON t FROM guest; GRANT SELECT ON t TO guest", "CREATE TABLE other ()"],
        ["GRANT SELECT ON t TO PUBLIC", "REVOKE SELECT ON t FROM guest"],
    ] {
        changes.into_iter().chain(["INSERT INTO t VALUES (1)"]).for_each(|change| _ = owner.run(change));
        assert_eq!(guest.rows("FETCH 1 FROM c").len(), 1);
    }
}
