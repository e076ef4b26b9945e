//! One aggregate call over many groups, kept in the cheapest way that its function and its input allow.

use std::ops::Bound;

use arrow::array::{Array, ArrayRef};
use freshet_functions::aggregate::{Accumulator, AggregateFunction, Extreme};
use freshet_plan::{AggregateCall, Column, SortKey};
use freshet_state::{Direction, Space, Table};
use freshet_types::key;
use freshet_types::{Context, Delta, Result};

use super::distinct::{Turnover, count_by_group};
use super::holdings::{Holdings, Turnabout};
use super::percentile::Percentile;
use crate::rows::{RowBuffer, Selection, encode, passing, pick, position};
use crate::state::{Arrivals, Cursor, Slots, Then, caches, damaged};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// The accumulator takes every change.
    Direct,
    /// The accumulator takes each value's first addition and last retraction.
    Distinct,
    /// The same, with its counts beside those of the earlier call that has this number.
    DistinctWith(usize),
    /// The same, with the values under their group's key, so that one group can be forgotten.
    Counted,
    /// The accumulator holds the extreme, and an ordered multiset has the next when that goes.
    Extreme(Direction),
    /// The same, with the multiset of the earlier call that has this number.
    ExtremeWith(Direction, usize),
    /// The same for values that are equal though written differently. Each way has its own count, so the result is one that a row has.
    SpelledExtreme(Direction),
    /// The accumulator is shown only the values around the percentile.
    Percentile,
    /// The result is computed afresh from stored rows: at most this many, from this end.
    Stored(Direction, usize),
    /// The values are all equal. The accumulator holds one way to write them, and a multiset has the others.
    Spelling,
    /// The function's [tally](AggregateFunction::tally) takes every change.
    Tallied,
    /// The result is the first stored value. NULLs are not stored.
    AnyValue,
}

impl Method {
    pub fn of(call: &AggregateCall, is_append_only: bool) -> Self {
        let function = &call.function;
        let is_ordered = function.is_order_sensitive() && !call.order.is_empty();
        // Equal values that are not identical could leave a sum with the scale of one that has gone.
        let has_one_form = function.name() == "count" || call.args.iter().all(|arg| arg.ty.compares_natively());
        match function.extreme() {
            Some(_) if is_append_only => Self::Direct,
            Some(Extreme::Min) => Self::Extreme(Direction::Forward),
            Some(Extreme::Max) => Self::Extreme(Direction::Backward),
            None if call.is_distinct && function.is_invertible() && (has_one_form || is_append_only) => Self::Distinct,
            None if call.is_first_or_last() && (is_ordered || !is_append_only) => {
                Self::Stored(if function.name() == "first" { Direction::Forward } else { Direction::Backward }, 1)
            }
            None if Percentile::suits(call) => Self::Percentile,
            None if call.is_distinct || is_ordered => Self::Stored(Direction::Forward, usize::MAX),
            None if function.is_invertible() || is_append_only => Self::Direct,
            None => Self::Stored(Direction::Forward, if function.name() == "single_value" { 2 } else { usize::MAX }),
        }
    }

    fn accumulator(self, function: &AggregateFunction, context: &Context) -> Box<dyn Accumulator> {
        function.tally().filter(|_| self == Self::Tallied).unwrap_or_else(|| function.accumulator(context))
    }

    /// If it stores rows: from which end they are read, and at most how many.
    fn reach(self) -> Option<(Direction, usize)> {
        match self {
            Self::Stored(direction, limit) => Some((direction, limit)),
            Self::AnyValue => Some((Direction::Forward, 1)),
            _ => None,
        }
    }

    /// Whether states for separate stretches of time add up to the state for all of them, in any order.
    pub fn is_mergeable(self, call: &AggregateCall) -> bool {
        self == Self::Direct && (!call.function.is_order_sensitive() || call.is_first_or_last())
    }
}

pub struct Call {
    function: AggregateFunction,
    method: Method,
    args: Selection,
    /// The order of stored rows.
    order: Selection,
    filter: Option<usize>,
    is_distinct: bool,
    /// For stored rows it is empty, except while results are computed.
    accumulator: Box<dyn Accumulator>,
    /// Each group's values, counted.
    values: Option<Table>,
    stored: Option<Arrivals>,
    percentile: Option<Percentile>,
}

caches!(Call: values, stored, percentile);

