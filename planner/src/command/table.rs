//! Columns, constraints and sequence options, as CREATE and ALTER share them.

use freshet_types::{Error, Result, Type, bail};

use super::words::{self, refuse};
use super::{
    ColumnDefault, ColumnDefinition, Constraint, ConstraintKind, Identity, Including, Reference, ReferenceAction,
    ReferenceRules, SequenceOption, TableElement, Timing,
};
use crate::sql::{Cursor, Expression, collation, watermark_refusal};

/// The list in parentheses of CREATE TABLE.
pub fn elements(cursor: &mut Cursor) -> Result<Vec<TableElement>> {
    cursor.expect_symbol("(")?;
    let mut elements = Vec::new();
    while !cursor.eat_symbol(")") {
        if !elements.is_empty() {
            cursor.expect_symbol(",")?;
        }
        if let Some(refusal) = watermark_refusal(cursor) {
            return Err(refusal);
        }
        if cursor.eat_word("like") {
            elements.push(TableElement::Like { source: cursor.name()?, including: including(cursor)? });
        } else if peek_constraint(cursor) {
            elements.push(TableElement::Constraint(constraint(cursor)?));
        } else {
            let (column, constraints) = column(cursor)?;
            elements.push(TableElement::Column(column));
            elements.extend(constraints.into_iter().map(TableElement::Constraint));
        }
    }
    Ok(elements)
}

fn including(cursor: &mut Cursor) -> Result<Including> {
    const PARTS: &[&str] = &[
        "all",
        "comments",
        "compression",
        "constraints",
        "defaults",
        "generated",
        "identity",
        "indexes",
        "statistics",
        "storage",
    ];
    let mut including = Including::default();
    while let Some(verb) = cursor.eat_one_of(&["including", "excluding"]) {
        let part = cursor.eat_one_of(PARTS).ok_or_else(|| cursor.error())?;
        let Including { defaults, constraints, indexes, identity, comments, generated } = &mut including;
        let flags = [defaults, constraints, indexes, identity, comments, generated];
        for (flag, name) in
            flags.into_iter().zip(["defaults", "constraints", "indexes", "identity", "comments", "generated"])
        {
            if part == name || part == "all" {
                *flag = verb == "including";
            }
        }
    }
    Ok(including)
}

/// A column, and the keys and checks written on it.
pub fn column(cursor: &mut Cursor) -> Result<(ColumnDefinition, Vec<Constraint>)> {
    let name = cursor.identifier()?;
    column_named(cursor, name)
}

/// Starts at the type.
pub fn column_named(cursor: &mut Cursor, name: String) -> Result<(ColumnDefinition, Vec<Constraint>)> {
    let serial = match cursor.eat_one_of(&["smallserial", "serial2", "serial", "serial4", "bigserial", "serial8"]) {
        Some("smallserial" | "serial2") => Some(Type::INT2),
        Some("serial" | "serial4") => Some(Type::INT4),
        other => other.map(|_| Type::INT8),
    };
    let ty = serial.map_or_else(|| cursor.written_type(), |ty| Ok(ty.into()))?;
    let mut default = serial.map(|_| ColumnDefault::Serial);
    let mut not_null = serial.map(|_| true);
    let mut constraints = Vec::new();
    loop {
        collation(cursor)?;
        let constraint_name = cursor.eat_word("constraint").then(|| cursor.identifier()).transpose()?;
        let (mut new_default, mut new_not_null) = (None, None);
        if cursor.eat_words(&["not", "null"]) {
            new_not_null = Some(true);
        } else if cursor.eat_word("null") {
            new_not_null = Some(false);
        } else if cursor.eat_word("default") {
            new_default = Some(ColumnDefault::Expression(cursor.expression()?));
        } else if cursor.symbol_at(3, "(") && cursor.eat_words(&["generated", "always", "as"]) {
            new_default = Some(ColumnDefault::Generated(enclosed(cursor)?));
            cursor.expect_word("stored")?;
        } else if cursor.eat_word("generated") {
            let (identity, options) = identity(cursor)?;
            (new_default, new_not_null) = (Some(ColumnDefault::Identity(identity, options)), Some(true));
        } else if matches!(cursor.word(), Some("check" | "unique" | "primary" | "references")) {
            constraints.push(named_constraint(cursor, constraint_name, Some(&name))?);
        } else if constraint_name.is_some() {
            return Err(cursor.error());
        } else {
            return Ok((ColumnDefinition { name, ty, not_null: not_null == Some(true), default }, constraints));
        }
        if default.is_some() && new_default.is_some() {
            bail!(SYNTAX_ERROR, "multiple default values specified for column \"{name}\"");
        }
        if not_null.zip(new_not_null).is_some_and(|(old, new)| old != new) {
            bail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL declarations for column \"{name}\"");
        }
        (default, not_null) = (default.or(new_default), not_null.or(new_not_null));
    }
}

