//! The rules by which a new query gets its operators.
//!
//! Format 1 stored no physical plan, and applied its rules at each start. A stream that it made gets its plan from
//! [`PhysicalPlan::of_format_1`], whose result must therefore never change. The fixture of operators tests that.

use freshet_plan::{
    self as plan, Column, ColumnId, ContinuousOptions, Query, Rel, ScanColumn, WindowShape, properties,
};
use freshet_types::{Context, Error, Result, Type, error};
use freshet_window::{Hop, Rules};

use super::row_ids::identify_rows;
use super::{Form, Pace, PhysicalNode, PhysicalPlan, inputs_of};
use crate::aggregate::Grouping;
use crate::band::Band;
use crate::join::{Comparand, JoinForm};
use crate::over::{OverForm, Ranks};
use crate::progress::trace;
use crate::rows::position;
use crate::top_n::{self, Limits};

struct Chooser<'a> {
    options: ContinuousOptions,
    context: &'a Context,
    is_format_1: bool,
    watched: Vec<ColumnId>,
    /// The columns that the result, and the operators above the one at hand, read.
    used: Vec<Column>,
    nodes: u16,
}

fn keeps_state(rel: &Rel) -> bool {
    use Rel::{Expand, Filter, Project, Scan, Union, Values};
    !matches!(rel, Scan(_) | Values { .. } | Filter { .. } | Project { .. } | Union { .. } | Expand { .. })
}

impl PhysicalPlan {
    /// `query` is optimised and has its parameters bound.
    pub fn choose(query: &Query, options: ContinuousOptions, context: &Context) -> Result<Self> {
        Self::by_rules(query, options, context, false)
    }

    pub fn of_format_1(query: &Query, options: ContinuousOptions, context: &Context) -> Result<Self> {
        Self::by_rules(query, options, context, true)
    }

    fn by_rules(query: &Query, options: ContinuousOptions, context: &Context, is_format_1: bool) -> Result<Self> {
        let mut rel = query.rel.clone();
        identify_rows(&mut rel, &mut query.ids.clone());
        let times = query.columns.iter().enumerate().filter(|(_, column)| column.ty.is_timestamp());
        let times = times.filter_map(|(at, &column)| Some((at, trace(&rel, column, context)?)));
        let times: Vec<_> = times.filter(|(_, origins)| !origins.is_empty()).collect();
        let watched = times.iter().flat_map(|(_, origins)| origins).map(|(column, _)| *column).collect();
        let mut chooser = Chooser { options, context, is_format_1, watched, used: query.columns.clone(), nodes: 0 };
        Ok(Self {
            root: chooser.node(&rel, None)?,
            columns: query.columns.clone(),
            watched: chooser.watched,
            times,
            is_append_only: properties::append_only(&rel, options),
            is_stateless: !rel.any(keeps_state),
            early_results: options.early_results,
            rel,
        })
    }
}

