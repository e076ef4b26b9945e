//! What DDL does to the data: building indexes, rewriting rows, starting streams and subscriptions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{AsArray, RecordBatch};
use freshet_plan::eval::Evaluator;
use freshet_plan::{Column, ColumnId, Expr, Query};
use freshet_storage::{IndexSpec, Op, Part, RowId, Slot, as_ids};
use freshet_txn::{Key, Mode, Transaction, View, World};
use freshet_types::{Context, Error, Oid, Result, Type, bail, batch_of, error};

use super::Session;
use super::control::Undo;
use super::derived;
use crate::caller::Caller;
use crate::link::kafka::Cluster;
use crate::subscription::{self, ends, topics};
use crate::write::{Integrity, Target, duplicate_key};
use freshet_catalog::ddl::Effect;
use freshet_catalog::{Object, Relation};

/// How long DROP DATABASE gives other sessions to leave.
const VACATE_TIMEOUT: Duration = Duration::from_secs(5);

/// Compiles an expression over rows whose slots have these types.
fn over_slots(expr: &Expr, slots: impl Iterator<Item = Type>, context: &Context) -> Result<Evaluator> {
    let columns: Vec<_> = slots.enumerate().map(|(slot, ty)| Column { id: ColumnId(slot as u32), ty }).collect();
    Evaluator::new(expr, &columns, &[], context)
}

fn row_ids(batch: &RecordBatch) -> Vec<RowId> {
    as_ids(batch.column(batch.num_columns() - 1)).values().iter().map(|&id| id as RowId).collect()
}

fn truncate(
    transaction: &mut Transaction,
    world: &World,
    id: Oid,
    relation: &Relation,
    context: &Context,
) -> Result<()> {
    if relation.append_only {
        return transaction.forget_all(id);
    }
    for ids in transaction.view(world, id)?.scan(vec![Part::Offset]) {
        context.interrupt.check()?;
        transaction.delete(id, &row_ids(&ids?), relation.options.durability)?;
    }
    transaction.note_cleared(id, world.epoch)
}

/// One statement's effects on data, under the catalog as the statement leaves it.
struct Definer<'a> {
    session: &'a mut Session,
    caller: Arc<Caller>,
    context: Context,
    rows_written: u64,
}

impl Session {
    /// Gives the number of rows written.
    pub(super) async fn carry_out(&mut self, effects: &[Effect]) -> Result<u64> {
        let caller = self.caller()?;
        let context = caller.context(Some(self.start_query()));
        let mut definer = Definer { session: self, caller, context, rows_written: 0 };
        for effect in effects {
            definer.apply(effect).await?;
        }
        Ok(definer.rows_written)
    }
}

