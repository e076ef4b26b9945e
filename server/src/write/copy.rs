//! COPY FROM, once the protocol has turned its text into columns.

use std::sync::Arc;

use freshet_formats::CopiedRows;
use freshet_types::{Context, Oid, Result};

use super::conflict::Conflicts;
use super::{Defaults, Target};
use crate::transaction::SessionTransaction;
use freshet_catalog::Catalog;

pub struct Copy {
    target: Target,
    defaults: Defaults,
    conflicts: Option<Conflicts<'static>>,
    stored: u64,
    duplicates: u64,
}

impl Copy {
    pub fn new(
        catalog: &Arc<Catalog>,
        id: Oid,
        slots: &[usize],
        ignores_conflicts: bool,
        context: &Context,
    ) -> Result<Self> {
        let relation = catalog.relation(id)?;
        let target = Target::new(catalog, id, &Defaults::stamped(relation, &[]), context)?;
        let conflicts = ignores_conflicts.then(|| Conflicts::ignore_all(&target));
        Ok(Self {
            target,
            defaults: Defaults::new(catalog, relation, slots, context)?,
            conflicts,
            stored: 0,
            duplicates: 0,
        })
    }

    pub async fn write(&mut self, work: &mut SessionTransaction, rows: &CopiedRows) -> Result<()> {
        self.store(work, rows).await.map_err(|mut error| {
            let Some(line) = self.target.culprit.and_then(|row| rows.lines.get(row)) else { return error };
            error.message = format!("{} (line {line})", error.message);
            error.with_context(format!("COPY {}, line {line}", self.target.relation.name))
        })
    }

    async fn store(&mut self, work: &mut SessionTransaction, given: &CopiedRows) -> Result<()> {
        let mut rows = self.defaults.complete(&given.batch, &given.absent)?;
        if let Some(conflicts) = &mut self.conflicts {
            (rows, _) = conflicts.resolve(work, &mut self.target, rows).await?;
        }
        self.duplicates += (given.batch.num_rows() - rows.num_rows()) as u64;
        self.stored += rows.num_rows() as u64;
        self.target.add(work, &rows).await.map(drop)
    }

    /// The number of rows stored.
    pub async fn finish(self, work: &mut SessionTransaction) -> Result<u64> {
        self.target.integrity().settle(work, false).await?;
        let notices = &work.backend.notices;
        match self.duplicates {
            0 => {}
            1 => notices.notice("1 row was skipped due to a duplicate key"),
            rows => notices.notice(format!("{rows} rows were skipped due to duplicate keys")),
        }
        Ok(self.stored)
    }
}
