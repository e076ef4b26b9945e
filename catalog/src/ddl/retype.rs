//! ALTER COLUMN ... TYPE. All such clauses of a statement read the rows as they were, and rewrite them once.

use freshet_plan::Expr;
use freshet_planner::catalog::WrittenType;
use freshet_planner::command::{Alteration, ColumnChange, SequenceOption};
use freshet_planner::sql::{self, Expression};
use freshet_types::{ColumnType, Oid, Result, Type, bail, error};

use super::Effect;
use super::alter_column::identity_values;
use super::draft::Draft;
use super::index::check_indexable;
use super::sequence::check_identity_type;
use super::subscription::is_assignable;
use super::table::{check_column_type, column_mut};
use crate::model::{Column, Index, Kind, StoredExpr, slot_expr};

struct Retyping {
    /// As it was.
    column: Column,
    to: ColumnType,
    domain: Option<Oid>,
    /// `None` if the stored values will do.
    value: Option<Expr>,
}

impl Draft<'_> {
    pub fn retype(&mut self, id: Oid, actions: &[&Alteration]) -> Result<()> {
        let mut changes: Vec<Retyping> = Vec::new();
        for action in actions {
            let Alteration::Column { name, change: ColumnChange::Type { ty, using } } = action else { continue };
            if changes.iter().any(|change| change.column.name == *name) {
                bail!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{name}\" twice");
            }
            changes.push(self.retyping(id, self.column(id, name)?.clone(), ty, using.as_ref())?);
        }
        let from = self.catalog.relation(id)?.slots.clone();
        let (mut values, rewrites) = (identity_values(&from), changes.iter().any(|change| change.value.is_some()));
        for Retyping { column, to, domain, value } in &changes {
            let slot = column.slot;
            self.set_type(id, column, *to, *domain)?;
            if value.is_some() || column.ty.ty != to.ty {
                for index in self.indexes_on(id, slot) {
                    self.unbuild_index(id, index);
                }
            }
            match value {
                Some(value) => values[slot] = value.clone(),
                None if column.ty.ty == to.ty => {}
                None if rewrites => values[slot] = slot_expr(slot, from[slot]).cast(to.ty),
                None => self.effect(Effect::Relabel { relation: id, slot, ty: to.ty }),
            }
        }
        if rewrites {
            self.effect(Effect::RewriteRows { relation: id, from, values });
        }
        for Retyping { column, to, domain, value } in changes {
            if column.not_null && value.is_some() {
                self.validate_not_null(id, &Column { ty: to, ..column.clone() });
            }
            if value.is_some() || column.ty.ty != to.ty {
                self.rebind_checks(id, column.slot)?;
                self.indexes_on(id, column.slot).into_iter().try_for_each(|index| self.rebind_index(index))?;
                self.recheck_foreign_keys(id, Some(column.slot))?;
            }
            if let Some(domain) = domain {
                self.validate_domain(id, &Column { ty: to, ..column }, &self.catalog.constraints_of(domain))?;
            }
        }
        Ok(())
    }

    fn retyping(&mut self, id: Oid, column: Column, to: &WrittenType, using: Option<&Expression>) -> Result<Retyping> {
        let (name, (to, domain)) = (&column.name, self.column_type(to)?);
        check_column_type(name, to)?;
        if self.generated_from(id, column.slot).next().is_some() || (column.generated.is_some() && using.is_some()) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a generated column");
        }
        if let Some(user) = self.slot_users(id, column.slot).next() {
            return Err(error!(FEATURE_NOT_SUPPORTED, "cannot alter type of a column used by a {}", user.noun())
                .with_detail(format!("{} depends on column \"{name}\"", self.describe(user))));
        }
        let value = match using {
            Some(using) => self.bind_over(id, using, Some(to), "transform expressions")?.expr,
            None => assign(slot_expr(column.slot, column.ty.ty), to, &format!("column \"{name}\""))
                .map_err(|error| error.with_hint(format!("You might need to specify \"USING {name}::{to}\".")))?,
        };
        let value = (using.is_some() || !holds_every_value(column.ty, to)).then_some(value);
        Ok(Retyping { column, to, domain, value })
    }

    fn set_type(&mut self, id: Oid, column: &Column, to: ColumnType, domain: Option<Oid>) -> Result<()> {
        let generated = column.generated.as_ref().map(|own| self.retype_default(own, to, &column.name)).transpose()?;
        let default =
            column.default.as_ref().map(|default| self.retype_default(default, to, &column.name)).transpose()?;
        if let Some(sequence) = self.column_sequence(id, column.slot).filter(|_| column.identity.is_some()) {
            check_identity_type(to.ty)?;
            self.alter_sequence(sequence, &[SequenceOption::As(to)])?;
        }
        self.edit_relation(id, |relation| {
            relation.slots[column.slot] = to.ty;
            column_mut(relation, column.slot).map(|column| {
                (column.ty, column.domain, column.default, column.generated) = (to, domain, default, generated)
            })
        })
    }

    fn retype_default(&self, default: &StoredExpr, to: ColumnType, name: &str) -> Result<StoredExpr> {
        let mut expr = &default.expr;
        while let Expr::Cast { input, is_explicit: false, .. } = expr {
            expr = input;
        }
        Ok(StoredExpr { expr: assign(expr.clone(), to, &format!("default for column \"{name}\""))?, ..default.clone() })
    }

    /// The text has the bodies of its functions in place of their names, so the binder is told of those.
    fn written(&self, id: Oid, stored: &StoredExpr) -> Result<Expression> {
        self.called.borrow_mut().extend(&stored.inlined);
        sql::parse_expression(&self.deparser().deparse(&stored.expr, &self.catalog.relation(id)?.columns))
    }

    fn rebind_index(&mut self, id: Oid) -> Result<()> {
        let Some(mut index): Option<Index> = self.catalog.object(id)?.index().cloned() else { return Ok(()) };
        if !index.keys.is_empty() {
            let keys = index.keys.iter().map(|key| self.written(index.relation, key)).collect::<Result<Vec<_>>>()?;
            let predicate = index.predicate.as_ref().map(|own| self.written(index.relation, own)).transpose()?;
            self.bind_keys(&mut index, keys.iter(), predicate.as_ref())?;
        }
        check_indexable(self.catalog.relation(index.relation)?, &index)?;
        self.edit(id, |object| {
            object.kind = Kind::Index(index);
            Ok(())
        })
    }

    /// The operators in a check were chosen for the old type, so it is read again from its text.
    fn rebind_checks(&mut self, id: Oid, slot: usize) -> Result<()> {
        let mut checks = self.catalog.relation(id)?.checks.clone();
        for check in checks.iter_mut().filter(|check| check.slots.contains(&slot)) {
            check.condition = self.bind_check(id, &self.written(id, &check.condition)?).map_err(|mut error| {
                error.position = None;
                error.with_context(format!("check constraint \"{}\"", check.name))
            })?;
            self.validate_check(id, check);
        }
        self.edit_relation(id, |relation| {
            relation.checks = checks;
            Ok(())
        })
    }
}

fn assign(expr: Expr, to: ColumnType, subject: &str) -> Result<Expr> {
    if !is_assignable(expr.ty(), to.ty) {
        bail!(DATATYPE_MISMATCH, "{subject} cannot be cast automatically to type {}", to.ty);
    }
    Ok(Expr::Cast { input: Box::new(expr), to, is_explicit: false })
}

/// Whether stored values are valid under the new type just as they are.
fn holds_every_value(from: ColumnType, to: ColumnType) -> bool {
    let are_strings = [from.ty, to.ty].iter().all(|ty| matches!(*ty, Type::VARCHAR | Type::TEXT));
    from == to || (are_strings && to.length().is_none_or(|to| from.length().is_some_and(|from| from <= to)))
}
