//! A plan as EXPLAIN shows it: a line for each node, with its inputs indented below it.

mod names;

use freshet_types::{Interval, Micros, Type, Value};
pub use names::Names;
use names::{clause, list, literal};

use crate::Access;
use crate::tree::{Column, Comparison, Expr, JoinKind, Query, Rel, Window, WindowShape};

pub fn pull(query: &Query) -> Vec<String> {
    let mut lines = Vec::new();
    add_lines(&query.rel, &Names::of(&query.rel), 0, &mut lines);
    lines
}

fn add_lines(rel: &Rel, names: &Names, depth: usize, lines: &mut Vec<String>) {
    let arrow = if depth == 0 { String::new() } else { format!("{:1$}->  ", "", depth * 4 - 2) };
    lines.push(format!("{arrow}{}{}", title(rel), names.detail(rel)));
    rel.inputs().into_iter().for_each(|input| add_lines(input, names, depth + 1, lines));
}

/// How a pull query runs the node.
fn title(rel: &Rel) -> String {
    let title = match rel {
        Rel::Scan(scan) => {
            let access = scan.access.as_deref().cloned().unwrap_or_default();
            let way = match access {
                Access { walk: Some(walk), .. } => {
                    if walk.is_backward { "in reverse order" } else { "in order" }.to_owned()
                }
                Access { lookup: Some(lookup), .. } if lookup.bounds == [None, None] => {
                    format!("keys={}", lookup.prefixes.len())
                }
                Access { lookup: Some(_), .. } => "a range".to_owned(),
                Access { probe: Some(_), .. } => "the keys of the other side, while they are few".to_owned(),
                _ => return format!("Seq Scan on {} (rows={})", scan.name, scan.estimated_rows),
            };
            return format!("Index Scan on {} ({way})", scan.name);
        }
        Rel::Values { .. } => "Values",
        Rel::Filter { .. } => "Filter",
        Rel::Project { .. } => "Project",
        Rel::Join(join) if join.keys.is_empty() => "Nested Loop Join",
        Rel::Join(_) => "Hash Join",
        Rel::AsOf(_) => "AsOf Join",
        Rel::Aggregate(_) => "Aggregate",
        Rel::Over(_) => "Over",
        Rel::TopN(top) if top.order.is_empty() => "Limit",
        Rel::TopN(_) => "Sort",
        Rel::Union { .. } => "Append",
        Rel::Expand { .. } => "Expand",
        Rel::Recursive(_) => "Recursive Union",
        Rel::WorkTable { .. } => "WorkTable Scan",
        Rel::SlidingFilter(_) => "Sliding Filter",
    };
    title.to_owned()
}

impl Names {
    /// What follows a node's title, in a pull query and a continuous one alike.
    pub fn detail(&self, rel: &Rel) -> String {
        let defined = |(column, how): (Column, String)| match self.column(column) {
            name if name == how => name,
            name => format!("{name} = {how}"),
        };
        let definitions = || clause(": ", self.definitions(rel).into_iter().map(defined));
        let optional = |label, expr: &Option<Expr>| clause(label, expr.iter().map(|expr| self.expr(expr)));
        match rel {
            Rel::Values { rows, .. } => format!(" (rows={})", rows.len()),
            Rel::Filter { predicate, .. } => format!(": {}", self.expr(predicate)),
            Rel::Project { .. } | Rel::Expand { .. } => definitions(),
            Rel::Join(join) => {
                let kind = match join.kind {
                    JoinKind::Mark(mark) => format!("mark as {}", self.column(mark)),
                    kind => format!("{kind:?}").to_lowercase(),
                };
                let keys = join.keys.iter().map(|key| self.expr(&key.clone().into_condition()));
                format!(" ({kind}){}{}", clause(" on ", keys), optional(" where ", &join.condition))
            }
            Rel::AsOf(join) => {
                let compare = |op, [left, right]: [Column; 2]| self.expr(&Expr::compare(op, left.into(), right.into()));
                let keys = join.keys.iter().map(|&key| compare(Comparison::Eq, key));
                let kind = if join.is_outer { "left" } else { "inner" };
                format!(" ({kind}){} nearest {}", clause(" on ", keys), compare(join.op, join.times))
            }
            Rel::Aggregate(aggregate) => {
                let window = clause(" in ", aggregate.window.iter().map(|window| self.window(window)));
                format!("{}{window}{}", clause(" by ", self.columns(&aggregate.groups)), definitions())
            }
            Rel::Over(over) => {
                let partition = clause(" for each ", self.columns(&over.partition));
                format!("{partition}{}{}", clause(" by ", self.order(&over.order)), definitions())
            }
            Rel::TopN(top) => {
                let (partition, ties) = (self.columns(&top.partition), if top.with_ties { " with ties" } else { "" });
                let (partition, order) = (clause(" for each ", partition), clause(" by ", self.order(&top.order)));
                format!(
                    "{partition}{order}{}{}{ties}",
                    optional(" offset ", &top.offset),
                    optional(" limit ", &top.limit)
                )
            }
            Rel::SlidingFilter(filter) => {
                format!(": {} {} {}", self.column(filter.time), filter.op, self.expr(&filter.bound))
            }
            Rel::Scan(_) | Rel::Union { .. } | Rel::Recursive(_) | Rel::WorkTable { .. } => {
                clause(": ", self.columns(&rel.columns()))
            }
        }
    }

    fn window(&self, window: &Window) -> String {
        let length = |micros: Micros| {
            let interval = Value::Interval(Interval { months: 0, days: 0, micros });
            literal(&interval, Type::INTERVAL).trim_end_matches("::interval").to_owned()
        };
        let (name, lengths) = match window.shape {
            WindowShape::Hop { size, slide } if size == slide => ("TUMBLE", vec![size]),
            WindowShape::Hop { size, slide } => ("HOP", vec![size, slide]),
            WindowShape::Session { gap } => ("SESSION", vec![gap]),
        };
        let rule = |label, micros: Micros| clause(label, (micros > 0).then(|| length(micros)));
        [
            format!("{name}({}, {})", self.column(window.time), list(lengths.into_iter().map(length))),
            rule(" WATERMARK ", window.delay),
            rule(" ALLOWED LATENESS ", window.allowed_lateness),
            rule(" IDLE TIMEOUT ", window.idle_timeout.unwrap_or(0)),
            clause(" TIME ZONE ", window.zone.clone()),
        ]
        .concat()
    }
}
