//! Frameworks and tools, unchanged.

use std::process::Command;

use crate::clients::{program, python};
use crate::harness::{Server, cache_dir, repository, succeed};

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
    db.expect("SELECT col_description('totals'::regclass, 1)", &["One row for each."]);

    dbt(&["build", "--full-refresh"]);
    db.run("DELETE FROM harvests WHERE fruit = 'pear'");
    db.expect("TABLE totals", &["apple|65"]);
}

#[test]
fn psycopg_hears_what_is_committed() {
    succeed(python(&Server::start()).arg(program("with_notify.py")));
}
