//! The standard's views. Unlike `pg_catalog`, they show only what the current role owns or has a privilege on.

use freshet_planner::catalog::{Parameter, Stability};
use freshet_types::{ColumnType, Oid, Type};

use super::cluster::memberships;
use super::definitions::view_definition;
use super::model::{
    Attribute, Class, Constraint, Schema, attribute_number, class, classes, constraints, database_name, is_identity,
    objects, schemas, sequences, user_classes,
};
use super::types::{self, COLLATIONS};
use super::{PG_CATALOG, SystemView};
use crate::caller::Caller;
use freshet_catalog::{Grant, Identity, Object, PUBLIC, Privilege, Sequence, Timing};

const MAX_TEXT_BYTES: i64 = 1 << 30;
const MAX_CHARACTER_BYTES: i64 = 4;

const TABLE_PRIVILEGES: SystemView = view! { INFORMATION_SCHEMA.table_privileges = 13416,
    |caller| for (table, grant) in grants(caller).filter(|own| own.0.has_rows()) => {
    grantor: NAME = role_name(caller, grant.grantor), grantee: NAME = role_name(caller, grant.grantee),
    table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema, table_name: NAME = table.name,
    privilege_type: VARCHAR = grant.privilege.keyword(), is_grantable: VARCHAR = is_grantable(caller, table, grant),
    with_hierarchy: VARCHAR = yes(grant.privilege == Privilege::Select),
}};

const COLUMN_PRIVILEGES: SystemView = view! { INFORMATION_SCHEMA.column_privileges = 13285,
    |caller| for (own, grant) in column_grants(caller) => {
    grantor: NAME = role_name(caller, grant.grantor), grantee: NAME = role_name(caller, grant.grantee),
    table_catalog: NAME = database_name(caller), table_schema: NAME = own.class.schema, table_name: NAME = own.class.name,
    column_name: NAME = own.name, privilege_type: VARCHAR = grant.privilege.keyword(),
    is_grantable: VARCHAR = is_grantable(caller, own.class, grant),
}};

const USAGE_PRIVILEGES: SystemView = view! { INFORMATION_SCHEMA.usage_privileges = 13454,
    |caller| for (class, grant) in grants(caller).filter(|own| own.1.privilege == Privilege::Usage) => {
    grantor: NAME = role_name(caller, grant.grantor), grantee: NAME = role_name(caller, grant.grantee),
    object_catalog: NAME = database_name(caller), object_schema: NAME = class.schema, object_name: NAME = class.name,
    object_type: VARCHAR = "SEQUENCE", privilege_type: VARCHAR = "USAGE",
    is_grantable: VARCHAR = is_grantable(caller, class, grant),
}};

