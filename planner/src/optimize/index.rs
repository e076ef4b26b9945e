//! What a filter says of a scan's columns, and which of its indexes that lets it use.

use freshet_plan::{Bounds, Column, ColumnId, Comparison, Expr, Index, IndexRange, Scan, ScanColumn};
use freshet_types::{Base, Type, Value};

use super::entail::entails;
use super::simplify::{conjuncts, is_integer_widening};

/// Lists on several slots multiply; beyond this many keys the lookup is not worth writing out.
const MOST_KEYS: usize = 100_000;

/// The keys of an index over the scan's columns, as far as it gives those. `None` if the index may lack rows that pass `terms`.
pub(super) fn keys_of(scan: &Scan, index: &Index, terms: &[Expr]) -> Option<Vec<Expr>> {
    let column =
        |slot: usize| scan.columns.iter().find(|(_, source)| *source == ScanColumn::Slot(slot)).map(|found| found.0);
    let Some(formula) = &index.formula else {
        return Some(index.slots.iter().map_while(|slot| column(*slot).map(Expr::from)).collect());
    };
    let over_scan = |expr: &Expr| {
        let (mut expr, mut is_given) = (expr.clone(), true);
        expr.transform(&mut |part| {
            if let Expr::Column(Column { id: ColumnId(slot), .. }) = part {
                column(*slot as usize).map_or_else(|| is_given = false, |column| *part = column.into());
            }
        });
        expr.transform(&mut super::simplify::step);
        is_given.then_some(expr)
    };
    let predicate = formula.predicate.as_ref().map_or(Some(Expr::TRUE), over_scan)?;
    entails(terms, &predicate).then(|| formula.keys.iter().map_while(over_scan).collect())
}

/// The entries of the index that can pass `terms`. With no bounds and an empty prefix, that is all.
pub(super) fn range(index: &Index, keys: &[Expr], terms: &[Expr]) -> IndexRange<Expr> {
    let mut prefixes = vec![Vec::new()];
    for key in keys {
        let values = terms.iter().filter_map(|term| allowed_values(term, key)).min_by_key(Vec::len);
        let Some(values) = values.filter(|values| prefixes.len().saturating_mul(values.len()) <= MOST_KEYS) else {
            return IndexRange { index: index.id, prefixes, bounds: bounds(key, terms) };
        };
        let extended = |prefix: &Vec<Expr>, value: &Expr| prefix.iter().chain([value]).cloned().collect();
        prefixes = prefixes.iter().flat_map(|prefix| values.iter().map(move |value| extended(prefix, value))).collect();
    }
    IndexRange { index: index.id, prefixes, bounds: [None, None] }
}

/// How many keys a range fixes, and on how many sides it bounds the next.
pub(super) fn narrowness(range: &IndexRange<Expr>) -> (usize, usize) {
    (range.prefixes.first().map_or(usize::MAX, Vec::len), range.bounds.iter().flatten().count())
}

pub(super) fn best_lookup(scan: &Scan, terms: &[Expr]) -> Option<IndexRange<Expr>> {
    let candidates = scan.indexes.iter().filter_map(|index| {
        let range = range(index, &keys_of(scan, index, terms)?, terms);
        let is_whole =
            narrowness(&range).0 >= index.formula.as_ref().map_or(index.slots.len(), |formula| formula.keys.len());
        let is_unique = is_whole && index.formula.is_none() && scan.keys.contains(&index.slots);
        let merit = (is_unique, narrowness(&range), is_whole, std::cmp::Reverse(range.prefixes.len()));
        let is_partial = index.formula.as_ref().is_some_and(|formula| formula.predicate.is_some());
        (narrowness(&range) > (0, 0) || is_partial).then_some((merit, range))
    });
    candidates.rev().max_by_key(|(merit, _)| *merit).map(|(_, range)| range)
}

pub(super) fn block_bounds(scan: &Scan, terms: &[Expr]) -> Vec<(ScanColumn, Bounds<Expr>)> {
    let is_measured = |(column, source): &&(Column, ScanColumn)| {
        use Base::{Date, Int2, Int4, Int8, Timestamp, TimestampTz};
        matches!(source, ScanColumn::Slot(_) | ScanColumn::IngestTime)
            && matches!(column.ty, Type { base: Int2 | Int4 | Int8 | Date | Timestamp | TimestampTz, is_array: false })
    };
    let all = scan.columns.iter().filter(is_measured).map(|&(column, source)| (source, bounds(&column.into(), terms)));
    let addresses =
        scan.columns.iter().filter(|(_, source)| *source == ScanColumn::RowId).filter_map(|&(column, source)| {
            Some((source, bounds(&Expr::call("row_address", vec![column.into()]).ok()?, terms)))
        });
    all.chain(addresses).filter(|(_, bounds)| *bounds != [None, None]).collect()
}

