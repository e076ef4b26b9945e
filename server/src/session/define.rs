//! Runs DDL: plans it, takes the locks that the plan asks for, and edits the transaction's catalog.

use std::sync::Arc;

use freshet_planner::command::Ddl;
use freshet_protocol::Response;
use freshet_storage::{Durability, Op};
use freshet_txn::{Key, Mode};
use freshet_types::{Oid, Result, error};

use super::Session;
use crate::settings::Settings;
use crate::system::Binding;
use freshet_catalog::ddl::{self, Env, Lock, Plan};
use freshet_catalog::{self as catalog, Catalog, Kind, Namespace, Object};

pub fn name_key(namespace: Namespace, name: &str) -> Key {
    let (within, kind) = match namespace {
        Namespace::Databases => (Oid(0), 'd'),
        Namespace::Roles => (Oid(0), 'r'),
        Namespace::Clusters => (Oid(0), 'w'),
        Namespace::Schemas(database) => (database, 'n'),
        Namespace::Subscriptions(database) => (database, 's'),
        Namespace::Relations(schema) => (schema, 'c'),
        Namespace::ForeignKeys(table) => (table, 'k'),
        Namespace::Types(schema) => (schema, 't'),
        Namespace::Functions(schema, _) => (schema, 'f'),
        Namespace::Extensions(database) => (database, 'e'),
        Namespace::DefaultPrivileges(place) => (place, 'p'),
    };
    Key::value(within, format!("{kind}{name}").as_bytes())
}

pub(super) fn definition_key(id: Oid) -> Key {
    Key::value(id, b"\0definition")
}

impl Session {
    pub async fn define(&mut self, ddl: &Ddl, is_alone: bool) -> Result<Response> {
        let (before, plan) = self.plan_definition(ddl, is_alone).await?;
        self.check_subscription_limit(&before, &plan)?;
        let reconfigured: Vec<_> = plan
            .edits
            .iter()
            .filter_map(|(id, object)| Some((*id, object.as_ref()?.relation()?.options.clone())))
            .collect();
        self.refuse_if_pending(&before, &plan)?;
        self.open().edit(plan.edits)?;
        let caller = self.caller()?;
        self.has_temporary |= caller.catalog.temporary_schema(&caller.scope).is_some();
        let rows = self.carry_out(&plan.effects).await?;
        let open = self.open();
        for (id, options) in reconfigured {
            let Some(old) = before.relation(id).ok().filter(|old| old.is_stored()).map(|old| &old.options) else {
                continue;
            };
            if old.compression != options.compression {
                open.work.transaction.push(id, Op::Compress(options.compression));
            }
            open.needs_checkpoint |= old.durability == Durability::Memory && options.durability != Durability::Memory;
            open.work.transaction.raise_durability(id, options.durability);
        }
        plan.notices.into_iter().for_each(|notice| self.backend.notices.push(notice.severity, notice.report));
        Ok(Response::Done(if plan.tag == "SELECT" { format!("SELECT {rows}") } else { plan.tag }))
    }

    /// A plan whose locks are held, and the catalog that it was made under.
    async fn plan_definition(&mut self, ddl: &Ddl, is_alone: bool) -> Result<(Arc<Catalog>, Plan)> {
        let now = self.open().work.transaction.start();
        loop {
            let caller = self.caller()?;
            let (context, new_oid) = (caller.context(Some(now)), || caller.database.sequences.new_object_id());
            let binder = Binding { caller: &caller, context: &context };
            let plan = ddl::plan(
                ddl,
                &Env {
                    catalog: &caller.catalog,
                    scope: &caller.scope,
                    session_role: caller.session_role,
                    binder: &binder,
                    new_oid: &new_oid,
                    check_connection: &|text| crate::link::Address::parse(text).map(drop),
                    check_setting: &|name, value| Settings::default().set(name, Some(value)),
                    checks_function_bodies: caller.settings().is_on("check_function_bodies"),
                    has_forgotten: &|id| super::precautions::has_forgotten(&caller, id),
                },
            )?;
            self.refuse_if_read_only(&plan.tag)?;
            plan.outside_transaction.map_or(Ok(()), |name| self.refuse_in_block(name, is_alone))?;
            *self.backend.stopping.lock() = super::waiting::stopped_by(&plan, &caller.catalog);
            let locked = self.take_locks(&plan.locks).await;
            self.backend.stopping.lock().clear();
            locked?;
            if Arc::ptr_eq(&caller.catalog, &self.caller()?.catalog) {
                return Ok((caller.catalog.clone(), plan));
            }
            self.backend.interrupt.check()?;
        }
    }

    async fn take_locks(&mut self, locks: &[Lock]) -> Result<()> {
        for lock in locks {
            let (key, mode) = match lock {
                Lock::Shared(id) => (Key::object(*id), Mode::Shared),
                Lock::Exclusive(id) => (Key::object(*id), Mode::Exclusive),
                Lock::Definition(id) => (definition_key(*id), Mode::Exclusive),
                Lock::Name(namespace, name) => (name_key(*namespace, name), Mode::Exclusive),
            };
            self.open().work.lock(&[key], mode, "object").await?;
        }
        Ok(())
    }

    /// What is deferred holds keys of the types that they have now.
    fn refuse_if_pending(&mut self, catalog: &Catalog, plan: &Plan) -> Result<()> {
        for key in self.open().work.duties.deferred.iter().filter_map(|duty| catalog.get(duty.foreign_key)) {
            let types = |relation: &catalog::Relation| {
                Some(key.foreign_key()?.parent_slots.iter().map(|slot| relation.slots[*slot]).collect::<Vec<_>>())
            };
            let parent = plan.edits.iter().find(|edit| key.foreign_key().is_some_and(|key| key.parent == edit.0));
            if let Some((id, Some(Object { kind: Kind::Relation(new), name, .. }))) = parent
                && types(new) != types(catalog.relation(*id)?)
            {
                return Err(error!(
                    OBJECT_IN_USE,
                    "cannot ALTER TABLE \"{name}\" because it has pending trigger events"
                ));
            }
        }
        Ok(())
    }

    fn check_subscription_limit(&self, catalog: &Catalog, plan: &Plan) -> Result<()> {
        let is_new = |(id, object): &catalog::Edit| {
            catalog.get(*id).is_none() && object.as_ref().is_some_and(|o| matches!(o.kind, Kind::Subscription(_)))
        };
        let (count, limit) = (|| catalog.subscriptions().count(), self.database.config.max_subscriptions);
        if plan.edits.iter().any(is_new) && count() >= limit {
            return Err(error!(TOO_MANY_CONNECTIONS, "too many subscriptions")
                .with_hint(format!("--max-subscriptions is {limit}.")));
        }
        Ok(())
    }
}
