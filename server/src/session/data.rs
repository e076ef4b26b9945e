//! Runs queries and writes.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_plan::Query;
use freshet_plan::eval;
use freshet_planner::bound::{Action, EmitStart, Push, Start, Use};
use freshet_protocol::{Flow, Response, RowSource, Rows};
use freshet_pull::Output;
use freshet_txn::{Key, Mode, World};
use freshet_types::{Context, Error, Oid, Result, Value, bail, error};

use super::Session;
use super::prepared::{Planned, Prepared};
use super::snapshot::Snapshot;
use crate::caller::Caller;
use crate::push::{self, PushOptions};
use crate::write::{self, Inputs, Modification, Target};
use freshet_catalog::Catalog;

struct Pulled(Output);

#[async_trait(?Send)]
impl RowSource for Pulled {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        self.0.next().await
    }
}

/// The relations that a statement writes to or locks rows of, and its name.
fn targets(action: &Action) -> (Vec<Oid>, &'static str) {
    match action {
        Action::Pull(_) | Action::Push(_) => (Vec::new(), "SELECT"),
        Action::Lock(lock) => (lock.targets.iter().map(|target| target.id).collect(), "SELECT FOR UPDATE"),
        Action::Insert(insert) => (vec![insert.target.id], "INSERT"),
        Action::Update(update) => (vec![update.target.id], "UPDATE"),
        Action::Delete(delete) => (vec![delete.target.id], "DELETE"),
    }
}

fn concurrent_rewrite(relation: &str) -> Error {
    error!(SERIALIZATION_FAILURE, "could not serialize access due to a concurrent rewrite of \"{relation}\"")
}

impl Session {
    pub(super) fn refuse_if_read_only(&self, statement: &str) -> Result<()> {
        if self.settings(|settings| settings.is_read_only()) {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {statement} in a read-only transaction");
        }
        Ok(())
    }

    /// Gets ready to write to a relation: waits for its consumers to catch up and for any DDL on it to end.
    pub(super) async fn enter(&mut self, relation: Oid) -> Result<()> {
        let work = &mut self.open().work;
        if !work.transaction.has_written(relation) {
            crate::write::wait_for_room(work, relation, false).await?;
            work.lock(&[Key::object(relation)], Mode::Shared, "relation").await?;
        }
        work.transaction.hold(relation);
        Ok(())
    }

    /// The plan under the latest catalog, which cannot change for its targets any more.
    pub(super) async fn plan(&mut self, prepared: &Prepared, values: &[Value]) -> Result<(Arc<Caller>, Rc<Planned>)> {
        self.open();
        let mut caller = self.caller()?;
        loop {
            let planned = prepared.plan(&caller)?;
            if values.len() < planned.bound.parameters.len() {
                bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", planned.bound.parameters.len());
            }
            caller.catalog.check_uses(caller.scope.role, &planned.bound.uses)?;
            let (targets, name) = targets(&planned.bound.action);
            if !targets.is_empty() {
                self.refuse_if_read_only(name)?;
                for target in targets {
                    match planned.bound.action {
                        Action::Lock(_) => {
                            self.open().work.lock(&[Key::object(target)], Mode::Shared, "relation").await?
                        }
                        _ => self.enter(target).await?,
                    }
                }
                let planned_under = std::mem::replace(&mut caller, self.caller()?);
                if !Arc::ptr_eq(&planned_under.catalog, &caller.catalog) {
                    continue;
                }
            }
            return Ok((caller, if planned.is_generic { planned } else { Rc::new(planned.specialize(values)?) }));
        }
    }

    /// Starts a pull query on the statement's snapshot. `reads` are the relations that it scans. `None` asks for
    /// another run, because one of them has been rewritten since.
    pub(super) async fn pull(
        &mut self,
        caller: &Arc<Caller>,
        query: &Query,
        reads: &[Oid],
        inputs: Inputs<'_>,
    ) -> Result<Option<Output>> {
        let work = &mut self.open().work;
        let world = work.snapshot.as_ref().unwrap_or(&caller.world);
        let snapshot = Snapshot::take(caller, world, &mut work.transaction, reads).await?;
        let latest = caller.database.sequencer.world();
        if let Some(&id) = reads.iter().find(|&&id| is_rewritten(&caller.catalog, id, world, &latest)) {
            return if work.snapshot.is_some() {
                Err(concurrent_rewrite(caller.catalog.name_of(id)))
            } else {
                Ok(None)
            };
        }
        self.database.pull.run(query, inputs.parameters, inputs.context, snapshot).await.map(Some)
    }

