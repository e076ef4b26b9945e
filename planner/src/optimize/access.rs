//! Tells each scan of a pull query how it may read fewer rows: for its filter, a join, or an `ORDER BY ... LIMIT`.

use freshet_plan::arrival::{self, Groups};
use freshet_plan::{
    Access, Aggregate, Column, ColumnIds, Expr, Join, JoinKind, Probe, Rel, Scan, SortKey, TopN, Walk, estimate,
};
use freshet_types::{Type, Value};

use super::index::{best_lookup, block_bounds, is_faithful, keys_of, narrow, narrowness, range};
use super::simplify::conjuncts;
use super::substitute;

/// Finding a row by an index costs about as much as scanning this many.
const LOOKUP_COST: f64 = 32.0;

pub(super) fn choose(rel: &mut Rel, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| choose(input, ids));
    match rel {
        Rel::Filter { input, predicate } => {
            let Rel::Scan(scan) = &mut **input else { return };
            let (lookup, bounds) = (best_lookup(scan, conjuncts(predicate)), block_bounds(scan, conjuncts(predicate)));
            scan.access = (lookup.is_some() || !bounds.is_empty())
                .then(|| Box::new(Access { lookup, bounds, ..Access::default() }));
        }
        Rel::Join(join) => choose_probe(join),
        Rel::TopN(top) => _ = choose_walk(top, ids),
        Rel::Aggregate(aggregate) => find_extreme(aggregate, ids),
        _ => {}
    }
}

/// The scan below filters and projections, and the terms of its own filter. `exprs` are rewritten to be over its columns.
fn source<'a>(rel: &'a mut Rel, exprs: &mut [Expr]) -> Option<(&'a mut Scan, Vec<Expr>)> {
    match rel {
        Rel::Scan(scan) => Some((scan, Vec::new())),
        Rel::Filter { input, predicate } => {
            let is_own = matches!(**input, Rel::Scan(_));
            source(input, exprs).map(|(scan, terms)| (scan, if is_own { conjuncts(predicate).to_vec() } else { terms }))
        }
        Rel::Project { input, columns } => {
            exprs.iter_mut().for_each(|expr| substitute(expr, columns));
            source(input, exprs)
        }
        _ => None,
    }
}

fn swap_sides(join: &mut Join) {
    std::mem::swap(&mut join.left, &mut join.right);
    join.keys.iter_mut().for_each(|key| std::mem::swap(&mut key.left, &mut key.right));
    join.left.for_each_scan_mut(&mut |scan| scan.access.iter_mut().for_each(|access| access.probe = None));
}

fn choose_probe(join: &mut Join) {
    if join.kind == JoinKind::Inner && LOOKUP_COST * estimate::rows(&join.right) < estimate::rows(&join.left) {
        let mut swapped = join.clone();
        swap_sides(&mut swapped);
        if add_probe(&mut swapped) {
            return *join = swapped;
        }
    }
    add_probe(join);
}

/// Gives whether the right side has an index on some of the join's keys.
fn add_probe(join: &mut Join) -> bool {
    if matches!(join.kind, JoinKind::Right | JoinKind::Full) || join.right.is_volatile() {
        return false;
    }
    let strict = join.keys.iter().filter(|key| !key.nulls_equal && !key.left.is_volatile());
    let (left, mut right): (Vec<_>, Vec<_>) = strict.map(|key| (&key.left, key.right.clone())).unzip();
    let Some((scan, terms)) = source(&mut join.right, &mut right) else { return false };
    let probes = scan.indexes.iter().filter_map(|index| {
        let partner = |key: &Expr| Some(narrow(left[right.iter().position(|own| is_faithful(own, key))?], key.ty()));
        let keys: Vec<_> = keys_of(scan, index, &terms)?.iter().map_while(partner).collect();
        (!keys.is_empty()).then_some(((keys.len(), keys.len() == index.slots.len()), Probe { index: index.id, keys }))
    });
    let Some((_, probe)) = probes.max_by_key(|(merit, _)| *merit) else { return false };
    let access = scan.access.get_or_insert_default();
    let is_fixed = access.lookup.as_ref().is_some_and(|lookup| narrowness(lookup).0 > 0);
    access.probe = (!is_fixed).then_some(probe);
    !is_fixed
}

