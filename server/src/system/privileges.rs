//! Privileges as clients ask about them: access control lists, `has_table_privilege` and its kin, and `pg_has_role`.

use freshet_functions::Function;
use freshet_functions::params::{BOOL, INT2, NAME, OID, TEXT};
use freshet_types::{Error, Oid, Result, Type, Value, bail, error};

use super::cluster::{TABLESPACES, memberships};
use super::declare::Args;
use super::model::{Class, class, schemas};
use super::names::{object_oid, schema};
use super::{routines, types};
use crate::caller::Caller;
use freshet_catalog::{Grant, Kind, Object, PUBLIC, Privilege};

/// In the order of an access control list.
const OF_TABLES: &[Privilege] = {
    use Privilege::*;
    &[Insert, Select, Update, Delete, Truncate, References, Trigger]
};
const OF_COLUMNS: &[Privilege] = &[Privilege::Insert, Privilege::Select, Privilege::Update, Privilege::References];

/// The overloads of one question: with or without a role, and with it and the object each by name or by oid.
macro_rules! inquiry {
    ($name:literal, $answer:expr $(, $column:expr)?) => {
        &[
            inquiry!(@one $name, $answer, false, TEXT $(, $column)?),
            inquiry!(@one $name, $answer, false, OID $(, $column)?),
            inquiry!(@one $name, $answer, true, NAME, TEXT $(, $column)?),
            inquiry!(@one $name, $answer, true, NAME, OID $(, $column)?),
            inquiry!(@one $name, $answer, true, OID, TEXT $(, $column)?),
            inquiry!(@one $name, $answer, true, OID, OID $(, $column)?),
        ]
    };
    (@one $name:literal, $answer:expr, $has_role:literal, $($param:expr),+) => {
        function!($name($($param),+, TEXT) -> BOOL, |caller, args| $answer(&Question::new(caller, args, $has_role)?)?)
    };
}

pub(super) static FUNCTIONS: &[&[Function]] = &[
    inquiry!("has_table_privilege", on_table),
    inquiry!("has_any_column_privilege", on_any_column),
    inquiry!("has_column_privilege", on_column, TEXT),
    inquiry!("has_column_privilege", on_column, INT2),
    inquiry!("has_sequence_privilege", on_sequence),
    inquiry!("has_schema_privilege", on_schema),
    inquiry!("has_database_privilege", on_database),
    inquiry!("has_function_privilege", on_function),
    inquiry!("has_type_privilege", on_type),
    inquiry!("has_tablespace_privilege", on_tablespace),
    inquiry!("pg_has_role", on_role),
];

/// Its `aclitem[]`, such as `{ann=r*w/postgres}`. `None` stands for the defaults.
pub(super) fn acl(caller: &Caller, object: &Object) -> Option<Vec<String>> {
    let grants = object.grants.as_ref()?;
    let name = |role| {
        let name = caller.catalog.name_of(role);
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
    };
    let mut items: Vec<((Oid, Oid), Vec<&Grant>)> = Vec::new();
    for grant in grants {
        let roles = (grant.grantee, grant.grantor);
        match items.iter_mut().find(|item| item.0 == roles) {
            Some(item) => item.1.push(grant),
            None => items.push((roles, vec![grant])),
        }
    }
    let items = items.into_iter().map(|((grantee, grantor), mut grants)| {
        grants.sort_by_key(|grant| grant.privilege as u8);
        let letters =
            grants.iter().flat_map(|grant| [Some(grant.privilege.letter()), grant.is_grantable.then_some('*')]);
        format!("{}={}/{}", name(grantee), letters.flatten().collect::<String>(), name(grantor))
    });
    Some(items.collect())
}

/// Whether a role holds any of some privileges. The answer is NULL for an oid that names nothing.
struct Question<'a> {
    caller: &'a Caller,
    role: Oid,
    /// The object, and perhaps its column.
    subject: Args<'a>,
    /// With commas between them.
    privileges: &'a str,
}

type Answer = Result<Option<bool>>;

impl<'a> Question<'a> {
    fn new(caller: &'a Caller, args: Args<'a>, has_role: bool) -> Result<Self> {
        let (role, rest) = match args.0 {
            [Value::Text(name), rest @ ..] if has_role && name == "public" => (PUBLIC, rest),
            [Value::Text(name), rest @ ..] if has_role => (caller.catalog.role(name)?.id, rest),
            [_, rest @ ..] if has_role => (args.oid(0), rest),
            all => (caller.scope.role, all),
        };
        let (privileges, subject) = rest.split_last().ok_or_else(|| Error::internal("no privilege was asked about"))?;
        Ok(Self { caller, role, subject: Args(subject), privileges: privileges.as_str().unwrap_or_default() })
    }

    fn oid(&self, by_name: impl FnOnce(&str) -> Result<Oid>) -> Result<Oid> {
        self.subject.0.first().and_then(Value::as_str).map_or(Ok(self.subject.oid(0)), by_name)
    }

