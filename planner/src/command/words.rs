//! The phrases and option values that several statements share.

use std::time::Duration;

use freshet_types::text::parse_interval;
use freshet_types::{Error, Result, bail, error};

use super::{ObjectKind, ObjectName, RoleName, function};
use crate::catalog::Name;
use crate::sql::Cursor;

/// The kinds of object that PostgreSQL has and Freshet lacks, by the words that follow CREATE, ALTER or DROP.
const MISSING_KINDS: &[&str] = &[
    "access method",
    "aggregate",
    "cast",
    "collation",
    "constraint trigger",
    "conversion",
    "default conversion",
    "event trigger",
    "foreign data wrapper",
    "foreign table",
    "language",
    "large object",
    "operator",
    "owned",
    "policy",
    "procedural language",
    "procedure",
    "publication",
    "recursive view",
    "routine",
    "rule",
    "server",
    "statistics",
    "system",
    "tablespace",
    "text search",
    "transform",
    "trigger",
    "trusted",
    "user mapping",
];

/// The value of the option or parameter `name`, in any of PostgreSQL's spellings.
pub fn parse_bool(name: &str, value: &str) -> Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "t" | "true" | "y" | "yes" | "on" | "1" => Ok(true),
        "f" | "false" | "n" | "no" | "off" | "0" => Ok(false),
        _ => bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value"),
    }
}

/// The value of the option `name`: an interval that is not negative. A month counts as 30 days.
pub fn parse_duration(name: &str, value: &str) -> Result<Duration> {
    let micros = parse_interval(value).ok().and_then(|interval| i64::try_from(interval.span()).ok());
    micros.and_then(|micros| u64::try_from(micros).ok()).map(Duration::from_micros).ok_or_else(|| {
        error!(INVALID_PARAMETER_VALUE, "invalid value for option \"{name}\": \"{value}\"")
            .with_detail("It must be an interval that is not negative, such as '5 seconds'.")
    })
}

/// The error for an option that is not among those `known`. It names the nearest, if one is near.
pub fn unknown_option(name: &str, known: &[&[&str]]) -> Error {
    const NEAR: f64 = 0.75;
    let mut error = error!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\"");
    let known = known.concat();
    let likeness = |other: &str| if other.ends_with(name) { 1.0 } else { strsim::jaro_winkler(name, other) };
    let nearest = known.iter().map(|other| (likeness(other), other)).max_by(|a, b| a.0.total_cmp(&b.0));
    error.hint = Some(match nearest.filter(|(likeness, _)| *likeness >= NEAR) {
        Some((_, other)) => format!("Perhaps you meant \"{other}\"."),
        None => format!("Available options: {}.", known.join(", ")),
    });
    error
}

/// Fails with 0A000 if one of `phrases` comes next, naming it after `prefix`.
pub fn refuse(cursor: &Cursor, prefix: &str, phrases: &[&str]) -> Result<()> {
    let is_next =
        |phrase: &&&str| phrase.split(' ').enumerate().all(|(ahead, word)| cursor.word_at(ahead) == Some(word));
    match phrases.iter().find(is_next) {
        Some(phrase) => {
            let mut error = Error::unsupported(format!("{prefix} {}", phrase.to_ascii_uppercase()).trim_start());
            let is_procedural = phrase.ends_with("trigger") || matches!(*phrase, "do" | "call" | "procedure" | "rule");
            error.hint = is_procedural.then(|| PROCEDURAL_HINT.to_owned());
            Err(error)
        }
        None => Ok(()),
    }
}

pub const PROCEDURAL_HINT: &str = "To keep a value current, use a generated column or CREATE STREAM ... AS. To copy changes to \
    another table, use CREATE SUBSCRIPTION ... INTO. For a computation, use a LANGUAGE sql function.";