impl Chooser<'_> {
    /// Nodes are numbered from the top down.
    fn node(&mut self, rel: &Rel, parent: Option<&Rel>) -> Result<PhysicalNode> {
        let form = self.form(rel, parent)?;
        let used_above = self.used.len();
        if !matches!(form, Form::Passed) {
            let too_many =
                || error!(STATEMENT_TOO_COMPLEX, "a continuous query may have at most {} operators", u16::MAX);
            self.nodes = self.nodes.checked_add(1).ok_or_else(too_many)?;
            self.used.extend(rel.read_columns());
        }
        let (id, mut inputs) = (self.nodes, Vec::new());
        // One change to these may cost many rows' work.
        let is_costly = matches!(form, Form::Join { .. } | Form::ThresholdJoin(_) | Form::Over(_) | Form::Ranks);
        for input in inputs_of(rel, &form) {
            let is_net = matches!(input, Rel::Aggregate(_) | Rel::TopN(_));
            let cancels = is_costly && !is_net && !self.is_append_only(input) && !self.is_format_1;
            inputs.push(PhysicalNode { cancels, ..self.node(input, Some(rel))? });
        }
        self.used.truncate(used_above);
        Ok(PhysicalNode { id, form, cancels: false, inputs })
    }

    fn is_append_only(&self, rel: &Rel) -> bool {
        properties::append_only(rel, self.options)
    }

    fn limits(&self, top: &plan::TopN) -> Result<Limits> {
        Limits::new(top, self.is_append_only(&top.input), self.context)
    }

    fn form(&mut self, rel: &Rel, parent: Option<&Rel>) -> Result<Form> {
        Ok(match rel {
            Rel::Scan(scan) => {
                let has_proc_time = scan.columns.iter().any(|(_, source)| *source == ScanColumn::ProcTime);
                Form::Scan { remembers_proc_times: has_proc_time && !scan.append_only }
            }
            Rel::Values { .. } | Rel::Filter { .. } | Rel::Project { .. } | Rel::Union { .. } => Form::Stateless,
            Rel::Expand { calls, ordinality: None, .. } if self.only_repeats(calls) => Form::Repeat,
            Rel::Expand { .. } => Form::Expand { carried: parent.and_then(Rel::selected_from_expansion) },
            Rel::SlidingFilter(_) => Form::SlidingFilter,
            Rel::Join(join) => self.join(join)?,
            Rel::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Rel::Over(over) => match top_n::numbered_by(rel).map(|top| self.limits(top)).transpose()? {
                Some(limits) if limits.suit_leaders() => Form::Leaders { limits, is_numbered: true },
                _ if Ranks::suits(over) && !self.is_format_1 => Form::Ranks,
                _ => Form::Over(OverForm::of(over, self.is_append_only(&over.input), self.context)?),
            },
            Rel::TopN(top) if top_n::bounds(top, self.context)? == (0, None) => Form::Passed,
            Rel::TopN(top) => match self.limits(top)? {
                limits if limits.suit_leaders() => Form::Leaders { limits, is_numbered: false },
                limits => Form::Ordered(limits),
            },
            Rel::Recursive(_) | Rel::WorkTable { .. } => {
                return Err(Error::unsupported("WITH RECURSIVE in a continuous query"));
            }
        })
    }

    /// EXCEPT ALL and INTERSECT ALL are planned so.
    fn only_repeats(&self, calls: &[plan::SetCall]) -> bool {
        let [call] = calls else { return false };
        let counts_from_one =
            matches!(&call.args[..], [from, to] if properties::integer(from) == Some(1) && to.ty() == Type::INT8);
        let is_read = call.columns.iter().any(|column| self.used.contains(column));
        call.function.name == "generate_series" && counts_from_one && !is_read && !self.is_format_1
    }

    fn pace(&mut self, input: &Rel, time: Column, rules: Rules) -> Pace {
        let origins = trace(input, time, self.context).unwrap_or_default();
        self.watched.extend(origins.iter().map(|(column, _)| *column));
        Pace { time, rules, origins }
    }

    fn aggregate(&mut self, plan: &plan::Aggregate) -> Result<Form> {
        let grouping = Grouping::of(plan, self.is_append_only(&plan.input));
        let Some(window) = &plan.window else { return Ok(Form::Aggregate(grouping)) };
        let rules =
            Rules { delay: window.delay, allowed_lateness: window.allowed_lateness, idle_timeout: window.idle_timeout };
        let (pace, is_mergeable) = (self.pace(&plan.input, window.time, rules), grouping.is_mergeable(plan));
        Ok(match window.shape {
            WindowShape::Hop { size, slide } => {
                let overlaps = Hop::new(size, slide, window.zone.as_deref())?.overlaps();
                Form::Hop { grouping, pace, uses_ranges: overlaps && is_mergeable && !self.options.early_results }
            }
            WindowShape::Session { .. } => {
                Form::Session { keeps_rows: !(grouping.is_append_only && is_mergeable), grouping, pace }
            }
        })
    }

    fn join(&mut self, plan: &plan::Join) -> Result<Form> {
        if plan.is_lookup {
            return Ok(Form::LookupJoin { remembers: !self.is_append_only(&plan.left) });
        }
        let mut bands = Band::all(plan, self.context);
        let append_only = [self.is_append_only(&plan.left), self.is_append_only(&plan.right)];
        let may_expire = append_only == [true; 2] && bands.iter().any(Band::is_of_time);
        let delay = self.options.join_watermark.filter(|_| may_expire);
        bands.retain(|band| delay.is_none() || band.is_of_time());
        if let Some(comparand) = Comparand::of(plan, &self.used).filter(|_| delay.is_none()) {
            return Ok(Form::ThresholdJoin(comparand));
        }
        // Ordering rows by time pays if it frees them, or narrows what a row must be tested against.
        let is_useful =
            |band: &Band| delay.is_some() || (plan.condition.is_some() && (band.is_closed() || plan.keys.is_empty()));
        let Some(band) = bands.into_iter().next().filter(is_useful) else {
            return Ok(Form::Join { form: JoinForm::of(plan, append_only, None, false), paces: None });
        };
        let [left, right] = band.columns;
        let paces = delay.map(|delay| {
            let rules = Rules { delay, ..Rules::default() };
            Box::new([self.pace(&plan.left, left, rules), self.pace(&plan.right, right, rules)])
        });
        let positions = [position(&plan.left.columns(), left)?, position(&plan.right.columns(), right)?];
        Ok(Form::Join { form: JoinForm::of(plan, append_only, Some((band, positions)), paces.is_some()), paces })
    }
}
