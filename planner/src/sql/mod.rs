//! SQL text to syntax trees.
//!
//! The text is cut into tokens once (`token`) and split at semicolons. A query or a write has its streaming clauses
//! taken out on tokens (`rewrite`, `clause`), and the rest goes to sqlparser (`dialect`). Every other statement is read
//! by `command` through a `Cursor`. No tree leaves this module that is too deep to walk by recursion.

mod clause;
mod cursor;
mod dialect;
mod foreign;
mod keyword;
mod rewrite;
#[cfg(test)]
mod tests;
pub(crate) mod token;
mod type_name;

use std::ops::ControlFlow;
use std::sync::Arc;

use freshet_types::Result;
use sqlparser::ast;

pub(crate) use clause::{Clauses, ConflictTarget, LockClause, WindowClause, WindowKind, collation, takes_definitions};
pub use clause::{EmitClause, EmitFrom};
pub(crate) use cursor::Cursor;
pub(crate) use foreign::{bound_hint, watermark_refusal};
pub(crate) use keyword::is_reserved;
pub(crate) use rewrite::{ALL_FIELDS, NO_COLUMNS};
pub(crate) use token::{bytes, position, too_complex};
pub(crate) use type_name::{IntervalField, TypeName, named_type};

/// A tree of sqlparser's, with what was taken out of its tokens.
#[derive(Debug)]
pub(crate) struct Parsed<T> {
    pub(crate) tree: T,
    pub(crate) clauses: Clauses,
    text: String,
}

/// SELECT, VALUES, TABLE, INSERT, UPDATE or DELETE. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Data(
    pub(crate) Arc<Parsed<Box<ast::Query>>>,
    /// Of a long INSERT, the rows after the first few, as the texts of more INSERTs.
    pub(crate) Arc<[String]>,
);

impl Data {
    /// As it was written, with its `EMIT CHANGES`.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    pub fn text_before_emit(&self) -> &str {
        self.0.text.get(..self.0.clauses.bytes_before_emit).filter(|_| self.emit().is_some()).unwrap_or(self.text())
    }

    pub fn emit(&self) -> Option<&EmitClause> {
        self.0.clauses.emit.as_ref()
    }

    /// Whether it is a SELECT, VALUES or TABLE, and not a write.
    pub fn is_query(&self) -> bool {
        use ast::SetExpr::{Delete, Insert, Merge, Update};
        !matches!(*self.0.tree.body, Insert(_) | Update(_) | Delete(_) | Merge(_))
    }
}

/// A scalar expression that stands alone, such as a default or a check. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Expression(pub(crate) Arc<Parsed<ast::Expr>>);

impl Expression {
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The columns that it names, each once, in the order in which they first appear.
    pub fn column_names(&self) -> Vec<String> {
        let mut names = Vec::new();
        let _ = ast::visit_expressions(&self.0.tree, |expr| {
            let name = match expr {
                ast::Expr::Identifier(name) => Some(name),
                ast::Expr::CompoundIdentifier(parts) => parts.last(),
                _ => None,
            };
            if let Some(name) = name.filter(|name| !names.contains(&name.value)) {
                names.push(name.value.clone());
            }
            ControlFlow::<()>::Continue(())
        });
        names
    }
}

/// The one expression that `text` holds.
pub fn parse_expression(text: &str) -> Result<Expression> {
    parse_all(text, |cursor| cursor.expression())
}

/// The type that `text` names, as `'text'::regtype` reads it.
pub fn parse_type(text: &str) -> Result<crate::catalog::WrittenType> {
    parse_all(text, |cursor| cursor.written_type())
}

pub(crate) fn parse_all<T>(text: &str, parse: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let tokens = token::tokenize(text, 0..text.len(), 0)?;
    let mut cursor = Cursor::new(text, &tokens, None);
    let parsed = parse(&mut cursor)?;
    cursor.expect_end()?;
    Ok(parsed)
}
