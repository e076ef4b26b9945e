//! Concurrent transactions. PostgreSQL runs each scenario of the `scenarios!` list too, to show that it is a fair one.

use crate::harness::{Client, Oracle, Server};

const SCHEMA: &str = "CREATE TABLE jars (id int PRIMARY KEY, beans int); INSERT INTO jars VALUES (1, 10), (2, 20)";
const BEANS: &str = "SELECT beans FROM jars ORDER BY id";
const SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jars";

type Scenario = fn(Client, Client);

macro_rules! scenarios {
    ($(fn $name:ident($a:ident, $b:ident) $body:block)*) => {
        const SCENARIOS: &[Scenario] = &[$(|mut $a, mut $b| $body),*];

        $(#[test]
        fn $name() {
            let server = Server::start();
            let (mut $a, mut $b) = (server.connect(), server.connect());
            $a.run(SCHEMA);
            $body
        })*
    };
}

#[test]
fn postgres_passes_every_scenario() {
    let oracle = Oracle::start();
    for scenario in SCENARIOS {
        oracle.connect().run(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {SCHEMA}"));
        scenario(oracle.connect(), oracle.connect());
    }
}

#[test]
fn a_restart_that_has_not_committed_is_lost_in_a_crash_and_seen_by_nobody_else() {
    let mut server = Server::start();
    let (mut a, mut b) = (server.connect(), server.connect());
    a.run("CREATE TABLE t (id serial PRIMARY KEY); INSERT INTO t VALUES (DEFAULT), (DEFAULT)");
    a.run("BEGIN; TRUNCATE t RESTART IDENTITY");
    a.expect("INSERT INTO t VALUES (DEFAULT) RETURNING id", &["1"]);
    b.expect("SELECT nextval('t_id_seq')", &["3"]);
    server.crash_and_restart();
    let mut a = server.connect();
    a.expect("INSERT INTO t VALUES (DEFAULT) RETURNING id > 2", &["t"]);
    a.run(
        "BEGIN; ALTER SEQUENCE t_id_seq RESTART WITH 500; SAVEPOINT s; ALTER SEQUENCE t_id_seq RESTART; ROLLBACK TO s",
    );
    a.run("INSERT INTO t VALUES (DEFAULT); COMMIT");
    server.crash_and_restart();
    server.connect().expect("SELECT nextval('t_id_seq')", &["501"]);
}

#[test]
fn a_sequence_repeats_no_value_for_a_restart_and_keeps_its_last_across_a_crash() {
    let mut server = Server::start();
    let (mut a, mut b) = (server.connect(), server.connect());
    a.run("CREATE SEQUENCE s; CREATE SEQUENCE unused; SELECT nextval('s')");
    a.run("BEGIN; ALTER SEQUENCE s RESTART 2");
    b.expect("SELECT nextval('s')", &["2"]);
    a.run("COMMIT");
    b.expect("SELECT nextval('s')", &["3"]);
    a.run("SELECT setval('s', 100); ALTER SEQUENCE s INCREMENT 10; ALTER SEQUENCE unused RESTART 100");
    a.run("CREATE SEQUENCE spent; SELECT setval('spent', 9223372036854775807)");
    server.crash_and_restart();
    let mut a = server.connect();
    a.run("ALTER SEQUENCE unused INCREMENT 10");
    a.expect("SELECT nextval('s'), nextval('unused')", &["110|100"]);
    a.fails("SELECT nextval('spent')", "2200H");
}

scenarios! {
    fn a_new_type_that_changes_no_value_leaves_the_rows_as_they_are(a, b) {
        a.run("ALTER TABLE jars ALTER beans TYPE int USING beans::int");
        b.run("UPDATE jars SET beans = 11 WHERE id = 1");
        a.run("ALTER TABLE jars ALTER beans TYPE bigint");
        b.expect(BEANS, &["11", "20"]);
    }

    fn a_snapshot_shows_no_old_row_after_its_own_truncation_or_rewrite(a, b) {
        for (change, left) in [("TRUNCATE jars", &[][..]), ("ALTER TABLE jars ALTER beans TYPE text", &["12", "22"])] {
            a.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
            b.run("UPDATE jars SET beans = beans + 1");
            a.run(change);
            a.expect(BEANS, left);
            a.run("ROLLBACK");
        }
    }

    fn a_lock_that_has_waited_takes_the_table_that_has_the_name_now(a, b) {
        a.run("BEGIN; LOCK jars; ALTER TABLE jars RENAME TO old; CREATE TABLE jars (id int)");
        b.run("BEGIN");
        b.blocks("LOCK jars");
        a.run("COMMIT");
        b.succeeds();
        a.run("BEGIN");
        a.fails("LOCK jars NOWAIT", "55P03");
    }

    fn a_rollback_closes_the_cursors_that_were_opened_since(a, b) {
        a.run("BEGIN; DECLARE early CURSOR FOR SELECT 1; SAVEPOINT s; DECLARE late CURSOR FOR SELECT 2");
        a.run("SAVEPOINT deeper; DECLARE held CURSOR WITH HOLD FOR SELECT 3; RELEASE deeper; ROLLBACK TO s");
        a.expect("SELECT name FROM pg_cursors", &["early"]);
        a.fails("FETCH late", "34000");
        a.run("ROLLBACK TO s; DECLARE held CURSOR WITH HOLD FOR SELECT 4");
        a.expect("FETCH early", &["1"]);
        a.run("COMMIT; BEGIN; SAVEPOINT s; ROLLBACK TO s; ROLLBACK");
        a.expect("FETCH held", &["4"]);
        b.run("BEGIN; DECLARE held CURSOR WITH HOLD FOR SELECT 1; ROLLBACK");
        b.expect("SELECT name FROM pg_cursors", &[]);
    }

    fn nobody_reads_what_is_not_committed(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = 11 WHERE id = 1; DELETE FROM jars WHERE id = 2");
        a.expect(BEANS, &["11"]);
        b.run("BEGIN");
        b.expect(BEANS, &["10", "20"]);
        a.run("UPDATE jars SET beans = 12; COMMIT");
        b.expect(BEANS, &["12"]);
    }

    fn a_writer_waits_and_then_builds_on_the_new_row(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = beans + 1 WHERE id = 1");
        b.run("UPDATE jars SET beans = beans + 1 WHERE id = 2");
        b.blocks("UPDATE jars SET beans = beans * 2 WHERE id = 1");
        a.run("COMMIT");
        b.succeeds();
        b.expect(BEANS, &["22", "21"]);
    }

    fn a_writer_that_waited_checks_its_condition_again(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = 0 WHERE id = 1; DELETE FROM jars WHERE id = 2");
        b.blocks("DELETE FROM jars WHERE beans > 5");
        a.run("COMMIT");
        assert_eq!(b.succeeds().tag, "DELETE 0");
    }

    fn a_duplicate_key_waits_for_the_outcome(a, b) {
        a.run("BEGIN; INSERT INTO jars VALUES (3, 1)");
        b.blocks("INSERT INTO jars VALUES (3, 2)");
        a.run("ROLLBACK");
        b.succeeds();
        a.run("BEGIN; INSERT INTO jars VALUES (4, 1)");
        b.blocks("INSERT INTO jars VALUES (4, 2)");
        a.run("COMMIT");
        b.ends_with("23505");
        a.run("BEGIN; DELETE FROM jars WHERE id = 4");
        b.blocks("INSERT INTO jars VALUES (4, 3)");
        a.run("COMMIT");
        b.succeeds();
    }

    fn an_upsert_updates_the_row_that_it_waited_for(a, b) {
        a.run("BEGIN; INSERT INTO jars VALUES (3, 1)");
        b.blocks("INSERT INTO jars VALUES (3, 0) ON CONFLICT (id) DO UPDATE SET beans = jars.beans + 5");
        a.run("COMMIT");
        b.succeeds();
        b.expect(BEANS, &["10", "20", "6"]);
    }

    fn repeatable_read_sees_no_skew_and_no_phantom(a, b) {
        a.run(SNAPSHOT);
        b.run("UPDATE jars SET beans = 30 - beans; INSERT INTO jars VALUES (3, 7)");
        a.expect(BEANS, &["10", "20"]);
        a.expect("SELECT beans FROM jars WHERE id = 2", &["20"]);
        a.run("COMMIT");
        a.expect(BEANS, &["20", "10", "7"]);
    }

    fn repeatable_read_loses_no_update(a, b) {
        a.run(SNAPSHOT);
        b.run("DELETE FROM jars WHERE id = 2");
        a.fails("UPDATE jars SET beans = 0 WHERE id = 2", "40001");
        a.run(&format!("ROLLBACK; {SNAPSHOT}"));
        b.run("BEGIN; UPDATE jars SET beans = 1");
        a.blocks("UPDATE jars SET beans = 2");
        b.run("COMMIT");
        a.ends_with("40001");
    }

    fn repeatable_read_allows_write_skew(a, b) {
        a.run(&format!("{SNAPSHOT}; UPDATE jars SET beans = (SELECT sum(beans) FROM jars) WHERE id = 1"));
        b.run(&format!("{SNAPSHOT}; UPDATE jars SET beans = (SELECT sum(beans) FROM jars) WHERE id = 2; COMMIT"));
        a.run("COMMIT");
        a.expect(BEANS, &["30", "30"]);
    }

    fn a_deadlock_fails_one_of_the_two(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = 1 WHERE id = 1");
        b.run("BEGIN; UPDATE jars SET beans = 2 WHERE id = 2");
        a.blocks("UPDATE jars SET beans = 1 WHERE id = 2");
        b.send("UPDATE jars SET beans = 2 WHERE id = 1");
        let errors: Vec<_> = [a.finish(), b.finish()].into_iter().filter_map(Result::err).map(|e| e.code).collect();
        assert_eq!(errors, ["40P01"]);
        a.run("COMMIT");
        b.run("COMMIT");
        a.expect("SELECT count(DISTINCT beans) FROM jars", &["1"]);
    }

    fn for_update_locks_rows_against_writers_but_not_readers(a, b) {
        a.run("BEGIN; SELECT * FROM jars WHERE id = 1 FOR UPDATE");
        b.expect(BEANS, &["10", "20"]);
        b.fails("SELECT * FROM jars FOR UPDATE NOWAIT", "55P03");
        b.expect("SELECT id FROM jars ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED", &["2"]);
        b.blocks("SELECT beans FROM jars WHERE id = 1 FOR UPDATE");
        a.run("UPDATE jars SET beans = 15 WHERE id = 1; COMMIT");
        assert_eq!(b.succeeds().rows(), ["15"]);
    }

    fn rolling_back_to_a_savepoint_frees_the_locks_taken_since(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = 1 WHERE id = 1; SAVEPOINT s; UPDATE jars SET beans = 1 WHERE id = 2");
        b.blocks("UPDATE jars SET beans = beans + 2 WHERE id = 2");
        a.run("ROLLBACK TO s");
        b.succeeds();
        a.run("COMMIT");
        a.expect(BEANS, &["1", "22"]);
    }

    fn a_definition_is_private_until_it_is_committed(a, b) {
        a.run("BEGIN; CREATE TABLE lids (n int); INSERT INTO lids VALUES (1)");
        b.fails("TABLE lids", "42P01");
        a.run("COMMIT; BEGIN; DROP TABLE lids; TRUNCATE jars; ROLLBACK");
        b.expect("SELECT count(*) FROM lids, jars", &["2"]);
    }

    fn a_new_constraint_covers_the_rows_of_an_open_transaction(a, b) {
        a.run("BEGIN; INSERT INTO jars VALUES (3, 10)");
        b.blocks("ALTER TABLE jars ADD UNIQUE (beans)");
        a.run("COMMIT");
        b.ends_with("23505");
    }

    fn a_wait_ends_with_a_timeout_or_a_cancel(a, b) {
        a.run("BEGIN; DELETE FROM jars");
        b.fails("SET LOCAL lock_timeout = 50; DELETE FROM jars", "55P03");
        b.blocks("DELETE FROM jars");
        b.cancel();
        b.ends_with("57014");
        b.run("SET statement_timeout = 200");
        b.fails("DELETE FROM jars", "57014");
        b.fails("SELECT pg_sleep(600)", "57014");
        b.fails("SELECT count(*) FROM generate_series(1, 99999) AS x, generate_series(1, 999999) AS y", "57014");
    }

    fn a_transaction_left_idle_is_ended(a, b) {
        a.run("SET idle_in_transaction_session_timeout = 100; BEGIN; DELETE FROM jars");
        assert_eq!(b.run("UPDATE jars SET beans = 0").tag, "UPDATE 2");
        a.ends_with("25P03");
    }

    fn a_client_that_vanishes_is_rolled_back(a, b) {
        a.run("BEGIN; UPDATE jars SET beans = 0");
        b.blocks("UPDATE jars SET beans = beans + 1");
        drop(a);
        b.succeeds();
        b.expect(BEANS, &["11", "21"]);
    }

    fn do_nothing_waits_for_a_writer_but_keeps_no_lock_on_the_row(a, b) {
        const ENSURE: &str = "INSERT INTO jars VALUES (1, 0), (2, 0) ON CONFLICT DO NOTHING";
        a.run(&format!("BEGIN; {ENSURE}"));
        assert_eq!(b.run(ENSURE).tag, "INSERT 0 0");
        b.run("BEGIN; DELETE FROM jars WHERE id = 2");
        a.blocks(ENSURE);
        b.run("COMMIT");
        assert_eq!(a.succeeds().tag, "INSERT 0 1");
    }

    fn do_nothing_keeps_no_lock_on_a_row_that_it_has_waited_for(a, b) {
        a.run("BEGIN; INSERT INTO jars VALUES (3, 0)");
        b.run("BEGIN");
        b.blocks("INSERT INTO jars VALUES (3, 1), (4, 1) ON CONFLICT DO NOTHING");
        a.run("COMMIT");
        assert_eq!(b.succeeds().tag, "INSERT 0 1");
        a.expect("SELECT beans FROM jars WHERE id = 3 FOR UPDATE NOWAIT", &["0"]);
    }

    fn whoever_refers_to_a_row_may_update_it_while_another_waits_to_lock_or_delete_it(a, b) {
        a.run("CREATE TABLE lids (jar int REFERENCES jars ON DELETE CASCADE)");
        for waiting in ["SELECT FROM jars WHERE id = 1 FOR UPDATE", "DELETE FROM jars WHERE id = 1"] {
            a.run("BEGIN; INSERT INTO lids VALUES (1)");
            b.blocks(waiting);
            a.run("UPDATE jars SET beans = beans + 1 WHERE id = 1; COMMIT");
            assert!(b.succeeds().tag.ends_with(" 1"));
        }
        a.run("DROP TABLE lids");
    }

    fn a_reference_locks_no_row_that_has_its_value_in_another_key(a, b) {
        a.run("UPDATE jars SET beans = 3 - id; ALTER TABLE jars ADD UNIQUE (beans)");
        a.run("CREATE TABLE lids (jar int REFERENCES jars, beans int REFERENCES jars (beans))");
        a.run("BEGIN; INSERT INTO lids VALUES (1, NULL)");
        b.expect("SELECT id FROM jars FOR UPDATE SKIP LOCKED", &["2"]);
        a.run("DROP TABLE lids; COMMIT");
    }

    fn for_update_computes_its_select_list_only_for_the_rows_that_it_gives(a, b) {
        a.expect("BEGIN; SELECT 1 / (2 - id), pg_try_advisory_lock(id) FROM jars ORDER BY id LIMIT 1 FOR UPDATE", &["1|t"]);
        b.expect("SELECT pg_try_advisory_lock(2)", &["t"]);
    }

    fn skip_locked_goes_on_however_many_of_the_first_rows_are_locked(a, b) {
        a.run("INSERT INTO jars SELECT n, n / 10 FROM generate_series(3, 5000) n");
        a.run("BEGIN; SELECT FROM jars WHERE id < 300 AND id <> 9 FOR UPDATE");
        b.expect("SELECT id FROM jars ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED", &["9", "300"]);
        let tied = "SELECT beans, (SELECT max(id) FROM jars) FROM jars WHERE id > 9 ORDER BY beans LIMIT 1 FOR UPDATE SKIP LOCKED";
        b.expect(tied, &["30|5000"]);
        let last = "SELECT id FROM jars ORDER BY id DESC LIMIT 1 FOR UPDATE SKIP LOCKED";
        b.expect(&format!("UPDATE jars SET beans = 0 WHERE id = ({last}) RETURNING id"), &["5000"]);
    }

    fn keys_are_as_they_were_after_each_rollback_to_a_savepoint(a, b) {
        a.run("BEGIN; INSERT INTO jars SELECT n, 0 FROM generate_series(3, 99) n; SAVEPOINT s");
        for change in ["SELECT", "UPDATE jars SET beans = 1 WHERE id = 100", "DELETE FROM jars WHERE id IN (1, 50)", "SELECT"] {
            a.run(&format!("INSERT INTO jars VALUES (100, 7), (101, 7); {change}; ROLLBACK TO s"));
            a.expect("SELECT id FROM jars WHERE id IN (1, 50, 100, 101) ORDER BY id", &["1", "50"]);
            a.fails("INSERT INTO jars VALUES (50, 0)", "23505");
            a.run("ROLLBACK TO s");
        }
        a.run("SAVEPOINT t; INSERT INTO jars VALUES (100, 7); ROLLBACK TO t; INSERT INTO jars VALUES (100, 1); COMMIT");
        b.expect("SELECT count(*), sum(beans) FROM jars", &["100|31"]);
    }

    fn an_error_frees_the_transactions_advisory_locks(a, b) {
        a.run("BEGIN; SELECT pg_advisory_xact_lock(7)");
        a.fails("SELECT 1 / 0", "22012");
        b.expect("SELECT pg_try_advisory_xact_lock(7)", &["t"]);
    }

    fn the_status_follows_the_transaction(a, b) {
        a.run("BEGIN");
        assert_eq!(a.status, 'T');
        a.fails("DELETE FROM jars; SELECT 1 / 0", "22012");
        assert_eq!(a.status, 'E');
        assert_eq!((a.run("COMMIT").tag.as_str(), a.status), ("ROLLBACK", 'I'));
        b.expect(BEANS, &["10", "20"]);
    }
}

#[test]
fn a_client_that_vanishes_in_the_middle_of_a_statement_frees_its_locks() {
    let server = Server::start();
    let (mut a, mut b) = (server.connect(), server.connect());
    a.run(SCHEMA);
    a.run("BEGIN; DELETE FROM jars");
    a.blocks("SELECT pg_sleep(600)");
    drop(a);
    assert_eq!(b.run("DELETE FROM jars").tag, "DELETE 2");
}

#[test]
fn concurrent_increments_are_all_counted() {
    let server = Server::start();
    let mut db = server.connect();
    db.run(&format!("{SCHEMA}; CREATE STREAM total AS SELECT sum(beans) FROM jars"));
    std::thread::scope(|scope| {
        for _ in 0..6 {
            let mut db = server.connect();
            scope.spawn(move || (0..25).for_each(|_| _ = db.run("UPDATE jars SET beans = beans + 1 WHERE id = 1")));
        }
    });
    db.expect("SELECT beans, sum FROM jars, total WHERE id = 1", &["160|180"]);
}

#[test]
fn a_snapshot_from_before_a_rewrite_is_refused_rather_than_read_as_nulls() {
    let server = Server::start();
    let (mut a, mut b) = (server.connect(), server.connect());
    a.run(SCHEMA);
    for change in ["ALTER beans TYPE bigint", "ADD COLUMN number serial"] {
        a.run(SNAPSHOT);
        b.run(&format!("ALTER TABLE jars {change}"));
        a.fails("TABLE jars", "40001");
        a.run("ROLLBACK");
    }
    a.run(SNAPSHOT);
    b.run("ALTER TABLE jars ADD COLUMN lids int DEFAULT 1");
    a.expect("SELECT lids FROM jars", &["1", "1"]);
}

#[test]
fn a_snapshot_reads_a_newer_derived_stream_only_if_it_is_its_own() {
    let server = Server::start();
    let (mut a, mut b) = (server.connect(), server.connect());
    a.run(SCHEMA);
    a.run(SNAPSHOT);
    b.run("UPDATE jars SET beans = 0");
    b.run("CREATE STREAM total AS SELECT sum(beans) FROM jars");
    a.fails("TABLE total", "40001");
    a.run("ROLLBACK");
    a.run(SNAPSHOT);
    a.run("CREATE STREAM own AS SELECT count(*) FROM jars");
    a.expect("TABLE own", &["2"]);
}

#[test]
fn a_failed_transaction_describes_no_rows() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("PREPARE one AS SELECT 1; BEGIN");
    db.fails("SELECT 1 / 0", "22012");
    db.send_message(b'D', b"Sone\0");
    db.send_message(b'S', b"");
    db.ends_with("25P02");
}