pub(super) static VIEWS: &[SystemView] = &[
    view! { INFORMATION_SCHEMA.information_schema_catalog_name = 13227, |caller| for name in [database_name(caller)] => {
        catalog_name: NAME = name,
    }},
    view! { INFORMATION_SCHEMA.parameters = 13334, |caller| for (object, number, mode, own) in parameters(caller) => {
        specific_catalog: NAME = database_name(caller), specific_schema: NAME = caller.catalog.name_of(object.parent),
        specific_name: NAME = format!("{}_{}", object.name, object.id.0), ordinal_position: INT4 = number,
        parameter_mode: VARCHAR = mode, is_result: VARCHAR = "NO", as_locator: VARCHAR = "NO",
        parameter_name: NAME = Some(&own.name).filter(|name| !name.is_empty()), data_type: VARCHAR = data_type(own.ty),
        character_maximum_length: INT4, character_octet_length: INT4, character_set_catalog: NAME,
        character_set_schema: NAME, character_set_name: NAME, collation_catalog: NAME, collation_schema: NAME,
        collation_name: NAME, numeric_precision: INT4, numeric_precision_radix: INT4, numeric_scale: INT4,
        datetime_precision: INT4, interval_type: VARCHAR, interval_precision: INT4, udt_catalog: NAME = database_name(caller),
        udt_schema: NAME = schema_of(caller, own.ty.enum_id().map(Oid::from)), udt_name: NAME = types::name(own.ty),
        scope_catalog: NAME, scope_schema: NAME, scope_name: NAME, maximum_cardinality: INT4,
        dtd_identifier: NAME = number.to_string(),
        parameter_default: VARCHAR = own.default.as_ref().filter(|_| caller.catalog.acts_as(caller.scope.role, object.owner)),
    }},
    view! { INFORMATION_SCHEMA.routines = 13377, |caller| for (object, own) in objects(caller).filter_map(|own| Some((own, own.routine()?))) => {
        specific_catalog: NAME = database_name(caller), specific_schema: NAME = caller.catalog.name_of(object.parent),
        specific_name: NAME = format!("{}_{}", object.name, object.id.0), routine_catalog: NAME = database_name(caller),
        routine_schema: NAME = caller.catalog.name_of(object.parent), routine_name: NAME = &object.name,
        routine_type: VARCHAR = "FUNCTION", module_catalog: NAME, module_schema: NAME, module_name: NAME,
        udt_catalog: NAME, udt_schema: NAME, udt_name: NAME,
        data_type: VARCHAR = if let [only] = &own.result[..] { data_type(only.ty.ty) } else { "record".to_owned() },
        character_maximum_length: INT4, character_octet_length: INT4, character_set_catalog: NAME,
        character_set_schema: NAME, character_set_name: NAME, collation_catalog: NAME, collation_schema: NAME,
        collation_name: NAME, numeric_precision: INT4, numeric_precision_radix: INT4, numeric_scale: INT4,
        datetime_precision: INT4, interval_type: VARCHAR, interval_precision: INT4, type_udt_catalog: NAME,
        type_udt_schema: NAME, type_udt_name: NAME, scope_catalog: NAME, scope_schema: NAME, scope_name: NAME,
        maximum_cardinality: INT4, dtd_identifier: NAME, routine_body: VARCHAR = "SQL",
        routine_definition: VARCHAR = caller.catalog.acts_as(caller.scope.role, object.owner).then_some(&own.body),
        external_name: VARCHAR, external_language: VARCHAR = "SQL", parameter_style: VARCHAR,
        is_deterministic: VARCHAR = yes(own.stability == Stability::Immutable), sql_data_access: VARCHAR,
        is_null_call: VARCHAR, sql_path: VARCHAR, schema_level_routine: VARCHAR, max_dynamic_result_sets: INT4,
        is_user_defined_cast: VARCHAR, is_implicitly_invocable: VARCHAR, security_type: VARCHAR = "INVOKER",
        to_sql_specific_catalog: NAME, to_sql_specific_schema: NAME, to_sql_specific_name: NAME, as_locator: VARCHAR,
        created: TIMESTAMPTZ, last_altered: TIMESTAMPTZ, new_savepoint_level: VARCHAR, is_udt_dependent: VARCHAR,
        result_cast_from_data_type: VARCHAR, result_cast_as_locator: VARCHAR, result_cast_char_max_length: INT4,
        result_cast_char_octet_length: INT4, result_cast_char_set_catalog: NAME, result_cast_char_set_schema: NAME,
        result_cast_char_set_name: NAME, result_cast_collation_catalog: NAME, result_cast_collation_schema: NAME,
        result_cast_collation_name: NAME, result_cast_numeric_precision: INT4,
        result_cast_numeric_precision_radix: INT4, result_cast_numeric_scale: INT4,
        result_cast_datetime_precision: INT4, result_cast_interval_type: VARCHAR, result_cast_interval_precision: INT4,
        result_cast_type_udt_catalog: NAME, result_cast_type_udt_schema: NAME, result_cast_type_udt_name: NAME,
        result_cast_scope_catalog: NAME, result_cast_scope_schema: NAME, result_cast_scope_name: NAME,
        result_cast_maximum_cardinality: INT4, result_cast_dtd_identifier: NAME,
    }},
    view! { INFORMATION_SCHEMA.schemata = 13382, |caller| for own in schemas(caller).filter(|own| may_use(caller, own)) => {
        catalog_name: NAME = database_name(caller), schema_name: NAME = own.name,
        schema_owner: NAME = role_name(caller, own.owner), default_character_set_catalog: NAME,
        default_character_set_schema: NAME, default_character_set_name: NAME, sql_path: VARCHAR,
    }},
    view! { INFORMATION_SCHEMA.tables = 13425, |caller| for table in tables(caller) => {
        table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema, table_name: NAME = table.name,
        table_type: VARCHAR = match table.kind {
            _ if caller.catalog.is_temporary(table.id) => "LOCAL TEMPORARY",
            "v" => "VIEW",
            _ => "BASE TABLE",
        },
        self_referencing_column_name: NAME,
        reference_generation: VARCHAR, user_defined_type_catalog: NAME, user_defined_type_schema: NAME,
        user_defined_type_name: NAME, is_insertable_into: VARCHAR = yes(table.takes_writes()), is_typed: VARCHAR = "NO",
        commit_action: VARCHAR,
    }},
    view! { INFORMATION_SCHEMA.views = 13483, |caller| for view in tables(caller).filter(|class| class.kind == "v") => {
        table_catalog: NAME = database_name(caller), table_schema: NAME = view.schema, table_name: NAME = view.name,
        view_definition: VARCHAR = view_definition(caller, view).filter(|_| owns(caller, view)), check_option: VARCHAR = "NONE",
        is_updatable: VARCHAR = "NO", is_insertable_into: VARCHAR = "NO", is_trigger_updatable: VARCHAR = "NO",
        is_trigger_deletable: VARCHAR = "NO", is_trigger_insertable_into: VARCHAR = "NO",
    }},
    view! { INFORMATION_SCHEMA.columns = 13295, |caller| for (own, identity) in columns(caller) => {
        table_catalog: NAME = database_name(caller), table_schema: NAME = own.class.schema,
        table_name: NAME = own.class.name, column_name: NAME = own.name, ordinal_position: INT4 = own.number,
        column_default: VARCHAR = own.default(caller).filter(|_| own.generated().is_none()),
        is_nullable: VARCHAR = yes(!own.is_not_null() && !caller.catalog.domains(own.domain()).any(|(_, domain)| domain.not_null)),
        data_type: VARCHAR = data_type(own.ty.ty),
        character_maximum_length: INT4 = character_length(own.ty), character_octet_length: INT4 = octet_length(own.ty),
        numeric_precision: INT4 = numeric_precision(own.ty), numeric_precision_radix: INT4 = numeric_radix(own.ty),
        numeric_scale: INT4 = numeric_scale(own.ty), datetime_precision: INT4 = datetime_precision(own.ty),
        interval_type: VARCHAR, interval_precision: INT4, character_set_catalog: NAME, character_set_schema: NAME,
        character_set_name: NAME, collation_catalog: NAME, collation_schema: NAME, collation_name: NAME,
        domain_catalog: NAME = own.domain().map(|_| database_name(caller)),
        domain_schema: NAME = own.domain().map(|id| schema_of(caller, Some(id))),
        domain_name: NAME = own.domain().map(|id| caller.catalog.name_of(id)), udt_catalog: NAME = database_name(caller),
        udt_schema: NAME = schema_of(caller, own.ty.ty.enum_id().map(Oid::from)), udt_name: NAME = types::name(own.ty.ty), scope_catalog: NAME, scope_schema: NAME,
        scope_name: NAME, maximum_cardinality: INT4, dtd_identifier: NAME = own.number.to_string(),
        is_self_referencing: VARCHAR = "NO", is_identity: VARCHAR = yes(identity.is_some()),
        identity_generation: VARCHAR = own.column.and_then(|column| column.identity)
            .map(|identity| if identity == Identity::Always { "ALWAYS" } else { "BY DEFAULT" }),
        identity_start: VARCHAR = identity.map(|sequence| sequence.start.to_string()),
        identity_increment: VARCHAR = identity.map(|sequence| sequence.increment.to_string()),
        identity_maximum: VARCHAR = identity.map(|sequence| sequence.max.to_string()),
        identity_minimum: VARCHAR = identity.map(|sequence| sequence.min.to_string()),
        identity_cycle: VARCHAR = yes(identity.is_some_and(|sequence| sequence.cycles)),
        is_generated: VARCHAR = own.generated().map_or("NEVER", |_| "ALWAYS"),
        generation_expression: VARCHAR = own.generated().and(own.default(caller)),
        is_updatable: VARCHAR = yes(own.class.takes_writes()),
    }},
    view! { INFORMATION_SCHEMA.element_types = 13493,
        |caller| for (own, element) in columns(caller).filter_map(|(own, _)| Some((own, own.ty.ty.element()?))) => {
        object_catalog: NAME = database_name(caller), object_schema: NAME = own.class.schema,
        object_name: NAME = own.class.name, object_type: VARCHAR = "TABLE",
        collection_type_identifier: NAME = own.number.to_string(), data_type: VARCHAR = element.to_string(),
        character_maximum_length: INT4, character_octet_length: INT4, character_set_catalog: NAME,
        character_set_schema: NAME, character_set_name: NAME, collation_catalog: NAME, collation_schema: NAME,
        collation_name: NAME, numeric_precision: INT4, numeric_precision_radix: INT4, numeric_scale: INT4,
        datetime_precision: INT4, interval_type: VARCHAR, interval_precision: INT4, domain_default: VARCHAR,
        udt_catalog: NAME = database_name(caller), udt_schema: NAME = PG_CATALOG, udt_name: NAME = types::name(element),
        scope_catalog: NAME, scope_schema: NAME, scope_name: NAME, maximum_cardinality: INT4,
        dtd_identifier: NAME = format!("a{}", own.number),
    }},
    view! { INFORMATION_SCHEMA.sequences = 13386,
        |caller| for (class, own) in sequences(caller).filter(|own| may_see(caller, own.0) && !is_identity(caller, own.1)) => {
        sequence_catalog: NAME = database_name(caller), sequence_schema: NAME = class.schema,
        sequence_name: NAME = class.name, data_type: VARCHAR = own.ty.to_string(),
        numeric_precision: INT4 = numeric_precision(own.ty.into()), numeric_precision_radix: INT4 = 2,
        numeric_scale: INT4 = 0, start_value: VARCHAR = own.start.to_string(),
        minimum_value: VARCHAR = own.min.to_string(), maximum_value: VARCHAR = own.max.to_string(),
        increment: VARCHAR = own.increment.to_string(), cycle_option: VARCHAR = yes(own.cycles),
    }},
    view! { INFORMATION_SCHEMA.table_constraints = 13411,
        |caller| for own in standard_constraints(caller).filter(|own| may_change(caller, own.table)) => {
        constraint_catalog: NAME = database_name(caller), constraint_schema: NAME = own.table.schema,
        constraint_name: NAME = own.name, table_catalog: NAME = database_name(caller),
        table_schema: NAME = own.table.schema, table_name: NAME = own.table.name, constraint_type: VARCHAR = own.kind,
        is_deferrable: VARCHAR = yes(own.timing != Timing::NotDeferrable),
        initially_deferred: VARCHAR = yes(own.timing == Timing::InitiallyDeferred), enforced: VARCHAR = "YES",
        nulls_distinct: VARCHAR = (own.kind == "UNIQUE").then_some("YES"),
    }},
    view! { INFORMATION_SCHEMA.check_constraints = 13260,
        |caller| for own in standard_constraints(caller).filter(|own| own.clause.is_some() && owns(caller, own.table)) => {
        constraint_catalog: NAME = database_name(caller), constraint_schema: NAME = own.table.schema,
        constraint_name: NAME = own.name, check_clause: VARCHAR = own.clause,
    }},
    view! { INFORMATION_SCHEMA.key_column_usage = 13329, |caller| for (own, place, column) in
        constrained_columns(caller).filter(|(own, ..)| own.check().is_none() && may_see(caller, own.table)) => {
        constraint_catalog: NAME = database_name(caller), constraint_schema: NAME = own.table.schema,
        constraint_name: NAME = own.name, table_catalog: NAME = database_name(caller),
        table_schema: NAME = own.table.schema, table_name: NAME = own.table.name, column_name: NAME = column,
        ordinal_position: INT4 = attribute_number(place), position_in_unique_constraint: INT4 = place_in_parent(caller, own, place),
    }},
    view! { INFORMATION_SCHEMA.constraint_column_usage = 13300, |caller| for (own, table, slot) in
        used_tables(caller).flat_map(|(own, table, slots)| slots.iter().map(move |slot| (own, table, *slot))) => {
        table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema,
        table_name: NAME = table.name, column_name: NAME = table.column_name(slot), constraint_catalog: NAME = database_name(caller),
        constraint_schema: NAME = own.table.schema, constraint_name: NAME = own.name,
    }},
    view! { INFORMATION_SCHEMA.constraint_table_usage = 13305,
        |caller| for (own, table, _) in used_tables(caller).filter(|own| own.0.check().is_none()) => {
        table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema,
        table_name: NAME = table.name, constraint_catalog: NAME = database_name(caller),
        constraint_schema: NAME = own.table.schema, constraint_name: NAME = own.name,
    }},
    view! { INFORMATION_SCHEMA.referential_constraints = 13339, |caller| for (own, key) in
        constraints(caller).filter(|own| may_change(caller, own.table)).filter_map(|own| Some((own, own.reference()?))) => {
        constraint_catalog: NAME = database_name(caller), constraint_schema: NAME = own.table.schema,
        constraint_name: NAME = own.name, unique_constraint_catalog: NAME = database_name(caller),
        unique_constraint_schema: NAME = schema_of(caller, Some(key.index)),
        unique_constraint_name: NAME = caller.catalog.name_of(key.index),
        match_option: VARCHAR = if key.rules.is_match_full { "FULL" } else { "NONE" },
        update_rule: VARCHAR = key.rules.on_update.keywords(), delete_rule: VARCHAR = key.rules.on_delete.keywords(),
    }},
    view! { INFORMATION_SCHEMA.domains = 13320, |caller| for (object, own) in objects(caller).filter_map(|own| Some((own, own.domain()?))) => {
        domain_catalog: NAME = database_name(caller), domain_schema: NAME = schema_of(caller, Some(object.id)),
        domain_name: NAME = &object.name, data_type: VARCHAR = data_type(own.ty.ty),
        character_maximum_length: INT4 = character_length(own.ty), character_octet_length: INT4 = octet_length(own.ty),
        character_set_catalog: NAME, character_set_schema: NAME, character_set_name: NAME, collation_catalog: NAME,
        collation_schema: NAME, collation_name: NAME, numeric_precision: INT4 = numeric_precision(own.ty),
        numeric_precision_radix: INT4 = numeric_radix(own.ty), numeric_scale: INT4 = numeric_scale(own.ty),
        datetime_precision: INT4 = datetime_precision(own.ty), interval_type: VARCHAR, interval_precision: INT4,
        domain_default: VARCHAR = own.default.as_ref().map(|own| &own.text), udt_catalog: NAME = database_name(caller),
        udt_schema: NAME = schema_of(caller, own.ty.ty.enum_id().map(Oid::from)), udt_name: NAME = types::name(own.ty.ty),
        scope_catalog: NAME, scope_schema: NAME, scope_name: NAME, maximum_cardinality: INT4, dtd_identifier: NAME = "1",
    }},
    view! { INFORMATION_SCHEMA.view_table_usage = 13478, |caller| for (view, table, _) in view_sources(caller) => {
        view_catalog: NAME = database_name(caller), view_schema: NAME = view.schema, view_name: NAME = view.name,
        table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema, table_name: NAME = table.name,
    }},
    view! { INFORMATION_SCHEMA.view_column_usage = 13468, |caller| for (view, table, slot) in
        view_sources(caller).flat_map(|(view, table, slots)| slots.iter().map(move |slot| (view, table, *slot))) => {
        view_catalog: NAME = database_name(caller), view_schema: NAME = view.schema, view_name: NAME = view.name,
        table_catalog: NAME = database_name(caller), table_schema: NAME = table.schema, table_name: NAME = table.name,
        column_name: NAME = table.column_name(slot),
    }},
    view! { INFORMATION_SCHEMA.enabled_roles = 13325, |caller| for role in
        caller.catalog.objects().filter(|own| own.role().is_some() && caller.catalog.acts_as(caller.scope.role, own.id)) => {
        role_name: NAME = &role.name,
    }},
    view! { INFORMATION_SCHEMA.applicable_roles = 13236, |caller| for (member, of) in
        memberships(caller).filter(|(member, _)| caller.catalog.acts_as(caller.scope.role, member.id)) => {
        grantee: NAME = &member.name, role_name: NAME = role_name(caller, of.role),
        is_grantable: VARCHAR = yes(of.is_admin),
    }},
    view! { INFORMATION_SCHEMA.collations = 13265, |caller| for (_, name) in COLLATIONS => {
        collation_catalog: NAME = database_name(caller), collation_schema: NAME = PG_CATALOG, collation_name: NAME = name,
        pad_attribute: VARCHAR = "NO PAD",
    }},
    view! { INFORMATION_SCHEMA.character_sets = 13250, |caller| for name in ["UTF8"] => {
        character_set_catalog: NAME, character_set_schema: NAME, character_set_name: NAME = name,
        character_repertoire: NAME = "UCS", form_of_use: NAME = name,
        default_collate_catalog: NAME = database_name(caller), default_collate_schema: NAME, default_collate_name: NAME,
    }},
    TABLE_PRIVILEGES,
    COLUMN_PRIVILEGES,
    USAGE_PRIVILEGES,
    SystemView { oid: 13421, name: "role_table_grants", ..TABLE_PRIVILEGES },
    SystemView { oid: 13344, name: "role_column_grants", ..COLUMN_PRIVILEGES },
    SystemView { oid: 13459, name: "role_usage_grants", ..USAGE_PRIVILEGES },
];

