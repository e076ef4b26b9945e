//! Divides an operator's keys among *lanes*, one for each core, and puts what they emit back in one order.
//!
//! ```text
//!                      ┌─► lane 0: rows 0, 2, 3 ─┐
//! chunk ─► dealt by key                           merged by ordinal ─► rows 0, 1, 2, 3, 4
//!                      └─► lane 1: rows 1, 4 ────┘
//! ```
//!
//! Lanes are only caches over one space, so the store does not know how its keys were divided. Each piece of work has an *ordinal*,
//! which is its place if one lane did everything. So neither state nor offsets depend on the number of cores.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use freshet_state::{AHEAD, Space, Table};
use freshet_types::key::Packed;
use freshet_types::{BATCH_BYTES, BATCH_ROWS, Result};

use crate::helpers::CORES;
use crate::operator::Step;
use crate::parallel::{ROW_BYTES, for_all, fork};
use crate::state::{Cache, Filing};

/// A lane stops for the others when it holds this many rows, or has done this much without emitting.
const HELD_ROWS: usize = if cfg!(test) { 3 } else { 2 * BATCH_ROWS };

/// What a lane has to do, with rising ordinals. No two lanes have the same ordinal.
pub type Queue<I> = VecDeque<(u64, I)>;

/// Encoded rows that a lane has emitted, and that wait for the other lanes to catch up.
#[derive(Default)]
pub struct Emitted {
    /// Of the rows that are pushed from now on.
    pub ordinal: u64,
    /// The earliest that any lane has yet to finish. Work that takes much memory should wait until it has this ordinal.
    pub due: u64,
    rows: Packed,
    ordinals_and_weights: Vec<(u64, i64)>,
    /// How many have been handed on.
    taken: usize,
    effort: usize,
}

impl Emitted {
    #[inline]
    pub fn push(&mut self, weight: i64, write: impl FnOnce(&mut Vec<u8>)) {
        debug_assert!(self.ordinals_and_weights.last().is_none_or(|last| last.0 <= self.ordinal));
        self.rows.push_with(write);
        self.ordinals_and_weights.push((self.ordinal, weight));
    }

    /// Notes work on so many rows, which may emit nothing, so that a long step can still be cancelled.
    #[inline]
    pub fn spend(&mut self, rows: usize) {
        self.effort += rows;
    }

    /// Has the lane do no more until the others have had a go.
    pub fn give_way(&mut self) {
        self.effort = HELD_ROWS;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.len().max(self.effort) >= HELD_ROWS || self.rows.bytes() >= BATCH_BYTES
    }

    #[inline]
    fn next_ordinal(&self) -> Option<u64> {
        self.ordinals_and_weights.get(self.taken).map(|(ordinal, _)| *ordinal)
    }

    fn start_round(&mut self, due: u64) {
        (self.effort, self.due) = (0, due);
        if self.taken > 0 {
            let mut left = Packed::default();
            self.rows.iter().skip(self.taken).for_each(|row| left.push(row));
            self.rows = left;
            self.ordinals_and_weights.drain(..std::mem::take(&mut self.taken));
        }
    }
}

pub struct Exchange<T>(Vec<T>);

/// In tests, each exchange has another number than the last.
fn lane_count() -> usize {
    thread_local!(static LAST: Cell<usize> = const { Cell::new(1) });
    if cfg!(test) { LAST.replace(LAST.get() % 5 + 1) } else { *CORES }
}

impl<T: Cache + Send> Exchange<T> {
    pub fn new(make: impl FnMut() -> T) -> Self {
        Self(std::iter::repeat_with(make).take(lane_count()).collect())
    }

    pub fn open(open: impl FnMut() -> Result<T>) -> Result<Self> {
        Self::open_if(true, open)
    }

    /// With one lane unless `is_divided`: for state that has no key, or that takes a row in less time than dealing it would.
    pub fn open_if(is_divided: bool, open: impl FnMut() -> Result<T>) -> Result<Self> {
        let count = if is_divided { lane_count() } else { 1 };
        std::iter::repeat_with(open).take(count).collect::<Result<_>>().map(Self)
    }

    /// Shows `link` each lane but the first, and the first.
    pub fn linked(mut self, link: impl Fn(&mut T, &T)) -> Self {
        if let [first, others @ ..] = &mut self.0[..] {
            others.iter_mut().for_each(|lane| link(lane, first));
        }
        self
    }

    /// Leaves no lanes here. It must not be given keys until they are put back.
    pub fn lend(&mut self) -> Self {
        Self(std::mem::take(&mut self.0))
    }

    pub fn lanes(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut()
    }

    pub fn all(&self) -> &[T] {
        &self.0
    }

    /// The only lane, if there is no other.
    pub fn sole(&mut self) -> Option<&mut T> {
        if let [lane] = &mut self.0[..] { Some(lane) } else { None }
    }

    #[inline]
    fn number(&self, key: &[u8]) -> usize {
        (((FixedState::default().hash_one(key) >> 32) * self.0.len() as u64) >> 32) as usize
    }

    #[inline]
    pub fn of(&mut self, key: &[u8]) -> &mut T {
        let number = self.number(key);
        &mut self.0[number]
    }

