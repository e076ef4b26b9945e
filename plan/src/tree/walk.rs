//! Walks over plans: the one place that knows where each node keeps its inputs, expressions and columns.

use std::collections::{BTreeMap, BTreeSet};

use freshet_functions::Volatility;
use freshet_types::{Type, Value};

use super::{Column, ColumnId, ColumnIds, Expr, JoinKind, Query, Rel, Scan, SortKey, Subquery, Window};

/// Which columns stand for which others.
#[derive(Clone, Debug, Default)]
pub struct Renaming(BTreeMap<ColumnId, Column>);

impl Renaming {
    /// A column that was not renamed stands for itself.
    pub fn get(&self, column: Column) -> Column {
        self.0.get(&column.id).copied().unwrap_or(column)
    }
}

impl FromIterator<(Column, Column)> for Renaming {
    fn from_iter<T: IntoIterator<Item = (Column, Column)>>(pairs: T) -> Self {
        Self(pairs.into_iter().map(|(old, new)| (old.id, new)).collect())
    }
}

/// The body of a walk over an expression's operands, by shared or by mutable reference.
macro_rules! each_operand {
    ($expr:expr, $f:ident) => {
        match $expr {
            Expr::Column(_) | Expr::Literal(..) | Expr::Parameter(..) | Expr::Subquery(_) => {}
            Expr::Call { args: all, .. } | Expr::And(all) | Expr::Or(all) | Expr::Coalesce(all) => {
                for operand in all {
                    $f(operand);
                }
            }
            Expr::Cast { input, .. } | Expr::TryCast { input, .. } | Expr::Not(input) | Expr::IsNull(input) => {
                $f(input)
            }
            Expr::Compare { left, right, .. } | Expr::CompareArray { left, array: right, .. } => {
                $f(left);
                $f(right);
            }
            Expr::InList { input, list } => {
                $f(input);
                for item in list {
                    $f(item);
                }
            }
            Expr::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    $f(condition);
                    $f(result);
                }
                $f(otherwise);
            }
        }
    };
}

/// The body of a function that lists a node's inputs.
macro_rules! inputs {
    ($rel:expr, $iter:ident $(, $mut:tt)?) => {
        match $rel {
            Rel::Scan(_) | Rel::Values { .. } | Rel::WorkTable { .. } => Vec::new(),
            Rel::Filter { input, .. } | Rel::Project { input, .. } | Rel::Expand { input, .. } => vec![&$($mut)? **input],
            Rel::Join(join) => vec![&$($mut)? join.left, &$($mut)? join.right],
            Rel::AsOf(join) => vec![&$($mut)? join.left, &$($mut)? join.right],
            Rel::Aggregate(node) => vec![&$($mut)? node.input],
            Rel::Over(node) => vec![&$($mut)? node.input],
            Rel::TopN(node) => vec![&$($mut)? node.input],
            Rel::SlidingFilter(node) => vec![&$($mut)? node.input],
            Rel::Union { inputs, .. } => inputs.$iter().map(|(input, _)| input).collect(),
            Rel::Recursive(node) => vec![&$($mut)? node.seed.0, &$($mut)? node.step.0],
        }
    };
}

/// The body of a function that lists a node's own expressions.
macro_rules! exprs {
    ($rel:expr, $iter:ident $(, $mut:tt)?) => {
        match $rel {
            Rel::Scan(_) => Vec::new(),
            Rel::Values { rows, .. } => rows.$iter().flatten().collect(),
            Rel::Filter { predicate, .. } => vec![predicate],
            Rel::Project { columns, .. } => columns.$iter().map(|(_, expr)| expr).collect(),
            Rel::Join(join) => {
                let keys = join.keys.$iter().flat_map(|key| [&$($mut)? key.left, &$($mut)? key.right]);
                keys.chain(&$($mut)? join.condition).collect()
            }
            Rel::TopN(top) => top.limit.$iter().chain(&$($mut)? top.offset).collect(),
            Rel::Expand { calls, .. } => calls.$iter().flat_map(|call| &$($mut)? call.args).collect(),
            Rel::SlidingFilter(filter) => vec![&$($mut)? filter.bound],
            Rel::AsOf(_) | Rel::Aggregate(_) | Rel::Over(_) => Vec::new(),
            Rel::Union { .. } | Rel::Recursive(_) | Rel::WorkTable { .. } => Vec::new(),
        }
    };
}

