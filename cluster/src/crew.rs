//! Gets a stream's step done on its cluster: makes a team, makes another when that fails, and follows the catalog.

use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::documents;
use freshet_dataflow::PhysicalPlan;
use freshet_dataflow::spread::{Books, Crew, Standing};
use freshet_engine::threads::Runtime;
use freshet_engine::{Client, Crews, waiting};
use freshet_types::{Context, Error, Oid, Result, SqlState};

use crate::clusters::Clusters;
use crate::messages::{Opening, Placement};
use crate::team::{Job, Team};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

struct Foreman {
    clusters: Arc<Clusters>,
    client: Client,
    job: Job,
    team: Option<Team>,
    /// Its connections are driven by whichever thread takes the step.
    runtime: Option<Runtime>,
}

impl Crews for Clusters {
    fn may_wait(&self, stream: Oid) -> bool {
        self.has_assigned(stream)
    }

    fn hire(self: Arc<Self>, client: Client, plan: &PhysicalPlan, context: &Context) -> Result<Box<dyn Crew>> {
        let (identity, zone) = (self.identity(), context.zone.name().to_owned());
        let job = Job {
            opening: Opening { identity, zone, date_style: context.date_style },
            plan: documents::document(plan)?,
        };
        Ok(Box::new(Foreman { clusters: self, client, job, team: None, runtime: None }))
    }
}

impl Foreman {
    fn wanted(&self) -> Placement {
        self.clusters.placement(&self.client).unwrap_or_default()
    }

    /// The step counts as soon as its `standing` is set, whatever becomes of the team afterwards.
    async fn attempt(
        &mut self,
        books: &mut Books,
        standing: &mut Option<Standing>,
        check: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (wanted, clusters) = (self.wanted(), &self.clusters);
        let mut team = self.team.take().unwrap_or_default();
        if team.placement.workers.is_empty() {
            if wanted.workers.is_empty() {
                return Ok(());
            }
            team.place(wanted.clone(), clusters.credentials()?, &self.job, books).await?;
        }
        *standing = Some(team.catch_up(books).await?);
        if books.journal.is_long() || team.placement != wanted {
            team.settle(books, &clusters.work_directory(), check).await?;
        }
        if team.placement != wanted {
            if wanted.workers.is_empty() {
                return Ok(());
            }
            team.place(wanted, clusters.credentials()?, &self.job, books).await?;
        }
        self.team = Some(team);
        Ok(())
    }

    async fn persist(&mut self, books: &mut Books, check: &dyn Fn() -> Result<()>) -> Result<Option<Standing>> {
        loop {
            let mut standing = None;
            match self.attempt(books, &mut standing, check).await {
                Err(error) if error.state != SqlState::CONNECTION_FAILURE => return Err(error),
                Err(error) if check().map(|()| standing.is_none())? => {
                    self.clusters.note_wait(self.client.stream, Some(error))
                }
                _ => return Ok(standing),
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
    }
}

impl Crew for Foreman {
    fn is_wanted(&self) -> bool {
        self.clusters.has_placed(self.client.stream) && !self.wanted().workers.is_empty()
    }

    fn work(&mut self, books: &mut Books, check: &dyn Fn() -> Result<()>) -> Result<Option<Standing>> {
        if self.team.is_none() && self.wanted().workers.is_empty() {
            return Ok(None);
        }
        let runtime = self.runtime.take().map_or_else(Runtime::new, Ok)?;
        let cancelled = async || -> Error {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                if let Err(error) = check() {
                    return error;
                }
            }
        };
        let work = async {
            tokio::select! { biased; outcome = self.persist(books, check) => outcome, error = cancelled() => Err(error) }
        };
        let outcome = waiting(|| runtime.block_on(work));
        self.clusters.note_wait(self.client.stream, None);
        self.runtime = self.team.is_some().then_some(runtime);
        outcome
    }
}
