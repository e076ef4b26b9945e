//! Subscriptions on one server: read by clients, or run by its workers. tests/sql/subscriptions.slt has the basics.

use crate::harness::{Client, MOMENT, Server};

const COPIED: &str = "SELECT n FROM vault ORDER BY n";

fn start(flags: &[&str]) -> (Server, Client) {
    let server = Server::with(flags);
    let mut db = server.connect();
    db.run("CREATE STREAM till (n int); CREATE STREAM vault (n int)");
    (server, db)
}

fn subscribe(db: &mut Client, rest: &str) {
    db.run(&format!("CREATE SUBSCRIPTION sweep INTO vault AS SELECT n FROM till EMIT CHANGES {rest}"));
}

#[test]
fn a_poll_waits_for_a_change() {
    let (server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES");
    let mut poller = server.connect();
    poller.blocks("FETCH 10 FROM SUBSCRIPTION feed WITH (timeout = '1 hour')");
    db.run("INSERT INTO till VALUES (5)");
    let answer = poller.succeeds();
    assert_eq!(answer.columns, [("stream_offset".into(), 20), ("pg_state".into(), 25), ("n".into(), 23)]);
    assert_eq!(answer.rows(), ["0|+|5"]);
}

#[test]
fn subscribe_starts_after_the_last_acknowledgement_even_after_a_crash() {
    let (mut server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION feed AS SELECT n * 2 FROM till EMIT CHANGES");
    let mut push = server.push("SUBSCRIBE feed");
    db.run("INSERT INTO till VALUES (1), (2), (3)");
    push.expect(&["0|+|2", "1|+|4", "2|+|6"]);
    db.run("ACK SUBSCRIPTION feed 0");
    db.run("BEGIN; ACK SUBSCRIPTION feed 2");
    server.crash_and_restart();
    server.push("SUBSCRIBE feed").expect(&["1|+|4", "2|+|6"]);
}

#[test]
fn two_copies_of_a_consumer_take_turns() {
    let (server, mut first) = start(&[]);
    first.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES");
    first.run("INSERT INTO till VALUES (1), (2)");
    first.expect("BEGIN; FETCH 1 FROM SUBSCRIPTION feed", &["0|+|1"]);
    let mut second = server.connect();
    second.run("BEGIN");
    second.blocks("FETCH 1 FROM SUBSCRIPTION feed");
    first.run("INSERT INTO vault VALUES (1); ACK SUBSCRIPTION feed 0; COMMIT");
    assert_eq!(second.succeeds().rows(), ["1|+|2"]);
}

#[test]
fn changes_that_the_filter_drops_need_no_acknowledgement() {
    let (_server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till WHERE n < 0 EMIT CHANGES WITH (max_lag = 5)");
    (0..20).for_each(|n| _ = db.run(&format!("INSERT INTO till VALUES ({n})")));
    db.expect("FETCH 1 FROM SUBSCRIPTION feed", &[]);
    db.wait_for("SELECT lag FROM freshet.subscriptions", &["0"]);
}

#[test]
fn each_of_many_follows_one_stream_from_its_own_start() {
    let (_server, mut db) = start(&[]);
    db.run("INSERT INTO till SELECT generate_series(1, 40)");
    db.run("DELETE FROM till WHERE n <= 5");
    let starts = [("", 1), ("FROM OFFSET -1", 1), ("FROM OFFSET 77", 1), ("FROM OFFSET 30", 11), ("FROM SNAPSHOT", 36)];
    for (n, (start, _)) in starts.iter().enumerate() {
        db.run(&format!("CREATE TABLE copy_{n} (n int)"));
        db.run(&format!("CREATE SUBSCRIPTION sub_{n} INTO copy_{n} AS SELECT n FROM till EMIT CHANGES {start}"));
    }
    db.run("INSERT INTO till VALUES (41)");
    for (n, (_, count)) in starts.iter().enumerate() {
        db.wait_for(&format!("SELECT count(*), max(n) FROM copy_{n}"), &[&format!("{count}|41")]);
    }
}

#[test]
fn it_filters_projects_and_converts() {
    let (_server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION sweep INTO vault AS SELECT n * 1.5 FROM till WHERE n > 1 EMIT CHANGES");
    db.run("INSERT INTO till VALUES (1), (2), (4)");
    db.wait_for(COPIED, &["3", "6"]);
}

#[test]
fn a_retraction_deletes_one_equal_row() {
    let (_server, mut db) = start(&[]);
    db.run("INSERT INTO vault VALUES (1), (NULL)");
    subscribe(&mut db, "");
    db.run("INSERT INTO till VALUES (1), (NULL), (2)");
    db.wait_for(COPIED, &["1", "1", "2", "NULL", "NULL"]);
    db.run("DELETE FROM till");
    db.wait_for(COPIED, &["1", "NULL"]);
}

#[test]
fn an_aggregate_can_be_published_in_turn() {
    let (_server, mut db) = start(&[]);
    subscribe(&mut db, "");
    db.run("CREATE STREAM total AS SELECT sum(n) FROM vault; CREATE TABLE alarms (total bigint)");
    db.run("CREATE SUBSCRIPTION alarm INTO alarms AS SELECT sum FROM total WHERE sum > 10 EMIT CHANGES");
    (1..=6).for_each(|n| _ = db.run(&format!("INSERT INTO till VALUES ({n})")));
    db.wait_for("TABLE alarms", &["21"]);
}

#[test]
fn changes_are_applied_exactly_once_and_commits_whole_across_crashes() {
    let (mut server, mut db) = start(&["--max-batch-rows", "7"]);
    subscribe(&mut db, "");
    for round in 0..4 {
        for first in (round * 200..).step_by(10).take(20) {
            db.run(&format!("INSERT INTO till SELECT {first} + generate_series(0, 9)"));
            db.expect("SELECT count(*) % 10 FROM vault", &["0"]);
        }
        server.crash_and_restart();
        db = server.connect();
    }
    db.wait_for("SELECT lag FROM freshet.subscriptions", &["0"]);
    db.expect("SELECT count(*), count(DISTINCT n) FROM vault", &["800|800"]);
}

#[test]
fn batch_size_and_throttle_hold_changes_back() {
    let (_server, mut db) = start(&[]);
    subscribe(&mut db, "WITH (batch_size = 3, throttle = '1 hour')");
    db.run("CREATE TABLE drawer (n int)");
    db.run("CREATE SUBSCRIPTION s INTO drawer AS TABLE till EMIT CHANGES WITH (batch_size = 99, throttle = '200ms')");
    db.run("INSERT INTO till VALUES (1), (2)");
    db.wait_for("SELECT count(*) FROM drawer", &["2"]);
    db.expect(COPIED, &[]);
    db.run("INSERT INTO till VALUES (3)");
    db.wait_for(COPIED, &["1", "2", "3"]);
}

#[test]
fn it_can_be_disabled_restarted_and_dropped() {
    let (_server, mut db) = start(&[]);
    subscribe(&mut db, "");
    db.run("ALTER SUBSCRIPTION sweep DISABLE");
    db.run("INSERT INTO till VALUES (1), (2)");
    std::thread::sleep(MOMENT);
    db.expect("SELECT status, lag, (SELECT count(*) FROM vault) FROM freshet.subscriptions", &["disabled|2|0"]);
    db.run("ALTER SUBSCRIPTION sweep ENABLE");
    db.wait_for(COPIED, &["1", "2"]);
    db.run("ALTER SUBSCRIPTION sweep RESTART FROM OFFSET 1");
    db.wait_for(COPIED, &["1", "2", "2"]);
    db.fails("DROP STREAM vault", "2BP01");
    db.run("DROP SUBSCRIPTION sweep");
    db.run("INSERT INTO till VALUES (3)");
    subscribe(&mut db, "");
    db.run("INSERT INTO till VALUES (4)");
    db.wait_for(COPIED, &["1", "2", "2", "4"]);
}

#[test]
fn a_change_that_cannot_be_applied_stops_it_until_the_cause_is_gone() {
    let (_server, mut db) = start(&[]);
    db.run("ALTER TABLE vault ADD CONSTRAINT is_credit CHECK (n > 0)");
    subscribe(&mut db, "");
    db.run("INSERT INTO till VALUES (1), (-1)");
    db.wait_for("SELECT status LIKE '%is_credit%' FROM freshet.subscriptions", &["t"]);
    db.expect("SELECT count(*) > 0 FROM freshet.sub_workers WHERE last_err_msg LIKE '%is_credit%'", &["t"]);
    db.expect(COPIED, &[]);
    db.run("ALTER TABLE vault DROP CONSTRAINT is_credit");
    db.wait_for(COPIED, &["-1", "1"]);
}

#[test]
fn on_error_skip_counts_such_a_change_and_goes_on() {
    let (_server, mut db) = start(&[]);
    db.run("ALTER TABLE vault ADD PRIMARY KEY (n)");
    subscribe(&mut db, "WITH (on_error = 'skip')");
    db.run("INSERT INTO till VALUES (1), (1), (NULL), (2)");
    db.wait_for(COPIED, &["1", "2"]);
    db.wait_for("SELECT sum(failed_msg_count) FROM freshet.sub_workers", &["2"]);
}

#[test]
fn those_on_one_worker_keep_commit_order_across_streams() {
    let (_server, mut db) = start(&["--subscription-workers", "3", "--node-name", "shop"]);
    db.run("CREATE STREAM safe (n int)");
    subscribe(&mut db, "WITH (worker = 1)");
    db.run("CREATE SUBSCRIPTION carry INTO vault AS SELECT n FROM safe EMIT CHANGES WITH (worker = 1)");
    for n in 0..60 {
        db.run(&format!("INSERT INTO {} VALUES ({n})", ["till", "safe", "safe"][n % 3]));
    }
    let applied = db.rows("SELECT n FROM vault EMIT CHANGES FROM OFFSET 0 LIMIT 60");
    assert_eq!(applied, (0..60).map(|n| n.to_string()).collect::<Vec<_>>());
    db.wait_for(
        "SELECT processed_msg_count FROM freshet.sub_workers
         WHERE topics::text LIKE '%shop/till/sweep%' AND topics::text LIKE '%shop/safe/carry%'",
        &["60"],
    );
}

#[test]
fn max_lag_makes_writers_wait_visibly_until_an_acknowledgement_or_a_cancel() {
    let (server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES WITH (max_lag = 2)");
    db.run("INSERT INTO till VALUES (1), (2)");
    let mut writer = server.connect();
    writer.blocks("INSERT INTO till VALUES (3)");
    db.wait_for(&format!("SELECT wait_event IS NOT NULL FROM pg_stat_activity WHERE pid = {}", writer.pid()), &["t"]);
    writer.cancel();
    writer.ends_with("57014");
    writer.blocks("INSERT INTO till VALUES (4)");
    db.run("INSERT INTO vault VALUES (0); ACK SUBSCRIPTION feed 1");
    writer.succeeds();
    db.expect("FETCH 9 FROM SUBSCRIPTION feed", &["2|+|4"]);
}

#[test]
fn a_full_queue_holds_writers_back() {
    let (server, mut db) = start(&["--max-queue-depth", "10"]);
    db.run("ALTER TABLE vault ADD PRIMARY KEY (n)");
    subscribe(&mut db, "");
    // The subscription has to wait for this transaction's key.
    db.run("BEGIN; INSERT INTO vault VALUES (1)");
    let mut writer = server.connect();
    writer.run("INSERT INTO till SELECT generate_series(1, 20)");
    writer.blocks("INSERT INTO till VALUES (21)");
    db.run("ROLLBACK");
    writer.succeeds();
    db.wait_for("SELECT count(*) FROM vault", &["21"]);
}

#[test]
fn what_could_never_work_is_refused() {
    let (_server, mut db) = start(&["--max-subscriptions", "2"]);
    subscribe(&mut db, "");
    let create = |target, query| format!("CREATE SUBSCRIPTION other INTO {target} AS {query} EMIT CHANGES");
    db.try_run(&create("till", "SELECT n FROM vault")).unwrap_err().mentions("cycle");
    db.fails(&create("vault", "SELECT n, n FROM till"), "42804");
    db.fails(&create("vault", "SELECT n > 0 FROM till"), "42804");
    db.run("CREATE STREAM total AS SELECT count(*) FROM vault");
    db.fails(&create("total", "SELECT n FROM till"), "42809");
    db.try_run(&create("till", "SELECT count FROM total")).unwrap_err().mentions("cycle");
    db.run(&create("vault", "SELECT n FROM till"));
    db.fails("CREATE SUBSCRIPTION third AS SELECT n FROM till EMIT CHANGES", "53300");
}

#[test]
fn a_waiting_poll_follows_a_restart_and_ends_when_disabled() {
    let (server, mut db) = start(&[]);
    db.run("INSERT INTO till VALUES (5)");
    db.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES");
    let (mut poller, poll) = (server.connect(), "FETCH 10 FROM SUBSCRIPTION feed WITH (timeout = '1 hour')");
    poller.blocks(poll);
    db.run("ALTER SUBSCRIPTION feed RESTART FROM OFFSET 0");
    assert_eq!(poller.succeeds().rows(), ["0|+|5"]);
    db.run("ACK SUBSCRIPTION feed 0");
    poller.blocks(poll);
    db.run("ALTER SUBSCRIPTION feed DISABLE");
    poller.ends_with("55000");
}

#[test]
fn max_lag_holds_back_a_subscription_that_writes_to_the_stream() {
    let (_server, mut db) = start(&[]);
    subscribe(&mut db, "");
    db.run("CREATE SUBSCRIPTION audit AS SELECT n FROM vault EMIT CHANGES WITH (max_lag = 1)");
    db.run("INSERT INTO till VALUES (1)");
    db.wait_for(COPIED, &["1"]);
    db.run("INSERT INTO till VALUES (2)");
    std::thread::sleep(MOMENT);
    db.expect(COPIED, &["1"]);
    db.run("ACK SUBSCRIPTION audit 0");
    db.wait_for(COPIED, &["1", "2"]);
}

#[test]
fn max_lag_holds_back_a_consumer_of_another_stream_but_not_its_own() {
    let (server, mut db) = start(&[]);
    db.run("CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES WITH (max_lag = 1)");
    db.run("CREATE SUBSCRIPTION audit AS SELECT n FROM vault EMIT CHANGES WITH (max_lag = 1)");
    db.run("INSERT INTO till VALUES (1); INSERT INTO vault VALUES (1)");
    let mut consumer = server.connect();
    consumer.run("BEGIN; FETCH 1 FROM SUBSCRIPTION feed; INSERT INTO till VALUES (2)");
    consumer.blocks("INSERT INTO vault VALUES (2)");
    db.run("ACK SUBSCRIPTION audit 0");
    consumer.succeeds();
}

#[test]
fn a_backlog_of_insertions_and_retractions_has_the_effect_of_their_order() {
    let (_server, mut db) = start(&[]);
    db.run("INSERT INTO till VALUES (1), (2); INSERT INTO vault VALUES (2)");
    subscribe(&mut db, "");
    db.run("ALTER SUBSCRIPTION sweep DISABLE");
    for (from, to) in [(1, 3), (3, 1), (2, 4), (4, 5), (5, 4)] {
        db.run(&format!("UPDATE till SET n = {to} WHERE n = {from}"));
    }
    db.run("ALTER SUBSCRIPTION sweep ENABLE");
    db.wait_for(COPIED, &["1", "4"]);
}

#[test]
fn a_retraction_needs_the_owners_privilege_to_delete() {
    let (_server, mut db) = start(&[]);
    db.run("CREATE USER clerk; GRANT ALL ON till, vault TO clerk; SET ROLE clerk");
    subscribe(&mut db, "");
    db.run("RESET ROLE; REVOKE DELETE ON vault FROM clerk; INSERT INTO till VALUES (1)");
    db.wait_for(COPIED, &["1"]);
    db.run("DELETE FROM till");
    db.wait_for("SELECT status LIKE '%permission denied%' FROM freshet.subscriptions", &["t"]);
    db.expect(COPIED, &["1"]);
}

#[test]
fn a_waiting_fetch_loses_its_right_though_its_transaction_has_made_a_table() {
    let (server, mut db) = start(&[]);
    db.run("CREATE ROLE clerk; CREATE SUBSCRIPTION feed AS SELECT n FROM till EMIT CHANGES");
    db.run("GRANT SELECT ON till TO clerk; GRANT SELECT ON SUBSCRIPTION feed TO clerk");
    let mut clerk = server.connect();
    clerk.run("SET ROLE clerk; BEGIN; CREATE TEMP TABLE notes (n int)");
    clerk.blocks("FETCH 1 FROM SUBSCRIPTION feed WITH (timeout = '1 hour')");
    db.run("REVOKE SELECT ON till FROM clerk; INSERT INTO till VALUES (1)");
    clerk.ends_with("42501");
}

#[test]
fn a_column_that_has_not_been_committed_cannot_be_fetched() {
    let (_server, mut db) = start(&[]);
    db.run("INSERT INTO till VALUES (1)");
    db.run(
        "BEGIN; ALTER TABLE till ADD m int; CREATE SUBSCRIPTION feed AS SELECT m FROM till EMIT CHANGES FROM OFFSET 0",
    );
    db.fails("FETCH 1 FROM SUBSCRIPTION feed", "0A000");
}

#[test]
fn a_backlog_keeps_its_order_under_a_key_that_is_generated() {
    let (_server, mut db) = start(&[]);
    db.run("ALTER TABLE vault ADD size int GENERATED ALWAYS AS (abs(n)) STORED UNIQUE; INSERT INTO till VALUES (1)");
    (0..5).for_each(|_| _ = db.run("UPDATE till SET n = -n"));
    subscribe(&mut db, "FROM OFFSET 0 WITH (on_error = 'skip')");
    db.wait_for(COPIED, &["-1"]);
}

#[test]
fn a_retraction_has_the_processing_time_of_its_row() {
    let (_server, mut db) = start(&[]);
    db.run("ALTER TABLE vault ADD at timestamptz");
    db.run("CREATE SUBSCRIPTION sweep INTO vault AS SELECT n, proc_time() FROM till EMIT CHANGES; INSERT INTO till VALUES (1)");
    db.wait_for(COPIED, &["1"]);
    db.run("UPDATE till SET n = 2");
    db.wait_for(COPIED, &["2"]);
}

#[test]
fn a_label_is_not_renamed_under_a_reader_that_spells_it() {
    let (server, mut db) = start(&[]);
    db.run("CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE moods (m mood); INSERT INTO moods VALUES ('sad')");
    db.run("CREATE SUBSCRIPTION feed AS SELECT m::text FROM moods EMIT CHANGES");
    db.fails("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "0A000");
    let mut push = server.push("SELECT count(*) FROM moods WHERE m::text = 'sad' EMIT CHANGES");
    push.expect(&["1"]);
    db.run("DROP SUBSCRIPTION feed; ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'");
    push.ends_with("55000");
}

#[test]
fn another_server_stops_following_when_a_name_comes_to_mean_something_else() {
    for change in [
        "CREATE OR REPLACE VIEW shown AS SELECT -n AS n FROM till",
        "DROP VIEW shown; ALTER TABLE till DROP n, ADD n int; CREATE VIEW shown AS TABLE till",
    ] {
        let (server, mut db) = start(&[]);
        db.run("CREATE VIEW shown AS TABLE till; INSERT INTO till VALUES (1)");
        let connection = server.conninfo();
        db.run(&format!(
            "CREATE SUBSCRIPTION far CONNECTION '{connection}' INTO vault AS TABLE shown EMIT CHANGES FROM SNAPSHOT"
        ));
        db.wait_for(COPIED, &["1"]);
        db.run(change);
        db.wait_for("SELECT status LIKE '%other columns or views%' FROM freshet.subscriptions", &["t"]);
    }
}
