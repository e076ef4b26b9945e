//! COPY, with files as people really save them: each gives the clean file's rows, or an error that says why not.

use crate::harness::{Client, Oracle, Server};

const CLEAN: &[&str] = &["1|Zoë|2020-03-04", "2|a, b|NULL"];

fn start() -> (Server, Client) {
    let server = Server::start();
    let mut db = server.connect();
    db.run("CREATE STREAM guests (id int PRIMARY KEY, name text, came date)");
    (server, db)
}

#[test]
fn json_lines_take_defaults_fill_a_lone_json_column_and_name_what_they_drop() {
    let (_server, mut db) = start();
    db.run(
        "CREATE TABLE events (id serial, user_id int, kind text DEFAULT 'view', at time); CREATE TABLE raw (doc jsonb)",
    );
    let others: String = (0..30).map(|n| format!(", \"extra{n}\": 0")).collect();
    let lines = format!("{{\"userId\": 7{others}}}\n{{\"id\": 9, \"kind\": null}}\n{{\"kind\": \"buy\"}}\n");
    db.copy_in("COPY events FROM STDIN (FORMAT jsonl)", lines).unwrap();
    db.expect("SELECT id, user_id, kind FROM events", &["1|7|view", "9|NULL|NULL", "2|NULL|buy"]);
    assert!(["extra0", "extra29", "a key for \"at\""].iter().all(|part| db.notices[0].message.contains(part)));
    db.copy_in("COPY events FROM STDIN (FORMAT jsonl)", "{\"at\": \"10:30:00,5\"}")
        .unwrap_err()
        .mentions("decimal comma");
    db.copy_in("COPY raw FROM STDIN (FORMAT jsonl)", "{\"a\": 1}\n{\"doc\": [2]}\n{\"doc\": 3, \"b\": 4}\n").unwrap();
    db.expect("TABLE raw", &["{\"a\": 1}", "[2]", "{\"b\": 4, \"doc\": 3}"]);
}

#[test]
fn untidy_files_give_the_clean_files_rows() {
    let (_server, mut db) = start();
    let mut check = |options: &str, data: &[u8]| {
        let outcome = db.copy_in(&format!("TRUNCATE guests; COPY guests FROM STDIN {options}"), data);
        let file = String::from_utf8_lossy(data);
        assert_eq!(outcome.unwrap_or_else(|error| panic!("{options} {file:?}: {error}")).tag, "COPY 2");
        assert_eq!(db.sorted("TABLE guests"), CLEAN, "{options} {file:?}");
    };
    for (options, data) in [
        ("", "1\tZoë\t2020-03-04\n2\ta, b\t\\N\n"),
        ("", "1\tZo\\303\\xab\t2020-03-04\n2\ta, b\t\\N\n\\.\n"),
        ("CSV HEADER", "id,name,came\n1,Zoë,2020-03-04\n2,\"a, b\","),
        ("(FORMAT csv, HEADER match)", "\u{feff}id,name,came\r\n1,Zoë,2020-03-04\r\n2,\"a, b\",\r\n"),
        ("(FORMAT csv)", "\n1,Zoë,March 4 2020\r\n\r\n2,\"a, b\",\n\n"),
        ("(FORMAT csv)", "1,Zoë,20200304\r2,\"a, b\",\r"),
        ("(FORMAT csv, DELIMITER ';', NULL 'n/a')", "1;Zoë;2020-03-04\n2;a, b;n/a\n"),
        ("(FORMAT csv, QUOTE '''', FORCE_NULL (came))", "'1','Zoë','2020-03-04'\n'2','a, b',''\n"),
        (
            "(FORMAT jsonl)",
            "{\"came\": \"2020-03-04\", \"name\": \"Zo\\u00eb\", \"id\": 1}\n\n{\"id\":2,\"name\":\"a, b\"}",
        ),
    ] {
        check(options, data.as_bytes());
    }
    check("(FORMAT csv, ENCODING 'LATIN1')", b"1,Zo\xeb,2020-03-04\n2,\"a, b\",\n");
}

