//! The running database: its parts, how it starts and stops, and who may connect.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use freshet_planner::pull;
use freshet_protocol::{Credential, Startup};
use freshet_storage::{Durability, Op, Options, Version};
use freshet_txn::{Key, Mode, Sequencer, Transaction, World};
use freshet_types::memory::Budget;
use freshet_types::{Micros, Oid, Result, bail, error, time};

use crate::alarms::Alarms;
use crate::backend::Backends;
use crate::catalog::{self, Catalog, Kind, Object, POSTGRES_ROLE, Privilege, Role};
use crate::catalogs::{self, Catalogs};
use crate::config::Config;
use crate::derived::Engine;
use crate::functions::{AdvisoryLocks, FUNCTIONS};
use crate::sequences::Sequences;
use crate::session::Session;
use crate::settings::Settings;
use crate::snapshot::lineage;
use crate::subscription::Subscriptions;
use crate::{housekeeping, password, system};

/// A random number, made with the data directory, that tells its streams from those of any other.
pub const IDENTITY: Oid = Oid(2);

/// Set once the start-up scripts have run.
const INITIALISED: Oid = Oid(3);

/// The epoch at which the server last stopped cleanly.
const STOPPED_AT: Oid = Oid(4);

pub struct Database {
    pub config: Config,
    pub started: Micros,
    pub sequencer: Arc<Sequencer>,
    pub derived: Arc<Engine>,
    pub subscriptions: Subscriptions,
    pub sequences: Sequences,
    pub pull: pull::Engine,
    pub backends: Backends,
    pub alarms: Arc<Alarms>,
    pub advisory_locks: AdvisoryLocks,
    /// For the syntax trees and plans of long statements.
    pub statement_memory: Arc<Budget>,
    /// Taken by a push query to net a large commit, so that its readers do not all need the memory for that at once.
    pub large_commits: tokio::sync::Semaphore,
    catalogs: Catalogs,
    is_stopping: AtomicBool,
}

impl Database {
    pub fn open(config: Config) -> Result<Arc<Self>> {
        freshet_functions::register(FUNCTIONS);
        system::register_functions();
        // The shares leave a tenth of the limit for batches in flight.
        let share = |percent: usize| config.memory_limit / 100 * percent;
        let options = Options {
            block_cache_bytes: share(20),
            state_cache_bytes: share(35),
            state_store_bytes: share(15),
            persist_workers: config.persist_workers,
        };
        let (sequencer, derived) = Engine::open(&config.data_dir, &options)?;
        let database = Arc::new(Self {
            started: time::now(),
            subscriptions: Subscriptions::default(),
            sequences: Sequences::new(sequencer.clone()),
            pull: pull::Engine::new(share(20), &sequencer.storage.work_directory())?,
            backends: Backends::default(),
            alarms: Alarms::start()?,
            advisory_locks: AdvisoryLocks::default(),
            // Half of a budget can be reserved.
            statement_memory: Budget::new(config.memory_limit + (128 << 20)),
            large_commits: tokio::sync::Semaphore::new(1),
            catalogs: Catalogs::default(),
            is_stopping: false.into(),
            config,
            sequencer,
            derived,
        });
        database.settle_after_start()?;
        database.derived.go_live();
        housekeeping::start(database.clone())?;
        Subscriptions::start(database.clone())?;
        Ok(database)
    }

    /// Fills a new directory, empties what was kept in memory, passes over the offsets that a crash may have lost, drops
    /// what uncommitted DDL left, and sets the password.
    fn settle_after_start(&self) -> Result<()> {
        if self.sequencer.world().documents.is_empty() {
            let mut ops = Catalog::bootstrap().iter().map(catalogs::op).collect::<Result<Vec<_>>>()?;
            ops.push((IDENTITY, Op::Register(Some(rand::random()))));
            self.sequencer.submit(ops, Durability::Sync)?;
        }
        let (world, catalog) = self.now()?;
        password::check(&self.config, password::is_stored(&catalog))?;
        let orphans = world.followers.keys().rev().filter(|id| catalog.get(**id).is_none());
        let mut ops: Vec<_> = orphans.map(|id| (*id, Op::Drop)).collect();
        let is_in_memory =
            |relation: &catalog::Relation| relation.is_base() && relation.options.durability == Durability::Memory;
        ops.extend(
            catalog
                .objects()
                .filter(|object| object.relation().is_some_and(is_in_memory))
                .map(|object| (object.id, Op::Reset)),
        );
        let is_async = |id: &Oid| {
            catalog.relation(*id).is_ok_and(|found| found.is_base() && found.options.durability == Durability::Async)
        };
        let mut exposed =
            catalog.objects().map(|object| object.id).filter(|id| lineage(&world, *id).iter().any(is_async));
        if world.registers.get(&STOPPED_AT) != Some(&(world.epoch.0 as i64)) {
            ops.extend(exposed.map(|id| (id, Op::Gap)));
        } else if exposed.next().is_some() {
            ops.push((STOPPED_AT, Op::Register(None)));
        }
        if let Some(role) = self.config.password.as_ref().and_then(|given| password::apply(&catalog, given)) {
            ops.push(catalogs::op(&(POSTGRES_ROLE, Some(role)))?);
        }
        // Even with nothing to do, this epoch tells windows how long the server was down. On a full disk it can wait.
        let is_needed = !ops.is_empty();
        self.sequencer.submit(ops, Durability::Sync).or_else(|error| if is_needed { Err(error) } else { Ok(()) })
    }

