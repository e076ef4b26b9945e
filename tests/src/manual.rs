//! Runs every block of the manual that is marked as SQL. A synopsis, with its brackets and dots, is marked as text.

use std::fs;

use crate::harness::{Server, repository};

/// What the pages take for granted.
const PRELUDE: &str = "CREATE STREAM sales (item text); INSERT INTO sales VALUES ('tea');
                       CREATE STREAM orders (dept text, amount numeric)";

#[test]
fn the_sql_of_every_page_runs() {
    let mut statements = 0;
    for page in repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if page.extension().is_none_or(|end| end != "md") {
            continue;
        }
        let text = fs::read_to_string(&page).unwrap();
        let blocks: Vec<_> = text.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
        if blocks.is_empty() {
            continue;
        }
        let server = Server::start();
        server.connect().run(PRELUDE);
        for block in blocks {
            let block = block.replace("/backups/monday", server.path("backup").to_str().unwrap());
            let mut client = server.connect();
            for sql in block.split(";\n").filter(|sql| !sql.trim().is_empty()) {
                if sql.starts_with("SELECT") && sql.ends_with("EMIT CHANGES") {
                    assert_eq!(server.push(sql).take(1).len(), 1, "{sql}");
                } else if sql.starts_with("COPY") {
                    client.run(&sql.replace("EMIT CHANGES", "EMIT CHANGES LIMIT 1"));
                } else {
                    client.run(sql);
                }
                statements += 1;
            }
        }
    }
    assert!(statements >= 20, "only {statements} statements were found");
}
