//! CREATE TABLE and CREATE STREAM, and the columns, defaults and checks that ALTER can add as well.

use freshet_plan::{ColumnId, Expr};
use freshet_planner::bind;
use freshet_planner::catalog::{Name, WrittenType};
use freshet_planner::command::{
    ColumnDefault, ColumnDefinition, Constraint, ConstraintKind, CreateTable, Including, OnCommit, Options,
    SequenceOption, TableElement,
};
use freshet_planner::sql::Expression;
use freshet_types::{ColumnType, Error, Oid, Result, Type, bail, error};

use super::Effect;
use super::draft::{Draft, not_a, tag};
use crate::model::{
    Check, Column, Index, Kind, Object, ObjectKind, Privilege, Relation, RelationKind, StoredExpr, slot_expr,
};

/// Dropped columns count too, as in PostgreSQL.
const MAX_COLUMNS: usize = 1600;

impl Draft<'_> {
    pub fn create_table(&mut self, create: &CreateTable) -> Result<String> {
        let (kind, relation_kind) = match create.is_stream {
            true => (ObjectKind::Stream, RelationKind::Stream),
            false => (ObjectKind::Table, RelationKind::Table),
        };
        let Some(schema) = self.place(&create.name, create.if_not_exists)? else { return Ok(tag("CREATE", kind)) };
        let mut relation = Relation { append_only: create.append_only, ..Relation::new(relation_kind) };
        set_options(&mut relation, &create.options)?;
        relation.on_commit = self.on_commit(schema, create.on_commit)?;

        // The columns are made before the relation is stored, as each later edit copies all of it.
        let mut definitions = Vec::new();
        let mut likes = Vec::new();
        for element in &create.elements {
            match element {
                TableElement::Column(column) => {
                    let (ty, domain) = self.column_type(&column.ty)?;
                    definitions.push((push_column(&mut relation, &column.name, ty, domain, column.not_null)?, column));
                }
                TableElement::Like { source, including } => {
                    let source = self.like_source(source)?;
                    likes.push((source, relation.slots.len(), *including));
                    for column in &self.catalog.relation(source)?.columns {
                        push_column(&mut relation, &column.name, column.ty, column.domain, column.not_null)?;
                    }
                }
                TableElement::Constraint(_) => {}
            }
        }
        let id = self.new_oid()?;
        self.create(Object::new(id, &create.name.name, schema, self.role(), Kind::Relation(relation)))?;
        self.effect(Effect::CreateRelation(id));
        for (slot, definition) in definitions {
            self.define_default(id, slot, definition)?;
        }
        self.check_generated(id)?;
        let mut constraints: Vec<_> = (create.elements.iter())
            .filter_map(
                |element| if let TableElement::Constraint(constraint) = element { Some(constraint) } else { None },
            )
            .collect();
        // The primary key comes first, so that a UNIQUE on the same columns adds nothing. A foreign key may need a key.
        constraints.sort_by_key(|constraint| match constraint.kind {
            ConstraintKind::Key { is_primary: true, .. } => 0,
            ConstraintKind::ForeignKey(_) => 2,
            _ => 1,
        });
        for constraint in constraints {
            if !self.repeats_key(id, constraint) {
                self.add_constraint(id, constraint)?;
            }
        }
        for (source, first_slot, including) in likes {
            self.copy_like(id, source, first_slot, including)?;
        }
        Ok(tag("CREATE", kind))
    }

    pub fn on_commit(&self, schema: Oid, given: OnCommit) -> Result<OnCommit> {
        if given != OnCommit::PreserveRows && !self.catalog.is_temporary(schema) {
            bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
        }
        Ok(given)
    }

    /// The type of its values, and its domain if it is one.
    pub fn column_type(&mut self, written: &WrittenType) -> Result<(ColumnType, Option<Oid>)> {
        let found = written.resolve(self)?;
        // No expression has named it.
        self.called.get_mut().pop_if(|last| Some(*last) == found.id);
        found.id.into_iter().for_each(|id| self.lock_shared(id));
        Ok((found.ty, found.domain.and(found.id)))
    }

    fn repeats_key(&self, id: Oid, constraint: &Constraint) -> bool {
        let Constraint { name: None, kind: ConstraintKind::Key { columns, is_primary: false }, .. } = constraint else {
            return false;
        };
        let slots: Result<Vec<_>> = columns.iter().map(|name| Ok(self.column(id, name)?.slot)).collect();
        slots.is_ok_and(|slots| self.catalog.indexes(id).any(|(_, index)| index.slots == slots))
    }

    fn like_source(&mut self, name: &Name) -> Result<Oid> {
        let source = self.find(ObjectKind::Table, name)?;
        self.catalog.check_privilege(self.role(), source.id, Privilege::Select)?;
        self.lock_shared(source.id);
        Ok(source.id)
    }

    /// Copies what INCLUDING asks for. The source's columns are already there, from `first_slot` on.
    fn copy_like(&mut self, id: Oid, source: Oid, first_slot: usize, including: Including) -> Result<()> {
        let from = self.catalog.relation(source)?.clone();
        let new_slot = |slot: usize| first_slot + from.columns.partition_point(|column| column.slot < slot);
        let moved = |stored: &StoredExpr| {
            let mut stored = stored.clone();
            stored.expr.transform(&mut |part| {
                if let Expr::Column(column) = part {
                    column.id = ColumnId(new_slot(column.id.0 as usize) as u32);
                }
            });
            stored
        };
        for column in &from.columns {
            let slot = new_slot(column.slot);
            let has_default = including.defaults && column.identity.is_none();
            self.edit_relation(id, |relation| {
                let copy = column_mut(relation, slot)?;
                copy.default = column.default.clone().filter(|_| has_default);
                copy.generated = column.generated.as_ref().filter(|_| including.generated).map(moved);
                copy.comment = column.comment.clone().filter(|_| including.comments);
                Ok(())
            })?;
            if let Some(identity) = column.identity.filter(|_| including.identity) {
                let sequence =
                    self.column_sequence(source, column.slot).and_then(|id| self.catalog.get(id)?.sequence());
                let options = sequence.map(|sequence| {
                    use SequenceOption::{Cycle, Increment, Max, Min, Start};
                    let (min, max) = (Min(Some(sequence.min)), Max(Some(sequence.max)));
                    vec![Increment(sequence.increment), min, max, Start(sequence.start), Cycle(sequence.cycles)]
                });
                self.attach_sequence(id, slot, Some(identity), &options.unwrap_or_default())?;
            }
        }
        for check in from.checks.iter().filter(|_| including.constraints) {
            self.add_check(id, Some(&check.name), moved(&check.condition), true)?;
        }
        let indexes = self.catalog.indexes(source).map(|(_, index)| index.clone());
        for index in indexes.filter(|index| including.indexes && !index.is_implicit).collect::<Vec<_>>() {
            let constraint = index.constraint.map(|_| self.new_oid()).transpose()?;
            let slots = index.slots.iter().copied().map(new_slot).collect();
            self.add_index(
                None,
                Index {
                    relation: id,
                    slots,
                    constraint,
                    keys: index.keys.iter().map(moved).collect(),
                    predicate: index.predicate.as_ref().map(moved),
                    ..index
                },
            )?;
        }
        Ok(())
    }

    /// Fails with 42703.
    pub fn column(&self, id: Oid, name: &str) -> Result<&Column> {
        self.catalog.relation(id)?.column(name).ok_or_else(|| {
            error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", self.catalog.name_of(id))
        })
    }

    pub fn define_default(&mut self, id: Oid, slot: usize, definition: &ColumnDefinition) -> Result<()> {
        match &definition.default {
            None => Ok(()),
            Some(ColumnDefault::Serial) => self.attach_sequence(id, slot, None, &[]),
            Some(ColumnDefault::Identity(identity, options)) => {
                self.attach_sequence(id, slot, Some(*identity), options)
            }
            Some(ColumnDefault::Expression(expression)) => self.set_default(id, &definition.name, Some(expression)),
            Some(ColumnDefault::Generated(expression)) => self.set_generated(id, &definition.name, expression),
        }
    }

    /// `None` if it is NULL, unless that overrides the default of `domain`.
    pub fn bind_default(
        &self,
        expression: Option<&Expression>,
        ty: ColumnType,
        domain: Option<Oid>,
    ) -> Result<Option<StoredExpr>> {
        let Some(expression) = expression else { return Ok(None) };
        if !expression.column_names().is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot use column reference in DEFAULT expression");
        }
        let mut default =
            self.stored_default(bind::expression(expression, self, None, Some(ty), "DEFAULT expressions")?);
        // The binder makes this a call of now(), but tools compare the text with what they wrote.
        if expression.text().eq_ignore_ascii_case("current_timestamp") {
            default.text = "CURRENT_TIMESTAMP".to_owned();
        }
        Ok((default.text != "NULL" || domain.is_some()).then_some(default))
    }

    pub fn set_default(&mut self, id: Oid, name: &str, expression: Option<&Expression>) -> Result<()> {
        let &Column { slot, ty, domain, .. } = self.column(id, name)?;
        let default = self.bind_default(expression, ty, domain)?;
        self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.default = default))
    }

    pub fn add_constraint(&mut self, id: Oid, constraint: &Constraint) -> Result<()> {
        let (name, is_valid) = (constraint.name.as_deref(), constraint.is_valid || self.env.catalog.get(id).is_none());
        match &constraint.kind {
            ConstraintKind::Key { columns, is_primary } => self.add_key(id, name, columns, *is_primary),
            ConstraintKind::Check(expression) => self.add_check(id, name, self.bind_check(id, expression)?, is_valid),
            ConstraintKind::ForeignKey(reference) => self.add_foreign_key(id, name, reference, is_valid),
        }
    }

    pub fn bind_over(
        &self,
        id: Oid,
        expression: &Expression,
        to: Option<ColumnType>,
        what: &str,
    ) -> Result<StoredExpr> {
        let relation = self.catalog.planner_relation(self.catalog.object(id)?, &|_| 0)?;
        Ok(self.stored(
            bind::expression(expression, self, Some(&relation), to, what)?,
            &self.catalog.relation(id)?.columns,
        ))
    }

    pub fn bind_check(&self, id: Oid, expression: &Expression) -> Result<StoredExpr> {
        self.bind_over(id, expression, Some(Type::BOOL.into()), "check constraints")
    }

    fn add_check(&mut self, id: Oid, name: Option<&str>, condition: StoredExpr, is_valid: bool) -> Result<()> {
        let object = self.catalog.object(id)?;
        let relation = self.catalog.relation(id)?;
        let slots = condition.slots();
        let name = match (name, slots.as_slice()) {
            (Some(name), _) => self.check_constraint_name(id, name).map(|()| name.to_owned())?,
            (None, [slot]) => self.choose_name(object, &column_names(relation, &[*slot]), "check"),
            (None, _) => self.choose_name(object, &[], "check"),
        };
        let check = Check { id: self.new_oid()?, name, condition, slots, comment: None, is_unvalidated: !is_valid };
        self.validate_check(id, &check);
        self.edit_relation(id, |relation| {
            // Checks are tried in the order of their names, which decides the one that an error reports.
            relation.checks.insert(relation.checks.partition_point(|other| other.name < check.name), check);
            Ok(())
        })
    }

    pub fn validate_check(&mut self, id: Oid, check: &Check) {
        if check.is_unvalidated {
            return;
        }
        let (name, table) = (&check.name, self.catalog.name_of(id));
        let mut error =
            error!(CHECK_VIOLATION, "check constraint \"{name}\" of relation \"{table}\" is violated by some row");
        error.constraint = Some(name.clone());
        self.validate(id, check.condition.expr.clone(), error);
    }

    pub fn validate_not_null(&mut self, id: Oid, column: &Column) {
        let (name, table) = (&column.name, self.catalog.name_of(id));
        let mut error = error!(NOT_NULL_VIOLATION, "column \"{name}\" of relation \"{table}\" contains null values");
        error.column = Some(name.clone());
        self.validate(id, !slot_expr(column.slot, column.ty.ty).null_test(), error);
    }

    pub fn validate(&mut self, id: Oid, condition: Expr, mut error: Error) {
        if self.env.catalog.get(id).is_some() {
            error.table = Some(self.catalog.name_of(id).to_owned());
            self.effect(Effect::Validate { relation: id, condition, error });
        }
    }

    pub fn require_not_null(&mut self, id: Oid, slot: usize) -> Result<()> {
        let column = self.catalog.relation(id)?.column_at(slot).filter(|column| !column.not_null).cloned();
        let Some(column) = column else { return Ok(()) };
        self.validate_not_null(id, &column);
        self.edit_relation(id, |relation| column_mut(relation, slot).map(|column| column.not_null = true))
    }

    pub fn has_constraint(&self, id: Oid, name: &str) -> bool {
        let is_check = self.catalog.relation(id).is_ok_and(|found| found.checks.iter().any(|check| check.name == name));
        is_check || self.constraint_object(id, name).is_some()
    }

    pub fn check_constraint_name(&self, id: Oid, name: &str) -> Result<()> {
        if self.has_constraint(id, name) {
            bail!(
                DUPLICATE_OBJECT,
                "constraint \"{name}\" for relation \"{}\" already exists",
                self.catalog.name_of(id)
            );
        }
        Ok(())
    }
}

