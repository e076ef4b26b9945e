//! Real clients. Those that are not Rust have a program in tests/clients, which asserts what it expects.

use std::pin::pin;
use std::process::Command;
use std::time::SystemTime;

use futures::TryStreamExt;
use tokio_postgres::NoTls;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;

use crate::harness::{Oracle, Server, cache_dir, repository, succeed};

pub fn program(name: &str) -> std::path::PathBuf {
    repository().join("tests/clients").join(name)
}

pub fn python(server: &Server) -> Command {
    server.client(cache_dir().join("test-python/bin/python"))
}

pub fn java(server: &Server) -> Command {
    let mut command = server.client("java");
    command.args(["-XX:TieredStopAtLevel=1", "-cp", "/usr/share/java/postgresql.jar"]);
    command
}

pub fn jdbc_url(server: &Server) -> String {
    format!("jdbc:postgresql://127.0.0.1:{}/postgres?user=postgres", server.port())
}

pub fn psql(server: &Server) -> Command {
    let mut command = server.client("psql");
    command.args(["--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]);
    command
}

fn run_python(name: &str) {
    let server = Server::start();
    succeed(python(&server).arg(program(name)));
}

#[test]
fn psycopg() {
    run_python("with_psycopg.py");
}

#[test]
fn asyncpg() {
    run_python("with_asyncpg.py");
}

#[test]
fn sqlalchemy_and_pandas() {
    run_python("with_sqlalchemy.py");
}

#[test]
fn psql_shows_a_push_query_live_on_a_terminal() {
    run_python("with_psql.py");
}

#[test]
fn jdbc() {
    let server = Server::start();
    succeed(java(&server).arg(program("WithJdbc.java")).arg(jdbc_url(&server)));
}

#[test]
fn node_postgres() {
    let server = Server::start();
    let modules = cache_dir().join("test-node/node_modules");
    succeed(server.client("node").env("NODE_PATH", modules).arg(program("with_node.js")));
}

#[test]
fn libpq() {
    let server = Server::start();
    let binary = server.path("with_libpq");
    let flags = ["-I/usr/include/postgresql", "-lpq", "-o"];
    succeed(Command::new("cc").arg(program("with_libpq.c")).args(flags).arg(&binary));
    succeed(&mut server.client(binary));
}

#[test]
fn psql_describes_objects_as_it_does_for_postgres() {
    const SCHEMA: &str = "
        CREATE SCHEMA attic;
        CREATE TABLE lamps (id serial PRIMARY KEY, name varchar(9) NOT NULL UNIQUE, watts numeric(4, 1) DEFAULT 40,
                            tags text[], CHECK (id > 0));
        CREATE INDEX ON lamps (watts);
        CREATE VIEW names AS SELECT name FROM lamps;
        COMMENT ON COLUMN lamps.watts IS 'when new'";
    let (server, oracle) = (Server::start(), Oracle::start());
    server.connect().run(SCHEMA);
    oracle.connect().run(SCHEMA);
    for command in [r"\d", r"\dt", r"\di", r"\dv", r"\ds", r"\d lamps", r"\d names", r"\d lamps_pkey", r"\dn attic"] {
        let expected = succeed(psql(&server).args(["-p", &oracle.port().to_string(), "-c", command]));
        assert_eq!(succeed(psql(&server).args(["-c", command])), expected, "{command}");
    }
    for (command, word) in [(r"\d+ lamps", "when new"), (r"\dt+", "lamps"), (r"\l", "UTF8"), (r"\du", "Superuser")] {
        assert!(succeed(psql(&server).args(["-c", command])).contains(word), "{command}");
    }
}

#[test]
fn psql_lists_streams_copies_files_and_scripts_a_push_query() {
    let server = Server::start();
    let script = r"
        CREATE DATABASE shed;
        \c shed
        CREATE STREAM tools (name text);
        \dt
        \copy (VALUES ('saw'), ('a, wl')) TO 'tools.csv' CSV
        \copy tools FROM 'tools.csv' CSV
        SELECT count(*) FROM tools EMIT CHANGES LIMIT 1 \gset
        \echo :count
        \set FETCH_COUNT 1
        SELECT name FROM tools EMIT CHANGES LIMIT 2;";
    std::fs::write(server.path("script.sql"), script).unwrap();
    let output = succeed(psql(&server).current_dir(server.path("")).args(["-At", "-f", "script.sql"]));
    assert_eq!(output, "public|tools|stream|postgres\n2\nsaw\na, wl\n");
}

#[test]
fn pgbench() {
    let server = Server::start();
    succeed(server.client("pgbench").args(["--initialize", "--quiet"]));
    let mut db = server.connect();
    db.run("CREATE STREAM moved AS SELECT sum(delta) FROM pgbench_history");
    for (protocol, script) in [("simple", "tpcb-like"), ("prepared", "tpcb-like"), ("extended", "select-only")] {
        let load = ["--no-vacuum", "--client=4", "--transactions=20", "--random-seed=5", "-M", protocol, "-b", script];
        assert!(succeed(server.client("pgbench").args(load)).contains("80/80"));
    }
    let totals = "SELECT sum(abalance) FROM pgbench_accounts UNION SELECT bbalance FROM pgbench_branches";
    assert_eq!(db.value(totals), db.value("TABLE moved"));
}

#[tokio::test]
async fn tokio_postgres() -> Result<(), tokio_postgres::Error> {
    let server = Server::start();
    let (mut db, connection) = tokio_postgres::connect(&server.conninfo(), NoTls).await?;
    tokio::spawn(connection);
    db.batch_execute("CREATE STREAM sales (id int PRIMARY KEY, tags text[], at timestamptz)").await?;
    let insert = db.prepare("INSERT INTO sales VALUES ($1, $2, $3)").await?;
    assert_eq!(insert.params(), [Type::INT4, Type::TEXT_ARRAY, Type::TIMESTAMPTZ]);
    let (tags, at) = (vec!["a", "b"], SystemTime::UNIX_EPOCH);
    let sell = async |id: i32| db.execute(&insert, &[&id, &tags, &at]).await;
    futures::future::try_join_all((0..10).map(sell)).await?;

    let transaction = db.transaction().await?;
    assert_eq!(transaction.execute("DELETE FROM sales WHERE id < $1", &[&5]).await?, 5);
    let portal = transaction.bind("SELECT id FROM sales ORDER BY id", &[]).await?;
    assert_eq!(transaction.query_portal(&portal, 3).await?.len(), 3);
    assert_eq!(transaction.query_portal(&portal, 3).await?.len(), 2);
    transaction.rollback().await?;
    let row = db.query_one("SELECT tags, at FROM sales WHERE id = 0", &[]).await?;
    assert_eq!((row.get::<_, Vec<&str>>("tags"), row.get::<_, SystemTime>("at")), (tags, at));

    let mut rows = pin!(db.query_raw("SELECT id FROM sales WHERE id >= $1 EMIT CHANGES", [9]).await?);
    server.connect().run("INSERT INTO sales VALUES (10)");
    for id in [9, 10] {
        assert_eq!(rows.try_next().await?.unwrap().get::<_, i32>(0), id);
    }
    db.cancel_token().cancel_query(NoTls).await?;
    assert_eq!(rows.try_next().await.unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
    db.batch_execute("DROP STREAM sales").await
}

#[tokio::test]
async fn prepared_statements_are_shared_with_sql_and_say_when_they_are_stale() -> Result<(), tokio_postgres::Error> {
    let server = Server::start();
    let (db, connection) = tokio_postgres::connect(&server.conninfo(), NoTls).await?;
    tokio::spawn(connection);
    db.batch_execute("CREATE TABLE t (a int)").await?;
    let all = db.prepare("TABLE t").await?;
    db.batch_execute("ALTER TABLE t ADD b int").await?;
    let stale = db.query(&all, &[]).await.unwrap_err();
    assert_eq!(stale.as_db_error().and_then(|error| error.routine()), Some("RevalidateCachedQuery"));

    let mut raw = server.connect();
    raw.run("PREPARE one AS SELECT 1");
    let messages: [(u8, &[u8]); 4] =
        [(b'P', b"two\0SELECT 2\0\0\0"), (b'B', b"\0one\0\0\0\0\0\0\0"), (b'E', b"\0\0\0\0\0"), (b'S', b"")];
    messages.iter().for_each(|(tag, body)| raw.send_message(*tag, body));
    assert_eq!(raw.succeeds().rows(), ["1"]);
    raw.expect("EXECUTE two", &["2"]);
    raw.fails("PREPARE two AS SELECT 3", "42P05");

    let from_zero = [1, 0, 23, 1, 0, 4, 10].map(i32::to_be_bytes).concat();
    raw.send_message(b'P', b"\0SELECT $1::int[]\0\0\0");
    raw.send_message(b'B', &[b"\0\0\0\x01\0\x01\0\x01\0\0\0\x1c", &from_zero[..], b"\0\0"].concat());
    raw.send_message(b'S', b"");
    raw.ends_with("0A000");
    Ok(())
}

/// Grafana is too large to install for a test, so this sends queries of the kinds that its data source does.
#[test]
fn grafanas_queries_get_postgres_answers() {
    const ON_PATH: &str = "quote_ident(table_schema) IN (
        SELECT CASE WHEN trim(s[i]) = '\"$user\"' THEN user ELSE trim(s[i]) END
        FROM generate_series(array_lower(string_to_array(current_setting('search_path'), ','), 1),
                             array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS i,
             string_to_array(current_setting('search_path'), ',') s)";
    let (server, oracle) = (Server::start(), Oracle::start());
    let (mut db, mut postgres) = (server.connect(), oracle.connect());
    for query in [
        "CREATE TABLE \"Load\" (at timestamptz, host text, busy float8)",
        "INSERT INTO \"Load\" SELECT to_timestamp(n * 70), 'h' || n % 2, n FROM generate_series(1, 30) AS n",
        ";",
        "-- ping",
        "SELECT current_setting('server_version_num')::int / 100 >= 1500 AS version",
        "SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'",
        &format!("SELECT quote_ident(table_name) AS \"table\" FROM information_schema.tables WHERE {ON_PATH}"),
        &format!(
            "SELECT quote_ident(column_name) AS \"column\", data_type::text AS \"type\" FROM information_schema.columns
             WHERE CASE WHEN array_length(parse_ident('\"Load\"'), 1) = 2
                        THEN quote_ident(table_name) = (parse_ident('\"Load\"'))[2]
                        ELSE quote_ident(table_name) = '\"Load\"' AND {ON_PATH} END ORDER BY 1"
        ),
        "SELECT floor(extract(epoch from at)/300)*300 AS \"time\", host AS metric, avg(busy) FROM \"Load\"
         WHERE at BETWEEN '1970-01-01T00:02:00.5Z' AND '1970-01-01T00:30:00Z' GROUP BY 1, 2 ORDER BY 1, 2",
    ] {
        let (actual, expected) = (db.run(query), postgres.run(query));
        assert_eq!((actual.columns, actual.cells), (expected.columns, expected.cells), "{query}");
    }
}

/// Runs a program that sets up a network of its own, and gives it the binary and `arguments`.
pub fn in_namespaces(name: &str, arguments: &[String]) {
    let (python, mut unshare) = (python(&Server::prepare(&[], &[])), crate::harness::unshare(&["--map-root-user"]));
    unshare.arg(python.get_program());
    println!(
        "{}",
        succeed(unshare.arg("-B").arg(program(name)).arg(crate::harness::freshet().get_program()).args(arguments))
    );
}
