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
use crate::caller::Caller;
use freshet_catalog::Privilege;

const NAME_BYTES: usize = 63;

pub(super) static FUNCTIONS: &[Function] = &[
    function!("to_regclass"(TEXT) -> REGCLASS, |caller, args| find(caller, Type::REGCLASS, args.text(0))?),
    function!("to_regtype"(TEXT) -> Param::Exact(Type::REGTYPE), |caller, args| find(caller, Type::REGTYPE, args.text(0))?),
    function!("to_regproc"(TEXT) -> Param::Exact(Type::REGPROC), |caller, args| find(caller, Type::REGPROC, args.text(0))?),
    function!("to_regrole"(TEXT) -> Param::Exact(Type::REGROLE), |caller, args| find(caller, Type::REGROLE, args.text(0))?),
    function!("to_regnamespace"(TEXT) -> Param::Exact(Type::REGNAMESPACE), |caller, args| {
        find(caller, Type::REGNAMESPACE, args.text(0))?
    }),
    function!("current_schema"() -> NAME, |caller, _| search_path(caller, false).first().copied()),
    function!("current_schemas"(BOOL) -> Param::Exact(Type::NAME.array()), |caller, args| {
        search_path(caller, args.flag(0))
    }),
    function!("pg_table_is_visible"(OID) -> BOOL, |caller, args| {
        class(caller, args.oid(0)).map(|class| is_visible(caller, class))
    }),
    function!("pg_type_is_visible"(OID) -> BOOL, |caller, args| match types::user_type(caller, args.oid(0).0) {
        Some(own) => Some(caller.catalog.is_visible(&caller.scope, own)),
        None => types::type_name(None, args.oid(0).0).map(|_| true),
    }),
    function!("pg_function_is_visible"(OID) -> BOOL, |caller, args| {
        routines::find(caller, args.oid(0)).map(|own| own.object.is_none_or(|own| caller.catalog.is_visible(&caller.scope, &own)))
    }),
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
pub fn object_name(caller: &Caller, ty: Type, oid: u32) -> Option<String> {
    let id = Oid(oid);
    match ty {
        Type::REGCLASS => class(caller, id).map(|class| display_name(caller, class)),
        Type::REGTYPE => types::type_name(Some(caller), oid),
        Type::REGPROC => routines::find(caller, id).map(|own| {
            own.object.map_or_else(|| quote_ident(&own.name), |own| caller.catalog.display_name(&caller.scope, &own))
        }),
        Type::REGNAMESPACE => schemas(caller).find(|schema| schema.id == id).map(|schema| quote_ident(schema.name)),
        Type::REGROLE => caller.catalog.get(id).filter(|own| own.role().is_some()).map(|role| quote_ident(&role.name)),
        _ => None,
    }
}

pub fn object_oid(caller: &Caller, ty: Type, text: &str) -> Result<u32> {
    match ty {
        Type::REGCLASS => class_oid(caller, &qualified_name(text)?).map(|id| id.0),
        Type::REGTYPE => match PSEUDO_TYPES.iter().find(|pseudo| pseudo.1 == text.trim_start_matches("pg_catalog.")) {
            Some(pseudo) => Ok(pseudo.0),
            None => type_oid(caller, text).map_err(|mut error| {
                // It would be taken for a place in the statement.
                error.position = None;
                error
            }),
        },
        Type::REGPROC => {
            let name = qualified_name(text.split_once('(').map_or(text, |(name, _)| name))?;
            let found =
                routines::by_name(&name.name).filter(|_| name.schema.as_ref().is_none_or(|own| own == PG_CATALOG));
            let own = caller.catalog.functions(&caller.scope, &name)?.first().map(|own| own.id.0);
            found
                .map(|found| found.oid)
                .or(own)
                .ok_or_else(|| error!(UNDEFINED_FUNCTION, "function \"{text}\" does not exist"))
        }
        Type::REGNAMESPACE => schema(caller, &bare_name(text)?).map(|schema| schema.id.0),
        Type::REGROLE => caller.catalog.role(&bare_name(text)?).map(|role| role.id.0),
        _ => Err(Error::internal(format_args!("{ty} does not name an object"))),
    }
}

fn type_oid(caller: &Caller, text: &str) -> Result<u32> {
    let found = parse_type(text)?.resolve(&super::binding::Binding { caller, context: &Default::default() })?;
    Ok(found.domain.and(found.id).map_or(found.ty.ty.oid(), |id| id.0))
}

/// As [`object_oid`], but `None` if there is no such object.
fn find(caller: &Caller, ty: Type, text: &str) -> Result<Option<u32>> {
    let is_missing = |error: &Error| match error.state {
        SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_OBJECT | SqlState::UNDEFINED_FUNCTION => true,
        SqlState::INVALID_SCHEMA_NAME => true,
        SqlState::FEATURE_NOT_SUPPORTED => ty == Type::REGTYPE,
        _ => false,
    };
    object_oid(caller, ty, text).map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}

fn class_oid(caller: &Caller, name: &Name) -> Result<Oid> {
    if let Some(view) = super::lookup(name, caller) {
        return Ok(view.id);
    }
    name.schema.as_deref().map(|name| schema(caller, name)).transpose()?;
    Ok(caller.catalog.resolve(&caller.scope, name)?.id)
}

/// Fails with 3F000.
pub(super) fn schema<'a>(caller: &'a Caller, name: &str) -> Result<Schema<'a>> {
    let found = schemas(caller).find(|schema| schema.name == name);
    found.ok_or_else(|| error!(INVALID_SCHEMA_NAME, "schema \"{name}\" does not exist"))
}

/// The schemas on the search path that exist and that the role may use.
pub(super) fn search_path(caller: &Caller, has_implicit: bool) -> Vec<&str> {
    let (catalog, role) = (&caller.catalog, caller.scope.role);
    let mut names = Vec::new();
    for name in caller.scope.search_path.iter() {
        let (name, is_named) = if name == "$user" { (catalog.name_of(role), false) } else { (name.as_str(), true) };
        // The system's schema `freshet` is not the own schema of a user of that name.
        let may_use =
            |own: Schema| own.object.map_or(is_named, |own| catalog.has_privilege(role, own, Privilege::Usage));
        if !names.contains(&name) && schema(caller, name).is_ok_and(may_use) {
            names.push(name);
        }
    }
    if has_implicit && !names.contains(&PG_CATALOG) {
        names.insert(0, PG_CATALOG);
    }
    names.splice(..0, catalog.temporary_schema(&caller.scope).filter(|_| has_implicit).map(|own| own.name.as_str()));
    names
}

fn is_visible(caller: &Caller, class: Class) -> bool {
    match super::lookup(&Name { database: None, schema: None, name: class.name.to_owned() }, caller) {
        Some(view) => view.id == class.id,
        None => class.object.is_some_and(|object| caller.catalog.is_visible(&caller.scope, object)),
    }
}

/// Quoted, and qualified only if it has to be.
pub(super) fn display_name(caller: &Caller, class: Class) -> String {
    if is_visible(caller, class) { quote_ident(class.name) } else { class.qualified_name() }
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

impl freshet_types::Host for Caller {
    fn object_name(&self, ty: Type, oid: u32) -> Option<String> {
        object_name(self, ty, oid)
    }

    fn object_oid(&self, ty: Type, name: &str) -> Result<u32> {
        object_oid(self, ty, name)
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
