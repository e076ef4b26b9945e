//! Tells statements apart by their first word, and reads those about queries, cursors and maintenance.

use freshet_types::{Error, Result, SqlState, bail, error};

use super::words::{self, parse_bool, parse_duration, refuse};
use super::{Command, Ddl, ExplainTarget, ObjectKind, access, alter, copy, create, session};
use crate::catalog::Name;
use crate::sql::{Cursor, Data, Expression};

const MISSING_STATEMENTS: &[&str] = &[
    "call",
    "cluster",
    "commit prepared",
    "do",
    "import foreign schema",
    "load",
    "reassign owned",
    "reindex",
    "rollback prepared",
    "security label",
];

/// Reads a whole statement.
pub fn parse(cursor: &mut Cursor) -> Result<Command> {
    let may_hold_password =
        matches!(cursor.word_at(1), Some("user" | "role" | "group" | "subscription" | "source" | "sink"));
    command(cursor).and_then(|command| cursor.expect_end().map(|()| command)).map_err(|mut error| {
        // A syntax error quotes the token at fault.
        if may_hold_password && error.state == SqlState::SYNTAX_ERROR && error.message.contains(['\'', '$']) {
            "syntax error at or near a string".clone_into(&mut error.message);
        }
        error
    })
}

fn command(cursor: &mut Cursor) -> Result<Command> {
    refuse(cursor, "", MISSING_STATEMENTS)?;
    let start = *cursor;
    let verb = cursor.word().unwrap_or_default();
    cursor.advance();
    let ddl = |ddl| Command::Ddl(Box::new(ddl));
    match verb {
        "begin" | "start" => session::begin(cursor, verb),
        "commit" | "end" | "rollback" | "abort" => session::end(cursor, verb),
        "savepoint" => cursor.identifier().map(Command::Savepoint),
        "release" => session::savepoint_name(cursor).map(Command::Release),
        "set" => session::set(cursor),
        "reset" => session::reset(cursor),
        "show" => session::show(cursor),
        "discard" => session::discard(cursor),
        "prepare" => prepare(cursor),
        "execute" => execute(cursor).map(|(name, args)| Command::Execute { name, args }),
        "deallocate" => {
            if !is_last(cursor) && cursor.peek_word("prepare") {
                cursor.advance();
            }
            name_or_all(cursor).map(Command::Deallocate)
        }
        "declare" => declare(cursor),
        "fetch" | "move" => fetch(cursor, verb == "move"),
        "close" => name_or_all(cursor).map(Command::Close),
        "copy" => copy::parse(cursor).map(|copy| Command::Copy(Box::new(copy))),
        "explain" => explain(cursor),
        "lock" => lock(cursor),
        "vacuum" => maintained(cursor).map(Command::Vacuum),
        "analyze" | "analyse" => maintained(cursor).map(Command::Analyze),
        "checkpoint" => Ok(Command::Checkpoint),
        "flush" => Ok(Command::Flush),
        "refresh" => refresh(cursor),
        "listen" => cursor.identifier().map(Command::Listen),
        "unlisten" => (!cursor.eat_symbol("*")).then(|| cursor.identifier()).transpose().map(Command::Unlisten),
        "notify" => {
            let (channel, payload) =
                (cursor.identifier()?, cursor.eat_symbol(",").then(|| cursor.string()).transpose()?);
            Ok(Command::Notify { channel, payload: payload.unwrap_or_default() })
        }
        "backup" => cursor.expect_word("to").and_then(|()| cursor.string()).map(Command::Backup),
        "subscribe" => subscribe(cursor),
        "ack" => {
            cursor.expect_word("subscription")?;
            Ok(Command::Ack { name: cursor.identifier()?, offset: cursor.expression()? })
        }
        "create" => create::parse(cursor).map(ddl),
        "alter" if cursor.eat_word("system") => group_change(cursor).map(Command::AlterSystem),
        "alter" => alter::parse(cursor).map(ddl),
        "drop" => alter::drop(cursor).map(ddl),
        "truncate" => alter::truncate(cursor).map(ddl),
        "comment" => alter::comment(cursor).map(ddl),
        "grant" | "revoke" => access::grant(cursor, verb == "revoke").map(ddl),
        _ => Err(start.error()),
    }
}

