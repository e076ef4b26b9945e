//! What a PostgreSQL's catalog says of some publications: whether they can be followed, and which tables they have.

use freshet_catalog::{PublishedColumn, PublishedTable, Upstream};
use freshet_types::text::{quote_ident, quote_literal};
use freshet_types::{Base, ColumnType, Error, Notices, Result, Severity, Type, bail, error};
use serde::Deserialize;

use super::conversation::{Conversation, malformed};

/// The ids of types that users and extensions make start here.
const FIRST_USER_TYPE: u32 = 16384;

/// Those of our `numeric`.
const MOST_DIGITS: u16 = 38;

#[derive(Clone)]
pub struct Publications {
    /// As a list of literals.
    names: String,
    version: u32,
}

#[derive(Deserialize)]
struct DescribedColumn {
    number: i16,
    name: String,
    type_oid: u32,
    modifier: i32,
    /// Below any domains.
    base: u32,
    base_modifier: i32,
    dimensions: i32,
}

impl DescribedColumn {
    /// A type that we lack becomes text.
    fn local_type(&self) -> ColumnType {
        use Base::{
            Int2Vector, OidVector, Record, RegClass, RegNamespace, RegProc, RegRole, RegType, Tid, Unknown, Void,
        };
        let known = (self.base < FIRST_USER_TYPE && self.dimensions <= 1).then(|| Type::from_oid(self.base)).flatten();
        let ty = ColumnType { ty: known.unwrap_or(Type::TEXT), modifier: known.map_or(-1, |_| self.base_modifier) };
        let is_too_wide =
            |(precision, scale): (u16, i16)| precision > MOST_DIGITS || !(0..=precision as i16).contains(&scale);
        match ty.ty.base {
            RegClass | RegType | RegProc | RegNamespace | RegRole => Type::TEXT.into(),
            Int2Vector | OidVector | Void | Unknown | Record | Tid => Type::TEXT.into(),
            Base::Interval => ty.ty.into(),
            _ if ty.precision_and_scale().is_some_and(is_too_wide) => Type::TEXT.into(),
            _ => ty,
        }
    }
}

fn table(json: &str) -> serde_json::Result<PublishedTable> {
    let mut described: serde_json::Value = serde_json::from_str(json)?;
    let columns = described.get_mut("columns").map(|all| std::mem::replace(all, serde_json::json!([])));
    let columns: Vec<DescribedColumn> = serde_json::from_value(columns.unwrap_or_default())?;
    let mut table: PublishedTable = serde_json::from_value(described)?;
    for column in columns {
        let (ty, DescribedColumn { number, name, type_oid, modifier, .. }) = (column.local_type(), column);
        table.columns.push(PublishedColumn { number, name, type_oid, modifier, ty });
    }
    for names in [&mut table.key, &mut table.identity] {
        if !names.iter().all(|name| table.columns.iter().any(|column| column.name == *name)) {
            names.clear();
        }
    }
    Ok(table)
}

pub fn qualified(table: &PublishedTable) -> String {
    format!("{}.{}", quoted(&table.schema), quoted(&table.name))
}

/// Always in quotes, since another version of PostgreSQL may reserve other words.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn mend(error: Error, statement: &str) -> Error {
    error.with_hint(format!("Run this on the publisher: {statement}"))
}

