//! Set-returning functions, in FROM and in the select list.

use freshet_functions::{is_set_function, resolve_set};
use freshet_types::{Error, Result, Type, bail};
use sqlparser::ast;

use super::call::Call;
use super::coerce::types_of;
use super::record_function::is_populating;
use super::row::{Fields, unsupported_row};
use super::scope::{Clause, Item};
use super::{Binder, at};
use freshet_plan::{Column, Expr, Rel, SetCall};

fn reads(expr: &Expr, call: &SetCall) -> bool {
    expr.columns().iter().any(|column| call.columns.contains(column))
}

impl<'a> Binder<'a> {
    /// Also gives the names of its columns.
    pub(super) fn set_call(&mut self, name: &str, args: Vec<Expr>) -> Result<(SetCall, Vec<&'static str>)> {
        let resolved =
            resolve_set(name, &types_of(&args)).ok_or_else(|| Error::internal("not a set-returning function"))??;
        let args = self.coerce_each(args, &resolved.args)?;
        let (names, columns) = resolved.columns.iter().map(|&(name, ty)| (name, self.ids.column(ty))).unzip();
        Ok((SetCall { function: resolved.function, args, columns }, names))
    }

    fn gather_set_call(&mut self, call: &Call<'a>) -> Result<Fields> {
        call.require_plain()?;
        match self.level.clause {
            Clause::Select | Clause::GroupBy | Clause::Row => {}
            Clause::AggregateArgument => {
                bail!(FEATURE_NOT_SUPPORTED, "aggregate function calls cannot contain set-returning function calls")
            }
            other => bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {}", other.name()),
        }
        let shared = self.level.shared.len();
        let args = self.arguments(call)?;
        if self.level.shared.len() > shared {
            return Err(Error::unsupported("CASE or NULLIF over a volatile function in a set-returning function"));
        }
        let (call, names) = self.set_call(call.name, args)?;
        let is_same = |known: &&SetCall| {
            known.function == call.function && known.args == call.args && !call.args.iter().any(Expr::is_volatile)
        };
        let columns = match self.level.sets.iter().find(is_same) {
            Some(known) => known.columns.clone(),
            None => {
                self.level.sets.push(call.clone());
                call.columns
            }
        };
        Ok(names.into_iter().map(str::to_owned).zip(columns.into_iter().map(Expr::Column)).collect())
    }

    pub(super) fn set_function_in_expression(&mut self, call: &Call<'a>) -> Result<Expr> {
        match <[_; 1]>::try_from(self.gather_set_call(call)?) {
            Ok([(_, value)]) => Ok(value),
            Err(_) => Err(unsupported_row()),
        }
    }

    /// `known` is the number of calls that had been gathered before the `construct` was bound.
    pub(super) fn refuse_sets_since(&self, known: usize, construct: &str) -> Result<()> {
        if self.level.sets.len() > known {
            bail!(FEATURE_NOT_SUPPORTED, "set-returning functions are not allowed in {construct}");
        }
        Ok(())
    }

    /// The fields of a call to a function of several columns.
    pub(super) fn record_call(&mut self, call: &Call<'a>) -> Result<Option<Fields>> {
        if is_populating(call.name) && !call.name.ends_with("set") {
            return self.populated_row(call).map(Some);
        }
        let gives_record =
            is_set_function(call.name) && (call.name.contains("_each") || call.name == "_pg_expandarray");
        gives_record.then(|| self.gather_set_call(call).map_err(at(call.start))).transpose()
    }

    /// Puts the level's set-returning functions over `rel`, then its shared values. Calls that do not read each
    /// other's results advance side by side.
    pub(super) fn expand(&mut self, mut rel: Rel) -> Rel {
        let mut waiting = std::mem::take(&mut self.level.sets);
        while !waiting.is_empty() {
            let is_ready = |call: &SetCall| !call.args.iter().any(|arg| waiting.iter().any(|other| reads(arg, other)));
            let (calls, later) = waiting.iter().cloned().partition(is_ready);
            rel = Rel::Expand { input: Box::new(rel), calls, ordinality: None };
            waiting = later;
        }
        self.level.shared.drain(..).fold(rel, |rel, shared| rel.extend(vec![shared]))
    }

