//! CREATE OR REPLACE STREAM, REBUILD, and what replacing a view does to the streams above it.
//!
//! What derives from the stream gets the difference between its results as an ordinary commit. A dependant that could not
//! take that, because it closes windows or counts on no retractions, is rebuilt too.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_plan::{Query, Rel, Scan, ScanColumn, sealed};
use freshet_planner::command::{CreateAs, Options, parse_bool};
use freshet_types::{Error, Oid, Result, bail, error};

use super::Effect;
use super::draft::{Draft, not_a};
use super::query::{check_columns_kept, refuse_offsets_of_retractions};
use crate::model::{Derived, Kind, Object, ObjectKind, Relation, RelationKind};

/// What `keep_history` says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum History {
    /// It is not given: the stream is computed again, unless that would lose something.
    MustRepeat,
    MayBeLost,
    /// The rows stay, and the new query adds to them.
    Kept,
}

impl History {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        let given = options.extract_if(.., |(name, _)| name == "keep_history").last();
        let is_kept = given.map(|(name, value)| parse_bool(&name, &value)).transpose()?;
        Ok(is_kept.map_or(Self::MustRepeat, |is_kept| if is_kept { Self::Kept } else { Self::MayBeLost }))
    }
}

/// What a query does that taking its rows again would not repeat. `changed` streams give them anew.
fn unrepeatable(query: &Query, changed: &BTreeSet<Oid>) -> Option<&'static str> {
    let reads = |scan: &Scan, wanted| scan.columns.iter().any(|(_, read)| *read == wanted);
    let scans = query.rel.scans();
    if query.rel.any(|node| matches!(node, Rel::Join(join) if join.is_lookup)) {
        Some("Its lookup join would see today's rows.")
    } else if scans.iter().any(|scan| reads(scan, ScanColumn::ProcTime)) {
        Some("Its proc_time() would be now.")
    } else {
        let is_stamped_anew = |scan: &&Scan| changed.contains(&scan.relation) && reads(scan, ScanColumn::IngestTime);
        scans.iter().any(is_stamped_anew).then_some("Its ingest_time() would be now.")
    }
}

fn would_lose_history(object: &Object) -> Error {
    let keeping = match object.relation().is_some_and(|relation| relation.append_only) {
        true => " With true, its rows stay and the query goes on from them.",
        false => "",
    };
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "stream \"{}\" would lose history", object.name)
        .with_hint(format!("To compute it from what is left, its owner gives WITH (keep_history = false).{keeping}"))
}