impl Publications {
    /// Fails, with the statement that mends it, unless the server can send all changes to these publications' tables.
    pub async fn check(session: &mut Conversation, upstream: &Upstream) -> Result<Self> {
        let settings = "SELECT version() LIKE '%Freshet%', current_setting('server_version_num'), current_setting('wal_level', true)";
        let [is_freshet, version, wal_level] = session.query_row(settings).await?.ok_or_else(malformed)?;
        let version: u32 = version.parse().map_err(|_| malformed())?;
        if is_freshet == "t" {
            return Err(Error::unsupported("following a publication of another Freshet")
                .with_hint("Use CREATE SUBSCRIPTION ... CONNECTION ... INTO ... AS SELECT."));
        }
        if version < 140_000 {
            bail!(FEATURE_NOT_SUPPORTED, "the publisher is PostgreSQL {}, and 14 or later is needed", version / 10_000);
        }
        if wal_level != "logical" {
            let error = error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the publisher's wal_level is \"{wal_level}\", and must be \"logical\""
            );
            return Err(mend(error, "ALTER SYSTEM SET wal_level = logical; and then restart it."));
        }
        for name in &upstream.publications {
            let (literal, identifier) = (quote_literal(name), quote_ident(name));
            let query = format!(
                "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = {literal}"
            );
            let Some([is_whole]) = session.query_row(&query).await? else {
                let error = error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist on the publisher");
                return Err(mend(error, &format!("CREATE PUBLICATION {identifier} FOR ALL TABLES;")));
            };
            if is_whole != "t" {
                let error =
                    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "publication \"{name}\" leaves out some kinds of change");
                return Err(mend(
                    error,
                    &format!("ALTER PUBLICATION {identifier} SET (publish = 'insert, update, delete, truncate');"),
                ));
            }
        }
        let names: Vec<_> = upstream.publications.iter().map(|name| quote_literal(name)).collect();
        Ok(Self { names: names.join(", "), version })
    }

    pub async fn tables(&self, session: &mut Conversation) -> Result<Vec<PublishedTable>> {
        let schemas = match self.version {
            150_000.. => "pg_publication_namespace",
            _ => "(SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid LIMIT 0)",
        };
        // The first line is a comment, which a name could end.
        let template = include_str!("published.sql").split_once('\n').map_or("", |parts| parts.1);
        let rows = session.query(&template.replace("{schemas}", schemas).replace("{names}", &self.names)).await?;
        rows.iter().flatten().map(|json| table(json).map_err(|_| malformed())).collect()
    }
}

/// Fails unless the user may copy these tables, and warns of those that will surprise.
pub async fn check_tables(session: &mut Conversation, tables: &[PublishedTable], notices: &Notices) -> Result<()> {
    let ids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
    let query = format!(
        "SELECT oid::regclass, relnamespace::regnamespace, quote_ident(current_user), has_schema_privilege(relnamespace, 'USAGE'),
             has_any_column_privilege(oid, 'SELECT'), row_security_active(oid), relispartition,
             relkind = 'p' OR relreplident = 'f' OR EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
                 AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
             coalesce((SELECT min(relid::text) FROM pg_partition_tree(c.oid) JOIN pg_class p ON p.oid = relid
                       WHERE isleaf AND (p.relpersistence <> 'p' OR p.relkind = 'f')), '')
         FROM pg_class c WHERE oid = ANY ('{{{}}}'::oid[]) ORDER BY oid",
        ids.join(",")
    );
    let mut partition = None;
    for row in session.query(&query).await? {
        let [table, schema, user, has_usage, has_select, is_filtered, is_partition, has_identity, unlogged] = &row[..]
        else {
            return Err(malformed());
        };
        let denied = |what: &str| error!(INSUFFICIENT_PRIVILEGE, "on the publisher, {user} may not read {what}{table}");
        if has_usage != "t" {
            return Err(mend(denied(""), &format!("GRANT USAGE ON SCHEMA {schema} TO {user};")));
        } else if has_select != "t" {
            return Err(mend(denied(""), &format!("GRANT SELECT ON {table} TO {user};")));
        } else if is_filtered == "t" {
            return Err(mend(denied("every row of "), &format!("ALTER ROLE {user} BYPASSRLS;")));
        }
        if !unlogged.is_empty() {
            let error = error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the publisher sends no changes of {unlogged}, a partition of {table} that is unlogged or foreign"
            );
            return Err(mend(error, &format!("ALTER TABLE {unlogged} SET LOGGED; or detach it.")));
        }
        if has_identity != "t" {
            let warning = error!(
                WARNING,
                "published table {table} has no primary key or replica identity, so the publisher refuses UPDATE and DELETE on it"
            );
            notices.push(
                Severity::Warning,
                mend(warning, &format!("ALTER TABLE {table} REPLICA IDENTITY FULL; or give it a primary key.")),
            );
        }
        if is_partition == "t" {
            partition = Some(table.clone());
        }
    }
    if let Some(table) = partition {
        let notice = error!(
            SUCCESSFUL_COMPLETION,
            "partitions such as {table} are published, and so copied, as tables of their own"
        );
        notices.push(
            Severity::Notice,
            notice.with_hint("To get them as one table, give the publication publish_via_partition_root = true."),
        );
    }
    Ok(())
}
