//! Rows as values: `(a, b)`, `ROW(a, b)`, a table's name, and a function of several columns.
//!
//! There is no record type. A row is taken apart where it stands, to be compared, printed or turned into JSON. A
//! subquery in FROM passes a row on as text with its fields beside it, and only the fields can be read. A client gets
//! that text as a `record`.

use freshet_types::{Error, Result, Type, bail};
use sqlparser::ast::{self, Ident};

use super::Binder;
use super::call::Call;
use super::constant::{text, without_parentheses};
use super::query::Target;
use super::scope::{Attribute, Item};
use freshet_plan::{Comparison, Expr};

pub(super) type Fields = Vec<(String, Expr)>;

#[derive(Clone)]
pub(super) struct Row {
    pub(super) fields: Fields,
    /// If an outer join may have put NULL in its place, a value that is NULL just then.
    witness: Option<Expr>,
    /// It was written out field by field.
    is_constructed: bool,
    /// The fields that are rows themselves, by their place. Such a field's value is its text.
    inner: Vec<(usize, Row)>,
}

impl Row {
    fn of(fields: Fields) -> Self {
        Self { fields, witness: None, is_constructed: true, inner: Vec::new() }
    }
}

pub(super) fn unsupported_row() -> Error {
    Error::unsupported("a row value in this place")
        .with_hint("A row can be compared, counted, cast to text or turned into JSON.")
}

pub(super) fn refuse_rows(targets: &[Target]) -> Result<()> {
    if targets.iter().any(|target| target.is_row) { Err(unsupported_row()) } else { Ok(()) }
}

pub(super) fn idents(name: &ast::ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(ast::ObjectNamePart::as_ident).cloned().collect()
}

impl<'a> Binder<'a> {
    /// `None` if `expr` is not a row.
    pub(super) fn row(&mut self, expr: &'a ast::Expr) -> Result<Option<Row>> {
        match self.nested_row(expr)? {
            Some(row) if row.is_nested() => Err(unsupported_row()),
            row => Ok(row),
        }
    }

    /// As [`row`](Self::row), where a row within it will do.
    pub(super) fn nested_row(&mut self, expr: &'a ast::Expr) -> Result<Option<Row>> {
        Ok(match without_parentheses(expr) {
            ast::Expr::Tuple(items) if !items.is_empty() => Some(self.constructed(items.iter().collect())?),
            ast::Expr::QualifiedWildcard(name, _) => Some(self.whole_row(&idents(name))?),
            ast::Expr::Identifier(name) if self.find_column(&name.value).map_err(super::at(name))?.is_none() => {
                let name = std::slice::from_ref(name);
                if self.item(name).is_ok_and(|item| !item.is_scalar) { Some(self.whole_row(name)?) } else { None }
            }
            ast::Expr::Identifier(name) => self.column_as_row(std::slice::from_ref(name))?,
            ast::Expr::CompoundIdentifier(parts) => self.column_as_row(parts)?,
            ast::Expr::Function(function) => self.call_as_row(function)?,
            ast::Expr::Case { operand: None, conditions, else_result: None, .. } if let [arm] = &conditions[..] => {
                self.row(&arm.result)?.map(|row| self.row_when(&arm.condition, row)).transpose()?
            }
            _ => None,
        })
    }

    /// `CASE WHEN condition THEN row END`, which is how postgres_fdw asks for a whole row of a join.
    fn row_when(&mut self, condition: &'a ast::Expr, mut row: Row) -> Result<Row> {
        let condition = self.condition("CASE/WHEN", condition).and_then(|bound| self.shared("CASE", bound))?;
        let witness = row.witness.get_or_insert(Expr::TRUE);
        for value in row.fields.iter_mut().map(|field| &mut field.1).chain([witness]) {
            let known = self.known(value.clone())?;
            let null = Expr::null(known.ty());
            *value = Expr::when(self.copy_expr(&condition)?, known, null);
        }
        Ok(Row { is_constructed: false, ..row })
    }

