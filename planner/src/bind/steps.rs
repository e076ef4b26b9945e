//! The parts of a statement that run as queries of their own: writes within WITH, subqueries that lock rows, and
//! subqueries in RETURNING and ON CONFLICT. Rows pass between them as relations that only the statement has.

use freshet_plan::{Column, Expr, Rel, Scan, ScanColumn, SortKey, TopN, properties};
use freshet_types::{Error, Field, Oid, Result, Type, bail};
use sqlparser::ast::{self, SetExpr};

use super::Binder;
use super::query::{Output, Table, Target};
use crate::bound::{Action, GIVEN_ROWS, MOST_STEPS, RowExprs, step_relation};
use crate::sql::{self, LockClause};

/// Nothing is known of their number when the statement is planned.
const ESTIMATED_ROWS: u64 = 10;

fn scan(relation: Oid, name: &str, columns: &[Column], row_id: Option<Column>) -> Rel {
    let slots = columns.iter().enumerate().map(|(slot, &column)| (column, ScanColumn::Slot(slot)));
    Rel::Scan(Scan {
        relation,
        name: name.to_owned(),
        column_names: (0..columns.len()).map(|slot| (slot, format!("column{}", slot + 1))).collect(),
        columns: slots.chain(row_id.map(|column| (column, ScanColumn::RowId))).collect(),
        append_only: false,
        keys: Vec::new(),
        indexes: Vec::new(),
        estimated_rows: ESTIMATED_ROWS,
        access: None,
    })
}

impl<'a> Binder<'a> {
    /// What the step returns, if it does.
    fn add_step(&mut self, name: &str, step: Action) -> Result<Option<Table>> {
        if self.steps.len() >= MOST_STEPS {
            return Err(sql::too_complex());
        }
        let (relation, fields) = (step_relation(self.steps.len()), step.fields().map(<[Field]>::to_vec));
        self.steps.push(step);
        Ok(fields.map(|fields| {
            let columns: Vec<_> = fields.iter().map(|field| self.ids.column(field.ty.ty)).collect();
            Table { rel: scan(relation, name, &columns, None), columns, fields, order: Vec::new() }
        }))
    }

    /// A write in the WITH of `outer`.
    pub(super) fn write_step(
        &mut self,
        name: &str,
        write: &'a ast::Query,
        outer: &ast::Query,
    ) -> Result<Option<Table>> {
        if !self.top.is_some_and(|top| std::ptr::eq(top, outer)) {
            bail!(FEATURE_NOT_SUPPORTED, "WITH clause containing a data-modifying statement must be at the top level");
        }
        match self.in_level(|this| this.write(write))? {
            Some(Action::Merge(_)) | None => bail!(FEATURE_NOT_SUPPORTED, "MERGE not supported in WITH query"),
            Some(step) => self.add_step(name, step),
        }
    }

    /// `None` unless `query` is a subquery with a locking clause.
    pub(super) fn locking_step(&mut self, query: &'a ast::Query) -> Result<Option<Output>> {
        let SetExpr::Select(select) = &*query.body else { return Ok(None) };
        let own = self.clauses.inner_locks.iter().filter(|lock| lock.0 == sql::position(select.select_token.0.span));
        let locks: Vec<_> = own.map(|lock| &lock.1).collect();
        if locks.is_empty() { Ok(None) } else { self.locked(query, &locks).map(Some) }
    }

    /// The rows that a step of their own locks.
    pub(super) fn locked(&mut self, query: &'a ast::Query, locks: &[&LockClause]) -> Result<Output> {
        let mut constants = Vec::new();
        let step = self.lock(query, locks, Some(&mut constants))?;
        if !step.source().rel.outer_columns().is_empty() || self.is_recursive(&step.source().rel) {
            return Err(Error::unsupported("locking rows in a subquery that reads columns of the query around it"));
        }
        let is_one = |limit: &&Expr| properties::integer(limit) == Some(1);
        let one = if let Action::Lock(lock) = &step { lock.limit.as_ref().filter(is_one).cloned() } else { None };
        let table = self.add_step("locked", step)?.ok_or_else(|| Error::internal("a SELECT gives no rows"))?;
        let Table { mut rel, columns, fields, order } = table;
        // The optimiser can then use its value as a key.
        if one.is_some() {
            rel = Rel::TopN(Box::new(TopN::new(rel, Vec::new(), Vec::new(), one)));
        }
        let mut targets =
            Vec::from_iter(columns.into_iter().zip(fields).map(|(column, field)| Target::new(column.into(), field)));
        for (at, constant) in constants {
            targets[at] = constant;
        }
        Ok(Output { rel, targets, order })
    }

    pub(super) fn row_exprs(&mut self, row: Vec<Column>, exprs: Vec<Expr>) -> RowExprs {
        let query = exprs.iter().any(Expr::has_subquery).then(|| {
            let place = self.ids.column(Type::INT8);
            let (rel, columns) = self.with_columns(scan(GIVEN_ROWS, "written", &row, Some(place)), exprs.clone());
            let ordered = TopN::new(rel, Vec::new(), vec![SortKey::ascending(place)], None);
            self.source(Rel::TopN(Box::new(ordered)), columns)
        });
        RowExprs { row, exprs, query }
    }
}