    pub(super) async fn execute_data(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        loop {
            let (caller, planned) = self.plan(prepared, parameters).await?;
            let context = caller.context(Some(self.start_query()));
            if let Some(response) = self.attempt(&caller, &planned, Inputs { parameters, context: &context }).await? {
                return Ok(response);
            }
            self.backend.interrupt.check()?;
        }
    }

    /// `None` if a row that the statement found has been replaced since its snapshot.
    async fn attempt(
        &mut self,
        caller: &Arc<Caller>,
        planned: &Planned,
        inputs: Inputs<'_>,
    ) -> Result<Option<Response>> {
        let target = |id, stamped| Target::new(&caller.catalog, id, stamped, inputs.context);
        let rows = |source: Box<dyn RowSource>| {
            Response::Rows(Rows {
                fields: planned.fields.clone().unwrap_or_default(),
                source,
                flow: Flow::Pull,
                tag: "SELECT",
            })
        };
        let action = &planned.bound.action;
        if let (Action::Insert(_) | Action::Update(_), [written]) = (action, &targets(action).0[..]) {
            caller.written.get_or_init(|| *written);
        }
        let query = match action {
            Action::Push(push) => {
                let rows = start_push(caller, push, &planned.bound.uses, inputs.parameters, inputs.context).await?;
                return Ok(Some(Response::Rows(rows)));
            }
            Action::Pull(query) => query,
            Action::Lock(lock) => &lock.query,
            Action::Insert(insert) => &insert.source,
            Action::Update(update) => &update.source,
            Action::Delete(delete) => &delete.source,
        };
        let Some(source) = self.pull(caller, query, &planned.reads, inputs).await? else { return Ok(None) };
        let work = &mut self.open().work;
        Ok(match action {
            Action::Pull(_) | Action::Push(_) => Some(rows(Box::new(Pulled(source)))),
            Action::Lock(lock) => {
                let targets =
                    lock.targets.iter().map(|relation| target(relation.id, &[])).collect::<Result<Vec<_>>>()?;
                write::select_for_update(work, &targets, lock, source, inputs).await?.map(|spool| rows(Box::new(spool)))
            }
            Action::Insert(insert) => {
                let target = target(insert.target.id, &insert.stamped)?;
                Some(write::insert(work, target, insert, source, inputs).await?.respond("INSERT 0"))
            }
            Action::Update(update) => {
                let (target, returning) = (target(update.target.id, &update.stamped)?, update.returning.as_ref());
                let outcome = write::modify(work, target, Modification::Update, returning, source, inputs).await?;
                outcome.map(|outcome| outcome.respond("UPDATE"))
            }
            Action::Delete(delete) => {
                let (target, returning) = (target(delete.target.id, &[])?, delete.returning.as_ref());
                let outcome = write::modify(work, target, Modification::Delete, returning, source, inputs).await?;
                outcome.map(|outcome| outcome.respond("DELETE"))
            }
        })
    }
}

/// Whether ALTER TABLE has given a relation's rows new values between two worlds. The older rows lack those, and would
/// read as NULL.
fn is_rewritten(catalog: &Catalog, relation: Oid, then: &World, now: &World) -> bool {
    let Ok(definition) = catalog.relation(relation) else { return false };
    let (true, Some(old), Some(new)) = (definition.is_base(), then.version(relation), now.version(relation)) else {
        return false;
    };
    let is_new = |(at, slot): (usize, &freshet_storage::Slot)| match old.layout.slots.get(at) {
        Some(before) => before.ty != slot.ty,
        None => slot.fill.is_null() && definition.column_at(at).is_some_and(|column| column.default.is_some()),
    };
    old.status.rewrites.len() != new.status.rewrites.len()
        || (!Arc::ptr_eq(&old.layout, &new.layout) && new.layout.slots.iter().enumerate().any(is_new))
}

async fn start_push(
    caller: &Caller,
    push: &Push,
    uses: &[Use],
    parameters: &[Value],
    context: &Context,
) -> Result<Rows> {
    let number = |expr| eval::constant(expr, parameters, context).map(|value| value.as_int());
    let mut options = PushOptions::parse(&push.emit.options)?;
    options.limit = match push.emit.limit.as_ref().map(number).transpose()?.flatten() {
        Some(..0) => bail!(INVALID_ROW_COUNT_IN_LIMIT, "LIMIT must not be negative"),
        limit => limit.map(|limit| limit as u64),
    };
    let start = match &push.emit.start {
        None | Some(EmitStart::Snapshot) => Start::Snapshot,
        Some(EmitStart::Now) => Start::Now,
        Some(EmitStart::Offset(offset)) => match number(offset)? {
            Some(offset) => Start::Offset(offset),
            None => bail!(NULL_VALUE_NOT_ALLOWED, "FROM OFFSET must not be null"),
        },
    };
    push::start(caller, context, push, uses, start, options).await
}
