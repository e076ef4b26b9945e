//! Lets a pull query's scan find its rows by an index, where the filter above it fixes every slot of one.

use freshet_types::{Type, Value};

use super::implied::underlying_column;
use super::simplify::conjuncts;
use freshet_plan::{Column, Comparison, Expr, Index, IndexLookup, Rel, Scan, ScanColumn};

/// Lists on several slots multiply; beyond this many keys the lookup is not worth writing out.
const MOST_KEYS: usize = 100_000;

pub(super) fn choose_lookups(rel: &mut Rel) {
    if let Rel::Filter { input, predicate } = rel
        && let Rel::Scan(scan) = &mut **input
    {
        let candidates = scan.indexes.iter().filter_map(|index| {
            let lookup = lookup(scan, index, conjuncts(predicate))?;
            Some(((!scan.keys.contains(&index.slots), std::cmp::Reverse(index.slots.len()), lookup.keys.len()), lookup))
        });
        scan.lookup = candidates.min_by_key(|(cost, _)| *cost).map(|(_, lookup)| Box::new(lookup));
        return;
    }
    rel.inputs_mut().into_iter().for_each(choose_lookups);
}

fn lookup(scan: &Scan, index: &Index, terms: &[Expr]) -> Option<IndexLookup> {
    let mut keys = vec![Vec::new()];
    for &slot in &index.slots {
        let (column, _) = scan.columns.iter().find(|(_, source)| *source == ScanColumn::Slot(slot))?;
        let values = terms.iter().filter_map(|term| allowed_values(term, *column)).min_by_key(Vec::len)?;
        if keys.len().saturating_mul(values.len()) > MOST_KEYS {
            return None;
        }
        let extended = |key: &Vec<Expr>, value: &Expr| key.iter().chain([value]).cloned().collect();
        keys = keys.iter().flat_map(|key| values.iter().map(move |value| extended(key, value))).collect();
    }
    Some(IndexLookup { index: index.id, keys })
}

/// Values of the column's own type, one of which it must have for `term` to be true.
fn allowed_values(term: &Expr, column: Column) -> Option<Vec<Expr>> {
    let key = |operand: &Expr, value: &Expr| {
        (is_faithful(operand, column) && value.is_constant()).then(|| narrow(value, column.ty))
    };
    match term {
        Expr::Compare { op: Comparison::Eq, left, right } => {
            key(left, right).or_else(|| key(right, left)).map(|key| vec![key])
        }
        Expr::InList { input, list } => list.iter().map(|item| key(input, item)).collect(),
        Expr::CompareArray { op: Comparison::Eq, is_all: false, left, array } => match &**array {
            Expr::Literal(Value::Array(items), _) => {
                items.iter().map(|item| key(left, &Expr::Literal(item.clone(), left.ty()))).collect()
            }
            Expr::Call { function, args, .. } if function.name == "array_of" => {
                args.iter().map(|item| key(left, item)).collect()
            }
            _ => None,
        },
        Expr::Or(arms) => {
            let of_arm = |arm| conjuncts(arm).iter().find_map(|term| allowed_values(term, column));
            arms.iter().map(of_arm).collect::<Option<Vec<_>>>().map(|values| values.concat())
        }
        _ => None,
    }
}

/// Whether `operand` is `column`, or a cast of it that the opposite cast undoes.
fn is_faithful(operand: &Expr, column: Column) -> bool {
    match operand {
        Expr::Cast { input, to, .. } if input.as_column() == Some(column) && to.modifier < 0 => {
            let is_exact = matches!(
                (column.ty, to.ty),
                (Type::VARCHAR, Type::TEXT) | (Type::INT2 | Type::INT4 | Type::INT8, Type::NUMERIC)
            );
            is_exact || underlying_column(operand).is_some()
        }
        _ => operand.as_column() == Some(column),
    }
}

/// A value that does not fit becomes NULL, and finds no row.
fn narrow(value: &Expr, ty: Type) -> Expr {
    if value.ty() == ty { value.clone() } else { Expr::TryCast { input: Box::new(value.clone()), to: ty.into() } }
}
