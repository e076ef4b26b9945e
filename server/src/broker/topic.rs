//! Streams and tables as topics.

use std::sync::Arc;

use freshet_catalog::{Catalog, Object, Privilege, Relation};
use freshet_kafka::Code;
use freshet_planner::catalog::Name;
use freshet_types::{Result, SqlState, error};

use super::client::{Client, DEFAULT_DATABASE, code_of};
use crate::session::Session;

/// The session of its database, and the relation. Only partition 0 exists.
pub(super) fn find<'a>(client: &'a mut Client, topic: &str, partition: i32) -> Result<(&'a mut Session, Arc<Object>)> {
    // Topics often have dots in their own names, so each way to cut it is tried, from none on.
    let (catalog, mut missing) = (
        client.database.now()?.1,
        error!(UNDEFINED_TABLE, "there is no stream \"{topic}\" with partition {partition}"),
    );
    for pieces in (1..=3).filter(|_| partition == 0) {
        let mut parts: Vec<_> = topic.splitn(pieces, '.').collect();
        let name = Name {
            name: parts.pop().unwrap_or_default().to_owned(),
            schema: parts.pop().map(str::to_owned),
            database: None,
        };
        let database = parts.pop().unwrap_or(DEFAULT_DATABASE);
        if catalog.database(database).is_err() {
            continue;
        }
        match client
            .session(database)
            .and_then(|session| session.caller())
            .and_then(|caller| caller.catalog.resolve(&caller.scope, &name).cloned())
        {
            Ok(object) if object.relation().is_some_and(Relation::is_stored) => {
                return Ok((client.session(database)?, object));
            }
            Err(error)
                if error.state == SqlState::INSUFFICIENT_PRIVILEGE || code_of(&error) == Code::KAFKA_STORAGE_ERROR =>
            {
                missing = error
            }
            _ => {}
        }
    }
    Err(missing)
}

/// Its shortest name.
pub(super) fn name_of(catalog: &Catalog, stream: &Object) -> String {
    let (database, schema) =
        (catalog.database_of(stream).map_or("", |id| catalog.name_of(id)), catalog.name_of(stream.parent));
    match (database, schema) {
        (DEFAULT_DATABASE, "public") => stream.name.clone(),
        (DEFAULT_DATABASE, _) => format!("{schema}.{}", stream.name),
        _ => format!("{database}.{schema}.{}", stream.name),
    }
}

/// For Metadata. With no `names`, all that the user may read or write, and that Kafka's clients can name.
pub(super) fn describe(client: &mut Client, names: Option<Vec<&str>>) -> Result<Vec<(String, Code)>> {
    let (catalog, role) = (client.database.now()?.1, client.role()?);
    let may_use = |object: &Object| {
        catalog.check_privilege(role, object.parent, Privilege::Usage).is_ok()
            && catalog
                .database_of(object)
                .is_some_and(|database| catalog.check_privilege(role, database, Privilege::Connect).is_ok())
            && [Privilege::Select, Privilege::Insert]
                .into_iter()
                .any(|privilege| catalog.has_privilege(role, object, privilege))
    };
    let Some(names) = names else {
        let stored = catalog
            .objects()
            .filter(|object| object.relation().is_some_and(Relation::is_stored) && !catalog.is_temporary(object.id));
        let is_legal = |name: &String| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        return Ok(stored
            .filter(|object| may_use(object))
            .map(|object| name_of(&catalog, object))
            .filter(is_legal)
            .map(|name| (name, Code::NONE))
            .collect());
    };
    let mut status = |name: &str| match find(client, name, 0) {
        Ok((_, object)) if may_use(&object) => Code::NONE,
        Ok(_) => Code::TOPIC_AUTHORIZATION_FAILED,
        Err(error) if code_of(&error) == Code::KAFKA_STORAGE_ERROR => Code::LEADER_NOT_AVAILABLE,
        Err(error) => code_of(&error),
    };
    Ok(names.into_iter().map(|name| (name.to_owned(), status(name))).collect())
}
