//! The clauses that sqlparser has no place for: Freshet's own, and a few of PostgreSQL's.

use freshet_functions::over::Exclude;
use freshet_types::{Error, Result, bail};

use super::{Cursor, Expression, TypeName};
use crate::bound::{LockStrength, LockWait};
use crate::catalog::WrittenType;

/// What was taken out of one statement's tokens. A position is that of a token which stayed in the tree.
#[derive(Debug, Default)]
pub(crate) struct Clauses {
    /// The placeholder `#n` stands for the type with index `n`.
    pub(crate) types: Vec<TypeName>,
    /// By the position of their SELECT.
    pub(crate) windows: Vec<(usize, WindowClause)>,
    /// The names and aliases that `FOR SYSTEM_TIME AS OF proc_time()` follows.
    pub(crate) lookups: Vec<usize>,
    /// By the position of the name with which their window's definition starts.
    pub(crate) exclusions: Vec<(usize, Exclude)>,
    /// Column definition lists, by the position of their function's name.
    pub(crate) definitions: Vec<(usize, Vec<(String, WrittenType)>)>,
    pub(crate) locks: Vec<LockClause>,
    /// Those of subqueries, by the position of their SELECT.
    pub(crate) inner_locks: Vec<(usize, LockClause)>,
    /// By the position of the one name that stands for each.
    pub(crate) conflict_targets: Vec<(usize, ConflictTarget)>,
    /// The subscripts of a column that is assigned to, by the position of its name.
    pub(crate) subscripts: Vec<(usize, Vec<Expression>)>,
    /// The percentage of TABLESAMPLE, by the position of the name or alias before it.
    pub(crate) samples: Vec<(usize, Expression)>,
    /// The positions of the WHENs of a MERGE that DO NOTHING.
    pub(crate) idle_arms: Vec<usize>,
    pub(crate) names_ctid: bool,
    /// An INSERT's own value replaces that of a `GENERATED ALWAYS` column.
    pub(crate) overrides_system_value: bool,
    pub(crate) emit: Option<EmitClause>,
    pub(super) bytes_before_emit: usize,
}

/// All that follows `EMIT CHANGES`.
#[derive(Clone, Debug)]
pub struct EmitClause {
    pub start: Option<EmitFrom>,
    pub options: Vec<(String, String)>,
    pub limit: Option<Expression>,
}

#[derive(Clone, Debug)]
pub enum EmitFrom {
    Snapshot,
    Now,
    Offset(Expression),
}

#[derive(Debug)]
pub(crate) enum WindowKind {
    Tumble { size: Expression },
    Hop { size: Expression, slide: Expression },
    Session { gap: Expression },
}

#[derive(Debug)]
pub(crate) struct WindowClause {
    pub(crate) kind: WindowKind,
    pub(crate) time: Expression,
    pub(crate) delay: Option<Expression>,
    pub(crate) allowed_lateness: Option<Expression>,
    pub(crate) idle_timeout: Option<Expression>,
    pub(crate) zone: Option<String>,
}

#[derive(Debug)]
pub(crate) struct ConflictTarget {
    pub(crate) keys: Vec<Expression>,
    /// It only chooses among partial indexes.
    pub(crate) predicate: Option<Expression>,
}

#[derive(Debug)]
pub(crate) struct LockClause {
    pub(crate) strength: LockStrength,
    /// Empty means every table.
    pub(crate) of: Vec<String>,
    pub(crate) wait: LockWait,
}

/// Starts at `EMIT`, and runs to the end of the query.
pub(super) fn emit(cursor: &mut Cursor) -> Result<EmitClause> {
    cursor.expect_words(&["emit", "changes"])?;
    let start = if !cursor.eat_word("from") {
        None
    } else if cursor.eat_word("now") {
        Some(EmitFrom::Now)
    } else if cursor.eat_word("snapshot") {
        Some(EmitFrom::Snapshot)
    } else {
        cursor.expect_word("offset")?;
        Some(EmitFrom::Offset(cursor.expression()?))
    };
    let options = if cursor.eat_word("with") { cursor.options()? } else { Vec::new() };
    let limit = if cursor.eat_word("limit") && !cursor.eat_word("all") { Some(cursor.expression()?) } else { None };
    cursor.expect_end()?;
    Ok(EmitClause { start, options, limit })
}

/// Starts at `TUMBLE`, `HOP` or `SESSION`.
pub(super) fn window(cursor: &mut Cursor) -> Result<WindowClause> {
    let name = cursor.label()?;
    cursor.expect_symbol("(")?;
    let time = cursor.expression()?;
    let mut argument = || cursor.expect_symbol(",").and_then(|()| cursor.expression());
    let kind = match name.as_str() {
        "tumble" => WindowKind::Tumble { size: argument()? },
        "hop" => WindowKind::Hop { size: argument()?, slide: argument()? },
        _ => WindowKind::Session { gap: argument()? },
    };
    cursor.expect_symbol(")")?;
    let mut window = WindowClause { kind, time, delay: None, allowed_lateness: None, idle_timeout: None, zone: None };
    loop {
        let start = *cursor;
        let is_repeated = if cursor.eat_one_of(&["watermark", "delay"]).is_some() {
            window.delay.replace(cursor.expression()?).is_some()
        } else if cursor.eat_words(&["allowed", "lateness"]) {
            window.allowed_lateness.replace(cursor.expression()?).is_some()
        } else if cursor.eat_words(&["idle", "timeout"]) {
            window.idle_timeout.replace(cursor.expression()?).is_some()
        } else if cursor.eat_words(&["time", "zone"]) {
            window.zone.replace(cursor.string()?).is_some()
        } else {
            return Ok(window);
        };
        if is_repeated {
            return Err(start.error());
        }
    }
}

