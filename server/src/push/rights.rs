//! A push query holds no locks. Instead it looks at each new catalog, and ends if it may no longer run.

use std::sync::Arc;

use freshet_plan::{Query, ScanColumn};
use freshet_planner::bound::Use;
use freshet_txn::World;
use freshet_types::{Micros, Oid, Result, Type, bail, error};

use crate::backend::Backend;
use crate::caller::Caller;
use crate::snapshot::check_columns_committed;
use freshet_catalog::ddl::spells;
use freshet_catalog::{Catalog, Object};

pub enum Basis {
    Uses(Vec<Use>),
    Subscription(Arc<Object>),
}

pub struct ReadRights {
    pub basis: Basis,
    /// The last catalog that allowed it.
    pub catalog: Arc<Catalog>,
    /// The tables and streams that the query reads, each once.
    pub inputs: Vec<Oid>,
    pub role: Oid,
    /// The time of the last world in which it was allowed.
    allowed_at: Micros,
    /// The slots that it reads, with their types.
    slots: Vec<(Oid, usize, Type)>,
    /// The enums whose values it turns into text.
    spelled: Vec<Oid>,
}

impl ReadRights {
    pub fn new(caller: &Caller, query: &Query, basis: Basis) -> Result<Self> {
        let (mut inputs, mut slots) = (Vec::new(), Vec::new());
        for scan in query.rel.scans() {
            if caller.catalog.relation(scan.relation).is_err() {
                bail!(FEATURE_NOT_SUPPORTED, "the system view \"{}\" cannot be kept current", scan.name);
            }
            inputs.extend((!inputs.contains(&scan.relation)).then_some(scan.relation));
            for (column, source) in &scan.columns {
                if let ScanColumn::Slot(slot) = source {
                    slots.push((scan.relation, *slot, column.ty));
                }
            }
        }
        let world = caller.database.sequencer.world();
        check_columns_committed(&world, query)?;
        let mut spelled = Vec::from_iter(slots.iter().filter_map(|(_, _, ty)| ty.enum_id()).map(Oid::from));
        spelled.retain(|&id| spells(&query.rel, id));
        Ok(Self {
            basis,
            catalog: caller.catalog.clone(),
            inputs,
            role: caller.scope.role,
            allowed_at: world.time,
            slots,
            spelled,
        })
    }

    pub fn renew(&mut self, world: &World, catalog: Arc<Catalog>, backend: &Backend) -> Result<()> {
        if Arc::ptr_eq(&self.catalog, &catalog) {
            return Ok(());
        }
        let named = match &self.basis {
            Basis::Uses(uses) => uses.iter().map(|used| used.relation).collect(),
            Basis::Subscription(object) => vec![object.id],
        };
        // What the query's own transaction has made is known only to the catalog that the query started with.
        let own = backend.uncommitted.lock().clone();
        let unborn: Vec<_> = own.into_iter().filter(|id| catalog.get(*id).is_none()).collect();
        let edits: Vec<_> = unborn.iter().map(|&id| (id, self.catalog.get(id).map(|own| Object::clone(own)))).collect();
        let catalog = if edits.is_empty() { catalog } else { Arc::new(catalog.apply(&edits)) };
        if let Some(&id) = self.inputs.iter().chain(&named).find(|id| catalog.get(**id).is_none()) {
            let (noun, name) = self.catalog.get(id).map_or(("stream", ""), |object| (object.noun(), &object.name));
            bail!(UNDEFINED_TABLE, "{noun} \"{name}\" has been dropped");
        }
        self.check_allowed(&catalog, &named)?;
        self.check_never_revoked(world, &catalog, &named)?;
        for &(relation, slot, ty) in &self.slots {
            if catalog.relation(relation)?.column_at(slot).is_none_or(|column| column.ty.ty != ty) {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "a column of \"{}\" that the query reads has changed",
                    catalog.name_of(relation)
                );
            }
        }
        for &id in &self.spelled {
            let [before, now] =
                [&self.catalog, &catalog].map(|own| own.get(id).and_then(|object| object.enumeration()));
            if before.zip(now).is_some_and(|(before, now)| before.members.iter().any(|own| !now.members.contains(own)))
            {
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "a label of \"{}\" has been renamed", catalog.name_of(id));
            }
        }
        (self.catalog, self.allowed_at) = (catalog, world.time);
        Ok(())
    }

    fn check_allowed(&self, catalog: &Catalog, named: &[Oid]) -> Result<()> {
        let query = |catalog: &Catalog, id: Oid| {
            catalog.get(id).map(|own| (own.view().map(|view| view.query.clone()), own.routine().cloned()))
        };
        let is_replaced = |id: &&Oid| query(catalog, **id).is_some_and(|now| Some(now) != query(&self.catalog, **id));
        if let Some(&view) = named.iter().find(is_replaced) {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "\"{}\" has been replaced", catalog.name_of(view))
                .with_hint("Run the query again. A derived stream that uses it would go on."));
        }
        match &self.basis {
            Basis::Uses(uses) => catalog.check_uses(self.role, uses)?,
            Basis::Subscription(before) => {
                let object = catalog.object(before.id)?;
                catalog.check_subscription(self.role, object)?;
                let state = |object: &Object| object.subscription().map(|found| (found.generation, found.is_enabled));
                if state(object) != state(before) {
                    bail!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "subscription \"{}\" has been disabled or restarted",
                        object.name
                    );
                }
            }
        }
        Ok(())
    }

    /// A query that was not being read meanwhile has seen neither a REVOKE nor the GRANT that followed it. So if its right
    /// rests on a newer grant, it must have had another in each catalog between.
    fn check_never_revoked(&self, world: &World, catalog: &Catalog, named: &[Oid]) -> Result<()> {
        let read: Vec<_> = match &self.basis {
            Basis::Uses(_) => named.to_vec(),
            Basis::Subscription(object) => object.dependencies.iter().map(|on| on.object).collect(),
        };
        let since = |input| catalog.entitled_since(self.role, read.iter().copied(), input, &world.registers);
        let Some(&table) = self.inputs.iter().find(|&&input| since(input) > Some(self.allowed_at)) else {
            return Ok(());
        };
        let Some(mut between) = world.documents_since(self.allowed_at) else {
            return Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied for table {}", catalog.name_of(table))
                .with_detail("SELECT was granted anew while the query was open and not being read.")
                .with_hint("Run the query again."));
        };
        between
            .try_for_each(|documents| self.check_allowed(&catalog.moved(&world.documents, documents, |_| ())?, named))
    }
}
