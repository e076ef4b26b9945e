//! `ASOF JOIN`, with both sides live.
//!
//! Under each key, both sides' rows are in the order of their times, turned so that a left row's partner is the last
//! right row before it. A right row thus *serves* the left rows from its time up to the next right row's:
//!
//! ```text
//! right        a         b              c
//! left     1      2   3      4    5         6       1 has no partner; a serves 2 and 3; b serves 4 and 5
//! ```
//!
//! When `b` comes or goes, only 4 and 5 are read. A left entry's key is its time and its row. A right entry's has what
//! settles ties between the two. The payload of each says where its time ends and its row starts.

mod lane;

use arrow::array::{Array, new_null_array};
use freshet_plan::{AsOf, SortKey};
use freshet_state::Space;
use freshet_types::key::{self, Packed};
use freshet_types::{Delta, Micros, Result, Type, row};

use self::lane::{Chunk, Lane, RightChange, Rules};
use super::expiry::Expiry;
use super::pairs::{LEFT, RIGHT};
use crate::exchange::{Emitted, Exchange, Queue};
use crate::operator::{Closer, Inputs, Operator, Sink, Step};
use crate::rows::{RowBuffer, Selection, encode, integers, timestamps, types_of};
use crate::state::{caches, join};

struct Side {
    types: Vec<Type>,
    keys: Selection,
    time: Selection,
}

pub struct AsOfJoin {
    sides: [Side; 2],
    ties: Selection,
    looks_back: bool,
    lanes: Exchange<Lane>,
    expiry: Option<Expiry>,
    output: RowBuffer,
}

caches!(AsOfJoin: lanes, expiry);

impl AsOfJoin {
    pub fn open(plan: &AsOf, ties: &[SortKey], expiry: Option<Expiry>, space: &Space) -> Result<Self> {
        let columns = [plan.left.columns(), plan.right.columns()];
        let side = |side: usize| -> Result<Side> {
            let time = SortKey { descending: !plan.looks_back(), ..SortKey::ascending(plan.times[side]) };
            Ok(Side {
                types: types_of(&columns[side]),
                keys: Selection::new(&columns[side], &plan.keys_of(side))?,
                time: Selection::sorted(&columns[side], &[time])?,
            })
        };
        let nulls: Vec<_> = columns[RIGHT].iter().map(|column| new_null_array(&column.ty.arrow(), 1)).collect();
        let rules = Rules {
            allows_equal_times: plan.allows_equal_times(),
            looks_back: plan.looks_back(),
            is_final: expiry.as_ref().is_some_and(|expiry| expiry.is_final),
            padding: plan.is_outer.then(|| row::encode(&nulls, 1).get(0).to_vec()),
        };
        Ok(Self {
            sides: [side(LEFT)?, side(RIGHT)?],
            ties: Selection::sorted(&columns[RIGHT], ties)?,
            looks_back: plan.looks_back(),
            lanes: Exchange::new(|| Lane::new(rules.clone(), space)),
            expiry,
            output: RowBuffer::new(&types_of(&columns.concat())),
        })
    }

    /// Has the lanes `work` on `items`, each given with its key, and emits what they give.
    fn run<'a, I: Send>(
        &mut self,
        step: &mut Step<'_>,
        items: impl Iterator<Item = (&'a [u8], I)>,
        work: impl Fn(&mut Lane, &mut Queue<I>, &mut Emitted) -> Result<()> + Sync,
        out: &mut Sink<'_>,
    ) -> Result<()> {
        let queues = self.lanes.queues(items);
        let rows = queues.iter().map(Queue::len).sum();
        self.lanes.merge(step, queues, rows, work, |step, row, weight| {
            self.output.push(row, weight)?;
            if self.output.is_full() { out(step, self.output.finish()?) } else { Ok(()) }
        })?;
        step.pause(self)
    }

    fn take(&mut self, step: &mut Step<'_>, side: usize, mut delta: Delta, out: &mut Sink<'_>) -> Result<()> {
        if let Some(expiry) = &mut self.expiry {
            delta = expiry.admit(step, side, &self.sides[side].types, delta)?;
        }
        let Side { keys, time, .. } = &self.sides[side];
        let compared = [time.arrays(&delta.batch), keys.arrays(&delta.batch)].concat();
        let can_match: Vec<_> = (0..delta.len()).map(|row| compared.iter().all(|array| array.is_valid(row))).collect();
        let (keys, times) = (keys.keys(&delta.batch)?, time.keys(&delta.batch)?);
        if let Some(expiry) = &mut self.expiry {
            let rows = integers(&compared[0])?;
            let rows = rows.iter().enumerate().filter(|(row, _)| can_match[*row]);
            expiry.schedule(side, rows.map(|(row, &time)| (time, keys.get(row))));
        }
        // A left row needs its partner, and a right one its neighbours and the left rows between them.
        self.lanes.read_ahead(&keys, |lane| &mut lane.rows[RIGHT])?;
        if side == RIGHT {
            self.lanes.read_ahead(&keys, |lane| &mut lane.rows[LEFT])?;
        }
        let chunk = Chunk { rows: encode(&delta), delta, keys, times, can_match };
        if side == RIGHT {
            return self.take_right(step, &chunk, out);
        }
        let rows = chunk.keys.iter().map(|key| (key, ()));
        self.run(step, rows, |lane, rows, emitted| lane.take_left(&chunk, rows, emitted), out)
    }