impl Subquery {
    pub fn rel(&self) -> &Rel {
        let (Self::Exists(rel) | Self::Scalar { rel, .. } | Self::Any { rel, .. }) = self;
        rel
    }

    pub fn rel_mut(&mut self) -> &mut Rel {
        let (Self::Exists(rel) | Self::Scalar { rel, .. } | Self::Any { rel, .. }) = self;
        rel
    }

    /// The columns of enclosing queries that it reads.
    pub fn outer_columns(&self) -> Vec<Column> {
        let mut read = match self {
            Self::Exists(_) => Vec::new(),
            Self::Scalar { column, .. } => vec![*column],
            Self::Any { test, .. } => test.columns(),
        };
        let own = self.rel().columns();
        read.retain(|column| !own.contains(column));
        read.extend(self.rel().outer_columns());
        read
    }
}

impl Expr {
    pub fn ty(&self) -> Type {
        match self {
            Self::Column(Column { ty, .. }) | Self::Literal(_, ty) | Self::Parameter(_, ty) | Self::Call { ty, .. } => {
                *ty
            }
            Self::Cast { to, .. } | Self::TryCast { to, .. } => to.ty,
            Self::Case { branches, otherwise } => branches.first().map_or(&**otherwise, |(_, result)| result).ty(),
            Self::Coalesce(args) => args.first().map_or(Type::UNKNOWN, Self::ty),
            Self::Subquery(subquery) => match **subquery {
                Subquery::Scalar { column, .. } => column.ty,
                Subquery::Exists(_) | Subquery::Any { .. } => Type::BOOL,
            },
            Self::Compare { .. } | Self::CompareArray { .. } | Self::InList { .. } => Type::BOOL,
            Self::And(_) | Self::Or(_) | Self::Not(_) | Self::IsNull(_) => Type::BOOL,
        }
    }

    pub fn as_column(&self) -> Option<Column> {
        if let Self::Column(column) = self { Some(*column) } else { None }
    }

    /// Calls `f` on each direct operand, in order. A subquery has none.
    pub fn for_each_operand<'a>(&'a self, mut f: impl FnMut(&'a Self)) {
        each_operand!(self, f);
    }

    pub fn for_each_operand_mut(&mut self, mut f: impl FnMut(&mut Self)) {
        each_operand!(self, f);
    }

    /// Calls `f` on the expression and then on all below it, but not inside subqueries.
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Self)) {
        f(self);
        self.for_each_operand(|operand| operand.visit(f));
    }

    /// Lets `f` change every part, operands first, but not inside subqueries.
    pub fn transform(&mut self, f: &mut impl FnMut(&mut Self)) {
        self.for_each_operand_mut(|operand| operand.transform(f));
        f(self);
    }

    /// Whether `test` holds for any part outside subqueries.
    pub fn any(&self, mut test: impl FnMut(&Self) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |part| found = found || test(part));
        found
    }

    pub fn has_subquery(&self) -> bool {
        self.any(|part| matches!(part, Self::Subquery(_)))
    }

    /// Whether two evaluations in one statement may differ.
    pub fn is_volatile(&self) -> bool {
        self.any(
            |part| matches!(part, Self::Call { function, .. } if matches!(function.volatility, Volatility::Volatile)),
        )
    }

    /// Whether it may take a lock, move a sequence or the like. What only draws a random value or reads the clock has no arguments.
    pub fn has_effects(&self) -> bool {
        self.any(|part| {
            matches!(part, Self::Call { function, args, .. } if function.volatility == Volatility::Volatile && !args.is_empty())
        })
    }

    /// Whether a subquery of it calls a volatile function.
    pub fn has_volatile_subquery(&self) -> bool {
        self.any(|part| {
            let mut found = false;
            if let Self::Subquery(_) = part {
                part.clone()
                    .transform_deep(&mut |inner| found |= matches!(inner, Self::Call { .. }) && inner.is_volatile());
            }
            found
        })
    }

    /// Whether it has one value throughout a pull query.
    pub fn is_constant(&self) -> bool {
        !self.any(|part| matches!(part, Self::Column(_) | Self::Subquery(_))) && !self.is_volatile()
    }

    /// The columns that it reads, also from within its subqueries: each once, in the order of their ids.
    pub fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        self.visit(&mut |part| match part {
            Self::Column(column) => columns.push(*column),
            Self::Subquery(subquery) => columns.extend(subquery.outer_columns()),
            _ => {}
        });
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// As [`Expr::transform`], but inside subqueries too.
    pub fn transform_deep(&mut self, f: &mut dyn FnMut(&mut Self)) {
        self.transform(&mut |part| {
            if let Self::Subquery(subquery) = part {
                subquery.rel_mut().transform_exprs(f);
                if let Subquery::Any { test, .. } = &mut **subquery {
                    test.transform_deep(f);
                }
            }
            f(part);
        });
    }

    /// Renames columns wherever they appear.
    pub fn rename(&mut self, renaming: &Renaming) {
        self.transform(&mut |part| match part {
            Self::Column(column) => *column = renaming.get(*column),
            Self::Subquery(subquery) => {
                subquery.rel_mut().rename(renaming);
                match &mut **subquery {
                    Subquery::Exists(_) => {}
                    Subquery::Scalar { column, .. } => *column = renaming.get(*column),
                    Subquery::Any { test, .. } => test.rename(renaming),
                }
            }
            _ => {}
        });
    }

    fn visit_rels<'a>(&'a self, f: &mut dyn FnMut(&'a Rel)) {
        self.visit(&mut |part| {
            if let Self::Subquery(subquery) = part {
                subquery.rel().visit(f);
                if let Subquery::Any { test, .. } = &**subquery {
                    test.visit_rels(f);
                }
            }
        });
    }
}

