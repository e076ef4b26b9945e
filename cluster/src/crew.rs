//! Gets a stream's step done on its cluster: makes a team, makes another when that fails, and follows the catalog.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use freshet_catalog::documents;
use freshet_dataflow::PhysicalPlan;
use freshet_dataflow::spread::{Books, Crew, Standing};
use freshet_engine::threads::Runtime;
use freshet_engine::{Client, Crews, waiting};
use freshet_types::{Context, Offset, Oid, Result, SqlState};

use crate::chains::Link;
use crate::clusters::Clusters;
use crate::messages::{Opening, Placement, Ticket};
use crate::team::{Job, Team};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// After a team has been lost, no carbon is made for this long, in case that was what failed.
const CARBON_PAUSE: Duration = Duration::from_secs(10);

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

struct Foreman {
    clusters: Arc<Clusters>,
    client: Client,
    job: Job,
    team: Option<Team>,
    /// For the placement of its team.
    link: Option<Arc<Link>>,
    /// Of its last step.
    ticket: Option<Ticket>,
    lost_at: Option<Instant>,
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
        Ok(Box::new(Foreman {
            clusters: self,
            client,
            job,
            team: None,
            link: None,
            ticket: None,
            lost_at: None,
            runtime: None,
        }))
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
        let link = self.link.as_ref().filter(|link| link.placement == team.placement);
        let may_copy = self.client.has_turns.load(Relaxed) && self.lost_at.is_none_or(|at| at.elapsed() > CARBON_PAUSE);
        let ticket = link.filter(|_| may_copy).and_then(|link| clusters.chains.issue(link));
        (*standing, self.ticket) = (Some(team.catch_up(books, ticket).await?), ticket);
        let must_move = team.placement != wanted || team.better_owners.is_some();
        if books.journal.is_long() || must_move {
            team.settle(books, &clusters.work_directory(), check).await?;
        }
        if must_move {
            if wanted.workers.is_empty() {
                return Ok(());
            }
            if team.placement == wanted {
                tracing::info!(stream = self.client.stream.0, "shards move away from a busy worker");
            }
            team.place(wanted, clusters.credentials()?, &self.job, books).await?;
        }
        if self.link.as_ref().is_none_or(|link| link.placement != team.placement) {
            let link = clusters.chains.join(self.client.stream, books.cut.sources(), team.placement.clone());
            (self.link, self.ticket) = (Some(link), None);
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
                    (self.link, self.lost_at) = (None, Some(Instant::now()));
                    self.clusters.note_wait(self.client.stream, Some(error));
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

    fn claim(&mut self, relation: Oid, offsets: Range<Offset>, check: &dyn Fn() -> Result<()>) -> Result<bool> {
        let ticket = self.link.as_ref().and_then(|link| self.clusters.chains.find(link, relation, &offsets));
        let (Some(ticket), Some(team), Some(runtime)) = (ticket, &mut self.team, &self.runtime) else {
            return Ok(false);
        };
        match drive(runtime, team.claim(ticket, relation, offsets.end - offsets.start), check) {
            Err(error) if error.state == SqlState::CONNECTION_FAILURE => {
                self.team = None;
                Ok(false)
            }
            outcome => outcome,
        }
    }

    fn announce(&mut self, offsets: Range<Offset>) {
        if let (Some(link), Some(ticket)) = (&self.link, self.ticket.take().filter(|_| !offsets.is_empty())) {
            link.announce(offsets, ticket);
        }
    }

    fn work(&mut self, books: &mut Books, check: &dyn Fn() -> Result<()>) -> Result<Option<Standing>> {
        self.ticket = None;
        let mut outcome = Ok(None);
        if self.team.is_some() || !self.wanted().workers.is_empty() {
            let runtime = self.runtime.take().map_or_else(Runtime::new, Ok)?;
            outcome = drive(&runtime, self.persist(books, check), check);
            self.clusters.note_wait(self.client.stream, None);
            self.runtime = self.team.is_some().then_some(runtime);
        }
        self.link.take_if(|_| self.team.is_none());
        outcome
    }
}

/// Waits for `work`, unless `check` fails first.
fn drive<T>(runtime: &Runtime, work: impl Future<Output = Result<T>>, check: &dyn Fn() -> Result<()>) -> Result<T> {
    let cancelled = async {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            check()?;
        }
    };
    waiting(|| {
        runtime.block_on(async {
            tokio::select! { biased; own = work => own, own = cancelled => own }
        })
    })
}
