//! What Freshet adds to SELECT: `EMIT CHANGES`, the window clause, and the functions that go with them.

use freshet_types::{Error, Micros, Oid, Result, Type, Value, bail, error, time::Zone};
use freshet_window::MAX_WINDOWS_PER_ROW;
use sqlparser::ast::{self, Ident};

use super::call::Call;
use super::constant::{as_string, text, without_parentheses};
use super::scope::Clause;
use super::{Binder, query::Target};
use crate::bound::{Action, Emit, EmitStart, Push};
use crate::sql::{EmitClause, EmitFrom, Expression, WindowClause, WindowKind, bound_hint};
use freshet_plan::{Column, Expr, JoinKind, Rel, ScanColumn, Window, WindowShape};

const WINDOW_CLAUSE: &str = "a window clause";

/// Whether `expr` is `pg_state(xmax)`.
pub(super) fn is_state(expr: &ast::Expr) -> bool {
    let ast::Expr::Function(function) = without_parentheses(expr) else { return false };
    Call::new(function).is_ok_and(|call| is_state_call(&call))
}

fn is_state_call(call: &Call) -> bool {
    let is_xmax = |args: Vec<&ast::Expr>| match args[..] {
        [ast::Expr::Identifier(name)] => name.value == "xmax",
        [ast::Expr::CompoundIdentifier(parts)] => parts.last().is_some_and(|name| name.value == "xmax"),
        _ => false,
    };
    call.name == "pg_state" && call.require_plain().is_ok() && call.exprs().is_ok_and(is_xmax)
}

pub(super) fn misplaced_state() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "in a push query, pg_state(xmax) must be a whole item of the outermost select list")
}

/// Makes the first scan that `is_wanted` give the column `kind`, and every node above it pass that on.
fn expose(rel: &mut Rel, column: Column, kind: ScanColumn, is_wanted: &dyn Fn(Oid) -> bool) -> Option<Column> {
    let expose = |input: &mut Rel| expose(input, column, kind, is_wanted);
    match rel {
        Rel::Scan(scan) if is_wanted(scan.relation) => {
            let known = scan.columns.iter().find(|known| known.1 == kind).map(|known| known.0);
            scan.columns.extend(known.is_none().then_some((column, kind)));
            known.or(Some(column))
        }
        Rel::Project { input, columns } => {
            let exposed = expose(input)?;
            if !columns.iter().any(|known| known.0 == exposed) {
                columns.push((exposed, exposed.into()));
            }
            Some(exposed)
        }
        Rel::Filter { input, .. } | Rel::Expand { input, .. } => expose(input),
        Rel::Join(join) if join.kind == JoinKind::Right => expose(&mut join.right).or_else(|| expose(&mut join.left)),
        Rel::Join(join) if join.is_lookup => expose(&mut join.left),
        Rel::Join(join) => expose(&mut join.left).or_else(|| expose(&mut join.right)),
        Rel::AsOf(join) => expose(&mut join.left).or_else(|| expose(&mut join.right)),
        Rel::Over(over) => expose(&mut over.input),
        Rel::TopN(top) => expose(&mut top.input),
        _ => None,
    }
}

impl<'a> Binder<'a> {
    pub(super) fn push(&mut self, query: &'a ast::Query) -> Result<Action> {
        if !self.clauses.locks.is_empty() {
            bail!(FEATURE_NOT_SUPPORTED, "FOR UPDATE is not allowed with EMIT CHANGES");
        }
        let mut output = self.query(query)?;
        let state = |(index, target): (usize, &Target)| target.is_state.then(|| (index, target.field.name.clone()));
        let state_columns = output.targets.iter().enumerate().filter_map(state).collect();
        output.targets.retain(|target| !target.is_state);
        let emit = self.clauses.emit.as_ref().map(|emit| self.emit(emit)).transpose()?.unwrap_or_default();
        Ok(Action::Push(Box::new(Push { query: self.finish(output)?, state_columns, emit })))
    }

    fn emit(&mut self, EmitClause { start, options, limit }: &'a EmitClause) -> Result<Emit> {
        let mut count = |clause, count| {
            self.detached(count, clause, |this, count| {
                this.expr(count).and_then(|count| this.argument_of(clause, count, Type::INT8))
            })
        };
        let start = match start {
            None => None,
            Some(EmitFrom::Snapshot) => Some(EmitStart::Snapshot),
            Some(EmitFrom::Now) => Some(EmitStart::Now),
            Some(EmitFrom::Offset(offset)) => Some(EmitStart::Offset(count("FROM OFFSET", offset)?)),
        };
        Ok(Emit {
            start,
            options: options.clone(),
            limit: limit.as_ref().map(|limit| count("LIMIT", limit)).transpose()?,
        })
    }