/// Each function's parameters and then its output columns, with their numbers and modes.
fn parameters(caller: &Caller) -> Vec<(&Object, i64, &'static str, Parameter)> {
    let mut all = Vec::new();
    for (object, routine) in objects(caller).filter_map(|own| Some((own, own.routine()?))) {
        let inputs = routine.parameters.iter().map(|own| ("IN", own.clone()));
        let columns = routine.result.iter().filter(|own| !own.name.is_empty());
        let outputs = columns.map(|own| ("OUT", Parameter { name: own.name.clone(), ty: own.ty.ty, default: None }));
        all.extend(inputs.chain(outputs).zip(1..).map(|((mode, own), number)| (object, number, mode, own)));
    }
    all
}

fn data_type(ty: Type) -> String {
    match ty {
        _ if ty.element().is_some() => "ARRAY".to_owned(),
        _ if ty.enum_id().is_some() => "USER-DEFINED".to_owned(),
        _ => ty.to_string(),
    }
}

/// `None` is something that is built in.
fn schema_of(caller: &Caller, id: Option<Oid>) -> &str {
    id.and_then(|id| caller.catalog.get(id)).map_or(PG_CATALOG, |own| caller.catalog.name_of(own.parent))
}

fn place_in_parent(caller: &Caller, own: Constraint, place: usize) -> Option<i16> {
    let key = own.reference()?;
    caller
        .catalog
        .get(key.index)?
        .index()?
        .slots
        .iter()
        .position(|slot| *slot == key.parent_slots[place])
        .map(attribute_number)
}

