//! Runs the statements that are neither queries nor writes.

use std::rc::Rc;
use std::sync::Arc;

use freshet_plan::eval;
use freshet_planner::bind;
use freshet_planner::catalog::{Catalog as _, Name};
use freshet_planner::command::{Alteration, Command, CopyCommand, CopySource, Ddl, ObjectKind};
use freshet_planner::sql::Expression;
use freshet_protocol::{Flow, Named, Response, Rows};
use freshet_txn::{Key, Mode};
use freshet_types::text::quote_ident;
use freshet_types::{Error, Field, Oid, Result, SqlState, Type, Value, bail, batch_of, error};

use super::Session;
use super::prepared::{Prepared, missing_statement, parse_data};
use crate::backend::Declared;
use crate::channels::Signal;
use crate::push::{self, PushOptions};
use crate::spool::Spool;
use crate::subscription;
use crate::system::Binding;
use crate::system::show;
use crate::write::Copy;
use freshet_catalog::Privilege;

fn field_names(fields: &[Field]) -> Vec<&str> {
    fields.iter().map(|field| field.name.as_str()).collect()
}

impl Session {
    pub(super) async fn execute_command(
        &mut self,
        command: &Command,
        prepared: &Prepared,
        values: &[Value],
        is_alone: bool,
    ) -> Result<Response> {
        let done = |tag: &str| Response::Done(tag.to_owned());
        match command {
            Command::Begin { modes, tag } => self.begin(*modes, tag),
            Command::Commit { chain } => self.end(true, *chain).await,
            Command::Rollback { chain } => self.end(false, *chain).await,
            Command::Savepoint(name) => self.savepoint(name),
            Command::Release(name) => self.release(name),
            Command::RollbackTo(name) => self.roll_back_to(name),
            Command::SetSnapshot(name) => self.import_snapshot(name).map(|()| done("SET")),
            Command::SetTransaction(modes) => {
                self.block("SET TRANSACTION")
                    .err()
                    .into_iter()
                    .filter(|_| is_alone)
                    .for_each(|warning| self.warn(warning));
                self.set_transaction(*modes).map(|()| done("SET"))
            }
            Command::SetSessionCharacteristics(modes) => {
                self.set(false, |profile| profile.settings.set_characteristics(*modes)).map(|()| done("SET"))
            }
            Command::Set { name, value, is_local } => {
                self.set(*is_local, |profile| profile.settings.set(name, value.as_deref())).map(|()| done("SET"))
            }
            Command::SetRole { role, is_local, tag } => self.set_role(role.as_deref(), *is_local).map(|()| done(tag)),
            Command::SetSessionAuthorization { role, is_local, tag } => {
                self.set_session_authorization(role.as_deref(), *is_local).map(|()| done(tag))
            }
            Command::Reset(Some(name)) => {
                self.set(false, |profile| profile.settings.set(name, None)).map(|()| done("RESET"))
            }
            Command::Reset(None) => self.reset_all().map(|()| done("RESET")),
            Command::Show(name) => {
                self.shown(name.as_deref()).and_then(|(fields, rows)| self.text_rows(fields, &rows, "SHOW"))
            }
            Command::ShowStreams => self.text_rows(show::stream_fields(), &show::streams(&*self.caller()?)?, "SHOW"),
            Command::ShowCreate(kind, name) => {
                self.text_rows(show::create_fields(), &[vec![show::create(&self.caller()?, *kind, name)?]], "SHOW")
            }
            Command::DiscardAll => self.discard_all(is_alone),
            Command::DiscardSequences => {
                self.backend.sequence_values.lock().clear();
                Ok(done("DISCARD SEQUENCES"))
            }
            Command::DiscardTemporary => self.discard_temporary().map(|()| done("DISCARD TEMP")),
            Command::SetConstraints { names, is_deferred } => {
                self.block("SET CONSTRAINTS")
                    .err()
                    .into_iter()
                    .filter(|_| is_alone)
                    .for_each(|warning| self.warn(warning));
                self.set_constraints(names, *is_deferred).await.map(|()| done("SET CONSTRAINTS"))
            }
            Command::Listen(channel) => self.signal(Signal::Listen(channel.clone()), "LISTEN"),
            Command::Unlisten(channel) => self.signal(Signal::Unlisten(channel.clone()), "UNLISTEN"),
            Command::Notify { channel, payload } => self.signal(Signal::notify(channel, payload)?, "NOTIFY"),
            Command::Prepare { name, types, data } => {
                if self.named.contains_key(name) {
                    bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
                }
                let caller = self.caller()?;
                let binder = Binding { caller: &caller, context: &caller.context(None) };
                let types = types.iter().map(|ty| ty.resolve(&binder)).collect::<Result<Vec<_>>>()?;
                if types.iter().any(|ty| ty.domain.is_some()) {
                    bail!(FEATURE_NOT_SUPPORTED, "a domain as the type of a parameter is not supported");
                }
                let types: Vec<_> = types.iter().map(|ty| Some(ty.ty.ty)).collect();
                let prepared = Prepared::of_data(data, &types);
                let description = self.describe(&prepared)?;
                self.named.insert(name.clone(), Named { prepared: Some(Rc::new(prepared)), description });
                Ok(done("PREPARE"))
            }
            Command::Execute { name, args } => {
                let (prepared, values) = self.arguments(name, args)?;
                self.execute_data(&prepared, &values).await
            }
            Command::Deallocate(Some(name)) => {
                self.named.remove(name).map(|_| done("DEALLOCATE")).ok_or_else(|| missing_statement(name))
            }
            Command::Deallocate(None) => {
                self.named.retain(|name, _| name.is_empty());
                Ok(done("DEALLOCATE ALL"))
            }
            Command::Declare { name, is_binary, with_hold, .. } => {
                if is_alone && !with_hold {
                    self.block("DECLARE CURSOR")?;
                }
                let rows = self.rows(prepared, values).await?;
                let cursor = Declared { with_hold: *with_hold, savepoints: Some(self.savepoint_count) };
                self.backend.cursors.lock().entry(name.clone()).or_insert(cursor);
                Ok(Response::Declare { name: name.clone(), rows, is_binary: *is_binary, with_hold: *with_hold })
            }
            Command::Fetch { name, count, timeout, is_move } => {
                Ok(Response::Fetch { name: name.clone(), count: *count, timeout: *timeout, is_move: *is_move })
            }
            Command::Close(name) => {
                self.backend.cursors.lock().retain(|open, _| name.as_ref().is_some_and(|name| name != open));
                Ok(Response::Close(name.clone()))
            }
            Command::Copy(copy) => self.copy(copy, prepared, values).await,
            Command::Explain { target, analyze } => self.explain(target, *analyze, prepared, values).await,
            Command::Lock { relations, is_exclusive, no_wait } => {
                self.lock(relations, *is_exclusive, *no_wait, is_alone).await.map(|()| done("LOCK TABLE"))
            }
            Command::Vacuum(names) => {
                self.refuse_in_block("VACUUM", is_alone).and_then(|()| self.check_exist(names)).map(|()| done("VACUUM"))
            }
            Command::Analyze(names) => self.check_exist(names).map(|()| done("ANALYZE")),
            Command::Checkpoint => {
                if !self.checkpoint("do CHECKPOINT").await? {
                    self.backend
                        .notices
                        .notice("the log is synced, and the checkpoint follows once a replaced stream has taken over");
                }
                Ok(done("CHECKPOINT"))
            }
            Command::Flush => self.flush(None).await.map(|()| done("FLUSH")),
            Command::Refresh(name) => self.refresh(name).await.map(|()| done("REFRESH MATERIALIZED VIEW")),
            Command::Backup(directory) => {
                self.checkpoint("take a backup").await?;
                let check = || self.backend.interrupt.check();
                self.database.sequencer.backup(directory.as_ref(), &check)?;
                self.database.note_backup();
                Ok(done("BACKUP"))
            }
            Command::AlterSystem(change) => {
                self.refuse_in_block("ALTER SYSTEM", is_alone)?;
                self.alter_system(change).await.map(|()| done("ALTER SYSTEM"))
            }
            Command::Nothing(tag) => Ok(done(tag)),
            Command::FetchSubscription { name, count, timeout, whole_commits } => {
                let (caller, open) = (self.caller()?, self.open());
                let fetch = subscription::Fetch {
                    count: *count,
                    timeout: *timeout,
                    whole_commits: *whole_commits,
                    takes_lock: open.is_block() || !is_alone,
                };
                subscription::fetch(&mut open.work, &caller, name, fetch).await.map(Response::Rows)
            }
            Command::Subscribe { name, options, limit } => {
                let (caller, mut options) = (self.caller()?, PushOptions::parse(options)?);
                let (object, plan, subscription) = subscription::readable(&caller, name)?;
                options.limit = *limit;
                options.batch_size = options.batch_size.or(subscription.options.batch_size);
                options.throttle = options.throttle.or(subscription.options.throttle);
                let next = subscription::start(&self.open().work, &caller.catalog, caller.scope.role, object)?;
                push::subscribe(&caller, object, plan, next, &options).map(Response::Rows)
            }
            Command::Ack { name, .. } => {
                self.refuse_if_read_only("ACK")?;
                let offset = self
                    .rows(prepared, values)
                    .await?
                    .source
                    .next()
                    .await?
                    .filter(|row| row.num_rows() > 0)
                    .and_then(|row| Value::at(row.column(0), 0).as_int());
                let offset =
                    offset.ok_or_else(|| error!(NULL_VALUE_NOT_ALLOWED, "the offset of ACK must not be null"))?;
                let caller = self.caller()?;
                subscription::acknowledge(&mut self.open().work, &caller, name, offset).await.map(|()| done("ACK"))
            }
            Command::Ddl(ddl) => self.define(ddl, is_alone).await,
        }
    }

