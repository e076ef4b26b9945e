//! Transactions, and SET, RESET, SHOW and DISCARD.

use freshet_types::text::quote_ident;
use freshet_types::{Error, Result};

use super::statement::is_last;
use super::words;
use super::{Command, Isolation, TransactionModes};
use crate::sql::Cursor;

pub fn begin(cursor: &mut Cursor, verb: &str) -> Result<Command> {
    let tag = if verb == "start" {
        cursor.expect_word("transaction")?;
        "START TRANSACTION"
    } else {
        cursor.eat_one_of(&["work", "transaction"]);
        "BEGIN"
    };
    let modes = if cursor.is_at_end() { TransactionModes::default() } else { modes(cursor)? };
    Ok(Command::Begin { modes, tag })
}

pub fn end(cursor: &mut Cursor, verb: &str) -> Result<Command> {
    cursor.eat_one_of(&["work", "transaction"]);
    if verb == "rollback" && cursor.eat_word("to") {
        return savepoint_name(cursor).map(Command::RollbackTo);
    }
    let chain = !cursor.eat_words(&["and", "no", "chain"]) && cursor.eat_words(&["and", "chain"]);
    Ok(if matches!(verb, "commit" | "end") { Command::Commit { chain } } else { Command::Rollback { chain } })
}

pub fn savepoint_name(cursor: &mut Cursor) -> Result<String> {
    if !is_last(cursor) {
        cursor.eat_word("savepoint");
    }
    cursor.identifier()
}

/// One or more, to the end of the statement.
fn modes(cursor: &mut Cursor) -> Result<TransactionModes> {
    let mut modes = TransactionModes::default();
    loop {
        if cursor.eat_words(&["isolation", "level"]) {
            modes.isolation = Some(isolation(cursor)?);
        } else if cursor.eat_word("read") {
            modes.read_only = Some(cursor.eat_one_of(&["only", "write"]).ok_or_else(|| cursor.error())? == "only");
        } else {
            cursor.eat_word("not");
            cursor.expect_word("deferrable")?;
        }
        if cursor.is_at_end() {
            return Ok(modes);
        }
        cursor.eat_symbol(",");
    }
}

fn no_serializable() -> Error {
    Error::unsupported("isolation level SERIALIZABLE").with_hint("REPEATABLE READ gives snapshot isolation.")
}

fn isolation(cursor: &mut Cursor) -> Result<Isolation> {
    if cursor.peek_word("serializable") {
        return Err(no_serializable());
    }
    if cursor.eat_word("repeatable") {
        return cursor.expect_word("read").map(|()| Isolation::RepeatableRead);
    }
    cursor.expect_word("read")?;
    cursor.eat_one_of(&["committed", "uncommitted"]).map(|_| Isolation::ReadCommitted).ok_or_else(|| cursor.error())
}

pub fn set(cursor: &mut Cursor) -> Result<Command> {
    let is_local = !cursor.symbol_at(1, ".") && cursor.eat_word("local");
    if !cursor.symbol_at(1, ".") && !matches!(cursor.word_at(1), Some("authorization" | "characteristics")) {
        cursor.eat_word("session");
    }
    if cursor.eat_words(&["transaction", "snapshot"]) {
        return cursor.string().map(Command::SetSnapshot);
    }
    if !cursor.symbol_at(1, ".") && cursor.eat_word("constraints") {
        let names = if cursor.eat_word("all") { Vec::new() } else { cursor.list(Cursor::name)? };
        let timing = cursor.eat_one_of(&["deferred", "immediate"]).ok_or_else(|| cursor.error())?;
        return Ok(Command::SetConstraints { names, is_deferred: timing == "deferred" });
    }
    if cursor.eat_words(&["session", "characteristics", "as", "transaction"]) {
        return modes(cursor).map(Command::SetSessionCharacteristics);
    }
    if !cursor.symbol_at(1, ".") && cursor.eat_word("transaction") {
        return modes(cursor).map(Command::SetTransaction);
    }
    let is_phrase = matches!(cursor.word(), Some("time" | "session" | "role" | "names" | "schema"));
    let name = match cursor.word() {
        Some("names" | "schema") if !cursor.symbol_at(1, ".") => {
            if cursor.label()? == "names" { "client_encoding" } else { "search_path" }.to_owned()
        }
        _ => variable(cursor)?,
    };
    if !cursor.eat_symbol("=") && !cursor.eat_word("to") && !is_phrase {
        return Err(cursor.error());
    }
    let is_default = cursor.eat_word("default") || (name == "timezone" && cursor.eat_word("local"));
    let value = if is_default { None } else { Some(setting(cursor, &name)?) };
    Ok(match name.as_str() {
        "role" => Command::SetRole { role: value.filter(|role| role != "none"), is_local, tag: "SET" },
        "session_authorization" => Command::SetSessionAuthorization { role: value, is_local, tag: "SET" },
        "transaction_isolation" | "transaction_read_only" if value.is_some() => {
            Command::SetTransaction(mode(&name, &value.unwrap_or_default())?)
        }
        _ => Command::Set { name, value, is_local },
    })
}

