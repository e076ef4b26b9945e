//! What ships for people to try: the recipes and consumers of examples/.

use std::fs;
use std::process::Command;

use crate::clients::{java, jdbc_url, psql, python};
use crate::harness::{Server, repository, succeed};

#[test]
fn each_recipe_prints_what_its_out_file_shows() {
    let paths = repository().join("examples").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let recipes =
        paths.filter(|path| path.extension().is_some_and(|end| end == "sql") && !path.ends_with("consumers.sql"));
    for recipe in recipes {
        let server = Server::start();
        let expected = fs::read_to_string(recipe.with_extension("out")).unwrap();
        assert_eq!(succeed(psql(&server).arg("-f").arg(&recipe)), expected, "{}", recipe.display());
    }
}

/// Gives the number of receipts that the consumer wrote.
fn consumer_resumes(command: impl Fn(&Server) -> Command) -> i64 {
    let mut server = Server::start();
    succeed(psql(&server).arg("-f").arg(repository().join("examples/consumers.sql")));
    assert_eq!(succeed(command(&server).arg("2")), "payment 1: 9.99\npayment 2: 25.00\n");
    server.crash_and_restart();
    server.connect().run("INSERT INTO payments VALUES (4, 1)");
    assert_eq!(succeed(command(&server).arg("2")), "payment 3: 4.50\npayment 4: 1.00\n");
    server.connect().number("SELECT count(*) FROM receipts")
}

#[test]
fn the_python_consumers_resume_after_a_restart() {
    for (file, receipts) in [("polling_consumer.py", 4), ("event_consumer.py", 0)] {
        let written = consumer_resumes(|server| {
            let mut command = python(server);
            command.arg(repository().join("examples/python").join(file)).arg(server.conninfo());
            command
        });
        assert_eq!(written, receipts);
    }
}

#[test]
fn the_java_consumers_resume_after_a_restart() {
    for (file, receipts) in [("PollingConsumer.java", 4), ("EventConsumer.java", 0)] {
        let written = consumer_resumes(|server| {
            let mut command = java(server);
            command.arg(repository().join("examples/java").join(file)).arg(jdbc_url(server));
            command
        });
        assert_eq!(written, receipts);
    }
}

#[test]
fn the_live_copy_follows_its_postgresql() {
    let (server, postgres) = (Server::start(), crate::harness::Oracle::publisher());
    let script = |name: &str| repository().join("examples/postgres").join(name);
    succeed(psql(&server).arg(postgres.conninfo()).arg("-f").arg(script("upstream.sql")));
    succeed(psql(&server).arg(format!("--set=upstream={}", postgres.conninfo())).arg("-f").arg(script("follow.sql")));
    postgres.connect().run("UPDATE customers SET country = 'Peru' WHERE customer_id = 2");
    server.connect().wait_for("TABLE revenue ORDER BY 1", &["Norway|2|17.50", "Peru|1|8.00"]);
}