fn bind_parameter(expr: &mut Expr, values: &[Value]) {
    if let Expr::Parameter(index, ty) = *expr
        && let Some(value) = values.get(index)
    {
        *expr = Expr::Literal(value.clone(), ty);
    }
}

impl Query {
    /// Replaces each `$n` by its value.
    pub fn bind_parameters(&mut self, values: &[Value]) {
        self.rel.transform_exprs(&mut |part| bind_parameter(part, values));
    }
}

impl Window {
    /// The columns that it defines, in the order in which its aggregate gives them.
    pub fn columns(&self) -> [Column; 3] {
        [self.begin, self.end, self.closed]
    }
}

fn firsts<T>(pairs: &[(Column, T)]) -> impl Iterator<Item = Column> {
    pairs.iter().map(|(column, _)| *column)
}

fn sorted_by(order: &[SortKey]) -> impl Iterator<Item = Column> {
    order.iter().map(|key| key.column)
}

impl Rel {
    /// If it only selects among the columns of an [`Expand`](Self::Expand), for each column of that node's input,
    /// whether it is one of them. The others need not be copied for every row of the expansion.
    pub fn selected_from_expansion(&self) -> Option<Vec<bool>> {
        let Self::Project { input, columns } = self else { return None };
        let Self::Expand { input, .. } = &**input else { return None };
        let selected: Vec<_> = columns.iter().map(|(_, expr)| expr.as_column()).collect::<Option<_>>()?;
        Some(input.columns().iter().map(|column| selected.contains(column)).collect())
    }

    /// The columns that it gives, in order.
    pub fn columns(&self) -> Vec<Column> {
        let mut columns = match self {
            Self::Project { columns, .. } => return firsts(columns).collect(),
            Self::Scan(_) | Self::Values { .. } | Self::Union { .. } | Self::Recursive(_) | Self::WorkTable { .. } => {
                Vec::new()
            }
            Self::Filter { input, .. } | Self::Expand { input, .. } => input.columns(),
            Self::Join(join) => match join.kind {
                JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => join.left.columns(),
                _ => [join.left.columns(), join.right.columns()].concat(),
            },
            Self::AsOf(join) => [join.left.columns(), join.right.columns()].concat(),
            Self::Aggregate(aggregate) => aggregate.groups.clone(),
            Self::Over(over) => over.input.columns(),
            Self::TopN(top) => top.input.columns(),
            Self::SlidingFilter(filter) => return filter.input.columns(),
        };
        self.add_defined(&mut columns);
        columns
    }