    /// The latest world, and its catalog.
    pub fn now(&self) -> Result<(Arc<World>, Arc<Catalog>)> {
        let world = self.sequencer.world();
        self.catalogs.at(&world).map(|catalog| (world, catalog))
    }

    /// A relation's version in `world`, or the latest that a derived stream has reached, without waiting.
    pub fn recent_version(&self, world: &World, relation: Oid) -> Option<Arc<Version>> {
        world.version(relation).cloned().or_else(|| self.derived.latest(relation))
    }

    pub fn needs_init(&self) -> bool {
        !self.sequencer.world().registers.contains_key(&INITIALISED)
    }

    pub fn mark_initialised(&self) -> Result<()> {
        self.sequencer.submit(vec![(INITIALISED, Op::Register(Some(1)))], Durability::Sync)
    }

    /// A session of `postgres` for the server's own use.
    pub fn local_session(self: &Arc<Self>, database: &str) -> Result<Session> {
        let database = self.now()?.1.database(database)?.id;
        Session::new(self, self.backends.make(database, POSTGRES_ROLE, None, Settings::default()))
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn health(&self) -> Result<()> {
        if self.is_stopping() {
            bail!(CANNOT_CONNECT_NOW, "the database system is shutting down");
        }
        self.sequencer.health().and(self.derived.health())
    }

    /// Ends every session and takes a checkpoint.
    pub fn shut_down(&self) -> Result<()> {
        self.is_stopping.store(true, Relaxed);
        self.backends.all().iter().for_each(|backend| backend.terminate());
        let deadline = Instant::now() + Duration::from_secs(5);
        while !self.backends.all().is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.sequences.settle()?;
        let next = self.sequencer.world().epoch.next();
        self.sequencer.submit(vec![(STOPPED_AT, Op::Register(Some(next.0 as i64)))], Durability::Sync)?;
        self.derived.checkpoint_and_wait()
    }

    pub fn requires_password(&self) -> bool {
        self.now().map_or(true, |(_, catalog)| password::is_required(&self.config, &catalog))
    }

    /// Without passwords any name may connect. One that is new becomes a superuser's, so that it can own things.
    fn admit(&self, user: &str) -> Result<()> {
        let mut transaction = Transaction::begin(&self.sequencer);
        let name = crate::session::name_key(catalog::Namespace::Roles, user);
        while self.now()?.1.role(user).is_err() {
            if transaction.try_lock(&[name], Mode::Exclusive) == 0 {
                std::thread::sleep(Duration::from_millis(5));
            } else if self.now()?.1.role(user).is_err() {
                let (id, role) = (
                    self.sequences.new_object_id()?,
                    Role { is_superuser: true, can_login: true, inherits: true, ..Role::default() },
                );
                let (id, op) = catalogs::op(&(id, Some(Object::new(id, user, Oid(0), Oid(0), Kind::Role(role)))))?;
                transaction.push(id, op);
                return transaction.commit();
            }
        }
        Ok(())
    }
}

/// The database as the protocol sees it.
pub struct Connector(pub Arc<Database>);

impl freshet_protocol::Database for Connector {
    type Session = Session;

    fn credential(&self, user: &str) -> Credential {
        if !self.0.requires_password() {
            return Credential::Trust;
        }
        let verifier = |(_, catalog): (_, Arc<Catalog>)| catalog.role(user).ok()?.role()?.verifier.clone();
        Credential::Scram(self.0.now().ok().and_then(verifier).map(|secret| secret.0))
    }

    fn connect(&self, startup: Startup) -> Result<Session> {
        let Startup { user, database: name, parameters, peer } = startup;
        let database = &self.0;
        if database.is_stopping() {
            bail!(CANNOT_CONNECT_NOW, "the database system is shutting down");
        }
        database.now()?.1.database(&name)?;
        if !database.requires_password() {
            database.admit(&user)?;
        }
        let (_, catalog) = database.now()?;
        let role = catalog.role(&user).ok().filter(|object| object.role().is_some_and(|role| role.can_login));
        let role = role.ok_or_else(|| error!(INVALID_AUTHORIZATION, "role \"{user}\" is not permitted to log in"))?;
        let id = catalog.database(&name)?.id;
        catalog.check_privilege(role.id, id, Privilege::Connect)?;
        let mut settings = Settings::new(&parameters)?;
        settings.set_fixed("max_connections", &database.config.max_connections.to_string());
        settings.set_fixed("port", &database.config.port.to_string());
        settings.set_fixed("ssl", if database.config.tls.is_some() { "on" } else { "off" });
        let session = Session::new(database, database.backends.make(id, role.id, Some(peer), settings))?;
        // DROP DATABASE holds this lock while it looks for sessions, so it has either seen this one or is still at work.
        let is_free = Transaction::begin(&database.sequencer).try_lock(&[Key::value(id, b"")], Mode::Shared) == 1;
        if !is_free || database.now()?.1.get(id).is_none() {
            bail!(INVALID_CATALOG_NAME, "database \"{name}\" is being dropped or renamed");
        }
        Ok(session)
    }

    fn cancel(&self, pid: i32, secret: i32) {
        self.0
            .backends
            .get(pid)
            .into_iter()
            .filter(|backend| backend.secret == secret)
            .for_each(|backend| backend.cancel());
    }
}
