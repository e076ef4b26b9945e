//! CREATE and ALTER of enums and domains, and what dropping one does to its columns.

use freshet_plan::{Expr, Rel};
use freshet_planner::bind;
use freshet_planner::catalog::{self as planner, Name, RelationColumn};
use freshet_planner::command::{Alteration, ColumnChange, ColumnDefault, ColumnDefinition, Constraint, ConstraintKind};
use freshet_types::text::NAME_BYTES;
use freshet_types::{Error, Oid, Result, Type, bail, error};

use super::draft::{Draft, not_a};
use super::replace::History;
use super::table::check_column_type;
use crate::model::{Check, Column, Dependency, Domain, Enumeration, Kind, Object, ObjectKind, slot_expr};

/// Between the codes of neighbouring labels at first. So forty labels fit between any two, however they are added.
const CODE_GAP: i64 = 1 << 40;

const MAX_LABELS: usize = 100_000;

fn check_label(members: &[(i64, String)], label: &str) -> Result<()> {
    if label.len() > NAME_BYTES {
        return Err(
            error!(INVALID_NAME, "invalid enum label \"{label}\"").with_detail("Labels must be 63 bytes or less.")
        );
    }
    if members.len() >= MAX_LABELS {
        bail!(PROGRAM_LIMIT_EXCEEDED, "an enum can have at most {MAX_LABELS} labels");
    }
    if members.iter().any(|member| member.1 == label) {
        bail!(DUPLICATE_OBJECT, "enum label \"{label}\" already exists");
    }
    Ok(())
}

fn place_of(members: &[(i64, String)], label: &str) -> Result<usize> {
    let found = members.iter().position(|member| member.1 == label);
    found.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "\"{label}\" is not an existing enum label"))
}

fn insert_label(members: &mut Vec<(i64, String)>, at: usize, label: &str) -> Result<()> {
    check_label(members, label)?;
    let code = match (members[..at].last(), members.get(at)) {
        (Some(before), Some(after)) if after.0 - before.0 < 2 => {
            bail!(PROGRAM_LIMIT_EXCEEDED, "no more labels fit between \"{}\" and \"{}\"", before.1, after.1)
        }
        (Some(before), Some(after)) => before.0.midpoint(after.0),
        (None, Some(after)) => after.0 - CODE_GAP,
        (before, None) => before.map_or(0, |before| before.0) + CODE_GAP,
    };
    members.insert(at, (code, label.to_owned()));
    Ok(())
}

/// Whether a plan turns an enum's values into text, or text into them.
pub fn spells(rel: &Rel, id: Oid) -> bool {
    let is_own = |ty: Type| ty.enum_id() == Some(id.into());
    let spells = |part: &Expr| match part {
        Expr::Cast { input, to, .. } | Expr::TryCast { input, to } => is_own(input.ty()) != is_own(to.ty),
        Expr::Call { args, ty, .. } => !is_own(*ty) && args.iter().any(|arg| is_own(arg.ty())),
        _ => false,
    };
    rel.any(|node| match node {
        Rel::Aggregate(all) => all.calls.iter().any(|(result, call)| {
            matches!(result.ty, Type::JSON | Type::JSONB) && call.args.iter().any(|arg| is_own(arg.ty))
        }),
        _ => node.exprs().iter().any(|expr| expr.any(spells)),
    })
}

/// Whether a plan turns text into an enum's values.
fn parses(rel: &Rel, id: Oid) -> bool {
    let is_own = |ty: Type| ty.enum_id() == Some(id.into());
    let parses = |part: &Expr| matches!(part, Expr::Cast { input, to, .. } | Expr::TryCast { input, to } if is_own(to.ty) && !is_own(input.ty()));
    rel.any(|node| node.exprs().iter().any(|expr| expr.any(parses)))
}

