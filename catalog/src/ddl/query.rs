//! Relations that a query defines: CREATE TABLE AS, views and derived streams.
//!
//! A view's stored plan holds those of the views that it names, so replacing a view binds the views above it again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_plan::{ContinuousOptions, Query, Scan, ScanColumn, properties};
use freshet_planner::bound::{Action, Bound, EmitStart, Push, Use};
use freshet_planner::catalog as planner;
use freshet_planner::command::{CreateAs, take_flag};
use freshet_planner::sql::Data;
use freshet_planner::{bind, optimize};
use freshet_types::time::Zone;
use freshet_types::{Context, Error, Oid, Result, bail, error};

use super::Effect;
use super::draft::{Draft, not_a, tag};
use super::index::{check_indexable, plain_index};
use super::rebind::AsCreated;
use super::replace::History;
use super::table::{push_column, set_options};
use crate::model::{
    ContinuousQuery, Dependency, Derived, Index, Kind, Namespace, Object, ObjectKind, Relation, RelationKind,
    StreamOptions, View, set_continuous_option,
};

impl Draft<'_> {
    pub fn create_as(&mut self, create: &CreateAs) -> Result<String> {
        let has_data = create.kind == ObjectKind::Table && create.with_data;
        let plain_tag =
            if create.kind == ObjectKind::Table { "CREATE TABLE AS".to_owned() } else { tag("CREATE", create.kind) };
        if create.kind == ObjectKind::View && create.options.iter().any(|(name, _)| name != "keep_history") {
            return Err(Error::unsupported("a view with options"));
        }
        if create.or_replace {
            let schema = self.relation_schema(&create.name)?;
            if let Some(old) = self.catalog.find(Namespace::Relations(schema), &create.name.name).cloned() {
                let replace = if create.kind == ObjectKind::View { Self::replace_view } else { Self::replace_derived };
                return replace(self, &old, create).map(|()| plain_tag);
            }
        }
        let Some(schema) = self.place(&create.name, create.if_not_exists)? else { return Ok(plain_tag) };
        let object = Object::new(self.new_oid()?, &create.name.name, schema, self.role(), Kind::Schema);
        match create.kind {
            ObjectKind::Table => self.create_filled_table(object, create)?,
            ObjectKind::View => {
                let (query, dependencies) = self.bind_view(&create.query)?;
                let kind = Kind::Relation(view(query, &self.pinned_view(create.query.text()), &create.columns)?);
                let mut object = Object { kind, dependencies, ..object };
                if !self.catalog.is_temporary(schema)
                    && object.dependencies.iter().any(|on| self.catalog.is_temporary(on.object))
                {
                    self.notice(format!("view \"{}\" will be a temporary view", object.name));
                    object.parent = self.temporary_schema()?;
                }
                self.create(object)?;
            }
            _ => self.create_derived(object, create)?,
        }
        Ok(if has_data { "SELECT".to_owned() } else { plain_tag })
    }

    pub(super) fn bind_view(&self, data: &Data) -> Result<(Query, Vec<Dependency>)> {
        self.bind_view_in(data, self)
    }

    pub(super) fn bind_view_in(&self, data: &Data, catalog: &dyn planner::Catalog) -> Result<(Query, Vec<Dependency>)> {
        let (query, uses, keys) = bind_pull(data, catalog, "a view")?;
        let keys = keys.into_iter().map(|object| Dependency { object, slots: Vec::new() });
        Ok((query, self.dependencies(&uses).into_iter().chain(keys).collect()))
    }

    fn create_filled_table(&mut self, object: Object, create: &CreateAs) -> Result<()> {
        let (query, uses, _) = bind_pull(&create.query, self, "CREATE TABLE AS")?;
        let mut relation = with_columns(RelationKind::Table, &query, &create.columns)?;
        for (column, field) in relation.columns.iter_mut().zip(&query.fields) {
            let shown =
                |(id, number): (Oid, i16)| self.catalog.relation(id).ok()?.column_at(usize::try_from(number - 1).ok()?);
            column.domain = field.origin.and_then(shown).and_then(|source| source.domain);
            column.domain.into_iter().for_each(|domain| self.lock_shared(domain));
        }
        set_options(&mut relation, &create.options)?;
        relation.on_commit = self.on_commit(object.parent, create.on_commit)?;
        let id = self.create(Object { kind: Kind::Relation(relation), ..object })?;
        self.effect(Effect::CreateRelation(id));
        if create.with_data {
            self.catalog.check_uses(self.role(), &uses)?;
            self.effect(Effect::FillFrom { relation: id, query: Box::new(optimize::pull(query)?) });
        }
        Ok(())
    }

    fn replace_view(&mut self, old: &Object, create: &CreateAs) -> Result<()> {
        let (Some(_), Some(before)) = (old.view(), old.relation()) else { return Err(not_a(old, ObjectKind::View)) };
        self.catalog.check_owner(self.role(), old)?;
        let (query, dependencies) = self.bind_view(&create.query)?;
        let mut relation = view(query, &self.pinned_view(create.query.text()), &create.columns)?;
        check_columns_kept(before, &mut relation, "view")?;
        if let (RelationKind::View(view), Some(was)) = (&mut relation.kind, old.view()) {
            view.replaced = if view.sql == was.sql { was.replaced } else { Some(self.mark()?) };
        }
        let above = self.dependents_in_order(old.id);
        if dependencies.iter().any(|on| on.object == old.id || above.contains(&on.object)) {
            bail!(INVALID_OBJECT_DEFINITION, "view \"{}\" would depend on itself", old.name);
        }
        self.edit(old.id, |object| {
            (object.kind, object.dependencies) = (Kind::Relation(relation), dependencies);
            Ok(())
        })?;
        self.rebind_above(old, History::take_from(&mut create.options.clone())?)
    }

    /// Binds again all whose plans hold a view's query, a function's body or a domain's checks. `old` is that as it was.
    pub(super) fn rebind_above(&mut self, old: &Object, history: History) -> Result<()> {
        let (mut inlined, mut stale) = (vec![old.id], Vec::new());
        for id in self.dependents_in_order(old.id) {
            let object = self.catalog.object(id)?.clone();
            if !object.dependencies.iter().any(|on| inlined.contains(&on.object)) {
                continue;
            }
            if object.derived().is_some() {
                // Its changes so far are kept, and from now on only the new inputs would guard them.
                self.env.catalog.check_readable(object.owner, id)?;
                stale.push(id);
            } else if object.domain().is_some() {
                inlined.push(id);
            } else if old.domain().is_none() || !object.relation().is_some_and(Relation::is_base) {
                self.rebind_view(id, old)?;
                inlined.push(id);
            }
        }
        self.pass_on(old, &stale, history)
    }

    /// All that depends on `id`, however indirectly, each after all of them that it depends on.
    pub(super) fn dependents_in_order(&self, id: Oid) -> Vec<Oid> {
        let mut order = vec![id];
        let mut next = 0;
        while let Some(&below) = order.get(next) {
            for dependent in self.catalog.dependents(below) {
                if let Some(position) = order.iter().position(|id| *id == dependent.id) {
                    order.remove(position);
                    next -= usize::from(position <= next);
                }
                order.push(dependent.id);
            }
            next += 1;
        }
        order.split_off(1)
    }

    fn create_derived(&mut self, object: Object, create: &CreateAs) -> Result<()> {
        let mut create = create.clone();
        if create.or_replace {
            History::take_from(&mut create.options)?;
        }
        let (relation, dependencies) = self.derived_relation(&create, StreamOptions::default())?;
        let id = self.create(Object { kind: Kind::Relation(relation), dependencies, ..object })?;
        self.effect(Effect::CreateRelation(id));
        self.index_key(id)?;
        self.effect(Effect::StartDerived(id));
        Ok(())
    }

    /// Gives a derived stream an index on the key that its query gives it, if there is one.
    pub(super) fn index_key(&mut self, id: Oid) -> Result<()> {
        let (object, relation) = (self.catalog.object(id)?, self.catalog.relation(id)?);
        let key = object.derived().and_then(|derived| shortest_key(&derived.plan.query));
        if let Some(index) =
            key.map(|slots| plain_index(id, slots)).filter(|index| check_indexable(relation, index).is_ok())
        {
            self.add_index(None, Index { is_implicit: true, ..index })?;
        }
        self.build_indexes();
        Ok(())
    }

    pub(super) fn is_append_only(&self, query: &Query, options: ContinuousOptions) -> bool {
        let is_derived = |id: Oid| self.catalog.get(id).is_some_and(|input| input.derived().is_some());
        properties::append_only_given(&query.rel, options, &is_derived)
    }

    /// `kept` has the options that stand unless the statement gives others.
    pub(super) fn derived_relation(
        &mut self,
        create: &CreateAs,
        kept: StreamOptions,
    ) -> Result<(Relation, Vec<Dependency>)> {
        let (mut given, mut context) = (create.options.clone(), self.env.binder.context().clone());
        if let Some((_, zone)) = given.extract_if(.., |option| option.0 == "timezone").last() {
            context.zone = Zone::parse(&zone)?;
        }
        if let Some((_, style)) = given.extract_if(.., |option| option.0 == "datestyle").last() {
            let found = context.date_style.with_words(style.split(',').map(str::trim));
            context.date_style =
                found.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "invalid datestyle \"{style}\""))?;
        }
        let creator = Object::new(Oid(0), "", Oid(0), self.role(), Kind::Schema);
        let in_zone = AsCreated { catalog: &self.catalog, binder: self, user: &creator, context: &context };
        let (push, uses) = self.bind_continuous(&create.query, &in_zone, "a derived stream")?;
        if matches!(push.emit.start, Some(EmitStart::Now | EmitStart::Offset(_))) {
            return Err(Error::unsupported("FROM NOW or FROM OFFSET in a derived stream")
                .with_hint("A subscription INTO a stream can start there."));
        }
        let is_materialized_view =
            !take_flag(&mut given, "stream")?.unwrap_or(create.kind != ObjectKind::MaterializedView);
        let (mut options, mut storage) = (ContinuousOptions::default(), Vec::new());
        for option in given.iter().chain(&push.emit.options) {
            if !set_continuous_option(&mut options, &option.0, &option.1)? {
                storage.push(option.clone());
            }
        }
        let plan = self.continuous_query(push.query, &context)?;
        let query = plan.query.clone();
        refuse_offsets_of_retractions(&query)?;
        let append_only = self.is_append_only(&query, options);
        let dependencies = self.dependencies_of_plan(&plan, &uses);
        if create.with_data {
            plan.inputs.iter().try_for_each(|input| self.catalog.check_filled(*input))?;
        }

        let derived = Derived {
            plan,
            options,
            sql: create.query.text().to_owned(),
            is_materialized_view,
            generation: 0,
            recomputations: 0,
            has_kept_rows: false,
            is_unfilled: !create.with_data,
        };
        let was_on = kept.cluster.clone();
        let mut relation = Relation {
            append_only,
            options: kept,
            ..with_columns(RelationKind::Derived(derived), &query, &create.columns)?
        };
        set_options(&mut relation, &storage)?;
        self.check_placement(&relation, was_on.as_ref())?;
        Ok((relation, dependencies))
    }

    /// A plan may rely on any key of its inputs whose columns it reads.
    pub(super) fn dependencies_of_plan(&self, plan: &ContinuousQuery, uses: &[Use]) -> Vec<Dependency> {
        let scans = plan.query.rel.scans();
        let is_read = |input: Oid, slot: usize| {
            let mut columns = scans.iter().filter(|scan| scan.relation == input).flat_map(|scan| &scan.columns);
            columns.any(|(_, source)| *source == ScanColumn::Slot(slot))
        };
        let keys = plan.inputs.iter().flat_map(|&input| {
            self.catalog.keys(input).filter(move |(_, slots)| slots.iter().all(|&slot| is_read(input, slot)))
        });
        let keys = keys.map(|(index, _)| Dependency { object: index, slots: Vec::new() });
        self.dependencies(uses).into_iter().chain(keys).collect()
    }

    /// Binds the query of a derived stream or subscription, and checks that the current role may run it.
    pub fn bind_continuous(&self, data: &Data, catalog: &dyn planner::Catalog, what: &str) -> Result<(Push, Vec<Use>)> {
        let bound = without_parameters(bind::continuous(data, catalog)?, what)?;
        let Action::Push(push) = bound.action else { return Err(Error::internal("a continuous query is not a push")) };
        self.catalog.check_uses(self.role(), &bound.uses)?;
        if !push.state_columns.is_empty() {
            return Err(Error::unsupported(format_args!("pg_state in {what}")));
        }
        if push.emit.limit.is_some() {
            return Err(Error::unsupported(format_args!("LIMIT after EMIT CHANGES in {what}")));
        }
        Ok((*push, bound.uses))
    }

    pub fn continuous_query(&mut self, query: Query, context: &Context) -> Result<ContinuousQuery> {
        if let Some(scan) = query.rel.scans().into_iter().find(|scan| self.catalog.relation(scan.relation).is_err()) {
            return Err(Error::unsupported(format_args!("following the changes of system relation \"{}\"", scan.name)));
        }
        let query = optimize::continuous(query, context)?;
        let inputs: BTreeSet<_> = query.rel.scans().iter().map(|scan| scan.relation).collect();
        inputs.iter().for_each(|input| self.lock_shared(*input));
        let (zone, date_style) = (context.zone.name().to_owned(), context.date_style);
        Ok(ContinuousQuery { query: Arc::new(query), zone, date_style, inputs: inputs.into_iter().collect() })
    }

    /// One for each relation in the catalog, in the order of their ids.
    pub fn dependencies(&self, uses: &[Use]) -> Vec<Dependency> {
        let mut slots = BTreeMap::<Oid, BTreeSet<usize>>::new();
        for used in uses.iter().filter(|used| self.catalog.get(used.relation).is_some()) {
            slots.entry(used.relation).or_default().extend(&used.slots);
        }
        slots.into_iter().map(|(object, slots)| Dependency { object, slots: slots.into_iter().collect() }).collect()
    }
}

