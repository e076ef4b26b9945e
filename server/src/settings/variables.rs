//! The parameters that exist, and the values that each takes.

use freshet_planner::command::parse_bool;
use freshet_types::{DateStyle, Error, Result, bail, error};

use super::SERVER_VERSION;
use super::values::{self, MEMORY_UNITS, TIME_UNITS, Units};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// SET cannot change it.
    Fixed,
    Bool,
    /// With its least and greatest value.
    Integer(i64, i64),
    Real,
    Millis,
    Kilobytes,
    Choice(&'static [&'static str]),
    Text,
    Zone,
    DateStyle,
    Encoding,
    Identifiers,
}

pub struct Variable {
    pub name: &'static str,
    pub form: Form,
    pub default: &'static str,
    pub description: &'static str,
    /// If not empty, the only values that Freshet acts on as PostgreSQL would.
    honoured: &'static [&'static str],
}

const fn var(name: &'static str, form: Form, default: &'static str, description: &'static str) -> Variable {
    Variable { name, form, default, description, honoured: &[] }
}

/// One that is accepted because clients set it, and that can change no answer.
const fn inert(name: &'static str, form: Form, default: &'static str) -> Variable {
    var(name, form, default, "Accepted for compatibility; has no effect.")
}

/// Those of which the client is told, at start-up and when they change.
pub const REPORTED: [&str; 13] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

const COUNT: Form = Form::Integer(0, i32::MAX as i64);
const ISOLATION: Form = Form::Choice(&["read committed", "repeatable read", "read uncommitted", "serializable"]);
const ISOLATIONS: &[&str] = &["read committed", "repeatable read", "read uncommitted"];
const LEVEL: Form = Form::Choice(&[
    "debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error",
]);
const LOCALES: &[&str] = &["C", "POSIX", "C.UTF-8", "C.utf8"];

