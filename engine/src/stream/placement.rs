//! Makes a stream ready to run on a cluster.

use std::sync::Arc;

use freshet_catalog::documents;
use freshet_dataflow::Dataflow;
use freshet_types::{Offset, Result};

use super::Stream;
use super::definition::Definition;
use crate::crews::Client;

impl Stream {
    /// Gives a dataflow that has shards a way to run them on workers.
    pub(super) fn hire_crew(&mut self) -> Result<()> {
        let (definition, stream) = (self.definition()?, self.id());
        let Some(feed) = self.feed.as_mut().filter(|feed| feed.dataflow.is_spread()) else { return Ok(()) };
        let client = Client { stream, made_on: definition.cluster.clone(), has_turns: self.has_turns.clone() };
        let context = definition.derived.plan.context()?;
        feed.dataflow.employ(self.crews.clone().hire(client, &*definition.physical_plan(&context)?, &context)?);
        Ok(())
    }

    /// Tells its crew that the last step's changes were stored from `start` on.
    pub(super) fn announce(&mut self, start: Offset) {
        let offsets = start..self.version.next_offset();
        self.dataflow().and_then(Dataflow::crew).into_iter().for_each(|crew| crew.announce(offsets.clone()));
    }

    /// Moves its state into shards, unless it is there or there is none. That changes the order of its later changes, so it is
    /// done at a turn that replay and standbys agree on, and never undone.
    pub(super) fn divide(&mut self, check: &dyn Fn() -> Result<()>) -> Result<()> {
        let Some(feed) = self.feed.as_mut().filter(|own| own.dataflow.keeps_state() && !own.dataflow.is_spread())
        else {
            return Ok(());
        };
        let (mut definition, space) = (documents::parse::<Definition>(&self.document)?, feed.space().clone());
        feed.dataflow.divide(definition.divide()?, &space, check)?;
        self.plan = feed.dataflow.explain(false).into();
        self.document = documents::document(&definition)?;
        self.definition = Some(Arc::new(definition));
        self.hire_crew()
    }
}
