//! The held side of a join: one batch, and chains through the rows whose keys hash alike, in the order of the rows or of their [`Sweep`].

use arrow::array::{RecordBatch, new_empty_array};
use arrow::compute::concat_batches;
use freshet_types::{Result, Widths, batch_of};

use super::shape::Shape;
use super::sweep::Sweep;

/// Ends a chain.
pub(crate) const END: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Link {
    /// Bits of the hash that did not choose the chain.
    pub tag: u32,
    pub next: u32,
}

pub(crate) fn tag(hash: u64) -> u32 {
    (hash >> 32) as u32
}

pub(crate) struct Table {
    pub rows: RecordBatch,
    pub widths: Widths,
    heads: Vec<u32>,
    pub links: Vec<Link>,
    pub sweep: Option<Sweep>,
}

impl Table {
    /// What a batch will take. Its rows are there twice while the table is made.
    pub fn bytes_for(batch: &RecordBatch) -> usize {
        2 * batch.get_array_memory_size() + 32 * batch.num_rows()
    }

    pub fn new(shape: &Shape, batches: Vec<RecordBatch>) -> Result<Self> {
        let Some(first) = batches.first() else {
            let columns = shape.types[shape.held as usize].iter().map(|ty| new_empty_array(&ty.arrow()));
            let rows = batch_of(columns.collect(), 0)?;
            return Ok(Self { widths: Widths::of(&[]), rows, heads: vec![END], links: Vec::new(), sweep: None });
        };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let (hashes, matchable) = (shape.hashes(shape.held, &rows)?, shape.matchable(shape.held, &rows));
        let mut heads = vec![END; (2 * hashes.len()).next_power_of_two()];
        let mut links = vec![Link { tag: 0, next: END }; hashes.len()];
        let sweep = shape.bounds.as_ref().and_then(|bounds| Sweep::new(bounds, &rows));
        let order = sweep.as_ref().map(|sweep| &sweep.order);
        for at in (0..order.map_or(hashes.len(), Vec::len)).rev() {
            let row = order.map_or(at, |order| order[at] as usize);
            let hash = hashes[row];
            if matchable.as_ref().is_none_or(|matchable| matchable.is_valid(row)) {
                let chain = hash as usize & (heads.len() - 1);
                links[row] = Link { tag: tag(hash), next: std::mem::replace(&mut heads[chain], row as u32) };
            }
        }
        Ok(Self { widths: Widths::of(rows.columns()), rows, heads, links, sweep })
    }

    #[inline]
    pub fn head(&self, hash: u64) -> u32 {
        self.heads[hash as usize & (self.heads.len() - 1)]
    }

    /// Takes out of a chain the rows that are no longer of interest.
    pub fn shorten(&mut self, hash: u64, is_done: impl Fn(u32) -> bool) {
        let (chain, mut last) = (hash as usize & (self.heads.len() - 1), None::<u32>);
        let mut at = self.heads[chain];
        while at != END {
            let next = self.links[at as usize].next;
            match (is_done(at), last) {
                (true, None) => self.heads[chain] = next,
                (true, Some(last)) => self.links[last as usize].next = next,
                (false, _) => last = Some(at),
            }
            at = next;
        }
    }
}
