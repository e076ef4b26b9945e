//! Columns and expressions as EXPLAIN shows them. A stored column goes by its name, and a computed one by its expression.

use std::collections::HashMap;

use freshet_types::{Context, Type, Value, text};

use crate::tree::{Column, ColumnId, Expr, JoinKind, Rel, Scan, ScanColumn, SortKey, Subquery, Window};

/// A computed column whose expression is longer than this goes by `#` and its id, so that names cannot grow without
/// bound from one projection to the next.
const LONGEST_NAME: usize = 60;

/// What each column of a plan is called.
#[derive(Default)]
pub struct Names {
    columns: HashMap<ColumnId, String>,
    /// How often each relation has been scanned, if there are several scans to tell apart.
    scans: Option<HashMap<String, usize>>,
}

pub(super) fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// `label` and the items, or nothing if there are none.
pub(super) fn clause(label: &str, items: impl IntoIterator<Item = String>) -> String {
    let items = list(items);
    if items.is_empty() { items } else { format!("{label}{items}") }
}

pub(super) fn literal(value: &Value, ty: Type) -> String {
    let printed = || text::format(ty, value, &Context::default());
    match (value, ty) {
        (Value::Null, _) => "NULL".to_owned(),
        (Value::Bool(value), _) => value.to_string(),
        (_, Type::INT2 | Type::INT4 | Type::INT8 | Type::NUMERIC) => printed(),
        (_, Type::TEXT | Type::UNKNOWN) => text::quote_literal(&printed()),
        _ => format!("{}::{ty}", text::quote_literal(&printed())),
    }
}

impl Names {
    pub fn of(rel: &Rel) -> Self {
        let mut names = Self { scans: (rel.scans().len() > 1).then(HashMap::new), ..Self::default() };
        names.learn(rel);
        names
    }

    fn learn(&mut self, rel: &Rel) {
        rel.inputs().into_iter().for_each(|input| self.learn(input));
        let defined = match rel {
            Rel::Scan(scan) => return self.learn_scan(scan),
            Rel::Values { columns, .. } => (1..).zip(columns).map(|(at, &id)| (id, format!("column{at}"))).collect(),
            Rel::Union { columns, inputs } => {
                let first = inputs.iter().take(1).flat_map(|(_, sources)| sources);
                columns.iter().zip(first).map(|(&column, &source)| (column, self.column(source))).collect()
            }
            Rel::Join(join) => match join.kind {
                JoinKind::Mark(mark) => vec![(mark, format!("is_matched{}", mark.id.0))],
                _ => Vec::new(),
            },
            Rel::Aggregate(aggregate) => {
                let window = aggregate.window.iter().flat_map(Window::columns);
                let names = ["window_begin", "window_end", "window_closed"].map(String::from);
                window.zip(names).chain(self.definitions(rel)).collect()
            }
            Rel::SlidingFilter(filter) => vec![(filter.clock, "now()".to_owned())],
            _ => self.definitions(rel),
        };
        let short = defined.into_iter().filter(|(_, name)| name.len() <= LONGEST_NAME);
        self.columns.extend(short.map(|(column, name)| (column.id, name)));
    }

    fn learn_scan(&mut self, scan: &Scan) {
        let count =
            self.scans.as_mut().map(|scans| *scans.entry(scan.name.clone()).and_modify(|n| *n += 1).or_default());
        let prefix = match count {
            None => String::new(),
            Some(0) => format!("{}.", scan.name),
            Some(count) => format!("{}_{count}.", scan.name),
        };
        for (column, source) in &scan.columns {
            let name = match source {
                ScanColumn::Slot(slot) => match scan.column_names.iter().find(|(other, _)| other == slot) {
                    Some((_, name)) => text::quote_ident(name),
                    None => continue,
                },
                ScanColumn::RowId => "row_id()".to_owned(),
                ScanColumn::IngestTime => "ingest_time()".to_owned(),
                ScanColumn::ProcTime => "proc_time()".to_owned(),
                ScanColumn::Offset => "stream_offset()".to_owned(),
            };
            self.columns.insert(column.id, format!("{prefix}{name}"));
        }
    }