fn bounds(key: &Expr, terms: &[Expr]) -> Bounds<Expr> {
    let mut found: Bounds<Expr> = [None, None];
    for [least, greatest] in terms.iter().filter_map(|term| bounds_by(term, key)) {
        found = [found[0].take().or(least), found[1].take().or(greatest)];
    }
    found
}

fn bounds_by(term: &Expr, key: &Expr) -> Option<Bounds<Expr>> {
    match term {
        Expr::Compare { op, left, right } => {
            let (op, value) = key_value(key, left, right)
                .map(|value| (*op, value))
                .or_else(|| Some((op.flipped(), key_value(key, right, left)?)))?;
            match op {
                Comparison::Eq => Some([Some(value.clone()), Some(value)]),
                Comparison::Gt | Comparison::GtEq => Some([Some(value), None]),
                Comparison::Lt | Comparison::LtEq => Some([None, Some(value)]),
                _ => None,
            }
        }
        Expr::Call { function, args, .. } if let [operand, Expr::Literal(Value::Text(text), _)] = &args[..] => {
            let prefix = match function.name {
                "~~" if operand.ty() == Type::TEXT => text.split(['%', '_', '\\']).next()?,
                "starts_with" | "^@" => text,
                _ => return None,
            };
            let mut beyond = prefix.to_owned();
            let next = char::from_u32(u32::from(beyond.pop()?) + 1).map(|next| beyond + &next.to_string());
            let bound = |text: String| Expr::Literal(Value::Text(text), key.ty());
            is_faithful(operand, key).then(|| [Some(bound(prefix.to_owned())), next.map(bound)])
        }
        _ => None,
    }
}

/// What `operand` is compared with, in the key's type, if `operand` is the key.
fn key_value(key: &Expr, operand: &Expr, value: &Expr) -> Option<Expr> {
    (is_faithful(operand, key) && value.is_constant()).then(|| narrow(value, key.ty()))
}

/// Values of the key's own type, one of which it must have for `term` to be true.
fn allowed_values(term: &Expr, key: &Expr) -> Option<Vec<Expr>> {
    let value = |operand: &Expr, value: &Expr| key_value(key, operand, value);
    match term {
        Expr::Compare { op: Comparison::Eq, left, right } => {
            value(left, right).or_else(|| value(right, left)).map(|value| vec![value])
        }
        Expr::InList { input, list } => list.iter().map(|item| value(input, item)).collect(),
        Expr::CompareArray { op: Comparison::Eq, is_all: false, left, array } => match &**array {
            Expr::Literal(Value::Array(items), _) => {
                items.iter().map(|item| value(left, &Expr::Literal(item.clone(), left.ty()))).collect()
            }
            Expr::Call { function, args, .. } if function.name == "array_of" => {
                args.iter().map(|item| value(left, item)).collect()
            }
            _ => None,
        },
        Expr::Or(arms) => {
            let of_arm = |arm| conjuncts(arm).iter().find_map(|term| allowed_values(term, key));
            arms.iter().map(of_arm).collect::<Option<Vec<_>>>().map(|values| values.concat())
        }
        _ => None,
    }
}

/// Whether `operand` is `key`, or a cast of it that keeps its order and that the opposite cast undoes.
pub(super) fn is_faithful(operand: &Expr, key: &Expr) -> bool {
    match operand {
        Expr::Cast { input, to, .. } if **input == *key && to.modifier < 0 => {
            is_integer_widening(key.ty(), to.ty)
                || matches!(
                    (key.ty(), to.ty),
                    (Type::VARCHAR, Type::TEXT) | (Type::INT2 | Type::INT4 | Type::INT8, Type::NUMERIC)
                )
        }
        _ => operand == key,
    }
}

/// A value that does not fit becomes NULL.
pub(super) fn narrow(value: &Expr, ty: Type) -> Expr {
    if value.ty() == ty { value.clone() } else { Expr::TryCast { input: Box::new(value.clone()), to: ty.into() } }
}
