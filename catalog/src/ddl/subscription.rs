//! CREATE and ALTER SUBSCRIPTION. No error here repeats any part of a connection string.

use std::fmt::Display;

use freshet_functions::{Coercion, coercion};
use freshet_plan::eval;
use freshet_plan::properties;
use freshet_plan::{Expr, Query};
use freshet_planner::bind;
use freshet_planner::bound::Start;
use freshet_planner::catalog::{Catalog as _, Name};
use freshet_planner::command::{Alteration, CreateSubscription};
use freshet_planner::sql::EmitFrom;
use freshet_types::{Error, Oid, Result, Type, bail, error};

use super::draft::{Draft, not_a};
use super::table::base_relation;
use super::{Effect, Lock};
use crate::model::{
    Column, Dependency, Kind, Locale, Namespace, Object, ObjectKind, Privilege, Publisher, Secret, Subscription,
    SubscriptionOptions, Target,
};

impl Draft<'_> {
    fn check_max_lag(&self, id: Oid) -> Result<()> {
        match self.catalog.object(id)?.subscription() {
            Some(Subscription { source: Publisher::Local { stream, .. }, options, .. })
                if options.max_lag.is_some() =>
            {
                self.catalog.check_may_hold(self.role(), *stream).map_err(|error| {
                    error.with_hint("max_lag makes a stream's writers wait, so it needs UPDATE on that stream.")
                })
            }
            _ => Ok(()),
        }
    }
    pub fn create_subscription(&mut self, create: &CreateSubscription) -> Result<String> {
        let database = self.env.scope.database;
        create.connection.iter().try_for_each(|connection| self.check_connection(connection))?;
        self.check_free(Namespace::Subscriptions(database), &create.name)?;
        let emit = create.query.emit();
        let mut options = SubscriptionOptions::default();
        for (name, value) in emit.iter().flat_map(|emit| &emit.options) {
            options.set(name, Some(value))?;
        }
        let start = self.start(emit.and_then(|emit| emit.start.as_ref()))?;
        let mut target = create.target.as_ref().map(|name| self.target(name)).transpose()?;
        let (source, mut dependencies) = match &create.connection {
            None => self.local_source(create, target.as_mut())?,
            Some(_) if target.is_none() => {
                return Err(Error::unsupported("a subscription with CONNECTION but no INTO"));
            }
            Some(_) if emit.is_some_and(|emit| emit.limit.is_some()) => {
                return Err(Error::unsupported("LIMIT after EMIT CHANGES in a subscription"));
            }
            Some(connection) => {
                let select = create.query.text_before_emit().trim_end().to_owned();
                let locale =
                    Locale { zone: self.context().zone.name().to_owned(), date_style: self.context().date_style };
                (Publisher::Remote { connection: connection.clone(), select, locale }, Vec::new())
            }
        };
        dependencies
            .extend(target.iter().map(|target| Dependency { object: target.relation, slots: target.slots.clone() }));
        let sql = create.query.text().to_owned();
        let kind = Kind::Subscription(Subscription {
            target,
            group: create.group.clone(),
            ..Subscription::new(source, options, sql)
        });
        let id = self.new_oid()?;
        self.create(Object { dependencies, ..Object::new(id, &create.name, database, self.role(), kind) })?;
        self.check_max_lag(id)?;
        self.effect(Effect::StartSubscription { subscription: id, start });
        Ok("CREATE SUBSCRIPTION".to_owned())
    }

    pub(super) fn check_connection(&self, connection: &Secret) -> Result<()> {
        if !self.is_superuser() {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to create a subscription with CONNECTION");
        }
        (self.env.check_connection)(&connection.0)
    }

    fn start(&self, from: Option<&EmitFrom>) -> Result<Start> {
        Ok(match from {
            None | Some(EmitFrom::Now) => Start::Now,
            Some(EmitFrom::Snapshot) => Start::Snapshot,
            Some(EmitFrom::Offset(offset)) => {
                let offset = bind::expression(offset, self, None, Some(Type::INT8.into()), "FROM OFFSET")?;
                match eval::constant(&offset, &[], self.context())?.as_int() {
                    Some(offset @ 0..) => Start::Offset(offset),
                    Some(_) => Start::Now,
                    None => bail!(NULL_VALUE_NOT_ALLOWED, "FROM OFFSET must not be null"),
                }
            }
        })
    }

    pub(super) fn target(&self, name: &Name) -> Result<Target> {
        let object = self.find(ObjectKind::Table, name)?;
        let relation = base_relation(&object)?;
        self.catalog.check_not_followed(object.id)?;
        self.catalog.check_privilege(self.role(), object.id, Privilege::Insert)?;
        if !relation.append_only {
            self.catalog.check_privilege(self.role(), object.id, Privilege::Delete)?;
        }
        let given = relation.columns.iter().filter(|column| column.generated.is_none());
        Ok(Target { relation: object.id, slots: given.map(|column| column.slot).collect() })
    }

    fn local_source(
        &mut self,
        create: &CreateSubscription,
        target: Option<&mut Target>,
    ) -> Result<(Publisher, Vec<Dependency>)> {
        let (push, uses) = self.bind_continuous(&create.query, self, "a subscription")?;
        let mut query = push.query;
        let target = match target {
            Some(target) => {
                target.slots.truncate(query.columns.len());
                fit(
                    &mut query,
                    self.catalog.name_of(target.relation),
                    &self
                        .catalog
                        .relation(target.relation)?
                        .columns
                        .iter()
                        .filter(|column| column.generated.is_none())
                        .cloned()
                        .collect::<Vec<_>>(),
                )?;
                Some(target.relation)
            }
            None => None,
        };
        let plan = self.continuous_query(query, self.env.binder.context())?;
        plan.inputs.iter().try_for_each(|input| self.catalog.check_filled(*input))?;
        let Some(stream) = properties::filter_and_project(&plan.query.rel).map(|scan| scan.relation) else {
            return Err(Error::unsupported("a subscription that does more than filter and project one stream")
                .with_hint("Derive a stream with CREATE STREAM ... AS, and subscribe to that."));
        };
        if let Some(target) = target {
            self.refuse_cycle(format_args!("subscription \"{}\"", create.name), stream, target)?;
        }
        Ok((Publisher::Local { stream, plan }, self.dependencies(&uses)))
    }

    /// Fails if `what`, which passes the changes of `input` on to `output`, would be given them again.
    pub(super) fn refuse_cycle(&mut self, what: impl Display, input: Oid, output: Oid) -> Result<()> {
        // Two statements at once could each make half of a cycle. No subscription has the empty name.
        self.plan.locks.push(Lock::Name(Namespace::Subscriptions(self.env.scope.database), String::new()));
        if !self.flows_into(output, input) {
            return Ok(());
        }
        let (input, output) = (self.catalog.name_of(input), self.catalog.name_of(output));
        Err(error!(INVALID_OBJECT_DEFINITION, "{what} would form a cycle")
            .with_detail(format!("Changes to \"{output}\" already reach \"{input}\".")))
    }

    /// Whether changes to `from` reach `to`, through derived streams and local subscriptions.
    fn flows_into(&self, from: Oid, to: Oid) -> bool {
        let mut reached = vec![from];
        let mut next = 0;
        while let Some(&input) = reached.get(next) {
            for object in self.catalog.objects() {
                let output = match (object.derived(), object.subscription()) {
                    (Some(derived), _) if derived.plan.inputs.contains(&input) => object.id,
                    (_, Some(Subscription { source: Publisher::Local { stream, .. }, target: Some(target), .. }))
                        if *stream == input =>
                    {
                        target.relation
                    }
                    _ => continue,
                };
                if !reached.contains(&output) {
                    reached.push(output);
                }
            }
            next += 1;
        }
        reached.contains(&to)
    }

    pub fn alter_subscription(&mut self, id: Oid, action: &Alteration) -> Result<()> {
        if self.catalog.object(id)?.subscription().is_some_and(Subscription::is_connector) {
            return self.alter_connector(id, action);
        }
        self.change_subscription(id, action)
    }

    pub(super) fn change_subscription(&mut self, id: Oid, action: &Alteration) -> Result<()> {
        match action {
            Alteration::Connection(connection) => self.check_connection(connection)?,
            Alteration::Restart(start) => self.effect(Effect::StartSubscription { subscription: id, start: *start }),
            Alteration::Enable(false) => self.effect(Effect::HoldTarget(id)),
            _ => {}
        }
        self.edit(id, |object| {
            let Kind::Subscription(subscription) = &mut object.kind else {
                return Err(not_a(object, ObjectKind::Subscription));
            };
            match (action, &mut subscription.source) {
                (Alteration::Enable(is_enabled), _) => subscription.is_enabled = *is_enabled,
                (Alteration::Restart(_), _) => subscription.generation += 1,
                (Alteration::Connection(new), Publisher::Remote { connection, .. }) => *connection = new.clone(),
                (Alteration::SetOptions(options), _) => {
                    options.iter().try_for_each(|(name, value)| subscription.options.set(name, Some(value)))?;
                }
                (Alteration::ResetOptions(names), _) => {
                    names.iter().try_for_each(|name| subscription.options.set(name, None))?;
                }
                (Alteration::Publications(_), _) => {
                    bail!(WRONG_OBJECT_TYPE, "subscription \"{}\" follows no publication", object.name)
                }
                _ => bail!(WRONG_OBJECT_TYPE, "subscription \"{}\" has no CONNECTION", object.name),
            }
            Ok(())
        })?;
        if matches!(action, Alteration::SetOptions(_)) { self.check_max_lag(id) } else { Ok(()) }
    }
}