/// A transaction's mode, set as if it were a parameter.
fn mode(name: &str, value: &str) -> Result<TransactionModes> {
    if name == "transaction_read_only" {
        return Ok(TransactionModes { isolation: None, read_only: Some(words::parse_bool(name, value)?) });
    }
    let isolation = match value.to_ascii_lowercase().as_str() {
        "read committed" | "read uncommitted" => Isolation::ReadCommitted,
        "repeatable read" => Isolation::RepeatableRead,
        "serializable" => return Err(no_serializable()),
        _ => freshet_types::bail!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\""),
    };
    Ok(TransactionModes { isolation: Some(isolation), read_only: None })
}

fn setting(cursor: &mut Cursor, name: &str) -> Result<String> {
    if name == "timezone" && cursor.eat_word("interval") {
        let offset = cursor.string()?;
        let is_hours = !cursor.eat_words(&["hour", "to", "minute"]) && cursor.eat_word("hour");
        return Ok(if is_hours { offset } else { format!("INTERVAL '{offset}'") });
    }
    let values = cursor.list(words::value)?;
    match (name, values.as_slice()) {
        ("search_path", _) => Ok(values.iter().map(|schema| quote_ident(schema)).collect::<Vec<_>>().join(", ")),
        ("datestyle", _) | (_, [_]) => Ok(values.join(", ")),
        _ => freshet_types::bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument"),
    }
}

/// A parameter's name, which a few have in words too.
fn variable(cursor: &mut Cursor) -> Result<String> {
    const PHRASES: [(&[&str], &str); 3] = [
        (&["time", "zone"], "timezone"),
        (&["transaction", "isolation", "level"], "transaction_isolation"),
        (&["session", "authorization"], "session_authorization"),
    ];
    if let Some((_, name)) = PHRASES.iter().find(|(words, _)| cursor.eat_words(words)) {
        return Ok((*name).to_owned());
    }
    let mut name = cursor.identifier()?;
    while cursor.eat_symbol(".") {
        name = format!("{name}.{}", cursor.label()?);
    }
    Ok(name.to_ascii_lowercase())
}

pub fn reset(cursor: &mut Cursor) -> Result<Command> {
    let name = (!cursor.eat_word("all")).then(|| variable(cursor)).transpose()?;
    Ok(match name.as_deref() {
        Some("role") => Command::SetRole { role: None, is_local: false, tag: "RESET" },
        Some("session_authorization") => Command::SetSessionAuthorization { role: None, is_local: false, tag: "RESET" },
        _ => Command::Reset(name),
    })
}

pub fn show(cursor: &mut Cursor) -> Result<Command> {
    if !cursor.symbol_at(1, ".") && cursor.eat_word("streams") {
        return Ok(Command::ShowStreams);
    }
    if cursor.eat_word("create") {
        let kind = super::words::object_kind(cursor, "SHOW CREATE")?;
        return Ok(Command::ShowCreate(kind, super::words::object_name(cursor, kind)?.name));
    }
    (!cursor.eat_word("all")).then(|| variable(cursor)).transpose().map(Command::Show)
}

pub fn discard(cursor: &mut Cursor) -> Result<Command> {
    Ok(match cursor.eat_one_of(&["all", "sequences", "plans", "temp", "temporary"]).ok_or_else(|| cursor.error())? {
        "all" => Command::DiscardAll,
        "sequences" => Command::DiscardSequences,
        "plans" => Command::Nothing("DISCARD PLANS"),
        _ => Command::DiscardTemporary,
    })
}
