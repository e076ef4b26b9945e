//! JOIN, and the columns that USING and NATURAL merge.

use freshet_functions::common_type;
use freshet_types::{Result, bail, error};
use sqlparser::ast::{self, JoinConstraint, JoinOperator};

use super::scope::{Attribute, Clause, Item, unqualified};
use super::{Binder, qualified};
use freshet_plan::{Column, Comparison, Expr, JoinKind, Rel};

/// Takes from one side the attribute that USING names.
fn take_named(attributes: &mut Vec<Attribute>, name: &str, side: &str) -> Result<Attribute> {
    let Some(index) = attributes.iter().position(|attribute| attribute.name == name) else {
        bail!(UNDEFINED_COLUMN, "column \"{name}\" specified in USING clause does not exist in {side} table");
    };
    let taken = attributes.remove(index);
    if attributes.iter().any(|attribute| attribute.name == name) {
        bail!(AMBIGUOUS_COLUMN, "common column name \"{name}\" appears more than once in {side} table");
    }
    Ok(taken)
}

fn make_nullable(items: &mut [Item], side: &Rel) {
    let columns: std::sync::Arc<[Column]> = side.columns().into();
    for item in items.iter_mut().filter(|item| !item.is_nullable) {
        (item.is_nullable, item.nullable_side) = (true, Some(columns.clone()));
    }
}

impl<'a> Binder<'a> {
    /// A column that is NULL just where an outer join has filled `side` with NULLs. A row of its own NULLs is still a row.
    pub(super) fn marker(&mut self, side: &[Column]) -> Result<Column> {
        let owner =
            self.levels().find(|level| level.items.iter().any(|item| item.nullable_side.as_deref() == Some(side)));
        if !owner.is_some_and(|level| level.takes_markers) {
            return Err(super::row::unsupported_row());
        }
        if let Some((_, marker)) = self.markers.iter().find(|(marked, _)| marked == side) {
            return Ok(*marker);
        }
        let marker = self.ids.column(freshet_types::Type::BOOL);
        self.markers.push((side.to_vec(), marker));
        Ok(marker)
    }

    /// Gives the joins of a FROM clause the markers that have been asked of them.
    pub(super) fn place_markers(&mut self, from: &mut Rel) {
        let Rel::Join(join) = from else { return };
        let (left, right) = (
            matches!(join.kind, JoinKind::Right | JoinKind::Full),
            matches!(join.kind, JoinKind::Left | JoinKind::Full),
        );
        for (side, is_nullable) in [(&mut join.left, left), (&mut join.right, right)] {
            if self.markers.is_empty() {
                return;
            }
            let columns = side.columns();
            let marker = self.markers.extract_if(.., |(marked, _)| is_nullable && *marked == columns).next();
            self.place_markers(side);
            if let Some((_, marker)) = marker {
                let kept = side.columns().into_iter().map(|column| (column, column.into()));
                let columns = kept.chain([(marker, Expr::TRUE)]).collect();
                let marked = side.take().project(columns);
                let side: &mut Rel = side;
                *side = marked;
            }
        }
    }

    pub(super) fn joins(&mut self, entry: &'a ast::TableWithJoins) -> Result<Rel> {
        let start = self.level.items.len();
        let first = self.factor(&entry.relation)?;
        entry.joins.iter().try_fold(first, |left, join| self.join(left, start, join))
    }

    /// The items of `left` are those from `start` on.
    fn join(&mut self, left: Rel, start: usize, join: &'a ast::Join) -> Result<Rel> {
        let ast::Join { relation, global: is_asof, join_operator } = join;
        let (kind, constraint) = match join_operator {
            JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => (JoinKind::Inner, on),
            JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (JoinKind::Left, on),
            JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (JoinKind::Right, on),
            JoinOperator::FullOuter(on) => (JoinKind::Full, on),
            _ => bail!(SYNTAX_ERROR, "syntax error at or near \"JOIN\""),
        };
        let middle = self.level.items.len();
        let right = self.factor(relation)?;
        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            self.refuse_recursion(&left, "within an outer join")?;
            let on_left = left.columns();
            if right.outer_columns().iter().any(|column| on_left.contains(column)) {
                return Err(error!(INVALID_COLUMN_REFERENCE, "invalid reference to a FROM-clause entry")
                    .with_detail("The combining JOIN type must be INNER or LEFT for a LATERAL reference."));
            }
            make_nullable(&mut self.level.items[start..middle], &left);
        }
        if matches!(kind, JoinKind::Left | JoinKind::Full) {
            self.refuse_recursion(&right, "within an outer join")?;
            make_nullable(&mut self.level.items[middle..], &right);
        }
        let condition = match constraint {
            JoinConstraint::On(on) => {
                let bind = |this: &mut Self| {
                    this.in_clause(Clause::Plain("JOIN conditions"), |this| this.condition("JOIN/ON", on))
                };
                self.seeing_from(start, bind)?
            }
            JoinConstraint::Using(names) => {
                let names = names.iter().map(|name| Ok(qualified(name)?.0.to_string())).collect::<Result<_>>()?;
                self.merge(kind, start, middle, Some(names))?
            }
            JoinConstraint::Natural => self.merge(kind, start, middle, None)?,
            JoinConstraint::None if matches!(join_operator, JoinOperator::CrossJoin(_)) => Expr::TRUE,
            JoinConstraint::None => bail!(SYNTAX_ERROR, "syntax error: JOIN needs ON or USING"),
        };
        if *is_asof {
            let is_listed = !matches!(constraint, JoinConstraint::On(_));
            return self.asof_join(left, kind, right, condition, is_listed);
        }
        let mut joined = left.join(kind, right, Some(condition));
        if let Rel::Join(join) = &mut joined {
            join.is_lookup = matches!(kind, JoinKind::Inner | JoinKind::Left) && self.claim_lookup(relation);
        }
        Ok(joined)
    }

    /// Adds an item that shows the merged columns and then the others, and gives the join's condition.
    fn merge(&mut self, kind: JoinKind, start: usize, middle: usize, names: Option<Vec<String>>) -> Result<Expr> {
        let mut left: Vec<_> = unqualified(&self.level.items[start..middle]).cloned().collect();
        let mut right: Vec<_> = unqualified(&self.level.items[middle..]).cloned().collect();
        let names = names.unwrap_or_else(|| {
            self.mention_natural(left.iter().chain(&right));
            let names = left.iter().map(|attribute| attribute.name.clone());
            names.filter(|name| right.iter().any(|attribute| attribute.name == *name)).collect()
        });
        let (mut attributes, mut equalities) = (Vec::<Attribute>::new(), Vec::new());
        for name in names {
            if attributes.iter().any(|merged| merged.name == name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" appears more than once in USING clause");
            }
            self.mention_implied(&name);
            let (left, right) = (take_named(&mut left, &name, "left")?, take_named(&mut right, &name, "right")?);
            let (left, right) = (self.read(left)?, self.read(right)?);
            let ty = common_type("JOIN/USING", &[left.ty(), right.ty()])?;
            equalities.push(self.compare(left.clone(), Comparison::Eq, right.clone())?);
            let expr = match kind {
                JoinKind::Full => Expr::Coalesce(vec![left.cast(ty), right.cast(ty)]),
                JoinKind::Right => right.cast(ty),
                _ => left.cast(ty),
            };
            attributes.push(Attribute { name, expr, read: None });
        }
        attributes.extend(left.into_iter().chain(right));
        self.level.items[start..].iter_mut().for_each(|item| item.needs_qualifier = true);
        self.level.items.push(Item { attributes, ..Item::default() });
        Ok(Expr::and(equalities))
    }
}