/// `ALWAYS | BY DEFAULT`.
pub fn identity_kind(cursor: &mut Cursor) -> Result<Identity> {
    if cursor.eat_word("always") {
        return Ok(Identity::Always);
    }
    cursor.expect_words(&["by", "default"]).map(|()| Identity::ByDefault)
}

/// What follows GENERATED.
pub fn identity(cursor: &mut Cursor) -> Result<(Identity, Vec<SequenceOption>)> {
    let identity = identity_kind(cursor)?;
    cursor.expect_word("as")?;
    cursor.expect_word("identity")?;
    let mut options = Vec::new();
    if cursor.eat_symbol("(") {
        options = sequence_options(cursor)?;
        cursor.expect_symbol(")")?;
    }
    Ok((identity, options))
}

pub fn peek_constraint(cursor: &Cursor) -> bool {
    matches!(cursor.word(), Some("constraint" | "check" | "unique" | "primary" | "foreign"))
        || (cursor.peek_word("exclude") && (cursor.symbol_at(1, "(") || cursor.word_at(1) == Some("using")))
}

/// One that stands apart from the columns.
pub fn constraint(cursor: &mut Cursor) -> Result<Constraint> {
    let name = cursor.eat_word("constraint").then(|| cursor.identifier()).transpose()?;
    named_constraint(cursor, name, None)
}

fn enclosed(cursor: &mut Cursor) -> Result<Expression> {
    cursor.expect_symbol("(")?;
    let expression = cursor.expression()?;
    cursor.expect_symbol(")").map(|()| expression)
}

fn named_constraint(cursor: &mut Cursor, name: Option<String>, column: Option<&str>) -> Result<Constraint> {
    let mut kind = match cursor.eat_one_of(&["check", "unique", "primary", "foreign", "references", "exclude"]) {
        Some("check") => {
            let condition = enclosed(cursor)?;
            cursor.eat_words(&["no", "inherit"]);
            ConstraintKind::Check(condition)
        }
        Some(word @ ("unique" | "primary")) => {
            if word == "primary" {
                cursor.expect_word("key")?;
            }
            cursor.eat_words(&["nulls", "distinct"]);
            refuse(cursor, "", &["nulls not distinct", "using index"])?;
            let own = column.map(|column| vec![column.to_owned()]);
            let columns = own.map_or_else(|| cursor.parenthesized(Cursor::identifier), Ok)?;
            index_parameters(cursor)?;
            ConstraintKind::Key { columns, is_primary: word == "primary" }
        }
        Some("exclude") => return Err(Error::unsupported("an exclusion constraint")),
        Some("references") if let Some(column) = column => reference(cursor, vec![column.to_owned()])?,
        Some("foreign") => {
            cursor.expect_word("key")?;
            let columns = cursor.parenthesized(Cursor::identifier)?;
            cursor.expect_word("references")?;
            reference(cursor, columns)?
        }
        _ => return Err(cursor.error()),
    };
    let (mut is_valid, timing) = (!cursor.eat_words(&["not", "valid"]), timing(cursor)?);
    is_valid &= !cursor.eat_words(&["not", "valid"]);
    match &mut kind {
        ConstraintKind::ForeignKey(reference) => reference.rules.timing = timing,
        _ if timing != Timing::NotDeferrable => {
            return Err(Error::unsupported("deferring a constraint other than a foreign key"));
        }
        ConstraintKind::Key { .. } if !is_valid => bail!(FEATURE_NOT_SUPPORTED, "a key cannot be marked NOT VALID"),
        _ => {}
    }
    Ok(Constraint { name, kind, is_valid })
}

/// `[[NOT] DEFERRABLE] [INITIALLY DEFERRED | IMMEDIATE]`, in either order.
pub fn timing(cursor: &mut Cursor) -> Result<Timing> {
    const PHRASES: [&[&str]; 4] =
        [&["deferrable"], &["not", "deferrable"], &["initially", "deferred"], &["initially", "immediate"]];
    let mut is_given = [false; 4];
    while let Some(at) = PHRASES.iter().position(|words| cursor.eat_words(words)) {
        is_given[at] = true;
    }
    match is_given {
        [true, true, ..] | [_, true, true, _] | [.., true, true] => {
            bail!(SYNTAX_ERROR, "conflicting constraint properties")
        }
        [_, _, true, _] => Ok(Timing::InitiallyDeferred),
        [true, ..] => Ok(Timing::InitiallyImmediate),
        _ => Ok(Timing::NotDeferrable),
    }
}

