//! Gives the tables that copy a PostgreSQL's the shape of their originals, by ordinary DDL.
//!
//! A copy refuses DDL because its subscription depends on it. So the transaction first lets go of the copies, then
//! changes them, and takes them back before it commits. Tables are matched by their published names.

use std::sync::Arc;

use freshet_catalog::{
    Catalog, Dependency, FollowedTable, Kind, Namespace, Object, PublishedColumn, PublishedTable, Publisher,
    Subscription,
};
use freshet_planner::command::Command;
use freshet_planner::statement::{self, StatementKind};
use freshet_storage::{Durability, Op};
use freshet_txn::Mode;
use freshet_types::text::quote_ident;
use freshet_types::{Base, ColumnType, Error, Oid, Result, Type, bail, error};

use super::Session;
use super::define::definition_key;
use crate::sequences::OBJECT_ID_LIMIT;

/// Tables that have their columns, and whose rows may now be copied.
pub struct Copies {
    pub tables: Vec<FollowedTable>,
    /// Keys are added after that, since the old rows may not fit them.
    later: Vec<String>,
}

/// The counter that shows a table to be as a subscription left it, so that another may take it over with no loss.
fn seal_of(table: Oid) -> Oid {
    Oid(table.0 + OBJECT_ID_LIMIT)
}

fn spelled(ty: ColumnType) -> String {
    match ty.ty.base {
        // Its other name means a length of one.
        Base::Bpchar if ty.modifier < 0 => if ty.ty.is_array { "bpchar[]" } else { "bpchar" }.to_owned(),
        _ => ty.to_string(),
    }
}

fn definition(column: &PublishedColumn) -> String {
    format!("{} {}", quote_ident(&column.name), spelled(column.ty))
}

fn list(names: &[String]) -> String {
    names.iter().map(|name| quote_ident(name)).collect::<Vec<_>>().join(", ")
}

fn full_name(catalog: &Catalog, table: &Object) -> String {
    format!("{}.{}", quote_ident(catalog.name_of(table.parent)), quote_ident(&table.name))
}

fn is_same_name(a: &PublishedTable, b: &PublishedTable) -> bool {
    (&a.schema, &a.name) == (&b.schema, &b.name)
}

fn with_tables(object: &Object, tables: Vec<FollowedTable>) -> Object {
    let mut object = object.clone();
    object.dependencies = tables.iter().map(|table| Dependency { object: table.relation, slots: Vec::new() }).collect();
    if let Kind::Subscription(Subscription { source: Publisher::Postgres(upstream), .. }) = &mut object.kind {
        upstream.tables = tables;
    }
    object
}

impl Session {
    async fn run_ddl(&mut self, sql: &str) -> Result<()> {
        let Some(StatementKind::Command(Command::Ddl(ddl))) = statement::parse(sql)?.pop().map(|parsed| parsed.kind)
        else {
            return Err(Error::internal("a generated statement is no DDL"));
        };
        Box::pin(self.define(&ddl, false)).await.map(drop).map_err(|mut error| {
            let detail = error.detail.take().map_or(String::new(), |detail| format!(" ({detail})"));
            error.hint = error.hint.take().filter(|hint| !hint.contains("CASCADE"));
            (error.message, error.position) =
                (format!("could not follow the publisher with {sql}: {error}{detail}"), None);
            error
        })
    }

    /// Makes and alters tables to match `published`. `system` identifies their server. Unless a user `is_asking`, it takes
    /// over no table that another user has made.
    pub async fn shape_copies(
        &mut self,
        subscription: &Object,
        published: Vec<PublishedTable>,
        system: i64,
        is_asking: bool,
    ) -> Result<Copies> {
        let upstream = subscription
            .subscription()
            .and_then(Subscription::upstream)
            .ok_or_else(|| Error::internal("no upstream"))?;
        self.open().edit(vec![(subscription.id, Some(with_tables(subscription, Vec::new())))])?;
        for gone in upstream.tables.iter().filter(|old| !published.iter().any(|new| is_same_name(&old.published, new)))
        {
            self.check_unread(gone)?;
            tracing::warn!(subscription = ?subscription.name, table = ?gone.published.name, "a table has left the publication, and its copy stays as it is");
            self.release_copy(gone.relation, system);
        }
        let mut copies = Copies { tables: Vec::new(), later: Vec::new() };
        for table in published {
            let old = upstream.tables.iter().find(|old| is_same_name(&old.published, &table));
            let relation = match old {
                Some(old) => old.relation,
                None => {
                    self.new_copy(upstream.schema.as_ref().unwrap_or(&table.schema), &table, system, is_asking).await?
                }
            };
            let mut taken = copies.tables.iter().chain(upstream.tables.iter().filter(|_| old.is_none()));
            if let Some(other) = taken.find(|other| other.relation == relation) {
                let (name, first, second) = (&table.name, &other.published.schema, &table.schema);
                bail!(
                    DUPLICATE_TABLE,
                    "the tables \"{name}\" of the schemas \"{first}\" and \"{second}\" would have the same copy"
                );
            }
            if old.is_none_or(|old| old.published != table) {
                self.shape(relation, old.map(|old| &old.published), &table, &mut copies.later).await?;
            }
            copies.tables.push(FollowedTable { relation, published: table });
        }
        Ok(copies)
    }

