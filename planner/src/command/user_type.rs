//! CREATE and ALTER of enums and domains.

use freshet_types::{Error, Result};

use super::words::{cascade, if_exists, if_not_exists};
use super::{Alteration, ColumnChange, Ddl, table};
use crate::sql::Cursor;

pub fn create_enum(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.name()?;
    if !cursor.eat_words(&["as", "enum"]) {
        return Err(Error::unsupported("CREATE TYPE of anything but an enum"));
    }
    let is_empty = cursor.symbol_at(1, ")") && cursor.eat_symbol("(") && cursor.eat_symbol(")");
    Ok(Ddl::CreateEnum { name, labels: if is_empty { Vec::new() } else { cursor.parenthesized(Cursor::string)? } })
}

pub fn create_domain(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.name()?;
    cursor.eat_word("as");
    let (column, constraints) = table::column_named(cursor, name.name.clone())?;
    Ok(Ddl::CreateDomain { name, column, constraints })
}

pub fn enum_action(cursor: &mut Cursor) -> Result<Alteration> {
    if cursor.eat_words(&["rename", "value"]) {
        let from = cursor.string()?;
        cursor.expect_word("to")?;
        return Ok(Alteration::RenameLabel { from, to: cursor.string()? });
    }
    cursor.expect_words(&["add", "value"])?;
    let (if_not_exists, label) = (if_not_exists(cursor), cursor.string()?);
    let beside =
        cursor.eat_one_of(&["before", "after"]).map(|side| cursor.string().map(|other| (other, side == "after")));
    Ok(Alteration::AddLabel { label, if_not_exists, beside: beside.transpose()? })
}

pub fn domain_action(cursor: &mut Cursor) -> Result<Alteration> {
    let change = |change| Alteration::Column { name: String::new(), change };
    Ok(if cursor.eat_words(&["set", "default"]) {
        change(ColumnChange::Default(Some(cursor.expression()?)))
    } else if cursor.eat_words(&["drop", "default"]) {
        change(ColumnChange::Default(None))
    } else if cursor.eat_words(&["set", "not", "null"]) {
        change(ColumnChange::NotNull(true))
    } else if cursor.eat_words(&["drop", "not", "null"]) {
        change(ColumnChange::NotNull(false))
    } else if cursor.eat_words(&["drop", "constraint"]) {
        Alteration::DropConstraint {
            if_exists: if_exists(cursor),
            name: cursor.identifier()?,
            cascade: cascade(cursor),
        }
    } else if cursor.eat_words(&["validate", "constraint"]) {
        Alteration::ValidateConstraint(cursor.identifier()?)
    } else {
        cursor.expect_word("add")?;
        Alteration::AddConstraint(table::constraint(cursor)?)
    })
}
