//! One table's changes, gathered so that their net effect is applied a batch at a time.
//!
//! A change takes away the row that matches its old values, and adds its new one. That row is either an earlier change's
//! of the same batch, which then never reaches the table, or a stored one. Rows are a bag, so a deferrable key may have
//! duplicates on the way. A value that a change leaves out is taken from the row that it replaces.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, interleave};
use freshet_types::{Result, batch_of, row};
use hashbrown::HashMap;

use super::pgoutput::{Cell, Old, Tuple};
use super::rows::{Rows, describe};
use super::table::Table;
use crate::connector::run::Run;
use crate::transaction::SessionTransaction;

/// So many keys are looked for while the publisher is still sending.
const EXPECTED_AT_ONCE: usize = 4096;

/// Whether each change named one row of the copy, and gave what that lacked.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(super) enum Fit {
    Whole,
    Lacking,
}

/// The row that a new one replaces: an earlier new row, or the stored one that matches an old row.
#[derive(Clone, Copy)]
enum Prior {
    None,
    New(usize),
    Stored(usize),
}

pub(super) struct Changes {
    pub table: Table,
    /// The published columns that `olds` has.
    identity: Vec<usize>,
    olds: Rows,
    /// The old rows before those, which the table has been told to expect.
    expected: Vec<RecordBatch>,
    news: Rows,
    /// Whether each change has an old row, and a new one.
    kinds: Vec<(bool, bool)>,
    /// A published column, and a new row that leaves it out.
    unchanged: Vec<(usize, usize)>,
    fit: Fit,
}

impl Changes {
    pub fn new(table: Table) -> Self {
        let (olds, news) = (Rows::new(Vec::new()), Rows::new(table.fields.clone()));
        Self {
            table,
            identity: Vec::new(),
            olds,
            expected: Vec::new(),
            news,
            kinds: Vec::new(),
            unchanged: Vec::new(),
            fit: Fit::Whole,
        }
    }

    /// `announced` are the columns of the table's replica identity.
    pub async fn add(
        &mut self,
        run: &Run,
        work: &mut SessionTransaction,
        announced: &[usize],
        old: Option<Old<'_>>,
        mut new: Option<Tuple<'_>>,
    ) -> Result<()> {
        if let (Some(Old::Key(old) | Old::Row(old)), Some(new)) = (&old, &mut new) {
            for (was, cell) in
                old.iter().zip(new).filter(|(was, cell)| **cell == Cell::Unchanged && **was != Cell::Null)
            {
                *cell = was.clone();
            }
        }
        let named = match (&old, &new) {
            (Some(Old::Key(cells) | Old::Row(cells)), _) | (Some(Old::Same), Some(cells)) => Some(cells),
            _ => None,
        };
        let mut has_old = false;
        if let Some(cells) = named {
            // A root's full identity may hold only its partition's key, and a partial copy would take the miss for a row that it lacks.
            let trusts_nulls = !(self.table.is_partitioned && self.table.is_partial);
            let names_row = |at: &usize| match (&old, cells.get(*at)) {
                (_, None | Some(Cell::Unchanged)) => false,
                (Some(Old::Key(_)), Some(cell)) => *cell != Cell::Null,
                (Some(Old::Row(_)), Some(cell)) => *cell != Cell::Null || trusts_nulls,
                _ => announced.contains(at),
            };
            let columns = (0..self.table.fields.len()).filter(names_row);
            if !columns.clone().eq(self.identity.iter().copied()) {
                self.apply(run, work).await?;
                self.identity = columns.collect();
                self.olds = Rows::new(self.identity.iter().map(|at| self.table.fields[*at].clone()).collect());
            }
            // Values that cannot be read were never stored.
            has_old =
                !self.identity.is_empty() && self.olds.push(self.identity.iter().map(|at| cells[*at].clone())).is_ok();
            if self.identity.is_empty() || (!has_old && !self.table.is_partial) {
                self.fit = Fit::Lacking;
            }
        }
        let mut has_new = false;
        if let Some(cells) = &new {
            let left_out = cells
                .iter()
                .enumerate()
                .filter(|(at, cell)| **cell == Cell::Unchanged && *at < self.table.fields.len());
            match self.news.push(cells.iter().cloned()) {
                Ok(()) => {
                    self.unchanged.extend(left_out.map(|(column, _)| (column, self.news.len() - 1)));
                    has_new = true;
                }
                Err(error) => run.skip(error, &describe(self.table.name(), cells.iter().cloned()))?,
            }
        }
        self.kinds.push((has_old, has_new));
        if self.olds.len() >= EXPECTED_AT_ONCE {
            let olds = self.olds.take()?;
            self.table.prefetch(work, &self.identity, &olds)?;
            self.expected.push(olds);
        }
        Ok(())
    }

    fn take_olds(&mut self) -> Result<RecordBatch> {
        let (earlier, last) = (std::mem::take(&mut self.expected), self.olds.take()?);
        Ok(concat_batches(&last.schema(), earlier.iter().chain([&last]))?)
    }