/// Each constraint with the table and the slots that it uses, which for a foreign key are those that it refers to.
fn used_tables(caller: &Caller) -> impl Iterator<Item = (Constraint<'_>, Class<'_>, &[usize])> {
    let used = constraints(caller).filter_map(|own| match own.reference() {
        Some(key) => Some((own, class(caller, key.parent)?, &key.parent_slots[..])),
        None => Some((own, own.table, own.slots)),
    });
    used.filter(|(_, table, _)| owns(caller, *table))
}

fn yes(is_so: bool) -> &'static str {
    if is_so { "YES" } else { "NO" }
}

fn role_name(caller: &Caller, role: Oid) -> &str {
    if role == PUBLIC { "PUBLIC" } else { caller.catalog.name_of(role) }
}

fn owns(caller: &Caller, class: Class) -> bool {
    caller.catalog.acts_as(caller.scope.role, class.owner)
}

fn holds_any(caller: &Caller, object: &Object, counts: fn(Privilege) -> bool) -> bool {
    let holds = |&privilege: &Privilege| {
        counts(privilege) && caller.catalog.has_privilege(caller.scope.role, object, privilege)
    };
    caller.catalog.acts_as(caller.scope.role, object.owner) || object.privileges().iter().any(holds)
}

fn may_use(caller: &Caller, schema: &Schema) -> bool {
    schema.object.is_none_or(|object| holds_any(caller, object, |_| true))
}

