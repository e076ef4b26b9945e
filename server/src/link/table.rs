//! The far end of a sink to PostgreSQL: a table, and beside it the table `freshet_sinks`, which has each sink's position.
//!
//! Rows and position commit together there, which is all that exactly-once takes.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use freshet_types::text::Printer;
use freshet_types::{Context, Delta, Error, Field, Micros, Offset, Result, SqlState, bail, error, key, row};
use tokio_postgres::Statement;
use tokio_postgres::types::ToSql;

use super::publication::quoted;
use super::statements::{self, RemoteColumn};
use super::{Link, remote_error};

const SETTINGS: &str =
    "SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = 'UTC'; SET extra_float_digits = 3;
    SET application_name = 'freshet sink'; SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// The first change that the table lacks, and when the one before it was committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub next: Offset,
    pub time: Option<Micros>,
}

pub struct RemoteTable {
    link: Link,
    id: u32,
    name: String,
    /// In a FROM clause, its rows without those of the tables that inherit from it.
    own_rows: String,
    positions: String,
    /// Changes whenever one of its columns does.
    version: String,
    /// The stream's columns that it has, and their places in the stream's rows.
    fields: Vec<Field>,
    places: Vec<usize>,
    /// Those of `fields` that are its primary key, if it has one.
    key: Vec<usize>,
    /// Whether that key tells the stream's rows apart too, so that a new row may replace whichever has its key.
    is_stream_keyed: bool,
    /// Two rows may swap the values of another unique column, which no order of updates can follow. So a row is deleted
    /// and inserted instead, if nothing in the database could tell.
    reinserts: bool,
    insert: Statement,
    upsert: Statement,
    delete_by_key: Option<Statement>,
    delete_equal: Statement,
}

/// What a transaction finds when it starts.
pub enum Begun {
    At(Option<Position>),
    /// The table's columns have changed, and it must be opened again.
    Altered,
}

const COLUMN_VERSIONS: &str =
    "(SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attnum > 0 AND attrelid =";

/// The id and the quoted name of a table, and the name of the table of positions beside it.
async fn resolve(link: &Link, table: &str) -> Result<(u32, String, String)> {
    let query = "SELECT c.oid, nspname::text, relname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                 WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'p')";
    for spelling in [quoted(table), table.to_owned()] {
        if let Some(found) = link.client.query_opt(query, &[&spelling]).await.map_err(remote_error)? {
            let schema = quoted(found.try_get(1).map_err(remote_error)?);
            let name = quoted(found.try_get(2).map_err(remote_error)?);
            return Ok((
                found.try_get(0).map_err(remote_error)?,
                format!("{schema}.{name}"),
                format!("{schema}.freshet_sinks"),
            ));
        }
    }
    Err(error!(UNDEFINED_TABLE, "table \"{table}\" does not exist on the remote server")
        .with_hint("Create it there, with the stream's columns."))
}

