//! The parts of a running database. It only holds them: `serve` builds them, and sessions put them to work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use freshet_catalog::Catalog;
use freshet_catalog::documents::CatalogCache;
use freshet_cluster::Clusters;
use freshet_engine::Engine;
use freshet_group::Group;
use freshet_state::memory::Budget;
use freshet_storage::Version;
use freshet_storage::{Durability, Op};
use freshet_txn::{Sequencer, World};
use freshet_types::{Micros, Oid, Result, bail};

use crate::advisory::AdvisoryLocks;
use crate::alarms::Alarms;
use crate::backend::Backends;
use crate::backfills::Backfills;
use crate::config::Config;
use crate::consumers::Consumers;
use crate::password;
use crate::sequences::Sequences;

/// A random number, made with the data directory, that tells its streams from those of any other.
pub const IDENTITY: Oid = Oid(2);

/// When the last backup was taken. It is set afterwards, so a restored server is behind its original in this at least.
pub const LAST_BACKUP: Oid = Oid(6);

pub struct Database {
    pub config: Config,
    pub started: Micros,
    pub sequencer: Arc<Sequencer>,
    pub engine: Arc<Engine>,
    pub consumers: Consumers,
    pub sequences: Sequences,
    pub pull: freshet_pull::Executor,
    pub backends: Backends,
    pub backfills: Backfills,
    pub alarms: Arc<Alarms>,
    pub advisory_locks: AdvisoryLocks,
    /// For the syntax trees and plans of long statements.
    pub statement_memory: Arc<Budget>,
    /// Taken by a push query to net a large commit, so that its readers do not all need the memory for that at once.
    pub large_commits: tokio::sync::Semaphore,
    pub catalogs: CatalogCache,
    pub is_stopping: AtomicBool,
    /// With `--peers`.
    pub group: Option<Arc<Group>>,
    pub clusters: Arc<Clusters>,
}

impl Database {
    /// A standby, or a server whose disk is full, cannot. Its backup is sound all the same.
    pub fn note_backup(&self) {
        let noted = vec![(LAST_BACKUP, Op::Register(Some(freshet_types::time::now())))];
        if let Err(error) = self.sequencer.submit(noted, Durability::Sync) {
            tracing::debug!("could not note a backup: {error}");
        }
    }

    /// The latest world, and its catalog.
    pub fn now(&self) -> Result<(Arc<World>, Arc<Catalog>)> {
        let world = self.sequencer.world();
        self.catalogs.at(&world.documents).map(|catalog| (world, catalog))
    }

    /// A relation's version in `world`, or the latest that a derived stream has reached, without waiting.
    pub fn recent_version(&self, world: &World, relation: Oid) -> Option<Arc<Version>> {
        world.version(relation).cloned().or_else(|| self.engine.latest(relation))
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    /// A lone server always is.
    pub fn is_primary(&self) -> bool {
        self.sequencer.takes_writes()
    }

    /// The rows of a standby that has computed other results must not be shown.
    pub fn check_not_diverged(&self) -> Result<()> {
        if self.group.as_ref().is_some_and(|group| group.has_diverged()) {
            bail!(
                CANNOT_CONNECT_NOW,
                "this standby's results differ from the primary's, and it is copying the primary's data"
            );
        }
        Ok(())
    }

    pub fn health(&self) -> Result<()> {
        if self.is_stopping() {
            bail!(CANNOT_CONNECT_NOW, "the database system is shutting down");
        }
        if let Some(activity) = self.group.as_ref().and_then(|group| group.activity()) {
            bail!(CANNOT_CONNECT_NOW, "this server is not a standby yet: {activity}");
        }
        self.sequencer.health().and(self.engine.health())
    }

    pub fn requires_password(&self) -> bool {
        self.now().map_or(true, |(_, catalog)| password::is_required(&self.config, &catalog))
    }
}
