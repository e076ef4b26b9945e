//! The end of temporary objects: at a commit, by DISCARD, and with their session.

use std::sync::Arc;

use freshet_catalog::{Catalog, Kind, Namespace, Object, ObjectKind, OnCommit};
use freshet_planner::catalog::Name;
use freshet_planner::command::{Ddl, TEMPORARY_SCHEMA};
use freshet_storage::{Durability, Op};
use freshet_types::{Oid, Result};

use super::Session;

/// What takes the data of a temporary object away.
fn data_op(object: &Object) -> Option<(Oid, Op)> {
    match &object.kind {
        Kind::Relation(relation) if relation.is_stored() => Some((object.id, Op::Drop)),
        Kind::Sequence(_) => Some((object.id, Op::Register(None))),
        _ => None,
    }
}

/// What drops a session's schema, with all that is in it.
pub fn discarding(catalog: &Catalog, schema: &Arc<Object>) -> Vec<(Oid, Op)> {
    catalog
        .temporary_objects(schema)
        .flat_map(|own| data_op(own).into_iter().chain([(own.id, Op::Document(None))]))
        .collect()
}

impl Session {
    /// ON COMMIT DELETE ROWS and DROP.
    pub(super) async fn end_temporary_tables(&mut self) -> Result<()> {
        let caller = self.caller()?;
        let Some(schema) = caller.catalog.temporary_schema(&caller.scope) else { return Ok(()) };
        let (mut emptied, mut dropped, mut is_written) = (Vec::new(), Vec::new(), false);
        for table in caller.catalog.members(Namespace::Relations(schema.id)) {
            let name = || Name { schema: Some(TEMPORARY_SCHEMA.to_owned()), ..Name::bare(&table.name) };
            match table.relation().map(|relation| relation.on_commit) {
                Some(OnCommit::DeleteRows) => {
                    is_written |= self.open().work.transaction.has_written(table.id);
                    emptied.push(name())
                }
                Some(OnCommit::Drop) => dropped.push(name().into()),
                _ => {}
            }
        }
        if is_written {
            self.define(&Ddl::Truncate { names: emptied, restart_identity: false, cascade: false }, false).await?;
        }
        if !dropped.is_empty() {
            self.define(&Ddl::Drop { kind: ObjectKind::Table, names: dropped, if_exists: true, cascade: true }, false)
                .await?;
        }
        Ok(())
    }

    pub(super) fn discard_temporary(&mut self) -> Result<()> {
        let caller = self.caller()?;
        let Some(schema) = caller.catalog.temporary_schema(&caller.scope) else { return Ok(()) };
        let (open, objects) = (self.open(), || caller.catalog.temporary_objects(schema));
        objects().filter_map(|own| data_op(own)).for_each(|(id, op)| open.work.transaction.push(id, op));
        open.edit(objects().map(|own| (own.id, None)).collect())
    }

    /// If this fails, the next start does it.
    pub(super) fn drop_temporary(&self) -> Result<()> {
        let caller = self.caller()?;
        let ops = caller.catalog.temporary_schema(&caller.scope).map(|schema| discarding(&caller.catalog, schema));
        ops.map_or(Ok(()), |ops| self.database.sequencer.submit(ops, Durability::Async))
    }
}
