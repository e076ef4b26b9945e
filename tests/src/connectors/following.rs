//! What the replication stream reports.

use super::{Pair, same, status};
use crate::access::give_certificate;
use crate::harness::{Oracle, Server};

const LONG_TEXT: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n)";

fn every_kind_of_change(postgres: Oracle) {
    let setup = "CREATE TABLE keyed (id int PRIMARY KEY, n int, body text);
                 CREATE TABLE bag (n numeric, j json, body text); ALTER TABLE bag REPLICA IDENTITY FULL;
                 CREATE TABLE coded (id int PRIMARY KEY, code text NOT NULL UNIQUE, body text);
                 ALTER TABLE coded REPLICA IDENTITY USING INDEX coded_code_key;
                 INSERT INTO keyed VALUES (0, 0, E'a\\tb\\\\N\\n')";
    let mut pair = Pair::prepare(postgres, setup).subscribe("");
    pair.db.run("CREATE STREAM total AS SELECT sum(n), sum(length(body)) AS length FROM keyed");
    for change in [
        &format!("INSERT INTO keyed VALUES (1, 1, {LONG_TEXT}), (2, 2, NULL)"),
        "UPDATE keyed SET n = n + 1",
        "UPDATE keyed SET id = id + 10",
        &format!(
            "INSERT INTO keyed VALUES (3, 3, {LONG_TEXT}); UPDATE keyed SET id = 4 WHERE id = 3; UPDATE keyed SET n = 9"
        ),
        "DELETE FROM keyed WHERE id = 12; INSERT INTO keyed VALUES (12, 7, '')",
        "INSERT INTO keyed VALUES (20); TRUNCATE keyed; INSERT INTO keyed VALUES (5, 5, 'x')",
    ] {
        pair.agree(change, "TABLE keyed");
    }
    pair.db.expect("TABLE total", &["5|1"]);
    pair.agree(
        &format!("INSERT INTO bag SELECT n, '{{ }}', {LONG_TEXT} FROM unnest('{{1.0,1.00,1.00,NULL}}'::numeric[]) n"),
        "TABLE bag",
    );
    pair.agree("DELETE FROM bag WHERE ctid = '(0,2)'; UPDATE bag SET j = '[]' WHERE n IS NULL", "TABLE bag");
    pair.agree(&format!("INSERT INTO coded VALUES (1, 'a', {LONG_TEXT})"), "TABLE coded");
    pair.agree("UPDATE coded SET id = 2", "TABLE coded");
    pair.agree("UPDATE coded SET code = 'b'", "TABLE coded");
    assert!(!pair.server.log().contains("copied again"), "{}", pair.server.log());
    pair.agree("ALTER TABLE keyed ADD tier int DEFAULT 3; CREATE TABLE later AS SELECT 1 AS one", "TABLE keyed");
    same(&mut pair.db, &mut pair.up, "TABLE later");
}

#[test]
fn every_kind_of_change_from_postgresql_15() {
    every_kind_of_change(Oracle::publisher());
}

#[test]
fn every_kind_of_change_from_postgresql_18() {
    every_kind_of_change(Oracle::publisher_18());
}

#[test]
fn a_deferrable_key_may_have_duplicates_on_the_way() {
    let mut pair = Pair::follow(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v int); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT n, n FROM generate_series(1, 20000) n",
    );
    pair.agree("UPDATE t SET id = id + 1", "SELECT count(*), sum(id), sum(id::bigint * v) FROM t");
    pair.db.expect("SELECT v FROM t WHERE id = 8193", &["8192"]);
    assert!(!pair.server.log().contains("copied again"));
}

