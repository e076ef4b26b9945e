//! Finds, for each input of a query, a test of one column that every change which matters to the query passes.

use std::ops::RangeInclusive;

use freshet_plan::{Column, Comparison, Expr, Query, Rel, Scan, ScanColumn, conjuncts, eval};
use freshet_storage::Guard;
use freshet_types::{Context, key};

type Ranges = Vec<RangeInclusive<Vec<u8>>>;

/// Above the key of any value.
const LAST_KEY: [u8; 1] = [0xff];

/// For a query that does not use the clock. A watermark follows its column before any filter.
pub(super) fn of(query: &Query, context: &Context) -> Vec<Guard> {
    let mut scans = Vec::new();
    collect(&query.rel, context, &mut scans);
    let mut guards: Vec<Guard> = Vec::new();
    for (scan, _) in &scans {
        let alike = || scans.iter().filter(|(other, _)| other.relation == scan.relation);
        let ranges_in = |slot: usize| {
            let ranges = alike().map(|(_, tests)| Some(tests.iter().find(|test| test.0 == slot)?.1.clone()));
            Some((slot, ranges.collect::<Option<Vec<_>>>()?.concat()))
        };
        let found = alike().flat_map(|(_, tests)| tests).find_map(|(slot, _)| ranges_in(*slot));
        if let Some((slot, ranges)) = found.filter(|_| guards.iter().all(|guard| guard.input != scan.relation)) {
            guards.push(Guard { input: scan.relation, slot, ranges });
        }
    }
    guards
}

/// Gives each scan with the tests of the filter on it, by slot, the narrowest first.
fn collect<'a>(rel: &'a Rel, context: &Context, scans: &mut Vec<(&'a Scan, Vec<(usize, Ranges)>)>) {
    match rel {
        Rel::Filter { input, predicate } if let Rel::Scan(scan) = &**input => {
            scans.push((scan, tests(scan, predicate, context)))
        }
        Rel::Scan(scan) => scans.push((scan, Vec::new())),
        _ => rel.inputs().into_iter().for_each(|input| collect(input, context, scans)),
    }
}

fn tests(scan: &Scan, predicate: &Expr, context: &Context) -> Vec<(usize, Ranges)> {
    // Such a scan remembers every row, whether or not it passes.
    if scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime) {
        return Vec::new();
    }
    let mut tests: Vec<(usize, Ranges)> = Vec::new();
    // A term that comes first is evaluated on rows that fail the later ones, and its errors count.
    for term in conjuncts(predicate).iter().take_while(|term| !may_fail(term)) {
        let Some((column, ranges)) = ranges(term, context) else { continue };
        let Some((_, ScanColumn::Slot(slot))) = scan.columns.iter().find(|(other, _)| *other == column) else {
            continue;
        };
        match (tests.iter_mut().find(|test| test.0 == *slot).map(|test| &mut test.1[..]), &ranges[..]) {
            (Some([old]), [new]) => *old = old.start().max(new.start()).clone()..=old.end().min(new.end()).clone(),
            (Some(_), _) => {}
            (None, _) => tests.push((*slot, ranges)),
        }
    }
    tests.sort_by_key(|(_, ranges)| ranges.iter().any(|range| range.start() != range.end()));
    tests
}

fn may_fail(term: &Expr) -> bool {
    term.any(|part| {
        matches!(part, Expr::Call { .. } | Expr::Cast { .. }) && !part.is_constant() && column_of(part).is_none()
    })
}

/// The column that `expr` is, or that it only widens or relabels.
fn column_of(expr: &Expr) -> Option<Column> {
    use freshet_types::Type;
    let Expr::Cast { input, to, .. } = expr else { return expr.as_column() };
    let keeps_value = matches!(
        (input.ty(), to.ty),
        (Type::INT2, Type::INT4) | (Type::INT2 | Type::INT4, Type::INT8) | (Type::VARCHAR, Type::TEXT)
    );
    input.as_column().filter(|_| keeps_value)
}

/// The keys of the values that `term` may be true of.
fn ranges(term: &Expr, context: &Context) -> Option<(Column, Ranges)> {
    let key = |column: Column, value: &Expr| {
        let value = value.is_constant().then(|| eval::constant(value, &[], context).ok())??;
        let key = key::encode(&[column.ty], &[value.to_array(column.ty, 1).ok()?], None, 1).ok()?;
        Some(key.get(0).to_vec())
    };
    match term {
        Expr::Compare { op, left, right } => {
            let (column, op, value) = match column_of(left) {
                Some(column) => (column, *op, right),
                None => (column_of(right)?, op.flipped(), left),
            };
            let key = key(column, value)?;
            let range = match op {
                Comparison::Eq => key.clone()..=key,
                Comparison::Lt | Comparison::LtEq => Vec::new()..=key,
                Comparison::Gt | Comparison::GtEq => key..=LAST_KEY.to_vec(),
                _ => return None,
            };
            Some((column, vec![range]))
        }
        Expr::InList { input, list } => {
            let column = column_of(input)?;
            Some((
                column,
                list.iter().map(|value| key(column, value).map(|key| key.clone()..=key)).collect::<Option<_>>()?,
            ))
        }
        Expr::Or(arms) => {
            let arms = arms.iter().map(|arm| ranges(arm, context)).collect::<Option<Vec<_>>>()?;
            let column = arms.first()?.0;
            arms.iter().all(|arm| arm.0 == column).then(|| (column, arms.into_iter().flat_map(|arm| arm.1).collect()))
        }
        _ => None,
    }
}