/// Starts after REFERENCES.
fn reference(cursor: &mut Cursor, columns: Vec<String>) -> Result<ConstraintKind> {
    let (parent, parent_columns) = (cursor.name()?, words::column_list(cursor)?);
    refuse(cursor, "", &["match partial"])?;
    let is_match_full = !cursor.eat_words(&["match", "simple"]) && cursor.eat_words(&["match", "full"]);
    let (mut rules, mut cleared) = (ReferenceRules { is_match_full, ..ReferenceRules::default() }, Vec::new());
    while cursor.eat_word("on") {
        let event = cursor.eat_one_of(&["delete", "update"]).ok_or_else(|| cursor.error())?;
        let action =
            ReferenceAction::ALL.iter().find(|action| cursor.eat_words(&action.1.split(' ').collect::<Vec<_>>()));
        match (event, action.ok_or_else(|| cursor.error())?.0) {
            ("update", action) => rules.on_update = action,
            (_, action @ (ReferenceAction::SetNull | ReferenceAction::SetDefault)) => {
                (rules.on_delete, cleared) = (action, words::column_list(cursor)?);
            }
            (_, action) => rules.on_delete = action,
        }
    }
    Ok(ConstraintKind::ForeignKey(Reference { columns, parent, parent_columns, rules, cleared }))
}

/// What may follow an index's columns. INCLUDE and the options only tune PostgreSQL's indexes.
pub fn index_parameters(cursor: &mut Cursor) -> Result<()> {
    const TUNING: [&str; 7] = [
        "fillfactor",
        "deduplicate_items",
        "buffering",
        "fastupdate",
        "gin_pending_list_limit",
        "pages_per_range",
        "autosummarize",
    ];
    if cursor.eat_word("include") {
        cursor.parenthesized(Cursor::identifier)?;
    }
    cursor.eat_words(&["nulls", "distinct"]);
    refuse(cursor, "", &["nulls not distinct"])?;
    let options = words::with_options(cursor)?;
    if let Some((name, _)) = options.iter().find(|(name, _)| !TUNING.contains(&name.as_str())) {
        bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\"");
    }
    refuse(cursor, "", &["tablespace", "using index tablespace"])
}

pub fn sequence_options(cursor: &mut Cursor) -> Result<Vec<SequenceOption>> {
    let mut options: Vec<SequenceOption> = Vec::new();
    while let Some(option) = sequence_option(cursor)? {
        if options.iter().any(|other| std::mem::discriminant(other) == std::mem::discriminant(&option)) {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
        options.push(option);
    }
    Ok(options)
}

pub fn sequence_option(cursor: &mut Cursor) -> Result<Option<SequenceOption>> {
    const WORDS: &[&str] =
        &["as", "increment", "minvalue", "maxvalue", "start", "restart", "cache", "cycle", "no", "owned", "sequence"];
    let Some(word) = cursor.eat_one_of(WORDS) else { return Ok(None) };
    Ok(Some(match word {
        "as" => SequenceOption::As(cursor.data_type()?),
        "increment" => {
            cursor.eat_word("by");
            SequenceOption::Increment(cursor.integer()?)
        }
        "minvalue" => SequenceOption::Min(Some(cursor.integer()?)),
        "maxvalue" => SequenceOption::Max(Some(cursor.integer()?)),
        "start" => {
            cursor.eat_word("with");
            SequenceOption::Start(cursor.integer()?)
        }
        "restart" => SequenceOption::Restart(
            (cursor.eat_word("with") || cursor.peek_number()).then(|| cursor.integer()).transpose()?,
        ),
        "cache" => SequenceOption::Cache(cursor.integer()?),
        "cycle" => SequenceOption::Cycle(true),
        "no" => match cursor.eat_one_of(&["minvalue", "maxvalue", "cycle"]).ok_or_else(|| cursor.error())? {
            "minvalue" => SequenceOption::Min(None),
            "maxvalue" => SequenceOption::Max(None),
            _ => SequenceOption::Cycle(false),
        },
        "owned" => {
            cursor.expect_word("by")?;
            SequenceOption::OwnedBy((!cursor.eat_word("none")).then(|| words::column_name(cursor)).transpose()?)
        }
        _ => cursor.expect_word("name").and_then(|()| cursor.name()).map(SequenceOption::Name)?,
    }))
}
