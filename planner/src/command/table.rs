//! Columns, constraints and sequence options, as CREATE and ALTER share them.

use freshet_types::{Error, Result, Type, bail};

use super::words::{self, refuse};
use super::{
    ColumnDefault, ColumnDefinition, Constraint, ConstraintKind, Identity, Including, SequenceOption, TableElement,
};
use crate::sql::{Cursor, collation, watermark_refusal};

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
        let Including { defaults, constraints, indexes, identity, comments } = &mut including;
        let flags = [defaults, constraints, indexes, identity, comments];
        for (flag, name) in flags.into_iter().zip(["defaults", "constraints", "indexes", "identity", "comments"]) {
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
    let serial = match cursor.eat_one_of(&["smallserial", "serial2", "serial", "serial4", "bigserial", "serial8"]) {
        Some("smallserial" | "serial2") => Some(Type::INT2),
        Some("serial" | "serial4") => Some(Type::INT4),
        other => other.map(|_| Type::INT8),
    };
    let ty = serial.map_or_else(|| cursor.data_type(), |ty| Ok(ty.into()))?;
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
        } else if cursor.eat_word("generated") {
            let (identity, options) = identity(cursor)?;
            (new_default, new_not_null) = (Some(ColumnDefault::Identity(identity, options)), Some(true));
        } else if matches!(cursor.word(), Some("check" | "unique" | "primary" | "references")) {
            constraints.push(Constraint { name: constraint_name, kind: constraint_kind(cursor, Some(&name))? });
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
    if cursor.peek_symbol("(") {
        return Err(Error::unsupported("a generated column"));
    }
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
    Ok(Constraint { name, kind: constraint_kind(cursor, None)? })
}

fn constraint_kind(cursor: &mut Cursor, column: Option<&str>) -> Result<ConstraintKind> {
    let kind = match cursor.eat_one_of(&["check", "unique", "primary", "foreign", "references", "exclude"]) {
        Some("check") => {
            cursor.expect_symbol("(")?;
            let condition = cursor.expression()?;
            cursor.expect_symbol(")")?;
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
        Some(_) => return Err(Error::unsupported("a foreign key")),
        None => return Err(cursor.error()),
    };
    while cursor.eat_words(&["not", "deferrable"]) || cursor.eat_words(&["initially", "immediate"]) {}
    refuse(cursor, "a constraint that is", &["deferrable", "initially deferred", "not valid"])?;
    Ok(kind)
}

/// What may follow an index's columns. INCLUDE and the options only tune PostgreSQL's B-trees.
pub fn index_parameters(cursor: &mut Cursor) -> Result<()> {
    if cursor.eat_word("include") {
        cursor.parenthesized(Cursor::identifier)?;
    }
    cursor.eat_words(&["nulls", "distinct"]);
    refuse(cursor, "", &["nulls not distinct"])?;
    let options = words::with_options(cursor)?;
    if let Some((name, _)) = options.iter().find(|(name, _)| name != "fillfactor" && name != "deduplicate_items") {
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
