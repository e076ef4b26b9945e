//! Runs the `.slt` files of tests/sql, each on a new server. PostgreSQL must pass those of tests/sql/postgres too, which
//! keeps their expectations honest.

use std::future::ready;
use std::path::Path;

use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::harness::{Client, Oracle, Report, Server, repository};

impl DB for Client {
    type Error = Report;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Report> {
        let answer = self.try_run(sql)?;
        if answer.columns.is_empty() {
            let count = answer.tag.rsplit(' ').next().and_then(|count| count.parse().ok());
            return Ok(DBOutput::StatementComplete(count.unwrap_or(0)));
        }
        let rows = answer.rows().into_iter().map(|row| vec![row]).collect();
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any], rows })
    }

    fn error_sql_state(error: &Report) -> Option<String> {
        Some(error.code.clone())
    }
}

/// Goes on past a failure, so that one run reports them all.
fn check(name: &str, connect: impl Fn() -> Client) {
    let mut runner = Runner::new(|| ready(Ok(connect())));
    let records = sqllogictest::parse_file(repository().join("tests/sql").join(name)).unwrap();
    let failures: Vec<_> = records.into_iter().filter_map(|record| runner.run(record).err()).collect();
    let failures: Vec<_> = failures.iter().map(|failure| failure.display(false).to_string()).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn files_in(directory: &str) -> Vec<String> {
    let entries = repository().join("tests/sql").join(directory).read_dir().unwrap();
    let names = entries.map(|entry| Path::new(directory).join(entry.unwrap().file_name()).display().to_string());
    names.filter(|name| name.ends_with(".slt")).collect()
}

macro_rules! files {
    ($($test:ident: $file:literal,)*) => {
        $(#[test]
        fn $test() {
            let server = Server::start();
            check($file, || server.connect());
        })*

        #[test]
        fn every_file_is_run() {
            for name in [files_in(""), files_in("postgres")].concat() {
                assert!([$($file),*].contains(&name.as_str()), "add {name} to the list in {}", file!());
            }
        }
    };
}

files! {
    streams: "streams.slt",
    derived_streams: "derived_streams.slt",
    windows: "windows.slt",
    failing_rows: "failing_rows.slt",
    subscriptions: "subscriptions.slt",
    refusals: "refusals.slt",
    constraints: "postgres/constraints.slt",
    definitions: "postgres/definitions.slt",
    errors: "postgres/errors.slt",
    sessions: "postgres/sessions.slt",
    views: "postgres/views.slt",
    writing: "postgres/writing.slt",
}

#[test]
fn postgres_passes_its_files() {
    let oracle = Oracle::start();
    for name in files_in("postgres") {
        oracle.connect().run("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
        check(&name, || oracle.connect());
    }
}
