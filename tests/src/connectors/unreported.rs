//! Changes of which PostgreSQL sends no word.

use super::{Pair, same, status};
use crate::harness::Oracle;

const TWO_TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, v int); CREATE TABLE b (id int PRIMARY KEY, v int);
    INSERT INTO a SELECT n, n FROM generate_series(1, 5) n; INSERT INTO b TABLE a; CREATE PUBLICATION everything FOR TABLE a, b";

#[test]
fn a_slot_that_has_been_moved_or_dropped_leads_to_a_commit_of_the_difference() {
    let mut pair = Pair::follow(TWO_TABLES);
    let mut changes = pair.server.push("SELECT pg_state(xmax), * FROM a EMIT CHANGES FROM NOW");
    pair.unseen(&[
        "UPDATE a SET v = 0 WHERE id = 1",
        "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots",
    ]);
    changes.expect(&["-|1|1", "+|1|0"]);
    pair.unseen(&[
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots",
        "DELETE FROM a WHERE id = 2",
    ]);
    changes.expect(&["-|2|2"]);
    pair.up.run("INSERT INTO a VALUES (9, 9)");
    changes.expect(&["+|9|9"]);
}

#[test]
fn a_table_that_leaves_and_returns_is_copied_again_in_one_commit_with_the_others() {
    let mut pair = Pair::follow(TWO_TABLES);
    let mut balance = pair.server.push("SELECT (SELECT sum(v) FROM a) + (SELECT sum(v) FROM b) EMIT CHANGES");
    balance.expect(&["30"]);
    let transfer = "UPDATE a SET v = v - 1; UPDATE b SET v = v + 1";
    pair.unseen(&[
        "ALTER PUBLICATION everything DROP TABLE a",
        transfer,
        "ALTER PUBLICATION everything ADD TABLE a",
        transfer,
    ]);
    same(&mut pair.db, &mut pair.up, "TABLE a UNION ALL TABLE b");
    balance.expect_silence();
    pair.up.wait_for("SELECT count(*) FROM pg_replication_slots", &["1"]);
}

#[test]
fn a_table_that_leaves_keeps_its_rows_and_stops_the_subscription_if_a_stream_reads_it() {
    let mut pair = Pair::follow(TWO_TABLES);
    pair.db.run("CREATE STREAM total AS SELECT sum(v) FROM a");
    pair.up.run("ALTER PUBLICATION everything DROP TABLE a");
    status(&mut pair.db, "shop", "table \"a\" has left the publication, but stream \"total\" reads its copy");
    pair.db.run("DROP STREAM total");
    pair.agree("DELETE FROM a WHERE id = 1; DELETE FROM b WHERE id = 1", "TABLE b");
    pair.db.expect("SELECT count(*) FROM a", &["5"]);
    pair.agree("ALTER PUBLICATION everything ADD TABLE a", "TABLE a");
}

#[test]
fn ddl_that_changes_rows() {
    let mut pair = Pair::follow(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, v int, m mood); INSERT INTO t VALUES (1, 1, 'sad'), (2, 2, NULL)",
    );
    pair.db.run("CREATE STREAM moods AS SELECT m, count(*) FROM t GROUP BY m");
    for change in [
        "ALTER TABLE t ALTER v TYPE int USING v * 10",
        "ALTER TABLE t ADD tier int DEFAULT 3",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        "ALTER TABLE t ALTER v TYPE numeric(5, 2), ALTER id TYPE bigint",
        "ALTER TABLE t RENAME v TO value; UPDATE t SET value = id",
        "ALTER TABLE t DROP tier",
        "ALTER TABLE t RENAME id TO old_id; ALTER TABLE t ADD id int DEFAULT 1",
        "ALTER TABLE t DROP id; ALTER TABLE t RENAME old_id TO id",
        "DROP TABLE t; CREATE TABLE t (id bigint PRIMARY KEY, value numeric(5, 2), m mood); INSERT INTO t VALUES (6, 1, 'glad'), (7, 2, 'glad')",
    ] {
        pair.agree(change, "TABLE t");
    }
    pair.db.expect("TABLE moods", &["glad|2"]);
    pair.up.run("ALTER TABLE t DROP m");
    status(&mut pair.db, "shop", "stream moods depends on column m");
    pair.db.run("DROP STREAM moods");
    pair.agree(
        "ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE t ADD PRIMARY KEY (value); UPDATE t SET id = 1",
        "TABLE t",
    );
    pair.agree(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ALTER value DROP NOT NULL; INSERT INTO t VALUES (1, NULL)",
        "TABLE t",
    );
}

#[test]
fn partitions_that_come_and_go() {
    let mut pair = Pair::follow(
        "CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF p FOR VALUES FROM (10) TO (20);
         INSERT INTO p VALUES (1, 1), (2, 2), (11, 11); CREATE PUBLICATION everything FOR TABLE p WITH (publish_via_partition_root)",
    );
    for change in [
        "UPDATE p SET id = 12 WHERE id = 2; UPDATE p SET v = 0",
        "DROP TABLE low",
        "CREATE TABLE top (v int, id int PRIMARY KEY); INSERT INTO top VALUES (1, 21); ALTER TABLE p ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
        "TRUNCATE high",
    ] {
        pair.agree(change, "TABLE p");
    }
}

