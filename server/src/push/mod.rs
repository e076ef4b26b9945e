//! Push queries and SUBSCRIBE.
//!
//! One runs on its connection's thread, and only when the client has taken all that it was given. It reads its inputs'
//! changes from storage at that pace, so a slow client neither holds up writers nor piles up rows.

mod envelope;
mod large_commit;
mod options;
mod origin;
mod outbox;
mod rights;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use freshet_dataflow::{Dataflow, PhysicalPlan};
use freshet_plan::ScanColumn;
use freshet_plan::properties::filter_and_project;
use freshet_planner::bound::{Push, Start, Use};
use freshet_protocol::{Flow, RowSource, Rows};
use freshet_txn::{Interest, Watch};
use freshet_types::{Context, Field, Offset, Result};
use tokio::time::Instant;

pub use self::envelope::{ENVELOPE_COLUMNS, MARKER, fields as envelope_fields};
pub use self::options::{DEFAULT_THROTTLE, PushOptions};
use self::origin::{Computed, Form, Origin, Replayed, Snapshot, key_interest};
use self::outbox::Outbox;
use self::rights::{Basis, ReadRights};
use crate::backend::{Backend, ChangeReader};
use crate::caller::Caller;
use crate::database::Database;
use freshet_catalog::{ContinuousQuery, Object};
use freshet_engine::{Feed, Moment, Replay, resume_offset, start_offset};
use freshet_engine::{SeenBy, check_health, lineage};

/// Starts a push query whose plan is optimised and has its parameters bound.
pub async fn start(
    caller: &Caller,
    context: &Context,
    push: &Push,
    uses: &[Use],
    from: Start,
    options: PushOptions,
) -> Result<Rows> {
    let context = Context { zone: context.zone.clone(), date_style: context.date_style, ..Context::default() };
    let (query, sequencer) = (&push.query, &caller.database.sequencer);
    let mut rights = ReadRights::new(caller, query, Basis::Uses(uses.to_vec()))?;
    let reads = |source| query.rel.scans().iter().flat_map(|scan| &scan.columns).any(|column| column.1 == source);
    let needs_offsets = reads(ScanColumn::Offset) || options.envelope || matches!(from, Start::Offset(0..));
    let is_simple = filter_and_project(&query.rel).is_some();
    let key = (is_simple && !needs_offsets).then(|| key_interest(&query.rel, &context)).flatten();
    let choose =
        || PhysicalPlan::choose(query, options.continuous, &context, &SeenBy(&caller.catalog, caller.scope.role));
    let plan = (!needs_offsets).then(choose).transpose()?;
    rights.inputs.extend(plan.iter().flat_map(PhysicalPlan::gauged_relations));
    // The watch comes before the world, so that nothing happens unseen between them.
    let watching = Watching::new(caller, &rights, key);
    let (clock, world) = (sequencer.clock(), sequencer.world());
    let upstream = rights.inputs.iter().flat_map(|&input| lineage(&world, input));
    caller.backend.catch_up(&world, upstream).await?;
    let origin = if let Some(plan) = plan {
        let space = sequencer.storage.temporary_space();
        let dataflow = Dataflow::open(&plan, &context, space.clone())?;
        let is_derived = |scan: &&freshet_plan::Scan| world.derivations.contains_key(&scan.relation);
        let trusts_input = query.rel.scans().into_iter().filter(is_derived).any(|scan| scan.append_only);
        rights.is_brittle = dataflow.keeps_state() && (trusts_input || dataflow.uses_clock());
        let can_repeat = is_simple && !reads(ScanColumn::ProcTime);
        let end = |&input| (input, world.version(input).map_or(0, |version| version.next_offset()));
        let dataflow = if can_repeat { dataflow } else { dataflow.transient() };
        let feed = Feed::at(dataflow, space, rights.inputs.iter().map(end).collect(), world.time);
        let snapshot = Some(Snapshot { world, clock, next_piece: 0, is_hidden: from != Start::Snapshot });
        Origin::Computed(Box::new(Computed { feed, is_simple, can_repeat, snapshot, large_commit: None }))
    } else {
        let replay = Replay::new(query, &context)?;
        let (version, name) =
            (world.version(replay.stream).map(|version| &**version), caller.catalog.name_of(replay.stream));
        let next = match (from, version, options.resume_identity) {
            (Start::Offset(offset @ 0..), Some(version), Some(identity)) => {
                envelope::check_resume(&world, version, name, offset as Offset, (identity, options.resume_time))?;
                resume_offset(version, name, offset as Offset)?
            }
            (Start::Offset(offset), ..) => start_offset(version, name, offset, &caller.backend.notices)?,
            _ => version.map_or(0, |version| version.next_offset()),
        };
        if let Some(version) = version {
            let named = uses.iter().map(|used| used.relation);
            caller
                .catalog
                .check_past(caller.scope.role, named, version, next, &|mark| world.registers.get(&mark).copied())?;
        }
        let snapshot = version.filter(|_| from == Start::Snapshot).map(|version| replay.rows(version));
        let form = if options.envelope { Form::Envelope } else { Form::Query };
        Origin::Replayed(Box::new(Replayed { replay, form, snapshot, next, last_marker: None }))
    };
    let state_columns = push.state_columns.iter().map(|column| column.0).collect();
    Ok(PushQuery::rows(caller, (options.fields(push)?, state_columns), rights, watching, origin, &options))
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
    let (watching, replay) = (Watching::new(caller, &rights, None), Replay::new(&plan.query, &plan.context()?)?);
    let origin = Origin::Replayed(Box::new(Replayed {
        replay,
        form: Form::Subscription,
        snapshot: None,
        next,
        last_marker: None,
    }));
    Ok(PushQuery::rows(caller, (subscription_fields(plan), Vec::new()), rights, watching, origin, options))
}

