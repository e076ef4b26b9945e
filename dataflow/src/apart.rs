//! Runs a part of the tree *apart* from its step, so that all that it does to the step can be done elsewhere, later or twice.

use freshet_plan::ColumnId;
use freshet_state::Space;
use freshet_types::{Context, Micros, Result};
use freshet_window::{Observation, Tick};

use crate::failures::Failures;
use crate::input::{Input, StepReport};
use crate::mapping::Mapper;
use crate::operator::{Handover, Outlet, Sink, Sources, Step};

/// What a part needs of its step. It can be sent to another thread.
pub struct Apart<'a> {
    tick: Tick,
    started_at: Micros,
    had_failures: bool,
    context: &'a Context,
    failures: Failures,
    space: &'a Space,
    observations: Vec<(ColumnId, Observation)>,
    mappers: &'a [Mapper],
    sources: Sources,
}

impl<'a> Apart<'a> {
    pub fn of(step: &Step<'a>) -> Result<Self> {
        let Step { tick, started_at, had_failures, context, space, mappers, .. } = *step;
        let (observations, sources) = (step.observations.clone(), step.sources.clone());
        let mut failures = Failures::new(&Space::in_memory())?;
        failures.forward_from(step.failures.count());
        failures.cause = step.failures.cause;
        Ok(Self { tick, started_at, had_failures, context, failures, space, observations, mappers, sources })
    }

    /// Gives the step's observations as `part` leaves them. All else goes to `outlet`.
    pub fn run(
        self,
        input: &dyn Input,
        outlet: &Outlet<'_>,
        part: impl FnOnce(&mut Step<'_>, &mut Sink<'_>) -> Result<()>,
    ) -> Result<Vec<(ColumnId, Observation)>> {
        let Self { tick, started_at, had_failures, context, mut failures, space, observations, mappers, sources } =
            self;
        let mut step = Step {
            input,
            tick,
            started_at,
            had_failures,
            context,
            failures: &mut failures,
            outlet: Some(outlet),
            space,
            report: StepReport::default(),
            observations,
            mappers,
            sources,
        };
        part(&mut step, &mut |step, chunk| outlet(Handover::of(step, Some(chunk))))?;
        outlet(Handover::of(&mut step, None)).map(|()| step.observations)
    }
}
