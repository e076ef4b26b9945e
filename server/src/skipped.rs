//! The records that connectors have passed over under `on_error = 'skip'`, for `freshet.errors`.
//!
//! They commit with the connector's position here. A sink whose position commits on the other side first loses those of one batch
//! if the server crashes in between.
//!
//! They are the rows of a relation that storage has and the catalog does not: the connector's id, the SQLSTATE, the message and the record.

use std::collections::{HashMap, VecDeque};

use freshet_catalog::Catalog;
use freshet_storage::{Durability, Op, Slot};
use freshet_txn::{Transaction, World};
use freshet_types::{Error, Oid, Result, Type, Value};
use parking_lot::Mutex;

use crate::database::Database;

const SKIPPED: Oid = Oid(102);
const TYPES: [Type; 4] = [Type::INT8, Type::TEXT, Type::TEXT, Type::TEXT];

/// How many are listed for each connector, and how many are kept of all together.
const LISTED: usize = 1000;
const KEPT: u64 = 20_000;

/// The latest of a connector's, each a SQLSTATE, a message and a record.
#[derive(Default)]
pub struct Skipped(VecDeque<[Value; 3]>);

impl Skipped {
    pub fn add(&mut self, error: &Error, record: &str) {
        // Text has no NUL.
        self.push([error.state.as_str(), &error.message, record].map(|text| text.replace('\0', "\\0").into()));
    }

    fn push(&mut self, values: [Value; 3]) {
        self.0.push_back(values);
        if self.0.len() > LISTED {
            self.0.pop_front();
        }
    }

    pub fn into_rows(self) -> impl Iterator<Item = [Value; 3]> {
        self.0.into_iter()
    }

    pub fn store(self, database: &Database, transaction: &mut Transaction, connector: Oid) -> Result<()> {
        let rows @ 1.. = self.0.len() else { return Ok(()) };
        prepare(database)?;
        let mut columns = vec![Value::Int(connector.0.into()).to_array(TYPES[0], rows)?];
        for at in 0..3 {
            columns.push(Value::array_of(Type::TEXT, &Vec::from_iter(self.0.iter().map(|row| row[at].clone())))?);
        }
        transaction.insert(SKIPPED, columns, rows, Durability::Sync)
    }
}

fn prepare(database: &Database) -> Result<()> {
    static CREATING: Mutex<()> = Mutex::new(());
    let _alone = CREATING.lock();
    if database.sequencer.world().version(SKIPPED).is_some() {
        return Ok(());
    }
    let mut transaction = Transaction::begin(&database.sequencer);
    transaction.create(SKIPPED, TYPES.map(Slot::from).to_vec())?;
    transaction.commit()
}

/// By connector.
pub fn list(world: &World) -> Result<HashMap<Oid, Skipped>> {
    let mut all = HashMap::<_, Skipped>::new();
    for rows in world.version(SKIPPED).into_iter().flat_map(|version| version.scan(version.layout.all_slots())) {
        let rows = rows?;
        for row in 0..rows.num_rows() {
            let [connector, values @ ..] = [0, 1, 2, 3].map(|at| Value::at(rows.column(at), row));
            all.entry(Oid(connector.as_int().unwrap_or(0) as u32)).or_default().push(values);
        }
    }
    Ok(all)
}

/// What forgets the oldest, or all of them once there is no connector.
pub fn expire(world: &World, catalog: &Catalog) -> Result<Option<(Oid, Op)>> {
    let Some(version) = world.version(SKIPPED) else { return Ok(None) };
    let has_connector = catalog.subscriptions().any(|own| own.subscription().is_some_and(|own| own.is_connector()));
    let floor = version.floor_keeping(if has_connector { KEPT } else { 0 })?;
    Ok((floor > version.extent().floor).then_some((SKIPPED, Op::Forget(floor))))
}