struct Watching {
    watch: Watch,
    is_keyed: bool,
}

impl Watching {
    fn new(caller: &Caller, rights: &ReadRights, key: Option<Interest>) -> Self {
        let is_keyed = key.is_some();
        let inputs = key.map_or_else(|| rights.inputs.iter().copied().map(Interest::Object).collect(), |key| vec![key]);
        Self { watch: caller.database.sequencer.watch([inputs, vec![Interest::Documents]].concat()), is_keyed }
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
    reader: Arc<ChangeReader>,
    rights: ReadRights,
    watching: Watching,
    origin: Origin,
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
        origin: Origin,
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
        let (reader, ends_at) =
            (backend.add_reader(rights.inputs.clone()), options.timeout.and_then(|t| Instant::now().checked_add(t)));
        reader.position.store(origin.position(), Relaxed);
        let query = Self {
            database,
            backend,
            reader,
            rights,
            watching,
            origin,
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
        self.rights.renew(catalog, &self.backend)?;
        let (catalog, inputs) = (&self.rights.catalog, &self.rights.inputs);
        world.catch_up(inputs.iter().flat_map(|&input| lineage(&world, input))).await;
        match (
            inputs.iter().try_for_each(|&input| check_health(&world, catalog, input, self.rights.role)),
            &self.origin,
        ) {
            // A subscription pauses until its stream has healed.
            (Err(_), Origin::Replayed(replayed)) if replayed.form == Form::Subscription => return Ok(false),
            (health, _) => health?,
        }
        let large = self.origin.large_commit(&world)?;
        let _turn = if large.is_some() { self.database.large_commits.acquire().await.ok() } else { None };
        let moment = Moment { world: &world, catalog, time, holds: &holds, interrupt: &self.backend.interrupt };
        if let Some(offsets) = large {
            self.origin.survey(&moment, &world, offsets)?;
        }
        let quiet_from = self.watching.is_keyed.then(|| self.watching.watch.quiet_from());
        let is_busy = self.origin.work(&moment, quiet_from, &mut self.outbox)?;
        self.outbox.make_ready();
        self.reader.position.store(self.origin.position(), Relaxed);
        Ok(is_busy)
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