fn may_see(caller: &Caller, class: Class) -> bool {
    class.object.is_none_or(|object| holds_any(caller, object, |_| true))
}

fn may_change(caller: &Caller, class: Class) -> bool {
    class.object.is_some_and(|object| holds_any(caller, object, |privilege| privilege != Privilege::Select))
}

/// The standard has no materialized views.
fn tables(caller: &Caller) -> impl Iterator<Item = Class<'_>> {
    let own = caller.catalog.temporary_schema(&caller.scope).map(|schema| schema.id);
    let is_others = move |class: &Class| caller.catalog.is_temporary(class.id) && Some(class.schema_id) != own;
    classes(caller).filter(move |class| matches!(class.kind, "r" | "v") && may_see(caller, *class) && !is_others(class))
}

/// Each with its sequence, if it is an identity column.
fn columns(caller: &Caller) -> impl Iterator<Item = (Attribute<'_>, Option<&Sequence>)> {
    tables(caller).flat_map(|table| table.attributes(caller)).map(|own| {
        let identity = own.column.and_then(|column| column.identity);
        (own, identity.and_then(|_| own.sequence(caller)?.sequence()))
    })
}

/// Those given by or to a role whose privileges the current one has, or to all.
fn grants(caller: &Caller) -> impl Iterator<Item = (Class<'_>, Grant)> {
    let is_enabled = |role| role == PUBLIC || caller.catalog.acts_as(caller.scope.role, role);
    let all = user_classes(caller).flat_map(|class| {
        let grants = class.object.map(|object| object.effective_grants().into_owned()).unwrap_or_default();
        grants.into_iter().map(move |grant| (class, grant))
    });
    all.filter(move |(_, grant)| is_enabled(grant.grantee) || is_enabled(grant.grantor))
}

