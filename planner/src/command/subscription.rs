//! CREATE and ALTER of subscriptions, sources and sinks.

use freshet_types::Result;

use super::statement::query;
use super::words::with_options;
use super::{Alteration, CreateSink, CreateSource, CreateSubscription, Ddl, Secret};
use crate::bound::Start;
use crate::sql::Cursor;

pub fn create(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.identifier()?;
    let connection = cursor.eat_word("connection").then(|| cursor.string()).transpose()?.map(Secret);
    if let Some(connection) = &connection
        && cursor.eat_word("publication")
    {
        let publications = cursor.list(Cursor::identifier)?;
        let options = with_options(cursor)?;
        return Ok(Ddl::FollowPublication { name, connection: connection.clone(), publications, options });
    }
    let target = cursor.eat_word("into").then(|| cursor.name()).transpose()?;
    cursor.expect_word("as")?;
    Ok(Ddl::CreateSubscription(CreateSubscription { name, connection, target, group: None, query: query(cursor)? }))
}

pub fn create_source(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.identifier()?;
    if cursor.symbol_at(0, "(") {
        let hint = "The columns are those of a stream: CREATE STREAM s (...), then CREATE SOURCE name INTO s FROM KAFKA (...). \
                    A watermark is given in each query.";
        return Err(freshet_types::Error::unsupported("a source with columns of its own")
            .with_hint(hint)
            .at(cursor.position()));
    }
    cursor.expect_word("into")?;
    let target = cursor.name()?;
    cursor.expect_word("from")?;
    let kind = cursor.label()?;
    let given = cursor.options()?.into_iter().chain(with_options(cursor)?);
    let settings = given.map(|(name, value)| (name, Secret(value))).collect();
    Ok(Ddl::CreateSource(CreateSource { name, target, kind, settings }))
}

pub fn create_sink(cursor: &mut Cursor) -> Result<Ddl> {
    let name = cursor.identifier()?;
    cursor.expect_word("from")?;
    let stream = cursor.name()?;
    cursor.expect_word("into")?;
    let kind = cursor.label()?;
    let settings = cursor.options()?.into_iter().map(|(name, value)| (name, Secret(value))).collect();
    let start = if cursor.eat_word("from") { start(cursor)? } else { Start::Snapshot };
    Ok(Ddl::CreateSink(CreateSink { name, stream, kind, settings, start, options: with_options(cursor)? }))
}

pub fn action(cursor: &mut Cursor) -> Result<Alteration> {
    if let Some(word) = cursor.eat_one_of(&["enable", "disable"]) {
        return Ok(Alteration::Enable(word == "enable"));
    }
    if cursor.eat_word("connection") {
        return Ok(Alteration::Connection(Secret(cursor.string()?)));
    }
    if cursor.eat_words(&["set", "publication"]) {
        return cursor.list(Cursor::identifier).map(Alteration::Publications);
    }
    // A publication's tables are always followed as they come and go.
    if cursor.eat_words(&["refresh", "publication"]) {
        return Ok(Alteration::ResetOptions(Vec::new()));
    }
    cursor.expect_words(&["restart", "from"])?;
    start(cursor).map(Alteration::Restart)
}

/// What follows FROM.
fn start(cursor: &mut Cursor) -> Result<Start> {
    Ok(match cursor.eat_one_of(&["now", "snapshot", "offset"]).ok_or_else(|| cursor.error())? {
        "now" => Start::Now,
        "snapshot" => Start::Snapshot,
        _ => Some(cursor.integer()?).filter(|offset| *offset >= 0).map_or(Start::Now, Start::Offset),
    })
}
