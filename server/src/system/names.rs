//! How `regclass` and its kin are read and printed, and which names can be used without their schema.

use freshet_functions::params::{BOOL, NAME, OID, REGCLASS, TEXT};
use freshet_functions::{Function, Param};
use freshet_planner::catalog::Name;
use freshet_planner::sql::parse_type;
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, SqlState, Type, bail, error};

use super::model::{Class, Schema, class, schemas};
use super::routines::{self, PSEUDO_TYPES};
use super::{PG_CATALOG, types};
use crate::catalog::Privilege;
use crate::host::SessionHost;

const NAME_BYTES: usize = 63;

pub(super) static FUNCTIONS: &[Function] = &[
    function!("to_regclass"(TEXT) -> REGCLASS, |host, args| find(host, Type::REGCLASS, args.text(0))?),
    function!("to_regtype"(TEXT) -> Param::Exact(Type::REGTYPE), |host, args| find(host, Type::REGTYPE, args.text(0))?),
    function!("to_regproc"(TEXT) -> Param::Exact(Type::REGPROC), |host, args| find(host, Type::REGPROC, args.text(0))?),
    function!("to_regrole"(TEXT) -> Param::Exact(Type::REGROLE), |host, args| find(host, Type::REGROLE, args.text(0))?),
    function!("to_regnamespace"(TEXT) -> Param::Exact(Type::REGNAMESPACE), |host, args| {
        find(host, Type::REGNAMESPACE, args.text(0))?
    }),
    function!("current_schema"() -> NAME, |host, _| search_path(host, false).first().copied()),
    function!("current_schemas"(BOOL) -> Param::Exact(Type::NAME.array()), |host, args| {
        search_path(host, args.flag(0))
    }),
    function!("pg_table_is_visible"(OID) -> BOOL, |host, args| {
        class(host, args.oid(0)).map(|class| is_visible(host, class))
    }),
    function!("pg_type_is_visible"(OID) -> BOOL, |_, args| routines::type_name(args.oid(0).0).map(|_| true)),
    function!("pg_function_is_visible"(OID) -> BOOL, |_, args| routines::by_oid(args.oid(0)).map(|_| true)),
    function!("pg_collation_is_visible"(OID) -> BOOL, |_, args| {
        types::COLLATIONS.iter().any(|collation| collation.0 == args.oid(0).0).then_some(true)
    }),
    // Objects of these kinds cannot be made, so any that exist are in `pg_catalog`.
    function!("pg_opclass_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_opfamily_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_operator_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_conversion_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_statistics_obj_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_ts_config_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_ts_dict_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_ts_parser_is_visible"(OID) -> BOOL, |_, _| true),
    function!("pg_ts_template_is_visible"(OID) -> BOOL, |_, _| true),
];

/// `None` if there is no such object, which then prints as its number.
pub fn object_name(host: &SessionHost, ty: Type, oid: u32) -> Option<String> {
    let id = Oid(oid);
    match ty {
        Type::REGCLASS => class(host, id).map(|class| display_name(host, class)),
        Type::REGTYPE => routines::type_name(oid),
        Type::REGPROC => routines::by_oid(id).map(|routine| quote_ident(&routine.name)),
        Type::REGNAMESPACE => schemas(host).find(|schema| schema.id == id).map(|schema| quote_ident(schema.name)),
        Type::REGROLE => host.catalog.get(id).filter(|own| own.role().is_some()).map(|role| quote_ident(&role.name)),
        _ => None,
    }
}