#[test]
fn a_failure_stores_nothing_and_names_the_line_and_the_likely_cause() {
    let (_server, mut db) = start();
    let cases: [(&[u8], &str, &[&str]); 8] = [
        (b"1;Al;2020-03-04\n", "22P04", &["line 1", "DELIMITER"]),
        (b"id,name,came\n1,Al,\n", "22P02", &["line 1", "HEADER"]),
        (b"1,Al,\n2,Bo,NULL\n", "22007", &["line 2", "came", "NULL"]),
        (b"1,Al,\n2,Zo\xeb,\n", "22021", &["line 2", "ENCODING"]),
        (b"1,Al,\n2,Bo,25/12/2020\n", "22008", &["line 2", "came", "DateStyle"]),
        (b"Guest list\nid,name,came\n1,Al,\n", "22P04", &["line 1", "title"]),
        (b"1,Al,\n2,\"Bo,\n", "22P04", &["line "]),
        (b"1,Al,\n2,Bo,\n1,Cy,\n", "23505", &["line 3"]),
    ];
    for (data, code, words) in cases {
        let error = db.copy_in("COPY guests FROM STDIN (FORMAT csv)", data).unwrap_err();
        // Where a line is both short and unreadable, either complaint is right.
        assert!(error.code == code || (code, error.code.as_str()) == ("22P04", "22P02"), "{error}");
        words.iter().for_each(|word| _ = error.mentions(word));
        db.expect("TABLE guests", &[]);
    }
}

#[test]
fn the_hint_knows_headers_that_do_not_fit_and_what_spreadsheets_write() {
    let (_server, mut db) = start();
    for (data, cause) in [
        ("name,id,day\nAl,1,\n", "another order"),
        ("id,name,came,notes\n1,Al,,late\n", "names 4 columns"),
        ("id,came\n1,2020-03-04\n", "only 2 of the 3"),
        ("id,name,came\n1.0,Al,\n", "decimal point"),
        ("id,name,came\n1,Al,43894\n", "count of days"),
        ("id,name,came\n1,Al,\n2,Bo,#REF!\n", "spreadsheet's error"),
        ("id,name,came\n1,Al,\nTotal,1,\n", "totals"),
        ("id,name,came\n,,(day)\n", "units"),
    ] {
        db.copy_in("COPY guests FROM STDIN CSV HEADER", data).unwrap_err().mentions(cause);
    }
}

#[test]
fn skipped_rows_are_counted_in_a_notice() {
    let (_server, mut db) = start();
    db.run("INSERT INTO guests VALUES (1, 'first')");
    for (option, data) in [("ON_ERROR", "x,a,\n2,b,\n7,c,never\ny,d,\n"), ("ON_CONFLICT", "1,e,\n2,f,\n3,g,\n3,h,\n")] {
        let answer = db.copy_in(&format!("COPY guests FROM STDIN (FORMAT csv, {option} ignore)"), data).unwrap();
        assert_eq!(answer.tag, "COPY 1");
        db.notices.pop().expect("a notice").mentions("3 rows");
    }
    db.expect("SELECT name FROM guests ORDER BY id", &["first", "b", "g"]);
}

#[test]
fn columns_left_out_take_their_defaults_and_checks_apply() {
    let (_server, mut db) = start();
    db.run("CREATE TABLE coats (peg serial, colour text CHECK (colour <> ''), is_wet boolean DEFAULT true)");
    db.copy_in("COPY coats (colour) FROM STDIN", "red\n\\N\n").unwrap();
    db.expect("SELECT * FROM coats ORDER BY peg", &["1|red|t", "2|NULL|t"]);
    // With one column, a blank line is a row.
    assert_eq!(db.copy_in("COPY coats (colour) FROM STDIN", "tan\n\n").unwrap_err().code, "23514");
}

#[test]
fn a_copy_that_the_client_gives_up_or_rolls_back_stores_nothing() {
    let (server, mut db) = start();
    db.send("COPY guests (id) FROM STDIN");
    db.send_message(b'd', b"1\n");
    db.send_message(b'f', b"changed my mind\0");
    db.ends_with("57014");
    db.copy_in("BEGIN; COPY guests (id) FROM STDIN", "1\n").unwrap();
    db.run("ROLLBACK");
    let mut vanishing = server.connect();
    vanishing.send("COPY guests (id) FROM STDIN");
    vanishing.send_message(b'd', b"1\n2\n");
    drop(vanishing);
    db.run("INSERT INTO guests VALUES (1)");
    db.expect("SELECT id FROM guests", &["1"]);
}

