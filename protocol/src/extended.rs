//! The extended query protocol: Parse makes a statement, Bind a portal from it, and Execute reads from the portal.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use freshet_types::{Context, Error, Field, Result, Type, Value, bail, binary, error, text};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;

use crate::connection::Connection;
use crate::deliver::{Demand, Sink};
use crate::frontend::{Formats, utf8};
use crate::portal::{Cursor, Portal, State, cannot_run, missing};
use crate::session::{Description, Flow, Named, ResultShape, Session, TransactionStatus};
use crate::statement::Started;

impl<S: Session> Connection<S> {
    pub fn parse(&mut self, message: Parse) -> Result<()> {
        let (name, sql) = (message.name.as_deref().unwrap_or_default(), &message.query);
        let types = message.type_oids.iter().map(|&oid| parameter_type(oid)).collect::<Result<Vec<_>>>()?;
        self.driver.observe_statement_name(name);
        if name.is_empty() {
            self.session.named().remove(name);
        }
        let mut statements = self.session.parse(sql)?;
        let first = statements.next().transpose()?;
        if statements.next().is_some() {
            bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
        }
        let statement = match first {
            Some(statement) => {
                let (prepared, description) = self.session.prepare(statement, &types)?;
                Named { prepared: Some(Rc::new(prepared)), description }
            }
            None => {
                let parameters = types.iter().map(|ty| ty.unwrap_or(Type::TEXT)).collect();
                Named { prepared: None, description: Description { parameters, result: ResultShape::NoRows } }
            }
        };
        if self.session.named().contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        self.session.named().insert(name.to_owned(), statement);
        self.wire.out.send(ParseComplete::new());
        Ok(())
    }

    pub fn bind(&mut self, message: Bind) -> Result<()> {
        let portal_name = message.portal_name.as_deref().unwrap_or_default();
        let name = message.statement_name.as_deref().unwrap_or_default();
        let statement = self.session.named().get(name).ok_or_else(|| missing_statement(name))?;
        let (prepared, description) = (statement.prepared.clone(), statement.description.clone());
        let types = &description.parameters;
        let parameter_formats = Formats::from_codes(&message.parameter_format_codes)?;
        let count = message.parameters.len();
        if let Some(formats) = parameter_formats.mismatch(count) {
            bail!(PROTOCOL_VIOLATION, "bind message has {formats} parameter formats but {count} parameters");
        }
        if count != types.len() {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message supplies {count} parameters, but prepared statement \"{name}\" requires {}",
                types.len()
            );
        }
        let context = self.session.context();
        let mut values = Vec::with_capacity(count);
        for (position, (&ty, bytes)) in types.iter().zip(&message.parameters).enumerate() {
            let value = read_parameter(ty, bytes.as_deref(), parameter_formats.is_binary(position), &context);
            values.push(value.map_err(|error| in_parameter(error, portal_name, position))?);
        }
        let formats = Formats::from_codes(&message.result_column_format_codes)?;

