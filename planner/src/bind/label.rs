//! The name that PostgreSQL gives a result column that has no alias.

use sqlparser::ast::{self, AccessExpr};

use super::Binder;
use super::call::Call;
use super::constant::without_parentheses;
use super::expr::operator_name;

enum Label<'s> {
    None,
    /// It gives way to the type of a cast around it.
    Weak(&'s str),
    Strong(&'s str),
}

impl Binder<'_> {
    /// To be asked just after `expr` is bound.
    pub(super) fn label(&self, expr: &ast::Expr) -> String {
        match self.label_of(expr) {
            Label::None => "?column?",
            Label::Weak(name) | Label::Strong(name) => name,
        }
        .to_owned()
    }

    fn label_of<'s>(&'s self, expr: &'s ast::Expr) -> Label<'s> {
        use ast::Expr as Ast;
        match without_parentheses(expr) {
            Ast::Identifier(name) => Label::Strong(&name.value),
            Ast::CompoundIdentifier(parts) => parts.last().map_or(Label::None, |name| Label::Strong(&name.value)),
            Ast::CompoundFieldAccess { root, access_chain } => match access_chain.first() {
                Some(AccessExpr::Dot(field)) => self.label_of(field),
                _ => self.label_of(root),
            },
            Ast::Function(function) => match Call::new(function).map(|call| (call.name, call.exprs())) {
                Ok(("cast" | "try_cast", Ok(args))) if args.len() == 2 => self.cast_label(args[0], args[1]),
                Ok((name, _)) => Label::Strong(name),
                Err(_) => Label::None,
            },
            Ast::BinaryOp { left, op, right } => match operator_name(op) {
                "::" => self.cast_label(left, right),
                "at time zone" => Label::Strong("timezone"),
                "overlaps" => Label::Strong("overlaps"),
                _ => Label::None,
            },
            Ast::Prefixed { prefix, .. } if matches!(prefix.value.as_str(), "exists" | "array") => {
                Label::Strong(&prefix.value)
            }
            Ast::Case { else_result, .. } => match else_result.as_deref().map(|result| self.label_of(result)) {
                Some(strong @ Label::Strong(_)) => strong,
                _ => Label::Weak("case"),
            },
            Ast::Array(_) => Label::Strong("array"),
            Ast::Tuple(_) => Label::Strong("row"),
            Ast::Subquery(_) => Label::Strong(&self.subquery_label),
            _ => Label::None,
        }
    }

    fn cast_label<'s>(&'s self, input: &'s ast::Expr, to: &ast::Expr) -> Label<'s> {
        match self.label_of(input) {
            strong @ Label::Strong(_) => strong,
            _ => self.written_type(to).map_or(Label::None, |written| {
                Label::Weak(written.name.as_ref().map_or(written.ty.ty.catalog_name(), |(own, _)| &own.name))
            }),
        }
    }
}