impl Call {
    pub fn open(
        (call, method): (&AggregateCall, Method),
        input: &[Column],
        is_append_only: bool,
        context: &Context,
        space: Space,
    ) -> Result<Self> {
        let ascending = |&column: &Column| SortKey::ascending(column);
        let mut order = call.order.clone();
        if call.is_distinct {
            order.extend(call.args.iter().map(ascending));
        } else if call.is_first_or_last() {
            let nulls_first = call.function.name() == "last";
            order.splice(..0, call.args.last().map(|time| SortKey { nulls_first, ..ascending(time) }));
        }
        Ok(Self {
            function: call.function.clone(),
            method,
            args: Selection::new(input, &call.args)?,
            order: Selection::sorted(input, &order)?,
            filter: call.filter.map(|filter| position(input, filter)).transpose()?,
            is_distinct: call.is_distinct,
            accumulator: method.accumulator(&call.function, context),
            values: matches!(
                method,
                Method::Counted | Method::Extreme(_) | Method::SpelledExtreme(_) | Method::Spelling
            )
            .then(|| Table::new(space.clone())),
            stored: method.reach().map(|_| Arrivals::open(&space, is_append_only)).transpose()?,
            percentile: (method == Method::Percentile).then(|| Percentile::new(call, &space)),
        })
    }

    /// As [`Arrivals::link`].
    pub fn link(&mut self, other: &Self) {
        if let (Some(own), Some(other)) = (&mut self.stored, &other.stored) {
            own.link(other);
        }
    }

    /// Whether its accumulator is filled only to compute results.
    fn is_recomputed(&self) -> bool {
        self.method == Method::Percentile || self.method.reach().is_some()
    }

    /// Whether it takes rows, and not a [`Turnover`] or another call's [`Turnabout`].
    pub fn takes_rows(&self) -> bool {
        !matches!(self.method, Method::Distinct | Method::DistinctWith(_) | Method::ExtremeWith(..))
    }

    /// The accumulator that is part of each group's state.
    pub fn state(&self) -> Option<&dyn Accumulator> {
        (!self.is_recomputed()).then_some(self.accumulator.as_ref())
    }

    pub fn state_mut(&mut self) -> Option<&mut Box<dyn Accumulator>> {
        (!self.is_recomputed()).then_some(&mut self.accumulator)
    }

    pub fn forget_state(&mut self, context: &Context) {
        self.accumulator = self.method.accumulator(&self.function, context);
    }

    /// Adds each row of `delta` to the group in `groups`. Tells what that did to its [`Holdings`], if it has any.
    pub fn update(&mut self, slots: &Slots, groups: &[u32], delta: &Delta) -> Result<Option<Turnabout>> {
        let (filtered, args, order, kept): (Vec<u32>, _, _, _);
        let groups = match self.filter {
            None => {
                (args, order) = (self.args.project(delta.clone())?, self.is_recomputed().then(|| delta.clone()));
                groups
            }
            Some(filter) => {
                kept = Vec::from_iter(passing(delta, filter).set_indices_u32());
                filtered = kept.iter().map(|&row| groups[row as usize]).collect();
                args = pick(&self.args.project(delta.clone())?, &kept)?;
                order = self.is_recomputed().then(|| pick(delta, &kept)).transpose()?;
                &filtered
            }
        };
        if let (Some(percentile), Some(order)) = (&mut self.percentile, &order) {
            return percentile.update(slots, groups, &args, &self.order.keys(&order.batch)?).map(|()| None);
        }
        if let (Some(stored), Some(order)) = (&mut self.stored, order) {
            let (sort_keys, rows) = (self.order.keys(&order.batch)?, encode(&args));
            let is_stored = |row: usize| self.method != Method::AnyValue || args.batch.column(0).is_valid(row);
            for (row, &group) in groups.iter().enumerate().filter(|&(row, _)| is_stored(row)) {
                stored.add(slots.key(group), sort_keys.get(row), rows.get(row), args.weight(row))?;
                if let Some((end, 1)) = self.method.reach() {
                    stored.keep_only(slots.key(group), end)?;
                }
            }
            return Ok(None);
        }
        let Some(table) = &mut self.values else {
            return self.accumulator.update(groups, args.batch.columns(), args.weights.as_deref()).map(|()| None);
        };
        let (end, is_spelled) = match self.method {
            Method::Extreme(end) => (Some(end), false),
            Method::SpelledExtreme(end) => (Some(end), true),
            Method::Spelling => (None, true),
            _ => {
                let keys = key::encode(&self.args.types, args.batch.columns(), None, args.len())?;
                let turnover = count_by_group(table, slots, groups, &keys, &args)?;
                return self.accumulate(&turnover, groups, &args).map(|()| None);
            }
        };
        let (accumulator, types) = (self.accumulator.as_mut(), &self.args.types[..]);
        Holdings { table, accumulator, types, end, is_spelled }.update(slots, groups, &args).map(Some)
    }