/// The kind of object that follows `verb`.
pub fn object_kind(cursor: &mut Cursor, verb: &str) -> Result<ObjectKind> {
    refuse(cursor, verb, MISSING_KINDS)?;
    let kind = match cursor.word() {
        Some("database") => ObjectKind::Database,
        Some("schema") => ObjectKind::Schema,
        Some("role" | "user" | "group") => ObjectKind::Role,
        Some("table") => ObjectKind::Table,
        Some("stream") => ObjectKind::Stream,
        Some("view") => ObjectKind::View,
        Some("index") => ObjectKind::Index,
        Some("sequence") => ObjectKind::Sequence,
        Some("subscription") => ObjectKind::Subscription,
        Some("source") => ObjectKind::Source,
        Some("sink") => ObjectKind::Sink,
        Some("type") => ObjectKind::Type,
        Some("domain") => ObjectKind::Domain,
        Some("function") => ObjectKind::Function,
        Some("cluster") => ObjectKind::Cluster,
        Some("extension") => ObjectKind::Extension,
        _ => return cursor.expect_words(&["materialized", "view"]).map(|()| ObjectKind::MaterializedView),
    };
    cursor.advance();
    Ok(kind)
}

pub fn object_name(cursor: &mut Cursor, kind: ObjectKind) -> Result<ObjectName> {
    let name = if kind.is_in_schema() { cursor.name()? } else { Name::bare(&cursor.identifier()?) };
    let parameters = (kind == ObjectKind::Function && cursor.peek_symbol("(")).then(|| function::parameters(cursor));
    Ok(ObjectName { name, parameters: parameters.transpose()?.map(|all| all.into_iter().map(|own| own.1).collect()) })
}

/// `[ONLY] name [*]`. Nothing inherits, so neither means anything.
pub fn relation_name(cursor: &mut Cursor) -> Result<Name> {
    cursor.eat_word("only");
    let name = cursor.name()?;
    cursor.eat_symbol("*");
    Ok(name)
}

/// `[[database.]schema.]relation.column`.
pub fn column_name(cursor: &mut Cursor) -> Result<(Name, String)> {
    let mut parts = vec![cursor.identifier()?];
    while parts.len() < 4 && cursor.eat_symbol(".") {
        parts.push(cursor.label()?);
    }
    let (Some(column), Some(name)) = (parts.pop(), parts.pop()) else {
        bail!(SYNTAX_ERROR, "column name must be qualified")
    };
    Ok((Name { name, schema: parts.pop(), database: parts.pop() }, column))
}

/// `(a, b)`, or nothing.
pub fn column_list(cursor: &mut Cursor) -> Result<Vec<String>> {
    if cursor.peek_symbol("(") { cursor.parenthesized(Cursor::identifier) } else { Ok(Vec::new()) }
}

pub fn role_name(cursor: &mut Cursor) -> Result<RoleName> {
    Ok(match cursor.eat_one_of(&["current_user", "current_role", "session_user", "public"]) {
        Some("public") => RoleName::Public,
        Some("session_user") => RoleName::SessionUser,
        Some(_) => RoleName::CurrentUser,
        None => RoleName::Named(cursor.identifier()?),
    })
}

pub fn if_exists(cursor: &mut Cursor) -> bool {
    cursor.eat_words(&["if", "exists"])
}

pub fn if_not_exists(cursor: &mut Cursor) -> bool {
    cursor.eat_words(&["if", "not", "exists"])
}

/// `[CASCADE | RESTRICT]`.
pub fn cascade(cursor: &mut Cursor) -> bool {
    cursor.eat_one_of(&["cascade", "restrict"]) == Some("cascade")
}

/// `[WITH (name = value, ...)]`.
pub fn with_options(cursor: &mut Cursor) -> Result<super::Options> {
    if cursor.symbol_at(1, "(") && cursor.eat_word("with") { cursor.options() } else { Ok(Vec::new()) }
}

/// Takes a Boolean option out of `options`.
pub fn take_flag(options: &mut super::Options, name: &str) -> Result<Option<bool>> {
    options.extract_if(.., |option| option.0 == name).last().map(|(name, value)| parse_bool(&name, &value)).transpose()
}

/// A string, a number or a word.
pub fn value(cursor: &mut Cursor) -> Result<String> {
    if cursor.peek_string() {
        cursor.string()
    } else if cursor.peek_number() {
        cursor.number()
    } else {
        cursor.label()
    }
}

/// `(name [value], ...)`, as EXPLAIN and VACUUM take them.
pub fn utility_options(cursor: &mut Cursor) -> Result<super::Options> {
    cursor.parenthesized(|cursor| {
        let name = cursor.label()?;
        let is_bare = cursor.peek_symbol(",") || cursor.peek_symbol(")");
        Ok((name, if is_bare { "true".to_owned() } else { value(cursor)? }))
    })
}
