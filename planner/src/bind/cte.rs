//! WITH. A query is bound once, where it is defined, and its plan is copied to each place that names it.

use std::ops::ControlFlow;
use std::rc::Rc;

use freshet_functions::common_type;
use freshet_types::{Error, Field, Result, Type, bail, error};
use sqlparser::ast::{self, SetExpr, SetOperator, SetQuantifier};

use super::Binder;
use super::coerce::require_operator;
use super::query::{Output, Table, Target, has_modifiers};
use freshet_plan::{Expr, Recursive, Rel};

pub(super) struct Cte {
    name: String,
    body: Body,
    references: usize,
}

enum Body {
    Bound(Rc<Table>),
    /// Its recursive term is being bound. The table is a [`Rel::WorkTable`].
    Recursing(u32, Rc<Table>),
    /// A write with no RETURNING.
    Silent,
    /// It is being bound, and may not name itself here, for this reason.
    Closed(&'static str),
}

/// How often `query` reads a relation of this name.
fn mentions(query: &ast::Query, wanted: &ast::Ident) -> usize {
    let mut count = 0;
    _ = ast::visit_relations(query, |name| {
        count +=
            usize::from(matches!(&name.0[..], [ast::ObjectNamePart::Identifier(own)] if own.value == wanted.value));
        ControlFlow::<()>::Continue(())
    });
    count
}

fn rename(fields: &mut [Field], alias: &ast::TableAlias) -> Result<()> {
    let (name, available, given) = (&alias.name.value, fields.len(), alias.columns.len());
    if given > available {
        bail!(
            INVALID_COLUMN_REFERENCE,
            "WITH query \"{name}\" has {available} columns available but {given} columns specified"
        );
    }
    fields.iter_mut().zip(&alias.columns).for_each(|(field, column)| field.name.clone_from(&column.name.value));
    Ok(())
}

impl<'a> Binder<'a> {
    /// Runs `bind` with the CTEs of `query` in sight.
    pub(super) fn with<T>(&mut self, query: &'a ast::Query, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        #[rustfmt::skip]
        let ast::Query {
            with, locks, for_clause, body: _, order_by: _, limit_clause: _, fetch: _,
            // Each of these needs a dialect that sqlparser is not given.
            settings: _, format_clause: _, pipe_operators: _,
        } = query;
        super::refuse_syntax(!locks.is_empty() || for_clause.is_some(), "FOR")?;
        let enclosing = self.ctes.len();
        let defined = with.as_ref().map_or(&[][..], |with| &with.cte_tables);
        let outer = query;
        for (index, ast::Cte { alias, query, from: _, materialized, closing_paren_token: _ }) in
            defined.iter().enumerate()
        {
            let name = alias.name.value.clone();
            if self.ctes[enclosing..].iter().any(|cte| cte.name == name) {
                bail!(DUPLICATE_ALIAS, "WITH query name \"{name}\" specified more than once");
            }
            let is_recursive = with.as_ref().is_some_and(|with| with.recursive);
            if is_recursive && defined[index + 1..].iter().any(|later| mentions(query, &later.alias.name) > 0) {
                return Err(Error::unsupported("a WITH query that names a later one"));
            }
            let mut table = match &*query.body {
                SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                    self.write_step(&name, query, outer)?
                }
                _ if is_recursive => Some(self.recursive(alias, query)?),
                _ => Some(self.table(query)?),
            };
            if let Some(table) = &mut table {
                rename(&mut table.fields, alias)?;
                let is_asked = |asked: &ast::CteAsMaterialized| *asked == ast::CteAsMaterialized::Materialized;
                if materialized.as_ref().map_or_else(|| mentions(outer, &alias.name) > 1, is_asked)
                    || table.rel.is_volatile()
                {
                    table.rel = table.rel.take().filter(Expr::fence()?);
                }
            }
            self.ctes.push(Cte {
                name,
                body: table.map_or(Body::Silent, |table| Body::Bound(Rc::new(table))),
                references: 0,
            });
        }
        let bound = bind(self);
        self.ctes.truncate(enclosing);
        bound
    }

    /// A copy of the CTE with this name, if one is in sight.
    pub(super) fn cte(&mut self, name: &str) -> Result<Option<Table>> {
        let Some(at) = self.ctes.iter().rposition(|cte| cte.name == name) else { return Ok(None) };
        let is_in_each_round = self.ctes[at + 1..].iter().any(|cte| matches!(cte.body, Body::Recursing(..)));
        let cte = &mut self.ctes[at];
        cte.references += 1;
        let table = match &cte.body {
            Body::Silent => bail!(FEATURE_NOT_SUPPORTED, "WITH query \"{name}\" does not have a RETURNING clause"),
            Body::Closed(reason) => {
                bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear {reason}")
            }
            Body::Recursing(..) if cte.references > 1 => {
                bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear more than once")
            }
            Body::Bound(table) if (cte.references > 1 || is_in_each_round) && table.rel.is_volatile() => {
                return Err(Error::unsupported(format_args!(
                    "naming twice, or in a recursive term, a WITH query (\"{name}\") that has a volatile function"
                )));
            }
            Body::Bound(table) | Body::Recursing(_, table) => Rc::clone(table),
        };
        self.copy_table(&table.rel, &table.columns, &table.fields).map(Some)
    }