impl Draft<'_> {
    pub fn replace_derived(&mut self, old: &Object, create: &CreateAs) -> Result<()> {
        let (Some(before), Some(was)) = (old.relation(), old.derived()) else { return Err(not_a_derived_stream(old)) };
        self.catalog.check_owner(self.role(), old)?;
        // Its changes so far are kept, and from now on only the new inputs would guard them.
        self.catalog.check_readable(old.owner, old.id)?;
        if !create.with_data {
            return Err(Error::unsupported("replacing a stream WITH NO DATA"));
        }
        let mut create = create.clone();
        let history = History::take_from(&mut create.options)?;
        let (mut relation, dependencies) = self.derived_relation(&create, before.options.clone())?;
        check_columns_kept(before, &mut relation, "stream")?;
        let above = self.dependents_in_order(old.id);
        if dependencies.iter().any(|on| on.object == old.id || above.contains(&on.object)) {
            bail!(INVALID_OBJECT_DEFINITION, "stream \"{}\" would depend on itself", old.name);
        }
        if let RelationKind::Derived(derived) = &mut relation.kind {
            derived.is_materialized_view = was.is_materialized_view;
            (derived.generation, derived.recomputations) = (was.generation, was.recomputations);
        }
        self.respelling(old.id, |draft| {
            draft.edit(old.id, |object| {
                (object.kind, object.dependencies) = (Kind::Relation(relation), dependencies);
                Ok(())
            })
        })?;
        self.succeed(old, history, &BTreeSet::new())?;
        self.pass_on(old, &[], history)
    }

    /// Rebuilds a stream with the options that the catalog now has. `old` is the stream as it was.
    pub(super) fn rebuild(&mut self, old: &Object, history: History) -> Result<()> {
        self.plan_again(old.id)?;
        self.succeed(old, history, &BTreeSet::new())?;
        self.pass_on(old, &[], history)
    }

    /// The first REFRESH of a stream that was made WITH NO DATA.
    pub(super) fn fill(&mut self, old: &Object) -> Result<()> {
        let derived = old.derived().ok_or_else(|| not_a_derived_stream(old))?;
        derived.plan.inputs.iter().try_for_each(|input| self.catalog.check_filled(*input))?;
        self.catalog.check_readable(old.owner, old.id)?;
        self.edit(old.id, |object| edit_derived(object, |derived| derived.is_unfilled = false))?;
        self.rebuild(old, History::MayBeLost)
    }

    /// Deals with all that depends on a stream or view that has been changed. `old` is that as it was, and `stale` has
    /// the streams whose plans hold its old query.
    pub(super) fn pass_on(&mut self, old: &Object, stale: &[Oid], history: History) -> Result<()> {
        let mut changed = BTreeSet::from([old.id]);
        // A new column makes every row a new one.
        let is_wider =
            old.relation().is_some_and(|was| self.catalog.relation(old.id).is_ok_and(|now| now.slots != was.slots));
        // A stream that has forgotten rows cannot retract them, so its readers would have them twice.
        let mut resent = BTreeSet::from_iter(self.may_forget(old).then_some(old.id));
        for id in self.dependents_in_order(old.id) {
            let object = self.catalog.object(id)?.clone();
            // One that is unfilled is planned afresh when it is filled.
            let Some(derived) = object.derived().filter(|derived| !derived.is_unfilled || stale.contains(&id)) else {
                continue;
            };
            // Only its owner can agree to what becomes of its history.
            let is_owned = self.catalog.check_owner(self.role(), &object).is_ok();
            let own_history = if is_owned { history } else { History::MustRepeat };
            if stale.contains(&id) {
                if !self.plan_again(id)? {
                    return Err(self.cannot_rebind(old, &object));
                }
                if own_history != history && history == History::Kept {
                    self.catalog.check_owner(self.role(), &object)?;
                }
                self.succeed(&object, own_history, &changed)?;
                resent.extend(self.may_forget(&object).then_some(id));
            } else if history == History::Kept {
                self.edit_access(id, |object| edit_derived(object, |derived| derived.generation += 1))?;
            } else if self.lets_go(derived, &changed)
                || (history == History::MayBeLost && derived.plan.inputs.iter().any(|input| resent.contains(input)))
            {
                self.plan_again(id)?;
                self.succeed(&object, own_history, &changed)?;
                resent.extend(self.may_forget(&object).then_some(id));
            } else if let Some(cause) = unrepeatable(&derived.plan.query, &changed)
                && (is_wider && own_history == History::MustRepeat && derived.plan.inputs.contains(&old.id))
            {
                return Err(would_lose_history(&object).with_detail(cause));
            } else {
                self.edit_access(id, |object| edit_derived(object, |derived| derived.raise_generation(history)))?;
            }
            changed.insert(id);
        }
        Ok(())
    }

    fn may_forget(&self, stream: &Object) -> bool {
        let options = stream.relation().map(|relation| &relation.options);
        options.is_some_and(|options| options.retention.is_some() || options.retention_rows.is_some())
            || (self.env.has_forgotten)(stream.id)
    }

    /// Whether a stream could not take just any change to the `changed` streams.
    fn lets_go(&self, derived: &Derived, changed: &BTreeSet<Oid>) -> bool {
        // It was planned under the queries that its inputs had then.
        let upstream = |id: Oid| Some(self.env.catalog.get(id)?.derived()?.plan.query.clone());
        let frees = |node: &Rel| {
            matches!(node, Rel::Aggregate(aggregate) if aggregate.window.is_some())
                || sealed::of(node, &upstream).is_some()
        };
        let rel = &derived.plan.query.rel;
        derived.options.watermark.is_some()
            || derived.options.state_ttl.is_some()
            || rel.any(frees)
            || rel.scans().iter().any(|scan| scan.append_only && changed.contains(&scan.relation))
    }

    /// Gives a stream a dataflow for the query that the catalog now has. `changed` has the streams that the statement
    /// has changed before this one.
    fn succeed(&mut self, old: &Object, history: History, changed: &BTreeSet<Oid>) -> Result<()> {
        let (id, was) = (old.id, old.derived().ok_or_else(|| not_a_derived_stream(old))?);
        let mut object = Object::clone(self.catalog.object(id)?);
        let (mut append_only, mut inputs) = (false, was.plan.inputs.clone());
        edit_derived(&mut object, |derived| {
            Arc::make_mut(&mut derived.plan.query).rel.for_each_scan_mut(&mut |scan| {
                scan.append_only = self.catalog.relation(scan.relation).is_ok_and(|input| input.append_only);
            });
            derived.raise_generation(history);
            let is_another_query = derived.sql != was.sql || !changed.is_empty();
            derived.has_kept_rows = history == History::Kept && (was.has_kept_rows || is_another_query);
            append_only = self.is_append_only(&derived.plan.query, derived.options);
            inputs.extend(&derived.plan.inputs);
        })?;
        for &input in inputs.iter().filter(|input| !was.plan.inputs.contains(input)) {
            self.refuse_cycle(format_args!("stream \"{}\"", old.name), input, id)?;
        }
        object.derived().map_or(Ok(()), |derived| refuse_offsets_of_retractions(&derived.plan.query))?;
        let refusal = would_lose_history(old);
        match history {
            History::Kept if !(append_only && old.relation().is_some_and(|relation| relation.append_only)) => {
                return Err(refusal
                    .with_detail("keep_history = true is for a result that is only appended to, before and after.")
                    .with_hint("To compute it from what is left, give WITH (keep_history = false)."));
            }
            History::MustRepeat if was.is_unfilled => {}
            History::MustRepeat if was.has_kept_rows => {
                return Err(
                    refusal.with_detail("It has rows of an earlier query, which keep_history = true left there.")
                );
            }
            History::MustRepeat if let Some(cause) = unrepeatable(&was.plan.query, changed) => {
                return Err(refusal.with_detail(cause));
            }
            History::MustRepeat => {
                self.effect(Effect::CheckNothingForgotten { stream: id, inputs: inputs.clone(), refusal });
            }
            History::Kept | History::MayBeLost => {}
        }
        self.edit(id, |stored| {
            *stored = object;
            Ok(())
        })?;
        self.edit_relation(id, |relation| {
            relation.append_only = append_only;
            Ok(())
        })?;
        let implicit = self.catalog.indexes(id).find(|(_, index)| index.is_implicit).map(|(index, _)| index.id);
        implicit.into_iter().for_each(|index| self.remove(index));
        self.index_key(id)?;
        self.keep_from_pausing(inputs);
        self.effect(Effect::ReplaceDerived { stream: id, keeps_history: history == History::Kept });
        Ok(())
    }

    /// No checkpoint is taken until a replacement has been reached, so nothing that it waits for may be paused meanwhile.
    fn keep_from_pausing(&mut self, mut streams: Vec<Oid>) {
        let mut seen = BTreeSet::new();
        while let Some(id) = streams.pop() {
            if let Some(derived) =
                self.env.catalog.get(id).and_then(|object| object.derived()).filter(|_| seen.insert(id))
            {
                streams.extend(&derived.plan.inputs);
                self.lock_shared(id);
            }
        }
    }
}

impl Derived {
    fn raise_generation(&mut self, history: History) {
        self.generation += 1;
        self.recomputations += u64::from(history != History::Kept);
    }
}

fn not_a_derived_stream(object: &Object) -> Error {
    error!(WRONG_OBJECT_TYPE, "\"{}\" is not a derived stream", object.name)
}

pub(super) fn edit_derived(object: &mut Object, change: impl FnOnce(&mut Derived)) -> Result<()> {
    let Kind::Relation(Relation { kind: RelationKind::Derived(derived), .. }) = &mut object.kind else {
        return Err(not_a(object, ObjectKind::Stream));
    };
    change(derived);
    Ok(())
}