    /// The columns that a node computes, each with how.
    pub(super) fn definitions(&self, rel: &Rel) -> Vec<(Column, String)> {
        let filter = |filter: Option<Column>| clause(" FILTER ", self.columns(filter.as_slice()));
        let args =
            |args: &[Column], none: &str| if args.is_empty() { none.to_owned() } else { list(self.columns(args)) };
        match rel {
            Rel::Project { columns, .. } => columns.iter().map(|(column, expr)| (*column, self.expr(expr))).collect(),
            Rel::Aggregate(aggregate) => Vec::from_iter(aggregate.calls.iter().map(|(column, call)| {
                let (name, distinct) = (call.function.name(), if call.is_distinct { "DISTINCT " } else { "" });
                let (args, order) = (args(&call.args, "*"), clause(" ORDER BY ", self.order(&call.order)));
                (*column, format!("{name}({distinct}{args}{order}){}", filter(call.filter)))
            })),
            Rel::Over(over) => Vec::from_iter(over.calls.iter().map(|(column, call)| {
                (*column, format!("{}({}){}", call.function.name(), args(&call.args, ""), filter(call.filter)))
            })),
            Rel::Expand { calls, ordinality, .. } => {
                let columns = calls.iter().flat_map(|call| {
                    let name = format!("{}({})", call.function.name, self.exprs(&call.args, ", "));
                    call.columns.iter().map(move |&column| (column, name.clone()))
                });
                columns.chain(ordinality.map(|column| (column, "ordinality".to_owned()))).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn column(&self, column: Column) -> String {
        self.columns.get(&column.id).cloned().unwrap_or_else(|| format!("#{}", column.id.0))
    }

    pub(super) fn columns(&self, columns: &[Column]) -> Vec<String> {
        columns.iter().map(|&column| self.column(column)).collect()
    }

    pub(super) fn order(&self, keys: &[SortKey]) -> Vec<String> {
        let suffix = |key: &SortKey| match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        keys.iter().map(|key| self.column(key.column) + suffix(key)).collect()
    }

    fn exprs(&self, exprs: &[Expr], separator: &str) -> String {
        exprs.iter().map(|expr| self.expr(expr)).collect::<Vec<_>>().join(separator)
    }

    pub(super) fn expr(&self, expr: &Expr) -> String {
        let show = |expr| self.expr(expr);
        match expr {
            Expr::Column(column) => self.column(*column),
            Expr::Literal(value, ty) => literal(value, *ty),
            Expr::Parameter(index, _) => format!("${}", index + 1),
            Expr::Call { function, args, .. } => {
                let name = function.name;
                let is_operator = !name.starts_with(|first: char| first.is_alphabetic() || first == '_');
                match args.as_slice() {
                    [left, right] if is_operator => format!("({} {name} {})", show(left), show(right)),
                    _ => format!("{name}({})", self.exprs(args, ", ")),
                }
            }
            Expr::Cast { input, to, .. } => format!("{}::{to}", show(input)),
            Expr::TryCast { input, to } => format!("try_cast({} AS {to})", show(input)),
            Expr::Compare { op, left, right } => format!("({} {op} {})", show(left), show(right)),
            Expr::CompareArray { op, is_all, left, array } => {
                format!("({} {op} {} ({}))", show(left), if *is_all { "ALL" } else { "ANY" }, show(array))
            }
            Expr::InList { input, list } => format!("({} IN ({}))", show(input), self.exprs(list, ", ")),
            Expr::And(terms) => format!("({})", self.exprs(terms, " AND ")),
            Expr::Or(terms) => format!("({})", self.exprs(terms, " OR ")),
            Expr::Not(input) => format!("(NOT {})", show(input)),
            Expr::IsNull(input) => format!("({} IS NULL)", show(input)),
            Expr::Case { branches, otherwise } => {
                let branches = branches.iter().map(|(when, then)| format!(" WHEN {} THEN {}", show(when), show(then)));
                format!("CASE{} ELSE {} END", branches.collect::<String>(), show(otherwise))
            }
            Expr::Coalesce(args) => format!("COALESCE({})", self.exprs(args, ", ")),
            Expr::Subquery(subquery) => match &**subquery {
                Subquery::Exists(_) => "EXISTS (subquery)".to_owned(),
                Subquery::Scalar { .. } => "(subquery)".to_owned(),
                Subquery::Any { test, .. } => format!("ANY (subquery WHERE {})", show(test)),
            },
        }
    }
}