/// Fails with 42809 unless `object` is a table or a base stream.
pub fn base_relation(object: &Object) -> Result<&Relation> {
    object.relation().filter(|relation| relation.is_base()).ok_or_else(|| match object.derived() {
        Some(_) => error!(WRONG_OBJECT_TYPE, "cannot change derived stream \"{}\"", object.name),
        None => not_a(object, ObjectKind::Table),
    })
}

/// Adds a column in a new slot, and gives the slot.
pub fn push_column(
    relation: &mut Relation,
    name: &str,
    ty: ColumnType,
    domain: Option<Oid>,
    not_null: bool,
) -> Result<usize> {
    let slot = relation.slots.len();
    if slot >= MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns");
    }
    if relation.column(name).is_some() {
        bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
    }
    check_column_type(name, ty)?;
    relation.slots.push(ty.ty);
    let name = name.to_owned();
    relation.columns.push(Column {
        name,
        slot,
        ty,
        not_null,
        default: None,
        identity: None,
        generated: None,
        domain,
        comment: None,
    });
    Ok(slot)
}

pub fn check_column_type(name: &str, ty: ColumnType) -> Result<()> {
    if matches!(Type::of(ty.ty.base), Type::VOID | Type::UNKNOWN | Type::RECORD) {
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {ty}");
    }
    Ok(())
}

pub fn set_options(relation: &mut Relation, options: &Options) -> Result<()> {
    for (position, (name, value)) in options.iter().enumerate() {
        if options[..position].iter().any(|(earlier, _)| earlier == name) {
            bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" specified more than once");
        }
        if ["on_error", "cluster"].contains(&name.as_str()) && relation.is_base() {
            bail!(INVALID_PARAMETER_VALUE, "option \"{name}\" applies only to derived streams");
        }
        relation.options.set(name, Some(value))?;
    }
    Ok(())
}

pub fn column_mut(relation: &mut Relation, slot: usize) -> Result<&mut Column> {
    let column = relation.columns.iter_mut().find(|column| column.slot == slot);
    column.ok_or_else(|| Error::internal(format_args!("no column is in slot {slot}")))
}

pub fn column_names<'a>(relation: &'a Relation, slots: &[usize]) -> Vec<&'a str> {
    slots.iter().filter_map(|slot| relation.column_at(*slot)).map(|column| column.name.as_str()).collect()
}
