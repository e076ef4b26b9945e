//! Sequences, and the serial and identity columns that own one.

use freshet_plan::Expr;
use freshet_planner::catalog::Name;
use freshet_planner::command::SequenceOption;
use freshet_types::{Error, Oid, Result, Type, Value, bail};

use super::Effect;
use super::draft::{Draft, not_a};
use super::table::{base_relation, column_mut};
use crate::model::{Identity, Kind, Object, ObjectKind, Sequence};

impl Draft<'_> {
    pub fn create_sequence(&mut self, name: &Name, if_not_exists: bool, options: &[SequenceOption]) -> Result<String> {
        if let Some(schema) = self.place(name, if_not_exists)? {
            let (sequence, next) = configure(None, options)?;
            let id = self.add_sequence(&name.name, schema, self.role(), sequence, next)?;
            self.set_owning_column(id, options)?;
        }
        Ok("CREATE SEQUENCE".to_owned())
    }

    fn add_sequence(
        &mut self,
        name: &str,
        schema: Oid,
        owner: Oid,
        sequence: Sequence,
        next: Option<i64>,
    ) -> Result<Oid> {
        let id = self.new_oid()?;
        self.effect(Effect::SetSequence { sequence: id, next: next.unwrap_or(sequence.start) });
        self.create(Object::new(id, name, schema, owner, Kind::Sequence(sequence)))
    }

    pub fn alter_sequence(&mut self, id: Oid, options: &[SequenceOption]) -> Result<()> {
        let (was, next) = self.edit_sequence(id, |sequence| {
            let (changed, next) = configure(Some(sequence), options)?;
            Ok((std::mem::replace(sequence, changed), next))
        })?;
        self.effect(
            next.map_or(Effect::AlterSequence { sequence: id, was }, |next| Effect::SetSequence { sequence: id, next }),
        );
        self.set_owning_column(id, options)
    }

    fn edit_sequence<T>(&mut self, id: Oid, change: impl FnOnce(&mut Sequence) -> Result<T>) -> Result<T> {
        self.edit(id, |object| match &mut object.kind {
            Kind::Sequence(sequence) => change(sequence),
            _ => Err(not_a(object, ObjectKind::Sequence)),
        })
    }

    fn set_owning_column(&mut self, id: Oid, options: &[SequenceOption]) -> Result<()> {
        for option in options {
            let SequenceOption::OwnedBy(column) = option else { continue };
            let sequence = self.catalog.object(id)?.clone();
            if self.is_identity_sequence(&sequence) {
                bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
            }
            let mut owned_by = None;
            if let Some((table, column)) = column {
                let table = self.find(ObjectKind::Table, table)?;
                base_relation(&table)?;
                if (table.owner, table.parent) != (sequence.owner, sequence.parent) {
                    bail!(
                        OBJECT_NOT_IN_PREREQUISITE_STATE,
                        "sequence must have same owner and schema as table it is linked to"
                    );
                }
                owned_by = Some((table.id, self.column(table.id, column)?.slot));
                self.lock_shared(table.id);
            }
            self.edit_sequence(id, |sequence| {
                sequence.owned_by = owned_by;
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Makes a column serial, or with `identity` an identity column.
    pub fn attach_sequence(
        &mut self,
        id: Oid,
        slot: usize,
        identity: Option<Identity>,
        options: &[SequenceOption],
    ) -> Result<()> {
        let table = self.catalog.object(id)?.clone();
        let column = base_relation(&table)?.column_at(slot).ok_or_else(|| Error::internal("a column is missing"))?;
        check_identity_type(column.ty.ty)?;
        let (mut sequence, next) = configure(None, &[&[SequenceOption::As(column.ty)], options].concat())?;
        sequence.owned_by = Some((id, slot));
        let given =
            options.iter().find_map(|option| if let SequenceOption::Name(name) = option { Some(name) } else { None });
        let name = given.map_or_else(|| self.choose_name(&table, &[&column.name], "seq"), |name| name.name.clone());
        let sequence = self.add_sequence(&name, table.parent, table.owner, sequence, next)?;

        let sequence = Expr::Literal(Value::Int(sequence.0.into()), Type::REGCLASS);
        let expr = Expr::call("nextval", vec![sequence])?.cast(column.ty.ty);
        let default = self.stored_default(expr);
        self.edit_relation(id, |relation| {
            let column = column_mut(relation, slot)?;
            (column.default, column.identity, column.not_null) = (Some(default), identity, true);
            Ok(())
        })
    }

    pub fn column_sequence(&self, relation: Oid, slot: usize) -> Option<Oid> {
        self.catalog.owned_sequences(relation).filter(|(_, owning)| *owning == slot).last().map(|(object, _)| object.id)
    }

    pub fn is_identity_sequence(&self, object: &Object) -> bool {
        let column = object.sequence().and_then(|sequence| {
            let (relation, slot) = sequence.owned_by?;
            self.catalog.get(relation)?.relation()?.column_at(slot)
        });
        column
            .is_some_and(|column| column.identity.is_some() && column.default.iter().any(|d| names(&d.expr, object.id)))
    }
}

/// Whether an expression names this object, as `nextval('s')` does.
pub fn names(expr: &Expr, id: Oid) -> bool {
    expr.any(|part| matches!(part, Expr::Literal(Value::Int(oid), Type::REGCLASS) if *oid == i64::from(id.0)))
}

pub fn check_identity_type(ty: Type) -> Result<()> {
    if range_of(ty).is_err() {
        bail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
    }
    Ok(())
}

fn range_of(ty: Type) -> Result<(i64, i64)> {
    match ty {
        Type::INT2 => Ok((i16::MIN.into(), i16::MAX.into())),
        Type::INT4 => Ok((i32::MIN.into(), i32::MAX.into())),
        Type::INT8 => Ok((i64::MIN, i64::MAX)),
        _ => bail!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint"),
    }
}

/// A new or changed sequence, and where it restarts if it does.
fn configure(old: Option<&Sequence>, options: &[SequenceOption]) -> Result<(Sequence, Option<i64>)> {
    let new =
        Sequence { ty: Type::INT8, start: 1, increment: 1, min: 1, max: 1, cache: 1, cycles: false, owned_by: None };
    let mut sequence = old.cloned().unwrap_or(new);
    let (mut min, mut max, mut start) = (old.map(|old| old.min), old.map(|old| old.max), old.map(|old| old.start));
    let mut restart = None;
    for option in options {
        match option {
            SequenceOption::As(ty) => {
                // A bound that was only the old type's follows the type.
                let (old_range, range) = (range_of(sequence.ty)?, range_of(ty.ty)?);
                if old.is_some() {
                    min = min.map(|min| if min == old_range.0 { range.0 } else { min });
                    max = max.map(|max| if max == old_range.1 { range.1 } else { max });
                }
                sequence.ty = ty.ty;
            }
            SequenceOption::Increment(0) => bail!(INVALID_PARAMETER_VALUE, "INCREMENT must not be zero"),
            SequenceOption::Increment(increment) => sequence.increment = *increment,
            SequenceOption::Cache(cache @ ..=0) => {
                bail!(INVALID_PARAMETER_VALUE, "CACHE ({cache}) must be greater than zero")
            }
            SequenceOption::Cache(cache) => sequence.cache = *cache,
            SequenceOption::Min(value) => min = *value,
            SequenceOption::Max(value) => max = *value,
            SequenceOption::Start(value) => start = Some(*value),
            SequenceOption::Restart(value) => restart = Some(*value),
            SequenceOption::Cycle(cycles) => sequence.cycles = *cycles,
            SequenceOption::OwnedBy(_) | SequenceOption::Name(_) => {}
        }
    }
    let (least, greatest) = range_of(sequence.ty)?;
    let ascends = sequence.increment > 0;
    let min = min.unwrap_or(if ascends { 1 } else { least });
    let max = max.unwrap_or(if ascends { greatest } else { -1 });
    let start = start.unwrap_or(if ascends { min } else { max });
    let restart = restart.map(|value| value.unwrap_or(start));
    for (what, value) in [("MAXVALUE", max), ("MINVALUE", min)] {
        if !(least..=greatest).contains(&value) {
            bail!(INVALID_PARAMETER_VALUE, "{what} ({value}) is out of range for sequence data type {}", sequence.ty);
        }
    }
    if min >= max {
        bail!(INVALID_PARAMETER_VALUE, "MINVALUE ({min}) must be less than MAXVALUE ({max})");
    }
    let sequence = Sequence { min, max, start, ..sequence };
    sequence.check_value("START", start)?;
    sequence.check_value("RESTART", restart.unwrap_or(start))?;
    Ok((sequence, restart))
}

impl Sequence {
    pub fn check_value(&self, what: &str, value: i64) -> Result<()> {
        let Self { min, max, .. } = *self;
        if value < min {
            bail!(INVALID_PARAMETER_VALUE, "{what} value ({value}) cannot be less than MINVALUE ({min})");
        }
        if value > max {
            bail!(INVALID_PARAMETER_VALUE, "{what} value ({value}) cannot be greater than MAXVALUE ({max})");
        }
        Ok(())
    }
}
