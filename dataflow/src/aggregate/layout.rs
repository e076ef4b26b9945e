//! What an aggregate computes, and by which method it keeps each call.

use std::sync::Arc;

use freshet_plan::{Aggregate, AggregateCall, Column};
use freshet_types::{Context, Result, Type};
use serde::{Deserialize, Serialize};

use super::calls::Method;
use crate::rows::Selection;

/// Whether equal values of it may be written differently. `char(n)` is padded to one spelling.
pub fn has_spellings(column: &Column) -> bool {
    !column.ty.compares_natively() && column.ty != Type::BPCHAR
}

/// How an aggregate keeps its calls.
#[derive(Clone, Serialize, Deserialize)]
pub struct Grouping {
    methods: Vec<Method>,
    pub is_append_only: bool,
}

impl Grouping {
    pub fn of(plan: &Aggregate, is_append_only: bool) -> Self {
        Self { methods: plan.calls.iter().map(|(_, call)| Method::of(call, is_append_only)).collect(), is_append_only }
    }

    /// `any_value` of a group's own column need not keep every row, and `min` and `max` must know how theirs are written.
    pub fn count_spellings(&mut self, plan: &Aggregate) {
        for (method, (_, call)) in self.methods.iter_mut().zip(&plan.calls).filter(|_| !self.is_append_only) {
            if call.function.name() == "any_value" && call.args.iter().all(|arg| plan.groups.contains(arg)) {
                *method = Method::Spelling;
            } else if let Method::Extreme(direction) = *method
                && call.args.iter().any(has_spellings)
            {
                *method = Method::SpelledExtreme(direction);
            }
        }
    }

    /// Spares the calls that need not read all of a group's rows for each change.
    pub fn avoid_rereading(&mut self, plan: &Aggregate) {
        for (method, (_, call)) in self.methods.iter_mut().zip(&plan.calls) {
            *method = match *method {
                Method::Stored(..) if call.function.tally().is_some() => Method::Tallied,
                Method::Stored(..) if call.function.name() == "any_value" => Method::AnyValue,
                other => other,
            };
        }
    }

    /// Has the DISTINCT calls with the same arguments count their values in one table.
    pub fn share_counts(&mut self, plan: &Aggregate) {
        for (number, (_, call)) in plan.calls.iter().enumerate() {
            let is_alike =
                |&other: &usize| self.methods[other] == Method::Distinct && plan.calls[other].1.args == call.args;
            if let Some(first) = (0..number).find(is_alike).filter(|_| self.methods[number] == Method::Distinct) {
                self.methods[number] = Method::DistinctWith(first);
            }
        }
    }

    /// Has `min` and `max` of the same rows keep their values in one table.
    pub fn share_values(&mut self, plan: &Aggregate) {
        for (number, (_, call)) in plan.calls.iter().enumerate() {
            let Method::Extreme(end) = self.methods[number] else { continue };
            let is_alike = |&other: &usize| {
                let AggregateCall { args, filter, .. } = &plan.calls[other].1;
                matches!(self.methods[other], Method::Extreme(_)) && (args, filter) == (&call.args, &call.filter)
            };
            if let Some(first) = (0..number).find(is_alike) {
                self.methods[number] = Method::ExtremeWith(end, first);
            }
        }
    }

    /// Lets a single group be forgotten.
    pub fn keep_by_group(&mut self) {
        for method in &mut self.methods {
            if matches!(method, Method::Distinct | Method::DistinctWith(_)) {
                *method = Method::Counted;
            }
        }
    }

    /// Whether a group's state grows with its rows.
    pub fn keeps_values<'a>(&self, mut calls: impl Iterator<Item = &'a AggregateCall>) -> bool {
        self.methods.iter().any(|method| !matches!(method, Method::Direct | Method::Spelling | Method::Tallied))
            || calls.any(AggregateCall::collects)
    }

    pub fn is_mergeable(&self, plan: &Aggregate) -> bool {
        self.methods.iter().zip(&plan.calls).all(|(method, (_, call))| method.is_mergeable(call))
    }
}

/// What an aggregate computes.
pub struct Layout {
    pub input: Vec<Column>,
    pub keys: Selection,
    pub calls: Vec<AggregateCall>,
    pub methods: Vec<Method>,
    pub is_append_only: bool,
    /// Whether a group's state grows with its rows.
    pub keeps_values: bool,
    pub context: Context,
}

impl Layout {
    pub fn new(plan: &Aggregate, grouping: &Grouping, context: &Context) -> Result<Arc<Self>> {
        let (input, calls) = (plan.input.columns(), plan.calls.iter().map(|(_, call)| call.clone()).collect());
        let keys = Selection::new(&input, &plan.groups)?;
        let Grouping { methods, is_append_only } = grouping.clone();
        let keeps_values = grouping.keeps_values(plan.calls.iter().map(|(_, call)| call));
        Ok(Arc::new(Self { input, keys, calls, methods, is_append_only, keeps_values, context: context.clone() }))
    }

    /// Whether the same rows give the very same results in any order.
    pub fn ignores_order(&self) -> bool {
        let has_one_form = |call: &AggregateCall| call.args.iter().all(|arg| arg.ty.compares_natively());
        let is_total = |call: &AggregateCall| call.function.is_invertible() && !call.is_distinct;
        let is_plain = |call: &AggregateCall| !call.function.is_order_sensitive() && has_one_form(call);
        self.calls
            .iter()
            .all(|call| call.function.name() == "count" || is_plain(call) || (is_total(call) && self.is_append_only))
    }
}