    /// Expands before grouping just the calls that `keys` read.
    pub(super) fn expand_for(&mut self, rel: Rel, keys: &[Expr]) -> Rel {
        let mut read: Vec<Column> = keys.iter().flat_map(Expr::columns).collect();
        let (mut shared, mut sets) = (std::mem::take(&mut self.level.shared), std::mem::take(&mut self.level.sets));
        // Each was gathered after those that it reads.
        for index in (0..shared.len()).rev() {
            if read.contains(&shared[index].0) {
                read.extend(shared[index].1.columns());
                self.level.shared.insert(0, shared.remove(index));
            }
        }
        for index in (0..sets.len()).rev() {
            if sets[index].columns.iter().any(|column| read.contains(column)) {
                read.extend(sets[index].args.iter().flat_map(Expr::columns));
                self.level.sets.insert(0, sets.remove(index));
            }
        }
        let rel = self.expand(rel);
        (self.level.shared, self.level.sets) = (shared, sets);
        rel
    }

    /// A function in FROM. It may read the items before it.
    pub(super) fn function_table(
        &mut self,
        call: &Call<'a>,
        has_ordinality: bool,
        alias: Option<&ast::TableAlias>,
    ) -> Result<Rel> {
        if crate::sql::takes_definitions(call.name) || is_populating(call.name) {
            super::refuse_syntax(has_ordinality, "WITH")?;
            return self.record_table(call, alias);
        }
        let label = alias.map_or(call.name, |alias| &alias.name.value);
        let ordinality = has_ordinality.then(|| self.ids.column(Type::INT8));
        let bind = |this: &mut Self| this.function_rows(call, label, ordinality);
        let (rel, mut columns) = self.in_clause(Clause::Plain("functions in FROM"), bind).map_err(at(call.start))?;
        columns.extend(ordinality.map(|column| ("ordinality".to_owned(), column)));
        let item = Item { is_scalar: columns.len() == 1, ..Item::of_columns(Some(label.to_owned()), columns) };
        self.add_item(item.aliased(alias)?)?;
        Ok(rel)
    }

    fn function_rows(
        &mut self,
        call: &Call<'a>,
        label: &str,
        ordinality: Option<Column>,
    ) -> Result<(Rel, Vec<(String, Column)>)> {
        if let Some(table) = self.routine_table(call)? {
            if ordinality.is_some() {
                return Err(Error::unsupported("WITH ORDINALITY after a function written in SQL"));
            }
            let names =
                table.fields.into_iter().map(|field| if field.name.is_empty() { label.to_owned() } else { field.name });
            return Ok((table.rel, names.zip(table.columns).collect()));
        }
        if !is_set_function(call.name) {
            let value = self.dispatch(call).and_then(|value| self.known(value))?;
            let column = self.ids.column(value.ty());
            let columns = [(column, value)].into_iter().chain(ordinality.map(|column| (column, Expr::bigint(1))));
            return Ok((Rel::unit().project(columns.collect()), vec![(label.to_owned(), column)]));
        }
        call.require_plain()?;
        let args = self.arguments(call)?;
        let is_zip = call.name == "unnest" && args.len() > 1;
        let (mut calls, mut columns) = (Vec::new(), Vec::new());
        for args in if is_zip { args.into_iter().map(|array| vec![array]).collect() } else { vec![args] } {
            let (bound, names) = self.set_call(call.name, args)?;
            let name = |name: &str| match name {
                _ if is_zip => call.name.to_owned(),
                _ if name.is_empty() || name == call.name => label.to_owned(),
                _ => name.to_owned(),
            };
            columns.extend(names.into_iter().map(name).zip(bound.columns.iter().copied()));
            calls.push(bound);
        }
        Ok((Rel::Expand { input: Box::new(Rel::unit()), calls, ordinality }, columns))
    }
}