    fn deal<'a, I>(&self, items: impl IntoIterator<Item = (&'a [u8], I)>) -> Vec<Vec<I>> {
        if self.0.len() == 1 {
            return vec![items.into_iter().map(|(_, item)| item).collect()];
        }
        let mut dealt: Vec<_> = self.0.iter().map(|_| Vec::new()).collect();
        items.into_iter().for_each(|(key, item)| dealt[self.number(key)].push(item));
        dealt
    }

    /// Each lane's share of `items`, whose ordinals are their places.
    pub fn queues<'a, I>(&self, items: impl IntoIterator<Item = (&'a [u8], I)>) -> Vec<Queue<I>> {
        let items = (0..).zip(items).map(|(ordinal, (key, item))| (key, (ordinal, item)));
        self.deal(items).into_iter().map(Queue::from).collect()
    }

    /// Gives each lane its own `items`, in their order. They stand for `rows` rows.
    pub fn fork<'a, I: Send, R: Send>(
        &mut self,
        items: impl IntoIterator<Item = (&'a [u8], I)>,
        rows: usize,
        work: impl Fn(&mut T, Vec<I>) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let dealt = self.deal(items);
        let busy = self.0.iter_mut().zip(dealt).filter(|(_, items)| !items.is_empty());
        fork(busy, rows, |(lane, items)| work(lane, items))
    }

    /// Has each lane [read](Table::read_ahead) its share of `keys` from the store, if that has any of its `table`.
    pub fn read_ahead(&mut self, keys: &Packed, table: impl Fn(&mut T) -> &mut Table + Sync) -> Result<()> {
        if self.lanes().all(|lane| table(lane).is_whole()) {
            return Ok(());
        }
        let read = |lane: &mut T, keys: Vec<&[u8]>| {
            (0..keys.len()).step_by(AHEAD).try_for_each(|first| table(lane).read_ahead(keys[first..].iter().copied()))
        };
        self.fork(keys.iter().map(|key| (key, key)), keys.len(), read).map(drop)
    }

    /// Has each lane `work` off its queue, and gives `take` what they emit, by ordinal. The queues stand for `rows` rows.
    ///
    /// `work` is called for as long as its lane has room. It does a little of the queue's first items, and takes off those that
    /// it has finished.
    pub fn merge<I: Send>(
        &mut self,
        step: &mut Step<'_>,
        queues: Vec<Queue<I>>,
        mut rows: usize,
        work: impl Fn(&mut T, &mut Queue<I>, &mut Emitted) -> Result<()> + Sync,
        mut take: impl FnMut(&mut Step<'_>, &[u8], i64) -> Result<()>,
    ) -> Result<()> {
        let start = |queue: Queue<I>| (!queue.is_empty()).then(|| (queue, Emitted::default()));
        let mut all: Vec<_> = queues.into_iter().map(start).collect();
        let mut unfinished = first_unfinished(&all);
        while let Some(due) = unfinished {
            let busy = self.0.iter_mut().zip(&mut all).filter_map(|(lane, own)| Some((lane, own.as_mut()?)));
            fork::<_, _, Result<()>>(busy, rows, |(lane, (queue, emitted))| {
                emitted.start_round(due);
                while !queue.is_empty() && !emitted.is_full() {
                    work(lane, queue, emitted)?;
                }
                Ok(())
            })?;
            unfinished = first_unfinished(&all);
            debug_assert!(unfinished.is_none_or(|unfinished| unfinished >= due));
            while let Some((ordinal, emitted)) = earliest(all.iter_mut().flatten().map(|(_, emitted)| emitted))
                && unfinished.is_none_or(|unfinished| ordinal <= unfinished)
            {
                while emitted.next_ordinal() == Some(ordinal) {
                    take(step, emitted.rows.get(emitted.taken), emitted.ordinals_and_weights[emitted.taken].1)?;
                    emitted.taken += 1;
                }
            }
            step.pause(self)?;
            rows = HELD_ROWS;
        }
        Ok(())
    }
}

fn first_unfinished<I>(all: &[Option<(Queue<I>, Emitted)>]) -> Option<u64> {
    all.iter().flatten().filter_map(|(queue, _)| Some(queue.front()?.0)).min()
}

#[inline]
fn earliest<'a>(all: impl Iterator<Item = &'a mut Emitted>) -> Option<(u64, &'a mut Emitted)> {
    all.filter_map(|emitted| Some((emitted.next_ordinal()?, emitted))).min_by_key(|(ordinal, _)| *ordinal)
}

impl Exchange<Table> {
    /// As [`Table::look_ahead`].
    pub fn look_ahead<'a>(&self, keys: impl Iterator<Item = &'a [u8]> + Clone) {
        for (number, table) in self.0.iter().enumerate() {
            table.look_ahead(keys.clone().filter(|key| self.number(key) == number));
        }
    }
}

impl<T: Cache + Send> Cache for Exchange<T> {
    fn flush(&mut self) -> Result<()> {
        for_all(&mut self.0, T::flush)
    }

    fn flush_some(&mut self, allowance: &mut usize) -> Result<()> {
        let (each @ 1.., rows) = (*allowance, self.cached_bytes() / ROW_BYTES) else { return Ok(()) };
        let left: Vec<_> = fork::<_, _, Result<_>>(&mut self.0, rows, |lane| {
            let mut own = each;
            lane.flush_some(&mut own).map(|()| own)
        })?;
        *allowance = left.into_iter().min().unwrap_or(each);
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        for_all(&mut self.0, T::evict)
    }

    fn cached_bytes(&self) -> usize {
        self.0.cached_bytes()
    }

    fn survey(&self, given: Filing, spaces: &mut Vec<(Space, Filing)>) {
        // All lanes are over the same spaces.
        if let Some(any) = self.0.first() {
            any.survey(given, spaces);
        }
    }
}
