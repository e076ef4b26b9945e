//! How far a change reaches for each window function, and the computing of their results over stretches of rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use freshet_functions::aggregate::Accumulator;
use freshet_functions::over::{self, Exclude, Frame, FrameBound, OverFunction, Units};
use freshet_plan::eval;
use freshet_plan::{Column, Over, OverCall, Rel, SortKey};
use freshet_types::key::Packed;
use freshet_types::{Context, Delta, Result, Type, Value, row};

use crate::band::HOUR;
use crate::failures::Failures;
use crate::outcome::Outcome;
use crate::rows::{Selection, pick, position};
use crate::sift::bisect;
use crate::state::{Fields, sortable, write_field};
use serde::{Deserialize, Serialize};

/// What a row's results depend on. The default is the row alone.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Reach {
    /// This many rows before it.
    pub behind: usize,
    /// This many after it.
    pub ahead: usize,
    /// The rows before it whose order column is at most this far from its own.
    pub distance: Option<i64>,
    /// Its peers.
    pub has_peers: bool,
    /// The first row of its partition.
    pub has_first: bool,
    /// A change may alter every later row.
    pub has_suffix: bool,
    /// A change may alter every row.
    pub is_whole: bool,
}

impl Reach {
    fn union(self, other: Self) -> Self {
        Self {
            behind: self.behind.max(other.behind),
            ahead: self.ahead.max(other.ahead),
            distance: self.distance.max(other.distance),
            has_peers: self.has_peers || other.has_peers,
            has_first: self.has_first || other.has_first,
            has_suffix: self.has_suffix || other.has_suffix,
            is_whole: self.is_whole || other.is_whole,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Method {
    /// From the rows around it.
    Framed,
    /// This one of the three ranks that each row carries.
    Rank(usize),
    /// From the accumulator that each row carries, of all rows up to it.
    Running { has_peers: bool },
}

struct Call {
    plan: OverCall,
    method: Method,
    args: Selection,
    filter: Option<usize>,
    result: Type,
}

/// The value of a column that is the same in every row.
fn constant(rel: &Rel, column: Column, context: &Context) -> Option<Value> {
    match rel {
        Rel::Project { input, columns } => match &columns.iter().find(|(other, _)| *other == column)?.1 {
            expr if expr.is_constant() => eval::constant(expr, &[], context).ok(),
            expr => constant(input, expr.as_column()?, context),
        },
        Rel::Over(over) => constant(&over.input, column, context),
        Rel::Filter { input, .. } => constant(input, column, context),
        _ => None,
    }
}

fn frame_reach(frame: &Frame, order: &Selection) -> Option<Reach> {
    use FrameBound::{CurrentRow, Following, Preceding, UnboundedFollowing, UnboundedPreceding};
    let rows = |value: &Value| usize::try_from(value.as_int()?).ok().filter(|&rows| rows < 1 << 30);
    match (frame.units, &frame.start, &frame.end) {
        (_, UnboundedPreceding, _) | (_, _, UnboundedFollowing) => None,
        (Units::Rows, start, end) => Some(Reach {
            behind: if let Preceding(count) = start { rows(count)? } else { 0 },
            ahead: if let Following(count) = end { rows(count)? } else { 0 },
            ..Reach::default()
        }),
        (Units::Range, Preceding(offset), CurrentRow | Preceding(_)) => {
            let distance = match (order.types.as_slice(), offset) {
                ([Type::INT2 | Type::INT4 | Type::INT8], Value::Int(offset)) => *offset,
                (&[ty @ (Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ)], Value::Interval(offset)) => {
                    let days = 31 * i64::from(offset.months).abs() + i64::from(offset.days).abs();
                    let micros = days.checked_mul(26 * HOUR)?.checked_add(offset.micros.checked_abs()?)?;
                    if ty == Type::DATE { micros / (24 * HOUR) + 1 } else { micros }
                }
                _ => return None,
            };
            Some(Reach { distance: Some(distance), has_peers: true, ..Reach::default() })
        }
        _ => None,
    }
}

fn classify(call: &OverCall, plan: &Over, order: &Selection, context: &Context) -> (Method, Option<Reach>) {
    let (frame, carried) = (&call.frame, Reach { behind: 1, has_suffix: true, ..Reach::default() });
    let is_running = (&frame.start, &frame.end, frame.exclude)
        == (&FrameBound::UnboundedPreceding, &FrameBound::CurrentRow, Exclude::NoOthers);
    match &call.function {
        OverFunction::RowNumber => (Method::Rank(0), Some(carried)),
        OverFunction::Rank => (Method::Rank(1), Some(carried)),
        OverFunction::DenseRank => (Method::Rank(2), Some(carried)),
        OverFunction::PercentRank | OverFunction::CumeDist | OverFunction::Ntile => (Method::Framed, None),
        function @ (OverFunction::Lag | OverFunction::Lead) => {
            let offset = call.args.get(1).map_or(Some(1), |&offset| constant(&plan.input, offset, context)?.as_int());
            let reach = offset.map(|offset| {
                match (offset.unsigned_abs() as usize, (offset < 0) == (*function == OverFunction::Lead)) {
                    (behind, true) => Reach { behind, ..Reach::default() },
                    (ahead, false) => Reach { ahead, ..Reach::default() },
                }
            });
            (Method::Framed, reach)
        }
        OverFunction::Aggregate(function) if is_running && !function.is_order_sensitive() => {
            let has_peers = frame.units != Units::Rows;
            (Method::Running { has_peers }, Some(Reach { has_peers, ..carried }))
        }
        OverFunction::FirstValue if is_running => (Method::Framed, Some(Reach { has_first: true, ..carried })),
        OverFunction::LastValue if is_running => {
            let has_peers = frame.units != Units::Rows;
            (Method::Framed, Some(Reach { has_peers, has_suffix: has_peers, ..Reach::default() }))
        }
        _ => (Method::Framed, frame_reach(frame, order)),
    }
}

/// Consecutive rows of one partition. The affected ones have all that their results depend on among the others.
pub struct Stretch {
    pub rows: Range<usize>,
    pub affected: Range<usize>,
}

/// Stored rows, decoded.
pub struct Loaded<'a> {
    pub batch: RecordBatch,
    pub sort_keys: Vec<&'a [u8]>,
    /// What [`Calls::compute`] last gave each row to carry.
    pub carried: Vec<&'a [u8]>,
}

/// How a window operator computes its calls, which decides what its rows carry.
#[derive(Clone, Serialize, Deserialize)]
pub struct OverForm {
    methods: Vec<Method>,
    reach: Reach,
    pub is_append_only: bool,
    /// The order of rows among their peers.
    pub ties: Vec<SortKey>,
}

impl OverForm {
    /// Whether a result can depend on only so many rows, or so much time, before its own.
    pub fn has_bounded_reach(&self) -> bool {
        !self.reach.is_whole
    }

    pub fn of(plan: &Over, is_append_only: bool, ties: Vec<SortKey>, context: &Context) -> Result<Self> {
        let order = Selection::sorted(&plan.input.columns(), &plan.order)?;
        let mut form = Self { methods: Vec::new(), reach: Reach::default(), is_append_only, ties };
        for (_, call) in &plan.calls {
            let (method, reach) = classify(call, plan, &order, context);
            form.methods.push(method);
            form.reach =
                form.reach.union(reach.unwrap_or(Reach { is_whole: true, has_suffix: true, ..Reach::default() }));
        }
        Ok(form)
    }
}

pub struct Calls {
    calls: Vec<Call>,
    order: Selection,
    pub reach: Reach,
    context: Context,
}

/// What the rows of a chunk carry.
struct Carried {
    ranks: [Vec<i64>; 3],
    /// One for each running call, with a group for each row.
    accumulators: Vec<Box<dyn Accumulator>>,
    /// For each row, its last peer.
    last_peers: Vec<u32>,
}

impl Calls {
    pub fn new(plan: &Over, form: &OverForm, context: &Context) -> Result<Self> {
        let input = plan.input.columns();
        let (order, mut calls, reach) = (Selection::sorted(&input, &plan.order)?, Vec::new(), form.reach);
        for ((column, call), &method) in plan.calls.iter().zip(&form.methods) {
            let (args, filter) =
                (Selection::new(&input, &call.args)?, call.filter.map(|filter| position(&input, filter)));
            calls.push(Call { plan: call.clone(), method, args, filter: filter.transpose()?, result: column.ty });
        }
        Ok(Self { calls, order, reach, context: context.clone() })
    }

    /// For each affected row in turn, what it is to carry, and its [`Outcome`].
    pub fn compute(&self, loaded: &Loaded<'_>, stretches: &[Stretch]) -> Result<(Packed, Packed)> {
        let (mut carries, mut outcomes) = (Packed::default(), Packed::default());
        let carried = self.carry(loaded, stretches, &mut carries)?;
        for (part, results) in bisect(0..stretches.len(), |part| self.results(loaded, &carried, &stretches[part]))? {
            let (start, affected) =
                (stretches[part.start].rows.start, stretches[part].iter().flat_map(|stretch| stretch.affected.clone()));
            let error = results.as_ref().err().map(Failures::encode).transpose()?.unwrap_or_default();
            for row in affected {
                let outcome =
                    results.as_ref().map_or(Outcome::Failed(&error), |all| Outcome::Values(all.get(row - start)));
                outcomes.push_with(|out| outcome.write(out));
            }
        }
        Ok((carries, outcomes))
    }

    /// Accumulators that hold each affected row by itself.
    fn accumulators(&self, loaded: &Loaded<'_>, stretches: &[Stretch]) -> Result<Vec<Box<dyn Accumulator>>> {
        let mut accumulators = Vec::new();
        for call in &self.calls {
            let (Method::Running { .. }, OverFunction::Aggregate(function)) = (call.method, &call.plan.function) else {
                continue;
            };
            let filter = call.filter.map(|filter| loaded.batch.column(filter).as_boolean());
            let passes = |&row: &usize| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
            let rows: Vec<_> = stretches
                .iter()
                .flat_map(|stretch| stretch.affected.clone())
                .filter(passes)
                .map(|row| row as u32)
                .collect();
            let args = pick(&call.args.project(Delta::inserts(loaded.batch.clone()))?, &rows)?;
            let mut accumulator = function.accumulator(&self.context);
            accumulator.resize(loaded.batch.num_rows());
            accumulator.update(&rows, args.batch.columns(), None)?;
            accumulators.push(accumulator);
        }
        Ok(accumulators)
    }

    /// Carries the ranks and the running aggregates on from the row before each stretch's affected ones.
    fn carry(&self, loaded: &Loaded<'_>, stretches: &[Stretch], carries: &mut Packed) -> Result<Carried> {
        let (count, mut accumulators) = (loaded.batch.num_rows(), self.accumulators(loaded, stretches)?);
        let (mut ranks, mut last_peers) = ([(); 3].map(|()| vec![0; count]), (0..count as u32).collect::<Vec<_>>());
        let (is_needed, mut previous) = (self.calls.iter().any(|call| call.method != Method::Framed), Vec::new());
        for Stretch { rows, affected } in stretches {
            if !is_needed {
                affected.clone().for_each(|_| carries.push(&[]));
                continue;
            }
            (if affected.start > rows.start { loaded.carried[affected.start - 1] } else { &[] })
                .clone_into(&mut previous);
            for row in affected.clone() {
                let mut own = [1; 3];
                if !previous.is_empty() {
                    let mut from = Fields(&previous);
                    let [number, rank, dense] = [from.number()?, from.number()?, from.number()?];
                    let is_peer = loaded.sort_keys[row] == loaded.sort_keys[row - 1];
                    own = if is_peer { [number + 1, rank, dense] } else { [number + 1, number + 1, dense + 1] };
                    accumulators.iter_mut().try_for_each(|accumulator| accumulator.merge(row as u32, from.field()?))?;
                }
                previous.clear();
                for (all, own) in ranks.iter_mut().zip(own) {
                    all[row] = own;
                    previous.extend(sortable(own));
                }
                accumulators.iter().for_each(|state| write_field(&mut previous, |out| state.save(row as u32, out)));
                carries.push(&previous);
            }
            for row in affected.clone().skip(1).rev().filter(|&row| loaded.sort_keys[row] == loaded.sort_keys[row - 1])
            {
                last_peers[row - 1] = last_peers[row];
            }
        }
        Ok(Carried { ranks, accumulators, last_peers })
    }

    /// The results of all rows of `stretches`, encoded. Only those of affected rows mean anything.
    fn results(&self, loaded: &Loaded<'_>, carried: &Carried, stretches: &[Stretch]) -> Result<Packed> {
        let rows =
            stretches.first().zip(stretches.last()).map_or(0..0, |(first, last)| first.rows.start..last.rows.end);
        let batch = loaded.batch.slice(rows.start, rows.len());
        let partitions: Vec<_> =
            stretches.iter().map(|stretch| stretch.rows.start - rows.start..stretch.rows.end - rows.start).collect();
        let order = self.order.arrays(&batch).into_iter().enumerate();
        let order: Vec<_> = order.map(|(at, array)| (array, self.order.types[at], self.order.orders[at])).collect();
        let (mut accumulators, mut columns) = (carried.accumulators.iter(), Vec::<ArrayRef>::new());
        for call in &self.calls {
            columns.push(match call.method {
                Method::Rank(which) => Arc::new(Int64Array::from(carried.ranks[which][rows.clone()].to_vec())),
                Method::Running { has_peers } => {
                    let group = |row: usize| if has_peers { carried.last_peers[row] } else { row as u32 };
                    accumulators
                        .next()
                        .ok_or_else(crate::state::damaged)?
                        .evaluate(&rows.clone().map(group).collect::<Vec<_>>())?
                }
                Method::Framed => {
                    let (OverCall { function, frame, .. }, args) = (&call.plan, call.args.arrays(&batch));
                    let filter = call.filter.map(|filter| batch.column(filter).as_boolean());
                    over::evaluate(function, frame, &args, filter, &order, &partitions, call.result, &self.context)?
                }
            });
        }
        Ok(row::encode(&columns, rows.len()))
    }
}