/// As [`source`], also through the side of a join that gives the first of `exprs`, which becomes its left.
fn ordered_source<'a>(rel: &'a mut Rel, exprs: &mut [Expr]) -> Option<(&'a mut Scan, Vec<Expr>)> {
    let is_over_join = rel.any(|node| matches!(node, Rel::Join(_)));
    match rel {
        _ if !is_over_join => source(rel, exprs),
        Rel::Filter { input, .. } => ordered_source(input, exprs),
        Rel::Project { input, columns } => {
            exprs.iter_mut().for_each(|expr| substitute(expr, columns));
            ordered_source(input, exprs)
        }
        Rel::Join(join) if !matches!(join.kind, JoinKind::Right | JoinKind::Full) => {
            let first = [exprs.first()?.as_column()?];
            if join.kind == JoinKind::Inner && join.right.gives(&first) {
                swap_sides(join);
                add_probe(join);
            }
            ordered_source(&mut join.left, exprs)
        }
        _ => None,
    }
}

fn walk_for(scan: &Scan, terms: &[Expr], order: &[SortKey], sorted: &[Expr]) -> Option<Walk> {
    let is_backward = order.first()?.descending;
    let least = scan.access.as_ref().and_then(|access| access.lookup.as_ref()).map_or((0, 0), narrowness);
    let walks = scan.indexes.iter().filter_map(|index| {
        let keys = keys_of(scan, index, terms)?;
        let range = range(index, &keys, terms);
        let agrees = |((key, sort), expr): ((&Expr, &SortKey), &Expr)| -> Option<Column> {
            (key == expr && sort.descending == is_backward && sort.nulls_first == is_backward)
                .then(|| key.as_column())?
        };
        let columns: Vec<_> = keys.iter().skip(narrowness(&range).0).zip(order).zip(sorted).map_while(agrees).collect();
        (range.prefixes.len() == 1 && narrowness(&range) >= least && !columns.is_empty()).then_some(Walk {
            range,
            is_backward,
            columns,
        })
    });
    walks.max_by_key(|walk| (narrowness(&walk.range), walk.columns.len()))
}

/// Gives whether it has found one.
fn choose_walk(top: &mut TopN, ids: &mut ColumnIds) -> bool {
    if top.limit.is_none()
        || top.order.is_empty()
        || top.with_ties
        || !top.partition.is_empty()
        || top.input.is_volatile()
    {
        return false;
    }
    if top.input.scans().iter().all(|scan| scan.indexes.is_empty()) {
        return false;
    }
    let (mut input, mut sorted): (_, Vec<_>) =
        (top.input.clone(), top.order.iter().map(|key| key.column.into()).collect());
    // The index has an order of its own among ties, which go by arrival. Over a join the keys say that already.
    let ties = if input.any(|node| matches!(node, Rel::Join(_))) {
        Vec::new()
    } else {
        arrival::order(&mut input, Groups::Unordered, ids)
    };
    let Some((scan, terms)) = ordered_source(&mut input, &mut sorted) else { return false };
    let Some(walk) = walk_for(scan, &terms, &top.order, &sorted) else { return false };
    scan.access.get_or_insert_default().walk = Some(walk);
    top.input = input;
    top.order.extend(ties);
    true
}

/// A lone `min` or `max` needs only the first row of an index.
fn find_extreme(aggregate: &mut Aggregate, ids: &mut ColumnIds) {
    let ([], [(_, call)], None) = (&aggregate.groups[..], &aggregate.calls[..], &aggregate.window) else { return };
    let (name @ ("min" | "max"), &[column], None) = (call.function.name(), &call.args[..], call.filter) else { return };
    if column.ty.compares_natively() && aggregate.input.scans().iter().any(|scan| !scan.indexes.is_empty()) {
        let input = aggregate.input.clone().filter(Expr::Not(Box::new(Expr::from(column).null_test())));
        let order = SortKey { descending: name == "max", nulls_first: name == "max", column };
        let mut top = TopN::new(input, Vec::new(), vec![order], Some(Expr::Literal(Value::Int(1), Type::INT8)));
        if choose_walk(&mut top, ids) {
            aggregate.input = Rel::TopN(Box::new(top));
        }
    }
}
