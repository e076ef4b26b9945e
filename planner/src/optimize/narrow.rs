//! Takes what is needed from a wide value before a set-returning function multiplies its row.
//!
//! In `SELECT doc->>'id', item FROM orders, jsonb_array_elements(doc->'items') item`, each order's id is found once, and
//! its document is not copied for each of its items.

use freshet_types::Type;

use super::reads_only;
use freshet_plan::{Column, ColumnIds, Expr, Rel};

/// Whether it is a call that never fails, and gives a part or a measure of its first argument. One that could fail
/// must not see the rows that expand to nothing.
fn narrows(expr: &Expr) -> bool {
    let Expr::Call { function, args, .. } = expr else { return false };
    let Some((first, rest)) = args.split_first() else { return false };
    let is_safe = match function.name {
        "->" | "->>" | "#>" | "#>>" => first.ty() == Type::JSONB,
        "length" | "char_length" | "octet_length" | "cardinality" | "md5" | "left" | "right" => true,
        _ => false,
    };
    is_safe && first.as_column().is_some() && rest.iter().all(|arg| matches!(arg, Expr::Literal(..)))
}

fn expansion_input(rel: &mut Rel) -> Option<&mut Rel> {
    match rel {
        Rel::Filter { input, .. } => expansion_input(input),
        Rel::Expand { input, .. } => Some(input),
        _ => None,
    }
}

pub(super) fn narrow_before_expanding(rel: &mut Rel, ids: &mut ColumnIds) {
    let (exprs, input): (Vec<&mut Expr>, _) = match rel {
        Rel::Project { input, columns } => (columns.iter_mut().map(|(_, expr)| expr).collect(), Some(input)),
        Rel::Filter { input, predicate } => (vec![predicate], Some(input)),
        _ => (Vec::new(), None),
    };
    if let Some(below) = input.and_then(|input| expansion_input(input)) {
        let (available, mut moved) = (below.columns(), Vec::<(Column, Expr)>::new());
        for expr in exprs {
            expr.transform(&mut |part| {
                let known = [&available[..], &moved.iter().map(|found| found.0).collect::<Vec<_>>()].concat();
                if narrows(part) && reads_only(part, &known) {
                    let mut whole = part.clone();
                    super::substitute(&mut whole, &moved);
                    let column = ids.column(part.ty());
                    moved.push((column, whole));
                    *part = column.into();
                }
            });
        }
        if !moved.is_empty() {
            *below = below.take().extend(moved);
        }
    }
    for input in rel.inputs_mut() {
        narrow_before_expanding(input, ids);
    }
}
