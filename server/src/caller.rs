//! One statement's surroundings: who runs it, and the catalog and the world that it sees.

use std::any::Any;
use std::sync::Arc;

use freshet_txn::World;
use freshet_types::{Context, Micros, Oid, Result, error, time};

use crate::backend::Backend;
use crate::database::Database;
use crate::settings::Settings;
use freshet_catalog::{Catalog, Scope};

pub struct Caller {
    pub database: Arc<Database>,
    /// With the transaction's own edits.
    pub catalog: Arc<Catalog>,
    pub world: Arc<World>,
    pub scope: Scope,
    pub session_role: Oid,
    pub backend: Arc<Backend>,
    pub transaction: u64,
    /// The relations that the statement gives rows, and whose identity columns it may therefore fill.
    pub written: parking_lot::Mutex<Vec<Oid>>,
}

impl Caller {
    pub fn new(
        database: &Arc<Database>,
        backend: &Arc<Backend>,
        world: Arc<World>,
        catalog: Arc<Catalog>,
        transaction: u64,
    ) -> Arc<Self> {
        let profile = &backend.variables.lock().current;
        let scope = Scope {
            database: backend.database,
            role: profile.role,
            search_path: profile.settings.search_path().clone(),
            session: backend.pid,
        };
        let (database, backend, session_role) = (database.clone(), backend.clone(), profile.session_role);
        Arc::new(Self {
            database,
            catalog,
            world,
            scope,
            session_role,
            backend,
            transaction,
            written: Default::default(),
        })
    }

    pub fn of(context: &Context) -> Result<&Self> {
        let caller = context.host.as_deref().and_then(|caller| (caller as &dyn Any).downcast_ref());
        caller.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "a continuous query cannot depend on a session"))
    }

    /// `now` is the start of the transaction, if it has started.
    pub fn context(self: &Arc<Self>, now: Option<Micros>) -> Context {
        let settings = &self.backend.variables.lock().current.settings;
        let statement_start = self.backend.activity.lock().query_start.unwrap_or_else(time::now);
        Context {
            zone: settings.zone().clone(),
            date_style: settings.date_style(),
            now: now.unwrap_or(statement_start),
            statement_start: now.map_or(statement_start, |now| now.max(statement_start)),
            interrupt: self.backend.interrupt.clone(),
            host: Some(self.clone()),
        }
    }

    /// With the default settings, in which constants such as `'t'::regclass` can be read.
    pub fn plain_context(&self) -> Context {
        let host = Self {
            database: self.database.clone(),
            catalog: self.catalog.clone(),
            world: self.world.clone(),
            scope: self.scope.clone(),
            backend: self.backend.clone(),
            written: Default::default(),
            ..*self
        };
        Context { host: Some(Arc::new(host)), ..Context::default() }
    }

    pub fn settings(&self) -> Settings {
        self.backend.variables.lock().current.settings.clone()
    }

    /// As of a recent commit.
    pub fn rows(&self, relation: Oid) -> u64 {
        self.database.recent_version(&self.world, relation).map_or(0, |version| version.extent().rows)
    }

    pub fn disk_bytes(&self, relation: Oid) -> u64 {
        self.database.recent_version(&self.world, relation).map_or(0, |version| version.disk_bytes())
    }

    /// The last value that a sequence gave, if it has given one.
    pub fn sequence_value(&self, sequence: Oid) -> Option<i64> {
        let definition = self.catalog.get(sequence)?.sequence()?;
        let (last, is_called) = self.database.sequences.position(&self.backend.restarts, sequence, definition);
        is_called.then_some(last)
    }
}
