//! What a stream derives from, and whether all of that is well.

use freshet_catalog::{Catalog, Derived, OnError, RelationKind};
use freshet_dataflow::{Provenance, Relations};
use freshet_txn::World;
use freshet_types::text::quote_ident;
use freshet_types::{Error, Oid, Result, error};

/// `relation` and all that it derives from.
pub fn lineage(world: &World, relation: Oid) -> Vec<Oid> {
    let (mut all, mut next) = (vec![relation], 0);
    while let Some(id) = all.get(next) {
        next += 1;
        for input in world.derivations.get(id).into_iter().flat_map(|follower| &follower.inputs) {
            all.extend((!all.contains(input)).then_some(*input));
        }
    }
    all
}

/// `relation` and all that derive from it.
pub fn descendants(world: &World, relation: Oid) -> Vec<Oid> {
    let (mut all, mut next) = (vec![relation], 0);
    while let Some(&id) = all.get(next) {
        next += 1;
        for reader in world.readers(id) {
            all.extend((!all.contains(&reader)).then_some(reader));
        }
    }
    all
}

/// The paused stream that `relation` is, or waits for.
pub fn pause_over(world: &World, relation: Oid) -> Option<Oid> {
    world.paused().next()?;
    lineage(world, relation).into_iter().find(|id| world.pause_of(*id).is_some_and(|pause| !pause.is_abandoned))
}

pub fn paused_error(catalog: &Catalog, stream: Oid) -> Error {
    let name = catalog.name_of(stream);
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "stream \"{name}\" is paused")
        .with_hint(format!("ALTER STREAM {} RESUME lets it catch up.", quote_ident(name)))
}

/// The catalog, as the plan of one role's query is chosen from it.
pub struct SeenBy<'a>(pub &'a Catalog, pub Oid);

impl Relations for SeenBy<'_> {
    fn provenance(&self, relation: Oid) -> Provenance {
        match self.0.relation(relation).map(|relation| &relation.kind) {
            Ok(RelationKind::Derived(Derived { plan, options, .. })) => plan
                .context()
                .map_or(Provenance::Stream, |context| Provenance::Derived(plan.query.clone(), context, *options)),
            Ok(RelationKind::Stream) => Provenance::Stream,
            _ => Provenance::Table,
        }
    }

    fn is_readable(&self, relation: Oid) -> bool {
        self.0.check_readable(self.1, relation).is_ok()
    }
}

/// Fails if a derived stream, or one that it derives from, is paused, has stopped or has failing rows that it does not skip.
/// The error quotes a row only if `role` may read all that the row comes from.
pub fn check_health(world: &World, catalog: &Catalog, relation: Oid, role: Oid) -> Result<()> {
    if !world.derivations.contains_key(&relation) {
        return Ok(());
    }
    catalog.check_filled(relation)?;
    if let Some(stream) = pause_over(world, relation) {
        return Err(paused_error(catalog, stream));
    }
    for (id, version) in lineage(world, relation).into_iter().filter_map(|id| Some((id, world.version(id)?))) {
        let name = catalog.name_of(id);
        let skips = || catalog.relation(id).is_ok_and(|relation| relation.options.on_error == OnError::Skip);
        let named = |mut error: Error| {
            let may_read = |id: &Oid| catalog.check_readable(role, *id).is_ok();
            let derived = catalog.get(id).and_then(|object| object.derived());
            if !derived.is_some_and(|derived| derived.plan.inputs.iter().all(may_read)) {
                error = Error::new(error.state, "a row fails")
                    .with_detail("The cause is shown to those who may read that stream's inputs.");
            }
            error.message = format!("{} in stream \"{name}\"", error.message);
            error
        };
        if let Some(failure) = &version.status.failure {
            let hint = failure.hint.as_deref().filter(|_| world.pause_of(id).is_some());
            return Err(
                named(failure.clone()).with_hint(hint.unwrap_or("The stream has stopped. The server's log says more."))
            );
        }
        if let Some(error) = version.status.row_error.as_ref().filter(|_| !skips()) {
            let name = quote_ident(name);
            return Err(named(error.clone()).with_hint(format!(
                "freshet.errors lists the failing rows. Fix or delete them, or read without them: \
                 ALTER STREAM {name} SET (on_error = 'skip')."
            )));
        }
    }
    Ok(())
}
