//! The streaming syntax of other systems. Whoever types it is shown ours.

use freshet_types::Error;

use super::Cursor;

const WINDOWS: &str = "A window is a clause of its own, after GROUP BY and with no comma: SELECT k, window_begin(*), count(*) \
                       FROM s GROUP BY k TUMBLE(at, INTERVAL '1 minute'). There are also HOP(at, size, slide) and \
                       SESSION(at, gap).";

pub(super) const ASOF: &str = "For the nearest row in time, write a ASOF [LEFT] JOIN b ON a.k = b.k AND a.t >= b.t.";

const WINDOW_FUNCTIONS: [&str; 4] = ["tumble", "hop", "session", "cumulate"];

const TIME_UNITS: [&str; 5] = ["millisecond", "second", "minute", "hour", "day"];

/// The error for such syntax in a query, if it starts here. `is_call` if a function's call could.
pub(super) fn refusal(cursor: &Cursor, is_call: bool) -> Option<Error> {
    let calls_window = |at: usize| {
        cursor.word_at(at).is_some_and(|word| WINDOW_FUNCTIONS.contains(&word)) && cursor.symbol_at(at + 1, "(")
    };
    let (what, hint) = match (cursor.word()?, cursor.word_at(1)) {
        _ if is_call && calls_window(0) => ("a window as a function", WINDOWS),
        ("table", _) if cursor.symbol_at(1, "(") && calls_window(2) => ("a window as a function", WINDOWS),
        ("window", Some("tumbling" | "hopping" | "session")) if cursor.symbol_at(2, "(") => {
            ("this WINDOW clause", WINDOWS)
        }
        ("match_recognize", _)
            if cursor.symbol_at(1, "(")
                && matches!(cursor.word_at(2), Some("partition" | "order" | "measures" | "pattern")) =>
        {
            (
                "MATCH_RECOGNIZE",
                "Use lag() for neighbouring rows, an interval join for one event after another, or final_only for an absence.",
            )
        }
        ("left" | "inner", Some("asof")) if cursor.word_at(2) == Some("join") => ("this order of words", ASOF),
        ("match_condition", _) if !is_call && cursor.symbol_at(1, "(") => ("MATCH_CONDITION", ASOF),
        ("qualify", Some("row_number" | "rank" | "dense_rank")) if cursor.symbol_at(2, "(") => {
            ("QUALIFY", "Compute the window function in a subquery, and filter it with WHERE.")
        }
        ("within", _) if cursor.word_at(2).is_some_and(|unit| TIME_UNITS.contains(&unit.trim_end_matches('s'))) => {
            ("WITHIN", "Bound the join in its condition: ON b.t BETWEEN a.t AND a.t + INTERVAL '1 hour'.")
        }
        ("emit", Some("final" | "on" | "after"))
            if cursor.word_at(1) != Some("on") || cursor.word_at(3) == Some("close") =>
        {
            ("this EMIT clause", "Write EMIT CHANGES. A window is then emitted once, when it closes.")
        }
        _ => return None,
    };
    Some(Error::unsupported(what).with_hint(hint).at(cursor.position()))
}

/// The error for `WATERMARK FOR` among a stream's columns, if it starts here.
pub(crate) fn watermark_refusal(cursor: &Cursor) -> Option<Error> {
    let hint = "A stream has no watermark of its own. Give the delay in the query: TUMBLE(at, INTERVAL '1 minute') WATERMARK \
                INTERVAL '5 seconds'.";
    let refusal = || Error::unsupported("WATERMARK FOR").with_hint(hint).at(cursor.position());
    cursor.peek_words(&["watermark", "for"]).then(refusal)
}

/// The hint for a column or function that does not exist, if others call a window's bound so.
pub(crate) fn bound_hint(name: &str) -> Option<&'static str> {
    let (window, bound) = name.split_once('_').or_else(|| name.split_at_checked("window".len()))?;
    let is_bound = matches!(bound, "start" | "begin" | "end" | "time" | "rowtime");
    (is_bound && matches!(window, "window" | "tumble" | "hop" | "session"))
        .then_some("A window's bounds are window_begin(*) and window_end(*), in a SELECT that has a window clause.")
}
