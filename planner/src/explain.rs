//! The plan of a pull query as EXPLAIN shows it: a line for each node, with its inputs indented below it.

use std::fmt::Display;

use crate::plan::{Column, Join, JoinKind, Query, Rel, Scan, ScanColumn, WindowShape};

pub fn pull(query: &Query) -> Vec<String> {
    let mut lines = Vec::new();
    add_lines(&query.rel, 0, &mut lines);
    lines
}

fn add_lines(rel: &Rel, depth: usize, lines: &mut Vec<String>) {
    let arrow = if depth == 0 { String::new() } else { format!("{:1$}->  ", "", depth * 4 - 2) };
    lines.push(arrow + &describe(rel));
    rel.inputs().into_iter().for_each(|input| add_lines(input, depth + 1, lines));
}

fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `label` and the items, or nothing if there are none.
fn clause(label: &str, items: impl IntoIterator<Item = impl Display>) -> String {
    let items = list(items);
    if items.is_empty() { items } else { format!("{label}{items}") }
}

/// One node, without its inputs.
pub fn describe(rel: &Rel) -> String {
    match rel {
        Rel::Scan(scan) => describe_scan(scan),
        Rel::Values { columns, rows } => format!("Values (rows={}){}", rows.len(), clause(": ", columns)),
        Rel::Filter { predicate, .. } => format!("Filter: {predicate}"),
        Rel::Project { columns, .. } => {
            let items = columns.iter().map(|(column, expr)| {
                if expr.as_column() == Some(*column) { column.to_string() } else { format!("{column} = {expr}") }
            });
            format!("Project{}", clause(": ", items))
        }
        Rel::Join(join) => describe_join(join),
        Rel::Aggregate(aggregate) => {
            let calls = aggregate.calls.iter().map(|(column, call)| {
                let distinct = if call.is_distinct { "DISTINCT " } else { "" };
                let (order, filter) = (clause(" ORDER BY ", &call.order), clause(" FILTER ", call.filter));
                format!("{column} = {}({distinct}{}{order}){filter}", call.function.name(), list(&call.args))
            });
            let window = aggregate.window.iter().map(|window| match window.shape {
                WindowShape::Hop { size, slide } if size == slide => format!("TUMBLE({})", window.time),
                WindowShape::Hop { .. } => format!("HOP({})", window.time),
                WindowShape::Session { .. } => format!("SESSION({})", window.time),
            });
            format!("Aggregate{}{}{}", clause(" by ", &aggregate.groups), clause(" in ", window), clause(": ", calls))
        }
        Rel::Over(over) => {
            let (partition, order) = (clause(" for each ", &over.partition), clause(" by ", &over.order));
            format!("Over{partition}{order}: {}", list(over.calls.iter().map(|(column, _)| column)))
        }
        Rel::TopN(top) => {
            let name = if top.order.is_empty() { "Limit" } else { "Sort" };
            let (partition, order) = (clause(" for each ", &top.partition), clause(" by ", &top.order));
            let ties = if top.with_ties { " with ties" } else { "" };
            format!(
                "{name}{partition}{order}{}{}{ties}",
                clause(", offset ", &top.offset),
                clause(", first ", &top.limit)
            )
        }
        Rel::Union { columns, .. } => format!("Append{}", clause(": ", columns)),
        Rel::Expand { calls, .. } => {
            let calls = calls
                .iter()
                .map(|call| format!("{} = {}({})", list(&call.columns), call.function.name, list(&call.args)));
            format!("Expand: {}", list(calls))
        }
        Rel::Recursive(recursive) => format!("Recursive Union{}", clause(": ", &recursive.columns)),
        Rel::WorkTable { columns, .. } => format!("WorkTable Scan{}", clause(": ", columns)),
        Rel::SlidingFilter(filter) => format!("Sliding Filter: {} {} {}", filter.time, filter.op, filter.bound),
    }
}

fn describe_scan(scan: &Scan) -> String {
    let source = |(column, source): &(Column, ScanColumn)| match source {
        ScanColumn::Slot(slot) => format!("{column} = column {}", slot + 1),
        ScanColumn::RowId => format!("{column} = row id"),
        ScanColumn::IngestTime => format!("{column} = ingest_time()"),
        ScanColumn::ProcTime => format!("{column} = proc_time()"),
        ScanColumn::Offset => format!("{column} = stream_offset()"),
    };
    let columns = clause(": ", scan.columns.iter().map(source));
    match &scan.lookup {
        Some(lookup) => format!("Index Scan on {} (keys={}){columns}", scan.name, lookup.keys.len()),
        None => format!("Seq Scan on {} (rows={}){columns}", scan.name, scan.estimated_rows),
    }
}

fn describe_join(join: &Join) -> String {
    let method = if join.keys.is_empty() { "Nested Loop" } else { "Hash" };
    let kind = match join.kind {
        JoinKind::Inner => "Join".to_owned(),
        JoinKind::Mark(mark) => format!("Mark Join as {mark}"),
        kind => format!("{kind:?} Join"),
    };
    let keys = join.keys.iter().map(|key| key.clone().into_condition());
    format!("{method} {kind}{}{}", clause(" on ", keys), clause(" where ", &join.condition))
}
