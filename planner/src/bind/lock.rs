//! `SELECT ... FOR UPDATE` and `FOR SHARE`.

use freshet_types::{Error, Field, Result, bail};
use sqlparser::ast::{self, SetExpr};

use super::Binder;
use super::order::{Limits, order_by};
use super::query::Target;
use super::scope::FromItem;
use crate::bound::{Access, Action, Lock, LockStrength};
use crate::catalog::RelationKind;
use crate::sql::LockClause;

impl<'a> Binder<'a> {
    pub(super) fn lock(&mut self, query: &'a ast::Query, clauses: &[&LockClause]) -> Result<Action> {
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
                let columns = source.row_id.iter().chain(&source.columns);
                selection.targets.extend(columns.map(|&column| Target::new(column.into(), Field::new("", column.ty))));
            }
            let output = this.result(selection, Limits::default())?;
            let targets = sources.into_iter().map(|(source, strength)| (source.relation, strength)).collect();
            let (wait, Limits { limit, offset, .. }) = (first.wait, limits);
            Ok(Action::Lock(Box::new(Lock { query: this.finish(output)?, visible, targets, wait, limit, offset })))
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
