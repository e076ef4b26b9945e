//! Which of a transaction's own rows stand for committed ones that an ALTER has rewritten.
//!
//! A rewrite adds the committed rows again first, in order. So the nth of `origins` became the own row `first + n`.

use freshet_storage::{Part, RowId, Version, as_ids};
use freshet_types::Result;

use crate::row_set::RowSet;

#[derive(Clone)]
pub(crate) struct Rewrite {
    /// Those that have new values.
    pub slots: Vec<usize>,
    origins: RowSet,
    first: RowId,
}

/// A transaction's own rows, and the committed ones that it has deleted.
type Writes<'a> = (&'a Version, &'a RowSet);

impl Rewrite {
    /// `None` if the rows cannot be paired, because retention has taken some between their deletion and their adding.
    pub fn between(
        earlier: Option<&Self>,
        before: Writes<'_>,
        after: Writes<'_>,
        slots: &[usize],
    ) -> Result<Option<Self>> {
        let (mut origins, mut count) =
            (earlier.map(|earlier| earlier.kept(before.0)).transpose()?.unwrap_or_default(), 0);
        for id in after.1.iter().filter(|id| !before.1.contains(*id)) {
            origins.insert(id);
            count += 1;
        }
        let (rows, slots) =
            (after.0.extent().rows, [earlier.map_or(&[][..], |earlier| &earlier.slots), slots].concat());
        Ok((rows == before.0.extent().rows + count).then(|| Self {
            slots,
            origins,
            first: after.0.next_offset() - rows,
        }))
    }

    /// The origins of those of the rewritten rows that `own` still has. They are its first rows.
    pub fn kept(&self, own: &Version) -> Result<RowSet> {
        let (mut kept, mut origins) = (RowSet::default(), (self.first..).zip(self.origins.iter()));
        for ids in own.scan(vec![Part::Offset]) {
            for &id in as_ids(ids?.column(0)).values() {
                let Some((_, origin)) = origins.find(|(own, _)| *own == id as RowId) else { return Ok(kept) };
                kept.insert(origin);
            }
        }
        Ok(kept)
    }
}