    fn column_as_row(&self, parts: &[Ident]) -> Result<Option<Row>> {
        let named = parts.split_last().filter(|_| !self.records.is_empty());
        let column = named.and_then(|(last, qualifier)| self.attribute(qualifier, last).ok()?.expr.as_column());
        let Some((column, fields)) = column.and_then(|column| Some((column, self.records.get(&column.id)?))) else {
            return Ok(None);
        };
        Ok(Some(Row {
            fields: fields.clone().ok_or_else(unsupported_row)?,
            witness: Some(column.into()),
            is_constructed: false,
            inner: Vec::new(),
        }))
    }

    /// Unless both were written out, two rows are equal where both have NULL in a field.
    pub(super) fn compare_whole_rows(&mut self, left: Row, op: Comparison, right: Row) -> Result<Expr> {
        let (mut op, mut absent) = (op, None);
        if !left.is_constructed || !right.is_constructed {
            let absences: Vec<_> = left.absence().into_iter().chain(right.absence()).collect();
            absent = (op.is_strict() && !absences.is_empty()).then(|| Expr::or(absences));
            op = match op {
                Comparison::Eq | Comparison::IsNotDistinct => Comparison::IsNotDistinct,
                Comparison::NotEq | Comparison::IsDistinct => Comparison::IsDistinct,
                _ => return Err(unsupported_row()),
            };
        }
        Ok(unless(absent, self.compare_rows(left.values(), op, right.values())?))
    }

    /// `row` is what `input` was bound as.
    pub(super) fn row_in_list(&mut self, input: &'a ast::Expr, row: &Row, list: &'a [ast::Expr]) -> Result<Expr> {
        let tests = list.iter().map(|item| match self.row(item)? {
            Some(other) if !row.is_constructed || !other.is_constructed => {
                let copy = self.row(input)?.ok_or_else(unsupported_row)?;
                self.compare_whole_rows(copy, Comparison::Eq, other)
            }
            other => {
                let other = other.map_or_else(|| self.expr(item).map(|one| vec![one]), |row| Ok(row.values()))?;
                self.compare_copies(&row.clone().values(), Comparison::Eq, &other)
            }
        });
        Ok(Expr::or(tests.collect::<Result<Vec<_>>>()?))
    }

    fn call_as_row(&mut self, function: &'a ast::Function) -> Result<Option<Row>> {
        let call = Call::new(function)?;
        if call.name != "row" {
            return self.record_call(&call).map(|fields| fields.map(Row::of));
        }
        call.require_plain()?;
        let mut row = Row::of(Vec::new());
        for arg in &call.args {
            match arg {
                ast::FunctionArgExpr::Expr(expr) => self.add_field(&mut row, expr)?,
                ast::FunctionArgExpr::QualifiedWildcard(name) => {
                    row.fields.extend(self.all_fields(&idents(name))?);
                    self.mention_star(name, None);
                }
                _ => bail!(SYNTAX_ERROR, "syntax error at or near \"*\""),
            }
        }
        Ok(Some(numbered(row)))
    }

    fn constructed(&mut self, items: Vec<&'a ast::Expr>) -> Result<Row> {
        let mut row = Row::of(Vec::new());
        items.into_iter().try_for_each(|item| self.add_field(&mut row, item))?;
        Ok(numbered(row))
    }

    fn add_field(&mut self, row: &mut Row, written: &'a ast::Expr) -> Result<()> {
        let value = match self.nested_row(written)? {
            Some(inner) => {
                self.spend(inner.size())?;
                row.inner.push((row.fields.len(), inner.clone()));
                self.row_text(inner)?
            }
            None => self.expr(written)?,
        };
        row.fields.push((String::new(), value));
        Ok(())
    }

    /// What `qualifier.*` stands for.
    pub(super) fn all_fields(&mut self, qualifier: &[Ident]) -> Result<Fields> {
        let locate = |error| if let Some(first) = qualifier.first() { super::at(first)(error) } else { error };
        let attributes = self.item(qualifier).map_err(locate)?.attributes.clone();
        attributes.iter().for_each(|attribute| self.mention_implied(&attribute.name));
        self.read_all(attributes)
    }