pub static VARIABLES: &[Variable] = &[
    var("application_name", Form::Text, "", "The client's name in pg_stat_activity."),
    var("client_min_messages", LEVEL, "notice", "The least severe messages that the client is sent."),
    var("DateStyle", Form::DateStyle, "ISO, MDY", "How dates are printed, and the order in which they are read."),
    var("TimeZone", Form::Zone, "UTC", "The zone in which times are read and printed."),
    var("search_path", Form::Identifiers, "\"$user\", public", "The schemas in which bare names are looked up."),
    var("statement_timeout", Form::Millis, "0", "How long a statement may run."),
    var("lock_timeout", Form::Millis, "0", "How long a statement may wait for a lock."),
    var("idle_in_transaction_session_timeout", Form::Millis, "0", "How long an open transaction may sit idle."),
    var("default_transaction_isolation", ISOLATION, "read committed", "New transactions' level.").only(ISOLATIONS),
    var("transaction_isolation", ISOLATION, "read committed", "This transaction's level.").only(ISOLATIONS),
    var("default_transaction_read_only", Form::Bool, "off", "Whether new transactions refuse writes."),
    var("transaction_read_only", Form::Bool, "off", "Whether this transaction refuses writes."),
    var("freshet.push_format", Form::Choice(&["auto", "rows", "copy"]), "auto", "How endless push queries are sent."),
    var("client_encoding", Form::Encoding, "UTF8", "The client's character set.").only(&["UTF8", "SQL_ASCII"]),
    var(
        "IntervalStyle",
        Form::Choice(&["postgres", "postgres_verbose", "sql_standard", "iso_8601"]),
        "postgres",
        "How intervals are printed.",
    )
    .only(&["postgres"]),
    var("bytea_output", Form::Choice(&["hex", "escape"]), "hex", "How bytea is printed.").only(&["hex"]),
    var("extra_float_digits", Form::Integer(-15, 3), "1", "Floats are printed exactly.").only(&["1", "2", "3"]),
    var("standard_conforming_strings", Form::Bool, "on", "A backslash in a string is ordinary.").only(&["on"]),
    var("array_nulls", Form::Bool, "on", "NULL in an array literal is a null.").only(&["on"]),
    var("transform_null_equals", Form::Bool, "off", "\"= NULL\" is not IS NULL.").only(&["off"]),
    var("quote_all_identifiers", Form::Bool, "off", "Names are quoted only at need.").only(&["off"]),
    var("default_with_oids", Form::Bool, "off", "Rows have no oid column.").only(&["off"]),
    var("idle_session_timeout", Form::Millis, "0", "An idle session is never ended.").only(&["0"]),
    var("default_table_access_method", Form::Text, "heap", "There is one kind of table.").only(&["heap"]),
    var("default_tablespace", Form::Text, "", "There is one tablespace.").only(&["", "pg_default"]),
    var("lc_monetary", Form::Text, "C", "The locale of amounts of money.").only(LOCALES),
    var("lc_numeric", Form::Text, "C", "The locale of numbers.").only(LOCALES),
    var("lc_time", Form::Text, "C", "The locale of dates and times.").only(LOCALES),
    var("password_encryption", Form::Choice(&["scram-sha-256", "md5"]), "scram-sha-256", "How passwords are kept.")
        .only(&["scram-sha-256"]),
    var("server_version", Form::Fixed, SERVER_VERSION, "The version of PostgreSQL whose behaviour is followed."),
    var("server_version_num", Form::Fixed, "150000", "The same version, as a number."),
    var("server_encoding", Form::Fixed, "UTF8", "The character set of stored text."),
    var("integer_datetimes", Form::Fixed, "on", "Times are whole microseconds."),
    var("in_hot_standby", Form::Fixed, "off", "Whether the server is a standby."),
    var("is_superuser", Form::Fixed, "off", "Whether the current role is a superuser."),
    var("session_authorization", Form::Fixed, "", "The session's user."),
    var("role", Form::Fixed, "none", "The role that SET ROLE chose."),
    var("lc_collate", Form::Fixed, "C", "Text sorts by code point."),
    var("lc_ctype", Form::Fixed, "C.UTF-8", "The locale that classifies characters."),
    var("max_connections", Form::Fixed, "100", "How many clients may be connected."),
    var("max_identifier_length", Form::Fixed, "63", "The longest name, in bytes."),
    var("max_index_keys", Form::Fixed, "32", "The most columns in an index."),
    var("max_function_args", Form::Fixed, "100", "The most arguments of a function."),
    var("max_prepared_transactions", Form::Fixed, "0", "There is no two-phase commit."),
    var("block_size", Form::Fixed, "8192", "The unit of pg_class.relpages."),
    var("fsync", Form::Fixed, "on", "Commits are synced to disk."),
    var("port", Form::Fixed, "5477", "The port on which the server listens."),
    var("ssl", Form::Fixed, "off", "Whether the server offers TLS."),
    inert("backslash_quote", Form::Choice(&["safe_encoding", "on", "off"]), "safe_encoding"),
    inert("check_function_bodies", Form::Bool, "on"),
    inert("client_connection_check_interval", Form::Millis, "0"),
    inert("constraint_exclusion", Form::Choice(&["partition", "on", "off"]), "partition"),
    inert("cpu_index_tuple_cost", Form::Real, "0.005"),
    inert("cpu_operator_cost", Form::Real, "0.0025"),
    inert("cpu_tuple_cost", Form::Real, "0.01"),
    inert("cursor_tuple_fraction", Form::Real, "0.1"),
    inert("deadlock_timeout", Form::Millis, "1s"),
    inert("default_statistics_target", COUNT, "100"),
    inert("default_text_search_config", Form::Text, "pg_catalog.simple"),
    inert("default_toast_compression", Form::Choice(&["pglz", "lz4"]), "pglz"),
    inert("default_transaction_deferrable", Form::Bool, "off"),
    inert("effective_cache_size", Form::Kilobytes, "4GB"),
    inert("effective_io_concurrency", COUNT, "1"),
    inert("enable_bitmapscan", Form::Bool, "on"),
    inert("enable_gathermerge", Form::Bool, "on"),
    inert("enable_hashagg", Form::Bool, "on"),
    inert("enable_hashjoin", Form::Bool, "on"),
    inert("enable_incremental_sort", Form::Bool, "on"),
    inert("enable_indexonlyscan", Form::Bool, "on"),
    inert("enable_indexscan", Form::Bool, "on"),
    inert("enable_material", Form::Bool, "on"),
    inert("enable_memoize", Form::Bool, "on"),
    inert("enable_mergejoin", Form::Bool, "on"),
    inert("enable_nestloop", Form::Bool, "on"),
    inert("enable_parallel_hash", Form::Bool, "on"),
    inert("enable_partition_pruning", Form::Bool, "on"),
    inert("enable_seqscan", Form::Bool, "on"),
    inert("enable_sort", Form::Bool, "on"),
    inert("enable_tidscan", Form::Bool, "on"),
    inert("escape_string_warning", Form::Bool, "on"),
    inert("from_collapse_limit", COUNT, "8"),
    inert("geqo", Form::Bool, "on"),
    inert("hash_mem_multiplier", Form::Real, "2"),
    inert("jit", Form::Bool, "off"),
    inert("join_collapse_limit", COUNT, "8"),
    inert("lc_messages", Form::Text, "C"),
    inert("log_min_duration_statement", Form::Text, "-1"),
    inert("log_min_messages", LEVEL, "warning"),
    inert("log_statement", Form::Choice(&["none", "ddl", "mod", "all"]), "none"),
    inert("maintenance_work_mem", Form::Kilobytes, "64MB"),
    inert("max_parallel_maintenance_workers", COUNT, "2"),
    inert("max_parallel_workers", COUNT, "8"),
    inert("max_parallel_workers_per_gather", COUNT, "2"),
    inert("parallel_setup_cost", Form::Real, "1000"),
    inert("parallel_tuple_cost", Form::Real, "0.1"),
    inert("plan_cache_mode", Form::Choice(&["auto", "force_generic_plan", "force_custom_plan"]), "auto"),
    inert("random_page_cost", Form::Real, "4"),
    inert("row_security", Form::Bool, "on"),
    inert("seq_page_cost", Form::Real, "1"),
    inert("session_replication_role", Form::Choice(&["origin", "replica", "local"]), "origin"),
    inert("synchronize_seqscans", Form::Bool, "on"),
    inert("synchronous_commit", Form::Choice(&["on", "off", "local", "remote_write", "remote_apply"]), "on"),
    inert("tcp_keepalives_count", COUNT, "0"),
    inert("tcp_keepalives_idle", COUNT, "0"),
    inert("tcp_keepalives_interval", COUNT, "0"),
    inert("temp_buffers", Form::Kilobytes, "8MB"),
    inert("transaction_deferrable", Form::Bool, "off"),
    inert("work_mem", Form::Kilobytes, "4MB"),
    inert("xmloption", Form::Choice(&["content", "document"]), "content"),
];

