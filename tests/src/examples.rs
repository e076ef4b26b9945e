//! What ships for people to try: the recipes and consumers of examples/, the demo, and its Grafana dashboard.

use std::fs;
use std::process::Command;

use crate::clients::{java, jdbc_url, psql, python};
use crate::harness::{Port, Server, repository, succeed};
use crate::monitoring::http_get;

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
fn the_demo_feeds_every_panel_of_the_dashboard() {
    let port = Port::reserve();
    let mut server = Server::with(&["--demo", "--http-port", &port.number.to_string()]);
    server.crash_and_restart();
    server.push("TABLE demo_sales EMIT CHANGES").take(1);
    let (mut db, metrics) = (server.connect(), http_get(&port, "/metrics"));
    let dashboard = fs::read_to_string(repository().join("docker/grafana/dashboard.json")).unwrap();
    let dashboard: serde_json::Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets: Vec<_> = panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten().collect();
    assert!(!targets.is_empty());
    for target in targets {
        if let Some(sql) = target["rawSql"].as_str() {
            let range = "window_end BETWEEN '2000-01-01T00:00:00Z' AND '3000-01-01T00:00:00Z'";
            assert!(!db.rows(&sql.replace("$__timeFilter(window_end)", range)).is_empty(), "{sql}");
        } else {
            let words = target["expr"].as_str().unwrap().split(|c: char| !c.is_alphanumeric() && c != '_');
            for name in words.filter(|word| word.starts_with("freshet_")) {
                assert!(metrics.contains(&format!("# TYPE {name} ")), "/metrics lacks {name}");
            }
        }
    }
}
