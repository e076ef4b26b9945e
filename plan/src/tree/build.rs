//! Constructors for plans. Those for boolean operators and filters leave out what is trivially true.

use std::ops::Not;

use freshet_functions::aggregate::AggregateFunction;
use freshet_types::{ColumnType, Result, Type, Value};

use super::{Aggregate, AggregateCall, Column, Comparison, Expr, Join, JoinKey, JoinKind, Over, Rel, SortKey, TopN};

const FENCE: &str = "with_query_fence";

impl Comparison {
    /// The operator that gives the same answer with its sides exchanged.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }

    /// The operator that gives the opposite answer.
    pub fn negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
            Self::IsDistinct => Self::IsNotDistinct,
            Self::IsNotDistinct => Self::IsDistinct,
        }
    }

    /// Whether a NULL on either side gives NULL.
    pub fn is_strict(self) -> bool {
        !matches!(self, Self::IsDistinct | Self::IsNotDistinct)
    }
}

impl From<Column> for Expr {
    fn from(column: Column) -> Self {
        Self::Column(column)
    }
}

impl Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::Not(Box::new(self))
    }
}

impl Expr {
    pub const TRUE: Self = Self::boolean(true);
    pub const FALSE: Self = Self::boolean(false);

    pub const fn boolean(value: bool) -> Self {
        Self::Literal(Value::Bool(value), Type::BOOL)
    }

    pub const fn null(ty: Type) -> Self {
        Self::Literal(Value::Null, ty)
    }

    pub const fn bigint(value: i64) -> Self {
        Self::Literal(Value::Int(value), Type::INT8)
    }

    pub fn compare(op: Comparison, left: Self, right: Self) -> Self {
        Self::Compare { op, left: Box::new(left), right: Box::new(right) }
    }

    /// `self IS NULL`.
    pub fn null_test(self) -> Self {
        Self::IsNull(Box::new(self))
    }

    /// `CASE WHEN condition THEN result ELSE otherwise END`.
    pub fn when(condition: Self, result: Self, otherwise: Self) -> Self {
        Self::Case { branches: vec![(condition, result)], otherwise: Box::new(otherwise) }
    }

    /// An implicit cast, unless the expression already has that type.
    pub fn cast(self, to: Type) -> Self {
        if self.ty() == to {
            return self;
        }
        Self::Cast { input: Box::new(self), to: ColumnType::from(to), is_explicit: false }
    }

    /// A call of the function or operator that PostgreSQL would choose for these arguments.
    pub fn call(name: &str, args: Vec<Self>) -> Result<Self> {
        let resolved = freshet_functions::resolve(name, &args.iter().map(Self::ty).collect::<Vec<_>>())?;
        let args = args.into_iter().zip(resolved.args).map(|(arg, ty)| arg.cast(ty)).collect();
        Ok(Self::Call { function: resolved.function, args, ty: resolved.result })
    }

    pub fn and(terms: impl IntoIterator<Item = Self>) -> Self {
        let terms: Vec<_> = terms.into_iter().flat_map(Self::into_conjuncts).collect();
        match <[Self; 1]>::try_from(terms) {
            Ok([only]) => only,
            Err(terms) if terms.is_empty() => Self::TRUE,
            Err(terms) => Self::And(terms),
        }
    }

    pub fn or(terms: impl IntoIterator<Item = Self>) -> Self {
        let mut flat = Vec::new();
        for term in terms {
            match term {
                Self::Or(inner) => flat.extend(inner),
                Self::Literal(Value::Bool(false), _) => {}
                other => flat.push(other),
            }
        }
        match <[Self; 1]>::try_from(flat) {
            Ok([only]) => only,
            Err(terms) if terms.is_empty() => Self::FALSE,
            Err(terms) => Self::Or(terms),
        }
    }

    /// A predicate that is always true, on top of a WITH query that PostgreSQL computes by itself. The optimiser moves nothing
    /// below it that may fail there, or that would change what a volatile function gives.
    pub fn fence() -> Result<Self> {
        Self::call(FENCE, Vec::new())
    }

