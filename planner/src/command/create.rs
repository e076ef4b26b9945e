//! CREATE.

use freshet_types::{Error, Result, bail};

use super::statement::query;
use super::words::{self, if_not_exists, refuse, take_flag, with_options};
use super::{
    CreateAs, CreateIndex, CreateTable, Ddl, IndexColumn, ObjectKind, OnCommit, RoleName, RoleOption, TEMPORARY_SCHEMA,
    access, function, subscription, table, user_type,
};
use crate::catalog::Name;
use crate::sql::Cursor;

pub fn parse(cursor: &mut Cursor) -> Result<Ddl> {
    let or_replace = cursor.eat_words(&["or", "replace"]);
    let is_scoped = cursor.eat_one_of(&["local", "global"]).is_some();
    let is_temporary = cursor.eat_one_of(&["temp", "temporary"]).is_some();
    if is_scoped && !is_temporary {
        return Err(cursor.error());
    }
    // It permits a loss of data, and does not ask for one.
    cursor.eat_word("unlogged");
    if !or_replace && cursor.eat_words(&["unique", "index"]) {
        return index(cursor, true);
    }
    let start = *cursor;
    let kind = words::object_kind(cursor, "CREATE")?;
    match kind {
        ObjectKind::View | ObjectKind::Stream | ObjectKind::MaterializedView => {
            relation(cursor, kind, or_replace, is_temporary)
        }
        _ if is_temporary && !matches!(kind, ObjectKind::Table | ObjectKind::Sequence) => Err(start.error()),
        ObjectKind::Function => function::create(cursor, or_replace),
        _ if or_replace => Err(start.error()),
        ObjectKind::Table => relation(cursor, kind, false, is_temporary),
        ObjectKind::Type => user_type::create_enum(cursor),
        ObjectKind::Domain => user_type::create_domain(cursor),
        ObjectKind::Extension => extension(cursor),
        ObjectKind::Cluster => {
            let (if_not_exists, name) = (if_not_exists(cursor), cursor.identifier()?);
            Ok(Ddl::CreateCluster { name, if_not_exists, options: with_options(cursor)? })
        }
        ObjectKind::ForeignKey | ObjectKind::DefaultPrivileges => Err(start.error()),
        ObjectKind::Database => database(cursor),
        ObjectKind::Schema => schema(cursor),
        ObjectKind::Index => index(cursor, false),
        ObjectKind::Subscription => subscription::create(cursor),
        ObjectKind::Source => subscription::create_source(cursor),
        ObjectKind::Sink => subscription::create_sink(cursor),
        ObjectKind::Sequence => {
            let if_not_exists = if_not_exists(cursor);
            Ok(Ddl::CreateSequence {
                if_not_exists,
                name: new_name(cursor, is_temporary)?,
                options: table::sequence_options(cursor)?,
            })
        }
        ObjectKind::Role => {
            let name = cursor.identifier()?;
            let mut options = vec![RoleOption::Login(start.peek_word("user"))];
            options.extend(access::role_options(cursor)?);
            Ok(Ddl::CreateRole { name, options })
        }
    }
}

fn new_name(cursor: &mut Cursor, is_temporary: bool) -> Result<Name> {
    let mut name = cursor.name()?;
    if is_temporary && !name.schema.get_or_insert_with(|| TEMPORARY_SCHEMA.to_owned()).starts_with(TEMPORARY_SCHEMA) {
        bail!(INVALID_TABLE_DEFINITION, "cannot create temporary relation in non-temporary schema");
    }
    Ok(name)
}

fn on_commit(cursor: &mut Cursor) -> OnCommit {
    let forms: [(&[&str], _); 3] = [
        (&["on", "commit", "preserve", "rows"], OnCommit::PreserveRows),
        (&["on", "commit", "delete", "rows"], OnCommit::DeleteRows),
        (&["on", "commit", "drop"], OnCommit::Drop),
    ];
    forms.into_iter().find(|form| cursor.eat_words(form.0)).map(|form| form.1).unwrap_or_default()
}

fn extension(cursor: &mut Cursor) -> Result<Ddl> {
    let (if_not_exists, name) = (if_not_exists(cursor), cursor.identifier()?);
    cursor.eat_word("with");
    let schema = cursor.eat_word("schema").then(|| cursor.identifier()).transpose()?;
    cursor.eat_word("version").then(|| words::value(cursor)).transpose()?;
    cursor.eat_word("cascade");
    Ok(Ddl::CreateExtension { name, schema, if_not_exists })
}

