//! Finds the parts that a plan has more than once, so that they can be [reused](crate::reuse).
//!
//! Two parts are the same if they differ only in the ids of their columns and nodes. Each use of a CTE or a view is optimised for
//! itself, so those are the same unless one reads other aggregates, or has had a filter pushed into it.

use foldhash::HashMap;
use freshet_plan::{ColumnId, ColumnIds, Expr, Rel};
use freshet_types::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Form, PhysicalNode, PhysicalPlan, inputs_of};
use crate::join::{LEFT, RIGHT};

/// A part that is the same as one that runs before it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Duplicate {
    /// The id of each of its nodes, with that of the original's. The first are those of their tops.
    pub nodes: Vec<(u16, u16)>,
    /// The same for its columns.
    pub columns: Vec<(ColumnId, ColumnId)>,
}

/// A part, with all that could make it differ from another in `essence`.
struct Part {
    essence: Vec<u8>,
    nodes: Vec<u16>,
    columns: Vec<ColumnId>,
}

impl Part {
    /// Notes each node's id, and what its form owes to the nodes above the part and to the ids of columns.
    fn survey(&mut self, node: &PhysicalNode) {
        self.nodes.extend((!matches!(node.form, Form::Passed)).then_some(node.id));
        let hidden = match &node.form {
            Form::ThresholdJoin(comparand) => 1 + comparand.hidden as u8,
            other => u8::from(matches!(other, Form::Repeat)),
        };
        self.essence.extend([hidden, node.lifespan.is_some().into()]);
        // A watermark stores its origins in this order.
        for (origin, _) in node.paces().iter().flat_map(|pace| &pace.origins) {
            let place = self.columns.iter().position(|column| column == origin);
            self.essence.extend(place.unwrap_or(usize::MAX).to_le_bytes());
        }
        node.inputs.iter().for_each(|input| self.survey(input));
    }

    fn of(rel: &Rel, node: &PhysicalNode) -> Result<Self> {
        let mut plain = rel.clone();
        plain.renumber(&mut ColumnIds::default());
        plain.for_each_scan_mut(&mut |scan| scan.name.clear());
        // Its stored form tells apart literals that are equal but not identical.
        let essence = serde_json::to_vec(&plain).map_err(Error::internal)?;
        let mut part =
            Self { essence, nodes: Vec::new(), columns: rel.defined().iter().map(|column| column.id).collect() };
        part.survey(node);
        Ok(part)
    }
}

/// A window keeps the groups whose rows fail just above it, so its state is then its own.
fn depends_on(above: &[&Rel], form: &Form) -> bool {
    let sequel = above.iter().rev().take_while(|rel| matches!(rel, Rel::Filter { .. } | Rel::Project { .. }));
    let may_fail = |expr: &Expr| expr.any(|part| matches!(part, Expr::Call { .. } | Expr::Cast { .. }));
    matches!(form, Form::Hop { .. } | Form::Session { .. }) && sequel.flat_map(|rel| rel.exprs()).any(may_fail)
}

/// The order in which an operator runs its inputs.
fn ports(node: &PhysicalNode) -> Vec<usize> {
    match &node.form {
        Form::ThresholdJoin(comparand) => vec![comparand.hidden, 1 - comparand.hidden],
        Form::Join { .. } | Form::AsOf { .. } | Form::LookupJoin { .. } => vec![RIGHT, LEFT],
        _ => (0..node.inputs.len()).collect(),
    }
}

fn size(node: &PhysicalNode) -> usize {
    1 + node.inputs.iter().map(size).sum::<usize>()
}

#[derive(Default)]
struct Finder<'a> {
    /// The parts that run before the one at hand, by their sizes. They are made [`Part`]s only once another has that size.
    earlier: HashMap<usize, Vec<(&'a Rel, &'a PhysicalNode)>>,
    originals: HashMap<usize, Vec<Part>>,
    copies: Vec<Duplicate>,
}

impl<'a> Finder<'a> {
    fn copy_of(&mut self, rel: &Rel, node: &PhysicalNode) -> Result<Option<Duplicate>> {
        let Some(earlier) = self.earlier.get_mut(&size(node)) else { return Ok(None) };
        let (originals, own) = (self.originals.entry(size(node)).or_default(), Part::of(rel, node)?);
        for (rel, node) in earlier.drain(..) {
            originals.push(Part::of(rel, node)?);
        }
        Ok(originals.iter().find(|other| other.essence == own.essence).map(|original| Duplicate {
            nodes: own.nodes.into_iter().zip(original.nodes.iter().copied()).collect(),
            columns: own.columns.into_iter().zip(original.columns.iter().copied()).collect(),
        }))
    }

    fn visit(&mut self, rel: &'a Rel, node: &'a PhysicalNode, above: &mut Vec<&'a Rel>) -> Result<()> {
        let may_share = node.form.keeps_state() && !depends_on(above, &node.form);
        if may_share && let Some(copy) = self.copy_of(rel, node)? {
            self.copies.push(copy);
            return Ok(());
        }
        let inputs = inputs_of(rel, &node.form);
        above.push(rel);
        ports(node).into_iter().try_for_each(|port| self.visit(inputs[port], &node.inputs[port], above))?;
        above.pop();
        if may_share {
            self.earlier.entry(size(node)).or_default().push((rel, node));
        }
        Ok(())
    }
}

impl PhysicalPlan {
    pub(super) fn find_copies(&mut self) -> Result<()> {
        let mut finder = Finder::default();
        finder.visit(&self.rel, &self.root, &mut Vec::new())?;
        self.copies = finder.copies;
        // What is watched bears on what is stored, which must suit both.
        let pairs = || self.copies.iter().flat_map(|copy| &copy.columns).flat_map(|&(a, b)| [(a, b), (b, a)]);
        while let Some((_, other)) =
            pairs().find(|(own, other)| self.watched.contains(own) && !self.watched.contains(other))
        {
            self.watched.push(other);
        }
        Ok(())
    }
}