fn group_change(cursor: &mut Cursor) -> Result<super::GroupChange> {
    let name = |cursor: &mut Cursor| if cursor.peek_string() { cursor.string() } else { cursor.identifier() };
    if cursor.eat_words(&["switch", "to"]) {
        name(cursor).map(super::GroupChange::Switch)
    } else if cursor.eat_words(&["add", "node"]) {
        Ok(super::GroupChange::Add { name: name(cursor)?, address: cursor.string()? })
    } else if cursor.eat_words(&["drop", "node"]) {
        name(cursor).map(super::GroupChange::Drop)
    } else {
        Err(Error::unsupported("this ALTER SYSTEM")
            .with_hint("It takes SWITCH TO, ADD NODE and DROP NODE. Settings are flags."))
    }
}

fn name_or_all(cursor: &mut Cursor) -> Result<Option<String>> {
    if cursor.eat_word("all") { Ok(None) } else { cursor.identifier().map(Some) }
}

/// A query, where a write may not stand.
pub fn query(cursor: &mut Cursor) -> Result<Data> {
    let start = *cursor;
    if cursor.peek_word("execute") {
        return Err(Error::unsupported("EXECUTE in place of a query"));
    }
    cursor.data().and_then(|data| if data.is_query() { Ok(data) } else { Err(start.error()) })
}

fn prepare(cursor: &mut Cursor) -> Result<Command> {
    let name = cursor.identifier()?;
    if name == "transaction" && cursor.peek_string() {
        return Err(Error::unsupported("PREPARE TRANSACTION"));
    }
    let mut types = Vec::new();
    if cursor.peek_symbol("(") {
        types = cursor.parenthesized(Cursor::written_type)?;
    }
    cursor.expect_word("as")?;
    Ok(Command::Prepare { name, types, data: Box::new(cursor.data()?) })
}

fn execute(cursor: &mut Cursor) -> Result<(String, Vec<Expression>)> {
    let name = cursor.identifier()?;
    Ok((name, if cursor.peek_symbol("(") { cursor.parenthesized(Cursor::expression)? } else { Vec::new() }))
}

fn declare(cursor: &mut Cursor) -> Result<Command> {
    let name = cursor.identifier()?;
    let mut is_binary = false;
    while !cursor.eat_word("cursor") {
        refuse(cursor, "DECLARE ...", &["scroll"])?;
        if cursor.eat_word("binary") {
            is_binary = true;
        } else if cursor.eat_one_of(&["insensitive", "asensitive"]).is_none() {
            cursor.expect_words(&["no", "scroll"])?;
        }
    }
    let with_hold = !cursor.eat_words(&["without", "hold"]) && cursor.eat_words(&["with", "hold"]);
    cursor.expect_word("for")?;
    Ok(Command::Declare { name, query: Box::new(query(cursor)?), is_binary, with_hold })
}

fn fetch(cursor: &mut Cursor, is_move: bool) -> Result<Command> {
    let backward = || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cursor can only scan forward");
    // A lone word is the cursor's name, whatever else it might be.
    if !is_last(cursor) {
        if matches!(cursor.word(), Some("prior" | "backward")) {
            return Err(backward());
        }
        refuse(cursor, if is_move { "MOVE" } else { "FETCH" }, &["first", "last", "absolute", "relative"])?;
        cursor.eat_one_of(&["next", "forward"]);
    }
    let count = match cursor.peek_number() {
        true => Some(u64::try_from(cursor.integer()?).map_err(|_| backward())?),
        false => (!cursor.eat_word("all")).then_some(1),
    };
    cursor.eat_one_of(&["from", "in"]);
    let is_subscription =
        !is_move && !is_last(cursor) && cursor.word_at(1) != Some("with") && cursor.eat_word("subscription");
    let name = cursor.identifier()?;
    let (mut timeout, mut whole_commits) = (None, false);
    for (option, value) in words::with_options(cursor)? {
        match option.as_str() {
            "timeout" => timeout = Some(parse_duration(&option, &value)?),
            "whole_commits" if is_subscription => whole_commits = parse_bool(&option, &value)?,
            _ => {
                return Err(words::unknown_option(
                    &option,
                    &[&["timeout", "whole_commits"][..=usize::from(is_subscription)]],
                ));
            }
        }
    }
    Ok(match is_subscription {
        true => Command::FetchSubscription { name, count, timeout: timeout.unwrap_or_default(), whole_commits },
        false => Command::Fetch { name, count, timeout, is_move },
    })
}

