//! Runs queries and writes.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_planner::bound::{Action, EmitStart, Push, Start, Use};
use freshet_planner::eval;
use freshet_planner::plan::Query;
use freshet_planner::pull::Output;
use freshet_protocol::{Flow, Response, RowSource, Rows};
use freshet_txn::{Key, Mode};
use freshet_types::{Context, Oid, Result, Value, bail};

use super::Session;
use super::prepared::{Planned, Prepared};
use crate::host::SessionHost;
use crate::push::{self, PushOptions};
use crate::snapshot::Snapshot;
use crate::subscription;
use crate::write::{self, Inputs, Modification, Target};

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
            subscription::wait_for_room(work, relation).await?;
            work.lock(&[Key::object(relation)], Mode::Shared, "relation").await?;
        }
        work.transaction.hold(relation);
        Ok(())
    }

    /// The plan under the latest catalog, which cannot change for its targets any more.
    pub(super) async fn plan(
        &mut self,
        prepared: &Prepared,
        values: &[Value],
    ) -> Result<(Arc<SessionHost>, Rc<Planned>)> {
        self.open();
        let mut host = self.host()?;
        loop {
            let planned = prepared.plan(&host)?;
            if values.len() < planned.bound.parameters.len() {
                bail!(UNDEFINED_PARAMETER, "there is no parameter ${}", planned.bound.parameters.len());
            }
            host.catalog.check_uses(host.scope.role, &planned.bound.uses)?;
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
                let planned_under = std::mem::replace(&mut host, self.host()?);
                if !Arc::ptr_eq(&planned_under.catalog, &host.catalog) {
                    continue;
                }
            }
            return Ok((host, if planned.is_generic { planned } else { Rc::new(planned.specialize(values)?) }));
        }
    }

    /// Starts a pull query on the statement's snapshot. `reads` are the relations that it scans.
    pub(super) async fn pull(
        &mut self,
        host: &Arc<SessionHost>,
        query: &Query,
        reads: &[Oid],
        inputs: Inputs<'_>,
    ) -> Result<Output> {
        let work = &mut self.open().work;
        let snapshot =
            Snapshot::take(host, work.snapshot.as_ref().unwrap_or(&host.world), &mut work.transaction, reads).await?;
        self.database.pull.run(query, inputs.parameters, inputs.context, snapshot).await
    }

    pub(super) async fn execute_data(&mut self, prepared: &Prepared, parameters: &[Value]) -> Result<Response> {
        loop {
            let (host, planned) = self.plan(prepared, parameters).await?;
            let context = host.context(Some(self.start_query()));
            if let Some(response) = self.attempt(&host, &planned, Inputs { parameters, context: &context }).await? {
                return Ok(response);
            }
            self.backend.interrupt.check()?;
        }
    }

    /// `None` if a row that the statement found has been replaced since its snapshot.
    async fn attempt(
        &mut self,
        host: &Arc<SessionHost>,
        planned: &Planned,
        inputs: Inputs<'_>,
    ) -> Result<Option<Response>> {
        let target = |id, stamped| Target::new(&host.catalog, id, stamped, inputs.context);
        let rows = |source: Box<dyn RowSource>| {
            Response::Rows(Rows {
                fields: planned.fields.clone().unwrap_or_default(),
                source,
                flow: Flow::Pull,
                tag: "SELECT",
            })
        };
        let reads = &planned.reads;
        Ok(match &planned.bound.action {
            Action::Pull(query) => Some(rows(Box::new(Pulled(self.pull(host, query, reads, inputs).await?)))),
            Action::Push(push) => Some(Response::Rows(
                start_push(host, push, &planned.bound.uses, inputs.parameters, inputs.context).await?,
            )),
            Action::Lock(lock) => {
                let source = self.pull(host, &lock.query, reads, inputs).await?;
                let targets =
                    lock.targets.iter().map(|relation| target(relation.id, &[])).collect::<Result<Vec<_>>>()?;
                write::select_for_update(&mut self.open().work, &targets, lock, source, inputs)
                    .await?
                    .map(|spool| rows(Box::new(spool)))
            }
            Action::Insert(insert) => {
                let (source, target) =
                    (self.pull(host, &insert.source, reads, inputs).await?, target(insert.target.id, &insert.stamped)?);
                Some(write::insert(&mut self.open().work, target, insert, source, inputs).await?.respond("INSERT 0"))
            }
            Action::Update(update) => {
                let (source, target) =
                    (self.pull(host, &update.source, reads, inputs).await?, target(update.target.id, &update.stamped)?);
                let outcome = write::modify(
                    &mut self.open().work,
                    target,
                    Modification::Update,
                    update.returning.as_ref(),
                    source,
                    inputs,
                );
                outcome.await?.map(|outcome| outcome.respond("UPDATE"))
            }
            Action::Delete(delete) => {
                let (source, target) =
                    (self.pull(host, &delete.source, reads, inputs).await?, target(delete.target.id, &[])?);
                let outcome = write::modify(
                    &mut self.open().work,
                    target,
                    Modification::Delete,
                    delete.returning.as_ref(),
                    source,
                    inputs,
                );
                outcome.await?.map(|outcome| outcome.respond("DELETE"))
            }
        })
    }
}

async fn start_push(
    host: &SessionHost,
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
    push::start(host, context, push, uses, start, options).await
}
