//! One SELECT. Its clauses are bound first, and then stacked in the order in which they are evaluated: FROM, WHERE,
//! grouping, HAVING, window functions, set-returning functions, the select list, DISTINCT, ORDER BY and LIMIT.

use freshet_types::{Error, Result, Type, bail, error};
use sqlparser::ast::{self, Distinct, GroupByExpr, SelectItem, SelectItemQualifiedWildcardKind};

use super::coerce::require_operator;
use super::constant::{is_placeholder, text};
use super::order::{Limits, Sort, order_by};
use super::query::{Output, Target};
use super::scope::{Clause, unqualified};
use super::{Binder, refuse_syntax, row, streaming};
use crate::sql;
use freshet_plan::{Column, Expr, Rel, SortKey, TopN};

pub(super) const MAX_COLUMNS: usize = 1664;

pub(super) fn too_many_columns() -> Error {
    error!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_COLUMNS} entries")
}

/// A SELECT that is bound up to its select list. The expressions here read the columns of `rel`.
pub(super) struct Selection {
    pub(super) rel: Rel,
    pub(super) targets: Vec<Target>,
    pub(super) sorts: Vec<Sort>,
    is_distinct: bool,
    distinct_on: Vec<Expr>,
    /// The first clause, if any, after which a result row is no longer a row of FROM.
    pub(super) reshaped_by: Option<&'static str>,
}

impl<'a> Binder<'a> {
    /// `query` has its ORDER BY and LIMIT.
    pub(super) fn select(&mut self, select: &'a ast::Select, query: Option<&'a ast::Query>) -> Result<Output> {
        self.in_level(|this| {
            let selection = this.selection(select, query.map_or(Ok(&[][..]), order_by)?)?;
            let limits = query.map(|query| this.limits(query)).transpose()?.unwrap_or_default();
            this.result(selection, limits)
        })
    }

    pub(super) fn selection(&mut self, select: &'a ast::Select, order: &'a [ast::OrderByExpr]) -> Result<Selection> {
        #[rustfmt::skip]
        let ast::Select {
            select_token, distinct, projection, into, from, selection, group_by, having, named_window, lateral_views,
            // Each of these needs a keyword or a dialect that sqlparser is not given.
            optimizer_hints: _, select_modifiers: _, top: _, top_before_distinct: _, exclude: _, prewhere: _,
            connect_by: _,
            cluster_by: _, distribute_by: _, sort_by: _, qualify: _, window_before_qualify: _, value_table_mode: _,
            flavor: _,
        } = select;
        if into.is_some() {
            bail!(SYNTAX_ERROR, "SELECT ... INTO is not allowed here");
        }
        refuse_syntax(!lateral_views.is_empty(), "LATERAL")?;
        let GroupByExpr::Expressions(group_by, _) = group_by else {
            bail!(SYNTAX_ERROR, "syntax error at or near \"ALL\"")
        };

        self.level.takes_markers = true;
        let mut input = self.from(None, from)?;
        self.window_clause(sql::position(select_token.0.span))?;
        self.define_windows(named_window)?;
        self.level.clause = Clause::Select;
        let mut targets = self.targets(projection)?;
        let predicate = self.where_clause(selection.as_ref())?;
        let having =
            having.as_ref().map(|having| self.in_clause(Clause::Having, |this| this.condition("HAVING", having)));
        let mut having = having.transpose()?;
        let mut sorts = self.result_sorts(order, &mut targets)?;
        let grouping = self.group_by(group_by, &mut targets)?;
        let is_distinct = matches!(distinct, Some(Distinct::Distinct));
        let mut distinct_on = match distinct {
            Some(Distinct::On(keys)) => self.distinct_on(keys, &mut targets, &sorts)?,
            _ => Vec::new(),
        };
        if is_distinct {
            row::refuse_rows(&targets)?;
            targets.iter_mut().try_for_each(|target| self.settle(target))?;
        }

        let level = &self.level;
        let has_aggregates = !level.aggregates.is_empty() || !level.groupings.is_empty() || level.window.is_some();
        let reshapers = [
            (!group_by.is_empty(), "GROUP BY clause"),
            (having.is_some(), "HAVING clause"),
            (has_aggregates, "aggregate functions"),
            (is_distinct || !distinct_on.is_empty(), "DISTINCT clause"),
            (!level.overs.is_empty(), "window functions"),
            (!level.sets.is_empty(), "set-returning functions in the target list"),
        ];
        self.place_markers(&mut input);
        let mut rel = self.attach_stamps(input)?.filter(predicate);
        if !group_by.is_empty() || having.is_some() || has_aggregates {
            let selected =
                targets.iter_mut().map(|target| &mut target.expr).chain(sorts.iter_mut().map(|key| &mut key.expr));
            rel = self.aggregate(rel, grouping, selected.chain(&mut having).chain(&mut distinct_on).collect())?;
        }
        let mut rel = self.plan_overs(rel.filter(having.unwrap_or(Expr::TRUE)));
        if !sorts.is_empty() && !distinct_on.is_empty() && !self.level.sets.is_empty() {
            rel = self.distinct_before_sets(rel, &mut distinct_on, &sorts);
        }
        let reshaped_by = reshapers.into_iter().find(|clause| clause.0).map(|clause| clause.1);
        Ok(Selection { rel: self.expand(rel), targets, sorts, is_distinct, distinct_on, reshaped_by })
    }

