//! Wide columns that the rows of a partition repeat, as they do those of a dimension that they were joined with. They are kept once.
//!
//! ```text
//! a row's entry has       its own columns, a hash of the shared ones, 1
//! or if those are short   its own columns, the shared ones, 0
//! ```

use arrow::datatypes::DataType;
use freshet_plan::{Column, Expr, Join, Rel, TopN};
use freshet_state::{Space, Table};
use freshet_types::Result;
use xxhash_rust::xxh3::xxh3_128;

use crate::state::{caches, damaged};

/// Fewer bytes than this take less room in each row than apart.
const LEAST_BYTES: usize = if cfg!(test) { 3 } else { 64 };

const INLINE: u8 = 0;
const HASHED: u8 = 1;

type Hash = [u8; 16];

/// The positions of the input's columns that are worth sharing.
pub fn shared_columns(plan: &TopN) -> Vec<usize> {
    let Some(first) = plan.order.first() else { return Vec::new() };
    let repeated = repeated(&plan.input, &plan.partition, first.column);
    let is_wide = |column: &Column| matches!(column.ty.arrow(), DataType::Utf8 | DataType::Binary | DataType::List(_));
    let columns = plan.input.columns().into_iter().enumerate();
    columns.filter(|(_, column)| is_wide(column) && repeated.contains(column)).map(|(at, _)| at).collect()
}

/// The columns from the sides of joins whose keys are the same throughout a partition, but for the side by which it is `sorted`.
fn repeated(rel: &Rel, partition: &[Column], sorted: Column) -> Vec<Column> {
    match rel {
        Rel::Filter { input, .. } => repeated(input, partition, sorted),
        Rel::Project { input, columns } => {
            let sources = |wanted: &Column| columns.iter().find(|own| own.0 == *wanted).map(|own| own.1.columns());
            let partition = Vec::from_iter(partition.iter().filter_map(sources).flatten());
            let sorted = sources(&sorted).and_then(|all| all.first().copied());
            let below = sorted.map_or(Vec::new(), |sorted| repeated(input, &partition, sorted));
            let is_repeated = |expr: &Expr| expr.columns().iter().all(|column| below.contains(column));
            columns.iter().filter(|own| is_repeated(&own.1)).map(|own| own.0).collect()
        }
        Rel::Join(join) => {
            let Join { left, right, keys, .. } = &**join;
            let (ranked, other) = if left.columns().contains(&sorted) { (left, right) } else { (right, left) };
            let is_fixed = |expr: &Expr| expr.columns().iter().all(|column| partition.contains(column));
            let has_one_key = keys.iter().all(|key| is_fixed(&key.left) || is_fixed(&key.right));
            [repeated(ranked, partition, sorted), if has_one_key { other.columns() } else { Vec::new() }].concat()
        }
        _ => Vec::new(),
    }
}

/// What stands for a row's shared columns in its entry.
pub enum Token<'a> {
    Inline(&'a [u8]),
    Hashed(Hash, &'a [u8]),
}

impl<'a> Token<'a> {
    pub fn of(values: &'a [u8]) -> Self {
        if values.len() < LEAST_BYTES {
            Self::Inline(values)
        } else {
            Self::Hashed(xxh3_128(values).to_be_bytes(), values)
        }
    }

    pub fn parts(&self) -> [&[u8]; 2] {
        match self {
            Self::Inline(values) => [values, &[INLINE]],
            Self::Hashed(hash, _) => [hash, &[HASHED]],
        }
    }
}

/// How many more rows of one partition have these values.
#[derive(Default)]
pub struct Uses<'a>(Vec<(Hash, &'a [u8], i64)>);

impl<'a> Uses<'a> {
    pub fn add(&mut self, token: &Token<'a>, weight: i64) {
        match (token, self.0.last_mut()) {
            (Token::Inline(_), _) => {}
            (Token::Hashed(hash, _), Some(last)) if last.0 == *hash => last.2 += weight,
            (Token::Hashed(hash, values), _) => self.0.push((*hash, values, weight)),
        }
    }
}

/// For each partition, the values under their hashes, each counted once for every row that has it.
pub struct Shared {
    values: Table,
}

caches!(Shared: values);

impl Shared {
    pub fn new(space: Space) -> Self {
        Self { values: Table::new(space) }
    }

    pub fn read_ahead<'a>(&mut self, partitions: impl Iterator<Item = &'a [u8]> + Clone) -> Result<()> {
        self.values.read_ahead(partitions)
    }

    pub fn forget(&mut self, partition: &[u8]) -> Result<()> {
        self.values.remove_partition(partition)
    }

    /// Counts the `uses` that have this sign. Gains come before the changed rows are [shown](Self::whole), and losses after.
    pub fn count(&mut self, partition: &[u8], uses: &Uses<'_>, sign: i64) -> Result<()> {
        let mut own = uses.0.iter().filter(|(.., weight)| weight.signum() == sign);
        own.try_for_each(|(hash, values, weight)| self.values.add(partition, hash, *weight, values).map(drop))
    }

    /// The two parts of the row that an entry stands for.
    pub fn whole<'a>(&'a mut self, partition: &[u8], entry: &'a [u8]) -> Result<[&'a [u8]; 2]> {
        let Some((&HASHED, rest)) = entry.split_last() else {
            return Ok([entry.strip_suffix(&[INLINE]).ok_or_else(damaged)?, &[]]);
        };
        let (own, hash): (_, &Hash) = rest.split_last_chunk().ok_or_else(damaged)?;
        Ok([own, Table::counted(self.values.get(partition, hash)?.ok_or_else(damaged)?)?.1])
    }
}
