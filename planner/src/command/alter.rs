//! ALTER, DROP, TRUNCATE and COMMENT.

use freshet_types::{Error, Result};

use super::statement::is_last;
use super::words::{self, cascade, if_exists, object_kind, object_name, refuse};
use super::{
    Alteration, ColumnChange, Command, CommentTarget, Ddl, ObjectKind, RoleName, access, session, table, user_type,
};
use crate::sql::{Cursor, collation};

const MISSING_ACTIONS: &[&str] = &[
    "attach partition",
    "depends on",
    "detach partition",
    "disable",
    "enable",
    "force row level security",
    "inherit",
    "no",
    "not of",
    "of",
    "set access method",
    "set logged",
    "set tablespace",
    "set unlogged",
    "set without",
];

pub fn parse(cursor: &mut Cursor) -> Result<Ddl> {
    refuse(cursor, "ALTER", &["group"])?;
    if cursor.eat_words(&["default", "privileges"]) {
        return access::default_privileges(cursor);
    }
    refuse(cursor, "ALTER", &["role all", "user all", "extension"])?;
    let kind = object_kind(cursor, "ALTER")?;
    if kind == ObjectKind::Database
        && matches!(cursor.word_at(1), Some("set" | "reset"))
        && cursor.word_at(2) != Some("tablespace")
    {
        let database = cursor.identifier()?;
        return settings(cursor, None, Some(database));
    }
    if kind == ObjectKind::Role && cursor.word_at(1) != Some("rename") {
        let role = words::role_name(cursor)?;
        let database = cursor.eat_words(&["in", "database"]).then(|| cursor.identifier()).transpose()?;
        if database.is_some() || matches!(cursor.word(), Some("set" | "reset")) {
            return settings(cursor, Some(role), database);
        }
        return Ok(Ddl::AlterRole { role, options: access::role_options(cursor)? });
    }
    let if_exists = if_exists(cursor);
    let name = if kind.is_in_schema() && kind != ObjectKind::Function {
        words::relation_name(cursor)?.into()
    } else {
        object_name(cursor, kind)?
    };
    let actions = if cursor.eat_words(&["rename", "to"]) {
        vec![Alteration::Rename(cursor.identifier()?)]
    } else if kind.is_in_schema() && cursor.eat_words(&["set", "schema"]) {
        vec![Alteration::SetSchema(cursor.identifier()?)]
    } else {
        cursor.list(|cursor| action(cursor, kind))?
    };
    Ok(Ddl::Alter { kind, name, if_exists, actions })
}

/// Starts at SET or RESET.
fn settings(cursor: &mut Cursor, role: Option<RoleName>, database: Option<String>) -> Result<Ddl> {
    let verb = cursor.eat_one_of(&["set", "reset"]).ok_or_else(|| cursor.error())?;
    let (name, value) = match if verb == "set" { session::set(cursor)? } else { session::reset(cursor)? } {
        Command::Set { name, value, is_local: false } => (Some(name), value),
        Command::Reset(name) => (name, None),
        _ => return Err(Error::unsupported("this setting for a role or a database")),
    };
    Ok(Ddl::AlterSettings { role, database, name, value })
}

fn action(cursor: &mut Cursor, kind: ObjectKind) -> Result<Alteration> {
    if cursor.eat_words(&["owner", "to"]) {
        return words::role_name(cursor).map(Alteration::Owner);
    }
    if cursor.symbol_at(1, "(") && cursor.eat_word("set") {
        return cursor.options().map(Alteration::SetOptions);
    }
    if cursor.symbol_at(1, "(") && cursor.eat_word("reset") {
        return cursor.parenthesized(Cursor::label).map(Alteration::ResetOptions);
    }
    match kind {
        ObjectKind::Subscription | ObjectKind::Source | ObjectKind::Sink => super::subscription::action(cursor),
        ObjectKind::Sequence => match table::sequence_options(cursor)? {
            options if options.is_empty() => Err(cursor.error()),
            options => Ok(Alteration::Sequence(options)),
        },
        ObjectKind::Database => {
            let phrases = ["set", "with", "connection limit", "allow_connections", "is_template", "refresh"];
            refuse(cursor, "ALTER DATABASE ...", &phrases).and_then(|()| Err(cursor.error()))
        }
        ObjectKind::Type => user_type::enum_action(cursor),
        ObjectKind::Domain => user_type::domain_action(cursor),
        ObjectKind::Function => {
            Err(Error::unsupported("this ALTER FUNCTION").with_hint("Use CREATE OR REPLACE FUNCTION."))
        }
        ObjectKind::Schema | ObjectKind::Role | ObjectKind::Cluster => Err(cursor.error()),
        _ => relation_action(cursor),
    }
}