    pub(super) fn whole_row(&mut self, qualifier: &[Ident]) -> Result<Row> {
        let fields = self.all_fields(qualifier)?;
        let Item { nullable_side, source, .. } = self.item(qualifier)?.clone();
        source.iter().for_each(|source| self.mention_whole_row(source.relation.id));
        // A marker would not be grouped along with the table's primary key.
        let is_keyed = source.is_some_and(|source| source.relation.columns.iter().any(|column| column.not_null));
        let witness = match nullable_side {
            Some(_) if is_keyed => {
                Some(unless(Some(Expr::and(fields.iter().map(|field| field.1.clone().null_test()))), Expr::TRUE))
            }
            Some(side) => Some(self.marker(&side)?.into()),
            None => None,
        };
        Ok(Row { fields, witness, is_constructed: false, inner: Vec::new() })
    }

    pub(super) fn read_all(&mut self, attributes: Vec<Attribute>) -> Result<Fields> {
        attributes.into_iter().map(|attribute| Ok((attribute.name.clone(), self.read(attribute)?))).collect()
    }

    /// The fields of a row, or else the one scalar.
    pub(super) fn operands(&mut self, expr: &'a ast::Expr) -> Result<Vec<Expr>> {
        Ok(match self.row(expr)? {
            Some(row) => row.values(),
            None => vec![self.expr(expr)?],
        })
    }

    /// `(row).name`.
    pub(super) fn row_field(&mut self, row: &'a ast::Expr, name: &Ident) -> Result<Expr> {
        let name = &name.value;
        let Some(Row { fields, .. }) = self.row(row)? else {
            let ty = self.expr(row)?.ty();
            bail!(WRONG_OBJECT_TYPE, "column notation .{name} applied to type {ty}, which is not a composite type");
        };
        match fields.into_iter().find(|field| field.0 == *name) {
            Some((_, value)) => self.known(value),
            None => bail!(UNDEFINED_COLUMN, "could not identify column \"{name}\" in record data type"),
        }
    }

    pub(super) fn expr_or_row_text(&mut self, expr: &'a ast::Expr) -> Result<Expr> {
        match self.nested_row(expr)? {
            Some(row) => self.row_text(row),
            None => self.expr(expr),
        }
    }

    pub(super) fn row_text(&mut self, row: Row) -> Result<Expr> {
        let absent = row.absence();
        let values = row.values();
        let printed = if values.is_empty() { text("()") } else { self.apply("row_text", values)? };
        Ok(unless(absent, printed))
    }

    pub(super) fn row_json(&mut self, mut row: Row) -> Result<Expr> {
        let absent = row.absence();
        for (place, inner) in row.inner {
            row.fields[place].1 = self.row_json(inner)?;
        }
        let args: Vec<_> = row.fields.into_iter().flat_map(|(name, value)| [text(name), value]).collect();
        let object = if args.is_empty() { text("{}").cast(Type::JSON) } else { self.apply("row_json", args)? };
        Ok(unless(absent, object))
    }

    /// What `count(row)` counts.
    pub(super) fn row_presence(row: &Row) -> Expr {
        unless(row.absence(), Expr::TRUE)
    }
}

impl Row {
    pub(super) fn values(self) -> Vec<Expr> {
        self.fields.into_iter().map(|field| field.1).collect()
    }

    pub(super) fn is_nested(&self) -> bool {
        !self.inner.is_empty()
    }

    /// About how many plan nodes a copy takes.
    fn size(&self) -> usize {
        self.fields.len() + self.inner.iter().map(|inner| 2 * inner.1.size()).sum::<usize>()
    }

    fn absence(&self) -> Option<Expr> {
        self.witness.clone().map(Expr::null_test)
    }
}

fn unless(absent: Option<Expr>, value: Expr) -> Expr {
    match absent {
        Some(absent) => Expr::when(absent, Expr::null(value.ty()), value),
        None => value,
    }
}

fn numbered(mut row: Row) -> Row {
    row.fields.iter_mut().zip(1..).for_each(|(field, number): (_, usize)| field.0 = format!("f{number}"));
    row
}
