//! How a push query's dataflow is made: at its start, and again when a stream that it reads has been replaced.
//!
//! Most queries take the difference that a replacement makes as they would any commit. One that has freed state, or
//! counts on no retractions, cannot. It is computed again, and its client gets the difference between the two results.

use std::sync::Arc;

use freshet_catalog::Catalog;
use freshet_dataflow::{Dataflow, PhysicalPlan};
use freshet_engine::{Feed, SeenBy};
use freshet_plan::properties::filter_and_project;
use freshet_plan::{ContinuousOptions, Query, Rel, ScanColumn};
use freshet_storage::Storage;
use freshet_txn::World;
use freshet_types::{Context, Error, Oid, Result, error};

use super::ledger::Ledger;
use super::origin::{Computed, Snapshot};

pub struct Recipe {
    query: Query,
    options: ContinuousOptions,
    context: Context,
    role: Oid,
    plan: PhysicalPlan,
    /// The catalog that `plan` is right for.
    catalog: Arc<Catalog>,
}

impl Recipe {
    pub fn new(
        mut query: Query,
        options: ContinuousOptions,
        context: Context,
        catalog: &Arc<Catalog>,
        role: Oid,
    ) -> Result<Self> {
        query.rel.for_each_scan_mut(&mut |scan| {
            scan.append_only = catalog.relation(scan.relation).is_ok_and(|input| input.append_only);
        });
        let plan = PhysicalPlan::choose(&query, options, &context, &SeenBy(catalog, role))?;
        Ok(Self { query, options, context, role, plan, catalog: catalog.clone() })
    }

    fn scanned(&self) -> impl Iterator<Item = Oid> {
        self.query.rel.scans().into_iter().map(|scan| scan.relation)
    }

    /// What it scans, each once, and then what it only watches the time of.
    pub fn inputs(&self) -> Vec<Oid> {
        let mut inputs = Vec::new();
        self.scanned().for_each(|id| inputs.extend((!inputs.contains(&id)).then_some(id)));
        [inputs, self.plan.gauged_relations()].concat()
    }

    fn reads(&self, source: ScanColumn) -> bool {
        self.query.rel.scans().iter().flat_map(|scan| &scan.columns).any(|column| column.1 == source)
    }

    fn is_brittle(&self) -> bool {
        let is_derived = |id: Oid| self.catalog.get(id).is_some_and(|object| object.derived().is_some());
        self.scanned().any(is_derived) && self.plan.lets_go(is_derived)
    }

    /// Whether computing it from the rows of `world` would lose nothing.
    pub fn is_repeatable(&self, world: &World) -> bool {
        !self.reads(ScanColumn::ProcTime)
            && !self.query.rel.any(|node| matches!(node, Rel::Join(join) if join.is_lookup))
            && self.scanned().all(|id| world.version(id).is_none_or(|version| version.extent().floor == 0))
    }

    pub fn start(&self, storage: &Arc<Storage>, snapshot: Snapshot) -> Result<Computed> {
        let (space, world) = (storage.temporary_space(), &snapshot.world);
        let is_simple = filter_and_project(&self.query.rel).is_some();
        let can_repeat = is_simple && !self.reads(ScanColumn::ProcTime);
        let dataflow = Dataflow::open(&self.plan, &self.context, space.clone())?;
        let dataflow = if can_repeat { dataflow } else { dataflow.transient() };
        let end = |input| (input, world.version(input).map_or(0, |version| version.next_offset()));
        let feed = Feed::at(dataflow, space, self.inputs().into_iter().map(end).collect(), world.time);
        let types = || self.query.columns.iter().map(|column| column.ty).collect();
        let ledger = (self.is_brittle() && self.is_repeatable(world)).then(|| Ledger::new(storage, types()));
        Ok(Computed { feed, is_simple, can_repeat, snapshot: Some(snapshot), large_commit: None, ledger })
    }

    /// Takes on a new catalog. If the dataflow cannot go on under it, gives the error for a query that cannot be repeated.
    pub fn follow(&mut self, catalog: &Arc<Catalog>, world: &World) -> Result<Option<Error>> {
        if Arc::ptr_eq(&self.catalog, catalog) {
            return Ok(None);
        }
        let counts = |catalog: &Catalog, id: Oid| {
            catalog.get(id).and_then(|object| object.derived()).map(|own| (own.generation, own.recomputations)).unzip()
        };
        let replaced = self.scanned().find(|&id| counts(catalog, id) != counts(&self.catalog, id));
        // A stream that has forgotten rows sends its whole result again, which state would count twice.
        let is_resent = |id: Oid| {
            counts(catalog, id).1 != counts(&self.catalog, id).1
                && filter_and_project(&self.query.rel).is_none()
                && world.version(id).is_some_and(|version| version.extent().floor > 0)
        };
        let Some(replaced) = replaced.filter(|_| self.is_brittle() || self.scanned().any(is_resent)) else {
            self.catalog = catalog.clone();
            return Ok(None);
        };
        let new = Self::new(self.query.clone(), self.options, self.context.clone(), catalog, self.role)?;
        if self.scanned().all(|id| counts(catalog, id).1 == counts(&self.catalog, id).1)
            && new.plan.keeps_time_as(&self.plan)
        {
            self.catalog = catalog.clone();
            return Ok(None);
        }
        *self = new;
        let error = error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "stream \"{}\" has been replaced or rebuilt",
            catalog.name_of(replaced)
        );
        let error = error
            .with_detail("This query cannot be computed again: an input has forgotten rows, or it uses proc_time().");
        Ok(Some(error.with_hint("Run the query again.")))
    }
}
