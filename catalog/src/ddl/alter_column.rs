//! Adds, drops and changes the columns of a table or base stream.
//!
//! A column keeps its slot for ever, so plans that are stored or running stay valid as long as the slots that they read
//! are neither dropped nor given another type.

use freshet_functions::Volatility;
use freshet_plan::Expr;
use freshet_plan::eval;
use freshet_planner::catalog::Catalog as _;
use freshet_planner::command::{ColumnChange, ColumnDefinition};
use freshet_types::{Error, Oid, Result, Type, bail, error};

use super::Effect;
use super::draft::Draft;
use super::drop::Removal;
use super::sequence::names;
use super::table::{column_mut, push_column};
use crate::model::{Column, Object, slot_expr};

impl Draft<'_> {
    pub fn add_column(&mut self, id: Oid, definition: &ColumnDefinition, if_not_exists: bool) -> Result<()> {
        if let Err(error) = self.check_column_name(id, &definition.name) {
            return self.skip(if_not_exists, error);
        }
        let from = self.catalog.relation(id)?.slots.clone();
        let (ty, domain) = self.column_type(&definition.ty)?;
        let slot = self
            .edit_relation(id, |relation| push_column(relation, &definition.name, ty, domain, definition.not_null))?;
        self.define_default(id, slot, definition)?;
        self.check_generated(id)?;
        let column = self.column(id, &definition.name)?.clone();
        let ty = column.ty.ty;
        let default = self
            .catalog
            .default_of(&column)
            .or(column.generated.as_ref())
            .map_or(Expr::null(ty), |default| default.expr.clone());
        let mut may_be_null = true;
        if varies_by_row(&default) || column.generated.is_some() {
            let values = identity_values(&from).into_iter().chain([default]).collect();
            self.effect(Effect::RewriteRows { relation: id, from, values });
        } else {
            let fill = eval::constant(&default, &[], self.context())?;
            may_be_null = fill.is_null();
            self.effect(Effect::AddSlot { relation: id, ty, fill });
        }
        if column.not_null && may_be_null {
            self.validate_not_null(id, &column);
        }
        domain.map_or(Ok(()), |domain| self.validate_domain(id, &column, &self.catalog.constraints_of(domain)))
    }

    fn check_column_name(&self, id: Oid, name: &str) -> Result<()> {
        if self.catalog.relation(id)?.column(name).is_some() {
            bail!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{}\" already exists", self.catalog.name_of(id));
        }
        Ok(())
    }

    /// The views, derived streams and subscriptions that read or fill a slot.
    pub(super) fn slot_users(&self, id: Oid, slot: usize) -> impl Iterator<Item = &Object> {
        let uses =
            move |object: &&Object| object.dependencies.iter().any(|on| on.object == id && on.slots.contains(&slot));
        self.catalog.dependents(id).map(|object| &**object).filter(uses)
    }

    pub fn drop_column(&mut self, id: Oid, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        let column = match self.column(id, name) {
            Ok(column) => column,
            Err(error) => return self.skip(if_exists, error),
        };
        let (subject, mut removal) =
            (format!("column {name} of {}", self.describe(self.catalog.object(id)?)), Removal::default());
        self.explore_column(id, column, None, &mut removal);
        self.carry_out(removal, &subject, cascade)
    }

    pub fn rename_column(&mut self, id: Oid, from: &str, to: &str) -> Result<()> {
        let Some(slot) = self.catalog.relation(id)?.column(from).map(|column| column.slot) else {
            bail!(UNDEFINED_COLUMN, "column \"{from}\" does not exist");
        };
        self.check_column_name(id, to)?;
        self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| to.clone_into(&mut column.name)))?;
        self.reprint(id, |expr| expr.columns().iter().any(|column| column.id.0 as usize == slot))
    }

    /// If `renamed` is a sequence, brings up to date the text of the defaults that name it.
    pub fn reprint_users(&mut self, renamed: &Object) -> Result<()> {
        if renamed.sequence().is_none() {
            return Ok(());
        }
        let is_user = |column: &Column| column.default.iter().any(|default| names(&default.expr, renamed.id));
        let users =
            self.catalog.objects().filter(|object| object.relation().is_some_and(|r| r.columns.iter().any(is_user)));
        let users: Vec<_> = users.map(|object| object.id).collect();
        users.into_iter().try_for_each(|id| self.reprint(id, |expr| names(expr, renamed.id)))
    }

    fn reprint(&mut self, id: Oid, is_stale: impl Fn(&Expr) -> bool) -> Result<()> {
        let mut relation = self.catalog.relation(id)?.clone();
        for check in relation.checks.iter_mut().filter(|check| is_stale(&check.condition.expr)) {
            check.condition.text = self.deparser().deparse(&check.condition.expr, &relation.columns);
        }
        let defaults = relation.columns.iter_mut().filter_map(|column| column.default.as_mut());
        for default in defaults.filter(|default| is_stale(&default.expr)) {
            default.text = self.deparser().deparse_default(&default.expr);
        }
        self.edit_relation(id, |stored| {
            *stored = relation;
            Ok(())
        })
    }

    pub fn clear_default(&mut self, id: Oid, slot: usize) -> Result<()> {
        self.edit_relation(id, |relation| {
            column_mut(relation, slot).map(|column| (column.default, column.identity) = (None, None))
        })
    }

    pub fn change_column(&mut self, id: Oid, name: &str, change: &ColumnChange) -> Result<()> {
        let column = self.column(id, name)?.clone();
        let (slot, is_identity) = (column.slot, column.identity.is_some());
        let subject = format!("column \"{name}\" of relation \"{}\"", self.catalog.name_of(id));
        let sequence = self.column_sequence(id, slot).filter(|_| is_identity);
        let no_identity = || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not an identity column");
        match change {
            ColumnChange::Type { .. } => Err(Error::internal("the changes of type are made together")),
            ColumnChange::Default(_) | ColumnChange::NotNull(false) if is_identity => {
                bail!(SYNTAX_ERROR, "{subject} is an identity column")
            }
            ColumnChange::Default(_) | ColumnChange::AddIdentity(..) if column.generated.is_some() => {
                bail!(SYNTAX_ERROR, "{subject} is a generated column")
            }
            ColumnChange::DropExpression { if_exists } if column.generated.is_none() => self.skip(
                *if_exists,
                error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} is not a stored generated column"),
            ),
            ColumnChange::DropExpression { .. } => {
                self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.generated = None))
            }
            ColumnChange::Default(expression) => self.set_default(id, name, expression.as_ref()),
            ColumnChange::NotNull(true) => self.require_not_null(id, slot),
            ColumnChange::NotNull(false) => self.allow_null(id, &column),
            ColumnChange::AddIdentity(..) if !column.not_null => {
                bail!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "{subject} must be declared NOT NULL before identity can be added"
                )
            }
            ColumnChange::AddIdentity(..) if column.default.is_some() => {
                let state = if is_identity { "is already an identity column" } else { "already has a default value" };
                bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{subject} {state}")
            }
            ColumnChange::AddIdentity(identity, options) => self.attach_sequence(id, slot, Some(*identity), options),
            ColumnChange::SetIdentity(identity, options) => {
                self.alter_sequence(sequence.ok_or_else(no_identity)?, options)?;
                let identity = identity.or(column.identity);
                self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.identity = identity))
            }
            ColumnChange::DropIdentity { if_exists } => {
                let Some(sequence) = sequence else { return self.skip(*if_exists, no_identity()) };
                self.clear_default(id, slot)?;
                let mut removal = Removal::default();
                removal.add(sequence);
                self.carry_out(removal, &format!("the identity of {subject}"), false)
            }
        }
    }

    fn allow_null(&mut self, id: Oid, column: &Column) -> Result<()> {
        let (name, slot) = (&column.name, column.slot);
        if self.catalog.indexes(id).any(|(_, index)| index.is_primary && index.slots.contains(&slot)) {
            bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key");
        }
        self.check_keys_unused(id, column)?;
        self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.not_null = false))
    }

    fn check_keys_unused(&self, id: Oid, column: &Column) -> Result<()> {
        let keys = self.catalog.keys(id).filter(|(_, slots)| slots.contains(&column.slot));
        match keys.flat_map(|(index, _)| self.catalog.dependents(index)).find(|user| user.foreign_key().is_none()) {
            Some(user) => Err(error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot alter column \"{}\"", column.name)
                .with_detail(format!("{} relies on a key that holds it", self.describe(user)))),
            None => Ok(()),
        }
    }
}

pub(super) fn identity_values(slots: &[Type]) -> Vec<Expr> {
    slots.iter().enumerate().map(|(slot, ty)| slot_expr(slot, *ty)).collect()
}

fn varies_by_row(expr: &Expr) -> bool {
    expr.any(|part| {
        matches!(part, Expr::Call { function, .. } if matches!(function.volatility, Volatility::Volatile | Volatility::Session))
    })
}
