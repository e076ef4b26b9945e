//! Moves the state of a whole tree into shards, with nothing computed again.
//!
//! A shard's space is laid out as a whole tree's is, and each stored key tells which of the operator's keys it is for. So
//! the keys only change their prefix:
//!
//! ```text
//! node 3 / groups / window, "k1"    ─►    shard 17 / node 3 / groups / window, "k1"
//! node 3 / watermark                ─►    each shard / node 3 / watermark
//! ```

use freshet_state::{Direction, Space};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, Context, Delta, Result, batch_of, row};

use super::cut::{Cut, Inlet, Stage, home, no_input};
use super::deal::Router;
use crate::build::{Builder, NODE_STATE};
use crate::physical::PhysicalPlan;
use crate::rows::types_of;
use crate::state::{Cache, Filing, damaged};
use crate::stateless::Union;

/// About this much is moved at a time. Each shard gets its part of it in one write.
const PIECE_BYTES: usize = if cfg!(test) { 100 } else { 4 * BATCH_BYTES };

/// The spaces of one stage, within that of a tree. They are in the same order for any tree.
fn survey(plan: &PhysicalPlan, context: &Context, stage: &Stage, tree: &Space) -> Result<Vec<(Space, Filing)>> {
    let (builder, mut spaces) = (Builder::new(plan, context, tree), Vec::new());
    let node = builder.build_stage(&stage.path, stage.depth, &|_, _| Ok(Box::new(Union { inputs: Vec::new() })))?;
    node.survey(Filing::After(0), &mut spaces);
    Ok(spaces)
}

/// Shows `visit` all the keys of `space`, some at a time, and their values.
fn each_piece(
    space: &Space,
    check: &dyn Fn() -> Result<()>,
    mut visit: impl FnMut(&Packed, &Packed) -> Result<()>,
) -> Result<()> {
    let mut from = Vec::new();
    loop {
        let [mut keys, mut values] = <[Packed; 2]>::default();
        space.scan(&from, None, Direction::Forward, |key, value| {
            keys.push(key);
            values.push(value);
            Ok(keys.bytes() + values.bytes() + 16 * keys.len() < PIECE_BYTES)
        })?;
        let Some(last) = keys.iter().next_back() else { return Ok(()) };
        from = [last, &[0]].concat();
        check().and_then(|()| visit(&keys, &values))?;
    }
}

/// For each key, the place of its shard among the inlet's. `None` if they all need every key.
fn places(keys: &Packed, filing: Filing, inlet: &Inlet, router: &Router) -> Result<Option<Vec<usize>>> {
    match filing {
        _ if inlet.key.is_empty() => Ok(None),
        Filing::Common => Ok(None),
        Filing::After(lead) => {
            keys.iter().map(|key| router.place(key.get(lead..).ok_or_else(damaged)?).map(Some)).collect()
        }
        Filing::ByRow => {
            let rows = batch_of(row::decode(&types_of(&inlet.columns), keys.iter())?, keys.len())?;
            router.places(&Delta::inserts(rows)).map(Some)
        }
    }
}

/// No cache may hold a change to `space`. The state of the leaves, and the dataflow's own, stay where they are.
pub fn divide(plan: &PhysicalPlan, context: &Context, space: &Space, check: &dyn Fn() -> Result<()>) -> Result<()> {
    // Shards reuse nothing, so each copy first gets the state of its original.
    for (kind, &(own, original)) in
        plan.copies.iter().flat_map(|copy| &copy.nodes).flat_map(|ids| NODE_STATE.map(|kind| (kind, ids)))
    {
        let own = space.child(kind).child(own);
        each_piece(&space.child(kind).child(original), check, |keys, values| {
            own.write(keys.iter().zip(values.iter().map(Some)))
        })?;
    }
    let cut = Cut::of(plan);
    for stage in &cut.stages {
        let inlet = cut.first_inlet(stage).ok_or_else(no_input)?;
        let router = Router::new(inlet, context)?;
        let shards = stage.shards.clone().map(|shard| survey(plan, context, stage, &home(space, shard)));
        let shards = shards.collect::<Result<Vec<_>>>()?;
        for (at, (whole, filing)) in survey(plan, context, stage, space)?.into_iter().enumerate() {
            each_piece(&whole, check, |keys, values| {
                let places = places(keys, filing, inlet, &router)?;
                shards.iter().enumerate().try_for_each(|(place, spaces)| {
                    let own = (0..keys.len()).filter(|&key| places.as_ref().is_none_or(|all| all[key] == place));
                    spaces[at].0.write(own.map(|key| (keys.get(key), Some(values.get(key)))))
                })
            })?;
            whole.clear()?;
        }
    }
    Ok(())
}
