//! The catalogs of features that Freshet lacks, or does not describe. Clients join with them, so they exist, empty.

use super::SystemView;

pub(super) static VIEWS: &[SystemView] = &[
    view! { PG_CATALOG.pg_aggregate = 2600 {
        aggfnoid: REGPROC, aggkind: CHAR, aggnumdirectargs: INT2, aggtransfn: REGPROC, aggfinalfn: REGPROC,
        aggcombinefn: REGPROC, aggserialfn: REGPROC, aggdeserialfn: REGPROC, aggmtransfn: REGPROC,
        aggminvtransfn: REGPROC, aggmfinalfn: REGPROC, aggfinalextra: BOOL, aggmfinalextra: BOOL, aggfinalmodify: CHAR,
        aggmfinalmodify: CHAR, aggsortop: OID, aggtranstype: OID, aggtransspace: INT4, aggmtranstype: OID,
        aggmtransspace: INT4, agginitval: TEXT, aggminitval: TEXT,
    }},
    view! { PG_CATALOG.pg_amop = 2602 {
        oid: OID, amopfamily: OID, amoplefttype: OID, amoprighttype: OID, amopstrategy: INT2, amoppurpose: CHAR,
        amopopr: OID, amopmethod: OID, amopsortfamily: OID,
    }},
    view! { PG_CATALOG.pg_amproc = 2603 {
        oid: OID, amprocfamily: OID, amproclefttype: OID, amprocrighttype: OID, amprocnum: INT2, amproc: REGPROC,
    }},
    view! { PG_CATALOG.pg_conversion = 2607 {
        oid: OID, conname: NAME, connamespace: OID, conowner: OID, conforencoding: INT4, contoencoding: INT4,
        conproc: REGPROC, condefault: BOOL,
    }},
    view! { PG_CATALOG.pg_event_trigger = 3466 {
        oid: OID, evtname: NAME, evtevent: NAME, evtowner: OID, evtfoid: OID, evtenabled: CHAR, evttags: TEXT[],
    }},
    view! { PG_CATALOG.pg_foreign_data_wrapper = 2328 {
        oid: OID, fdwname: NAME, fdwowner: OID, fdwhandler: OID, fdwvalidator: OID, fdwacl: TEXT[], fdwoptions: TEXT[],
    }},
    view! { PG_CATALOG.pg_foreign_server = 1417 {
        oid: OID, srvname: NAME, srvowner: OID, srvfdw: OID, srvtype: TEXT, srvversion: TEXT, srvacl: TEXT[],
        srvoptions: TEXT[],
    }},
    view! { PG_CATALOG.pg_foreign_table = 3118 {
        ftrelid: OID, ftserver: OID, ftoptions: TEXT[],
    }},
    view! { PG_CATALOG.pg_inherits = 2611 {
        inhrelid: OID, inhparent: OID, inhseqno: INT4, inhdetachpending: BOOL,
    }},
    view! { PG_CATALOG.pg_init_privs = 3394 {
        objoid: OID, classoid: OID, objsubid: INT4, privtype: CHAR, initprivs: TEXT[],
    }},
    view! { PG_CATALOG.pg_largeobject = 2613 {
        loid: OID, pageno: INT4, data: BYTEA,
    }},
    view! { PG_CATALOG.pg_largeobject_metadata = 2995 {
        oid: OID, lomowner: OID, lomacl: TEXT[],
    }},
    view! { PG_CATALOG.pg_operator = 2617 {
        oid: OID, oprname: NAME, oprnamespace: OID, oprowner: OID, oprkind: CHAR, oprcanmerge: BOOL, oprcanhash: BOOL,
        oprleft: OID, oprright: OID, oprresult: OID, oprcom: OID, oprnegate: OID, oprcode: REGPROC, oprrest: REGPROC,
        oprjoin: REGPROC,
    }},
    view! { PG_CATALOG.pg_opfamily = 2753 {
        oid: OID, opfmethod: OID, opfname: NAME, opfnamespace: OID, opfowner: OID,
    }},
    view! { PG_CATALOG.pg_parameter_acl = 6243 {
        oid: OID, parname: TEXT, paracl: TEXT[],
    }},
    view! { PG_CATALOG.pg_partitioned_table = 3350 {
        partrelid: OID, partstrat: CHAR, partnatts: INT2, partdefid: OID, partattrs: INT2VECTOR, partclass: OIDVECTOR,
        partcollation: OIDVECTOR, partexprs: TEXT,
    }},
    view! { PG_CATALOG.pg_policy = 3256 {
        oid: OID, polname: NAME, polrelid: OID, polcmd: CHAR, polpermissive: BOOL, polroles: OID[], polqual: TEXT,
        polwithcheck: TEXT,
    }},
    view! { PG_CATALOG.pg_publication = 6104 {
        oid: OID, pubname: NAME, pubowner: OID, puballtables: BOOL, pubinsert: BOOL, pubupdate: BOOL, pubdelete: BOOL,
        pubtruncate: BOOL, pubviaroot: BOOL,
    }},
    view! { PG_CATALOG.pg_publication_namespace = 6237 {
        oid: OID, pnpubid: OID, pnnspid: OID,
    }},
    view! { PG_CATALOG.pg_publication_rel = 6106 {
        oid: OID, prpubid: OID, prrelid: OID, prqual: TEXT, prattrs: INT2VECTOR,
    }},
    view! { PG_CATALOG.pg_range = 3541 {
        rngtypid: OID, rngsubtype: OID, rngmultitypid: OID, rngcollation: OID, rngsubopc: OID, rngcanonical: REGPROC,
        rngsubdiff: REGPROC,
    }},
    view! { PG_CATALOG.pg_seclabel = 3596 {
        objoid: OID, classoid: OID, objsubid: INT4, provider: TEXT, label: TEXT,
    }},
    view! { PG_CATALOG.pg_shdepend = 1214 {
        dbid: OID, classid: OID, objid: OID, objsubid: INT4, refclassid: OID, refobjid: OID, deptype: CHAR,
    }},
    view! { PG_CATALOG.pg_shseclabel = 3592 {
        objoid: OID, classoid: OID, provider: TEXT, label: TEXT,
    }},
    view! { PG_CATALOG.pg_statistic_ext = 3381 {
        oid: OID, stxrelid: OID, stxname: NAME, stxnamespace: OID, stxowner: OID, stxstattarget: INT4,
        stxkeys: INT2VECTOR, stxkind: CHAR[], stxexprs: TEXT,
    }},
    view! { PG_CATALOG.pg_subscription = 6100 {
        oid: OID, subdbid: OID, subskiplsn: TEXT, subname: NAME, subowner: OID, subenabled: BOOL, subbinary: BOOL,
        substream: BOOL, subtwophasestate: CHAR, subdisableonerr: BOOL, subconninfo: TEXT, subslotname: NAME,
        subsynccommit: TEXT, subpublications: TEXT[],
    }},
    view! { PG_CATALOG.pg_subscription_rel = 6102 {
        srsubid: OID, srrelid: OID, srsubstate: CHAR, srsublsn: TEXT,
    }},
    view! { PG_CATALOG.pg_transform = 3576 {
        oid: OID, trftype: OID, trflang: OID, trffromsql: REGPROC, trftosql: REGPROC,
    }},
    view! { PG_CATALOG.pg_trigger = 2620 {
        oid: OID, tgrelid: OID, tgparentid: OID, tgname: NAME, tgfoid: OID, tgtype: INT2, tgenabled: CHAR,
        tgisinternal: BOOL, tgconstrrelid: OID, tgconstrindid: OID, tgconstraint: OID, tgdeferrable: BOOL,
        tginitdeferred: BOOL, tgnargs: INT2, tgattr: INT2VECTOR, tgargs: BYTEA, tgqual: TEXT, tgoldtable: NAME,
        tgnewtable: NAME,
    }},
    view! { PG_CATALOG.pg_ts_config = 3602 {
        oid: OID, cfgname: NAME, cfgnamespace: OID, cfgowner: OID, cfgparser: OID,
    }},
    view! { PG_CATALOG.pg_ts_config_map = 3603 {
        mapcfg: OID, maptokentype: INT4, mapseqno: INT4, mapdict: OID,
    }},
    view! { PG_CATALOG.pg_ts_dict = 3600 {
        oid: OID, dictname: NAME, dictnamespace: OID, dictowner: OID, dicttemplate: OID, dictinitoption: TEXT,
    }},
    view! { PG_CATALOG.pg_ts_parser = 3601 {
        oid: OID, prsname: NAME, prsnamespace: OID, prsstart: REGPROC, prstoken: REGPROC, prsend: REGPROC,
        prsheadline: REGPROC, prslextype: REGPROC,
    }},
    view! { PG_CATALOG.pg_ts_template = 3764 {
        oid: OID, tmplname: NAME, tmplnamespace: OID, tmplinit: REGPROC, tmpllexize: REGPROC,
    }},
    view! { PG_CATALOG.pg_user_mapping = 1418 {
        oid: OID, umuser: OID, umserver: OID, umoptions: TEXT[],
    }},
    view! { PG_CATALOG.pg_available_extension_versions = 12085 {
        name: NAME, version: TEXT, installed: BOOL, superuser: BOOL, trusted: BOOL, relocatable: BOOL, schema: NAME,
        requires: NAME[], comment: TEXT,
    }},
    view! { PG_CATALOG.pg_policies = 12018 {
        schemaname: NAME, tablename: NAME, policyname: NAME, permissive: TEXT, roles: NAME[], cmd: TEXT, qual: TEXT,
        with_check: TEXT,
    }},
    view! { PG_CATALOG.pg_prepared_xacts = 12090 {
        transaction: OID, gid: TEXT, prepared: TIMESTAMPTZ, owner: NAME, database: NAME,
    }},
    view! { PG_CATALOG.pg_publication_tables = 12068 {
        pubname: NAME, schemaname: NAME, tablename: NAME, attnames: NAME[], rowfilter: TEXT,
    }},
    view! { PG_CATALOG.pg_replication_slots = 12257 {
        slot_name: NAME, plugin: NAME, slot_type: TEXT, datoid: OID, database: NAME, temporary: BOOL, active: BOOL,
        active_pid: INT4, xmin: OID, catalog_xmin: OID, restart_lsn: TEXT, confirmed_flush_lsn: TEXT, wal_status: TEXT,
        safe_wal_size: INT8, two_phase: BOOL,
    }},
    view! { PG_CATALOG.pg_rules = 12023 {
        schemaname: NAME, tablename: NAME, rulename: NAME, definition: TEXT,
    }},
    view! { PG_CATALOG.pg_seclabels = 12099 {
        objoid: OID, classoid: OID, objsubid: INT4, objtype: TEXT, objnamespace: OID, objname: TEXT, provider: TEXT,
        label: TEXT,
    }},
    view! { PG_CATALOG.pg_stat_replication = 12227 {
        pid: INT4, usesysid: OID, usename: NAME, application_name: TEXT, client_addr: TEXT, client_hostname: TEXT,
        client_port: INT4, backend_start: TIMESTAMPTZ, backend_xmin: OID, state: TEXT, sent_lsn: TEXT, write_lsn: TEXT,
        flush_lsn: TEXT, replay_lsn: TEXT, write_lag: INTERVAL, flush_lag: INTERVAL, replay_lag: INTERVAL,
        sync_priority: INT4, sync_state: TEXT, reply_time: TIMESTAMPTZ,
    }},
    view! { PG_CATALOG.pg_stat_wal_receiver = 12236 {
        pid: INT4, status: TEXT, receive_start_lsn: TEXT, receive_start_tli: INT4, written_lsn: TEXT, flushed_lsn: TEXT,
        received_tli: INT4, last_msg_send_time: TIMESTAMPTZ, last_msg_receipt_time: TIMESTAMPTZ, latest_end_lsn: TEXT,
        latest_end_time: TIMESTAMPTZ, slot_name: TEXT, sender_host: TEXT, sender_port: INT4, conninfo: TEXT,
    }},
    view! { PG_CATALOG.pg_stat_user_functions = 12275 {
        funcid: OID, schemaname: NAME, funcname: NAME, calls: INT8, total_time: FLOAT8, self_time: FLOAT8,
    }},
    view! { PG_CATALOG.pg_stats = 12053 {
        schemaname: NAME, tablename: NAME, attname: NAME, inherited: BOOL, null_frac: FLOAT4, avg_width: INT4,
        n_distinct: FLOAT4, most_common_vals: TEXT[], most_common_freqs: FLOAT4[], histogram_bounds: TEXT[],
        correlation: FLOAT4, most_common_elems: TEXT[], most_common_elem_freqs: FLOAT4[],
        elem_count_histogram: FLOAT4[],
    }},
    view! { PG_CATALOG.pg_user_mappings = 12327 {
        umid: OID, srvid: OID, srvname: NAME, umuser: OID, usename: NAME, umoptions: TEXT[],
    }},
    view! { INFORMATION_SCHEMA.attributes = 13245 {
        udt_catalog: NAME, udt_schema: NAME, udt_name: NAME, attribute_name: NAME, ordinal_position: INT4,
        attribute_default: VARCHAR, is_nullable: VARCHAR, data_type: VARCHAR, character_maximum_length: INT4,
        character_octet_length: INT4, character_set_catalog: NAME, character_set_schema: NAME, character_set_name: NAME,
        collation_catalog: NAME, collation_schema: NAME, collation_name: NAME, numeric_precision: INT4,
        numeric_precision_radix: INT4, numeric_scale: INT4, datetime_precision: INT4, interval_type: VARCHAR,
        interval_precision: INT4, attribute_udt_catalog: NAME, attribute_udt_schema: NAME, attribute_udt_name: NAME,
        scope_catalog: NAME, scope_schema: NAME, scope_name: NAME, maximum_cardinality: INT4, dtd_identifier: NAME,
        is_derived_reference_attribute: VARCHAR,
    }},
    view! { INFORMATION_SCHEMA.column_domain_usage = 13280 {
        domain_catalog: NAME, domain_schema: NAME, domain_name: NAME, table_catalog: NAME, table_schema: NAME,
        table_name: NAME, column_name: NAME,
    }},
    view! { INFORMATION_SCHEMA.domain_constraints = 13310 {
        constraint_catalog: NAME, constraint_schema: NAME, constraint_name: NAME, domain_catalog: NAME,
        domain_schema: NAME, domain_name: NAME, is_deferrable: VARCHAR, initially_deferred: VARCHAR,
    }},
    view! { INFORMATION_SCHEMA.foreign_servers = 13528 {
        foreign_server_catalog: NAME, foreign_server_name: NAME, foreign_data_wrapper_catalog: NAME,
        foreign_data_wrapper_name: NAME, foreign_server_type: VARCHAR, foreign_server_version: VARCHAR,
        authorization_identifier: NAME,
    }},
    view! { INFORMATION_SCHEMA.foreign_tables = 13541 {
        foreign_table_catalog: NAME, foreign_table_schema: NAME, foreign_table_name: NAME, foreign_server_catalog: NAME,
        foreign_server_name: NAME,
    }},
    view! { INFORMATION_SCHEMA.routine_privileges = 13353 {
        grantor: NAME, grantee: NAME, specific_catalog: NAME, specific_schema: NAME, specific_name: NAME,
        routine_catalog: NAME, routine_schema: NAME, routine_name: NAME, privilege_type: VARCHAR, is_grantable: VARCHAR,
    }},
    view! { INFORMATION_SCHEMA.triggered_update_columns = 13435 {
        trigger_catalog: NAME, trigger_schema: NAME, trigger_name: NAME, event_object_catalog: NAME,
        event_object_schema: NAME, event_object_table: NAME, event_object_column: NAME,
    }},
    view! { INFORMATION_SCHEMA.triggers = 13440 {
        trigger_catalog: NAME, trigger_schema: NAME, trigger_name: NAME, event_manipulation: VARCHAR,
        event_object_catalog: NAME, event_object_schema: NAME, event_object_table: NAME, action_order: INT4,
        action_condition: VARCHAR, action_statement: VARCHAR, action_orientation: VARCHAR, action_timing: VARCHAR,
        action_reference_old_table: NAME, action_reference_new_table: NAME, action_reference_old_row: NAME,
        action_reference_new_row: NAME, created: TIMESTAMPTZ,
    }},
    view! { INFORMATION_SCHEMA.user_defined_types = 13463 {
        user_defined_type_catalog: NAME, user_defined_type_schema: NAME, user_defined_type_name: NAME,
        user_defined_type_category: VARCHAR, is_instantiable: VARCHAR, is_final: VARCHAR, ordering_form: VARCHAR,
        ordering_category: VARCHAR, ordering_routine_catalog: NAME, ordering_routine_schema: NAME,
        ordering_routine_name: NAME, reference_type: VARCHAR, data_type: VARCHAR, character_maximum_length: INT4,
        character_octet_length: INT4, character_set_catalog: NAME, character_set_schema: NAME, character_set_name: NAME,
        collation_catalog: NAME, collation_schema: NAME, collation_name: NAME, numeric_precision: INT4,
        numeric_precision_radix: INT4, numeric_scale: INT4, datetime_precision: INT4, interval_type: VARCHAR,
        interval_precision: INT4, source_dtd_identifier: NAME, ref_dtd_identifier: NAME,
    }},
];