    fn class(&self) -> Result<Option<Class<'a>>> {
        Ok(class(self.caller, self.oid(|name| object_oid(self.caller, Type::REGCLASS, name).map(Oid))?))
    }

    /// `holds` is given each keyword and whether the right to pass it on is meant, and knows only the valid ones.
    fn any(&self, holds: impl Fn(&str, bool) -> Option<bool>) -> Result<bool> {
        self.privileges.split(',').map(str::trim).try_fold(false, |found, written| {
            let words = written.to_ascii_uppercase();
            let keyword = words.strip_suffix(" WITH GRANT OPTION").or(words.strip_suffix(" WITH ADMIN OPTION"));
            let held = holds(keyword.unwrap_or(&words), keyword.is_some());
            Ok(held.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "unrecognized privilege type: \"{written}\""))?
                || found)
        })
    }

    /// `None` stands for a system view or schema, which all may read or use.
    fn on(&self, object: Option<&Object>, valid: &[Privilege]) -> Result<bool> {
        let catalog = &self.caller.catalog;
        self.any(|keyword, is_passed_on| {
            let keyword = if keyword == "TEMP" { "TEMPORARY" } else { keyword };
            let privilege = *valid.iter().find(|privilege| privilege.keyword() == keyword)?;
            let passes_on = |grant: &Grant| {
                grant.privilege == privilege && grant.is_grantable && catalog.acts_as(self.role, grant.grantee)
            };
            Some(match object {
                None => {
                    self.is_superuser() || (!is_passed_on && matches!(privilege, Privilege::Select | Privilege::Usage))
                }
                Some(object) if is_passed_on => {
                    catalog.acts_as(self.role, object.owner) || object.effective_grants().iter().any(passes_on)
                }
                Some(object) => catalog.has_privilege(self.role, object, privilege),
            })
        })
    }

    /// For built-in objects that have one privilege, which all hold.
    fn on_built_in(&self, only: &str) -> Result<bool> {
        self.any(|keyword, is_passed_on| (keyword == only).then(|| !is_passed_on || self.is_superuser()))
    }

    fn is_superuser(&self) -> bool {
        self.caller.catalog.is_superuser(self.role)
    }
}

fn on_table(question: &Question) -> Answer {
    question.class()?.map(|class| question.on(class.object, OF_TABLES)).transpose()
}

fn on_any_column(question: &Question) -> Answer {
    question.class()?.map(|class| question.on(class.object, OF_COLUMNS)).transpose()
}

fn on_column(question: &Question) -> Answer {
    let Some(class) = question.class()? else { return Ok(None) };
    let attributes = class.attributes(question.caller);
    match question.subject.0.get(1) {
        Some(Value::Text(name)) if attributes.iter().all(|attribute| attribute.name != name) => {
            bail!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", class.name)
        }
        Some(Value::Int(number)) if attributes.iter().all(|own| i64::from(own.number) != *number) => Ok(None),
        _ => question.on(class.object, OF_COLUMNS).map(Some),
    }
}

fn on_sequence(question: &Question) -> Answer {
    let Some(class) = question.class()? else { return Ok(None) };
    let Some(sequence) = class.object.filter(|object| object.sequence().is_some()) else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", class.name);
    };
    question.on(Some(sequence), sequence.privileges()).map(Some)
}

fn on_schema(question: &Question) -> Answer {
    let id = question.oid(|name| Ok(schema(question.caller, name)?.id))?;
    let found = schemas(question.caller).find(|schema| schema.id == id);
    found.map(|schema| question.on(schema.object, &[Privilege::Usage, Privilege::Create])).transpose()
}

fn on_database(question: &Question) -> Answer {
    let catalog = &question.caller.catalog;
    let found = catalog.get(question.oid(|name| Ok(catalog.database(name)?.id))?);
    found.filter(|own| own.kind == Kind::Database).map(|own| question.on(Some(own), own.privileges())).transpose()
}

fn on_function(question: &Question) -> Answer {
    let id = question.oid(|name| object_oid(question.caller, Type::REGPROC, name).map(Oid))?;
    routines::find(question.caller, id).map(|_| question.on_built_in("EXECUTE")).transpose()
}

fn on_type(question: &Question) -> Answer {
    let id = question.oid(|name| object_oid(question.caller, Type::REGTYPE, name).map(Oid))?;
    types::type_name(Some(question.caller), id.0).map(|_| question.on_built_in("USAGE")).transpose()
}

fn on_tablespace(question: &Question) -> Answer {
    let id = question.oid(|name| {
        let found = TABLESPACES.iter().find(|own| own.1 == name);
        found.map(|own| Oid(own.0)).ok_or_else(|| error!(UNDEFINED_OBJECT, "tablespace \"{name}\" does not exist"))
    })?;
    let found = TABLESPACES.iter().find(|own| own.0 == id.0);
    found.map(|_| question.any(|keyword, _| (keyword == "CREATE").then(|| question.is_superuser()))).transpose()
}

fn on_role(question: &Question) -> Answer {
    let Question { caller, role, .. } = *question;
    let other = question.oid(|name| Ok(caller.catalog.role(name)?.id))?;
    let is_admin = || {
        memberships(caller).any(|(own, of)| of.role == other && of.is_admin && caller.catalog.is_member(role, own.id))
    };
    let answer = question.any(|keyword, is_passed_on| match keyword {
        "MEMBER" | "USAGE" if is_passed_on => Some(question.is_superuser() || is_admin()),
        "MEMBER" => Some(caller.catalog.is_member(role, other)),
        "USAGE" => Some(caller.catalog.acts_as(role, other)),
        _ => None,
    });
    answer.map(Some)
}
