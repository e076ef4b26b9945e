//! The 22 TPC-H queries as derived streams, against PostgreSQL, after the load and after each round of changes.

use std::fmt::Display;

use tpchgen::distribution::Distributions;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};
use tpchgen::text::TextPool;

use super::bag::Bag;
use crate::harness::{Oracle, Server, repository};

const SCALE: f64 = 0.002;

/// With so few rows, most would miss the queries' parameters. These steer enough of them there that every query has an
/// answer.
const STEERING: &str = "
    UPDATE supplier SET s_nationkey = (ARRAY[2, 3, 6, 7, 20, 8, 9])[s_suppkey % 7 + 1];
    UPDATE customer SET c_nationkey = (ARRAY[6, 7, 8, 9])[c_custkey % 4 + 1] WHERE c_custkey % 5 < 2;
    UPDATE supplier SET s_comment = 'Customer Complaints' WHERE s_suppkey % 9 = 0;
    UPDATE part SET p_size = 15, p_type = 'SMALL BRASS', p_name = 'forest green' WHERE p_partkey % 20 = 0;
    UPDATE part SET p_brand = 'Brand#23', p_container = 'MED BOX', p_size = 5 WHERE p_partkey % 20 = 1;
    UPDATE part SET p_type = 'ECONOMY ANODIZED STEEL' WHERE p_partkey % 20 = 2;
    UPDATE lineitem SET l_quantity = l_quantity + 40 WHERE l_orderkey % 200 = 1";

/// Each table that changes, and the key by which a round picks its rows.
const CHANGING: [(&str, &str); 6] = [
    ("lineitem", "l_orderkey + l_linenumber"),
    ("orders", "o_orderkey"),
    ("customer", "c_custkey"),
    ("partsupp", "ps_partkey + ps_suppkey"),
    ("part", "p_partkey"),
    ("supplier", "s_suppkey"),
];

fn lines(rows: impl Iterator<Item = impl Display>) -> String {
    rows.map(|row| row.to_string().trim_end_matches('|').to_owned() + "\n").collect()
}

fn tables() -> [(&'static str, String); 8] {
    // The default pool of text is 300 MB.
    let words = Distributions::static_default();
    let text = &TextPool::new(1 << 20, words);
    [
        ("region", lines(RegionGenerator::new_with_distributions_and_text_pool(words, text).iter())),
        ("nation", lines(NationGenerator::new_with_distributions_and_text_pool(words, text).iter())),
        ("part", lines(PartGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("supplier", lines(SupplierGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("partsupp", lines(PartSuppGenerator::new_with_text_pool(SCALE, 1, 1, text).iter())),
        ("customer", lines(CustomerGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("orders", lines(OrderGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
        ("lineitem", lines(LineItemGenerator::new_with_distributions_and_text_pool(SCALE, 1, 1, words, text).iter())),
    ]
}

fn file(name: &str) -> String {
    let text = std::fs::read_to_string(repository().join(format!("bench/tpch/{name}.sql"))).unwrap();
    text.trim_end().trim_end_matches(';').to_owned()
}

#[test]
fn all_22_queries_stay_equal_to_postgres() {
    let (mut server, oracle) = (Server::start(), Oracle::start());
    let (mut db, mut postgres, tables) = (server.connect(), oracle.connect(), tables());
    for client in [&mut db, &mut postgres] {
        client.run(&file("schema"));
        for (table, rows) in &tables {
            client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"), rows).unwrap();
        }
        client.run(STEERING);
        CHANGING
            .iter()
            .for_each(|(table, _)| _ = client.run(&format!("CREATE TABLE all_{table} AS SELECT * FROM {table}")));
    }
    postgres.run("CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON orders (o_custkey); ANALYZE");
    let queries: Vec<_> = (1..=22).map(|number| format!("q{number:02}")).map(|name| (file(&name), name)).collect();
    for (sql, name) in &queries {
        db.run(&format!("CREATE STREAM {name} AS {sql}"));
    }
    for round in 0..5 {
        for (sql, name) in &queries {
            let answer = postgres.run(sql);
            assert!(round > 0 || answer.cells.first().is_some_and(|row| row[0].is_some()), "{name} has no answer");
            let (expected, derived) = (Bag::of(&answer), db.run(&format!("SELECT * FROM {name}")));
            assert_eq!(derived.columns, answer.columns, "{name}");
            Bag::of(&derived).must_equal(&expected, &format!("{name} after {round} rounds"));
            if round == 0 {
                Bag::of(&db.run(sql)).must_equal(&expected, &format!("{name} as a pull query"));
            }
        }
        // Each round deletes some rows of every table, and puts back those that the last round deleted.
        let change = |(table, key): &(&str, &str)| {
            let insert = format!("INSERT INTO {table} SELECT * FROM all_{table} WHERE ({key}) % 17 = {round} - 1");
            format!("DELETE FROM {table} WHERE ({key}) % 17 = {round}; {insert};")
        };
        let changes: String = CHANGING.iter().map(change).collect();
        _ = [&mut db, &mut postgres].map(|client| client.run(&changes));
        match round {
            1 => _ = db.run("CHECKPOINT"),
            2 => {
                server.crash_and_restart();
                db = server.connect();
            }
            _ => {}
        }
    }
}
