//! Runs queries and writes.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_plan::eval;
use freshet_planner::bound::{Action, Bound, EmitStart, Push, Start, Use, step_relation};
use freshet_protocol::{Flow, Response, RowSource, Rows};
use freshet_pull::Output;
use freshet_txn::{Key, Mode, World};
use freshet_types::{Context, Error, Oid, Result, Value, bail, error};

use super::Session;
use super::prepared::{Planned, Prepared};
use crate::caller::Caller;
use crate::push::{self, PushOptions};
use crate::snapshot::Snapshot;
use crate::spool::Spool;
use crate::transaction::SessionTransaction;
use crate::write::{self, Inputs, Integrity, Modification, Outcome, Target};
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
        Action::Lock(lock) => (lock.targets.iter().map(|(target, _)| target.id).collect(), "SELECT FOR UPDATE"),
        Action::Insert(insert) => (vec![insert.target.id], "INSERT"),
        Action::Update(update) => (vec![update.target.id], "UPDATE"),
        Action::Delete(delete) => (vec![delete.target.id], "DELETE"),
        Action::Merge(merge) => (vec![merge.target.id], "MERGE"),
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
        let open = self.open();
        if !open.work.transaction.has_written(relation) {
            crate::write::wait_for_room(&open.work, relation, false).await?;
            open.work.lock(&[Key::object(relation)], Mode::Shared, "relation").await?;
        }
        open.work.transaction.hold(relation);
        open.catalog(open.work.database.now()?.1).check_not_followed(relation)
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
            let mut has_locked = false;
            for action in planned.bound.steps.iter().chain([&planned.bound.action]) {
                has_locked |= self.lock_targets(&caller.catalog, action).await?;
            }
            if has_locked {
                let planned_under = std::mem::replace(&mut caller, self.caller()?);
                if !Arc::ptr_eq(&planned_under.catalog, &caller.catalog) {
                    continue;
                }
            }
            return Ok((caller, if planned.is_generic { planned } else { Rc::new(planned.specialize(values)?) }));
        }
    }

    /// Gives whether it has any.
    async fn lock_targets(&mut self, catalog: &Catalog, action: &Action) -> Result<bool> {
        let (targets, name) = targets(action);
        for &target in &targets {
            self.refuse_if_read_only(name)
                .or_else(|error| if catalog.is_temporary(target) { Ok(()) } else { Err(error) })?;
            let others = match action {
                Action::Lock(_) => catalog.check_not_followed(target).map(|()| vec![target])?,
                Action::Insert(insert) if insert.on_conflict.is_none() => {
                    self.enter(target).await.map(|()| Vec::new())?
                }
                _ => self.enter(target).await.map(|()| catalog.referrers(target))?,
            };
            for other in others {
                self.open().work.lock(&[Key::object(other)], Mode::Shared, "relation").await?;
            }
        }
        Ok(!targets.is_empty())
    }

    /// The statement's snapshot of the relations that it `reads`. `None` asks for another run, because one of them has
    /// been rewritten since.
    pub(super) async fn snapshot(&mut self, caller: &Arc<Caller>, reads: &[Oid]) -> Result<Option<Arc<Snapshot>>> {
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
        Ok(Some(snapshot))
    }

    pub(super) async fn execute_data(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        loop {
            let (caller, planned) = self.plan(prepared, parameters).await?;
            let context = caller.context(Some(self.start_query()));
            if let Some(response) = self.attempt(&caller, &planned, parameters, &context).await? {
                return Ok(response);
            }
            self.open().work.duties.due.clear();
            self.backend.interrupt.check()?;
        }
    }

    /// `None` if a row that the statement found has been replaced since its snapshot.
    async fn attempt(
        &mut self,
        caller: &Arc<Caller>,
        planned: &Planned,
        parameters: &[Value],
        context: &Context,
    ) -> Result<Option<Response>> {
        let Bound { steps, action, uses, second_row_error, .. } = &planned.bound;
        if let Action::Push(push) = action {
            return Ok(Some(Response::Rows(start_push(caller, push, uses, parameters, context).await?)));
        }
        let Some(mut snapshot) = self.snapshot(caller, &planned.reads).await? else { return Ok(None) };
        let work = &mut self.open().work;
        let start = (!steps.is_empty() || matches!(action, Action::Merge(_))).then(|| work.transaction.savepoint());
        let mut last = None;
        for (number, part) in steps
            .iter()
            .chain([action])
            .enumerate()
            .filter(|(at, part)| *at < steps.len() || !matches!(part, Action::Pull(_)))
        {
            if let Action::Insert(_) | Action::Update(_) | Action::Merge(_) = part {
                caller.written.lock().extend(targets(part).0);
            }
            let mut source = snapshot.run(part.source(), parameters, context).await?;
            if let Some(error) = second_row_error.as_ref().filter(|_| number == steps.len()) {
                source = source.at_most_one_row(error.clone());
            }
            let inputs = Inputs { parameters, context, snapshot: &snapshot };
            let Some(mut outcome) = run(work, caller, part, source, inputs, number > 0).await? else {
                return start.map_or(Ok(()), |start| work.transaction.undo_to(&start)).map(|()| None);
            };
            if number == steps.len() {
                last = Some(outcome);
            } else if let (Some(rows), Some(fields)) = (&mut outcome.returning, part.fields()) {
                let types: Vec<_> = fields.iter().map(|field| field.ty.ty).collect();
                snapshot =
                    snapshot.with(step_relation(number), &types, std::iter::from_fn(|| rows.pop().transpose()))?;
            }
        }
        Integrity { catalog: &caller.catalog, context }.settle(work, false).await?;
        let tag = match action {
            Action::Insert(_) => "INSERT 0",
            Action::Lock(_) => "SELECT",
            _ => targets(action).1,
        };
        let source: Box<dyn RowSource> = match last {
            None => Box::new(Pulled(snapshot.run(action.source(), parameters, context).await?)),
            Some(Outcome { returning: Some(rows), .. }) => Box::new(rows),
            Some(Outcome { count, .. }) => return Ok(Some(Response::Done(format!("{tag} {count}")))),
        };
        Ok(Some(Response::Rows(Rows {
            fields: planned.fields.clone().unwrap_or_default(),
            source,
            flow: Flow::Pull,
            tag,
        })))
    }
}