#[test]
fn values_do_not_depend_on_the_upstreams_settings_and_unknown_types_become_text() {
    let row = "INSERT INTO \"Odd; name\".\"t\"\"x\" VALUES ('2024-02-03', '-1 day +2 hours', 0.1::float8 + 0.2, '\\x00ff', 'sad', '(1,2)',
               5, 'ab ', 10::numeric ^ 50, '{{1,2},{3,4}}', '{a,NULL}', '2024-02-03 04:05:06+01')";
    let mut pair = Pair::follow(&format!(
        "CREATE SCHEMA \"Odd; name\"; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN count AS int CHECK (VALUE > 0);
         CREATE TABLE \"Odd; name\".\"t\"\"x\" (d date, i interval, f float8, b bytea, m mood, p point, c count, ch bpchar, n numeric(60),
             grid int[][], tags text[], \"select\" timestamptz);
         ALTER DATABASE postgres SET DateStyle = 'SQL, DMY'; ALTER DATABASE postgres SET IntervalStyle = sql_standard;
         ALTER DATABASE postgres SET extra_float_digits = -5; ALTER DATABASE postgres SET TimeZone = 'Asia/Kolkata'; {row}"
    ));
    pair.agree(row, "TABLE \"Odd; name\".\"t\"\"x\"");
    let types = "SELECT pg_typeof(m), pg_typeof(p), pg_typeof(c), pg_typeof(n), pg_typeof(tags) FROM \"Odd; name\".\"t\"\"x\" LIMIT 1";
    pair.db.expect(types, &["text|text|integer|text|text[]"]);
}