fn relation_action(cursor: &mut Cursor) -> Result<Alteration> {
    if tuning(cursor)? || switches_triggers(cursor) {
        return Ok(Alteration::ResetOptions(Vec::new()));
    }
    refuse(cursor, "ALTER TABLE ...", MISSING_ACTIONS)?;
    if let Some(word) = cursor.eat_one_of(&["pause", "resume"]) {
        return Ok(Alteration::Pause(word == "pause"));
    }
    if cursor.eat_word("rebuild") {
        return words::with_options(cursor).map(Alteration::Rebuild);
    }
    if cursor.eat_words(&["validate", "constraint"]) {
        return cursor.identifier().map(Alteration::ValidateConstraint);
    }
    if cursor.eat_words(&["alter", "constraint"]) {
        return Ok(Alteration::AlterConstraint(cursor.identifier()?, table::timing(cursor)?));
    }
    let verb = cursor.eat_one_of(&["add", "drop", "alter", "rename", "advance"]).ok_or_else(|| cursor.error())?;
    if verb == "advance" {
        cursor.expect_word("to")?;
        return cursor.expression().map(Alteration::Advance);
    }
    if verb == "add" && table::peek_constraint(cursor) {
        return table::constraint(cursor).map(Alteration::AddConstraint);
    }
    let is_constraint = cursor.eat_one_of(&["column", "constraint"]) == Some("constraint");
    Ok(match verb {
        "add" => {
            let if_not_exists = words::if_not_exists(cursor);
            let (column, constraints) = table::column(cursor)?;
            Alteration::AddColumn { column, constraints, if_not_exists }
        }
        "drop" => {
            let (if_exists, name, cascade) = (if_exists(cursor), cursor.identifier()?, cascade(cursor));
            match is_constraint {
                true => Alteration::DropConstraint { name, if_exists, cascade },
                false => Alteration::DropColumn { name, if_exists, cascade },
            }
        }
        "rename" => {
            let from = cursor.identifier()?;
            cursor.expect_word("to")?;
            let to = cursor.identifier()?;
            if is_constraint {
                Alteration::RenameConstraint { from, to }
            } else {
                Alteration::RenameColumn { from, to }
            }
        }
        _ => Alteration::Column { name: cursor.identifier()?, change: column_change(cursor)? },
    })
}

/// Passes over what loaders of data put around their work. No table has a trigger, and foreign keys are always checked.
fn switches_triggers(cursor: &mut Cursor) -> bool {
    let mut phrases =
        ["enable", "disable"].into_iter().flat_map(|verb| ["all", "user"].map(|own| [verb, "trigger", own]));
    phrases.any(|words| cursor.eat_words(&words))
}

/// Passes over an action that only tunes PostgreSQL's storage or planner, as dumps have them.
fn tuning(cursor: &mut Cursor) -> Result<bool> {
    let mut ahead = *cursor;
    if ahead.eat_words(&["cluster", "on"]) || ahead.eat_words(&["replica", "identity", "using", "index"]) {
        ahead.identifier()?;
    } else if ahead.eat_words(&["replica", "identity"]) {
        ahead.eat_one_of(&["default", "full", "nothing"]).ok_or_else(|| ahead.error())?;
    } else if !(ahead.eat_words(&["alter", "column"]) || ahead.eat_word("alter")) || ahead.identifier().is_err() {
        return Ok(false);
    } else if ahead.eat_words(&["set", "statistics"]) {
        ahead.integer()?;
    } else if ahead.eat_words(&["set", "storage"]) || ahead.eat_words(&["set", "compression"]) {
        ahead.identifier()?;
    } else {
        return Ok(false);
    }
    *cursor = ahead;
    Ok(true)
}