    /// Appends the columns that this node itself defines.
    fn add_defined(&self, all: &mut Vec<Column>) {
        match self {
            Self::Scan(scan) => all.extend(firsts(&scan.columns)),
            Self::Values { columns, .. } | Self::Union { columns, .. } | Self::WorkTable { columns, .. } => {
                all.extend(columns)
            }
            Self::Project { columns, .. } => {
                all.extend(
                    columns.iter().filter(|(column, expr)| expr.as_column() != Some(*column)).map(|pair| pair.0),
                );
            }
            Self::Join(join) => {
                if let JoinKind::Mark(mark) = join.kind {
                    all.push(mark);
                }
            }
            Self::Aggregate(aggregate) => {
                all.extend(aggregate.window.iter().flat_map(Window::columns));
                all.extend(firsts(&aggregate.calls));
            }
            Self::Over(over) => all.extend(firsts(&over.calls)),
            Self::Expand { calls, ordinality, .. } => {
                all.extend(calls.iter().flat_map(|call| &call.columns).chain(ordinality))
            }
            Self::Recursive(recursive) => all.extend(&recursive.columns),
            Self::SlidingFilter(filter) => all.push(filter.clock),
            Self::Filter { .. } | Self::AsOf(_) | Self::TopN(_) => {}
        }
    }

    /// The columns that this node itself reads, perhaps with repeats.
    pub fn read_columns(&self) -> Vec<Column> {
        let mut all: Vec<_> = self.exprs().into_iter().flat_map(Expr::columns).collect();
        match self {
            Self::Aggregate(aggregate) => {
                all.extend(aggregate.groups.iter().chain(aggregate.window.iter().map(|window| &window.time)));
                for (_, call) in &aggregate.calls {
                    all.extend(call.args.iter().copied().chain(call.filter).chain(sorted_by(&call.order)));
                }
            }
            Self::Over(over) => {
                all.extend(over.partition.iter().copied().chain(sorted_by(&over.order)).chain(sorted_by(&over.ties)));
                all.extend(over.calls.iter().flat_map(|(_, call)| call.args.iter().chain(&call.filter)));
            }
            Self::TopN(top) => all.extend(top.partition.iter().copied().chain(sorted_by(&top.order))),
            Self::AsOf(join) => all.extend(join.keys.iter().flatten().chain(&join.times)),
            Self::Union { inputs, .. } => all.extend(inputs.iter().flat_map(|(_, columns)| columns)),
            Self::Recursive(recursive) => all.extend(recursive.seed.1.iter().chain(&recursive.step.1)),
            Self::SlidingFilter(filter) => all = vec![filter.time],
            _ => {}
        }
        all
    }

    /// The columns that it reads but does not define: each once, in the order of their ids.
    pub fn outer_columns(&self) -> Vec<Column> {
        let (mut defined, mut read) = (Vec::new(), BTreeSet::new());
        let mut pending = vec![self];
        while let Some(rel) = pending.pop() {
            rel.add_defined(&mut defined);
            read.extend(rel.read_columns());
            pending.extend(rel.inputs());
        }
        for column in &defined {
            read.remove(column);
        }
        read.into_iter().collect()
    }

    pub fn inputs(&self) -> Vec<&Self> {
        inputs!(self, iter)
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Self> {
        inputs!(self, iter_mut, mut)
    }

    /// This node's own expressions.
    pub fn exprs(&self) -> Vec<&Expr> {
        exprs!(self, iter)
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        exprs!(self, iter_mut, mut)
    }

    /// Calls `f` on this node and then on all below it, in subqueries too.
    pub fn visit<'a>(&'a self, f: &mut dyn FnMut(&'a Self)) {
        f(self);
        self.inputs().into_iter().for_each(|input| input.visit(f));
        self.exprs().into_iter().for_each(|expr| expr.visit_rels(f));
    }

    /// Whether `test` holds for any node, in subqueries too.
    pub fn any(&self, mut test: impl FnMut(&Self) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |rel| found = found || test(rel));
        found
    }

    /// Whether any node calls a volatile function, so that a copy of the plan may give other rows.
    pub fn is_volatile(&self) -> bool {
        self.any(|node| node.exprs().into_iter().any(Expr::is_volatile))
    }

    /// Every scan, from left to right, in subqueries too.
    pub fn scans(&self) -> Vec<&Scan> {
        let mut scans = Vec::new();
        self.visit(&mut |rel| {
            if let Self::Scan(scan) = rel {
                scans.push(scan);
            }
        });
        scans
    }

