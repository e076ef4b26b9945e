//! The entries of FROM: stored relations, views, CTEs, subqueries and functions.

use std::sync::Arc;

use freshet_types::{Error, Field, Result, Type, Value, bail, error};
use sqlparser::ast::{self, TableFactor};

use super::call::Call;
use super::scope::{FromItem, Item, unqualified};
use super::{Binder, at, refuse_syntax, relation_name};
use crate::bound::Access;
use crate::catalog::{Relation, RelationKind};
use crate::sql::{self, Clauses};
use freshet_plan::{Column, Comparison, Expr, JoinKind, Rel, Scan, ScanColumn};

/// Each makes the plan one level deeper.
const MAX_ITEMS: usize = 1_000;

impl<'a> Binder<'a> {
    /// Joins `list` to `first`, which is the target of a write.
    pub(super) fn from(&mut self, first: Option<Rel>, list: &'a [ast::TableWithJoins]) -> Result<Rel> {
        let mut joined = first;
        for entry in list {
            let rel = self.joins(entry)?;
            joined = Some(match joined {
                Some(left) => left.join(JoinKind::Inner, rel, None),
                None => rel,
            });
        }
        Ok(joined.unwrap_or_else(Rel::unit))
    }

    /// Whether `FOR SYSTEM_TIME AS OF proc_time()` follows `factor`, which is the right of an inner or left join.
    pub(super) fn claim_lookup(&mut self, factor: &TableFactor) -> bool {
        let (name, alias) = match factor {
            TableFactor::Table { name, alias, .. } => (name.0.last().and_then(ast::ObjectNamePart::as_ident), alias),
            TableFactor::Derived { alias, .. } | TableFactor::NestedJoin { alias, .. } => (None, alias),
            _ => return false,
        };
        let names = name.into_iter().chain(alias.as_ref().map(|alias| &alias.name));
        let positions: Vec<_> = names.map(|name| sql::position(name.span)).collect();
        self.unclaimed_lookups.retain(|position| !positions.contains(position));
        positions.iter().any(|position| self.clauses.lookups.contains(position))
    }

