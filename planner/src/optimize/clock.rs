//! The clock in a continuous query. A comparison of a row's time with a bound that grows with the clock can be kept
//! current, since each row enters and leaves only when the bound passes it. Nothing else that changes while the data stands still can.

use freshet_functions::Volatility;
use freshet_types::{Context, Error, Interval, Result, Type, Value};

use super::simplify::reads_clock;
use freshet_plan::{Column, ColumnIds, Comparison, Expr, JoinKind, Rel, SlidingFilter, eval};

pub(super) fn make_sliding_filters(rel: &mut Rel, context: &Context, ids: &mut ColumnIds) {
    rel.inputs_mut().into_iter().for_each(|input| make_sliding_filters(input, context, ids));
    let timed: Vec<_> = match rel {
        Rel::Filter { input, predicate } if reads_clock(predicate) => {
            let (timed, plain): (Vec<_>, Vec<_>) = predicate.take().into_conjuncts().into_iter().partition(reads_clock);
            *rel = input.take().filter(Expr::and(plain));
            timed
        }
        Rel::Join(join) if join.kind == JoinKind::Inner => {
            let (timed, plain): (Vec<_>, Vec<_>) = join.take_conjuncts().into_iter().partition(reads_clock);
            join.set_condition(plain);
            timed
        }
        _ => return,
    };
    for predicate in timed {
        let (mut input, clock) = (rel.take(), ids.column(Type::TIMESTAMPTZ));
        let Some((time, op, bound)) = split(&predicate, clock) else {
            *rel = input.filter(predicate);
            continue;
        };
        let column = time.as_column().unwrap_or_else(|| {
            let column = ids.column(time.ty());
            input = input.take().extend(vec![(column, time)]);
            column
        });
        let may_fall = bound.any(|part| steps_back(part, context));
        *rel = Rel::SlidingFilter(Box::new(SlidingFilter { input, time: column, op, bound, clock, may_fall }));
    }
}

/// Whether this part of a bound may fall while its operand rises: at a month's end, or when the clocks change.
fn steps_back(part: &Expr, context: &Context) -> bool {
    let is_utc = |zone: &str| zone.eq_ignore_ascii_case("UTC");
    let value = |arg: &Expr| arg.is_constant().then(|| eval::constant(arg, &[], context).ok()).flatten();
    let is_local = !is_utc(context.zone.name());
    match part {
        _ if part.columns().is_empty() => false,
        Expr::Call { function, args, ty } => args.iter().filter_map(value).any(|arg| match (function.name, arg) {
            ("+" | "-", Value::Interval(by)) => {
                by.months != 0 || (by.days != 0 && is_local && *ty == Type::TIMESTAMPTZ)
            }
            ("timezone", Value::Text(zone)) => !is_utc(&zone),
            _ => false,
        }),
        Expr::Cast { input, to, .. } => is_local && input.ty() == Type::TIMESTAMPTZ && to.ty == Type::TIMESTAMP,
        _ => false,
    }
}

fn is_time(ty: Type) -> bool {
    ty.is_timestamp() || ty == Type::DATE
}

/// The predicate as `time op bound`, where only the bound reads the clock.
fn split(predicate: &Expr, clock: Column) -> Option<(Expr, Comparison, Expr)> {
    let Expr::Compare { op, left, right } = predicate else { return None };
    if !op.is_strict() || *op == Comparison::NotEq {
        return None;
    }
    let (fixed, op, moving) = if reads_clock(left) { (right, op.flipped(), left) } else { (left, *op, right) };
    if reads_clock(fixed) {
        return None;
    }
    if is_time(fixed.ty()) {
        return Some(((**fixed).clone(), op, growing(moving, clock)?));
    }
    // `age < now() - at` is `at < now() - age`, and `wait < at - now()` is `at > now() + wait`.
    let Expr::Call { function, args, .. } = &**moving else { return None };
    let ("-", [later, earlier]) = (function.name, args.as_slice()) else { return None };
    let distance = elapsed(fixed)?;
    let (time, op, bound, shift) = match (reads_clock(later), reads_clock(earlier)) {
        (true, false) => (earlier, op, growing(later, clock)?, "-"),
        (false, true) => (later, op.flipped(), growing(earlier, clock)?, "+"),
        _ => return None,
    };
    let bound = Expr::call(shift, vec![bound, distance]).ok()?;
    (is_time(time.ty()) && bound.ty() == time.ty()).then(|| (time.clone(), op, bound))
}

/// A constant that a difference of times is compared with, as a fixed length: there, a day is always 24 hours.
fn elapsed(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Literal(Value::Interval(interval), ty) => {
            let micros = i64::try_from(interval.span()).ok()?;
            Some(Expr::Literal(Value::Interval(Interval { months: 0, days: 0, micros }), *ty))
        }
        _ => expr.is_constant().then(|| expr.clone()),
    }
}

/// `expr` in terms of `clock`, if it is a time that rises with the clock.
fn growing(expr: &Expr, clock: Column) -> Option<Expr> {
    if !is_time(expr.ty()) {
        return None;
    }
    match expr {
        Expr::Call { function, args, ty } if args.is_empty() && matches!(function.volatility, Volatility::Clock) => {
            Some(Expr::from(clock).cast(*ty))
        }
        Expr::Call { function, args, ty } => {
            let at = args.iter().position(reads_clock)?;
            let is_monotone = matches!(
                (function.name, at),
                ("+", _) | ("-" | "date", 0) | ("date_trunc" | "date_bin" | "timezone", 1)
            );
            let arg = |(index, arg): (usize, &Expr)| {
                if index == at {
                    growing(arg, clock)
                } else {
                    (arg.is_constant() && !reads_clock(arg)).then(|| arg.clone())
                }
            };
            let args = args.iter().enumerate().map(arg).collect::<Option<_>>().filter(|_| is_monotone)?;
            Some(Expr::Call { function: *function, args, ty: *ty })
        }
        Expr::Cast { input, to, is_explicit } => {
            Some(Expr::Cast { input: Box::new(growing(input, clock)?), to: *to, is_explicit: *is_explicit })
        }
        _ => None,
    }
}

pub(super) fn refuse_unmaintainable(rel: &Rel) -> Result<()> {
    let mut refusal = None;
    rel.visit(&mut |node| {
        if matches!(node, Rel::Recursive(_)) {
            let hint = "Run it as a plain SELECT, or write a join for each level.";
            refusal = Some(Error::unsupported("WITH RECURSIVE in a continuous query").with_hint(hint));
        }
        for expr in node.exprs() {
            expr.visit(&mut |part| refusal = refusal.take().or_else(|| refusal_of(part)));
        }
    });
    refusal.map_or(Ok(()), Err)
}

fn refusal_of(expr: &Expr) -> Option<Error> {
    let Expr::Call { function, .. } = expr else { return None };
    let (what, hint) = match function.volatility {
        Volatility::Immutable | Volatility::Stable => return None,
        Volatility::Clock => (
            "this use of",
            "Compare a time column with it in WHERE, as in at > now() - INTERVAL '5 minutes'. For the time of a row, use \
             ingest_time() or a column with DEFAULT now().",
        ),
        Volatility::Session => {
            ("the session function", "Write its value as a constant, or apply it when reading the result.")
        }
        Volatility::Volatile => {
            ("the volatile function", "Store its value in a column of the stream, for instance by a DEFAULT.")
        }
    };
    Some(Error::unsupported(format_args!("{what} {}() in a continuous query", function.name)).with_hint(hint))
}
