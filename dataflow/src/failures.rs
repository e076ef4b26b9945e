//! Rows that fail in a query.
//!
//! A failing row goes no further, and is counted here with its weight. Its retraction fails in the same way and takes
//! the count back, so the collection is empty exactly when the plain SELECT would succeed.
//!
//! Retention retracts nothing. So each failure also notes the input whose change caused it, and where that row or
//! else its commit ended. It goes when the input has forgotten every row before there. A joined row also notes where its
//! other inputs ended then, and goes with whichever is forgotten first.

use std::ops::Bound;

use freshet_state::{Direction, Space, Table};
use freshet_types::{Error, Offset, Oid, Result};

use crate::state::{Fields, Stored, caches, damaged, sortable, write_field};

const PIECE_BYTES: usize = 256 << 10;

/// An input and an offset, in twelve bytes that sort as they do.
pub type Cause = [u8; 12];

fn cause(input: Oid, end: Offset) -> Cause {
    let mut cause = [0; 12];
    cause[..4].copy_from_slice(&input.0.to_be_bytes());
    cause[4..].copy_from_slice(&end.to_be_bytes());
    cause
}

pub struct Failures {
    /// Keyed by the error, a zero and the row's text.
    rows: Table,
    count: Stored<u64>,
    /// How often a row has failed since it was opened, whatever has been taken back.
    pub incidents: u64,
    /// The same failures, after each of their causes and the list of all; and each such list, under its failure.
    by_cause: Table,
    causes: Table,
    /// As [`blame`](Self::blame) has left it.
    pub cause: Cause,
    /// In a shard, or a part that runs apart: the failures that have yet to be passed on, in pieces. The tables are then not used.
    forwarded: Option<Vec<Vec<u8>>>,
}

caches!(Failures: rows, count, by_cause, causes);

impl Failures {
    pub fn new(space: &Space) -> Result<Self> {
        Ok(Self {
            rows: Table::new(space.child(0)),
            count: Stored::open(space.child(1))?,
            incidents: 0,
            by_cause: Table::new(space.child(2)),
            causes: Table::new(space.child(3)),
            cause: Cause::default(),
            forwarded: None,
        })
    }

    pub fn encode(error: &Error) -> Result<Vec<u8>> {
        serde_json::to_vec(error).map_err(Error::internal)
    }

    /// What fails from now on does so because of the changes to `input` before `end`.
    pub fn blame(&mut self, input: Oid, end: Offset) {
        self.cause = cause(input, end);
    }

    pub fn blamed(&self) -> Oid {
        Oid(u32::from_be_bytes(std::array::from_fn(|at| self.cause[at])))
    }

    /// Has it only pass on what fails from now on. `count` rows are failing already.
    pub fn forward_from(&mut self, count: u64) {
        (*self.count, self.forwarded) = (count, Some(Vec::new()));
    }

    pub fn has_forwarded(&self) -> bool {
        self.forwarded.as_ref().is_some_and(|pieces| !pieces.is_empty())
    }