#[test]
fn rows_written_while_a_table_was_unlogged() {
    let mut pair = Pair::follow("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int PRIMARY KEY)");
    pair.unseen(&["TRUNCATE t", "ALTER TABLE t SET UNLOGGED", "INSERT INTO t VALUES (1)", "ALTER TABLE t SET LOGGED"]);
    same(&mut pair.db, &mut pair.up, "TABLE t");
}

#[test]
fn another_cluster_is_followed_only_when_asked() {
    let (mut pair, other) = (Pair::follow(TWO_TABLES), Oracle::publisher());
    other.connect().run(&format!("{TWO_TABLES}; DELETE FROM a WHERE id > 1"));
    pair.db.run(&format!("ALTER SUBSCRIPTION shop CONNECTION '{}'", other.conninfo()));
    status(&mut pair.db, "shop", "another database cluster");
    pair.db.expect("SELECT count(*) FROM a", &["5"]);
    pair.db.run("ALTER SUBSCRIPTION shop RESTART FROM SNAPSHOT");
    pair.db.wait_for("TABLE a", &["1|1"]);
}

#[test]
fn types_inside_types_and_longer_strings() {
    let mut pair = Pair::follow(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (m mood, n int); CREATE TABLE t (p pair[], name varchar(2));
         INSERT INTO t VALUES ('{\"(sad,1)\"}', 'ab')",
    );
    pair.db.run("CREATE STREAM names AS SELECT DISTINCT name FROM t");
    for change in [
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
        "ALTER TYPE pair ADD ATTRIBUTE more int",
        "ALTER TABLE t ALTER name TYPE varchar(3); INSERT INTO t VALUES (NULL, 'abc')",
        "ALTER TABLE t ALTER name TYPE text; INSERT INTO t VALUES (NULL, 'abcd')",
    ] {
        pair.agree(change, "TABLE t");
    }
    pair.db.expect("TABLE names ORDER BY 1", &["ab", "abc", "abcd"]);
}

#[test]
fn a_change_that_does_not_say_enough_leads_to_a_new_copy() {
    let mut pair = Pair::follow(
        "CREATE TABLE g (a int, b int, twice int GENERATED ALWAYS AS (b * 2) STORED, PRIMARY KEY (a, twice)); INSERT INTO g VALUES (1, 1), (1, 2);
         CREATE TABLE f (id int PRIMARY KEY, body text); ALTER TABLE f ALTER body SET STORAGE external; INSERT INTO f VALUES (1, repeat('x', 5000));
         CREATE PUBLICATION everything FOR TABLE g, f WHERE (id > 1)",
    );
    pair.agree("DELETE FROM g WHERE b = 2", "SELECT a, b FROM g");
    pair.agree("INSERT INTO g VALUES (1, 3); DELETE FROM g WHERE b = 1", "SELECT a, b FROM g");
    pair.agree("UPDATE f SET id = 2", "TABLE f");
}

#[test]
fn a_new_copy_does_not_give_a_stream_the_forgotten_rows_again_unasked() {
    let mut pair = Pair::follow(TWO_TABLES);
    pair.db.run("CREATE STREAM total AS SELECT count(*) FROM a; ALTER TABLE a SET (retention_rows = 1)");
    pair.db.wait_for("SELECT count(*) FROM a", &["1"]);
    pair.up.run("VACUUM FULL a");
    status(&mut pair.db, "shop", "would give \"total\" the rows that it has forgotten a second time");
    pair.db.expect("TABLE total", &["5"]);
    pair.db.run("ALTER TABLE a RESET (retention_rows)");
    same(&mut pair.db, &mut pair.up, "TABLE a");
    pair.db.run("ALTER STREAM total REBUILD WITH (keep_history = false)");
    pair.db.expect("TABLE total", &["5"]);
}

#[test]
fn partitions_that_send_less_than_their_root_promises() {
    let setup =
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT;
        ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'a'), (2, 'b');
        CREATE PUBLICATION everything FOR TABLE t WITH (publish_via_partition_root)";
    let mut pair = Pair::prepare(Oracle::publisher(), setup).subscribe("WITH (on_error = 'skip')");
    pair.agree("DELETE FROM t WHERE id = 1; UPDATE t SET id = 20", "TABLE t");
    pair.up.run("ALTER TABLE rest SET UNLOGGED");
    status(&mut pair.db, "shop", "unlogged");
}

#[test]
fn a_label_that_is_renamed_and_renamed_back() {
    let mut pair = Pair::follow("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (m mood PRIMARY KEY)");
    let rename = |from, to| format!("ALTER TYPE mood RENAME VALUE '{from}' TO '{to}'");
    pair.agree(
        &format!("{}; INSERT INTO t VALUES ('blue'); {}", rename("sad", "blue"), rename("blue", "sad")),
        "TABLE t",
    );
}