/// A replacement keeps each column's name, type and comment. `noun` is what the errors call it.
pub(super) fn check_columns_kept(before: &Relation, after: &mut Relation, noun: &str) -> Result<()> {
    if after.columns.len() < before.columns.len() {
        bail!(INVALID_TABLE_DEFINITION, "cannot drop columns from {noun}");
    }
    for (was, column) in before.columns.iter().zip(&mut after.columns) {
        let (name, ty) = (&was.name, was.ty);
        if *name != column.name {
            bail!(INVALID_TABLE_DEFINITION, "cannot change name of {noun} column \"{name}\" to \"{}\"", column.name);
        }
        if ty != column.ty {
            let new = column.ty;
            bail!(INVALID_TABLE_DEFINITION, "cannot change data type of {noun} column \"{name}\" from {ty} to {new}");
        }
        column.comment.clone_from(&was.comment);
    }
    Ok(())
}

/// A retraction has an offset of its own, and so would not be equal to the row that it retracts.
pub(super) fn refuse_offsets_of_retractions(query: &Query) -> Result<()> {
    let reads_offsets = |scan: &&Scan| scan.columns.iter().any(|(_, source)| *source == ScanColumn::Offset);
    match query.rel.scans().into_iter().filter(reads_offsets).find(|scan| !scan.append_only) {
        Some(scan) => {
            Err(Error::unsupported(format_args!("stream_offset() in a stream derived from \"{}\"", scan.name))
                .with_detail("That is not APPEND ONLY, and the retraction of a row has another offset than the row.")
                .with_hint("Use a serial column, or ingest_time()."))
        }
        None => Ok(()),
    }
}