    /// To be called when the whole statement is bound.
    pub(super) fn refuse_unclaimed_lookups(&self) -> Result<()> {
        if !self.unclaimed_lookups.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "FOR SYSTEM_TIME AS OF is allowed only on the right of an inner or left JOIN");
        }
        Ok(())
    }

    pub(super) fn factor(&mut self, factor: &'a TableFactor) -> Result<Rel> {
        if self.level.items.len() > MAX_ITEMS {
            return Err(sql::too_complex());
        }
        match factor {
            #[rustfmt::skip]
            TableFactor::Table {
                name, alias, args, with_hints, with_ordinality,
                // Each of these needs a keyword or a dialect that sqlparser is not given.
                version: _, partitions: _, json_path: _, sample: _, index_hints: _,
            } => {
                refuse_syntax(!with_hints.is_empty() || (*with_ordinality && args.is_none()), "WITH")?;
                match args {
                    Some(ast::TableFunctionArgs { args, settings: _ }) => {
                        self.function_table(&Call::plain(name, args)?, *with_ordinality, alias.as_ref())
                    }
                    None => self.named_table(name, alias.as_ref()),
                }
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                self.function_table(&Call::plain(name, args)?, *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral, subquery, alias, sample: _ } => {
                let first = if *lateral { self.level.first_visible } else { self.level.items.len() };
                let table = self.seeing_from(first, |this| this.table(subquery))?;
                if alias.is_none() {
                    return Err(error!(SYNTAX_ERROR, "subquery in FROM must have an alias")
                        .with_hint("For example, FROM (SELECT ...) [AS] foo."));
                }
                self.add_item(table.item(None).aliased(alias.as_ref())?)?;
                Ok(table.rel)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let start = self.level.items.len();
                let rel = self.joins(table_with_joins)?;
                if alias.is_some() {
                    let attributes = unqualified(&self.level.items.split_off(start)).cloned().collect();
                    self.add_item(Item { attributes, ..Item::default() }.aliased(alias.as_ref())?)?;
                }
                Ok(rel)
            }
            _ => Err(Error::unsupported("this kind of entry in FROM")),
        }
    }

    fn named_table(&mut self, name: &ast::ObjectName, alias: Option<&ast::TableAlias>) -> Result<Rel> {
        let (written, (name, start)) = (name, relation_name(name)?);
        if name.schema.is_none()
            && let Some(table) = self.cte(&name.name).map_err(at(start))?
        {
            self.mention_implied(&name.name);
            self.add_item(table.item(Some(name.name)).aliased(alias)?)?;
            return self.sampled(table.rel, Some(alias.map_or(start, |alias| &alias.name)));
        }
        let relation = self.catalog.relation(&name).map_err(at(start))?;
        self.record_use(relation.id, Access::Select, None);
        self.mention_table(relation.id, written, alias);
        let (rel, item) = match &relation.kind {
            RelationKind::View(view) => {
                let table = self.copy_table(&view.rel, &view.columns, &view.fields)?;
                self.volatile_reads.extend_from_slice(&view.volatile_reads);
                self.describe_relation(&relation, &table.columns);
                (table.rel, Item::of_relation(&relation, &table.columns))
            }
            RelationKind::System => self.scan(relation, false),
            _ => {
                let Clauses { locks, inner_locks, names_ctid, .. } = self.clauses;
                self.scan(relation, !locks.is_empty() || !inner_locks.is_empty() || *names_ctid)
            }
        };
        self.add_item(item.aliased(alias)?)?;
        self.sampled(rel, alias.map(|alias| &alias.name).or(written.0.last().and_then(ast::ObjectNamePart::as_ident)))
    }

    /// Applies the TABLESAMPLE that follows `name`, if one does.
    fn sampled(&mut self, rel: Rel, name: Option<&ast::Ident>) -> Result<Rel> {
        let position = name.map(|name| sql::position(name.span));
        let Some((_, written)) = self.clauses.samples.iter().find(|sample| Some(sample.0) == position) else {
            return Ok(rel);
        };
        let percentage = self.detached(written, "TABLESAMPLE", Self::expr)?;
        let percentage = self.argument_of("TABLESAMPLE", percentage, Type::FLOAT8)?;
        let Value::Float(percentage @ 0.0..=100.0) = self.evaluate(&percentage, "the percentage of TABLESAMPLE")?
        else {
            bail!(INVALID_TABLESAMPLE_ARGUMENT, "sample percentage must be between 0 and 100");
        };
        let share = Expr::Literal(Value::Float(percentage / 100.0), Type::FLOAT8);
        Ok(rel.filter(Expr::compare(Comparison::Lt, Expr::call("random", Vec::new())?, share)))
    }

    fn describe_relation(&mut self, relation: &Relation, columns: &[Column]) {
        for (stored, &column) in relation.columns.iter().zip(columns) {
            let origin = i16::try_from(stored.slot + 1).ok().map(|number| (relation.id, number));
            self.describe(column, &Field { name: String::new(), ty: stored.ty, origin });
        }
    }

    /// A fresh column for each of the relation's.
    pub(super) fn columns_of(&mut self, relation: &Relation) -> Vec<Column> {
        let columns: Vec<_> = relation.columns.iter().map(|column| self.ids.column(column.ty.ty)).collect();
        self.describe_relation(relation, &columns);
        columns
    }

    pub(super) fn scan(&mut self, relation: Arc<Relation>, has_row_id: bool) -> (Rel, Item) {
        if matches!(relation.kind, RelationKind::Stream | RelationKind::Derived) {
            self.streams.push(relation.id);
        }
        let (columns, row_id) = (self.columns_of(&relation), has_row_id.then(|| self.ids.column(Type::INT8)));
        let slots =
            columns.iter().zip(&relation.columns).map(|(&column, stored)| (column, ScanColumn::Slot(stored.slot)));
        let is_not_null = |slot: &usize| relation.columns.iter().any(|column| column.slot == *slot && column.not_null);
        let keys = relation.indexes.iter().filter(|index| {
            index.is_unique && index.index.formula.is_none() && index.index.slots.iter().all(is_not_null)
        });
        let scan = Scan {
            relation: relation.id,
            name: relation.name.clone(),
            column_names: relation.columns.iter().map(|column| (column.slot, column.name.clone())).collect(),
            columns: slots.chain(row_id.map(|column| (column, ScanColumn::RowId))).collect(),
            append_only: relation.append_only,
            keys: keys.map(|index| index.index.slots.clone()).collect(),
            indexes: relation.indexes.iter().map(|index| index.index.clone()).collect(),
            estimated_rows: relation.estimated_rows,
            access: None,
        };
        let item = Item::of_relation(&relation, &columns);
        (Rel::Scan(scan), Item { source: Some(FromItem { relation, columns, row_id }), ..item })
    }
}
