//! CREATE FUNCTION.

use freshet_types::{Error, Result, bail};

use super::words::{PROCEDURAL_HINT, refuse, value};
use super::{CreateFunction, Ddl};
use crate::catalog::{Stability, WrittenType};
use crate::sql::Cursor;

/// Each with its name, which may be empty, and the text of its default.
pub fn parameters(cursor: &mut Cursor) -> Result<Vec<(String, WrittenType, Option<String>)>> {
    if cursor.peek_symbol("(") && cursor.symbol_at(1, ")") {
        cursor.skip(2);
        return Ok(Vec::new());
    }
    cursor.parenthesized(|cursor| {
        refuse(cursor, "a parameter that is", &["out", "inout", "variadic", "in out"])?;
        cursor.eat_word("in");
        let mut ahead = *cursor;
        let ends = |at: &Cursor| [",", ")", "="].iter().any(|symbol| at.peek_symbol(symbol)) || at.peek_word("default");
        let is_named =
            ahead.written_type().is_err() && !cursor.symbol_at(1, ",") && !cursor.symbol_at(1, ")") || !ends(&ahead);
        let (name, ty) = (if is_named { cursor.identifier()? } else { String::new() }, cursor.written_type()?);
        let default =
            (cursor.eat_word("default") || cursor.eat_symbol("=")).then(|| cursor.expression()).transpose()?;
        Ok((name, ty, default.map(|default| default.text().to_owned())))
    })
}

fn procedural(what: impl std::fmt::Display) -> Error {
    Error::unsupported(what).with_hint(PROCEDURAL_HINT)
}

/// What follows RETURNS, and whether it is a set.
fn result(cursor: &mut Cursor) -> Result<(Vec<(String, WrittenType)>, bool)> {
    if cursor.eat_word("table") {
        return Ok((cursor.parenthesized(|cursor| Ok((cursor.identifier()?, cursor.written_type()?)))?, true));
    }
    let returns_set = cursor.eat_word("setof");
    if matches!(cursor.word(), Some("trigger" | "event_trigger")) {
        return Err(procedural("a trigger function"));
    }
    Ok((vec![(String::new(), cursor.written_type()?)], returns_set))
}

pub fn create(cursor: &mut Cursor, or_replace: bool) -> Result<Ddl> {
    let (name, parameters) = (cursor.name()?, parameters(cursor)?);
    if !cursor.eat_word("returns") {
        bail!(INVALID_FUNCTION_DEFINITION, "function result type must be specified");
    }
    let (result, returns_set) = result(cursor)?;
    let (mut body, mut has_language, mut stability, mut is_strict) = (None, false, Stability::Volatile, false);
    let mut is_bound_now = false;
    while !cursor.is_at_end() {
        refuse(
            cursor,
            "a function with",
            &["security definer", "set", "window", "transform", "support", "begin atomic"],
        )?;
        let (start, word) = (*cursor, cursor.word().unwrap_or_default());
        cursor.advance();
        match word {
            "language" => match value(cursor)?.to_ascii_lowercase().as_str() {
                "sql" => has_language = true,
                other => return Err(procedural(format_args!("language \"{other}\""))),
            },
            "as" => body = Some(cursor.string()?),
            "return" => {
                body = Some(format!("SELECT {}", cursor.expression()?.text()));
                (has_language, is_bound_now) = (true, true);
            }
            "immutable" => stability = Stability::Immutable,
            "stable" => stability = Stability::Stable,
            "volatile" => stability = Stability::Volatile,
            "strict" => is_strict = true,
            "returns" if cursor.eat_words(&["null", "on", "null", "input"]) => is_strict = true,
            "called" if cursor.eat_words(&["on", "null", "input"]) => is_strict = false,
            // The body is planned with the query that calls it, so these have nothing to tune.
            "cost" | "rows" | "parallel" | "security" => _ = value(cursor)?,
            "not" if cursor.eat_word("leakproof") => {}
            "leakproof" => {}
            _ => return Err(start.error()),
        }
    }
    let (Some(body), true) = (body, has_language) else {
        bail!(INVALID_FUNCTION_DEFINITION, "no {} specified", if has_language { "function body" } else { "language" });
    };
    Ok(Ddl::CreateFunction(CreateFunction {
        name,
        or_replace,
        parameters,
        result,
        returns_set,
        body,
        is_bound_now,
        stability,
        is_strict,
    }))
}
