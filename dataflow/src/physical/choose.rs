//! The rules by which a new query gets its operators.
//!
//! Format 1 stored no physical plan, and applied its rules at each start. A stream that it made gets its plan from
//! [`PhysicalPlan::of_format_1`], whose layout of state must therefore never change. The fixture of operators tests that.

use std::cell::Cell;

use freshet_plan::{
    self as plan, Column, ColumnId, ColumnIds, ContinuousOptions, JoinKind, Query, Rel, ScanColumn, WindowShape,
    properties, sealed,
};
use freshet_types::{Context, Error, Micros, Oid, Result, Type, error};
use freshet_window::{Hop, Rules};

use super::row_ids::{break_ties, identify_rows, ties_of, ties_of_right};
use super::spellings::follow_spellings;
use super::{Form, Freeing, Pace, PhysicalNode, PhysicalPlan, inputs_of};
use crate::aggregate::Grouping;
use crate::band::Band;
use crate::join::{Comparand, JoinForm, tracks};
use crate::lifetime::{self, Lifespan};
use crate::mapping::Mapping;
use crate::over::{OverForm, Ranks};
use crate::progress::{Gauge, Origin, Provenance, Relations, Supplier, Tracer};
use crate::rows::position;
use crate::top_n::{self, Limits};

struct Chooser<'a> {
    options: ContinuousOptions,
    context: &'a Context,
    is_format_1: bool,
    tracer: Tracer<'a>,
    ids: ColumnIds,
    watched: Vec<ColumnId>,
    gauges: Vec<(ColumnId, Gauge)>,
    mappings: Vec<(ColumnId, Mapping)>,
    /// The columns that the result, and the operators above the one at hand, read.
    used: Vec<Column>,
    nodes: u16,
    /// Whether the node at hand is on a side of a join that [has its keys relied on](Self::relied_on), where none may be forgotten.
    keeps_keys: bool,
    looks_up_values: bool,
}

/// Format 1 looked into no other relation, and gauged no time.
struct Opaque;

impl Relations for Opaque {
    fn provenance(&self, _: Oid) -> Provenance {
        Provenance::Table
    }

    fn is_readable(&self, _: Oid) -> bool {
        false
    }
}

fn keeps_state(rel: &Rel) -> bool {
    use Rel::{Expand, Filter, Project, Scan, Union, Values};
    !matches!(rel, Scan(_) | Values { .. } | Filter { .. } | Project { .. } | Union { .. } | Expand { .. })
}

fn not_final(detail: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "this query cannot promise final_only").with_detail(detail).with_hint(
        "It needs watermark, and APPEND ONLY streams joined on a bound such as p.t BETWEEN o.t AND o.t + INTERVAL '1 minute'.",
    )
}

/// The first scan whose rows may be retracted, other than one that is looked up.
fn changing_scan(rel: &Rel) -> Option<&plan::Scan> {
    match rel {
        Rel::Scan(scan) => (!scan.append_only).then_some(scan),
        Rel::Join(join) if join.is_lookup => changing_scan(&join.left),
        _ => rel.inputs().into_iter().find_map(changing_scan),
    }
}

fn check_options(rel: &Rel, options: ContinuousOptions) -> Result<()> {
    if let Some(scan) = changing_scan(rel).filter(|_| options.state_ttl.is_some()) {
        return Err(error!(FEATURE_NOT_SUPPORTED, "state_ttl needs inputs that are only appended to")
            .with_detail(format!("The rows of \"{}\" may change.", scan.name))
            .with_hint("Read APPEND ONLY streams, and join a table FOR SYSTEM_TIME AS OF proc_time()."));
    }
    if options.final_only && options.watermark.is_none() {
        return Err(not_final("It has no watermark."));
    }
    if options.final_only && !properties::append_only(rel, options) {
        return Err(not_final("Rows of its result may change."));
    }
    Ok(())
}

impl PhysicalPlan {
    /// `query` is optimised and has its parameters bound.
    pub fn choose(
        query: &Query,
        options: ContinuousOptions,
        context: &Context,
        relations: &dyn Relations,
    ) -> Result<Self> {
        let work = &Cell::default();
        check_options(&query.rel, options)?;
        let tracer = Tracer { context, options, relations, is_format_1: false, is_upstream: false, work };
        let mut plan = Self::by_rules(query, tracer)?;
        plan.find_copies().map(|()| plan)
    }

    pub fn of_format_1(query: &Query, options: ContinuousOptions, context: &Context) -> Result<Self> {
        let (relations, work) = (&Opaque, &Cell::default());
        Self::by_rules(query, Tracer { context, options, relations, is_format_1: true, is_upstream: false, work })
    }

