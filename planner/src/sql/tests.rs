//! What the grammar accepts, how it groups, and what it refuses.

use freshet_types::SqlState;
use sqlparser::ast::Expr;

use super::*;
use crate::statement::{StatementKind, parse};

fn data(text: &str) -> Data {
    match parse(text).unwrap_or_else(|error| panic!("{text}: {error}")).remove(0).kind {
        StatementKind::Data(data) => data,
        StatementKind::Command(_) => panic!("{text} is a command"),
    }
}

fn grouped(expr: &Expr) -> String {
    match expr {
        Expr::BinaryOp { left, op, right } => format!("({} {op} {})", grouped(left), grouped(right)),
        Expr::Prefixed { prefix, value } => format!("({prefix} {})", grouped(value)),
        other => other.to_string(),
    }
}

#[test]
fn operators_group_as_in_postgresql() {
    for (text, expected) in [
        ("a is distinct from b and c", "((a is distinct from b) AND c)"),
        ("a | b & c << d || e", "((((a | b) & c) << d) || e)"),
        ("-a ^ b ^ c", "(((- a) ^ b) ^ c)"),
        ("a>=-b::int", "(a >= (- (b :: #0)))"),
        ("a not like b || c escape d", "(a not like ((b || c) escape d))"),
        ("'a'\n 'b' collate \"C\"", "'ab'"),
    ] {
        assert_eq!(grouped(&parse_expression(text).unwrap().0.tree), expected);
    }
}

#[test]
fn streaming_words_are_names_elsewhere() {
    let plain = data("select emit changes, hop, session, top from tumble group by hop");
    assert!(plain.emit().is_none() && plain.0.clauses.windows.is_empty());
    let push = data(
        "select * from (select count(*) from s hop(at, interval '2s', '1s') delay interval '1' second time zone 'UTC') w \
         join t for system_time as of proc_time() x on true emit changes from offset 3 with (timeout = '1s') limit 5",
    );
    assert_eq!((push.0.clauses.windows.len(), push.0.clauses.lookups.len()), (1, 1));
    assert_eq!(push.emit().unwrap().options, [("timeout".to_owned(), "1s".to_owned())]);
}

#[test]
fn mistakes_name_their_token() {
    for (text, message, position) in [
        ("select 'é', from t", "syntax error at or near \"from\"", 13),
        ("select 1 +", "syntax error at end of input", 11),
        ("select 1 +; select 2", "syntax error at or near \";\"", 11),
        ("select 1 < 2 < 3", "syntax error at or near \"<\"", 14),
        ("select 1 'a'", "syntax error at or near \"'a'\"", 10),
        ("select\n'a", "unterminated quoted string at or near \"'a\"", 8),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!((error.message.as_str(), error.position), (message, Some(position)), "{text}");
    }
}

#[test]
fn tall_trees_are_refused() {
    for text in [format!("select 1{}", " + 1".repeat(5_000)), format!("select {}", "(".repeat(5_000))] {
        assert_eq!(parse(&text).unwrap_err().state, SqlState::STATEMENT_TOO_COMPLEX);
    }
    data(&format!("values (0){}", ", (-1 + 2)".repeat(5_000)));
}