    pub async fn truncate(&mut self, work: &mut SessionTransaction) -> Result<()> {
        (self.kinds, self.unchanged) = (Vec::new(), Vec::new());
        self.take_olds().and(self.news.take())?;
        self.table.truncate(work).await
    }

    pub async fn finish(&mut self, run: &Run, work: &mut SessionTransaction) -> Result<Fit> {
        self.apply(run, work).await.map(|()| self.fit)
    }

    pub async fn apply(&mut self, run: &Run, work: &mut SessionTransaction) -> Result<()> {
        if self.kinds.is_empty() || self.fit == Fit::Lacking {
            (self.kinds, self.unchanged) = (Vec::new(), Vec::new());
            return self.take_olds().and(self.news.take()).map(drop);
        }
        let (olds, news, kinds) = (self.take_olds()?, self.news.take()?, std::mem::take(&mut self.kinds));
        let unchanged = std::mem::take(&mut self.unchanged);
        let rows = self.table.defaults.complete(&news, &[])?;
        if olds.num_rows() == 0 {
            // A row that an UPDATE brings into a publication's filter comes as an insertion, without its large values.
            if !unchanged.is_empty() {
                self.fit = Fit::Lacking;
                return Ok(());
            }
            return self.table.add(run, work, &rows).await;
        }
        let is_exact = self.table.is_told_apart_by(&self.identity);
        let mut stored = if is_exact { HashMap::new() } else { self.table.count(work, &self.identity, &olds)? };
        let old_keys = row::encode(olds.columns(), olds.num_rows());
        let new_keys = row::encode(news.project(&self.identity)?.columns(), news.num_rows());
        let mut live = HashMap::<&[u8], smallvec::SmallVec<[usize; 1]>>::with_capacity(news.num_rows());
        let (mut priors, mut is_replaced, mut wanted, mut next_old) =
            (Vec::new(), vec![false; news.num_rows()], Vec::new(), 0);
        for (has_old, has_new) in kinds {
            let mut prior = Prior::None;
            if has_old {
                if let Some(count) = stored.get_mut(old_keys.get(next_old))
                    && std::mem::take(count) + live.get(old_keys.get(next_old)).map_or(0, |rows| rows.len()) > 1
                {
                    self.fit = Fit::Lacking;
                    return Ok(());
                }
                prior = match live.get_mut(old_keys.get(next_old)).and_then(|rows| rows.pop()) {
                    Some(earlier) => {
                        is_replaced[earlier] = true;
                        Prior::New(earlier)
                    }
                    None => {
                        wanted.push(next_old as u32);
                        Prior::Stored(wanted.len() - 1)
                    }
                };
                next_old += 1;
            }
            if has_new {
                live.entry(new_keys.get(priors.len())).or_default().push(priors.len());
                priors.push(prior);
            }
        }
        let wanted = arrow::compute::take_record_batch(&olds, &arrow::array::UInt32Array::from(wanted))?;
        let is_whole = self.table.needs_old_rows() || !unchanged.is_empty();
        let found = self.table.find(work, &self.identity, &wanted, is_whole)?;
        let published = self.table.places(0..self.table.fields.len());
        let survivors: Vec<_> = (0..rows.num_rows()).filter(|row| !is_replaced[*row]).collect();
        let mut is_lacking = found.ids.len() < wanted.num_rows() && !self.table.is_partial;
        let mut column = |(place, values): (usize, &ArrayRef)| {
            let at = published.iter().position(|own| *own == place);
            let mut sources: Vec<_> = (0..rows.num_rows()).map(|row| (0, row)).collect();
            // A column that only the copy has keeps its value too.
            let left_out = unchanged
                .iter()
                .filter(|cell| Some(cell.0) == at)
                .map(|cell| cell.1)
                .chain((0..rows.num_rows()).take_while(|_| at.is_none()));
            for row in left_out {
                match priors[row] {
                    Prior::New(earlier) => sources[row] = sources[earlier],
                    Prior::Stored(asked) if let Some(stored) = found.places[asked] => sources[row] = (1, stored),
                    _ => is_lacking |= at.is_some(),
                }
            }
            let stored = found.rows.as_ref().filter(|_| is_whole).map_or(values, |stored| stored.column(place));
            let arrays: [&dyn Array; 2] = [values, stored];
            interleave(&arrays, &survivors.iter().map(|row| sources[*row]).collect::<Vec<_>>())
        };
        let columns = rows.columns().iter().enumerate().map(&mut column).collect::<Result<_, _>>()?;
        if is_lacking {
            self.fit = Fit::Lacking;
            return Ok(());
        }
        if let Some(stored) = &found.rows {
            self.table.remove(work, &found.ids, stored).await?;
        }
        self.table.add(run, work, &batch_of(columns, survivors.len())?).await
    }
}
