//! By which key a [cluster](crate::spread) divides each operator.
//!
//! An operator whose key starts with that of the one below it needs no exchange, since each of its keys' rows are all made in one
//! shard. It is *fused* with that one's stage, as a top-N for each auction is with a join on the auction.

use freshet_plan::{Column, Expr, JoinKind, Rel};

use super::{Form, PhysicalNode, inputs_of};
use crate::join::{LEFT, RIGHT};
use crate::lifetime::keys_of;

/// For each input, a key whose rows bear on no other key's. Stored state depends on it.
pub fn dividing_keys(rel: &Rel, node: &PhysicalNode) -> Option<Vec<Vec<Expr>>> {
    // Such a watermark goes by the rows that reach the operator, and so must see them all.
    if node.paces().iter().any(|pace| pace.origins.is_empty()) {
        return None;
    }
    let keys: Vec<Vec<Expr>> = match rel {
        Rel::Aggregate(aggregate) => vec![aggregate.groups.iter().copied().map(Expr::from).collect()],
        Rel::Join(join) => {
            let (left, right) = join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).unzip();
            vec![left, right]
        }
        _ => keys_of(rel)?,
    };
    (!keys[0].is_empty()).then_some(keys)
}

/// Whether it may have something to do in a step that brings it no row.
pub fn is_clocked(node: &PhysicalNode) -> bool {
    matches!(node.form, Form::SlidingFilter) || !node.paces().is_empty() || node.lifespan.is_some()
}

/// Whether the rows that `node` gives are already divided by the first of these columns. What goes by the clock is not fused,
/// since it must hear from every shard how far time has come.
fn is_divided_by(rel: &Rel, node: &PhysicalNode, key: &[Column]) -> bool {
    let below = |key: &[Column]| is_divided_by(inputs_of(rel, &node.form)[0], &node.inputs[0], key);
    let kept_sides: &[usize] = match (rel, &node.form) {
        (Rel::Filter { .. }, _) | (_, Form::Passed) => return below(key),
        (Rel::Project { columns, .. }, _) => {
            let source = |column: &Column| columns.iter().find(|own| own.0 == *column)?.1.as_column();
            return below(&Vec::from_iter(key.iter().map_while(source)));
        }
        (Rel::Join(join), _) => match join.kind {
            JoinKind::Inner => &[LEFT, RIGHT],
            JoinKind::Right => &[RIGHT],
            JoinKind::Full => &[],
            JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => &[LEFT],
        },
        _ => &[LEFT],
    };
    let Some(own) = dividing_keys(rel, node).filter(|_| !is_clocked(node)) else { return false };
    (0..own[0].len())
        .all(|at| kept_sides.iter().any(|&side| key.get(at).is_some_and(|&part| own[side][at] == part.into())))
}

fn can_fuse(rel: &Rel, node: &PhysicalNode) -> bool {
    let keys = dividing_keys(rel, node).filter(|_| !is_clocked(node));
    let Some([key]) = keys.as_deref() else { return false };
    let columns: Vec<_> = key.iter().map_while(Expr::as_column).collect();
    is_divided_by(inputs_of(rel, &node.form)[0], &node.inputs[0], &columns)
}

pub(super) fn fuse(rel: &Rel, node: &mut PhysicalNode) {
    node.is_fused = node.form.keeps_state() && can_fuse(rel, node);
    inputs_of(rel, &node.form).into_iter().zip(&mut node.inputs).for_each(|(input, below)| fuse(input, below));
}