    fn signal(&mut self, signal: Signal, tag: &str) -> Result<Response> {
        if tag != "UNLISTEN" && self.settings(|settings| settings.is_standby()) {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {tag} on a standby");
        }
        self.open().work.backend.channels.add(signal).map(|()| Response::Done(tag.to_owned()))
    }

    /// Only a stream that was made WITH NO DATA is not current already.
    async fn refresh(&mut self, name: &Name) -> Result<()> {
        let caller = self.caller()?;
        if caller.catalog.check_filled(caller.catalog.resolve(&caller.scope, name)?.id).is_ok() {
            return self.flush(Some(name)).await;
        }
        let (kind, actions) = (ObjectKind::MaterializedView, vec![Alteration::Fill]);
        self.define(&Ddl::Alter { kind, name: name.clone().into(), if_exists: false, actions }, false).await.map(drop)
    }

    pub(super) fn text_rows(&self, fields: Arc<[Field]>, rows: &[Vec<String>], tag: &'static str) -> Result<Response> {
        let column = |at: usize| {
            Value::array_of(Type::TEXT, &rows.iter().map(|row| row[at].as_str().into()).collect::<Vec<_>>())
        };
        let mut spool = Spool::new(&self.database.sequencer.storage, vec![Type::TEXT; fields.len()]);
        spool.push(batch_of((0..fields.len()).map(column).collect::<Result<_>>()?, rows.len())?)?;
        Ok(Response::Rows(Rows { fields, source: Box::new(spool), flow: Flow::Pull, tag }))
    }

