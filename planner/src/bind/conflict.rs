//! ON CONFLICT.

use std::sync::Arc;

use freshet_plan::{Column, ColumnId, Expr};
use freshet_types::{Error, Oid, Result, Type, bail, error};
use sqlparser::ast::{self, OnConflictAction, OnInsert};

use super::Binder;
use super::change::refuse_if_append_only;
use super::scope::{Clause, Item};
use crate::bound::{Access, ConflictUpdate, OnConflict};
use crate::catalog::{Relation, RelationIndex};
use crate::optimize::entail::{entails, plain};
use crate::sql::{self, ConflictTarget};

impl<'a> Binder<'a> {
    pub(super) fn on_conflict(
        &mut self,
        target: &Arc<Relation>,
        stored: &[Column],
        on: &'a OnInsert,
    ) -> Result<OnConflict> {
        let OnInsert::OnConflict(ast::OnConflict { conflict_target, action }) = on else {
            bail!(SYNTAX_ERROR, "syntax error at or near \"DUPLICATE\"");
        };
        let indexes = self.arbiters(target, conflict_target.as_ref())?;
        if conflict_target.is_some() {
            self.record_use(target.id, Access::Select, None);
        }
        let OnConflictAction::DoUpdate(ast::DoUpdate { assignments, selection }) = action else {
            return Ok(OnConflict { indexes, update: None });
        };
        if conflict_target.is_none() {
            return Err(error!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            )
            .with_hint("For example, ON CONFLICT (column_name)."));
        }
        refuse_if_append_only(target, "update")?;
        self.record_use(target.id, Access::Update, None);
        let excluded = self.columns_of(target);
        let names = target.columns.iter().map(|column| column.name.clone());
        self.add_item(Item::of_columns(Some("excluded".to_owned()), names.zip(excluded.iter().copied())))?;
        self.level.clause = Clause::Plain("ON CONFLICT DO UPDATE");
        let values = self.assignments(target, stored, assignments)?;
        let condition = selection.as_ref().map(|condition| self.condition("WHERE", condition)).transpose()?;
        self.level.items.pop();
        let row = [stored, &excluded].concat();
        let condition = condition.map(|condition| self.row_exprs(row.clone(), vec![condition]));
        Ok(OnConflict { indexes, update: Some(ConflictUpdate { values: self.row_exprs(row, values), condition }) })
    }

    /// The unique indexes that ON CONFLICT names.
    fn arbiters(&self, target: &Relation, named: Option<&ast::ConflictTarget>) -> Result<Vec<Oid>> {
        let mut unique = target.indexes.iter().filter(|index| index.is_unique);
        let names = match named {
            None => return Ok(unique.map(|index| index.index.id).collect()),
            Some(ast::ConflictTarget::Columns(names)) => names,
            Some(ast::ConflictTarget::OnConstraint(name)) => {
                let name = super::qualified(name)?.0.name;
                return unique.find(|index| index.name == name).map(|index| vec![index.index.id]).ok_or_else(|| {
                    error!(UNDEFINED_OBJECT, "constraint \"{name}\" for table \"{}\" does not exist", target.name)
                });
            }
        };
        let position = names.first().map(|name| sql::position(name.span));
        let written = self.clauses.conflict_targets.iter().find(|found| Some(found.0) == position);
        let (_, ConflictTarget { keys, predicate }) =
            written.ok_or_else(|| Error::internal("ON CONFLICT has lost its target"))?;
        let bind = |written, to: Option<Type>| {
            super::expression(written, self.catalog, Some(target), to.map(Into::into), "ON CONFLICT")
        };
        let keys = keys.iter().map(|key| bind(key, None).map(|key| plain(&key))).collect::<Result<Vec<_>>>()?;
        let terms =
            predicate.as_ref().map(|written| bind(written, Some(Type::BOOL))).transpose()?.map(Expr::into_conjuncts);
        let indexes = unique.filter(|index| is_meant(target, index, &keys, terms.as_deref().unwrap_or_default()));
        match indexes.map(|index| index.index.id).collect::<Vec<_>>() {
            indexes if indexes.is_empty() => bail!(
                INVALID_COLUMN_REFERENCE,
                "there is no unique or exclusion constraint matching the ON CONFLICT specification"
            ),
            indexes => Ok(indexes),
        }
    }
}

/// Whether it has just these keys, and no condition that does not follow from `terms`.
fn is_meant(target: &Relation, RelationIndex { index, .. }: &RelationIndex, keys: &[Expr], terms: &[Expr]) -> bool {
    let covers = |these: &[Expr], those: &[Expr]| these.iter().all(|expr| those.contains(expr));
    let columns = target.columns.iter().filter(|column| index.slots.contains(&column.slot));
    let own: Vec<_> = match &index.formula {
        Some(formula) => formula.keys.iter().map(plain).collect(),
        None => columns.map(|column| Column { id: ColumnId(column.slot as u32), ty: column.ty.ty }.into()).collect(),
    };
    let predicate = index.formula.as_ref().and_then(|formula| formula.predicate.as_ref());
    covers(&own, keys) && covers(keys, &own) && predicate.is_none_or(|needed| entails(terms, needed))
}