    /// Binds an expression that was parsed apart from the statement.
    pub(super) fn detached<T>(
        &mut self,
        expression: &'a Expression,
        place: &'a str,
        bind: impl FnOnce(&mut Self, &'a ast::Expr) -> Result<T>,
    ) -> Result<T> {
        let statement = std::mem::replace(&mut self.clauses, &expression.0.clauses);
        let bound = self.in_clause(Clause::Standalone(place), |this| bind(this, &expression.0.tree));
        self.clauses = statement;
        bound
    }

    /// Binds the window clause, if it has one, of the SELECT at `position`.
    pub(super) fn window_clause(&mut self, position: usize) -> Result<()> {
        let Some((_, clause)) = self.clauses.windows.iter().find(|window| window.0 == position) else { return Ok(()) };
        let WindowClause { kind, time, delay, allowed_lateness, idle_timeout, zone } = clause;
        let time = self.detached(time, WINDOW_CLAUSE, Self::window_time)?;
        if !time.ty().is_timestamp() {
            bail!(
                DATATYPE_MISMATCH,
                "the time of a window must be type timestamp or timestamptz, not type {}",
                time.ty()
            );
        }
        zone.as_deref().map(Zone::parse).transpose()?;
        let shape = match kind {
            WindowKind::Tumble { size } => {
                let size = self.duration(size, "window size", 1)?;
                WindowShape::Hop { size, slide: size }
            }
            WindowKind::Hop { size, slide } => WindowShape::Hop {
                size: self.duration(size, "window size", 1)?,
                slide: self.duration(slide, "window slide", 1)?,
            },
            WindowKind::Session { gap } => WindowShape::Session { gap: self.duration(gap, "session gap", 1)? },
        };
        if let WindowShape::Hop { size, slide } = shape
            && (size - 1) / slide >= MAX_WINDOWS_PER_ROW
        {
            return Err(error!(
                PROGRAM_LIMIT_EXCEEDED,
                "HOP would put a row in more than {MAX_WINDOWS_PER_ROW} windows"
            )
            .with_hint("Use a larger slide or a smaller size."));
        }
        let mut optional = |written: &'a Option<Expression>, what, least| {
            written.as_ref().map(|written| self.duration(written, what, least)).transpose()
        };
        let delay = optional(delay, "watermark delay", 0)?.unwrap_or(0);
        let allowed_lateness = optional(allowed_lateness, "allowed lateness", 0)?.unwrap_or(0);
        let idle_timeout = optional(idle_timeout, "idle timeout", 1)?;
        let (begin, end, closed) =
            (self.ids.column(time.ty()), self.ids.column(time.ty()), self.ids.column(Type::BOOL));
        // The time gets its column when the aggregate is planned.
        let window = Window {
            shape,
            time: begin,
            delay,
            allowed_lateness,
            idle_timeout,
            zone: zone.clone(),
            begin,
            end,
            closed,
        };
        self.level.window = Some((window, time));
        Ok(())
    }

    fn window_time(&mut self, written: &'a ast::Expr) -> Result<Expr> {
        if let ast::Expr::Function(function) = written
            && let Call { name: name @ ("window_begin" | "window_end"), is_star: true, .. } = Call::new(function)?
        {
            return self.column(&[Ident::new(name)]);
        }
        match as_string(written) {
            Some(name) if self.find_column(name)?.is_some() => self.column(&[Ident::new(name)]),
            Some(name) => {
                self.column(&name.split('.').map(|part| Ident::new(part.to_ascii_lowercase())).collect::<Vec<_>>())
            }
            None => self.expr(written),
        }
    }

