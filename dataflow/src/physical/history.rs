//! Which of a query's input rows bear on what it has yet to emit. `keep_history = true` needs none of those forgotten.

use freshet_plan::explain::Names;
use freshet_plan::{Column, Comparison, Expr, Rel, ScanColumn, WindowShape};
use freshet_types::{Context, Error, Micros, Oid, Result};

use super::{Form, PhysicalNode, PhysicalPlan, inputs_of};
use crate::band::{Band, Shifted};

/// One scan below the operator that holds rows back.
pub struct Influence {
    pub relation: Oid,
    /// One of its times, and by how much at most the rows that come of a row are later than that. `None` if not known.
    pub time: Option<(ScanColumn, Micros)>,
}

impl PhysicalPlan {
    /// Empty if no operator holds rows back.
    pub fn influences(&self, context: &Context) -> Result<Vec<Influence>> {
        let (mut closers, mut all) = (Vec::new(), Vec::new());
        find_closers(&self.rel, &self.root, &mut closers);
        if closers.len() > 1 {
            return Err(Error::unsupported("keep_history = true for a query with windows side by side")
                .with_hint("Give each window a derived stream of its own."));
        }
        for (rel, node) in closers {
            for (input, pace) in rel.inputs().into_iter().zip(node.paces()) {
                trace(input, Some((pace.time, 0)), context, &mut all);
            }
        }
        Ok(all)
    }

    /// Whether, under one watermark, it still holds back just the input rows that `other` does.
    pub fn holds_back_as(&self, other: &Self, context: &Context) -> Result<bool> {
        let cadence = |plan: &Self| {
            let mut closers = Vec::new();
            find_closers(&plan.rel, &plan.root, &mut closers);
            Cadence::of(closers.first()?.0, context)
        };
        let (own, others) = (self.influences(context)?, other.influences(context)?);
        let times = |all: &[Influence], relation: Oid| -> Vec<_> {
            all.iter().filter(|found| found.relation == relation).map(|found| found.time).collect()
        };
        let keeps_time = |found: &Influence| {
            let times = times(&own, found.relation);
            times.is_empty() || times.contains(&found.time)
        };
        Ok(cadence(self) == cadence(other) && others.iter().all(keeps_time))
    }
}

/// What decides when the results of an input row are emitted.
#[derive(PartialEq)]
enum Cadence {
    Window(WindowShape, Option<String>),
    /// For each side, how much later its rows' partners may be.
    Join(Vec<[Option<Micros>; 2]>),
    AsOf(Comparison),
}

impl Cadence {
    /// With it, in words, what else does if that depends on the row's neighbours.
    fn of(rel: &Rel, context: &Context) -> Option<(Self, Vec<String>)> {
        let (names, mut neighbours) = (Names::of(rel), Vec::new());
        let cadence = match rel {
            Rel::Aggregate(aggregate) => {
                let window = aggregate.window.as_ref()?;
                if matches!(window.shape, WindowShape::Session { .. }) {
                    let keys = Rel::Filter {
                        input: Box::new(aggregate.input.clone()),
                        predicate: Expr::And(aggregate.groups.iter().copied().map(Expr::from).collect()),
                    };
                    neighbours = choices(&keys, &names);
                }
                Self::Window(window.shape, window.zone.clone())
            }
            Rel::Join(join) => Self::Join(
                Band::all(join, context).iter().map(|band| [0, 1].map(|side| band.partners(side).1)).collect(),
            ),
            Rel::AsOf(join) => {
                if !join.looks_back() {
                    neighbours = choices(rel, &names);
                }
                Self::AsOf(join.op)
            }
            _ => return None,
        };
        Some((cadence, neighbours))
    }
}

/// The nodes that choose and match rows.
fn choices(rel: &Rel, names: &Names) -> Vec<String> {
    let mut all = Vec::new();
    rel.visit(&mut |node| {
        all.extend((!matches!(node, Rel::Scan(_) | Rel::Project { .. })).then(|| names.detail(node)))
    });
    all
}

/// Finds the nodes that hold rows back and have no such node above them.
fn find_closers<'a>(rel: &'a Rel, node: &'a PhysicalNode, found: &mut Vec<(&'a Rel, &'a PhysicalNode)>) {
    match &node.form {
        Form::Hop { .. } | Form::Session { .. } => found.push((rel, node)),
        Form::Join { freeing: Some(freeing), .. } | Form::AsOf { freeing: Some(freeing), .. } if freeing.is_final => {
            found.push((rel, node));
        }
        form => {
            inputs_of(rel, form).into_iter().zip(&node.inputs).for_each(|(rel, node)| find_closers(rel, node, found))
        }
    }
}

/// `time` is a column of `rel`, and how much later than it the time in question may be.
fn trace(rel: &Rel, time: Option<(Column, Micros)>, context: &Context, all: &mut Vec<Influence>) {
    let step = |to: &dyn Fn(Column) -> Option<(Column, Micros)>| {
        let (column, lead) = time?;
        to(column).map(|(source, more)| (source, lead.saturating_add(more)))
    };
    match rel {
        Rel::Scan(scan) => {
            let source = |(column, lead)| Some((scan.columns.iter().find(|(own, _)| *own == column)?.1, lead));
            all.push(Influence { relation: scan.relation, time: time.and_then(source) });
        }
        Rel::Project { input, columns } => {
            let source = |column| {
                let shifted = Shifted::of(&columns.iter().find(|(own, _)| *own == column)?.1, context)?;
                Some((shifted.column, shifted.most))
            };
            trace(input, step(&source), context, all);
        }
        Rel::Union { columns, inputs } => {
            for (input, sources) in inputs {
                let source = |column| Some((sources[columns.iter().position(|own| *own == column)?], 0));
                trace(input, step(&source), context, all);
            }
        }
        Rel::Aggregate(aggregate) if let Some(window) = &aggregate.window => {
            let source = |column| match window.shape {
                WindowShape::Hop { .. } if column == window.begin => Some((window.time, 0)),
                WindowShape::Hop { size, .. } if column == window.end => Some((window.time, size)),
                _ => None,
            };
            trace(&aggregate.input, step(&source), context, all);
        }
        // A lookup sees the rows that there are.
        Rel::Join(join) if join.is_lookup => trace(&join.left, time, context, all),
        Rel::Join(join) => {
            for (side, input) in [&join.left, &join.right].into_iter().enumerate() {
                let source = |column| {
                    let across = |band: Band| {
                        Some((band.columns[side], band.partners(side).1?)).filter(|_| band.columns[1 - side] == column)
                    };
                    input
                        .gives(&[column])
                        .then_some((column, 0))
                        .or_else(|| Band::all(join, context).into_iter().find_map(across))
                };
                trace(input, step(&source), context, all);
            }
        }
        _ => rel.inputs().into_iter().for_each(|input| trace(input, time, context, all)),
    }
}