    pub fn is_fence(&self) -> bool {
        matches!(self, Self::Call { function, .. } if function.name == FENCE)
    }

    /// The terms whose AND this is. TRUE has none.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self {
            Self::And(terms) => terms.into_iter().flat_map(Self::into_conjuncts).collect(),
            Self::Literal(Value::Bool(true), _) => Vec::new(),
            other => vec![other],
        }
    }

    /// Moves the expression out, leaving TRUE.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::TRUE)
    }
}

impl Over {
    /// Those of a partition's rows, with what settles their ties.
    pub fn sort_keys(&self) -> Vec<SortKey> {
        [&self.order[..], &self.ties].concat()
    }
}

impl AggregateCall {
    /// Whether its result lists its values, as that of `array_agg` does.
    pub fn collects(&self) -> bool {
        self.function.name().ends_with("_agg")
    }

    /// These go by their time argument. Their ORDER BY only breaks ties.
    pub fn is_first_or_last(&self) -> bool {
        matches!(self.function.name(), "first" | "last") && !self.is_distinct
    }

    /// A call with no DISTINCT, FILTER or ORDER BY.
    pub fn plain(function: AggregateFunction, args: Vec<Column>) -> Self {
        Self { function, args, is_distinct: false, filter: None, order: Vec::new() }
    }
}

impl JoinKey {
    pub fn into_condition(self) -> Expr {
        let op = if self.nulls_equal { Comparison::IsNotDistinct } else { Comparison::Eq };
        Expr::compare(op, self.left, self.right)
    }
}

impl Join {
    /// Moves out the keys and the condition, as conjuncts.
    pub fn take_conjuncts(&mut self) -> Vec<Expr> {
        let rest = self.condition.take().map(Expr::into_conjuncts).unwrap_or_default();
        self.keys.drain(..).map(JoinKey::into_condition).chain(rest).collect()
    }

    pub fn set_condition(&mut self, conjuncts: impl IntoIterator<Item = Expr>) {
        self.condition = Some(Expr::and(conjuncts)).filter(|condition| *condition != Expr::TRUE);
    }
}

impl TopN {
    /// With no offset and no ties.
    pub fn new(input: Rel, partition: Vec<Column>, order: Vec<SortKey>, limit: Option<Expr>) -> Self {
        Self { input, partition, order, limit, offset: None, with_ties: false, keeps_first: false }
    }
}

impl SortKey {
    pub fn ascending(column: Column) -> Self {
        Self { column, descending: false, nulls_first: false }
    }
}

impl Rel {
    /// One row of no columns.
    pub fn unit() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Self::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
    }

    /// Moves the plan out, leaving one of no rows.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::Values { columns: Vec::new(), rows: Vec::new() })
    }

    pub fn filter(self, predicate: Expr) -> Self {
        if predicate == Expr::TRUE { self } else { Self::Filter { input: Box::new(self), predicate } }
    }

    pub fn project(self, columns: Vec<(Column, Expr)>) -> Self {
        Self::Project { input: Box::new(self), columns }
    }

    /// Passes on just these columns.
    pub fn select(self, columns: impl IntoIterator<Item = Column>) -> Self {
        self.project(columns.into_iter().map(|column| (column, column.into())).collect())
    }

    /// Passes on every column, and adds these.
    pub fn extend(self, added: Vec<(Column, Expr)>) -> Self {
        if added.is_empty() {
            return self;
        }
        let columns = self.columns().into_iter().map(|column| (column, column.into())).chain(added).collect();
        self.project(columns)
    }

    pub fn join(self, kind: JoinKind, right: Self, condition: Option<Expr>) -> Self {
        let mut join = Join { kind, left: self, right, keys: Vec::new(), condition: None, is_lookup: false };
        join.set_condition(condition);
        Self::Join(Box::new(join))
    }

    pub fn aggregate(self, groups: Vec<Column>, calls: Vec<(Column, AggregateCall)>) -> Self {
        Self::Aggregate(Box::new(Aggregate { input: self, groups, calls, window: None }))
    }
}