    /// If it uses the values of one of the `earlier` calls, takes what that has told of its update.
    pub fn follow(&mut self, slots: &Slots, earlier: &mut [Self], told: &[Option<Turnabout>]) -> Result<()> {
        let Method::ExtremeWith(end, first) = self.method else { return Ok(()) };
        let (table, turnabout) = earlier[first].values.as_mut().zip(told[first].as_ref()).ok_or_else(damaged)?;
        let (accumulator, types) = (self.accumulator.as_mut(), &self.args.types[..]);
        Holdings { table, accumulator, types, end: Some(end), is_spelled: false }.follow(slots, turnabout)
    }

    /// Takes the values of `delta` that have come to their `groups`, or left them.
    pub fn turn_over(&mut self, turnover: &Turnover, groups: &[u32], delta: &Delta) -> Result<()> {
        self.accumulate(turnover, groups, &self.args.project(delta.clone())?)
    }

    fn accumulate(&mut self, Turnover { rows, weights }: &Turnover, groups: &[u32], args: &Delta) -> Result<()> {
        let groups: Vec<_> = rows.iter().map(|&row| groups[row as usize]).collect();
        self.accumulator.update(&groups, pick(args, rows)?.batch.columns(), Some(weights))
    }

    /// Makes ready to [`evaluate`](Self::evaluate) `groups`.
    pub fn prepare(&mut self, slots: &Slots, groups: &[u32]) -> Result<()> {
        if let Some(percentile) = &mut self.percentile {
            let (numbers, args) = percentile.stand_ins(slots, groups)?;
            self.accumulator.resize(groups.len());
            return self.accumulator.update(&numbers, &args, None);
        }
        let (Some(stored), Some((direction, limit))) = (&mut self.stored, self.method.reach()) else { return Ok(()) };
        self.accumulator.resize(groups.len());
        let (mut rows, mut numbers) = (RowBuffer::new(&self.args.types), Vec::new());
        let mut feed = |rows: &mut RowBuffer, numbers: &mut Vec<u32>| {
            slots.space().check_fits(self.accumulator.bytes())?;
            let delta = rows.finish()?;
            self.accumulator.update(&std::mem::take(numbers), delta.batch.columns(), delta.weights.as_deref())
        };
        for (number, &group) in groups.iter().enumerate() {
            let (mut cursor, mut taken, mut last) = (Cursor::new(Bound::Unbounded, direction), 0, Vec::new());
            while cursor.scan(&mut stored.rows, slots.key(group), |key, value| {
                let (mut weight, row) = Table::counted(value)?;
                if self.is_distinct {
                    let sort_key = &key[..key.len().saturating_sub(8)];
                    if taken > 0 && last == sort_key {
                        return Ok(Then::Next);
                    }
                    sort_key.clone_into(&mut last);
                    weight = 1;
                }
                rows.push(row, weight)?;
                numbers.push(number as u32);
                taken += 1;
                Ok(if taken == limit { Then::Stop } else { Then::pause_if(rows.is_full()) })
            })? {
                feed(&mut rows, &mut numbers)?;
            }
        }
        feed(&mut rows, &mut numbers)
    }

    /// The results of the prepared groups from the `first` on, which are `groups`.
    pub fn evaluate(&self, first: usize, groups: &[u32]) -> Result<ArrayRef> {
        match self.is_recomputed() {
            true => self.accumulator.evaluate(&(first as u32..(first + groups.len()) as u32).collect::<Vec<_>>()),
            false => self.accumulator.evaluate(groups),
        }
    }

    /// Drops what [`prepare`](Self::prepare) computed.
    pub fn unprepare(&mut self, context: &Context) {
        if self.is_recomputed() {
            self.forget_state(context);
        }
    }

    /// Whether it keeps rows under each group's key, which [`free_group`](Self::free_group) must remove.
    pub fn keeps_rows(&self) -> bool {
        self.values.is_some() || self.is_recomputed()
    }

    pub fn free_group(&mut self, key: &[u8]) -> Result<()> {
        if let Some(table) = &mut self.values {
            table.remove_partition(key)?;
        }
        self.percentile.iter_mut().try_for_each(|percentile| percentile.free_group(key))?;
        self.stored.as_mut().map_or(Ok(()), |stored| stored.remove_while(key, &[], |_| true))
    }
}
