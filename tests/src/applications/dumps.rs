//! Stock `pg_dump`, out and in.

use crate::clients::psql;
use crate::harness::{Client, Oracle, Server, repository, succeed};

/// Dumps the server at port `from` into that at port `to`. `tools` only lends its environment and its directory.
fn copy(tools: &Server, from: u16, to: u16, format: &str) {
    let (file, to) = (tools.path(format), to.to_string());
    let jobs = if format == "directory" { "--jobs=2" } else { "--jobs=1" };
    succeed(tools.client("pg_dump").args(["-p", &from.to_string(), "--format", format, jobs, "-f"]).arg(&file));
    match format {
        "plain" => succeed(psql(tools).args(["-p", &to, "-f"]).arg(&file)),
        _ => succeed(tools.client("pg_restore").args(["-p", &to, "--exit-on-error", "-d", "postgres"]).arg(&file)),
    };
}

fn load_shop(tools: &Server, port: u16) {
    let schema = repository().join("tests/src/applications/shop.sql");
    succeed(psql(tools).args(["-p", &port.to_string(), "-c", "CREATE ROLE clerk", "-f"]).arg(schema));
}

fn assert_is_the_shop(db: &mut Client, original: &mut Client) {
    for query in [
        "TABLE buyers",
        "TABLE sales",
        "TABLE \"Back office\".open",
        "TABLE by_stage",
        "TABLE best",
        "TABLE by_key",
        "TABLE facts",
        "SELECT id, enum_range(NULL::stage) FROM sales_of(2)",
        "SELECT last_value FROM \"Back office\".tickets",
        "SELECT indexname FROM pg_indexes WHERE schemaname = 'public'",
        "SELECT obj_description('sales'::regclass), col_description('sales'::regclass, 4)",
        "SELECT relacl FROM pg_class WHERE relname = 'sales'",
        "SELECT defaclacl FROM pg_default_acl",
    ] {
        assert_eq!(db.sorted(query), original.sorted(query), "{query}");
    }
    db.expect("INSERT INTO sales (buyer, units) VALUES (1, 36) RETURNING id, net, dozens", &["102|1.00|3"]);
    db.fails("INSERT INTO sales (buyer) VALUES (9)", "23503");
    db.fails("INSERT INTO sales (buyer, net) VALUES (1, 0)", "23514");
    db.fails("INSERT INTO buyers (email) VALUES ('A@x.test')", "23505");
}

#[test]
fn a_dump_of_postgresql_restores_here_with_live_materialized_views() {
    let postgres = Oracle::start();
    load_shop(&Server::start(), postgres.port());
    for format in ["plain", "custom"] {
        let server = Server::start();
        let mut db = server.connect();
        db.run("CREATE ROLE clerk");
        copy(&server, postgres.port(), server.port(), format);
        assert_is_the_shop(&mut db, &mut postgres.connect());
        db.run("UPDATE sales SET net = 50 WHERE id = 101");
        db.expect("TABLE best", &["50.00"]);
    }
}

#[test]
fn a_dump_restores_here_and_in_postgresql() {
    let (server, other, third, postgres) = (Server::start(), Server::start(), Server::start(), Oracle::start());
    load_shop(&server, server.port());
    // PostgreSQL does not know the options that keep its settings.
    server.connect().run("DROP MATERIALIZED VIEW dated");
    for (mut db, port, format) in [
        (other.connect(), other.port(), "custom"),
        (third.connect(), third.port(), "directory"),
        (postgres.connect(), postgres.port(), "plain"),
    ] {
        db.run("CREATE ROLE clerk");
        copy(&server, server.port(), port, format);
        assert_is_the_shop(&mut db, &mut server.connect());
    }
}

#[test]
fn streams_come_back_as_streams_and_no_row_is_late() {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM ticks (n int, at timestamptz) APPEND ONLY WITH (retention = '30 days')");
    db.run("CREATE STREAM rates (k int PRIMARY KEY, rate int); INSERT INTO rates VALUES (1, 7)");
    db.run("CREATE STREAM minutes AS SELECT sum(n) FROM ticks TUMBLE(at, INTERVAL '1 minute') WATERMARK INTERVAL '5s'");
    db.run("CREATE STREAM priced AS SELECT sum * rate AS total FROM minutes, rates");
    db.run("INSERT INTO ticks VALUES (1, to_timestamp(0)), (2, to_timestamp(70))");
    for format in ["plain", "custom"] {
        let other = Server::start();
        copy(&server, server.port(), other.port(), format);
        let mut restored = other.connect();
        for show in ["SHOW CREATE STREAM ticks", "SHOW CREATE STREAM rates"] {
            assert_eq!(restored.rows(show), db.rows(show));
        }
        restored.run("INSERT INTO ticks VALUES (3, to_timestamp(200))");
        restored.expect("TABLE priced ORDER BY 1", &["7", "14"]);
    }
}

#[test]
fn a_dump_replaces_what_is_there_and_keeps_the_settings_of_a_stream() {
    let server = Server::start();
    load_shop(&server, server.port());
    succeed(server.client("pg_dump").args(["--clean", "--if-exists", "-f"]).arg(server.path("dump")));
    succeed(psql(&server).arg("-f").arg(server.path("dump")));
    let mut db = server.connect();
    db.expect("SELECT DISTINCT day FROM dated", &["2020-03-25"]);
    db.expect("TABLE best", &["8.00"]);
}