fn relation(cursor: &mut Cursor, kind: ObjectKind, or_replace: bool, is_temporary: bool) -> Result<Ddl> {
    let if_not_exists = kind != ObjectKind::View && !or_replace && if_not_exists(cursor);
    let name = new_name(cursor, is_temporary)?;
    refuse(cursor, "CREATE TABLE ...", &["of", "partition of"])?;
    let mut ahead = *cursor;
    let has_query = words::column_list(&mut ahead).is_ok() && with_options(&mut ahead).is_ok();
    on_commit(&mut ahead);
    let has_query = has_query && ahead.peek_word("as");
    if has_query || or_replace || !matches!(kind, ObjectKind::Table | ObjectKind::Stream) {
        let (columns, options, on_commit) = (words::column_list(cursor)?, with_options(cursor)?, on_commit(cursor));
        cursor.expect_word("as")?;
        let query = query(cursor)?;
        refuse(cursor, "", &["with check option", "with local check option", "with cascaded check option"])?;
        let with_data = kind == ObjectKind::View
            || cursor.eat_words(&["with", "data"])
            || !cursor.eat_words(&["with", "no", "data"]);
        return Ok(Ddl::CreateAs(CreateAs {
            kind,
            name,
            if_not_exists,
            or_replace,
            columns,
            options,
            query,
            with_data,
            on_commit,
        }));
    }
    let elements = table::elements(cursor)?;
    refuse(cursor, "CREATE TABLE ...", &["inherits", "partition by"])?;
    cursor.eat_words(&["using", "heap"]);
    let append_only = cursor.eat_words(&["append", "only"]);
    let mut options = with_options(cursor)?;
    let append_only =
        take_flag(&mut options, "append_only")?.unwrap_or(append_only) | cursor.eat_words(&["append", "only"]);
    cursor.eat_words(&["without", "oids"]);
    let on_commit = on_commit(cursor);
    cursor.eat_words(&["tablespace", "pg_default"]);
    refuse(cursor, "CREATE TABLE ...", &["using", "tablespace"])?;
    let is_stream = take_flag(&mut options, "stream")?.unwrap_or(kind == ObjectKind::Stream);
    Ok(Ddl::CreateTable(CreateTable { name, is_stream, if_not_exists, elements, append_only, options, on_commit }))
}

fn database(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.identifier()?;
    let mut owner = None;
    cursor.eat_word("with");
    while !cursor.is_at_end() {
        let option =
            if cursor.eat_words(&["connection", "limit"]) { "connection_limit".to_owned() } else { cursor.label()? };
        cursor.eat_symbol("=");
        if cursor.eat_word("default") {
            continue;
        }
        let value = words::value(cursor)?;
        let honoured: &[&str] = match option.as_str() {
            "owner" => {
                owner = Some(RoleName::Named(value));
                continue;
            }
            "template" => &["template0", "template1"],
            "encoding" => &["utf8", "utf-8", "unicode"],
            "locale" | "lc_collate" | "lc_ctype" => &["c", "posix", "c.utf-8", "c.utf8"],
            "locale_provider" => &["libc"],
            "strategy" => &["wal_log", "file_copy"],
            "tablespace" => &["pg_default"],
            "connection_limit" => &["-1"],
            "allow_connections" => &["true", "on"],
            "is_template" => &["false", "off"],
            "icu_locale" | "collation_version" | "oid" => &[],
            _ => bail!(SYNTAX_ERROR, "option \"{option}\" not recognized"),
        };
        if !honoured.iter().any(|honoured| honoured.eq_ignore_ascii_case(&value)) {
            return Err(Error::unsupported(format_args!("a database with {option} \"{value}\"")));
        }
    }
    Ok(Ddl::CreateDatabase { name, owner })
}

fn schema(cursor: &mut Cursor) -> Result<Ddl> {
    let if_not_exists = if_not_exists(cursor);
    let name = (!cursor.peek_word("authorization")).then(|| cursor.identifier()).transpose()?;
    let owner = cursor.eat_word("authorization").then(|| words::role_name(cursor)).transpose()?;
    refuse(cursor, "CREATE SCHEMA ...", &["create", "grant"])?;
    Ok(Ddl::CreateSchema { name, owner, if_not_exists })
}

fn index(cursor: &mut Cursor, is_unique: bool) -> Result<Ddl> {
    cursor.eat_word("concurrently");
    let if_not_exists = if_not_exists(cursor);
    let name = (if_not_exists || !cursor.peek_word("on")).then(|| cursor.identifier()).transpose()?;
    cursor.expect_word("on")?;
    let relation = words::relation_name(cursor)?;
    let method = cursor.eat_word("using").then(|| cursor.identifier()).transpose()?.filter(|method| method != "btree");
    let columns = cursor.parenthesized(index_column)?;
    table::index_parameters(cursor)?;
    let predicate = cursor.eat_word("where").then(|| cursor.expression()).transpose()?;
    Ok(Ddl::CreateIndex(CreateIndex { name, relation, if_not_exists, is_unique, method, columns, predicate }))
}

fn index_column(cursor: &mut Cursor) -> Result<IndexColumn> {
    let key = cursor.expression()?;
    let class = (cursor.peek_identifier() && !cursor.peek_word("nulls")).then(|| cursor.name()).transpose()?;
    let descending = cursor.eat_one_of(&["asc", "desc"]) == Some("desc");
    let nulls_first = cursor.eat_words(&["nulls", "first"]) || (!cursor.eat_words(&["nulls", "last"]) && descending);
    Ok(IndexColumn { key, class: class.map(|class| class.name), descending, nulls_first })
}
