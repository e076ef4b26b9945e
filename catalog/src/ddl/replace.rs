//! CREATE OR REPLACE STREAM, and REBUILD.
//!
//! What derives from the stream gets the difference between its results as an ordinary commit. A dependant that could not
//! take that, because it closes windows or counts on no retractions, is rebuilt too.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_plan::{Query, Rel, Scan, ScanColumn};
use freshet_planner::command::{CreateAs, Options, parse_bool};
use freshet_types::{Error, Oid, Result, bail, error};

use super::Effect;
use super::draft::{Draft, not_a};
use super::query::check_columns_kept;
use crate::model::{Derived, Kind, Object, ObjectKind, Relation, RelationKind};

/// Takes `keep_history` out of `options`, and gives whether the user accepts that history may be lost.
pub(super) fn may_lose_history(options: &mut Options) -> Result<bool> {
    let Some((name, value)) = options.extract_if(.., |(name, _)| name == "keep_history").last() else {
        return Ok(false);
    };
    if parse_bool(&name, &value)? {
        return Err(Error::unsupported("keep_history = true")
            .with_hint("Copy the rows to a table first, and give keep_history = false."));
    }
    Ok(true)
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
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "stream \"{}\" would lose history", object.name)
        .with_hint("To compute it from what is left, its owner gives WITH (keep_history = false).")
}

fn visit_scans(rel: &mut Rel, change: &mut impl FnMut(&mut Scan)) {
    match rel {
        Rel::Scan(scan) => change(scan),
        _ => rel.inputs_mut().into_iter().for_each(|input| visit_scans(input, change)),
    }
}

impl Draft<'_> {
    pub fn replace_derived(&mut self, old: &Object, create: &CreateAs) -> Result<()> {
        let (Some(before), Some(was)) = (old.relation(), old.derived()) else { return Err(not_a_derived_stream(old)) };
        self.catalog.check_owner(self.role(), old)?;
        // Its changes so far are kept, and from now on only the new inputs would guard them.
        self.catalog.check_readable(old.owner, old.id)?;
        let mut create = create.clone();
        let may_lose = may_lose_history(&mut create.options)?;
        let (mut relation, dependencies) = self.derived_relation(&create, before.options.clone())?;
        check_columns_kept(before, &mut relation, "stream")?;
        let above = self.dependents_in_order(old.id);
        if dependencies.iter().any(|on| on.object == old.id || above.contains(&on.object)) {
            bail!(INVALID_OBJECT_DEFINITION, "stream \"{}\" would depend on itself", old.name);
        }
        if let RelationKind::Derived(derived) = &mut relation.kind {
            (derived.is_materialized_view, derived.generation) = (was.is_materialized_view, was.generation);
        }
        let implicit = self.catalog.indexes(old.id).find(|(_, index)| index.is_implicit).map(|(index, _)| index.id);
        implicit.into_iter().for_each(|index| self.remove(index));
        self.respelling(old.id, |draft| {
            draft.edit(old.id, |object| {
                (object.kind, object.dependencies) = (Kind::Relation(relation), dependencies);
                Ok(())
            })
        })?;
        self.index_key(old.id)?;
        self.rebuild(old, may_lose)
    }

    /// Rebuilds a stream as the catalog now has it, and those that depend on it. `old` is the stream as it was.
    pub fn rebuild(&mut self, old: &Object, may_lose: bool) -> Result<()> {
        let mut changed = BTreeSet::from([old.id]);
        self.rebuild_one(old, may_lose, &BTreeSet::new())?;
        // A new column makes every row a new one.
        let is_wider =
            old.relation().is_some_and(|was| self.catalog.relation(old.id).is_ok_and(|now| now.slots != was.slots));
        for id in self.dependents_in_order(old.id) {
            let object = self.catalog.object(id)?.clone();
            let Some(derived) = object.derived() else { continue };
            let rel = &derived.plan.query.rel;
            let closes = derived.options.join_watermark.is_some()
                || rel.any(|node| matches!(node, Rel::Aggregate(aggregate) if aggregate.window.is_some()));
            // Only its owner can agree to the loss of its history.
            let may_lose = may_lose && self.catalog.check_owner(self.role(), &object).is_ok();
            if closes || rel.scans().iter().any(|scan| scan.append_only && changed.contains(&scan.relation)) {
                self.rebuild_one(&object, may_lose, &changed)?;
            } else if let Some(cause) = unrepeatable(&derived.plan.query, &changed)
                && (is_wider && !may_lose && derived.plan.inputs.contains(&old.id))
            {
                return Err(would_lose_history(&object).with_detail(cause));
            } else {
                self.edit_access(id, |object| edit_derived(object, |derived| derived.generation += 1))?;
            }
            changed.insert(id);
        }
        Ok(())
    }

    /// `changed` has the streams that the statement has changed before this one.
    fn rebuild_one(&mut self, old: &Object, may_lose: bool, changed: &BTreeSet<Oid>) -> Result<()> {
        let was = old.derived().ok_or_else(|| not_a_derived_stream(old))?;
        let mut object = Object::clone(self.catalog.object(old.id)?);
        let mut append_only = false;
        edit_derived(&mut object, |derived| {
            visit_scans(&mut Arc::make_mut(&mut derived.plan.query).rel, &mut |scan| {
                scan.append_only = self.catalog.relation(scan.relation).is_ok_and(|input| input.append_only);
            });
            derived.generation += 1;
            append_only = self.is_append_only(&derived.plan.query, derived.options);
        })?;
        if !may_lose {
            let refusal = would_lose_history(old);
            if let Some(cause) = unrepeatable(&was.plan.query, changed) {
                return Err(refusal.with_detail(cause));
            }
            self.effect(Effect::CheckNothingForgotten { streams: [&was.plan.inputs[..], &[old.id]].concat(), refusal });
        }
        self.edit(old.id, |stored| {
            *stored = object;
            Ok(())
        })?;
        self.edit_relation(old.id, |relation| {
            relation.append_only = append_only;
            Ok(())
        })?;
        self.effect(Effect::ReplaceDerived { stream: old.id, is_first: changed.is_empty() });
        Ok(())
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