fn column_grants(caller: &Caller) -> impl Iterator<Item = (Attribute<'_>, Grant)> {
    use Privilege::{Insert, References, Select, Update};
    let of_columns = grants(caller)
        .filter(|own| own.0.has_rows() && matches!(own.1.privilege, Insert | References | Select | Update));
    of_columns.flat_map(|(table, grant)| table.attributes(caller).into_iter().map(move |own| (own, grant)))
}

fn is_grantable(caller: &Caller, class: Class, grant: Grant) -> &'static str {
    yes(grant.is_grantable || caller.catalog.acts_as(grant.grantee, class.owner))
}

/// To the standard, NOT NULL is a check.
struct StandardConstraint<'a> {
    table: Class<'a>,
    name: String,
    kind: &'static str,
    clause: Option<String>,
    timing: Timing,
}

fn standard_constraints(caller: &Caller) -> impl Iterator<Item = StandardConstraint<'_>> {
    let named = constraints(caller).map(|own| StandardConstraint {
        table: own.table,
        name: own.name.to_owned(),
        kind: own.kind().1,
        clause: own.condition(caller).map(|text| format!("({text})")),
        timing: own.timing(),
    });
    let not_null = user_classes(caller).flat_map(|table| table.attributes(caller)).filter(|own| own.is_not_null());
    named.chain(not_null.map(|own| StandardConstraint {
        table: own.class,
        name: format!("{}_{}_{}_not_null", own.class.schema_id, own.class.id, own.number),
        kind: "CHECK",
        timing: Timing::NotDeferrable,
        clause: Some(format!("{} IS NOT NULL", own.name)),
    }))
}

