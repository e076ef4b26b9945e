//! The options of roles, and GRANT and REVOKE.

use freshet_types::{Error, Result, error};

use super::words::{self, refuse, role_name};
use super::{Ddl, Grant, GrantTarget, ObjectKind, Privilege, RoleOption, Secret};
use crate::sql::Cursor;

/// To the end of the statement.
pub fn role_options(cursor: &mut Cursor) -> Result<Vec<RoleOption>> {
    let mut options = Vec::new();
    cursor.eat_word("with");
    while !cursor.is_at_end() {
        refuse(cursor, "a role with", &["replication", "unencrypted password"])?;
        let start = *cursor;
        let word = cursor.word().unwrap_or_default();
        cursor.advance();
        let is_on = !word.starts_with("no");
        options.push(match word {
            "superuser" | "nosuperuser" => RoleOption::Superuser(is_on),
            "createdb" | "nocreatedb" => RoleOption::CreateDatabase(is_on),
            "createrole" | "nocreaterole" => RoleOption::CreateRole(is_on),
            "inherit" | "noinherit" => RoleOption::Inherit(is_on),
            "login" | "nologin" => RoleOption::Login(is_on),
            // There are no row policies to bypass.
            "noreplication" | "bypassrls" | "nobypassrls" => continue,
            "encrypted" if cursor.peek_word("password") => continue,
            "password" if cursor.eat_word("null") => RoleOption::Password(None),
            "password" => RoleOption::Password(Some(Secret(cursor.string().map_err(unquoted_password)?))),
            "connection" if cursor.eat_word("limit") => match cursor.integer()? {
                -1 => continue,
                _ => return Err(Error::unsupported("a role with CONNECTION LIMIT")),
            },
            "valid" if cursor.eat_word("until") => match cursor.string()?.as_str() {
                "infinity" => continue,
                _ => return Err(Error::unsupported("a role with VALID UNTIL")),
            },
            "in" if cursor.eat_one_of(&["role", "group"]).is_some() => {
                RoleOption::InRole(cursor.list(Cursor::identifier)?)
            }
            "role" | "user" | "admin" => {
                RoleOption::Members { members: cursor.list(role_name)?, admin_option: word == "admin" }
            }
            _ => return Err(start.error()),
        });
    }
    Ok(options)
}

/// The usual message would repeat the token, which is the password.
fn unquoted_password(mut error: Error) -> Error {
    "syntax error after PASSWORD".clone_into(&mut error.message);
    error.with_hint("A password is written in single quotes.")
}

/// Starts after ALTER DEFAULT PRIVILEGES.
pub fn default_privileges(cursor: &mut Cursor) -> Result<Ddl> {
    let (mut roles, mut schemas) = (Vec::new(), Vec::new());
    loop {
        if cursor.eat_words(&["for", "role"]) || cursor.eat_words(&["for", "user"]) {
            roles = cursor.list(role_name)?;
        } else if cursor.eat_words(&["in", "schema"]) {
            schemas = cursor.list(Cursor::identifier)?;
        } else {
            break;
        }
    }
    let (start, verb) = (*cursor, cursor.eat_one_of(&["grant", "revoke"]).ok_or_else(|| cursor.error())?);
    let of_kind = |cursor: &mut Cursor, _: &str| plural_kind(cursor).map(|kind| GrantTarget::Objects(kind, Vec::new()));
    match grant_on(cursor, verb == "revoke", of_kind)? {
        Ddl::Grant(grant) => Ok(Ddl::AlterDefaults { roles, schemas, grant }),
        _ => Err(start.error()),
    }
}

fn plural_kind(cursor: &mut Cursor) -> Result<ObjectKind> {
    const KINDS: [(&str, ObjectKind); 7] = [
        ("tables", ObjectKind::Table),
        ("streams", ObjectKind::Stream),
        ("sequences", ObjectKind::Sequence),
        ("functions", ObjectKind::Function),
        ("routines", ObjectKind::Function),
        ("types", ObjectKind::Type),
        ("schemas", ObjectKind::Schema),
    ];
    KINDS.iter().find(|kind| cursor.eat_word(kind.0)).map(|kind| kind.1).ok_or_else(|| cursor.error())
}

pub fn grant(cursor: &mut Cursor, is_revoke: bool) -> Result<Ddl> {
    grant_on(cursor, is_revoke, target)
}

fn grant_on(cursor: &mut Cursor, is_revoke: bool, target: fn(&mut Cursor, &str) -> Result<GrantTarget>) -> Result<Ddl> {
    let option_only =
        is_revoke && (cursor.eat_words(&["grant", "option", "for"]) || cursor.eat_words(&["admin", "option", "for"]));
    let preposition = if is_revoke { "from" } else { "to" };
    let names = (!cursor.eat_word("all")).then(|| cursor.list(Cursor::label)).transpose()?;
    if names.is_none() {
        cursor.eat_word("privileges");
    }
    if cursor.peek_symbol("(") {
        return Err(Error::unsupported("a privilege on columns"));
    }
    if let Some(roles) = names.clone().filter(|_| cursor.eat_word(preposition)) {
        let members = cursor.list(role_name)?;
        let admin_option = option_only || (!is_revoke && cursor.eat_words(&["with", "admin", "option"]));
        ending(cursor, is_revoke)?;
        return Ok(Ddl::GrantRole { is_revoke, roles, members, admin_option });
    }
    cursor.expect_word("on")?;
    let privilege = |name: &String| {
        Privilege::parse(name).ok_or_else(|| error!(SYNTAX_ERROR, "unrecognized privilege type \"{name}\""))
    };
    let target = target(cursor, preposition)?;
    let privileges = names.map(|names| names.iter().map(privilege).collect()).transpose()?;
    cursor.expect_word(preposition)?;
    let grantees = cursor.list(|cursor| {
        cursor.eat_word("group");
        role_name(cursor)
    })?;
    let grant_option = option_only || (!is_revoke && cursor.eat_words(&["with", "grant", "option"]));
    let cascade = ending(cursor, is_revoke)?;
    Ok(Ddl::Grant(Grant { is_revoke, privileges, target, grantees, grant_option, cascade }))
}

/// Whether it ends in CASCADE.
fn ending(cursor: &mut Cursor, is_revoke: bool) -> Result<bool> {
    refuse(cursor, "", &["granted by"])?;
    Ok(is_revoke && words::cascade(cursor))
}

fn target(cursor: &mut Cursor, preposition: &str) -> Result<GrantTarget> {
    if cursor.eat_word("all") {
        refuse(cursor, "a privilege on", &["procedures"])?;
        let kind = plural_kind(cursor)?;
        cursor.expect_words(&["in", "schema"])?;
        return Ok(GrantTarget::AllInSchemas(kind, cursor.list(Cursor::identifier)?));
    }
    let is_name = cursor.word_at(1) == Some(preposition) || cursor.symbol_at(1, ",") || cursor.symbol_at(1, ".");
    let kind = match if is_name { ObjectKind::Table } else { words::object_kind(cursor, "a privilege on")? } {
        kind @ (ObjectKind::Database
        | ObjectKind::Schema
        | ObjectKind::Sequence
        | ObjectKind::Subscription
        | ObjectKind::Source
        | ObjectKind::Sink
        | ObjectKind::Type
        | ObjectKind::Domain
        | ObjectKind::Function) => kind,
        _ => ObjectKind::Table,
    };
    Ok(GrantTarget::Objects(kind, cursor.list(|cursor| words::object_name(cursor, kind))?))
}
