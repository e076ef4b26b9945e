//! Relations as the binder sees them.

use std::sync::Arc;

use freshet_plan::{self as plan, Expr, Query, Rel};
use freshet_planner::catalog as planner;
use freshet_types::{Oid, Result, bail};

use super::{Catalog, Identity, Index, Object, RelationKind, Scope};

fn planned(object: &Object, index: &Index) -> plan::Index {
    plan::Index { id: object.id, slots: index.slots.clone(), formula: index.formula() }
}

impl Catalog {
    /// Those that have entries.
    pub fn built_indexes(&self, relation: Oid) -> impl Iterator<Item = (&Object, &Index)> {
        self.indexes(relation).filter(|(_, index)| !index.is_only_recorded)
    }

    /// As the binder asks for them.
    pub fn routines(&self, scope: &Scope, name: &planner::Name) -> Result<Vec<(Oid, Arc<planner::Routine>)>> {
        Ok(self.functions(scope, name)?.into_iter().filter_map(|own| Some((own.id, own.routine()?.clone()))).collect())
    }

    /// `rows` estimates the rows of any stored relation. Fails with 42809 for an index or a sequence.
    pub fn planner_relation(&self, object: &Object, rows: &dyn Fn(Oid) -> u64) -> Result<planner::Relation> {
        let Some(relation) = object.relation() else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table, stream or view", object.name);
        };
        let kind = match &relation.kind {
            RelationKind::Table => planner::RelationKind::Table,
            RelationKind::Stream => planner::RelationKind::Stream,
            RelationKind::Derived(_) => planner::RelationKind::Derived,
            RelationKind::View(view) => {
                let mut query = Query::clone(&view.query);
                self.refresh_scans(&mut query.rel, rows);
                planner::RelationKind::View(Arc::new(query))
            }
        };
        let columns = relation.columns.iter().map(|column| planner::RelationColumn {
            name: column.name.clone(),
            slot: column.slot,
            ty: column.ty,
            not_null: column.not_null,
            default: self.default_of(column).map(|default| default.expr.clone()),
            is_always_identity: column.identity == Some(Identity::Always),
            is_generated: column.generated.is_some(),
        });
        let indexes = self.built_indexes(object.id).map(|(object, index)| planner::RelationIndex {
            name: object.name.clone(),
            index: planned(object, index),
            is_unique: index.is_unique && relation.is_base(),
            is_primary: index.is_primary,
        });
        Ok(planner::Relation {
            id: object.id,
            schema: self.name_of(object.parent).to_owned(),
            name: object.name.clone(),
            kind,
            append_only: relation.append_only,
            columns: columns.collect(),
            indexes: indexes.collect(),
            estimated_rows: if relation.is_stored() { rows(object.id) } else { 0 },
        })
    }

    /// The unique indexes of a relation whose columns are all NOT NULL, each with its slots.
    pub fn keys(&self, id: Oid) -> impl Iterator<Item = (Oid, &[usize])> {
        let relation = self.get(id).and_then(|object| object.relation()).filter(|relation| relation.is_base());
        let is_not_null = move |slot: &usize| relation.and_then(|r| r.column_at(*slot)).is_some_and(|c| c.not_null);
        let keys = self
            .indexes(id)
            .filter(move |(_, index)| index.is_unique && index.keys.is_empty() && index.slots.iter().all(is_not_null));
        keys.map(|(object, index)| (object.id, index.slots.as_slice()))
    }

    /// A view's stored plan knows its tables as they were when it was made, and keys and indexes come and go.
    fn refresh_scans(&self, rel: &mut Rel, rows: &dyn Fn(Oid) -> u64) {
        if let Rel::Scan(scan) = rel
            && let Some(object) = self.get(scan.relation)
        {
            scan.name.clone_from(&object.name);
            scan.append_only = object.relation().is_some_and(|relation| relation.append_only);
            scan.keys = self.keys(object.id).map(|(_, slots)| slots.to_vec()).collect();
            let indexes = self.built_indexes(object.id);
            scan.indexes = indexes.map(|(found, index)| planned(found, index)).collect();
            scan.estimated_rows = rows(object.id);
        }
        for expr in rel.exprs_mut() {
            self.refresh_subqueries(expr, rows);
        }
        for input in rel.inputs_mut() {
            self.refresh_scans(input, rows);
        }
    }

    fn refresh_subqueries(&self, expr: &mut Expr, rows: &dyn Fn(Oid) -> u64) {
        expr.transform(&mut |part| {
            if let Expr::Subquery(subquery) = part {
                self.refresh_scans(subquery.rel_mut(), rows);
                if let plan::Subquery::Any { test, .. } = &mut **subquery {
                    self.refresh_subqueries(test, rows);
                }
            }
        });
    }
}
