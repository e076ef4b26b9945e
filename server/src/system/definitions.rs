//! The functions that print an object, or part of one, as SQL. Each gives NULL for an oid that names nothing.

use arrow::array::ArrayRef;
use freshet_functions::params::{BOOL, INT4, NAME, OID, TEXT};
use freshet_functions::{Call, Function, Param, map_values};
use freshet_types::text::quote_ident;
use freshet_types::{Base, ColumnType, Context, Oid, Result, Type, Value, error};

use super::binding::Binding;
use super::declare::Args;
use super::model::{Class, Constraint, class, constraints, deparser, domain_constraints};
use super::names::{display_name, object_oid};
use super::pretty::pretty;
use super::types::type_name;
use crate::caller::Caller;
use freshet_catalog::ddl::parse_query;
use freshet_catalog::{Index, Object, ReferenceAction, RelationKind};
use freshet_plan::Expr;
use freshet_planner::sql::Data;

const NOTHING: Option<&str> = None;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("format_type", &[OID, INT4], TEXT, format_type),
    function!("oidvectortypes"(Param::Exact(Type::OIDVECTOR)) -> TEXT, |caller, args| type_names(caller, args)),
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
    let caller = Caller::of(call.context).ok();
    map_values(call, false, |args| {
        let [Value::Int(oid), modifier] = args else { return Ok(Value::Null) };
        let (oid, modifier) = (*oid as u32, modifier.as_int().map(|modifier| modifier as i32));
        Ok(Value::Text(match (Type::from_oid(oid), modifier) {
            // Bare `character` would be read back as `character(1)`.
            (Some(ty), Some(..0)) if ty.base == Base::Bpchar => {
                format!("bpchar{}", if ty.is_array { "[]" } else { "" })
            }
            (Some(ty), _) if ty.enum_id().is_none() => {
                ColumnType { ty, modifier: modifier.unwrap_or(-1).max(-1) }.to_string()
            }
            (None, _) if oid == 0 => "-".to_owned(),
            _ => type_name(caller, oid).unwrap_or_else(|| "???".to_owned()),
        }))
    })
}

fn type_names(caller: &Caller, args: Args) -> String {
    let oids = args.0.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_int);
    oids.map(|oid| type_name(Some(caller), oid as u32).unwrap_or_else(|| "???".to_owned()))
        .collect::<Vec<_>>()
        .join(", ")
}

fn expression(text: &str, is_pretty: bool) -> String {
    if is_pretty { pretty(text) } else { text.to_owned() }
}

/// The whole statement if `column` is 0, and otherwise that column, counted from 1.
pub(super) fn index_definition(caller: &Caller, id: Oid, column: i64, is_pretty: bool) -> Option<String> {
    let own = class(caller, id)?;
    let index = own.index()?;
    let table = class(caller, index.relation)?;
    let keys = index_keys(caller, index, table).into_iter().map(|key| expression(&key, is_pretty));
    let is_bare = |place: usize| match index.keys.get(place).map(|key| &key.expr) {
        Some(Expr::Call { function, .. }) => {
            function.name.starts_with(char::is_alphabetic) && !function.name.starts_with("array_")
        }
        other => matches!(other, None | Some(Expr::Column(_) | Expr::Coalesce(_))),
    };
    let mut keys = keys.enumerate().map(|(place, key)| if is_bare(place) { key } else { format!("({key})") });
    if column != 0 {
        return Some(usize::try_from(column - 1).ok().and_then(|place| keys.nth(place)).unwrap_or_default());
    }
    let keys: Vec<_> = keys.enumerate().map(|(place, key)| key + &key_suffix(index, place)).collect();
    let (unique, method) = (if index.is_unique { "UNIQUE " } else { "" }, index.method.as_deref().unwrap_or("btree"));
    let predicate = index.predicate.as_ref().map(|own| deparser(caller).deparse(&own.expr, table.columns()));
    let predicate = predicate.map_or(String::new(), |text| format!(" WHERE {}", expression(&text, is_pretty)));
    let table = if is_pretty { display_name(caller, table) } else { table.qualified_name() };
    Some(format!(
        "CREATE {unique}INDEX {} ON {table} USING {method} ({}){predicate}",
        quote_ident(own.name),
        keys.join(", ")
    ))
}

