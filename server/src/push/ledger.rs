//! The changes that a push query has given, kept so that it can give the difference when it is computed again.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use freshet_dataflow::difference;
use freshet_storage::Storage;
use freshet_types::{Delta, Interrupt, Result, Type, batch_of};

use crate::spool::Spool;

/// Changes that cancel are dropped whenever the ledger has doubled, and grown by this many.
const LEAST_GROWTH: u64 = 1 << 16;

pub struct Ledger {
    storage: Arc<Storage>,
    types: Vec<Type>,
    /// Each row ends with its weight.
    changes: Spool,
    netted_rows: u64,
    has_retractions: bool,
}

impl Ledger {
    pub fn new(storage: &Arc<Storage>, types: Vec<Type>) -> Self {
        let changes = Spool::new(storage, [&types[..], &[Type::INT8]].concat());
        Self { storage: storage.clone(), types, changes, netted_rows: 0, has_retractions: false }
    }

    pub fn blank(&self) -> Self {
        Self::new(&self.storage, self.types.clone())
    }

    pub fn note(&mut self, delta: &Delta) -> Result<()> {
        let weights = Int64Array::from_iter_values((0..delta.len()).map(|row| delta.weight(row)));
        self.has_retractions |= weights.values().iter().any(|weight| *weight < 0);
        self.changes.push(batch_of([delta.batch.columns(), &[Arc::new(weights)]].concat(), delta.len())?)
    }

    fn drain(&mut self) -> impl Iterator<Item = Result<Delta>> {
        let width = self.types.len();
        std::iter::from_fn(|| self.changes.pop().transpose()).map(move |rows| {
            let rows = rows?;
            let weights = rows.column(width).as_primitive::<Int64Type>().values().to_vec();
            Ok(Delta::weighted(batch_of(rows.columns()[..width].to_vec(), rows.num_rows())?, weights))
        })
    }

    /// Gives `out` the changes that lead from the result that `old` has to this one's.
    pub fn changes_since(
        &mut self,
        mut old: Self,
        interrupt: &Interrupt,
        out: &mut dyn FnMut(Delta) -> Result<()>,
    ) -> Result<()> {
        let (blank, types, space) = (self.blank(), self.types.clone(), self.storage.temporary_space());
        let mut own = std::mem::replace(self, blank);
        let mut new = own.drain().map(|delta| delta.and_then(|delta| self.note(&delta).map(|()| delta)));
        difference(&types, &space, [&mut old.drain(), &mut new], &|| interrupt.check(), out)
    }

    /// Keeps its size in proportion to the result's.
    pub fn tidy(&mut self, interrupt: &Interrupt) -> Result<()> {
        if !self.has_retractions || self.changes.rows() < 2 * self.netted_rows + LEAST_GROWTH {
            return Ok(());
        }
        let (mut netted, space) = (self.blank(), self.storage.temporary_space());
        let (types, check) = (self.types.clone(), || interrupt.check());
        difference(&types, &space, [&mut std::iter::empty(), &mut self.drain()], &check, &mut |delta| {
            netted.note(&delta)
        })?;
        *self = Self { netted_rows: netted.changes.rows(), ..netted };
        Ok(())
    }
}