#[test]
fn data_may_be_cut_anywhere() {
    let (_server, mut db) = start();
    db.send("COPY guests FROM STDIN (FORMAT csv)");
    "\u{feff}1,Zoë,2020-03-04\r\n2,\"a, b\",\r\n".bytes().for_each(|byte| db.send_message(b'd', &[byte]));
    db.send_message(b'c', &[]);
    db.succeeds();
    assert_eq!(db.sorted("TABLE guests"), CLEAN);
}

#[test]
fn every_type_goes_in_and_out_as_in_postgres() {
    const SCHEMA: &str = "CREATE TABLE kinds (a boolean, b smallint, c int, d bigint, e real, f float8, g numeric,
        h numeric(9, 3), i text, j varchar(4), k char(3), l bytea, m date, n time, o timestamp, p timestamptz,
        q interval, r uuid, s json, t jsonb, u int[], v text[])";
    const ROWS: &str = r#"INSERT INTO kinds VALUES (true, -7, 70000, -9e15, 1.5, 'NaN', 12345.678900, -0.5,
        E'tab\t "quote", \\ and\nline', '', 'ab', '\x00ff', '1066-10-14', '23:59:59.5', '1999-12-31 12:00',
        '2030-01-01 00:00+05:30', '1 year -2 days 03:00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"b":1, "a":2}',
        '{"b":1, "a":[null]}', '{1,NULL}', '{"x y",""}'); INSERT INTO kinds DEFAULT VALUES"#;
    let (server, oracle) = (Server::start(), Oracle::start());
    let (mut db, mut postgres) = (server.connect(), oracle.connect());
    db.run(SCHEMA);
    postgres.run(&format!("{SCHEMA}; {ROWS}"));
    let expected = postgres.rows("TABLE kinds");
    for options in ["text", "csv, HEADER match", "csv, DELIMITER '|', NULL '-', ESCAPE '\\'", "binary"] {
        let export = format!("COPY kinds TO STDOUT (FORMAT {})", options.trim_end_matches(" match"));
        let file = postgres.run(&export).copied;
        db.copy_in(&format!("TRUNCATE kinds; COPY kinds FROM STDIN (FORMAT {options})"), &file).unwrap();
        assert_eq!(db.rows("TABLE kinds"), expected, "{options}");
        assert_eq!(db.run(&export).copied, file, "{options}");
    }
    let file = db.run("COPY kinds TO STDOUT (FORMAT jsonl)").copied;
    db.copy_in("TRUNCATE kinds; COPY kinds FROM STDIN (FORMAT jsonl)", file).unwrap();
    assert_eq!(db.rows("TABLE kinds"), expected);
}

#[test]
fn a_copy_may_be_larger_than_memory() {
    let mut server = Server::with(&["--memory-limit", "32MB"]);
    let mut db = server.connect();
    db.run("CREATE STREAM pages (body text); CREATE STREAM size AS SELECT sum(octet_length(body)) FROM pages");
    db.send("COPY pages FROM STDIN");
    (0..6000).for_each(|n| db.send_message(b'd', format!("{n:9999}\n").repeat(5).as_bytes()));
    db.send_message(b'c', &[]);
    assert_eq!(db.succeeds().tag, "COPY 30000");
    assert!(server.peak_memory() < 250 << 20, "{} MB for a file of 300", server.peak_memory() >> 20);
    server.crash_and_restart();
    server.connect().expect("SELECT sum, (SELECT count(*) FROM pages) FROM size", &["299970000|30000"]);
}

#[test]
fn a_first_commit_of_a_million_rows_is_indexed_like_any_other() {
    let mut server = Server::start();
    let mut db = server.connect();
    db.run("CREATE TABLE t (id int); CREATE INDEX ON t (id)");
    db.run("INSERT INTO t SELECT n * 7919::bigint % 1100000 FROM generate_series(1, 1100000) n");
    db.run("DELETE FROM t WHERE id = 5; INSERT INTO t VALUES (6)");
    for _ in 0..2 {
        let mut db = server.connect();
        db.expect("SELECT id FROM t WHERE id >= 4 ORDER BY id LIMIT 4", &["4", "6", "6", "7"]);
        db.expect("SELECT count(*) FROM t WHERE id IN (0, 5, 1099999)", &["2"]);
        server.crash_and_restart();
    }
}