pub(super) fn index_keys(caller: &Caller, index: &Index, table: Class) -> Vec<String> {
    let keys = table.relation().into_iter().flat_map(|relation| index.key_exprs(relation));
    keys.map(|key| deparser(caller).deparse(&key, table.columns())).collect()
}

fn key_suffix(index: &Index, place: usize) -> String {
    let class = index
        .classes
        .get(place)
        .and_then(Option::as_ref)
        .map_or(String::new(), |class| format!(" {}", quote_ident(class)));
    let order = match (index.descending.get(place) == Some(&true), index.moves_nulls.get(place) == Some(&true)) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, false) => " DESC",
        (true, true) => " DESC NULLS LAST",
    };
    class + order
}

fn constraint_definition(caller: &Caller, args: Args) -> Option<String> {
    let found = constraints(caller).chain(domain_constraints(caller)).find(|constraint| constraint.id == args.oid(0));
    found.map(|own| constraint_text(caller, own, args.flag(1)))
}

fn column_list(table: Class, slots: &[usize]) -> String {
    slots.iter().map(|slot| quote_ident(table.column_name(*slot))).collect::<Vec<_>>().join(", ")
}

pub(super) fn constraint_text(caller: &Caller, own: Constraint, is_pretty: bool) -> String {
    let inside =
        own.condition(caller).map_or_else(|| column_list(own.table, own.slots), |text| expression(&text, is_pretty));
    let mut text = format!("{} ({inside})", own.kind().1);
    if let Some((key, parent)) = own.reference().and_then(|key| Some((key, class(caller, key.parent)?))) {
        text += &format!(" REFERENCES {}({})", display_name(caller, parent), column_list(parent, &key.parent_slots));
        text += if key.rules.is_match_full { " MATCH FULL" } else { "" };
        for (event, action) in [("UPDATE", key.rules.on_update), ("DELETE", key.rules.on_delete)] {
            text.extend((action != ReferenceAction::NoAction).then(|| format!(" ON {event} {}", action.keywords())));
        }
        text.extend((!key.cleared.is_empty()).then(|| format!(" ({})", column_list(own.table, &key.cleared))));
    }
    text += ["", " DEFERRABLE", " DEFERRABLE INITIALLY DEFERRED"][own.timing() as usize];
    text + if own.is_valid() { "" } else { " NOT VALID" }
}

/// The query as it was written, but for the schemas that the caller's search path calls for.
fn query_text(caller: &Caller, object: &Object) -> Option<String> {
    let date_style = object.derived().map(|own| own.plan.date_style).unwrap_or_default();
    let context = &Context { date_style, ..caller.plain_context() };
    freshet_catalog::ddl::query_text(&caller.catalog, &caller.scope, &Binding { caller, context }, object)
}

/// The same without its `EMIT CHANGES`, whose options may have been altered since.
pub(super) fn before_emit(caller: &Caller, object: &Object) -> String {
    let remote = || object.subscription().map(|subscription| subscription.sql.clone());
    let sql = query_text(caller, object).or_else(remote).unwrap_or_default();
    let text = parse_query(&sql).as_ref().map_or(&*sql, Data::text_before_emit).trim_end().to_owned();
    // A comment at its end would swallow what follows.
    if text.lines().last().is_some_and(|line| line.contains("--")) { text + "\n" } else { text }
}

/// The list of a relation's columns, unless its query names them so.
pub(super) fn renamed_columns(object: &Object) -> String {
    let query = object.view().map(|view| &view.query).or(object.derived().map(|derived| &derived.plan.query));
    let names = || object.relation().into_iter().flat_map(|relation| &relation.columns).map(|column| &column.name);
    if query.is_none_or(|query| names().eq(query.fields.iter().map(|field| &field.name))) {
        return String::new();
    }
    format!(" ({})", names().map(|name| quote_ident(name)).collect::<Vec<_>>().join(", "))
}

pub(super) fn view_definition(caller: &Caller, class: Class) -> Option<String> {
    let object = class.object.filter(|_| class.query().is_some())?;
    Some(match renamed_columns(object) {
        names if names.is_empty() => format!(" {};", before_emit(caller, object)),
        names => format!(" SELECT * FROM ({}) {}{names};", before_emit(caller, object), quote_ident(class.name)),
    })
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