    pub(super) fn copy_table(
        &mut self,
        rel: &Rel,
        columns: &[freshet_plan::Column],
        fields: &[Field],
    ) -> Result<Table> {
        let (rel, renaming) = self.copy_rel(rel)?;
        for &column in columns {
            if let Some(mut fields) = self.records.get(&column.id).cloned() {
                fields.iter_mut().flatten().for_each(|field| field.1.rename(&renaming));
                self.records.insert(renaming.get(column).id, fields);
            }
        }
        let columns: Vec<_> = columns.iter().map(|&column| renaming.get(column)).collect();
        columns.iter().zip(fields).for_each(|(&column, field)| self.describe(column, field));
        Ok(Table { rel, columns, fields: fields.to_vec(), order: Vec::new() })
    }

    fn recursive(&mut self, alias: &ast::TableAlias, query: &'a ast::Query) -> Result<Table> {
        let own = self.ctes.len();
        let body = Body::Closed("outside the second term of a UNION");
        self.ctes.push(Cte { name: alias.name.value.clone(), body, references: 0 });
        let output = match &*query.body {
            SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } => self.with(query, |this| {
                let output = this.recursive_union(own, alias, left, *set_quantifier, right)?;
                if matches!(output.rel, Rel::Recursive(_)) && has_modifiers(query) {
                    bail!(FEATURE_NOT_SUPPORTED, "ORDER BY, LIMIT or OFFSET in a recursive query is not implemented");
                }
                this.ordered(output, query)
            }),
            _ => self.query(query),
        };
        self.ctes.truncate(own);
        self.nested(output?)
    }

    fn recursive_union(
        &mut self,
        own: usize,
        alias: &ast::TableAlias,
        seed: &'a SetExpr,
        quantifier: SetQuantifier,
        step: &'a SetExpr,
    ) -> Result<Output> {
        self.ctes[own].body = Body::Closed("within its non-recursive term");
        let seed = self.body(seed)?;
        let mut fields: Vec<_> =
            seed.targets.iter().map(|target| Field { origin: None, ..target.field.clone() }).collect();
        fields.iter_mut().filter(|field| field.ty.ty == Type::UNKNOWN).for_each(|field| field.ty = Type::TEXT.into());
        rename(&mut fields, alias)?;
        let columns: Vec<_> = fields.iter().map(|field| self.ids.column(field.ty.ty)).collect();
        let id = self.ids.column(Type::VOID).id.0;
        let rel = Rel::WorkTable { id, columns: columns.clone() };
        let work = Table { rel, columns: columns.clone(), fields: fields.clone(), order: Vec::new() };
        self.ctes[own].body = Body::Recursing(id, Rc::new(work));
        let step = self.body(step)?;
        if self.ctes[own].references == 0 {
            return self.set_operation(seed, SetOperator::Union, quantifier, step);
        }

        if step.targets.len() != columns.len() {
            bail!(SYNTAX_ERROR, "each UNION query must have the same number of columns");
        }
        let is_distinct = quantifier != SetQuantifier::All;
        for (number, (column, target)) in (1..).zip(columns.iter().zip(&step.targets)) {
            let (name, ty, overall) =
                (&alias.name.value, column.ty, common_type("UNION", &[column.ty, target.expr.ty()])?);
            if overall != ty {
                let subject = format!("recursive query \"{name}\" column {number}");
                return Err(error!(
                    DATATYPE_MISMATCH,
                    "{subject} has type {ty} in non-recursive term but type {overall} overall"
                )
                .with_hint("Cast the output of the non-recursive term to the correct type."));
            }
            if is_distinct {
                require_operator(ty, "equality")?;
            }
        }
        let (seed, step) = (self.operand(seed, &columns, Vec::new())?, self.operand(step, &columns, Vec::new())?);
        let targets = columns.iter().zip(fields).map(|(&column, field)| Target::new(column.into(), field)).collect();
        Ok(Output {
            rel: Rel::Recursive(Box::new(Recursive { id, columns, seed, step, is_distinct })),
            targets,
            order: Vec::new(),
        })
    }

    /// The name of a query that is being defined and that `rel` reads.
    fn recursion_in(&self, rel: &Rel) -> Option<&str> {
        let is_read = |own: u32| rel.any(|node| matches!(node, Rel::WorkTable { id, .. } if *id == own));
        self.ctes
            .iter()
            .find(|cte| matches!(cte.body, Body::Recursing(id, _) if is_read(id)))
            .map(|cte| cte.name.as_str())
    }

    pub(super) fn is_recursive(&self, rel: &Rel) -> bool {
        self.recursion_in(rel).is_some()
    }

    pub(super) fn refuse_recursion(&self, rel: &Rel, place: &str) -> Result<()> {
        match self.recursion_in(rel) {
            Some(name) => bail!(INVALID_RECURSION, "recursive reference to query \"{name}\" must not appear {place}"),
            None => Ok(()),
        }
    }
}