/// Each with its place in the constraint.
fn constrained_columns(caller: &Caller) -> impl Iterator<Item = (Constraint<'_>, usize, &str)> {
    constraints(caller).flat_map(|own| {
        own.slots.iter().enumerate().map(move |(place, slot)| (own, place, own.table.column_name(*slot)))
    })
}

/// Each view with a relation that it reads and that the role owns, and the slots that it reads.
fn view_sources(caller: &Caller) -> impl Iterator<Item = (Class<'_>, Class<'_>, &[usize])> {
    let all = user_classes(caller).filter(|class| class.kind == "v").flat_map(move |view| {
        let dependencies = view.object.into_iter().flat_map(|object| &object.dependencies);
        dependencies.filter_map(move |on| Some((view, class(caller, on.object)?, on.slots.as_slice())))
    });
    all.filter(|(_, table, _)| table.has_rows() && owns(caller, *table))
}

pub(super) fn character_length(ty: ColumnType) -> Option<i64> {
    ty.length().filter(|_| !ty.ty.is_array).map(|length| length as i64)
}

pub(super) fn octet_length(ty: ColumnType) -> Option<i64> {
    matches!(ty.ty, Type::TEXT | Type::VARCHAR | Type::BPCHAR)
        .then(|| character_length(ty).map_or(MAX_TEXT_BYTES, |length| length * MAX_CHARACTER_BYTES))
}