    /// Rows go from the first to the last, and then come from the last to the first. So however many of a key's right
    /// rows change, each left row is read about twice.
    fn take_right(&mut self, step: &mut Step<'_>, chunk: &Chunk, out: &mut Sink<'_>) -> Result<()> {
        let (ties, mut entries, mut buffer) = (self.ties.keys(&chunk.delta.batch)?, Packed::default(), Vec::new());
        for (at, row) in chunk.rows.iter().enumerate() {
            entries.push(join(&mut buffer, &[chunk.times.get(at), ties.get(at), row]));
        }
        let place = |&at: &usize| (chunk.keys.get(at), entries.get(at));
        let mut rows: Vec<_> = (0..entries.len()).filter(|&at| chunk.can_match[at]).collect();
        rows.sort_unstable_by_key(place);
        let net = |same: &[usize]| (same[0], same.iter().map(|&at| chunk.delta.weight(at)).sum::<i64>());
        let changes: Vec<_> = rows.chunk_by(|a, b| place(a) == place(b)).map(net).collect();
        let (going, coming) =
            (changes.iter().filter(|change| change.1 < 0), changes.iter().filter(|change| change.1 > 0));
        let changes = going.chain(coming.rev()).map(|&(row, weight)| {
            (chunk.keys.get(row), RightChange { row, entry: entries.get(row), weight, moving: None })
        });
        self.run(step, changes, |lane, changes, emitted| lane.take_right(chunk, changes, emitted), out)
    }

    fn expire(&mut self, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        let Some(expiry) = &mut self.expiry else { return Ok(()) };
        expiry.advance(step);
        let Selection { types, orders, .. } = &self.sides[LEFT].time;
        let watermark = key::encode(types, &[timestamps(vec![expiry.watermark()])], Some(orders), 1)?;
        for side in [LEFT, RIGHT] {
            while let Some(due) = self.expiry.as_mut().map_or(Ok(None), |expiry| expiry.take_due(side))? {
                let keys = due.keys.iter().map(|key| (key, (key, None)));
                self.run(step, keys, |lane, keys, emitted| lane.settle(watermark.get(0), keys, emitted), out)?;
            }
        }
        Ok(())
    }
}

impl Operator for AsOfJoin {
    fn step(&mut self, inputs: &mut Inputs<'_>, step: &mut Step<'_>, out: &mut Sink<'_>) -> Result<()> {
        for side in [RIGHT, LEFT] {
            inputs.run(side, step, &mut |step, delta| self.take(step, side, delta, out))?;
        }
        self.expire(step, out)?;
        self.output.drain(|delta| out(step, delta))
    }

    fn forget(&mut self, keys: &Packed) -> Result<()> {
        keys.iter()
            .try_for_each(|key| self.lanes.of(key).rows.iter_mut().try_for_each(|rows| rows.remove_partition(key)))
    }

    fn as_closer(&mut self) -> Option<&mut dyn Closer> {
        Some(self.expiry.as_mut().filter(|expiry| expiry.is_final)?)
    }

    fn describe(&self, detail: &str) -> String {
        let state = match (&self.expiry, self.looks_back) {
            (None, _) => "the rows of both sides, unbounded",
            (Some(_), true) if self.sides[LEFT].keys.is_empty() => "recent rows, bounded by the watermark",
            (Some(_), true) => "recent rows by the watermark, and each key's last right row, unbounded",
            (Some(_), false) => "recent rows by the watermark, and left rows that have no partner yet, unbounded",
        };
        format!("AsOf Join{detail}  [state: {state}]")
    }

    fn deadline(&self) -> Option<Micros> {
        self.expiry.as_ref()?.deadline()
    }

    fn watermark(&self) -> Option<Micros> {
        Some(self.expiry.as_ref()?.watermark()).filter(|&watermark| watermark != Micros::MIN)
    }
}