    fn by_rules(query: &Query, tracer: Tracer<'_>) -> Result<Self> {
        let (mut rel, mut ids, Tracer { context, options, is_format_1, .. }) =
            (query.rel.clone(), query.ids.clone(), tracer);
        identify_rows(&mut rel, &mut ids);
        if !is_format_1 {
            break_ties(&mut rel, options, &mut ids);
            follow_spellings(&mut rel, options, &mut ids)?;
        }
        let ((watched, gauges, mappings), used) = (Default::default(), query.columns.clone());
        let mut chooser = Chooser {
            options,
            context,
            is_format_1,
            tracer,
            ids,
            watched,
            gauges,
            mappings,
            used,
            nodes: 0,
            keeps_keys: false,
            looks_up_values: query.looks_up_values,
        };
        let times = query.columns.iter().enumerate().filter(|(_, column)| column.ty.is_timestamp());
        let times = times.filter_map(|(at, &column)| Some((at, chooser.passed_on(&rel, column)?))).collect();
        Ok(Self {
            root: chooser.node(&rel, None)?,
            columns: query.columns.clone(),
            watched: chooser.watched,
            gauges: chooser.gauges,
            mappings: chooser.mappings,
            times,
            is_append_only: properties::append_only(&rel, options),
            is_stateless: !rel.any(keeps_state),
            early_results: options.early_results,
            copies: Vec::new(),
            is_divided: false,
            rel,
        })
    }
}