pub fn find(name: &str) -> Option<&'static Variable> {
    VARIABLES.iter().find(|variable| variable.name.eq_ignore_ascii_case(name))
}

impl Form {
    pub fn units(self) -> Option<Units> {
        match self {
            Self::Millis => Some(TIME_UNITS),
            Self::Kilobytes => Some(MEMORY_UNITS),
            _ => None,
        }
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Integer(..) | Self::Millis | Self::Kilobytes => "integer",
            Self::Real => "real",
            Self::Choice(_) => "enum",
            _ => "string",
        }
    }
}

impl Variable {
    const fn only(self, honoured: &'static [&'static str]) -> Self {
        Self { honoured, ..self }
    }

    /// Checks a value and spells it as SHOW will. A `DateStyle` that names only one half keeps the other of `style`.
    pub fn canonical(&self, text: &str, style: DateStyle) -> Result<String> {
        let name = self.name;
        let value = match self.form {
            Form::Fixed => bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be changed"),
            Form::Bool => Some(values::on_off(parse_bool(name, text)?).to_owned()),
            Form::Integer(least, greatest) => {
                text.trim().parse().ok().filter(|value| (least..=greatest).contains(value)).map(|n: i64| n.to_string())
            }
            Form::Real => text.trim().parse().ok().filter(|x: &f64| *x >= 0.0).map(|x| x.to_string()),
            Form::Millis => values::quantity(text, TIME_UNITS).map(|n| values::with_unit(n, TIME_UNITS)),
            Form::Kilobytes => values::quantity(text, MEMORY_UNITS).map(|n| values::with_unit(n, MEMORY_UNITS)),
            Form::Choice(choices) => {
                let word = parse_bool(name, text).map_or(text, |is_on| values::on_off(is_on));
                let Some(choice) = choices.iter().find(|choice| choice.eq_ignore_ascii_case(word)) else {
                    return Err(self.invalid(text).with_hint(format!("Available values: {}.", choices.join(", "))));
                };
                Some((*choice).to_owned())
            }
            Form::Text => Some(text.to_owned()),
            Form::Zone => values::zone_name(text),
            Form::DateStyle => values::date_style(text, style).map(|style| style.to_string()),
            Form::Encoding => Some(values::encoding_name(text)),
            Form::Identifiers => values::identifiers(text).map(|_| text.to_owned()),
        };
        let value = value.ok_or_else(|| self.invalid(text))?;
        if !self.honoured.is_empty() && !self.honoured.contains(&value.as_str()) {
            let hint = format!("Supported values: {}.", self.honoured.join(", "));
            return Err(Error::unsupported(format_args!("{name} \"{value}\"")).with_hint(hint));
        }
        Ok(value)
    }

    pub fn without_unit(&self, value: &str) -> String {
        let number = self.form.units().and_then(|units| values::quantity(value, units));
        number.map_or_else(|| value.to_owned(), |number| number.to_string())
    }

    fn invalid(&self, text: &str) -> Error {
        error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{}\": \"{text}\"", self.name)
    }
}