/// Starts at `FOR SYSTEM_TIME`.
pub(super) fn lookup(cursor: &mut Cursor) -> Result<()> {
    cursor.expect_words(&["for", "system_time", "as", "of"])?;
    if !(cursor.eat_word("proc_time") && cursor.eat_symbol("(") && cursor.eat_symbol(")")) {
        return Err(Error::unsupported("FOR SYSTEM_TIME AS OF anything but proc_time()")
            .with_hint(super::foreign::ASOF)
            .at(cursor.position()));
    }
    Ok(())
}

/// Reads `FOR UPDATE` or one of its kin, if it stands here.
pub(super) fn lock(cursor: &mut Cursor) -> Result<Option<LockClause>> {
    let strength = if cursor.eat_words(&["for", "share"]) || cursor.eat_words(&["for", "key", "share"]) {
        LockStrength::Share
    } else if cursor.eat_words(&["for", "no", "key", "update"]) {
        LockStrength::NoKeyUpdate
    } else if cursor.eat_words(&["for", "update"]) {
        LockStrength::Update
    } else {
        return Ok(None);
    };
    let of = if cursor.eat_word("of") { cursor.list(Cursor::identifier)? } else { Vec::new() };
    let wait = if cursor.eat_word("nowait") {
        LockWait::NoWait
    } else if cursor.eat_words(&["skip", "locked"]) {
        LockWait::SkipLocked
    } else {
        LockWait::Wait
    };
    Ok(Some(LockClause { strength, of, wait }))
}

/// Reads a frame's `EXCLUDE`, if it stands here.
pub(super) fn exclusion(cursor: &mut Cursor) -> Option<Exclude> {
    let forms: [(&[&str], _); 4] = [
        (&["exclude", "current", "row"], Exclude::CurrentRow),
        (&["exclude", "group"], Exclude::Group),
        (&["exclude", "ties"], Exclude::Ties),
        (&["exclude", "no", "others"], Exclude::NoOthers),
    ];
    forms
        .into_iter()
        .find(|(words, _)| cursor.symbol_at(words.len(), ")") && cursor.eat_words(words))
        .map(|form| form.1)
}

/// `[COLLATE name]`. Text sorts by code point, so only the collations that say so are known.
pub(crate) fn collation(cursor: &mut Cursor) -> Result<()> {
    if !cursor.eat_word("collate") || cursor.eat_word("default") {
        return Ok(());
    }
    match cursor.name()?.name.as_str() {
        "default" | "C" | "POSIX" | "C.utf8" | "C.UTF-8" | "ucs_basic" => Ok(()),
        locale if locale.contains(['.', '-']) || locale.as_bytes().get(2) == Some(&b'_') => {
            Err(Error::unsupported(format_args!("collation \"{locale}\"")).with_hint("Text sorts by code point."))
        }
        other => bail!(UNDEFINED_OBJECT, "collation \"{other}\" for encoding \"UTF8\" does not exist"),
    }
}

/// Whether the function's columns are listed after it, with their types.
pub(crate) fn takes_definitions(function: &str) -> bool {
    matches!(function, "json_to_record" | "json_to_recordset" | "jsonb_to_record" | "jsonb_to_recordset")
}

/// Starts at the `(` after `ON CONFLICT`.
pub(super) fn conflict_target(cursor: &mut Cursor) -> Result<ConflictTarget> {
    let keys = cursor.parenthesized(|cursor| {
        let key = cursor.expression()?;
        cursor.peek_identifier().then(|| cursor.name()).transpose().map(|_| key)
    })?;
    Ok(ConflictTarget { keys, predicate: cursor.eat_word("where").then(|| cursor.expression()).transpose()? })
}

/// Starts at the `[` after the name of a column that is assigned to.
pub(super) fn subscripts(cursor: &mut Cursor) -> Result<Vec<Expression>> {
    let mut all = Vec::new();
    while cursor.eat_symbol("[") {
        all.extend((!cursor.peek_symbol(":")).then(|| cursor.expression()).transpose()?);
        if !cursor.eat_symbol("]") {
            return Err(Error::unsupported("assigning to a slice").at(cursor.position()));
        }
    }
    Ok(all)
}

/// Starts at `TABLESAMPLE`, and gives the percentage. Both methods choose row by row.
pub(super) fn sample(cursor: &mut Cursor) -> Result<Expression> {
    cursor.advance();
    if cursor.eat_one_of(&["system", "bernoulli"]).is_none() {
        bail!(UNDEFINED_OBJECT, "tablesample method {} does not exist", cursor.name()?);
    }
    cursor.expect_symbol("(")?;
    let percentage = cursor.expression()?;
    cursor.expect_symbol(")")?;
    if cursor.peek_word("repeatable") { Err(Error::unsupported("TABLESAMPLE ... REPEATABLE")) } else { Ok(percentage) }
}