    /// A result that is kept current must not go stale in silence.
    fn check_unread(&self, gone: &FollowedTable) -> Result<()> {
        let catalog = self.caller()?.catalog.clone();
        let Some(reader) = catalog.dependents(gone.relation).find(|user| user.foreign_key().is_none()) else {
            return Ok(());
        };
        let (table, noun, name) = (&gone.published.name, reader.noun(), &reader.name);
        Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "table \"{table}\" has left the publication, but {noun} \"{name}\" reads its copy"
        )
        .with_hint("Publish it again, or drop what reads it."))
    }

    fn seal(&mut self, table: Oid, system: i64) -> Option<i64> {
        self.database.sequencer.world().version(table).map(|version| version.next_offset() as i64 ^ system)
    }

    pub(super) fn release_copy(&mut self, table: Oid, system: i64) {
        let seal = self.seal(table, system);
        self.work().transaction.push(seal_of(table), Op::Register(seal));
    }

    pub(super) fn forget_copy(&mut self, table: Oid) {
        if self.work().transaction.register(seal_of(table)).is_some() {
            self.work().transaction.push(seal_of(table), Op::Register(None));
        }
    }

    async fn new_copy(&mut self, schema: &str, table: &PublishedTable, system: i64, is_asking: bool) -> Result<Oid> {
        let find = |session: &Self| {
            let caller = session.caller()?;
            let schema = caller.catalog.schema(caller.scope.database, schema)?.id;
            Ok::<_, Error>(caller.catalog.find(Namespace::Relations(schema), &table.name).cloned())
        };
        if find(self).is_err() {
            self.run_ddl(&format!("CREATE SCHEMA {}", quote_ident(schema))).await?;
        }
        if let Some(existing) = find(self)? {
            return self.take_over(&existing, system, is_asking).await.map(|()| existing.id);
        }
        let columns: Vec<_> = table.columns.iter().map(definition).collect();
        self.run_ddl(&format!(
            "CREATE TABLE {}.{} ({})",
            quote_ident(schema),
            quote_ident(&table.name),
            columns.join(", ")
        ))
        .await?;
        find(self)?.map(|made| made.id).ok_or_else(|| Error::internal("a new table is missing"))
    }

    /// A copy holds the upstream's rows and no others, so this refuses a table that has rows of its own.
    async fn take_over(&mut self, table: &Arc<Object>, system: i64, is_asking: bool) -> Result<()> {
        let (id, name) = (table.id, &table.name);
        self.work().lock(&[freshet_txn::Key::object(id)], Mode::Exclusive, "relation").await?;
        let catalog = self.caller()?.catalog.clone();
        let (relation, seal) = (catalog.relation(id).ok(), self.seal(id, system));
        let work = self.work();
        let is_sealed =
            seal.is_some() && work.transaction.register(seal_of(id)) == seal && !work.transaction.has_written(id);
        let is_filled = |user: &Arc<Object>| {
            user.subscription().and_then(|own| own.target.as_ref()).is_some_and(|target| target.relation == id)
        };
        let cause = if !relation.is_some_and(|relation| relation.is_base()) {
            "it is not a table or base stream"
        } else if catalog.follower(id).is_some() || catalog.dependents(id).any(is_filled) {
            "another subscription writes to it"
        } else if relation.is_some_and(|relation| relation.options.durability == Durability::Memory) {
            "it is kept only in memory"
        } else if !is_sealed && !is_asking && !catalog.is_superuser(table.owner) {
            "its owner is no superuser"
        } else if !is_sealed
            && work.latest(id)?.scan(Vec::new()).any(|rows| rows.map_or(true, |rows| rows.num_rows() > 0))
        {
            "it has rows, which would be lost"
        } else {
            self.forget_copy(id);
            return Ok(());
        };
        Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "cannot copy a published table into \"{name}\": {cause}")
            .with_hint("Empty, rename or drop it, or put the copies elsewhere with the option schema."))
    }

    /// Follows what has changed from `old` to `new`, and leaves alone what a user has declared otherwise.
    async fn shape(
        &mut self,
        id: Oid,
        old: Option<&PublishedTable>,
        new: &PublishedTable,
        later: &mut Vec<String>,
    ) -> Result<()> {
        let catalog = self.caller()?.catalog.clone();
        let (relation, name) = (catalog.relation(id)?, full_name(&catalog, catalog.object(id)?));
        let mut primary = catalog.indexes(id).find(|(_, index)| index.is_primary);
        // A column is known by its number, or by its name if the table has been made again.
        let successor = |was: &PublishedColumn| {
            new.columns.iter().find(|now| {
                if old.is_some_and(|old| old.oid == new.oid) { now.number == was.number } else { now.name == was.name }
            })
        };
        let slots = |names: &[String]| {
            names.iter().map(|name| relation.column(name).map(|own| own.slot)).collect::<Option<Vec<_>>>()
        };
        let [mut dropped, mut set_aside, mut renamed, mut retyped] = [const { Vec::new() }; 4];
        if let (Some(old), Some((constraint, index))) = (old, primary) {
            let names_now = old
                .key
                .iter()
                .map(|name| old.columns.iter().find(|was| was.name == *name).and_then(successor).map(|now| &now.name));
            if !names_now.eq(new.key.iter().map(Some)) && slots(&old.key).as_ref() == Some(&index.slots) {
                dropped.push(format!("DROP CONSTRAINT {}", quote_ident(&constraint.name)));
                dropped
                    .extend(old.key.iter().map(|column| format!("ALTER COLUMN {} DROP NOT NULL", quote_ident(column))));
                primary = None;
            }
        }
        for was in old.iter().flat_map(|old| &old.columns) {
            let Some((now, own)) = successor(was).zip(relation.column(&was.name)) else {
                dropped.push(format!("DROP COLUMN IF EXISTS {}", quote_ident(&was.name)));
                continue;
            };
            if now.name != was.name {
                // Two columns may have swapped their names.
                set_aside.push(format!("RENAME COLUMN {} TO \"renamed {}\"", quote_ident(&was.name), own.slot));
                renamed.push(format!("RENAME COLUMN \"renamed {}\" TO {}", own.slot, quote_ident(&now.name)));
            }
            let is_read = catalog
                .dependents(id)
                .flat_map(|user| &user.dependencies)
                .any(|on| on.object == id && on.slots.contains(&own.slot));
            match (own.ty.ty, now.ty.ty) {
                _ if now.ty == was.ty || (own.ty != was.ty && own.ty != Type::VARCHAR.into()) => {}
                (Type::TEXT | Type::VARCHAR, Type::TEXT | Type::VARCHAR) if is_read => {
                    self.set_length(id, own.slot, now.ty)?
                }
                _ => {
                    retyped.push(format!("ALTER COLUMN {} TYPE {} USING NULL", quote_ident(&now.name), spelled(now.ty)))
                }
            }
        }
        if !retyped.is_empty() {
            self.run_ddl(&format!("TRUNCATE {name}")).await?;
        }
        for action in [dropped, set_aside, renamed, retyped].concat() {
            self.run_ddl(&format!("ALTER TABLE {name} {action}")).await?;
        }
        for column in &new.columns {
            if self.caller()?.catalog.relation(id)?.column(&column.name).is_none() {
                self.run_ddl(&format!("ALTER TABLE {name} ADD COLUMN {}", definition(column))).await?;
            }
        }
        if primary.is_none() && !new.key.is_empty() {
            later.push(format!("ALTER TABLE {name} ADD PRIMARY KEY ({})", list(&new.key)));
        }
        if !new.identity.is_empty()
            && old.is_none_or(|old| old.identity != new.identity)
            && catalog.indexes(id).all(|(_, index)| slots(&new.identity).as_ref() != Some(&index.slots))
        {
            later.push(format!("CREATE INDEX ON {name} ({})", list(&new.identity)));
        }
        Ok(())
    }

    /// ALTER TABLE refuses a column that a stream reads, but no plan depends on how long its strings may be.
    fn set_length(&mut self, id: Oid, slot: usize, like: ColumnType) -> Result<()> {
        let mut table = Object::clone(self.caller()?.catalog.object(id)?);
        if self.work().transaction.try_lock(&[definition_key(id)], Mode::Exclusive) == 0 {
            bail!(LOCK_NOT_AVAILABLE, "table \"{}\" is being changed", table.name);
        }
        if let Kind::Relation(relation) = &mut table.kind
            && let Some(column) =
                relation.columns.iter_mut().find(|column| column.slot == slot && column.ty.ty == Type::VARCHAR)
        {
            column.ty.modifier = like.modifier;
        }
        self.open().edit(vec![(id, Some(table))])
    }

    /// Gives the copies their keys, and makes them the subscription's.
    pub async fn follow_copies(&mut self, id: Oid, copies: Copies) -> Result<()> {
        for statement in &copies.later {
            self.run_ddl(statement).await?;
        }
        self.record_copies(id, copies.tables).await
    }

    pub async fn record_copies(&mut self, id: Oid, tables: Vec<FollowedTable>) -> Result<()> {
        // Whoever holds it may be waiting for the tables that this transaction has.
        if self.work().transaction.try_lock(&[definition_key(id)], Mode::Exclusive) == 0 {
            bail!(LOCK_NOT_AVAILABLE, "the subscription is being changed");
        }
        // Its grants or comment may have changed since the transaction let go of the copies.
        let latest = match self.database.now()?.1.get(id) {
            Some(committed) => committed.clone(),
            None => self.caller()?.catalog.object(id)?.clone(),
        };
        self.open().edit(vec![(id, Some(with_tables(&latest, tables)))])
    }
}
