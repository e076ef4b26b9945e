//! Steps one stage in one shard, away from the server.

use std::cell::RefCell;

use freshet_state::Space;
use freshet_types::{Context, Oid, Result};
use freshet_window::Tick;

use super::briefed::Briefed;
use super::briefing::Observations;
use super::deal::Dealer;
use super::parcel::{Address, FAILURES, Parcel};
use crate::failures::Failures;
use crate::input::StepReport;
use crate::mapping::Mapper;
use crate::node::Node;
use crate::operator::{Handover, Sources, Step};
use crate::physical::PhysicalPlan;

/// What all the stages in a process run with.
pub struct Runner {
    pub context: Context,
    mappers: Vec<Mapper>,
    failures: Failures,
    /// Where parcels spill. It shares its account, and its note of unmatched rows, with the shards' spaces.
    pub scratch: Space,
    /// What has been observed in the step's earlier waves.
    pub known: Observations,
    /// Of the step so far.
    pub report: StepReport,
}

impl Runner {
    pub fn new(plan: &PhysicalPlan, context: Context, scratch: Space) -> Result<Self> {
        Ok(Self {
            mappers: plan.mappings.iter().map(|(id, map)| Mapper::open(*id, map, &context)).collect::<Result<_>>()?,
            failures: Failures::new(&Space::in_memory())?,
            known: Vec::new(),
            report: StepReport::default(),
            context,
            scratch,
        })
    }

    /// Gives what `node` has observed.
    pub fn run(&mut self, node: &mut Node, dealer: &mut Dealer, input: &Briefed<'_>) -> Result<Observations> {
        let briefing = input.briefing;
        self.failures.forward_from(briefing.failing);
        // What the clock alone brings about is put down to the first input.
        if let Some((first, kept, _)) = briefing.inputs.first() {
            self.failures.blame(*first, kept.end);
        }
        let (before, mut send) = (self.known.len(), |parcel| input.send(parcel));
        let told = RefCell::new((&mut self.report, Address { stage: FAILURES, shard: 0, port: 0, ..dealer.address }));
        let outlet = |handover: Handover| {
            let (report, address) = &mut *told.borrow_mut();
            report.merge(handover.report);
            handover.failures.iter().try_for_each(|body| {
                address.number += 1;
                input.send(Parcel::new(*address, Oid(0), body))
            })
        };
        let mut step = Step {
            input,
            tick: Tick { now: briefing.time, downtime: briefing.downtime, is_first: briefing.is_first },
            started_at: briefing.started_at,
            had_failures: briefing.failing > 0,
            context: &self.context,
            failures: &mut self.failures,
            outlet: Some(&outlet),
            space: &self.scratch,
            report: StepReport::default(),
            observations: std::mem::take(&mut self.known),
            mappers: &self.mappers,
            sources: Sources::default(),
        };
        node.run(&mut step, &mut |step, delta| dealer.push(&delta, step.failures.blamed(), &mut send))?;
        dealer.finish(&mut send)?;
        outlet(Handover::of(&mut step, None))?;
        self.known = step.observations;
        Ok(self.known.split_off(before))
    }
}
