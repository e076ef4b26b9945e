//! The functions that print an object, or part of one, as SQL. Each gives NULL for an oid that names nothing.

use arrow::array::ArrayRef;
use freshet_functions::params::{BOOL, INT4, NAME, OID, TEXT};
use freshet_functions::{Call, Function, Param, map_values};
use freshet_types::text::quote_ident;
use freshet_types::{Base, ColumnType, Context, Oid, Result, Type, Value, error};

use super::binding::Binding;
use super::declare::Args;
use super::model::{Class, Constraint, Rule, class, constraints};
use super::names::{display_name, object_oid};
use super::pretty::pretty;
use super::routines::type_name;
use crate::caller::Caller;
use freshet_catalog::{Object, RelationKind};

const NOTHING: Option<&str> = None;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("format_type", &[OID, INT4], TEXT, format_type),
    function!("oidvectortypes"(Param::Exact(Type::OIDVECTOR)) -> TEXT, |_, args| type_names(args)),
    function!("pg_get_expr"(TEXT, OID) -> TEXT, |_, args| args.text(0)),
    function!("pg_get_expr"(TEXT, OID, BOOL) -> TEXT, |_, args| expression(args.text(0), args.flag(2))),
    function!("pg_get_indexdef"(OID) -> TEXT, |caller, args| index_definition(caller, args.oid(0), 0, false)),
    function!("pg_get_indexdef"(OID, INT4, BOOL) -> TEXT, |caller, args| {
        index_definition(caller, args.oid(0), args.int(1), args.flag(2))
    }),
    function!("pg_get_constraintdef"(OID) -> TEXT, |caller, args| constraint_definition(caller, args)),
    function!("pg_get_constraintdef"(OID, BOOL) -> TEXT, |caller, args| constraint_definition(caller, args)),
    function!("pg_get_viewdef"(OID) -> TEXT, |caller, args| class(caller, args.oid(0)).and_then(|view| view_definition(caller, view))),
    function!("pg_get_viewdef"(OID, BOOL) -> TEXT, |caller, args| class(caller, args.oid(0)).and_then(|view| view_definition(caller, view))),
    function!("pg_get_viewdef"(OID, INT4) -> TEXT, |caller, args| class(caller, args.oid(0)).and_then(|view| view_definition(caller, view))),
    function!("pg_get_viewdef"(TEXT) -> TEXT, |caller, args| named_class(caller, args.text(0))?.and_then(|view| view_definition(caller, view))),
    function!("pg_get_viewdef"(TEXT, BOOL) -> TEXT, |caller, args| {
        named_class(caller, args.text(0))?.and_then(|view| view_definition(caller, view))
    }),
    function!("pg_get_serial_sequence"(TEXT, TEXT) -> TEXT, |caller, args| serial_sequence(caller, args)?),
    function!("pg_get_userbyid"(OID) -> NAME, |caller, args| role_name(caller, args.oid(0))),
    function!("freshet_relation_kind"(OID) -> TEXT, |caller, args| class(caller, args.oid(0)).map(relation_kind)),
    // Freshet has none of the things that these would print.
    function!("pg_get_functiondef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_function_sqlbody"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_partkeydef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_partition_constraintdef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_ruledef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_ruledef"(OID, BOOL) -> TEXT, |_, _| NOTHING),
    function!("pg_get_statisticsobjdef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_statisticsobjdef_columns"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_triggerdef"(OID) -> TEXT, |_, _| NOTHING),
    function!("pg_get_triggerdef"(OID, BOOL) -> TEXT, |_, _| NOTHING),
];

fn format_type(call: &Call) -> Result<ArrayRef> {
    map_values(call, false, |args| {
        let [Value::Int(oid), modifier] = args else { return Ok(Value::Null) };
        let (oid, modifier) = (*oid as u32, modifier.as_int().map(|modifier| modifier as i32));
        Ok(Value::Text(match (Type::from_oid(oid), modifier) {
            // Bare `character` would be read back as `character(1)`.
            (Some(ty), Some(..0)) if ty.base == Base::Bpchar => {
                format!("bpchar{}", if ty.is_array { "[]" } else { "" })
            }
            (Some(ty), _) => ColumnType { ty, modifier: modifier.unwrap_or(-1).max(-1) }.to_string(),
            (None, _) if oid == 0 => "-".to_owned(),
            (None, _) => type_name(oid).unwrap_or_else(|| "???".to_owned()),
        }))
    })
}

fn type_names(args: Args) -> String {
    let oids = args.0.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_int);
    oids.map(|oid| type_name(oid as u32).unwrap_or_else(|| "???".to_owned())).collect::<Vec<_>>().join(", ")
}