/// Whether at most one token is left.
pub fn is_last(cursor: &Cursor) -> bool {
    let mut after = *cursor;
    after.advance();
    after.is_at_end()
}

fn subscribe(cursor: &mut Cursor) -> Result<Command> {
    let name = cursor.identifier()?;
    let options = words::with_options(cursor)?;
    let limit = cursor.eat_word("limit").then(|| cursor.integer()).transpose()?;
    let limit = limit.map(u64::try_from).transpose();
    let limit = limit.map_err(|_| error!(INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative"))?;
    Ok(Command::Subscribe { name, options, limit })
}

fn explain(cursor: &mut Cursor) -> Result<Command> {
    let mut analyze = cursor.eat_one_of(&["analyze", "analyse"]).is_some();
    cursor.eat_word("verbose");
    let mut inside = *cursor;
    if inside.eat_symbol("(") && !inside.peek_data() {
        for (option, value) in words::utility_options(cursor)? {
            match option.as_str() {
                "analyze" | "analyse" => analyze = parse_bool(&option, &value)?,
                "verbose" | "costs" | "settings" | "buffers" | "wal" | "timing" | "summary" => {
                    parse_bool(&option, &value)?;
                }
                "format" if value.eq_ignore_ascii_case("text") => {}
                "format" => return Err(Error::unsupported(format_args!("EXPLAIN format \"{value}\""))),
                _ => bail!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{option}\""),
            }
        }
    }
    let target = if cursor.peek_data() {
        ExplainTarget::Data(Box::new(cursor.data()?))
    } else if !is_last(cursor) && cursor.eat_word("execute") {
        execute(cursor).map(|(name, args)| ExplainTarget::Prepared { name, args })?
    } else if cursor.eat_word("create") {
        match create::parse(cursor)? {
            Ddl::CreateAs(create)
                if matches!(create.kind, ObjectKind::Stream | ObjectKind::MaterializedView) && !analyze =>
            {
                ExplainTarget::Continuous(Box::new(create.query), create.options)
            }
            _ => return Err(Error::unsupported("EXPLAIN of this CREATE statement")),
        }
    } else {
        if !is_last(cursor) && !cursor.symbol_at(1, ".") && !cursor.eat_words(&["materialized", "view"]) {
            refuse(cursor, "EXPLAIN", &["declare", "refresh"])?;
            cursor.expect_word("stream")?;
        }
        ExplainTarget::Stream(cursor.name()?)
    };
    Ok(Command::Explain { target, analyze })
}

fn lock(cursor: &mut Cursor) -> Result<Command> {
    const MODES: [(&[&str], bool); 8] = [
        (&["access", "share"], false),
        (&["row", "share"], false),
        (&["row", "exclusive"], false),
        (&["share", "update", "exclusive"], false),
        (&["share", "row", "exclusive"], true),
        (&["share"], true),
        (&["exclusive"], true),
        (&["access", "exclusive"], true),
    ];
    cursor.eat_word("table");
    let relations = cursor.list(words::relation_name)?;
    let mut is_exclusive = true;
    if cursor.eat_word("in") {
        is_exclusive = MODES.iter().find(|(words, _)| cursor.eat_words(words)).ok_or_else(|| cursor.error())?.1;
        cursor.expect_word("mode")?;
    }
    Ok(Command::Lock { relations, is_exclusive, no_wait: cursor.eat_word("nowait") })
}

/// The relations of VACUUM or ANALYZE. Their options only tune work that Freshet does by itself.
fn maintained(cursor: &mut Cursor) -> Result<Vec<Name>> {
    if cursor.peek_symbol("(") {
        words::utility_options(cursor)?;
    }
    while cursor.eat_one_of(&["full", "freeze", "verbose", "analyze", "analyse"]).is_some() {}
    if cursor.is_at_end() {
        return Ok(Vec::new());
    }
    cursor.list(|cursor| {
        let name = cursor.name()?;
        words::column_list(cursor).map(|_| name)
    })
}

fn refresh(cursor: &mut Cursor) -> Result<Command> {
    cursor.expect_words(&["materialized", "view"])?;
    cursor.eat_word("concurrently");
    let name = cursor.name()?;
    refuse(cursor, "REFRESH ...", &["with no data"])?;
    cursor.eat_words(&["with", "data"]);
    Ok(Command::Refresh(name))
}
