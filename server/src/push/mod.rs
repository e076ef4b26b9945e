//! Push queries and SUBSCRIBE.
//!
//! One runs on its connection's thread, and only when the client has taken all that it was given. It reads its inputs'
//! changes from storage at that pace, so a slow client neither holds up writers nor piles up rows.

mod envelope;
mod large_commit;
mod ledger;
mod options;
mod origin;
mod outbox;
mod recipe;
mod rights;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_plan::ScanColumn;
use freshet_plan::properties::filter_and_project;
use freshet_planner::bound::{Push, Start, Use};
use freshet_protocol::{Flow, RowSource, Rows};
use freshet_txn::{Interest, Watch, World};
use freshet_types::{Context, Field, Interrupt, Micros, Offset, Oid, Result};
use tokio::time::Instant;

pub use self::envelope::{ENVELOPE_COLUMNS, MARKER, fields as envelope_fields};
pub use self::options::{DEFAULT_THROTTLE, PushOptions};
use self::origin::{Form, Origin, Replayed, Snapshot, key_interest};
use self::outbox::Outbox;
use self::recipe::Recipe;
use self::rights::{Basis, ReadRights};
use crate::backend::{Backend, ChangeReader};
use crate::caller::Caller;
use crate::database::Database;
use freshet_catalog::{ContinuousQuery, Object};
use freshet_engine::{Moment, Replay, check_health, resume_offset, start_offset};

/// Starts a push query whose plan is optimised and has its parameters bound.
pub async fn start(
    caller: &Caller,
    context: &Context,
    push: &Push,
    uses: &[Use],
    from: Start,
    options: PushOptions,
) -> Result<Rows> {
    let interrupt = own_interrupt(caller);
    let context =
        Context { zone: context.zone.clone(), date_style: context.date_style, interrupt, ..Context::default() };
    let (query, sequencer) = (&push.query, &caller.database.sequencer);
    let mut rights = ReadRights::new(caller, query, Basis::Uses(uses.to_vec()))?;
    let reads = |source| query.rel.scans().iter().flat_map(|scan| &scan.columns).any(|column| column.1 == source);
    let needs_offsets = reads(ScanColumn::Offset) || options.envelope || matches!(from, Start::Offset(0..));
    let is_simple = filter_and_project(&query.rel).is_some();
    let key = (is_simple && !needs_offsets).then(|| key_interest(&query.rel, &context)).flatten();
    let recipe = || Recipe::new(query.clone(), options.continuous, context.clone(), &caller.catalog, caller.scope.role);
    let recipe = (!needs_offsets).then(recipe).transpose()?;
    recipe.iter().for_each(|recipe| rights.inputs = recipe.inputs());
    // The watch comes before the world, so that nothing happens unseen between them.
    let watching = Watching::new(&caller.database, &rights, key);
    let (clock, world) = (sequencer.clock(), sequencer.world());
    caller.backend.catch_up(&caller.database.engine, &world, &rights.inputs).await?;
    let origin = if let Some(recipe) = &recipe {
        let snapshot = Snapshot { world, clock, next_piece: 0, is_hidden: from != Start::Snapshot };
        Origin::Computed(Box::new(recipe.start(&sequencer.storage, snapshot)?))
    } else {
        let (replay, meaning) = (Replay::new(query, &context)?, envelope::meaning(caller, query, uses));
        let (version, name) =
            (world.version(replay.stream).map(|version| &**version), caller.catalog.name_of(replay.stream));
        let next = match (from, version, options.resume_identity) {
            (Start::Offset(offset @ 0..), Some(version), Some(identity)) => {
                envelope::check_resume(
                    &world,
                    version,
                    name,
                    offset as Offset,
                    meaning,
                    (identity, options.resume_time),
                )?;
                resume_offset(version, name, offset as Offset)?
            }
            (Start::Offset(offset), ..) => start_offset(version, name, offset, &caller.backend.notices)?,
            _ => version.map_or(0, |version| version.next_offset()),
        };
        if let Some(version) = version {
            let named = uses.iter().map(|used| used.relation);
            caller.catalog.check_past(caller.scope.role, named, version, next, &world.registers)?;
        }
        let snapshot = version.filter(|_| from == Start::Snapshot).map(|version| replay.rows(version));
        let form = if options.envelope { Form::Envelope(meaning) } else { Form::Query };
        Origin::Replayed(Box::new(Replayed { replay, form, snapshot, next, last_marker: None }))
    };
    let (mut fields, mut state_columns) =
        (options.fields(push)?, Vec::from_iter(push.state_columns.iter().map(|own| own.0)));
    if caller.backend.always_shows_state.load(Relaxed) {
        if options.envelope {
            return Err(freshet_types::Error::unsupported("envelope over HTTP"));
        }
        fields =
            [Field::new("pg_state", freshet_types::Type::TEXT)].into_iter().chain(fields.iter().cloned()).collect();
        state_columns.push(0);
    }
    Ok(PushQuery::rows(
        caller,
        (fields, state_columns),
        rights,
        watching,
        (origin, recipe),
        context.interrupt,
        &options,
    ))
}