fn expression(text: &str, is_pretty: bool) -> String {
    if is_pretty { pretty(text) } else { text.to_owned() }
}

/// The whole statement if `column` is 0, and otherwise that column, counted from 1.
pub(super) fn index_definition(caller: &Caller, id: Oid, column: i64, is_pretty: bool) -> Option<String> {
    let own = class(caller, id)?;
    let index = own.index()?;
    let table = class(caller, index.relation)?;
    let mut columns = index.slots.iter().map(|slot| quote_ident(table.column_name(*slot)));
    if column != 0 {
        return Some(usize::try_from(column - 1).ok().and_then(|place| columns.nth(place)).unwrap_or_default());
    }
    let direction = |place| if index.descending.get(place) == Some(&true) { " DESC" } else { "" };
    let columns: Vec<_> = columns.enumerate().map(|(place, name)| name + direction(place)).collect();
    let unique = if index.is_unique { "UNIQUE " } else { "" };
    let table = if is_pretty { display_name(caller, table) } else { table.qualified_name() };
    Some(format!("CREATE {unique}INDEX {} ON {table} USING btree ({})", quote_ident(own.name), columns.join(", ")))
}

fn constraint_definition(caller: &Caller, args: Args) -> Option<String> {
    constraints(caller).find(|constraint| constraint.id == args.oid(0)).map(|own| constraint_text(own, args.flag(1)))
}

pub(super) fn constraint_text(own: Constraint, is_pretty: bool) -> String {
    let inside = match own.rule {
        Rule::Check(check) => expression(&check.condition.text, is_pretty),
        Rule::Key(..) => {
            own.slots.iter().map(|slot| quote_ident(own.table.column_name(*slot))).collect::<Vec<_>>().join(", ")
        }
    };
    format!("{} ({inside})", own.kind().1)
}

/// The query as it was written, but for the schemas that the caller's search path calls for.
pub(super) fn query_text(caller: &Caller, object: &Object) -> Option<String> {
    freshet_catalog::ddl::query_text(&caller.catalog, &Binding { caller, context: &Context::default() }, object)
}

pub(super) fn view_definition(caller: &Caller, class: Class) -> Option<String> {
    let own = caller.catalog.get(class.id).and_then(|object| query_text(caller, object));
    own.or(class.query().map(String::from)).map(|query| format!(" {query};"))
}

fn named_class<'a>(caller: &'a Caller, name: &str) -> Result<Option<Class<'a>>> {
    Ok(class(caller, Oid(object_oid(caller, Type::REGCLASS, name)?)))
}

fn serial_sequence(caller: &Caller, args: Args) -> Result<Option<String>> {
    let Some(table) = named_class(caller, args.text(0))? else { return Ok(None) };
    let name = args.text(1);
    let attribute = (table.attributes(caller).into_iter().find(|attribute| attribute.name == name))
        .ok_or_else(|| error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", table.name))?;
    Ok(attribute.sequence(caller).and_then(|sequence| class(caller, sequence.id)).map(Class::qualified_name))
}

fn role_name(caller: &Caller, id: Oid) -> String {
    let role = caller.catalog.get(id).filter(|object| object.role().is_some());
    role.map_or_else(|| format!("unknown (OID={id})"), |role| role.name.clone())
}

/// What psql's `\dt` shows for a class of kind `r`.
fn relation_kind(class: Class) -> &'static str {
    match class.relation().map(|relation| &relation.kind) {
        Some(RelationKind::Stream | RelationKind::Derived(_)) => "stream",
        _ => "table",
    }
}
