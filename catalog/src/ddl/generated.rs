//! Generated columns, and the test that an expression always gives the same value.

use freshet_functions::Volatility;
use freshet_plan::Expr;
use freshet_planner::catalog::Stability;
use freshet_planner::sql::Expression;
use freshet_types::{Base, Oid, Result, Type, bail};

use super::draft::Draft;
use super::table::column_mut;
use crate::model::{Column, StoredExpr};

/// Whether its text depends on a session's settings or on the catalog.
fn prints_variously(ty: Type) -> bool {
    use Base::{Date, Enum, RegClass, RegNamespace, RegProc, RegRole, RegType, Timestamp, TimestampTz};
    matches!(ty.base, Date | Timestamp | TimestampTz | Enum(_) | RegClass | RegType | RegProc | RegNamespace | RegRole)
}

fn is_mutable(part: &Expr) -> bool {
    match part {
        Expr::Call { function, .. } => function.volatility != Volatility::Immutable,
        Expr::Cast { input, to, .. } | Expr::TryCast { input, to } if input.ty().base != to.ty.base => {
            let both = [input.ty(), to.ty];
            both.iter().any(|ty| ty.base == Base::TimestampTz)
                || (both.iter().copied().any(prints_variously)
                    && both.iter().any(|ty| matches!(ty.base, Base::Text | Base::Varchar | Base::Bpchar | Base::Name)))
        }
        _ => false,
    }
}

impl Draft<'_> {
    pub fn is_immutable(&self, stored: &StoredExpr) -> bool {
        let routines = || stored.inlined.iter().filter_map(|id| self.catalog.get(*id)?.routine());
        !stored.expr.any(is_mutable) && routines().all(|routine| routine.stability == Stability::Immutable)
    }

    pub fn set_generated(&mut self, id: Oid, name: &str, expression: &Expression) -> Result<()> {
        let &Column { slot, ty, .. } = self.column(id, name)?;
        let generated = self.bind_over(id, expression, Some(ty), "column generation expressions")?;
        if !self.is_immutable(&generated) {
            bail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
        }
        self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.generated = Some(generated)))
    }

    /// Fails if one generated column reads another.
    pub fn check_generated(&self, id: Oid) -> Result<()> {
        for column in self.catalog.relation(id)?.columns.iter().filter(|column| column.generated.is_some()) {
            if self.generated_from(id, column.slot).next().is_some() {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "cannot use generated column \"{}\" in column generation expression",
                    column.name
                );
            }
        }
        Ok(())
    }

    /// The generated columns that read a slot.
    pub fn generated_from(&self, id: Oid, slot: usize) -> impl Iterator<Item = &Column> {
        let columns = self.catalog.relation(id).into_iter().flat_map(|relation| &relation.columns);
        columns.filter(move |column| column.generated.as_ref().is_some_and(|own| own.slots().contains(&slot)))
    }
}
