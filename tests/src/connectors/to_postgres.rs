//! Sinks to PostgreSQL.

use super::{same, status};
use crate::harness::{Client, Oracle, Server};

fn sink(db: &mut Client, postgres: &Oracle, name: &str, rest: &str) {
    db.run(&format!(
        "CREATE SINK {name} FROM {name} INTO POSTGRES (connection = '{}', table = '{name}') {rest}",
        postgres.conninfo()
    ));
}

#[test]
fn tables_with_and_without_keys_stay_equal() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    let columns = "n numeric, j json, \"a\"\"; b\" text, at timestamptz, tags text[], raw bytea";
    remote.run(&format!("CREATE TABLE bag ({columns}); CREATE TABLE ranks (id int PRIMARY KEY, rank int UNIQUE); CREATE TABLE counts (n numeric PRIMARY KEY, count int, extra serial)"));
    db.run(&format!("CREATE STREAM bag ({columns}); CREATE TABLE ranks (id int PRIMARY KEY, rank int); INSERT INTO ranks VALUES (1, 1), (2, 2)"));
    db.run("CREATE STREAM counts AS SELECT round(n) AS n, count(*) FROM bag WHERE n > 0 GROUP BY 1");
    let add = r"INSERT INTO bag SELECT n, 'null', E'x''); --\n\\', '2024-01-01', '{a,NULL}', '\x00' FROM unnest('{1.0,1.00,1.00,NULL}'::numeric[]) n";
    db.run(add);
    for name in ["bag", "ranks", "counts"] {
        sink(&mut db, &postgres, name, "");
    }
    for change in [
        add,
        "DELETE FROM bag WHERE n::text = '1.0' OR n IS NULL",
        "UPDATE bag SET j = NULL",
        "UPDATE ranks SET rank = 3 - rank",
    ] {
        db.run(change);
        for query in ["TABLE bag", "TABLE ranks", "SELECT n, count FROM counts"] {
            same(&mut remote, &mut db, query);
        }
    }
    remote.expect("SELECT extra FROM counts", &["1"]);
    db.run("DROP SINK bag, ranks, counts");
    remote.expect("SELECT count(*) FROM freshet_sinks", &["0"]);
}

#[test]
fn a_row_that_the_table_refuses_stops_it_after_the_commits_before_it() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    remote.run("CREATE TABLE s (v varchar(2))");
    db.run("CREATE STREAM s (v text); INSERT INTO s VALUES ('a')");
    db.run("INSERT INTO s VALUES ('b'), ('long')");
    sink(&mut db, &postgres, "s", "FROM OFFSET 0");
    status(&mut db, "s", "row (long) at offset 2");
    remote.wait_for("TABLE s", &["a"]);
    db.run("ALTER SINK s SET (on_error = 'skip')");
    remote.wait_for("TABLE s ORDER BY 1", &["a", "b"]);
    db.wait_for("SELECT stream, sqlstate FROM freshet.errors", &["s|22001"]);

    db.run("ALTER SINK s RESTART FROM SNAPSHOT");
    status(&mut db, "s", "is emptied");
    remote.run("TRUNCATE s");
    remote.wait_for("TABLE s ORDER BY 1", &["a", "b"]);
}

#[test]
fn a_restored_backup_does_not_write_over_its_original() {
    let (mut server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    remote.run("CREATE TABLE s (n int)");
    db.run("CREATE STREAM s (n int)");
    sink(&mut db, &postgres, "s", "");
    db.run(&format!("BACKUP TO '{}'", server.path("backup").display()));
    db.run("INSERT INTO s VALUES (1)");
    remote.wait_for("TABLE s", &["1"]);
    server.kill();
    std::fs::remove_dir_all(server.data_dir()).unwrap();
    std::fs::rename(server.path("backup"), server.data_dir()).unwrap();
    server.launch();
    let mut db = server.connect();
    db.run("INSERT INTO s VALUES (2), (3)");
    status(&mut db, "s", "restoring a backup");
    remote.expect("TABLE s", &["1"]);
}

#[test]
fn what_cannot_work_is_refused_at_create() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let mut db = server.connect();
    postgres.connect().run(
        "CREATE TABLE t (n int); CREATE TABLE narrow (m int); CREATE USER weak; GRANT CREATE ON SCHEMA public TO weak",
    );
    db.run("CREATE STREAM s (n int); CREATE VIEW v AS TABLE s");
    let create = |from: &str, rest: &str| {
        format!("CREATE SINK k FROM {from} INTO POSTGRES (connection = '{}'{rest})", postgres.conninfo())
    };
    db.fails(&create("s", ", table = 'missing'"), "42P01");
    db.fails(&create("s", ", table = 'narrow'"), "42703");
    db.fails(&create("s", ", table = 't'").replace("user=postgres", "user=weak"), "42501");
    db.fails(&create("s", ""), "42601");
    assert!(db.fails(&create("s", ", tabel = 't'"), "22023").hint.contains("\"table\""));
    db.fails(&create("v", ", table = 't'"), "42809");
    db.fails("CREATE SINK k FROM s INTO FTP (url = 'x')", "0A000");
    db.run(&create("s", ", table = 'public.t'"));
    db.fails("DROP STREAM s", "2BP01");
    db.fails("FETCH 1 FROM SUBSCRIPTION k", "42809");
}