/// Starts reading a subscription's changes at `next`.
pub fn subscribe(
    caller: &Caller,
    object: &Arc<Object>,
    plan: &ContinuousQuery,
    next: Offset,
    options: &PushOptions,
) -> Result<Rows> {
    let rights = ReadRights::new(caller, &plan.query, Basis::Subscription(object.clone()))?;
    let context = Context { interrupt: own_interrupt(caller), ..plan.context()? };
    let (watching, replay) = (Watching::new(&caller.database, &rights, None), Replay::new(&plan.query, &context)?);
    let origin = Origin::Replayed(Box::new(Replayed {
        replay,
        form: Form::Subscription,
        snapshot: None,
        next,
        last_marker: None,
    }));
    Ok(PushQuery::rows(
        caller,
        (subscription_fields(plan), Vec::new()),
        rights,
        watching,
        (origin, None),
        context.interrupt,
        options,
    ))
}

/// It is raised with the session's, and for this query alone when what it reads is dropped.
fn own_interrupt(caller: &Caller) -> Arc<Interrupt> {
    let interrupt = Arc::<Interrupt>::default();
    interrupt.follow(caller.backend.interrupt.clone());
    interrupt
}

struct Watching {
    watch: Watch,
    is_keyed: bool,
}

impl Watching {
    fn new(database: &Database, rights: &ReadRights, key: Option<Interest>) -> Self {
        let is_keyed = key.is_some();
        let inputs = key.map_or_else(|| rights.inputs.iter().copied().map(Interest::Object).collect(), |key| vec![key]);
        Self { watch: database.sequencer.watch([inputs, vec![Interest::Documents]].concat()), is_keyed }
    }
}

/// Puts a reader's position back after a sleep, during which it is not behind: changes to other keys do not wake it.
struct Waiting<'a>(&'a ChangeReader, u64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.position.store(self.1, Relaxed);
    }
}

struct PushQuery {
    database: Arc<Database>,
    backend: Arc<Backend>,
    interrupt: Arc<Interrupt>,
    reader: Arc<ChangeReader>,
    rights: ReadRights,
    watching: Watching,
    origin: Origin,
    /// Of an origin that is computed.
    recipe: Option<Recipe>,
    outbox: Outbox,
    ends_at: Option<Instant>,
    /// Whether the last piece of work found nothing more to do.
    is_caught_up: bool,
    /// How the query ends, once the rows before that have been sent.
    ending: Option<Result<()>>,
}

impl PushQuery {
    fn rows(
        caller: &Caller,
        (fields, state_columns): (Arc<[Field]>, Vec<usize>),
        rights: ReadRights,
        watching: Watching,
        (origin, recipe): (Origin, Option<Recipe>),
        interrupt: Arc<Interrupt>,
        options: &PushOptions,
    ) -> Rows {
        let (database, backend) = (caller.database.clone(), caller.backend.clone());
        let (storage, types) = (&database.sequencer.storage, fields.iter().map(|field| field.ty.ty).collect());
        let outbox = Outbox::new(
            storage,
            types,
            state_columns,
            options,
            database.config.max_batch_rows,
            backend.notices.clone(),
        );
        let reader = backend.add_reader(rights.inputs.clone(), Some(interrupt.clone()));
        let ends_at = options.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        reader.position.store(origin.position(), Relaxed);
        let query = Self {
            database,
            backend,
            interrupt,
            reader,
            rights,
            watching,
            origin,
            recipe,
            outbox,
            ends_at,
            is_caught_up: false,
            ending: None,
        };
        let flow = if options.limit.is_some() || options.timeout.is_some() { Flow::Push } else { Flow::EndlessPush };
        Rows { fields, source: Box::new(query), flow, tag: "SELECT" }
    }

