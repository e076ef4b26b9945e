//! EXPLAIN.

use freshet_txn::World;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_dataflow::{Dataflow, PhysicalPlan};
use freshet_plan::{ContinuousOptions, Query, explain};
use freshet_planner::bound::Action;
use freshet_planner::command::ExplainTarget;
use freshet_planner::{bind, optimize};
use freshet_protocol::Response;
use freshet_state::Space;
use freshet_types::{Context, Error, Field, Oid, Result, Type, Value, bail, error};

use super::Session;
use super::prepared::Prepared;
use crate::caller::Caller;
use crate::push::PushOptions;
use crate::system::Binding;
use freshet_catalog::{Privilege, set_continuous_option};
use freshet_engine::SeenBy;

const CANCEL_POLL: Duration = Duration::from_millis(50);

pub(super) fn fields() -> Arc<[Field]> {
    [Field::new("QUERY PLAN", Type::TEXT)].into()
}

/// `query` is optimised.
fn continuous(query: &Query, options: ContinuousOptions, caller: &Caller) -> Result<Vec<String>> {
    let plan = PhysicalPlan::choose(query, options, &Context::default(), &SeenBy(&caller.catalog, caller.scope.role))?;
    Ok(Dataflow::open(&plan, &Context::default(), Space::in_memory())?.explain(false))
}

impl Session {
    pub(super) async fn explain(
        &mut self,
        target: &ExplainTarget,
        analyze: bool,
        prepared: &Prepared,
        values: &[Value],
    ) -> Result<Response> {
        let caller = self.caller()?;
        let lines = match target {
            ExplainTarget::Data(_) => self.explain_data(prepared, values, analyze).await?,
            ExplainTarget::Prepared { name, args } => {
                let (prepared, values) = self.arguments(name, args)?;
                self.explain_data(&prepared, &values, analyze).await?
            }
            ExplainTarget::Continuous(data, given) => {
                let bound = bind::continuous(data, &Binding { caller: &caller, context: &caller.context(None) })?;
                caller.catalog.check_uses(caller.scope.role, &bound.uses)?;
                let Action::Push(push) = bound.action else {
                    return Err(Error::internal("a continuous query is not one"));
                };
                let query = optimize::continuous(push.query, &caller.context(None))?;
                let mut options = ContinuousOptions::default();
                for (name, value) in given.iter().chain(&push.emit.options) {
                    set_continuous_option(&mut options, name, value)?;
                }
                continuous(&query, options, &caller)?
            }
            ExplainTarget::Stream(name) => {
                let object = caller.catalog.resolve(&caller.scope, name)?;
                caller.catalog.check_privilege(caller.scope.role, object.id, Privilege::Select)?;
                if object.derived().is_none() {
                    bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a derived stream");
                }
                let lines = self.explain_stream(&caller.world, object.id, analyze).await?;
                lines.ok_or_else(|| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "stream \"{name}\" has stopped"))?
            }
        };
        self.text_rows(fields(), &lines.into_iter().map(|line| vec![line]).collect::<Vec<_>>(), "EXPLAIN")
    }

    /// `None` if it has stopped. Only ANALYZE waits for a stream that is behind.
    async fn explain_stream(&self, world: &World, id: Oid, analyze: bool) -> Result<Option<Vec<String>>> {
        let engine = &self.database.engine;
        if let Some(plan) = engine.load(id).and_then(|load| load.plan).filter(|_| !analyze) {
            return Ok(Some(plan.to_vec()));
        }
        self.backend.catch_up(engine, world, &[id]).await?;
        loop {
            if let Ok(lines) = engine.inspect(id, Instant::now() + CANCEL_POLL, |dataflow| dataflow.explain(analyze)) {
                return Ok(lines);
            }
            self.backend.interrupt.check()?;
        }
    }

    async fn explain_data(&mut self, prepared: &Prepared, values: &[Value], analyze: bool) -> Result<Vec<String>> {
        let (caller, planned) = self.plan(prepared, values).await?;
        let write = |verb: &str, name: &str, source| {
            let below = explain::pull(source).into_iter().map(|line| format!("  {line}"));
            std::iter::once(format!("{verb} on {name}")).chain(below).collect()
        };
        let mut lines: Vec<String> = match &planned.bound.action {
            Action::Push(_) if analyze => {
                return Err(Error::unsupported("EXPLAIN ANALYZE of a push query")
                    .with_hint("Derive a stream from it, and use EXPLAIN ANALYZE STREAM."));
            }
            Action::Push(push) => continuous(&push.query, PushOptions::parse(&push.emit.options)?.continuous, &caller)?,
            Action::Pull(query) => explain::pull(query),
            Action::Lock(lock) => explain::pull(&lock.query),
            Action::Insert(insert) => write("Insert", &insert.target.name, &insert.source),
            Action::Update(update) => write("Update", &update.target.name, &update.source),
            Action::Delete(delete) => write("Delete", &delete.target.name, &delete.source),
            Action::Merge(merge) => write("Merge", &merge.target.name, &merge.source),
        };
        for (step, number) in planned.bound.steps.iter().zip(1..) {
            lines.push(format!("Step {number}, which runs first"));
            lines.extend(explain::pull(step.source()).into_iter().map(|line| format!("  {line}")));
        }
        if analyze {
            let (started, mut count) = (Instant::now(), 0);
            if let Response::Rows(mut rows) = self.execute_data(prepared, values).await? {
                while let Some(batch) = rows.source.next().await? {
                    count += batch.num_rows();
                }
                lines.push(format!("Rows: {count}"));
            }
            lines.push(format!("Execution Time: {:.3} ms", started.elapsed().as_secs_f64() * 1e3));
        }
        Ok(lines)
    }
}