fn without_parameters(bound: Bound, what: &str) -> Result<Bound> {
    if bound.parameters.is_empty() { Ok(bound) } else { Err(Error::unsupported(format_args!("a parameter in {what}"))) }
}

fn view(query: Query, sql: &str, names: &[String]) -> Result<Relation> {
    let query = Arc::new(query);
    with_columns(RelationKind::View(View { query: query.clone(), sql: sql.to_owned(), replaced: None }), &query, names)
}

/// A relation with the query's columns, the first of them called `names`.
fn with_columns(kind: RelationKind, query: &Query, names: &[String]) -> Result<Relation> {
    if names.len() > query.fields.len() {
        return Err(error!(SYNTAX_ERROR, "too many column names were specified"));
    }
    let mut relation = Relation::new(kind);
    for (position, field) in query.fields.iter().enumerate() {
        push_column(&mut relation, names.get(position).unwrap_or(&field.name), field.ty, None, false)?;
    }
    Ok(relation)
}

/// The positions of the fewest result columns that tell all rows apart, unless there is just one row.
fn shortest_key(query: &Query) -> Option<Vec<usize>> {
    let position = |id| query.columns.iter().position(|column| column.id == id);
    let keys = properties::keys(&query.rel).into_iter();
    let visible = keys.filter_map(|key| key.into_iter().map(position).collect::<Option<Vec<_>>>());
    visible.min_by_key(Vec::len).filter(|slots| !slots.is_empty())
}

/// The query, what it names, and the primary keys that its GROUP BY relies on.
fn bind_pull(data: &Data, catalog: &dyn planner::Catalog, what: &str) -> Result<(Query, Vec<Use>, Vec<Oid>)> {
    let bound = without_parameters(bind::statement(data, catalog, &[])?, what)?;
    match bound.action {
        Action::Pull(query) if bound.steps.is_empty() => Ok((*query, bound.uses, bound.grouped_keys)),
        Action::Push(_) => Err(Error::unsupported(format_args!("EMIT CHANGES in {what}"))
            .with_hint("CREATE STREAM ... AS keeps the result of a query current.")),
        _ => Err(Error::unsupported(format_args!("locking or changing rows in {what}"))),
    }
}