    /// Does one bounded piece of work, and gives whether there may be more.
    async fn work(&mut self) -> Result<bool> {
        self.backend.interrupt.check()?;
        let (time, holds) = self.database.sequencer.clock();
        let (world, catalog) = self.database.now()?;
        self.rights.renew(&world, catalog, &self.backend)?;
        let (catalog, inputs) = (self.rights.catalog.clone(), &self.rights.inputs);
        let is_healthy = |&input| check_health(&world, &catalog, input, self.rights.role);
        let health =
            self.database.engine.catch_up(&world, inputs).await.and_then(|()| inputs.iter().try_for_each(is_healthy));
        match (health, &self.origin) {
            // A subscription waits until its stream has healed, or is resumed.
            (Err(_), Origin::Replayed(replayed)) if replayed.form == Form::Subscription => return Ok(false),
            (health, _) => health?,
        }
        if self.follow_replacements(&world, (time, &holds))? {
            return Ok(true);
        }
        let large = self.origin.large_commit(&world)?;
        let _turn = if large.is_some() { self.database.large_commits.acquire().await.ok() } else { None };
        let moment = Moment { world: &world, catalog: &catalog, time, holds: &holds, interrupt: &self.interrupt };
        if let Some(offsets) = large {
            self.origin.survey(&moment, &world, offsets)?;
        }
        let quiet_from = self.watching.is_keyed.then(|| self.watching.watch.quiet_from());
        let is_busy = self.origin.work(&moment, quiet_from, &mut self.outbox)?;
        self.outbox.make_ready();
        self.reader.position.store(self.origin.position(), Relaxed);
        Ok(is_busy)
    }

    /// Computes the query again if it must be, and gives whether it has.
    fn follow_replacements(&mut self, world: &Arc<World>, (time, holds): (Micros, &[(Oid, Micros)])) -> Result<bool> {
        let (Some(recipe), Origin::Computed(computed)) = (&mut self.recipe, &mut self.origin) else { return Ok(false) };
        computed.ledger.take_if(|_| !recipe.is_repeatable(world));
        if computed.snapshot.is_some() {
            return Ok(false);
        }
        let Some(refusal) = recipe.follow(&self.rights.catalog, world)? else { return Ok(false) };
        let sent = computed.ledger.take().ok_or(refusal)?;
        self.rights.inputs = recipe.inputs();
        self.watching = Watching::new(&self.database, &self.rights, None);
        self.reader = self.backend.add_reader(recipe.inputs(), Some(self.interrupt.clone()));
        let snapshot = Snapshot { world: world.clone(), clock: (time, holds.to_vec()), next_piece: 0, is_hidden: true };
        **computed = recipe.start(&self.database.sequencer.storage, snapshot)?;
        let moment = Moment { world, catalog: &self.rights.catalog, time, holds, interrupt: &self.interrupt };
        computed.take_over(sent, &moment, &mut self.outbox)?;
        self.outbox.make_ready();
        Ok(true)
    }

    fn end(&mut self, ending: Result<()>) {
        self.ending = Some(ending);
        self.outbox.release();
    }

    async fn sleep(&self) {
        let _shown = self.backend.show_wait(("Activity", "StreamChanges"));
        let _waiting = Waiting(&self.reader, self.reader.position.swap(u64::MAX, Relaxed));
        let changed = self.watching.watch.changed();
        match [self.ends_at, self.outbox.deadline(), self.origin.deadline()].into_iter().flatten().min() {
            Some(deadline) => _ = tokio::time::timeout_at(deadline, changed).await,
            None => changed.await,
        }
    }
}

#[async_trait(?Send)]
impl RowSource for PushQuery {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        while !self.outbox.is_at_limit() {
            if let Some(rows) = self.outbox.take()? {
                return Ok(Some(rows));
            }
            if let Some(ending) = &self.ending {
                return ending.clone().map(|()| None);
            }
            // The current result is sent whole, as is a commit, however short the timeout is.
            if !self.origin.is_partway() && self.ends_at.is_some_and(|end| end <= Instant::now()) {
                self.end(Ok(()));
                continue;
            }
            if self.is_caught_up {
                self.sleep().await;
                self.is_caught_up = false;
            }
            match self.work().await {
                Ok(is_busy) => self.is_caught_up = !is_busy,
                Err(error) => self.end(Err(error)),
            }
        }
        Ok(None)
    }
}

/// The columns that a subscription's client gets.
pub fn subscription_fields(plan: &freshet_catalog::ContinuousQuery) -> Arc<[Field]> {
    [Field::new("stream_offset", freshet_types::Type::INT8), Field::new("pg_state", freshet_types::Type::TEXT)]
        .into_iter()
        .chain(plan.query.fields.iter().cloned())
        .collect()
}
