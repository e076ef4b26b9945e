//! The order of a subquery's rows. Joins and continuous queries keep no order, so where one matters it is said again
//! by the node that depends on it.

use super::{Target, pass_on};
use freshet_plan::{Aggregate, Rel, SortKey, TopN, properties};

/// The order in which `rel` gives its rows, if it has one. Makes `rel` give the columns of that order too.
pub(super) fn expose(rel: &mut Rel) -> Vec<SortKey> {
    match rel {
        Rel::TopN(top) if top.partition.is_empty() => top.order.clone(),
        Rel::Filter { input, .. } | Rel::Expand { input, .. } => expose(input),
        Rel::Project { input, columns } => {
            let order = expose(input);
            pass_on(columns, order.iter().map(|key| key.column));
            order
        }
        _ => Vec::new(),
    }
}

pub(super) fn sort(input: Rel, order: Vec<SortKey>) -> Rel {
    if order.is_empty() {
        return input;
    }
    Rel::TopN(Box::new(TopN::new(input, Vec::new(), order, None)))
}

/// `array_agg(x)` over `(SELECT ... ORDER BY y)` becomes `array_agg(x ORDER BY y)`.
pub(super) fn order_calls(aggregate: &mut Aggregate) {
    for (_, call) in &mut aggregate.calls {
        if call.function.is_order_sensitive() && call.order.is_empty() && !call.is_distinct {
            call.order = expose(&mut aggregate.input);
        }
    }
}

/// Has each sort, limit and numbering settle its ties by the order of its input.
pub(super) fn inherit_orders(rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(inherit_orders);
    let (input, order) = match rel {
        Rel::TopN(top) if !top.with_ties => (&mut top.input, &mut top.order),
        Rel::Over(over) if properties::ignores_peers(over) => (&mut over.input, &mut over.order),
        _ => return,
    };
    let mut inherited = expose(input);
    inherited.retain(|key| order.iter().all(|own| own.column != key.column));
    order.extend(inherited);
}

/// Drops the sorts that keep every row and whose order nothing can see.
pub(super) fn drop_unseen_sorts(rel: &mut Rel, target: Target) {
    if let Rel::TopN(top) = rel
        && top.limit.is_none()
        && top.offset.is_none()
        && (target == Target::Continuous || !top.partition.is_empty())
    {
        *rel = top.input.take();
        return drop_unseen_sorts(rel, target);
    }
    let seen = match rel {
        Rel::Over(over) if target == Target::Continuous && !properties::ignores_peers(over) => {
            if properties::sees_order_of_peers(over) {
                expose(&mut over.input)
            } else {
                Vec::new()
            }
        }
        _ => Vec::new(),
    };
    rel.inputs_mut().into_iter().for_each(|input| drop_unseen_sorts(input, target));
    if let Rel::Over(over) = rel {
        over.input = sort(over.input.take(), seen);
    }
}