    /// Runs the query that a command holds.
    async fn rows(&mut self, prepared: &Prepared, values: &[Value]) -> Result<Rows> {
        if prepared.plan(&self.caller()?)?.fields.is_none() {
            bail!(FEATURE_NOT_SUPPORTED, "COPY query must have a RETURNING clause");
        }
        match self.execute_data(prepared, values).await? {
            Response::Rows(rows) => Ok(rows),
            _ => Err(Error::internal("a query gave no rows")),
        }
    }

    /// A statement that PREPARE named, and the values of EXECUTE's arguments.
    pub(super) fn arguments(&mut self, name: &str, args: &[Expression]) -> Result<(Rc<Prepared>, Vec<Value>)> {
        let (prepared, caller) = (self.executable(name)?, self.caller()?);
        let types = prepared.plan(&caller)?.bound.parameters.clone();
        if types.len() != args.len() {
            let detail = format!("Expected {} parameters but got {}.", types.len(), args.len());
            return Err(error!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"")
                .with_detail(detail));
        }
        let context = caller.context(Some(self.open().work.transaction.start()));
        let value = |(arg, ty): (&Expression, Type)| {
            let expr = bind::expression(
                arg,
                &Binding { caller: &caller, context: &context },
                None,
                Some(ty.into()),
                "EXECUTE parameters",
            )?;
            eval::constant(&expr, &[], &context)
        };
        Ok((prepared, args.iter().zip(types).map(value).collect::<Result<_>>()?))
    }

    async fn copy(&mut self, copy: &CopyCommand, prepared: &Prepared, values: &[Value]) -> Result<Response> {
        let (name, columns) = match &copy.source {
            CopySource::Relation { name, columns } if copy.is_from => return self.copy_from(copy, name, columns).await,
            CopySource::Relation { name, columns } => (name, columns),
            CopySource::Query(_) => return self.copy_to(copy, prepared, values).await,
        };
        let caller = self.caller()?;
        let table = Binding { caller: &caller, context: &caller.context(None) }.relation(name)?;
        let columns = if columns.is_empty() {
            table
                .columns
                .iter()
                .filter(|own| !own.is_generated)
                .map(|own| quote_ident(&own.name))
                .collect::<Vec<_>>()
                .join(", ")
        } else {
            columns.iter().map(|name| quote_ident(name)).collect::<Vec<_>>().join(", ")
        };
        let parts = [name.database.as_ref(), name.schema.as_ref(), Some(&name.name)];
        let name = parts.into_iter().flatten().map(|part| quote_ident(part)).collect::<Vec<_>>().join(".");
        let select = Prepared::of_data(&parse_data(&format!("SELECT {columns} FROM {name}"))?, &[]);
        // The client never saw that query.
        self.copy_to(copy, &select, &[]).await.map_err(|mut error| {
            error.position = None;
            error
        })
    }

    async fn copy_to(&mut self, copy: &CopyCommand, query: &Prepared, values: &[Value]) -> Result<Response> {
        let planned = query.plan(&self.caller()?)?;
        let options = copy.options(&field_names(planned.fields.as_deref().unwrap_or_default()))?;
        Ok(Response::CopyOut { rows: self.rows(query, values).await?, options })
    }

    async fn copy_from(&mut self, copy: &CopyCommand, name: &Name, names: &[String]) -> Result<Response> {
        self.refuse_if_read_only("COPY FROM")?;
        self.open();
        let mut entered = None;
        let (caller, id) = loop {
            let caller = self.caller()?;
            let id = Binding { caller: &caller, context: &caller.context(None) }.relation(name)?.id;
            if !caller.catalog.relation(id).is_ok_and(|relation| relation.is_base()) {
                bail!(WRONG_OBJECT_TYPE, "cannot copy to \"{name}\", which is not a table or base stream");
            }
            caller.catalog.check_privilege(caller.scope.role, id, Privilege::Insert)?;
            if entered.replace(id) == Some(id) {
                break (caller, id);
            }
            self.enter(id).await?;
        };
        let (relation, table) = (caller.catalog.relation(id)?, caller.catalog.name_of(id));
        let mut columns: Vec<_> =
            relation.columns.iter().filter(|column| names.is_empty() && column.generated.is_none()).collect();
        for (at, name) in names.iter().enumerate() {
            if names[..at].contains(name) {
                bail!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once");
            }
            columns.push(
                relation.column(name).ok_or_else(|| {
                    error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{table}\" does not exist")
                })?,
            );
        }
        if let Some(column) = columns.iter().find(|column| column.generated.is_some()) {
            bail!(INVALID_COLUMN_REFERENCE, "column \"{}\" is a generated column", column.name);
        }
        let fields: Arc<[Field]> = columns.iter().map(|column| Field::new(&column.name, column.ty)).collect();
        let mut options = copy.options(&field_names(&fields))?;
        options.has_column_list = !names.is_empty();
        let slots: Vec<_> = columns.iter().map(|column| column.slot).collect();
        let context = caller.context(Some(self.start_query()));
        self.copy = Some(Copy::new(&caller.catalog, id, &slots, options.ignore_conflicts, &context)?);
        Ok(Response::CopyIn { relation: table.to_owned(), fields, options })
    }

    async fn lock(&mut self, names: &[Name], is_exclusive: bool, no_wait: bool, is_alone: bool) -> Result<()> {
        if is_alone {
            self.block("LOCK TABLE")?;
        }
        let (mode, privilege) =
            if is_exclusive { (Mode::Exclusive, Privilege::Update) } else { (Mode::Shared, Privilege::Select) };
        let mut names = names.iter().peekable();
        while let Some(&name) = names.peek() {
            let caller = self.caller()?;
            let id = caller.catalog.resolve(&caller.scope, name)?.id;
            caller
                .catalog
                .relation(id)
                .and_then(|_| caller.catalog.check_privilege(caller.scope.role, id, privilege))?;
            let work = &mut self.open().work;
            if no_wait && work.transaction.try_lock(&[Key::object(id)], mode) == 0 {
                bail!(LOCK_NOT_AVAILABLE, "could not obtain lock on relation \"{name}\"");
            }
            work.lock(&[Key::object(id)], mode, "relation").await?;
            // While it waited, the name may have gone to another table.
            let caller = self.caller()?;
            if caller.catalog.resolve(&caller.scope, name)?.id == id {
                names.next();
            }
        }
        Ok(())
    }

    fn check_exist(&self, names: &[Name]) -> Result<()> {
        let caller = self.caller()?;
        names
            .iter()
            .try_for_each(|name| Binding { caller: &caller, context: &caller.context(None) }.relation(name).map(drop))
    }

    async fn checkpoint(&self, purpose: &str) -> Result<bool> {
        let caller = self.caller()?;
        if !caller.catalog.is_superuser(caller.scope.role) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to {purpose}");
        }
        self.backend.wait(("IO", "Checkpoint"), self.database.engine.checkpoint_or_sync()).await?
    }

    /// Waits until a derived stream, or every one that is neither paused nor waiting for a worker, has caught up.
    async fn flush(&self, name: Option<&Name>) -> Result<()> {
        let caller = self.caller()?;
        let named = name.map(|name| caller.catalog.resolve(&caller.scope, name)).transpose()?;
        if let Some(object) = named.filter(|object| object.derived().is_none()) {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a materialized view", object.name);
        }
        named.map_or(Ok(()), |object| caller.catalog.check_owner(caller.scope.role, object))?;
        let is_wanted = |id: &Oid| named.map_or_else(|| caller.world.version(*id).is_none(), |object| object.id == *id);
        for stream in caller.world.derivations.keys().copied().filter(is_wanted) {
            let upstream = freshet_engine::lineage(&caller.world, stream);
            let outcome = tokio::select! {
                biased;
                outcome = self.backend.catch_up(&self.database.engine, &caller.world, std::slice::from_ref(&stream)) => outcome,
                () = self.database.clusters.until_any_waits(&upstream), if named.is_none() => continue,
            };
            match outcome {
                Err(paused) if named.is_none() && paused.state == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
