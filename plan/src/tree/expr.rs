//! Scalar expressions, fully typed: every coercion that PostgreSQL would apply is an explicit [`Expr::Cast`].

use std::fmt::{self, Display, Formatter};

use freshet_functions::FunctionRef;
use freshet_types::{ColumnType, Type, Value};
use serde::{Deserialize, Serialize};

use super::Rel;

/// Names a column within one statement's plan. Exactly one node defines each id; the others pass it on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub ty: Type,
}

/// Hands out the column ids of one plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnIds {
    next: u32,
}

impl ColumnIds {
    pub fn column(&mut self, ty: Type) -> Column {
        self.next += 1;
        Column { id: ColumnId(self.next - 1), ty }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    IsDistinct,
    IsNotDistinct,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    /// A column of the node's input or, in a subquery or on the right of a lateral join, of an enclosing query.
    Column(Column),
    Literal(Value, Type),
    /// `$1` has the index 0.
    Parameter(usize, Type),
    /// A function or an operator. The arguments have the types that it asks for.
    Call {
        function: FunctionRef,
        args: Vec<Expr>,
        ty: Type,
    },
    /// An explicit cast cuts a string that is too long; an assignment refuses it.
    Cast {
        input: Box<Expr>,
        to: ColumnType,
        is_explicit: bool,
    },
    /// `try_cast`: an explicit cast that gives NULL where it would fail.
    TryCast {
        input: Box<Expr>,
        to: ColumnType,
    },
    /// Both sides have the same type.
    Compare {
        op: Comparison,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `left op ANY (array)`, or `ALL`. `left` has the type of the array's elements.
    CompareArray {
        op: Comparison,
        is_all: bool,
        left: Box<Expr>,
        array: Box<Expr>,
    },
    /// All of one type.
    InList {
        input: Box<Expr>,
        list: Vec<Expr>,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    /// A result is evaluated only for the rows that reach it.
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    /// Never empty. An argument is evaluated only for the rows that reach it.
    Coalesce(Vec<Expr>),
    /// The optimiser turns every subquery into a join.
    Subquery(Box<Subquery>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subquery {
    Exists(Rel),
    /// `column` of the only row: NULL if there is none, 21000 if there are more.
    Scalar {
        rel: Rel,
        column: Column,
    },
    /// The three-valued OR of `test` over the rows of `rel`. IN, ANY and ALL are all made of it.
    Any {
        rel: Rel,
        test: Expr,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: Column,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Display for Comparison {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::IsDistinct => "IS DISTINCT FROM",
            Self::IsNotDistinct => "IS NOT DISTINCT FROM",
        })
    }
}

/// The terms of an AND that is already flat.
pub fn conjuncts(expr: &Expr) -> &[Expr] {
    if let Expr::And(terms) = expr { terms } else { std::slice::from_ref(expr) }
}
