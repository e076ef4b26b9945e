//! `SELECT ... FOR UPDATE` and `FOR SHARE`.

use freshet_plan::{Column, Expr, properties};
use freshet_types::{Error, Field, Result, Type, bail};
use sqlparser::ast::{self, SetExpr};

use super::Binder;
use super::order::{Limits, order_by};
use super::query::Target;
use super::scope::FromItem;
use super::select::Selection;
use crate::bound::{Access, Action, Lock, LockStrength};
use crate::catalog::RelationKind;
use crate::sql::LockClause;

/// How many rows a page has besides those that are asked for, since others may have locked the first.
const SPARE_ROWS: i64 = 64;

/// What a limit that is not known yet is taken to be.
const LIKELY_LIMIT: i64 = 100;

/// A sort that has a limit can go by an index, and keeps few rows.
fn page_for(selection: &Selection, limits: &Limits) -> Option<i64> {
    let is_steady = !selection.rel.is_volatile() && selection.sorts.iter().all(|sort| !sort.expr.is_volatile());
    let limit =
        limits.limit.as_ref().filter(|_| is_steady && !selection.sorts.is_empty() && limits.offset.is_none())?;
    properties::integer(limit).unwrap_or(LIKELY_LIMIT).max(0).checked_add(SPARE_ROWS)
}

fn unnamed(column: &Column) -> Target {
    Target::new((*column).into(), Field::new("", column.ty))
}

/// Takes out of the select list what may fail or have an effect, and nothing else needs.
fn put_off(selection: &mut Selection) -> Vec<(usize, Expr)> {
    let mut late = Vec::new();
    for (at, Target { expr, .. }) in selection.targets.iter_mut().enumerate() {
        let is_plain = matches!(expr, Expr::Column(_) | Expr::Literal(..) | Expr::Parameter(..));
        if !is_plain && !expr.has_subquery() && selection.sorts.iter().all(|sort| sort.expr != *expr) {
            late.push((at, std::mem::replace(expr, Expr::null(expr.ty()))));
        }
    }
    late
}

/// Takes out of the select list what an INSERT needs to see for itself: values that have no type yet, and the time.
fn take_constants(selection: &mut Selection) -> Vec<(usize, Target)> {
    let targets = selection.targets.iter_mut().enumerate();
    let constants = targets
        .filter(|(_, target)| target.expr.ty() == Type::UNKNOWN || (target.is_now && !target.expr.is_volatile()));
    let stand_in = || Target::new(Expr::TRUE, Field::new("", Type::BOOL));
    constants.map(|(at, target)| (at, std::mem::replace(target, stand_in()))).collect()
}

impl<'a> Binder<'a> {
    /// If `constants` is given, [they](take_constants) go there.
    pub(super) fn lock(
        &mut self,
        query: &'a ast::Query,
        clauses: &[&LockClause],
        constants: Option<&mut Vec<(usize, Target)>>,
    ) -> Result<Action> {
        let Some(first) = clauses.first() else { return Err(Error::internal("no locking clause")) };
        if clauses.iter().any(|other| other.wait != first.wait) {
            return Err(Error::unsupported("locking clauses that differ in NOWAIT or SKIP LOCKED"));
        }
        let name = if first.strength == LockStrength::Share { "FOR SHARE" } else { "FOR UPDATE" };
        let SetExpr::Select(select) = &*query.body else {
            bail!(FEATURE_NOT_SUPPORTED, "{name} is allowed only with a plain SELECT");
        };
        let bind = |this: &mut Self| {
            let mut selection = this.selection(select, order_by(query)?)?;
            if let Some(clause) = selection.reshaped_by {
                bail!(FEATURE_NOT_SUPPORTED, "{name} is not allowed with {clause}");
            }
            if let Some(constants) = constants {
                *constants = take_constants(&mut selection);
            }
            let (limits, sources, visible) =
                (this.limits(query)?, this.locked_sources(clauses, name)?, selection.targets.len());
            if sources.is_empty() {
                let output = this.result(selection, limits)?;
                return Ok(Action::Pull(this.finish(output)?.into()));
            }
            if limits.with_ties || limits.limit.iter().chain(&limits.offset).any(|count| count.has_subquery()) {
                return Err(Error::unsupported(format_args!("{name} with WITH TIES or a subquery in LIMIT")));
            }
            for (source, _) in &sources {
                this.record_use(source.relation.id, Access::Update, None);
                selection.targets.extend(source.row_id.iter().chain(&source.columns).map(unnamed));
            }
            let late = if limits.limit.is_some() { put_off(&mut selection) } else { Vec::new() };
            let late_reads = Vec::from_iter(late.iter().flat_map(|(_, expr)| expr.columns()));
            selection.targets.extend(late_reads.iter().map(unnamed));
            let page = page_for(&selection, &limits);
            let output = this.result(selection, Limits { limit: page.map(Expr::bigint), ..Limits::default() })?;
            let targets = sources.into_iter().map(|(source, strength)| (source.relation, strength)).collect();
            let (wait, Limits { limit, offset, .. }) = (first.wait, limits);
            Ok(Action::Lock(Box::new(Lock {
                query: this.finish(output)?,
                visible,
                late,
                late_reads,
                targets,
                page,
                wait,
                limit,
                offset,
            })))
        };
        self.with(query, |this| this.in_level(bind))
    }

    /// Each comes with the strongest lock that a clause asks for.
    fn locked_sources(&self, locks: &[&LockClause], clause: &str) -> Result<Vec<(FromItem, LockStrength)>> {
        let items = &self.level.items;
        let named = || locks.iter().flat_map(|lock| &lock.of);
        if let Some(missing) = named().find(|&name| !items.iter().any(|item| item.name.as_ref() == Some(name))) {
            bail!(UNDEFINED_TABLE, "relation \"{missing}\" in {clause} clause not found in FROM clause");
        }
        let mut sources = Vec::new();
        for item in items {
            let Some(name) = &item.name else { continue };
            let asked = locks.iter().filter(|lock| !item.is_scalar && (lock.of.is_empty() || lock.of.contains(name)));
            let Some(strength) = asked.map(|lock| lock.strength).max() else { continue };
            let Some(source) = &item.source else {
                return Err(Error::unsupported(format_args!("{clause} of a view, a subquery or a function"))
                    .with_hint("Name the tables to lock with OF."));
            };
            if item.is_nullable {
                bail!(FEATURE_NOT_SUPPORTED, "{clause} cannot be applied to the nullable side of an outer join");
            }
            if !matches!(source.relation.kind, RelationKind::Table | RelationKind::Stream) {
                bail!(WRONG_OBJECT_TYPE, "cannot lock rows in \"{}\"", source.relation.name);
            }
            sources.push((source.clone(), strength));
        }
        Ok(sources)
    }
}