    pub fn take_forwarded(&mut self) -> Vec<Vec<u8>> {
        self.forwarded.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes a piece of what another has forwarded.
    pub fn absorb(&mut self, piece: &[u8]) -> Result<()> {
        let mut piece = Fields(piece);
        while !piece.0.is_empty() {
            self.note(piece.field()?, piece.field()?, piece.number()?)?;
        }
        if self.rows.must_evict() { crate::state::Cache::evict(self) } else { Ok(()) }
    }

    /// `others` are the inputs of which the row holds a part, each with its end.
    pub fn add(&mut self, error: &[u8], row: &str, weight: i64, others: &[(Oid, Offset)]) -> Result<()> {
        let failure = [error, &[0], row.as_bytes()].concat();
        let others = others.iter().map(|&(input, end)| cause(input, end)).filter(|other| other[..4] != self.cause[..4]);
        let causes: Vec<u8> = std::iter::once(self.cause).chain(others).take(u8::MAX.into()).flatten().collect();
        self.note(&failure, &causes, weight)
    }

    fn note(&mut self, failure: &[u8], causes: &[u8], weight: i64) -> Result<()> {
        self.incidents += u64::from(weight > 0);
        let Some(pieces) = &mut self.forwarded else { return self.record(failure, causes, weight) };
        let mut piece = pieces.pop_if(|last| last.len() < PIECE_BYTES).unwrap_or_default();
        [failure, causes].into_iter().for_each(|field| write_field(&mut piece, |out| out.extend_from_slice(field)));
        piece.extend(sortable(weight));
        pieces.push(piece);
        *self.count = self.count.saturating_add_signed(weight);
        Ok(())
    }

    fn record(&mut self, failure: &[u8], causes: &[u8], weight: i64) -> Result<()> {
        let mut left = weight;
        self.count_row(failure, weight)?;
        let alike = self.causes.get(failure, causes)?.map(Table::counted).transpose()?.map_or(0, |(count, _)| count);
        if alike + weight >= 0 {
            return self.count_causes(failure, causes, weight);
        }
        while left < 0 {
            let mut oldest = None;
            self.causes.scan(failure, Bound::Unbounded, Direction::Forward, |causes, value| {
                oldest = Some((causes.to_vec(), Table::counted(value)?.0));
                Ok(false)
            })?;
            let Some((causes, count)) = oldest else { break };
            self.count_causes(failure, &causes, left.max(-count))?;
            left += count;
        }
        Ok(())
    }

    fn count_row(&mut self, failure: &[u8], weight: i64) -> Result<()> {
        let count = self.rows.add(&[], failure, weight, &[])?;
        *self.count = self.count.saturating_add_signed(weight - count.min(0));
        Ok(())
    }

    fn count_causes(&mut self, failure: &[u8], causes: &[u8], weight: i64) -> Result<()> {
        self.causes.add(failure, causes, weight, &[])?;
        let each = causes.chunks(size_of::<Cause>());
        let count = [each.len() as u8];
        each.into_iter().try_for_each(|cause| {
            self.by_cause.add(&[], &[cause, &count, causes, failure].concat(), weight, &[]).map(drop)
        })
    }

    /// Drops the failures that rows of `input` before `floor` caused.
    pub fn forget(&mut self, input: Oid, floor: Offset) -> Result<()> {
        let (mut from, last) = (cause(input, 1).to_vec(), cause(input, floor));
        loop {
            let mut found = None;
            self.by_cause.scan(&[], Bound::Included(&from), Direction::Forward, |key, value| {
                found = Some((key.to_vec(), Table::counted(value)?.0));
                Ok(false)
            })?;
            let Some((key, count)) = found else { return Ok(()) };
            let Some((_, [listed, rest @ ..])) = key.split_first_chunk().filter(|(cause, _)| **cause <= last) else {
                return Ok(());
            };
            let (causes, failure) =
                rest.split_at_checked(usize::from(*listed) * size_of::<Cause>()).ok_or_else(damaged)?;
            self.count_causes(failure, causes, -count)?;
            self.count_row(failure, -count)?;
            from = key;
        }
    }

    pub fn count(&self) -> u64 {
        *self.count
    }

    pub fn list(&mut self, limit: usize) -> Result<Vec<(Error, String, i64)>> {
        let mut found = Vec::new();
        if limit > 0 && *self.count > 0 {
            self.rows.scan(&[], Bound::Unbounded, Direction::Forward, |key, value| {
                let zero = key.iter().position(|&byte| byte == 0).ok_or_else(damaged)?;
                let error = serde_json::from_slice(&key[..zero]).map_err(|_| damaged())?;
                found.push((error, String::from_utf8_lossy(&key[zero + 1..]).into_owned(), Table::counted(value)?.0));
                Ok(found.len() < limit)
            })?;
        }
        Ok(found)
    }
}