pub fn object_oid(host: &SessionHost, ty: Type, text: &str) -> Result<u32> {
    match ty {
        Type::REGCLASS => class_oid(host, &qualified_name(text)?).map(|id| id.0),
        Type::REGTYPE => match PSEUDO_TYPES.iter().find(|pseudo| pseudo.1 == text.trim_start_matches("pg_catalog.")) {
            Some(pseudo) => Ok(pseudo.0),
            None => parse_type(text).map(|found| found.ty.oid()).map_err(|mut error| {
                // It would be taken for a place in the statement.
                error.position = None;
                error
            }),
        },
        Type::REGPROC => {
            let name = qualified_name(text.split_once('(').map_or(text, |(name, _)| name))?;
            let found = routines::by_name(&name.name).filter(|_| name.schema.is_none_or(|own| own == PG_CATALOG));
            found.map(|found| found.oid).ok_or_else(|| error!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"))
        }
        Type::REGNAMESPACE => schema(host, &bare_name(text)?).map(|schema| schema.id.0),
        Type::REGROLE => host.catalog.role(&bare_name(text)?).map(|role| role.id.0),
        _ => Err(Error::internal(format_args!("{ty} does not name an object"))),
    }
}

/// As [`object_oid`], but `None` if there is no such object.
fn find(host: &SessionHost, ty: Type, text: &str) -> Result<Option<u32>> {
    let is_missing = |error: &Error| match error.state {
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_OBJECT | SqlState::UNDEFINED_FUNCTION => true,
        SqlState::INVALID_SCHEMA_NAME => true,
        SqlState::FEATURE_NOT_SUPPORTED => ty == Type::REGTYPE,
        _ => false,
    };
    object_oid(host, ty, text).map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

fn class_oid(host: &SessionHost, name: &Name) -> Result<Oid> {
    if let Some(view) = super::lookup(name, host) {
        return Ok(view.id);
    }
    name.schema.as_deref().map(|name| schema(host, name)).transpose()?;
    Ok(host.catalog.resolve(&host.scope, name)?.id)
}

/// Fails with 3F000.
pub(super) fn schema<'a>(host: &'a SessionHost, name: &str) -> Result<Schema<'a>> {
    let found = schemas(host).find(|schema| schema.name == name);
    found.ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
}

/// The schemas on the search path that exist and that the role may use.
pub(super) fn search_path(host: &SessionHost, has_implicit: bool) -> Vec<&str> {
    let (catalog, role) = (&host.catalog, host.scope.role);
    let mut names = Vec::new();
    for name in host.scope.search_path.iter() {
        let name = if name == "$user" { catalog.name_of(role) } else { name };
        let may_use = |own: Schema| own.object.is_none_or(|own| catalog.has_privilege(role, own, Privilege::Usage));
        if !names.contains(&name) && schema(host, name).is_ok_and(may_use) {
            names.push(name);
        }
    }
    if has_implicit && !names.contains(&PG_CATALOG) {
        names.insert(0, PG_CATALOG);
    }
    names
}

fn is_visible(host: &SessionHost, class: Class) -> bool {
    match super::lookup(&Name { database: None, schema: None, name: class.name.to_owned() }, host) {
        Some(view) => view.id == class.id,
        None => class.object.is_some_and(|object| host.catalog.is_visible(&host.scope, object)),
    }
}

/// Quoted, and qualified only if it has to be.
pub(super) fn display_name(host: &SessionHost, class: Class) -> String {
    if is_visible(host, class) { quote_ident(class.name) } else { class.qualified_name() }
}

fn qualified_name(text: &str) -> Result<Name> {
    let mut parts = parts(text).ok_or_else(invalid_name)?;
    let name = Name { name: parts.pop().ok_or_else(invalid_name)?, schema: parts.pop(), database: parts.pop() };
    if !parts.is_empty() {
        bail!(SYNTAX_ERROR, "improper relation name (too many dotted names): {text}");
    }
    Ok(name)
}

fn bare_name(text: &str) -> Result<String> {
    parts(text).filter(|parts| parts.len() == 1).and_then(|mut parts| parts.pop()).ok_or_else(invalid_name)
}

fn invalid_name() -> Error {
    error!(INVALID_NAME, "invalid name syntax")
}

/// Splits at dots. Unlike in a statement, a part needs no quotes for being a keyword or for holding punctuation.
fn parts(text: &str) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    let mut rest = text.trim();
    loop {
        let mut part = String::new();
        if !rest.starts_with('"') {
            let (word, after) = rest.split_at(rest.find(|c: char| c == '.' || c.is_whitespace()).unwrap_or(rest.len()));
            (part, rest) = (word.to_ascii_lowercase(), after);
        }
        while let Some(quoted) = rest.strip_prefix('"') {
            let (inside, after) = quoted.split_once('"')?;
            part.push_str(inside);
            part.extend(after.starts_with('"').then_some('"'));
            rest = after;
        }
        part.truncate(part.floor_char_boundary(NAME_BYTES));
        parts.push(Some(part).filter(|part| !part.is_empty())?);
        if rest.is_empty() {
            return Some(parts);
        }
        rest = rest.trim_start().strip_prefix('.')?.trim_start();
    }
}

#[cfg(test)]
mod tests {
    use super::parts;

    #[test]
    fn names_are_folded_unless_quoted() {
        assert_eq!(parts(r#" Public . "My.""T""" "#).unwrap(), ["public", "My.\"T\""]);
        for bad in ["", "a.", ".a", "a b", "\"a", "\"\""] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