impl Draft<'_> {
    fn create_type(&mut self, name: &Name, kind: Kind, over: Option<Oid>) -> Result<Oid> {
        let schema = self.creation_schema(name)?;
        let dependencies = over.into_iter().map(|object| Dependency { object, slots: Vec::new() }).collect();
        self.create(Object { dependencies, ..Object::new(self.new_oid()?, &name.name, schema, self.role(), kind) })
    }

    pub fn create_enum(&mut self, name: &Name, labels: &[String]) -> Result<String> {
        let mut members = Vec::new();
        labels.iter().enumerate().try_for_each(|(at, label)| insert_label(&mut members, at, label))?;
        self.create_type(name, Kind::Enum(Enumeration { members, version: 0 }), None).map(|_| "CREATE TYPE".to_owned())
    }

    pub fn alter_enum(&mut self, object: &Object, action: &Alteration) -> Result<()> {
        let mut members = object
            .enumeration()
            .ok_or_else(|| error!(WRONG_OBJECT_TYPE, "{} is not an enum", object.name))?
            .members
            .clone();
        match action {
            Alteration::AddLabel { label, if_not_exists, .. } if place_of(&members, label).is_ok() => {
                return check_label(&members, label).or_else(|error| self.skip(*if_not_exists, error));
            }
            Alteration::AddLabel { label, beside, .. } => {
                if let Some(user) = self
                    .catalog
                    .objects()
                    .find(|user| user.derived().is_some_and(|own| parses(&own.plan.query.rel, object.id)))
                {
                    return Err(Error::unsupported(format_args!("adding a label under {}", self.describe(user)))
                        .with_detail(
                            "It casts text to the enum, so the new label would change rows that it has computed.",
                        )
                        .with_hint("Replace its query by one that keeps the text, or drop it first."));
                }
                let at = beside
                    .as_ref()
                    .map(|(other, is_after)| place_of(&members, other).map(|at| at + usize::from(*is_after)));
                let at = at.transpose()?.unwrap_or(members.len());
                insert_label(&mut members, at, label)?;
            }
            Alteration::RenameLabel { from, to } => {
                let at = check_label(&members, to).and(place_of(&members, from))?;
                let is_user = |user: &&std::sync::Arc<Object>| {
                    let plan = user.derived().map(|own| &own.plan).or_else(|| user.subscription()?.plan());
                    plan.is_some_and(|plan| spells(&plan.query.rel, object.id))
                };
                if let Some(user) = self.catalog.objects().find(is_user) {
                    return Err(Error::unsupported(format_args!("renaming a label under {}", self.describe(user)))
                        .with_detail("Its rows depend on how the labels are spelled."));
                }
                members[at].1.clone_from(to);
            }
            _ => {}
        }
        self.edit_access(object.id, |object| {
            if let Kind::Enum(own) = &mut object.kind {
                (own.members, own.version) = (members, own.version + 1);
            }
            Ok(())
        })
    }

    pub fn create_domain(
        &mut self,
        name: &Name,
        column: &ColumnDefinition,
        constraints: &[Constraint],
    ) -> Result<String> {
        let (ty, base) = self.column_type(&column.ty)?;
        check_column_type(&name.name, ty)
            .map_err(|_| error!(DATATYPE_MISMATCH, "\"{ty}\" is not a valid base type for a domain"))?;
        let default = match &column.default {
            None => self.catalog.domains(base).next().and_then(|(_, base)| base.default.clone()),
            Some(ColumnDefault::Expression(expression)) => self.bind_default(Some(expression), ty, None)?,
            Some(_) => bail!(SYNTAX_ERROR, "a domain cannot generate its values"),
        };
        let domain = Domain { ty, base, not_null: column.not_null, default, checks: Vec::new() };
        let id = self.create_type(name, Kind::Domain(domain), base.or(ty.ty.enum_id().map(Oid::from)))?;
        for constraint in constraints {
            let object = self.catalog.object(id)?.clone();
            self.alter_domain(&object, &Alteration::AddConstraint(constraint.clone()))?;
        }
        Ok("CREATE DOMAIN".to_owned())
    }

    pub fn alter_domain(&mut self, object: &Object, action: &Alteration) -> Result<()> {
        let mut domain = object.domain().ok_or_else(|| not_a(object, ObjectKind::Domain))?.clone();
        let place = |name: &str| {
            let missing =
                || error!(UNDEFINED_OBJECT, "constraint \"{name}\" of domain \"{}\" does not exist", object.name);
            domain.checks.iter().position(|check| check.name == name).ok_or_else(missing)
        };
        let mut unchecked = None;
        match action {
            Alteration::Column { change: ColumnChange::Default(written), .. } => {
                domain.default = self.bind_default(written.as_ref(), domain.ty, None)?
            }
            Alteration::Column { change: ColumnChange::NotNull(not_null), .. } => {
                (domain.not_null, unchecked) = (*not_null, not_null.then(String::new));
            }
            Alteration::AddConstraint(constraint) => {
                let check = self.domain_check(object, &domain, constraint)?;
                unchecked = constraint.is_valid.then(|| check.name.clone());
                domain.checks.insert(domain.checks.partition_point(|other| other.name < check.name), check);
            }
            Alteration::DropConstraint { name, if_exists, .. } => match place(name) {
                Ok(at) => _ = domain.checks.remove(at),
                Err(error) => return self.skip(*if_exists, error),
            },
            Alteration::ValidateConstraint(name) => {
                let at = place(name)?;
                (domain.checks[at].is_unvalidated, unchecked) = (false, Some(name.clone()));
            }
            _ => return Err(Error::unsupported("this ALTER DOMAIN")),
        }
        self.edit(object.id, |object| {
            object.kind = Kind::Domain(domain);
            Ok(())
        })?;
        let mut constraints = self.catalog.constraints_of(object.id);
        constraints.conditions.retain(|condition| Some(&condition.0) == unchecked.as_ref());
        for (table, column) in self.columns_of_type(object.id) {
            // Its writers have the old constraints and default in hand.
            self.lock_exclusive(table);
            self.validate_domain(table, &column, &constraints)?;
        }
        if matches!(
            action,
            Alteration::Column { change: ColumnChange::Default(_), .. } | Alteration::ValidateConstraint(_)
        ) {
            return Ok(());
        }
        if let Some(holder) = self.holders_of(object).next() {
            let (domain, holder) = (self.describe(object), self.describe(holder));
            return Err(Error::unsupported(format_args!(
                "changing the constraints of {domain} while an expression of {holder} casts to it"
            )));
        }
        self.rebind_above(object, History::MustRepeat)
    }

    fn domain_check(&self, object: &Object, domain: &Domain, constraint: &Constraint) -> Result<Check> {
        let ConstraintKind::Check(written) = &constraint.kind else {
            bail!(SYNTAX_ERROR, "a domain can have only CHECK constraints")
        };
        let is_taken = |name: &String| domain.checks.iter().any(|check| check.name == *name);
        let numbered =
            (0..).map(|n| format!("{}_check{}", object.name, if n == 0 { String::new() } else { n.to_string() }));
        let name =
            constraint.name.clone().or_else(|| numbered.into_iter().find(|name| !is_taken(name))).unwrap_or_default();
        if is_taken(&name) {
            bail!(DUPLICATE_OBJECT, "constraint \"{name}\" for domain \"{}\" already exists", object.name);
        }
        let value = planner::Relation {
            id: object.id,
            schema: String::new(),
            name: object.name.clone(),
            kind: planner::RelationKind::Table,
            append_only: false,
            columns: vec![RelationColumn::plain("value", 0, domain.ty)],
            indexes: Vec::new(),
            estimated_rows: 0,
        };
        let condition = self
            .stored(bind::expression(written, self, Some(&value), Some(Type::BOOL.into()), "check constraints")?, &[]);
        Ok(Check {
            id: self.new_oid()?,
            name,
            condition,
            slots: Vec::new(),
            comment: None,
            is_unvalidated: !constraint.is_valid,
        })
    }

    /// Has the rows of a table checked. The check itself raises the domain's error.
    pub fn validate_domain(&mut self, table: Oid, column: &Column, domain: &planner::Domain) -> Result<()> {
        if !domain.conditions.is_empty() {
            let is_null = domain.checked(&slot_expr(column.slot, column.ty.ty))?.null_test();
            let holds = Expr::compare(freshet_plan::Comparison::IsDistinct, is_null, Expr::null(Type::BOOL));
            self.validate(table, holds, Error::internal("a domain's check gave no answer"));
        }
        Ok(())
    }

    /// The columns of tables and base streams that are of an enum or a domain, or of a domain over that.
    pub fn columns_of_type(&self, id: Oid) -> Vec<(Oid, Column)> {
        let is_own = |column: &&Column| {
            column.ty.ty.enum_id() == Some(id.into())
                || self.catalog.domains(column.domain).any(|domain| domain.0 == id)
        };
        let tables = self
            .catalog
            .objects()
            .filter_map(|object| Some((object.id, object.relation().filter(|own| own.is_base())?)));
        tables
            .flat_map(|(table, own)| own.columns.iter().filter(is_own).map(move |column| (table, column.clone())))
            .collect()
    }
}
