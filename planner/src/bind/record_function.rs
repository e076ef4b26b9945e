//! `json_to_record` and its kin in FROM, whose columns are listed by the query.

use freshet_types::{ColumnType, Result, Type, bail, error};
use sqlparser::ast;

use super::call::Call;
use super::constant::text;
use super::scope::{Clause, Item};
use super::{Binder, at};
use crate::sql;
use freshet_plan::{Column, Expr, Rel};

impl<'a> Binder<'a> {
    pub(super) fn record_table(&mut self, call: &Call<'a>, alias: Option<&ast::TableAlias>) -> Result<Rel> {
        let position = sql::position(call.start.span);
        let Some((_, definitions)) = self.clauses.definitions.iter().find(|list| list.0 == position) else {
            let error = error!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"");
            return Err(at(call.start)(error));
        };
        let (rel, object) = self.in_clause(Clause::Plain("functions in FROM"), |this| this.objects(call))?;
        let (mut columns, mut projection) = (Vec::<(String, Column)>::new(), Vec::new());
        for (name, ty) in definitions {
            if columns.iter().any(|known| known.0 == *name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" specified more than once");
            }
            let (column, value) = (self.ids.column(ty.ty), member(object, name, *ty)?);
            self.describe(column, &freshet_types::Field::new("", *ty));
            columns.push((name.clone(), column));
            projection.push((column, value));
        }
        self.add_item(Item::of_columns(Some(call.name.to_owned()), columns).aliased(alias)?)?;
        Ok(rel.project(projection))
    }

    /// One row for each object.
    fn objects(&mut self, call: &Call<'a>) -> Result<(Rel, Column)> {
        let ty = if call.name.starts_with("jsonb") { Type::JSONB } else { Type::JSON };
        let json = match <[Expr; 1]>::try_from(self.arguments(call)?) {
            Ok([json]) if json.ty() == ty || json.ty() == Type::UNKNOWN => self.coerce(json, ty)?,
            _ => bail!(UNDEFINED_FUNCTION, "function {} takes one argument, of type {ty}", call.name),
        };
        if call.name.ends_with("set") {
            let (elements, _) = self.set_call(&format!("{ty}_array_elements"), vec![json])?;
            let object = elements.columns[0];
            return Ok((Rel::Expand { input: Box::new(Rel::unit()), calls: vec![elements], ordinality: None }, object));
        }
        let object = self.ids.column(ty);
        Ok((Rel::unit().project(vec![(object, json)]), object))
    }
}

fn member(object: Column, name: &str, to: ColumnType) -> Result<Expr> {
    let reader = if to.ty.is_array { "record_member_array" } else { "record_member" };
    let is_json = Expr::boolean(matches!(Type::of(to.ty.base), Type::JSON | Type::JSONB));
    let written = Expr::call(reader, vec![Expr::Column(object).cast(Type::JSON), text(name), is_json])?;
    Ok(Expr::Cast { input: Box::new(written), to, is_explicit: false })
}