#[test]
fn the_publication_decides_which_columns_rows_and_partitions_come() {
    let mut pair = Pair::follow(
        "CREATE TABLE t (id int PRIMARY KEY, secret text, twice int GENERATED ALWAYS AS (id * 2) STORED);
         CREATE TABLE g (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
         CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
         CREATE PUBLICATION everything FOR TABLE t (id) WHERE (id > 1), g, p;
         INSERT INTO t VALUES (1), (2); INSERT INTO g VALUES (1); INSERT INTO p VALUES (1)",
    );
    pair.agree("INSERT INTO t VALUES (0), (3); UPDATE t SET id = -2 WHERE id = 2; INSERT INTO g VALUES (2); INSERT INTO p VALUES (2)", "TABLE p1");
    pair.db.expect("TABLE t", &["3"]);
    pair.db.expect("TABLE g ORDER BY 1", &["1", "2"]);
}

#[test]
fn postgresql_18_can_publish_generated_columns() {
    let setup =
        "CREATE TABLE g (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED); INSERT INTO g VALUES (1);
                 CREATE PUBLICATION everything FOR TABLE g WITH (publish_generated_columns = stored)";
    Pair::prepare(Oracle::publisher_18(), setup).subscribe("").agree("INSERT INTO g VALUES (2)", "TABLE g");
}

#[test]
fn tables_that_exist_keep_their_own_columns_and_leave_their_keys_to_the_upstream() {
    let schema = "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE)";
    let mut pair = Pair::prepare(
        Oracle::publisher(),
        &format!("{schema}; INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2)"),
    );
    pair.db.run(&format!("{schema}; ALTER TABLE child ADD seen serial"));
    let mut pair = pair.subscribe("");
    pair.agree("DELETE FROM parent WHERE id = 1; UPDATE child SET id = 7", "SELECT id, parent FROM child");
    pair.db.expect("TABLE child", &["7|2|2"]);
    assert!(!pair.server.log().contains("copied again"));
}

#[test]
fn an_idle_subscription_lets_the_upstream_forget_its_wal() {
    let mut pair = Pair::follow(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE busy (n int); CREATE PUBLICATION everything FOR TABLE t",
    );
    pair.up.run("INSERT INTO busy SELECT generate_series(1, 10000)");
    let end = pair.up.value("SELECT pg_current_wal_lsn()");
    pair.up.wait_for(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"), &["t"]);
    pair.db.wait_for("SELECT lag FROM freshet.subscriptions", &["0"]);
    pair.server.crash_and_restart();
    pair.db = pair.server.connect();
    pair.agree("INSERT INTO t VALUES (1)", "TABLE t");
    assert!(!pair.server.log().contains("copied again"));
}

#[test]
fn the_wait_for_open_writers_is_shown_and_a_crash_in_it_loses_nothing() {
    let mut pair = Pair::prepare(Oracle::publisher(), "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut writer = pair.postgres.connect();
    writer.run("BEGIN; INSERT INTO t VALUES (2)");
    pair.db.run(&pair.statement(""));
    status(&mut pair.db, "shop", "waiting for the publisher's open transactions");
    pair.db.expect("TABLE t", &[]);
    pair.server.crash_and_restart();
    writer.run("COMMIT");
    pair.db = pair.server.connect();
    pair.agree("INSERT INTO t VALUES (3)", "TABLE t");
    pair.up.wait_for("SELECT count(*) FROM pg_replication_slots", &["1"]);
}

#[test]
fn a_table_and_a_transaction_may_be_larger_than_memory() {
    let rows = "SELECT n, repeat(md5(n::text), 300) FROM generate_series";
    let mut pair = Pair::prepare(
        Oracle::publisher(),
        &format!("CREATE TABLE t (id int PRIMARY KEY, pad text); INSERT INTO t {rows}(1, 20000) n"),
    );
    pair.server.flags.extend(["--memory-limit".to_owned(), "32MB".to_owned()]);
    pair.server.restart();
    pair.db = pair.server.connect();
    let mut pair = pair.subscribe("");
    pair.agree(&format!("INSERT INTO t {rows}(20001, 40000) n"), "SELECT count(*) FROM t");
    pair.db.run("ALTER SUBSCRIPTION shop RESTART FROM SNAPSHOT");
    pair.agree("DELETE FROM t WHERE id = 5", "SELECT count(*) FROM t");
    assert!(pair.server.peak_memory() < 192_000_000, "{} bytes for two loads of 192 MB", pair.server.peak_memory());
}

#[test]
fn a_record_that_cannot_be_read_stops_it_until_it_is_skipped() {
    let mut pair = Pair::follow("CREATE TABLE t (id int PRIMARY KEY, a int[])");
    pair.unseen(&[
        "INSERT INTO t VALUES (1, '{1}')",
        "INSERT INTO t VALUES (2, '{{1},{2}}')",
        "INSERT INTO t VALUES (3, '{3}')",
    ]);
    assert!(status(&mut pair.db, "shop", "error").contains("row (2, {{1},{2}}) of table \"t\""));
    pair.db.wait_for("SELECT id FROM t", &["1"]);
    pair.db.run("ALTER SUBSCRIPTION shop SET (on_error = 'skip')");
    pair.db.wait_for("SELECT id FROM t ORDER BY 1", &["1", "3"]);
    pair.db.wait_for("SELECT stream, data FROM freshet.errors", &["shop|row (2, {{1},{2}}) of table \"t\""]);
    pair.agree("UPDATE t SET a = '{2}' WHERE id = 2", "TABLE t");
}

#[test]
fn passwords_and_verified_tls() {
    let mut pair = Pair::prepare(
        Oracle::publisher(),
        "CREATE TABLE t AS SELECT 1 AS n; CREATE USER reader REPLICATION PASSWORD 'damson'; GRANT SELECT ON t TO reader",
    );
    let mut stranger = Server::prepare(&[], &[]);
    give_certificate(&mut stranger);
    give_certificate(&mut pair.server);
    for (from, to) in [("cert.pem", "server.crt"), ("key.pem", "server.key")] {
        pair.postgres.write(to, std::fs::read(pair.server.path(from)).unwrap());
    }
    pair.postgres
        .write("pg_hba.conf", "host all postgres 127.0.0.1/32 trust\nhostssl all reader 127.0.0.1/32 scram-sha-256");
    pair.up.run("ALTER SYSTEM SET ssl = on");
    pair.up.run("SELECT pg_reload_conf()");
    pair.up.wait_for("SHOW ssl", &["on"]);
    let create = |password: &str, trusted: &Server| {
        let (port, root) = (pair.postgres.port(), trusted.path("cert.pem"));
        format!(
            "CREATE SUBSCRIPTION shop CONNECTION 'host=127.0.0.1 port={port} dbname=postgres user=reader password={password}
             sslmode=verify-full channel_binding=require sslrootcert={}' PUBLICATION everything WITH (schema = 'copies')",
            root.display()
        )
    };
    let (untrusted, wrong, right) =
        (create("damson", &stranger), create("plum", &pair.server), create("damson", &pair.server));
    pair.db.fails(&untrusted, "08006");
    pair.db.fails(&wrong, "28P01");
    pair.db.run(&right);
    pair.db.wait_for("TABLE copies.t", &["1"]);
    let shown = [
        pair.db.rows("SHOW CREATE SUBSCRIPTION shop"),
        pair.db.rows("TABLE freshet.subscriptions"),
        vec![pair.server.log()],
    ];
    assert!(!shown.concat().concat().contains("damson"));
    pair.db.run("DROP SUBSCRIPTION shop");
    pair.up.expect("SELECT count(*) FROM pg_replication_slots", &["0"]);
}