#[test]
fn an_update_leaves_the_rows_other_columns_and_children_alone() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    for (name, key) in [("keyed", "PRIMARY KEY"), ("bag", "")] {
        remote.run(&format!("CREATE TABLE {name} (id int PRIMARY KEY, n int, note text); CREATE TABLE {name}_child (id int REFERENCES {name} ON DELETE CASCADE)"));
        db.run(&format!(
            "CREATE STREAM {name} (id int {key}, n int); INSERT INTO {name} SELECT generate_series(1, 10000), 0"
        ));
        sink(&mut db, &postgres, name, "");
        remote.wait_for(&format!("SELECT count(*) FROM {name}"), &["10000"]);
        remote.run(&format!("UPDATE {name} SET note = 'kept'; INSERT INTO {name}_child VALUES (1), (2)"));
        db.run(&format!("UPDATE {name} SET n = 1; DELETE FROM {name} WHERE id = 2"));
        remote.wait_for(
            &format!("SELECT sum(n), count(note), (SELECT count(*) FROM {name}_child) FROM {name}"),
            &["9999|9999|1"],
        );
    }
    db.run("INSERT INTO bag VALUES (1, 5)");
    status(&mut db, "bag", "duplicate key");
}

#[test]
fn it_follows_added_columns_and_stops_when_the_table_is_not_what_it_filled() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    remote.run("CREATE TABLE s (n int)");
    db.run("CREATE STREAM s (n int)");
    sink(&mut db, &postgres, "s", "");
    db.run("ALTER STREAM s ADD m int; INSERT INTO s VALUES (1)");
    remote.wait_for("TABLE s", &["1"]);
    remote.run("ALTER TABLE s ADD m int");
    db.run("INSERT INTO s VALUES (2, 2)");
    same(&mut remote, &mut db, "TABLE s");
    remote.run("UPDATE s SET n = 7");
    db.run("DELETE FROM s WHERE n = 2");
    status(&mut db, "s", "lacks a row");
    remote.run("DROP TABLE s; CREATE TABLE s (n int, m int)");
    status(&mut db, "s", "another table");
    db.run("ALTER SINK s RESTART FROM SNAPSHOT");
    same(&mut remote, &mut db, "TABLE s");
}

#[test]
fn a_key_that_only_the_table_has_does_not_make_one_row_pass_for_another() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    remote.run("CREATE DOMAIN short AS varchar(3); CREATE TABLE s (c1 int PRIMARY KEY, image short)");
    db.run("CREATE STREAM s (c1 int, image text); INSERT INTO s VALUES (1, 'old')");
    db.run("INSERT INTO s VALUES (1, 'new')");
    db.run("DELETE FROM s WHERE image = 'old'");
    sink(&mut db, &postgres, "s", "FROM OFFSET 0 WITH (on_error = 'skip')");
    remote.wait_for("TABLE s", &["1|new"]);
    db.run("INSERT INTO s VALUES (4, 'a     ')");
    remote.wait_for("SELECT count(*) FROM s", &["2"]);
    db.run("INSERT INTO s VALUES (1, 'dup'), (1, 'newer'), (2, 'too long')");
    db.wait_for("SELECT count(*) FROM freshet.errors", &["3"]);
    db.run("DELETE FROM s WHERE image <> 'new'; INSERT INTO s VALUES (3, 'end')");
    remote.wait_for("TABLE s ORDER BY 1", &["1|new", "3|end"]);
}

#[test]
fn rows_that_come_to_share_the_key_of_the_table_stop_it() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    remote.run("CREATE TABLE s (id int PRIMARY KEY); CREATE TABLE rounded (id numeric(5, 1) PRIMARY KEY)");
    db.run(
        "CREATE TABLE s (id int PRIMARY KEY); CREATE TABLE rounded (id numeric PRIMARY KEY); INSERT INTO s VALUES (1)",
    );
    ["s", "rounded"].into_iter().for_each(|name| sink(&mut db, &postgres, name, ""));
    remote.wait_for("TABLE s", &["1"]);
    db.run("ALTER TABLE s DROP CONSTRAINT s_pkey; INSERT INTO s VALUES (1); INSERT INTO rounded VALUES (1.21)");
    remote.wait_for("TABLE rounded", &["1.2"]);
    db.run("INSERT INTO rounded VALUES (1.24)");
    ["s", "rounded"].into_iter().for_each(|name| _ = status(&mut db, name, "duplicate key"));
}

#[test]
fn the_rows_of_a_table_that_inherits_are_left_alone() {
    let (server, postgres) = (Server::start(), Oracle::start());
    let (mut db, mut remote) = (server.connect(), postgres.connect());
    for (name, key) in [("keyed", "PRIMARY KEY"), ("bag", "")] {
        remote.run(&format!("CREATE TABLE {name} (n int {key}); CREATE TABLE {name}_archive () INHERITS ({name})"));
        remote.run(&format!("INSERT INTO {name}_archive VALUES (1)"));
        db.run(&format!("CREATE STREAM {name} (n int {key}); INSERT INTO {name} VALUES (1)"));
        sink(&mut db, &postgres, name, "");
        remote.wait_for(&format!("TABLE ONLY {name}"), &["1"]);
        db.run(&format!("UPDATE {name} SET n = 2"));
        remote.wait_for(&format!("TABLE {name} ORDER BY n"), &["1", "2"]);
    }
}
