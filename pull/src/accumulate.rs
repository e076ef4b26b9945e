//! Presents our accumulators to DataFusion's grouping. What it spills is each group's saved state, as bytes.
//!
//! It brings a group's spilled states back in any order, so each starts with the number of its spill.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result as FusionResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{self, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use freshet_functions::aggregate::Accumulator;
use freshet_types::{Context, Error, Result, error};

use crate::arrange::Arranged;
use freshet_plan::eval::to_datafusion;
use freshet_plan::{AggregateCall, Column};

/// A FILTER clause, as weights.
pub(crate) fn weights_of(filter: &BooleanArray) -> Vec<i64> {
    filter.iter().map(|passes| i64::from(passes == Some(true))).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    call: AggregateCall,
    context: Context,
    signature: Signature,
    /// How many times its groups have been spilled.
    spills: Arc<AtomicU32>,
}

impl Call {
    pub fn new(call: &AggregateCall, context: &Context) -> Self {
        let mut call = call.clone();
        call.is_distinct &= call.function.extreme().is_none();
        if !call.function.is_order_sensitive() {
            call.order.clear();
        }
        let signature = Signature::variadic_any(Volatility::Immutable);
        Self { call, context: context.clone(), signature, spills: Arc::default() }
    }

    /// What its accumulator must be given: the arguments, then the columns of its ORDER BY.
    pub fn inputs(&self) -> impl Iterator<Item = Column> {
        self.call.args.iter().copied().chain(self.call.order.iter().map(|key| key.column))
    }

    pub fn filter(&self) -> Option<Column> {
        self.call.filter
    }

    pub fn accumulator(&self) -> Box<dyn Accumulator> {
        if self.call.is_distinct || !self.call.order.is_empty() {
            return Box::new(Arranged::new(&self.call, &self.context));
        }
        self.call.function.accumulator(&self.context)
    }

    fn groups(&self) -> Groups {
        Groups {
            call: self.clone(),
            states: self.accumulator(),
            first: 0,
            len: 0,
            indices: Vec::new(),
            waiting: Vec::new(),
            waiting_bytes: 0,
        }
    }
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        self.call == other.call
    }
}

impl Eq for Call {}

impl Hash for Call {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.call.function.hash(state);
    }
}

impl AggregateUDFImpl for Call {
    fn name(&self) -> &str {
        self.call.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> FusionResult<DataType> {
        Ok(self.call.function.result().arrow())
    }

    fn accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn logical_expr::Accumulator>> {
        Err(to_datafusion(Error::internal("a grouped aggregate was run without groups")))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> FusionResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(args.name, DataType::LargeBinary, true))])
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.groups()))
    }
}

struct Groups {
    call: Call,
    states: Box<dyn Accumulator>,
    /// DataFusion numbers its groups afresh when it takes the first few. This is our number for its group 0.
    first: u32,
    len: u32,
    indices: Vec<u32>,
    /// For an aggregate that minds order, the states that wait until all of their group's are back: the group, the
    /// spill and the state.
    waiting: Vec<(u32, u32, Box<[u8]>)>,
    waiting_bytes: usize,
}

impl Groups {
    /// Makes room for `total` groups, and puts our numbers for `groups` in `indices`.
    fn prepare(&mut self, groups: &[usize], total: usize) -> Result<()> {
        let too_many = |_| error!(PROGRAM_LIMIT_EXCEEDED, "a query has too many groups");
        self.len = u32::try_from(self.first as usize + total).map_err(too_many)?;
        self.states.resize(self.len as usize);
        self.indices.clear();
        self.indices.extend(groups.iter().map(|&group| self.first + group as u32));
        Ok(())
    }

    fn update(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.prepare(groups, total)?;
        let inputs = &values[..self.call.inputs().count()];
        self.states.update(&self.indices, inputs, filter.map(weights_of).as_deref())
    }

    fn merge(&mut self, saved: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.prepare(groups, total)?;
        let lost = || Error::internal("a spilled aggregate has lost its state");
        let saved = saved.first().and_then(|saved| saved.as_binary_opt::<i64>()).ok_or_else(lost)?;
        for (row, &group) in self.indices.iter().enumerate() {
            let (spill, state) = saved.value(row).split_first_chunk().ok_or_else(lost)?;
            if self.call.call.function.is_order_sensitive() {
                self.waiting.push((group, u32::from_le_bytes(*spill), state.into()));
                self.waiting_bytes += state.len();
            } else {
                self.states.merge(group, state)?;
            }
        }
        Ok(())
    }

    /// Reads the first groups and forgets them.
    fn emit(
        &mut self,
        to: EmitTo,
        read: impl FnOnce(&dyn Accumulator, &[u32]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let end = match to {
            EmitTo::All => self.len,
            EmitTo::First(count) => self.first + count as u32,
        };
        self.waiting.sort_by_key(|&(group, spill, _)| (group, spill));
        let complete = self.waiting.partition_point(|&(group, ..)| group < end);
        for (group, _, state) in self.waiting.drain(..complete) {
            self.waiting_bytes -= state.len();
            self.states.merge(group, &state)?;
        }
        let emitted = read(self.states.as_ref(), &(self.first..end).collect::<Vec<_>>())?;
        self.first = end;
        // Moving the rest only once they are the fewer keeps the cost linear.
        if self.len - end <= end {
            let (mut rest, mut saved) = (self.call.groups(), Vec::new());
            rest.prepare(&[], (self.len - end) as usize)?;
            for group in end..self.len {
                saved.clear();
                self.states.save(group, &mut saved);
                rest.states.merge(group - end, &saved)?;
            }
            rest.waiting.extend(self.waiting.drain(..).map(|(group, spill, state)| (group - end, spill, state)));
            rest.waiting_bytes = self.waiting_bytes;
            *self = rest;
        }
        Ok(emitted)
    }
}

fn save(states: &dyn Accumulator, groups: &[u32], spill: u32) -> Result<ArrayRef> {
    let (mut out, mut saved) = (LargeBinaryBuilder::with_capacity(groups.len(), 0), Vec::new());
    for &group in groups {
        saved.clear();
        saved.extend_from_slice(&spill.to_le_bytes());
        states.save(group, &mut saved);
        out.append_value(&saved);
    }
    Ok(Arc::new(out.finish()))
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> FusionResult<()> {
        self.update(values, groups, filter, total).map_err(to_datafusion)
    }

    fn merge_batch(&mut self, saved: &[ArrayRef], groups: &[usize], total: usize) -> FusionResult<()> {
        self.merge(saved, groups, total).map_err(to_datafusion)
    }

    fn evaluate(&mut self, to: EmitTo) -> FusionResult<ArrayRef> {
        self.emit(to, |states, groups| states.evaluate(groups)).map_err(to_datafusion)
    }

    fn state(&mut self, to: EmitTo) -> FusionResult<Vec<ArrayRef>> {
        let spill = self.call.spills.fetch_add(1, Ordering::Relaxed);
        Ok(vec![self.emit(to, |states, groups| save(states, groups, spill)).map_err(to_datafusion)?])
    }

    fn convert_to_state(&self, _: &[ArrayRef], _: Option<&BooleanArray>) -> FusionResult<Vec<ArrayRef>> {
        Err(to_datafusion(Error::internal("an aggregate was run in two phases")))
    }

    fn size(&self) -> usize {
        self.states.bytes() + self.waiting_bytes
    }
}
