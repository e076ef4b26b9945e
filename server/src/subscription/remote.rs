//! Runs a subscription to a stream of another Freshet.
//!
//! It is an ordinary client there: it asks for the stream in envelopes, as binary COPY data, and commits what it has
//! applied at the markers between the publisher's commits.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use freshet_formats::CopyReader;
use freshet_types::text::quote_literal;
use freshet_types::time::Zone;
use freshet_types::{ColumnType, Context, Delta, Error, Field, Result, Type, Value, bail, batch_of, error};
use futures::{FutureExt, StreamExt};
use tokio_postgres::CopyOutStream;

use super::anchor::Anchor;
use super::apply::Applier;
use super::worker::{Retry, backend_for};
use super::{AT_NOW, AT_SNAPSHOT, definition, registers};
use crate::database::Database;
use crate::link::{CONNECT_TIMEOUT, Link, remote_error, timed_out};
use crate::push::{DEFAULT_THROTTLE, ENVELOPE_COLUMNS, MARKER, envelope_fields};
use freshet_catalog::ddl::is_assignable;
use freshet_catalog::{Locale, Object, Publisher, Subscription};

/// A publisher sends a marker every few seconds, so this long a silence means that it is gone.
const SILENCE: Duration = Duration::from_secs(30);

/// While more data is at hand, commits wait until they hold this many changes.
const CHANGES_PER_COMMIT: usize = 65_536;

/// The position, the stream's identity and the commit time, as the subscription's counters keep them.
type Marker = [Option<i64>; 3];

struct Connection {
    _link: Link,
    data: Pin<Box<CopyOutStream>>,
    reader: CopyReader,
    /// Of the query's own columns.
    types: Vec<Type>,
    /// In which those are cast to the target's.
    context: Context,
    silence: Duration,
}

/// A session on the publisher with the settings of the subscription's creator, and the query to run there.
pub(super) async fn connect(subscription: &Subscription) -> Result<(Link, &str, &Locale)> {
    let Publisher::Remote { connection, select, locale } = &subscription.source else {
        return Err(Error::internal("a remote subscription is not one"));
    };
    let link = Link::open(&connection.0).await?;
    let (zone, style) = (quote_literal(&locale.zone), quote_literal(&locale.date_style.to_string()));
    link.client
        .batch_execute(&format!("SET TimeZone = {zone}; SET DateStyle = {style}"))
        .await
        .map_err(remote_error)?;
    Ok((link, select, locale))
}

impl Connection {
    async fn open(subscription: &Subscription, [position, identity, time]: Marker, is_batched: bool) -> Result<Self> {
        let (link, select, locale) = connect(subscription).await?;
        let context = Context { zone: Zone::parse(&locale.zone)?, date_style: locale.date_style, ..Context::default() };
        let client = &link.client;
        let start = match position.unwrap_or(AT_NOW) {
            AT_SNAPSHOT => String::new(),
            AT_NOW => "FROM NOW".to_owned(),
            offset => format!("FROM OFFSET {offset}"),
        };
        let throttle = subscription.options.throttle.unwrap_or(DEFAULT_THROTTLE);
        let batching = subscription
            .options
            .batch_size
            .filter(|_| is_batched)
            .map(|size| format!(", batch_size = {size}, throttle = '{} ms'", throttle.as_millis()));
        let resume = [("identity", identity), ("time", time)]
            .map(|(name, value)| value.map(|value| format!(", resume_{name} = '{value}'")));
        let options: String = resume.into_iter().chain([batching]).flatten().collect();
        let query = format!("{select}\nEMIT CHANGES {start} WITH (envelope = true{options})");
        let field = |column: &tokio_postgres::Column| {
            let ty = Type::from_oid(column.type_().oid())
                .ok_or_else(|| Error::unsupported(format!("the type {}", column.type_())))?;
            Ok(Field::new(column.name(), ty))
        };
        let fields = client
            .prepare(&query)
            .await
            .map_err(remote_error)?
            .columns()
            .iter()
            .map(field)
            .collect::<Result<Arc<[Field]>>>()?;
        let types = fields.get(ENVELOPE_COLUMNS..).ok_or_else(not_freshet)?.iter().map(|field| field.ty.ty).collect();
        if fields.iter().zip(envelope_fields()).any(|(field, expected)| field.ty != expected.ty) {
            return Err(not_freshet());
        }
        let data = Box::pin(
            client.copy_out(&format!("COPY ({query}) TO STDOUT (FORMAT binary)")).await.map_err(remote_error)?,
        );
        let reader = CopyReader::of_publisher(fields);
        Ok(Self { _link: link, data, reader, context, types, silence: SILENCE.saturating_add(throttle) })
    }

    /// The next rows, and whether more data had arrived behind them.
    async fn next(&mut self) -> Result<(RecordBatch, bool)> {
        loop {
            if let Some(rows) = self.reader.next_batch() {
                return Ok((rows.batch, true));
            }
            let data = match self.data.next().now_or_never() {
                Some(data) => data,
                None => {
                    // The driver shares this thread, and may have more to hand over.
                    tokio::task::yield_now().await;
                    match self.data.next().now_or_never() {
                        Some(data) => data,
                        None => match self.reader.flush().map(|()| self.reader.next_batch())? {
                            Some(rows) => return Ok((rows.batch, false)),
                            None => tokio::time::timeout(self.silence, self.data.next()).await.map_err(timed_out)?,
                        },
                    }
                }
            };
            let data = data.ok_or_else(|| error!(CONNECTION_FAILURE, "the publisher has ended the stream"))?;
            self.reader.push(&data.map_err(remote_error)?)?;
        }
    }
}

