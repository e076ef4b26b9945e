//! The functions that make rows of JSON objects. The columns of `json_to_record` and its kin are listed by the query,
//! and those of `json_populate_record` are its first argument's.

use freshet_plan::{Column, Expr, Rel};
use freshet_types::{ColumnType, Error, Field, Result, Type, bail, error};
use sqlparser::ast;

use super::call::Call;
use super::constant::{as_value, text, without_parentheses};
use super::row::Fields;
use super::scope::{Clause, Item};
use super::{Binder, at};
use crate::bound::Access;
use crate::catalog::Domain;
use crate::sql;

/// A column, its value where the object lacks it, and its domain.
type Wanted = (String, ColumnType, Option<Expr>, Option<Domain>);

pub(super) fn is_populating(function: &str) -> bool {
    matches!(
        function,
        "json_populate_record" | "json_populate_recordset" | "jsonb_populate_record" | "jsonb_populate_recordset"
    )
}

impl<'a> Binder<'a> {
    pub(super) fn record_table(&mut self, call: &Call<'a>, alias: Option<&ast::TableAlias>) -> Result<Rel> {
        let (wanted, json) = self.in_clause(Clause::Plain("functions in FROM"), |this| this.record_arguments(call))?;
        let (rel, object) = self.objects(call, json)?;
        let (mut columns, mut projection) = (Vec::<(String, Column)>::new(), Vec::new());
        for wanted @ (name, ty, ..) in &wanted {
            if columns.iter().any(|known| known.0 == *name) {
                bail!(DUPLICATE_COLUMN, "column name \"{name}\" specified more than once");
            }
            let column = self.ids.column(ty.ty);
            self.describe(column, &Field::new("", *ty));
            columns.push((name.clone(), column));
            projection.push((column, member(object.into(), wanted)?));
        }
        self.add_item(Item::of_columns(Some(call.name.to_owned()), columns).aliased(alias)?)?;
        Ok(rel.project(projection))
    }

    /// `json_populate_record` outside FROM.
    pub(super) fn populated_row(&mut self, call: &Call<'a>) -> Result<Fields> {
        let (wanted, json) = self.record_arguments(call)?;
        let json = self.shared(call.name, json)?;
        wanted.iter().map(|wanted| Ok((wanted.0.clone(), member(self.copy_expr(&json)?, wanted)?))).collect()
    }

    fn record_arguments(&mut self, call: &Call<'a>) -> Result<(Vec<Wanted>, Expr)> {
        let ty = if call.name.starts_with("jsonb") { Type::JSONB } else { Type::JSON };
        let no_function = || error!(UNDEFINED_FUNCTION, "function {} does not take these arguments", call.name);
        let (wanted, json) = match (is_populating(call.name), &call.exprs()?[..]) {
            (true, &[base, json]) => (self.base_row(base)?, json),
            (false, &[json]) => (self.listed_columns(call)?, json),
            _ => return Err(no_function()),
        };
        match self.expr(json)? {
            json if json.ty() == ty || json.ty() == Type::UNKNOWN => Ok((wanted, self.coerce(json, ty)?)),
            _ => Err(no_function()),
        }
    }

    fn listed_columns(&mut self, call: &Call<'a>) -> Result<Vec<Wanted>> {
        let position = sql::position(call.start.span);
        let Some((_, definitions)) = self.clauses.definitions.iter().find(|list| list.0 == position) else {
            let error = error!(SYNTAX_ERROR, "a column definition list is required for functions returning \"record\"");
            return Err(at(call.start)(error));
        };
        definitions
            .iter()
            .map(|(name, ty)| self.resolve(ty).map(|found| (name.clone(), found.ty, None, found.domain)))
            .collect()
    }

    /// `NULL::table`, or a row.
    fn base_row(&mut self, base: &'a ast::Expr) -> Result<Vec<Wanted>> {
        let cast = match without_parentheses(base) {
            ast::Expr::BinaryOp { left, right, .. } => vec![&**left, &**right],
            ast::Expr::Function(function) if let call @ Call { name: "cast", .. } = Call::new(function)? => {
                call.exprs()?
            }
            _ => Vec::new(),
        };
        if let [value, ty] = cast[..]
            && as_value(value) == Some(&ast::Value::Null)
            && let Some((name, span)) = self.type_name(ty)?.name
        {
            let table = self.catalog.relation(&name).map_err(|_| crate::catalog::no_type(&name))?;
            self.mention_other(table.id, &name, span);
            table.columns.iter().for_each(|column| self.record_use(table.id, Access::Usage, Some(column.slot)));
            return Ok(table.columns.iter().map(|column| (column.name.clone(), column.ty, None, None)).collect());
        }
        let row =
            self.row(base)?.ok_or_else(|| Error::unsupported("a first argument other than NULL::table or a row"))?;
        row.fields
            .into_iter()
            .map(|(name, value)| self.known(value).map(|value| (name, value.ty().into(), Some(value), None)))
            .collect()
    }

    /// One row for each object.
    fn objects(&mut self, call: &Call<'a>, json: Expr) -> Result<(Rel, Column)> {
        if call.name.ends_with("set") {
            let (elements, _) = self.set_call(&format!("{}_array_elements", json.ty()), vec![json])?;
            let object = elements.columns[0];
            return Ok((Rel::Expand { input: Box::new(Rel::unit()), calls: vec![elements], ordinality: None }, object));
        }
        let object = self.ids.column(json.ty());
        Ok((Rel::unit().project(vec![(object, json)]), object))
    }
}

fn member(object: Expr, (name, to, otherwise, domain): &Wanted) -> Result<Expr> {
    let reader = if to.ty.is_array { "record_member_array" } else { "record_member" };
    let (is_json, object) =
        (Expr::boolean(matches!(Type::of(to.ty.base), Type::JSON | Type::JSONB)), object.cast(Type::JSON));
    let written = Expr::call(reader, vec![object.clone(), text(name), is_json])?;
    let value = Expr::Cast { input: Box::new(written), to: *to, is_explicit: false };
    let Some(otherwise) = otherwise else {
        return domain.as_ref().map_or(Ok(value.clone()), |own| own.checked(&value));
    };
    Ok(Expr::when(Expr::call("->", vec![object, text(name)])?.null_test(), otherwise.clone(), value))
}
