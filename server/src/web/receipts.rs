//! What `Idempotency-Key`s have been seen. A receipt commits with the rows that it is for, and is kept for a day.
//!
//! Receipts are the rows of a relation that storage has and the catalog does not: a hash of the user, the stream and the
//! key, which is indexed; a hash of the body; and the number of rows.

use freshet_storage::{Durability, IndexSpec, Op, Slot};
use freshet_txn::{Key, Mode, Transaction, World};
use freshet_types::{Micros, Oid, Result, Type, Value, key};
use sha2::{Digest, Sha256};

use crate::database::Database;
use crate::transaction::SessionTransaction;

const RECEIPTS: Oid = Oid(100);
const BY_KEY: Oid = Oid(101);
const TYPES: [Type; 3] = [Type::BYTEA, Type::BYTEA, Type::INT8];

const LIFETIME: Micros = 24 * 3600 * 1_000_000;

/// Expired receipts are forgotten once the oldest has been so for this long.
const GRACE: Micros = 60_000_000;

pub(super) fn prepare(database: &Database) -> Result<()> {
    if database.sequencer.world().version(RECEIPTS).is_some() {
        return Ok(());
    }
    let mut transaction = Transaction::begin(&database.sequencer);
    transaction.create(RECEIPTS, TYPES.map(Slot::from).to_vec())?;
    transaction.add_index(RECEIPTS, IndexSpec::plain(BY_KEY, vec![0]), || Ok(()))?;
    transaction.commit()
}

/// What forgets the receipts that have had their day.
pub fn expire(world: &World, now: Micros) -> Result<Vec<(Oid, Op)>> {
    let Some(version) = world.version(RECEIPTS) else { return Ok(Vec::new()) };
    if version.time_end(now - LIFETIME - GRACE)? <= version.extent().floor {
        return Ok(Vec::new());
    }
    Ok(vec![(RECEIPTS, Op::Forget(version.time_end(now - LIFETIME)?))])
}

pub(super) struct Receipt {
    key: Value,
    body: Value,
}

pub(super) enum Seen {
    Never,
    Same { rows: u64 },
    WithAnotherBody,
}

impl Receipt {
    pub fn new(user: Oid, stream: Oid, key: &[u8], body: &[u8]) -> Self {
        let key = Sha256::new().chain_update(format!("{user} {stream} ")).chain_update(key).finalize();
        Self { key: Value::Bytes(key.to_vec()), body: Value::Bytes(Sha256::digest(body).to_vec()) }
    }

    /// Waits for a request with the same key that is under way, and keeps others waiting until the transaction ends.
    pub async fn claim(&self, work: &mut SessionTransaction) -> Result<Seen> {
        let keys = key::encode(&TYPES[..1], &[self.key.to_array(TYPES[0], 1)?], None, 1)?;
        work.lock(&[Key::value(BY_KEY, keys.get(0))], Mode::Exclusive, "tuple").await?;
        let (view, mut holders) = (work.latest(RECEIPTS)?, Vec::new());
        view.holders(BY_KEY, keys.get(0), &mut holders)?;
        let Some(row) = holders.first().map(|id| view.fetch(*id)).transpose()?.filter(|row| row.num_rows() > 0) else {
            return Ok(Seen::Never);
        };
        let rows = Value::at(row.column(2), 0).as_int().unwrap_or(0) as u64;
        Ok(if Value::at(row.column(1), 0) == self.body { Seen::Same { rows } } else { Seen::WithAnotherBody })
    }

    pub fn store(self, work: &mut SessionTransaction, rows: u64) -> Result<()> {
        let values = [self.key, self.body, Value::Int(rows as i64)];
        let columns = values.iter().zip(TYPES).map(|(value, ty)| value.to_array(ty, 1)).collect::<Result<_>>()?;
        work.transaction.insert(RECEIPTS, columns, 1, Durability::Sync)
    }
}
