//! Users' types and functions, temporary tables and notifications: in streams, between sessions and across a crash.

use super::start;

#[test]
fn types_functions_and_paths_work_in_a_derived_stream_across_a_crash() {
    let (mut server, mut db) = start(
        "CREATE TYPE level AS ENUM ('low', 'high'); CREATE DOMAIN port AS int CHECK (VALUE < 65536);
         CREATE FUNCTION is_inside(a inet) RETURNS boolean LANGUAGE sql IMMUTABLE RETURN a << '10.0.0.0/8';
         CREATE STREAM alerts (level level, source inet, port port, body jsonb)",
    );
    db.run(
        "CREATE STREAM worst AS SELECT is_inside(source), max(level), count(*) FROM alerts
         WHERE body @? '$.tries ? (@ > 2)' GROUP BY 1",
    );
    db.run(r#"INSERT INTO alerts VALUES ('low', '10.1.1.1', 22, '{"tries": 3}'), ('high', '10.1.1.2', 1, '{}')"#);
    db.run("ALTER TYPE level ADD VALUE 'middle' AFTER 'low'");
    for checkpoint in ["SELECT 1", "CHECKPOINT"] {
        db.run(checkpoint);
        server.crash_and_restart();
        db = server.connect();
        db.run(r#"INSERT INTO alerts VALUES ('middle', '10.2.2.2', 22, '{"tries": 9}')"#);
    }
    db.expect("TABLE worst", &["t|middle|3"]);
    db.expect("SELECT DISTINCT level FROM alerts ORDER BY 1", &["low", "middle", "high"]);
    db.fails("INSERT INTO alerts (port) VALUES (70000)", "23514");
    db.fails("DROP FUNCTION is_inside", "2BP01");
    db.fails("DROP TYPE level", "2BP01");
}

#[test]
fn a_function_that_may_change_its_answer_is_refused_in_a_derived_stream() {
    let (_server, mut db) =
        start("CREATE STREAM s (n int); CREATE FUNCTION luck() RETURNS float8 LANGUAGE sql AS 'SELECT random()'");
    db.fails("CREATE STREAM d AS SELECT n, luck() FROM s", "0A000");
}

#[test]
fn a_function_reads_with_the_privileges_of_its_caller() {
    let (_server, mut db) = start(
        "CREATE TABLE secrets (n int); CREATE ROLE guest;
         CREATE FUNCTION peek() RETURNS int LANGUAGE sql AS 'SELECT max(n) FROM secrets'",
    );
    db.run("SET ROLE guest");
    db.fails("SELECT peek()", "42501");
}

#[test]
fn a_temporary_table_is_its_sessions_own_and_ends_with_it() {
    const LEFT: &str = "SELECT count(*) FROM pg_class WHERE relname = 'notes'";
    let (mut server, mut db) = start("CREATE TEMP TABLE notes (n int PRIMARY KEY); INSERT INTO notes VALUES (1)");
    let mut other = server.connect();
    other.fails("TABLE notes", "42P01");
    other.run("CREATE TEMP TABLE notes AS SELECT 2 AS n");
    db.expect("TABLE notes", &["1"]);
    assert!(db.try_run("CREATE STREAM lasting AS TABLE notes").is_err());
    drop(other);
    db.wait_for(LEFT, &["1"]);
    server.crash_and_restart();
    server.connect().wait_for(LEFT, &["0"]);
}

#[test]
fn workers_take_different_jobs() {
    const TAKE: &str =
        "DELETE FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING id";
    let (server, mut db) = start("CREATE TABLE jobs (id int PRIMARY KEY); INSERT INTO jobs VALUES (1), (2), (3)");
    db.run("BEGIN");
    db.expect(TAKE, &["1"]);
    server.connect().expect(TAKE, &["2"]);
    db.run("ROLLBACK");
    db.expect(TAKE, &["1"]);

    const CLAIM: &str =
        "INSERT INTO claims SELECT id, '7', NULL, now() FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED
        RETURNING job, worker + 1, due IS NULL, at = now()";
    db.run("INSERT INTO jobs VALUES (4); CREATE TABLE claims (job int, worker int, due date, at timestamptz)");
    db.run("BEGIN");
    db.expect(CLAIM, &["3|8|t|t"]);
    server.connect().expect(CLAIM, &["4|8|t|t"]);
    server.connect().fails("INSERT INTO claims VALUES (1) FOR UPDATE", "0A000");
}

#[test]
fn a_role_starts_with_its_settings_after_a_restart() {
    let (mut server, mut db) = start("ALTER DATABASE postgres SET timezone = 'Asia/Tokyo'");
    db.run("ALTER DATABASE postgres SET lock_timeout = '1s'; ALTER ROLE postgres SET lock_timeout = '2s'");
    server.crash_and_restart();
    let mut db = server.connect();
    db.expect("SELECT current_setting('timezone'), current_setting('lock_timeout')", &["Asia/Tokyo|2s"]);
}

#[test]
fn replacing_a_function_gives_its_owner_nothing_through_anothers_view() {
    let (_server, mut db) = start(
        "CREATE TABLE people (name text, secret text); CREATE ROLE guest; GRANT CREATE ON SCHEMA public TO guest;
         SET ROLE guest; CREATE FUNCTION motto() RETURNS text LANGUAGE sql RETURN 'hello'; RESET ROLE",
    );
    db.run("CREATE VIEW names AS SELECT name, motto() FROM people; GRANT SELECT ON names TO guest; SET ROLE guest");
    db.fails("CREATE OR REPLACE FUNCTION motto() RETURNS text LANGUAGE sql AS 'SELECT secret FROM people'", "42501");
}

#[test]
fn a_star_over_using_keeps_its_columns() {
    let (_server, mut db) = start(
        "CREATE TABLE a (id int, x int); CREATE TABLE b (id int); CREATE VIEW v AS SELECT * FROM a JOIN b USING (id)",
    );
    db.run("ALTER TABLE b ADD x int");
    let definition = db.value("SELECT pg_get_viewdef('v')");
    assert_eq!(db.run(&definition).columns.len(), 2, "{definition}");
}

#[test]
fn a_volatile_function_that_would_miss_its_statements_rows_is_refused() {
    let (_server, mut db) = start(
        "CREATE TABLE invoices (n int); INSERT INTO invoices VALUES (1), (2);
         CREATE FUNCTION next_number() RETURNS int LANGUAGE sql RETURN (SELECT max(n) + 1 FROM invoices);
         CREATE FUNCTION wrapped() RETURNS int LANGUAGE sql STABLE RETURN next_number();
         CREATE VIEW numbers AS SELECT next_number() AS n FROM generate_series(1, 3);
         CREATE VIEW above AS SELECT n FROM numbers",
    );
    for statement in [
        "INSERT INTO invoices SELECT next_number() FROM generate_series(1, 3)",
        "INSERT INTO invoices VALUES (wrapped()), (wrapped())",
        "INSERT INTO invoices VALUES (7) RETURNING next_number()",
        "UPDATE invoices SET n = next_number()",
        "INSERT INTO invoices SELECT n FROM numbers",
        "INSERT INTO invoices SELECT n FROM above",
        "INSERT INTO invoices VALUES (7) RETURNING (SELECT max(n) FROM above)",
        "WITH gone AS (DELETE FROM invoices RETURNING n) SELECT next_number() FROM gone",
    ] {
        db.fails(statement, "0A000");
    }
    db.run("INSERT INTO invoices VALUES (next_number())");
    db.expect("SELECT n FROM invoices ORDER BY n", &["1", "2", "3"]);
}

#[test]
fn a_jsonpath_that_could_not_be_read_back_is_refused() {
    let (_server, mut db) = start("CREATE TABLE paths (path jsonpath)");
    let insert = |signs: usize| format!("INSERT INTO paths VALUES ('{}$')", "-".repeat(signs));
    db.fails(&insert(200), "54001");
    db.run(&insert(20));
    db.expect("SELECT jsonb_path_query_first('7', path::text::jsonpath) FROM paths", &["7"]);
}

#[test]
fn a_domains_default_is_overridden_by_null_and_copied_by_a_domain_over_it() {
    let (_server, mut db) = start(
        "CREATE DOMAIN seven AS int DEFAULT 7; CREATE DOMAIN copied AS seven; CREATE DOMAIN blank AS seven DEFAULT NULL;
         CREATE TABLE t (a seven, b seven DEFAULT NULL, c copied, d blank); ALTER DOMAIN seven SET DEFAULT 8",
    );
    db.expect("INSERT INTO t DEFAULT VALUES RETURNING *", &["8|NULL|7|NULL"]);
    db.expect("SELECT seven FROM (SELECT 1::seven) s", &["1"]);
    db.fails("PREPARE p (seven) AS SELECT $1", "0A000");
}
