//! A transaction together with the session that waits for its locks.

use std::sync::Arc;

use freshet_txn::{Key, Mode, Transaction, View, World};
use freshet_types::{Oid, Result, error};

use crate::backend::Backend;
use crate::database::Database;
use crate::duties::Duties;

pub struct SessionTransaction {
    pub database: Arc<Database>,
    pub backend: Arc<Backend>,
    pub transaction: Transaction,
    /// Under REPEATABLE READ, the world that every statement reads.
    pub snapshot: Option<Arc<World>>,
    /// Whether it has fetched or acknowledged, and so must not wait for whoever may be waiting for that.
    pub is_consumer: bool,
    pub duties: Duties,
}

impl SessionTransaction {
    pub fn begin(database: &Arc<Database>, backend: &Arc<Backend>) -> Self {
        let transaction = Transaction::begin(&database.sequencer);
        backend.transaction.store(transaction.id(), std::sync::atomic::Ordering::Relaxed);
        Self {
            database: database.clone(),
            backend: backend.clone(),
            transaction,
            snapshot: None,
            is_consumer: false,
            duties: Duties::default(),
        }
    }

    /// Takes each of `keys`, waiting for those that others hold. `what` names them in `pg_stat_activity`.
    pub async fn lock(&mut self, mut keys: &[Key], mode: Mode, what: &'static str) -> Result<()> {
        loop {
            let Some((&busy, rest)) = keys[self.transaction.try_lock(keys, mode)..].split_first() else {
                return Ok(());
            };
            let timeout = self.backend.variables.lock().current.settings.lock_timeout();
            let granted = self.backend.wait(("Lock", what), self.transaction.wait_for(busy, mode));
            match timeout {
                Some(timeout) => tokio::time::timeout(timeout, granted)
                    .await
                    .map_err(|_| error!(LOCK_NOT_AVAILABLE, "canceling statement due to lock timeout"))???,
                None => granted.await??,
            }
            keys = rest;
        }
    }

    /// Takes all the locks of one row, and holds none of them while it waits for another. Whoever has that one may want them.
    pub async fn lock_together(&mut self, locks: &[(&[Key], Mode)]) -> Result<()> {
        let before = self.transaction.lock_mark();
        while let Some((busy, mode)) = self.transaction.try_lock_all(locks, before) {
            self.lock(&[busy], mode, "tuple").await?;
        }
        Ok(())
    }

    /// A relation as of the latest commit, with this transaction's writes.
    pub fn latest(&self, relation: Oid) -> Result<View> {
        self.transaction.view(&self.database.sequencer.world(), relation)
    }
}