impl Chooser<'_> {
    /// Nodes are numbered from the top down.
    fn node(&mut self, rel: &Rel, parent: Option<&Rel>) -> Result<PhysicalNode> {
        let mut form = self.form(rel, parent)?;
        let lifespan = self.lifespan(rel, &form);
        if let (Form::Aggregate(grouping), Some(_)) = (&mut form, &lifespan) {
            grouping.keep_by_group();
        }
        let used_above = self.used.len();
        if !matches!(form, Form::Passed) {
            let too_many =
                || error!(STATEMENT_TOO_COMPLEX, "a continuous query may have at most {} operators", u16::MAX);
            self.nodes = self.nodes.checked_add(1).ok_or_else(too_many)?;
            self.used.extend(rel.read_columns());
        }
        let (id, mut inputs) = (self.nodes, Vec::new());
        // One change to these may cost many rows' work. A window would report as late a change that alters nothing.
        let is_costly = matches!(form, Form::Join { .. } | Form::ThresholdJoin(_) | Form::Over { .. } | Form::Ranks);
        let is_costly = is_costly || matches!(form, Form::AsOf { .. } | Form::Hop { .. } | Form::Session { .. });
        let (kept_keys, relies) = (self.keeps_keys, self.relied_on(rel, &form, lifespan.is_some()));
        for (port, input) in inputs_of(rel, &form).into_iter().enumerate() {
            self.keeps_keys = kept_keys || relies[port.min(1)];
            let is_net = matches!(input, Rel::Aggregate(_) | Rel::TopN(_));
            let cancels = is_costly && !is_net && !self.is_append_only(input) && !self.is_format_1;
            inputs.push(PhysicalNode { cancels, ..self.node(input, Some(rel))? });
        }
        self.used.truncate(used_above);
        self.keeps_keys = kept_keys;
        Ok(PhysicalNode { id, form, cancels: false, is_fused: false, lifespan, inputs })
    }

    /// For each side of a join, whether the other's rows would be repeated if one of its keys started afresh beside its old row.
    /// A correlated subquery is planned as such a side: with one row for each key, or joined on outer values, of which NULL is one.
    fn relied_on(&self, rel: &Rel, form: &Form, has_lifespan: bool) -> [bool; 2] {
        let Rel::Join(join) = rel else { return [false; 2] };
        let never_forgets = !has_lifespan && matches!(form, Form::Join { freeing: None, .. });
        let is_subquery = ((never_forgets || self.looks_up_values) && properties::has_one_partner(join))
            || join.keys.iter().any(|key| key.nulls_equal);
        // The order of inner joins is the optimiser's.
        let is_turned = self.looks_up_values && matches!(join.kind, JoinKind::Inner | JoinKind::Right) && {
            let keyed: Vec<_> = join.keys.iter().filter_map(|key| Some(key.left.as_column()?.id)).collect();
            properties::keys(&join.left).iter().any(|key| key.iter().all(|id| keyed.contains(id)))
        };
        [is_turned, join.is_lookup || (is_subquery && matches!(join.kind, JoinKind::Inner | JoinKind::Left))]
    }

    fn lifespan(&mut self, rel: &Rel, form: &Form) -> Option<Lifespan> {
        if self.is_format_1 || matches!(form, Form::Passed) {
            return None;
        }
        lifetime::keys_of(rel)?;
        let upstream = |relation| match self.tracer.relations.provenance(relation) {
            Provenance::Derived(query, ..) => Some(query),
            Provenance::Table | Provenance::Stream => None,
        };
        let is_final = matches!(form, Form::Join { freeing: Some(own), .. } | Form::AsOf { freeing: Some(own), .. } if own.is_final);
        if let Some(sealed::Seal { columns, bounds }) = sealed::of(rel, &upstream).filter(|_| !is_final) {
            self.watched.extend(&bounds);
            return Some(Lifespan::Window { columns, bounds });
        }
        let ttl = self.options.state_ttl.filter(|_| !self.keeps_keys && !is_final)?;
        // Sums and totals could not tell the retraction of a forgotten row from that of a later one.
        let only_grows = inputs_of(rel, form).into_iter().all(|input| self.is_append_only(input));
        let keeps_rows = match (rel, form) {
            (Rel::Aggregate(plan), Form::Aggregate(grouping)) if only_grows => {
                grouping.keeps_values(plan.calls.iter().map(|(_, call)| call))
            }
            (_, Form::Aggregate(_)) => return None,
            (_, Form::Join { form, .. }) if !only_grows && form.has_totals != [false; 2] => return None,
            (_, Form::FirstRows(_) | Form::Leaders { .. } | Form::Over { pace: Some(_), .. }) => false,
            (_, Form::AsOf { freeing: Some(_), .. }) => false,
            _ => true,
        };
        Some(Lifespan::Idle { ttl, keeps_rows })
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
            Rel::AsOf(join) => self.asof(join)?,
            Rel::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Rel::Over(over) => match top_n::numbered_by(rel).map(|top| self.limits(top)).transpose()? {
                Some(limits) if limits.suit_leaders() => Form::Leaders { limits, is_numbered: true },
                _ => self.over(over)?,
            },
            Rel::TopN(top) if top_n::bounds(top, self.context)? == (0, None) => Form::Passed,
            Rel::TopN(top) if top.keeps_first && self.is_append_only(&top.input) => {
                Form::FirstRows(top_n::bounds(top, self.context)?.1.unwrap_or(i64::MAX))
            }
            Rel::TopN(top) => match self.limits(top)? {
                limits if limits.suit_leaders() => Form::Leaders { limits, is_numbered: false },
                limits if limits.is_append_only || self.is_format_1 => Form::Ordered { limits, shared: Vec::new() },
                limits => Form::Ordered { limits, shared: top_n::shared_columns(top) },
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

    /// What the result tells its readers of a column: how far the windows that supply it have come. Readers gauge any
    /// other supplier for themselves, but for those of format 1, which are told whether the column is stamped.
    fn passed_on(&mut self, rel: &Rel, time: Column) -> Option<Vec<Origin>> {
        self.tracer.work.set(0);
        let mut origins = Vec::new();
        for supply in self.tracer.trace(rel, &time.into())? {
            match supply.supplier {
                Supplier::Bound(column) => origins.push((column, supply.by)),
                Supplier::Mapped(mapping) => origins.push((self.map(*mapping), supply.by)),
                Supplier::Column(column) if self.is_format_1 => origins.push((column, supply.by)),
                Supplier::Column(_) | Supplier::Gauge(_) => {}
            }
        }
        self.watched.extend(origins.iter().map(|(column, _)| *column));
        Some(origins).filter(|origins| !origins.is_empty())
    }

    fn map(&mut self, mapping: Mapping) -> ColumnId {
        let id = self.ids.column(mapping.time.ty()).id;
        self.watched.push(mapping.source);
        self.mappings.push((id, mapping));
        id
    }

    fn pace(&mut self, input: &Rel, time: Column, mut rules: Rules) -> Pace {
        self.tracer.work.set(0);
        let mut origins = Vec::new();
        for supply in self.tracer.trace(input, &time.into()).unwrap_or_default() {
            let id = match supply.supplier {
                Supplier::Column(column) | Supplier::Bound(column) => column,
                Supplier::Mapped(mapping) => self.map(*mapping),
                Supplier::Gauge(gauge) => {
                    let id = self.ids.column(time.ty).id;
                    self.gauges.push((id, *gauge));
                    id
                }
            };
            origins.push((id, supply.by));
            rules.follows_final_join |= supply.is_held;
        }
        origins.sort_unstable();
        self.watched.extend(origins.iter().map(|(column, _)| *column));
        Pace { time, rules, origins, slides: self.tracer.slides(input) }
    }

    fn aggregate(&mut self, plan: &plan::Aggregate) -> Result<Form> {
        let mut grouping = Grouping::of(plan, self.is_append_only(&plan.input));
        if !self.is_format_1 {
            grouping.count_spellings(plan);
            grouping.avoid_rereading(plan);
            grouping.share_counts(plan);
            grouping.share_values(plan);
        }
        let Some(window) = &plan.window else { return Ok(Form::Aggregate(grouping)) };
        let rules = Rules {
            delay: window.delay,
            allowed_lateness: window.allowed_lateness,
            idle_timeout: window.idle_timeout,
            ..Rules::default()
        };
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

    fn over(&mut self, plan: &plan::Over) -> Result<Form> {
        let ties = if self.is_format_1 { Vec::new() } else { ties_of(plan, &self.ids) };
        let form = OverForm::of(plan, self.is_append_only(&plan.input), ties, self.context)?;
        let time = plan.order.first().filter(|key| key.column.ty.is_timestamp() && !key.descending);
        let may_free = form.is_append_only && form.has_bounded_reach() && !self.is_format_1;
        Ok(match time.zip(self.options.watermark).filter(|_| may_free) {
            Some((time, delay)) => Form::Over {
                form,
                pace: Some(self.pace(&plan.input, time.column, Rules { delay, ..Rules::default() })),
            },
            None if Ranks::suits(plan) && !self.is_format_1 => Form::Ranks,
            None => Form::Over { form, pace: None },
        })
    }

    fn freeing(&mut self, sides: [&Rel; 2], times: [Column; 2], delay: Micros, is_final: bool) -> Box<Freeing> {
        let rules = Rules { delay, ..Rules::default() };
        Box::new(Freeing { paces: [0, 1].map(|side| self.pace(sides[side], times[side], rules)), is_final })
    }

    fn asof(&mut self, plan: &plan::AsOf) -> Result<Form> {
        let (sides, is_final) = ([&plan.left, &plan.right], self.options.final_only);
        let may_free = sides.iter().all(|side| self.is_append_only(side)) && plan.times[0].ty.is_timestamp();
        let delay = self.options.watermark.filter(|_| may_free);
        if is_final && delay.is_none() {
            return Err(not_final("Its ASOF JOIN is not on the timestamps of two append-only inputs."));
        }
        let freeing = delay.map(|delay| self.freeing(sides, plan.times, delay, is_final));
        Ok(Form::AsOf { ties: ties_of_right(plan, &self.ids), freeing })
    }

    fn join(&mut self, plan: &plan::Join) -> Result<Form> {
        if plan.is_lookup {
            return Ok(Form::LookupJoin { remembers: !self.is_append_only(&plan.left) });
        }
        let mut bands = Band::all(plan, self.context);
        let append_only = [self.is_append_only(&plan.left), self.is_append_only(&plan.right)];
        let may_expire = append_only == [true; 2] && bands.iter().any(Band::is_of_time);
        let delay = self.options.watermark.filter(|_| may_expire);
        bands.retain(|band| delay.is_none() || band.is_of_time());
        let is_final = self.options.final_only && !matches!(plan.kind, JoinKind::Inner | JoinKind::Semi);
        let ends_waiting = |band: &Band| (0..2).all(|side| !tracks(plan.kind, side) || band.partners(side).1.is_some());
        bands.retain(|band| !is_final || ends_waiting(band));
        if is_final && (delay.is_none() || bands.is_empty()) {
            return Err(not_final("Nothing bounds how much later than a row its partner may be."));
        }
        if let Some(comparand) = Comparand::of(plan, &self.used).filter(|_| delay.is_none()) {
            return Ok(Form::ThresholdJoin(comparand));
        }
        // Ordering rows by time pays if it frees them, or narrows what a row must be tested against.
        let is_useful =
            |band: &Band| delay.is_some() || (plan.condition.is_some() && (band.is_closed() || plan.keys.is_empty()));
        let Some(band) = bands.into_iter().next().filter(is_useful) else {
            return Ok(Form::Join { form: JoinForm::of(plan, append_only, None, false), freeing: None });
        };
        let [left, right] = band.columns;
        let freeing = delay.map(|delay| self.freeing([&plan.left, &plan.right], band.columns, delay, is_final));
        let positions = [position(&plan.left.columns(), left)?, position(&plan.right.columns(), right)?];
        Ok(Form::Join { form: JoinForm::of(plan, append_only, Some((band, positions)), freeing.is_some()), freeing })
    }
}