    /// Lets `change` alter every scan of a plan that has no subqueries.
    pub fn for_each_scan_mut(&mut self, change: &mut impl FnMut(&mut Scan)) {
        match self {
            Self::Scan(scan) => change(scan),
            _ => self.inputs_mut().into_iter().for_each(|input| input.for_each_scan_mut(change)),
        }
    }

    /// Whether it gives all of `columns`.
    pub fn gives(&self, columns: &[Column]) -> bool {
        let given = self.columns();
        columns.iter().all(|column| given.contains(column))
    }

    /// Lets `f` change every part of every expression, in subqueries too.
    pub fn transform_exprs(&mut self, f: &mut dyn FnMut(&mut Expr)) {
        self.inputs_mut().into_iter().for_each(|input| input.transform_exprs(f));
        self.exprs_mut().into_iter().for_each(|expr| expr.transform_deep(f));
    }

    /// The columns that it and the nodes below it define, from the top down.
    pub fn defined(&self) -> Vec<Column> {
        let mut defined = Vec::new();
        self.visit(&mut |rel| rel.add_defined(&mut defined));
        defined
    }

    /// Gives a fresh id to every column that it defines, so that it can stand in one plan with its original.
    pub fn renumber(&mut self, ids: &mut ColumnIds) -> Renaming {
        let renaming = self.defined().into_iter().map(|column| (column, ids.column(column.ty))).collect();
        self.rename(&renaming);
        renaming
    }

    /// Renames columns wherever they appear.
    pub fn rename(&mut self, renaming: &Renaming) {
        self.inputs_mut().into_iter().for_each(|input| input.rename(renaming));
        self.rename_node(renaming);
    }

    /// Renames columns in this node and its subqueries, but not in its inputs.
    pub fn rename_node(&mut self, renaming: &Renaming) {
        self.exprs_mut().into_iter().for_each(|expr| expr.rename(renaming));
        let mut all: Vec<&mut Column> = Vec::new();
        match self {
            Self::Scan(scan) => all.extend(scan.columns.iter_mut().map(|(column, _)| column)),
            Self::Values { columns, .. } | Self::WorkTable { columns, .. } => all.extend(columns),
            Self::Filter { .. } => {}
            Self::AsOf(join) => all.extend(join.keys.iter_mut().flatten().chain(&mut join.times)),
            Self::Project { columns, .. } => all.extend(columns.iter_mut().map(|(column, _)| column)),
            Self::Join(join) => {
                if let JoinKind::Mark(mark) = &mut join.kind {
                    all.push(mark);
                }
            }
            Self::Aggregate(aggregate) => {
                all.extend(&mut aggregate.groups);
                if let Some(window) = &mut aggregate.window {
                    all.extend([&mut window.time, &mut window.begin, &mut window.end, &mut window.closed]);
                }
                for (column, call) in &mut aggregate.calls {
                    all.extend(call.args.iter_mut().chain(&mut call.filter).chain([column]));
                    all.extend(call.order.iter_mut().map(|key| &mut key.column));
                }
            }
            Self::Over(over) => {
                let keys = over.order.iter_mut().chain(&mut over.ties);
                all.extend(over.partition.iter_mut().chain(keys.map(|key| &mut key.column)));
                for (column, call) in &mut over.calls {
                    all.extend(call.args.iter_mut().chain(&mut call.filter).chain([column]));
                }
            }
            Self::TopN(top) => {
                all.extend(top.partition.iter_mut().chain(top.order.iter_mut().map(|key| &mut key.column)))
            }
            Self::Union { columns, inputs } => {
                all.extend(columns.iter_mut().chain(inputs.iter_mut().flat_map(|(_, columns)| columns)));
            }
            Self::Expand { calls, ordinality, .. } => {
                all.extend(calls.iter_mut().flat_map(|call| &mut call.columns).chain(ordinality));
            }
            Self::Recursive(recursive) => {
                all.extend(recursive.columns.iter_mut().chain(&mut recursive.seed.1).chain(&mut recursive.step.1));
            }
            Self::SlidingFilter(filter) => all.extend([&mut filter.time, &mut filter.clock]),
        }
        all.into_iter().for_each(|column| *column = renaming.get(*column));
    }
}