fn not_freshet() -> Error {
    error!(PROTOCOL_VIOLATION, "the publisher does not answer as Freshet does")
}

fn last_marker(rows: &RecordBatch) -> Option<(usize, Marker)> {
    let row = rows.column(1).as_string::<i32>().iter().rposition(|state| state == Some(MARKER))?;
    Some((row, [0, 3, 2].map(|column| Value::at(rows.column(column), row).as_int())))
}

/// Asks the publisher where a subscription that starts at `position` stands.
pub(super) async fn first_marker(subscription: &Subscription, position: i64) -> Result<Marker> {
    let ask = async {
        let mut connection = Connection::open(subscription, [Some(position), None, None], false).await?;
        let (rows, _) = connection.next().await?;
        // Changes come first only if the position is one at which the stream has some.
        Ok(last_marker(&rows.slice(0, 1)).map_or([Some(position), None, None], |found| found.1))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, ask).await.map_err(timed_out)?
}

pub(super) async fn run(database: Arc<Database>, object: Arc<Object>) {
    let mut retry = Retry::default();
    while !database.is_stopping() {
        let Err(error) = follow(&database, &object, &mut retry).await;
        database.consumers.update(object.id, |state| state.is_connected = false);
        retry.failed(&database, &object, error);
        if let Some(at) = retry.at() {
            tokio::time::sleep_until(at).await;
        }
    }
}

async fn follow(database: &Arc<Database>, object: &Arc<Object>, retry: &mut Retry) -> Result<std::convert::Infallible> {
    let (backend, world) = (backend_for(database, object), database.sequencer.world());
    let mut stored = registers(object.id).map(|id| world.registers.get(&id).copied());
    drop(world);
    let mut connection = tokio::time::timeout(CONNECT_TIMEOUT, Connection::open(definition(object)?, stored, true))
        .await
        .map_err(timed_out)??;
    let types = connection.types.clone();
    let anchor = Anchor::set(database, object, stored[0]).await?;
    check_fit(&Applier::begin(database, &backend, object, types.len(), stored[0]).await?, &types)?;
    database.consumers.update(object.id, |state| state.is_connected = true);
    let (mut open, mut pending) = (None, 0);
    loop {
        let (mut rows, has_more) = connection.next().await?;
        if let Some(end) = last_marker(&rows).and_then(|(row, _)| Value::at(rows.column(4), row).as_int()) {
            database.consumers.update(object.id, |state| state.publisher_offset = Some(end as u64));
        }
        while rows.num_rows() > 0 {
            pending += rows.num_rows();
            // After a failure each commit is tried alone, so that all before the culprit get through.
            let first_end = rows
                .column(1)
                .as_string::<i32>()
                .iter()
                .position(|state| state == Some(MARKER))
                .map_or(0, |row| row + 1);
            let marker = if retry.at().is_some() { last_marker(&rows.slice(0, first_end)) } else { last_marker(&rows) };
            let marker = marker.filter(|_| !has_more || pending >= CHANGES_PER_COMMIT || retry.at().is_some());
            let end = marker.map_or(rows.num_rows(), |(row, _)| row + 1);
            let changes = changes(&rows.slice(0, end))?;
            rows = rows.slice(end, rows.num_rows() - end);
            if open.is_none() && changes.is_empty() && marker.is_none_or(|(_, marker)| marker == stored) {
                database
                    .consumers
                    .update(object.id, |state| state.error = state.error.take().filter(|error| !is_transient(error)));
                continue;
            }
            let mut applier = match open.take() {
                Some(applier) => applier,
                None => Applier::begin(database, &backend, object, types.len(), stored[0]).await?,
            };
            let (to, context) = (applier.types()?, connection.context.clone());
            let cast = |(array, (from, to)): (&ArrayRef, (&Type, &ColumnType))| {
                freshet_functions::cast(array, *from, *to, false, &context)
            };
            let convert = |rows: RecordBatch| {
                batch_of(
                    rows.columns().iter().zip(types.iter().zip(&to)).map(cast).collect::<Result<_>>()?,
                    rows.num_rows(),
                )
            };
            applier.apply(&changes, convert).await?;
            match marker {
                Some((_, marker)) => {
                    applier.commit(marker, marker[2]).await?;
                    if let Some(anchor) = &anchor {
                        anchor.move_to(marker[0]).await?;
                    }
                    (stored, pending, *retry) = (marker, 0, Retry::default());
                }
                None => open = Some(applier),
            }
        }
    }
}

/// Whether an error is over once the publisher answers again.
fn is_transient(error: &Error) -> bool {
    !error.state.is_caused_by_data() && !error.state.as_str().starts_with("23")
}

fn check_fit(applier: &Applier, types: &[Type]) -> Result<()> {
    for (at, (&from, to)) in types.iter().zip(applier.types()?).enumerate() {
        if !is_assignable(from, to.ty) {
            bail!(
                DATATYPE_MISMATCH,
                "column {} of the query is of type {from}, but the target's is of type {to}",
                at + 1
            );
        }
    }
    Ok(())
}

/// The changes among some envelopes.
fn changes(rows: &RecordBatch) -> Result<Delta> {
    let states = rows.column(1).as_string::<i32>();
    let weights = (0..states.len()).map(|row| if states.value(row) == "-" { -1 } else { 1 }).collect();
    let all = Delta::weighted(batch_of(rows.columns()[ENVELOPE_COLUMNS..].to_vec(), rows.num_rows())?, weights);
    all.filter(&states.iter().map(|state| Some(state != Some(MARKER))).collect())
}
