//! The relations that generated queries read, and random writes to them. Few values, so that rows meet and repeat.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::expression::Kind;

/// Every relation has these, and an array `xs`.
pub const COLUMNS: [(&str, Kind); 6] = [
    ("k", Kind::Integer),
    ("g", Kind::Text),
    ("v", Kind::Integer),
    ("f", Kind::Float),
    ("n", Kind::Numeric),
    ("t", Kind::Time),
];

pub const RELATIONS: [&str; 6] = ["a", "b", "c", "keyed", "log1", "log2"];

/// The labels are not in the order of their names.
const TYPES: &str = "CREATE TYPE grade AS ENUM ('low', 'mid', 'high');
    CREATE DOMAIN small AS bigint CHECK (VALUE BETWEEN -99 AND 99);
    CREATE FUNCTION grade_of(n bigint) RETURNS grade LANGUAGE sql IMMUTABLE
        RETURN CASE WHEN n < 1 THEN 'low'::grade WHEN n < 3 THEN 'mid'::grade WHEN n >= 3 THEN 'high'::grade END;";

pub fn schema(is_postgres: bool) -> String {
    let create = |name: &&str| {
        let kind = if is_postgres || matches!(*name, "c" | "keyed") { "TABLE" } else { "STREAM" };
        let key = if *name == "keyed" { "PRIMARY KEY" } else { "" };
        let mode = if !is_postgres && name.starts_with("log") { "APPEND ONLY" } else { "" };
        format!(
            "CREATE {kind} {name} (k int {key}, g text, v int, f float, n numeric, t timestamptz, xs int[]) {mode};"
        )
    };
    TYPES.to_owned() + &RELATIONS.iter().map(create).collect::<String>()
}

pub fn one_of<'a>(rng: &mut StdRng, choices: &[&'a str]) -> &'a str {
    choices.choose(rng).unwrap()
}

/// Never NULL. Floats are sums of powers of two, so that PostgreSQL's sums do not depend on the order of the rows.
pub fn literal(rng: &mut StdRng, kind: Kind) -> String {
    match kind {
        Kind::Integer => rng.random_range(-1..6).to_string(),
        Kind::Text => one_of(rng, &["'x'::text", "'y'::text", "'z'::text", "'xy'::text", "''::text"]).to_owned(),
        Kind::Float => format!("'{}'::float", one_of(rng, &["0.5", "1.25", "-2.75", "1024", "0", "-0", "2"])),
        Kind::Numeric => one_of(rng, &["2.5", "2.50", "-1.125", "3.0", "0.0", "1.00", "70.07"]).to_owned(),
        Kind::Time => format!("to_timestamp({})", rng.random_range(-12..30)),
        Kind::Label => format!("'{}'::grade", one_of(rng, &["low", "mid", "high"])),
        Kind::Address => format!("inet '{}'", one_of(rng, &["10.0.0.255/23", "10.0.1.0/23", "9.0.0.1", "::1"])),
        Kind::Boolean => one_of(rng, &["true", "false"]).to_owned(),
    }
}

pub fn insert(rng: &mut StdRng, relation: &str, rows: usize) -> String {
    let mut values = Vec::new();
    while values.len() < rows {
        let mut row = vec![rng.random_range(1..5).to_string()];
        row.extend(COLUMNS[1..].iter().map(|&(_, kind)| literal(rng, kind)));
        row.push(one_of(rng, &["'{}'", "'{1}'", "'{2,2}'", "'{3,NULL,1}'"]).to_owned());
        for value in row.iter_mut().skip(usize::from(relation == "keyed")) {
            if rng.random_bool(0.12) {
                "NULL".clone_into(value);
            }
        }
        let copies = if rng.random_bool(0.15) { 2 } else { 1 };
        values.extend(vec![format!("({})", row.join(", ")); copies]);
    }
    let conflict = if relation == "keyed" { " ON CONFLICT DO NOTHING" } else { "" };
    format!("INSERT INTO {relation} VALUES {}{conflict}", values.join(", "))
}

fn write(rng: &mut StdRng) -> String {
    let (relation, rows) = (one_of(rng, &RELATIONS), rng.random_range(1..4));
    let number = rng.random_range(1..5);
    let condition = match rng.random_range(0..5) {
        0 => format!("v < {number}"),
        1 => "g IS NULL OR g = 'y'".to_owned(),
        2 => format!("t < {}", literal(rng, Kind::Time)),
        _ => format!("k = {number}"),
    };
    let changes = [
        "v = v + 1",
        "g = NULL",
        "g = 'x', v = 2",
        "f = -f",
        "n = n * 1.0",
        "t = t + INTERVAL '4s'",
        "v = v",
        "k = 5 - k",
    ];
    let change = one_of(rng, &changes[..changes.len() - usize::from(relation == "keyed")]);
    match rng.random_range(0..100) {
        _ if relation.starts_with("log") => insert(rng, relation, 1),
        0..45 => insert(rng, relation, rows),
        45..75 => format!("UPDATE {relation} SET {change} WHERE {condition}"),
        75..97 => format!("DELETE FROM {relation} WHERE {condition}"),
        _ => format!("TRUNCATE {relation}"),
    }
}

pub fn transaction(rng: &mut StdRng) -> String {
    let writes: Vec<_> = (0..rng.random_range(1..7)).map(|_| write(rng)).collect();
    format!("BEGIN; {}; {}", writes.join("; "), if rng.random_bool(0.93) { "COMMIT" } else { "ROLLBACK" })
}