impl Definer<'_> {
    fn push(&mut self, id: Oid, op: Op) {
        self.session.open().work.transaction.push(id, op);
    }

    fn view(&mut self, relation: Oid) -> Result<View> {
        self.session.open().work.latest(relation)
    }

    async fn apply(&mut self, effect: &Effect) -> Result<()> {
        let (catalog, database) = (self.caller.catalog.clone(), self.caller.database.clone());
        match effect {
            Effect::CreateRelation(id) if catalog.object(*id)?.derived().is_some() => {}
            Effect::CreateRelation(id) => {
                let relation = catalog.relation(*id)?;
                let work = &mut self.session.open().work;
                work.lock(&[Key::object(*id)], Mode::Exclusive, "relation").await?;
                work.transaction.create(*id, relation.slots.iter().copied().map(Slot::from).collect())?;
                self.push(*id, Op::Compress(relation.options.compression));
            }
            Effect::DropRelation(id) => {
                self.push(*id, Op::Drop);
                self.session.forget_copy(*id);
            }
            Effect::AddSlot { relation, ty, fill } => {
                self.push(*relation, Op::AddSlot(Slot { ty: *ty, fill: fill.clone() }))
            }
            Effect::RewriteRows { relation, from, values } => self.rewrite(*relation, from, values)?,
            Effect::BuildIndex { relation, index } => self.build_index(*relation, *index)?,
            Effect::DropIndex { relation, index } => self.push(*relation, Op::DropIndex(*index)),
            Effect::Validate { relation, condition, error } => self.validate(*relation, condition, error)?,
            Effect::ValidateForeignKey(id) => {
                Integrity { catalog: &catalog, context: &self.context }.validate(&self.session.open().work, *id)?
            }
            Effect::Truncate(id) => {
                let transaction = &mut self.session.open().work.transaction;
                truncate(transaction, &database.sequencer.world(), *id, catalog.relation(*id)?, &self.context)?;
            }
            Effect::Relabel { relation, slot, ty } => self.push(*relation, Op::Retype(*slot, *ty)),
            Effect::Advance { relation, time } => self.push(*relation, Op::Advance(*time)),
            Effect::SetSequence { sequence, next } => {
                let before = database.sequences.restart(&self.caller.backend.restarts, *sequence, *next);
                self.session.open().undo.push(Undo::Restart(*sequence, before));
            }
            Effect::AlterSequence { sequence, was } => {
                let now = catalog.object(*sequence)?.sequence().unwrap_or(was);
                database.sequences.log_step(*sequence, was)?;
                now.check_value(
                    "RESTART",
                    database.sequences.position(&self.caller.backend.restarts, *sequence, was).0,
                )?;
            }
            Effect::DropSequence(id) => {
                crate::sequences::registers(*id).into_iter().for_each(|id| self.push(id, Op::Register(None)))
            }
            Effect::Mark(id) => self.push(*id, Op::Mark),
            Effect::FillFrom { relation, query } => self.fill(*relation, query).await?,
            Effect::StartDerived(id) => derived::start(&self.caller, self.session.open(), *id).await?,
            Effect::ReplaceDerived { stream, keeps_history } => {
                derived::replace(&self.caller, self.session.open(), *stream, *keeps_history).await?;
            }
            Effect::SetPaused { stream, is_paused } => {
                derived::set_paused(&self.caller, self.session.open(), *stream, *is_paused)?
            }
            Effect::CheckNothingForgotten { stream, inputs, refusal } => {
                super::precautions::keep_whole(&self.caller, self.session.open(), *stream, inputs, refusal).await?
            }
            Effect::StartSubscription { subscription, start } => {
                subscription::set_start(
                    &mut self.session.open().work,
                    &catalog,
                    catalog.object(*subscription)?,
                    *start,
                )
                .await?;
            }
            Effect::Connect(id) => Box::pin(self.connect(catalog.object(*id)?)).await?,
            Effect::ProposeTarget { name, topic, refusal } => {
                let proposal =
                    Box::pin(self.caller.backend.wait(("Client", "Kafka"), topics::propose(name, topic))).await??;
                let hint = proposal.map(|create| format!("This would hold the topic's first records: {create};"));
                return Err(Error::clone(refusal).with_hint(hint.unwrap_or("Create it first.".to_owned())));
            }
            Effect::SkipToStart(id) => {
                let source = catalog.object(*id)?;
                let start = source.subscription().and_then(|own| own.intake()).map(|(topic, _)| topic.start);
                Box::pin(topics::move_to(self.session.work(), source, start.unwrap_or_default(), true)).await?;
            }
            Effect::HoldTarget(id) => {
                let world = self.caller.database.sequencer.world();
                topics::hold(&mut self.session.work().transaction, &world, catalog.object(*id)?);
            }
            Effect::DropSubscription(object) => self.drop_subscription(object),
            Effect::VacateDatabase { database, force } => self.vacate(*database, *force).await?,
        }
        Ok(())
    }

    async fn connect(&mut self, object: &Object) -> Result<()> {
        let (Caller { catalog, backend, database, .. }, subscription) = (&*self.caller, object.subscription());
        let is_new = database.now()?.1.get(object.id).is_none();
        if let Some(sink) = subscription.and_then(|own| own.sink.as_ref()) {
            let check = ends::check_sink(database, catalog, object, sink, is_new, &backend.notices);
            backend.wait(("Client", "Sink"), check).await??;
        }
        if let Some((topic, target)) = subscription.and_then(|own| own.intake()) {
            topics::Filled::of(catalog, topic, target)?;
            if is_new && topics::siblings(&database.now()?.1, object).next().is_some() {
                backend.notices.notice(format!(
                    "another source has been filling \"{}\", so older records of this one may be late for its windows",
                    catalog.name_of(target)
                ));
            }
            backend.wait(("Client", "Kafka"), topics::check(topic, &Cluster::of_source(topic)?)).await??;
        }
        let Some(upstream) = subscription.and_then(|own| own.upstream()) else { return Ok(()) };
        let check = ends::check_upstream(upstream, is_new, &backend.notices);
        let (published, system) = backend.wait(("Client", "Publisher"), check).await??;
        if is_new {
            let copies = self.session.shape_copies(object, published, system, true).await?;
            self.session.follow_copies(object.id, copies).await?;
        }
        Ok(())
    }

    fn drop_subscription(&mut self, object: &Arc<Object>) {
        let (registers, subscription) = (subscription::registers(object.id), object.subscription());
        if let Some(upstream) = subscription.and_then(|own| own.upstream()) {
            let system = self.session.work().transaction.register(registers[1]);
            for table in upstream.tables.iter().filter(|table| self.caller.catalog.get(table.relation).is_some()) {
                self.session.release_copy(table.relation, system.unwrap_or(0));
            }
        }
        if let Some(target) = subscription.and_then(|own| own.target.as_ref()) {
            self.push(target.relation, Op::Intake(object.id, None));
        }
        for id in registers {
            self.push(id, Op::Register(None));
        }
        if subscription.is_some_and(|own| own.is_connector()) {
            self.session.open().dropped.push(object.clone());
        }
    }

    fn rewrite(&mut self, id: Oid, from: &[Type], values: &[Expr]) -> Result<()> {
        let (catalog, old) = (self.caller.catalog.clone(), self.view(id)?);
        let relation = catalog.relation(id)?;
        let is_changed = |&slot: &usize| values[slot].as_column().is_none_or(|column| column.id.0 as usize != slot);
        let (changed, context): (Vec<_>, _) = ((0..values.len()).filter(is_changed).collect(), &self.context);
        if changed.is_empty() {
            return Ok(());
        }
        if relation.append_only && catalog.dependents(id).any(|user| user.view().is_none()) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot rewrite the rows of an APPEND ONLY stream that others follow");
        }
        let compiled = values
            .iter()
            .map(|expr| over_slots(expr, from.iter().copied(), &self.context))
            .collect::<Result<Vec<_>>>()?;
        let world = self.caller.database.sequencer.world();
        self.session.open().work.transaction.rewrite(id, &changed, |transaction| {
            truncate(transaction, &world, id, relation, context)?;
            for (slot, ty) in values.iter().map(Expr::ty).enumerate().filter(|(slot, ty)| from.get(*slot) != Some(ty)) {
                transaction.push(id, if slot < from.len() { Op::Retype(slot, ty) } else { Op::AddSlot(ty.into()) });
            }
            for rows in old.scan(old.layout().all_slots()) {
                let rows = context.interrupt.check().and(rows)?;
                let slots = compiled.iter().map(|value| value.evaluate(&rows)).collect::<Result<_>>()?;
                transaction.insert(id, slots, rows.num_rows(), relation.options.durability)?;
            }
            Ok(())
        })
    }

    fn validate(&mut self, id: Oid, condition: &Expr, error: &Error) -> Result<()> {
        let view = self.view(id)?;
        let condition = over_slots(condition, view.layout().slots.iter().map(|slot| slot.ty), &self.context)?;
        for rows in view.scan(view.layout().all_slots()) {
            if condition.evaluate(&self.context.interrupt.check().and(rows)?)?.as_boolean().false_count() > 0 {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    fn build_index(&mut self, relation: Oid, id: Oid) -> Result<()> {
        let (catalog, interrupt) = (self.caller.catalog.clone(), self.context.interrupt.clone());
        let index = catalog.object(id)?.index().ok_or_else(|| Error::internal("an index is not one"))?;
        let spec = IndexSpec { formula: index.formula(), ..IndexSpec::plain(id, index.slots.clone()) };
        if catalog.object(relation)?.derived().is_some() {
            // An implicit index is filled with its stream.
            (!index.is_implicit).then(|| self.push(relation, Op::AddIndex { spec, built: None }));
            return Ok(());
        }
        self.session.open().work.transaction.add_index(relation, spec, || interrupt.check())?;
        let (view, mut holders) = (self.view(relation)?, Vec::new());
        let Some(built) = view.layout().index(id).filter(|_| index.is_unique) else { return Ok(()) };
        view.visit_repeats(built, &interrupt, |rows| {
            let keys = built.keys(rows.columns(), rows.num_rows())?;
            let values = built.values(rows.columns(), rows.num_rows())?;
            for row in (0..rows.num_rows()).filter(|&row| values.iter().all(|column| column.is_valid(row))) {
                view.holders(id, keys.get(row), &mut holders)?;
                if holders.len() > 1 {
                    let message = format!("could not create unique index \"{}\"", catalog.name_of(id));
                    let mut error = duplicate_key(&catalog, id, &values, row, &self.context, message);
                    error.detail =
                        error.detail.as_ref().map(|detail| detail.replace(" already exists.", " is duplicated."));
                    return Err(error);
                }
            }
            Ok(())
        })
    }

    async fn fill(&mut self, id: Oid, query: &Query) -> Result<()> {
        let reads: Vec<_> = query.rel.scans().iter().map(|scan| scan.relation).collect();
        let snapshot = self.session.snapshot(&self.caller, &reads).await?;
        let snapshot =
            snapshot.ok_or_else(|| error!(SERIALIZATION_FAILURE, "a table was rewritten while the query started"))?;
        let mut source = snapshot.run(query, &[], &self.context).await?;
        let mut target = Target::new(&self.caller.catalog, id, &[], &self.context)?;
        while let Some(rows) = source.next().await? {
            self.rows_written += rows.num_rows() as u64;
            target.add(&mut self.session.open().work, &batch_of(rows.columns().to_vec(), rows.num_rows())?).await?;
        }
        Ok(())
    }

    async fn vacate(&mut self, id: Oid, force: bool) -> Result<()> {
        self.session.open().work.lock(&[Key::value(id, b"")], Mode::Exclusive, "object").await?;
        let (database, backend, deadline) =
            (&self.caller.database, &self.caller.backend, Instant::now() + VACATE_TIMEOUT);
        loop {
            let mut others = database.backends.all();
            others.retain(|other| other.database == id && other.pid != backend.pid);
            if others.is_empty() {
                return Ok(());
            }
            if force {
                others
                    .iter()
                    .try_for_each(|other| self.caller.catalog.check_signal(self.caller.scope.role, other.user))?;
                others.iter().for_each(|other| other.terminate());
            }
            if Instant::now() > deadline {
                bail!(OBJECT_IN_USE, "database \"{}\" is being accessed by other users", database.now()?.1.name_of(id));
            }
            backend.wait(("IPC", "OtherSessions"), tokio::time::sleep(Duration::from_millis(10))).await?;
        }
    }
}