pub(super) fn numeric_precision(ty: ColumnType) -> Option<i64> {
    match ty.ty {
        Type::INT2 | Type::INT4 | Type::INT8 => Some(i64::from(ty.ty.length()) * 8),
        Type::FLOAT4 => Some(f32::MANTISSA_DIGITS.into()),
        Type::FLOAT8 => Some(f64::MANTISSA_DIGITS.into()),
        Type::NUMERIC => ty.precision_and_scale().map(|(precision, _)| precision.into()),
        _ => None,
    }
}

pub(super) fn numeric_radix(ty: ColumnType) -> Option<i64> {
    if ty.ty == Type::NUMERIC { Some(10) } else { numeric_precision(ty).map(|_| 2) }
}

pub(super) fn numeric_scale(ty: ColumnType) -> Option<i64> {
    match ty.ty {
        Type::INT2 | Type::INT4 | Type::INT8 => Some(0),
        Type::NUMERIC => ty.precision_and_scale().map(|(_, scale)| scale.into()),
        _ => None,
    }
}

pub(super) fn datetime_precision(ty: ColumnType) -> Option<i64> {
    match ty.ty {
        Type::DATE => Some(0),
        Type::TIME | Type::TIMESTAMP | Type::TIMESTAMPTZ | Type::INTERVAL => {
            Some(ty.fraction_digits().unwrap_or(6).into())
        }
        _ => None,
    }
}
