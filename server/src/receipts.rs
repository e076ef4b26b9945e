//! What has been stored once and must not be stored again: an HTTP request with an `Idempotency-Key`, or a batch of an
//! idempotent Kafka producer. A receipt commits with the rows that it is for, and is kept for a day.
//!
//! Receipts are the rows of a relation that storage has and the catalog does not: a hash of the user, the stream and the
//! key, which is indexed; a digest of the content; and the number of rows.

use freshet_storage::{Durability, IndexSpec, Op, RowId, Slot};
use freshet_txn::{Key, Mode, Transaction, World};
use freshet_types::{Epoch, Micros, Oid, Result, Type, Value, key};
use sha2::{Digest, Sha256};

use crate::database::Database;
use crate::transaction::SessionTransaction;

const RECEIPTS: Oid = Oid(100);
const BY_KEY: Oid = Oid(101);
const TYPES: [Type; 3] = [Type::BYTEA, Type::BYTEA, Type::INT8];

const LIFETIME: Micros = 24 * 3600 * 1_000_000;

/// Expired receipts are forgotten once the oldest has been so for this long.
const GRACE: Micros = 60_000_000;

pub fn prepare(database: &Database) -> Result<()> {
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

/// What a receipt is found by.
pub struct ReceiptKey(Value);

pub struct Receipt {
    /// A later receipt has a higher one.
    pub id: RowId,
    pub digest: Value,
    pub rows: u64,
}

impl Receipt {
    /// In which it was committed.
    pub fn epoch(&self, world: &World) -> Result<Option<Epoch>> {
        Ok(world
            .version(RECEIPTS)
            .map(|version| version.stamp(self.id))
            .transpose()?
            .flatten()
            .map(|stamp| stamp.epoch))
    }
}

impl ReceiptKey {
    /// `protocol` keeps one front end's keys from another's.
    pub fn new(protocol: &str, user: Oid, stream: Oid, key: &[u8]) -> Self {
        Self(Value::Bytes(
            Sha256::new().chain_update(format!("{protocol} {user} {stream} ")).chain_update(key).finalize().to_vec(),
        ))
    }

    /// Its latest receipt. This waits for a transaction that has asked for the same, and keeps others waiting in turn.
    pub async fn claim(&self, work: &mut SessionTransaction) -> Result<Option<Receipt>> {
        let keys = key::encode(&TYPES[..1], &[self.0.to_array(TYPES[0], 1)?], None, 1)?;
        work.lock(&[Key::value(BY_KEY, keys.get(0))], Mode::Exclusive, "tuple").await?;
        let (view, mut holders) = (work.latest(RECEIPTS)?, Vec::new());
        view.holders(BY_KEY, keys.get(0), &mut holders)?;
        let Some(&id) = holders.iter().max() else { return Ok(None) };
        let row = Some(view.fetch(id)?).filter(|row| row.num_rows() > 0);
        Ok(row.map(|row| Receipt {
            id,
            digest: Value::at(row.column(1), 0),
            rows: Value::at(row.column(2), 0).as_int().unwrap_or(0) as u64,
        }))
    }

    pub fn store(self, work: &mut SessionTransaction, digest: Value, rows: u64) -> Result<()> {
        let values = [self.0, digest, Value::Int(rows as i64)];
        let columns = values.iter().zip(TYPES).map(|(value, ty)| value.to_array(ty, 1)).collect::<Result<_>>()?;
        work.transaction.insert(RECEIPTS, columns, 1, Durability::Sync)
    }
}