/// Casts the query's columns to the target's, by position, as INSERT ... SELECT would.
fn fit(query: &mut Query, target: &str, columns: &[Column]) -> Result<()> {
    let count = query.columns.len();
    if count > columns.len() {
        bail!(DATATYPE_MISMATCH, "the query has {count} columns, but \"{target}\" has only {}", columns.len());
    }
    if let Some(unfilled) = columns[count..].iter().find(|column| column.not_null && column.default.is_none()) {
        bail!(DATATYPE_MISMATCH, "the query gives no value for column \"{}\" of \"{target}\"", unfilled.name);
    }
    let mut projection = Vec::new();
    for ((result, field), column) in query.columns.iter_mut().zip(&mut query.fields).zip(columns) {
        if !is_assignable(result.ty, column.ty.ty) {
            let (name, to, from) = (&column.name, column.ty.ty, result.ty);
            return Err(error!(
                DATATYPE_MISMATCH,
                "column \"{name}\" is of type {to} but expression is of type {from}"
            )
            .with_hint("You will need to rewrite or cast the expression."));
        }
        let mut value = Expr::Column(*result);
        if field.ty != column.ty {
            value = Expr::Cast { input: Box::new(value), to: column.ty, is_explicit: false };
        }
        (*result, field.ty) = (query.ids.column(column.ty.ty), column.ty);
        projection.push((*result, value));
    }
    query.rel = query.rel.take().project(projection);
    Ok(())
}

pub fn is_assignable(from: Type, to: Type) -> bool {
    from == to || matches!(coercion(from, to), Some(Coercion::Implicit | Coercion::Assignment))
}
