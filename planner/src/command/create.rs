//! CREATE.

use freshet_types::{Error, Result, bail};

use super::statement::query;
use super::words::{self, if_not_exists, refuse, with_options};
use super::{
    CreateAs, CreateIndex, CreateSubscription, CreateTable, Ddl, IndexColumn, ObjectKind, RoleName, RoleOption, Secret,
    access, table,
};
use crate::sql::{Cursor, collation};

pub fn parse(cursor: &mut Cursor) -> Result<Ddl> {
    let or_replace = cursor.eat_words(&["or", "replace"]);
    refuse(
        cursor,
        "CREATE",
        &["temp", "temporary", "local temp", "local temporary", "global temp", "global temporary"],
    )?;
    // It permits a loss of data, and does not ask for one.
    cursor.eat_word("unlogged");
    if !or_replace && cursor.eat_words(&["unique", "index"]) {
        return index(cursor, true);
    }
    let start = *cursor;
    let kind = words::object_kind(cursor, "CREATE")?;
    match kind {
        ObjectKind::View | ObjectKind::Stream | ObjectKind::MaterializedView => relation(cursor, kind, or_replace),
        _ if or_replace => Err(start.error()),
        ObjectKind::Table => relation(cursor, kind, false),
        ObjectKind::Database => database(cursor),
        ObjectKind::Schema => schema(cursor),
        ObjectKind::Index => index(cursor, false),
        ObjectKind::Subscription => subscription(cursor),
        ObjectKind::Sequence => {
            let if_not_exists = if_not_exists(cursor);
            Ok(Ddl::CreateSequence { if_not_exists, name: cursor.name()?, options: table::sequence_options(cursor)? })
        }
        ObjectKind::Role => {
            let name = cursor.identifier()?;
            let mut options = vec![RoleOption::Login(start.peek_word("user"))];
            options.extend(access::role_options(cursor)?);
            Ok(Ddl::CreateRole { name, options })
        }
    }
}

fn relation(cursor: &mut Cursor, kind: ObjectKind, or_replace: bool) -> Result<Ddl> {
    let if_not_exists = kind != ObjectKind::View && !or_replace && if_not_exists(cursor);
    let name = cursor.name()?;
    refuse(cursor, "CREATE TABLE ...", &["of", "partition of"])?;
    let mut ahead = *cursor;
    let has_query = words::column_list(&mut ahead).is_ok() && with_options(&mut ahead).is_ok() && ahead.peek_word("as");
    if has_query || or_replace || !matches!(kind, ObjectKind::Table | ObjectKind::Stream) {
        let (columns, options) = (words::column_list(cursor)?, with_options(cursor)?);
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
        }));
    }
    let elements = table::elements(cursor)?;
    refuse(cursor, "CREATE TABLE ...", &["inherits", "partition by"])?;
    cursor.eat_words(&["using", "heap"]);
    let append_only = cursor.eat_words(&["append", "only"]);
    let options = with_options(cursor)?;
    let append_only = append_only || cursor.eat_words(&["append", "only"]);
    cursor.eat_words(&["without", "oids"]);
    cursor.eat_words(&["tablespace", "pg_default"]);
    refuse(cursor, "CREATE TABLE ...", &["using", "on commit", "tablespace"])?;
    let is_stream = kind == ObjectKind::Stream;
    Ok(Ddl::CreateTable(CreateTable { name, is_stream, if_not_exists, elements, append_only, options }))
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
    if cursor.eat_word("using") && cursor.eat_one_of(&["btree", "hash"]).is_none() {
        return Err(Error::unsupported(format_args!("index method \"{}\"", cursor.identifier()?)));
    }
    let columns = cursor.parenthesized(index_column)?;
    table::index_parameters(cursor)?;
    if cursor.peek_word("where") {
        return Err(Error::unsupported("a partial index"));
    }
    Ok(Ddl::CreateIndex(CreateIndex { name, relation, if_not_exists, is_unique, columns }))
}

fn index_column(cursor: &mut Cursor) -> Result<IndexColumn> {
    if cursor.peek_symbol("(") || cursor.symbol_at(1, "(") {
        return Err(Error::unsupported("an index on an expression"));
    }
    let name = cursor.identifier()?;
    collation(cursor)?;
    // Text is ordered by code point, so the classes that ask for that change nothing.
    cursor.eat_one_of(&["text_pattern_ops", "varchar_pattern_ops", "bpchar_pattern_ops"]);
    let descending = cursor.eat_one_of(&["asc", "desc"]) == Some("desc");
    if cursor.eat_word("nulls") {
        cursor.eat_one_of(&["first", "last"]).ok_or_else(|| cursor.error())?;
    }
    if let Some(class) = cursor.word().filter(|word| word.ends_with("_ops")) {
        return Err(Error::unsupported(format_args!("operator class \"{class}\"")));
    }
    Ok(IndexColumn { name, descending })
}

fn subscription(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.identifier()?;
    let connection = cursor.eat_word("connection").then(|| cursor.string()).transpose()?.map(Secret);
    refuse(cursor, "CREATE SUBSCRIPTION ...", &["publication"])?;
    let target = cursor.eat_word("into").then(|| cursor.name()).transpose()?;
    cursor.expect_word("as")?;
    Ok(Ddl::CreateSubscription(CreateSubscription { name, connection, target, query: query(cursor)? }))
}
