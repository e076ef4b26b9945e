//! The views of `pg_catalog` that are meant for people: `pg_tables` and its kin. What is not counted is NULL.

use super::SystemView;
use super::definitions::{index_definition, view_definition};
use super::model::{Class, classes, indexes, sequences, user_classes};
use crate::caller::Caller;
use freshet_catalog::Privilege;

const TABLE_FIGURES: SystemView = view! { PG_CATALOG.pg_stat_user_tables = 12161,
    |caller| for table in user_classes(caller).filter(|class| class.is_stored()) => {
    relid: OID = table.id.0, schemaname: NAME = table.schema, relname: NAME = table.name, seq_scan: INT8,
    seq_tup_read: INT8, idx_scan: INT8, idx_tup_fetch: INT8, n_tup_ins: INT8, n_tup_upd: INT8, n_tup_del: INT8,
    n_tup_hot_upd: INT8, n_live_tup: INT8 = caller.rows(table.id) as i64, n_dead_tup: INT8, n_mod_since_analyze: INT8,
    n_ins_since_vacuum: INT8, last_vacuum: TIMESTAMPTZ, last_autovacuum: TIMESTAMPTZ, last_analyze: TIMESTAMPTZ,
    last_autoanalyze: TIMESTAMPTZ, vacuum_count: INT8 = 0, autovacuum_count: INT8 = 0, analyze_count: INT8 = 0,
    autoanalyze_count: INT8 = 0,
}};

const INDEX_FIGURES: SystemView = view! { PG_CATALOG.pg_stat_user_indexes = 12192,
    |caller| for (index, _, table) in indexes(caller) => {
    relid: OID = table.id.0, indexrelid: OID = index.id.0, schemaname: NAME = table.schema, relname: NAME = table.name,
    indexrelname: NAME = index.name, idx_scan: INT8, idx_tup_read: INT8, idx_tup_fetch: INT8,
}};

const TABLE_READS: SystemView = view! { PG_CATALOG.pg_statio_user_tables = 12179,
    |caller| for table in user_classes(caller).filter(|class| class.is_stored()) => {
    relid: OID = table.id.0, schemaname: NAME = table.schema, relname: NAME = table.name, heap_blks_read: INT8,
    heap_blks_hit: INT8, idx_blks_read: INT8, idx_blks_hit: INT8, toast_blks_read: INT8, toast_blks_hit: INT8,
    tidx_blks_read: INT8, tidx_blks_hit: INT8,
}};

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_tables = 12033, |caller| for table in classes(caller).filter(|class| class.kind == "r") => {
        schemaname: NAME = table.schema, tablename: NAME = table.name,
        tableowner: NAME = caller.catalog.name_of(table.owner), tablespace: NAME,
        hasindexes: BOOL = caller.catalog.indexes(table.id).next().is_some(), hasrules: BOOL = false,
        hastriggers: BOOL = false, rowsecurity: BOOL = false,
    }},
    view! { PG_CATALOG.pg_views = 12028, |caller| for view in classes(caller).filter(|class| class.kind == "v") => {
        schemaname: NAME = view.schema, viewname: NAME = view.name, viewowner: NAME = caller.catalog.name_of(view.owner),
        definition: TEXT = view_definition(caller, view),
    }},
    view! { PG_CATALOG.pg_matviews = 12038, |caller| for view in user_classes(caller).filter(is_materialized_view) => {
        schemaname: NAME = view.schema, matviewname: NAME = view.name,
        matviewowner: NAME = caller.catalog.name_of(view.owner), tablespace: NAME,
        hasindexes: BOOL = caller.catalog.indexes(view.id).next().is_some(), ispopulated: BOOL = caller.catalog.check_filled(view.id).is_ok(),
        definition: TEXT = view_definition(caller, view),
    }},
    view! { PG_CATALOG.pg_indexes = 12043, |caller| for (index, _, table) in indexes(caller) => {
        schemaname: NAME = table.schema, tablename: NAME = table.name, indexname: NAME = index.name, tablespace: NAME,
        indexdef: TEXT = index_definition(caller, index.id, 0, false),
    }},
    view! { PG_CATALOG.pg_sequences = 12048, |caller| for (class, own) in sequences(caller) => {
        schemaname: NAME = class.schema, sequencename: NAME = class.name,
        sequenceowner: NAME = caller.catalog.name_of(class.owner), data_type: REGTYPE = own.ty.oid(),
        start_value: INT8 = own.start, min_value: INT8 = own.min, max_value: INT8 = own.max,
        increment_by: INT8 = own.increment, cycle: BOOL = own.cycles, cache_size: INT8 = own.cache,
        last_value: INT8 = caller.sequence_value(class.id).filter(|_| may_read_sequence(caller, class)),
    }},
    TABLE_FIGURES,
    INDEX_FIGURES,
    TABLE_READS,
    SystemView { oid: 12142, name: "pg_stat_all_tables", ..TABLE_FIGURES },
    SystemView { oid: 12183, name: "pg_stat_all_indexes", ..INDEX_FIGURES },
    SystemView { oid: 12170, name: "pg_statio_all_tables", ..TABLE_READS },
];

fn is_materialized_view(class: &Class) -> bool {
    class.object.and_then(|object| object.derived()).is_some_and(|derived| derived.is_materialized_view)
}

pub(super) fn may_read_sequence(caller: &Caller, class: Class) -> bool {
    let holds =
        |privilege| class.object.is_some_and(|own| caller.catalog.has_privilege(caller.scope.role, own, privilege));
    holds(Privilege::Select) || holds(Privilege::Usage)
}
