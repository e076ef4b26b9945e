//! Frameworks and tools, unchanged.

use std::process::Command;

use crate::clients::{program, python};
use crate::harness::{Oracle, Server, cache_dir, repository, succeed};

#[test]
fn django() {
    let (server, project) = (Server::start(), tempfile::tempdir().unwrap());
    succeed(python(&server).arg(program("with_django.py")).current_dir(project.path()));
}

#[test]
fn alembic() {
    succeed(python(&Server::start()).arg(program("with_alembic.py")));
}

#[test]
fn typeorm() {
    let modules = cache_dir().join("test-node/node_modules");
    succeed(Server::start().client("node").env("NODE_PATH", modules).arg(program("with_typeorm.js")));
}

#[test]
fn dbt_builds_every_materialization_again_and_its_materialized_view_is_live() {
    let server = Server::start();
    succeed(Command::new("cp").arg("-r").arg(repository().join("examples/dbt")).arg(server.path("dbt")));
    let dbt = |arguments: &[&str]| {
        let mut command = server.client(cache_dir().join("test-python/bin/dbt"));
        succeed(command.args(arguments).arg("--no-version-check").current_dir(server.path("dbt")))
    };
    dbt(&["build"]);
    let mut db = server.connect();
    db.run("INSERT INTO harvests VALUES (4, 'pear', 5); UPDATE harvests SET kilos = 50 WHERE id = 1");
    db.expect("TABLE totals ORDER BY 1", &["apple|75", "pear|20"]);

    dbt(&["build", "--exclude", "harvests"]);
    db.expect("TABLE stock ORDER BY 1", &["apple|75", "pear|20"]);
    db.expect("TABLE report", &["2|50"]);
    db.expect("SELECT count(*), sum(kilos) FROM ledger", &["4|95"]);
    db.expect("SELECT count(*), count(dbt_valid_to) FROM history", &["4|2"]);
    let comments = "SELECT obj_description('totals'::regclass), col_description('ledger'::regclass, 1)";
    db.expect(comments, &["What has been picked so far.|The harvest."]);

    dbt(&["build", "--full-refresh"]);
    db.run("DELETE FROM harvests WHERE fruit = 'pear'");
    db.expect("TABLE totals", &["apple|65"]);
}

#[test]
fn psycopg_hears_what_is_committed() {
    succeed(python(&Server::start()).arg(program("with_notify.py")));
}

#[test]
fn postgres_fdw_reads_and_writes_with_joins() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut there) = (server.connect(), postgres.connect());
    db.run("CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items VALUES (1, 10), (2, 20), (3, 30)");
    db.run("CREATE STREAM cuts (item int, by int); INSERT INTO cuts VALUES (1, 1), (3, 5)");
    there.run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER ours FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname 'postgres');
         CREATE USER MAPPING FOR CURRENT_USER SERVER ours OPTIONS (user 'postgres');
         IMPORT FOREIGN SCHEMA public FROM SERVER ours INTO public",
        server.port()
    ));
    there.expect(
        "SELECT i, c FROM items i LEFT JOIN cuts c ON item = id WHERE id < 3 ORDER BY id",
        &["(1,10)|(1,1)", "(2,20)|NULL"],
    );
    // The volatile function keeps the statement from being sent whole, so each row is found by its ctid.
    there.run("UPDATE items SET price = price - by + (random() * 0)::int FROM cuts WHERE item = id");
    there.run("DELETE FROM cuts USING items WHERE item = id AND price < 20 + random()");
    db.expect("TABLE items ORDER BY 1", &["1|9", "2|20", "3|25"]);
    db.expect("TABLE cuts", &["3|5"]);
}

/// As DuckDB scans a large table.
#[test]
fn several_connections_read_ranges_of_ctid_in_one_snapshot() {
    let server = Server::start();
    let (mut writer, mut leader, mut helper) = (server.connect(), server.connect(), server.connect());
    writer.run(
        "CREATE TABLE many AS SELECT generate_series(1, 30000) AS n; DELETE FROM many WHERE n % 5 > 0 AND n < 9000",
    );
    let whole = writer.number("SELECT sum(n) FROM many");
    leader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    writer.run("UPDATE many SET n = 0 WHERE n % 7 = 0");
    let import = format!("SET TRANSACTION SNAPSHOT '{}'", leader.value("SELECT pg_export_snapshot()"));
    helper.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {import}"));
    leader.run("COMMIT");
    let part = |first: i64| {
        format!("SELECT coalesce(sum(n), 0) FROM many WHERE ctid BETWEEN '({first},0)' AND '({},0)'", first + 16)
    };
    assert_eq!((0..160).step_by(16).map(|first| helper.number(&part(first))).sum::<i64>(), whole);
    let address = helper.value("SELECT ctid FROM many WHERE n = 16384");
    helper.expect(&format!("SELECT n FROM many WHERE ctid = '{address}'"), &["16384"]);
    helper.run("COMMIT; BEGIN ISOLATION LEVEL REPEATABLE READ");
    helper.fails(&import, "22023");
}