        let fields = self.fields_of(&description.result);
        if let Some(columns) = fields.as_deref().map(<[Field]>::len)
            && let Some(formats) = formats.mismatch(columns)
        {
            bail!(PROTOCOL_VIOLATION, "bind message has {formats} result formats but query has {columns} columns");
        }
        let state = prepared.map_or(State::Empty, |prepared| State::Bound(prepared, values));
        let (transaction, savepoints) = (Some(self.session.transaction_number()), self.session.savepoint_count());
        self.portals
            .insert(portal_name, Portal { state, fields, formats, transaction, savepoints, with_hold: false })?;
        self.wire.out.send(BindComplete::new());
        Ok(())
    }

    fn fields_of(&self, shape: &ResultShape) -> Option<Arc<[Field]>> {
        match shape {
            ResultShape::NoRows => None,
            ResultShape::Rows(fields) => Some(fields.clone()),
            ResultShape::Cursor(name) => self.portals.get(name)?.fields.clone(),
        }
    }

    fn check_not_failed(&self) -> Result<()> {
        if self.session.status() == TransactionStatus::Failed {
            bail!(
                IN_FAILED_SQL_TRANSACTION,
                "current transaction is aborted, commands ignored until end of transaction block"
            );
        }
        Ok(())
    }

    pub fn describe(&mut self, message: Describe) -> Result<()> {
        let (kind, name) = (message.target_type, message.name.as_deref().unwrap_or_default());
        match kind {
            b'S' => {
                let description =
                    self.session.named().get(name).ok_or_else(|| missing_statement(name))?.description.clone();
                let fields = self.fields_of(&description.result);
                if fields.is_some() {
                    self.check_not_failed()?;
                }
                self.wire.out.parameter_description(&description.parameters);
                self.wire.out.describe(fields.as_deref(), &Formats::TEXT);
            }
            b'P' => {
                let portal = self.portals.get(name).ok_or_else(|| missing("portal", name))?;
                if portal.fields.is_some() {
                    self.check_not_failed()?;
                }
                self.wire.out.describe(portal.fields.as_deref(), &portal.formats);
            }
            _ => bail!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {kind}"),
        }
        Ok(())
    }

    pub fn close(&mut self, message: Close) -> Result<()> {
        let (kind, name) = (message.target_type, message.name.as_deref().unwrap_or_default());
        match kind {
            b'S' => drop(self.session.named().remove(name)),
            b'P' => _ = self.portals.remove(name),
            _ => bail!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {kind}"),
        }
        self.wire.out.send(CloseComplete::new());
        Ok(())
    }

    pub async fn execute(&mut self, message: Execute) -> Result<()> {
        let name = message.name.as_deref().unwrap_or_default();
        let limit = u64::try_from(message.max_rows).ok().filter(|&limit| limit > 0);
        let portal = self.portals.get(name).ok_or_else(|| missing("portal", name))?;
        let (described, formats) = (portal.fields.clone(), portal.formats.clone());
        match portal.state {
            State::Empty => {
                self.wire.out.send(EmptyQueryResponse::new());
                return Ok(());
            }
            State::Open(_) | State::Spent => self.check_not_failed()?,
            State::Bound(..) => {}
        }
        self.set_busy(true);
        let started = match self.portals.take(name) {
            State::Bound(prepared, values) => self.start(&prepared, values, true).await?,
            State::Open(cursor) => Started::Rows(cursor),
            State::Empty | State::Spent => return Err(cannot_run(name)),
        };
        let tag = match started {
            Started::Done(tag) => tag,
            Started::Rows(cursor) => {
                check_unchanged(described.as_deref(), &cursor.fields)?;
                return self.read_portal(name, cursor, limit, &formats).await;
            }
            Started::Fetch(fetch) if fetch.is_move => self.fetch(&fetch, Sink::Discard).await?,
            Started::Fetch(fetch) => {
                check_unchanged(described.as_deref(), &fetch.fields)?;
                if limit.is_some() {
                    // The cursor moves by the whole FETCH, however few of its rows the client goes on to read.
                    let mut batches = VecDeque::new();
                    self.fetch(&fetch, Sink::Keep { batches: &mut batches, bytes: 0 }).await?;
                    return self.read_portal(name, Cursor::of_fetched(fetch.fields, batches), limit, &formats).await;
                }
                self.fetch(&fetch, Sink::DataRows(&formats)).await?
            }
        };
        self.complete(&tag);
        Ok(())
    }

    async fn read_portal(
        &mut self,
        name: &str,
        mut cursor: Cursor,
        limit: Option<u64>,
        formats: &Formats,
    ) -> Result<()> {
        if cursor.flow == Flow::EndlessPush && limit.is_none() {
            self.driver.check_reads_endless_results()?;
        }
        // On a named portal the limit is a fetch size, and drivers come back after a short batch. On the unnamed one
        // it is the most rows they want, and they do not.
        let takes_what_is_ready = cursor.flow != Flow::Pull && limit.is_some() && !name.is_empty();
        let demand = Demand { limit, deadline: None, takes_what_is_ready };
        let count = self.deliver(&mut cursor, demand, Sink::DataRows(formats)).await?;
        if cursor.source.is_some() {
            self.wire.out.send(PortalSuspended::new());
        } else {
            self.complete(&cursor.command_tag(count));
        }
        self.portals.put_back(name, State::Open(cursor));
        Ok(())
    }
}

/// `None` leaves the type to be inferred.
fn parameter_type(oid: u32) -> Result<Option<Type>> {
    match Type::from_oid(oid) {
        None if oid != 0 => Err(Error::unsupported(format_args!("a parameter of the type with OID {oid}"))),
        ty => Ok(ty.filter(|&ty| ty != Type::UNKNOWN)),
    }
}

fn read_parameter(ty: Type, bytes: Option<&[u8]>, is_binary: bool, context: &Context) -> Result<Value> {
    match bytes {
        None => Ok(Value::Null),
        Some(bytes) if is_binary => binary::parse(ty.into(), bytes),
        Some(bytes) => text::parse(ty.into(), utf8(bytes)?, context),
    }
}

fn in_parameter(error: Error, portal: &str, position: usize) -> Error {
    let portal = if portal.is_empty() { "unnamed portal".to_owned() } else { format!("portal \"{portal}\"") };
    error.with_context(format!("{portal} parameter ${}", position + 1))
}

/// The client decodes rows by the description it was given, which DDL may since have made wrong.
fn check_unchanged(described: Option<&[Field]>, actual: &[Field]) -> Result<()> {
    let types = |field: &Field| field.ty.ty;
    if described.is_some_and(|described| !described.iter().map(types).eq(actual.iter().map(types))) {
        return Err(Error::stale_statement());
    }
    Ok(())
}

fn missing_statement(name: &str) -> Error {
    match name {
        "" => error!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
        _ => error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
    }
}