/// Runs a step, or a statement's own write, to its end. `None` asks for another run of the whole statement.
async fn run(
    work: &mut SessionTransaction,
    caller: &Caller,
    action: &Action,
    mut source: Output,
    inputs: Inputs<'_>,
    follows_steps: bool,
) -> Result<Option<Outcome>> {
    let target = |id, stamped| Target::new(&caller.catalog, id, stamped, inputs.context);
    let returned = |rows| Outcome { count: 0, returning: Some(rows) };
    match action {
        Action::Pull(_) | Action::Push(_) => {
            let mut rows = Spool::new(
                &work.database.sequencer.storage,
                action.source().columns.iter().map(|column| column.ty).collect(),
            );
            while let Some(batch) = source.next().await? {
                rows.push(batch)?;
            }
            Ok(Some(returned(rows)))
        }
        Action::Lock(lock) => {
            let targets =
                lock.targets.iter().map(|(relation, _)| target(relation.id, &[])).collect::<Result<Vec<_>>>()?;
            Ok(write::select_for_update(work, &targets, lock, source, inputs).await?.map(returned))
        }
        Action::Insert(insert) => {
            write::insert(work, target(insert.target.id, &insert.stamped)?, insert, source, inputs).await.map(Some)
        }
        Action::Update(update) => {
            let (target, returning) = (target(update.target.id, &update.stamped)?, update.returning.as_ref());
            write::modify(work, target, Modification::Update, returning, source, inputs, follows_steps).await
        }
        Action::Delete(delete) => {
            let (target, returning) = (target(delete.target.id, &[])?, delete.returning.as_ref());
            write::modify(work, target, Modification::Delete, returning, source, inputs, follows_steps).await
        }
        Action::Merge(merge) => write::merge(work, target(merge.target.id, &merge.stamped)?, source).await,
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
