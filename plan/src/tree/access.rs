//! Indexes, and the ways in which a scan may leave rows out. Each way gives at least the rows that matter, and the
//! operators above it stay as they are. So whoever runs the plan may take any of them, or none.

use std::sync::Arc;

use freshet_types::Oid;
use serde::{Deserialize, Serialize};

use super::{Column, Expr, ScanColumn};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Index {
    pub id: Oid,
    /// Its keys; or with a formula, the slots that that reads.
    pub slots: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub formula: Option<Arc<Formula>>,
}

/// Of a partial index, or one on expressions. The column in slot `n` has the id `n`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Formula {
    pub keys: Vec<Expr>,
    pub predicate: Option<Expr>,
}

/// Its expressions have no input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// For the filter above.
    pub lookup: Option<IndexRange<Expr>>,
    /// The same, for passing over whole blocks. The columns hold integers, dates or times. Row ids are bounded
    /// by their addresses, as `ctid` gives them.
    pub bounds: Vec<(ScanColumn, Bounds<Expr>)>,
    /// For an `ORDER BY ... LIMIT` above.
    pub walk: Option<Walk>,
    /// For the join whose right side it is.
    pub probe: Option<Probe>,
}

/// The least and the greatest value, both included. NULL is no bound.
pub type Bounds<T> = [Option<T>; 2];

#[derive(Clone, Debug, PartialEq)]
pub struct IndexRange<T> {
    pub index: Oid,
    /// Each has a value for the same number of the index's first keys.
    pub prefixes: Vec<Vec<T>>,
    /// On the key after those.
    pub bounds: Bounds<T>,
}

/// Reads in the order of an index, and stops once there are enough rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Walk {
    /// It has one prefix.
    pub range: IndexRange<Expr>,
    pub is_backward: bool,
    /// The first of the sort keys, which that order agrees with.
    pub columns: Vec<Column>,
}

/// Finds the partners of a join's left rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub index: Oid,
    /// The first keys of the index, over the left rows.
    pub keys: Vec<Expr>,
}

impl Index {
    pub fn plain(id: Oid, slots: Vec<usize>) -> Self {
        Self { id, slots, formula: None }
    }
}

impl Formula {
    /// The keys, each NULL in a row that the index leaves out.
    pub fn guarded_keys(&self) -> impl Iterator<Item = Expr> {
        self.keys.iter().map(|key| match &self.predicate {
            Some(predicate) => Expr::when(predicate.clone(), key.clone(), Expr::null(key.ty())),
            None => key.clone(),
        })
    }
}

impl<T> IndexRange<T> {
    pub fn try_map<U, E>(&self, convert: impl Fn(&T) -> Result<U, E>) -> Result<IndexRange<U>, E> {
        let prefixes =
            self.prefixes.iter().map(|prefix| prefix.iter().map(&convert).collect()).collect::<Result<_, E>>()?;
        let [least, greatest] = self.bounds.each_ref().map(|bound| bound.as_ref().map(&convert).transpose());
        Ok(IndexRange { index: self.index, prefixes, bounds: [least?, greatest?] })
    }
}