    fn duration(&mut self, written: &'a Expression, what: &str, least: Micros) -> Result<Micros> {
        let bound = self.detached(written, WINDOW_CLAUSE, Self::expr)?;
        let bound = self.assign(bound, Type::INTERVAL.into(), |from| {
            error!(DATATYPE_MISMATCH, "{what} must be type interval, not type {from}")
        })?;
        let Value::Interval(interval) = self.evaluate(&bound, what)? else {
            bail!(INVALID_PARAMETER_VALUE, "{what} must not be null")
        };
        if interval.months != 0 {
            return Err(error!(INVALID_PARAMETER_VALUE, "{what} must not contain months or years")
                .with_hint("Months differ in length. Use days."));
        }
        // The sum of a few durations and a time must not overflow.
        match Micros::try_from(interval.span()) {
            Ok(micros) if micros < least => {
                bail!(
                    INVALID_PARAMETER_VALUE,
                    "{what} must {}",
                    if least > 0 { "be greater than zero" } else { "not be negative" }
                )
            }
            Ok(micros) if micros <= Micros::MAX / 16 => Ok(micros),
            _ => bail!(INVALID_PARAMETER_VALUE, "{what} is out of range"),
        }
    }

    pub(super) fn window_columns(&self) -> Vec<Column> {
        self.level.window.iter().flat_map(|(window, _)| window.columns()).collect()
    }

    /// `None` if the call is not to one of the streaming functions.
    pub(super) fn streaming_call(&mut self, call: &Call<'a>) -> Result<Option<Expr>> {
        let name = call.name;
        Ok(Some(match name {
            "pg_state" if !is_state_call(call) => {
                bail!(UNDEFINED_FUNCTION, "function pg_state must be called as pg_state(xmax)")
            }
            "pg_state" if self.is_push => return Err(misplaced_state()),
            "pg_state" => text("+"),
            "window_begin" | "window_end" | "window_closed" if call.args.is_empty() => {
                Call { is_star: false, ..call.clone() }.require_plain()?;
                let Some((window, _)) = &self.level.window else {
                    return Err(error!(WINDOWING_ERROR, "{name}(*) requires a window clause")
                        .with_hint("Add TUMBLE, HOP or SESSION to this SELECT, after its GROUP BY and HAVING."));
                };
                if !self.level.clause.sees_groups() && self.level.clause != Clause::GroupBy {
                    bail!(GROUPING_ERROR, "{name}(*) is not allowed in {}", self.level.clause.name());
                }
                Expr::Column(match name {
                    "window_begin" => window.begin,
                    "window_end" => window.end,
                    _ => window.closed,
                })
            }
            _ if let Some(hint) = bound_hint(name) => {
                return Err(error!(UNDEFINED_FUNCTION, "function {name} does not exist").with_hint(hint));
            }
            "ingest_time" if call.args.is_empty() => self.stamp(call, ScanColumn::IngestTime, Type::TIMESTAMPTZ)?,
            "proc_time" if call.args.is_empty() => self.stamp(call, ScanColumn::ProcTime, Type::TIMESTAMPTZ)?,
            "stream_offset" if call.args.is_empty() => self.stamp(call, ScanColumn::Offset, Type::INT8)?,
            _ => return Ok(None),
        }))
    }

    fn stamp(&mut self, call: &Call<'a>, kind: ScanColumn, ty: Type) -> Result<Expr> {
        call.require_plain()?;
        let clause = self.level.clause;
        let is_allowed = match clause {
            Clause::Standalone(place) => place == WINDOW_CLAUSE,
            Clause::Plain(place) => place == "WHERE",
            Clause::Row => false,
            _ => true,
        };
        if !is_allowed {
            bail!(FEATURE_NOT_SUPPORTED, "{}() is not allowed in {}", call.name, clause.name());
        }
        if let Some(&(column, _)) = self.level.stamps.iter().find(|stamp| stamp.1 == kind) {
            return Ok(column.into());
        }
        let column = self.ids.column(ty);
        self.level.stamps.push((column, kind));
        Ok(column.into())
    }

    /// Makes `input` give the times and offsets that the level asked for. In a join, they are those of the first
    /// stream.
    pub(super) fn attach_stamps(&mut self, mut input: Rel) -> Result<Rel> {
        let mut aliases = Vec::new();
        for (column, kind) in std::mem::take(&mut self.level.stamps) {
            let exposed = expose(&mut input, column, kind, &|relation| self.streams.contains(&relation));
            match exposed.or_else(|| expose(&mut input, column, kind, &|_| true)) {
                Some(exposed) if exposed == column => {}
                Some(exposed) => aliases.push((column, exposed.into())),
                None => {
                    return Err(error!(
                        FEATURE_NOT_SUPPORTED,
                        "ingest_time(), proc_time() and stream_offset() need a stream in FROM"
                    )
                    .with_hint("They do not reach through an aggregate or a set operation. Select them within it."));
                }
            }
        }
        Ok(input.extend(aliases))
    }
}