    pub(super) fn targets(&mut self, items: &'a [SelectItem]) -> Result<Vec<Target>> {
        let mut targets = Vec::new();
        for item in items {
            let fields = match item {
                SelectItem::UnnamedExpr(expr) if is_placeholder(expr, sql::NO_COLUMNS) => Vec::new(),
                SelectItem::UnnamedExpr(ast::Expr::CompoundFieldAccess { root, access_chain })
                    if let [ast::AccessExpr::Dot(ast::Expr::Identifier(field))] = &access_chain[..]
                        && field.value == sql::ALL_FIELDS =>
                {
                    self.row(root)?.ok_or_else(row::unsupported_row)?.fields
                }
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    let mut target = self.target(expr)?;
                    if let SelectItem::ExprWithAlias { alias, .. } = item {
                        target.field.name.clone_from(&alias.value);
                    }
                    targets.push(target);
                    Vec::new()
                }
                SelectItem::Wildcard(_) if self.level.items.is_empty() => {
                    bail!(SYNTAX_ERROR, "SELECT * with no tables specified is not valid")
                }
                SelectItem::Wildcard(_) => self.read_all(unqualified(&self.level.items).cloned().collect())?,
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    self.all_fields(&row::idents(name))?
                }
                SelectItem::QualifiedWildcard(..) | SelectItem::ExprWithAliases { .. } => {
                    bail!(SYNTAX_ERROR, "syntax error in a select list")
                }
            };
            self.mention_target(item);
            targets.extend(fields.into_iter().map(|(name, expr)| Target::new(expr.clone(), self.field(name, &expr))));
            if targets.len() > MAX_COLUMNS {
                return Err(too_many_columns());
            }
        }
        Ok(targets)
    }

    fn target(&mut self, written: &'a ast::Expr) -> Result<Target> {
        let is_state = streaming::is_state(written);
        let row = if is_state { None } else { self.nested_row(written)? };
        let is_row = row.is_some();
        let expr = match row {
            Some(row) => {
                let known = |(name, value): &(String, Expr)| Ok((name.clone(), self.known(value.clone())?));
                let fields = row.fields.iter().map(known).collect::<Result<_>>()?;
                let (is_flat, printed) = (!row.is_nested(), self.row_text(row)?);
                self.level.rows.extend(is_flat.then(|| (printed.clone(), fields)));
                printed
            }
            None if is_state => text("+"),
            None => self.expr(written)?,
        };
        if expr.has_subquery() || self.level.has_volatile_call(&expr) {
            self.level.unique_targets.push((written, expr.clone()));
        }
        let field = self.field(self.label(written), &expr);
        Ok(Target { is_state, is_row, ..Target::new(expr, field) })
    }

    fn distinct_on(&mut self, written: &'a [ast::Expr], targets: &mut [Target], sorts: &[Sort]) -> Result<Vec<Expr>> {
        let mut keys = Vec::new();
        for key in written {
            match self.target_named(key, targets, "DISTINCT ON")? {
                Some(index) => keys.push(targets[index].expr.clone()),
                None => {
                    for field in self.operands(key)? {
                        keys.push(self.known(field)?);
                    }
                }
            }
        }
        keys.iter().try_for_each(|key| require_operator(key.ty(), "equality"))?;
        let leading = sorts.iter().take_while(|sort| keys.contains(&sort.expr)).count();
        if leading < sorts.len() && !keys.iter().all(|key| sorts[..leading].iter().any(|sort| sort.expr == *key)) {
            bail!(INVALID_COLUMN_REFERENCE, "SELECT DISTINCT ON expressions must match initial ORDER BY expressions");
        }
        Ok(keys)
    }

    /// Under ORDER BY, PostgreSQL calls set-returning functions after DISTINCT ON, unless a key needs their values.
    fn distinct_before_sets(&mut self, rel: Rel, keys: &mut Vec<Expr>, sorts: &[Sort]) -> Rel {
        let made: Vec<_> = self.level.sets.iter().flat_map(|call| call.columns.clone()).collect();
        let must_wait = |key: &Expr| {
            key.has_subquery() || key.is_volatile() || key.columns().iter().any(|column| made.contains(column))
        };
        if keys.iter().chain(sorts.iter().map(|sort| &sort.expr)).any(must_wait) {
            return rel;
        }
        let (available, mut computed) = (rel.columns(), Vec::new());
        let mut column_for = |expr| self.column_for(expr, &available, &mut computed);
        let partition: Vec<_> = keys.drain(..).map(&mut column_for).collect();
        let order = sorts.iter().map(|sort| sort.clone().planned(&mut column_for));
        let (order, limit) = (order.filter(|key| !partition.contains(&key.column)).collect(), Some(Expr::bigint(1)));
        Rel::TopN(Box::new(TopN::new(rel.extend(computed), partition, order, limit)))
    }

    pub(super) fn result(&mut self, selection: Selection, limits: Limits) -> Result<Output> {
        let Selection { rel, mut targets, sorts, is_distinct, distinct_on, reshaped_by: _ } = selection;
        let is_key = |expr: &Expr| sorts.iter().any(|key| key.expr == *expr) || distinct_on.contains(expr);
        let (mut projection, mut postponed) = (Vec::new(), Vec::new());
        for target in targets.iter_mut().filter(|target| target.expr.ty() != Type::UNKNOWN) {
            let column = self.ids.column(target.expr.ty());
            self.describe(column, &target.field);
            if target.is_row {
                self.records.insert(column.id, None);
            }
            let expr = std::mem::replace(&mut target.expr, column.into());
            // `nextval` is to count the rows in the order in which they are returned.
            let waits = !sorts.is_empty() && !is_distinct && expr.is_volatile() && !expr.has_subquery();
            if waits && !is_key(&expr) { &mut postponed } else { &mut projection }.push((column, expr));
        }
        let selected = projection.len();
        for (_, expr) in &mut postponed {
            let carry = |column: Column| (column, self.column_for(column.into(), &[], &mut projection));
            expr.rename(&expr.columns().into_iter().map(carry).collect());
        }
        if !is_distinct {
            self.carry_fields(&rel, &mut projection);
        }
        let mut column_for = |expr: Expr| match projection.iter().find(|(_, known)| *known == expr) {
            Some((column, _)) => *column,
            None => self.column_for(expr, &[], &mut projection),
        };
        let order: Vec<SortKey> = sorts.into_iter().map(|key| key.planned(&mut column_for)).collect();
        let partition: Vec<Column> = distinct_on.into_iter().map(column_for).collect();

        let columns: Vec<_> = projection.iter().map(|computed| computed.0).collect();
        let mut rel = rel.project(projection);
        if is_distinct {
            if columns.len() > selected {
                bail!(INVALID_COLUMN_REFERENCE, "for SELECT DISTINCT, ORDER BY expressions must appear in select list");
            }
            columns.iter().try_for_each(|column| require_operator(column.ty, "equality"))?;
            rel = rel.aggregate(columns, Vec::new());
        } else if !partition.is_empty() {
            let order = order.iter().filter(|key| !partition.contains(&key.column)).cloned().collect();
            let limit = Some(Expr::bigint(1));
            rel = Rel::TopN(Box::new(TopN::new(rel, partition, order, limit)));
        }
        Ok(Output { rel: limits.apply(rel, order.clone())?.extend(postponed), targets, order })
    }

    /// Passes on the fields of each selected row too, so that an outer query can ask for `(column).field`.
    fn carry_fields(&mut self, input: &Rel, projection: &mut Vec<(Column, Expr)>) {
        for (printed, fields) in std::mem::take(&mut self.level.rows) {
            let available = input.columns();
            let is_available = |(_, value): &(String, Expr)| {
                let is_repeatable = !value.is_volatile() && !value.has_subquery();
                is_repeatable && value.columns().iter().all(|column| available.contains(column))
            };
            let is_shown = |known: &&(Column, Expr)| known.1 == printed && self.records.contains_key(&known.0.id);
            let Some(&(column, _)) = projection.iter().find(is_shown) else { continue };
            if fields.iter().all(is_available) {
                let carry = |(name, value)| (name, self.column_for(value, &[], projection).into());
                let fields = fields.into_iter().map(carry).collect();
                self.records.insert(column.id, Some(fields));
            }
        }
    }
}