impl RemoteTable {
    /// It must have the first `required` of the stream's `columns`. `keys` are the sets of them that tell rows apart.
    pub async fn open(
        connection: &str,
        table: &str,
        columns: &[Field],
        required: usize,
        keys: &[Vec<usize>],
    ) -> Result<Self> {
        let link = Link::open(connection).await?;
        let client = &link.client;
        client.batch_execute(SETTINGS).await.map_err(remote_error)?;
        let (id, name, positions) = resolve(&link, table).await?;
        let query = format!(
            "SELECT {COLUMN_VERSIONS} $1),
                EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND (indisunique OR indisexclusion) AND NOT indisprimary)
                AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = $1 AND tgtype & 8 <> 0),
                (SELECT CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END FROM pg_class WHERE oid = $1)"
        );
        let facts = client.query_one(&query, &[&id]).await.map_err(remote_error)?;
        let own_rows = facts.try_get::<_, String>(2).map_err(remote_error)? + &name;
        let (mut found, mut primary) = (HashMap::new(), Vec::new());
        for column in client.query(statements::COLUMNS, &[&id]).await.map_err(remote_error)? {
            let text = |at: usize| column.try_get::<_, String>(at).map_err(remote_error);
            let own = text(0)?;
            if column.try_get(3).map_err(remote_error)? {
                primary.push(own.clone());
            }
            found.insert(own.clone(), RemoteColumn { name: quoted(&own), loose_type: text(1)?, exact_type: text(2)? });
        }
        if let Some(missing) = columns[..required].iter().find(|field| !found.contains_key(&field.name)) {
            bail!(UNDEFINED_COLUMN, "table {name} on the remote server has no column \"{}\"", missing.name);
        }
        let (places, theirs): (Vec<_>, Vec<_>) =
            columns.iter().enumerate().filter_map(|(at, field)| Some((at, found.remove(&field.name)?))).unzip();
        let fields: Vec<_> = places.iter().map(|at| columns[*at].clone()).collect();
        let key = primary.iter().map(|name| fields.iter().position(|field| field.name == *name));
        let key: Vec<_> = key.collect::<Option<_>>().unwrap_or_default();
        let is_in_key =
            |at: &usize| key.iter().any(|&own| places[own] == *at && !theirs[own].may_merge(fields[own].ty));
        let prepare = async |sql: String| client.prepare(&sql).await.map_err(remote_error);
        Ok(Self {
            version: facts.try_get(0).map_err(remote_error)?,
            reinserts: found.is_empty() && facts.try_get(1).map_err(remote_error)?,
            is_stream_keyed: keys.iter().any(|own| !own.is_empty() && own.iter().all(is_in_key)),
            insert: prepare(statements::insert(&name, &theirs, &[])).await?,
            upsert: prepare(statements::insert(&name, &theirs, &key)).await?,
            delete_by_key: match key.is_empty() {
                true => None,
                false => Some(prepare(statements::delete_by_key(&own_rows, &theirs, &key)).await?),
            },
            delete_equal: prepare(statements::delete_equal(&own_rows, &theirs, &key)).await?,
            link,
            id,
            name,
            own_rows,
            positions,
            fields,
            places,
            key,
        })
    }

    /// The stream's columns by which a row is updated in place. There are none if rows are only deleted and inserted.
    pub fn update_key(&self) -> Vec<usize> {
        self.key.iter().filter(|_| !self.reinserts).map(|at| self.places[*at]).collect()
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.link.client.batch_execute(sql).await.map_err(remote_error)
    }

    pub fn is_closed(&self) -> bool {
        self.link.client.is_closed()
    }

    /// Makes the table of positions if it is missing, and fails unless the user may do all that a sink does.
    pub async fn prepare(&self) -> Result<()> {
        let exists = self.link.client.query_opt("SELECT WHERE to_regclass($1) IS NOT NULL", &[&self.positions]).await;
        if exists.map_err(remote_error)?.is_none() {
            let create = format!(
                "CREATE TABLE IF NOT EXISTS {} (sink text PRIMARY KEY, next_offset bigint, commit_time bigint, table_id oid)",
                self.positions
            );
            let hint = format!("A sink keeps its position there. Run this, and grant the user ALL on it: {create};");
            self.run(&create).await.map_err(|error| error.with_hint(hint))?;
        }
        let nothing = arrow::array::new_empty_array(&arrow::datatypes::DataType::Null);
        let rows = freshet_types::batch_of(vec![nothing; self.fields.len()], 0)?;
        self.begin("").await?;
        self.send(&self.upsert, &rows, &[]).await?;
        self.send(&self.delete_equal, &rows, &[]).await?;
        self.run("ROLLBACK").await
    }

    pub async fn is_empty(&self) -> Result<bool> {
        let found = self.link.client.query_opt(&format!("SELECT FROM {} LIMIT 1", self.own_rows), &[]).await;
        Ok(found.map_err(remote_error)?.is_none())
    }

    /// Ends any other session of this sink. That of a primary that has vanished may hold its locks for hours.
    pub async fn oust_others(&self, sink: &str) -> Result<()> {
        let (client, name) = (&self.link.client, format!("freshet sink {sink}"));
        let oust = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND usename = current_user";
        client.execute(oust, &[&name]).await.map_err(remote_error)?;
        client
            .execute("SELECT set_config('application_name', $1, false)", &[&name])
            .await
            .map(drop)
            .map_err(remote_error)
    }

    /// Opens a transaction, and gives the sink's position. It waits for any other that the same sink has open.
    pub async fn begin(&self, sink: &str) -> Result<Begun> {
        let claim = format!(
            "INSERT INTO {} VALUES ($1) ON CONFLICT (sink) DO UPDATE SET sink = excluded.sink
             RETURNING next_offset, commit_time, table_id, to_regclass($2)::oid, {COLUMN_VERSIONS} to_regclass($2))",
            self.positions
        );
        self.run(&format!("BEGIN; SET CONSTRAINTS ALL DEFERRED; LOCK {} IN ROW EXCLUSIVE MODE", self.name)).await?;
        let found = self.link.client.query_one(&claim, &[&sink, &self.name]).await.map_err(remote_error)?;
        let number = |at: usize| found.try_get::<_, Option<i64>>(at).map_err(remote_error);
        let id = |at: usize| found.try_get::<_, Option<u32>>(at).map_err(remote_error);
        if id(3)? != Some(self.id) || found.try_get::<_, String>(4).map_err(remote_error)? != self.version {
            return Ok(Begun::Altered);
        }
        if id(2)?.is_some_and(|filled| filled != self.id) {
            return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{} on the remote server is another table than the one that the sink has filled", self.name)
                .with_hint("Run ALTER SINK ... RESTART FROM SNAPSHOT. If it has all the rows, set table_id to NULL in freshet_sinks instead."));
        }
        let time = number(1)?;
        Ok(Begun::At(number(0)?.map(|next| Position { next: next as Offset, time })))
    }

    pub async fn commit(&self, sink: &str, position: Position) -> Result<()> {
        let update =
            format!("UPDATE {} SET next_offset = $2, commit_time = $3, table_id = $4 WHERE sink = $1", self.positions);
        self.link
            .client
            .execute(&update, &[&sink, &(position.next as i64), &position.time, &self.id])
            .await
            .map_err(remote_error)?;
        self.run("COMMIT").await
    }

    /// Removes the positions of the sinks whose names start with `prefix`.
    pub async fn forget(connection: &str, table: &str, prefix: &str) -> Result<()> {
        let link = Link::open(connection).await?;
        let delete = format!("DELETE FROM {} WHERE starts_with(sink, $1)", resolve(&link, table).await?.2);
        link.client.execute(&delete, &[&prefix]).await.map(drop).map_err(remote_error)
    }

    /// Applies the net effect of some changes: what they take from the table, and then what they leave in it. A row that
    /// `is_update` is half of one. Gives whether the table had the rows to take, if it has no key.
    pub async fn apply(&self, delta: &Delta, is_update: impl Fn(usize) -> bool, has_skipped: bool) -> Result<bool> {
        let rows = delta.batch.project(&self.places)?;
        let types: Vec<_> = self.key.iter().map(|at| self.fields[*at].ty.ty).collect();
        let keys = match self.is_stream_keyed {
            true => key::encode(&types, rows.project(&self.key)?.columns(), None, delta.len())?,
            false => row::encode(rows.columns(), delta.len()),
        };
        let (mut added, mut removed) = (HashMap::<&[u8], Vec<u32>>::new(), Vec::new());
        for row in 0..delta.len() {
            let copies = added.entry(keys.get(row)).or_default();
            if delta.weight(row) > 0 {
                // Rows that are derived from ones which retention has forgotten may share a key with later ones.
                copies.retain(|_| !self.is_stream_keyed);
                copies.push(row as u32);
            } else if copies.pop().is_none_or(|own| self.is_stream_keyed || is_update(own as usize)) && !is_update(row)
            {
                removed.push(row as u32);
            }
        }
        let mut added: Vec<u32> = added.into_values().flatten().collect();
        added.sort_unstable();
        let (replacing, new) = added.into_iter().partition(|row| self.is_stream_keyed || is_update(*row as usize));
        let send = async |statement, chosen: Vec<u32>, columns| match chosen.len() {
            0 => Ok(true),
            count => Ok::<_, Error>(
                self.send(statement, &take_record_batch(&rows, &UInt32Array::from(chosen))?, columns).await?
                    == count as u64,
            ),
        };
        // The key of a row that was skipped may be another row's.
        let had_rows = match self.delete_by_key.as_ref().filter(|_| self.is_stream_keyed || !has_skipped) {
            Some(delete) => send(delete, removed, &self.key[..]).await?,
            None => send(&self.delete_equal, removed, &[]).await?,
        };
        send(&self.upsert, replacing, &[]).await?;
        send(&self.insert, new, &[]).await?;
        Ok(had_rows || !self.key.is_empty())
    }

    /// `columns` are those that the statement takes, or none if it takes all. Gives the number of rows changed.
    async fn send(&self, statement: &Statement, rows: &RecordBatch, columns: &[usize]) -> Result<u64> {
        let (all, context): (Vec<_>, _) = ((0..self.fields.len()).collect(), Context::default());
        let columns = if columns.is_empty() { &all } else { columns };
        let arrays: Vec<_> = columns.iter().map(|at| texts(&self.fields[*at], rows.column(*at), &context)).collect();
        let parameters: Vec<&(dyn ToSql + Sync)> = arrays.iter().map(|array| array as _).collect();
        match self.link.client.execute(statement, &parameters).await.map_err(remote_error) {
            Err(error) if error.state == SqlState::INSUFFICIENT_PRIVILEGE => {
                bail!(INSUFFICIENT_PRIVILEGE, "{error}: a sink needs SELECT, INSERT, UPDATE and DELETE")
            }
            outcome => outcome,
        }
    }
}

fn texts(field: &Field, array: &ArrayRef, context: &Context) -> Vec<Option<String>> {
    let printer = Printer::new(field.ty.ty, array.as_ref(), context);
    let print = |row: usize| {
        let mut text = Vec::new();
        printer.write(row, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    (0..array.len()).map(|row| array.is_valid(row).then(|| print(row))).collect()
}