fn column_change(cursor: &mut Cursor) -> Result<ColumnChange> {
    refuse(cursor, "ALTER COLUMN ...", &["reset"])?;
    if cursor.eat_word("type") || cursor.eat_words(&["set", "data", "type"]) {
        let ty = cursor.written_type()?;
        collation(cursor)?;
        return Ok(ColumnChange::Type {
            ty,
            using: cursor.eat_word("using").then(|| cursor.expression()).transpose()?,
        });
    }
    if cursor.eat_words(&["set", "default"]) {
        return Ok(ColumnChange::Default(Some(cursor.expression()?)));
    }
    if cursor.eat_words(&["set", "not", "null"]) {
        return Ok(ColumnChange::NotNull(true));
    }
    if cursor.eat_words(&["add", "generated"]) {
        return table::identity(cursor).map(|(identity, options)| ColumnChange::AddIdentity(identity, options));
    }
    if cursor.eat_word("drop") {
        return match cursor.eat_one_of(&["default", "identity", "expression"]) {
            Some("expression") => Ok(ColumnChange::DropExpression { if_exists: if_exists(cursor) }),
            Some("default") => Ok(ColumnChange::Default(None)),
            Some(_) => Ok(ColumnChange::DropIdentity { if_exists: if_exists(cursor) }),
            None => cursor.expect_words(&["not", "null"]).map(|()| ColumnChange::NotNull(false)),
        };
    }
    let (mut identity, mut options) = (None, Vec::new());
    loop {
        if cursor.eat_words(&["set", "generated"]) {
            identity = Some(table::identity_kind(cursor)?);
        } else if cursor.eat_word("set") || cursor.peek_word("restart") {
            options.push(table::sequence_option(cursor)?.ok_or_else(|| cursor.error())?);
        } else if identity.is_none() && options.is_empty() {
            return Err(cursor.error());
        } else {
            return Ok(ColumnChange::SetIdentity(identity, options));
        }
    }
}

pub fn drop(cursor: &mut Cursor) -> Result<Ddl> {
    let kind = object_kind(cursor, "DROP")?;
    if kind == ObjectKind::Index {
        cursor.eat_word("concurrently");
    }
    let if_exists = if_exists(cursor);
    if kind == ObjectKind::Database {
        let names = vec![object_name(cursor, kind)?];
        let force = cursor.eat_word("with") || cursor.peek_symbol("(");
        if force {
            cursor.parenthesized(|cursor| cursor.expect_word("force"))?;
        }
        return Ok(Ddl::Drop { kind, names, if_exists, cascade: force });
    }
    Ok(Ddl::Drop { kind, names: cursor.list(|cursor| object_name(cursor, kind))?, if_exists, cascade: cascade(cursor) })
}

pub fn truncate(cursor: &mut Cursor) -> Result<Ddl> {
    let is_name = is_last(cursor) || cursor.symbol_at(1, ",") || cursor.symbol_at(1, ".");
    if !is_name {
        cursor.eat_one_of(&["table", "stream"]);
    }
    let names = cursor.list(words::relation_name)?;
    let restart_identity = !cursor.eat_words(&["continue", "identity"]) && cursor.eat_words(&["restart", "identity"]);
    Ok(Ddl::Truncate { names, restart_identity, cascade: cascade(cursor) })
}

pub fn comment(cursor: &mut Cursor) -> Result<Ddl> {
    cursor.expect_word("on")?;
    let target = if cursor.eat_word("column") {
        words::column_name(cursor).map(|(relation, column)| CommentTarget::Column(relation, column))?
    } else if cursor.eat_word("constraint") {
        let name = cursor.identifier()?;
        cursor.expect_word("on")?;
        CommentTarget::Constraint(cursor.name()?, name)
    } else {
        let kind = object_kind(cursor, "COMMENT ON")?;
        CommentTarget::Object(kind, object_name(cursor, kind)?)
    };
    cursor.expect_word("is")?;
    Ok(Ddl::Comment { target, text: (!cursor.eat_word("null")).then(|| cursor.string()).transpose()? })
}
